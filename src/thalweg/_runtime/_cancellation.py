"""Cooperative cancellation, so that Ctrl-C or a failure stops work on every thread promptly.

Python delivers Ctrl-C only to the main thread, and only between two compiled calls. So long work
is cut into calls of bounded cost (`time_slices`), and worker threads call `check_cancelled` between
them. A context variable holds the events that cancel the current task: one for each enclosing
scope that can give the task up. A *cost* here is an estimate of running time, in nanoseconds on one
core.
"""

import contextlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar

Result = TypeVar("Result")

CALL_COST = 2e8  # The most that one compiled call should take, in nanoseconds.
_LONGEST_CALL = 2 * CALL_COST  # A longer call that cannot be cut gets a thread of its own.
_POLL_SECONDS = 0.1  # How often a waiting thread checks for cancellation.

_CANCEL_EVENTS: ContextVar[tuple[threading.Event, ...]] = ContextVar("cancel_events", default=())


@contextlib.contextmanager
def cancel_on_exit() -> Iterator[None]:
    """Cancel the tasks that this block hands to other threads, when it ends for any reason."""
    cancelled = threading.Event()
    token = _CANCEL_EVENTS.set((*_CANCEL_EVENTS.get(), cancelled))
    try:
        yield
    finally:
        cancelled.set()
        _CANCEL_EVENTS.reset(token)


def cancellable_context(cancelled: threading.Event) -> Context:
    """A copy of the caller's context, in which setting this event cancels the running task.

    The copy carries NumPy's error settings too. Unlike `cancel_on_exit`, this leaves the caller's
    own context unchanged, and so is safe in a generator.
    """
    context = copy_context()
    context.run(_CANCEL_EVENTS.set, (*_CANCEL_EVENTS.get(), cancelled))
    return context


def check_cancelled() -> None:
    """Raise KeyboardInterrupt if the current task has been cancelled."""
    for cancelled in _CANCEL_EVENTS.get():
        if cancelled.is_set():
            raise KeyboardInterrupt


def slices(length: int, step: int) -> Iterator[slice]:
    """Cut range(length) into slices of `step` items, checking for cancellation before each."""
    for start in range(0, length, step):
        check_cancelled()
        yield slice(start, min(start + step, length))


def time_slices(length: int, cost: float, multiple: int = 1) -> Iterable[slice]:
    """Cut range(length), whose items take `cost` in all, into slices of about `CALL_COST` each.

    Every slice but the last has a multiple of `multiple` items.
    """
    if cost <= CALL_COST and length:
        check_cancelled()
        return [slice(0, length)]
    # `or 1` keeps the step positive and finite when there are no items, or they cost nothing.
    return slices(length, multiple * math.ceil(CALL_COST * (length or 1) / (cost or 1) / multiple))


def wait_for_all(futures: Sequence[Future[Any]]) -> None:
    """Wait for long tasks, by polling: once Polars is imported, an untimed wait ignores Ctrl-C."""
    while not all(future.done() for future in futures):
        check_cancelled()
        wait(futures, _POLL_SECONDS)


def wait_for_result(future: Future[Result]) -> Result:
    """The result of a long task. Ctrl-C or cancellation ends the wait."""
    wait_for_all([future])
    return future.result()


def run_interruptibly(cost: float, call: Callable[..., Result], *arguments: Any) -> Result:
    """Make a call that releases the GIL but cannot be cut into slices, such as one of LAPACK's.

    If its estimated `cost` is high, the call gets a thread of its own. If the wait is interrupted,
    the call runs on to its end, so it must write only to arrays that are then thrown away. The
    interpreter waits for it on exit, since BLAS crashes or hangs if it is unloaded under a daemon
    thread.
    """
    check_cancelled()
    if cost <= _LONGEST_CALL:
        return call(*arguments)
    executor = ThreadPoolExecutor(1, "thalweg")
    with cancel_on_exit():
        future = executor.submit(copy_context().run, call, *arguments)
        executor.shutdown(wait=False)
        return wait_for_result(future)
