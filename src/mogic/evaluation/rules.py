"""Geometric predicates that decide whether a whole clip follows a prompt. Thresholds are in metres, for an adult body.

Directions are relative to the heading in the first frame. A sided rule is written for the left; `mirror_rule` gives
the right.
"""

from collections.abc import Callable

import numpy as np

from mogic.animation import Motion, detectors
from mogic.animation.detectors import compute_root_path, compute_yaw_degrees, detect_posture
from mogic.animation.humanoid import ANKLES, PELVIS, WRISTS
from mogic.animation.signals import Interval, KinematicSignals

type Verdict = bool | np.bool_
Rule = Callable[[KinematicSignals], Verdict]
_ANGLE_TOLERANCE_DEGREES = 30
"""The maximum heading error of a turn and of straight travel. A full circle has twice this tolerance."""
_MAX_SIDEWAYS_RATIO = 0.36
"""Straight travel ends within 20 degrees of its direction."""


def satisfies_rule(rule: Rule, motion: Motion) -> bool:
    """Return the verdict of `rule` on `motion`. A one-frame motion satisfies no rule."""
    return len(motion) >= 2 and bool(rule(KinematicSignals(motion)))


def mirror_rule(rule: Rule) -> Rule:
    """Return `rule` with left and right swapped."""
    return lambda signals: satisfies_rule(rule, Motion(signals.joints, signals.fps).mirror())


def allow_either_side(rule: Rule) -> Rule:
    """Return a rule that accepts `rule` or its mirror image."""
    return lambda signals: rule(signals) or mirror_rule(rule)(signals)


def sequence_rules(first: Rule, second: Rule) -> Rule:
    """Return a rule that accepts a clip if some prefix satisfies `first` and the remainder satisfies `second`."""

    def has_valid_split(signals: KinematicSignals) -> bool:
        step = max(2, round(signals.fps / 4))
        return any(
            satisfies_rule(first, Motion(signals.joints[:index], signals.fps))
            and satisfies_rule(second, Motion(signals.joints[index:], signals.fps))
            for index in range(2 * step, len(signals.joints) - step, step)
        )

    return has_valid_split


def measure_turn_degrees(motion: Motion) -> float:
    """Return the heading change of `motion` from its first frame to its last, positive to the left."""
    return float(compute_yaw_degrees(KinematicSignals(motion))[-1])


def turns_by(signals: KinematicSignals, degrees: float, tolerance: float = _ANGLE_TOLERANCE_DEGREES) -> Verdict:
    """Accept a final yaw within `tolerance` of `degrees`, with no larger overshoot in either direction."""
    yaw = compute_yaw_degrees(signals)
    return yaw[-1] > degrees - tolerance and yaw.min() > -tolerance and yaw.max() < degrees + tolerance


def _travels_straight(signals: KinematicSignals, distance: float, sideways_distance: float) -> Verdict:
    return abs(sideways_distance) < _MAX_SIDEWAYS_RATIO * distance and turns_by(signals, 0) and is_upright(signals)


def _compute_cruising_speed(signals: KinematicSignals) -> float:
    """Return the 75th percentile of the root speed in m/s, which excludes acceleration and deceleration."""
    return float(np.percentile(signals.speed, 75))


def is_upright(signals: KinematicSignals) -> Verdict:
    return (
        np.median(signals.height[:, PELVIS]) > 0.72 and np.median(signals.feet.min(1)) < 0.2 and signals.tilt.max() < 75
    )


def is_standing(signals: KinematicSignals) -> Verdict:
    """Exclude running, whose limb speeds equal those of a wave, throw or kick."""
    return np.median(signals.speed) < 1 and is_upright(signals)


def has_interval(signals: KinematicSignals, mask: np.ndarray, min_seconds: float) -> bool:
    return bool(signals.find_intervals(mask, min_seconds))


def _moves_forward(signals: KinematicSignals) -> Verdict:
    left, forward = compute_root_path(signals)[-1]
    return forward > 0.8 and _travels_straight(signals, forward, left)


def walks_forward(signals: KinematicSignals) -> Verdict:
    return _moves_forward(signals) and _compute_cruising_speed(signals) < 1.9


