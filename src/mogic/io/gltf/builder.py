"""Building a glTF file for a skeleton that has none: with the mannequin as its mesh, or as a VRM Animation."""

from collections.abc import Sequence

import numpy as np

from mogic.animation.skeleton import CANONICAL_MAPPING, Skeleton
from mogic.io.gltf import vrm
from mogic.io.gltf.asset import GltfAsset, encode_transform
from mogic.io.gltf.document import ARRAY_BUFFER, ELEMENT_ARRAY_BUFFER, Document, JsonObject
from mogic.io.scene.graph import get_rest_matrices, get_rest_transforms
from mogic.rendering.mannequin import Surface


def build_skinned_gltf(skeleton: Skeleton, surfaces: Sequence[Surface]) -> GltfAsset:
    """Return a file whose first nodes are the joints of `skeleton`, with `surfaces` bound in its rest pose."""
    document = _create_document(skeleton)
    inverse_bind_matrices = np.linalg.inv(get_rest_matrices(skeleton))
    inverse_bind_matrices[:, 3] = (0, 0, 0, 1)
    skin = {
        "joints": list(range(len(skeleton))),
        "inverseBindMatrices": document.add_accessor(inverse_bind_matrices.mT),  # glTF matrices are column-major.
    }
    mesh = {"name": "Mannequin", "primitives": [_add_primitive(document, surface) for surface in surfaces]}
    node = {"name": "Mannequin", "mesh": document.add_item("meshes", mesh), "skin": document.add_item("skins", skin)}
    document.get_item("scenes", 0)["nodes"].append(document.add_item("nodes", node))
    return GltfAsset(document)


def build_vrm_animation(skeleton: Skeleton) -> GltfAsset:
    """Return a VRM Animation, with no animation yet, for the standard 22 joints standing in a T-pose."""
    document = _create_document(skeleton)
    document.content |= vrm.create_animation_extension(CANONICAL_MAPPING)
    return GltfAsset(document)


def _create_document(skeleton: Skeleton) -> Document:
    document = Document({"asset": {"version": "2.0", "generator": "mogic"}, "scene": 0})
    nodes = [
        {"name": name, **encode_transform(transform)}
        for name, transform in zip(skeleton.names, get_rest_transforms(skeleton), strict=True)
    ]
    nodes.append({"name": "Armature"})
    for joint, parent in enumerate(skeleton.parents):
        nodes[parent].setdefault("children", []).append(joint)
    document.content |= {"nodes": nodes, "scenes": [{"nodes": [len(skeleton)]}]}
    return document


def _add_primitive(document: Document, surface: Surface) -> JsonObject:
    attributes = {
        "POSITION": surface.points,
        "NORMAL": surface.normals,
        "JOINTS_0": surface.joints.astype("<u2"),
        "WEIGHTS_0": surface.weights,
    }
    shading = {"baseColorFactor": [*surface.colour, 1], "metallicFactor": 0, "roughnessFactor": 0.5}
    return {
        "attributes": {name: document.add_accessor(array, ARRAY_BUFFER) for name, array in attributes.items()},
        "indices": document.add_accessor(surface.triangles.ravel().astype("<u2"), ELEMENT_ARRAY_BUFFER),
        "material": document.add_item("materials", {"name": surface.name, "pbrMetallicRoughness": shading}),
    }
