"""Each command's flags, with their types and help, in the order in which `--help` lists them.

The key `max_iter` makes the flag `--max-iter`, unless the entry spells another. An estimator's flag
is None unless it is given, so that the estimator's own default holds. The help ends with that
default, after a semicolon.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from typer import Argument, BadParameter, Option

from thalweg.base._registration import Registration
from thalweg.models._registry import BUILT_IN, registrations

Flag = tuple[Any, Any]  # The value's type, and Typer's `Option` or `Argument`.


def _option(
    value_type: Any, help: str, *spellings: str, default: Any = None, **settings: Any
) -> Flag:
    """Describe a flag. A default of `...` makes it required, and `settings` go to Typer."""
    if default is None:
        value_type |= None
    return value_type, Option(default, *spellings, help=help, **settings)


def _column(help: str) -> Flag:
    """Describe a flag that names a table's column."""
    return _option(str, help, metavar="COLUMN")


def _file(help: str) -> Flag:
    """Describe a flag that names a file."""
    return _option(Path, help, metavar="FILE")


def _registered(
    field: Literal["task", "model"], help: str, default: str | None = None, comparing: bool = False
) -> Flag:
    """Describe --task or --model, whose values come from the estimators' registrations.

    The help lists the built-in values. Other packages are imported only to look for another value.
    With `comparing`, only the estimators that `compare` supports count.

    A `Registration` has the two strings, `task` and `model`, that select one estimator. `BUILT_IN`
    holds thalweg's own, and `registrations()` yields those and then other packages'.
    """

    def values(entries: Iterable[Registration]) -> Iterator[str]:
        return (getattr(entry, field) for entry in entries if entry.comparable or not comparing)

    def check(value: str | None) -> str | None:
        if value is None or value in values(registrations()):
            return value
        choices = ", ".join(map(repr, dict.fromkeys(values(registrations()))))
        raise BadParameter(f"Value error, {value!r} is not one of {choices}.")

    metavar = f"<{'|'.join(dict.fromkeys(values(BUILT_IN.values())))}>"
    return _option(str, help, f"--{field}", default=default, metavar=metavar, callback=check)


def _C_option(help: str, spelling: str = "-C") -> Flag:
    """Describe a flag that takes a value of C, or "auto"."""
    return _option(str, help, spelling, metavar="NUMBER|auto")


