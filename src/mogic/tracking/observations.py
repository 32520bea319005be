"""A `PoseTrack` at a model's frame rate and in metres, and as that model's control input."""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter, percentile_filter

from mogic.representations.controls import create_controls, set_keypoint_controls
from mogic.representations.keypoints import (
    ANKLE_KEYPOINTS,
    BONE_GROUP_NAMES,
    BONE_MATRIX,
    HIP_KEYPOINTS,
    STANDARD_BONE_LENGTHS,
    compute_bone_confidences,
    create_proportion_matrix,
)
from mogic.tracking.track import PoseTrack

_MEDIAPIPE_LENGTH_RATIOS = np.array([0.92, 0.84, 1.04, 0.92, 1.03, 0.99, 0.91, 1.03])
"""Typical distances between MediaPipe's landmarks, relative to the standard skeleton's, by `BONE_GROUP_NAMES`."""
_MAX_INTERPOLATED_SECONDS = 0.22
_LONG_BONES = STANDARD_BONE_LENGTHS > 0.3
_SCALE_SMOOTHING_SECONDS = 0.4
_STANCE_WINDOW_SECONDS = 2.0
_STANCE_PERCENTILE = 25
_MAX_STANCE_SPEED = 0.2
_MAX_STANCE_SPEED_PER_PACE = 0.35


@dataclass(frozen=True)
class Observations:
    """The keypoints of each of T frames of a motion. Frames without any have zero confidences and finite values.

    Attributes:
        points, confidences: as in `PoseTrack`.
        scales: (T,), the metres per image unit at the depth of the hips.
        hip_velocities: (T, 2) in metres per second, NaN where unknown.
        depths: (T, 13), the tracker's estimate of each keypoint's distance towards the camera; NaN without one.
        shots: (T,), the index of each frame's shot.
        length_ratios: (8,), the person's bone lengths relative to the standard skeleton's.
        is_continuous: False if only isolated frames have keypoints.
    """

    points: np.ndarray
    confidences: np.ndarray
    scales: np.ndarray
    hip_velocities: np.ndarray
    depths: np.ndarray
    shots: np.ndarray
    length_ratios: np.ndarray
    fps: float
    is_continuous: bool

    @property
    def hip_points(self) -> np.ndarray:
        """The hips' midpoint (T, 2) in the image."""
        return self.points[:, HIP_KEYPOINTS].mean(1)

    @property
    def offsets(self) -> np.ndarray:
        """The keypoints (T, 13, 2) from the hips' midpoint, in metres at the depth of the hips."""
        return (self.points - self.hip_points[:, None]) * self.scales[:, None, None]

    def select_frames(self, frames: slice) -> Observations:
        names = [field.name for field in fields(self)]
        return replace(self, **{name: getattr(self, name)[frames] for name in names[: names.index("length_ratios")]})

    def mask_frames(self, valid_mask: np.ndarray) -> Observations:
        """Return the observations with none outside `valid_mask` (T,)."""
        hip_velocities = np.where(valid_mask[:, None], self.hip_velocities, np.nan)
        return replace(self, confidences=self.confidences * valid_mask[:, None], hip_velocities=hip_velocities)

    def create_controls(self, roll_radians: float = 0) -> np.ndarray:
        """Return the control input, for a body of standard proportions and without the camera's `roll_radians`."""
        cos = np.cos(roll_radians)
        sin = np.sin(roll_radians)
        rotation = np.array([[cos, -sin], [sin, cos]])
        keypoints = create_proportion_matrix(1 / self.length_ratios) @ self.offsets @ rotation
        controls = create_controls(len(keypoints))
        set_keypoint_controls(controls, keypoints, self.confidences, self.hip_velocities @ rotation)
        return controls


