"""Interpolation of the frames that a video tracker missed."""

import warnings

import numpy as np

from mogic.animation.geometry import find_true_intervals
from mogic.errors import MogicWarning

MAX_GAP_SECONDS = 0.5


def interpolate_gaps(values: np.ndarray, fps: float) -> np.ndarray:
    """Fill non-finite frames linearly, and report them with a `MogicWarning`.

    Args:
        values: per-frame values (T, ...). A gap at either end repeats the nearest frame.
        fps: the frame rate. Gaps longer than `MAX_GAP_SECONDS` stay non-finite.
    """
    columns = values.reshape(len(values), -1).copy()
    valid_mask = np.isfinite(columns).all(axis=1)
    gaps = [
        range(start, end) for start, end in find_true_intervals(~valid_mask) if end - start <= MAX_GAP_SECONDS * fps
    ]
    if not gaps or not valid_mask.any():
        return values
    missing_indices = np.concatenate(gaps)
    valid_indices = np.flatnonzero(valid_mask)
    for column in columns.T:
        column[missing_indices] = np.interp(missing_indices, valid_indices, column[valid_indices])
    warnings.warn(
        f"interpolated {len(missing_indices)} untracked frame(s) in {len(gaps)} gap(s), from frame {gaps[0].start}",
        MogicWarning,
        stacklevel=2,
    )
    return columns.reshape(values.shape)
