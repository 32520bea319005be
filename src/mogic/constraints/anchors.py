"""From constraints to anchors: the frames in which the root is prescribed, and its velocity there."""

import cmath
import math
from bisect import bisect_left, bisect_right
from dataclasses import replace
from itertools import pairwise

import numpy as np

from mogic.animation.geometry import compute_heading, smooth_signal
from mogic.animation.humanoid import PELVIS
from mogic.constraints.curves import interpolate_offsets
from mogic.constraints.definitions import ConstraintSet, JointTarget, Keyframe, RootPath, Waypoint
from mogic.constraints.plan import FrameGrid
from mogic.constraints.reach import choose_stance
from mogic.constraints.segments import (
    Anchor,
    Gait,
    estimate_ramp_seconds,
    estimate_travel_seconds,
    to_complex,
    wrap_angle,
)
from mogic.errors import MogicError

POSITION_TOLERANCE = 0.05
HEADING_TOLERANCE = math.radians(10)
_PATH_SMOOTHING_SECONDS = 0.2
_RUNNING_SPEED = 2.0


def create_anchor(
    label: object,
    frame: int,
    position: complex | np.ndarray,
    heading: float | None,
    velocity: complex | None = None,
    frame_count: int = 1,
) -> Anchor:
    """Return an anchor at which the root has one position and heading for `frame_count` frames."""
    headings = None if heading is None else np.full(frame_count, heading, float)
    velocity = 0j if frame_count > 1 else velocity
    return Anchor(str(label), frame, np.full(frame_count, position, complex), headings, velocity, velocity)


def list_root_anchors(constraint_set: ConstraintSet, grid: FrameGrid, gait: Gait) -> list[Anchor]:
    """Return an anchor for each `RootPath`, `Keyframe` and `Waypoint`."""
    anchors = [_create_path_anchor(path, grid, gait) for path in constraint_set.select(RootPath)]
    for keyframe in constraint_set.select(Keyframe):
        joints = keyframe.standard_pose.joints.astype(float)
        frame = grid.find_frame(keyframe.time, keyframe)
        heading = compute_heading(joints.repeat(2, axis=0), grid.fps)[0]
        anchor = create_anchor(keyframe, frame, to_complex(joints[0, PELVIS]), heading)
        anchors.append(replace(anchor, prefers_stop=frame == 0))
    for waypoint in constraint_set.select(Waypoint):
        heading = None if waypoint.heading_degrees is None else math.radians(waypoint.heading_degrees)
        frame = grid.find_frame(waypoint.time, waypoint)
        anchors.append(create_anchor(waypoint, frame, to_complex(waypoint.position), heading))
    return anchors


def _create_path_anchor(path: RootPath, grid: FrameGrid, gait: Gait) -> Anchor:
    times = path.compute_times(grid.start_time, grid.last_time)
    first = grid.find_frame(times[0], path)
    last = grid.find_frame(times[-1], path)
    if first == last:
        raise MogicError(f"{path} lasts {times[-1] - times[0]:.2g} s, which is less than one frame")
    points = to_complex(path.points)
    frames = np.interp(times, times[[0, -1]], (0, last - first))
    positions = np.interp(np.arange(last - first + 1), frames, points)
    sigma = _PATH_SMOOTHING_SECONDS * grid.fps
    padding = 0
    if grid.is_closed and (first, last) == (0, grid.last):
        padding = round(8 * sigma)
        cycles, indices = np.divmod(np.arange(-padding, last + padding + 1), last)
        positions = positions[indices] + cycles * (points[-1] - points[0])
    smoothed = smooth_signal(positions, sigma)
    positions = smoothed + smooth_signal(positions - smoothed, sigma)  # The second pass cuts corners less.
    velocities = np.gradient(smooth_signal(smoothed, sigma / 2)) * grid.fps
    moving = np.flatnonzero(np.abs(velocities) > min(0.15, 0.5 * np.abs(velocities).max()))
    headings = None
    inside = slice(padding, len(positions) - padding)
    if len(moving):
        tangents = np.interp(np.arange(len(positions)), moving, np.unwrap(np.angle(velocities[moving])))
        headings = smooth_signal(tangents, sigma)[inside] - gait.direction
    positions = positions[inside]
    if path.times is not None:
        knots = np.unique(frames.round().astype(int))
        offsets = np.zeros(len(positions), complex)
        offsets[knots] = np.interp(knots, frames, points) - positions[knots]
        if np.diff(knots).min() >= 2 * sigma:  # Denser points describe a curve, which the smoothing keeps.
            positions = positions + interpolate_offsets(offsets, np.isin(np.arange(len(offsets)), knots), sigma)
    entry_velocity, exit_velocity = np.diff(positions)[[0, -1]].round(4) * grid.fps
    return Anchor(str(path), first, positions, headings, complex(entry_velocity), complex(exit_velocity))


