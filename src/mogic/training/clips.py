"""The generator's training clips, and weighted sampling of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mogic.data import Clip, Dataset
from mogic.data.augmentation import COMPOSED_SOURCE, DESCRIBED_SOURCE, JOINED_SOURCE
from mogic.data.augmentation.phrases import has_subject
from mogic.data.augmentation.sides import correct_caption_side
from mogic.training.settings import GeneratorSchedule, Recipe

REHEARSAL_SOURCE = "rehearsed"
_SYNTHETIC_SOURCES = (DESCRIBED_SOURCE, COMPOSED_SOURCE, JOINED_SOURCE, REHEARSAL_SOURCE)
_LENGTH_BUCKET_FRAMES = 40


@dataclass(frozen=True, slots=True)
class TrainingClip:
    """Features (T, F) in the model's representation, and their captions, if any."""

    features: np.ndarray
    captions: tuple[str, ...]
    source: str
    may_mirror: bool
    frames_key: Clip | None = None
    """The clip of the primary data set under which its video frames are cached."""

    @property
    def is_synthetic(self) -> bool:
        """Whether it has computed captions, or was generated, so that its speed does not depend on its duration."""
        return self.source in _SYNTHETIC_SOURCES


Sample = tuple[TrainingClip, str | None]
"""A clip and one of its captions."""


def is_sentence_target(caption: str, source: str) -> bool:
    """Whether `caption` starts with a subject such as "a person", and its clip is not composed or joined.

    Composed turns are so many that the intention head would see a turn in every run.
    """
    return has_subject(caption) and source not in (COMPOSED_SOURCE, JOINED_SOURCE)


def load_training_clips(
    dataset: Dataset, features: np.ndarray, clips: Sequence[Clip], settings: GeneratorSchedule, *, is_primary: bool
) -> list[TrainingClip]:
    """Attach `features` to `clips`, and with `settings.mend_sides`, correct the sides in their captions."""
    may_mirror = settings.mirrored and not dataset.index.has_mirrors
    loaded = []
    for clip in clips:
        source = dataset.index.takes[clip.take].source
        captions = clip.captions
        if settings.mend_sides and captions and source not in _SYNTHETIC_SOURCES:
            motion = dataset.motion(clip)
            captions = tuple(correct_caption_side(caption, motion) for caption in captions)
        frames_key = clip if is_primary else None
        loaded.append(TrainingClip(features[clip.start : clip.end], captions, source, may_mirror, frames_key))
    return loaded


class ClipSampler:
    """Draws a clip by weight, and then one of its captions uniformly."""

    def __init__(self, clips: Sequence[TrainingClip], rehearsal_clips: Sequence[TrainingClip], recipe: Recipe) -> None:
        settings = recipe.generator
        repeats = Counter(caption for clip in clips for caption in clip.captions)
        weights = np.array([recipe.source_weights.get(clip.source, 1.0) for clip in clips])
        self.epoch_size = sum(1 + clip.may_mirror for clip, weight in zip(clips, weights, strict=True) if weight)
        for index, clip in enumerate(clips):
            if clip.captions:
                weights[index] *= sum(repeats[text] ** -settings.balance for text in clip.captions) / len(clip.captions)
        weights *= (1 - settings.rehearsed) / weights.sum()
        weights = np.append(weights, [settings.rehearsed / len(rehearsal_clips) for _ in rehearsal_clips])
        self.clips = [*clips, *rehearsal_clips]
        self._probabilities = weights / weights.sum()
        self._cumulative = np.cumsum(self._probabilities)
        self._lengths = np.array([len(clip.features) for clip in self.clips])
        self._captions = [caption for clip in self.clips for caption in clip.captions or (None,)]
        self._caption_lengths = np.array([len(caption or "") for caption in self._captions])
        self._caption_counts = np.array([max(1, len(clip.captions)) for clip in self.clips])
        self._caption_starts = np.cumsum(self._caption_counts) - self._caption_counts

    def compute_source_ratios(self) -> dict[str, float]:
        """Return the expected ratio of draws from each source."""
        ratios: dict[str, float] = defaultdict(float)
        for clip, probability in zip(self.clips, self._probabilities.tolist(), strict=True):
            ratios[clip.source] += probability
        return dict(ratios)

    def draw_batch(self, rng: np.random.Generator, batch_size: int, pool_size: int, batch_index: int) -> list[Sample]:
        """Draw `pool_size` batches, group their samples by length to reduce padding, and return one batch."""
        count = pool_size * batch_size
        clips = np.searchsorted(self._cumulative, rng.random(count) * self._cumulative[-1], "right")
        captions = self._caption_starts[clips] + rng.integers(self._caption_counts[clips])
        # Caption lengths descend in every other bucket, so that a batch that spans two buckets has similar ones.
        buckets = self._lengths[clips] // _LENGTH_BUCKET_FRAMES
        order = np.lexsort([(1 - 2 * (buckets % 2)) * self._caption_lengths[captions], buckets])
        selected = order.reshape(pool_size, batch_size)[rng.permutation(pool_size)[batch_index]]
        return [(self.clips[clips[index]], self._captions[captions[index]]) for index in selected]
