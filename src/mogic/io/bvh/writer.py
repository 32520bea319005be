"""Writing BVH: on the source file's hierarchy, on a character's, or on one generated from the motion's skeleton."""

import re
from pathlib import Path

import numpy as np

from mogic.animation.binding import bind_humanoid, get_translated_joint
from mogic.animation.geometry import HORIZONTAL, UP, normalize
from mogic.animation.quaternions import (
    IDENTITY_QUATERNION,
    invert_quaternions,
    matrices_to_quaternions,
    multiply_quaternions,
    rotation_vectors_to_matrices,
    rotation_vectors_to_quaternions,
)
from mogic.animation.rig import RigAnimation
from mogic.animation.skeleton import FileSpace, Skeleton
from mogic.errors import MogicError
from mogic.io.bvh.channels import encode_channels
from mogic.io.bvh.parser import LOOP_FRAME_TIME_DECIMALS, parse_hierarchy, scale_offsets
from mogic.io.bvh.source import END_SITE_OFFSETS, BvhSource
from mogic.io.characters import open_character
from mogic.io.export import ROOT_BONE, UNITS, Export, WriteOptions

_ROTATION_CHANNELS = "CHANNELS 3 Zrotation Xrotation Yrotation"
_ALL_CHANNELS = "CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation"
_LEAF_LENGTH = 0.02


def write(export: Export, path: Path) -> None:
    """Write `export.keys`."""
    export = _retarget_to_character(export) if export.options.character else export
    rig = export.keys.rig if isinstance(export.keys.skeleton.source, BvhSource) else _convert_to_bvh_rig(export)
    root_path = export.root_path
    source = rig.skeleton.source
    assert isinstance(source, BvhSource)
    space = rig.skeleton.file_space
    joints = parse_hierarchy(source.hierarchy)
    translated_joint = get_translated_joint(rig.skeleton)
    if (
        not joints[translated_joint].position_columns
        and np.ptp(rig.get_translation(translated_joint), axis=0).max() > 1e-4
    ):
        raise MogicError("the skeleton has no position channels at or above its hips")
    if root_path is not None and translated_joint > 0 and joints[0].position_columns:
        rig = _apply_root_motion(rig, translated_joint, root_path, export.root_yaw)
        root_path = None

    hierarchy = source.hierarchy
    factor = 1.0
    if export.options.unit is not None:
        factor = space.metres_per_unit / UNITS[export.options.unit]
        hierarchy = hierarchy if factor == 1 else scale_offsets(hierarchy, factor)
    rig = rig.to_file_space()
    positions = {
        index: factor * (rig.get_translation(index) - (index in source.additive_joints) * joint.channel_offset)
        for index, joint in enumerate(joints)
        if joint.position_columns
    }
    if root_path is not None and 0 in source.additive_joints:  # Under a new root, channels replace the OFFSET.
        positions[0] = factor * rig.get_translation(0)
    values = encode_channels(joints, rig.local_rotations, positions)
    if root_path is not None:
        hierarchy = _insert_root(hierarchy)
        root_positions = factor / space.metres_per_unit * root_path @ space.axes
        root_axis = np.linalg.det(space.axes) * UP @ space.axes  # A rotation axis is a pseudovector.
        root_rotations = rotation_vectors_to_quaternions(export.root_yaw[:, None, None] * root_axis)
        root_values = encode_channels(parse_hierarchy(hierarchy)[:1], root_rotations, {0: root_positions})
        values = np.column_stack([root_values, values])

    decimals = 9 if export.motion.cycle is None else LOOP_FRAME_TIME_DECIMALS
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="\n") as file:
        file.write(f"{hierarchy}\nMOTION\nFrames: {len(values)}\nFrame Time: {1 / export.keys.fps:.{decimals}f}\n")
        np.savetxt(file, values, "%.6f")


def _retarget_to_character(export: Export) -> Export:
    """Return an export of the motion on the character. A motion that has the character's hierarchy keeps its rig."""
    options = export.options
    skeleton = open_character(options)
    source = export.motion.skeleton.source
    if (
        isinstance(source, BvhSource)
        and isinstance(skeleton.source, BvhSource)
        and source.hierarchy == skeleton.source.hierarchy
    ):
        skeleton = export.motion.skeleton
    root = "bone" if options.root == "bone" else "hips"
    return Export(export.retarget(skeleton), WriteOptions(root=root, root_rotation=options.root_rotation))


