"""Reading array files. The content, not the suffix, identifies joints, features, SMPL parameters or tool results."""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mogic.animation.humanoid import HIPS, JOINT_COUNT, TOE_HEIGHT
from mogic.animation.normalization import UP_AXIS_ROTATIONS, compute_leg_length
from mogic.errors import MogicError, MogicWarning
from mogic.io import smpl
from mogic.io.array_group import AMASS_FPS_KEYS, ArrayGroup
from mogic.io.containers import read_arrays, to_float_array
from mogic.io.gaps import interpolate_gaps
from mogic.io.kimodo import KIMODO_KEYS, read_kimodo
from mogic.io.layouts import get_layout_name, to_standard_joints
from mogic.io.read_options import ReadOptions, Track
from mogic.io.tool_results import read_aistpp, read_mdm_parameters, read_wham
from mogic.representations.positions import FEATURE_COUNT, HUMANML3D_FEATURE_COUNT, HUMANML3D_FPS, decode_joints

KIT_FEATURE_COUNT = 251
KIT_JOINT_COUNT = 21
KIT_FPS = 12.5
_JOINT_KEYS = ("joints", "joints3d", "keypoints3d", "positions", "")
_SEQUENCE_KEYS = (*_JOINT_KEYS, *KIMODO_KEYS, *smpl.TRANSLATION_KEYS, *smpl.FULL_POSE_KEYS, *smpl.BODY_POSE_KEYS)
_JOINT_COUNTS_BY_FEATURE_COUNT = {
    FEATURE_COUNT: JOINT_COUNT,
    HUMANML3D_FEATURE_COUNT: JOINT_COUNT,
    KIT_FEATURE_COUNT: KIT_JOINT_COUNT,
}
_DEFAULT_RATES_BY_JOINT_COUNT = {JOINT_COUNT: (HUMANML3D_FPS, "HumanML3D"), KIT_JOINT_COUNT: (KIT_FPS, "KIT-ML")}
_GVHMR_WORLD_GROUP = "smpl_params_global"
_GVHMR_CAMERA_GROUP = "smpl_params_incam"
_MAX_NATIVE_LEG_LENGTH = 2.5
"""In a file with the native keys, longer legs than this are in feet or a smaller unit, so another program wrote it."""


def read(path: Path, options: ReadOptions) -> list[Track]:
    """Read one track for each person or sample in the array file at `path`.

    Raises:
        MogicError: the file is unreadable, holds no motion, or lacks information that `options` does not supply.
    """
    entries = read_arrays(path, _SEQUENCE_KEYS)
    is_bare_array = path.suffix.lower() == ".npy"
    tracks = [track for group in _select_groups(entries, options) for track in _read_group(group, is_bare_array)]
    if not tracks:
        raise MogicError(f"the file has no 'joints' array and no SMPL parameters, only: {_list_keys(entries)}")
    return tracks


def _select_groups(entries: Mapping[str, Any], options: ReadOptions) -> list[ArrayGroup]:
    key = options.key
    if key is not None and key in entries:
        return [ArrayGroup({"": entries[key]}, key.rpartition("/")[0], entries, options)]
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for full_key, value in entries.items():
        group_path, _, name = full_key.rpartition("/")
        groups[group_path][name] = value
    if key is not None and key not in groups:
        raise MogicError(f"the file has no entry {key!r}, only: {_list_keys(entries)}")
    if key is None and _GVHMR_WORLD_GROUP in groups:
        # The other groups are the same person in camera space, and the network's intermediate outputs.
        key = _GVHMR_WORLD_GROUP
    return [ArrayGroup(values, path, entries, options) for path, values in groups.items() if key in (None, path)]


def _list_keys(entries: Mapping[str, Any]) -> str:
    return ", ".join(entries)[:300] or "nothing"


