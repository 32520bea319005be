"""Fitting poses and a camera to 2D keypoints, by Gauss-Newton steps that stay close to a generated motion.

The camera's axes are right, up and towards the viewer. Every frame has the same unknowns, and a smoothness prior links
neighbouring frames, so the normal equations are banded. The camera and the body's proportions border that band.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solveh_banded

from mogic.animation import STANDARD_SKELETON
from mogic.animation.geometry import UP
from mogic.animation.humanoid import (
    CHILDREN,
    COLLARS,
    ELBOWS,
    HEAD,
    HIPS,
    JOINT_COUNT,
    KNEES,
    NECK,
    PELVIS,
    SHOULDERS,
    SPINE1,
    SPINE2,
    SPINE3,
    T_POSE_BONES,
)
from mogic.animation.quaternions import rotate_vectors, rotation_vectors_to_matrices
from mogic.constraints.poses import PoseSequence, compute_local_rotations
from mogic.representations.controls import KEYPOINT_JOINTS
from mogic.representations.keypoints import (
    KEYPOINT_COUNT,
    NOSE,
    NOSE_OFFSET,
    create_proportion_matrix,
)
from mogic.tracking.observations import Observations

_ROTATION_DEVIATIONS = {
    PELVIS: (0.08, 0.1, 0.06),
    **dict.fromkeys((SPINE1, SPINE2, SPINE3), (0.07, 0.07, 0.05)),
    NECK: (0.12, 0.15, 0.08),
    **dict.fromkeys(COLLARS, (0, 0.08, 0.08)),
    **dict.fromkeys(SHOULDERS, (0.3, 0.3, 0.3)),
    **dict.fromkeys(ELBOWS, (0, 0.35, 0)),
    **dict.fromkeys(HIPS, (0.18, 0.12, 0.12)),
    **dict.fromkeys(KNEES, (0.25, 0, 0)),
}
"""The expected error of a generated rotation about each axis of the joint's parent, in radians. 0 locks the axis."""
_DOF_JOINTS, _DOF_AXES = np.array(
    [(joint, axis) for joint, deviations in _ROTATION_DEVIATIONS.items() for axis in np.flatnonzero(deviations)]
).T
_ROTATION_COUNT = len(_DOF_JOINTS)
_YAW = _ROTATION_COUNT
_LOG_SCALE = _ROTATION_COUNT + 1
_SHIFT = slice(_ROTATION_COUNT + 2, _ROTATION_COUNT + 4)
_DOF_COUNT = _SHIFT.stop
_DOF_DEVIATIONS = np.array(
    [
        *(_ROTATION_DEVIATIONS[joint][axis] for joint, axis in zip(_DOF_JOINTS, _DOF_AXES, strict=True)),
        0.25,
        0.06,
        0.02,
        0.02,
    ]
)
_DOF_CORRELATION_SECONDS = np.array([*[0.12] * _ROTATION_COUNT, 0.3, 0.5, 0.03, 0.03])
_PHOTO_CORRELATION_SECONDS = 0.2
_MOVED_KEYPOINTS = np.array(
    [[joint in STANDARD_SKELETON.get_chain(keypoint) for joint in _DOF_JOINTS] for keypoint in KEYPOINT_JOINTS]
)
_HINGE_JOINTS = [*KNEES, *ELBOWS]
_HINGE_DOFS = [_DOF_JOINTS.tolist().index(joint) for joint in _HINGE_JOINTS]
_HINGE_SIGNS = np.array([1, 1, -1, 1])
"""The direction of flexion about each hinge's axis."""
_HINGE_LIMIT_WEIGHT = 400.0

_KEYPOINT_DEVIATION = 0.055
_UNCERTAIN_KEYPOINT_DEVIATION = 0.15
"""In metres: the noise of a keypoint with confidence 1, and what a confidence near 0 adds."""
_OUTLIER_THRESHOLDS = (8.0, 5.0, 3.0, 2.5)
"""For each iteration, the residual in deviations at which a keypoint's weight is halved."""
_MAX_STEP_RADIANS = 0.6
_CAMERA_DEVIATIONS = np.array([0.03, 0.03, 0.3])
_LENGTH_DEVIATIONS = np.array([0.25, 0.16, 0.1, 0.1, 0.2, 0.08, 0.08, 0.08])
_INDEPENDENT_SECONDS = 1.0
"""Residuals are correlated over this time, which limits what a long clip says about the camera and the body."""
_MAX_INVERSE_FOCAL_LENGTH = 2.0


