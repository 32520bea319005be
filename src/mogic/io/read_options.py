"""The options of readers, and the tracks that they return."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np

from mogic.animation.binding import compute_humanoid_joints
from mogic.animation.geometry import UP
from mogic.animation.humanoid import JOINT_NAMES, OPTIONAL_JOINTS, REQUIRED_JOINTS, TOES
from mogic.animation.motion import MAX_FRAMES, Cycle, Motion, create_cycle, validate_fps
from mogic.animation.normalization import (
    UP_AXIS_ROTATIONS,
    estimate_floor_height,
    estimate_metres_per_unit,
    find_nearest_up_axis,
    is_right_handed,
)
from mogic.animation.rig import RigAnimation
from mogic.animation.skeleton import FileSpace
from mogic.errors import MogicError, wrap_errors
from mogic.files import StrPath
from mogic.io.up_axis import estimate_up_axis

_SAMPLE_FRAME_COUNT = 500
_MAX_TOE_HEIGHT = 0.06
_MAX_COORDINATE = 1e9


@dataclass(frozen=True)
class ReadOptions:
    """Options of all readers. One that is set overrides what the file states.

    Attributes:
        fps: the frame rate of the file.
        up: "y", "z" or "x", perhaps with a minus, where the body does not show it.
        layout: the joint order of an array, by name.
        joint_map: our joints' names to the file's: names for BVH, indices for arrays.
        key: the entry to read in a file with several arrays, with "/" between nested names.
        body_model: an SMPL, SMPL-H or SMPL-X model as `.npz`, or a directory of them, for exact joints.
        animation: the name of the clip to read, in a file of several.
    """

    fps: float | None = None
    up: str | None = None
    layout: str | None = None
    joint_map: Mapping[str, str | int] | None = None
    key: str | None = None
    body_model: StrPath | None = None
    animation: str | None = None

    def __post_init__(self) -> None:
        if self.fps is not None:
            validate_fps(self.fps)
        if self.up is not None and self.up.lower() not in UP_AXIS_ROTATIONS:
            raise MogicError(f"the up axis is {self.up!r}; use one of {', '.join(UP_AXIS_ROTATIONS)}")
        if self.body_model is not None and not Path(self.body_model).exists():
            raise MogicError(f"there is no body model {self.body_model}")
        if isinstance(path := self.joint_map, str | Path):
            with wrap_errors(f"cannot read the joint map {path} as a JSON object", OSError, ValueError, TypeError):
                object.__setattr__(
                    self,
                    "joint_map",
                    dict(json.loads(Path(path).read_bytes(), object_pairs_hook=_build_unique_mapping)),
                )
        if unknown := set(self.joint_map or ()) - set(JOINT_NAMES):
            raise MogicError(
                f"the joint map has {unknown.pop()!r}; its keys are {', '.join(REQUIRED_JOINTS + OPTIONAL_JOINTS)}"
            )
        limb_joints = {name: str(joint) for name, joint in (self.joint_map or {}).items() if name in REQUIRED_JOINTS}
        for first, second in combinations(limb_joints, 2):
            if limb_joints[first] == limb_joints[second]:
                raise MogicError(f"the joint map assigns both {first} and {second} to joint {limb_joints[first]}")

    def resolve_fps(self, stated_fps: float | None) -> float:
        """Return the `fps` option if it is set, and otherwise the rate that the file states."""
        if (fps := stated_fps if self.fps is None else self.fps) is None:
            raise MogicError("the file states no frame rate ('fps'); give one with --source-fps")
        return validate_fps(fps)


@dataclass(frozen=True)
class Track:
    """One person's animation as a reader returns it, in the file's unit and axes. Frames may be NaN.

    Attributes:
        animation: joint positions (T, 22, 3), or a rig whose skeleton has `humanoid_joints`.
        up_axis: the up axis that the file states, a key of `UP_AXIS_ROTATIONS`. None estimates it from the body.
        up_hint: the direction (3,) that is usually up in this format, if not Y.
        metres_per_unit: the unit that the file states. None estimates it from the legs.
        estimate_floor: whether the floor may be at a height other than 0.
        name: the clip's name, in a file of several.
        has_closing_frame: the file marks the rig's animation as a loop whose last frame starts the next cycle.
        stored_joints: the rig's standard joints, if the file holds them too.
    """

    animation: np.ndarray | RigAnimation
    fps: float
    text: str | None = None
    _: KW_ONLY
    cycle: Cycle | None = None
    up_axis: str | None = None
    up_hint: np.ndarray | None = None
    metres_per_unit: float | None = None
    estimate_floor: bool = False
    name: str | None = None
    has_closing_frame: bool = False
    stored_joints: np.ndarray | None = None

    @property
    def rig(self) -> RigAnimation | None:
        """The rig, if the file has rotations."""
        return self.animation if isinstance(self.animation, RigAnimation) else None

    @cached_property
    def joints(self) -> np.ndarray:
        """The standard joints (T, 22, 3). A frame in which any joint of the rig is NaN is NaN."""
        if not isinstance(self.animation, RigAnimation):
            return self.animation
        if self.stored_joints is not None:
            return self.stored_joints
        joints = compute_humanoid_joints(self.animation)
        joints[~self.animation.find_finite_frames() | ~(np.abs(joints) < _MAX_COORDINATE).all(axis=(1, 2))] = np.nan
        return joints

    def to_motion(self, start: int = 0, end: int | None = None) -> Motion:
        """Return frames `start` up to `end` of a normalized track. They must be finite."""
        joints = self.joints[start:end]
        cycle = self.cycle if len(joints) == len(self.joints) else None
        if self.rig is None:
            return Motion(joints, self.fps, self.text, cycle)
        return Motion.from_rig(self.rig[start:end], self.fps, self.text, cycle, joints=joints)

    def normalize(self, options: ReadOptions) -> Track:
        """Convert to metres, right-handed axes with Y up, and a floor at 0. A rig's skeleton records the conversion."""
        if not 1 <= len(self.animation) <= MAX_FRAMES:
            raise MogicError(f"the file has {len(self.animation):,} frames, and a motion has 1 to {MAX_FRAMES:,}")
        is_stated = (options.up or self.up_axis) and self.metres_per_unit and not self.estimate_floor
        rig = self.rig
        animation: np.ndarray | RigAnimation
        if rig is None:
            joints = _mask_overflow(self.joints)
            space = self._estimate_space(joints, np.eye(3), options)
            animation = (space.metres_per_unit * joints) @ space.axes.T - space.floor_height * UP
        else:
            if is_stated:
                space = FileSpace(
                    self.metres_per_unit or 1, UP_AXIS_ROTATIONS[(options.up or self.up_axis or "y").lower()]
                )
            else:
                rig, space = self._estimate_rig_space(rig, options)
            if space.metres_per_unit != 1 or space.floor_height or not np.array_equal(space.axes, np.eye(3)):
                rig = rig.to_world_space(space)
            animation = rig
        cycle = self.cycle
        if rig is not None and self.has_closing_frame and (cycle := _measure_cycle(rig)) is not None:
            animation = rig[:-1]
        return Track(
            animation,
            options.resolve_fps(self.fps),
            self.text,
            cycle=cycle,
            up_axis="y",
            metres_per_unit=1,
            name=self.name,
            stored_joints=self.stored_joints if rig is self.rig else None,
        )

    def _estimate_space(self, joints: np.ndarray, reflection: np.ndarray, options: ReadOptions) -> FileSpace:
        """Complete what the file states, from `joints` (T, 22, 3), to which `reflection` has been applied."""
        scale = self.metres_per_unit or estimate_metres_per_unit(joints)
        expected_axis = "y" if self.up_hint is None else find_nearest_up_axis(reflection @ self.up_hint)
        rotation = UP_AXIS_ROTATIONS[
            (options.up or self.up_axis or estimate_up_axis(scale * joints, expected_axis)).lower()
        ]
        floor_height = estimate_floor_height(scale * joints @ rotation.T) if self.estimate_floor else 0
        return FileSpace(scale, rotation @ reflection, floor_height)

    def _estimate_rig_space(self, rig: RigAnimation, options: ReadOptions) -> tuple[RigAnimation, FileSpace]:
        """Return the rig, with the toe height that its frames show, and its coordinate system."""
        finite = np.flatnonzero(rig.find_finite_frames())
        sample = rig[finite[:: len(finite) // _SAMPLE_FRAME_COUNT + 1]]
        joints = _mask_overflow(compute_humanoid_joints(sample))
        points = {name: joints[:, JOINT_NAMES.index(name)] for name in rig.skeleton.humanoid_joints}
        reflection = np.eye(3)
        if (
            not (self.up_axis and self.metres_per_unit)
            and not rig.skeleton.is_canonical
            and not is_right_handed(points)
        ):
            reflection = np.diag([-1.0, 1, 1])
            joints = _mask_overflow(compute_humanoid_joints(sample.to_world_space(FileSpace(axes=reflection))))
        space = self._estimate_space(joints, reflection, options)
        if self.estimate_floor and not rig.skeleton.is_canonical:
            # A capture shows how high its planted toes are more reliably than its rest pose does.
            heights = space.metres_per_unit * joints[:, TOES] @ (space.axes @ reflection)[1] - space.floor_height
            if abs(toe_height := float(np.nanpercentile(heights.min(axis=1), 20))) < _MAX_TOE_HEIGHT:
                rig = replace(rig, skeleton=replace(rig.skeleton, toe_height=toe_height))
        return rig, space


def _build_unique_mapping(pairs: list[tuple[str, str | int]]) -> dict[str, str | int]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise MogicError(f"the key {repeated[0]!r} appears more than once")
    return dict(pairs)


def _measure_cycle(rig: RigAnimation) -> Cycle | None:
    """Return the displacement from the first frame to the last, if the two have the same pose."""
    first, last = compute_humanoid_joints(rig[np.array([0, -1])]).astype(np.float64)
    travel = (last - first).mean(axis=0).round(6)
    return create_cycle(travel) if len(rig) > 1 and np.allclose(last - first, travel, atol=1e-3) else None


def _mask_overflow(joints: np.ndarray) -> np.ndarray:
    return np.where(np.abs(joints) < _MAX_COORDINATE, joints, np.nan)
