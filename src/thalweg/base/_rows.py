"""`Rows`, the bundle of X, y and weights that a fit passes around, and checks of its fields.

This file also applies scikit-learn scorers to rows, and chooses rows to hold out. A *weight* here
is always a row's. Rows are *checked* once an estimator has validated them and converted them to its
own form. `DeviceRows` wraps a PyTorch tensor, and *partitioned* rows lie on disk or on a cluster.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.validation import validate_data

from thalweg._runtime._checks import missing_to_nan, warn_user
from thalweg._runtime._types import Array
from thalweg.backends._devices import DeviceRows, column_to_host, needs_torch
from thalweg.backends._partitioned import is_partitioned
from thalweg.matrix._coded_table import without_codes
from thalweg.matrix._grid_table import GridTable

# Parts of error messages that several estimators share.
ROUTING = "In a pipeline or in cross-validation, it needs scikit-learn's metadata routing."
IN_MEMORY = "needs all rows in memory, not on disk or on a Dask cluster"

_CSR = sparse.csr_array, sparse.csr_matrix
_FLOATS = np.float64, np.float32  # These are read in place. Any other dtype becomes float64.


class Rows(NamedTuple):
    """A set of examples: as the user gave them, or as an estimator's `_check_rows` returns them."""

    X: Any
    y: Any
    weights: Any = None  # Once checked, a float for each row, with any class weight in it.
    extra: Any = None  # Whatever else the family has for each row, such as offsets or query ids.
    sample_weight: Any = None  # Once checked, the user's own weights or None. Scorers get these.
    groups: Any = None  # Once checked, a number for each row. A group is never split by a fold.

    def take(self, chosen: Array) -> Self:
        """Return the rows at these indices."""
        return type(self)(*(_take(part, chosen) for part in self))

    def train_test_split(self, held: Array, count: int) -> tuple[Self, Self]:
        """Split `count` rows into those to train on, and those at the indices `held`."""
        return self.take(np.setdiff1d(np.arange(count), held)), self.take(held)

    def weighted(self, y: Any) -> Self:
        """Return the rows with these checked targets, and with their weights checked too."""
        n_rows = self.X.shape[0]
        if y.shape[0] != n_rows:
            raise ValueError(f"y has {y.shape[0]} rows, but X has {n_rows}.")
        weights = row_weights(self.weights, n_rows)
        sample_weight = None if self.weights is None else weights
        return self._replace(y=y, weights=weights, sample_weight=sample_weight)

    def score(self, model: BaseEstimator, scorer: Callable[..., float], y: Any) -> float:
        """Apply a scikit-learn scorer to these rows. `y` has their targets in the user's form."""
        keywords = {}
        if self.sample_weight is not None:
            if takes_weights(scorer):
                keywords["sample_weight"] = self.sample_weight
            else:
                warn_user("The scorer takes no sample_weight, so its rows all count alike.")
        try:
            return float(scorer(model, self.X, y, **keywords))
        except AttributeError as error:
            if "predict_proba" not in str(error):
                raise
            raise ValueError(
                "This scoring needs probabilities, which only the logistic loss gives."
            ) from error


def _take(part: Any, chosen: Array) -> Any:
    """Index one field of `Rows`. A scalar is one weight, offset or query id for all rows."""
    if part is None or np.isscalar(part):
        return part
    if isinstance(part, DeviceRows):
        return part.take(chosen)
    if isinstance(part, GridTable):
        return part[chosen]
    return _safe_indexing(without_codes(part), chosen)


def validation_set(*parts: Any) -> Rows | None:
    """Bundle a fit's `X_val`, `y_val` and so on as `Rows`, or return None if all are None."""
    if all(part is None for part in parts):
        return None
    return Rows(*parts)


# Checks of X, and of numbers by row.


def checked_features(model: BaseEstimator, X: Any, reset: bool, scan: bool = False) -> Any:
    """Return X as dense or CSR floats.

    With `reset` the model records the number and names of the columns, and otherwise X must match
    those. NaN and infinity are refused only with `scan`, which costs one reading of X.
    """
    check_in_memory(type(model).__name__, X)
    X = missing_to_nan(without_codes(X))  # For masked entries and NaT.
    is_plain = is_plain_array(X, 2, "f") or (type(X) in _CSR and X.ndim == 2 and all(X.shape))
    is_ready = is_plain and not scan and X.dtype in _FLOATS
    if is_ready and reset:
        # This is all that scikit-learn would do, in a tenth of a small fit's time.
        model.n_features_in_ = X.shape[1]
        vars(model).pop("feature_names_in_", None)
        return X
    return validate_data(
        model,
        X,
        reset=reset,
        skip_check_array=is_ready,
        accept_sparse="csr",
        dtype=_FLOATS,
        ensure_all_finite=scan,
    )


