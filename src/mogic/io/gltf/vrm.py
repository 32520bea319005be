"""The humanoid tables of VRM 0.x (`VRM`), VRM 1.0 (`VRMC_vrm`) and VRM Animation (`VRMC_vrm_animation`)."""

from mogic.io.gltf.document import JsonObject

ANIMATION_EXTENSION = "VRMC_vrm_animation"
_LIMB_BONES = {
    "hip": "UpperLeg",
    "knee": "LowerLeg",
    "ankle": "Foot",
    "foot": "Toes",
    "collar": "Shoulder",
    "shoulder": "UpperArm",
    "elbow": "LowerArm",
    "wrist": "Hand",
}
BONE_NAMES = {
    "pelvis": "hips",
    "spine1": "spine",
    "spine2": "chest",
    "spine3": "upperChest",
    "neck": "neck",
    "head": "head",
} | {f"{side}_{part}": side + bone for side in ("left", "right") for part, bone in _LIMB_BONES.items()}
"""Our joint names to VRM's humanoid bone names."""


def read_humanoid_table(content: JsonObject) -> dict[str, int]:
    """Return our joint names to node indices, which is empty if `content` is not VRM."""
    extensions = content.get("extensions", {})
    if extension := extensions.get("VRMC_vrm") or extensions.get(ANIMATION_EXTENSION):
        nodes = {name: bone["node"] for name, bone in extension.get("humanoid", {}).get("humanBones", {}).items()}
    elif extension := extensions.get("VRM"):
        nodes = {bone["bone"]: bone.get("node", -1) for bone in extension["humanoid"]["humanBones"]}
    else:
        return {}
    return {joint: nodes[name] for joint, name in BONE_NAMES.items() if nodes.get(name, -1) != -1}


def create_animation_extension(nodes: dict[str, int]) -> JsonObject:
    """Return the top-level glTF properties of a VRM Animation in which our joint names map to `nodes`."""
    bones = {BONE_NAMES[joint]: {"node": node} for joint, node in nodes.items()}
    extension = {"specVersion": "1.0", "humanoid": {"humanBones": bones}}
    return {"extensionsUsed": [ANIMATION_EXTENSION], "extensions": {ANIMATION_EXTENSION: extension}}
