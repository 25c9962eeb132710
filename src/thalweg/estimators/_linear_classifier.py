"""Linear models of two or more classes."""

import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from thalweg._types import Array
from thalweg.estimators import _settings as settings
from thalweg.estimators._fitting import Plan, Problem, Solution, fit_all
from thalweg.estimators._monitor import Monitor, warn_if_short
from thalweg.estimators._targets import Targets, encode
from thalweg.losses import Logistic, Loss
from thalweg.losses._softmax import Softmax
from thalweg.matrix._threads import Threads, serial_blas
from thalweg.matrix._wrap import as_matrix
from thalweg.penalties import Penalty
from thalweg.solvers import Progress, Solver
from thalweg.solvers._driver import Control

_INPUT = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}


def _has_probabilities(model: "LinearClassifier") -> bool:
    if getattr(model.loss, "name", model.loss) != Logistic.name:
        raise AttributeError("Only the logistic loss gives probabilities.")
    return True


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """Minimise R(w) + C·Σ weight·loss(x·w + b, y), and prove how close to the optimum it got.

    Args:
        loss: "logistic", "hinge", "squared_hinge", "modified_huber", "squared", or an object
            from `thalweg.losses`.
        penalty: "l2" for R(w) = ½‖w‖², None, or an object from `thalweg.penalties`.
        C: The weight of the summed loss against the penalty.
        fit_intercept: Whether to fit b, which is never penalised.
        multiclass: With more than two classes, "joint" fits the multinomial logistic loss and
            "ovr" fits each class against the rest. "auto" is joint for the logistic loss.
        solver: "auto", "newton", "newton-cg", "lbfgs", "dca", "sdca", "augmented-lagrangian",
            or an object from `thalweg.solvers`. All reach the same optimum.
        tol: Stop once f - f* is at most tol·min(f, f_null - f), where f_null is the objective
            of the best model with w = 0.
        max_iter: A limit on iterations. None stands for 10,000.
        max_time: A limit on seconds, checked after each iteration.
        class_weight: A dict from label to weight, or "balanced" to give every class the same
            total. It multiplies `sample_weight`.
        warm_start: Whether to start from the previous fit, if that has the same shape.
        n_jobs: Threads. None means all usable cores.
        random_state: Seeds the order in which dual solvers visit the rows.
        verbose: Whether to show progress on standard error.
        callback: Called with a `thalweg.solvers.Progress` after each iteration. If it returns
            True, the fit stops.

    Attributes:
        classes_: The sorted labels.
        coef_: The weights: one row for two classes, and otherwise a row for each class.
        intercept_: An intercept for each row of `coef_`.
        multiclass_: "joint" or "ovr", as it was fitted.
        report_: The `thalweg.solvers.Report` on the fit.
        n_iter_: The report's `n_iter`.
        index_base_: The first feature index of the file that X came from, if X is as
            `thalweg.read_libsvm` returned it, and otherwise None.
    """

    def __init__(
        self,
        loss: str | Loss = "logistic",
        *,
        penalty: str | Penalty | None = "l2",
        C: float = 1.0,
        fit_intercept: bool = True,
        multiclass: str = "auto",
        solver: str | Solver = "auto",
        tol: float = 1e-4,
        max_iter: int | None = None,
        max_time: float | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
        callback: Callable[[Progress], bool | None] | None = None,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.C = C
        self.fit_intercept = fit_intercept
        self.multiclass = multiclass
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.callback = callback

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to dense or sparse X, which is read in place if it is float32 or float64."""
        self._check_settings()
        control = Control(self.tol, self.max_iter, self.max_time, bool(self.callback))
        loss, penalty = settings.as_loss(self.loss), settings.as_penalty(self.penalty)
        solver, seed = settings.as_solver(self.solver), settings.as_seed(self.random_state)
        index_base = getattr(X, "index_base", None)
        X, y = validate_data(self, X, y, ensure_all_finite=False, **_INPUT)
        targets = encode(y, sample_weight, self.class_weight)
        multiclass = self._choose_multiclass(loss, len(targets.classes))
        loss = Softmax() if multiclass == "joint" else loss
        costs = settings.row_costs(self.C, targets.weights)
        dual_key = (loss, len(y), zlib.crc32(targets.codes.data)) if self.warm_start else None
        problems = self._problems(targets, multiclass, X.shape[1], dual_key)

        with serial_blas(), Threads(self.n_jobs) as threads:
            matrix = as_matrix(X, bool(self.fit_intercept), threads)
            plan = Plan(matrix, costs, loss, penalty, solver, control, seed, self.warm_start)
            with Monitor(self.callback, bool(self.verbose)) as monitor:
                solutions, self.report_ = fit_all(plan, problems, threads, monitor)

        weights = np.vstack([solution.weights.T for solution in solutions])
        self.coef_, self.intercept_ = np.ascontiguousarray(weights[:, :-1]), weights[:, -1].copy()
        self.classes_, self.multiclass_ = targets.classes, multiclass
        self.n_iter_, self.index_base_ = self.report_.n_iter, index_base
        self._duals = {dual_key: [solution.dual for solution in solutions]}
        warn_if_short(self.report_, self.tol, automatic=solver.name == "auto")
        return self

    def decision_function(self, X: Any) -> Array:
        """The scores: one for each row with two classes, and otherwise a column for each class."""
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, reset=False, **_INPUT)
        scores: Array = X @ self.coef_.T + self.intercept_
        return scores.ravel() if len(self.coef_) == 1 else scores

    def predict(self, X: Any) -> Array:
        """The label with the highest score, or of two the second if the score is positive."""
        scores = self.decision_function(X)
        best = (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        labels: Array = self.classes_[best]
        return labels

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`, accurate even where that underflows."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return log_expit(np.column_stack([-scores, scores]))
        return log_softmax(scores if self.multiclass_ == "joint" else log_expit(scores), axis=1)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """A column for each class. One-vs-rest divides the classes' sigmoids by their sum."""
        return np.asarray(np.exp(self.predict_log_proba(X)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _check_settings(self) -> None:
        settings.as_loss(self.loss)
        settings.as_penalty(self.penalty)
        settings.as_solver(self.solver)
        settings.check_positive("C", self.C)
        settings.check_positive("tol", self.tol)
        settings.check_positive("max_iter", self.max_iter, whole=True, optional=True)
        settings.check_positive("max_time", self.max_time, optional=True)
        settings.check_choice("multiclass", self.multiclass, ("auto", "joint", "ovr"))
        settings.check_choice("fit_intercept", self.fit_intercept, (True, False))
        settings.check_choice("warm_start", self.warm_start, (True, False))
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function or None, not {self.callback!r}.")

    def _choose_multiclass(self, loss: Loss, n_classes: int) -> str:
        if n_classes == 2 or self.multiclass == "ovr":
            return "ovr"
        if isinstance(loss, Logistic):
            return "joint"
        if self.multiclass == "joint":
            raise ValueError(f"Only the logistic loss has a joint form, so {loss.name} needs ovr.")
        return "ovr"

    def _problems(
        self, targets: Targets, multiclass: str, n_features: int, dual_key: object
    ) -> list[Problem]:
        """One problem in all or one for each class, each with its warm start if there is one."""
        n_classes = len(targets.classes)
        positives = [1] if n_classes == 2 else range(n_classes)
        joint = multiclass == "joint"
        makers = [targets.codes.view] if joint else [partial(targets.signs, k) for k in positives]
        shape = (len(positives), n_features)
        if not (self.warm_start and hasattr(self, "coef_") and self.coef_.shape == shape):
            return [Problem(make, None) for make in makers]
        weights = np.column_stack([self.coef_, self.intercept_])
        # Dual variables are valid only for the loss and the targets that they were made for.
        duals = getattr(self, "_duals", {}).get(dual_key, [None] * len(makers))
        starts = map(Solution, [weights.T] if joint else weights, duals)
        return list(map(Problem, makers, starts))

    def _check_loaded(self) -> None:
        """Refuse fitted attributes that do not belong together."""
        n_classes = len(self.classes_)
        n_scores = 1 if n_classes == 2 else n_classes
        shapes = self.classes_.shape, self.coef_.shape, self.intercept_.shape
        if n_classes < 2 or shapes != ((n_classes,), (n_scores, self.n_features_in_), (n_scores,)):
            raise ValueError("its weights do not match its classes and features")
        if not (np.isfinite(self.coef_).all() and np.isfinite(self.intercept_).all()):
            raise ValueError("its weights are not finite")
        settings.check_choice("multiclass_", self.multiclass_, ("joint", "ovr"))
        settings.check_choice("index_base_", self.index_base_, (None, 0, 1))
