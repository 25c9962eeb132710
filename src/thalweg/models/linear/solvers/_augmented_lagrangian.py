"""The augmented Lagrangian method for losses with kinks, with semismooth Newton steps.

It follows Yan and Li (2020). Write the loss of a row's score z = x·w as
max over u of u·z - loss*(u), with loss* its convex conjugate. Each *round* has multipliers u₀, one
for each score, and a *width* ρ. It

1. minimises the objective with the smooth loss max over u of u·z - loss*(u) - ρ·‖u - u₀‖²/2,
2. takes that loss's *slopes* (its derivatives in z, which are the maximising u) as the next
   multipliers, and
3. narrows ρ if the round was easy, or widens it if the round failed.

That is the proximal point method on the dual (Rockafellar, 1976), so it converges without ρ having
to vanish. The rows' *stiffness* below is the mean of C·sample_weight·‖x‖².

A `LinearPoint` is the objective f at one w, and f_null is f for the best model that ignores the
features. The trait RIDGE means the plain l2 penalty, and PENALISED any penalty.
"""

import collections
import itertools
import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from thalweg._runtime._public import public
from thalweg._runtime._types import EPSILON
from thalweg.models.linear.objective._costs import factoring_passes
from thalweg.models.linear.objective._objective import LinearPoint
from thalweg.models.linear.objective._smoothing import (
    complementarity,
    multiplier_change,
    natural_width,
    smoothed,
)
from thalweg.models.linear.solvers._adaptive_newton import AdaptiveNewton
from thalweg.models.linear.solvers._optimum_estimate import escape_kink
from thalweg.models.linear.solvers._proximal import ProxNewton
from thalweg.optim._objective import Dual, Trait
from thalweg.optim._solver import Iterate, Solver

# Widths are in units of `natural_width`, a typical residual over a typical slope. A cold start
# has a width of 1.
_WARM_WIDTH = 0.1  # For a start from another solver's dual variables.
_MIN_WIDTH = 1e-12
_NARROWING = 0.25  # The factor on the width after an easy round.
# Beyond this stiffness, the penalty's part of a Hessian is nearly lost in the rounding error of the
# loss's part. That does harm only with several scores a row.
_SWAMPING_STIFFNESS = 1e13
_ROUNDING = 1e-9  # A finished round is reopened only by a larger relative decrease than this.
_CAUTION = 100.0  # A step's decrease may understate the error left by about this factor.
# That error is judged by the largest of this many decreases, since a step that is cut short gains
# little however far the minimum is.
_RECENT_STEPS = 3
_EASY_STEPS = 8  # A round that took more Newton steps keeps its width, since narrower is harder.
_MAX_STEPS = 100  # A round that fails to finish in this many steps is followed by a wider one.


class _Round(NamedTuple):
    """What defines one round. It is the solver's state, and checkpoints store it."""

    multipliers: Dual
    width: float
    inner_state: object = None  # The inner solver's state, which says what kind of step pays.


