"""Parsing BVH text. Frames are streamed in batches, since the libraries build an object per joint and frame."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import numpy as np

from mogic.animation.motion import MAX_FRAMES
from mogic.errors import MogicError, wrap_errors
from mogic.io.bvh.channels import Joint, decode_rotations

LOOP_FRAME_TIME_DECIMALS = 12
"""BVH has no metadata, so a loop is marked by a Frame Time with this many decimals, and repeats its first frame."""
_MAX_JOINTS = 2000
_MAX_TRANSFORMS = 2**27
_MAX_HEADER_CHARACTERS = 2**22
_BATCH_VALUE_COUNT = 200_000
_MOTION = re.compile(
    r"^[ \t]*MOTION\s+Frames\s*:\s*(\d{1,18})\s+Frame\s*Time\s*:\s*(\S+)", re.IGNORECASE | re.MULTILINE
)
_TOKEN = re.compile(
    r"(?:ROOT|JOINT)\b[ \t]*(?P<name>[^{\r\n]*)|(?P<end>End\s+Site)[^{\r\n]*|(?P<close>\})"
    r"|OFFSET(?P<offset>(?:\s+[^\s}]+){3})|CHANNELS\s+\d+(?P<channels>(?:\s+[XYZ](?:position|rotation|scale))*)",
    re.IGNORECASE,
)


@dataclass
class BvhFile:
    """A file's content, in its own unit and axes.

    Attributes:
        hierarchy: the text before the MOTION section.
        rotations: float32 (T, J, 4) local rotations.
        positions: for each joint with position channels, their values (T, 3). A missing channel holds the offset.
        has_scale: whether a scale channel differs from 1.
    """

    hierarchy: str
    joints: list[Joint]
    rotations: np.ndarray
    positions: dict[int, np.ndarray] = field(default_factory=dict)
    fps: float = 0
    has_loop_marker: bool = False
    has_scale: bool = False


def parse_bvh(path: Path, require_frames: bool = True) -> BvhFile:
    """Read a BVH file.

    Raises:
        MogicError: the file is truncated, malformed or past a limit.
    """
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        header = file.read(_MAX_HEADER_CHARACTERS)
        if not (motion := _MOTION.search(header)):
            raise MogicError("the file is truncated or not BVH: there is no MOTION section with Frames and Frame Time")
        hierarchy = header[: motion.start()].strip()
        joints = parse_hierarchy(hierarchy)
        declared_count = int(motion[1])
        _check_frame_count(declared_count, len(joints))
        frame_count = sum(1 for _ in _iterate_rows(file, motion.end()))
        _check_frame_count(frame_count, len(joints))
        bvh = BvhFile(hierarchy, joints, np.empty((frame_count, len(joints), 4), np.float32))
        if frame_count == 0 and not require_frames:
            return bvh
        if frame_count == 0 or declared_count == 0:
            raise MogicError("the file is truncated or has no frames")
        if frame_count < declared_count - 1:  # Exporters often count one frame more or fewer than they write.
            raise MogicError(f"the file is truncated: it declares {declared_count} frames and holds {frame_count}")
        frame_time = motion[2].replace(",", ".")
        bvh.fps = _parse_frame_time(frame_time)
        bvh.has_loop_marker = len(frame_time.partition(".")[2]) == LOOP_FRAME_TIME_DECIMALS
        _read_frames(bvh, _iterate_rows(file, motion.end()))
    return bvh


def parse_hierarchy(text: str) -> list[Joint]:
    """Parse the text before the MOTION section into joints, each after its parent."""
    joints: list[Joint] = []
    open_joints = [-1]
    column_count = 0
    for token in _TOKEN.finditer(text):
        if token["name"] is not None or token["end"]:
            name = (token["name"] or "").strip().encode(errors="surrogateescape").decode(errors="replace")
            joints.append(Joint(name, open_joints[-1], token.start()))
            open_joints.append(len(joints) - 1)
            if len(joints) > _MAX_JOINTS:
                raise MogicError(f"the hierarchy has over {_MAX_JOINTS} joints")
            continue
        if len(open_joints) == 1:
            raise MogicError(f"the hierarchy is malformed: {token[0].split()[0]!r} is outside every joint")
        joint = joints[open_joints[-1]]
        if token["close"]:
            open_joints.pop()
        elif token["offset"]:
            with wrap_errors(f"the OFFSET of joint {joint.name!r} is malformed", ValueError):
                joint.offset = np.array(token["offset"].replace(",", ".").split(), float)
            if not (np.abs(joint.offset) < 1e9).all():
                raise MogicError(f"the OFFSET of joint {joint.name!r} is out of range: {joint.offset}")
        else:
            names = token["channels"].lower().split()
            if joint.channels or len(set(names)) < len(names):
                raise MogicError(f"the hierarchy is malformed: joint {joint.name!r} repeats a channel")
            joint.channels = {name: column for column, name in enumerate(names, column_count)}
            column_count += len(names)
    if not joints or open_joints != [-1]:
        raise MogicError("the hierarchy is malformed: its braces do not match")
    return joints


def scale_offsets(hierarchy: str, factor: float) -> str:
    """Multiply every OFFSET in a hierarchy's text by `factor`."""

    def scale_token(token: re.Match[str]) -> str:
        if not token["offset"]:
            return token[0]
        return "OFFSET " + " ".join(
            f"{float(value) * factor:.6f}" for value in token["offset"].replace(",", ".").split()
        )

    return _TOKEN.sub(scale_token, hierarchy)


