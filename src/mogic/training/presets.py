"""Named recipes, and the paper's ablations."""

from collections.abc import Callable, Mapping
from typing import Any

from mogic.errors import MogicError
from mogic.models.config import (
    DINOV2,
    MINILM,
    AutoencoderConfig,
    DistilledConfig,
    EvaluatorConfig,
    HeadConfig,
    IntentionConfig,
    ModelConfig,
    SamplingConfig,
    TransformerConfig,
    VisionConfig,
)
from mogic.training.settings import (
    AutoencoderSchedule,
    EvaluatorRecipe,
    GeneratorSchedule,
    Recipe,
    Schedule,
    apply_overrides,
)

_EXPERTS: tuple[dict[str, float], ...] = (
    {},
    {"k_min": 1, "k_max": 6, "threshold": 0.8},
    {"k_min": 6, "k_max": 10, "threshold": 0.8},
)
BASE_VISION = VisionConfig(encoder=DINOV2, image_size=168, layers=1)
"""The frame embeddings that "base" gets if any `model.vision` setting is given, or if its run is of format 1."""
ABLATIONS: dict[str, dict[str, Any]] = {
    "no-intention": {"generator.intention_weight": 0, "generator.caption_weight": 0},
    "caption-loss": {"generator.intention_weight": 0, "generator.caption_weight": 1},
    "no-vision": {"generator.video": 0},
    **{f"experts-{count}": {"model.transformer.experts": _EXPERTS[:count]} for count in range(4)},
}


def build_paper_humanml3d_recipe() -> Recipe:
    """One stage, on text and intention."""
    return Recipe(
        model=ModelConfig(window_seconds=9.8, intention=IntentionConfig()),
        autoencoder=AutoencoderSchedule(epochs=50, batch=256, ema=0.999),
        generator=GeneratorSchedule(epochs=500, video=0),
    )


def build_paper_mo440h_recipe() -> Recipe:
    """The cross-modal stage."""
    return Recipe(
        model=ModelConfig(transformer=TransformerConfig(layers=2), vision=VisionConfig(), intention=IntentionConfig()),
        autoencoder=AutoencoderSchedule(epochs=50, batch=256, ema=0.999),
        generator=GeneratorSchedule(steps=10_000_000),
    )


def build_base_recipe() -> Recipe:
    """The bundled model."""
    shared: dict[str, Any] = {"optimizer": "muon", "warmup": 100, "cooldown": 0.5, "ema": 0.999, "validate_every": 500}
    return Recipe(
        model=ModelConfig(
            text_encoder=MINILM,
            autoencoder=AutoencoderConfig(representation="rotations", width=192, latent=48, blocks=2, root_weight=2.5),
            transformer=TransformerConfig(
                width=256,
                layers=6,
                heads=4,
                feed_forward=768,
                text_layers=1,
                controls=True,
                dropout=0.1,
            ),
            head=HeadConfig(width=256, blocks=3),
            intention=IntentionConfig(feed_forward=384, dropout=0.2, max_tokens=48, words=1200),
            sampling=SamplingConfig(rounds=10, steps=10, guidance=2, guidance_limit=0.8, single_token_first_round=True),
            length_margin=1.2,
        ),
        autoencoder=AutoencoderSchedule(
            steps=10_000, learning_rate=1.5e-3, weight_decay=0.01, velocity_weight=1, latent_noise=0.1, **shared
        ),
        generator=GeneratorSchedule(
            steps=10_000,
            learning_rate=1.5e-3,
            weight_decay=0.1,
            intention_weight=0.2,
            caption_weight=0.2,
            cut_spread=0.2,
            telling_mask=0.3,
            full_mask=0.25,
            spans=0.2,
            context_noise=0.1,
            video=0.35,
            video_alone=0.7,
            balance=0.4,
            speed_change=0.12,
            **shared,
        ),
    )


