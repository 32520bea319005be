"""Foot contact detection. `joints` are positions (T, 22, 3) of an adult in metres, with the floor at 0."""

import numpy as np

from mogic.animation.geometry import find_true_intervals
from mogic.animation.humanoid import ANKLE_HEIGHT, ANKLES, PELVIS, TOE_HEIGHT, TOES

_MAX_CONTACT_HEIGHT = 0.05
_STATIONARY_SPEED = 0.3
_MAX_CONTACT_SPEED = 0.45
_MAX_SUPPORT_SPEED = 0.9
_MIN_RAISED_CONTACT_SECONDS = 0.2
_FLICKER_SECONDS = 0.05


def compute_sole_heights(joints: np.ndarray, ankle_height: float = ANKLE_HEIGHT) -> np.ndarray:
    """Compute the height (T, 2) of each foot's toe or heel in `joints`, whichever is lower.

    Args:
        joints: positions (T, 22, 3).
        ankle_height: the ankle joint's height when the foot is flat on the floor.
    """
    return np.minimum(joints[:, TOES, 1] - TOE_HEIGHT, joints[:, ANKLES, 1] - ankle_height)


def compute_horizontal_speeds(points: np.ndarray, fps: float) -> np.ndarray:
    """Compute the horizontal speeds (T - 1, ...) between consecutive frames of `points` (T, ..., 3) at `fps`."""
    steps = points[1:] - points[:-1]
    return np.hypot(steps[..., 0], steps[..., 2]) * fps


def detect_foot_contacts(joints: np.ndarray, fps: float) -> np.ndarray:
    """Return a mask (T - 1, 2) of whether the left and right foot are planted between consecutive frames.

    A foot is planted when it is low and slow relative to the pelvis's speed, or stationary on a raised surface.

    Args:
        joints: positions (T, 22, 3).
        fps: their frame rate.
    """
    heights = compute_sole_heights(joints)
    speeds = compute_horizontal_speeds(joints[:, TOES], fps)
    pelvis_speeds = compute_horizontal_speeds(joints[:, PELVIS], fps)[:, None]
    is_low = (heights[:-1] < _MAX_CONTACT_HEIGHT) & (heights[1:] < _MAX_CONTACT_HEIGHT)
    # Of two feet on the floor, the slower one supports the body even if it slides.
    low_speeds = np.where(is_low, speeds, np.inf)
    is_support = low_speeds <= low_speeds[:, ::-1]
    contacts = is_low & (speeds < np.where(is_support, _MAX_SUPPORT_SPEED + 0.2 * pelvis_speeds, _MAX_CONTACT_SPEED))
    for foot in range(2):
        _remove_flicker(contacts[:, foot], is_low[:, foot], fps)
    is_stationary = (speeds < _STATIONARY_SPEED) & (np.abs(np.diff(heights, axis=0)) * fps < _STATIONARY_SPEED)
    is_lowest = heights[1:] < joints[1:, :, 1].min(axis=1, keepdims=True) + 0.01
    for foot in range(2):
        for start, end in find_true_intervals(is_stationary[:, foot] & ~contacts[:, foot]):
            if end - start >= _MIN_RAISED_CONTACT_SECONDS * fps and is_lowest[start:end, foot].any():
                contacts[start:end, foot] = True
    return contacts


def _remove_flicker(contacts: np.ndarray, is_low: np.ndarray, fps: float) -> None:
    """In one foot's `contacts`, fill brief gaps in which the foot stays low, then clear brief contacts."""
    frame_count = max(1, int(_FLICKER_SECONDS * fps))
    for start, end in find_true_intervals(~contacts):
        if start > 0 and end < len(contacts) and end - start <= frame_count and is_low[start:end].all():
            contacts[start:end] = True
    for start, end in find_true_intervals(contacts):
        if end - start < min(frame_count, len(contacts)):
            contacts[start:end] = False
