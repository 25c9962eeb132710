"""`thalweg liblinear`: LIBLINEAR's `train` and `predict`, with its flags, files and printed lines.

Flags such as -w-1 follow LIBLINEAR's rules and not Typer's, so they are parsed here. The fits and
the model's format are in `thalweg.compat`. Nothing here imports scikit-learn, which is slow to
load.

A `Trainer` holds one fit's settings, and its `solver_type` describes the objective that -s selects.
`Folds` cross-validates it. As in LIBLINEAR, p is the width of SVR's insensitive zone.
"""

import math
import re
import sys
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from thalweg._runtime._checks import warn_user
from thalweg._runtime._types import Array
from thalweg.backends._atomic import as_private_as, atomic_write
from thalweg.cli import _destinations
from thalweg.compat._liblinear_model import SOLVER_TYPES, LiblinearModel
from thalweg.compat._liblinear_search import MAX_C, Folds, Trial
from thalweg.compat._liblinear_training import Trainer
from thalweg.formats._libsvm import Dataset, LineError, read_libsvm

USAGE = """\
Usage: thalweg liblinear train [options] DATA [MODEL]
       thalweg liblinear predict [-b 1] [-q] DATA MODEL OUTPUT

train:
  -s N        The objective; 1.
                0, 7  logistic         5  squared hinge with l1   11, 12  squared SVR
                1, 2  squared hinge    6  logistic with l1        13      SVR
                3     hinge            4  Crammer-Singer          21      one-class
  -c C        The summed loss's weight against the penalty; 1.
  -p WIDTH    SVR's free residual; 0.1.
  -n NU       One-class: the share of outliers; 0.5.
  -e TOL      LIBLINEAR's tolerance, which becomes a proven gap of 1e-6 or less.
  -B VALUE    Add a constant feature, unless VALUE is negative; -1.
  -R          Leave its weight unpenalised. It needs -B 1, and -s 0, 2, 5, 6 or 11.
  -wL WEIGHT  A factor on C for the label L.
  -m THREADS  By default, all usable cores.
  -v K        Cross-validate in K folds, and write no model.
  -C          Search for C with -s 0 or 2, or for C and p with -s 11, and write no model.
              It starts from any -c and -p. The defaults are then -s 2 and -v 5.
  -q          Print nothing but the results of -v and -C.

predict:
  -b 1        Write each label's probability too, for -s 0, 6 or 7.
  -q          Print nothing."""
# These flags' numbers go unchanged into the named fields of `Trainer`.
_SETTINGS = {"-c": "C", "-p": "epsilon", "-n": "nu", "-e": "tolerance", "-B": "bias"}
_WEIGHT = re.compile(r"-w([-+]?\d+)")  # A class's weight, such as -w-1 for the label -1.

Flags = list[tuple[str, float]]  # In order, since -w may repeat. A switch has the number 1.


def run(words: list[str] | None) -> None:
    """Run the command that the words after `liblinear` spell."""
    words = words or []
    if {"-h", "--help"} & {*words}:
        print(USAGE)
    elif words[:1] == ["train"]:
        _train(*_parse(words[1:], switches="qRC", least=1, most=2))
    elif words[:1] == ["predict"]:
        _predict(*_parse(words[1:], switches="q", least=3, most=3))
    else:
        _exit_with_usage()


def _exit_with_usage() -> None:
    print(USAGE)
    sys.exit(1)


def _parse(words: list[str], switches: str, least: int, most: int) -> tuple[Flags, list[str]]:
    """Split the words into flags with their numbers, and from `least` to `most` files.

    `switches` has the letters of the flags that take no number.
    """
    flags = []
    while words and words[0].startswith("-") and words[0] != "-":
        flag, *words = words
        text = "1"
        if flag[1:] not in list(switches):
            text = words.pop(0) if words else ""
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise ValueError(f"{flag} needs a number after it, not {text!r}.")
        flags.append((flag, number))
    if len(words) < least:
        _exit_with_usage()
    if late := [word for word in words[:most] if word.startswith("-") and word != "-"]:
        raise ValueError(f"Options such as {late[0]} must come before the files.")
    if words[most:]:
        warn_user(f"As in LIBLINEAR, what follows the files is ignored: {' '.join(words[most:])}.")
    return flags, words[:most]


