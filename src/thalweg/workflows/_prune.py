"""`prune`: a smaller copy of a linear model, with what that does to its scores on held-out rows."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from thalweg._runtime._checks import check_between, check_choice
from thalweg._runtime._public import public
from thalweg._runtime._text_tables import format_table
from thalweg.base._coefficients import stored_values
from thalweg.base._labels import as_indicator, as_labels, class_numbers, multilabel_form
from thalweg.base._rows import as_finite_floats
from thalweg.matrix._as_matrix import as_dense, is_sparse
from thalweg.models.linear._linear_classifier import LinearClassifier
from thalweg.models.linear._linear_regressor import LinearRegressor
from thalweg.workflows._metrics import Metrics, compute_metrics

# Without a threshold, the weights are halved in number for as long as none of these metrics falls
# by more than the first amount, and none of those losses rises by more than the second fraction.
_SHARES = "accuracy", "micro_f1", "macro_f1", "precision_at_1", "precision_at_5", "roc_auc"
_MOST_FALL = 0.002
_LOSSES = "log_loss", "mean_loss", "rmse"
_MOST_RISE = 0.01
_MOST_HALVINGS = 12

Prunable = LinearClassifier | LinearRegressor


@public("thalweg")
@dataclass(frozen=True, eq=False, repr=False)
class Pruning:
    """The outcome of `prune`. It prints as a table.

    Attributes
    ----------
    model : estimator
        The smaller model.
    threshold : float
        The size below which weights were dropped.
    before, after : dict
        For the original model and for that one: `n_weights` that are not 0, the `n_bytes` that they
        take, and the metrics on the held-out rows.
    """

    model: LinearClassifier | LinearRegressor
    threshold: float
    before: dict[str, Any]
    after: dict[str, Any]

    def __repr__(self) -> str:
        def cell(value: Any) -> str:
            return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"

        rows = [[name, cell(value), cell(self.after[name])] for name, value in self.before.items()]
        return "\n".join(format_table([["", "before", "after"], *rows]))


@public("thalweg")
def prune(
    model: LinearClassifier | LinearRegressor,
    X: Any,
    y: Any,
    threshold: float | None = None,
    *,
    float32: bool = True,
    offset: Any = None,
) -> Pruning:
    """Drop a model's smallest weights, and store the rest sparsely if that takes less room.

    The result is no longer at the optimum, so its `report_` is not `certified`.

    Parameters
    ----------
    model : LinearClassifier or LinearRegressor
        A fitted model. It is not changed.
    X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        Rows that it was not trained on.
    y : array-like of length n_samples
        Their labels or targets.
    threshold : float or None
        Weights of a smaller size are dropped. With None, the weights are halved in number for as
        long as no metric of these rows falls by over 0.002, and no loss rises by over 1%.
    float32 : bool
        Whether to keep the weights in float32. Without a `threshold`, that too must pass the test.
    offset : float or array-like of shape (n_samples,) or None
        The rows' offsets, for a regressor that was fitted with some.

    Returns
    -------
    pruning : Pruning
        The smaller `model`, and the sizes and metrics of both.

    Examples
    --------
    >>> import thalweg as tw
    >>> X, y = [[-2, 0.1], [-1, 0], [1, 0.1], [2, 0]], [0, 0, 1, 1]
    >>> pruning = tw.prune(tw.LinearClassifier().fit(X, y), X, y, threshold=0.1)
    >>> pruning.before["n_weights"], pruning.after["n_weights"], pruning.after["accuracy"]
    (2, 1, 1.0)
    """
    if not isinstance(model, Prunable):
        name = type(model).__name__
        raise TypeError(f"prune needs a LinearClassifier or a LinearRegressor, not a {name}.")
    check_is_fitted(model)
    return prune_features(model, model._features(X, reset=False), y, threshold, float32, offset)


def prune_features(
    model: Prunable, X: Any, y: Any, threshold: float | None, float32: bool, offset: Any
) -> Pruning:
    """`prune`, for rows that the model has encoded as features."""
    check_between("threshold", threshold or 0, 0, np.inf)
    check_choice("float32", float32, (True, False))
    y = _checked_targets(model, y, X.shape[0])

    def measure(each: Prunable) -> Metrics:
        metrics = compute_metrics(each._without_encoding(), X, y, offset=offset)
        del metrics["n_rows"]
        n_weights = int(np.count_nonzero(stored_values(each.coef_)))
        return {"n_weights": n_weights, "n_bytes": _n_bytes(each.coef_)} | metrics

    before = measure(model)
    dtype = np.dtype(np.float32) if float32 else model.coef_.dtype
    if threshold is not None:
        pruned = _pruned(model, threshold, dtype)
        return Pruning(pruned, float(threshold), before, measure(pruned))

    best = Pruning(copy.deepcopy(model), 0.0, before, before)
    if not _is_harmless(before, measure(_pruned(model, 0.0, dtype))):
        dtype = model.coef_.dtype  # As beside a column of timestamps.
    sizes = np.sort(np.abs(stored_values(model.coef_)), axis=None)[::-1][: before["n_weights"]]
    counts = [len(sizes) >> halvings for halvings in range(1, _MOST_HALVINGS)]
    for threshold in [0.0, *(float(sizes[count - 1]) for count in counts if count)]:
        pruned = _pruned(model, threshold, dtype)
        after = measure(pruned)
        if not _is_harmless(before, after):
            break
        best = Pruning(pruned, threshold, before, after)
    return best


def _checked_targets(model: Prunable, y: Any, n_rows: int) -> Any:
    """Refuse targets on which the model is wrong whatever its weights, since all could then go."""
    if isinstance(model, LinearRegressor):
        y = by_row = as_finite_floats("y", y)
    elif model._multilabel:
        if not multilabel_form(y):
            raise ValueError("y must have several labels a row.")
        by_row = as_indicator(y, model.classes_)[1]
        if not by_row.count_nonzero():
            raise ValueError("No label in y is a class of the model.")
    else:
        y = by_row = as_labels(y)
        if class_numbers(model.classes_, y).max() < 0:
            raise ValueError("No label in y is a class of the model.")
    if by_row.shape[0] != n_rows:
        raise ValueError(f"y has {by_row.shape[0]} rows, but X has {n_rows}.")
    return y


def _is_harmless(before: Metrics, after: Metrics) -> bool:
    has_fallen = any(after[name] < before[name] - _MOST_FALL for name in before.keys() & _SHARES)
    has_risen = any(
        after[name] > before[name] * (1 + _MOST_RISE) for name in before.keys() & _LOSSES
    )
    return not (has_fallen or has_risen)


def _pruned(model: Prunable, threshold: float, dtype: np.dtype) -> Prunable:
    """A copy of the model without the weights below the threshold, in the smaller of two forms."""
    coef = model.coef_.copy()
    values = stored_values(coef)
    values[np.abs(values) < threshold] = 0
    with np.errstate(over="ignore"):
        narrowed = coef.astype(dtype)
    coef = narrowed if np.isfinite(stored_values(narrowed)).all() else coef
    if coef.ndim == 2:
        compressed = sparse.csc_array(coef)
        compressed.eliminate_zeros()
        # A tree of labels is searched through its sparse weights.
        is_smaller = _n_bytes(compressed) < coef.dtype.itemsize * np.prod(coef.shape)
        is_tree = getattr(model, "multiclass_", None) == "tree"
        coef = compressed if is_smaller or is_tree else np.asfortranarray(as_dense(coef))

    rest = copy.copy(model)
    rest.coef_ = None
    rest._duals = []  # These and a stream's state belong to the old weights.
    rest._stream = None
    pruned = copy.deepcopy(rest)
    pruned.coef_ = coef
    note = (
        f"weights below {threshold:.3g} were dropped after the fit, and the rest are {coef.dtype}"
    )
    pruned.report_ = replace(model.report_, certified=False, approximation=note)
    pruned._forget_errors("its weights were pruned")
    return pruned


def _n_bytes(coef: Any) -> int:
    parts = (coef.data, coef.indices, coef.indptr) if is_sparse(coef) else (coef,)
    return sum(int(part.nbytes) for part in parts)
