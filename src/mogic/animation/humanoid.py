"""The first 22 joints of SMPL, in HumanML3D's order. Metres, Y up; a body at rest faces +Z with +X to its left."""

import numpy as np

# fmt: off
JOINT_NAMES = (
    "pelvis", "left_hip", "right_hip", "spine1", "left_knee", "right_knee", "spine2", "left_ankle", "right_ankle",
    "spine3", "left_foot", "right_foot", "neck", "left_collar", "right_collar", "head", "left_shoulder",
    "right_shoulder", "left_elbow", "right_elbow", "left_wrist", "right_wrist",
)
PARENTS = (-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19)
HUMANML3D_BONE_LENGTHS = np.array([
    0, .1031, .1099, .1316, .3936, .3902, .1432, .4324, .4256, .0574, .1434, .1494, .2194, .1375, .1434, .1030,
    .1316, .1230, .2568, .2631, .2660, .2699,
])
T_POSE_BONES = np.array([
    (0, 0, 0), (.087, -.06, 0), (-.087, -.06, 0), (0, .128, -.03), (0, -.392, 0), (0, -.392, 0), (0, .142, .01),
    (0, -.429, 0), (0, -.429, 0), (0, .057, 0), (0, -.062, .133), (0, -.062, .133), (0, .217, -.03),
    (.078, .114, -.02), (-.078, .114, -.02), (0, .085, .058), (.125, .02, 0), (-.125, .02, 0), (.26, 0, 0),
    (-.26, 0, 0), (.268, 0, 0), (-.268, 0, 0),
])
"""The vector from each joint's parent to it, for an adult in a T-pose."""
# fmt: on
JOINT_COUNT = len(JOINT_NAMES)
STANDARD_LENGTHS = np.linalg.norm(T_POSE_BONES, axis=1)
TOE_HEIGHT, ANKLE_HEIGHT = 0.007, 0.069
"""Above the floor, with the foot flat on it."""
CHILDREN = [[child for child in range(JOINT_COUNT) if PARENTS[child] == joint] for joint in range(JOINT_COUNT)]

PELVIS, SPINE1, SPINE2, SPINE3, NECK, HEAD = 0, 3, 6, 9, 12, 15
# Pairs are (left, right).
HIPS, KNEES, ANKLES, TOES = [1, 2], [4, 5], [7, 8], [10, 11]
COLLARS, SHOULDERS, ELBOWS, WRISTS = [13, 14], [16, 17], [18, 19], [20, 21]
PAIRS = (HIPS, KNEES, ANKLES, TOES, COLLARS, SHOULDERS, ELBOWS, WRISTS)
LIMBS = (*zip(HIPS, KNEES, ANKLES, strict=True), *zip(SHOULDERS, ELBOWS, WRISTS, strict=True))
"""The three joints of the left leg, right leg, left arm and right arm."""
TORSO = [PELVIS, SPINE1, SPINE2, SPINE3, NECK, *COLLARS]

REQUIRED_JOINTS = [JOINT_NAMES[joint] for joint in (*HIPS, *KNEES, *ANKLES, *SHOULDERS, *ELBOWS, *WRISTS)]
"""The joints that every humanoid skeleton and array layout must have."""
OPTIONAL_JOINTS = ["left_foot", "right_foot", "head"]
"""The toes, and any point in the skull."""

_PARTNERS = {a: b for left, right in PAIRS for a, b in ((left, right), (right, left))}
OPPOSITE = [_PARTNERS.get(joint, joint) for joint in range(JOINT_COUNT)]


def compute_bone_vectors(joints: np.ndarray) -> np.ndarray:
    """The vector from each joint's parent to the joint, zero for the pelvis: (..., 22, 3) to (..., 22, 3)."""
    return joints - joints[..., [0, *PARENTS[1:]], :]


def compute_bone_lengths(joints: np.ndarray) -> np.ndarray:
    """The length of the bone that ends at each joint: (..., 22, 3) to (..., 22)."""
    return np.linalg.norm(compute_bone_vectors(joints), axis=-1)


def accumulate_bone_vectors(root: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The inverse of `compute_bone_vectors`: root (..., 3) and bone vectors (..., 22, 3) to joints (..., 22, 3)."""
    joints = np.empty_like(vectors)
    joints[..., PELVIS, :] = root
    for joint in range(1, JOINT_COUNT):
        joints[..., joint, :] = joints[..., PARENTS[joint], :] + vectors[..., joint, :]
    return joints
