"""The planner: from sparse constraints to a dense root trajectory and joint targets."""

import cmath
import math
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np

from mogic.animation.geometry import compute_heading, smooth_signal
from mogic.animation.humanoid import JOINT_COUNT, JOINT_NAMES, PELVIS
from mogic.constraints.anchors import (
    HEADING_TOLERANCE,
    POSITION_TOLERANCE,
    choose_velocities,
    create_anchor,
    insert_stances,
    list_root_anchors,
    merge_anchors,
)
from mogic.constraints.definitions import MAX_SPEED, ConstraintSet, JointTarget, Keyframe, RootPath, Waypoint
from mogic.constraints.plan import FrameGrid, MotionPlan, RootState
from mogic.constraints.reach import MAX_STRAIN, compute_max_separation, compute_strain, validate_height
from mogic.constraints.segments import (
    Anchor,
    Gait,
    estimate_ramp_seconds,
    estimate_travel_seconds,
    estimate_turn_seconds,
    plan_segment,
    smoothstep,
    to_complex,
    wrap_angle,
)
from mogic.errors import MogicError
from mogic.validation import MAX_SECONDS

WALKING_SPEED = 1.2
_MAX_SIDEWAYS_SPEED = 6.0
_MAX_ACCELERATION = 15.0
_MAX_YAW_RATE = math.radians(720)
_MAX_JOINT_SPEED = 15.0
_NATURAL_LATERAL_ACCELERATION = 4.0
_JOINT_TOLERANCE = 0.02
_SETTLING_SECONDS = 1.0


def needs_draft(constraint_set: ConstraintSet) -> bool:
    """Return whether `create_plan` would use an unconstrained draft of the motion."""
    is_yaw_known = constraint_set.turn_degrees == 0 or constraint_set.is_turn_even
    if is_yaw_known and not replace(constraint_set, turn_degrees=None):
        return False
    is_travel_known = constraint_set.speed is not None and constraint_set.travel_direction is not None
    return bool(constraint_set) and (constraint_set.turn_degrees is not None or not is_travel_known)


def estimate_duration(constraint_set: ConstraintSet) -> float | None:
    """Return the clip duration in seconds that `constraint_set` implies, or None if it implies none."""
    speed = constraint_set.speed or constraint_set.default_speed or WALKING_SPEED
    turn_seconds = estimate_turn_seconds(math.radians(constraint_set.turn_degrees or 0))
    durations = []
    for constraint in constraint_set.constraints:
        if isinstance(constraint, RootPath):
            durations.append(
                constraint.times[-1] if constraint.times else constraint.length / (constraint.speed or speed)
            )
        elif (time := constraint.last_time if isinstance(constraint, JointTarget) else constraint.time) > 0:
            durations.append(time + _SETTLING_SECONDS)
    if constraint_set.distance is not None:
        if constraint_set.speed and not turn_seconds:
            durations.append(constraint_set.distance / speed)
        else:
            durations.append(estimate_travel_seconds(constraint_set.distance, speed) + _SETTLING_SECONDS / 2)
    if not durations:
        is_long_turn = turn_seconds > 3 and not constraint_set.is_turn_even
        return min(turn_seconds + _SETTLING_SECONDS, MAX_SECONDS) if is_long_turn else None
    return min(max(max(durations) + turn_seconds, 0.5), MAX_SECONDS)


