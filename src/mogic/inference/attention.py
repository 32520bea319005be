"""Which words each moment of a motion attends to."""

from typing import NamedTuple

import numpy as np

from mogic.models.backend import Backend, compute_array
from mogic.models.tokenization import PromptEncoder


class Attention(NamedTuple):
    """`weights` (moments, words) add up to 1 in each moment. `ends` (moments,) are the seconds at which moments end."""

    words: list[str]
    weights: np.ndarray
    ends: np.ndarray


def compute_word_attention(
    backend: Backend, encoder: PromptEncoder, features: np.ndarray, text: str, seconds: float
) -> Attention:
    """The mixture of attention's weights as it reads a motion, averaged over layers, experts and heads."""
    words, word_indices = encoder.split_words(text)
    ids = encoder.tokenize(text)
    embeddings = encoder.embed_prompts([ids])
    token_count = len(features) // backend.config.autoencoder.stride
    valid_mask = np.ones((1, token_count), bool)
    latents = compute_array(backend, "encode", np.asarray(features, np.float32)[None], valid_mask)
    window_weights = [
        compute_array(backend, "attention", *embeddings, window, valid_mask[:, : window.shape[1]])[0]
        for window in np.array_split(latents, -(-token_count // backend.config.window_tokens), 1)
    ]
    tokens = np.concatenate(window_weights)[:, -len(ids) :]
    weights = tokens @ (np.array(word_indices)[:, None] == np.arange(len(words)))
    ends = np.arange(1, len(weights) + 1) * seconds / len(weights)
    return Attention(words, weights / weights.sum(1, keepdims=True).clip(min=1e-12), ends)
