"""The interface between a training stage and the loop: batches and losses."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, distributed, nn
from torch.utils._pytree import tree_map_only

from mogic.training.settings import Schedule


def move_batch[Batch](batch: Batch, device: torch.device) -> Batch:
    """Move every tensor of a batch, which is a possibly nested named tuple, to `device`."""
    return cast(
        Batch, tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"), batch)
    )


def compute_global_mean(values: Tensor, count: Tensor | None = None) -> Tensor:
    """The sum of `values` over their `count`, scaled so that several processes get the whole batch's gradient."""
    if not (torch.is_grad_enabled() and distributed.is_available() and distributed.is_initialized()):
        return values.float().sum() / (values.numel() if count is None else count.clamp(min=1))
    total = torch.tensor(values.numel(), device=values.device) if count is None else count.clone()
    distributed.all_reduce(total)
    return values.float().sum() * distributed.get_world_size() / total.clamp(min=1)


class Stage[Batch](ABC):
    """A module to train, with its batches and its loss."""

    name: str
    schedule: Schedule
    model: nn.Module
    epoch_size: int
    """How many samples make one pass over the training data."""

    @abstractmethod
    def build_batch(self, seed: int, step: int, shard: slice) -> Batch:
        """This process's `shard` of the step's batch."""

    @abstractmethod
    def build_validation_batches(self) -> Iterable[Batch]:
        """The same batches every time; none if there is no validation split."""

    @abstractmethod
    def compute_losses(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Metrics to log. The one named `loss` is minimised."""

    @property
    def steps(self) -> int:
        schedule = self.schedule
        by_epochs = schedule.epochs and math.ceil(schedule.epochs * self.epoch_size / schedule.batch)
        return min(limit for limit in (schedule.steps, by_epochs) if limit)
