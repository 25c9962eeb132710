"""`Regressor`, the base of the linear, kernel and neural regressors.

A family of models supplies `_scores`. This class checks the targets, measures their scale, and
turns the model's *scores*, such as x·w + b, into predictions. An *offset* is a known term that is
added to a row's score. `Rows` bundles X, y and the sample weights, and carries the offsets as
`extra`. Under a *log link* (the Poisson, gamma and Tweedie losses), the prediction is exp(score +
offset).

A *validation score* is another thing: a metric of held-out rows, where higher is better. δ is the
threshold of Huber's loss, and ε the half-width of the ε-insensitive losses' tube. A `ResidualLoss`
depends only on score - y.
"""

from dataclasses import field
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from thalweg._runtime._types import Array
from thalweg.base import _settings as settings
from thalweg.base._estimator import estimator_dataclass
from thalweg.base._features import TabularEstimator
from thalweg.base._regression_targets import absorb_offset, check_scales, check_targets
from thalweg.base._rows import ROUTING, Rows, as_finite_floats, per_row_floats, validation_set
from thalweg.base._supervised import Supervised
from thalweg.base._target_scale import Median, median_in_memory, robust_scale
from thalweg.losses import Loss
from thalweg.losses._residuals import ResidualLoss
from thalweg.losses._tweedie import LogLinkLoss


