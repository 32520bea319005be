"""Typed references that are imported on first use, and the keyword arguments of the file functions behind them.

`Motion.load` and `Motion.save` dispatch through these references, so `animation` does not import `io`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Protocol, TypedDict, cast

from mogic.files import StrPath

JointMap = Mapping[str, str | int]


@dataclass(frozen=True)
class LazyReference[T]:
    """An object of type `T`, named as "module:attribute"."""

    target: str

    def resolve(self) -> T:
        """Import the module and return the attribute."""
        return cast("T", resolve_name(self.target))


class JointTargetLike(Protocol):
    """What retargeting reads of `mogic.constraints.JointTarget`, which `animation` cannot import."""

    @property
    def time(self) -> float: ...
    @property
    def last_time(self) -> float: ...
    @property
    def joint_index(self) -> int: ...
    @property
    def position(self) -> Sequence[float]: ...


class ReadArguments(TypedDict, total=False):
    """The fields of `mogic.io.ReadOptions`, as keyword arguments."""

    fps: float | None
    up: str | None
    layout: str | None
    joint_map: JointMap | None
    key: str | None
    body_model: StrPath | None
    animation: str | None


class WriteArguments(TypedDict, total=False):
    """The fields of `mogic.io.WriteOptions`, as keyword arguments."""

    fps: float | None
    names: str | None
    unit: str | None
    root: str
    root_rotation: bool
    hands: str | Mapping[str, str] | None
    targets: Sequence[JointTargetLike]
    character: StrPath | None
    character_map: JointMap | None
    smpl_model: StrPath | None
