"""Reading glTF animation, and writing it back."""

import base64
import copy
import json
import random
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bodies
import glb
from mogic import MogicError, Motion
from mogic.animation.editing import replace_frames
from mogic.animation.humanoid import JOINT_NAMES
from mogic.errors import MogicWarning
from mogic.io.export import Export, WriteOptions
from mogic.io.scene.writer import write_animations

HEAD = JOINT_NAMES.index("head")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    bodies.make_walk(1).save(path := tmp_path_factory.mktemp("gltf") / "walk.glb")
    return glb.load_glb(path)


@pytest.fixture
def document(template):
    return copy.deepcopy(template)


def set_animation(content, binary, node, path, times, output, interpolation="LINEAR"):
    sampler = {"input": glb.add_accessor(content, binary, times), "output": output, "interpolation": interpolation}
    channel = {"sampler": 0, "target": {"node": node, "path": path}}
    content["animations"] = [{"samplers": [sampler], "channels": [channel]}]


def load_document(content, binary, directory):
    return Motion.load(glb.save_glb(directory / "input.glb", content, binary))


@pytest.mark.parametrize("suffix", [".glb", ".gltf", ".vrma", ".fbx"])
@pytest.mark.parametrize("fps", [5, 29.97, 60])
def test_round_trip_keeps_rotations_rate_and_text(tmp_path, suffix, fps):
    solved = bodies.make_random_motion(3, fps=fps)
    rotations = solved.local_rotations.copy()
    rotations[:, HEAD] = Rotation.random(len(solved), rng=0).as_quat()  # Positions do not show this rotation.
    motion = Motion.from_local_rotations(solved.skeleton, rotations, solved.translations, fps, "café")
    motion.save(path := tmp_path / f"a{suffix}")
    loaded = Motion.load(path)
    assert (loaded.fps, loaded.text) == (fps, "café")
    np.testing.assert_allclose(loaded.joints, motion.joints, atol=1e-5)
    np.testing.assert_allclose(loaded.compute_global_rotations(), motion.compute_global_rotations(), atol=1e-5)


@pytest.mark.parametrize("suffix", [".glb", ".fbx"])
def test_loop_round_trips_with_same_length_and_cycle(tmp_path, suffix):
    replace(bodies.make_walk(1), cycle=(0, 1)).save(path := tmp_path / f"a{suffix}", root="bone")
    loop = Motion.load(path)
    assert len(loop) == 20
    assert loop.cycle == pytest.approx((0, 1), abs=1e-4)


@pytest.mark.parametrize(
    ("interpolation", "values", "formula"),
    [
        ("LINEAR", [0, 2], lambda time: time),
        ("STEP", [0, 2], lambda time: 2.0 * (time >= 2)),
        ("CUBICSPLINE", [9, 0, 0, 12, 8, 9], lambda time: time**3),
    ],
)
def test_interpolation_follows_specification(document, tmp_path, interpolation, values, formula):
    output = glb.add_accessor(*document, [[value, 1, 0] for value in values])
    set_animation(*document, 0, "translation", [0, 2], output, interpolation)
    motion = load_document(*document, tmp_path)
    np.testing.assert_allclose(motion.joints[:, 0, 0], formula(np.arange(61) / 30), atol=1e-5)
    motion.save(tmp_path / "copy.glb")
    assert (
        glb.load_glb(tmp_path / "copy.glb")[0]["animations"][0]["samplers"] == document[0]["animations"][0]["samplers"]
    )


@pytest.mark.parametrize(("component_type", "maximum"), [(5120, 127), (5122, 32767)])
def test_normalized_quaternions_slerp_along_shortest_arc(document, tmp_path, component_type, maximum):
    quaternions = np.round(maximum * np.array([[0, 0, 0, 1], [0, -(0.5**0.5), 0, -(0.5**0.5)]]))
    output = glb.add_accessor(*document, quaternions, component_type, normalized=True)
    set_animation(*document, HEAD, "rotation", [0, 1], output)
    rotations = Rotation.from_quat(load_document(*document, tmp_path).local_rotations[:, HEAD])
    np.testing.assert_allclose(rotations.as_rotvec(degrees=True)[:, 1], np.linspace(0, 90, 31), atol=1e-3)


