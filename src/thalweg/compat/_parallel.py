"""Work on other threads that Ctrl-C can end: folds side by side, and long calls of LAPACK.

LIBLINEAR's face uses this too, so it must not import scikit-learn.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import NamedTuple, TypeVar

from thalweg.estimators._monitor import Monitor
from thalweg.matrix._threads import Threads, serial_blas

Item = TypeVar("Item")
Result = TypeVar("Result")


class Share(NamedTuple):
    """What a task gets of a parallel run."""

    n_jobs: int
    ended: Event  # Only the main thread hears Ctrl-C itself.

    def monitor(self) -> Monitor:
        """One that abandons its fit when the run has ended."""
        if self.ended.is_set():
            raise KeyboardInterrupt
        return Monitor(None, False, self.ended)


def in_parallel(
    task: Callable[[Item, Share], Result], items: Sequence[Item], n_jobs: int | None
) -> list[Result]:
    """Each item takes a thread, and any that are left over are dealt out among them."""
    with serial_blas(), Threads(n_jobs) as threads:
        share = Share(max(1, threads.count // len(items)), Event())
        try:
            futures = [threads.submit(task, item, share) for item in items]
            return [future.result() for future in futures]
        finally:
            share.ended.set()


def aside(task: Callable[[], Result]) -> Result:
    """Wait for a call that nothing can break into. After Ctrl-C it runs to its end unheeded."""
    pool = ThreadPoolExecutor(1, "thalweg")
    future = pool.submit(task)
    pool.shutdown(wait=False)
    return future.result()
