"""Geometry of vectors, of curves over time, and of a body's torso. Y is up, and time is the first axis."""

from collections.abc import Mapping

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, uniform_filter1d

from mogic.animation.humanoid import (
    ANKLES,
    HEAD,
    HIPS,
    JOINT_NAMES,
    NECK,
    PELVIS,
    REQUIRED_JOINTS,
    SHOULDERS,
    STANDARD_LENGTHS,
    T_POSE_BONES,
    TOES,
    accumulate_bone_vectors,
)

NamedPoints = Mapping[str, np.ndarray]
"""Standard joint names, at least `REQUIRED_JOINTS`, to positions (..., 3)."""

UP = np.array([0.0, 1.0, 0.0])
HORIZONTAL = np.array([1.0, 0.0, 1.0])
"""Multiplying by this projects a vector onto the floor."""

_HEADING_SIGMA_SECONDS = 0.15
_T_POSE = accumulate_bone_vectors(np.zeros(3), T_POSE_BONES)
_T_POSE -= _T_POSE[HIPS].mean(0)
_TRUNK = _T_POSE[SHOULDERS].mean(0)
# Sheared so that the shoulders are directly above the hips, as they are in the frame of `compute_torso_frame`.
_UPRIGHT = (_T_POSE - _T_POSE[:, 1:2] * [0, 0, _TRUNK[2] / _TRUNK[1]]) / _TRUNK[1]
_SHOULDER_WEIGHTS = np.clip(_UPRIGHT[:, 1:2] * 1.4 - 0.15, 0, 1)


