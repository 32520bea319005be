"""Kimodo's `.npz`: global joint positions and rotations of a SOMA or SMPL-X skeleton, in metres with Y up."""

import numpy as np

from mogic.animation.humanoid import JOINT_COUNT, JOINT_NAMES, PARENTS
from mogic.animation.rig import RigAnimation
from mogic.animation.skeleton import CANONICAL_MAPPING, Skeleton
from mogic.errors import MogicError
from mogic.io.array_group import ArrayGroup
from mogic.io.read_options import Track

KIMODO_KEYS = ("posed_joints", "global_rot_mats")
_FPS = 30
_SIDES = ("Left", "Right")
_SOMA_JOINT_COUNTS = (30, 77)
_SOMA_LIMB_JOINTS = {
    "collar": "Shoulder",
    "shoulder": "Arm",
    "elbow": "ForeArm",
    "wrist": "Hand",
    "hip": "Leg",
    "knee": "Shin",
    "ankle": "Foot",
    "foot": "ToeBase",
}
_SOMA_HUMANOID_JOINTS = {"head": "Head"} | {
    f"{side.lower()}_{joint}": side + name for side in _SIDES for joint, name in _SOMA_LIMB_JOINTS.items()
}


def read_kimodo(group: ArrayGroup) -> list[Track]:
    """Read each sample of `group` with its own skeleton, whose T-pose is recovered from the joint positions.

    Raises:
        MogicError: the arrays are inconsistent, or the skeleton is neither SOMA nor SMPL-X.
    """
    positions, rotations = map(group.get_array, KIMODO_KEYS)
    if positions.ndim not in (3, 4) or rotations.shape != (*positions.shape[:-1], 3, 3) or positions.shape[-1] != 3:
        raise MogicError(
            "posed_joints must be (frames, joints, 3) and global_rot_mats (frames, joints, 3, 3), "
            f"not {positions.shape} and {rotations.shape}"
        )
    samples = [(positions, rotations)] if positions.ndim == 3 else zip(positions, rotations, strict=True)
    fps = group.resolve_fps(_FPS, "Kimodo")
    up_axis = group.get_up_axis() or "y"
    return [Track(_build_rig(*sample), fps, group.get_text(), up_axis=up_axis) for sample in samples]


def _build_rig(positions: np.ndarray, rotations: np.ndarray) -> RigAnimation:
    names, parents, humanoid_joints = _get_hierarchy(positions.shape[1])
    bone_vectors = positions - positions[:, np.maximum(parents, 0)]
    offsets = np.einsum("tjab,tja->tjb", rotations[:, np.maximum(parents, 0)], bone_vectors)
    finite_offsets = offsets[np.isfinite(offsets).all(axis=(1, 2))]
    if not len(finite_offsets):
        raise MogicError("posed_joints and global_rot_mats have no finite frame")
    skeleton = Skeleton.from_offsets(names, parents, np.median(finite_offsets, axis=0), humanoid_joints=humanoid_joints)
    return RigAnimation.from_global_rotations(skeleton, positions[:, 0], rotations)


def _get_hierarchy(joint_count: int) -> tuple[list[str], list[int], dict[str, int]]:
    """Return the names, parents and humanoid mapping of Kimodo's skeleton with `joint_count` joints."""
    if joint_count == JOINT_COUNT:
        return list(JOINT_NAMES), list(PARENTS), CANONICAL_MAPPING
    if joint_count not in _SOMA_JOINT_COUNTS:
        raise MogicError(f"the Kimodo skeleton has {joint_count} joints; SOMA (30 or 77) and SMPL-X (22) are supported")
    has_fingers = joint_count == _SOMA_JOINT_COUNTS[1]
    names: list[str] = []
    parents: list[int] = []

    def add_chain(parent: str | None, chain: str, prefix: str = "") -> None:
        for name in chain.split():
            parents.append(-1 if parent is None else names.index(parent))
            parent = prefix + name
            names.append(parent)

    add_chain(None, "Hips Spine1 Spine2 Chest Neck1 Neck2 Head" + " HeadEnd" * has_fingers)
    for name in ("Jaw", "LeftEye", "RightEye"):
        add_chain("Head", name)
    for side in _SIDES:
        add_chain("Chest", "Shoulder Arm ForeArm Hand", side)
        for finger in ("Thumb", "Index", "Middle", "Ring", "Pinky") if has_fingers else ("Thumb", "Middle"):
            segments = "1 2 3 " if finger == "Thumb" else "1 2 3 4 "
            add_chain(f"{side}Hand", segments * has_fingers + "End", f"{side}Hand{finger}")
    for side in _SIDES:
        add_chain("Hips", "Leg Shin Foot ToeBase" + " ToeEnd" * has_fingers, side)
    return names, parents, {joint: names.index(name) for joint, name in _SOMA_HUMANOID_JOINTS.items()}
