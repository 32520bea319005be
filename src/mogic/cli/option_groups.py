"""Groups of options that several commands share. Each group is declared once and has its own help panel.

A command lists its groups with `@add_option_groups(...)`, is registered with `cls=GroupedCommand`, and calls
`GROUP.get_options(context)` for the API keywords that the user set.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypedDict, cast

from typer import Context, Option, Typer
from typer.core import TyperCommand, TyperOption
from typer.main import get_command

from mogic.registry import ReadArguments, WriteArguments

if TYPE_CHECKING:
    from mogic.inference.options import SamplingOptions, VisualOptions


@dataclass(frozen=True)
class OptionGroup[Options]:
    """Command-line options that are parsed into the API's keyword type `Options`.

    Attributes:
        title: the title of the help panel.
        declaration: a dataclass with one field per API keyword, annotated like a parameter of a Typer command.
    """

    title: str
    declaration: type

    @cached_property
    def parameters(self) -> list[TyperOption]:
        """The options, under qualified names, since two groups may use one keyword (`--fps` and `--source-fps`)."""
        app = Typer(add_completion=False)
        app.command()(self.declaration)
        parameters = cast("list[TyperOption]", get_command(app).params)
        for parameter in parameters:
            parameter.name = self._qualify_name(str(parameter.name))
            parameter.rich_help_panel = self.title
        return parameters

    def get_options(self, context: Context) -> Options:
        """Return the keywords that the user set. The others are omitted, so that the API's defaults apply."""
        values = {field.name: context.meta[self._qualify_name(field.name)] for field in fields(self.declaration)}
        return cast("Options", {keyword: value for keyword, value in values.items() if value is not None})

    def _qualify_name(self, keyword: str) -> str:
        return f"{self.declaration.__name__}_{keyword}"


def add_option_groups[Function: Callable[..., None]](*groups: OptionGroup[Any]) -> Callable[[Function], Function]:
    """Return a decorator that records `groups` on a command's function, for `GroupedCommand`."""

    def record_groups(function: Function) -> Function:
        vars(function)["option_groups"] = groups
        return function

    return record_groups


class GroupedCommand(TyperCommand):
    """A command that appends the options of its function's groups, and stores their values in the context."""

    def __init__(self, name: str | None, **settings: Any) -> None:
        super().__init__(name, **settings)
        groups = getattr(self.callback, "option_groups", ())
        self._group_parameters = [parameter for group in groups for parameter in group.parameters]
        self.params = [*self.params, *self._group_parameters]

    def invoke(self, ctx: Any) -> Any:
        for parameter in self._group_parameters:
            ctx.meta[parameter.name] = ctx.params.pop(parameter.name)
        return super().invoke(ctx)


class LoadArguments(ReadArguments, total=False):
    """The keywords of `Motion.load`."""

    person: int | None


class ConstraintArguments(TypedDict, total=False):
    """The API's constraint keywords, with a file in place of `constraints`."""

    speed: float
    direction_degrees: float
    turn_degrees: float
    constraints_file: Path


@dataclass
class _ConstraintFlags:
    speed: Annotated[float | None, Option(help="The speed in m/s; with --constraints, the pace between them.")] = None
    direction_degrees: Annotated[
        float | None, Option(help="The direction of travel, to the left of the facing: 90 strafes left.")
    ] = None
    turn_degrees: Annotated[float | None, Option(help="The total turn, positive to the left.")] = None
    constraints_file: Annotated[
        Path | None,
        Option("--constraints", metavar="FILE.json", help="Waypoints, paths, keyframes and joint targets."),
    ] = None


@dataclass
class _SamplingFlags:
    temperature: Annotated[float | None, Option(help="The noise scale: lower is smoother, higher more varied.")] = None
    rounds: Annotated[int | None, Option(help="Unmasking rounds.")] = None
    steps: Annotated[int | None, Option(help="Solver steps per round.")] = None
    guidance: Annotated[float | None, Option(help="The classifier-free guidance scale; 1 disables it.")] = None
    solver: Annotated[str | None, Option(help="ode or sde.")] = None
    distilled: Annotated[
        bool | None, Option(help="Use the distilled head. --steps, --guidance or --solver disable it.")
    ] = None


@dataclass
class _VisualFlags:
    video: Annotated[Path | None, Option(help="A video of a person, whose movement the motion follows.")] = None
    images: Annotated[
        list[Path] | None, Option("--image", help="An image, instead of a video. Repeat it for several, in order.")
    ] = None
    video_person: Annotated[
        int | None, Option(min=1, help="The person to follow, from 1 at the left.", show_default="the largest")
    ] = None
    loose_video: Annotated[
        bool | None, Option("--loose-video", help="Use one frame per second, for variations on the action.")
    ] = None


@dataclass
class _DatasetReadingFlags:
    fps: Annotated[float | None, Option("--source-fps", help="The frame rate of the input.")] = None
    up: Annotated[str | None, Option(help="The up axis: y, z or x, optionally with a minus sign.")] = None
    layout: Annotated[
        str | None, Option(help="An array's joints: smpl, kit, h36m, coco, openpose, mpi-inf-3dhp or mediapipe.")
    ] = None
    joint_map: Annotated[Path | None, Option(help="A JSON file that maps standard joint names to the file's.")] = None
    key: Annotated[str | None, Option(help="The entry to read in a file of arrays.")] = None
    body_model: Annotated[Path | None, Option(help="An SMPL model as .npz, for exact joint positions.")] = None
    animation: Annotated[str | None, Option(metavar="NAME", help="The clip to read, in a file with several.")] = None


@dataclass
class _ReadingFlags(_DatasetReadingFlags):
    person: Annotated[int | None, Option(help="The person to read, from 1, in a file with several.")] = None


@dataclass
class _WritingFlags:
    fps: Annotated[float | None, Option(help="Resample to this frame rate.")] = None
    character: Annotated[Path | None, Option(help="A rig to retarget to: .glb, .gltf, .vrm, .fbx or .bvh.")] = None
    character_map: Annotated[
        Path | None, Option(help="A JSON file that maps standard joint names to the character's bones.")
    ] = None
    root: Annotated[str | None, Option(help="Root motion: hips (the default), bone or in-place.")] = None
    root_rotation: Annotated[
        bool | None, Option("--root-rotation/--no-root-rotation", help="With --root bone, turn the root bone too.")
    ] = None
    hands: Annotated[
        str | None,
        Option(
            help="relaxed, fist, grip, point, open or rest; or as left=fist,right=open. By default from the prompt."
        ),
    ] = None
    names: Annotated[str | None, Option(help="Retarget to 22 joints named as in smpl or mixamo.")] = None
    unit: Annotated[str | None, Option(help="The BVH unit: m, cm, mm or in. By default the input's, or m.")] = None
    smpl_model: Annotated[Path | None, Option(help="An SMPL model as .npz, to fit the parameters to.")] = None


SAMPLING: OptionGroup[SamplingOptions] = OptionGroup("Sampling (the defaults are the model's)", _SamplingFlags)
CONSTRAINTS: OptionGroup[ConstraintArguments] = OptionGroup("Constraints", _ConstraintFlags)
VISUAL_INPUT: OptionGroup[VisualOptions] = OptionGroup("Visual input", _VisualFlags)
READING: OptionGroup[LoadArguments] = OptionGroup("Reading", _ReadingFlags)
DATASET_READING: OptionGroup[ReadArguments] = OptionGroup("Reading", _DatasetReadingFlags)
"""`READING` without `--person`: a data set includes every person in a file."""
WRITING: OptionGroup[WriteArguments] = OptionGroup("Writing", _WritingFlags)
