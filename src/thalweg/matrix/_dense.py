"""A dense NumPy array, in either order and either precision, as a `Matrix`.

A `Matrix` offers a linear model's products, such as the *scores* Xw: one for each row, or one for
each row and class. The array is never copied. Each product takes one of three paths:

- *Tiles.* If rows are contiguous and have few scores, kernels (compiled loops) read them in place,
  four at a time.
- *Columns.* If columns are contiguous and rows have one score, other kernels read those in place.
- *Panels.* Otherwise BLAS gets one cache-sized panel of rows at a time. The fused product Xᵀ(D(Xv))
  then reads memory once, and a panel is centred or converted in the cache.

Xw and Xᵀr are computed in float64, unless w or r is in float32.

X has a last column that holds `constant` (1 with an intercept, else 0) and is not stored, so w[-1]
is the intercept and w[:-1] multiplies the stored values. `centre` is subtracted from each row as it
is read. Products use `np.dot`, because `@` keeps the GIL when its result is short.
"""

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from thalweg._runtime._cancellation import slices, time_slices
from thalweg._runtime._compile import compiled_methods, prefetch
from thalweg._runtime._lazy import lazy
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.matrix import _column_major_kernels as column_major
from thalweg.matrix import _dense_kernels as kernels
from thalweg.matrix._centring import SCREENING_ROWS, OffsetColumns
from thalweg.matrix._column_major_kernels import ColumnMajor
from thalweg.matrix._dense_kernels import TILE_ROWS, Tiles
from thalweg.matrix._matrix import (
    RowCurvature,
    StoredMatrix,
    UpcomingRows,
    as_2d,
    read_only,
    score_cost_factor,
    soft_threshold,
)

_PANEL_ENTRIES = 80_000  # Fits a 1 MB L2 cache, and OpenBLAS multiplies it without repacking.
# About the nanoseconds that a product takes for each value of X. A sparse matrix's takes 1.
_ENTRY_COST = 0.5
_LEAST_PANEL_ROWS = 16
_LEAST_GRAM_ROWS = 1024
# With several scores in rows of fewer columns, or with more scores, BLAS is as fast as the tiles.
_LEAST_TILED_COLUMNS = 64
_MOST_TILED_SCORES = 32
# Xw copies out the columns with any weight if there are this many, and at most one in so many has.
_LEAST_SPARSE_WEIGHTS = 1000
_COLUMNS_PER_USED = 20
_WORTH_SKIPPING = 0.6  # Rows whose factor is 0 are skipped if at most this fraction remains.


@compiled_methods
class DenseRows(NamedTuple):
    """A dense matrix as per-row kernels take it. Stochastic and dual solvers use it.

    Coefficients `w` are (n_features + 1,), or (n_features + 1, n_scores).
    """

    values: Array  # (n_rows, n_features).
    centre: Array  # (n_features,).
    constant: float

    def dot(
        self, i: int, w: Array, out: Array, upcoming: UpcomingRows | None, threshold: float | None
    ) -> None:
        """Set `out`, of shape (n_scores,), to row i's scores.

        `upcoming` names the rows that a shuffled epoch visits next, for prefetching. With a
        `threshold`, each weight but the intercept is soft-thresholded by it first.
        """
        if upcoming is not None:
            self.prefetch_row(upcoming)
        if w.ndim == 1:
            total = self.constant * w[-1]
            for j in range(len(self.centre)):
                total += (self.values[i, j] - self.centre[j]) * soft_threshold(w[j], threshold)
            out[0] = total
        else:
            for k in range(len(out)):
                out[k] = self.constant * w[-1, k]
            for j in range(len(self.centre)):
                value = self.values[i, j] - self.centre[j]
                for k in range(len(out)):
                    out[k] += value * soft_threshold(w[j, k], threshold)

    def axpy(self, i: int, factors: Array, w: Array, cold: bool) -> None:
        """Add row i, times factors[k], to the weights of each score k.

        `cold` asks for the weights to be prefetched, which only sparse rows do.
        """
        if w.ndim == 1:
            factor = factors[0]
            for j in range(len(self.centre)):
                w[j] += factor * (self.values[i, j] - self.centre[j])
            w[-1] += factor * self.constant
        else:
            for j in range(len(self.centre)):
                value = self.values[i, j] - self.centre[j]
                for k in range(len(factors)):
                    w[j, k] += factors[k] * value
            for k in range(len(factors)):
                w[-1, k] += factors[k] * self.constant

    def prefetch_row(self, upcoming: UpcomingRows) -> None:
        """Start loading a row that will soon be visited. The hardware follows with the rest."""
        prefetch(self.values[upcoming.soon], 0)

    def entries(self, i: int) -> range:
        """The positions of row i's stored values, which here are just the column indices."""
        return range(np.uint64(len(self.centre)))

    def entry(self, i: int, position: int) -> tuple[int, float]:
        """The column and the centred value at one of row i's positions."""
        return position, self.values[i, position] - self.centre[position]

    def count_columns(self, i: int, counts: Array, seen: Array, n_seen: int) -> int:
        """Add 1 to every column's count, complete the list seen[:n_seen], and return its length."""
        for j in range(len(self.centre)):
            counts[j] += 1
        for j in range(n_seen, len(self.centre)):
            seen[j] = j
        return len(self.centre)


