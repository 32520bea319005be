"""Train the pose prior of motion from video: python recipes/pose_regressor.py DATASET OUTPUT.safetensors [STEPS]

DATASET is the one that recipes/bundled.py builds. Only its train split is read. The bundled result is
src/mogic/bundled/pose_regressor/model.safetensors, and docs/video.md has the hardware and the time.
"""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from mogic.animation.humanoid import PELVIS
from mogic.constraints.poses import PoseSequence
from mogic.data import Dataset
from mogic.inference import pose_regressor as regressor
from mogic.inference.reprojection import compute_pose_keypoints
from mogic.representations.controls import create_controls, set_keypoint_controls
from mogic.representations.keypoints import (
    ACCUMULATION_MATRIX,
    BONE_GROUPS,
    BONE_MATRIX,
    HIP_KEYPOINTS,
    LEG_KEYPOINTS,
    OPPOSITE_KEYPOINTS,
)
from mogic.representations.rotations import (
    BONE_WEIGHTS,
    CONTACTS,
    JOINT_AXES,
    label_contacts,
    mirror_features,
)

STEP_COUNT = 10_000
BATCH_SIZE = 384
WIDTH = 384
LEARNING_RATE = 2.5e-3
LENGTH_DEVIATIONS = np.array([0.15, 0.08, 0.05, 0.06, 0.12, 0.04, 0.05, 0.04])
DEPTH_DEVIATIONS = np.array([0.11, 0.03, 0.03, 0.07, 0.07, 0.11, 0.11, 0.03, 0.03, 0.09, 0.09, 0.09, 0.09, 0.1])
"""Of MediaPipe's depth difference along each bone, in metres."""
CENTER = len(regressor.CONTEXT_SECONDS) // 2
JOINT_MATRIX = torch.tensor(np.einsum("aji,cd->iacdj", BONE_WEIGHTS[:2, 1:], np.eye(3)).reshape(132, -1)).float()
"""Forward kinematics from the X and Y axes alone, which is linear and so trains twice as fast."""
AXIS_WEIGHTS = torch.tensor(1 + 25 * np.abs(BONE_WEIGHTS[2]).max(0).repeat(6))
"""Larger for the joints whose bones have a Z component, which `JOINT_MATRIX` omits."""
WHITENING_FLOOR = 0.03


class Frames(NamedTuple):
    """World `keypoints` (N, 13, 3), `targets` (N, OUTPUT_COUNT) in world axes, and each frame's take."""

    keypoints: np.ndarray
    targets: np.ndarray
    takes: np.ndarray
    fps: float


def load_frames(dataset: Dataset) -> Frames:
    parts = []
    for index, take in enumerate(dataset.takes("train")):
        motion = dataset.motion(take)
        poses = PoseSequence(motion.joints, motion.compute_global_rotations())
        targets = np.zeros((len(motion), regressor.OUTPUT_COUNT), np.float32)
        targets[:, regressor.PELVIS_VELOCITY] = np.gradient(motion.joints[:, PELVIS], axis=0) * motion.fps
        targets[:, regressor.UP_DIRECTION] = 0, 1, 0
        targets[:, JOINT_AXES] = poses.rotations.mT[:, :, :2].reshape(len(motion), -1)
        targets[:, CONTACTS] = label_contacts(motion.joints, motion.fps)
        targets[:, regressor.PELVIS_HEIGHT] = motion.joints[:, PELVIS, 1]
        parts.append((compute_pose_keypoints(poses), targets, np.full(len(motion), index)))
    return Frames(*map(np.concatenate, zip(*parts, strict=True)), dataset.fps)


