"""`Supervised`, the base of the estimators that learn from targets.

It adds a loss to `Estimator`, and all that involves held-out rows: the split for early stopping,
the folds for cross-validation, and their scores. A "row" is one example, which may be a sequence or
a rating. "Checked" rows are those that `_check_rows` has put into the model's own form. `Rows`
bundles their X, y and sample weights (`weights`), and a *score* here is a metric of held-out rows.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from thalweg._runtime._checks import as_seed, check_fraction, check_positive
from thalweg._runtime._types import Array
from thalweg.base import _settings as settings
from thalweg.base._estimator import Data, Estimator, Problems, Result, estimator_dataclass
from thalweg.base._folds import Split, choose_groups, make_splits
from thalweg.base._rows import IN_MEMORY, Rows, as_scorer, choose_rows, validation_set
from thalweg.losses import Loss


@estimator_dataclass
class Supervised(Estimator[Data, Problems, Result]):
    """An estimator that minimises a loss of its targets, and can stop early on held-out rows.

    Parameters
    ----------
    loss : str or Loss
        The name of a loss, or an object from `thalweg.losses`.
    early_stopping : bool
        Whether to hold out some examples, stop when their score no longer improves, and keep the
        iterate that scored best.
    validation_fraction : float
        The share of the examples that `early_stopping` holds out.
    n_iter_no_change : int or None
        The number of iterations without a better validation score that end the fit. With None the
        score is only traced, and the fit runs to its optimum.
    scoring : str, callable or None
        A scikit-learn scorer or its name, for held-out examples. None uses the model's own score.
    """

    _losses: ClassVar[settings.Catalogue]  # The classes that `loss` may name, by name.
    _takes_custom_losses: ClassVar[bool] = True  # Whether `loss` may be a user's own function.
    _supports_out_of_core: ClassVar[bool] = False  # Whether X may be on disk or on a cluster.
    _row_name: ClassVar[str] = "row"  # What messages call one example.
    # Under scikit-learn's metadata routing, `groups` go to the splitter alone, unless asked for.
    __metadata_request__fit: ClassVar = {"groups": False}

    loss: str | Loss
    early_stopping: bool | None = False
    validation_fraction: float = 0.1
    n_iter_no_change: int | None = 10
    scoring: str | Callable[..., float] | None = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the model to examples and their targets.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or list of sequences
            The examples, in the form that the class describes. For most models that is a table of
            shape (n_samples, n_features), which is read in place if it is float32 or float64.
            `SequenceTagger` takes sequences, and skips empty ones. `FactorModel` takes pairs of a
            user and an item.
        y : array-like of length n_samples, default=None
            A target for each example: a label, a sequence's list of tags, or a pair's rating. It
            may be left out only if X brings its own.
        sample_weight : array-like of shape (n_samples,), default=None
            A non-negative factor on each example's loss. None counts them alike.
        groups : array-like of shape (n_samples,), default=None
            A label for each example, such as its customer. Wherever the fit holds some out, as to
            choose C or to stop early, it keeps each group on one side.
        X_val, y_val, sample_weight_val : as X, y and sample_weight, default=None
            A validation set. Giving one turns early stopping on.

        Returns
        -------
        self : object
            The fitted estimator.

        Notes
        -----
        For `LinearClassifier`, X may also be a Dask collection, or come from `open_dataset` and
        bring its own y and weights. For that and for `MLPClassifier`, any argument may be a PyTorch
        tensor. `SequenceTagger` fits a CRF on a cluster if X is a Dask bag of sequences. Then y and
        the weights are lists, or bags with the same partitions.
        """
        validation = validation_set(X_val, y_val, sample_weight_val)
        return self._fit(Rows(X, y, sample_weight, groups=groups), validation)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    # Settings.

    def _check_settings(self) -> None:
        super()._check_settings()
        self._loss()  # These two calls are made only to refuse an unknown name.
        self._scorer()
        check_positive("n_iter_no_change", self.n_iter_no_change, whole=True, optional=True)
        check_fraction("validation_fraction", self.validation_fraction)

    def _loss(self) -> Loss:
        """Return `loss` as an object."""
        return settings.as_loss(self.loss, self._losses, self._takes_custom_losses)

    def _scorer(self) -> Callable[..., float] | None:
        """Return `scoring` as a function of (model, X, y), or None for the model's own score."""
        return as_scorer(self.scoring)

    def _check_out_of_core(self, has_validation_set: bool = False) -> None:
        """Refuse the settings that a fit on disk or on a cluster cannot honour."""
        holds_rows_out = {
            'C="auto"': isinstance(self.C, str),  # Every model that calls this has a C.
            "Early stopping": self.early_stopping or has_validation_set,
        }
        for setting, is_set in (holds_rows_out | self._in_memory_only_settings()).items():
            if is_set:
                raise ValueError(f"{setting} {IN_MEMORY}.")

    def _in_memory_only_settings(self) -> dict[str, bool]:
        """Map each further setting that needs all rows in memory to whether it is in use."""
        return {}

    # Choosing rows to hold out.

    def _hold_out(self, rows: Rows, validation: Rows | None) -> tuple[Rows, Rows | None]:
        """Return the rows to train on, and the validation rows for early stopping, or None.

        A fit calls this once it has checked `rows`. `validation` is the user's own set, unchecked.
        Without one, a fit that is to stop early splits a set off `rows`.
        """
        if validation is not None:
            if validation.X is None or validation.y is None:
                raise ValueError("A validation set needs both X_val and y_val.")
            try:
                return rows, self._check_rows(validation, training=False)
            except ValueError as error:
                raise ValueError(f"In the validation set: {error}") from None
        if not self._stops_early(rows):
            return rows, None
        held = self._choose_held_out(rows, self.validation_fraction)
        weights = rows.weights.copy()
        weights[held] = 0  # This removes the rows from the objective without a copy of X.
        return rows._replace(weights=weights), self._take(rows, held)

    def _stops_early(self, rows: Rows) -> bool:
        """Whether to split a validation set off these rows. A family may decide by their number."""
        return bool(self.early_stopping)

    def _choose_held_out(self, rows: Rows, fraction: float) -> Array:
        """Return the indices of a random share of each stratum's rows."""
        seed = as_seed(self.random_state)
        if rows.groups is not None:
            return choose_groups(rows, self._strata(rows), fraction, seed)
        return choose_rows(self._strata(rows), rows.weights, fraction, seed, self._row_name)

    def _strata(self, rows: Rows) -> Array:
        """Return each row's stratum: a group, such as a class, that must keep a row to train on."""
        return np.zeros(len(rows.weights), np.intp)

    def _take(self, rows: Rows, chosen: Array) -> Rows:
        """Return the checked rows at these indices."""
        return rows.take(chosen)

    def _splits(self, cv: Any, rows: Rows) -> list[Split]:
        """Split the checked rows into the folds that `cv` asks for.

        Each has how often it trains on each row, and the indices of the rows that it holds out.
        """
        return make_splits(cv, rows, as_seed(self.random_state))

    def _train_test_split(self, given: Rows, fraction: float) -> tuple[Rows, Rows]:
        """Split the user's unchecked rows as early stopping would. `compare` uses this."""
        rows = self._check_rows(given, training=True)
        held = self._choose_held_out(rows, fraction)
        return given._replace(weights=rows.sample_weight).train_test_split(held, len(rows.weights))

    # Scoring held-out rows. Higher is always better.

    @abstractmethod
    def _validation_score(self, rows: Rows) -> float:
        """Score the model on checked rows, by `scoring`."""

    def _fold_score(self, rows: Rows, held: Array) -> float:
        """Score the model on the checked rows at the indices `held`. NaN means no score exists."""
        return self._validation_score(rows.take(held))

    def _test_score(self, given: Rows) -> float:
        """Score the fitted model on the user's unchecked rows, as early stopping would."""
        # Checking encodes X, so the model that scores it must not do so again.
        return self._without_encoding()._validation_score(self._check_rows(given, training=False))
