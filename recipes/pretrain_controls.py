"""Pretrain a model's control input alone, to predict the embedding of its own token.

A transformer that was trained without controls ignores a small, random control input for thousands of steps. After
this regression, a controlled token looks like a partly known one, which the transformer has learned to use.
"""

import shutil
from collections.abc import Mapping
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from mogic.data import Dataset
from mogic.models.checkpoint import load_network, save_network
from mogic.models.network import Network
from mogic.models.storage import PROMPT_INDEX_FILE
from mogic.representations.controls import create_controls
from mogic.representations.rotations import mirror_features
from mogic.training.control_sampling import CONTROL_KINDS, sample_controls
from mogic.training.features import load_features
from mogic.training.reporter import Reporter

WINDOW_FRAMES = 32
WINDOW_COUNT = 32_000
KIND_PROBABILITIES = {"root": 0.15, "joints": 0.3, "keypoints": 0.55}
STEP_COUNT = 3000
BATCH_SIZE = 384


@torch.no_grad()
def sample_tokens(
    network: Network, dataset: Dataset, features: np.ndarray, weights: Mapping[str, float]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return random controls (tokens, stride * CONTROL_COUNT), and the latents of their tokens."""
    rng = np.random.default_rng(0)
    takes = [take for take in dataset.takes("train") if take.end - take.start >= WINDOW_FRAMES]
    probabilities = np.array([weights[take.source] * (take.end - take.start) ** 0.5 for take in takes])
    indices = rng.choice(len(takes), WINDOW_COUNT, p=probabilities / probabilities.sum())
    inputs, outputs = [], []
    for batch in batched(indices, 128, strict=False):
        windows, controls = [], []
        for take in (takes[index] for index in batch):
            start = rng.integers(take.start, take.end - WINDOW_FRAMES + 1)
            window = features[start : start + WINDOW_FRAMES].astype(np.float32)
            windows.append(mirror_features(window) if rng.random() < 0.5 else window)
            controls.append(create_controls(WINDOW_FRAMES))
            kind = rng.choice(CONTROL_KINDS, p=[KIND_PROBABILITIES[kind] for kind in CONTROL_KINDS])
            sample_controls(kind, controls[-1], windows[-1], dataset.fps, rng)
        outputs.append(network.autoencoder.encode(torch.from_numpy(np.stack(windows))).flatten(0, 1))
        inputs.append(torch.from_numpy(np.stack(controls)).reshape(len(outputs[-1]), -1))
    all_inputs = torch.cat(inputs)
    is_controlled = (all_inputs != 0).any(1)
    return all_inputs[is_controlled], torch.cat(outputs)[is_controlled]


def pretrain_controls(source: Path, dataset: Dataset, weights: Mapping[str, float], cache: Path, output: Path) -> None:
    """Write the model in `source` to `output`, with a new control input. `weights` are those of the data's sources."""
    torch.manual_seed(0)
    network = load_network(Network, source, torch.device("cpu"))
    features = load_features(cache, dataset, network.config.representation, Reporter(output / "logs", False, True))
    controls, latents = sample_tokens(network, dataset, features, weights)
    transformer = network.generator.transformer
    hidden, activation, projection = transformer.control
    hidden.reset_parameters()
    readout = torch.nn.Linear(hidden.out_features, latents.shape[1])
    regressor = torch.nn.Sequential(hidden, activation, readout).requires_grad_()
    optimizer = torch.optim.AdamW(regressor.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, STEP_COUNT, pct_start=0.1)
    for _ in range(STEP_COUNT):
        rows = torch.randint(len(controls), (BATCH_SIZE,))
        loss = F.mse_loss(regressor(controls[rows]), latents[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    print(f"The controls explain {1 - loss.item() / latents.var(0).mean():.0%} of the variance of the latents")
    with torch.no_grad():
        projection.weight.copy_(transformer.embed.weight @ readout.weight)
        projection.bias.copy_(transformer.embed.weight @ readout.bias)
    output.mkdir(exist_ok=True)
    save_network(network, output)
    shutil.copy(source / PROMPT_INDEX_FILE, output)
