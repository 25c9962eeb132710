"""`BaseLinearClassifier`: from classes to linear problems, and from their weights to `coef_`.

Two classes make one problem with targets of ±1. More classes make one such problem each
(one-vs-rest), as several labels a row do. Or they make a single *joint* problem with a score for
each class, under the softmax loss or Crammer and Singer's hinge. A *plan* holds what a fit's
problems share: the matrix, the rows' costs (C times their sample weights), the loss, the penalty
and the solver. The parameter `costs` is unrelated: it holds the joint hinge's margins.

A *score* is x·w + b. A problem's *weights* are w with b appended, and a joint problem has a column
of them for each class. A label's *code* is its position in `classes_`.

`LinearClassifier` and the kernel, taxonomy and semi-supervised classifiers build on this.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from thalweg._runtime._checks import as_seed, check_choice
from thalweg._runtime._memory import check_pairs_memory
from thalweg._runtime._types import Array
from thalweg.base import _labels as labels
from thalweg.base import _settings as settings
from thalweg.base._classifier import Classifier
from thalweg.base._coefficients import dense_coef, side_by_side
from thalweg.base._estimator import Fit, estimator_dataclass
from thalweg.base._folds import DEFAULT_FOLDS, assign_folds
from thalweg.base._rows import Rows
from thalweg.base._top import Top, top_in_chunks
from thalweg.losses import Hinge, Logistic, Loss
from thalweg.losses._crammer_singer import CrammerSinger
from thalweg.losses._softmax import Softmax
from thalweg.matrix._matrix import Matrix
from thalweg.models.linear import _calibration as calibration
from thalweg.models.linear._linear_model import LinearModel
from thalweg.models.linear._problems import Problem, Problems, Solution
from thalweg.optim._driver import Control
from thalweg.penalties._penalty import PerWeightPenalty


@estimator_dataclass
class BaseLinearClassifier(Classifier, LinearModel):
    """A classifier whose score for each class is x·w + b.

    Parameters
    ----------
    fit_intercept : bool
        Whether to fit the intercept b, which is never penalised.
    probability : bool
        Whether to calibrate probabilities, for a loss other than the logistic one or under
        `class_weight`. That takes five more fits.
    multiclass : {"auto", "joint", "ovr"}
        "joint" fits the multinomial logistic loss or Crammer and Singer's hinge. "ovr" fits each
        class against the rest. "auto" is joint for "logistic" or with `costs`.
    costs : array-like of shape (n_classes, n_classes) or None
        For the joint hinge: entry [predicted, true] is the margin by which the true class must
        lead, with the classes in sorted order. With None, all margins are 1.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The weights: one row for two classes, and otherwise a row for each class. They are in the
        columns' own units, even with `standardize`.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        An intercept for each score.
    multiclass_ : {"joint", "ovr"}
        How the classes were fitted.
    multilabel_ : {"indicator", "sets"} or None
        The form of y, if it had several labels a row.
    calibration_ : ndarray of shape (2, n_scores) or None
        If `probability` called for calibration, a row of slopes and a row of intercepts that turn
        the scores into log-odds.
    """

    _multiclass_choices: ClassVar[tuple[str, ...]] = "auto", "joint", "ovr"

    fit_intercept: bool = True
    probability: bool = False
    multiclass: str = "auto"
    costs: Any = None

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("multiclass", self.multiclass, self._multiclass_choices)
        if self.costs is not None and (self.multiclass == "ovr" or self._loss() != Hinge()):
            raise ValueError("costs are margins of the joint hinge: use loss='hinge', without ovr.")

    def _host_only_settings(self) -> dict[str, bool]:
        """Map each setting that a fit on a GPU must refuse to whether it is in use."""
        return super()._host_only_settings() | {"the joint hinge": self._is_joint_hinge}

    @property
    def _is_joint_hinge(self) -> bool:
        is_joint = self.multiclass == "joint" or self.costs is not None
        return is_joint and isinstance(self._loss(), Hinge)

    @property
    def _is_calibrated(self) -> bool:
        """Whether a fit calibrates. The logistic loss needs that only under class weights."""
        return self.probability and not (self._is_logistic and self.class_weight is None)

    # From labels to problems.

    def _read_targets(self, rows: Rows, training: bool) -> Rows:
        """Return the rows with y as codes, or for several labels a row as a sparse 0/1 matrix.

        A fit calls this on its `training` rows, which set `classes_`, and on any validation rows.
        """
        if not self._supports_multilabel:
            return super()._read_targets(rows, training)
        form = labels.multilabel_form(rows.y)
        if training:
            self.multilabel_ = form
        elif bool(form) != bool(self.multilabel_):
            expected = "several labels" if self.multilabel_ else "one label"
            raise ValueError(f"y must have {expected} a row.")
        if form is None:
            return super()._read_targets(rows, training)
        if self.multiclass == "joint" or not (self.class_weight is None and self.costs is None):
            raise ValueError(
                "Several labels a row are fitted apart, without joint, costs or class_weight."
            )
        classes, indicator = labels.as_indicator(rows.y, None if training else self.classes_)
        if training:
            self.classes_ = classes
        return rows.weighted(indicator)  # The rows with this y, and checked sample weights.

    def _linear_problems(self, X: Matrix, rows: Rows, control: Control) -> Problems:
        """Return the plan at `C_`, with one joint problem or a binary one for each score.

        A fit or a fold then solves them. X has the intercept's column, `rows.weights` are the
        sample weights times any class weights, and `control` holds the tolerance and the limits. It
        also sets `multiclass_`.
        """
        joint_loss = None if self.multilabel_ else self._joint_loss()
        if joint_loss is None:
            self.multiclass_ = "ovr"
            # A problem takes a function that returns its targets: here ±1 for class k or not.
            problems = [Problem(partial(self._signs, rows.y, k)) for k in range(self._n_scores)]
            return self._penalised_plan(X, rows.weights, self._loss(), control), problems

        self.multiclass_ = "joint"
        # The last argument is the shape of one row's scores.
        plan = self._penalised_plan(X, rows.weights, joint_loss, control, self.classes_.shape)
        if self._is_binary and isinstance(plan.penalty, PerWeightPenalty):
            # The bounds l ≤ coef_ ≤ u are meant for the difference of the two classes' weights,
            # which are -coef_/2 and +coef_/2. So class 1 gets [l/2, u/2], and class 0 gets
            # [-u/2, -l/2]. Class 0 has the even entries, and class 1 the odd ones.
            lower = plan.penalty.lower / 2
            upper = plan.penalty.upper / 2
            lower[::2] = -upper[1::2]
            upper[::2] = -lower[1::2]
            plan = plan._replace(penalty=replace(plan.penalty, lower=lower, upper=upper))
        return plan, [Problem(rows.y.view)]  # Calling `view` returns the codes as targets.

    def _joint_loss(self) -> Loss | None:
        """Return the loss of all classes' scores together, or None to fit each against the rest."""
        loss = self._loss()
        if self._is_joint_hinge:
            return CrammerSinger(_margins(self.costs, self.classes_))
        if self._is_binary or self.multiclass == "ovr":
            return None
        if isinstance(loss, Logistic):
            return Softmax()
        if self.multiclass == "joint":
            raise ValueError(
                f"Only logistic and hinge have a joint form, so {loss.name} needs ovr."
            )
        return None

    def _submodel(self, number: int, rows: Rows) -> tuple[Self, Rows]:
        """Return a classifier of class `number` against the rest, and the rows with y as 0 or 1.

        Early stopping uses it to score one problem on its own.
        """
        model = copy.copy(self)
        model.classes_ = np.arange(2)
        model.multilabel_ = None
        model.probability = False
        is_positive = self._signs(rows.y, number) > 0
        return model, rows._replace(y=is_positive.astype(np.intp))

    def _validation_score(self, rows: Rows) -> float:
        """Rate held-out rows by `scoring`, or else by accuracy. Several labels give a mean."""
        if rows.y.ndim == 1:
            return super()._validation_score(rows)
        by_label = []
        for number, weights in enumerate(self._weights()):
            model, binary_rows = self._submodel(number, rows)
            model._set_weights([weights])
            by_label.append(model._validation_score(binary_rows))
        return float(np.mean(by_label))

    # The fitted weights.

    def _table(self, weights: Sequence[Array]) -> Array:
        """Stack the problems' weights, with a row for each score and the intercept last in it."""
        return side_by_side(weights).T

    def _set_weights(self, weights: Sequence[Array]) -> None:
        """Set `coef_` and `intercept_` from each problem's weights, and drop any calibration."""
        table = self._table(weights)
        if self._is_binary and len(table) == 2:  # Of a joint fit, only the difference matters.
            table = np.diff(table, axis=0)
        self.coef_ = np.asfortranarray(table[:, :-1])
        self.intercept_ = table[:, -1].copy()
        self.calibration_: Array | None = None

    def _weights(self) -> list[Array]:
        """Return each problem's weights, from `coef_` and `intercept_`, for a warm start.

        A joint fit of two classes kept only their difference d, so it gets the columns -d/2, d/2.
        """
        table = np.column_stack([dense_coef(self.coef_), self.intercept_])
        if getattr(self, "multiclass_", "ovr") == "ovr":
            return list(table)
        return [table.T * [-0.5, 0.5] if self._is_binary else table.T]

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Map the name of each fitted array to the shape that it must have in a model file."""
        shapes = {"coef_": (self._n_scores, self._width), "intercept_": (self._n_scores,)}
        if getattr(self, "calibration_", None) is not None:
            shapes["calibration_"] = 2, self._n_scores
        return shapes

    def _check_loaded(self) -> None:
        """Refuse a model file with an unknown `multiclass_` or `multilabel_`."""
        fitted = getattr(self, "multiclass_", self.multiclass)
        check_choice("multiclass_", fitted, self._multiclass_choices[1:])  # Not "auto".
        check_choice("multilabel_", self._multilabel, (None, "indicator", "sets"))
        super()._check_loaded()

    # Probabilities.

    def _store(self, fit: Fit[Matrix], problems: Problems, result: list[Solution]) -> None:
        """End a fit: set `coef_` from `result`, which has a solution for each problem.

        Any calibration is then fitted to out-of-fold scores of the training rows, `fit.rows`.
        """
        super()._store(fit, problems, result)
        if not self._is_calibrated:
            return
        rows = fit.rows
        order = np.flatnonzero(rows.weights)
        scores = np.empty((len(rows.weights), len(self.coef_)))
        for held, model in self._cross_fitted(fit, problems):
            scores[held] = model._scores(rows.take(held).X)

        weights = np.ones(len(order)) if rows.sample_weight is None else rows.sample_weight[order]
        if self._is_multinomial:  # The probabilities are the softmax of the scores.
            self.calibration_ = calibration.fit_softmax(scores[order], rows.y[order], weights)
            return
        sigmoids = []
        for k, column in enumerate(scores[order].T):
            positive = self._signs(rows.y, k)[order] > 0
            sigmoids.append(calibration.fit_sigmoid(column, positive, weights, fit.threads))
        self.calibration_ = np.column_stack(sigmoids)

    def _top_scores(self, X: Any, k: int) -> Top:
        """Return each row's k highest scores x·w + b, for encoded features."""
        return top_in_chunks(self._scores, X, len(self.classes_), k)

    def _held_out_folds(self, rows: Rows) -> list[Array]:
        """Return the indices of each of five folds' rows, for out-of-fold scores."""
        folds = assign_folds(rows, self._strata(rows), DEFAULT_FOLDS, as_seed(self.random_state))
        held = (np.flatnonzero((folds == k) & (rows.weights > 0)) for k in range(DEFAULT_FOLDS))
        return [each for each in held if len(each)]

    def _cross_fitted(self, fit: Fit[Matrix], problems: Problems) -> Iterator[tuple[Array, Self]]:
        """Yield each fold's rows, and a model of the encoded features that has not seen them."""
        model = self._without_encoding()
        folds = self._held_out_folds(fit.rows)
        for held, solutions in calibration.cross_fits(*problems, folds, fit.threads):
            model._set_solutions(solutions)
            yield held, model

    def _log_probabilities(self, scores: Array) -> Array:
        """Return `predict_log_proba`: the log sigmoid or softmax of the calibrated scores."""
        line = getattr(self, "calibration_", None)
        if line is not None:
            slopes, intercepts = line
            scores = slopes * scores + intercepts
        elif not self._is_logistic:
            raise ValueError(
                "Probabilities are calibrated only at the end of a fit with probability=True."
            )
        return super()._log_probabilities(scores)


def _margins(costs: Any, classes: Array) -> Array:
    """Check the user's `costs[predicted, true]`, and return them with a row for each true class."""
    # It is read by position, so refuse a data frame that lists the classes in another order.
    settings.check_label_order("costs", costs, classes)
    n_classes = len(classes)
    check_pairs_memory(n_classes, "classes")  # Refuse a table that would not fit in memory.
    if costs is None:
        return 1 - np.eye(n_classes)
    matrix = settings.as_floats("costs", costs)
    if matrix.shape != (n_classes, n_classes):
        raise ValueError(f"costs has shape {matrix.shape}, but y has {n_classes} classes.")
    bad = ~np.isfinite(matrix) | (matrix < 0) | np.diag(matrix.diagonal() != 0)
    if bad.any():
        k, m = np.argwhere(bad)[0]
        raise ValueError(
            f"costs must be finite, not negative, and 0 on the diagonal, "
            f"but has {matrix[k, m]} at [{k}, {m}]."
        )
    return np.ascontiguousarray(matrix.T)
