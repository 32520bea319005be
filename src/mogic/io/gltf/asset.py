"""The nodes, skins and animations of a glTF document."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Self, override

import numpy as np
from scipy.spatial.transform import Rotation

from mogic.errors import MogicError, MogicWarning
from mogic.io.gltf import vrm
from mogic.io.gltf.document import Document, JsonObject
from mogic.io.scene.asset import (
    COMPONENTS,
    AnimationKeys,
    Asset,
    Channel,
    Skin,
    StoredAnimation,
    get_component,
    interpolate_hermite,
    locate_keys,
    report_malformed,
)
from mogic.io.scene.graph import NodeGraph, Pose, Transform, check_node_count


class GltfAsset(Asset):
    """A `.glb`, `.gltf`, `.vrm` or `.vrma` file."""

    def __init__(self, document: Document) -> None:
        self.document = document
        with report_malformed("glTF"):
            self.graph = _read_graph(document)
            animations = document.content.get("animations", [])
            self.animation_names = [str(item.get("name") or f"animation_{i}") for i, item in enumerate(animations)]

    @staticmethod
    def read(path: Path) -> GltfAsset:
        """Parse the file at `path`."""
        return GltfAsset(Document.read(path))

    @property
    def is_vrm_animation(self) -> bool:
        """Whether the file is a VRM Animation."""
        return vrm.ANIMATION_EXTENSION in self.document.content.get("extensions", {})

    def create_static_copy(self, pose: Pose) -> GltfAsset:
        """Return a copy without animations, whose default pose is `pose`."""
        document = self.document.copy()
        document.content.pop("animations", None)
        for node, transform in pose.items():
            item = document.get_item("nodes", node)
            for name in ("matrix", *COMPONENTS):
                item.pop(name, None)
            item |= encode_transform(transform)
        return GltfAsset(document)

    @override
    def copy(self) -> Self:
        return type(self)(self.document.copy())

    @override
    def read_skins(self) -> list[Skin]:
        if self.graph.humanoid_table:  # VRM defines the default pose as the T-pose.
            return []
        skins = []
        with report_malformed("glTF skin"):
            nodes = self.document.content.get("nodes", [])
            for index, skin in enumerate(self.document.content.get("skins", [])):
                if "inverseBindMatrices" in skin:
                    matrices = np.linalg.inv(self._read_inverse_bind_matrices(skin))
                    mesh_nodes = [node for node, item in enumerate(nodes) if item.get("skin") == index]
                    skins.append(Skin(dict(zip(skin["joints"], matrices, strict=True)), mesh_nodes))
        return skins

    def _read_inverse_bind_matrices(self, skin: JsonObject) -> np.ndarray:
        return self.document.read_accessor(skin["inverseBindMatrices"], "MAT4")[: len(skin["joints"])].mT

    def _write_inverse_bind_matrices(self, skin: JsonObject, matrices: np.ndarray) -> None:
        accessors = [other.get("inverseBindMatrices") for other in self.document.content["skins"]]
        if accessors.count(skin["inverseBindMatrices"]) > 1:
            skin["inverseBindMatrices"] = self.document.add_accessor(matrices.mT)
        else:
            self.document.replace_accessor(skin["inverseBindMatrices"], matrices.mT)

    @override
    def read_animation(self, index: int) -> StoredAnimation:
        with report_malformed(f"glTF animation {self.animation_names[index]!r}"):
            animation = self.document.get_item("animations", index)
            samplers: dict[Channel, _Sampler] = {}
            for channel in animation["channels"]:
                target = channel["target"]
                if target["path"] in COMPONENTS and "node" in target:
                    self.document.get_item("nodes", target["node"])
                    sampler = animation["samplers"][channel["sampler"]]
                    samplers[target["node"], target["path"]] = _Sampler.read(self.document, sampler, target["path"])
            extras = animation.get("extras")

        def sample(times: np.ndarray) -> Pose:
            pose: dict[int, Transform] = {}
            with report_malformed(f"glTF animation {self.animation_names[index]!r}"):
                for (node, component), sampler in samplers.items():
                    transform = pose.get(node, self.graph.defaults[node])
                    pose[node] = transform._replace(**{component: sampler.sample(times)})
            return pose

        key_times = np.unique(np.concatenate([np.empty(0), *(sampler.times for sampler in samplers.values())]))
        metadata = extras if isinstance(extras, dict) else {}
        return StoredAnimation(frozenset(samplers), key_times, sample, metadata=metadata)

    @override
    def insert_bone(self, name: str, child: int, bind_offset: np.ndarray) -> int:
        document = self.document
        with report_malformed("glTF"):
            bone = document.add_item("nodes", {"name": name})
            sibling_lists = [node.get("children", []) for node in document.content["nodes"]]
            sibling_lists += [scene.get("nodes", []) for scene in document.content.get("scenes", [])]
            for siblings in sibling_lists:
                if child in siblings:
                    siblings[siblings.index(child)] = bone
            document.get_item("nodes", bone)["children"] = [child]
            for skin in document.content.get("skins", []):
                if child not in skin["joints"]:
                    continue
                if "inverseBindMatrices" in skin:
                    matrices = self._read_inverse_bind_matrices(skin)
                    added = bind_offset @ matrices[skin["joints"].index(child)]
                    added[3] = (0, 0, 0, 1)
                    self._write_inverse_bind_matrices(skin, np.concatenate([matrices, added[None]]))
                skin["joints"].append(bone)
                if skin.get("skeleton") == child:
                    skin["skeleton"] = bone
            self.graph = _read_graph(document)
        return bone

    @override
    def add_animation(self, keys: AnimationKeys) -> None:
        self.document.content.setdefault("animations", []).insert(0, {"name": keys.name, "channels": []})
        self.animation_names.insert(0, keys.name)
        self.update_animation(0, keys, retimed=False)

    @override
    def update_animation(self, index: int, keys: AnimationKeys, *, retimed: bool) -> None:
        animation = self.document.get_item("animations", index)
        tracks = []
        for channel in animation["channels"]:
            target = channel["target"]
            if (target.get("node"), target["path"]) in keys.channels:
                continue
            if retimed:
                message = f"the {target['path']} channels of {keys.name!r} were dropped, because the duration changed"
                warnings.warn(message, MogicWarning, stacklevel=2)
                continue
            with report_malformed(f"glTF animation {keys.name!r}"):
                tracks.append((channel, animation["samplers"][channel["sampler"]]))
        time_accessor = self.document.add_accessor(keys.times) if keys.channels else None
        for node, component in keys.channels:
            self._decompose_matrix(node)
            values = get_component(keys.pose[node], component)
            values = _compute_continuous_quaternions(values) if component == "rotation" else values
            output = self.document.add_accessor(np.broadcast_to(values, (len(keys.times), values.shape[1])))
            tracks.append(({"target": {"node": node, "path": component}}, {"input": time_accessor, "output": output}))
        animation["channels"] = [channel | {"sampler": i} for i, (channel, _) in enumerate(tracks)]
        animation["samplers"] = [sampler for _, sampler in tracks]
        if isinstance(extras := animation.setdefault("extras", {}), dict):
            extras.update(keys.metadata)

    def _decompose_matrix(self, node: int) -> None:
        """Replace the node's `matrix`, which an animated node must not have, with the equivalent components."""
        item = self.document.get_item("nodes", node)
        if item.pop("matrix", None):
            item |= encode_transform(self.graph.defaults[node])

    @override
    def save(self, path: Path) -> None:
        self.document.write(path)


