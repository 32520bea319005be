"""Finding a skeleton's fingers, and reading or setting their rotations independently of its joint axes.

A hand's frame has the axes forward (wrist to knuckles), radial (towards the thumb) and palmar. It is mirrored between
the sides, so one pose fits both hands. A pose is an array (..., 5, 3, 3, 3): for the thumb and four fingers, and the
three bones of each, a rotation in that frame from a flat hand with straight digits.
"""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mogic.animation.binding import HumanoidBinding, bind_humanoid
from mogic.animation.geometry import normalize
from mogic.animation.humanoid import WRISTS
from mogic.animation.quaternions import compute_shortest_arc
from mogic.animation.rig import RigAnimation
from mogic.animation.skeleton import Skeleton

FLAT_DIRECTIONS = normalize(np.array([(0.7, 0.6, 0.35), *[(1.0, 0.0, 0.0)] * 4]))
"""(5, 3): each digit's direction in a flat hand."""
_HELPER_NAME = re.compile(r"slot|prop|weapon|attach|socket|target|pole|twist|item|(?<![a-z])ik(?![a-z])", re.IGNORECASE)
_DIGIT_NAME = re.compile("finger|thumb|index|middle|ring|pinky|little|指", re.IGNORECASE)
_THUMB_NAME = re.compile("thumb|親指", re.IGNORECASE)
_TIP_NAME = re.compile(r"^$|(?<!b)end|nub|tip|site|先", re.IGNORECASE)
_BONE_SLOTS = {1: (0,), 2: (0, 2), 3: (0, 1, 2)}
"""For a digit's bone count, the bones of a three-bone digit that they correspond to."""
_FINGER_SLOTS = {0: (), 1: (2,), 2: (1, 3), 3: (1, 2, 4), 4: (1, 2, 3, 4)}
"""The same for a hand's finger count. A single finger is a mitten, and follows the middle finger."""
_MIN_THUMB_COSINE = np.cos(np.radians(25))
_REST_TOLERANCE_COSINE = np.cos(np.radians(2) / 2)


class FingerBone(NamedTuple):
    """A joint, its indices in a pose, and its global rotation (3, 3) in the T-pose with a flat hand."""

    joint: int
    digit: int
    segment: int
    flat_rotation: np.ndarray


@dataclass(frozen=True, eq=False)
class HandRig:
    """The fingers of one hand.

    Attributes:
        wrist: the wrist's joint index.
        wrist_rotation: (3, 3), its global rotation in the T-pose.
        axes: (3, 3) columns that are forward, radial and palmar in the T-pose.
    """

    wrist: int
    wrist_rotation: np.ndarray
    axes: np.ndarray
    bones: list[FingerBone]

    @property
    def joints(self) -> list[int]:
        return [bone.joint for bone in self.bones]

    def is_at_rest(self, rig: RigAnimation) -> bool:
        """Return whether every finger joint stays within 2 degrees of its rest rotation."""
        rotations = normalize(rig.local_rotations[:, self.joints])
        cosines = np.vecdot(rotations, rig.skeleton.rest_local_rotations[self.joints])
        return bool((np.abs(cosines) > _REST_TOLERANCE_COSINE).all())

    def read_pose(self, rig: RigAnimation) -> np.ndarray:
        """Return the pose (T, 5, 3, 3, 3). A digit or bone that the hand lacks follows the nearest one."""
        _, rotations = rig.compute_global_transforms([self.wrist, *self.joints])
        to_hand = self.axes.T @ self.wrist_rotation @ rotations[:, 0].mT
        pose = np.tile(np.eye(3), (len(rig), 5, 3, 1, 1))
        for column, bone in enumerate(self.bones, 1):
            rotation = to_hand @ rotations[:, column] @ bone.flat_rotation.T @ self.axes
            pose[:, bone.digit, bone.segment :] = rotation[:, None]
        if fingers := sorted({bone.digit for bone in self.bones} - {0}):
            pose[:, 1:] = pose[:, [min(fingers, key=lambda finger: abs(finger - digit)) for digit in range(1, 5)]]
        return pose

    def apply_pose(self, rig: RigAnimation, pose: np.ndarray) -> RigAnimation:
        """Return a copy of `rig` whose fingers have `pose`, which is (5, 3, 3, 3) or (T, 5, 3, 3, 3)."""
        from_hand = rig.compute_global_transforms([self.wrist])[1][:, 0] @ self.wrist_rotation.T @ self.axes
        return rig.set_global_rotations(
            {
                bone.joint: from_hand @ pose[..., bone.digit, bone.segment, :, :] @ self.axes.T @ bone.flat_rotation
                for bone in self.bones
            }
        )

    def apply_rest_pose(self, rig: RigAnimation) -> RigAnimation:
        """Return a copy of `rig` whose fingers have their rest rotations."""
        rotations = rig.local_rotations.copy()
        rotations[:, self.joints] = rig.skeleton.rest_local_rotations[self.joints]
        return replace(rig, local_rotations=rotations)


