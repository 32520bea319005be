"""Reading poses from an action, and creating actions. An existing action is never modified."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import bpy
from mathutils import Euler, Quaternion, Vector

from .errors import ExtensionError
from .fcurves import append_keys, find_key, replace_keys
from .rig import Basis, BasisPose, Rig, compute_rotation_angle

_HAS_SLOTS = bpy.app.version >= (4, 4)
_ROTATION_PROPERTIES = {"QUATERNION": "rotation_quaternion", "AXIS_ANGLE": "rotation_axis_angle"}
_CHANGE_TOLERANCE = 1e-4
"""In radians or metres. A smaller change is rounding error."""
_IGNORED_CONSTRAINT_PREFIX = "LIMIT_"

Channel = tuple[int, str]
"""A bone index, and "location" or "rotation"."""


def get_action(armature: bpy.types.Object) -> bpy.types.Action | None:
    """Return the active action of `armature`, if it has one."""
    return armature.animation_data.action if armature.animation_data else None


def list_fcurves(armature: bpy.types.Object) -> list[bpy.types.FCurve]:
    """Return the active action's F-curves that animate `armature`."""
    if (action := get_action(armature)) is None:
        return []
    if not _HAS_SLOTS:
        return list(action.fcurves)
    slot = armature.animation_data.action_slot
    channelbag = action.layers[0].strips[0].channelbag(slot) if slot and action.layers else None
    return list(channelbag.fcurves) if channelbag else []


def sample_action(armature: bpy.types.Object, rig: Rig, frames: Sequence[int]) -> list[BasisPose]:
    """Evaluate the active action alone in `frames`. Channels without an F-curve have their current value."""
    fcurves = {(curve.data_path, curve.array_index): curve for curve in list_fcurves(armature) if _is_active(curve)}

    def sample_property(bone: bpy.types.PoseBone, name: str) -> Iterable[tuple[float, ...]]:
        columns = []
        for index, value in enumerate(getattr(bone, name)):
            fcurve = fcurves.get((bone.path_from_id(name), index))
            columns.append([fcurve.evaluate(frame) if fcurve else value for frame in frames])
        return zip(*columns, strict=True)

    poses: list[BasisPose] = [[] for _ in frames]
    for name in rig.names:
        bone = armature.pose.bones[name]
        tracks = (sample_property(bone, item) for item in ("location", _get_rotation_property(bone), "scale"))
        for pose, location, rotation, scale in zip(poses, *tracks, strict=True):
            pose.append(Basis(Vector(location), _decode_rotation(rotation, bone.rotation_mode), Vector(scale)))
    return poses


def create_action(
    armature: bpy.types.Object, rig: Rig, name: str, start_frame: int, poses: Sequence[BasisPose]
) -> None:
    """Assign a new action with `poses` from `start_frame` on.

    Bones that stay at rest get one key, so that none keeps the pose of the previous action.

    Raises:
        ExtensionError: a constraint or driver would override the keys.
    """
    changed = _find_changed_channels(rig, poses, [rig.rest_basis] * len(poses))
    _check_overrides(armature, rig, changed)
    _assign_action(armature, bpy.data.actions.new(name))
    for index, bone_name in enumerate(rig.names):
        bone = armature.pose.bones[bone_name]
        for component in ("rotation",) if bone.bone.use_connect else ("location", "rotation"):
            track = [pose[index] for pose in poses] if (index, component) in changed else [rig.rest_basis[index]]
            keys = _encode_channel(bone, component, track, None)
            for axis, values in enumerate(zip(*keys, strict=True)):
                append_keys(_ensure_fcurve(armature, bone, _get_property(bone, component), axis), start_frame, values)


