"""Runs in a Python with bpy. Installs the extension, runs scenarios, and reports each one's traceback or null.

Usage: CONFIG REPORT SCENARIO... tests/test_blender_extension.py writes CONFIG, a JSON object.
"""

import json
import math
import os
import random
import sys
import time
import traceback
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import bpy
import numpy as np
from mathutils import Matrix, Vector

MODULE = "bl_ext.user_default.mogic"
CONFIG = json.loads(Path(sys.argv[1]).read_text())
DIRECTORY = Path(sys.argv[1]).parent
LIMB_JOINTS = [1, 2, 4, 5, 7, 8, 10, 11, 16, 17, 18, 19, 20, 21]
LIMB_BONES = [CONFIG["names"][joint] for joint in LIMB_JOINTS]
ROTATION_MODES = ["QUATERNION", "XYZ", "ZXY", "AXIS_ANGLE"]
MIXAMO_MATRIX = Matrix.Rotation(math.pi / 2, 4, "X") @ Matrix.Scale(0.01, 4)
ORIGIN = (3, -2, 0.5)


def to_z_up(points):
    return np.asarray(points)[..., [0, 2, 1]] * (1, -1, 1)


def get_preferences():
    return bpy.context.preferences.addons[MODULE].preferences


def reset_scene():
    bpy.data.batch_remove([*bpy.data.objects, *bpy.data.actions])
    scene = bpy.context.scene
    scene.render.fps = 30
    scene.render.fps_base = 1.001
    scene.frame_start = 5
    scene.unit_settings.scale_length = 1
    for name in scene.mogic.bl_rna.properties.keys()[2:]:
        scene.mogic.property_unset(name)
    scene.mogic.prompt = "a person walks"
    scene.mogic.seconds = 2
    scene.mogic.use_random_seed = False
    get_preferences().executable = CONFIG["stub_command"]
    return scene


def link_object(name, data=None, location=(0, 0, 0)):
    item = bpy.data.objects.new(name, data)
    item.location = location
    bpy.context.scene.collection.objects.link(item)
    return item


def create_armature(matrix=MIXAMO_MATRIX, yaw_degrees=0, size=1):
    """Return a humanoid that stands at ORIGIN under the object transform `matrix`, with random bone axes."""
    rng = random.Random(0)
    armature = link_object("Hero", bpy.data.armatures.new("Hero"))
    bpy.context.view_layer.objects.active = armature
    bpy.ops.object.mode_set(mode="EDIT")
    positions = [*to_z_up(CONFIG["rest_positions"]), (0.8, 0, 1.4), (0, 0, 0)]
    names = [*CONFIG["names"], 'Finger "1"', "Root"]
    bones = [armature.data.edit_bones.new(name) for name in names]
    for bone, position, parent in zip(bones, positions, [23, *CONFIG["parents"][1:], 20, None], strict=True):
        bone.head = matrix.inverted() @ (size * Vector(position))
        bone.tail = bone.head + Vector([rng.uniform(-0.1, 0.1) for _ in range(3)]) / matrix.median_scale
        bone.roll = rng.uniform(-3, 3)
        bone.parent = None if parent is None else bones[parent]
    bones[4].tail = bones[7].head
    bones[7].use_connect = True
    bones[15].use_inherit_rotation = False
    bones[0].use_local_location = False
    bpy.ops.object.mode_set(mode="OBJECT")
    for index, name in enumerate(names):
        armature.pose.bones[name].rotation_mode = ROTATION_MODES[(index + 1) % len(ROTATION_MODES)]
    armature.matrix_world = Matrix.Translation(ORIGIN) @ Matrix.Rotation(math.radians(yaw_degrees), 4, "Z") @ matrix
    return armature


def create_curve(points):
    data = bpy.data.curves.new("Path", "CURVE")
    data.bevel_depth = 0.05
    spline = data.splines.new("POLY")
    spline.points.add(len(points) - 1)
    for point, position in zip(spline.points, points, strict=True):
        point.co = (*position, 1)
    return link_object("Path", data, ORIGIN)


def add_target(joint, frame, offset, hold_frames=0):
    bpy.ops.mogic.add_target()
    target = bpy.context.scene.mogic.targets[-1]
    target.object = link_object("Target", location=np.add(ORIGIN, offset))
    target.joint = joint
    target.frame = frame
    target.hold_frames = hold_frames


