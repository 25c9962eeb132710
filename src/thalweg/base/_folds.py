"""Turning an estimator's `cv` into folds for cross-validation.

A fold is stored as a count for each row (0 if it is held out), by which the fit multiplies that
row's sample weight. So all folds train on the same X, which is never copied.

`rows` bundles the checked X, y and sample weights.
"""

import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.metadata_routing import get_routing_for_object

from thalweg._runtime._checks import warn_user
from thalweg._runtime._memory import FLOAT_BYTES, check_memory
from thalweg._runtime._types import Array
from thalweg.base._rows import Rows, shuffled_strata
from thalweg.matrix._coded_table import without_codes

DEFAULT_FOLDS = 5


class Split(NamedTuple):
    """One fold."""

    counts: Array  # How often each row is trained on: 0 or 1, or more in a bootstrap.
    held: Array  # The indices of the rows to score on.


def check_folds(cv: Any) -> None:
    """Refuse a `cv` that is not a number of folds, a splitter, or an iterable of splits."""
    is_count = isinstance(cv, numbers.Integral) and int(cv) >= 2
    gives_splits = hasattr(cv, "split") or hasattr(cv, "__iter__")
    if isinstance(cv, str | type) or not (is_count or gives_splits):
        raise ValueError(f"cv must be a number of folds from 2, a splitter or splits, not {cv!r}.")


def check_room_for_folds(cv: Any, rows: Rows, groups: Any) -> None:
    """Refuse folds whose counts would not fit in memory. Leave-one-out has n_rows² counts."""
    from sklearn.model_selection import BaseCrossValidator  # A plain fit skips this slow import.

    if isinstance(cv, BaseCrossValidator):
        n_folds = cv.get_n_splits(without_codes(rows.X), rows.y, groups)
        n_rows = len(rows.weights)
        what = f"{n_folds:,} folds of {n_rows:,} rows"
        check_memory(FLOAT_BYTES * n_folds * n_rows, what, "give cv a smaller number of folds")


def make_splits(
    cv: Any, rows: Rows, seed: int, classes: Array | None = None, groups: Array | None = None
) -> list[Split]:
    """Return the folds that `cv` describes, without any that has no row to train or to score on.

    If `classes` is given, `rows.y` holds each row's position in that array, and every fold trains
    on every class. `groups` numbers each row's group, such as its query. If `cv` is a number, the
    folds are shuffled and stratified by class, and keep each group whole.
    """
    n_rows = len(rows.weights)
    strata = np.zeros(n_rows, np.intp) if classes is None else rows.y
    if isinstance(cv, numbers.Integral):
        if groups is None:
            groups = np.arange(n_rows)
        # List the groups that have any weight, class by class, and shuffled within each class.
        order = shuffled_strata(strata, np.bincount(groups, rows.weights), seed)
        fold_of = np.zeros(groups.max() + 1, np.intp)
        fold_of[order] = np.arange(len(order)) % cv  # The groups go to the folds in turn.
        pairs = [(fold_of[groups] != k, fold_of[groups] == k) for k in range(cv)]
    elif hasattr(cv, "split"):
        if groups is None and get_routing_for_object(cv).consumes("split", ["groups"]):
            raise ValueError(
                f"{type(cv).__name__} needs groups, which only a ranker's qid supplies: "
                "give cv=list(splitter.split(X, y, groups))."
            )
        check_room_for_folds(cv, rows, groups)
        optional = [] if groups is None else [groups]  # A user's splitter may take none.
        pairs = list(cv.split(without_codes(rows.X), rows.y, *optional))
    else:
        pairs = list(cv)
        if any(np.isscalar(pair) or len(pair) != 2 for pair in pairs):
            raise ValueError("cv must list pairs of rows. For just one, give [(train, held_out)].")

    splits = []
    rare = set[int]()  # The classes that some fold's training rows lack.
    for counts, held in as_splits(pairs, rows.weights):
        if classes is not None:
            # The intercept of a class without rows has no optimum. So if a fold's training rows
            # lack a class, all rows of that class are moved from its held-out rows to its training
            # rows.
            lacking = np.bincount(strata, counts * rows.weights, len(classes)) == 0
            counts[lacking[strata]] = 1
            held = held[~lacking[strata[held]]]
            rare.update(np.flatnonzero(lacking))
        if len(held) and counts @ rows.weights > 0:
            splits.append(Split(counts, held))
    if not splits:
        raise ValueError("There are too few samples to cross-validate: give C a number.")
    if classes is not None and rare:
        names = ", ".join(map(repr, classes[sorted(rare)].tolist()))
        warn_user(
            f"A fold would have no row of {names:.200}, so it trains on those and scores none."
        )
    return splits


def as_splits(pairs: Iterable[Any], weights: Array) -> list[Split]:
    """Turn pairs of training and held-out rows into folds, leaving out the rows of weight 0."""
    splits = []
    for pair in pairs:
        train, held = (_indices_with_weight(part, weights) for part in pair)
        splits.append(Split(np.bincount(train, minlength=len(weights)), held))
    if not splits:
        raise ValueError("cv gave no folds. If it is a generator, it has been used up.")
    return splits


def _indices_with_weight(part: Any, weights: Array) -> Array:
    """Return the indices of the rows with any weight in `part`, which is indices or a mask."""
    try:
        # An empty list would become an array of floats, which cannot index.
        chosen = np.arange(len(weights))[np.asarray(part) if len(part) else []]
    except (IndexError, TypeError) as error:
        raise ValueError(
            f"Each part of a fold must be numbers or a mask of the {len(weights):,} rows: {error}."
        ) from None
    return np.asarray(chosen[weights[chosen] > 0])
