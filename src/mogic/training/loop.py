"""The one training loop.

A step's batch and noise depend only on the seed and the step's number, so a checkpoint needs no random state for a
resumed run to match an unbroken one.
"""

import copy
import io
import math
import pickle
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, distributed, nn

from mogic.errors import MogicError, wrap_errors
from mogic.files import write_atomically
from mogic.training.optimizer import compute_learning_rate, make_optimizers
from mogic.training.prefetch import prefetch_batches
from mogic.training.reporter import Reporter
from mogic.training.run_directory import get_checkpoint_path
from mogic.training.stage import Stage, move_batch


class _Objective[Batch](nn.Module):
    """Wraps a stage's loss in `forward`, as DistributedDataParallel requires."""

    def __init__(self, stage: Stage[Batch]) -> None:
        super().__init__()
        self.model = stage.model
        self.losses = stage.compute_losses

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.losses(self.model, batch)


@dataclass
class RunContext:
    """What the stages of one call to `train` share."""

    directory: Path
    accelerator: Accelerator
    reporter: Reporter
    seed: int
    dtype: torch.dtype
    checkpoint_seconds: float
    wait_group: distributed.ProcessGroup | None
    """A CPU process group with a long timeout, for waiting on work that only the main process does."""
    steps_left: float = math.inf
    """Training pauses, with a checkpoint, when this reaches zero."""

    @property
    def cache(self) -> Path:
        return self.directory / "cache"

    def get_checkpoint_path(self, stage: str) -> Path:
        return get_checkpoint_path(self.directory, stage)

    def wait_for_processes(self) -> None:
        """Block until every process arrives. Unlike an NCCL barrier, this does not time out after 10 minutes."""
        if self.wait_group is not None:
            distributed.barrier(self.wait_group)

    @contextmanager
    def run_main_process_first(self) -> Iterator[None]:
        """Run the block on the main process, and then on the others."""
        if not self.accelerator.is_main_process:
            self.wait_for_processes()
        yield
        if self.accelerator.is_main_process:
            self.wait_for_processes()

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.accelerator.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)


