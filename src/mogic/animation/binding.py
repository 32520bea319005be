"""How a humanoid skeleton, in any rest pose, corresponds to the standard 22 joints."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from mogic.animation.geometry import HORIZONTAL, UP, compute_torso_frame, compute_upright_torso, normalize
from mogic.animation.humanoid import (
    ANKLES,
    COLLARS,
    HEAD,
    HIPS,
    JOINT_COUNT,
    JOINT_NAMES,
    KNEES,
    LIMBS,
    NECK,
    PELVIS,
    REQUIRED_JOINTS,
    SHOULDERS,
    T_POSE_BONES,
    TOE_HEIGHT,
    TOES,
    TORSO,
)
from mogic.animation.normalization import STANDARD_LEG_LENGTH, infer_metres_per_unit
from mogic.animation.quaternions import (
    compute_shortest_arc,
    quaternions_to_matrices,
    rotate_vectors,
    rotation_vectors_to_matrices,
)
from mogic.animation.rig import RigAnimation
from mogic.animation.skeleton import FileSpace, Skeleton, compute_forward_kinematics
from mogic.errors import MogicError

_MIN_VERTICAL_COSINE = np.cos(np.radians(12))
"""A rest leg further from the vertical than this does not have its foot flat on the floor."""


@dataclass(frozen=True, eq=False)
class HumanoidBinding:
    """What retargeting needs to know about a skeleton of J joints.

    Attributes:
        joints: standard joint indices to the skeleton's, for the limbs and, if present, the toes and head.
        pelvis_chain: the pelvis, and any joints below it down to the one that carries the legs and the spine.
        spine: the joints above those, up to the one that carries both arms.
        neck: the joints between the spine and the head.
        collars: for each side, the joints between the spine and the shoulder.
        axes: (3, 3) rows that are left, up and forward in the rest pose.
        t_pose_rotations: (J, 3, 3) global rotations in a T-pose that faces +Z.
        t_pose_positions: (J, 3) positions in that pose.
        anchors: for each standard joint, the skeleton's joint that carries it.
        anchor_offsets: (22, 3) positions in those joints' frames.
        toe_height: a planted toe joint's height.
    """

    joints: dict[int, int]
    pelvis_chain: list[int]
    spine: list[int]
    neck: list[int]
    collars: list[list[int]]
    axes: np.ndarray
    t_pose_rotations: np.ndarray
    t_pose_positions: np.ndarray
    anchors: list[int]
    anchor_offsets: np.ndarray
    toe_height: float
    leg_length: float

    @property
    def pelvis(self) -> int:
        return self.pelvis_chain[0]

    @property
    def t_pose_joints(self) -> np.ndarray:
        """The standard joints (22, 3) in the T-pose, relative to the midpoint of the hips."""
        anchors = self.anchors
        joints = self.t_pose_positions[anchors] + rotate_vectors(self.t_pose_rotations[anchors], self.anchor_offsets)
        return joints - joints[HIPS].mean(0)


@lru_cache(maxsize=8)
def bind_humanoid(skeleton: Skeleton) -> HumanoidBinding:
    """Analyse a skeleton's hierarchy and rest pose.

    Raises:
        MogicError: `skeleton.humanoid_joints` lacks a limb joint.
    """
    if missing := [name for name in REQUIRED_JOINTS if name not in skeleton.humanoid_joints]:
        raise MogicError(f"the skeleton's humanoid_joints lack {', '.join(missing)}")
    joints = {JOINT_NAMES.index(name): joint for name, joint in skeleton.humanoid_joints.items()}
    legs = skeleton.rest_positions[[[joints[joint] for joint in limb] for limb in LIMBS[:2]]]
    leg_length = float(np.linalg.norm(np.diff(legs, axis=1), axis=-1).sum() / 2)
    if leg_length < 1e-6:
        raise MogicError("the skeleton's leg joints are all at one point")
    chest = skeleton.find_common_ancestor(*(joints[joint] for joint in SHOULDERS))
    fork = skeleton.find_common_ancestor(skeleton.find_common_ancestor(*(joints[joint] for joint in HIPS)), chest)
    pelvis = _find_pelvis(skeleton, joints, fork, leg_length)
    spine = skeleton.get_chain_below(fork, chest)
    axes = np.eye(3) if skeleton.is_canonical else _compute_rest_axes(skeleton.rest_positions, joints)
    overrides = {} if skeleton.is_canonical else _straighten_limbs(skeleton, joints, axes)
    positions, rotations = compute_forward_kinematics(
        skeleton.parents, quaternions_to_matrices(skeleton.rest_local_rotations), skeleton.offsets, overrides
    )
    rotations = axes @ rotations
    anchors, anchor_offsets = _compute_anchors(skeleton, joints, [pelvis, *spine], rotations, leg_length)
    return HumanoidBinding(
        joints=joints,
        pelvis_chain=[pelvis, *skeleton.get_chain_below(pelvis, fork)],
        spine=spine,
        neck=skeleton.get_chain_below(chest, joints[HEAD])[:-1] if HEAD in joints else [],
        collars=[skeleton.get_chain_below(chest, joints[joint])[:-1] for joint in SHOULDERS],
        axes=axes,
        t_pose_rotations=rotations,
        t_pose_positions=positions @ axes.T,
        anchors=anchors,
        anchor_offsets=anchor_offsets,
        toe_height=_compute_toe_height(skeleton, joints, axes[1], leg_length),
        leg_length=leg_length,
    )


def compute_humanoid_joints(rig: RigAnimation) -> np.ndarray:
    """Compute the standard joints, float32 (T, 22, 3). Limbs are the rig's; the torso is attached to its spine."""
    binding = bind_humanoid(rig.skeleton)
    joints = np.empty((len(rig), JOINT_COUNT, 3), np.float32)
    for frames, chunk in rig.iterate_chunks():
        positions, rotations = chunk.compute_global_transforms(binding.anchors)
        with np.errstate(over="ignore"):
            joints[frames] = positions + rotate_vectors(rotations, binding.anchor_offsets)
    if len(binding.joints) < JOINT_COUNT:
        # The neck bone keeps its length, and turns as the rig's head does.
        rest = binding.t_pose_joints
        anchor = binding.anchors[HEAD]
        neck_bone = (rest[HEAD] - rest[NECK]) @ binding.t_pose_rotations[anchor]
        joints[:, HEAD] = joints[:, NECK] + rig.compute_global_transforms([anchor])[1][:, 0] @ neck_bone
    return joints


