"""Running the `mogic` command without blocking."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .errors import ExtensionError

_BATCH_SUFFIXES = (".bat", ".cmd")
_USER_SCRIPT_DIRECTORY = "~/.local/bin"
"""Where uv and pipx install commands. Blender's PATH often lacks it when it is started from the desktop."""


def find_executable(name: str) -> str:
    """Return the absolute path of the program `name`, which is a path or a name on PATH.

    Raises:
        ExtensionError: there is no such program, or it is a batch file, whose arguments cmd.exe would interpret.
    """
    name = os.path.expanduser(name)  # noqa: PTH111 (Path would drop a leading "./")
    path = shutil.which(name) or shutil.which(name, path=Path(_USER_SCRIPT_DIRECTORY).expanduser())
    if path is None:
        raise ExtensionError(f"Cannot find the command {name!r}; set its path in Preferences > Add-ons > MoGIC")
    if path.lower().endswith(_BATCH_SUFFIXES):
        raise ExtensionError(f"The command {path} is a batch file; select mogic.exe in Preferences > Add-ons > MoGIC")
    return str(Path(path).absolute())


class Process:
    """A running `command`. Its stderr goes to `log_path`, so that no pipe can fill up and block it."""

    def __init__(self, command: Sequence[str], log_path: Path) -> None:
        self._log_path = log_path
        # Without rich, Typer prints a usage error as one line too.
        environment = os.environ | {"PYTHONIOENCODING": "utf-8", "TYPER_USE_RICH": "0"}
        with log_path.open("wb") as log:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                env=environment,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )

    def is_running(self) -> bool:
        """Return whether the process has not exited yet."""
        return self._process.poll() is None

    def kill(self) -> None:
        """Stop the process if it is running, and wait for it to exit."""
        self._process.kill()
        self._process.wait()

    def collect_warnings(self) -> list[str]:
        """Return the warnings that the exited process printed.

        Raises:
            ExtensionError: the exit code is not 0. The message is the command's own.
        """
        log = self._log_path.read_text(encoding="utf-8", errors="replace").strip()
        lines = log.splitlines()
        if code := self._process.returncode:
            print(log)  # A traceback does not fit in a report.
            errors = _select_messages(lines, "Error: ")
            raise ExtensionError(errors[-1] if errors else ": ".join([f"mogic exited with code {code}", *lines[-1:]]))
        return _select_messages(lines, "Warning: ")


def _select_messages(lines: Sequence[str], prefix: str) -> list[str]:
    return [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]
