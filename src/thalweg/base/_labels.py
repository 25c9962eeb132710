"""From a classifier's labels to class codes, and from class weights to a weight for each row.

A label may be any value that can be sorted. Its *code* is its position among the classes. A
*multilabel* y has several labels a row: as a 0/1 "indicator" matrix, or as "sets" of labels.

`Rows` bundles X, y and the rows' weights.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite, column_or_1d

from thalweg._runtime._checks import check_integer_labels, masked_to_missing
from thalweg._runtime._types import Array
from thalweg.base._rows import Rows, is_plain_array
from thalweg.formats._text_arrays import as_array, avoid_padding

_COLLECTIONS = tuple, list, set, frozenset, np.ndarray  # What may hold one row's labels.
_MOST_CLASSES = 5_000_000  # The largest public benchmark, Amazon-3M, has 2.8 million.


def as_labels(y: Any) -> Array:
    """Return a vector with one label for each row, and refuse any that is missing."""
    if is_plain_array(y, 1, "biuU"):  # Booleans, integers and strings cannot be missing.
        return np.asarray(y)
    if hasattr(y, "isna"):
        _refuse_missing(np.asarray(y.isna()))
    # Masked entries become NaN, NaT or None. Long strings in a list become objects, since NumPy
    # would pad every string to the longest.
    labels: Array = column_or_1d(masked_to_missing(avoid_padding(y)), warn=True)
    if labels.dtype.kind in "mM":  # Durations and dates.
        _refuse_missing(np.isnat(labels))
    elif labels.dtype.kind == "O":
        _refuse_missing(np.equal(labels, np.array(None)))
    assert_all_finite(labels, input_name="y")
    return labels


def _refuse_missing(missing: Array) -> None:
    if missing.any():
        raise ValueError(f"y is missing its label at row {np.nonzero(missing)[0][0]}.")


def is_missing_label(label: object) -> bool:
    """Whether it is None, NaN or pandas' NA."""
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas' NA has no truth value.
        return True


def distinct(y: Array, fractions: bool = False) -> tuple[Array, Array]:
    """Return the sorted distinct labels, and each row's code.

    Unless `fractions` is set, labels that look like a regression's targets are refused: floats that
    are not whole numbers, or too many distinct values.
    """
    classes = None
    if y.dtype.kind in "biuf":  # Two classes can be found without sorting or hashing.
        ends = np.array([y.min(), y.max()], y.dtype)
        if ends[0] < ends[1] and ((y == ends[0]) | (y == ends[1])).all():
            classes = ends
    try:
        classes = np.unique(y) if classes is None else classes
    except TypeError as error:
        raise ValueError(f"y mixes labels that cannot be ordered: {error}.") from None

    if not fractions:
        if classes.dtype.kind == "f":
            check_integer_labels(classes)  # It raises unless all are whole numbers.
        if len(classes) > _MOST_CLASSES:
            raise ValueError(f"y has {len(classes):,} classes, but the limit is {_MOST_CLASSES:,}.")
    if isinstance(classes[-1], tuple | list | set | frozenset):
        raise ValueError(f"y has several labels in a row, such as {classes[-1]}: give each one.")
    if len(classes) == 2:  # One comparison then gives the codes.
        return classes, (y == classes[1:]).astype(np.intp)
    return classes, np.searchsorted(classes, y)


def class_numbers(
    classes: Iterable[Any], y: Array, where: str | None = None, argument: str = "y"
) -> Array:
    """Return each label's code among known classes, or -1 for an unknown label.

    With `where`, an unknown label is an error instead. `where` ends the message, as in "which is
    not in classes", and `argument` is the name by which the message calls y.
    """
    labels, inverse = distinct(y, fractions=True)
    code_of = {label: k for k, label in enumerate(classes)}
    codes: Array = np.array([code_of.get(label, -1) for label in labels], np.intp)[inverse]
    if where is not None and codes.min() < 0:
        row = codes.argmin()
        raise ValueError(
            f"{argument} has the label {y.tolist()[row]!r} at row {row}, which is not {where}."
        )
    return codes


