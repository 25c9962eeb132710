"""A proven lower bound on the minimum of f(w) = R(w) + Σ c·loss(x·w, target), by weak duality.

The penalty is R(w) = Σ lasso·|w| + ridge·w²/2, with optional bounds. Write c for the rows' costs (C
times their sample weights), f* for the minimum, and loss* and R* for convex conjugates. A row's
*scores* are x·w, and its *slopes* are the loss's derivatives in those. Any dual variables u in the
domain of loss*, one for each score, give

    f* ≥ -Σ c·loss*(u) - R*(v),   where v = -Xᵀ(cu).

R*(v) is infinite unless v is 0 in every unpenalised weight, and under the l1 penalty alone unless
|v| ≤ lasso. For an intercept the condition is Σ cu = 0, and u is then called *balanced*. A solver's
u meets these conditions only in the limit, so it is first moved to meet the equalities, and then
scaled down. The bound comes with an *allowance*: a bound on its own rounding error.
`summation_error(n)` is the error of a sum of n terms, relative to the sum of their absolute values.

`f.blocks.sum(task, f.shards, ...)` runs a task on every block of rows, and adds up the results. For
`f.blocks.run` the task returns a pair, of which the first stays with its block. `w[f.penalised]` is
w without the intercepts, and `f.null_intercept` is None if the model has no intercept.
"""

import math

import numpy as np

from thalweg._runtime._types import EPSILON, Array
from thalweg.matrix._matrix import Curvature, as_2d
from thalweg.models.linear.objective._base import BaseLinearObjective
from thalweg.models.linear.objective._dual_feasibility import make_feasible
from thalweg.models.linear.objective._point import BaseLinearPoint
from thalweg.models.linear.objective._rounding import summation_error
from thalweg.models.linear.objective._shard import RowState, Shard
from thalweg.optim._objective import Dual, LowerBound, Trait
from thalweg.penalties._penalty import soft_threshold_array

_MAX_REBALANCINGS = 20  # One suffices near the optimum.
_NEGLIGIBLE = 0.01  # An allowance below this fraction of the duality gap is not worth refining.
_WIDENING = 50  # Saving a pass may cost the bound so many times the objective's `negligible`.
# The bound 0, with an allowance of 0: neither a loss nor a penalty is ever negative.
_TRIVIAL = LowerBound(0.0, 0.0)


def lower_bound(point: BaseLinearPoint, dual: Dual) -> LowerBound:
    """The bound from `dual`. Its allowance for rounding also covers the point's value."""
    f = point.objective
    if Trait.RIDGE in f.traits and f.loss.rowwise:  # R = ½‖w‖², and no loss couples rows.
        return _ridge_bound(point, dual)
    return _general_bound(point, dual)


def _ridge_bound(point: BaseLinearPoint, dual: Dual) -> LowerBound:
    """The bound for R*(v) = ½‖v‖², where balancing u needs no new reading of X.

    Let balancing move u by δ. With g = Xᵀ(cu), e = Xᵀ(cδ) and any w,

        ½‖g + e‖² = ½‖g‖² - w·e + (w + g)·e + ½‖e‖².

    Here w·e = Σ c·δ·(x·w) comes from the stored scores. The last two terms are at most
    ‖e‖·(‖w + g‖ + ‖e‖/2), with ‖e‖ ≤ Σ c·|δ|·‖x‖. At the optimum w = -g and δ = 0, so near it these
    inequalities loosen the bound only to second order.
    """
    f = point.objective
    precision = summation_error(f.profile.n_rows)
    has_intercept = f.null_intercept is not None
    (abs_sum, norm_sum), imbalance = f.blocks.sum(
        _dual_sums_and_imbalance, f.shards, dual, has_intercept
    )
    w = point.w[f.penalised]
    g = _weighted_rmatvec(point, dual)[f.penalised]
    conjugate = float(g @ g) / 2
    error = precision * norm_sum  # A bound on ‖e‖. The rounding error of g counts as part of e.
    balanced = balance_dual(f, dual, precision * abs_sum, imbalance)
    if balanced is None:
        return _TRIVIAL
    if balanced is dual:
        loss_part = f.blocks.sum(Shard.dual_value, f.shards, dual)
    else:
        intercept = point.w.reshape(f.shape)[-1]
        loss_part, w_dot_e, e_norm = f.blocks.sum(
            _balancing_terms, f.shards, dual, balanced, point.states, intercept
        )
        conjugate -= w_dot_e
        error += e_norm
    conjugate += error * (float(np.linalg.norm(w + g)) + error / 2)
    lower = best_scaled_bound(loss_part, conjugate)
    return LowerBound(lower, _allowance(point, point.w, dual, abs_sum, norm_sum, lower))


