"""Choosing where, and in what precision, to compute."""

from contextlib import AbstractContextManager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from mogic.errors import MogicError, wrap_errors


def select_device(name: str | torch.device | None) -> torch.device:
    """The device asked for, if it exists. With None: a CUDA GPU if there is one, else the CPU."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with wrap_errors(f"unknown device {name!r}; use cpu, cuda, cuda:N or mps", RuntimeError):
        device = torch.device(name)
    if device.type == "cpu":
        return device
    present = torch.accelerator.current_accelerator(check_available=True)
    if present is None or present.type != device.type or (device.index or 0) >= torch.accelerator.device_count():
        raise MogicError(f"this machine's torch has no device {str(device)!r}; use cpu")
    return device


def disable_cudnn_attention() -> AbstractContextManager[object]:
    """Attention without cuDNN, which builds a kernel for each new shape. Clips and captions come in many."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
