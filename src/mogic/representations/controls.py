"""The control input: values and masks for each frame, which tell the generator what the motion must do.

A frame without control is all zeros. Each `set_*` function fills one group of columns of an array from
`create_controls`, in place.
"""

import numpy as np

from mogic.animation.geometry import HORIZONTAL, compute_left_direction, rotate_about_y
from mogic.animation.humanoid import (
    ANKLES,
    ELBOWS,
    HEAD,
    HIPS,
    JOINT_COUNT,
    KNEES,
    PELVIS,
    SHOULDERS,
    T_POSE_BONES,
    WRISTS,
    accumulate_bone_vectors,
)
from mogic.representations.root import ROOT_VELOCITY, YAW_RATE

CONTROL_COUNT = 143
DESTINATION_COUNT = 8
_YAW_RATE = slice(0, 2)
_VELOCITY = slice(2, 5)
DESTINATION = slice(5, 5 + DESTINATION_COUNT)
_JOINT_WEIGHTS = slice(13, 35)
_JOINT_POSITIONS = slice(35, 101)
_KEYPOINT_CONFIDENCES = slice(101, 114)
_KEYPOINT_POSITIONS = slice(114, 140)
_HIP_VELOCITY = slice(140, CONTROL_COUNT)
KEYPOINT_COLUMNS = slice(_KEYPOINT_CONFIDENCES.start, CONTROL_COUNT)

KEYPOINT_JOINTS = [HEAD, *SHOULDERS, *ELBOWS, *WRISTS, *HIPS, *KNEES, *ANKLES]
"""The joints that 2D keypoints show. The first keypoint is the nose."""
_TARGET_SPREAD_SECONDS = 0.4
_POSITION_SCALE = 3.0

_RELAXED_BONES = T_POSE_BONES.copy()
_RELAXED_BONES[ELBOWS + WRISTS] = 0, -0.25, 0
_RELAXED_POSE = accumulate_bone_vectors(np.array([0, 0.93, 0]), _RELAXED_BONES)
"""Subtracted from positions, to centre them."""
_RELAXED_KEYPOINTS = (_RELAXED_POSE[KEYPOINT_JOINTS] - _RELAXED_POSE[HIPS].mean(0))[:, :2] * [0, 1]


def create_controls(frame_count: int) -> np.ndarray:
    return np.zeros((frame_count, CONTROL_COUNT), np.float32)


def set_root_controls(
    controls: np.ndarray, root_features: np.ndarray, yaw_mask: np.ndarray, velocity_mask: np.ndarray, fps: float
) -> None:
    """Set the yaw rate and velocity from `root_features` (T, 3), in the frames of their masks (T,)."""
    flags = np.ones((len(controls), 1))
    controls[yaw_mask, _YAW_RATE] = np.hstack([flags, 2 * fps * root_features[:, YAW_RATE]])[yaw_mask]
    controls[velocity_mask, _VELOCITY] = np.hstack([flags, fps * root_features[:, ROOT_VELOCITY]])[velocity_mask]


def compute_destination_features(before: np.ndarray, after: np.ndarray, seconds: float, row_count: int) -> np.ndarray:
    """Return rows (row_count, 8) for a gap between two poses (22, 3) that lie `seconds` apart.

    Each has a 1, its progress through the gap, the mean velocity in the frame of either pose, and the sine and cosine
    of the turn between them. They say where the gap ends and leave the path there to the model.
    """
    left = compute_left_direction(np.stack([before, after]))
    headings = np.arctan2(-left[:, 2], left[:, 0])
    velocity = np.broadcast_to((after[PELVIS] - before[PELVIS]) * HORIZONTAL / seconds, (2, 3))
    turn = headings[1] - headings[0]
    rows = np.ones((row_count, DESTINATION_COUNT), np.float32)
    rows[:, 1] = (2 * np.arange(row_count) + 1) / row_count - 1
    rows[:, 2:] = *rotate_about_y(velocity, -headings)[:, ::2].clip(-8, 8).ravel(), np.sin(turn), np.cos(turn)
    return rows


def set_joint_controls(controls: np.ndarray, local_positions: np.ndarray, mask: np.ndarray, fps: float) -> None:
    """Set joint targets from `local_positions` (T, 22, 3) in the root's frame, where `mask` (T, 22) is true.

    A target in one frame is too sparse to learn from, so nearby frames repeat it with a weight that fades.
    """
    frames = np.arange(len(mask))[:, None]
    far = 10 * (len(mask) + round(fps))
    previous = np.maximum.accumulate(np.where(mask, frames, -far), axis=0)
    following = np.minimum.accumulate(np.where(mask, frames, far)[::-1], axis=0)[::-1]
    nearest = np.where(frames - previous <= following - frames, previous, following)
    weights = (1 - np.abs(nearest - frames) / (_TARGET_SPREAD_SECONDS * fps + 1)).clip(min=0)
    positions = local_positions[nearest.clip(0, len(mask) - 1), np.arange(JOINT_COUNT)] - _RELAXED_POSE
    controls[:, _JOINT_WEIGHTS] = weights
    controls[:, _JOINT_POSITIONS] = (_POSITION_SCALE * positions * (weights > 0)[..., None]).reshape(len(mask), -1)


def set_keypoint_controls(
    controls: np.ndarray, keypoints: np.ndarray, confidences: np.ndarray, hip_velocities: np.ndarray | None
) -> None:
    """Set 2D keypoints, as a camera sees them: X to the right of the image and Y up.

    Args:
        keypoints: (T, 13, 2) for `KEYPOINT_JOINTS`, in metres at the depth of the hips, from the hips' midpoint.
        confidences: (T, 13) from 0 to 1. A keypoint with 0 is ignored, and may be NaN.
        hip_velocities: (T, 2) in metres per second, NaN where unknown; or None if the camera moves.
    """
    positions = np.where(confidences[..., None] > 0, keypoints - _RELAXED_KEYPOINTS, 0).clip(-2, 2)
    controls[:, _KEYPOINT_CONFIDENCES] = confidences
    controls[:, _KEYPOINT_POSITIONS] = _POSITION_SCALE * positions.reshape(len(controls), -1)
    if hip_velocities is not None:
        is_known = np.isfinite(hip_velocities).all(1)
        controls[is_known, _HIP_VELOCITY] = np.column_stack([is_known, hip_velocities.clip(-8, 8)])[is_known]
