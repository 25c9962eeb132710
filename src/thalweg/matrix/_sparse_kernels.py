"""Compiled loops over CSR rows.

Indices and row offsets are unsigned, which spares Numba a test for negative indices on every
entry.
"""

from typing import NamedTuple

import numpy as np

from thalweg._types import Array
from thalweg.matrix._compile import compiled_methods, kernel, prefetch

_ONE, _TWO = np.uint64(1), np.uint64(2)
_LINE = np.uint64(8)  # float64 values in a cache line.
_CACHED_WEIGHTS = 2**18  # More do not fit in L2, and prefetching them makes a pass twice as fast.


@compiled_methods
class SparseRows(NamedTuple):
    """See `Rows`. `indptr` may start anywhere in the other arrays."""

    data: Array
    indices: Array
    indptr: Array
    constant: float

    def entries(self, i: int) -> range:
        return range(self.indptr[i], self.indptr[i + 1])

    def entry(self, i: int, place: int) -> tuple[int, float]:
        return self.indices[place], self.data[place]

    def tally(self, i: int, hits: Array, met: Array, n_met: int) -> int:
        for p in self.entries(i):
            j = self.indices[p]
            met[n_met] = j  # Kept only if it is new. A branch here could not be predicted.
            n_met += hits[j] == 0
            hits[j] += 1
        return n_met

    def dot(self, i: int, w: Array, out: Array) -> None:
        if w.ndim == 1:
            # Two scalar sums: on short rows they beat the gathers that one would compile to.
            p, end = self.indptr[i], self.indptr[i + 1]
            even, odd = self.constant * w[-1], 0.0
            while p + _ONE < end:
                even += self.data[p] * w[self.indices[p]]
                odd += self.data[p + _ONE] * w[self.indices[p + _ONE]]
                p += _TWO
            if p < end:
                even += self.data[p] * w[self.indices[p]]
            out[0] = even + odd
        else:
            for k in range(len(out)):
                out[k] = self.constant * w[-1, k]
            for p in self.entries(i):
                value, j = self.data[p], self.indices[p]
                for k in range(len(out)):
                    out[k] += value * w[j, k]

    def axpy(self, i: int, factors: Array, w: Array) -> None:
        if w.ndim == 1:
            factor = factors[0]
            for p in self.entries(i):
                w[self.indices[p]] += factor * self.data[p]
            w[-1] += factor * self.constant
        else:
            for p in self.entries(i):
                value, j = self.data[p], self.indices[p]
                for k in range(len(factors)):
                    w[j, k] += factors[k] * value
            for k in range(len(factors)):
                w[-1, k] += factors[k] * self.constant

    def prefetch(self, soon: int, later: int) -> None:
        prefetch(self.indptr, later)
        for p in range(self.indptr[soon], self.indptr[soon + 1] + _LINE, _LINE):
            prefetch(self.data, p)
            prefetch(self.indices, p)

    def foresee(self, i: int, w: Array) -> None:
        if w.size > _CACHED_WEIGHTS and i < len(self.indptr) - 1:
            width = 1 if w.ndim == 1 else w.shape[-1]
            for p in self.entries(i):
                first = np.int64(self.indices[p]) * width
                prefetch(w, first + width - 1)
                for k in range(0, width - 1, 8):
                    prefetch(w, first + k)


@kernel
def measure(rows: SparseRows, squared_norms: Array) -> tuple[np.uint64, bool]:
    """Fill in the rows' norms. Return the largest index, and whether every row's indices rise."""
    largest, falls = np.uint64(0), 0
    for i in range(len(squared_norms)):
        total = 0.0
        for p in rows.entries(i):
            total += np.float64(rows.data[p]) ** 2
            largest = max(largest, np.uint64(rows.indices[p]))
        for p in range(rows.indptr[i] + _ONE, rows.indptr[i + 1]):
            falls += rows.indices[p] <= rows.indices[p - _ONE]
        squared_norms[i] = total
    return largest, falls == 0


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
def matvec(rows: SparseRows, w: Array, scores: Array) -> None:
    for i in range(len(scores)):
        rows.foresee(i + 1, w)
        rows.dot(i, w, scores[i])


@kernel
def rmatvec(rows: SparseRows, r: Array, total: Array) -> None:
    for i in range(len(r)):
        if total.ndim > 1 or r[i, 0] != 0:  # Rows beyond a hinge's margin add nothing.
            rows.foresee(i + 1, total)
            rows.axpy(i, r[i], total)


@kernel
def sandwich(
    rows: SparseRows, diagonal: Array, coupling: Array | None, v: Array, r: Array, total: Array
) -> None:
    for i in range(len(diagonal)):
        if v.ndim == 1 and diagonal[i, 0] == 0:
            continue
        rows.foresee(i + 1, v)
        rows.foresee(i, total)
        rows.dot(i, v, r)
        if coupling is None:
            r[0] *= diagonal[i, 0]
        else:
            shared = 0.0
            for k in range(len(r)):
                shared += coupling[i, k] * r[k]
            for k in range(len(r)):
                r[k] = diagonal[i, k] * r[k] - coupling[i, k] * shared
        rows.axpy(i, r, total)


@kernel
def column_squares(rows: SparseRows, weights: Array, total: Array) -> None:
    for i in range(len(weights)):
        if total.ndim > 1 or weights[i, 0] != 0:
            for p in rows.entries(i):
                square, j = np.float64(rows.data[p]) ** 2, rows.indices[p]
                if total.ndim == 1:
                    total[j] += weights[i, 0] * square
                else:
                    for k in range(weights.shape[1]):
                        total[j, k] += weights[i, k] * square


@kernel
def half_gram(rows: SparseRows, weights: Array, half: Array) -> None:
    """Add each pair of a row's entries once, on whichever side of the diagonal it falls."""
    data, indices = rows.data, rows.indices
    for i in range(len(weights)):
        if weights[i] > 0:
            p, end = rows.indptr[i], rows.indptr[i + 1]
            while p < end:  # Two entries at a time, which halves the short inner loops.
                second = min(p + _ONE, end - _ONE)
                a, line_a = weights[i] * data[p], half[indices[p]]
                b, line_b = weights[i] * data[second] * (second > p), half[indices[second]]
                line_a[indices[p]] += a * data[p]
                for q in range(p + _ONE, end):
                    value, j = data[q], indices[q]
                    line_a[j] += a * value
                    line_b[j] += b * value
                line_a[-1] += a * rows.constant
                line_b[-1] += b * rows.constant
                p += _TWO
            half[-1, -1] += weights[i] * rows.constant**2


@kernel
def copy_rows(rows: SparseRows, chosen: Array, data: Array, indices: Array) -> None:
    at = np.uint64(0)
    for i in chosen:
        for p in rows.entries(i):
            data[at], indices[at] = rows.data[p], rows.indices[p]
            at += _ONE


@kernel
def copy_columns(
    rows: SparseRows, numbers: Array, data: Array, indices: Array, indptr: Array
) -> None:
    """Keep the entries whose column has a new number, and not -1."""
    at = np.uint64(0)
    for i in range(len(indptr) - 1):
        for p in rows.entries(i):
            number = numbers[rows.indices[p]]
            data[at], indices[at] = rows.data[p], number
            at += np.uint64(number >= 0)  # A branch here could not be predicted.
        indptr[i + 1] = at


@kernel
def densify(rows: SparseRows, chosen: Array, panel: Array) -> None:
    for line in range(len(chosen)):
        for p in rows.entries(chosen[line]):
            panel[line, rows.indices[p]] = rows.data[p]