@dataclass(frozen=True, eq=False)
class DenseMatrix(StoredMatrix):
    """A NumPy array as a `Matrix`.

    It inherits the fields `constant`, `centre` and `squared_norms` (of the centred rows).
    """

    values: Array  # (n_rows, n_features). The user's own, read-only and not centred.

    @classmethod
    def wrap(cls, X: Array, intercept: bool, threads: Threads, centred: bool) -> Self:
        """View X and compute its rows' norms. If `centred`, centre the columns far from zero."""
        # The fields are constant, centre, squared_norms (which `centred` computes) and values.
        matrix = cls(float(intercept), np.zeros(X.shape[1]), np.empty(len(X)), read_only(X))
        return matrix.centred(matrix.offset_columns() if centred else OffsetColumns.none(), threads)

    def offset_columns(self) -> OffsetColumns:
        """The columns to centre: those whose values have one sign, and lie within a factor of 2.

        Such a column, as of timestamps, is nearly a multiple of the constant one. The leading rows
        are tested first, and often rule out every column.
        """
        return OffsetColumns.of_array(np.arange(len(self.centre)), self.values)

    def centred(self, offsets: OffsetColumns, threads: Threads) -> Self:
        """A view with those columns centred, and with the rows' norms computed anew."""
        centre = offsets.centre(len(self.centre))  # Their midranges, and 0 for other columns.
        matrix = type(self)(self.constant, centre, np.empty(self.n_rows), self.values)
        # `split` gives views of blocks of rows, so each thread fills its part of `squared_norms`.
        threads.map(DenseMatrix._fill_norms, matrix.split(threads.count))
        return matrix

    def __getitem__(self, rows: slice) -> Self:
        if rows == slice(0, self.n_rows):
            return self
        return type(self)(self.constant, self.centre, self.squared_norms[rows], self.values[rows])

    def take(self, rows: Array) -> Self:
        """A copy of the rows with these indices."""
        values = read_only(np.ascontiguousarray(self._rows_at(rows)))
        return replace(self, values=values, squared_norms=self.squared_norms[rows])

    def select(self, columns: Array) -> Self:
        """A copy of these sorted columns. It keeps the whole rows' norms."""
        values = self.values
        values = read_only(values[:, columns] if self.is_column_major else values.take(columns, 1))
        return replace(self, values=values, centre=self.centre[columns])

    @property
    def compiled(self) -> DenseRows:
        """The form that per-row kernels take."""
        return DenseRows(self.values, self.centre, self.constant)

    @property
    def pass_cost(self) -> float:
        """About the nanoseconds that one product with a vector takes."""
        return self.values.size * _ENTRY_COST

    def matvec(self, w: Array) -> Array:
        """Xw."""
        if self._use_columns(w):
            scores: Array = np.full(self.n_rows, self.constant * w[-1])
            for rows, view in self._column_major_parts():
                column_major.matvec(view, self.centre, w, scores[rows])
            return scores
        if (in_use := self._few_columns_in_use(w)) is not None:
            in_part = np.dot(self.values[:, in_use] - self.centre[in_use], w[in_use])
            return cast(Array, in_part + self.constant * w[-1])
        # The extra rows take the scores of the last tile's padding.
        scores = np.empty((self.n_rows + TILE_ROWS, *w.shape[1:]), w.dtype)
        if self._use_tiles(w):
            for part, tiles in self._tiles(None, w):
                # It writes the scores through a view of shape (n_rows, n_scores).
                kernels.matvec(tiles, self._shift, _by_score(w), as_2d(scores)[part.start :])
        else:
            for rows, panel in self._panels(w):
                np.dot(panel, w[:-1], out=scores[rows])
        scores = scores[: self.n_rows]
        if self.constant:
            scores += self.constant * w[-1]
        return scores

    def rmatvec(self, r: Array) -> Array:
        """Xᵀr."""
        if self._use_columns(r):
            total = np.zeros(len(self.centre))
            for rows, view in self._column_major_parts():
                column_major.rmatvec(view, self.centre, np.ascontiguousarray(r[rows]), total)
            return self._with_constant(total, r)
        if not self._use_tiles(r):
            products = (np.dot(panel.T, r[rows]) for rows, panel in self._panels(r))
            return self._with_constant(functools.reduce(operator.iadd, products), r)
        active = _active_rows(r)
        factors = np.ascontiguousarray(as_2d(r) if active is None else as_2d(r)[active])
        total = np.zeros((factors.shape[1], len(self.centre)), r.dtype)  # (n_scores, n_features).
        for part, tiles in self._tiles(active, r):
            kernels.rmatvec(tiles, self._shift, factors[part], total)  # Adds to `total`.
        return self._with_constant(total.T, r)

    def sandwich(self, curvature: RowCurvature, v: Array) -> Array:
        """Xᵀr for r = D(Xv), reading X once. D is the loss's Hessian in the scores.

        Row i's block of D is diag(diagonal[i]) - coupling[i]·coupling[i]ᵀ.
        """
        if self._use_columns(v):
            return super().sandwich(curvature, v)
        diagonal, coupling = curvature
        intercept = self.constant * v[-1]
        if not self._use_tiles(v):
            total = np.zeros_like(v[:-1])
            r = np.empty_like(diagonal)
            for rows, panel in self._panels(v):
                # `times` multiplies the panel's scores by these rows' part of D.
                r[rows] = curvature.of_rows(rows).times(np.dot(panel, v[:-1]) + intercept)
                total += np.dot(panel.T, r[rows])
            return self._with_constant(total, r)
        active = _active_rows(diagonal)
        slopes = _by_score(v)
        total = np.zeros_like(slopes)
        r = np.zeros(((self.n_rows if active is None else len(active)) + TILE_ROWS, *v.shape[1:]))
        for part, tiles in self._tiles(active, v):
            # The kernel finds a row's curvature at that row's index in the tiles' `values`.
            diagonal, coupling = curvature.of_rows(part) if active is None else curvature
            operands = self._shift, as_2d(diagonal), coupling, slopes, np.ravel(intercept)
            kernels.sandwich(tiles, *operands, as_2d(r)[part.start :], total)  # Writes r too.
        return self._with_constant(total.T, r)

    def column_squares(self, weights: Array) -> Array:
        """The diagonal of Xᵀ·diag(weights)·X, where `weights` has an entry for each row."""
        total = np.zeros((self.n_columns, *weights.shape[1:]))
        if self._use_columns(weights):
            for rows, view in self._column_major_parts():
                factors = np.ascontiguousarray(weights[rows])
                column_major.column_squares(view, self.centre, factors, total)
        elif weights.ndim == 1 and self.values.flags.c_contiguous:
            for rows in time_slices(self.n_rows, self.pass_cost):
                factors = np.ascontiguousarray(weights[rows])
                kernels.column_squares(self.values[rows], self._shift, factors, total)
        else:
            for rows, panel in self._panels(total):
                total[:-1] += np.dot((panel**2).T, weights[rows])
        total[-1] = self.constant**2 * weights.sum(axis=0)
        return total

    def gram(self, weights: Array, rough: bool = False) -> Array:
        """Xᵀ·diag(weights)·X, without gathering rows if none is left out and that is faster.

        It is for an array whose columns are contiguous, and for float64 rows of equal weight, which
        BLAS reads where they are.
        """
        is_plain = self._shift is None and self.values.dtype == np.float64
        in_place = is_plain and self.values.flags.c_contiguous and _are_equal(weights)
        if rough or not (in_place or (self.is_column_major and weights.all())):
            return super().gram(weights, rough)
        gram = np.zeros((self.n_columns, self.n_columns))
        # Each panel costs a sweep over the result, and Ctrl-C is noticed only between two.
        for rows in slices(self.n_rows, max(_PANEL_ENTRIES // self.n_columns, _LEAST_GRAM_ROWS)):
            panel = self.values[rows]
            if in_place:
                gram[:-1, :-1] += weights[0] * (panel.T @ panel)
                gram[-1, :-1] += weights[rows] @ panel
            else:
                roots = np.sqrt(weights[rows])
                centred = panel if self._shift is None else panel - self._shift
                scaled = centred.T * roots
                gram[:-1, :-1] += scaled @ scaled.T
                gram[-1, :-1] += scaled @ roots
        gram[-1] *= self.constant
        gram[:-1, -1] = gram[-1, :-1]
        gram[-1, -1] = self.constant**2 * weights.sum()
        return gram

    def row_squares(self, weights: Array) -> Array:
        """The diagonal of X·diag(weights)·Xᵀ."""
        if not self.is_column_major:
            return super().row_squares(weights)
        totals = np.full(self.n_rows, self.constant**2 * weights[-1])
        for rows, view in self._column_major_parts():
            column_major.row_squares(view, self.centre, weights, totals[rows])
        return totals

    def for_precision(self, operand: Array) -> Self:
        """The same rows in the operand's precision, unless products are as fast without that."""
        is_ready = self._use_tiles(operand) and self.values.itemsize <= operand.itemsize
        if is_ready or self._use_columns(operand):
            return self
        values = read_only(self._as_panel(self.values, operand.dtype))
        return replace(self, values=values, centre=np.zeros_like(self.centre))

    def dense_rows(self, rows: Array) -> Array:
        """A centred float64 copy of the rows with these indices, without the constant."""
        return self._as_panel(self._rows_at(rows), np.dtype(np.float64))

    def _rows_at(self, rows: Array) -> Array:
        """A copy of these rows. `take` is faster, but would copy all of a column-major array."""
        return self.values.take(rows, 0) if self.values.flags.c_contiguous else self.values[rows]

    def _with_constant(self, total: Any, r: Array) -> Array:
        """Complete Xᵀr, given that product for the stored columns."""
        complete = np.empty((self.n_columns, *r.shape[1:]), r.dtype)
        complete[:-1] = total.reshape(complete[:-1].shape)
        # NumPy's sum is slow along the rows of a narrow array.
        complete[-1] = self.constant * (r.sum() if r.ndim == 1 else np.ones(len(r), r.dtype) @ r)
        return complete

    @lazy
    def is_column_major(self) -> bool:
        """Whether each column is contiguous, and a row is not."""
        across_rows, across_columns = self.values.strides
        size = self.values.itemsize
        is_regular = across_rows == size and across_columns > 0 and across_columns % size == 0
        return is_regular and not self.values.flags.c_contiguous

    def _few_columns_in_use(self, w: Array) -> Array | None:
        """The columns with any weight, if they are so few that a copy of them pays."""
        if w.ndim > 1 or len(w) < _LEAST_SPARSE_WEIGHTS:
            return None
        is_used = w[:-1] != 0
        is_few = np.count_nonzero(is_used) < len(w) / _COLUMNS_PER_USED
        return np.flatnonzero(is_used) if is_few else None

    def _use_columns(self, operand: Array) -> bool:
        """Whether the column-major kernels apply to this operand."""
        return operand.ndim == 1 and self.is_column_major

    def _use_tiles(self, operand: Array) -> bool:
        """Whether the tiles beat BLAS for this operand, which has a column for each score."""
        if operand.ndim == 1:
            return bool(self.values.flags.c_contiguous)
        long_rows = self.values.flags.c_contiguous and len(self.centre) >= _LEAST_TILED_COLUMNS
        return long_rows and operand.shape[1] <= _MOST_TILED_SCORES

    def _tiles(self, chosen: Array | None, operand: Array) -> Iterator[tuple[slice, Tiles]]:
        """The chosen rows, or all, in batches. Ctrl-C is noticed between batches."""
        count = self.n_rows if chosen is None else len(chosen)
        cost = self.pass_cost * score_cost_factor(operand.size // len(operand))
        for part in time_slices(count, cost, TILE_ROWS):  # Cut at whole tiles.
            if chosen is None:
                yield part, Tiles(self.values[part], None, part.stop - part.start)
            else:
                yield part, Tiles(self.values, chosen[part], part.stop - part.start)

    def _column_major_parts(self) -> Iterator[tuple[slice, ColumnMajor]]:
        """Ranges of rows, between which Ctrl-C is noticed."""
        for rows in time_slices(self.n_rows, self.pass_cost):
            yield rows, ColumnMajor.of(self.values[rows])

    def _fill_norms(self) -> None:
        """Compute `squared_norms` in place."""
        if self.values.flags.c_contiguous:
            kernels.measure(self.values, self._shift, self.squared_norms)
        elif self.is_column_major:
            self.squared_norms[:] = self.row_squares(np.append(np.ones_like(self.centre), 0.0))
        else:
            for rows, panel in self._panels(self.squared_norms):
                np.einsum("ij,ij->i", panel, panel, out=self.squared_norms[rows])

    def _panels(self, operand: Array) -> Iterator[tuple[slice, Array]]:
        """Ranges of rows, with their values ready for BLAS, in the operand's precision.

        A panel fits the cache, unless there are so many scores that the other factor does not.
        """
        n_scores = operand.size // len(operand)
        height = max(_LEAST_PANEL_ROWS, _PANEL_ENTRIES // self.n_columns, min(8 * n_scores, 1024))
        for rows in slices(self.n_rows, height):
            yield rows, self._as_panel(self.values[rows], operand.dtype)

    def _as_panel(self, values: Array, dtype: np.dtype) -> Array:
        """Some rows, centred, contiguous and of this type. They are copied only if need be."""
        if self._shift is not None:
            return (values - self._shift).astype(dtype, copy=False)
        return values.astype(dtype, copy=not values.flags.forc)  # forc: F- or C-contiguous.

    @lazy
    def _shift(self) -> Array | None:
        """The centre, or None if it is all zero. Kernels then compile without the subtraction."""
        return self.centre if self.centre.any() else None


def _are_equal(weights: Array) -> bool:
    """Whether there are any, and all are the same. The ends usually tell that they are not."""
    return len(weights) > 0 and weights[0] == weights[-1] and weights.min() == weights.max()


def _by_score(w: Array) -> Array:
    """Weights without the intercept, as the tiled kernels take them: (n_scores, n_features)."""
    return np.ascontiguousarray(as_2d(w)[:-1].T)


def _active_rows(factors: Array) -> Array | None:
    """The rows that contribute to Xᵀ·factors, or None to take all.

    With one score a row, many factors may be 0, as are all beyond a hinge loss's margin.
    """
    if factors.ndim > 1:
        return None
    sample = factors[:: 1 + len(factors) // SCREENING_ROWS]
    if np.count_nonzero(sample) > _WORTH_SKIPPING * len(sample):
        return None
    return np.flatnonzero(factors != 0)
