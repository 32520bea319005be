"""Retargeting to glTF characters. Each is the mannequin with one property changed."""

import base64
import copy
import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bodies
import glb
from mogic import MogicError, Motion
from mogic.animation.geometry import normalize
from mogic.animation.humanoid import JOINT_NAMES, LIMBS
from mogic.animation.postprocess import postprocess_motion
from mogic.errors import MogicWarning
from mogic.io.export import Export, WriteOptions
from mogic.io.scene.writer import write_animations

ARMATURE = 22
LIMB_JOINTS = [joint for limb in LIMBS for joint in limb]
VRM_BONES = (
    "hips leftUpperLeg rightUpperLeg spine leftLowerLeg rightLowerLeg chest leftFoot rightFoot upperChest leftToes "
    "rightToes neck leftShoulder rightShoulder head leftUpperArm rightUpperArm leftLowerArm rightLowerArm leftHand "
    "rightHand"
)
MMD_NAMES = (
    "センター 左足 右足 上半身 左ひざ 右ひざ 上半身2 左足首 右足首 上半身3 左つま先 右つま先 首 左肩 右肩 頭 左腕 右腕 "
    "左ひじ 右ひじ 左手首 右手首"
)


@pytest.fixture(scope="module")
def motion():
    return postprocess_motion(bodies.make_walk(2, turn=30))


@pytest.fixture(scope="module")
def template(motion, tmp_path_factory):
    motion.save(path := tmp_path_factory.mktemp("characters") / "mannequin.glb", names="mixamo")
    content, binary = glb.load_glb(path)
    del content["animations"]
    return content, binary


@pytest.fixture
def document(template):
    return copy.deepcopy(template)


@pytest.fixture
def animate_character(motion, document, tmp_path):
    """Save the document as a character, retarget to it, and return the positions (T, N, 3) of the output's nodes."""

    def animate(suffix=".glb", **options):
        character = tmp_path / f"character{suffix}"
        if suffix == ".gltf":
            character.write_text(json.dumps(document[0]))
        else:
            glb.save_glb(character, *document)
        motion.save(tmp_path / "output.glb", character=character, **options)
        content, binary = glb.load_glb(tmp_path / "output.glb")
        matrices = glb.compute_world_matrices(content, glb.read_keys(content, binary)[1], len(motion))
        return np.stack([matrices[node][:, :3, 3] for node in sorted(matrices)], axis=1)

    return animate


def rename_nodes(content, names):
    for node, name in zip(content["nodes"], names, strict=False):
        node["name"] = name


def reparent_node(content, child, parent):
    """Move `child` under `parent` at the same world position. No node may have a rotation."""
    nodes = content["nodes"]
    matrices = glb.compute_world_matrices(content, {})
    next(node for node in nodes if child in node.get("children", []))["children"].remove(child)
    nodes[parent].setdefault("children", []).append(child)
    nodes[child]["translation"] = (matrices[child] - matrices[parent])[0, :3, 3].tolist()


def assert_limbs_match(positions, expected):
    np.testing.assert_allclose(positions[:, LIMB_JOINTS], expected[:, LIMB_JOINTS], atol=0.01)


def test_biped_pelvis_moves_with_thighs_under_spine(motion, document, animate_character):
    for thigh in (1, 2):
        reparent_node(document[0], thigh, 3)
    rename_nodes(document[0], ["Bip01 Pelvis", "Bip01 L Thigh", "Bip01 R Thigh", "Bip01 Spine"])
    np.testing.assert_allclose(animate_character()[:, :3], motion.joints[:, :3], atol=0.01)


@pytest.mark.filterwarnings("error::mogic.errors.MogicWarning")
@pytest.mark.parametrize("version", [0, 1])
def test_vrm_humanoid_table_identifies_joints(motion, document, animate_character, tmp_path, version):
    content, binary = document
    rename_nodes(content, [f"Node{index}" for index in range(22)])
    bones = list(enumerate(VRM_BONES.split()))
    if version == 0:
        content["extensions"] = {"VRM": {"humanoid": {"humanBones": [{"bone": b, "node": n} for n, b in bones]}}}
        content["nodes"][ARMATURE]["rotation"] = [0, 1, 0, 0]  # VRM 0.x faces -Z.
        glb.bind_default_pose(content, binary)
    else:
        content["extensions"] = {"VRMC_vrm": {"humanoid": {"humanBones": {b: {"node": n} for n, b in bones}}}}
    assert_limbs_match(animate_character(".vrm"), motion.joints * (1 if version else (-1, 1, -1)))
    assert glb.load_glb(tmp_path / "output.glb")[0]["extensions"] == content["extensions"]


