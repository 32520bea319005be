"""Restoring hand contacts and joint targets after rotations were transferred to other proportions."""

import warnings
from collections.abc import Sequence

import numpy as np

from mogic.animation.binding import bind_humanoid, compute_humanoid_joints
from mogic.animation.geometry import HORIZONTAL, normalize, smoothstep
from mogic.animation.humanoid import ANKLES, ELBOWS, JOINT_NAMES, LIMBS, SHOULDERS, STANDARD_LENGTHS, TOES, WRISTS
from mogic.animation.ik import apply_leg_positions, solve_leg_ik, solve_limb_ik
from mogic.animation.rig import RigAnimation
from mogic.animation.skeleton import Skeleton
from mogic.errors import MogicError, MogicWarning
from mogic.registry import JointTargetLike

_STANDARD_ARM_LENGTH = STANDARD_LENGTHS[ELBOWS[0]] + STANDARD_LENGTHS[WRISTS[0]]
_CONTACT_DISTANCE = 0.2
"""Wrists of the standard body that are this close, in metres, belong to hands that can touch."""
_RELEASE_DISTANCE = 0.38
_MAX_EXTENSION = 0.995
_FADE_SECONDS = 0.5
_MAX_BODY_SHIFT = 0.3
"""As a ratio of the leg length."""
_MAX_STRIDE_RATIO = 1.25
_TARGET_TOLERANCE = 0.02


def restore_hand_contacts(
    source: Skeleton, source_joints: np.ndarray, rig: RigAnimation, rotations: np.ndarray
) -> RigAnimation:
    """Where the source's wrists are close, give those of `rig` the same offset, scaled by the arm length.

    Args:
        source_joints: (T, 22, 3), the standard joints of the motion on `source`.
        rotations: (T, 22, 3, 3), their global rotations, which `rig` has too.
    """
    source_length = _compute_arm_length(source)
    source_wrists = source_joints[:, WRISTS]
    offsets = (source_wrists[:, 0] - source_wrists[:, 1]) / source_length
    distances = _STANDARD_ARM_LENGTH * np.linalg.norm(offsets, axis=1, keepdims=True)
    weights = smoothstep((_RELEASE_DISTANCE - distances) / (_RELEASE_DISTANCE - _CONTACT_DISTANCE))
    if not weights.any():
        return rig
    joints = compute_humanoid_joints(rig).astype(np.float64)
    wrists = joints[:, WRISTS]
    errors = weights * (_compute_arm_length(rig.skeleton) * offsets - (wrists[:, 0] - wrists[:, 1]))
    goals = wrists + np.stack([errors, -errors], axis=1) / 2
    for _ in range(8):  # Both goals move together until each arm reaches its own.
        goals -= _compute_overreach(joints, goals).sum(axis=1, keepdims=True)
    return _move_wrists(rig, joints, rotations, goals)


def fit_travel_scale(joints: np.ndarray, fps: float, targets: Sequence[JointTargetLike], scale: float) -> float:
    """Return the horizontal scale, within 25% of `scale`, that best takes source `joints` (T, 22, 3) to `targets`."""
    spans = [_find_frames(target, len(joints), fps) for target in targets]
    reached = np.array([joints[span[0], t.joint_index] for span, t in zip(spans, targets, strict=True)]) * HORIZONTAL
    prior_weight = 0.1  # In square metres: a target near the origin says little about the scale.
    fitted = (np.vdot(reached, [t.position for t in targets]) + prior_weight * scale) / (
        np.vdot(reached, reached) + prior_weight
    )
    return float(np.clip(fitted, scale / _MAX_STRIDE_RATIO, scale * _MAX_STRIDE_RATIO))