class Camera(NamedTuple):
    """A camera's downward `pitch` and its `roll` in radians, and its image's longer side over its focal length."""

    pitch: float = 0.15
    roll: float = 0.0
    inverse_focal_length: float = 0.8

    @property
    def rotation(self) -> np.ndarray:
        """The matrix from world axes to camera axes."""
        roll, pitch = rotation_vectors_to_matrices(np.array([[0, 0, self.roll], [self.pitch, 0, 0]]))
        return roll @ pitch

    def project_points(self, points: np.ndarray, observations: Observations) -> np.ndarray:
        """Project world `points` (..., T, 13, 3), measured from the hips, to `observations.offsets` (..., T, 13, 2)."""
        camera_points = points @ self.rotation.T
        depths = self.inverse_focal_length * camera_points[..., 2:]
        distances = (1 - depths / observations.scales[:, None, None]).clip(min=0.3)
        return (camera_points[..., :2] + depths * observations.hip_points[:, None]) / distances

    def compute_view_rays(self, observations: Observations) -> np.ndarray:
        """Return the world direction (T, 3) from the hips to the camera."""
        rays = np.column_stack(
            [-self.inverse_focal_length * observations.hip_points, np.ones(len(observations.scales))]
        )
        return rays / np.linalg.norm(rays, axis=1, keepdims=True) @ self.rotation


class FitResult(NamedTuple):
    """Global `rotations` (T, 22, 3, 3), their `camera`, and the `observations` with refined scales and proportions."""

    rotations: np.ndarray
    camera: Camera
    observations: Observations


@dataclass(frozen=True)
class ReprojectionLoss:
    """The residuals of world keypoints against `observations`, in standard deviations."""

    observations: Observations
    camera: Camera

    def compute_residuals(self, points: np.ndarray) -> np.ndarray:
        """Return the residuals (..., T, 13, 2) of `points` (..., T, 13, 3), which are measured from the hips."""
        errors = self.camera.project_points(points, self.observations) - self.observations.offsets
        return errors * self.compute_weights()[..., None]

    def compute_costs(self, points: np.ndarray) -> np.ndarray:
        """Return the robust cost (..., T) of each frame of `points`."""
        threshold = _OUTLIER_THRESHOLDS[-1] ** 2
        return threshold * np.log1p(np.square(self.compute_residuals(points)).sum(-1) / threshold).sum(-1)

    def compute_weights(self) -> np.ndarray:
        """Return the inverse standard deviation (T, 13) of each keypoint."""
        confidences = self.observations.confidences
        return (confidences > 0) / (_KEYPOINT_DEVIATION + _UNCERTAIN_KEYPOINT_DEVIATION * (1 - confidences))


def compute_pose_keypoints(poses: PoseSequence) -> np.ndarray:
    """Return the keypoints (T, 13, 3) of `poses`."""
    keypoints = poses.positions[:, KEYPOINT_JOINTS]
    keypoints[:, NOSE] += poses.rotations[:, HEAD] @ NOSE_OFFSET
    return keypoints


