"""The files of a model or evaluator directory, and reading its config. This module does not import torch."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from pydantic import ValidationError
from safetensors import SafetensorError

from mogic.errors import MogicError, wrap_errors
from mogic.files import StrPath
from mogic.models.config import FORMAT_VERSION, StoredConfig, migrate_config
from mogic.runtime.hub import suppress_loading_logs

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
GRAPHS_FILE = "graphs.zip"
PROMPT_INDEX_FILE = "prompts.safetensors"
BUNDLED_DIRECTORY = Path(__file__).parents[1] / "bundled"


def find_model(source: StrPath | None) -> Path:
    """Resolve `source` to a directory: None or "bundled", a local directory, or a Hugging Face id to download."""
    if source is None or source == "bundled":
        return BUNDLED_DIRECTORY / "base"
    if Path(source).is_dir():
        return Path(source)
    looks_like_id = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)
    if not looks_like_id or Path(source).parent.is_dir():
        raise MogicError(f"there is no model directory {source}")
    from huggingface_hub import snapshot_download

    file_names = [CONFIG_FILE, WEIGHTS_FILE, GRAPHS_FILE, PROMPT_INDEX_FILE]
    failure = f"there is no model directory {source}, and it cannot be downloaded from huggingface.co"
    with suppress_loading_logs(), wrap_errors(failure, Exception):
        return Path(snapshot_download(str(source), allow_patterns=file_names))


def wrap_loading_errors(config_class: type[StoredConfig], directory: Path) -> AbstractContextManager[None]:
    """Return a context that reports a missing or invalid file as a MogicError that names `directory`."""
    context = f"cannot load the {config_class.model_fields['kind'].default} in {directory}"
    return wrap_errors(context, OSError, SafetensorError, json.JSONDecodeError, UnicodeError)


def read_config[Stored: StoredConfig](config_class: type[Stored], directory: Path) -> Stored:
    """Read, migrate and validate the config in `directory`. Raises a MogicError if it or the weights are missing."""
    kind = config_class.model_fields["kind"].default
    with wrap_loading_errors(config_class, directory):
        if missing := [name for name in (CONFIG_FILE, WEIGHTS_FILE) if not (directory / name).is_file()]:
            raise MogicError(f"the directory has no {' or '.join(missing)}")
        stored = json.loads((directory / CONFIG_FILE).read_bytes())
        if not isinstance(stored, dict) or "format_version" not in stored or stored.get("kind", kind) != kind:
            raise MogicError(f"{CONFIG_FILE} is not a mogic {kind}'s")
        stored = migrate_config(stored)
        if (version := stored["format_version"]) != FORMAT_VERSION:
            raise MogicError(f"the format version is {version}, and this mogic reads {FORMAT_VERSION}; upgrade mogic")
        with wrap_errors(CONFIG_FILE, ValidationError):
            return config_class.model_validate(stored)


def write_config(config: StoredConfig, path: Path) -> None:
    path.write_text(config.model_dump_json(indent=2) + "\n", encoding="utf-8")


def check_weight_shapes(actual: Mapping[str, Sequence[int]], expected: Mapping[str, Sequence[int]]) -> None:
    """Raise a MogicError unless the stored weights have exactly the `expected` names and shapes."""
    if actual.keys() != expected.keys() or any(tuple(actual[name]) != tuple(expected[name]) for name in actual):
        raise MogicError(f"the weights do not fit {CONFIG_FILE}")
