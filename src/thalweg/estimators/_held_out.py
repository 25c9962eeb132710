"""The rows that early stopping scores a model on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names

from thalweg._types import Array
from thalweg.estimators._targets import Targets, class_numbers, row_weights

Scorer = Callable[..., float]


class HeldOut(NamedTuple):
    """Rows with their class numbers and, if the user gave any, their sample weights."""

    X: Any
    classes: Array
    codes: Array
    weights: Array | None

    def against_rest(self, positive: int) -> "HeldOut":
        """The same rows as one of one-vs-rest's problems sees them."""
        return self._replace(classes=np.arange(2), codes=(self.codes == positive).astype(np.intp))

    def score(self, model: Any, scorer: Scorer) -> float:
        weights = {} if self.weights is None else {"sample_weight": self.weights}
        try:
            return float(scorer(model, self.X, self.classes[self.codes], **weights))
        except AttributeError as error:
            if "predict_proba" not in str(error):
                raise
            raise ValueError(
                "This scoring needs probabilities, which only the logistic loss gives."
            ) from error


def as_scorer(scoring: Any) -> Scorer:
    if scoring is None:
        return _accuracy
    if not (callable(scoring) or scoring in get_scorer_names()):
        raise ValueError(f"scoring must be a scikit-learn scorer or its name, not {scoring!r}.")
    scorer: Scorer = get_scorer(scoring)
    return scorer


def given(X: Any, y: Any, weights: Any, classes: Array, check: Callable[..., Any]) -> HeldOut:
    """A validation set that the user brought. `check` compares it with the training set."""
    if X is None or y is None:
        raise ValueError("A validation set needs both X_val and y_val.")
    try:
        X, y = check(X, y)
        codes = class_numbers(classes, y)
        weights = None if weights is None else row_weights(weights, len(y))
    except ValueError as error:
        raise ValueError(f"In the validation set: {error}") from None
    if codes.min() < 0:
        row = int(codes.argmin())
        raise ValueError(f"y_val has the label {y.tolist()[row]!r} at row {row}, but y has not.")
    return HeldOut(X, classes, codes, weights)


def split(
    X: Any, targets: Targets, sample_weight: Any, fraction: float, seed: int
) -> tuple[Targets, HeldOut]:
    """Copy some rows out. In the training set they get a weight of 0, so that X need not be cut."""
    rows, training = choose_rows(targets, fraction, seed), targets.weights.copy()
    training[rows] = 0
    weights = None if sample_weight is None else row_weights(sample_weight, len(training))[rows]
    held_out = HeldOut(X[rows], targets.classes, targets.codes[rows], weights)
    return targets._replace(weights=training), held_out


def choose_rows(targets: Targets, fraction: float, seed: int) -> Array:
    """A share of each class's rows with any weight. Every class keeps a row to train on."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(targets.weights))
    rows = rows[np.argsort(targets.codes[rows], kind="stable")]
    classes = np.split(rows, np.cumsum(np.bincount(targets.codes[rows]))[:-1])
    held = [part[: min(max(round(fraction * len(part)), 1), len(part) - 1)] for part in classes]
    if not any(map(len, held)):
        raise ValueError("No row can be held out, since every class has only one.")
    return np.sort(np.concatenate(held))


def _accuracy(model: Any, X: Any, y: Array, sample_weight: Array | None = None) -> float:
    """scikit-learn's checks would take longer than many an iteration."""
    return float(np.average(model.predict(X) == y, weights=sample_weight))
