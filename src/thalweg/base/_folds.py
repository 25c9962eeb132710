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

from thalweg._runtime._checks import masked_to_missing, warn_user
from thalweg._runtime._memory import FLOAT_BYTES, check_memory
from thalweg._runtime._types import Array
from thalweg.backends._devices import column_to_host
from thalweg.backends._partitioned import is_partitioned
from thalweg.base._labels import is_missing_label
from thalweg.base._rows import IN_MEMORY, Rows, choose_rows, shuffled_strata
from thalweg.formats._text_arrays import as_array
from thalweg.matrix._coded_table import without_codes

DEFAULT_FOLDS = 5
# Two values of C are compared on the same rows, which makes the noise in their difference small.
_ENOUGH_HELD_OUT = 4000


class Split(NamedTuple):
    """One fold."""

    counts: Array  # How often each row is trained on: 0 or 1, or more in a bootstrap.
    held: Array  # The indices of the rows to score on.


def with_groups(rows: Rows, given: Rows) -> Rows:
    """Return the checked rows with a number for each of the user's groups, if any were given."""
    if given.groups is None:
        return rows
    if is_partitioned(given.X):
        raise ValueError(f"groups {IN_MEMORY}.")
    labels = as_array(masked_to_missing(column_to_host(given.groups)))
    if labels.shape != rows.weights.shape:
        raise ValueError(f"groups has shape {labels.shape}, but X has {len(rows.weights)} rows.")
    numbers: dict[Any, int] = {}  # Unlike sorting, a dict takes labels of mixed types.
    codes = np.array([numbers.setdefault(label, len(numbers)) for label in labels.tolist()])
    for label, number in numbers.items():
        if is_missing_label(label):
            raise ValueError(f"groups is missing at row {np.argmax(codes == number)}.")
    return rows._replace(groups=codes)


def assign_folds(rows: Rows, strata: Array, n_folds: int, seed: int) -> Array:
    """Return each row's fold. The rows, or whole groups, go to the folds in turn, by stratum."""
    groups = np.arange(len(strata)) if rows.groups is None else rows.groups
    order = shuffled_strata(_of_groups(strata, groups), np.bincount(groups, rows.weights), seed)
    fold_of = np.zeros(groups.max() + 1, np.intp)
    fold_of[order] = np.arange(len(order)) % n_folds
    return np.asarray(fold_of[groups])


def choose_groups(rows: Rows, strata: Array, fraction: float, seed: int) -> Array:
    """Return the indices of the rows of a random share of the groups, to stop early by.

    A stratum that would have no row left to train on stays whole.
    """
    weights = np.bincount(rows.groups, rows.weights)
    if np.count_nonzero(weights) < 2:
        raise ValueError("No group can be held out, since there is only one.")
    chosen = choose_rows(_of_groups(strata, rows.groups), weights, fraction, seed, "group")
    is_held = np.isin(rows.groups, chosen) & (rows.weights > 0)
    is_held &= np.bincount(strata, rows.weights * ~is_held)[strata] > 0
    return np.flatnonzero(is_held)


def _of_groups(strata: Array, groups: Array) -> Array:
    """Give each group the stratum of one of its rows."""
    by_group = np.zeros(groups.max() + 1, np.intp)
    by_group[groups] = strata
    return by_group


def check_folds(cv: Any) -> None:
    """Refuse a `cv` that is not a number of folds, a splitter, or an iterable of splits."""
    is_count = isinstance(cv, numbers.Integral) and int(cv) >= 2
    gives_splits = hasattr(cv, "split") or hasattr(cv, "__iter__")
    if isinstance(cv, str | type) or not (is_count or gives_splits or cv is None):
        raise ValueError(f"cv must be a number of folds from 2, a splitter or splits, not {cv!r}.")


def check_room_for_folds(cv: Any, rows: Rows, groups: Any) -> None:
    """Refuse folds whose counts would not fit in memory. Leave-one-out has n_rows² counts."""
    from sklearn.model_selection import BaseCrossValidator  # A plain fit skips this slow import.

    if isinstance(cv, BaseCrossValidator):
        n_folds = cv.get_n_splits(without_codes(rows.X), rows.y, groups)
        n_rows = len(rows.weights)
        what = f"{n_folds:,} folds of {n_rows:,} rows"
        check_memory(FLOAT_BYTES * n_folds * n_rows, what, "give cv a smaller number of folds")


def make_splits(cv: Any, rows: Rows, seed: int, classes: Array | None = None) -> list[Split]:
    """Return the folds that `cv` describes, without any that has no row to train or to score on.

    If `classes` is given, `rows.y` holds each row's position in that array, and every fold trains
    on every class. If `cv` is a number or None, the folds are shuffled and stratified by class, and
    keep each of `rows.groups` whole.
    """
    n_rows = len(rows.weights)
    strata = np.zeros(n_rows, np.intp) if classes is None else rows.y
    groups = rows.groups
    if cv is None or isinstance(cv, numbers.Integral):
        n_folds = int(cv or DEFAULT_FOLDS)
        folds = assign_folds(rows, strata, n_folds, seed)
        pairs = [(folds != k, folds == k) for k in range(n_folds)]
    elif hasattr(cv, "split"):
        if groups is None and get_routing_for_object(cv).consumes("split", ["groups"]):
            raise ValueError(
                f"{type(cv).__name__} needs groups: give them to fit, "
                "or give cv=list(splitter.split(X, y, groups))."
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
        what = "samples" if groups is None else "samples or groups"
        raise ValueError(f"There are too few {what} to cross-validate: give C a number.")
    if classes is not None and rare:
        names = ", ".join(map(repr, classes[sorted(rare)].tolist()))
        warn_user(
            f"A fold would have no row of {names:.200}, so it trains on those and scores none."
        )
    return splits


def enough_splits(splits: list[Split]) -> list[Split]:
    """Return as few of the folds as hold out enough rows to choose C by, but at least two."""
    n_held = np.cumsum([len(split.held) for split in splits])
    return splits[: max(int(np.searchsorted(n_held, _ENOUGH_HELD_OUT)) + 1, 2)]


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
