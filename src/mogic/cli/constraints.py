"""The constraint options of a command, and checks of their feasibility that need no model."""

from typing import TYPE_CHECKING, cast

from typer import Context

from mogic.cli.option_groups import CONSTRAINTS, WRITING
from mogic.registry import WriteArguments
from mogic.validation import MAX_SECONDS

if TYPE_CHECKING:
    import numpy as np

    from mogic.animation import Motion
    from mogic.constraints import ConstraintSet
    from mogic.inference.options import ConstraintOptions

_DEFAULT_FPS = 20
_DEFAULT_STRIDE = 4
"""Feasibility is checked at the presets' frame rate and token length, since the model is not loaded yet."""


def read_constraint_options(context: Context) -> tuple[ConstraintOptions, ConstraintSet]:
    """Return the API keywords that the user set, with the `--constraints` file read, and their validated set."""
    from mogic.constraints import ConstraintSet, load_constraints

    arguments = CONSTRAINTS.get_options(context)
    path = arguments.pop("constraints_file", None)
    options = cast("ConstraintOptions", arguments)
    constraints = load_constraints(path) if path else []
    constraint_set = ConstraintSet(
        constraints, options.get("speed"), options.get("direction_degrees"), options.get("turn_degrees")
    )
    return {**options, "constraints": constraints}, constraint_set


def read_write_options(context: Context, constraint_set: ConstraintSet) -> WriteArguments:
    """Return the keywords of `Motion.save` that the user set, with the joint targets that a character must reach."""
    from mogic.constraints import JointTarget

    return {**WRITING.get_options(context), "targets": constraint_set.select(JointTarget)}


def validate_clip_constraints(constraint_set: ConstraintSet, seconds: float | None, loop: bool) -> None:
    """Raise `MogicError` if a clip of `seconds` cannot meet `constraint_set`. None is the implied duration."""
    from mogic.constraints import create_plan, estimate_duration

    if constraint_set:
        seconds = seconds or estimate_duration(constraint_set) or MAX_SECONDS
        create_plan(constraint_set, max(1, round(seconds * _DEFAULT_FPS)), _DEFAULT_FPS, loop=loop)


def validate_span_constraints(
    constraint_set: ConstraintSet, motion: Motion, generation_mask: np.ndarray, loose: bool = False
) -> None:
    """Raise `MogicError` if the frames of `motion` in `generation_mask` cannot meet `constraint_set`."""
    from mogic.inference.inpainting import Timebase
    from mogic.inference.rotation_inpainting import RotationInpaintingInput

    if constraint_set:
        timebase = Timebase(_DEFAULT_FPS, _DEFAULT_STRIDE, "native")
        inpainting = RotationInpaintingInput(motion, generation_mask, timebase, loose)
        inpainting.plan_gaps(inpainting.resolve_constraints(constraint_set, None))
