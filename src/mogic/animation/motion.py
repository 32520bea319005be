"""`Motion`: one person's skeletal animation."""

import warnings
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import NamedTuple, Protocol, Unpack

import numpy as np

from mogic.animation.binding import compute_humanoid_joints, transform_rig
from mogic.animation.contacts import detect_foot_contacts
from mogic.animation.geometry import (
    HORIZONTAL,
    UP,
    find_true_intervals,
    interpolate_frames,
    normalize,
    rotate_about_y,
    smooth_signal,
)
from mogic.animation.humanoid import (
    JOINT_COUNT,
    PELVIS,
    accumulate_bone_vectors,
    compute_bone_lengths,
    compute_bone_vectors,
)
from mogic.animation.mirror import mirror_joints, try_mirror_caption
from mogic.animation.normalization import standardize_joints
from mogic.animation.rig import RigAnimation
from mogic.animation.rig_mirror import mirror_rig
from mogic.animation.rotation_solver import solve_rotations
from mogic.animation.skeleton import Skeleton
from mogic.errors import MogicError, MogicWarning, wrap_errors
from mogic.files import StrPath
from mogic.registry import LazyReference, ReadArguments, WriteArguments

MIN_FPS = 1
MAX_FPS = 2000
MAX_FRAMES = 2_000_000
_SWAY_SECONDS = 0.3
_TRANSLATION_TOLERANCE = 1e-4


type Cycle = tuple[float, ...]


class _LoadFunction(Protocol):
    def __call__(self, path: StrPath, *, person: int | None, **options: Unpack[ReadArguments]) -> Motion: ...


class _SaveFunction(Protocol):
    def __call__(
        self, motion: Motion, path: StrPath, *, overwrite: bool, **options: Unpack[WriteArguments]
    ) -> None: ...


_LOAD = LazyReference[_LoadFunction]("mogic.io:load")
_SAVE = LazyReference[_SaveFunction]("mogic.io:save")


class _RigWithJoints(NamedTuple):
    """A rig, a motion's joint array, and that array's checksum when the two last agreed."""

    rig: RigAnimation
    joints: np.ndarray
    checksum: int


