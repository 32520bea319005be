"""Prefetching batches in worker processes."""

import os
import sys
from collections.abc import Callable, Iterator

import joblib
import torch
from torch.utils.data import DataLoader, Dataset


class _Steps[Batch](Dataset[Batch]):
    def __init__(self, make: Callable[[int], Batch]) -> None:
        self.make = make

    def __getitem__(self, step: int) -> Batch:
        return self.make(step)


def prefetch_batches[Batch](
    make: Callable[[int], Batch], steps: range, workers: int, device: torch.device
) -> Iterator[Batch]:
    """`make(step)` for each step, in order. Workers are forked, since a stage holds memory maps and GPU weights."""
    if device.type != "cuda" or sys.platform != "linux" or not (workers := min(workers, joblib.cpu_count() - 1)):
        return map(make, steps)
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    loader = DataLoader(
        _Steps(make),
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        pin_memory=True,
        multiprocessing_context="fork",
        worker_init_fn=lambda _: os.setpgrp(),  # Ctrl-C must reach only the trainer, which then saves and stops them.
    )
    return iter(loader)
