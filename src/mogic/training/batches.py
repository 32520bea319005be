"""From examples to the tensors of a step, with the masks that set each example's task."""

import math
import random
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mogic.animation.geometry import find_true_intervals
from mogic.data.augmentation import JOINED_SOURCE
from mogic.models.conditions import EmbeddingBatch
from mogic.models.config import ModelConfig
from mogic.models.text_encoder import TextEncoder
from mogic.models.vocabulary import Vocabulary
from mogic.representations.controls import DESTINATION, DESTINATION_COUNT, compute_destination_features, create_controls
from mogic.training.clips import is_sentence_target
from mogic.training.control_sampling import sample_controls
from mogic.training.examples import Example
from mogic.training.settings import GeneratorSchedule

_DESTINATION_PROBABILITY = 0.75
"""The probability that gaps are conditioned on their end pose. A transition between two clips is not."""
_UNCONDITIONAL_CAPTION_PROBABILITY = 0.03
"""The probability of masking all motion for a caption, so that the head can sample prompts for rehearsal."""
_FRAMES_ONLY_PROBABILITY = 0.25
"""The probability of masking all motion for an intention that has video frames."""


class TextTargetBatch(NamedTuple):
    """The inputs and targets of the intention head's loss."""

    observed_mask: Tensor
    """(B, N), false on truncated and padding tokens."""
    masked: Tensor
    is_caption: Tensor
    """(B,), true for a caption of the whole motion, and false for an intention."""
    token_ids: Tensor
    frames: EmbeddingBatch | None
    """The video frames of the observed tokens."""


class NoiseBatch(NamedTuple):
    """`flow` (draws, K, latent) and `times` (draws, K) for the K masked tokens, and noise for the other latents."""

    flow: Tensor
    times: Tensor
    context: Tensor


class GeneratorBatch(NamedTuple):
    """B examples, padded to N tokens."""

    features: Tensor
    token_counts: Tensor
    prompt_ids: Tensor
    prompt_lengths: Tensor
    frames: EmbeddingBatch | None
    masked: Tensor
    """(B, N), true on the tokens to predict."""
    context_mask: Tensor
    """(B, N), true on the spans that the examples at `span_indices` keep."""
    span_indices: Tensor
    controls: Tensor
    is_synthetic: Tensor
    noise: NoiseBatch
    text_targets: TextTargetBatch | None = None


