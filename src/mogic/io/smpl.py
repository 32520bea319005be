"""SMPL, SMPL-H and SMPL-X parameters, under the names that AMASS and related data sets use. Only the body is posed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from mogic.animation.humanoid import HIPS, JOINT_COUNT, PELVIS, compute_bone_vectors
from mogic.animation.rig import RigAnimation
from mogic.animation.skeleton import STANDARD_SKELETON, build_canonical_skeleton
from mogic.errors import MogicError, wrap_errors
from mogic.io.containers import to_float_array

TRANSLATION_KEYS = ("trans", "transl", "translation", "smplTrans", "smpl_trans")
FULL_POSE_KEYS = ("poses", "pose", "fullpose", "smplPose", "smpl_poses")
BODY_POSE_KEYS = ("pose_body", "body_pose")
_ROOT_POSE_KEYS = ("root_orient", "global_orient")
_SHAPE_KEYS = ("betas", "smplShape")
PACKED_COLUMNS = {
    322: {"global_orient": slice(3), "body_pose": slice(3, 66), "trans": slice(309, 312), "betas": slice(312, 322)},
    159: {"global_orient": slice(3, 6), "body_pose": slice(6, 69), "trans": slice(3)},
}
"""Motion-X and HUMANISE pack SMPL-X parameters into one array, which is identified by its column count."""
PACKED_FPS = 30
REST_PELVIS_POSITIONS = {
    "smpl": np.array([0, -0.24, 0]),
    "smplh": np.array([0, -0.24, 0]),
    "smplx": np.array([0, -0.35, 0]),
}
"""The pelvis of each model's mean shape, in metres. A model's translation is added to it, unrotated."""
_MODELS_BY_JOINT_COUNT = {24: "smpl", 52: "smplh", 55: "smplx"}


@dataclass(frozen=True)
class SmplParameters:
    """The body parameters of one person.

    Attributes:
        rotations: local quaternions (T, 22, 4), as (x, y, z, w). Frames may be NaN.
        translation: (T, 3) in metres.
        origin: what `translation` locates: "pelvis", "hips" (their midpoint) or a key of `REST_PELVIS_POSITIONS`.
        betas: shape coefficients (..., B), of which the first row is used.
    """

    rotations: np.ndarray
    translation: np.ndarray
    origin: str
    betas: Any = (0,)

    def build_rig(self, body_model_path: Path | None, gender: str) -> RigAnimation:
        """Animate the skeleton of the body model at `body_model_path` for `gender`, or else the standard skeleton."""
        skeleton = STANDARD_SKELETON
        pelvis_offset = REST_PELVIS_POSITIONS.get(self.origin, np.zeros(3))
        if body_model_path is not None:
            template, shape_directions = load_body_model(body_model_path, gender)
            betas = np.atleast_1d(to_float_array("betas", self.betas))
            betas = betas.ravel()[: min(betas.shape[-1], shape_directions.shape[-1])]
            rest_positions = template + shape_directions[..., : len(betas)] @ betas
            skeleton = build_canonical_skeleton(compute_bone_vectors(rest_positions))
            if self.origin in REST_PELVIS_POSITIONS:
                pelvis_offset = rest_positions[PELVIS]
        rig = RigAnimation(skeleton, self.rotations, {PELVIS: self.translation + pelvis_offset})
        if self.origin == "hips":
            hip_positions, _ = rig.compute_global_transforms(HIPS)
            rig = rig.translate_joint(PELVIS, self.translation - hip_positions.mean(axis=1))
        return rig


def has_smpl_parameters(entries: Mapping[str, Any]) -> bool:
    """Whether `entries` holds a body's pose. GRAB stores each hand separately, under some of the same keys."""
    return any(key in entries for key in BODY_POSE_KEYS + (() if "hand_pose" in entries else FULL_POSE_KEYS))


