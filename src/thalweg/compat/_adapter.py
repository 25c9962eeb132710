"""The base classes of the replacements for scikit-learn's linear models.

An *adapter* has the arguments, methods and fitted attributes of one scikit-learn class. It does no
optimisation itself. Its `fit` translates the arguments into those of an *engine*, a thalweg linear
estimator that minimises R(w) + C·Σ loss. It fits the engine, and copies the results back in the
shapes that scikit-learn gives them.

A subclass declares its arguments as dataclass fields, and implements `_make_engine`. A row's
*score* is x·w + b, and a model has one for each class or target. A variable called `weights` holds
the sample weights, whereas w is `coef`.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import column_or_1d
from sklearn.utils.validation import check_is_fitted

from thalweg._runtime._checks import check_between, check_choice
from thalweg._runtime._types import Array
from thalweg.base._coefficients import linear_scores
from thalweg.base._labels import as_labels, distinct
from thalweg.base._rollback import rolled_back_on_error
from thalweg.base._rows import checked_features, row_weights
from thalweg.compat._conventions import append_bias_column, gap_for_tol
from thalweg.compat._engines import Engine


class Adapter(BaseEstimator):
    """A scikit-learn linear model that a thalweg estimator fits.

    Predictions come from `coef_` and `intercept_` alone, since users set and change those. The
    parameters below mean the same in every subclass that has them.

    Parameters
    ----------
    fit_intercept : bool
        Whether to add an intercept to the scores.
    tol : float
        The fit stops once the objective's relative error is proven to be at most tol². That target
        is kept between 1e-12 and 1e-6, and is at most 1e-10 if X stores up to 10,000 entries.
    max_iter : int or None
        Has no effect, since it could only make a fit less accurate.
    warm_start : bool
        Whether to start from the present `coef_` and `intercept_`.
    random_state : int, RandomState or None
        Seeds the solver's random choices. None is the seed 0.
    verbose : int
        Any value but 0 shows progress on standard error.
    n_jobs : int or None
        The number of threads. None uses all available cores.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weights w.
    intercept_ : float or ndarray of shape (1,)
        The intercept, which is 0 without `fit_intercept`.
    report_ : thalweg.solvers.Report
        How the fit went. Its `gap` bounds the objective's relative error.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names. It is set only if X was a data frame whose names are all text.
    """

    _choices: ClassVar[Mapping[str, Collection[Any]]] = {}  # The allowed values, by argument.
    _keeps_float32 = True  # Whether a float32 X gives a float32 `coef_`.

    coef_: Any
    intercept_: Any
    n_iter_: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimise the objective on these rows, and return the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features, which must be numbers.
        y : array-like of shape (n_samples,)
            The labels or targets. A ridge model also takes a column for each of several.
        sample_weight : array-like of shape (n_samples,), default=None
            A factor on each row's loss. A row of weight 0 counts as absent.
        """
        return self._fit(X, y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @rolled_back_on_error  # If the fit raises, the model gets its earlier attributes back.
    def _fit(self, X: Any, y: Any, sample_weight: Any, start: Array | None = None) -> Self:
        """Check the input, fit an engine, and copy its results.

        `start` holds initial weights, in the form that `stack_coefficients` gives.
        """
        self._check_settings()
        X = checked_features(self, X, reset=True)  # Dense or CSR floats. Sets `n_features_in_`.
        y = self._check_targets(y)
        weights = row_weights(sample_weight, X.shape[0])  # Ones, if none are given.
        engine = self._make_engine(X, y, weights)
        if start is None and getattr(self, "warm_start", False) and hasattr(self, "coef_"):
            start = self._stacked_coefficients()
        engine.start = start  # None leaves the start to the engine.
        engine.fit(self._with_bias_column(X), y, weights)
        self._copy_results(engine, X.dtype)
        return self

    # What a subclass overrides.

    def _check_settings(self) -> None:
        """Refuse an argument that is wrong whatever the data."""
        for name, choices in {"fit_intercept": (True, False), **self._choices}.items():
            check_choice(name, getattr(self, name), choices)
        # Either limit may be None, which passes as 0.
        check_between("tol", self.tol or 0, 0, math.inf)
        check_between("max_iter", self.max_iter or 0, 0, math.inf)

    def _check_targets(self, y: Any) -> Any:
        """Return y in the shape that the engine takes."""
        return column_or_1d(y, warn=True)

    def _make_engine(self, X: Any, y: Any, weights: Array) -> Engine:
        """Return an unfitted engine whose objective is a constant multiple of scikit-learn's."""
        raise NotImplementedError

    def _engine_settings(self, X: Any) -> dict[str, Any]:
        """Return the engine's arguments that do not depend on the loss.

        An engine's `tol` bounds the objective's relative error, and `gap_for_tol` converts to that.
        """
        return {
            "fit_intercept": self.fit_intercept and self._bias is None,
            "tol": gap_for_tol(math.inf if self.tol is None else self.tol, X.size),
            "random_state": 0 if self.random_state is None else self.random_state,
            "verbose": bool(getattr(self, "verbose", False)),
            "n_jobs": getattr(self, "n_jobs", None),
        }

    @property
    def _bias(self) -> float | None:
        """The value of a constant column whose penalised weight makes the intercept, if any.

        LIBLINEAR fits its intercept that way. None means a free intercept, or none at all.
        """
        return None

    def _finish_attributes(self, engine: Engine) -> None:
        """Give the fitted attributes scikit-learn's shapes, and set those that the class adds.

        On entry, `coef_` has the shape (n_scores, n_features), and `intercept_` (n_scores,).
        """

    # Helpers.

    def _with_bias_column(self, X: Any) -> Any:
        """Return X with the constant column of `_bias` appended, if there is one."""
        return X if self._bias is None else append_bias_column(X, self._bias)

    def _copy_results(self, engine: Engine, dtype: Any) -> None:
        """Set the fitted attributes from a fitted engine. `dtype` is that of X.

        With `_bias`, the engine's last weight is that of the constant column.
        """
        coef = np.atleast_2d(engine.coef_)
        intercept = np.atleast_1d(engine.intercept_)
        if self._bias is not None:
            intercept = self._bias * coef[:, -1]
            coef = coef[:, :-1]
        if not self._keeps_float32:
            dtype = np.float64
        self.coef_ = coef.astype(dtype)
        self.intercept_ = intercept.astype(dtype)
        self.report_ = engine.report_
        self.n_iter_ = max(engine.n_iter_, 1)
        if hasattr(engine, "classes_"):
            self.classes_ = engine.classes_
        self._finish_attributes(engine)

    def _dense_coef(self) -> Array:
        """Return `coef_` as an array, even after `sparsify`."""
        return np.asarray(self.coef_.toarray() if hasattr(self.coef_, "toarray") else self.coef_)

    def _stacked_coefficients(self) -> Array:
        """Return the present weights as an engine's `start`. A user may have set `coef_` alone."""
        return stack_coefficients(self._dense_coef(), getattr(self, "intercept_", 0))

    def _scores(self, X: Any) -> Array:
        """Return X·coef_ᵀ + intercept_."""
        check_is_fitted(self, "coef_")
        X = checked_features(self, X, reset=False)
        return linear_scores(X, self._dense_coef(), getattr(self, "intercept_", 0.0))


class ClassifierAdapter(ClassifierMixin, Adapter):
    """An adapter that has one score for two classes, and otherwise a score for each class.

    Parameters
    ----------
    class_weight : dict, "balanced" or None
        A factor on the loss of each class's rows, by label. "balanced" gives every class the same
        total.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The weights of each score. With two classes, a positive score means the second.
    intercept_ : ndarray of shape (1,) or (n_classes,), or float
        The intercept of each score, which is 0 without `fit_intercept`.
    """

    def decision_function(self, X: Any) -> Array:
        """Return the scores: one for each row with two classes, or else a column for each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to score.
        """
        scores = self._scores(X)
        return scores.ravel() if scores.shape[1:] == (1,) else scores

    def predict(self, X: Any) -> Any:
        """Return the label with the highest score, for each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to classify.
        """
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return self.classes_[(scores > 0).astype(int)]
        return self.classes_[scores.argmax(1)]

    def _check_targets(self, y: Any) -> Any:
        """Return y as a vector of labels, for the engine."""
        return as_labels(y)

    def _class_weight_by_count(self, y: Any, weights: Array) -> Any:
        """Return `class_weight`, with "balanced" made into n_rows / (n_classes · rows of a class).

        An engine would balance the sums of the sample weights. This counts the rows whose sample
        weight is not 0.
        """
        if not (isinstance(self.class_weight, str) and self.class_weight == "balanced"):
            return self.class_weight
        labels = as_labels(y)
        if len(labels) != len(weights):
            raise ValueError(f"y has {len(labels)} rows, but X has {len(weights)}.")
        classes, codes = distinct(labels[weights > 0])  # `codes` are positions in `classes`.
        return dict(zip(classes, len(codes) / len(classes) / np.bincount(codes), strict=True))


class RegressorAdapter(RegressorMixin, Adapter):
    """An adapter whose scores are its predictions."""

    def predict(self, X: Any) -> Array:
        """Return the predicted target of each row, or a column for each of several targets.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to predict.
        """
        scores = self._scores(X)
        # `sparsify` turns a vector of weights into a matrix of one row.
        return scores.ravel() if sparse.issparse(self.coef_) else scores


class SparseCoefMixin(Adapter):
    """An adapter that can store `coef_` as a dense array or as a sparse matrix."""

    def sparsify(self) -> Self:
        """Keep `coef_` as a sparse matrix, which is smaller if most weights are 0."""
        check_is_fitted(self, "coef_")
        self.coef_ = as_sparse(self._dense_coef())
        return self

    def densify(self) -> Self:
        """Keep `coef_` as an array again."""
        check_is_fitted(self, "coef_")
        self.coef_ = self._dense_coef()
        return self


def as_sparse(coef: Array) -> Any:
    """Return the weights as a CSR array or matrix, whichever scikit-learn is configured for."""
    cls = sparse.csr_array if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix
    return cls(np.atleast_2d(coef))


def stack_coefficients(coef: Any, intercept: Any) -> Array:
    """Return an array of shape (n_scores, n_features + 1), with the intercepts last."""
    rows = np.atleast_2d(coef)
    return np.column_stack([rows, np.broadcast_to(intercept, len(rows))])


def penalty_settings(alpha: Any, l1_ratio: Any, scale: float) -> dict[str, Any]:
    """Return an engine's arguments for scale·Σ loss + alpha·R(w).

    Here R(w) = l1_ratio·‖w‖₁ + (1 - l1_ratio)·½‖w‖². Dividing by alpha gives the engine's own form,
    R(w) + C·Σ loss. With alpha = 0 there is no penalty, and nothing is divided.
    """
    check_between("alpha", alpha, 0, math.inf)
    if l1_ratio != 1:  # 1 is allowed, but `check_between` excludes its upper limit.
        check_between("l1_ratio", l1_ratio, 0, 1)
    if alpha == 0:
        return {"penalty": None, "C": scale}
    penalty = {0: "l2", 1: "l1"}.get(l1_ratio, "elasticnet")
    return {"penalty": penalty, "l1_ratio": l1_ratio, "C": scale / alpha}
