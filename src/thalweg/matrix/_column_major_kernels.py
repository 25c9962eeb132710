"""Compiled products with a vector, for a dense matrix X whose columns are contiguous.

That is Fortran's order, and what a data frame's `to_numpy` gives. `DenseMatrix` calls these
kernels. They take a panel of rows at a time, so that its part of the rows' vector stays in the
level-1 cache while every column streams past. Values of either precision are read in place, and
sums are in float64. `centre` is subtracted from each row of X as it is read.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from thalweg._runtime._compile import compiled_methods, kernel
from thalweg._runtime._types import Array

_PANEL_ROWS = 2048


@compiled_methods
class ColumnMajor(NamedTuple):
    """X as one flat array, in which each column starts `stride` items after the one before.

    Numba vectorises a loop only over an array that it knows to be contiguous. A range of rows of a
    two-dimensional array is not, although each of its columns is.
    """

    flat: Array
    stride: int
    n_rows: int

    @classmethod
    def of(cls, values: Array) -> Self:
        """View an array whose columns are contiguous, and follow each other in memory."""
        n_rows, n_columns = values.shape
        stride = values.strides[1] // values.itemsize
        size = stride * (n_columns - 1) + n_rows
        return cls(as_strided(values, (size,), (values.itemsize,), writeable=False), stride, n_rows)

    def panel_of(self, j: int, start: int) -> slice:
        """Where column j's values lie, for the panel that begins at row `start`."""
        first = j * self.stride
        return slice(first + start, first + min(start + _PANEL_ROWS, self.n_rows))


@kernel
def matvec(X: ColumnMajor, centre: Array, w: Array, scores: Array) -> None:
    """Add Xw to `scores`. A column whose weight is 0 is not read."""
    for start in range(0, X.n_rows, _PANEL_ROWS):
        out = scores[start:]
        for j in range(len(centre)):
            weight = w[j]
            shift = centre[j]
            if weight != 0:
                column = X.flat[X.panel_of(j, start)]
                for i in range(len(column)):
                    out[i] += weight * (column[i] - shift)


@kernel
def rmatvec(X: ColumnMajor, centre: Array, r: Array, total: Array) -> None:
    """Add Xᵀr to `total`."""
    for start in range(0, X.n_rows, _PANEL_ROWS):
        factors = r[start:]
        for j in range(len(centre)):
            column = X.flat[X.panel_of(j, start)]
            product = 0.0
            for i in range(len(column)):
                product += factors[i] * (column[i] - centre[j])
            total[j] += product


@kernel
def column_squares(X: ColumnMajor, centre: Array, weights: Array, total: Array) -> None:
    """Add Σᵢ weights[i]·X[i, j]² to total[j]."""
    for start in range(0, X.n_rows, _PANEL_ROWS):
        factors = weights[start:]
        for j in range(len(centre)):
            column = X.flat[X.panel_of(j, start)]
            product = 0.0
            for i in range(len(column)):
                product += factors[i] * np.square(column[i] - centre[j])
            total[j] += product


@kernel
def row_squares(X: ColumnMajor, centre: Array, weights: Array, totals: Array) -> None:
    """Add Σⱼ weights[j]·X[i, j]² to totals[i]."""
    for start in range(0, X.n_rows, _PANEL_ROWS):
        out = totals[start:]
        for j in range(len(centre)):
            column = X.flat[X.panel_of(j, start)]
            weight = weights[j]
            shift = centre[j]
            for i in range(len(column)):
                out[i] += weight * np.square(column[i] - shift)
