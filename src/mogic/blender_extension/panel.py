"""The MoGIC tab in the 3D viewport's sidebar."""

import bpy

from . import operators


class MainPanel(bpy.types.Panel):
    bl_idname = "MOGIC_PT_main"
    bl_label = "MoGIC"
    bl_space_type = "VIEW_3D"
    bl_region_type = "UI"
    bl_category = "MoGIC"

    def draw(self, context: bpy.types.Context) -> None:
        layout = self.layout
        settings = context.scene.mogic
        if operators.is_job_active():
            layout.label(text="Generating...", icon="TIME")
            layout.operator(operators.Cancel.bl_idname, icon="CANCEL")
            return
        if context.object is None or context.object.type != "ARMATURE":
            layout.label(text="Select an armature", icon="INFO")
        layout.prop(settings, "prompt", text="", placeholder="a person waves")
        row = layout.row()
        row.prop(settings, "use_random_seed", text="Random")
        column = row.column()
        column.enabled = not settings.use_random_seed
        column.prop(settings, "seed")
        layout.prop(settings, "speed")
        layout.prop(settings, "path")
        for index, target in enumerate(settings.targets):
            box = layout.box()
            row = box.row(align=True)
            row.prop(target, "joint", text="")
            row.prop(target, "object", text="")
            row.operator(operators.RemoveTarget.bl_idname, text="", icon="X").index = index
            row = box.row(align=True)
            row.prop(target, "frame")
            row.prop(target, "hold_frames")
        layout.operator(operators.AddTarget.bl_idname, icon="ADD")

        box = layout.box()
        box.prop(settings, "seconds")
        row = box.row()
        row.prop(settings, "loop")
        row.prop(settings, "in_place")
        box.operator(operators.Generate.bl_idname, icon="ACTION")

        box = layout.box()
        row = box.row(align=True)
        row.prop(settings, "start_frame")
        row.prop(settings, "end_frame")
        box.operator(operators.Regenerate.bl_idname, icon="FILE_REFRESH")
        layout.prop(settings, "joint_map")


CLASSES = (MainPanel,)
