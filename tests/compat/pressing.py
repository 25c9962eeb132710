import signal
import threading

from thalweg.solvers import _driver


def press_ctrl_c(monkeypatch):
    """Arrange for one real signal, from whichever thread next ends an iteration."""
    limit, once = _driver._Run._limit, threading.Lock()

    def pressing(run):
        if once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return limit(run)

    monkeypatch.setattr(_driver._Run, "_limit", pressing)