class _Digit(NamedTuple):
    """A `chain`, up to three `joints` of it, and their T-pose `points` and the tip's, relative to the wrist."""

    chain: list[int]
    joints: list[int]
    points: np.ndarray


@lru_cache(maxsize=8)
def find_hand_rigs(skeleton: Skeleton) -> tuple[HandRig | None, ...]:
    """Return the left and the right hand of a humanoid skeleton, with None for a hand that has no fingers."""
    binding = bind_humanoid(skeleton)
    return tuple(
        _find_hand_rig(skeleton, binding, binding.joints[wrist], handedness)
        for wrist, handedness in zip(WRISTS, (1, -1), strict=True)
    )


def transfer_fingers(source: RigAnimation, target: RigAnimation) -> RigAnimation:
    """Return `target` with the finger motion of `source`, for each hand that is not at rest in `source`."""
    for source_hand, hand in zip(find_hand_rigs(source.skeleton), find_hand_rigs(target.skeleton), strict=True):
        if source_hand and hand and not source_hand.is_at_rest(source):
            target = hand.apply_pose(target, source_hand.read_pose(source))
    return target


def _find_hand_rig(skeleton: Skeleton, binding: HumanoidBinding, wrist: int, handedness: int) -> HandRig | None:
    digits = _find_digits(skeleton, binding, wrist)
    thumb = _find_thumb(skeleton, digits)
    fingers = [digit for digit in digits if digit is not thumb]
    if not digits or len(fingers) not in _FINGER_SLOTS:
        return None
    thumb = thumb and _create_digit(skeleton, binding, wrist, thumb.chain, is_thumb=True)
    forward, radial = _compute_hand_axes(fingers, thumb, handedness)
    axes = np.column_stack([forward, radial, handedness * np.cross(forward, radial)])
    fingers.sort(key=lambda digit: -float(digit.points.mean(axis=0) @ radial))
    slots = dict(zip(_FINGER_SLOTS[len(fingers)], fingers, strict=True)) | ({0: thumb} if thumb else {})
    bones = []
    for slot, digit in slots.items():
        correction = np.eye(3)
        segments = _BONE_SLOTS[len(digit.joints)]
        for joint, segment, vector in zip(digit.joints, segments, np.diff(digit.points, axis=0), strict=True):
            correction = compute_shortest_arc(correction @ vector, axes @ FLAT_DIRECTIONS[slot]) @ correction
            bones.append(FingerBone(joint, slot, segment, correction @ binding.t_pose_rotations[joint]))
    return HandRig(wrist, binding.t_pose_rotations[wrist], axes, bones)


def _find_digits(skeleton: Skeleton, binding: HumanoidBinding, wrist: int) -> list[_Digit]:
    """Return the unbranched chains that end at the leaves below `wrist`, except attachments."""
    names = skeleton.names
    chains = {joint: skeleton.get_chain_below(wrist, joint) for joint in skeleton.get_descendants(wrist)}
    members = [joint for joint, chain in chains.items() if not any(_HELPER_NAME.search(names[j]) for j in chain)]
    parents = [skeleton.parents[joint] for joint in members]
    digits = []
    for leaf in (joint for joint in members if joint not in parents and joint != wrist):
        chain = [leaf]
        while (parent := skeleton.parents[chain[0]]) != wrist and parents.count(parent) == 1:
            chain.insert(0, parent)
        if digit := _create_digit(skeleton, binding, wrist, chain, bool(_THUMB_NAME.search(names[chain[0]]))):
            digits.append(digit)
    is_named = any(_DIGIT_NAME.search(names[joint]) for digit in digits for joint in digit.joints)
    return digits if is_named or len(digits) > 1 else []


