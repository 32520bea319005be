"""Runs in a Python with bpy. Imports each file of a JSON job list, and reports its bones and meshes, Y up.

Usage: JOBS REPORT [IMAGE]. A job has `path` and `fps`. IMAGE shows one pose of every file.
"""

import json
import sys
from pathlib import Path

import bpy
import numpy as np
from mathutils import Matrix

Z_UP_TO_Y_UP = Matrix(((1, 0, 0, 0), (0, 0, 1, 0), (0, -1, 0, 0), (0, 0, 0, 1)))
MESH_SAMPLE_COUNT = 6


def import_file(path, fps):
    bpy.data.batch_remove([*bpy.data.objects, *bpy.data.actions, *bpy.data.materials, *bpy.data.images])
    bpy.context.scene.render.fps = round(fps)
    bpy.context.scene.render.fps_base = 1
    if path.endswith(".bvh"):
        bpy.ops.import_anim.bvh(filepath=path)
    elif path.endswith(".fbx"):
        bpy.ops.import_scene.fbx(filepath=path, use_image_search=False)
    else:
        bpy.ops.import_scene.gltf(filepath=path, disable_bone_shape=True)


def evaluate_meshes(objects):
    """Return the deformed world-space vertices and the polygons of all `objects`."""
    vertices = []
    polygons = []
    for item in objects:
        evaluated = item.evaluated_get(bpy.context.evaluated_depsgraph_get())
        mesh = evaluated.to_mesh()
        mesh.transform(evaluated.matrix_world)
        polygons += [[len(vertices) + index for index in polygon.vertices] for polygon in mesh.polygons]
        vertices += [tuple(vertex.co) for vertex in mesh.vertices]
    return np.array(vertices), polygons


def inspect_file(job):
    import_file(job["path"], job["fps"])
    scene = bpy.context.scene
    (armature,) = (item for item in scene.objects if item.type == "ARMATURE")
    first, last = armature.animation_data.action.frame_range
    skins = [item for item in scene.objects if item.type == "MESH" and item.find_armature()]
    frames = range(round(first), round(last) + 1)
    matrices = {bone.name: [] for bone in armature.pose.bones}
    meshes = []
    for frame in frames:
        scene.frame_set(frame)
        for bone in armature.pose.bones:
            matrices[bone.name].append(np.array(Z_UP_TO_Y_UP @ armature.matrix_world @ bone.matrix).tolist())
        if skins and (frame - frames[0]) % max(1, len(frames) // MESH_SAMPLE_COUNT) == 0:
            meshes.append(evaluate_meshes(skins))
    report = {
        "matrices": matrices,
        "lowest_heights": [vertices[:, 2].min() for vertices, _ in meshes],
        "mesh_extents": [np.ptp(vertices, axis=0).tolist() for vertices, _ in meshes],
        "materials": [material.name for skin in skins for material in skin.data.materials],
        "image_count": len(bpy.data.images),
        "actions": [action.name for action in bpy.data.actions],
    }
    return report, meshes[len(meshes) // 2 :][:1]


def render_meshes(meshes, image_path):
    """Render `meshes` side by side at one height, each at its own elevation above the floor."""
    bpy.ops.wm.read_factory_settings(use_empty=True)
    scene = bpy.context.scene
    for index, (vertices, polygons) in enumerate(meshes):
        scaled = 1.7 * (vertices - vertices.mean(0) * (1, 1, 0)) / vertices[:, 2].max()
        mesh = bpy.data.meshes.new("Pose")
        mesh.from_pydata((scaled + np.array([1.2 * (index - (len(meshes) - 1) / 2), 0, 0])).tolist(), [], polygons)
        scene.collection.objects.link(bpy.data.objects.new("Pose", mesh))
    bpy.ops.mesh.primitive_plane_add(size=200)
    bpy.ops.object.light_add(type="SUN", rotation=(0.8, 0.2, 0.9))
    bpy.context.object.data.energy = 2.5
    bpy.ops.object.camera_add(location=(0, -20, 3.9), rotation=(1.42, 0, 0))
    scene.camera = bpy.context.object
    scene.camera.data.type = "ORTHO"
    scene.camera.data.ortho_scale = 1.2 * len(meshes) + 1
    scene.world = bpy.data.worlds.new("Sky")
    scene.render.engine = "CYCLES"
    scene.cycles.samples = 4
    scene.cycles.use_denoising = False
    scene.render.resolution_x = 156 * len(meshes) + 130
    scene.render.resolution_y = 290
    scene.render.filepath = image_path
    bpy.ops.render.render(write_still=True)


if __name__ == "__main__":
    jobs_path, report_path, *image_paths = sys.argv[1:]
    bpy.ops.wm.read_factory_settings(use_empty=True)
    results = [inspect_file(job) for job in json.loads(Path(jobs_path).read_text())]
    Path(report_path).write_text(json.dumps([report for report, _ in results]))
    for path in image_paths:
        render_meshes([mesh for _, meshes in results for mesh in meshes], path)
