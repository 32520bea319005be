"""Synthetic motions whose geometry is known exactly."""

import numpy as np
from scipy.spatial.transform import Rotation

from mogic import Motion
from mogic.animation.humanoid import ELBOWS, PARENTS, SHOULDERS, T_POSE_BONES

PELVIS_HEIGHT = 0.95


def compute_joint_positions(root, angles):
    """Forward kinematics. `angles` (T, 22, 3) are rotation vectors in degrees, relative to the T-pose."""
    joints = [np.asarray(root, float)]
    world = [Rotation.from_rotvec(angles[:, 0], degrees=True)]
    for joint in range(1, 22):
        parent = PARENTS[joint]
        joints.append(joints[parent] + world[parent].apply(T_POSE_BONES[joint]))
        world.append(world[parent] * Rotation.from_rotvec(angles[:, joint], degrees=True))
    return np.stack(joints, axis=1)


def make_relaxed_angles(frames):
    angles = np.zeros((frames, 22, 3))
    angles[:, SHOULDERS, 2] = -80, 80
    angles[:, ELBOWS, 1] = -20, 20
    return angles


def make_standing_motion(seconds, left_arm=-80, fps=20):
    """`left_arm` is in degrees above level."""
    angles = make_relaxed_angles(round(seconds * fps))
    angles[:, 16, 2] = left_arm
    return Motion(compute_joint_positions(np.tile([0, PELVIS_HEIGHT, 0], (len(angles), 1)), angles), fps)


def make_walk(seconds, speed=1.0, turn=0.0, facing=0.0, sideways=0.0, twist=0.0, fps=20):
    """`turn` is in degrees a second to the left; `sideways` in m/s to the left; `twist` turns the shoulders."""
    time = np.arange(round(seconds * fps)) / fps
    swing = np.sin(2 * np.pi * time)
    angles = make_relaxed_angles(len(time))
    angles[:, 0, 1] = facing + turn * time
    angles[:, 9, 1] = twist
    angles[:, 1, 0], angles[:, 2, 0] = 22 * swing - 8, -22 * swing - 8
    angles[:, 4, 0], angles[:, 5, 0] = 15 + 15 * swing, 15 - 15 * swing
    steps = Rotation.from_rotvec(angles[:, 0], degrees=True).apply([sideways / fps, 0, speed / fps])
    return Motion(compute_joint_positions(np.cumsum(steps, axis=0) - steps + [0, PELVIS_HEIGHT, 0], angles), fps)


def make_random_motion(seed, frames=30, fps=20):
    """Every joint swings about a random axis, while the body wanders and turns."""
    rng = np.random.default_rng(seed)
    time = np.arange(frames)[:, None, None] / fps
    angles = make_relaxed_angles(frames) + rng.uniform(-35, 35, (22, 3)) * np.sin(rng.uniform(1, 5, (22, 1)) * time)
    angles[:, 0, 1] += rng.uniform(-180, 180) + rng.uniform(-90, 90) * time[:, 0, 0]
    root = rng.uniform(-3, 3, 3) * [1, 0, 1] + rng.uniform(-1, 1, 3) * [1, 0.02, 1] * time[:, 0]
    root[:, 1] += PELVIS_HEIGHT
    return Motion(compute_joint_positions(root, angles), fps)


def compute_pairwise_distances(joints):
    """Distances between all pairs of some points of all frames: equal if two motions differ only in placement."""
    points = joints.reshape(-1, 3)[::7].astype(float)
    return np.linalg.norm(points[:, None] - points, axis=-1)
