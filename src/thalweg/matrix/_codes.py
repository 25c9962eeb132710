"""One-hot encoded categories, beside a few numeric columns, as a `Matrix` that stores only codes.

A categorical column, or *field*, has a 0/1 column of X for each level, and each row has a 1 in
exactly one of those. That column's index is the cell's *code*. Against CSR, a row then needs no
values and no offset, and every row is equally long. Xw only adds up weights, and XᵀDX only adds up
D: a field's own block is diagonal, and that of two fields is their contingency table.

X has a last column that holds `constant` (1 with an intercept, else 0) and is not stored, so w[-1]
is the intercept. Weights are (n_columns,), or (n_columns, n_scores) if a row has several *scores*
x·w. A *cost* is an estimate of running time in nanoseconds.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from thalweg._runtime._cancellation import time_slices
from thalweg._runtime._compile import compiled_methods, kernel, prefetch
from thalweg._runtime._lazy import lazy
from thalweg._runtime._simd import (
    LANES,
    add_products,
    count_groups,
    nth_group,
    soft_threshold_vectors,
    zero_vectors,
)
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.matrix._centring import OffsetColumns
from thalweg.matrix._coded_table import CodedTable
from thalweg.matrix._matrix import UpcomingRows, read_only, soft_threshold
from thalweg.matrix._sparse import CompressedMatrix, SparseMatrix
from thalweg.matrix._sparse_rows import CACHED_WEIGHTS

_ONE, _TWO = np.arange(1, 3, dtype=np.uint64)  # Numba makes a float of unsigned plus signed.
_CODES_PER_LINE = 16  # In a cache line.
_ENTRY_COST = 0.7  # That of a code or a number in a product. An entry of CSR costs 1.
_PAIR_COST = 0.6  # That of a pair of them in XᵀDX.
_SCREENING_ENTRIES = 256  # So many of CSR's values are compared with 1 before all of them are.


@compiled_methods
class CodeRows(NamedTuple):
    """The matrix as per-row kernels take it. It implements `CompiledRows`."""

    codes: Array  # (n_rows, n_fields) Unsigned.
    numbers: Array  # (n_rows, n_numeric) In float64, and centred already.
    places: Array  # (n_numeric,) The columns that the numbers are, in the type of the codes.
    constant: float

    def entries(self, i: int) -> range:
        """The positions of row i's entries: first its codes, and then its numbers."""
        return range(np.uint64(self.codes.shape[1] + len(self.places)))

    def entry(self, i: int, position: int) -> tuple[int, float]:
        """The column and the value at a position."""
        n_fields = np.uint64(self.codes.shape[1])
        if position < n_fields:
            return self.codes[i, position], 1.0
        return self.places[position - n_fields], self.numbers[i, position - n_fields]

    def column_ahead(self, i: int, position: int) -> int:
        """A column that a loop over all entries will soon meet: the next row's in this position."""
        return self.entry(min(i + 1, len(self.codes) - 1), position)[0]

    def count_columns(self, i: int, counts: Array, seen: Array, n_seen: int) -> int:
        """Add 1 to `counts` for each of row i's columns.

        Columns whose count was 0 are appended to the list seen[:n_seen]. Return its new length.
        """
        for position in self.entries(i):
            j = self.entry(i, position)[0]
            seen[n_seen] = j  # j is kept only if it is new. A branch here could not be predicted.
            n_seen += counts[j] == 0
            counts[j] += 1
        return n_seen

    def dot(
        self, i: int, w: Array, out: Array, upcoming: UpcomingRows | None, threshold: float | None
    ) -> None:
        """Set `out`, of shape (n_scores,), to row i's scores.

        `upcoming` names the rows that a shuffled epoch visits next, for prefetching. With a
        `threshold`, each weight but the intercept is soft-thresholded by it first.
        """
        if upcoming is not None:
            self.prefetch_row(upcoming)
        self.prefetch_weights(i + 1 if upcoming is None else upcoming.next, w)
        if w.ndim == 1:
            out[0] = self.single_score(i, w, threshold)
        elif len(out) < LANES:  # Too few scores to fill a SIMD vector, which holds 8.
            for k in range(len(out)):
                out[k] = self.single_score(i, w[:, k], threshold)
        else:
            width = len(out)
            for number in range(count_groups(width)):  # A group is up to 24 consecutive scores.
                group = nth_group(width, number)
                sums = add_products(zero_vectors(), self.constant, group.load(w, w.size - width))
                for position in self.entries(i):
                    j, value = self.entry(i, position)
                    weights = group.load(w, np.int64(j) * width)  # type: ignore[arg-type]
                    sums = add_products(sums, value, soft_threshold_vectors(weights, threshold))
                group.store(out, 0, sums)

    def axpy(self, i: int, factors: Array, w: Array, cold: bool) -> None:
        """Add row i, times factors[k], to the weights of each score k.

        `cold` says that those weights may not be in the cache, and that rows come in order.
        """
        if cold:
            self.prefetch_weights(i + 1, w)
        if w.ndim == 1:
            factor = factors[0]
            for field in range(self.codes.shape[1]):
                w[self.codes[i, field]] += factor
            for m in range(len(self.places)):
                w[self.places[m]] += factor * self.numbers[i, m]
            w[-1] += factor * self.constant
        else:
            for position in self.entries(i):
                j, value = self.entry(i, position)
                for k in range(len(factors)):
                    w[j, k] += factors[k] * value
            for k in range(len(factors)):
                w[-1, k] += factors[k] * self.constant

    def prefetch_row(self, upcoming: UpcomingRows) -> None:
        """Start loading the entries of the row that a shuffled epoch will soon visit."""
        n_fields = self.codes.shape[1]
        for field in range(0, n_fields + _CODES_PER_LINE, _CODES_PER_LINE):
            prefetch(self.codes, upcoming.soon * n_fields + field)
        prefetch(self.numbers, upcoming.soon * len(self.places))

    def single_score(self, i: int, w: Array, threshold: float | None) -> float:
        """`dot` for a vector w. Two scalar sums are faster than the gathers of a plain loop."""
        n_fields = np.uint64(self.codes.shape[1])
        even = self.constant * w[-1]
        odd = 0.0
        field = np.uint64(0)
        while field + _ONE < n_fields:
            even += soft_threshold(w[self.codes[i, field]], threshold)
            odd += soft_threshold(w[self.codes[i, field + _ONE]], threshold)
            field += _TWO
        if field < n_fields:
            even += soft_threshold(w[self.codes[i, field]], threshold)
        for m in range(len(self.places)):
            odd += self.numbers[i, m] * soft_threshold(w[self.places[m]], threshold)
        return float(even + odd)

    def prefetch_weights(self, i: int, w: Array) -> None:
        """Start loading the weights of row i's codes, if there are too many to be in the cache."""
        if w.size > CACHED_WEIGHTS and i < len(self.codes):
            n_scores = w.size // len(w)
            for field in range(self.codes.shape[1]):
                prefetch(w, np.int64(self.codes[i, field]) * n_scores)


