"""The root's travel between two anchors, with human starts, stops and turns.

A floor vector (x, z) is the complex number z + ix here, so that its angle is its heading.
"""

import cmath
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mogic.animation.geometry import smoothstep

SHORT_STEP_DISTANCE = 0.7
"""In metres. The body covers less than this without turning to face its travel."""
_MIN_STANDING_SECONDS = 0.5
"""Less spare time than this is absorbed by a slower pace."""


@dataclass(frozen=True)
class Gait:
    """How the body prefers to travel.

    Attributes:
        speed: in metres per second.
        direction: of travel, in radians to the left of the facing.
        is_speed_fixed: whether `speed` is required.
        is_direction_fixed: whether `direction` is required, even of a short step.
    """

    speed: float
    direction: float
    is_speed_fixed: bool
    is_direction_fixed: bool


@dataclass
class Anchor:
    """Frames `first` to `last`, inclusive, in which the root is prescribed. None means not yet decided.

    Attributes:
        label: the constraint's name in error messages.
        positions: one for each frame.
        headings: one for each frame, in radians.
        entry_velocity: in metres per second, at `first`.
        exit_velocity: at `last`.
        prefers_stop: the body passes without stopping only if it has to run.
        is_unwrapped: whole turns in `headings` count.
    """

    label: str
    first: int
    positions: np.ndarray
    headings: np.ndarray | None = None
    entry_velocity: complex | None = None
    exit_velocity: complex | None = None
    prefers_stop: bool = False
    is_unwrapped: bool = False

    @property
    def last(self) -> int:
        return self.first + len(self.positions) - 1


def to_complex(points: ArrayLike) -> np.ndarray:
    """Convert (..., 2) as (x, z), or (..., 3) as (x, y, z), to floor vectors (...)."""
    array = np.asarray(points, float)
    return array[..., -1] + 1j * array[..., 0]


def wrap_angle[T: (float, np.ndarray)](radians: T) -> T:
    """Return the equivalent angle from -pi to pi."""
    return math.pi - (math.pi - radians) % math.tau


def estimate_turn_seconds(radians: float) -> float:
    """Return the natural duration of a turn on the spot: about 1 s for 90 degrees and 1.5 s for 180."""
    return min(0.55 + 0.3 * abs(radians), 3 * abs(radians))


def estimate_ramp_seconds(speed_change: float) -> float:
    """Return the natural duration of a change of velocity by `speed_change` m/s."""
    return 0.5 + 0.25 * speed_change


def estimate_travel_seconds(distance: float, speed: float, stop_count: int = 2) -> float:
    """Return the natural time for `distance` metres at `speed`, when at rest at `stop_count` of the two ends."""
    if distance < 1e-6:
        return 0.0
    seconds = distance / speed + stop_count * estimate_ramp_seconds(speed) / 2
    return max(seconds, stop_count * (0.35 + 0.4 * min(distance, 1)))


