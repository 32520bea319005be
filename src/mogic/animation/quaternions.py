"""Rotation arithmetic on arrays. Quaternions are (..., 4) in x, y, z, w order. NaN passes through, unlike in SciPy."""

import numpy as np
from scipy.spatial.transform import Rotation

from mogic.animation.geometry import normalize

IDENTITY_QUATERNION = np.array([0.0, 0.0, 0.0, 1.0])


def quaternions_to_matrices(quaternions: np.ndarray) -> np.ndarray:
    """Convert quaternions (..., 4) of any nonzero length to float64 matrices (..., 3, 3)."""
    x, y, z, w = np.moveaxis(normalize(quaternions.astype(np.float64)), -1, 0)
    rows = (
        (0.5 - y * y - z * z, x * y - z * w, x * z + y * w),
        (x * y + z * w, 0.5 - x * x - z * z, y * z - x * w),
        (x * z - y * w, y * z + x * w, 0.5 - x * x - y * y),
    )
    return 2 * np.stack([entry for row in rows for entry in row], axis=-1).reshape(*quaternions.shape[:-1], 3, 3)


def matrices_to_quaternions(matrices: np.ndarray) -> np.ndarray:
    """Convert rotation matrices (..., 3, 3) to unit quaternions (..., 4)."""
    quaternions = np.full((*matrices.shape[:-2], 4), np.nan)
    finite = np.isfinite(matrices).all(axis=(-2, -1))
    if finite.any():
        quaternions[finite] = Rotation.from_matrix(matrices[finite], assume_valid=True).as_quat()
    return quaternions


def rotation_vectors_to_quaternions(vectors: np.ndarray) -> np.ndarray:
    """Convert axis-angle vectors (..., 3), in radians, to quaternions (..., 4)."""
    angles = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.concatenate([normalize(vectors) * np.sin(angles / 2), np.cos(angles / 2)], axis=-1)


def rotation_vectors_to_matrices(vectors: np.ndarray) -> np.ndarray:
    """Convert axis-angle vectors (..., 3), in radians, to matrices (..., 3, 3)."""
    return quaternions_to_matrices(rotation_vectors_to_quaternions(vectors))


def multiply_quaternions(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compose rotations as the matrix product `first @ second` does."""
    x, y, z, w = np.moveaxis(first, -1, 0)
    a, b, c, d = np.moveaxis(second, -1, 0)
    components = (
        w * a + x * d + y * c - z * b,
        w * b - x * c + y * d + z * a,
        w * c + x * b - y * a + z * d,
        w * d - x * a - y * b - z * c,
    )
    return np.stack(components, axis=-1)


def invert_quaternions(quaternions: np.ndarray) -> np.ndarray:
    """Return the inverse rotations."""
    return quaternions * [-1, -1, -1, 1]


def slerp_quaternions(start: np.ndarray, end: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
    """Interpolate along the shorter arc. `weight` is 0 at `start` and 1 at `end`, and broadcasts as (..., 1)."""
    cosine = np.sum(start * end, axis=-1, keepdims=True, dtype=np.float64)
    angle = np.arccos(np.abs(cosine).clip(max=1)).clip(min=1e-6)
    return normalize(np.sin((1 - weight) * angle) * start + np.copysign(1, cosine) * np.sin(weight * angle) * end)


def unroll_quaternions(quaternions: np.ndarray) -> np.ndarray:
    """Choose the signs of quaternions (T, ..., 4) so that consecutive frames lie in one hemisphere."""
    flipped = np.sum(quaternions[1:] * quaternions[:-1], axis=-1, keepdims=True) < 0
    return np.concatenate([quaternions[:1], np.where(np.cumsum(flipped, axis=0) % 2, -1, 1) * quaternions[1:]])


def compute_shortest_arc(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return the smallest rotations (..., 3, 3) that take the directions `start` (..., 3) to `end`."""
    start, end = np.broadcast_arrays(normalize(start), normalize(end))
    axis = np.cross(start, end)
    cosine = np.sum(start * end, axis=-1, keepdims=True)
    sine = np.linalg.norm(axis, axis=-1, keepdims=True)
    perpendicular = np.cross(start, np.eye(3)[np.abs(start).argmin(-1)])
    return rotation_vectors_to_matrices(
        normalize(np.where(sine < 1e-9, perpendicular, axis)) * np.arctan2(sine, cosine)
    )


def rotate_vectors(rotations: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Apply matrices (..., 3, 3) to vectors (..., 3)."""
    return np.einsum("...ij,...j->...i", rotations, vectors)
