"""Caches for embeddings that an evaluation would otherwise compute repeatedly."""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import huggingface_hub
import numpy as np
from torch import Tensor

from mogic.errors import MogicError, MogicWarning
from mogic.files import write_atomically
from mogic.models.conditions import EmbeddingBatch
from mogic.models.text_encoder import TextEncoder

MIN_CACHED_ITEMS = 1000
"""A smaller set takes seconds to embed, and is not written to disk."""
_PROBE_COUNT = 8
_MAX_CACHED_TEXTS = 4096


class CachedTextEncoder(TextEncoder):
    """Shares the weights of `encoder`, and caches the embeddings of the last 4,096 distinct texts that it encoded."""

    def __init__(self, encoder: TextEncoder) -> None:
        vars(self).update(vars(encoder))
        self._uncached_encoder = encoder
        self._embeddings: dict[tuple[int, ...], Tensor] = {}

    def encode(self, ids: Tensor, lengths: Tensor) -> EmbeddingBatch:
        """Embed the padded token `ids` (B, L) of `lengths` (B,), as `TextEncoder.encode` does."""
        keys = [tuple(tokens[:length]) for tokens, length in zip(ids.tolist(), lengths.tolist(), strict=True)]
        if missing := [key for key in dict.fromkeys(keys) if key not in self._embeddings]:
            embeddings = self._uncached_encoder.embed([list(key) for key in missing])
            self._embeddings |= {key: embedding.clone() for key, embedding in zip(missing, embeddings, strict=True)}
        batch = EmbeddingBatch.stack([self._embeddings[key] for key in keys])
        for key in list(self._embeddings)[:-_MAX_CACHED_TEXTS]:
            del self._embeddings[key]
        return batch


def load_or_compute_embeddings[Item](
    key: Sequence[str], items: Sequence[Item], embed_items: Callable[[Sequence[Item]], np.ndarray]
) -> np.ndarray:
    """Return `embed_items(items)`, from the disk cache if it has a valid entry.

    An entry is valid if recomputing 8 of its items reproduces it, which detects a changed encoder or feature code.

    Args:
        key: strings that identify the network and the content of `items`.
        items: the inputs.
        embed_items: maps N items to an array (N, ...).
    """
    if len(items) < MIN_CACHED_ITEMS:
        return embed_items(items)
    digest = hashlib.sha256(repr((version("mogic"), *key)).encode()).hexdigest()
    path = Path(huggingface_hub.constants.HF_ASSETS_CACHE) / "mogic" / "evaluation" / f"{digest}.npy"
    with suppress(OSError, ValueError, EOFError):  # A missing or corrupt entry is recomputed.
        cached: np.ndarray = np.load(path, allow_pickle=False)
        indices = np.linspace(0, len(items) - 1, _PROBE_COUNT).astype(int)
        probe = embed_items([items[index] for index in indices])
        if cached.shape == (len(items), *probe.shape[1:]) and np.allclose(cached[indices], probe, rtol=0, atol=1e-4):
            return cached
    embeddings = embed_items(items)
    try:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.save(file, embeddings)
    except (OSError, MogicError) as error:
        warnings.warn(f"cannot write the embedding cache {path}: {error}", MogicWarning, stacklevel=2)
    return embeddings
