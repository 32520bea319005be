"""Detection of capture glitches: discontinuities that no body can perform."""

import numpy as np

from mogic.animation.humanoid import PELVIS

_SUSPECT_SPEED = 16
"""In m/s. A faster joint is a glitch unless the adjacent frames continue its movement."""
_MIN_SUSPECT_STEP = 0.3
_MAX_REAL_SPEED = 40
_MIN_CONTINUATION_RATIO = 0.25


def compute_glitch_threshold(fps: float) -> float:
    """Return the distance in metres that a joint must exceed in one frame for it to be a glitch."""
    return max(_MIN_SUSPECT_STEP, _SUSPECT_SPEED / fps)


def detect_glitches(joints: np.ndarray, fps: float) -> np.ndarray:
    """Return the indices of the frames that a discontinuity precedes.

    A sword swing or a sprinter's foot can exceed 16 m/s, but builds up or slows down over adjacent frames. A glitch is
    an isolated step, a spike that returns, a jump of the pelvis, or faster than any limb.

    Args:
        joints: (T, 22, 3) in metres; frames may be NaN.
        fps: the frame rate.
    """
    steps = np.diff(joints, axis=0)
    distances = np.linalg.norm(steps, axis=-1)
    threshold = compute_glitch_threshold(fps)
    frames, joint_indices = np.nonzero(distances > threshold)
    step = steps[frames, joint_indices]
    distance = distances[frames, joint_indices]
    continuation_ratio = np.zeros(len(frames))
    for adjacent in (frames - 1, frames + 1):
        adjacent_step = steps[adjacent.clip(0, len(steps) - 1), joint_indices]
        ratio = (adjacent_step * step).sum(axis=-1) / distance**2
        continuation_ratio = np.fmax(continuation_ratio, np.where((adjacent >= 0) & (adjacent < len(steps)), ratio, 0))
    is_glitch = (
        (continuation_ratio < _MIN_CONTINUATION_RATIO) | (joint_indices == PELVIS) | (distance * fps > _MAX_REAL_SPEED)
    )
    return np.unique(frames[is_glitch]) + 1
