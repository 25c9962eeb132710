"""What `solver="auto"` does for a linear model. In this order:

1. Least squares is solved by QR, where that is affordable.
2. Each method that applies gets a forecast of its cost, and they run from the cheapest on. Each
   hands over to the next once its own rate of progress shows that it would cost more.
3. The primal method always applies, and none follows it. It is Newton's method for a smooth loss,
   and otherwise the augmented Lagrangian. That also takes over a smooth relative of the hinge, once
   the classes are separated so well that the fit is nearly a hard-margin one.

A solver yields iterates, and its caller, the *driver*, stops it as soon as the duality *gap* is
small enough. Computing that gap takes time, so an iterate may carry a cheap `gap_guess`. The loops
below rebind `start`, so that each method goes on from the last one's iterate.

Work is counted in *passes* over the data. The *slopes* are the loss's derivatives in the scores
x·w. Among the objective's traits, RIDGE means the plain l2 penalty, PENALISED any penalty, and
UNCONSTRAINED no l1 penalty or bounds. f_null (`f.null.value`) is the objective of the best model
that ignores the features.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

from thalweg._runtime._memory import check_scores_memory
from thalweg._runtime._types import EPSILON
from thalweg.models.linear.objective._costs import compiled_step_cost, product_cost
from thalweg.models.linear.objective._objective import LinearObjective, LinearPoint
from thalweg.models.linear.objective._smoothing import natural_width
from thalweg.models.linear.solvers._adaptive_newton import AdaptiveNewton
from thalweg.models.linear.solvers._augmented_lagrangian import AugmentedLagrangian
from thalweg.models.linear.solvers._dual_ascent import DCA
from thalweg.models.linear.solvers._few_rounds import FewRounds
from thalweg.models.linear.solvers._finite_sum import LinearFiniteSum
from thalweg.models.linear.solvers._forecasts import (
    SCORE_COPIES,
    Forecast,
    Method,
    epoch_passes,
    forecasts,
)
from thalweg.models.linear.solvers._interior_point import InteriorPoint
from thalweg.models.linear.solvers._kronecker_lbfgs import KroneckerLBFGS
from thalweg.models.linear.solvers._optimum_estimate import estimate_optimum
from thalweg.models.linear.solvers._qr import QR
from thalweg.models.linear.solvers._row_span import InRowSpan
from thalweg.optim._auto import Auto
from thalweg.optim._line_search import NOISE
from thalweg.optim._objective import Point, Trait
from thalweg.optim._solver import Iterate
from thalweg.optim.stochastic._finite_sum import FiniteSum, GradientMemory, HasFiniteSum

# The time that QR may take, as estimated in nanoseconds. A penalised fit has a proven gap whatever
# the solver, so there QR must take next to no time. Without a penalty it may take
# `_UNPENALISED_QR_COST` plus the time of `_UNPENALISED_QR_PASSES` products with the Hessian.
_PENALISED_QR_COST = 2e6
EXACT_TOL = 1e-7  # A penalised fit has use for QR's accuracy only under a tolerance below this.
_UNPENALISED_QR_COST = 1e9
_UNPENALISED_QR_PASSES = 300

_NO_TIME = 2e5  # Steps of fewer nanoseconds are taken without a look at the other methods.
# Dual ascent may spend this fraction of the next method's forecast to divide the gap by 10, and in
# any case so many epochs.
_PATIENCE = 0.5
_LEAST_EPOCHS = 4
# A gap of this many times its goal has diverged. A log link can overshoot so far that it never
# comes back.
_DIVERGED = 1e100
# `natural_width` is a typical residual over a typical slope. Huber's loss has this value at
# residuals of some 40·delta, and from there on is treated as having a kink.
_NEARLY_KINKED = 20
# If f/f_null is below this, the slopes are mostly rounding error, and prove no useful gap.
_HARD_MARGIN = 1e-12
_SOFT_MARGIN = 1e-8  # At this f/f_null they are still accurate to half of float64's precision.
_MAX_C_REDUCTIONS = 10


@dataclass(frozen=True)
class LinearAuto(Auto):
    """The sequence of solvers that the module's description lists."""

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        """Yield an iterate after each step of the methods above, going on from `start.point`."""
        f = cast(LinearObjective, start.point.objective)
        if _can_afford_qr(f):
            yield from QR().iterate_named(start)
            return

        if compiled_step_cost(f) < _NO_TIME:
            ranked = [Forecast(0, Method.PRIMAL)]
            choice = f"Chose {Method.PRIMAL.value}, whose steps take next to no time at this size."
        else:
            ranked = forecasts(f)
            choice = _explain_ranking(ranked)
        seed = start.seed  # A method that draws no random numbers does not pass it on.
        # A resumed run that has left dual ascent does not go back to it. `method` names the solver
        # that made an iterate, and `iterate_named` sets it.
        if start.method not in (None, DCA.name):
            ranked = [each for each in ranked if each.method is not Method.DUAL_ASCENT]
        for (_, method), rival in itertools.zip_longest(ranked, ranked[1:]):
            passes_before = f.passes
            if method is Method.PRIMAL:
                steps = _primal_steps(f, start)
            elif method is Method.DUAL_ASCENT:
                patience = max(_PATIENCE * rival.passes / epoch_passes(f), _LEAST_EPOCHS)
                steps = patient_dual_ascent(f, start, patience, f.null_value)
            elif method is Method.KRONECKER:
                steps = KroneckerLBFGS().iterate_named(start)
            elif method is Method.INTERIOR_POINT:
                steps = InteriorPoint().iterate_named(start)
            else:
                steps = InRowSpan(self).iterate(start)
            for start in steps:
                yield replace(start, choice=choice) if choice else start
                choice = ""
            if method is Method.PRIMAL:
                return
            choice += (
                f" After {f.passes - passes_before:.0f} passes of {method.value}, "
                f"it gained too little, and {rival.method.value} took over."
            )
            choice = choice.lstrip()
            if method is Method.KRONECKER:  # Unlike it, the others store the scores.
                check_scores_memory(f.profile.n_rows, f.n_scores, SCORE_COPIES)
            if not start.value < f.null_value:
                start = Iterate(f.null)
            start = replace(start, seed=start.seed or seed)


