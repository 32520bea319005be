"""Keyword options that several methods of `MoGIC` share."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, TypedDict, cast

from mogic.constraints import Constraint, ConstraintSet
from mogic.files import StrPath
from mogic.io.images import ImageInput
from mogic.validation import Seconds

if TYPE_CHECKING:
    from mogic.tracking.track import PoseTrack, ProgressCallback

type Video = StrPath | PoseTrack | None
type Images = ImageInput | Iterable[ImageInput] | None


class SamplingOptions(TypedDict, total=False):
    """Overrides of the model's sampling settings. An omitted key keeps the value in the model's `config.json`.

    Attributes:
        rounds: the number of unmasking rounds.
        steps: the number of solver steps per round.
        guidance: the classifier-free guidance scale; 1 disables guidance.
        guidance_limit: the maximum root mean square that guidance adds to a token's velocity, or None for no limit.
        temperature: the scale of the initial noise, from 0 to 2.
        solver: "ode" for the probability flow, or "sde" for the reverse-time SDE.
        keep_pace: if True, clamp the sequence-length condition to 0.75 times the predicted duration. It has no
            effect on a model without a length input.
        single_token_first_round: if True, the first round unmasks one token, which the others are conditioned on.
        distilled: whether to use the distilled head, which has fixed `steps`, `guidance` and `solver`.
    """

    rounds: int
    steps: int
    guidance: float
    guidance_limit: float | None
    temperature: float
    solver: Literal["ode", "sde"]
    keep_pace: bool
    single_token_first_round: bool
    distilled: bool


class VisualOptions(TypedDict, total=False):
    """The visual condition. `video` and `images` are mutually exclusive.

    Attributes:
        video: a video file or, for a model with `config.uses_keypoints`, a `PoseTrack`.
        images: one image or several in order, as files, Pillow images or uint8 arrays (height, width, 3).
        video_person: the person to follow, counted from 1 from the left. None is the largest.
        loose_video: whether to use only one frame per second, for variations on the action.
            A model with frame embeddings always does so.
        progress: receives the completed ratio while a person is tracked and followed.
    """

    video: Video
    images: Images
    video_person: int | None
    loose_video: bool
    progress: ProgressCallback | None


class ConstraintOptions(TypedDict, total=False):
    """What a motion must do. It requires a model with `config.transformer.controls`.

    Attributes:
        speed: in metres per second, constant and straight; with `constraints`, the pace between them.
        direction_degrees: the direction of travel, to the left of the facing. By default, what the prompt implies.
        turn_degrees: the change of heading from the first frame to the last, positive to the left.
        constraints: any number of `Waypoint`, `RootPath`, `Keyframe` and `JointTarget`.
    """

    speed: float | None
    direction_degrees: float | None
    turn_degrees: float | None
    constraints: Sequence[Constraint] | None


class ConstrainedSamplingOptions(SamplingOptions, ConstraintOptions, total=False):
    """Constraints and sampling settings."""


class ConditionedSamplingOptions(ConstrainedSamplingOptions, VisualOptions, total=False):
    """Visual input, constraints and sampling settings."""


class GenerationOptions(ConditionedSamplingOptions, total=False):
    """The keywords of `MoGIC.generate`, which `MoGIC.stream` documents."""

    seconds: Seconds
    seed: int | None
    loop: bool
    clean: bool


class VisualSamplingOptions(SamplingOptions, VisualOptions, total=False):
    """Visual input and sampling settings."""


class IntentionOptions(VisualSamplingOptions, total=False):
    """The keywords of `MoGIC.predict_intention`."""

    seconds: Seconds
    beams: int
    seed: int | None
    clean: bool


def create_constraint_set(options: ConstraintOptions) -> ConstraintSet:
    """Return the validated constraints in `options`, or raise `MogicError`."""
    constraints = options.get("constraints")
    return ConstraintSet(
        () if constraints is None else constraints,
        options.get("speed"),
        options.get("direction_degrees"),
        options.get("turn_degrees"),
    )


def split_options(options: ConstrainedSamplingOptions) -> tuple[ConstraintSet, SamplingOptions]:
    """Return the validated constraints in `options`, and all other keywords."""
    others = {name: value for name, value in options.items() if name not in ConstraintOptions.__optional_keys__}
    return create_constraint_set(options), cast("SamplingOptions", others)


def split_visual_options(
    options: ConditionedSamplingOptions | VisualSamplingOptions,
) -> tuple[VisualOptions, ConstrainedSamplingOptions]:
    """Return the keywords of `VisualOptions` in `options`, and all others."""
    visual = {name: value for name, value in options.items() if name in VisualOptions.__optional_keys__}
    others = {name: value for name, value in options.items() if name not in visual}
    return cast("VisualOptions", visual), cast("ConstrainedSamplingOptions", others)


def has_visual_input(options: VisualOptions) -> bool:
    return options.get("video") is not None or options.get("images") is not None
