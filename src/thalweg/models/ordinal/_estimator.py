"""`OrdinalClassifier`: one linear score, cut into ordered levels by thresholds.

The fit is reduced to one binary linear problem, with a term for each row at each threshold θₖ,
whose score is x·w - θₖ. The solver's coefficients (`weights`) are w, the gaps θₖ₊₁ - θₖ between
neighbouring thresholds, and -θ₀ in the intercept's place.

Labels are numbered in two ways. A class code is a position in `classes_`, which is sorted as
scikit-learn requires. A rank is a position in `levels_`, which runs from the lowest to the highest.

The base class runs `fit`: it checks the settings, has `_read_targets` encode y, searches for C if
asked to, gets the problem from `_linear_problems`, solves it, and hands the coefficients to
`_set_weights`. It supplies `_scores(X)`, which is x·w, and `_width`, the number of features. `Rows`
holds X, the class codes y and the sample weights.
"""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
from scipy.special import log_softmax

from thalweg._runtime._checks import check_choice
from thalweg._runtime._public import public
from thalweg._runtime._types import Array
from thalweg.base import _labels as labels
from thalweg.base import _levels as levels
from thalweg.base import _settings as settings
from thalweg.base._classifier import Classifier
from thalweg.base._estimator import estimator_dataclass
from thalweg.base._log_loss import log_loss
from thalweg.base._rows import Rows
from thalweg.losses import Loss
from thalweg.losses._proportional_odds import ProportionalOdds
from thalweg.matrix._matrix import Matrix
from thalweg.models.linear._problems import Problem, Problems
from thalweg.models.linear._summary import SummaryMixin
from thalweg.models.ordinal._objective import reduce_to_binary
from thalweg.optim._driver import Control
from thalweg.penalties._penalty import PerWeightPenalty

_FORMS = "all", "immediate"


