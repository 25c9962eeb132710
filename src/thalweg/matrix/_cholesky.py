"""Solving with a symmetric matrix that may be badly scaled or singular."""

import numpy as np
from scipy.linalg import lapack

from thalweg._types import EPSILON, Array, Operator


def inverse(matrix: Array) -> Operator:
    """Factor a positive semi-definite matrix, overwriting it, and return v -> matrix⁻¹v.

    The matrix is scaled to a unit diagonal, and then shifted by the least amount that lets
    Cholesky's method succeed. A direction without curvature thus gets a long but finite step.
    """
    diagonal = matrix.diagonal()
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    matrix *= scale
    matrix *= scale[:, None]
    shift = 8 * EPSILON * len(matrix) ** 0.5
    while True:
        np.fill_diagonal(matrix, 1 + shift)
        factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=False)
        if not failed or shift > len(matrix):  # Only a NaN survives so large a shift.
            return lambda v: scale * lapack.dpotrs(factor, scale * v, lower=True)[0]
        shift *= 100