def merge_anchors(anchors: list[Anchor], fps: float) -> list[Anchor]:
    """Return the anchors in time order, with those that share frames combined.

    Raises:
        MogicError: two anchors disagree about a frame.
    """
    merged: list[Anchor] = []
    for anchor in sorted(anchors, key=lambda anchor: (anchor.first, -anchor.last)):
        if merged and anchor.first <= merged[-1].last:
            merged[-1] = _merge_pair(merged[-1], anchor, fps)
        else:
            merged.append(anchor)
    return merged


def _merge_pair(earlier: Anchor, later: Anchor, fps: float) -> Anchor:
    index = later.first - earlier.first
    conflict = f"{later.label} conflicts with {earlier.label}"
    if later.last > later.first < earlier.last:
        raise MogicError(f"{conflict}: their times overlap")
    is_path = earlier.last > earlier.first
    offset = later.positions[0] - earlier.positions[index]
    if abs(offset) > POSITION_TOLERANCE * (1 + 3 * is_path):
        raise MogicError(f"{conflict}: they are {abs(offset):.2f} m apart in the same frame")
    turn = 0.0
    if earlier.headings is not None and later.headings is not None:
        turn = wrap_angle(float(later.headings[0] - earlier.headings[index]))
    if not is_path:
        if abs(turn) > HEADING_TOLERANCE:
            raise MogicError(f"{conflict}: their headings differ by {abs(math.degrees(turn)):.0f} degrees")
        velocity = later.exit_velocity if earlier.exit_velocity is None else earlier.exit_velocity
        headings = later.headings if earlier.headings is None else earlier.headings
        return replace(earlier, headings=headings, entry_velocity=velocity, exit_velocity=velocity)
    # The path yields locally to the other anchor, and keeps its own end points.
    frames = np.arange(len(earlier.positions))
    is_key = frames == index
    mask = is_key | (np.isin(frames, frames[[0, -1]]) & (np.abs(frames - index) > fps))
    positions = earlier.positions + interpolate_offsets(is_key * offset, mask, 0.3 * fps)
    headings = earlier.headings
    if headings is not None:
        headings = headings + interpolate_offsets(is_key * turn, mask, 0.3 * fps)
    elif later.headings is not None:
        headings = np.full(len(positions), later.headings[0])
    if later.last <= earlier.last:
        return replace(earlier, positions=positions, headings=headings)
    if headings is not None:
        tail = np.zeros(later.last - later.first) if later.headings is None else later.headings[1:] - later.headings[0]
        headings = np.r_[headings, headings[-1] + tail]
    positions = np.r_[positions, later.positions[1:]]
    return replace(earlier, positions=positions, headings=headings, exit_velocity=later.exit_velocity)


