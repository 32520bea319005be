"""Run mogic from a clone, installing it into a virtual environment on first use.

    python3 run.py generate "a person waves" -o wave.gif    (or any other mogic command)
    python3 run.py install EXTRA...    (a command installs the extras that it is known to need by itself)
    python3 run.py test
    python3 run.py test-tools    (exported files in Blender and Khronos's validator; needs npm and Python 3.13 or 3.11)

The environment is `.venv` beside this file, or the directory that MOGIC_VENV names. It uses the interpreter that
`.python-version` names, or the running one if that is not installed. This script itself runs on Python 3.7 or newer.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent
DEFAULT_ENVIRONMENT = ROOT / ".venv"
MINIMUM_VERSION = (3, 14)
BPY_PYTHON_VERSIONS = ("3.13", "3.11")  # Each bpy release supports one Python version. Newest first.
TOOL_REQUIREMENTS = (["bpy>=4.5"], ["--no-deps", "anny==0.6.2"])  # The tests read only anny's data files.
# bvhio pins a PyGLM release that has no build for Python 3.14, and works with the one that the dev extra installs.
BVHIO_REQUIREMENTS = ["--no-deps", "bvhio==1.5.4", "spatial-transform==1.3.3"]
NPM_REQUIREMENTS = ["gltf-validator", "three", "playwright-core"]
PYTHON_PATH = "Scripts/python.exe" if os.name == "nt" else "bin/python"

COMMAND_EXTRAS = {
    "train": "train",
    "train-evaluator": "train",
    "export": "train",
    "evaluate": "captions",
    "studio": "studio",
    "data": "mp4",
    "data annotate": "annotate",
    "data plot": "plot",
}
EXTRAS = ("all", "annotate", "captions", "evaluate", "mp4", "plot", "siglip", "studio", "torch", "train", "video")
VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".avi", ".webm", ".m4v")
COMPILE_SCRIPT = """
import contextlib
with contextlib.suppress(ImportError):
    import mogic.cli, mogic.inference, mogic.io.gif, mogic.io.scene.writer, mogic.models.onnx_backend
"""

OWNER_MARKER = ".mogic-owned"  # Written only to an empty directory. Without it, nothing is ever deleted.
INCOMPLETE_MARKER = ".mogic-incomplete"
STAMP_FILE = ".mogic-installed"
LOCK_FILE = ".mogic-lock"
ENVIRONMENT_ENTRIES = ("bin", "Scripts", "lib64", "lib", "Lib", "include", "Include", "share", "pyvenv.cfg")


class SetupError(Exception):
    """The environment cannot be prepared. The message is for the user."""


def log_progress(message: str) -> None:
    print(f"run.py: {message}", file=sys.stderr, flush=True)


def read_output(command: list[str]) -> str | None:
    """Return the standard output of `command`, or None if it cannot start or fails."""
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd=ROOT)
    except OSError:
        return None
    return None if result.returncode else os.fsdecode(result.stdout).strip()


def get_version(python: str | Path) -> str | None:
    """Return the version of an interpreter as "major.minor", or None if it does not run."""
    return read_output([str(python), "-I", "-S", "-c", "import sys; print('%d.%d' % sys.version_info[:2])"])


def is_supported(version: str | None) -> bool:
    return version is not None and tuple(map(int, version.split("."))) >= MINIMUM_VERSION


def list_candidates(version: str) -> Iterator[str | None]:
    """Yield the interpreters that may have `version`: the running one, then PATH's, pyenv's and the `py` launcher's."""
    yield sys.executable
    for directory in os.get_exec_path():
        yield shutil.which(f"python{version}", path=directory)
    # A pyenv shim fails unless its version is active, so look in pyenv's installation directories too.
    pyenv_root = os.environ.get("PYENV_ROOT") or read_output(["pyenv", "root"])
    if pyenv_root:
        for path in sorted(Path(pyenv_root).glob(f"versions/{version}*"), reverse=True):
            yield str(path / ("python.exe" if os.name == "nt" else "bin/python"))
    yield read_output(["py", f"-{version}", "-c", "import sys; print(sys.executable)"])


