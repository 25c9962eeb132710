"""What the commands do."""

import contextlib
import errno
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from thalweg._types import Array
from thalweg.cli import _output
from thalweg.formats._libsvm import Dataset, read_libsvm
from thalweg.workflows._atomic import replacing
from thalweg.workflows._metrics import classification_metrics
from thalweg.workflows._model_file import load, save


def train(model: Any, source: str, output: Path, index_base: int | None, as_json: bool) -> None:
    _check_destination(output, source)
    model._check_settings()
    data = read_libsvm(source, index_base=index_base, multilabel=False, n_jobs=model.n_jobs)
    model.set_params(verbose=sys.stderr.isatty()).fit(data.X, _labels(data, source))
    save(model.set_params(verbose=False), output)
    if as_json:
        _output.show(_report(model), as_json)
    else:
        size = f"{data.X.shape[0]:,} rows, {data.X.shape[1]:,} features"
        _output.show({"data": f"{size}, {len(model.classes_)} classes", **_report(model)}, as_json)


def predict(
    path: Path, source: str, output: Path | None, index_base: int | None, proba: bool, scores: bool
) -> None:
    if output is not None:
        _check_destination(output, source, path)
    model = load(path)
    if proba and not hasattr(model, "predict_proba"):
        raise ValueError(f"{path} was not trained with the logistic loss: use --scores instead.")
    X = _read_for(model, source, index_base, multilabel=True).X
    names = [_output.label(label) for label in model.classes_]
    if proba or scores:
        table = (model.predict_proba(X) if proba else model.decision_function(X)).reshape(
            X.shape[0], -1
        )
        rows = [names[-table.shape[1] :], *table.tolist()]
    else:
        rows = [[names[k]] for k in np.searchsorted(model.classes_, model.predict(X))]
    with replacing(output) if output else contextlib.nullcontext(sys.stdout.buffer) as file:
        _output.write_table(rows, file)


def evaluate(path: Path, source: str, index_base: int | None, as_json: bool) -> None:
    model = load(path)
    data = _read_for(model, source, index_base, multilabel=False)
    y = _labels(data, source)
    known = np.isin(y.astype(object), model.classes_.astype(object))
    if not known.all():
        stranger = _output.label(y[np.argmin(known)])
        if not known.any():
            raise ValueError(f"No label in {source}, such as {stranger}, is a class of {path}.")
        count = np.count_nonzero(~known)
        _notice(
            f"Rows with a label unknown to the model, such as {stranger}, are errors: {count:,}."
        )
    _output.show(classification_metrics(model, data.X, y), as_json)


def inspect(path: Path, top: int, as_json: bool) -> None:
    model = load(path)
    settings = {name: _output.setting(value) for name, value in model.get_params().items()}
    classes = [_output.label(label) for label in model.classes_]
    facts = {
        "estimator": type(model).__name__,
        "classes": classes,
        "n_features": model.n_features_in_,
        "index_base": model.index_base_,
        "intercept": model.intercept_.tolist(),
        "settings": settings,
        "report": _report(model),
        "largest_weights": _largest_weights(model, classes[-len(model.coef_) :], top),
    }
    _output.show(facts, as_json)


def _report(model: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(model.report_).items() if name != "trace"}


def _largest_weights(model: Any, classes: list[str], count: int) -> list[dict[str, Any]]:
    order = np.argsort(-np.abs(model.coef_), axis=None, kind="stable")[:count]
    names = getattr(model, "feature_names_in_", None)
    return [
        {
            "feature": int(j) + (model.index_base_ or 0) if names is None else names[j],
            "class": classes[k],
            "weight": float(model.coef_[k, j]),
        }
        for k, j in zip(*np.unravel_index(order, model.coef_.shape), strict=True)
    ]


def _read_for(model: Any, source: str, index_base: int | None, multilabel: bool) -> Dataset:
    """Read a file with the training file's columns."""
    base = model.index_base_ if index_base is None else index_base
    data = read_libsvm(
        source, n_features=model.n_features_in_, index_base=base, multilabel=multilabel
    )
    if base is None and data.index_base == 1:
        _notice("The model does not record a first index, so 1 is assumed; see --index-base.")
    if data.n_ignored:
        _notice(f"Entries beyond the model's features were ignored: {data.n_ignored:,}.")
    return data


def _labels(data: Dataset, source: str) -> Array:
    if data.y is None:
        raise ValueError(f"{source} has no labels.")
    return np.asarray(data.y)


def _check_destination(output: Path, *inputs: str | Path) -> None:
    """Fail before the work, not after it."""
    if output.is_file() and any(os.path.exists(p) and output.samefile(p) for p in inputs):
        raise ValueError(f"{output} is also an input: write to another file.")
    if output.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), output)
    if not output.exists() and not os.access(output.parent, os.W_OK):
        raise ValueError(f"{output.parent} is not a folder that can be written to.")


def _notice(message: str) -> None:
    warnings.warn(message, stacklevel=2)
