"""Estimating the up axis of a motion whose file does not state one.

Lying along an axis resembles standing along it, so the body's direction alone is not enough. Each candidate axis is
scored by a linear model of how plausibly a floor perpendicular to it supports the body.
"""

import numpy as np
from scipy.special import softmax

from mogic.animation.humanoid import ANKLES, HEAD, TOES
from mogic.animation.normalization import UP_AXIS_ROTATIONS
from mogic.errors import MogicError

_MAX_SAMPLED_FRAMES = 100
_FEATURE_WEIGHTS = np.array([6.2, -1.5, 0.7, -1.5, -0.8])
"""Logistic regression weights from 375 takes: as recorded, randomly placed, and cropped to lying poses."""
_EXPECTED_AXIS_BONUS = 2.0
_UNUSUAL_AXIS_PENALTIES = {"y": 0.0, "z": 0.0, "-y": 2.0, "x": 4.0, "-z": 4.0, "-x": 4.0}
_MIN_PROBABILITY = 0.98


def estimate_up_axis(joints: np.ndarray, expected_axis: str) -> str:
    """Return the up axis, as a key of `UP_AXIS_ROTATIONS`.

    Args:
        joints: positions (T, 22, 3) in metres. Frames with NaN are ignored.
        expected_axis: the usual up axis of the file's format, which is the most probable a priori.

    Raises:
        MogicError: no axis is clearly the most probable, or no frame is finite.
    """
    finite_indices = np.flatnonzero(np.isfinite(joints).all(axis=(1, 2)))
    if len(finite_indices) == 0:
        raise MogicError("the joint positions are NaN or infinite in every frame")
    sample = joints[finite_indices[:: len(finite_indices) // _MAX_SAMPLED_FRAMES + 1]].astype(np.float64)
    axes = list(UP_AXIS_ROTATIONS)
    scores = np.array([_compute_axis_features(sample @ UP_AXIS_ROTATIONS[axis].T) for axis in axes]) @ _FEATURE_WEIGHTS
    scores += [_EXPECTED_AXIS_BONUS if axis == expected_axis else -_UNUSUAL_AXIS_PENALTIES[axis] for axis in axes]
    probabilities = softmax(scores)
    best, second_best = np.argsort(-probabilities)[:2]
    if probabilities[best] < _MIN_PROBABILITY:
        raise MogicError(
            f"the file states no up axis, and the motion fits both {axes[best]} and {axes[second_best]}; "
            "specify the axis with --up"
        )
    return axes[best]


def _compute_axis_features(joints: np.ndarray) -> list[float]:
    """Measure the evidence that Y is up in `joints` (T, 22, 3)."""
    heights = joints[..., 1]
    lowest_heights = heights.min(axis=1)
    # Near 1 for a floor at 0. The lowest joint of a lying body is up to about 0.15 m above it.
    floor_proximity = np.exp(-(((np.percentile(lowest_heights, 30) - 0.05) / 0.13) ** 4))
    floor_variation = np.subtract(*np.percentile(lowest_heights, [85, 15]))
    head_rise = np.percentile(heights[:, HEAD] - heights[:, ANKLES].mean(axis=1), 80)
    flat_foot_error = np.median(np.abs(heights[:, ANKLES] - heights[:, TOES] - 0.06).min(axis=1))
    toe_clearance = np.median(heights[:, TOES].max(axis=1) - lowest_heights)
    return [
        floor_proximity,
        np.log(0.02 + floor_variation),
        head_rise.clip(0, 1.3),
        np.log(0.02 + flat_foot_error),
        np.log(0.05 + toe_clearance),
    ]