def _read_group(group: ArrayGroup, is_bare_array: bool) -> list[Track]:
    if group.has_keys(*KIMODO_KEYS):
        return read_kimodo(group)
    if group.has_keys("motion", "lengths") or group.has_keys("motion", "thetas"):
        return _read_mdm(group)
    if group.has_keys("trans_world"):
        return read_wham(group)
    if group.has_keys("smpl_poses", "smpl_scaling"):
        return read_aistpp(group)
    if (key := next((key for key in _JOINT_KEYS if key in group.entries), None)) is None:
        return [_read_smpl(group)] if smpl.has_smpl_parameters(group.entries) else []
    array = group.get_array(key)
    has_explicit_order = bool(group.options.layout or group.options.joint_map)
    if array.ndim == 2 and has_explicit_order and array.shape[1] % 3 == 0:
        array = array.reshape(len(array), array.shape[1] // 3, 3)
    elif array.ndim == 2 and array.shape[1] in smpl.PACKED_COLUMNS:
        entries = {name: array[:, columns] for name, columns in smpl.PACKED_COLUMNS[array.shape[1]].items()}
        return [_read_smpl(replace(group, entries=entries), smpl.PACKED_FPS, "Motion-X and HUMANISE")]
    elif array.ndim == 2 and array.shape[1] in _JOINT_COUNTS_BY_FEATURE_COUNT and len(array):
        positions = decode_joints(array, _JOINT_COUNTS_BY_FEATURE_COUNT[array.shape[1]])
        return [_read_positions(group, positions, group.get_text(), is_bare_array, is_decoded=True)]
    if array.ndim in (3, 4) and array.shape[-1] in (4, 5) and _is_mediapipe(array.shape[-2], group):
        array = array[..., :3]  # The other columns are visibility and presence.
    if array.ndim not in (3, 4) or array.shape[-1] != 3 or not array.size:
        raise MogicError(
            f"the array's shape is {array.shape}; joints are (frames, joints, 3), and features have "
            f"{HUMANML3D_FEATURE_COUNT}, {FEATURE_COUNT} or {KIT_FEATURE_COUNT} columns"
        )
    # With several people, the shorter of the first two axes indexes them.
    people = [array] if array.ndim == 3 else list(array if len(array) <= array.shape[1] else array.swapaxes(0, 1))
    return [_read_positions(group, positions, group.get_text(), is_bare_array) for positions in people]


def _is_mediapipe(joint_count: int, group: ArrayGroup) -> bool:
    return get_layout_name(joint_count, group.options) == "mediapipe"


def _read_smpl(group: ArrayGroup, default_fps: float | None = None, convention: str = "") -> Track:
    parameters = smpl.parse_parameters(group.entries, str(group.get_scalar("surface_model_type", "model") or ""))
    up_axis = group.get_up_axis()
    up_hint = "y" if group.get_scalar(*AMASS_FPS_KEYS) is None else "z"
    if group.path == _GVHMR_WORLD_GROUP:
        up_axis = up_axis or "y"
    elif group.path == _GVHMR_CAMERA_GROUP or group.has_keys("pose", "frame_ids"):
        up_hint = "-y"
        message = "the SMPL parameters are in camera space, so the motion includes the camera's tilt and movement"
        warnings.warn(message, MogicWarning, stacklevel=2)
    # 22 rotations, a pelvis path and a stated up axis describe the standard skeleton itself, on a floor at 0.
    is_standard = parameters.origin == "pelvis" and group.get_scalar("up") is not None
    return Track(
        group.build_smpl_rig(parameters),
        group.resolve_fps(default_fps, convention),
        group.get_text(),
        up_axis=up_axis,
        up_hint=UP_AXIS_ROTATIONS[up_hint][1],
        estimate_floor=not is_standard or group.options.body_model is not None,
    )


def _read_mdm(group: ArrayGroup) -> list[Track]:
    """MDM's samples are (N, joints, channels, T), padded to one length. A converted sample has no first axis."""
    samples = group.get_array("motion")
    samples = samples[None] if samples.ndim == 3 else samples
    if samples.ndim != 4 or samples.shape[2] not in (3, 6) or not samples.size:
        raise MogicError(f"MDM's 'motion' must have the shape (samples, joints, 3 or 6, frames), not {samples.shape}")
    lengths = to_float_array("lengths", group.entries.get("lengths", [samples.shape[-1]] * len(samples))).ravel()
    if len(lengths) != len(samples) or not (lengths >= 1).all():
        raise MogicError(f"MDM's 'lengths' must be {len(samples)} positive numbers, not {lengths[:8]}")
    texts = np.ravel(np.array(group.entries.get("text", []), object))
    tracks = []
    for index, length in enumerate(lengths.clip(max=samples.shape[-1]).astype(int)):
        sample = samples[index, ..., :length]
        text = str(texts[index]) if len(texts) == len(samples) else None
        if sample.shape[1] == 6:
            tracks.append(read_mdm_parameters(group, sample, text))
        else:
            is_decoded = len(sample) in _DEFAULT_RATES_BY_JOINT_COUNT
            tracks.append(_read_positions(group, sample.transpose(2, 0, 1), text, True, is_decoded=is_decoded))
    return tracks


def _read_positions(
    group: ArrayGroup, positions: np.ndarray, text: str | None, allow_default_fps: bool, *, is_decoded: bool = False
) -> Track:
    """Read one person's `positions` (T, J, 3). `is_decoded` means that they come from features, which are Y up."""
    joint_count = positions.shape[1]
    up_axis = group.get_up_axis() or ("y" if is_decoded else None)
    has_native_keys = joint_count == JOINT_COUNT and group.has_keys("joints", "fps") and group.get_scalar("up") == "y"
    is_right_handed = has_native_keys or (is_decoded and joint_count == JOINT_COUNT)
    joints = to_standard_joints(positions, group.options, up_axis, check_handedness=not is_right_handed)
    default_rate = _DEFAULT_RATES_BY_JOINT_COUNT.get(joint_count) if allow_default_fps else None
    fps = group.resolve_fps(*default_rate) if default_rate else group.resolve_fps()
    if _is_mediapipe(joint_count, group):
        return _build_mediapipe_track(interpolate_gaps(joints, fps), fps, text, up_axis)
    x, z, rise = (group.get_scalar(f"cycle_{axis}") for axis in "xzy")
    return Track(
        joints,
        fps,
        text,
        cycle=(x, z, rise or 0) if has_native_keys and x is not None and z is not None else None,
        up_axis=up_axis,
        metres_per_unit=1 if has_native_keys and compute_leg_length(joints) < _MAX_NATIVE_LEG_LENGTH else None,
        estimate_floor=joint_count != JOINT_COUNT,
    )


def _build_mediapipe_track(joints: np.ndarray, fps: float, text: str | None, up_axis: str | None) -> Track:
    """World landmarks are centred on the hips in every frame, with Y down. Triangulated landmarks are neither."""
    hip_distances = np.linalg.norm(joints[:, HIPS].mean(axis=1), axis=-1)
    if (hip_distances > 0.05 * compute_leg_length(joints)).any():
        return Track(joints, fps, text, up_axis=up_axis, estimate_floor=True)
    up_axis = up_axis or "-y"
    up_direction = UP_AXIS_ROTATIONS[up_axis][1]
    lowest_heights = (joints @ up_direction).min(axis=1)
    message = "MediaPipe's world landmarks have no root trajectory: the motion is in place, with no flight phases"
    warnings.warn(message, MogicWarning, stacklevel=2)
    return Track(joints + (TOE_HEIGHT - lowest_heights)[:, None, None] * up_direction, fps, text, up_axis=up_axis)
