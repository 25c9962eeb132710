"""Linear problems on rows that lie in blocks, on disk or on a Dask cluster.

The estimator never sees those rows. It builds its problems on a *digest* of them: for a classifier,
a row of zeros for each label, with that label's total weight. For a regressor, the digest has a row
of zeros for each block, with its mean target. So the estimator's code for classes, class weights
and losses runs unchanged. `Digest.expand` then gives each problem an objective over the real rows,
where each row looks up the target and the cost that the problem has for its label.

A *problem* is one objective to minimise, such as one class against the rest, and the *plan* is what
a fit's problems share. A row's *cost* is C times its weight, and its *score* is x·w + b. An
*offset* is a known term in that score. `OffsetColumns` is unrelated: it lists the columns that lie
so far from 0 that they are centred.

`blocks.map` runs a task on every block and leaves each result there. `blocks.sum` adds the results
up instead. The task of `blocks.run` returns a pair: the first stays there, and the second is added
up. A `Part` is a block's raw data, and a `Shard` is its X, targets and costs in one objective.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor

from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.backends._convert import as_partitioned
from thalweg.base import _labels as labels
from thalweg.base._estimator import Fit
from thalweg.base._features import TabularEstimator
from thalweg.base._partitioned_features import BlockFeatures
from thalweg.base._regression_targets import absorb_offset, check_targets
from thalweg.base._rows import IN_MEMORY, Rows, as_finite_floats, block_weights, per_row_floats
from thalweg.base._target_scale import Median, digit_weights, median_in_blocks, sample_of
from thalweg.formats._part import Part
from thalweg.losses import Loss
from thalweg.losses._loss import increasing_root
from thalweg.matrix._as_matrix import as_matrix
from thalweg.matrix._basis import Basis
from thalweg.matrix._blocks import reads_rows
from thalweg.matrix._centring import OffsetColumns
from thalweg.matrix._grid_matrix import GridMatrix
from thalweg.matrix._matrix import Matrix, StoredMatrix
from thalweg.matrix._sparsify import sparsify
from thalweg.models.linear._problems import Plan, Problem
from thalweg.models.linear.objective._data_profile import DataProfile
from thalweg.models.linear.objective._objective import LinearObjective
from thalweg.models.linear.objective._shard import Shard
from thalweg.models.linear.solvers._auto import SolvableLinearObjective
from thalweg.terms._standardizer import Standardizer


class _Block(NamedTuple):
    """One block's checked rows."""

    X: Matrix
    y: Array  # Each row's position in `labels`, or targets of shape (n_targets, n_rows).
    weights: Array
    labels: Array | None = None  # For a classifier, the sorted labels that occur in this block.

    def select(self, rows: slice) -> "_Block":
        """Return these rows as a smaller block."""
        return _Block(self.X[rows], self.y[..., rows], self.weights[rows], self.labels)


class _BlockDigest(NamedTuple):
    """What one block adds to the digest. The first three fields have an entry per digest row."""

    y: Array  # The block's labels, or its one mean target.
    totals: Array  # The summed weights.
    counts: Array  # The numbers of rows with any weight.
    offset_columns: OffsetColumns  # Columns so far from 0 that they are to be centred.
    with_offset: bool  # Whether the rows' scores have a known term, as in `fit(offset=…)`.


class _LabelTargets(NamedTuple):
    """Gives a block's targets and costs in a classifier's problem."""

    labels: Array  # All blocks' labels, sorted.
    targets: Array  # The problem's target for each label: ±1 or a class's index.
    factors: Array  # For each label, a row's cost over its weight: C times any class weight.

    def __call__(self, block: _Block) -> tuple[Array, Array]:
        assert block.labels is not None
        positions = np.searchsorted(self.labels, block.labels)[block.y]
        return self.targets[positions], self.factors[positions] * block.weights


class _NumericTargets(NamedTuple):
    """Gives a block's targets and costs in a regressor's problem."""

    number: int  # Which of the targets the problem fits.
    C: float

    def __call__(self, block: _Block) -> tuple[Array, Array]:
        return np.ascontiguousarray(block.y[self.number]), self.C * block.weights


_Targets = _LabelTargets | _NumericTargets