def insert_stances(anchors: list[Anchor], targets: list[JointTarget], grid: FrameGrid) -> list[Anchor]:
    """Return `anchors`, which start at frame 0, with one added for each group of simultaneous joint targets."""
    anchors = list(anchors)
    for first, last, group in _group_targets(targets, grid):
        start = bisect_left(anchors, first, key=lambda anchor: anchor.last)
        stop = bisect_right(anchors, last, key=lambda anchor: anchor.first)
        previous = anchors[max(start - 1, 0)]
        heading = _estimate_exit_heading(anchors, max(start - 1, 0))
        seconds = max(first - previous.last, 0) / grid.fps
        if start == stop:
            velocity = previous.exit_velocity or 0j
            coasting = velocity * min(seconds, estimate_ramp_seconds(abs(velocity)) / 3)
            position, heading = choose_stance(group, previous.positions[-1] + coasting, heading, seconds)
            stance = create_anchor(group[0], first, position, heading, frame_count=last - first + 1)
            anchors.insert(start, replace(stance, prefers_stop=True))
        elif stop == start + 1 and len((anchor := anchors[start]).positions) == 1 and not anchor.exit_velocity:
            if anchor.headings is None:
                heading = choose_stance(group, anchor.positions[0], heading, math.inf, can_move=False)[1]
            else:
                heading = anchor.headings[0]
            stance = create_anchor(
                anchor.label, first, anchor.positions[0], heading, anchor.exit_velocity, last - first + 1
            )
            anchors[start] = replace(stance, prefers_stop=True)
    return anchors


def _group_targets(targets: list[JointTarget], grid: FrameGrid) -> list[tuple[int, int, list[JointTarget]]]:
    """Return the first frame, the last frame and the members of each group of targets that overlap in time."""
    groups: list[tuple[int, int, list[JointTarget]]] = []
    for target in sorted(targets, key=lambda target: target.time):
        first = grid.find_frame(target.time, target)
        last = grid.find_frame(target.last_time, target)
        if groups and first <= groups[-1][1]:
            groups[-1][2].append(target)
            groups[-1] = (groups[-1][0], max(last, groups[-1][1]), groups[-1][2])
        else:
            groups.append((first, last, [target]))
    return groups


def _estimate_exit_heading(anchors: list[Anchor], index: int) -> float:
    if (headings := anchors[index].headings) is not None:
        return float(headings[-1])
    return cmath.phase(anchors[index].positions[0] - anchors[index - 1].positions[-1])


def choose_velocities(anchors: list[Anchor], gait: Gait, fps: float) -> None:
    """Decide in place, for each anchor that leaves it open, whether the body stops there or passes, and how fast."""
    mean_velocities: list[complex] = []
    is_hurried: list[bool] = []
    for before, after in pairwise(anchors):
        displacement = complex(after.positions[0] - before.positions[-1])
        seconds = (after.first - before.last) / fps
        mean_velocities.append(displacement / seconds)
        is_hurried.append(seconds < estimate_travel_seconds(abs(displacement), gait.speed))
    for index, anchor in enumerate(anchors):
        if anchor.exit_velocity is not None:
            continue
        adjacent = slice(max(index - 1, 0), index + 1)
        velocities = mean_velocities[adjacent] or [0j]
        velocity = sum(velocities) / len(velocities)
        is_interior = len(velocities) == 2
        is_passed = all(is_hurried[adjacent]) and abs(velocity) > (0.3 if is_interior else 0.85 * gait.speed)
        if max(map(abs, velocities)) < _RUNNING_SPEED and (not is_passed or (anchor.prefers_stop and not is_interior)):
            velocity = 0j
        if anchor.headings is not None:
            axis = cmath.exp(1j * (anchor.headings[0] + gait.direction))
            alignment = math.cos(cmath.phase(velocity / axis))
            velocity = axis * abs(velocity) * alignment if alignment > 0.5 else 0j
        elif abs(velocity) > 0.3 and is_interior:
            anchor.headings = np.array([cmath.phase(velocity) - gait.direction])
        anchor.entry_velocity = velocity
        anchor.exit_velocity = velocity
