"""The torch sampler at the paper's size, against the paper's sampler: python benchmarks/paper_size.py --help"""

import copy
from functools import partial
from typing import Annotated

import numpy as np
import torch
import typer

from mogic.models.backend import Embeddings, SamplerInputs, compute_array
from mogic.models.conditions import EmbeddingBatch
from mogic.models.config import SamplingConfig
from mogic.models.network import Network
from mogic.models.sampler import draw_unmasking_schedule
from mogic.models.torch_backend import TorchBackend, prepare_for_sampling
from mogic.runtime.devices import select_device
from mogic.training import get_recipe
from plain_sampler import plain_sample
from timing import measure_median

_TOKEN_COUNT = 49


def create_random_network(device: torch.device) -> Network:
    """Return a network of the paper's size, with a distilled head too."""
    torch.manual_seed(0)
    network = Network(get_recipe("paper-humanml3d", {"model.distilled": {}}).model).eval().requires_grad_(False)
    for parameter in network.parameters():  # Many start at zero, which is faster than real weights are.
        parameter += 0.005 * torch.randn_like(parameter)
    return network.to(device)


def generate_features(
    backend: TorchBackend, text: Embeddings, sampling: SamplingConfig, is_plain: bool = False
) -> np.ndarray:
    """From embedded text to features on the CPU: noise, sampling and decoding."""
    config = backend.config
    valid_mask = np.ones((len(text.lengths), _TOKEN_COUNT), bool)
    rngs = [np.random.default_rng([0, index]) for index in range(len(valid_mask))]
    schedule = draw_unmasking_schedule(list(valid_mask), rngs, config.autoencoder.latent, sampling)
    latents = np.zeros((*valid_mask.shape, config.autoencoder.latent), np.float32)
    if is_plain:
        vectors, lengths, initial = (torch.from_numpy(array).to(backend.device) for array in (*text, latents))
        sampled = plain_sample(backend.network.generator, EmbeddingBatch(vectors, lengths), initial, schedule, sampling)
        return compute_array(backend, "decode", sampled, valid_mask)
    frames = Embeddings.stack([None] * len(valid_mask), config.frame_width)
    inputs = SamplerInputs(*text, *frames, np.zeros((*valid_mask.shape, config.control_width), np.float32))
    return compute_array(backend, "decode", backend.sample_latents(inputs, latents, schedule, sampling), valid_mask)


def main(
    clips: Annotated[list[int] | None, typer.Option(help="Batch sizes.", show_default="1 and 32")] = None,
    plain: Annotated[bool, typer.Option(help="Time the paper's sampler too. On a CPU that takes minutes.")] = True,
    device: str | None = None,
    compile: bool = False,
) -> None:
    """Time clips of 196 frames on random weights."""
    reference = TorchBackend(create_random_network(select_device(device)))
    backend = TorchBackend(copy.deepcopy(reference.network))
    prepare_for_sampling(backend.network.generator, compile)
    config = backend.config
    is_gpu = backend.device.type == "cuda"
    print(torch.cuda.get_device_name(backend.device) if is_gpu else f"CPU, {torch.get_num_threads()} threads")
    warm_up_count = 3 if is_gpu else 1  # A GPU records its graph on the second call.
    rng = np.random.default_rng(0)
    for count in clips or [1, 32]:
        prompts = [rng.standard_normal((8 + index % 12, config.text_width)) for index in range(count)]
        text = Embeddings.stack(prompts, config.text_width)
        for name, sampling in (("distilled", config.settings({})), ("the paper's settings", config.sampling)):
            seconds, actual = measure_median(partial(generate_features, backend, text, sampling), warm_up_count)
            print(f"{count:3} at once  {name:22} {1000 * seconds:9.1f} ms", flush=True)
        if plain:
            work = partial(generate_features, reference, text, config.sampling, is_plain=True)
            seconds, expected = measure_median(work, int(is_gpu))
            error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
            print(f"{count:3} at once  the paper's sampler    {1000 * seconds:9.1f} ms  relative error {error:.0e}")


if __name__ == "__main__":
    typer.run(main)
