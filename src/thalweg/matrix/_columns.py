"""A column-major copy of X, for coordinate descent, made lazily.

X is stored by rows. A column is copied when it first enters the solver's working set (the
coordinates that it updates), so columns that never do cost neither time nor memory: the arrays are
allocated whole, but their untouched pages are never resident. The copy is used only to compute
steps, whose errors the exact gradients then correct, so it is kept in float32. Its last column
holds X's constant: 1 with an intercept, and else 0.

An *entry* is a stored value of X, a *block* is one thread's range of rows, and a *kernel* is a
compiled loop.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from thalweg._runtime._cancellation import slices
from thalweg._runtime._compile import compiled_methods, kernel, prefetch
from thalweg._runtime._types import Array
from thalweg.matrix._dense import DenseMatrix
from thalweg.matrix._matrix import Matrix
from thalweg.matrix._sparse import CompressedMatrix
from thalweg.matrix._sparse_rows import SparseRows

ParallelMap = Callable[..., list[Any]]
"""Like the built-in `map`, with a thread for each item."""

_ONE = np.uint64(1)  # Numba makes a float of an unsigned plus a signed integer.
_LARGEST_SQUARE = 1e70  # If a row's squared norm is below this, float32 can hold its values.
# If a request needs over this fraction of the uncopied entries, all of them are copied.
_COPY_ALL_FRACTION = 0.5
_PANEL_ROWS = 256  # Dense rows are transposed in panels that stay in cache.


class CompiledColumns(Protocol):
    """The columns as compiled kernels see them."""

    def entries(self, i: int) -> range:
        """The positions of column i's stored entries."""

    def entry(self, i: int, position: int) -> tuple[int, float]:
        """The row and the value at one of column i's positions."""


class ColumnCache(ABC):
    """The columns of X that have been copied so far. Each block of rows is copied by one thread."""

    lengths: Array  # (n_columns,). How many entries each column stores.
    _columns: CompiledColumns

    def __init__(
        self, X: Matrix, blocks: list[slice], parallel_map: ParallelMap, is_exact: bool
    ) -> None:
        self._X = X
        self._blocks = blocks
        self._map = parallel_map
        # A mask of the columns that are still to be copied: at first, all but the constant.
        self._missing = np.arange(X.n_columns) < X.n_columns - 1
        is_narrow = not is_exact and X.squared_norms.max() < _LARGEST_SQUARE
        self._allocate(np.float32 if is_narrow else np.float64)

    def fetch(self, wanted: Array) -> CompiledColumns:
        """All columns, of which at least those with the `wanted` indices are filled in."""
        new = wanted[self._missing[wanted]]
        if new.size:
            self._missing[self._copy(np.unique(new))] = False
        return self._columns

    @abstractmethod
    def _allocate(self, dtype: type) -> None:
        """Set `lengths` and `_columns`, with only the constant filled in."""

    @abstractmethod
    def _copy(self, new: Array) -> Array:
        """Fill in these columns, and perhaps more. Return the indices of all that were copied."""


def make_column_cache(
    X: Matrix, blocks: list[slice], parallel_map: ParallelMap, is_exact: bool = False
) -> ColumnCache:
    """An empty cache for X, whose rows are in these blocks. One that `is_exact` is in float64."""
    cache_class = _SparseCache if isinstance(X, CompressedMatrix) else _DenseCache
    return cache_class(X, blocks, parallel_map, is_exact)


@compiled_methods
class _DenseColumns(NamedTuple):
    """Dense `CompiledColumns`."""

    values: Array  # (n_columns, n_rows).

    def entries(self, i: int) -> range:
        return range(np.uint64(self.values.shape[1]))

    def entry(self, i: int, position: int) -> tuple[int, float]:
        return position, self.values[i, position]


