"""The data sets of a run, and the weights of their sources."""

import hashlib
from collections.abc import Mapping, Sequence

from mogic.data import Dataset
from mogic.errors import MogicError
from mogic.files import StrPath


class TrainingData:
    """A primary data set and any extra ones. Only the primary one supplies validation clips and video frames."""

    def __init__(self, primary: StrPath, extra: Sequence[StrPath] = ()) -> None:
        self.primary = Dataset(primary)
        self.datasets = [self.primary, *map(Dataset, extra)]
        convention = self.primary.index.convention
        for dataset in self.datasets[1:]:
            if dataset.fps != self.primary.fps:
                raise MogicError(
                    f"{dataset.directory} has {dataset.fps:g} fps, and {primary} has {self.primary.fps:g}; "
                    f"build it with --fps {self.primary.fps:g}"
                )
            if dataset.index.convention != convention:
                raise MogicError(
                    f"{dataset.directory} has {dataset.index.convention} features, and {primary} has {convention} ones"
                )
            if not dataset.takes("train"):
                raise MogicError(f"{dataset.directory} has no takes in its train split")
        digests = [dataset.index.digest for dataset in self.datasets]
        self.digest = hashlib.sha256(" ".join(digests).encode()).hexdigest() if extra else digests[0]

    def validate_weights(self, weights: Mapping[str, float]) -> None:
        """Raise a MogicError if `weights` names an unknown source, or is 0 for every source with captions."""
        sources = sorted({take.source for dataset in self.datasets for take in dataset.takes("train")})
        if unknown := [source for source in weights if source not in sources]:
            raise MogicError(f"there is no source {unknown[0]!r} to weight; use one of {', '.join(map(repr, sources))}")
        captioned = {data.index.takes[clip.take].source for data in self.datasets for clip in data.clips("train")}
        if captioned and all(weights.get(source) == 0 for source in captioned):
            raise MogicError("every source with captions has the weight 0; give at least one a positive weight")
