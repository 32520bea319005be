"""The root's motion, which both representations store in their first three columns.

Column 0 is half the turn to the right from frame t to t + 1, in radians. Columns 1 and 2 are the X and Z step over the
same interval, in the frame of the root at t + 1. The last row repeats the one before.
"""

from typing import NamedTuple

import numpy as np

from mogic.animation.geometry import rotate_about_y

ROOT = slice(0, 3)
YAW_RATE = slice(0, 1)
ROOT_VELOCITY = slice(1, 3)


class RootTrajectory(NamedTuple):
    """`positions` (T, 3) on the floor, and unwrapped `headings` (T,) in radians to the left of +Z."""

    positions: np.ndarray
    headings: np.ndarray


def encode_root(root: RootTrajectory) -> np.ndarray:
    """Return the root columns (T, 3) of a trajectory of 2 or more frames."""
    steps = rotate_about_y(np.diff(root.positions, axis=0), -root.headings[1:])
    columns = np.column_stack([-np.diff(root.headings) / 2, steps[:, ::2]])
    return np.concatenate([columns, columns[-1:]])


def decode_root(features: np.ndarray) -> RootTrajectory:
    """Integrate the root columns of `features` (T, 3 or more), from the origin facing +Z."""
    half_turns = features[:, 0].astype(np.float64)
    headings = -2 * (np.cumsum(half_turns) - half_turns)
    steps = np.zeros((len(features), 3))
    steps[1:, ::2] = features[:-1, ROOT_VELOCITY]
    return RootTrajectory(np.cumsum(rotate_about_y(steps, headings), axis=0), headings)


def resample_features(features: np.ndarray, start: int, frame_count: int, speed: float) -> np.ndarray:
    """Return `frame_count` rows of either representation from row `start` on, played `speed` times as fast."""
    positions = np.minimum(start + np.arange(frame_count) * speed, len(features) - 1)
    indices = positions.astype(int)
    weights = (positions - indices).astype(np.float32)[:, None]
    result = (1 - weights) * features[indices] + weights * features[np.minimum(indices + 1, len(features) - 1)]
    result[:, ROOT] *= speed
    return result


def crossfade_features(before: np.ndarray, after: np.ndarray, overlap: int) -> np.ndarray:
    """Concatenate two clips of one representation, blending the last and first `overlap` rows."""
    weights = (0.5 - 0.5 * np.cos(np.pi * (np.arange(overlap, dtype=np.float32) + 0.5) / overlap))[:, None]
    blend = (1 - weights) * before[-overlap:] + weights * after[:overlap]
    return np.concatenate([before[:-overlap], blend, after[overlap:]])
