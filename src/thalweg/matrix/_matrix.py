"""The data matrix X as objectives and solvers see it, whatever its storage.

A `Matrix` offers the products that a linear model needs: Xw, Xᵀr, XᵀDXv and XᵀDX, where D is the
Hessian of the loss in the scores Xw (a `Curvature`). A `StoredMatrix` also gives kernels (compiled
loops) access to single rows (`CompiledRows`), for stochastic and dual methods. Dense, sparse and
GPU storage each implement these in a file of their own.

Shapes: X is (n_rows, n_columns), and its last column is a constant that is not stored. With one
score a row, weights are (n_columns,) and scores (n_rows,). With several, as for many classes, both
gain an axis of length n_scores.

*Weights* are the model's coefficients w, except in an argument named `weights`, which is the
diagonal of a matrix. An *entry* is a stored value of X, a *pass* reads all of X once, and a *block*
is a range of rows. A *cost* is an estimate of running time, in nanoseconds on one core. Costs serve
to choose between methods, and to size blocks.
"""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self, cast

import numpy as np

from thalweg._runtime._cancellation import slices
from thalweg._runtime._compile import inline, inline_fastmath, kernel
from thalweg._runtime._lazy import lazy
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.matrix._centring import OffsetColumns

BLAS_FLOP_COST = 1 / 40  # Nanoseconds per floating-point operation in a matrix product.
_LEAST_BLOCK_COST = 200_000  # For a cheaper block, waking a thread takes as long as the work.
# `gram` copies rows into a dense panel, which should stay in cache. But each further panel costs a
# sweep over the result, so a panel should also have several rows for each column.
_LEAST_PANEL_ENTRIES = 2**17
_PANEL_ROWS_PER_COLUMN = 4
# To save memory, a panel has at most pass_cost / 4 entries, where pass_cost stands for X's size.
# That limit is clipped to lie between these two numbers.
_FREE_PANEL_ENTRIES = 2**19
_MOST_PANEL_ENTRIES = 2**21


class Curvature(Protocol):
    """D, the Hessian of a loss in all the scores of a block of rows."""

    def sandwich(self, X: "Matrix", v: Array) -> Array:
        """XᵀDXv: the product of v with the loss's Hessian in the weights."""

    def gram(self, X: "Matrix", k: int, m: int) -> Array:
        """The (n_columns, n_columns) block of XᵀDX that joins the weights of scores k and m."""

    def full_diagonal(self) -> Array:
        """The diagonal of D, shaped like the scores."""

    def score_diagonal(self, k: int) -> Array:
        """The (n_rows,) entries of D's diagonal that belong to score k."""


class RowCurvature(NamedTuple):
    """The `Curvature` of a loss that is a sum over rows, for which D is block-diagonal.

    Row i's block is diag(diagonal[i]) - coupling[i]·coupling[i]ᵀ. For the softmax loss, both are
    multiples of the probabilities. With one score a row there is no coupling. The methods from
    `sandwich` on are those of `Curvature`.
    """

    diagonal: Array  # Shaped like the scores.
    coupling: Array | None = None  # (n_rows, n_scores).

    def of_rows(self, rows: slice) -> "RowCurvature":
        """The curvature of a range of the rows."""
        coupling = None if self.coupling is None else self.coupling[rows]
        return RowCurvature(self.diagonal[rows], coupling)

    def times(self, scores: Array) -> Array:
        """D·scores."""
        product: Array = self.diagonal * scores
        if self.coupling is not None:
            product -= self.coupling * np.einsum("ik,ik->i", self.coupling, scores)[:, None]
        return product

    def sandwich(self, X: "Matrix", v: Array) -> Array:
        return X.sandwich(self, v)

    def gram(self, X: "Matrix", k: int, m: int) -> Array:
        if k == m or self.coupling is None:
            return X.gram(self.score_diagonal(k))
        return -X.gram(self.coupling[:, k] * self.coupling[:, m])

    def score_diagonal(self, k: int) -> Array:
        if self.coupling is None:
            return self.diagonal
        return cast(Array, self.diagonal[:, k] - self.coupling[:, k] ** 2)

    def full_diagonal(self) -> Array:
        return self.diagonal if self.coupling is None else self.diagonal - self.coupling**2


@inline_fastmath
def apply_curvature(diagonal: Array, coupling: Array | None, i: int, r: Array) -> None:
    """In a kernel, overwrite one row's scores r with Dᵢr, for row i of a `RowCurvature`."""
    projection = 0.0
    if coupling is not None:
        for k in range(len(r)):
            projection += coupling[i, k] * r[k]
    for k in range(len(r)):
        r[k] = diagonal[i, k] * r[k] - (0.0 if coupling is None else coupling[i, k] * projection)


class UpcomingRows(NamedTuple):
    """Three rows that a shuffled epoch will visit, ever further ahead, for prefetching.

    A CSR row is prefetched in three stages, each of which needs what the one before has loaded: its
    item of `indptr` locates its entries, and their column indices locate its weights.
    """

    next: int  # The row whose weights should be prefetched now.
    soon: int  # The row whose entries should be prefetched now.
    later: int  # The row whose item of `indptr` should be prefetched now.


