"""FBX animation curves, and the conversion between a model's `Lcl` properties and a transform."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from mogic.errors import MogicError
from mogic.io.fbx.records import Record
from mogic.io.scene.asset import Component, interpolate_hermite, locate_keys
from mogic.io.scene.graph import Transform

TICKS_PER_SECOND = 46_186_158_000
PROPERTY_NAMES: dict[Component, str] = {
    "translation": "Lcl Translation",
    "rotation": "Lcl Rotation",
    "scale": "Lcl Scaling",
}
_EULER_ORDERS = ("xyz", "xzy", "yzx", "yxz", "zxy", "zyx", "xyz")
_CONSTANT_FLAG = 0x2
_LINEAR_FLAG = 0x4
_CUBIC_FLAG = 0x8
_CONSTANT_NEXT_FLAG = 0x100
_DEFAULT_TANGENT_WEIGHTS = float(np.array(0x0D05_0D05, "<i4").view("<f4"))
_INHERIT_WITHOUT_SCALE = 2


@dataclass(frozen=True)
class Curve:
    """Keys at `times` (K,) in seconds. `flags` (K,) and `slopes` (K, 2) describe the segment that follows each key."""

    times: np.ndarray
    values: np.ndarray
    flags: np.ndarray
    slopes: np.ndarray

    @staticmethod
    def read(record: Record) -> Curve:
        """Decode an `AnimationCurve` record."""
        ticks, values, flags, data, counts = (
            record.get_child(name).decode()[0]
            for name in ("KeyTime", "KeyValueFloat", "KeyAttrFlags", "KeyAttrDataFloat", "KeyAttrRefCount")
        )
        if len(values) != len(ticks) or (np.diff(ticks) < 0).any() or not np.isfinite(values).all():
            raise MogicError("an animation curve has unsorted times, missing values or values that are not finite")
        attributes = np.searchsorted(np.cumsum(counts), np.arange(len(ticks)), side="right")
        slopes = np.nan_to_num(data.reshape(-1, 4)[attributes, :2])
        return Curve(ticks / TICKS_PER_SECOND, values.astype(float), flags[attributes], slopes)

    def sample(self, times: np.ndarray) -> np.ndarray:
        """Return the values (T,) at `times`, clamped to the first and last key."""
        previous, following, ratio = locate_keys(self.times, times)
        start = self.values[previous]
        end = self.values[following]
        flags = self.flags[previous]
        tangents = self.slopes[previous].T * (self.times[following] - self.times[previous])
        stepped = np.where((flags & _CONSTANT_NEXT_FLAG > 0) & (ratio > 0), end, start)
        cubic = interpolate_hermite(start, tangents[0], end, tangents[1], ratio)
        linear = start + ratio * (end - start)
        return np.select([flags & _CONSTANT_FLAG > 0, flags & _CUBIC_FLAG > 0], [stepped, cubic], linear)


def encode_curve(ticks: np.ndarray, values: np.ndarray) -> list[Record]:
    """Return the child records of an `AnimationCurve` with linear keys."""
    return [
        Record.create("Default", "D", values[0]),
        Record.create("KeyVer", "I", 4008),
        Record.create("KeyTime", "l", ticks),
        Record.create("KeyValueFloat", "f", values),
        Record.create("KeyAttrFlags", "i", [_LINEAR_FLAG]),
        Record.create("KeyAttrDataFloat", "f", [0, 0, _DEFAULT_TANGENT_WEIGHTS, 0]),
        Record.create("KeyAttrRefCount", "i", [len(ticks)]),
    ]


class ModelTransform:
    """A model's matrix is T Roff Rp Rpre R Rpost⁻¹ Rp⁻¹ Soff Sp S Sp⁻¹, where only T, R and S are animated."""

    def __init__(self, properties: Mapping[str, list[Any]], parent_properties: Mapping[str, list[Any]]) -> None:
        self.defaults = {
            component: _read_vector(properties, name, float(component == "scale"))
            for component, name in PROPERTY_NAMES.items()
        }
        self._euler_order = "xyz"
        self._pre_rotation = self._post_rotation = np.eye(3)
        if properties.get("RotationActive", [0])[0]:
            self._euler_order = _EULER_ORDERS[properties.get("RotationOrder", [0])[0]]
            self._pre_rotation, self._post_rotation = (
                Rotation.from_euler("xyz", _read_vector(properties, name), degrees=True).as_matrix()[0]
                for name in ("PreRotation", "PostRotation")
            )
        self._rotation_offset, self._rotation_pivot, self._scaling_offset, self._scaling_pivot = (
            _read_vector(properties, name)
            for name in ("RotationOffset", "RotationPivot", "ScalingOffset", "ScalingPivot")
        )
        self._compensated_scale = np.ones((1, 3))
        if properties.get("InheritType", [0])[0] == _INHERIT_WITHOUT_SCALE:
            self._compensated_scale = _read_vector(parent_properties, PROPERTY_NAMES["scale"], 1)

    def decode(self, animated: Mapping[Component, np.ndarray]) -> Transform:
        """Return the transform for the property values (T, 3) in `animated`; the others have their defaults."""
        values = self.defaults | dict(animated)
        angles = values["rotation"][:, ["xyz".index(axis) for axis in self._euler_order]]
        euler_rotation = Rotation.from_euler(self._euler_order, angles, degrees=True).as_matrix()
        rotation = self._pre_rotation @ euler_rotation @ self._post_rotation.T
        translation = values["translation"] + self._compute_pivot_offset(rotation, values["scale"])
        return Transform(translation, rotation, values["scale"] / self._compensated_scale)

    def encode(self, transform: Transform, component: Component) -> np.ndarray:
        """Invert `decode` for one `component`."""
        scale = transform.scale * self._compensated_scale
        if component == "rotation":
            matrices = self._pre_rotation.T @ transform.rotation @ self._post_rotation
            return _compute_continuous_euler_degrees(matrices, self._euler_order)
        if component == "translation":
            return np.asarray(transform.translation - self._compute_pivot_offset(transform.rotation, scale))
        return np.asarray(scale)

    def _compute_pivot_offset(self, rotation: np.ndarray, scale: np.ndarray) -> np.ndarray:
        rotated = self._scaling_offset + self._scaling_pivot * (1 - scale) - self._rotation_pivot
        return np.asarray(self._rotation_offset + self._rotation_pivot + np.matvec(rotation, rotated))


def _read_vector(properties: Mapping[str, list[Any]], name: str, default: float = 0) -> np.ndarray:
    return np.array(properties.get(name, [default] * 3), float).reshape(1, 3)


def _compute_continuous_euler_degrees(matrices: np.ndarray, order: str) -> np.ndarray:
    """Return angles (T, 3) about X, Y and Z. Of a rotation's two solutions, each frame has the one nearer the last."""
    angles = Rotation.from_matrix(matrices).as_euler(order, degrees=True, suppress_warnings=True)
    alternatives = angles * (1, -1, 1) + 180
    distance, alternative_distance = (
        np.abs((candidates[1:] - angles[:-1] + 180) % 360 - 180).sum(1) for candidates in (angles, alternatives)
    )
    use_alternative = np.cumsum([False, *(alternative_distance < distance)]) % 2
    angles = np.unwrap(np.where(use_alternative[:, None], alternatives, angles), period=360, axis=0)
    return angles[:, [order.index(axis) for axis in "xyz"]]
