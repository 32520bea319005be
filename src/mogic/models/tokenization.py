"""Prompt tokenization and its limits, shared by the text encoders of both backends."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mogic.errors import MogicError

_MAX_CHARACTERS_PER_TOKEN = 100
_FINGERPRINT_TEXT = "A person walks forward, then raises the left hand."


class TokenizerSettings(NamedTuple):
    """With `pads_to_limit`, every text is padded to `max_tokens`: SigLIP reads its summary at the last position."""

    max_tokens: int
    padding_id: int
    unknown_id: int | None
    pads_to_limit: bool


class PromptEncoder(ABC):
    """A frozen text encoder with its tokenizer."""

    settings: TokenizerSettings

    @abstractmethod
    def embed_prompts(self, texts: Sequence[list[int]]) -> tuple[np.ndarray, np.ndarray]:
        """Return vectors (B, L, width), a global one and then one per token, and lengths (B,), 0 for an empty text."""

    @abstractmethod
    def compute_token_ids(self, texts: Sequence[str], add_special_tokens: bool = True) -> list[list[int]]:
        """Return the token ids of each text, with no padding, truncation or validation."""

    @abstractmethod
    def _compute_special_token_mask(self, text: str) -> list[int]: ...

    @abstractmethod
    def _decode_ordinary_tokens(self, ids: list[int]) -> str: ...

    @property
    def max_tokens(self) -> int:
        return self.settings.max_tokens

    def tokenize(self, text: str) -> list[int]:
        """Return the token ids of `text`. Raises a MogicError if it exceeds `max_tokens` or has no known word."""
        is_oversized = len(text) > _MAX_CHARACTERS_PER_TOKEN * self.max_tokens
        ids = [] if is_oversized else self.compute_token_ids([text])[0]
        if is_oversized or len(ids) > self.max_tokens:
            size = f"{len(text):,} characters" if is_oversized else f"{len(ids)} tokens"
            raise MogicError(
                f"{text[:40]!r}... has {size}, and the text encoder takes at most {self.max_tokens} tokens"
            )
        if self.settings.unknown_id in ids and not self._has_known_word(text):
            raise MogicError(
                f"every word of {text[:40]!r} is unknown to the text encoder; use the language of the model's captions"
            )
        return ids

    def tokenize_valid(self, texts: Sequence[str]) -> dict[str, list[int]]:
        """Tokenize many texts at once. Those that `tokenize` might refuse are left out of the result."""
        pairs = zip(texts, self.tokenize_batch(texts) if texts else [], strict=True)
        return {text: ids for text, ids in pairs if ids and self.settings.unknown_id not in ids}

    def tokenize_batch(self, texts: Sequence[str | None]) -> list[list[int]]:
        """Tokenize many texts at once. One that is None or exceeds `max_tokens` gets no tokens."""
        tokenized = self.compute_token_ids([text or "" for text in texts])
        return [ids if text and len(ids) <= self.max_tokens else [] for text, ids in zip(texts, tokenized, strict=True)]

    def split_words(self, text: str) -> tuple[list[str], list[int]]:
        """Return the words of `text`, and for each token the index of its word, or -1 for a special token."""
        words = text.split()
        counts = map(len, self.compute_token_ids(words, add_special_tokens=False))
        word_indices = iter([index for index, count in enumerate(counts) for _ in range(count)])
        special_mask = self._compute_special_token_mask(text)
        return words, [-1 if is_special else next(word_indices, -1) for is_special in special_mask]

    def is_within_limit(self, text: str) -> bool:
        with suppress(MogicError):
            return bool(self.tokenize(text))
        return False

    def pad_token_ids(self, texts: Sequence[list[int]]) -> tuple[np.ndarray, np.ndarray]:
        """Return tokenized texts as ids (B, L) and lengths (B,)."""
        count = self.max_tokens if self.settings.pads_to_limit else max(1, *map(len, texts))
        ids = [[*text, *[self.settings.padding_id] * (count - len(text))] for text in texts]
        return np.array(ids, np.int64), np.array([len(text) for text in texts], np.int64)

    def serialize_probe_ids(self) -> bytes:
        """Return the tokenizer's contribution to the encoder's fingerprint."""
        return repr(self.compute_token_ids([_FINGERPRINT_TEXT])[0]).encode()

    def _has_known_word(self, text: str) -> bool:
        (ids,) = self.compute_token_ids([text], add_special_tokens=False)
        return any(map(str.isalnum, self._decode_ordinary_tokens(ids)))