def check_in_memory(name: str, X: Any) -> None:
    """Refuse rows that NumPy cannot view. `name` is the estimator's."""
    if is_partitioned(X):
        raise ValueError(
            f"{name} {IN_MEMORY}: such rows are for the fit method of "
            "LinearClassifier, LinearRegressor and SequenceTagger."
        )
    if needs_torch(X):
        raise ValueError(
            f"{name} takes no tensor that is sparse or on a GPU: only "
            "LinearClassifier, LinearRegressor, MLPClassifier and MLPRegressor do."
        )


def is_plain_array(given: Any, ndim: int, kinds: str) -> bool:
    """Whether this is a non-empty ndarray, of `ndim` dimensions and a dtype kind among `kinds`.

    Such input can skip scikit-learn's checks, whose time is noticeable in a small fit.
    """
    is_array = type(given) is np.ndarray
    return is_array and given.ndim == ndim and given.dtype.kind in kinds and given.size > 0


def row_weights(sample_weight: Any, n_rows: int) -> Array:
    """Return a non-negative weight for each row, and refuse weights that are all 0."""
    weights = block_weights(sample_weight, n_rows)
    if not weights.any():
        raise ValueError("sample_weight is zero for every row, so there is nothing to fit.")
    return weights


def block_weights(sample_weight: Any, n_rows: int) -> Array:
    """Return a non-negative weight for each row of one block of the data. All may be 0."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = per_row_floats("sample_weight", sample_weight, n_rows)
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative at row {np.argmax(weights < 0)}.")
    return weights


def per_row_floats(argument: str, given: Any, n_rows: int) -> Array:
    """Return a finite float for each row, from a vector or from one number for all."""
    if np.isscalar(given):
        given = np.full(n_rows, given)
    numbers = as_finite_floats(argument, given)
    if numbers.shape != (n_rows,):
        raise ValueError(f"{argument} has shape {numbers.shape}, but X has {n_rows} rows.")
    return numbers


def as_finite_floats(argument: str, given: Any) -> Array:
    """Return a vector or matrix of float64, or name the first row that is not finite."""
    given = missing_to_nan(column_to_host(given))  # A tensor becomes a NumPy array.
    if is_plain_array(given, 1, "biuf"):
        numbers = np.asarray(given, np.float64)
    else:
        numbers = check_array(
            given, ensure_2d=False, dtype=np.float64, ensure_all_finite=False, input_name=argument
        )
    if not np.isfinite(numbers).all():
        index = tuple(np.argwhere(~np.isfinite(numbers))[0])
        what = "NaN" if np.isnan(numbers[index]) else "infinity"
        raise ValueError(f"{argument} contains {what} at row {index[0]}.")
    return numbers


# Scorers.


def as_scorer(scoring: Any) -> Callable[..., float] | None:
    """Return a function of (model, X, y) from a scorer or its name. None stays None."""
    if scoring is None:
        return None
    if not (callable(scoring) or scoring in get_scorer_names()):
        raise ValueError(f"scoring must be a scikit-learn scorer or its name, not {scoring!r}.")
    scorer: Callable[..., float] | None = get_scorer(scoring)
    return scorer


def takes_weights(scorer: Any) -> bool:
    """Whether a scorer accepts `sample_weight`."""
    # A scikit-learn scorer's signature has that argument even if its metric takes none.
    if hasattr(scorer, "get_metadata_routing"):
        return "sample_weight" in scorer.get_metadata_routing().score.requests
    parameters = inspect.signature(scorer).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)


# Choosing rows. `strata` numbers each row's group, such as its class, from 0.


def shuffled_strata(strata: Array, weights: Array, seed: int) -> Array:
    """Return the indices of the rows with any weight, by stratum, and shuffled within each."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(weights))
    return rows[np.argsort(strata[rows], kind="stable")]


def choose_rows(
    strata: Array, weights: Array, fraction: float, seed: int, noun: str = "row"
) -> Array:
    """Return the sorted indices of a random `fraction` of each stratum's rows with any weight.

    Each stratum gives at least one row, except that it always keeps one to train on. `noun` is what
    the error message calls a row.
    """
    rows = shuffled_strata(strata, weights, seed)
    groups = np.split(rows, np.cumsum(np.bincount(strata[rows]))[:-1])
    held = []
    for group in groups:
        count = max(round(fraction * len(group)), 1)
        held.append(group[:-1][:count])
    if not any(map(len, held)):
        whose = "every class has" if len(groups) > 1 else "there is"
        raise ValueError(f"No {noun} can be held out, since {whose} only one.")
    return np.sort(np.concatenate(held))
