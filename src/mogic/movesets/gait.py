"""Aligning loops so that they blend: one direction, one starting phase and a smooth seam."""

from dataclasses import replace

import numpy as np

from mogic.animation import Motion, RigAnimation
from mogic.animation.geometry import HORIZONTAL, compute_heading, normalize, rotate_about_y, smooth_signal, smoothstep
from mogic.animation.humanoid import ANKLES, PELVIS
from mogic.animation.motion import create_cycle
from mogic.animation.postprocess import postprocess_motion
from mogic.animation.quaternions import (
    IDENTITY_QUATERNION,
    invert_quaternions,
    multiply_quaternions,
    slerp_quaternions,
    unroll_quaternions,
)

_MIN_STEP_AMPLITUDE = 0.04
_MIN_STRIDE_SECONDS = 0.4
_MAX_AXIS_DEVIATION = np.radians(32)
_SEAM_SECONDS = 0.2
_MAX_SMOOTHING_PASSES = 6


def find_stride_starts(loop: Motion) -> list[int]:
    """Return the frames of a travelling loop at which the left foot is in mid-stance and the right one swings past."""
    direction = normalize(loop.cycle_displacement * HORIZONTAL)
    joints = loop.repeat_cycles(3, -1)
    lead = smooth_signal((joints[:, ANKLES[0]] - joints[:, ANKLES[1]]) @ direction, 0.03 * loop.fps)
    lead -= lead.mean()
    threshold = max(_MIN_STEP_AMPLITUDE, 0.4 * lead.std())
    extremes = np.flatnonzero(np.abs(lead) > threshold)
    starts = [
        int(first + np.abs(lead[first:second]).argmin())
        for first, second in zip(extremes[:-1], extremes[1:] + 1, strict=True)
        if lead[first] > 0 > lead[second - 1]
    ]
    return [start - len(loop) for start in starts if len(loop) <= start < 2 * len(loop)]


def extract_stride(loop: Motion) -> Motion:
    """Return the stride of a gait loop that closes best, as a loop. A loop without strides is returned unchanged."""
    starts = find_stride_starts(loop)
    spans = zip(starts, [*starts[1:], *(start + len(loop) for start in starts[:1])], strict=True)
    strides = [loop.select_frames(a, b + 1) for a, b in spans if b - a >= _MIN_STRIDE_SECONDS * loop.fps]
    if len(starts) < 2 or not strides:
        return loop
    mean_velocity = loop.cycle_displacement / loop.seconds
    stride = min(strides, key=lambda candidate: _compute_stride_cost(candidate, mean_velocity))
    progress = np.linspace(0, 1, len(stride))[:, None]
    rotations = stride.local_rotations.astype(np.float64)
    residual = multiply_quaternions(rotations[0], invert_quaternions(rotations[-1]))
    rotations = multiply_quaternions(slerp_quaternions(IDENTITY_QUATERNION, residual, progress[:, None]), rotations)
    path = stride.translations[PELVIS]
    travel = path[-1] - path[0]
    displacement = travel if mean_velocity[1] else travel * HORIZONTAL
    rig = RigAnimation(stride.skeleton, rotations, {PELVIS: path + progress * (displacement - travel)})
    return postprocess_motion(Motion.from_rig(rig[:-1], loop.fps, loop.text, create_cycle(displacement)))


def start_on_left_foot(loop: Motion) -> Motion:
    """Shift the phase of a gait loop to the stride start that is nearest to its first frame."""
    starts = find_stride_starts(loop)
    if not starts:
        return loop
    heights = loop.joints[:, ANKLES, 1]
    start = min(starts, key=lambda frame: (heights[frame, 0] > heights[frame, 1], min(frame, len(loop) - frame)))
    return replace(loop.select_frames(start, start + len(loop)), cycle=loop.cycle)


def place_loop(loop: Motion, direction_degrees: float | None) -> Motion:
    """Start a loop at the origin facing +Z, with any travel exactly along `direction_degrees`.

    None selects the nearest axis, or the nearest diagonal if the travel is over 32 degrees from an axis.
    """
    heading = np.angle(np.exp(1j * compute_heading(loop.joints, loop.fps)).mean())
    yaw = -heading
    x, _, z = loop.cycle_displacement
    if np.hypot(x, z) > 0.05:
        relative = np.arctan2(x, z) - heading
        direction = np.round(relative / (np.pi / 2)) * np.pi / 2
        if direction_degrees is not None:
            direction = np.radians(direction_degrees)
        elif abs(direction - relative) > _MAX_AXIS_DEVIATION:
            direction = np.round(relative / (np.pi / 4)) * np.pi / 4
        yaw = direction - np.arctan2(x, z)
    return loop.transform(yaw, -rotate_about_y(loop.compute_root_path()[0], yaw))


def compute_seam_ratio(loop: Motion) -> float:
    """Return the peak joint acceleration at a loop's seam, divided by the peak within 0.2 s on either side."""
    margin = max(1, round(_SEAM_SECONDS * loop.fps))
    joints = loop.select_frames(-margin - 2, margin + 2).joints.astype(np.float64)
    acceleration = np.linalg.norm(np.diff(joints, 2, axis=0), axis=-1).mean(axis=1)
    neighbours = np.delete(acceleration, [margin, margin + 1])
    return float(acceleration[margin : margin + 2].max() / max(neighbours.max(), 1e-6))


def smooth_seam(loop: Motion) -> Motion:
    """Low-pass filter the frames around the seam until `compute_seam_ratio` is at most 1."""
    count = len(loop)
    frames = np.arange(count)
    weights = smoothstep(1 - np.minimum(frames + 0.5, count - 0.5 - frames) / (_SEAM_SECONDS * loop.fps))[:, None]
    for _ in range(_MAX_SMOOTHING_PASSES):
        if compute_seam_ratio(loop) <= 1:
            break
        rig = loop.select_frames(-count, 2 * count).rig
        sigma = 0.05 * loop.fps
        rotations = normalize(smooth_signal(unroll_quaternions(rig.local_rotations), sigma))[count:-count]
        rotations = slerp_quaternions(loop.local_rotations, rotations, weights[:, None])
        translations = {
            joint: path + weights * (smooth_signal(rig.translations[joint], sigma)[count:-count] - path)
            for joint, path in loop.translations.items()
        }
        loop = Motion.from_local_rotations(loop.skeleton, rotations, translations, loop.fps, loop.text, loop.cycle)
    return loop


def _compute_stride_cost(stride: Motion, mean_velocity: np.ndarray) -> float:
    """Return the distance between the end poses, plus a penalty for a pace unlike the whole loop's, in metres."""
    travel = stride.joints[-1, PELVIS] - stride.joints[0, PELVIS]
    pose_error = np.linalg.norm(stride.joints[-1] - travel - stride.joints[0], axis=-1).mean()
    return float(pose_error + 0.1 * np.linalg.norm(travel * stride.fps / (len(stride) - 1) - mean_velocity))
