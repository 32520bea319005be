"""Finding the humanoid rigs among a file's nodes."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from mogic.animation.binding import bind_humanoid
from mogic.animation.geometry import normalize
from mogic.animation.humanoid import JOINT_NAMES, OPTIONAL_JOINTS, REQUIRED_JOINTS, T_POSE_BONES, TOES
from mogic.animation.joint_mapping import find_joints, find_joints_by_shape
from mogic.animation.normalization import STANDARD_LEG_LENGTH
from mogic.animation.skeleton import Skeleton
from mogic.errors import MogicError, MogicWarning
from mogic.io.export import BONE_NAMES, ROOT_BONE
from mogic.io.scene.asset import Asset
from mogic.io.scene.bind_pose import compute_rest_pose
from mogic.io.scene.graph import NodeGraph, Pose, RigidTransform
from mogic.registry import JointMap

_LEG_LENGTH_RANGE = (0.1, 5.0)
"""In metres. A rig outside this range was exported with the wrong unit."""
_MIN_FOOT_SLOPE = -0.8
"""The lowest Y of the unit vector from an ankle to a real toe joint."""
_MAX_ANKLE_HEIGHT_RATIO = 0.4
_MMD_LIMB_NAMES = {
    "hip": "足",
    "knee": "ひざ",
    "ankle": "足首",
    "foot": "つま先",
    "shoulder": "腕",
    "elbow": "ひじ",
    "wrist": "手首",
}
_COINCIDENCE_RATIO = 0.1
"""Bones of one name are the same joint if they are closer than this ratio of the leg length."""


@dataclass(frozen=True, eq=False)
class Scene:
    """A parsed file with its rest pose. `path` is None for a file that was built in memory."""

    asset: Asset
    path: Path | None = None

    @cached_property
    def rest_pose(self) -> Pose:
        return compute_rest_pose(self.asset)

    @cached_property
    def rest_transforms(self) -> dict[int, RigidTransform]:
        """Every node's world transform in the rest pose."""
        graph = self.asset.graph
        return graph.compute_rigid_transforms(self.rest_pose, list(range(len(graph.names))))

    def match_bones(self, skeleton: Skeleton) -> dict[int, int]:
        """Map each node that has the name and the rest position of a joint of `skeleton` to that joint."""
        graph = self.asset.graph
        tolerance = _COINCIDENCE_RATIO * bind_humanoid(skeleton).leg_length
        joints = {name: joint for joint, name in reversed(list(enumerate(skeleton.names)))}
        return {
            node: joints[name]
            for node, name in enumerate(graph.names)
            if name in joints
            and node in graph.bones
            and np.linalg.norm(self.rest_transforms[node].position - skeleton.rest_positions[joints[name]]) < tolerance
        }


@dataclass(frozen=True, eq=False)
class SceneSource:
    """The `Skeleton.source` of a rig in a glTF or FBX file.

    Attributes:
        nodes: each joint's node index.
        animation: the index of the animation that was read, if any.
        times: the times (T,) in seconds at which that animation was sampled.
        fps: the rate of those times.
    """

    scene: Scene
    nodes: list[int]
    animation: int | None = None
    times: np.ndarray | None = None
    fps: float | None = None


def find_skeletons(scene: Scene, joint_map: JointMap, option_name: str) -> list[Skeleton]:
    """Return the humanoids in `scene`, largest first. A copy of a rig, as separate clothing has, is not listed.

    Args:
        joint_map: our joint names to bone names, which override detection.
        option_name: the command-line option that sets `joint_map`, for error messages.

    Raises:
        MogicError: no rig is a humanoid.
    """
    graph = scene.asset.graph
    bones = graph.bones or frozenset(range(len(graph.names))) - graph.meshes
    roots = {next(node for node in graph.get_chain(bone) if node in bones) for bone in bones}
    rigs = sorted((_list_rig_nodes(graph, root, bones) for root in sorted(roots)), key=len, reverse=True)
    if not rigs:
        raise MogicError("the file has no skeleton")
    skeletons: list[Skeleton] = []
    errors = []
    copies: dict[int, int] = {}
    for nodes in rigs:
        is_too_small = len(nodes) < len(REQUIRED_JOINTS) and nodes is not rigs[0]
        if is_too_small or 2 * len(copies.keys() & set(nodes)) > len(nodes):
            continue
        try:
            skeletons.append(_create_humanoid(scene, nodes, bones, joint_map, option_name))
            copies |= scene.match_bones(skeletons[-1])
        except MogicError as error:
            errors.append(error)
    if not skeletons:
        raise errors[0]
    return skeletons


def get_stated_unit(skeleton: Skeleton) -> float | None:
    """Return 1 if a skeleton from `find_skeletons` has a plausible size in metres, and otherwise None."""
    return 1 if _LEG_LENGTH_RANGE[0] < bind_humanoid(skeleton).leg_length < _LEG_LENGTH_RANGE[1] else None


def _list_rig_nodes(graph: NodeGraph, root: int, bones: frozenset[int]) -> list[int]:
    """Return the subtree of `root` in file order, without attached meshes."""
    subtree = graph.get_subtree(root)
    joints = (node for node in subtree if node in bones or node not in graph.meshes)
    return sorted(set(graph.sort_with_ancestors(joints)) & set(subtree))


