"""Random controls for training, taken from the example's own motion."""

from typing import Literal, get_args

import numpy as np

from mogic.animation.geometry import rotate_about_y, smooth_signal
from mogic.animation.humanoid import ANKLES, HEAD, HIPS, JOINT_COUNT, OPPOSITE, PELVIS, TOES, WRISTS
from mogic.representations import controls as control_input
from mogic.representations.root import ROOT, decode_root
from mogic.representations.rotations import compute_joint_axes, compute_local_joints

ControlKind = Literal["root", "joints", "keypoints"]
CONTROL_KINDS: tuple[ControlKind, ...] = get_args(ControlKind)
_ROOT_WITH_JOINTS_PROBABILITY = 0.8
_MAX_ROOT_SMOOTHING_SECONDS = 0.5
"""Planned paths are smoother than captured ones."""
_TARGET_GROUPS = [
    (list(range(JOINT_COUNT)), 0.34),
    *(([wrist], 0.21) for wrist in WRISTS),
    (WRISTS, 0.08),
    *(([joint], 0.03) for joint in (*ANKLES, *TOES)),
    *(([joint], 0.02) for joint in (HEAD, PELVIS)),
]
_NOSE_OFFSET = np.array([0, 0.02, 0.09])
_OPPOSITE_KEYPOINTS = np.array(
    [control_input.KEYPOINT_JOINTS.index(OPPOSITE[j]) for j in control_input.KEYPOINT_JOINTS]
)
_HIP_KEYPOINTS = [control_input.KEYPOINT_JOINTS.index(joint) for joint in HIPS]
_LEG_KEYPOINTS = slice(-4, None)


def sample_controls(
    kind: ControlKind, controls: np.ndarray, features: np.ndarray, fps: float, rng: np.random.Generator
) -> None:
    """Fill `controls` (T, CONTROL_COUNT) with a random control of the given `kind` that `features` (T, 142) satisfy."""
    if kind == "keypoints":
        _sample_keypoints(controls, features, fps, rng)
    if kind == "joints":
        _sample_joint_targets(controls, features, fps, rng)
    if kind == "root" or (kind == "joints" and rng.random() < _ROOT_WITH_JOINTS_PROBABILITY):
        _sample_root(controls, features, fps, rng)


def _sample_interval(frame_count: int, rng: np.random.Generator) -> slice:
    start, end = np.sort(rng.integers(frame_count + 1, size=2))
    return slice(start, end + 1)


def _sample_root(controls: np.ndarray, features: np.ndarray, fps: float, rng: np.random.Generator) -> None:
    frame_count = len(features)
    mask = np.zeros(frame_count, bool)
    extent, channels = rng.random(2)
    interval = _sample_interval(frame_count, rng)
    mask[slice(None) if extent < 0.6 else slice(interval.stop) if extent < 0.9 else interval] = True
    root_features = smooth_signal(features[:, ROOT], rng.uniform(0.01, _MAX_ROOT_SMOOTHING_SECONDS) * fps)
    # `turn_degrees` sets the yaw alone, and a waypoint without a heading may set the velocity alone.
    control_input.set_root_controls(controls, root_features, mask & (channels > 0.04), mask & (channels < 0.8), fps)


def _sample_joint_targets(controls: np.ndarray, features: np.ndarray, fps: float, rng: np.random.Generator) -> None:
    joints = compute_local_joints(features)
    mask = np.zeros(joints.shape[:2], bool)
    probabilities = [probability for _, probability in _TARGET_GROUPS]
    for group_index in rng.choice(len(_TARGET_GROUPS), rng.choice([1, 1, 2, 2, 3, 4]), p=probabilities):
        group = _TARGET_GROUPS[group_index][0]
        # Users set targets at the extremes of a movement, and keyframes at the ends of a clip.
        weights = np.square(joints[:, group] - np.median(joints[:, group], axis=0)).sum(-1).mean(-1) + 0.003
        frame = int(rng.choice(len(joints), p=weights / weights.sum()))
        if len(group) == JOINT_COUNT and rng.random() < 0.35:
            frame = int(rng.choice([0, len(joints) - 1]))
        duration = round(rng.uniform(0, 2) * fps) if rng.random() < 0.2 else 0
        mask[frame : frame + duration + 1, group] = True
    control_input.set_joint_controls(controls, joints, mask, fps)


