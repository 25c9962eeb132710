"""Fitting folds side by side. All read the same X, and each gives its held-out rows no weight.

LIBLINEAR's face uses this too, so it must not import scikit-learn.
"""

from collections.abc import Callable, Sequence
from threading import Event
from typing import NamedTuple, TypeVar

import numpy as np

from thalweg._types import Array
from thalweg.estimators._monitor import Monitor
from thalweg.matrix._threads import Threads, serial_blas

Item = TypeVar("Item")
Result = TypeVar("Result")


class Fold(NamedTuple):
    """Row numbers."""

    train: Array
    test: Array

    def counts(self, n_rows: int) -> Array:
        """How often each row is trained on. A bootstrap repeats some."""
        return np.bincount(self.train, minlength=n_rows).astype(np.float64)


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
