"""Initialise a rotation model's generator from a trained position model with the same transformer and heads."""

import shutil
from pathlib import Path

import numpy as np
import torch

from mogic.data import Dataset
from mogic.models.checkpoint import load_network, save_network
from mogic.models.conditions import EmbeddingBatch
from mogic.models.network import Network
from mogic.models.storage import PROMPT_INDEX_FILE
from mogic.representations.rotations import motion_to_features

WINDOW_FRAMES = 64
RIDGE_WEIGHT = 0.01
CONTROL_SCALE = 0.1
"""The untrained control input starts small, so that it does not disturb the trained layers."""


def fit_latent_map(source: Network, target: Network, dataset: Dataset) -> torch.Tensor:
    """Return the ridge regression matrix that maps the latents of `target` to those of `source`."""
    takes = [take for take in dataset.takes("train")[::3] if take.end - take.start >= WINDOW_FRAMES]
    positions = [dataset.features[take.start : take.start + WINDOW_FRAMES] for take in takes]
    rotations = [motion_to_features(dataset.motion(take))[:WINDOW_FRAMES] for take in takes]
    outputs, inputs = (
        network.autoencoder.encode(torch.from_numpy(np.stack(windows)).float()).flatten(0, 1)
        for network, windows in ((source, positions), (target, rotations))
    )
    ridge = RIDGE_WEIGHT * len(inputs) * torch.eye(inputs.shape[1])
    return torch.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ outputs).T


def copy_word_embeddings(source: Network, target: Network) -> None:
    """Give the intention head of `target` the embeddings of the words that `source` knows."""
    source_table, target_table = (network.generator.intention.t5.shared.weight for network in (source, target))
    source_pieces, target_pieces = (network.config.intention.vocabulary.split() for network in (source, target))
    special_count = len(source_table) - len(source_pieces)
    target_table.mul_(source_table.std() / target_table.std())
    target_table[:special_count] = source_table[:special_count]
    for index, piece in enumerate(target_pieces):
        if piece in source_pieces:
            target_table[special_count + index] = source_table[special_count + source_pieces.index(piece)]


@torch.no_grad()
def transfer_generator(source_directory: Path, target_directory: Path, dataset: Dataset, output: Path) -> None:
    """Write the model of `target_directory` to `output`, with the generator's weights of `source_directory`."""
    device = torch.device("cpu")
    source, target = (load_network(Network, directory, device) for directory in (source_directory, target_directory))
    trained, generator = source.generator, target.generator
    weights = generator.state_dict()
    for name, tensor in trained.state_dict().items():
        if name in weights and weights[name].shape == tensor.shape:
            weights[name].copy_(tensor)

    latent_map = fit_latent_map(source, target, dataset)
    generator.transformer.embed.weight.copy_(trained.transformer.embed.weight @ latent_map)
    # The head's noise must stay a unit Gaussian, so it gets the nearest orthogonal map.
    left, _, right = torch.linalg.svd(latent_map, full_matrices=False)
    rotation = left @ right
    complement = torch.eye(rotation.shape[1]) - rotation.T @ rotation
    head = generator.head
    head.embed.weight.copy_(trained.head.embed.weight @ rotation + head.embed.weight @ complement)
    head.out.weight.copy_(rotation.T @ trained.head.out.weight)
    head.out.bias.copy_(rotation.T @ trained.head.out.bias)

    for parameter in generator.transformer.control[-1].parameters():
        parameter.mul_(CONTROL_SCALE)
    # The source added its embedding of "no frames" to every summary.
    no_frames = trained.vision(EmbeddingBatch.create_empty(1, source.config.vision.width, device)).summary[0]
    for layer in (generator.transformer.summary, generator.duration[0]):
        layer.bias.add_(layer.weight @ no_frames)
    copy_word_embeddings(source, target)
    output.mkdir(exist_ok=True)
    # The data is seen only a few times, and dropout is slow on a CPU.
    transformer = target.config.transformer.model_copy(update={"dropout": 0.0})
    target.config = target.config.model_copy(update={"transformer": transformer})
    save_network(target, output)
    shutil.copy(target_directory / PROMPT_INDEX_FILE, output)
