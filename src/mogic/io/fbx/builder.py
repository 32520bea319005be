"""Building an FBX 7.4 file for a skeleton and skinned surfaces: Y up, in centimetres, with the rest pose as default."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from mogic.animation.skeleton import Skeleton
from mogic.io.fbx.asset import FbxAsset
from mogic.io.fbx.objects import SCENE_ID, FbxObject, ObjectTable, set_property
from mogic.io.fbx.records import Container, Record
from mogic.io.scene.graph import get_rest_matrices, get_rest_transforms
from mogic.rendering.mannequin import Surface

_VERSION = 7400
_CENTIMETRES_PER_METRE = 100
# Autodesk's reader checks the file and footer identifiers against the creation time. Open exporters share this triple.
_CREATION_TIME = "1970-01-01 10:00:00:000"
_FILE_ID = bytes.fromhex("28b32aebb624ccc2bfc8b02aa92bfcf1")
_FOOTER_ID = bytes.fromhex("fabcab09d0c8d466b176fb831cf7267e")
_AXES = {"UpAxis": 1, "FrontAxis": 2, "CoordAxis": 0, "OriginalUpAxis": 1}


def build_skinned_fbx(skeleton: Skeleton, surfaces: Sequence[Surface]) -> FbxAsset:
    """Return a file whose first nodes are the joints of `skeleton`, with `surfaces` bound in its rest pose."""
    root = _create_sections()
    table = ObjectTable(root)
    skeleton = replace(skeleton, rest_positions=_CENTIMETRES_PER_METRE * skeleton.rest_positions)
    bones = [table.add_bone(name) for name in skeleton.names]
    for bone, parent, transform in zip(bones, skeleton.parents, get_rest_transforms(skeleton), strict=True):
        angles = Rotation.from_matrix(transform.rotation[0]).as_euler("xyz", degrees=True, suppress_warnings=True)
        set_property(bone.record, "Lcl Translation", "Lcl Translation", *transform.translation[0])
        set_property(bone.record, "Lcl Rotation", "Lcl Rotation", *angles)
        table.connect_objects(bone.id, bones[parent].id if parent >= 0 else SCENE_ID)
    bind_matrices = get_rest_matrices(skeleton)
    mesh, geometry = _add_mesh(table, surfaces)
    _add_skin(table, geometry, surfaces, bones, bind_matrices)
    entries = [
        Record.create("PoseNode", children=[Record.create("Node", "L", model.id), _encode_matrix("Matrix", matrix)])
        for model, matrix in zip([mesh, *bones], [np.eye(4), *bind_matrices], strict=True)
    ]
    header = _create_fields(Type="BindPose", Version=100, NbPoseNodes=len(entries))
    table.add_object("Pose", "Mannequin", [*header, *entries], "BindPose")
    return FbxAsset(Container(root, _VERSION, _FOOTER_ID))


def _create_fields(**fields: int | str) -> list[Record]:
    return [Record.create(name, "S" if isinstance(value, str) else "I", value) for name, value in fields.items()]


def _encode_matrix(name: str, matrix: np.ndarray) -> Record:
    return Record.create(name, "d", matrix.T.ravel())


def _create_sections() -> Record:
    timestamp = _create_fields(Version=1000, Year=1970, Month=1, Day=1, Hour=10, Minute=0, Second=0, Millisecond=0)
    header = _create_fields(FBXHeaderVersion=1003, FBXVersion=_VERSION, EncryptionType=0)
    header += [Record.create("CreationTimeStamp", children=timestamp), *_create_fields(Creator="mogic")]
    settings = Record.create("GlobalSettings", children=_create_fields(Version=1000))
    for name, axis in _AXES.items():
        set_property(settings, name, "int", axis)
        set_property(settings, f"{name}Sign", "int", 1)
    for name in ("UnitScaleFactor", "OriginalUnitScaleFactor"):
        set_property(settings, name, "double", 1)
    document = Record.create("Document", "LSS", 2**40, "Scene", "Scene", children=[Record.create("RootNode", "L", 0)])
    settings_definition = Record.create("ObjectType", "S", "GlobalSettings", children=_create_fields(Count=1))
    sections = [
        Record.create("FBXHeaderExtension", children=header),
        Record.create("FileId", "R", _FILE_ID),
        *_create_fields(CreationTime=_CREATION_TIME, Creator="mogic"),
        settings,
        Record.create("Documents", children=[*_create_fields(Count=1), document]),
        Record.create("References", children=[]),
        Record.create("Definitions", children=[*_create_fields(Version=100, Count=1), settings_definition]),
        *(Record.create(name, children=[]) for name in ("Objects", "Connections", "Takes")),
    ]
    return Record.create("", children=sections)


def _add_mesh(table: ObjectTable, surfaces: Sequence[Surface]) -> tuple[FbxObject, FbxObject]:
    """Add one mesh with a material for each surface, and return its model and its geometry."""
    first_vertices = np.cumsum([0, *(len(surface.points) for surface in surfaces)])
    triangles = np.concatenate([s.triangles + first for s, first in zip(surfaces, first_vertices, strict=False)])
    triangles[:, 2] = ~triangles[:, 2]  # A complemented index ends a polygon.
    points = _CENTIMETRES_PER_METRE * np.concatenate([surface.points for surface in surfaces])
    normals = np.concatenate([surface.normals for surface in surfaces])
    materials = np.repeat(np.arange(len(surfaces)), [len(surface.triangles) for surface in surfaces])
    children = [
        *_create_fields(GeometryVersion=124),
        Record.create("Vertices", "d", points.ravel()),
        Record.create("PolygonVertexIndex", "i", triangles.ravel()),
    ]
    layer = _create_fields(Version=100)
    for kind, mapping, reference, data in (
        ("LayerElementNormal", "ByVertice", "Direct", Record.create("Normals", "d", normals.ravel())),
        ("LayerElementMaterial", "ByPolygon", "IndexToDirect", Record.create("Materials", "i", materials)),
    ):
        fields = _create_fields(
            Version=101, Name="", MappingInformationType=mapping, ReferenceInformationType=reference
        )
        children.append(Record.create(kind, "I", 0, children=[*fields, data]))
        layer.append(Record.create("LayerElement", children=_create_fields(Type=kind, TypedIndex=0)))
    children.append(Record.create("Layer", "I", 0, children=layer))
    geometry = table.add_object("Geometry", "Mannequin", children, "Mesh")
    mesh = table.add_model("Mannequin", "Mesh")
    table.connect_objects(mesh.id, SCENE_ID)
    table.connect_objects(geometry.id, mesh.id)
    for surface in surfaces:
        fields = _create_fields(Version=102, ShadingModel="Phong", MultiLayer=0)
        material = table.add_object("Material", surface.name, fields)
        set_property(material.record, "DiffuseColor", "Color", *surface.colour)
        set_property(material.record, "DiffuseFactor", "Number", 1)
        table.connect_objects(material.id, mesh.id)
    return mesh, geometry


def _add_skin(
    table: ObjectTable,
    geometry: FbxObject,
    surfaces: Sequence[Surface],
    bones: list[FbxObject],
    bind_matrices: np.ndarray,
) -> None:
    skin = table.add_object("Deformer", "Mannequin", _create_fields(Version=101), "Skin")
    table.connect_objects(skin.id, geometry.id)
    joints = np.concatenate([surface.joints for surface in surfaces])
    weights = np.concatenate([surface.weights for surface in surfaces])
    for joint, (bone, matrix) in enumerate(zip(bones, bind_matrices, strict=True)):
        children = [*_create_fields(Version=100), Record.create("UserData", "SS", "", "")]
        bone_weights = np.sum(weights * (joints == joint), axis=1)
        if len(vertices := np.flatnonzero(bone_weights)):
            children += [Record.create("Indexes", "i", vertices), Record.create("Weights", "d", bone_weights[vertices])]
        children += [_encode_matrix("Transform", np.linalg.inv(matrix)), _encode_matrix("TransformLink", matrix)]
        cluster = table.add_object("Deformer", bone.name, children, "Cluster")
        table.connect_objects(cluster.id, skin.id)
        table.connect_objects(bone.id, cluster.id)
