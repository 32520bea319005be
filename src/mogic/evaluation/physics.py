"""Physical plausibility metrics, for artifacts that embedding metrics miss. The floor is at height 0."""

from collections.abc import Sequence

import numpy as np

from mogic.animation import Motion
from mogic.animation.contacts import compute_horizontal_speeds
from mogic.animation.humanoid import ANKLES, TOES, compute_bone_lengths

_CONTACT_HEIGHT = 0.05
_SLIDING_SPEED = 0.5
_PENETRATION_DEPTH = 0.02
_SUPPORT_HEIGHT = 0.12


def compute_physical_metrics(motions: Sequence[Motion]) -> dict[str, float]:
    """Return the mean of each metric over all frames of `motions`.

    - `support_foot_speed`: the horizontal speed of the slowest ankle or toe in m/s, over frames with one under 12 cm.
    - `foot_sliding`: the fraction of frames with a toe that stays under 5 cm and moves horizontally at over 0.5 m/s.
      Lifting a sliding toe by a few centimetres zeroes it, so it is meaningful for raw output only.
    - `floating`: the fraction with no joint under 5 cm. Jumps and stairs count, so compare it with real motion's.
    - `penetration`: the fraction with a joint more than 2 cm under the floor.
    - `bone_stretch`: the relative deviation of a bone's length from its median in the clip.
    - `jerk`: the norm of a joint's third derivative, in m/s^3.
    """
    frame_metrics = [_compute_frame_metrics(motion) for motion in motions]
    frames = {name: np.concatenate([metrics[name] for metrics in frame_metrics]) for name in frame_metrics[0]}
    return {name: float(values.mean()) if len(values) else 0.0 for name, values in frames.items()}


def compute_support_foot_speeds(joints: np.ndarray, fps: float) -> np.ndarray:
    """Return `support_foot_speed` for each frame of `joints` (T, 22, 3) that has a support foot."""
    feet = joints[:, ANKLES + TOES]
    return compute_horizontal_speeds(feet, fps).min(1)[feet[:-1, :, 1].min(1) < _SUPPORT_HEIGHT]


def _compute_frame_metrics(motion: Motion) -> dict[str, np.ndarray]:
    joints = motion.joints.astype(np.float64)
    toes = joints[:, TOES]
    min_heights = joints[..., 1].min(1)
    lengths = compute_bone_lengths(joints)[:, 1:]
    speed = compute_horizontal_speeds(toes, motion.fps)
    contacts = toes[..., 1] < _CONTACT_HEIGHT
    median_lengths = np.median(lengths, axis=0)
    return {
        "support_foot_speed": compute_support_foot_speeds(joints, motion.fps),
        "foot_sliding": (contacts[:-1] & contacts[1:] & (speed > _SLIDING_SPEED)).any(1),
        "floating": min_heights > _CONTACT_HEIGHT,
        "penetration": min_heights < -_PENETRATION_DEPTH,
        "bone_stretch": (np.abs(lengths - median_lengths) / median_lengths.clip(min=1e-3)).mean(1),
        "jerk": np.linalg.norm(np.diff(joints, 3, axis=0), axis=-1).mean(1) * motion.fps**3,
    }
