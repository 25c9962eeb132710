"""A CSR matrix as compiled loops take it: the dot product and the update of one row at a time.

These are the inner loops of every pass over sparse data, and of the stochastic and dual solvers.
The matrix has a last column that holds `constant` and is not stored. Weights `w` are (n_columns,),
or (n_columns, n_scores), with the intercept last. A row x has a *score* x·w for each column of w,
such as one for each class. An *entry* is a stored value, and `p` is its position in `data` and
`indices`.

The loops are bound by cache misses on the weights, so they prefetch if the weights are *cold*, that
is, unlikely to be in the cache. The prefetches are spread through the arithmetic, since in one
burst they would stall it. Indices and row offsets are unsigned, which spares Numba a test for
negative indices on every entry.
"""

from typing import NamedTuple

import numpy as np

from thalweg._runtime._compile import compiled_methods, prefetch
from thalweg._runtime._simd import (
    LANES,
    VectorGroup,
    add_products,
    count_groups,
    nth_group,
    soft_threshold_vectors,
    zero_vectors,
)
from thalweg._runtime._types import Array
from thalweg.matrix._matrix import UpcomingRows, soft_threshold

# Numba makes a float of an unsigned plus a signed integer, so steps must be unsigned too.
_ONE, _TWO, _THREE, _FOUR = np.arange(1, 5, dtype=np.uint64)
_CACHE_LINE = np.uint64(8)  # In float64 values.
# More weights than this do not fit in the level-2 cache, and prefetching them then makes a pass
# twice as fast.
CACHED_WEIGHTS = 2**17
# How many cache lines of weights to prefetch ahead: enough to hide memory's latency, and few enough
# for the level-1 cache.
_LINES_AHEAD = 128
_ENTRIES_AHEAD = np.uint64(24)  # The same, for a loop that writes two lines for each entry.


@compiled_methods
class _Prefetcher(NamedTuple):
    """Tells a loop over one row which column it will need later, in this row or in the next."""

    indices: Array
    lead: np.uint64  # How many entries to look ahead.
    end: np.uint64  # The position where this row ends.
    next_start: np.uint64  # The position where the next row to be visited starts.

    def column_after(self, p: int | np.uint64) -> int:
        """The column of the entry that will be visited `lead` entries after position p."""
        q = p + self.lead
        if q >= self.end:
            q = min(q - self.end + self.next_start, np.uint64(len(self.indices) - 1))
        return np.int64(self.indices[q])  # type: ignore[return-value]


