"""A small network that estimates each frame's pose from the keypoints around it, as the prior of the fit.

It works in the view frame, whose Z axis points from the hips to the camera. recipes/pose_regressor.py trains it.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from mogic.animation.geometry import HORIZONTAL, UP, normalize, smooth_signal
from mogic.animation.quaternions import compute_shortest_arc
from mogic.inference.reprojection import Camera
from mogic.representations.controls import KEYPOINT_COLUMNS
from mogic.representations.keypoints import BONE_MATRIX, compute_bone_confidences
from mogic.representations.rotations import CONTACTS, Poses, compute_joint_axes
from mogic.tracking.observations import Observations

WEIGHTS_PATH = Path(__file__).parents[1] / "bundled" / "pose_regressor" / "model.safetensors"
CONTEXT_SECONDS = np.array([-0.5, -0.3, -0.15, -0.05, 0, 0.05, 0.15, 0.3, 0.5])
BLOCK_COUNT = 3
DEPTH_SCALE = 3.0
PELVIS_VELOCITY = slice(0, 3)
UP_DIRECTION = slice(3, 6)
PELVIS_HEIGHT = CONTACTS.stop
OUTPUT_COUNT = PELVIS_HEIGHT + 1
"""The other outputs are `JOINT_AXES` and `CONTACTS`, as in the rotation features."""
_SCALE_SUFFIX = ".scale"
_SMOOTHING_SECONDS = 0.065
_ROOT_SMOOTHING_SECONDS = 0.05


def run_network(weights: Mapping[str, Any], inputs: Any) -> Any:
    """Return the outputs (B, OUTPUT_COUNT) of a residual MLP, for arrays or for tensors."""

    def apply_layer(name: str, values: Any) -> Any:
        return values @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def normalize_rows(values: Any) -> Any:
        return values * ((values * values).mean(-1)[:, None] + 1e-6) ** -0.5

    hidden = apply_layer("input", inputs)
    for index in range(BLOCK_COUNT):
        activations = apply_layer(f"expand{index}", normalize_rows(hidden)).clip(min=0)
        hidden = hidden + apply_layer(f"project{index}", activations)
    return apply_layer("output", normalize_rows(hidden))


def create_inputs(controls: np.ndarray, bone_depths: np.ndarray) -> np.ndarray:
    """Return the inputs from `controls` (B, 9, CONTROL_COUNT) and `bone_depths` (B, 14), which are NaN if unknown."""
    has_depths = np.isfinite(bone_depths).any(1, keepdims=True)
    columns = [controls[..., KEYPOINT_COLUMNS].reshape(len(controls), -1), has_depths]
    return np.concatenate([*columns, DEPTH_SCALE * np.nan_to_num(bone_depths)], axis=1, dtype=np.float32)


def regress_poses(observations: Observations, camera: Camera) -> tuple[Poses, Camera]:
    """Return the poses of `observations`, and `camera` with the pitch and roll that make them upright.

    Frames without keypoints are interpolated. There must be at least one frame with keypoints.
    """
    fps = observations.fps
    frame_count = len(observations.shots)
    frames = np.flatnonzero(observations.confidences.any(1))
    context = frames[:, None] + np.rint(CONTEXT_SECONDS * fps).astype(int)
    is_valid = (context >= 0) & (context < frame_count) & (observations.is_continuous | (CONTEXT_SECONDS == 0))
    controls = observations.create_controls(camera.roll)[context.clip(0, frame_count - 1)] * is_valid[..., None]
    is_measured = compute_bone_confidences(observations.confidences) > 0
    bone_depths = np.where(is_measured, observations.depths @ BONE_MATRIX.T, np.nan)[frames]
    outputs = run_network(_load_weights(), create_inputs(controls, bone_depths))
    outputs = np.column_stack([np.interp(np.arange(frame_count), frames, column) for column in outputs.T])
    # The second pass restores the peaks of fast movements, which one Gaussian would flatten.
    smoothed = smooth_signal(outputs, _SMOOTHING_SECONDS * fps)
    outputs = smoothed + smooth_signal(outputs - smoothed, _SMOOTHING_SECONDS * fps)

    rays = camera.compute_view_rays(observations) @ camera.rotation.T
    view_to_camera = compute_shortest_arc(np.array([0.0, 0, 1]), rays) @ camera._replace(pitch=0).rotation
    x, y, z = normalize(np.matvec(view_to_camera, outputs[:, UP_DIRECTION])[frames].mean(0))
    camera = camera._replace(pitch=float(np.arcsin(z)), roll=float(np.arctan2(-x, y)))
    view_to_world = camera.rotation.T @ view_to_camera
    velocities = np.matvec(view_to_world, outputs[:, PELVIS_VELOCITY])
    positions = (velocities.cumsum(0) - velocities / 2) / fps * HORIZONTAL + outputs[:, [PELVIS_HEIGHT]] * UP
    rotations = view_to_world[:, None] @ np.stack(compute_joint_axes(outputs), axis=-1)
    positions = smooth_signal(positions, _ROOT_SMOOTHING_SECONDS * fps)
    return Poses(positions, rotations, outputs[:, CONTACTS].clip(0, 1)), camera


def save_weights(weights: Mapping[str, np.ndarray], path: Path) -> None:
    """Write `weights` with each matrix as int8 and a scale for each of its rows."""
    tensors = {}
    for name, values in weights.items():
        if values.ndim == 2:
            tensors[name + _SCALE_SUFFIX] = scales = (np.abs(values).max(1, keepdims=True) / 127).astype(np.float32)
            tensors[name] = np.rint(values / scales).astype(np.int8, order="C")
        else:
            tensors[name] = values.astype(np.float16)
    save_file(tensors, path)


@cache
def _load_weights() -> dict[str, np.ndarray]:
    tensors = load_file(WEIGHTS_PATH)
    return {name: values.astype(np.float32) * tensors.get(name + _SCALE_SUFFIX, 1) for name, values in tensors.items()}
