"""The Cholesky factor of XXᵀ, for a dense matrix X with few rows and many columns.

X is centred as it is for any other product, and its constant column is left out.
"""

import math
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._runtime._cancellation import slices
from thalweg._runtime._types import EPSILON, Array
from thalweg.matrix._blocked_linalg import cholesky
from thalweg.matrix._dense import DenseMatrix
from thalweg.matrix._matrix import read_only

_PANEL_ENTRIES = 2**19
# With fewer columns, adding up the panels' products would take much of the time.
_LEAST_PANEL_COLUMNS = 256

# A fit's classes, targets and folds all have the same matrix, and so share its factor.
_FACTORS: weakref.WeakKeyDictionary[DenseMatrix, Array] = weakref.WeakKeyDictionary()
_LOCKS: weakref.WeakKeyDictionary[DenseMatrix, threading.Lock] = weakref.WeakKeyDictionary()


def row_factor(X: DenseMatrix, parallel_map: Callable[..., list[Any]], n_threads: int) -> Array:
    """A lower triangle L, in C order, for which LLᵀ is XXᵀ but for rounding errors.

    The diagonal is raised by about those errors, so L is regular even if rows are dependent.
    """
    with _LOCKS.setdefault(X, threading.Lock()):
        if X not in _FACTORS:
            n_features = len(X.centre)
            # Each thread has a sum and a term of XXᵀ's size. Together they stay below X's.
            n_threads = max(min(n_threads, n_features // (2 * X.n_rows)), 1)
            parts = list(slices(n_features, math.ceil(n_features / n_threads)))
            products = parallel_map(_inner_products, [X] * len(parts), parts)
            _FACTORS[X] = _factor(sum(products[1:], products[0]))
        return _FACTORS[X]


def _inner_products(X: DenseMatrix, columns: slice) -> Array:
    """XXᵀ over a range of the columns."""
    values = X.values[:, columns]
    centre = X.centre[columns]
    products = np.zeros((X.n_rows, X.n_rows))
    for part in slices(len(centre), max(_PANEL_ENTRIES // X.n_rows, _LEAST_PANEL_COLUMNS)):
        panel = values[:, part] - centre[part]
        products += np.dot(panel, panel.T)
    return products


def _factor(products: Array) -> Array:
    """Factor the matrix, with the least multiple of its diagonal added that allows that."""
    diagonal = np.where(products.diagonal() > 0, products.diagonal(), 1e-200)  # A row may be all 0.
    shift = EPSILON * len(products)
    while True:
        factor = np.array(products.T, order="F")
        np.fill_diagonal(factor, (1 + shift) * diagonal)
        if cholesky(factor):
            return read_only(np.ascontiguousarray(np.tril(factor)))
        shift *= 100
