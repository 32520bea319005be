"""What a user can require of a motion. Metres, Y up, seconds from the clip's start; positive angles turn left."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from mogic.animation import STANDARD_SKELETON, Motion
from mogic.animation.humanoid import JOINT_NAMES
from mogic.animation.retargeting import retarget
from mogic.errors import MogicError
from mogic.validation import MAX_SECONDS

MAX_SPEED = 10.0
"""In metres per second: a sprint."""
MAX_CONSTRAINT_COUNT = 10_000
_MAX_PATH_POINT_COUNT = 100_000
_MAX_COORDINATE = 10_000.0
_MAX_DEGREES = 360.0 * MAX_SECONDS


@dataclass(frozen=True)
class Waypoint:
    """The pelvis is above a point on the floor at a given time.

    Args:
        time: in seconds.
        position: (x, z) in metres.
        heading_degrees: the facing of hips and shoulders, to the left of +Z. By default it follows the travel.
    """

    time: float
    position: Sequence[float]
    heading_degrees: float | None = None

    def __post_init__(self) -> None:
        _validate_field(self, "time", 0, MAX_SECONDS)
        _validate_field(self, "heading_degrees", -_MAX_DEGREES, _MAX_DEGREES, optional=True)
        object.__setattr__(self, "position", _validate_point(self.position, "xz", "Waypoint position"))

    def __str__(self) -> str:
        return f"Waypoint {_format_point(self.position)} at {self.time:g} s"


@dataclass(frozen=True)
class RootPath:
    """The body follows a polyline on the floor; by default at an even pace, from the clip's start to its end.

    Args:
        points: 2 or more (x, z) in metres.
        times: the increasing time in seconds of each point.
        speed: the pace in metres per second, instead of `times`.
    """

    points: Sequence[Sequence[float]]
    times: Sequence[float] | None = None
    speed: float | None = None

    def __post_init__(self) -> None:
        points = _validate_sequence(self.points, "RootPath points")
        if not 2 <= len(points) <= _MAX_PATH_POINT_COUNT:
            raise MogicError(f"RootPath needs 2 to {_MAX_PATH_POINT_COUNT:,} points, not {len(points):,}")
        object.__setattr__(self, "points", tuple(_validate_point(point, "xz", "RootPath point") for point in points))
        _validate_field(self, "speed", 0.01, MAX_SPEED, optional=True)
        if self.times is None:
            if self.length == 0:
                raise MogicError("RootPath points are all equal; give times= to stand at that position")
            return
        if self.speed is not None:
            raise MogicError("RootPath takes times or speed, not both")
        values = _validate_sequence(self.times, "RootPath times")
        times = tuple(validate_number(value, "RootPath time", 0, MAX_SECONDS) for value in values)
        if len(times) != len(points):
            raise MogicError(f"RootPath has {len(points)} points but {len(times)} times")
        if (np.diff(times) <= 0).any():
            raise MogicError(f"RootPath times must increase, but are {times!r:.60}")
        object.__setattr__(self, "times", times)

    def __str__(self) -> str:
        return f"RootPath from {_format_point(self.points[0])} to {_format_point(self.points[-1])}"

    @cached_property
    def arc_lengths(self) -> np.ndarray:
        """The distance in metres along the path to each point."""
        return np.r_[0, np.linalg.norm(np.diff(self.points, axis=0), axis=1).cumsum()]

    @property
    def length(self) -> float:
        """In metres."""
        return float(self.arc_lengths[-1])

    def compute_times(self, start_time: float, end_time: float) -> np.ndarray:
        """Return the time in seconds of each point, in a clip that runs from `start_time` to `end_time`."""
        if self.times is not None:
            return np.array(self.times)
        duration = end_time - start_time if self.speed is None else self.length / self.speed
        return start_time + duration * self.arc_lengths / self.length


@dataclass(frozen=True)
class Keyframe:
    """The body has a whole pose at a given time, at the position and heading where that pose stands.

    Args:
        time: in seconds.
        pose: a one-frame `Motion` on any rig.
    """

    time: float
    pose: Motion

    def __post_init__(self) -> None:
        _validate_field(self, "time", 0, MAX_SECONDS)
        if not isinstance(self.pose, Motion) or len(self.pose) != 1:
            raise MogicError(f"Keyframe pose must be a Motion of one frame, not {self.pose!r:.60}")

    def __str__(self) -> str:
        return f"Keyframe at {self.time:g} s"

    @cached_property
    def standard_pose(self) -> Motion:
        """`pose`, retargeted to the standard skeleton."""
        return retarget(self.pose, STANDARD_SKELETON)


@dataclass(frozen=True)
class JointTarget:
    """One joint is at a position at a given time.

    Args:
        time: in seconds.
        joint: one of the 22 joint names, such as "right_wrist" or "left_ankle".
        position: (x, y, z) in metres.
        end_time: the joint stays at `position` until this time.
    """

    time: float
    joint: str
    position: Sequence[float]
    end_time: float | None = None

    def __post_init__(self) -> None:
        _validate_field(self, "time", 0, MAX_SECONDS)
        _validate_field(self, "end_time", self.time, MAX_SECONDS, optional=True)
        if not isinstance(self.joint, str) or self.joint not in JOINT_NAMES:
            raise MogicError(f"JointTarget joint must be one of {', '.join(JOINT_NAMES)}; not {self.joint!r:.40}")
        object.__setattr__(self, "position", _validate_point(self.position, "xyz", "JointTarget position"))

    def __str__(self) -> str:
        return f"JointTarget {self.joint} {_format_point(self.position)} at {self.time:g} s"

    @property
    def joint_index(self) -> int:
        return JOINT_NAMES.index(self.joint)

    @property
    def last_time(self) -> float:
        """`end_time`, or `time` if the target is not held."""
        return self.time if self.end_time is None else self.end_time


Constraint = Waypoint | RootPath | Keyframe | JointTarget


@dataclass(frozen=True)
class ConstraintSet:
    """Everything that is required of one clip. It is falsy if nothing is.

    Args:
        constraints: any number of `Waypoint`, `RootPath`, `Keyframe` and `JointTarget`.
        speed: in metres per second, constant and straight; with `constraints`, the pace between them.
        direction_degrees: the direction of travel, to the left of the facing.
        turn_degrees: the change of heading from the first frame to the last.
        distance: the metres to travel in a straight line. It cannot be combined with `constraints`.
        turns_before_travel: whether `turn_degrees` comes before `distance` or after it.
        is_turn_even: whether `turn_degrees` is spread evenly over the clip, as in a circle.
        default_speed: the preferred pace between `constraints`, which is exceeded where their times require it.
        default_direction_degrees: used if something else requires travel and `direction_degrees` is None.
    """

    constraints: Sequence[Constraint] = ()
    speed: float | None = None
    direction_degrees: float | None = None
    turn_degrees: float | None = None
    _: KW_ONLY
    distance: float | None = None
    turns_before_travel: bool = False
    is_turn_even: bool = False
    default_speed: float | None = None
    default_direction_degrees: float | None = None

    def __post_init__(self) -> None:
        constraints = _validate_sequence(self.constraints, "constraints")
        if len(constraints) > MAX_CONSTRAINT_COUNT:
            raise MogicError(f"there are {len(constraints):,} constraints; the limit is {MAX_CONSTRAINT_COUNT:,}")
        for constraint in constraints:
            if not isinstance(constraint, Constraint):
                raise MogicError(
                    f"a constraint must be a Waypoint, RootPath, Keyframe or JointTarget, not {constraint!r:.60}"
                )
        object.__setattr__(self, "constraints", constraints)
        for name, minimum, maximum in (
            ("speed", 0, MAX_SPEED),
            ("default_speed", 0, MAX_SPEED),
            ("direction_degrees", -360, 360),
            ("default_direction_degrees", -360, 360),
            ("turn_degrees", -_MAX_DEGREES, _MAX_DEGREES),
            ("distance", 0, MAX_SPEED * MAX_SECONDS),
        ):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, validate_number(value, name, minimum, maximum))
        if constraints and self.distance is not None:
            raise MogicError(f"distance={self.distance:g} conflicts with {constraints[0]}; use a Waypoint instead")

    def __bool__(self) -> bool:
        options = (self.speed, self.direction_degrees, self.turn_degrees, self.distance)
        return bool(self.constraints) or any(option is not None for option in options)

    def select[T](self, kind: type[T]) -> list[T]:
        """Return the constraints of the class `kind`."""
        return [constraint for constraint in self.constraints if isinstance(constraint, kind)]

    @property
    def travel_direction(self) -> float | None:
        """The given or default direction of travel, in radians to the left of the facing."""
        degrees = self.default_direction_degrees if self.direction_degrees is None else self.direction_degrees
        return None if degrees is None else math.radians(degrees)


def validate_number(value: object, name: str, minimum: float, maximum: float) -> float:
    """Return `value` as a float, or raise a `MogicError` about `name` unless it is from `minimum` to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, Real) or value < minimum or not value <= maximum:
        raise MogicError(f"{name} must be a number from {minimum:g} to {maximum:g}, not {value!r:.40}")
    return float(value)


def _validate_field(owner: object, name: str, minimum: float, maximum: float, optional: bool = False) -> None:
    if (value := getattr(owner, name)) is not None or not optional:
        object.__setattr__(owner, name, validate_number(value, f"{type(owner).__name__} {name}", minimum, maximum))


def _validate_sequence[T](values: Iterable[T], name: str) -> tuple[T, ...]:
    if isinstance(values, str | bytes | dict) or not np.iterable(values):
        raise MogicError(f"{name} must be a list, not {values!r:.60}")
    return tuple(values)


def _validate_point(point: Iterable[float], axes: str, name: str) -> tuple[float, ...]:
    values = _validate_sequence(point, name)
    if len(values) != len(axes):
        raise MogicError(f"{name} must be ({', '.join(axes)}), not {point!r:.60}")
    return tuple(
        validate_number(value, f"{name} {axis}", -_MAX_COORDINATE, _MAX_COORDINATE)
        for axis, value in zip(axes, values, strict=True)
    )


def _format_point(point: Sequence[float]) -> str:
    return f"({', '.join(f'{round(value, 2):g}' for value in point)})"
