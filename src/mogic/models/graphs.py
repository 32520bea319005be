"""`graphs.zip`: a model's programs as ONNX graphs. They hold no weights, and depend only on the architecture."""

import hashlib
import io
import json
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import msgspec

from mogic.errors import MogicWarning
from mogic.files import write_atomically
from mogic.models.config import ModelConfig
from mogic.models.storage import GRAPHS_FILE
from mogic.models.tokenization import TokenizerSettings

GRAPH_VERSION = 2
"""Graphs of another version are not used."""
_MANIFEST_FILE = "manifest.json"


class EncoderManifest(msgspec.Struct):
    """The frozen encoder that a graph was exported for. `fingerprint_weights` are keys of its safetensors file."""

    fingerprint: str
    fingerprint_weights: list[str]
    tokenizer: TokenizerSettings | None = None


class Manifest(msgspec.Struct):
    """`graph_weights` lists, for each graph, the safetensors keys of its weights, which are their names in it."""

    signature: str
    weight_shapes: dict[str, list[int]]
    graph_weights: dict[str, list[str]]
    encoders: dict[str, EncoderManifest]


class GraphArchive:
    """The content of `graphs.zip`, held in memory because training may replace the file."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            self.manifest = msgspec.json.decode(archive.read(_MANIFEST_FILE), type=Manifest)
            self.graphs = {name: archive.read(f"{name}.onnx") for name in self.manifest.graph_weights}

    @classmethod
    def create(cls, manifest: Manifest, graphs: Mapping[str, bytes]) -> GraphArchive:
        """Pack serialized `graphs` reproducibly."""
        files = {_MANIFEST_FILE: msgspec.json.encode(manifest)} | {f"{name}.onnx": graphs[name] for name in graphs}
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in files.items():
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        return cls(buffer.getvalue())

    def write(self, output_directory: Path) -> None:
        with write_atomically(output_directory / GRAPHS_FILE) as temporary_path:
            temporary_path.write_bytes(self._content)


def read_graphs(directory: Path, config: ModelConfig, *, warn: bool = True) -> GraphArchive | None:
    """Return the graphs in `directory`, or None if it has none for `config`. `warn` reports unusable ones."""
    path = directory / GRAPHS_FILE
    if not path.exists():
        return None
    try:
        archive = GraphArchive(path.read_bytes())
    except OSError, KeyError, zipfile.BadZipFile, zlib.error, msgspec.DecodeError:
        problem = "cannot be read"
    else:
        if archive.manifest.signature == compute_signature(config):
            return archive
        problem = "was exported for another architecture or version of mogic"
    if warn:
        warnings.warn(f"{path} {problem}, and is not used; run mogic export {directory}", MogicWarning, stacklevel=2)
    return None


def is_embedding_table(weight_name: str) -> bool:
    """Return whether a weight is a text encoder's token embeddings. They are a graph input, to avoid a large copy."""
    return weight_name.endswith(("word_embeddings.weight", "token_embedding.weight"))


def compute_signature(config: ModelConfig) -> str:
    """Hash the settings that the graphs depend on. Settings at their default are omitted, so new ones can be added."""
    architecture = config.model_dump(
        include={"fps", "text_width", "autoencoder", "transformer", "head", "vision", "intention"},
        exclude={"vision": {"encoder", "fingerprint"}, "intention": {"vocabulary", "from_frames", "max_tokens"}},
        exclude_defaults=True,
    )
    vocabulary_size = len(config.intention.vocabulary.split()) if config.intention else 0
    description = [GRAPH_VERSION, architecture, vocabulary_size, config.distilled is not None]
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]
