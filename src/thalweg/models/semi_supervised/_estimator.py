"""`SemiSupervisedClassifier`: a linear SVM that also learns from rows without labels.

In y, such rows bear a mark in place of a label, by default -1. Once the rows are checked, an
unlabelled one has the class code -1 and 0 in `Rows.weights`, and its own sample weight is in
`Rows.extra`. So all that the linear classifier does with sample weights, such as holding rows out
and calibrating, sees only the labelled rows. The others are added to each linear objective just
before it is solved.

The base class runs `fit`: it checks the settings, has `_read_targets` encode y, gets the binary
problems from `_linear_problems`, solves them, and hands their coefficients to `_store`. A class
code is a position in `classes_`. A class's share is the fraction of the unlabelled rows that the
fit must assign to it.
"""

import math
from dataclasses import field
from functools import partial
from typing import Any

import numpy as np

from thalweg._runtime._checks import check_between
from thalweg._runtime._memory import check_scores_memory
from thalweg._runtime._public import public
from thalweg._runtime._types import Array
from thalweg.base._estimator import Fit, estimator_dataclass
from thalweg.base._folds import DEFAULT_FOLDS, Split
from thalweg.base._labels import as_labels, class_numbers
from thalweg.base._rows import Rows
from thalweg.matrix._matrix import Matrix
from thalweg.models.linear._additive import AdditiveModel
from thalweg.models.linear._classifier import BaseLinearClassifier
from thalweg.models.linear._problems import Formulated, Problem, Problems, Solution, formulate
from thalweg.models.linear.objective._objective import LinearObjective
from thalweg.models.semi_supervised import _unlabelled_rows as marks
from thalweg.models.semi_supervised._objective import TransductiveObjective, UnlabelledRows
from thalweg.optim._auto import Auto
from thalweg.optim._continuation import ContinuationCriterion
from thalweg.optim._driver import Control
from thalweg.optim._objective import Trait
from thalweg.optim._solver import Iterate

_NO_CLASS = -1  # The class code of an unlabelled row.
_SCORE_COPIES = 2  # Copies of all rows' scores in memory while `transduction_` is found.