def walks_slowly(signals: KinematicSignals) -> Verdict:
    return _moves_forward(signals) and _compute_cruising_speed(signals) < 0.9


def walks_quickly(signals: KinematicSignals) -> Verdict:
    return _moves_forward(signals) and 1.25 < _compute_cruising_speed(signals) < 2.3


def is_running(signals: KinematicSignals) -> Verdict:
    return np.percentile(signals.velocity[:, 2], 75) > 1.9 and is_upright(signals)


def runs_forward(signals: KinematicSignals) -> Verdict:
    return is_running(signals) and _moves_forward(signals)


def moves_backward(signals: KinematicSignals) -> Verdict:
    left, forward = compute_root_path(signals)[-1]
    return forward < -0.5 and _travels_straight(signals, -forward, left)


def steps_left(signals: KinematicSignals) -> Verdict:
    left, forward = compute_root_path(signals)[-1]
    return left > 0.25 and _travels_straight(signals, left, forward)


def turns_left(signals: KinematicSignals) -> Verdict:
    return turns_by(signals, 90) and is_upright(signals)


def walks_and_turns_left(signals: KinematicSignals) -> Verdict:
    return (
        turns_left(signals)
        and signals.velocity[:, 2].sum() / signals.fps > 1.2
        and _compute_cruising_speed(signals) < 1.9
    )


def runs_and_turns_left(signals: KinematicSignals) -> Verdict:
    return turns_left(signals) and is_running(signals)


def turns_around(signals: KinematicSignals) -> Verdict:
    return allow_either_side(lambda candidate: turns_by(candidate, 180))(signals) and is_upright(signals)


def turns_and_returns(signals: KinematicSignals) -> Verdict:
    return turns_around(signals) and compute_root_path(signals)[-1, 1] < -0.5


def circles_left(signals: KinematicSignals) -> Verdict:
    """Accept one or more full circles."""
    path = compute_root_path(signals)
    minor_axis_extent = np.ptp(path @ np.linalg.eigh(np.cov(path.T))[1][:, 0])
    is_full_circle = compute_yaw_degrees(signals)[-1] > 360 - 2 * _ANGLE_TOLERANCE_DEGREES
    return is_full_circle and minor_axis_extent > 0.7 and signals.velocity[:, 2].mean() > 0.3 and is_upright(signals)


def circles_left_once(signals: KinematicSignals) -> Verdict:
    return circles_left(signals) and turns_by(signals, 360, 2 * _ANGLE_TOLERANCE_DEGREES)


def is_spinning(signals: KinematicSignals) -> Verdict:
    is_full_turn = abs(compute_yaw_degrees(signals)[-1]) > 360 - 2 * _ANGLE_TOLERANCE_DEGREES
    return is_full_turn and np.linalg.norm(compute_root_path(signals), axis=1).max() < 1.3 and is_upright(signals)


def raises_left_hand(signals: KinematicSignals) -> Verdict:
    left, right = signals.hands.max(0)
    is_raised = has_interval(signals, signals.hands[:, 0] > 0.1, 0.25)
    return is_raised and right < min(0.05, left - 0.2) and is_standing(signals)


def waves_left_hand(signals: KinematicSignals) -> Verdict:
    raised = signals.hands[:, 0] > -0.15
    wrist_xz = signals.local[:, WRISTS[0], ::2]
    oscillation = detectors.filter_oscillation(wrist_xz, signals.fps, noise_seconds=0.04, trend_seconds=0.3)[raised]
    crossing_count = max(detectors.count_zero_crossings(axis, min_amplitude=0.015) for axis in oscillation.T)
    height_differences = signals.hands[raised, 0] - signals.hands[raised, 1]
    return crossing_count >= 2 and height_differences.mean() > 0.2 and is_standing(signals)


def strikes_with_left_arm(signals: KinematicSignals) -> Verdict:
    left, right = detectors.compute_strike_speeds(signals, min_hand_height=-0.3).max(0)
    return left > 1.5 and left > 1.2 * right and is_standing(signals)


def raises_both_hands(signals: KinematicSignals) -> Verdict:
    return has_interval(signals, signals.hands.min(1) > 0.2, 0.15)


