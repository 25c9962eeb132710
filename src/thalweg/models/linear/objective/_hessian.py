"""A linear objective's Hessian, XᵀDX + diag(ridge): forming it, and preconditioners.

`ridge` is the l2 penalty's factor on w²/2. A row's *scores* are x·w. D is the *curvature*: the
loss's second derivatives in the scores, times C and the rows' sample weights. With several scores a
row, weight j of score k has the flat index j·n_scores + k, and the Hessian has one *Gram matrix* of
X for each pair of scores. X has `f.shape[0]` columns, and the last, the *constant*, is the
intercept's.

The rows lie in blocks, each a `Shard`, and D stays with them. `f.blocks.sum` runs a task on every
block and adds up the results, and `f.counter.count` records readings of X.
"""

import itertools
from collections.abc import Sequence
from typing import cast

import numpy as np

from thalweg._runtime._types import Array, Operator
from thalweg.matrix._blocks import Sharded, reads_rows
from thalweg.matrix._cholesky import inverse_operator
from thalweg.matrix._dense import DenseMatrix
from thalweg.matrix._matrix import Curvature, as_2d
from thalweg.models.linear.objective._base import BaseLinearObjective
from thalweg.models.linear.objective._costs import (
    PRECONDITIONER_ROWS_PER_COLUMN,
    affordable_columns,
    can_sample,
    count_grams,
    is_whole_gram_cheaper,
)
from thalweg.models.linear.objective._shard import Shard
from thalweg.models.linear.objective._subsampling import sampling_weights, subsample_curvature
from thalweg.optim._objective import Trait

# The full diagonal overstates how much frequent features matter in sparse data. A small multiple of
# it still evens out unscaled columns, whose scale dwarfs the penalty (Hsia, Chiang and Lin, 2018).
_DIAGONAL_FACTOR = 0.01
# The fraction of its diagonal that is added to the sampled preconditioner under bounds or l1. A
# long step among collinear columns is ruined once a bound stops one of them.
_CONSTRAINED_DAMPING = 0.03
_SAMPLING_DAMPING = 1e-3


def hessian(f: BaseLinearObjective, curvature: Sharded[Curvature], share: float = 1.0) -> Array:
    """The whole matrix, or an estimate of it from at most this fraction of the rows."""
    f.counter.count(share * count_grams(f))
    if share < 1:
        curvature = subsample_curvature(f, curvature, share * f.profile.n_rows)
    matrix = loss_hessian(f, f.shards, curvature)
    matrix.flat[:: f.size + 1] += ridge_diagonal(f).ravel()
    return matrix


def loss_hessian(
    f: BaseLinearObjective, shards: Sharded[Shard], curvature: Sharded[Curvature]
) -> Array:
    """XᵀDX for the columns of these shards. The caller counts the passes."""
    # A shift-invariant loss, such as the softmax, ignores a number added to all of a row's scores.
    # Then each row of D adds up to 0, so the Gram matrices off the diagonal give those on it.
    invariant = f.loss.shift_invariant
    pairs = itertools.combinations if invariant else itertools.combinations_with_replacement
    matrix = None
    for k, m in pairs(range(f.n_scores), 2):
        gram = f.blocks.sum(_gram, shards, curvature, k, m)
        if matrix is None:
            # Its axes are (column, score, column, score).
            matrix = np.zeros((len(gram), f.n_scores) * 2, like=gram)
        matrix[:, k, :, m] = matrix[:, m, :, k] = gram
        if invariant:
            matrix[:, k, :, k] -= gram
            matrix[:, m, :, m] -= gram
    assert matrix is not None
    return matrix.reshape(len(matrix) * f.n_scores, -1)


def column_hessian(
    f: BaseLinearObjective, curvature: Sharded[Curvature], columns: Array, share: float = 1.0
) -> Array:
    """XᵀDX for just these columns and the constant, or an estimate from a fraction of the rows."""
    f.counter.count(share * (1 + (count_grams(f) - 1) * len(columns) / f.shape[0]))
    if share < 1:
        curvature = subsample_curvature(f, curvature, share * f.profile.n_rows)
    if len(columns) == f.shape[0] - 1:
        return loss_hessian(f, f.shards, curvature)
    if is_whole_gram_cheaper(f) and not isinstance(f.whole and f.whole.X, DenseMatrix):
        chosen = f.weight_indices(columns)
        return cast(Array, loss_hessian(f, f.shards, curvature)[np.ix_(chosen, chosen)])
    return loss_hessian(f, f.blocks.map(Shard.select, f.shards, columns), curvature)


