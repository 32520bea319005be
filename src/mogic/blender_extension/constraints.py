"""Converting the path and the targets to the JSON of `mogic --constraints`."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import bpy
from mathutils import Matrix

from .errors import ExtensionError
from .properties import WAYPOINT
from .rig import sample_world_matrices

Constraint = dict[str, Any]
Point = tuple[float, float]
"""(x, z) on the floor of clip space."""
_MIN_SEGMENT_LENGTH = 1e-3
_MIN_CURVE_RESOLUTION = 32


def sample_path(curve: bpy.types.Object, world_to_clip: Matrix) -> list[Point]:
    """Return the polyline of the curve's spline, projected onto the floor.

    Raises:
        ExtensionError: `curve` does not have exactly one spline, or that has no horizontal extent.
    """
    if (spline_count := len(curve.data.splines)) != 1:
        raise ExtensionError(f"The path {curve.name!r} has {spline_count} splines; expected 1")
    # Blender tessellates every spline type, but a bevel or a fill would make the result a surface.
    data = curve.data.copy()
    data.dimensions = "3D"
    data.bevel_mode = "ROUND"
    data.bevel_depth = 0
    data.extrude = 0
    data.offset = 0
    data.resolution_u = max(data.resolution_u, _MIN_CURVE_RESOLUTION)
    copy = bpy.data.objects.new("Path", data)
    try:
        mesh = copy.to_mesh()
        vertices = [world_to_clip @ curve.matrix_world @ vertex.co for vertex in mesh.vertices] if mesh else []
    finally:
        bpy.data.objects.remove(copy)
        bpy.data.curves.remove(data)
    points: list[Point] = []
    for x, _, z in vertices + vertices[:1] * curve.data.splines[0].use_cyclic_u:
        if not points or math.dist(points[-1], (x, z)) > _MIN_SEGMENT_LENGTH:
            points.append((x, z))
    if len(points) < 2:
        raise ExtensionError(f"The path {curve.name!r} has no horizontal length")
    return points


def compute_arc_lengths(points: Sequence[Point]) -> list[float]:
    """Return the distance in metres along the polyline to each of `points`."""
    return [0, *accumulate(math.dist(*segment) for segment in pairwise(points))]


def create_path_constraint(points: Sequence[Point], start_time: float, end_time: float) -> Constraint:
    """Return a path through `points` at a constant speed, between two times in seconds."""
    lengths = compute_arc_lengths(points)
    times = [start_time + (end_time - start_time) * length / lengths[-1] for length in lengths]
    return {"type": "root_path", "points": points, "times": times}


def create_target_constraints(
    scene: bpy.types.Scene, world_to_clip: Matrix, frames: range, origin_frame: int, fps: float
) -> list[Constraint]:
    """Return the constraints for the scene's targets, each at its object's position in the target's frame.

    Args:
        frames: the scene frames that are generated.
        origin_frame: the scene frame at time 0.

    Raises:
        ExtensionError: a target has no object, or is outside `frames`.
    """
    constraints: list[Constraint] = []
    for number, target in enumerate(scene.mogic.targets, 1):
        if target.object is None:
            raise ExtensionError(f"Target {number} has no object")
        last_frame = target.frame + target.hold_frames
        if outside := [frame for frame in (target.frame, last_frame) if frame not in frames]:
            raise ExtensionError(
                f"The target {target.object.name!r} applies in frame {outside[0]}, "
                f"outside the generated frames {frames[0]} to {frames[-1]}"
            )
        x, y, z = world_to_clip @ sample_world_matrices(scene, target.object, [target.frame])[0].translation
        time, end_time = ((frame - origin_frame) / fps for frame in (target.frame, last_frame))
        if target.joint == WAYPOINT:
            constraints += [{"type": "waypoint", "time": item, "position": (x, z)} for item in sorted({time, end_time})]
        else:
            hold = {"end_time": end_time} if target.hold_frames else {}
            constraints.append(
                {"type": "joint_target", "time": time, "joint": target.joint, "position": (x, y, z), **hold}
            )
    return constraints