def _create_humanoid(
    scene: Scene, nodes: list[int], bones: frozenset[int], joint_map: JointMap, option_name: str
) -> Skeleton:
    graph = scene.asset.graph
    joints = {node: joint for joint, node in enumerate(nodes)}
    skeleton = Skeleton(
        [graph.names[node] for node in nodes],
        [joints.get(graph.parents[node], -1) for node in nodes],
        np.concatenate([scene.rest_transforms[node].position for node in nodes]),
        np.concatenate([scene.rest_transforms[node].rotation for node in nodes]),
        source=SceneSource(scene, nodes),
    )
    table = {name: joints[node] for name, node in graph.humanoid_table.items() if node in joints}
    # Only bones are searched: an attachment can be called "Head" too.
    searchable = replace(skeleton, names=[graph.names[node] * (node in bones) for node in nodes])
    table = table or _match_mmd_names(searchable)
    skeleton = replace(skeleton, humanoid_joints=_find_humanoid_joints(searchable, table, joint_map, option_name))
    return _ground_rigid_feet(skeleton) if graph.meshes else skeleton


def _match_mmd_names(skeleton: Skeleton) -> dict[str, int]:
    """Return the joints that have MikuMikuDance's standard bone names."""
    names = {"head": "頭"}
    for side, prefix in (("left", "左"), ("right", "右")):
        names |= {f"{side}_{part}": prefix + name for part, name in _MMD_LIMB_NAMES.items()}
    return {joint: skeleton.names.index(name) for joint, name in names.items() if name in skeleton.names}


def _ground_rigid_feet(skeleton: Skeleton) -> Skeleton:
    """Keep a standing mesh's soles on the floor if its rig has no toe joints, or only bones below the ankles.

    Retargeting would pitch a foot until such a bone lies where toes do, which pushes the heel through the floor.
    """
    joints = skeleton.humanoid_joints
    ankle = skeleton.rest_positions[joints["left_ankle"]]
    toe = skeleton.rest_positions[joints.get("left_foot", joints["left_ankle"])]
    leg_length = bind_humanoid(skeleton).leg_length
    has_toes = "left_foot" in joints and normalize(toe - ankle)[1] > _MIN_FOOT_SLOPE
    if has_toes or not 0 < ankle[1] < _MAX_ANKLE_HEIGHT_RATIO * leg_length:
        return skeleton
    return replace(
        skeleton,
        humanoid_joints={name: joint for name, joint in joints.items() if not name.endswith("_foot")},
        toe_height=float(ankle[1] + T_POSE_BONES[TOES[0], 1] * leg_length / STANDARD_LEG_LENGTH),
    )


def _find_humanoid_joints(
    skeleton: Skeleton, table: Mapping[str, int], joint_map: JointMap, option_name: str
) -> Mapping[str, int]:
    """Use, in this order: `joint_map`, our own bone names, the file's `table`, known bone names, and the shape."""
    for names in BONE_NAMES.values():
        if set(skeleton.names) - {ROOT_BONE} == set(names) and not joint_map:
            return {joint: skeleton.names.index(name) for joint, name in zip(JOINT_NAMES, names, strict=True)}
    stated = {name: table[name] for name in (*REQUIRED_JOINTS, *OPTIONAL_JOINTS, "pelvis") if name in table}
    if stated.keys() >= set(REQUIRED_JOINTS) and not joint_map:
        return stated
    order = skeleton.traversal_order
    overrides = {name: skeleton.names[joint] for name, joint in stated.items()} | dict(joint_map)
    try:
        return find_joints(skeleton, order[0], overrides, option_name)
    except MogicError:
        _check_feet_attached(skeleton)
        indices = {joint: index for index, joint in enumerate(order)}
        parents = [indices.get(skeleton.parents[joint], -1) for joint in order]
        if joint_map or not (detected := find_joints_by_shape(parents, skeleton.rest_positions[order])):
            raise
    joints = {name: order[index] for name, index in detected.items()}
    examples = ", ".join(f"{name} is {skeleton.names[joints[name]]!r}" for name in ("left_knee", "left_elbow"))
    message = f"the joints were identified by the rig's shape ({examples}); set {option_name} to override them"
    warnings.warn(message, MogicWarning, stacklevel=2)
    return joints


def _check_feet_attached(skeleton: Skeleton) -> None:
    """Raise a `MogicError` if the feet are IK controls: every foot bone is parented above the legs."""
    feet = [joint for joint, name in enumerate(skeleton.names) if re.search("foot|ankle", name, re.IGNORECASE)]
    legs = {joint for joint, name in enumerate(skeleton.names) if re.search("leg|shin|calf", name, re.IGNORECASE)}
    if feet and legs and all(legs.isdisjoint(skeleton.get_chain(foot)) for foot in feet):
        raise MogicError(
            f"the feet are not children of the legs: {skeleton.names[feet[0]]!r} has no leg bone above it; "
            "parent each foot to its lower leg"
        )
