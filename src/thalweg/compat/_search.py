"""The base of the replacements for scikit-learn's cross-validating models, such as `LassoCV`.

Such a class chooses the settings of a *plain* class, such as `ElasticNet`. A *candidate* is an
unfitted plain model for one point of the grid. A *path* is a sequence of candidates, in which each
fit is a good start for the next. Every fold fits every path, and scores each fit on the rows that
it holds out. The best candidate is then refitted on all rows.

The folds run in threads and share one X. A fold holds rows out by giving them a weight of 0, so
only the rows to score are ever copied.

A *score* is here the value of a metric on held-out rows, for which higher is better. A variable
called `weights` holds the rows' sample weights. `Rows` bundles X, y and those weights.
"""

import copy
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, product
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from thalweg._runtime._checks import warn_user
from thalweg._runtime._threads import Threads, serial_blas
from thalweg._runtime._types import Array
from thalweg.base._folds import Split, as_splits, check_room_for_folds
from thalweg.base._labels import distinct
from thalweg.base._rollback import rolled_back_on_error
from thalweg.base._rows import Rows, as_scorer, checked_features, takes_weights
from thalweg.base._settings import as_floats
from thalweg.compat._adapter import Adapter, stack_coefficients
from thalweg.compat._parallel import parallel_map
from thalweg.matrix._as_matrix import as_matrix
from thalweg.matrix._matrix import StoredMatrix

Path = Sequence[Adapter]


class FitData(NamedTuple):
    """A fit's checked input."""

    X: Any  # (n_rows, n_features) Dense or CSR.
    y: Array
    weights: Array  # (n_rows,) The sample weights, or ones.
    matrix: StoredMatrix  # X as the solvers take it, wrapped once for all fits.
    for_splitter: Mapping[str, Any]  # The metadata for the splitter, such as `groups`.
    for_scorer: Mapping[str, Any]  # The metadata for the scorer, such as `sample_weight`.

    def scorer_metadata(self, rows: Array) -> dict[str, Any]:
        """Return `for_scorer` for these rows. Only per-row values are indexed."""
        metadata = dict(self.for_scorer)
        for name, value in metadata.items():
            if np.shape(value)[:1] == (len(self.y),):
                metadata[name] = _safe_indexing(value, rows)
        return metadata