def create_plan(
    constraint_set: ConstraintSet,
    frame_count: int,
    fps: float,
    *,
    start: RootState | None = None,
    end: RootState | None = None,
    start_time: float = 0.0,
    loop: bool = False,
    draft: np.ndarray | None = None,
) -> MotionPlan:
    """Plan the root's trajectory and the joint targets of a clip.

    Args:
        constraint_set: what is required. Times are rounded to the nearest frame.
        frame_count: the clip's length.
        fps: frames per second.
        start: the root in frame 0. By default it is at the origin facing +Z, unless a constraint places it.
        end: the root in the last frame. By default it is free after the last constraint.
        start_time: the time in seconds of frame 0.
        loop: whether frame `frame_count` must repeat frame 0, displaced along the floor.
        draft: joints (any length, 22, 3) at `fps` of the prompt's unconstrained motion. They give the natural pace,
            the direction of travel and the timing of a turn.

    Raises:
        MogicError: a constraint is outside the clip or beyond human limits, or two constraints conflict.
    """
    grid = FrameGrid(frame_count + loop, fps, start_time, loop)
    turn = None if constraint_set.turn_degrees is None else math.radians(constraint_set.turn_degrees)
    if loop and turn is not None and abs(wrap_angle(turn)) > 1e-6:
        raise MogicError(
            f"turn_degrees={constraint_set.turn_degrees:g} conflicts with loop: a loop ends with its initial heading, "
            "so the turn must be a multiple of 360"
        )
    joint_positions, joint_mask = _collect_joint_targets(constraint_set, grid)
    gait = _choose_gait(constraint_set, draft, fps)
    targets = constraint_set.select(JointTarget)
    is_anchored = (
        len(targets) < len(constraint_set.constraints) or constraint_set.distance is not None or end is not None
    )
    has_travel = constraint_set.speed is not None or constraint_set.direction_degrees is not None
    if not is_anchored and (has_travel or not targets):
        positions, headings = _plan_steady_travel(constraint_set, grid, gait, has_travel, start, draft)
        velocity_count = grid.frame_count * has_travel
        yaw_count = grid.frame_count * (has_travel or turn is not None)
        is_anchored = any(_measure_strain(target, positions, headings, grid) > MAX_STRAIN / 2 for target in targets)
    else:
        is_anchored = True
    if is_anchored:
        anchors = _list_anchors(constraint_set, grid, gait, start, end)
        if constraint_set.speed == 0:
            _validate_stationary(anchors)
        positions, headings = _connect_anchors(anchors, grid, gait)
        velocity_count = yaw_count = anchors[-1].last + (anchors[-1].last == grid.last)
    for target in targets:
        if (strain := _measure_strain(target, positions, headings, grid)) > MAX_STRAIN:
            raise MogicError(
                f"{target} is out of reach by {strain - MAX_STRAIN:.2f} m from where the body can be at that time, "
                "given its start and the other constraints"
            )

    travel = positions[-1] - positions[0]
    if loop:
        is_wrapped = joint_mask[-1] & ~joint_mask[0]
        joint_positions[0, is_wrapped] = joint_positions[-1, is_wrapped] - (travel.imag, 0, travel.real)
        joint_mask[0] |= is_wrapped
    frames = np.arange(frame_count)
    plan = MotionPlan(
        fps,
        np.column_stack([positions.imag, np.zeros(len(positions)), positions.real])[:frame_count],
        headings[:frame_count],
        frames < velocity_count,
        frames < yaw_count,
        joint_positions[:frame_count],
        joint_mask[:frame_count],
        (float(travel.imag), float(travel.real)) if loop else None,
    )
    _record_exact_targets(plan, constraint_set, grid)
    return plan


def _record_exact_targets(plan: MotionPlan, constraint_set: ConstraintSet, grid: FrameGrid) -> None:
    frame_count = len(plan.root_headings)
    if constraint_set.turn_degrees is not None and plan.cycle is None:
        plan.heading_targets.update({frame: float(plan.root_headings[frame]) for frame in (0, grid.last)})
    for waypoint in constraint_set.select(Waypoint):
        cycle_count, frame = divmod(grid.find_frame(waypoint.time, waypoint), frame_count)
        plan.pelvis_targets[frame] = np.subtract(waypoint.position, cycle_count * np.array(plan.cycle or (0, 0)))
        if waypoint.heading_degrees is not None:
            plan.heading_targets[frame] = math.radians(waypoint.heading_degrees)
    for keyframe in constraint_set.select(Keyframe):
        frame = grid.find_frame(keyframe.time, keyframe) % frame_count
        plan.keyframe_rotations[frame] = keyframe.standard_pose.compute_global_rotations()[0]