class Trainer[Batch]:
    """A stage's weights, their moving average, the optimisers and the position, restored from a checkpoint if any."""

    def __init__(self, stage: Stage[Batch], context: RunContext) -> None:
        self.stage = stage
        self.context = context
        self.path = context.get_checkpoint_path(stage.name)
        stage.model.to(context.accelerator.device)
        self.average = copy.deepcopy(stage.model).eval().requires_grad_(False)
        self.optimizers = make_optimizers(stage.model, stage.schedule, context.dtype)
        self.step = 0
        self.seconds = 0.0
        if self.path.exists():
            self._load_checkpoint()

    def run(
        self,
        budget_seconds: float,
        publish: Callable[[], None] = lambda: None,
        score: Callable[[], dict[str, float]] = dict,
    ) -> bool:
        """Train until the stage's steps or its time run out (True) or until paused (False).

        `publish` is called after each checkpoint, and `score` gives more figures at each validation.
        """
        stage = self.stage
        context = self.context
        accelerator = self.context.accelerator
        objective = accelerator.prepare_model(_Objective(stage))
        saved_step = self.step
        saved_at = self.seconds
        paused = context.steps_left <= 0
        if 0 < self.step < stage.steps:
            context.reporter.print_message(f"Resuming the {stage.name} from its checkpoint at step {self.step}")
        with (
            self._translate_distributed_errors(),
            context.reporter.track_stage(stage.name),
            closing(self._iterate_batches()) as batches,
        ):
            while (progress := max(self.step / stage.steps, self.seconds / budget_seconds)) < 1 and not paused:
                started = time.monotonic()
                rate = compute_learning_rate(stage.schedule, self.step, progress)
                metrics = self._run_step(objective, next(batches), rate)
                context.reporter.log_training(self.step, progress, metrics | {"learning_rate": rate})
                if self.step % stage.schedule.validate_every == 0:
                    self._run_validation(score)
                    context.wait_for_processes()
                context.steps_left -= 1
                # Processes must agree on the clock and on pausing, or some would wait for ever for the others.
                state = torch.tensor([time.monotonic() - started, context.steps_left <= 0], device=accelerator.device)
                elapsed, pausing = accelerator.reduce(state, "mean").tolist()
                self.seconds = self.seconds + elapsed
                paused = pausing > 0
                if self.seconds - saved_at > context.checkpoint_seconds:
                    saved_step = self.step
                    saved_at = self.seconds
                    self._save_checkpoint(publish)
            if self.step > saved_step:
                self._save_checkpoint(publish)
                if self.step % stage.schedule.validate_every:
                    self._run_validation(score)
            elif self.step and accelerator.is_main_process:
                publish()
        return progress >= 1

    @contextmanager
    def _translate_distributed_errors(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not (isinstance(error, distributed.DistError) or "gloo" in str(error)):
                raise
            raise MogicError(
                f"lost another process at step {self.step + 1}. The same command resumes from the last checkpoint"
            ) from error

    def _iterate_batches(self) -> Generator[Batch]:
        """Yield this process's shard of each remaining step. For a GPU, worker processes prefetch them."""
        accelerator = self.context.accelerator
        shard = slice(accelerator.process_index, None, accelerator.num_processes)
        make = partial(self.stage.build_batch, self.context.seed, shard=shard)
        yield from prefetch_batches(
            make, range(self.step, self.stage.steps), self.stage.schedule.workers, accelerator.device
        )

    def _run_step(self, objective: nn.Module, batch: Batch, rate: float) -> dict[str, float]:
        stage = self.stage
        context = self.context
        accelerator = self.context.accelerator
        rank = accelerator.process_index
        torch.manual_seed(int(np.random.SeedSequence([context.seed, self.step, rank]).generate_state(1)[0]))
        with context.autocast():
            losses = objective(move_batch(batch, accelerator.device))
        accelerator.backward(losses["loss"])
        if not torch.isfinite(nn.utils.clip_grad_norm_(stage.model.parameters(), 1.0)):
            raise MogicError(
                f"the {stage.name}'s loss or gradient is not finite at step {self.step + 1}. Checkpoints so far are "
                f"kept; try a lower {stage.name}.learning_rate"
            )
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
        self.step += 1
        # The decay warms up, so that the random initial weights do not dominate the average of a short run.
        decay = min(stage.schedule.ema, self.step / (self.step + 9))
        with torch.no_grad():
            torch._foreach_lerp_(list(self.average.parameters()), list(stage.model.parameters()), 1 - decay)
        return {name: loss.item() for name, loss in losses.items()}

    @torch.no_grad()
    def _run_validation(self, score: Callable[[], dict[str, float]]) -> None:
        context = self.context
        device = self.context.accelerator.device
        if not context.accelerator.is_main_process:
            return
        torch.manual_seed(context.seed)
        with context.autocast():
            results = [
                self.stage.compute_losses(self.average, move_batch(batch, device))
                for batch in self.stage.build_validation_batches()
            ]
        if results:
            means = {name: sum(result[name].item() for result in results) / len(results) for name in results[0]}
            context.reporter.log_validation(self.step, means | score())

    def _save_checkpoint(self, publish: Callable[[], None]) -> None:
        if not self.context.accelerator.is_main_process:
            return
        state = {
            "model": self.stage.model.state_dict(),
            "average": self.average.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "step": self.step,
            "seconds": self.seconds,
        }
        failure = f"cannot write {self.path}; the checkpoint before it is kept"
        torch.save(state, content := io.BytesIO())  # Writing by itself, torch reports a full disk as a bad position.
        with wrap_errors(failure, OSError), write_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(content.getbuffer())
        with wrap_errors(f"cannot write the model to {self.context.directory}; its checkpoint is kept", OSError):
            publish()

    def _load_checkpoint(self) -> None:
        load_errors = (OSError, RuntimeError, EOFError, KeyError, pickle.UnpicklingError)
        with wrap_errors(f"cannot resume from {self.path}, which is damaged or from another run", *load_errors):
            state = torch.load(self.path, "cpu", weights_only=True)
            self.stage.model.load_state_dict(state["model"])
            self.average.load_state_dict(state["average"])
            for optimizer, stored in zip(self.optimizers, state["optimizers"], strict=True):
                optimizer.load_state_dict(stored)
            self.step = state["step"]
            self.seconds = state["seconds"]
