"""`Classifier`, the base of the linear, kernel, ordinal and neural classifiers.

A family of models supplies `_scores`. This class checks the labels, and turns the model's *scores*
(its decision function) into predictions and probabilities. A *validation score* is another thing: a
metric of held-out rows, such as accuracy. A model's scores have a column for each class, except
that two classes have a single column, which is positive for the second.

`Rows` bundles X, y and two kinds of sample weights. Once the rows are *checked*, X is encoded as
features. Training uses `weights`, each row's sample weight times its class weight. Metrics use
`sample_weight`, the user's own or None.
"""

from collections.abc import Iterator, Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.special import log_expit
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import column_or_1d
from sklearn.utils.metaestimators import available_if

from thalweg._runtime._checks import as_seed, masked_to_missing
from thalweg._runtime._types import Array
from thalweg.backends._devices import apply_on_host, column_to_host
from thalweg.base import _settings as settings
from thalweg.base._estimator import estimator_dataclass
from thalweg.base._features import TabularEstimator
from thalweg.base._folds import Split, make_splits
from thalweg.base._labels import as_labels, class_numbers, distinct, encode, multilabel_form
from thalweg.base._log_loss import log_loss
from thalweg.base._rows import Rows, takes_weights
from thalweg.base._supervised import Supervised
from thalweg.base._top import FEW_CLASSES, TopMixin, row_chunks
from thalweg.formats._text_arrays import avoid_padding
from thalweg.losses._softmax import log_probabilities
from thalweg.matrix._coded_table import without_codes

_ABSENT_PROBABILITY = 1e-6  # The probability that a constant model leaves for the other classes.