@public("thalweg")
@estimator_dataclass
class SemiSupervisedClassifier(BaseLinearClassifier, AdditiveModel):
    """A transductive SVM, which chooses the missing labels too, so that the margin avoids all rows.

    It minimises

        ½‖w‖² + C·Σ weight·max(0, 1 - label·(x·w + b))²

    over w, b and the missing labels, which must give each class its share. That is not convex, so
    a fit finds a local minimum and is not certified. More than two classes are each fitted against
    the rest. Without unlabelled rows it is `LinearClassifier("squared_hinge")`.

    Parameters
    ----------
    C : float
        The weight of the summed loss against the penalty. It cannot be "auto".
    unlabeled : "auto", label, None or NaN
        The mark that y holds for a row without a label. None or NaN stands for any missing value.
        A y of nothing but -1 and 1 is read as two classes, with every row labelled. "auto" is -1,
        but refuses a y of -1, 1 and mostly 0, where 0 may be what is meant.
    unlabeled_weight : float
        The total weight of the unlabelled rows, as a multiple of that of the labelled ones.
        `sample_weight` divides it among them.
    class_shares : dict, array-like of shape (n_classes,) or None
        The classes' proportions among the unlabelled rows, by label or in the order of `classes_`.
        None takes those of the labelled rows.
    class_weight : dict, "balanced" or None
        A weight for each label, or "balanced" to give every class the same total weight. It
        applies to the labelled rows, and does not change the shares.
    solver : str or Solver
        "annealing", which "auto" picks, or "switching". A general solver such as "lbfgs" descends
        the same objective, but stops at the first local minimum.
    tol : float
        Stop once the gradient's norm is this fraction of its first value, and a Newton step would
        gain less than this fraction of the objective.
    warm_start : bool
        Whether to descend from the previous fit, in place of annealing or switching afresh.
    validation_fraction : float
        The share of each class's labelled rows that `early_stopping` holds out.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, without the mark.
    class_shares_ : ndarray of shape (n_classes,)
        The shares that were used.
    transduction_ : ndarray of shape (n_samples,)
        Each training row's label: its own, or else the predicted one.
    transduction_codes_ : ndarray of shape (n_samples,)
        The position in `classes_` of each label in `transduction_`.
    n_samples_seen_ : int
        The number of labelled rows with any weight that the model has learned from.

    Examples
    --------
    >>> import thalweg as tw
    >>> X = [[0.0], [0.5], [1.0], [5.0], [5.5], [6.0]]
    >>> y = [0, -1, -1, -1, -1, 1]
    >>> tw.SemiSupervisedClassifier().fit(X, y).transduction_.tolist()
    [0, 0, 0, 1, 1, 1]

    References
    ----------
    Joachims (1999). Transductive inference for text classification using support vector machines.

    Sindhwani and Keerthi (2006). Large scale semi-supervised linear SVMs.
    """

    _is_convex = False  # A fit may end in a local minimum.

    unlabeled: Any = "auto"
    unlabeled_weight: float = 1.0
    class_shares: Any = None
    # These settings of a linear classifier are fixed here.
    loss: str = field(default="squared_hinge", init=False)
    penalty: Any = field(default="l2", init=False)
    l1_ratio: float = field(default=0.5, init=False)
    penalty_weights: Any = field(default=None, init=False)
    bounds: Any = field(default=None, init=False)
    cv: Any = field(default=DEFAULT_FOLDS, init=False)
    multiclass: str = field(default="ovr", init=False)
    costs: Any = field(default=None, init=False)

    @property
    def transduction_(self) -> Array:
        return np.asarray(self.classes_[self.transduction_codes_])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy on the rows that have a label.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.
        y : array-like of shape (n_samples,)
            The true labels. Rows with the mark `unlabeled` are left out.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. None counts them alike.

        Returns
        -------
        accuracy : float
            The weighted share of the labelled rows that are predicted correctly.
        """
        predicted = self._predict_codes(X)
        y = marks.as_column(y)
        # The predicted codes stand in for X, so that the same rows are dropped from them.
        # `weighted` checks y's length and the sample weights.
        rows = self._labelled_rows(Rows(predicted, y, sample_weight).weighted(y))
        # `class_numbers` gives each label's class code, or -1 for an unknown label.
        is_right = class_numbers(self.classes_, rows.y) == rows.X
        return float(np.average(is_right, weights=rows.weights))

    def _check_settings(self) -> None:
        if isinstance(self.C, str):
            raise ValueError(
                f"C must be a number, not {self.C!r}: a semi-supervised fit does not choose it. "
                "Try several with scikit-learn's GridSearchCV."
            )
        super()._check_settings()
        marks.check_mark(self.unlabeled)
        check_between("unlabeled_weight", self.unlabeled_weight, 0, np.inf)

    # Reading y.

    @property
    def _mark(self) -> Any:
        """The value that y holds for a row without a label."""
        return -1 if self.unlabeled == "auto" else self.unlabeled

    def _read_targets(self, rows: Rows, training: bool) -> Rows:
        """Encode y as the module describes. Of a validation set, keep only the labelled rows."""
        y = marks.as_column(rows.y)
        rows = rows.weighted(y)
        if not training:
            self._check_labels_are_known(y)
            rows = self._labelled_rows(rows)
            return rows._replace(y=class_numbers(self.classes_, rows.y))

        # A mask. It marks no row if y has only -1 and 1, which are then two classes.
        unlabelled = marks.marked_training_rows(y, self._mark, rows.weights)
        if self.unlabeled == "auto":
            marks.check_zero_is_a_class(y, unlabelled, rows.weights)  # Refuses -1, 1 and mostly 0.
        known = np.flatnonzero(~unlabelled & (rows.weights > 0))
        if not len(known) or (y[known] == y[known[0]]).all():
            if unlabelled.any():
                raise ValueError(
                    f"Beside the mark unlabeled={self._mark!r}, y needs at least 2 classes with "
                    f"any weight, but has {'one class' if len(known) else 'none'}."
                )
            # Pass all rows on, since those of weight 0 may hold a second class.
            known = np.arange(len(y))

        # The classifier sets `classes_` and applies `class_weight`. It reads only the length of X,
        # so the indices stand in for X.
        labelled = Rows(known, y[known], rows.weights[known])
        weights = np.zeros(len(y))
        weights[known] = super()._read_targets(labelled, training).weights
        codes = np.full(len(y), _NO_CLASS)
        codes[~unlabelled] = class_numbers(self.classes_, y[~unlabelled])

        if self.class_shares is None:
            has_class = codes != _NO_CLASS
            totals = np.bincount(codes[has_class], rows.weights[has_class])
            self.class_shares_ = totals / totals.sum()
        else:
            self.class_shares_ = marks.as_shares(self.class_shares, self.classes_)
        return rows._replace(y=codes, weights=weights, extra=unlabelled * rows.weights)

    def _marked(self, y: Array) -> Array:
        """A mask of the unlabelled rows of a y to score. It has none if the mark is a class."""
        is_class = marks.marked_rows(self.classes_, self._mark).any()
        return marks.marked_rows(y, self._mark) & ~is_class

    def _labelled_rows(self, rows: Rows) -> Rows:
        """Drop the unlabelled ones from rows that are to be scored."""
        unlabelled = self._marked(rows.y)
        if not rows.weights[~unlabelled].any():
            raise ValueError("y has no labelled row to score.")
        return rows.take(np.flatnonzero(~unlabelled)) if unlabelled.any() else rows

    def _check_labels_are_known(self, y: Array) -> None:
        """Refuse a label that is not a class, before dropping rows would change its row number."""
        unlabelled = self._marked(y)
        if not unlabelled.all():
            # Put the first real label in place of each mark.
            filled = np.where(unlabelled, y[unlabelled.argmin()], y)
            # Called only for its error, which the last two arguments word.
            class_numbers(self.classes_, as_labels(filled), "in y", "y_val")

    # The fit.

    def _splits(self, cv: Any, rows: Rows) -> list[Split]:
        """Make folds of the labelled rows. Every fold trains on all the unlabelled ones too."""
        # Stratifying needs codes ≥ 0. A split's `counts` say how often each row is trained on.
        splits = super()._splits(cv, rows._replace(y=np.maximum(rows.y, 0)))
        return [Split(counts + (rows.extra > 0), held) for counts, held in splits]

    def _linear_problems(self, X: Matrix, rows: Rows, control: Control) -> Problems:
        """Build a problem for each class against the rest, or just one for two classes."""
        # The plan holds what the problems share, such as X and the costs: C times the sample
        # weights.
        plan = self._penalised_plan(X, rows.weights, self._loss(), control)
        shares = self.class_shares_[int(self._is_binary) :]  # Of two classes, only the second's.
        check_scores_memory(X.n_rows, len(shares), _SCORE_COPIES)
        # A problem gets its ±1 targets as a function, so that they are not all in memory at once.
        problems = [Problem(partial(self._signs, rows.y, k)) for k in range(len(shares))]

        unlabelled = np.flatnonzero(rows.extra)
        if len(unlabelled) and self.unlabeled_weight:
            fractions = rows.extra[unlabelled] / rows.extra.sum()
            costs = self.unlabeled_weight * plan.costs.sum() * fractions
            for k, share in enumerate(shares):
                # A problem's `formulation` is called on its linear objective, just before solving.
                formulation = partial(_transductive, UnlabelledRows(unlabelled, costs, share))
                problems[k] = problems[k]._replace(formulation=formulation)
        elif Trait.SEMI_SUPERVISED in plan.solver.needs:
            plan = plan._replace(solver=Auto())  # There are no labels to anneal or to switch.
        return plan, problems

    def _store(self, fit: Fit, problems: Problems, result: list[Solution]) -> None:
        """Set `coef_` and `intercept_` from `result`, and then predict the missing labels."""
        super()._store(fit, problems, result)
        # `fit.rows.X` is already encoded, so predict with a copy of the model that skips that.
        predicted = self._without_encoding()._predict_codes(fit.rows.X)
        self.transduction_codes_ = np.where(fit.rows.y == _NO_CLASS, predicted, fit.rows.y)

    # Checking a model file.

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shapes that the arrays of a loaded model must have."""
        return super()._shapes() | {"class_shares_": self.classes_.shape}

    def _check_loaded(self) -> None:
        super()._check_loaded()
        codes = self.transduction_codes_
        if codes.dtype.kind != "i" or not np.isin(codes, range(len(self.classes_))).all():
            raise ValueError("its training rows' labels are not among its classes")


def _transductive(unlabelled: UnlabelledRows, labelled: LinearObjective, *more: Any) -> Formulated:
    """Add the unlabelled rows' loss to a linear objective, and set the result up for a solver.

    `formulate` does that for the linear objective alone. `more` are its further arguments: the
    plan, any warm start with its dual variables, and the threads. The result holds the start, the
    map from the solver's coefficients to the model's, and the stopping criterion.
    """
    linear = formulate(labelled, *more)
    f = TransductiveObjective(labelled, unlabelled)
    # From a warm start that is worse than w = 0, a descent could also end worse than w = 0, which
    # is `f.null`. `gap_guess` is a guess of f - f*, and an infinite one says that the start is not
    # worth testing for convergence.
    point = min(f.null, f.at(linear.start.point.w), key=lambda point: point.value)
    return Formulated(Iterate(point, gap_guess=math.inf), linear.to_solution, ContinuationCriterion)
