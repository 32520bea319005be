"""The paper's sampler, written plainly. It is the yardstick for speed, and the tests' reference for results."""

import torch
from torch import Tensor

from mogic.models.backend import UnmaskingSchedule
from mogic.models.conditions import ConditionInputs, EmbeddingBatch
from mogic.models.config import SamplingConfig
from mogic.models.network import Generator
from mogic.models.sampler import PADDING


@torch.inference_mode()
def plain_sample(
    generator: Generator, text: EmbeddingBatch, latents: Tensor, schedule: UnmaskingSchedule, sampling: SamplingConfig
) -> Tensor:
    """Every round computes everything anew, denoises every masked token, and then masks most of them again."""
    rounds = torch.from_numpy(schedule.rounds).to(latents.device)
    noise = torch.from_numpy(schedule.noise[0]).to(latents.device)
    latents = latents.clone()
    head = generator.head
    for current in range(sampling.rounds):
        masked = rounds >= current
        context = generator.build_context(ConditionInputs(text), rounds != PADDING, guided=True)
        z = generator.transformer(latents.repeat(2, 1, 1), masked.repeat(2, 1), context)[masked.repeat(2, 1)]
        x = noise[masked]
        for step in range(sampling.steps):
            time = torch.tensor(1 - step / sampling.steps, device=x.device)
            prompted, free = head(x.repeat(2, 1), head.project_condition(z), head.project_time(time)).chunk(2)
            push = free + sampling.guidance * (prompted - free) - prompted
            excess = push.square().mean(1, keepdim=True).sqrt() / (sampling.guidance_limit or torch.inf)
            x = x - (prompted + push / excess.clamp(min=1)) / sampling.steps
        latents[masked] = x
    return latents
