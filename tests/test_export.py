import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import bodies
import glb
import rigs
from mogic import MogicError, Motion
from mogic.animation.geometry import compute_heading, normalize, rotate_about_y
from mogic.animation.humanoid import (
    ELBOWS,
    JOINT_NAMES,
    KNEES,
    PARENTS,
    T_POSE_BONES,
    TOES,
    WRISTS,
    compute_bone_vectors,
)
from mogic.animation.postprocess import postprocess_motion
from mogic.io.export import BONE_NAMES

MIXAMO = BONE_NAMES["mixamo"]


def read_joints(path, names=JOINT_NAMES):
    positions = glb.evaluate_animation(path)[1]
    return np.stack([positions[name] for name in names], axis=1)


def compute_bone_angles(first, second, joints):
    return np.degrees(
        np.arccos(
            (normalize(compute_bone_vectors(first)) * normalize(compute_bone_vectors(second)))[:, joints]
            .sum(-1)
            .clip(-1, 1)
        )
    )


@given(
    st.integers(0, 999),
    st.sampled_from(["smpl", "mixamo"]),
    st.sampled_from(["hips", "bone"]),
    st.sampled_from(["m", "cm", "in"]),
)
def test_glb_and_bvh_preserve_joint_positions(tmp_path_factory, seed, names, root, unit):
    motion = bodies.make_random_motion(seed)
    directory = tmp_path_factory.mktemp("rigs")
    for suffix in ("glb", "bvh"):
        motion.save(directory / f"a.{suffix}", names=names, root=root, unit=unit)
    np.testing.assert_allclose(read_joints(directory / "a.glb", BONE_NAMES[names]), motion.joints, atol=1e-3)
    np.testing.assert_allclose(Motion.load(directory / "a.bvh").joints, motion.joints, atol=1e-3)


def test_rates_units_and_root_motion(cli, tmp_path):
    Motion(bodies.make_walk(3).joints, text='a "walk" </b>').save(tmp_path / "in.npz")
    cli("convert", "in.npz", "-o", "a.glb", "-o", "a.bvh", "--fps", 59.94, "--root", "bone", "--unit", "CM")
    cli("convert", "in.npz", "-o", "b.glb", "-o", "b.json", "--root", "in-place")
    times, positions = glb.evaluate_animation(tmp_path / "a.glb")
    np.testing.assert_allclose(np.diff(times), 1 / 59.94, atol=1e-5)
    np.testing.assert_allclose(positions["Root"], times[:, None] * [0, 0, 1], atol=1e-3)
    knee = (tmp_path / "a.bvh").read_text().partition("left_knee")[2].split()
    assert float(knee[3]) == pytest.approx(-39.2, abs=0.01)
    assert np.abs(read_joints(tmp_path / "b.glb")[:, 0, ::2]).max() < 1e-3
    animation = glb.load_glb(tmp_path / "b.glb")[0]["animations"][0]
    events = json.loads((tmp_path / "b.json").read_text())
    assert (animation["name"], animation["extras"]["text"]) == ("a-walk-b", 'a "walk" </b>')
    expected_contacts = json.loads(json.dumps(Motion.load(tmp_path / "in.npz").foot_contacts()))
    assert (
        animation["extras"]["foot_contacts"] == events["foot_contacts"] == expected_contacts
        and expected_contacts["left"]
    )


def test_smpl_parameters_read_back_as_amass(cli, tmp_path):
    (motion := postprocess_motion(bodies.make_walk(2, turn=90, fps=30))).save(tmp_path / "a.smpl.npz")
    stored = np.load(tmp_path / "a.smpl.npz")
    assert (stored["poses"].shape, stored["mocap_framerate"], stored["gender"]) == ((60, 165), 30, "neutral")
    assert stored["trans"][:, 2].min() > 0.8, "Z is up"
    np.testing.assert_allclose(Motion.load(tmp_path / "a.smpl.npz").joints, motion.joints, atol=0.005)


