"""Linear models of two or more classes."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from thalweg._types import Array
from thalweg.estimators import _held_out
from thalweg.estimators import _settings as settings
from thalweg.estimators._fitting import Plan, Problem, Solution, fit_all
from thalweg.estimators._held_out import HeldOut
from thalweg.estimators._monitor import Monitor
from thalweg.estimators._rollback import all_or_nothing
from thalweg.estimators._streaming import Past, learn_all, stream_solver
from thalweg.estimators._targets import Targets, check_complete, class_numbers, encode, encode_as
from thalweg.losses import Logistic, Loss
from thalweg.losses._softmax import Softmax
from thalweg.matrix._matrix import Matrix
from thalweg.matrix._threads import Threads, serial_blas
from thalweg.matrix._wrap import as_matrix, bad_entry
from thalweg.penalties import Penalty
from thalweg.solvers import Progress, Report, Solver
from thalweg.solvers._advice import explain, warn
from thalweg.solvers._catalogue import as_solver
from thalweg.solvers._checks import as_seed, check_between, check_choice, check_positive
from thalweg.solvers._driver import Control, Validation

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
        solver: "auto", another name such as "lbfgs", "saga" or "dca", or an object from
            `thalweg.solvers`. All head for the same optimum.
        tol: Stop once f - f* is at most tol·min(f, f_null - f), where f_null is the objective
            of the best model with w = 0.
        max_iter: A limit on iterations. None stands for the solver's `budget`.
        max_time: A limit on seconds, checked after each iteration.
        class_weight: A dict from label to weight, or "balanced" to give every class the same
            total. It multiplies `sample_weight`.
        warm_start: Whether to start from the previous fit, if that has the same shape.
        n_jobs: Threads. None means all usable cores.
        random_state: Seeds the order in which rows are visited, and the validation split.
        verbose: Whether to show progress on standard error.
        callback: Called with a `thalweg.solvers.Progress` after each iteration. If it returns
            True, the fit stops.
        early_stopping: Whether to hold out some of the rows, stop when their score no longer
            improves, and keep the iterate that scored best.
        validation_fraction: The share of each class to hold out.
        n_iter_no_change: Iterations without a better score that end the fit. With None the score
            is only traced, and the fit runs to its optimum.
        scoring: A scikit-learn scorer or its name. None is accuracy.

    Attributes:
        classes_: The sorted labels.
        coef_: The weights: one row for two classes, and otherwise a row for each class.
        intercept_: An intercept for each row of `coef_`.
        multiclass_: "joint" or "ovr", as it was fitted.
        report_: The `thalweg.solvers.Report` on the fit.
        n_iter_: The report's `n_iter`.
        n_samples_seen_: The rows with any weight that the model has learned from.
        index_base_: The first feature index of the file that X came from, if X is as
            `thalweg.read_libsvm` returned it, and otherwise None.
    """

    _stream: Past | None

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
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = 10,
        scoring: str | Callable[..., float] | None = None,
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
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.scoring = scoring

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit to dense or sparse X, which is read in place if it is float32 or float64.

        A validation set turns early stopping on.
        """
        self._check_settings()
        control = Control(self.tol, self.max_iter, self.max_time, bool(self.callback))
        solver, index_base = as_solver(self.solver), getattr(X, "index_base", None)
        check_complete(y)
        X, y = validate_data(self, X, y, ensure_all_finite=False, **_INPUT)
        targets, held_out = encode(y, sample_weight, self.class_weight), None
        if any(part is not None for part in (X_val, y_val, sample_weight_val)):
            check = partial(validate_data, self, reset=False, **_INPUT)
            held_out = _held_out.given(X_val, y_val, sample_weight_val, targets.classes, check)
        elif self.early_stopping:
            split = self.validation_fraction, as_seed(self.random_state)
            targets, held_out = _held_out.split(X, targets, sample_weight, *split)
        loss = self._choose_loss(len(targets.classes))
        dual_key = (loss, len(y), zlib.crc32(targets.codes.data)) if self.warm_start else None
        problems = self._problems(targets, loss, X.shape[1], self.warm_start, dual_key, held_out)

        with serial_blas(), Threads(self.n_jobs) as threads:
            matrix = as_matrix(X, bool(self.fit_intercept), threads)
            plan = self._plan(matrix, targets, loss, solver, control)
            with Monitor(self.callback, bool(self.verbose)) as monitor:
                solutions, report = fit_all(plan, problems, threads, monitor)

        self._keep(solutions, report, targets.classes, loss)
        self.n_samples_seen_, self.index_base_ = int(np.count_nonzero(targets.weights)), index_base
        self._duals = {dual_key: [solution.dual for solution in solutions]}
        if not (report.converged or report.reason in ("callback", "validation")):
            warn(explain(report, self.tol, solver, of_model=True))
        return self

    @available_if(lambda self: stream_solver(self.solver))
    @all_or_nothing
    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        n_rows: int | None = None,
    ) -> Self:
        """Take one stochastic epoch over a chunk of a stream, going on from the current model.

        Args:
            classes: All the labels that the stream will have. The first call needs them.
            n_rows: The size of the whole set that the loss is summed over. By default it is the
                number of rows seen so far, so give it if rows come round again.
        """
        self._check_settings()
        check_positive("n_rows", n_rows, whole=True, optional=True)
        first, solver = not hasattr(self, "coef_"), stream_solver(self.solver)
        index_base = getattr(X, "index_base", None) if first else self.index_base_
        check_complete(y)
        X, y = validate_data(self, X, y, reset=first, ensure_all_finite=False, **_INPUT)
        targets = encode_as(self._stream_classes(classes), y, sample_weight, self.class_weight)
        if not targets.weights.any():
            raise ValueError("Every row has a weight of zero, so there is nothing to fit.")
        loss, before = self._choose_loss(len(targets.classes)), getattr(self, "n_samples_seen_", 0)
        problems, seen = (
            self._problems(targets, loss, X.shape[1], True),
            np.count_nonzero(targets.weights),
        )

        with serial_blas(), Threads(self.n_jobs) as threads:
            matrix = as_matrix(X, bool(self.fit_intercept), threads, centred=False)
            plan = self._plan(matrix, targets, loss, solver, Control(self.tol))
            past, total = getattr(self, "_stream", None), n_rows or before + int(seen)
            solutions, report, stream = learn_all(plan, problems, past, total, before, threads)

        self._keep(solutions, report, targets.classes, loss)
        self.n_samples_seen_, self.index_base_, self._stream = (
            before + int(seen),
            index_base,
            stream,
        )
        return self

    def decision_function(self, X: Any) -> Array:
        """The scores: one for each row with two classes, and otherwise a column for each class."""
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, reset=False, ensure_all_finite=False, **_INPUT)
        with np.errstate(all="ignore"):
            scores: Array = X @ self.coef_.T + self.intercept_
        if not np.isfinite(scores).all():
            raise bad_entry(X, int(np.isfinite(scores).all(axis=1).argmin()))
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

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, for labels of any type."""
        predicted = self.predict(X)
        if predicted.dtype == object:  # scikit-learn knows no objects but text.
            y, predicted = (class_numbers(self.classes_, column_or_1d(v)) for v in (y, predicted))
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _check_settings(self) -> None:
        settings.as_loss(self.loss)
        settings.as_penalty(self.penalty)
        as_solver(self.solver)
        _held_out.as_scorer(self.scoring)
        check_positive("C", self.C)
        check_positive("tol", self.tol)
        check_positive("max_iter", self.max_iter, whole=True, optional=True)
        check_positive("max_time", self.max_time, optional=True)
        check_positive("n_iter_no_change", self.n_iter_no_change, whole=True, optional=True)
        check_positive("validation_fraction", self.validation_fraction)
        check_between("validation_fraction", self.validation_fraction, 0, 1)
        check_choice("multiclass", self.multiclass, ("auto", "joint", "ovr"))
        for flag in ("fit_intercept", "warm_start", "early_stopping"):
            check_choice(flag, getattr(self, flag), (True, False))
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function or None, not {self.callback!r}.")

    def _choose_loss(self, n_classes: int) -> Loss:
        loss = settings.as_loss(self.loss)
        if n_classes == 2 or self.multiclass == "ovr":
            return loss
        if isinstance(loss, Logistic):
            return Softmax()
        if self.multiclass == "joint":
            raise ValueError(f"Only the logistic loss has a joint form, so {loss.name} needs ovr.")
        return loss

    def _stream_classes(self, given: Any) -> Array:
        known: Any = getattr(self, "classes_", None)
        if given is None and known is None:
            raise ValueError("The first call of partial_fit needs classes, the list of all labels.")
        classes: Array = known if given is None else encode(np.ravel(given), None, None).classes
        if known is not None and not np.array_equal(classes, known):
            raise ValueError(f"classes must stay {known.tolist()}, but is {classes.tolist()}.")
        return classes

    def _plan(
        self, X: Matrix, targets: Targets, loss: Loss, solver: Solver, control: Control
    ) -> Plan:
        costs, seed = settings.row_costs(self.C, targets.weights), as_seed(self.random_state)
        penalty = settings.as_penalty(self.penalty)
        shape = targets.classes.shape if isinstance(loss, Softmax) else ()
        return Plan(X, costs, loss, penalty, solver, control, seed, self.warm_start, shape)

    def _problems(
        self,
        targets: Targets,
        loss: Loss,
        n_features: int,
        warm: bool,
        dual_key: object = None,
        held_out: HeldOut | None = None,
    ) -> list[Problem]:
        """One problem in all or one for each class, each with its warm start if there is one."""
        n_classes, joint = len(targets.classes), isinstance(loss, Softmax)
        positives = [1] if n_classes == 2 else range(n_classes)
        makers = [targets.codes.view] if joint else [partial(targets.signs, k) for k in positives]
        starts: Sequence[Solution | None] = [None] * len(makers)
        if warm and hasattr(self, "coef_") and self.coef_.shape == (len(positives), n_features):
            weights = np.column_stack([self.coef_, self.intercept_])
            # Dual variables are valid only for the loss and the targets that they were made for.
            duals = getattr(self, "_duals", {}).get(dual_key, [None] * len(makers))
            starts = list(map(Solution, [weights.T] if joint else weights, duals))
        if held_out is None:
            return list(map(Problem, makers, starts))
        views = [held_out] if len(makers) == 1 else map(held_out.against_rest, positives)
        return list(map(Problem, makers, starts, (self._validation(view, loss) for view in views)))

    def _validation(self, held_out: HeldOut, loss: Loss) -> Validation:
        scorer = _held_out.as_scorer(self.scoring)

        def score(weights: Array) -> float:
            model = LinearClassifier(self.loss)
            model._set_weights(np.atleast_2d(weights.T), held_out.classes, loss)
            return held_out.score(model, scorer)

        return Validation(score, self.n_iter_no_change)

    def _keep(self, solutions: list[Solution], report: Report, classes: Array, loss: Loss) -> None:
        self._set_weights(np.vstack([part.weights.T for part in solutions]), classes, loss)
        self.report_, self.n_iter_, self._duals = report, report.n_iter, {}
        self._stream = None

    def _set_weights(self, weights: Array, classes: Array, loss: Loss) -> None:
        self.coef_, self.intercept_ = np.ascontiguousarray(weights[:, :-1]), weights[:, -1].copy()
        self.classes_, self.multiclass_ = classes, "joint" if isinstance(loss, Softmax) else "ovr"

    def _check_loaded(self) -> None:
        """Refuse fitted attributes that do not belong together."""
        n_classes = len(self.classes_)
        n_scores = 1 if n_classes == 2 else n_classes
        shapes = self.classes_.shape, self.coef_.shape, self.intercept_.shape
        if n_classes < 2 or shapes != ((n_classes,), (n_scores, self.n_features_in_), (n_scores,)):
            raise ValueError("its weights do not match its classes and features")
        if not (np.isfinite(self.coef_).all() and np.isfinite(self.intercept_).all()):
            raise ValueError("its weights are not finite")
        check_choice("multiclass_", self.multiclass_, ("joint", "ovr"))
        check_choice("index_base_", self.index_base_, (None, 0, 1))
