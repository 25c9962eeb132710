"""Metrics of each row's k best labels, as a classifier's `predict_top` gives them."""

from typing import Any

import numpy as np
from scipy import sparse

from thalweg._runtime._checks import check_positive
from thalweg._runtime._public import public
from thalweg._runtime._types import Array

_COLLECTIONS = tuple, list, set, frozenset, np.ndarray


@public("thalweg.metrics")
def precision_at_k(y_true: Any, labels: Any, k: int | None = None) -> float:
    """The share of the k best labels that are right, averaged over the rows.

    Parameters
    ----------
    y_true : array-like or sparse matrix of length n_samples
        Each row's label, or its tuple or set of labels, or a 0/1 matrix with a column for each
        label. The labels of a matrix are its columns' numbers.
    labels : array-like of shape (n_samples, n_predicted)
        Each row's predicted labels, the best first.
    k : int or None
        How many of those count. With None, all do.

    Returns
    -------
    precision : float
        From 0 to 1. A row with fewer than k true labels cannot reach 1.

    Examples
    --------
    >>> import thalweg as tw
    >>> tw.metrics.precision_at_k([("a", "b"), ("c",)], [["a", "b"], ["a", "c"]])
    0.75
    """
    hits, _, k = _count_hits(y_true, labels, k)
    return float(hits.mean() / k)


@public("thalweg.metrics")
def recall_at_k(y_true: Any, labels: Any, k: int | None = None) -> float:
    """The share of a row's true labels that are among its k best, averaged over the rows.

    With one label a row, this is the top-k accuracy.

    Parameters
    ----------
    y_true : array-like or sparse matrix of length n_samples
        As for `precision_at_k`.
    labels : array-like of shape (n_samples, n_predicted)
        Each row's predicted labels, the best first.
    k : int or None
        How many of those count. With None, all do.

    Returns
    -------
    recall : float
        From 0 to 1. Rows without a true label are left out, and if all are, it is NaN.

    Examples
    --------
    >>> import thalweg as tw
    >>> tw.metrics.recall_at_k([("a", "b"), ("c",)], [["a", "b"], ["a", "c"]], k=1)
    0.25
    """
    hits, sizes, _ = _count_hits(y_true, labels, k)
    return float(np.mean(hits[sizes > 0] / sizes[sizes > 0])) if sizes.any() else np.nan


def _count_hits(y_true: Any, labels: Any, k: int | None) -> tuple[Array, Array, int]:
    """For each row, how many of its first k labels are true, and how many are in all. Also k."""
    check_positive("k", k, whole=True, optional=True)
    if isinstance(labels, tuple) and [np.ndim(each) for each in labels] == [2, 2]:
        raise ValueError("labels is a pair: give just the first of predict_top's two results.")
    predicted = labels if isinstance(labels, np.ndarray) else np.array(labels, object)
    if predicted.ndim != 2 or not predicted.size:
        raise ValueError(f"labels must have a row of labels for each row, not {predicted.shape}.")
    if k is not None and k > predicted.shape[1]:
        raise ValueError(f"k is {k}, but labels has only {predicted.shape[1]} for each row.")
    truth = _label_sets(y_true)
    if len(truth) != len(predicted):
        raise ValueError(f"y_true has {len(truth)} rows, but labels has {len(predicted)}.")
    best = predicted[:, :k].tolist()
    kinds = [{isinstance(label, str) for row in rows for label in row} for rows in (truth, best)]
    if kinds[0] and kinds[0].isdisjoint(kinds[1]):
        raise ValueError("One of y_true and labels holds text, and the other does not.")
    hits = [len(true.intersection(row)) for true, row in zip(truth, best, strict=True)]
    return np.array(hits), np.array(list(map(len, truth))), len(best[0])


def _label_sets(y: Any) -> list[set[Any]]:
    """Each row's true labels. As in a fit, lists or arrays of equal length make a matrix."""
    if not sparse.issparse(y):
        rows = np.asarray(y).tolist() if hasattr(y, "__array__") else list(y)
        is_matrix = all(isinstance(row, list | np.ndarray) for row in rows)
        widths = {len(row) for row in rows} if is_matrix else set()
        if len(widths) != 1 or widths == {1}:
            return [set(row) if isinstance(row, _COLLECTIONS) else {row} for row in rows]
        y = np.array(rows)
    if y.dtype.kind not in "biuf" or not np.isin((y := sparse.csr_array(y)).data, (0, 1)).all():
        raise ValueError(
            "A y_true with several columns must hold 0 and 1: give sets of labels as tuples."
        )
    y = sparse.csr_array(y != 0)
    return [set(row.tolist()) for row in np.split(y.indices, y.indptr[1:-1])]