def _general_bound(point: BaseLinearPoint, dual: Dual) -> LowerBound:
    """The bound for any penalty, with bounds and unpenalised columns, and for ranking losses."""
    f = point.objective
    states, loss = point.evaluation  # Each block's scores and slopes, and Σ c·loss.
    abs_sum, norm_sum = f.blocks.sum(_dual_sums, f.shards, dual)
    v = None
    if len(f.unpenalised_columns):
        # A u for which v is 0 in those columns too, and the scores at which it is the slopes.
        dual, (states, loss) = make_feasible(point, dual)
    else:
        balanced = balance_dual(f, dual, summation_error(f.profile.n_rows) * abs_sum)
        if balanced is None:
            return _TRIVIAL
        if dual is point.slopes and balanced is not dual:
            v = _widened_gradient(point, balanced)
        dual = balanced
    if v is None:
        v = -_weighted_rmatvec(point, dual)
    if f.null_intercept is not None and not len(f.unpenalised_columns):
        v[-f.n_scores :] = 0  # Balancing has left only rounding there.

    # Keep only the active weights. One that is 0 and has |v| < lasso adds nothing to R*.
    active = f.per_weight.active_indices(point.w, v)
    penalty = f.per_weight[active]  # Arrays of lasso, ridge and bounds. `clip` applies the bounds.
    w = point.w[active]
    v = v[active]
    v_error = _rounding_part(point, dual, soft_threshold_array(v, penalty.lasso), active)
    v -= v_error

    # Try u as it is, and scaled so that |v| ≤ lasso in every weight that no bound stops from moving
    # along v. The factor 1 - 4·EPSILON keeps rounding from breaking that inequality.
    unblocked = (penalty.lasso > 0) & (penalty.clip(w + v) != w)
    feasible_scale = float(np.min(penalty.lasso[unblocked] / np.abs(v[unblocked]), initial=1.0))
    best = _TRIVIAL
    for scale in {1.0, feasible_scale * (1 - 4 * EPSILON)} if unblocked.any() else {1.0}:
        argmax = penalty.conjugate_argmax(scale * v)  # The w that maximises scale·v·w - R(w).
        conjugate = scale * (v @ argmax) - penalty.value(argmax)
        if not math.isfinite(conjugate):
            continue
        if f.loss.rowwise:
            loss_part = f.blocks.sum(Shard.dual_value, f.shards, dual, scale)
        else:
            # u is the slope at known scores z, so -loss*(u) = loss(z) - u·z. And -loss* is concave
            # and not negative at 0, so -loss*(scale·u) ≥ -scale·loss*(u).
            loss_part = scale * (loss - f.blocks.sum(_slopes_dot_scores, f.shards, states))
        lower = float(loss_part - conjugate)
        if lower > best.lower:
            sizes = np.zeros(f.size, like=w)
            sizes[active] = np.maximum(np.abs(w), np.abs(argmax))
            rounding = _allowance(point, sizes, dual, abs_sum, norm_sum, lower)
            best = LowerBound(lower, rounding + float(np.abs(v_error) @ sizes[active]))
    return best


