"""The trained networks of one model, together."""

import torch
from torch import Tensor, nn

from mogic.models.autoencoder import Autoencoder
from mogic.models.conditions import ConditionInputs, Conditions, EmbeddingBatch, FrameConditioner, TextConditioner
from mogic.models.config import ModelConfig
from mogic.models.flow import FlowHead
from mogic.models.intention import IntentionHead
from mogic.models.layers import build_mlp
from mogic.models.transformer import Context, MaskedTransformer

_MIN_DURATION_SECONDS = 2
"""Lower bound of the predicted duration."""
_PACE_RATIO = 0.75
"""With `keep_pace`, the length condition is at most this ratio of the predicted duration."""


class Generator(nn.Module):
    """Everything between the frozen encoders and the motion latents."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.latent = config.autoencoder.latent
        width = config.transformer.width
        self.text = TextConditioner(config.text_width, config.transformer)
        self.transformer = MaskedTransformer(self.latent, config.autoencoder.stride, config.transformer)
        self.head = FlowHead(self.latent, width, config.head)
        self.fast_head = FlowHead(self.latent, width, config.head) if config.distilled else None
        self.duration = build_mlp(width, 64, 1)
        self.vision = FrameConditioner(config.vision, config.transformer) if config.vision else None
        self.intention = IntentionHead(config.intention, config.transformer) if config.intention else None
        self.question = nn.Embedding(2, width) if config.intention else None

    def embed_conditions(self, text: EmbeddingBatch, frames: EmbeddingBatch | None = None) -> Conditions:
        """Frame tokens beside word tokens, and the sum of the two summaries."""
        words = self.text(text)
        if self.vision is None:
            return words
        frames = frames or EmbeddingBatch.create_empty(
            text.lengths.shape[0], self.vision.token.in_features, text.lengths.device
        )
        return self.vision(frames).concatenate(words)

    def predict_log_duration(self, conditions: Conditions) -> Tensor:
        """Return the log duration in seconds (B,). Its loss does not propagate into `conditions`."""
        return self.duration(conditions.summary.detach())[:, 0].float() + 1.5

    def predict_duration(self, conditions: Conditions) -> Tensor:
        """The typical length (B,) of such motion."""
        return self.predict_log_duration(conditions).detach().exp().clamp(min=_MIN_DURATION_SECONDS)

    def build_context(
        self,
        inputs: ConditionInputs,
        valid: Tensor,
        *,
        guided: bool = False,
        pace_mask: Tensor | None = None,
        is_caption: Tensor | None = None,
    ) -> Context:
        """Build the transformer's context. Training, distillation, sampling and text generation all call this.

        Args:
            inputs: the conditions of B items.
            valid: (B, N), false on padding tokens.
            guided: append B unconditional items, for classifier-free guidance.
            pace_mask: (B,), true where the length condition is clamped (see `SamplingConfig.keep_pace`).
            is_caption: (B,), for the intention head only: true requests a caption, and false an intention.
        """
        batch_size = valid.shape[0]
        branch_count = 2 if guided else 1
        if guided:
            inputs = inputs.append_unconditional()
        conditions = self.embed_conditions(inputs.text, inputs.frames)
        max_tokens = None
        if pace_mask is not None and self.config.transformer.length_input:
            seconds = _PACE_RATIO * self.predict_duration(conditions)[:batch_size]
            max_tokens = seconds * self.config.fps / self.config.autoencoder.stride
            max_tokens = max_tokens.where(pace_mask, torch.inf).repeat(branch_count)
        if is_caption is not None:
            assert self.question is not None
            conditions = conditions._replace(summary=conditions.summary + self.question(is_caption.long()))
        return self.transformer.precompute_context(
            conditions, valid.repeat(branch_count, 1), inputs.controls, max_tokens
        )

    def encode_for_text(
        self,
        latents: Tensor,
        valid: Tensor,
        is_caption: Tensor,
        masked: Tensor | None = None,
        frames: EmbeddingBatch | None = None,
    ) -> Tensor:
        """Return the intention head's input z (B, N, width). Text is never a condition, since it is the target.

        Args:
            latents: (B, N, latent).
            valid: (B, N), false on padding tokens.
            is_caption: (B,), true requests a caption, and false an intention.
            masked: (B, N), true on tokens that are replaced by the mask token.
            frames: embedded video frames of the observed motion.
        """
        text = EmbeddingBatch.create_empty(valid.shape[0], self.config.text_width, valid.device)
        context = self.build_context(ConditionInputs(text, frames), valid, is_caption=is_caption)
        return self.transformer(latents, torch.zeros_like(valid) if masked is None else masked, context)


class Network(nn.Module):
    Config = ModelConfig

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.autoencoder = Autoencoder(config.autoencoder)
        self.generator = Generator(config)
