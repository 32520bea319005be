"""BVH channels to local transforms and back."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from mogic.animation.quaternions import IDENTITY_QUATERNION, multiply_quaternions
from mogic.errors import MogicError

_MAX_LOCKED_AXIS_DEGREES = 1


@dataclass
class Joint:
    """A joint of a hierarchy. An End Site has an empty name.

    Attributes:
        text_index: where the joint's block starts in the hierarchy's text.
        channels: lower-case names, such as "xrotation", to columns.
    """

    name: str
    parent: int
    text_index: int
    offset: np.ndarray = field(default_factory=lambda: np.zeros(3))
    channels: dict[str, int] = field(default_factory=dict)

    @property
    def position_columns(self) -> dict[int, int]:
        """Axis indices to columns."""
        return {"xyz".index(name[0]): column for name, column in self.channels.items() if "position" in name}

    @property
    def rotation_columns(self) -> dict[int, int]:
        """Axis indices to columns, in the order of the rotations."""
        return {"xyz".index(name[0]): column for name, column in self.channels.items() if "rotation" in name}

    @property
    def channel_offset(self) -> np.ndarray:
        """The offset (3,) along the axes that have position channels, and zero along the others."""
        return self.offset * np.isin(np.arange(3), list(self.position_columns))

    @property
    def scale_columns(self) -> list[int]:
        return [column for name, column in self.channels.items() if "scale" in name]


def decode_rotations(joints: Sequence[Joint], values: np.ndarray) -> np.ndarray:
    """Convert rows of channels (T, C) to local quaternions (T, J, 4)."""
    channels = [list(joint.rotation_columns.items()) for joint in joints]
    rotations = IDENTITY_QUATERNION
    for step in range(3):
        axes = np.zeros((len(joints), 3))
        columns = np.zeros(len(joints), int)
        for index, pairs in enumerate(channels):
            if step < len(pairs):
                axis, columns[index] = pairs[step]
                axes[index, axis] = 1
        half_angles = np.where(axes.any(axis=1), np.radians(values[:, columns]) / 2, 0)[..., None]
        factor = np.concatenate([axes * np.sin(half_angles), np.cos(half_angles)], axis=-1)
        rotations = multiply_quaternions(rotations, factor) if step else factor
    return rotations


def encode_channels(joints: Sequence[Joint], rotations: np.ndarray, positions: Mapping[int, np.ndarray]) -> np.ndarray:
    """Convert local quaternions (T, J, 4), and the values (T, 3) of position channels, to rows of channels (T, C).

    Raises:
        MogicError: a joint with child joints rotates about an axis for which it has no channel.
    """
    values = np.ones((len(rotations), sum(len(joint.channels) for joint in joints)))
    parents = {joint.parent for joint in joints if joint.name}
    for index, joint in enumerate(joints):
        if columns := joint.position_columns:
            values[:, list(columns.values())] = positions[index][:, list(columns)]
        columns = joint.rotation_columns
        if not columns and index not in parents:
            continue
        order = "".join("XYZ"[axis] for axis in dict.fromkeys([*columns, 0, 1, 2]))
        angles = _compute_euler_degrees(rotations[:, index], order, len(columns))
        if index in parents and (np.abs(_wrap_degrees(angles[:, len(columns) :])) > _MAX_LOCKED_AXIS_DEGREES).any():
            raise MogicError(f"joint {joint.name} has {len(columns)} rotation channels, and this motion needs three")
        values[:, list(columns.values())] = angles[:, : len(columns)]
    return values


def _compute_euler_degrees(quaternions: np.ndarray, order: Any, channel_count: int) -> np.ndarray:
    """Return angles (T, 3) whose curves are continuous, since 3D tools interpolate the curves."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # In gimbal lock the angles are still right.
        angles = Rotation.from_quat(quaternions.astype(np.float64)).as_euler(order, degrees=True)
    alternative = _wrap_degrees(angles * [1, -1, 1] + 180)  # The other three angles of the same rotation.
    if channel_count < 3:
        errors = [np.abs(option[:, channel_count:]).sum(-1) for option in (angles, alternative)]
        use_alternative = errors[1] < errors[0]
    else:
        steps = [np.abs(_wrap_degrees(option[1:] - angles[:-1])).sum(-1) for option in (angles, alternative)]
        use_alternative = np.pad(np.cumsum(steps[1] < steps[0]) % 2, (1, 0))
    return np.unwrap(np.where(use_alternative[:, None], alternative, angles), period=360, axis=0)


def _wrap_degrees(angles: np.ndarray) -> np.ndarray:
    return (angles + 180) % 360 - 180
