"""A data set's features in a model's representation."""

from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from mogic.data import Dataset
from mogic.representations import Representation, rotations
from mogic.training.cache import load_or_build_cache
from mogic.training.reporter import Reporter

_TAKES_PER_JOB = 300


def load_features(cache: Path, dataset: Dataset, representation: Representation, reporter: Reporter) -> np.ndarray:
    """Return features that are row-aligned with `dataset.features`. Rotation features are kept in `cache`."""
    if representation.name == "positions":
        return np.asarray(dataset.features)
    jobs = list(batched(range(len(dataset.index.takes)), _TAKES_PER_JOB, strict=False))

    def encode_all() -> Iterator[np.ndarray]:
        pool = Parallel(-1 if len(jobs) > 1 else 1, return_as="generator")
        blocks = pool(delayed(_encode_takes)(dataset.directory.resolve(), indices) for indices in jobs)
        for _, block in zip(reporter.track(jobs, "encoding rotations"), blocks, strict=True):
            yield block

    features = load_or_build_cache(cache, "rotations", [dataset.index.digest.encode()], encode_all())
    return features.reshape(-1, rotations.FEATURE_COUNT)


def _encode_takes(directory: Path, indices: tuple[int, ...]) -> np.ndarray:
    dataset = Dataset(directory)
    blocks = [rotations.motion_to_features(dataset.motion(dataset.index.takes[index])) for index in indices]
    return np.concatenate(blocks, dtype=np.float16)
