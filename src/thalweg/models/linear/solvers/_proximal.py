"""Proximal Newton methods for linear models with a smooth loss, under the l1 penalty or bounds.

An iteration takes three steps:

1. Choose a *working set*: the weights that do not rest at 0 or on a bound, and those of the others
   that violate optimality most. So a sparse solution never costs a visit to most columns.
2. Minimise, in those weights, a `LocalModel`: the loss's quadratic model plus the exact penalty.
3. Search along the line to that minimum.

A loss with linear pieces may leave a weight with no curvature at all. Its model is then damped as
in Levenberg and Marquardt's method: a multiple of each column's squared norm is added to the
Hessian's diagonal. Work is counted in *passes* over the data.

A `LinearPoint` is the objective f at one weight vector, and its `unconstrained` twin has the
derivatives of f without the l1 term or the bounds. A row's *scores* are x·w, its *slopes* are the
loss's derivatives in those, and its *cost* is C times its sample weight. With several scores a row,
flat weight i belongs to column i // n_scores. A *sweep* is one coordinate step in each weight.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, cast

import numpy as np

from thalweg._runtime._public import public
from thalweg._runtime._types import Array
from thalweg.matrix._blocks import reads_rows
from thalweg.matrix._matrix import as_2d
from thalweg.models.linear.objective._costs import factoring_passes, product_cost
from thalweg.models.linear.objective._objective import LinearObjective, LinearPoint
from thalweg.models.linear.objective._shard import RowState, Shard
from thalweg.models.linear.objective._subsampling import can_use_samples, first_share, grown_share
from thalweg.models.linear.solvers import _coordinate_kernels as kernels
from thalweg.models.linear.solvers._local_models import (
    ColumnModel,
    GramModel,
    LocalModel,
    ProductModel,
)
from thalweg.optim._box import Box
from thalweg.optim._line_search import NOISE, StrongWolfe
from thalweg.optim._objective import Trait, Trial
from thalweg.optim._solver import Iterate, Solver

# The most weights that join a working set at once is the largest of three numbers: its present
# size, this one, and this fraction of the number of rows.
_MIN_NEWCOMERS = 20
_NEWCOMERS_PER_ROW = 0.05

# Minimising the local model.
# Its Hessian is formed if that takes at most this many passes. An iteration that reads X's columns
# instead takes about as many.
_CHEAP_GRAM = 5.0
_MAX_SWEEPS = 50
# The limit for plain coordinate descent on a formed Hessian, whose sweeps read no data.
_MAX_GRAM_SWEEPS = 1000
# If the first sweep gains this fraction of f, a fresh model is worth more than a second sweep.
_EARLY = 0.01
_SLOW = 0.8  # A sweep that gains more than this fraction of what the last one did is slow.
_SLOW_GRAM = 0.01  # The same, where one call takes as many sweeps as a Newton step is worth.
# The sweeps end when one adds less than a fraction of their total decrease. That forcing term is
# min(_MAX_FORCING, √(total/f)), or with a formed Hessian _MAX_FORCING·(total/f)², down to
# `_GRAM_FORCING`. Without a uniform penalty to prove the result by, it is always that least one.
_MAX_FORCING = 0.1
_GRAM_FORCING = 1e-9
# A formed Hessian is treated so if a Newton step in it, at the second number of nanoseconds for its
# size cubed, takes no longer than a pass or than the first number.
_CHEAP_FACE = 1e6
_FACE_COST = 0.1
# Sweeps gain ever less, so a Newton step need match only this fraction of the last one's rate.
_FACE_CREDIT = 0.3

# A formed Hessian serves again if the step predicted less than the first fraction of f, and less
# than the second of what the step before did.
_SETTLED = 0.01
_FAST = 0.03

# The line search.
_ARMIJO = 1e-4  # The fraction of its predicted decrease that a whole step must achieve.
_EXACT_SEARCH = StrongWolfe(decrease=1e-6, curvature=0.01)

# Damping.
_FIRST_DAMPING = 1e-8
# Less would turn the gradient's rounding error in a flat direction into a long step.
_MIN_DAMPING = 1e-14
_DAMPING_DECAY = 0.1  # The factor on the damping after a whole step.


class _State(NamedTuple):
    """What carries over from one iteration to the next."""

    damping: float
    gram_budget: float = _CHEAP_GRAM  # The passes that are worth spending on forming a Hessian.


class _Proximal(Solver):
    """The iteration that `CoordinateDescent` and `ProxNewton` share."""

    # They apply to a linear model with a differentiable loss, and not on a GPU.
    needs = frozenset({Trait.LINEAR, Trait.SMOOTH, Trait.ON_HOST})

    _uses_newton_steps: ClassVar[bool]
    """Whether the local model is also lowered by Newton steps in the weights that do not rest."""

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        # Yield the point after each iteration, until nothing is gained or the caller stops asking.
        # Its `state` and `seed` let a later run resume from it as `start`.
        point = cast(LinearPoint, start.point)
        f = point.objective
        seed = np.array([start.seed], np.uint64)
        is_damped = f.loss.piecewise and Trait.QUADRATIC not in f.traits  # It has linear pieces.
        min_damping = _MIN_DAMPING * is_damped
        fresh = _State(_FIRST_DAMPING * is_damped)
        damping, gram_budget = start.state if isinstance(start.state, _State) else fresh
        # Without a penalty, the damping first ignores well-fitted rows. See `_damping_scales`.
        skip_far_rows = may_skip = is_damped and Trait.PENALISED not in f.traits

        formed = None  # The last model, if its Hessian was formed and still holds.
        last_predicted = math.inf
        debt = 0.0
        share = 1.0  # The fraction of the rows in the next Hessian that is formed.
        if (
            can_use_samples(f)
            and Trait.QUADRATIC not in f.traits
            and factoring_passes(f) > _CHEAP_GRAM / 2
        ):
            share = grown_share(first_share(f))

        while len(chosen := _working_set(point)):
            smooth = cast(LinearPoint, point.unconstrained)
            passes_before = f.passes
            squares = _damping_scales(smooth, chosen, skip_far_rows) if damping else None
            added = np.zeros(len(chosen)) if squares is None else damping * squares
            model = _choose_model(f, chosen, gram_budget)(smooth, chosen, added, seed)
            if isinstance(model, GramModel):
                model.share = share
                if formed is None or not model.reuse(formed):
                    share = grown_share(share)
            debt = self._minimise(model, point.value, debt)
            target = model.result()

            found = _line_search(smooth, chosen, target)
            was_rough = formed is not None or (isinstance(model, GramModel) and model.share < 1)
            formed = None
            if not found:
                if was_rough:  # An old or sampled Hessian may be at fault.
                    share = 1.0
                    continue
                if not skip_far_rows:
                    return
                skip_far_rows = False  # One of the rows that were left out may be in the way.
                continue
            skip_far_rows = may_skip
            point, step, predicted = found

            # A short step hardly changes the curvature, and fast progress shows that it has not.
            is_settled = predicted < min(_SETTLED * point.value, _FAST * last_predicted)
            keeps = Trait.QUADRATIC in f.traits or (is_settled and step == 1)
            if keeps and isinstance(model, GramModel) and Trait.PENALISED in f.traits:
                formed = model
            last_predicted = predicted

            if step < 1:  # Add the curvature that would have made the model take this step.
                # The model's curvature along the move was about `predicted`. Dividing that by
                # `step` would have given this shorter step.
                move = target - smooth.w[chosen]
                if squares is None:
                    squares = _damping_scales(smooth, chosen, skip_far_rows=False)
                damping += (1 / step - 1) * predicted / float(move**2 @ squares)
            else:
                damping *= _DAMPING_DECAY
                if not damping > _MIN_DAMPING:
                    damping = min_damping
            if not isinstance(model, GramModel):
                gram_budget = max(gram_budget, f.passes - passes_before)
            state = _State(damping, gram_budget)
            guess = guess_gap(point) if Trait.UNIFORM_PENALTY in f.traits else None
            yield Iterate(point, None, guess, state, int(seed[0]), value_guess=point.value)

    def _minimise(self, model: LocalModel, value: float, debt: float) -> float:
        """Lower the model, the more exactly the less it gains relative to f's `value`.

        A Newton step that gains less for its passes than a sweep does leaves a *debt*: sweeps must
        take as many passes before the next is tried. Return the debt that remains.
        """
        f = model.point.objective
        total = previous = model.sweep()  # It returns the model's decrease.
        if isinstance(model, ColumnModel) and total > _EARLY * value:
            return debt
        is_formed = isinstance(model, GramModel)  # Then steps read no data.
        is_proven = Trait.UNIFORM_PENALTY in f.traits and f.unsmoothed is None
        is_cheap = is_formed and len(model.x) ** 3 < max(_CHEAP_FACE, product_cost(f)) / _FACE_COST
        # A quadratic is its own model, so one exact solve ends the fit.
        is_exact = is_formed and (not is_proven or (is_cheap and Trait.QUADRATIC in f.traits))
        max_sweeps = _MAX_GRAM_SWEEPS if is_formed and not self._uses_newton_steps else _MAX_SWEEPS
        for _ in range(max_sweeps):
            passes_before = f.passes
            decrease = by_sweep = model.sweep()
            sweep_passes = f.passes - passes_before
            debt = max(debt - sweep_passes, 0.0) if is_proven and not is_formed else 0.0
            if is_formed:
                is_slow = is_exact or by_sweep > _SLOW_GRAM * previous
            else:
                is_slow = by_sweep > _SLOW * previous
            if self._uses_newton_steps and is_slow and not debt:
                by_face = model.descend_face()  # Newton steps in the weights that do not rest.
                decrease += by_face
                face_passes = f.passes - passes_before - sweep_passes
                if by_face * sweep_passes < _FACE_CREDIT * by_sweep * face_passes:
                    debt = face_passes
            total += decrease
            previous = by_sweep

            share = max(total, 0) / (value or 1.0)
            if is_exact:
                forcing = _GRAM_FORCING
            elif is_cheap:
                forcing = max(_GRAM_FORCING, _MAX_FORCING * share**2)
            else:
                forcing = min(_MAX_FORCING, math.sqrt(share))
            if not decrease > forcing * total:
                break
        return debt


@public("thalweg.solvers")
@dataclass(frozen=True)
class CoordinateDescent(_Proximal):
    """Coordinate descent on a working set of weights, as in glmnet, `solver="cd"`.

    It is for linear models with a differentiable loss, under any penalty and bounds. Each step
    minimises the loss's quadratic model plus the penalty in one weight, which for the squared loss
    is exact. An iteration is the sweeps, in random order, on one such model.

    References
    ----------
    Friedman, Hastie and Tibshirani (2010). Regularization paths for generalized linear models via
    coordinate descent.

    Examples
    --------
    >>> import thalweg as tw
    >>> X = [[-1, -1], [-1, 1], [1, -1], [1, 1]]
    >>> model = tw.LinearRegressor(penalty="l1", C=0.25, solver=tw.solvers.CoordinateDescent())
    >>> model.fit(X, [-2.1, -1.9, 1.9, 2.1]).coef_.round(1)
    array([1.5, 0. ])
    """

    name = "cd"
    _uses_newton_steps = False


@public("thalweg.solvers")
@dataclass(frozen=True)
class ProxNewton(_Proximal):
    """The proximal Newton method on a working set of weights, `solver="prox-newton"`.

    It is for linear models with a differentiable loss, under any penalty and bounds. An iteration
    minimises the loss's quadratic model plus the penalty by coordinate descent. Where that is slow,
    it adds Newton steps in the weights that are neither 0 nor on a bound. The model is then
    minimised however correlated the columns are, and so convergence is superlinear.

    References
    ----------
    Lee, Sun and Saunders (2014). Proximal Newton-type methods for minimizing composite functions.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearClassifier(penalty="l1", C=10, solver=tw.solvers.ProxNewton())
    >>> model.fit([[0], [1], [2], [3]], [0, 0, 1, 1]).report_.converged
    True
    """

    name = "prox-newton"
    _uses_newton_steps = True


def guess_gap(point: LinearPoint) -> float:
    """About the duality gap under a uniform penalty, from the gradient alone."""
    f = point.objective
    lasso, ridge = (0.0, 1.0) if Trait.RIDGE in f.traits else map(float, f.penalty.parts[:2])
    gradient = point.unconstrained.gradient
    return kernels.gap_from_gradient(point.w[f.penalised], gradient, lasso, ridge, point.value)


def _working_set(point: LinearPoint) -> Array:
    """The sorted indices of the weights to work on. It is empty if the point is optimal."""
    f = point.objective
    gradient = point.unconstrained.gradient
    active = f.per_weight.active_indices(point.w, gradient)  # All but those that l1 holds at 0.
    penalty = f.per_weight[active]
    w = point.w[active]
    gradient = gradient[active]
    # Within w's orthant the l1 term is linear, and 0 is just one more bound. `orthant` gives that
    # term's gradient, and those bounds.
    l1_gradient, lower, upper = penalty.orthant(w, gradient)
    gradient += l1_gradient
    free = ~Box(lower, upper).is_blocked(w, -gradient)
    violations = np.abs(gradient) * free
    if not violations.any():
        return np.arange(0)
    inside = free & ((w != 0) | (penalty.lasso == 0))
    newcomers = np.flatnonzero((violations > 0) & ~inside)
    room = max(_MIN_NEWCOMERS, int(_NEWCOMERS_PER_ROW * f.n_terms), int(inside.sum()))
    if len(newcomers) > room:
        newcomers = newcomers[np.argpartition(-violations[newcomers], room)[:room]]
    inside[newcomers] = True
    return np.asarray(active[inside])


def _choose_model(f: LinearObjective, chosen: Array, gram_budget: float) -> type[LocalModel]:
    """Form the Hessian if the budget allows. Otherwise work by columns, or else by products."""
    n_columns = 1 + int(np.count_nonzero(np.diff(chosen // f.n_scores)))  # Distinct ones.
    if factoring_passes(f, n_columns) <= gram_budget:
        return GramModel
    # Columns serve if all rows are in memory (`whole`), and each weight acts on one score of each
    # row through a stored column. With several scores, the softmax (`shift_invariant`) is such a
    # loss.
    has_columns = f.whole is not None and (f.n_scores == 1 or f.loss.shift_invariant)
    return ColumnModel if has_columns else ProductModel


def _damping_scales(point: LinearPoint, chosen: Array, skip_far_rows: bool) -> Array:
    """What the damping of each chosen weight is a multiple of: its column's Σ cost·x².

    `skip_far_rows` leaves out the rows that are far beyond their margin. A huge value in one of
    those would damp its column's weight to a standstill, and without a penalty no duality gap would
    show that the fit is short of the optimum.
    """
    f = point.objective
    squares = f.column_norms**2
    if skip_far_rows:
        f.counter.count()
        near = f.blocks.sum(_near_row_squares, f.shards, point.states)
        squares = np.where(near > 0, near, squares)
    return np.asarray(squares[chosen // f.n_scores])


@reads_rows
def _near_row_squares(shard: Shard, state: RowState) -> Array:
    """Σ cost·x² over one block's rows whose loss has a slope at their scores, or at half those."""
    _, slopes_halfway = shard.loss.evaluate(state.scores / 2, shard.targets)
    is_near = as_2d((state.slopes != 0) | (slopes_halfway != 0)).any(axis=1)
    return shard.X.column_squares(shard.costs * is_near)


