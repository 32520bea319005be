"""The TOML file of a move set."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from mogic.animation import Motion
from mogic.animation.hand_poses import parse_hand_poses
from mogic.animation.motion import MAX_FPS
from mogic.constraints import (
    ConstraintSet,
    JointTarget,
    Keyframe,
    RootPath,
    apply_prompt,
    create_plan,
    parse_constraints,
)
from mogic.constraints.definitions import MAX_SPEED, Constraint
from mogic.errors import MogicError, wrap_errors
from mogic.registry import WriteArguments
from mogic.validation import MAX_SECONDS, MIN_LOOP_SECONDS, validate_prompt

MAX_CLIP_COUNT = 1000
MIN_TRANSITION_SECONDS = 0.2
_PLANNING_FPS = 20
_MAX_FILE_BYTES = 16 * 2**20
_CLIP_NAME = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)$)\w[\w-]{0,47}", re.IGNORECASE)
"""A name that is valid for an animation, and for a file on every file system."""


class _Table(BaseModel):
    """A TOML table. Values are not coerced, so `loop = "no"` is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, strict=True)


class ClipSettings(_Table):
    """One table under `clips`. docs/move-sets.md describes the keys."""

    prompt: str
    seconds: float | None = Field(None, ge=MIN_LOOP_SECONDS, le=MAX_SECONDS)
    loop: bool = False
    speed: float | None = Field(None, ge=0, le=MAX_SPEED)
    direction_degrees: float | None = Field(None, ge=-360, le=360)
    turn_degrees: float | None = None
    constraints: list[Any] = []
    seed: int | None = Field(None, ge=0)
    hands: Any = None
    start_in_idle: bool = True
    end_in_idle: bool = True

    @field_validator("prompt")
    @classmethod
    def _check_prompt(cls, prompt: str) -> str:
        validate_prompt(prompt, "the prompt")
        return prompt

    @field_validator("hands")
    @classmethod
    def _check_hands(cls, hands: object) -> dict[str, str]:
        return parse_hand_poses(hands)

    @model_validator(mode="after")
    def _check_idle_options(self) -> Self:
        if self.loop and (keys := self.model_fields_set & {"start_in_idle", "end_in_idle"}):
            raise MogicError(f"{min(keys)} applies only to one-shots, and this clip has loop = true")
        return self

    @property
    def uses_idle_pose(self) -> bool:
        return not self.loop and (self.start_in_idle or self.end_in_idle)


class _FileSettings(_Table):
    clips: dict[str, ClipSettings] = Field(min_length=1, max_length=MAX_CLIP_COUNT)
    idle: Any = "idle"
    seed: int = Field(0, ge=0)
    fps: float = Field(30, ge=10, le=MAX_FPS)
    character: str | None = None
    character_map: Any = None
    root: str = "hips"
    root_rotation: bool = False
    names: str | None = None
    unit: str | None = None


@dataclass(frozen=True)
class Clip:
    """A clip's settings, with its seed resolved and its constraints parsed."""

    settings: ClipSettings
    seed: int
    constraint_set: ConstraintSet

    @property
    def last_constraint_time(self) -> float:
        """The time in seconds of the last constraint that has one, or 0."""
        return max((time for item in self.constraint_set.constraints for time in list_times(item)), default=0)


@dataclass(frozen=True)
class MoveSet:
    """A validated move set.

    Attributes:
        idle: the name of the clip whose first frame is the idle pose, a one-frame motion, or None if no clip needs it.
    """

    clips: Mapping[str, Clip]
    idle: str | Motion | None
    write_options: WriteArguments


def list_times(constraint: Constraint) -> list[float]:
    """Return the times in seconds that `constraint` states."""
    if isinstance(constraint, RootPath):
        return list(constraint.times or ())
    return [constraint.time, constraint.last_time] if isinstance(constraint, JointTarget) else [constraint.time]


