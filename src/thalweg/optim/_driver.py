"""The driver: the one loop that runs every solver, for every model and for `minimize`.

A solver only yields iterates. `solve` draws them, enforces the limits on iterations and time, asks
a stopping criterion whether the run has converged, scores a validation set, records the trace, and
builds the report.

The gap is the criterion's measure of the distance from convergence, such as a duality gap.
Measuring it can cost as much as an iteration, so it is skipped while the solver's own guess of it
is too large to end the run.

In this file a score is always a validation score, and "top" means the best by that score, while
"best" means the best by the criterion. A pass is one reading of all the data. The journal is the
hook through which checkpoints save a run and resume it.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from thalweg._runtime._cancellation import check_cancelled
from thalweg._runtime._interruption import INTERRUPTION, Interruption
from thalweg._runtime._types import Array
from thalweg.optim._duality_gap import DualityGapCriterion
from thalweg.optim._journal import RunState, open_entry
from thalweg.optim._objective import Point
from thalweg.optim._report import SUCCESSES, Progress, Reason, Report
from thalweg.optim._solver import Iterate, Solver
from thalweg.optim._stopping_criterion import StoppingCriterion

# A solver's guesses can mislead. So the gap is also measured at iteration _FIRST_CHECK, and
# whenever the iteration count has grown by the factor _CHECK_GROWTH since the last measurement.
_FIRST_CHECK = 12
_CHECK_GROWTH = 1.5
# A run has stalled after more than this many iterations without progress, if those are also more
# than half of the run.
_PATIENCE = 100


class Validation(NamedTuple):
    """How to score each iterate on held-out data, and whether to stop early by that score."""

    score: Callable[[Array], float]  # Scores a flat weight vector. Higher is better.
    patience: int | None  # Iterations without a better score that end the run. None never ends it.


@dataclass(frozen=True)
class Control:
    """The options of a run: its tolerance, its limits, and how it is monitored."""

    tol: float
    max_iter: int | None = None
    """None stands for the solver's own default limit, its `budget`."""
    max_time: float | None = None
    """The limit in seconds since `started`, or None for no limit."""
    measure_always: bool = False
    """Measure the gap at each iteration, even where that takes as long as the iteration."""
    observe: Callable[[Progress], bool | None] = lambda _: False
    """Called with each entry of the trace. A true result stops the fit."""
    validation: Validation | None = None
    measure_if_cheap: bool = False
    """Measure the gap at each iteration where that reads no data."""
    started: float = field(default_factory=time.perf_counter)
    final: bool = False
    """Whether the result goes into the model. Only such a run stops gracefully at Ctrl-C."""


def solve(
    solver: Solver, start: Iterate, control: Control, criterion: StoppingCriterion | None = None
) -> tuple[Iterate, Report]:
    """Run the solver until there is a reason to stop, by default on the duality gap.

    Return the best point, with the dual variables of the best bound, and the report.
    """
    with np.errstate(all="ignore"):  # A trial step may overflow; its value then rejects it.
        criterion = criterion or DualityGapCriterion(start.point.objective, control.tol)
        run = _Run(solver, start, control, criterion)
        report = run.finish(run.loop())
        return run.best, report


