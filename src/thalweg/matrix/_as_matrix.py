"""Turning a user's NumPy or CSR array into a `Matrix` that compiled loops can read safely.

A `Matrix` is what solvers multiply by: X with a constant column for the intercept. Estimators call
`as_matrix` after they have converted X to floats. It chooses dense or sparse storage, and refuses
NaN, infinity and values too large to square, naming the row and the column.
"""

from typing import Any

import numpy as np
from scipy import sparse

from thalweg._runtime._memory import check_weights_memory
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.matrix._array_api import to_host
from thalweg.matrix._coded_table import NO_FEATURE, CodedTable, without_codes
from thalweg.matrix._codes import CodeMatrix
from thalweg.matrix._dense import DenseMatrix
from thalweg.matrix._matrix import StoredMatrix
from thalweg.matrix._sparse import SparseMatrix
from thalweg.matrix._sparsify import sparsify

# A row's squared norm, summed over rows and multiplied by the loss's factor C, must stay finite.
_LARGEST_SQUARE = 1e140**2


def as_matrix(X: Any, intercept: bool, threads: Threads, streamed: bool = False) -> StoredMatrix:
    """View a dense or CSR matrix of floats. Computing its rows' norms also finds any NaN.

    A dense array of mostly zeros is copied into CSR. With an `intercept`, columns that lie far from
    zero, such as timestamps, are centred. `streamed` says that X is one chunk of a stream of rows.
    A chunk is read only once and must match the other chunks, so it is neither copied nor centred.
    """
    check_weights_memory(X.shape[1])  # Refuses a width whose coefficients would not fit in memory.
    X = without_codes(X)
    if not (streamed or sparse.issparse(X)):
        X = sparsify(X, threads)  # X itself, unless it is large and mostly zeros.
    storage = SparseMatrix if sparse.issparse(X) else DenseMatrix
    with np.errstate(all="ignore"):
        matrix = storage.wrap(X, intercept, threads, centred=intercept and not streamed)
    check_entries(X, matrix.squared_norms)
    return matrix


def as_coded_matrix(X: Any, intercept: bool, threads: Threads) -> StoredMatrix:
    """`as_matrix`, but keep one-hot categories as codes, in a `CodedTable` or in CSR."""
    if isinstance(X, CodedTable) and X.codes.min(initial=0) != NO_FEATURE:
        with np.errstate(all="ignore"):
            coded = CodeMatrix.wrap(X, intercept, threads)
        check_entries(X, coded.squared_norms)
        return coded
    matrix = as_matrix(X, intercept, threads)
    if isinstance(matrix, SparseMatrix):
        return CodeMatrix.viewing(matrix) or matrix
    return matrix


def check_entries(X: Any, squared_norms: Array) -> None:
    """Refuse X if a row's squared norm shows an entry that is not finite, or is too large."""
    if not squared_norms.max() <= _LARGEST_SQUARE:  # A NaN fails the comparison too.
        # `argmin` finds the first row that fails the test.
        raise bad_entry_error(X, int(np.argmin(to_host(squared_norms) <= _LARGEST_SQUARE)))


def is_sparse(X: Any) -> bool:
    """SciPy's `issparse`, after which a type checker still allows X's own attributes."""
    return sparse.issparse(X)


def as_dense(X: Any) -> Any:
    """A NumPy array as it is, or a dense copy of a sparse one."""
    return X if isinstance(X, np.ndarray) else X.toarray()


def bad_entry_error(X: Any, row: int) -> ValueError:
    """The error for a row that has given a huge or NaN result. It names the largest entry."""
    # X may be on a GPU: `to_host` copies the row to NumPy.
    entries = sparse.coo_array(to_host(without_codes(X)[row : row + 1]))
    worst = np.argmax(np.abs(entries.data))  # A NaN counts as the largest.
    value = entries.data[worst]
    place = f"row {row}, column {entries.coords[1][worst]}"
    if np.isfinite(value):
        return ValueError(f"X holds {value:g} at {place}, too large to compute with: rescale it.")
    return ValueError(f"X holds {'NaN' if np.isnan(value) else 'infinity'} at {place}.")


def check_finite(X: Any) -> None:
    """Refuse a dense or CSR matrix that holds NaN or infinity, and name the first such row."""
    with np.errstate(all="ignore"):
        if not np.isfinite((X.data if is_sparse(X) else X).sum()):
            is_finite = np.isfinite(X @ np.zeros(X.shape[1]))  # The sum may just have overflowed.
            if not is_finite.all():
                raise bad_entry_error(X, int(is_finite.argmin()))


def used_columns(X: Any) -> tuple[Any, Array | None]:
    """A CSR matrix without the columns that it stores nothing in, and the indices of the others.

    One column always stays. A dense array is returned as it is, with None.
    """
    if not is_sparse(X):
        return X, None
    indices = X.indices[: X.nnz]
    is_used = np.zeros(X.shape[1], bool)
    is_used[indices if X.nnz else 0] = True
    places = (is_used.cumsum() - 1).astype(indices.dtype)
    arrays = X.data[: X.nnz], places[indices], X.indptr
    return sparse.csr_array(arrays, (X.shape[0], places[-1] + 1)), np.flatnonzero(is_used)


def with_singletons_merged(X: Any) -> tuple[Any, Any]:
    """Merge the columns of a CSR matrix that only one row stores, into one for each such row.

    Return the narrower matrix M, and a CSR matrix E for which X = ME. E has orthonormal rows, so
    under the l2 penalty the optimal weights v for M give the optimal weights Eᵀv for X.
    """
    n_rows, width = X.shape
    values = X.data[: X.nnz]
    indices = X.indices[: X.nnz]
    counts = np.bincount(indices, minlength=width)
    shared = np.flatnonzero(counts > 1)
    alone = np.flatnonzero((counts == 1)[indices])  # Positions among the entries.
    rows = np.searchsorted(X.indptr, alone, side="right") - 1
    norms = np.sqrt(np.bincount(rows, np.square(values[alone], dtype=np.float64), n_rows))
    entries = np.append(np.ones(len(shared)), values[alone] / np.where(norms > 0, norms, 1)[rows])
    places = (
        np.append(np.arange(len(shared)), len(shared) + rows),
        np.append(shared, indices[alone]),
    )
    E = sparse.csr_array((entries, places), (len(shared) + n_rows, width))
    own = sparse.diags_array(norms.astype(X.dtype), format="csr")
    return sparse.hstack([X[:, shared], own], "csr"), E
