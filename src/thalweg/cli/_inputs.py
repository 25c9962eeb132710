"""Reading data files as a model needs them."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from thalweg.cli import _output
from thalweg.estimators._linear_classifier import LinearClassifier
from thalweg.estimators._linear_ranker import LinearRanker
from thalweg.estimators._linear_regressor import LinearRegressor
from thalweg.estimators._one_class import LinearOneClassSVM
from thalweg.formats._libsvm import Dataset, read_libsvm


def for_training(
    model: Any, source: str, held_out: str | None, suffix: str, index_base: int | None
) -> tuple[Dataset, dict[str, Any]]:
    """The training file, and the arguments besides its X. A held-out file's have the suffix."""
    model._check_settings()  # Before the wait for a large file.
    if held_out is not None and isinstance(model, LinearOneClassSVM):
        raise ValueError("--validation does not apply to --task one-class.")
    several = None if isinstance(model, LinearClassifier | LinearRegressor) else False
    data = read_libsvm(source, index_base=index_base, multilabel=several, n_jobs=model.n_jobs)
    ranks = isinstance(model, LinearRanker)
    arguments = {"y": targets(model, data, source)} | ({"qid": data.qid} if ranks else {})
    if getattr(model, "parents", None):
        _check_in_taxonomy(model.parents, data.y, source)
    if held_out is not None:
        other = _read_like(held_out, data.X.shape[1], data.index_base, _has_several(data.y))
        arguments |= {f"X_{suffix}": other.X, f"y_{suffix}": targets(model, other, held_out)}
        if ranks and (data.qid is None) != (other.qid is None):
            raise ValueError(f"Of {source} and {held_out}, only one has query ids.")
        arguments |= {f"qid_{suffix}": other.qid} if ranks else {}
    return data, arguments


def for_model(model: Any, source: str, index_base: int | None, labelled: bool) -> Dataset:
    """A file with the model's columns. Unless it is to be `labelled`, any labels will do."""
    base = model.index_base_ if index_base is None else index_base
    several = not labelled or bool(getattr(model, "multilabel_", None))
    return _read_like(
        source, model.n_features_in_, base, several or isinstance(model, LinearRegressor)
    )


def targets(model: Any, data: Dataset, source: str) -> Any:
    """A file's labels, with a column for each target if a regressor has several."""
    if data.y is None and not isinstance(model, LinearOneClassSVM):
        raise ValueError(f"{source} has no labels.")
    if not (isinstance(model, LinearRegressor) and _has_several(data.y)):
        return data.y
    for row, numbers in enumerate(data.y):
        if len(numbers) != len(data.y[0]) or not numbers:
            raise ValueError(f"In {source}, row {row + 1} lacks a target or has one too many.")
    return np.array(data.y.tolist())


def check_known(model: Any, y: Any, source: str, path: Path) -> None:
    """Speak up about labels that are not among the model's classes."""
    labels = np.array([label for row in y for label in row]) if _has_several(y) else y
    known = np.isin(labels.astype(object), model.classes_.astype(object))
    if known.all():
        return
    stranger = _output.label(labels[np.argmin(known)])
    if not known.any():
        raise ValueError(f"No label in {source}, such as {stranger}, is a class of {path}.")
    notice(
        f"Rows with a label unknown to the model, such as {stranger}, are errors: "
        f"{np.count_nonzero(~known):,}. They leave log_loss and roc_auc undefined."
    )


def notice(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def _has_several(y: Any) -> bool:
    return y is not None and y.dtype == object


def _check_in_taxonomy(parents: dict[Any, Any], y: Any, source: str) -> None:
    """A slip in a name makes another tree, and one sign of that is a second root."""
    nodes = {*parents, *parents.values()}
    if strangers := [label for label in np.unique(y).tolist() if label not in nodes]:
        raise ValueError(
            f"{source} has the label {_output.label(strangers[0])}, which the taxonomy lacks: "
            "spell it alike there, or give its name in --label-names."
        )
    if len(roots := sorted(map(_output.label, nodes - parents.keys()))) > 1:
        notice(
            f"The taxonomy has {len(roots)} roots, such as {roots[0]!r} and {roots[-1]!r}: "
            "check the spelling, and that each line names the parent first."
        )


def _read_like(source: str, n_features: int, base: int | None, multilabel: bool) -> Dataset:
    """Read a file with the training file's columns."""
    data = read_libsvm(source, n_features=n_features, index_base=base, multilabel=multilabel)
    if base is None and data.index_base == 1:
        notice("The model does not record a first index, so 1 is assumed; see --index-base.")
    if data.n_ignored:
        notice(f"Entries beyond the model's features were ignored: {data.n_ignored:,}.")
    return data
