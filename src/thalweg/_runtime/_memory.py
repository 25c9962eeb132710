"""Refusing work that cannot fit in memory, before any of it is allocated.

The operating system overcommits: it grants a huge array at first, and kills the process without a
message once the array is filled. So estimators and readers state their needs here beforehand, and
the user gets a ValueError that names `what` is too large and gives `advice`.

*Weights* are a model's coefficients. A row has one *score* x·w + b, or one for each class. A
*problem* is one minimisation, of which a fit may solve many, as in one-vs-rest.
"""

import functools
import time

import numpy as np

from thalweg._runtime._free_memory import free_memory

FLOAT_BYTES = 8  # The size of a float64.
# A reading of the free memory takes as long as a small fit. So readings are cached, and none is
# taken for less than the interpreter itself may allocate at any moment.
_READINGS_A_SECOND = 10
_UNCHECKED_BYTES = 2**24
# The fewest copies of the weights that a fit holds at its peak: while it solves one problem (most
# solvers take 10 to 14), and while it gathers the solutions of many into `coef_`.
_COPIES_TO_SOLVE = 6
_COPIES_TO_KEEP = 3
_LARGEST_KEPT = 31 * 2**20  # Just below the largest block that glibc will keep on its heap.


def check_memory(n_bytes: float, what: str, advice: str) -> None:
    """Refuse work that needs at least `n_bytes` more, if that much is not free."""
    _check(n_bytes, f"{what} would take at least", advice)


def check_peak_memory(n_bytes: float, what: str, advice: str) -> None:
    """Refuse work whose estimated peak is `n_bytes` more, if that much is not free."""
    _check(n_bytes, f"{what} would take about", advice)


def check_weights_memory(n_features: int, n_scores: int = 1, n_problems: int = 1) -> None:
    """Check the room for `n_problems` fits, each with n_features × n_scores weights."""
    what = f"A fit on {n_features:,} features"
    advice = "renumber the features without gaps"
    per_feature = n_scores * n_problems
    if per_feature > 1:
        what += f" with {per_feature:,} weights each"
        advice = f"use fewer classes, or {advice}"
    copies = max(_COPIES_TO_SOLVE, _COPIES_TO_KEEP * n_problems)
    check_memory(copies * FLOAT_BYTES * n_features * n_scores, what, advice)


def check_scores_memory(n_rows: int, n_scores: int, copies: int) -> None:
    """Check the room for `copies` copies of an n_rows × n_scores array of scores."""
    what = f"The scores of {n_rows:,} rows for {n_scores:,} classes"
    check_memory(copies * FLOAT_BYTES * n_rows * n_scores, what, "use fewer classes, or fewer rows")


def check_pairs_memory(count: int, of_what: str) -> None:
    """Check the room for a count × count table. `of_what` is a plural, such as "classes"."""
    what = f"A table of all pairs of {count:,} {of_what}"
    check_memory(FLOAT_BYTES * count**2, what, f"use fewer {of_what}")


def has_room(n_bytes: float) -> bool:
    """Whether so many more bytes are free."""
    return n_bytes < _UNCHECKED_BYTES or n_bytes <= _limit()


def _check(n_bytes: float, claim: str, advice: str) -> None:
    """Raise if `n_bytes` are not free. `claim` opens the message, and `advice` ends it."""
    if not has_room(n_bytes):
        limit = _limit()
        raise ValueError(
            f"{claim} {n_bytes / 1e9:,.1f} GB, but memory is limited to {limit / 1e9:,.1f} GB "
            f"beside what is in use: {advice}."
        )


def _limit() -> float:
    """The bytes that the process may still take, from a recent reading."""
    return _cached_free_memory(int(time.monotonic() * _READINGS_A_SECOND))


@functools.lru_cache(maxsize=1)
def _cached_free_memory(tick: int) -> float:
    """`tick` is only the cache's key: a new one makes the old reading expire."""
    return free_memory()


@functools.cache
def keep_freed_arrays() -> None:
    """Have the C library reuse the memory of freed arrays, and not hand it back at once.

    A fit allocates and frees vectors all the time. By default glibc maps each of over 128 kB
    afresh, and every page of it then faults, which can take several times as long as the
    arithmetic. Once a mapped block of up to 32 MB has been freed, glibc keeps blocks up to that
    size on its heap, and up to twice as much of the heap unused (mallopt(3), on M_MMAP_THRESHOLD).
    This block is never touched, so it costs nothing, and other allocators ignore it.
    """
    np.empty(_LARGEST_KEPT, np.uint8)