def test_smpl_parameters_fit_body_model(tmp_path):
    rest = bodies.compute_joint_positions(
        [[0, -0.24, 0.03]], np.random.default_rng(0).normal(0, 3, (1, 22, 3)) * (np.arange(22) > 0)[:, None]
    )[0]
    np.savez(model := tmp_path / "body.npz", J_regressor=np.eye(22), v_template=rest, shapedirs=np.zeros((22, 3, 10)))
    (motion := postprocess_motion(bodies.make_walk(2))).save(tmp_path / "a.smpl.npz", smpl_model=model, fps=20)
    posed = Motion.load(tmp_path / "a.smpl.npz", body_model=model).joints
    assert compute_bone_angles(posed, motion.joints, ELBOWS + WRISTS).max() < 0.5
    np.testing.assert_allclose(posed[:, 0], motion.joints[:, 0], atol=0.04)


@pytest.fixture
def character(tmp_path):
    """Short legs, wide hips and long arms in an A-pose, with bones along their own axes, in centimetres and Z up."""
    bodies.make_standing_motion(0.1).save(tmp_path / "hero.glb", names="mixamo")
    content, binary = glb.load_glb(tmp_path / "hero.glb")
    offsets = (
        100
        * T_POSE_BONES
        * np.array([1, 2, 2, 1, 0.6, 0.6, 1, 0.45, 0.45, 1, 1.3, 1.3, 1, 1, 1, 1, 1, 1, 1.5, 1.5, 1, 1])[:, None]
    )
    for side, sign in enumerate((-1, 1)):
        offsets[[ELBOWS[side], WRISTS[side]]] = Rotation.from_euler("z", 45 * sign, degrees=True).apply(
            offsets[[ELBOWS[side], WRISTS[side]]]
        )
    offsets[0, 1] = 2 - offsets[[1, 4, 7, 10], 1].sum()
    frames = Rotation.random(23, rng=0).as_matrix()
    frames[-1] = Rotation.from_euler("x", 90, degrees=True).as_matrix()
    for joint, node in enumerate(content["nodes"][:22]):
        parent_frame = frames[PARENTS[joint]]
        node["translation"] = (offsets[joint] @ parent_frame).tolist()
        node["rotation"] = Rotation.from_matrix(parent_frame.T @ frames[joint]).as_quat().tolist()
    content["nodes"][22] |= {"scale": [0.01] * 3, "rotation": Rotation.from_matrix(frames[-1]).as_quat().tolist()}
    content["materials"][0]["extensions"] = {"KHR_materials_unlit": {}}
    return glb.save_glb(tmp_path / "hero.glb", content, glb.bind_default_pose(content, binary))


def test_retargeting_plants_feet_and_preserves_character_data(character, tmp_path):
    motion = postprocess_motion(bodies.make_walk(3, 0.9, turn=15))
    motion.save(output_path := tmp_path / "out.glb", character=character)
    joints = read_joints(output_path, MIXAMO)
    assert compute_bone_angles(joints, motion.joints, ELBOWS + WRISTS).max() < 0.5
    assert compute_bone_angles(joints, motion.joints, KNEES).mean() < 12
    np.testing.assert_allclose(joints[-1, 0, ::2], 0.522 * motion.joints[-1, 0, ::2], atol=0.02)
    planted = np.linalg.norm(np.diff(motion.joints[:, TOES, ::2], axis=0), axis=-1) < 0.005
    assert planted.sum() > 5 and np.linalg.norm(np.diff(joints[:, TOES, ::2], axis=0), axis=-1)[planted].max() < 0.015
    assert 0 < joints[:, TOES, 1].min() < 0.03
    (before, old_bytes), (after, new_bytes) = glb.load_glb(character), glb.load_glb(output_path)
    assert new_bytes.startswith(old_bytes) and after["animations"][1:] == before["animations"]
    assert all(after[kind] == before[kind] for kind in ("meshes", "materials", "skins", "nodes"))


