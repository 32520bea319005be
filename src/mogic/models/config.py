"""What a model's `config.json` holds. Defaults are the paper's sizes for HumanML3D."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from mogic.config import Config
from mogic.errors import MogicError
from mogic.representations import Representation, RepresentationName, get_representation
from mogic.representations.controls import CONTROL_COUNT, DESTINATION_COUNT
from mogic.representations.positions import Convention

FORMAT_VERSION = 2
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
CLIP = "openai/clip-vit-base-patch32"
DINOV2 = "facebook/dinov2-small"
Task = Literal["text", "video", "inbetween", "intention", "caption"]
Temperature = Annotated[float, Field(ge=0, le=2)]
"""Scales the starting noise. A distilled head averages away some variety, which a little more noise restores."""


class AutoencoderConfig(Config):
    representation: RepresentationName = "positions"
    """The paper's 67 position features, or 142 features with joint rotations and foot contacts."""
    width: PositiveInt = 512
    latent: PositiveInt = 512
    levels: PositiveInt = 2
    """Each level halves the frame rate."""
    blocks: PositiveInt = 3
    """Residual blocks a level, with dilations 1, 3, 9 and so on."""
    root_weight: PositiveFloat = 1.0
    """Scales the root's turn and step after normalising. They are 3 numbers of 67, but their errors add up."""

    @property
    def stride(self) -> int:
        """Frames a token."""
        return int(2**self.levels)


class ExpertConfig(Config):
    """The scope of one attention expert (eq. 2). The defaults give plain attention."""

    k_min: NonNegativeInt = 0
    k_max: PositiveInt | None = None
    threshold: float = Field(default=1.0, gt=0, le=1)

    @model_validator(mode="after")
    def _validate_scope(self) -> Self:
        if self.k_max is not None and self.k_min > self.k_max:
            raise ValueError(f"k_min ({self.k_min}) is above k_max ({self.k_max})")
        return self


