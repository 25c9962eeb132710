"""Rows whose features interpolate on grids of knots, stored as one position for each axis.

A shape, such as a spline, has a weight at each *node* of its grid, and is linear between them. A
row at the *position* 2.25 along an axis has the features 0.75 for node 2 and 0.25 for node 3. A
grid of two axes has the products of those. So a row has two or four features in a grid, and they
all follow from its positions, which the grids share. A row at `NOWHERE` has none.

The *plain* features come first. They are those of numbers and categories that have no grid.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from thalweg._runtime._cancellation import slices
from thalweg._runtime._compile import exact_kernel, inline, kernel
from thalweg._runtime._types import Array
from thalweg.matrix._coded_table import without_codes

NOWHERE = -1.0
NO_AXIS = -1
_PANEL_ROWS = 2048  # Their positions and scores stay in cache from one grid to the next.
_ROWS_PER_CALL = 2**16  # Ctrl-C is noticed between two calls.
_SEARCHED_ROWS = 256
_ONE = np.uint64(1)  # Numba makes a float of an unsigned plus a signed integer.


class Grids(NamedTuple):
    """Where the rows lie on each grid. Node (j, k) of a grid is its feature j·shape[1] + k."""

    positions: Array  # (n_axes, n_rows) In float32.
    axes: Array  # (n_grids, 2) Rows of `positions`. The second may be `NO_AXIS`.
    shapes: Array  # (n_grids, 2) An axis has at least two nodes, and `NO_AXIS` has one.
    rows: tuple[int, int]  # The range of the rows that this is a view of.

    @classmethod
    def of(cls, positions: Array, axes: Array, shapes: Array) -> Self:
        return cls(positions, axes, shapes, (0, positions.shape[1]))

    @property
    def n_rows(self) -> int:
        return self.rows[1] - self.rows[0]

    @property
    def n_nodes(self) -> int:
        return int(self.shapes.prod(axis=1).sum())

    def of_rows(self, rows: slice | Array) -> "Grids":
        """A view of consecutive rows, or a copy of the rows with these indices."""
        first = self.rows[0]
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self.n_rows)
            return self._replace(rows=(first + start, first + stop))
        return Grids.of(self.positions.take(first + rows, axis=1), self.axes, self.shapes)

    def of_grids(self, chosen: Array) -> "Grids":
        """The same rows on just these grids."""
        return self._replace(axes=self.axes[chosen], shapes=self.shapes[chosen])

    def add_scores(self, w: Array, scores: Array) -> None:
        """Add each grid's interpolated weights to the scores. Both have one axis, or two."""
        for part in slices(self.n_rows, _ROWS_PER_CALL):
            _interpolate(self.of_rows(part), np.ascontiguousarray(w), scores[part])

    def histogram(self, r: Array) -> Array:
        """Σ r·feature over the rows, for each node. r has a row for each row."""
        total = np.zeros((self.n_nodes, *r.shape[1:]))
        for part in slices(self.n_rows, _ROWS_PER_CALL):
            _spread(self.of_rows(part), np.ascontiguousarray(r[part]), total)
        return total

    def histogram_of_squares(self, weights: Array) -> Array:
        """Σ weight·(the terms of the square of an interpolated value), on grids twice as fine.

        Between nodes j and j + 1, ((1 - t)·a + t·b)² is (1 - t)²·a² + 2t(1 - t)·ab + t²·b². Those
        three factors are summed at the finer nodes 2j, 2j + 1 and 2j + 2.
        """
        total = np.zeros(int((2 * self.shapes - 1).prod(axis=1).sum()))
        for part in slices(self.n_rows, _ROWS_PER_CALL):
            _spread_squares(self.of_rows(part), np.ascontiguousarray(weights[part]), total)
        return total

    def features_along(self, grid: int, side: int) -> Any:
        """The rows' features on one axis of a grid, as a CSR array with two entries a row."""
        size = int(self.shapes[grid, side])
        if self.axes[grid, side] == NO_AXIS:
            return sparse.csr_array(np.ones((self.n_rows, 1)))
        positions = self.positions[self.axes[grid, side], slice(*self.rows)].astype(np.float64)
        nodes = np.clip(positions.astype(np.int32), 0, size - 2)
        fractions = positions - nodes
        values = np.column_stack([1 - fractions, fractions]) * (positions != NOWHERE)[:, None]
        columns = np.column_stack([nodes, nodes + 1])
        indptr = np.arange(0, values.size + 1, 2)
        return sparse.csr_array((values.ravel(), columns.ravel(), indptr), (self.n_rows, size))


