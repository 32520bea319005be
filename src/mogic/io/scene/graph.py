"""A hierarchy of nodes with translation, rotation and scale, and its conversion to and from rigid transforms."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mogic.animation.geometry import normalize
from mogic.animation.skeleton import Skeleton
from mogic.errors import MogicError

MAX_NODES = 20_000
MAX_DEPTH = 256
_MIN_SCALE = 1e-9
_MAX_COORDINATE = 1e12


class Transform(NamedTuple):
    """A node's transform in its parent's space: `translation` (T, 3), `rotation` (T, 3, 3) and `scale` (T, 3).

    T is 1 for a component that is constant.
    """

    translation: np.ndarray
    rotation: np.ndarray
    scale: np.ndarray

    @staticmethod
    def from_matrix(matrix: np.ndarray) -> Transform:
        """Decompose one affine `matrix` (4, 4). A reflection becomes a negative scale, and shear is dropped."""
        linear = matrix[:3, :3]
        determinant = np.linalg.det(linear)
        scale = np.linalg.norm(linear, axis=0) * (-1 if determinant < 0 else 1)
        rotation = orthonormalize(linear / scale) if determinant else np.eye(3)
        return Transform(matrix[None, :3, 3], rotation[None], scale[None])

    def to_matrices(self) -> np.ndarray:
        """Return the affine matrices (T, 4, 4)."""
        matrices = np.tile(np.eye(4), (max(map(len, self)), 1, 1))
        # A node that is hidden with a zero scale keeps an invertible matrix.
        scale = np.where(np.abs(self.scale) < _MIN_SCALE, _MIN_SCALE, self.scale)
        matrices[:, :3, :3] = self.rotation * scale[:, None]
        matrices[:, :3, 3] = self.translation
        return matrices


IDENTITY = Transform(np.zeros((1, 3)), np.eye(3)[None], np.ones((1, 3)))
type Pose = Mapping[int, Transform]
"""Node index to local transform. A node that is absent has its default transform."""


class RigidTransform(NamedTuple):
    """A node's world `position` (T, 3) in metres and world `rotation` (T, 3, 3), Y up, without scale."""

    position: np.ndarray
    rotation: np.ndarray


