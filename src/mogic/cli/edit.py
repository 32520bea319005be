"""The commands that pass a motion to a model: `inbetween`, `transition`, `loop`, `caption` and `intent`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from mogic.cli.constraints import read_constraint_options, validate_span_constraints
from mogic.cli.option_groups import CONSTRAINTS, READING, SAMPLING, VISUAL_INPUT, WRITING, add_option_groups
from mogic.cli.options import (
    Device,
    EditOutputs,
    Force,
    Model,
    MotionFile,
    Raw,
    Seed,
    drop_unset,
    load_model,
    print_random_seed,
    show_progress,
)
from mogic.errors import MogicError, wrap_errors
from mogic.validation import resolve_seed, validate_duration, validate_durations, validate_prompts

if TYPE_CHECKING:
    from mogic.animation import Motion

SpanText = Annotated[str | None, Option(help="A description of the generated frames.")]
Beams = Annotated[int | None, Option(help="The beam search width; 1 is greedy decoding.", show_default="4")]
_SPAN_SYNTAX = "START:END in seconds, such as 1:2.5, or prefix, suffix, infix or circumfix"


@add_option_groups(CONSTRAINTS, VISUAL_INPUT, WRITING, SAMPLING, READING)
def inbetween(
    context: Context,
    source: MotionFile,
    regenerate: Annotated[
        list[str] | None,
        Option("--regenerate", "-r", help=f"{_SPAN_SYNTAX}. Repeat it for several.", show_default="infix"),
    ] = None,
    text: SpanText = None,
    output: EditOutputs = None,
    seed: Seed = None,
    raw: Raw = False,
    model: Model = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Regenerate spans of a motion, and keep the other frames unchanged."""
    from mogic.animation.spans import spans_to_mask
    from mogic.cli.outputs import OutputWriter

    validate_prompts([text], optional=True)
    resolved_seed = resolve_seed(seed)
    constraint_options, constraint_set = read_constraint_options(context)
    motion = _load_motion(source, context)
    spans = [span for argument in regenerate or ["infix"] for span in _parse_spans(argument, motion.seconds)]
    validate_span_constraints(constraint_set, motion, spans_to_mask(spans, motion))
    writer = OutputWriter(output, [f"{source.stem} inbetween"], force, WRITING.get_options(context), source)
    visual_input = VISUAL_INPUT.get_options(context)
    with show_progress("Following the person") as visual_input["progress"]:
        result = load_model(model, device).inbetween(
            motion,
            spans,
            text,
            seed=resolved_seed,
            clean=not raw,
            **constraint_options,
            **visual_input,
            **SAMPLING.get_options(context),
        )
    print_random_seed(seed, resolved_seed)
    writer.write_motions([result])