def find_interpreter(version: str) -> str | None:
    for candidate in list_candidates(version):
        if candidate and get_version(candidate) == version:
            # Resolve a shim now: it may select another version in another working directory.
            return read_output([candidate, "-I", "-c", "import sys; print(sys.executable)"])
    return None


def select_interpreter(version: str) -> str:
    """Return an interpreter of `version`, or else the running one if mogic supports it."""
    interpreter = find_interpreter(version)
    if interpreter:
        return interpreter
    if sys.version_info < MINIMUM_VERSION:
        raise SetupError(
            f"mogic needs Python {MINIMUM_VERSION[0]}.{MINIMUM_VERSION[1]} or newer, but this is Python "
            f"{sys.version.split()[0]} and python{version} was not found. Install Python {version} and try again."
        )
    return sys.executable


@contextmanager
def acquire_lock(path: Path) -> Iterator[int]:
    """Hold an exclusive lock on `path` and yield its file descriptor. The system releases it if the process dies."""
    with path.open("a") as file:
        is_waiting = False
        while True:
            try:
                if sys.platform == "win32":
                    import msvcrt

                    msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
                else:
                    import fcntl

                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except (BlockingIOError, PermissionError):
                if not is_waiting:
                    log_progress(f"Waiting for another process to release {path}")
                is_waiting = True
                time.sleep(0.2)
        yield file.fileno()


def is_external(directory: Path) -> bool:
    """Return whether `directory` is a virtual environment that this script did not create."""
    return (directory / "pyvenv.cfg").exists() and not (directory / OWNER_MARKER).exists()


def claim_directory(directory: Path) -> None:
    """Mark an empty or missing `directory` as owned. Reject any other that is not a virtual environment."""
    directory.mkdir(parents=True, exist_ok=True)
    if not any(directory.iterdir()):
        (directory / OWNER_MARKER).touch()
    elif not (directory / OWNER_MARKER).exists() and not is_external(directory):
        raise SetupError(
            f"{directory} is not empty and is not a virtual environment. Set MOGIC_VENV to another directory."
        )


def clear_environment(directory: Path) -> None:
    """Delete what `venv` and pip put in `directory`, and keep any other file."""
    for name in (STAMP_FILE, *ENVIRONMENT_ENTRIES):
        path = directory / name
        if path.is_symlink() or path.is_file():
            path.unlink()
        elif path.is_dir():
            shutil.rmtree(path)


def is_installed(directory: Path, fingerprints: list[str]) -> bool:
    """Return whether the last installation in `directory` completed, with one of `fingerprints`."""
    try:
        return (directory / STAMP_FILE).read_text() in fingerprints and not (directory / INCOMPLETE_MARKER).exists()
    except (FileNotFoundError, NotADirectoryError):
        return False


def run_installer(command: list[str], lock_descriptor: int) -> None:
    # The child inherits the lock, so it stays held if this process is killed and the child keeps running.
    inherited_descriptors = [lock_descriptor] if os.name == "posix" else []
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=sys.stderr, pass_fds=inherited_descriptors)