def spreads_arms(signals: KinematicSignals) -> Verdict:
    return has_interval(
        signals, detectors.detect_spread_arms(signals, min_lateral_offset=0.5, max_height_offset=0.25), 0.4
    )


def kicks_left(signals: KinematicSignals) -> Verdict:
    left, right = (signals.height[:, ANKLES] - signals.height[:, ANKLES[::-1]]).max(0)
    peak_speed = detectors.compute_kick_speed(signals, 0, relative_to_hip=False, smoothing_seconds=0.04).max()
    return left > 0.35 and left > right + 0.1 and peak_speed > 3 and is_standing(signals)


def stands_on_left_leg(signals: KinematicSignals) -> Verdict:
    single_support = detectors.detect_single_support(signals, 0, min_clearance=0.08)
    return has_interval(signals, single_support, 1.2) and is_upright(signals)


def find_jumps(signals: KinematicSignals) -> list[Interval]:
    """Return the flights, each extended by its take-off and landing."""
    flights = detectors.find_flights(signals, min_foot_height=0.06, min_seconds=0.15, min_vertical_speed=1)
    intervals = (signals.expand_interval(*flight, detectors.FLIGHT_MARGIN_SECONDS) for flight in flights)
    return [(start, end) for start, end in intervals if end - start < 1.5 * signals.fps]


def is_jumping(signals: KinematicSignals) -> Verdict:
    return bool(find_jumps(signals)) and np.median(signals.speed) < 1.9 and is_upright(signals)


def jumps_in_place(signals: KinematicSignals) -> Verdict:
    return (
        is_jumping(signals)
        and len(find_jumps(signals)) == 1
        and np.linalg.norm(compute_root_path(signals), axis=1).max() < 0.6
    )


def jumps_forward(signals: KinematicSignals) -> Verdict:
    return is_jumping(signals) and any(
        signals.velocity[start:end, 2].sum() / signals.fps > 0.35 for start, end in find_jumps(signals)
    )


def jumps_repeatedly(signals: KinematicSignals) -> Verdict:
    return is_jumping(signals) and len(find_jumps(signals)) >= 2


def is_crouching(signals: KinematicSignals) -> Verdict:
    crouching = detect_posture(
        signals,
        min_pelvis_height=0.22,
        max_pelvis_height=0.66,
        max_foot_height=0.1,
        max_foot_offset=0.27,
        max_tilt=80,
        max_speed=0.6,
    )
    return has_interval(signals, crouching, 0.2)


def bends_over(signals: KinematicSignals) -> Verdict:
    bent = detect_posture(signals, min_pelvis_height=0.55, max_foot_height=0.1, min_tilt=55, max_speed=0.6)
    return has_interval(signals, bent, 0.25)


def sits_down(signals: KinematicSignals) -> Verdict:
    seated = detect_posture(signals, max_pelvis_height=0.74, min_foot_offset=0.2, max_tilt=55, max_speed=0.3)
    intervals = signals.find_intervals(seated, 0.3)
    return bool(intervals) and signals.height[: intervals[-1][0] + 1, PELVIS].max() > 0.8


def stands_up(signals: KinematicSignals) -> Verdict:
    starts_low = detect_posture(signals, max_pelvis_height=0.72, max_speed=0.6)[0]
    ends_standing = detect_posture(signals, min_pelvis_height=0.8, max_tilt=40)[-1]
    return bool(starts_low and ends_standing)


def is_lying(signals: KinematicSignals) -> Verdict:
    return has_interval(signals, detect_posture(signals, max_pelvis_height=0.3, max_head_height=0.45), 0.4)


def is_crawling(signals: KinematicSignals) -> Verdict:
    crawling = detect_posture(signals, max_pelvis_height=0.75, max_wrist_height=0.25, min_tilt=55)
    return signals.velocity[crawling, 2].sum() / signals.fps > 0.4 and has_interval(signals, crawling, 1)


def stands_still(signals: KinematicSignals) -> Verdict:
    return np.linalg.norm(np.ptp(signals.joints, axis=0), axis=-1).max() < 0.25 and is_upright(signals)


def is_stationary(signals: KinematicSignals) -> Verdict:
    return signals.speed.max() < 0.5 and is_upright(signals)