@pytest.mark.parametrize("has_view", [True, False])
def test_sparse_values_override_strided_or_zero_base(document, tmp_path, has_view):
    content, binary = document
    output = glb.add_accessor(content, binary, [[1, 1, 1, 99]] * 3, type="VEC3")
    content["bufferViews"][-1]["byteStride"] = 16
    content["accessors"][output]["sparse"] = {
        "count": 1,
        "indices": {"bufferView": glb.add_view(content, binary, np.uint8([1])), "componentType": 5121},
        "values": {"bufferView": glb.add_view(content, binary, np.float32([2, 3, 4]))},
    }
    if not has_view:
        del content["accessors"][output]["bufferView"]
    set_animation(content, binary, 0, "translation", np.arange(3) / 24, output)
    motion = load_document(content, binary, tmp_path)
    assert motion.fps == 24
    np.testing.assert_allclose(motion.joints[:, 0], [[has_view] * 3, [2, 3, 4], [has_view] * 3], atol=1e-6)


def test_irregular_keys_are_resampled_with_warning(document, tmp_path):
    set_animation(*document, 0, "translation", [0, 0.3137, 0.9531], glb.add_accessor(*document, np.eye(3)))
    with pytest.warns(MogicWarning, match="sampled at 30 fps"):
        np.testing.assert_allclose(load_document(*document, tmp_path).joints[-1, 0], [0, 0, 1], atol=1e-6)


def test_gltf_reads_data_uri_and_sibling_buffers(document, tmp_path):
    content, binary = document
    (tmp_path / "my data.bin").write_bytes(binary)
    uris = ["my%20data.bin", "data:application/octet-stream;base64," + base64.b64encode(binary).decode()]
    content["buffers"] = [{"uri": uri, "byteLength": len(binary)} for uri in uris]
    for index, view in enumerate(content["bufferViews"]):
        view["buffer"] = index % 2
    (tmp_path / "a.gltf").write_text(json.dumps(content))
    np.testing.assert_allclose(Motion.load(tmp_path / "a.gltf").joints, bodies.make_walk(1).joints, atol=1e-4)


@pytest.mark.parametrize("uri", ["../data.bin", "%2E%2E/data.bin", "link.bin", "{path}", "file://{path}"])
def test_uri_outside_directory_is_refused(document, tmp_path, uri):
    content, binary = document
    (outside := tmp_path / "data.bin").write_bytes(binary)
    (directory := tmp_path / "model").mkdir()
    (directory / "link.bin").symlink_to(outside)
    content["buffers"][0]["uri"] = uri.format(path=outside)
    (directory / "a.gltf").write_text(json.dumps(content))
    with pytest.raises(MogicError, match="outside the file's directory"):
        Motion.load(directory / "a.gltf")


@pytest.mark.parametrize("suffix", [".glb", ".fbx"])
def test_edit_replaces_only_selected_span_of_selected_animation(tmp_path, suffix):
    motions = {"Run": bodies.make_walk(2, speed=2), "Idle": bodies.make_standing_motion(1)}
    path = tmp_path / f"set{suffix}"
    write_animations({name: Export(motion, WriteOptions()) for name, motion in motions.items()}, path)
    with pytest.raises(MogicError, match="--animation: Run, Idle"):
        Motion.load(path)
    with pytest.raises(MogicError, match=r"'Jump'.*Run, Idle"):
        Motion.load(path, animation="Jump")
    run = Motion.load(path, animation="Run")
    mask = np.isin(np.arange(40), range(10, 25))
    edit = replace_frames(run, bodies.make_walk(2, speed=2, turn=30), mask)
    edit.save(output := tmp_path / f"edit{suffix}")
    loaded = Motion.load(output, animation="Run")
    np.testing.assert_allclose(loaded.joints, edit.joints, atol=1e-5)
    np.testing.assert_allclose(loaded.joints[~mask], run.joints[~mask], atol=1e-5)
    assert np.abs(loaded.joints - run.joints).max() > 0.01
    np.testing.assert_array_equal(*(Motion.load(file, animation="Idle").joints for file in (path, output)))
    if suffix == ".glb":
        (before, before_binary), (after, after_binary) = map(glb.load_glb, (path, output))
        assert after_binary.startswith(before_binary)
        assert all(after[kind] == before[kind] for kind in ("nodes", "meshes", "skins", "materials"))


