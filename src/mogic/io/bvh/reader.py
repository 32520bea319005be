"""Reading BVH: each root becomes a rig with the file's own joints."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from mogic.animation.binding import bind_humanoid, compute_humanoid_joints, normalize_character
from mogic.animation.geometry import (
    UP,
    NamedPoints,
    compute_lateral_vector,
    compute_midpoint,
    compute_torso_frame,
    normalize,
)
from mogic.animation.humanoid import ANKLES, JOINT_NAMES, SHOULDERS
from mogic.animation.joint_mapping import find_joints
from mogic.animation.normalization import estimate_metres_per_unit, find_nearest_up_axis
from mogic.animation.quaternions import compute_shortest_arc
from mogic.animation.rig import RigAnimation
from mogic.animation.skeleton import Skeleton
from mogic.errors import MogicError, MogicWarning
from mogic.io.bvh.parser import BvhFile, parse_bvh, parse_hierarchy
from mogic.io.bvh.source import END_SITE_OFFSETS, BvhSource
from mogic.io.export import BONE_NAMES, ROOT_BONE, UNITS
from mogic.io.read_options import ReadOptions, Track
from mogic.io.up_axis import estimate_up_axis
from mogic.registry import JointMap

_SAMPLE_FRAME_COUNT = 2000
_T_POSE_WEIGHT = 0.2


def read(path: Path, options: ReadOptions) -> list[Track]:
    """Read one track for each root."""
    bvh = parse_bvh(path)
    if bvh.has_scale:
        warnings.warn(f"{path}: scale channels are ignored, and are written back as 1", MogicWarning, stacklevel=1)
    tracks = []
    for person in _split_roots(bvh):
        mapping, metres_per_unit = (None, None) if options.joint_map else _identify_standard_skeleton(person)
        rig, up_hint, is_up_certain = _build_rig(person, mapping, options.joint_map or {}, "--joint-map")
        if metres_per_unit is None:
            up_axis = find_nearest_up_axis(up_hint)
            if not is_up_certain and options.up is None:
                up_axis = _resolve_up_axis(rig, up_axis, path)
            track = Track(rig, bvh.fps, up_axis=up_axis, estimate_floor=True)
        else:
            track = Track(rig, bvh.fps, up_axis="y", metres_per_unit=metres_per_unit)
        tracks.append(replace(track, has_closing_frame=bvh.has_loop_marker))
    return tracks


def read_character_skeleton(path: Path, joint_map: JointMap) -> Skeleton:
    """Read the skeleton of a BVH file, with or without frames, as a target for retargeting."""
    bvh, *others = _split_roots(parse_bvh(path, require_frames=False))
    if others:
        raise MogicError(f"the file holds {len(others) + 1} skeletons; a character must have one")
    skeleton = normalize_character(_build_rig(bvh, None, joint_map, "--character-map")[0].skeleton)
    # The OFFSET of the hips is only approximately their standing height, and may leave the toes below the floor.
    return replace(skeleton, toe_height=0.0) if bind_humanoid(skeleton).toe_height < 0 else skeleton


def _split_roots(bvh: BvhFile) -> Iterator[BvhFile]:
    roots = [index for index, joint in enumerate(bvh.joints) if joint.parent < 0]
    if len(roots) == 1:
        yield bvh
        return
    text_indices = [*(joint.text_index for joint in bvh.joints), len(bvh.hierarchy)]
    for start, end in pairwise([*roots, len(bvh.joints)]):
        hierarchy = "HIERARCHY\n" + bvh.hierarchy[text_indices[start] : text_indices[end]].strip()
        yield replace(
            bvh,
            hierarchy=hierarchy,
            joints=parse_hierarchy(hierarchy),
            rotations=bvh.rotations[:, start:end],
            positions={joint - start: values for joint, values in bvh.positions.items() if start <= joint < end},
        )


def _identify_standard_skeleton(bvh: BvhFile) -> tuple[dict[str, int] | None, float | None]:
    """Return the mapping of all 22 joints if the file has just those, and the unit if this package wrote the file."""
    indices = {joint.name: index for index, joint in enumerate(bvh.joints)}
    end_sites = {bvh.joints[joint.parent].name: tuple(joint.offset) for joint in bvh.joints if not joint.name}
    for names in BONE_NAMES.values():
        if set(indices) - {"", ROOT_BONE} == set(names):
            mapping = {standard: indices[name] for standard, name in zip(JOINT_NAMES, names, strict=True)}
            for unit in UNITS.values():
                if end_sites == {names[j]: tuple(np.divide(end, unit).round(6)) for j, end in END_SITE_OFFSETS.items()}:
                    return mapping, unit
            if names == JOINT_NAMES:
                return mapping, None
    return None, None


def _build_rig(
    bvh: BvhFile, mapping: dict[str, int] | None, joint_map: JointMap, option_name: str
) -> tuple[RigAnimation, np.ndarray, bool]:
    """Return the rig in the file's space, the likely up direction (3,), and whether the frames confirm it."""
    names = [joint.name for joint in bvh.joints]
    parents = [joint.parent for joint in bvh.joints]
    offsets = np.array([joint.offset for joint in bvh.joints])
    skeleton = Skeleton.from_offsets(names, parents, offsets)
    mapping = mapping or find_joints(skeleton, 0, joint_map, option_name)
    hips = skeleton.find_common_ancestor(mapping["left_hip"], mapping["right_hip"])
    root_chain = skeleton.get_chain(hips)

    rig = RigAnimation(skeleton, bvh.rotations, bvh.positions)
    sample_frames = _select_sample_frames(rig)
    additive = _find_additive_bones(rig[sample_frames], root_chain)
    rig = _add_offsets(rig, bvh, additive)
    sample = rig[sample_frames]
    for joint, values in sample.translations.items():
        if joint not in root_chain and len(values):  # Channels replace the OFFSET, which some exporters leave wrong.
            offsets[joint] = np.median(values, axis=0)
    skeleton = Skeleton.from_offsets(names, parents, offsets, humanoid_joints=mapping)
    up = compute_torso_frame({name: skeleton.rest_positions[joint] for name, joint in mapping.items()})[:, 1]
    reference = _find_reference_pose(replace(sample, skeleton=skeleton))
    is_up_certain = False
    if reference is not None:
        skeleton = reference
        up = np.eye(3)[2 if bind_humanoid(skeleton).axes[1, 2] > 0.9 else 1]
    elif 0 in rig.translations and len(sample) and _is_root_additive(replace(sample, skeleton=skeleton), up):
        additive.append(0)
        rig = _add_offsets(rig, bvh, [0])
        is_up_certain = True
    if len(sample) and not is_up_certain:
        confirmed_up = _confirm_up_direction(replace(sample, skeleton=skeleton), up if reference is None else UP)
        is_up_certain = confirmed_up is not None
        up = up if confirmed_up is None else confirmed_up

    movable = [
        joint for joint in skeleton.get_chain(bind_humanoid(skeleton).pelvis) if bvh.joints[joint].position_columns
    ]
    skeleton = replace(
        skeleton, translated_joint=max(movable, default=None), source=BvhSource(bvh.hierarchy, tuple(additive))
    )
    translations = {
        joint: values
        for joint, values in rig.translations.items()
        if joint in movable or not np.allclose(values, skeleton.offsets[joint], rtol=0, atol=1e-9)
    }
    return RigAnimation(skeleton, bvh.rotations, translations), up, is_up_certain