@dataclass(frozen=True, eq=False)
class CodeMatrix(CompressedMatrix):
    """Codes and numbers as a `Matrix`. No code is twice in a row, or among the `places`.

    It inherits the fields `constant`, `centre` (what has been subtracted from each column) and
    `squared_norms` (of the centred rows). The other fields are those of `CodeRows`.
    """

    codes: Array
    numbers: Array
    places: Array

    @classmethod
    def wrap(cls, table: CodedTable, intercept: bool, threads: Threads) -> Self:
        """View a table in which every cell has a feature. With an intercept, centre its offsets."""
        codes = table.codes.view(f"u{table.codes.itemsize}")
        matrix = cls(
            constant=float(intercept),
            centre=np.zeros(table.width),
            squared_norms=np.empty(len(codes)),  # `centred` computes them.
            codes=read_only(codes),
            numbers=table.numbers,
            places=table.places.astype(codes.dtype),
        )
        offsets = matrix.offset_columns() if intercept else OffsetColumns.none()
        return matrix.centred(offsets, threads)

    @classmethod
    def viewing(cls, X: SparseMatrix) -> Self | None:
        """View CSR's indices as codes, or return None unless it has equally many ones in each row.

        A one-hot encoder makes such a matrix.
        """
        n_fields = int(X.indptr[1])
        size = n_fields * X.n_rows
        if not 0 < size == X.indptr[-1] or (X.data[:size][:_SCREENING_ENTRIES] != 1).any():
            return None
        # With no value below 1, squares that add up to the number of entries are all 1.
        if (X.squared_norms != n_fields).any() or X.data[:size].min() != 1:
            return None
        codes = X.indices[:size].reshape(X.n_rows, n_fields)
        numbers = read_only(np.empty((X.n_rows, 0)))
        return cls(X.constant, X.centre, X.squared_norms, codes, numbers, np.empty(0, codes.dtype))

    def offset_columns(self) -> OffsetColumns:
        """The numeric columns whose values have one sign, and lie within a factor of 2."""
        return OffsetColumns.of_array(self.places, self.numbers)

    def centred(self, offsets: OffsetColumns, threads: Threads) -> Self:
        """A matrix with those columns centred, and with the rows' norms computed anew."""
        centre = offsets.centre(len(self.centre))  # Their midranges, and 0 for other columns.
        numbers = np.empty(self.numbers.shape)
        norms = np.empty(self.n_rows)
        given = read_only(np.asarray(self.numbers, np.float64))
        _centre_rows(given, centre[self.places], self.codes.shape[1], numbers, norms)
        return replace(self, centre=centre, numbers=read_only(numbers), squared_norms=norms)

    def __getitem__(self, rows: slice) -> Self:
        return self._with_rows(self.codes[rows], self.numbers[rows], self.squared_norms[rows])

    def take(self, rows: Array) -> Self:
        """A copy of the rows with these indices."""
        codes = read_only(self.codes.take(rows, 0))
        numbers = read_only(self.numbers.take(rows, 0))
        return self._with_rows(codes, numbers, self.squared_norms[rows])

    def _with_rows(self, codes: Array, numbers: Array, squared_norms: Array) -> Self:
        return type(self)(self.constant, self.centre, squared_norms, codes, numbers, self.places)

    @lazy
    def compiled(self) -> CodeRows:
        """The arrays as a named tuple, which Numba's kernels can take."""
        return CodeRows(self.codes, self.numbers, self.places, self.constant)

    @property
    def n_entries(self) -> int:
        """How many codes and numbers there are."""
        return int(self.codes.size + self.numbers.size)

    @property
    def _entry_types(self) -> tuple[np.dtype, np.dtype]:
        return self.numbers.dtype, self.codes.dtype

    @property
    def pass_cost(self) -> float:
        """The cost of one product with a vector."""
        return _ENTRY_COST * (self.n_entries + self.n_rows)

    @property
    def gram_cost(self) -> float:
        """The cost of `gram`: a step for each pair of a row's entries, and a few for each cell."""
        n_pairs = self.n_entries**2 / self.n_rows / 2
        return _PAIR_COST * n_pairs + self.pass_cost + 2 * self.n_columns**2

    def gram(self, weights: Array, rough: bool = False) -> Array:
        """Xᵀ·diag(weights)·X, from each row's pairs of entries."""
        half = np.zeros((self.n_columns, self.n_columns))
        # Products with the numbers and the constant are kept side by side, and so vectorise.
        dense = np.append(self.places.astype(np.intp), self.n_columns - 1)
        by_code = np.zeros((self.n_columns, len(dense)))
        among_dense = np.zeros((len(dense), len(dense)))
        weights = np.ascontiguousarray(weights)
        scratch = np.empty(len(dense))
        for rows in time_slices(self.n_rows, self.gram_cost):
            _add_pairs(self[rows].compiled, weights[rows], scratch, half, by_code, among_dense)
        half[:, dense] = by_code
        gram: Array = half + half.T
        np.fill_diagonal(gram, half.diagonal())
        gram[np.ix_(dense, dense)] = (among_dense + among_dense.T) / 2
        return gram


