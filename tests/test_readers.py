import json
import shutil
from pathlib import Path

import bvhio
import numpy as np
import pytest
import scipy.io
from array_files import (
    KIT_ORDER,
    LIMB_JOINTS,
    Z_UP,
    assert_joints_close,
    assert_rotations_close,
    make_asymmetric_walk,
    make_smpl_parameters,
    pad_columns,
    save_arrays,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import bodies
import rigs
from mogic import MogicError, Motion
from mogic.animation import STANDARD_SKELETON
from mogic.animation.geometry import normalize
from mogic.animation.humanoid import T_POSE_BONES, accumulate_bone_vectors, compute_bone_vectors
from mogic.animation.normalization import standardize_joints
from mogic.data import build
from mogic.errors import MogicWarning
from mogic.representations.positions import motion_to_features


@pytest.mark.parametrize("style", [style for style in rigs.STYLES if style != "unknown"])
def test_bvh_joints_are_mapped_for_each_naming_convention(tmp_path, style):
    root, angles, joints = make_asymmetric_walk()
    motion = Motion.load(rigs.write_bvh(tmp_path / "a.bvh", root, angles, style, scale=100))
    assert_joints_close(motion, joints, joint_indices=[*LIMB_JOINTS, 10, 11])
    assert_joints_close(motion, joints, 0.03)


@given(
    st.sampled_from([1, 10, 100, 1000, 39.3701, 17.7]),
    st.sampled_from([np.eye(3), Z_UP, np.diag([-1, 1, 1]), Z_UP.T, np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])]),
    st.permutations("XYZ"),
    st.booleans(),
)
def test_bvh_result_is_invariant_to_unit_axes_and_channel_order(tmp_path_factory, scale, axes, order, positions):
    root, angles, joints = make_asymmetric_walk()
    path = tmp_path_factory.mktemp("bvh") / "a.bvh"
    rigs.write_bvh(path, root, angles, axes=axes, scale=scale, order="".join(order), positions=positions)
    assert_joints_close(Motion.load(path), joints, joint_indices=LIMB_JOINTS)


def test_written_bvh_round_trips(tmp_path):
    (motion := bodies.make_random_motion(1, fps=29.97)).save(tmp_path / "a.bvh")
    loaded = Motion.load(tmp_path / "a.bvh")
    assert loaded.fps == 29.97
    assert_joints_close(loaded, motion.joints, 0.001)


def test_unknown_joint_names_require_a_joint_map(cli, tmp_path):
    root, angles, joints = make_asymmetric_walk()
    rigs.write_bvh(tmp_path / "a.bvh", root, angles, "unknown")
    error_output = cli("convert", "a.bvh", "-o", "a.npz").err
    assert "left_wrist" in error_output and "--joint-map" in error_output and "Left_h" in error_output
    names = {f"{side}_{part}": f"{side}_{x}" for side in ("left", "right") for part, x in zip(rigs.PARTS, "abcdefgh")}  # noqa: B905
    (tmp_path / "map.json").write_text(json.dumps(names))
    assert cli("convert", "a.bvh", "-o", "a.npz", "--joint-map", "map.json").code == 0
    assert_joints_close(Motion.load("a.npz"), joints, joint_indices=LIMB_JOINTS)


def test_each_person_in_a_file_is_a_track(tmp_path):
    root, angles, joints = make_asymmetric_walk()
    path = rigs.write_bvh(tmp_path / "a.bvh", root, angles, people=2)
    with pytest.raises(MogicError, match="2 people"):
        Motion.load(path)
    assert_joints_close(Motion.load(path, person=2), joints + np.array([2, 0, 0]), joint_indices=LIMB_JOINTS)
    assert [take.name for take in build(tmp_path, tmp_path / "set").index.takes] == ["a.bvh#1", "a.bvh#2"]


@pytest.mark.parametrize("retained_ratio", [0, 0.02, 0.08, 0.5, 0.999])
def test_truncated_bvh_error_names_the_file(tmp_path, retained_ratio):
    path = rigs.write_bvh(tmp_path / "a.bvh", *make_asymmetric_walk()[:2])
    path.write_bytes(path.read_bytes()[: int(retained_ratio * path.stat().st_size)])
    with pytest.raises(MogicError, match=r"a\.bvh.*truncated"):
        Motion.load(path)


