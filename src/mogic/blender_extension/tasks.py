"""The two tasks: generators that read the scene, yield the arguments of `mogic` commands, and create an action.

The user can edit the scene while a command runs, so a task keeps no reference to Blender's data across a `yield`.
"""

import json
import math
import random
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import NamedTuple

import bpy

from . import actions, glb
from .constraints import Constraint, compute_arc_lengths, create_path_constraint, create_target_constraints, sample_path
from .errors import ExtensionError
from .properties import MAX_SECONDS, MAX_SEED, get_preferences
from .rig import Rig, sample_world_matrices

Task = Generator[list[str], None, str]
"""Yields command arguments, resumes after that command has succeeded, and returns a summary for the user."""
_STANDARD_LEG_LENGTH = 0.821
"""In metres. `mogic generate --character` scales travel by the character's leg length over this one."""
_WALKING_SPEED = 1.2
_SETTLING_SECONDS = 1
_CONTEXT_SECONDS = 10
_MIN_FRAME_COUNT = 2
_LEFT_LEG = (1, 4, 7)
_RIGHT_LEG = (2, 5, 8)
"""The indices of hip, knee and ankle among the standard joints."""


class _Body(NamedTuple):
    """Measurements of a rig's rest pose in clip space."""

    leg_length: float
    heading_degrees: float
    position: tuple[float, float]


class _Request:
    """A snapshot of the active armature and of the settings that both tasks use, with the files in `directory`."""

    def __init__(self, context: bpy.types.Context, directory: Path) -> None:
        scene = context.scene
        settings = scene.mogic
        context.view_layer.update()
        self.rig = Rig(context.object, scene.unit_settings.scale_length)
        self.find_armature()
        self.fps = scene.render.fps / scene.render.fps_base
        self.prompt = " ".join(settings.prompt.split())
        self.speed = settings.speed
        self.seed = random.randint(0, MAX_SEED) if settings.use_random_seed else settings.seed
        self.path_points = sample_path(settings.path, self.rig.world_to_clip) if settings.path else []
        self.directory = directory
        self.input_path = directory / "input.glb"
        self._output_path = directory / "output.glb"
        self._joint_map = settings.joint_map and bpy.path.abspath(settings.joint_map)
        self._model = get_preferences(context).model

    def find_armature(self) -> bpy.types.Object:
        """Return the armature, or raise an `ExtensionError` if it cannot take a new action."""
        armature = self.rig.find_armature()
        if armature.animation_data and armature.animation_data.use_tweak_mode:
            raise ExtensionError(f"The armature {armature.name!r} is in NLA tweak mode; exit it first")
        return armature

    def write_input(self, poses: Sequence[glb.Pose]) -> None:
        glb.write_clip(self.input_path, self.rig.names, self.rig.parents, self.rig.rest_pose, poses, self.fps)

    def read_output(self) -> list[glb.Pose]:
        return glb.read_clip(self._output_path, self.rig.parents)

    def format_joint_map(self, option: str = "--joint-map") -> list[str]:
        return [f"{option}={self._joint_map}"] if self._joint_map else []

    def format_common_options(self) -> list[str]:
        model = [f"--model={self._model}"] if self._model else []
        return [f"--output={self._output_path}", f"--seed={self.seed}", *model]

    def format_inbetween(self, indices: range, constraints: list[Constraint]) -> list[str]:
        """Return the arguments that regenerate the input's frames at `indices`, after writing `constraints`."""
        # A quarter of a frame earlier, so that rounding cannot select a neighbouring frame.
        start, end = (max(0, index - 0.25) / self.fps for index in (indices.start, indices.stop))
        arguments = ["inbetween", str(self.input_path), f"--regenerate={start:.6f}:{end:.6f}"]
        if self.prompt:
            arguments.append(f"--text={self.prompt}")
        if self.speed and not self.path_points:
            arguments.append(f"--speed={self.speed}")
        if constraints:
            (path := self.directory / "constraints.json").write_text(json.dumps(constraints), encoding="utf-8")
            arguments.append(f"--constraints={path}")
        return [*arguments, *self.format_joint_map(), *self.format_common_options()]

    def finish_action(self, armature: bpy.types.Object, frames: range) -> str:
        """Record the prompt and the seed on the armature's new action, and return the summary."""
        action = armature.animation_data.action
        action["mogic_prompt"] = self.prompt
        action["mogic_seed"] = self.seed
        armature.update_tag(refresh={"TIME"})
        return f"Generated frames {frames[0]} to {frames[-1]} of {action.name!r} with seed {self.seed}"


