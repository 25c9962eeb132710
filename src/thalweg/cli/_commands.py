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
from thalweg.estimators._linear_classifier import LinearClassifier
from thalweg.formats._libsvm import Dataset, read_libsvm
from thalweg.workflows._atomic import replacing
from thalweg.workflows._compare import Run, compare
from thalweg.workflows._metrics import classification_metrics
from thalweg.workflows._model_file import load, save
from thalweg.workflows._plots import check_can_draw


def estimator(
    task: str, loss: str, penalty: str, C: float, intercept: bool, multiclass: str, balanced: bool
) -> Any:
    """The unfitted model that the flags describe."""
    return {"classification": LinearClassifier}[task](
        loss,
        penalty=None if penalty.lower() == "none" else penalty,
        C=C,
        fit_intercept=intercept,
        multiclass=multiclass,
        class_weight="balanced" if balanced else None,
    )


def train(
    model: Any,
    source: str,
    validation: str | None,
    output: Path,
    index_base: int | None,
    as_json: bool,
) -> None:
    _check_destination(output, source, validation)
    data, X_val, y_val = _read_training(model, source, validation, index_base)
    model.set_params(verbose=sys.stderr.isatty())
    model.fit(data.X, _labels(data, source), X_val=X_val, y_val=y_val)
    save(model.set_params(verbose=False), output)
    if as_json:
        _output.show(_report(model), as_json)
    else:
        size = f"{data.X.shape[0]:,} rows, {data.X.shape[1]:,} features"
        _output.show({"data": f"{size}, {len(model.classes_)} classes", **_report(model)}, as_json)


def race(
    model: Any,
    source: str,
    test: str | None,
    solvers: list[str] | None,
    max_time: float | None,
    plot: Path | None,
    index_base: int | None,
    as_json: bool,
) -> None:
    if plot is not None:
        _check_destination(plot, source, test)
        check_can_draw(plot)
    data, X_test, y_test = _read_training(model, source, test, index_base)
    y, options = _labels(data, source), {"X_test": X_test, "y_test": y_test, "max_time": max_time}
    result = compare(model, data.X, y, solvers, verbose=not as_json, **options)
    if as_json:
        runs = {name: _summary(run) for name, run in result.runs.items()}
        _output.show({"optimum": result.optimum, "runs": runs}, as_json)
    if plot is not None:
        result.plot(plot)


def predict(
    path: Path, source: str, output: Path | None, index_base: int | None, proba: bool, scores: bool
) -> None:
    if str(output) == "-":
        output = None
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
            f"Rows with a label unknown to the model, such as {stranger}, are errors: {count:,}. "
            "They leave log_loss and roc_auc undefined."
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


def _summary(run: Run) -> dict[str, Any]:
    return {
        "arrivals": {f"{goal:g}": at and at._asdict() for goal, at in run.arrivals.items()},
        "suboptimality": run.suboptimality[-1],
        "score": run.score,
        "order": run.order,
        "rate": run.rate,
    }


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


def _read_training(
    model: Any, source: str, held_out: str | None, index_base: int | None
) -> tuple[Dataset, Any, Array | None]:
    """The training file, and the rows and labels of the held-out one if there is one."""
    model._check_settings()  # Before the wait for a large file.
    data = read_libsvm(source, index_base=index_base, multilabel=False, n_jobs=model.n_jobs)
    if held_out is None:
        return data, None, None
    other = _read_like(held_out, data.X.shape[1], data.index_base, multilabel=False)
    return data, other.X, _labels(other, held_out)


def _read_for(model: Any, source: str, index_base: int | None, multilabel: bool) -> Dataset:
    base = model.index_base_ if index_base is None else index_base
    return _read_like(source, model.n_features_in_, base, multilabel)


def _read_like(source: str, n_features: int, base: int | None, multilabel: bool) -> Dataset:
    """Read a file with the training file's columns."""
    data = read_libsvm(source, n_features=n_features, index_base=base, multilabel=multilabel)
    if base is None and data.index_base == 1:
        _notice("The model does not record a first index, so 1 is assumed; see --index-base.")
    if data.n_ignored:
        _notice(f"Entries beyond the model's features were ignored: {data.n_ignored:,}.")
    return data


def _labels(data: Dataset, source: str) -> Array:
    if data.y is None:
        raise ValueError(f"{source} has no labels.")
    return np.asarray(data.y)


def _check_destination(output: Path, *inputs: str | Path | None) -> None:
    """Fail before the work, not after it."""
    if str(output) == "-":
        raise ValueError("A model or a picture needs a file's name, not -.")
    paths = ["/dev/stdin" if path == "-" else path for path in inputs if path]
    if output.is_file() and any(os.path.exists(path) and output.samefile(path) for path in paths):
        raise ValueError(f"{output} is also an input: write to another file.")
    if output.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), output)
    if not output.exists() and not os.access(output.parent, os.W_OK):
        raise ValueError(f"{output.parent} is not a folder that can be written to.")


def _notice(message: str) -> None:
    warnings.warn(message, stacklevel=2)
