"""How `train` chooses C when -C is not given: by cross-validation, wherever that can be done.

Rows in memory are fitted with C="auto". Rows on disk, on a cluster or for a GPU get the C of a
sample. If the search fails, as on very few rows, the estimator's default is used, and the report
says why.

`arguments` always holds the keyword arguments of `model.fit`. An `OpenDataset` is an X whose rows
are on disk or on a cluster, and so are not in this process's memory.
"""

import math
import sys
import time
import warnings
from typing import Any

from sklearn.base import clone, is_classifier

from thalweg._runtime._checks import as_seed
from thalweg.backends._datasets import OpenDataset
from thalweg.backends._devices import is_gpu
from thalweg.backends._partitioned import is_partitioned
from thalweg.base._estimator import Estimator
from thalweg.base._samples import sample_of_blocks, sample_of_rows
from thalweg.base._settings import as_penalty
from thalweg.cli._data import Data, count_rows, fit_arguments
from thalweg.formats._part import Part

_RESTORED = "max_time", "terms"  # These are saved as the user gave them.
_LEAST_ROWS = 10  # Two for each of five folds. With fewer, the choice is noise.
_SAMPLE_TIME_FRACTION = 0.5  # The search on a sample may take this fraction of max_time.


def can_choose(model: Estimator) -> bool:
    """Whether the model can search for C on folds, and has a penalty for C to weigh against."""
    if "cv" not in model.get_params():  # A model of ratings has no cv, and searches anyway.
        return False
    try:
        clone(model).set_params(C="auto")._check_settings()  # It raises if the settings conflict.
    except ValueError:
        return False
    if not hasattr(model, "penalty"):
        return True
    penalty = as_penalty(model.penalty, model.l1_ratio)
    return bool(penalty.lasso or penalty.ridge)  # The factors on its l1 and l2 terms.


def fit(model: Estimator, arguments: dict[str, Any]) -> dict[str, Any]:
    """Choose C and call `model.fit(**arguments)`. Return the C, and a phrase for its origin."""
    X = arguments["X"]
    if isinstance(X, OpenDataset) or is_gpu(getattr(model, "device", None)):
        origin = _fit_after_sample(model, arguments)
    elif obstacle := _fit_with_search(model, arguments):
        model.fit(**arguments)
        origin = f"the default, since {obstacle}"
    else:
        origin = "cross-validation"
    return {"C": model.C_, "C_from": origin}


def _fit_with_search(model: Estimator, arguments: dict[str, Any]) -> str | None:
    """Fit with C="auto" and return None, or else leave the model as it was and return why."""
    if is_partitioned(arguments["X"]):  # Only a tagger's X gets here in that state.
        return "sequences on workers have no folds"
    if count_rows(arguments["X"]) < _LEAST_ROWS:
        return "there is too little data for folds"
    if sys.stderr.isatty():
        print("thalweg: Choosing C. To skip this, give -C.\x1b[K", end="\r", file=sys.stderr)
    default = model.C
    model.C = "auto"
    try:
        with warnings.catch_warnings():
            # Hide the warnings about a fold that lacks a class. The user has not asked for folds,
            # and such a fold does the choice of C no harm.
            warnings.filterwarnings("ignore", "A fold ")
            model.fit(**arguments)
    except ValueError as error:
        # The scorer may be the cause, and a fit without folds would hide that.
        if model.scoring is not None:
            raise
        # A fold can lack what all rows together have, such as a count above 0 or a query with
        # two grades. If the data itself is invalid, the fit without folds reports that.
        model.C = default
        return f"the folds could not be fitted: {str(error).rstrip('.')}"
    return None


def _fit_after_sample(model: Estimator, arguments: dict[str, Any]) -> str:
    """Choose C on a sample that fits in the host's memory, and fit all rows. Return C's origin.

    The best C stays the same as rows are added if features are few, and on text it falls about as
    1 / rows. With a sample that is a fraction p of the rows, those two cases would multiply the
    sample's C by 1 and by p. It is multiplied by their geometric mean, √p.
    """
    started = time.perf_counter()
    max_time = model.max_time
    given = {name: value for name, value in model.get_params().items() if name in _RESTORED}
    X = arguments["X"]
    sample = _sample(model, arguments)

    trial = clone(model).set_params(device=None, verbose=False, early_stopping=False)
    if max_time is not None:
        trial.max_time = _SAMPLE_TIME_FRACTION * max_time
    with warnings.catch_warnings(action="ignore"):  # The fit to all rows has its own warnings.
        obstacle = _fit_with_search(trial, fit_arguments(trial, sample))
    if obstacle:
        origin = f"the default, since {obstacle}"
    else:
        fraction = count_rows(sample.X) / count_rows(X)
        model.C = trial.C_ * math.sqrt(fraction)
        if trial._basis is not None:  # The sample has chosen the terms' smoothness, for its own C.
            model.set_params(C=trial.C_, terms=trial.encoding_.terms)
        origin = "cross-validation"
        if fraction < 1:
            origin += f" on a sample of {count_rows(sample.X):,} rows"
    del trial, sample  # Free their memory for the fit.

    if max_time is not None:
        spent = time.perf_counter() - started
        model.max_time = max_time - min(spent, _SAMPLE_TIME_FRACTION * max_time)
    model.fit(**arguments)
    model.set_params(**given)
    return origin


def _sample(model: Estimator, arguments: dict[str, Any]) -> Data:
    """About 32 MiB of the rows, or all of them if they take less."""
    X = arguments["X"]
    settings = is_classifier(model), as_seed(model.random_state)
    if isinstance(X, OpenDataset):
        with X._open_blocks(None) as (blocks, parts):
            part = sample_of_blocks(blocks, parts, *settings)
    else:
        whole = Part("", X, *map(arguments.get, ("y", "sample_weight", "offset")))
        part = sample_of_rows(whole, *settings)
    return Data(part.X, part.y, weight=part.weights, offset=part.offset)