def parse_parameters(entries: Mapping[str, Any], model_name: str = "") -> SmplParameters:
    """Collect the parameters in `entries`.

    Args:
        entries: arrays by key. Rotations are axis-angle vectors or matrices.
        model_name: the body model that the file states, such as "smplx2020". By default the joint count identifies it.

    Raises:
        MogicError: an array is missing, or the shapes are inconsistent.
    """

    def find_array(keys: tuple[str, ...]) -> np.ndarray | None:
        return next((to_float_array(key, entries[key]) for key in keys if key in entries), None)

    translation = find_array(TRANSLATION_KEYS)
    if translation is None or translation.size % 3 or not translation.size:
        raise MogicError(f"the SMPL poses have no translation (frames, 3) under {' or '.join(TRANSLATION_KEYS)}")
    translation = translation.reshape(-1, 3)
    frame_count = len(translation)
    root_pose, body_pose, full_pose = map(find_array, (_ROOT_POSE_KEYS, BODY_POSE_KEYS, FULL_POSE_KEYS))
    if root_pose is not None and body_pose is not None:
        root_pose = _split_joints(root_pose, frame_count, 1)
        body_pose = _split_joints(body_pose, frame_count, JOINT_COUNT - 1)
        rotations = np.hstack([to_quaternions(root_pose[:, :1]), to_quaternions(body_pose[:, : JOINT_COUNT - 1])])
        # SMPL-H and SMPL-X both have 21 body joints. Without a full pose, the more common one is assumed.
        origin = "smpl" if body_pose.shape[1] > JOINT_COUNT - 1 else "smplx"
        if full_pose is not None:
            origin = _MODELS_BY_JOINT_COUNT.get(full_pose.size // (3 * frame_count), origin)
    elif full_pose is not None:
        full_pose = _split_joints(full_pose, frame_count, JOINT_COUNT)
        rotations = to_quaternions(full_pose[:, :JOINT_COUNT])
        origin = _MODELS_BY_JOINT_COUNT.get(full_pose.shape[1], "pelvis")
    else:
        raise MogicError(f"the SMPL body pose has no root rotation under {' or '.join(_ROOT_POSE_KEYS)}")
    model_name = model_name.lower().replace("-", "")
    origin = next((name for name in ("smplx", "smplh", "smpl") if model_name.startswith(name)), origin)
    betas = next((entries[key] for key in _SHAPE_KEYS if key in entries), (0,))
    return SmplParameters(rotations, translation, origin, betas)


def _split_joints(values: np.ndarray, frame_count: int, min_joint_count: int) -> np.ndarray:
    """Reshape rotations to (T, J, 3) or (T, J, 3, 3)."""
    rotation_shape = (3, 3) if values.ndim > 2 and values.shape[-2:] == (3, 3) else (3,)
    joint_count, remainder = divmod(values.size, frame_count * 3 ** len(rotation_shape))
    if remainder or joint_count < min_joint_count or (values.ndim > 1 and len(values) != frame_count):
        raise MogicError(
            f"SMPL rotations of shape {values.shape} do not match {frame_count} frames of {min_joint_count} joints"
        )
    return values.reshape(frame_count, joint_count, *rotation_shape)


def to_quaternions(rotations: np.ndarray) -> np.ndarray:
    """Convert axis-angle `rotations` (T, J, 3) or matrices (T, J, 3, 3) to (T, J, 4). Invalid ones become NaN."""
    valid_mask = (np.abs(rotations) < 1e6).reshape(*rotations.shape[:2], -1).all(axis=-1)
    if rotations.ndim == 4:
        valid_mask[valid_mask] = np.linalg.det(rotations[valid_mask]) > 0.5
    quaternions = np.full((*valid_mask.shape, 4), np.nan)
    if valid_mask.any():
        convert = Rotation.from_matrix if rotations.ndim == 4 else Rotation.from_rotvec
        quaternions[valid_mask] = convert(rotations[valid_mask]).as_quat()
    return quaternions


@lru_cache(maxsize=4)
def load_body_model(path: Path, gender: str) -> tuple[np.ndarray, np.ndarray]:
    """Read a body model's rest joints (22, 3) and their derivatives (22, 3, B) with respect to the betas.

    Args:
        path: an `.npz` model, or a directory of them.
        gender: selects the file in a directory, by its path.

    Raises:
        MogicError: there is no single matching model, or an array is missing.
    """
    if path.is_dir():
        # "female" contains "male".
        matches = [
            file
            for file in path.rglob("*.npz")
            if gender.replace("female", "woman") in file.relative_to(path).as_posix().lower().replace("female", "woman")
        ]
        if len(matches) != 1:
            raise MogicError(
                f"{path} must hold exactly one .npz body model with {gender!r} in its path, not {len(matches)}"
            )
        path = matches[0]
    context = f"the body model {path} must be an .npz with J_regressor, v_template and shapedirs"
    with wrap_errors(context, OSError, ValueError, KeyError, TypeError), np.load(path, allow_pickle=False) as model:
        regressor = model["J_regressor"][:JOINT_COUNT]
        return regressor @ model["v_template"], np.tensordot(regressor, model["shapedirs"], 1)
