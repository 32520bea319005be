"""The measurement that the benchmarks share."""

import statistics
import time
from collections.abc import Callable

CLIP_SECONDS = 9.8
_MAX_RUN_COUNT = 21
_BUDGET_SECONDS = 4


def measure_median[Result](work: Callable[[], Result], warm_up_count: int) -> tuple[float, Result]:
    """Return the median seconds of up to 21 calls of `work` that fit in about 4 s, and the last result."""
    for _ in range(warm_up_count):
        work()
    durations: list[float] = []
    while True:
        start_time = time.perf_counter()
        result = work()
        durations.append(time.perf_counter() - start_time)
        if len(durations) == _MAX_RUN_COUNT or sum(durations) > _BUDGET_SECONDS:
            return statistics.median(durations), result
