"""Copying a dense array of mostly zeros, such as a table of indicators, into CSR.

A fit multiplies by X many times, and a product with the copy skips the zeros. Making the copy takes
two threaded passes over X: one counts each row's non-zeros, and one writes them.
"""

from typing import Any

import numpy as np
from scipy import sparse

from thalweg._runtime._cancellation import slices
from thalweg._runtime._compile import kernel
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.matrix._matrix import read_only

_MOST_DENSITY = 0.15  # At this fraction of non-zeros, the copy takes up to 0.3 of X's memory.
# A smaller array stays in cache, and Python's overhead dominates its products.
_LEAST_ENTRIES = 2**19
# So many evenly spaced rows and columns are tested first, which rules out most arrays.
_SAMPLE_ROWS = 64
_SAMPLE_COLUMNS = 500


def sparsify(X: Array, threads: Threads) -> Any:
    """A CSR copy of X if it is large and sparse enough to repay the cost, and otherwise X."""
    n_rows = len(X)
    if X.size < _LEAST_ENTRIES:
        return X
    sample = X[:: 1 + n_rows // _SAMPLE_ROWS, :: 1 + X.shape[1] // _SAMPLE_COLUMNS]
    if np.mean(sample != 0) > _MOST_DENSITY:
        return X
    view = read_only(X)  # Numba then compiles once, whether or not X is writable.
    # A range of rows for each thread. -(-a // b) is a / b, rounded up.
    parts = list(slices(n_rows, -(-n_rows // threads.count)))
    indptr = np.zeros(n_rows + 1, np.int64)
    # Row i's count goes into indptr[i + 1]. The running sum then turns counts into offsets.
    threads.map(lambda rows: _count_nonzeros(view[rows], indptr[1:][rows]), parts)
    size = np.cumsum(indptr, out=indptr)[-1]
    if size > _MOST_DENSITY * X.size:
        return X
    index_type = sparse.get_index_dtype(maxval=max(size, *X.shape))
    data = np.empty(size, X.dtype)
    indices = np.empty(size, index_type)
    threads.map(lambda rows: _copy_nonzeros(view[rows], indptr[rows.start :], data, indices), parts)
    return sparse.csr_array((data, indices, indptr.astype(index_type)), X.shape)


@kernel
def _count_nonzeros(X: Array, counts: Array) -> None:
    """Set counts[i] to the number of non-zeros in row i."""
    for i in range(len(X)):
        count = 0
        for j in range(X.shape[1]):
            count += X[i, j] != 0
        counts[i] = count


@kernel
def _copy_nonzeros(X: Array, indptr: Array, data: Array, indices: Array) -> None:
    """Write row i's non-zeros into `data` and `indices`, from position indptr[i] on."""
    for i in range(len(X)):
        p = np.uint64(indptr[i])
        end = np.uint64(indptr[i + 1])
        j = np.uint64(0)
        while p < end:
            data[p] = X[i, j]
            indices[p] = j
            p += np.uint64(X[i, j] != 0)  # A zero is overwritten. A branch would be mispredicted.
            j += np.uint64(1)
