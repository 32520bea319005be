"""Conversion between samples and a model's features. No other evaluation module depends on a model's representation."""

import numpy as np

from mogic.evaluation.base import Sample
from mogic.models.config import ModelConfig


def decode_model_features(features: np.ndarray, config: ModelConfig) -> Sample:
    """Decode the output `features` (T, width) of a model with `config`.

    Position features stay in the sample, because MARDM's protocol scores them without re-encoding. For any other
    representation the result must be `Sample(motion)`, from whose joints an evaluator encodes its own input.
    """
    if config.representation.name != "positions":
        return Sample(config.representation.decode(features, config.fps, None))
    return Sample.from_position_features(features, config.fps, config.convention)


def encode_model_features(sample: Sample, config: ModelConfig) -> np.ndarray:
    """Encode `sample` as the input features (T, width) of a model with `config`."""
    if config.representation.name != "positions":
        return config.representation.encode(sample.motion.resample(config.fps))
    return sample.to_position_features(config.fps, config.convention)