def normalize(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` to unit length along the last axis. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def rotate_about_y(vectors: np.ndarray, radians: np.ndarray | float) -> np.ndarray:
    """Rotate `vectors` (..., 3) about Y. Positive `radians` take +Z towards +X, which is a turn to the left."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    cos = np.cos(radians)
    sin = np.sin(radians)
    return np.stack([x * cos + z * sin, y, z * cos - x * sin], axis=-1)


def smooth_signal(signal: np.ndarray, sigma_frames: float) -> np.ndarray:
    """Filter `signal` (T, ...) with a Gaussian of `sigma_frames`. A linear trend is preserved up to both ends."""
    radius = int(4 * sigma_frames) + 1
    padding = [(radius, radius)] + [(0, 0)] * (signal.ndim - 1)
    padded = np.pad(signal, padding, mode="reflect", reflect_type="odd")
    return gaussian_filter1d(padded, sigma_frames, axis=0)[radius:-radius]


def smoothstep(progress: np.ndarray) -> np.ndarray:
    """Ease from 0 to 1, with zero slope at both ends, as `progress` goes from 0 to 1."""
    progress = progress.clip(0, 1)
    return progress**2 * (3 - 2 * progress)


def compute_envelope(signal: np.ndarray, reach_frames: float) -> np.ndarray:
    """Compute a smooth upper bound of `signal` (T,), in which a peak extends 4 * `reach_frames` to each side."""
    if not signal.any():
        return signal
    radius = max(1, round(reach_frames))
    dilated = maximum_filter1d(signal, 4 * radius + 1, mode="nearest")
    return uniform_filter1d(uniform_filter1d(dilated, 2 * radius + 1, mode="nearest"), 2 * radius + 1, mode="nearest")


def interpolate_frames(signal: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Sample `signal` (T, ...) with a cubic spline at the fractional indices `frames`, clamped to its range."""
    from scipy.interpolate import make_interp_spline  # Slow to import, and most commands never resample.

    spline = make_interp_spline(np.arange(len(signal)), signal, k=min(3, len(signal) - 1))
    return spline(frames.clip(0, len(signal) - 1))


def find_true_intervals(mask: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and exclusive end of each interval in which the boolean `mask` (T,) is true."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def compute_tilt_degrees(joints: np.ndarray) -> np.ndarray:
    """Compute the torso's angle (T,) from the vertical, from `joints` (T, 22, 3)."""
    return np.degrees(np.arccos(normalize(joints[:, NECK] - joints[:, PELVIS])[:, 1].clip(-1, 1)))


def compute_left_direction(joints: np.ndarray) -> np.ndarray:
    """Compute the unit vector (..., 3) from the right hip and shoulder to the left, from `joints` (..., 22, 3)."""
    sides = joints[..., HIPS, :] + joints[..., SHOULDERS, :]
    return normalize(sides[..., 0, :] - sides[..., 1, :])


def compute_heading(joints: np.ndarray, fps: float) -> np.ndarray:
    """Compute the smoothed, unwrapped angle (T,) in radians about Y from +Z to the body's facing direction.

    The heading is the yaw nearest to the torso's orientation, so it is valid when the body lies on its side, flips or
    cartwheels. Upside down it is undefined, and is interpolated from the neighbouring frames.

    Args:
        joints: positions (T, 22, 3).
        fps: their frame rate.
    """
    left = compute_left_direction(joints)
    forward = normalize(np.cross(left, joints[:, NECK] - joints[:, PELVIS]))
    x, _, z = (forward + np.cross(left, UP)).T
    reliable_frames = np.flatnonzero(np.hypot(x, z) > 0.5)
    if len(reliable_frames) == 0:
        return np.zeros(len(joints))
    angles = np.unwrap(np.arctan2(x[reliable_frames], z[reliable_frames]))
    return smooth_signal(np.interp(np.arange(len(joints)), reliable_frames, angles), _HEADING_SIGMA_SECONDS * fps)


def compute_midpoint(points: NamedPoints, part: str) -> np.ndarray:
    """Compute the midpoint (..., 3) of the left and right `part`, such as "hip", of `points`."""
    return (points[f"left_{part}"] + points[f"right_{part}"]) / 2


def compute_lateral_vector(points: NamedPoints, part: str) -> np.ndarray:
    """Compute the vector (..., 3) from the right to the left `part`, such as "hip", of `points`."""
    return points[f"left_{part}"] - points[f"right_{part}"]


def compute_torso_frame(points: NamedPoints, part: str = "hip") -> np.ndarray:
    """Compute the rotation (..., 3, 3) whose columns are the torso's left, up and forward directions.

    Args:
        points: the body.
        part: "hip" or "shoulder", the pair of joints that sets the left direction.
    """
    up = compute_midpoint(points, "shoulder") - compute_midpoint(points, "hip")
    return _build_frame(compute_lateral_vector(points, part), up)


def compute_upright_torso(points: NamedPoints) -> np.ndarray:
    """Fit a straight spine between the hips and shoulders of `points`.

    Returns:
        Joints (..., 22, 3), of which only the torso and head are valid.
    """
    hips = compute_midpoint(points, "hip")[..., None, :]
    length = np.linalg.norm(compute_midpoint(points, "shoulder")[..., None, :] - hips, axis=-1, keepdims=True)
    lower, upper = (_UPRIGHT @ compute_torso_frame(points, part).mT for part in ("hip", "shoulder"))
    return hips + length * (lower + _SHOULDER_WEIGHTS * (upper - lower))


def complete_joints(points: NamedPoints) -> np.ndarray:
    """Build all joints (T, 22, 3) from `points`. The spine is straight, and missing feet are square to the shins."""
    joints = compute_upright_torso(points)
    if "head" in points:
        neck_length = np.linalg.norm(joints[:, HEAD] - joints[:, NECK], axis=1, keepdims=True)
        head_up = points["head"] - compute_midpoint(points, "shoulder")
        head_frame = _build_frame(compute_lateral_vector(points, "shoulder"), head_up)
        joints[:, HEAD] = joints[:, NECK] + head_frame @ normalize(T_POSE_BONES[HEAD]) * neck_length
    for name in REQUIRED_JOINTS:
        joints[:, JOINT_NAMES.index(name)] = points[name]
    for side, ankle, toe in zip(("left", "right"), ANKLES, TOES, strict=True):
        shin = points[f"{side}_knee"] - points[f"{side}_ankle"]
        scale = np.linalg.norm(shin, axis=1, keepdims=True) / STANDARD_LENGTHS[ankle]
        foot = scale * (_build_frame(compute_lateral_vector(points, "hip"), shin) @ T_POSE_BONES[toe])
        joints[:, toe] = points.get(f"{side}_foot", points[f"{side}_ankle"] + foot)
    return joints


def _build_frame(left: np.ndarray, up: np.ndarray) -> np.ndarray:
    up = normalize(up)
    forward = normalize(np.cross(left, up))
    return np.stack([np.cross(up, forward), up, forward], axis=-1)
