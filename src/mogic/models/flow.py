"""The motion generation head (section 3.3): flow matching on one token at a time.

Time runs from data, at 0, to noise, at 1.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mogic.models.config import HeadConfig
from mogic.models.layers import apply_gated_residual, build_mlp, build_zero_linear, compute_cosine_embedding, modulate

_TIME_FREQUENCY_COUNT = 32
_TIME_WIDTH = 64


class FlowHead(nn.Module):
    """The velocity field of equation 4, as an MLP with adaptive LayerNorm.

    Its modulation is a condition term plus a time term, so a solver needs the first once a token and the second once
    a step.
    """

    def __init__(self, latent: int, condition_width: int, config: HeadConfig) -> None:
        super().__init__()
        width = config.width
        self.sizes = [width, *[3 * width] * config.blocks, width, width]
        self.condition = nn.Linear(condition_width, width)
        self.condition_modulation = build_zero_linear(width, sum(self.sizes))
        self.time = nn.Linear(_TIME_FREQUENCY_COUNT, _TIME_WIDTH)
        self.time_modulation = build_zero_linear(_TIME_WIDTH, sum(self.sizes), bias=False)
        self.embed = nn.Linear(latent, width)
        self.blocks = nn.ModuleList(build_mlp(width, width, width) for _ in range(config.blocks))
        self.out = build_zero_linear(width, latent)

    def project_condition(self, z: Tensor) -> Tensor:
        """The transformer's output (..., condition width) to its share of the modulation (..., M)."""
        return self.condition_modulation(F.silu(self.condition(z)))

    def project_time(self, time: Tensor) -> Tensor:
        """Times (...) to their share of the modulation (..., M)."""
        return self.time_modulation(F.silu(self.time(compute_cosine_embedding(time, _TIME_FREQUENCY_COUNT))))

    def forward(self, noisy: Tensor, condition_term: Tensor, time_term: Tensor) -> Tensor:
        """The velocity (..., latent) at `noisy` (..., latent). The three arguments broadcast."""
        terms = zip(condition_term.split(self.sizes, -1), time_term.split(self.sizes, -1), strict=True)
        modulations = (condition + time for condition, time in terms)
        x = self.embed(noisy) + next(modulations)
        for block in self.blocks:
            x = apply_gated_residual(x, next(modulations), block)
        return self.out(modulate(x, next(modulations), next(modulations)))


def compute_flow_errors(head: FlowHead, clean: Tensor, z: Tensor, noise: Tensor, time: Tensor) -> Tensor:
    """Equation 4 with the linear interpolant: the squared errors whose mean is the motion term of equation 6.

    Takes clean (K, latent), z (K, width), and for R draws a token, noise (R, K, latent) and time (R, K).
    """
    noisy = torch.lerp(clean, noise, time[..., None])
    return F.mse_loss(
        head(noisy, head.project_condition(z), head.project_time(time)).float(), noise - clean, reduction="none"
    )
