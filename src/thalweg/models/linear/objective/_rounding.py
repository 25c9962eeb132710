"""How much of a linear objective's value the rounding of the scores x·w can hide.

The duality gap allows for that rounding to first order, through the *slopes*, the loss's
derivatives in the scores. This misses two things. A margin that is computed as 1 may truly lie just
below the hinge's kink, where the derivative jumps from 0 to the row's *cost*, C times its sample
weight. And columns that lie far from 0 are centred during the fit, so the user gets the intercept
b - centres·w. Its rounding error is proportional to |centres|·|w|, and moves all scores alike.
`hidden_loss` covers both, by evaluating the loss at the worst scores within those errors.

The rows lie in blocks, each a `Shard`, and `f.blocks.sum` adds up a task's results over them.
"""

import math
from typing import cast

import numpy as np

from thalweg._runtime._types import EPSILON, Array
from thalweg.losses._piecewise import Piecewise
from thalweg.models.linear.objective._point import BaseLinearPoint
from thalweg.models.linear.objective._shard import RowState, Shard

_HARMLESS = 1e-10  # A bound on the scores' error that is not worth reading X to tighten.
_HARMLESS_SHARE = 1e-5  # Nor is one below this fraction of the run's tolerance.


def summation_error(n_terms: int) -> float:
    """The error of a floating-point sum, relative to the sum of its terms' absolute values.

    Rounding errors add up like a random walk (Higham and Mary, 2019). This is four standard
    deviations for the worst order, in which all positive terms come first.
    """
    return EPSILON * (4 + math.sqrt(n_terms) / 4)


def hidden_loss(point: BaseLinearPoint) -> float:
    """How much the total loss can rise when the scores move by their errors."""
    f = point.objective
    shift = intercept_error(point)
    # Only a piecewise loss has kinks, at which a first-order allowance fails.
    error = score_error(point) if f.loss.piecewise else 0.0
    if f.loss.piecewise and f.n_scores == 1:
        rise = _largest_rise(point, error + float(shift))
        if not rise or rise <= f.negligible(point.value):
            return rise
    if f.loss.piecewise and f.n_scores > 1:
        margin_error = 2 * math.sqrt(f.n_scores) * (error + float(shift.max()))
        worst = f.blocks.sum(_worst_multiclass_loss, f.shards, point.states, margin_error)
    elif shift.any():
        # Give each score's shift the sign that raises the loss, and try the opposite too.
        shift = np.copysign(shift, f.blocks.sum(_total_slope, f.shards, point.states))
        worst = max(
            f.blocks.sum(_worst_loss, f.shards, point.states, signed, error)
            for signed in (shift, -shift)
        )
    elif error:
        worst = f.blocks.sum(_worst_loss, f.shards, point.states, shift, error)
    else:
        return 0.0
    return max(worst - point.loss_value, 0.0)


def _largest_rise(point: BaseLinearPoint, error: float) -> float:
    """A bound on `hidden_loss` that visits no row, or infinity if the loss has no such bound."""
    f = point.objective
    if not isinstance(f.loss, Piecewise) or f.unsmoothed is not None:
        return math.inf
    if not f.loss.smooth:
        return error * f.profile.total_cost * max(map(abs, f.loss.slope_range))
    # The root of a loss whose curvature is at most L rises no faster than √(L/2).
    by_root = error * math.sqrt(f.loss.lipschitz * f.profile.total_cost / 2)
    return by_root * (2 * math.sqrt(point.loss_value) + by_root)


def score_error(point: BaseLinearPoint) -> float:
    """A bound on the rounding error of any row's score, from a bound on Σ |x|·|w|."""
    f = point.objective
    sizes = np.abs(point.w)
    if f.n_scores > 1:
        # `f.shape` is (n_columns, n_scores), so this is each column's largest weight.
        sizes = sizes.reshape(f.shape).max(axis=1)
    w = sizes[:-1]  # The last weight is the intercept.
    precision = summation_error(len(w))
    products = f.profile.max_norm * float(np.linalg.norm(w))  # The largest ‖x‖ times ‖w‖.
    if not products:  # The scores are the intercepts themselves.
        return 0.0
    if precision * products > max(_HARMLESS, _HARMLESS_SHARE * f.tol):
        # ‖x‖·‖w‖ is loose if large columns have small weights. So also bound each column's values
        # on their own: |x| ≤ √(Σ cost·x²)/√min_cost.
        by_column = float(f.column_norms[:-1] @ w) / math.sqrt(f.profile.min_cost)
        products = min(products, by_column)
    return precision * (products + float(sizes[-1]))


def intercept_error(point: BaseLinearPoint) -> Array:
    """The rounding error of centres·w, which the user's intercept includes, for each score."""
    f = point.objective
    columns, centres = f.profile.offsets  # The centred columns.
    if not len(columns):
        return np.zeros(f.shape[1:], like=point.w)
    sizes = np.abs(centres) @ np.abs(point.w.reshape(f.shape)[columns])
    return cast(Array, summation_error(len(columns)) * sizes)


# The tasks below run on each block of rows, and their results are added up.


def _total_slope(shard: Shard, state: RowState) -> Array:
    """The loss's derivative in the intercepts."""
    return shard.costs @ state.slopes


def _worst_loss(shard: Shard, state: RowState, shift: Array, error: float) -> float:
    """The largest loss with every score moved by shift ± error. By convexity it is at an end."""
    # `evaluate` returns each row's loss and slope.
    worst, _ = shard.loss.evaluate(state.scores + (shift - error), shard.targets)
    if error:
        other, _ = shard.loss.evaluate(state.scores + (shift + error), shard.targets)
        worst = np.maximum(worst, other)
    return float(np.sum(shard.costs * worst))


def _worst_multiclass_loss(shard: Shard, state: RowState, error: float) -> float:
    """The multiclass hinge loss with each true class's score lowered by `error`, the worst case."""
    scores = state.scores.copy()
    scores[np.arange(len(scores)), shard.targets] -= error
    return shard.evaluate(scores)[1]  # Σ cost·loss.
