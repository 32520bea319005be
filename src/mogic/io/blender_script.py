"""Runs inside Blender with the arguments SOURCE DESTINATION, and converts a static character between GLB and FBX."""

import sys

import bpy

MIN_VERSION = (4, 2)


def convert_character(source: str, destination: str) -> None:
    if tuple(bpy.app.version) < MIN_VERSION:
        required = ".".join(map(str, MIN_VERSION))
        raise RuntimeError(f"Blender {required} or later is required, and this is {bpy.app.version_string}")
    bpy.ops.wm.read_factory_settings(use_empty=True)
    if source.lower().endswith(".fbx"):
        bpy.ops.import_scene.fbx(filepath=source, use_anim=False)
        bpy.ops.export_scene.gltf(filepath=destination, export_format="GLB", export_animations=False)
        return
    bpy.ops.import_scene.gltf(filepath=source, disable_bone_shape=True, guess_original_bind_pose=False)
    bpy.ops.export_scene.fbx(
        filepath=destination,
        apply_scale_options="FBX_SCALE_ALL",
        add_leaf_bones=False,
        bake_anim=False,
        path_mode="COPY",
        embed_textures=True,
    )


if __name__ == "__main__":
    try:
        convert_character(*sys.argv[sys.argv.index("--") + 1 :])
    except Exception as error:
        # An operator's error contains a traceback, whose last lines are the cause and its location.
        lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("Location:")]
        sys.stderr.write(f"mogic-error: {lines[-1] if lines else type(error).__name__}\n")
        raise
