"""A change of basis, w = Bv, from the weights that a solver sees to a `GridTable`'s features.

A smooth shape needs a penalty on the differences between its neighbouring weights, but a `Penalty`
treats each weight on its own. In a suitable basis the two are the same (Demmler and Reinsch, 1975).

B is block-diagonal. The plain features' block is the identity. A grid's block is the Kronecker
product of a matrix for each axis, whose rows are that axis's nodes. Each column of these blocks is
a basis *function*. B has the functions whose scale is not 0, each times its scale.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from thalweg._runtime._compile import inline_fastmath, kernel
from thalweg._runtime._lazy import lazy
from thalweg._runtime._types import Array

Factors = tuple[Array, Array]


class _KroneckerBlocks(NamedTuple):
    """A block-diagonal matrix whose blocks are products A ⊗ B, laid out for a kernel."""

    values: Array  # A and then B, for each block, in C order.
    shapes: Array  # (n_blocks, 4) A's shape, and then B's.
    n_rows: int
    n_scratch: int

    @classmethod
    def of(cls, blocks: Sequence[Factors]) -> Self:
        values = np.concatenate([[], *(each.ravel() for block in blocks for each in block)])
        shapes = np.array([(*A.shape, *B.shape) for A, B in blocks], np.int64).reshape(-1, 4)
        n_scratch = int((shapes[:, 1] * shapes[:, 2]).max(initial=0))
        return cls(values, shapes, int(shapes[:, 0] @ shapes[:, 2]), n_scratch)

    def times(self, v: Array) -> Array:
        """The product with a vector, or with each column of a matrix."""
        vectors = np.ascontiguousarray(np.atleast_2d(v.T))
        products = np.empty((len(vectors), self.n_rows))
        _multiply(self.values, self.shapes, vectors, np.empty(self.n_scratch), products)
        return products[0] if v.ndim == 1 else products.T


@dataclass(frozen=True, eq=False)
class Basis:
    """The matrix B. Weights have a row for each feature or column, and a column for each score."""

    n_plain: int
    factors: Sequence[Factors]  # For each grid. A grid of one axis has [[1]] as its second.
    scales: Array  # For each function: the plain features, and then each grid's.

    @lazy
    def kept(self) -> Array:
        """The indices of the functions that are columns of B."""
        return np.flatnonzero(self.scales)

    @lazy
    def edges(self) -> Array:
        """Where each grid's functions start, and where the last one's end."""
        return np.cumsum([self.n_plain, *(A.shape[1] * B.shape[1] for A, B in self.factors)])

    def select(self, columns: Array) -> Self:
        """The basis of just these columns."""
        scales = np.zeros(len(self.scales))
        scales[self.kept[columns]] = self.scales[self.kept[columns]]
        return replace(self, scales=scales)

    def trimmed(self) -> tuple[Self, Array]:
        """The same columns without the grids that have none, and the indices of the other grids."""
        is_used = np.diff(np.searchsorted(self.kept, self.edges)) > 0
        if is_used.all():
            return self, np.arange(len(is_used))
        stays = np.repeat([True, *is_used], np.diff(self.edges, prepend=0))
        grids = np.flatnonzero(is_used)
        return type(self)(
            self.n_plain, [self.factors[k] for k in grids.tolist()], self.scales[stays]
        ), grids

    def times(self, v: Array) -> Array:
        """Bv."""
        coefficients = np.zeros((len(self.scales), *v.shape[1:]))
        coefficients[self.kept] = (v.T * self._kept_scales).T
        plain, rest = coefficients[: self.n_plain], coefficients[self.n_plain :]
        return np.concatenate([plain, self._blocks.times(rest)])

    def transpose_times(self, plain: Array, nodes: Array) -> Array:
        """Bᵀr, for the plain features' part of r and the nodes' part."""
        return self._of_columns(plain, self._transposed.times(nodes), self._kept_scales)

    def column_squares(self, plain: Array, finer_nodes: Array) -> Array:
        """Σ weight·column², from that of the plain features and `Grids.histogram_of_squares`."""
        return self._of_columns(plain, self._squared.times(finer_nodes), self._kept_scales**2)

    def row_squares(self) -> Array:
        """The squared norm of each row of B."""
        squared = replace(self, factors=self._each_factor(np.square), scales=self.scales**2)
        return squared.times(np.ones(len(squared.kept)))

    def nearest(self, w: Array) -> Array:
        """Weights v for which Bv is w, if there are any. This is for a warm start."""
        blocks = _KroneckerBlocks.of(self._each_factor(np.linalg.pinv))
        plain, nodes = w[: self.n_plain], w[self.n_plain :]
        return self._of_columns(plain, blocks.times(nodes), 1 / self._kept_scales)

    def _of_columns(self, plain: Array, rest: Array, factors: Array) -> Array:
        """Pick B's columns out of the values for all functions, and multiply each by a factor."""
        return np.asarray((np.concatenate([plain, rest])[self.kept].T * factors).T)

    def _each_factor(self, function: Callable[[Array], Array]) -> list[Factors]:
        return [(function(A), function(B)) for A, B in self.factors]

    @lazy
    def _kept_scales(self) -> Array:
        return np.asarray(self.scales[self.kept])

    @lazy
    def _blocks(self) -> _KroneckerBlocks:
        return _KroneckerBlocks.of(self.factors)

    @lazy
    def _transposed(self) -> _KroneckerBlocks:
        return _KroneckerBlocks.of(self._each_factor(np.transpose))

    @lazy
    def _squared(self) -> _KroneckerBlocks:
        return _KroneckerBlocks.of(self._each_factor(_neighbours_products))


def _neighbours_products(A: Array) -> Array:
    """For each column a, the row a₀², a₀a₁, a₁², a₁a₂, …."""
    twice = np.repeat(A, 2, axis=0)
    return np.asarray((twice[:-1] * twice[1:]).T)


@kernel
def _multiply(values: Array, shapes: Array, vectors: Array, scratch: Array, out: Array) -> None:
    """For each block and vector, reshape the vector's part to a matrix V, and compute A·V·Bᵀ."""
    for number in range(len(vectors)):
        A = values
        V = vectors[number]
        result = out[number]
        for block in range(len(shapes)):
            a_rows, a_columns, b_rows, b_columns = shapes[block]
            B = A[a_rows * a_columns :]
            for k in range(b_rows):  # scratch = B·Vᵀ
                for j in range(a_columns):
                    scratch[k * a_columns + j] = _dot(B, k, V, j, b_columns)
            for i in range(a_rows):
                for k in range(b_rows):
                    result[i * b_rows + k] = _dot(A, i, scratch, k, a_columns)
            A = B[b_rows * b_columns :]
            V = V[a_columns * b_columns :]
            result = result[a_rows * b_rows :]


@inline_fastmath
def _dot(first: Array, i: int, second: Array, j: int, length: int) -> float:
    """Row i of one flat matrix times row j of another."""
    u = first[i * length :]
    v = second[j * length :]
    total = 0.0
    for k in range(length):
        total += u[k] * v[k]
    return total