class _DenseCache(ColumnCache):
    """Xᵀ as a dense array, centred as X is."""

    _X: DenseMatrix
    _columns: _DenseColumns

    def _allocate(self, dtype: type) -> None:
        X = self._X
        self.lengths = np.full(X.n_columns, X.n_rows)
        self._columns = _DenseColumns(np.empty((X.n_columns, X.n_rows), dtype))
        self._columns.values[-1] = X.constant

    def _copy(self, new: Array) -> Array:
        def copy_block(block: slice) -> None:
            source = self._X.values[block]  # Not yet centred.
            target = self._columns.values[:, block]
            for rows in slices(len(source), _PANEL_ROWS):
                target[new, rows] = (source[rows, new] - self._X.centre[new]).T

        self._map(copy_block, self._blocks)
        return new


class _SparseCache(ColumnCache):
    """Xᵀ in CSR, which is X in CSC. It is filled by a counting sort on the column indices."""

    _X: CompressedMatrix
    _columns: SparseRows

    def _allocate(self, dtype: type) -> None:
        X = self._X
        # Each block's rows, as kernels take them.
        self._parts = [X[block].compiled for block in self._blocks]
        counts = np.zeros((len(self._blocks), X.n_columns), np.uint64)
        heights = [block.stop - block.start for block in self._blocks]
        self._map(_count_entries, self._parts, heights, counts)
        # The constant column has an entry in every row, or none if the constant is 0.
        counts[-1, -1] = n_constant = X.n_rows * bool(X.constant)
        self.lengths = counts.sum(axis=0)
        indptr = np.zeros(X.n_columns + 1, np.uint64)
        np.cumsum(self.lengths, out=indptr[1:])
        # (n_blocks, n_columns). Where each block writes its next entry of each column.
        self._cursors = indptr[:-1] + counts.cumsum(axis=0) - counts

        data: Array = np.empty(indptr[-1], dtype)
        # The row indices get the narrowest unsigned type that holds them, of at least 16 bits.
        rows = np.empty(indptr[-1], np.promote_types(np.min_scalar_type(X.n_rows), np.uint16))
        data[indptr[-2] :] = X.constant
        rows[indptr[-2] :] = np.arange(n_constant)
        # A `SparseRows` implies one more column, which holds `constant`. Xᵀ needs none.
        self._columns = SparseRows(data, rows, indptr, constant=0.0)

    def _copy(self, new: Array) -> Array:
        # Each copy scans all of X, so a large request copies all the remaining columns.
        remaining = np.flatnonzero(self._missing)
        if self.lengths[new].sum() > _COPY_ALL_FRACTION * self.lengths[remaining].sum():
            new = remaining
        wanted = np.zeros(self._X.n_columns, np.bool_)
        wanted[new] = True

        def copy_block(part: Any, block: slice, cursors: Array) -> None:
            _transpose(part, block.start, block.stop, wanted, cursors, self._columns)

        self._map(copy_block, self._parts, self._blocks, self._cursors)
        return new


@kernel
def _count_entries(rows: Any, n_rows: int, counts: Array) -> None:
    """Add each column's number of entries to `counts`."""
    for i in range(n_rows):
        for p in rows.entries(i):
            counts[rows.entry(i, p)[0]] += _ONE


@kernel
def _transpose(
    rows: Any, start: int, stop: int, wanted: Array, cursors: Array, columns: SparseRows
) -> None:
    """Append the entries in the `wanted` columns (a mask) to `columns`, at their cursors.

    `rows` are the block from row `start` to row `stop`.
    """
    for i in range(stop - start):
        for p in rows.entries(i):
            j, value = rows.entry(i, p)
            # A store that misses the CPU's cache holds up all later stores, so prefetch for them.
            upcoming = cursors[rows.column_ahead(i, p)]
            prefetch(columns.data, upcoming)
            prefetch(columns.indices, upcoming)
            if wanted[j]:
                columns.data[cursors[j]] = value
                columns.indices[cursors[j]] = start + i
                cursors[j] += _ONE
