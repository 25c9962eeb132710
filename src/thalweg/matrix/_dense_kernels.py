"""Compiled products for a dense matrix X with contiguous rows. `DenseMatrix` calls them.

A row x has a *score* x·wₖ for each row wₖ of the weights: one, or one for each class. BLAS first
repacks both factors of a product, which with few scores takes longer than multiplying them. These
kernels (compiled loops) read a *tile* of four rows in place, and multiply it with two scores'
weights at a time, so that eight sums stay in registers. `sandwich` multiplies by X and then by Xᵀ
while the tile is still in cache.

Weights (`w`, `v`, `total`) are (n_scores, n_features), without the intercept. Scores (`scores`,
`r`) have a row for each visited row of X, and then spare rows for the last tile's padding.
`centre` is subtracted from each row of X as it is read, unless it is None. The arithmetic has the
precision of the weights, whatever that of X.
"""

from typing import Any, NamedTuple

import numpy as np

from thalweg._runtime._compile import inline, inline_fastmath, kernel
from thalweg._runtime._types import Array
from thalweg.matrix._matrix import apply_curvature

TILE_ROWS = 4

Four = tuple[Any, Any, Any, Any]  # One number for each row of a tile.


class Tiles(NamedTuple):
    """The rows of X that one call visits. The last is repeated to pad its tile."""

    values: Array  # (n_rows, n_features).
    chosen: Array | None  # The indices of the rows to visit, or None for all.
    n_rows: int  # How many to visit.


@kernel
def measure(values: Array, centre: Array | None, squared_norms: Array) -> None:
    """Fill in the squared norm of each centred row."""
    for i in range(len(values)):
        total = 0.0
        for j in range(values.shape[1]):
            total += _entry(values, centre, i, j, squared_norms) ** 2
        squared_norms[i] = total


@kernel
def column_squares(values: Array, centre: Array | None, weights: Array, total: Array) -> None:
    """Add Σᵢ weights[i]·X[i, j]² to total[j]."""
    for i in range(len(values)):
        weight = weights[i]
        if weight != 0:
            for j in range(values.shape[1]):
                total[j] += weight * _entry(values, centre, i, j, total) ** 2


@kernel
def matvec(tiles: Tiles, centre: Array | None, w: Array, scores: Array) -> None:
    """Set scores = Xwᵀ."""
    for start in range(0, tiles.n_rows, TILE_ROWS):
        _tile_matvec(tiles, centre, start, w, scores[start:])


@kernel
def rmatvec(tiles: Tiles, centre: Array | None, r: Array, total: Array) -> None:
    """Add rᵀX to `total`. r needs no spare rows."""
    for start in range(0, tiles.n_rows, TILE_ROWS):
        _tile_rmatvec(tiles, centre, start, r[start:], total)


@kernel
def sandwich(
    tiles: Tiles,
    centre: Array | None,
    diagonal: Array,
    coupling: Array | None,
    v: Array,
    intercepts: Array,
    r: Array,
    total: Array,
) -> None:
    """Set r = D(Xvᵀ + intercepts), and add rᵀX to `total`, in one pass.

    D is the loss's Hessian in the scores. Its block for row i is
    diag(diagonal[i]) - coupling[i]·coupling[i]ᵀ.
    """
    for start in range(0, tiles.n_rows, TILE_ROWS):
        _tile_matvec(tiles, centre, start, v, r[start:])
        for line in range(start, start + TILE_ROWS):  # The padding's lines are set to 0.
            for k in range(len(v)):
                r[line, k] = r[line, k] + intercepts[k] if line < tiles.n_rows else 0.0
            # r[line] = Dᵢ·r[line].
            apply_curvature(
                diagonal, coupling, _row(tiles.chosen, min(line, tiles.n_rows - 1)), r[line]
            )
        _tile_rmatvec(tiles, centre, start, r[start:], total)


@inline
def _row(chosen: Array | None, line: int) -> int:
    """The row of X that is visited in this turn."""
    return line if chosen is None else chosen[line]


