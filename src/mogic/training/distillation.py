"""Distillation: a second motion head learns to do in a step or two, unguided, what the guided solver does.

The rest of the model stays as it is, so it can still sample the slow way, with any guidance.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mogic.models.config import SamplingConfig
from mogic.models.flow import FlowHead
from mogic.models.sampler import apply_guidance, get_solver_times, integrate_flow
from mogic.training.batches import GeneratorBatch
from mogic.training.generator import GeneratorStage
from mogic.training.stage import compute_global_mean


class DistillationStage(GeneratorStage):
    """It has the generator's batches, so the head is distilled on every task."""

    module_path = "generator.fast_head"

    def compute_losses(self, model: nn.Module, batch: GeneratorBatch) -> dict[str, Tensor]:
        assert isinstance(model, FlowHead) and self.config.distilled is not None
        teacher = self.generator.eval()
        sampling = self.config.sampling
        steps = self.config.distilled.steps
        noise = batch.noise.flow[:1]
        with torch.no_grad():
            _, inputs, valid = self._encode_motion(batch)
            context = self._build_context(teacher, batch, valid, guided=True)
            z = teacher.transformer(inputs.repeat(2, 1, 1), batch.masked.repeat(2, 1), context)
            z = z.unflatten(0, (2, -1))[:, batch.masked]
            target = _denoise_tokens(teacher.head, z, noise, sampling, sampling.steps)
        prediction = _denoise_tokens(model, z[:1], noise, sampling, steps)
        return {"loss": compute_global_mean(F.mse_loss(prediction, target, reduction="none"))}


def _denoise_tokens(head: FlowHead, z: Tensor, noise: Tensor, sampling: SamplingConfig, steps: int) -> Tensor:
    """Integrate the guided velocity of `head` from `noise` (1, K, latent), for z (branches, K, width)."""
    condition_terms = head.project_condition(z)
    time_terms = head.project_time(torch.from_numpy(get_solver_times(steps)).to(z.device))

    def compute_velocity(x: Tensor, step: int) -> Tensor:
        return apply_guidance(head(x.to(time_terms.dtype), condition_terms, time_terms[step]).float(), sampling)

    return integrate_flow(compute_velocity, noise, steps)
