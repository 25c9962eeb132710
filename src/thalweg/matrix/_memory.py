"""Refusing what cannot fit in memory, before any of it is allocated.

The system lends pages that it does not have, so a huge array is granted at first, and the process
is killed without a word once it is filled.
"""

import functools
import math
import os
import sys
from pathlib import Path

FLOAT_BYTES = 8
_CONTAINER = Path("/sys/fs/cgroup/memory.max")
# The fewest copies of the weights that a fit holds at its peak: while it solves one problem (most
# solvers take 10 to 14), and while it gathers the solutions of many into `coef_`.
_COPIES_TO_SOLVE, _COPIES_TO_KEEP = 6, 3


def check_memory(n_bytes: float, what: str, advice: str) -> None:
    if n_bytes > (limit := _limit()):
        raise ValueError(
            f"{what} would take at least {n_bytes / 1e9:,.1f} GB, but memory is limited to "
            f"{limit / 1e9:,.1f} GB: {advice}."
        )


def check_weights(n_features: int, n_scores: int = 1, n_problems: int = 1) -> None:
    what, advice = f"A fit on {n_features:,} features", "renumber the features without gaps"
    if (count := n_scores * n_problems) > 1:
        what, advice = f"{what} with {count:,} weights each", f"use fewer classes, or {advice}"
    copies = max(_COPIES_TO_SOLVE, _COPIES_TO_KEEP * n_problems)
    check_memory(copies * FLOAT_BYTES * n_features * n_scores, what, advice)


def check_scores(n_rows: int, n_scores: int, copies: int = 1, instead: str = "fewer rows") -> None:
    what = f"The scores of {n_rows:,} rows for {n_scores:,} classes"
    check_memory(copies * FLOAT_BYTES * n_rows * n_scores, what, f"use fewer classes, or {instead}")


def check_pairs(count: int, of_what: str) -> None:
    """For a model that keeps a table of each against each."""
    what = f"A table of all pairs of {count:,} {of_what}"
    check_memory(FLOAT_BYTES * count**2, what, f"use fewer {of_what}")


def _limit() -> float:
    """The machine's memory, or less in a container or under `ulimit -v`."""
    if sys.platform == "win32":  # It lends no pages, so a huge array is a MemoryError at once.
        return math.inf
    import resource

    installed = min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), _granted())
    cap, _ = resource.getrlimit(resource.RLIMIT_AS)
    return installed if cap == resource.RLIM_INFINITY else min(installed, cap)


@functools.cache
def _granted() -> float:
    """A container's limit, which is the word max if it has none."""
    text = _CONTAINER.read_text().strip() if _CONTAINER.exists() else ""
    return int(text) if text.isdecimal() else math.inf