class _Run:
    """The mutable state of one call of `solve`."""

    def __init__(
        self, solver: Solver, start: Iterate, control: Control, criterion: StoppingCriterion
    ) -> None:
        self.solver = solver
        self.control = control
        self.criterion = criterion
        self.objective = start.point.objective
        self.latest = start
        self.n_iter = 0
        self.measured_at = 0  # The last iteration whose gap was measured.
        self.improved_at = 0  # The last iteration at which the criterion saw progress.
        self.trace: list[Progress] = []
        self.choices: list[str] = []  # Why "auto" took each of its methods.

        self.score: float | None = None  # The latest iterate's validation score.
        self.top_score = math.nan  # The best validation score,
        self.top_point: Point | None = None  # the point that has it,
        self.top_iter = 0  # and the iteration that first reached it.
        # The time and the passes spent on validation, which the report leaves out.
        self.validation_seconds = 0.0
        self.validation_passes = 0.0

        # Flags shared with the Ctrl-C handler, if one is installed. Any other run, or one that is
        # not final, gets flags of its own, whose `is_requested` is never set.
        self.interruption = (control.final and INTERRUPTION.get()) or Interruption()
        self.journal_entry = open_entry(solver, start, criterion)  # For checkpoints.

    def loop(self) -> Reason:
        """Iterate until there is a reason to stop, and return it."""
        if reason := self._begin():
            return reason
        # The loop assigns each iterate to the attribute, where the other methods read it.
        for self.latest in self.solver.iterate(self.latest):  # noqa: B020
            self.n_iter += 1
            if self.latest.choice:
                self.choices.append(self.latest.choice)
                self.improved_at = self.n_iter  # The new method is not to blame for a stall.
            self.interruption.has_model = True  # Tells the handler that there is a result to keep.
            if limit := self._limit():
                return self._measure(last=True) or limit
            if self._should_measure():
                reason = self._measure()
            elif self.control.validation and self._record():  # Validation sees every iterate.
                reason = self._measure(last=True)
            if reason:
                return reason
            self.journal_entry.update(self._state)
        # The solver has no more iterates. The criterion says whether that counts as a failure.
        return self._measure(last=True) or self.criterion.stall_reason()

    def finish(self, reason: Reason) -> Report:
        """Close the run. Under early stopping, make the best-scoring point its result."""
        if reason == "interrupted":
            self.interruption.cut_short = True  # Records that Ctrl-C really ended a run.
        self.journal_entry.close(self._state, reason)

        criterion = self.criterion
        validation = self.control.validation
        stops_early = validation and validation.patience is not None
        if stops_early and self.top_point and self.top_point.w is not criterion.point.w:
            criterion.point = self.top_point.recomputed()  # The same w, evaluated from scratch.
            if reason in SUCCESSES:  # "tolerance" or "rounding".
                reason = "validation"
        gap = criterion.relative_gap
        last = self.trace[-1]
        return Report(
            # The baseline is a constant of the user's objective that the solvers leave out.
            objective=criterion.value + criterion.baseline,
            gap=gap,
            certified=criterion.certified,
            converged=reason in SUCCESSES and gap <= self.control.tol,
            reason=reason,
            solver=last.solver,
            n_iter=self.n_iter,
            n_passes=last.passes,
            seconds=last.seconds,
            trace=tuple(self.trace),
            choice=" ".join(self.choices) or None,
        )

    @property
    def best(self) -> Iterate:
        """The best point so far, with the dual variables of the best bound."""
        return Iterate(self.criterion.point, self.criterion.dual)

    @property
    def _seconds(self) -> float:
        return time.perf_counter() - self.control.started - self.validation_seconds

    @property
    def _state(self) -> RunState:
        """What a checkpoint needs in order to resume the run."""
        return RunState(
            self.n_iter, self.latest, self.best, self.criterion.value, self.top_point, self.top_iter
        )

    def _begin(self) -> Reason | None:
        """Measure the start, or resume from a checkpoint. Return a reason to stop at once, if any.

        A checkpoint's gaps and scores are measured afresh, and a run that had ended ends again.
        """
        saved = self.journal_entry.resume_from
        if saved is None:
            # A start that comes with a guess of its gap is not measured.
            return self._measure() if self.latest.gap_guess is None else None
        self.latest = saved.latest
        self.n_iter = self.improved_at = saved.n_iter
        self.interruption.has_model = True
        self.criterion.update(saved.best, last=False)
        if self.control.validation and saved.top_point:
            self.top_score = self.control.validation.score(saved.top_point.w)
            self.top_point = saved.top_point
            self.top_iter = saved.top_iter
        return self._measure(last=True) or self._limit()

    def _limit(self) -> Reason | None:
        """The limit that the run has reached, if any."""
        control = self.control
        check_cancelled()  # Raises KeyboardInterrupt if this task has been cancelled.
        if self.n_iter >= (control.max_iter or self.solver.budget):
            return "max_iter"
        if control.max_time is not None and self._seconds >= control.max_time:
            return "max_time"
        return "interrupted" if self.interruption.is_requested else None

    def _should_measure(self) -> bool:
        """Whether the latest iterate's gap is worth its cost."""
        control = self.control
        guess = self.latest.gap_guess
        if guess is None or control.measure_always:
            return True
        if control.measure_if_cheap and self.latest.cheap_bound:  # Its bound takes little time.
            return True
        if control.validation and not (self.criterion.certified or self.criterion.is_costly):
            # Validation puts every iterate in the trace, with a gap. A proven (`certified`) bound
            # from an earlier iterate still holds, but an estimate would be out of date.
            return True
        is_overdue = self.n_iter >= max(_FIRST_CHECK, _CHECK_GROWTH * self.measured_at)
        value = self.latest.value_guess
        if is_overdue and not self.latest.is_guess_trusted:
            return True
        # Otherwise the guess must be small enough that the run may have converged.
        if value is None:
            return self.criterion.is_promising(guess)
        return self.criterion.is_within_target(guess, value)

    def _measure(self, last: bool = False) -> Reason | None:
        """Measure and record the latest iterate. Return a reason to stop, if there is one.

        `last` tells the criterion that the run is ending.
        """
        criterion = self.criterion
        self.measured_at = self.n_iter
        criterion.update(self.latest, last)
        if criterion.has_progressed():
            self.improved_at = self.n_iter
        stalled = self.n_iter - self.improved_at > max(_PATIENCE, self.improved_at)
        # Solvers update cached products such as X·w step by step, so rounding errors build up. The
        # best point is therefore recomputed from scratch before any run ends.
        if last or stalled or criterion.stop_reason(self.n_iter):
            criterion.refresh()
        request = self._record()
        if request:
            criterion.refresh()
        if reason := criterion.stop_reason(self.n_iter):
            return reason
        return criterion.stall_reason() if stalled else request

    def _record(self) -> Reason | None:
        """Add this iteration to the trace. Return any request of callback or validation to stop."""
        if self.trace and self.trace[-1].iteration == self.n_iter:
            self.trace.pop()
        out_of_patience = self.control.validation and self._validate(self.control.validation)
        progress = Progress(
            iteration=self.n_iter,
            seconds=self._seconds,
            passes=self.objective.passes - self.validation_passes,
            objective=self.criterion.value + self.criterion.baseline,
            gap=self.criterion.relative_gap,
            solver=self.latest.method or self.solver.name,  # A delegating solver names the method.
            score=self.score,
        )
        self.trace.append(progress)
        if self.control.observe(progress):
            return "callback"
        return "validation" if out_of_patience else None

    def _validate(self, validation: Validation) -> bool:
        """Score the latest iterate, and return whether patience has run out.

        The time and the passes that this takes are not counted as the fit's.
        """
        seconds = self._seconds
        passes = self.objective.passes
        point = self.latest.point
        criterion = self.criterion
        # Keep the trace's best point current, unless the gap is costly and early stopping is on.
        if not (criterion.is_costly and validation.patience) and point.value < criterion.value:
            criterion.point = point
            criterion.relative_gap  # noqa: B018  Compute it for the trace while no time is counted.
        score = self.score = validation.score(point.w)
        if not self.top_point or score > self.top_score or math.isnan(self.top_score):
            self.top_score = score
            self.top_point = point
            self.top_iter = self.n_iter
        elif score == self.top_score and point.value <= self.top_point.value:
            self.top_point = point  # The objective breaks a tie, but patience is not renewed.
        self.validation_seconds += self._seconds - seconds
        self.validation_passes += self.objective.passes - passes
        return self.n_iter - self.top_iter >= (validation.patience or math.inf)
