"""Refinement after sampling: planted feet, a solid floor, and constraints met exactly with a smooth falloff."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d

from mogic.animation.contacts import compute_sole_heights
from mogic.animation.geometry import HORIZONTAL, UP, compute_left_direction, normalize
from mogic.animation.humanoid import (
    ANKLES,
    CHILDREN,
    ELBOWS,
    HIPS,
    JOINT_COUNT,
    JOINT_NAMES,
    KNEES,
    PARENTS,
    PELVIS,
    SHOULDERS,
    SPINE3,
    STANDARD_LENGTHS,
    TOES,
    WRISTS,
)
from mogic.animation.ik import solve_limb_ik
from mogic.animation.quaternions import compute_shortest_arc, rotate_vectors, rotation_vectors_to_matrices
from mogic.constraints import planting
from mogic.constraints.plan import MotionPlan
from mogic.constraints.poses import PoseSequence, blend_towards_keys, spread_offsets
from mogic.constraints.reach import ARM_LENGTH, LEG_LENGTH
from mogic.constraints.segments import wrap_angle
from mogic.constraints.torso import ReachGoal, adjust_torso
from mogic.errors import MogicError, MogicWarning

_ROOT_FALLOFF_SECONDS = 0.3
_KEYFRAME_FALLOFF_SECONDS = 0.2
_LIMB_FALLOFF_SECONDS = 0.17
_LOOP_PADDING_SECONDS = 4.0
_RELEASE_SECONDS = 0.4
"""A foot that is required in the air is released from the floor this long before and after, or more if high."""
_JOINT_TOLERANCE = 0.02


@dataclass(frozen=True)
class _Targets:
    """A plan's exact targets as dense arrays, without those in frozen frames.

    `pelvis_positions` (T, 2) and `headings` (T,) are NaN where free. `joint_mask` excludes keyframes.
    """

    fps: float
    frozen_mask: np.ndarray
    joint_positions: np.ndarray
    joint_mask: np.ndarray
    keyframe_mask: np.ndarray
    keyframe_rotations: np.ndarray
    pelvis_positions: np.ndarray
    headings: np.ndarray

    @property
    def fixed_mask(self) -> np.ndarray:
        """The frames whose pose is final once the keyframes are in."""
        return self.frozen_mask | self.keyframe_mask


def refine_poses(
    pelvis_positions: np.ndarray,
    global_rotations: np.ndarray,
    contacts: np.ndarray,
    fps: float,
    plan: MotionPlan | None = None,
    *,
    frozen_mask: np.ndarray | None = None,
    cycle: tuple[float, float] | None = None,
    plant_feet: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Plant the feet of a generated clip on a floor at height 0, and make it meet `plan` exactly.

    Args:
        pelvis_positions: (T, 3) in world space. The root should already follow the plan's.
        global_rotations: (T, 22, 3, 3) of the standard skeleton.
        contacts: (T, 4), the probability that each of `ANKLES + TOES` is planted from frame t to t + 1.
        fps: frames per second.
        plan: of T frames.
        frozen_mask: (T,), true for frames that must not change.
        cycle: for a loop, its (x, z) travel. The default is the plan's.
        plant_feet: False to meet the plan only, and leave sliding and floor penetration as they are.

    Returns:
        New pelvis positions and global rotations.

    Warns:
        MogicWarning: a joint target is still missed by more than 2 cm.
    """
    frame_count = len(pelvis_positions)
    if plan is not None and len(plan.joint_mask) != frame_count:
        raise MogicError(f"plan has {len(plan.joint_mask)} frames, but the poses have {frame_count}")
    frozen_mask = np.zeros(frame_count, bool) if frozen_mask is None else frozen_mask
    cycle = plan.cycle if cycle is None and plan is not None else cycle
    # A loop is solved with copies of itself on both sides, so that both ends get the same correction.
    padding = 0 if cycle is None else round(_LOOP_PADDING_SECONDS * fps)
    cycle_indices, frames = np.divmod(np.arange(-padding, frame_count + padding), frame_count)
    travel = cycle_indices[:, None] * np.insert(np.array(cycle or (0.0, 0.0), float), 1, 0)
    poses = PoseSequence.from_global_rotations(pelvis_positions[frames] + travel, global_rotations[frames])
    targets = _expand_targets(plan, frozen_mask, frames, travel, fps)
    foot_contacts = planting.threshold_contacts(contacts[frames]) & plant_feet

    poses = _apply_constraints(poses, foot_contacts, targets, plant_feet)

    inside = slice(padding, padding + frame_count)
    if targets.joint_mask.any():
        errors = (np.linalg.norm(poses.positions - targets.joint_positions, axis=-1) * targets.joint_mask)[inside]
        if errors.max() > _JOINT_TOLERANCE:
            frame, joint = np.unravel_index(errors.argmax(), errors.shape)
            message = f"the target of {JOINT_NAMES[joint]} in frame {frame} is missed by {100 * errors.max():.0f} cm"
            warnings.warn(f"{message}: the generated pose cannot reach it", MogicWarning, stacklevel=2)
    return (
        np.where(frozen_mask[:, None], pelvis_positions, poses.positions[inside, PELVIS]),
        np.where(frozen_mask[:, None, None, None], global_rotations, poses.rotations[inside]),
    )


