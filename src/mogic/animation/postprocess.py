"""Clean-up: rigid bones, no foot sliding, and no floor penetration."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import distance_transform_cdt

from mogic.animation.binding import bind_humanoid
from mogic.animation.contacts import compute_sole_heights, detect_foot_contacts
from mogic.animation.editing import splice_frames
from mogic.animation.geometry import UP, compute_envelope, find_true_intervals, normalize, smoothstep
from mogic.animation.humanoid import (
    ANKLE_HEIGHT,
    ANKLES,
    CHILDREN,
    JOINT_COUNT,
    PELVIS,
    SPINE3,
    T_POSE_BONES,
    TOE_HEIGHT,
    TOES,
    accumulate_bone_vectors,
    compute_bone_lengths,
    compute_bone_vectors,
)
from mogic.animation.ik import apply_leg_positions, solve_leg_ik
from mogic.animation.motion import Motion
from mogic.animation.normalization import (
    STANDARD_LEG_LENGTH,
    compute_hover_height,
    compute_leg_length,
    estimate_floor_height,
)

_NON_FOOT_JOINTS = [joint for joint in range(JOINT_COUNT) if joint not in ANKLES + TOES]
_MAX_HOVER = 0.13
_MAX_SHIFT = 0.15
_MAX_SOLE_HOVER = 0.055
"""In metres. A planted foot that is higher stands on something, such as a stair."""
_EASE_SECONDS = 0.25


def postprocess_motion(motion: Motion) -> Motion:
    """Clean a generated motion. Bare positions get the standard skeleton's bones, and rotations are kept."""
    if motion.cycle_displacement[1]:  # A rising loop has no floor.
        return motion if motion.has_rotations else replace(motion, joints=_enforce_rigid_bones(motion.joints))
    joints = motion.joints if motion.cycle is None else motion.repeat_cycles(3, -1)
    joints = joints.astype(np.float64) if motion.has_rotations else _enforce_rigid_bones(joints)
    return _apply_cleaned_joints(motion, _apply_ground_constraints(joints, motion.fps, remove_hover=True))


def clean_motion(motion: Motion) -> Motion:
    """Remove foot sliding and floor penetration from a clip of any size, on its own rig.

    Only the height of the hips and the rotations of the legs change. The floor is the height that the clip stands on.
    """
    scale = compute_leg_length(motion.joints) / STANDARD_LEG_LENGTH
    joints = (motion.joints if motion.cycle is None else motion.repeat_cycles(3, -1)).astype(np.float64) / scale
    floor = estimate_floor_height(joints)
    if motion.has_rotations and not motion.skeleton.is_canonical:  # A rig's toe joints may be well above its soles.
        floor += bind_humanoid(motion.skeleton).toe_height / scale - TOE_HEIGHT
    # On many rigs the ankles are lower than the standard skeleton's, which is not floor penetration.
    ankle_height = np.percentile(joints[:, ANKLES, 1].min(axis=1) - floor, 20).clip(TOE_HEIGHT, ANKLE_HEIGHT)
    cleaned = _apply_ground_constraints(joints - floor * UP, motion.fps, remove_hover=False, ankle_height=ankle_height)
    return _apply_cleaned_joints(motion, (cleaned + floor * UP) * scale)


def postprocess_gaps(motion: Motion, generation_mask: np.ndarray, floor: float) -> Motion:
    """Clean only the frames of `generation_mask` (T,), at any body size. The changes ease in from the seams."""
    context = np.flatnonzero(~generation_mask)
    sample = motion.joints[context] if len(context) else motion.joints
    scale = compute_leg_length(sample) / STANDARD_LEG_LENGTH
    joints = (motion.joints - floor * UP) / scale
    weights = np.ones(len(motion))
    if len(context):
        weights = smoothstep(distance_transform_cdt(generation_mask) / (_EASE_SECONDS * motion.fps))
    rigid = joints.copy()
    if not motion.has_rotations:
        rigid = _enforce_rigid_bones(
            joints, np.median(_compute_bone_shapes(compute_bone_vectors(sample / scale)), axis=0)
        )
    lengths = compute_bone_lengths(rigid[:1])[..., None]
    change = _apply_ground_constraints(rigid, motion.fps, remove_hover=False) - joints
    eased = joints + change * weights[:, None, None]
    if motion.has_rotations:
        rig = apply_leg_positions(motion.rig, eased * scale + floor * UP)
        return splice_frames(motion, Motion.from_rig(rig, motion.fps), generation_mask)
    eased = accumulate_bone_vectors(eased[:, PELVIS], normalize(compute_bone_vectors(eased)) * lengths)
    return splice_frames(motion, Motion(eased * scale + floor * UP, motion.fps), generation_mask)


