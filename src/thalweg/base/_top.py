"""`predict_top`: each row's best few classes, in memory that does not grow with rows × classes.

A class's *code* is its position in `classes_`. *Features* are X as the model has encoded it.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from thalweg._runtime._cancellation import slices
from thalweg._runtime._checks import check_positive
from thalweg._runtime._compile import inline, kernel
from thalweg._runtime._types import Array
from thalweg.backends._devices import DeviceRows, is_tensor
from thalweg.backends._partitioned import is_partitioned
from thalweg.matrix._as_matrix import check_finite, is_sparse

FEW_CLASSES = 64  # The scores of so many take no more room than the rows usually do.
_CHUNK_SCORES = 2**20  # So many scores, 8 MB, are held at a time.
_MOST_INSERTED = 64  # For a longer list, sorting all of a row's scores is safer than inserting.


class Top(NamedTuple):
    """Each row's best classes, the best first. Both arrays have the shape (n_rows, k)."""

    codes: Array
    scores: Array


class TopMixin:
    """Gives `predict_top` to a classifier of the rows of a table."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """The classifier supplies `classes_`, `_features` and the like."""

    def predict_top(self, X: Any, k: int = 5) -> tuple[Array, Array]:
        """Find each row's k best labels, without holding all rows' scores for all classes.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.
        k : int, default=5
            How many labels to give. If the model has fewer classes, it gives them all.

        Returns
        -------
        labels : ndarray of shape (n_samples, k)
            Each row's labels, the best first. Of equal ones, the first in `classes_` leads.
        scores : ndarray of shape (n_samples, k)
            Their probabilities if the model has `predict_proba`, and otherwise their scores.
        """
        check_positive("k", k, whole=True)
        check_is_fitted(self)
        model, X = self._with_features(X)
        codes, scores = model._top(X, min(int(k), len(self.classes_)))
        return self.classes_[codes], np.exp(scores) if hasattr(self, "predict_proba") else scores

    def _with_features(self, X: Any) -> tuple[Any, Any]:
        """Return a model and rows that predict as this one does on X, and whose rows can be cut."""
        if is_tensor(X) or is_partitioned(X) or isinstance(X, DeviceRows):
            return self, X
        X = self._features(X, reset=False)
        has_names = self._encoding or hasattr(self, "feature_names_in_")
        return self._without_encoding() if has_names else self, X

    def _top(self, X: Any, k: int) -> Top:
        """Rank the classes by their log probabilities, or else by their scores."""
        if hasattr(self, "predict_proba"):
            return top_in_chunks(self.predict_log_proba, X, len(self.classes_), k)
        return top_in_chunks(self._class_scores, X, len(self.classes_), k)

    def _class_scores(self, X: Any) -> Array:
        """Return `decision_function`, with a column for each class even if there are just two."""
        scores: Array = self.decision_function(X)
        return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores


def row_chunks(X: Any, n_scores: int) -> Iterator[tuple[slice, Any]]:
    """Cut features into ranges of rows whose scores take little memory. Other forms stay whole."""
    height = max(_CHUNK_SCORES // n_scores, 1)
    if not (isinstance(X, np.ndarray) or is_sparse(X)) or X.shape[0] <= height:
        yield slice(None), X
        return
    X = X.tocsr() if is_sparse(X) else X
    # An error in a chunk would give the number of a row in that chunk.
    check_finite(X)
    for rows in slices(X.shape[0], height):
        yield rows, X[rows]


def top_in_chunks(score: Callable[[Any], Array], X: Any, n_scores: int, k: int) -> Top:
    """The k highest of the `n_scores` that `score` gives each row."""
    parts = [top_of(score(chunk), k) for _, chunk in row_chunks(X, n_scores)]
    return parts[0] if len(parts) == 1 else Top(*map(np.concatenate, zip(*parts, strict=True)))


def top_of(scores: Array, k: int) -> Top:
    """The k highest scores of each row. Of equal ones, the first leads."""
    if k > _MOST_INSERTED:
        codes = np.argsort(-scores, axis=1, kind="stable")[:, :k].copy()
        return Top(codes, np.take_along_axis(scores, codes, axis=1))
    top = Top(np.empty((len(scores), k), np.intp), np.empty((len(scores), k)))
    _insert_all(np.ascontiguousarray(scores, np.float64), *top)
    return top


@kernel
def _insert_all(scores: Array, codes: Array, best: Array) -> None:
    for i in range(len(scores)):
        count = 0
        for code in range(scores.shape[1]):
            count = insert(codes[i], best[i], count, code, scores[i, code])


@inline
def insert(codes: Array, best: Array, count: int, code: int, score: float) -> int:
    """Put an item into a list of `count` with falling scores, if it has room. Return the count."""
    if count == len(best):
        if not score > best[-1]:
            return count
        count -= 1
    place = count
    while place > 0 and score > best[place - 1]:
        codes[place] = codes[place - 1]
        best[place] = best[place - 1]
        place -= 1
    codes[place] = code
    best[place] = score
    return count + 1
