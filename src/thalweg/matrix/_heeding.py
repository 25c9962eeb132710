"""Giving up within a moment, on any thread.

Only the main thread hears Ctrl-C, and only between two compiled calls. So long work is cut into
calls of a bounded cost, and other threads look between them whether their result is still wanted.
"""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar

CALL_COST = 2e8  # The most for one compiled call, in nanoseconds.

_ENDINGS: ContextVar[tuple[threading.Event, ...]] = ContextVar("endings", default=())


@contextlib.contextmanager
def abandoning() -> Iterator[None]:
    """The tasks that this block gives to `Threads` are given up when it ends, however it does."""
    ending = threading.Event()
    token = _ENDINGS.set((*_ENDINGS.get(), ending))
    try:
        yield
    finally:
        ending.set()
        _ENDINGS.reset(token)


def heed() -> None:
    """End a task that has been given up."""
    for ending in _ENDINGS.get():
        if ending.is_set():
            raise KeyboardInterrupt
