"""Smooth correction curves, as banded least-squares problems that take linear time."""

import numpy as np
from scipy.linalg import solveh_banded

PIN_WEIGHT = 1e10
"""A weight that makes a value exact."""


def solve_curve(
    values: np.ndarray,
    value_weights: np.ndarray,
    steps: np.ndarray | None,
    step_weights: np.ndarray | float,
    curvature_weight: float,
) -> np.ndarray:
    """Return the curve x (T, ...) with the least weighted squares of x - values, diff(x) - steps and diff(x, 2).

    Args:
        values: (T, ...).
        value_weights: (T,), positive.
        steps: (T - 1, ...), or None for zeros.
        step_weights: (T - 1,), or one weight for all.
        curvature_weight: the weight of every second difference.
    """
    frame_count = len(values)
    if frame_count < 2:
        return values.copy()
    step_weights = np.broadcast_to(step_weights, frame_count - 1)
    bands = np.zeros((3, frame_count))
    bands[0] = value_weights
    bands[0, :-1] += step_weights
    bands[0, 1:] += step_weights
    bands[1, :-1] -= step_weights
    for offset, (diagonal, adjacent) in enumerate(((1, -2), (4, -2), (1, 0))):
        bands[0, offset : frame_count - 2 + offset] += diagonal * curvature_weight
        bands[1, offset : frame_count - 2 + offset] += adjacent * curvature_weight
    bands[2] = curvature_weight
    right_side = values.reshape(frame_count, -1) * value_weights[:, None]
    if steps is not None:
        forces = steps.reshape(frame_count - 1, -1) * step_weights[:, None]
        right_side[:-1] -= forces
        right_side[1:] += forces
    return solveh_banded(bands, right_side, lower=True, check_finite=False).reshape(values.shape)


def interpolate_offsets(offsets: np.ndarray, mask: np.ndarray, falloff_frames: float) -> np.ndarray:
    """Return a curve (T, ...) that equals `offsets` where `mask` (T,) is true, and decays to zero elsewhere.

    Its velocity is continuous. A lone offset falls to 74% after `falloff_frames`, and to 4% after five times that.
    """
    values = np.zeros_like(offsets)
    values[mask] = offsets[mask]
    if not values.any():
        return values
    stiffness = falloff_frames**2
    return solve_curve(values, np.where(mask, PIN_WEIGHT * (1 + stiffness), 1), None, 2 * stiffness, stiffness**2)