class CompiledRows(Protocol):
    """A matrix as compiled kernels see it: one row at a time."""

    @property
    def constant(self) -> float:
        """The value in the last column."""

    def dot(
        self, i: int, w: Array, out: Array, upcoming: UpcomingRows | None, threshold: float | None
    ) -> None:
        """Set `out`, of shape (n_scores,), to row i's scores, and prefetch for the rows to come.

        With no `upcoming`, rows are taken to come in order. With a `threshold`, each weight but the
        constant's is soft-thresholded by it first, as dual methods need for an l1 penalty.
        """

    def axpy(self, i: int, factors: Array, w: Array, cold: bool) -> None:
        """Add row i, times factors[k], to the weights of each score k.

        `cold` asks for the weights to be prefetched. Pass it only if rows come in order.
        """

    def prefetch_row(self, upcoming: UpcomingRows) -> None:
        """Start loading the entries of the row that a shuffled epoch will soon visit."""

    def entries(self, i: int) -> range:
        """The positions of row i's stored entries, which leave out the constant."""

    def entry(self, i: int, position: int) -> tuple[int, float]:
        """The column and the value at one of row i's positions."""

    def count_columns(self, i: int, counts: Array, seen: Array, n_seen: int) -> int:
        """Add 1 to `counts` for each column that row i stores, to find a batch's columns.

        Columns whose count was 0 are appended to the list seen[:n_seen]. Return its new length.
        """


