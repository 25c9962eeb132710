"""Standardising a frame's numeric columns for the solver, and converting the coefficients back.

Estimators hold their rows and their fitted attributes in the columns' original units. Only the
solver sees z = (x - means) / scales, so standardising changes what the penalty means and nothing
else. A model v·z + c equals w·x + b for w = v / scales and b = c - w·means. Here *weights* are a
model's coefficients with its intercept, and a row's *score* is w·x + b.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from thalweg._runtime._types import Array
from thalweg.matrix._basis import Basis
from thalweg.matrix._coded_table import CodedTable
from thalweg.matrix._grid_table import GridTable
from thalweg.terms._encoding import Encoding


class Standardizer(NamedTuple):
    """The map from x to (x - means) / scales. Both arrays have an entry for each feature."""

    means: Array
    scales: Array

    @classmethod
    def of(cls, encoding: Encoding, centred: bool) -> Self:
        """Take the means and scales that an `Encoding` has learned for a frame's numeric columns.

        The 0/1 features of categories stay as they are. Unless `centred`, the columns are only
        scaled.
        """
        numeric = encoding.numeric_places  # The numeric columns' indices among the features.
        means = np.zeros(encoding.width)  # `width` is the number of features.
        scales = np.ones(encoding.width)
        scales[numeric] = encoding.scales
        if centred:
            means[numeric] = encoding.means
        return cls(means, scales)

    def transform(self, X: Any) -> Any:
        """A standardised copy of the rows in float64, in the form that X has."""
        if isinstance(X, GridTable):
            plain = Standardizer(*(each[: X.plain.shape[1]] for each in self))
            return replace(X, plain=plain.transform(X.plain))
        if isinstance(X, CodedTable):
            return replace(X, numbers=(X.numbers - self.means[X.places]) / self.scales[X.places])
        if isinstance(X, np.ndarray):
            return (X - self.means) / self.scales
        centred = sparse.csr_array(X, dtype=np.float64) - self._sparse_means(X.shape[0])
        centred.data /= self.scales[centred.indices]
        return centred

    def inverse_transform(self, X: Any) -> Any:
        """Standardised rows, dense or sparse, back in the original units."""
        if isinstance(X, np.ndarray):
            return X * self.scales + self.means
        return sparse.csr_array(X.multiply(self.scales)) + self._sparse_means(X.shape[0])

    def to_original_units(self, weights: Array) -> Array:
        """Weights that give raw rows the scores that these weights give standardised rows.

        Along the first axis, both have the features first and the intercept last. If a row has
        several scores, as with many classes, there is a second axis for them.
        """
        width = len(self.scales)
        original = np.array(weights, np.float64)
        original[:width] = (original[:width].T / self.scales).T
        original[-1] -= self.means @ original[:width]
        return original

    def from_original_units(self, weights: Array) -> Array:
        """The inverse of `to_original_units`."""
        width = len(self.scales)
        scaled = np.array(weights, np.float64)
        scaled[-1] += self.means @ scaled[:width]
        scaled[:width] = (scaled[:width].T * self.scales).T
        return scaled

    def _sparse_means(self, n_rows: int) -> Any:
        """A CSR array with `means` in every row."""
        columns = np.flatnonzero(self.means)
        data = np.tile(self.means[columns], n_rows)
        indices = np.tile(columns, n_rows)
        indptr = np.arange(n_rows + 1) * len(columns)
        return sparse.csr_array((data, indices, indptr), (n_rows, len(self.means)))


class ChangeOfBasis(NamedTuple):
    """Converts weights as a `Standardizer` does, for a solver that sees a basis's columns.

    Any weights after those of the columns, such as an ordinal model's thresholds, stay as they are.
    """

    basis: Basis
    standardizer: Standardizer

    def to_original_units(self, weights: Array) -> Array:
        """Weights for the features, from those for the basis's columns."""
        own, others = np.split(weights, [len(self.basis.kept)])
        return self.standardizer.to_original_units(np.concatenate([self.basis.times(own), others]))

    def from_original_units(self, weights: Array) -> Array:
        """The inverse of `to_original_units`, for weights that the basis can express."""
        standardized = self.standardizer.from_original_units(weights)
        own, others = np.split(standardized, [len(self.standardizer.scales)])
        return np.concatenate([self.basis.nearest(own), others])