def _find_additive_bones(sample: RigAnimation, root_chain: list[int]) -> list[int]:
    """Position channels replace the OFFSET, but some exporters write zeros for every bone, which add to it."""
    offsets = sample.skeleton.offsets
    is_near_zero = [
        np.abs(values).mean() < 0.2 * np.abs(offsets[joint]).mean()
        for joint, values in sample.translations.items()
        if joint not in root_chain and offsets[joint].any() and len(values)
    ]
    return [joint for joint in sample.translations if joint] if 2 * sum(is_near_zero) > len(is_near_zero) else []


def _is_root_additive(sample: RigAnimation, up: np.ndarray) -> bool:
    """Whether the body is far below the floor unless the root's OFFSET is added to its channels."""
    up = np.round(up)
    lowest = np.median((compute_humanoid_joints(sample) @ up).min(axis=1))
    is_below_floor = lowest < -0.3 * bind_humanoid(sample.skeleton).leg_length
    return bool(is_below_floor and abs(lowest + sample.skeleton.offsets[0] @ up) < 0.5 * abs(lowest))


def _confirm_up_direction(sample: RigAnimation, expected: np.ndarray) -> np.ndarray | None:
    """Return `expected` if the body mostly stands along it, Z if it stands on a floor at Z = 0 only, or else None."""
    joints = compute_humanoid_joints(sample)
    directions = normalize(joints[:, SHOULDERS].mean(axis=1) - joints[:, ANKLES].mean(axis=1))
    if np.median(directions @ expected) > 0.8:
        return expected
    # Some exporters convert to Z up by rotating the root, and leave the zero pose Y up.
    _, lowest_y, lowest_z = np.median(joints.min(axis=1), axis=0) / bind_humanoid(sample.skeleton).leg_length
    if np.median(directions[:, 2]) > 0.8 and abs(lowest_z) < 0.1 and not -0.08 < lowest_y < 0.2:
        return np.array([0.0, 0.0, 1.0])
    return None


