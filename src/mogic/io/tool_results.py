"""The SMPL result files of MDM, WHAM and AIST++, whose conventions differ from AMASS's."""

from dataclasses import replace

import numpy as np

from mogic.animation.geometry import normalize
from mogic.animation.humanoid import JOINT_COUNT
from mogic.animation.motion import MAX_FRAMES
from mogic.animation.quaternions import unroll_quaternions
from mogic.errors import MogicError
from mogic.io.array_group import ArrayGroup
from mogic.io.gaps import interpolate_gaps
from mogic.io.read_options import Track
from mogic.io.smpl import SmplParameters, parse_parameters, to_quaternions
from mogic.representations.positions import HUMANML3D_FPS

_AISTPP_FPS = 60
_SMPL_JOINT_COUNT = 24


def read_mdm_parameters(group: ArrayGroup, sample: np.ndarray, text: str | None) -> Track:
    """Read one MDM `sample` (25, 6, T) of `group`: 24 rotations in 6D form, then the pelvis position.

    The 6D form is the first two rows of the rotation matrix. `text` is the sample's prompt.
    """
    if sample.shape[:2] != (_SMPL_JOINT_COUNT + 1, 6):
        raise MogicError(f"MDM's SMPL parameters must have the shape (25, 6, frames), not {sample.shape}")
    frames = sample.transpose(2, 0, 1)
    first_rows = normalize(frames[:, :JOINT_COUNT, :3])
    third_rows = normalize(np.cross(first_rows, frames[:, :JOINT_COUNT, 3:]))
    matrices = np.stack([first_rows, np.cross(third_rows, first_rows), third_rows], axis=-2)
    rig = group.build_smpl_rig(SmplParameters(to_quaternions(matrices), frames[:, -1, :3], "pelvis"))
    fps = group.resolve_fps(HUMANML3D_FPS, "MDM")
    return Track(rig, fps, text, up_axis=group.get_up_axis() or "y", estimate_floor=True)


def read_wham(group: ArrayGroup) -> list[Track]:
    """Read one tracked person of WHAM's output from `group`, in world space. `trans_world` is the hips' midpoint."""
    keys = {"pose_world": "poses", "poses_root_world": "global_orient", "poses_body": "body_pose"}
    keys |= {"trans_world": "trans", "betas": "betas"}
    entries = {key: group.entries[wham_key] for wham_key, key in keys.items() if wham_key in group.entries}
    parameters = replace(parse_parameters(entries), origin="hips")
    fps = group.resolve_fps()
    if (key := next((key for key in ("frame_ids", "frame_id") if key in group.entries), None)) is not None:
        parameters = _fill_untracked_frames(parameters, group.get_array(key).ravel(), fps)
    return [Track(group.build_smpl_rig(parameters), fps, up_axis=group.get_up_axis() or "y", estimate_floor=True)]


def _fill_untracked_frames(parameters: SmplParameters, frame_ids: np.ndarray, fps: float) -> SmplParameters:
    """Restore real time, where `frame_ids` skips the video frames in which the person was not detected."""
    steps = np.diff(frame_ids)
    if len(frame_ids) != len(parameters.translation) or not (steps >= 1).all() or not np.ptp(frame_ids) < MAX_FRAMES:
        raise MogicError(f"frame_ids must be {len(parameters.translation)} increasing indices below {MAX_FRAMES:,}")
    if (steps == 1).all():
        return parameters
    indices = (frame_ids - frame_ids[0]).astype(int)
    curves = [unroll_quaternions(curve) for curve in parameters.rotations.swapaxes(0, 1)]
    values = np.full((indices[-1] + 1, 3 + 4 * JOINT_COUNT), np.nan)
    values[indices] = np.hstack([parameters.translation, *curves])
    values = interpolate_gaps(values, fps)
    return replace(
        parameters, translation=values[:, :3], rotations=normalize(values[:, 3:].reshape(-1, JOINT_COUNT, 4))
    )


def read_aistpp(group: ArrayGroup) -> list[Track]:
    """Read an AIST++ motion from `group`. `smpl_trans` is in the unit of a body scaled by `smpl_scaling`."""
    scale = group.get_array("smpl_scaling").ravel()
    if scale.size != 1 or not 0 < scale[0] < np.inf:
        raise MogicError(f"smpl_scaling must be one positive number, not {scale[:3]}")
    parameters = parse_parameters(group.entries)
    rig = group.build_smpl_rig(replace(parameters, translation=parameters.translation / scale))
    fps = group.resolve_fps(_AISTPP_FPS, "AIST++")
    return [Track(rig, fps, up_axis=group.get_up_axis() or "y", estimate_floor=True)]
