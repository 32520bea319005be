"""Leaning, shrugging, shifting and crouching, so that joint targets come within reach of their limbs."""

from typing import NamedTuple

import numpy as np

from mogic.animation.geometry import HORIZONTAL, UP, normalize
from mogic.animation.humanoid import ANKLES, COLLARS, HIPS, KNEES, NECK, PELVIS, SPINE1, SPINE2, SPINE3, TOES
from mogic.animation.quaternions import rotation_vectors_to_matrices
from mogic.constraints.poses import PoseSequence, blend_towards_keys, compute_local_rotations
from mogic.constraints.reach import ANCESTOR_MASK

_JOINTS = [PELVIS, SPINE1, SPINE2, SPINE3, NECK, *COLLARS]
_LEG_JOINTS = HIPS + KNEES + ANKLES + TOES
_COMPLIANCES = np.array(
    [(0.25, 0.18, 0.25), (1.0, 0.3, 0.25), *[(0.5, 0.35, 0.3)] * 3, (0.5, 0.5, 0.5), *[(0.1, 0.8, 0.8)] * 2]
)
"""How readily the pelvis translates (metres, world axes) and each of `_JOINTS` rotates (radians, own axes)."""
_CROUCH_RATIO = 0.5
_LEAN_PER_CROUCH = 1.3
"""Radians of forward lean for each metre of crouch."""
_ITERATION_COUNT = 16
_MAX_STEP = 0.12
_TOLERANCE = 0.002
_DAMPING = 3e-4
_BALANCE_DAMPING = 0.04
_FALLOFF_SECONDS = 0.2


class ReachGoal(NamedTuple):
    """Where `mask` (T,) is true, `joint` is from `minimum` to `maximum` (T,) metres away from `positions` (T, 3)."""

    joint: int
    positions: np.ndarray
    mask: np.ndarray
    minimum: float
    maximum: np.ndarray
    is_support: bool = False


def adjust_torso(
    poses: PoseSequence,
    goals: list[ReachGoal],
    key_mask: np.ndarray,
    fixed_mask: np.ndarray,
    root_mask: np.ndarray,
    fps: float,
) -> PoseSequence:
    """Meet `goals` in the frames of `key_mask` (T,) by damped least squares, and fade the change out around them.

    Frames of `fixed_mask` do not change, and those of `root_mask` keep the pelvis's floor position and the facing.
    The legs keep their global rotations, so the feet must be put back afterwards.
    """
    keys = poses.select_frames(key_mask)
    joints = [goal.joint for goal in goals]
    targets = np.stack([goal.positions[key_mask] for goal in goals], axis=1)
    is_active = np.stack([goal.mask[key_mask] for goal in goals], axis=1)
    minimums = np.array([goal.minimum for goal in goals])
    maximums = np.stack([goal.maximum[key_mask] for goal in goals], axis=1)
    compliances = np.tile(_COMPLIANCES, (len(targets), 1, 1))
    compliances[root_mask[key_mask], 0] *= UP
    compliances[root_mask[key_mask], 1:5] *= HORIZONTAL
    compliances = compliances.reshape(len(targets), 1, -1)
    damping = np.diag([_DAMPING] * 3 * len(goals) + [_BALANCE_DAMPING] * 3)
    local_rotations = compute_local_rotations(keys.rotations)
    # A straight leg is a singular start from which the solver only bows, so part of a descent begins as a crouch.
    vectors = targets - keys.positions[:, joints]
    descents = (np.linalg.norm(vectors, axis=-1) - maximums).clip(min=0) * -normalize(vectors)[..., 1] * is_active
    crouches = _CROUCH_RATIO * descents.max(1).clip(0, keys.positions[:, PELVIS, 1].clip(min=0.4) - 0.4)
    lean_vectors = (
        _LEAN_PER_CROUCH * crouches[:, None] * ~is_active[:, np.equal(joints, PELVIS)].any(1, keepdims=True) * (1, 0, 0)
    )
    local_rotations[:, PELVIS] = local_rotations[:, PELVIS] @ rotation_vectors_to_matrices(lean_vectors)
    backward = -0.15 * lean_vectors[:, :1] * keys.rotations[:, PELVIS, :, 2] * HORIZONTAL * ~root_mask[key_mask, None]
    pelvis_positions = keys.positions[:, PELVIS] + backward - crouches[:, None] * UP
    keys = PoseSequence.from_local_rotations(pelvis_positions, local_rotations)
    for iteration in range(_ITERATION_COUNT):
        vectors = targets - keys.positions[:, joints]
        distances = np.linalg.norm(vectors, axis=-1)
        errors = (distances - distances.clip(minimums, maximums)) * is_active
        if np.abs(errors).max() < _TOLERANCE:
            if iteration == 0 and crouches.max() < _TOLERANCE:
                return poses
            break
        is_engaged = is_active & ((distances > maximums - _TOLERANCE / 2) | (distances < minimums))
        directions = normalize(vectors)
        # A goal with some range constrains only the distance; one without constrains all three coordinates.
        projectors = np.where(
            (maximums > 0)[..., None, None], directions[..., None] * directions[..., None, :], np.eye(3)
        )
        jacobians = _compute_jacobians(keys, [*joints, PELVIS, SPINE3])
        goal_rows = (projectors * is_engaged[..., None, None]) @ jacobians[:, :-2]
        # The centre of mass, between pelvis and chest, resists moving off the feet.
        balance_rows = jacobians[:, -2:].mean(1, keepdims=True) * HORIZONTAL[:, None]
        rows = np.concatenate([goal_rows, balance_rows], axis=1).reshape(len(targets), len(damping), -1) * compliances
        residuals = np.zeros((len(targets), len(damping), 1))
        residuals[:, :-3, 0] = (directions * errors.clip(-_MAX_STEP, _MAX_STEP)[..., None]).reshape(len(targets), -1)
        update = (compliances.mT * rows.mT @ np.linalg.solve(rows @ rows.mT + damping, residuals)).reshape(-1, 8, 3)
        update /= (np.abs(update).max(axis=(1, 2), keepdims=True) / 0.25).clip(min=1)
        local_rotations[:, _JOINTS] = local_rotations[:, _JOINTS] @ rotation_vectors_to_matrices(update[:, 1:])
        keys = PoseSequence.from_local_rotations(keys.positions[:, PELVIS] + update[:, 0], local_rotations)

    # A deep crouch takes longer than a slight lean.
    displacement = np.linalg.norm(keys.positions[:, NECK] - poses.positions[key_mask, NECK], axis=-1).max()
    falloff_frames = _FALLOFF_SECONDS * (1 + 0.5 * min(displacement, 1)) * fps
    blended = blend_towards_keys(poses, keys, key_mask, fixed_mask, falloff_frames)
    blended.rotations[:, _LEG_JOINTS] = poses.rotations[:, _LEG_JOINTS]
    return PoseSequence.from_global_rotations(blended.positions[:, PELVIS], blended.rotations)


def _compute_jacobians(poses: PoseSequence, joints: list[int]) -> np.ndarray:
    """Return the derivatives (K, len(joints), 3, 24) of positions by the pelvis's translation and each rotation."""
    positions = poses.positions
    levers = (positions[:, joints, None] - positions[:, None, _JOINTS]) * ANCESTOR_MASK[joints][:, _JOINTS, None]
    columns = np.cross(poses.rotations[:, None, _JOINTS].mT, levers[..., None, :])
    columns = columns.reshape(len(positions), len(joints), -1, 3)
    return np.concatenate([np.broadcast_to(np.eye(3), (*columns.shape[:2], 3, 3)), columns], axis=2).mT