def install_environment(directory: Path, interpreter: str, commands: list[list[str]], fingerprints: list[str]) -> None:
    """Create or repair the environment and run `commands`, unless it already has one of `fingerprints`.

    The first fingerprint is recorded on success. An external environment is installed into, but never recreated.
    """
    claim_directory(directory)
    python, incomplete_marker = directory / PYTHON_PATH, directory / INCOMPLETE_MARKER
    with acquire_lock(directory / LOCK_FILE) as lock_descriptor:
        version = get_version(interpreter)
        is_reusable = is_external(directory) or (get_version(python) == version and not incomplete_marker.exists())
        if is_reusable and is_installed(directory, fingerprints):
            return
        start_time = time.monotonic()
        incomplete_marker.touch()
        if not is_reusable:
            log_progress(f"Creating a Python {version} environment in {directory}")
            clear_environment(directory)
            run_installer([interpreter, "-m", "venv", str(directory)], lock_descriptor)
        elif read_output([str(python), "-m", "pip", "--version"]) is None:
            run_installer([str(python), "-m", "ensurepip"], lock_descriptor)
        try:
            for number, command in enumerate(commands, 1):
                log_progress(f"Installing packages, step {number} of {len(commands)}. This can take a few minutes.")
                run_installer(command, lock_descriptor)
        except subprocess.CalledProcessError as error:
            # An installer that reports a failure (no network, say) leaves the earlier installation usable.
            if is_reusable and error.returncode > 0:
                incomplete_marker.unlink()
            raise
        (directory / STAMP_FILE).write_text(fingerprints[0])
        incomplete_marker.unlink()
        log_progress(f"Installed in {time.monotonic() - start_time:.0f} s.")


def back_up_default_environment(version: str | None) -> None:
    """Rename an external `.venv` that does not have Python `version`, so that a new one can be created."""
    with acquire_lock(ROOT / ".venv.lock"):
        if is_external(DEFAULT_ENVIRONMENT) and get_version(DEFAULT_ENVIRONMENT / PYTHON_PATH) != version:
            backup_directory = Path(tempfile.mkdtemp(prefix=".venv.backup-", dir=ROOT))
            DEFAULT_ENVIRONMENT.rename(backup_directory / ".venv")
            log_progress(f".venv does not have Python {version}. Moved it to {backup_directory}, which you can delete.")


def has_videos(directory: str) -> bool:
    return any(name.lower().endswith(VIDEO_SUFFIXES) for _, _, names in os.walk(directory) for name in names)


def select_extras(arguments: list[str]) -> set[str]:
    """Return the extras that the mogic command line `arguments` needs."""
    if "--help" in arguments:
        return set()
    commands = {" ".join(arguments[:count]) for count in (1, 2)}
    extras = {COMMAND_EXTRAS[command] for command in commands.intersection(COMMAND_EXTRAS)}
    words = [word for item in arguments for word in (item.split("=", 1) if item.startswith("--") else [item])]
    options = dict(zip(words, words[1:]))
    is_video_build = "data build" in commands and any(map(has_videos, words[2:3]))
    if is_video_build or {"--video", "--image", "--video-model"}.intersection(options):
        extras.add("video")
    elif any(word.lower().endswith(VIDEO_SUFFIXES) for word in words):
        extras.add("mp4")
    model_directory = Path(options.get("--model", ROOT / "src/mogic/bundled/base"))
    lacks_graphs = (model_directory / "config.json").exists() and not (model_directory / "graphs.zip").exists()
    if lacks_graphs or not options.get("--device", "cpu").startswith("cpu"):
        extras.add("torch")
    return extras


def read_installed_extras(directory: Path) -> set[str]:
    """Return the extras of the last installation in `directory`, which follow the hash in its fingerprint."""
    try:
        return set((directory / STAMP_FILE).read_text().split()[1:])
    except (FileNotFoundError, NotADirectoryError):
        return set()


def compute_fingerprint(extras: list[str], directory: Path) -> str:
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(f"{ROOT}{directory}")).hexdigest()
    return " ".join([digest, *extras])