@dataclass(frozen=True, eq=False)
class Matrix(ABC):
    """The user's rows, read in place, followed by one column that holds `constant`.

    The last weight is therefore the intercept if the constant is 1, and has no effect if it is
    0, so no product needs a case for either. A product with float64 weights is accumulated in
    float64, whatever X is stored in.
    """

    constant: float
    # (n_columns - 1,). It is subtracted from every row. It is 0 except in columns that lie so far
    # from zero that they are nearly multiples of the constant column, as timestamps are.
    centre: Array
    squared_norms: Array  # (n_rows,). Each row's ‖x - centre‖², without the constant.

    @property
    def is_decorrelated(self) -> bool:
        """Whether most columns are uncorrelated by construction, and differ widely in size."""
        return False

    @property
    def n_rows(self) -> int:
        return len(self.squared_norms)

    @property
    def n_columns(self) -> int:
        """The number of features, plus 1 for the constant."""
        return len(self.centre) + 1

    @lazy
    def norms(self) -> Array:
        """The rows' Euclidean norms."""
        return np.sqrt(self.squared_norms)

    @abstractmethod
    def __getitem__(self, rows: slice) -> Self:
        """A view of consecutive rows."""

    @abstractmethod
    def select(self, columns: Array) -> "Matrix":
        """A copy of these sorted columns, and the constant. It keeps the whole rows' norms."""

    @property
    @abstractmethod
    def pass_cost(self) -> float:
        """The cost of one product with a vector."""

    @abstractmethod
    def matvec(self, w: Array) -> Array:
        """Xw."""

    @abstractmethod
    def rmatvec(self, r: Array) -> Array:
        """Xᵀr."""

    def sandwich(self, curvature: RowCurvature, v: Array) -> Array:
        """Xᵀ(D(Xv)). A stored matrix fuses the two products, and reads its rows once."""
        return self.rmatvec(curvature.times(self.matvec(v)))

    @abstractmethod
    def column_squares(self, weights: Array) -> Array:
        """The diagonal of Xᵀ·diag(weights)·X, for each column of `weights`."""

    @property
    @abstractmethod
    def gram_cost(self) -> float:
        """The cost of `gram` when no weight is zero."""

    @abstractmethod
    def gram(self, weights: Array, rough: bool = False) -> Array:
        """Xᵀ·diag(weights)·X for weights ≥ 0. Rows of weight 0 cost nothing.

        With `rough`, the product may be computed in float32, at twice the speed.
        """

    def edges(self, n_threads: int, n_scores: int = 1) -> list[int]:
        """Boundaries, from 0 to n_rows, of blocks of equal work: as many as are worth a thread.

        Each block sums its part of Xᵀr into an array of its own, of n_columns·n_scores numbers.
        More than two blocks are made only if those arrays total at most pass_cost / 2 numbers, and
        so stay well below X in size.
        """
        worthwhile = self.pass_cost * score_cost_factor(n_scores) // _LEAST_BLOCK_COST
        if worthwhile < 2:
            return [0, self.n_rows]
        affordable = max(2, self.pass_cost // (2 * self.n_columns * n_scores))
        count = max(1, int(min(worthwhile, affordable, n_threads, self.n_rows)))
        cuts = {self._row_at(block / count) for block in range(1, count)}
        return sorted({0, *cuts, self.n_rows})

    def split(self, n_threads: int) -> list[Self]:
        """Views of the blocks between the `edges`."""
        edges = self.edges(n_threads)
        if len(edges) == 2:
            return [self]
        return [self[start:stop] for start, stop in itertools.pairwise(edges)]

    def _row_at(self, fraction: float) -> int:
        """The row before which this fraction of a pass's work is done."""
        return int(fraction * self.n_rows)


@dataclass(frozen=True, eq=False)
class StoredMatrix(Matrix):
    """A matrix whose rows are in this process's memory, and so can be visited one at a time."""

    @abstractmethod
    def take(self, rows: Array) -> Self:
        """A copy of the rows with these indices."""

    @property
    @abstractmethod
    def compiled(self) -> CompiledRows:
        """The form that kernels take."""

    @abstractmethod
    def offset_columns(self) -> OffsetColumns:
        """The columns that lie far enough from zero to need centring."""

    @abstractmethod
    def centred(self, offsets: OffsetColumns, threads: Threads) -> Self:
        """This matrix with those columns centred. It must have no centre yet."""

    @abstractmethod
    def dense_rows(self, rows: Array) -> Array:
        """A dense float64 copy of the rows with these indices, without the constant."""

    def dense_columns(self) -> Array:
        """A dense float64 copy of Xᵀ, with the constant."""
        columns = np.zeros((self.n_columns, self.n_rows))
        _fill_columns(self.compiled, columns)
        return columns

    def row_squares(self, weights: Array) -> Array:
        """The diagonal of X·diag(weights)·Xᵀ."""
        totals = np.empty(self.n_rows)
        _row_squares(self.compiled, weights, totals)
        return totals

    @property
    def gram_cost(self) -> float:
        """The cost of `gram`: n_rows·n_columns² operations in BLAS, plus that of four passes."""
        return self.n_rows * self.n_columns**2 * BLAS_FLOP_COST + 4 * self.pass_cost

    def gram(self, weights: Array, rough: bool = False) -> Array:
        """Sum PᵀP by BLAS, over dense panels P of rows scaled by the roots of their weights."""
        # Use float32 only if the result's trace, without the constant, is well within its range.
        rough = rough and 1e-20 < float(weights @ self.squared_norms) < 1e30
        chosen = np.flatnonzero(weights > 0)
        wanted = max(_PANEL_ROWS_PER_COLUMN * self.n_columns**2, _LEAST_PANEL_ENTRIES)
        allowed = min(max(int(self.pass_cost) // 4, _FREE_PANEL_ENTRIES), _MOST_PANEL_ENTRIES)
        # The rows in a panel. There is one panel even if no row is chosen, which gives zeros.
        height = min(min(wanted, allowed) // self.n_columns, len(chosen)) or 1
        buffer = np.empty((height, self.n_columns), np.float32 if rough else np.float64)

        def panel_gram(part: slice) -> Array:
            panel = buffer[: len(chosen[part])]
            _fill_panel(self.compiled, chosen[part], weights, panel)
            return cast(Array, np.dot(panel.T, panel))

        # `slices(n, step)` cuts range(n) into slices of `step` items, and checks for cancellation.
        products = map(panel_gram, slices(max(len(chosen), 1), height))
        gram = np.asarray(next(products), np.float64)
        for product in products:
            gram += product
        return gram


@kernel
def _row_squares(rows: CompiledRows, weights: Array, totals: Array) -> None:
    """Set totals[i] = Σⱼ weights[j]·X[i, j]²."""
    for i in range(len(totals)):
        total = weights[-1] * rows.constant**2
        for position in rows.entries(i):
            j, value = rows.entry(i, position)
            total += weights[j] * np.float64(value) ** 2
        totals[i] = total


@kernel
def _fill_columns(rows: CompiledRows, columns: Array) -> None:
    """Copy all rows into an array of zeros, of shape (n_columns, n_rows)."""
    for i in range(columns.shape[1]):
        for position in rows.entries(i):
            j, value = rows.entry(i, position)
            columns[j, i] = value
        columns[-1, i] = rows.constant


@kernel
def _fill_panel(rows: CompiledRows, chosen: Array, weights: Array, panel: Array) -> None:
    """Copy the chosen rows into a dense panel, each times the root of its weight."""
    for line, i in enumerate(chosen):
        root = math.sqrt(weights[i])
        panel[line] = 0
        for position in rows.entries(i):
            j, value = rows.entry(i, position)
            panel[line, j] = root * value
        panel[line, -1] = root * rows.constant


@inline
def soft_threshold(weight: float, threshold: float | None) -> float:
    """Move a weight toward 0 by `threshold`, but not past it. None changes nothing."""
    return weight if threshold is None else weight - min(max(weight, -threshold), threshold)


def score_cost_factor(n_scores: int) -> float:
    """The cost of a pass with so many scores a row, relative to one with a single score.

    Further scores reuse the row that the first one loaded, and so each cost a quarter as much.
    """
    return (3 + n_scores) / 4


def read_only(array: Array) -> Array:
    """A view that nothing can write through.

    Numba compiles separately for writable and read-only arrays, so this also saves a compilation.
    """
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


def as_2d(scores: Array) -> Array:
    """View scores as (n_rows, n_scores), as kernels take them, even with one score a row."""
    return scores.reshape(len(scores), -1)
