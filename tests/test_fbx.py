"""Reading and writing binary FBX, and running Blender for conversions."""

import random
import sys

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bodies
from mogic import MogicError, Motion
from mogic.io.fbx.objects import ObjectTable, read_properties
from mogic.io.fbx.records import Container, Record


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    bodies.make_walk(1).save(path := tmp_path_factory.mktemp("fbx") / "walk.fbx")
    return path.read_bytes()


def append_properties(record, **properties):
    for name, values in properties.items():
        types = "I" if isinstance(values, int) else "DDD"
        entry = Record.create("P", f"SSSS{types}", name, "", "", "", *np.ravel(values).tolist())
        record.get_child("Properties70").children.append(entry)


def load_container(container, directory):
    (directory / "input.fbx").write_bytes(container.serialize())
    return Motion.load(directory / "input.fbx")


def test_default_pose_is_rest_pose(template):
    models = ObjectTable(Container.parse(template).root).list_objects("Model")
    properties = {model.name: read_properties(model.record) for model in models if model.subclass == "LimbNode"}
    np.testing.assert_allclose([values["Lcl Rotation"] for values in properties.values()], 0, atol=1e-9)
    np.testing.assert_allclose(properties["left_elbow"]["Lcl Translation"], [26, 0, 0], atol=0.01)


def test_posed_character_gets_rest_pose_as_default(template, tmp_path):
    container = Container.parse(template)
    table = ObjectTable(container.root)
    table.remove_objects({stack.id for stack in table.list_objects("AnimationStack")})
    append_properties(table.list_objects("Model")[3].record, **{"Lcl Rotation": np.array([30.0, 0, 0])})
    (character := tmp_path / "character.fbx").write_bytes(container.serialize())
    bodies.make_walk(1).save(output := tmp_path / "output.fbx", character=character)
    spine = ObjectTable(Container.parse(output.read_bytes()).root).list_objects("Model")[3]
    np.testing.assert_allclose(read_properties(spine.record)["Lcl Rotation"], 0, atol=1e-6)


@pytest.mark.parametrize(("order_index", "order"), list(enumerate(["xyz", "xzy", "yzx", "yxz", "zxy", "zyx"])))
def test_rotation_order_pre_rotation_and_pivot_are_applied(template, tmp_path, order_index, order):
    container = Container.parse(template)
    original = load_container(container, tmp_path)
    joint = original.skeleton.names.index("left_shoulder")
    pre, post, pivot = np.random.default_rng(order_index).uniform(-20, 20, (3, 3))
    record = ObjectTable(container.root).list_objects("Model")[joint].record
    append_properties(
        record, RotationActive=1, RotationOrder=order_index, PreRotation=pre, PostRotation=post, RotationPivot=pivot
    )
    motion = load_container(container, tmp_path)
    angles = dict(zip("xyz", Rotation.from_quat(original.local_rotations[3, joint]).as_euler("xyz"), strict=True))
    expected = Rotation.from_euler("xyz", post, degrees=True).inv()
    for axis in order:
        expected = Rotation.from_euler(axis, angles[axis]) * expected
    expected = Rotation.from_euler("xyz", pre, degrees=True) * expected
    assert (Rotation.from_quat(motion.local_rotations[3, joint]) * expected.inv()).magnitude() < 1e-5
    translation = original.skeleton.offsets[joint] + (pivot - expected.apply(pivot)) / 100
    np.testing.assert_allclose(motion.translations[joint][3], translation, atol=1e-6)
    (edit := motion.select_frames(4, 15)).save(tmp_path / "edit.fbx")
    np.testing.assert_allclose(Motion.load(tmp_path / "edit.fbx").joints, edit.joints, atol=1e-5)


