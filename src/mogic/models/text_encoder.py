"""Frozen text encoders, chosen by name: CLIP, SigLIP, or a BERT-like sentence encoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from mogic.errors import MogicError
from mogic.models.conditions import EmbeddingBatch
from mogic.models.config import StoredConfig
from mogic.models.layers import lengths_to_mask
from mogic.models.packing import pack_linear_layers
from mogic.models.tokenization import PromptEncoder, TokenizerSettings
from mogic.runtime.hub import check_fingerprint, compute_fingerprint, get_fingerprint_weights, load_encoder

_TEXT_TOWERS = {"clip_text_model": "CLIPTextModel", "siglip_text_model": "SiglipTextModel"}
TEXT_BATCH_SIZE = 128
"""A good number of texts to embed at once."""


class TextEncoder(PromptEncoder):
    """Gives each text a global embedding and one for each token (section 3.1)."""

    def __init__(self, name: str, device: torch.device, expected_width: int | None = None) -> None:
        self.device = device
        self._tokenizer, self.model = load_encoder("text", name, _load_pretrained)
        # The first call also resets the tokenizer's padding and truncation, which is not thread-safe.
        self.fingerprint = compute_fingerprint(get_fingerprint_weights(self.model).values(), self.serialize_probe_ids())
        self.model.to(device).eval().requires_grad_(False)
        pack_linear_layers(self.model)
        config = self.model.config
        self.width: int = config.hidden_size
        self.settings = TokenizerSettings(
            max_tokens=min(self._tokenizer.model_max_length, config.max_position_embeddings),
            padding_id=self._tokenizer.pad_token_id,
            unknown_id=self._tokenizer.unk_token_id,
            pads_to_limit=config.model_type == "siglip_text_model",
        )
        if expected_width not in (None, self.width):
            raise MogicError(f"{name} is not the text encoder that this network was trained with")

    @classmethod
    def from_config(cls, config: StoredConfig, device: torch.device) -> TextEncoder:
        """Load a trained network's encoder. Raises a MogicError if the width or fingerprint differs from `config`."""
        encoder = cls(config.text_encoder, device, config.text_width)
        check_fingerprint("text", config.text_encoder, encoder.fingerprint, config.text_encoder_fingerprint)
        return encoder

    def compute_token_ids(self, texts: Sequence[str], add_special_tokens: bool = True) -> list[list[int]]:
        return list(self._tokenizer(list(texts), add_special_tokens=add_special_tokens, verbose=False)["input_ids"])

    def _compute_special_token_mask(self, text: str) -> list[int]:
        return list(self._tokenizer(text, return_special_tokens_mask=True, verbose=False)["special_tokens_mask"])

    def _decode_ordinary_tokens(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=True))

    def pad_tokens(self, texts: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        """Tokenized texts as ids (B, L) and lengths (B,), on the CPU."""
        ids, lengths = self.pad_token_ids(texts)
        return torch.from_numpy(ids), torch.from_numpy(lengths)

    @torch.no_grad()
    def encode(self, ids: Tensor, lengths: Tensor) -> EmbeddingBatch:
        """Encode the result of `pad_tokens`: a global embedding, then one per token. An empty text has length 0."""
        ids = ids.to(self.device)
        lengths = lengths.to(self.device)
        mask = lengths_to_mask(lengths.clamp(min=1), ids.shape[1]).long()
        output = self.model(input_ids=ids, attention_mask=None if self.settings.pads_to_limit else mask)
        tokens = output.last_hidden_state
        if self.model.config.model_type in _TEXT_TOWERS:
            summaries = output.pooler_output
        else:
            summaries = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return EmbeddingBatch(torch.cat([summaries[:, None], tokens], 1).float(), lengths + (lengths > 0).long())

    def embed_prompts(self, texts: Sequence[list[int]]) -> tuple[np.ndarray, np.ndarray]:
        vectors, lengths = self.encode(*self.pad_tokens(texts))
        return vectors.cpu().numpy(), lengths.cpu().numpy()

    def embed(self, texts: Sequence[list[int]]) -> list[Tensor]:
        """Like `encode`, from tokenized texts to a tensor (rows, width) for each."""
        vectors, lengths = self.encode(*self.pad_tokens(texts))
        return [rows[:length] for rows, length in zip(vectors, lengths.tolist(), strict=True)]

    def embed_sentences(self, texts: Sequence[list[int]]) -> Tensor:
        """Just the global embeddings (texts, width), of any number of tokenized texts."""
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        result = torch.empty(len(texts), self.width, device=self.device)
        for first in range(0, len(order), TEXT_BATCH_SIZE):
            chosen = order[first : first + TEXT_BATCH_SIZE]
            result[chosen] = torch.stack([rows[0] for rows in self.embed([texts[index] for index in chosen])])
        return result


def _load_pretrained(name: str, **options: Any) -> tuple[Any, Any]:
    config = transformers.AutoConfig.from_pretrained(name, **options).get_text_config()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    if len(tokenizer) < config.vocab_size / 2:  # Without its files, transformers makes up an empty tokenizer.
        raise OSError("the tokenizer's files are missing")
    loader = getattr(transformers, _TEXT_TOWERS.get(config.model_type, "AutoModel"))
    return tokenizer, loader.from_pretrained(name, config=config, dtype=torch.float32, **options)
