"""Rehearsal: the initial model's samples, mixed into fine-tuning to prevent catastrophic forgetting."""

import random

import torch

from mogic.data.augmentation.phrases import list_example_prompts
from mogic.inference import MoGIC
from mogic.inference.generation import GenerationRequest
from mogic.training.clips import REHEARSAL_SOURCE, TrainingClip

_GUIDANCE = 2
"""Lower than the default, since the new model will be guided again."""


def generate_rehearsal_clips(model: MoGIC, count: int, seed: int, may_mirror: bool) -> list[TrainingClip]:
    """Generate `count` clips for plain actions and, if the model can caption, half of them for sampled captions."""
    rng = random.Random(seed)
    prompts = _sample_captions(model, count // 2, rng) if "caption" in model.config.tasks else []
    prompts += list_example_prompts(count - len(prompts), rng)
    prompts = [prompt for prompt in prompts if model.text_encoder.is_within_limit(prompt)]
    features = model.generate_features([GenerationRequest(prompt) for prompt in prompts], seed, guidance=_GUIDANCE)
    return [
        TrainingClip(rows, (prompt,), REHEARSAL_SOURCE, may_mirror)
        for rows, prompt in zip(features, prompts, strict=True)
    ]


@torch.inference_mode()
def _sample_captions(model: MoGIC, count: int, rng: random.Random) -> list[str]:
    generator = model.network.generator
    window = model.config.window_tokens
    assert generator.intention is not None
    valid_mask = (
        torch.arange(window) < torch.tensor([rng.randint(window // 4 + 1, window) for _ in range(count)])[:, None]
    )
    valid_mask = valid_mask.to(model.device)
    z = generator.encode_for_text(
        torch.zeros(*valid_mask.shape, generator.latent, device=model.device),
        valid_mask,
        valid_mask[:, 0],
        masked=valid_mask,
    )
    with torch.random.fork_rng():
        torch.manual_seed(rng.getrandbits(32))
        return generator.intention.sample_text(z, valid_mask)