def build_generator_batch(
    examples: Sequence[Example],
    rngs: Sequence[random.Random],
    span_indices: Collection[int],
    config: ModelConfig,
    settings: GeneratorSchedule,
    encoder: TextEncoder,
) -> GeneratorBatch:
    """Collate and mask `examples`. Those at `span_indices` keep contiguous spans, as in in-betweening."""
    stride = config.autoencoder.stride
    features, frame_counts = _pad_arrays([example.features for example in examples], np.float32)
    token_counts = frame_counts // stride
    context_mask, masked = np.zeros((2, len(examples), features.shape[1] // stride), bool)
    controls = []
    for index, (example, rng) in enumerate(zip(examples, rngs, strict=True)):
        token_count = len(example.features) // stride
        if any(example.context_token_counts):
            before, after = example.context_token_counts
            context_mask[index, :before] = context_mask[index, token_count - after : token_count] = True
        elif index in span_indices and token_count > 1:
            context_mask[index, :token_count] = _draw_context_spans(token_count, rng)
        controls.append(_draw_controls(example, context_mask[index, :token_count], config, rng))
        candidates = np.flatnonzero(~context_mask[index, :token_count]).tolist()
        ratio = 1 if rng.random() < settings.full_mask else math.cos(math.pi / 2 * rng.random())
        masked[index, rng.sample(candidates, max(1, round(len(candidates) * ratio)))] = True
    prompt_ids, prompt_lengths = encoder.pad_tokens(encoder.tokenize_batch([example.prompt for example in examples]))
    return GeneratorBatch(
        features=features,
        token_counts=token_counts,
        prompt_ids=prompt_ids,
        prompt_lengths=prompt_lengths,
        frames=_collate_frames([example.frames for example in examples], config),
        masked=torch.from_numpy(masked),
        context_mask=torch.from_numpy(context_mask),
        span_indices=torch.from_numpy(np.flatnonzero(context_mask.any(1))),
        controls=_pad_arrays(controls, np.float16 if config.transformer.controls else np.float32)[0],
        is_synthetic=torch.tensor([example.clip.is_synthetic for example in examples]),
        noise=_draw_noise(masked, token_counts.tolist(), rngs, config.autoencoder.latent, settings),
    )


def build_text_targets(
    examples: Sequence[Example],
    rngs: Sequence[random.Random],
    config: ModelConfig,
    settings: GeneratorSchedule,
    vocabulary: Vocabulary,
) -> TextTargetBatch:
    """Assign each example to captioning or to intention prediction, and truncate and mask its tokens."""
    assert config.intention is not None
    stride = config.autoencoder.stride
    token_counts = [len(example.features) // stride for example in examples]
    observed_mask, masked = np.zeros((2, len(examples), max(token_counts)), bool)
    caption_probability = settings.caption_weight / (settings.intention_weight + settings.caption_weight)
    is_caption = [rng.random() < caption_probability for rng in rngs]
    frames: list[np.ndarray | None] = [None] * len(examples)
    token_ids = []
    for index, (example, count, rng) in enumerate(zip(examples, token_counts, rngs, strict=True)):
        full_mask_probability = _UNCONDITIONAL_CAPTION_PROBABILITY
        if not is_caption[index]:
            count = max(1, int(count * (0.5 + rng.uniform(-1, 1) * settings.cut_spread)))
            full_mask_probability = 0
            if config.intention.from_frames and example.frames is not None:
                frames[index] = observed_frames = example.frames[example.frame_positions < count * stride]
                full_mask_probability = _FRAMES_ONLY_PROBABILITY if len(observed_frames) else 0
        observed_mask[index, :count] = True
        ratio = 1 if rng.random() < full_mask_probability else rng.random() * settings.telling_mask
        masked[index, rng.sample(range(count), int(count * ratio))] = True
        caption = example.caption or ""
        # The second half of a joined clip is random, so its first half implies no intention.
        is_predictable = is_caption[index] or example.clip.source != JOINED_SOURCE
        has_target = is_predictable and len(caption.split()) >= settings.fewest_words
        if settings.sentence_targets:
            has_target &= is_sentence_target(caption, example.clip.source)
        token_ids.append(np.array(vocabulary.encode(caption)[: config.intention.max_tokens] if has_target else [], int))
    return TextTargetBatch(
        observed_mask=torch.from_numpy(observed_mask),
        masked=torch.from_numpy(masked),
        is_caption=torch.tensor(is_caption),
        token_ids=_pad_arrays(token_ids, np.int64)[0],
        frames=_collate_frames(frames, config),
    )


def _collate_frames(frames: Sequence[np.ndarray | None], config: ModelConfig) -> EmbeddingBatch | None:
    if config.vision is None:
        return None
    empty = np.zeros((0, config.vision.width))
    return EmbeddingBatch(*_pad_arrays([empty if vectors is None else vectors for vectors in frames], np.float32))


def _draw_noise(
    masked: np.ndarray, token_counts: list[int], rngs: Sequence[random.Random], latent: int, settings: GeneratorSchedule
) -> NoiseBatch:
    """Each example has its own generator, so that the result does not depend on the process count."""
    noise = []
    times = []
    context = torch.zeros(*masked.shape, latent if settings.context_noise else 1)
    for index, (count, rng) in enumerate(zip(masked.sum(1).tolist(), rngs, strict=True)):
        generator = torch.Generator().manual_seed(rng.getrandbits(32))
        noise.append(torch.randn(settings.noise_draws, count, latent, generator=generator))
        times.append(torch.rand(settings.noise_draws, count, generator=generator))
        if settings.context_noise:
            context[index, : token_counts[index]].normal_(0, settings.context_noise, generator=generator)
    return NoiseBatch(torch.cat(noise, 1), torch.cat(times, 1), context)


def _draw_context_spans(tokens: int, rng: random.Random) -> np.ndarray:
    """Booleans, some true and some false, that change at one to four positions."""
    changes = np.zeros(tokens, bool)
    changes[rng.sample(range(1, tokens), min(tokens - 1, rng.choice([1, 1, 2, 2, 2, 3, 4])))] = True
    changes[0] = rng.random() < 0.7
    return np.logical_xor.accumulate(changes)


def _draw_controls(example: Example, context_mask: np.ndarray, config: ModelConfig, rng: random.Random) -> np.ndarray:
    """Return the example's `ConditionInputs.controls` (N, width). `context_mask` (N,) is true on kept spans."""
    stride = config.autoencoder.stride
    token_count = len(context_mask)
    rows_per_token = stride if config.transformer.controls else 1
    destinations = np.zeros((token_count * rows_per_token, DESTINATION_COUNT), np.float32)
    gaps = [(start, end) for start, end in find_true_intervals(~context_mask) if start > 0 and end < token_count]
    if gaps and (config.transformer.goals or config.transformer.controls) and rng.random() < _DESTINATION_PROBABILITY:
        joints = config.representation.decode_joints(example.features)
        for start, end in gaps:
            seconds = ((end - start) * stride + 1) / config.fps
            destinations[start * rows_per_token : end * rows_per_token] = compute_destination_features(
                joints[start * stride - 1], joints[end * stride], seconds, (end - start) * rows_per_token
            )
    if not config.transformer.controls:
        return destinations
    controls = create_controls(len(example.features))
    controls[:, DESTINATION] = destinations
    if example.control_kind:
        control_rng = np.random.default_rng(rng.getrandbits(32))
        sample_controls(example.control_kind, controls, example.features, config.fps, control_rng)
    return controls.reshape(token_count, -1)


def _pad_arrays(arrays: Sequence[np.ndarray], dtype: type) -> tuple[torch.Tensor, torch.Tensor]:
    """Arrays (rows, ...) as one tensor with at least one row each, and their lengths."""
    lengths = [len(array) for array in arrays]
    padded: np.ndarray = np.zeros((len(arrays), max(1, *lengths), *arrays[0].shape[1:]), dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(padded), torch.tensor(lengths)
