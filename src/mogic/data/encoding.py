"""The stored rows of a take: 67 position features and 22 joint rotations per frame.

Rotations are local quaternions (x, y, z, w) on `STANDARD_SKELETON`, quantized to int16 (an error under 0.005 degrees).
The pelvis's is relative to the frame's heading, like the position features, so any range of rows decodes by itself.
"""

from typing import NamedTuple

import numpy as np

from mogic.animation import STANDARD_SKELETON, Motion, RigAnimation
from mogic.animation.geometry import UP, compute_heading, normalize
from mogic.animation.humanoid import JOINT_COUNT, PELVIS
from mogic.animation.quaternions import multiply_quaternions, rotation_vectors_to_quaternions, unroll_quaternions
from mogic.representations.positions import FEATURE_COUNT, decode_joints, motion_to_features
from mogic.representations.root import YAW_RATE

FEATURE_DTYPE = np.dtype("<f4")
ROTATION_DTYPE = np.dtype("<i2")
ROTATION_SHAPE = (JOINT_COUNT, 4)
_QUATERNION_SCALE = np.iinfo(ROTATION_DTYPE).max


class EncodedRows(NamedTuple):
    """Row-aligned `features` (T, 67) and quantized `rotations` (T, 22, 4)."""

    features: np.ndarray
    rotations: np.ndarray


def encode_motion(motion: Motion) -> EncodedRows:
    """Encode `motion`, which is on `STANDARD_SKELETON` or has bare positions, whose rotations are then solved."""
    features = motion_to_features(motion).astype(FEATURE_DTYPE, order="C")
    headings = compute_heading(motion.joints.astype(np.float64), motion.fps)
    return EncodedRows(features, _quantize_rotations(motion.local_rotations, headings))


def encode_features(features: np.ndarray, fps: float) -> EncodedRows:
    """Keep `features` (T, 67) unchanged, and solve their rotations."""
    features = features.astype(FEATURE_DTYPE, order="C")
    rotations = Motion(decode_joints(features, JOINT_COUNT), fps).local_rotations
    return EncodedRows(features, _quantize_rotations(rotations, _integrate_headings(features)))


def decode_motion(rows: EncodedRows, fps: float, text: str | None = None) -> Motion:
    """Decode `rows` to a motion on `STANDARD_SKELETON` that starts at the origin facing +Z."""
    joints = decode_joints(rows.features, JOINT_COUNT)
    rotations = _rotate_pelvis(normalize(np.array(rows.rotations, np.float64)), _integrate_headings(rows.features))
    rig = RigAnimation(STANDARD_SKELETON, unroll_quaternions(rotations), {PELVIS: joints[:, PELVIS]})
    return Motion.from_rig(rig, fps, text, joints=joints)


def parse_rows(features: bytes, rotations: bytes) -> EncodedRows:
    """Return views of the raw little-endian buffers `features` and `rotations`."""
    return EncodedRows(
        np.frombuffer(features, FEATURE_DTYPE).reshape(-1, FEATURE_COUNT),
        np.frombuffer(rotations, ROTATION_DTYPE).reshape(-1, *ROTATION_SHAPE),
    )


def _integrate_headings(features: np.ndarray) -> np.ndarray:
    """Return each frame's heading (T,) in radians, to the left of the first frame's."""
    half_turns = np.asarray(features[:, YAW_RATE.start], np.float64)
    return -2 * (np.cumsum(half_turns) - half_turns)


def _rotate_pelvis(rotations: np.ndarray, yaw_radians: np.ndarray) -> np.ndarray:
    rotated = rotations.astype(np.float64)
    yaw = rotation_vectors_to_quaternions(yaw_radians[:, None] * UP)
    rotated[:, PELVIS] = multiply_quaternions(yaw, rotated[:, PELVIS])
    return rotated


def _quantize_rotations(rotations: np.ndarray, headings: np.ndarray) -> np.ndarray:
    return np.round(normalize(_rotate_pelvis(rotations, -headings)) * _QUATERNION_SCALE).astype(
        ROTATION_DTYPE, order="C"
    )
