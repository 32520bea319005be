"""Rules for game actions, gestures, angles, counts and negation, with the conventions of `rules`."""

import numpy as np

from mogic.animation import detectors
from mogic.animation.detectors import compute_root_path, compute_yaw_degrees, detect_posture
from mogic.animation.humanoid import ANKLES, HEAD, KNEES, NECK, PELVIS, SHOULDERS, SPINE3, WRISTS
from mogic.animation.signals import KinematicSignals
from mogic.evaluation import rules
from mogic.evaluation.rules import Rule, Verdict, has_interval, is_standing, is_upright

_EXACT_ANGLE_TOLERANCE_DEGREES = 10
_MAX_GESTURE_YAW_DEGREES = 30
_MAX_GESTURE_TRAVEL = 0.4


def make_angle_rule(degrees: float) -> Rule:
    """Return a rule that accepts an upright turn to the left by `degrees`."""
    return lambda signals: rules.turns_by(signals, degrees, _EXACT_ANGLE_TOLERANCE_DEGREES) and is_upright(signals)


def make_jump_count_rule(count: int) -> Rule:
    return lambda signals: rules.is_jumping(signals) and len(rules.find_jumps(signals)) == count


def make_kick_count_rule(count: int) -> Rule:
    """Return a rule that accepts `count` kicks with the left leg."""

    def has_kick_count(signals: KinematicSignals) -> Verdict:
        clearance = signals.height[:, ANKLES[0]] - signals.height[:, ANKLES[1]]
        return rules.kicks_left(signals) and _count_peaks(clearance, low=0.12, high=0.35) == count

    return has_kick_count


def make_squat_count_rule(count: int) -> Rule:
    return lambda signals: (
        rules.is_crouching(signals) and _count_peaks(-signals.height[:, PELVIS], low=-0.78, high=-0.66) == count
    )


def _count_peaks(signal: np.ndarray, *, low: float, high: float) -> int:
    """Count the excursions of `signal` (T,) above `high`. Two are distinct if it falls below `low` between them."""
    states = np.r_[False, signal[(signal < low) | (signal > high)] > high]
    return int(np.count_nonzero(states[1:] & ~states[:-1]))


def _stays_in_place(signals: KinematicSignals) -> Verdict:
    return (
        np.linalg.norm(compute_root_path(signals), axis=1).max() < _MAX_GESTURE_TRAVEL
        and np.abs(compute_yaw_degrees(signals)).max() < _MAX_GESTURE_YAW_DEGREES
    )


def _is_gesturing(signals: KinematicSignals) -> Verdict:
    return is_upright(signals) and _stays_in_place(signals)


def _compute_reach(signals: KinematicSignals) -> np.ndarray:
    """Return each wrist's offset (T, 2, 3) from its shoulder, in the heading frame."""
    return signals.local[:, WRISTS] - signals.local[:, SHOULDERS]


def _compute_hand_distance(signals: KinematicSignals) -> np.ndarray:
    return np.linalg.norm(signals.joints[:, WRISTS[0]] - signals.joints[:, WRISTS[1]], axis=1)


def _compute_head_oscillation(signals: KinematicSignals) -> np.ndarray:
    """Return the band-passed (yaw, pitch) (T, 2) of the head relative to the chest, in degrees."""
    rotations = signals.global_rotations
    forward = (rotations[:, SPINE3].mT @ rotations[:, HEAD])[..., 2]
    angles = np.degrees(
        np.column_stack([np.arctan2(forward[:, 0], forward[:, 2]), np.arcsin(forward[:, 1].clip(-1, 1))])
    )
    return detectors.filter_oscillation(angles, signals.fps, noise_seconds=0.03, trend_seconds=0.3)


def _oscillates_head(signals: KinematicSignals, axis: int, min_crossing_count: int) -> Verdict:
    oscillation = _compute_head_oscillation(signals)
    return (
        detectors.count_zero_crossings(oscillation[:, axis], min_amplitude=1.5) >= min_crossing_count
        and np.ptp(oscillation[:, axis]) > 6
        and oscillation[:, axis].std() > 1.3 * oscillation[:, 1 - axis].std()
        and signals.hands.mean() < -0.3
        and signals.tilt.max() < 30
        and _is_gesturing(signals)
    )


def shakes_head(signals: KinematicSignals) -> Verdict:
    return _oscillates_head(signals, axis=0, min_crossing_count=2)


def nods(signals: KinematicSignals) -> Verdict:
    return _oscillates_head(signals, axis=1, min_crossing_count=0)


def shrugs(signals: KinematicSignals) -> Verdict:
    """Accept both shoulders rising towards the neck, while the hands stay below them."""
    heights = signals.height[:, SHOULDERS] - signals.height[:, [NECK]]
    rise = (heights - heights.min(0)).min(1)
    return rise.max() > 0.015 and signals.hands.max() < 0.05 and signals.tilt.max() < 25 and _is_gesturing(signals)


def claps(signals: KinematicSignals) -> Verdict:
    distance = _compute_hand_distance(signals)
    is_close = (distance < 0.3) & (signals.hands.min(1) > -0.4)
    oscillation = detectors.filter_oscillation(distance, signals.fps, noise_seconds=0.01, trend_seconds=0.15)
    return (
        detectors.count_zero_crossings(oscillation[is_close], min_amplitude=0.008) >= 4
        and distance.min() < 0.17
        and _is_gesturing(signals)
    )