@pytest.mark.parametrize("suffix", [".glb", ".fbx"])
def test_trimmed_and_resampled_clip_is_written_back(tmp_path, suffix):
    bodies.make_walk(2).save(path := tmp_path / f"a{suffix}")
    clip = Motion.load(path).select_frames(5, 25).resample(30)
    clip.save(path, overwrite=True)
    np.testing.assert_allclose(Motion.load(path).joints, clip.joints, atol=1e-5)


def test_edit_keeps_morph_channel_until_duration_changes(document, tmp_path):
    content, _ = document
    content["animations"][0]["channels"].append({"sampler": 0, "target": {"node": 23, "path": "weights"}})
    motion = load_document(*document, tmp_path)
    motion.mirror().save(tmp_path / "mirrored.glb")
    assert "weights" in str(glb.load_glb(tmp_path / "mirrored.glb")[0]["animations"])
    with pytest.warns(MogicWarning, match="weights channels .* dropped"):
        motion.select_frames(0, 10).save(tmp_path / "trimmed.glb")


def test_vrma_has_humanoid_table_t_pose_and_only_hips_translation(tmp_path):
    bodies.make_walk(1).save(tmp_path / "a.vrma")
    content, binary = glb.load_glb(tmp_path / "a.vrma")
    extension = content["extensions"]["VRMC_vrm_animation"]
    bones = {name: bone["node"] for name, bone in extension["humanoid"]["humanBones"].items()}
    rest = {name: glb.compute_world_matrices(content, {})[node][0, :3, 3] for name, node in bones.items()}
    assert (extension["specVersion"], len(bones)) == ("1.0", 22)
    assert [node for node, path in glb.read_keys(content, binary)[1] if path != "rotation"] == [bones["hips"]]
    np.testing.assert_allclose(rest["leftHand"] - rest["leftUpperArm"], [0.528, 0, 0], atol=1e-3)
    assert 0 < rest["rightToes"][1] < 0.02


@pytest.mark.parametrize(
    ("text", "cycle", "expected"),
    [
        ("rides a bicycle", None, "rides-a-bicycle-once"),
        ("loops a rope", None, "motion-loops-a-rope"),
        ("walks", (0, 1), "walks-loop"),
    ],
)
def test_animation_name_loops_in_godot_only_for_loops(tmp_path, text, cycle, expected):
    replace(bodies.make_walk(1), text=text, cycle=cycle).save(tmp_path / "a.glb")
    assert glb.load_glb(tmp_path / "a.glb")[0]["animations"][0]["name"] == expected


def test_excessive_duration_is_refused(document, tmp_path):
    set_animation(*document, 0, "translation", [0, 1e6], glb.add_accessor(*document, np.eye(3)[:2]))
    with pytest.raises(MogicError, match="the limit for this rig"):
        load_document(*document, tmp_path)


def list_fields(container):
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        if key not in ("min", "max", "meshes", "materials"):
            yield container, key
            if isinstance(value, dict | list):
                yield from list_fields(value)


@pytest.mark.filterwarnings("ignore::mogic.errors.MogicWarning", "error::RuntimeWarning")
def test_fuzzed_json_loads_or_raises_one_line_error(template, tmp_path, seeds=range(150)):
    replacements = [None, -1, 0, 1, 5, 10**12, 1e308, float("nan"), 0.5, "x", [], {}, [0], [[1]], True]
    messages = []
    for seed in seeds:
        generator = random.Random(seed)
        content, binary = copy.deepcopy(template)
        container, key = generator.choice(list(list_fields(content)))
        if generator.random() < 0.2:
            del container[key]
        else:
            container[key] = generator.choice(replacements)
        try:
            load_document(content, binary, tmp_path).save(tmp_path / "output.glb", overwrite=True)
        except MogicError as error:
            messages.append(str(error))
    assert len(messages) > 50
    assert all(".glb: " in message and "\n" not in message for message in messages)
