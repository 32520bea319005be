"""The evaluator interface and its input and output types."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from mogic.animation import Motion
from mogic.data import Clip, Dataset
from mogic.models.text_encoder import TextEncoder
from mogic.representations.positions import Convention, features_to_motion, motion_to_features

_BATCH_SIZE = 32


@dataclass(frozen=True)
class Sample:
    """A motion to score. Evaluators read position features, whichever representation a model uses.

    Attributes:
        motion: the motion.
        position_features: the (T, 67) features that `motion` was decoded from, or None for any other origin.
        convention: the convention of `position_features`.
    """

    motion: Motion
    position_features: np.ndarray | None = None
    convention: Convention = "native"

    @staticmethod
    def from_position_features(features: np.ndarray, fps: float, convention: Convention) -> Sample:
        """Decode `features` (T, 67), which have the frame rate `fps` and follow `convention`."""
        return Sample(features_to_motion(features, fps), np.array(features), convention)

    @staticmethod
    def from_dataset(dataset: Dataset, start: int, end: int) -> Sample:
        """Decode the frames `start` to `end` of `dataset.features`."""
        return Sample.from_position_features(dataset.features[start:end], dataset.fps, dataset.index.convention)

    def to_position_features(self, fps: float, convention: Convention) -> np.ndarray:
        """Return the stored features (T, 67) if they match `fps` and `convention`, else encode the joints."""
        if self.position_features is not None and (self.motion.fps, self.convention) == (fps, convention):
            return self.position_features
        return encode_position_features(self.motion, fps, convention)


def encode_position_features(motion: Motion, fps: float, convention: Convention) -> np.ndarray:
    """Encode `motion` at `fps` as (T, 67). The last frame is repeated if `convention` needs T + 1 frames."""
    joints = motion.resample(fps).joints
    padded = np.concatenate([joints, joints[-1:]]) if convention == "humanml3d" or len(joints) == 1 else joints
    return motion_to_features(Motion(padded, fps), convention)[: len(joints)]


@dataclass(frozen=True)
class EvaluationItem:
    """One test item of one repeat.

    Attributes:
        clip: the data set's clip.
        caption: one of its captions.
        tagged_caption: that caption as HumanML3D's `word/POS` tokens, or "".
        real: a crop of the clip, the ground truth.
    """

    clip: Clip
    caption: str
    tagged_caption: str
    real: Sample


class Embeddings(NamedTuple):
    """`main` (items, width) is for distances and `clip` (items, width) for the CLIP-score."""

    main: np.ndarray
    clip: np.ndarray


class Evaluator(ABC):
    """A network that embeds captions and motions, with the parameters of its protocol.

    Attributes:
        about: a `name`, and an `id` that hashes the weights. Scores are comparable only under one id.
        device: the network's device.
        repeats: the default repeat count.
        max_seconds: the duration of the longest input.
        text_encoder: a general sentence encoder, for the nearest-caption baseline.
        requires_tags: True if captions need part-of-speech tags, so that generated text cannot be embedded.
    """

    about: dict[str, str]
    device: torch.device
    repeats: int
    max_seconds: float
    text_encoder: TextEncoder
    requires_tags = False

    @abstractmethod
    def select_clips(self, dataset: Dataset, clips: list[Clip]) -> tuple[list[Clip], str]:
        """Return those `clips` of `dataset` that the protocol scores, and the reason for excluding the others."""

    @abstractmethod
    def sample_multimodality_pairs(self, rng: np.random.Generator) -> np.ndarray:
        """Return the index pairs (2, pairs) of one prompt's generations to compare. Index 0 is the scored one."""

    @abstractmethod
    def _embed_text_batch(self, items: Sequence[EvaluationItem]) -> Embeddings: ...

    @abstractmethod
    def _embed_motion_batch(self, samples: Sequence[Sample]) -> Embeddings: ...

    def embed_texts(self, items: Sequence[EvaluationItem]) -> Embeddings:
        """Embed the captions of `items`, in order."""
        return _embed_in_batches(self._embed_text_batch, items, [len(item.caption) for item in items])

    def embed_motions(self, samples: Sequence[Sample]) -> Embeddings:
        """Embed the first `max_seconds` of each of `samples`, in order."""
        return _embed_in_batches(self._embed_motion_batch, samples, [sample.motion.seconds for sample in samples])


@torch.inference_mode()
def _embed_in_batches[Item](
    embed_batch: Callable[[Sequence[Item]], Embeddings], items: Sequence[Item], lengths: Sequence[float]
) -> Embeddings:
    """Embed `items` in batches of similar `lengths`, and return the embeddings in the input order."""
    order = np.argsort(lengths, stable=True)
    batches = [
        embed_batch([items[index] for index in order[start : start + _BATCH_SIZE]])
        for start in range(0, len(order), _BATCH_SIZE)
    ]
    return Embeddings(*(np.concatenate(arrays)[order.argsort()] for arrays in zip(*batches, strict=True)))
