"""Dense linear algebra of cubic cost, in blocks, so that Ctrl-C is noticed between them.

One call to LAPACK cannot be interrupted, and on a large matrix it takes long. These are the
usual blocked algorithms, with each *panel* of rows or columns sized to take a fraction of a second.
A matrix of up to two or three thousand rows is one panel, and so one call. Newton's methods and
kernel machines use them. A *cost* is an estimate of running time, in nanoseconds.
"""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import blas, lapack

from thalweg._runtime._cancellation import run_interruptibly, time_slices
from thalweg._runtime._types import Array
from thalweg.matrix._matrix import BLAS_FLOP_COST

_LEAST_WIDTH = 64  # A narrower panel would leave BLAS waiting for memory.
_EIGEN_COST = 8 * BLAS_FLOP_COST  # An n × n eigendecomposition takes this times n³ nanoseconds.
# `time_slices` aims at a fixed time for each slice. A panel may take this many times as long, since
# BLAS is more efficient on a wider one.
_CALLS_PER_PANEL = 2


def blocked_matmul(A: Array, B: Array, out: Array | None = None) -> Array:
    """A·B, a panel of A's rows at a time."""
    if out is None:
        out = np.empty((len(A), B.shape[1]))
    for rows in _panels(len(A), 2 * A.size * B.shape[1]):
        np.matmul(A[rows], B, out=out[rows])
    return out


def cholesky(matrix: Array) -> bool:
    """Overwrite the lower triangle of a Fortran-ordered matrix with L, where LLᵀ is the matrix.

    Return False if it is not positive definite. This is the left-looking form: each panel of
    columns is first updated with the finished columns to its left, and then factored.
    """
    potrf = lapack.spotrf if matrix.dtype == np.float32 else lapack.dpotrf
    for part in _panels(len(matrix), len(matrix) ** 3 / 2):
        panel = matrix[part.start :, part]
        width = panel.shape[1]
        if part.start:
            done = matrix[part.start :, : part.start]
            panel -= (done[:width] @ done.T).T
        # The corner is the panel's square block on the diagonal.
        corner, failed = potrf(panel[:width], lower=True, clean=False, overwrite_a=True)
        if failed:
            return False
        if width < len(matrix):  # With a single panel, LAPACK has worked in place.
            panel[:width] = corner
            solve_lower_transposed(panel[width:], corner)
    return True


def solve_lower_transposed(A: Array, L: Array) -> None:
    """Overwrite A with A·L⁻ᵀ, for a lower triangle L."""
    L = np.asfortranarray(L)
    for rows in _panels(len(A), A.size * len(L)):
        A[rows] = blas.dtrsm(1.0, L, A[rows].T, lower=True, overwrite_b=True).T


def invert_cholesky(L: Array) -> None:
    """Overwrite the Cholesky factor in L's lower triangle with the lower triangle of Z = (LLᵀ)⁻¹.

    Panels go from the last to the first. With 1 for the panel, 2 for the finished rest, and
    R = L₂₁L₁₁⁻¹, the new blocks are Z₂₁ = -Z₂₂R and Z₁₁ = (L₁₁L₁₁ᵀ)⁻¹ - RᵀZ₂₁.
    """
    n = len(L)
    trsm = blas.strsm if L.dtype == np.float32 else blas.dtrsm
    potri = lapack.spotri if L.dtype == np.float32 else lapack.dpotri
    for backward in _panels(n, n**3):
        part = slice(n - backward.stop, n - backward.start)
        rest = slice(part.stop, n)
        # `ratios` is R, and `corner` the lower triangle of (L₁₁L₁₁ᵀ)⁻¹.
        ratios = trsm(1.0, L[part, part], L[rest, part], side=True, lower=True)
        corner = potri(L[part, part], lower=True, overwrite_c=True)[0]
        # The panels still to come multiply by Z₂₂, so both of its triangles are filled in.
        if len(corner) < n:
            L[rest, part] = -(ratios.T @ L[rest, rest]).T
            L[part, rest] = L[rest, part].T
            L[part, part] = np.tril(corner) + np.tril(corner, -1).T - ratios.T @ L[rest, part]


def eigh(matrix: Array) -> tuple[Array, Array]:
    """A symmetric matrix's eigenvalues and eigenvectors.

    This call cannot be cut into panels. A long one runs on a thread of its own, so that Ctrl-C can
    end the wait.
    """
    return run_interruptibly(_EIGEN_COST * len(matrix) ** 3, np.linalg.eigh, matrix)


def _panels(length: int, flops: float) -> Iterable[slice]:
    """Cut range(length) into panels, for work of `flops` floating-point operations in all.

    `BLAS_FLOP_COST` is the nanoseconds per operation. Every panel but the last is a multiple of
    `_LEAST_WIDTH` wide, and cancellation is checked before each.
    """
    return time_slices(length, flops * BLAS_FLOP_COST / _CALLS_PER_PANEL, _LEAST_WIDTH)