@public("thalweg")
@estimator_dataclass
class OrdinalClassifier(Classifier, SummaryMixin):
    """Ordinal regression, with one weight vector w and rising thresholds θ.

    A row's level is the number of thresholds below its score x·w. By default the fit minimises

        R(w) - C·Σ weight·log P(y),  where P(y ≤ k) = sigmoid(θₖ - x·w).

    The thresholds are never penalised. `predict_proba` exists under this loss and the logistic
    one. `predict` gives the median of those probabilities, or under form="immediate" their mode.

    Parameters
    ----------
    loss : str or Loss
        "proportional_odds" is the likelihood above. Any binary loss of `LinearClassifier` is
        applied to x·w - θₖ, with the target +1 if the row's level lies above threshold k.
    form : {"all", "immediate"}
        Whether a binary loss is applied at all thresholds, or at the two around the row's level.
    order : sequence or None
        The labels from the lowest level to the highest. With None, numbers are sorted, and an
        ordered pandas category or a Polars Enum gives its own order.
    scoring : str, callable or None
        A scikit-learn scorer or its name, for held-out rows. None stands for minus the mean error
        in levels in early stopping, and for the log loss at the thresholds in a search for C.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels that occur, sorted. Columns of scores and probabilities are in this order.
    levels_ : ndarray of shape (n_classes,)
        The same labels, from the lowest level to the highest.
    coef_ : ndarray of shape (n_features,)
        The weights w.
    thresholds_ : ndarray of shape (n_classes - 1,)
        The scores that divide each level from the next. They never fall.
    form_ : {"all", "immediate"}
        The form that was fitted. Proportional odds counts as "all".

    Examples
    --------
    >>> import thalweg as tw
    >>> X = [[0], [1], [4], [5], [8], [9]]
    >>> y = ["low", "low", "mid", "mid", "high", "high"]
    >>> model = tw.OrdinalClassifier(order=["low", "mid", "high"]).fit(X, y)
    >>> model.predict([[0.5], [4.5], [10]]).tolist()
    ['low', 'mid', 'high']

    References
    ----------
    McCullagh (1980). Regression models for ordinal data.

    Rennie and Srebro (2005). Loss functions for preference levels: regression with discrete
    ordered labels.
    """

    # The classes that `loss` may name. The inherited `_loss()` builds the chosen one.
    _losses = settings.by_name(ProportionalOdds, *settings.BINARY_LOSSES.values())

    loss: str | Loss = field(default="proportional_odds", kw_only=False)
    form: str = "all"
    order: Sequence[Any] | None = None

    def score_samples(self, X: Any) -> Array:
        """Compute each row's score x·w.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            A row's level is the number of `thresholds_` below its score.
        """
        return self._scores(X)

    def decision_function(self, X: Any) -> Array:
        """Compute a score for each class: Σ (x·w - θₖ) over the thresholds below its level.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            A column for each of `classes_`, with the highest score for the predicted one. With two
            classes, one score a row, which is positive for `classes_[1]`.
        """
        scores = self._level_scores(self._scores(X))[:, self._ranks]
        return scores if len(self.classes_) > 2 else scores[:, 1] - scores[:, 0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # scikit-learn's test classes have no order.
        return tags

    # The fit.

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("form", self.form, _FORMS)

    def _classes_of(self, y: Any) -> tuple[Array, Array]:
        """Return the sorted labels and each row's code. Labels such as 3.5 are allowed."""
        return levels.distinct(labels.as_labels(y))

    def _read_targets(self, rows: Rows, training: bool) -> Rows:
        """Encode the labels as any classifier does, and in training find their order too."""
        checked = super()._read_targets(rows, training)
        if training:
            # By `order`, or else by y's categorical type, or else by the labels' values.
            self.levels_ = levels.ordered(self.classes_, self.order, rows.y)
        return checked

    def _linear_problems(self, X: Matrix, rows: Rows, control: Control) -> Problems:
        """Build the one binary problem, in which the gaps between thresholds are not penalised."""
        loss = self._loss()
        self.form_ = "all" if isinstance(loss, ProportionalOdds) else self.form
        immediate = self.form_ == "immediate"
        binary = reduce_to_binary(X, loss, self._ranks[rows.y], rows.weights, immediate)

        # Only the immediate form needs bounds to keep the thresholds in order.
        min_gap = 0.0 if immediate else -np.inf
        # A penalty's fields are each weight's l1 factor, l2 factor, lower bound and upper bound.
        # `_per_feature_penalty` gives those of w.
        zeros = np.zeros(len(self.classes_) - 2)
        gap_bounds = PerWeightPenalty(zeros, zeros, zeros + min_gap, zeros + np.inf)
        penalty = PerWeightPenalty.concatenate([self._per_feature_penalty(), gap_bounds])
        costs = settings.row_costs(self.C_, binary.weights)  # C times each term's sample weight.
        # A plan holds the matrix, costs, loss, penalty and stopping limits. A `Problem` adds a
        # function that returns the targets, here `targets.view`. `null` is the best model with
        # w = 0, from which progress is measured.
        width = self._n_solver_columns
        plan = self._plan(
            binary.X, costs, loss, penalty, control, null=binary.null, n_features=width
        )
        return plan, [Problem(binary.targets.view)]

    def _row_metric(self, predicted: Array, true: Array) -> Array:
        """The default metric of early stopping: minus each row's error in levels, from codes."""
        return np.asarray(-np.abs(self._ranks[predicted] - self._ranks[true]))

    def _validation_loss(self, scores: Array, rows: Rows) -> float:
        """Return the log loss of asking, at each threshold, whether the level lies above it.

        The search for C uses this on held-out rows if `scoring` is None. `scores` is x·w.
        """
        signs = np.where(self._ranks[rows.y, None] > np.arange(len(self.thresholds_)), 1.0, -1.0)
        # Scores that are not log-odds are first rescaled by the factor that suits them best.
        is_log_odds = self.form_ == "all" and hasattr(self, "predict_proba")
        return log_loss(scores[:, None] - self.thresholds_, signs, rows.weights, is_log_odds)

    def _set_weights(self, weights: Sequence[Array]) -> None:
        """Set `coef_` and `thresholds_` from the solution, a list of one vector."""
        self.coef_, thresholds = np.split(self._parameters(weights[0]), [self._width])
        # Under form="all" no bound keeps the thresholds in order, so an inexact fit or a tie can
        # leave them unsorted. Sorting them cannot raise that form's loss.
        self.thresholds_ = np.sort(thresholds)

    def _weights(self) -> list[Array]:
        """Return the solver's coefficients, for a warm start: w, the gaps and -θ₀."""
        return [np.concatenate([self.coef_, np.diff(self.thresholds_), -self.thresholds_[:1]])]

    # The fitted model.

    @property
    def _ranks(self) -> Array:
        """The rank of each class code: the position in `levels_` of each of `classes_`."""
        return labels.class_numbers(self.levels_, self.classes_)

    def _level_scores(self, scores: Array) -> Array:
        """Return Σ (score - θₖ) over the thresholds below each level, with a column for each."""
        return levels.prepend_zero_column((scores[:, None] - self.thresholds_).cumsum(axis=1))

    def _predict_codes(self, X: Any) -> Array:
        """Return each row's class code. Its rank is the number of thresholds below its score."""
        scores = self._scores(X)
        return np.argsort(self._ranks)[np.searchsorted(self.thresholds_, scores)]

    def _check_has_probabilities(self) -> bool:
        """Return True if the loss gives probabilities, and else raise `AttributeError`."""
        return levels.has_probabilities(self)

    def _log_probabilities(self, scores: Array) -> Array:
        """Turn each row's x·w into a log probability for each of `classes_`."""
        if self.form_ == "immediate":  # x·w - θₖ is the log-odds of level k + 1 against level k.
            by_level = log_softmax(self._level_scores(scores), axis=1)
        else:  # P(level ≤ k) = sigmoid(θₖ - x·w).
            by_level = levels.level_log_probabilities(scores, self.thresholds_)
        return by_level[:, self._ranks]

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Check a loaded model's order, and return the shapes that its arrays must have."""
        check_choice("form_", self.form_, _FORMS)
        is_permutation = np.array_equal(np.sort(self._ranks), np.arange(len(self.levels_)))
        if not is_permutation or (np.diff(self.thresholds_) < 0).any():
            raise ValueError("its levels or thresholds are out of order")
        return {"coef_": (self._width,), "thresholds_": (len(self.classes_) - 1,)}

    # What `summary` needs for its table of estimates.

    def _is_likelihood(self, loss: Loss) -> bool:
        """Whether the summed loss is a negative log-likelihood."""
        return isinstance(loss, ProportionalOdds)

    def _parameters(self, weights: Array) -> Array:
        """Turn the solver's coefficients into w followed by the thresholds."""
        coef, gaps = np.split(weights[:-1], [self._width])
        return np.concatenate([coef, np.cumsum([-weights[-1], *gaps])])

    def _parameter_names(self) -> list[str | None]:
        """Name each threshold after the two levels that it divides, as in "low | mid"."""
        names = self.levels_.tolist()
        return [*self._feature_names(), *map("{} | {}".format, names, names[1:])]