def _expand_targets(
    plan: MotionPlan | None, frozen_mask: np.ndarray, frames: np.ndarray, travel: np.ndarray, fps: float
) -> _Targets:
    frame_count = len(frozen_mask)
    pelvis_positions = np.full((frame_count, 2), np.nan)
    headings = np.full(frame_count, np.nan)
    keyframe_mask = np.zeros(frame_count, bool)
    joint_positions = np.zeros((frame_count, JOINT_COUNT, 3))
    joint_mask = np.zeros((frame_count, JOINT_COUNT), bool)
    rotations = []
    if plan is not None:
        for frame, position in plan.pelvis_targets.items():
            pelvis_positions[frame] = position
        headings[list(plan.heading_targets)] = list(plan.heading_targets.values())
        keyframe_mask[list(plan.keyframe_rotations)] = True
        keyframe_mask &= ~frozen_mask
        is_fixed = frozen_mask | keyframe_mask
        pelvis_positions[is_fixed] = np.nan
        headings[is_fixed] = np.nan
        joint_positions = plan.joint_positions
        joint_mask = plan.joint_mask & ~is_fixed[:, None]
        rotations = [plan.keyframe_rotations[frame] for frame in frames[keyframe_mask[frames]]]
    return _Targets(
        fps,
        frozen_mask[frames],
        joint_positions[frames] + travel[:, None],
        joint_mask[frames],
        keyframe_mask[frames],
        np.array(rotations),
        pelvis_positions[frames] + travel[:, ::2],
        headings[frames],
    )


