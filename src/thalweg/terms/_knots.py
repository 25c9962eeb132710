"""Where to put a spline's knots, or the edges of bins, from a weighted sample of the values.

They go to quantiles, so a skewed column gets them where its rows are. A value that very many rows
share, as 0 in a column of mostly zeros, counts for no more than one knot's share.
"""

import numpy as np

from thalweg._runtime._types import Array

_TAIL_HALVINGS = 3  # Each end's last segment is halved so often, since tails reach far.


def distinct_values(values: Array, weights: Array) -> tuple[Array, Array]:
    """The sorted values that are not missing, and the total weight of each."""
    is_known = ~np.isnan(values)
    distinct, places = np.unique(np.asarray(values[is_known], np.float64), return_inverse=True)
    return distinct, np.bincount(places, weights[is_known], len(distinct))


def quantile_knots(values: Array, weights: Array, count: int, refines_tails: bool) -> Array:
    """About `count` of these distinct values, with the first and the last."""
    if len(values) <= count:
        return values
    cap = _cap(weights, count)
    capped = np.minimum(weights, cap)
    centres = np.cumsum(capped) - capped / 2
    levels = np.linspace(0, 1, count)
    if refines_tails:
        tails = levels[1] / 2 ** np.arange(1, _TAIL_HALVINGS + 1)
        levels = np.concatenate([levels, tails, 1 - tails])
    # The small shift keeps rounding from choosing between two values that are equally near.
    chosen = np.interp(levels, centres / capped.sum(), np.arange(len(values))) + 1e-6
    common = np.flatnonzero(weights > cap)
    if refines_tails:  # A curve may jump at a common value, which needs knots at its neighbours.
        common = np.concatenate([common - 1, common, common + 1])
    places = np.concatenate([[0, len(values) - 1], np.round(chosen), common])
    return np.asarray(values[np.unique(np.clip(places, 0, len(values) - 1)).astype(np.intp)])


def _cap(weights: Array, count: int) -> float:
    """The weight that is one `count`-th of the total, once all larger ones are cut down to it."""
    largest = np.sort(weights)[::-1]
    rest = np.cumsum(largest[::-1])[::-1][:count]
    caps = rest / np.arange(count, 0, -1)  # If so many of the largest are cut.
    return float(caps[np.argmax(largest[:count] <= caps)])
