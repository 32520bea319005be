"""The options of writers, and the motion as they receive it."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mogic.animation import Motion, Skeleton
from mogic.animation.fingers import find_hand_rigs
from mogic.animation.geometry import compute_heading, rotate_about_y, smooth_signal
from mogic.animation.hand_poses import SIDES, apply_hand_poses, infer_hand_poses, parse_hand_poses
from mogic.animation.humanoid import JOINT_NAMES
from mogic.animation.motion import validate_fps
from mogic.animation.retargeting import convert_to_canonical, is_same_rig, retarget
from mogic.animation.soles import lift_oversized_feet
from mogic.constraints import JointTarget
from mogic.errors import MogicError, MogicWarning
from mogic.files import StrPath
from mogic.io.read_options import ReadOptions
from mogic.registry import JointTargetLike

_MIXAMO = (
    "Hips LeftUpLeg RightUpLeg Spine LeftLeg RightLeg Spine1 LeftFoot RightFoot Spine2 LeftToeBase RightToeBase Neck "
    "LeftShoulder RightShoulder Head LeftArm RightArm LeftForeArm RightForeArm LeftHand RightHand"
)
BONE_NAMES = {"smpl": JOINT_NAMES, "mixamo": tuple(f"mixamorig:{name}" for name in _MIXAMO.split())}
ROOT_BONE = "Root"
UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
ROOTS = ("hips", "bone", "in-place")
_YAW_SMOOTHING_SECONDS = 0.25


@dataclass(frozen=True)
class WriteOptions:
    """Each applies to the formats that can hold it.

    Attributes:
        fps: resample to this frame rate.
        names: "smpl" or "mixamo": retarget to the standard 22 joints under these names. None keeps the motion's rig.
        unit: "m", "cm", "mm" or "in", for BVH. None keeps the source file's unit, or else uses metres.
        root: what carries the travel: the "hips", a root "bone" of its own, or nothing, which is "in-place".
        root_rotation: whether the root bone also carries the change of heading. It requires `root="bone"`.
        hands: a hand pose, or one for each side (see `parse_hand_poses`). It replaces the motion's own finger motion.
            None keeps that; a character's fingers that nothing drives get the pose that the motion's text implies.
        targets: `JointTarget`s that the character must reach.
        character: a rigged humanoid as `.glb` or `.fbx`, or a skeleton as `.bvh`, instead of the standard skeleton.
        character_map: standard joint names to the character's, or a JSON file of them, for undetected joints.
        smpl_model: an SMPL, SMPL-H or SMPL-X model as `.npz`, for parameters that fit its rest pose.
    """

    fps: float | None = None
    names: str | None = None
    unit: str | None = None
    root: str = "hips"
    character: StrPath | None = None
    character_map: Mapping[str, str | int] | None = None
    smpl_model: StrPath | None = None
    root_rotation: bool = False
    hands: str | Mapping[str, str] | None = None
    targets: Sequence[JointTargetLike] = ()

    def __post_init__(self) -> None:
        if self.fps is not None:
            validate_fps(self.fps)
        for name, choices in (("names", BONE_NAMES), ("unit", UNITS), ("root", ROOTS)):
            if getattr(self, name) is None and name != "root":
                continue
            if (value := str(getattr(self, name)).lower()) not in choices:
                raise MogicError(f"{name} is {value!r}; use one of {', '.join(choices)}")
            object.__setattr__(self, name, value)
        if self.root_rotation and self.root != "bone":
            raise MogicError(f"root_rotation requires a root bone (--root bone), but root is {self.root!r}")
        object.__setattr__(self, "hands", parse_hand_poses(self.hands) or None)
        if not isinstance(self.targets, Sequence) or not all(isinstance(item, JointTarget) for item in self.targets):
            raise MogicError(f"targets must be a list of JointTarget, not {self.targets!r:.60}")
        reading = ReadOptions(joint_map=self.character_map, body_model=self.smpl_model)
        object.__setattr__(self, "character_map", reading.joint_map)

    @property
    def hand_poses(self) -> dict[str, str]:
        """The pose of each side that `hands` names."""
        return parse_hand_poses(self.hands)


class Export:
    """A motion made ready for writing. A preview's writer calls `report_progress`, from 0 to 1, at each frame."""

    def __init__(
        self, motion: Motion, options: WriteOptions, report_progress: Callable[[float], object] = lambda _: None
    ) -> None:
        self.options = options
        self.report_progress = report_progress
        if options.names is not None and options.character is None and motion.has_rotations:
            motion = convert_to_canonical(motion)
        if options.hands and options.character is None:
            motion = self._pose_hands(motion, {})
        self._with_root_motion = motion if options.fps is None else motion.resample(options.fps)
        self.motion = self._apply_root_mode(self._with_root_motion)

    def retarget(self, skeleton: Skeleton) -> Motion:
        """Return `motion` on a character's `skeleton`, with the hand poses and the targets of the options."""
        source = self._with_root_motion
        motion = retarget(source, skeleton, self.options.targets)
        default_poses = {}
        if not is_same_rig(source, skeleton):
            if not str(self.options.character).lower().endswith(".bvh"):  # BVH has no soles, and no reliable floor.
                motion = lift_oversized_feet(motion)
            hands = dict(zip(SIDES, find_hand_rigs(skeleton), strict=True))
            default_poses = {
                side: pose
                for side, pose in infer_hand_poses(source.text).items()
                if (hand := hands[side]) and hand.is_at_rest(motion.rig)
            }
        return self._apply_root_mode(self._pose_hands(motion, default_poses))

    @property
    def canonical_names(self) -> tuple[str, ...]:
        """The names under which a canonical skeleton's 22 joints are written."""
        if self.options.names is None and self.motion.has_rotations and self.motion.skeleton.is_canonical:
            return tuple(self.motion.skeleton.names)
        return BONE_NAMES[self.options.names or "smpl"]

    @cached_property
    def keys(self) -> Motion:
        """The frames relative to the root bone, if any. Players wrap at the last key, so a loop ends with its first."""
        closed = self.motion.close_loop()
        if self.root_path is None:
            return closed
        return closed.transform(-self.root_yaw, -rotate_about_y(self.root_path, -self.root_yaw))

    @cached_property
    def root_path(self) -> np.ndarray | None:
        """The position (keys, 3) of the root bone, if there is one."""
        if self.options.root != "bone":
            return None
        path = self.motion.compute_root_path()
        return path if self.motion.cycle is None else np.vstack([path, path[0] + self.motion.cycle_displacement])

    @cached_property
    def root_yaw(self) -> np.ndarray:
        """The root bone's angle (keys,) about Y in radians, unwrapped: the smoothed heading, less its first value."""
        motion = self.motion
        key_count = len(motion) + (motion.cycle is not None)
        if not self.options.root_rotation:
            return np.zeros(key_count)
        cycle_count = 0 if motion.cycle is None else math.ceil(2 / motion.seconds)  # Beyond the filters' support.
        joints = motion.repeat_cycles(2 * cycle_count + 1, -cycle_count)
        heading = smooth_signal(compute_heading(joints, motion.fps), _YAW_SMOOTHING_SECONDS * motion.fps)
        heading = heading[cycle_count * len(motion) :][:key_count]
        return heading - heading[0]

    def get_metadata(self) -> dict[str, Any]:
        """What a game needs beside the frames."""
        motion = self._with_root_motion
        return {"text": motion.text, "loop": motion.cycle is not None, "foot_contacts": motion.foot_contacts()}

    def _apply_root_mode(self, motion: Motion) -> Motion:
        return motion.remove_root_motion() if self.options.root == "in-place" else motion

    def _pose_hands(self, motion: Motion, default_poses: Mapping[str, str]) -> Motion:
        poses = {**default_poses, **self.options.hand_poses}
        if not poses:
            return motion
        if not any(find_hand_rigs(motion.skeleton)):
            message = "hands is ignored, because the skeleton has no finger joints; use a --character that has them"
            warnings.warn(message, MogicWarning, stacklevel=2)
            return motion
        return Motion.from_rig(apply_hand_poses(motion.rig, poses), motion.fps, motion.text, motion.cycle)