class Digest:
    """The stand-in for X that the estimator sees. It turns problems on itself into the real ones.

    `y`, `weights` and `matrix` are the digest's own rows. `rows` are the real ones, in `blocks`.
    """

    def __init__(self, model: TabularEstimator, given: Rows, fit: Fit[Matrix]) -> None:
        """Open the blocks until the fit ends, set the model's features, and check every block."""
        source = as_partitioned(given.X)
        blocks, parts = fit.resources.enter_context(
            source._open_blocks(model.n_jobs, y=given.y, weights=given.weights, offset=given.extra)
        )
        # Learn the features from all blocks, and record them in the model's attributes.
        features = BlockFeatures.learn(model, blocks, parts, source._width)
        intercept = model._has_intercept
        self.blocks = blocks
        self.has_labels = not is_regressor(model)
        loss = None if self.has_labels else model._loss()
        self.rows, digests = blocks.run(
            _read_block, parts, features, model._standardizer, model._basis, intercept, loss
        )
        *by_block, far_by_block, with_offset = zip(*digests, strict=True)
        self.with_offset = with_offset[0]  # All blocks agree.
        far_columns = reduce(OffsetColumns.merge, far_by_block)
        if len(far_columns.columns):
            self.rows = blocks.map(_centre, self.rows, far_columns)

        y, totals, counts = map(np.concatenate, by_block)
        if self.has_labels:
            y, codes = labels.distinct(y)  # The sorted labels, and each entry's position in them.
            totals = np.bincount(codes, totals)
            counts = np.bincount(codes, counts)
            if np.count_nonzero(totals) == 1 < len(y):  # Several classes, but one with weight.
                raise ValueError(f"A fit in which only one class has any weight {IN_MEMORY}.")
        self.y = y
        self.weights = totals
        self.counts = counts  # How many real rows each of the digest's stands for.
        self.shape = len(y), model._n_solver_columns
        # `streamed` keeps a matrix from being copied or centred on its own.
        zeros = as_matrix(sparse.csr_array(self.shape), intercept, fit.threads, streamed=True)
        self.matrix = replace(zeros, centre=far_columns.centre(self.shape[1]))

    def medians(self) -> list[Median]:
        """Return, for each target, a function that finds its weighted median over all blocks."""
        return [partial(self._median, target) for target in range(self.y[0].size)]

    def _median(self, target: int, centre: float | None) -> float:
        """Return the target's median, or with a `centre` that of its non-zero distances from it."""
        return median_in_blocks(partial(self.blocks.sum, _digit_weights, self.rows, target, centre))

    def expand(
        self, plan: Plan, problems: list[Problem], C: Any, threads: Threads
    ) -> Iterator[Problem]:
        """Yield the problems, each with an objective over the real rows. C may differ by target."""
        if self.has_labels:  # A joint fit has many scores a row, so it may need smaller blocks.
            n_scores = math.prod(plan.score_shape)
            self.blocks, self.rows = self.blocks.split_to_budget(self.rows, _Block.select, n_scores)
        # `plan.costs` are those of the digest's rows. A label without weight gets a factor of 0.
        factors = plan.costs / np.where(self.weights > 0, self.weights, 1)
        for k, problem in enumerate(problems):
            targets: _Targets
            null_value = None
            if self.has_labels:
                targets = _LabelTargets(self.y, problem.targets(), factors)
                # With w = 0, the digest's rows have the same total loss as the real ones.
                null_value = problem.objective(plan, threads).null.value
            else:
                targets = _NumericTargets(k, float(np.full(len(problems), C)[k]))
            objective = partial(self._objective, problem.apply_overrides(plan), targets)
            yield problem._replace(partitioned_objective=objective, null_value=null_value)

    def _objective(self, plan: Plan, targets: _Targets) -> LinearObjective:
        """Build one problem's objective over the real rows."""
        blocks = self.blocks
        shards, profiles = blocks.run(_make_shard, self.rows, plan.loss, targets)
        # The objective needs the best constant score, which is the intercept at w = 0.
        if isinstance(targets, _LabelTargets):
            constant = plan.loss.best_constant(targets.targets, plan.costs)
        else:
            # Find the root of the summed loss's derivative, from between the blocks' own constants.
            guesses = list(filter(math.isfinite, blocks.sum(_best_constant, shards)))
            slope = cache(partial(blocks.sum, _slope, shards))
            constant = np.asarray(increasing_root(slope, min(guesses), max(guesses)))
        return SolvableLinearObjective(
            blocks,
            shards,
            plan.loss,
            plan.penalty,
            shape=(plan.X.n_columns, *constant.shape),
            null_intercept=constant if plan.X.constant else None,
            profile=DataProfile.merge(profiles),
        )