def sample_matrices(armature, frames, names=None):
    """Return the world matrices (frames, bones, 4, 4) as Blender evaluates them."""
    matrices = []
    for frame in frames:
        bpy.context.scene.frame_set(math.floor(frame), subframe=frame % 1)
        bones = [armature.pose.bones[name] for name in names] if names else armature.pose.bones
        matrices.append([np.array(armature.matrix_world @ bone.matrix) for bone in bones])
    return np.array(matrices)


def sample_positions(armature, frames, names=LIMB_BONES):
    return sample_matrices(armature, frames, names)[..., :3, 3] - ORIGIN


def read_last_call():
    return json.loads((DIRECTORY / "last_call.json").read_text())


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def assert_matches_clip(armature, start_frame, joints):
    expected = to_z_up(joints)[:, LIMB_JOINTS]
    assert_close(sample_positions(armature, range(start_frame, start_frame + len(joints))), expected, 1e-3)


@contextmanager
def expect_error(text):
    """Expect an error report that contains `text`, and no new action."""
    action_count = len(bpy.data.actions)
    try:
        yield
    except RuntimeError as error:
        assert text in str(error) and "Traceback" not in str(error), str(error)
    else:
        raise AssertionError(f"no error with {text!r}")
    assert len(bpy.data.actions) == action_count


def regenerate(start_frame, end_frame):
    bpy.context.scene.mogic.start_frame = start_frame
    bpy.context.scene.mogic.end_frame = end_frame
    assert bpy.ops.mogic.regenerate("EXEC_DEFAULT", True) == {"FINISHED"}


def list_fcurves(armature):
    return sys.modules[f"{MODULE}.actions"].list_fcurves(armature)


def generation_is_independent_of_object_transform_and_bone_axes(scene):
    scene.mogic.prompt = '--force "; $(walk) é'
    for matrix, yaw_degrees in [(MIXAMO_MATRIX, 70), (Matrix.Scale(3, 4), -150)]:
        armature = create_armature(matrix, yaw_degrees)
        assert bpy.ops.mogic.generate() == {"FINISHED"}
        expected = to_z_up(CONFIG["walk_joints"]) @ np.array(Matrix.Rotation(math.radians(yaw_degrees), 3, "Z")).T
        assert tuple(armature.animation_data.action.frame_range) == (5, 4 + len(expected))
        assert_close(sample_positions(armature, range(5, 5 + len(expected))), expected[:, LIMB_JOINTS], 0.01)
        # The walk turns by 300 degrees, so a sign flip or an Euler wrap would show between two frames.
        subframes = sample_positions(armature, np.arange(5.5, 4 + len(expected)))
        assert_close(subframes, (expected[1:] + expected[:-1])[:, LIMB_JOINTS] / 2, 0.05)
    assert read_last_call()["source"] == scene.mogic.prompt


def mirrored_and_stretched_armature_stays_on_floor(scene):
    armature = create_armature(Matrix())
    armature.scale = (-1, 1.3, 2)
    scene.unit_settings.scale_length = 0.001
    bpy.ops.mogic.generate()
    expected = to_z_up(CONFIG["walk_joints"])[:, LIMB_JOINTS] * (-1, 1.3, 2)
    assert_close(sample_positions(armature, range(5, 5 + len(expected))), expected, 0.02)


