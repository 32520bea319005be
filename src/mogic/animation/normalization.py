"""Estimating a motion's unit, axes and floor from the body, and converting it to the standard body.

`joints` are positions (T, 22, 3), and may have NaN frames.
"""

import numpy as np
from scipy.ndimage import grey_opening

from mogic.animation.geometry import (
    NamedPoints,
    compute_lateral_vector,
    compute_tilt_degrees,
    find_true_intervals,
    normalize,
    smooth_signal,
)
from mogic.animation.humanoid import (
    ANKLES,
    KNEES,
    PELVIS,
    STANDARD_LENGTHS,
    T_POSE_BONES,
    accumulate_bone_vectors,
    compute_bone_lengths,
    compute_bone_vectors,
)
from mogic.errors import MogicError

UP_AXIS_ROTATIONS = {
    "y": np.eye(3),
    "z": np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]),
    "x": np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]),
    "-y": np.diag([1, -1, -1]),
    "-z": np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "-x": np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]]),
}
"""For each up axis, the rotation that makes it Y."""
STANDARD_LEG_LENGTH = float(np.linalg.norm(T_POSE_BONES[[KNEES[0], ANKLES[0]]], axis=1).sum())
_METRES_PER_UNIT = (0.01, 0.001, 0.0254, 0.1, 0.3048)
_FLOOR_TOLERANCE = 0.03
_LONGEST_FLIGHT_SECONDS = 1
_SAMPLE_FRAME_COUNT = 500


def compute_leg_length(joints: np.ndarray) -> float:
    """Compute the median length of thigh plus shin, in the unit of `joints`.

    Raises:
        MogicError: no frame is finite, or the length is zero.
    """
    lengths = compute_bone_lengths(_sample_finite_frames(joints))[:, KNEES + ANKLES]
    leg_length = float(np.median(lengths.sum(axis=1)) / 2)
    if leg_length < 1e-6:
        raise MogicError("the body's joints are all at one point")
    return leg_length


def estimate_metres_per_unit(joints: np.ndarray) -> float:
    """Estimate the unit of `joints` from their leg length; see `infer_metres_per_unit`."""
    return infer_metres_per_unit(compute_leg_length(joints))


def infer_metres_per_unit(leg_length: float) -> float:
    """Return the common unit in which `leg_length` is plausible, or else the one that makes it an average adult's."""
    if 0.3 < leg_length < 1.3:
        return 1
    return next((unit for unit in _METRES_PER_UNIT if 0.6 < leg_length * unit < 1.1), STANDARD_LEG_LENGTH / leg_length)


def find_nearest_up_axis(direction: np.ndarray) -> str:
    """Return the key of `UP_AXIS_ROTATIONS` that is nearest to `direction` (3,)."""
    return max(UP_AXIS_ROTATIONS, key=lambda name: float(UP_AXIS_ROTATIONS[name][1] @ direction))


def is_right_handed(points: NamedPoints) -> bool:
    """Whether `points` are in right-handed axes, given that toes point forward and knees bend forward."""
    left = compute_lateral_vector(points, "hip")
    score = 0.0
    for side in ("left", "right"):
        hip, knee, ankle = (points[f"{side}_{part}"] for part in ("hip", "knee", "ankle"))
        forward = knee - (hip + ankle) / 2 + points.get(f"{side}_foot", ankle) - ankle
        score += np.nansum(forward * np.cross(left, hip - ankle))
    return bool(score >= 0)


def estimate_floor_height(joints: np.ndarray) -> float:
    """Return the 20th percentile of the lowest height of `joints` in metres, or 0 if that is within 3 cm of 0."""
    height = float(np.percentile(_sample_finite_frames(joints)[..., 1].min(axis=1), 20))
    return height if abs(height) > _FLOOR_TOLERANCE else 0


def compute_hover_height(joints: np.ndarray, fps: float, upright_below: float = 0) -> np.ndarray:
    """Compute the height (T,) in metres at which a body stays above the floor for longer than a jump lasts.

    Args:
        joints: positions in metres, with the floor at 0.
        fps: their frame rate.
        upright_below: an upright body may be on stairs, so it counts only while it stays below this height.
    """
    window_frames = round(_LONGEST_FLIGHT_SECONDS * fps) | 1
    sustained_height = grey_opening(joints[..., 1].min(axis=1), (window_frames,), mode="nearest")
    is_reclined = compute_tilt_degrees(joints) > 60
    height = np.zeros(len(joints))
    for start, end in find_true_intervals(sustained_height > _FLOOR_TOLERANCE):
        if is_reclined[start:end].mean() > 0.25 or sustained_height[start:end].max() < upright_below:
            height[start:end] = sustained_height[start:end] - _FLOOR_TOLERANCE
    return smooth_signal(height, 0.08 * fps)


def set_bone_lengths(joints: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Give the bones of `joints` the `lengths` (22,), keeping their directions. Root motion scales with the legs."""
    joints = joints.astype(np.float64)
    scale = lengths[KNEES + ANKLES].sum() / 2 / compute_leg_length(joints)
    bones = normalize(compute_bone_vectors(joints)) * lengths[:, None]
    return accumulate_bone_vectors(joints[:, PELVIS] * scale, bones)


def standardize_joints(joints: np.ndarray) -> np.ndarray:
    """Give `joints` the standard bone lengths, and move their floor to 0."""
    joints = set_bone_lengths(joints, STANDARD_LENGTHS)
    joints[..., 1] -= estimate_floor_height(joints)
    return joints


def _sample_finite_frames(joints: np.ndarray) -> np.ndarray:
    finite = np.flatnonzero(np.isfinite(joints).all(axis=(1, 2)))
    if len(finite) == 0:
        raise MogicError("the joints are NaN or infinite in every frame")
    return joints[finite[:: len(finite) // _SAMPLE_FRAME_COUNT + 1]].astype(np.float64)
