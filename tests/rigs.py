"""BVH files as other exporters write them, of a motion whose joints are known."""

import numpy as np
from scipy.spatial.transform import Rotation

from mogic.animation.humanoid import CHILDREN, JOINT_NAMES, T_POSE_BONES

# Hip, knee, ankle, toe, collar, shoulder, elbow and wrist, and how a side is written.
STYLES = {
    "mixamo": ("UpLeg Leg Foot ToeBase Shoulder Arm ForeArm Hand", "mixamorig:{Side}{}"),
    "prefixed": ("UpLeg Leg Foot ToeBase Shoulder Arm ForeArm Hand", "Character1_{Side}{}"),
    "xsens": ("Hip Knee Ankle Toe Collar Shoulder Elbow Wrist", "{Side}{}"),
    "daz": ("ThighBend Shin Foot Toe Collar ShldrBend ForearmBend Hand", "{s}{}"),
    "unreal": ("thigh calf foot ball clavicle upperarm lowerarm hand", "{}_{s}"),
    "biped": ("Thigh Calf Foot Toe0 Clavicle UpperArm Forearm Hand", "Bip01 {S} {}"),
    "rigify": ("thigh shin foot toe shoulder upper_arm forearm hand", "DEF-{}.{S}"),
    "acclaim": ("femur tibia foot toes clavicle humerus radius wrist", "{s}{}"),
    "rokoko": ("Thigh Shin Foot Toe Shoulder Arm ForeArm Hand", "{Side}{}"),
    "unknown": ("a b c d e f g h", "{Side}_{}"),
}
PARTS = ("hip", "knee", "ankle", "foot", "collar", "shoulder", "elbow", "wrist")


def get_joint_name(joint, style):
    side, _, part = JOINT_NAMES[joint].partition("_")
    if not part:
        return {"pelvis": "Hips"}.get(side, side.capitalize())
    words, form = STYLES[style]
    return form.format(words.split()[PARTS.index(part)], Side=side.capitalize(), S=side[0].upper(), s=side[0])


def write_bvh(path, root, angles, style="mixamo", axes=None, scale=1, order="YXZ", positions=False, people=1, fps=20):
    """`axes` takes our coordinates to the file's. With `positions`, every joint has six channels."""
    axes = np.eye(3) if axes is None else np.array(axes, float)
    lines = ["HIERARCHY"]
    columns = []

    def add_joint(joint, shift):
        offset = scale * axes @ T_POSE_BONES[joint]
        channels = [f"{axis}position" for axis in "XYZ" if positions or joint == 0] + [f"{a}rotation" for a in order]
        lines.extend([f"{'JOINT' if joint else 'ROOT'} {get_joint_name(joint, style)}", "{"])
        lines.extend(["OFFSET {} {} {}".format(*offset), f"CHANNELS {len(channels)} {' '.join(channels)}"])
        if len(channels) == 6:
            columns.append(np.tile(offset, (len(root), 1)) if joint else scale * (root + shift) @ axes.T)
        rotations = axes @ Rotation.from_rotvec(angles[:, joint], degrees=True).as_matrix() @ axes.T
        columns.append(Rotation.from_matrix(rotations).as_euler(order, degrees=True))
        for child in CHILDREN[joint]:
            add_joint(child, shift)
        lines.extend(["}"] if CHILDREN[joint] else ["End Site", "{", "OFFSET 0 0 0", "}", "}"])

    for person in range(people):
        add_joint(0, np.array([2 * person, 0, 0]))
    lines += ["MOTION", f"Frames: {len(root)}", f"Frame Time: {1 / fps:.7f}"]
    np.savetxt(path, np.column_stack(columns), "%.6f", header="\n".join(lines), comments="")
    return path