def _apply_constraints(poses: PoseSequence, contacts: np.ndarray, targets: _Targets, plant_feet: bool) -> PoseSequence:
    """Edit from the root outwards. The feet are decided before the torso moves, and the limbs are solved last."""
    fps = targets.fps
    fixed_mask = targets.fixed_mask
    if plant_feet:
        poses = planting.align_to_floor(poses, contacts, targets.frozen_mask, fps)
    generated = poses
    if targets.keyframe_mask.any():
        pelvis_positions = targets.joint_positions[targets.keyframe_mask, PELVIS]
        keys = PoseSequence.from_global_rotations(pelvis_positions, targets.keyframe_rotations)
        poses = blend_towards_keys(
            poses, keys, targets.keyframe_mask, targets.frozen_mask, _KEYFRAME_FALLOFF_SECONDS * fps
        )
    poses = _correct_root(poses, targets)
    poses = _aim_feet(poses, targets)

    pin_offsets, is_targeted = _compute_foot_offsets(poses, targets)
    if (is_pinned := is_targeted | targets.keyframe_mask[:, None]).any():
        lifts = compute_sole_heights(poses.positions) + pin_offsets[..., 1] - compute_sole_heights(generated.positions)
        is_lifted = is_pinned & (lifts > 0.04)
        release_frames = round(_RELEASE_SECONDS * (1 + min(lifts[is_lifted].max(initial=0), 1)) * fps)
        contacts = contacts & ~maximum_filter1d(is_lifted, 2 * release_frames + 1, axis=0)[:, None]
    pin_mask = is_targeted | fixed_mask[:, None]
    if plant_feet:
        ankles, is_planted = planting.plan_ankle_positions(poses, contacts, pin_offsets, pin_mask, fps)
    else:
        is_planted = compute_sole_heights(poses.positions) < 0.05
        ankles = poses.positions[:, ANKLES]
        for side, mask in enumerate(is_targeted.T):
            ankles[:, side] += spread_offsets(pin_offsets[mask, side], mask, fixed_mask, _LIMB_FALLOFF_SECONDS * fps)
    reach = planting.compute_leg_reach(poses, 2 / 3)
    preferred_reach = planting.compute_leg_reach(poses, 0.2)
    if plant_feet:
        poses, ankles = planting.lift_heels(poses, ankles, preferred_reach, pin_mask, fps)

    goals = _list_reach_goals(targets, ankles, reach, is_planted, is_targeted)
    if goals:
        poses = _correct_root(_reach_with_torso(poses, goals, targets), targets)
    if plant_feet:
        poses = planting.lower_pelvis(poses, ankles, preferred_reach, is_planted, fixed_mask, fps)
    if goals:
        poses = _reach_with_torso(poses, goals, targets)
    poses = planting.move_ankles(poses, ankles, np.where(is_targeted, LEG_LENGTH, reach))
    poses = _aim_middle_joints(poses, KNEES, targets)
    if plant_feet:
        poses = planting.lift_above_floor(poses, fixed_mask | targets.joint_mask.any(1), fps)
    return _aim_middle_joints(_move_wrists(poses, targets, plant_feet), ELBOWS, targets)


def compute_facing(joints: np.ndarray) -> np.ndarray:
    """Return the unsmoothed heading in radians of the hips and shoulders of `joints` (..., 22, 3)."""
    left = compute_left_direction(joints)
    return np.arctan2(-left[..., 2], left[..., 0])


def _correct_root(poses: PoseSequence, targets: _Targets) -> PoseSequence:
    """Shift and turn the whole body to the targets of the pelvis and the heading."""
    position_mask = np.isfinite(targets.pelvis_positions[:, 0])
    heading_mask = np.isfinite(targets.headings)
    if not (position_mask.any() or heading_mask.any()):
        return poses
    falloff_frames = _ROOT_FALLOFF_SECONDS * targets.fps
    pelvis = poses.positions[:, PELVIS].copy()
    relative = poses.positions - pelvis[:, None]
    errors = (targets.pelvis_positions - pelvis[:, ::2])[position_mask]
    pelvis[:, ::2] += spread_offsets(errors, position_mask, targets.fixed_mask, falloff_frames)
    errors = wrap_angle(targets.headings[heading_mask] - compute_facing(relative[heading_mask]))
    angles = spread_offsets(errors, heading_mask, targets.fixed_mask, falloff_frames)
    turns = rotation_vectors_to_matrices(angles[:, None] * UP)
    return PoseSequence(pelvis[:, None] + relative @ turns.mT, turns[:, None] @ poses.rotations)