def points_with_left_arm(signals: KinematicSignals) -> Verdict:
    reach = _compute_reach(signals)
    is_pointing = (reach[:, 0, 2] > 0.35) & (abs(reach[:, 0, 1]) < 0.25) & (reach[:, 1, 2] < 0.25)
    return has_interval(signals, is_pointing, 0.3) and _is_gesturing(signals)


def cheers(signals: KinematicSignals) -> Verdict:
    return has_interval(signals, signals.hands.min(1) > 0.1, 0.15) and is_standing(signals)


def bows(signals: KinematicSignals) -> Verdict:
    is_bent = detect_posture(signals, min_pelvis_height=0.7, max_foot_height=0.1, min_tilt=25)
    return has_interval(signals, is_bent, 0.3) and max(signals.tilt[[0, -1]]) < 20 and _stays_in_place(signals)


def keeps_guard_up(signals: KinematicSignals) -> Verdict:
    is_guarding = (signals.hands.min(1) > -0.33) & (signals.local[:, WRISTS, 2].min(1) > 0.05)
    is_guarding &= (abs(signals.hands.max(1)) < 0.2) & (_compute_hand_distance(signals) > 0.2)
    is_guarding &= np.linalg.norm(signals.joints[:, ANKLES[0]] - signals.joints[:, ANKLES[1]], axis=1) > 0.3
    return is_guarding.mean() > 0.7 and is_standing(signals)


def aims_with_both_hands(signals: KinematicSignals) -> Verdict:
    reach = _compute_reach(signals)
    is_aiming = (reach[..., 2].min(1) > 0.33) & (abs(signals.hands).max(1) < 0.2) & (signals.tilt < 35)
    return has_interval(signals, is_aiming & (_compute_hand_distance(signals) < 0.25), 0.8) and is_standing(signals)


def chops(signals: KinematicSignals) -> Verdict:
    """Accept a fast downward swing of a hand from above its shoulder."""
    speeds = -signals.differentiate(signals.height[:, WRISTS], 0.03)
    was_raised = np.maximum.accumulate(signals.hands > 0.1)
    return (speeds * was_raised * (signals.local[:, WRISTS, 2] > 0.15)).max() > 2.5 and is_standing(signals)


def pushes(signals: KinematicSignals) -> Verdict:
    is_pushing = (_compute_reach(signals)[..., 2].min(1) > 0.15) & (signals.hands.min(1) > -0.35)
    return is_pushing.mean() > 0.6 and compute_root_path(signals)[-1, 1] > 0.4 and signals.tilt.max() < 75


def walks_crouched(signals: KinematicSignals) -> Verdict:
    is_low = detect_posture(signals, min_pelvis_height=0.35, max_pelvis_height=0.8, max_tilt=80)
    has_free_hands = signals.height[:, WRISTS].mean() > 0.25 and signals.hands.mean() < -0.1
    return is_low.mean() > 0.8 and compute_root_path(signals)[-1, 1] > 0.8 and has_free_hands


def stays_crouched(signals: KinematicSignals) -> Verdict:
    is_low = detect_posture(signals, min_pelvis_height=0.22, max_pelvis_height=0.7, max_foot_height=0.1, max_tilt=80)
    return is_low.mean() > 0.7 and rules.is_crouching(signals) and _stays_in_place(signals)


def kneels(signals: KinematicSignals) -> Verdict:
    return has_interval(
        signals, detect_posture(signals, min_pelvis_height=0.25, max_knee_height=0.15, max_tilt=60), 0.4
    )


def strafes_left(signals: KinematicSignals) -> Verdict:
    return rules.steps_left(signals) and np.percentile(signals.velocity[:, 0], 25) > 0.25


def sprints(signals: KinematicSignals) -> Verdict:
    return rules.is_running(signals) and np.percentile(signals.speed, 75) > 4


def rolls(signals: KinematicSignals) -> Verdict:
    """Accept passing upside down with the head near the floor, and ending upright."""
    is_inverted = (signals.tilt > 110) & (signals.height[:, HEAD] < 0.4)
    return is_inverted.any() and signals.tilt[-1] < 60 and np.linalg.norm(compute_root_path(signals)[-1]) > 0.8


def falls_on_back(signals: KinematicSignals) -> Verdict:
    pose = signals.joints[-1]
    left = pose[SHOULDERS[0]] - pose[SHOULDERS[1]]
    facing = np.cross(left, pose[NECK] - pose[PELVIS])
    is_flat = pose[[PELVIS, HEAD, *KNEES, *ANKLES], 1].max() < 0.45
    return signals.height[0, PELVIS] > 0.7 and is_flat and facing[1] > 0.5 * np.linalg.norm(facing)


def gets_up_from_floor(signals: KinematicSignals) -> Verdict:
    return signals.height[0, [PELVIS, HEAD]].max() < 0.45 and rules.stands_up(signals)


def stands_without_jumping(signals: KinematicSignals) -> Verdict:
    return signals.feet.min(1).max() < 0.06 and signals.height[:, PELVIS].min() > 0.75 and is_standing(signals)


def stands_without_walking(signals: KinematicSignals) -> Verdict:
    return _is_gesturing(signals)


def walks_with_arms_down(signals: KinematicSignals) -> Verdict:
    return rules.walks_forward(signals) and signals.hands.max() < -0.2
