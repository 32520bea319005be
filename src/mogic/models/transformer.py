"""The conditional masked transformer (section 3.2)."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mogic.models.attention import MixtureOfAttention, SelfAttention, compute_rotary_embedding
from mogic.models.conditions import Conditions
from mogic.models.config import TransformerConfig
from mogic.models.layers import (
    Progress,
    apply_gated_residual,
    build_mlp,
    build_zero_linear,
    modulate,
    normalize_features,
)
from mogic.representations.controls import CONTROL_COUNT, DESTINATION_COUNT


class Context(NamedTuple):
    """The transformer inputs that are constant over the rounds. The lists have an entry for each layer."""

    modulations: list[tuple[Tensor, ...]]
    memories: list[Tensor | None]
    conditions: Conditions
    valid: Tensor
    offset: Tensor
    rotation: Tensor


class _Layer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        width = config.width
        self.attention = SelfAttention(width, config.heads)
        self.mixture = MixtureOfAttention(width, config.heads, config.experts) if config.experts else None
        self.feed_forward = build_mlp(width, config.feed_forward, width)
        self.modulation = build_zero_linear(width, (9 if config.experts else 6) * width)
        self.dropout = config.dropout

    def forward(self, x: Tensor, context: Context, index: int, attention_log: list[Tensor] | None) -> Tensor:
        modulation = context.modulations[index]
        memory = context.memories[index]
        drop = partial(F.dropout, p=self.dropout, training=self.training)
        x = apply_gated_residual(x, modulation[0], lambda h: drop(self.attention(h, context.valid, context.rotation)))
        if (mixture := self.mixture) is not None:
            if attention_log is not None and memory is not None:
                alpha, beta, _ = modulation[2].chunk(3, -1)
                attention_log.append(
                    mixture.compute_weights(modulate(x, alpha, beta), memory, context.conditions.valid)
                )
            x = apply_gated_residual(x, modulation[2], lambda h: drop(mixture(h, memory, context.conditions.valid)))
        return apply_gated_residual(x, modulation[1], lambda h: drop(self.feed_forward(h)))


class MaskedTransformer(nn.Module):
    """Reads partly masked motion latents and the conditions, and gives the embedding z of every token."""

    def __init__(self, latent: int, stride: int, config: TransformerConfig) -> None:
        super().__init__()
        self.width = config.width
        self.head_width = config.width // config.heads
        self.embed = nn.Linear(latent, config.width)
        self.mask = nn.Parameter(torch.randn(config.width) * 0.5)
        self.progress = Progress(config.width)
        self.length = nn.Linear(1, config.width, bias=False) if config.length_input else None
        self.summary = nn.Linear(config.width, config.width)
        self.layers = nn.ModuleList(_Layer(config) for _ in range(config.layers))
        self.goal = build_mlp(DESTINATION_COUNT, 128, config.width) if config.goals else None
        self.control = (
            build_mlp(stride * CONTROL_COUNT, 3 * config.width // 2, config.width) if config.controls else None
        )

    def precompute_context(
        self, conditions: Conditions, valid: Tensor, controls: Tensor | None = None, max_tokens: Tensor | None = None
    ) -> Context:
        """Compute what is constant over the rounds. `valid` (B, N) is false on padding.

        The sequence-length condition, if any, is clamped to `max_tokens` (B,).
        """
        offset = self.progress(valid)
        if self.goal is not None and controls is not None:
            offset = offset + self.goal(controls) * controls[..., :1]
        if self.control is not None and controls is not None:
            offset = offset + self.control(controls.float()) * (controls != 0).any(-1, keepdim=True)
        summary = self.summary(conditions.summary)
        if self.length is not None:
            token_counts = valid.sum(1).float()
            if max_tokens is not None:
                token_counts = token_counts.minimum(max_tokens)
            summary = summary + self.length(token_counts[:, None].log() - 3)
        summary = F.silu(summary)[:, None]
        layers = [layer for layer in self.layers if isinstance(layer, _Layer)]
        return Context(
            modulations=[layer.modulation(summary).split(3 * self.width, -1) for layer in layers],
            memories=[layer.mixture.project_memory(conditions.tokens) if layer.mixture else None for layer in layers],
            conditions=conditions,
            valid=valid,
            offset=offset,
            rotation=compute_rotary_embedding(valid.shape[1], self.head_width, valid.device),
        )

    def forward(
        self, latents: Tensor, masked: Tensor, context: Context, attention_log: list[Tensor] | None = None
    ) -> Tensor:
        """Latents (B, N, latent), hidden where `masked` (B, N), to z (B, N, width).

        Each layer appends its cross-attention weights (B, N, L) to `attention_log`, if given.
        """
        x = self.embed(latents)
        x = torch.where(masked[..., None], self.mask.to(x.dtype), x) + context.offset
        for index, layer in enumerate(self.layers):
            x = layer(x, context, index, attention_log)
        return normalize_features(x)
