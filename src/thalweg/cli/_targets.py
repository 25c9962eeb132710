"""Catching a regression problem that is about to be trained as classification.

Classification is the default task, so `train` and `compare` run this check if no --task is given.
"""

import numpy as np

from thalweg._runtime._types import Array
from thalweg.backends._datasets import OpenDataset
from thalweg.cli import _output
from thalweg.cli._data import Data
from thalweg.formats._part import Part

_FEW_LABELS = 10  # Up to this many consecutive numbers are classes, even if each occurs once.
# Labels that skip some whole numbers are taken for quantities if there are more than _MANY_LABELS
# of them, and more than _SINGLETON_FRACTION of those occur only once.
_MANY_LABELS = 20
_SINGLETON_FRACTION = 0.05


def check_are_classes(data: Data, source: str) -> None:
    """Refuse a target that has fractions, or whole numbers that look like prices or counts."""
    labels, counts = _label_counts(data)  # Both are empty if the target is text.
    fractional = labels[labels != labels.round()]
    if len(fractional):
        raise ValueError(
            f"The target of {source} holds continuous values such as {fractional[0]:g}, so this "
            "may be a task for regression: give --task regression, or --task ordinal for levels."
        )
    if _look_like_quantities(labels, counts):
        raise ValueError(
            f"The target of {source} has {len(labels):,} different numbers in "
            f"{int(counts.sum()):,} rows, from {_output.label(labels[0])} to "
            f"{_output.label(labels[-1])}: give --task regression if they are amounts, "
            "or --task classification if each is a class."
        )


def _look_like_quantities(labels: Array, counts: Array) -> bool:
    """Whether the sorted distinct `labels`, with these `counts` of rows, suggest a regression.

    Classes recur, and are mostly numbered consecutively. A quantity has rare values in its tails.
    """
    if len(labels) <= 2:
        return False
    skips_numbers = labels[-1] - labels[0] >= len(labels)
    fraction_seen_once = np.mean(counts == 1)
    if fraction_seen_once > 0.5:
        return bool(skips_numbers or len(labels) > _FEW_LABELS)
    return bool(
        skips_numbers and len(labels) > _MANY_LABELS and fraction_seen_once > _SINGLETON_FRACTION
    )


def _label_counts(data: Data) -> tuple[Array, Array]:
    """Find the distinct labels, sorted, and how many rows have each. Both are empty for text."""
    if not isinstance(data.X, OpenDataset):
        return _count_labels(data.y)
    with data.X._open_blocks(None) as (blocks, parts):  # None is `n_jobs`: all cores.
        found = blocks.sum(_count_block_labels, parts)
    labels, places = np.unique(np.concatenate([each for each, _ in found]), return_inverse=True)
    counts = np.bincount(places, np.concatenate([each for _, each in found]))
    return labels, counts


def _count_labels(y: Array | None) -> tuple[Array, Array]:
    if y is None or y.dtype.kind not in "iuf":
        y = np.empty(0)
    return np.unique(y, return_counts=True)


def _count_block_labels(part: Part) -> list[tuple[Array, Array]]:
    """A task for each block of rows on disk or on a cluster. The lists are joined."""
    return [_count_labels(part.y)]