@estimator_dataclass
class Regressor(RegressorMixin, TabularEstimator, Supervised):
    """A regressor on the rows of a table.

    Once checked, y holds floats, with a column for each target if there are several.

    Parameters
    ----------
    loss : str or Loss
        "squared", "huber", "epsilon_insensitive", "squared_epsilon_insensitive", "quantile",
        "poisson", "gamma", "tweedie", or an object from `thalweg.losses`, which can carry settings
        such as `Quantile(0.9)`. The last three names predict the exponential of the score.
    scoring : str, callable or None
        A scikit-learn scorer or its name, for held-out rows. None stands for minus the mean loss.

    Attributes
    ----------
    target_scale_ : float, ndarray of shape (n_targets,) or None
        The scale of y that the defaults of C, δ and ε follow: a robust standard deviation, or under
        a log link the mean. It is None if no setting depends on it.
    link_ : {"identity", "log"}
        "log" if a prediction is the exponential of the score.
    with_offset_ : bool
        Whether the fit had an offset, which `predict` and `score` then need too.
    """

    _losses = settings.REGRESSION_LOSSES  # The classes that `loss` may name.

    if TYPE_CHECKING:
        target_scale_: Any = field(init=False)

        def _scores(self, X: Any) -> Array:
            """Return the scores, shaped like the targets. The family supplies this."""

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Fit the model to rows and their targets.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The training rows, which are read in place if they are float32 or float64.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            The targets. They may be left out only if X brings its own.
        sample_weight : array-like of shape (n_samples,), default=None
            A non-negative factor on each row's loss. None counts them alike.
        offset : float or array-like of shape (n_samples,), default=None
            A known part of each row's score, such as the logarithm of its exposure.
        groups : array-like of shape (n_samples,), default=None
            A label for each row, such as its customer. Wherever the fit holds some out, as to
            choose C or to stop early, it keeps each group on one side.
        X_val, y_val, sample_weight_val, offset_val : as the above, default=None
            A validation set. Giving one turns early stopping on.

        Returns
        -------
        self : object
            The fitted estimator.

        Notes
        -----
        For `LinearRegressor`, X may also be a Dask collection, or come from `open_dataset` and
        bring its own y, weights and offsets. For that and for `MLPRegressor`, X may be a PyTorch
        tensor.
        """
        if X_val is not None and (offset is None) != (offset_val is None):
            raise ValueError("With a validation set, give both offset and offset_val, or neither.")
        validation = validation_set(X_val, y_val, sample_weight_val, offset_val)
        return self._fit(Rows(X, y, sample_weight, offset, groups=groups), validation)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """Predict each row's target.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.
        offset : float or array-like of shape (n_samples,), default=None
            Added to each row's score. A model that was fitted with an offset needs one here too.
            `offset=0` gives the rate: the prediction for one unit of exposure.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The scores, or under a log link their exponentials.
        """
        scores = self._scores_with_offset(X, offset)
        with np.errstate(over="ignore"):
            return np.exp(scores) if self.link_ == "log" else scores

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Compute R², the share of the targets' variance that the predictions explain.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. None counts them alike.
        offset : float or array-like of shape (n_samples,), default=None
            As for `predict`.

        Returns
        -------
        r2 : float
            At most 1. With several targets, it is the mean of each one's R².
        """
        predicted = self.predict(X, offset)
        if sample_weight is not None:
            sample_weight = as_finite_floats("sample_weight", sample_weight)
        return float(r2_score(as_finite_floats("y", y), predicted, sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        loss_class = self._losses.get(str(getattr(self.loss, "name", self.loss)), Loss)
        tags.target_tags.positive_only = issubclass(loss_class, LogLinkLoss)
        return tags

    def _scores_with_offset(self, X: Any, offset: Any) -> Array:
        """Return the scores plus the offset, which must be given if the fit had one."""
        if offset is None and getattr(self, "with_offset_", False):
            raise ValueError(
                "The model was fitted with an offset, so it needs one here too: give offset=, "
                f"or offset=0 for the rate. {ROUTING}"
            )
        return _add_offset(self._scores(X), offset)

    # Targets.

    def _read_targets(self, rows: Rows, training: bool) -> Rows:
        """Check targets and offsets as floats. Training rows set the link and the target scale.

        It is called on training and on validation rows, once X is encoded. `rows.weighted(y)`
        returns the rows with this y, and with a checked sample weight for each.
        """
        y = as_finite_floats("y", rows.y)
        rows = rows.weighted(y)
        loss = self._loss()
        if training:
            self._target_shape = y.shape[1:]  # () for a vector y, and else (n_targets,).
            self.with_offset_ = rows.extra is not None
            self.link_ = "log" if isinstance(loss, LogLinkLoss) else "identity"
            self.target_scale_ = None
        elif y.shape[1:] != self._target_shape:
            raise ValueError(f"y has shape {y.shape}, which is unlike the training targets'.")
        check_targets(loss, y)  # It refuses huge targets, and any outside the loss's domain.
        if rows.extra is not None:
            if self.scoring is not None:
                raise ValueError("A scorer cannot be told of an offset: leave scoring as None.")
            rows = rows._replace(extra=per_row_floats("offset", rows.extra, len(y)))

        if training and self._needs_target_scale():
            targets, _ = self._absorb_offset(rows)
            if self.link_ == "log":
                scales = np.average(y, axis=0, weights=rows.weights)
            else:
                medians = self._medians(rows, targets)
                # Each is a standard deviation, estimated from the median absolute deviation.
                scales = np.array([robust_scale(median, self._has_intercept) for median in medians])
            check_scales(scales)  # It refuses a scale that is extremely far from 1.
            self.target_scale_ = scales if self._target_shape else scales.item()
        return rows

    def _needs_target_scale(self) -> bool:
        """Whether any default depends on the unit of y, as those of Huber's δ and of ε do."""
        loss = self._loss()
        return isinstance(loss, ResidualLoss) and loss.uses_target_scale

    def _medians(self, rows: Rows, targets: Array) -> list[Median]:
        """Return, for each target, a function that finds its weighted median.

        It takes a centre. Given None it returns the target's median, and given a number the median
        non-zero distance from that number. `targets` has a row for each target.
        """
        return [partial(median_in_memory, y, rows.weights) for y in targets]

    def _target_losses(self, n_targets: int) -> list[Loss]:
        """Return each target's loss, with any default δ or ε set from that target's scale."""
        loss = self._loss()
        if isinstance(loss, ResidualLoss) and loss.uses_target_scale:
            return [loss.for_scale(scale) for scale in np.full(n_targets, self.target_scale_)]
        return [loss] * n_targets

    def _absorb_offset(self, rows: Rows) -> tuple[Array, Array]:
        """Return targets, of shape (n_targets, n_rows), and sample weights that absorb offsets.

        A fit to these targets and weights needs no offset, and has the same optimum as a fit to the
        original rows with their offsets.
        """
        loss = self._loss()
        targets, weights = absorb_offset(loss, rows.y, rows.weights, rows.extra)
        if isinstance(loss, LogLinkLoss) and not (targets @ weights).all():
            raise ValueError(
                f"y is 0 in every row, which no finite score of the {loss.name} loss predicts."
            )
        return targets, weights

    # Held-out rows.

    def _validation_score(self, rows: Rows) -> float:
        """Rate held-out rows for early stopping: by `scoring`, or else by minus the mean loss."""
        scorer = self._scorer()
        if scorer is not None:
            return rows.score(self, scorer, rows.y)
        return -self._validation_loss(self._scores(rows.X), rows)

    def _validation_loss(self, scores: Array, rows: Rows) -> float:
        """Return the weighted mean loss of held-out rows, from their scores without offsets."""
        losses = self._row_losses(_add_offset(scores, rows.extra), rows.y, self._target_weights())
        return float(np.average(losses, weights=rows.sample_weight))

    def _target_weights(self) -> Array | None:
        """Return how much each target's held-out loss counts. None counts them alike."""
        return None

    def _row_losses(self, scores: Array, y: Array, target_weights: Array | None = None) -> Array:
        """Return each row's loss, as a mean over the targets."""
        # Both get the shape (n_targets, n_rows).
        scores = scores.reshape(len(y), -1).T
        y = y.reshape(len(y), -1).T
        losses = self._target_losses(len(y))
        # `evaluate` gives each row's loss, and then its derivative.
        values = [loss.evaluate(scores[k], y[k])[0] for k, loss in enumerate(losses)]
        return np.asarray(np.average(values, axis=0, weights=target_weights))


def _add_offset(scores: Array, offset: Any) -> Array:
    """Add each row's offset, if there is one, to its scores for all targets."""
    if offset is None:
        return scores
    return (scores.T + per_row_floats("offset", offset, len(scores))).T
