"""A table's features before any solver sees them: categories as codes, beside the numbers.

One-hot encoding gives a categorical column, or *field*, a 0/1 feature for each of its levels. A row
has a 1 in just one of them, so that feature's index, the cell's *code*, says all there is to say.
A linear fit trains on the codes themselves. Other code asks for `csr`.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from thalweg._runtime._lazy import lazy
from thalweg._runtime._types import Array

NO_FEATURE = -1  # The code of a cell that has no feature, as at a reference level.


@dataclass(frozen=True, eq=False)
class CodedTable:
    """Rows with one value in each column of a table. Features follow the columns' order."""

    codes: Array  # (n_rows, n_fields) Signed integers.
    numbers: Array  # (n_rows, n_numeric)
    places: Array  # (n_numeric,) The features that the numbers are.
    is_field: Array  # (n_fields + n_numeric,) For each of the table's columns.
    width: int  # The number of features.

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of features."""
        return len(self.codes), self.width

    def __getitem__(self, rows: slice | Array) -> "CodedTable":
        return replace(self, codes=self.codes[rows], numbers=self.numbers[rows])

    @lazy
    def csr(self) -> Any:
        """The features as a CSR array."""
        # Every row has an entry for each column, so CSR's data and indices are two rectangles.
        shape = len(self.codes), len(self.is_field)
        values = np.empty(shape, self.numbers.dtype)
        values[:, self.is_field] = self.codes != NO_FEATURE
        values[:, ~self.is_field] = self.numbers
        indices = np.empty(shape, self.codes.dtype)
        indices[:, self.is_field] = np.maximum(self.codes, 0)
        indices[:, ~self.is_field] = self.places
        indptr = np.arange(shape[0] + 1) * shape[1]
        X = sparse.csr_array((values.ravel(), indices.ravel(), indptr), self.shape)
        X.eliminate_zeros()
        return X


def without_codes(X: Any) -> Any:
    """A `CodedTable` as CSR, and anything else as it is."""
    return X.csr if isinstance(X, CodedTable) else X
