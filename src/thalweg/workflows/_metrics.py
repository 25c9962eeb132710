"""The metrics that `thalweg evaluate` and `train --cv` report for a fitted model.

Those of any classifier or regressor are here. A family of models may add its own, such as a
ranker's NDCG. Its entry in the registry of estimators then names the function that computes them.

A row's *score* is the model's raw output, such as x·w + b, before it becomes a label or a target.
"""

import pkgutil
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor

from thalweg._runtime._types import Array
from thalweg.base._estimator import Estimator
from thalweg.base._labels import as_indicator, class_numbers, multilabel_form
from thalweg.base._regression_targets import check_targets
from thalweg.base._top import row_chunks
from thalweg.models._registry import registration_of

Metrics = dict[str, Any]

_KS = 1, 3, 5  # The lengths of the lists of best labels that are scored.


@np.errstate(all="ignore")
def compute_metrics(
    model: Estimator, X: Any, y: Any, qid: Array | None = None, offset: Array | None = None
) -> Metrics:
    """Compute the metrics that suit the model, in the order in which they are shown.

    `qid` holds the rows' queries, and `offset` a known part of each score. A metric that these rows
    leave undefined is absent or not finite.
    """
    function_path = registration_of(type(model).__name__).metrics  # An import path, if it has one.
    results = pkgutil.resolve_name(function_path)(model, X, y, qid) if function_path else {}
    if getattr(model, "multilabel_", None):
        results = _multilabel(model, X, y) | results
    elif is_classifier(model):
        results = _classification(model, X, y, results)
    elif is_regressor(model):
        results = _regression(model, X, y, offset) | results
    return {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in results.items()
    }


def _classification(model: Estimator, X: Any, y: Array, family_metrics: Metrics) -> Metrics:
    """Return a single-label classifier's metrics, with the family's own after the F1.

    A label that the model does not know counts as an error, and rules out the log loss and the AUC.
    """
    truth = class_numbers(model.classes_, y)  # Positions in `classes_`, or -1 if unknown.
    predicted = model._predict_codes(X)  # Also positions in `classes_`.
    results = {
        "n_rows": len(y),
        "accuracy": np.mean(truth == predicted),
        "macro_f1": metrics.f1_score(truth, predicted, average="macro"),
        **family_metrics,
    }
    if len(model.classes_) > max(_KS) and hasattr(model, "predict_top"):
        is_right = model._top(X, max(_KS)).codes == truth[:, None]
        results |= {f"recall_at_{k}": is_right[:, :k].any(axis=1).mean() for k in _KS[1:]}
    if truth.min() < 0:
        return results
    if hasattr(model, "predict_log_proba"):
        of_truth = [
            np.take_along_axis(model.predict_log_proba(chunk), truth[rows, None], axis=1)
            for rows, chunk in row_chunks(X, len(model.classes_))
        ]
        results["log_loss"] = -np.concatenate(of_truth).mean()
    if len(model.classes_) == 2 and np.ptp(truth) > 0:  # The AUC needs rows of both classes.
        results["roc_auc"] = metrics.roc_auc_score(truth, model._scores(X))
    return results


def _multilabel(model: Estimator, X: Any, y: Any) -> Metrics:
    """Return a multilabel classifier's metrics. A label that it does not know counts as missed."""
    truth = as_indicator(y, model.classes_)[1].tocsr()  # Booleans, (n_rows, n_classes).
    n_known = truth.sum(axis=1)
    n_true = np.array([len(set(row)) for row in y]) if multilabel_form(y) == "sets" else n_known
    predicted = model._predict_indicator(X)
    # For each class, F1 = 2·|true ∩ predicted| / (|true| + |predicted|).
    hits = truth.multiply(predicted).sum(axis=0)
    sizes = truth.sum(axis=0) + predicted.sum(axis=0)
    results = {
        "n_rows": len(n_true),
        "accuracy": np.mean(((truth != predicted).sum(axis=1) == 0) & (n_true == n_known)),
        "micro_f1": 2 * hits.sum() / max(sizes.sum() + (n_true - n_known).sum(), 1),
        "macro_f1": np.mean(2 * hits / np.maximum(sizes, 1)),
    }
    ks = [k for k in _KS if k <= len(model.classes_)]
    codes = model._top(X, max(ks)).codes
    n_right = truth[np.arange(len(codes))[:, None], codes].toarray().cumsum(axis=1)
    results |= {f"precision_at_{k}": n_right[:, k - 1].mean() / k for k in ks}
    if n_true.any():
        recalls = n_right[n_true > 0] / n_true[n_true > 0, None]
        results |= {f"recall_at_{k}": recalls[:, k - 1].mean() for k in ks}
    return results


def _regression(model: Estimator, X: Any, y: Array, offset: Array | None) -> Metrics:
    """Return a regressor's metrics over all its targets, with the mean of any built-in loss."""
    predicted = model.predict(X) if offset is None else model.predict(X, offset)
    if y.size != predicted.size:
        raise ValueError(
            f"The model has {predicted.size // len(predicted)} targets a row, but the data has not."
        )
    errors = predicted - y.reshape(predicted.shape)
    results = {
        "n_rows": len(y),
        "rmse": np.sqrt(np.mean(errors**2)),
        "mae": np.mean(np.abs(errors)),
    }
    if len(y) > 1 and np.isfinite(predicted).all():
        results["r2"] = metrics.r2_score(y, predicted)
    if getattr(model, "loss", "custom") != "custom":  # A custom loss is not saved with the model.
        check_targets(model._loss(), y)  # Refuse targets that the loss cannot take.
        scores = model._scores_with_offset(X, offset)
        results["mean_loss"] = np.mean(model._row_losses(scores, y))
    return results
