"""Reading a table as a model needs it: a frame of features, and the columns that have a role."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_clusterer

from thalweg._checks import notice
from thalweg._types import Array
from thalweg.cli._data import Data, Reading, needs_targets
from thalweg.estimators._ordinal_classifier import OrdinalClassifier
from thalweg.formats._cells import Cells, cells_in
from thalweg.formats._schema import ADVICE, Schema


def for_training(
    model: Any, source: str, held_out: str | None, reading: Reading
) -> tuple[Data, Data | None]:
    """The training file, and any held-out file with the same columns."""
    (cells,) = cells_in(source, reading.encoding, [*reading.roles.values()], math.inf)
    if "target" not in reading.roles and needs_targets(model):
        raise ValueError(f"A table needs --target, one of {[*cells.table.columns]!r:.300}.")
    choices = reading.roles, reading.ignore, reading.categorical
    schema = Schema.of(cells, *choices, labels=is_classifier(model))
    if is_clusterer(model):
        schema = replace(schema, words=True)
    data = _data(cells, schema, model, ADVICE)
    if hasattr(model, "unlabeled") and data.gaps.any():
        _take_gaps_for_marks(model, schema.words)
    if schema.words and data.y is not None:
        remark_on_spellings(data.y)
        if isinstance(model, OrdinalClassifier) and model.order is None:
            levels = " < ".join(map(repr, np.unique(data.y).tolist()))
            notice(f"The levels are taken as {levels:.300}: if that is wrong, give --order.")
    if held_out is None:
        return data, None
    (other,) = like(held_out, reading, schema, model, math.inf)
    return data, other


def like(
    source: str, reading: Reading, schema: Schema, model: Any, n_bytes: float
) -> Iterator[Data]:
    """The training table's columns, in blocks."""
    for cells in cells_in(source, reading.encoding, schema.names, n_bytes):
        yield _data(cells, schema, model)


def _data(cells: Cells, schema: Schema, model: Any, advice: str = "") -> Data:
    X = schema.features(cells, model.impute, advice)
    y = schema.column(cells, "target", gaps=hasattr(model, "unlabeled"))
    qid, weight, offset = (schema.column(cells, role) for role in ("qid", "weight", "offset"))
    return Data(X, y, qid, weight, offset, dict(schema.roles))


def _take_gaps_for_marks(model: Any, words: bool) -> None:
    """Among numbers, a word such as ? has been read as a gap too."""
    if model.unlabeled != -1 and (words or not isinstance(model.unlabeled, str)):
        raise ValueError("The target has empty cells, which are unlabelled: leave --unlabeled out.")
    model.unlabeled = "" if words else None


def remark_on_spellings(labels: Array) -> None:
    spellings: dict[str, str] = {}
    for label in np.unique(labels).tolist():
        if (other := spellings.setdefault(label.strip().casefold(), label)) != label:
            pair = f"{other!r} and {label!r}"
            notice(f"The labels {pair} differ only in case or blanks, and are two classes.")
            return