def create_edited_action(
    armature: bpy.types.Object, rig: Rig, start_frame: int, poses: Sequence[BasisPose], boundary_frames: Sequence[int]
) -> None:
    """Assign a copy of the active action, with `poses` from `start_frame` on. Unchanged channels keep their keys.

    Args:
        boundary_frames: the frames next to the range, on the sides where the action continues.

    Raises:
        ExtensionError: a constraint or driver would override the keys.
    """
    frames = range(start_frame, start_frame + len(poses))
    changed = _find_changed_channels(rig, poses, sample_action(armature, rig, frames))
    _check_overrides(armature, rig, changed)
    action = armature.animation_data.action.copy()
    _assign_action(armature, action, armature.animation_data.action_slot.identifier if _HAS_SLOTS else None)
    if action.use_frame_range:
        action.frame_range = (min(action.frame_start, frames[0]), max(action.frame_end, frames[-1]))
    for index, component in sorted(changed):
        bone = armature.pose.bones[rig.names[index]]
        property_name = _get_property(bone, component)
        fcurves = []
        for axis, value in enumerate(getattr(bone, property_name)):
            fcurves.append(fcurve := _ensure_fcurve(armature, bone, property_name, axis))
            if not _is_active(fcurve):
                fcurve.keyframe_points.clear()
                fcurve.mute = False
                append_keys(fcurve, start_frame, [value])
        before, after = ([fcurve.evaluate(frame) for fcurve in fcurves] for frame in (start_frame - 1, frames.stop))
        keys = _encode_channel(bone, component, [pose[index] for pose in poses], before)
        # After a full turn, the same rotation has other values, which must not be interpolated.
        is_wrapped = component == "rotation" and _is_wrapped(keys[-1], after, bone.rotation_mode)
        for fcurve, values in zip(fcurves, zip(*keys, strict=True), strict=True):
            replace_keys(fcurve, start_frame, values, boundary_frames)
            if is_wrapped:
                find_key(fcurve, frames[-1]).interpolation = "CONSTANT"


def check_editable(armature: bpy.types.Object, rig: Rig) -> None:
    """Raise an `ExtensionError` if editing a range of the active action's bone channels could change other frames."""
    bones = (armature.pose.bones[name] for name in rig.names)
    paths = {bone.path_from_id(_get_property(bone, part)) for bone in bones for part in ("location", "rotation")}
    for fcurve in list_fcurves(armature):
        is_procedural = fcurve.modifiers or fcurve.sampled_points or fcurve.extrapolation != "CONSTANT"
        if fcurve.data_path in paths and is_procedural:
            raise ExtensionError(
                f"The F-curve {fcurve.data_path} has modifiers, samples or linear extrapolation; bake it to keys first"
            )


def _is_active(fcurve: bpy.types.FCurve) -> bool:
    return not (fcurve.mute or fcurve.is_empty)


def _assign_action(armature: bpy.types.Object, action: bpy.types.Action, slot_identifier: str | None = None) -> None:
    """Make `action` active, on the slot `slot_identifier` or a new one."""
    animation_data = armature.animation_data or armature.animation_data_create()
    previous = animation_data.action
    animation_data.action = action
    if previous is not None and previous.users == 0:
        previous.use_fake_user = True  # Blender does not save an action that has no user.
    if _HAS_SLOTS:
        slot = action.slots[slot_identifier] if slot_identifier else action.slots.new("OBJECT", armature.name)
        animation_data.action_slot = slot


def _ensure_fcurve(armature: bpy.types.Object, bone: bpy.types.PoseBone, name: str, axis: int) -> bpy.types.FCurve:
    """Return the active action's F-curve for one axis of the bone's property `name`, which is created if missing."""
    action = armature.animation_data.action
    owner: Any = action
    if _HAS_SLOTS:
        layer = action.layers[0] if action.layers else action.layers.new("Layer")
        strip = layer.strips[0] if layer.strips else layer.strips.new(type="KEYFRAME")
        owner = strip.channelbag(armature.animation_data.action_slot, ensure=True)
    data_path = bone.path_from_id(name)
    if (fcurve := owner.fcurves.find(data_path, index=axis)) is None:
        fcurve = owner.fcurves.new(data_path, index=axis)
        fcurve.group = owner.groups.get(bone.name) or owner.groups.new(bone.name)
    return fcurve


