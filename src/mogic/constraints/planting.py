"""Foot planting and the floor. Contacts are booleans (T, 2, 2), by (ankle, toe) and side, from frame t to t + 1."""

import numpy as np

from mogic.animation.contacts import compute_sole_heights
from mogic.animation.geometry import HORIZONTAL, UP, compute_envelope, normalize
from mogic.animation.humanoid import ANKLES, HIPS, JOINT_COUNT, KNEES, STANDARD_LENGTHS, TOES, WRISTS
from mogic.animation.ik import solve_limb_ik
from mogic.animation.quaternions import rotate_vectors, rotation_vectors_to_matrices
from mogic.constraints.curves import PIN_WEIGHT, interpolate_offsets, solve_curve
from mogic.constraints.poses import PoseSequence
from mogic.constraints.reach import LEG_LENGTH

_BODY_JOINTS = [joint for joint in range(JOINT_COUNT) if joint not in ANKLES + TOES + WRISTS]
_MAX_BODY_HOVER = 0.11
_MAX_FOOT_HOVER = 0.06
"""In metres. A planted foot that is higher stands on something, such as a stair."""
_MAX_PELVIS_DROP = 0.1
_MAX_HEEL_LIFT_RADIANS = 0.45
_MIN_ANKLE_HEIGHT = 0.03
_FALLOFF_SECONDS = 0.13
_CONTACT_SECONDS = 30.0
"""The time over which a foot that never lifts follows the drift of the body."""
_STEP_SECONDS = 0.4
_STEP_HEIGHT = 0.05
_MIN_STEP_DISTANCE = 0.06


def threshold_contacts(probabilities: np.ndarray) -> np.ndarray:
    """Convert probabilities (T, 4) for `ANKLES + TOES` to contacts, with doubtful gaps of one frame closed."""
    contacts = probabilities > 0.5
    contacts[1:-1] |= contacts[:-2] & contacts[2:] & (probabilities[1:-1] > 0.2)
    return contacts.reshape(-1, 2, 2)


def find_planted_frames(is_planted: np.ndarray) -> np.ndarray:
    """Return the frames (T, ...) at either end of an interval t to t + 1 that `is_planted` (T, ...) marks."""
    frames = is_planted.copy()
    frames[1:] |= is_planted[:-1]
    return frames


def align_to_floor(poses: PoseSequence, contacts: np.ndarray, fixed_mask: np.ndarray, fps: float) -> PoseSequence:
    """Remove the slow vertical error of a body that hovers or sinks, so that the knees do not have to absorb it."""
    soles = np.where(find_planted_frames(contacts.any(1)), compute_sole_heights(poses.positions), np.inf).min(1)
    is_grounded = (soles < _MAX_BODY_HOVER) & ~fixed_mask
    clearances = np.minimum(soles, poses.positions[:, _BODY_JOINTS, 1].min(1))
    weights = np.where(fixed_mask, PIN_WEIGHT, np.where(is_grounded, 1, 0.1))
    stiffness = (0.25 * fps) ** 2
    offsets = solve_curve(np.where(is_grounded, -clearances, 0), weights, None, stiffness, stiffness**2)
    return lift_above_floor(poses.translate_vertically(offsets), fixed_mask, fps)


def lift_above_floor(poses: PoseSequence, fixed_mask: np.ndarray, fps: float) -> PoseSequence:
    """Raise the body smoothly wherever a joint other than a hand or foot is under the floor."""
    depths = (-poses.positions[:, _BODY_JOINTS, 1].min(1)).clip(min=0) * ~fixed_mask
    return poses.translate_vertically(compute_pinned_envelope(depths, fixed_mask, fps)) if depths.any() else poses


def compute_pinned_envelope(
    values: np.ndarray, fixed_mask: np.ndarray, fps: float, reach_seconds: float = 0.1
) -> np.ndarray:
    """Return a smooth upper envelope of `values` (T,) that fades to zero at the frames of `fixed_mask`."""
    envelope = compute_envelope(values, reach_seconds * fps)
    return (envelope - interpolate_offsets(envelope, fixed_mask, 0.08 * fps)).clip(min=0)


