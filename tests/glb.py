"""Reading, editing and evaluating GLB files by the specification alone, independently of mogic."""

import json
import struct

import numpy as np
from scipy.spatial.transform import Rotation

DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5126: "<f4"}
WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4, "MAT4": 16}


def load_glb(path):
    data = path.read_bytes()
    (length,) = struct.unpack_from("<I", data, 12)
    return json.loads(data[20 : 20 + length]), bytearray(data[28 + length :])


def save_glb(path, content, binary):
    text = json.dumps(content).encode()
    text += b" " * (-len(text) % 4)
    body = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN\0") + binary
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body)
    return path


def read_accessor(content, binary, index):
    accessor = content["accessors"][index]
    offset = content["bufferViews"][accessor["bufferView"]].get("byteOffset", 0) + accessor.get("byteOffset", 0)
    count = accessor["count"] * WIDTHS[accessor["type"]]
    return np.frombuffer(bytes(binary), DTYPES[accessor["componentType"]], count, offset).reshape(accessor["count"], -1)


def add_view(content, binary, array):
    content["bufferViews"].append({"buffer": 0, "byteOffset": len(binary), "byteLength": array.nbytes})
    binary += array.tobytes() + bytes(-array.nbytes % 4)
    content["buffers"][0]["byteLength"] = len(binary)
    return len(content["bufferViews"]) - 1


def add_accessor(content, binary, values, component_type=5126, **fields):
    array = np.array(values, DTYPES[component_type]).reshape(len(values), -1)
    accessor = {"bufferView": add_view(content, binary, array), "componentType": component_type, "count": len(array)}
    accessor["type"] = next(name for name, width in WIDTHS.items() if width == array.shape[1])
    content["accessors"].append(accessor | {"min": array.min(0).tolist(), "max": array.max(0).tolist()} | fields)
    return len(content["accessors"]) - 1


def read_keys(content, binary, animation_index=0):
    """Return the times (T,) of an animation whose channels share them, and its keys by node and path."""
    animation = content["animations"][animation_index]
    keys = {}
    for channel in animation["channels"]:
        output = animation["samplers"][channel["sampler"]]["output"]
        keys[channel["target"]["node"], channel["target"]["path"]] = read_accessor(content, binary, output)
    return read_accessor(content, binary, animation["samplers"][0]["input"])[:, 0], keys


def compute_world_matrices(content, keys, frame_count=1):
    """Return each node's matrices (T, 4, 4), by index."""
    matrices = {}

    def visit_node(index, parent_matrices):
        node = content["nodes"][index]
        local = np.tile(np.eye(4), (frame_count, 1, 1))
        rotation = Rotation.from_quat(np.array(keys.get((index, "rotation"), node.get("rotation", [0, 0, 0, 1]))))
        local[:, :3, :3] = rotation.as_matrix() * node.get("scale", 1)
        local[:, :3, 3] = keys.get((index, "translation"), node.get("translation", 0))
        matrices[index] = parent_matrices @ local
        for child in node.get("children", []):
            visit_node(child, matrices[index])

    for root in content["scenes"][0]["nodes"]:
        visit_node(root, np.eye(4))
    return matrices


def evaluate_animation(path, animation_index=0):
    """Return an animation's times, and each node's world positions (T, 3) by name."""
    content, binary = load_glb(path)
    times, keys = read_keys(content, binary, animation_index)
    matrices = compute_world_matrices(content, keys, len(times))
    return times, {content["nodes"][index]["name"]: values[:, :3, 3] for index, values in matrices.items()}


def compute_skin_matrices(path, skin_index=0):
    """Return the matrices (T, J, 4, 4) that deform a skin's mesh in the first animation."""
    content, binary = load_glb(path)
    times, keys = read_keys(content, binary)
    matrices = compute_world_matrices(content, keys, len(times))
    skin = content["skins"][skin_index]
    inverse_bind_matrices = read_accessor(content, binary, skin["inverseBindMatrices"]).reshape(-1, 4, 4).mT
    return np.stack([matrices[joint] for joint in skin["joints"]], axis=1) @ inverse_bind_matrices


def bind_default_pose(content, binary):
    """Make the default pose the bind pose of every skin, and return `binary`."""
    matrices = compute_world_matrices(content, {})
    for skin in content["skins"]:
        inverses = np.linalg.inv([matrices[joint][0] for joint in skin["joints"]])
        skin["inverseBindMatrices"] = add_accessor(content, binary, inverses.mT)
    return binary
