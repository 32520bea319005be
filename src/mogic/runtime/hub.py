"""Loading and fingerprinting Hugging Face encoders."""

import hashlib
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mogic.errors import MogicError, wrap_errors

if TYPE_CHECKING:
    from torch import nn

LOADING_LOCK = threading.RLock()
"""Held while a network is constructed: transformers patches process-wide state while it loads a model."""
_FINGERPRINT_SAMPLE_COUNT = 32


def get_fingerprint_weights(encoder: nn.Module) -> dict[str, np.ndarray]:
    """Return the weight matrices of `encoder`, except poolers: they are unused, and may be randomly initialised."""
    return {
        name: parameter.detach().cpu().numpy()
        for name, parameter in encoder.named_parameters()
        if parameter.ndim > 1 and "pooler" not in name
    }


def compute_fingerprint(weights: Iterable[np.ndarray], extra: bytes = b"") -> str:
    """Hash `extra` and evenly spaced values of each of `weights`, independently of their order."""
    samples = [
        weight.ravel()[:: (weight.size // _FINGERPRINT_SAMPLE_COUNT) | 1].astype("<f4").tobytes() for weight in weights
    ]
    return hashlib.sha256(b"".join([extra, *sorted(samples)])).hexdigest()[:16]


def check_fingerprint(kind: str, name: str, actual: str, expected: str) -> None:
    """Raise a MogicError if `expected` is not empty and differs from `actual`."""
    if expected and actual != expected:
        raise MogicError(
            f"{name} is not the {kind} encoder that this network was trained with: fingerprint {actual}, expected "
            f"{expected}. Restore that revision, or set the encoder in config.json to a directory that holds it"
        )


def resolve_model_path(name: str) -> str:
    """A Hugging Face id as it is, or a directory's whole path, which holds wherever the model is used from."""
    return str(Path(name).resolve()) if Path(name).exists() else name


def load_encoder[Loaded](kind: str, name: str, load: Callable[..., Loaded]) -> Loaded:
    """Call `load(name, **options)` with options for transformers. The network is used only if it is not yet on disk."""
    with LOADING_LOCK, suppress_loading_logs(), wrap_errors(describe_loading_failure(kind, name), Exception):
        with suppress(OSError, ValueError):
            return load(name, local_files_only=True, trust_remote_code=False)
        return load(name, local_files_only=False, trust_remote_code=False)


def describe_loading_failure(kind: str, name: str) -> str:
    """Return the start of the error message for the `kind` ("text" or "image") encoder `name`."""
    failure = f"cannot load the {kind} encoder {name!r}"
    return failure if Path(name).exists() else f"{failure}, which is downloaded from huggingface.co on first use"


def find_encoder_file(name: str, file_name: str) -> Path | None:
    """Return the path of a file of the encoder `name`, downloaded unless it is cached, or None if there is none."""
    if Path(name).exists():
        return path if (path := Path(name) / file_name).is_file() else None
    from huggingface_hub import constants

    # The documented cache layout. Importing `hf_hub_download` takes longer than generating a motion.
    repository = Path(constants.HF_HUB_CACHE) / "--".join(["models", *name.split("/")])
    with suppress(OSError, UnicodeError):
        revision = (repository / "refs" / "main").read_text(encoding="ascii")
        if (path := repository / "snapshots" / revision / file_name).is_file():
            return path
        if (repository / ".no_exist" / revision / file_name).is_file():
            return None
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    with suppress_loading_logs(), suppress(RemoteEntryNotFoundError):
        return Path(hf_hub_download(name, file_name))
    return None


@contextmanager
def suppress_loading_logs() -> Iterator[None]:
    """Hide loading bars, lists of unused weights and notices of retries, so that a failure is one message."""
    from huggingface_hub import logging as hub_logging

    with ExitStack() as stack:
        stack.callback(hub_logging.set_verbosity, hub_logging.get_verbosity())
        hub_logging.set_verbosity_error()
        if sys.modules.get("transformers"):
            from transformers.utils import logging

            stack.callback(logging.set_verbosity, logging.get_verbosity())
            logging.set_verbosity_error()
            if logging.is_progress_bar_enabled():
                stack.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield
