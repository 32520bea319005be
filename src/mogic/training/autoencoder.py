"""The first stage: the autoencoder, on short windows of every training take, captioned or not."""

import math
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mogic.data import Dataset
from mogic.data.index import Split
from mogic.models.autoencoder import Autoencoder
from mogic.models.config import AutoencoderConfig
from mogic.models.layers import lengths_to_mask
from mogic.representations import Representation, get_representation
from mogic.representations.positions import ROOT_HEIGHT, pad_to_stride
from mogic.representations.root import ROOT
from mogic.training.reconstruction import compute_kinematic_errors
from mogic.training.settings import AutoencoderSchedule
from mogic.training.stage import Stage, compute_global_mean, move_batch

_STATISTICS_WINDOWS = 4096
_LATENT_PENALTY = 2e-3
_KINEMATIC_WEIGHT = 0.7


class AutoencoderBatch(NamedTuple):
    features: Tensor
    token_counts: Tensor
    latent_noise: Tensor


class _WindowSampler:
    """Draws windows of `frame_count` frames. A frame's probability is about proportional to its source's weight."""

    def __init__(
        self,
        features: Mapping[Dataset, np.ndarray],
        representation: Representation,
        split: Split,
        weights: Mapping[str, float],
        frame_count: int,
        stride: int,
    ) -> None:
        self._features = features
        self._representation = representation
        self.frame_count = frame_count
        self.stride = stride
        self.takes = [(data, take) for data in features for take in data.takes(split) if weights.get(take.source, 1)]
        self._cumulative = np.cumsum(
            [math.ceil((take.end - take.start) * weights.get(take.source, 1)) for _, take in self.takes]
        )

    def draw_windows(self, rng: np.random.Generator, count: int) -> AutoencoderBatch:
        """Draw `count` windows, with no latent noise. A take shorter than a window is padded."""
        features = np.zeros((count, self.frame_count, self._representation.feature_count), np.float32)
        token_counts = np.zeros(count, np.int64)
        take_indices = np.searchsorted(self._cumulative, rng.integers(self._cumulative[-1], size=count), "right")
        for index, take_index in enumerate(take_indices):
            dataset, take = self.takes[take_index]
            start = rng.integers(take.start, max(take.start, take.end - self.frame_count) + 1)
            window = pad_to_stride(
                self._features[dataset][start : min(take.end, start + self.frame_count)], self.stride
            )
            mirrored = not dataset.index.has_mirrors and rng.random() < 0.5
            features[index, : len(window)] = self._representation.mirror(window) if mirrored else window
            token_counts[index] = len(window) // self.stride
        return AutoencoderBatch(torch.from_numpy(features), torch.from_numpy(token_counts), torch.zeros(count, 1, 1))


class AutoencoderStage(Stage[AutoencoderBatch]):
    name = "autoencoder"

    def __init__(
        self,
        model: Autoencoder,
        features: Mapping[Dataset, np.ndarray],
        source_weights: Mapping[str, float],
        schedule: AutoencoderSchedule,
        config: AutoencoderConfig,
    ) -> None:
        self.model = model
        self.schedule = self.settings = schedule
        self.stride = model.stride
        frame_count = schedule.window_tokens * model.stride
        representation = get_representation(config.representation)
        primary = dict(islice(features.items(), 1))
        self._training = _WindowSampler(features, representation, "train", source_weights, frame_count, self.stride)
        self._validation = _WindowSampler(primary, representation, "val", {}, frame_count, self.stride)
        self.epoch_size = max(1, sum(take.end - take.start for _, take in self._training.takes) // frame_count)

        sample = self._training.draw_windows(np.random.default_rng(0), _STATISTICS_WINDOWS)
        rows = sample.features[lengths_to_mask(sample.token_counts * self.stride, frame_count)]
        for buffer, values in zip(
            (model.mean, model.std), representation.compute_statistics(rows.numpy()), strict=True
        ):
            buffer.copy_(torch.from_numpy(values))
        model.std[ROOT] /= config.root_weight

    def build_batch(self, seed: int, step: int, shard: slice) -> AutoencoderBatch:
        rng = np.random.default_rng([seed, step])
        features, token_counts, noise = self._training.draw_windows(rng, self.schedule.batch)
        if self.settings.latent_noise:
            shape = self.schedule.batch, self.settings.window_tokens, len(self.model.get_buffer("latent_mean"))
            noise = self.settings.latent_noise * torch.from_numpy(rng.standard_normal(shape, np.float32))
        return AutoencoderBatch(features[shard], token_counts[shard], noise[shard])

    def build_validation_batches(self) -> Iterable[AutoencoderBatch]:
        rng = np.random.default_rng(0)
        batch_count = 4 if self._validation.takes else 0
        return [self._validation.draw_windows(rng, self.schedule.batch) for _ in range(batch_count)]

    def compute_losses(self, model: nn.Module, batch: AutoencoderBatch) -> dict[str, Tensor]:
        """The paper's smooth L1 loss on normalised features, and the schedule's optional terms."""
        assert isinstance(model, Autoencoder)
        features = batch.features
        settings = self.settings
        valid_mask = lengths_to_mask(batch.token_counts, settings.window_tokens)
        latents = model.encode(features, valid_mask)
        decoded = model.decode(latents + batch.latent_noise, valid_mask)
        error = decoded - features
        valid = valid_mask.repeat_interleave(self.stride, 1)
        loss = _compute_smooth_l1((error / model.std)[valid])
        if settings.velocity_weight:
            loss = loss + settings.velocity_weight * _compute_smooth_l1(
                (2 * error / model.std).diff(dim=1)[valid[:, 1:]]
            )
        if settings.latent_noise:
            loss = loss + _LATENT_PENALTY * compute_global_mean(latents[valid_mask].square())
        if model.has_rotations:
            joints, target_joints = model.compute_joints(decoded), model.compute_joints(features)
            for errors in compute_kinematic_errors(decoded, joints, features, target_joints):
                loss = loss + _KINEMATIC_WEIGHT * _compute_smooth_l1(errors[valid[:, -errors.shape[1] :]])
            joint_errors = (joints - target_joints).detach()[valid]
        else:
            joint_errors = error.detach()[valid][:, ROOT_HEIGHT.stop :].unflatten(1, (-1, 3))
        return {"loss": loss, "joint_error_mm": 1000 * joint_errors.norm(dim=-1).mean()}

    @torch.no_grad()
    def normalize_latents(self, model: Autoencoder) -> None:
        """Centre a trained model's latents and scale them to unit size, all channels alike."""
        sample = self._training.draw_windows(np.random.default_rng(0), _STATISTICS_WINDOWS // 4)
        features, tokens, _ = move_batch(sample, model.mean.device)
        valid_mask = lengths_to_mask(tokens, self.settings.window_tokens)
        latents = model.encode(features, valid_mask)[valid_mask]
        model.latent_mean.copy_(latents.mean(0))
        model.latent_std.copy_(latents.var(0).mean().sqrt().clamp(min=1e-4))


def _compute_smooth_l1(error: Tensor) -> Tensor:
    return compute_global_mean(F.smooth_l1_loss(error, torch.zeros_like(error), reduction="none"))