@pytest.mark.parametrize(
    ("style", "order", "positions"), [("unreal", "XYZ", False), ("biped", "ZYX", True), ("daz", "YXZ", False)]
)
def test_bvh_character_keeps_hierarchy_axes_and_unit(tmp_path, style, order, positions):
    axes = [[-1, 0, 0], [0, 0, 1], [0, 1, 0]]
    rig = rigs.write_bvh(
        tmp_path / "rig.bvh", np.zeros((1, 3)), np.zeros((1, 22, 3)), style, axes, 100, order, positions
    )
    header = rig.read_text().partition("MOTION")[0]
    rig.write_text(header + "MOTION\nFrames: 0\nFrame Time: 0.05\n")
    (motion := postprocess_motion(bodies.make_walk(2, turn=40))).save(tmp_path / "out.bvh", character=rig)
    assert (tmp_path / "out.bvh").read_text().startswith(header)
    joints = Motion.load(tmp_path / "out.bvh").joints
    joints = rotate_about_y(joints, compute_heading(motion.joints, 20)[0] - compute_heading(joints, 20)[0])
    np.testing.assert_allclose(joints[:, KNEES + WRISTS], motion.joints[:, KNEES + WRISTS], atol=0.02)


def test_retargeting_to_sample_bvh_skeletons(shared, tmp_path):
    motion = postprocess_motion(bodies.make_walk(2, turn=40))
    for rig in (shared / "samples/bvh").glob("*.bvh"):
        motion.save(tmp_path / rig.name, character=rig)
        joints = Motion.load(tmp_path / rig.name).joints
        joints = rotate_about_y(joints, compute_heading(motion.joints, 20)[0] - compute_heading(joints, 20)[0])
        assert compute_bone_angles(joints, motion.joints, KNEES + ELBOWS + WRISTS).mean() < 6, rig.name


def rename_matching_nodes(content, *names):
    for index, node in enumerate(content["nodes"]):
        if any(name in node["name"] for name in names):
            node["name"] = f"tentacle{index}"


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda content: content.update(skins=[], nodes=content["nodes"][:-1]), "has no skin"),
        (
            lambda content: (rename_matching_nodes(content, "Hand", "ForeArm"), content["nodes"][18].pop("children")),
            "left_wrist",
        ),
        (lambda content: content["nodes"][21].update(children=[0]), "node 0 has two parents"),
        (lambda content: content["nodes"][3].update(rotation=[0, 0, 0, 0]), "invalid transform in node"),
        (lambda content: content.update(images=[{"uri": "../skin.png"}]), "outside the file's directory"),
        (lambda content: content.update(skins=[]), "skins[0] does not exist"),
    ],
)
def test_invalid_character_is_reported_before_generation(cli, character, tmp_path, corrupt, cause):
    content, binary = glb.load_glb(character)
    corrupt(content)
    glb.save_glb(character, content, binary)
    result = cli("generate", "walk", "--character", character, "-o", "a.npz", "-o", "a.glb", "--model", "never-loaded")
    assert (result.code, result.err.count("\n"), [path.name for path in tmp_path.iterdir()]) == (1, 1, ["hero.glb"])
    assert cause in result.err and "hero.glb" in result.err


def test_character_map_identifies_unknown_bones(character, tmp_path):
    content, binary = glb.load_glb(character)
    rename_matching_nodes(content, "LeftHand")
    glb.save_glb(character, content, binary)
    bodies.make_walk(1).save(tmp_path / "a.glb", character=character, character_map={"left_wrist": "tentacle20"})
    assert len(glb.evaluate_animation(tmp_path / "a.glb")[0]) == 20


def test_unsupported_output_is_refused(character, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("MOGIC_BLENDER", raising=False)
    monkeypatch.setattr("mogic.io.blender._INSTALL_LOCATIONS", ())
    (tmp_path / "cut.glb").write_bytes(character.read_bytes()[:500])
    for name, options, cause in [
        ("a.fbx", {"character": character}, "FBX needs Blender"),
        ("a.bvh", {"character": character}, "can be written as .glb or .gltf or .fbx"),
        ("hero.glb", {"character": character, "overwrite": True}, "the character's own file"),
        ("a.vrma", {"root": "bone"}, "translates only the hips"),
        ("a.glb", {"character": tmp_path / "cut.glb"}, "truncated"),
        ("a.glb", {"character": "hero.obj"}, "a character is one of"),
        ("a.bvh", {"unit": "yards"}, "use one of m, cm"),
    ]:
        with pytest.raises(MogicError, match=cause):
            bodies.make_walk(1).save(tmp_path / name, **options)
    assert {path.name for path in tmp_path.iterdir()} == {"hero.glb", "cut.glb"}
