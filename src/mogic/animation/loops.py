"""Closing a motion into a loop."""

from dataclasses import replace

import numpy as np

from mogic.animation.geometry import HORIZONTAL, UP, compute_heading, rotate_about_y
from mogic.animation.humanoid import PELVIS
from mogic.animation.motion import Motion, create_cycle

_MIN_SPEED = 0.25
"""A motion that travels less than this many metres a second is made to end where it began."""
_MIN_RISE = 0.25
_MIN_CLIMB_SECONDS = 1


def is_in_place(path: np.ndarray, displacement: np.ndarray, seconds: float) -> bool:
    """Return whether a loop of `seconds` along `path` (T, 3), from the origin, should drop its `displacement` (3,)."""
    return bool(np.linalg.norm(displacement) < max(_MIN_SPEED * seconds, np.linalg.norm(path, axis=1).max() / 2))


def warp_into_cycle(motion: Motion) -> Motion:
    """Warp the root motion so that the next cycle starts with the same heading, and record the cycle's displacement.

    A steady climb or descent is part of the displacement. The poses at the wrap are not corrected here.
    """
    joints = motion.joints.astype(np.float64)
    count = len(motion)
    heading = compute_heading(joints, motion.fps)
    progress = np.arange(count) / max(1, count - 1)
    angles = -((heading[-1] - heading[0] + np.pi) % (2 * np.pi) - np.pi) * progress
    warped = warp_heading(motion, angles)
    path = (warped.joints[:, PELVIS] - joints[0, PELVIS]) * HORIZONTAL
    displacement = path[-1] * count / max(1, count - 1)
    if is_in_place(path, displacement, motion.seconds):
        warped = warped.transform(0, -path[-1] * progress[:, None])
        displacement = np.zeros(3)
    return replace(warped, cycle=create_cycle(displacement + _estimate_rise(motion) * UP))


def warp_heading(motion: Motion, yaw_radians: np.ndarray) -> Motion:
    """Turn each frame by `yaw_radians` (T,), and bend the root path with it."""
    path = motion.joints[:, PELVIS] * HORIZONTAL
    warped_path = np.cumsum(rotate_about_y(np.diff(path, axis=0, prepend=path[:1]), yaw_radians), axis=0)
    return motion.transform(yaw_radians, path[0] + warped_path - rotate_about_y(path, yaw_radians))


def _estimate_rise(motion: Motion) -> float:
    """Return the height that a cycle gains if the whole body climbs or descends steadily, and otherwise 0."""
    if motion.seconds < _MIN_CLIMB_SECONDS:
        return 0
    frames = np.arange(len(motion))
    lowest = motion.joints[..., 1].min(axis=1)
    thirds = np.diff([part.min() for part in np.array_split(lowest, min(3, len(lowest)))])
    rise = float(np.polyfit(frames, motion.joints[:, PELVIS, 1], 1)[0]) * len(motion) if len(thirds) == 2 else 0
    return rise if abs(rise) > _MIN_RISE and (thirds / rise > 0.1).all() else 0