def build_tiny_recipe() -> Recipe:
    """For tests and for trying a pipeline out. It trains in about a minute."""
    shared: dict[str, Any] = {"batch": 16, "learning_rate": 2e-3, "warmup": 10, "ema": 0.9, "validate_every": 100}
    return Recipe(
        model=ModelConfig(
            text_encoder=MINILM,
            autoencoder=AutoencoderConfig(representation="rotations", width=48, latent=16, blocks=1, root_weight=2.5),
            transformer=TransformerConfig(width=48, layers=1, heads=2, feed_forward=96, text_layers=1, controls=True),
            head=HeadConfig(width=64, blocks=2),
            vision=VisionConfig(encoder=DINOV2, image_size=56),
            intention=IntentionConfig(layers=1, feed_forward=96, dropout=0, max_tokens=24, words=500),
            sampling=SamplingConfig(rounds=4, steps=8, guidance=2, single_token_first_round=True),
        ),
        autoencoder=AutoencoderSchedule(steps=500, window_tokens=8, **shared),
        generator=GeneratorSchedule(
            steps=800,
            cooldown=0.3,
            full_mask=0.5,
            spans=0.25,
            telling_mask=0,
            intention_weight=0.2,
            caption_weight=0.2,
            video=0.3,
            clips_with_frames=200,
            **shared,
        ),
    )


def build_teach_recipe() -> Recipe:
    """Fine-tuning on a few dozen takes, with rehearsal against catastrophic forgetting."""
    changes = {"steps": 200, "batch": 32, "learning_rate": 3e-4, "weight_decay": 0, "warmup": 20, "ema": 0.98}
    changes |= {"rehearsed": 0.7, "video": 0, "validate_every": 100}
    schedule = build_base_recipe().generator.model_copy(update=changes | {"mirrored": False})
    return Recipe(model=ModelConfig(), autoencoder=None, generator=schedule)


def build_finetune_text_recipe() -> Recipe:
    """The paper's second stage for text to motion, which keeps the intention loss."""
    schedule = GeneratorSchedule(epochs=50, ema=0.999, warmup=200, video=0)
    return Recipe(model=ModelConfig(), autoencoder=None, generator=schedule)


def build_finetune_caption_recipe() -> Recipe:
    """The paper's second stage for captioning."""
    only = {"motion_weight": 0, "intention_weight": 0, "caption_weight": 1, "intention_every": 1, "epochs": 20}
    return apply_overrides(build_finetune_text_recipe(), {f"generator.{name}": value for name, value in only.items()})


def build_distil_recipe() -> Recipe:
    """A fast head for any model, with its sampling settings built in."""
    changes = {"steps": 2500, "weight_decay": 0.01, "ema": 0.99, "noise_draws": 1, "full_mask": 0.3, "video": 0.5}
    changes |= {"intention_weight": 0, "caption_weight": 0, "condition_dropout": 0.05, "clips_with_frames": 600}
    schedule = build_base_recipe().generator.model_copy(update=changes)
    return Recipe(model=ModelConfig(), autoencoder=None, generator=schedule, distil=DistilledConfig())


def build_evaluator_recipe() -> EvaluatorRecipe:
    schedule = Schedule(
        epochs=30,
        batch=128,
        optimizer="muon",
        learning_rate=1e-3,
        weight_decay=0.1,
        warmup=30,
        cooldown=0.5,
        ema=0.99,
        validate_every=100,
    )
    return EvaluatorRecipe(model=EvaluatorConfig(), evaluator=schedule)


PRESETS: dict[str, Callable[[], Recipe]] = {
    "base": build_base_recipe,
    "tiny": build_tiny_recipe,
    "paper-humanml3d": build_paper_humanml3d_recipe,
    "paper-mo440h": build_paper_mo440h_recipe,
    "teach": build_teach_recipe,
    "finetune-text": build_finetune_text_recipe,
    "finetune-caption": build_finetune_caption_recipe,
    "distil": build_distil_recipe,
}


def get_recipe(preset: str, changes: Mapping[str, Any] | None = None) -> Recipe:
    """A preset by name, with `changes` such as `{"generator.steps": 500}`."""
    if preset not in PRESETS:
        raise MogicError(f"there is no preset {preset!r}; use one of {', '.join(PRESETS)}")
    return apply_overrides(PRESETS[preset](), changes or {})