def generate_action(context: bpy.types.Context, directory: Path) -> Task:
    """Create an action for the active armature, from the scene's start frame on. `directory` holds temporary files."""
    request = _Request(context, directory)
    if not request.prompt:
        raise ExtensionError("The prompt is empty; describe a motion, such as 'a person waves'")
    start_frame = context.scene.frame_start
    is_constrained = request.path_points or context.scene.mogic.targets
    yield from (_generate_constrained if is_constrained else _generate_unconstrained)(request, context.scene)
    armature = request.find_armature()
    rig = request.rig
    poses = [rig.solve_basis(armature, pose, rig.rest_basis, rig.matrix_world) for pose in request.read_output()]
    actions.create_action(armature, rig, request.prompt, start_frame, poses)
    return request.finish_action(armature, range(start_frame, start_frame + len(poses)))


def regenerate_range(context: bpy.types.Context, directory: Path) -> Task:
    """Copy the active action, with the settings' frame range regenerated. `directory` holds temporary files."""
    request = _Request(context, directory)
    rig = request.rig
    fps = request.fps
    scene = context.scene
    armature = context.object
    frames = range(scene.mogic.start_frame, scene.mogic.end_frame + 1)
    window = _select_window(armature, frames, fps)
    actions.check_editable(armature, rig)
    action_uid = armature.animation_data.action.session_uid
    constraints = create_target_constraints(scene, rig.world_to_clip, frames, window.start, fps)
    indices = range(frames.start - window.start, frames.stop - window.start)
    if request.path_points:
        constraints.append(create_path_constraint(request.path_points, indices[0] / fps, indices[-1] / fps))
    matrices = [rig.matrix_world] * len(window)
    if any(not fcurve.data_path.startswith("pose.") for fcurve in actions.list_fcurves(armature)):
        matrices = sample_world_matrices(scene, armature, window)  # The object can carry the root motion.
    originals = actions.sample_action(armature, rig, window)
    request.write_input([rig.compute_pose(armature, *frame) for frame in zip(originals, matrices, strict=True)])

    yield request.format_inbetween(indices, constraints)

    armature = request.find_armature()
    action = actions.get_action(armature)
    if action is None or action.session_uid != action_uid:
        raise ExtensionError(f"The armature {armature.name!r} was assigned another action during generation")
    output = request.read_output()
    poses = [rig.solve_basis(armature, output[index], originals[index], matrices[index]) for index in indices]
    boundary_frames = [frame for frame in (frames.start - 1, frames.stop) if frame in window]
    actions.create_edited_action(armature, rig, frames.start, poses, boundary_frames)
    return request.finish_action(armature, frames)


def _generate_unconstrained(request: _Request, scene: bpy.types.Scene) -> Generator[list[str], None, None]:
    settings = scene.mogic
    options = [
        f"--fps={request.fps}",
        f"--character={request.input_path}",
        *request.format_joint_map("--character-map"),
    ]
    if settings.seconds:
        options.append(f"--seconds={settings.seconds:g}")
    if settings.loop:
        options.append("--loop")
    if settings.in_place:
        options.append("--root=in-place")
    if request.speed:
        body = yield from _measure_body(request)
        options.append(f"--speed={request.speed * _STANDARD_LEG_LENGTH / body.leg_length}")
    request.write_input([])
    yield ["generate", *options, *request.format_common_options(), "--", request.prompt]


