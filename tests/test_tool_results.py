"""Result files of other motion tools, built in each tool's layout."""

from collections import defaultdict

import joblib
import numpy as np
import pytest
from array_files import (
    LIMB_JOINTS,
    assert_joints_close,
    assert_rotations_close,
    make_smpl_parameters,
    pad_columns,
    save_arrays,
)
from scipy.spatial.transform import Rotation

from mogic import MogicError, Motion
from mogic.animation.humanoid import TOE_HEIGHT
from mogic.errors import MogicWarning

pytestmark = pytest.mark.filterwarnings("ignore::mogic.errors.MogicWarning")
POSES, ROOT, JOINTS = make_smpl_parameters(z_up=False)
CAMERA_POSES, CAMERA_ROOT, _ = make_smpl_parameters(z_up=True)
# fmt: off
SOMA_30_PARENTS = [
    -1, 0, 1, 2, 3, 4, 5, 6, 6, 6, 3, 10, 11, 12, 13, 13, 3, 16, 17, 18, 19, 19, 0, 22, 23, 24, 0, 26, 27, 28,
]
SOMA_30_STANDARD_JOINTS = [
    0, 3, 6, 9, 12, 12, 15, 15, 15, 15, 13, 16, 18, 20, 20, 20, 14, 17, 19, 21, 21, 21, 1, 4, 7, 10, 2, 5, 8, 11,
]
SOMA_77_STANDARD_JOINTS = [
    0, 3, 6, 9, 12, 12, *[15] * 5, 13, 16, 18, *[20] * 25, 14, 17, 19, *[21] * 25, 1, 4, 7, 10, 10, 2, 5, 8, 11, 11,
]
# fmt: on


def test_mdm_samples_are_trimmed_and_keep_their_prompts(tmp_path):
    samples = np.stack([JOINTS, JOINTS + np.array([1, 0, 0])]).transpose(0, 2, 3, 1)
    content = {"motion": samples, "text": ["walk", "stroll"], "lengths": np.array([40, 25]), "num_samples": 2}
    motion = Motion.load(save_arrays(tmp_path / "results.npy", content), person=2)
    assert (motion.fps, motion.text) == (20, "stroll")
    assert_joints_close(motion, JOINTS[:25] + np.array([1, 0, 0]))


def test_mdm_6d_rotations_are_matrix_rows(tmp_path):
    matrices = Rotation.from_rotvec(pad_columns(POSES, 72).reshape(-1, 3)).as_matrix()
    thetas = matrices[:, :2].reshape(40, 24, 6).transpose(1, 2, 0)
    sample = np.concatenate([thetas, pad_columns(ROOT, 6).T[None]])
    content = {"motion": sample, "thetas": thetas, "root_translation": ROOT.T, "text": "walk", "length": 40}
    motion = Motion.load(save_arrays(tmp_path / "sample00_rep00_smpl_params.npy", content))
    assert motion.text == "walk"
    assert_rotations_close(motion, POSES)
    assert_joints_close(motion, JOINTS)


def test_gvhmr_is_one_person_in_world_space(tmp_path):
    world = {"global_orient": POSES[:, :3], "body_pose": POSES[:, 3:], "transl": ROOT + np.array([0, 0.35, 0])}
    camera = world | {"global_orient": CAMERA_POSES[:, :3], "transl": CAMERA_ROOT}
    outputs = {"pred_smpl_params_global": {key: value[None] for key, value in world.items()}}
    content = {"smpl_params_incam": camera, "smpl_params_global": world, "net_outputs": outputs}
    path = save_arrays(tmp_path / "hmr4d_results.pkl", content)
    with pytest.raises(MogicError, match="--source-fps"):
        Motion.load(path)
    motion = Motion.load(path, fps=30)
    assert_rotations_close(motion, POSES)
    assert_joints_close(motion, JOINTS)


def make_wham_person(frame_ids):
    person = {"pose": pad_columns(CAMERA_POSES, 72), "trans": CAMERA_ROOT, "pose_world": pad_columns(POSES, 72)}
    person |= {"trans_world": JOINTS[:, 1:3].mean(axis=1), "frame_ids": np.arange(40)}
    return {key: value[frame_ids] for key, value in person.items()}


def test_wham_is_read_in_world_space_from_the_hip_midpoint(tmp_path):
    joblib.dump(defaultdict(dict, {0: make_wham_person(np.arange(40))}), tmp_path / "wham_output.pkl")
    motion = Motion.load(tmp_path / "wham_output.pkl", fps=30)
    assert_rotations_close(motion, POSES)
    assert_joints_close(motion, JOINTS, 1e-5)