@estimator_dataclass
class Classifier(ClassifierMixin, TopMixin, TabularEstimator, Supervised):
    """A classifier of the rows of a table.

    Once checked, y holds class codes: each row's position in `classes_`. A multilabel y becomes a
    sparse 0/1 matrix with a column for each label.

    Parameters
    ----------
    loss : str or Loss
        "logistic", "hinge", "squared_hinge", "modified_huber", "squared", or an object from
        `thalweg.losses`.
    class_weight : dict, "balanced" or None
        A weight for each label, or "balanced" to give every class the same total weight. It
        multiplies `sample_weight`.
    validation_fraction : float
        The share of each class that `early_stopping` holds out.
    scoring : str, callable or None
        A scikit-learn scorer or its name, for held-out rows. None stands for the accuracy in early
        stopping, and for the log loss in any search for C.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    """

    _losses = settings.BINARY_LOSSES  # The classes that `loss` may name.
    _supports_multilabel: ClassVar[bool] = False  # Whether a row may have several labels.

    class_weight: Mapping[Any, float] | str | None = None

    if TYPE_CHECKING:
        classes_: Array = field(init=False)

        def _scores(self, X: Any) -> Array:
            """Return the scores, of shape (n_samples, n_scores). The family supplies this."""

    def predict(self, X: Any) -> Any:
        """Predict each row's label.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The labels. A model that was fitted on several labels a row predicts each label whose
            `decision_function` is positive, in the form that y had: a 0/1 matrix, or a list of
            tuples.
        """
        if not self._multilabel:
            codes = self._predict_codes(X)  # This also checks that `classes_` exists.
            return self.classes_[codes]
        indicator = self._predict_indicator(X)
        if self._multilabel == "indicator":
            return indicator.astype(np.int64).toarray()
        by_row = np.split(self.classes_[indicator.indices], indicator.indptr[1:-1])
        return [tuple(labels.tolist()) for labels in by_row]

    def decision_function(self, X: Any) -> Array:
        """Compute each row's scores. The higher a class's score, the likelier that class.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, one score a row, which is positive for `classes_[1]`. Otherwise, a
            column for each class. Any `threshold_` has been subtracted.
        """
        scores = self._scores(X)
        if getattr(self, "threshold_", None) is not None:
            scores = scores - self.threshold_
        return scores.ravel() if self._is_binary else scores

    @available_if(lambda self: self._check_has_probabilities())
    def predict_log_proba(self, X: Any) -> Array:
        """Compute the logarithm of `predict_proba`, accurately even where that underflows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`.
        """
        return self._log_probabilities(self._scores(X))

    @available_if(lambda self: self._check_has_probabilities())
    def predict_proba(self, X: Any) -> Array:
        """Estimate the probability of each class.

        The method exists under the logistic loss, or with `probability=True` where the model has
        that parameter.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`. One-vs-rest sigmoids are normalised to add up to 1,
            unless a row can have several labels.
        """
        return np.asarray(np.exp(self.predict_log_proba(X)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.
        y : array-like of length n_samples
            The true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. None counts them alike.

        Returns
        -------
        accuracy : float
            The weighted share of rows that are predicted correctly. A row with several labels
            counts only if all of them are right.
        """
        if self._multilabel:
            rows = self._check_rows(Rows(X, y, sample_weight), training=False)
            # The checked X is encoded already, so it must not be encoded again.
            errors = self._without_encoding()._predict_indicator(rows.X) != rows.y
            right = errors.sum(axis=1) == 0
            if multilabel_form(column_to_host(y)) == "sets":
                # Checking has dropped any unknown labels. A row that had one is a miss.
                right &= np.equal([len(set(row)) for row in y], rows.y.sum(axis=1))
            return float(np.average(right, weights=rows.sample_weight))

        predicted = self._predict_codes(X)
        # Tensors become NumPy arrays, and masked entries NaN or None.
        y = masked_to_missing(column_to_host(y))
        sample_weight = masked_to_missing(column_to_host(sample_weight))
        # scikit-learn may refuse objects and floats as labels, so compare their codes. An unknown
        # label gets -1, which no prediction matches.
        if self.classes_.dtype.kind in "Of":
            y = class_numbers(self.classes_, as_labels(column_or_1d(avoid_padding(y))))
        else:
            predicted = self.classes_[predicted]
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self._supports_multilabel
        return tags

    # From scores to predictions.

    @property
    def _multilabel(self) -> str | None:
        """The form in which y gave several labels a row, "indicator" or "sets", if it did."""
        return getattr(self, "multilabel_", None)  # Set by the families that support it.

    @property
    def _is_binary(self) -> bool:
        """Whether there are two classes, and so a single column of scores."""
        return len(self.classes_) == 2 and not self._multilabel

    @property
    def _n_scores(self) -> int:
        """How many scores a row has: one for two classes, and otherwise one for each class."""
        return 1 if self._is_binary else len(self.classes_)

    @property
    def _is_logistic(self) -> bool:
        return getattr(self.loss, "name", self.loss) == "logistic"

    @property
    def _has_binary_scores(self) -> bool:
        """Whether each score tells one class from the rest, as opposed to a joint fit of all."""
        # "ovr" is one-vs-rest.
        return self._is_binary or getattr(self, "multiclass_", None) == "ovr"

    @property
    def _is_multinomial(self) -> bool:
        """Whether the probabilities are the softmax of the scores."""
        return self._is_logistic and not self._has_binary_scores

    def _check_has_probabilities(self) -> bool:
        """Tell `available_if` whether `predict_proba` exists. The error gives the reason if not."""
        if self._is_logistic or getattr(self, "probability", False):
            return True
        raise AttributeError("Probabilities need the logistic loss, or probability=True.")

    def _log_probabilities(self, scores: Array) -> Array:
        """Apply the softmax, or a sigmoid to each score. Only multilabel ones stay unnormalised."""
        if self._multilabel:
            return log_expit(scores)
        return log_probabilities(scores, self._is_multinomial)

    def _predict_codes(self, X: Any) -> Array:
        """Return the position in `classes_` of each row's predicted class."""
        codes = [
            (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
            for scores in self._decisions_in_chunks(X)
        ]
        return np.concatenate(codes)

    def _predict_indicator(self, X: Any) -> Any:
        """Return a Boolean CSR matrix of the labels that each row is predicted to have."""
        parts = [sparse.csr_array(scores > 0) for scores in self._decisions_in_chunks(X)]
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, "csr")

    def _decisions_in_chunks(self, X: Any) -> Iterator[Array]:
        """Yield `decision_function`. With many classes, that is for a few rows at a time."""
        if len(getattr(self, "classes_", ())) <= FEW_CLASSES:
            yield self.decision_function(X)
            return
        model, X = self._with_features(X)
        for _, chunk in row_chunks(X, len(self.classes_)):
            yield model.decision_function(chunk)

    def _class_scores(self, X: Any) -> Array:
        """Several labels are ranked by their scores, whatever their thresholds."""
        return self._scores(X) if self._multilabel else super()._class_scores(X)

    # Targets.

    def _classes_of(self, y: Any) -> tuple[Array, Array]:
        """Return the classes in the model's order, and each row's class code."""
        return distinct(as_labels(y))

    def _read_targets(self, rows: Rows, training: bool) -> Rows:
        """Turn labels into class codes. Training rows set `classes_`, and get the class weights.

        It is called on training and on validation rows, once X is encoded. `rows.weighted(y)`
        returns the rows with this y, and with a checked sample weight for each.
        """
        if not training:  # An unknown label is an error, whose message uses the two strings.
            return rows.weighted(class_numbers(self.classes_, as_labels(rows.y), "in y", "y_val"))
        self.classes_, codes = self._classes_of(rows.y)
        rows = rows.weighted(codes)
        totals = np.bincount(codes, rows.weights)
        if len(totals) == 1 or np.count_nonzero(totals) > 1:
            # This applies the class weights, drops classes without weight, and refuses fewer than
            # 2.
            self.classes_, rows = encode(rows, self.classes_, self.class_weight)
            return rows

        # Just one of several classes has any weight, as can happen in bagging. The model is then to
        # predict that class. Its intercept would have no optimum, so the others get a tiny weight.
        absent = codes != codes[rows.weights.argmax()]
        tiny = _ABSENT_PROBABILITY * rows.weights.sum() / np.count_nonzero(absent)
        rows = rows._replace(weights=np.where(absent, tiny, rows.weights))
        # Without an intercept, or in a non-convex model, keep X. A penalty outweighs the rows
        # that have the tiny weight.
        if not (self._has_intercept and self._is_convex):
            return rows
        # Set all features to 0, so that the tiny weights affect only the intercept.
        return rows._replace(X=apply_on_host(lambda X: 0 * X, without_codes(rows.X)))

    def _signs(self, y: Any, column: int) -> Array:
        """Return +1 for the rows of the class that this column of scores is for, and else -1."""
        if y.ndim == 1:  # With two classes, column 0 is for class 1.
            return np.asarray(2.0 * (y == column + self._is_binary) - 1)
        y = y.tocsc()
        entries = slice(y.indptr[column], y.indptr[column + 1])
        signs = np.full(y.shape[0], -1.0)
        signs[y.indices[entries][y.data[entries]]] = 1.0  # A stored entry may be False.
        return signs

    # Held-out rows.

    def _strata(self, rows: Rows) -> Array:
        """Return each row's group, of which early stopping holds out the same share: its class.

        Rows that can have several labels all form one group.
        """
        return super()._strata(rows) if self._multilabel else np.asarray(rows.y)

    def _splits(self, cv: Any, rows: Rows) -> list[Split]:
        """Make the folds of `cv`, stratified by class unless a row can have several.

        Each `Split` has how often it trains on each row, and the indices of its held-out rows.
        """
        classes = None if self._multilabel else self.classes_
        return make_splits(cv, rows, as_seed(self.random_state), classes)

    def _validation_score(self, rows: Rows) -> float:
        """Rate held-out rows for early stopping: by `scoring`, or by the mean `_row_metric`."""
        scorer = self._scorer()
        if scorer is not None:
            return rows.score(self, scorer, self.classes_[rows.y])
        by_row = self._row_metric(self._predict_codes(rows.X), rows.y)
        return float(np.average(by_row, weights=rows.sample_weight))

    def _row_metric(self, predicted: Array, true: Array) -> Array:
        """Return each held-out row's default metric, from class codes: here, 1 if it is right.

        The input checks of scikit-learn's `accuracy_score` would take longer than an iteration.
        """
        return np.asarray(predicted == true)

    def _fold_score(self, rows: Rows, held: Array) -> float:
        """Score the rows at the indices `held`, plus one of weight 0 for each class they lack.

        The search for C calls this. Without the extra rows, a metric that infers the classes from
        y would not match them with the columns of scores.
        """
        # A multilabel y has a column for every label, so none is missing: `held[:0]` is empty.
        missing = np.setdiff1d(rows.y, rows.y[held]) if rows.y.ndim == 1 else held[:0]
        if not (len(missing) and takes_weights(self._scorer())):
            return super()._fold_score(rows, held)
        padded = rows.take(np.append(held, [np.argmax(rows.y == code) for code in missing]))
        is_real = np.arange(len(padded.y)) < len(held)
        weights = 1.0 if padded.sample_weight is None else padded.sample_weight
        return self._validation_score(padded._replace(sample_weight=weights * is_real))

    def _validation_loss(self, scores: Array, rows: Rows) -> float:
        """Return the log loss of held-out rows' scores, by which C is chosen."""
        targets = rows.y
        if self._has_binary_scores:
            targets = np.column_stack([self._signs(rows.y, k) for k in range(scores.shape[1])])
        # Other losses' scores are not log-odds, so `log_loss` first fits a factor to them.
        return log_loss(scores, targets, rows.weights, self._is_logistic)

    def _check_loaded(self) -> None:
        """When a model is saved or loaded, refuse it if it has too few classes."""
        fewest = 1 if self._multilabel else 2
        if self.classes_.ndim != 1 or len(self.classes_) < fewest:
            raise ValueError("its weights do not match its classes and features")
        super()._check_loaded()
