"""MARDM's public HumanML3D evaluators, with their protocol, for scores that compare with the paper's Table 1."""

import pickle
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from mogic.data import Clip, Dataset
from mogic.errors import MogicError, wrap_errors
from mogic.evaluation.base import Embeddings, EvaluationItem, Evaluator, Sample
from mogic.evaluation.caching import CachedTextEncoder
from mogic.evaluation.glove import Glove
from mogic.evaluation.mardm_networks import CLIP_TOKENS, ContrastiveModel, build_recurrent_networks
from mogic.files import hash_files
from mogic.io.npy import open_array
from mogic.models.config import MINILM
from mogic.models.text_encoder import TextEncoder
from mogic.representations.positions import FEATURE_COUNT, HUMANML3D_FPS, pad_to_stride

_FRAME_RANGE = range(40, 200)
_PADDED_FRAMES = 196
_STRIDE = 4
_GENERATION_COUNT = 30
_PAIR_COUNT = 10
_TOKENIZER = "openai/clip-vit-base-patch16"
_TOKENIZER_DIRECTORY = "clip_tokenizer"
_UNSUPPORTED_EVALUATORS = {
    259: "the older 263-feature evaluator of Guo et al., whose scores do not compare with the paper's",
    247: "the older 251-feature evaluator for KIT-ML",
    64: "MARDM's evaluator for KIT-ML",
}


class MardmEvaluator(Evaluator):
    requires_tags = True
    repeats = 20
    max_seconds = _PADDED_FRAMES / HUMANML3D_FPS

    def __init__(self, directory: Path, device: torch.device) -> None:
        """`directory` has the layout of MARDM's repository, or the same files at a smaller depth."""
        self.device = device
        recurrent_path = _find_file(directory, "text_mot_match/model/finest.tar")
        self.movement_encoder, self.motion_encoder, self.word_encoder = build_recurrent_networks()
        _load_checkpoint(
            recurrent_path,
            device,
            movement_encoder=self.movement_encoder,
            motion_encoder=self.motion_encoder,
            text_encoder=self.word_encoder,
        )
        contrastive_path = _find_file(directory, "text_mot_match_clip/model/finest.tar")
        self.contrastive = ContrastiveModel()
        _load_checkpoint(contrastive_path, device, contrast_model=self.contrastive)
        self.glove = Glove(_find_file(directory, "our_vab_data.npy"))
        statistics = [_find_file(directory, f"eval_{name}.npy") for name in ("mean", "std")]
        self.mean, self.std = map(_load_statistic, statistics)
        self.tokenizer = _load_tokenizer(directory)
        self.about = {"name": "MARDM's, for HumanML3D", "id": hash_files(recurrent_path, contrastive_path, *statistics)}

    @cached_property
    def text_encoder(self) -> TextEncoder:  # type: ignore[override]
        return CachedTextEncoder(TextEncoder(MINILM, self.device))

    def select_clips(self, dataset: Dataset, clips: list[Clip]) -> tuple[list[Clip], str]:
        if dataset.index.convention != "humanml3d":
            raise MogicError("MARDM's evaluators score only a data set that was built from HumanML3D's own directory")
        takes = dataset.index.takes
        selected = [
            clip for clip in clips if all(span.end - span.start in _FRAME_RANGE for span in (clip, takes[clip.take]))
        ]
        return selected, f"the clip or take length is outside {_FRAME_RANGE.start} to {_FRAME_RANGE.stop - 1} frames"

    def sample_multimodality_pairs(self, rng: np.random.Generator) -> np.ndarray:
        return np.stack([rng.choice(_GENERATION_COUNT, _PAIR_COUNT, replace=False) for _ in range(2)])

    def _embed_text_batch(self, items: Sequence[EvaluationItem]) -> Embeddings:
        encoded = [self.glove.encode(item.tagged_caption) for item in items]
        vectors, classes = (
            pad_sequence([torch.from_numpy(array) for array in arrays], batch_first=True).to(self.device)
            for arrays in zip(*encoded, strict=True)
        )
        main = self.word_encoder.embed(
            vectors, classes, torch.tensor([len(word_vectors) for word_vectors, _ in encoded])
        )
        ids = self.tokenizer([item.caption for item in items], truncation=True, max_length=CLIP_TOKENS)["input_ids"]
        padded = torch.tensor([[*tokens, *[0] * (CLIP_TOKENS - len(tokens))] for tokens in ids], device=self.device)
        return Embeddings(main.cpu().numpy(), self.contrastive.embed_texts(padded).cpu().numpy())

    def _embed_motion_batch(self, samples: Sequence[Sample]) -> Embeddings:
        padded = np.zeros((len(samples), _PADDED_FRAMES, FEATURE_COUNT), np.float32)
        lengths = []
        for index, sample in enumerate(samples):
            features = sample.to_position_features(HUMANML3D_FPS, "humanml3d")[:_PADDED_FRAMES]
            features = features if len(features) >= _STRIDE else pad_to_stride(features, _STRIDE)
            padded[index, : len(features)] = (features - self.mean) / self.std
            lengths.append(len(features))
        batch = torch.from_numpy(padded).to(self.device)
        frame_counts = torch.tensor(lengths, device=self.device)
        main = self.motion_encoder(self.movement_encoder(batch), frame_counts // _STRIDE)
        clip = self.contrastive.motion_encoder(batch[:, : max(lengths)], frame_counts)
        return Embeddings(main.cpu().numpy(), clip.cpu().numpy())


def _find_file(directory: Path, name: str) -> Path:
    """Return the unique file `name` at a depth of at most 3 in `directory`, preferring HumanML3D's to KIT-ML's."""
    found = [path for depth in range(4) for path in directory.glob("*/" * depth + name)]
    found = [path for path in found if "kit" not in path.relative_to(directory).parts] or found
    if not found:
        raise MogicError(f"{directory} is not an evaluator: found neither config.json nor MARDM's {name}")
    if len(found) > 1:
        raise MogicError(f"{directory} contains both {found[0]} and {found[1]}; keep one")
    return found[0]


def _load_checkpoint(path: Path, device: torch.device, **networks: nn.Module) -> None:
    with wrap_errors(
        f"cannot load {path}", OSError, RuntimeError, EOFError, pickle.UnpicklingError, KeyError, TypeError
    ):
        checkpoint = torch.load(path, "cpu", weights_only=True)
        if missing := [name for name in networks if name not in checkpoint]:
            raise MogicError(f"the checkpoint has no entry {missing[0]!r}")
        if "movement_encoder" in networks:
            input_width = checkpoint["movement_encoder"]["main.0.weight"].shape[1]
            if input_width in _UNSUPPORTED_EVALUATORS:
                raise MogicError(
                    f"the checkpoint is {_UNSUPPORTED_EVALUATORS[input_width]}; expected 67 input features"
                )
        for name, network in networks.items():
            network.load_state_dict(checkpoint[name])
            network.to(device).eval()


def _load_statistic(path: Path) -> np.ndarray:
    with wrap_errors(f"cannot read {path}", OSError):
        if (values := np.array(open_array(path))).shape != (FEATURE_COUNT,):
            raise MogicError(f"the array's shape is {values.shape}, not ({FEATURE_COUNT},)")
    return values


def _load_tokenizer(directory: Path) -> Any:
    source = str(local) if (local := directory / _TOKENIZER_DIRECTORY).is_dir() else _TOKENIZER
    with wrap_errors(f"cannot load CLIP's tokenizer from {source} ({local} takes precedence)", Exception):
        return transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
