"""Statistics of a linear objective's rows, gathered once.

Solvers choose their methods and step sizes from them, and the duality gap bounds its rounding error
with them, without reading X again. A row's *cost* is C times its sample weight, and x is its
features. `pass_cost` and `gram_cost` are another kind of cost: estimated running times. A `Shard`
is one block of rows, with its X and costs.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from thalweg._runtime._types import Array
from thalweg.models.linear.objective._shard import Shard


class DataProfile(NamedTuple):
    """What is known of the data without reading it."""

    n_rows: int
    n_weighted: int  # The rows whose cost is not 0.
    pass_cost: float  # The time of one product with X, estimated in nanoseconds on one core.
    gram_cost: float  # The time of forming XᵀDX for a diagonal D, in those units.
    min_cost: float  # The least non-zero cost of a row.
    total_cost: float
    # The mean of cost·‖x‖² over the rows whose cost is not 0. The higher it is, the more epochs
    # dual methods need.
    stiffness: float
    max_norm: float  # The largest ‖x‖.
    # The columns that are centred because they lie far from 0, and their centres.
    offsets: tuple[Array, Array]
    is_decorrelated: bool = False  # As for an additive model's basis functions.

    @classmethod
    def of(cls, shard: Shard) -> Self:
        """The profile of one block of rows."""
        X = shard.X
        costs = shard.costs
        n_weighted = int(np.count_nonzero(costs))
        # `X.centre` is subtracted from each row. That needs an intercept (`X.constant` = 1, not 0).
        centred = np.flatnonzero(X.centre != 0) if X.constant else np.arange(0, like=costs)
        return cls(
            X.n_rows,
            n_weighted,
            X.pass_cost,
            X.gram_cost,
            float(costs.min() or costs[costs > 0].min(initial=np.inf)),  # Mask only if some are 0.
            float(costs.sum()),
            float(costs @ X.squared_norms) / (n_weighted or 1),  # 0 if no row has a cost.
            math.sqrt(X.squared_norms.max()),
            (centred, X.centre[centred]),
            X.is_decorrelated,
        )

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """The profile of all rows, from each block's own. The blocks share their centres."""
        each: Any = cls._make(zip(*parts, strict=True))  # Each field has an item for each block.
        return cls(
            sum(each.n_rows),
            sum(each.n_weighted),
            sum(each.pass_cost),
            sum(each.gram_cost),
            min(each.min_cost),
            sum(each.total_cost),
            float(np.average(each.stiffness, weights=each.n_weighted)),
            max(each.max_norm),
            each.offsets[0],
            each.is_decorrelated[0],
        )

    def scale_costs(self, factor: float) -> Self:
        """The profile with every row's cost multiplied by `factor`."""
        return self._replace(
            min_cost=factor * self.min_cost,
            total_cost=factor * self.total_cost,
            stiffness=factor * self.stiffness,
        )
