"""Mirroring an animation on its own skeleton."""

import numpy as np

from mogic.animation.binding import bind_humanoid
from mogic.animation.humanoid import OPPOSITE
from mogic.animation.quaternions import matrices_to_quaternions, quaternions_to_matrices
from mogic.animation.rig import RigAnimation
from mogic.animation.skeleton import Skeleton

_REFLECTION = np.diag([-1.0, 1.0, 1.0])


def mirror_rig(rig: RigAnimation) -> RigAnimation:
    """Reflect an animation in the plane X = 0. A joint with no counterpart keeps its local transform."""
    skeleton = rig.skeleton
    binding = bind_humanoid(skeleton)
    t_pose = binding.t_pose_rotations
    counterparts = _pair_joints(skeleton)
    # For each joint, the map from its counterpart's frame to its own.
    bases = {joint: t_pose[joint].T @ _REFLECTION @ t_pose[other] for joint, other in counterparts.items()}
    bases[-1] = _REFLECTION
    root_chain = skeleton.get_chain(binding.pelvis)
    rotations = rig.local_rotations.copy()
    translations = {joint: values for joint, values in rig.translations.items() if joint not in counterparts}
    for joint, other in counterparts.items():
        parent_basis = bases[skeleton.parents[joint]]
        mirrored = parent_basis @ quaternions_to_matrices(rig.local_rotations[:, other]) @ bases[joint].T
        rotations[:, joint] = matrices_to_quaternions(mirrored)
        if other in rig.translations and joint in root_chain:
            translations[joint] = rig.translations[other] @ parent_basis.T
        elif other in rig.translations:
            displacement = rig.translations[other] - skeleton.offsets[other]
            translations[joint] = skeleton.offsets[joint] + displacement @ parent_basis.T
    return RigAnimation(skeleton, rotations, translations)


def _pair_joints(skeleton: Skeleton) -> dict[int, int]:
    """Pair the children of paired joints, by the humanoid mapping or else by their subtrees' T-pose positions."""
    binding = bind_humanoid(skeleton)
    known: dict[int, int] = {}
    for joint, index in binding.joints.items():
        chains = skeleton.get_chain(index), skeleton.get_chain(binding.joints.get(OPPOSITE[joint], index))
        if OPPOSITE[joint] in binding.joints:
            known |= dict(zip(*chains, strict=False))
    sizes = np.ones(len(skeleton))
    sums = binding.t_pose_positions.copy()
    children: dict[int, list[int]] = {joint: [] for joint in range(-1, len(skeleton))}
    for joint in reversed(skeleton.traversal_order):
        children[parent := skeleton.parents[joint]].append(joint)
        if parent >= 0:
            sizes[parent] += sizes[joint]
            sums[parent] += sums[joint]
    origins = np.vstack([binding.t_pose_positions, np.zeros(3)])[list(skeleton.parents)]
    centroids = (sums / sizes[:, None] - origins) / binding.leg_length

    def compute_cost(pair: tuple[int, int]) -> float:
        joint, other = pair
        if known.get(joint) == other:
            return -1
        return float(
            np.linalg.norm(centroids[joint] - _REFLECTION @ centroids[other]) + abs(sizes[joint] - sizes[other])
        )

    counterparts = {-1: -1}
    for parent in (-1, *skeleton.traversal_order):
        if parent in counterparts:
            pairs = [(joint, other) for joint in children[parent] for other in children[counterparts[parent]]]
            for joint, other in sorted(pairs, key=compute_cost):
                if joint not in counterparts and other not in counterparts:
                    counterparts |= {joint: other, other: joint}
    del counterparts[-1]
    return counterparts