@dataclass(frozen=True, eq=False, repr=False)
class Motion:
    """One person's motion: a skeleton with local rotations, or bare joint positions.

    `Motion(joints, fps)` keeps the positions exactly, and solves a skeleton and rotations on first use. `joints` may be
    edited in place: a rig follows a translation of the whole body, and any other edit drops it with a `MogicWarning`.
    `dataclasses.replace` keeps the rig unless `joints` is replaced.

    Attributes:
        joints: float32 (T, 22, 3), in metres, Y up, in HumanML3D's joint order.
        fps: frames per second.
        text: the prompt or caption, if there is one. Files that can hold it keep it.
        cycle: for a loop, how far it travels along X and Z before its first frame comes again. A loop that
            rises or descends, as on stairs, has that height as a third item.
    """

    joints: np.ndarray
    fps: float = 20
    text: str | None = None
    cycle: Cycle | None = None
    _source: _RigWithJoints | None = field(default=None, kw_only=True)
    _solution: _RigWithJoints | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        with wrap_errors("joints must be an array of numbers", TypeError, ValueError), np.errstate(over="ignore"):
            joints = np.array(self.joints, dtype=np.float32, order="C")
        if (source := self._source) is not None:
            is_replaced = source.joints is not self.joints
            object.__setattr__(self, "_source", None if is_replaced else source._replace(joints=joints))
        if joints.shape[1:] != (JOINT_COUNT, 3):
            raise MogicError(f"joints must have the shape (frames, {JOINT_COUNT}, 3), not {joints.shape}")
        if not 1 <= len(joints) <= MAX_FRAMES:
            raise MogicError(f"a motion has 1 to {MAX_FRAMES:,} frames, not {len(joints):,}")
        if len(bad := np.flatnonzero(~np.isfinite(joints).all(axis=(1, 2)))):
            raise MogicError(
                f"joints are NaN or infinite in {len(bad)} of {len(joints)} frames, first in frame {bad[0]}"
            )
        object.__setattr__(self, "joints", joints)
        object.__setattr__(self, "fps", validate_fps(self.fps))
        if self.cycle is not None:
            with wrap_errors("cycle must be finite numbers (x, z) or (x, z, rise)", TypeError, ValueError):
                values = np.asarray_chkfinite(self.cycle, float).tolist()
                x, z, rise = values if len(values) == 3 else (*values, 0)
            object.__setattr__(self, "cycle", (x, z, rise) if rise else (x, z))

    @classmethod
    def from_rig(
        cls,
        rig: RigAnimation,
        fps: float,
        text: str | None = None,
        cycle: Cycle | None = None,
        *,
        joints: np.ndarray | None = None,
    ) -> Motion:
        """Wrap a rig in metres, Y up. `joints` is its `compute_humanoid_joints`, if that is already known."""
        if not all(np.isfinite(values).all() for values in (rig.local_rotations, *rig.translations.values())):
            frame = np.flatnonzero(~rig.find_finite_frames())[0]
            raise MogicError(f"rotations or translations are NaN or infinite, first in frame {frame}")
        joints = np.ascontiguousarray(compute_humanoid_joints(rig) if joints is None else joints, np.float32)
        return cls(joints, fps, text, cycle, _source=_RigWithJoints(rig, joints, zlib.crc32(joints.data)))

    @classmethod
    def from_local_rotations(
        cls,
        skeleton: Skeleton,
        local_rotations: np.ndarray,
        translations: Mapping[int, np.ndarray],
        fps: float,
        text: str | None = None,
        cycle: Cycle | None = None,
    ) -> Motion:
        """Build a motion from quaternions (T, J, 4) and, for the joints that move, local translations (T, 3)."""
        return cls.from_rig(RigAnimation(skeleton, local_rotations, translations), fps, text, cycle)

    @classmethod
    def from_global_rotations(
        cls,
        skeleton: Skeleton,
        root_positions: np.ndarray,
        global_rotations: np.ndarray,
        fps: float,
        text: str | None = None,
        cycle: Cycle | None = None,
    ) -> Motion:
        """Build a motion from the root joint's positions (T, 3) and every joint's global rotation (T, J, 3, 3)."""
        rig = RigAnimation.from_global_rotations(skeleton, root_positions, np.asarray(global_rotations))
        return cls.from_rig(rig, fps, text, cycle)

    @classmethod
    def concatenate(cls, parts: Sequence[Motion]) -> Motion:
        """Join motions of one skeleton and rate in time, without text. Rotations are kept if all parts have them."""
        joints = np.concatenate([part.joints for part in parts])
        if not all(part.has_rotations for part in parts):
            return cls(joints, parts[0].fps)
        return cls.from_rig(RigAnimation.concatenate([part.rig for part in parts]), parts[0].fps, joints=joints)

    @property
    def has_rotations(self) -> bool:
        """False if the motion was made from bare positions, so that its rotations are solved."""
        return self._synchronize_rig() is not None

    @property
    def rig(self) -> RigAnimation:
        """The skeleton with its local transforms."""
        if (rig := self._synchronize_rig()) is not None:
            return rig
        checksum = zlib.crc32(self.joints.data)
        if self._solution is not None and self._solution.checksum == checksum:
            return self._solution.rig
        joints = self.joints if self.cycle is None else self.repeat_cycles(2, -1)
        rig = solve_rotations(joints, self.fps)[-len(self) :]
        object.__setattr__(self, "_solution", _RigWithJoints(rig, self.joints, checksum))
        return rig

    def _synchronize_rig(self) -> RigAnimation | None:
        """Return the source rig, after applying any in-place edit of `joints` to it. None if there is no rig."""
        source = self._source
        if source is None:
            return None
        if (checksum := zlib.crc32(self.joints.data)) == source.checksum:
            return source.rig
        displacements = self.joints.astype(np.float64) - compute_humanoid_joints(source.rig)
        translation = displacements.mean(axis=1)
        if np.allclose(displacements, translation[:, None], rtol=0, atol=_TRANSLATION_TOLERANCE):
            rig = transform_rig(source.rig, np.zeros(len(self)), translation)
            object.__setattr__(self, "_source", _RigWithJoints(rig, self.joints, checksum))
            return rig
        object.__setattr__(self, "_source", None)
        message = "joints were edited in place, so the skeleton and rotations are now solved from the new positions"
        warnings.warn(message, MogicWarning, stacklevel=3)
        return None

    @property
    def skeleton(self) -> Skeleton:
        """The source file's skeleton, or the standard 22 joints at this body's proportions."""
        return self.rig.skeleton

    @property
    def local_rotations(self) -> np.ndarray:
        """float32 (T, J, 4) quaternions (x, y, z, w), each relative to the joint's parent. Read-only."""
        return _make_read_only_view(self.rig.local_rotations)

    @property
    def translations(self) -> Mapping[int, np.ndarray]:
        """Local translations (T, 3) in metres, by joint index, for the joints that have them. Read-only."""
        return MappingProxyType(
            {joint: _make_read_only_view(values) for joint, values in self.rig.translations.items()}
        )

    def compute_global_rotations(self) -> np.ndarray:
        """Compute every joint's global rotation matrix, (T, J, 3, 3)."""
        return self.rig.compute_global_transforms()[1]

    def select_frames(self, start: int, end: int) -> Motion:
        """Return frames `start` up to `end`, as no loop. Past either end a loop repeats, and another motion holds."""
        cycle_indices, frames = np.divmod(np.arange(start, end), len(self))
        if self.cycle is None:
            frames = np.arange(start, end).clip(0, len(self) - 1)
        if self.has_rotations:
            selected = Motion.from_rig(self.rig[frames], self.fps, self.text, joints=self.joints[frames])
        else:
            selected = Motion(self.joints[frames], self.fps, self.text)
        if self.cycle is None or not cycle_indices.any():
            return selected
        return selected.transform(0, cycle_indices[:, None] * self.cycle_displacement)

    def transform(self, yaw_radians: np.ndarray | float, translation: np.ndarray) -> Motion:
        """Rotate about the Y axis by `yaw_radians` (scalar or (T,)), then add `translation` ((3,) or (T, 3))."""
        angles = np.broadcast_to(yaw_radians, len(self))
        translation = np.broadcast_to(translation, (len(self), 3))
        joints = rotate_about_y(self.joints, angles[:, None]) + translation[:, None]
        cycle = self.cycle and create_cycle(rotate_about_y(self.cycle_displacement, angles[0]))
        if not self.has_rotations:
            return Motion(joints, self.fps, self.text, cycle)
        return Motion.from_rig(transform_rig(self.rig, angles, translation), self.fps, self.text, cycle, joints=joints)

    def __len__(self) -> int:
        return len(self.joints)

    def __repr__(self) -> str:
        return f"Motion({len(self)} frames, fps={self.fps:g}, text={self.text!r})"

    @property
    def seconds(self) -> float:
        """The duration."""
        return len(self) / self.fps

    @property
    def cycle_displacement(self) -> np.ndarray:
        """The translation (3,) from one cycle of a loop to the next, in metres. Zero for any other motion."""
        x, z, rise = (*(self.cycle or (0, 0)), 0)[:3]
        return np.array([x, rise, z], float)

    def resample(self, fps: float) -> Motion:
        """Resample to `fps` with a cubic spline, keeping the speed.

        A loop's length is rounded to whole frames, so that it still closes.
        """
        if (fps := validate_fps(fps)) == self.fps:
            return self
        count = (
            int((len(self) - 1) * fps / self.fps + 0.01) + 1
            if self.cycle is None
            else max(1, round(self.seconds * fps))
        )
        if count > MAX_FRAMES:
            raise MogicError(f"at {fps:g} fps the motion would have {count:,} frames; the limit is {MAX_FRAMES:,}")
        source = self
        frames = np.arange(count) * self.fps / fps
        if self.cycle is not None:
            source = self.select_frames(-len(self), 2 * len(self))
            frames = len(self) * (1 + np.arange(count) / count)
        if self.has_rotations:
            return Motion.from_rig(source.rig.interpolate(frames), fps, self.text, self.cycle)
        # A spline cuts the corners of a fast swing, which would shorten the bones.
        joints = interpolate_frames(source.joints, frames)
        lengths = interpolate_frames(compute_bone_lengths(source.joints), frames)
        bones = normalize(compute_bone_vectors(joints)) * lengths[..., None]
        return replace(self, joints=accumulate_bone_vectors(joints[:, PELVIS], bones), fps=fps)

    def mirror(self) -> Motion:
        """Reflect the motion in X. Sides are swapped in its text, which is dropped if that cannot be done reliably."""
        text = self.text and try_mirror_caption(self.text)
        cycle = self.cycle and (-self.cycle[0], *self.cycle[1:])
        if self.has_rotations:
            return Motion.from_rig(mirror_rig(self.rig), self.fps, text, cycle)
        return Motion(mirror_joints(self.joints), self.fps, text, cycle)

    def repeat_cycles(self, count: int, first: int = 0) -> np.ndarray:
        """Return a loop's joints over `count` cycles, starting at the cycle with index `first`."""
        return np.concatenate(
            [self.joints + number * self.cycle_displacement for number in range(first, first + count)]
        )

    def close_loop(self) -> Motion:
        """Convert a loop to a plain motion that ends with its next cycle's first frame. Others are unchanged."""
        return self if self.cycle is None else self.select_frames(0, len(self) + 1)

    def compute_root_path(self) -> np.ndarray:
        """Compute the pelvis's smoothed path (T, 3) on the floor. A rising loop's path rises evenly."""
        joints = self.joints if self.cycle is None else self.repeat_cycles(3, -1)
        path = smooth_signal(joints[:, PELVIS] * HORIZONTAL, _SWAY_SECONDS * self.fps)
        if self.cycle is None:
            return path
        return path[len(self) : 2 * len(self)] + np.outer(
            np.arange(len(self)) / len(self), self.cycle_displacement * UP
        )

    def remove_root_motion(self) -> Motion:
        """Return the motion in place. Its turns, sway and jumps are kept."""
        return replace(self.transform(0, -self.compute_root_path()), cycle=self.cycle and (0, 0))

    def foot_contacts(self) -> dict[str, list[tuple[float, float]]]:
        """Return, for "left" and "right", the start and end in seconds of each contact of that foot."""
        joints = standardize_joints(self.close_loop().joints)
        planted = detect_foot_contacts(joints, self.fps).T
        spans = ([(start / self.fps, end / self.fps) for start, end in find_true_intervals(foot)] for foot in planted)
        return dict(zip(("left", "right"), spans, strict=True))

    @staticmethod
    def load(path: StrPath, *, person: int | None = None, **options: Unpack[ReadArguments]) -> Motion:
        """Read a motion file. The options are `person`, and those of `mogic.io.ReadOptions`."""
        return _LOAD.resolve()(path, person=person, **options)

    def save(self, path: StrPath, *, overwrite: bool = False, **options: Unpack[WriteArguments]) -> None:
        """Write the motion atomically. The suffix selects the format; `options` are those of `WriteOptions`."""
        _SAVE.resolve()(self, path, overwrite=overwrite, **options)


def create_cycle(displacement: np.ndarray) -> Cycle:
    """Return the `Motion.cycle` of a translation (3,). A rise of under a millimetre is a rounding error."""
    x, rise, z = displacement.tolist()
    return (x, z, rise) if abs(rise) > 1e-3 else (x, z)


def validate_fps(fps: float) -> float:
    """Return `fps` as a float, or raise a `MogicError` if it is not a number from `MIN_FPS` to `MAX_FPS`."""
    with wrap_errors("fps must be one number", TypeError, ValueError):
        fps = float(fps)
    if not MIN_FPS <= fps <= MAX_FPS:
        raise MogicError(f"fps must be between {MIN_FPS} and {MAX_FPS}, not {fps:g}")
    return fps


def _make_read_only_view(values: np.ndarray) -> np.ndarray:
    view = values.view()
    view.flags.writeable = False
    return view
