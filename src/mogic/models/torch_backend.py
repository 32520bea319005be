"""The torch backend: for GPUs, for training, and for a model without exported graphs."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from mogic.models.backend import Array, BackendName, SamplerInputs, UnmaskingSchedule
from mogic.models.checkpoint import save_network
from mogic.models.config import ModelConfig, SamplingConfig
from mogic.models.cuda_graphs import CUDA_GRAPH_LOCK, run_with_cuda_graph
from mogic.models.graphs import GraphArchive
from mogic.models.image_encoder import ImageEncoder
from mogic.models.network import Generator, Network
from mogic.models.packing import pack_linear_layers
from mogic.models.programs import bind_programs
from mogic.models.sampler import run_unmasking_rounds
from mogic.models.text_encoder import TextEncoder
from mogic.runtime.devices import disable_cudnn_attention

_GPU_MULTIPLE = 32


def prepare_for_sampling(generator: Generator, compile: bool = False) -> None:
    """Packed weights on a CPU; on a GPU half precision, and perhaps fused kernels. It then cannot be trained."""
    pack_linear_layers(generator)
    if generator.head.out.weight.is_cuda:
        heads = [head.half() for head in (generator.head, generator.fast_head) if head]
        for module in (*heads, generator.transformer) if compile else ():
            module.compile(dynamic=True)


class TorchBackend:
    """Implements `Backend` on `network`. `graphs`, if any, are only written by `save_model`."""

    name: BackendName = "torch"

    def __init__(self, network: Network, graphs: GraphArchive | None = None) -> None:
        self.network = network
        self._graphs = graphs
        self._programs = bind_programs(network)

    @property
    def config(self) -> ModelConfig:
        return self.network.config

    @property
    def device(self) -> torch.device:
        return self.network.autoencoder.mean.device

    @torch.inference_mode()
    def run_program(self, name: str, *inputs: Array) -> Sequence[Tensor]:
        return self._programs[name](*_to_tensors(inputs, self.device))

    def to_numpy(self, array: Tensor) -> np.ndarray:
        return array.cpu().numpy()

    @torch.inference_mode()
    def sample_latents(
        self, inputs: SamplerInputs, latents: np.ndarray, schedule: UnmaskingSchedule, sampling: SamplingConfig
    ) -> np.ndarray:
        run_rounds = partial(run_unmasking_rounds, self._run_sampler_program, sampling)
        if self.device.type != "cuda":
            return self.to_numpy(run_rounds(*_to_tensors((inputs, latents.copy(), schedule), self.device)))
        inputs, schedule = round_up_shapes(inputs, schedule)
        arguments = _to_tensors((inputs, latents, schedule), torch.device("cpu"))
        with CUDA_GRAPH_LOCK, disable_cudnn_attention():
            result = run_with_cuda_graph(self.network.generator, sampling, run_rounds, arguments, self.device)
        return self.to_numpy(result)

    def load_text_encoder(self) -> TextEncoder:
        return TextEncoder.from_config(self.config, self.device)

    def load_image_encoder(self) -> ImageEncoder:
        assert self.config.vision is not None
        return ImageEncoder.from_config(self.config.vision, self.device)

    def save_model(self, output_directory: Path) -> None:
        save_network(self.network, output_directory)
        if self._graphs is not None:
            self._graphs.write(output_directory)

    def _run_sampler_program(self, name: str, *inputs: Tensor) -> Sequence[Tensor]:
        """Run a program in the precision of the heads. Their velocity needs no autocast, which would slow it down."""
        dtype = self.network.generator.head.out.weight.dtype
        is_mixed = dtype != torch.float32 and not name.endswith("_velocity")
        with torch.autocast("cuda", dtype, cache_enabled=False) if is_mixed else nullcontext():
            return self._programs[name](*inputs)


def round_up_shapes(inputs: SamplerInputs, schedule: UnmaskingSchedule) -> tuple[SamplerInputs, UnmaskingSchedule]:
    """Pad the arguments so that batches can share a CUDA graph. A token that is listed twice is written twice."""
    text, frames = (
        np.pad(vectors, [(0, 0), (0, -vectors.shape[1] % _GPU_MULTIPLE), (0, 0)]) if lengths.any() else vectors
        for vectors, lengths in ((inputs.text, inputs.text_lengths), (inputs.frames, inputs.frame_lengths))
    )
    token_indices = [np.resize(tokens, len(tokens) + -len(tokens) % _GPU_MULTIPLE) for tokens in schedule.token_indices]
    return inputs._replace(text=text, frames=frames), schedule._replace(token_indices=token_indices)


def _to_tensors(arrays: tuple[Any, ...], device: torch.device) -> tuple[Any, ...]:
    """Convert every numpy array in the nested `arrays`."""

    def convert_array(array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device)

    return tree_map_only(np.ndarray, convert_array, arrays)