@dataclass(frozen=True, eq=False)
class NodeGraph:
    """The nodes of a file.

    Attributes:
        names: each node's name.
        parents: each node's parent index, or -1.
        defaults: each node's transform when no animation plays.
        bones: the nodes that the file declares as bones.
        meshes: the nodes that have a mesh.
        scene_matrix: the matrix (4, 4) from the file's axes and unit to metres, Y up.
        humanoid_table: our joint names to node indices, if the file states them.
    """

    names: list[str]
    parents: list[int]
    defaults: list[Transform]
    bones: frozenset[int]
    meshes: frozenset[int]
    scene_matrix: np.ndarray = field(default_factory=lambda: np.eye(4))
    humanoid_table: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for node, transform in enumerate(self.defaults):
            self.get_chain(node)
            if not all((np.abs(component) < _MAX_COORDINATE).all() for component in transform):
                raise MogicError(f"node {self.names[node]!r} has a transform that is not finite or is out of range")

    @cached_property
    def children(self) -> list[list[int]]:
        """Each node's child indices."""
        children: list[list[int]] = [[] for _ in self.parents]
        for node, parent in enumerate(self.parents):
            if parent >= 0:
                children[parent].append(node)
        return children

    def get_chain(self, node: int) -> list[int]:
        """Return the nodes from the scene's root down to `node`, inclusive."""
        chain = [node]
        while (parent := self.parents[chain[-1]]) >= 0:
            chain.append(parent)
            if len(chain) > MAX_DEPTH:
                raise MogicError(
                    f"invalid hierarchy: node {self.names[node]!r} is in a cycle or over {MAX_DEPTH} levels deep"
                )
        return chain[::-1]

    def get_subtree(self, root: int) -> list[int]:
        """Return `root` and its descendants, depth first."""
        return [root, *(node for child in self.children[root] for node in self.get_subtree(child))]

    def compute_world_matrices(self, pose: Pose, nodes: Iterable[int]) -> dict[int, np.ndarray]:
        """Return the world matrices (T, 4, 4) in `pose` of `nodes` and their ancestors. Key -1 is the scene's."""
        matrices = {-1: self.scene_matrix[None]}
        for node in self.sort_with_ancestors(nodes):
            matrices[node] = matrices[self.parents[node]] @ pose.get(node, self.defaults[node]).to_matrices()
        return matrices

    def compute_rigid_transforms(self, pose: Pose, nodes: list[int]) -> dict[int, RigidTransform]:
        """Return the world transforms of `nodes` in `pose`. Under non-uniform scale, bone directions stay exact."""
        matrices = self.compute_world_matrices(pose, nodes)
        transforms = {}
        for node in nodes:
            frame = self._compute_bone_frame(node)
            rotation = orthonormalize(matrices[node][:, :3, :3] @ frame) @ frame.T
            transforms[node] = RigidTransform(matrices[node][:, :3, 3], rotation)
        return transforms

    def solve_pose(self, targets: Mapping[int, RigidTransform], base: Pose) -> dict[int, Transform]:
        """Invert `compute_rigid_transforms`: return local transforms that give each node in `targets` its transform.

        Scales, and the transforms of all other nodes, are those of `base`.
        """
        pose = dict(base)
        matrices = {-1: self.scene_matrix[None]}
        for node in self.sort_with_ancestors(targets):
            parent_matrices = matrices[self.parents[node]]
            local = pose.get(node, self.defaults[node])
            if node in targets:
                inverse = np.linalg.inv(parent_matrices[:, :3, :3])
                offset = targets[node].position - parent_matrices[:, :3, 3]
                frame = self._compute_bone_frame(node)
                scaled_frame = orthonormalize(IDENTITY._replace(scale=local.scale).to_matrices()[:, :3, :3] @ frame)
                rotation = orthonormalize(inverse @ targets[node].rotation @ frame) @ scaled_frame.mT
                local = pose[node] = Transform(np.matvec(inverse, offset), rotation, local.scale)
            matrices[node] = parent_matrices @ local.to_matrices()
        return pose

    def sort_with_ancestors(self, nodes: Iterable[int]) -> list[int]:
        """Return `nodes` and their ancestors, each after its parent."""
        return list(dict.fromkeys(ancestor for node in nodes for ancestor in self.get_chain(node)))

    def _compute_bone_frame(self, node: int) -> np.ndarray:
        """Return a rotation (3, 3) in the node's space whose first column points at the farthest child."""
        offsets = [self.defaults[child].translation[0] for child in self.children[node]]
        direction = max(offsets, key=lambda offset: float(offset @ offset), default=np.zeros(3))
        if np.linalg.norm(direction) < _MIN_SCALE:
            return np.eye(3)
        return orthonormalize(np.column_stack([direction, np.eye(3)[np.abs(direction).argmin()]]))


def orthonormalize(matrices: np.ndarray) -> np.ndarray:
    """Return the rotations (..., 3, 3) that Gram-Schmidt makes of the first two columns of `matrices`."""
    columns = matrices[..., :2] / np.abs(matrices[..., :2]).max(axis=-2, keepdims=True).clip(1e-300)
    first = normalize(columns[..., 0])
    third = normalize(np.cross(first, columns[..., 1]))
    return np.stack([first, np.cross(third, first), third], axis=-1)


def check_node_count(node_count: int) -> None:
    """Raise a `MogicError` if `node_count` is over the limit."""
    if node_count > MAX_NODES:
        raise MogicError(f"the file has {node_count:,} nodes; the limit is {MAX_NODES:,}")


def get_rest_transforms(skeleton: Skeleton) -> list[Transform]:
    """Return each joint's local transform in the rest pose."""
    rotations = skeleton.get_parent_rotations(skeleton.rest_rotations).mT @ skeleton.rest_rotations
    pairs = zip(skeleton.offsets, rotations, strict=True)
    return [Transform(offset[None], rotation[None], IDENTITY.scale) for offset, rotation in pairs]


def get_rest_matrices(skeleton: Skeleton) -> np.ndarray:
    """Return the joints' world matrices (J, 4, 4) in the rest pose."""
    return Transform(skeleton.rest_positions, skeleton.rest_rotations, IDENTITY.scale).to_matrices()
