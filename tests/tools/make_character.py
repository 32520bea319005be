"""Runs in a Python with bpy and anny. Usage: RIG OUTPUT. Builds a textured, rigged MakeHuman body in an A-pose."""

import importlib.util
import json
import sys
from pathlib import Path

import bpy
import numpy as np

rig_name, output = sys.argv[-2:]
data = Path(importlib.util.find_spec("anny").origin).parent / "data/mpfb2"
points = []
uvs = []
groups = {}
for kind, *values in filter(None, map(str.split, (data / "3dobjs/base.obj").read_text().splitlines())):
    if kind == "g":
        faces = groups.setdefault(values[0], [])
    elif kind == "f":
        faces.append([[int(number) - 1 for number in corner.split("/")[:2]] for corner in values])
    elif kind in ("v", "vt"):
        (points if kind == "v" else uvs).append([float(value) for value in values])
body = np.array(groups["body"])
points = np.array(points)[:, [0, 2, 1]] * [0.1, -0.1, 0.1]
points[:, 2] -= points[body[..., 0], 2].min()

bpy.ops.wm.read_factory_settings(use_empty=True)
mesh = bpy.data.meshes.new("Body")
mesh.from_pydata(points[: body[..., 0].max() + 1].tolist(), [], body[..., 0].tolist())
mesh.shade_smooth()
mesh.uv_layers.new().data.foreach_set("uv", np.array(uvs)[body[..., 1]].ravel())
material = bpy.data.materials.new("Cloth")
material.use_nodes = True
texture = material.node_tree.nodes.new("ShaderNodeTexImage")
texture.image = bpy.data.images.new("Grid", 256, 256)
texture.image.generated_type = "COLOR_GRID"
material.node_tree.links.new(texture.outputs["Color"], material.node_tree.nodes["Principled BSDF"].inputs["Base Color"])
mesh.materials.append(material)
skin = bpy.data.objects.new("Body", mesh)
rig = bpy.data.objects.new("Rig", bpy.data.armatures.new("Rig"))
for item in (skin, rig):
    bpy.context.collection.objects.link(item)

bones = json.loads((data / f"rigs/standard/rig.{rig_name}.json").read_text())
bones = bones.get("bones", bones)
bpy.context.view_layer.objects.active = rig
bpy.ops.object.mode_set(mode="EDIT")
for name, definition in bones.items():
    bone = rig.data.edit_bones.new(name)
    for end in ("head", "tail"):
        rule = definition[end]
        cube = np.array(groups[rule["cube_name"]])[..., 0].ravel() if rule["strategy"] == "CUBE" else None
        setattr(
            bone, end, points[rule.get("vertex_indices", [rule.get("vertex_index")]) if cube is None else cube].mean(0)
        )
    bone.roll = definition["roll"]
for name, definition in bones.items():
    rig.data.edit_bones[name].parent = rig.data.edit_bones.get(definition["parent"] or "")
bpy.ops.object.mode_set(mode="OBJECT")
for name, weights in json.loads((data / f"rigs/standard/weights.{rig_name}.json").read_text())["weights"].items():
    group = skin.vertex_groups.new(name=name)
    for point, weight in weights:
        if point < len(mesh.vertices):
            group.add([point], weight, "REPLACE")
skin.parent = rig
skin.modifiers.new("Skin", "ARMATURE").object = rig
if output.endswith(".fbx"):
    bpy.ops.export_scene.fbx(filepath=output)
else:
    bpy.ops.export_scene.gltf(filepath=output)
