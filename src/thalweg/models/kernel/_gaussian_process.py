"""`GaussianProcessRegressor` and `GaussianProcessClassifier`: the two likelihoods.

Both model a latent function f, whose prior is Gaussian with an rbf covariance. K is that covariance
matrix at the training rows. The base class, `GaussianProcess`, computes K, searches for its
hyperparameters, and gives f's posterior means and standard deviations at new rows (`_moments`).
Each class here supplies three steps of the fit, which run in this order:

  - `_read_targets` checks y, and converts it to the numbers that the likelihood takes.
  - `_build_problems` sets up the search, as an `Evidence` record: the rows to use, the variances to
  start from, and the criterion to minimise. The first variance is f's amplitude. The second, if
  any, is the noise or the nugget.
  - `_store` computes the posterior once the search is over. Its `result` lists the fitted variances
  other than the amplitude.

The criterion is minus the log marginal likelihood, or with criterion="loo" a leave-one-out log
loss. It is a function of K and the variances' logarithms, and returns its value and its gradient in
K. In every step, `fit.data` holds the dense training rows, and `fit.rows.y` the converted y.
"""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from thalweg._runtime._checks import check_between, check_positive
from thalweg._runtime._public import public
from thalweg._runtime._types import Array
from thalweg.base._estimator import Fit, estimator_dataclass
from thalweg.base._labels import as_labels, distinct, encode
from thalweg.base._rows import Rows, as_finite_floats
from thalweg.base._top import TopMixin
from thalweg.models.kernel import _evidence as evidence
from thalweg.models.kernel._gaussian_process_model import (
    Evidence,
    GaussianProcess,
    column_variances,
    equal_rows,
)