def sample_batch(frames: Frames, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return inputs and targets in the view frames of random cameras, with a tracker's errors."""
    count = BATCH_SIZE
    centers = rng.integers(len(frames.takes), size=count)
    speeds = rng.choice([0.6, 1, 1, 1, 1, 1.3], count)
    indices = centers[:, None] + np.rint(np.outer(speeds, regressor.CONTEXT_SECONDS * frames.fps)).astype(int)
    indices = indices.clip(1, len(frames.takes) - 2)
    is_valid = frames.takes[indices] == frames.takes[centers, None]
    bones = BONE_MATRIX.astype(np.float32) @ frames.keypoints[indices]
    velocities = frames.targets[indices, regressor.PELVIS_VELOCITY] * speeds[:, None, None]
    targets = frames.targets[centers]

    mirrored = slice(count // 2)
    bones[mirrored] = bones[mirrored][:, :, [*OPPOSITE_KEYPOINTS, -1]] * [-1, 1, 1]
    velocities[mirrored] *= [-1, 1, 1]
    targets[mirrored, : CONTACTS.stop] = mirror_features(targets[mirrored])
    targets[:, regressor.PELVIS_VELOCITY] = velocities[:, CENTER]
    rolls = np.where(rng.random(count) < 0.12, rng.uniform(-0.6, 0.6, count), rng.normal(0, 0.05, count))
    angles = np.column_stack([rng.uniform(-np.pi, np.pi, count), rng.triangular(-0.3, 0.15, 0.75, count), rolls])
    world_to_view = Rotation.from_euler("yxz", angles).as_matrix().mT.astype(np.float32)
    vectors = targets[:, : JOINT_AXES.stop].reshape(count, -1, 3)
    targets[:, : JOINT_AXES.stop] = (vectors @ world_to_view).reshape(count, -1)
    velocities = velocities @ world_to_view

    ratios = 1 + rng.uniform(0, 1.3, (count, 1)) * rng.normal(0, LENGTH_DEVIATIONS, (count, len(LENGTH_DEVIATIONS)))
    bones = (bones.reshape(count, -1, 3) @ world_to_view).reshape(bones.shape) * ratios[:, None, BONE_GROUPS, None]
    points = ACCUMULATION_MATRIX @ bones
    points = points[..., :2] / (1 - points[..., 2:] * rng.uniform(0.05, 0.4, (count, 1, 1, 1)))
    points *= rng.normal(1, 0.035, (count, 1, 1, 1))

    confidences = np.ones(points.shape[:3]) * is_valid[..., None]
    is_uncertain = (rng.random((count, 1, 13)) < 0.25) & (rng.random((count, 1, 1)) < 0.35)
    confidences *= np.where(is_uncertain, rng.choice([0, 0.25, 0.25, 0.5, 0.8], is_uncertain.shape), 1)
    coverage = rng.random((count, 1))
    offsets = np.arange(indices.shape[1]) - CENTER
    is_gap = (coverage < 0.15) & (offsets * rng.choice([-1, 1], (count, 1)) > rng.integers(3, size=(count, 1)))
    confidences[is_gap | ((coverage > 0.95) & (offsets != 0))] = 0
    confidences[np.ix_(rng.random(count) < 0.06, offsets + CENTER, LEG_KEYPOINTS)] = 0
    levels = rng.uniform(0, 0.018, (2, count, 1, 1, 1))
    bias, slope = rng.standard_normal((2, count, 1, 13, 2))
    drift = bias + 2 * slope * regressor.CONTEXT_SECONDS[:, None, None]
    points += levels[0] * rng.standard_normal(points.shape, np.float32)
    points += drift * (levels[1] + 0.06 * (1 - confidences[..., None]))
    is_swapped = rng.random(indices.shape) < 0.01
    points[is_swapped, -4:] = points[is_swapped][:, OPPOSITE_KEYPOINTS[-4:]]
    points -= points[:, :, HIP_KEYPOINTS].mean(2, keepdims=True)

    hip_velocities = velocities[..., :2] + rng.normal(0, rng.uniform(0, 0.3, (count, 1, 1)), (*indices.shape, 2))
    hip_velocities[~confidences.any(2) | (rng.random((count, 1)) < 0.3) | (coverage > 0.95)] = np.nan
    controls = create_controls(indices.size)
    set_keypoint_controls(
        controls, points.reshape(-1, 13, 2), confidences.reshape(-1, 13), hip_velocities.reshape(-1, 2)
    )
    depth_noise = rng.normal(0, DEPTH_DEVIATIONS, (count, 14)) * rng.uniform(0.7, 1.8, (count, 1))
    depths = bones[:, CENTER, :, 2] * rng.uniform(0.7, 1.3, (count, 1)) + depth_noise
    depths[:, [1, 7]] = -depths[:, [2, 8]]
    depths[((confidences[:, CENTER] == 0) @ (BONE_MATRIX.T != 0)) | (rng.random((count, 1)) < 0.6)] = np.nan
    return regressor.create_inputs(controls.reshape(*indices.shape, -1), depths), targets


def compute_losses(outputs: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the mean joint error in metres relative to the pelvis, and the loss on all other terms."""
    differences = outputs - targets
    offsets = (differences[:, JOINT_AXES] @ JOINT_MATRIX).unflatten(1, (3, -1))
    errors = differences.abs()
    others = (
        0.15 * (errors[:, JOINT_AXES] * AXIS_WEIGHTS).mean()
        + 0.03 * errors[:, regressor.PELVIS_VELOCITY].mean()
        + 0.08 * errors[:, regressor.UP_DIRECTION].mean()
        + 0.08 * errors[:, regressor.PELVIS_HEIGHT].mean()
        + 0.04 * errors[:, CONTACTS].square().mean()
    )
    return (offsets.square().sum(1) + 1e-6).sqrt().mean(), others


def train_regressor(frames: Frames, output_path: Path, step_count: int) -> None:
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    # Neighbouring frames are nearly equal, so whitened inputs converge faster. The first layer absorbs the transform.
    examples = torch.from_numpy(np.concatenate([sample_batch(frames, rng)[0] for _ in range(40)]))
    variances, directions = torch.linalg.eigh(examples.T.cov())
    whitening = directions * (variances + WHITENING_FLOOR) ** -0.35 @ directions.T
    mean = examples.mean(0)
    shapes = {"input": (len(mean), WIDTH), "output": (WIDTH, regressor.OUTPUT_COUNT)}
    shapes |= {
        f"{name}{index}": (WIDTH, WIDTH) for name in ("expand", "project") for index in range(regressor.BLOCK_COUNT)
    }
    weights = {}
    for name, (input_count, output_count) in shapes.items():
        gain = 0.3 if name.startswith(("project", "output")) else 1
        weights[f"{name}.weight"] = (gain * torch.randn(input_count, output_count) / input_count**0.5).requires_grad_()
        weights[f"{name}.bias"] = torch.zeros(output_count, requires_grad=True)
    optimizer = torch.optim.AdamW(weights.values(), LEARNING_RATE, (0.9, 0.98), weight_decay=0.03, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 100, 1 - step / step_count))
    errors = []
    for step in range(1, step_count + 1):
        inputs, targets = map(torch.from_numpy, sample_batch(frames, rng))
        joint_error, other_loss = compute_losses(regressor.run_network(weights, (inputs - mean) @ whitening), targets)
        optimizer.zero_grad()
        (joint_error + other_loss).backward()
        optimizer.step()
        schedule.step()
        errors.append(joint_error.item())
        if step % 250 == 0:
            print(f"step {step}: {100 * np.mean(errors[-250:]):.2f} cm, {time.process_time():.0f} CPU s", flush=True)
    weights["input.weight"] = whitening @ weights["input.weight"]
    weights["input.bias"] = weights["input.bias"] - mean @ weights["input.weight"]
    output_path.parent.mkdir(parents=True, exist_ok=True)
    regressor.save_weights({name: values.detach().numpy() for name, values in weights.items()}, output_path)


if __name__ == "__main__":
    train_regressor(
        load_frames(Dataset(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else STEP_COUNT
    )