@inline
def _tile_rows(tiles: Tiles, start: int) -> Four:
    """The rows of X in the tile that begins at this turn, as unsigned indices."""
    last = tiles.n_rows - 1
    return (
        np.uint64(_row(tiles.chosen, start)),
        np.uint64(_row(tiles.chosen, min(start + 1, last))),
        np.uint64(_row(tiles.chosen, min(start + 2, last))),
        np.uint64(_row(tiles.chosen, min(start + 3, last))),
    )


@inline
def _entry(values: Array, centre: Array | None, i: int, j: int, like: Array) -> Any:
    """X[i, j], centred and in the precision of `like`."""
    if centre is None:
        return like.dtype.type(values[i, j])
    return like.dtype.type(values[i, j] - centre[j])


@inline
def _tile_column(values: Array, centre: Array | None, rows: Four, j: int, like: Array) -> Four:
    """Column j's entries in four rows."""
    a, b, c, d = rows
    return (
        _entry(values, centre, a, j, like),
        _entry(values, centre, b, j, like),
        _entry(values, centre, c, j, like),
        _entry(values, centre, d, j, like),
    )


@inline_fastmath
def _tile_matvec(tiles: Tiles, centre: Array | None, start: int, w: Array, out: Array) -> None:
    """Set out[:4] to the scores of the tile at `start`.

    Scores are computed two at a time. If their number is odd, the last is computed alone.
    """
    values = tiles.values
    rows = _tile_rows(tiles, start)
    zero = w.dtype.type(0)
    zeros = (zero, zero, zero, zero)
    for k in range(1, len(w), 2):
        first = second = zeros
        for j in range(values.shape[1]):
            x = _tile_column(values, centre, rows, j, w)
            first = _axpy(first, w[k - 1, j], x)
            second = _axpy(second, w[k, j], x)
        for line in range(TILE_ROWS):
            out[line, k - 1] = first[line]
            out[line, k] = second[line]
    if len(w) % 2:
        last = zeros
        for j in range(values.shape[1]):
            last = _axpy(last, w[-1, j], _tile_column(values, centre, rows, j, w))
        for line in range(TILE_ROWS):
            out[line, -1] = last[line]


@inline_fastmath
def _tile_rmatvec(tiles: Tiles, centre: Array | None, start: int, r: Array, total: Array) -> None:
    """Add r[:4]ᵀ times the tile at `start` to `total`.

    Scores are taken two at a time. If their number is odd, the last is taken alone.
    """
    values = tiles.values
    rows = _tile_rows(tiles, start)
    for k in range(1, len(total), 2):
        first = _first_four(r, k - 1)
        second = _first_four(r, k)
        for j in range(values.shape[1]):
            x = _tile_column(values, centre, rows, j, r)
            total[k - 1, j] += _dot(first, x)
            total[k, j] += _dot(second, x)
    if len(total) % 2:
        last = _first_four(r, len(total) - 1)
        for j in range(values.shape[1]):
            total[-1, j] += _dot(last, _tile_column(values, centre, rows, j, r))


@inline
def _first_four(r: Array, k: int) -> Four:
    """The first four items of column k, with zeros for any that it lacks."""
    if len(r) >= TILE_ROWS:
        return r[0, k], r[1, k], r[2, k], r[3, k]
    zero = r.dtype.type(0)
    return r[0, k], r[1, k] if len(r) > 1 else zero, r[2, k] if len(r) > 2 else zero, zero


@inline_fastmath
def _axpy(sums: Four, factor: float, x: Four) -> Four:
    """sums + factor·x."""
    a, b, c, d = sums
    return a + factor * x[0], b + factor * x[1], c + factor * x[2], d + factor * x[3]


@inline_fastmath
def _dot(u: Four, x: Four) -> Any:
    return u[0] * x[0] + u[1] * x[1] + u[2] * x[2] + u[3] * x[3]
