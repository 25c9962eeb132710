"""Compiled linear algebra for matrices of a few dozen columns, which other kernels can call.

At that size, BLAS and LAPACK spend most of their time on being called and on repacking.
"""

import math

from thalweg._runtime._compile import inline_fastmath, kernel
from thalweg._runtime._types import EPSILON, Array

_PANEL_ROWS = 512  # So many rows of a few dozen columns stay in the cache.
_SHIFT = 64 * EPSILON  # A diagonal is raised by this fraction, which outweighs rounding errors.


@kernel
def weighted_gram(columns: Array, weights: Array, gram: Array) -> None:
    """Set gram = Xᵀ·diag(weights)·X, where `columns` is Xᵀ."""
    size = len(columns)
    gram[:] = 0.0
    for start in range(0, len(weights), _PANEL_ROWS):
        rows = slice(start, start + _PANEL_ROWS)
        factors = weights[rows]
        # Blocks of 2 × 4 entries cover the lower triangle. At its edge, columns are repeated.
        for j in range(0, size, 2):
            for k in range(0, j + 2, 4):
                _add_block(columns, rows, factors, j, k, gram)
    for j in range(size):
        for k in range(j):
            gram[k, j] = gram[j, k]


@inline_fastmath
def _add_block(columns: Array, rows: slice, factors: Array, j: int, k: int, gram: Array) -> None:
    """Add a panel's part of gram[j : j + 2, k : k + 4]. Its eight sums stay in registers."""
    last = len(columns) - 1
    upper = columns[j][rows]
    lower = columns[min(j + 1, last)][rows]
    first = columns[k][rows]
    second = columns[min(k + 1, last)][rows]
    third = columns[min(k + 2, last)][rows]
    fourth = columns[min(k + 3, last)][rows]
    a = b = c = d = e = f = g = h = 0.0
    for i in range(len(factors)):
        u = factors[i] * upper[i]
        v = factors[i] * lower[i]
        a += u * first[i]
        b += u * second[i]
        c += u * third[i]
        d += u * fourth[i]
        e += v * first[i]
        f += v * second[i]
        g += v * third[i]
        h += v * fourth[i]
    for at, total in enumerate((a, b, c, d, e, f, g, h)):
        if j + at // 4 <= last and k + at % 4 <= last:
            gram[j + at // 4, k + at % 4] += total


@kernel
def cholesky_solve(matrix: Array, b: Array) -> bool:
    """Overwrite b with matrix⁻¹·b, and the lower triangle with the Cholesky factor.

    Return False if the matrix is not positive definite.
    """
    for j in range(len(b)):
        for k in range(j + 1):
            total = matrix[j, k] * (1 + _SHIFT * (j == k))
            for m in range(k):
                total -= matrix[j, m] * matrix[k, m]
            if k < j:
                matrix[j, k] = total / matrix[k, k]
            elif total > 0:
                matrix[j, j] = math.sqrt(total)
            else:
                return False
        for k in range(j):
            b[j] -= matrix[j, k] * b[k]
        b[j] /= matrix[j, j]
    for j in range(len(b) - 1, -1, -1):
        b[j] /= matrix[j, j]
        for k in range(j):
            b[k] -= matrix[j, k] * b[j]
    return True