def _find_changed_channels(rig: Rig, poses: Sequence[BasisPose], originals: Sequence[BasisPose]) -> set[Channel]:
    location_tolerance = _CHANGE_TOLERANCE / (rig.world_to_clip @ rig.matrix_world).median_scale
    channels = set()
    for pose, original_pose in zip(poses, originals, strict=True):
        for index, (basis, original) in enumerate(zip(pose, original_pose, strict=True)):
            if (basis.location - original.location).length > location_tolerance:
                channels.add((index, "location"))
            if compute_rotation_angle(basis.rotation, original.rotation) > _CHANGE_TOLERANCE:
                channels.add((index, "rotation"))
    return channels


def _check_overrides(armature: bpy.types.Object, rig: Rig, channels: set[Channel]) -> None:
    """Raise an `ExtensionError` if a bone of `channels`, or an ancestor, is controlled by anything but its keys."""
    drivers = armature.animation_data.drivers if armature.animation_data else ()
    driven_paths = {driver.data_path for driver in drivers if not driver.mute}
    for index in sorted({index for index, _ in channels}):
        keyed_bone = armature.pose.bones[rig.names[index]]
        for bone in (keyed_bone, *keyed_bone.parent_recursive):
            for item in bone.constraints:
                if item.enabled and item.influence and not item.type.startswith(_IGNORED_CONSTRAINT_PREFIX):
                    raise ExtensionError(
                        f"The constraint {item.name!r} of bone {bone.name!r} would override the generated keys; "
                        "disable it, or generate on a skeleton without constraints"
                    )
            if any(bone.path_from_id(_get_property(bone, part)) in driven_paths for part in ("location", "rotation")):
                raise ExtensionError(f"The driver of bone {bone.name!r} would override the generated keys; mute it")


def _get_rotation_property(bone: bpy.types.PoseBone) -> str:
    return _ROTATION_PROPERTIES.get(bone.rotation_mode, "rotation_euler")


def _get_property(bone: bpy.types.PoseBone, component: str) -> str:
    return _get_rotation_property(bone) if component == "rotation" else component


def _encode_channel(
    bone: bpy.types.PoseBone, component: str, track: Sequence[Basis], previous: Sequence[float] | None
) -> list[Sequence[float]]:
    """Return the values of the bone's `component` in each frame, continuous with `previous`."""
    keys: list[Sequence[float]] = []
    for basis in track:
        is_rotation = component == "rotation"
        previous = _encode_rotation(basis.rotation, bone.rotation_mode, previous) if is_rotation else basis.location
        keys.append(previous)
    return keys


def _decode_rotation(values: Sequence[float], mode: str) -> Quaternion:
    if mode == "QUATERNION":
        return Quaternion(values).normalized()
    return Quaternion(values[1:], values[0]) if mode == "AXIS_ANGLE" else Euler(values, mode).to_quaternion()


def _encode_rotation(rotation: Quaternion, mode: str, previous: Sequence[float] | None) -> tuple[float, ...]:
    """Return the values of `rotation` in the rotation `mode` that are nearest to the `previous` values."""
    if mode not in _ROTATION_PROPERTIES:
        return tuple(rotation.to_euler(mode, Euler(previous, mode)) if previous else rotation.to_euler(mode))
    if previous and rotation.dot(_decode_rotation(previous, mode)) < 0:
        rotation = -rotation
    if mode == "QUATERNION":
        return tuple(rotation)
    axis = Vector(rotation[1:])
    angle = 2 * math.atan2(axis.length, rotation.w)
    return (angle, *(axis.normalized() if axis.length > 0 else (0, 1, 0)))


def _is_wrapped(first: Sequence[float], second: Sequence[float], mode: str) -> bool:
    """Return whether interpolating between two rotations' values would take the long way around."""
    if mode in _ROTATION_PROPERTIES:
        return bool(_decode_rotation(first, mode).dot(_decode_rotation(second, mode)) < 0)
    return any(abs(start - end) > math.pi / 2 for start, end in zip(first, second, strict=True))