def _resolve_up_axis(rig: RigAnimation, rest_axis: str, path: Path) -> str:
    """Return the up axis that the frames show, or `rest_axis`, which is the rest pose's, if they are ambiguous."""
    joints = compute_humanoid_joints(rig[_select_sample_frames(rig)])
    joints = joints * estimate_metres_per_unit(joints)
    try:
        return estimate_up_axis(joints, rest_axis)
    except MogicError:
        message = f"{path}: the frames do not show the up axis, so the skeleton's is used: {rest_axis} (see --up)"
        warnings.warn(message, MogicWarning, stacklevel=1)
        return rest_axis


def _select_sample_frames(rig: RigAnimation) -> np.ndarray:
    finite = np.flatnonzero(rig.find_finite_frames())
    return finite[:: len(finite) // _SAMPLE_FRAME_COUNT + 1]


def _add_offsets(rig: RigAnimation, bvh: BvhFile, joints: list[int]) -> RigAnimation:
    moved = {joint: rig.translations[joint] + bvh.joints[joint].channel_offset for joint in joints}
    return replace(rig, translations={**rig.translations, **moved})


def _find_reference_pose(sample: RigAnimation) -> Skeleton | None:
    """Where the zero pose is not upright, return the skeleton at rest in its straightest frame."""
    skeleton = sample.skeleton
    positions, _ = sample.compute_global_transforms(list(skeleton.humanoid_joints.values()))
    points = {
        name: np.vstack([skeleton.rest_positions[joint], positions[:, column]])
        for column, (name, joint) in enumerate(skeleton.humanoid_joints.items())
    }
    if (frame := _find_upright_frame(points)) == 0:
        return None
    positions, rotations = sample[frame - 1 : frame].compute_global_transforms()
    # The frame may face anywhere. It is turned about the up axis so that its left lies along the first other axis.
    left, up, _ = compute_torso_frame({name: values[frame] for name, values in points.items()}).T
    up_index = np.abs(up).argmax()
    left[up_index] = 0
    yaw = compute_shortest_arc(left, np.eye(3)[int(up_index == 0)])
    if yaw[up_index, up_index] < 0:
        yaw = np.eye(3)
    return replace(skeleton, rest_positions=positions[0] @ yaw.T, rest_rotations=yaw @ rotations[0])


def _find_upright_frame(points: NamedPoints) -> int:
    """`points` holds the zero pose and then frames. Return 0 if the zero pose is upright, or the straightest frame."""

    def compute_cosine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.sum(normalize(first) * normalize(second), axis=1)

    shoulders, hips, ankles = (compute_midpoint(points, part) for part in ("shoulder", "hip", "ankle"))
    trunk = shoulders - hips
    left = compute_lateral_vector(points, "shoulder")
    scores = compute_cosine(trunk, hips - ankles) + compute_cosine(compute_lateral_vector(points, "hip"), left)
    if scores[0] > 1.9 or len(scores) == 1:
        return 0
    abductions = []
    elevations = []
    for side, sign in (("left", 1), ("right", -1)):
        for upper, lower in pairwise(("hip", "knee", "ankle")):
            scores += compute_cosine(trunk, points[f"{side}_{upper}"] - points[f"{side}_{lower}"])
        arm = points[f"{side}_wrist"] - points[f"{side}_shoulder"]
        abductions.append(compute_cosine(sign * left, arm))
        elevations.append(compute_cosine(trunk, arm))
    # Prefer a T-pose, or else symmetric arms, since the collars keep the rotations of this frame.
    scores += _T_POSE_WEIGHT * (np.min(abductions, axis=0) - np.ptp(elevations, axis=0))
    return 1 + int(scores[1:].argmax())
