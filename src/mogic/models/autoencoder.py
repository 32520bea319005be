"""The temporal convolutional autoencoder (section 3.1)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mogic.animation.humanoid import JOINT_COUNT
from mogic.models.config import AutoencoderConfig
from mogic.representations import get_representation
from mogic.representations.rotations import BONE_WEIGHTS, compute_local_joints

_JOINT_INPUT_SCALE = 4.0


class _Residual(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.wide = nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)
        self.point = nn.Conv1d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.point(F.silu(self.wide(F.silu(x))))


class Autoencoder(nn.Module):
    """Features to latent tokens and back. It keeps the statistics that normalise both."""

    mean: Tensor
    std: Tensor
    latent_mean: Tensor
    latent_std: Tensor
    bone_weights: Tensor

    def __init__(self, config: AutoencoderConfig) -> None:
        super().__init__()
        width = config.width
        self.stride = config.stride
        self.has_rotations = config.representation == "rotations"
        feature_count = get_representation(config.representation).feature_count
        input_count = feature_count + 3 * JOINT_COUNT * self.has_rotations
        self.encoder = nn.ModuleList([nn.Conv1d(input_count, width, 3, padding=1)])
        self.decoder = nn.ModuleList([nn.Conv1d(config.latent, width, 3, padding=1)])
        for _ in range(config.levels):
            self.encoder.append(nn.Conv1d(width, width, 4, stride=2, padding=1))
            self.encoder.extend(_Residual(width, 3**block) for block in range(config.blocks))
            self.decoder.extend(_Residual(width, 3**block) for block in reversed(range(config.blocks)))
            self.decoder.append(nn.ConvTranspose1d(width, width, 4, stride=2, padding=1))
        self.encoder.append(nn.Conv1d(width, config.latent, 3, padding=1))
        self.decoder.append(nn.Conv1d(width, feature_count, 3, padding=1))
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("std", torch.ones(feature_count))
        self.register_buffer("latent_mean", torch.zeros(config.latent))
        self.register_buffer("latent_std", torch.ones(()))
        if self.has_rotations:  # Flat, so that it is stored in full precision.
            self.register_buffer("bone_weights", torch.tensor(BONE_WEIGHTS.ravel()))

    def compute_joints(self, features: Tensor) -> Tensor:
        """Rotation features (..., 142) to joints (..., 22, 3) in the root's frame, in full precision."""
        with torch.autocast(features.device.type, enabled=False):
            return compute_local_joints(features.float(), self.bone_weights.view(BONE_WEIGHTS.shape))

    def encode(self, features: Tensor, valid_mask: Tensor | None = None) -> Tensor:
        """Features (B, stride * N, F) to latents (B, N, latent). Only the tokens in `valid_mask` (B, N) are read."""
        inputs = (features - self.mean) / self.std
        if self.has_rotations:
            joints = self.compute_joints(features) - self.compute_joints(self.mean)
            inputs = torch.cat([inputs, _JOINT_INPUT_SCALE * joints.flatten(2)], -1)
        return (_apply_layers(self.encoder, inputs, valid_mask) - self.latent_mean) / self.latent_std

    def decode(self, latents: Tensor, valid_mask: Tensor | None = None) -> Tensor:
        """Latents (B, N, latent) to features (B, stride * N, F)."""
        return (
            _apply_layers(self.decoder, latents * self.latent_std + self.latent_mean, valid_mask) * self.std + self.mean
        )


def _apply_layers(layers: nn.ModuleList, x: Tensor, valid_mask: Tensor | None) -> Tensor:
    """Apply `layers` to (B, T, C). Invalid tokens are zeroed before each layer, which equals zero padding."""
    x = x.transpose(1, 2)
    for layer in layers:
        if valid_mask is not None:
            x = (x.reshape(*x.shape[:2], valid_mask.shape[1], -1) * valid_mask[:, None, :, None]).flatten(2)
        x = layer(x)
    return x.transpose(1, 2)
