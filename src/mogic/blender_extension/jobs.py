"""Driving a task and its commands, one step at a time."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import bpy

from .process import Process, find_executable
from .properties import get_preferences
from .tasks import Task

TaskFactory = Callable[[bpy.types.Context, Path], Task]


class Job:
    """A task with its temporary directory and its running command. The caller must call `close`.

    Attributes:
        warnings: the distinct warnings of the commands so far.
        is_cancelled: whether the user has asked to stop.
    """

    def __init__(self, context: bpy.types.Context, create_task: TaskFactory) -> None:
        self._executable = find_executable(bpy.path.abspath(get_preferences(context).executable) or "mogic")
        self._directory = tempfile.TemporaryDirectory(prefix="mogic-", ignore_cleanup_errors=True)
        self._task = create_task(context, Path(self._directory.name))
        self._process: Process | None = None
        self.warnings: list[str] = []
        self.is_cancelled = False

    def advance(self) -> str | None:
        """Run the task's next step unless a command is running. Return the summary once the task has finished.

        Raises:
            ExtensionError: the input is invalid, or a command failed.
        """
        if self._process is not None:
            if self._process.is_running():
                return None
            self.warnings = list(dict.fromkeys(self.warnings + self._process.collect_warnings()))
        try:
            arguments = next(self._task)
        except StopIteration as stop:
            return str(stop.value)
        self._process = Process([self._executable, *arguments], Path(self._directory.name, "stderr.txt"))
        return None

    def close(self) -> None:
        """Kill any running command, and delete the temporary files."""
        if self._process is not None:
            self._process.kill()
        self._directory.cleanup()
