"""The `Matrix` of an additive model: a `GridTable`'s features, times a `Basis`.

Its rows are dense, and are never stored. Xv is the weights Bv, interpolated at each row's
positions, and Xᵀr is Bᵀ times a histogram of r (Wood, Li, Shaddick and Augustin, 2017). So a
product costs a few steps for each row and grid, however many knots there are.

A *cost* is an estimate of running time, in nanoseconds on one core.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from thalweg._runtime._cancellation import slices
from thalweg._runtime._lazy import lazy
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.matrix._as_matrix import as_coded_matrix
from thalweg.matrix._basis import Basis
from thalweg.matrix._grid_table import Grids, GridTable
from thalweg.matrix._matrix import BLAS_FLOP_COST, Matrix, StoredMatrix

_AXIS_COST = 1.7  # Interpolating a row along one axis of a grid.
_FUNCTION_COST = 15  # Multiplying by B, for each basis function.
_ENTRY_COST = 5  # Computing one entry of X for a dense panel.
_PANEL_ENTRIES = 2**20


@dataclass(frozen=True, eq=False)
class GridMatrix(Matrix):
    """[plain features, grids' features]·B, followed by the constant column.

    Its `squared_norms` are upper bounds: those of the nodes around a row, interpolated.
    """

    plain: StoredMatrix  # It has the constant column too.
    grids: Grids
    basis: Basis

    @classmethod
    def wrap(cls, table: GridTable, basis: Basis, intercept: bool, threads: Threads) -> Self:
        """View a table whose numbers are standardised, and so need no centring."""
        plain = as_coded_matrix(table.plain, False, threads)
        return cls.of(replace(plain, constant=float(intercept)), table.grids, basis)

    @classmethod
    def of(cls, plain: StoredMatrix, grids: Grids, basis: Basis) -> Self:
        """Join the parts. Grids that have no column in the basis are left out."""
        basis, used = basis.trimmed()
        grids = grids.of_grids(used)
        squares = basis.row_squares()
        norms = plain.row_squares(np.append(squares[: basis.n_plain], 0.0))
        grids.add_scores(squares[basis.n_plain :], norms)
        centre = np.zeros(len(basis.kept))
        return cls(plain.constant, centre, np.maximum(norms, 0), plain, grids, basis)

    def __getitem__(self, rows: slice) -> Self:
        parts = {"plain": self.plain[rows], "grids": self.grids.of_rows(rows)}
        return replace(self, squared_norms=self.squared_norms[rows], **parts)  # type: ignore[arg-type]

    def select(self, columns: Array) -> Self:
        """A view of these sorted columns, and the constant."""
        basis, used = self.basis.select(columns).trimmed()
        grids = self.grids.of_grids(used)
        return replace(self, centre=self.centre[columns], grids=grids, basis=basis)

    @property
    def is_decorrelated(self) -> bool:
        return True

    @lazy
    def pass_cost(self) -> float:
        """The cost of one product with a vector."""
        by_rows = _AXIS_COST * np.count_nonzero(self.grids.shapes > 1) * self.n_rows
        return float(self.plain.pass_cost + by_rows + _FUNCTION_COST * len(self.basis.scales))

    @property
    def gram_cost(self) -> float:
        """The cost of `gram`, by BLAS on dense panels."""
        n_entries = self.n_rows * self.n_columns
        return n_entries * (self.n_columns * BLAS_FLOP_COST + _ENTRY_COST) + 4 * self.pass_cost

    def matvec(self, w: Array) -> Array:
        """Xw."""
        plain, nodes = np.split(self.basis.times(w[:-1]), [self.basis.n_plain])
        scores = self.plain.matvec(np.ascontiguousarray(self._with_constant(plain, w)))
        self.grids.add_scores(nodes, scores)
        return scores

    def rmatvec(self, r: Array) -> Array:
        """Xᵀr."""
        plain = self.plain.rmatvec(r)
        return self._with_constant(
            self.basis.transpose_times(plain[:-1], self.grids.histogram(r)), plain
        )

    def column_squares(self, weights: Array) -> Array:
        """The diagonal of Xᵀ·diag(weights)·X, for each column of `weights`."""
        if weights.ndim == 2:
            return np.column_stack([self.column_squares(each.copy()) for each in weights.T])
        plain = self.plain.column_squares(weights)
        squares = self.basis.column_squares(plain[:-1], self.grids.histogram_of_squares(weights))
        return np.append(np.maximum(squares, 0), self.constant**2 * weights.sum())

    def gram(self, weights: Array, rough: bool = False) -> Array:
        """Xᵀ·diag(weights)·X, from dense panels of the rows that have any weight."""
        gram = np.zeros((self.n_columns, self.n_columns))
        chosen = np.flatnonzero(weights > 0)
        for part in slices(len(chosen), max(_PANEL_ENTRIES // self.n_columns, 1)):
            panel = self._dense_columns(chosen[part])
            panel *= np.sqrt(weights[chosen[part]])
            gram += panel @ panel.T
        return gram

    def _with_constant(self, values: Array, others: Array) -> Array:
        """Append the last row of `others` for the constant, which a ranker sets to 0 here alone."""
        return np.concatenate([values, self.constant * others[-1:]])

    def _dense_columns(self, rows: Array) -> Array:
        """The transpose of these rows of X."""
        basis = self.basis
        grids = self.grids.of_rows(rows)
        panel = np.empty((self.n_columns, len(rows)))
        edges = np.searchsorted(basis.kept, basis.edges)  # Where each grid's columns start.
        if edges[0]:
            plain = self.plain.take(rows).select(basis.kept[: edges[0]])
            panel[: edges[0]] = plain.dense_columns()[:-1]  # type: ignore[attr-defined]
        for grid, (start, stop) in enumerate(itertools.pairwise(edges)):
            A, B = basis.factors[grid]
            first, second = np.divmod(basis.kept[start:stop] - basis.edges[grid], B.shape[1])
            panel[start:stop] = _interpolated(A, first, grids.features_along(grid, 0))
            if len(B) > 1:
                panel[start:stop] *= _interpolated(B, second, grids.features_along(grid, 1))
        panel[:-1] *= basis.scales[basis.kept, None]
        panel[-1] = self.constant
        return panel


def _interpolated(factor: Array, columns: Array, features: Array) -> Array:
    """These columns of an axis's factor at each row's position, as (n_columns, n_rows)."""
    distinct, places = np.unique(columns, return_inverse=True)
    return np.ascontiguousarray((features @ factor[:, distinct]).T)[places]
