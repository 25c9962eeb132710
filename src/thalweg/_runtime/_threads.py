"""The thread pool of a fit (`Threads`), and holding BLAS to one thread meanwhile (`serial_blas`).

This package's compiled loops release the GIL, so plain Python threads run them in parallel. Numba's
own threading layers are not used, since each is unsafe under either fork or concurrent callers.
"""

import contextlib
import functools
import numbers
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar

import joblib
import scipy.linalg  # noqa: F401  Loads SciPy's BLAS before the loaded libraries are listed.
from threadpoolctl import ThreadpoolController

from thalweg._runtime._cancellation import cancellable_context

Item = TypeVar("Item")
Result = TypeVar("Result")


class Threads:
    """A pool that lasts for one `with` block, so that no thread outlives a fit or meets a fork.

    `count` is the number of threads that `n_jobs` asks for. None means every usable core.
    """

    def __init__(self, n_jobs: int | None = None) -> None:
        self.count = _thread_count(n_jobs)
        self._pool: ThreadPoolExecutor | None = None  # A small fit never needs it.
        self._starting = threading.Lock()
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        if self._pool is not None:
            self._cancelled.set()
            self._pool.shutdown(cancel_futures=True)

    def submit(self, task: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Start a task in a copy of the caller's context, with its NumPy error settings.

        Once the `with` block ends, the task's next check for cancellation raises KeyboardInterrupt.
        """
        with self._starting:
            if self._is_closed:
                raise RuntimeError("A task was submitted after its fit had ended.")
            if self._pool is None:
                self._cancelled = threading.Event()
                self._pool = ThreadPoolExecutor(self.count, "thalweg")
        return self._pool.submit(cancellable_context(self._cancelled).run, task, *arguments)

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Apply `task` to at least one item, in parallel, and return the results in order.

        The calling thread takes the first item itself, which saves waking one thread.
        """
        first, *rest = items
        futures = [self.submit(task, item) for item in rest]
        return [task(first), *(future.result() for future in futures)]


def _thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`. As in scikit-learn, -1 is every core and -2 all but one. None is -1."""
    if n_jobs is None:
        return _usable_cores()
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}.")
    if n_jobs > 0:
        return int(n_jobs)
    return max(1, _usable_cores() + 1 + int(n_jobs))


def _usable_cores() -> int:
    """The cores that this fit may use: all of them, unless it runs in one of joblib's workers.

    joblib gives a worker process its share of the cores in OMP_NUM_THREADS. A worker thread gets no
    such limit, and takes one core.
    """
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    if limit.isdecimal():
        return max(1, min(int(limit), _all_cores()))
    # The nesting level is positive inside a worker.
    return 1 if joblib.parallel.get_active_backend()[0].nesting_level else _all_cores()


@functools.cache
def _all_cores() -> int:
    return int(joblib.cpu_count())  # Respects CPU affinity and container quotas.


class _SerialBlas:
    """`with serial_blas():` holds BLAS to one thread, so that it does not compete with the pool.

    BLAS's thread count is global, so the first `with` block to start sets it, and the last to end
    restores it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0  # How many `with` blocks are running, in all threads.
        self._limit = contextlib.ExitStack()  # Closing it restores BLAS's thread count.

    @functools.cached_property
    def _controller(self) -> Any:
        """threadpoolctl's handle on the loaded BLAS libraries. Listing them takes milliseconds."""
        return ThreadpoolController().select(user_api="blas")

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._limit.enter_context(self._controller.limit(limits=1))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._limit.close()


serial_blas = _SerialBlas()