def _trainer_from(flags: Flags) -> Trainer:
    """Turn the flags of `train` into the settings of a fit."""
    settings: dict[str, Any] = {}
    weights: dict[int, float] = {}
    for flag, number in flags:
        if flag in _SETTINGS:
            settings[_SETTINGS[flag]] = number
        elif found := _WEIGHT.fullmatch(flag):
            weights[int(found[1])] = weights.get(int(found[1]), 1.0) * number
        elif flag == "-s":
            if number not in SOLVER_TYPES:
                raise ValueError(
                    f"-s must be one of {', '.join(map(str, SOLVER_TYPES))}, not {number:g}."
                )
            settings["solver_type"] = SOLVER_TYPES[int(number)]
        elif flag == "-m":
            settings["threads"] = int(number) if number.is_integer() else number
        elif flag == "-R":
            settings["free_bias"] = True  # The constant feature's weight is not penalised.
        elif flag == "-v":
            if number < 2 or not number.is_integer():
                raise ValueError(f"-v must be a whole number of at least 2, not {number:g}.")
        elif flag not in ("-q", "-C"):
            raise ValueError(f"unknown option: {flag}")
    return Trainer(**settings, class_weights=weights)


def _train(flags: Flags, files: list[str]) -> None:
    """Search for C with -C, cross-validate with -v, and otherwise fit one model."""
    if "-C" in dict(flags):
        _search(flags, files[0])
    elif "-v" in dict(flags):
        _cross_validate(flags, files[0])
    else:
        _fit(flags, files)


def _fit(flags: Flags, files: list[str]) -> None:
    """Fit to the first file, and write the model to the second or to DATA.model."""
    trainer = _trainer_from(flags)
    source = files[0]
    path = Path(files[1] if files[1:] else f"{Path(source).name}.model")
    inputs = _destinations.files_among([source])  # With /dev/stdin for "-".
    _destinations.check_writable(path, inputs)
    _destinations.check_replaceable(path, "a LIBLINEAR model", _destinations.is_liblinear_model)
    data = _read(source, n_jobs=trainer.threads)
    model, results = trainer.run(data.X, data.y)  # `results` are the lines that LIBLINEAR prints.
    # Nobody may read the new file who cannot read the inputs.
    with as_private_as(inputs), atomic_write(path) as file:
        model.write(file)
    if "-q" not in dict(flags):
        print(*results, sep="\n")


def _cross_validate(flags: Flags, source: str) -> None:
    """Print the accuracy or the errors over the folds of -v."""
    trainer = _trainer_from(flags)
    data = _read(source, n_jobs=trainer.threads)
    # Each row is predicted by the model that was fitted without its fold.
    predicted = Folds.of(trainer, data.X, data.y, int(dict(flags)["-v"])).predict(trainer)
    if trainer.solver_type.is_regression:
        for line in _regression_lines(predicted, data.y):
            print(f"Cross Validation {line}")
    else:
        print(f"Cross Validation Accuracy = {100 * np.mean(predicted == data.y):g}%")


def _search(flags: Flags, source: str) -> None:
    """Print the best C, and for regression p, by cross-validation, as -C asks."""
    given = dict(flags)
    trainer = _trainer_from([("-s", 2), *flags])
    if "-s" not in given:
        print("Solver not specified. Using -s 2", file=sys.stderr)
    if trainer.solver_type not in MAX_C:  # It lists the objectives that have a search.
        raise ValueError(f"-C needs -s 0, 2 or 11, not {given['-s']:g}.")
    data = _read(source, n_jobs=trainer.threads)
    count = int(given.get("-v", 5))
    folds = Folds.of(trainer, data.X, data.y, count)
    trials = []
    print(f"Doing parameter search with {count}-fold cross validation.", flush=True)
    # A given -c is the smallest C to try, and a given -p the largest p.
    for trial in folds.search(trainer, given.get("-c"), given.get("-p")):
        trials.append(trial)
        if "-q" not in given:
            print(_trial_line(trial, trainer.solver_type.is_regression), flush=True)
    # The error is the mean squared error, or minus the accuracy.
    C, p, error, _ = min(trials, key=lambda trial: trial.error)
    if trainer.solver_type.is_regression:
        print(f"Best C = {C:g} Best p = {p:g}  CV MSE = {error:g}")
    else:
        print(f"Best C = {C:g}  CV accuracy = {100 * abs(error):g}%")


