"""The operators. From the interface a job runs on a modal timer; from a script it blocks."""

import time
from typing import TYPE_CHECKING, ClassVar

import bpy

from . import tasks
from .errors import ExtensionError
from .jobs import Job, TaskFactory

_POLL_SECONDS = 0.1
_active_job: Job | None = None


def is_job_active() -> bool:
    """Return whether a job is running. Only one runs at a time."""
    return _active_job is not None


def close_active_job() -> None:
    """Stop the running job, if there is one."""
    global _active_job
    if _active_job is not None:
        _active_job.close()
        _active_job = None


def _is_editing(context: bpy.types.Context) -> bool:
    """In these modes an undo step records only the edited data, and would miss the new action."""
    return context.mode not in ("OBJECT", "POSE")


def _redraw_viewports(context: bpy.types.Context) -> None:
    for window in context.window_manager.windows:
        for area in window.screen.areas:
            area.tag_redraw()


class _JobOperator(bpy.types.Operator):
    # Without REGISTER, there is no redo panel to rerun the command.
    bl_options: ClassVar = {"UNDO"}
    create_task: ClassVar[TaskFactory]

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        armature = context.object
        if is_job_active():
            cls.poll_message_set("A motion is being generated")
        elif armature is None or armature.type != "ARMATURE" or armature.library or _is_editing(context):
            cls.poll_message_set("Select an editable armature in Object Mode or Pose Mode")
        else:
            return True
        return False

    def execute(self, context: bpy.types.Context) -> set[str]:
        try:
            while (result := self._advance_job(context)) is None:
                time.sleep(_POLL_SECONDS)
        finally:
            close_active_job()
        return result

    def invoke(self, context: bpy.types.Context, _event: bpy.types.Event) -> set[str]:
        if (result := self._advance_job(context)) is not None:
            return result
        self._timer = context.window_manager.event_timer_add(_POLL_SECONDS, window=context.window)
        context.window_manager.modal_handler_add(self)
        _redraw_viewports(context)
        return {"RUNNING_MODAL"}

    def modal(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        if _active_job is None or _active_job.is_cancelled or (event.type, event.value) == ("ESC", "PRESS"):
            self.report({"INFO"}, "Generation was cancelled")
            self.cancel(context)
            return {"CANCELLED"}
        if event.type != "TIMER" or _is_editing(context) or (result := self._advance_job(context)) is None:
            return {"PASS_THROUGH"}
        self.cancel(context)
        return result

    def cancel(self, context: bpy.types.Context) -> None:
        """Blender also calls this when it loads another file or closes the window."""
        close_active_job()
        context.window_manager.event_timer_remove(self._timer)
        _redraw_viewports(context)

    def _advance_job(self, context: bpy.types.Context) -> set[str] | None:
        """Start or continue the job. Return the operator's result once it has ended."""
        global _active_job
        try:
            job = _active_job = _active_job or Job(context, type(self).create_task)
            if (summary := job.advance()) is None:
                return None
        except (ExtensionError, OSError) as error:
            close_active_job()
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        except BaseException:
            close_active_job()
            raise
        close_active_job()
        self.report({"INFO"}, summary)
        for warning in job.warnings:
            self.report({"WARNING"}, warning)
        return {"FINISHED"}


class Generate(_JobOperator):
    """Generate a new action for the active armature from the prompt"""

    bl_idname = "mogic.generate"
    bl_label = "Generate Action"
    create_task = tasks.generate_action


class Regenerate(_JobOperator):
    """Copy the active action, and regenerate the frame range in the copy"""

    bl_idname = "mogic.regenerate"
    bl_label = "Regenerate Range"
    create_task = tasks.regenerate_range


class Cancel(bpy.types.Operator):
    """Stop generating"""

    bl_idname = "mogic.cancel"
    bl_label = "Cancel"

    def execute(self, _context: bpy.types.Context) -> set[str]:
        if _active_job is not None:
            _active_job.is_cancelled = True
        return {"FINISHED"}


class AddTarget(bpy.types.Operator):
    """Add a target at the current frame, for the selected empty if there is one"""

    bl_idname = "mogic.add_target"
    bl_label = "Add Target"
    bl_options: ClassVar = {"UNDO"}

    def execute(self, context: bpy.types.Context) -> set[str]:
        target = context.scene.mogic.targets.add()
        target.frame = context.scene.frame_current
        target.object = next((item for item in context.selected_objects if item.type == "EMPTY"), None)
        return {"FINISHED"}


class RemoveTarget(bpy.types.Operator):
    """Remove this target"""

    bl_idname = "mogic.remove_target"
    bl_label = "Remove Target"
    bl_options: ClassVar = {"UNDO", "INTERNAL"}
    if not TYPE_CHECKING:
        index: bpy.props.IntProperty(min=0)

    def execute(self, context: bpy.types.Context) -> set[str]:
        context.scene.mogic.targets.remove(self.index)
        return {"FINISHED"}


CLASSES = (Generate, Regenerate, Cancel, AddTarget, RemoveTarget)