TRAIN: dict[str, Flag] = {
    "data": (
        list[str],
        Argument(
            metavar="DATA...",
            help="Tables, LIBSVM files or sequences, plain or compressed: names, patterns, or -.",
        ),
    ),
    "output": _option(Path, "Where to save the model.", "--output", "-o", default=...),
    # Which estimator.
    "task": _registered("task", "What to predict; classification."),
    "model": _registered("model", "For classification and regression.", "linear"),
    "kernel": _option(str, "rbf (the default), poly, linear or precomputed."),
    "gamma": _option(float, "The kernel's factor; 1 / the total variance."),
    "degree": _option(int, "Of the poly kernel; 3."),
    "landmarks": _option(int, "Approximate the kernel on so many rows."),
    # Its objective.
    "terms": _option(
        Literal["linear", "additive", "pairs"],
        "Lines, or curves, or curves and the interactions that help; linear.",
    ),
    "term": _option(
        list[str],
        "One column's term, such as age=spline, price=decreasing or hour=cyclic:24.",
        metavar="COLUMN=KIND",
    ),
    "loss": _option(str, "Such as logistic, hinge, squared, quantile or crf."),
    "penalty": _option(str, "l2 (the default), l1, elasticnet or none."),
    "C": _C_option("The loss's weight against the penalty; chosen."),
    "l1_ratio": _option(float, "The share of l1 in elasticnet; 0.5."),
    "lower": _option(float, "The least value of every weight."),
    "upper": _option(float, "The greatest value of every weight."),
    "intercept": _option(bool, "Fit an unpenalised intercept, as by default."),
    "multiclass": _option(str, "auto, joint, ovr, or for thousands of labels tree."),
    "threshold": _option(str, "Several labels a row: tune for micro_f1, macro_f1, f1 or none; f1."),
    "balanced": _option(bool, "Weight the classes equally.", "--balanced"),
    "costs": _file("The hinge's margins, a line for each prediction."),
    "epsilon": _option(
        float, "The insensitive losses' free residual; follows the target's spread."
    ),
    "delta": _option(
        float, "The residual at which huber turns straight; follows the target's spread."
    ),
    "quantile": _option(float, "The quantile loss's level; 0.5."),
    "power": _option(float, "The tweedie loss's power; 1.5."),
    # What only some tasks or models have.
    "form": _option(str, "The thresholds of an ordinal loss: all or immediate."),
    "order": _option(str, "The ordinal labels, lowest first.", metavar="A,B,C"),
    "taxonomy": _file("Lines of a parent and its child."),
    "label_names": _file("Lines of a label and its name in the taxonomy."),
    "template": _file("Tagging: a CRF++ template."),
    "pairs": _option(str, "Tagging: the pairs of attribute and tag; seen or all."),
    "min_count": _option(int, "Tagging: leave out rarer attributes; 1."),
    "hidden": _option(str, "The sizes of an mlp's layers; 256.", metavar="A,B"),
    "activation": _option(str, "An mlp's: relu (the default), tanh or sigmoid."),
    "centers": _option(int, "The units of an rbf network; 100."),
    "rank": _option(int, "Ratings: the number of factors; 20."),
    "bias_C": _C_option("Ratings: the biases' own C; auto.", "--bias-C"),
    "unlabeled": _option(
        str, "Semi-supervised: for no label; an empty cell, or -1.", metavar="MARK"
    ),
    "unlabeled_weight": _option(
        float, "Semi-supervised: of those rows, beside the labelled ones; 1."
    ),
    "class_shares": _option(
        str, "Semi-supervised: among them, for the sorted labels.", metavar="A,B"
    ),
    "clusters": _option(int, "Clustering: how many; 8."),
    "starts": _option(int, "Clustering: how many to try; 1."),
    "nu": _option(float, "One-class: the share of outliers; 0.5."),
    "probability": _option(bool, "Calibrate probabilities for an SVM's loss.", "--probability"),
    # How and where it is fitted, and when that ends.
    "solver": _option(str, "auto, or a method such as lbfgs or dca."),
    "tol": _option(float, "The relative gap to reach; 1e-4."),
    "max_iter": _option(int, "Stop after this many iterations."),
    "max_time": _option(float, "Stop after this many seconds."),
    "memory": _option(str, "Train from disk within this much, such as 1GB.", metavar="SIZE"),
    "cache": _option(Path, "For that; .thalweg-cache beside DATA.", metavar="FOLDER"),
    "scheduler": _option(str, "Train on this Dask cluster's workers.", metavar="ADDRESS"),
    "workers": _option(int, "Start a Dask cluster of so many on this machine.", min=1),
    "device": _option(str, "cuda, or such as cuda:1, to train on a GPU; cpu."),
    "checkpoint": _file("Save here as the fit goes, and resume from it."),
    "checkpoint_every": _option(float, "The time between those saves; 60.", metavar="SECONDS"),
    "early_stopping": _option(bool, "Stop when a held-out tenth is scored best; mlp and rbf do."),
    "validation": _option(str, "Stop early by the score on this file.", metavar="FILE"),
    "patience": _option(
        int, "Iterations to wait for a better score; 10, or a network's 30.", min=1
    ),
    "scoring": _option(str, "A scikit-learn scorer's or a ranking metric's name."),
    "cv": _option(int, "Also report the metrics of K held-out folds.", min=2, metavar="K"),
    "threads": _option(int, "By default, all usable cores.", min=1),
    "seed": _option(int, "Seeds the order of the rows, and any split."),
    # How DATA is read.
    "target": _column("The column to predict."),
    "weight": _column("The rows' weights."),
    "offset": _column("A known part of each score."),
    "qid": _column("The rows' queries, for ranking."),
    "groups": _column("Rows of one group, such as a customer, are held out together."),
    "user": _column("Ratings: the users; the first."),
    "item": _column("Ratings: the items; the next."),
    "ignore": _option(list[str], "Columns to leave out.", metavar="A,B,C"),
    "categorical": _option(list[str], "Columns to read as text, numbers or not.", metavar="A,B,C"),
    "impute": _option(
        bool, "Fill a missing number with the mean, and give it no effect.", "--impute"
    ),
    "standardize": _option(
        bool, "Scale numeric columns to a deviation of 1; kernel, gp, mlp and rbf do."
    ),
    "format": _option(
        Literal["conll", "conllu", "crfsuite"],
        "Of a file of sequences. By default its name says, or else it is conll.",
    ),
    "encoding": _option(str, "A table's or sequences' encoding; utf-8.", metavar="NAME"),
    "index_base": _option(int, "DATA's first feature index. By default, 0 if used.", min=0, max=1),
    "json": _option(bool, "Print one JSON object.", "--json", default=False),
}

