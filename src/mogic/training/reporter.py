"""Progress reporting: a progress bar, console messages and TensorBoard logs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, TextColumn, track
from torch.utils.tensorboard import SummaryWriter

_LOG_EVERY = 20


class Reporter:
    """Only the main process's reporter is `active`; `quiet` leaves just the TensorBoard logs."""

    def __init__(self, logs: Path, active: bool, quiet: bool) -> None:
        self._logs = logs
        self._active = active
        self._console = Console(stderr=True, quiet=quiet or not active, markup=False, highlight=False, soft_wrap=True)
        self._recent: dict[str, list[float]] = defaultdict(list)
        self._loss = float("nan")

    def print_message(self, message: str) -> None:
        self._console.print(message)

    def track[Item](self, items: Sequence[Item], description: str) -> Iterable[Item]:
        return track(items, description, console=self._console, transient=True, disable=not self._console.is_terminal)

    @contextmanager
    def track_stage(self, name: str) -> Iterator[None]:
        """The span within which `log_training` and `log_validation` report on one stage."""
        self._name = name
        self._recent.clear()
        self._writer = SummaryWriter(str(self._logs)) if self._active else None
        columns = (*Progress.get_default_columns(), TextColumn("{task.fields[note]}"))
        self._bar = Progress(*columns, console=self._console, disable=not self._console.is_terminal)
        self._task = self._bar.add_task(name, total=1, note="")
        try:
            with self._bar:
                yield
        finally:
            if self._writer:
                self._writer.close()

    def log_training(self, step: int, progress: float, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            self._recent[name].append(value)
        if step % _LOG_EVERY == 0 or step == 1:
            means = {name: sum(values) / len(values) for name, values in self._recent.items()}
            self._recent.clear()
            self._log("train", step, means)
            self._loss = means["loss"]
        self._bar.update(self._task, completed=progress, note=f"step {step}, loss {self._loss:.4f}")

    def log_validation(self, step: int, metrics: dict[str, float]) -> None:
        self._log("val", step, metrics)
        listed = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
        self.print_message(f"{self._name} step {step}: training loss {self._loss:.4f}; validation {listed}")

    def _log(self, split: str, step: int, metrics: dict[str, float]) -> None:
        if self._writer:
            for name, value in metrics.items():
                self._writer.add_scalar(f"{self._name}/{split}_{name}", value, step)
