"""Converting a character's meshes between GLB and FBX with the user's Blender."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

from mogic.errors import MogicError, wrap_errors

_SCRIPT_PATH = Path(__file__).with_name("blender_script.py")
_ERROR_PREFIX = "mogic-error: "
_INSTALL_LOCATIONS = (
    (Path("/Applications"), "Blender.app/Contents/MacOS/Blender"),
    (Path("C:/Program Files/Blender Foundation"), "Blender*/blender.exe"),
)
_TIMEOUT_SECONDS = 1800


def get_blender_command() -> list[str]:
    """Return the command that runs our script.

    The program is `MOGIC_BLENDER` (Blender, or a Python with bpy), else an installed Blender, else this Python.

    Raises:
        MogicError: no such program exists.
    """
    installed = (
        str(path) for directory, pattern in _INSTALL_LOCATIONS for path in sorted(directory.glob(pattern), reverse=True)
    )
    program = os.environ.get("MOGIC_BLENDER") or shutil.which("blender") or next(installed, None)
    program = program or (sys.executable if importlib.util.find_spec("bpy") else None)
    if program is None:
        raise MogicError(
            "converting a character between glTF and FBX needs Blender, and none was found. Install it from "
            "blender.org or set MOGIC_BLENDER to its executable; or write the character's own format, or use --names"
        )
    if not shutil.which(program):
        raise MogicError(f"MOGIC_BLENDER is {program}, which is not an executable")
    if Path(program).name.lower().startswith("python"):
        return [program, "-I", str(_SCRIPT_PATH), "--"]
    options = ["--background", "--factory-startup", "--python-exit-code", "1"]
    return [program, *options, "--python", str(_SCRIPT_PATH), "--"]


def convert_with_blender(source: Path, destination: Path) -> None:
    """Convert the meshes, materials and rest pose in `source` from GLB to FBX or back. Animations are dropped."""
    command = [*get_blender_command(), str(source.resolve()), str(destination.resolve())]
    with wrap_errors("Blender failed", OSError, subprocess.TimeoutExpired):
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS)
        if result.returncode or not destination.exists():
            raise MogicError(_extract_cause(result.stderr)[:300] or f"exit status {result.returncode}")


def _extract_cause(stderr: str) -> str:
    """Return the error that our script printed, or else the last line that is not Blender's "script failed"."""
    lines = [line.strip() for line in stderr.splitlines() if line.strip() and "script failed" not in line]
    reported = [line.removeprefix(_ERROR_PREFIX) for line in lines if line.startswith(_ERROR_PREFIX)]
    return (reported or lines or [""])[-1]
