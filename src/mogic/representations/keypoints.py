"""The 13 keypoints of the control input, as a tree of bones."""

import numpy as np

from mogic.animation.geometry import normalize
from mogic.animation.humanoid import HEAD, NECK, OPPOSITE, SHOULDERS, T_POSE_BONES, accumulate_bone_vectors
from mogic.representations.controls import KEYPOINT_JOINTS

KEYPOINT_COUNT = len(KEYPOINT_JOINTS)
NOSE = 0
# Pairs are (left, right).
SHOULDER_KEYPOINTS = [1, 2]
ELBOW_KEYPOINTS = [3, 4]
WRIST_KEYPOINTS = [5, 6]
HIP_KEYPOINTS = [7, 8]
KNEE_KEYPOINTS = [9, 10]
ANKLE_KEYPOINTS = [11, 12]
LEG_KEYPOINTS = KNEE_KEYPOINTS + ANKLE_KEYPOINTS
TORSO_KEYPOINTS = SHOULDER_KEYPOINTS + HIP_KEYPOINTS
OPPOSITE_KEYPOINTS = np.array([KEYPOINT_JOINTS.index(OPPOSITE[joint]) for joint in KEYPOINT_JOINTS])
NOSE_OFFSET = np.array([0, 0.02, 0.09])
"""From the head joint, in the head's frame."""

_HIP_MIDPOINT = 14
BONE_PARENTS = [13, 13, 13, 1, 2, 3, 4, 14, 14, 7, 8, 9, 10, 14]
"""Bone i ends at point i. Points 13 and 14 are the midpoints of the shoulders and of the hips, which is the root."""
BONE_GROUP_NAMES = ("nose", "shoulders", "upper_arm", "forearm", "hips", "thigh", "shin", "torso")
BONE_GROUPS = np.array([0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7])
"""Each bone's index in `BONE_GROUP_NAMES`."""

_IDENTITY = np.eye(KEYPOINT_COUNT)
_POINT_MATRIX = np.vstack([_IDENTITY, _IDENTITY[SHOULDER_KEYPOINTS].mean(0), _IDENTITY[HIP_KEYPOINTS].mean(0)])
BONE_MATRIX = _POINT_MATRIX[:_HIP_MIDPOINT] - _POINT_MATRIX[BONE_PARENTS]
"""(14, 13): keypoints to bone vectors."""
ACCUMULATION_MATRIX = np.linalg.inv(np.eye(_HIP_MIDPOINT) - np.eye(_HIP_MIDPOINT + 1)[BONE_PARENTS, :-1])[:-1]
"""(13, 14): bone vectors to keypoints, measured from the hips' midpoint."""


def create_proportion_matrix(length_ratios: np.ndarray) -> np.ndarray:
    """Return the map (13, 13) that scales bones by `length_ratios` (8,), and puts the hips' midpoint at the origin."""
    return ACCUMULATION_MATRIX * length_ratios[BONE_GROUPS] @ BONE_MATRIX


def compute_bone_confidences(confidences: np.ndarray) -> np.ndarray:
    """Return the lowest of `confidences` (T, 13) among the keypoints that define each bone, as (T, 14)."""
    return np.where(BONE_MATRIX != 0, confidences[:, None], 1).min(-1)


def compute_keypoints(joints: np.ndarray) -> np.ndarray:
    """Return the keypoints (T, 13, 3) of `joints` (T, 22, 3). The head is assumed to face as the shoulders do."""
    neck = joints[:, HEAD] - joints[:, NECK]
    up = normalize(neck)
    forward = normalize(np.cross(joints[:, SHOULDERS[0]] - joints[:, SHOULDERS[1]], up))
    rest_up = normalize(T_POSE_BONES[HEAD])
    rest_forward = np.cross([1, 0, 0], rest_up)
    scale = np.linalg.norm(neck, axis=1, keepdims=True) / np.linalg.norm(T_POSE_BONES[HEAD])
    keypoints = joints[:, KEYPOINT_JOINTS].astype(np.float64)
    keypoints[:, NOSE] += scale * (up * (NOSE_OFFSET @ rest_up) + forward * (NOSE_OFFSET @ rest_forward))
    return keypoints


STANDARD_BONE_LENGTHS = np.linalg.norm(
    BONE_MATRIX @ compute_keypoints(accumulate_bone_vectors(np.zeros(3), T_POSE_BONES)[None])[0], axis=1
)
"""(14,) in metres."""