def sample_observations(track: PoseTrack, times: np.ndarray, fps: float) -> Observations:
    """Return the observations of `track` for a motion at `fps`.

    Args:
        track: a video is interpolated, also across brief gaps. A photo applies to the nearest frame only.
        times: (T,) non-decreasing, each frame's time in the track.
        fps: the motion's frame rate.
    """
    length_ratios = np.ones(len(BONE_GROUP_NAMES)) if track.camera_points is None else _MEDIAPIPE_LENGTH_RATIOS
    depths = np.full(track.confidences.shape, np.nan) if track.camera_points is None else track.camera_points[..., 2]
    scales = _estimate_scales(track, length_ratios)
    nearest = np.rint(np.interp(times, track.times, np.arange(len(track.times)))).astype(int)
    track_shots = np.searchsorted(track.cut_times, track.times, side="right")
    shots = np.searchsorted(track.cut_times, times, side="right")
    points = track.points[nearest]
    confidences = np.zeros(points.shape[:2])
    frame_scales = scales[nearest]
    hip_velocities = np.full((len(times), 2), np.nan)
    if not track.is_continuous:
        frames = np.abs(times - track.times[:, None]).argmin(1)
        nearest[frames] = np.arange(len(frames))
        confidences[frames] = track.confidences
        return Observations(
            track.points[nearest],
            confidences,
            scales[nearest],
            hip_velocities,
            depths[nearest],
            shots,
            length_ratios,
            fps,
            False,
        )

    step_seconds = float(np.median(np.diff(track.times))) if len(track.times) > 1 else 0
    is_break = (np.diff(track.times) > _MAX_INTERPOLATED_SECONDS) | (np.diff(track_shots) > 0)
    tolerance = min(max(step_seconds, 0.5 / fps), _MAX_INTERPOLATED_SECONDS / 2)
    for run in np.split(np.arange(len(track.times)), np.flatnonzero(is_break) + 1):
        run_times = track.times[run]
        reach = tolerance if len(run) > 1 else np.abs(times - run_times[0]).min() + 1e-9
        frames = np.flatnonzero(
            (times >= run_times[0] - reach) & (times <= run_times[-1] + reach) & (shots == track_shots[run[0]])
        )
        confidences[frames] = track.confidences[nearest[frames].clip(run[0], run[-1])]
        points[frames] = _interpolate_samples(run_times, track.points[run], times[frames])
        run_scales = _smooth_scales(scales[run], _SCALE_SMOOTHING_SECONDS / max(step_seconds, 1e-3))
        frame_scales[frames] = np.interp(times[frames], run_times, run_scales)
        is_inside = (times[frames] >= run_times[0]) & (times[frames] <= run_times[-1])
        if len(inside := frames[is_inside]) > 2:
            hip_velocities[inside] = _estimate_hip_velocities(
                points[inside], confidences[inside], frame_scales[inside], fps
            )
    return Observations(
        points, confidences, frame_scales, hip_velocities, depths[nearest], shots, length_ratios, fps, True
    )


def _interpolate_samples(sample_times: np.ndarray, values: np.ndarray, times: np.ndarray) -> np.ndarray:
    from scipy.interpolate import PchipInterpolator  # Slow to import.

    if len(sample_times) == 1:
        return values.repeat(len(times), axis=0)
    return PchipInterpolator(sample_times, values)(times.clip(sample_times[0], sample_times[-1]))


def _estimate_scales(track: PoseTrack, length_ratios: np.ndarray) -> np.ndarray:
    """Return the metres per image unit (N,) from the least foreshortened of the torso and the leg bones."""
    bones = BONE_MATRIX @ create_proportion_matrix(1 / length_ratios) @ track.points
    units_per_metre = np.linalg.norm(bones, axis=-1) / STANDARD_BONE_LENGTHS
    is_reliable = compute_bone_confidences(track.confidences) > 0
    is_reliable |= ~(is_reliable & _LONG_BONES).any(1, keepdims=True)
    largest = np.sort((units_per_metre * is_reliable)[:, _LONG_BONES], axis=1)[:, -2:]
    return 1 / np.where(largest[:, 0] > 0.8 * largest[:, 1], largest.mean(1), largest[:, 1]).clip(min=1e-3)


def _smooth_scales(scales: np.ndarray, sigma_samples: float) -> np.ndarray:
    filtered = median_filter(np.log(scales), 2 * round(sigma_samples) + 1, mode="reflect")
    return np.exp(gaussian_filter1d(filtered, sigma_samples, mode="nearest"))


def _estimate_hip_velocities(points: np.ndarray, confidences: np.ndarray, scales: np.ndarray, fps: float) -> np.ndarray:
    """Return the hips' velocities (T, 2), or NaN where no foot is ever still in the image.

    A supporting foot slides if the camera moves or the person is on a treadmill. The legs then determine the travel.
    """
    velocities = np.gradient(points, axis=0) * (fps * scales[:, None, None])
    hip_velocities = velocities[:, HIP_KEYPOINTS].mean(1)
    ankle_velocities = gaussian_filter1d(velocities[:, ANKLE_KEYPOINTS], 0.03 * fps, axis=0, mode="nearest")
    window = round(_STANCE_WINDOW_SECONDS * fps) | 1
    stance_speeds = percentile_filter(
        np.abs(ankle_velocities[..., 0]).min(1), _STANCE_PERCENTILE, window, mode="reflect"
    )
    paces = gaussian_filter1d(np.abs(hip_velocities[:, 0]), window / 4)
    is_fixed = stance_speeds < _MAX_STANCE_SPEED + _MAX_STANCE_SPEED_PER_PACE * paces
    is_fixed = median_filter(is_fixed & confidences[:, ANKLE_KEYPOINTS].any(1), window, mode="reflect")
    return np.where(is_fixed[:, None], hip_velocities, np.nan)
