"""The GLB files that are exchanged with `mogic`: one node for each bone, and a key on every frame.

Blender's own glTF importer creates a second armature with other bone axes, so it cannot return keys to the user's.
"""

import json
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mathutils import Matrix, Quaternion

Pose = list[Matrix]
"""One matrix for each bone, with parents before their children."""
_HEADER = struct.Struct("<4sII")
_CHUNK_HEADER = struct.Struct("<I4s")
_FLOAT = 5126
_POINTS = 0
_ACCESSOR_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}
_WIDTHS = {"translation": 3, "rotation": 4}


def write_clip(
    path: Path, names: Sequence[str], parents: Sequence[int], rest_pose: Pose, poses: Sequence[Pose], fps: float
) -> None:
    """Write a skeleton and its animation.

    Args:
        parents: each bone's parent index, or -1.
        rest_pose, poses: global rigid transforms in metres, Y up. Without `poses`, the file has no animation.
    """
    nodes: list[dict[str, Any]] = [
        {"name": name, **transform} for name, transform in zip(names, _encode_pose(rest_pose, parents), strict=True)
    ]
    roots: list[int] = []
    for index, parent in enumerate(parents):
        (roots if parent < 0 else nodes[parent].setdefault("children", [])).append(index)
    content: dict[str, Any] = {
        "asset": {"version": "2.0"},
        "scene": 0,
        "scenes": [{"nodes": [len(nodes)]}],
        "nodes": [*nodes, {"children": roots, "mesh": 0}],
        "skins": [{"joints": list(range(len(nodes)))}],
    }
    binary = bytearray()
    # With a mesh, here one point, mogic takes the rest pose to stand on the floor, and keeps toeless feet flat on it.
    position = _add_accessor(content, binary, [(0, 0, 0)], has_bounds=True)
    content["meshes"] = [{"primitives": [{"attributes": {"POSITION": position}, "mode": _POINTS}]}]
    if poses:
        _add_animation(content, binary, [_encode_pose(pose, parents) for pose in poses], fps)
    content["buffers"] = [{"byteLength": len(binary)}]
    text = json.dumps(content).encode()
    chunks = [(b"JSON", text + b" " * (-len(text) % 4)), (b"BIN\0", bytes(binary))]
    body = b"".join(_CHUNK_HEADER.pack(len(data), kind) + data for kind, data in chunks)
    path.write_bytes(_HEADER.pack(b"glTF", 2, _HEADER.size + len(body)) + body)


def read_clip(path: Path, parents: Sequence[int]) -> list[Pose]:
    """Return the global poses of the animation that `mogic` wrote into a copy of a file from `write_clip`."""
    data = path.read_bytes()
    text_start = _HEADER.size + _CHUNK_HEADER.size
    text_end = text_start + _CHUNK_HEADER.unpack_from(data, _HEADER.size)[0]
    content = json.loads(data[text_start:text_end])
    animation = content["animations"][0]
    tracks = {}
    for channel in animation["channels"]:
        component = channel["target"]["path"]
        accessor = content["accessors"][animation["samplers"][channel["sampler"]]["output"]]
        view = content["bufferViews"][accessor["bufferView"]]
        start = text_end + _CHUNK_HEADER.size + view.get("byteOffset", 0) + accessor.get("byteOffset", 0)
        key = struct.Struct(f"<{_WIDTHS[component]}f")
        tracks[channel["target"]["node"], component] = list(
            key.iter_unpack(data[start : start + key.size * accessor["count"]])
        )
    (frame_count,) = {len(keys) for keys in tracks.values()}
    poses: list[Pose] = [[] for _ in range(frame_count)]
    for index, parent in enumerate(parents):
        translations, rotations = (
            tracks.get((index, component)) or [content["nodes"][index][component]] * frame_count
            for component in _WIDTHS
        )
        for pose, translation, (x, y, z, w) in zip(poses, translations, rotations, strict=True):
            local = Matrix.LocRotScale(translation, Quaternion((w, x, y, z)).normalized(), None)
            pose.append(local if parent < 0 else pose[parent] @ local)
    return poses


def _encode_pose(pose: Pose, parents: Sequence[int]) -> list[dict[str, Sequence[float]]]:
    """Return each bone's local transform as glTF node properties."""
    transforms: list[dict[str, Sequence[float]]] = []
    for matrix, parent in zip(pose, parents, strict=True):
        translation, (w, x, y, z), _ = (matrix if parent < 0 else pose[parent].inverted() @ matrix).decompose()
        transforms.append({"translation": tuple(translation), "rotation": (x, y, z, w)})
    return transforms


def _add_animation(
    content: dict[str, Any], binary: bytearray, poses: list[list[dict[str, Sequence[float]]]], fps: float
) -> None:
    """Add the encoded `poses` to `content`, and their keys to `binary`."""
    times = _add_accessor(content, binary, [(frame / fps,) for frame in range(len(poses))], has_bounds=True)
    channels: list[dict[str, Any]] = []
    samplers: list[dict[str, int]] = []
    for node in range(len(poses[0])):
        for component in _WIDTHS:
            channels.append({"sampler": len(samplers), "target": {"node": node, "path": component}})
            output = _add_accessor(content, binary, [pose[node][component] for pose in poses])
            samplers.append({"input": times, "output": output})
    content["animations"] = [{"channels": channels, "samplers": samplers, "extras": {"fps": fps}}]


def _add_accessor(
    content: dict[str, Any], binary: bytearray, elements: Sequence[Sequence[float]], has_bounds: bool = False
) -> int:
    """Append `elements` as floats and return the accessor's index. With `has_bounds`, they must be ascending."""
    width = len(elements[0])
    layout = struct.Struct(f"<{width}f")
    packed = [layout.pack(*element) for element in elements]
    views = content.setdefault("bufferViews", [])
    accessor = {"bufferView": len(views), "componentType": _FLOAT, "count": len(packed), "type": _ACCESSOR_TYPES[width]}
    bounds = {"min": layout.unpack(packed[0]), "max": layout.unpack(packed[-1])} if has_bounds else {}
    content.setdefault("accessors", []).append(accessor | bounds)
    views.append({"buffer": 0, "byteOffset": len(binary), "byteLength": layout.size * len(packed)})
    binary += b"".join(packed)
    return len(content["accessors"]) - 1