def _apply_root_motion(rig: RigAnimation, hips: int, path: np.ndarray, yaw: np.ndarray) -> RigAnimation:
    """Move joint 0 along `path` (T, 3). With any `yaw` (T,), that replaces its own heading, which `hips` takes over."""
    if not yaw.any():
        return rig.translate_joint(0, path)
    rotation = rotation_vectors_to_matrices(yaw[:, None] * UP)
    positions, rotations = rig.compute_global_transforms([0, hips])
    rig = rig.set_global_rotations({0: rotation @ rig.skeleton.rest_rotations[0], hips: rotation @ rotations[:, 1]})
    rig = rig.translate_joint(0, path - positions[:, 0] * HORIZONTAL)
    error = np.matvec(rotation, positions[:, 1]) + path - rig.compute_global_transforms([hips])[0][:, 0]
    return rig.translate_joint(hips, error)


def _convert_to_bvh_rig(export: Export) -> RigAnimation:
    """Re-express a rig so that its rest pose is the zero pose, with joints in depth-first order and End Sites."""
    rig = export.keys.rig
    skeleton = rig.skeleton
    names = export.canonical_names if skeleton.is_canonical else skeleton.names
    metres_per_unit = UNITS[export.options.unit or "m"]
    root = skeleton.get_chain(bind_humanoid(skeleton).pelvis)[0]
    members = set(skeleton.get_descendants(root))
    rest = matrices_to_quaternions(skeleton.rest_rotations)
    parent_rotations = skeleton.get_parent_rotations(skeleton.rest_rotations)
    parent_rest = matrices_to_quaternions(parent_rotations)
    lines = ["HIERARCHY"]
    rotations: list[np.ndarray] = []
    translations: dict[int, np.ndarray] = {}
    indices: dict[int, int] = {}
    open_joints = [-1]

    def open_block(title: str, offset: np.ndarray, *body: str) -> None:
        indent = "\t" * (len(open_joints) - 1)
        inner = ("OFFSET {:.6f} {:.6f} {:.6f}".format(*offset / metres_per_unit), *body)
        lines.extend([indent + title, indent + "{", *(f"{indent}\t{line}" for line in inner)])

    def close_blocks(parent: int) -> None:
        while open_joints[-1] != parent:
            open_joints.pop()
            lines.append("\t" * (len(open_joints) - 1) + "}")

    for joint in (joint for joint in skeleton.traversal_order if joint in members):
        close_blocks(skeleton.parents[joint])
        # The root's offset is zero because some importers add it to the position channels and others do not.
        offset = np.zeros(3) if joint == root else parent_rotations[joint] @ skeleton.offsets[joint]
        is_translated = joint == root or joint in rig.translations
        title = f"{'ROOT' if joint == root else 'JOINT'} {re.sub(r'[\s{}]', '_', names[joint]) or f'joint{joint}'}"
        open_block(title, offset, _ALL_CHANNELS if is_translated else _ROTATION_CHANNELS)
        open_joints.append(joint)
        indices[joint] = len(rotations)
        if is_translated:
            translations[indices[joint]] = rig.get_translation(joint) @ parent_rotations[joint].T
        relative = multiply_quaternions(rig.local_rotations[:, joint], invert_quaternions(rest[joint]))
        rotations.append(multiply_quaternions(parent_rest[joint], relative))
        if joint not in skeleton.parents:
            end = np.array(END_SITE_OFFSETS[joint]) if skeleton.is_canonical else _LEAF_LENGTH * normalize(offset)
            open_block("End Site", end)
            open_joints.append(len(skeleton))
            rotations.append(np.tile(IDENTITY_QUATERNION, (len(rig), 1)))
    close_blocks(-1)

    hierarchy = "\n".join(lines)
    joints = parse_hierarchy(hierarchy)
    converted = Skeleton.from_offsets(
        [joint.name for joint in joints],
        [joint.parent for joint in joints],
        metres_per_unit * np.array([joint.offset for joint in joints]),
        translated_joint=max(
            indices[j] for j in skeleton.get_chain(get_translated_joint(skeleton)) if indices[j] in translations
        ),
        file_space=FileSpace(metres_per_unit),
        source=BvhSource(hierarchy),
    )
    return RigAnimation(converted, np.stack(rotations, axis=1), translations)


def _insert_root(hierarchy: str) -> str:
    """Make the hierarchy's root the child of a new root joint."""
    body = re.sub("^[A-Za-z]+", "JOINT", hierarchy[parse_hierarchy(hierarchy)[0].text_index :])
    lines = ["OFFSET 0.000000 0.000000 0.000000", _ALL_CHANNELS, *body.split("\n")]
    return "\n".join(["HIERARCHY", f"ROOT {ROOT_BONE}", "{", *(f"\t{line}" for line in lines), "}"])
