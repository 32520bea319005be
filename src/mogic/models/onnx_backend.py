"""The ONNX Runtime backend, for CPUs. It imports neither torch nor transformers."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from mogic.errors import wrap_errors
from mogic.extras import require_extra
from mogic.models.backend import BackendName, FrameEncoder, SamplerInputs, UnmaskingSchedule
from mogic.models.config import ModelConfig, SamplingConfig
from mogic.models.graphs import GraphArchive, is_embedding_table
from mogic.models.sampler import run_unmasking_rounds
from mogic.models.storage import CONFIG_FILE, WEIGHTS_FILE, check_weight_shapes, wrap_loading_errors, write_config
from mogic.models.tokenization import PromptEncoder, TokenizerSettings
from mogic.runtime.hub import check_fingerprint, compute_fingerprint, describe_loading_failure, find_encoder_file

if TYPE_CHECKING:
    from mogic.models.network import Network

TOKENIZER_FILE = "tokenizer.json"
_MAX_THREAD_COUNT = 8
_IMAGE_BATCH_SIZE = 16
_ERROR_SEVERITY = 3


class Session:
    """One graph, whose inputs are named "input0", "input1" and so on, with the weights of its external initializers."""

    def __init__(self, graph: bytes, weight_names: Sequence[str], weights: Mapping[str, np.ndarray]) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERROR_SEVERITY
        options.intra_op_num_threads = _get_thread_count()
        # Each session has a thread pool, which must not keep spinning while the next session runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        arrays = {name: np.asarray(weights[name], np.float32) for name in weight_names}
        # ONNX Runtime copies initializers while it creates the session, and reads inputs in place.
        self._tables = {name: arrays.pop(name) for name in weight_names if is_embedding_table(name)}
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, arrays.values()))
        options.add_external_initializers(list(arrays), values)
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        input_names = {item.name for item in self._session.get_inputs()} - self._tables.keys()
        self._input_indices = {name: int(name.removeprefix("input")) for name in input_names}

    def run_graph(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Return the outputs. Inputs that the graph does not use are ignored."""
        arguments = {name: inputs[index] for name, index in self._input_indices.items()}
        return list(self._session.run(None, arguments | self._tables))


class OnnxTextEncoder(PromptEncoder):
    def __init__(self, tokenizer_path: Path, settings: TokenizerSettings) -> None:
        self.settings = settings
        self.session: Session | None = None
        self._tokenizer = Tokenizer.from_file(str(tokenizer_path))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def embed_prompts(self, texts: Sequence[list[int]]) -> tuple[np.ndarray, np.ndarray]:
        assert self.session is not None
        vectors, lengths = self.session.run_graph(*self.pad_token_ids(texts))
        return vectors, lengths

    def compute_token_ids(self, texts: Sequence[str], add_special_tokens: bool = True) -> list[list[int]]:
        return [self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids for text in texts]

    def _compute_special_token_mask(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).special_tokens_mask)

    def _decode_ordinary_tokens(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=True))


class OnnxImageEncoder:
    def __init__(self, session: Session) -> None:
        self._session = session

    def embed_images(self, images: Iterable[np.ndarray]) -> np.ndarray:
        batches = batched(images, _IMAGE_BATCH_SIZE, strict=False)
        return np.concatenate([self._session.run_graph(np.stack(batch))[0] for batch in batches])


