"""The refinement's working copy of an animation, and smooth edits to it."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from mogic.animation import STANDARD_SKELETON
from mogic.animation.humanoid import PARENTS, PELVIS, T_POSE_BONES, accumulate_bone_vectors
from mogic.animation.quaternions import rotation_vectors_to_matrices
from mogic.animation.skeleton import compute_forward_kinematics
from mogic.constraints.curves import interpolate_offsets


class PoseSequence(NamedTuple):
    """Joint `positions` (T, 22, 3) and global `rotations` (T, 22, 3, 3) of the standard skeleton."""

    positions: np.ndarray
    rotations: np.ndarray

    @classmethod
    def from_local_rotations(cls, pelvis_positions: np.ndarray, local_rotations: np.ndarray) -> PoseSequence:
        positions, rotations = compute_forward_kinematics(PARENTS, local_rotations, T_POSE_BONES)
        return cls(positions + pelvis_positions[:, None], rotations)

    @classmethod
    def from_global_rotations(cls, pelvis_positions: np.ndarray, rotations: np.ndarray) -> PoseSequence:
        bones = (rotations[:, [PELVIS, *PARENTS[1:]]] @ T_POSE_BONES[..., None])[..., 0]
        return cls(accumulate_bone_vectors(pelvis_positions, bones), rotations.astype(np.float64))

    def select_frames(self, frames: np.ndarray) -> PoseSequence:
        return PoseSequence(self.positions[frames], self.rotations[frames])

    def translate_vertically(self, offsets: np.ndarray) -> PoseSequence:
        """Return the poses raised by `offsets` (T,) metres."""
        positions = self.positions.copy()
        positions[..., 1] += offsets[:, None]
        return PoseSequence(positions, self.rotations)


def compute_local_rotations(global_rotations: np.ndarray) -> np.ndarray:
    """Convert global rotations (T, 22, 3, 3) to rotations relative to each parent."""
    return STANDARD_SKELETON.get_parent_rotations(global_rotations).mT @ global_rotations


def spread_offsets(
    offsets: np.ndarray, key_mask: np.ndarray, fixed_mask: np.ndarray, falloff_frames: float
) -> np.ndarray:
    """Return a curve (T, ...) through `offsets` (K, ...) at the K frames of `key_mask`, and zero at `fixed_mask`."""
    dense = np.zeros((len(key_mask), *offsets.shape[1:]))
    dense[key_mask] = offsets
    return interpolate_offsets(dense, key_mask | fixed_mask, falloff_frames)


def blend_towards_keys(
    poses: PoseSequence, keys: PoseSequence, key_mask: np.ndarray, fixed_mask: np.ndarray, falloff_frames: float
) -> PoseSequence:
    """Return `poses` with `keys` at the frames of `key_mask` (T,), and the difference fading out around them."""
    local_rotations = compute_local_rotations(poses.rotations)
    differences = compute_local_rotations(keys.rotations) @ local_rotations[key_mask].mT
    vectors = Rotation.from_matrix(differences.reshape(-1, 3, 3)).as_rotvec().reshape(len(differences), -1, 3)
    joints = np.flatnonzero(np.abs(vectors).max(axis=(0, 2)) > 1e-5)
    if len(joints):
        vectors = spread_offsets(vectors[:, joints], key_mask, fixed_mask, falloff_frames)
        local_rotations[:, joints] = rotation_vectors_to_matrices(vectors) @ local_rotations[:, joints]
    pelvis = poses.positions[:, PELVIS]
    translations = spread_offsets(keys.positions[:, PELVIS] - pelvis[key_mask], key_mask, fixed_mask, falloff_frames)
    return PoseSequence.from_local_rotations(pelvis + translations, local_rotations)
