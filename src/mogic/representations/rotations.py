"""The rotation representation: 142 features a frame, in which bones are rigid by construction.

The root lies on the floor under the pelvis. Its path and heading are smoothed, so that sway is part of the pose.

| Columns | Row t holds                                                                         |
| ------- | ----------------------------------------------------------------------------------- |
| 0:3     | the root's yaw and step from frame t to t + 1, as in the position representation    |
| 3:6     | the pelvis in the root's frame                                                      |
| 6:138   | each joint's global rotation in the root's frame, as the images of the X and Y axes |
| 138:142 | 1 where a joint of `CONTACT_JOINTS` is planted from frame t to t + 1                |
"""

from typing import Any, NamedTuple

import numpy as np

from mogic.animation import STANDARD_SKELETON, Motion
from mogic.animation.geometry import HORIZONTAL, compute_heading, rotate_about_y, smooth_signal
from mogic.animation.humanoid import (
    ANKLES,
    JOINT_COUNT,
    OPPOSITE,
    PARENTS,
    PELVIS,
    T_POSE_BONES,
    TOES,
    accumulate_bone_vectors,
)
from mogic.animation.retargeting import retarget
from mogic.animation.rig import RigAnimation
from mogic.constraints.poses import PoseSequence
from mogic.representations.root import ROOT, RootTrajectory, decode_root, encode_root

FEATURE_COUNT = 142
PELVIS_OFFSET = slice(3, 6)
JOINT_AXES = slice(6, 138)
CONTACTS = slice(138, FEATURE_COUNT)
CONTACT_JOINTS = ANKLES + TOES

BONE_WEIGHTS = accumulate_bone_vectors(
    np.zeros(3), (np.arange(JOINT_COUNT)[:, None] == np.array(PARENTS))[..., None] * T_POSE_BONES
).T.astype(np.float32)
"""Forward kinematics as a linear map (axis, joint, ancestor): how far a joint lies along each axis of its ancestors."""

_PATH_SMOOTHING_SECONDS = 0.2
_HEADING_SMOOTHING_SECONDS = 0.13
"""Together with the smoothing in `compute_heading`, this equals the path's."""
_CONTACT_SPEED = 0.2
_CONTACT_SPEED_PER_PACE = 0.15
"""A planted joint moves slower than `_CONTACT_SPEED` m/s plus this fraction of the body's speed."""
_MAX_CONTACT_HEIGHT = 0.3
"""Above the body's lowest joint, which allows one step of a staircase."""
_MIN_AXIS_SCALE = 0.08


class Poses(NamedTuple):
    """An animation of the standard skeleton.

    Attributes:
        pelvis_positions: (T, 3), in metres.
        global_rotations: (T, 22, 3, 3).
        contacts: (T, 4) from 0 to 1, for `CONTACT_JOINTS`.
    """

    pelvis_positions: np.ndarray
    global_rotations: np.ndarray
    contacts: np.ndarray

    def to_motion(self, fps: float, text: str | None = None, cycle: tuple[float, float] | None = None) -> Motion:
        rig = RigAnimation.from_global_rotations(STANDARD_SKELETON, self.pelvis_positions, self.global_rotations)
        joints = PoseSequence.from_global_rotations(self.pelvis_positions, self.global_rotations).positions
        return Motion.from_rig(rig, fps, text, cycle, joints=joints)


def estimate_root(joints: np.ndarray, fps: float) -> RootTrajectory:
    """Return the smoothed floor path and heading of `joints` (T, 22, 3)."""
    positions = smooth_signal(joints[:, PELVIS] * HORIZONTAL, _PATH_SMOOTHING_SECONDS * fps)
    return RootTrajectory(positions, smooth_signal(compute_heading(joints, fps), _HEADING_SMOOTHING_SECONDS * fps))


def label_contacts(joints: np.ndarray, fps: float) -> np.ndarray:
    """Return booleans (T, 4): whether each of `CONTACT_JOINTS` is planted. The last frame repeats the one before."""
    speeds = np.linalg.norm(np.diff(joints[:, [PELVIS, *CONTACT_JOINTS]], axis=0), axis=-1) * fps
    is_slow = speeds[:, 1:] < _CONTACT_SPEED + _CONTACT_SPEED_PER_PACE * speeds[:, :1]
    heights = joints[1:, CONTACT_JOINTS, 1] - joints[1:, :, 1].min(1, keepdims=True)
    contacts = is_slow & (heights < _MAX_CONTACT_HEIGHT)
    return np.concatenate([contacts, contacts[-1:]])