@pytest.mark.filterwarnings("error::mogic.errors.MogicWarning")
def test_mmd_names_identify_joints(motion, document, animate_character):
    rename_nodes(document[0], MMD_NAMES.split())
    assert_limbs_match(animate_character(), motion.joints)


@pytest.mark.parametrize("yaw_degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("arm_degrees", [0, 45])
def test_unknown_names_are_identified_by_shape(motion, document, animate_character, yaw_degrees, arm_degrees):
    content, binary = document
    rename_nodes(content, [f"bone{index}" for index in range(22)])
    yaw = Rotation.from_euler("y", yaw_degrees, degrees=True)
    content["nodes"][ARMATURE]["rotation"] = yaw.as_quat().tolist()
    for shoulder, sign in ((16, -1), (17, 1)):
        rotation = Rotation.from_euler("z", sign * arm_degrees, degrees=True)
        content["nodes"][shoulder]["rotation"] = rotation.as_quat().tolist()
    glb.bind_default_pose(content, binary)
    with pytest.warns(MogicWarning, match="shape .left_knee is 'bone4', left_elbow is 'bone18'"):
        assert_limbs_match(animate_character(), motion.joints @ yaw.as_matrix().T)


def test_steep_foot_bone_keeps_soles_on_floor(document, tmp_path):
    content, binary = document
    for toe in (10, 11):
        content["nodes"][toe]["translation"][2] = 0.02
    content["nodes"][0]["translation"][1] += 0.03
    rename_nodes(content, ["Hips"])
    character = glb.save_glb(tmp_path / "character.glb", content, glb.bind_default_pose(content, binary))
    postprocess_motion(bodies.make_standing_motion(1)).save(tmp_path / "output.glb", character=character)
    ankle_matrices = glb.compute_skin_matrices(tmp_path / "output.glb")[:, 7:9]
    np.testing.assert_allclose(ankle_matrices[..., 1, :] - [0, 1, 0, 0], 0, atol=0.01)


def test_oversized_heels_stay_above_floor(motion, document, animate_character, tmp_path):
    content, binary = document
    content["nodes"][0]["translation"][1] = 0.61
    for joint, offset in {4: [0, -0.2, 0], 7: [0, -0.2, 0], 10: [0, -0.135, 0.15]}.items():
        content["nodes"][joint]["translation"] = content["nodes"][joint + 1]["translation"] = offset
    rename_nodes(content, ["Hips"])
    glb.bind_default_pose(content, binary)
    animate_character()
    heel_heights = glb.compute_skin_matrices(tmp_path / "output.glb")[:, 7, 1] @ [0.087, 0, -0.12, 1]
    assert -0.01 < heel_heights.min() < 0.03


def test_detached_feet_are_refused_with_cause(document, animate_character):
    for ankle in (7, 8):
        reparent_node(document[0], ankle, 0)
    rename_nodes(document[0], ["Body"])
    with pytest.raises(MogicError, match="feet are not children of the legs"):
        animate_character()


@pytest.mark.parametrize("suffix", [".gltf", ".glb"])
def test_external_resources_are_packed(motion, document, animate_character, tmp_path, suffix):
    content, binary = document
    (tmp_path / "texture.png").write_bytes(b"texture data")
    content["images"] = [{"uri": "texture.png"}]
    content["buffers"][0]["uri"] = "data:application/octet-stream;base64," + base64.b64encode(binary).decode()
    binary.clear()
    assert_limbs_match(animate_character(suffix), motion.joints)
    output, output_binary = glb.load_glb(tmp_path / "output.glb")
    assert output["buffers"] == [{"byteLength": len(output_binary)}]
    assert output["images"][0].keys() == {"bufferView", "mimeType"}
    assert b"texture data" in output_binary


@pytest.mark.parametrize("root", ["hips", "bone"])
def test_skins_with_separate_skeletons_both_move(motion, document, animate_character, root):
    content, _ = document
    count = len(content["nodes"])
    for node in copy.deepcopy(content["nodes"]):
        children = {"children": [child + count for child in node["children"]]} if "children" in node else {}
        content["nodes"].append(node | children | ({"skin": 1} if "skin" in node else {}))
    content["skins"].append(content["skins"][0] | {"joints": list(range(count, count + 22))})
    content["scenes"][0]["nodes"] += [node + count for node in content["scenes"][0]["nodes"]]
    positions = animate_character(root=root)
    assert_limbs_match(positions, motion.joints)
    np.testing.assert_allclose(positions[:, count : count + 22], positions[:, :22], atol=1e-5)


@pytest.mark.parametrize("joint", ["pelvis", "spine1", "left_wrist"])
def test_bind_matrices_override_default_pose(motion, document, animate_character, tmp_path, joint):
    animate_character()
    expected = glb.compute_skin_matrices(tmp_path / "output.glb")
    document[0]["nodes"][JOINT_NAMES.index(joint)]["rotation"] = Rotation.from_rotvec([0.5, 0, 0]).as_quat().tolist()
    animate_character(overwrite=True)
    np.testing.assert_allclose(glb.compute_skin_matrices(tmp_path / "output.glb"), expected, atol=1e-4)


@pytest.mark.parametrize("scale", [[1, 1.5, 0.75], [0.01] * 3])
def test_limb_directions_survive_armature_scale(motion, document, animate_character, scale):
    document[0]["nodes"][ARMATURE]["scale"] = scale
    arms = np.array(LIMBS[2:])
    directions = (normalize(np.diff(joints[:, arms], axis=2)) for joints in (animate_character(), motion.joints))
    np.testing.assert_allclose(*directions, atol=0.01)


def test_root_bone_is_added_to_skin_and_carries_travel(motion, animate_character, tmp_path):
    positions = animate_character(root="bone")
    content, _ = glb.load_glb(tmp_path / "output.glb")
    assert (content["nodes"][-1]["name"], content["nodes"][-1]["children"]) == ("Root", [0])
    assert content["skins"][0]["joints"][-1] == len(content["nodes"]) - 1
    assert_limbs_match(positions, motion.joints)
    np.testing.assert_allclose(positions[:, -1], motion.compute_root_path(), atol=0.01)
    np.testing.assert_allclose(
        glb.compute_skin_matrices(tmp_path / "output.glb")[:, -1, :3, 3], positions[:, -1], atol=1e-5
    )


@pytest.mark.parametrize("suffix", [".glb", ".fbx"])
@pytest.mark.parametrize("existing_root", ["hips", "bone"])
def test_root_bone_is_added_only_once(motion, tmp_path, suffix, existing_root):
    bodies.make_standing_motion(0.1).save(character := tmp_path / f"character{suffix}", root=existing_root)
    motion.save(output := tmp_path / f"output{suffix}", character=character, root="bone")
    loaded = Motion.load(output, animation="motion-2")
    assert loaded.skeleton.names[22:] == ("Root",)
    np.testing.assert_allclose(loaded.translations[22], motion.compute_root_path(), atol=0.01)


@pytest.mark.parametrize("suffix", [".glb", ".fbx"])
def test_named_animations_are_added_to_character(motion, tmp_path, suffix):
    bodies.make_standing_motion(0.1).save(character := tmp_path / f"character{suffix}")
    options = WriteOptions(character=character)
    output = tmp_path / f"output{suffix}"
    write_animations({"Walk": Export(motion, options), "Idle": Export(bodies.make_standing_motion(1), options)}, output)
    with pytest.raises(MogicError, match="Walk, Idle, motion"):
        Motion.load(output)
    assert_limbs_match(Motion.load(output, animation="Walk").joints, motion.joints)
    with pytest.raises(MogicError, match="already has an animation named 'motion'"):
        write_animations({"motion": Export(motion, options)}, output)


def test_foreign_rig_is_written_with_all_joints_and_mannequin(motion, document, animate_character, tmp_path):
    content, _ = document
    content["nodes"][20]["children"] = [len(content["nodes"])]
    content["nodes"].append({"name": "finger", "translation": [0.1, 0, 0]})
    animate_character()
    Motion.load(tmp_path / "output.glb").save(tmp_path / "rig.npz")
    (clip := Motion.load(tmp_path / "rig.npz")).save(tmp_path / "rig.glb")
    positions = glb.evaluate_animation(tmp_path / "rig.glb")[1]
    expected = clip.rig.compute_global_transforms([clip.skeleton.names.index("finger")])[0][:, 0]
    np.testing.assert_allclose(positions["finger"], expected, atol=1e-5)
