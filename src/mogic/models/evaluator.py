"""The evaluator's network: it maps a motion and a caption to nearby points when they match."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mogic.models.attention import PlainLayer, compute_rotary_embedding
from mogic.models.conditions import EmbeddingBatch
from mogic.models.config import EvaluatorConfig
from mogic.models.layers import Progress, lengths_to_mask
from mogic.representations.positions import FEATURE_COUNT, JOINT_POSITIONS

STRIDE = 4
_HEAD_WIDTH = 32


class _Tower(nn.Module):
    """A sequence to one unit vector."""

    def __init__(self, config: EvaluatorConfig, layers: int) -> None:
        super().__init__()
        self.progress = Progress(config.width)
        self.dropout = nn.Dropout(config.dropout)
        heads = config.width // _HEAD_WIDTH
        self.layers = nn.ModuleList(PlainLayer(config.width, heads, config.dropout) for _ in range(layers))
        self.out = nn.Linear(config.width, config.embedding)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        valid = lengths_to_mask(lengths, x.shape[1])
        rotation = compute_rotary_embedding(x.shape[1], _HEAD_WIDTH, x.device)
        x = self.dropout(x + self.progress(valid))
        for layer in self.layers:
            x = layer(x, valid, rotation)
        pooled = (F.layer_norm(x, x.shape[-1:]) * valid[..., None]).sum(1) / lengths[:, None]
        return F.normalize(self.out(pooled).float(), dim=-1)


class TextMotionEvaluatorModel(nn.Module):
    Config = EvaluatorConfig
    mean: Tensor
    std: Tensor

    def __init__(self, config: EvaluatorConfig) -> None:
        super().__init__()
        self.config = config
        self.patch = nn.Linear(STRIDE * (2 * FEATURE_COUNT - JOINT_POSITIONS.start), config.width)
        self.mix = nn.Conv1d(config.width, config.width, 3, padding=1)
        self.motion_tower = _Tower(config, config.layers)
        self.word = nn.Linear(config.text_width, config.width)
        self.text_tower = _Tower(config, 1)
        self.register_buffer("mean", torch.zeros(FEATURE_COUNT))
        self.register_buffer("std", torch.ones(FEATURE_COUNT))

    def embed_motions(self, features: Tensor, tokens: Tensor) -> Tensor:
        """Native features (B, 4 * N, 67), real for `tokens` (B,) groups of 4 frames, to unit vectors (B, embedding)."""
        x = (features - self.mean) / self.std
        # Joint velocities are as informative as positions, but far smaller, so they are scaled up.
        speeds = x[..., JOINT_POSITIONS].diff(dim=1, prepend=x[:, :1, JOINT_POSITIONS]) * self.config.fps / 4
        x = self.patch(torch.cat([x, speeds], -1).clamp(-10, 10).unflatten(1, (-1, STRIDE)).flatten(2))
        x = x * lengths_to_mask(tokens, x.shape[1])[..., None]
        return self.motion_tower(x + self.mix(F.silu(x).mT).mT, tokens)

    def embed_texts(self, text: EmbeddingBatch) -> Tensor:
        """A frozen encoder's output to unit vectors (B, embedding)."""
        return self.text_tower(self.word(F.layer_norm(text.vectors, text.vectors.shape[-1:])), text.lengths)