def motion_to_features(motion: Motion) -> np.ndarray:
    """Encode a motion of 2 or more frames, on any rig, as float32 (T, 142)."""
    motion = retarget(motion, STANDARD_SKELETON)
    joints = motion.joints.astype(np.float64)
    root = estimate_root(joints, motion.fps)
    axes = motion.compute_global_rotations().mT[:, :, :2]
    columns = [
        encode_root(root),
        rotate_about_y(joints[:, PELVIS] - root.positions, -root.headings),
        rotate_about_y(axes, -root.headings[:, None, None]).reshape(len(joints), -1),
        label_contacts(joints, motion.fps),
    ]
    return np.concatenate(columns, axis=1, dtype=np.float32)


def features_to_poses(features: np.ndarray, root: RootTrajectory | None = None) -> Poses:
    """Decode features (T, 142) along `root`. By default their own root is used, with the pelvis first at the origin."""
    features = np.asarray(features, np.float64)
    if root is None:
        root = decode_root(features)
        root = root._replace(positions=root.positions - features[0, PELVIS_OFFSET] * HORIZONTAL)
    axes = rotate_about_y(np.stack(compute_joint_axes(features), axis=-2), root.headings[:, None, None])
    pelvis_positions = root.positions + rotate_about_y(features[:, PELVIS_OFFSET], root.headings)
    return Poses(pelvis_positions, axes.mT, features[:, CONTACTS].clip(0, 1))


def features_to_motion(features: np.ndarray, fps: float, text: str | None = None) -> Motion:
    """Decode features (T, 142) to a motion that starts at the origin facing +Z."""
    return features_to_poses(features).to_motion(fps, text)


def decode_joints(features: np.ndarray) -> np.ndarray:
    """Decode features (T, 142) to joints (T, 22, 3) along their own root, which starts at the origin facing +Z."""
    root = decode_root(features)
    return rotate_about_y(compute_local_joints(features), root.headings[:, None]) + root.positions[:, None]


def compute_joint_axes(features: Any) -> tuple[Any, Any, Any]:
    """Return each joint's orthonormal X, Y and Z axes (..., 22, 3), from an array or a tensor (..., 142)."""
    axes = features[..., JOINT_AXES].reshape(*features.shape[:-1], JOINT_COUNT, 2, 3)
    # Orthogonalising the two diagonals treats both axes alike: the arms lie along X and the legs along Y.
    x, y = _normalize(axes[..., 0, :]), _normalize(axes[..., 1, :])
    diagonal, antidiagonal = _normalize(x + y) * 0.5**0.5, _normalize(x - y) * 0.5**0.5
    x, y = diagonal + antidiagonal, diagonal - antidiagonal
    following, preceding = [1, 2, 0], [2, 0, 1]
    return x, y, x[..., following] * y[..., preceding] - x[..., preceding] * y[..., following]


def compute_local_joints(features: Any, bone_weights: Any = BONE_WEIGHTS) -> Any:
    """Return the joints (..., 22, 3) in the root's frame. For a tensor, pass `BONE_WEIGHTS` as a tensor too."""
    x, y, z = compute_joint_axes(features)
    return features[..., None, PELVIS_OFFSET] + bone_weights[0] @ x + bone_weights[1] @ y + bone_weights[2] @ z


def _normalize(vectors: Any) -> Any:
    return vectors * ((vectors * vectors).sum(-1)[..., None] + 1e-12) ** -0.5


_MIRROR_COLUMNS = np.r_[
    : JOINT_AXES.start,
    np.arange(JOINT_AXES.start, JOINT_AXES.stop).reshape(JOINT_COUNT, 6)[OPPOSITE].ravel(),
    CONTACTS.start + np.array([1, 0, 3, 2]),
]
_MIRROR_SIGNS = np.array([-1, -1, 1, -1, 1, 1, *[1, -1, -1, -1, 1, 1] * JOINT_COUNT, 1, 1, 1, 1], np.float32)


def mirror_features(features: np.ndarray) -> np.ndarray:
    """Return the features (T, 142) of the mirrored motion."""
    return features[:, _MIRROR_COLUMNS] * _MIRROR_SIGNS


def compute_feature_statistics(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and scale (142,). Each joint has its own scale, so that a nod counts as much as an arm swing."""
    scale = features.std(0, dtype=np.float64)
    scale[1 : ROOT.stop] = scale[1 : ROOT.stop].mean()
    scale[PELVIS_OFFSET] = scale[PELVIS_OFFSET].mean()
    joint_scales = scale[JOINT_AXES].reshape(JOINT_COUNT, 6).mean(1)
    scale[JOINT_AXES] = joint_scales.clip(min=_MIN_AXIS_SCALE).repeat(6)
    scale[CONTACTS] = 0.5
    return features.mean(0, dtype=np.float64), scale.clip(min=1e-3)
