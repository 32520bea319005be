"""Features and embeddings, computed once a run and memory-mapped in half precision."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from mogic.data import Dataset
from mogic.errors import wrap_errors
from mogic.files import write_atomically
from mogic.models.text_encoder import TEXT_BATCH_SIZE, TextEncoder
from mogic.representations.positions import FEATURE_COUNT, motion_to_features
from mogic.training.reporter import Reporter


def load_native_features(directory: Path, dataset: Dataset, reporter: Reporter) -> np.ndarray:
    """The data set's features (frames, 67) in the native convention."""
    if dataset.index.convention == "native":
        return dataset.features
    blocks = (
        motion_to_features(dataset.motion(take)) for take in reporter.track(dataset.index.takes, "converting motion")
    )
    return load_or_build_cache(directory, "features", [dataset.index.digest.encode()], blocks).reshape(
        -1, FEATURE_COUNT
    )


class CachedTexts:
    """The frozen encoder's output for each of a run's captions."""

    def __init__(
        self, directory: Path, tokenized: dict[str, list[int]], encoder: TextEncoder, reporter: Reporter
    ) -> None:
        texts = sorted(tokenized, key=lambda text: (len(tokenized[text]), text))
        ends = np.cumsum([len(tokenized[text]) + 1 for text in texts]).tolist()
        self._rows = {text: slice(end - len(tokenized[text]) - 1, end) for text, end in zip(texts, ends, strict=True)}

        def encode_batches() -> Iterator[np.ndarray]:
            for first in reporter.track(range(0, len(texts), TEXT_BATCH_SIZE), "encoding captions"):
                batch = [tokenized[text] for text in texts[first : first + TEXT_BATCH_SIZE]]
                yield torch.cat(encoder.embed(batch)).cpu().numpy()

        self._vectors = load_or_build_cache(directory, "texts", [repr(texts).encode()], encode_batches()).reshape(
            -1, encoder.width
        )

    def __getitem__(self, text: str) -> torch.Tensor:
        """The embedding (rows, width) of a caption."""
        return torch.tensor(self._vectors[self._rows[text]])


def load_or_build_cache(
    directory: Path, name: str, inputs: Iterable[bytes], blocks: Iterable[np.ndarray]
) -> np.ndarray:
    """Map the file for these inputs into memory, first writing it from `blocks` if it is not there."""
    path = directory / f"{name}-{hashlib.sha256(b''.join(inputs)).hexdigest()[:16]}.f16"
    if not path.exists():
        with (
            wrap_errors(f"cannot write {path}", OSError),
            write_atomically(path) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            for block in blocks:
                file.write(block.astype("<f2").tobytes())
    return np.asarray(np.memmap(path, "<f2", "r"))