class OnnxBackend:
    """Implements `Backend`. A program's session is created on first use. An encoder without a graph runs on torch."""

    name: BackendName = "onnx"
    device = "cpu"

    def __init__(self, directory: Path, config: ModelConfig, graphs: GraphArchive) -> None:
        self.config = config
        self._graphs = graphs
        self._sessions: dict[str, Session] = {}
        self._session_lock = threading.Lock()
        with wrap_loading_errors(ModelConfig, directory):
            self._weights = load_file(directory / WEIGHTS_FILE, backend="pread")
            shapes = {name: weight.shape for name, weight in self._weights.items()}
            check_weight_shapes(shapes, graphs.manifest.weight_shapes)

    @cached_property
    def network(self) -> Network:
        with require_extra("torch", "the torch network"):
            import torch
            from safetensors.numpy import save

            from mogic.models.checkpoint import build_network
            from mogic.models.network import Network
            from mogic.models.packing import pack_linear_layers
        network = build_network(Network, self.config, save(self._weights), torch.device("cpu"))
        pack_linear_layers(network.generator)
        return network

    def run_program(self, name: str, *inputs: np.ndarray) -> list[np.ndarray]:
        return self._load_session(name).run_graph(*inputs)

    def to_numpy(self, array: np.ndarray) -> np.ndarray:
        return array

    def sample_latents(
        self, inputs: SamplerInputs, latents: np.ndarray, schedule: UnmaskingSchedule, sampling: SamplingConfig
    ) -> np.ndarray:
        return np.asarray(run_unmasking_rounds(self.run_program, sampling, inputs, latents.copy(), schedule))

    def load_text_encoder(self) -> PromptEncoder:
        """Load the encoder, and on a second thread the default sampler's sessions, which take about as long."""
        sampling = self.config.settings({})
        head = "fast_head" if sampling.distilled else "head"
        context = "context" if sampling.guidance == 1 else "guided_context"
        with ThreadPoolExecutor(1) as pool:
            for name in ("transformer", context, "decode", f"{head}_condition", f"{head}_velocity"):
                pool.submit(self._load_session, name)  # A failure is raised again when the program runs.
            return self._load_text_encoder()

    def _load_text_encoder(self) -> PromptEncoder:
        name = self.config.text_encoder
        manifest = self._graphs.manifest.encoders.get("text")
        encoder = None
        if manifest and manifest.tokenizer:
            with wrap_errors(describe_loading_failure("text", name), Exception):
                if tokenizer_path := find_encoder_file(name, TOKENIZER_FILE):
                    encoder = OnnxTextEncoder(tokenizer_path, manifest.tokenizer)
        if encoder is not None:
            fingerprint = self.config.text_encoder_fingerprint
            encoder.session = self._create_encoder_session("text", name, fingerprint, encoder.serialize_probe_ids())
            if encoder.session is not None:
                return encoder
        with require_extra("torch", f"the text encoder {name!r}, which has no exported graph,"):
            import torch

            from mogic.models.text_encoder import TextEncoder
        return TextEncoder.from_config(self.config, torch.device("cpu"))

    def load_image_encoder(self) -> FrameEncoder:
        vision = self.config.vision
        assert vision is not None
        if session := self._create_encoder_session("image", vision.encoder, vision.fingerprint):
            return OnnxImageEncoder(session)
        with require_extra("torch", f"the image encoder {vision.encoder!r}, which has no exported graph,"):
            import torch

            from mogic.models.image_encoder import ImageEncoder
        return ImageEncoder.from_config(vision, torch.device("cpu"))

    def save_model(self, output_directory: Path) -> None:
        self._graphs.write(output_directory)
        save_file(self._weights, output_directory / WEIGHTS_FILE)
        write_config(self.config, output_directory / CONFIG_FILE)

    def _load_session(self, name: str) -> Session:
        """Return the session of the program `name`, which is created once."""
        if name not in self._sessions:
            with self._session_lock:
                if name not in self._sessions:
                    self._sessions[name] = self._create_session(name, self._weights)
        return self._sessions[name]

    def _create_session(self, name: str, weights: Mapping[str, np.ndarray]) -> Session:
        return Session(self._graphs.graphs[name], self._graphs.manifest.graph_weights[name], weights)

    def _create_encoder_session(
        self, kind: str, name: str, expected_fingerprint: str, probe_ids: bytes = b""
    ) -> Session | None:
        """Return the session of the `kind` encoder `name`, or None if its graph is missing or is another encoder's."""
        manifest = self._graphs.manifest.encoders.get(kind)
        if manifest is None:
            return None
        with wrap_errors(describe_loading_failure(kind, name), Exception):
            path = find_encoder_file(name, WEIGHTS_FILE)
            weights = load_file(path, backend="pread") if path else {}
        graph_name = f"{kind}_encoder"
        if not weights.keys() >= {*manifest.fingerprint_weights, *self._graphs.manifest.graph_weights[graph_name]}:
            return None
        fingerprint = compute_fingerprint((weights[key] for key in manifest.fingerprint_weights), probe_ids)
        check_fingerprint(kind, name, fingerprint, expected_fingerprint)
        return self._create_session(graph_name, weights) if fingerprint == manifest.fingerprint else None


def _get_thread_count() -> int:
    """Return OMP_NUM_THREADS, which torch also follows, or else the CPU count of this process, up to a limit."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return int(setting) if setting.isdecimal() else min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT)
