"""What the commands do."""

import contextlib
import sys
from collections.abc import Iterable
from inspect import signature
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from sklearn.base import is_clusterer

from thalweg._checks import check_positive, notice
from thalweg.backends._datasets import files_of
from thalweg.cli import _ctrl_c, _facts, _inputs, _output, _predictions, _tagging
from thalweg.cli._data import Reading
from thalweg.cli._places import Place
from thalweg.cli._scored import scored
from thalweg.estimators._factor_model import FactorModel
from thalweg.estimators._sequence_tagger import SequenceTagger
from thalweg.workflows._atomic import replacing
from thalweg.workflows._checkpoint import DEFAULT_SECONDS, checkpoint
from thalweg.workflows._compare import Run, compare
from thalweg.workflows._cross_validation import cross_validate
from thalweg.workflows._metrics import metrics_of, tagging_metrics
from thalweg.workflows._model_file import load, save
from thalweg.workflows._plots import check_can_draw


class Saving(NamedTuple):
    """Where a fit's results go."""

    output: Path
    checkpoint: Path | None
    every: float | None

    def check(self, *inputs: str | Path | None) -> None:
        _output.check_destination(self.output, *inputs)
        check_positive("--checkpoint-every", self.every, optional=True)
        if self.every and self.checkpoint is None:
            raise ValueError("--checkpoint-every needs --checkpoint.")
        if self.checkpoint and str(self.checkpoint) == "-":
            raise ValueError("A checkpoint needs a file's name, not -.")
        if self.checkpoint and self.checkpoint.resolve() == self.output.resolve():
            raise ValueError(f"{self.output} cannot be both the model and the checkpoint.")

    def meanwhile(self) -> contextlib.AbstractContextManager[None]:
        if self.checkpoint is None:
            return contextlib.nullcontext()
        return checkpoint(self.checkpoint, self.every or DEFAULT_SECONDS)


def train(
    model: Any,
    sources: list[str],
    validation: str | None,
    saving: Saving,
    reading: Reading,
    place: Place,
    as_json: bool,
    others: list[Path | None],
    cv: int | None,
) -> int:
    """Return the exit status. `others` are the files that the model's flags have named."""
    files = files_of(sources)
    saving.check(*files, validation, *others)
    if validation and is_clusterer(model):
        raise ValueError("--validation does not apply to --task clustering.")
    with saving.meanwhile(), place.holding(model, files, validation, reading, cv) as (data, other):
        arguments = _inputs.arguments(model, data) | _inputs.arguments(model, other, "_val")
        folds = {"cross_validation": cross_validate(model, arguments, cv)} if cv else {}
        if strangers := arguments.keys() - signature(model.fit).parameters.keys():
            raise ValueError(f"A {type(model).__name__} takes no {min(strangers)}.")
        status = _fit_and_save(model, arguments, data.roles, saving)
    size = {} if as_json else {"data": _facts.size(model, data.X)}
    _output.show(size | _facts.chosen(model) | _facts.report(model) | folds, as_json)
    return status


def _fit_and_save(model: Any, arguments: dict[str, Any], roles: Any, saving: Saving) -> int:
    with _ctrl_c.stopping_gently() as interruption:
        model.verbose = sys.stderr.isatty()
        model.fit(**arguments)
        model.verbose = False  # It is saved with the other settings.
        if roles:
            model.roles_ = roles
        uncalibrated = interruption.has_cut and _ctrl_c.drop_calibration(model)
        save(model, saving.output)
    if not interruption.has_cut:
        return 0
    account = _ctrl_c.account(model, saving.output, saving.checkpoint, uncalibrated)
    print(f"thalweg: {account}", file=sys.stderr)
    return _ctrl_c.STATUS


def race(
    model: Any,
    source: str,
    test: str | None,
    solvers: list[str] | None,
    max_time: float | None,
    plot: Path | None,
    reading: Reading,
    as_json: bool,
) -> None:
    if not hasattr(model, "solver"):
        raise ValueError("--model gp has no solvers to compare.")
    if plot is not None:
        _output.check_destination(plot, source, test)
        check_can_draw(plot)
    data, other = _inputs.for_training(model, source, test, reading)
    arguments = _inputs.arguments(model, data) | _inputs.arguments(model, other, "_test")
    result = compare(model, solvers=solvers, max_time=max_time, verbose=not as_json, **arguments)
    if as_json:
        runs = {name: _summary(run) for name, run in result.runs.items()}
        _output.show({"optimum": result.optimum, "runs": runs}, as_json)
    if plot is not None:
        result.plot(plot)


