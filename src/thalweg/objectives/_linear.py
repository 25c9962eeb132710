"""R(w) + Σ cost·loss(x·w + intercept, target): the objective of every linear model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from thalweg._lazy import lazy
from thalweg._types import Array, Operator
from thalweg.losses._loss import Loss, rising_root
from thalweg.losses._residuals import Squared
from thalweg.matrix._blocks import Blocks, Kept, LocalBlocks, add, reads_rows
from thalweg.matrix._columns import Columns, columns_of
from thalweg.matrix._matrix import Curvature, StoredMatrix
from thalweg.matrix._threads import Threads
from thalweg.objectives import _certificate, _hessian, _rounding
from thalweg.objectives._box import Box, FacePoint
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
from thalweg.objectives._shard import Position, Shard, slopes_at
from thalweg.penalties._penalty import NoPenalty, Penalty, Tailored

Located = tuple[Kept[Position], float]
"""The blocks' scores and slopes, and the loss."""

_MOST_FLAT = 2000  # Unpenalised weights. Each proof factors their Hessian a few times.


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
    null_weights: Array | None = None  # Before the intercept, where they are not all 0.
    baseline: float = 0.0
    origin: "LinearObjective | None" = (
        None  # One that differs only in its loss, and shares the rest.
    )
    meter: Meter = field(default_factory=Meter)

    @classmethod
    def in_memory(
        cls, whole: Shard, penalty: Penalty, blocks: Blocks, constant: Array | None = None
    ) -> Self:
        """The objective on rows that this process holds.

        Rows that may lack a class need to be given the null model's `constant` scores. A penalty
        with arrays has an entry for each of the `penalised` weights.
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
            whole=whole if whole.loss.rowwise and isinstance(X, StoredMatrix) else None,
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
    def tailored(self) -> Tailored:
        """The penalty spelled out for all weights, the intercepts included."""
        parts = [np.full(self.size, part) for part in NoPenalty().parts]
        for whole, part in zip(parts, self.penalty.parts, strict=True):
            whole[self.penalised] = part
        return Tailored(*parts)

    @lazy
    def _is_bounded(self) -> bool:
        return self.penalty.is_bounded

    @lazy
    def flat_columns(self) -> Array:
        """The columns whose weights are not penalised, without the constant."""
        if not isinstance(self.penalty, Tailored):
            return np.arange(0 if self.penalty.lasso or self.penalty.ridge else self.shape[0] - 1)
        return np.flatnonzero(self.tailored.flat[: -self.n_scores : self.n_scores])

    @lazy
    def flat_shards(self) -> Kept[Shard]:
        self.meter.count()
        return self.blocks.map(Shard.select, self.shards, self.flat_columns)

    @property
    def has_columns(self) -> bool:
        """Whether each weight acts on one score of each row, through a stored column."""
        return self.whole is not None and (self.n_scores == 1 or self.loss.shift_invariant)

    @lazy
    def columns(self) -> Columns:
        if self.origin is not None:
            return self.origin.columns
        assert self.whole is not None
        self.meter.count()
        return columns_of(self.whole.X, self.blocks.ranges, self.blocks.together)

    def weights_of(self, columns: Array) -> Array:
        """The places in the flat weights of these columns and the constant."""
        rows = np.append(columns, self.shape[0] - 1)
        return np.ravel(rows[:, None] * self.n_scores + np.arange(self.n_scores))

    @lazy
    def traits(self) -> frozenset[Trait]:
        penalty, n_flat = self.penalty, len(self.flat_columns)
        free = not (np.any(penalty.lasso) or penalty.is_bounded)
        holds = {
            Trait.LINEAR: True,
            Trait.SMOOTH: self.loss.smooth,
            Trait.SMALL: self.size <= MOST_FACTORED,
            Trait.PENALISED: n_flat < self.shape[0] - 1 and n_flat * self.n_scores <= _MOST_FLAT,
            Trait.RIDGE: free and bool(np.all(penalty.ridge == 1)),
            Trait.ROWS: self.whole is not None,
            Trait.PIECEWISE: self.loss.piecewise,
            Trait.QUADRATIC: isinstance(self.loss, Squared),
            Trait.TERMS: self.whole is not None,
            Trait.FREE: free,
        }
        return frozenset(trait for trait in Trait if holds[trait])

    @property
    def passes(self) -> float:
        return self.meter.passes

    @property
    def escape_level(self) -> float:
        # Once every row is classified rightly, scaling the weights up lowers every loss.
        if np.any(self.penalty.lasso) or np.any(self.penalty.ridge) or not self.penalty.is_conic:
            return 0.0
        return self.loss.separation_level * self.profile.least_cost

    @property
    def null(self) -> "LinearPoint":
        w, located = self._null_parts  # A kept point would keep this objective alive in a cycle.
        return self.at(self._zero_model() if w is None else w, lambda: located)

    @lazy
    def _null_parts(self) -> tuple[Array | None, Located]:
        """The null model's weights, unless they are the `_zero_model`, and its scores."""
        zero = self._zero_model()
        point = self.at(zero).unbounded
        assert isinstance(point, LinearPoint)
        if not point.w[: -self.n_scores].any():
            intercept = np.asarray(zero.reshape(self.shape)[-1])
            return None, self.blocks.run(Shard.locate_constant, self.shards, intercept)
        if self.n_scores == 1 and self.null_intercept is not None and (point.w != zero).any():
            # Bounds have moved the weights, and under a log link that can overflow the old scores.
            ray = point.along(1.0 * (np.arange(self.size) == self.size - 1))
            point = self.at(ray(rising_root(lambda step: ray(step).slope, -1.0, 1.0)).point().w)
        return point.w, point.located

    def _zero_model(self) -> Array:
        w = np.zeros(self.shape)
        w[-1] = 0.0 if self.null_intercept is None else self.null_intercept
        if self.null_weights is not None:
            w[:-1] = self.null_weights
        return w.ravel()

    def at(self, w: Array, shortcut: Callable[[], Located] | None = None) -> "LinearPoint":
        """A `shortcut` gives the scores there without reading X."""
        if Trait.FREE in self.traits:
            return LinearPoint(self, w, shortcut)
        return _FacetedPoint(self, self.tailored.clip(w) if self._is_bounded else w, shortcut)

    def pull_back(self, dual: Dual) -> Array:
        """Xᵀ(costs·dual), flat."""
        self.meter.count()
        return self.blocks.sum(Shard.pull_back, self.shards, dual).ravel()

    @lazy
    def column_norms(self) -> Array:
        """√(Σ cost·x²) for each column."""
        if self.origin is not None:
            return self.origin.column_norms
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
        return self.objective.blocks.map(slopes_at, self.positions)

    @lazy
    def loss_gradient(self) -> Array:
        return self.objective.pull_back(self.slopes)

    @lazy
    def gradient(self) -> Array:
        f, gradient = self.objective, self.loss_gradient.copy()
        gradient[f.penalised] += f.penalty.gradient(self.w[f.penalised])
        return gradient

    @lazy
    def curvature(self) -> Kept[Curvature]:
        return self.objective.blocks.map(Shard.curvature, self.objective.shards, self.positions)

    def hvp(self, v: Array) -> Array:
        f = self.objective
        f.meter.count()
        product = f.blocks.sum(Shard.sandwich, f.shards, self.curvature, v.reshape(f.shape)).ravel()
        product[f.penalised] += f.penalty.gradient(v[f.penalised])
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
                return f.at(self.w + step * direction, lambda: (moved, loss[0]))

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
        return _certificate.bound(self, self.slopes if dual is None else dual)

    @lazy
    def doubt(self) -> float:
        return _rounding.doubt(self) if Trait.PENALISED in self.objective.traits else 0.0

    def cleared(self) -> "LinearPoint":
        return _rounding.cleared(self)

    def moved_to(self, other: LinearObjective) -> "LinearPoint":
        """The same weights under another loss on the same rows, without reading them."""
        positions = self.positions
        return other.at(self.w, lambda: other.blocks.run(Shard.relocate, other.shards, positions))

    def refreshed(self) -> "LinearPoint":
        return self if self._shortcut is None else self.objective.at(self.w)


class _FacetedPoint(FacePoint, LinearPoint):
    """A point of an objective with bounds or an l1 penalty."""

    @lazy
    def unbounded(self) -> LinearPoint:
        return LinearPoint(self.objective, self.w, self._shortcut)

    @property
    def located(self) -> Located:
        return self.unbounded.located

    @property
    def loss_gradient(self) -> Array:
        return self.unbounded.loss_gradient

    @property
    def slopes(self) -> Dual:
        return self.unbounded.slopes

    @property
    def curvature(self) -> Kept[Curvature]:
        return self.unbounded.curvature

    @lazy
    def face(self) -> tuple[Box, Array]:
        tilt, lower, upper = self.objective.tailored.sides(self.w, self.unbounded.gradient)
        return Box(lower, upper), tilt


def _blend(dual: Array, slopes: Array, share: float) -> Array:
    return np.asarray(dual + share * (slopes - dual))


@reads_rows
def _column_squares(shard: Shard) -> Array:
    return shard.X.column_squares(shard.costs)
