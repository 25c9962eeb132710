"""The stopping criterion of convex models: a bound on f - f*, the distance from the minimum.

Any feasible dual point gives a lower bound on f*. The gap is the lowest value that the run has
reached minus the highest such bound, plus an allowance for rounding. The run has converged once

    gap ≤ tol·min(|f|, f_null - f),

where f_null is the value of the best model that ignores the features. Without the second term, a
tiny C would certify an empty model. Without a penalty no bound can be proven, and an estimate of
f* takes its place.

The values that the solvers see are never negative. If a model's own objective can be negative, it
has a `baseline`: a constant that is added to those values to give the user's f.

`self.point` is the best point so far, and `self.value` its value. A `LowerBound` says that
f* ≥ lower - rounding. `NOISE`, 64 times the machine epsilon, is the relative rounding error that is
assumed for a value. The loop that runs a solver calls the public methods: `update` with each
iterate that it measures, and `refresh` before the run ends.
"""

import math

from thalweg._runtime._types import EPSILON
from thalweg.optim._line_search import NOISE
from thalweg.optim._objective import LowerBound, Objective, Point, Trait
from thalweg.optim._report import Reason
from thalweg.optim._solver import Iterate
from thalweg.optim._stopping_criterion import StoppingCriterion
from thalweg.optim.batch._newton import exploring_decrement

# A fit without a penalty counts as having reached f* = 0 in two cases. Either f/f_null ≤ _TINY and
# the estimate of f - f* is at least f/2, or f/f_null ≤ _ZERO, where squared residuals are no more
# than squared rounding errors.
_TINY = 1e-12
_ZERO = 1e-26
# Where |f| is below _CANCELLED times the baseline, the sum value + baseline suffers catastrophic
# cancellation. A gap below _CANCELLED_GAP times the baseline is then not worth closing.
_CANCELLED = 1e-6
_CANCELLED_GAP = 1e-10
_PROGRESS = 0.01  # A gain of this fraction of the gap, or of the tolerance, counts as progress.


