"""R(w) + Σ cost·loss(x·w + intercept, target): the objective of every linear model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from thalweg._lazy import lazy
from thalweg._types import Array, Operator
from thalweg.losses._loss import Loss
from thalweg.losses._piecewise import Piecewise, Squared
from thalweg.matrix._blocks import Blocks, Kept, LocalBlocks, add, reads_rows
from thalweg.matrix._matrix import RowCurvature
from thalweg.matrix._threads import Threads
from thalweg.objectives import _certificate, _hessian, _rounding
from thalweg.objectives._objective import (
    MOST_FACTORED,
    Bound,
    Dual,
    Meter,
    Objective,
    Point,
    Ray,
    Trait,
    Trial,
)
from thalweg.objectives._shard import Position, Shard
from thalweg.penalties._penalty import Penalty

Located = tuple[Kept[Position], float]
"""The blocks' scores and slopes, and the loss."""


class Profile(NamedTuple):
    """What is known of the data without reading it. Costs are as in `Matrix`."""

    n_rows: int
    n_live: int  # The rows with any weight.
    pass_cost: float
    gram_cost: float
    least_cost: float  # Of the rows that count.
    stiffness: float  # The mean of cost·‖x‖², which sets the pace of dual methods.
    longest_row: float
    offsets: tuple[Array, Array]  # The columns that are centred, and their centres.

    @classmethod
    def of(cls, whole: Shard) -> Self:
        X, costs = whole.X, whole.costs
        least_cost = float(costs.min() or costs[costs > 0].min())
        n_live = int(np.count_nonzero(costs))
        stiffness = float(costs @ X.squared_norms) / n_live
        centred = np.flatnonzero(X.centre != 0) if X.constant else np.arange(0)
        extent = math.sqrt(X.squared_norms.max()), (centred, X.centre[centred])
        return cls(X.n_rows, n_live, X.pass_cost, X.gram_cost, least_cost, stiffness, *extent)


@dataclass(frozen=True, eq=False)
class LinearObjective(Objective):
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
    def in_memory(
        cls, whole: Shard, penalty: Penalty, blocks: Blocks, constant: Array | None = None
    ) -> Self:
        """The objective on rows that this process holds.

        Rows that may lack a class need to be given the null model's `constant` scores.
        """
        X, costs = whole.X, whole.costs
        if constant is None:
            constant = whole.loss.best_constant(whole.targets, costs)
        return cls(
            blocks,
            blocks.scatter(whole),
            whole.loss,
            penalty,
            shape=(X.n_columns, *constant.shape),
            null_intercept=constant if X.constant else None,
            profile=Profile.of(whole),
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
            Trait.LINEAR: True,
            Trait.SMOOTH: self.loss.smooth,
            Trait.SMALL: self.size <= MOST_FACTORED,
            Trait.PENALISED: self.penalty.curvature > 0,
            Trait.ROWS: self.whole is not None,
            Trait.PIECEWISE: isinstance(self.loss, Piecewise),
            Trait.QUADRATIC: isinstance(self.loss, Squared),
            Trait.TERMS: self.whole is not None,
            Trait.FREE: True,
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
        self.meter.count()
        return self.blocks.sum(Shard.pull_back, self.shards, dual).ravel()

    @lazy
    def column_norms(self) -> Array:
        """√(Σ cost·x²) for each column."""
        self.meter.count()
        return np.sqrt(self.blocks.sum(_column_squares, self.shards))

    @lazy
    def scales(self) -> Array:
        return _hessian.first_order_scales(self, self.column_norms**2, self.profile.n_live)

    @lazy
    def live_rows(self) -> Array:
        """The rows that have any weight. Each is a term."""
        assert self.whole is not None
        return np.flatnonzero(self.whole.costs)

    @property
    def n_terms(self) -> int:
        return self.profile.n_live

    def sample(self, terms: Array) -> Self:
        assert self.whole is not None
        part = self.whole.take(self.live_rows[terms], self.n_terms / len(terms))
        blocks = LocalBlocks([0, len(terms)], Threads(1))
        return replace(
            self,
            blocks=blocks,
            shards=blocks.scatter(part),
            profile=Profile.of(part),
            whole=part,
            meter=Meter(self.meter, len(terms) / self.profile.n_rows),
        )


class LinearPoint(Point):
    """See `Point`. The scores stay with their blocks, so a line search never reads X again."""

    objective: LinearObjective

    def __init__(
        self, objective: LinearObjective, w: Array, shortcut: Callable[[], Located] | None = None
    ) -> None:
        self.objective, self.w, self._shortcut = objective, w, shortcut

    @lazy
    def located(self) -> Located:
        if self._shortcut is not None:
            return self._shortcut()
        f = self.objective
        f.meter.count()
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
        f.meter.count()
        product = f.blocks.sum(Shard.sandwich, f.shards, self.curvature, v.reshape(f.shape)).ravel()
        product[f.penalised] += f.penalty.curvature * v[f.penalised]
        return product

    def hessian(self) -> Array:
        return _hessian.hessian(self.objective, self.curvature)

    def preconditioner(self) -> Operator:
        return _hessian.preconditioner(self.objective, self.curvature)

    def along(self, direction: Array) -> Ray:
        f = self.objective
        f.meter.count()
        velocity = f.blocks.map(Shard.scores, f.shards, direction.reshape(f.shape))
        penalty = f.penalty.along(self.w[f.penalised], direction[f.penalised])

        def trial(step: float) -> Trial:
            moved, loss = f.blocks.run(Shard.advance, f.shards, self.positions, velocity, step)
            value, slope = add(penalty(step), loss)

            def point() -> LinearPoint:
                return LinearPoint(f, self.w + step * direction, lambda: (moved, loss[0]))

            return Trial(step, value, lambda: slope, point)

        return trial

    def descended(self, steps: Array) -> "LinearPoint":
        f, w = self.objective, self.w - steps * self.loss_gradient
        w[f.penalised] = f.penalty.prox(w[f.penalised], steps[f.penalised])
        return f.at(w)

    def blended(self, dual: Dual | None, share: float) -> Dual | None:
        f = self.objective
        if f.loss.smooth:
            return None
        return self.slopes if dual is None else f.blocks.map(_blend, dual, self.slopes, share)

    @property
    def magnitude(self) -> float:
        return self.value

    def bound(self, dual: Dual | None = None) -> Bound:
        if dual is None:
            return _certificate.bound(self, self.slopes, self.loss_gradient)
        return _certificate.bound(self, dual, self.objective.pull_back(dual))

    @lazy
    def doubt(self) -> float:
        return _rounding.doubt(self) if Trait.PENALISED in self.objective.traits else 0.0

    def cleared(self) -> "LinearPoint":
        return _rounding.cleared(self) if Trait.PENALISED in self.objective.traits else self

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


def _blend(dual: Array, slopes: Array, share: float) -> Array:
    return np.asarray(dual + share * (slopes - dual))


@reads_rows
def _column_squares(shard: Shard) -> Array:
    return shard.X.column_squares(shard.costs)