def regeneration_keeps_sparse_keys_and_object_motion(scene):
    armature = create_armature()
    rng = random.Random(1)
    for frame in (1, 12, 41, 60):
        for name in CONFIG["names"][1:]:
            bone = armature.pose.bones[name]
            bone.matrix_basis = Matrix.Rotation(rng.uniform(-0.4, 0.4), 4, rng.choice("XYZ"))
            property_name = {"QUATERNION": "quaternion", "AXIS_ANGLE": "axis_angle"}.get(bone.rotation_mode, "euler")
            bone.keyframe_insert(f"rotation_{property_name}", frame=frame)
        armature.location.y = ORIGIN[1] - (frame - 1) / 60
        armature.keyframe_insert("location", frame=frame)
    for fcurve in list_fcurves(armature)[::3]:
        fcurve.keyframe_points[1].interpolation = rng.choice(["LINEAR", "CONSTANT", "BOUNCE"])
    original = armature.animation_data.action
    outside = [*range(-3, 20), *range(36, 65), 5.5, 50.25]
    expected = sample_matrices(armature, outside)
    expected_inside = sample_matrices(armature, range(20, 36))
    scene.frame_set(1)
    regenerate(20, 35)
    call = read_last_call()
    assert call["generated_indices"] == list(range(19, 35))
    assert_close(sample_matrices(armature, outside), expected, 2e-5)
    assert_matches_clip(armature, 1, call["output_joints"])
    assert np.abs(sample_matrices(armature, range(20, 36)) - expected_inside).max() > 0.1

    assert armature.animation_data.action != original and original.use_fake_user
    armature.animation_data.action = original
    for bone in armature.pose.bones:  # Blender does not reset the channels that an action has no keys for.
        bone.matrix_basis = Matrix()
    assert_close(sample_matrices(armature, range(20, 36)), expected_inside, 2e-5)
    assert_matches_clip(armature, 1, call["input_joints"])

    scene.frame_set(1)
    regenerate(50, 80)
    assert tuple(armature.animation_data.action.frame_range) == (1, 80)
    assert_matches_clip(armature, 1, read_last_call()["output_joints"])


def path_and_targets_are_converted_to_clip_space(scene):
    create_armature(yaw_degrees=90)
    scene.mogic.seconds = 0
    scene.mogic.speed = 2
    scene.mogic.path = create_curve([(0, 0, 0), (0, 0, 1), (0, -1, 0), (1, -1, 0)])
    scene.mogic.path.scale = (2, 2, 2)
    add_target("left_wrist", 65, (2, -2.5, 1.25), hold_frames=30)
    bpy.ops.mogic.generate()
    target, path = read_last_call()["constraints"]
    assert_close(path["points"], [(0, 0), (0, 2), (2, 2)], 1e-5)
    assert_close(path["times"], [0, 1, 2], 1e-5)
    assert target["joint"] == "left_wrist"
    assert_close([target["time"], target["end_time"], *target["position"]], [2.002, 3.003, 2, 1.25, 2.5], 1e-5)

    scene.mogic.path = None
    bpy.ops.mogic.generate()
    _, start = read_last_call()["constraints"]
    assert_close([start["time"], start["heading_degrees"]], [0, 90], 0.01)


def failures_are_reported_and_create_no_action(scene):
    armature = create_armature()
    with expect_error("has no action"):
        regenerate(1, 2)
    armature.keyframe_insert("location", frame=1)
    armature.keyframe_insert("location", frame=30)
    for frames, text in [((9, 8), "ends before"), ((40, 50), "must overlap"), ((0, 30), "whole action")]:
        with expect_error(text):
            regenerate(*frames)
    armature.pose.bones[LIMB_BONES[2]].constraints.new("IK")
    with expect_error("would override"):
        bpy.ops.mogic.generate()
    for prompt, text in [(" ", "prompt is empty"), ("fail", "Error: the prompt is invalid")]:
        scene.mogic.prompt = prompt
        with expect_error(text):
            bpy.ops.mogic.generate()
    add_target("head", 500, (0, 0, 1))
    with expect_error("outside the generated frames"):
        bpy.ops.mogic.generate()
    get_preferences().executable = str(DIRECTORY / "missing")
    with expect_error("Cannot find the command"):
        bpy.ops.mogic.generate()


