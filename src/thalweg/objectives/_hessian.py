"""A linear objective's Hessian, XᵀDX plus the penalty's: whole, or approximated to precondition."""

import itertools
import math
from typing import TYPE_CHECKING

import numpy as np

from thalweg._types import Array, Operator
from thalweg.matrix._blocks import Kept, reads_rows
from thalweg.matrix._cholesky import inverse
from thalweg.matrix._matrix import BLAS_FLOP_COST, RowCurvature, by_row
from thalweg.objectives._objective import MOST_FACTORED
from thalweg.objectives._shard import Shard

if TYPE_CHECKING:
    from thalweg.objectives._linear import LinearObjective

_ROWS_PER_COLUMN = 5  # A larger sample costs more than the products that it saves.
_AFFORDABLE_PASSES = 20  # A sampled Hessian saves about this many products in a Newton step.
_CALL_COST = 5e4  # What any pass costs in the interpreter.
_FREE_ENTRIES = 2**18  # Matrices of 2 MB are allowed beside any X.
# The full diagonal overstates how much frequent features matter in sparse data. A share of it
# still evens out raw columns, whose scale dwarfs the penalty (Hsia, Chiang and Lin, 2018).
_DIAGONAL_SHARE = 0.01


def hessian(f: "LinearObjective", curvature: Kept[RowCurvature]) -> Array:
    """The whole matrix."""
    n_columns, n_scores = f.shape[0], f.n_scores
    whole = np.zeros((n_columns, n_scores, n_columns, n_scores))
    if f.loss.shift_invariant:
        # Each row of D adds up to 0, so the blocks off the diagonal give those on it.
        for k, m in itertools.combinations(range(n_scores), 2):
            f.meter.count()
            ties = f.blocks.sum(_gram, f.shards, curvature, k, m)
            whole[:, k, :, m] = whole[:, m, :, k] = -ties
            whole[:, k, :, k] += ties
            whole[:, m, :, m] += ties
    else:
        f.meter.count()
        whole[:, 0, :, 0] = f.blocks.sum(_gram, f.shards, curvature, 0, 0)
    matrix = whole.reshape(f.size, f.size)
    matrix.flat[:: f.size + 1] += ridge(f).ravel()
    return matrix


