"""A linear model's `coef_`: how it is laid out, and its product with rows, which never copies it.

`coef_` has a row for each score, such as each class's, and a column for each feature. It is stored
by feature, in Fortran order or in CSC, since a sparse row needs all scores' weights of just a few
features. A fit makes it dense and float64. Pruning may make it sparse, or float32.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from thalweg._runtime._types import Array
from thalweg.backends._devices import DeviceRows
from thalweg.matrix._array_api import to_device_of, to_host
from thalweg.matrix._as_matrix import as_dense, bad_entry_error, check_finite, is_sparse
from thalweg.matrix._grid_table import GridTable

_VECTORS_AT_ONCE = 32  # Writing them into a table's rows then fills whole cache lines.


def side_by_side(parts: Sequence[Array]) -> Array:
    """A new table in C order, with each vector as a column, and the columns of each matrix."""
    if len(parts) == 1 or any(part.ndim > 1 for part in parts):
        return np.ascontiguousarray(np.column_stack(parts))
    table = np.empty((len(parts[0]), len(parts)))
    for start in range(0, len(parts), _VECTORS_AT_ONCE):
        some = slice(start, start + _VECTORS_AT_ONCE)
        table[:, some] = np.transpose(parts[some])
    return table


def dense_coef(coef: Any) -> Array:
    """The weights as an array of float64, whatever pruning has made of them."""
    return np.asarray(as_dense(coef), np.float64)


def stored_values(coef: Any) -> Array:
    """All weights of a dense array, and the stored ones of a sparse one."""
    return np.asarray(coef.data if is_sparse(coef) else coef)


def linear_scores(X: Any, coef: Any, intercept: Array | float) -> Array:
    """Return X·coefᵀ + intercept. If a score is not finite, name the entry of X to blame."""
    with np.errstate(all="ignore"):
        if isinstance(X, DeviceRows):
            # `like` is an array on the device of X.
            products = X.times(to_device_of(dense_coef(coef).T, X.like))
        else:
            products = _products(X, coef)
        scores: Array = to_host(products).astype(np.float64, copy=False) + intercept
    if not np.isfinite(scores).all():
        raise bad_entry_error(X, int(np.argwhere(~np.isfinite(scores))[0, 0]))
    return scores


def _products(X: Any, coef: Any) -> Any:
    """X·coefᵀ. X is converted to suit the weights, or else NumPy and SciPy would convert those."""
    if isinstance(X, GridTable):
        return X @ dense_coef(coef).T
    if coef.dtype == np.float32:
        X = X.astype(np.float32, copy=False)
    if is_sparse(coef):
        check_finite(X)  # The product would not show a NaN in a feature without weights.
        if is_sparse(X) and X.nnz <= np.iinfo(coef.indices.dtype).max:
            X = sparse.csr_array(X)
            X.indices = X.indices.astype(coef.indices.dtype, copy=False)
            X.indptr = X.indptr.astype(coef.indices.dtype, copy=False)
        return as_dense(X @ coef.T)
    if is_sparse(X) and not coef.T.flags.c_contiguous and X.nnz < X.shape[1]:
        # These weights are stored by score, as a user may have set them. Take those that X needs.
        by_entry = sparse.csr_array(
            (X.data[: X.nnz], np.arange(X.nnz), X.indptr), (X.shape[0], X.nnz)
        )
        return by_entry @ coef.T[X.indices[: X.nnz]]
    return X @ coef.T