def _apply_cleaned_joints(motion: Motion, joints: np.ndarray) -> Motion:
    """For a loop, `joints` holds three cycles, of which the middle one is used."""
    if motion.cycle is not None:
        joints = joints[len(motion) : 2 * len(motion)]
    if not motion.has_rotations:
        return replace(motion, joints=joints)
    return Motion.from_rig(apply_leg_positions(motion.rig, joints), motion.fps, motion.text, motion.cycle)


def _apply_ground_constraints(
    joints: np.ndarray, fps: float, remove_hover: bool, ankle_height: float = ANKLE_HEIGHT
) -> np.ndarray:
    """With `remove_hover`, a hovering body is lowered. An imported clip may be on a platform."""
    if remove_hover:
        joints[..., 1] -= compute_hover_height(joints, fps, upright_below=_MAX_HOVER)[:, None]
    joints[..., 1] += compute_envelope((-joints[:, _NON_FOOT_JOINTS, 1]).max(1).clip(min=0), 0.15 * fps)[:, None]
    if len(joints) > 2:
        joints = solve_leg_ik(joints, _compute_foot_shifts(joints, fps, ankle_height), fps)
    joints[..., 1] += compute_envelope((-joints[..., 1]).max(1).clip(min=0), 0.1 * fps)[:, None]
    return joints


def _compute_foot_shifts(joints: np.ndarray, fps: float, ankle_height: float) -> np.ndarray:
    """Return offsets (T, 2, 3) that hold each planted foot at its mean position, and keep both above the floor."""
    toes = joints[:, TOES]
    soles = compute_sole_heights(joints, ankle_height)
    planted = detect_foot_contacts(joints, fps)
    shifts = np.zeros_like(toes)
    contact_mask = np.zeros(soles.shape, bool)
    frames = np.arange(len(joints))
    for foot in range(2):
        for start, end in find_true_intervals(planted[:, foot]):
            span = slice(start, end + 1)
            shift = toes[span, foot].mean(0) - toes[span, foot]
            shift[:, 1] = -height if (height := soles[span, foot].mean()) < _MAX_SOLE_HOVER else 0
            shifts[span, foot] = shift / (np.linalg.norm(shift, axis=1, keepdims=True) / _MAX_SHIFT).clip(min=1)
            contact_mask[span, foot] = True
        if len(known := np.flatnonzero(contact_mask[:, foot])):
            for axis in range(3):
                shifts[:, foot, axis] = np.interp(frames, known, shifts[known, foot, axis])
    shifts[..., 1] = np.maximum(shifts[..., 1], -np.minimum(toes[..., 1], joints[:, ANKLES, 1]))
    return shifts


def _enforce_rigid_bones(joints: np.ndarray, shape: np.ndarray | None = None) -> np.ndarray:
    """Bones keep their directions and take the lengths of `shape` (22, 3), by default the standard skeleton's.

    The three bones of the pelvis, and those of the chest, also keep their angles, as they must on a rig.
    """
    vectors = compute_bone_vectors(joints.astype(np.float64))
    shape = _STANDARD_SHAPES if shape is None else shape
    result = normalize(vectors) * np.linalg.norm(shape, axis=1, keepdims=True)
    for joint in (PELVIS, SPINE3):
        result[:, CHILDREN[joint]] = shape[CHILDREN[joint]] @ _compute_branch_axes(vectors, joint)
    return accumulate_bone_vectors(joints[:, PELVIS], result)


def _compute_bone_shapes(vectors: np.ndarray) -> np.ndarray:
    """Bones (T, 22, 3) without their pose: a triple as its own frame sees it, and any other as just its length."""
    shapes = np.linalg.norm(vectors, axis=-1, keepdims=True) * UP
    for joint in (PELVIS, SPINE3):
        shapes[:, CHILDREN[joint]] = vectors[:, CHILDREN[joint]] @ _compute_branch_axes(vectors, joint).mT
    return shapes


def _compute_branch_axes(vectors: np.ndarray, joint: int) -> np.ndarray:
    """The axes (T, 3, 3), as rows, of the three bones that start at the pelvis or the chest."""
    left, right, middle = CHILDREN[joint] if joint == PELVIS else np.roll(CHILDREN[joint], -1)
    across = normalize(vectors[:, left] - vectors[:, right])
    forward = normalize(np.cross(across, vectors[:, middle]))
    return np.stack([across, np.cross(forward, across), forward], axis=1)


_STANDARD_SHAPES = _compute_bone_shapes(T_POSE_BONES[None])[0]
