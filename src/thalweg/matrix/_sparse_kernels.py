"""Compiled loops over a matrix X of compressed rows, whose class allocates their outputs.

`rows` holds X's arrays, and offers `dot` (set an array to one row's *scores* x·w, of which there
may be one for each class) and `axpy` (add a multiple of one row to the weights). X has a last
column that holds `rows.constant` and is not stored. Weights (`w`, `v`, `total`) are (n_columns,) or
(n_columns, n_scores). Scores, and the factors of the rows (`r`, `weights`, `diagonal`), are always
(n_rows, n_scores). `p` and `q` are positions in the arrays of entries (stored values). `slots` maps
each column to its place in a chosen subset, or to -1.
"""

import numpy as np

from thalweg._runtime._compile import kernel
from thalweg._runtime._types import Array
from thalweg.matrix._matrix import CompiledRows, apply_curvature
from thalweg.matrix._sparse_rows import SparseRows

# Numba makes a float of an unsigned plus a signed integer, so steps must be unsigned too.
_ONE = np.uint64(1)
_TWO = np.uint64(2)


@kernel
def measure(rows: SparseRows, squared_norms: Array) -> tuple[np.uint64, bool]:
    """Fill in the rows' squared norms.

    Return the largest column index, and whether every row's indices strictly increase.
    """
    largest = np.uint64(0)
    n_unsorted = 0
    for i in range(len(squared_norms)):
        total = 0.0
        for p in rows.entries(i):  # From indptr[i] to indptr[i + 1].
            total += np.float64(rows.data[p]) ** 2
            largest = max(largest, np.uint64(rows.indices[p]))
        for p in range(rows.indptr[i] + _ONE, rows.indptr[i + 1]):
            n_unsorted += rows.indices[p] <= rows.indices[p - _ONE]
        squared_norms[i] = total
    return largest, n_unsorted == 0


@kernel
def has_duplicates(rows: SparseRows, last_row: Array) -> bool:
    """Whether a row stores a column twice. `last_row` is scratch, one -1 for each column."""
    for i in range(len(rows.indptr) - 1):
        for p in rows.entries(i):
            if last_row[rows.indices[p]] == i:
                return True
            last_row[rows.indices[p]] = i
    return False


@kernel
def extremes(rows: SparseRows, slots: Array, lowest: Array, highest: Array, counts: Array) -> None:
    """Update the least value, the greatest value and the count of each column that has a slot."""
    for p in range(rows.indptr[0], rows.indptr[-1]):
        slot = slots[rows.indices[p]]
        if slot >= 0:
            value = rows.data[p]
            lowest[slot] = min(lowest[slot], value)
            highest[slot] = max(highest[slot], value)
            counts[slot] += 1


@kernel
def matvec(rows: CompiledRows, w: Array, scores: Array) -> None:
    """Set scores = Xw."""
    for i in range(len(scores)):
        rows.dot(i, w, scores[i], None, None)  # Rows come in order, and there is no threshold.


@kernel
def rmatvec(rows: CompiledRows, r: Array, total: Array) -> None:
    """Add Xᵀr to `total`."""
    for i in range(len(r)):
        if total.ndim > 1 or r[i, 0] != 0:  # r is 0 for every row beyond a hinge loss's margin.
            rows.axpy(i, r[i], total, True)  # True: prefetch `total`.


@kernel
def sandwich(
    rows: CompiledRows, diagonal: Array, coupling: Array | None, v: Array, r: Array, total: Array
) -> None:
    """Add Xᵀ(D(Xv)) to `total`, reading each row once. `r` is scratch for one row's scores.

    D is the loss's Hessian in the scores. Its block for row i is
    diag(diagonal[i]) - coupling[i]·coupling[i]ᵀ.
    """
    for i in range(len(diagonal)):
        if v.ndim == 1 and diagonal[i, 0] == 0:
            continue
        rows.dot(i, v, r, None, None)  # Rows come in order, and there is no threshold.
        apply_curvature(diagonal, coupling, i, r)  # r = Dᵢr, in place.
        rows.axpy(i, r, total, True)  # True: prefetch `total`.


@kernel
def column_squares(rows: CompiledRows, weights: Array, total: Array) -> None:
    """Add Σᵢ weights[i]·X[i, j]² to total[j], for each stored column j."""
    for i in range(len(weights)):
        if total.ndim > 1 or weights[i, 0] != 0:
            for p in rows.entries(i):
                j, value = rows.entry(i, p)
                square = np.float64(value) ** 2
                if total.ndim == 1:
                    total[j] += weights[i, 0] * square
                else:
                    for k in range(weights.shape[1]):
                        total[j, k] += weights[i, k] * square


@kernel
def half_gram(rows: SparseRows, weights: Array, half: Array) -> None:
    """Add half of Xᵀ·diag(weights)·X to `half`, which is (n_columns, n_columns).

    Each pair of a row's entries is added once, on whichever side of the diagonal it falls. So the
    whole matrix is half + halfᵀ off the diagonal, and `half` on it.
    """
    data = rows.data
    indices = rows.indices
    for i in range(len(weights)):
        if weights[i] > 0:
            p = rows.indptr[i]
            end = rows.indptr[i + 1]
            while p < end:  # Two entries at a time, which halves the short inner loops.
                second = min(p + _ONE, end - _ONE)
                a = weights[i] * data[p]
                line_a = half[indices[p]]
                b = weights[i] * data[second] * (second > p)  # 0 if only one entry is left.
                line_b = half[indices[second]]
                line_a[indices[p]] += a * data[p]
                for q in range(p + _ONE, end):
                    value = data[q]
                    j = indices[q]
                    line_a[j] += a * value
                    line_b[j] += b * value
                line_a[-1] += a * rows.constant
                line_b[-1] += b * rows.constant
                p += _TWO
            half[-1, -1] += weights[i] * rows.constant**2


@kernel
def copy_rows(rows: SparseRows, chosen: Array, data: Array, indices: Array) -> None:
    """Copy the chosen rows' entries into `data` and `indices`, one row after another."""
    q = np.uint64(0)
    for i in chosen:
        for p in rows.entries(i):
            data[q] = rows.data[p]
            indices[q] = rows.indices[p]
            q += _ONE


@kernel
def copy_columns(
    rows: CompiledRows, slots: Array, data: Array, indices: Array, indptr: Array
) -> None:
    """Copy the columns that have a slot into new CSR arrays, which have one spare entry."""
    q = np.uint64(0)
    for i in range(len(indptr) - 1):
        for p in rows.entries(i):
            j, data[q] = rows.entry(i, p)
            slot = slots[j]
            indices[q] = slot
            # An unwanted entry is overwritten by the next one. A branch would be slower.
            q += np.uint64(slot >= 0)
        indptr[i + 1] = q


@kernel
def densify(rows: CompiledRows, chosen: Array, panel: Array) -> None:
    """Copy the chosen rows into a dense `panel` of zeros, without the constant."""
    for line in range(len(chosen)):
        for p in rows.entries(chosen[line]):
            j, value = rows.entry(chosen[line], p)
            panel[line, j] = value
