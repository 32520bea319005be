"""Turning samples to face as the camera sees the person, blending them, and solving the travel of the fitted poses."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_cdt, gaussian_filter1d

from mogic.animation.contacts import compute_sole_heights
from mogic.animation.geometry import HORIZONTAL, UP, normalize, rotate_about_y, smooth_signal, smoothstep
from mogic.animation.humanoid import ANKLES, HIPS, JOINT_COUNT, KNEES, LIMBS, PELVIS, TOES
from mogic.animation.quaternions import rotation_vectors_to_matrices
from mogic.constraints.curves import solve_curve
from mogic.constraints.poses import PoseSequence
from mogic.constraints.segments import wrap_angle
from mogic.inference.reprojection import Camera, ReprojectionLoss, compute_pose_keypoints
from mogic.representations.keypoints import (
    ELBOW_KEYPOINTS,
    KEYPOINT_COUNT,
    LEG_KEYPOINTS,
    WRIST_KEYPOINTS,
    create_proportion_matrix,
)
from mogic.representations.root import ROOT_VELOCITY, RootTrajectory, decode_root
from mogic.representations.rotations import (
    CONTACT_JOINTS,
    CONTACTS,
    JOINT_AXES,
    Poses,
    estimate_root,
    features_to_poses,
    motion_to_features,
)
from mogic.tracking.observations import Observations

_YAW_OFFSETS = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_YAW_CHANGE_COST = 100.0
"""Per squared radian by which a sample's heading is corrected from one frame to the next."""
_YAW_SMOOTHING_SECONDS = 0.15
_WEIGHT_SMOOTHING_SECONDS = 0.3
_WEIGHT_TEMPERATURE = 0.25
"""A sample's weight falls by the factor e when its cost exceeds the lowest by this ratio."""
_COST_FLOOR = 2.0
_REGRESSOR_WEIGHT = 4.0
_FADE_SECONDS = 0.45
_PHOTO_FADE_SECONDS = 0.55
_JOINT_COLUMNS = np.arange(JOINT_AXES.start, JOINT_AXES.stop).reshape(JOINT_COUNT, -1)
_LIMB_COLUMNS = [
    (LEG_KEYPOINTS, np.r_[: JOINT_AXES.start, _JOINT_COLUMNS[HIPS + KNEES + ANKLES + TOES].ravel(), CONTACTS]),
    *(
        ([elbow, wrist], _JOINT_COLUMNS[list(arm)].ravel())
        for elbow, wrist, arm in zip(ELBOW_KEYPOINTS, WRIST_KEYPOINTS, LIMBS[2:], strict=True)
    ),
]
"""The keypoints of the legs and of each arm, with the feature columns that they determine."""
_MAX_HEADING_DIFFERENCE = 0.6
"""In radians. Samples that face further from the regressed pose are mirror solutions, and their mean is no solution."""
_HOVER_SECONDS = 0.15
_CONTACT_STEP_WEIGHT = 3.0
_HIP_STEP_WEIGHT = 2.0
_MAX_CONTACT_LIFT = 0.08
_MAX_CONTACT_SPEED = 0.7
_MAX_CONTACT_SPEED_PER_PACE = 0.4


class AlignedSample(NamedTuple):
    """`features` (T, 142), the `headings` (T,) that match the keypoints best, and the remaining `costs` (T,)."""

    features: np.ndarray
    headings: np.ndarray
    costs: np.ndarray


def align_sample(features: np.ndarray, observations: Observations, camera: Camera) -> AlignedSample:
    """Find the headings of `features` (T, 142) in front of `camera`: its own plus a slowly changing offset."""
    headings = decode_root(features).headings
    poses = features_to_poses(features, RootTrajectory(np.zeros((len(features), 3)), headings))
    keypoints = compute_pose_keypoints(PoseSequence.from_global_rotations(*poses[:2]))
    points = create_proportion_matrix(observations.length_ratios) @ keypoints
    loss = ReprojectionLoss(observations, camera)
    costs = loss.compute_costs(points @ rotation_vectors_to_matrices(_YAW_OFFSETS[:, None, None] * UP).mT)
    transition_costs = _YAW_CHANGE_COST * wrap_angle(_YAW_OFFSETS[:, None] - _YAW_OFFSETS) ** 2
    totals = np.zeros(len(_YAW_OFFSETS))
    backpointers = []
    for frame_costs in costs.T:
        options = totals[:, None] + transition_costs
        backpointers.append(options.argmin(0))
        totals = options.min(0) + frame_costs
    states = [totals.argmin()]
    for backpointer in backpointers[:0:-1]:
        states.append(backpointer[states[-1]])
    sigma = _YAW_SMOOTHING_SECONDS * observations.fps
    offsets = gaussian_filter1d(np.unwrap(_YAW_OFFSETS[states[::-1]]), sigma, mode="nearest")
    return AlignedSample(features, headings + offsets, loss.compute_costs(rotate_about_y(points, offsets[:, None])))


