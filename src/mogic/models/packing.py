"""Faster inference on x86 CPUs, with the same float32 arithmetic.

torch multiplies through MKL, which lays the weights out anew on every call, and on AMD processors leaves AVX-512
unused. oneDNN, which torch also ships, can keep them packed.
"""

import platform
import threading
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

_AVAILABLE = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")
_TYPICAL_ROWS = 64
_packing_lock = threading.Lock()
_packed: WeakKeyDictionary[nn.Module, tuple[int, Tensor]] = WeakKeyDictionary()


class PackedLinear(nn.Linear):
    """Packs its weight on first use, and again if it has changed. With gradients or autocast it is a plain layer."""

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        is_plain = torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or torch.jit.is_tracing()
        if is_plain or not weight.is_cpu or not x.numel():
            return super().forward(x)
        with _packing_lock:
            version, packed = _packed.get(self, (None, weight))
            if version != weight._version:
                packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _TYPICAL_ROWS)
                _packed[self] = weight._version, packed
        return torch.ops.mkldnn._linear_pointwise.default(x, packed, self.bias, "none", [], "")


def pack_linear_layers(network: nn.Module) -> None:
    for module in network.modules() if _AVAILABLE else ():
        if type(module) is nn.Linear and module.weight.is_cpu:
            module.__class__ = PackedLinear
