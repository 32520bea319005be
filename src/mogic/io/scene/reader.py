"""Reading the animations of glTF and FBX files onto their own rigs."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from mogic.animation.binding import bind_humanoid
from mogic.animation.motion import MAX_FPS, MAX_FRAMES, MIN_FPS, Cycle, create_cycle
from mogic.animation.quaternions import matrices_to_quaternions
from mogic.animation.rig import RigAnimation
from mogic.animation.skeleton import Skeleton
from mogic.errors import MogicError, MogicWarning
from mogic.io.fbx.asset import FbxAsset
from mogic.io.gltf.asset import GltfAsset
from mogic.io.read_options import ReadOptions, Track
from mogic.io.scene.asset import StoredAnimation, report_malformed
from mogic.io.scene.rigs import Scene, SceneSource, find_skeletons, get_stated_unit

MAX_TRANSFORM_COUNT = 5_000_000
"""The limit on an animation's frames times its rig's joints."""
_MAX_TOTAL_TRANSFORM_COUNT = 4 * MAX_TRANSFORM_COUNT
_COMMON_RATES = (30, 24, 25, 60, 50, 48, 120, 20, 15, 12, 90, 100, 30_000 / 1001, 24_000 / 1001, 60_000 / 1001)
_GRID_TOLERANCE_FRAMES = 0.02
_MIN_INFERRED_FPS = 11.5
_TRANSLATION_TOLERANCE = 1e-6
_LOOP_TOLERANCE = 1e-3


def open_scene(path: Path) -> Scene:
    """Parse a glTF or FBX file, as its suffix says."""
    return Scene(FbxAsset.read(path) if path.suffix.lower() == ".fbx" else GltfAsset.read(path), path.absolute())


def read(path: Path, options: ReadOptions) -> list[Track]:
    """Return a track for each humanoid in each animation that moves it, or in `options.animation` only."""
    scene = open_scene(path)
    asset = scene.asset
    names = _deduplicate_names(asset.animation_names)
    if not names:
        raise MogicError("the file has no animation; to animate this character, pass it with --character")
    if options.animation is not None and options.animation not in names:
        raise MogicError(f"no animation is named {options.animation!r}; the file has: {', '.join(names)}")
    tracks = []
    transform_count = 0
    with report_malformed("scene"):
        skeletons = find_skeletons(scene, options.joint_map or {}, "--joint-map")
        for index, name in enumerate(names):
            if options.animation not in (None, name):
                continue
            animation = asset.read_animation(index)
            animated_nodes = {node for node, _ in animation.channels}
            for skeleton in skeletons:
                rig_nodes = asset.graph.sort_with_ancestors(cast("SceneSource", skeleton.source).nodes)
                if len(animation.key_times) and not animated_nodes.isdisjoint(rig_nodes):
                    tracks.append(_sample_track(skeleton, animation, index, name))
                    transform_count += len(tracks[-1].animation) * len(skeleton)
                if transform_count > _MAX_TOTAL_TRANSFORM_COUNT:
                    raise MogicError(f"the animations are too long to read at once; select one of: {', '.join(names)}")
    if not tracks:
        raise MogicError(f"the skeleton is not animated in {options.animation or ', '.join(names)}")
    return tracks


def _deduplicate_names(names: list[str]) -> list[str]:
    """Append its index to each name that an earlier animation has."""
    first_indices = {name: index for index, name in reversed(list(enumerate(names)))}
    return [name if first_indices[name] == index else f"{name}_{index}" for index, name in enumerate(names)]


def _sample_track(skeleton: Skeleton, animation: StoredAnimation, index: int, name: str) -> Track:
    source = cast("SceneSource", skeleton.source)
    fps = _infer_fps(animation, name)
    node_count = len({*source.nodes, *(node for node, _ in animation.channels)})
    times = _compute_frame_times(animation.key_times, fps, min(MAX_FRAMES, MAX_TRANSFORM_COUNT // node_count))
    world = source.scene.asset.graph.compute_rigid_transforms(animation.sample(times), source.nodes)
    rotations = np.empty((len(times), len(skeleton), 4), np.float32)
    translations = {}
    for joint, (node, parent) in enumerate(zip(source.nodes, skeleton.parents, strict=True)):
        translation, rotation = world[node]
        if parent >= 0:
            parent_position, parent_rotation = world[source.nodes[parent]]
            translation = np.matvec(parent_rotation.mT, translation - parent_position)
            rotation = parent_rotation.mT @ rotation
        rotations[:, joint] = matrices_to_quaternions(rotation)
        if not np.abs(translation - skeleton.offsets[joint]).max() < _TRANSLATION_TOLERANCE:
            translations[joint] = np.broadcast_to(translation, (len(times), 3))
    unit = get_stated_unit(skeleton)
    skeleton = replace(skeleton, source=replace(source, animation=index, times=times, fps=fps))
    rig = RigAnimation(skeleton, rotations, translations)
    cycle = _find_cycle(rig) if animation.metadata.get("loop") and unit else None
    text = animation.metadata.get("text")
    return Track(
        rig[:-1] if cycle else rig,
        fps,
        text if isinstance(text, str) else None,
        cycle=cycle,
        up_axis="y",
        metres_per_unit=unit,
        name=name,
    )


def _find_cycle(rig: RigAnimation) -> Cycle | None:
    """Return the travel if the last frame repeats the first, as in the loops that we write."""
    first, last = rig[np.array([0, -1])].compute_global_transforms(list(bind_humanoid(rig.skeleton).joints.values()))[0]
    travel = (last - first).mean(axis=0)
    is_closed = len(rig) > 1 and np.abs(last - first - travel).max() < _LOOP_TOLERANCE
    return create_cycle(travel) if is_closed else None


def _infer_fps(animation: StoredAnimation, name: str) -> float:
    """Return a rate that has a frame on every key: the stated one, the keys' own, or a common one."""
    offsets = animation.key_times - animation.key_times[0]
    stated = [rate for rate in (animation.metadata.get("fps"), animation.fps) if isinstance(rate, int | float)]
    candidates: list[float] = [rate for rate in stated if MIN_FPS <= rate <= MAX_FPS]
    intervals = np.diff(offsets)
    if len(intervals := intervals[intervals > 0.9 / MAX_FPS]):
        measured = float(np.round(offsets[-1] / np.median(intervals)) / offsets[-1])
        nearest = min((*_COMMON_RATES, round(measured)), key=lambda rate: abs(rate - measured))
        if _MIN_INFERRED_FPS < measured <= MAX_FPS:
            candidates += [nearest, measured]
    candidates += _COMMON_RATES
    for rate in candidates:
        if np.abs(offsets * rate - np.round(offsets * rate)).max() < _GRID_TOLERANCE_FRAMES:
            return rate
    message = f"the keys of animation {name!r} are on no regular frame grid; sampled at {candidates[0]:g} fps"
    warnings.warn(message, MogicWarning, stacklevel=2)
    return candidates[0]


def _compute_frame_times(key_times: np.ndarray, fps: float, max_frame_count: int) -> np.ndarray:
    """Return the times of the frames that cover all keys. A frame that is on a key has exactly that key's time."""
    key_frames = (key_times - key_times[0]) * fps
    frame_count = int(np.ceil(key_frames[-1] - _GRID_TOLERANCE_FRAMES)) + 1
    if frame_count > max_frame_count:
        raise MogicError(f"the animation has {frame_count:.7g} frames; the limit for this rig is {max_frame_count:,}")
    times = key_times[0] + np.arange(frame_count) / fps
    is_on_grid = np.abs(key_frames - np.round(key_frames)) < _GRID_TOLERANCE_FRAMES
    times[np.round(key_frames[is_on_grid]).astype(int)] = key_times[is_on_grid]
    return np.asarray(times)