@add_option_groups(CONSTRAINTS, VISUAL_INPUT, WRITING, SAMPLING, READING)
def transition(
    context: Context,
    first: MotionFile,
    second: MotionFile,
    seconds: Annotated[float, Option(help="The duration of the transition.")] = 1,
    text: SpanText = None,
    output: EditOutputs = None,
    seed: Seed = None,
    raw: Raw = False,
    model: Model = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Join two clips or poses with a generated transition, on the rig of the first."""
    from mogic.cli.outputs import OutputWriter

    validate_prompts([text], optional=True)
    validate_duration(seconds)
    resolved_seed = resolve_seed(seed)
    constraint_options, constraint_set = read_constraint_options(context)
    first_motion = _load_motion(first, context, allow_pose=True)
    second_motion = _load_motion(second, context, allow_pose=True)
    if constraint_set:
        from mogic.inference.inpainting import append_gap

        validate_span_constraints(constraint_set, *append_gap(first_motion, seconds, second_motion), loose=True)
    writer = OutputWriter(output, [f"{first.stem} to {second.stem}"], force, WRITING.get_options(context), first)
    visual_input = VISUAL_INPUT.get_options(context)
    with show_progress("Following the person") as visual_input["progress"]:
        result = load_model(model, device).transition(
            first_motion,
            second_motion,
            seconds,
            text,
            seed=resolved_seed,
            clean=not raw,
            **constraint_options,
            **visual_input,
            **SAMPLING.get_options(context),
        )
    print_random_seed(seed, resolved_seed)
    writer.write_motions([result])


@add_option_groups(WRITING, SAMPLING, READING)
def loop(
    context: Context,
    source: MotionFile,
    text: Annotated[str | None, Option(help="A description of the whole clip.")] = None,
    output: EditOutputs = None,
    seed: Seed = None,
    raw: Raw = False,
    model: Model = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Make a motion cyclic by regenerating its end."""
    from mogic.cli.outputs import OutputWriter

    validate_prompts([text], optional=True)
    resolved_seed = resolve_seed(seed)
    motion = _load_motion(source, context)
    writer = OutputWriter(output, [f"{source.stem} loop"], force, WRITING.get_options(context), source)
    result = load_model(model, device).loop(
        motion, text, seed=resolved_seed, clean=not raw, **SAMPLING.get_options(context)
    )
    print_random_seed(seed, resolved_seed)
    writer.write_motions([result])


@add_option_groups(READING)
def caption(
    context: Context,
    sources: Annotated[list[Path], Argument(metavar="MOTION...", help="With several, each line starts with its file.")],
    beams: Beams = None,
    model: Model = None,
    device: Device = None,
) -> None:
    """Describe a motion in a sentence."""
    motions = [_load_motion(source, context) for source in sources]
    captions = load_model(model, device).caption(motions, **drop_unset(beams=beams))
    for source, text in zip(sources, captions, strict=True):
        print(f"{source}\t{text}" if len(sources) > 1 else text)


@add_option_groups(VISUAL_INPUT, WRITING, SAMPLING, READING)
def intent(
    context: Context,
    source: Annotated[
        Path | None, Argument(metavar="[MOTION]", help="A motion file. Optional with --video or --image.")
    ] = None,
    output: Annotated[list[Path] | None, Option("--output", "-o", help="A file for the continued motion.")] = None,
    seconds: Annotated[float | None, Option(help="The duration to append.", show_default="the input's")] = None,
    beams: Beams = None,
    seed: Seed = None,
    raw: Raw = False,
    model: Model = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Predict the goal of an action from its first half. With -o, also continue the motion towards that goal."""
    from mogic.cli.outputs import OutputWriter

    validate_durations(seconds, 1)
    resolved_seed = resolve_seed(seed)
    visual_input = VISUAL_INPUT.get_options(context)
    if source is None and (output or not visual_input):
        raise MogicError("-o requires a MOTION to continue" if output else "give a MOTION, --video or --image")
    motion = _load_motion(source, context) if source else None
    if source is None or motion is None or not output:
        with show_progress("Following the person") as visual_input["progress"]:
            text = load_model(model, device).intent(motion, **visual_input, **drop_unset(beams=beams))
        print(text)
        return
    writer = OutputWriter(output, [f"{source.stem} continued"], force, WRITING.get_options(context), source)
    intention = load_model(model, device).predict_intention(
        motion,
        seconds=seconds,
        seed=resolved_seed,
        clean=not raw,
        **visual_input,
        **drop_unset(beams=beams),
        **SAMPLING.get_options(context),
    )
    print(intention.text)
    print_random_seed(seed, resolved_seed)
    writer.write_motions([intention.motion])


def _load_motion(path: Path, context: Context, allow_pose: bool = False) -> Motion:
    """Load `path` with the command's reading options, and validate it as a model's input."""
    from mogic.animation import Motion

    motion = Motion.load(path, **READING.get_options(context))

    from mogic.inference.inpainting import validate_motion  # Imports torch, so an unreadable file fails first.

    with wrap_errors(f"cannot use {path}"):
        return validate_motion(motion, allow_pose=allow_pose)


def _parse_spans(argument: str, motion_seconds: float) -> list[tuple[float, float]]:
    """Return the (start, end) spans in seconds of one `--regenerate` value."""
    from mogic.animation.spans import NAMED_SPANS

    text = argument.strip().lower()
    if text in NAMED_SPANS:
        return [(start * motion_seconds, end * motion_seconds) for start, end in NAMED_SPANS[text]]
    if not (match := re.fullmatch(r"(-?\d*\.?\d+)s? *[-:] *(\d*\.?\d+)s?", text)):
        raise MogicError(f"a span is {_SPAN_SYNTAX}, not {argument!r}")
    return [(float(match[1]), float(match[2]))]
