"""The paper's 67 features per frame (section 5.1), in two conventions that share one decoder.

| Columns | Row t holds                                                |
| ------- | ---------------------------------------------------------- |
| 0:3     | the root's motion from frame t to t + 1; see `root`        |
| 3       | the pelvis's height                                        |
| 4:67    | the positions of joints 1 to 21, in the root's frame at t  |
"""

from typing import Literal

import numpy as np
from scipy.ndimage import gaussian_filter1d

from mogic.animation import humanoid
from mogic.animation.geometry import HORIZONTAL, UP, compute_heading, compute_left_direction, normalize, rotate_about_y
from mogic.animation.mirror import mirror_joints
from mogic.animation.motion import Motion
from mogic.errors import MogicError
from mogic.representations.root import ROOT_VELOCITY, YAW_RATE, RootTrajectory, decode_root, encode_root

Convention = Literal["native", "humanml3d"]
FEATURE_COUNT = 67
ROOT_HEIGHT = slice(3, 4)
JOINT_POSITIONS = slice(4, FEATURE_COUNT)
BLOCKS = (YAW_RATE, ROOT_VELOCITY, ROOT_HEIGHT, JOINT_POSITIONS)
HUMANML3D_FPS = 20
HUMANML3D_FEATURE_COUNT = 263
"""HumanML3D's features per frame, of which the first `FEATURE_COUNT` are used."""


def motion_to_features(motion: Motion, convention: Convention = "native") -> np.ndarray:
    """Encode `motion` as float32 (T, 67), or (T - 1, 67) if `convention` is "humanml3d", which omits the last frame.

    Raises:
        MogicError: `motion` has one frame.
    """
    if len(motion) < 2:
        raise MogicError("the motion has 1 frame, and features need at least 2")
    joints = motion.joints.astype(np.float64)
    if convention == "native":
        return _encode_features(joints, compute_heading(joints, motion.fps)).astype(np.float32)
    joints = _standardize_for_humanml3d(joints)
    features = _encode_features(joints, _compute_humanml3d_heading(joints))[:-1]
    # HumanML3D does not unwrap the heading, so its yaw rate has the wrong sign where that passes 180 degrees.
    features[:, YAW_RATE] = np.arcsin(np.sin(features[:, YAW_RATE]))
    return features.astype(np.float32)


def features_to_motion(features: np.ndarray, fps: float, text: str | None = None) -> Motion:
    """Decode `features` (T, 67), in either convention, to T frames at `fps` that start at the origin facing +Z."""
    return Motion(decode_joints(features, humanoid.JOINT_COUNT), fps, text)


def decode_joints(features: np.ndarray, joint_count: int) -> np.ndarray:
    """Decode `features` (T, 1 + 3 * `joint_count` or more) of any skeleton to positions (T, `joint_count`, 3)."""
    features = np.asarray(features, np.float64)
    root = decode_root(features)
    local = np.zeros((len(features), joint_count, 3))
    local[:, 0, 1:2] = features[:, ROOT_HEIGHT]
    end = JOINT_POSITIONS.start + 3 * (joint_count - 1)
    local[:, 1:] = features[:, JOINT_POSITIONS.start : end].reshape(len(features), -1, 3)
    return rotate_about_y(local, root.headings[:, None]) + root.positions[:, None]


def mirror_features(features: np.ndarray) -> np.ndarray:
    """Reflect `features` (T, 67) in X."""
    mirrored = np.array(features)
    mirrored[:, :2] *= -1
    pose = np.pad(features[:, JOINT_POSITIONS], [(0, 0), (3, 0)]).reshape(-1, humanoid.JOINT_COUNT, 3)
    mirrored[:, JOINT_POSITIONS] = mirror_joints(pose)[:, 1:].reshape(len(features), -1)
    return mirrored


def pad_to_stride(features: np.ndarray, stride: int) -> np.ndarray:
    """Repeat the last row of `features` until the row count is a multiple of `stride`."""
    row_count = len(features)
    return features[np.minimum(np.arange(row_count + -row_count % stride), row_count - 1)]


def compute_feature_statistics(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the mean and scale (67,) of `features`. Each block has one scale, so all joints are weighted equally."""
    scale = features.std(0, dtype=np.float64)
    for block in BLOCKS:
        scale[block] = max(scale[block].mean(), 1e-3)
    return features.mean(0, dtype=np.float64), scale


def _encode_features(joints: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """Encode `joints` (T, 22, 3) relative to a root with `headings` (T,), in radians to the left of +Z."""
    root = RootTrajectory(joints[:, 0] * HORIZONTAL, headings)
    pose = rotate_about_y(joints[:, 1:] - root.positions[:, None], -headings[:, None])
    return np.column_stack([encode_root(root), joints[:, 0, 1], pose.reshape(len(joints), -1)])


def _standardize_for_humanml3d(joints: np.ndarray) -> np.ndarray:
    """Put a clip on HumanML3D's skeleton and on the floor, facing +Z in its first frame."""
    lengths = humanoid.HUMANML3D_BONE_LENGTHS
    leg = [humanoid.KNEES[1], humanoid.ANKLES[1]]
    scale = lengths[leg].sum() / humanoid.compute_bone_lengths(joints[0])[leg].sum()
    joints = humanoid.accumulate_bone_vectors(
        joints[:, 0] * scale, normalize(humanoid.compute_bone_vectors(joints)) * lengths[:, None]
    )
    joints[..., 1] -= joints[..., 1].min()
    x, _, z = np.cross(compute_left_direction(joints[0]), UP)
    return rotate_about_y(joints, -np.arctan2(x, z))


def _compute_humanml3d_heading(joints: np.ndarray) -> np.ndarray:
    """Reproduce HumanML3D's heading, with its bugs: the hips are swapped, and frame 0 is forced to 0."""
    left_hip, right_hip = humanoid.HIPS
    left_shoulder, right_shoulder = humanoid.SHOULDERS
    across = normalize(
        joints[:, left_hip] - joints[:, right_hip] + joints[:, right_shoulder] - joints[:, left_shoulder]
    )
    x, _, z = gaussian_filter1d(np.cross(UP, across), 20, axis=0, mode="nearest").T
    heading = np.arctan2(x, z)
    heading[0] = 0
    return heading
