"""The stored form of a project, and the types that requests share with it."""

import secrets
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from mogic import io
from mogic.constraints import parse_constraints, serialize_constraints
from mogic.errors import MogicError
from mogic.registry import ReadArguments
from mogic.validation import MAX_SECONDS, MIN_STEP_SECONDS

FORMAT_VERSION = 1
MAX_VARIATIONS = 4
ID_PATTERN = r"^[0-9a-f]{16}$"
_MAX_SEED = 2**53 - 1
"""The largest integer that JavaScript represents exactly."""


def create_id() -> str:
    """Return a random identifier that matches `ID_PATTERN`."""
    return secrets.token_hex(8)


def create_seed() -> int:
    """Return a random seed that is short enough to type."""
    return secrets.randbelow(10**6)


def _normalize_format(name: str) -> str:
    if (suffix := f".{name.lower().removeprefix('.')}") not in io.WRITERS:
        raise MogicError(f"the format must be one of {', '.join(io.WRITERS)}")
    return suffix


def _normalize_constraints(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Validate the JSON form of constraints. A request must not name a file on the server."""
    if any(isinstance(pose := item.get("pose"), dict) and "local_rotations" not in pose for item in items):
        raise MogicError("a keyframe's pose must have pelvis_position and local_rotations, and cannot name a file")
    normalized = serialize_constraints(parse_constraints(items))
    # A pose's rotations would change by rounding errors with every request.
    return [item if "pose" in item else other for item, other in zip(items, normalized, strict=True)]


Id = Annotated[str, StringConstraints(pattern=ID_PATTERN)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Prompt = Annotated[str, StringConstraints(strip_whitespace=True, max_length=10_000)]
Seed = Annotated[int, Field(ge=0, le=_MAX_SEED)]
Format = Annotated[str, AfterValidator(_normalize_format)]
ValidatedConstraints = Annotated[list[dict[str, Any]], AfterValidator(_normalize_constraints)]
AssetKind = Literal["motion", "character", "video", "image"]


class StrictModel(BaseModel):
    """Refuses unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Block(StrictModel):
    """One prompt of the timeline. `seconds` is its duration."""

    id: Name = Field(default_factory=create_id)
    prompt: Prompt
    seconds: float = Field(ge=MIN_STEP_SECONDS, le=MAX_SECONDS)
    seed: Annotated[Seed, BeforeValidator(lambda seed: create_seed() if seed is None else seed)] = Field(
        default_factory=create_seed
    )


class Settings(StrictModel):
    """The options of the stage and of downloads. Except for `format` and `loop`, they are `WriteOptions`."""

    format: Format = ".glb"
    fps: float | None = 30
    loop: bool = False
    root: str = "hips"
    root_rotation: bool = False
    hands: str | None = None
    names: str | None = None
    unit: str | None = None
    character: Id | None = None


class Asset(StrictModel):
    """An uploaded file. `name` is its original name, and `filename` its name on disk."""

    id: Id
    name: str
    filename: str = Field(pattern=r"^\w[\w.-]*$")
    kind: AssetKind


class ClipSource(StrictModel):
    """The glTF or FBX upload whose rig and meshes a clip keeps, and the options that it was read with."""

    asset_id: Id
    person: int | None
    options: ReadArguments


class Clip(StrictModel):
    """An immutable motion, and the inputs that produced it.

    Attributes:
        action: the job that created the clip.
        variation: the clip's index in its batch. The noise is drawn from (seed, variation).
        path_ratios: for each of `blocks`, the ratio of an untimed root path that is covered at its end.
    """

    id: Id = Field(default_factory=create_id)
    action: str
    prompt: str | None = None
    seed: int | None = None
    variation: int = 0
    seconds: float = 0
    fps: float = 0
    is_loop: bool = False
    blocks: list[Block] = []
    path_ratios: list[float] = []
    constraints: list[dict[str, Any]] = []
    guide: list[Id] = []
    source: ClipSource | None = None


class State(StrictModel):
    """What undo and redo restore. `library` maps clip ids to names, and `stage` lists the clips that are shown."""

    name: str
    library: dict[Id, str] = {}
    stage: list[Id] = []
    blocks: list[Block] = []
    constraints: list[dict[str, Any]] = []
    guide: list[Id] = []
    settings: Settings = Settings()


class Document(StrictModel):
    """The contents of `project.json`. `clips` also has the clips that only an undo or redo state refers to."""

    format_version: int = FORMAT_VERSION
    revision: int = 0
    state: State
    undo_stack: list[State] = []
    redo_stack: list[State] = []
    clips: dict[Id, Clip] = {}
    assets: dict[Id, Asset] = {}
