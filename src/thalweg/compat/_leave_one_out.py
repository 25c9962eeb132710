"""Ridge's exact leave-one-out residuals, for any number of alphas from one eigendecomposition.

Leaving a row out divides its residual by 1 - h, where the leverage h is its entry on the diagonal
of the matrix that maps targets to predictions (Allen, 1974).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from thalweg._types import Array
from thalweg.matrix._matrix import StoredMatrix, slices

_PANEL_ENTRIES = 2**20  # Bounds the memory that the leverages take.


def left_out_residuals(
    X: Any, matrix: StoredMatrix, y: Array, weights: Array, alphas: Array, svd: bool
) -> Iterator[Array]:
    """For each alpha, an array like y, which has a column for each target. `matrix` wraps X.

    With more rows than columns, `svd` avoids squaring the condition number, for a dense copy of X.
    """
    if np.count_nonzero(weights) < 2:
        raise ValueError("Leave-one-out needs 2 rows, but X has just 1 sample with any weight.")
    shares = matrix.constant * weights / weights.sum()  # Of the means, which are 0 if not fitted.
    if X.shape[0] > X.shape[1]:
        return _by_columns(matrix, y - shares @ y, weights, shares, alphas, svd)
    return _by_rows(_kernel(X, shares), y - shares @ y, weights, shares, alphas)


def _by_columns(
    X: StoredMatrix, y: Array, weights: Array, shares: Array, alphas: Array, svd: bool
) -> Iterator[Array]:
    """Through XᵀX, of the centred columns."""
    means = X.rmatvec(shares)[:-1]
    if svd:
        centred = X.dense_rows(np.arange(X.n_rows)) - means
        _, roots, axes = np.linalg.svd(np.sqrt(weights)[:, None] * centred, full_matrices=False)
        values, axes = roots**2, axes.T
    else:
        gram = X.gram(weights)[:-1, :-1] - weights.sum() * np.outer(means, means)
        values, axes = np.linalg.eigh(gram)
    # The intercept's row centres the products.
    axes = np.ascontiguousarray(np.vstack([axes, -means @ axes]))
    inverses = 1 / (np.maximum(values, 0)[:, None] + alphas)
    panels = slices(X.n_rows, max(1, _PANEL_ENTRIES // X.n_columns))
    lengths = np.vstack([X[rows].matvec(axes) ** 2 @ inverses for rows in panels])
    moments = axes.T @ X.rmatvec(np.ascontiguousarray(weights[:, None] * y))
    for inverse, length in zip(inverses.T, lengths.T, strict=True):
        residuals = y - X.matvec(axes @ (inverse[:, None] * moments))
        yield residuals / (1 - shares - weights * length)[:, None]


def _by_rows(
    kernel: Array, y: Array, weights: Array, shares: Array, alphas: Array
) -> Iterator[Array]:
    """Through XXᵀ. Here h nears 1, so both the residual and 1 - h come from the dual weights."""
    roots, idle = np.sqrt(weights)[:, None], weights == 0
    values, axes = np.linalg.eigh(roots * kernel * roots.T)
    axes = roots * axes
    axes -= np.outer(shares, axes.sum(axis=0))  # With an intercept, the dual weights add up to 0.
    moments, squares = axes.T @ y, axes**2
    for alpha in alphas:
        inverse = 1 / (np.maximum(values, 0) + alpha)
        duals = axes @ (inverse[:, None] * moments)
        residuals = duals / np.where(idle, 1, squares @ inverse)[:, None]
        residuals[idle] = y[idle] - kernel[idle] @ duals
        yield residuals


def _kernel(X: Any, shares: Array) -> Array:
    """XXᵀ, of the centred columns."""
    if isinstance(X, np.ndarray):
        centred = X - shares @ X
        return np.asarray(centred @ centred.T)
    # SciPy's `astype` would sort the user's indices in place.
    X = sparse.csr_array((np.asarray(X.data, np.float64), X.indices, X.indptr), X.shape)
    kernel = (X @ X.T).toarray()
    kernel -= shares @ kernel
    return np.asarray(kernel - (kernel @ shares)[:, None])