def test_stated_axes_are_applied(template, tmp_path):
    container = Container.parse(template)
    append_properties(container.root.get_child("GlobalSettings"), UpAxis=2, FrontAxis=1, FrontAxisSign=-1)
    expected = bodies.make_walk(1).joints[..., [0, 2, 1]] * (1, 1, -1)
    np.testing.assert_allclose(load_container(container, tmp_path).joints, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "formula"), [(0x2, np.floor), (0x4, lambda time: time), (0x408, lambda time: time**3)]
)
def test_curve_interpolation_follows_key_flags(template, tmp_path, flags, formula):
    container = Container.parse(template)
    table = ObjectTable(container.root)
    sources = table.list_sources(table.list_objects("Model")[0].id, "AnimationCurveNode")
    curve_node = next(item for item, name in sources if name == "Lcl Translation")
    curve = table.list_sources(curve_node.id, "AnimationCurve")[0][0].record
    duration = 19 / 20
    curve.children = [
        Record.create("KeyTime", "l", [0, round(duration * 46_186_158_000)]),
        Record.create("KeyValueFloat", "f", [0, 100]),
        Record.create("KeyAttrFlags", "i", [flags]),
        Record.create("KeyAttrDataFloat", "f", [0, 300 / duration, 0, 0]),
        Record.create("KeyAttrRefCount", "i", [2]),
    ]
    positions = load_container(container, tmp_path).joints[:, 0, 0]
    np.testing.assert_allclose(positions, formula(np.linspace(0, 1, 20)), atol=1e-5)


def test_euler_curves_are_continuous_through_full_turns(tmp_path):
    bodies.make_walk(4, turn=180).save(tmp_path / "a.fbx")
    curves = ObjectTable(Container.parse((tmp_path / "a.fbx").read_bytes()).root).list_objects("AnimationCurve")
    assert max(np.abs(np.diff(curve.record.get_child("KeyValueFloat").decode()[0])).max() for curve in curves) < 45


def test_autodesk_files_serialize_byte_for_byte(shared):
    for name in ("Rocketbox_walk_animation.fbx", "Rocketbox_Female_Adult_01.fbx"):
        data = (shared / "samples/characters" / name).read_bytes()
        assert Container.parse(data).serialize() == data


def test_ascii_and_truncated_files_are_refused(template, tmp_path):
    for data, cause in [(b"; FBX 7.4\nFBXHeaderExtension: {}", "ASCII FBX"), (template[:9000], "truncated")]:
        (tmp_path / "a.fbx").write_bytes(data)
        with pytest.raises(MogicError, match=cause):
            Motion.load(tmp_path / "a.fbx")


@pytest.mark.filterwarnings("ignore::mogic.errors.MogicWarning", "error::RuntimeWarning")
def test_fuzzed_records_load_or_raise_one_line_error(template, tmp_path, seeds=range(50)):
    def list_records(record):
        return [record] * bool(record.payload) + [item for child in record.children for item in list_records(child)]

    messages = []
    for seed in seeds:
        generator = random.Random(seed)
        container = Container.parse(template)
        for record in generator.sample(list_records(container.root), 3):
            payload = bytearray(record.payload)
            payload[generator.randrange(len(payload))] = generator.randrange(256)
            record.payload = bytes(payload)
        try:
            load_container(container, tmp_path)
        except MogicError as error:
            messages.append(str(error))
    assert len(messages) > 10
    assert all("input.fbx: " in message and "\n" not in message for message in messages)


@pytest.mark.skipif(sys.platform == "win32", reason="the mock Blender is a script with a shebang")
@pytest.mark.parametrize(
    ("version", "cause"), [((3, 4, 1), r"Blender 4\.2 or later .* 3\.4\.1$"), ((5, 0, 0), "Error: Bad glTF$")]
)
def test_blender_failure_names_cause(tmp_path, monkeypatch, version, cause):
    (blender := tmp_path / "blender").write_text(f"""#!{sys.executable}
import runpy, sys, traceback, unittest.mock
bpy = sys.modules["bpy"] = unittest.mock.Mock()
bpy.app.version = {version}
bpy.app.version_string = ".".join(map(str, {version}))
bpy.ops.import_scene.gltf.side_effect = RuntimeError("Error: Bad glTF\\nLocation: ops.py:109\\n")
try:
    runpy.run_path(sys.argv[sys.argv.index("--python") + 1], run_name="__main__")
except RuntimeError:
    traceback.print_exc()
    sys.exit("Error: script failed, file: 'blender_script.py', exiting.")
""")
    blender.chmod(0o755)
    monkeypatch.setenv("MOGIC_BLENDER", str(blender))
    bodies.make_standing_motion(0.1).save(character := tmp_path / "character.glb")
    with pytest.warns(match="other animations"), pytest.raises(MogicError, match=cause):
        bodies.make_walk(1).save(tmp_path / "a.fbx", character=character)
