"""Augmentation of one sample: cropping, speed change, mirroring and condition dropout."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mogic.animation.mirror import try_mirror_caption
from mogic.data.augmentation.edits import compute_pose_distance
from mogic.data.augmentation.phrases import reword_caption
from mogic.representations.positions import pad_to_stride
from mogic.representations.root import ROOT_VELOCITY, crossfade_features, resample_features
from mogic.training.clips import TrainingClip
from mogic.training.control_sampling import CONTROL_KINDS, ControlKind
from mogic.training.frames import CachedFrames
from mogic.training.settings import GeneratorSchedule, Recipe

_MAX_TRIM_RATIO = 0.08
_UNCAPTIONED_VIDEO_PROBABILITY = 0.75
_SPARSE_FRAMES_PROBABILITY = 0.15
"""The probability of keeping a random subset of the video frames, as when a user gives a few images."""
_UNCAPTIONED_CONTROL_PROBABILITY = 0.75
_CONTROL_ALONE_PROBABILITIES = {"root": 0.15, "joints": 0.3, "keypoints": 0.8}
"""The probability that a control of each kind comes without a prompt."""
_MAX_CONTEXT_TOKENS = 3
_CONTEXT_BLEND_SECONDS = 0.4
_CONTEXT_CANDIDATE_COUNT = 5
_METRES_PER_SPEED_ERROR = 0.03


@dataclass(frozen=True)
class Example:
    """`prompt` and `frames` (count, width) are the conditions, and `caption` is the intention head's target."""

    features: np.ndarray
    prompt: str | None
    caption: str | None
    frames: np.ndarray | None
    frame_positions: np.ndarray
    """For each of `frames`, the row of `features` that it shows."""
    clip: TrainingClip
    control_kind: ControlKind | None = None
    context_token_counts: tuple[int, int] = (0, 0)
    """How many tokens at the start and at the end come from other clips, and are context for the rest."""


class ExampleBuilder:
    def __init__(
        self, recipe: Recipe, settings: GeneratorSchedule, frames: CachedFrames | None, clips: Sequence[TrainingClip]
    ) -> None:
        self.clips = clips
        self.representation = recipe.model.representation
        self.has_controls = recipe.model.transformer.controls
        self.settings = settings
        self.frames = frames
        self.fps = recipe.model.fps
        self.stride = recipe.model.autoencoder.stride
        self.window_frames = recipe.model.window_tokens * self.stride

    def build_example(self, clip: TrainingClip, caption: str | None, rng: random.Random) -> Example:
        settings = self.settings
        mirrored_caption = caption and try_mirror_caption(caption)
        may_mirror = clip.may_mirror and (caption is None or mirrored_caption is not None)
        views = self.frames.get_views(clip.frames_key) if self.frames and clip.frames_key else []
        views = [view for view in views if may_mirror or not view.mirrored]
        video_probability = settings.video if caption else _UNCAPTIONED_VIDEO_PROBABILITY
        view = rng.choice(views) if views and rng.random() < video_probability else None
        mirrored = view.mirrored if view else may_mirror and rng.random() < 0.5

        length = len(clip.features)
        speed = np.exp(rng.uniform(-settings.speed_change, settings.speed_change))
        frame_count = int(min(self.window_frames, length * (1 - _MAX_TRIM_RATIO * rng.random()) / speed))
        frame_count = frame_count - frame_count % self.stride or min(length, self.stride)
        start = rng.randint(0, max(0, int(length - frame_count * speed)))
        features = pad_to_stride(resample_features(clip.features, start, frame_count, speed), self.stride)

        if mirrored:
            features = self.representation.mirror(features)
            caption = mirrored_caption
        prompt = caption
        if caption and not clip.is_synthetic and rng.random() < settings.reworded:
            prompt = reword_caption(caption, rng)
        frames = None
        positions = np.zeros(0)
        if view:
            indices = view.find_indices(start - self.fps / 2, start + frame_count * speed)
            if rng.random() < _SPARSE_FRAMES_PROBABILITY:
                indices = sorted(rng.sample(indices, rng.randint(1, len(indices))))
            frames = view.vectors[indices]
            positions = (view.positions[indices] - start) / speed
            if rng.random() < settings.video_alone:
                prompt = None
        if rng.random() < settings.condition_dropout:
            prompt = frames = None
        if not self.has_controls or view:
            return Example(features, prompt, caption, frames, positions, clip)
        control_kind = None
        if rng.random() < (settings.controlled if caption else _UNCAPTIONED_CONTROL_PROBABILITY):
            control_kind = rng.choice(CONTROL_KINDS)
            if rng.random() < _CONTROL_ALONE_PROBABILITIES[control_kind]:
                prompt = None
        if prompt and rng.random() < settings.foreign_context:
            features, token_counts = self._add_foreign_context(features, rng)
            return Example(features, prompt, None, None, positions, clip, control_kind, token_counts)
        return Example(features, prompt, caption, None, positions, clip, control_kind)

    def _add_foreign_context(self, features: np.ndarray, rng: random.Random) -> tuple[np.ndarray, tuple[int, int]]:
        """Crossfade from another clip into `features`, and half of the time out into a third.

        This teaches the model that a prompt describes the generated span when its context is short, as in timelines.
        """
        blend = self.stride * max(1, round(_CONTEXT_BLEND_SECONDS * self.fps / self.stride))
        before = rng.randint(1, _MAX_CONTEXT_TOKENS)
        after = rng.randint(1, _MAX_CONTEXT_TOKENS) if rng.random() < 0.5 else 0
        frame_count = min(len(features), self.window_frames - (before + after) * self.stride)
        if frame_count < 2 * blend:
            return features, (0, 0)
        features = features[:frame_count]
        opening = self._draw_context(features[0], before * self.stride + blend, before * self.stride, rng)
        features = crossfade_features(opening, features, blend)
        if after:
            ending = self._draw_context(features[-1], blend + after * self.stride, blend - 1, rng)
            features = crossfade_features(features, ending, blend)
        return features, (before, after)

    def _draw_context(self, pose: np.ndarray, frame_count: int, frame: int, rng: random.Random) -> np.ndarray:
        """Of a few random windows of `frame_count` rows, return the one whose row `frame` is nearest to `pose`."""
        sources = [rng.choice(self.clips).features for _ in range(_CONTEXT_CANDIDATE_COUNT)]
        starts = [rng.randint(0, max(0, len(source) - frame_count)) for source in sources]
        rows = np.array(
            [one[min(start + frame, len(one) - 1)] for one, start in zip(sources, starts, strict=True)], "f4"
        )
        speed_errors = np.linalg.norm((rows - pose)[:, ROOT_VELOCITY], axis=1) * self.fps
        best = int((compute_pose_distance(rows, pose) + _METRES_PER_SPEED_ERROR * speed_errors).argmin())
        return resample_features(sources[best], starts[best], frame_count, 1)
