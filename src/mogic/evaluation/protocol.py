"""The text-to-motion evaluation protocol: sample test items, run each method, and score it against real motion."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mogic.data import Clip, Dataset
from mogic.data.index import SPLITS, Split, validate_split
from mogic.errors import MogicError
from mogic.evaluation import metrics
from mogic.evaluation.base import Embeddings, EvaluationItem, Evaluator, Sample
from mogic.evaluation.caching import load_or_compute_embeddings
from mogic.evaluation.metrics import RETRIEVAL_GROUP_SIZE
from mogic.evaluation.physics import compute_physical_metrics
from mogic.models.tokenization import PromptEncoder
from mogic.representations.positions import mirror_features

_CROP_STRIDE = 4
_MULTIMODALITY_PROMPT_COUNT = 3 * RETRIEVAL_GROUP_SIZE
_CHUNK_SIZE = 1024

type CaptionFunction = Callable[[Sequence[EvaluationItem]], list[str]]
"""Generates a sentence for each item, without reading its caption."""


@dataclass(frozen=True)
class EvaluatedMethod:
    """A source of motions, scored as one row of a report.

    Attributes:
        generate_samples: maps items and a seed to one sample for each item.
        has_multimodality: if True, multimodality is measured across seeds.
        compute_paired_metrics: maps the samples and their frame-aligned ground truth to additional metrics.
    """

    generate_samples: Callable[[Sequence[EvaluationItem], int], list[Sample]]
    has_multimodality: bool = False
    compute_paired_metrics: Callable[[list[Sample], list[Sample]], dict[str, float]] = lambda *_: {}


class Protocol:
    """The clips of one split that one evaluator scores.

    Args:
        dataset: the data set.
        split: the split to score.
        evaluator: the evaluator.
        clips: a subset of the split, or None for all of it.
        encoder: the model's text encoder. Captions that exceed its token limit are excluded.

    Attributes:
        item_count: the number of items in a repeat, a multiple of 32.
        notes: the deviations from the standard protocol.

    Raises:
        MogicError: fewer than 32 clips can be scored.
    """

    def __init__(
        self,
        dataset: Dataset,
        split: Split,
        evaluator: Evaluator,
        clips: list[Clip] | None = None,
        encoder: PromptEncoder | None = None,
    ) -> None:
        self.dataset = dataset
        self.evaluator = evaluator
        self.notes: list[str] = []
        candidates = dataset.clips(validate_split(split)) if clips is None else clips
        selected, reason = evaluator.select_clips(dataset, candidates)
        if excluded_count := len(candidates) - len(selected):
            self.notes.append(f"{excluded_count} clips are excluded: {reason}.")
        filtered = [clip.filter_captions(encoder.is_within_limit) for clip in selected] if encoder else selected
        if excluded_count := _count_captions(selected) - _count_captions(filtered):
            self.notes.append(
                f"{excluded_count} captions are excluded: too long for the text encoder, or unknown to it."
            )
        self.clips = [clip for clip in filtered if clip.captions]
        if len(self.clips) < RETRIEVAL_GROUP_SIZE:
            sizes = ", ".join(f"{name} {len(dataset.clips(name))}" for name in SPLITS)
            raise MogicError(
                f"{len(self.clips)} clips of the {split} split can be scored, and R-precision needs at least "
                f"{RETRIEVAL_GROUP_SIZE} (captioned clips: {sizes}). {' '.join(self.notes)}".strip()
            )
        self.item_count = len(self.clips) // RETRIEVAL_GROUP_SIZE * RETRIEVAL_GROUP_SIZE
        self._max_frames = round(evaluator.max_seconds * dataset.fps)
        if cropped_count := sum(clip.end - clip.start >= self._max_frames + _CROP_STRIDE for clip in self.clips):
            self.notes.append(f"{cropped_count} clips are cropped to the evaluator's {evaluator.max_seconds:g} s.")
        if self.item_count <= 300:
            self.notes.append(
                f"A small split: each repeat scores {self.item_count} of {len(self.clips)} clips, diversity uses "
                f"{metrics.count_diversity_pairs(self.item_count)} pairs and multimodality "
                f"{min(self.item_count, _MULTIMODALITY_PROMPT_COUNT)} prompts. "
                "FID is biased upwards, so compare it only on this split."
            )

    def sample_items(self, rng: np.random.Generator) -> list[EvaluationItem]:
        """Return `item_count` clips shuffled by `rng`, each with a random caption and a random crop."""
        items = []
        for clip_index in rng.permutation(len(self.clips))[: self.item_count]:
            clip = self.clips[clip_index]
            caption_index = int(rng.integers(len(clip.captions)))
            tagged_caption = clip.tagged[caption_index] if caption_index < len(clip.tagged) else ""
            items.append(
                EvaluationItem(clip, clip.captions[caption_index], tagged_caption, self.sample_crop(clip, rng))
            )
        return items

    def sample_crop(self, clip: Clip, rng: np.random.Generator) -> Sample:
        """Crop `clip` at an offset from `rng` to a multiple of 4 frames, with 4 fewer at a probability of 1/3."""
        clip_frames = clip.end - clip.start
        crop_frames = (min(clip_frames, self._max_frames) // _CROP_STRIDE - int(rng.random() < 1 / 3)) * _CROP_STRIDE
        start = clip.start + int(rng.integers(clip_frames - crop_frames + 1))
        return Sample.from_dataset(self.dataset, start, start + crop_frames)

    def crop_start(self, clip: Clip) -> Sample:
        """Return at most the first `evaluator.max_seconds` of `clip`."""
        return Sample.from_dataset(self.dataset, clip.start, min(clip.end, clip.start + self._max_frames))

    def repeat(
        self,
        methods: Mapping[str, EvaluatedMethod],
        seed: int,
        *,
        captioners: Mapping[str, CaptionFunction] | None = None,
        multimodality: bool = False,
        novelty: bool = False,
    ) -> dict[str, dict[str, float]]:
        """Run one repeat, and return the metrics by row. The FID of `real` is against other crops of the same clips.

        Args:
            methods: the motion rows, by name.
            seed: seeds the items and the noise.
            captioners: the text rows, by name, scored by retrieval of the real motion from the generated sentence.
            multimodality: if True, compute `multimodality` for the methods that have it.
            novelty: if True, compute `nearest_train`.
        """
        rng = np.random.default_rng([seed, 0])
        evaluator = self.evaluator
        items = self.sample_items(rng)
        real_samples = [item.real for item in items]
        text_embeddings = evaluator.embed_texts(items)
        real_embeddings = evaluator.embed_motions(real_samples)
        recropped_embeddings = evaluator.embed_motions([self.sample_crop(item.clip, rng) for item in items])
        pairs = evaluator.sample_multimodality_pairs(rng)
        seeds = rng.integers(2**31, size=64).tolist()

        def compute_metrics(samples: list[Sample], embeddings: Embeddings, reference: Embeddings) -> dict[str, float]:
            scores = {
                "fid": metrics.compute_fid(reference.main, embeddings.main),
                **_compute_retrieval_metrics(text_embeddings, embeddings),
                "diversity": metrics.compute_diversity(embeddings.main, np.random.default_rng([seed, 1])),
                "clip_score": metrics.compute_mean_cosine(text_embeddings.clip, embeddings.clip),
                **compute_physical_metrics([sample.motion for sample in samples]),
            }
            if novelty and len(self._training_embeddings):
                scores["nearest_train"] = metrics.compute_nearest_distance(embeddings.main, self._training_embeddings)
            return scores

        def compute_multimodality(method: EvaluatedMethod, scored_embeddings: Embeddings) -> float:
            # Generations are independent, so only those in a pair are needed.
            generations = {0: scored_embeddings.main[:_MULTIMODALITY_PROMPT_COUNT]}
            for index in set(pairs.ravel().tolist()) - {0}:
                samples = method.generate_samples(items[:_MULTIMODALITY_PROMPT_COUNT], seeds[index])
                generations[index] = evaluator.embed_motions(samples).main
            first, second = (np.stack([generations[index] for index in indices]) for indices in pairs)
            return metrics.compute_mean_distance(first, second)

        rows = {"real": compute_metrics(real_samples, real_embeddings, recropped_embeddings)}
        for name, method in methods.items():
            samples = method.generate_samples(items, seeds[0])
            embeddings = evaluator.embed_motions(samples)
            rows[name] = compute_metrics(samples, embeddings, real_embeddings)
            rows[name] |= method.compute_paired_metrics(samples, real_samples)
            if method.has_multimodality and multimodality:
                rows[name]["multimodality"] = compute_multimodality(method, embeddings)
        for name, generate_captions in (captioners or {}).items():
            captioned = [
                replace(item, caption=text) for item, text in zip(items, generate_captions(items), strict=True)
            ]
            rows[name] = _compute_retrieval_metrics(evaluator.embed_texts(captioned), real_embeddings)
        return rows

    @cached_property
    def _training_embeddings(self) -> np.ndarray:
        """The embeddings (count, width) of the training clips and their mirror images."""
        if not (clips := self.dataset.clips("train")):
            return np.empty(0)
        spans = [f"{clip.start}:{clip.end}" for clip in clips]
        cache_key = ["motions", self.evaluator.about["id"], self.dataset.index.digest, *spans]
        embeddings = load_or_compute_embeddings(cache_key, clips, self._embed_with_mirrors)
        return embeddings.reshape(-1, embeddings.shape[-1])

    def _embed_with_mirrors(self, clips: Sequence[Clip]) -> np.ndarray:
        """Return embeddings (clips, 2, width), or (clips, 1, width) if the data set stores its own mirror images."""
        fps = self.dataset.fps
        convention = self.dataset.index.convention
        chunks = []
        for start in range(0, len(clips), _CHUNK_SIZE):
            samples = [self.crop_start(clip) for clip in clips[start : start + _CHUNK_SIZE]]
            clip_count = len(samples)
            if not self.dataset.index.has_mirrors:
                mirrored = [mirror_features(sample.to_position_features(fps, convention)) for sample in samples]
                samples += [Sample.from_position_features(features, fps, convention) for features in mirrored]
            embeddings = self.evaluator.embed_motions(samples).main
            chunks.append(embeddings.reshape(-1, clip_count, embeddings.shape[1]).swapaxes(0, 1))
        return np.concatenate(chunks)


def _count_captions(clips: list[Clip]) -> int:
    return sum(len(clip.captions) for clip in clips)


def _compute_retrieval_metrics(texts: Embeddings, motions: Embeddings) -> dict[str, float]:
    precisions = enumerate(metrics.compute_r_precision(texts.main, motions.main), 1)
    scores = {f"r_precision_{top_k}": precision for top_k, precision in precisions}
    return scores | {"matching": metrics.compute_mean_distance(texts.main, motions.main)}