def encode(rows: Rows, classes: Array, class_weight: Any) -> tuple[Array, Rows]:
    """Multiply the rows' weights by the class weights, and drop the classes left without weight.

    `rows.y` holds codes. Return the remaining classes, and the rows with codes among those. A row
    whose class was dropped gets code 0, which does no harm since its weight is 0.
    """
    codes = rows.y
    weights = rows.weights
    totals = np.bincount(codes, weights, len(classes))
    if class_weight is not None:
        factors = class_factors(class_weight, classes, totals)
        weights = weights * factors[codes]
        totals = totals * factors
    present = totals > 0
    if not present.all():
        classes = classes[present]
        new_codes = present * (np.cumsum(present) - 1)  # For each old code.
        codes = new_codes[codes]
    if len(classes) < 2:
        found = f"one class, {classes.tolist()[0]!r}" if len(classes) else "no class"
        among = "" if rows.weights.all() and present.all() else " among the rows with any weight"
        raise ValueError(f"A classifier needs at least 2 classes, but y has {found}{among}.")
    return classes, rows._replace(y=codes, weights=weights)


def class_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    """Return the factor by which `class_weight` multiplies the weights of each class's rows.

    `totals` is each class's summed row weight. "balanced" makes those equal, and gives a factor of
    0 to a class whose total is 0.
    """
    if isinstance(class_weight, str) and class_weight == "balanced":
        mean_total = totals.sum() / np.count_nonzero(totals)
        return np.asarray(mean_total / np.where(totals > 0, totals, np.inf))
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be a dict, 'balanced' or None, not {class_weight!r}.")
    labels = list(classes)
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class, so an unknown key is a mistake only if some class has no entry.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown[0]!r}, which is not a class in y.")
    factors = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    if not np.all((factors >= 0) & (factors < np.inf)):
        raise ValueError(f"class_weight must be finite and not negative, but is {class_weight}.")
    return factors


def multilabel_form(y: Any) -> str | None:
    """Tell how y gives several labels a row: as "sets", as an "indicator" matrix, or not at all."""
    if sparse.issparse(y):
        return "indicator"
    if getattr(y, "ndim", None) == 2:
        return "indicator" if y.shape[1] > 1 else None
    first = next(iter(y), None) if hasattr(y, "__iter__") else None
    if hasattr(first, "to_list"):  # A row of Polars' column of lists.
        return "sets"
    if isinstance(first, list | np.ndarray) and len({np.size(row) for row in y}) == 1:
        return "indicator" if len(first) > 1 else None  # Rows of equal length make a matrix.
    return "sets" if isinstance(first, _COLLECTIONS) else None


def as_indicator(y: Any, classes: Array | None) -> tuple[Array, Any]:
    """Return the labels of a multilabel y, and a Boolean CSC matrix of shape (n_rows, n_labels).

    If `classes` is given, those are the labels, and any others in y are dropped.
    """
    if multilabel_form(y) == "indicator":
        if not sparse.issparse(y):
            try:
                y = np.asarray(masked_to_missing(y), np.float64)
            except (TypeError, ValueError):
                raise ValueError(
                    "A y with several columns must hold 0 and 1: give sets of labels as tuples."
                ) from None
        y = sparse.coo_array(y)
        bad = (y.data != 0) & (y.data != 1)
        if bad.any():
            raise ValueError(
                "A y with several columns must hold 0 and 1, "
                f"but has {y.data[bad][0]} at row {y.coords[0][bad][0]}."
            )
        if classes is not None and y.shape[1] != len(classes):
            raise ValueError(f"y has {y.shape[1]} columns, but there are {len(classes)} labels.")
        return np.arange(y.shape[1]), y.tocsc().astype(bool)

    sets = [row.to_list() if hasattr(row, "to_list") else row for row in y]
    for row, labels in enumerate(sets):
        if not isinstance(labels, _COLLECTIONS):
            raise ValueError(f"y has sets of labels, but just {labels!r} at row {row}.")
    flat = as_array([label for labels in sets for label in labels])
    rows = np.repeat(np.arange(len(sets)), [len(labels) for labels in sets])
    if classes is None:
        if not len(flat):
            raise ValueError("y has no label in any row.")
        classes, _ = distinct(as_labels(flat))
    codes = class_numbers(classes, flat) if len(flat) else rows  # Without labels, both are empty.
    known = codes >= 0
    # SciPy's (values, (rows, columns)). The values are all True.
    entries = known[known], (rows[known], codes[known])
    return classes, sparse.csc_array(entries, (len(sets), len(classes)))
