"""Merging generated frames into a source motion, on the source's rig."""

from dataclasses import replace

import numpy as np

from mogic.animation.geometry import find_true_intervals, smoothstep
from mogic.animation.humanoid import WRISTS
from mogic.animation.motion import Motion
from mogic.animation.quaternions import IDENTITY_QUATERNION, invert_quaternions, multiply_quaternions, slerp_quaternions
from mogic.animation.retargeting import retarget_rig
from mogic.animation.rig import RigAnimation
from mogic.animation.rotation_solver import solve_rotations
from mogic.errors import MogicError

SEAM_SECONDS = 0.4


def replace_frames(source: Motion, generated: Motion, generation_mask: np.ndarray) -> Motion:
    """Return `source`, on its own rig, with the masked frames taken from `generated`. All other frames are copied.

    Inside a span, undriven joints (fingers, twist joints, props) blend between its two ends. What `generated` differs
    from `source` by in the frame on either side of a span fades out inside it, so the seams are continuous.

    Args:
        source: the masked frames are never read.
        generated: as many frames as `source`. With rotations, it is in the space of `retarget(source, its skeleton)`,
            and its head and wrist rotations are kept. With bare positions, it is in the space of `source.joints`.
        generation_mask: booleans (T,).

    Raises:
        MogicError: the three lengths differ.
    """
    lengths = (len(source), len(generated), len(generation_mask))
    if len(set(lengths)) > 1:
        raise MogicError(f"source, generated and generation_mask must have the same frame count, not {lengths}")
    cycle = None if generation_mask[0] or generation_mask[-1] else source.cycle
    source = replace(source, text=generated.text or source.text, cycle=cycle)
    if not source.has_rotations and not generated.has_rotations:
        return splice_frames(source, generated, generation_mask)
    if not source.has_rotations:
        context = np.flatnonzero(~generation_mask)
        if len(context) == 0:
            return replace(generated, fps=source.fps, text=source.text, cycle=None)
        # Rotations are solved with each masked frame replaced by a context frame.
        frames = context[np.searchsorted(context, np.arange(len(source))).clip(max=len(context) - 1)]
        joints = source.joints[frames]
        source = Motion.from_rig(solve_rotations(joints, source.fps), source.fps, source.text, cycle, joints=joints)
    spans = [_retarget_span(source, generated, start, end) for start, end in find_true_intervals(generation_mask)]
    if not spans:
        return source
    return _insert_frames(source, Motion.from_rig(RigAnimation.concatenate(spans), source.fps), generation_mask)


def splice_frames(source: Motion, replacement: Motion, mask: np.ndarray) -> Motion:
    """Return `source` with the frames of `mask` (T,) copied from `replacement`, which has its skeleton and length."""
    if not (source.has_rotations and replacement.has_rotations):
        return replace(source, joints=np.where(mask[:, None, None], replacement.joints, source.joints))
    if not mask.any():
        return source
    return _insert_frames(
        source, Motion.from_rig(replacement.rig[mask], source.fps, joints=replacement.joints[mask]), mask
    )


def _insert_frames(source: Motion, inserted: Motion, mask: np.ndarray) -> Motion:
    """`inserted` has one frame for each true entry of `mask`."""
    joints = source.joints.copy()
    joints[mask] = inserted.joints
    rotations = source.local_rotations.copy()
    rotations[mask] = inserted.local_rotations
    translations = {
        joint: source.rig.get_translation(joint).copy() for joint in {*source.translations, *inserted.translations}
    }
    for joint, values in translations.items():
        values[mask] = inserted.rig.get_translation(joint)
    rig = RigAnimation(source.skeleton, rotations, translations)
    return Motion.from_rig(rig, source.fps, source.text, source.cycle, joints=joints)


def _retarget_span(source: Motion, generated: Motion, start: int, end: int) -> RigAnimation:
    """Return frames `start` up to `end` of `generated` on the source's rig."""
    first = max(start - 1, 0)
    last = min(end, len(source) - 1)
    boundaries = [frame for frame in (start - 1, end) if 0 <= frame < len(source)]
    frames = np.arange(first, last + 1)
    base = RigAnimation.from_rest_pose(source.skeleton, len(frames))
    if boundaries:
        base = _blend_poses(source.rig[np.array(boundaries)], smoothstep(np.linspace(0, 1, len(frames))))
    rig = retarget_rig(
        generated.select_frames(first, last + 1).rig,
        base,
        source.fps,
        keep_positions=not generated.has_rotations,
        excluded_joints=() if generated.has_rotations else WRISTS,
    )
    rotations = rig.local_rotations.astype(np.float64)
    translations = dict(rig.translations)
    fade_length = min(end - start + 1, max(1.0, SEAM_SECONDS * source.fps))
    for boundary in boundaries:
        index = boundary - first
        weights = smoothstep(1 - np.abs(frames - boundary) / fade_length)[:, None]
        residual = multiply_quaternions(source.local_rotations[boundary], invert_quaternions(rotations[index]))
        rotations = multiply_quaternions(slerp_quaternions(IDENTITY_QUATERNION, residual, weights[:, None]), rotations)
        for joint, values in translations.items():
            translations[joint] = values + weights * (source.rig.get_translation(joint)[boundary] - values[index])
    return RigAnimation(source.skeleton, rotations, translations)[start - first : end - first]


def _blend_poses(poses: RigAnimation, weights: np.ndarray) -> RigAnimation:
    """Interpolate from the first frame of `poses` to its last by `weights` (T,)."""
    rotations = slerp_quaternions(poses.local_rotations[0], poses.local_rotations[-1], weights[:, None, None])
    translations = {
        joint: ends[0] + weights[:, None] * (ends[-1] - ends[0]) for joint, ends in poses.translations.items()
    }
    return RigAnimation(poses.skeleton, rotations, translations)
