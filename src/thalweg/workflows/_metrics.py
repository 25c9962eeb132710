"""How well a model does on labelled rows."""

from typing import Any

import numpy as np
from sklearn import metrics

from thalweg._types import Array


def classification_metrics(model: Any, X: Any, y: Array) -> dict[str, float]:
    """The metrics that apply. A label that the model does not know counts as an error."""
    numbers = {label: k for k, label in enumerate(model.classes_.tolist())}
    truth = np.array([numbers.get(label, -1) for label in y.tolist()])
    predicted = np.searchsorted(model.classes_, model.predict(X))
    results = {
        "n_rows": len(y),
        "accuracy": float(np.mean(truth == predicted)),
        "macro_f1": float(metrics.f1_score(truth, predicted, average="macro")),
    }
    if truth.min() < 0:
        return results
    if hasattr(model, "predict_log_proba"):
        results["log_loss"] = float(-model.predict_log_proba(X)[np.arange(len(y)), truth].mean())
    if len(numbers) == 2 and np.ptp(truth) > 0:
        results["roc_auc"] = float(metrics.roc_auc_score(truth, model.decision_function(X)))
    return results