def blend_samples(regressed: Poses, samples: list[AlignedSample], observations: Observations, camera: Camera) -> Poses:
    """Return the weighted mean of `regressed` and `samples` where the body is seen, and the best sample elsewhere.

    A sample's weight falls with its cost. A mean is closer to the truth than any sample, but the mean of gaits that
    nothing keeps in phase would slide.
    """
    fps = observations.fps
    keypoints = compute_pose_keypoints(PoseSequence.from_global_rotations(*regressed[:2]))
    points = create_proportion_matrix(observations.length_ratios) @ keypoints
    first = AlignedSample(*_encode_poses(regressed, fps), ReprojectionLoss(observations, camera).compute_costs(points))
    features, headings, costs = map(np.array, zip(first, *samples, strict=True))
    best = 1 + costs[1:].sum(1).argmin()
    sigma = _WEIGHT_SMOOTHING_SECONDS * fps
    costs = gaussian_filter1d(costs, sigma, axis=1) + _COST_FLOOR
    heading_differences = gaussian_filter1d(wrap_angle(headings - headings[0]) ** 2, sigma, axis=1)
    weights = np.exp(
        (1 - costs / costs.min(0)) / _WEIGHT_TEMPERATURE - heading_differences / _MAX_HEADING_DIFFERENCE**2
    )
    weights[0] = _REGRESSOR_WEIGHT * weights[0] + 1e-9
    weights /= weights.sum(0)

    def select_weights(keypoint_indices: list[int]) -> np.ndarray:
        """Return `weights` (K, T), changed to select the best sample where none of the keypoints is seen."""
        seen_ratios = _compute_seen_ratios(observations.confidences[:, keypoint_indices].any(1), observations)
        return seen_ratios * weights + (1 - seen_ratios) * (np.arange(len(weights)) == best)[:, None]

    body_weights = select_weights(list(range(KEYPOINT_COUNT)))
    mean_features = np.einsum("kt,ktf->tf", body_weights, features)
    for keypoint_indices, columns in _LIMB_COLUMNS:
        mean_features[:, columns] = np.einsum("kt,ktf->tf", select_weights(keypoint_indices), features[..., columns])
    # The best sample's heading is corrected smoothly, so that it does not turn back where the person is not seen.
    seen_frames = np.flatnonzero(observations.confidences.any(1))
    offsets = np.angle((weights * np.exp(1j * (headings - headings[best]))).sum(0))[seen_frames]
    mean_headings = headings[best] + np.interp(np.arange(len(mean_features)), seen_frames, np.unwrap(offsets))
    steps = np.zeros((len(mean_features), 3))
    steps[1:, ::2] = mean_features[:-1, ROOT_VELOCITY]
    root = RootTrajectory(rotate_about_y(steps, mean_headings).cumsum(0), mean_headings)
    return features_to_poses(mean_features, root)


def _compute_seen_ratios(is_seen: np.ndarray, observations: Observations) -> np.ndarray:
    """Return weights (T,) that are 1 where `is_seen` and across brief gaps, and that fade out smoothly elsewhere."""
    if not is_seen.any():
        return np.zeros(len(is_seen))
    fade_seconds = _FADE_SECONDS if observations.is_continuous else _PHOTO_FADE_SECONDS
    return 1 - smoothstep(distance_transform_cdt(~is_seen) / (fade_seconds * observations.fps))