@kernel
def _centre_rows(given: Array, centre: Array, n_fields: int, numbers: Array, norms: Array) -> None:
    """Set `numbers` to the given ones less their centres, and fill in the squared `norms`."""
    for i in range(len(numbers)):
        total = float(n_fields)
        for m in range(len(centre)):
            numbers[i, m] = given[i, m] - centre[m]
            total += numbers[i, m] ** 2
        norms[i] = total


@kernel
def _add_pairs(
    rows: CodeRows, weights: Array, scaled: Array, half: Array, by_code: Array, among_dense: Array
) -> None:
    """Add up weight·x·xᵀ over the rows, in three parts. The *dense* columns are all but the codes'.

    `half` gets each pair of codes once, on either side of the diagonal. `by_code` gets each code's
    products with the dense columns, and `among_dense` those of the dense columns with each other.
    `scaled` is scratch for a row's dense values times its weight.
    """
    codes, numbers, _, constant = rows
    n_fields = codes.shape[1]
    n_numeric = numbers.shape[1]
    for i in range(len(weights)):
        weight = weights[i]
        if weight > 0:
            for m in range(n_numeric):
                scaled[m] = weight * numbers[i, m]
            scaled[n_numeric] = weight * constant
            for field in range(n_fields):
                j = codes[i, field]
                for other in range(field + 1):
                    half[j, codes[i, other]] += weight
                for m in range(n_numeric + 1):
                    by_code[j, m] += scaled[m]
            for first in range(n_numeric + 1):
                value = numbers[i, first] if first < n_numeric else constant
                for m in range(n_numeric + 1):
                    among_dense[first, m] += value * scaled[m]
