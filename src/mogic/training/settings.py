"""The settings of a training run, and overrides of them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from mogic.config import Config
from mogic.errors import MogicError, wrap_errors
from mogic.models.config import DistilledConfig, EvaluatorConfig, ModelConfig

Ratio = Annotated[float, Field(ge=0, le=1)]
REMOVED_SETTINGS = ("generator.described", "generator.composed", "generator.joined")


class Schedule(Config):
    """How one stage is optimised. Defaults are the paper's. It ends at `steps` or `epochs`, whichever comes first."""

    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    batch: PositiveInt = 64
    """Clips a step, over all processes."""
    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: PositiveFloat = 2e-4
    weight_decay: NonNegativeFloat = 0.0
    warmup: NonNegativeInt = 2000
    cooldown: float = Field(default=0.0, ge=0, le=1)
    """The last ratio of the stage, over which the learning rate falls to zero."""
    ema: float = Field(default=0.9999, ge=0, lt=1)
    validate_every: PositiveInt = 1000
    workers: NonNegativeInt = 8
    """The most processes that make batches for each GPU. On a CPU none are used."""

    @model_validator(mode="after")
    def _validate_duration(self) -> Self:
        if self.steps is None and self.epochs is None:
            raise ValueError("give steps or epochs")
        return self


class AutoencoderSchedule(Schedule):
    window_tokens: PositiveInt = 16
    velocity_weight: NonNegativeFloat = 0.0
    """The weight of a second smooth L1 loss, on changes from frame to frame."""
    latent_noise: NonNegativeFloat = 0.0
    """Noise on the latents, against a penalty on their size. It makes the decoder forgive the generator's errors."""


class GeneratorSchedule(Schedule):
    """Defaults are the paper's cross-modal training. Ratios are of the clips in a batch."""

    motion_weight: NonNegativeFloat = 1.0
    intention_weight: NonNegativeFloat = 1.0
    """With `motion_weight`, the weights of equation 6."""
    caption_weight: NonNegativeFloat = 0.0
    """The same loss as the intention's, from the whole motion."""
    intention_every: PositiveInt = 4
    """The intention head takes part in one step of this many."""
    cut_spread: float = Field(default=0.0, ge=0, lt=0.5)
    """How far from the middle of a clip the intention task may cut it."""
    telling_mask: Ratio = 1.0
    """Up to this ratio of the tokens that the intention head sees are masked."""
    fewest_words: PositiveInt = 1
    """The intention head learns no shorter caption. Raise it to keep terse titles out of what the model says."""

    condition_dropout: float = Field(default=0.1, ge=0, lt=1)
    noise_draws: PositiveInt = 4
    full_mask: Ratio = 0.0
    """The ratio that is masked whole, beyond the cosine schedule. Only there must the conditions decide all."""
    spans: Ratio = 0.0
    """The ratio that keeps whole spans and is asked for the rest."""
    context_noise: NonNegativeFloat = 0.0
    """Noise on the unmasked latents. In sampling they are the model's own, and so not exact."""

    video: Ratio = 0.5
    """The ratio of captioned clips with frames that are given them. 0 trains no vision at all."""
    video_alone: Ratio = 0.5
    """The ratio of those that are given no text."""
    renderings: NonNegativeInt = 0
    """Render every clip that was not filmed from this many cameras, in place of the data set's frames."""
    clips_with_frames: PositiveInt | None = None
    """Use the frames of only this many clips."""

    rehearsed: float = Field(default=0.0, ge=0, lt=1)
    """The ratio that the starting model made itself."""
    rehearsals: PositiveInt = 512
    reworded: Ratio = 0.0
    """The ratio of written captions that get another subject and lose small words."""
    balance: Ratio = 0.0
    """At 0 every captioned clip is as likely. At 1 every different caption is, however many clips it has."""
    mirrored: bool = True
    """Show clips in mirror image too, unless the data set brings its own."""
    mend_sides: bool = False
    """Swap left and right in a caption that plainly names the wrong side."""
    speed_change: float = Field(default=0.0, ge=0, le=0.5)
    """Clips are played faster or slower by up to about this ratio."""

    @model_validator(mode="after")
    def _validate_losses(self) -> Self:
        if not self.motion_weight and not (self.intention_every == 1 and self.intention_weight + self.caption_weight):
            raise ValueError("without a motion_weight, give the intention head a weight and intention_every = 1")
        return self


class RunSettings(Config):
    seed: NonNegativeInt = 0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is bfloat16 mixed precision where the hardware has it."""
    checkpoint_seconds: NonNegativeFloat = 120


class Recipe(RunSettings):
    model: ModelConfig
    autoencoder: AutoencoderSchedule | None
    """None if it comes from another model."""
    generator: GeneratorSchedule
    distil: DistilledConfig | None = None
    """Train only a distilled head, on the batches that `generator` describes."""
    source_weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """Multiplies the sampling probability of each named source's clips. Other sources have the weight 1."""
    origin: str = ""
    """Identifies the model that the run started from. Training sets this."""


class EvaluatorRecipe(RunSettings):
    model: EvaluatorConfig
    evaluator: Schedule


def apply_overrides[AnyRecipe: (Recipe, EvaluatorRecipe)](recipe: AnyRecipe, changes: Mapping[str, Any]) -> AnyRecipe:
    settings = recipe.model_dump()
    for name, value in changes.items():
        if name in REMOVED_SETTINGS:
            raise MogicError(
                f"the setting {name} was removed. Run `mogic data synthesize DATA -o SYNTHETIC`, and train with "
                f"`--add-data SYNTHETIC --weight {name.removeprefix('generator.')}=W`"
            )
        *parents, last = name.split(".")
        group: Any = settings
        for parent in parents:
            group = group.get(parent) if isinstance(group, dict) else None
        if not isinstance(group, dict) or last not in group:
            known = f"; {'.'.join(parents) or 'a recipe'} has {', '.join(group)}" if isinstance(group, dict) else ""
            raise MogicError(f"there is no setting {name!r}{known}")
        group[last] = value
    with wrap_errors("bad setting", ValidationError):
        return recipe.model_validate(settings)
