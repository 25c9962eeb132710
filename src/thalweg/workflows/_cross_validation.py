"""Estimating a model's metrics on unseen rows by k-fold cross-validation, for `thalweg train --cv`.

This chooses nothing. Each fold is a whole fit of its own, which encodes its own columns and makes
its own search for C, so that nothing learned from the held-out rows reaches their predictions.
"""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import _safe_indexing

from thalweg._runtime._checks import warn_user
from thalweg.base._features import TabularEstimator
from thalweg.base._folds import with_groups
from thalweg.base._rows import Rows
from thalweg.base._supervised import Supervised
from thalweg.workflows._metrics import Metrics, compute_metrics

# The entries of `compute_metrics` that describe the rows, and so are not averaged.
_NOT_METRICS = "n_rows", "n_sequences", "n_tokens", "support", "types"
# The arguments of `fit` that have an entry for each row. `qid` is a ranker's query, and `offset` a
# known term that is added to a regressor's x·w + b.
_PER_ROW_ARGUMENTS = "X", "y", "sample_weight", "qid", "offset", "groups"


def cross_validate(
    estimator: Supervised,
    arguments: Mapping[str, Any],
    cv: int,
    fit: Callable[[Supervised, dict[str, Any]], object],
) -> list[dict[str, Any]]:
    """Return a dict of "metric", "mean" and "deviation" for each metric, over `cv` folds.

    `arguments` are those of the estimator's `fit` on all rows, by name. For each fold,
    `fit(model, arguments)` is called with a fresh copy of the estimator and that fold's rows.
    """
    X, y, weights, qid, offset, groups = map(arguments.get, _PER_ROW_ARGUMENTS)
    model = clone(estimator)
    # The checked rows serve only to make the folds. Their fourth field holds the queries or the
    # offsets, since no model takes both.
    given = Rows(X, y, weights, offset if qid is None else qid, groups=groups)
    rows = with_groups(model._check_rows(given, training=True), given)

    def select(indices: Any) -> dict[str, Any]:
        """Return the per-row arguments for the rows at these indices."""
        names = arguments.keys() & _PER_ROW_ARGUMENTS
        return {name: _safe_indexing(arguments[name], indices) for name in names}

    results = []
    # `counts` is how often the fold trains on each row, and `held` has its held-out rows' indices.
    for counts, held in model._splits(cv, rows):
        # The fit on all rows, which follows, will give any warnings about the data.
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("default", ConvergenceWarning)
            model = clone(estimator)
            fit(model, {**arguments, **select(np.flatnonzero(counts))})
            results.append(_held_out_metrics(model, select(held)))
    return _summary(results)


def _held_out_metrics(model: Supervised, rows: dict[str, Any]) -> Metrics:
    """Compute the metrics on these rows, which are given as the arguments of `fit`.

    A table's columns are encoded as features once, and not for each prediction. The metrics then
    use a copy of the model that takes those features.
    """
    X = rows["X"]
    if isinstance(model, TabularEstimator):
        X = model._features(X, reset=False)  # By the encoding that the fit has learned.
    return compute_metrics(model._without_encoding(), X, *map(rows.get, ("y", "qid", "offset")))


def _summary(results: list[Metrics]) -> list[dict[str, Any]]:
    """Return each metric's mean and standard deviation over the folds' results.

    A fold does not count for a metric that it leaves undefined, such as the AUC of a single class.
    """
    summary = []
    undefined = []
    for name in dict.fromkeys(name for fold in results for name in fold):
        if name in _NOT_METRICS:
            continue
        values = [fold[name] for fold in results if not np.isnan(fold.get(name, np.nan))]
        if len(values) < len(results):
            undefined.append(f"{name} in {len(results) - len(values)}")
        if np.isinf(values).any():
            warn_user(f"{name} is infinite in a fold, and so is not reported.")
        elif values:
            summary.append(
                {"metric": name, "mean": float(np.mean(values)), "deviation": float(np.std(values))}
            )
    if undefined:
        warn_user(
            f"Of {len(results)} folds, those that leave a metric undefined do not count for it: "
            f"{', '.join(undefined)}."
        )
    return summary
