"""The interface between inference, which uses numpy, and the networks, which run on torch or ONNX Runtime."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np

from mogic.models.config import ModelConfig, SamplingConfig
from mogic.models.tokenization import PromptEncoder

if TYPE_CHECKING:
    import torch

    from mogic.models.network import Network

type Device = str | torch.device
type BackendName = Literal["onnx", "torch"]
type Array = Any
"""An array of the backend's own type. A program accepts these and numpy arrays."""
type ProgramRunner = Callable[..., Sequence[Array]]


class Embeddings(NamedTuple):
    """One modality of a batch: `vectors` (B, L, D) with L >= 2, and `lengths` (B,), 0 for an item without it."""

    vectors: np.ndarray
    lengths: np.ndarray

    @staticmethod
    def stack(items: Sequence[np.ndarray | None], width: int) -> Embeddings:
        """Pad items (rows, `width`) into a batch. An item that is None lacks the modality."""
        arrays = [np.zeros((0, width), np.float32) if item is None else np.asarray(item, np.float32) for item in items]
        return Embeddings(stack_padded(arrays, 2), np.array([len(array) for array in arrays], np.int64))


class SamplerInputs(NamedTuple):
    """The conditions of a batch, as the "context" program takes them. `controls` is as in `ConditionInputs`."""

    text: Array
    text_lengths: Array
    frames: Array
    frame_lengths: Array
    controls: Array


class UnmaskingSchedule(NamedTuple):
    """All the randomness of one batch, drawn beforehand and on the CPU.

    `rounds` (B, N) is the round that reveals each token, or KNOWN or PADDING. `noise` is (draws, B, N, latent).
    `token_indices` has each round's indices into the flattened (B, N), and `times` (steps,) the solver's times.
    """

    rounds: Array
    noise: Array
    token_indices: list[Array]
    times: Array


class FrameEncoder(Protocol):
    def embed_images(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """Return the embeddings (count, width) of RGB images (size, size, 3) of type uint8."""


@runtime_checkable
class Backend(Protocol):
    """Runs the functions of `models.programs` by name. An implementation is thread-safe."""

    @property
    def name(self) -> BackendName: ...
    @property
    def config(self) -> ModelConfig: ...
    @property
    def device(self) -> Device: ...
    @property
    def network(self) -> Network:
        """The torch network. The ONNX backend builds a copy on first use, which requires torch."""

    def run_program(self, name: str, *inputs: Array) -> Sequence[Array]:
        """Return the outputs of the program `name`."""

    def to_numpy(self, array: Array) -> np.ndarray: ...
    def sample_latents(
        self, inputs: SamplerInputs, latents: np.ndarray, schedule: UnmaskingSchedule, sampling: SamplingConfig
    ) -> np.ndarray:
        """Return the result of `sampler.run_unmasking_rounds`, and leave `latents` unchanged."""

    def load_text_encoder(self) -> PromptEncoder: ...
    def load_image_encoder(self) -> FrameEncoder: ...
    def save_model(self, output_directory: Path) -> None: ...


def compute_array(backend: Backend, program: str, *inputs: Array) -> np.ndarray:
    """Run a program that has one output, and return that as a numpy array."""
    (output,) = backend.run_program(program, *inputs)
    return backend.to_numpy(output)


def stack_padded(items: Sequence[np.ndarray], min_length: int = 0) -> np.ndarray:
    """Stack arrays (length, ...), padded with zeros to the greatest length and to at least `min_length`."""
    batch = np.zeros((len(items), max(min_length, *map(len, items)), *items[0].shape[1:]), items[0].dtype)
    for row, item in zip(batch, items, strict=True):
        row[: len(item)] = item
    return batch


def build_valid_mask(items: Sequence[np.ndarray]) -> np.ndarray:
    """Return booleans (B, greatest length) that are false on the padding of `stack_padded(items)`."""
    return stack_padded([np.ones(len(item), bool) for item in items])
