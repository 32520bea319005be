"""Self-attention with rotary positions, and the mixture of attention with adaptive scope (eq. 2 and 3)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mogic.models.config import ExpertConfig
from mogic.models.layers import build_mlp


def compute_attention_weights(query: Tensor, key: Tensor, valid: Tensor) -> Tensor:
    """The paper's A (B, H, N, L), from query (B, H, N, D) and key (B, H, L, D). It is 0 where not `valid` (B, L)."""
    bias = torch.zeros_like(valid, dtype=query.dtype).masked_fill(~valid, -torch.inf)
    return torch.add(bias[:, None, None], query @ key.transpose(-1, -2), alpha=int(query.shape[-1]) ** -0.5).softmax(-1)


def compute_attention(query: Tensor, key: Tensor, value: Tensor, valid: Tensor) -> Tensor:
    """Plain attention."""
    if query.requires_grad and query.is_cpu:  # On sequences this short, the fused kernel's backward pass is slower.
        return compute_attention_weights(query, key, valid) @ value
    return F.scaled_dot_product_attention(query, key, value, valid[:, None, None])


def select_adaptive_scope(weights: Tensor, expert: ExpertConfig) -> Tensor:
    """Equation 2: which entries of the attention weights (..., L) are in each query's top k_dyn, as booleans."""
    count = weights[..., : expert.k_max].shape[-1]  # Unlike `min`, a slice stays dynamic in an exported graph.
    ranked, order = weights.topk(count)
    # An entry is needed while the larger ones have not yet reached the threshold.
    needed = (ranked.cumsum(-1) - ranked < expert.threshold) | (torch.arange(count, device=order.device) < expert.k_min)
    return torch.zeros_like(weights, dtype=torch.bool).scatter(-1, order, needed)


def compute_expert_attention(query: Tensor, key: Tensor, value: Tensor, valid: Tensor, expert: ExpertConfig) -> Tensor:
    """One term of equation 3: attention renormalised over the expert's scope.

    Takes query (B, H, N, D), key and value (B, H, L, D) and valid (B, L); gives (B, H, N, D). Padding has no weight,
    so it ranks last and never takes a word's place in the top k.
    """
    if expert.threshold == 1 and expert.k_max is None:
        return compute_attention(query, key, value, valid)
    return compute_scoped_weights(query, key, valid, expert).to(value.dtype) @ value


def compute_scoped_weights(query: Tensor, key: Tensor, valid: Tensor, expert: ExpertConfig) -> Tensor:
    weights = compute_attention_weights(query, key, valid)
    weights = weights * select_adaptive_scope(weights.detach().float(), expert)
    return weights / weights.sum(-1, keepdim=True)


class MixtureOfAttention(nn.Module):
    """Cross-attention from motion tokens to condition tokens, summed over experts (eq. 3)."""

    def __init__(self, width: int, heads: int, experts: Sequence[ExpertConfig]) -> None:
        super().__init__()
        self.heads = heads
        self.experts = experts
        self.query = nn.Linear(width, len(experts) * width)
        self.key_value = nn.Linear(width, 2 * len(experts) * width)
        self.out = nn.Linear(width, width)

    def project_memory(self, conditions: Tensor) -> Tensor:
        """Condition tokens (B, L, width) to each expert's keys and values (2 * E, B, H, L, D)."""
        return _split_heads(self.key_value(conditions), 2 * len(self.experts), self.heads).contiguous()

    def forward(self, x: Tensor, memory: Tensor, valid: Tensor) -> Tensor:
        """Motion tokens (B, N, width) attend to `memory`, whose real tokens are `valid` (B, L)."""
        queries = _split_heads(self.query(x), len(self.experts), self.heads).unbind()
        keys_values = memory.unbind()
        first, *others = (
            compute_expert_attention(query, key, value, valid, expert)
            for query, key, value, expert in zip(
                queries, keys_values[::2], keys_values[1::2], self.experts, strict=True
            )
        )
        return self.out(sum(others, first).transpose(1, 2).flatten(2))

    def compute_weights(self, x: Tensor, memory: Tensor, valid: Tensor) -> Tensor:
        """What `forward` attends to (B, N, L), averaged over experts and heads."""
        parts = zip(_split_heads(self.query(x), len(self.experts), self.heads), memory[::2], self.experts, strict=True)
        return torch.stack([compute_scoped_weights(query, key, valid, expert) for query, key, expert in parts]).mean(
            (0, 2)
        )


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, valid: Tensor, rotation: Tensor) -> Tensor:
        """Tokens (B, N, width), of which `valid` (B, N) are real, with `rotation` from `compute_rotary_embedding`."""
        query, key, value = _split_heads(self.query_key_value(x), 3, self.heads).unbind()
        cos, sin = rotation.to(query.dtype).unbind()
        query, key = (part * cos + part.roll(int(part.shape[-1]) // 2, 3) * sin for part in (query, key))
        return self.out(compute_attention(query, key, value, valid).transpose(1, 2).flatten(2))


class PlainLayer(nn.Module):
    """A pre-norm transformer layer with no conditions."""

    def __init__(self, width: int, heads: int, dropout: float = 0) -> None:
        super().__init__()
        self.attention = SelfAttention(width, heads)
        self.feed_forward = build_mlp(width, 2 * width, width)
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, valid: Tensor, rotation: Tensor) -> Tensor:
        x = x + self.dropout(self.attention(self.norm(x), valid, rotation))
        return x + self.dropout(self.feed_forward(self.norm(x)))


def compute_rotary_embedding(count: int, head_width: int, device: torch.device) -> Tensor:
    """Cosines and signed sines (2, count, head_width) that turn pairs of channels by an angle set by position."""
    rates = 200.0 ** -torch.linspace(0, 1, head_width // 2, device=device)
    angles = torch.arange(count, device=device)[:, None] * rates
    return torch.stack([angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], -1)])


def _split_heads(x: Tensor, parts: int, heads: int) -> Tensor:
    """(B, N, parts * H * D) to (parts, B, H, N, D)."""
    return x.reshape(*x.shape[:2], parts, heads, int(x.shape[2]) // (parts * heads)).permute(2, 0, 3, 1, 4)