def _choose_gait(constraint_set: ConstraintSet, draft: np.ndarray | None, fps: float) -> Gait:
    speed = WALKING_SPEED
    direction = 0.0
    if draft is not None and len(draft) > 2:
        path = smooth_signal(to_complex(draft[:, PELVIS]), 0.3 * fps)
        velocities = np.diff(path) * fps * np.exp(-1j * compute_heading(draft.astype(float), fps)[1:])
        moving = velocities[np.abs(velocities) > 0.3]
        if len(moving) > 0.4 * len(velocities):
            speed = float(np.clip(np.quantile(np.abs(moving), 0.7), 0.5, 5))
            if abs(moving.mean()) > 0.8 * np.abs(moving).mean():
                direction = round(cmath.phase(moving.mean()) / (math.pi / 2)) * math.pi / 2
    if constraint_set.travel_direction is not None:
        direction = constraint_set.travel_direction
    return Gait(
        constraint_set.speed or constraint_set.default_speed or speed,
        direction,
        bool(constraint_set.speed),
        constraint_set.direction_degrees is not None,
    )


def _plan_steady_travel(
    constraint_set: ConstraintSet,
    grid: FrameGrid,
    gait: Gait,
    has_travel: bool,
    start: RootState | None,
    draft: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return positions and headings at a constant speed, straight apart from `turn_degrees`."""
    speed = gait.speed if has_travel and constraint_set.speed != 0 else 0.0
    times = np.arange(grid.frame_count) / grid.fps
    headings = np.full(grid.frame_count, start.heading if start else 0.0)
    if constraint_set.turn_degrees:
        turn = math.radians(constraint_set.turn_degrees)
        if grid.is_closed or constraint_set.is_turn_even:
            headings += turn * times / max(times[-1], 1 / grid.fps)
        else:
            headings += _plan_turn(turn, speed, times, grid, draft)
    velocities = speed * np.exp(1j * (headings[1:] + gait.direction))
    if start is not None and len(velocities):
        change = to_complex(start.velocity) - velocities[0]
        velocities += change * (1 - smoothstep(times[1:] / estimate_ramp_seconds(abs(change))))
    positions = to_complex(start.position if start else (0, 0)) + np.r_[0, velocities.cumsum()] / grid.fps
    options = {name: getattr(constraint_set, name) for name in ("speed", "direction_degrees", "turn_degrees")}
    label = " with ".join(f"{name}={value:g}" for name, value in options.items() if value is not None)
    if constraint_set.turn_degrees and grid.last == 0:
        raise MogicError(f"{label} cannot be met in a clip of one frame")
    _validate_trajectory(f"{label} cannot be met in {times[-1]:.3g} s", positions, headings, grid.fps)
    return positions, headings


def _plan_turn(turn: float, speed: float, times: np.ndarray, grid: FrameGrid, draft: np.ndarray | None) -> np.ndarray:
    """Return the angle turned at each of `times`: when the draft turns, or else around the middle of the clip."""
    seconds = max(times[-1], 1 / grid.fps)
    duration = max(estimate_turn_seconds(turn), 0.6, 1.5 * abs(turn) * speed / _NATURAL_LATERAL_ACCELERATION)
    middle = seconds / 2
    if draft is not None and len(draft) > 2:
        headings = smooth_signal(compute_heading(draft.astype(float), grid.fps), 0.3 * grid.fps)
        if abs(draft_turn := headings[-1] - headings[0]) > math.radians(25):
            progress = np.maximum.accumulate((headings - headings[0]) / draft_turn)
            early, late = np.searchsorted(progress, (0.15, 0.85)) / len(progress) * seconds
            middle = (early + late) / 2
            duration = max(duration, 1.5 * (late - early) * min(1, abs(turn / draft_turn)))
    duration = min(duration, seconds)
    elapsed = times - np.clip(middle - duration / 2, 0, seconds - duration)
    ramp_seconds = min(duration / 2, 0.8)
    rates = smoothstep((elapsed[1:] - 0.5 / grid.fps) / ramp_seconds)
    rates *= smoothstep((duration - elapsed[1:] + 0.5 / grid.fps) / ramp_seconds)
    return turn * np.r_[0, rates.cumsum()] / max(rates.sum(), 1e-9)


def _list_anchors(
    constraint_set: ConstraintSet, grid: FrameGrid, gait: Gait, start: RootState | None, end: RootState | None
) -> list[Anchor]:
    anchors = list_root_anchors(constraint_set, grid, gait)
    for label, frame, state in (("the start state", 0, start), ("the end state", grid.last, end)):
        if state is not None:
            velocity = complex(to_complex(state.velocity))
            velocity = velocity if abs(velocity) > 0.1 else 0j
            anchors.insert(0, create_anchor(label, frame, to_complex(state.position), state.heading, velocity))
    if all(anchor.first > 0 for anchor in anchors):
        anchors.append(create_anchor("the start", 0, 0j, 0.0))
    anchors = merge_anchors(anchors, grid.fps)
    origin = anchors[0]
    if origin.headings is None:
        origin.headings = np.zeros(len(origin.positions))
    start_heading = float(origin.headings[0])
    turn = None if constraint_set.turn_degrees is None else math.radians(constraint_set.turn_degrees)
    if constraint_set.distance is not None and end is None:
        anchors += _list_distance_anchors(constraint_set, constraint_set.distance, origin, grid, gait)
    anchors = insert_stances(anchors, constraint_set.select(JointTarget), grid)
    if grid.is_closed or turn is not None:
        label = "the end of the loop" if turn is None else f"turn_degrees={constraint_set.turn_degrees:g}"
        _constrain_final_heading(anchors, start_heading + (turn or 0), turn is not None, label, grid)
    choose_velocities(anchors, gait, grid.fps)
    if grid.is_closed and len(anchors) > 1:
        first, last = anchors[0], anchors[-1]
        velocity = min(first.entry_velocity or 0j, last.exit_velocity or 0j, key=abs)
        if len(first.positions) > 1:
            velocity = first.entry_velocity or 0j
        for anchor in (first, last):
            if len(anchor.positions) == 1:
                anchor.entry_velocity = anchor.exit_velocity = velocity
    return anchors


def _list_distance_anchors(
    constraint_set: ConstraintSet, distance: float, origin: Anchor, grid: FrameGrid, gait: Gait
) -> list[Anchor]:
    """Return the anchors for `distance` metres in a straight line, leaving time for the turn before or after it."""
    assert origin.headings is not None
    label = f"the distance of {distance:g} m"
    if grid.last < 2:
        raise MogicError(f"{label} cannot be met in a clip of {grid.frame_count} frames")
    turn = math.radians(constraint_set.turn_degrees or 0)
    turn_frames = min(math.ceil(estimate_turn_seconds(turn) * grid.fps), grid.last // 2)
    heading = float(origin.headings[0])
    position = origin.positions[0]
    anchors = []
    if turn_frames and constraint_set.turns_before_travel:
        heading += turn
        anchors.append(replace(create_anchor(label, turn_frames, position, heading, 0j), is_unwrapped=True))
        turn_frames = 0
    axis = cmath.exp(1j * (heading + gait.direction))
    frame = grid.last - turn_frames
    velocity = 0j if turn_frames else None
    if turn_frames:
        frame = min(frame, math.ceil(estimate_travel_seconds(distance, gait.speed) * grid.fps) + 1)
    if grid.is_closed:
        velocity = axis * distance * grid.fps / frame
    elif gait.is_speed_fixed and not turn and frame / grid.fps < estimate_travel_seconds(distance, gait.speed, 1):
        velocity = axis * gait.speed
    if origin.exit_velocity is None and not anchors and (gait.is_speed_fixed or grid.is_closed):
        origin.entry_velocity = origin.exit_velocity = velocity or axis * gait.speed
    return [*anchors, create_anchor(label, frame, position + axis * distance, heading, velocity)]


def _constrain_final_heading(
    anchors: list[Anchor], heading: float, is_unwrapped: bool, label: str, grid: FrameGrid
) -> None:
    """Make the last frame have `heading`, in place. A loop whose last frame is free returns to its start."""
    last = anchors[-1]
    if last.last < grid.last:
        position = anchors[0].positions[0] if grid.is_closed else last.positions[-1]
        anchors.append(replace(create_anchor(label, grid.last, position, heading, 0j), is_unwrapped=is_unwrapped))
    elif last.headings is None:
        last.headings = np.full(len(last.positions), heading)
        last.is_unwrapped = is_unwrapped
    elif abs(error := wrap_angle(heading - float(last.headings[-1]))) > HEADING_TOLERANCE / 2:
        raise MogicError(
            f"{label} conflicts with {last.label}: final headings differ by {abs(math.degrees(error)):.0f} degrees"
        )
    else:
        last.headings = last.headings + error * np.linspace(1, 0, len(last.headings))[::-1]
        if last is not anchors[0]:
            last.headings += heading - last.headings[-1]
            last.is_unwrapped = is_unwrapped
        elif is_unwrapped and abs(heading - last.headings[-1]) > math.pi:
            raise MogicError(f"{label} conflicts with {last.label}: they differ by a whole number of turns")


def _connect_anchors(anchors: list[Anchor], grid: FrameGrid, gait: Gait) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions and headings of all frames. After the last anchor they are constant."""
    positions = np.zeros(grid.frame_count, complex)
    headings = np.zeros(grid.frame_count)
    for before, anchor in pairwise([anchors[0], *anchors]):
        if before is not anchor:
            span = slice(before.last, anchor.first + 1)
            positions[span], headings[span], speed = plan_segment(before, anchor, headings[before.last], gait, grid.fps)
            distance = abs(anchor.positions[0] - before.positions[-1])
            seconds = (anchor.first - before.last) / grid.fps
            context = f"{anchor.label} cannot be met, {distance:.3g} m and {seconds:.3g} s after {before.label}"
            if gait.is_speed_fixed and distance > 1.03 * gait.speed * (seconds + 1 / grid.fps):
                raise MogicError(f"{context}: it conflicts with speed={gait.speed:g}, as it needs {speed:.2g} m/s")
            _validate_trajectory(context, positions[span], headings[span], grid.fps)
        elif anchor.headings is not None:
            headings[0] = anchor.headings[0]
        span = slice(anchor.first, anchor.last + 1)
        positions[span] = anchor.positions
        headings[span] = headings[anchor.first] + (
            0 if anchor.headings is None else anchor.headings - anchor.headings[0]
        )
        _validate_trajectory(f"{anchor.label} cannot be met", positions[span], headings[span], grid.fps)
    last = anchors[-1].last
    positions[last:] = positions[last]
    headings[last:] = headings[last]
    return positions, headings


def _validate_stationary(anchors: list[Anchor]) -> None:
    for anchor in anchors:
        if (distance := np.abs(anchor.positions - anchors[0].positions[0]).max()) > POSITION_TOLERANCE:
            raise MogicError(f"{anchor.label} conflicts with speed=0: the body would have to move {distance:.2f} m")


def _validate_trajectory(context: str, positions: np.ndarray, headings: np.ndarray, fps: float) -> None:
    if len(positions) < 2:
        return
    velocities = np.diff(positions) * fps
    local = velocities * np.exp(-1j * headings[1:])
    stride = max(1, round(0.2 * fps))
    accelerations = (velocities[stride:] - velocities[:-stride]) * fps / stride
    for name, values, limit, unit in (
        ("a speed", velocities, MAX_SPEED, "m/s"),
        ("a sideways or backward speed", local.imag + 1j * local.real.clip(max=0), _MAX_SIDEWAYS_SPEED, "m/s"),
        ("an acceleration", accelerations, _MAX_ACCELERATION, "m/s^2"),
        ("a turn rate", np.degrees(np.diff(headings)) * fps, math.degrees(_MAX_YAW_RATE), "degrees/s"),
    ):
        if (peak := np.abs(values).max(initial=0)) > limit * 1.001:
            raise MogicError(f"{context}: the body would need {name} of {peak:.4g} {unit}, and the limit is {limit:g}")


def _measure_strain(target: JointTarget, positions: np.ndarray, headings: np.ndarray, grid: FrameGrid) -> float:
    span = slice(grid.find_frame(target.time, target), grid.find_frame(target.last_time, target) + 1)
    return float(compute_strain(target, positions[span], headings[span]).max())


def _collect_joint_targets(constraint_set: ConstraintSet, grid: FrameGrid) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions (T, 22, 3) and the mask (T, 22) of keyframes and joint targets, checked for conflicts."""
    positions = np.zeros((grid.frame_count, JOINT_COUNT, 3))
    owners = np.full((grid.frame_count, JOINT_COUNT), -1)
    constraints = constraint_set.constraints
    for index, constraint in enumerate(constraints):
        if isinstance(constraint, Keyframe):
            last_time = constraint.time
            joints = slice(None)
            values = constraint.standard_pose.joints[0]
        elif isinstance(constraint, JointTarget):
            validate_height(constraint)
            last_time = constraint.last_time
            joints = slice(constraint.joint_index, constraint.joint_index + 1)
            values = np.array(constraint.position)
        else:
            continue
        cells = slice(grid.find_frame(constraint.time, constraint), grid.find_frame(last_time, constraint) + 1), joints
        gaps = np.linalg.norm(positions[cells] - values, axis=-1) * (owners[cells] >= 0)
        if gaps.max() > _JOINT_TOLERANCE:
            other = constraints[owners[cells].flat[gaps.argmax()]]
            raise MogicError(f"{constraint} conflicts with {other}: they put one joint {gaps.max():.2f} m apart")
        positions[cells] = values
        owners[cells] = index
    mask = owners >= 0
    targeted_joints = np.flatnonzero(mask.any(0))
    for joint in targeted_joints:
        frames = np.flatnonzero(mask[:, joint])
        speeds = np.linalg.norm(np.diff(positions[frames, joint], axis=0), axis=-1) * grid.fps / np.diff(frames)
        if speeds.max(initial=0) > _MAX_JOINT_SPEED:
            earlier, later = (constraints[index] for index in owners[frames[speeds.argmax() :][:2], joint])
            raise MogicError(
                f"{later} conflicts with {earlier}: {JOINT_NAMES[joint]} would need a speed of {speeds.max():.3g} m/s, "
                f"and the limit is {_MAX_JOINT_SPEED:g}"
            )
    for first, second in combinations({target.joint_index for target in constraint_set.select(JointTarget)}, 2):
        gaps = np.linalg.norm(positions[:, first] - positions[:, second], axis=-1) * (mask[:, first] & mask[:, second])
        limit = compute_max_separation(first, second)
        if gaps.max() > limit + _JOINT_TOLERANCE:
            one, other = (constraints[index] for index in owners[gaps.argmax(), [first, second]])
            raise MogicError(
                f"{one} conflicts with {other}: they are {gaps.max():.2f} m apart, "
                f"and the bones between those joints span {limit:.2f} m"
            )
    return positions, mask