class DualityGapCriterion(StoppingCriterion):
    """Keeps the best point and the best lower bound of a run, and stops when they are close."""

    def __init__(self, objective: Objective, tol: float) -> None:
        self._tol = tol
        self._is_smooth = Trait.SMOOTH in objective.traits
        # A bound can be proven only if there is a penalty.
        self.certified = Trait.PENALISED in objective.traits
        self.point = objective.null  # The best model that ignores the features.
        # A value below this level shows that no finite weights are optimal.
        self._unbounded_level = objective.unbounded_level
        self.baseline = objective.baseline
        self._guess_error = 1.0  # The ratio of the last measured gap to the solver's guess of it.
        self._null_value = self.value
        self._bound = LowerBound(0.0, 0.0)  # No value is negative, so f* ≥ 0 from the start.
        self._milestone = self.value, self.gap, 0.0  # Value, gap and bound at the last progress.

    @property
    def gap(self) -> float:
        """A bound on f - f*, or without a penalty an estimate of it."""
        return max(self.value - self._bound.lower, 0.0) + self._rounding

    @property
    def _rounding(self) -> float:
        """The part of the gap that allows for floating-point error."""
        return self._bound.rounding + self.point.rounding_error

    @property
    def relative_gap(self) -> float:
        """gap/|f|, as the report gives it."""
        gap = self.gap
        if self.value == 0 or gap == 0:
            return 0.0
        # If f cannot be negative, f - f* ≤ f, so the ratio is capped at 1. Otherwise the cap only
        # prevents a division by 0.
        cap = EPSILON if self.baseline else 1
        return gap / max(self._magnitude, gap * cap)

    @property
    def _magnitude(self) -> float:
        """|f|, with the baseline."""
        return abs(self.value + self.baseline)

    @property
    def _target(self) -> float:
        """The gap at which the run has converged."""
        if self.baseline:  # Then f_null is merely the starting value, and is not compared with.
            return self._tol * self._magnitude
        return self._tol * min(self._magnitude, self._null_value - self.value)

    @property
    def _expected_target(self) -> float:
        """A forecast of the final `_target`, but no less than the rounding error.

        While f = f_null the target is 0. Its largest possible value, tol·f_null/2, then stands in.
        """
        target = self._target if self.value < self._null_value else self._tol * self.value / 2
        return max(target, self._rounding)

    def update(self, iterate: Iterate, last: bool) -> None:
        """Keep the iterate's point and its bound, each if it is the best so far.

        `last` says that the run is ending. A point's `upper_bound` is its value plus its rounding
        error, and `reduce_rounding` moves it slightly if that lowers this sum.
        """
        point = iterate.point.reduce_rounding()
        decrease = self.point.upper_bound - point.upper_bound
        if self.certified:
            self._prove(iterate)
            if last and self.value == self._null_value <= point.value:
                self._prove(Iterate(self.point))  # The model without features may be optimal.
        else:
            self._bound = self._estimate(point, iterate.gap_estimate, decrease, last)
        # On a tie within rounding take the later point, unless f is 0, which nothing can beat.
        if decrease >= (-self._bound.rounding if self.value else 0.0):
            self.point = point
        if iterate.gap_guess and iterate.gap_guess < math.inf:
            self._guess_error = self.gap / iterate.gap_guess

    def refresh(self) -> None:
        """Recompute the best point from scratch, and centre an intercept that is not unique."""
        self.point = self.point.recomputed().reduce_rounding().centre_intercept()

    def is_promising(self, guess: float) -> bool:
        """Whether the solver's guess of the gap, corrected by its last error, meets the target."""
        return guess * self._guess_error <= self._expected_target

    def is_within_target(self, guess: float, value: float) -> bool:
        """`is_promising`, against the target that this value would set."""
        scale = abs(value + self.baseline)
        if not self.baseline:
            scale = min(scale, self._null_value - value)
        return guess * self._guess_error <= max(self._tol * scale, self._rounding)

    def stop_reason(self, n_iter: int) -> Reason | None:
        """The reason to stop after `n_iter` iterations, or None to go on."""
        if self.value < self._unbounded_level:
            return "separable"
        if self.gap <= self._target:
            return "tolerance"
        floor = 2 * self._rounding  # No smaller gap can be told from rounding error.
        if self._magnitude < _CANCELLED * abs(self.baseline):
            floor = max(floor, _CANCELLED_GAP * abs(self.baseline))
        return "rounding" if n_iter > 0 and self.gap <= floor else None

    def stall_reason(self) -> Reason:
        """The reason to report when the solver can go no further.

        If gap ≤ tol·|f|, all that fails is gap ≤ tol·(f_null - f). That difference is then too
        small to resolve, so the cause is rounding.
        """
        return "rounding" if self.relative_gap <= self._tol else "stalled"

    def has_progressed(self) -> bool:
        """Whether the value, the gap or the bound has improved appreciably since the last True."""
        value, gap, lower = self._milestone
        progressed = (
            value - self.value > max(_PROGRESS * self._tol * value, self._bound.rounding)
            or gap - self.gap > _PROGRESS * gap
            or self._bound.lower > 2 * lower
        )
        if progressed:
            self._milestone = self.value, min(self.gap, gap), max(self._bound.lower, lower)
        return progressed

    def _prove(self, iterate: Iterate) -> None:
        """Compute the iterate's lower bound, and keep it if it is the highest so far."""
        # A solver may offer a point of another objective, nowhere above f, to take the bound from.
        # If `dual` is None, the loss's derivatives at the point serve as the dual variables.
        bound = (iterate.bound_point or iterate.point).bound(iterate.dual)
        if bound.proven >= self._bound.proven:  # `proven` is lower - rounding.
            self._bound = bound
            self.dual = iterate.dual

    def _estimate(
        self, point: Point, excess: float | None, decrease: float, last: bool
    ) -> LowerBound:
        """An estimate of f*, for an objective without a penalty.

        `excess` is the solver's own estimate of f - f* at the point, if it has one. `decrease` is
        how far the point lies below the best one before it.
        """
        value = point.value
        negligible = self._expected_target
        lowest = min(value, self.value)
        is_tiny = lowest <= _TINY * self._null_value
        is_zero = lowest <= _ZERO * self._null_value
        if excess is None:
            if is_zero or not self._is_smooth:
                excess = value  # All that is known is f* ≥ 0.
            # A Newton solve is worthwhile only if the run may be about to end.
            elif last or is_tiny or decrease <= negligible:
                excess = self._excess(point, negligible)
            else:
                excess = decrease
        # The data is fitted exactly. A bound at or above the value closes the gap.
        if is_tiny and (excess >= value / 2 or is_zero):
            return LowerBound(_TINY * self._null_value, 0.0)
        return LowerBound(max(value - excess, 0.0), NOISE * value)

    def _excess(self, point: Point, negligible: float) -> float:
        """An estimate of f - f* for a smooth objective, accurate to well within `negligible`.

        It is a Newton step's predicted decrease, or the actual one of a longer step if that is
        more. The linear models' subclass overrides it.
        """
        return exploring_decrement(point, negligible)
