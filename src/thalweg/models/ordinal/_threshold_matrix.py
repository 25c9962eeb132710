"""The design matrix of an ordinal model that has been reduced to a binary one.

The binary model repeats each of the user's rows x once for each threshold θₖ that it is compared
with, and gives that copy the score x·w - θₖ. The copies are never made, so a product still reads
the user's matrix only once.

The columns are the user's features, then the gaps θₖ₊₁ - θₖ between the thresholds, and last the
constant column that every `Matrix` ends in, whose weight is -θ₀. Since θₖ = θ₀ + the first k gaps,
the copy for threshold k has -1 in each of those gaps' columns.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from thalweg._runtime._lazy import lazy
from thalweg._runtime._types import Array
from thalweg.matrix._matrix import Matrix

_COPY_COST = 6  # The estimated time that each row adds to a product, in nanoseconds.


@dataclass(frozen=True, eq=False)
class ThresholdMatrix(Matrix):
    """A matrix whose rows are copies of those of `base`, with extra columns for the gaps.

    With k = kinds[r], b = base[sources[r]] and a = uses_base[k], row r is

        [a·(b's features), gaps[k], a·(b's constant)].

    A kind is thus one of a few patterns that rows share. There is one for each threshold. The
    proportional odds likelihood adds one for each gap, for a term that depends on that gap alone.
    """

    base: Matrix  # The user's rows.
    sources: Array  # (n_rows,). The row of `base` that each row copies. They never decrease.
    kinds: Array  # (n_rows,). Each row's index into the next two arrays.
    uses_base: Array  # (n_kinds,). 1, or 0 for a kind that involves only the gaps.
    gaps: Array  # (n_kinds, n_gaps). Each kind's entries in the gaps' columns.

    @classmethod
    def of(cls, base: Matrix, sources: Array, kinds: Array, uses_base: Array, gaps: Array) -> Self:
        """Build the matrix, deriving the three fields that every `Matrix` has.

        Those are the constant column's value, the `centre` that is subtracted from each row, which
        is 0 in the gaps' columns, and the rows' squared norms.
        """
        centre = np.concatenate([base.centre, np.zeros(gaps.shape[1])])
        norms = uses_base[kinds] * base.squared_norms[sources] + np.square(gaps).sum(axis=1)[kinds]
        return cls(base.constant, centre, norms, base, sources, kinds, uses_base, gaps)

    def __getitem__(self, rows: slice) -> Self:
        """Some consecutive rows, over just the rows of `base` that they copy."""
        sources = self.sources[rows]
        return replace(
            self,
            base=self.base[sources[0] : sources[-1] + 1],
            sources=sources - sources[0],
            kinds=self.kinds[rows],
            squared_norms=self.squared_norms[rows],
        )

    def select(self, columns: Array) -> Self:
        """The matrix of just these sorted columns, and the constant column."""
        features, gaps = np.split(columns, [np.searchsorted(columns, self._n_features)])
        base = self.base.select(features)
        gaps = self.gaps[:, gaps - self._n_features]
        return replace(self, base=base, gaps=gaps, centre=self.centre[columns])

    @property
    def is_decorrelated(self) -> bool:
        return self.base.is_decorrelated

    @property
    def pass_cost(self) -> float:
        """The estimated time of one product with a vector, in nanoseconds."""
        return self.base.pass_cost + _COPY_COST * self.n_rows

    @property
    def gram_cost(self) -> float:
        """The estimated time of `gram`, in nanoseconds."""
        return self.base.gram_cost + (1 + len(self.gaps.T) / 4) * self.pass_cost

    def matvec(self, w: Array) -> Array:
        """X·w."""
        gaps = np.s_[self._n_features : -1]
        scores = self.base.matvec(np.delete(w, gaps))[self.sources]
        scores[self._gap_only_rows] = 0
        return np.asarray(scores + (self.gaps @ w[gaps])[self.kinds])

    def rmatvec(self, r: Array) -> Array:
        """Xᵀ·r."""
        of_base = self.base.rmatvec(self._sum_by_source(r))
        return _insert_gaps(of_base, self._sum_by_kind(r) @ self.gaps)

    def column_squares(self, weights: Array) -> Array:
        """The diagonal of Xᵀ·diag(weights)·X, where `weights` has a number for each row."""
        of_base = self.base.column_squares(self._sum_by_source(weights))
        return _insert_gaps(of_base, self._sum_by_kind(weights) @ np.square(self.gaps))

    def gram(self, weights: Array, rough: bool = False) -> Array:
        """Xᵀ·diag(weights)·X, from its blocks base × base, base × gaps and gaps × gaps.

        With `rough`, the first block may be computed in float32.
        """
        shape = self.base.n_rows, len(self.gaps)
        cells = np.ravel_multi_index((self.sources, self.kinds), shape)
        table = np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)  # Sources × kinds.
        base_gaps = self.base.rmatvec(table @ (self.uses_base[:, None] * self.gaps))
        gaps_gaps = self.gaps.T @ (self._sum_by_kind(weights)[:, None] * self.gaps)
        base_base = self.base.gram(table @ self.uses_base, rough)
        base_rows = _insert_gaps(base_base, base_gaps.T).T
        return _insert_gaps(base_rows, _insert_gaps(base_gaps, gaps_gaps).T)

    @property
    def _n_features(self) -> int:
        return len(self.base.centre)

    @lazy
    def _gap_only_rows(self) -> Array:
        """The indices of the rows that do not use `base`."""
        return np.flatnonzero(self.uses_base[self.kinds] == 0)

    def _sum_by_source(self, r: Array) -> Array:
        """For each row of `base`, the sum of r over the rows that use it."""
        r = r.copy()
        r[self._gap_only_rows] = 0
        return np.bincount(self.sources, r, self.base.n_rows)

    def _sum_by_kind(self, r: Array) -> Array:
        """For each kind, the sum of r over its rows."""
        return np.bincount(self.kinds, r, len(self.gaps))


def _insert_gaps(of_base: Array, of_gaps: Array) -> Array:
    """Join two arrays along axis 0 in the order of the columns: features, gaps, constant."""
    return np.concatenate([of_base[:-1], of_gaps, of_base[-1:]])
