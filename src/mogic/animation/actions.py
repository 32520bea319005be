"""Action labelling from joint geometry. Thresholds are in metres and seconds, for an adult body.

The thresholds favour precision over recall: a stylised or ambiguous interval gets no label.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mogic.animation import detectors
from mogic.animation.detectors import PostureBounds, detect_posture
from mogic.animation.geometry import smooth_signal
from mogic.animation.glitches import detect_glitches
from mogic.animation.humanoid import ANKLES, ELBOWS, HEAD, HIPS, PELVIS, SHOULDERS, WRISTS
from mogic.animation.motion import Motion
from mogic.animation.signals import Interval, KinematicSignals

SIDES = ("left", "right")
CYCLIC_ACTIONS = {
    "walk",
    "run",
    "walk_back",
    "run_back",
    "sidestep",
    "still",
    "crawl",
    "sit",
    "sit_floor",
    "lie",
    "crouch",
}
"""Actions whose label is valid for any subinterval. Other actions need more than 70% of their frames."""

# fmt: off
_POSTURES = {
    "lie": PostureBounds(max_pelvis_height=0.25, max_head_height=0.35, max_speed=0.3),
    "sit_floor": PostureBounds(max_pelvis_height=0.22, max_tilt=50, max_speed=0.3),
    "sit": PostureBounds(
        min_pelvis_height=0.38, max_pelvis_height=0.7, min_foot_offset=0.24, min_knee_height=0.35,
        max_tilt=50, max_foot_height=0.1, max_speed=0.3,
    ),
    "crouch": PostureBounds(
        min_pelvis_height=0.26, max_pelvis_height=0.58, max_foot_offset=0.2, min_knee_height=0.17,
        max_tilt=65, max_foot_height=0.1, max_speed=0.3,
    ),
    "crawl": PostureBounds(
        min_pelvis_height=0.28, max_pelvis_height=0.68, min_tilt=60, max_wrist_height=0.25,
        max_knee_height=0.22, min_forward_speed=0.08,
    ),
    "bend": PostureBounds(min_pelvis_height=0.72, min_tilt=65, max_raised_foot_height=0.1, max_speed=0.3),
}
# fmt: on


@dataclass(frozen=True)
class Action:
    """A labelled interval of a motion.

    Attributes:
        start: the index of the first frame.
        end: the index after the last frame.
        name: the action's label, such as "walk".
        detail: a side, a direction, a speed class, or "".
        times: the repetition count.
    """

    start: int
    end: int
    name: str
    detail: str = ""
    times: int = 1


def find_actions(motion: Motion) -> list[Action]:
    """Return the actions in `motion`, sorted and disjoint. Of overlapping candidates, the more specific is kept."""
    if motion.seconds < 1 or len(motion) < 2:
        return []
    signals = KinematicSignals(motion)
    available_mask = np.ones(len(motion), bool)
    for frame in detect_glitches(signals.joints, signals.fps):
        available_mask[slice(*signals.expand_interval(frame - 1, frame, 0.5))] = False
    finders = (_find_kicks, _find_jumps, _find_balances, _find_postures, _find_gestures, _find_turns, _find_locomotion)
    actions = []
    for candidate in (action for find_candidates in finders for action in find_candidates(signals)):
        candidate_mask = available_mask[candidate.start : candidate.end]
        for start, end in signals.find_intervals(candidate_mask, 0.6):
            if candidate.name in CYCLIC_ACTIONS or end - start > 0.7 * len(candidate_mask):
                candidate_mask[start:end] = False
                actions.append(Action(candidate.start + start, candidate.start + end, candidate.name, candidate.detail))
    return sorted(actions, key=lambda action: action.start)


def find_arm_swings(motion: Motion) -> list[Action]:
    """Return the fast forward swings of one arm in `motion`, such as throws and punches, with the other arm slower."""
    if motion.seconds < 1 or len(motion) < 2:
        return []
    signals = KinematicSignals(motion)
    speeds = detectors.compute_strike_speeds(signals, min_hand_height=-0.35)
    swings = []
    for side, side_name in enumerate(SIDES):
        for start, end in signals.find_intervals(speeds[:, side] > 1.8):
            for margin_seconds in (1.5, 0.9, 0.6):
                window = slice(*signals.expand_interval(start, end, margin_seconds))
                is_dominant = speeds[start:end, side].max() > 1.3 * speeds[window, 1 - side].max()
                if is_dominant and signals.speed[window].mean() < 1:
                    swings.append(Action(window.start, window.stop, "swing", side_name))
                    break
    return swings


def _classify_direction(left: float, forward: float) -> str:
    """Return the dominant direction of a displacement in the heading frame."""
    if abs(left) > abs(forward):
        return SIDES[int(left < 0)]
    return "forward" if forward > 0 else "backward"


def _merge_intervals(intervals: list[Interval]) -> Iterator[tuple[int, int, int]]:
    """Yield (start, end, interval count) for each group of overlapping, sorted `intervals`."""
    while intervals:
        start, end = intervals[0]
        count = 1
        while count < len(intervals) and intervals[count][0] <= end:
            end = intervals[count][1]
            count += 1
        yield start, end, count
        intervals = intervals[count:]


def _find_kicks(signals: KinematicSignals) -> Iterator[Action]:
    standing = detect_posture(signals, min_pelvis_height=0.7, max_tilt=60, max_speed=1.5)
    for side, side_name in enumerate(SIDES):
        speed = detectors.compute_kick_speed(signals, side, relative_to_hip=True, smoothing_seconds=0.05)
        leg_vectors = signals.local[:, ANKLES[side]] - signals.local[:, HIPS[side]]
        extended = (np.linalg.norm(leg_vectors, axis=1) > 0.68) & (leg_vectors[:, 2] > 0.3)
        raised = (signals.feet[:, side] > 0.4) & (signals.feet[:, 1 - side] < 0.1)
        intervals = [
            signals.expand_interval(start, end, 0.7)
            for start, end in signals.find_intervals(raised & extended & standing)
            if end - start < 0.7 * signals.fps and speed[slice(*signals.expand_interval(start, end, 0.2))].max() > 3
        ]
        for start, end, count in _merge_intervals(intervals):
            yield Action(start, end, "kick" if count == 1 else "kicks", side_name)


def _find_jumps(signals: KinematicSignals) -> Iterator[Action]:
    upright = detect_posture(signals, max_tilt=60, max_speed=2.2)
    intervals = []
    for start, end in detectors.find_flights(signals, min_foot_height=0.07, min_seconds=0.2, min_vertical_speed=1.1):
        window = slice(*signals.expand_interval(start, end, detectors.FLIGHT_MARGIN_SECONDS))
        if end - start < signals.fps and upright[window].all() and signals.feet[start:end].min(1).max() > 0.12:
            intervals.append(signals.expand_interval(start, end, 0.7))
    for start, end, count in _merge_intervals(intervals):
        if np.ptp(signals.heading[start:end]) < np.radians(60):
            displacement = detectors.compute_root_path(signals, start)[end - 1]
            direction = _classify_direction(*displacement) if np.linalg.norm(displacement) > 0.45 else "up"
            yield Action(start, end, "jump" if count == 1 else "jumps", direction)


def _find_balances(signals: KinematicSignals) -> Iterator[Action]:
    standing = detect_posture(signals, min_pelvis_height=0.75, max_foot_height=0.07, max_tilt=45, max_speed=0.3)
    for side, side_name in enumerate(SIDES):
        single_support = detectors.detect_single_support(signals, side, min_clearance=0.09)
        for start, end in signals.find_intervals(standing & single_support, 1.5):
            yield Action(*signals.expand_interval(start, end, 0.5), "balance", side_name)


def _find_postures(signals: KinematicSignals) -> Iterator[Action]:
    for name, bounds in _POSTURES.items():
        for start, end in signals.find_intervals(detect_posture(signals, **bounds), 1.2 if name == "crawl" else 0.4):
            if name == "crawl":
                yield Action(start, end, name)
                continue
            descent_start, rise_end = _find_standing_frames(signals, start, end, on_floor=name in ("lie", "sit_floor"))
            if descent_start is not None and rise_end is not None and end - start < 1.5 * signals.fps:
                yield Action(*signals.expand_interval(descent_start, rise_end, 0.4), f"{name}_and_rise")
                continue
            if descent_start is not None:
                yield Action(*signals.expand_interval(descent_start, start, 0.5), f"{name}_down")
            if rise_end is not None:
                yield Action(*signals.expand_interval(end, rise_end, 0.5), f"{name}_rise")
            if name != "bend":
                yield Action(start, end, name)


def _find_standing_frames(
    signals: KinematicSignals, start: int, end: int, *, on_floor: bool
) -> tuple[int | None, int | None]:
    """Return the last standing frame before `start` and the first from `end`; None if absent or separated by a fall."""
    if on_floor:  # Rising from the floor takes longer, and often ends with a bent torso.
        search_frames = round(6 * signals.fps)
        standing = detect_posture(signals, min_pelvis_height=0.72, max_tilt=40, max_foot_height=0.1)
    else:
        search_frames = round(2.5 * signals.fps)
        standing = detect_posture(signals, min_pelvis_height=0.8, max_tilt=30, max_foot_height=0.1)
    falling = (np.abs(signals.differentiate(signals.height[:, PELVIS], 0.1)) > 1.6) | (signals.tilt > 125)
    search_start = max(0, start - search_frames)
    before = search_start + np.flatnonzero(standing[search_start:start])
    after = end + np.flatnonzero(standing[end : end + search_frames])
    descent_start = int(before[-1]) if len(before) and not falling[before[-1] : start].any() else None
    rise_end = int(after[0]) if len(after) and not falling[end : after[0]].any() else None
    return descent_start, rise_end


def _find_gestures(signals: KinematicSignals) -> Iterator[Action]:
    standing = detect_posture(signals, min_pelvis_height=0.8, max_raised_foot_height=0.1, max_tilt=25, max_speed=0.3)
    away_from_head = np.linalg.norm(signals.joints[:, WRISTS] - signals.joints[:, [HEAD]], axis=-1) > 0.28
    for side, side_name in enumerate(SIDES):
        forearm_x = signals.local[:, WRISTS[side], 0] - signals.local[:, ELBOWS[side], 0]
        oscillation = detectors.filter_oscillation(forearm_x, signals.fps, noise_seconds=0.05, trend_seconds=0.4)
        one_hand_raised = (signals.hands[:, side] > -0.05) & (signals.hands[:, 1 - side] < -0.22)
        for start, end in signals.find_intervals(standing & one_hand_raised, 0.4):
            if away_from_head[start:end, side].mean() <= 0.7:
                continue
            crossing_count = detectors.count_zero_crossings(oscillation[start:end], min_amplitude=0.03)
            window = signals.expand_interval(start, end, 0.8)
            if crossing_count >= max(3, 1.5 * (end - start) / signals.fps):
                yield Action(*signals.expand_interval(start, end, 0.6), "wave", side_name)
            elif signals.hands[start:end, side].max() > 0.22 and standing[slice(*window)].all():
                yield Action(*window, "raise", side_name)
    lower_hand_height = signals.hands.min(1)
    for start, end in signals.find_intervals(standing & (lower_hand_height > 0.08), 0.3):
        if lower_hand_height[start:end].max() > 0.3:
            yield Action(*signals.expand_interval(start, end, 0.9), "raise_both")
    spread_arms = detectors.detect_spread_arms(signals, min_lateral_offset=0.58, max_height_offset=0.2)
    for start, end in signals.find_intervals(standing & spread_arms, 0.8):
        yield Action(*signals.expand_interval(start, end, 0.7), "spread")


def _detect_neutral_posture(signals: KinematicSignals) -> np.ndarray:
    """Return the mask (T,) of the frames with an upright body whose arms hang or swing as in an unstylised gait."""
    arm_vectors = signals.local[:, WRISTS] - signals.local[:, SHOULDERS]
    arms_near_torso = np.linalg.norm(arm_vectors[..., ::2], axis=-1).max(1) < 0.42
    hands_lowered = signals.hands.max(1) < np.where(signals.running, -0.05, -0.3)
    upright = detect_posture(signals, min_pelvis_height=0.78, max_pelvis_height=1.08, max_tilt=25)
    neutral = hands_lowered & arms_near_torso & upright
    return np.asarray(smooth_signal(neutral.astype(float), 0.25 * signals.fps) > 0.6)


def _find_turns(signals: KinematicSignals) -> Iterator[Action]:
    neutral = _detect_neutral_posture(signals)
    for sign, side_name in zip((1, -1), SIDES, strict=True):
        circling = (sign * signals.differentiate(signals.heading, 0.6) > 0.2) & (signals.velocity[:, 2] > 0.35)
        for start, end in signals.find_intervals(circling, 2.5):
            degrees = abs(detectors.compute_yaw_degrees(signals, start)[end - 1])
            if degrees > 260 and neutral[start:end].mean() > 0.6:
                name = "run_circle" if signals.running[start:end].mean() > 0.5 else "walk_circle"
                yield Action(start, end, name, side_name)
        for start, end in signals.find_intervals(sign * signals.differentiate(signals.heading, 0.3) > 0.35, 0.5):
            degrees = abs(detectors.compute_yaw_degrees(signals, start)[end - 1])
            forward_speed = signals.velocity[start:end, 2].mean()
            speed = signals.speed[start:end].mean()
            gait = "" if speed < 0.4 else "run_" if signals.running[start:end].mean() > 0.5 else "walk_"
            if degrees > 300 and speed < 0.5 and signals.tilt[start:end].max() < 45:
                yield Action(*signals.expand_interval(start, end, 0.3), "spin", side_name)
            elif neutral[start:end].mean() > 0.7 and (not gait or forward_speed > 0.6 * speed):
                if 60 < degrees < 130:
                    yield Action(*signals.expand_interval(start, end, 0.2), f"{gait}turn", side_name)
                elif 145 < degrees < 230:
                    yield Action(*signals.expand_interval(start, end, 0.2), f"{gait}turn_around", side_name)


def _find_locomotion(signals: KinematicSignals) -> Iterator[Action]:
    neutral = _detect_neutral_posture(signals)
    left, _, forward = signals.velocity.T
    straight = neutral & (abs(signals.differentiate(signals.heading, 0.5)) < 0.35)
    gait_masks = {
        ("walk", ""): (forward > 0.3) & ~signals.running & (abs(left) < 0.5 * forward),
        ("run", ""): signals.running & (abs(left) < 0.5 * forward),
        ("walk_back", ""): (forward < -0.25) & (forward > -1.6) & (abs(left) < -0.6 * forward),
        ("run_back", ""): (forward <= -1.6) & (abs(left) < -0.6 * forward),
        ("sidestep", "left"): (left > 0.15) & (abs(forward) < 0.7 * left),
        ("sidestep", "right"): (left < -0.15) & (abs(forward) < -0.7 * left),
    }
    for (name, detail), gait_mask in gait_masks.items():
        for start, end in signals.find_intervals(straight & gait_mask, 0.8):
            speed = float(np.median(signals.speed[start:end]))
            if name == "walk":
                detail = "slow" if speed < 0.75 else "fast" if speed > 1.35 else ""
            elif name == "run":
                detail = "fast" if speed > 3.3 else ""
            if speed * (end - start) / signals.fps > 0.4:
                yield Action(start, end, name, detail)
    max_joint_speed = np.linalg.norm(signals.differentiate(signals.joints, 0.15), axis=-1).max(1)
    for start, end in signals.find_intervals(neutral & (max_joint_speed < 0.2), 1):
        yield Action(start, end, "still")
