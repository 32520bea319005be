"""The objects of an FBX file, their properties and the connections between them."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from mogic.io.fbx.records import Record

SCENE_ID = 0
_NAME_SEPARATOR = "\x00\x01"
_CLASS_NAMES = {
    "AnimationStack": "AnimStack",
    "AnimationLayer": "AnimLayer",
    "AnimationCurveNode": "AnimCurveNode",
    "AnimationCurve": "AnimCurve",
    "Cluster": "SubDeformer",
}
_PROPERTY_TYPES = {
    "KTime": ("Time", "", "L"),
    "enum": ("", "", "I"),
    "int": ("Integer", "", "I"),
    "double": ("Number", "", "D"),
    "Number": ("", "A", "D"),
    "Color": ("", "A", "D"),
    "Lcl Translation": ("", "A", "D"),
    "Lcl Rotation": ("", "A", "D"),
    "KString": ("", "U", "S"),
}
"""A property type's label, flags and value type code."""


class FbxObject(NamedTuple):
    """An entry of the `Objects` section. `record.name` is the object's class, such as "Model"."""

    id: int
    name: str
    subclass: str
    record: Record


class ObjectTable:
    """An index of the `Objects` and `Connections` sections under `root`, which its methods edit in place."""

    def __init__(self, root: Record) -> None:
        self._root = root
        self._objects: dict[int, FbxObject] = {}
        for record in root.get_child("Objects").children:
            object_id, name, subclass = record.decode()[:3]
            self._objects[object_id] = FbxObject(object_id, name.partition(_NAME_SEPARATOR)[0], subclass, record)
        self._last_id = max(self._objects, default=SCENE_ID)
        self._index_connections()

    def _index_connections(self) -> None:
        self._sources: dict[int, list[tuple[int, str]]] = defaultdict(list)
        self._destinations: dict[int, list[tuple[int, str]]] = defaultdict(list)
        for record in self._root.get_child("Connections").children:
            self._index_connection(*record.decode()[1:4])

    def _index_connection(self, source: int, destination: int, property_name: str = "") -> None:
        self._sources[destination].append((source, property_name))
        self._destinations[source].append((destination, property_name))

    def list_objects(self, class_name: str) -> list[FbxObject]:
        """Return the objects of `class_name`, in file order."""
        return [item for item in self._objects.values() if item.record.name == class_name]

    def list_sources(self, destination: int, class_name: str) -> list[tuple[FbxObject, str]]:
        """Return the objects of `class_name` that are connected to `destination`, each with the property's name."""
        return self._filter_connections(self._sources[destination], class_name)

    def list_destinations(self, source: int, class_name: str) -> list[tuple[FbxObject, str]]:
        """Return the objects of `class_name` that `source` is connected to, each with the property's name."""
        return self._filter_connections(self._destinations[source], class_name)

    def _filter_connections(self, connections: list[tuple[int, str]], class_name: str) -> list[tuple[FbxObject, str]]:
        items = ((self._objects.get(object_id), name) for object_id, name in connections)
        return [(item, name) for item, name in items if item and item.record.name == class_name]

    def add_object(
        self, class_name: str, name: str, children: list[Record], subclass: str = "", *, prepend: bool = False
    ) -> FbxObject:
        """Add an object with the records `children`. With `prepend`, the object precedes all others of its class."""
        self._last_id += 1
        stored_name = name + _NAME_SEPARATOR + _CLASS_NAMES.get(subclass or class_name, class_name)
        record = Record.create(class_name, "LSS", self._last_id, stored_name, subclass, children=children)
        records = self._root.get_child("Objects").children
        item = FbxObject(self._last_id, name, subclass, record)
        if prepend:
            records.insert(next((i for i, r in enumerate(records) if r.name == class_name), len(records)), record)
            self._objects = {item.id: item} | self._objects
        else:
            records.append(record)
            self._objects[item.id] = item
        return item

    def add_model(self, name: str, subclass: str) -> FbxObject:
        """Add a node with the identity transform and no parent."""
        model = self.add_object("Model", name, [Record.create("Version", "I", 232)], subclass)
        set_property(model.record, "InheritType", "enum", 1)
        set_property(model.record, "DefaultAttributeIndex", "int", 0)
        return model

    def add_bone(self, name: str) -> FbxObject:
        """Add a bone with the identity transform and no parent."""
        bone = self.add_model(name, "LimbNode")
        attribute = self.add_object("NodeAttribute", name, [Record.create("TypeFlags", "S", "Skeleton")], "LimbNode")
        self.connect_objects(attribute.id, bone.id)
        return bone

    def convert_to_bone(self, model: FbxObject) -> None:
        """Give `model` and its attribute the subclass of an ordinary bone."""
        for item in (model, *(attribute for attribute, _ in self.list_sources(model.id, "NodeAttribute"))):
            item.record.payload = Record.create("", "LSS", item.id, item.record.decode()[1], "LimbNode").payload
            self._objects[item.id] = item._replace(subclass="LimbNode")
            if item is not model:
                item.record.set_child(Record.create("TypeFlags", "S", "Skeleton"))

    def remove_objects(self, object_ids: set[int]) -> None:
        """Remove objects and their connections."""
        removed = {id(self._objects.pop(object_id).record) for object_id in object_ids}
        objects = self._root.get_child("Objects")
        objects.children = [record for record in objects.children if id(record) not in removed]
        connections = self._root.get_child("Connections")
        connections.children = [c for c in connections.children if object_ids.isdisjoint(c.decode()[1:3])]
        self._index_connections()

    def connect_objects(self, source: int, destination: int, property_name: str = "") -> None:
        """Connect `source` to `destination`, or to its property `property_name`."""
        if property_name:
            record = Record.create("C", "SLLS", "OP", source, destination, property_name)
        else:
            record = Record.create("C", "SLL", "OO", source, destination)
        self._root.get_child("Connections").children.append(record)
        self._index_connection(source, destination, property_name)

    def disconnect_objects(self, source: int, destination: int) -> None:
        """Remove the connection from `source` to `destination`."""
        connections = self._root.get_child("Connections")
        connections.children = [c for c in connections.children if c.decode()[1:] != [source, destination]]
        self._index_connections()

    def read_template(self, class_name: str) -> dict[str, list[Any]]:
        """Return the default property values that the file defines for `class_name`."""
        return read_properties(self._get_definition(class_name).get_child("PropertyTemplate"))

    def update_definitions(self) -> None:
        """Make the object counts in the `Definitions` section match the objects."""
        definitions = self._root.get_child("Definitions")
        for class_name, count in Counter(item.record.name for item in self._objects.values()).items():
            definition = self._get_definition(class_name)
            if not definition.children:
                definitions.children.append(definition)
            definition.set_child(Record.create("Count", "I", count))
        definitions.set_child(Record.create("Count", "I", len(self._objects) + 1))  # GlobalSettings counts as one.

    def _get_definition(self, class_name: str) -> Record:
        definitions = self._root.get_child("Definitions").children
        matches = (record for record in definitions if record.name == "ObjectType" and record.decode() == [class_name])
        return next(matches, Record.create("ObjectType", "S", class_name))


def read_properties(record: Record) -> dict[str, list[Any]]:
    """Return the names and values in the `Properties70` block of `record`."""
    entries = (child.decode() for child in record.get_child("Properties70").children)
    return {entry[0]: entry[4:] for entry in entries}


def set_property(record: Record, name: str, type_name: str, *values: float | str) -> None:
    """Set one entry of the `Properties70` block of `record`."""
    label, flags, code = _PROPERTY_TYPES[type_name]
    entries = [child for child in record.get_child("Properties70").children if child.decode()[0] != name]
    entries.append(Record.create("P", "SSSS" + code * len(values), name, type_name, label, flags, *values))
    record.set_child(Record.create("Properties70", children=entries))
