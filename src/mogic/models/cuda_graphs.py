"""CUDA graphs: a GPU runs the sampler's thousands of small kernels far faster than Python can ask for them."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

_MAX_CACHED_GRAPHS = 8
CUDA_GRAPH_LOCK = threading.Lock()
"""Callers hold this: the cache, and each graph's input and output buffers, are shared between threads."""


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: tuple[Any, ...]
    output: Tensor


_graph_caches: WeakKeyDictionary[nn.Module, dict[Hashable, _CapturedGraph | None]] = WeakKeyDictionary()


def run_with_cuda_graph(
    owner: nn.Module, settings: Hashable, function: Callable[..., Tensor], inputs: tuple[Any, ...], device: torch.device
) -> Tensor:
    """`function(*inputs)` on `device`. It is recorded when the same settings and shapes come again, then replayed."""
    leaves = tree_leaves(inputs)
    cache = _graph_caches.setdefault(owner, {})
    key = settings, tuple(None if leaf is None else leaf.shape for leaf in leaves)
    if key not in cache:
        if len(cache) == _MAX_CACHED_GRAPHS:
            del cache[next(iter(cache))]
        cache[key] = None
        return function(*tree_map_only(Tensor, lambda tensor: tensor.to(device), inputs))
    with torch.cuda.device(device):
        captured = cache[key] = cache.pop(key) or _capture_graph(function, inputs, device)
        for buffer, leaf in zip(tree_leaves(captured.inputs), leaves, strict=True):
            if leaf is not None:
                buffer.copy_(leaf)
        captured.graph.replay()
    return captured.output.clone()


def _capture_graph(function: Callable[..., Tensor], inputs: tuple[Any, ...], device: torch.device) -> _CapturedGraph:
    inputs = tree_map_only(Tensor, lambda tensor: tensor.to(device, copy=True), inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        output = function(*inputs)
    return _CapturedGraph(graph, inputs, output)
