"""The progress callback of long data operations."""

from collections.abc import Callable, Iterable
from typing import Any

ProgressTracker = Callable[[Iterable[Any], int], Iterable[Any]]
"""Receives the items and their count, and yields the same items."""


def ignore_progress[Item](items: Iterable[Item], _total: int) -> Iterable[Item]:
    """Return `items` unchanged."""
    return items