@dataclass(frozen=True)
class _Sampler:
    """Keys at `times` (K,). `values` is (K, 3, C) for CUBICSPLINE (in-tangent, value, out-tangent), else (K, 1, C)."""

    times: np.ndarray
    values: np.ndarray
    interpolation: str

    @staticmethod
    def read(document: Document, sampler: JsonObject, component: str) -> _Sampler:
        times = document.read_accessor(sampler["input"], "SCALAR")
        values = document.read_accessor(sampler["output"], "VEC4" if component == "rotation" else "VEC3")
        interpolation = sampler.get("interpolation", "LINEAR")
        if interpolation not in ("LINEAR", "STEP", "CUBICSPLINE"):
            raise MogicError(f"unknown interpolation {interpolation!r:.40}; expected LINEAR, STEP or CUBICSPLINE")
        if (np.diff(times) < 0).any():
            raise MogicError(f"the key times in accessor {sampler['input']} are not in increasing order")
        if len(values) != (expected := len(times) * (3 if interpolation == "CUBICSPLINE" else 1)):
            raise MogicError(f"accessor {sampler['output']} has {len(values):,} elements; expected {expected:,}")
        return _Sampler(times, values.reshape(len(times), -1, values.shape[1]), interpolation)

    def sample(self, times: np.ndarray) -> np.ndarray:
        """Return vectors (T, 3) or rotation matrices (T, 3, 3) at `times`, clamped to the first and last key."""
        previous, following, ratio = locate_keys(self.times, times)
        start = self.values[previous]
        end = self.values[following]
        ratio = ratio[:, None] * (self.interpolation != "STEP")
        is_rotation = self.values.shape[2] == 4
        if self.interpolation == "CUBICSPLINE":
            interval = (self.times[following] - self.times[previous])[:, None]
            values = interpolate_hermite(start[:, 1], interval * start[:, 2], end[:, 1], interval * end[:, 0], ratio)
            return Rotation.from_quat(values).as_matrix() if is_rotation else values
        if not is_rotation:
            return np.asarray(start[:, 0] + ratio * (end[:, 0] - start[:, 0]))
        rotation = Rotation.from_quat(start[:, 0])
        if ratio.any():
            rotation *= Rotation.from_rotvec(ratio * (rotation.inv() * Rotation.from_quat(end[:, 0])).as_rotvec())
        return rotation.as_matrix()


