"""The Blender extension. `python3 run.py test-tools` runs the scenarios of tools/extension_scenarios.py in bpy."""

import ast
import json
import os
import subprocess
import sys
import tomllib
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

import bodies
from mogic.animation import STANDARD_SKELETON
from mogic.animation.binding import bind_humanoid
from mogic.animation.retargeting import retarget
from mogic.cli.blender_extension import blender_extension
from mogic.io.export import BONE_NAMES

TESTS = Path(__file__).parent
SCENARIOS = [
    "generation_is_independent_of_object_transform_and_bone_axes",
    "mirrored_and_stretched_armature_stays_on_floor",
    "regeneration_keeps_sparse_keys_and_object_motion",
    "path_and_targets_are_converted_to_clip_space",
    "failures_are_reported_and_create_no_action",
    "modal_operator_passes_events_through_and_cancels",
    "model_generates_regenerates_and_undoes",
    "model_meets_constraints_on_small_rig",
]
requires_blender = pytest.mark.skipif(
    "MOGIC_TEST_TOOLS" not in os.environ or os.name == "nt", reason="run by `python3 run.py test-tools`, on POSIX"
)


def test_archive_has_manifest_with_package_version(cli):
    assert cli("blender-extension").code == 0
    with zipfile.ZipFile("mogic.zip") as archive:
        manifest = tomllib.loads(archive.read("blender_manifest.toml").decode())
        assert "__init__.py" in archive.namelist()
    assert manifest["version"] == tomllib.loads((TESTS.parent / "pyproject.toml").read_text())["project"]["version"]


def test_archive_imports_only_modules_of_blender(cli):
    cli("blender-extension", "-o", "extension.zip")
    with zipfile.ZipFile("extension.zip") as archive:
        sources = [archive.read(name) for name in archive.namelist() if name.endswith(".py")]
    nodes = [node for source in sources for node in ast.walk(ast.parse(source, feature_version=(3, 11)))]
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.level == 0}
    assert {module.partition(".")[0] for module in modules} - sys.stdlib_module_names == {"bpy", "mathutils"}


def test_command_refuses_existing_file_and_other_suffix(cli):
    Path("mogic.zip").write_text("user data")
    assert "already exists" in cli("blender-extension").err
    assert Path("mogic.zip").read_text() == "user data"
    assert "is a .zip file" in cli("blender-extension", "-o", "mogic.py").err
    assert cli("blender-extension", "--force").code == 0
    assert zipfile.is_zipfile("mogic.zip")


def write_launcher(path, module):
    """Write an executable that runs `module` in this environment, and return its path."""
    search_path = [str(TESTS), str(TESTS / "tools")]
    code = f"import runpy, sys\nsys.path += {search_path!r}\nrunpy.run_module({module!r}, run_name='__main__')"
    path.write_text(f"#!{sys.executable}\n{code}\n")
    path.chmod(0o755)
    return path


def run_in_blender(directory, *arguments):
    """Run bpy's Python with `arguments`, and with its user preferences and extensions in `directory`."""
    environment = os.environ | {"BLENDER_USER_RESOURCES": str(directory)}
    command = [os.environ["MOGIC_BLENDER"], "-I", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    blender_extension(path := tmp_path_factory.mktemp("extension") / "mogic.zip")
    return path


@pytest.fixture(scope="module")
def tracebacks(archive, request):
    """The selected scenarios' tracebacks, from one Blender process. None is a pass."""
    directory = archive.parent
    binding = bind_humanoid(STANDARD_SKELETON)
    rest_positions = STANDARD_SKELETON.rest_positions
    walk = retarget(bodies.make_walk(2, turn=150), STANDARD_SKELETON)
    replace(bodies.make_standing_motion(0.2), text="idle").save(directory / "character.glb", names="mixamo")
    config = {
        "archive": archive,
        "command": write_launcher(directory / "mogic", "mogic"),
        "stub_command": write_launcher(directory / "stub", "stub_mogic"),
        "character": directory / "character.glb",
        "names": BONE_NAMES["mixamo"],
        "parents": STANDARD_SKELETON.parents,
        "rest_positions": (rest_positions + (0, binding.toe_height - rest_positions[:, 1].min(), 0)).tolist(),
        "walk_joints": walk.resample(30 / 1.001).joints.tolist(),
    }
    (directory / "config.json").write_text(json.dumps(config, default=str))
    selected = [
        item.callspec.params["scenario"]
        for item in request.session.items
        if item.originalname == "test_scenario" and not any(mark.args[0] for mark in item.iter_markers("skipif"))
    ]
    script = TESTS / "tools/extension_scenarios.py"
    run_in_blender(directory, script, directory / "config.json", directory / "report.json", *selected)
    return json.loads((directory / "report.json").read_text())


@requires_blender
def test_blender_validates_archive(archive):
    (validator,) = Path(os.environ["MOGIC_BLENDER"]).parents[1].glob("lib/*/*/bpy/*/*/*/bl_pkg/cli/blender_ext.py")
    run_in_blender(archive.parent, validator, "validate", archive)


@requires_blender
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(scenario, tracebacks):
    assert tracebacks[scenario] is None, tracebacks[scenario]
