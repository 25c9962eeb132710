"""Real signals, sent from the threads that do the work."""

import signal
import threading
import time

import pytest

from thalweg.compat import _least_squares_cv
from thalweg.models.linear.stacks import _ridge
from thalweg.optim import _driver


def press():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def pressed_in(monkeypatch, owner, name, once=None):
    """Arrange for one in a function's next call. Return a list that gets each call's arguments."""
    function, once, calls = getattr(owner, name), once or threading.Lock(), []

    def pressing(*arguments):
        calls.append(arguments)
        if once.acquire(blocking=False):
            press()
        return function(*arguments)

    monkeypatch.setattr(owner, name, pressing)
    return calls


def press_ctrl_c(monkeypatch):
    """Arrange for one, from whichever thread next ends an iteration or factors a Gram matrix."""
    once = threading.Lock()
    pressed_in(monkeypatch, _driver._Run, "_limit", once)
    pressed_in(monkeypatch, _ridge, "inverse_operator", once)
    pressed_in(monkeypatch, _least_squares_cv, "leave_one_out_residuals", once)


def check_heard_during(work, step):
    """`work` must run its argument on another thread, and raise while that still takes steps.

    It presses again at each, since Python misses a signal that comes just as it starts to wait.
    """
    heard, raised, ended, endings = [], threading.Event(), threading.Event(), []

    def hear(*_):
        if not heard:
            heard.append(True)
            raise KeyboardInterrupt

    def task(*_, **__):
        try:
            assert threading.current_thread() is not threading.main_thread()
            for _ in range(1000):
                if raised.is_set():
                    return
                press()
                step()
                time.sleep(0.01)
            endings.append("It was waited for.")
        finally:
            ended.set()

    earlier = signal.signal(signal.SIGINT, hear)
    try:
        with pytest.raises(KeyboardInterrupt):
            work(task)
    finally:
        raised.set()
        ended.wait(10)
        signal.signal(signal.SIGINT, earlier)
    assert not endings