def plan_segment(
    before: Anchor, after: Anchor, heading: float, gait: Gait, fps: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return positions and headings from frame `before.last` to `after.first`, inclusive, and the cruising speed.

    `heading` is the unwrapped heading at `before.last`. The velocity is a blend of the two anchors' velocities and a
    cruising velocity, which is solved so that the displacement is exact.
    """
    step_count = after.first - before.last
    seconds = step_count / fps
    displacement = complex(after.positions[0] - before.positions[-1])
    distance = abs(displacement)
    start_velocity = before.exit_velocity or 0j
    end_velocity = after.entry_velocity or 0j
    end_heading = None if after.headings is None else float(after.headings[0])

    turns = _split_turn(heading, cmath.phase(displacement) - gait.direction, end_heading, after.is_unwrapped)
    has_time_to_turn = 0.6 * sum(map(estimate_turn_seconds, turns)) <= seconds
    faces_travel = distance > 0.05 if gait.is_direction_fixed else distance > SHORT_STEP_DISTANCE and has_time_to_turn
    # From rest, a large turn is mostly done before the first step; the same holds in reverse for a stop.
    delays = [
        min(0.5 * estimate_turn_seconds(turn) * min(abs(turn) / math.pi, 1), 0.2 * seconds)
        * (faces_travel and not velocity)
        for turn, velocity in zip(turns, (start_velocity, end_velocity), strict=True)
    ]
    departure = delays[0]
    arrival = seconds - delays[1]
    natural_seconds = estimate_travel_seconds(distance, gait.speed, (not start_velocity) + (not end_velocity))
    natural_seconds = max(natural_seconds, estimate_ramp_seconds(abs(start_velocity) + abs(end_velocity)))
    if arrival - departure - natural_seconds > (0 if gait.is_speed_fixed else _MIN_STANDING_SECONDS):
        if end_velocity:
            departure = arrival - natural_seconds
        else:
            arrival = departure + natural_seconds

    mean_velocity = displacement / (arrival - departure)
    if gait.is_speed_fixed and distance:
        mean_velocity = gait.speed * displacement / distance
    ramps = np.array([estimate_ramp_seconds(abs(mean_velocity - v)) for v in (start_velocity, end_velocity)])
    ramps *= min(1, (arrival - departure) / ramps.sum())
    times = (np.arange(step_count) + 0.5) / fps
    start_weights = 1 - _ease_from_velocity(times / ramps[0], start_velocity)
    end_weights = 1 - _ease_from_velocity((seconds - times) / ramps[1], end_velocity)
    cruise_weights = _ease_from_velocity((times - departure) / ramps[0], start_velocity) * _ease_from_velocity(
        (arrival - times) / ramps[1], end_velocity
    )
    velocities = start_velocity * start_weights + end_velocity * end_weights
    cruise_velocity = (displacement * fps - velocities.sum()) / cruise_weights.sum()
    positions = before.positions[-1] + np.r_[0, np.cumsum(velocities + cruise_velocity * cruise_weights)] / fps

    times = np.arange(step_count + 1) / fps
    if not faces_travel:
        turn = _split_turn(heading, heading, end_heading, after.is_unwrapped)[1]
        duration = min(seconds, max(arrival - departure, estimate_turn_seconds(turn)))
        progress = (times - min(departure, seconds - duration)) / duration
        weights = progress.clip(0, 1) if start_velocity and end_velocity else smoothstep(progress)
        return positions, heading + turn * weights, abs(cruise_velocity)
    turns = _split_turn(heading, cmath.phase(cruise_velocity) - gait.direction, end_heading, after.is_unwrapped)
    durations = [min(seconds, max(ramp, estimate_turn_seconds(turn))) for ramp, turn in zip(ramps, turns, strict=True)]
    turn_start = min(departure - delays[0], seconds - durations[0])
    turn_end = min(seconds, max(arrival + delays[1], durations[0] + turn_start, durations[1]))
    headings = heading + turns[0] * _ease_from_velocity((times - turn_start) / durations[0], start_velocity)
    headings += turns[1] * (1 - _ease_from_velocity((turn_end - times) / durations[1], end_velocity))
    return positions, headings, abs(cruise_velocity)


def _split_turn(start: float, middle: float, end: float | None, is_unwrapped: bool) -> tuple[float, float]:
    """Return the turns from heading `start` to `middle`, and from there to `end`."""
    first_turn = wrap_angle(middle - start)
    if end is None:
        return first_turn, 0.0
    second_turn = end - start - first_turn
    return first_turn, second_turn if is_unwrapped else wrap_angle(second_turn)


def _ease_from_velocity(progress: np.ndarray, boundary_velocity: complex) -> np.ndarray:
    """Rise from 0 to 1. At a moving boundary the slope is not zero, so that a curve continues through it."""
    return 1 - (1 - progress.clip(0, 1)) ** 2 if boundary_velocity else smoothstep(progress)
