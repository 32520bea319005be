"""A reference motion, and helpers that store it as array files."""

import json
import pickle

import numpy as np
from scipy.spatial.transform import Rotation

import bodies

Z_UP = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
LIMB_JOINTS = [1, 2, 4, 5, 7, 8, 16, 17, 18, 19, 20, 21]
KIT_ORDER = [0, 3, 9, 12, 15, 16, 18, 20, 17, 19, 21, 1, 4, 7, 10, 10, 2, 5, 8, 11, 11]


def make_asymmetric_walk(frame_count=40):
    """Return the root path, angles and joints of a left curve with the left arm raised, so reflections are visible."""
    time = np.arange(frame_count) / 20
    root = np.column_stack([0.2 * time**2, np.full(frame_count, 0.94), time])
    angles = bodies.make_relaxed_angles(frame_count)
    angles[:, 0, 1] = 20 * time
    angles[:, 1, 0] = -20 + 15 * np.sin(6 * time)
    angles[:, 3, 0] = 5 * time
    angles[:, 4, 0] = 30
    angles[:, 12, 1] = 15 * time
    angles[:, 16, 2] = 50
    return root, angles, bodies.compute_joint_positions(root, angles)


def make_smpl_parameters(z_up=True):
    """Return the poses (40, 66) and pelvis path of the asymmetric walk, and its Y-up joints."""
    root, angles, joints = make_asymmetric_walk()
    poses = np.radians(angles)
    if z_up:
        poses[:, 0] = (Rotation.from_matrix(Z_UP) * Rotation.from_rotvec(poses[:, 0])).as_rotvec()
    return poses.reshape(-1, 66), root @ Z_UP.T if z_up else root, joints


def pad_columns(array, column_count):
    return np.pad(array, [(0, 0), (0, column_count - array.shape[1])])


def save_arrays(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez(path, **content)
    elif path.suffix == ".npy":
        np.save(path, content)
    elif path.suffix == ".json":
        path.write_text(json.dumps({name: value.tolist() for name, value in content.items()}))
    else:
        path.write_bytes(pickle.dumps(content))
    return path


def assert_joints_close(motion, expected, tolerance=0.003, joint_indices=slice(None)):
    assert np.linalg.norm(motion.joints - expected, axis=-1)[:, joint_indices].max() < tolerance


def assert_rotations_close(motion, rotation_vectors):
    actual = Rotation.from_quat(motion.local_rotations.reshape(-1, 4))
    assert motion.has_rotations
    assert (actual * Rotation.from_rotvec(rotation_vectors.reshape(-1, 3)).inv()).magnitude().max() < 1e-5
