"""The JSON form of constraints: a list of objects, each with a "type" and its constructor's arguments."""

import json
from collections.abc import Iterable
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

import numpy as np

from mogic.animation import STANDARD_SKELETON, Motion
from mogic.animation.humanoid import JOINT_COUNT, PELVIS
from mogic.constraints.definitions import (
    MAX_CONSTRAINT_COUNT,
    Constraint,
    JointTarget,
    Keyframe,
    RootPath,
    Waypoint,
    validate_number,
)
from mogic.errors import MogicError, wrap_errors
from mogic.files import StrPath

_TYPES: dict[str, type[Constraint]] = {
    "waypoint": Waypoint,
    "root_path": RootPath,
    "keyframe": Keyframe,
    "joint_target": JointTarget,
}
_MAX_FILE_BYTES = 64 * 2**20


def load_constraints(path: StrPath) -> list[Constraint]:
    """Read constraints from a JSON file. A keyframe's file is relative to the directory of `path`.

    Raises:
        MogicError: the file is unreadable or larger than 64 MiB, or a constraint is invalid.
    """
    path = Path(path)
    with wrap_errors(f"cannot read constraints from {path}", OSError, ValueError, RecursionError):
        if (size := path.stat().st_size) > _MAX_FILE_BYTES:
            raise MogicError(f"the file has {size:,} bytes; the limit is {_MAX_FILE_BYTES:,}")
        return parse_constraints(json.loads(path.read_bytes()), path.parent)


def parse_constraints(value: object, directory: StrPath | None = None) -> list[Constraint]:
    """Build constraints from decoded JSON.

    Args:
        value: a list of objects.
        directory: what the paths of keyframe files are relative to; by default the working directory.

    Raises:
        MogicError: a constraint is invalid. The message gives its number, counted from 1.
    """
    if not isinstance(value, list):
        raise MogicError(f"expected a JSON list of constraints, not {value!r:.60}")
    if len(value) > MAX_CONSTRAINT_COUNT:
        raise MogicError(f"there are {len(value):,} constraints; the limit is {MAX_CONSTRAINT_COUNT:,}")
    motions: dict[tuple[Path, str | None], Motion] = {}
    constraints = []
    for number, item in enumerate(value, 1):
        with wrap_errors(f"constraint {number}"):
            name = item.get("type") if isinstance(item, dict) else None
            if not isinstance(name, str) or name not in _TYPES:
                raise MogicError(f'expected an object whose "type" is one of {", ".join(_TYPES)}; not {item!r:.60}')
            kind = _TYPES[name]
            required = [field.name for field in fields(kind) if field.default is MISSING]
            optional = [field.name for field in fields(kind) if field.default is not MISSING]
            arguments = {key: argument for key, argument in item.items() if key != "type"}
            _validate_keys(arguments, required, optional, name)
            if kind is Keyframe:
                arguments["pose"] = _parse_pose(arguments["pose"], Path(directory or "."), motions)
            constraints.append(kind(**arguments))
    return constraints


def serialize_constraints(constraints: Iterable[Constraint]) -> list[dict[str, Any]]:
    """Return the JSON form of `constraints`. A keyframe's pose is written inline, on the standard skeleton."""
    names = {kind: name for name, kind in _TYPES.items()}
    items = []
    for constraint in constraints:
        item: dict[str, Any] = {"type": names[type(constraint)]}
        for field in fields(constraint):
            if isinstance(constraint, Keyframe) and field.name == "pose":
                pose = constraint.standard_pose
                item["pose"] = {
                    "pelvis_position": pose.joints[0, PELVIS].tolist(),
                    "local_rotations": pose.local_rotations[0].tolist(),
                }
            elif (value := getattr(constraint, field.name)) is not None:
                item[field.name] = np.asarray(value).tolist()
        items.append(item)
    return items


def _validate_keys(item: dict[str, Any], required: list[str], optional: list[str], name: str) -> None:
    if unknown := [key for key in item if key not in required + optional]:
        raise MogicError(
            f"{name} has the unknown key {unknown[0]!r:.40}; its keys are {', '.join(required + optional)}"
        )
    if missing := [key for key in required if key not in item]:
        raise MogicError(f"{name} lacks the key {missing[0]!r}")


def _parse_pose(value: object, directory: Path, motions: dict[tuple[Path, str | None], Motion]) -> Motion:
    """Return the one-frame motion that `value` describes. `motions` caches the files that were read."""
    if not isinstance(value, dict):
        raise MogicError(f'pose must be an object such as {{"file": "idle.bvh", "time": 0}}, not {value!r:.60}')
    if "local_rotations" in value:
        _validate_keys(value, ["pelvis_position", "local_rotations"], [], "pose")
        expected = f"pose needs a pelvis_position (x, y, z) and {JOINT_COUNT} local_rotations (x, y, z, w)"
        with wrap_errors(expected, TypeError, ValueError, OverflowError):
            position = np.asarray_chkfinite(value["pelvis_position"], float).reshape(1, 3)
            rotations = np.asarray_chkfinite(value["local_rotations"], float).reshape(1, JOINT_COUNT, 4)
        return Motion.from_local_rotations(STANDARD_SKELETON, rotations, {PELVIS: position}, 20)
    _validate_keys(value, ["file"], ["time", "animation"], "pose")
    for name in ("file", "animation"):
        if not isinstance(value.get(name, ""), str):
            raise MogicError(f"pose {name} must be a string, not {value[name]!r:.40}")
    key = (directory / value["file"], value.get("animation"))
    if key not in motions:
        motions[key] = Motion.load(key[0]) if key[1] is None else Motion.load(key[0], animation=key[1])
    motion = motions[key]
    time = validate_number(value.get("time", 0), f"the pose time in {value['file']}", 0, motion.seconds)
    frame = min(round(time * motion.fps), len(motion) - 1)
    return motion.select_frames(frame, frame + 1)