def encode_transform(transform: Transform) -> JsonObject:
    """Return the glTF node properties for the first key of `transform`, without those that have default values."""
    properties = {
        "translation": transform.translation[0].tolist(),
        "rotation": Rotation.from_matrix(transform.rotation[0]).as_quat().tolist(),
        "scale": transform.scale[0].tolist(),
    }
    return {name: value for name, value in properties.items() if value != _DEFAULT_PROPERTIES[name]}


_DEFAULT_PROPERTIES = {"translation": [0, 0, 0], "rotation": [0, 0, 0, 1], "scale": [1, 1, 1]}


def _read_transform(node: JsonObject) -> Transform:
    with report_malformed(f"transform in node {node.get('name', '')!r}"):
        if "matrix" in node:
            return Transform.from_matrix(np.array(node["matrix"], float).reshape(4, 4).T)
        translation, rotation, scale = (
            np.array(node.get(name, default), float).reshape(1, len(default))
            for name, default in _DEFAULT_PROPERTIES.items()
        )
        return Transform(translation, Rotation.from_quat(rotation).as_matrix(), scale)


def _read_graph(document: Document) -> NodeGraph:
    nodes = document.content.get("nodes", [])
    check_node_count(len(nodes))
    parents = [-1] * len(nodes)
    for index, node in enumerate(nodes):
        if "skin" in node:
            document.get_item("skins", node["skin"])
        for child in node.get("children", []):
            document.get_item("nodes", child)
            if parents[child] >= 0:
                raise MogicError(f"invalid glTF hierarchy: node {child} has two parents ({parents[child]} and {index})")
            parents[child] = index
    humanoid_table = vrm.read_humanoid_table(document.content)
    bones = [*(joint for skin in document.content.get("skins", []) for joint in skin["joints"])]
    bones += humanoid_table.values()
    for bone in bones:
        document.get_item("nodes", bone)
    return NodeGraph(
        names=[str(node.get("name") or f"node_{index}") for index, node in enumerate(nodes)],
        parents=parents,
        defaults=[_read_transform(node) for node in nodes],
        bones=frozenset(bones),
        meshes=frozenset(index for index, node in enumerate(nodes) if "mesh" in node),
        humanoid_table=humanoid_table,
    )


def _compute_continuous_quaternions(matrices: np.ndarray) -> np.ndarray:
    """Return quaternions (T, 4), each in the previous one's hemisphere, since some players do not check the sign."""
    quaternions = Rotation.from_matrix(matrices).as_quat()
    flips = np.sum(quaternions[1:] * quaternions[:-1], axis=1) < 0
    return quaternions * np.where(np.cumsum([False, *flips]) % 2, -1, 1)[:, None]
