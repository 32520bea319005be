import subprocess
import sys

import av
import bvhio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

import bodies
from mogic import MogicError, Motion
from mogic.animation.humanoid import JOINT_NAMES
from mogic.rendering import Renderer
from mogic.representations.positions import motion_to_features


def read_bvh_joints(path, frames):
    """World positions, by an independent reader."""
    root = bvhio.readAsHierarchy(str(path))
    joints = {joint.Name: joint for joint, _, _ in root.layout()}
    return np.array(
        [[list(joints[name].PositionWorld) for name in JOINT_NAMES] for frame in frames if root.loadPose(frame)]
    )


def read_bvh_angles(path):
    rows = path.read_text().split("Frame Time:")[1].splitlines()[1:]
    return np.loadtxt(rows, ndmin=2)[:, 3:].reshape(len(rows), 22, 3)


def compute_max_rotation_step(path):
    angles = read_bvh_angles(path)
    before, after = (Rotation.from_euler("ZXY", a.reshape(-1, 3), degrees=True) for a in (angles[:-1], angles[1:]))
    return np.degrees((before.inv() * after).magnitude().max())


@given(st.integers(0, 2**32 - 1), st.text(max_size=30).filter(lambda text: "\0" not in text), st.floats(1, 240))
def test_npz_round_trip(tmp_path_factory, seed, text, fps):
    motion, path = Motion(bodies.make_random_motion(seed).joints, fps, text), tmp_path_factory.mktemp("npz") / "A.NPZ"
    motion.save(path)
    back = Motion.load(path)
    assert (back.fps, back.text) == (fps, text)
    np.testing.assert_array_equal(back.joints, motion.joints)


def test_npy_is_joints_at_20_fps(tmp_path):
    bodies.make_walk(2, fps=60).save(tmp_path / "a.npy")
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), bodies.make_walk(2).joints, atol=1e-4)
    assert Motion.load(tmp_path / "a.npy", fps=20).seconds == 2


@pytest.mark.parametrize("columns", [67, 263])
def test_npy_features_are_decoded(tmp_path, columns):
    np.save(tmp_path / "a.npy", np.pad(motion_to_features(bodies.make_walk(2, turn=40)), [(0, 0), (0, columns - 67)]))
    np.testing.assert_allclose(Motion.load(tmp_path / "a.npy").joints, bodies.make_walk(2, turn=40).joints, atol=1e-3)


@given(st.integers(0, 2**32 - 1))
def test_bvh_preserves_joint_positions(tmp_path_factory, seed):
    motion, path = bodies.make_random_motion(seed, 12), tmp_path_factory.mktemp("bvh") / "a.bvh"
    motion.save(path)
    np.testing.assert_allclose(read_bvh_joints(path, range(12)), motion.joints, atol=1e-3)


def test_bvh_rest_pose_is_an_upright_t_pose(tmp_path):
    bodies.make_random_motion(3, fps=29.97).save(path := tmp_path / "a.bvh")
    assert 1 / bvhio.readAsBvh(str(path)).FrameTime == pytest.approx(29.97)
    root = bvhio.readAsHierarchy(str(path))
    root.loadRestPose()
    rest = {joint.Name: np.array(joint.PositionWorld) for joint, _, _ in root.layout()}
    np.testing.assert_allclose(rest["left_wrist"] - rest["left_shoulder"], [0.528, 0, 0], atol=2e-3)
    np.testing.assert_allclose(rest["right_wrist"] - rest["right_shoulder"], [-0.528, 0, 0], atol=2e-3)
    np.testing.assert_allclose(rest["left_ankle"] - rest["left_hip"], [0, -0.821, 0], atol=2e-3)
    np.testing.assert_allclose(rest["head"], [0, 0.63, 0], atol=0.02)


def test_bvh_joints_do_not_twist_when_the_body_turns_round(tmp_path):
    bodies.make_walk(6, turn=100).save(path := tmp_path / "a.bvh")
    assert compute_max_rotation_step(path) < 15
    assert np.abs(np.diff(read_bvh_angles(path), axis=0)).max() < 30, "the curves have no jumps either"


def test_bvh_knees_and_elbows_bend_about_their_hinges(tmp_path):
    angles = bodies.make_relaxed_angles(20)
    angles[:, 1] = np.linspace([0, 0, 0], [-50, 40, 10], 20)
    angles[:, 16] = np.linspace([0, 0, -80], [-70, 0, 20], 20)
    angles[:, 4, 0], angles[:, 18, 1] = 70, -80
    Motion(bodies.compute_joint_positions(np.tile([0, 1, 0], (20, 1)), angles)).save(path := tmp_path / "a.bvh")
    order = [joint.Name for joint, _, _ in bvhio.readAsHierarchy(str(path)).layout()]
    np.testing.assert_allclose(read_bvh_angles(path)[:, order.index("left_knee")], [[0, 70, 0]] * 20, atol=6)
    np.testing.assert_allclose(read_bvh_angles(path)[:, order.index("left_elbow")], [[0, 0, -80]] * 20, atol=6)


