"""Generating the clips of a move set, on the standard skeleton."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mogic.animation import STANDARD_SKELETON, Motion
from mogic.animation.geometry import HORIZONTAL, compute_heading, rotate_about_y
from mogic.animation.humanoid import PELVIS
from mogic.animation.loops import warp_heading
from mogic.animation.motion import create_cycle
from mogic.animation.postprocess import postprocess_motion
from mogic.animation.retargeting import retarget
from mogic.constraints import ConstraintSet, JointTarget, Keyframe, RootPath, Waypoint, apply_prompt
from mogic.constraints.definitions import MAX_SPEED, Constraint
from mogic.movesets.definition import MIN_TRANSITION_SECONDS, Clip
from mogic.movesets.gait import extract_stride, place_loop, smooth_seam, start_on_left_foot

if TYPE_CHECKING:
    from mogic.inference import MoGIC
    from mogic.inference.options import ConstraintOptions

_LOOP_SECONDS = 4
_LEAD_IN_SECONDS = 0.4
_LEAD_OUT_SECONDS = 0.6
_IDLE_CONTEXT_SECONDS = 0.6
_MAX_DRIFT = 0.3
"""A one-shot that travels fewer metres than this ends where it began."""
_TURN_WORDS = re.compile(r"\b(?:turn|spin|pivot|rotat|twirl|pirouett|about[- ]face)", re.IGNORECASE)


def scale_clip(clip: Clip, factor: float) -> Clip:
    """Return `clip` with its positions and speeds multiplied by `factor`."""
    if factor == 1:
        return clip
    constraints = [_scale_constraint(constraint, factor) for constraint in clip.constraint_set.constraints]
    speed = clip.constraint_set.speed
    scaled = replace(clip.constraint_set, constraints=constraints, speed=speed and min(factor * speed, MAX_SPEED))
    return replace(clip, constraint_set=scaled)


def generate_loop(model: MoGIC, clip: Clip, fps: float) -> Motion:
    """Generate a loop. Without `seconds`, a gait is cut to one stride, so that any two gaits blend in phase."""
    settings = clip.settings
    constraint_set = clip.constraint_set
    seconds = settings.seconds or (None if constraint_set.constraints else _LOOP_SECONDS)
    loop = smooth_seam(_generate_motion(model, clip, seconds).resample(fps))
    if constraint_set.constraints or constraint_set.turn_degrees:
        return loop
    if settings.seconds is None:
        loop = extract_stride(loop)
    if constraint_set.speed and (distance := np.linalg.norm(loop.cycle_displacement * HORIZONTAL)) > 0:
        ratio = constraint_set.speed * loop.seconds / distance
        stretched = loop.transform(0, (ratio - 1) * loop.compute_root_path())
        loop = replace(stretched, cycle=create_cycle(loop.cycle_displacement * (ratio, 1, ratio)))
    return smooth_seam(place_loop(start_on_left_foot(smooth_seam(loop)), constraint_set.direction_degrees))


def generate_one_shot(model: MoGIC, clip: Clip, fps: float, idle_pose: Motion | None) -> Motion:
    """Generate an action, and in-between it from and to `idle_pose` as the clip's settings require."""
    settings = clip.settings
    constraints = clip.constraint_set.constraints
    model_fps = model.config.fps
    lead_in = _LEAD_IN_SECONDS * (settings.start_in_idle and not constraints)
    lead_out = _LEAD_OUT_SECONDS * settings.end_in_idle
    seconds = settings.seconds
    if seconds is not None:
        lead_in = min(lead_in, max(MIN_TRANSITION_SECONDS, 0.15 * seconds))
        lead_out = min(lead_out, max(MIN_TRANSITION_SECONDS, 0.2 * seconds), seconds - clip.last_constraint_time)
    in_count = round(lead_in * model_fps)
    out_count = round(lead_out * model_fps)
    if constraints and settings.start_in_idle and idle_pose is not None:  # A lead-in would delay the constraints.
        clip = replace(
            clip, constraint_set=replace(clip.constraint_set, constraints=[Keyframe(0, idle_pose), *constraints])
        )
    action = _generate_motion(model, clip, seconds and seconds - (in_count + out_count) / model_fps)
    if settings.uses_idle_pose:
        assert idle_pose is not None
        action = _connect_to_idle(model, clip, action, replace(idle_pose, fps=model_fps), in_count, out_count)
    if constraints and seconds is not None and round(seconds * fps) > len(action := action.resample(fps)):
        return action.select_frames(0, round(seconds * fps))
    frame_count = max(2, round((seconds or (len(action) - 1) / action.fps + 1 / fps) * fps))
    return Motion.from_rig(action.rig.interpolate(np.linspace(0, len(action) - 1, frame_count)), fps, settings.prompt)