def _spread_error(poses: PoseSequence, joint: int, targets: _Targets) -> np.ndarray:
    """Return positions (T, 3) of `joint` that pass through its targets and fade back to `poses`."""
    mask = targets.joint_mask[:, joint]
    errors = (targets.joint_positions[:, joint] - poses.positions[:, joint])[mask]
    # A long way takes longer.
    falloff_frames = _LIMB_FALLOFF_SECONDS * (1 + 0.6 * min(np.abs(errors).max(initial=0), 1)) * targets.fps
    positions = poses.positions[:, joint] + spread_offsets(errors, mask, targets.fixed_mask, falloff_frames)
    if joint in WRISTS and mask.any():
        # A straight line can pass through the shoulder, so the hand swings out in front by the distance it would lose.
        shoulders = poses.positions[:, SHOULDERS[WRISTS.index(joint)]]
        before, after = np.linalg.norm([poses.positions[:, joint] - shoulders, positions - shoulders], axis=-1)
        expected = before + spread_offsets((after - before)[mask], mask, targets.fixed_mask, falloff_frames)
        positions += (expected - after)[:, None] * poses.rotations[:, SPINE3, :, 2]
    return positions


def _aim_bone(poses: PoseSequence, joint: int, positions: np.ndarray) -> PoseSequence:
    """Rotate the bone that ends at `joint` towards `positions` (T, 3). Other joints keep their global rotations."""
    parent = PARENTS[joint]
    origins = poses.positions[:, parent]
    rotations = poses.rotations.copy()
    rotations[:, parent] = (
        compute_shortest_arc(poses.positions[:, joint] - origins, positions - origins) @ rotations[:, parent]
    )
    return PoseSequence.from_global_rotations(poses.positions[:, PELVIS], rotations)


def _aim_feet(poses: PoseSequence, targets: _Targets) -> PoseSequence:
    """Rotate each foot whose toe and ankle both have targets, or which would otherwise reach through the floor."""
    for ankle, toe in zip(ANKLES, TOES, strict=True):
        has_ankle, has_toe = targets.joint_mask[:, [ankle, toe]].T
        if not (mask := has_ankle | has_toe).any():
            continue
        bones = poses.positions[:, toe] - poses.positions[:, ankle]
        ankles, toes = targets.joint_positions[:, [ankle, toe]].swapaxes(0, 1)
        heights = np.where(has_ankle, bones[:, 1].clip(min=-ankles[:, 1]), bones[:, 1].clip(max=toes[:, 1] - 0.04))
        widths = np.sqrt((STANDARD_LENGTHS[toe] ** 2 - heights**2).clip(min=0))
        expected = normalize(bones * HORIZONTAL) * widths[:, None] + heights[:, None] * UP
        expected = np.where((has_ankle & has_toe)[:, None], toes - ankles, expected)
        offsets = spread_offsets(
            (expected - bones)[mask], mask, targets.fixed_mask, _LIMB_FALLOFF_SECONDS * targets.fps
        )
        poses = _aim_bone(poses, toe, poses.positions[:, toe] + offsets)
    return poses


def _aim_middle_joints(poses: PoseSequence, joints: list[int], targets: _Targets) -> PoseSequence:
    """Aim the upper bones at the targets of knees or elbows, and the lower bones at where the limbs ended."""
    for joint in joints:
        if targets.joint_mask[:, joint].any():
            (end_joint,) = CHILDREN[joint]
            aimed = _aim_bone(poses, joint, _spread_error(poses, joint, targets))
            poses = _aim_bone(aimed, end_joint, poses.positions[:, end_joint])
    return poses


