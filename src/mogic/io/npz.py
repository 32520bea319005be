"""The native motion file.

Format 1 has `joints`, `fps` and `up`, and `text` and a cycle if there are any. Format 2 adds `format_version`, and
for a motion with rotations, its skeleton and local transforms.
"""

import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, FiniteFloat

from mogic.animation import Motion, RigAnimation, Skeleton
from mogic.animation.binding import compute_humanoid_joints
from mogic.animation.humanoid import JOINT_COUNT, JOINT_NAMES
from mogic.animation.skeleton import FileSpace
from mogic.errors import MogicError, MogicWarning, wrap_errors
from mogic.io import arrays
from mogic.io.bvh.parser import parse_hierarchy
from mogic.io.bvh.source import BvhSource
from mogic.io.containers import read_arrays
from mogic.io.export import Export
from mogic.io.read_options import ReadOptions, Track

FORMAT_VERSION = 2
_CYCLE_KEYS = ("cycle_x", "cycle_z", "cycle_y")
_JOINT_TOLERANCE = 1e-3


class _SkeletonRecord(BaseModel):
    """The attributes of a skeleton that are stored as JSON, under the key `skeleton`."""

    names: list[str]
    parents: list[int]
    humanoid_joints: dict[str, int]
    translated_joint: int | None
    toe_height: FiniteFloat | None
    metres_per_unit: FiniteFloat
    floor_height: FiniteFloat
    bvh_additive_joints: tuple[int, ...]


def read(path: Path, options: ReadOptions) -> list[Track]:
    """Read a format-2 file exactly. Any other `.npz`, format 1 included, goes to the array reader."""
    if options.key or options.layout or options.joint_map or not _has_format_version(path):
        return arrays.read(path, options)
    entries = read_arrays(path)
    with wrap_errors("invalid native motion file", KeyError, IndexError, TypeError, ValueError):
        if (version := int(entries["format_version"])) > FORMAT_VERSION:
            raise MogicError(
                f"format_version is {version}, and this release reads up to {FORMAT_VERSION}; upgrade mogic"
            )
        joints = np.asarray(entries["joints"], np.float32)
        if joints.shape[1:] != (JOINT_COUNT, 3):
            raise MogicError(f"joints has shape {joints.shape}, not (frames, {JOINT_COUNT}, 3)")
        rig = _decode_rig(entries) if "skeleton" in entries else None
        if rig is not None and not (
            len(rig) == len(joints) and np.allclose(compute_humanoid_joints(rig), joints, atol=_JOINT_TOLERANCE)
        ):
            message = f"{path}: joints no longer matches the stored rotations, so the rotations are ignored"
            warnings.warn(message, MogicWarning, stacklevel=1)
            rig = None
        track = Track(
            joints if rig is None else rig,
            float(entries["fps"]),
            str(entries["text"]) if "text" in entries else None,
            cycle=tuple(float(entries[key]) for key in _CYCLE_KEYS if key in entries) or None,
            up_axis=ReadOptions(up=str(entries["up"])).up,
            metres_per_unit=1,
            stored_joints=joints,
        )
    return [track]


def write(export: Export, path: Path) -> None:
    """Write `export.motion`. Rotations are stored only if the motion has them."""
    motion = export.motion
    with path.open("wb") as file:
        np.savez(file, **encode_positions(motion), **(_encode_rig(motion.rig) if motion.has_rotations else {}))


def encode_positions(motion: Motion) -> dict[str, Any]:
    """Return the entries that every native file has."""
    text = {} if motion.text is None else {"text": motion.text}
    cycle = dict(zip(_CYCLE_KEYS, motion.cycle or (), strict=False))
    return {"joints": motion.joints, "fps": motion.fps, "up": "y", **text, **cycle, "format_version": FORMAT_VERSION}


def _has_format_version(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {"format_version.npy", "joints.npy", "up.npy"} <= set(archive.namelist())
    except zipfile.BadZipFile, NotImplementedError, ValueError:
        return False


def _encode_rig(rig: RigAnimation) -> dict[str, Any]:
    skeleton = rig.skeleton
    source = skeleton.source if isinstance(skeleton.source, BvhSource) else BvhSource("")
    record = _SkeletonRecord(
        names=list(skeleton.names),
        parents=list(skeleton.parents),
        humanoid_joints=dict(skeleton.humanoid_joints),
        translated_joint=skeleton.translated_joint,
        toe_height=skeleton.toe_height,
        metres_per_unit=skeleton.file_space.metres_per_unit,
        floor_height=skeleton.file_space.floor_height,
        bvh_additive_joints=source.additive_joints,
    )
    return {
        "skeleton": record.model_dump_json(),
        "rest_positions": skeleton.rest_positions,
        "rest_rotations": skeleton.rest_rotations,
        "file_axes": skeleton.file_space.axes,
        "bvh_hierarchy": source.hierarchy,
        "local_rotations": rig.local_rotations,
        "translation_joints": np.array(list(rig.translations), int),
        "local_translations": np.reshape(list(rig.translations.values()), (-1, len(rig), 3)).swapaxes(0, 1),
    }


def _decode_rig(entries: Mapping[str, Any]) -> RigAnimation:
    record = _SkeletonRecord.model_validate_json(str(entries["skeleton"]))
    if unknown := set(record.humanoid_joints) - set(JOINT_NAMES):
        raise MogicError(f"humanoid_joints has the unknown joint {unknown.pop()!r}")
    hierarchy = str(entries["bvh_hierarchy"])
    if hierarchy and [joint.parent for joint in parse_hierarchy(hierarchy)] != record.parents:
        raise MogicError("bvh_hierarchy does not match the skeleton")
    skeleton = Skeleton(
        record.names,
        record.parents,
        entries["rest_positions"],
        entries["rest_rotations"],
        record.humanoid_joints,
        record.translated_joint,
        record.toe_height,
        FileSpace(record.metres_per_unit, np.reshape(entries["file_axes"], (3, 3)), record.floor_height),
        BvhSource(hierarchy, record.bvh_additive_joints) if hierarchy else None,
    )
    translations = zip(entries["translation_joints"], entries["local_translations"].swapaxes(0, 1), strict=True)
    return RigAnimation(skeleton, entries["local_rotations"], dict(translations))
