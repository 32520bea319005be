"""Text generation from motion: captions and intentions."""

import math
from collections.abc import Sequence
from itertools import batched, groupby
from numbers import Integral
from typing import NamedTuple

import numpy as np

from mogic.errors import MogicError
from mogic.inference.beam_search import search_beams
from mogic.models.backend import Backend, Embeddings, build_valid_mask, stack_padded
from mogic.models.vocabulary import Vocabulary

DEFAULT_BEAMS = 4
MAX_BEAMS = 32
_BATCH_SIZE = 64


class _Observation(NamedTuple):
    """Features (tokens, stride, 67) and embedded video frames. If `is_masked`, the features only set the length."""

    features: np.ndarray
    frames: np.ndarray | None = None
    is_masked: bool = False


def generate_captions(backend: Backend, motions: Sequence[np.ndarray], beams: int) -> list[str]:
    """A sentence for each motion's features. A motion longer than the model's window gets one for each part."""
    parts = [
        np.array_split(features, -(-len(features) // backend.config.window_tokens))
        for features in _group_by_token(backend, motions)
    ]
    sentences = iter(
        _generate_sentences(
            backend, [_Observation(part) for windows in parts for part in windows], beams, is_caption=True
        )
    )
    distinct = ([text for text, _ in groupby(next(sentences) for _ in windows)] for windows in parts)
    return [", then ".join([*(text.rstrip(".") for text in texts[:-1]), texts[-1]]) for texts in distinct]


def generate_intentions(
    backend: Backend,
    motions: Sequence[np.ndarray | None],
    beams: int,
    frames: Sequence[np.ndarray | None] | None = None,
) -> list[str]:
    """Predict each item's intention from its observed first half. Only the last half window of it is used.

    Args:
        backend: the backend of a model with an intention head.
        motions: features (T, 67) of each item, or None for an item that has only `frames`.
        beams: the beam count; 1 is greedy decoding.
        frames: embedded video frames (count, width) of each item at 1 fps, or None.

    Raises:
        MogicError: an item has neither input, or the model was not trained for intentions from frames.
    """
    config = backend.config
    stride = backend.config.autoencoder.stride
    max_tokens = max(1, config.window_tokens // 2)
    max_frames = math.ceil(config.window_seconds / 2)
    observations = []
    for features, embeddings in zip(motions, frames or [None] * len(motions), strict=True):
        if embeddings is not None:
            if not (config.intention and config.intention.from_frames):
                raise MogicError("this model was not trained for intention prediction from video or images")
            embeddings = embeddings[-max_frames:]
        if features is not None:
            observations.append(_Observation(_group_by_token(backend, [features])[0][-max_tokens:], embeddings))
        elif embeddings is not None:
            token_count = min(max_tokens, math.ceil(len(embeddings) * config.fps / stride))
            placeholder = np.zeros((token_count, stride, backend.config.representation.feature_count), np.float32)
            observations.append(_Observation(placeholder, embeddings, is_masked=True))
        else:
            raise MogicError("intention prediction requires a motion, a video or images")
    return _generate_sentences(backend, observations, beams, is_caption=False)


def _group_by_token(backend: Backend, motions: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [features.reshape(-1, backend.config.autoencoder.stride, features.shape[1]) for features in motions]


def _generate_sentences(backend: Backend, motions: list[_Observation], beams: int, is_caption: bool) -> list[str]:
    if not (isinstance(beams, Integral) and 1 <= beams <= MAX_BEAMS):
        raise MogicError(f"beams must be a whole number from 1 to {MAX_BEAMS}, not {beams!r}")
    config = backend.config
    assert config.intention is not None
    vocabulary = Vocabulary(config.intention.vocabulary)
    sentences = []
    for observations in batched(motions, _BATCH_SIZE, strict=False):
        batch = [np.asarray(observation.features, np.float32) for observation in observations]
        features = stack_padded(batch)
        valid_mask = build_valid_mask(batch)
        (latents,) = backend.run_program("encode", features.reshape(len(batch), -1, features.shape[-1]), valid_mask)
        masked = valid_mask & np.array([observation.is_masked for observation in observations])[:, None]
        frames = Embeddings.stack([observation.frames for observation in observations], config.frame_width)
        caption_mask = np.full(len(batch), is_caption)
        (memory,) = backend.run_program("text_memory", latents, valid_mask, caption_mask, masked, *frames)
        sentences += [vocabulary.decode(ids) for ids in search_beams(backend, memory, valid_mask, int(beams))]
    return sentences
