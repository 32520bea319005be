"""Encoding a motion with gaps as a model's context, and merging the model's output back into it."""

from abc import ABC, abstractmethod
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mogic.animation.editing import SEAM_SECONDS, replace_frames
from mogic.animation.geometry import UP, interpolate_frames, rotate_about_y
from mogic.animation.humanoid import JOINT_COUNT, STANDARD_LENGTHS, compute_bone_lengths
from mogic.animation.motion import Motion
from mogic.animation.normalization import (
    STANDARD_LEG_LENGTH,
    compute_leg_length,
    estimate_floor_height,
    set_bone_lengths,
)
from mogic.animation.postprocess import postprocess_gaps
from mogic.animation.retargeting import retarget
from mogic.errors import MogicError
from mogic.inference.seams import (
    compute_retimed_frames,
    decay_seam_errors,
    fit_path_to_poses,
    fit_pose_transform,
    move_frames,
)
from mogic.representations.controls import DESTINATION_COUNT, compute_destination_features
from mogic.representations.positions import FEATURE_COUNT, Convention, decode_joints, motion_to_features

SHORT_CONTEXT_TOKENS = 3
"""With at most this much context on each side, a model with controls takes the prompt to describe the gap alone."""
MAX_INPUT_SECONDS = 3600
_MARGIN = 2
"""Frames on either side of a gap at which the model's motion is compared with the user's: a pose and its speed."""


class Timebase(NamedTuple):
    """How a model counts time and writes features."""

    fps: float
    stride: int
    convention: Convention


class Segment(NamedTuple):
    """Frames `start` up to `end` of a motion, stretched a little to fill `rows`, which are whole tokens."""

    start: int
    end: int
    rows: slice
    is_generated: bool

    @property
    def row_count(self) -> int:
        return self.rows.stop - self.rows.start

    def map_rows_to_frames(self, row_count: int) -> np.ndarray:
        """Return the fractional frame, counted from `start`, of each of the segment's first `row_count` rows."""
        return (np.arange(row_count) + 0.5) * (self.end - self.start) / self.row_count - 0.5


class Gap(NamedTuple):
    """A generated `segment` with its margins: `before_count` and `after_count` kept frames, 0 to 2 each."""

    segment: Segment
    before_count: int
    after_count: int

    @property
    def first(self) -> int:
        return self.segment.start - self.before_count

    @property
    def stop(self) -> int:
        return self.segment.end + self.after_count

    @property
    def generation_mask(self) -> np.ndarray:
        """For the frames from `first` up to `stop`, whether each is generated."""
        counts = self.before_count, self.segment.end - self.segment.start, self.after_count
        return np.repeat([False, True, False], counts)

    def map_frames_to_rows(self) -> tuple[slice, np.ndarray]:
        """Return the rows around the frames from `first` up to `stop`, and each frame's fractional index in them."""
        segment = self.segment
        frames = np.arange(self.first, self.stop) - segment.start
        rows = segment.rows.start + (frames + 0.5) * (segment.row_count / (segment.end - segment.start)) - 0.5
        first_row = max(0, int(rows[0]) - 3)
        return slice(first_row, int(rows[-1]) + 5), rows - first_row


class TokenContext:
    """The known part of a request's N tokens.

    Attributes:
        features: (stride * N, feature_count) on the standard body and at the model's rate. Masked rows are not read.
        masked: (N,) the tokens to be generated.
        goals: (N, DESTINATION_COUNT), where gaps must end, for a model with `transformer.goals`.
        controls: (stride * N, CONTROL_COUNT) or None, for a model with `transformer.controls`.
    """

    def __init__(self, features: np.ndarray, masked: np.ndarray) -> None:
        self.features = features
        self.masked = masked
        self.goals = np.zeros((len(masked), DESTINATION_COUNT), np.float32)
        self.controls: np.ndarray | None = None

    def compute_row_ratios(self) -> np.ndarray:
        """Return the time of each row as a ratio of the clip's duration."""
        return np.arange(len(self.features)) / len(self.features)