def _create_digit(
    skeleton: Skeleton, binding: HumanoidBinding, wrist: int, chain: list[int], is_thumb: bool
) -> _Digit | None:
    """Select the joints of `chain` that bend. A finger's metacarpal does not, and a thumb's does."""
    positions = binding.t_pose_positions - binding.t_pose_positions[wrist]
    ratios = np.linalg.norm(positions, axis=1) / max(np.linalg.norm(positions[chain[-1]]), 1e-12)
    is_named_tip = bool(_TIP_NAME.search(skeleton.names[chain[-1]]))
    joints = list(chain)
    while len(joints) > 1:
        has_extra_joint = len(joints) - is_named_tip > 3
        min_ratio = 0.1 * has_extra_joint if is_thumb else 0.36 if has_extra_joint else 0.1
        directions = normalize(np.diff(positions[joints], axis=0))
        is_offset_helper = len(joints) > 4 and directions[0] @ directions[1] < 0.5
        if ratios[joints[0]] >= min_ratio and not is_offset_helper:
            break
        joints.pop(0)
    points = positions[joints[:4]]
    if is_named_tip or len(joints) > 3:
        joints = joints[:4][:-1]
    else:
        points = np.vstack([points, _extrapolate_tip(positions, binding.t_pose_rotations, [wrist, *joints])])
    if not joints or (len(joints) == 1 and not _DIGIT_NAME.search(skeleton.names[joints[0]])):
        return None
    is_degenerate = np.linalg.norm(np.diff(points, axis=0), axis=1).min() < 1e-4 * binding.leg_length
    return None if is_degenerate else _Digit(chain, joints, points)


def _extrapolate_tip(positions: np.ndarray, rotations: np.ndarray, chain: list[int]) -> np.ndarray:
    """A last bone with no child points along the same local axis as its parent, if that is a plausible bend."""
    parent, joint = chain[-2:]
    previous = positions[joint] - positions[parent]
    rotated = rotations[joint] @ rotations[parent].T @ previous
    is_plausible = normalize(rotated) @ normalize(previous) > 0.7
    return positions[joint] + 0.8 * (rotated if is_plausible else previous)


def _find_thumb(skeleton: Skeleton, digits: list[_Digit]) -> _Digit | None:
    """Return the digit that is named a thumb, or else the one that points furthest from the others."""
    for digit in digits:
        if any(_THUMB_NAME.search(skeleton.names[joint]) for joint in digit.joints):
            return digit
    if len(digits) < 2:
        return None
    tips = np.array([digit.points[-1] for digit in digits])
    if len(digits) == 2:
        return digits[int(np.linalg.norm(tips, axis=1).argmin())]
    cosines = np.vecdot(normalize(tips), normalize(tips.sum(axis=0) - tips))
    return digits[int(cosines.argmin())] if len(digits) > 4 or cosines.min() < _MIN_THUMB_COSINE else None


def _compute_hand_axes(fingers: list[_Digit], thumb: _Digit | None, handedness: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the forward and radial axes. Where the digits do not determine one, the palm faces down in the T-pose."""
    knuckles = np.array([finger.points[0] for finger in fingers] or [(handedness, 0.0, 0.0)])
    forward = normalize(knuckles.mean(axis=0))
    if not forward.any():
        forward = normalize(fingers[0].points[-1])
    projection = np.eye(3) - np.outer(forward, forward)
    radial = normalize(projection[2])
    if thumb is not None:
        thumb_side = normalize(projection @ thumb.points[1:].mean(axis=0))
        radial = thumb_side if len(fingers) > 1 or thumb_side @ radial < 0.3 else radial
    if len(fingers) > 1:
        _, spreads, directions = np.linalg.svd(knuckles @ projection)
        if spreads[0] > 0.05 * np.linalg.norm(knuckles[0]):
            radial = np.copysign(1, directions[0] @ radial) * directions[0]
    return forward, radial
