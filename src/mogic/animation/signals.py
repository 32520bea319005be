"""Per-frame kinematic signals of a motion, the input of action detection and of the obedience rules."""

from functools import cached_property

import numpy as np

from mogic.animation.geometry import (
    HORIZONTAL,
    compute_heading,
    compute_tilt_degrees,
    find_true_intervals,
    rotate_about_y,
    smooth_signal,
)
from mogic.animation.humanoid import ANKLES, PELVIS, SHOULDERS, TOES, WRISTS
from mogic.animation.motion import Motion
from mogic.animation.retargeting import retarget
from mogic.animation.skeleton import STANDARD_SKELETON

type Interval = tuple[int, int]
"""A half-open range of frame indices, (start, end)."""


class KinematicSignals:
    """Signals of a motion with T >= 2 frames. The heading frame has X to the body's left, Y up and Z forward.

    Attributes:
        fps: frames per second.
        joints: (T, 22, 3) world positions in metres.
        heading: (T,) unwrapped yaw in radians, positive to the left.
        local: (T, 22, 3) positions in the heading frame, with the origin on the floor under the pelvis.
        height: (T, 22) joint heights in metres.
        velocity: (T, 3) smoothed horizontal root velocity in the heading frame, in m/s.
        speed: (T,) the norm of `velocity`.
        tilt: (T,) the torso's angle from vertical, in degrees.
        feet: (T, 2) the height of the left and the right foot's lowest joint.
        hands: (T, 2) the height of the left and the right wrist above its shoulder.
        running: (T,) True where the root speed and the arm pose indicate a run.
    """

    def __init__(self, motion: Motion) -> None:
        self._motion = motion
        self.fps = motion.fps
        self.joints = motion.joints.astype(np.float64)
        self.heading = compute_heading(self.joints, self.fps)
        root_positions = self.joints[:, PELVIS] * HORIZONTAL
        self.local = rotate_about_y(self.joints - root_positions[:, None], -self.heading[:, None])
        self.height = self.joints[..., 1]
        self.velocity = rotate_about_y(self.differentiate(root_positions, 0.25), -self.heading)
        self.speed = np.linalg.norm(self.velocity, axis=1)
        self.tilt = compute_tilt_degrees(self.joints)
        self.feet = np.minimum(self.height[:, TOES], self.height[:, ANKLES])
        self.hands = self.height[:, WRISTS] - self.height[:, SHOULDERS]
        arms_bent = smooth_signal(self.hands.mean(1), 0.3 * self.fps) > -0.36
        self.running = (self.speed > 1.9) | ((self.speed > 1.2) & arms_bent)

    @cached_property
    def global_rotations(self) -> np.ndarray:
        """The standard skeleton's rotations (T, 22, 3, 3), relative to its T-pose."""
        return retarget(self._motion, STANDARD_SKELETON).compute_global_rotations()

    def differentiate(self, signal: np.ndarray, smoothing_seconds: float) -> np.ndarray:
        """Return the derivative per second of `signal` (T, ...), after a Gaussian filter of `smoothing_seconds`."""
        return np.asarray(np.gradient(smooth_signal(signal, smoothing_seconds * self.fps), axis=0)) * self.fps

    def find_intervals(self, mask: np.ndarray, min_seconds: float = 0) -> list[Interval]:
        """Return the intervals of at least `min_seconds` in which `mask` (T,) is True."""
        return [(start, end) for start, end in find_true_intervals(mask) if end - start >= min_seconds * self.fps]

    def expand_interval(self, start: int, end: int, seconds: float) -> Interval:
        """Extend the frames `start` to `end` by `seconds` on both sides, clamped to the motion."""
        margin = round(seconds * self.fps)
        return max(0, start - margin), min(len(self.joints), end + margin)