# The tasks below run on each block. Results that are lists are joined.


@reads_rows
def _read_block(
    part: Part,
    features: BlockFeatures,
    standardizer: Standardizer | None,
    basis: Basis | None,
    intercept: bool,
    loss: Loss | None,
) -> tuple[_Block, list[_BlockDigest]]:
    """Check a raw block, and digest it. A regressor gives its loss, a classifier None."""
    with part.locating_errors():  # An error's message then says which part it is in.
        threads = Threads(1)
        X = features.matrix(part.X, unseen=[])  # `unseen` would collect unknown categories.
        if standardizer is not None:
            X = standardizer.transform(X)
        offset_columns = OffsetColumns.none()
        matrix: Matrix
        if basis is not None:
            matrix = GridMatrix.wrap(X, basis, intercept, threads)
        else:
            if not sparse.issparse(X):
                X = sparsify(X, threads)  # It converts X only if that pays.
            matrix = as_matrix(X, intercept, threads, streamed=True)
            if intercept:
                offset_columns = matrix.offset_columns()
        if part.y is None:
            raise ValueError("These rows have no labels or targets: give y, or name its column.")
        weights = block_weights(part.weights, matrix.n_rows)

        # `codes` gives the row of the block's digest that stands for each real row.
        if loss is None:
            if labels.multilabel_form(part.y):
                raise ValueError(f"A y with several labels a row {IN_MEMORY}.")
            digest_y, codes = labels.distinct(labels.as_labels(part.y))
            block = _Block(matrix, codes, weights, digest_y)
        else:
            y = as_finite_floats("y", part.y)
            check_targets(loss, y)
            offset = None if part.offset is None else per_row_floats("offset", part.offset, len(y))
            digest_y = np.average(
                y, axis=0, weights=weights if weights.any() else None, keepdims=True
            )
            codes = np.zeros(len(y), np.intp)
            # Fold the offset into the targets and weights, which leaves the optimum as it is.
            block = _Block(matrix, *absorb_offset(loss, y, weights, offset))
    totals = np.bincount(codes, weights)
    counts = np.bincount(codes, weights > 0)
    return block, [_BlockDigest(digest_y, totals, counts, offset_columns, part.offset is not None)]


@reads_rows
def _centre(block: _Block, far_columns: OffsetColumns) -> _Block:
    """Subtract their centres from the columns that lie far from 0."""
    return block._replace(X=cast(StoredMatrix, block.X).centred(far_columns, Threads(1)))


def _digit_weights(
    block: _Block, target: int, centre: float | None, prefix: int, n_known: int
) -> Array:
    """Return the block's histogram for one round of `median_in_blocks`, a radix selection.

    It sums the weights by the next digit, over values whose first `n_known` bits are `prefix`.
    """
    return digit_weights(sample_of(block.y[target], block.weights, centre), prefix, n_known)


def _make_shard(block: _Block, loss: Loss, targets: _Targets) -> tuple[Shard, list[DataProfile]]:
    """Return the block's part of one objective, and the statistics that solvers need of it."""
    shard = Shard(block.X, loss, *targets(block))
    return shard, [DataProfile.of(shard)]


def _best_constant(shard: Shard) -> list[float]:
    """List the constant score with the least loss on this block, if the block has any weight."""
    if not shard.costs.any():
        return []
    return [float(shard.loss.best_constant(shard.targets, shard.costs))]


def _slope(shard: Shard, score: float) -> float:
    """Return the derivative of the block's loss in a score that all its rows share."""
    # [0] is the rows' state, whose `slopes` are each row's derivative.
    return float(shard.costs @ shard.evaluate_constant(np.asarray(score))[0].slopes)