def prepare_project(required_extras: set[str]) -> Path:
    """Return the environment's interpreter, with the project, its earlier extras and `required_extras` installed."""
    directory = Path(os.environ.get("MOGIC_VENV") or DEFAULT_ENVIRONMENT).expanduser().resolve()
    python = directory / PYTHON_PATH
    pinned_version = (ROOT / ".python-version").read_text().strip()
    extras = sorted(required_extras | read_installed_extras(directory))
    if "dev" in extras:  # It includes every other extra.
        extras = ["dev"]
    fingerprints = [compute_fingerprint(extras, directory)]
    if is_installed(directory, fingerprints) and get_version(python) == pinned_version:
        return python
    if is_external(directory) and directory != DEFAULT_ENVIRONMENT:
        if not is_supported(get_version(python)):
            raise SetupError(
                f"{directory} has no working Python {pinned_version} or newer, and run.py did not create it. "
                "Delete it, or set MOGIC_VENV to another directory."
            )
        interpreter = str(python)
    else:
        interpreter = select_interpreter(pinned_version)
        if is_external(directory):
            back_up_default_environment(get_version(interpreter))
    requirement = f"{ROOT}[{','.join(extras)}]" if extras else str(ROOT)
    commands = [[str(python), "-m", "pip", "install", "--editable", requirement]]
    if not extras:  # Bytecode for only the modules that are imported saves 70 MB and half of the time.
        commands = [[*commands[0], "--no-compile"], [str(python), "-I", "-c", COMPILE_SCRIPT]]
    if "dev" in extras:
        commands.append([str(python), "-m", "pip", "install", *BVHIO_REQUIREMENTS])
    install_environment(directory, interpreter, commands, fingerprints)
    return python


def prepare_tools(directory: Path) -> dict[str, str]:
    """Install Blender and the glTF validator in `directory`, and return the environment variables that locate them."""
    interpreter = next(filter(None, map(find_interpreter, BPY_PYTHON_VERSIONS)), None)
    if interpreter is None:
        raise SetupError(f"Blender's bpy package needs Python {' or '.join(BPY_PYTHON_VERSIONS)}; none was found.")
    npm = shutil.which("npm")
    if npm is None:
        raise SetupError("The glTF validator needs npm, which is not on PATH.")
    python = directory / PYTHON_PATH
    commands = [[str(python), "-m", "pip", "install", *arguments] for arguments in TOOL_REQUIREMENTS]
    commands.append([npm, "install", "--no-audit", "--no-fund", "--prefix", str(directory), *NPM_REQUIREMENTS])
    install_environment(directory, interpreter, commands, [f"{TOOL_REQUIREMENTS} {NPM_REQUIREMENTS}"])
    return {"MOGIC_BLENDER": str(python), "NODE_PATH": str(directory / "node_modules"), "MOGIC_TEST_TOOLS": "1"}


def main(arguments: list[str]) -> int:
    try:
        if arguments[:1] == ["test"]:
            return subprocess.call([str(prepare_project({"dev"})), "-m", "pytest", *arguments[1:]], cwd=ROOT)
        if arguments[:1] == ["test-tools"]:
            python = prepare_project({"dev"})
            variables = {**os.environ, **prepare_tools(python.parents[1] / "blender")}
            command = [
                str(python),
                "-m",
                "pytest",
                "tests/test_tools.py",
                "tests/test_blender_extension.py",
                "tests/test_studio.py::test_glb_character_is_downloaded_as_fbx_through_blender",
                *arguments[1:],
            ]
            return subprocess.call(command, cwd=ROOT, env=variables)
        if arguments[:1] == ["install"]:
            if not set(arguments[1:]).issubset(EXTRAS):
                raise SetupError(f"Unknown extra in {arguments[1:]}. The extras are {', '.join(EXTRAS)}.")
            prepare_project(set(arguments[1:]))
            return 0
        command = [str(prepare_project(select_extras(arguments))), "-m", "mogic", *arguments]
    except (SetupError, OSError) as error:
        sys.exit(f"run.py: {error}")
    except subprocess.CalledProcessError:
        sys.exit("run.py: The set-up failed; the cause is above. Run the same command to retry.")
    except KeyboardInterrupt:
        log_progress("Interrupted. Run the same command to retry.")
        return 130
    if os.name == "posix":  # Replace this process, so that SIGINT reaches only mogic and training can save first.
        os.execv(command[0], command)
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