def fit_rotations(
    rotations: np.ndarray, observations: Observations, camera: Camera, length_prior: np.ndarray
) -> FitResult:
    """Adjust a motion so that its projection matches `observations`.

    Args:
        rotations: the global rotations (T, 22, 3, 3) of the standard skeleton, already facing as `camera` sees them.
        observations: of T frames.
        camera: the initial estimate.
        length_prior: the expected `length_ratios` (8,).
    """
    frame_count = len(rotations)
    local_rotations = compute_local_rotations(rotations)
    flexions = _measure_flexions(local_rotations)
    prior_bands = _create_prior_bands(frame_count, observations)
    deltas = np.zeros((frame_count, _DOF_COUNT))
    shared = np.r_[camera, observations.length_ratios]
    shared_prior = np.r_[camera.pitch, camera.roll, Camera().inverse_focal_length, length_prior]
    observed_count = observations.confidences.any(1).sum()
    correlated_count = min(observed_count, _INDEPENDENT_SECONDS * observations.fps) if observations.is_continuous else 1
    shared_weights = max(1, correlated_count / 4) / np.r_[_CAMERA_DEVIATIONS, _LENGTH_DEVIATIONS] ** 2

    for threshold in _OUTLIER_THRESHOLDS:
        poses = _apply_deltas(local_rotations, deltas)
        residuals, jacobians, shared_jacobians = _linearize_residuals(poses, deltas, shared, observations)
        squares = np.square(residuals).reshape(frame_count, -1, 2).sum(-1)
        weights = 1 / (1 + squares.repeat(2, axis=1) / threshold**2)
        weighted = jacobians.mT * weights[:, None]
        hessians = weighted @ jacobians
        gradients = np.matvec(weighted, residuals) + _multiply_prior(prior_bands, deltas)
        overextensions = (flexions + _HINGE_SIGNS * deltas[:, _HINGE_DOFS]).clip(max=0)
        hessians[:, _HINGE_DOFS, _HINGE_DOFS] += _HINGE_LIMIT_WEIGHT * (overextensions < 0)
        gradients[:, _HINGE_DOFS] += _HINGE_LIMIT_WEIGHT * _HINGE_SIGNS * overextensions

        border = (weighted @ shared_jacobians).reshape(-1, len(shared))
        solved = _solve_band(hessians, prior_bands, np.column_stack([gradients.ravel(), border]))
        shared_rows = shared_jacobians.reshape(-1, len(shared))
        shared_weighted = shared_rows.T * weights.ravel()
        shared_step = np.linalg.solve(
            shared_weighted @ shared_rows + np.diag(shared_weights) - border.T @ solved[:, 1:],
            shared_weighted @ residuals.ravel() + shared_weights * (shared - shared_prior) - border.T @ solved[:, 0],
        )
        steps = (solved[:, 0] - solved[:, 1:] @ shared_step).reshape(deltas.shape)
        deltas -= steps.clip(-_MAX_STEP_RADIANS, _MAX_STEP_RADIANS)
        shared -= shared_step
        shared[2] = shared[2].clip(0, _MAX_INVERSE_FOCAL_LENGTH)
        shared[3:] = shared[3:].clip(0.5, 2)

    factors = np.exp(-deltas[:, _LOG_SCALE])
    refined = replace(
        observations,
        scales=observations.scales * factors,
        hip_velocities=observations.hip_velocities * factors[:, None],
        length_ratios=shared[3:],
    )
    return FitResult(_apply_deltas(local_rotations, deltas).rotations, Camera(*shared[:3]), refined)


def _apply_deltas(local_rotations: np.ndarray, deltas: np.ndarray) -> PoseSequence:
    vectors = np.zeros((len(deltas), JOINT_COUNT, 3))
    vectors[:, _DOF_JOINTS, _DOF_AXES] = deltas[:, :_ROTATION_COUNT]
    turns = rotation_vectors_to_matrices(vectors)
    rotations = turns @ local_rotations
    yaws = rotation_vectors_to_matrices(deltas[:, _YAW, None] * UP)
    rotations[:, PELVIS] = yaws @ local_rotations[:, PELVIS] @ turns[:, PELVIS]
    return PoseSequence.from_local_rotations(np.zeros((len(deltas), 3)), rotations)


def _measure_flexions(local_rotations: np.ndarray) -> np.ndarray:
    """Return the angles (T, 4) by which `_HINGE_JOINTS` can extend before they are straight."""
    rest_bones = T_POSE_BONES[[CHILDREN[joint][0] for joint in _HINGE_JOINTS]]
    bones = rotate_vectors(local_rotations[:, _HINGE_JOINTS], rest_bones)
    axes = np.eye(3)[_DOF_AXES[_HINGE_DOFS]] * _HINGE_SIGNS[:, None]
    return np.arctan2(np.vecdot(np.cross(rest_bones, bones), axes), np.vecdot(rest_bones, bones)).clip(min=0)


