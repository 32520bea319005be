"""Selecting or building the file that receives an animation, and linking its nodes to a skeleton's joints."""

import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from mogic.animation.binding import bind_humanoid, normalize_character
from mogic.animation.humanoid import HIPS, TOES
from mogic.animation.normalization import STANDARD_LEG_LENGTH
from mogic.animation.rig import RigAnimation
from mogic.animation.skeleton import Skeleton
from mogic.errors import MogicError, MogicWarning
from mogic.io.blender import convert_with_blender
from mogic.io.fbx.asset import FbxAsset
from mogic.io.fbx.builder import build_skinned_fbx
from mogic.io.gltf.asset import GltfAsset
from mogic.io.gltf.builder import build_skinned_gltf, build_vrm_animation
from mogic.io.scene.asset import report_malformed
from mogic.io.scene.graph import RigidTransform
from mogic.io.scene.reader import open_scene
from mogic.io.scene.rigs import Scene, SceneSource, find_skeletons, get_stated_unit
from mogic.registry import JointMap
from mogic.rendering.mannequin import build_mannequin


@dataclass(frozen=True)
class Target:
    """A file to animate.

    Attributes:
        skeleton: the skeleton that drives the file, in the file's space and rest pose.
        links: node indices to the joints that they follow.
        uses_file_space: whether a motion is converted to its `Skeleton.file_space` first.
    """

    scene: Scene
    skeleton: Skeleton
    links: dict[int, int]
    uses_file_space: bool

    def compute_node_transforms(self, rig: RigAnimation) -> dict[int, RigidTransform]:
        """Return the world transforms of the linked nodes, each of which keeps its rest offset from its joint."""
        positions, rotations = (rig.to_file_space() if self.uses_file_space else rig).compute_global_transforms()
        transforms = {}
        for node, joint in self.links.items():
            rest = self.scene.rest_transforms[node]
            delta = rotations[:, joint] @ self.skeleton.rest_rotations[joint].T
            offset = np.matvec(delta, rest.position - self.skeleton.rest_positions[joint])
            transforms[node] = RigidTransform(positions[:, joint] + offset, delta @ rest.rotation)
        return transforms


def load_character(path: Path, joint_map: JointMap) -> Skeleton:
    """Return the skeleton of the glTF or FBX character at `path`, ready for `retarget`."""
    scene = open_scene(path)
    if not scene.asset.graph.bones:
        raise MogicError("the file has no skin: bind the mesh to an armature, and export with skinning")
    with report_malformed("scene"):
        skeleton, *others = find_skeletons(scene, joint_map, "--character-map")
        if others:
            message = f"{path.name} has {1 + len(others)} humanoids; only the one with the most bones is animated"
            warnings.warn(message, MogicWarning, stacklevel=2)
        return normalize_character(skeleton, get_stated_unit(skeleton))


def is_same_format(source: SceneSource, suffix: str) -> bool:
    """Return whether the file of `source` can be saved with `suffix` without conversion."""
    asset = source.scene.asset
    if isinstance(asset, GltfAsset):
        return suffix in ((".vrma",) if asset.is_vrm_animation else (".glb", ".gltf"))
    return suffix == ".fbx"


def create_source_target(skeleton: Skeleton, source: SceneSource, suffix: str) -> Target:
    """Return the file that `skeleton` was read from, converted by Blender if `suffix` names another format."""
    skeleton = RigAnimation.from_rest_pose(skeleton, 1).to_file_space().skeleton
    if is_same_format(source, suffix):
        links = source.scene.match_bones(skeleton) | {node: joint for joint, node in enumerate(source.nodes)}
        return Target(source.scene, skeleton, links, uses_file_space=True)
    if count := len(source.scene.asset.animation_names) - (source.animation is not None):
        message = f"the character's other animations ({count}) are not converted to {suffix}"
        warnings.warn(message, MogicWarning, stacklevel=2)
    scene = _convert_scene(source.scene)
    links = scene.match_bones(skeleton)
    if missing := set(skeleton.humanoid_joints.values()) - set(links.values()):
        raise MogicError(f"bone {skeleton.names[min(missing)]!r} was renamed or moved by the conversion to {suffix}")
    return Target(scene, skeleton, links, uses_file_space=True)


@lru_cache(maxsize=1)
def _convert_scene(scene: Scene) -> Scene:
    """Convert the meshes and the rest pose from glTF to FBX, or from FBX to glTF."""
    asset = scene.asset
    with tempfile.TemporaryDirectory() as directory:
        glb_path = Path(directory, "character.glb")
        fbx_path = Path(directory, "character.fbx")
        source, destination = (fbx_path, glb_path) if isinstance(asset, FbxAsset) else (glb_path, fbx_path)
        if isinstance(asset, GltfAsset):
            asset.create_static_copy(scene.rest_pose).save(source)
        elif scene.path is not None and scene.path.is_file():
            source = scene.path  # Blender finds textures beside the original file.
        else:
            asset.copy().save(source)
        convert_with_blender(source, destination)
        return open_scene(destination)


def create_mannequin_target(skeleton: Skeleton, names: Sequence[str], suffix: str) -> Target:
    """Return a new file in which `skeleton`, with the joint names `names`, stands on the floor in a T-pose."""
    binding = bind_humanoid(skeleton)
    joints = binding.t_pose_joints
    joints = joints - (joints[0, 0], joints[TOES, 1].min() - binding.toe_height, joints[0, 2])
    offset = joints[HIPS[0]] - binding.t_pose_positions[binding.joints[HIPS[0]]]
    standing = replace(
        skeleton,
        names=[name or f"{names[parent]}_end" for name, parent in zip(names, skeleton.parents, strict=True)],
        rest_positions=binding.t_pose_positions + offset,
        rest_rotations=binding.t_pose_rotations,
    )
    if suffix == ".vrma":
        scene = Scene(build_vrm_animation(standing))
    else:
        surfaces = build_mannequin(joints, binding.leg_length / STANDARD_LEG_LENGTH)
        surfaces = [surface.remap_joints(binding.anchors) for surface in surfaces]
        scene = Scene((build_skinned_fbx if suffix == ".fbx" else build_skinned_gltf)(standing, surfaces))
    return Target(scene, standing, {joint: joint for joint in range(len(skeleton))}, uses_file_space=False)