def _compute_foot_offsets(poses: PoseSequence, targets: _Targets) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets (T, 2, 3) of the feet that knee, toe and ankle targets require, and their mask (T, 2)."""
    offsets = np.zeros((len(poses.positions), 2, 3))
    mask = targets.joint_mask[:, KNEES] | targets.joint_mask[:, TOES] | targets.joint_mask[:, ANKLES]
    if not mask.any():
        return offsets, mask
    # For a knee target, the foot keeps its height if the shin allows, and goes one shin length away.
    ankles = poses.positions[:, ANKLES]
    knees = targets.joint_positions[:, KNEES]
    shin_length = STANDARD_LENGTHS[ANKLES[0]]
    heights = (ankles - knees)[..., 1:2].clip(-shin_length, shin_length)
    backward = rotate_vectors(poses.rotations[:, [PELVIS]], np.array([0, 0, -0.1]))
    shins = normalize((ankles - knees + backward) * HORIZONTAL) * np.sqrt(shin_length**2 - heights**2) + heights * UP
    errors = targets.joint_positions - poses.positions
    for joints, values in ((KNEES, knees + shins - ankles), (TOES, errors[:, TOES]), (ANKLES, errors[:, ANKLES])):
        offsets = np.where(targets.joint_mask[:, joints, None], values, offsets)
    return offsets, mask


def _list_reach_goals(
    targets: _Targets, ankles: np.ndarray, reach: np.ndarray, is_planted: np.ndarray, is_targeted: np.ndarray
) -> list[ReachGoal]:
    """Return what the torso must do for each targeted joint and for the feet, or nothing if no joint is targeted."""
    goals = []
    for joint in np.flatnonzero(targets.joint_mask.any(0)).tolist():
        if joint in WRISTS:
            base, minimum, maximum = SHOULDERS[WRISTS.index(joint)], 0.12, 0.97 * ARM_LENGTH
        elif joint in ELBOWS + KNEES:
            base, minimum, maximum = PARENTS[joint], STANDARD_LENGTHS[joint], STANDARD_LENGTHS[joint]
        elif joint in ANKLES + TOES:
            continue
        else:
            base, minimum, maximum = joint, 0.0, 0.0
        positions = targets.joint_positions[:, joint]
        goals.append(ReachGoal(base, positions, targets.joint_mask[:, joint], minimum, np.full(len(reach), maximum)))
    if targets.joint_mask.any():
        for side, hip in enumerate(HIPS):
            support = ReachGoal(hip, ankles[:, side], is_planted[:, side], 0.15, reach[:, side], is_support=True)
            goals += [support, support._replace(mask=is_targeted[:, side], is_support=False)]
    return [goal for goal in goals if goal.is_support or goal.mask.any()]


def _reach_with_torso(poses: PoseSequence, goals: list[ReachGoal], targets: _Targets) -> PoseSequence:
    """Adjust the torso for one joint at a time, longest hold first, so that each target gets its own falloff."""
    root_mask = np.isfinite(targets.pelvis_positions[:, 0]) | np.isfinite(targets.headings)
    key_masks = {goal.mask.tobytes(): goal.mask for goal in goals if not goal.is_support}
    active_goals = [goal for goal in goals if goal.is_support]
    for key_mask in sorted(key_masks.values(), key=np.count_nonzero, reverse=True):
        active_goals += [goal for goal in goals if not goal.is_support and np.array_equal(goal.mask, key_mask)]
        poses = adjust_torso(poses, active_goals, key_mask, targets.fixed_mask, root_mask, targets.fps)
    return poses


def _move_wrists(poses: PoseSequence, targets: _Targets, avoid_floor: bool) -> PoseSequence:
    """Bend the arms to the wrist targets and out of the floor. The hands keep their local rotations."""
    for elbow, wrist in zip(ELBOWS, WRISTS, strict=True):
        mask = targets.joint_mask[:, wrist]
        if not mask.any() and not (avoid_floor and (poses.positions[:, wrist, 1] < 0).any()):
            continue
        positions = _spread_error(poses, wrist, targets)
        if avoid_floor:
            depths = (-positions[:, 1]).clip(min=0)
            positions[:, 1] += planting.compute_pinned_envelope(depths, mask | targets.fixed_mask, targets.fps)
        solved = PoseSequence(*solve_limb_ik(*poses, wrist, positions))
        solved.rotations[:, wrist] = (
            solved.rotations[:, elbow] @ poses.rotations[:, elbow].mT @ poses.rotations[:, wrist]
        )
        poses = solved
    return poses
