"""Worker processes that ignore Ctrl-C and exit with their parent."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import chdir, contextmanager
from pathlib import Path

from joblib import Parallel, delayed

from mogic.errors import MogicError

_PARENT_POLL_SECONDS = 0.5


@contextmanager
def map_in_workers[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Iterator[Result]]:
    """Yield an iterator of `function(item)` in the order of `items`, and cancel the remaining work on exit.

    Args:
        function: a picklable function.
        items: its arguments.
        worker_count: the number of processes; -1 is one per core, and 1 runs in this process.
    """
    if worker_count == 1:
        yield map(function, items)
        return
    pool = Parallel(worker_count, return_as="generator", initializer=_initialize_worker, initargs=(os.getpid(),))
    with _ignore_interrupts():
        results = pool(delayed(_call_in_directory)(Path.cwd(), function, item) for item in items)
    try:
        yield results
    except BrokenExecutor as error:
        raise MogicError("a worker process was killed, perhaps for lack of memory; use fewer --workers") from error
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib warns about cancelled tasks.
            results.close()


@contextmanager
def _ignore_interrupts() -> Iterator[None]:
    """Ignore SIGINT while workers are spawned. They inherit that, so Ctrl-C during their imports prints nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _initialize_worker(parent_pid: int) -> None:
    if os.getpid() != parent_pid:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    # On Windows the parent may be a virtual environment's launcher, and `getppid` never changes.
    while os.name == "nt" or os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _call_in_directory[Item, Result](directory: Path, function: Callable[[Item], Result], item: Item) -> Result:
    """Call `function` in the caller's working directory, since joblib reuses workers between builds."""
    with chdir(directory):
        return function(item)
