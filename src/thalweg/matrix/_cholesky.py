"""Solving with a symmetric matrix that may be badly scaled, singular or indefinite.

Newton's methods and preconditioners pass their Hessian to `inverse_operator`. It is Cholesky's
method with an added multiple of the identity (Nocedal and Wright, section 3.4), and falls back on
an eigendecomposition. The matrix may be a NumPy array or a GPU's.
"""

from functools import partial, singledispatch
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from thalweg._runtime._cancellation import time_slices
from thalweg._runtime._types import EPSILON, Array, Operator
from thalweg.matrix._blocked_linalg import cholesky, eigh, invert_cholesky
from thalweg.matrix._matrix import BLAS_FLOP_COST

# A matrix that needs a larger shift is truly indefinite: rounding errors, even in float32, do not
# make an eigenvalue this negative.
_LARGEST_SHIFT = 1e-3
# The scaled matrix's eigenvalues are raised to at least this, which bounds the step along a
# direction without curvature.
_LEAST_EIGENVALUE = 1e-8


def inverse_operator(matrix: Array) -> Operator:
    """Overwrite a symmetric matrix, and return v -> M⁻¹v for a positive definite M close to it.

    The matrix A is scaled to SAS, whose diagonal is ±1, with S = diag(|Aᵢᵢ|^-½). Then τI is added,
    for the first of a rising series of shifts τ that lets Cholesky's method succeed. A direction
    without curvature thus gets a long but finite step. If no small shift will do, the eigenvalues
    are replaced by their absolute values, so that a Newton step leads away from a saddle instead of
    toward it. That fallback decomposes SAS + τI, since the last τ tried stays on the diagonal.

    A zero on A's diagonal is replaced by 1.
    """
    signs = np.where(matrix.diagonal() < 0, -1.0, 1.0)
    sizes = np.abs(matrix.diagonal())
    scale = 1 / np.sqrt(np.where(sizes > 0, sizes, 1.0))
    matrix *= scale
    matrix *= scale[:, None]
    shift = 8 * EPSILON * len(matrix) ** 0.5  # Start at the size of rounding errors.
    while shift < _LARGEST_SHIFT:
        np.fill_diagonal(matrix, signs + shift)
        if solve := cholesky_solver(matrix, scale):  # None if it fails. It leaves `matrix` intact.
            return solve
        shift *= 100
    # NumPy's `eigh`, made interruptible.
    values, vectors = eigh(np.nan_to_num(matrix, posinf=0, neginf=0))
    values = np.maximum(np.abs(values), _LEAST_EIGENVALUE)
    # S·V·diag(1 / values)·Vᵀ·S·v. The transposes let v be a vector or a matrix of columns.
    return lambda v: (scale * ((scale * v.T) @ vectors / values @ vectors.T)).T


@singledispatch
def cholesky_solver(matrix: Any, scale: Array) -> Operator | None:
    """v -> S·matrix⁻¹·Sv with S = diag(scale), or None if the matrix is not positive definite.

    This is the version for NumPy's arrays. The PyTorch backend registers its own.
    """
    factor = np.array(matrix.T, order="F")
    # `cholesky` overwrites the lower triangle with L, and returns whether it succeeded.
    return partial(_solve, factor, scale) if cholesky(factor) else None


def _solve(factor: Array, scale: Array, v: Array) -> Array:
    """S(LLᵀ)⁻¹Sv, for the lower triangle L of `factor`, and a vector or columns v."""
    if v.ndim == 2:
        scale = scale[:, None]
        # Solve for a few columns at a time, so that Ctrl-C is noticed between calls. The second
        # argument is the estimated total time: flops times nanoseconds per flop.
        parts = time_slices(v.shape[1], 2 * v.size * len(v) * BLAS_FLOP_COST)
        solved = [lapack.dpotrs(factor, scale * v[:, part], lower=True)[0] for part in parts]
        return np.asarray(scale * np.hstack(solved))
    # LAPACK's solve is made for many vectors, and takes several times as long as this for one.
    half = blas.dtrsv(factor, scale * v, lower=True)  # L⁻¹Sv.
    return np.asarray(scale * blas.dtrsv(factor, half, lower=True, trans=True))


def inverse_matrix(matrix: Array) -> Array:
    """Overwrite a positive semidefinite matrix, and return about its inverse, in its precision.

    That is for a preconditioner of many vectors at once, which BLAS multiplies faster than it
    solves. The matrix is scaled and shifted as by `inverse_operator`. If even that fails, the
    result inverts just the diagonal.
    """
    scale = 1 / np.sqrt(matrix.diagonal())
    matrix *= scale
    matrix *= scale[:, None]
    shift = float(np.finfo(matrix.dtype).eps) * len(matrix) ** 0.5
    while shift < 1:
        np.fill_diagonal(matrix, 1 + shift)
        factor = np.array(matrix.T, order="F")
        if cholesky(factor):
            invert_cholesky(factor)  # In its lower triangle.
            inverse = np.where(np.tri(len(factor), dtype=bool), factor, factor.T)
            inverse *= scale
            inverse *= scale[:, None]
            return inverse
        shift *= 100
    return np.diag(scale**2)
