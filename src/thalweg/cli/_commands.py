"""What the commands do."""

import contextlib
import errno
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from thalweg.cli import _facts, _output
from thalweg.estimators._linear_classifier import LinearClassifier
from thalweg.estimators._linear_ranker import LinearRanker
from thalweg.estimators._linear_regressor import LinearRegressor
from thalweg.estimators._one_class import LinearOneClassSVM
from thalweg.formats._libsvm import Dataset, read_libsvm
from thalweg.workflows._atomic import replacing
from thalweg.workflows._compare import Run, compare
from thalweg.workflows._metrics import metrics_of
from thalweg.workflows._model_file import load, save
from thalweg.workflows._plots import check_can_draw


def train(
    model: Any,
    source: str,
    validation: str | None,
    output: Path,
    index_base: int | None,
    as_json: bool,
) -> None:
    _check_destination(output, source, validation)
    data, arguments = _read_training(model, source, validation, "val", index_base)
    model.set_params(verbose=sys.stderr.isatty()).fit(data.X, **arguments)
    save(model.set_params(verbose=False), output)
    size = f"{data.X.shape[0]:,} rows, {data.X.shape[1]:,} features"
    if hasattr(model, "classes_"):
        size += f", {len(model.classes_)} classes"
    _output.show(({} if as_json else {"data": size}) | _facts.report(model), as_json)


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
    if isinstance(model, LinearOneClassSVM):
        raise ValueError("A race is scored on labels, which --task one-class does not have.")
    if plot is not None:
        _check_destination(plot, source, test)
        check_can_draw(plot)
    data, arguments = _read_training(model, source, test, "test", index_base)
    result = compare(
        model, data.X, solvers=solvers, max_time=max_time, verbose=not as_json, **arguments
    )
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
        raise ValueError(f"{path} was not trained to give probabilities: use --scores instead.")
    X = _read_for(model, source, index_base, multilabel=True).X
    if proba:
        of_nodes = hasattr(model, "nodes_")
        table = model.predict_node_proba(X) if of_nodes else model.predict_proba(X)
        rows = [map(_output.label, model.nodes_ if of_nodes else model.classes_), *table.tolist()]
    elif scores:
        rows = [_facts.score_names(model), *model._scores(X).reshape(X.shape[0], -1).tolist()]
    else:
        rows = _predictions(model, X)
    with replacing(output) if output else contextlib.nullcontext(sys.stdout.buffer) as file:
        _output.write_table(rows, file)


def evaluate(path: Path, source: str, index_base: int | None, as_json: bool) -> None:
    model = load(path)
    data = _read_for(model, source, index_base, _may_have_several(model))
    y = _targets(model, data, source)
    if hasattr(model, "classes_"):
        _check_known(model, y, source, path)
    _output.show(metrics_of(model, data.X, y, data.qid), as_json)


def inspect(path: Path, top: int, as_json: bool) -> None:
    _output.show(_facts.describe(load(path), top), as_json)


def _predictions(model: Any, X: Any) -> list[Any]:
    if not hasattr(model, "classes_"):
        return list(model.predict(X).reshape(X.shape[0], -1).tolist())
    names = np.array([_output.label(label) for label in model.classes_], object)
    if getattr(model, "multilabel_", None):
        return [[",".join(names[row])] if row.any() else [] for row in model._scores(X) > 0]
    return list(names[model._codes(X), None].tolist())


def _check_known(model: Any, y: Any, source: str, path: Path) -> None:
    labels = np.array([label for row in y for label in row]) if isinstance(y, list) else y
    known = np.isin(labels.astype(object), model.classes_.astype(object))
    if known.all():
        return
    stranger = _output.label(labels[np.argmin(known)])
    if not known.any():
        raise ValueError(f"No label in {source}, such as {stranger}, is a class of {path}.")
    _notice(
        f"Rows with a label unknown to the model, such as {stranger}, are errors: "
        f"{np.count_nonzero(~known):,}. They leave log_loss and roc_auc undefined."
    )


def _summary(run: Run) -> dict[str, Any]:
    return {
        "arrivals": {f"{goal:g}": at and at._asdict() for goal, at in run.arrivals.items()},
        "suboptimality": run.suboptimality[-1],
        "score": run.score,
        "order": run.order,
        "rate": run.rate,
    }


def _read_training(
    model: Any, source: str, held_out: str | None, suffix: str, index_base: int | None
) -> tuple[Dataset, dict[str, Any]]:
    """The training file, and the arguments besides its X. A held-out file's have the suffix."""
    model._check_settings()  # Before the wait for a large file.
    several, ranks = _may_have_several(model), isinstance(model, LinearRanker)
    data = read_libsvm(source, index_base=index_base, multilabel=several, n_jobs=model.n_jobs)
    arguments = {"y": _targets(model, data, source)} | ({"qid": data.qid} if ranks else {})
    if held_out is not None:
        if isinstance(model, LinearOneClassSVM):
            raise ValueError("--validation does not apply to --task one-class.")
        other = _read_like(held_out, data.X.shape[1], data.index_base, isinstance(data.y, list))
        arguments |= {f"X_{suffix}": other.X, f"y_{suffix}": _targets(model, other, held_out)}
        arguments |= {f"qid_{suffix}": other.qid} if ranks else {}
    return data, arguments


def _may_have_several(model: Any) -> bool | None:
    """Whether a line may have several labels. None leaves that to the file."""
    if isinstance(model, LinearClassifier) and hasattr(model, "coef_"):
        return bool(getattr(model, "multilabel_", None))
    return None if isinstance(model, LinearClassifier | LinearRegressor) else False


def _read_for(model: Any, source: str, index_base: int | None, multilabel: bool | None) -> Dataset:
    base = model.index_base_ if index_base is None else index_base
    return _read_like(source, model.n_features_in_, base, multilabel)


def _read_like(source: str, n_features: int, base: int | None, multilabel: bool | None) -> Dataset:
    """Read a file with the training file's columns."""
    data = read_libsvm(source, n_features=n_features, index_base=base, multilabel=multilabel)
    if base is None and data.index_base == 1:
        _notice("The model does not record a first index, so 1 is assumed; see --index-base.")
    if data.n_ignored:
        _notice(f"Entries beyond the model's features were ignored: {data.n_ignored:,}.")
    return data


def _targets(model: Any, data: Dataset, source: str) -> Any:
    if data.y is None and not isinstance(model, LinearOneClassSVM):
        raise ValueError(f"{source} has no labels.")
    if not (isinstance(model, LinearRegressor) and isinstance(data.y, list)):
        return data.y
    for row, targets in enumerate(data.y):
        if len(targets) != len(data.y[0]):
            raise ValueError(f"In {source}, row {row + 1} has not as many targets as the first.")
    return np.array(data.y)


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
