"""`RigAnimation`: a skeleton with every joint's local transform over time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mogic.animation.geometry import UP, interpolate_frames, normalize
from mogic.animation.quaternions import (
    matrices_to_quaternions,
    quaternions_to_matrices,
    rotate_vectors,
    unroll_quaternions,
)
from mogic.animation.skeleton import FileSpace, Skeleton, compute_forward_kinematics
from mogic.errors import MogicError

_CHUNK_TRANSFORM_COUNT = 50_000


@dataclass(frozen=True, eq=False)
class RigAnimation:
    """T frames of a skeleton. Frames may be NaN.

    Attributes:
        local_rotations: float32 (T, J, 4) quaternions (x, y, z, w) relative to each parent, rest rotation included.
        translations: joint indices to (T, 3) translations in the parent's frame. They replace the joint's offset.
    """

    skeleton: Skeleton
    local_rotations: np.ndarray
    translations: Mapping[int, np.ndarray]

    def __post_init__(self) -> None:
        object.__setattr__(self, "local_rotations", np.asarray(self.local_rotations, np.float32))
        translations = {int(joint): np.asarray(values, np.float64) for joint, values in self.translations.items()}
        object.__setattr__(self, "translations", translations)
        count = len(self.skeleton)
        if self.local_rotations.shape[1:] != (count, 4):
            raise MogicError(f"local_rotations must have shape (frames, {count}, 4), not {self.local_rotations.shape}")
        for joint, values in translations.items():
            if not 0 <= joint < count or values.shape != (len(self), 3):
                raise MogicError(
                    f"translations must map joints below {count} to arrays of shape ({len(self)}, 3), "
                    f"not joint {joint} to {values.shape}"
                )

    @classmethod
    def from_rest_pose(cls, skeleton: Skeleton, frame_count: int) -> RigAnimation:
        """Hold the rest pose for `frame_count` frames."""
        return cls(skeleton, np.tile(skeleton.rest_local_rotations, (frame_count, 1, 1)), {})

    @classmethod
    def from_global_rotations(
        cls, skeleton: Skeleton, root_positions: np.ndarray, global_rotations: np.ndarray
    ) -> RigAnimation:
        """Build an animation from the first root's positions (T, 3) and global rotations (T, J, 3, 3)."""
        if global_rotations.shape[1:] != (len(skeleton), 3, 3):
            raise MogicError(
                f"global_rotations must have shape (frames, {len(skeleton)}, 3, 3), not {global_rotations.shape}"
            )
        local = skeleton.get_parent_rotations(global_rotations).mT @ global_rotations
        return cls(skeleton, matrices_to_quaternions(local), {skeleton.traversal_order[0]: root_positions})

    @classmethod
    def concatenate(cls, parts: Sequence[RigAnimation]) -> RigAnimation:
        """Join animations of one skeleton in time."""
        joints = sorted({joint for part in parts for joint in part.translations})
        translations = {joint: np.concatenate([part.get_translation(joint) for part in parts]) for joint in joints}
        return cls(parts[0].skeleton, np.concatenate([part.local_rotations for part in parts]), translations)

    def __len__(self) -> int:
        return len(self.local_rotations)

    def __getitem__(self, frames: slice | np.ndarray) -> RigAnimation:
        translations = {joint: values[frames] for joint, values in self.translations.items()}
        return RigAnimation(self.skeleton, self.local_rotations[frames], translations)

    def iterate_chunks(self) -> Iterator[tuple[slice, RigAnimation]]:
        """Yield frame ranges, and their frames, that are small enough to expand to matrices."""
        size = max(1, _CHUNK_TRANSFORM_COUNT // len(self.skeleton))
        for start in range(0, len(self), size):
            yield slice(start, start + size), self[start : start + size]

    def find_finite_frames(self) -> np.ndarray:
        """Return a mask (T,) of the frames with no NaN or infinite value."""
        finite = np.isfinite(self.local_rotations).all(axis=(1, 2))
        for values in self.translations.values():
            finite &= np.isfinite(values).all(axis=1)
        return finite

    def get_translation(self, joint: int) -> np.ndarray:
        """Return a joint's local translation (T, 3), animated or not."""
        return self.translations.get(joint, np.broadcast_to(self.skeleton.offsets[joint], (len(self), 3)))

    def compute_global_transforms(
        self, joints: Sequence[int] | None = None, overrides: Mapping[int, np.ndarray] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute global positions (T, K, 3) and rotations (T, K, 3, 3).

        Args:
            joints: K joint indices, by default all. Index -1 is the world frame.
            overrides: global rotations (T, 3, 3) that replace those of some joints.
        """
        skeleton = self.skeleton
        required = list(range(len(skeleton)))
        if joints is None:
            joints = required
        else:
            required = sorted({link for joint in joints if joint >= 0 for link in skeleton.get_chain(joint)})
            required = required or skeleton.traversal_order[:1]
        columns = {joint: column for column, joint in enumerate(required)} | {-1: -1}
        parents = [columns[skeleton.parents[joint]] for joint in required]
        pinned = {columns[joint]: values for joint, values in (overrides or {}).items() if joint in columns}
        selection = [columns[joint] for joint in joints]
        positions = np.empty((len(self), len(joints), 3))
        rotations = np.empty((len(self), len(joints), 3, 3))
        for frames, chunk in self.iterate_chunks():
            chunk_positions, chunk_rotations = compute_forward_kinematics(
                parents,
                quaternions_to_matrices(chunk.local_rotations[:, required]),
                np.stack([chunk.get_translation(joint) for joint in required], axis=1),
                {column: values[frames] for column, values in pinned.items()},
            )
            positions[frames] = chunk_positions[:, selection]
            rotations[frames] = chunk_rotations[:, selection]
        positions[:, np.less(joints, 0)] = 0
        rotations[:, np.less(joints, 0)] = np.eye(3)
        return positions, rotations

    def set_global_rotations(self, rotations: Mapping[int, np.ndarray]) -> RigAnimation:
        """Return a copy with these joints' global rotations (T, 3, 3). Other joints keep their local rotations."""
        _, parent_rotations = self.compute_global_transforms([self.skeleton.parents[j] for j in rotations], rotations)
        local_rotations = self.local_rotations.copy()
        for column, (joint, values) in enumerate(rotations.items()):
            local_rotations[:, joint] = matrices_to_quaternions(parent_rotations[:, column].mT @ values)
        return replace(self, local_rotations=local_rotations)

    def translate_joint(self, joint: int, displacement: np.ndarray) -> RigAnimation:
        """Return a copy with `joint` and its subtree moved by `displacement` (T, 3) in world axes."""
        _, parent_rotations = self.compute_global_transforms([self.skeleton.parents[joint]])
        moved = self.get_translation(joint) + rotate_vectors(parent_rotations[:, 0].mT, displacement)
        return replace(self, translations={**self.translations, joint: moved})

    def interpolate(self, frames: np.ndarray) -> RigAnimation:
        """Sample fractional frame indices with a cubic spline."""
        rotations = np.empty((len(frames), len(self.skeleton), 4), np.float32)
        for joint, curve in enumerate(self.local_rotations.swapaxes(0, 1)):
            is_constant = (curve == curve[0]).all()
            rotations[:, joint] = (
                curve[0] if is_constant else normalize(interpolate_frames(unroll_quaternions(curve), frames))
            )
        translations = {joint: interpolate_frames(values, frames) for joint, values in self.translations.items()}
        return RigAnimation(self.skeleton, rotations, translations)

    def to_world_space(self, space: FileSpace) -> RigAnimation:
        """Convert an animation from the coordinate system `space`, which the new skeleton records."""
        converted = self._change_basis(space.metres_per_unit, space.axes, space)
        return converted._raise_roots(-space.floor_height)

    def to_file_space(self) -> RigAnimation:
        """Convert back to the unit, axes and floor of the file that the skeleton was read from."""
        space = self.skeleton.file_space
        return self._raise_roots(space.floor_height)._change_basis(1 / space.metres_per_unit, space.axes.T, FileSpace())

    def _raise_roots(self, height: float) -> RigAnimation:
        roots = [joint for joint, parent in enumerate(self.skeleton.parents) if parent < 0 and height]
        raised = {joint: self.get_translation(joint) + height * UP for joint in roots}
        return replace(self, translations={**self.translations, **raised})

    def _change_basis(self, scale: float, axes: np.ndarray, space: FileSpace) -> RigAnimation:
        skeleton = replace(
            self.skeleton,
            rest_positions=scale * self.skeleton.rest_positions @ axes.T,
            rest_rotations=axes @ self.skeleton.rest_rotations @ axes.T,
            file_space=space,
        )
        rotations = self.local_rotations
        if not np.array_equal(axes, np.eye(3)):
            conjugation = np.eye(4, dtype=np.float32)
            conjugation[:3, :3] = np.linalg.det(axes) * axes.T  # A rotation axis is a pseudovector.
            rotations = rotations @ conjugation
        translations = {joint: scale * values @ axes.T for joint, values in self.translations.items()}
        return RigAnimation(skeleton, rotations, translations)
