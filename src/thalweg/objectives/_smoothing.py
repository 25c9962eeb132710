"""The inner problem of the augmented Lagrangian method: a piecewise loss with its corners rounded.

Holding the dual variable near a multiplier u₀ turns max u·(z - t) - softness·u²/2 into

    max u·(z - t) - softness·u²/2 - width·(u - u₀)²/2.

Up to a constant that is a loss of the same family, softer by `width`, with its target moved by
width·u₀. Only rows within about `width` of a corner have any curvature.
"""

from dataclasses import dataclass, replace

import numpy as np

from thalweg._types import Array
from thalweg.losses._piecewise import Piecewise
from thalweg.objectives._linear import LinearPoint
from thalweg.objectives._objective import Dual
from thalweg.objectives._shard import Position, Shard


@dataclass(frozen=True, eq=False)
class _Smoothed(Piecewise):
    """One block's loss. Its multipliers are folded into `centres`, the moved targets."""

    base: Piecewise
    centres: Array
    softness: float

    def residuals(self, scores: Array, targets: Array) -> Array:
        return scores - self.centres

    def project(self, dual: Array, targets: Array) -> Array:
        return self.base.project(dual, targets)


def smoothed(point: LinearPoint, multipliers: Dual, width: float) -> LinearPoint:
    """The same weights, as a point of the smoothed objective."""
    f = point.objective
    shards = f.blocks.map(_smoothed_shard, f.shards, multipliers, width)
    return point.moved_to(replace(f, shards=shards, whole=None))


def complementarity(point: LinearPoint, dual: Dual) -> float:
    """Σ c·(loss(z) + loss*(u) - u·z): the duality gap, if u were to balance the weights exactly."""
    f = point.objective
    return point.located[1] - f.blocks.sum(_dual_value, f.shards, point.positions, dual)


def movement(point: LinearPoint, multipliers: Dual) -> float:
    """Σ c·(u - u₀)², where u is the slope at a point of the smoothed objective."""
    f = point.objective
    return f.blocks.sum(_squared_distance, f.shards, point.positions, multipliers)


# The tasks below run on each block.


def _dual_value(shard: Shard, position: Position, dual: Array) -> float:
    return float(shard.costs @ (dual * position.scores)) + shard.gain(dual)


def _squared_distance(shard: Shard, position: Position, multipliers: Array) -> float:
    return float(shard.costs @ np.square(position.slopes - multipliers))


def _smoothed_shard(shard: Shard, multipliers: Array, width: float) -> Shard:
    loss = shard.loss
    assert isinstance(loss, Piecewise)
    centres = shard.targets - width * multipliers
    return replace(shard, loss=_Smoothed(loss, centres, loss.softness + width))
