"""The optimisers and their learning rate."""

import re
from collections import defaultdict

import torch
from torch import Tensor, nn

from mogic.training.settings import Schedule

_NOT_HIDDEN = re.compile("modulation|t5.shared")


class Muon(torch.optim.Optimizer):
    """Momentum whose update is made nearly orthogonal, scaled to suit Adam's learning rates.

    `torch.optim.Muon` takes no convolutions, and always works in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, matrices: list[nn.Parameter], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is not None:
                by_shape[matrix.shape].append(matrix)
        for matrices in by_shape.values():
            updates = _orthogonalize(self._apply_nesterov_momentum(matrices).flatten(2).to(self.dtype))
            size = group["lr"] * 0.2 * max(updates.shape[1:]) ** 0.5
            updates = updates.to(matrices[0].dtype).contiguous().view(-1, *matrices[0].shape)
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(matrices, list(updates.unbind()), alpha=size)

    def _apply_nesterov_momentum(self, matrices: list[Tensor]) -> Tensor:
        for matrix in matrices:
            if not self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
        momenta = [self.state[matrix]["momentum"] for matrix in matrices]
        gradients = [matrix.grad for matrix in matrices if matrix.grad is not None]
        torch._foreach_lerp_(momenta, gradients, 0.05)
        return torch.stack(torch._foreach_lerp(gradients, momenta, 0.95))


def _orthogonalize(x: Tensor) -> Tensor:
    """Push the singular values of matrices (B, M, N) towards one, by five Newton-Schulz steps."""
    if x.shape[1] > x.shape[2]:
        return _orthogonalize(x.mT.contiguous()).mT
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def make_optimizers(model: nn.Module, schedule: Schedule, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """AdamW for everything, or with `muon`, for all but the hidden layers' matrices."""
    rate = schedule.learning_rate
    decay = schedule.weight_decay
    hidden = []
    matrices = []
    vectors = []
    for name, parameter in model.named_parameters():
        if parameter.ndim < 2:
            vectors.append(parameter)
        elif schedule.optimizer == "muon" and min(parameter.shape[:2]) >= 96 and not _NOT_HIDDEN.search(name):
            hidden.append(parameter)
        else:
            matrices.append(parameter)
    groups = [{"params": matrices, "weight_decay": decay}, {"params": vectors, "weight_decay": 0.0}]
    adam = torch.optim.AdamW(groups, rate, betas=(0.9, 0.99), fused=True)
    return [adam, Muon(hidden, rate, decay, dtype)] if hidden else [adam]


def compute_learning_rate(schedule: Schedule, step: int, progress: float) -> float:
    """A linear warm-up by step, a plateau, and a linear fall as `progress` nears 1."""
    cooled = min(1.0, (1 - progress) / schedule.cooldown) if schedule.cooldown else 1.0
    return schedule.learning_rate * min(1.0, (step + 1) / (schedule.warmup + 1)) * cooled