def test_wham_untracked_frames_are_interpolated(tmp_path):
    path = save_arrays(tmp_path / "a.pkl", {0: make_wham_person(np.r_[:10, 12:40])})
    with pytest.warns(MogicWarning, match="interpolated 2 untracked"):
        assert_joints_close(Motion.load(path, fps=30), JOINTS, 0.02)


@pytest.mark.parametrize("standard_joints", [SOMA_30_STANDARD_JOINTS, SOMA_77_STANDARD_JOINTS, list(range(22))])
def test_kimodo_keeps_its_skeleton_and_rotations(tmp_path, standard_joints):
    source = Motion.load(save_arrays(tmp_path / "a.npz", {"poses": POSES, "trans": ROOT, "fps": 20, "up": "y"}))
    rotations = source.compute_global_rotations()[:, standard_joints]
    content = {"posed_joints": JOINTS[:, standard_joints], "global_rot_mats": rotations}
    motion = Motion.load(save_arrays(tmp_path / "motion.npz", content))
    assert (motion.fps, len(motion.skeleton)) == (30, len(standard_joints))
    if len(standard_joints) == 30:
        assert list(motion.skeleton.parents) == SOMA_30_PARENTS
    np.testing.assert_allclose(motion.compute_global_rotations(), rotations, atol=1e-5)
    assert_joints_close(motion, JOINTS, 1e-4, LIMB_JOINTS)


def test_kimodo_robot_skeleton_is_rejected(tmp_path):
    content = {"posed_joints": np.zeros((5, 34, 3)), "global_rot_mats": np.tile(np.eye(3), (5, 34, 1, 1))}
    with pytest.raises(MogicError, match="34 joints; SOMA"):
        Motion.load(save_arrays(tmp_path / "motion.npz", content))


def test_aistpp_translation_is_divided_by_its_scaling(tmp_path):
    content = {"smpl_poses": pad_columns(POSES, 72), "smpl_trans": 93 * (ROOT + np.array([0, 0.24, 0]))}
    motion = Motion.load(save_arrays(tmp_path / "a.pkl", content | {"smpl_scaling": np.array([93.0])}))
    assert motion.fps == 60
    assert_rotations_close(motion, POSES)
    assert_joints_close(motion, JOINTS)


def make_mediapipe_landmarks():
    standard_joints = [*[15] * 11, 16, 17, 18, 19, *[20, 21] * 4, 1, 2, 4, 5, 7, 8, 7, 8, 10, 11]
    return (JOINTS[:, standard_joints] - JOINTS[:, 1:3].mean(axis=1, keepdims=True)) * [1, -1, -1]


@pytest.mark.parametrize("visibility_columns", [0, 1])
def test_mediapipe_is_upright_on_the_floor_with_short_gaps_interpolated(tmp_path, visibility_columns):
    landmarks = np.pad(make_mediapipe_landmarks(), [(0, 0), (0, 0), (0, visibility_columns)])
    landmarks[10:13] = np.nan
    with pytest.warns(MogicWarning, match="interpolated 3 untracked"):
        motion = Motion.load(save_arrays(tmp_path / "a.npy", landmarks), fps=30)
    expected = JOINTS - JOINTS[:, 1:3].mean(axis=1, keepdims=True)
    expected[..., 1] += TOE_HEIGHT - expected[..., 1].min(axis=1, keepdims=True)
    assert_joints_close(motion, expected, 0.04, LIMB_JOINTS)


def test_mediapipe_long_gap_is_rejected(tmp_path):
    landmarks = make_mediapipe_landmarks()
    landmarks[10:30] = np.nan
    with pytest.raises(MogicError, match="20 of 40 frames, first in frame 10"):
        Motion.load(save_arrays(tmp_path / "a.npy", landmarks), fps=30)


@pytest.mark.parametrize("name", ["hmr4d_results.pt", "kimodo_soma.npz", "aistpp.pkl"])
def test_real_results_are_upright_on_the_floor(shared, name):
    motion = Motion.load(shared / "samples/faults/motion" / name, fps=30)
    assert motion.has_rotations
    assert 1.1 < np.median(motion.joints[:, 15, 1]) < 1.7
    assert abs(np.median(motion.joints[..., 1].min(axis=1))) < 0.06
