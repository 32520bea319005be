"""run.py on a stand-in project with an in-tree build backend and no dependencies, so no index is needed."""

import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses shell scripts and process groups")
RUN_SCRIPT = Path(__file__).parents[1] / "run.py"
CURRENT_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
import os, pathlib, time, zipfile

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    with open("builds.log", "a") as log:
        log.write("build\\n")
    time.sleep(float(os.environ.get("BUILD_DELAY", 0)))
    assert "BUILD_FAILS" not in os.environ
    name = "mogic-1-py3-none-any.whl"
    with zipfile.ZipFile(pathlib.Path(wheel_directory, name), "w") as wheel:
        wheel.writestr("mogic.py", "import sys; print(*sys.argv[1:])")
        wheel.writestr("mogic-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: mogic\\nVersion: 1\\n")
        wheel.writestr("mogic-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("mogic-1.dist-info/RECORD", "")
    return name

build_wheel = build_editable
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    directory = tmp_path / "stand-in project"
    directory.mkdir()
    shutil.copy(RUN_SCRIPT, directory)
    (directory / "pyproject.toml").write_text(PYPROJECT)
    (directory / "backend.py").write_text(BACKEND)
    (directory / ".python-version").write_text(f"{CURRENT_VERSION}\n")
    for name in ("MOGIC_VENV", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    return directory


def start_script(project, arguments=("hello",), **variables):
    return subprocess.Popen(
        [sys.executable, project / "run.py", *arguments],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def assert_success(process):
    stdout, stderr = process.communicate(timeout=300)
    assert (process.returncode, stdout) == (0, "hello\n"), stderr
    return stderr


def assert_failure(process, message):
    _, stderr = process.communicate(timeout=300)
    assert process.returncode == 1 and message in stderr, stderr


def write_executable(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def create_old_environment(directory):
    write_executable(directory / "bin/python", "echo 3.11")
    (directory / "pyvenv.cfg").touch()


def test_concurrent_first_runs_install_once_and_a_failed_update_keeps_the_environment(project):
    processes = [start_script(project), start_script(project)]
    assert "".join(map(assert_success, processes)).count("Installing packages, step 1") == 1
    assert assert_success(start_script(project)) == ""

    (project / "pyproject.toml").write_text(PYPROJECT + "# Changed.\n")
    assert_failure(start_script(project, BUILD_FAILS="1"), "The set-up failed")
    (project / "pyproject.toml").write_text(PYPROJECT)
    assert assert_success(start_script(project)) == ""

    for arguments, installs in [(["studio"], True), (["install", "train"], True), (["studio"], False)]:
        process = start_script(project, arguments)
        assert ("Installing packages" in process.communicate(timeout=300)[1], process.returncode) == (installs, 0)
    assert assert_success(start_script(project)) == ""
    assert_failure(start_script(project, ["install", "trian"]), "Unknown extra")


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("generate walks -o a.gif -o a.glb --device cpu", set()),
        ("generate train --model bundled", set()),
        ("train --help", set()),
        ("generate walks --output=a.MP4", {"mp4"}),
        ("generate --image pose.jpg", {"video"}),
        ("generate --video clip --device=cuda:1", {"video", "torch"}),
        ("caption a.bvh --model unexported", {"torch"}),
        ("train set -o run", {"train"}),
        ("data annotate set", {"mp4", "annotate"}),
    ],
)
def test_selects_the_extras_of_a_command(tmp_path, monkeypatch, command_line, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "unexported").mkdir()
    (tmp_path / "unexported/config.json").touch()
    assert runpy.run_path(str(RUN_SCRIPT))["select_extras"](command_line.split()) == expected


def test_extras_match_pyproject():
    script = runpy.run_path(str(RUN_SCRIPT))
    declared = tomllib.loads(RUN_SCRIPT.with_name("pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(script["COMMAND_EXTRAS"].values()) <= set(script["EXTRAS"]) == declared.keys() - {"dev"}


def test_recovers_from_a_killed_installation(project):
    process = start_script(project, BUILD_DELAY="300")
    deadline = time.monotonic() + 300
    while not (project / "builds.log").exists():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    (partial_file := project / ".venv/lib/partial").touch()
    assert_success(start_script(project))
    assert not partial_file.exists()


def test_replaces_an_environment_of_another_python_and_keeps_user_files(project):
    create_old_environment(project / ".venv")
    assert_success(start_script(project))
    assert len(list(project.glob(".venv.backup-*/.venv/bin/python"))) == 1

    write_executable(project / ".venv/bin/python", "echo 3.11")
    (user_file := project / ".venv/notes.txt").touch()
    assert "Creating" in assert_success(start_script(project))
    assert user_file.exists() and len(list(project.glob(".venv.backup-*"))) == 1


@pytest.mark.parametrize(("is_environment", "message"), [(False, "not a virtual"), (True, "did not create it")])
def test_does_not_modify_an_unusable_directory_that_it_did_not_create(project, tmp_path, is_environment, message):
    directory = tmp_path / "existing"
    write_executable(directory / "bin/tool", "true")
    if is_environment:
        create_old_environment(directory)
    expected_paths = set(directory.rglob("*"))
    assert_failure(start_script(project, MOGIC_VENV=str(directory)), message)
    assert set(directory.rglob("*")) == expected_paths


@pytest.mark.parametrize("location", ["bin/python3.99", "pyenv/versions/3.99.1/bin/python", "launcher/python"])
def test_finds_the_interpreter_behind_a_failing_shim(tmp_path, monkeypatch, location):
    interpreter = tmp_path / location
    write_executable(interpreter, 'case "$*" in *version_info*) echo 3.99;; *) echo "$0";; esac')
    write_executable(tmp_path / "shims/python3.99", "exit 127")
    write_executable(tmp_path / "bin/pyenv", f"echo '{tmp_path}/pyenv'")
    write_executable(tmp_path / "bin/py", f"echo '{tmp_path}/launcher/python'")
    monkeypatch.setenv("PATH", f"{tmp_path}/shims:{tmp_path}/bin")
    monkeypatch.delenv("PYENV_ROOT", raising=False)
    assert runpy.run_path(str(RUN_SCRIPT))["select_interpreter"]("3.99") == str(interpreter)


def test_falls_back_to_the_running_interpreter_only_if_it_is_supported(monkeypatch):
    script = runpy.run_path(str(RUN_SCRIPT))
    assert script["select_interpreter"]("3.99") == sys.executable
    monkeypatch.setitem(script["select_interpreter"].__globals__, "MINIMUM_VERSION", (3, 99))
    with pytest.raises(script["SetupError"], match=r"needs Python 3\.99 or newer"):
        script["select_interpreter"]("3.99")
