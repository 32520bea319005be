"""`PoseTrack`: one person's keypoints over time."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mogic.errors import MogicError
from mogic.representations.keypoints import KEYPOINT_COUNT

type ProgressCallback = Callable[[float], None]
"""Receives the completed ratio, from 0 to 1. An exception that it raises cancels the work."""


@dataclass(frozen=True, eq=False, repr=False)
class PoseTrack:
    """The keypoints of one person in the N images that show that person.

    Attributes:
        times: (N,) increasing, in seconds. Photo i has the time i + 0.5.
        points: (N, 13, 2): the nose, then the left and right shoulder, elbow, wrist, hip, knee and ankle. They are
            measured from the image's centre in units of its longer side, with X to the right and Y up.
        confidences: (N, 13) from 0 to 1.
        seconds: the duration of the video, or the number of photos.
        camera_points: (N, 13, 3), MediaPipe's own 3D estimate in metres, with Z towards the camera; or None.
        cut_times: the times at which a new shot starts.
        is_continuous: True for a video, and False for photos.
        path: the video file, if there is one.
    """

    times: np.ndarray
    points: np.ndarray
    confidences: np.ndarray
    seconds: float
    camera_points: np.ndarray | None = None
    cut_times: tuple[float, ...] = ()
    is_continuous: bool = True
    path: Path | None = None

    def __post_init__(self) -> None:
        count = len(self.times)
        shapes = {"times": (), "points": (KEYPOINT_COUNT, 2), "confidences": (KEYPOINT_COUNT,)}
        if self.camera_points is not None:
            shapes["camera_points"] = (KEYPOINT_COUNT, 3)
        for name, shape in shapes.items():
            values = np.asarray(getattr(self, name), np.float64)
            if values.shape != (count, *shape) or not np.isfinite(values).all():
                raise MogicError(f"{name} must be finite with the shape {(count, *shape)}; the shape is {values.shape}")
            object.__setattr__(self, name, values)
        if not (self.confidences.any() and self.confidences.min() >= 0 and self.confidences.max() <= 1):
            raise MogicError("confidences must be from 0 to 1, and at least one must be positive")
        if not (np.diff(self.times) > 0).all() or not 0 <= self.times[0] <= self.times[-1] <= self.seconds:
            raise MogicError(f"times must increase from 0 to at most seconds = {self.seconds}")

    def __repr__(self) -> str:
        return f"PoseTrack({len(self.times)} images, seconds={self.seconds:g})"

    def find_visible_intervals(self, max_gap_seconds: float = 1.0) -> list[tuple[float, float]]:
        """Return the (start, end) seconds of each stretch without a cut or a gap of over `max_gap_seconds`."""
        steps = np.diff(self.times)
        shots = np.searchsorted(self.cut_times, self.times, side="right")
        runs = np.split(self.times, np.flatnonzero((steps > max_gap_seconds) | (np.diff(shots) > 0)) + 1)
        step = float(np.median(steps)) if len(steps) else 0
        return [(float(run[0]), min(float(run[-1]) + step, self.seconds)) for run in runs]


def normalize_pixels(pixels: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
    """Convert (column, row) `pixels` (..., 2) in an image of (width, height) to the units of `PoseTrack.points`."""
    return (pixels - np.array(image_size) / 2) * [1, -1] / max(image_size)


def convert_to_pixels(points: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
    """The inverse of `normalize_pixels`."""
    return points * [1, -1] * max(image_size) + np.array(image_size) / 2
