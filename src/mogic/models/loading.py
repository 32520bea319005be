"""Choosing and loading the backend of a model. torch is imported only if it is needed."""

import ctypes
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from mogic.errors import MogicError
from mogic.extras import require_extra
from mogic.models.backend import Backend, BackendName, Device
from mogic.models.config import ModelConfig
from mogic.models.graphs import GraphArchive, read_graphs
from mogic.models.storage import GRAPHS_FILE, read_config

if TYPE_CHECKING:
    from mogic.models.network import Network

_CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


def load_backend(directory: Path, device: Device | None, name: BackendName | None, compile: bool) -> Backend:
    """Load the model in `directory`. The other parameters are those of `MoGIC.from_pretrained`."""
    if name not in (None, "onnx", "torch"):
        raise MogicError(f'backend must be "onnx", "torch" or None, not {name!r}')
    config = read_config(ModelConfig, directory)
    graphs = read_graphs(directory, config)
    is_cpu = str(device).partition(":")[0] == "cpu"
    if name == "onnx":
        if not (is_cpu or device is None):
            raise MogicError(f"the onnx backend runs on the CPU only, not on device {str(device)!r}")
        if graphs is None:
            raise MogicError(f"the onnx backend requires {GRAPHS_FILE}; run mogic export {directory}")
        if not find_spec("onnxruntime"):
            raise MogicError("the onnx backend requires the package onnxruntime, which is not installed")
    elif name is None and graphs and find_spec("onnxruntime") and (is_cpu or (device is None and not _has_cuda())):
        name = "onnx"
    if name == "onnx" and graphs:
        from mogic.models.onnx_backend import OnnxBackend

        return OnnxBackend(directory, config, graphs)
    return _load_torch_backend(directory, device, graphs, compile)


def wrap_network(network: Network) -> Backend:
    """Return a backend that runs `network` as it is."""
    from mogic.models.torch_backend import TorchBackend

    return TorchBackend(network)


def _load_torch_backend(directory: Path, device: Device | None, graphs: GraphArchive | None, compile: bool) -> Backend:
    feature = "the torch backend" if device is None or str(device) == "cpu" else f"device {str(device)!r}"
    with require_extra("torch", feature if graphs else f"the model in {directory}, which has no {GRAPHS_FILE},"):
        from mogic.models.checkpoint import load_network
        from mogic.models.network import Network
        from mogic.models.torch_backend import TorchBackend, prepare_for_sampling
        from mogic.runtime.devices import select_device
    network = load_network(Network, directory, select_device(device))
    prepare_for_sampling(network.generator, compile)
    return TorchBackend(network, graphs)


def _has_cuda() -> bool:
    """Return whether torch can use a CUDA GPU. Without an NVIDIA driver, torch is not imported to find out."""
    try:
        ctypes.CDLL(_CUDA_DRIVER)
        import torch
    except OSError, ImportError:
        return False
    return torch.cuda.is_available()
