"""Estimating the optimum f* of a linear model that has no penalty, and so no duality gap.

The *Newton decrement*, gᵀH⁻¹g/2 for the gradient g and the Hessian H, is f - f* only while the
curvature stays as it is. A huge value in one row of X gives that column's weight a huge curvature,
which makes the decrement tiny. But that curvature vanishes once the row is fitted well, and the
weight is then free to gain much more. So the decrement is *trusted* only if no row loses much
curvature over the Newton step. Otherwise the step is taken, and the question is asked again.

The stopping criterion uses this estimate, and so does the search for separable classes. Throughout,
`negligible` is a decrease of f that is too small to matter.

A `LinearPoint` is f at one weight vector, and a row's *score* is x·w. `point.along(d)` is a `Ray`:
a function from a step length to a `Trial`, which has the value and the point there. `NOISE` is the
relative rounding error of f.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from thalweg._runtime._types import EPSILON, Array
from thalweg.matrix._matrix import Curvature
from thalweg.models.linear.objective._costs import factoring_passes
from thalweg.models.linear.objective._objective import LinearPoint
from thalweg.optim._duality_gap import DualityGapCriterion
from thalweg.optim._line_search import NOISE, StrongWolfe
from thalweg.optim._objective import Point, Ray, Trait, Trial
from thalweg.optim.batch._newton import decrement_and_step

_MAX_STEPS = 40
# H is factored if that takes no longer than this many products with it. An accurate solve by
# conjugate gradients takes as many.
_AFFORDABLE_FACTORING = 30
# The curvature is probed this many Newton steps ahead. In an exponential tail, such as the logistic
# loss's, it falls to 1/e² = 0.14 of itself over that distance.
_PROBE_STEP = 2.0
_MIN_CURVATURE_KEPT = 0.7  # For trust, every row must keep this fraction of its curvature.
# The step length, in Newton steps, where changes of f are too small to guide a search. In an
# exponential tail, each Newton step divides a row's loss by e.
_BLIND_STEP = 10.0
# `escape_kink` scales w by 1 + this: far above a score's relative rounding error, and far below any
# tolerance.
_NUDGE = 1e-10
_SEARCH = StrongWolfe(decrease=1e-6, curvature=1e-3)  # Nearly exact.


class OptimumEstimate(NamedTuple):
    """The lowest point that Newton's method found, and the further decrease that it predicts."""

    point: LinearPoint
    decrement: float
    trusted: bool

    @property
    def optimum(self) -> float:
        return self.point.value - self.decrement


class LinearGapCriterion(DualityGapCriterion):
    """Stops a run once f - f* is small. With a penalty, the base class proves that by duality."""

    estimate: OptimumEstimate | None = None  # The latest one.

    def _excess(self, point: Point, negligible: float) -> float:
        """An estimate of f - f* at this point, accurate to well within `negligible`.

        For a smooth loss without a penalty, the base class takes this in place of the duality gap
        whenever the run may be about to end. `negligible` is then about the gap that would end it.
        """
        # `self.value` is the run's best f. An optimum below `too_low` shows that the run must go
        # on, even if `negligible` doubles meanwhile. Then it is needless to look further.
        too_low = min(point.value, self.value) - 2 * negligible
        known = self.estimate
        start = cast(LinearPoint, point)
        if known is not None and known.point.value < point.value:
            if known.trusted or known.point.value < too_low:
                return point.value - known.optimum  # The solver has yet to get as far.
            start = known.point
        for estimate in estimate_optimum(start, negligible):
            self.estimate = estimate
            if estimate.optimum < too_low:
                break
        return point.value - estimate.optimum


def estimate_optimum(point: LinearPoint, negligible: float) -> Iterator[OptimumEstimate]:
    """Yield the estimate at this point and after each Newton step, until one can be trusted."""
    f = point.objective
    for _ in range(_MAX_STEPS):
        decrement, step = _newton_step(point, negligible)
        # The decrement is negative or NaN, so rounding error has ruined the solve.
        if not decrement >= -NOISE * point.value:
            yield OptimumEstimate(point, math.inf, trusted=False)
            return
        if Trait.QUADRATIC in f.traits or not 0 < decrement < math.inf:
            yield OptimumEstimate(point, max(decrement, 0.0), trusted=True)
            return
        ray = point.along(step)
        probe = cast(LinearPoint, ray(_PROBE_STEP).point())
        if f.blocks.sum(_count_fading, point.curvature, probe.curvature):
            yield OptimumEstimate(point, decrement, trusted=False)
            lower = _line_search(point, ray, decrement)
        else:
            lower = escape_kink(point, negligible) if decrement <= negligible else None
            yield OptimumEstimate(point, decrement, trusted=lower is None)
        if lower is None:
            return
        point = lower


def escape_kink(point: LinearPoint, negligible: float) -> LinearPoint | None:
    """A point that is lower by more than `negligible`, if only rounding holds a row at its margin.

    A Newton step would move a row with a huge value past the hinge's kink, but by less than its
    score's rounding error. Scaling all weights up a little does move it, and that row's curvature
    then no longer shortens the next step.
    """
    f = point.objective
    if not f.loss.margin:  # The loss is no hinge: it has no margin beyond which it is 0.
        return None
    nudged = f.at(point.w * (1 + _NUDGE))
    decrement, step = _newton_step(nudged, negligible)
    if not negligible < decrement < math.inf:
        return None
    lower = _line_search(nudged, nudged.along(step), decrement)
    if lower is None or point.value - lower.value <= negligible:
        return None
    return lower


def _newton_step(point: LinearPoint, negligible: float) -> tuple[float, Array]:
    """The decrement and the step, by factoring if affordable and else by conjugate gradients."""
    f = point.objective
    if Trait.UNCONSTRAINED in f.traits and factoring_passes(f) <= _AFFORDABLE_FACTORING:
        step = -point.inverse_hessian()(point.gradient)
        return -float(point.gradient @ step) / 2, step
    return decrement_and_step(point, negligible)


def _line_search(point: LinearPoint, ray: Ray, decrement: float) -> LinearPoint | None:
    """Nearly the minimum along the Newton step, or None if the value rises.

    If the values are too close to tell apart, a long step is taken without a search.
    """
    if decrement * _BLIND_STEP**2 < EPSILON * point.value:
        trial = ray(_BLIND_STEP)
    else:
        # At step 0, the derivative along the Newton step is -gᵀH⁻¹g. The search tries step 1 first,
        # and returns `origin` if it finds nothing lower.
        origin = Trial(0.0, point.value, lambda: -2 * decrement, lambda: point)
        trial = _SEARCH._search(origin, ray, 1.0)
    if trial.step == 0:
        trial = ray(1.0)
    if not trial.value <= point.value * (1 + NOISE):
        return None
    return cast(LinearPoint, trial.point())


def _count_fading(here: Curvature, ahead: Curvature) -> int:
    """How many scores of one block of rows lose much of their curvature between two points."""
    return int(np.count_nonzero(ahead.full_diagonal() < _MIN_CURVATURE_KEPT * here.full_diagonal()))