def loss_diagonal(f: BaseLinearObjective, curvature: Sharded[Curvature]) -> Array:
    """The diagonal of XᵀDX, flat. Where the loss couples rows, only D's own diagonal is used."""
    f.counter.count()
    return f.blocks.sum(_column_squares, f.shards, curvature).ravel()


def ridge_diagonal(f: BaseLinearObjective) -> Array:
    """The penalty's part of the Hessian's diagonal, with shape (n_columns, n_scores)."""
    entries = np.zeros(f.size, like=f.blocks.like)
    entries[f.penalised] = f.penalty.ridge  # The intercepts keep 0.
    return entries.reshape(f.shape[0], -1)


def preconditioner(f: BaseLinearObjective, curvature: Sharded[Curvature]) -> Operator:
    """The inverse of a sampled Hessian where that is affordable, and otherwise of a diagonal."""
    if can_sample(f) and not f.profile.is_decorrelated:
        return restrict_to_identifiable(f, _sampled_inverse(f, curvature))
    if f.profile.is_decorrelated:
        return restrict_to_identifiable(f, _partly_sampled_inverse(f, curvature))
    scales = _inverse_diagonal(f, loss_diagonal(f, curvature), f.profile.n_rows, _DIAGONAL_FACTOR)
    return restrict_to_identifiable(f, lambda v: scales * v)


def restrict_to_identifiable(f: BaseLinearObjective, solve: Operator) -> Operator:
    """An inverse Hessian, with the directions that the loss cannot see projected out.

    One such direction adds the same vector to all classes' weights. In a taxonomy, another moves
    weight between a node and its children. The optimum has no component in them. But only the
    penalty has curvature there. So a solve would drift along them if it treats the scores apart, or
    if a large column's curvature rounds the penalty's away.
    """
    if f.n_scores == 1 or Trait.UNCONSTRAINED not in f.traits:  # One score, or l1 or bounds.
        return solve
    return lambda v: identifiable_part(f, solve(identifiable_part(f, v)))


def identifiable_part(f: BaseLinearObjective, w: Array) -> Array:
    """Flat weights, less any part that the loss cannot see, such as a move of all classes alike."""
    return f.loss.identifiable_part(w.reshape(f.shape)).ravel()


def first_order_scales(f: BaseLinearObjective, squares: Array, n_rows: float) -> Array:
    """A diagonal preconditioner for a method that learns no curvature.

    `squares` is Σ C·sample_weight·x² for each column, over `n_rows` rows. Collinear 0/1 columns
    have directions of almost no curvature. Unscaled gradients have no component in those, but
    scaled ones do, and then SAGA takes ten times the epochs. So only columns of large values are
    scaled.
    """
    squares = np.repeat(f.loss.lipschitz * squares, f.n_scores)  # Times the largest curvature.
    level = min(float(squares[: -f.n_scores].max()), n_rows)
    return _inverse_diagonal(f, squares, n_rows, min(_DIAGONAL_FACTOR, 1 / max(level, 1)))