def reach_joint_targets(
    rig: RigAnimation, rotations: np.ndarray, fps: float, targets: Sequence[JointTargetLike]
) -> RigAnimation:
    """Move joints to `targets` with limb IK, shifting the body where a limb is too short. Misses are warned of.

    Args:
        rotations: (T, 22, 3, 3), the standard joints' global rotations.
    """
    joints = compute_humanoid_joints(rig).astype(np.float64)
    shifts = np.zeros_like(joints)
    for joint in {target.joint_index for target in targets}:
        shifts[:, joint] = _compute_shifts(joints[:, joint], [t for t in targets if t.joint_index == joint], fps)
    wrist_goals = (joints + shifts)[:, WRISTS]
    foot_shifts = shifts[:, ANKLES] + shifts[:, TOES]
    body_shift = _compute_overreach(joints, wrist_goals).sum(axis=1)
    if other_joints := list({target.joint_index for target in targets} - {*WRISTS, *ANKLES, *TOES}):
        body_shift += shifts[:, other_joints].sum(axis=1)
    limit = _MAX_BODY_SHIFT * bind_humanoid(rig.skeleton).leg_length
    body_shift /= (np.linalg.norm(body_shift, axis=1, keepdims=True) / limit).clip(min=1)
    rig = apply_leg_positions(rig, solve_leg_ik(joints + body_shift[:, None], foot_shifts - body_shift[:, None], fps))
    joints = compute_humanoid_joints(rig).astype(np.float64)
    is_targeted = np.isin(WRISTS, [target.joint_index for target in targets])[:, None]
    rig = _move_wrists(rig, joints, rotations, np.where(is_targeted, wrist_goals, joints[:, WRISTS]))
    joints = compute_humanoid_joints(rig)
    for target in targets:
        reached = joints[_find_frames(target, len(rig), fps), target.joint_index]
        if (distance := np.linalg.norm(reached - target.position, axis=1).max()) > _TARGET_TOLERANCE:
            name = JOINT_NAMES[target.joint_index]
            message = f"the character's {name} misses its target at {target.time:g} s by {100 * distance:.0f} cm"
            warnings.warn(message, MogicWarning, stacklevel=2)
    return rig


def _find_frames(target: JointTargetLike, frame_count: int, fps: float) -> np.ndarray:
    if target.time > (frame_count + 1) / fps:
        raise MogicError(f"a joint target is at {target.time:g} s, but the motion lasts {frame_count / fps:g} s")
    return np.arange(round(target.time * fps), round(target.last_time * fps) + 1).clip(max=frame_count - 1)


def _compute_shifts(positions: np.ndarray, targets: Sequence[JointTargetLike], fps: float) -> np.ndarray:
    """Return displacements (T, 3) that take one joint's `positions` to its targets, and fade out around them."""
    errors = np.full(positions.shape, np.nan)
    for target in targets:
        frames = _find_frames(target, len(positions), fps)
        errors[frames] = target.position - positions[frames]
    keys = np.flatnonzero(np.isfinite(errors[:, 0]))
    frames = np.arange(len(positions))
    following = np.searchsorted(keys, frames)
    distances = np.abs(keys[np.clip([following - 1, following], 0, len(keys) - 1)] - frames).min(axis=0)
    interpolated = np.column_stack([np.interp(frames, keys, values) for values in errors[keys].T])
    return interpolated * smoothstep(1 - distances / (_FADE_SECONDS * fps))[:, None]


def _compute_arm_length(skeleton: Skeleton) -> float:
    arms = bind_humanoid(skeleton).t_pose_joints[np.array(LIMBS[2:])]
    return max(float(np.linalg.norm(np.diff(arms, axis=1), axis=-1).sum() / 2), 1e-6)


def _compute_overreach(joints: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """Return the part (T, 2, 3) of each vector from shoulder to goal that is beyond the arm's reach."""
    arms = joints[:, np.array(LIMBS[2:])]
    length = _MAX_EXTENSION * np.linalg.norm(np.diff(arms, axis=2), axis=-1).sum(axis=-1)
    reach = np.maximum(length, np.linalg.norm(arms[:, :, 2] - arms[:, :, 0], axis=-1))[..., None]
    vectors = goals - joints[:, SHOULDERS]
    return normalize(vectors) * (np.linalg.norm(vectors, axis=-1, keepdims=True) - reach).clip(min=0)


def _move_wrists(rig: RigAnimation, joints: np.ndarray, rotations: np.ndarray, goals: np.ndarray) -> RigAnimation:
    """Solve both arms for `goals` (T, 2, 3). The hands keep their global rotations."""
    solved = rotations
    for wrist, goal in zip(WRISTS, goals.swapaxes(0, 1), strict=True):
        is_moved = np.linalg.norm(goal - joints[:, wrist], axis=1) > 1e-5
        solved = np.where(is_moved[:, None, None, None], solve_limb_ik(joints, solved, wrist, goal)[1], solved)
    arm_joints = [*SHOULDERS, *ELBOWS, *WRISTS]
    indices = [bind_humanoid(rig.skeleton).joints[joint] for joint in arm_joints]
    moved = solved[:, arm_joints] @ rotations[:, arm_joints].mT @ rig.compute_global_transforms(indices)[1]
    return rig.set_global_rotations(dict(zip(indices, moved.swapaxes(0, 1), strict=True)))