def _widened_gradient(point: BaseLinearPoint, balanced: Dual) -> Array | None:
    """A stand-in for v that needs no new reading of X, or None if it would loosen the bound.

    Balancing has moved the slopes by δ, and so each entry of v by at most Σ c·|δ|·‖x‖. A uniform
    penalty's conjugate grows with the size of each entry, so the bound holds if all are widened by
    that much. It then loses about that much times ‖w‖₁.
    """
    f = point.objective
    if not ({Trait.UNIFORM_PENALTY, Trait.ROW_ACCESS} <= f.traits and f.negligible(point.value)):
        return None
    width = f.blocks.sum(_move_size, f.shards, point.slopes, balanced)
    l1_norm = float(np.abs(point.w[f.penalised]).sum())
    if not width * l1_norm < _WIDENING * f.negligible(point.value):
        return None
    return -point.loss_gradient - np.copysign(width, point.loss_gradient)


def best_scaled_bound(loss_part: float, conjugate: float) -> float:
    """The best bound from θu for θ in [0, 1], under the l2 penalty.

    `loss_part` is -Σ c·loss*(u), which is concave in u and not negative at 0, and `conjugate` is
    ½‖v‖². So the bound from θu is at least θ·loss_part - θ²·conjugate. That is largest at
    θ = min(1, loss_part/(2·conjugate)).
    """
    if loss_part > 2 * conjugate:
        return loss_part - conjugate
    return loss_part / conjugate * loss_part / 4 if loss_part > 0 and conjugate > 0 else 0.0


def balance_dual(
    f: BaseLinearObjective, dual: Dual, tolerance: float, imbalance: tuple[Array, ...] = ()
) -> Dual | None:
    """Dual variables near these with |Σ cu| ≤ tolerance, or None if none were found.

    Without an intercept, or if it is balanced already, `dual` itself is returned. A caller that
    knows the `imbalance` can pass it. That is the excess Σ cu, with the totals that the loss needs
    to remove it: for one score a row, Σ c·|u|.
    """
    if f.null_intercept is None:
        return dual
    excess, totals = imbalance or f.blocks.sum(Shard.imbalance, f.shards, dual)
    for _ in range(_MAX_REBALANCINGS):
        if np.abs(excess).max() <= tolerance:
            return dual
        dual, (excess, totals) = f.blocks.run(_rebalance, f.shards, dual, excess, totals)
    return None


def _weighted_rmatvec(point: BaseLinearPoint, dual: Dual) -> Array:
    """Xᵀ(cu), which needs no new reading of X if u is the point's own slopes."""
    return point.loss_gradient if dual is point.slopes else point.objective.weighted_rmatvec(dual)


