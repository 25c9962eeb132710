"""What defines a linear objective, and all that follows from it without knowing w.

    f(w) = R(w) + Σ cost·loss(x·w + intercept, target)

The penalty is R(w) = Σ lasso·|w| + ridge·w²/2, with optional bounds. A row's *cost* is C times its
sample weight, and its *score* is x·w + intercept. X's last column, the *constant*, holds 1 for an
intercept and otherwise 0.

The rows are cut into blocks, each held by a `Shard`, and `blocks.sum(task, shards, ...)` runs a
task on every block and adds up the results. A `Sharded` value, such as the scores, stays with the
blocks.

`counter.count()` records one *pass*, or reading of X. A `@lazy` property is computed once.

This class cannot evaluate f. Its subclass `LinearObjective` does, with the modules for the Hessian
and the duality gap. Those need only what is defined here, which keeps the imports out of a circle.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from thalweg._runtime._lazy import lazy
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.losses import Loss, Squared
from thalweg.losses._piecewise import Piecewise
from thalweg.matrix._array_api import is_on_device
from thalweg.matrix._blocks import Blocks, LocalBlocks, Sharded, reads_rows
from thalweg.matrix._columns import ColumnCache, make_column_cache
from thalweg.matrix._matrix import StoredMatrix
from thalweg.models.linear.objective._data_profile import DataProfile
from thalweg.models.linear.objective._shard import Shard
from thalweg.optim._objective import MAX_HESSIAN_SIZE, Dual, Objective, PassCounter, Trait
from thalweg.penalties._penalty import NoPenalty, Penalty, PerWeightPenalty

# With more unpenalised weights no bound is proven, since each proof factors their Hessian.
_MAX_UNPENALISED = 2000
_NEGLIGIBLE_SHARE = 1e-3  # Of the gap at which a run ends.


@dataclass(frozen=True, eq=False)
class BaseLinearObjective(Objective):
    """The data, the loss and the penalty.

    Solvers see the weights as a flat vector: a C-ordered array of `shape`, with a row for each
    feature and a last row of intercepts. Without an intercept, that row meets a column of zeros and
    the penalty holds it at 0. The *null model* is where a solver starts, and what its progress is
    measured from. It is usually the best model with w = 0.
    """

    blocks: Blocks
    shards: Sharded[Shard]
    loss: Loss
    penalty: Penalty
    shape: tuple[int, ...]  # (n_features + 1,) or (n_features + 1, n_scores)
    null_intercept: Array | None  # The null model's intercepts, or None if there are none.
    profile: DataProfile  # Statistics of the rows, such as their number and largest norm.
    whole: Shard | None = None  # All rows together, if methods that visit single rows can run.
    null_weights: Array | None = None  # The null model's other weights, if they are not all 0.
    baseline: float = 0.0  # A constant of the user's objective that every value leaves out.
    # The augmented Lagrangian method minimises copies of an objective in which the kinks of the
    # loss are rounded. In such a copy this is the original, whose cached values it shares.
    unsmoothed: "BaseLinearObjective | None" = None
    counter: PassCounter = field(default_factory=PassCounter)
    tol: float = 0.0  # The relative gap that the run is to prove, if that is known.

    @classmethod
    def in_memory(
        cls, whole: Shard, penalty: Penalty, blocks: Blocks, constant: Array | None = None
    ) -> Self:
        """The objective on rows that this process holds.

        `constant` is the null model's intercepts. By default they are fitted to the rows, so they
        must be given if the rows may lack a class. A penalty with arrays has an entry for each of
        the `penalised` weights.
        """
        X = whole.X
        if constant is None:
            constant = whole.loss.best_constant(whole.targets, whole.costs)
        # `scatter` gives each block its rows. A loss that is not `rowwise` couples rows.
        return cls(
            blocks,
            blocks.scatter(whole),
            whole.loss,
            penalty,
            shape=(X.n_columns, *constant.shape),
            null_intercept=constant if X.constant else None,
            profile=DataProfile.of(whole),
            whole=whole if whole.loss.rowwise and isinstance(X, StoredMatrix) else None,
        )

    @lazy
    def size(self) -> int:
        """The number of weights, with the intercepts."""
        return math.prod(self.shape)

    @lazy
    def n_scores(self) -> int:
        """The number of scores in a row: 1, or for example one for each class."""
        return self.size // self.shape[0]

    @property
    def n_terms(self) -> int:
        """How many terms a stochastic solver can sample: the rows whose cost is not 0."""
        return self.profile.n_weighted

    @property
    def passes(self) -> float:
        """How many times X has been read so far."""
        return self.counter.passes

    @property
    def rows(self) -> Shard:
        """All rows as one shard. Only a method that needs `Trait.ROW_ACCESS` may ask for it."""
        assert self.whole is not None
        return self.whole

    @lazy
    def weighted_rows(self) -> Array:
        """The indices of the rows whose cost is not 0. Each is one term of the finite sum."""
        return np.flatnonzero(self.rows.costs)

    @lazy
    def penalised(self) -> slice:
        """The part of the flat weights that `penalty` sees: all but any fitted intercepts."""
        return slice(None if self.null_intercept is None else -self.n_scores)

    @lazy
    def per_weight(self) -> PerWeightPenalty:
        """The penalty with an entry for every flat weight, the intercepts included."""
        # The parts are (lasso, ridge, lower, upper). `like` puts the arrays on the rows' device.
        parts = [np.full(self.size, part, like=self.blocks.like) for part in NoPenalty().parts]
        for full, part in zip(parts, self.penalty.parts, strict=True):
            full[self.penalised] = part
        return PerWeightPenalty(*parts)

    @lazy
    def unpenalised_columns(self) -> Array:
        """The indices of the columns whose weights are not penalised, without the constant."""
        if not isinstance(self.penalty, PerWeightPenalty):
            # A uniform penalty covers all features or none.
            return np.arange(0 if self.penalty.lasso or self.penalty.ridge else self.shape[0] - 1)
        # Look at the first score's weight of each feature, and leave out the intercepts.
        return np.flatnonzero(self.per_weight.unpenalised[: -self.n_scores : self.n_scores])

    @lazy
    def unpenalised_shards(self) -> Sharded[Shard]:
        """Copies of the shards with just the `unpenalised_columns` and the constant."""
        self.counter.count()
        return self.blocks.map(Shard.select, self.shards, self.unpenalised_columns)

    def weight_indices(self, columns: Array) -> Array:
        """The indices in the flat weights of these columns and the constant."""
        rows = np.append(columns, self.shape[0] - 1)
        return np.ravel(rows[:, None] * self.n_scores + np.arange(self.n_scores))

    @lazy
    def columns(self) -> ColumnCache:
        """X by columns, for coordinate descent."""
        if self.unsmoothed is not None:
            return self.unsmoothed.columns
        self.counter.count()
        return make_column_cache(self.rows.X, self.blocks.ranges, self.blocks.parallel_map)

    @lazy
    def column_norms(self) -> Array:
        """√(Σ cost·x²) for each column."""
        if self.unsmoothed is not None:
            return self.unsmoothed.column_norms
        self.counter.count()
        return np.sqrt(self.blocks.sum(_column_squares, self.shards))

    @lazy
    def leverages(self) -> Sharded[Array]:
        """Σ x²/(1 + column norm²) for each row: its leverage under a diagonal ridge Hessian."""
        self.counter.count()
        return self.blocks.map(_row_squares, self.shards, 1 / (1 + self.column_norms**2))

    @lazy
    def traits(self) -> frozenset[Trait]:
        """The properties of f. A solver applies only if all those that it needs are among them."""
        penalty = self.penalty
        n_unpenalised = len(self.unpenalised_columns)
        is_penalised = n_unpenalised < self.shape[0] - 1
        unconstrained = not (penalty.has_l1 or penalty.is_bounded)
        is_ridge = unconstrained and not np.count_nonzero(penalty.ridge != 1)
        uniform_l1 = not isinstance(penalty, PerWeightPenalty) and penalty.lasso > 0
        has_rows = self.whole is not None
        holds = {
            Trait.LINEAR: True,
            Trait.SMOOTH: self.loss.smooth,  # The loss is differentiable.
            Trait.FEW_WEIGHTS: self.size <= MAX_HESSIAN_SIZE,
            Trait.PENALISED: is_penalised and n_unpenalised * self.n_scores <= _MAX_UNPENALISED,
            Trait.RIDGE: is_ridge,
            Trait.UNIFORM_PENALTY: is_ridge or uniform_l1,
            Trait.ROW_ACCESS: has_rows,
            Trait.PIECEWISE: self.loss.piecewise,  # It is piecewise linear or quadratic.
            Trait.KINKED: isinstance(self.loss, Piecewise) and not self.loss.smooth,
            Trait.QUADRATIC: isinstance(self.loss, Squared),
            Trait.FINITE_SUM: has_rows,  # Stochastic solvers can sample its terms.
            Trait.PROXIMAL: has_rows,  # Their steps can apply the penalty's proximal map.
            Trait.UNCONSTRAINED: unconstrained,
            # The rows are on a disk or a cluster, where every sum means a wait. A line search then
            # gets the value and the gradient of each trial from one pass. A smoothed loss needs too
            # many trials for that, so it does without this trait, and searches on stored scores.
            Trait.PARTITIONED: self.blocks.partitioned and self.unsmoothed is None,
            Trait.ON_HOST: not is_on_device(self.blocks.like),  # Not on a GPU.
        }
        return frozenset(trait for trait in holds if holds[trait])

    @property
    def unbounded_level(self) -> float:
        """A value such that any f below it shows that the classes are separable, or 0 if none.

        The stopping criterion ends a run below it, since no finite w is optimal: every row is
        classified correctly, so scaling w up lowers every loss. That needs no penalty, and bounds
        that allow the scaling (`is_conic`).
        """
        if self.penalty.has_l1 or np.count_nonzero(self.penalty.ridge) or not self.penalty.is_conic:
            return 0.0
        # A row whose loss is below `separation_level` is classified correctly.
        return self.loss.separation_level * self.profile.min_cost

    @lazy
    def null_value(self) -> float:
        """f at the null model."""
        return self.null.value

    def negligible(self, value: float) -> float:
        """An allowance for rounding that is not worth reducing, at a point of this value."""
        if not self.tol or self.baseline:
            return 0.0
        return _NEGLIGIBLE_SHARE * self.tol * max(min(value, self.null_value - value), 0.0)

    def weighted_rmatvec(self, dual: Dual) -> Array:
        """Xᵀ(costs·dual) as a flat vector, where `dual` has an entry for each score of each row."""
        self.counter.count()
        return self.blocks.sum(Shard.weighted_rmatvec, self.shards, dual).ravel()

    def scale_costs(self, factor: float) -> Self:
        """This objective with C multiplied by `factor`."""
        return replace(
            self,
            shards=self.blocks.map(Shard.scale_costs, self.shards, factor),
            profile=self.profile.scale_costs(factor),
            whole=self.whole and self.whole.scale_costs(factor),
        )

    def on_matrix(self, X: StoredMatrix) -> Self:
        """This objective with other features for the same rows. The penalty must be uniform."""
        whole = replace(self.rows, X=X)
        return replace(
            self,
            shards=self.blocks.scatter(whole),
            shape=(X.n_columns, *self.shape[1:]),
            profile=DataProfile.of(whole),
            whole=whole,
            counter=PassCounter(self.counter, X.pass_cost / self.profile.pass_cost),
        )

    def terms_costing(self, n_vectors: int) -> float:
        """How many rows take as long to read as this many weight vectors do.

        Stochastic L-BFGS makes its default batch at least this large, for its stored pairs.
        """
        # `pass_cost` is about the number of values that X stores, so a row has pass_cost/n_rows.
        return n_vectors * self.shape[0] * self.profile.n_rows / self.profile.pass_cost

    def sample(self, terms: Array) -> Self:
        """An unbiased estimate of this objective from the rows `weighted_rows[terms]`.

        Their costs are multiplied by n_terms/len(terms), and the penalty stays whole.
        """
        rows = terms if self.n_terms == self.profile.n_rows else self.weighted_rows[terms]
        part = self.rows.take(rows, self.n_terms / len(terms))
        blocks = LocalBlocks([0, len(terms)], Threads(1))
        return replace(
            self,
            blocks=blocks,
            shards=blocks.scatter(part),
            profile=DataProfile.of(part),
            whole=part,
            # A pass over the sample also counts, by this fraction, on the original's counter.
            counter=PassCounter(self.counter, len(terms) / self.profile.n_rows),
        )


@reads_rows
def _column_squares(shard: Shard) -> Array:
    """Σ cost·x² over one block's rows, for each column."""
    return shard.X.column_squares(shard.costs)


@reads_rows
def _row_squares(shard: Shard, factors: Array) -> Array:
    """Σ factor·x² over the columns, for each of one block's rows."""
    return shard.stored.row_squares(factors)  # `stored` is X, known to be dense or CSR.
