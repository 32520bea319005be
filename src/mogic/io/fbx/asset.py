"""The nodes, skins and animations of a binary FBX file."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Self, override

import numpy as np

from mogic.errors import MogicError
from mogic.io.fbx.curves import PROPERTY_NAMES, TICKS_PER_SECOND, Curve, ModelTransform, encode_curve
from mogic.io.fbx.objects import SCENE_ID, FbxObject, ObjectTable, read_properties, set_property
from mogic.io.fbx.records import Container, Record
from mogic.io.scene.asset import (
    AnimationKeys,
    Asset,
    Channel,
    Component,
    Skin,
    StoredAnimation,
    read_file_bytes,
    report_malformed,
)
from mogic.io.scene.graph import NodeGraph, Pose, check_node_count

_AXIS_PROPERTIES = ("d|X", "d|Y", "d|Z")
_COMPONENTS = {name: component for component, name in PROPERTY_NAMES.items()}
_BONE_SUBCLASSES = ("LimbNode", "Limb", "Root")
_METADATA_PROPERTY = "mogic"
_ROOT_TILT_DEGREES = 1e-4
_CUSTOM_TIME_MODE = 14
_TIME_MODE_RATES = {
    1: 120, 2: 100, 3: 60, 4: 50, 5: 48, 6: 30, 7: 30, 9: 30_000 / 1001, 8: 30_000 / 1001, 10: 25, 11: 24, 12: 1000,
    13: 24_000 / 1001, 15: 96, 16: 72, 17: 60_000 / 1001, 18: 120_000 / 1001,
}  # fmt: skip


class FbxAsset(Asset):
    """An `.fbx` file. Node indices follow the order of its `Model` objects."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._settings = container.root.get_child("GlobalSettings")
        with report_malformed("FBX"):
            self._table = ObjectTable(container.root)
            self._read_graph()
            self._stacks = self._table.list_objects("AnimationStack")
            self.animation_names = [stack.name for stack in self._stacks]

    @staticmethod
    def read(path: Path) -> FbxAsset:
        """Parse the file at `path`."""
        return FbxAsset(Container.parse(read_file_bytes(path)))

    @override
    def copy(self) -> Self:
        return type(self)(replace(self._container, root=self._container.root.copy()))

    def _read_graph(self) -> None:
        self._models = self._table.list_objects("Model")
        check_node_count(len(self._models))
        self._node_indices = {model.id: index for index, model in enumerate(self._models)}
        parents = [
            next((self._node_indices[parent.id] for parent, name in self._list_parents(model) if not name), -1)
            for model in self._models
        ]
        template = self._table.read_template("Model")
        properties = [template | read_properties(model.record) for model in self._models]
        self._transforms = [
            ModelTransform(own, properties[parent] if parent >= 0 else {})
            for own, parent in zip(properties, parents, strict=True)
        ]
        bones = {index for index, model in enumerate(self._models) if model.subclass in _BONE_SUBCLASSES}
        self.graph = NodeGraph(
            names=[model.name for model in self._models],
            parents=parents,
            defaults=[transform.decode({}) for transform in self._transforms],
            bones=frozenset(bones | {node for skin in self._list_skins() for node, _ in self._iterate_clusters(skin)}),
            meshes=frozenset(index for index, model in enumerate(self._models) if model.subclass == "Mesh"),
            scene_matrix=self._read_scene_matrix(),
        )

    def _list_parents(self, model: FbxObject) -> list[tuple[FbxObject, str]]:
        return self._table.list_destinations(model.id, "Model")

    def _read_scene_matrix(self) -> np.ndarray:
        settings = read_properties(self._settings)
        metres_per_unit = settings.get("UnitScaleFactor", [1])[0] / 100
        matrix = np.diag([0.0, 0, 0, 1])
        for row, name in enumerate(("CoordAxis", "UpAxis", "FrontAxis")):
            matrix[row, settings.get(name, [row])[0]] = settings.get(f"{name}Sign", [1])[0] * metres_per_unit
        if not 0 < abs(np.linalg.det(matrix)) < np.inf:
            raise MogicError("the axes or the unit in the FBX GlobalSettings are invalid")
        return matrix

    def _list_skins(self) -> list[FbxObject]:
        return [deformer for deformer in self._table.list_objects("Deformer") if deformer.subclass == "Skin"]

    def _iterate_clusters(self, skin: FbxObject) -> Iterator[tuple[int, Record]]:
        for cluster, _ in self._table.list_sources(skin.id, "Deformer"):
            for model, _ in self._table.list_sources(cluster.id, "Model"):
                yield self._node_indices[model.id], cluster.record

    @override
    def read_skins(self) -> list[Skin]:
        with report_malformed("FBX bind pose"):
            groups = [
                {node: cluster.get_child("TransformLink") for node, cluster in self._iterate_clusters(skin)}
                for skin in self._list_skins()
            ]
            for pose in self._table.list_objects("Pose"):
                entries = (entry for entry in pose.record.children if entry.name == "PoseNode")
                matrices = {entry.get_child("Node").decode()[0]: entry.get_child("Matrix") for entry in entries}
                if pose.subclass == "BindPose":
                    groups.append({node: matrices[key] for key, node in self._node_indices.items() if key in matrices})
            return [
                Skin({node: record.decode()[0].reshape(4, 4).T for node, record in group.items() if record.payload}, [])
                for group in groups
            ]

    def _find_layer(self, index: int) -> FbxObject | None:
        """Return the one layer of animation `index` that has curve nodes, if any."""
        layers = [layer for layer, _ in self._table.list_sources(self._stacks[index].id, "AnimationLayer")]
        layers = [layer for layer in layers if self._table.list_sources(layer.id, "AnimationCurveNode")]
        if len(layers) > 1:
            raise MogicError(
                f"animation {self.animation_names[index]!r} has {len(layers)} layers; merge or bake them on export"
            )
        return layers[0] if layers else None

    def _find_curve_nodes(self, layer: FbxObject | None) -> dict[Channel, FbxObject]:
        curve_nodes = self._table.list_sources(layer.id, "AnimationCurveNode") if layer else []
        return {
            (self._node_indices[model.id], _COMPONENTS[name]): curve_node
            for curve_node, _ in curve_nodes
            for model, name in self._table.list_destinations(curve_node.id, "Model")
            if name in _COMPONENTS
        }

    @override
    def read_animation(self, index: int) -> StoredAnimation:
        subject = f"FBX animation {self.animation_names[index]!r}"
        tracks: dict[Channel, list[Curve | float]] = {}
        with report_malformed(subject):
            for (node, component), curve_node in self._find_curve_nodes(self._find_layer(index)).items():
                tracks[node, component] = self._read_track(curve_node, self._transforms[node].defaults[component][0])
            curve_times = [curve.times for track in tracks.values() for curve in track if isinstance(curve, Curve)]
            key_times = np.unique(np.concatenate([np.empty(0), *curve_times]))
            properties = read_properties(self._stacks[index].record)
            start, stop = (properties.get(name, [0])[0] / TICKS_PER_SECOND for name in ("LocalStart", "LocalStop"))
            if len(key_times) and start < stop:  # Exporters keep keys outside the take's range.
                key_times = np.unique(key_times.clip(start, stop))
            metadata = dict(json.loads(properties.get(_METADATA_PROPERTY, ["{}"])[0]))
            settings = read_properties(self._settings)
            time_mode = settings.get("TimeMode", [0])[0]
            fps = settings["CustomFrameRate"][0] if time_mode == _CUSTOM_TIME_MODE else _TIME_MODE_RATES.get(time_mode)

        def sample(times: np.ndarray) -> Pose:
            values: dict[int, dict[Component, np.ndarray]] = defaultdict(dict)
            with report_malformed(subject):
                for (node, component), track in tracks.items():
                    columns = [c.sample(times) if isinstance(c, Curve) else np.full(len(times), c) for c in track]
                    values[node][component] = np.column_stack(columns)
                return {node: self._transforms[node].decode(animated) for node, animated in values.items()}

        return StoredAnimation(frozenset(tracks), key_times, sample, fps, metadata)

    def _read_track(self, curve_node: FbxObject, default: np.ndarray) -> list[Curve | float]:
        """Return a curve or a constant for each of X, Y and Z."""
        constants = read_properties(curve_node.record)
        curves = {name: Curve.read(item.record) for item, name in self._list_curves(curve_node)}
        return [
            curves[name] if name in curves and len(curves[name].times) else float(constants.get(name, [value])[0])
            for name, value in zip(_AXIS_PROPERTIES, default, strict=True)
        ]

    def _list_curves(self, curve_node: FbxObject) -> list[tuple[FbxObject, str]]:
        return self._table.list_sources(curve_node.id, "AnimationCurve")

    def try_set_default_pose(self, pose: Pose) -> None:
        """Make `pose` the default pose, unless an animation relies on the default of one of its channels."""
        channels: set[Channel] = {(node, component) for node in pose for component in ("translation", "rotation")}
        for stack in self._stacks:
            for layer, _ in self._table.list_sources(stack.id, "AnimationLayer"):
                if (animated := self._find_curve_nodes(layer)) and not channels <= animated.keys():
                    return
        for node, component in sorted(channels):
            name = PROPERTY_NAMES[component]
            set_property(
                self._models[node].record, name, name, *self._transforms[node].encode(pose[node], component)[0]
            )
        self._read_graph()

    @override
    def insert_bone(self, name: str, child: int, bind_offset: np.ndarray) -> int:
        table = self._table
        bone = table.add_bone(name)
        # Blender ignores the translation of a bone that starts exactly on its parent's Y axis.
        set_property(bone.record, "Lcl Rotation", "Lcl Rotation", _ROOT_TILT_DEGREES, 0, 0)
        if self._models[child].subclass in ("Root", "Null"):  # These end a skeleton in Blender.
            table.convert_to_bone(self._models[child])
        parent = self.graph.parents[child]
        parent_id = self._models[parent].id if parent >= 0 else SCENE_ID
        table.disconnect_objects(self._models[child].id, parent_id)
        table.connect_objects(bone.id, parent_id)
        table.connect_objects(self._models[child].id, bone.id)
        self._read_graph()
        return self._node_indices[bone.id]

    @override
    def add_animation(self, keys: AnimationKeys) -> None:
        stack = self._table.add_object("AnimationStack", keys.name, [], prepend=True)
        self._stacks.insert(0, stack)
        self.animation_names.insert(0, keys.name)
        takes = self._container.root.get_child("Takes")
        take = Record.create("Take", "S", keys.name, children=[Record.create("FileName", "S", f"{keys.name}.tak")])
        takes.set_child(Record.create("Current", "S", keys.name))
        takes.children.insert(1, take)
        self.update_animation(0, keys, retimed=True)

    @override
    def update_animation(self, index: int, keys: AnimationKeys, *, retimed: bool) -> None:
        table = self._table
        stack = self._stacks[index]
        if (layer := self._find_layer(index)) is None:
            layer = table.add_object("AnimationLayer", "BaseLayer", [])
            table.connect_objects(layer.id, stack.id)
        replaced = [item for channel, item in self._find_curve_nodes(layer).items() if channel in keys.channels]
        replaced += [curve for curve_node in replaced for curve, _ in self._list_curves(curve_node)]
        table.remove_objects({item.id for item in replaced})
        ticks = np.round(keys.times * TICKS_PER_SECOND).astype(np.int64)
        for node, component in keys.channels:
            values = np.broadcast_to(self._transforms[node].encode(keys.pose[node], component), (len(ticks), 3))
            curve_node = table.add_object("AnimationCurveNode", component[0].upper(), [])
            table.connect_objects(curve_node.id, layer.id)
            table.connect_objects(curve_node.id, self._models[node].id, PROPERTY_NAMES[component])
            for name, column in zip(_AXIS_PROPERTIES, values.T, strict=True):
                set_property(curve_node.record, name, "Number", column[0])
                curve = table.add_object("AnimationCurve", "", encode_curve(ticks, column))
                table.connect_objects(curve.id, curve_node.id, name)
        set_property(stack.record, _METADATA_PROPERTY, "KString", json.dumps(keys.metadata))
        if retimed:
            self._set_time_span(stack, int(ticks[0]), int(ticks[-1]))
        if keys.channels:
            self._set_frame_rate(keys.fps)

    def _set_time_span(self, stack: FbxObject, start: int, stop: int) -> None:
        for record, prefix in ((stack.record, "Local"), (stack.record, "Reference"), (self._settings, "TimeSpan")):
            set_property(record, f"{prefix}Start", "KTime", start)
            set_property(record, f"{prefix}Stop", "KTime", stop)
        for take in self._container.root.get_child("Takes").children:
            if take.name == "Take" and take.decode() == [stack.name]:
                take.set_child(Record.create("LocalTime", "LL", start, stop))
                take.set_child(Record.create("ReferenceTime", "LL", start, stop))

    def _set_frame_rate(self, fps: float) -> None:
        modes = (mode for mode, rate in _TIME_MODE_RATES.items() if math.isclose(rate, fps, rel_tol=1e-7))
        set_property(self._settings, "TimeMode", "enum", next(modes, _CUSTOM_TIME_MODE))
        set_property(self._settings, "CustomFrameRate", "double", fps)

    @override
    def save(self, path: Path) -> None:
        self._table.update_definitions()
        path.write_bytes(self._container.serialize())
