"""The Blender extension. It runs in Blender's Python and calls the `mogic` command, so it never imports `mogic`."""

import bpy

from . import operators, panel, properties

_CLASSES = (*properties.CLASSES, *operators.CLASSES, *panel.CLASSES)


def register() -> None:
    for item in _CLASSES:
        bpy.utils.register_class(item)
    bpy.types.Scene.mogic = bpy.props.PointerProperty(type=properties.Settings)


def unregister() -> None:
    operators.close_active_job()
    del bpy.types.Scene.mogic
    for item in reversed(_CLASSES):
        bpy.utils.unregister_class(item)
