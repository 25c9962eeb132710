"""Ridge regression's exact leave-one-out residuals, for all alphas from one eigendecomposition.

`RidgeCV` uses them to choose alpha in Σ weight·(y - x·w - b)² + alpha·‖w‖². Leaving a row out
divides its residual by 1 - h, where the leverage h is the row's diagonal entry in the hat matrix,
which maps targets to predictions (Allen, 1974).

Let D be the diagonal matrix of the weights, and X and y be centred by their weighted means if there
is an intercept. The smaller of XᵀDX and √D·XXᵀ·√D is decomposed as V·diag(λ)·Vᵀ. Each alpha then
only needs the factors 1 / (λ + alpha).
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from thalweg._runtime._cancellation import run_interruptibly, slices
from thalweg._runtime._memory import check_memory
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.matrix._blocked_linalg import eigh
from thalweg.matrix._matrix import StoredMatrix
from thalweg.matrix._sparse import SparseMatrix
from thalweg.matrix._threaded import ThreadedMatrix

# XV is formed in panels of rows with about so many entries, which bounds the leverages' memory.
_PANEL_ENTRIES = 2**20
# The decomposition takes this multiple of its matrix's memory, with eigenvectors and workspace.
_N_COPIES = 4
_MOST_CONDITION = 1e6  # Up to this condition number, the eigenvectors give weights to ten digits.


class LeftOut(NamedTuple):
    """The result for one alpha."""

    residuals: Array  # (n_rows, n_targets) Each row's, when it is left out.
    # It computes the fit to all rows, as (n_features, n_targets). None if that would be inexact.
    coef: Callable[[], Array] | None


def leave_one_out_residuals(
    X: Any,
    matrix: StoredMatrix,
    y: Array,
    weights: Array,
    alphas: Array,
    svd: bool,
    threads: Threads,
) -> Iterator[LeftOut]:
    """Yield the leave-one-out residuals for each alpha. Like y, they are (n_rows, n_targets).

    X is dense or sparse. `matrix` wraps it, and adds a last column that holds `matrix.constant`: 1
    with an intercept, and otherwise 0. With more rows than features, `svd` avoids squaring the
    condition number, at the price of a dense copy of X. `weights` are the sample weights.
    """
    if np.count_nonzero(weights) < 2:
        raise ValueError("Leave-one-out needs 2 rows, but X has just 1 sample with any weight.")
    n_rows, n_features = X.shape
    is_tall = n_rows > n_features
    side = min(X.shape)
    n_bytes = _N_COPIES * y.itemsize * side * (n_rows if is_tall and svd else side)
    what = f"Leave-one-out on {n_rows:,} rows and {n_features:,} features"
    check_memory(n_bytes, what, "give cv a number of folds")
    # `mean_weights @ y` is the weighted mean of y. Without an intercept, they are all 0.
    mean_weights = matrix.constant * weights / weights.sum()
    y = y - mean_weights @ y
    if is_tall:
        return _primal_residuals(matrix, y, weights, mean_weights, alphas, svd, threads)
    # `run_interruptibly(work, f, *arguments)` calls f, and notices Ctrl-C if the work is long.
    # `pass_cost` is the work of one product of X with a vector.
    K = run_interruptibly(n_rows * matrix.pass_cost, _centred_gram, X, matrix, mean_weights)
    return _dual_residuals(K, matrix, y, weights, mean_weights, alphas)


def _primal_residuals(
    stored: StoredMatrix,
    y: Array,
    weights: Array,
    mean_weights: Array,
    alphas: Array,
    svd: bool,
    threads: Threads,
) -> Iterator[LeftOut]:
    """Yield the residuals by way of XᵀDX, for more rows than features.

    The centred row x has the leverage h = mean_weight + weight·Σⱼ (x·Vⱼ)² / (λⱼ + alpha), whose
    first term is due to the intercept. `matvec` and `rmatvec` multiply by X and by Xᵀ.
    """
    X = ThreadedMatrix.over(stored, threads)
    means = X.rmatvec(mean_weights)[:-1]
    if svd:
        scaled = np.sqrt(weights)[:, None] * (stored.dense_rows(np.arange(X.n_rows)) - means)
        # False is `full_matrices`.
        _, singular, Vt = run_interruptibly(scaled.size * X.n_columns, np.linalg.svd, scaled, False)
        eigenvalues = singular**2
        V = Vt.T
    else:
        # `gram` is XᵀDX. Drop the intercept's row and column, and centre the rest.
        eigenvalues, V = eigh(X.gram(weights)[:-1, :-1] - weights.sum() * np.outer(means, means))
    # Append the row -means·V, which meets X's constant column. XV is then (X - means)·V.
    V = np.ascontiguousarray(np.vstack([V, -means @ V]))
    # Rounding may have made an eigenvalue negative.
    inverses = 1 / (np.maximum(eigenvalues, 0)[:, None] + alphas)  # (n_features, n_alphas).
    panels = slices(X.n_rows, max(1, _PANEL_ENTRIES // X.n_columns))  # Of so many rows each.
    quadratic_forms = np.vstack([X[rows].matvec(V) ** 2 @ inverses for rows in panels])
    projected = V.T @ X.rmatvec(np.ascontiguousarray(weights[:, None] * y))  # VᵀXᵀDy.
    for inverse, form in zip(inverses.T, quadratic_forms.T, strict=True):
        w = V @ (inverse[:, None] * projected)
        residuals = y - X.matvec(w)
        with np.errstate(all="ignore"):  # If h rounds to 1, the residual is not finite.
            residuals /= (1 - mean_weights - weights * form)[:, None]
        yield LeftOut(residuals, w[:-1].view if _is_well_conditioned(inverse) else None)


def _dual_residuals(
    K: Array, X: StoredMatrix, y: Array, weights: Array, mean_weights: Array, alphas: Array
) -> Iterator[LeftOut]:
    """Yield the residuals by way of the centred K = XXᵀ, for no more rows than features.

    Here h is near 1, so both the plain residual and 1 - h would suffer from cancellation. Let
    G = (K + alpha·D⁻¹)⁻¹, so that the dual coefficients are a = Gy. Then row i has the residual
    alpha·aᵢ / Dᵢᵢ, and 1 - h = alpha·Gᵢᵢ / Dᵢᵢ. Their ratio aᵢ / Gᵢᵢ needs no subtraction.
    """
    roots = np.sqrt(weights)[:, None]
    unweighted = weights == 0
    eigenvalues, V = eigh(roots * K * roots.T)
    V = roots * V  # Now G = V·diag(1 / (λ + alpha))·Vᵀ.
    # With an intercept, the dual coefficients must add up to 0.
    V -= np.outer(mean_weights, V.sum(axis=0))
    projected = V.T @ y
    squares = V**2
    for alpha in alphas:
        inverse = 1 / (np.maximum(eigenvalues, 0) + alpha)
        a = V @ (inverse[:, None] * projected)
        # `squares @ inverse` is G's diagonal, which is 0 for a row without weight.
        residuals = a / np.where(unweighted, 1, squares @ inverse)[:, None]
        # Such a row has no part in the fit, so its plain residual is the answer.
        residuals[unweighted] = y[unweighted] - K[unweighted] @ a
        # Centring makes the first eigenvalue 0, but its vector has no part in a.
        is_exact = _is_well_conditioned(inverse[int(X.constant) :])
        yield LeftOut(residuals, partial(_from_dual, X, a) if is_exact else None)


def _is_well_conditioned(inverse_eigenvalues: Array) -> bool:
    return bool(inverse_eigenvalues.max() < _MOST_CONDITION * inverse_eigenvalues.min())


def _from_dual(X: StoredMatrix, a: Array) -> Array:
    """Xᵀa. With an intercept, a adds up to 0, so X need not be centred."""
    return X.rmatvec(np.ascontiguousarray(a))[:-1]


def _centred_gram(X: Any, matrix: StoredMatrix, mean_weights: Array) -> Array:
    """XXᵀ, after the weighted mean `mean_weights @ X` is subtracted from every row."""
    if isinstance(X, np.ndarray):
        centred: Array = X - mean_weights @ X
        return centred @ centred.T
    # Centring would fill a sparse X in, so the product is centred instead. There is no severe
    # cancellation in that, since `matrix` has already shifted any column that lies far from 0.
    stored = cast(SparseMatrix, matrix)
    n_entries = stored.indptr[-1]
    values = np.asarray(stored.data[:n_entries], np.float64)
    X = sparse.csr_array((values, stored.indices[:n_entries], stored.indptr), X.shape)
    K: Array = (X @ X.T).toarray()
    K -= mean_weights @ K
    K -= (K @ mean_weights)[:, None]
    return K