@public("thalweg")
@estimator_dataclass
class GaussianProcessRegressor(RegressorMixin, GaussianProcess):
    """Gaussian process regression: a target is a constant, a smooth random function, and noise.

    The model is y = mean(y) + f(x) + ε, where ε has the variance `noise`, and f has the covariance
    k(x, x') = amplitude·exp(-½·Σ ((x - x')/length_scale)²). With K = k(X, X) + noise·I and
    r = y - mean(y), the hyperparameters by default minimise

        -log likelihood = ½·rᵀK⁻¹r + ½·log det(2πK).

    That is not convex, so the fit finds a local optimum. If a row is repeated and all its copies
    have the same target, only one copy is used to choose the hyperparameters. The posterior uses
    all copies.

    Parameters
    ----------
    noise : float or None
        The noise's variance, to start from. None is a tenth of y's variance.

    Attributes
    ----------
    noise_ : float
        The fitted variance of the noise.
    intercept_ : float
        The mean of y, which is added to the function.

    Examples
    --------
    >>> import numpy as np
    >>> import thalweg as tw
    >>> X = np.linspace(0, 6, 20)[:, None]
    >>> model = tw.GaussianProcessRegressor().fit(X, np.sin(X[:, 0]))
    >>> means, deviations = model.predict([[1.5], [20.0]], return_std=True)
    >>> round(float(means[0]), 2)
    1.0
    >>> bool(deviations[0] < deviations[1])
    True

    References
    ----------
    Rasmussen and Williams (2006). Gaussian Processes for Machine Learning, chapters 2 and 5.
    """

    _alternative = "KernelRegressor"  # The error for too many rows recommends this estimator.

    noise: float | None = None

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict each row's target.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.
        return_std : bool, default=False
            If true, each prediction's standard deviation comes with its mean.

        Returns
        -------
        means : ndarray of shape (n_samples,)
            The posterior means.
        deviations : ndarray of shape (n_samples,)
            With `return_std`, the standard deviations of new observations, noise included.
        """
        means, deviations = map(np.ravel, self._moments(X, return_std))
        means += self.intercept_
        # A new observation's variance is f's posterior variance plus the noise.
        return (means, np.hypot(deviations, math.sqrt(self.noise_))) if return_std else means

    def _read_targets(self, rows: Rows, training: bool) -> Rows:
        """Return the rows with y as a vector of finite floats, and sample weights of 1."""
        # `as_labels` serves to require one column without missing values.
        return rows.weighted(as_finite_floats("y", as_labels(rows.y)))

    def _build_problems(self, fit: Fit, start: object, previous: Self | None) -> Evidence:
        """Set up the search for the amplitude, the noise and the length scales, on the centred y.

        `start` and `previous` are for warm starts, which a Gaussian process does not have.
        """
        self.intercept_ = float(fit.rows.y.mean())
        variance = float(column_variances("y", fit.rows.y)) or 1.0  # 1 stands in if y is constant.
        y = fit.rows.y - self.intercept_

        # Keep one copy of a repeated row if all its copies have the same target. Copies that agree
        # exactly suggest that there is no noise, so both the likelihood criterion and the
        # leave-one-out criterion would fall to -∞ as the noise goes to 0. Row i is a copy of the
        # distinct row groups[i], whose first copy is row firsts[groups[i]].
        _, firsts, groups = np.unique(fit.data, axis=0, return_index=True, return_inverse=True)
        differs_from_first = y != y[firsts][groups]
        kept = np.isin(groups, groups[differs_from_first])
        kept[firsts] = True

        def criterion(K: Array, log_variances: Array) -> tuple[float, Array]:
            noise = math.exp(log_variances[1])  # The amplitude, at index 0, is already in K.
            return evidence.regression_criterion(K, y[kept], noise, self.criterion == "loo")

        variances = [self.amplitude or variance, self.noise or variance / 10]
        return Evidence(fit.data[kept], variances, criterion)

    def _store(self, fit: Fit, problems: Evidence, result: list[float]) -> None:
        """Set `noise_`, and compute the posterior from all training rows."""
        (self.noise_,) = result
        K = self._training_covariance(fit.data)
        y = fit.rows.y - self.intercept_
        # The loss is minus the log marginal likelihood.
        posterior, loss = evidence.regression_posterior(K, y, self.noise_)
        self._set_posteriors([posterior], loss)  # It sets `coef_` and the other fitted arrays.

    def _check_loaded(self) -> None:
        """Refuse a model file whose intercept or noise is out of range."""
        super()._check_loaded()
        check_between("intercept_", self.intercept_, -math.inf, math.inf)
        check_positive("noise_", self.noise_)


@public("thalweg")
@estimator_dataclass
class GaussianProcessClassifier(ClassifierMixin, TopMixin, GaussianProcess):
    """Gaussian process classification: the log-odds are a smooth random function.

    The function has the covariance k(x, x') = amplitude·exp(-½·Σ ((x - x')/length_scale)²). Its
    posterior is replaced by Laplace's approximation, under which the hyperparameters by default
    maximise the marginal likelihood. With more than two classes, each has its own function against
    the rest, and all functions have the same hyperparameters.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    nugget_ : float
        The variance of a random effect on the log-odds, which is the same for equal rows and
        independent between others. It is fitted if some rows are repeated, and is otherwise 0.
        Without it, copies with the same label could be explained only by a function that varies
        sharply from row to row.

    Examples
    --------
    >>> import thalweg as tw
    >>> X = [[0], [1], [2], [6], [7], [8]]
    >>> model = tw.GaussianProcessClassifier().fit(X, ["a", "a", "a", "b", "b", "b"])
    >>> model.predict([[1.5], [6.5]]).tolist()
    ['a', 'b']

    References
    ----------
    Rasmussen and Williams (2006). Gaussian Processes for Machine Learning, chapters 3 and 5.
    """

    # The error for too many rows recommends this estimator.
    _alternative = "KernelClassifier with loss='logistic'"

    def predict(self, X: Any) -> Array:
        """Predict each row's label.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The most probable classes.
        """
        codes = self._predict_codes(X)
        return np.asarray(self.classes_[codes])

    def predict_proba(self, X: Any) -> Array:
        """Estimate each class's probability, as the sigmoid's mean over the posterior log-odds.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`, normalised so that each row adds up to 1.
        """
        means, deviations = self._moments(X, with_deviations=True)
        if len(self.classes_) == 2:
            means = np.hstack([-means, means])  # The one function is the second class's log-odds.
        sigmoids = evidence.expected_sigmoid(means, deviations)
        return np.asarray(sigmoids / sigmoids.sum(axis=1, keepdims=True))

    def predict_log_proba(self, X: Any) -> Array:
        """Compute the logarithm of `predict_proba`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`.
        """
        return np.asarray(np.log(self.predict_proba(X)))

    def _predict_codes(self, X: Any) -> Array:
        """Return the position in `classes_` of each row's most probable class."""
        check_is_fitted(self)
        if len(self.classes_) == 2:  # The mean's sign decides, so no deviations are needed.
            # The scores are the posterior means.
            return (self._scores(X)[:, 0] > 0).astype(np.intp)
        return np.asarray(self.predict_proba(X).argmax(axis=1))

    def _read_targets(self, rows: Rows, training: bool) -> Rows:
        """Set `classes_`, and turn y into signs of shape (n_functions, n_rows).

        A sign is +1 where the row has that latent function's class, and -1 elsewhere. There is a
        function for each class, except that two classes need only the second class's.
        """
        classes, codes = distinct(as_labels(rows.y))  # Row i has the label classes[codes[i]].
        # With sample weights of 1, all that this does is to refuse fewer than two classes.
        self.classes_, _ = encode(rows.weighted(codes), classes, class_weight=None)
        # The base class checks the memory too, but only after the signs have been allocated.
        self._check_memory(*rows.X.shape)
        first_positive = 1 if len(classes) == 2 else 0
        positives = np.arange(first_positive, len(classes))
        return rows._replace(y=np.where(codes == positives[:, None], 1.0, -1.0))

    def _build_problems(self, fit: Fit, start: object, previous: Self | None) -> Evidence:
        """Set up the search for the hyperparameters. It sums the latent functions' criteria.

        `start` and `previous` are for warm starts, which a Gaussian process does not have.
        """
        # Laplace's approximation finds each function's posterior mode f = Ka by Newton's method.
        # That starts from the coefficients a that the criterion's last evaluation ended at.
        last_coefficients = np.zeros_like(fit.rows.y)
        are_equal = equal_rows(fit.data, fit.data)  # (n_rows, n_rows).
        # A row is repeated if a True lies off the diagonal. With criterion=None nothing is fitted.
        has_nugget = self.criterion and np.count_nonzero(are_equal) > len(are_equal)

        def criterion(K: Array, log_variances: Array) -> tuple[float, Array]:
            if has_nugget:
                K = K + math.exp(log_variances[1]) * are_equal
            # `laplace_posterior` gives minus the log marginal likelihood as the loss. Then
            # `classification_criterion` adds its gradient in K, or gives the leave-one-out pair.
            total = 0.0
            total_gradient = np.zeros_like(K)
            for signs, coefficients in zip(fit.rows.y, last_coefficients, strict=True):
                posterior, loss = evidence.laplace_posterior(K, signs, coefficients)
                coefficients[:] = posterior.coefficients
                loss, gradient = evidence.classification_criterion(
                    K, signs, posterior, loss, self.criterion == "loo"
                )
                total += loss
                total_gradient += gradient
            return total, total_gradient

        variances = [self.amplitude or 1.0]
        if has_nugget:
            variances.append(1.0)  # The nugget's starting value.
        # The mask marks the entries of K that get the nugget.
        return Evidence(fit.data, variances, criterion, noise_mask=are_equal)

    def _store(self, fit: Fit, problems: Evidence, result: list[float]) -> None:
        """Set `nugget_`, and compute each latent function's posterior, starting from a = 0."""
        self.nugget_ = result[0] if result else 0.0
        K = self._training_covariance(fit.data)
        fits = [evidence.laplace_posterior(K, signs, 0 * signs) for signs in fit.rows.y]
        posteriors, losses = zip(*fits, strict=True)
        self._set_posteriors(posteriors, sum(losses))

    def _check_loaded(self) -> None:
        """Refuse a model file that lacks its classes."""
        super()._check_loaded()
        if self.classes_.ndim != 1 or len(self.classes_) < 2:
            raise ValueError("it has no list of at least 2 classes")