def _sample_keypoints(controls: np.ndarray, features: np.ndarray, fps: float, rng: np.random.Generator) -> None:
    """Project the motion through a random camera, and corrupt the result as a pose tracker does."""
    points = compute_local_joints(features)[:, control_input.KEYPOINT_JOINTS]
    points[:, 0] += np.stack([axis[:, HEAD] for axis in compute_joint_axes(features)], axis=-1) @ _NOSE_OFFSET
    points += rng.normal(0, 0.012, points.shape[1:])  # Bodies differ, and trackers put joints elsewhere than we do.
    root = decode_root(features)
    keypoints, hip_velocities = project_keypoints(
        rotate_about_y(points, root.headings[:, None]) + root.positions[:, None], fps, rng
    )
    frame_count = len(keypoints)
    keypoints *= np.exp(rng.normal(0, 0.04))
    confidences = np.ones(keypoints.shape[:2])
    for _ in range(rng.integers(4)):  # Occluded limbs are guessed.
        keypoint = rng.integers(confidences.shape[1])
        confidences[_sample_interval(frame_count, rng), keypoint] = rng.choice([0, rng.uniform(0.1, 0.8)])
    drift = smooth_signal(rng.standard_normal(keypoints.shape), 0.2 * fps) * (0.7 * fps) ** 0.5
    noise = rng.uniform(0.003, 0.02) * rng.standard_normal(keypoints.shape)
    keypoints += noise + drift * (rng.uniform(0, 0.02) + 0.1 * (1 - confidences[..., None]))
    for _ in range(rng.choice([0, 0, 0, 1, 2])):
        frames = slice(start := rng.integers(frame_count), start + rng.integers(1, 2 + round(0.3 * fps)))
        swapped = _LEG_KEYPOINTS if rng.random() < 0.7 else slice(None)
        keypoints[frames, swapped] = keypoints[frames, _OPPOSITE_KEYPOINTS[swapped]]
    coverage = rng.random()
    if coverage < 0.06:  # Photos.
        confidences[rng.permutation(frame_count)[rng.integers(1, 5) :]] = 0
    elif coverage < 0.14:  # One frame a second.
        confidences[np.arange(frame_count) % round(fps) != rng.integers(min(frame_count, round(fps)))] = 0
    elif coverage < 0.22:
        confidences[:, _LEG_KEYPOINTS] = 0
    elif coverage < 0.36:
        confidences[slice(start := rng.integers(frame_count), start + rng.integers(1, 1 + round(1.5 * fps)))] = 0
    hip_velocities += rng.normal(0, rng.uniform(0, 0.15), hip_velocities.shape)
    hip_velocities[~confidences.any(1)] = np.nan
    has_fixed_camera = coverage >= 0.14 and rng.random() < 0.7
    control_input.set_keypoint_controls(controls, keypoints, confidences, hip_velocities if has_fixed_camera else None)


def project_keypoints(points: np.ndarray, fps: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Project world `points` (T, 13, 3) through a random fixed perspective camera that sees all of them.

    Returns:
        The keypoints (T, 13, 2) and the hips' velocities (T, 2), as `set_keypoint_controls` takes them.
    """
    azimuth, elevation, roll = rng.uniform(-np.pi, np.pi), rng.uniform(-0.12, 0.5), rng.normal(0, 0.035)
    points = rotate_about_y(points - points.mean((0, 1)), azimuth)
    pitch_matrix = [[1, 0, 0], [0, np.cos(elevation), np.sin(elevation)], [0, -np.sin(elevation), np.cos(elevation)]]
    roll_matrix = [[np.cos(roll), np.sin(roll), 0], [-np.sin(roll), np.cos(roll), 0], [0, 0, 1]]
    points = points @ (np.array(pitch_matrix) @ np.array(roll_matrix))
    distance = (points[..., 2] + 1.3 * np.abs(points[..., 0])).max() + rng.uniform(1.5, 6)
    depths = distance - points[..., 2:]
    image_points = points[..., :2] / depths
    hips = image_points[:, _HIP_KEYPOINTS].mean(1)
    hip_depths = depths[:, _HIP_KEYPOINTS].mean(1)
    return (image_points - hips[:, None]) * hip_depths[:, None], np.gradient(hips, axis=0) * hip_depths * fps
