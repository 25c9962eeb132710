"""From labels of any type, and the two kinds of weights, to class numbers and one weight a row."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array

from thalweg._types import Array


class Targets(NamedTuple):
    """A class whose rows all weigh 0 is left out, and those rows are given class number 0."""

    classes: Array
    codes: Array
    weights: Array

    def signs(self, positive: int) -> Array:
        """+1 for the rows of one class, and -1 for the rest."""
        return np.asarray(2.0 * (self.codes == positive) - 1)


def check_complete(y: Any) -> None:
    """Name the first missing label of a pandas column, whose NA scikit-learn cannot compare."""
    if hasattr(y, "isna") and (missing := np.asarray(y.isna())).any():
        raise ValueError(f"y is missing its label at row {np.nonzero(missing)[0][0]}.")


def encode(y: Array, sample_weight: Any, class_weight: Any) -> Targets:
    """Check and combine a classifier's targets and weights. Nothing given is changed."""
    classes, codes = _distinct(y)
    weights = row_weights(sample_weight, len(y))
    totals = np.bincount(codes, weights, len(classes))
    if class_weight is not None:
        factors = _class_factors(class_weight, classes, totals)
        weights, totals = weights * factors[codes], totals * factors
    present = totals > 0
    if not present.all():
        classes, codes = classes[present], (present * (np.cumsum(present) - 1))[codes]
    if len(classes) < 2:
        found = f"one class, {classes.tolist()[0]!r}" if len(classes) else "no class"
        among = "" if present.all() else " among the rows with any weight"
        raise ValueError(f"A classifier needs at least 2 classes, but y has {found}{among}.")
    return Targets(classes, codes, weights)


def encode_as(classes: Array, y: Array, sample_weight: Any, class_weight: Any) -> Targets:
    """The same for a chunk of a stream, whose classes are known and need not all occur."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        raise ValueError("class_weight cannot be balanced in a stream: give a dict of weights.")
    codes, weights = class_numbers(classes, y), row_weights(sample_weight, len(y))
    if codes.min() < 0:
        row = int(codes.argmin())
        raise ValueError(
            f"y has the label {y.tolist()[row]!r} at row {row}, which is not in classes."
        )
    if class_weight is not None:
        weights = weights * _class_factors(class_weight, classes, np.ones(len(classes)))[codes]
    return Targets(classes, codes, weights)


def class_numbers(classes: Array, y: Array) -> Array:
    """Each label's place among the classes, or -1."""
    labels, codes = _distinct(y)
    numbers = {label: k for k, label in enumerate(classes)}
    return np.array([numbers.get(label, -1) for label in labels], np.intp)[codes]


def row_weights(sample_weight: Any, n_rows: int) -> Array:
    """A non-negative float for each row, not all of them zero."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights: Array = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative at row {np.argmax(weights < 0)}.")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row, so there is nothing to fit.")
    return weights


def _distinct(y: Array) -> tuple[Array, Array]:
    try:
        classes = _unique(y)
    except TypeError as error:
        raise ValueError(f"y mixes labels that cannot be ordered: {error}.") from None
    if classes.dtype.kind == "f" and (fractional := classes[classes != np.round(classes)]).size:
        raise ValueError(
            f"Unknown label type: y holds continuous values such as {fractional[0]:g}, "
            "but class labels must be whole numbers or text."
        )
    if classes.dtype.kind == "f" and (largest := float(np.abs(classes).max())) >= 2**53:
        raise ValueError(f"y has the label {largest:g}, too large for floats to keep labels apart.")
    if isinstance(classes[-1], tuple | list):
        raise ValueError(f"y has several labels in a row, such as {classes[-1]}: give each one.")
    if len(classes) == 2:
        return classes, (y == classes[1:]).astype(np.intp)
    return classes, np.searchsorted(classes, y)


def _unique(y: Array) -> Array:
    if y.dtype.kind in "biuf":  # Two classes can be found without sorting or hashing.
        low, high = y.min(), y.max()
        if np.all((y == low) | (y == high)):
            return np.unique([low, high])
    return np.unique(y)


def _class_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = totals.sum() / np.count_nonzero(totals)
        return np.asarray(share / np.where(totals > 0, totals, np.inf))
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be a dict, 'balanced' or None, not {class_weight!r}.")
    labels = list(classes)
    strangers = [label for label in class_weight if label not in labels]
    # A fold may lack a class, so a stranger counts as a slip only if some class has no weight.
    if strangers and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {strangers[0]!r}, which is not a class in y.")
    factors = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    if not np.all((factors >= 0) & (factors < np.inf)):
        raise ValueError(f"class_weight must be finite and not negative, but is {class_weight}.")
    return factors