def _linearize_residuals(
    poses: PoseSequence, deltas: np.ndarray, shared: np.ndarray, observations: Observations
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the residuals (T, 26), and their derivatives by each frame's `deltas` and by the `shared` parameters."""
    frame_count = len(deltas)
    keypoints = compute_pose_keypoints(poses)
    factors = np.exp(deltas[:, _LOG_SCALE, None, None])
    shifts = deltas[:, None, _SHIFT]
    loss = ReprojectionLoss(observations, Camera(*shared[:3]))
    image_weights = loss.compute_weights()[..., None]

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        varied = replace(loss, camera=Camera(*parameters[:3]))
        points = factors * (create_proportion_matrix(parameters[3:]) @ keypoints)
        return (varied.compute_residuals(points) + image_weights * shifts).reshape(frame_count, -1)

    residuals = compute_residuals(shared)
    epsilon = 1e-5
    shared_jacobians = np.stack(
        [(compute_residuals(shared + step) - residuals) / epsilon for step in epsilon * np.eye(len(shared))], axis=-1
    )

    parent_rotations = STANDARD_SKELETON.get_parent_rotations(poses.rotations)
    parent_rotations[:, PELVIS] = poses.rotations[:, PELVIS]
    axes = parent_rotations.mT[:, _DOF_JOINTS, _DOF_AXES]
    levers = keypoints[:, :, None] - poses.positions[:, None, _DOF_JOINTS]
    velocities = np.zeros((frame_count, KEYPOINT_COUNT, _DOF_COUNT, 3))
    velocities[:, :, :_ROTATION_COUNT] = np.cross(axes[:, None], levers) * _MOVED_KEYPOINTS[..., None]
    velocities[:, :, _YAW] = np.cross(UP, keypoints)
    velocities[:, :, _LOG_SCALE] = keypoints
    proportions = factors * create_proportion_matrix(shared[3:])
    velocities = (proportions @ velocities.reshape(frame_count, KEYPOINT_COUNT, -1)).reshape(velocities.shape)

    points = proportions @ keypoints
    projected = loss.camera.project_points(points, observations)
    projection_jacobians = np.stack(
        [loss.camera.project_points(points + step, observations) - projected for step in epsilon * np.eye(3)], axis=-1
    )
    image_jacobians = projection_jacobians / epsilon @ velocities.mT
    image_jacobians[..., _SHIFT] = np.eye(2)
    jacobians = (image_jacobians * image_weights[..., None]).reshape(frame_count, -1, _DOF_COUNT)
    return residuals, jacobians, shared_jacobians


def _create_prior_bands(frame_count: int, observations: Observations) -> np.ndarray:
    """Return the diagonal and two subdiagonals (3, T, D) of the precision of a smooth process for each unknown."""
    seconds = (
        _DOF_CORRELATION_SECONDS if observations.is_continuous else np.full(_DOF_COUNT, _PHOTO_CORRELATION_SECONDS)
    )
    lengths = (seconds * observations.fps).clip(min=0.3)
    bands = np.zeros((3, frame_count, _DOF_COUNT))
    for order, weights in enumerate((np.ones(_DOF_COUNT), 2 * lengths**2, lengths**4)):
        differences = np.diff(np.eye(frame_count), order, axis=0)
        precision = differences.T @ differences
        for offset, band in enumerate(bands):
            diagonal = precision.diagonal(offset)
            band[: len(diagonal)] += np.outer(diagonal, weights)
    return bands / (4 * lengths * _DOF_DEVIATIONS**2)


def _multiply_prior(bands: np.ndarray, deltas: np.ndarray) -> np.ndarray:
    products = bands[0] * deltas
    for offset in (1, 2):
        products[:-offset] += bands[offset, :-offset] * deltas[offset:]
        products[offset:] += bands[offset, :-offset] * deltas[:-offset]
    return products


def _solve_band(hessians: np.ndarray, prior_bands: np.ndarray, right_sides: np.ndarray) -> np.ndarray:
    """Solve the system whose diagonal blocks are `hessians` (T, D, D), plus the prior, for `right_sides` (T * D, K)."""
    bands = np.zeros((2 * _DOF_COUNT + 1, len(hessians), _DOF_COUNT))
    for offset in range(_DOF_COUNT):
        bands[offset, :, : _DOF_COUNT - offset] = hessians.diagonal(-offset, 1, 2)
    bands[::_DOF_COUNT] += prior_bands
    return solveh_banded(bands.reshape(len(bands), -1)[: len(right_sides)], right_sides, lower=True, check_finite=False)