def load_move_set(path: Path) -> MoveSet:
    """Read and validate a move set. Paths in it are relative to the directory of `path`.

    Raises:
        MogicError: the file is unreadable or invalid. The message names the key.
    """
    with wrap_errors(f"cannot read {path} as UTF-8 TOML", OSError, UnicodeError, tomllib.TOMLDecodeError):
        if (size := path.stat().st_size) > _MAX_FILE_BYTES:
            raise MogicError(f"the file has {size:,} bytes; the limit is {_MAX_FILE_BYTES:,}")
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    with wrap_errors(str(path)):
        try:
            settings = _FileSettings.model_validate(content)
        except ValidationError as error:
            raise MogicError(_describe_first_error(error)) from error
        clips: dict[str, Clip] = {}
        for name, clip in settings.clips.items():
            with wrap_errors(f"clips.{name}"):
                if not _CLIP_NAME.fullmatch(name):
                    raise MogicError("a name is 1 to 48 letters, digits, '_' and '-', and not reserved by Windows")
                if name.casefold() in map(str.casefold, clips):
                    raise MogicError("the name differs only in case from an earlier one")
                clips[name] = _create_clip(clip, settings.seed, path.parent)
        with wrap_errors("idle"):
            idle = _resolve_idle(settings, path.parent)
        return MoveSet(clips, idle, _get_write_options(settings, path.parent))


def _describe_first_error(error: ValidationError) -> str:
    """An unknown key is reported first, since a misspelled key also leaves a required one missing."""
    first = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    key = ".".join(map(str, first["loc"]))
    if first["type"] == "extra_forbidden":
        table = ClipSettings if len(first["loc"]) > 1 else _FileSettings
        return f"{key}: unknown key; use one of {', '.join(table.model_fields)}"
    if first["type"] == "missing":
        return f"{key}: the key is missing"
    if first["type"] == "value_error":
        return f"{key}: {first['ctx']['error']}"
    reason = "expected a table" if first["type"] in ("model_type", "dict_type") else first["msg"]
    return f"{key} = {first['input']!r:.40}: {reason}"


def _create_clip(settings: ClipSettings, default_seed: int, directory: Path) -> Clip:
    with wrap_errors("constraints"):
        constraints = parse_constraints(settings.constraints, directory)
    constraint_set = ConstraintSet(constraints, settings.speed, settings.direction_degrees, settings.turn_degrees)
    apply_prompt(constraint_set, settings.prompt)
    clip = Clip(settings, default_seed if settings.seed is None else settings.seed, constraint_set)
    margin = MIN_TRANSITION_SECONDS if settings.end_in_idle and not settings.loop else 0
    if settings.seconds is not None and clip.last_constraint_time > settings.seconds - margin + 1e-9:
        raise MogicError(
            f"a constraint is at {clip.last_constraint_time:g} s, so seconds must be at least "
            f"{clip.last_constraint_time + margin:g}, not {settings.seconds:g}"
        )
    if settings.start_in_idle and not settings.loop and any(0 in list_times(item) for item in constraints):
        raise MogicError("a constraint at time 0 conflicts with the idle pose; set start_in_idle = false")
    if settings.seconds is not None and constraint_set:
        frame_count = round(settings.seconds * _PLANNING_FPS)
        create_plan(constraint_set, frame_count, _PLANNING_FPS, loop=settings.loop)
    return clip


def _resolve_idle(settings: _FileSettings, directory: Path) -> str | Motion | None:
    if not isinstance(settings.idle, str):
        try:
            (keyframe,) = parse_constraints([{"type": "keyframe", "time": 0, "pose": settings.idle}], directory)
        except MogicError as error:
            raise MogicError(str(error.__cause__)) from error
        assert isinstance(keyframe, Keyframe)
        return keyframe.standard_pose
    if "idle" not in settings.model_fields_set and not any(clip.uses_idle_pose for clip in settings.clips.values()):
        return None
    if settings.idle not in settings.clips or not settings.clips[settings.idle].loop:
        raise MogicError(
            f"one-shots start and end in the idle pose, but no clip {settings.idle!r} has loop = true; "
            'add one, or set idle to the name of another loop or to { file = "pose.bvh", time = 0 }'
        )
    return settings.idle


def _get_write_options(settings: _FileSettings, directory: Path) -> WriteArguments:
    joint_map = settings.character_map
    if not isinstance(joint_map, str | dict | None):
        raise MogicError(f"character_map = {joint_map!r:.40}: expected a table or the path of a JSON file")
    joint_map = directory / joint_map if isinstance(joint_map, str) else joint_map
    return WriteArguments(
        fps=settings.fps,
        character=None if settings.character is None else directory / settings.character,
        character_map=joint_map,  # type: ignore[typeddict-item]  # WriteOptions reads a path.
        root=settings.root,
        root_rotation=settings.root_rotation,
        names=settings.names,
        unit=settings.unit,
    )
