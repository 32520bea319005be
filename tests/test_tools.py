"""Exported files in real Blender, three.js and Khronos's validator. `python3 run.py test-tools` runs these.

Each test imports all of its files in one Blender process. With `--basetemp DIRECTORY`, the renders stay there.
"""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bodies
import glb
from mogic import MoGIC, Motion
from mogic.animation.editing import replace_frames
from mogic.animation.geometry import normalize
from mogic.io.export import BONE_NAMES, Export, WriteOptions
from mogic.io.scene.writer import write_animations
from mogic.movesets import build_move_set

pytestmark = [
    pytest.mark.skipif("MOGIC_TEST_TOOLS" not in os.environ, reason="run by `python3 run.py test-tools`"),
    pytest.mark.filterwarnings("ignore::mogic.errors.MogicWarning"),
]
TOOLS = Path(__file__).with_name("tools")
ARM_BONES = {
    "mixamo": ("mixamorig:LeftArm", "mixamorig:LeftForeArm", "mixamorig:LeftHand"),
    "game_engine": ("upperarm_l", "lowerarm_l", "hand_l"),
    "default": ("upperarm01.L", "lowerarm01.L", "wrist.L"),
}


@pytest.fixture(scope="module")
def motion():
    return MoGIC.from_pretrained(device="cpu").generate("a person walks and turns left", seconds=2, seed=0)