class SolvableLinearObjective(LinearObjective, HasFiniteSum):
    """A linear objective joined to the solvers that are written for it. Fits build this one.

    Those solvers import `LinearObjective`, which therefore cannot name them itself.
    """

    default_solver = LinearAuto()  # What solver="auto" runs.

    def finite_sum(
        self,
        point: Point,
        batch_size: int | None,
        memory: GradientMemory,
        scaled: bool,
        stateless: bool,
    ) -> FiniteSum:
        """The rows as the terms that SGD, SAGA and their kin step on, in compiled code.

        Such a solver asks for this as its run starts. `memory` is what it remembers of each term's
        gradient. `scaled` asks for a step size for each column, and `stateless` says that it keeps
        nothing but w between steps. `point`, the start, is not needed here.
        """
        return LinearFiniteSum(self, batch_size, memory, scaled, stateless=stateless)


def _can_afford_qr(f: LinearObjective) -> bool:
    """Whether QR applies, and is within its budget."""
    if QR.missing_traits(f):
        return False
    if Trait.PENALISED in f.traits:
        return f.tol < EXACT_TOL and QR.cost(f) <= _PENALISED_QR_COST
    return QR.cost(f) <= _UNPENALISED_QR_COST + _UNPENALISED_QR_PASSES * product_cost(f)


def _explain_ranking(ranked: list[Forecast]) -> str:
    """Say why the first method is tried first."""
    (passes, method), *others = ranked
    if not others:
        return f"Only {method.value} applies."
    rivals = " and ".join(f"{each.passes:.0f} for {each.method.value}" for each in others)
    return f"Chose {method.value}, forecast to take {passes:.0f} passes, against {rivals}."