def center_pose(pose: Motion) -> Motion:
    """Move a one-frame motion to the origin, facing +Z."""
    yaw = -compute_heading(pose.joints, pose.fps)[0]
    return pose.transform(yaw, -rotate_about_y(pose.joints[0, PELVIS] * HORIZONTAL, yaw))


def _scale_constraint(constraint: Constraint, factor: float) -> Constraint:
    if isinstance(constraint, Waypoint | JointTarget):
        return replace(constraint, position=[factor * value for value in constraint.position])
    if isinstance(constraint, RootPath):
        speed = constraint.speed and min(factor * constraint.speed, MAX_SPEED)
        return replace(constraint, points=(factor * np.array(constraint.points)).tolist(), speed=speed)
    position = constraint.pose.joints[0, PELVIS] * HORIZONTAL
    pose = constraint.standard_pose
    return replace(constraint, pose=pose.transform(0, factor * position - pose.joints[0, PELVIS] * HORIZONTAL))


def _generate_motion(model: MoGIC, clip: Clip, seconds: float | None) -> Motion:
    constraint_set = clip.constraint_set
    options: ConstraintOptions = {
        "speed": constraint_set.speed,
        "direction_degrees": constraint_set.direction_degrees,
        "turn_degrees": constraint_set.turn_degrees,
        "constraints": constraint_set.constraints,
    }
    motion = model.generate(
        clip.settings.prompt,
        seconds=seconds,
        seed=clip.seed,
        loop=clip.settings.loop,
        **(options if constraint_set else {}),
    )
    return retarget(motion, STANDARD_SKELETON)


def _connect_to_idle(model: MoGIC, clip: Clip, action: Motion, idle: Motion, in_count: int, out_count: int) -> Motion:
    """Return `action` with `in_count` frames before it and `out_count` after it, of which the outer ones are idle."""
    settings = clip.settings
    action, end_yaw = _correct_heading(action, clip)
    end_position = action.joints[-1, PELVIS] * HORIZONTAL
    if np.linalg.norm(end_position) < _MAX_DRIFT and not clip.constraint_set.constraints:
        end_position = np.zeros(3)
    context_count = round(_IDLE_CONTEXT_SECONDS * action.fps)
    parts = [action]
    spans = []
    start = 0
    if settings.start_in_idle:
        start = context_count - 1
        parts.insert(0, idle.select_frames(0, start + in_count))
        spans.append((context_count, start + in_count))
        if not in_count:
            parts = [idle.select_frames(0, context_count), action.select_frames(1, len(action))]
    end = sum(map(len, parts))
    if settings.end_in_idle:
        parts.append(idle.transform(end_yaw, end_position).select_frames(0, out_count + context_count))
        spans.append((end, end + out_count - 1))
    joined = Motion.concatenate(parts)
    if seconds_spans := [(first / action.fps, last / action.fps) for first, last in spans if last > first]:
        joined = model.inbetween(joined, seconds_spans, seed=clip.seed)
    return joined.select_frames(start, end + out_count)


def _correct_heading(action: Motion, clip: Clip) -> tuple[Motion, float]:
    """Remove the heading drift of an action that returns to the idle pose, and return that pose's yaw in radians."""
    settings = clip.settings
    heading = compute_heading(action.joints, action.fps)
    if clip.constraint_set.constraints or not settings.end_in_idle:
        return action, float(heading[-1])
    turn_degrees = apply_prompt(ConstraintSet(turn_degrees=settings.turn_degrees), settings.prompt).turn_degrees
    if turn_degrees is None and _TURN_WORDS.search(settings.prompt):
        return action, float(heading[-1])
    end_yaw = float(np.radians(turn_degrees or 0))
    error = (end_yaw - heading[-1] + np.pi) % (2 * np.pi) - np.pi
    if not settings.start_in_idle:
        return action.transform(error, np.zeros(3)), end_yaw
    # The correction is applied mostly while the body turns anyway, where the feet hide it.
    progress = np.cumsum(np.abs(np.diff(heading, prepend=heading[0])) + 1e-3)
    return postprocess_motion(warp_heading(action, error * progress / progress[-1])), end_yaw
