"""Detectors of postures and events, shared by action labelling and the obedience rules.

Thresholds are parameters because the two uses differ on purpose: a computed caption needs high precision, and a rule
must accept every valid performance of a prompt. A `side` is 0 for left and 1 for right.
"""

import math
from typing import TypedDict, Unpack

import numpy as np

from mogic.animation.geometry import HORIZONTAL, rotate_about_y, smooth_signal
from mogic.animation.humanoid import ANKLES, HEAD, HIPS, KNEES, PELVIS, WRISTS
from mogic.animation.signals import Interval, KinematicSignals

FLIGHT_MARGIN_SECONDS = 0.15
"""The duration of the take-off before a flight, and of the landing after it."""


class PostureBounds(TypedDict, total=False):
    """Exclusive per-frame bounds in metres, m/s and degrees. An omitted bound is not checked.

    Knee, wrist and foot heights are those of the lower side, except `max_raised_foot_height`. A foot offset is the
    mean distance of the ankles in front of the pelvis.
    """

    min_pelvis_height: float
    max_pelvis_height: float
    max_head_height: float
    min_knee_height: float
    max_knee_height: float
    max_wrist_height: float
    max_foot_height: float
    max_raised_foot_height: float
    min_foot_offset: float
    max_foot_offset: float
    min_tilt: float
    max_tilt: float
    min_forward_speed: float
    max_speed: float


def detect_posture(signals: KinematicSignals, **bounds: Unpack[PostureBounds]) -> np.ndarray:
    """Return the mask (T,) of the frames of `signals` that satisfy all `bounds`."""
    pelvis_height = signals.height[:, PELVIS]
    knee_height = signals.height[:, KNEES].min(1)
    foot_offset = signals.local[:, ANKLES, 2].mean(1)
    return np.asarray(
        (pelvis_height > bounds.get("min_pelvis_height", -math.inf))
        & (pelvis_height < bounds.get("max_pelvis_height", math.inf))
        & (signals.height[:, HEAD] < bounds.get("max_head_height", math.inf))
        & (knee_height > bounds.get("min_knee_height", -math.inf))
        & (knee_height < bounds.get("max_knee_height", math.inf))
        & (signals.height[:, WRISTS].min(1) < bounds.get("max_wrist_height", math.inf))
        & (signals.feet.min(1) < bounds.get("max_foot_height", math.inf))
        & (signals.feet.max(1) < bounds.get("max_raised_foot_height", math.inf))
        & (foot_offset > bounds.get("min_foot_offset", -math.inf))
        & (foot_offset < bounds.get("max_foot_offset", math.inf))
        & (signals.tilt > bounds.get("min_tilt", -math.inf))
        & (signals.tilt < bounds.get("max_tilt", math.inf))
        & (signals.velocity[:, 2] > bounds.get("min_forward_speed", -math.inf))
        & (signals.speed < bounds.get("max_speed", math.inf))
    )


def detect_single_support(signals: KinematicSignals, side: int, *, min_clearance: float) -> np.ndarray:
    """Return the mask (T,) of the frames in which the other foot is `min_clearance` metres above foot `side`."""
    return np.asarray(signals.feet[:, 1 - side] - signals.feet[:, side] > min_clearance)


def detect_spread_arms(signals: KinematicSignals, *, min_lateral_offset: float, max_height_offset: float) -> np.ndarray:
    """Return the mask (T,) of the frames in which both arms are extended sideways.

    Args:
        signals: the motion's signals.
        min_lateral_offset: each wrist's outward distance from the pelvis, in metres.
        max_height_offset: each wrist's vertical distance from its shoulder, in metres.
    """
    lateral_offsets = signals.local[:, WRISTS, 0] * [1, -1]
    return np.asarray(((lateral_offsets > min_lateral_offset) & (abs(signals.hands) < max_height_offset)).all(1))


def find_flights(
    signals: KinematicSignals, *, min_foot_height: float, min_seconds: float, min_vertical_speed: float
) -> list[Interval]:
    """Return the intervals of ballistic flight, without take-off and landing.

    Args:
        signals: the motion's signals.
        min_foot_height: the height of both feet, in metres.
        min_seconds: the duration of a flight.
        min_vertical_speed: the pelvis's peak speed upward and downward from take-off to landing, in m/s.
    """
    vertical_velocity = signals.differentiate(signals.height[:, PELVIS], 0.03)
    flights = []
    for start, end in signals.find_intervals(signals.feet.min(1) > min_foot_height, min_seconds):
        velocities = vertical_velocity[slice(*signals.expand_interval(start, end, FLIGHT_MARGIN_SECONDS))]
        if velocities.max() > min_vertical_speed and velocities.min() < -min_vertical_speed:
            flights.append((start, end))
    return flights


def compute_kick_speed(
    signals: KinematicSignals, side: int, *, relative_to_hip: bool, smoothing_seconds: float
) -> np.ndarray:
    """Return the speed (T,) of ankle `side` in the heading frame, in m/s.

    Args:
        signals: the motion's signals.
        side: the kicking leg.
        relative_to_hip: if True, subtract the motion of the hip, including its vertical motion.
        smoothing_seconds: the standard deviation of the Gaussian filter.
    """
    positions = signals.local[:, ANKLES[side]]
    if relative_to_hip:
        positions = positions - signals.local[:, HIPS[side]]
    return np.asarray(np.linalg.norm(signals.differentiate(positions, smoothing_seconds), axis=1))


def compute_strike_speeds(signals: KinematicSignals, *, min_hand_height: float) -> np.ndarray:
    """Return each wrist's forward velocity (T, 2) in m/s, or 0 where `signals.hands` is at most `min_hand_height`."""
    return np.asarray(signals.differentiate(signals.local[:, WRISTS, 2], 0.04) * (signals.hands > min_hand_height))


def filter_oscillation(signal: np.ndarray, fps: float, *, noise_seconds: float, trend_seconds: float) -> np.ndarray:
    """Band-pass `signal` (T, ...) at `fps` by a difference of Gaussians of `noise_seconds` and `trend_seconds`."""
    return np.asarray(smooth_signal(signal, noise_seconds * fps) - smooth_signal(signal, trend_seconds * fps))


def count_zero_crossings(oscillation: np.ndarray, *, min_amplitude: float) -> int:
    """Count the sign changes of `oscillation` (T,), ignoring values whose magnitude is at most `min_amplitude`."""
    return int(np.count_nonzero(np.diff(oscillation[abs(oscillation) > min_amplitude] > 0)))


def compute_root_path(signals: KinematicSignals, origin_frame: int = 0) -> np.ndarray:
    """Return the root path (T, 2) in metres, as (left, forward) in the heading frame of `origin_frame`."""
    offsets = (signals.joints[:, PELVIS] - signals.joints[origin_frame, PELVIS]) * HORIZONTAL
    return rotate_about_y(offsets, -signals.heading[origin_frame])[:, ::2]


def compute_yaw_degrees(signals: KinematicSignals, origin_frame: int = 0) -> np.ndarray:
    """Return the heading (T,) relative to that of `origin_frame`, in degrees, positive to the left."""
    return np.asarray(np.degrees(signals.heading - signals.heading[origin_frame]))
