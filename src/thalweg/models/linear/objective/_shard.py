"""One block of a linear objective's rows, and the work that is done where that block lives.

The rows are cut into blocks: one for each thread, chunk on disk or partition of a cluster. A
`Shard` holds one block's X, targets and *costs*, the factors on its rows' losses. The objective
passes its methods as tasks to a `Blocks` executor, which runs them on every shard, leaves per-row
results with their block, and adds up the rest. `@reads_rows` marks the tasks that read X,
which take long enough to be worth a thread.

`w` has shape (n_columns,) or (n_columns, n_scores), with the intercept last. The *scores* Xw, the
*slopes* (the loss's derivatives in the scores) and the dual variables have shape (n_rows,) or
(n_rows, n_scores).
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from thalweg._runtime._types import Array
from thalweg.losses import Loss
from thalweg.matrix._blocks import reads_rows
from thalweg.matrix._matrix import Curvature, Matrix, StoredMatrix

_SHORT_SUM = 2**12  # A dot product of so many terms is as accurate as the line searches assume.


class RowState(NamedTuple):
    """A block's scores Xw, and the loss's derivatives in them, without the costs."""

    scores: Array
    slopes: Array


@dataclass(frozen=True, eq=False)
class Shard:
    """The block's loss, Σ costs[i]·loss(X[i]·w, targets[i])."""

    X: Matrix  # Its last column, the constant, is 1 for an intercept and otherwise 0.
    loss: Loss
    targets: Any  # An array with an entry for each row, or a ranking loss's `Queries`.
    costs: Array  # (n_rows,) C times each row's weight.

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.X[rows], self.loss, self.targets[rows], self.costs[rows])

    @property
    def stored(self) -> StoredMatrix:
        """X, for a method that visits single rows and so needs them in memory."""
        assert isinstance(self.X, StoredMatrix)
        return self.X

    def take(self, rows: Array, factor: float) -> Self:
        """A copy of these rows, with their costs multiplied by `factor`."""
        costs = factor * self.costs[rows]
        return replace(self, X=self.stored.take(rows), targets=self.targets[rows], costs=costs)

    def scale_costs(self, factor: float) -> Self:
        """These rows with their costs multiplied by `factor`."""
        return replace(self, costs=factor * self.costs)

    @reads_rows
    def select(self, columns: Array) -> Self:
        """A copy with just these columns and the constant."""
        return replace(self, X=self.X.select(columns))

    @reads_rows
    def scores(self, w: Array) -> Array:
        """Xw."""
        return self.X.matvec(w)

    @reads_rows
    def rmatvec(self, r: Array) -> Array:
        """Xᵀr."""
        return self.X.rmatvec(r)

    def evaluate(self, scores: Array) -> tuple[RowState, float]:
        """The state with these scores, and the block's loss there."""
        values, slopes = self.loss.evaluate(scores, self.targets)
        return RowState(scores, slopes), self._weighted_sum(values)

    @reads_rows
    def evaluate_at(self, w: Array) -> tuple[RowState, float]:
        """The state at w, and the block's loss there."""
        return self.evaluate(self.scores(w))

    @reads_rows
    def evaluate_with_gradient(self, w: Array) -> tuple[RowState, tuple[float, Array]]:
        """The state at w, and the block's loss with its gradient, from one loading of the rows."""
        state, value = self.evaluate_at(w)
        return state, (value, self.weighted_rmatvec(state.slopes))

    def evaluate_constant(self, intercept: Array) -> tuple[RowState, float]:
        """The state and the loss of a model with nothing but an intercept. X is not read."""
        return self.evaluate(np.full((self.X.n_rows, *intercept.shape), intercept, like=self.costs))

    def evaluate_step(
        self, state: RowState, velocity: Array, step: float
    ) -> tuple[RowState, tuple[float, float]]:
        """The state at scores + step·velocity, and the loss there with its derivative in `step`.

        `velocity` is X times a search direction, so a line search need not read X again.
        """
        moved, value = self.evaluate(state.scores + step * velocity)
        return moved, (value, float((self.costs @ (moved.slopes * velocity)).sum()))

    @reads_rows
    def weighted_rmatvec(self, dual: Array) -> Array:
        """Xᵀ(costs·dual). For the slopes, that is the gradient of the block's loss."""
        return self.X.rmatvec(dual * (self.costs if dual.ndim == 1 else self.costs[:, None]))

    def dual_value(self, dual: Array, scale: float = 1.0) -> float:
        """-Σ costs·loss*(scale·dual), with loss* the conjugate: the rows' part of the dual."""
        if scale != 1:
            dual = scale * dual
        return -self._weighted_sum(self.loss.conjugate(dual, self.targets))

    def imbalance(self, dual: Array) -> tuple[Array, Array]:
        """Σ costs·dual, and the sums that the loss needs to rescale `dual` so that this is 0.

        An unpenalised intercept adds that constraint to the dual problem.
        """
        return self.loss.imbalance(dual, self.targets, self.costs)

    def curvature(self, state: RowState) -> Curvature:
        """D, such that the Hessian of the block's loss is XᵀDX."""
        return self.loss.curvature(state.scores, self.targets, self.costs)

    @reads_rows
    def sandwich(self, curvature: Curvature, v: Array) -> Array:
        """XᵀDXv, the product of the block's Hessian with v."""
        return curvature.sandwich(self.X, v)

    @reads_rows
    def column_squares(self, row_weights: Array) -> Array:
        """Σ weight·x² for each column."""
        return self.X.column_squares(row_weights)

    def inner(self, u: Array, v: Array) -> float:
        """Σ costs·u·v over all rows and scores."""
        return float((self.costs @ (u * v)).sum())

    def _weighted_sum(self, values: Array) -> float:
        """Σ costs·values. Unlike a dot product, a pairwise sum stays accurate for many rows."""
        if len(values) <= _SHORT_SUM:
            return float(self.costs @ values)
        return float((self.costs * values).sum())


def scores_at(state: RowState) -> Array:
    """A task that picks each block's scores out of its state."""
    return state.scores


def slopes_at(state: RowState) -> Array:
    """A task that picks each block's slopes out of its state."""
    return state.slopes
