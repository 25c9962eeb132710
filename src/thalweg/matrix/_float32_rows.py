"""Any stored matrix's rows, multiplied with a float32 table of weights for up to 16 scores.

A feature's weights then fill one cache line, and an entry of X costs about twice what it does with
a single score. The intercepts take an update from every row, and so stay apart in float64.
"""

from typing import NamedTuple, Self

import numpy as np

from thalweg._runtime._compile import compiled_methods, prefetch
from thalweg._runtime._simd import FLOAT32_LANES, aligned_zeros, load, splat_float32, store
from thalweg._runtime._types import Array
from thalweg.matrix._matrix import CompiledRows, StoredMatrix, UpcomingRows
from thalweg.matrix._sparse import CompressedMatrix
from thalweg.matrix._sparse_rows import CACHED_WEIGHTS


@compiled_methods
class Float32Rows(NamedTuple):
    """The `dot` and `axpy` of `CompiledRows`, on its own `table`. They ignore their `w`."""

    inner: CompiledRows
    table: Array  # (n_columns, FLOAT32_LANES) The last row, and any spare columns, stay 0.
    intercepts: Array  # (n_scores,)
    staging: Array  # (FLOAT32_LANES,) Where numbers pass between float64 and a vector.
    is_cold: bool  # Whether the table is too large for the cache, and read out of order.

    @classmethod
    def of(cls, X: StoredMatrix, w: Array) -> Self:
        """X's rows, with a copy of the weights w."""
        table = aligned_zeros(len(w), FLOAT32_LANES, dtype=np.float32)
        table[:-1, : w.shape[1]] = w[:-1]
        staging = aligned_zeros(FLOAT32_LANES, dtype=np.float32)
        is_cold = isinstance(X, CompressedMatrix) and table.size > 4 * CACHED_WEIGHTS
        return cls(X.compiled, table, w[-1].copy(), staging, is_cold)

    def dot(
        self, i: int, w: Array, out: Array, upcoming: UpcomingRows, threshold: float | None
    ) -> None:
        """Set `out` to row i's scores."""
        rows = self.inner
        rows.prefetch_row(upcoming)
        # Two sums take turns, so that an addition need not wait for the one before.
        ours = theirs = splat_float32(0.0)
        for position in rows.entries(i):
            j, value = rows.entry(i, position)
            weights = load(self.table, np.int64(j) * FLOAT32_LANES)
            ours, theirs = theirs, ours + splat_float32(value) * weights
        store(self.staging, 0, ours + theirs)
        if self.is_cold:
            for position in rows.entries(upcoming.next):
                j = rows.entry(upcoming.next, position)[0]
                prefetch(self.table, np.int64(j) * FLOAT32_LANES)
        for k in range(len(out)):
            out[k] = self.staging[k] + rows.constant * self.intercepts[k]

    def axpy(self, i: int, factors: Array, w: Array, cold: bool) -> None:
        """Add row i, times factors[k], to the weights of each score k."""
        rows = self.inner
        for k in range(len(factors)):
            self.staging[k] = factors[k]
            self.intercepts[k] += factors[k] * rows.constant
        vector = load(self.staging, 0)
        for position in rows.entries(i):
            j, value = rows.entry(i, position)
            start = np.int64(j) * FLOAT32_LANES
            store(self.table, start, load(self.table, start) + splat_float32(value) * vector)
