"""The interface that glTF and FBX files implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from mogic.errors import MogicError
from mogic.io.scene.graph import NodeGraph, Pose, Transform

MAX_FILE_BYTES = 2 * 2**30
type Component = Literal["translation", "rotation", "scale"]
type Channel = tuple[int, Component]
"""A node index and the component of that node's transform."""
COMPONENTS: tuple[Component, ...] = ("translation", "rotation", "scale")


@dataclass(frozen=True)
class StoredAnimation:
    """An animation in a file.

    Attributes:
        channels: the animated channels.
        key_times: the sorted times (K,) of all keys, in seconds. The first and last bound the animation.
        sample: returns the animated nodes' transforms at times (T,).
        fps: the frame rate, if the file states one.
        metadata: what `AnimationKeys.metadata` stored.
    """

    channels: frozenset[Channel]
    key_times: np.ndarray
    sample: Callable[[np.ndarray], Pose]
    fps: float | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class AnimationKeys:
    """Keys to write: the `channels` of `pose`, at `times` (T,) in seconds, and JSON `metadata`."""

    name: str
    times: np.ndarray
    fps: float
    pose: Pose
    channels: list[Channel]
    metadata: Mapping[str, Any]


class Skin(NamedTuple):
    """Node indices to their matrices (4, 4) when a mesh was bound, and the nodes that have that mesh."""

    bind_matrices: dict[int, np.ndarray]
    mesh_nodes: list[int]


class Asset(ABC):
    """A parsed file. Edits leave everything that they do not name as it was."""

    graph: NodeGraph
    animation_names: list[str]

    @abstractmethod
    def copy(self) -> Self:
        """Return a copy that can be edited independently."""

    @abstractmethod
    def read_skins(self) -> list[Skin]:
        """Return the skins whose bind pose is the rest pose."""

    @abstractmethod
    def read_animation(self, index: int) -> StoredAnimation:
        """Decode the animation at `index` of `animation_names`."""

    @abstractmethod
    def insert_bone(self, name: str, child: int, bind_offset: np.ndarray) -> int:
        """Insert a bone with the identity transform between the node `child` and its parent, and return its index.

        `bind_offset` (4, 4) is the rest transform of `child` in the new bone's space.
        """

    @abstractmethod
    def add_animation(self, keys: AnimationKeys) -> None:
        """Add an animation before all others, since importers play the first."""

    @abstractmethod
    def update_animation(self, index: int, keys: AnimationKeys, *, retimed: bool) -> None:
        """Replace `keys.channels` in the animation at `index`. `retimed` says that its duration has changed."""

    @abstractmethod
    def save(self, path: Path) -> None:
        """Write the file to `path`."""


def get_component(transform: Transform, component: Component) -> np.ndarray:
    """Return the keys of one `component` of `transform`."""
    return transform[COMPONENTS.index(component)]


def read_file_bytes(path: Path) -> bytes:
    """Return the content of the regular file `path`, which must be within the size limit."""
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise MogicError(f"{path.name} has {size:,} bytes; the limit is 2 GiB")
    if not path.is_file():
        raise MogicError(f"{path.name} is not a regular file")
    return path.read_bytes()


@contextmanager
def report_malformed(subject: str, *kinds: type[Exception]) -> Iterator[None]:
    """Report the errors that missing or mistyped fields cause, and errors of `kinds`, as an invalid `subject`."""
    caught: tuple[type[Exception], ...]
    caught = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RecursionError, *kinds)
    try:
        with np.errstate(all="ignore"):
            yield
    except MogicError:
        raise
    except caught as error:
        detail = f"missing field {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise MogicError(f"invalid {subject}: {detail:.200}") from error


def interpolate_hermite(
    start: np.ndarray, start_tangent: np.ndarray, end: np.ndarray, end_tangent: np.ndarray, ratio: np.ndarray
) -> np.ndarray:
    """Evaluate a cubic Hermite segment at `ratio` in [0, 1]. The tangents are per segment, not per second."""
    blend = ratio**2 * (3 - 2 * ratio)
    tangents = ratio * (1 - ratio) * ((1 - ratio) * start_tangent - ratio * end_tangent)
    return np.asarray(start + blend * (end - start) + tangents)


def locate_keys(key_times: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, for each of `times`, the indices of the previous and next key and the ratio between the two."""
    # Key times are rounded to float32, and a frame that is on a key must not take the step before that key.
    tolerance = 1e-6 + 2e-7 * np.abs(times)
    previous = (np.searchsorted(key_times, times + tolerance, side="right") - 1).clip(0)
    following = (previous + 1).clip(max=len(key_times) - 1)
    interval = key_times[following] - key_times[previous]
    elapsed = times - key_times[previous]
    ratio = np.where((interval > 0) & (elapsed > tolerance), elapsed / interval.clip(1e-12), 0)
    return previous, following, ratio
