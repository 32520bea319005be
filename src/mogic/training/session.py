"""Starting or resuming a run: checks, devices, captions, the directory and signals."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import cast

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from torch import distributed

from mogic.errors import MogicError
from mogic.models.text_encoder import TextEncoder
from mogic.runtime.devices import disable_cudnn_attention, has_fast_bfloat16, select_device
from mogic.runtime.hub import check_fingerprint, resolve_model_path
from mogic.training.captions import CaptionedClips, gather_captions
from mogic.training.loop import RunContext
from mogic.training.reporter import Reporter
from mogic.training.run_directory import check_run, claim_run_directory
from mogic.training.settings import EvaluatorRecipe, Recipe, Schedule, apply_overrides
from mogic.training.sources import TrainingData

_MAIN_PROCESS_TIMEOUT = timedelta(days=7)


@dataclass(frozen=True)
class TrainingSession[AnyRecipe: (Recipe, EvaluatorRecipe)]:
    """A run that is ready for its stages. `recipe` now holds the facts of the data and the encoder."""

    context: RunContext
    recipe: AnyRecipe
    captioned: CaptionedClips
    encoder: TextEncoder
    budget_seconds: float


@contextmanager
def open_training_session[AnyRecipe: (Recipe, EvaluatorRecipe)](
    recipe: AnyRecipe,
    data: TrainingData,
    directory: Path,
    minutes: float | None,
    pause_after: int | None,
    device: str | None,
    quiet: bool,
    complete: Callable[[AnyRecipe, CaptionedClips, torch.device], AnyRecipe] = lambda recipe, *_: recipe,
) -> Iterator[TrainingSession[AnyRecipe]]:
    """Nothing is written until every check has passed. `complete` adds the settings that depend on the data."""
    if minutes is not None and not 0 < minutes < math.inf:
        raise MogicError(f"minutes must be a positive number, not {minutes}")
    if pause_after is not None and pause_after < 1:
        raise MogicError(f"the steps to pause after must be 1 or more, not {pause_after}")
    accelerator = _create_accelerator(device)
    for name, schedule in recipe:
        if isinstance(schedule, Schedule) and schedule.batch < accelerator.num_processes:
            raise MogicError(f"{name}.batch ({schedule.batch}) is below the {accelerator.num_processes} processes")
    reporter = Reporter(directory / "logs", accelerator.is_main_process, quiet)
    encoder = TextEncoder(name := resolve_model_path(recipe.model.text_encoder), accelerator.device)
    check_fingerprint("text", name, encoder.fingerprint, recipe.model.text_encoder_fingerprint)
    derived_settings = {
        "model.fps": data.primary.fps,
        "model.text_width": encoder.width,
        "model.text_encoder": name,
        "model.text_encoder_fingerprint": encoder.fingerprint,
    }
    recipe = apply_overrides(recipe, derived_settings)
    captioned = gather_captions(data, encoder, reporter)
    recipe = complete(recipe, captioned, accelerator.device)
    check_run(directory, recipe, data.digest)
    use_bfloat16 = recipe.precision == "bfloat16" or (
        recipe.precision == "auto" and has_fast_bfloat16(accelerator.device)
    )
    dtype = torch.bfloat16 if use_bfloat16 else torch.float32
    wait_group = None
    if accelerator.num_processes > 1:
        wait_group = cast(
            distributed.ProcessGroup, distributed.new_group(backend="gloo", timeout=_MAIN_PROCESS_TIMEOUT)
        )
    context = RunContext(
        directory,
        accelerator,
        reporter,
        recipe.seed,
        dtype,
        recipe.checkpoint_seconds,
        wait_group,
        pause_after or math.inf,
    )
    accelerator.wait_for_everyone()
    claim = claim_run_directory(directory, recipe, data.digest) if accelerator.is_main_process else nullcontext()
    with claim, _pause_on_signals(context), torch.random.fork_rng(), disable_cudnn_attention():
        torch.manual_seed(recipe.seed)
        yield TrainingSession(context, recipe, captioned, encoder, 60 * (minutes or math.inf))


def _create_accelerator(name: str | None) -> Accelerator:
    device = select_device(name)
    if device.index is not None:
        raise MogicError(f"to train on {name}, set CUDA_VISIBLE_DEVICES={device.index} and ask for cuda")
    unused = DistributedDataParallelKwargs(find_unused_parameters=True)  # Most steps leave the intention head out.
    if not (distributed.is_available() and distributed.is_initialized()):
        AcceleratorState._reset_state(reset_partial_state=True)  # This singleton keeps an earlier run's device.
    return Accelerator(cpu=device.type == "cpu", mixed_precision="no", kwargs_handlers=[unused])


@contextmanager
def _pause_on_signals(context: RunContext) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM pauses at the end of a step. A second does what it usually does."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if on_main_thread
    }

    def restore_handlers() -> None:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)

    def request_pause(*_: object) -> None:
        context.steps_left = 0
        restore_handlers()

    for number in previous_handlers:
        signal.signal(number, request_pause)
    try:
        yield
    finally:
        restore_handlers()