def test_bvh_of_a_real_clip_is_solved_from_positions(shared, tmp_path):
    motion = Motion.load(shared / "samples/humanml3d/new_joint_vecs/012314.npy")
    motion.save(path := tmp_path / "a.bvh")
    errors = np.linalg.norm(read_bvh_joints(path, range(len(motion))) - motion.joints, axis=-1)
    assert errors.mean() < 0.003
    assert compute_max_rotation_step(path) < 90


def test_previews_play_at_the_right_speed_and_keep_the_prompt(tmp_path):
    motion = Motion(bodies.make_walk(1, fps=30).joints, 30, 'walks "à gauche"')
    for name in ("a.gif", "a.mp4"):
        motion.save(tmp_path / name)
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.info["comment"].decode() == motion.text
        assert gif.n_frames * gif.info["duration"] == 1000
        gif.seek(19)
        last = np.asarray(gif.convert("RGB"), float)
    assert np.abs(last - np.asarray(Renderer(motion.resample(20)).render_frame(19))).mean() < 3
    with av.open(tmp_path / "a.mp4") as video:
        assert (video.metadata["comment"], video.streams.video[0].average_rate) == (motion.text, 30)
        assert sum(1 for _ in video.decode(video=0)) == 30


def test_rendered_left_arm_is_orange_and_unmirrored():
    red, _, blue = np.asarray(
        Renderer(bodies.make_standing_motion(1, left_arm=80), 240).render_frame(0), int
    ).transpose(2, 0, 1)
    (orange_rows, orange_columns), (blue_rows, blue_columns) = np.nonzero(red > blue + 60), np.nonzero(blue > red + 60)
    assert orange_rows.min() < blue_rows.min() - 20
    assert orange_columns.mean() > blue_columns.mean(), "the figure faces the camera, so its left arm is on the right"


@pytest.mark.parametrize("suffix", [".npz", ".npy", ".bvh", ".gif", ".mp4"])
def test_one_frame_converts(cli, tmp_path, suffix):
    bodies.make_random_motion(0, 1, fps=30).save(tmp_path / "in.npz")
    assert cli("convert", "in.npz", "-o", f"out{suffix}").code == 0
    assert (tmp_path / f"out{suffix}").stat().st_size > 300


def test_lying_along_z_requires_the_up_option(tmp_path):
    lying = bodies.make_standing_motion(1).joints[..., [0, 2, 1]] * [1, -1, 1]
    np.savez(tmp_path / "a.npz", joints=lying - [0, lying[..., 1].min(), 0], fps=20)
    with pytest.raises(MogicError, match="--up"):
        Motion.load(tmp_path / "a.npz")
    assert Motion.load(tmp_path / "a.npz", up="y").joints[..., 1].max() < 0.4


@pytest.mark.parametrize("suffix", [".npz", ".bvh"])
def test_native_files_keep_their_up_axis(tmp_path, suffix):
    diving = Motion(bodies.make_standing_motion(1).joints[..., [0, 2, 1]] * [1, -1, 1] + [0, 1, 0])
    diving.save(path := tmp_path / f"a{suffix}")
    np.testing.assert_allclose(Motion.load(path).joints, diving.joints, atol=1e-3)


@pytest.mark.parametrize("suffix", [".npz", ".npy"])
@pytest.mark.parametrize("byte_count", [0, 3, 40, 2000])
def test_truncated_file_error_names_the_path(cli, tmp_path, suffix, byte_count):
    bodies.make_walk(2).save(path := tmp_path / f"cut{suffix}")
    path.write_bytes(path.read_bytes()[:byte_count])
    result = cli("convert", path, "-o", "out.bvh")
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert path.name in result.err and "truncated" in result.err
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"joints": np.full((3, 22, 3), np.nan), "fps": 20}, "NaN"),
        ({"joints": bodies.make_walk(1).joints}, "no frame rate"),
        ({"joints": np.zeros((3, 22, 3)), "fps": 20}, "one point"),
        ({"markers": np.zeros((3, 72)), "fps": 20}, "no 'joints'"),
        ({"poses": np.zeros((3, 72)), "fps": 20}, "no translation"),
    ],
)
def test_invalid_content_error_names_the_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(MogicError, match=f"a.npz.*{cause}"):
        Motion.load(tmp_path / "a.npz")


def test_files_are_replaced_only_when_asked(cli, tmp_path):
    bodies.make_walk(1).save("in.npz")
    (tmp_path / "mine.bvh").write_text("my work")
    assert "--force" in cli("convert", "in.npz", "-o", "new.npy", "-o", "mine.bvh").err
    assert (tmp_path / "mine.bvh").read_text() == "my work"
    assert not (tmp_path / "new.npy").exists()
    assert cli("convert", "in.npz", "-o", "mine.bvh", "--force").code == 0
    assert (tmp_path / "mine.bvh").read_text().startswith("HIERARCHY")


def test_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(self, index):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "a.mp4").write_text("old")
    monkeypatch.setattr(Renderer, "render_frame", full_disk)
    with pytest.raises(MogicError, match="No space"):
        bodies.make_walk(1).save(path, overwrite=True)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_convert_does_not_import_torch(tmp_path):
    bodies.make_walk(1).save(tmp_path / "a.npz")
    command = [sys.executable, "-X", "importtime", "-m", "mogic", "convert", "a.npz", "-o", "a.bvh"]
    imports = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert " numpy\n" in imports and " torch\n" not in imports