class InpaintingInput(TokenContext, ABC):
    """A motion whose frames in `generation_mask` (T,) are to be generated. Those frames are never read.

    With `loose`, whatever follows a gap moves to where the gap ends. Otherwise every context frame stays where it is.
    """

    def __init__(
        self, motion: Motion, generation_mask: np.ndarray, timebase: Timebase, loose: bool, feature_count: int
    ) -> None:
        self.motion = motion
        self.generation_mask = generation_mask
        self.timebase = timebase
        self.loose = loose
        self.segments: list[Segment] = []
        masked: list[bool] = []
        for start, end in pairwise([0, *(np.flatnonzero(np.diff(generation_mask)) + 1).tolist(), len(motion)]):
            token_count = max(1, round((end - start) / motion.fps * timebase.fps / timebase.stride))
            rows = slice(len(masked) * timebase.stride, (len(masked) + token_count) * timebase.stride)
            self.segments.append(Segment(start, end, rows, bool(generation_mask[start])))
            masked += [self.segments[-1].is_generated] * token_count
        margins = [0, *(min(_MARGIN, segment.end - segment.start) for segment in self.segments), 0]
        self.gaps = [
            Gap(segment, margins[index], margins[index + 2])
            for index, segment in enumerate(self.segments)
            if segment.is_generated
        ]
        super().__init__(np.zeros((len(masked) * timebase.stride, feature_count), np.float32), np.array(masked))

    @abstractmethod
    def merge_generated_frames(self, features: np.ndarray, text: str | None = None, clean: bool = False) -> Motion:
        """Return the motion, on its own rig, with its gaps taken from `features`, the model's output for all tokens."""

    def compute_row_ratios(self) -> np.ndarray:
        frames = [segment.start + segment.map_rows_to_frames(segment.row_count) for segment in self.segments]
        return np.concatenate(frames).clip(min=0) / len(self.motion)

    def has_fixed_ends(self, gap: Gap) -> bool:
        """Return whether `gap` lies between two kept stretches that do not move."""
        return bool(gap.before_count and gap.after_count) and not self.loose

    def compute_destinations(self, standard_joints: np.ndarray, rows_per_token: int) -> np.ndarray:
        """Return the destination features (N * rows_per_token, DESTINATION_COUNT) from joints (T, 22, 3)."""
        destinations = np.zeros((len(self.masked) * rows_per_token, DESTINATION_COUNT), np.float32)
        for gap in filter(self.has_fixed_ends, self.gaps):
            start, end, rows, _ = gap.segment
            first, stop = (row * rows_per_token // self.timebase.stride for row in (rows.start, rows.stop))
            seconds = (gap.segment.row_count + 1) / self.timebase.fps
            destinations[first:stop] = compute_destination_features(
                standard_joints[start - 1], standard_joints[end], seconds, stop - first
            )
        return destinations

    def list_pins(self, gap: Gap, joints: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Return the (index, pose) pairs that place `gap`, from the source's `joints` of the gap with its margins."""
        indices = [gap.before_count - 1] if gap.before_count else []
        if gap.after_count and not self.loose:
            indices.append(len(joints) - gap.after_count)
        return [(index, joints[index]) for index in indices or [0]]


class PositionInpaintingInput(InpaintingInput):
    """An `InpaintingInput` in the position representation. A `floor` of None is estimated from the context frames."""

    def __init__(
        self,
        motion: Motion,
        generation_mask: np.ndarray,
        timebase: Timebase,
        loose: bool = False,
        floor: float | None = None,
    ) -> None:
        super().__init__(motion, generation_mask, timebase, loose, FEATURE_COUNT)
        measured = generation_mask if generation_mask.all() else ~generation_mask
        context = motion.joints[measured]
        scale = compute_leg_length(context) / STANDARD_LEG_LENGTH
        standard = np.zeros(motion.joints.shape)
        standard[measured] = set_bone_lengths(context, STANDARD_LENGTHS)
        self._lengths = np.median(compute_bone_lengths(context), axis=0)
        self._floor = estimate_floor_height(standard[measured]) * scale if floor is None else floor
        standard[..., 1] -= self._floor / scale
        for segment in self.segments:
            if not segment.is_generated:
                # HumanML3D's convention has no row for the last frame, so it needs one more.
                frames = segment.map_rows_to_frames(segment.row_count + (timebase.convention == "humanml3d"))
                joints = interpolate_frames(standard[segment.start : segment.end], frames)
                self.features[segment.rows] = motion_to_features(Motion(joints, timebase.fps), timebase.convention)
        self.goals = self.compute_destinations(standard, 1)

    def merge_generated_frames(self, features: np.ndarray, text: str | None = None, clean: bool = False) -> Motion:
        decoded = set_bone_lengths(decode_joints(features, JOINT_COUNT), self._lengths) + self._floor * UP
        source = self.motion
        joints = source.joints.copy()
        fade_length = SEAM_SECONDS * source.fps
        for gap in self.gaps:
            start, end, _, _ = gap.segment
            rows, indices = gap.map_frames_to_rows()
            window = interpolate_frames(decoded[rows], indices)
            yaws, translations = fit_path_to_poses(window, self.list_pins(gap, joints[gap.first : gap.stop]))
            window = rotate_about_y(window, yaws[:, None]) + translations[:, None]
            if gap.before_count and gap.after_count == 1:
                window = interpolate_frames(window, compute_retimed_frames(window, gap.before_count - 1, source.fps))
            before, inner, after = np.split(window, [gap.before_count, end - gap.first])
            if self.loose and gap.after_count:
                source = move_frames(source, end, *fit_pose_transform(source.joints[end], after[0]))
                joints[end:] = source.joints[end:]
            errors = joints[gap.first : start] - before, joints[end : gap.stop] - after
            joints[start:end] = inner + decay_seam_errors(*errors, len(inner), fade_length, fade_length)
        generated = Motion(joints, source.fps, text)
        if clean:
            generated = postprocess_gaps(generated, self.generation_mask, self._floor)
        return replace_frames(source, generated, self.generation_mask)


def validate_motion(motion: object, *, allow_pose: bool = False) -> Motion:
    """Return `motion`, or raise `MogicError` unless a model can read it. With `allow_pose`, one frame is enough."""
    if not isinstance(motion, Motion):
        raise MogicError(f"expected a Motion, not {motion!r:.40}; read a file with Motion.load")
    if len(motion) < 2 and not allow_pose:
        raise MogicError("the motion has 1 frame, and this task needs at least 2")
    if motion.seconds > MAX_INPUT_SECONDS:
        raise MogicError(f"the motion lasts {motion.seconds:.0f} s, and the limit is {MAX_INPUT_SECONDS} s")
    return motion


def append_gap(first: Motion, seconds: float, second: Motion | None = None) -> tuple[Motion, np.ndarray]:
    """Join `first`, a gap of `seconds`, and optionally `second` on the first's rig, floor and frame rate.

    Returns:
        The joined motion, and the generation mask (T,) of the gap.
    """
    gap_length = max(1, round(seconds * first.fps))
    parts = [replace(first, cycle=None).select_frames(0, len(first) + gap_length)]
    if second is not None:
        second = second.resample(first.fps)
        if first.has_rotations:
            second = retarget(second, first.skeleton)
        else:
            lengths, second_lengths = (np.median(compute_bone_lengths(one.joints), axis=0) for one in (first, second))
            if not np.allclose(lengths, second_lengths, atol=0.005):
                second = Motion(set_bone_lengths(second.joints, lengths), first.fps)
        parts.append(
            second.transform(0, (estimate_floor_height(first.joints) - estimate_floor_height(second.joints)) * UP)
        )
    joined = Motion.concatenate(parts)
    return joined, np.repeat([False, True, False], [len(first), gap_length, len(joined) - len(parts[0])])
