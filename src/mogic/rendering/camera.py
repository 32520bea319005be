"""A camera that frames a motion."""

import numpy as np

from mogic.animation import Motion
from mogic.animation.geometry import UP, compute_heading, normalize, rotate_about_y, smooth_signal
from mogic.animation.humanoid import PELVIS
from mogic.rendering.style import RenderStyle

_DISTANCE_PER_HALF_WIDTH = 3.6
_DEAD_ZONE_RADIUS = 1.3
"""The camera tracks the root only beyond this distance from its target, in metres."""


class Camera:
    """A perspective camera with a constant orientation. Its axes are right, down and forward."""

    def __init__(self, motion: Motion, size: int, style: RenderStyle) -> None:
        joints = motion.joints.astype(np.float64)
        root_path = smooth_signal(joints[:, PELVIS], 0.5 * motion.fps)
        center = (joints.min(axis=(0, 1)) + joints.max(axis=(0, 1))) / 2
        offsets = (root_path - center) * [1, 0, 1]
        excess_distance = (np.linalg.norm(offsets, axis=1, keepdims=True) - _DEAD_ZONE_RADIUS).clip(min=0)
        targets = smooth_signal(center + normalize(offsets) * excess_distance, 0.3 * motion.fps)

        azimuth = compute_heading(joints[: round(motion.fps)], motion.fps)[0] + np.radians(style.azimuth)
        elevation = np.radians(style.elevation)
        forward = -rotate_about_y(np.array([0, np.sin(elevation), np.cos(elevation)]), azimuth)
        right = normalize(np.cross(forward, UP))
        self.axes = np.stack([right, np.cross(forward, right), forward])
        self.size = size
        self.focal_length = _DISTANCE_PER_HALF_WIDTH * size / 2
        camera_points = (joints - targets[:, None]) @ self.axes.T
        required_distance = (np.abs(camera_points[..., :2]).max(-1) + 0.3) * _DISTANCE_PER_HALF_WIDTH - camera_points[
            ..., 2
        ]
        self.positions = targets - forward * max(required_distance.max(), 1.15 * _DISTANCE_PER_HALF_WIDTH)
        self.positions[:, 1] = self.positions[:, 1].clip(min=0.3)

    def project_points(self, points: np.ndarray, frame: int) -> np.ndarray:
        """Project world `points` (..., 3) to pixel column, pixel row and depth in metres, at frame index `frame`."""
        camera_points = (points - self.positions[frame]) @ self.axes.T
        depth = camera_points[..., 2:].clip(min=0.05)
        return np.concatenate([self.size / 2 + self.focal_length * camera_points[..., :2] / depth, depth], axis=-1)

    def compute_rays(self) -> np.ndarray:
        """Return the world direction (size, size, 3) of the ray through each pixel."""
        offsets = (np.arange(self.size) + 0.5 - self.size / 2) / self.focal_length
        return offsets[None, :, None] * self.axes[0] + offsets[:, None, None] * self.axes[1] + self.axes[2]
