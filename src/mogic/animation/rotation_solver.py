"""Joint rotations on a T-pose, solved from joint positions.

Positions fix where each bone points but not how it twists. Hips and shoulders take their twist from the plane in
which the knee or elbow bends; other joints follow their parents by the shortest arc.
"""

import numpy as np
from scipy.spatial.transform import Rotation

from mogic.animation.geometry import normalize
from mogic.animation.humanoid import (
    ANKLES,
    CHILDREN,
    HIPS,
    JOINT_COUNT,
    PARENTS,
    PELVIS,
    SHOULDERS,
    SPINE1,
    SPINE2,
    SPINE3,
    T_POSE_BONES,
    TOES,
    compute_bone_lengths,
    compute_bone_vectors,
)
from mogic.animation.ik import HINGE_AXES
from mogic.animation.quaternions import compute_shortest_arc
from mogic.animation.rig import RigAnimation
from mogic.animation.skeleton import build_canonical_skeleton

_MAX_TWIST_PER_SECOND = np.radians(720)
_MAX_TWIST_PER_FRAME = np.radians(40)


def solve_rotations(joints: np.ndarray, fps: float) -> RigAnimation:
    """Fit a canonical rig to `joints` (T, 22, 3). Bones take their median length, and each aims at its joint."""
    joints = joints.astype(np.float64)
    observed = compute_bone_vectors(joints)
    offsets = normalize(T_POSE_BONES) * np.median(compute_bone_lengths(joints), axis=0)[:, None]
    world = np.empty((len(joints), JOINT_COUNT, 3, 3))
    for joint in (PELVIS, SPINE3):  # These carry three bones each, which fix the whole rotation.
        children = CHILDREN[joint]
        world[:, joint] = _fit_rotation(T_POSE_BONES[children], observed[:, children])
        offsets[children] = np.median(observed[:, children] @ world[:, joint], axis=0)
    waist = Rotation.from_matrix(world[:, PELVIS].mT @ world[:, SPINE3]).as_rotvec()

    positions = joints.copy()
    for joint in range(1, JOINT_COUNT):
        parent = world[:, PARENTS[joint]]
        positions[:, joint] = positions[:, PARENTS[joint]] + parent @ offsets[joint]
        if joint in TOES:
            world[:, joint] = (
                _compute_toe_bend(parent, positions[:, joint, 1] / np.linalg.norm(offsets[joint]).clip(min=1e-6))
                @ parent
            )
        elif not CHILDREN[joint]:
            world[:, joint] = parent
        elif joint != SPINE3:
            (child,) = CHILDREN[joint]
            if joint in (SPINE1, SPINE2):  # Distribute the twist between hips and chest along the spine.
                parent = world[:, PELVIS] @ Rotation.from_rotvec(waist * (1 if joint == SPINE1 else 2) / 3).as_matrix()
            aim = normalize(joints[:, child] - positions[:, joint])
            world[:, joint] = compute_shortest_arc(parent @ normalize(T_POSE_BONES[child]), aim) @ parent
            if joint in HIPS + SHOULDERS:
                twist = _compute_limb_twist(joint, world[:, joint] @ HINGE_AXES[joint], aim, normalize(observed), fps)
                world[:, joint] = Rotation.from_rotvec(aim * twist[:, None]).as_matrix() @ world[:, joint]
    return RigAnimation.from_global_rotations(build_canonical_skeleton(offsets), joints[:, PELVIS], world)


def _compute_toe_bend(foot: np.ndarray, height: np.ndarray) -> np.ndarray:
    """Rotations (T, 3, 3) that keep the toes out of the floor as the heel lifts. `height` is in lengths of the foot."""
    dip = np.arcsin((-foot[:, 1, 2]).clip(-1, 1)) - np.arcsin((2 * height).clip(0, 1))
    return Rotation.from_rotvec(
        -foot[:, :, 0] * (dip.clip(0, 1.2) * (2 * foot[:, 1, 1] + 1).clip(0, 1))[:, None]
    ).as_matrix()


def _compute_limb_twist(
    joint: int, untwisted_hinge: np.ndarray, aim: np.ndarray, directions: np.ndarray, fps: float
) -> np.ndarray:
    """Return the twist (T,) about the upper bone `aim` that takes `untwisted_hinge` to the limb's bend axis.

    A nearly straight limb shows no plane, so there the foot, or else the untwisted pose, decides. The hinge turns at
    a limited rate, so it never flips.
    """
    lower = CHILDREN[CHILDREN[joint][0]][0]
    normal = np.cross(aim, directions[:, lower])
    bend = np.arccos(np.sum(aim * directions[:, lower], axis=1, keepdims=True).clip(-1, 1))
    hinge = normalize(normal) * ((bend - 0.15) / 0.3).clip(0, 1) + 0.05 * untwisted_hinge
    if lower in ANKLES:
        hinge += 0.15 * np.cross(directions[:, CHILDREN[lower][0]], directions[:, lower])
    target = _compute_signed_angle(aim, untwisted_hinge, hinge)
    # How far `untwisted_hinge` twists between frames, which is large near the pole of the shortest arc.
    drift = _compute_signed_angle(
        aim[1:], (compute_shortest_arc(aim[:-1], aim[1:]) @ untwisted_hinge[:-1, :, None])[..., 0], untwisted_hinge[1:]
    )
    limit, twist = min(_MAX_TWIST_PER_SECOND / fps, _MAX_TWIST_PER_FRAME), [float(target[0])]
    for goal, slip in zip(target[1:].tolist(), drift.tolist(), strict=True):
        held = twist[-1] - slip
        twist.append(held + max(-limit, min(limit, (goal - held + np.pi) % (2 * np.pi) - np.pi)))
    return np.array(twist)


def _compute_signed_angle(axis: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The signed angle about unit `axis` from `start`, which is perpendicular to it, to `end`. All are (T, 3)."""
    return np.arctan2(np.sum(axis * np.cross(start, end), axis=1), np.sum(start * end, axis=1))


def _fit_rotation(rest: np.ndarray, posed: np.ndarray) -> np.ndarray:
    """The rotations (T, 3, 3) that best take vectors `rest` (K, 3) to `posed` (T, K, 3), by Kabsch's method."""
    left, _, right = np.linalg.svd(posed.mT @ rest)
    left[..., -1] *= np.sign(np.linalg.det(left @ right))[:, None]
    return left @ right
