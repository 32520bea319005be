"""Keypoint tracks of known motion, seen through random cameras. It shares no code with training's projection."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from mogic.animation import Motion
from mogic.animation.geometry import UP, normalize, rotate_about_y
from mogic.representations.keypoints import (
    BONE_GROUP_NAMES,
    HIP_KEYPOINTS,
    LEG_KEYPOINTS,
    compute_keypoints,
    create_proportion_matrix,
)
from mogic.tracking import PoseTrack
from mogic.tracking.swaps import correct_side_swaps

_ELEVATION_DEGREES = (-5, 30)
_ROLL_DEVIATION_DEGREES = 3
_FOCAL_LENGTHS = (0.7, 2.5)
"""In units of the image's side: from a phone's wide lens to a short telephoto."""
_NOISE_METRES = 0.015
_LENGTH_DEVIATION = 0.04
_SWAP_SECONDS = 0.2
_GAP_SECONDS = 0.3


def project_motion(motion: Motion, rng: np.random.Generator, has_noise: bool = False) -> PoseTrack:
    """Return the keypoints of `motion` in a fixed camera that sees all of it.

    Args:
        motion: a motion in metres.
        rng: draws the camera and the noise.
        has_noise: whether to add a tracker's errors: other proportions, jitter, drift, exchanged legs and a gap.
    """
    keypoints = compute_keypoints(motion.joints)
    if has_noise:
        proportions = create_proportion_matrix(rng.normal(1, _LENGTH_DEVIATION, len(BONE_GROUP_NAMES)))
        keypoints = keypoints[:, HIP_KEYPOINTS].mean(1, keepdims=True) + proportions @ keypoints
        jitter, drift = rng.standard_normal((2, *keypoints.shape))
        drift = gaussian_filter1d(drift, 0.25 * motion.fps, axis=0, mode="wrap")
        keypoints += _NOISE_METRES * (jitter + drift * (np.sqrt(np.pi) * 0.5 * motion.fps) ** 0.5)
    elevation = np.radians(rng.uniform(*_ELEVATION_DEGREES))
    backward = rotate_about_y(np.array([0, np.sin(elevation), np.cos(elevation)]), rng.uniform(0, 2 * np.pi))
    right = normalize(np.cross(UP, backward))
    center = (keypoints.min((0, 1)) + keypoints.max((0, 1))) / 2
    camera_points = (keypoints - center) @ np.stack([right, np.cross(backward, right), backward]).T
    focal_length = rng.uniform(*_FOCAL_LENGTHS)
    nearest_distance = (camera_points[..., 2] + 2 * focal_length * np.abs(camera_points[..., :2]).max(-1)).max()
    depths = nearest_distance + rng.uniform(0.5, 2.5) - camera_points[..., 2]
    roll = np.exp(1j * np.radians(rng.normal(0, _ROLL_DEVIATION_DEGREES)))
    complex_points = camera_points[..., :2] @ [1, 1j] * roll * focal_length / depths
    points = np.stack([complex_points.real, complex_points.imag], axis=-1)

    times = np.arange(len(motion)) / motion.fps
    is_visible = np.ones(len(motion), bool)
    if has_noise:
        swap_time, gap_time = rng.uniform(0.1, 1, 2) * motion.seconds
        is_swapped = (times > swap_time) & (times < swap_time + _SWAP_SECONDS)
        points[np.ix_(is_swapped, LEG_KEYPOINTS)] = points[is_swapped][
            :, np.reshape(LEG_KEYPOINTS, (2, 2))[:, ::-1].ravel()
        ]
        is_visible = (times < gap_time) | (times > gap_time + _GAP_SECONDS)
    track = PoseTrack(times[is_visible], points[is_visible], np.ones(points[is_visible].shape[:2]), motion.seconds)
    return correct_side_swaps(track)
