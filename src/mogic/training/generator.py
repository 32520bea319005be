"""The cross-modal stage (section 4): the transformer and both heads, on frozen encoders."""

import random
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from mogic.models.conditions import ConditionInputs
from mogic.models.flow import compute_flow_errors
from mogic.models.layers import lengths_to_mask
from mogic.models.network import Generator, Network
from mogic.models.text_encoder import TextEncoder
from mogic.models.transformer import Context
from mogic.models.vocabulary import PAD
from mogic.training.batches import GeneratorBatch, build_generator_batch, build_text_targets
from mogic.training.clips import ClipSampler, Sample, TrainingClip
from mogic.training.examples import ExampleBuilder
from mogic.training.frames import CachedFrames
from mogic.training.settings import Recipe
from mogic.training.stage import Stage, compute_global_mean

_POOL_SIZE = 16
"""Samples for this many steps are drawn together and sorted by length, so that a batch has little padding."""
_MAX_VALIDATION_ITEMS = 512
_NO_AUGMENTATION = {
    "speed_change": 0,
    "reworded": 0,
    "foreign_context": 0,
    "condition_dropout": 0,
    "cut_spread": 0,
    "telling_mask": 0,
    "context_noise": 0,
}


class GeneratorStage(Stage[GeneratorBatch]):
    name = "generator"
    module_path = "generator"
    """The submodule of the network that this stage trains."""

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        sampler: ClipSampler,
        validation_clips: Sequence[TrainingClip],
        encoder: TextEncoder,
        frames: CachedFrames | None,
    ) -> None:
        self.generator = network.generator
        self.autoencoder = network.autoencoder
        self.encoder = encoder
        self.model = network.get_submodule(self.module_path).train()
        self.sampler = sampler
        self.validation_samples = [(clip, caption) for clip in validation_clips for caption in clip.captions]
        self.config = recipe.model
        self.schedule = self.settings = recipe.generator
        self.vocabulary = network.generator.intention.vocabulary if network.generator.intention else None
        self.epoch_size = sampler.epoch_size
        self._training_builder = ExampleBuilder(recipe, self.settings, frames, sampler.clips)
        self._validation_builder = ExampleBuilder(
            recipe, self.settings.model_copy(update=_NO_AUGMENTATION), frames, sampler.clips
        )

    def build_batch(self, seed: int, step: int, shard: slice) -> GeneratorBatch:
        rng = np.random.default_rng([seed, step // _POOL_SIZE, 1])
        samples = self.sampler.draw_batch(rng, self.schedule.batch, _POOL_SIZE, step % _POOL_SIZE)
        with_text = step % self.settings.intention_every == 0
        return self._collate_batch(
            dict(list(enumerate(samples))[shard]), f"{seed} {step}", with_text, self._training_builder
        )

    def build_validation_batches(self) -> Iterable[GeneratorBatch]:
        count = len(self.validation_samples)
        indices = np.random.default_rng(0).permutation(8 * count)[:_MAX_VALIDATION_ITEMS] % max(1, count)
        samples = sorted((self.validation_samples[index] for index in indices), key=lambda pair: len(pair[0].features))
        for first in range(0, len(samples), self.schedule.batch):
            batch_samples = samples[first : first + self.schedule.batch]
            yield self._collate_batch(dict(enumerate(batch_samples)), str(first), True, self._validation_builder)

    def compute_losses(self, model: nn.Module, batch: GeneratorBatch) -> dict[str, Tensor]:
        """Equation 6, and the error of the predicted duration."""
        assert isinstance(model, Generator)
        settings = self.settings
        weighted: dict[str, tuple[float, Tensor]] = {}
        if settings.motion_weight:
            motion, length = self._compute_motion_losses(model, batch)
            weighted |= {"motion": (settings.motion_weight, motion), "length": (0.01, length)}
        if (targets := batch.text_targets) is not None:
            assert model.intention is not None
            with torch.no_grad():
                latents = self.autoencoder.encode(batch.features, targets.observed_mask)
            z = model.encode_for_text(
                latents, targets.observed_mask, targets.is_caption, targets.masked, targets.frames
            )
            nll = model.intention.compute_token_nll(z, targets.observed_mask, targets.token_ids).sum(1)
            token_counts = (targets.token_ids != PAD).sum(1)
            for name, weight, selected in (
                ("intention", settings.intention_weight, ~targets.is_caption),
                ("caption", settings.caption_weight, targets.is_caption),
            ):
                if weight:
                    weighted[name] = weight, compute_global_mean(nll * selected, (token_counts * selected).sum())
        total = torch.stack([weight * loss for weight, loss in weighted.values()]).sum()
        return {"loss": total} | {name: loss.detach() for name, (_, loss) in weighted.items()}

    def _compute_motion_losses(self, model: Generator, batch: GeneratorBatch) -> tuple[Tensor, Tensor]:
        targets, inputs, valid = self._encode_motion(batch)
        context = self._build_context(model, batch, valid)
        z = model.transformer(inputs, batch.masked, context)[batch.masked]
        errors = compute_flow_errors(model.head, targets[batch.masked], z, batch.noise.flow, batch.noise.times)
        seconds = batch.token_counts * self.autoencoder.stride / self.config.fps
        return compute_global_mean(errors), compute_global_mean(
            (model.predict_log_duration(context.conditions) - seconds.log()).abs()
        )

    @torch.no_grad()
    def _encode_motion(self, batch: GeneratorBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the target latents, the transformer's input latents, and the mask of non-padding tokens."""
        valid = lengths_to_mask(batch.token_counts, batch.masked.shape[1])
        targets = self.autoencoder.encode(batch.features, valid).float()
        inputs = targets + batch.noise.context
        indices = batch.span_indices
        if len(indices):  # Context spans are encoded alone, or their latents would leak the content of the gaps.
            context_mask = batch.context_mask[indices]
            context_latents = self.autoencoder.encode(batch.features[indices], context_mask).float()
            inputs[indices] = torch.where(context_mask[..., None], context_latents, inputs[indices])
        return targets, inputs, valid

    def _build_context(self, model: Generator, batch: GeneratorBatch, valid: Tensor, guided: bool = False) -> Context:
        inputs = ConditionInputs(
            self.encoder.encode(batch.prompt_ids, batch.prompt_lengths), batch.frames, batch.controls
        )
        pace_mask = batch.is_synthetic if self.config.sampling.keep_pace else None
        return model.build_context(inputs, valid, guided=guided, pace_mask=pace_mask)

    def _collate_batch(
        self, samples: dict[int, Sample], key: str, with_text: bool, builder: ExampleBuilder
    ) -> GeneratorBatch:
        """An example depends only on `key` and its index in the global batch, whichever process builds it."""
        settings = builder.settings
        rngs = [random.Random(f"{key} {index}") for index in samples]
        examples = [builder.build_example(*sample, rng) for sample, rng in zip(samples.values(), rngs, strict=True)]
        span_indices = {row for row, n in enumerate(samples) if int((n + 1) * settings.spans) > int(n * settings.spans)}
        batch = build_generator_batch(examples, rngs, span_indices, self.config, settings, self.encoder)
        if with_text and self.vocabulary and settings.intention_weight + settings.caption_weight:
            return batch._replace(
                text_targets=build_text_targets(examples, rngs, self.config, settings, self.vocabulary)
            )
        return batch
