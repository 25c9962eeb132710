"""The distance from a sparse row to a centre that lies close to it, however far both are from 0.

‖x‖² - 2x·c + ‖c‖² then cancels, as it does beside a date that only some rows have. So the row's own
columns are subtracted one by one. The other columns add the centre's squares there, which are all
its squares less those in the row's columns. That difference cancels too, but is found to twice the
precision: each square is split into a whole number, whose sums are exact, and a fraction.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from thalweg._types import Array
from thalweg.matrix._compile import compiled_methods, formula, helper, kernel
from thalweg.matrix._lanes import LANES
from thalweg.matrix._matrix import Rows
from thalweg.matrix._packs import Packs, uncancelled

_CLOSE = 1e-6  # Of ‖x‖². A smaller square has lost six digits to the expansion.
_WHOLE_BITS = 52  # Of a sum of squares. Floats hold every whole number up to 53 bits.


class SplitCentres(NamedTuple):
    """Centres, and the sum of each one's squares in two parts."""

    values: Array
    scales: Array  # The power of 2 by which each is multiplied before it is squared.
    wholes: Array
    fractions: Array

    @classmethod
    def of(cls, centres: Array) -> Self:
        _add_up(split := cls(centres, *np.empty((3, len(centres)))))
        return split


@compiled_methods
class CheckedPacks(NamedTuple):
    """`Packs` for sparse rows, which measure again wherever the expansion has cancelled."""

    expanded: Packs
    centres: SplitCentres
    order: Array  # Each slot's centre.
    row_squares: Array

    def pack_width(self) -> int:
        return LANES

    def pack_squares(self, rows: Rows, i: int, pack: int, out: Array) -> None:
        self.expanded.pack_squares(rows, i, pack, out)
        mend(rows, i, self.row_squares[i], self.centres, self.order[pack * LANES :], out)


@formula
def mend(
    rows: Rows, i: int, row_square: float, centres: SplitCentres, members: Array, squares: Array
) -> None:
    """Among row i's expanded squares from a pack of centres, replace those that have cancelled."""
    least, any_close = _CLOSE * row_square, False
    for lane in range(LANES):
        any_close |= squares[lane] < least
    if any_close:
        _measure_again(rows, i, least, centres, members, squares)


@helper
def _measure_again(
    rows: Rows, i: int, least: float, centres: SplitCentres, members: Array, squares: Array
) -> None:
    """Seldom needed, and so kept out of its caller's loop."""
    for lane in range(min(LANES, len(members))):
        if squares[lane] < least:
            squares[lane] = close_square(rows, i, centres, members[lane])


@helper
def close_square(rows: Rows, i: int, centres: SplitCentres, c: int) -> float:
    """The squared distance from sparse row i to centre c."""
    centre, scale = centres.values[c], centres.scales[c]
    inside, wholes, fractions = 0.0, centres.wholes[c], centres.fractions[c]
    for place in rows.entries(i):
        j, value = rows.entry(i, place)
        whole, fraction = _split_square(scale * centre[j])
        inside += (value - centre[j]) ** 2
        wholes -= whole
        fractions -= fraction
    return float(inside + uncancelled(wholes + fractions, centres.fractions[c]) / scale / scale)


@helper
def _split_square(value: float) -> tuple[float, float]:
    square = value * value
    whole = np.floor(square)
    return whole, square - whole


@kernel
def _add_up(centres: SplitCentres) -> None:
    for c in range(len(centres.values)):
        centre, total, wholes, fractions = centres.values[c], 0.0, 0.0, 0.0
        for j in range(len(centre)):
            total += centre[j] ** 2
        scale = math.ldexp(1.0, (_WHOLE_BITS - math.frexp(total)[1]) // 2)
        for j in range(len(centre)):
            whole, fraction = _split_square(scale * centre[j])
            wholes += whole
            fractions += fraction
        centres.scales[c], centres.wholes[c], centres.fractions[c] = scale, wholes, fractions
