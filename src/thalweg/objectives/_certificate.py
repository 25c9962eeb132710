"""A proven lower bound on a linear objective under the l2 penalty, by weak duality.

Write c for the rows' costs. Any dual variables u in the conjugate's domain give

    f* ≥ -Σ c·loss*(u) - ½‖Xᵀ(cu)‖²,

provided that Σ cu = 0 if there is an intercept. A solver's u meets that only in the limit, so
it is first moved to a nearby u + δ that does. Reading X again for Xᵀ(cδ) is not needed: with
v = Xᵀ(cu), e = Xᵀ(cδ) and any w,

    ½‖v + e‖² = ½‖v‖² - w·e + (w + v)·e + ½‖e‖².

Here w·e is a sum over the scores, and ‖e‖ ≤ Σ c·|δ|·‖x‖. Near the optimum w + v and δ are both
small, so what this inequality gives away is of second order.
"""

from typing import TYPE_CHECKING

import numpy as np

from thalweg._types import Array
from thalweg.matrix._matrix import by_row
from thalweg.objectives import _rounding
from thalweg.objectives._objective import Bound, Dual
from thalweg.objectives._shard import Position, Shard

if TYPE_CHECKING:
    from thalweg.objectives._linear import LinearObjective, LinearPoint

_MOST_REBALANCINGS = 20  # One suffices near the optimum.
_NEGLIGIBLE = 0.01  # An allowance below this share of the gap is not worth refining.


def bound(point: "LinearPoint", dual: Dual, pulled_back: Array) -> Bound:
    """The bound from `dual`, given its Xᵀ(cu)."""
    f = point.objective
    precision = _rounding.precision(f.profile.n_rows)
    mass, reach = f.blocks.sum(_sizes, f.shards, dual)
    w, v = point.w[f.penalised], pulled_back[f.penalised]
    intercept = point.w.reshape(f.shape)[-1]
    spread, error = float(v @ v) / 2, precision * reach
    balanced: Dual | None = dual
    if f.null_intercept is not None:
        if (balanced := _balanced(f, dual, precision * mass)) is None:
            return Bound(0.0, 0.0)  # No loss is negative.
        along_w, moved = f.blocks.sum(_move, f.shards, dual, balanced, point.positions, intercept)
        spread, error = spread - along_w, error + moved
    spread += error * (float(np.linalg.norm(w + v)) + error / 2)
    lower = _best_multiple(f.blocks.sum(Shard.gain, f.shards, balanced), spread)

    # Each score and each entry of v errs in proportion to the sizes of the terms summed for it.
    sizes = point.value + mass * float(np.abs(intercept).max())
    products = float(np.linalg.norm(w)) * reach
    if 2 * precision * products > _NEGLIGIBLE * (point.value - lower):
        products = min(products, _products_by_column(point, dual))
    return Bound(lower, 2 * precision * (sizes + products))


def _best_multiple(gain: float, spread: float) -> float:
    """The best bound from θu for θ in [0, 1], which by concavity is θ·gain - θ²·spread or more."""
    if gain > 2 * spread:
        return gain - spread
    return gain / spread * gain / 4 if gain > 0 and spread > 0 else 0.0


def _balanced(f: "LinearObjective", dual: Dual, tolerance: float) -> Dual | None:
    for _ in range(_MOST_REBALANCINGS):
        excess, mobility = f.blocks.sum(Shard.imbalance, f.shards, dual)
        if np.abs(excess).max() <= tolerance:
            return dual
        dual = f.blocks.map(_rebalanced, f.shards, dual, excess, mobility)
    return None


def _products_by_column(point: "LinearPoint", dual: Dual) -> float:
    """A bound on Σ c·|u|·|x|·|w| that does not set one column's size against another's weight."""
    f = point.objective
    weights = by_row(np.abs(point.w).reshape(f.shape))
    norms = np.sqrt(f.blocks.sum(_squared_norms, f.shards, dual))
    return float(f.column_norms[:-1] @ weights[:-1] @ norms)


# The tasks below run on each block.


def _sizes(shard: Shard, dual: Array) -> tuple[float, float]:
    """Σ c·|u|, and a bound on ‖Xᵀ(cu)‖ that allows for no cancellation."""
    sizes = np.abs(dual)
    reach = (shard.costs * shard.X.norms) @ sizes
    return float(np.sum(shard.costs @ sizes)), float(np.linalg.norm(reach))


def _move(
    shard: Shard, dual: Array, balanced: Array, position: Position, intercept: Array
) -> tuple[float, float]:
    """w·e, and a bound on ‖e‖."""
    move = balanced - dual
    along_w = float(np.sum(shard.costs @ (move * (position.scores - intercept))))
    return along_w, _sizes(shard, move)[1]


def _squared_norms(shard: Shard, dual: Array) -> Array:
    return np.asarray(shard.costs @ np.square(by_row(dual)))


def _rebalanced(shard: Shard, dual: Array, excess: Array, mobility: Array) -> Array:
    return shard.loss.rebalanced(dual, shard.targets, excess, mobility)
