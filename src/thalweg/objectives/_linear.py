"""R(w) + Σ cost·loss(x·w + intercept, target): the objective of every linear model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from thalweg._lazy import lazy
from thalweg._types import Array, Operator
from thalweg.losses._loss import Loss
from thalweg.losses._piecewise import Piecewise
from thalweg.matrix._blocks import Blocks, Kept, add, reads_rows
from thalweg.matrix._matrix import RowCurvature
from thalweg.objectives import _certificate, _hessian
from thalweg.objectives._objective import MOST_FACTORED, Bound, Dual, Ray, Trait, Trial
from thalweg.objectives._shard import Position, Shard
from thalweg.penalties._penalty import Penalty

Located = tuple[Kept[Position], float]
"""The blocks' scores and slopes, and the loss."""


class Profile(NamedTuple):
    """What is known of the data without reading it. Costs are as in `Matrix`."""

    n_rows: int
    pass_cost: float
    gram_cost: float
    least_cost: float  # Of the rows that count.
    stiffness: float  # The mean of cost·‖x‖², which sets the pace of dual methods.


@dataclass
class Meter:
    """Counts passes over the data, for an objective and those derived from it."""

    passes: float = 0.0


@dataclass(frozen=True, eq=False)
class LinearObjective:
    """The flat weights are a C-ordered array of `shape`: a row a feature, then the intercepts.

    Without an intercept, the last row meets a column of zeros and the penalty holds it at 0.
    """

    blocks: Blocks
    shards: Kept[Shard]
    loss: Loss
    penalty: Penalty
    shape: tuple[int, ...]
    null_intercept: Array | None  # None if the model has no intercept.
    profile: Profile
    whole: Shard | None = None  # All rows together, for methods that visit single rows.
    meter: Meter = field(default_factory=Meter)

    @classmethod
    def in_memory(cls, whole: Shard, penalty: Penalty, blocks: Blocks) -> Self:
        """The objective on rows that this process holds."""
        X, costs = whole.X, whole.costs
        constant = whole.loss.best_constant(whole.targets, costs)
        least_cost = float(costs.min() or costs[costs > 0].min())
        stiffness = float(costs @ X.squared_norms) / np.count_nonzero(costs)
        return cls(
            blocks,
            blocks.scatter(whole),
            whole.loss,
            penalty,
            shape=(X.n_columns, *constant.shape),
            null_intercept=constant if X.constant else None,
            profile=Profile(X.n_rows, X.pass_cost, X.gram_cost, least_cost, stiffness),
            whole=whole,
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def n_scores(self) -> int:
        return self.size // self.shape[0]

    @property
    def penalised(self) -> slice:
        """The part of the flat weights that the penalty sees."""
        return slice(None if self.null_intercept is None else -self.n_scores)

    @lazy
    def traits(self) -> frozenset[Trait]:
        holds = {
            Trait.SMOOTH: self.loss.smooth,
            Trait.SMALL: self.size <= MOST_FACTORED,
            Trait.PENALISED: self.penalty.curvature > 0,
            Trait.ROWS: self.whole is not None,
            Trait.PIECEWISE: isinstance(self.loss, Piecewise),
        }
        return frozenset(trait for trait in Trait if holds[trait])

    @property
    def passes(self) -> float:
        return self.meter.passes

    @property
    def escape_level(self) -> float:
        # Once every row is classified rightly, scaling the weights up lowers every loss.
        unpenalised = Trait.PENALISED not in self.traits
        return unpenalised * self.loss.separation_level * self.profile.least_cost

    @property
    def null(self) -> "LinearPoint":
        w = np.zeros(self.shape)
        w[-1] = self._null_scores
        return LinearPoint(self, w.ravel(), lambda: self._null_located)

    @property
    def _null_scores(self) -> Array:
        return np.zeros(self.shape[1:]) if self.null_intercept is None else self.null_intercept

    @lazy
    def _null_located(self) -> Located:
        return self.blocks.run(Shard.locate_constant, self.shards, self._null_scores)

    def at(self, w: Array) -> "LinearPoint":
        return LinearPoint(self, w)

    def pull_back(self, dual: Dual) -> Array:
        """Xᵀ(costs·dual), flat."""
        self.meter.passes += 1
        return self.blocks.sum(Shard.pull_back, self.shards, dual).ravel()

    @lazy
    def column_norms(self) -> Array:
        """√(Σ cost·x²) for each column."""
        self.meter.passes += 1
        return np.sqrt(self.blocks.sum(_column_squares, self.shards))


class LinearPoint:
    """See `Point`. The scores stay with their blocks, so a line search never reads X again."""

    def __init__(
        self, objective: LinearObjective, w: Array, shortcut: Callable[[], Located] | None = None
    ) -> None:
        self.objective, self.w, self._shortcut = objective, w, shortcut

    @lazy
    def located(self) -> Located:
        if self._shortcut is not None:
            return self._shortcut()
        f = self.objective
        f.meter.passes += 1
        return f.blocks.run(Shard.locate, f.shards, self.w.reshape(f.shape))

    @property
    def positions(self) -> Kept[Position]:
        return self.located[0]

    @lazy
    def value(self) -> float:
        f = self.objective
        return f.penalty.value(self.w[f.penalised]) + self.located[1]

    @lazy
    def slopes(self) -> Dual:
        """The dual variables that this point suggests."""
        return self.objective.blocks.map(_slopes, self.positions)

    @lazy
    def loss_gradient(self) -> Array:
        return self.objective.pull_back(self.slopes)

    @lazy
    def gradient(self) -> Array:
        f, gradient = self.objective, self.loss_gradient.copy()
        gradient[f.penalised] += f.penalty.gradient(self.w[f.penalised])
        return gradient

    @lazy
    def curvature(self) -> Kept[RowCurvature]:
        return self.objective.blocks.map(Shard.curvature, self.objective.shards, self.positions)

    def hvp(self, v: Array) -> Array:
        f = self.objective
        f.meter.passes += 1
        product = f.blocks.sum(Shard.sandwich, f.shards, self.curvature, v.reshape(f.shape)).ravel()
        product[f.penalised] += f.penalty.curvature * v[f.penalised]
        return product

    def hessian(self) -> Array:
        return _hessian.hessian(self.objective, self.curvature)

    def preconditioner(self) -> Operator:
        return _hessian.preconditioner(self.objective, self.curvature)

    def along(self, direction: Array) -> Ray:
        f = self.objective
        f.meter.passes += 1
        velocity = f.blocks.map(Shard.scores, f.shards, direction.reshape(f.shape))
        penalty = f.penalty.along(self.w[f.penalised], direction[f.penalised])

        def trial(step: float) -> Trial:
            moved, loss = f.blocks.run(Shard.advance, f.shards, self.positions, velocity, step)
            value, slope = add(penalty(step), loss)

            def point() -> LinearPoint:
                return LinearPoint(f, self.w + step * direction, lambda: (moved, loss[0]))

            return Trial(step, value, slope, point)

        return trial

    def bound(self, dual: Dual | None = None) -> Bound:
        if dual is None:
            return _certificate.bound(self, self.slopes, self.loss_gradient)
        return _certificate.bound(self, dual, self.objective.pull_back(dual))

    def moved_to(self, other: LinearObjective) -> "LinearPoint":
        """The same weights under another loss on the same rows, without reading them."""
        positions = self.positions
        return LinearPoint(
            other, self.w, lambda: other.blocks.run(Shard.relocate, other.shards, positions)
        )

    def refreshed(self) -> "LinearPoint":
        return self if self._shortcut is None else self.objective.at(self.w)


def _slopes(position: Position) -> Array:
    return position.slopes


@reads_rows
def _column_squares(shard: Shard) -> Array:
    return shard.X.column_squares(shard.costs)
