"""`Skeleton`: a hierarchy of named joints with a rest pose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypedDict, Unpack

import numpy as np

from mogic.animation.geometry import normalize
from mogic.animation.humanoid import JOINT_NAMES, LIMBS, PARENTS, T_POSE_BONES
from mogic.animation.quaternions import matrices_to_quaternions, quaternions_to_matrices, rotate_vectors
from mogic.errors import MogicError

CANONICAL_MAPPING = {name: joint for joint, name in enumerate(JOINT_NAMES)}


@dataclass(frozen=True, eq=False)
class FileSpace:
    """A file's coordinate system: `world = metres_per_unit * axes @ point - (0, floor_height, 0)`.

    `axes` (3, 3) is orthogonal, and a reflection for a left-handed file.
    """

    metres_per_unit: float = 1
    axes: np.ndarray = field(default_factory=lambda: np.eye(3))
    floor_height: float = 0


class SkeletonAttributes(TypedDict, total=False):
    """The optional attributes of `Skeleton`, as keyword arguments."""

    humanoid_joints: Mapping[str, int]
    translated_joint: int | None
    toe_height: float | None
    file_space: FileSpace
    source: object


@dataclass(frozen=True, eq=False, repr=False)
class Skeleton:
    """A hierarchy of J joints. The skeleton of a `Motion` is in metres, with right-handed axes.

    Attributes:
        names: the joints' names. An end site has an empty name.
        parents: each joint's parent index, or -1 for a root. Joints may come in any order.
        rest_positions: (J, 3) global positions in the rest pose.
        rest_rotations: (J, 3, 3) global rotations in the rest pose; by default the identity.
        humanoid_joints: standard joint names, such as "left_wrist", to indices.
        translated_joint: the joint whose translation moves the body, if the hips cannot translate.
        toe_height: a planted toe joint's height in metres; by default it is taken from the rest pose.
        file_space: the coordinate system of the file that the skeleton was read from.
        source: what the format module that read the skeleton needs to write it back.
    """

    names: Sequence[str]
    parents: Sequence[int]
    rest_positions: np.ndarray
    rest_rotations: np.ndarray = field(default_factory=lambda: np.eye(3))
    humanoid_joints: Mapping[str, int] = field(default_factory=dict)
    translated_joint: int | None = None
    toe_height: float | None = None
    file_space: FileSpace = field(default_factory=FileSpace)
    source: object = None

    def __post_init__(self) -> None:
        count = len(self.names)
        object.__setattr__(self, "names", tuple(self.names))
        object.__setattr__(self, "parents", tuple(map(int, self.parents)))
        object.__setattr__(self, "rest_positions", np.asarray(self.rest_positions, np.float64))
        shapes = (len(self.parents), self.rest_positions.shape, np.shape(self.rest_rotations))
        if shapes not in ((count, (count, 3), (3, 3)), (count, (count, 3), (count, 3, 3))):
            raise MogicError(f"the parents, rest_positions and rest_rotations of {count} joints have sizes {shapes}")
        object.__setattr__(self, "rest_rotations", np.broadcast_to(self.rest_rotations, (count, 3, 3)))
        if not (np.isfinite(self.rest_positions).all() and np.isfinite(self.rest_rotations).all()):
            raise MogicError("the rest pose contains NaN or infinite values")
        sort_joints(self.parents)
        for name, joint in (*self.humanoid_joints.items(), ("translated_joint", self.translated_joint or 0)):
            if not 0 <= joint < count:
                raise MogicError(f"{name} is joint {joint}, but the skeleton has {count} joints")

    @classmethod
    def from_offsets(
        cls,
        names: Sequence[str],
        parents: Sequence[int],
        offsets: np.ndarray,
        local_rotations: np.ndarray | None = None,
        **attributes: Unpack[SkeletonAttributes],
    ) -> Skeleton:
        """Build a skeleton from `offsets` (J, 3) and quaternions `local_rotations` (J, 4), relative to each parent."""
        matrices = np.tile(np.eye(3), (len(names), 1, 1))
        if local_rotations is not None:
            matrices = quaternions_to_matrices(np.asarray(local_rotations))
        return cls(names, parents, *compute_forward_kinematics(parents, matrices, np.asarray(offsets)), **attributes)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Skeleton({len(self)} joints)"

    @cached_property
    def traversal_order(self) -> list[int]:
        """All joints, each after its parent."""
        return sort_joints(self.parents)

    @cached_property
    def offsets(self) -> np.ndarray:
        """(J, 3) rest translations, each in its parent's frame."""
        origins = np.vstack([self.rest_positions, np.zeros(3)])[list(self.parents)]
        return rotate_vectors(self.get_parent_rotations(self.rest_rotations).mT, self.rest_positions - origins)

    @cached_property
    def rest_local_rotations(self) -> np.ndarray:
        """(J, 4) rest rotations as quaternions, each relative to its parent."""
        return matrices_to_quaternions(self.get_parent_rotations(self.rest_rotations).mT @ self.rest_rotations)

    @cached_property
    def is_canonical(self) -> bool:
        """Whether these are the standard 22 joints in a T-pose with identity rest rotations, at any proportions."""
        if self.parents != PARENTS or self.humanoid_joints != CANONICAL_MAPPING:
            return False
        limb_joints = [joint for limb in LIMBS for joint in limb[1:]]
        offsets = self.offsets[limb_joints]
        expected = normalize(T_POSE_BONES[limb_joints]) * np.linalg.norm(offsets, axis=1, keepdims=True)
        return np.allclose(self.rest_rotations, np.eye(3)) and np.allclose(offsets, expected, atol=1e-5)

    def get_parent_rotations(self, global_rotations: np.ndarray) -> np.ndarray:
        """Select each joint's parent from `global_rotations` (..., J, 3, 3). A root gets the identity."""
        is_root = np.less(self.parents, 0)[:, None, None]
        return np.where(is_root, np.eye(3), global_rotations[..., list(self.parents), :, :])

    def get_chain(self, joint: int) -> list[int]:
        """Return the joints from the root down to `joint`."""
        chain = [joint]
        while (parent := self.parents[chain[-1]]) >= 0:
            chain.append(parent)
        return chain[::-1]

    def get_chain_below(self, ancestor: int, joint: int) -> list[int]:
        """Return the part of the chain of `joint` that is not in the chain of `ancestor`."""
        shared = set(self.get_chain(ancestor))
        return [link for link in self.get_chain(joint) if link not in shared]

    def get_descendants(self, joint: int) -> list[int]:
        """Return `joint` and its subtree, by increasing index."""
        subtree = {joint}
        for other in self.traversal_order:
            if self.parents[other] in subtree:
                subtree.add(other)
        return sorted(subtree)

    def find_common_ancestor(self, first: int, second: int) -> int:
        """Return the lowest common ancestor of two joints."""
        shared = [a for a, b in zip(self.get_chain(first), self.get_chain(second), strict=False) if a == b]
        if not shared:
            raise MogicError(f"joints {self.names[first]!r} and {self.names[second]!r} have different roots")
        return shared[-1]


