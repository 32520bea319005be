"""The placement of generated frames between kept ones, and continuity at the seams, for either representation."""

from dataclasses import replace

import numpy as np

from mogic.animation import Motion
from mogic.animation.editing import SEAM_SECONDS
from mogic.animation.geometry import HORIZONTAL, compute_envelope, rotate_about_y, smoothstep
from mogic.animation.humanoid import PELVIS
from mogic.representations.rotations import JOINT_AXES, PELVIS_OFFSET, compute_local_joints

_SEAM_FILTER_PASSES = 3
_JOIN_SECONDS = 0.5
_MAX_JOIN_ACCELERATION = 60.0
"""Of a joint relative to the root, in metres per second squared."""
_MAX_JOIN_FILTER_PASSES = 24
_RETIMING_SPEED = 3.0
"""In metres per second. Frames with a faster joint are slowed in proportion."""


def fit_pose_transform(pose: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the yaw and the horizontal translation (3,) that best align `pose` (22, 3) with `target`."""
    x, _, z = (pose - pose[PELVIS]).T
    target_x, _, target_z = (target - target[PELVIS]).T
    yaw = float(np.arctan2(z @ target_x - x @ target_z, x @ target_x + z @ target_z))
    return yaw, (target[PELVIS] - rotate_about_y(pose[PELVIS], yaw)) * HORIZONTAL


def move_frames(motion: Motion, start: int, yaw: float, translation: np.ndarray) -> Motion:
    """Return `motion` with the frames from `start` on rotated by `yaw` and then translated by `translation` (3,)."""
    moved = motion.select_frames(start, len(motion)).transform(yaw, translation)
    return replace(Motion.concatenate([motion.select_frames(0, start), moved]), text=motion.text)


def fit_path_to_poses(joints: np.ndarray, pins: list[tuple[int, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the yaws (T,) and translations (T, 3) that put one or two frames of `joints` (T, 22, 3) on poses.

    A pin is (frame, pose). With two pins, the yaw and position errors are distributed over the frames between, most
    where the speed is highest.
    """
    first, first_pose = pins[0]
    last, last_pose = pins[-1]
    path = joints[:, PELVIS] * HORIZONTAL
    end_yaws = np.unwrap([fit_pose_transform(joints[frame], pose)[0] for frame, pose in pins])
    steps = np.diff(path, axis=0, prepend=path[:1])
    progress = np.interp(np.arange(len(joints)), [first, last], [0, 1]) if last > first else np.zeros(len(joints))
    yaws = end_yaws[0] + (end_yaws[-1] - end_yaws[0]) * smoothstep(progress)
    new_path = np.cumsum(rotate_about_y(steps, yaws), axis=0)
    new_path += first_pose[PELVIS] * HORIZONTAL - new_path[first]
    weights = np.cumsum((np.linalg.norm(steps, axis=1) + 1e-3) * progress * (1 - progress))
    new_path += (last_pose[PELVIS] * HORIZONTAL - new_path[last]) * (weights / max(weights[-1], 1e-12))[:, None]
    return yaws, new_path - rotate_about_y(path, yaws)


def remove_seam_jumps(features: np.ndarray, rows: slice, fps: float) -> None:
    """Spread any one-frame jump of the pose at either end of the generated `rows` over those rows, in place.

    `features` (T, 142) are decoded rotation features. A jump is the excess of the step across the seam over the median
    of the five steps around it, which is near zero for continuous motion at any speed.
    """
    poses = features[:, PELVIS_OFFSET.start : JOINT_AXES.stop]
    row_count = rows.stop - rows.start
    weights = 1 - smoothstep(np.arange(1, row_count + 1) / min(row_count + 1, SEAM_SECONDS * fps))[:, None]
    for view, start in ((poses, rows.start), (poses[::-1], len(poses) - rows.stop)):
        if start >= 3 and len(steps := np.diff(view[start - 3 : start + 3], axis=0)) == 5:
            view[start : start + row_count] -= weights * (steps[2] - np.median(steps, axis=0))


def filter_seam_noise(features: np.ndarray, rows: slice, fps: float) -> None:
    """Low-pass filter `features` (T, 142) around either end of the generated `rows`, in place.

    The decoder is noisy where generated and kept tokens meet, and a seam's correction would extrapolate that noise.
    """
    channels = features[:, : JOINT_AXES.stop]
    midpoints = np.arange(1, len(features) - 1) + 0.5
    for seam in (rows.start, rows.stop):
        if 0 < seam < len(features):
            weights = smoothstep(1.5 - 2.5 * np.abs(midpoints - seam) / (SEAM_SECONDS * fps))[:, None]
            for _ in range(_SEAM_FILTER_PASSES):
                channels[1:-1] += weights * np.diff(channels, 2, axis=0) / 4


def smooth_join(features: np.ndarray, frame: int, fps: float) -> None:
    """Low-pass filter the poses of `features` (T, 142) around `frame`, in place, while their acceleration is excessive.

    A model that was trained on few transitions switches between two actions within a few frames.
    """
    radius = round(_JOIN_SECONDS * fps)
    first = max(frame - radius, 0)
    window = features[first : frame + radius]
    poses = window[:, PELVIS_OFFSET.start : JOINT_AXES.stop]
    for _ in range(_MAX_JOIN_FILTER_PASSES):
        accelerations = np.linalg.norm(np.diff(compute_local_joints(window), 2, axis=0), axis=-1) * fps**2
        if accelerations.max(initial=0) <= _MAX_JOIN_ACCELERATION:
            return
        weights = compute_envelope((accelerations.max(1) > _MAX_JOIN_ACCELERATION).astype(float), 0.1 * fps)
        poses[1:-1] += weights.clip(0, 1)[:, None] * np.diff(poses, 2, axis=0) / 4


def compute_retimed_frames(joints: np.ndarray, start: int, fps: float) -> np.ndarray:
    """Return fractional frames (T,) of `joints` (T, 22, 3) where, after `start`, fast parts take time from slow ones.

    A model tends to reach a distant key pose late and fast. The frames up to `start`, and the last, are unchanged.
    """
    speeds = np.linalg.norm(np.diff(joints[start:], axis=0), axis=-1).max(1) * fps
    durations = compute_envelope((speeds / _RETIMING_SPEED - 1).clip(min=0), 0.05 * fps) + 1
    times = np.r_[0, durations.cumsum()]
    return np.r_[:start, np.interp(np.linspace(0, times[-1], len(times)), times, np.arange(start, len(joints)))]


def decay_seam_errors(
    before: np.ndarray,
    after: np.ndarray,
    frame_count: int,
    value_fade_length: float,
    velocity_fade_length: float,
    max_step: float = np.inf,
    quintic: bool = False,
) -> np.ndarray:
    """Return corrections (frame_count, K, 3) that continue the errors on either side of a gap and decay to zero.

    Args:
        before: the errors (0 to 2, K, 3) in the frames before the gap.
        after: those in the frames after it.
        frame_count: the gap's length.
        value_fade_length: the frames over which an error decays, at most the gap.
        velocity_fade_length: the same for its velocity.
        max_step: the limit of that velocity, per frame and component.
        quintic: use a quintic in place of a cubic decay, which adds no acceleration at the seam.
    """
    value_length, velocity_length = np.clip([value_fade_length, velocity_fade_length], 1, frame_count + 1)
    frames = np.arange(1, frame_count + 1)[:, None, None]
    value_progress, velocity_progress = ((frames / length).clip(max=1) for length in (value_length, velocity_length))
    if quintic:
        value_weights = (1 - value_progress) ** 3 * (1 + 3 * value_progress + 6 * value_progress**2)
        velocity_weights = frames * (1 - velocity_progress) ** 3 * (1 + 3 * velocity_progress)
    else:
        value_weights = 1 - smoothstep(value_progress)
        velocity_weights = frames * (1 - velocity_progress) ** 2

    def extrapolate_errors(errors: np.ndarray) -> np.ndarray:
        if len(errors) == 0:
            return np.zeros((frame_count, 1, 1))
        return value_weights * errors[-1] + velocity_weights * (errors[-1] - errors[0]).clip(-max_step, max_step)

    return extrapolate_errors(before) + extrapolate_errors(after[::-1])[::-1]