def _line_search(
    point: LinearPoint, chosen: Array, target: Array
) -> tuple[LinearPoint, float, float] | None:
    """Move the chosen weights toward `target`, or return None if that gains nothing.

    Return the point reached, the step as a fraction of the way, and the first-order decrease that
    was predicted for the whole way.
    """
    start = point.w[chosen]
    move = target - start
    if not move.any():
        return None
    lasso = point.objective.per_weight.lasso[chosen]
    predicted = float(lasso @ (np.abs(start) - np.abs(target)) - point.gradient[chosen] @ move)
    direction = np.zeros(len(point.w))
    direction[chosen] = move
    ray = point.along(direction)  # A function from a step to a `Trial`: f and the point there.
    trial = ray(1.0)
    # This is Armijo's condition, with `NOISE` for the relative rounding error of f.
    if trial.value <= point.value * (1 + NOISE) - _ARMIJO * max(predicted, 0):
        reached = cast(LinearPoint, trial.point())
        reached.w[chosen] = target  # Adding the move back can miss a bound by rounding.
        return reached, 1.0, predicted
    if not predicted > 0:
        return None
    # The step has met rows that had no curvature in the model. Only a nearly exact search goes on
    # until they have some, and so brings them into the next model.
    # `origin` is (step, value, slope, point). The search tries 0.5 first, and may return `origin`.
    origin = Trial(0.0, point.value, lambda: -predicted, lambda: point)
    trial = _EXACT_SEARCH._search(origin, ray, 0.5)
    return (cast(LinearPoint, trial.point()), trial.step, predicted) if trial.step else None