def run_bpy_script(script, *arguments):
    command = [os.environ["MOGIC_BLENDER"], "-I", TOOLS / script, *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def inspect_in_blender(jobs, directory, render=False):
    (directory / "jobs.json").write_text(json.dumps(jobs, default=str))
    images = [directory / "render.png"] * render
    run_bpy_script("inspect_in_blender.py", directory / "jobs.json", directory / "report.json", *images)
    return json.loads((directory / "report.json").read_text())


def extract_animation(path, name, directory):
    """Return a copy of a GLB with only the animation `name`, since Blender imports each one slowly."""
    if name is None:
        return path
    content, binary = glb.load_glb(path)
    content["animations"] = [animation for animation in content["animations"] if animation.get("name") == name]
    return glb.save_glb(directory / f"extracted-{path.name}", content, binary)


def get_matrices(report, names):
    return np.stack([report["matrices"][name] for name in names], axis=1)


def validate_gltf(paths):
    paths = [path for path in paths if path.suffix in (".glb", ".gltf", ".vrma")]
    return json.loads(subprocess.run(["node", TOOLS / "validate.js", *paths], check=True, capture_output=True).stdout)


def list_errors(paths):
    return [message for issues in validate_gltf(paths) for message in issues["messages"] if message["severity"] == 0]


def test_blender_reproduces_mannequin_joints(motion, tmp_path):
    jobs = []
    for suffix in (".bvh", ".glb", ".gltf", ".fbx"):
        # The glTF and FBX importers stretch time by up to 0.2% at a fractional rate.
        for fps, names, root in [(20, "smpl", "hips"), (29.97 if suffix == ".bvh" else 30, "mixamo", "bone")]:
            motion.save(path := tmp_path / f"{names}{suffix}", fps=fps, names=names, root=root)
            jobs.append({"path": path, "fps": fps})
    motion.save(tmp_path / "motion.vrma")
    for job, report in zip(jobs, inspect_in_blender(jobs, tmp_path), strict=True):
        joints = get_matrices(report, BONE_NAMES[job["path"].stem])[..., :3, 3]
        errors = np.linalg.norm(joints - motion.resample(job["fps"]).joints, axis=-1)
        assert errors.max() < 0.005, job
        if job["path"].suffix != ".bvh":
            assert sorted(report["materials"]) == ["Joints", "Shell"]
            assert -0.03 < np.median(report["lowest_heights"]) < 0.03
    assert [issues["messages"] for issues in validate_gltf(job["path"] for job in jobs)] == [[]] * 4
    assert list_errors([tmp_path / "motion.vrma"]) == []


def test_blender_imports_every_named_animation(motion, tmp_path):
    exports = {"Walk": Export(motion, WriteOptions()), "Idle": Export(bodies.make_standing_motion(1), WriteOptions())}
    jobs = [{"path": tmp_path / name, "fps": 20} for name in ("set.glb", "set.fbx")]
    for job in jobs:
        write_animations(exports, job["path"])
    for report in inspect_in_blender(jobs, tmp_path):
        assert sorted(name for action in report["actions"] for name in exports if name in action) == ["Idle", "Walk"]
    assert list_errors([tmp_path / "set.glb"]) == []


def test_three_js_plays_and_blends_example_move_set(tmp_path):
    browser = os.environ.get("MOGIC_CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("needs chromium on PATH, or its path in MOGIC_CHROMIUM")
    path = tmp_path / "set.glb"
    clips = build_move_set(TOOLS.parents[1] / "examples/third-person.toml", path, device="cpu").clips
    assert list_errors([path]) == []
    command = ["node", TOOLS / "play_in_three.js", browser, path, tmp_path / "render.png", "walk", "run"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    columns = [report["boneNames"].index(name) for name in BONE_NAMES["smpl"]]
    assert list(report["clips"]) == list(clips)
    for name, clip in clips.items():
        positions = np.array(report["clips"][name])[:, columns]
        np.testing.assert_allclose(positions, clip.close_loop().joints, atol=0.001, err_msg=name)
    blended = np.array(report["blend"])[:, columns]
    travel = np.mean([clips[name].cycle for name in ("walk", "run")], axis=0)
    np.testing.assert_allclose(blended[-1] - blended[0], np.tile([travel[0], 0, travel[1]], (22, 1)), atol=0.001)
    # Gaits in opposite phases would cancel, and the feet would hardly separate.
    step_lengths = [
        np.ptp(joints[:, 7, 2] - joints[:, 8, 2]) for joints in (blended, clips["walk"].joints, clips["run"].joints)
    ]
    assert step_lengths[0] > 0.85 * np.mean(step_lengths[1:])
    assert blended[..., 1].min() > -0.04
    assert report["coveredPixelRatio"] > 0.02


def test_makehuman_body_moves_and_keeps_material(motion, tmp_path):
    cases = [("mixamo", ".glb", ".glb"), ("default", ".glb", ".fbx"), ("game_engine", ".fbx", ".glb")]
    paths = [tmp_path / f"{rig}-animated{suffix}" for rig, _, suffix in cases]
    for (rig, source_suffix, _), path in zip(cases, paths, strict=True):
        run_bpy_script("make_character.py", rig, character := tmp_path / f"{rig}{source_suffix}")
        motion.save(path, character=character, root="hips" if rig == "mixamo" else "bone")
    reports = inspect_in_blender([{"path": path, "fps": motion.fps} for path in paths], tmp_path, render=True)
    expected = normalize(np.diff(motion.joints[:, [16, 18, 20]], axis=1))
    for (rig, _, _), report in zip(cases, reports, strict=True):
        arm = get_matrices(report, ARM_BONES[rig])[..., :3, 3]
        np.testing.assert_allclose(normalize(np.diff(arm, axis=1)), expected, atol=0.02)
        assert report["materials"] == ["Cloth"]
        assert abs(np.median(report["lowest_heights"])) < 0.03
    assert reports[0]["image_count"] == 1
    assert glb.load_glb(paths[0])[1].startswith(glb.load_glb(tmp_path / "mixamo.glb")[1])
    assert list_errors(paths) == []


def test_sample_characters_walk_intact_on_floor(motion, shared, tmp_path):
    cases = {
        "100Avatars_Jimmy.vrm": (".glb", "bone"),
        "CesiumMan.glb": (".glb", "bone"),
        "KayKit_Knight.glb": (".glb", "bone"),
        "Quaternius_mannequin_Rigify.glb": (".glb", "hips"),
        "Rocketbox_Female_Adult_01.fbx": (".fbx", "bone"),
    }
    jobs = []
    for name, (suffix, root) in cases.items():
        path = tmp_path / f"{name}{suffix}"
        replace(motion, text="walk").save(path, character=shared / "samples/characters" / name, root=root)
        jobs.append(
            {"path": extract_animation(path, "walk" if suffix == ".glb" else None, tmp_path), "fps": motion.fps}
        )
    for job, report in zip(jobs, inspect_in_blender(jobs, tmp_path, render=True), strict=True):
        extents = np.array(report["mesh_extents"])
        assert abs(np.median(report["lowest_heights"])) < 0.03, job
        assert (extents[:, :2].max(axis=1) < 0.8 * extents[:, 2]).all(), job  # A torn mesh stretches along the path.
    assert list_errors(job["path"] for job in jobs) == []


@pytest.mark.parametrize(
    ("name", "animation"),
    [
        ("CesiumMan.glb", None),
        ("KayKit_Knight.glb", "Walking_A"),
        ("Quaternius_mannequin_Rigify.glb", "Dance_Loop"),
        ("Rocketbox_walk_animation.fbx", None),
    ],
)
def test_round_trip_and_span_edit_keep_other_frames(shared, tmp_path, name, animation):
    source = shared / "samples/characters" / name
    clip = Motion.load(source, animation=animation)
    mask = np.zeros(len(clip), bool)
    mask[10:20] = True
    generated = Motion(clip.joints + np.float32([0.05, 0, 0]), clip.fps)
    paths = [source, tmp_path / f"copy{source.suffix}", tmp_path / f"edit{source.suffix}"]
    clip.save(paths[1])
    replace_frames(clip, generated, mask).save(paths[2])
    jobs = [{"path": extract_animation(path, animation, tmp_path), "fps": clip.fps} for path in paths]
    reports = inspect_in_blender(jobs, tmp_path)
    original, copy, edit = (get_matrices(report, reports[0]["matrices"]) for report in reports)
    for actual, expected in [(copy, original), (edit[~mask], original[~mask])]:
        distance = np.linalg.norm((actual - expected)[..., :3, 3], axis=-1).max()
        difference = actual[..., :3, :3] @ np.linalg.inv(expected[..., :3, :3])
        degrees = np.degrees(Rotation.from_matrix(difference.reshape(-1, 3, 3)).magnitude().max())
        print(f"{name}: {1000 * distance:.4f} mm, {degrees:.4f} degrees")
        assert distance < 1e-4
        assert degrees < 0.01
    assert np.abs(edit - original)[mask][..., :3, 3].max() > 0.02
    assert list_errors(paths[1:]) == []