def _rounding_part(point: BaseLinearPoint, dual: Dual, excess: Array, indices: Array) -> Array:
    """The part of the `excess` of v over lasso, at these weights, that rounding alone can make.

    No solver could remove that part. So the caller takes it out of v, and adds |part|·|w| to the
    allowance. This assumes that the optimal weight is not much larger than the present one.

    Let s be the size to which the rounding error of a row's c·u is proportional. A column's entry
    of v then errs by summation_error·Σ s·|x|, and over n rows Σ s·|x| ≤ √n·√(Σ s²·x²).
    """
    f = point.objective
    curvature = point.curvature if f.loss.smooth else None  # c times loss's second derivative.
    noise, total = f.blocks.run(_squared_noise, f.shards, dual, point.states, curvature)
    factor = summation_error(f.profile.n_rows) * math.sqrt(f.n_terms)  # The rows with c > 0.
    most = factor * math.sqrt(total) * f.profile.max_norm  # `max_norm` is the largest ‖x‖.
    if not len(f.unpenalised_columns) and most < _NEGLIGIBLE * np.abs(excess).max(initial=0):
        return np.zeros_like(excess)  # The part is too small to matter, so do not read X.
    f.counter.count()  # One more pass over the data.
    by_column = f.blocks.sum(Shard.column_squares, f.shards, noise)
    limits = factor * np.sqrt(by_column[indices // f.n_scores])
    return np.clip(excess, -limits, limits)


def _allowance(
    point: BaseLinearPoint, w: Array, dual: Dual, abs_sum: float, norm_sum: float, lower: float
) -> float:
    """The allowance for rounding in the bound `lower`, for weights of the sizes in w.

    Each score and each entry of v errs in proportion to the terms summed for it, which calls for a
    bound on Σ c·|u|·|x|·|w|. `abs_sum` is Σ c·|u|, and `norm_sum` is Σ c·|u|·‖x‖.
    """
    f = point.objective
    precision = summation_error(f.profile.n_rows)
    sizes = point.value + abs_sum * float(np.abs(w[-f.n_scores :]).max())
    products = float(np.linalg.norm(w[f.penalised])) * norm_sum
    harmless = max(_NEGLIGIBLE * (point.value - lower), f.negligible(point.value))
    if 2 * precision * products > harmless:
        # ‖x‖·‖w‖ is loose if large columns have small weights. So also try Cauchy and Schwarz's
        # inequality in each column: Σ c·|u|·|x| ≤ √(Σ c·x²)·√(Σ c·u²).
        weights = as_2d(np.abs(w).reshape(f.shape))
        dual_norms = np.sqrt(f.blocks.sum(_squared_norms, f.shards, dual))
        products = min(products, float(f.column_norms[:-1] @ weights[:-1] @ dual_norms))
    return 2 * precision * (sizes + products)


# The tasks below run on each block.


def _dual_sums(shard: Shard, dual: Array) -> tuple[float, float]:
    """`abs_sum` = Σ c·|u|, and `norm_sum` = Σ c·|u|·‖x‖, which is at least ‖Xᵀ(cu)‖."""
    sizes = np.abs(dual)
    norm_sum = (shard.costs * shard.X.norms) @ sizes
    if dual.ndim == 1:
        return float(shard.costs @ sizes), float(norm_sum)
    return float(np.sum(shard.costs @ sizes)), float(np.linalg.norm(norm_sum))


def _dual_sums_and_imbalance(
    shard: Shard, dual: Array, has_intercept: bool
) -> tuple[tuple[float, float], tuple[Array, ...]]:
    """`_dual_sums`, and with an intercept the imbalance that `balance_dual` takes."""
    return _dual_sums(shard, dual), shard.imbalance(dual) if has_intercept else ()


def _balancing_terms(
    shard: Shard, dual: Array, balanced: Array, state: RowState, intercept: Array
) -> tuple[float, float, float]:
    """For `_ridge_bound`: -Σ c·loss* once balanced, w·e, and a bound on ‖e‖."""
    move = balanced - dual
    w_dot_e = shard.inner(move, state.scores - intercept)
    return shard.dual_value(balanced), w_dot_e, _dual_sums(shard, move)[1]


def _move_size(shard: Shard, dual: Array, balanced: Array) -> float:
    """A bound on the norm of Xᵀ(cδ), for the move δ from `dual` to `balanced`."""
    return _dual_sums(shard, balanced - dual)[1]


def _squared_norms(shard: Shard, dual: Array) -> Array:
    """Σ c·u² for each score."""
    return shard.costs @ np.square(as_2d(dual))


def _squared_noise(
    shard: Shard, dual: Array, state: RowState, curvature: Curvature | None
) -> tuple[Array, float]:
    """For each row, the square of the size to which the rounding error of c·u is proportional.

    That size is |c·u|, plus how far c·u moves when the score changes by its own size. The second
    result is the sum over the rows.
    """
    sizes = shard.costs[:, None] * np.abs(as_2d(dual))
    if curvature is not None:
        sizes += np.abs(as_2d(curvature.full_diagonal() * state.scores))
    squares = np.einsum("ik,ik->i", sizes, sizes)
    return squares, float(squares.sum())


def _slopes_dot_scores(shard: Shard, state: RowState) -> float:
    """Σ c·slope·score."""
    return shard.inner(state.slopes, state.scores)


def _rebalance(
    shard: Shard, dual: Array, excess: Array, totals: Array
) -> tuple[Array, tuple[Array, Array]]:
    """The dual variables after one `Loss.rebalance`, and their new imbalance."""
    balanced = shard.loss.rebalance(dual, shard.targets, excess, totals)
    return balanced, shard.imbalance(balanced)