def test_real_bvh_files_load_upright_in_metres_and_unmirrored(shared):
    for path in (shared / "samples/bvh").glob("*.bvh"):
        joints = Motion.load(path).joints
        assert 1.1 < np.median(joints[:, 15, 1]) < 1.7, path
        assert abs(np.percentile(joints[..., 1].min(1), 20)) < 0.031, path
        front = np.cross(joints[:, 1] - joints[:, 2], [0, 1, 0])
        assert np.median(np.sum(front * (joints[:, 10] - joints[:, 7]), 1)) > 0, path


def test_one_take_on_two_rigs_gives_equal_joints(shared):
    paths = [shared / f"samples/bvh/cmu_05_20_{rig}.bvh" for rig in ("daz", "motionbuilder")]
    a, b = (standardize_joints(Motion.load(path).joints) for path in paths)
    assert np.linalg.norm(a - a[:, :1] - b + b[:, :1], axis=-1).mean() < 0.05
    assert np.linalg.norm(a[:, 0] - a[1, 0] - b[:, 0] + b[1, 0], axis=-1).mean() < 0.02
    (root := bvhio.readAsHierarchy(str(paths[1]))).loadPose(500)
    elbow, wrist = (np.array(root.filter(name, True)[0].PositionWorld) for name in ("LeftForeArm", "LeftHand"))
    np.testing.assert_allclose(normalize(compute_bone_vectors(b[500])[20]), normalize(wrist - elbow), atol=1e-3)


@pytest.mark.parametrize("scale", [1, 100, 1000, 39.3701])
@pytest.mark.parametrize("axes", [np.eye(3), Z_UP])
@pytest.mark.parametrize("speed", [-1, 0, 1])
def test_array_result_is_invariant_to_unit_and_up_axis(tmp_path, scale, axes, speed):
    joints = bodies.make_walk(3, speed).joints
    np.savez(tmp_path / "a.npz", joints=scale * joints @ axes.T, fps=20)
    assert_joints_close(Motion.load(tmp_path / "a.npz"), joints, 1e-4)


def make_mo440h_files():
    """One file for each source that is read as it is, with the keys that its own docs or loader give."""
    z, z_path, joints = make_smpl_parameters()
    y, y_path, _ = make_smpl_parameters(z_up=False)
    split_z, split_y = (
        {"global_orient": p[:, :3], "body_pose": p[:, 3:], "transl": t} for p, t in ((z, z_path), (y, y_path))
    )
    matrices = Rotation.from_rotvec(z.reshape(-1, 3)).as_matrix().reshape(-1, 22, 3, 3)
    motion_x = np.column_stack([pad_columns(y, 309), y_path, np.zeros((40, 10))])
    hand = {"params": {"global_orient": z[:, :3], "hand_pose": z[:, :24], "fullpose": z[:, :45], "transl": z_path}}
    return {
        "AMASS/CMU/86/86_08_poses.npz": {
            "poses": pad_columns(z, 156),
            "trans": z_path,
            "mocap_framerate": 30.0,
            "gender": b"male",
        },
        "BEAT2/en/smplxflame_30/a.npz": {"poses": pad_columns(y, 165), "trans": y_path, "mocap_frame_rate": 30},
        "fit3d/train/s03/smplx/a.json": {
            "global_orient": matrices[:, :1],
            "body_pose": matrices[:, 1:],
            "transl": z_path,
        },
        "humman_release_v1.0_mogen/smpl_on_ground/p1_a1.npz": split_z | {"body_pose": pad_columns(z[:, 3:], 69)},
        "HumanML3D/new_joint_vecs/000001.npy": pad_columns(motion_to_features(Motion(joints)), 263),
        "Motion-X/motion_data/smplx_322/idea400/subset_0/a.npy": motion_x,
        "Motion-X/motion_data/smplx_322/dance/a.npy": motion_x,
        "MOYO_smplh_gendered/a.npz": {"poses": pad_columns(z, 156), "trans": z_path},
        "InterHuman/motions_processed/person1/1.npy": pad_columns((joints @ Z_UP.T).reshape(-1, 66), 492),
        "HOI-M3/smplx_with_distortion/room_person0.npz": split_y,
        "CORE4D_Real/human_object_motions/1/2/person1_poses.npz": {
            "arr_0": split_y | {"joints": np.pad(joints, [(0, 0), (0, 105), (0, 0)])}
        },
        "CIRCLE_movement/a/a.npz": {"poses": pad_columns(y, 165), "trans": y_path, "mocap_frame_rate": 60},
        "grab/s1/mug_pass_1.npz": {"framerate": 60.0, "body": {"params": split_z, "vtemp": "a.ply"}, "lhand": hand},
        "HIMO/data/smplx/S01T001.npz": split_y | {"body_pose": y[:, 3:].reshape(-1, 21, 3)},
        "HUMANISE/motions/000000.pkl": (pad_columns(np.column_stack([z_path, z]), 159), np.zeros(10)),
        "IMHD-Dataset/data/ground_truth/d/s/gt_0_1_41.pkl": {"smplPose": pad_columns(y, 72), "smplTrans": y_path},
    }