def sort_joints(parents: Sequence[int]) -> list[int]:
    """Order joints so that each follows its parent.

    Raises:
        MogicError: `parents` has a cycle or an index out of range.
    """
    children: dict[int, list[int]] = {}
    for joint, parent in enumerate(parents):
        children.setdefault(parent, []).append(joint)
    order: list[int] = []
    pending = children.get(-1, [])[::-1]
    while pending:
        order.append(pending.pop())
        pending += children.get(order[-1], [])[::-1]
    if len(order) != len(parents):
        raise MogicError(f"invalid hierarchy: joint {min(set(range(len(parents))) - set(order))} has no path to a root")
    return order


def compute_forward_kinematics(
    parents: Sequence[int],
    local_rotations: np.ndarray,
    translations: np.ndarray,
    global_overrides: Mapping[int, np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Compute global positions (..., J, 3) and rotations (..., J, 3, 3).

    Args:
        parents: each joint's parent index, or -1.
        local_rotations: (..., J, 3, 3), relative to each parent.
        translations: (..., J, 3), in each parent's frame.
        global_overrides: global rotations (..., 3, 3) that replace those of some joints.
    """
    rotations = np.moveaxis(local_rotations, -3, 0).astype(np.float64, order="C")
    positions = np.moveaxis(np.broadcast_to(translations, local_rotations.shape[:-1]), -2, 0).astype(float, order="C")
    for joint in sort_joints(parents):
        if (parent := parents[joint]) >= 0:
            positions[joint] = positions[parent] + rotate_vectors(rotations[parent], positions[joint])
            rotations[joint] = rotations[parent] @ rotations[joint]
        if global_overrides and joint in global_overrides:
            rotations[joint] = global_overrides[joint]
    return np.moveaxis(positions, 0, -2), np.moveaxis(rotations, 0, -3)


def build_canonical_skeleton(offsets: np.ndarray) -> Skeleton:
    """Build a skeleton of the standard 22 joints from `offsets` (22, 3) in metres."""
    return Skeleton.from_offsets(JOINT_NAMES, PARENTS, offsets, humanoid_joints=CANONICAL_MAPPING)


STANDARD_SKELETON = build_canonical_skeleton(T_POSE_BONES)
"""The skeleton of generated motion: an adult in a T-pose, with the pelvis at the origin."""
