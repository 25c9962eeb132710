"""The augmented Lagrangian's inner problem: a linear objective with the loss's kinks smoothed.

Write c for the rows' costs (C times their sample weights), z for their scores x·w, and loss* for
the convex conjugate. With multipliers u₀, one for each score, and a *width* ρ, the inner problem
has the smooth loss

    max over u of u·z - loss*(u) - ρ·‖u - u₀‖²/2.

Its *slope*, or derivative, at z is the maximising u, which is also the next multiplier.

A `LinearPoint` is the objective f at one w, and `f.null` is the *null model*, the best one that
ignores the features. The rows lie in blocks, each a `Shard`. `f.blocks.map` runs a task on each,
and `f.blocks.sum` adds up the results.
"""

from dataclasses import replace

import numpy as np

from thalweg._runtime._types import Array
from thalweg.losses._residuals import ResidualLoss
from thalweg.matrix._matrix import as_2d
from thalweg.models.linear.objective._objective import LinearObjective, LinearPoint
from thalweg.models.linear.objective._shard import RowState, Shard
from thalweg.optim._objective import Dual, Trait


def smoothed(point: LinearPoint, multipliers: Dual, width: float) -> LinearPoint:
    """The same weights, as a point of the inner problem."""
    f = point.objective
    shards = f.blocks.map(_smoothed_shard, f.shards, multipliers, width)
    # `unsmoothed` lets the inner problem share f's caches. The point keeps its scores.
    return point.with_objective(replace(f, shards=shards, unsmoothed=f))


def natural_width(f: LinearObjective) -> float:
    """The unit of widths: a typical residual over a typical slope, at the null model.

    That is Σ c·loss / Σ c·slope². A classification loss has its unit built in, as the margin of 1.
    """
    if not isinstance(f.loss, ResidualLoss):  # That is a function of score - target.
        return 1.0
    if Trait.QUADRATIC in f.traits and f.null.loss_value > 0:
        return 0.25  # The loss is r², and its slope 2r.
    squares = multiplier_change(f.null, multipliers=0.0)  # Σ c·slope².
    return f.null.loss_value / squares if squares > 0 else 1.0


def complementarity(point: LinearPoint, dual: Dual) -> float:
    """Σ c·(loss(z) + loss*(u) - u·z): the duality gap, if w and u were exactly stationary."""
    f = point.objective
    return point.loss_value - f.blocks.sum(_lagrangian, f.shards, point.states, dual)


def multiplier_change(point: LinearPoint, multipliers: Dual) -> float:
    """Σ c·(u - u₀)², where u is the point's slopes and u₀ the `multipliers`."""
    f = point.objective
    return f.blocks.sum(_squared_distance, f.shards, point.states, multipliers)


# The tasks below run on each block of rows.


def _lagrangian(shard: Shard, state: RowState, dual: Array) -> float:
    """Σ c·(u·z - loss*(u)). `inner` weights by c, and `dual_value` is -Σ c·loss*(u)."""
    return shard.inner(dual, state.scores) + shard.dual_value(dual)


def _squared_distance(shard: Shard, state: RowState, multipliers: Array | float) -> float:
    """Σ c·(slope - multiplier)²."""
    return float(np.sum(shard.costs @ np.square(as_2d(state.slopes - multipliers))))


def _smoothed_shard(shard: Shard, multipliers: Array, width: float) -> Shard:
    """The block under the inner problem's smooth loss."""
    return replace(shard, loss=shard.loss.smoothed(shard.targets, multipliers, width))
