"""Training an evaluator: motions and their captions are pulled together, and the rest of the batch pushed apart."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from mogic.animation.mirror import try_mirror_caption
from mogic.data import Clip
from mogic.models.conditions import EmbeddingBatch
from mogic.models.evaluator import STRIDE, TextMotionEvaluatorModel
from mogic.representations.positions import JOINT_POSITIONS, compute_feature_statistics, mirror_features, pad_to_stride
from mogic.training.cache import CachedTexts
from mogic.training.captions import CaptionedClips
from mogic.training.settings import EvaluatorRecipe
from mogic.training.stage import Stage

_TEMPERATURE = 0.1
_MAX_TRIM = 0.25
_SIZE_NOISE = 0.04
_POSTURE_NOISE_METRES = 0.025
_WORD_DROPOUT = 0.15
_VALIDATION_GROUP = 32
_VALIDATION_GROUPS = 24


class EvaluatorBatch(NamedTuple):
    features: Tensor
    token_counts: Tensor
    text: EmbeddingBatch


class _Example(NamedTuple):
    tokens: int
    start: int
    mirrored: bool
    caption: str


def _draw_example(clip: Clip, rng: np.random.Generator, window: int, trim: float, sides: int) -> _Example:
    """One of a clip's captions, on a crop that lacks up to the ratio `trim` of it and has at most `window` tokens."""
    frames = clip.end - clip.start
    tokens = min(max(1, int(frames * (1 - trim * rng.random())) // STRIDE), window)
    start = clip.start + int(rng.integers(max(0, frames - tokens * STRIDE) + 1))
    caption = clip.captions[rng.integers(len(clip.captions))]
    mirrored_caption = try_mirror_caption(caption) if rng.integers(sides) else None
    return _Example(tokens, start, mirrored_caption is not None, mirrored_caption or caption)


class EvaluatorStage(Stage[EvaluatorBatch]):
    name = "evaluator"

    def __init__(
        self,
        model: TextMotionEvaluatorModel,
        captioned: CaptionedClips,
        features: np.ndarray,
        texts: CachedTexts,
        recipe: EvaluatorRecipe,
    ) -> None:
        self.model = model
        self.captioned = captioned
        self.features = features
        self.texts = texts
        self.schedule = recipe.evaluator
        self.window = max(1, round(recipe.model.window_seconds * recipe.model.fps / STRIDE))
        self.epoch_size = len(captioned.training[0]) * captioned.sides
        rng = np.random.default_rng(0)
        rows = np.concatenate(
            [features[c.start : c.end : 8] for c in _sample_clips(captioned.training[0], 2000, rng)], dtype="f4"
        )
        both_sides = np.concatenate([rows, mirror_features(rows)])
        for buffer, values in zip((model.mean, model.std), compute_feature_statistics(both_sides), strict=True):
            buffer.copy_(torch.from_numpy(values))

    def build_batch(self, seed: int, step: int, shard: slice) -> EvaluatorBatch:
        rng = np.random.default_rng([seed, step])
        return self._collate_batch(
            _sample_clips(self.captioned.training[0], self.schedule.batch, rng)[shard], rng, augment=True
        )

    def build_validation_batches(self) -> Iterable[EvaluatorBatch]:
        rng = np.random.default_rng(0)
        clips = self.captioned.validation
        groups = _VALIDATION_GROUPS if clips else 0
        return (
            self._collate_batch(_sample_clips(clips, _VALIDATION_GROUP, rng), rng, augment=False) for _ in range(groups)
        )

    def compute_losses(self, model: nn.Module, batch: EvaluatorBatch) -> dict[str, Tensor]:
        """The symmetric InfoNCE loss, and how often a caption's motion is among the batch's nearest three."""
        assert isinstance(model, TextMotionEvaluatorModel)
        motions = model.embed_motions(batch.features, batch.token_counts)
        texts = model.embed_texts(batch.text)
        logits = (texts @ motions.T).float() / _TEMPERATURE
        labels = torch.arange(len(texts), device=texts.device)
        loss = (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2
        return {"loss": loss, "top_3": ((logits > logits.diag()[:, None]).sum(1) < 3).float().mean()}

    def _collate_batch(self, clips: Sequence[Clip], rng: np.random.Generator, augment: bool) -> EvaluatorBatch:
        """With `augment`, crops, scales, postures and words are perturbed to reduce overfitting."""
        features = []
        texts = []
        trim = _MAX_TRIM if augment else 0
        examples = [_draw_example(clip, rng, self.window, trim, self.captioned.sides) for clip in clips]
        for clip, (tokens, start, mirrored, caption) in zip(clips, examples, strict=True):
            rows = pad_to_stride(self.features[start : min(clip.end, start + tokens * STRIDE)], STRIDE).astype("f4")
            words = self.texts[caption]
            if augment:
                rows *= rng.normal(1, _SIZE_NOISE)
                rows[:, JOINT_POSITIONS] += rng.normal(0, _POSTURE_NOISE_METRES, rows[0, JOINT_POSITIONS].shape)
                words = words[torch.from_numpy((rng.random(len(words)) > _WORD_DROPOUT) | (np.arange(len(words)) < 2))]
            features.append(torch.from_numpy(mirror_features(rows) if mirrored else rows))
            texts.append(words)
        text = EmbeddingBatch.stack(texts)
        return EvaluatorBatch(
            pad_sequence(features, batch_first=True),
            torch.tensor([example.tokens for example in examples]),
            EmbeddingBatch(text.vectors.float(), text.lengths),
        )


def _sample_clips(clips: Sequence[Clip], count: int, rng: np.random.Generator) -> list[Clip]:
    """Up to `count` different clips: a clip twice in a batch would be a false negative."""
    return [clips[int(index)] for index in rng.choice(len(clips), min(count, len(clips)), replace=False)]