def encode_fitted_poses(
    generated: Poses, rotations: np.ndarray, observations: Observations, camera: Camera
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and headings of `generated` with the fitted `rotations`, and a travel that suits them."""
    fps = observations.fps
    rotations = rotations.copy()
    before = PoseSequence.from_global_rotations(*generated[:2])
    # Feet keep their inclination, so that a sole stays flat on the floor.
    yaws = np.unwrap(_measure_yaws(rotations[:, ANKLES] @ before.rotations[:, ANKLES].mT), axis=0)
    for joints in (ANKLES, TOES):
        rotations[:, joints] = rotation_vectors_to_matrices(yaws[..., None] * UP) @ before.rotations[:, joints]
    after = PoseSequence.from_global_rotations(generated.pelvis_positions, rotations)

    lifts = _measure_clearances(after) - _measure_clearances(before)
    # The floor is level, so a body with a planted foot touches it. The same offset is interpolated across flight.
    is_grounded = generated.contacts.max(1) > 0.5
    hovers = solve_curve(
        _measure_clearances(before) * is_grounded, is_grounded + 1e-4, None, (_HOVER_SECONDS * fps) ** 2, 0
    )
    after = after.translate_vertically(-smooth_signal(lifts, 0.05 * fps) - hovers)
    soles = compute_sole_heights(after.positions)
    is_low = soles < np.maximum(compute_sole_heights(before.positions), soles.min(1, keepdims=True)) + _MAX_CONTACT_LIFT
    contacts = generated.contacts * np.tile(is_low, 2)

    foot_steps = np.diff(after.positions[:, CONTACT_JOINTS], axis=0) * HORIZONTAL
    pelvis_steps = np.diff(after.positions[:, PELVIS], axis=0)
    corrections = np.zeros_like(pelvis_steps)
    for _ in range(3):
        speeds = np.linalg.norm(foot_steps + corrections[:, None], axis=-1) * fps
        weights = _CONTACT_STEP_WEIGHT * contacts[:-1] / (1 + (speeds / _MAX_CONTACT_SPEED) ** 2)
        corrections = _solve_step_corrections(pelvis_steps, foot_steps, weights, observations, camera)
    paces = np.linalg.norm((pelvis_steps + corrections) * HORIZONTAL, axis=-1, keepdims=True) * fps
    contacts[:-1] *= speeds < _MAX_CONTACT_SPEED + _MAX_CONTACT_SPEED_PER_PACE * paces
    pelvis_positions = after.positions[:, PELVIS] + np.vstack([np.zeros(3), corrections.cumsum(0)])
    return _encode_poses(Poses(pelvis_positions, rotations, contacts), fps)


def _encode_poses(poses: Poses, fps: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the features (T, 142) of `poses`, and the headings (T,) that those are relative to."""
    motion = poses.to_motion(fps)
    features = motion_to_features(motion)
    features[:, CONTACTS] = poses.contacts
    return features, estimate_root(motion.joints.astype(np.float64), fps).headings


def _solve_step_corrections(
    pelvis_steps: np.ndarray, foot_steps: np.ndarray, weights: np.ndarray, observations: Observations, camera: Camera
) -> np.ndarray:
    """Return horizontal changes (T - 1, 3) of the steps that stop the weighted feet and match the hips' velocity."""
    fps = observations.fps
    totals = 1 + weights.sum(1, keepdims=True)
    corrections = -(weights[..., None] * foot_steps).sum(1) / totals
    # The image velocity measures the travel across the view ray only.
    right, up, backward = camera.rotation
    axes = np.stack([right, up]) + camera.inverse_focal_length * observations.hip_points[1:, :, None] * backward
    hip_steps = (observations.hip_velocities[1:] + observations.hip_velocities[:-1]) / (2 * fps)
    level = normalize(np.array([up[1], -right[1]]))
    errors = np.nan_to_num((hip_steps - np.matvec(axes, pelvis_steps + corrections)) @ level)
    directions = level @ axes * HORIZONTAL
    gains = _HIP_STEP_WEIGHT / (totals + _HIP_STEP_WEIGHT * np.square(directions).sum(1, keepdims=True))
    return gaussian_filter1d(corrections + gains * errors[:, None] * directions, 0.06 * fps, axis=0, mode="nearest")


def _measure_yaws(rotations: np.ndarray) -> np.ndarray:
    """Return the angles of the rotations about Y that are nearest to `rotations` (..., 3, 3)."""
    return np.arctan2(rotations[..., 0, 2] - rotations[..., 2, 0], rotations[..., 0, 0] + rotations[..., 2, 2])


def _measure_clearances(poses: PoseSequence) -> np.ndarray:
    """Return the height (T,) of the body's lowest point."""
    return np.minimum(compute_sole_heights(poses.positions).min(1), poses.positions[..., 1].min(1))
