"""A summary of a model's training captions, which detects a prompt that is far from all of them."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, chain
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from mogic.animation.geometry import normalize
from mogic.errors import MogicError, wrap_errors
from mogic.files import write_atomically
from mogic.models.storage import PROMPT_INDEX_FILE
from mogic.models.tokenization import PromptEncoder

_MAX_CAPTION_COUNT = 2000
_MAX_CANDIDATE_COUNT = 10_000
_CAPTION_WORD_COUNTS = range(3, 11)
_SUGGESTION_COUNT = 3
_BATCH_SIZE = 128
_MIN_SIMILARITY = 0.3
_MIN_SIMILARITY_WITH_UNSEEN_TOKEN = 0.5
"""Cosine similarities of centred MiniLM embeddings, chosen on validation captions and on unrelated prompts."""


@dataclass(frozen=True)
class PromptIndex:
    """Representative `captions`, their int8 `embeddings` (count, width) less `mean`, and every trained token's id."""

    captions: list[str]
    embeddings: np.ndarray
    mean: np.ndarray
    token_ids: np.ndarray

    @cached_property
    def _directions(self) -> np.ndarray:
        return normalize(self.embeddings.astype(np.float32))

    @cached_property
    def _token_set(self) -> set[int]:
        return set(self.token_ids.tolist())

    def find_suggestions(self, token_ids: Sequence[int], embedding: np.ndarray) -> list[str]:
        """Return the nearest captions if the prompt with `token_ids` and `embedding` is unfamiliar, and else none."""
        # Not `@`: at this size it wakes the BLAS threads, which then spin while the sampler needs their cores.
        similarities = np.einsum("ij,j->i", self._directions, normalize(normalize(embedding) - self.mean))
        threshold = _MIN_SIMILARITY if self._token_set.issuperset(token_ids) else _MIN_SIMILARITY_WITH_UNSEEN_TOKEN
        if similarities.max() >= threshold:
            return []
        return [self.captions[index] for index in np.argsort(-similarities)[:_SUGGESTION_COUNT]]

    def write(self, directory: Path) -> None:
        captions = np.frombuffer(json.dumps(self.captions).encode(), np.uint8)
        tensors = {"captions": captions, "embeddings": self.embeddings, "mean": self.mean, "token_ids": self.token_ids}
        with write_atomically(directory / PROMPT_INDEX_FILE) as temporary_path:
            temporary_path.write_bytes(save(tensors))


def read_prompt_index(directory: Path, width: int) -> PromptIndex | None:
    """Return the index of the model in `directory`, whose text embeddings have `width`, or None if it has none."""
    path = directory / PROMPT_INDEX_FILE
    if not path.is_file():
        return None
    with wrap_errors(f"cannot load {path}", OSError, SafetensorError, KeyError, ValueError):
        tensors = load(path.read_bytes())
        captions = json.loads(tensors["captions"].tobytes())
        if tensors["embeddings"].shape != (len(captions), width) or tensors["mean"].shape != (width,):
            raise MogicError("the embeddings do not fit the captions or the text encoder")
        return PromptIndex(captions, tensors["embeddings"], tensors["mean"], tensors["token_ids"])


def build_prompt_index(
    encoder: PromptEncoder, captions: Iterable[str], token_ids: Iterable[Iterable[int]]
) -> PromptIndex | None:
    """Select short `captions` by farthest-point sampling. `token_ids` are those of all the training captions."""
    short = sorted({text.lower().rstrip(". ") for text in captions if len(text.split()) in _CAPTION_WORD_COUNTS})
    candidates = sorted(np.random.default_rng(0).permutation(short)[:_MAX_CANDIDATE_COUNT].tolist(), key=len)
    if len(candidates) < 2:
        return None
    batches = batched(encoder.tokenize_batch(candidates), _BATCH_SIZE, strict=False)
    embeddings = normalize(np.concatenate([encoder.embed_prompts(batch)[0][:, 0] for batch in batches]))
    mean = embeddings.mean(0)
    directions = normalize(embeddings - mean)
    selected = []
    similarities = np.full(len(candidates), -1.0)
    for _ in range(min(_MAX_CAPTION_COUNT, len(candidates))):
        selected.append(int(similarities.argmin()))
        similarities = np.maximum(similarities, directions @ directions[selected[-1]])
    quantized = np.rint(127 * directions[selected] / np.abs(directions).max()).astype(np.int8)
    unique_ids = np.array(sorted(set(chain.from_iterable(token_ids))), np.int32)
    return PromptIndex([candidates[index] for index in selected], quantized, mean, unique_ids)