class TransformerConfig(Config):
    width: PositiveInt = 384
    layers: PositiveInt = 1
    heads: PositiveInt = 6
    feed_forward: PositiveInt = 1536
    experts: tuple[ExpertConfig, ...] = (ExpertConfig(k_min=1, k_max=6, threshold=0.8), ExpertConfig())
    text_layers: NonNegativeInt = 0
    """Trainable layers over the frozen word vectors, in which "left" and "right" are almost the same."""
    goals: bool = False
    """If True, the tokens of a gap are conditioned on the pose at its end. `controls` includes this."""
    controls: bool = False
    """If True, tokens get the control input of `representations.controls`. It needs the rotation representation."""
    length_input: bool = False
    """If True, the sequence length is added to the global condition."""
    dropout: float = Field(default=0.0, ge=0, lt=1)

    @model_validator(mode="after")
    def _validate_width(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(f"width ({self.width}) must be a multiple of twice the heads ({self.heads})")
        return self


class HeadConfig(Config):
    width: PositiveInt = 1280
    blocks: PositiveInt = 10


class VisionConfig(Config):
    encoder: str = CLIP
    """A Hugging Face id or a directory: CLIP, SigLIP or DINOv2."""
    image_size: int = Field(default=224, ge=14, le=1024)
    layers: NonNegativeInt = 0
    """Trainable layers over a clip's frames, which let neighbours be compared."""
    width: PositiveInt = 768
    """Training takes this from the encoder."""
    fingerprint: str = ""
    """Content hash of the encoder used in training. If empty, it is not checked."""


class IntentionConfig(Config):
    layers: PositiveInt = 3
    feed_forward: PositiveInt = 1536
    dropout: float = Field(default=0.1, ge=0, lt=1)
    max_tokens: PositiveInt = 128
    words: PositiveInt = 8000
    """The most whole words in the vocabulary. Any other word is spelled out."""
    vocabulary: str = ""
    """Its pieces, split by spaces. Training takes them from the captions."""
    from_frames: bool = False
    """Whether the head was trained to predict intentions from video frames. Training sets this."""


class SamplingConfig(Config):
    rounds: int = Field(default=17, ge=1, le=1000)
    """Unmasking rounds."""
    steps: int = Field(default=10, ge=1, le=1000)
    """Solver steps a round."""
    guidance: float = Field(default=4.5, ge=0, le=30)
    """Classifier-free guidance; 1 is none."""
    guidance_limit: PositiveFloat | None = None
    """The most that guidance may add to a token's velocity, as a root mean square. Rare actions stretch without it."""
    temperature: Temperature = 1.0
    solver: Literal["ode", "sde"] = "ode"
    keep_pace: bool = False
    """If True, clamp the sequence-length condition to 0.75 times the predicted duration, if the model has one."""
    single_token_first_round: bool = False
    """If True, the first round unmasks one token, so that later tokens agree on choices such as a turn's direction."""
    distilled: bool = False
    """Use the distilled head, in which guidance is built in."""


class DistilledConfig(Config):
    """How a distilled head samples."""

    rounds: int = Field(default=4, ge=1, le=1000)
    steps: int = Field(default=2, ge=1, le=1000)
    temperature: Temperature = 1.0


class StoredConfig(Config):
    """What every stored network's config has."""

    kind: str
    format_version: int = FORMAT_VERSION
    text_encoder: str = CLIP
    """A Hugging Face id or a directory."""
    window_seconds: float = Field(default=10.0, gt=0, le=60)
    """The longest stretch of motion that the network sees at once."""

    # Training takes these from the data set and the text encoder.
    fps: PositiveFloat = 20.0
    text_width: PositiveInt = 512
    text_encoder_fingerprint: str = ""
    """Content hash of the text encoder used in training. If empty, it is not checked."""


class EvaluatorConfig(StoredConfig):
    kind: Literal["evaluator"] = "evaluator"
    text_encoder: str = MINILM
    width: int = Field(default=192, gt=0, multiple_of=32)
    layers: NonNegativeInt = 2
    embedding: PositiveInt = 128
    dropout: float = Field(default=0.15, ge=0, lt=1)
    trained_on: str = ""
    """Describes the data set, for reports."""


class ModelConfig(StoredConfig):
    kind: Literal["model"] = "model"
    autoencoder: AutoencoderConfig = AutoencoderConfig()
    transformer: TransformerConfig = TransformerConfig()
    head: HeadConfig = HeadConfig()
    vision: VisionConfig | None = None
    intention: IntentionConfig | None = None
    sampling: SamplingConfig = SamplingConfig()
    distilled: DistilledConfig | None = None
    length_margin: float = Field(default=1.0, ge=1, le=2)
    """Multiplies predicted durations, since a clip that is too short omits a prompt's last action."""
    convention: Convention = "native"
    """The features that it was trained on."""
    tasks: tuple[Task, ...] = ("text", "inbetween")
    """What it was trained for. Training sets this, and `uses_keypoints` adds "video"."""

    @model_validator(mode="after")
    def _validate_components(self) -> Self:
        if self.sampling.distilled:
            raise ValueError("sampling holds the slow head's settings; the distilled head's go in distilled")
        if self.transformer.controls and (self.transformer.goals or self.autoencoder.representation != "rotations"):
            raise ValueError("transformer.controls requires autoencoder.representation = rotations and goals = false")
        for task, part in (("video", "vision"), ("intention", "intention"), ("caption", "intention")):
            if task in self.tasks and getattr(self, part) is None and not (task == "video" and self.uses_keypoints):
                raise ValueError(f"the task {task!r} needs the {part} settings")
        if self.uses_keypoints and "text" in self.tasks and "video" not in self.tasks:
            object.__setattr__(self, "tasks", tuple(task for task in get_args(Task) if task in (*self.tasks, "video")))
        return self

    def settings(self, changes: Mapping[str, Any]) -> SamplingConfig:
        """Return the sampling settings with `changes`. A distilled head is used unless they require its teacher."""
        teacher_only = sorted(
            set(changes) - {"rounds", "temperature", "keep_pace", "single_token_first_round", "distilled"}
        )
        defaults = self.sampling.model_dump()
        if changes.get("distilled", self.distilled and not teacher_only):
            if self.distilled is None or teacher_only:
                raise MogicError(
                    f"{teacher_only[0]} is fixed in a distilled head"
                    if self.distilled
                    else "this model is not distilled"
                )
            defaults |= self.distilled.model_dump() | {"guidance": 1, "solver": "ode", "distilled": True}
        return SamplingConfig.model_validate(defaults | dict(changes))

    @property
    def representation(self) -> Representation:
        return get_representation(self.autoencoder.representation, self.convention)

    @property
    def uses_keypoints(self) -> bool:
        """Whether video and images are followed through 2D keypoints in the control input, not frame embeddings."""
        return self.transformer.controls and self.vision is None

    @property
    def frame_width(self) -> int:
        """The width of an embedded video frame. A model without vision ignores an input of width 1."""
        return self.vision.width if self.vision else 1

    @property
    def control_width(self) -> int:
        """The width of one token's control input, or else of its destination features."""
        return self.autoencoder.stride * CONTROL_COUNT if self.transformer.controls else DESTINATION_COUNT

    @property
    def window_tokens(self) -> int:
        return max(2, round(self.window_seconds * self.fps / self.autoencoder.stride))


def migrate_config(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert the content of a `config.json` from format version 1 to 2. Other versions are returned unchanged."""
    if stored.get("format_version") != 1:
        return stored
    migrated = stored | {"format_version": 2}
    if isinstance(stored.get("transformer"), dict):
        migrated["transformer"] = stored["transformer"] | {"length_input": True, "controls": False}
    if isinstance(stored.get("autoencoder"), dict):
        migrated["autoencoder"] = stored["autoencoder"] | {"representation": "positions"}
    if isinstance(stored.get("sampling"), dict):
        migrated["sampling"] = stored["sampling"] | {"single_token_first_round": True}
    return migrated
