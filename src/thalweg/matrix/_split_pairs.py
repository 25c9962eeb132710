"""`Pairs` in a form for whole passes, with the common attributes' weights spread out in a table.

A few attributes make up most of the tokens' entries, and have most of the tags. A vector of weights
with zeros in it is added several times faster than a list of them.
"""

from typing import NamedTuple, Self

import numpy as np

from thalweg._types import Array
from thalweg.matrix._compile import compiled_methods, kernel
from thalweg.matrix._lanes import COVERED, LANES, add_products, nothing, padded, padded_cover
from thalweg.matrix._pairs import Pairs, gather, scatter
from thalweg.matrix._sparse_rows import SparseRows

# In listed weights: what an entry costs beside its own, and what a row of the table costs to fill.
_ENTRY_COST, _ROW_COST = 6, 24
_AHEAD = 16  # Entries.


class Spread(NamedTuple):
    """Weights or their gradient. The table stands for the flat entries of the common attributes."""

    flat: Array
    table: Array


@compiled_methods
class SplitPairs(NamedTuple):
    pairs: Pairs
    common: SparseRows  # Its columns are the rows of the table.
    rare: SparseRows
    places: Array  # The common attributes' weights among the flat ones,
    slots: Array  # and in the flattened table.
    height: int

    @classmethod
    def of(cls, pairs: Pairs, rows: SparseRows) -> Self:
        sizes, width = np.diff(pairs.starts).astype(np.int64), padded(pairs.n_tags)
        _count(rows.indices, counts := np.zeros(len(sizes), np.int64))
        saved = counts * (sizes + _ENTRY_COST - width / LANES)
        common = np.flatnonzero((saved > _ROW_COST * width / LANES + 2 * sizes) & (sizes > 0))
        common = common[np.argsort(-counts[common], kind="stable")]  # So they share pages.
        numbers = np.full(len(sizes), -1, np.int32)
        numbers[common] = np.arange(len(common))
        others = np.where((numbers < 0) & (sizes > 0), np.arange(len(sizes), dtype=np.int32), -1)
        owners = np.repeat(numbers, sizes).astype(np.int64)
        places = np.flatnonzero(owners >= 0)
        dense, rare = (_selected(rows, each, counts[each >= 0].sum()) for each in (numbers, others))
        return cls(
            pairs, dense, rare, places, owners[places] * width + pairs.tags[places], len(common)
        )

    def score(self, first: int, w: Spread, scores: Array) -> None:
        """Set the scores of the tokens from `first` on."""
        rows, width = self.common, scores.shape[1]
        for t in range(len(scores)):
            for start in range(0, width, COVERED):
                cover, sums = padded_cover(start, width), nothing()
                for entry in rows.entries(first + t):
                    cover.prefetch(w.table, self.row_after(entry) * width)
                    weights = cover.load(w.table, rows.column(entry) * width)
                    sums = add_products(sums, rows.data[entry], weights)
                cover.store(scores[t], 0, sums)
        gather(self.pairs, self.rare, first, w.flat, scores)

    def pull_back(self, first: int, slopes: Array, total: Spread) -> None:
        """The transpose of `score`. It adds to `total`."""
        rows, width, table = self.common, slopes.shape[1], total.table
        for t in range(len(slopes)):
            for start in range(0, width, COVERED):
                cover = padded_cover(start, width)
                own = cover.load(slopes[t], 0)
                for entry in rows.entries(first + t):
                    cover.prefetch(table, self.row_after(entry) * width)
                    at = rows.column(entry) * width
                    cover.store(
                        table, at, add_products(cover.load(table, at), rows.data[entry], own)
                    )
        scatter(self.pairs, self.rare, first, slopes, total.flat)

    def row_after(self, entry: int) -> int:
        return self.common.column(min(np.int64(entry) + _AHEAD, len(self.common.indices) - 1))  # type: ignore[arg-type]


def spread(split: SplitPairs, flat: Array) -> Spread:
    table = split.pairs.table(split.height)
    table.ravel()[split.slots] = flat[split.places]
    return Spread(flat, table)


def joined(split: SplitPairs, total: Spread) -> Array:
    total.flat[split.places] = total.table.ravel()[split.slots]
    return total.flat


def _selected(rows: SparseRows, numbers: Array, size: int) -> SparseRows:
    """The entries whose column has a new number, and not -1."""
    alike = len(rows.data) > 0 and rows.data.strides == (0,)
    data, indices = np.empty(0 if alike else size + 1), np.zeros(size + 1, np.uint32)
    _select(rows, numbers, data, indices, indptr := np.zeros_like(rows.indptr))
    return SparseRows(
        np.broadcast_to(rows.data[:1] if alike else data, size + 1), indices, indptr, 0.0
    )


@kernel
def _select(rows: SparseRows, numbers: Array, data: Array, indices: Array, indptr: Array) -> None:
    at = np.uint64(0)
    for t in range(len(indptr) - 1):
        for entry in rows.entries(t):
            number = numbers[rows.indices[entry]]
            indices[at] = max(number, 0)
            if len(data):
                data[at] = rows.data[entry]
            at += np.uint64(number >= 0)  # A branch here could not be predicted.
        indptr[t + 1] = at


@kernel
def _count(indices: Array, counts: Array) -> None:
    for j in indices:
        counts[j] += 1
