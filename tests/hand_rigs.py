"""Humanoids with fingers, of any proportions and joint axes."""

import numpy as np
from scipy.spatial.transform import Rotation

from mogic import Motion, Skeleton
from mogic.animation import STANDARD_SKELETON, RigAnimation
from mogic.animation.humanoid import PARENTS, T_POSE_BONES
from mogic.io.export import BONE_NAMES

DIGITS = {
    "Ring": ((0.09, 0, -0.02), (0.03, 0, 0)),
    "Thumb": ((0.03, -0.01, 0.025), (0.02, -0.01, 0.02)),
    "Index": ((0.09, 0, 0.025), (0.03, 0, 0.003)),
    "Pinky": ((0.085, 0, -0.04), (0.022, 0, -0.003)),
    "Middle": ((0.095, 0, 0), (0.032, 0, 0)),
}
"""The offset of each left digit's first joint from the wrist, and of each further joint."""


def create_skeleton(seed, leg_scale=1.0, arm_scale=1.0, shoulder_scale=1.0):
    """Return a T-pose whose joint axes are drawn from `seed`, or are the world's for None."""
    names = list(BONE_NAMES["mixamo"])
    parents = list(PARENTS)
    offsets = T_POSE_BONES.copy()
    offsets[[4, 5, 7, 8]] *= leg_scale
    offsets[16:18] *= shoulder_scale
    offsets[18:22] *= arm_scale
    offsets[0, 1] = 0.007 - offsets[[1, 4, 7, 10], 1].sum()
    for side, wrist, sign in (("Left", 20, 1), ("Right", 21, -1)):
        for digit, (first, step) in DIGITS.items():
            parents += [wrist, *range(len(names), len(names) + 3)]
            names += [f"{side}{digit}{number}" for number in range(1, 5)]
            offsets = np.vstack([offsets, np.multiply([first, step, step, step], (sign, 1, 1))])
    positions = Skeleton.from_offsets(names, parents, offsets).rest_positions
    rotations = np.eye(3) if seed is None else Rotation.random(len(names), rng=seed).as_matrix()
    joints = STANDARD_SKELETON.humanoid_joints.items()
    mapping = {name: joint for name, joint in joints if name.split("_")[-1] not in ("collar", "neck")}
    return Skeleton(names, parents, positions, rotations, mapping)


def write_character(path, **proportions):
    """Write a skeleton with fingers, skinned with the mannequin, and return `path`."""
    skeleton = create_skeleton(0, **proportions)
    Motion.from_rig(RigAnimation.from_rest_pose(skeleton, 2), 20, "rest").save(path)
    return path