# `compare` takes the flags of `train` but for these.
_TRAIN_ONLY = (
    "data output kernel gamma degree landmarks starts nu probability solver tol memory cache "
    "scheduler workers device checkpoint checkpoint_every early_stopping validation patience cv "
    "offset groups threshold"
)
COMPARE: dict[str, Flag] = {
    "data": (
        str,
        Argument(
            metavar="DATA",
            help="A table, a LIBSVM file or sequences, plain or compressed; - for standard input.",
        ),
    ),
    "solvers": _option(str, "By default, all that apply.", metavar="A,B,C"),
    "plot": _file("Draw the race, as PNG, SVG or PDF."),
    "test": _option(str, "Score on this file, not on a fifth of DATA.", metavar="FILE"),
    **{name: flag for name, flag in TRAIN.items() if name not in _TRAIN_ONLY.split()},
} | {
    "task": _registered("task", "What to predict; classification.", comparing=True),
    "C": _C_option("The loss's weight against the penalty; the model's."),
    "max_time": _option(float, "Seconds for each solver."),
}

# What the commands that apply a saved model share.
_MODEL = Path, Argument(metavar="MODEL", help="A file that train wrote.")
_OFFSET = _option(
    str, "The offsets, or 0 for the rate; the training file's column.", metavar="COLUMN|0"
)
_READING = {
    "format": TRAIN["format"],
    "encoding": TRAIN["encoding"],
    "index_base": _option(
        int, "DATA's first feature index, if not the training file's.", min=0, max=1
    ),
    "memory": _option(str, "Read DATA in blocks that suit this much memory; 1GB.", metavar="SIZE"),
}

PREDICT: dict[str, Flag] = {
    "model": _MODEL,
    "data": TRAIN["data"],
    "output": _option(Path, "Write here, in the format that its name says.", "--output", "-o"),
    "proba": _option(bool, "Write each class's probability.", "--proba", default=False),
    "scores": _option(bool, "Write the raw scores.", "--scores", default=False),
    "scheme": _option(Literal["bio"], "Tagging: keep to valid paths."),
    "top": _option(int, "Each row's best labels, or each user's best items: so many.", min=1),
    "offset": _OFFSET,
    **_READING,
}

EVALUATE: dict[str, Flag] = {
    "model": _MODEL,
    "data": TRAIN["data"],
    "target": TRAIN["target"],
    "offset": _OFFSET,
    "qid": TRAIN["qid"],
    **_READING,
    "json": TRAIN["json"],
}

PRUNE: dict[str, Flag] = {
    "model": _MODEL,
    "data": (list[str], Argument(metavar="DATA...", help="Labelled rows that it has not seen.")),
    "output": _option(Path, "Where to save the smaller model.", "--output", "-o", default=...),
    "threshold": _option(float, "Drop smaller weights; as many as DATA can spare.", min=0),
    "float32": _option(bool, "Keep the weights in float32, as by default.", default=True),
    **{name: EVALUATE[name] for name in ("target", "offset", "encoding", "index_base", "json")},
}

INSPECT: dict[str, Flag] = {
    "model": _MODEL,
    "top": _option(int, "How many of the largest weights and terms to list.", default=10, min=0),
    "plot": _file("Draw the terms, as PNG, SVG or PDF."),
    "json": TRAIN["json"],
}

WARMUP: dict[str, Flag] = {
    "families": (
        list[str] | None,
        Argument(
            None,
            metavar="[FAMILY]...",
            help="linear, structured, tagging, kernels, networks, ratings or clustering; all.",
        ),
    )
}

LIBLINEAR: dict[str, Flag] = {"words": (list[str] | None, Argument(None))}
