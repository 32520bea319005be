"""Retargeting: transferring rotations between humanoid skeletons of any rest pose and proportions."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from mogic.animation.binding import HumanoidBinding, bind_humanoid, compute_humanoid_joints
from mogic.animation.contact_retargeting import fit_travel_scale, reach_joint_targets, restore_hand_contacts
from mogic.animation.fingers import transfer_fingers
from mogic.animation.geometry import HORIZONTAL, UP, normalize
from mogic.animation.humanoid import (
    ANKLES,
    COLLARS,
    HEAD,
    HIPS,
    JOINT_COUNT,
    LIMBS,
    NECK,
    PARENTS,
    PELVIS,
    SPINE1,
    SPINE2,
    SPINE3,
    T_POSE_BONES,
    TOES,
    compute_bone_vectors,
)
from mogic.animation.ik import apply_leg_positions, solve_leg_ik
from mogic.animation.motion import Motion, create_cycle
from mogic.animation.quaternions import (
    matrices_to_quaternions,
    quaternions_to_matrices,
    rotate_vectors,
    slerp_quaternions,
)
from mogic.animation.rig import RigAnimation
from mogic.animation.skeleton import Skeleton, build_canonical_skeleton
from mogic.registry import JointTargetLike

_SPINE = [PELVIS, SPINE1, SPINE2, SPINE3]
_DIRECT_JOINTS = [*(joint for limb in LIMBS for joint in limb), *TOES, HEAD]
_LOOP_MARGIN_SECONDS = 0.5


def retarget(motion: Motion, skeleton: Skeleton, targets: Sequence[JointTargetLike] = ()) -> Motion:
    """Transfer a motion to `skeleton`, which is in metres (see `normalize_character`).

    Limbs, head and hands take the source's rotations relative to a T-pose, and so do fingers that the source poses.
    The root motion scales with the legs. IK plants the feet where the source's are, and keeps hands that meet
    together. Joints with no counterpart keep their rest pose.

    Args:
        targets: joint targets that the result must reach, at their own positions. To arrive at them, the strides may
            be up to 25% longer or shorter. A `MogicWarning` reports a miss of over 2 cm.
    """
    if not is_same_rig(motion, skeleton):
        return _retarget_motion(motion, skeleton, keep_positions=False, targets=targets)
    if motion.skeleton is skeleton and not targets:
        return motion
    rig = replace(motion.rig, skeleton=skeleton)
    return Motion.from_rig(_reach_targets(rig, motion.fps, targets), motion.fps, motion.text, motion.cycle)


def convert_to_canonical(motion: Motion) -> Motion:
    """Return the motion on the standard 22 joints, at its own proportions and position."""
    if not motion.has_rotations or motion.skeleton.is_canonical:
        return motion
    frames = slice(None, None, len(motion) // 200 + 1)
    bones = compute_bone_vectors(motion.joints[frames].astype(np.float64))
    # Each offset is measured in the frame of the rotation that will drive it.
    parent_rotations = compute_humanoid_rotations(motion.rig[frames])[:, [PELVIS, *PARENTS[1:]]]
    offsets = np.median(rotate_vectors(parent_rotations.mT, bones), axis=0)
    limb_joints = [joint for limb in LIMBS for joint in limb[1:]]
    lengths = np.median(np.linalg.norm(bones[:, limb_joints], axis=-1, keepdims=True), axis=0)
    offsets[limb_joints] = normalize(T_POSE_BONES[limb_joints]) * lengths
    return _retarget_motion(motion, build_canonical_skeleton(offsets), keep_positions=True)


def compute_retarget_scale(source: Skeleton, target: Skeleton) -> float:
    """Return the factor by which retargeting scales distances: the ratio of the leg lengths."""
    return bind_humanoid(target).leg_length / bind_humanoid(source).leg_length


def is_same_rig(motion: Motion, skeleton: Skeleton) -> bool:
    """Return whether every local transform of `motion`, fingers included, applies to `skeleton` as it is."""
    if not motion.has_rotations or motion.skeleton is skeleton:
        return motion.has_rotations
    rig = motion.rig
    if (rig.skeleton.names, rig.skeleton.parents) != (skeleton.names, skeleton.parents):
        return False
    root_chain = skeleton.get_chain(bind_humanoid(skeleton).pelvis)
    fixed = [joint for joint in range(len(skeleton)) if joint not in rig.translations or joint not in root_chain]
    return np.allclose(rig.skeleton.offsets[fixed], skeleton.offsets[fixed], atol=1e-4)


def _retarget_motion(
    motion: Motion, skeleton: Skeleton, keep_positions: bool, targets: Sequence[JointTargetLike] = ()
) -> Motion:
    margin = 0 if motion.cycle is None else round(_LOOP_MARGIN_SECONDS * motion.fps) + 1
    source = motion.select_frames(-margin, len(motion) + margin) if margin else motion
    rest = RigAnimation.from_rest_pose(skeleton, len(source))
    scale = 1 if keep_positions else compute_retarget_scale(source.skeleton, skeleton)
    travel_scale = fit_travel_scale(motion.joints, motion.fps, targets, scale) if targets else scale
    rig = retarget_rig(source.rig, rest, motion.fps, keep_positions=keep_positions, stride_ratio=travel_scale / scale)
    rig = _reach_targets(transfer_fingers(source.rig, rig)[margin : margin + len(motion)], motion.fps, targets)
    cycle = motion.cycle and create_cycle(motion.cycle_displacement * (travel_scale, scale, travel_scale))
    return Motion.from_rig(rig, motion.fps, motion.text, cycle)


def _reach_targets(rig: RigAnimation, fps: float, targets: Sequence[JointTargetLike]) -> RigAnimation:
    return reach_joint_targets(rig, compute_humanoid_rotations(rig), fps, targets) if targets else rig


def retarget_rig(
    source: RigAnimation,
    base: RigAnimation,
    fps: float,
    *,
    keep_positions: bool = False,
    excluded_joints: Collection[int] = (),
    stride_ratio: float = 1,
) -> RigAnimation:
    """Drive the humanoid joints of `base` with `source`, which has as many frames.

    Args:
        base: the target skeleton, with the local transforms that undriven joints keep.
        keep_positions: both rigs describe one body, so hips and ankles go exactly to the source's positions.
        excluded_joints: standard joints at the ends of limbs that are left undriven.
        stride_ratio: a further factor on the horizontal positions of the hips and feet.
    """
    binding = bind_humanoid(base.skeleton)
    rotations = compute_humanoid_rotations(source)
    driven = dict.fromkeys(binding.pelvis_chain, rotations[:, PELVIS])
    driven |= zip(binding.spine, _resample_chain(rotations[:, _SPINE], len(binding.spine)), strict=True)
    for joint, chain in zip((NECK, *COLLARS), (binding.neck, *binding.collars), strict=True):
        driven |= dict.fromkeys(chain, rotations[:, joint])
    for joint in _DIRECT_JOINTS:
        if joint in binding.joints and joint not in excluded_joints:
            driven[binding.joints[joint]] = rotations[:, joint]
    posed = base.set_global_rotations({j: values @ binding.t_pose_rotations[j] for j, values in driven.items()})

    source_joints = compute_humanoid_joints(source).astype(np.float64)
    joints = compute_humanoid_joints(posed).astype(np.float64)
    if keep_positions:
        hips = source_joints[:, HIPS].mean(axis=1)
        toes = source_joints[:, ANKLES] + joints[:, TOES] - joints[:, ANKLES]
    else:
        hips, toes = _compute_leg_targets(source_joints, rotations, bind_humanoid(source.skeleton), binding)
        hips, toes = (points * (stride_ratio, 1, stride_ratio) for points in (hips, toes))
        posed = restore_hand_contacts(source.skeleton, source_joints, posed, rotations)
    joints += (hips - joints[:, HIPS].mean(axis=1))[:, None]
    return apply_leg_positions(posed, solve_leg_ik(joints, toes - joints[:, TOES], fps))


def compute_humanoid_rotations(rig: RigAnimation) -> np.ndarray:
    """Compute the standard joints' global rotations (T, 22, 3, 3), relative to a T-pose that faces +Z."""
    binding = bind_humanoid(rig.skeleton)
    sources = {joint: binding.joints[joint] for joint in _DIRECT_JOINTS if joint in binding.joints}
    for joint, chain in zip((NECK, *COLLARS), (binding.neck, *binding.collars), strict=True):
        if chain:
            sources[joint] = chain[len(chain) // 2]
    spine = [binding.pelvis, *(binding.spine or binding.pelvis_chain[-1:])]
    indices = [*spine, *sources.values()]
    relative = rig.compute_global_transforms(indices)[1] @ binding.t_pose_rotations[indices].mT
    known = dict(zip(sources, relative[:, len(spine) :].swapaxes(0, 1), strict=True))
    known |= zip(_SPINE, [relative[:, 0], *_resample_chain(relative[:, : len(spine)], 3)], strict=True)
    rotations = np.empty((len(rig), JOINT_COUNT, 3, 3))
    for joint in range(JOINT_COUNT):
        rotations[:, joint] = known[joint] if joint in known else rotations[:, PARENTS[joint]]
    return rotations


def _resample_chain(rotations: np.ndarray, count: int) -> list[np.ndarray]:
    """Spread a chain's global rotations (T, 1 + K, 3, 3), of which the first is its base, over `count` joints."""
    resampled = []
    for step in range(1, count + 1):
        index, remainder = divmod(step * (rotations.shape[1] - 1), count)
        if remainder:
            lower, upper = matrices_to_quaternions(rotations[:, index : index + 2]).swapaxes(0, 1)
            resampled.append(quaternions_to_matrices(slerp_quaternions(lower, upper, remainder / count)))
        else:
            resampled.append(rotations[:, index])
    return resampled


def _compute_leg_targets(
    joints: np.ndarray, rotations: np.ndarray, source: HumanoidBinding, target: HumanoidBinding
) -> tuple[np.ndarray, np.ndarray]:
    """Return the target's hip midpoint (T, 3) and toes (T, 2, 3), from the source's standard joints and rotations."""
    scale = target.leg_length / source.leg_length
    difference = target.t_pose_joints[TOES] - scale * source.t_pose_joints[TOES]
    lift = target.toe_height - scale * source.toe_height
    # Wider hips and longer feet move the toe too, by a vector that stays fixed while the foot does.
    displacement = np.einsum("tsij,sj->tsi", rotations[:, ANKLES], difference * HORIZONTAL) * HORIZONTAL
    hips = scale * joints[:, HIPS].mean(axis=1) + (lift - difference[:, 1].mean()) * UP
    return hips, scale * joints[:, TOES] + displacement + lift * UP
