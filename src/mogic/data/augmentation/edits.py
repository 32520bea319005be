"""Edits of rotation features (T, 142). Rows hold no position or heading, so clips concatenate without being moved."""

import numpy as np

from mogic.animation.humanoid import JOINT_COUNT, SPINE3
from mogic.representations.root import ROOT, ROOT_VELOCITY, YAW_RATE
from mogic.representations.rotations import JOINT_AXES, PELVIS_OFFSET, compute_joint_axes, compute_local_joints

_GRAVITY = 9.81
_LEAN_RATIO = 0.6
"""Of the lean that would balance the centripetal acceleration."""
_CYCLE_SECONDS = (0.55, 1.8)
_MAX_CYCLE_ERROR = 0.04


def compute_pose_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the root mean square coordinate difference in metres, between rows (..., 142) that broadcast."""
    return np.sqrt(np.square(compute_local_joints(first) - compute_local_joints(second)).mean((-2, -1)))


def extract_gait_cycle(features: np.ndarray, fps: float) -> np.ndarray | None:
    """Return the stride that repeats best, closed and straightened, or None if no stride repeats."""
    min_length, max_length = (round(seconds * fps) for seconds in _CYCLE_SECONDS)
    features = features[: 4 * max_length]
    lookahead = max(1, round(0.15 * fps))
    count = len(features) - lookahead
    if count <= min_length:
        return None
    # Poses are compared at two times, so that a leg swinging forward does not match one swinging back.
    distances = compute_pose_distance(features[:, None], features)
    errors = np.maximum(distances[:count, :count], distances[lookahead:, lookahead:])
    lengths = np.arange(count) - np.arange(count)[:, None]
    errors[(lengths < min_length) | (lengths > max_length)] = np.inf
    start, end = np.unravel_index(errors.argmin(), errors.shape)
    if errors[start, end] >= min(_MAX_CYCLE_ERROR, distances[start, start:end].max() / 3):
        return None
    progress = np.linspace(0, 1, end - start, endpoint=False, dtype=np.float32)[:, None]
    cycle = features[start:end] - progress * (features[end] - features[start])
    cycle[:, YAW_RATE] -= cycle[:, YAW_RATE].mean()
    return cycle


def repeat_cycle(cycle: np.ndarray, frame_count: int, phase: int = 0) -> np.ndarray:
    return cycle[(phase + np.arange(frame_count)) % len(cycle)]


def apply_yaw_rate(features: np.ndarray, yaw_deltas: np.ndarray, fps: float) -> np.ndarray:
    """Return a gait that also turns left by `yaw_deltas` (T,) radians a frame, and leans into the curve."""
    result = features.copy()
    result[:, YAW_RATE] -= yaw_deltas[:, None] / 2
    acceleration = features[:, ROOT_VELOCITY][:, 1].mean() * yaw_deltas * fps**2
    lean = _LEAN_RATIO * np.arctan(acceleration / _GRAVITY)[:, None]
    x, y, z = np.moveaxis(features[:, JOINT_AXES].reshape(len(features), -1, 3), -1, 0)
    axes = np.stack([x * np.cos(lean) + y * np.sin(lean), y * np.cos(lean) - x * np.sin(lean), z], -1)
    result[:, JOINT_AXES] = axes.reshape(len(features), -1)
    result[:, PELVIS_OFFSET.start + 1] *= np.cos(lean[:, 0])
    return result


def overlay_joints(base: np.ndarray, layer: np.ndarray, joints: list[int]) -> np.ndarray:
    """Return `base` with the rotations of `joints`, relative to the chest, taken from `layer` of the same length."""
    base_axes, layer_axes = (np.stack(compute_joint_axes(features), axis=-2) for features in (base, layer))
    base_axes[:, joints] = layer_axes[:, joints] @ (layer_axes[:, SPINE3].mT @ base_axes[:, SPINE3])[:, None]
    result = base.copy()
    result[:, JOINT_AXES] = base_axes[:, :, :2].reshape(len(base), 6 * JOINT_COUNT)
    return result


def pad_idle_by_reflection(idle: np.ndarray, frame_count: int) -> np.ndarray:
    """Return `frame_count` rows that play `idle` forwards and backwards in turn, with the root at rest."""
    features = np.pad(idle, ((0, frame_count), (0, 0)), mode="reflect")[:frame_count]
    features[:, ROOT] = 0
    return features
