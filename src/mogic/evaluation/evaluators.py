"""Evaluator loading, and the evaluator that `mogic train-evaluator` trains."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from mogic.data import Clip, Dataset
from mogic.errors import MogicError
from mogic.evaluation.base import Embeddings, EvaluationItem, Evaluator, Sample, encode_position_features
from mogic.evaluation.caching import CachedTextEncoder
from mogic.evaluation.mardm import MardmEvaluator
from mogic.files import StrPath, hash_files
from mogic.models.checkpoint import load_network
from mogic.models.conditions import EmbeddingBatch
from mogic.models.evaluator import STRIDE, TextMotionEvaluatorModel
from mogic.models.packing import pack_linear_layers
from mogic.models.storage import BUNDLED_DIRECTORY, CONFIG_FILE, WEIGHTS_FILE
from mogic.models.text_encoder import TextEncoder
from mogic.representations.positions import pad_to_stride
from mogic.runtime.devices import select_device

_MIN_FRAMES = 8


def load_evaluator(directory: StrPath | None = None, *, device: str | torch.device | None = None) -> Evaluator:
    """Load an evaluator.

    Args:
        directory: the output of `mogic train-evaluator`, or MARDM's files for HumanML3D. None is the bundled evaluator.
        device: the torch device. The default is a CUDA GPU if available.

    Raises:
        MogicError: `directory` does not contain a supported evaluator.
    """
    if directory is None:
        return TrainedEvaluator(BUNDLED_DIRECTORY / "evaluator", "bundled", select_device(device))
    if not (directory := Path(directory)).is_dir():
        raise MogicError(f"evaluator directory {directory} does not exist")
    if (directory / CONFIG_FILE).is_file():
        return TrainedEvaluator(directory, directory.resolve().name, select_device(device))
    return MardmEvaluator(directory, select_device(device))


class TrainedEvaluator(Evaluator):
    """Encodes every motion from its joint positions, so scores do not depend on a model's representation."""

    repeats = 5

    def __init__(self, directory: Path, name: str, device: torch.device) -> None:
        self.device = device
        self.network = load_network(TextMotionEvaluatorModel, directory, device)
        pack_linear_layers(self.network)
        config = self.network.config
        self.max_seconds = config.window_seconds
        self.text_encoder = CachedTextEncoder(TextEncoder.from_config(config, device))
        self.about = {"name": name, "id": hash_files(directory / WEIGHTS_FILE), "trained_on": config.trained_on}

    def select_clips(self, dataset: Dataset, clips: list[Clip]) -> tuple[list[Clip], str]:
        return [clip for clip in clips if clip.end - clip.start >= _MIN_FRAMES], f"under {_MIN_FRAMES} frames"

    def sample_multimodality_pairs(self, rng: np.random.Generator) -> np.ndarray:
        return np.array([[0], [1]])

    def _embed_text_batch(self, items: Sequence[EvaluationItem]) -> Embeddings:
        encoder = self.text_encoder
        text = EmbeddingBatch.stack(encoder.embed([encoder.tokenize(item.caption) for item in items]))
        vectors = self.network.embed_texts(text).cpu().numpy()
        return Embeddings(vectors, vectors)

    def _embed_motion_batch(self, samples: Sequence[Sample]) -> Embeddings:
        fps = self.network.config.fps
        max_frames = round(self.max_seconds * fps)
        features = [encode_position_features(sample.motion, fps, "native")[:max_frames] for sample in samples]
        sequences = [torch.from_numpy(pad_to_stride(sequence, STRIDE)) for sequence in features]
        token_counts = torch.tensor([len(sequence) // STRIDE for sequence in sequences], device=self.device)
        batch = pad_sequence(sequences, batch_first=True).to(self.device)
        vectors = self.network.embed_motions(batch, token_counts).cpu().numpy()
        return Embeddings(vectors, vectors)
