"""Loading and saving a torch network: a directory with `config.json` and `model.safetensors`."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save
from torch import nn

from mogic.files import write_atomically
from mogic.models.evaluator import TextMotionEvaluatorModel
from mogic.models.network import Network
from mogic.models.storage import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    check_weight_shapes,
    read_config,
    wrap_loading_errors,
    write_config,
)
from mogic.runtime.hub import LOADING_LOCK


def load_network[Stored: (Network, TextMotionEvaluatorModel)](
    kind: type[Stored], directory: Path, device: torch.device
) -> Stored:
    config = read_config(kind.Config, directory)
    with wrap_loading_errors(kind.Config, directory):
        # Read, not memory-mapped: Windows cannot replace a mapped file, and training replaces this one.
        return build_network(kind, config, (directory / WEIGHTS_FILE).read_bytes(), device)


def build_network[Stored: (Network, TextMotionEvaluatorModel)](
    kind: type[Stored], config: Any, stored_weights: bytes, device: torch.device
) -> Stored:
    """Return a frozen float32 network, from a `kind.Config` and the content of `model.safetensors`."""
    with LOADING_LOCK, torch.device("meta"):
        network = kind(config)
    weights = {key: tensor.to(device, torch.float32) for key, tensor in load(stored_weights).items()}
    check_weight_shapes({name: tensor.shape for name, tensor in weights.items()}, get_weight_shapes(network))
    parameters = dict(network.named_parameters())
    weights = {name: nn.Parameter(tensor) if name in parameters else tensor for name, tensor in weights.items()}
    network.load_state_dict({name: weights[stored] for name, stored in map_stored_names(network).items()}, assign=True)
    return network.eval().requires_grad_(False)


def save_network(network: Network | TextMotionEvaluatorModel, directory: Path) -> None:
    """Write the two files, with matrices in half precision."""
    state = network.state_dict()
    weights = {name: state[name] for name in map_stored_names(network).values()}
    weights = {name: (t.half() if t.ndim > 1 else t).cpu().contiguous() for name, t in weights.items()}
    with (
        write_atomically(directory / CONFIG_FILE) as config_path,
        write_atomically(directory / WEIGHTS_FILE) as weights_path,
    ):
        weights_path.write_bytes(save(weights))
        write_config(network.config, config_path)


def get_weight_shapes(network: nn.Module) -> dict[str, list[int]]:
    """Return the shape of each stored tensor."""
    state = network.state_dict()
    return {name: list(state[name].shape) for name in map_stored_names(network).values()}


def map_stored_names(network: nn.Module) -> dict[str, str]:
    """Return the name under which each tensor is stored. Tied weights are stored once."""
    first: dict[int, str] = {}
    return {name: first.setdefault(id(tensor), name) for name, tensor in network.state_dict(keep_vars=True).items()}