def _primal_steps(f: LinearObjective, start: Iterate) -> Iterator[Iterate]:
    """Newton's method, or the augmented Lagrangian, or one and then the other."""
    if Trait.SMOOTH in f.traits and natural_width(f) < _NEARLY_KINKED:
        # A loss like the hinge, whose fit nears a hard margin on well separated classes. `margin`
        # is the least margin at which the loss is 0, or 0 if there is none.
        can_harden = Trait.PENALISED in f.traits and (f.loss.piecewise or f.loss.margin)
        for start in _smooth_steps(f, start):  # noqa: B020
            yield start
            if can_harden and start.value < _HARD_MARGIN * f.null_value:
                break
        else:
            yield from _restart_if_stalled(f, start)
            return

    if Trait.PIECEWISE in f.traits:  # The loss is piecewise linear or quadratic.
        yield from AugmentedLagrangian().iterate_named(start)
    else:
        yield from _with_smaller_C(f, start)


def patient_dual_ascent(
    f: LinearObjective, start: Iterate, patience: float, null: float
) -> Iterator[Iterate]:
    """Yield until dividing the gap by 10 takes over `patience` epochs. `null` is f_null."""
    goal = null  # A gap above f_null says nothing, however fast it falls.
    passes_at_last_goal = f.passes
    for latest in DCA(accelerate=True).iterate_named(start):
        yield latest
        gap = cast(float, latest.gap_guess)
        if gap < goal:
            goal = gap / 10
            passes_at_last_goal = f.passes
        # With a guess this small dual ascent has nothing left to do, and yet the driver's proven
        # gap has not ended the run.
        is_stuck = gap < EPSILON**2 * null
        if f.passes - passes_at_last_goal > patience or gap > _DIVERGED * goal > 0 or is_stuck:
            return


def _smooth_steps(f: LinearObjective, start: Iterate) -> Iterator[Iterate]:
    """Newton's method, or `FewRounds` for partitioned rows and for l1 or bounds on a GPU."""
    if Trait.PARTITIONED in f.traits or not {Trait.UNCONSTRAINED, Trait.ON_HOST} & f.traits:
        return FewRounds().iterate(start)
    steps = AdaptiveNewton().iterate(start)
    return (_with_gap_guess(f, step) for step in steps) if Trait.RIDGE in f.traits else steps


def _with_gap_guess(f: LinearObjective, iterate: Iterate) -> Iterate:
    """Add the guess ½‖∇f‖², which is about the duality gap under the l2 penalty.

    The driver can then skip most computations of the gap. On rows with few features, each of those
    takes a good part of a step's time.
    """
    if iterate.is_guess_trusted:  # The solver has made its own.
        return iterate
    gradient = iterate.point.gradient[f.penalised]  # Without the intercepts.
    # `cheap_bound` says that the true gap reads no data, so a progress display may ask for it.
    guess = float(gradient @ gradient) / 2
    return replace(iterate, gap_guess=guess, value_guess=iterate.point.value, cheap_bound=True)


def _restart_if_stalled(f: LinearObjective, start: Iterate) -> Iterator[Iterate]:
    """Without a penalty, restart Newton's method for as long as a lower point can be found.

    It may have ended only because one huge value in X gives its weight a huge curvature, which
    `estimate_optimum` looks past.
    """
    while Trait.PENALISED not in f.traits:
        negligible = NOISE * start.point.value  # A smaller change of f may be rounding error.
        for point, *_ in estimate_optimum(cast(LinearPoint, start.point), negligible):
            if start.point.value - point.value > negligible:
                break
        else:
            return
        start = Iterate(point, method=start.method)
        yield start
        for start in _smooth_steps(f, start):  # noqa: B020
            yield start


def _with_smaller_C(f: LinearObjective, start: Iterate) -> Iterator[Iterate]:
    """Finish a nearly hard-margin fit, whose slopes are lost in the scores' rounding error.

    A much smaller C has nearly the same optimum, and larger slopes. Its objective lies below this
    one, so its lower bound holds here too.
    """
    for _ in range(_MAX_C_REDUCTIONS):
        softer = f.scale_costs(min(start.point.value / (_SOFT_MARGIN * f.null.value), 1.0))
        for step in _smooth_steps(softer, Iterate(softer.at(start.point.w))):
            # Scale w up slightly, if that puts all margins safely beyond their rounding errors.
            point = f.at(step.point.w).reduce_rounding()
            # The driver takes its lower bound from `bound_point`.
            start = Iterate(point, method=step.method, bound_point=step.point)
            yield start
            if step.point.value < _HARD_MARGIN * softer.null.value:
                break
        else:
            return