class SearchAdapter(Adapter):
    """A model that chooses a plain model's settings, and takes on its fitted attributes.

    Parameters
    ----------
    cv : int, splitter, iterable or None
        A number of folds, a scikit-learn splitter, or pairs of training and held-out rows. None is
        5 folds. Numbered folds are not shuffled, and a classifier stratifies them.
    verbose : int
        Any value but 0 shows the progress of the last fit on standard error. The folds show none.
    """

    _plain_class: ClassVar[type[Adapter]]  # The class of the candidates.
    _keeps_paths = False  # Whether to keep the coefficients of every fit in every fold.

    @rolled_back_on_error  # If the fit raises, the model gets its earlier attributes back.
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose the settings by cross-validation, fit all rows with them, and return the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features, which must be numbers.
        y : array-like of shape (n_samples,)
            The labels or targets. `RidgeCV` also takes a column for each of several targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight, in training and in scoring. A row of weight 0 counts as absent.
        **params : dict
            Metadata for the splitter and the scorer. They need scikit-learn's metadata routing.
        """
        self._check_settings()
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        X = checked_features(self, X, reset=True)
        # `weighted` adds y, and checks the sample weights. If none are given, `rows.weights` are
        # ones and `rows.sample_weight` is None.
        rows = Rows(X, None, sample_weight).weighted(self._check_targets(y))
        metadata = self._route_metadata("fit", rows.sample_weight, params)
        plain = self._candidate()
        # `_bias` is None, or the value of a constant column that `_with_bias_column` appends to X.
        # That column's penalised coefficient then makes the intercept, as in LIBLINEAR.
        has_free_intercept = self.fit_intercept and plain._bias is None
        # BLAS is kept to one thread while the pool's threads check and wrap X.
        with serial_blas(), Threads(getattr(self, "n_jobs", None)) as threads:
            matrix = as_matrix(plain._with_bias_column(X), has_free_intercept, threads)
        self._search(FitData(X, rows.y, rows.weights, matrix, *metadata))
        return self

    def get_metadata_routing(self) -> Any:
        """Return the router that takes metadata to the splitter, and to any scorer that is set."""
        router = MetadataRouter(owner=self).add_self_request(self)
        to_splitter = MethodMapping().add(caller="fit", callee="split")
        router.add(splitter=self.cv, method_mapping=to_splitter)
        return router.add(scorer=self._scorer(), method_mapping=self._scorer_mapping())

    # What a subclass supplies.

    def _search(self, data: FitData) -> None:
        """Score the grid, choose from it, and set the fitted attributes."""
        raise NotImplementedError

    def _default_score(self, model: Adapter, held_out: Rows) -> float:
        """Score a fold's model if the user has set no scorer. Higher is better."""
        return float(model.score(held_out.X, held_out.y, held_out.weights))

    # Settings and metadata.

    def _check_settings(self) -> None:
        """Refuse what the plain class would refuse, and a `scoring` that names no scorer."""
        self._candidate()._check_settings()
        self._scorer()

    def _candidate(self, **settings: Any) -> Adapter:
        """Return a plain model with these settings, and any others that it shares with this one."""
        names = self._plain_class.__dataclass_fields__.keys() & vars(self)
        return self._plain_class(**{name: getattr(self, name) for name in names} | settings)

    def _scorer(self) -> Callable[..., float] | None:
        """Return the user's scorer, or None for `_default_score`."""
        return as_scorer(getattr(self, "scoring", None))

    def _scorer_mapping(self) -> Any:
        """Tell the metadata router which methods call the scorer."""
        return MethodMapping().add(caller="fit", callee="score")

    def _route_metadata(self, method: str, weights: Any, params: dict[str, Any]) -> tuple[Any, Any]:
        """Divide the metadata of a call of `method` into the splitter's and the scorer's."""
        given = params if weights is None else params | {"sample_weight": weights}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **given)
            return routed["splitter"].get("split", {}), routed["scorer"].get("score", {})
        if params:
            raise ValueError(
                f"{method} takes {', '.join(params)} only with "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        scorer = self._scorer()
        if given and scorer and not takes_weights(scorer):
            warn_user("The scorer takes no sample_weight, so it counts all rows alike.")
            return {}, {}
        return {}, given

    # The folds. Each is a `Split`, whose `counts` say how often each row is trained on, and whose
    # `held` are the indices of the held-out rows.

    def _folds(self, data: FitData) -> list[Split]:
        """Return the folds of `cv`, without the rows that have no weight."""
        y = data.y
        if is_classifier(self) and y.dtype == object:
            y = distinct(y)[1]  # Class numbers, since a splitter refuses some types of label.
        splitter = check_cv(self.cv, y, classifier=is_classifier(self))
        if self.cv is None or isinstance(self.cv, numbers.Integral):
            # Split only the rows with weight, so that the folds are as if the others were absent.
            present = np.flatnonzero(data.weights)
            pairs = splitter.split(present, y[present])
            pairs = ((present[train], present[held]) for train, held in pairs)
        else:
            rows = Rows(data.X, y, data.weights)
            check_room_for_folds(splitter, rows, data.for_splitter.get("groups"))  # In memory.
            pairs = splitter.split(data.X, y, **data.for_splitter)
        folds = as_splits(pairs, data.weights)
        for k, (counts, held) in enumerate(folds):
            if not (counts.any() and len(held)):
                use = "score" if counts.any() else "train on"
                raise ValueError(f"Fold {k} has no row with any weight to {use}.")
        return folds

    def _training_weights(self, data: FitData, fold: Split) -> Array:
        """Return the weight of every row of X in this fold's fits."""
        return np.asarray(data.weights * fold.counts)

    def _held_out(self, data: FitData, fold: Split) -> Rows:
        """Copy the rows that the fold scores on. Their `extra` is the scorer's metadata."""
        rows = Rows(data.X, data.y, data.weights).take(fold.held)
        return rows._replace(extra=data.scorer_metadata(fold.held))

    def _fold_score(self, model: Adapter, held_out: Rows) -> float:
        """Score a fold's model on its held-out rows, by the user's scorer if there is one."""
        scorer = self._scorer()
        if scorer is None:
            return self._default_score(model, held_out)
        return float(scorer(model, held_out.X, held_out.y, **held_out.extra))

    def _score_paths(self, data: FitData, folds: list[Split], paths: Sequence[Path]) -> list[Array]:
        """Fit every path in every fold. Return the scores, the iterations and the coefficients.

        Each has the leading axes (n_folds, n_paths, n_candidates). With `_keeps_paths`, the
        coefficients add (n_scores, n_features + 1): a row of `coef_` and then its intercept.
        Otherwise their entries are None.
        """
        config = get_config()

        def score_path(job: tuple[Split, Path], n_jobs: int) -> list[tuple[Any, ...]]:
            """Return (score, iterations, coefficients) for each candidate of a path in a fold."""
            fold, path = job
            results = []
            with config_context(**config):  # scikit-learn's configuration is thread-local.
                weights = self._training_weights(data, fold)
                held_out = self._held_out(data, fold)
                for model in _fit_path(path, data, weights, n_jobs):
                    score = self._fold_score(model, held_out)
                    coefficients = model._stacked_coefficients() if self._keeps_paths else None
                    results.append((score, max(model.report_.n_iter, 1), coefficients))
            return results

        # `parallel_map` passes each job its share of the threads, as `n_jobs`.
        by_job = parallel_map(score_path, [*product(folds, paths)], getattr(self, "n_jobs", None))
        # Join all jobs' triples, and make an array of each of their three components.
        arrays = map(np.array, zip(*chain(*by_job), strict=True))
        return [array.reshape(len(folds), len(paths), -1, *array.shape[1:]) for array in arrays]

    def _refit(
        self, model: Adapter, data: FitData, *attributes: str, start: Array | None = None
    ) -> None:
        """Fit a candidate on all rows, and copy its coefficients, report and these attributes."""
        model.n_jobs = getattr(self, "n_jobs", None)  # Not every plain class has this argument.
        model._fit(data.X, data.y, data.weights, start)
        for name in ("coef_", "intercept_", "report_", *attributes):
            setattr(self, name, getattr(model, name))


def _fit_path(path: Path, data: FitData, weights: Array, n_jobs: int) -> Iterator[Adapter]:
    """Yield a fitted copy of each candidate. Each fit starts where the one before it ended.

    This drives each candidate's engine, the thalweg estimator behind it, so that all fits can share
    the wrapped matrix.
    """
    start = None
    for candidate in path:
        engine = candidate._make_engine(data.X, data.y, weights)
        engine.start = start
        engine.matrix = data.matrix  # The engine then neither checks nor wraps X.
        engine.n_jobs = n_jobs
        engine.verbose = False  # The threads' progress lines would be interleaved.
        engine.fit(data.X, data.y, weights)
        start = stack_coefficients(engine.coef_, engine.intercept_)
        model = copy.copy(candidate)
        model.n_features_in_ = data.X.shape[1]
        model._copy_results(engine, np.float64)  # Sets `coef_` in this type, `report_` and so on.
        yield model


def best_index(scores: Array) -> tuple[int, ...]:
    """Return the index of the first among the highest scores. NaN counts as the lowest."""
    is_nan = np.isnan(scores)
    if is_nan.all():
        warn_user("Every score is NaN, so the grid's first value is taken: change scoring or cv.")
    flat_index = np.argmax(np.where(is_nan, -np.inf, scores))
    return tuple(map(int, np.unravel_index(flat_index, scores.shape)))


def as_grid(argument: str, given: Any, is_allowed: Callable[[Array], Any], what: str) -> Array:
    """Return the numbers `given` for an `argument` as a vector, or refuse them.

    All must pass `is_allowed`. `what` puts that condition in words, for the error.
    """
    values = np.atleast_1d(as_floats(argument, given))
    if values.ndim != 1 or not len(values) or not np.all(is_allowed(values)):
        raise ValueError(f"{argument} must be one or more numbers {what}, not {given!r}.")
    return values


def as_alphas(given: Any) -> Array:
    return as_grid("alphas", given, lambda a: (a >= 0) & (a < np.inf), "that are finite and ≥ 0")


def as_ratios(argument: str, given: Any) -> Array:
    return as_grid(argument, given, lambda ratios: (ratios >= 0) & (ratios <= 1), "from 0 to 1")