def factoring_passes(f: "LinearObjective") -> float:
    """The cost of forming and factoring the whole Hessian, as a number of products with it."""
    if f.size > MOST_FACTORED or not _fits(f, f.size**2):
        return math.inf
    n_grams = max(1, f.n_scores * (f.n_scores - 1) // 2)
    cost = n_grams * (f.profile.gram_cost + _CALL_COST) + _cholesky_cost(f.size)
    return cost / _product_cost(f)


def can_sample(f: "LinearObjective") -> bool:
    """Whether a Hessian of sampled rows, one block for each score, repays its cost."""
    n_columns = f.shape[0]
    share = min(1.0, _ROWS_PER_COLUMN * n_columns / f.profile.n_rows)
    cost = f.n_scores * (share * f.profile.gram_cost + _cholesky_cost(n_columns))
    return _fits(f, f.n_scores * n_columns**2) and cost < _AFFORDABLE_PASSES * _product_cost(f)


def preconditioner(f: "LinearObjective", curvature: Kept[RowCurvature]) -> Operator:
    """The inverse of a sampled Hessian where that is affordable, and otherwise of a diagonal."""
    solve = _sampled(f, curvature) if can_sample(f) else _diagonal(f, curvature)
    if not f.loss.shift_invariant:
        return solve

    # Treating classes apart misses that the loss is flat when all move together. The optimum
    # has no such component, so leave those directions out.
    def centred(v: Array) -> Array:
        table = v.reshape(f.shape)
        return np.ravel(table - (table @ np.full(f.n_scores, 1 / f.n_scores))[:, None])

    return lambda v: centred(solve(centred(v)))


def first_order_scales(f: "LinearObjective", squares: Array, n_rows: float) -> Array:
    """Scales for a method that learns no curvature, from Σ cost·x² for each column.

    Such a method never meets the flat directions among collinear indicators unless scaling leads
    it there, and then SAGA takes ten times the epochs. So only columns of large values are scaled.
    """
    squares = np.repeat(f.loss.sharpness * squares, f.n_scores)
    level = min(float(squares[: -f.n_scores].max()), n_rows)
    return _reciprocal(f, squares, n_rows, min(_DIAGONAL_SHARE, 1 / max(level, 1)))


def _reciprocal(f: "LinearObjective", squares: Array, n_rows: float, share: float) -> Array:
    """A diagonal preconditioner, from this share of the diagonal of XᵀDX."""
    if (width := f.shape[0] / n_rows) > 1:
        # Unscaled, the search stays in the span of the rows and never meets the other, nearly
        # flat directions. So scale only columns that dwarf a typical eigenvalue of that span.
        typical = width * float(np.median(squares[:: 1 + f.size // 1000]))
        share = min(share, _DIAGONAL_SHARE / max(typical, 1.0))
    diagonal = np.maximum(share * squares, ridge(f).ravel())
    return 1 / np.where(diagonal > 0, diagonal, share)


def _diagonal(f: "LinearObjective", curvature: Kept[RowCurvature]) -> Operator:
    f.meter.count()
    squares = f.blocks.sum(_column_squares, f.shards, curvature).ravel()
    reciprocal = _reciprocal(f, squares, f.profile.n_rows, _DIAGONAL_SHARE)
    return lambda v: reciprocal * v


def _sampled(f: "LinearObjective", curvature: Kept[RowCurvature]) -> Operator:
    size = _ROWS_PER_COLUMN * f.shape[0]
    rates = size / f.blocks.sum(_total_importance, f.shards, curvature)
    solves = []
    for k, diagonal in enumerate(ridge(f).T):
        f.meter.count(min(1.0, size / f.profile.n_rows))
        block = f.blocks.sum(_sampled_gram, f.shards, curvature, k, rates[k])
        block.flat[:: len(block) + 1] += diagonal
        solves.append(inverse(block))

    def solve(v: Array) -> Array:
        columns = v.reshape(f.shape[0], -1).T
        return np.stack([s(column) for s, column in zip(solves, columns, strict=True)], 1).ravel()

    return solve


def ridge(f: "LinearObjective") -> Array:
    """The penalty's diagonal, with a column for each score."""
    diagonal = np.zeros(f.size)
    diagonal[f.penalised] = f.penalty.curvature
    return diagonal.reshape(f.shape[0], -1)


def _fits(f: "LinearObjective", entries: int) -> bool:
    """Whether matrices of this size, with the copies made in forming them, stay well below X's."""
    return entries <= max(f.profile.pass_cost / 3, _FREE_ENTRIES)


def _product_cost(f: "LinearObjective") -> float:
    """Further scores reuse the row that the first one loaded, and so cost a fraction of it."""
    return 2 * f.profile.pass_cost * (3 + f.n_scores) / 4 + 5 * f.size + _CALL_COST


def _cholesky_cost(size: int) -> float:
    return size**3 / 2 * BLAS_FLOP_COST


# The tasks below run on each block.


@reads_rows
def _gram(shard: Shard, curvature: RowCurvature, k: int, m: int) -> Array:
    return shard.X.gram(np.abs(curvature.entries(k, m)))


@reads_rows
def _column_squares(shard: Shard, curvature: RowCurvature) -> Array:
    return shard.X.column_squares(curvature.uncoupled())


def _total_importance(shard: Shard, curvature: RowCurvature) -> Array:
    return np.asarray(by_row(curvature.uncoupled()).sum(axis=0))


@reads_rows
def _sampled_gram(shard: Shard, curvature: RowCurvature, k: int, rate: float) -> Array:
    """An unbiased estimate from rows taken at even steps of their cumulative curvature."""
    weights = curvature.entries(k, k)
    chances = np.minimum(np.nan_to_num(rate * weights), 1.0)
    taken = np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0.0) > 0
    boosted = np.divide(weights, chances, out=np.zeros_like(weights), where=taken)
    return shard.X.gram(boosted, rough=True)