def get_translated_joint(skeleton: Skeleton) -> int:
    """Return the joint whose translation positions the pelvis."""
    return bind_humanoid(skeleton).pelvis if skeleton.translated_joint is None else skeleton.translated_joint


def transform_rig(rig: RigAnimation, yaw_radians: np.ndarray, translation: np.ndarray) -> RigAnimation:
    """Rotate each frame about the world's Y axis by `yaw_radians` (T,), then move it by `translation` (T, 3).

    The joint that already carries the most root motion takes the change.
    """
    chain = rig.skeleton.get_chain(get_translated_joint(rig.skeleton))
    joint = max(chain[::-1], key=lambda link: round(float(np.ptp(rig.get_translation(link), axis=0).max()), 4))
    positions, rotations = rig.compute_global_transforms([joint])
    if yaw_radians.any():
        yaw = rotation_vectors_to_matrices(yaw_radians[:, None] * UP)
        rig = rig.set_global_rotations({joint: yaw @ rotations[:, 0]})
        translation = translation + rotate_vectors(yaw, positions[:, 0]) - positions[:, 0]
    return rig.translate_joint(joint, translation)


def normalize_character(skeleton: Skeleton, metres_per_unit: float | None = None) -> Skeleton:
    """Convert a character's skeleton from its file's space to metres, Y up and facing +Z, as `retarget` expects.

    Raises:
        MogicError: the rest pose does not stand upright, or its sides are swapped.
    """
    binding = bind_humanoid(skeleton)
    positions = skeleton.rest_positions @ binding.axes.T
    rest = {joint: positions[index] for joint, index in binding.joints.items()}
    if any(rest[hip][1] <= rest[ankle][1] for hip, ankle in zip(HIPS, ANKLES, strict=True)):
        raise MogicError("the skeleton does not stand upright on two legs in its rest pose; use a T-pose or an A-pose")
    if TOES[0] in rest and rest[TOES[0]][2] - rest[ANKLES[0]][2] < -0.03 * binding.leg_length:
        raise MogicError("the skeleton's toes point backwards, or its left and right are swapped")
    space = FileSpace(metres_per_unit or infer_metres_per_unit(binding.leg_length), binding.axes)
    return RigAnimation.from_rest_pose(skeleton, 1).to_world_space(space).skeleton


def _find_pelvis(skeleton: Skeleton, joints: dict[int, int], fork: int, leg_length: float) -> int:
    """In a 3ds Max Biped the thighs are children of the first spine joint, and the pelvis is above that."""
    chain = skeleton.get_chain(fork)
    if joints.get(PELVIS) in chain:
        return joints[PELVIS]
    for joint in reversed(chain):
        distance = np.linalg.norm(skeleton.rest_positions[joint] - skeleton.rest_positions[fork])
        if distance < 0.4 * leg_length and re.search("pelvis|hip", skeleton.names[joint], re.IGNORECASE):
            return joint
    return fork


def _compute_rest_axes(positions: np.ndarray, joints: dict[int, int]) -> np.ndarray:
    hips, shoulders, ankles = (positions[[joints[joint] for joint in pair]] for pair in (HIPS, SHOULDERS, ANKLES))
    up = _snap_to_axis(shoulders.mean(0) - ankles.mean(0), 0.94)
    forward = np.cross(_snap_to_axis(hips[0] - hips[1] + shoulders[0] - shoulders[1], 0.999), up)
    if np.linalg.norm(forward) < 0.5:
        raise MogicError("the skeleton does not stand upright on two legs in its rest pose; use a T-pose or an A-pose")
    forward = normalize(forward)
    return np.stack([np.cross(up, forward), up, forward])


