"""Hearing Ctrl-C during compiled work.

Python handles a signal only in the main thread, and only between two calls. So long work is cut
into calls of about `CALL_COST`, and before each a worker looks whether its result is still wanted.
"""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

Result = TypeVar("Result")

CALL_COST = 2e8  # In the units of `Matrix`. It takes a few tenths of a second.
_LONGEST_CALL = 1.5 * CALL_COST
_LOOK_SECONDS = 0.1
_ENDINGS = contextvars.ContextVar[tuple[threading.Event, ...]]("endings", default=())


@contextlib.contextmanager
def ending_tasks() -> Iterator[None]:
    """Once this block is left, the tasks that it gave to `Threads` stop at their next call."""
    token = _ENDINGS.set((*_ENDINGS.get(), ended := threading.Event()))
    try:
        yield
    finally:
        ended.set()
        _ENDINGS.reset(token)


def interruptibly(cost: float, call: Callable[..., Result], *arguments: Any) -> Result:
    """Make a call that releases the GIL, and that may be too long although it cannot be cut.

    A long one gets a thread of its own. If the wait for that is interrupted, the call runs on to
    its end unheeded, so it must write only to arrays that are then thrown away.
    """
    _stop_if_unwanted()
    if cost <= _LONGEST_CALL:
        return call(*arguments)
    future = Future[Result]()

    def run() -> None:
        try:
            future.set_result(call(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    while not wait([future], _LOOK_SECONDS).done:
        _stop_if_unwanted()
    return future.result()


def _stop_if_unwanted() -> None:
    if any(ended.is_set() for ended in _ENDINGS.get()):
        raise KeyboardInterrupt
