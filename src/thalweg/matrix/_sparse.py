"""A SciPy CSR matrix as a `Matrix`, with its products computed by kernels (compiled loops).

Values may have either precision and indices either width, sorted or not. X has a last column that
holds `constant` (1 with an intercept, else 0) and is not stored, so the last coefficient is the
intercept. The coefficients w and the *scores* Xw are vectors, or have a column for each class. A
long *pass* over X is cut into several calls, so that Ctrl-C is noticed. A *cost* is an estimate of
running time in nanoseconds, and each stored value (an *entry*) costs 1 in a pass.
"""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from thalweg._runtime._cancellation import CALL_COST, slices, time_slices
from thalweg._runtime._lazy import lazy
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.matrix import _sparse_kernels as kernels
from thalweg.matrix._centring import SCREENING_ROWS, OffsetColumns
from thalweg.matrix._matrix import (
    CompiledRows,
    RowCurvature,
    StoredMatrix,
    as_2d,
    read_only,
    score_cost_factor,
)
from thalweg.matrix._sparse_rows import SparseRows

_ROW_COST = 8  # A row's own cost: leaving its loop, of unknown length, mispredicts a branch.
_CENTRING_ENTRIES = 2**16  # Entries are centred this many at a time, to keep temporaries small.


@dataclass(frozen=True, eq=False)
class CompressedMatrix(StoredMatrix):
    """A matrix that stores only some entries of a row, and multiplies one row at a time."""

    @property
    @abstractmethod
    def n_entries(self) -> int:
        """How many values are stored."""

    @property
    @abstractmethod
    def _entry_types(self) -> tuple[np.dtype, np.dtype]:
        """The types of an entry's value and of its column."""

    def select(self, columns: Array) -> "SparseMatrix":
        """A copy of these sorted columns, in CSR. It keeps the whole rows' norms."""
        # Make room for all entries, and a spare one for the kernel. Untouched pages take no memory.
        data, indices = (np.empty(self.n_entries + 1, dtype) for dtype in self._entry_types)
        indptr = np.zeros(self.n_rows + 1, np.uint64)
        if len(columns):
            kernels.copy_columns(self.compiled, self._slots(columns), data, indices, indptr)
        arrays = read_only(data), read_only(indices), indptr
        return SparseMatrix(self.constant, self.centre[columns], self.squared_norms, *arrays)

    def matvec(self, w: Array) -> Array:
        """Xw."""
        scores = np.empty((self.n_rows, *w.shape[1:]))
        for rows, part in self._time_slices(w):
            kernels.matvec(part, w, as_2d(scores)[rows])  # `as_2d` is a view: (n_rows, n_scores).
        return scores

    def rmatvec(self, r: Array) -> Array:
        """Xᵀr."""
        total = np.zeros((self.n_columns, *r.shape[1:]))
        for rows, part in self._time_slices(r):
            kernels.rmatvec(part, as_2d(r)[rows], total)
        return total

    def sandwich(self, curvature: RowCurvature, v: Array) -> Array:
        """Xᵀ(D(Xv)) in one pass, where D, the `curvature`, is the loss's Hessian in the scores."""
        total = np.zeros(v.shape)
        scratch = np.empty(v[0].size)
        for rows, part in self._time_slices(v):
            # Row i's block of D is diag(diagonal[i]) - coupling[i]·coupling[i]ᵀ.
            diagonal, coupling = curvature.of_rows(rows)
            kernels.sandwich(part, as_2d(diagonal), coupling, v, scratch, total)
        return total

    def column_squares(self, weights: Array) -> Array:
        """The diagonal of Xᵀ·diag(weights)·X, where `weights` has an entry for each row."""
        total = np.zeros((self.n_columns, *weights.shape[1:]))
        for rows, part in self._time_slices(weights):
            kernels.column_squares(part, as_2d(weights)[rows], total)
        total[-1] = self.constant**2 * weights.sum(axis=0)
        return total

    def dense_rows(self, rows: Array) -> Array:
        """A dense float64 copy of the rows with these indices, without the constant."""
        panel = np.zeros((len(rows), self.n_columns - 1))
        kernels.densify(self.compiled, rows, panel)
        return panel

    def _time_slices(self, operand: Array) -> Iterable[tuple[slice, CompiledRows]]:
        """Ranges of rows for a product with this operand. Ctrl-C is noticed between them."""
        cost = self.pass_cost * score_cost_factor(operand.size // len(operand))
        if cost <= CALL_COST:
            return [(slice(None), self.compiled)]
        return ((rows, self[rows].compiled) for rows in time_slices(self.n_rows, cost))

    def _slots(self, columns: Array) -> Array:
        """For each stored column, its position in `columns`, or -1."""
        slots = np.full(len(self.centre), -1, np.int32)
        slots[columns] = np.arange(len(columns))
        return slots


@dataclass(frozen=True, eq=False)
class SparseMatrix(CompressedMatrix):
    """CSR arrays that kernels can trust: indices in range, and no column twice in a row.

    It inherits the fields `constant`, `centre` (what has been subtracted from each column) and
    `squared_norms` (of the centred rows).
    """

    data: Array  # Read-only. The `centre` has already been subtracted.
    indices: Array  # Read-only and unsigned.
    indptr: Array  # (n_rows + 1,), uint64. In a view of some rows it need not start at 0.

    @classmethod
    def wrap(cls, X: Any, intercept: bool, threads: Threads, centred: bool) -> Self:
        """View X, check its structure, and compute its rows' norms.

        If `centred`, columns that lie far from zero are centred. That needs a copy of the values,
        as do duplicate entries, but both are rare.
        """
        _check_indptr(X)
        n_rows, n_features = X.shape
        matrix = cls(
            constant=float(intercept),
            centre=np.zeros(n_features),
            squared_norms=np.empty(n_rows),
            data=read_only(np.ascontiguousarray(X.data)),
            # Viewed as unsigned, a negative index becomes too large, and is refused below.
            indices=read_only(np.ascontiguousarray(X.indices).view(f"u{X.indices.itemsize}")),
            indptr=X.indptr.astype(np.uint64),
        )
        largest_index, is_sorted = matrix._fill_norms(threads)
        if largest_index >= n_features:
            raise ValueError(f"X is malformed: a column index lies outside 0 to {n_features - 1}.")
        # The array of -1 is scratch space for the kernel.
        if not is_sorted and kernels.has_duplicates(matrix.compiled, np.full(n_features, -1)):
            # Converting to COO and back sums the duplicates.
            return cls.wrap(X.tocoo(copy=True).tocsr(), intercept, threads, centred)
        return matrix.centred(matrix.offset_columns(), threads) if centred else matrix

    def offset_columns(self) -> OffsetColumns:
        """The columns to centre: those whose values have one sign, and lie within a factor of 2.

        Such a column, as of timestamps, is nearly a multiple of the constant one. The leading rows
        are tested first, and rule out most columns.
        """
        head = min(self.n_rows, SCREENING_ROWS)
        columns, counts = np.unique(self.indices[: self.indptr[head]], return_counts=True)
        # Any other column has a zero in one of these rows, and so is not far from zero.
        candidates = columns[counts == head]
        for n_rows in (head, self.n_rows):
            if len(candidates) == 0:
                return OffsetColumns.none()
            offsets = OffsetColumns.among(candidates, *self[0:n_rows].extremes(candidates))
            candidates = offsets.columns
        return offsets

    def centred(self, offsets: OffsetColumns, threads: Threads) -> Self:
        """A copy with those columns centred. They have an entry in every row, so none is added."""
        if not len(offsets.columns):
            return self
        centre = offsets.centre(len(self.centre))  # Their midranges, and 0 for other columns.
        data = self.data[: self.indptr[-1]].copy()
        for part in slices(len(data), _CENTRING_ENTRIES):
            data[part] -= centre[self.indices[part]]
        norms = np.empty(self.n_rows)  # `_fill_norms` computes them.
        matrix = replace(self, centre=centre, data=read_only(data), squared_norms=norms)
        matrix._fill_norms(threads)
        return matrix

    def __getitem__(self, rows: slice) -> Self:
        if rows == slice(0, self.n_rows):
            return self
        indptr = self.indptr[rows.start : rows.stop + 1]
        return replace(self, indptr=indptr, squared_norms=self.squared_norms[rows])

    def take(self, rows: Array) -> Self:
        """A copy of the rows with these indices."""
        indptr = np.zeros(len(rows) + 1, np.uint64)
        np.cumsum(self.indptr[rows + 1] - self.indptr[rows], out=indptr[1:])
        data = np.empty(indptr[-1], self.data.dtype)
        indices = np.empty(indptr[-1], self.indices.dtype)
        kernels.copy_rows(self.compiled, rows, data, indices)
        return replace(
            self,
            data=read_only(data),
            indices=read_only(indices),
            indptr=indptr,
            squared_norms=self.squared_norms[rows],
        )

    @lazy
    def compiled(self) -> SparseRows:
        """The arrays as a named tuple, which Numba's kernels can take."""
        return SparseRows(self.data, self.indices, self.indptr, self.constant)

    @lazy
    def n_entries(self) -> int:
        """How many values are stored."""
        return int(self.indptr[-1] - self.indptr[0])

    @property
    def _entry_types(self) -> tuple[np.dtype, np.dtype]:
        return self.data.dtype, self.indices.dtype

    @property
    def pass_cost(self) -> float:
        """The cost of one product with a vector."""
        return float(self.n_entries + _ROW_COST * self.n_rows)

    @property
    def gram_cost(self) -> float:
        """The cost of `gram`, by the cheaper of its two methods."""
        return min(self._sparse_gram_cost, super().gram_cost)

    def gram(self, weights: Array, rough: bool = False) -> Array:
        """Xᵀ·diag(weights)·X: from each row's pairs of entries, or by BLAS if that is cheaper.

        The BLAS method is the base class's, on dense copies of rows. `rough` lets it use float32.
        """
        if self._sparse_gram_cost > super().gram_cost:
            return super().gram(weights, rough)
        # The kernel adds each pair once, on either side of the diagonal.
        half = np.zeros((self.n_columns, self.n_columns))
        for rows in time_slices(self.n_rows, self._sparse_gram_cost):
            kernels.half_gram(self[rows].compiled, np.ascontiguousarray(weights[rows]), half)
        gram: Array = half + half.T
        np.fill_diagonal(gram, half.diagonal())
        return gram

    @lazy
    def _sparse_gram_cost(self) -> float:
        """The cost of multiplying each pair of entries within each row."""
        lengths = np.diff(self.indptr).astype(np.float64)
        return float(lengths @ lengths) / 2 + self.pass_cost

    def _row_at(self, fraction: float) -> int:
        """The row before which this fraction of the entries lies. `split` cuts blocks there."""
        first = int(self.indptr[0])
        position = first + fraction * (int(self.indptr[-1]) - first)
        return int(np.searchsorted(self.indptr, np.uint64(position)))

    def _fill_norms(self, threads: Threads) -> tuple[int, bool]:
        """Compute `squared_norms` in place.

        Return the largest column index, and whether every row's indices strictly increase.
        """
        results = threads.map(
            lambda block: kernels.measure(block.compiled, block.squared_norms),
            self.split(threads.count),  # Views of blocks of rows, which share `squared_norms`.
        )
        largest, is_sorted = zip(*results, strict=True)
        return int(max(largest)), all(is_sorted)

    def extremes(self, columns: Array) -> tuple[Array, Array]:
        """The least and greatest value in each of these columns, with missing entries as 0."""
        lowest = np.full(len(columns), np.inf, self.data.dtype)
        highest = -lowest
        counts = np.zeros(len(columns), np.int64)
        kernels.extremes(self.compiled, self._slots(columns), lowest, highest, counts)
        has_zeros = counts < self.n_rows
        np.minimum(lowest, 0, out=lowest, where=has_zeros)
        np.maximum(highest, 0, out=highest, where=has_zeros)
        return lowest, highest


def _check_indptr(X: Any) -> None:
    """Refuse row offsets that would lead a kernel, which checks no bounds, out of the arrays."""
    indptr = X.indptr
    rising = len(indptr) == X.shape[0] + 1 and (indptr[1:] >= indptr[:-1]).all()
    if not (rising and indptr[0] == 0 and indptr[-1] <= min(len(X.data), len(X.indices))):
        raise ValueError("X is malformed: indptr must rise from 0 to the number of stored entries.")
