"""The extension's preferences, and its settings for each scene."""

from typing import TYPE_CHECKING, Any

import bpy
from bpy.props import (
    BoolProperty,
    CollectionProperty,
    EnumProperty,
    FloatProperty,
    IntProperty,
    PointerProperty,
    StringProperty,
)

MAX_SEED = 2**31 - 1
MAX_SECONDS = 600
WAYPOINT = "waypoint"
_TARGET_ITEMS = [
    (WAYPOINT, "Body", "The pelvis is above the object"),
    *(
        (f"{side}_{joint}", f"{side} {label}".title(), f"The {side} {label} joint is at the object's origin")
        for joint, label in [
            ("wrist", "wrist"),
            ("elbow", "elbow"),
            ("ankle", "ankle"),
            ("foot", "toe"),
            ("knee", "knee"),
        ]
        for side in ("left", "right")
    ),
    ("pelvis", "Pelvis", "The pelvis is at the object's origin"),
    ("head", "Head", "The head joint is at the object's origin"),
]


def _is_curve(_settings: Any, item: bpy.types.Object) -> bool:
    return bool(item.type == "CURVE")


# Blender declares properties as annotations that are calls, which a type checker rejects.
class Preferences(bpy.types.AddonPreferences):
    bl_idname = __package__
    if not TYPE_CHECKING:
        executable: StringProperty(
            name="Command",
            description="The mogic program: a name on PATH, or a path",
            default="mogic",
            subtype="FILE_PATH",
        )
        model: StringProperty(
            name="Model", description="A model directory or Hugging Face id. Empty selects the bundled model"
        )

    def draw(self, _context: bpy.types.Context) -> None:
        self.layout.prop(self, "executable")
        self.layout.prop(self, "model")


class Target(bpy.types.PropertyGroup):
    if not TYPE_CHECKING:
        object: PointerProperty(
            name="Object", description="The object to reach, usually an empty", type=bpy.types.Object
        )
        joint: EnumProperty(name="Joint", items=_TARGET_ITEMS, default="right_wrist")
        frame: IntProperty(name="Frame", description="The scene frame in which the target is reached")
        hold_frames: IntProperty(name="Hold", description="The number of further frames spent at the target", min=0)


class Settings(bpy.types.PropertyGroup):
    if not TYPE_CHECKING:
        prompt: StringProperty(name="Prompt", description="What the character does, such as 'a person waves'")
        seconds: FloatProperty(
            name="Seconds",
            description="The duration. 0 derives it from the path, targets or prompt",
            min=0,
            max=MAX_SECONDS,
        )
        speed: FloatProperty(
            name="Speed", description="The travel speed in m/s. 0 leaves it unconstrained", min=0, max=10
        )
        loop: BoolProperty(name="Loop", description="Make the action cyclic")
        in_place: BoolProperty(name="In Place", description="Remove the root motion")
        use_random_seed: BoolProperty(name="Random Seed", description="Draw a new seed for each run", default=True)
        seed: IntProperty(name="Seed", description="The same seed gives the same motion", min=0, max=MAX_SEED)
        path: PointerProperty(name="Path", description="A curve to travel along", type=bpy.types.Object, poll=_is_curve)
        targets: CollectionProperty(type=Target)
        start_frame: IntProperty(name="Start", description="The first frame to regenerate", default=25)
        end_frame: IntProperty(name="End", description="The last frame to regenerate", default=48)
        joint_map: StringProperty(
            name="Joint Map", description="A JSON file that names bones which are not detected", subtype="FILE_PATH"
        )


def get_preferences(context: bpy.types.Context) -> Preferences:
    """Return the extension's preferences."""
    preferences: Preferences = context.preferences.addons[__package__].preferences
    return preferences


CLASSES = (Preferences, Target, Settings)
