"""Layers shared by the transformer and the heads."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def normalize_features(x: Tensor) -> Tensor:
    """LayerNorm without parameters. `int` makes the width a constant in an exported graph."""
    return F.layer_norm(x, [int(x.shape[-1])])


def modulate(x: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    """Adaptive LayerNorm. `alpha` is held as an offset from one, so that zero weights start it as plain LayerNorm."""
    return torch.addcmul(beta, normalize_features(x), 1 + alpha)


def apply_gated_residual(x: Tensor, modulation: Tensor, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
    """Equation 1, on x (..., width) with alpha, beta and gamma side by side in `modulation` (..., 3 * width)."""
    alpha, beta, gamma = modulation.split([int(x.shape[-1])] * 3, -1)
    return torch.addcmul(x, gamma, sublayer(modulate(x, alpha, beta)))


def build_mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


def build_zero_linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=bias)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def compute_cosine_embedding(fraction: Tensor, count: int) -> Tensor:
    """Describe numbers between 0 and 1, (...), by cosines of rising frequency, (..., count)."""
    return torch.cos(fraction[..., None] * torch.pi * torch.arange(1, count + 1, device=fraction.device) / 2)


def lengths_to_mask(lengths: Tensor, count: int) -> Tensor:
    """Lengths (B,) to booleans (B, count) that are false on padding."""
    return torch.arange(count, device=lengths.device) < lengths[:, None]


class Progress(nn.Module):
    """Embeds each token's relative position in its sequence, which aligns word order with time."""

    FREQUENCY_COUNT = 16

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(self.FREQUENCY_COUNT, width, bias=False)

    def forward(self, valid: Tensor) -> Tensor:
        """(B, N) booleans to (B, N, width)."""
        fraction = (torch.arange(valid.shape[1], device=valid.device) + 0.5) / valid.sum(1, keepdim=True)
        return self.project(compute_cosine_embedding(fraction, self.FREQUENCY_COUNT))