@compiled_methods
class SparseRows(NamedTuple):
    """CSR arrays with no column twice in a row. It implements `CompiledRows`."""

    data: Array
    indices: Array  # Unsigned.
    indptr: Array  # (n_rows + 1,), uint64. In a view of some rows it need not start at 0.
    constant: float

    def entries(self, i: int) -> range:
        """The positions of row i's entries."""
        return range(self.indptr[i], self.indptr[i + 1])

    def entry(self, i: int, position: int) -> tuple[int, float]:
        """The column and the value at a position."""
        return self.indices[position], self.data[position]

    def column_ahead(self, i: int, position: int) -> int:
        """A column that a loop over all entries will soon meet, some way past this position."""
        return self.indices[min(position + _ENTRIES_AHEAD, self.indptr[-1] - _ONE)]  # type: ignore[no-any-return]

    def count_columns(self, i: int, counts: Array, seen: Array, n_seen: int) -> int:
        """Add 1 to `counts` for each of row i's columns.

        Columns whose count was 0 are appended to the list seen[:n_seen]. Return its new length.
        """
        for p in self.entries(i):
            j = self.indices[p]
            seen[n_seen] = j  # j is kept only if it is new. A branch here could not be predicted.
            n_seen += counts[j] == 0
            counts[j] += 1
        return n_seen

    def dot(
        self, i: int, w: Array, out: Array, upcoming: UpcomingRows | None, threshold: float | None
    ) -> None:
        """Set `out`, of shape (n_scores,), to row i's scores.

        `upcoming` names three rows that a shuffled epoch will visit, ever further ahead: `next`,
        `soon` and `later`. Their weights, entries and offsets respectively are prefetched. None
        means that rows come in order. With a `threshold`, each weight but the intercept is
        soft-thresholded by it first.
        """
        ahead = self.weight_prefetcher(i, i + 1 if upcoming is None else upcoming.next, len(out))
        cold = w.size > CACHED_WEIGHTS
        if upcoming is not None:
            prefetch(self.indptr, upcoming.later)
        if w.ndim == 1:
            out[0] = self.dot_vector(i, w, ahead, cold, upcoming, threshold)
        elif len(out) < LANES:  # Too few scores to fill a SIMD vector, which holds 8.
            out[0] = self.dot_vector(i, w[:, 0], ahead, cold, upcoming, threshold)
            # The first score's prefetches serve the others too, so those prefetch nothing.
            for k in range(1, len(out)):
                out[k] = self.dot_vector(i, w[:, k], ahead, False, None, threshold)
        else:
            # A group is up to 24 consecutive scores. Its `load`, `store` and `prefetch` take an
            # array, and the flat index at which a row of it starts.
            for number in range(count_groups(len(out))):
                self.dot_lanes(i, w, nth_group(len(out), number), ahead, out, threshold)
            if upcoming is not None:
                self.prefetch_entries(self.indptr[upcoming.soon], self.indptr[upcoming.soon + 1])

    def axpy(self, i: int, factors: Array, w: Array, cold: bool) -> None:
        """Add row i, times factors[k], to the weights of each score k.

        `cold` says that those weights may not be in the cache, and that rows come in order.
        """
        ahead = self.weight_prefetcher(i, i + 1, len(factors))
        cold = cold and w.size > CACHED_WEIGHTS
        if w.ndim == 1:
            self.axpy_vector(i, factors[0], w, ahead, cold)
        elif len(factors) < LANES:
            for k in range(len(factors)):
                self.axpy_vector(i, factors[k], w[:, k], ahead, cold and k == 0)
        else:
            for number in range(count_groups(len(factors))):
                self.axpy_lanes(i, factors, w, nth_group(len(factors), number), ahead, cold)

    def dot_vector(
        self,
        i: int,
        w: Array,
        ahead: _Prefetcher,
        cold: bool,
        upcoming: UpcomingRows | None,
        threshold: float | None,
    ) -> float:
        """`dot` for one score, with a vector w.

        It keeps four scalar partial sums, which is faster than the SIMD gather instructions that a
        plain loop compiles to.
        """
        data = self.data
        indices = self.indices
        p = self.indptr[i]
        end = self.indptr[i + 1]
        a = self.constant * w[-1]
        b = c = d = 0.0
        # How far the entries of an upcoming row have been prefetched.
        prefetched = p if upcoming is None else self.indptr[upcoming.soon]
        stride = w.strides[0] // w.itemsize
        while p + _THREE < end:
            if upcoming is not None:
                prefetch(data, prefetched)
                prefetch(indices, prefetched)
                prefetched += _FOUR
            if cold:
                for q in (p, p + _ONE, p + _TWO, p + _THREE):
                    prefetch(w, ahead.column_after(q) * stride)
            a += data[p] * soft_threshold(w[indices[p]], threshold)
            b += data[p + _ONE] * soft_threshold(w[indices[p + _ONE]], threshold)
            c += data[p + _TWO] * soft_threshold(w[indices[p + _TWO]], threshold)
            d += data[p + _THREE] * soft_threshold(w[indices[p + _THREE]], threshold)
            p += _FOUR
        while p < end:
            a += data[p] * soft_threshold(w[indices[p]], threshold)
            p += _ONE
        if upcoming is not None:
            self.prefetch_entries(prefetched, self.indptr[upcoming.soon + 1])
        return float(a + b + (c + d))

    def axpy_vector(self, i: int, factor: float, w: Array, ahead: _Prefetcher, cold: bool) -> None:
        """`axpy` for one score, four entries at a time."""
        data = self.data
        indices = self.indices
        p = self.indptr[i]
        end = self.indptr[i + 1]
        while p + _THREE < end:
            if cold:
                for q in (p, p + _ONE, p + _TWO, p + _THREE):
                    prefetch(w, ahead.column_after(q) * (w.strides[0] // w.itemsize))
            a = indices[p]
            b = indices[p + _ONE]
            c = indices[p + _TWO]
            d = indices[p + _THREE]
            # No column comes twice in a row, so all four loads can come before the stores.
            w[a], w[b], w[c], w[d] = (
                w[a] + factor * data[p],
                w[b] + factor * data[p + _ONE],
                w[c] + factor * data[p + _TWO],
                w[d] + factor * data[p + _THREE],
            )
            p += _FOUR
        while p < end:
            w[indices[p]] += factor * data[p]
            p += _ONE
        w[-1] += factor * self.constant

    def dot_lanes(
        self,
        i: int,
        w: Array,
        group: VectorGroup,
        ahead: _Prefetcher,
        out: Array,
        threshold: float | None,
    ) -> None:
        """`dot` for a group of up to 24 scores, whose sums stay in three SIMD vectors."""
        width = len(out)
        # `add_products(a, c, b)` is a + c·b. The sums start from the intercepts, in w's last row.
        sums = add_products(zero_vectors(), self.constant, group.load(w, w.size - width))
        for p in self.entries(i):
            group.prefetch(w, ahead.column_after(p) * width)
            weights = soft_threshold_vectors(group.load(w, self.column(p) * width), threshold)
            sums = add_products(sums, self.data[p], weights)
        group.store(out, 0, sums)

    def axpy_lanes(
        self, i: int, factors: Array, w: Array, group: VectorGroup, ahead: _Prefetcher, cold: bool
    ) -> None:
        """`axpy` for a group of up to 24 scores, whose factors stay in three SIMD vectors."""
        width = len(factors)
        vectors = group.load(factors, 0)
        for p in self.entries(i):
            if cold:
                group.prefetch(w, ahead.column_after(p) * width)
            start = self.column(p) * width
            group.store(w, start, add_products(group.load(w, start), self.data[p], vectors))
        start = w.size - width  # The intercepts.
        group.store(w, start, add_products(group.load(w, start), self.constant, vectors))

    def column(self, p: int) -> int:
        """The column at position p, as a signed integer that can be multiplied with a width."""
        return np.int64(self.indices[p])  # type: ignore[return-value]

    def weight_prefetcher(self, i: int, next_row: int, n_scores: int) -> _Prefetcher:
        """The prefetcher for a loop over row i, after which `next_row` will be visited.

        With many scores, an entry's weights span several cache lines, so it looks fewer entries
        ahead.
        """
        end = self.indptr[i + 1]
        lead = np.uint64(_LINES_AHEAD if n_scores < LANES else _LINES_AHEAD // 4)
        return _Prefetcher(
            self.indices, min(lead, end - self.indptr[i]), end, self.indptr[next_row]
        )

    def prefetch_row(self, upcoming: UpcomingRows) -> None:
        """Start loading the entries of the row that a shuffled epoch will soon visit."""
        prefetch(self.indptr, upcoming.later)
        self.prefetch_entries(self.indptr[upcoming.soon], self.indptr[upcoming.soon + 1])

    def prefetch_entries(self, start: int, stop: int) -> None:
        """Start loading the values and the indices between two positions."""
        for p in range(start, stop + _CACHE_LINE, _CACHE_LINE):
            prefetch(self.data, p)
            prefetch(self.indices, p)
