"""From a frozen encoder's output to the conditions that the transformer reads."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from mogic.models.attention import PlainLayer, compute_attention, compute_rotary_embedding
from mogic.models.config import TransformerConfig, VisionConfig
from mogic.models.layers import Progress, lengths_to_mask


class EmbeddingBatch(NamedTuple):
    """A batch of one modality: `vectors` (B, L, D). A text's first row is global, and a video has a row a frame.

    `lengths` (B,) counts each item's rows; 0 means that the item lacks this modality.
    """

    vectors: Tensor
    lengths: Tensor

    @staticmethod
    def stack(items: Sequence[Tensor]) -> EmbeddingBatch:
        """Pad items of shape (rows, D) into a batch."""
        vectors = pad_sequence([*items, items[0].new_zeros(2, items[0].shape[1])], batch_first=True)[:-1]
        return EmbeddingBatch(vectors, torch.tensor([len(item) for item in items], device=vectors.device))

    @staticmethod
    def stack_optional(items: Sequence[Tensor | None]) -> EmbeddingBatch | None:
        """Like `stack`, where an item that is None lacks the modality. Returns None if all do."""
        present = next((item for item in items if item is not None), None)
        if present is None:
            return None
        return EmbeddingBatch.stack([present[:0] if item is None else item for item in items])

    @staticmethod
    def create_empty(items: int, width: int, device: torch.device) -> EmbeddingBatch:
        return EmbeddingBatch(
            torch.zeros(items, 2, width, device=device), torch.zeros(items, dtype=torch.long, device=device)
        )

    def append_unconditional(self) -> EmbeddingBatch:
        """The batch, and then the same number of items that lack this modality."""
        return EmbeddingBatch(self.vectors.repeat(2, 1, 1), torch.cat([self.lengths, torch.zeros_like(self.lengths)]))


class ConditionInputs(NamedTuple):
    """The embedded conditions of a batch.

    `controls` has each token's frames of the control input side by side (B, N, stride * CONTROL_COUNT), or for a model
    with `goals`, one row of destination features (B, N, DESTINATION_COUNT).
    """

    text: EmbeddingBatch
    frames: EmbeddingBatch | None = None
    controls: Tensor | None = None

    def append_unconditional(self) -> ConditionInputs:
        """Double the batch for classifier-free guidance. The second half has the controls, but no text or frames."""
        frames = None if self.frames is None else self.frames.append_unconditional()
        controls = None if self.controls is None else self.controls.repeat(2, 1, 1)
        return ConditionInputs(self.text.append_unconditional(), frames, controls)


class Conditions(NamedTuple):
    """The paper's c^g as `summary` (B, width), and c^tok as `tokens` (B, L, width), real where `valid` (B, L)."""

    summary: Tensor
    tokens: Tensor
    valid: Tensor

    def concatenate(self, other: Conditions) -> Conditions:
        tokens = torch.cat([self.tokens, other.tokens], 1)
        valid = torch.cat([self.valid, other.valid], 1)
        return Conditions(self.summary + other.summary, tokens, valid)


class TextConditioner(nn.Module):
    """Projects text embeddings to the transformer's width. A learned null embedding replaces missing text."""

    def __init__(self, text_width: int, config: TransformerConfig) -> None:
        super().__init__()
        self.head_width = config.width // config.heads
        self.norm = _build_input_norm(text_width, config)
        self.summary = nn.Linear(text_width, config.width)
        self.token = nn.Linear(text_width, config.width)
        self.progress = Progress(config.width)
        self.missing = nn.Parameter(torch.randn(2, config.width) * 0.5)
        self.layers = _build_layers(config.text_layers, config)
        self.out = nn.LayerNorm(config.width, elementwise_affine=False)

    def forward(self, text: EmbeddingBatch) -> Conditions:
        vectors = self.norm(text.vectors)
        count = vectors.shape[1]
        valid = lengths_to_mask(text.lengths.clamp(min=2), count)
        x = torch.cat([self.summary(vectors[:, :1]), self.token(vectors[:, 1:]) + self.progress(valid[:, 1:])], 1)
        null_embedding = nn.functional.pad(self.missing, (0, 0, 0, count - 2)).to(x.dtype)
        x = torch.where(text.lengths[:, None, None] > 0, x, null_embedding)
        rotation = compute_rotary_embedding(count, self.head_width, x.device)
        for layer in self.layers:
            x = layer(x, valid, rotation)
        x = self.out(x)
        return Conditions(x[:, 0], x[:, 1:], valid[:, 1:])


class FrameConditioner(nn.Module):
    """Projects frame embeddings likewise, and pools them by attention with a learned query (section 3.1)."""

    def __init__(self, vision: VisionConfig, config: TransformerConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.head_width = config.width // config.heads
        self.norm = _build_input_norm(vision.width, config)
        self.token = nn.Linear(vision.width, config.width)
        self.progress = Progress(config.width)
        self.missing = nn.Parameter(torch.randn(config.width) * 0.5)
        self.layers = _build_layers(vision.layers, config)
        self.out = nn.LayerNorm(config.width, elementwise_affine=False)
        self.query = nn.Parameter(torch.zeros(config.width))

    def forward(self, frames: EmbeddingBatch) -> Conditions:
        valid = lengths_to_mask(frames.lengths.clamp(min=1), frames.vectors.shape[1])
        x = self.token(self.norm(frames.vectors)) + self.progress(valid)
        x = torch.where(frames.lengths[:, None, None] > 0, x, self.missing.to(x.dtype))
        rotation = compute_rotary_embedding(x.shape[1], self.head_width, x.device)
        for layer in self.layers:
            x = layer(x, valid, rotation)
        x = self.out(x)
        by_head = x.reshape(*x.shape[:2], self.heads, self.head_width).transpose(1, 2)
        query = self.query.to(x.dtype).view(self.heads, 1, -1).expand(x.shape[0], -1, -1, -1)
        return Conditions(compute_attention(query, by_head, by_head, valid).flatten(1), x, valid)


def _build_input_norm(width: int, config: TransformerConfig) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width, elementwise_affine=False), nn.Dropout(config.dropout))


def _build_layers(count: int, config: TransformerConfig) -> nn.ModuleList:
    return nn.ModuleList(PlainLayer(config.width, config.heads, config.dropout) for _ in range(count))