def predict(
    path: Path,
    sources: list[str],
    output: Path | None,
    reading: Reading,
    proba: bool,
    scores: bool,
    scheme: str | None,
    top: int | None,
) -> None:
    files = files_of(sources)
    if str(output) == "-":
        output = None
    if output is not None:
        _output.check_destination(output, *files, path)
    model = load(path)
    if top and (proba or scores or not isinstance(model, FactorModel)):
        raise ValueError("--top applies only to a model of ratings, without --proba or --scores.")
    if isinstance(model, SequenceTagger):
        if scores or (proba and model.loss != "crf"):
            raise ValueError("A tagger has no --scores, and has --proba only under the crf loss.")
        corpus = _tagging.read(_single(model, files), reading, model, tagged=False)
        with _opened(output) as file:
            file.write(_tagging.predictions(model, corpus, scheme, proba, file.isatty()).encode())
            file.flush()
        return
    if scheme:
        raise ValueError("--scheme applies only to a tagger.")
    if proba and not hasattr(model, "predict_proba"):
        advice = "use --scores, or train with --probability"
        raise ValueError(f"{path} was not trained to give probabilities: {advice}.")
    tables: Iterable[list[Any]]
    if isinstance(model, FactorModel):
        from thalweg.cli import _ratings  # Arrow takes a while to import.

        tables = [_ratings.predictions(model, _single(model, files), reading, proba, scores, top)]
    else:
        tables = _predictions.tables(model, files, reading, proba, scores)
    with _opened(output) as file:
        for rows in tables:
            _output.write_table(rows, file, output.suffix.lower() if output else "")


def evaluate(path: Path, sources: list[str], reading: Reading, as_json: bool) -> None:
    model, files, source = load(path), files_of(sources), " ".join(sources)
    if isinstance(model, SequenceTagger):
        corpus = _tagging.read(_single(model, files), reading, model)
        _inputs.check_known(model, np.concatenate(corpus.y), source, path)
        _output.show(tagging_metrics(corpus.y, model.predict(corpus.X)), as_json)
        return
    if isinstance(model, FactorModel):
        from thalweg.cli import _ratings

        X, y, *_ = _ratings.for_model(model, _single(model, files), reading, _ratings.COLUMNS)
        _output.show({"n_rows": len(y)} | model._metrics(X, y), as_json)
        return
    model, data = scored(model, _inputs.for_model(model, files, reading, labelled=True))
    data = _inputs.labelled(model, data, source)
    if hasattr(model, "classes_"):
        _inputs.check_known(model, data.y, source, path)
    if getattr(model, "n_queries_", 1) > 1 and data.qid is None:
        notice(f"{source} has no query ids, so all its rows are scored as one query.")
    results = metrics_of(model, data.X, data.y, data.qid, data.offset)
    if undefined := [name for name, value in results.items() if not np.isfinite(value)]:
        notice(f"These rows leave some metrics undefined: {', '.join(undefined)}.")
    _output.show({name: results[name] for name in results if name not in undefined}, as_json)


def inspect(path: Path, top: int, as_json: bool) -> None:
    _output.show(_facts.describe(load(path), top), as_json)


def _single(model: Any, files: list[str]) -> str:
    if len(files) > 1:
        raise ValueError(f"A {type(model).__name__} takes one file at a time, not {len(files)}.")
    return files[0]


def _opened(output: Path | None) -> contextlib.AbstractContextManager[BinaryIO]:
    return replacing(output) if output else contextlib.nullcontext(sys.stdout.buffer)


def _summary(run: Run) -> dict[str, Any]:
    return {
        "arrivals": {f"{goal:g}": at and at._asdict() for goal, at in run.arrivals.items()},
        "suboptimality": run.suboptimality[-1],
        "score": run.score if np.isfinite(run.score) else None,
        "order": run.order,
        "rate": run.rate,
    }
