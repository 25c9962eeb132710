"""One account of a fit that may consist of several independent problems, as in one-vs-rest."""

import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

from sklearn.exceptions import ConvergenceWarning

from thalweg.solvers import Progress, Report

_CLEAR_LINE = "\x1b[K"


class Monitor:
    """Adds up the problems' progress, for the trace, the callback and the terminal."""

    def __init__(self, callback: Callable[[Progress], bool | None] | None, verbose: bool) -> None:
        self._latest: list[Progress] = []
        self._callback, self._verbose = callback, verbose
        self._live = verbose and sys.stderr.isatty()
        self._lock = threading.Lock()
        self._trace: list[Progress] = []
        self._halted = False
        self.abandoned = False  # Tells threads that are still at work to give up.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abandoned = True
        if self._live:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)

    def expect(self, null_values: Sequence[float]) -> None:
        """Say what each problem counts for until it has news."""
        self._latest = [Progress(0, 0.0, 0.0, value, 1.0, "") for value in null_values]

    def observe(self, problem: int, progress: Progress) -> bool:
        """Take one problem's news. Return whether the callback has asked to stop."""
        with self._lock:
            self._latest[problem] = progress
            total = self._total(progress) if len(self._latest) > 1 else progress
            self._trace.append(total)
            if self._verbose:
                end = _CLEAR_LINE + "\r" if self._live else "\n"
                print(_describe(total), end=end, file=sys.stderr, flush=True)
            if self._callback is not None and not self._halted:
                self._halted = bool(self._callback(total))
            return self._halted

    def report(self, reports: Sequence[Report]) -> Report:
        """The report on the whole, with the reason of the problem that fared worst."""
        worst = max(reports, key=lambda part: (not part.converged, part.gap))
        total = self._total(self._trace[-1]) if len(reports) > 1 else self._trace[-1]
        return replace(
            worst,
            objective=total.objective,
            gap=total.gap,
            solver=", ".join(sorted({part.solver for part in reports})),
            n_iter=total.iteration,
            n_passes=total.passes,
            seconds=total.seconds,
            trace=tuple(self._trace),
        )

    def _total(self, news: Progress) -> Progress:
        objective = sum(part.objective for part in self._latest)
        gap = sum(part.gap * part.objective for part in self._latest)
        return news._replace(
            iteration=max(part.iteration for part in self._latest),
            passes=sum(part.passes for part in self._latest),
            objective=objective,
            gap=gap / objective if objective else 0.0,
        )


def _describe(progress: Progress) -> str:
    iteration, _, _, objective, gap, solver = progress
    return f"{solver}  iteration {iteration}  objective {objective:.9g}  gap {gap:.1e}"


def warn_if_short(report: Report, tol: float, automatic: bool) -> None:
    """Say how far a fit got and what to do, unless it converged or the user's callback ended it."""
    if report.converged or report.reason == "callback":
        return
    instead = "" if automatic else ", or use the solver auto"
    cause, advice = {
        "max_iter": (f"at its limit of {report.n_iter} iterations", f"raise max_iter{instead}"),
        "max_time": ("at its time limit", f"raise max_time{instead}"),
        "stalled": ("making progress", f"bring the columns to a moderate scale, lower C{instead}"),
        "rounding": ("at the limit of float64", "raise tol"),
        "separable": ("because the classes are separable", "no optimum exists, so add a penalty"),
    }[report.reason]
    gap = f"{'a' if report.certified else 'an estimated'} gap of {report.gap:.2g} (tol={tol:g})"
    message = f"The fit stopped {cause}, with {gap}: {advice}."
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
