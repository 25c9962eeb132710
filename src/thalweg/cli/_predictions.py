"""What `predict` writes for rows of features."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import is_clusterer

from thalweg.cli import _facts, _inputs, _output
from thalweg.cli._data import Reading
from thalweg.matrix._matrix import slices

_NUMBER_BYTES = 32  # Of a float in a list.


def tables(
    model: Any, files: list[str], reading: Reading, proba: bool, scores: bool
) -> Iterator[list[Any]]:
    """The lines for each block of the files. Only the first has a heading."""
    width = len(getattr(model, "classes_", getattr(model, "cluster_centers_", [0])))
    height = reading.budget.block // (_NUMBER_BYTES * width) + 1
    pieces = (
        (data.X[rows], None if data.offset is None else data.offset[rows])
        for data in _inputs.for_model(model, files, reading, labelled=False)
        for rows in slices(data.X.shape[0], height)
    )
    for number, (X, offset) in enumerate(pieces):
        lines = _table(model._bare(), X, offset, proba, scores)
        yield lines[1:] if number and (proba or scores) else lines


def _table(model: Any, X: Any, offset: Any, proba: bool, scores: bool) -> list[Any]:
    if proba:
        of_nodes = hasattr(model, "nodes_")
        table = model.predict_node_proba(X) if of_nodes else model.predict_proba(X)
        return [map(_output.label, model.nodes_ if of_nodes else model.classes_), *table.tolist()]
    if not scores:
        return _outcomes(model, X, offset)
    if is_clusterer(model):
        return [range(len(model.cluster_centers_)), *model.transform(X).tolist()]
    table = model._scores(X) if offset is None else model._linear(X, offset)
    return [_facts.score_names(model, table.shape[1:]), *table.reshape(X.shape[0], -1).tolist()]


def _outcomes(model: Any, X: Any, offset: Any) -> list[Any]:
    if not hasattr(model, "classes_"):
        values = model.predict(X) if offset is None else model.predict(X, offset)
        return list(values.reshape(X.shape[0], -1).tolist())
    names = np.array([_output.label(label) for label in model.classes_], object)
    if getattr(model, "multilabel_", None):
        return [[",".join(names[row])] if row.any() else [] for row in model._scores(X) > 0]
    return list(names[model._codes(X), None].tolist())
