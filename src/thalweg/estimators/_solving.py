"""What every estimator shares: the solver's settings, and saying so when it stops short."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from thalweg._checks import check_choice, check_positive
from thalweg.matrix._threads import Threads, serial_blas
from thalweg.solvers import Progress, Solver
from thalweg.solvers._advice import explain, warn
from thalweg.solvers._catalogue import as_solver
from thalweg.solvers._driver import Control

_FLAGS = "fit_intercept", "warm_start", "early_stopping", "probability", "impute", "standardize"


@dataclass(eq=False, repr=False, kw_only=True)
class Solving(BaseEstimator):
    """As dataclass fields, the arguments are declared once and still reach each `__init__`."""

    solver: str | Solver = "auto"
    tol: float = 1e-4
    max_iter: int | None = None
    max_time: float | None = None
    warm_start: bool = False
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = 0
    verbose: bool = False
    callback: Callable[[Progress], bool | None] | None = None

    @property
    def _tol(self) -> Any:
        return self.tol

    def _check_settings(self) -> None:
        as_solver(self.solver)
        check_positive("tol", self._tol)
        check_positive("max_iter", self.max_iter, whole=True, optional=True)
        check_positive("max_time", self.max_time, optional=True)
        for flag in vars(self).keys() & _FLAGS:
            check_choice(flag, getattr(self, flag), (True, False))
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function or None, not {self.callback!r}.")

    def _control(self) -> Control:
        """Check the settings, and start a fit's clock."""
        self._check_settings()
        limits = self._tol, self.max_iter, self.max_time
        return Control(*limits, bool(self.callback), watched=bool(self.verbose))

    @contextmanager
    def _threads(self) -> Iterator[Threads]:
        with serial_blas(), Threads(self.n_jobs) as threads:
            yield threads

    def _warn_if_short(self) -> None:
        if not (self.report_.converged or self.report_.reason in ("callback", "validation")):
            warn(explain(self.report_, self._tol, as_solver(self.solver), of_model=True))