def plan_ankle_positions(
    poses: PoseSequence, contacts: np.ndarray, pin_offsets: np.ndarray, pin_mask: np.ndarray, fps: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return ankle positions (T, 2, 3) at which planted feet are still, and the frames (T, 2) that are planted.

    Feet keep their rotations, so the roll from heel to toe remains. Where `pin_mask` (T, 2) is true, a foot moves by
    exactly `pin_offsets` (T, 2, 3).
    """
    ankles = poses.positions[:, ANKLES]
    toes = poses.positions[:, TOES]
    soles = compute_sole_heights(poses.positions)
    floor_offsets = np.maximum(_MIN_ANKLE_HEIGHT - ankles[..., 1], -toes[..., 1])
    # The toe is the pivot whenever it is planted, since a planted ankle still moves as the heel lifts.
    steps = -np.where(contacts[:-1, 1, :, None], np.diff(toes, axis=0), np.diff(ankles, axis=0))
    is_planted = contacts.any(1)
    offsets = np.empty_like(ankles)
    for side in range(2):
        lifts = _insert_steps(is_planted[:, side], steps[:, side], pin_offsets[:, side], pin_mask[:, side], side, fps)
        offsets[:, side] = _solve_foot_offsets(
            is_planted[:, side],
            steps[:, side],
            soles[:, side],
            floor_offsets[:, side],
            pin_offsets[:, side],
            pin_mask[:, side],
            fps,
        )
        offsets[:, side, 1] += lifts
    return ankles + offsets, find_planted_frames(is_planted)


def _insert_steps(
    is_planted: np.ndarray, steps: np.ndarray, pin_offsets: np.ndarray, pin_mask: np.ndarray, side: int, fps: float
) -> np.ndarray:
    """Where one stance has two pins at different positions, release `is_planted` in place and return a step's lift."""
    lifts = np.zeros(len(is_planted))
    pins = np.flatnonzero(pin_mask)
    for index in np.flatnonzero(np.diff(pins) > 0.2 * fps):
        first, last = pins[index : index + 2]
        mismatch = pin_offsets[last] - pin_offsets[first] - steps[first:last].sum(0)
        if is_planted[first:last].all() and np.linalg.norm(mismatch * HORIZONTAL) > _MIN_STEP_DISTANCE:
            step_frames = max(1, min(round(_STEP_SECONDS * fps), (last - first) // 2))
            start = (first + last) // 2 - step_frames * (1 - side)  # The left foot steps first.
            is_planted[start : start + step_frames] = False
            lifts[start : start + step_frames] = (
                _STEP_HEIGHT * np.sin(np.pi * np.arange(step_frames) / step_frames) ** 2
            )
    return lifts


def _solve_foot_offsets(
    is_planted: np.ndarray,
    steps: np.ndarray,
    soles: np.ndarray,
    floor_offsets: np.ndarray,
    pin_offsets: np.ndarray,
    pin_mask: np.ndarray,
    fps: float,
) -> np.ndarray:
    """Return the least and smoothest offsets (T, 3) of one foot that follow `steps` while it is planted."""
    stiffness = (_FALLOFF_SECONDS * fps) ** 2
    contact_weight = (_CONTACT_SECONDS * fps) ** 2
    values = pin_offsets * pin_mask[:, None]
    weights = np.where(pin_mask, PIN_WEIGHT * contact_weight, 1)
    is_still = is_planted[:-1]
    steps = steps * is_still[:, None]
    offsets = solve_curve(values, weights, steps, np.where(is_still, contact_weight, 2 * stiffness), stiffness**2)

    is_planted_frame = find_planted_frames(is_planted)
    stance_indices = np.r_[0, np.cumsum(~is_still)]
    stance_heights = (np.bincount(stance_indices, soles) / np.bincount(stance_indices))[stance_indices]
    is_grounded = is_planted_frame & (stance_heights < _MAX_FOOT_HOVER)
    # A sole well above its stance's mean height is already lifting, and keeps that part of its height.
    heights = np.where(is_grounded, -np.minimum(soles, stance_heights + 0.015), 0)
    # Near a pin the floor gives way, so that a pinned foot that hovers slightly does not pop.
    heights += interpolate_offsets((values[:, 1] - heights) * is_grounded, pin_mask, 1.5 * _FALLOFF_SECONDS * fps)
    heights[pin_mask] = values[pin_mask, 1]
    weights = np.where(is_grounded & ~pin_mask, 10 * stiffness**2, weights)
    is_raised = is_still & ~is_grounded[1:]
    step_weights = np.where(is_raised, contact_weight, 2 * stiffness)
    for _ in range(3):
        offsets[:, 1] = solve_curve(heights, weights, steps[:, 1] * is_raised, step_weights, stiffness**2)
        # Pinning only the deepest frame of each dip keeps the swing an arc, where clamping would flatten it.
        depths = np.r_[0, (floor_offsets - offsets[:, 1]) * ~pin_mask, 0]
        is_deepest = (depths[1:-1] > 1e-3) & (depths[1:-1] >= np.maximum(depths[:-2], depths[2:]))
        if not is_deepest.any():
            break
        heights[is_deepest] = floor_offsets[is_deepest] + 0.004
        weights[is_deepest] = PIN_WEIGHT
    offsets[:, 1] = np.where(pin_mask, offsets[:, 1], np.maximum(offsets[:, 1], floor_offsets))
    return offsets


def compute_leg_reach(poses: PoseSequence, slack_ratio: float) -> np.ndarray:
    """Return hip-to-ankle distances (T, 2) that use `slack_ratio` of each leg's slack. A straight knee would pop."""
    spans = np.linalg.norm(poses.positions[:, ANKLES] - poses.positions[:, HIPS], axis=-1)
    return np.maximum(spans, np.minimum(spans + slack_ratio * (LEG_LENGTH - spans), 0.995 * LEG_LENGTH))


def lift_heels(
    poses: PoseSequence, ankles: np.ndarray, reach: np.ndarray, fixed_mask: np.ndarray, fps: float
) -> tuple[PoseSequence, np.ndarray]:
    """Pitch a trailing foot about its toe where the leg would not reach `ankles`, and return new poses and ankles.

    Frames of `fixed_mask` (T, 2) keep their feet.
    """
    legs = poses.positions[:, HIPS] - ankles
    feet = poses.positions[:, TOES] - poses.positions[:, ANKLES]
    axes = normalize(np.cross(UP, feet))
    shortenings = np.sum(np.cross(feet, axes) * normalize(legs), axis=-1)  # Metres per radian.
    excess = (np.linalg.norm(legs, axis=-1) - reach).clip(min=0)
    is_trailing = (np.sum(legs * feet * HORIZONTAL, axis=-1) > 0.02) & (shortenings > 0.05) & ~fixed_mask
    angles = (excess / shortenings.clip(min=0.05)).clip(max=_MAX_HEEL_LIFT_RADIANS) * is_trailing
    if not angles.any():
        return poses, ankles
    angles = np.column_stack(
        [compute_pinned_envelope(angles[:, side], fixed_mask[:, side], fps, 0.05) for side in range(2)]
    )
    turns = rotation_vectors_to_matrices(axes * angles[..., None])
    turned_feet = rotate_vectors(turns, feet)
    result = PoseSequence(poses.positions.copy(), poses.rotations.copy())
    result.rotations[:, ANKLES] = turns @ poses.rotations[:, ANKLES]
    result.positions[:, TOES] += turned_feet - feet
    return result, ankles + feet - turned_feet


def lower_pelvis(
    poses: PoseSequence,
    ankles: np.ndarray,
    reach: np.ndarray,
    is_required: np.ndarray,
    fixed_mask: np.ndarray,
    fps: float,
) -> PoseSequence:
    """Lower the body smoothly until the legs reach `ankles` (T, 2, 3) wherever `is_required` (T, 2) is true."""
    x, y, z = np.moveaxis(ankles - poses.positions[:, HIPS], -1, 0)
    drops = (-y - np.sqrt((reach**2 - x**2 - z**2).clip(min=0))).clip(0, _MAX_PELVIS_DROP) * is_required
    return poses.translate_vertically(-compute_pinned_envelope(drops.max(1) * ~fixed_mask, fixed_mask, fps))


def move_ankles(poses: PoseSequence, ankles: np.ndarray, reach: np.ndarray) -> PoseSequence:
    """Bend the legs to `ankles` (T, 2, 3), extending them to `reach` (T, 2) at most."""
    hips = poses.positions[:, HIPS]
    minimum = abs(STANDARD_LENGTHS[KNEES[0]] - STANDARD_LENGTHS[ANKLES[0]])
    targets = hips + normalize(ankles - hips) * np.linalg.norm(ankles - hips, axis=-1).clip(minimum, reach)[..., None]
    # Both legs bend alike, so one call solves them as a left leg with twice the frames. That halves the overhead.
    legs = np.array([HIPS, KNEES, ANKLES, TOES]).T
    stacked = [np.zeros((2 * len(targets), TOES[0] + 1, *array.shape[2:])) for array in poses]
    for array, source in zip(stacked, poses, strict=True):
        array[:, legs[0]] = source[:, legs].reshape(len(array), -1, *array.shape[2:])
    solved = solve_limb_ik(stacked[0], stacked[1], ANKLES[0], targets.reshape(-1, 3))
    result = PoseSequence(poses.positions.copy(), poses.rotations.copy())
    for array, source in zip(result, solved, strict=True):
        array[:, legs] = source[:, legs[0]].reshape(len(array), *legs.shape, *array.shape[2:])
    return result
