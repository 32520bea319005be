"""Random inputs of the programs, for tracing them and for checking their graphs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mogic.models.layers import lengths_to_mask
from mogic.models.network import Network
from mogic.models.programs import bind_programs

type Inputs = Sequence[Tensor]


@torch.no_grad()
def create_example_inputs(network: Network, variant: int) -> dict[str, Inputs]:
    """Return inputs for each program of `network`. The variants 0 and 1 differ in every dynamic size."""
    config = network.config
    programs = bind_programs(network)
    generator = torch.Generator().manual_seed(variant)

    def draw_normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator)

    token_lengths = torch.tensor([[7, 5], [9, 1, 4]][variant])
    text_lengths = torch.tensor([[11, 0], [0, 3, 2]][variant])
    frame_lengths = torch.tensor([[0, 4], [2, 0, 1]][variant])
    batch_size = len(token_lengths)
    token_count = int(token_lengths.max())
    valid = lengths_to_mask(token_lengths, token_count)
    masked = valid & (draw_normal(batch_size, token_count) > 0)
    flags = draw_normal(batch_size) > 0
    text = draw_normal(batch_size, int(text_lengths.max()), config.text_width), text_lengths
    frames = draw_normal(batch_size, int(frame_lengths.max()), config.frame_width), frame_lengths
    controls = draw_normal(batch_size, token_count, config.control_width) * masked[..., None]
    latents = draw_normal(batch_size, token_count, config.autoencoder.latent)
    token_indices = valid.flatten().nonzero()[variant::2, 0]
    context_inputs = *text, *frames, controls, valid, text_lengths > 0
    context = programs["context" if variant else "guided_context"](*context_inputs)
    inputs: dict[str, Inputs] = {
        "encode": [*programs["decode"](latents, valid), valid],
        "decode": [latents, valid],
        "duration": [*text, *frames],
        "context": context_inputs,
        "guided_context": context_inputs,
        "transformer": [latents, masked, token_indices, *context],
        "attention": [*text, latents, valid],
        "text_memory": [latents, valid, flags, masked, *frames],
    }
    z = draw_normal(2 - variant, 5 + variant, config.transformer.width)
    modulation_width = sum(network.generator.head.sizes)
    for head in ("head", "fast_head"):
        inputs[f"{head}_condition"] = [z]
        inputs[f"{head}_time"] = [draw_normal(3 + variant).sigmoid()]
        inputs[f"{head}_velocity"] = [
            draw_normal(z.shape[1], config.autoencoder.latent),
            draw_normal(*z.shape[:2], modulation_width),
            draw_normal(modulation_width),
        ]
    if "text_step" in programs:
        (memory,) = programs["text_memory"](*inputs["text_memory"])
        row_count = batch_size * (2 + variant)
        cache = draw_normal(len(memory), row_count, memory.shape[2], 3 + 20 * variant, memory.shape[4])
        ids = torch.arange(row_count).view(batch_size, -1)
        inputs["text_step"] = [ids, torch.arange(row_count).flip(0), cache, memory, valid]
    return inputs