@public("thalweg.solvers")
@dataclass(frozen=True)
class AugmentedLagrangian(Solver):
    """The method of multipliers with Newton steps, `solver="augmented-lagrangian"`.

    It is for linear models with a piecewise linear or quadratic loss, such as the hinge. It smooths
    the loss's kinks around the current multipliers, minimises, updates the multipliers and repeats.
    The multipliers make the limit exact without the smoothing having to vanish. Only rows near a
    kink have curvature, so a Hessian costs little. An iteration is one Newton step.

    References
    ----------
    Yan and Li (2020). An efficient augmented Lagrangian method for support vector machine.

    Rockafellar (1976). Augmented Lagrangians and applications of the proximal point algorithm in
    convex programming.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearClassifier("hinge", solver=tw.solvers.AugmentedLagrangian())
    >>> model.fit([[0], [1], [2], [3]], [0, 0, 1, 1]).report_.converged
    True
    """

    name = "augmented-lagrangian"
    needs = frozenset({Trait.PIECEWISE})  # It applies only to piecewise linear or quadratic losses.

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        # Each Newton step yields Iterate(point, dual variables, a guess of the duality gap, state).
        # The caller, or driver, stops asking once the true gap is small enough. A guess of infinity
        # tells it not to compute that gap, and None to do so. To resume, it passes an iterate back
        # as `start`.
        point = cast(LinearPoint, start.point)
        f = point.objective
        unit = natural_width(f)
        is_penalised = Trait.PENALISED in f.traits
        is_ridge = Trait.RIDGE in f.traits
        # Without the l2 penalty's curvature, a round on nearly separable rows brings only one more
        # row to its kink in each step. ProxNewton's damped steps, and a much larger first width,
        # prevent that.
        swamped = f.n_scores > 1 and f.profile.stiffness > _SWAMPING_STIFFNESS
        starts_wide = is_penalised and (not is_ridge or swamped)
        widest = unit * math.sqrt(max(f.profile.stiffness, 1)) if starts_wide else unit
        # `factoring_passes` is infinite if the Hessian is too large to form.
        undamped = is_ridge or (is_penalised and factoring_passes(f) == math.inf)
        newton = AdaptiveNewton() if undamped else ProxNewton()

        if isinstance(start.state, _Round):
            current = start.state
        elif start.dual is not None:
            current = _Round(start.dual, unit * _WARM_WIDTH)
        elif starts_wide:
            current = _Round(f.blocks.map(np.zeros_like, point.slopes), widest)
        else:
            current = _Round(point.slopes, widest)

        while True:
            last, narrowing = yield from _solve_round(newton, point, current)
            inner = cast(LinearPoint, last.point)
            # Without a penalty, a rounding error in a row's score can hold that row at its kink.
            # `escape_kink` looks for a lower point beyond it.
            escaped = None if is_penalised else escape_kink(inner, _ROUNDING * inner.value)
            if escaped:  # Only rounding error had stopped the Newton steps, so the round goes on.
                point = escaped.with_objective(f)
                yield Iterate(point, escaped.slopes, math.inf, current)
                continue
            point = inner.with_objective(f)  # The same weights, under the true loss.
            min_width = _MIN_WIDTH
            if is_penalised:
                # A score lies about width·|u| from its kink, and that distance must exceed the
                # score's rounding error. |u| is about f/f_null, so the least width grows as f
                # falls. `reduce_rounding` removes any loss of rows that miss their margin only by
                # rounding, and `or 1.0` avoids dividing by an f of 0.
                min_width = _MIN_WIDTH * f.null.value / (point.reduce_rounding().value or 1.0)
            width = max(min(current.width * narrowing, widest), unit * min_width)
            current = _Round(inner.slopes, width, last.state)
            # Without a penalty no duality gap can be proven, so give the driver an estimate of it.
            gap = None if is_penalised else complementarity(point, inner.slopes)
            yield Iterate(point, inner.slopes, gap, current, gap_estimate=gap)


def _solve_round(
    newton: Solver, point: LinearPoint, current: _Round
) -> Generator[Iterate, None, tuple[Iterate, float]]:
    """Minimise one round's smooth objective, and yield each step as a point of the true one.

    Return the inner solver's last iterate, and the factor on the next round's width.
    """
    f = point.objective
    inner = smoothed(point, current.multipliers, current.width)  # The same w, in the inner problem.
    last = Iterate(inner, state=current.inner_state)
    decreases = collections.deque([math.inf], maxlen=_RECENT_STEPS)
    # If the inner solver gives up, a last None stands for a step that gains nothing.
    steps = itertools.chain(newton.iterate(last), [None])
    for n_steps, step in enumerate(itertools.islice(steps, _MAX_STEPS), 1):
        last = step or last
        decreases.append(inner.value - last.point.value)
        inner = cast(LinearPoint, last.point)
        noise = 4 * EPSILON * inner.value  # The rounding error of the value.
        stuck = decreases[-1] <= noise
        if Trait.PENALISED in f.traits:
            # The round is solved once error ≤ ρ·Σ C·sample_weight·(u - u₀)² (Rockafellar, 1976),
            # where the error is the distance from the inner minimum in value. Only under the l2
            # penalty does ‖gradient‖² bound that. Otherwise the last decreases stand in.
            if Trait.RIDGE in f.traits:
                error = float(inner.gradient @ inner.gradient)
            else:
                error = _CAUTION * (noise if stuck else max(decreases))
            solved = error <= current.width * multiplier_change(inner, current.multipliers)
        else:
            # Wait for two steps without gain: one may be cut short by a row without curvature.
            solved = stuck = stuck and (step is None or decreases[-2] <= noise)
        if solved:
            return last, _NARROWING if n_steps <= _EASY_STEPS else 1.0
        if stuck:  # u errs by the scores' rounding error over ρ, so a wider round may help.
            break
        yield Iterate(inner.with_objective(f), inner.slopes, math.inf, current)
    return last, 1 / _NARROWING
