"""Constraints for the gaps of an edit: their assignment to gaps, their coordinates, and each gap's plan."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mogic.animation.geometry import HORIZONTAL, UP, compute_heading
from mogic.animation.humanoid import PELVIS
from mogic.constraints import Constraint, JointTarget, Keyframe, RootPath, RootState, Waypoint
from mogic.errors import MogicError

_REACH_DISTANCE = 0.35


class StandardSpace(NamedTuple):
    """The standard skeleton's space for a source motion: positions times `scale`, lowered by `floor_height`."""

    scale: float
    floor_height: float

    def convert_positions(self, positions: np.ndarray) -> np.ndarray:
        """Convert `positions` (..., 3) from the source's space."""
        return positions * self.scale - self.floor_height * UP

    def convert_constraint(self, constraint: Constraint) -> Constraint:
        """Convert `constraint` from the source's space."""
        match constraint:
            case Waypoint():
                return replace(constraint, position=np.multiply(constraint.position, self.scale).tolist())
            case JointTarget():
                return replace(constraint, position=self.convert_positions(np.array(constraint.position)).tolist())
            case RootPath():
                points = np.multiply(constraint.points, self.scale).tolist()
                return replace(constraint, points=points, speed=constraint.speed and constraint.speed * self.scale)
            case Keyframe():
                pose = constraint.standard_pose
                offset = (constraint.pose.joints[0, PELVIS] * self.scale - pose.joints[0, PELVIS]) * HORIZONTAL
                return replace(constraint, pose=pose.transform(0, offset - self.floor_height * UP))


def assign_constraints(
    constraints: Sequence[Constraint], gaps: Sequence[tuple[int, int]], fps: float, frame_count: int
) -> list[list[Constraint]]:
    """Return the constraints of each of `gaps`, which are (start, end) frames of a clip of `frame_count` frames.

    Raises:
        MogicError: a constraint does not lie within one gap.
    """
    assigned: list[list[Constraint]] = [[] for _ in gaps]
    for constraint in constraints:
        times = _get_time_range(constraint)
        if times is None:
            if len(gaps) > 1:
                raise MogicError(f"{constraint} needs times, since {len(gaps)} spans are regenerated")
            assigned[0].append(constraint)
            continue
        first, last = (round(time * fps) for time in times)
        for (start, end), members in zip(gaps, assigned, strict=True):
            # A path may end on the first kept frame, and any constraint at the clip's end time.
            if start <= first and last < end + (end == frame_count or isinstance(constraint, RootPath)):
                members.append(constraint)
                break
        else:
            spans = ", ".join(f"{start / fps:g} to {end / fps:g} s" for start, end in gaps)
            raise MogicError(
                f"{constraint} is not within a regenerated span ({spans}, without the end); other frames are kept"
            )
    return assigned


def choose_prefix_start(constraints: Sequence[Constraint], end: RootState, fps: float) -> RootState | None:
    """Return the root in frame 0 of a gap that opens a clip: at its earliest constraint, or None if that sets it."""
    earliest = min(constraints, key=lambda constraint: _get_time_range(constraint) or (0, 0))
    start_time = (_get_time_range(earliest) or (0, 0))[0]
    heading = end.heading
    if isinstance(earliest, JointTarget):
        x, _, z = earliest.position
        return RootState((x - _REACH_DISTANCE * math.sin(heading), z - _REACH_DISTANCE * math.cos(heading)), heading)
    if round(start_time * fps) == 0:
        return None
    if isinstance(earliest, Keyframe):
        joints = earliest.standard_pose.joints.astype(float)
        x, _, z = joints[0, PELVIS]
        heading = compute_heading(joints.repeat(2, axis=0), fps)[0]
    elif isinstance(earliest, Waypoint):
        x, z = earliest.position
        heading = heading if earliest.heading_degrees is None else math.radians(earliest.heading_degrees)
    else:
        x, z = earliest.points[0]
    return RootState((x, z), heading)


def _get_time_range(constraint: Constraint) -> tuple[float, float] | None:
    """Return the first and last time in seconds of `constraint`, or None for a path without times."""
    if isinstance(constraint, RootPath):
        return (constraint.times[0], constraint.times[-1]) if constraint.times else None
    return constraint.time, constraint.last_time if isinstance(constraint, JointTarget) else constraint.time