def _generate_constrained(request: _Request, scene: bpy.types.Scene) -> Generator[list[str], None, None]:
    """Regenerate every frame of a static clip, since `inbetween` meets constraints at the rig's own proportions."""
    settings = scene.mogic
    if settings.loop or settings.in_place:
        raise ExtensionError("Loop and In Place cannot be combined with a path or targets")
    fps = request.fps
    points = request.path_points
    path_seconds = compute_arc_lengths(points)[-1] / (request.speed or _WALKING_SPEED)
    target_seconds = (
        (target.frame + target.hold_frames - scene.frame_start) / fps + _SETTLING_SECONDS for target in settings.targets
    )
    seconds = settings.seconds or max([path_seconds, *target_seconds])
    if seconds > MAX_SECONDS:
        raise ExtensionError(f"The path and targets take {seconds:.0f} s; the limit is {MAX_SECONDS} s")
    if request.speed and path_seconds > seconds:
        raise ExtensionError(
            f"The path takes {path_seconds:.2f} s at {request.speed:g} m/s, but Seconds is {seconds:g}"
        )
    frames = range(scene.frame_start, scene.frame_start + max(_MIN_FRAME_COUNT, math.ceil(seconds * fps - 0.01) + 1))
    constraints = create_target_constraints(scene, request.rig.world_to_clip, frames, frames.start, fps)
    if points:
        is_stretched = settings.seconds and not request.speed
        constraints.append(create_path_constraint(points, 0, seconds if is_stretched else path_seconds))
    elif not any(item["type"] == "waypoint" and item["time"] == 0 for item in constraints):
        body = yield from _measure_body(request)
        start = {"type": "waypoint", "time": 0, "position": body.position, "heading_degrees": body.heading_degrees}
        constraints.append(start)
    request.write_input([request.rig.rest_pose] * len(frames))
    yield request.format_inbetween(range(len(frames)), constraints)


def _measure_body(request: _Request) -> Generator[list[str], None, _Body]:
    """Have `mogic` identify the rig's joints, and measure them."""
    request.write_input([request.rig.rest_pose] * _MIN_FRAME_COUNT)
    path = request.directory / "joints.json"
    yield ["convert", str(request.input_path), f"--output={path}", *request.format_joint_map()]
    joints = json.loads(path.read_bytes())["joints"][0]
    legs = [[joints[index] for index in leg] for leg in (_LEFT_LEG, _RIGHT_LEG)]
    leg_length = sum(math.dist(hip, knee) + math.dist(knee, ankle) for hip, knee, ankle in legs) / 2
    left_x, _, left_z = (left - right for left, right in zip(legs[0][0], legs[1][0], strict=True))
    return _Body(leg_length, math.degrees(math.atan2(-left_z, left_x)), (joints[0][0], joints[0][2]))


def _select_window(armature: bpy.types.Object, frames: range, fps: float) -> range:
    """Return `frames` with the frames of the active action around them that the model gets as context."""
    key_ranges = [fcurve.range() for fcurve in actions.list_fcurves(armature) if not fcurve.is_empty]
    if not key_ranges:
        raise ExtensionError(f"The armature {armature.name!r} has no action with keys to regenerate")
    first = math.floor(min(start for start, _ in key_ranges))
    last = math.ceil(max(end for _, end in key_ranges))
    subject = f"The frame range {frames.start} to {frames.stop - 1}"
    if not frames:
        raise ExtensionError(f"{subject} ends before it starts")
    if len(frames) > MAX_SECONDS * fps:
        raise ExtensionError(f"{subject} lasts {len(frames) / fps:.0f} s; the limit is {MAX_SECONDS} s")
    if frames.start > last + 1 or frames.stop < first:
        raise ExtensionError(f"{subject} must overlap or adjoin the action's frames {first} to {last}")
    if first in frames and last in frames:
        raise ExtensionError(f"{subject} covers the whole action; keep at least one frame, or use Generate Action")
    margin = round(_CONTEXT_SECONDS * fps)
    return range(
        min(frames.start, max(first, frames.start - margin)), max(frames.stop, min(last + 1, frames.stop + margin))
    )
