"""Finding the columns of X that lie far from zero, and the centres to subtract from them.

A column of timestamps has values c + δ, with |δ| ≪ |c|, so it is nearly a multiple of the
intercept's column of ones. In the Hessian XᵀDX (D is the loss's curvature), its entry has the size
of c², and what tells the two columns apart has the size of δ². Rounding errors swamp the latter.

Subtracting c from the column cures that, and changes only the intercept: x·w + b = (x - c)·w + (b +
c·w). The subtraction is exact if all the column's values have one sign and lie within a factor of
two of each other (Sterbenz's lemma). Such a column is called an *offset column*, which has nothing
to do with the offset of a generalised linear model. Any other column has a range comparable to its
magnitude, and needs no centring. Dense, sparse and GPU matrices centre their offset columns when
they are built for a model with an intercept.
"""

from typing import NamedTuple, Self

import numpy as np

from thalweg._runtime._types import Array

# Callers first test this many leading rows. That rules out most columns, and often spares a scan of
# all the rows.
SCREENING_ROWS = 64
_FIRST_ROWS = 12  # Of a dense array even fewer are tested first, since it may have hardly more.


class OffsetColumns(NamedTuple):
    """The offset columns of X, or of a block of its rows. The three arrays are equally long."""

    columns: Array  # The columns' indices in X, sorted.
    lowest: Array  # Each column's least value.
    highest: Array  # Each column's greatest value.

    @classmethod
    def none(cls) -> Self:
        """No offset columns, so that nothing is centred."""
        return cls(np.arange(0), np.zeros(0), np.zeros(0))

    @classmethod
    def of_array(cls, columns: Array, values: Array) -> Self:
        """Pick the offset columns from these `columns`, whose `values` are a dense array."""
        for n_rows in (_FIRST_ROWS, SCREENING_ROWS, len(values)):
            head = values[:n_rows]
            lowest = head.min(axis=0)
            highest = head.max(axis=0)
            remaining = cls.among(np.arange(len(columns)), lowest, highest).columns
            if not len(remaining):
                return cls.none()
            if len(values) < len(columns) and len(remaining) < len(columns) / _FIRST_ROWS:
                # So few columns of a wide array are worth a copy.
                return cls.of_array(columns[remaining], values[:, remaining])
        return cls(columns[remaining], lowest[remaining], highest[remaining])

    @classmethod
    def among(cls, columns: Array, lowest: Array, highest: Array) -> Self:
        """Pick the offset columns from these `columns`, given their least and greatest values."""
        # A positive column needs highest ≤ 2·lowest, and a negative one |lowest| ≤ 2·|highest|. A
        # column of zeros passes both tests, so it is excluded.
        far = ((highest / 2 <= lowest) | (lowest / 2 >= highest)) & (lowest != 0)
        return cls(columns[far].astype(np.intp), lowest[far], highest[far])

    def merge(self, other: Self) -> Self:
        """The offset columns of two blocks of rows taken together, given those of each block."""
        columns, own, theirs = np.intersect1d(self.columns, other.columns, return_indices=True)
        lowest = np.minimum(self.lowest[own], other.lowest[theirs])
        highest = np.maximum(self.highest[own], other.highest[theirs])
        return self.among(columns, lowest, highest)

    def centre(self, n_features: int) -> Array:
        """The (n_features,) vector to subtract: each offset column's midrange, and 0 elsewhere."""
        centre = np.zeros(n_features)
        centre[self.columns] = self.lowest / 2 + self.highest / 2  # Halved first, against overflow.
        return centre