def _trial_line(trial: Trial, regression: bool) -> str:
    """Format one point of the search as LIBLINEAR does."""
    C, p, error, at_limit = trial  # `at_limit`: the search ended only because C may not grow.
    result = f"rate={100 * abs(error):g}"
    if regression:
        result = f"p={p:7.2f}\tMean squared error={error:g}"
    line = f"log2c={math.log2(C):7.2f}\t{result}"
    return f"{line}\nWARNING: maximum C reached." if at_limit else line


def _predict(flags: Flags, files: list[str]) -> None:
    """Write the predictions, and print how well they match the labels."""
    given = dict(flags)
    source, path, output = files
    if unknown := sorted(given.keys() - {"-b", "-q"}):
        raise ValueError(f"unknown option: {unknown[0]}")
    inputs = _destinations.files_among([source, path])
    _destinations.check_writable(Path(output), inputs)
    _destinations.check_replaceable(
        Path(output), "earlier predictions", _destinations.are_liblinear_predictions
    )
    model = LiblinearModel.read(path)
    if given.get("-b") and model.solver_type.loss != "logistic":
        raise ValueError(f"-b 1 needs a logistic model, but {path} is {model.solver_type.name}.")
    data = _read(source, n_features=model.n_features)
    with as_private_as(inputs), atomic_write(output) as file:
        predicted = _write_predictions(model, data.X, file, bool(given.get("-b")))
    if "-q" in given:
        return
    if model.solver_type.is_regression:
        for line in _regression_lines(predicted, data.y):
            print(f"{line} (regression)")
    else:
        print(_accuracy(predicted, data.y))


def _write_predictions(model: LiblinearModel, X: Any, file: BinaryIO, proba: bool) -> Array:
    """Write a line for each row, with `proba` each label's probability too. Return predictions."""
    if proba:
        file.write(f"labels {' '.join(map(str, model.labels))}\n".encode())
    parts = []
    for scores in model.scores_in_blocks(X):
        predicted = model.predict_from_scores(scores)
        parts.append(predicted)
        if proba:
            line = b"%d" + b" %g" * len(model.labels) + b"\n"
            rows = zip(predicted.tolist(), model.probabilities(scores).tolist(), strict=True)
            file.write(b"".join(line % (label, *row) for label, row in rows))
        else:
            file.write(b"%.17g\n" * len(predicted) % tuple(predicted.tolist()))
    return np.concatenate(parts)


def _read(source: str, **settings: Any) -> Dataset:
    """Read a labelled LIBSVM file with indices from 1, and report a bad line as LIBLINEAR does."""
    try:
        data = read_libsvm(source, index_base=1, multilabel=False, **settings)
    except LineError as error:
        print(f"Wrong input format at line {error.line}", file=sys.stderr)
        raise
    if data.y is None:
        raise ValueError(f"{source} has no labels.")
    return data


def _accuracy(predicted: Array, y: Array) -> str:
    """Format the accuracy as LIBLINEAR does."""
    right = np.count_nonzero(predicted == y)
    return f"Accuracy = {right / len(y) * 100:g}% ({right}/{len(y)})"


def _regression_lines(predicted: Array, y: Array) -> tuple[str, str]:
    """Format the mean squared error, and the squared correlation of predictions and targets."""
    u = predicted - predicted.mean()
    v = y - y.mean()
    with np.errstate(all="ignore"):
        correlation = (u @ v) ** 2 / (u @ u) / (v @ v)
    return (
        f"Mean squared error = {np.mean((predicted - y) ** 2):g}",
        f"Squared correlation coefficient = {correlation:g}",
    )