def _snap_to_axis(vector: np.ndarray, min_cosine: float) -> np.ndarray:
    direction = normalize(vector)
    return np.round(direction) if np.abs(direction).max() > min_cosine else direction


def _straighten_limbs(skeleton: Skeleton, joints: dict[int, int], axes: np.ndarray) -> dict[int, np.ndarray]:
    """Return the global rotations, in the skeleton's axes, that put its limbs in a T-pose with level, equal feet."""
    rest = {joint: axes @ skeleton.rest_positions[index] for joint, index in joints.items()}
    corrections: dict[int, np.ndarray] = {}
    for limb in LIMBS:
        correction = np.eye(3)
        for joint, child in pairwise(limb):
            correction = (
                compute_shortest_arc(correction @ (rest[child] - rest[joint]), T_POSE_BONES[child]) @ correction
            )
            corrections[joint] = correction
    feet: dict[int, np.ndarray] = {}
    for hip, knee, ankle, toe in zip(HIPS, KNEES, ANKLES, TOES, strict=True):
        is_vertical = normalize(rest[hip] - rest[ankle])[1] > _MIN_VERTICAL_COSINE
        corrections[ankle] = np.eye(3) if is_vertical else corrections[knee]
        if toe in rest:
            feet[ankle] = corrections[ankle] @ normalize(rest[toe] - rest[ankle])
    if feet:
        # The lower foot is the planted one. Its slope is kept if a foot can stand flat like that, heels included.
        slope = feet[min(feet, key=lambda ankle: rest[ankle][1])][1]
        target = np.array([0, slope, np.sqrt(1 - slope**2)]) if -0.8 < slope < 0.05 else T_POSE_BONES[TOES[0]]
        for ankle, direction in feet.items():
            angle = np.arctan2(direction[0], direction[2]) if np.linalg.norm(direction * HORIZONTAL) > 0.3 else 0
            yaw = rotation_vectors_to_matrices(-angle * UP)
            corrections[ankle] = compute_shortest_arc(yaw @ direction, target) @ yaw @ corrections[ankle]
    return {
        joints[joint]: axes.T @ correction @ axes @ skeleton.rest_rotations[joints[joint]]
        for joint, correction in corrections.items()
    }


def _compute_anchors(
    skeleton: Skeleton, joints: dict[int, int], spine: list[int], t_pose_rotations: np.ndarray, leg_length: float
) -> tuple[list[int], np.ndarray]:
    """Rigs disagree on the spine, so the standard torso is attached to the rig's in the rest pose."""
    offsets = np.zeros((JOINT_COUNT, 3))
    if len(joints) == JOINT_COUNT:
        return [joints[joint] for joint in range(JOINT_COUNT)], offsets
    positions = skeleton.rest_positions
    points = {name: positions[index] for name, index in skeleton.humanoid_joints.items()}
    torso = compute_upright_torso(points)
    up = compute_torso_frame(points)[:, 1]
    anchors = dict(joints)
    for joint in (*TORSO, HEAD):
        lower = [link for link in spine if (torso[joint] - positions[link]) @ up > 0 and joint != PELVIS]
        anchor = spine[-1] if joint in (NECK, *COLLARS) else lower[-1] if lower else spine[0]
        anchors[joint] = joints.get(HEAD, spine[-1]) if joint == HEAD else anchor
        offsets[joint] = (torso[joint] - positions[anchors[joint]]) @ skeleton.rest_rotations[anchors[joint]]
    for ankle, toe in zip(ANKLES, TOES, strict=True):
        if toe not in joints:
            anchors[toe] = joints[ankle]
            offsets[toe] = leg_length / STANDARD_LEG_LENGTH * T_POSE_BONES[toe] @ t_pose_rotations[joints[ankle]]
    return [anchors[joint] for joint in range(JOINT_COUNT)], offsets


def _compute_toe_height(skeleton: Skeleton, joints: dict[int, int], up: np.ndarray, leg_length: float) -> float:
    standard_height = TOE_HEIGHT * leg_length / STANDARD_LEG_LENGTH
    if skeleton.toe_height is not None:
        return skeleton.toe_height
    toes = [joints[toe] for toe in TOES if toe in joints]
    if skeleton.is_canonical or not toes:
        return standard_height
    heights = skeleton.rest_positions @ up
    lowest = min(heights[skeleton.get_descendants(joints[ankle])].min() for ankle in ANKLES)
    # A character stands on its file's floor. A bare skeleton often has its origin at the hips.
    floor = 0 if -0.03 * leg_length < lowest < 0.2 * leg_length else lowest - standard_height
    return float(min(heights[toes].min() - floor, 6 * standard_height))
