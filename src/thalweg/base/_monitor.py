"""The progress and report of a fit that may have several independent problems, as in one-vs-rest.

Each problem's solver passes its `Progress` to `Monitor.observe`, from its own thread. The user sees
only their sum: in the callback, on the terminal, and in the final `Report`.

A *gap* is the relative distance from the optimum, (f - f*)/f for an objective f with the minimum
f*. A *score* is a validation score, and a *pass* is one reading of the data.
"""

import statistics
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from thalweg._runtime._types import Array
from thalweg.optim._report import Progress, Report

_CLEAR_LINE = "\x1b[K"  # The ANSI code that erases from the cursor to the end of the line.


class Monitor:
    """Adds up the problems' progress. Call `expect`, then `observe` many times, then `report`.

    As a context manager, it erases its line on the terminal at the end.
    """

    def __init__(
        self, callback: Callable[[Progress], bool | None] | None = None, verbose: bool = False
    ) -> None:
        self._callback = callback
        self._verbose = verbose
        self._rewrites_line = verbose and sys.stderr.isatty()
        self._lock = threading.Lock()
        self._trace: list[Progress] = []
        self._should_stop = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._rewrites_line:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)

    def expect(self, null_values: Sequence[float]) -> None:
        """Give each problem's objective at w = 0, which stands for it until it is observed."""
        # A row for each problem, with the first five fields of its latest `Progress`: iteration,
        # seconds, passes, objective and gap. The gap starts at its largest, 1.
        self._latest = np.zeros((len(null_values), 5))
        self._latest[:, 3] = null_values
        self._latest[:, 4] = 1.0
        self._scores: dict[int, float] = {}
        self._earlier: dict[int, tuple[int, float]] = {}  # The iterations and passes carried over.
        self._last_entry: object = None  # The problems and the iteration of the trace's last entry.

    def carry_over(self, problem: int) -> None:
        """Add this problem's iterations and passes so far to those of the run that goes on."""
        iteration, _, passes, *_ = self._latest[problem].tolist()
        self._earlier[problem] = int(iteration), passes

    def observe(self, problem: int, progress: Progress) -> bool:
        """Record the progress of the problem with this index. Return whether to stop the fit."""
        if problem in self._earlier:
            n_iter, passes = self._earlier[problem]
            progress = progress._replace(
                iteration=n_iter + progress.iteration, passes=passes + progress.passes
            )
        return self.observe_several({problem: progress})

    def observe_several(self, by_problem: Mapping[int, Progress]) -> bool:
        """`observe`, for problems that have taken a step together. It makes one entry."""
        with self._lock:
            for problem, progress in by_problem.items():
                self._latest[problem] = progress[:5]
                if progress.score is not None:
                    self._scores[problem] = progress.score
            entry = list(by_problem), progress.iteration
            if entry == self._last_entry:
                self._trace.pop()  # The new entry measures the same iterate more exactly.
            self._last_entry = entry

            if len(self._latest) > 1:
                progress = self._combine(progress.solver)
            self._trace.append(progress)
            if self._verbose:
                end = _CLEAR_LINE + "\r" if self._rewrites_line else "\n"
                print(_describe(progress), end=end, file=sys.stderr, flush=True)
            if self._callback is not None and not self._should_stop:
                self._should_stop = bool(self._callback(progress))
            return self._should_stop

    def _combine(self, solver: str) -> Progress:
        """Return the progress of problems that run side by side."""
        iterations, seconds, passes, objectives, gaps = self._latest.T
        score = statistics.fmean(self._scores.values()) if self._scores else None
        totals = int(iterations.max()), float(seconds.max()), float(passes.sum())
        return Progress(*totals, *_sum(objectives, gaps), solver, score)

    def report(self, reports: Sequence[Report]) -> Report:
        """Merge the problems' reports. The reason for stopping is that of the worst."""
        worst = max(reports, key=_severity)
        # `separating` is None, or the indices of the features whose weights grow without limit.
        separating = [column for part in reports for column in part.separating or ()]
        total = self._trace[-1]
        objective, gap = worst.objective, worst.gap
        if len(reports) > 1:
            objective, gap = _sum(*np.array([(part.objective, part.gap) for part in reports]).T)
        return replace(
            worst,
            objective=objective,
            gap=gap,
            solver=", ".join(sorted({part.solver for part in reports})),
            n_iter=total.iteration,
            n_passes=total.passes,
            seconds=total.seconds,
            trace=tuple(self._trace),
            separating=list(dict.fromkeys(separating)) or None,  # Without repeats, in order.
        )


def _sum(objectives: Array, gaps: Array) -> tuple[float, float]:
    """Return Σf, and its relative gap Σ(f - f*)/Σf. If Σf is 0, so is the gap."""
    objective = float(objectives.sum())
    return objective, float((gaps * objectives).sum()) / (objective or 1.0)


def _severity(report: Report) -> tuple[bool, bool, bool, float]:
    """Return a key by which the worst report sorts last.

    Separable rows have no finite optimum. That is worse than reaching `max_iter` or `max_time`,
    since more iterations would not mend it.
    """
    reason = report.reason
    return reason == "interrupted", reason == "separable", not report.converged, report.gap


def _describe(progress: Progress) -> str:
    """Return the line that `verbose` prints."""
    iteration, _, _, objective, gap, solver, score = progress
    line = f"{solver}  iteration {iteration}  objective {objective:.9g}  gap {gap:.1e}"
    return line if score is None else f"{line}  score {score:.4g}"
