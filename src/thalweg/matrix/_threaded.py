"""A `Matrix` (the data X, as solvers use it) that divides each of its products among threads.

Usually threads each take a block of rows, and evaluate the loss on it too. A loss that couples
rows, as in ranking, needs all the scores Xw in one place. Its objective then has a single block,
whose matrix is a `ThreadedMatrix`.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from thalweg._runtime._lazy import lazy
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.matrix._matrix import Matrix


@dataclass(frozen=True, eq=False)
class ThreadedMatrix(Matrix):
    """The matrix `base`. Each thread multiplies a range of its rows, and the results are joined."""

    base: Matrix
    threads: Threads

    @classmethod
    def over(cls, base: Matrix, threads: Threads) -> Self:
        """Wrap `base`, sharing its constant column's value, its centre and its rows' norms."""
        return cls(base.constant, base.centre, base.squared_norms, base, threads)

    def __getitem__(self, rows: slice) -> Self:
        return self.over(self.base[rows], self.threads)

    def select(self, columns: Array) -> Self:
        """A copy of the columns with these sorted indices, and of the constant column."""
        return self.over(self.base.select(columns), self.threads)

    @property
    def is_decorrelated(self) -> bool:
        return self.base.is_decorrelated

    @property
    def pass_cost(self) -> float:
        """About the nanoseconds that one product with a vector takes, on one core."""
        return self.base.pass_cost

    @property
    def gram_cost(self) -> float:
        """About the nanoseconds that `gram` takes, on one core."""
        return self.base.gram_cost

    def matvec(self, w: Array) -> Array:
        """Xw."""
        return np.concatenate(self.threads.map(lambda part: part[1].matvec(w), self._parts))

    def rmatvec(self, r: Array) -> Array:
        """Xᵀr."""
        return self._sum(lambda rows, part: part.rmatvec(r[rows]))

    def column_squares(self, weights: Array) -> Array:
        """The diagonal of Xᵀ·diag(weights)·X, where `weights` has an entry for each row."""
        return self._sum(lambda rows, part: part.column_squares(weights[rows]))

    def gram(self, weights: Array, rough: bool = False) -> Array:
        """Xᵀ·diag(weights)·X. With `rough`, it may be computed in float32."""
        return self._sum(lambda rows, part: part.gram(weights[rows], rough))

    def _sum(self, task: Callable[[slice, Matrix], Array]) -> Array:
        """The sum of task(rows, part) over the threads' parts, in their order."""
        return np.asarray(sum(self.threads.map(lambda part: task(*part), self._parts)))

    @lazy
    def _parts(self) -> list[tuple[slice, Matrix]]:
        """Each thread's range of rows, and its view of them."""
        # `edges` gives the boundaries of blocks of equal work, at most one for each thread.
        edges = itertools.pairwise(self.base.edges(self.threads.count))
        return [(slice(start, stop), self.base[start:stop]) for start, stop in edges]
