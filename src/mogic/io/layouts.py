"""Conversion of joint arrays from other skeletons' joint orders to the standard 22 joints."""

import warnings
from collections.abc import Mapping

import numpy as np

from mogic.animation.geometry import complete_joints
from mogic.animation.humanoid import JOINT_COUNT, JOINT_NAMES, REQUIRED_JOINTS
from mogic.animation.normalization import is_right_handed
from mogic.errors import MogicError, MogicWarning
from mogic.io.read_options import ReadOptions

_LIMB_JOINTS = ("hip", "knee", "ankle", "shoulder", "elbow", "wrist", "foot")
_MEDIAPIPE_EARS = [7, 8]


def _build_layout(left: tuple[int, ...], right: tuple[int, ...], head: int | None = None) -> dict[str, int]:
    """`left` and `right` are the indices of `_LIMB_JOINTS`, of which the foot is optional."""
    layout = {
        f"{side}_{joint}": index
        for side, indices in (("left", left), ("right", right))
        for joint, index in zip(_LIMB_JOINTS, indices, strict=False)
    }
    return layout if head is None else layout | {"head": head}


LAYOUTS = {
    "smpl": {name: index for index, name in enumerate(JOINT_NAMES)},
    # KIT-ML's arrays are left-handed: the conversion from MMM swaps Y and Z. HumanML3D's code assumes right-handed
    # axes, and therefore calls joints 5-7 and 11-15 the right side. In MMM they are LS, LE, LW and LH to LF.
    "kit": _build_layout((11, 12, 13, 5, 6, 7, 15), (16, 17, 18, 8, 9, 10, 20), head=4),
    "h36m": _build_layout((4, 5, 6, 11, 12, 13), (1, 2, 3, 14, 15, 16), head=10),
    "coco": _build_layout((11, 13, 15, 5, 7, 9), (12, 14, 16, 6, 8, 10)),
    "openpose": _build_layout((12, 13, 14, 5, 6, 7, 19), (9, 10, 11, 2, 3, 4, 22)),
    "mpi-inf-3dhp": _build_layout((18, 19, 20, 9, 10, 11, 21), (23, 24, 25, 14, 15, 16, 26), head=7),
    "mediapipe": _build_layout((23, 25, 27, 11, 13, 15, 31), (24, 26, 28, 12, 14, 16, 32), head=_MEDIAPIPE_EARS[0]),
}
# SMPL, SMPL-H and SMPL-X start with the standard joints, with or without the landmarks that their libraries append.
_LAYOUTS_BY_JOINT_COUNT = {21: "kit", 28: "mpi-inf-3dhp", 33: "mediapipe"} | dict.fromkeys(
    (JOINT_COUNT, 24, 45, 52, 55, 73, 127, 144), "smpl"
)


def get_layout_name(joint_count: int, options: ReadOptions) -> str | None:
    """Return the layout that `options` names or that `joint_count` implies. A joint map has no name."""
    return None if options.joint_map else options.layout or _LAYOUTS_BY_JOINT_COUNT.get(joint_count)


def to_standard_joints(
    positions: np.ndarray, options: ReadOptions, up_axis: str | None = None, *, check_handedness: bool = True
) -> np.ndarray:
    """Convert `positions` (T, J, 3) to the standard joints (T, 22, 3).

    Args:
        positions: joints in the order of a named, mapped or recognizable layout.
        options: its `layout` or `joint_map` gives the order.
        up_axis: the known up axis, which a reflection leaves unchanged.
        check_handedness: whether to reflect left-handed axes, detected by the direction of the toes and knees.

    Raises:
        MogicError: the layout is unknown, or does not fit `positions`.
    """
    joint_count = positions.shape[1]
    layout_name = get_layout_name(joint_count, options)
    mapping: Mapping[str, str | int] = options.joint_map or LAYOUTS.get(layout_name or "") or {}
    if not mapping:
        cause = (
            f"there is no layout {layout_name!r}"
            if layout_name
            else f"the array has {joint_count} joints in an unknown order"
        )
        raise MogicError(f"{cause}; name one of {', '.join(LAYOUTS)} with --layout, or give --joint-map")
    if missing_joints := [joint for joint in REQUIRED_JOINTS if joint not in mapping]:
        raise MogicError(f"the joint map lacks {', '.join(missing_joints)}")
    if invalid := [index for index in mapping.values() if not (isinstance(index, int) and 0 <= index < joint_count)]:
        raise MogicError(
            f"the array has {joint_count} joints and no joint {invalid[0]!r}; check the layout or joint map"
        )
    points = {joint: positions[:, int(index)] for joint, index in mapping.items()}
    if layout_name == "mediapipe":
        points["head"] = positions[:, _MEDIAPIPE_EARS].mean(axis=1)
    if check_handedness and not is_right_handed(points):
        axis = "z" if up_axis in ("x", "-x") else "x"
        reflection = [-1 if name == axis else 1 for name in "xyz"]
        points = {joint: position * reflection for joint, position in points.items()}
        if layout_name != "kit":
            message = f"the toes and knees imply left-handed axes, so the {axis} coordinates were negated"
            warnings.warn(message, MogicWarning, stacklevel=2)
    if len(points) == JOINT_COUNT:
        return np.stack([points[joint] for joint in JOINT_NAMES], axis=1)
    return complete_joints(points)
