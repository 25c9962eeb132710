"""The one loop that runs every solver. It owns the stop, the trace and the report."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from thalweg.solvers._bracket import Bracket
from thalweg.solvers._report import Progress, Reason, Report
from thalweg.solvers._solver import Iterate, Solver

MOST_ITERATIONS = 10_000  # Stands for max_iter=None. Only a method unfit for the data gets there.
_FIRST_AUDIT = 12  # Guesses can mislead, so the gap is also measured at this iteration,
_AUDIT_GROWTH = 1.5  # and whenever the run has grown by this factor since the last measurement.
_PATIENCE = 100  # Iterations without progress that end a run, or half of the run if that is more.


@dataclass(frozen=True)
class Control:
    """When to stop, and whom to tell."""

    tol: float
    max_iter: int | None = None
    max_time: float | None = None
    every_iteration: bool = False
    """Measure the gap at each iteration, even where that takes as long as the iteration."""
    observe: Callable[[Progress], bool | None] = lambda _: False
    """Called with each entry of the trace. A true result stops the fit."""
    interrupted: Callable[[], bool] = lambda: False
    """Whether to give up at once. Only the main thread hears Ctrl-C itself."""
    started: float = field(default_factory=time.perf_counter)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started


def solve(solver: Solver, start: Iterate, control: Control) -> tuple[Iterate, Report]:
    """Run the solver until there is a reason to stop. Return the best point and dual point."""
    with np.errstate(all="ignore"):  # A trial step may overflow; its value then rejects it.
        run = _Run(solver, start, control)
        report = run.report(run.follow())
        return Iterate(run.bracket.point, run.bracket.dual), report


class _Run:
    """One fit's running state."""

    def __init__(self, solver: Solver, start: Iterate, control: Control) -> None:
        self.solver, self.latest, self.control = solver, start, control
        self.objective = start.point.objective
        self.bracket = Bracket(self.objective, control.tol)
        self.guess_error = 1.0  # The ratio of the last measured gap to its guess.
        self.n_iter = self.measured_at = self.improved_at = 0
        self.trace: list[Progress] = []

    def follow(self) -> Reason:
        if self.latest.guess is None and (reason := self._measure()):
            return reason
        for self.latest in self.solver.iterate(self.latest):  # noqa: B020
            self.n_iter += 1
            if limit := self._limit():
                return self._measure(last=True) or limit
            if self._due() and (reason := self._measure()):
                return reason
        return self._measure(last=True) or self._stuck()

    def report(self, reason: Reason) -> Report:
        last = self.trace[-1]
        return Report(
            objective=last.objective,
            gap=last.gap,
            certified=self.bracket.certified,
            converged=reason in ("tolerance", "rounding") and last.gap <= self.control.tol,
            reason=reason,
            solver=last.solver,
            n_iter=self.n_iter,
            n_passes=last.passes,
            seconds=last.seconds,
            trace=tuple(self.trace),
        )

    def _limit(self) -> Reason | None:
        control = self.control
        if control.interrupted():
            raise KeyboardInterrupt
        if self.n_iter >= (control.max_iter or MOST_ITERATIONS):
            return "max_iter"
        if control.max_time is not None and control.seconds >= control.max_time:
            return "max_time"
        return None

    def _due(self) -> bool:
        """Whether the latest iterate is worth measuring."""
        guess = self.latest.guess
        if guess is None or self.control.every_iteration:
            return True
        if self.n_iter >= max(_FIRST_AUDIT, _AUDIT_GROWTH * self.measured_at):
            return True
        return guess * self.guess_error <= self.bracket.expected_target

    def _measure(self, last: bool = False) -> Reason | None:
        """Take in the latest iterate. Return a reason to stop, if there is one."""
        self.measured_at, guess = self.n_iter, self.latest.guess
        self.bracket.include(self.latest, last)
        if guess and guess < math.inf:
            self.guess_error = self.bracket.gap / guess
        if self.bracket.has_narrowed():
            self.improved_at = self.n_iter
        if last or self._verdict():
            self.bracket.refresh()
        halted = self._record()
        return self._verdict() or ("callback" if halted else None)

    def _verdict(self) -> Reason | None:
        bracket = self.bracket
        if bracket.value < self.objective.escape_level:
            return "separable"
        if bracket.gap <= bracket.target:
            return "tolerance"
        if bracket.at_floor and self.n_iter > 0:
            return "rounding"
        if self.n_iter - self.improved_at > max(_PATIENCE, self.improved_at):
            return self._stuck()
        return None

    def _stuck(self) -> Reason:
        """Within tol of f, all that is left unresolved is an f_null - f too small to matter."""
        return "rounding" if self.bracket.relative_gap <= self.control.tol else "stalled"

    def _record(self) -> bool | None:
        if self.trace and self.trace[-1].iteration == self.n_iter:
            self.trace.pop()
        progress = Progress(
            iteration=self.n_iter,
            seconds=self.control.seconds,
            passes=self.objective.passes,
            objective=self.bracket.value,
            gap=self.bracket.relative_gap,
            solver=self.latest.method or self.solver.name,
        )
        self.trace.append(progress)
        return self.control.observe(progress)
