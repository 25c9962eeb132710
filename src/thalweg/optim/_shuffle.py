"""Compiled loops for visiting rows in random order, as stochastic and coordinate methods do."""

import numpy as np

from thalweg._runtime._compile import inline, jitable, kernel
from thalweg._runtime._types import Array
from thalweg.matrix._matrix import UpcomingRows

# Prefetch this many rows ahead: far enough to hide the latency of memory, and near enough for the
# data to stay in cache.
_AHEAD = 4
_RUN = 8  # A cache line holds so many rows' targets, or dual variables.


@kernel  # Compiled by Numba. `inline` and `jitable` let such a loop call a function.
def shuffle(order: Array, seed: Array) -> None:
    """Permute `order` in place by Fisher and Yates's method, and advance the seed.

    `seed` holds one uint64. NumPy's shuffle would take as long as a whole epoch over short rows.
    """
    state = seed[0]
    for position in range(1, len(order)):
        state, bits = _splitmix(state)
        # The top 52 bits make a uniform number in [0, 1), which picks one of 0, ..., position.
        other = int(np.int64(bits >> np.uint64(12)) * 2.0**-52 * (position + 1))
        order[position], order[other] = order[other], order[position]
    seed[0] = state


@kernel
def shuffle_runs(order: Array, seed: Array) -> None:
    """Permute `order` in runs of eight, and within each run. Any last few items stay in place.

    Neighbouring rows share cache lines, so a sweep in this order waits far less for memory, and two
    threads seldom write to the same line (Ioannou, Dünner and Parnell, 2019).
    """
    state = seed[0]
    for run in range(1, len(order) // _RUN):
        state, bits = _splitmix(state)
        other = int(np.int64(bits >> np.uint64(12)) * 2.0**-52 * (run + 1))
        flips = np.int64(bits) & (_RUN - 1)  # Flipping these bits of a position permutes the run.
        for k in range(_RUN):
            ours = run * _RUN + k
            theirs = other * _RUN + (k ^ flips)
            order[ours], order[theirs] = order[theirs], order[ours]
    seed[0] = state


@inline
def upcoming_rows(order: Array, position: int) -> UpcomingRows:
    """The rows to prefetch while the one at this position of the order is being visited.

    They are the next row, and those `_AHEAD` and twice `_AHEAD` positions on. Prefetching has three
    stages, since a sparse row's offset locates its values, whose columns locate its weights.
    """
    last = len(order) - 1
    soon = min(position + _AHEAD, last)
    later = min(position + 2 * _AHEAD, last)
    return UpcomingRows(order[min(position + 1, last)], order[soon], order[later])


@jitable
def _splitmix(state: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The next state and output of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return state, bits ^ bits >> np.uint64(31)
