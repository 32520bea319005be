"""Conversions between motions and the features that models are trained on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from mogic.animation import Motion
from mogic.animation.humanoid import JOINT_COUNT
from mogic.representations import positions, rotations

RepresentationName = Literal["positions", "rotations"]


@dataclass(frozen=True)
class Representation:
    """The operations on one kind of features (T, feature_count). Every kind starts with the columns of `root`.

    Attributes:
        encode: a motion to features.
        decode: features, a frame rate and a text to a motion that starts at the origin facing +Z.
        decode_joints: the same, as joints (T, 22, 3) only.
        mirror: features to those of the mirrored motion.
        compute_statistics: features to their mean and scale (feature_count,).
    """

    name: RepresentationName
    feature_count: int
    encode: Callable[[Motion], np.ndarray]
    decode: Callable[[np.ndarray, float, str | None], Motion]
    decode_joints: Callable[[np.ndarray], np.ndarray]
    mirror: Callable[[np.ndarray], np.ndarray]
    compute_statistics: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def get_representation(name: RepresentationName, convention: positions.Convention = "native") -> Representation:
    """Return the representation called `name`. Only positions have more than one `convention`."""
    if name == "rotations":
        return Representation(
            name,
            rotations.FEATURE_COUNT,
            rotations.motion_to_features,
            rotations.features_to_motion,
            rotations.decode_joints,
            rotations.mirror_features,
            rotations.compute_feature_statistics,
        )
    return Representation(
        name,
        positions.FEATURE_COUNT,
        partial(positions.motion_to_features, convention=convention),
        positions.features_to_motion,
        lambda features: positions.decode_joints(features, JOINT_COUNT),
        positions.mirror_features,
        positions.compute_feature_statistics,
    )