def test_mo440h_recipe_reads_every_source_layout(tmp_path):
    for name, content in make_mo440h_files().items():
        save_arrays(tmp_path / name, content)
    walk = {"proc_label": "walk", "start_t": 0.2, "end_t": 1.2}
    babel = {
        "feat_p": "CMU/CMU/86/86_08_poses.npz",
        "frame_ann": {"labels": [walk, walk | {"proc_label": "transition"}]},
    }
    for name, text in {
        "babel_v1.0_release/val.json": json.dumps({"1": babel | {"seq_ann": {"mul_act": True, "labels": [walk]}}}),
        "babel_v1.0_release/train.json": "{}",
        "babel_v1.0_release/test.json": "{}",
        "HumanML3D/texts/000001.txt": "walks#walk/VERB#0.0#0.0",
        "Motion-X/texts/semantic_labels/idea400/subset_0/a.txt": "walks",
        "Motion-X/texts/semantic_labels/dance/a.txt": "walks",
        "InterHuman/annots/1.txt": "two walk\nboth stroll\n",
        "HIMO/data/text/S01T001.txt": "walks",
        "HUMANISE/annotation.csv": "motion_id,action,text\n000000,walk,walk to the bed\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    recipe = shutil.copy(Path(__file__).parents[1] / "recipes/mo440h.toml", tmp_path)
    dataset = build(recipe, tmp_path / "set", frames=False)
    takes = dataset.index.takes
    expected = motion_to_features(Motion(make_asymmetric_walk()[2]))[0, 3:]
    assert (dataset.fps, len({take.source for take in takes})) == (30, 16)
    reasons = [
        reason for reason in dataset.index.left_out if "is kept out of" not in reason and "is a copy" not in reason
    ]
    assert sum("exported" in reason for reason in reasons) == 5
    expected_causes = ("exported", "no index.csv", "unused columns: 'action'", "states no frame rate; assumed")
    assert [reason for reason in reasons if not any(cause in reason for cause in expected_causes)] == []
    for take in takes:
        np.testing.assert_allclose(dataset.features[take.start, 3:], expected, atol=0.02, err_msg=take.name)
    captioned = {takes[clip.take].source for clip in dataset.clips()}
    assert captioned == {"BABEL", "HumanML3D", "IDEA-400", "Motion-X", "InterHuman", "HIMO", "HUMANISE"}
    (clip,) = dataset.clips("val")
    assert (clip.captions, dataset.times(clip)) == (("walk",), (0.2, 1.2))


def test_body_model_gives_exact_joints(tmp_path):
    poses, path, _ = make_smpl_parameters(z_up=False)
    rest = accumulate_bone_vectors(np.array([0, -0.2, 0]), T_POSE_BONES)
    longer_shins = np.zeros((22, 3, 2))
    longer_shins[[7, 8, 10, 11], 1, 0] = -0.02
    for gender in ("male", "female"):
        model = {"J_regressor": np.eye(22), "v_template": rest, "shapedirs": longer_shins * (gender == "male")}
        save_arrays(tmp_path / f"models/{gender}/model.npz", model)
    save_arrays(tmp_path / "a.npz", {"poses": poses, "trans": path, "fps": 20, "betas": [3, 0, 9], "gender": "male"})
    joints = Motion.load(tmp_path / "a.npz", body_model=tmp_path / "models").joints
    np.testing.assert_allclose(np.linalg.norm(compute_bone_vectors(joints)[:, 7], axis=1), 0.429 + 0.06, atol=1e-4)


@pytest.mark.parametrize(
    ("layout", "order"),
    [
        ("h36m", [0, 2, 5, 8, 1, 4, 7, 6, 12, 15, 15, 16, 18, 20, 17, 19, 21]),
        ("coco", [15, 15, 15, 15, 15, 16, 17, 18, 19, 20, 21, 1, 2, 4, 5, 7, 8]),
        ("kit", KIT_ORDER),
    ],
)
def test_named_layout_maps_limb_joints(tmp_path, layout, order):
    joints = make_asymmetric_walk()[2]
    scipy.io.savemat(tmp_path / "a.mat", {"points": 1000 * joints[:, order].reshape(40, -1)})
    motion = Motion.load(tmp_path / "a.mat", layout=layout, key="points", fps=50)
    assert motion.fps == 50
    assert_joints_close(motion, joints, joint_indices=LIMB_JOINTS)
    assert_joints_close(motion, joints, 0.12)


def test_missing_layout_and_fps_errors_name_the_options(tmp_path):
    np.save(tmp_path / "a.npy", make_asymmetric_walk()[2][:, :17])
    with pytest.raises(MogicError, match="17 joints.*--layout"):  # noqa: RUF043
        Motion.load(tmp_path / "a.npy")
    with pytest.raises(MogicError, match="--source-fps"):
        Motion.load(tmp_path / "a.npy", layout="coco")


def test_kit_ml_directory_builds_a_dataset(tmp_path):
    joints = bodies.make_walk(4, fps=12.5).joints
    kit = 1000 * joints[:, KIT_ORDER] * [-1, 1, 1]
    pose = (kit[:, 1:] - kit[:, :1] * [1, 0, 1]).reshape(50, -1)
    features = np.column_stack([np.tile([0, 0, 80], (50, 1)), kit[:, 0, 1], pose])
    for name in ("00001", "M00001"):
        save_arrays(tmp_path / f"new_joint_vecs/{name}.npy", pad_columns(features, 251))
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/00001.txt").write_text("walks#walk/VERB#1.0#3.0")
    dataset = build(tmp_path, tmp_path / "set")
    (clip,) = dataset.clips()
    assert (len(dataset.index.takes), dataset.index.convention, dataset.times(clip)) == (1, "native", (1, 3))
    assert dataset.motion(clip).joints[-1, 0, 2] == pytest.approx(1.95, abs=0.02)


def test_kit_ml_joints_5_to_7_are_the_left_arm_in_left_handed_axes(tmp_path):
    joints = make_asymmetric_walk()[2]
    path = save_arrays(tmp_path / "a.npy", 1000 * joints[:, KIT_ORDER] * [-1, 1, 1])
    with pytest.warns(MogicWarning, match=r"assumed 12\.5 fps"):
        assert_joints_close(Motion.load(path), joints, joint_indices=LIMB_JOINTS)


def test_standard_skeleton_parameters_keep_rotations_and_height(tmp_path):
    poses, root, joints = make_smpl_parameters(z_up=False)
    poses[:, -3:] = [1.2, 0, 0.3]  # A wrist rotation, joint_indices joint positions do not show.
    height = np.array([0, 0.4, 0])
    motion = Motion.load(
        save_arrays(tmp_path / "a.npz", {"poses": poses, "trans": root + height, "fps": 20, "up": "y"})
    )
    assert motion.skeleton is STANDARD_SKELETON
    assert_rotations_close(motion, poses)
    assert_joints_close(motion, joints + height, 1e-5)


@pytest.mark.parametrize("z_up", [False, True])
@pytest.mark.parametrize(("column_count", "pelvis_drop"), [(156, 0.24), (165, 0.35)])
def test_smpl_translation_is_offset_to_the_pelvis(tmp_path, z_up, column_count, pelvis_drop):
    poses, root, joints = make_smpl_parameters(z_up)
    translation = root + np.array([0, pelvis_drop, 0])
    content = {"poses": pad_columns(poses, column_count), "trans": translation, "mocap_frame_rate": 30}
    assert_joints_close(Motion.load(save_arrays(tmp_path / "a.npz", content)), joints)


def test_stationary_y_up_smplx_with_amass_keys_is_upright(tmp_path):
    poses = pad_columns(np.radians(bodies.make_relaxed_angles(30)).reshape(30, 66), 165)
    content = {"poses": poses, "trans": np.tile([0, 1.3, 0.19], (30, 1)), "mocap_frame_rate": 30}
    assert Motion.load(save_arrays(tmp_path / "a.npz", content)).joints[:, 15, 1].min() > 1.5


def make_lying_joints(pitch_degrees, yaw_degrees):
    angles = bodies.make_relaxed_angles(20)
    angles[:, 0] = Rotation.from_euler("xy", [pitch_degrees, yaw_degrees], degrees=True).as_rotvec(degrees=True)
    return bodies.compute_joint_positions(np.tile([0, 0.14, 0], (20, 1)), angles)


def test_stated_up_axis_holds_unless_the_option_overrides_it(tmp_path):
    joints = make_lying_joints(-90, 0)
    path = save_arrays(tmp_path / "a.npz", {"joints": joints @ Z_UP.T, "fps": 20, "up": "Z"})
    assert_joints_close(Motion.load(path), joints, 1e-5)
    assert_joints_close(Motion.load(path, up="y"), joints @ Z_UP.T, 1e-5)
    with pytest.raises(MogicError, match="'up' is 'sky'"):
        Motion.load(save_arrays(path, {"joints": joints, "fps": 20, "up": "sky"}))


@pytest.mark.parametrize("pitch_degrees", [-90, 90])
@pytest.mark.parametrize("yaw_degrees", [0, 90, 180])
def test_unstated_z_up_lying_pose_is_correct_or_rejected(tmp_path, pitch_degrees, yaw_degrees):
    joints = make_lying_joints(pitch_degrees, yaw_degrees)
    path = save_arrays(tmp_path / "a.npz", {"joints": joints @ Z_UP.T, "fps": 20})
    try:
        motion = Motion.load(path)
    except MogicError as error:
        assert "--up" in str(error)
        motion = Motion.load(path, up="z")
    assert_joints_close(motion, joints, 1e-5)


@pytest.mark.parametrize("reflection", [np.diag([-1, 1, 1]), np.diag([1, 1, -1]), np.eye(3)[[0, 2, 1]]])
def test_left_handed_walk_is_read_as_forward(tmp_path, reflection):
    joints = make_asymmetric_walk()[2]
    with pytest.warns(MogicWarning, match="left-handed"):
        motion = Motion.load(save_arrays(tmp_path / "a.npy", joints @ reflection), fps=20)
    np.testing.assert_allclose(motion_to_features(motion), motion_to_features(Motion(joints)), atol=1e-4)


def test_format_1_file_of_a_large_body_is_not_rescaled(tmp_path):
    joints = 2 * make_asymmetric_walk()[2]
    assert_joints_close(
        Motion.load(save_arrays(tmp_path / "a.npz", {"joints": joints, "fps": 20, "up": "y"})), joints, 1e-5
    )


@pytest.mark.filterwarnings("error")
def test_fps_option_overrides_the_file_and_an_assumed_rate_is_reported(tmp_path):
    joints = make_asymmetric_walk()[2]
    assert Motion.load(save_arrays(tmp_path / "a.npz", {"joints": joints, "fps": 20}), fps=60).fps == 60
    assert Motion.load(save_arrays(tmp_path / "a.npy", joints), fps=30).fps == 30
    with pytest.warns(MogicWarning, match="assumed 20 fps.*--source-fps"):
        assert Motion.load(tmp_path / "a.npy").fps == 20