def _inverse_diagonal(
    f: BaseLinearObjective, squares: Array, n_rows: float, factor: float
) -> Array:
    """1/max(factor·squares, ridge), or 1/factor where both are 0. `squares` is XᵀDX's diagonal."""
    columns_per_row = f.shape[0] / n_rows
    if columns_per_row > 1:
        # Unscaled, the search stays in the span of the rows and never meets the other, nearly
        # flat directions. So scale only columns that dwarf a typical eigenvalue of that span. The
        # median is taken over at most 1,000 entries.
        typical = columns_per_row * float(np.median(squares[:: 1 + f.size // 1000]))
        factor = min(factor, _DIAGONAL_FACTOR / max(typical, 1.0))
    entries = np.maximum(factor * squares, ridge_diagonal(f).ravel())
    return 1 / np.where(entries > 0, entries, factor)


def _sampled_inverse(f: BaseLinearObjective, curvature: Sharded[Curvature]) -> Operator:
    """A solve with each score's own block of the Hessian, from rows sampled by their curvature."""
    n_sampled = PRECONDITIONER_ROWS_PER_COLUMN * f.shape[0]
    rates = n_sampled / f.blocks.sum(_total_curvature, f.shards, curvature)
    # One matrix at a time takes less memory, and all at once fewer waits for a disk or cluster.
    groups = [range(f.n_scores)] if f.blocks.partitioned else [[k] for k in range(f.n_scores)]
    grams = (f.blocks.sum(_sampled_grams, f.shards, curvature, group, rates) for group in groups)
    damping = 0.0 if Trait.UNCONSTRAINED in f.traits else _CONSTRAINED_DAMPING
    solves = []
    for gram, ridge in zip(itertools.chain.from_iterable(grams), ridge_diagonal(f).T, strict=True):
        f.counter.count(min(1.0, n_sampled / f.profile.n_rows))
        gram.flat[:: len(gram) + 1] += ridge + damping * gram.diagonal()
        solves.append(inverse_operator(gram))  # It factors `gram` in place, shifted if singular.

    def solve(v: Array) -> Array:
        columns = v.reshape(f.shape[0], -1).T
        return np.stack([s(column) for s, column in zip(solves, columns, strict=True)], 1).ravel()

    return solve


def _partly_sampled_inverse(f: BaseLinearObjective, curvature: Sharded[Curvature]) -> Operator:
    """A solve with the Hessian's diagonal, and with a sampled block for the strongest columns.

    An additive model's columns are uncorrelated within a term, but not between terms. That matters
    only in those whose curvature dwarfs their penalty.
    """
    ridge = ridge_diagonal(f)
    squares = loss_diagonal(f, curvature).reshape(ridge.shape)
    entries = squares + ridge
    entries[entries <= 0] = 1
    with np.errstate(all="ignore"):
        strengths = np.nan_to_num(squares[:-1] / ridge[:-1]).mean(axis=1)
    n_strong = min(np.count_nonzero(strengths > 1), affordable_columns(f))
    columns = np.sort(np.argsort(-strengths, kind="stable")[:n_strong])
    block = np.append(columns, -1)
    shards = f.blocks.map(Shard.select, f.shards, columns)
    totals = f.blocks.sum(_total_curvature, f.shards, curvature)
    rates = PRECONDITIONER_ROWS_PER_COLUMN * len(block) / totals
    f.counter.count(f.n_scores)
    solves = []
    for k, gram in enumerate(
        f.blocks.sum(_sampled_grams, shards, curvature, range(f.n_scores), rates)
    ):
        # A sample misjudges the columns of few rows, so it gives only the correlations.
        factors = np.sqrt(np.fmin(squares[block, k] / np.maximum(gram.diagonal(), 1e-300), 1))
        gram *= np.outer(factors, factors)
        np.fill_diagonal(gram, entries[block, k] + _SAMPLING_DAMPING * squares[block, k])
        solves.append(inverse_operator(gram))

    def solve(v: Array) -> Array:
        table = v.reshape(entries.shape)
        result: Array = table / entries
        for k, solve_block in enumerate(solves):
            result[block, k] = solve_block(table[block, k])
        return result.ravel()

    return solve


# The tasks below run on each block of rows, and their results are added up.


@reads_rows
def _gram(shard: Shard, curvature: Curvature, k: int, m: int) -> Array:
    """The block's part of XᵀDX that joins the weights of scores k and m."""
    return curvature.gram(shard.X, k, m)


@reads_rows
def _column_squares(shard: Shard, curvature: Curvature) -> Array:
    """The diagonal of the block's part of XᵀDX."""
    return shard.X.column_squares(curvature.full_diagonal())


def _total_curvature(shard: Shard, curvature: Curvature) -> Array:
    """The trace of D, for each score."""
    return cast(Array, as_2d(curvature.full_diagonal()).sum(axis=0))


@reads_rows
def _sampled_grams(
    shard: Shard, curvature: Curvature, scores: Sequence[int], rates: Array
) -> tuple[Array, ...]:
    """The Gram matrix of each of these scores, from rows drawn with probability rate·D."""

    def gram(k: int) -> Array:
        weights = curvature.score_diagonal(k)
        # The sampling weights keep the estimate unbiased. A `rough` product may use float32.
        return shard.X.gram(weights * sampling_weights(weights, rates[k]), rough=True)

    return tuple(map(gram, scores))
