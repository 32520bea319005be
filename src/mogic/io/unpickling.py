"""Restricted unpickling of plain pickles, joblib dumps and PyTorch files. Neither joblib nor torch is imported.

A pickle can call only the constructors that are listed here, so it cannot execute code. Tensors become numpy arrays.
"""

import codecs
import io
import math
import pickle
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from mogic.errors import MogicError

MAX_BYTES = 2 * 2**30
_LEGACY_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_BFLOAT16 = "bfloat16"
_STORAGE_DTYPES = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "BFloat16Storage": _BFLOAT16,
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


def check_size(byte_count: int) -> None:
    """Raise a `MogicError` if `byte_count` exceeds `MAX_BYTES`."""
    if byte_count > MAX_BYTES:
        raise MogicError(f"the data is {byte_count / 2**30:.1f} GiB; the limit is {MAX_BYTES // 2**30} GiB")


def unpickle_restricted(file: IO[bytes]) -> Any:
    """Load one pickle or uncompressed joblib dump from `file`. Arrays in the latter are `JoblibArray` objects.

    Raises:
        MogicError: the pickle refers to anything but plain containers, arrays and tensors.
    """
    return _RestrictedUnpickler(file).load()


def read_torch_archive(archive: ZipFile) -> Any:
    """Load the zip `archive` that `torch.save` writes since PyTorch 1.6."""
    pickle_name = next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)
    if pickle_name is None:
        raise pickle.UnpicklingError("the archive has no data.pkl")
    prefix = pickle_name.removesuffix("data.pkl")
    if f"{prefix}byteorder" in archive.namelist() and archive.read(f"{prefix}byteorder") != b"little":
        raise MogicError("big-endian PyTorch files are not supported")
    storages = _StorageTable()
    content = _RestrictedUnpickler(io.BytesIO(archive.read(pickle_name)), storages).load()
    for key in storages.arrays:
        with archive.open(f"{prefix}data/{key}") as member:
            storages.fill_storage(key, member)
    return content


def read_legacy_torch(file: IO[bytes]) -> Any:
    """Load PyTorch's older format from `file`: three header pickles, the content, the storage keys and their data."""
    if unpickle_restricted(file) != _LEGACY_TORCH_MAGIC:
        raise pickle.UnpicklingError("the PyTorch magic number is missing")
    for _ in ("protocol version", "system information"):
        unpickle_restricted(file)
    storages = _StorageTable()
    content = _RestrictedUnpickler(file, storages).load()
    for key in unpickle_restricted(file):
        file.read(8)  # The element count, which the persistent ID also states.
        storages.fill_storage(key, file)
    return content


class JoblibArray:
    """An array of a joblib dump, whose bytes follow its pickled description in the stream."""

    array: np.ndarray

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)


