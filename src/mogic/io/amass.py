"""Writing SMPL-X parameters as AMASS stores them and Blender's SMPL-X add-on reads them: Z up, with the mean shape."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from mogic.animation.humanoid import JOINT_COUNT, PELVIS, compute_bone_vectors
from mogic.animation.normalization import UP_AXIS_ROTATIONS
from mogic.animation.retargeting import retarget
from mogic.animation.skeleton import STANDARD_SKELETON, build_canonical_skeleton
from mogic.io.export import Export
from mogic.io.smpl import REST_PELVIS_POSITIONS, load_body_model

_SMPLX_JOINT_COUNT = 55
_BETA_COUNT = 16
_DMPL_COUNT = 8
_MIN_FPS = 30
"""The add-on refuses a rate below its default target rate."""


def write(export: Export, path: Path) -> None:
    """Write `export.motion`, resampled to 30 fps if it is slower and no `fps` option is set."""
    motion = export.motion.resample(export.options.fps or max(export.motion.fps, _MIN_FPS))
    skeleton = STANDARD_SKELETON
    rest_pelvis = REST_PELVIS_POSITIONS["smplx"]
    if export.options.smpl_model:
        rest_positions, _ = load_body_model(Path(export.options.smpl_model), "neutral")
        skeleton = build_canonical_skeleton(compute_bone_vectors(rest_positions))
        rest_pelvis = rest_positions[PELVIS]
    rig = retarget(motion, skeleton).rig
    to_z_up = Rotation.from_matrix(UP_AXIS_ROTATIONS["z"].T)
    poses = np.zeros((len(motion), _SMPLX_JOINT_COUNT, 3))
    poses[:, :JOINT_COUNT] = Rotation.from_quat(rig.local_rotations).as_rotvec()
    poses[:, PELVIS] = (to_z_up * Rotation.from_rotvec(poses[:, PELVIS])).as_rotvec()
    with path.open("wb") as file:
        np.savez(
            file,
            poses=poses.reshape(len(motion), -1),
            trans=rig.get_translation(PELVIS) @ UP_AXIS_ROTATIONS["z"] - rest_pelvis,
            betas=np.zeros(_BETA_COUNT),
            dmpls=np.zeros((len(motion), _DMPL_COUNT)),
            gender="neutral",
            mocap_framerate=motion.fps,
            up="z",
        )