@dataclass(frozen=True, eq=False)
class GridTable:
    """A table's features: the plain ones, and then the nodes of each grid."""

    plain: Any  # A `CodedTable`, or a dense or CSR array.
    grids: Grids

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of features."""
        return self.grids.n_rows, self.plain.shape[1] + self.grids.n_nodes

    def __getitem__(self, rows: slice | Array) -> Self:
        return replace(self, plain=self.plain[rows], grids=self.grids.of_rows(rows))

    def __matmul__(self, w: Array) -> Array:
        """The scores, for weights with a row for each feature."""
        n_plain = self.plain.shape[1]
        scores = np.ascontiguousarray(without_codes(self.plain) @ w[:n_plain], np.float64)
        self.grids.add_scores(np.asarray(w[n_plain:], np.float64), scores)
        return scores

    def tocsr(self) -> Any:
        """The features as a CSR array, which takes several times the memory."""
        parts = [sparse.csr_array(without_codes(self.plain))]
        for grid, (n_first, n_second) in enumerate(self.grids.shapes):
            first, second = (self.grids.features_along(grid, side) for side in (0, 1))
            repeated = sparse.kron(first, np.ones((1, n_second)), "csr")
            parts.append(repeated.multiply(sparse.kron(np.ones((1, n_first)), second, "csr")))
        return sparse.csr_array(sparse.hstack(parts, "csr"))


def locate(values: Array, knots: Array, if_missing: float) -> Array:
    """Find each value's position among two or more rising knots. Beyond them it is an end's."""
    positions = np.empty(len(values), np.float32)
    scratch = np.empty(_SEARCHED_ROWS), np.empty(_SEARCHED_ROWS, np.uint64)
    for rows in slices(len(values), _ROWS_PER_CALL):
        _locate(np.array(values[rows], np.float64), knots, if_missing, *scratch, positions[rows])
    return positions


@exact_kernel
def _locate(
    values: Array, knots: Array, if_missing: float, clipped: Array, nodes: Array, positions: Array
) -> None:
    """Binary searches for many values at once, so that no step waits for the one before."""
    for start in range(0, len(values), len(nodes)):
        given = values[start : start + len(nodes)]
        for i in range(len(given)):
            clipped[i] = min(max(given[i], knots[0]), knots[-1])
            nodes[i] = 0
        count = np.uint64(len(knots) - 1)
        while count > _ONE:
            half = count >> _ONE
            for i in range(len(given)):
                nodes[i] += half * np.uint64(knots[nodes[i] + half] <= clipped[i])
            count -= half
        found = positions[start:]
        for i in range(len(given)):
            below = knots[nodes[i]]
            fraction = (clipped[i] - below) / (knots[nodes[i] + _ONE] - below)
            found[i] = np.int64(nodes[i]) + fraction if given[i] == given[i] else if_missing


@inline
def _segment(position: float, n_nodes: int) -> tuple[Any, float]:
    """The node at or before a position, but never the last, and how far on the position is."""
    node = min(int(position), n_nodes - 2)
    return np.uint64(node), np.float64(position) - node


@inline
def _between(w: Array, j: int, t: float) -> float:
    """Interpolate from w[j] to w[j + 1]. In this form, rounding keeps the result monotone in t."""
    return w[j] + t * (w[j + _ONE] - w[j])  # type: ignore[no-any-return]


@exact_kernel
def _interpolate(grids: Grids, w: Array, scores: Array) -> None:
    """`Grids.add_scores`."""
    for start in range(0, len(scores), _PANEL_ROWS):
        out = scores[start : start + _PANEL_ROWS]
        offset = grids.rows[0] + start
        first_node = 0
        for grid in range(len(grids.axes)):
            n_first, n_second = grids.shapes[grid]
            own = w[first_node:]
            first_node += n_first * n_second
            across = grids.positions[grids.axes[grid, 0], offset:]
            down = grids.positions[max(grids.axes[grid, 1], 0), offset:]
            stride = np.uint64(n_second)
            if n_second == 1:
                for i in range(len(out)):
                    if across[i] >= 0:
                        j, t = _segment(across[i], n_first)
                        if w.ndim == 1:
                            out[i] += _between(own, j, t)
                        else:
                            for m in range(w.shape[1]):
                                out[i, m] += own[j, m] + t * (own[j + _ONE, m] - own[j, m])
                continue
            for i in range(len(out)):
                if across[i] >= 0 and down[i] >= 0:
                    j, t = _segment(across[i], n_first)
                    k, u = _segment(down[i], n_second)
                    near = j * stride + k
                    far = near + stride
                    if w.ndim == 1:
                        value = _between(own, near, u)
                        out[i] += value + t * (_between(own, far, u) - value)
                    else:
                        for m in range(w.shape[1]):
                            value = (1 - u) * own[near, m] + u * own[near + _ONE, m]
                            other = (1 - u) * own[far, m] + u * own[far + _ONE, m]
                            out[i, m] += value + t * (other - value)


@inline
def _share_out(total: Array, j: int, t: float, factor: float, r: Array, i: int) -> None:
    """Add factor·r[i] to the nodes j and j + 1, in the shares 1 - t and t."""
    if r.ndim == 1:
        value = factor * r[i]
        total[j] += value - t * value
        total[j + _ONE] += t * value
    else:
        for m in range(r.shape[1]):
            total[j, m] += (1 - t) * factor * r[i, m]
        for m in range(r.shape[1]):
            total[j + _ONE, m] += t * factor * r[i, m]


@kernel
def _spread(grids: Grids, r: Array, total: Array) -> None:
    """Add `Grids.histogram` to `total`."""
    for start in range(0, len(r), _PANEL_ROWS):
        part = r[start : start + _PANEL_ROWS]
        offset = grids.rows[0] + start
        first_node = 0
        for grid in range(len(grids.axes)):
            n_first, n_second = grids.shapes[grid]
            own = total[first_node:]
            first_node += n_first * n_second
            across = grids.positions[grids.axes[grid, 0], offset:]
            down = grids.positions[max(grids.axes[grid, 1], 0), offset:]
            stride = np.uint64(n_second)
            if n_second == 1:
                for i in range(len(part)):
                    if across[i] >= 0:
                        j, t = _segment(across[i], n_first)
                        _share_out(own, j, t, 1.0, part, i)
                continue
            for i in range(len(part)):
                if across[i] >= 0 and down[i] >= 0:
                    j, t = _segment(across[i], n_first)
                    k, u = _segment(down[i], n_second)
                    _share_out(own, j * stride + k, u, 1 - t, part, i)
                    _share_out(own, (j + _ONE) * stride + k, u, t, part, i)


@inline
def _share_out_squared(total: Array, j: int, t: float, value: float) -> None:
    """Add the value to the three finer nodes from j on, in the shares of a square's terms."""
    total[j] += (1 - t) * (1 - t) * value
    total[j + _ONE] += 2 * t * (1 - t) * value
    total[j + _ONE + _ONE] += t * t * value


@kernel
def _spread_squares(grids: Grids, weights: Array, total: Array) -> None:
    """Add `Grids.histogram_of_squares` to `total`."""
    first_node = 0
    for grid in range(len(grids.axes)):
        n_first, n_second = grids.shapes[grid]
        own = total[first_node:]
        first_node += (2 * n_first - 1) * (2 * n_second - 1)
        across = grids.positions[grids.axes[grid, 0], grids.rows[0] :]
        down = grids.positions[max(grids.axes[grid, 1], 0), grids.rows[0] :]
        stride = np.uint64(2 * n_second - 1)
        for i in range(len(weights)):
            if across[i] >= 0 and n_second == 1:
                j, t = _segment(across[i], n_first)
                _share_out_squared(own, j + j, t, weights[i])
            elif across[i] >= 0 and down[i] >= 0:
                j, t = _segment(across[i], n_first)
                k, u = _segment(down[i], n_second)
                near = (j + j) * stride + k + k
                _share_out_squared(own, near, u, (1 - t) * (1 - t) * weights[i])
                _share_out_squared(own, near + stride, u, 2 * t * (1 - t) * weights[i])
                _share_out_squared(own, near + stride + stride, u, t * t * weights[i])