def modal_operator_passes_events_through_and_cancels(scene):
    """bpy has no event loop, so this calls the operator's methods with a stub window manager."""
    operators = sys.modules[f"{MODULE}.operators"]
    armature = create_armature()
    timers = []
    window_manager = SimpleNamespace(
        event_timer_add=lambda *_, **__: timers.append(None),
        event_timer_remove=timers.remove,
        modal_handler_add=lambda _: None,
        windows=[],
    )
    names = ("scene", "object", "view_layer", "preferences", "mode", "window")
    context = SimpleNamespace(window_manager=window_manager, **{name: getattr(bpy.context, name) for name in names})
    methods = {name: getattr(operators.Generate, name) for name in ("invoke", "modal", "cancel", "_advance_job")}
    operator = type("Stub", (), {**methods, "create_task": operators.Generate.create_task, "report": print})()
    timer_event = SimpleNamespace(type="TIMER", value="NOTHING")

    scene.mogic.prompt = "hang"
    for event in (SimpleNamespace(type="ESC", value="PRESS"), timer_event):
        assert operator.invoke(context, None) == {"RUNNING_MODAL"}
        job = operators._active_job
        assert operator.modal(context, timer_event) == {"PASS_THROUGH"}
        assert not bpy.ops.mogic.generate.poll()
        if event is timer_event:
            bpy.ops.mogic.cancel()
        assert operator.modal(context, event) == {"CANCELLED"}
        assert not (job._process.is_running() or Path(job._directory.name).exists() or timers or bpy.data.actions)

    scene.mogic.prompt = "a person walks"
    operator.invoke(context, None)
    armature.name = "Renamed"
    while (result := operator.modal(context, timer_event)) == {"PASS_THROUGH"}:
        time.sleep(0.1)
    assert result == {"FINISHED"} and not timers
    assert armature.animation_data.action.name == "a person walks"


def model_generates_regenerates_and_undoes(scene):
    bpy.ops.import_scene.gltf(filepath=CONFIG["character"], disable_bone_shape=True)
    name = next(item.name for item in scene.objects if item.type == "ARMATURE")
    armature = bpy.context.view_layer.objects.active = bpy.data.objects[name]
    imported_name = armature.animation_data.action.name
    get_preferences().executable = CONFIG["command"]
    scene.mogic.prompt = "a person walks forward"
    scene.mogic.seconds = 3
    bpy.ops.ed.undo_push(message="Import")
    bpy.ops.mogic.generate("EXEC_DEFAULT", True)
    frames = np.arange(5, 94)
    generated = sample_matrices(armature, frames)
    assert (generated[0, :, 1, 3] - generated[-1, :, 1, 3]).mean() > 1, "the character faces -Y"
    assert -0.02 < np.median(generated[..., 2, 3].min(axis=1)) < 0.08

    scene.mogic.prompt = "a person waves"
    regenerate(30, 70)
    edited = sample_matrices(armature, frames)
    inside = (frames >= 30) & (frames <= 70)
    assert_close(edited[~inside], generated[~inside], 1e-6)
    assert np.abs(edited - generated)[inside].max() > 0.1

    bpy.ops.ed.undo()
    assert_close(sample_matrices(bpy.data.objects[name], frames), generated, 1e-6)
    bpy.ops.ed.undo()
    assert bpy.data.objects[name].animation_data.action.name == imported_name
    assert "a person walks forward" not in bpy.data.actions


def model_meets_constraints_on_small_rig(scene):
    armature = create_armature(yaw_degrees=90, size=0.7)
    get_preferences().executable = CONFIG["command"]
    scene.mogic.seconds = 0
    scene.mogic.speed = 0.8
    scene.mogic.path = create_curve([(0, 0, 0), (1, 0, 0), (2, 1, 0)])
    add_target("right_wrist", 115, (2.25, 1.05, 0.75))
    bpy.ops.mogic.generate()
    assert_close(sample_positions(armature, [115])[0, -1], (2.25, 1.05, 0.75), 0.02)
    assert_close(sample_positions(armature, [5, 96], CONFIG["names"][:1])[:, 0, :2], [(0, 0), (2, 1)], 0.15)

    scene.mogic.path = None
    scene.mogic.targets.clear()
    scene.mogic.seconds = 2
    scene.mogic.prompt = "a person walks forward"
    scene.mogic.loop = True
    bpy.ops.mogic.generate()
    first, last = sample_positions(armature, armature.animation_data.action.frame_range)
    assert_close(last - first, np.broadcast_to((1.6, 0, 0), first.shape), 0.05)


if __name__ == "__main__":
    os.environ["MOGIC_STUB_DIRECTORY"] = str(DIRECTORY)
    bpy.ops.extensions.package_install_files(filepath=CONFIG["archive"], repo="user_default", enable_on_install=True)
    report = {}
    for scenario in sys.argv[3:]:
        try:
            report[scenario] = globals()[scenario](reset_scene())
        except Exception:
            report[scenario] = traceback.format_exc()
        Path(sys.argv[2]).write_text(json.dumps(report))
    bpy.ops.preferences.addon_disable(module=MODULE)
