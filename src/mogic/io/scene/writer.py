"""Writing animations to glTF, VRMA and FBX: on a character, into the source file, or on the mannequin."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from mogic.animation import Motion
from mogic.animation.binding import bind_humanoid
from mogic.animation.geometry import UP
from mogic.animation.quaternions import rotation_vectors_to_matrices
from mogic.animation.retargeting import convert_to_canonical
from mogic.errors import MogicError
from mogic.files import slugify
from mogic.io.characters import open_character
from mogic.io.export import ROOT_BONE, Export, WriteOptions
from mogic.io.fbx.asset import FbxAsset
from mogic.io.scene.asset import AnimationKeys, Asset, Channel, report_malformed
from mogic.io.scene.graph import NodeGraph, Pose, RigidTransform
from mogic.io.scene.rigs import SceneSource
from mogic.io.scene.target import Target, create_mannequin_target, create_source_target, is_same_format

_CHANGE_TOLERANCE = 5e-6
"""A channel is unchanged if it differs by less than this, in metres or radians."""
_MAX_ROOT_HEIGHT_RATIO = 0.25
"""A bone above the hips can carry root motion if it is this close to the floor, as a ratio of the leg length."""
_GODOT_LOOP_WORDS = "(loop|cycle)"


def write(export: Export, path: Path) -> None:
    """Write one animation. A motion read from this format replaces its own animation in a copy of that file."""
    _write_clips([(None, export)], path)


def write_animations(exports: Mapping[str, Export], path: Path) -> None:
    """Write several animations into one file, in order and under the keys of `exports` as their names.

    The first export selects the skeleton and the character, and the others are retargeted to that skeleton. `path` is
    written directly, so pass the temporary path of `write_atomically`.
    """
    if not exports:
        raise MogicError("exports is empty; give at least one animation")
    _write_clips(list(exports.items()), path)


def create_animation_name(text: str | None, is_loop: bool) -> str:
    """Return a name from `text`. Godot loops exactly the names that start or end with "loop" or "cycle"."""
    name = slugify(text or "")
    if is_loop:
        return f"{name}-loop"
    name = f"motion-{name}" if re.match(_GODOT_LOOP_WORDS, name) else name
    return f"{name}-once" if re.search(rf"{_GODOT_LOOP_WORDS}[\d_-]*$", name) else name


def _write_clips(clips: list[tuple[str | None, Export]], path: Path) -> None:
    suffix = path.suffix.lower()
    first_export = clips[0][1]
    has_root_bone = any(export.options.root == "bone" for _, export in clips)
    if has_root_bone and suffix == ".vrma":
        raise MogicError("a VRM Animation translates only the hips; use --root hips or --root in-place")
    first_motion, target = _select_target(first_export, suffix)
    skeleton = first_motion.skeleton
    asset = target.scene.asset.copy()
    with report_malformed("scene"):
        if isinstance(asset, FbxAsset) and first_export.options.character:
            asset.try_set_default_pose(target.scene.rest_pose)  # Unity builds its avatar from the default pose.
        root_bones = _ensure_root_bones(asset, target) if has_root_bone else {}
    for name, export in reversed(clips):
        motion = first_motion if export is first_export else export.retarget(skeleton)
        transforms = _compute_transforms(motion, export.options, target, root_bones)
        times = np.arange(len(motion) + (motion.cycle is not None)) / motion.fps
        metadata = export.get_metadata() | {"fps": motion.fps}
        keys = AnimationKeys(name or "", times, motion.fps, {}, [], metadata)
        source = skeleton.source
        if (
            name is None
            and isinstance(source, SceneSource)
            and source.scene is target.scene
            and source.animation is not None
        ):
            _update_animation(asset, source, transforms, keys)
            continue
        if name in asset.animation_names:
            raise MogicError(f"the character already has an animation named {name!r}; choose another name")
        name = name or _choose_name(asset, motion, source)
        _add_animation(asset, target, transforms, replace(keys, name=name), rotations_only=suffix == ".vrma")
    asset.save(path)


def _select_target(export: Export, suffix: str) -> tuple[Motion, Target]:
    """Return the motion on the skeleton that is written, and the file that receives it."""
    motion = export.motion
    options = export.options
    uses_character = options.character is not None and suffix != ".vrma"
    if uses_character:
        character = open_character(options)
        motion = export.retarget(character)
    source = motion.skeleton.source
    if isinstance(source, SceneSource) and (uses_character or options.names is None):
        has_skinned_mesh = bool(source.scene.asset.graph.meshes and source.scene.asset.graph.bones)
        if is_same_format(source, suffix) or (has_skinned_mesh and suffix != ".vrma"):
            return motion, create_source_target(motion.skeleton, source, suffix)
    if suffix == ".vrma":
        motion = convert_to_canonical(motion)
    names = export.canonical_names if motion.skeleton.is_canonical else motion.skeleton.names
    return motion, create_mannequin_target(motion.skeleton, names, suffix)


def _choose_name(asset: Asset, motion: Motion, source: object) -> str:
    """Return the name of the source animation, or one from the prompt, that no animation in `asset` has."""
    name = create_animation_name(motion.text, motion.cycle is not None)
    if isinstance(source, SceneSource) and source.animation is not None:
        name = source.scene.asset.animation_names[source.animation]
    return _make_unique(name, asset.animation_names, "{1}-{0}" if motion.cycle else "{0}-{1}")


def _make_unique(name: str, existing: list[str], template: str) -> str:
    candidates = (name, *(template.format(name, number) for number in range(2, len(existing) + 2)))
    return next(candidate for candidate in candidates if candidate not in existing)


def _ensure_root_bones(asset: Asset, target: Target) -> dict[int, RigidTransform]:
    """Return the root bone of each linked rig with its rest transform, after inserting any that `asset` lacks."""
    graph = target.scene.asset.graph
    binding = bind_humanoid(target.skeleton)
    rest_pose = target.scene.rest_pose
    up = binding.axes[1]
    floor_height = target.skeleton.rest_positions[binding.pelvis] @ up - binding.leg_length
    roots = []
    for pelvis in (node for node, joint in target.links.items() if joint == binding.pelvis):
        top = next(node for node in graph.get_chain(pelvis) if node in target.links)
        height = target.scene.rest_transforms[top].position[0] @ up - floor_height
        if top == pelvis or height > _MAX_ROOT_HEIGHT_RATIO * binding.leg_length:
            name = _make_unique(ROOT_BONE, asset.graph.names, "{0}{1}")
            top = asset.insert_bone(name, top, rest_pose.get(top, graph.defaults[top]).to_matrices()[0])
        roots.append(top)
    return asset.graph.compute_rigid_transforms(rest_pose, roots)


def _compute_transforms(
    motion: Motion, options: WriteOptions, target: Target, root_bones: Mapping[int, RigidTransform]
) -> dict[int, RigidTransform]:
    """Return the world transforms of the animated nodes, with a key for each frame and one that closes a loop."""
    solved = Motion.from_rig(motion.rig, motion.fps, cycle=motion.cycle, joints=motion.joints)
    export = Export(
        solved,
        WriteOptions(root="bone", root_rotation=options.root_rotation) if options.root == "bone" else WriteOptions(),
    )
    transforms = dict(root_bones) | target.compute_node_transforms(export.keys.rig)
    if (path := export.root_path) is None:
        return transforms
    yaw = rotation_vectors_to_matrices(export.root_yaw[:, None] * UP)
    if target.uses_file_space:
        space = motion.skeleton.file_space
        path = path @ space.axes / space.metres_per_unit
        yaw = space.axes.T @ yaw @ space.axes
    transforms |= root_bones
    return {
        node: RigidTransform(np.matvec(yaw, position) + path, yaw @ rotation)
        for node, (position, rotation) in transforms.items()
    }


def _add_animation(
    asset: Asset, target: Target, transforms: Mapping[int, RigidTransform], keys: AnimationKeys, *, rotations_only: bool
) -> None:
    """Key every rotation, so that no bone keeps the pose of a previous clip, and the translations that move."""
    pose = asset.graph.solve_pose(transforms, target.scene.rest_pose)
    pelvis = bind_humanoid(target.skeleton).pelvis
    channels: set[Channel] = {(node, "rotation") for node in transforms}
    channels |= {(node, "translation") for node in transforms if target.links.get(node, pelvis) == pelvis}
    if not rotations_only:
        channels |= _find_changed_channels(asset.graph, pose, {})
    asset.add_animation(replace(keys, pose=pose, channels=sorted(channels)))


def _update_animation(
    asset: Asset, source: SceneSource, transforms: Mapping[int, RigidTransform], keys: AnimationKeys
) -> None:
    """Bake the channels that changed. The others keep their keys and interpolation, unless the timing changed."""
    assert source.animation is not None and source.times is not None and source.fps is not None
    stored = asset.read_animation(source.animation)
    has_same_count = len(keys.times) == len(source.times)
    has_same_timing = has_same_count and math.isclose(keys.fps, source.fps)
    times = source.times if has_same_timing else source.times[0] + keys.times
    base = stored.sample(source.times if has_same_count else times)
    pose = asset.graph.solve_pose(transforms, base)
    channels = _find_changed_channels(asset.graph, pose, base) | (set() if has_same_timing else stored.channels)
    name = asset.animation_names[source.animation]
    retimed = abs(times[-1] - source.times[-1]) > 0.999 / min(keys.fps, source.fps)
    keys = replace(keys, name=name, times=times, pose=pose, channels=sorted(channels))
    asset.update_animation(source.animation, keys, retimed=bool(retimed))


def _find_changed_channels(graph: NodeGraph, pose: Pose, base: Pose) -> set[Channel]:
    matrices = graph.compute_world_matrices({}, pose)
    channels: set[Channel] = set()
    for node, transform in pose.items():
        original = base.get(node, graph.defaults[node])
        parent_scale = np.abs(matrices[graph.parents[node]][0, :3, :3]).max()
        if parent_scale * np.abs(transform.translation - original.translation).max() > _CHANGE_TOLERANCE:
            channels.add((node, "translation"))
        if np.abs(transform.rotation - original.rotation).max() > _CHANGE_TOLERANCE:
            channels.add((node, "rotation"))
    return channels