class _StorageTable:
    """The storages of a PyTorch file. Each is allocated when the pickle refers to it, and filled afterwards."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._bfloat16_keys: set[str] = set()
        self._byte_count = 0

    def allocate_storage(self, key: str, dtype_name: str, element_count: int) -> np.ndarray:
        if key not in self.arrays:
            if dtype_name not in _STORAGE_DTYPES.values():
                raise pickle.UnpicklingError(f"unknown storage type {dtype_name!r:.40}")
            if dtype_name == _BFLOAT16:
                self._bfloat16_keys.add(key)
            dtype = np.dtype("<f4" if dtype_name == _BFLOAT16 else dtype_name)
            self._byte_count += int(element_count) * dtype.itemsize
            check_size(self._byte_count)
            self.arrays[key] = np.zeros(element_count, dtype)
        return self.arrays[key]

    def fill_storage(self, key: str, file: IO[bytes]) -> None:
        storage = self.arrays[key]
        if key in self._bfloat16_keys:
            storage.view("<u2")[1::2] = _read_elements(file, np.dtype("<u2"), len(storage))
        else:
            storage[:] = _read_elements(file, storage.dtype, len(storage))


def _read_elements(file: IO[bytes], dtype: np.dtype, count: int) -> np.ndarray:
    check_size(count * dtype.itemsize)
    return np.frombuffer(file.read(count * dtype.itemsize), dtype, count)


def _rebuild_tensor(storage: np.ndarray, offset: int, shape: Sequence[int], strides: Sequence[int], *_: Any) -> Any:
    if storage.dtype.hasobject:
        raise pickle.UnpicklingError("a tensor's storage is not numeric")
    check_size(math.prod(map(int, shape)) * storage.itemsize)
    byte_strides = [stride * storage.itemsize for stride in strides]
    return np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, byte_strides)  # Checks the bounds.


def _rebuild_from_buffer(buffer: bytes, dtype: np.dtype, shape: Sequence[int], order: Any, axes: Any = None) -> Any:
    array = np.frombuffer(buffer, dtype)
    return array.reshape(shape, order=order) if axes is None else array.reshape(shape).transpose(axes)


def _rebuild_scalar(dtype: np.dtype, data: bytes | str) -> Any:
    if dtype.itemsize == 0:
        return dtype.type()
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype)[0]


_CONSTRUCTORS: dict[tuple[str, str], Callable[..., Any]] = {
    ("builtins", "dict"): dict,
    ("builtins", "list"): list,
    ("collections", "OrderedDict"): OrderedDict,
    ("collections", "defaultdict"): defaultdict,
    ("_codecs", "encode"): lambda text, _: codecs.encode(text, "latin1"),
    ("numpy", "dtype"): np.dtype,
    # Pickles only pass this class as an argument. Calling it could build an object array from raw pointers.
    ("numpy", "ndarray"): lambda: None,
    ("numpy._core.multiarray", "_reconstruct"): lambda *_: np.empty(0, np.int8),
    ("numpy._core.multiarray", "scalar"): _rebuild_scalar,
    ("numpy._core.numeric", "_frombuffer"): _rebuild_from_buffer,
    ("torch._utils", "_rebuild_tensor_v2"): _rebuild_tensor,
    ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
    ("torch.storage", "_load_from_bytes"): lambda data: read_legacy_torch(io.BytesIO(data)),
}


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], storages: _StorageTable | None = None) -> None:
        # Without `peek`, the unpickler does not read ahead, so raw array data can be read from `file` in between.
        super().__init__(SimpleNamespace(read=file.read, readline=file.readline), encoding="latin1")
        self._file = file
        self._storages = storages

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core").replace("__builtin__", "builtins")
        if module == "torch" and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        if (module, name) == ("joblib.numpy_pickle", "NumpyArrayWrapper"):
            return _bind_joblib_array(self._file)
        if (module, name) not in _CONSTRUCTORS:
            raise MogicError(f"the pickle refers to {module}.{name}; only plain arrays, lists and dicts are read")
        # A new wrapper, because a pickle can set attributes on whatever is returned.
        return partial(_CONSTRUCTORS[module, name])

    def persistent_load(self, persistent_id: Any) -> np.ndarray:
        if self._storages is None:
            raise pickle.UnpicklingError("a persistent ID occurs outside a PyTorch file")
        _, dtype_name, key, _, element_count, *_ = persistent_id
        return self._storages.allocate_storage(key, dtype_name, element_count)


def _bind_joblib_array(file: IO[bytes]) -> type[JoblibArray]:
    class BoundJoblibArray(JoblibArray):
        def __setstate__(self, state: dict[str, Any]) -> None:
            if state["dtype"].hasobject:
                self.array = unpickle_restricted(file)
                return
            if state.get("numpy_array_alignment_bytes") is not None:
                file.read(int.from_bytes(file.read(1)))
            elements = _read_elements(file, state["dtype"], math.prod(map(int, state["shape"])))
            self.array = elements.reshape(state["shape"], order=state["order"])

    return BoundJoblibArray