def _check_frame_count(frame_count: int, joint_count: int) -> None:
    if frame_count > (limit := min(MAX_FRAMES, _MAX_TRANSFORMS // joint_count)):
        raise MogicError(f"the file has {frame_count:,} frames, and the limit for {joint_count} joints is {limit:,}")


def _iterate_rows(file: TextIO, start: int) -> Iterator[str]:
    file.seek(0)
    file.read(start)
    return (row for line in file if (row := line.strip(" \t\n\f\v\0\x1a")) and not row.isspace())


def _parse_frame_time(text: str) -> float:
    """Return the frame rate. Frame times are written with few digits: .03333 means 30 fps."""
    with wrap_errors("the Frame Time is malformed", ValueError):
        frame_time = float(text)
    if not 1e-9 < frame_time < 1e3:
        raise MogicError(f"the Frame Time is {text:.40}")
    fps = 1 / frame_time
    tolerance = min(10.0 ** -len(text.partition(".")[2]), 0.011 * frame_time)
    return round(fps) if round(fps) > 0 and abs(1 / round(fps) - frame_time) < tolerance else round(fps, 4)


def _read_frames(bvh: BvhFile, rows: Iterator[str]) -> None:
    joints = bvh.joints
    column_count = sum(len(joint.channels) for joint in joints)
    if column_count == 0:
        raise MogicError("the hierarchy has no channels")
    scale_columns = [column for joint in joints for column in joint.scale_columns]
    start = 0
    for batch in itertools.batched(rows, max(1, _BATCH_VALUE_COUNT // (column_count + len(joints))), strict=False):
        with wrap_errors(f"the frames from {start} on are truncated or malformed", ValueError):
            values = np.loadtxt([row.replace(",", ".") for row in batch], ndmin=2, comments=None)
        if values.shape[1] != column_count:
            raise MogicError(
                f"the file is truncated or malformed: it declares {column_count} channels, and frame {start} has "
                f"{values.shape[1]} numbers"
            )
        values[~(np.abs(values) < 1e9)] = np.nan
        frames = slice(start, start + len(values))
        bvh.rotations[frames] = decode_rotations(joints, values)
        bvh.has_scale |= not np.allclose(values[:, scale_columns], 1, atol=1e-3)
        for index, joint in enumerate(joints):
            if columns := joint.position_columns:
                positions = np.tile(joint.offset, (len(values), 1))
                positions[:, list(columns)] = values[:, list(columns.values())]
                # Constant channels stay a broadcast view, so six channels on every joint cost no memory.
                stored = bvh.positions.setdefault(index, np.broadcast_to(positions[0], (len(bvh.rotations), 3)))
                if not np.array_equal(stored[frames], positions):
                    bvh.positions[index] = stored if stored.flags.writeable else stored.copy()
                    bvh.positions[index][frames] = positions
        start = frames.stop
