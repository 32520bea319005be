"""Keeping a stylized character's oversized feet out of the floor."""

import numpy as np

from mogic.animation import Motion
from mogic.animation.binding import bind_humanoid
from mogic.animation.geometry import HORIZONTAL, UP
from mogic.animation.humanoid import ANKLES, TOES
from mogic.animation.ik import apply_leg_positions, solve_leg_ik

_OVERSIZED_ANKLE_RATIOS = (0.25, 0.6)
"""The range of an oversized foot's ankle height, as a ratio of the leg length. An adult's is about 0.09."""
_SOLE_OVERHANG_RATIOS = np.array([-0.7, 1.2])
"""How far the sole extends behind the ankle and beyond the toe joint, as a ratio of the distance between the two."""


def lift_oversized_feet(motion: Motion) -> Motion:
    """Raise each foot of a retargeted character by as much as its heel or its tip is below the floor.

    Retargeting scales a step's height by the leg length, which does not clear a foot that is large for its leg.
    """
    skeleton = motion.skeleton
    binding = bind_humanoid(skeleton)
    rest = skeleton.rest_positions
    ankle_ratio = rest[binding.joints[ANKLES[0]], 1] / binding.leg_length
    is_oversized = _OVERSIZED_ANKLE_RATIOS[0] < ankle_ratio < _OVERSIZED_ANKLE_RATIOS[1]
    if not is_oversized or not binding.joints.keys() >= set(TOES):
        return motion
    lifts = np.zeros((len(motion), 2))
    for side, foot in enumerate(zip(ANKLES, TOES, strict=True)):
        joints = [binding.joints[joint] for joint in foot]
        overhangs = _SOLE_OVERHANG_RATIOS * np.linalg.norm(rest[joints[1]] - rest[joints[0]])
        sole_ends = rest[joints] * HORIZONTAL + np.outer(overhangs, [0, 0, 1])
        offsets = np.matvec(skeleton.rest_rotations[joints].mT, sole_ends - rest[joints])
        positions, rotations = motion.rig.compute_global_transforms(joints)
        lifts[:, side] = -(positions + np.matvec(rotations, offsets))[..., 1].min(axis=1).clip(max=0)
    lifted = solve_leg_ik(motion.joints.astype(float), lifts[..., None] * UP, motion.fps)
    return Motion.from_rig(apply_leg_positions(motion.rig, lifted), motion.fps, motion.text, motion.cycle)
