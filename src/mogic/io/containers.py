"""Reading files of named arrays as one flat mapping. No file can execute code."""

import io
import itertools
import json
import math
import pickle
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from mogic.animation.motion import MAX_FRAMES
from mogic.errors import MogicError, wrap_errors
from mogic.io.unpickling import (
    MAX_BYTES,
    JoblibArray,
    check_size,
    read_legacy_torch,
    read_torch_archive,
    unpickle_restricted,
)

__all__ = ["CONTAINER_SUFFIXES", "MAX_BYTES", "read_arrays", "to_float_array", "unpickle_restricted"]
MAX_ENTRIES = 100_000
_PARSE_ERRORS = (
    ArithmeticError,
    AttributeError,
    BadZipFile,
    EOFError,
    LookupError,
    MemoryError,
    RuntimeError,
    SyntaxError,
    SystemError,
    TokenError,
    TypeError,
    ValueError,
    pickle.UnpicklingError,
    zlib.error,
)
_COMPRESSED_MAGIC = (b"\x78", b"\x1f")
"""The first byte of a zlib or gzip stream, as `joblib.dump(compress=...)` writes. Neither is a pickle opcode."""


def read_arrays(path: Path, sequence_names: Collection[str] = ()) -> dict[str, Any]:
    """Read every value of a file, keyed by its path in the file, such as "person1/trans".

    Args:
        path: a file with one of `CONTAINER_SUFFIXES`. If it is a single array, that has the key "".
        sequence_names: the names of per-frame arrays. Their length is checked before their data is read.

    Raises:
        MogicError: the file is corrupt, exceeds a limit, or refers to Python objects other than plain data.
    """
    suffix = path.suffix.lower()
    check_size(path.stat().st_size)
    try:
        with path.open("rb") as file:
            if suffix == ".npz":
                content = _read_npz(file, sequence_names)
            elif suffix == ".npy":
                content = _read_npy(file, "" in sequence_names)
            else:
                content = _READERS[suffix](file)
        entries = list(itertools.islice(_flatten_arrays(content, ""), MAX_ENTRIES + 1))
    except MogicError:
        raise
    except _PARSE_ERRORS as error:
        raise MogicError(f"the file is truncated, corrupt or not a {suffix} file of arrays: {error!s:.120}") from error
    if len(entries) > MAX_ENTRIES:
        raise MogicError(f"the file has over {MAX_ENTRIES:,} entries, which is the limit")
    for key, value in entries:
        if key.rpartition("/")[2] in sequence_names and isinstance(value, np.ndarray):
            _check_frame_count(value.shape)
    return dict(entries)


def to_float_array(key: str, value: Any) -> np.ndarray:
    """Convert `value` to float64. `key` names it in the `MogicError` that is raised if it is not numeric."""
    subject = f"the entry {key!r}" if key else "the content"
    with wrap_errors(f"{subject} is not an array of numbers", TypeError, ValueError, OverflowError):
        return np.asarray(value, np.float64)


def _check_frame_count(shape: tuple[int, ...]) -> None:
    """Frames are on the first axis, or on the second after an axis of people."""
    if len(shape) > 1 and (frame_count := max(shape[:2])) > MAX_FRAMES:
        raise MogicError(f"the file has {frame_count:,} frames; the limit is {MAX_FRAMES:,}")


def _read_npy(file: IO[bytes], is_sequence: bool) -> Any:
    """numpy reads object arrays with an unrestricted unpickler, so those are read here."""
    major_version, _ = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if major_version == 1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        return unpickle_restricted(file)
    if is_sequence:
        _check_frame_count(shape)
    check_size(math.prod(shape) * dtype.itemsize)
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def _open_archive(file: IO[bytes]) -> ZipFile:
    archive = ZipFile(file)
    check_size(sum(member.file_size for member in archive.infolist()))
    return archive


def _read_npz(file: IO[bytes], sequence_names: Collection[str]) -> dict[str, Any]:
    with _open_archive(file) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        return {name: _read_npy(archive.open(f"{name}.npy"), name in sequence_names) for name in names}


def _read_pickle(file: IO[bytes]) -> Any:
    is_compressed = file.read(1) in _COMPRESSED_MAGIC
    file.seek(0)
    if is_compressed:
        data = zlib.decompressobj(zlib.MAX_WBITS + 32).decompress(file.read(), MAX_BYTES + 1)
        check_size(len(data))
        file = io.BytesIO(data)
    return unpickle_restricted(file)


def _read_torch(file: IO[bytes]) -> Any:
    is_archive = file.read(2) == b"PK"
    file.seek(0)
    if not is_archive:
        return read_legacy_torch(file)
    with _open_archive(file) as archive:
        return read_torch_archive(archive)


def _read_matlab(file: Any) -> Any:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    with wrap_errors("the MATLAB file is corrupt or has an unsupported version", MatReadError, NotImplementedError):
        return loadmat(file, simplify_cells=True)


_READERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".pkl": _read_pickle,
    ".joblib": _read_pickle,
    ".pt": _read_torch,
    ".json": json.load,
    ".mat": _read_matlab,
}
CONTAINER_SUFFIXES = (".npz", ".npy", *_READERS)


def _flatten_arrays(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, JoblibArray):
        value = value.array
    is_object_array = isinstance(value, np.ndarray) and value.dtype.hasobject
    if is_object_array and value.ndim == 0:
        yield from _flatten_arrays(value.item(), key)
    elif (isinstance(value, Mapping | tuple) or is_object_array) and len(value):
        for name, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flatten_arrays(child, f"{key}/{name}" if key else str(name))
    else:
        yield key, value
