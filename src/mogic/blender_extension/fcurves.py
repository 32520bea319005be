"""Writing a frame range of an F-curve without changing its value in any other frame."""

import math
from collections.abc import Sequence

import bpy
from mathutils import Vector

_FRAME_TOLERANCE = 0.01
_BISECTION_STEPS = 40


def append_keys(fcurve: bpy.types.FCurve, start_frame: int, values: Sequence[float]) -> None:
    """Add a linear key for each of `values`, on consecutive frames that have no key."""
    points = fcurve.keyframe_points
    first_index = len(points)
    points.add(len(values))
    for offset, value in enumerate(values):
        point = points[first_index + offset]
        point.co = (start_frame + offset, value)
        point.interpolation = "LINEAR"
    fcurve.update()


def replace_keys(
    fcurve: bpy.types.FCurve, start_frame: int, values: Sequence[float], boundary_frames: Sequence[int]
) -> None:
    """Replace the keys from `start_frame` on with one for each of `values`.

    Args:
        boundary_frames: the frames next to the range, on the sides where the curve must keep its shape.
    """
    points = fcurve.keyframe_points
    for point in points:  # Automatic handles would adapt to the new keys, along the whole curve.
        point.handle_left_type = "FREE"
        point.handle_right_type = "FREE"
    for frame in boundary_frames:
        _split_curve(fcurve, frame)
    before = start_frame - 1
    after = start_frame + len(values)
    low = before + _FRAME_TOLERANCE if before in boundary_frames else -math.inf
    high = after - _FRAME_TOLERANCE if after in boundary_frames else math.inf
    for index in reversed(range(len(points))):
        if low < points[index].co.x < high:
            points.remove(points[index], fast=True)
    if before in boundary_frames:
        find_key(fcurve, before).interpolation = "LINEAR"
    append_keys(fcurve, start_frame, values)


def find_key(fcurve: bpy.types.FCurve, frame: int) -> bpy.types.Keyframe:
    """Return the key that is nearest to `frame`."""
    return min(fcurve.keyframe_points, key=lambda point: abs(point.co.x - frame))


def _split_curve(fcurve: bpy.types.FCurve, frame: int) -> None:
    """Ensure a key on `frame`, and keep the shape of the curve, whose handles are all free."""
    points = fcurve.keyframe_points
    if abs(find_key(fcurve, frame).co.x - frame) < _FRAME_TOLERANCE:
        return
    index = sum(point.co.x < frame for point in points)
    value = fcurve.evaluate(frame)
    if index in (0, len(points)):
        if index:
            points[index - 1].interpolation = "LINEAR"
        append_keys(fcurve, frame, [value])
        return
    previous = points[index - 1]
    following = points[index]
    interpolation = previous.interpolation
    if interpolation not in ("CONSTANT", "LINEAR", "BEZIER"):  # An easing function cannot be split, so it is baked.
        frames = range(math.floor(previous.co.x + _FRAME_TOLERANCE) + 1, math.ceil(following.co.x - _FRAME_TOLERANCE))
        values = [fcurve.evaluate(baked_frame) for baked_frame in frames]
        previous.interpolation = "LINEAR"
        append_keys(fcurve, frames.start, values)
        return
    previous.handle_right, left, right, following.handle_left = _split_bezier(previous, following, frame)
    append_keys(fcurve, frame, [value])
    inserted = points[index]
    inserted.interpolation = interpolation
    inserted.handle_left_type = "FREE"
    inserted.handle_right_type = "FREE"
    inserted.handle_left = left
    inserted.handle_right = right


def _split_bezier(previous: bpy.types.Keyframe, following: bpy.types.Keyframe, frame: int) -> tuple[Vector, ...]:
    """Return the four handles between the two keys after de Casteljau's subdivision at `frame`."""
    length = following.co.x - previous.co.x

    def clamp_handle(key: Vector, handle: Vector) -> Vector:
        """Blender shortens a handle that reaches past the neighbouring key."""
        return key.lerp(handle, length / max(length, abs(handle.x - key.x)))

    handles = (clamp_handle(previous.co, previous.handle_right), clamp_handle(following.co, following.handle_left))
    low = 0.0
    high = 1.0
    for _ in range(_BISECTION_STEPS):
        ratio = (low + high) / 2
        first = previous.co.lerp(handles[0], ratio)
        middle = handles[0].lerp(handles[1], ratio)
        last = handles[1].lerp(following.co, ratio)
        left = first.lerp(middle, ratio)
        right = middle.lerp(last, ratio)
        low, high = (ratio, high) if left.lerp(right, ratio).x < frame else (low, ratio)
    return first, left, right, last
