"""Replacements for scikit-learn's `RidgeCV`, `LassoCV` and `ElasticNetCV`.

Each chooses the penalty's weight alpha from a grid, and then fits all rows with it. A *candidate*
is an unfitted `Ridge` or `ElasticNet` for one point of the grid, which `_candidate(**settings)`
makes with this model's other arguments. A *path* is a list of them in which each fit starts from
the last. The base class makes the folds, and scores the paths on them.

Its `fit` checks the input and passes it to `_search` as a `FitData`: X, y, the sample `weights`,
and `matrix`, which is X wrapped for the solvers. A *score* is here the value of a metric on
held-out rows, for which higher is better. `_search` draws on these inherited or imported steps:

- `_score_paths` fits every path in every fold. Its first result is the scores, of shape (n_folds,
  n_paths, n_candidates). Each is from the user's `_scorer()`, or else from `_default_score`.
- `mean_scores` averages over the folds, and `best_index` gives the first maximum's index tuple.
- `_refit` fits a candidate on all rows, and copies its `coef_`, `intercept_`, `report_` and any
  further attributes that are named.
"""

import numbers
from dataclasses import field
from functools import partial
from itertools import product
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import column_or_1d

from thalweg._runtime._checks import check_choice, check_positive
from thalweg._runtime._public import public
from thalweg._runtime._threads import Threads, serial_blas
from thalweg._runtime._types import Array
from thalweg.base._estimator import estimator_dataclass
from thalweg.base._folds import Split
from thalweg.base._regression_targets import check_targets
from thalweg.base._rows import Rows, as_finite_floats
from thalweg.base._search_for_c import mean_scores
from thalweg.base._settings import as_penalty
from thalweg.compat._adapter import Adapter, RegressorAdapter, stack_coefficients
from thalweg.compat._conventions import gap_for_tol
from thalweg.compat._least_squares import ElasticNet, Ridge
from thalweg.compat._leave_one_out import leave_one_out_residuals
from thalweg.compat._parallel import parallel_map
from thalweg.compat._search import FitData, SearchAdapter, as_alphas, as_ratios, best_index
from thalweg.losses import Squared
from thalweg.models.linear._problems import Plan, Problem
from thalweg.models.linear.path._following import follow_path
from thalweg.optim._auto import Auto
from thalweg.optim._driver import Control

# scikit-learn fills the grid with this if X is uncorrelated with y.
_MIN_ALPHA = float(np.finfo(np.float64).resolution)
_FOLD_TOL = 1e-8  # It gives the folds' errors to more digits than a choice can depend on.
_MAX_ALPHA = 1e40  # C is 1 / (2·n·alpha), and thalweg's estimators refuse one below 1e-50.


class _RegressorSearch(RegressorAdapter, SearchAdapter):
    """A search for a least-squares model."""

    def _check_targets(self, y: Any) -> Array:
        """Return y as floats, or refuse targets that the squared loss cannot take."""
        targets = as_finite_floats("y", y)
        check_targets(Squared(), targets)
        return targets


class _IdentityRegressor(RegressorMixin, BaseEstimator):
    """Hands a scorer ready-made predictions, which leave-one-out gets from no single model."""

    def predict(self, X: Array) -> Array:
        return X


@public("thalweg.compat")
@estimator_dataclass
class RidgeCV(MultiOutputMixin, _RegressorSearch):
    """Ridge regression that chooses alpha, in place of `sklearn.linear_model.RidgeCV`.

    With sample weights s, it minimises Σ s·(y - x·w - b)² + alpha·‖w‖² for the alpha that scores
    best on held-out rows.

    Parameters
    ----------
    alphas : float or array-like of shape (n_alphas,)
        The values to try. Leave-one-out needs them to be above 0.
    scoring : str, callable or None
        A scikit-learn scorer or its name. None is minus the mean squared error under leave-one-out,
        and R² with folds.
    cv : int, splitter, iterable or None
        A number of folds, a scikit-learn splitter, or pairs of training and held-out rows. None
        leaves out one row at a time, exactly, from one eigendecomposition for all `alphas`.
    gcv_mode : {"auto", "svd", "eigen"} or None
        If X has more rows than columns, "svd" makes leave-one-out decompose a dense copy of X and
        not XᵀX. That avoids squaring the condition number. Otherwise it has no effect.
    store_cv_results : bool
        Whether to keep `cv_results_`. It needs leave-one-out.
    alpha_per_target : bool
        Whether each target chooses its own alpha. It needs leave-one-out.

    Attributes
    ----------
    alpha_ : float or ndarray of shape (n_targets,)
        The chosen alpha.
    best_score_ : float or ndarray of shape (n_targets,)
        Its score on the held-out rows.
    cv_results_ : ndarray of shape (n_samples, n_alphas) or (n_samples, n_targets, n_alphas)
        With `store_cv_results`, each row's weighted squared error when it is left out. With a
        `scoring`, it is the row's prediction.
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The weights w.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept b, which is 0 without `fit_intercept`.

    Examples
    --------
    >>> import thalweg as tw
    >>> tw.compat.RidgeCV([0.1, 1, 10]).fit([[0], [1], [2], [3]], [0, 1, 2, 3]).alpha_
    0.1

    References
    ----------
    Allen (1974). The relationship between variable selection and data augmentation and a method for
    prediction.
    """

    _plain_class = Ridge  # The class of the candidates.

    alphas: Any = field(default=(0.1, 1.0, 10.0), kw_only=False)
    fit_intercept: bool = True
    scoring: Any = None
    cv: Any = None
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("gcv_mode", self.gcv_mode, (None, "auto", "svd", "eigen"))
        for name in ("store_cv_results", "alpha_per_target"):
            check_choice(name, getattr(self, name), (True, False))
            if getattr(self, name) and self.cv is not None:
                raise ValueError(f"{name} needs leave-one-out, which is cv=None.")
        # `as_alphas` returns a vector, and refuses a value that is negative or not finite.
        if not as_alphas(self.alphas).all() and self.cv is None:
            raise ValueError(f"Leave-one-out needs alphas above 0, but they are {self.alphas}.")

    def _search(self, data: FitData) -> None:
        """Set `alpha_` to the best, for all targets or for each, and refit on all rows."""
        alphas = as_alphas(self.alphas)
        self.__dict__.pop("cv_results_", None)  # From an earlier fit.
        coefs = None
        # The scores have a column for each alpha, and one row, or one for each target.
        if self.cv is None:
            with serial_blas(), Threads(None) as threads:
                scores, coefs = self._leave_one_out_scores(data, alphas, threads)
        else:
            path = [self._candidate(alpha=alpha) for alpha in alphas]
            scores = mean_scores(self._score_paths(data, self._folds(data), [path])[0])
        chosen = [best_index(row)[0] for row in scores]
        self.alpha_ = alphas[chosen]
        self.best_score_ = scores[range(len(scores)), chosen]
        if len(scores) == 1:
            self.alpha_ = self.alpha_.item()
            self.best_score_ = self.best_score_.item()
        start = None
        if coefs and coefs[chosen[0]] and len(set(chosen)) == 1:  # The refit only has to prove it.
            coef = coefs[chosen[0]]()
            means = data.weights / data.weights.sum()
            intercept = self.fit_intercept * (means @ data.y - (means @ data.X) @ coef)
            start = stack_coefficients(coef.T, intercept)
        self._refit(self._candidate(alpha=self.alpha_), data, start=start)

    def _leave_one_out_scores(
        self, data: FitData, alphas: Array, threads: Threads
    ) -> tuple[Array, list[Any]]:
        """Return the scores, in one row or a row for each target, and each alpha's `coef`."""
        y = data.y.reshape(len(data.y), -1)
        weights = data.weights
        # Each entry of `columns` selects the targets of one score. `...` takes them all together.
        columns: Any = [...]
        if self.alpha_per_target or data.y.ndim == 1:
            columns = range(y.shape[1])
        present = np.flatnonzero(weights)  # Only these rows are scored.
        truth = y[present]
        metadata = data.scorer_metadata(present)  # Keyword arguments, such as `sample_weight`.
        scorer = self._scorer()
        identity = _IdentityRegressor()
        use_svd = self.gcv_mode == "svd"

        scores = []
        stored = []
        # There is an array of residuals for each alpha, with the shape of y.
        coefs = []
        for residuals, coef in leave_one_out_residuals(
            data.X, data.matrix, y, weights, alphas, use_svd, threads
        ):
            coefs.append(coef)
            # The results are squared errors, or predictions if a scorer is to judge them.
            results = weights[:, None] * residuals**2 if scorer is None else y - residuals
            scored = results if len(present) == len(y) else results[present]
            if scorer is None:
                row = [-scored[:, k].mean() for k in columns]
            else:
                row = [scorer(identity, scored[:, k], truth[:, k], **metadata) for k in columns]
            scores.append(row)
            if self.store_cv_results:
                stored.append(results.reshape(data.y.shape).astype(data.X.dtype))
        if stored:
            self.cv_results_ = np.stack(stored, axis=-1)
        return np.transpose(scores), coefs


@estimator_dataclass
class _ElasticNetCVBase(_RegressorSearch):
    """What the searches for the elastic net and the lasso share. A subclass supplies `l1_ratio`.

    Parameters
    ----------
    alphas : int or array-like of shape (n_alphas,)
        The values to try, or how many. A count is spread geometrically, downward from the least
        alpha at which all weights are 0.
    eps : float
        If `alphas` is a count, the ratio of the last value to the first.
    positive : bool
        Whether every weight must be at least 0.
    precompute : bool, "auto" or array-like
        Has no effect. The solver decides whether to form XᵀX.
    copy_X : bool
        Has no effect. X is never overwritten.
    selection : {"cyclic", "random"}
        Has no effect. The solver decides in which order to visit the weights.

    Attributes
    ----------
    alpha_ : float
        The chosen alpha.
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
        The values that were tried, falling. A count gives each of several ratios its own row.
    mse_path_ : ndarray of shape (n_alphas, n_folds) or (n_l1_ratios, n_alphas, n_folds)
        The mean squared errors on the held-out rows. Any axis of length 1 is dropped.
    dual_gap_ : float
        A bound on how far the last fit's objective is above its minimum.
    n_iter_ : int
        The iterations that thalweg's solver took in the last fit, and at least 1.
    """

    _plain_class = ElasticNet  # The class of the candidates.

    eps: float = 1e-3
    alphas: Any = 100
    fit_intercept: bool = True
    precompute: Any = "auto"
    max_iter: int = 1000
    tol: float = 1e-4
    copy_X: bool = True
    cv: Any = None
    verbose: int = 0
    n_jobs: int | None = None
    positive: bool = False
    random_state: Any = None
    selection: str = "cyclic"

    def _check_targets(self, y: Any) -> Array:
        """Return y as a vector of floats: these searches take only one target."""
        return super()._check_targets(column_or_1d(y, warn=True))

    def _default_score(self, model: Adapter, held_out: Rows) -> float:
        """Rate a fold's fitted candidate on its held-out rows: -Σ s·(x·w + b - y)² / Σ s."""
        errors = held_out.X @ model.coef_ + model.intercept_ - held_out.y
        return -float(np.average(errors**2, weights=held_out.weights))

    def _search(self, data: FitData) -> None:
        """Follow a path of falling alphas for each ratio, and refit the best candidate."""
        ratios = as_ratios("l1_ratio", self.l1_ratio)
        is_count = isinstance(self.alphas, numbers.Integral)
        if is_count:
            grids = self._automatic_grids(data, ratios)
        else:
            grids = np.tile(np.sort(as_alphas(self.alphas))[::-1], (len(ratios), 1))
        folds = self._folds(data)
        if grids.all() and ratios.all() and not self.positive:
            jobs = list(product(folds, zip(ratios, grids, strict=True)))
            errors = parallel_map(partial(self._path_errors, data), jobs, self.n_jobs)
            scores = -np.reshape(errors, (len(folds), *grids.shape))
        else:
            paths = [
                [self._candidate(alpha=alpha, l1_ratio=ratios[k]) for alpha in grid]
                for k, grid in enumerate(grids)
            ]
            scores = self._score_paths(data, folds, paths)[0]  # (folds, ratios, alphas)
        ratio_index, alpha_index = best_index(mean_scores(scores))
        self.alphas_ = grids if is_count and len(ratios) > 1 else grids[0]
        self.mse_path_ = np.moveaxis(-scores, 0, -1).squeeze()
        self.alpha_ = grids[ratio_index, alpha_index]
        if isinstance(self, ElasticNetCV):
            self.l1_ratio_ = ratios[ratio_index]
        best = self._candidate(alpha=self.alpha_, l1_ratio=ratios[ratio_index])
        self._refit(best, data, "dual_gap_", "n_iter_")

    def _path_errors(
        self, data: FitData, job: tuple[Split, tuple[float, Array]], n_jobs: int
    ) -> Array:
        """Return one fold's mean squared errors at a ratio's falling alphas, none of which is 0."""
        fold, (ratio, alphas) = job
        weights = self._training_weights(data, fold)
        control = Control(max(gap_for_tol(self.tol, data.X.size), _FOLD_TOL))
        penalty = as_penalty("elasticnet", float(ratio))
        plan = Plan(data.matrix, weights, Squared(), penalty, Auto(), control, 0, keep_duals=False)
        Cs = 0.5 / (weights.sum() * alphas)
        X = data.X[fold.held]
        errors = []
        with serial_blas(), Threads(n_jobs) as threads:
            for part in follow_path(plan, Problem(data.y.view), Cs, threads):
                scores = X[:, part.columns] @ part.weights[:, :-1].T + part.weights[:, -1]
                squares = (scores - data.y[fold.held, None]) ** 2
                errors.append(np.average(squares, 0, data.weights[fold.held]))
        return np.concatenate(errors)

    def _automatic_grids(self, data: FitData, ratios: Array) -> Array:
        """Return a row of alphas for each ratio, falling from the least at which all weights are 0.

        w = 0 is optimal while alpha·l1_ratio ≥ maxⱼ |gⱼ|, where g is the loss's gradient at w = 0.
        With an intercept, -g is the covariance of X with y. Under `positive`, only the entries in
        which -g is positive count.
        """
        check_positive("alphas", self.alphas, whole=True)
        check_positive("eps", self.eps)
        if not ratios.all():
            raise ValueError("With l1_ratio=0 no alpha makes all weights 0, so list the alphas.")
        normalised_weights = data.weights / data.weights.sum()
        # At w = 0 the intercept is the weighted mean of y, or 0 if there is none.
        residuals = data.y - self.fit_intercept * normalised_weights @ data.y
        # This is -g. `rmatvec` multiplies by Xᵀ, and its last entry is the intercept's.
        descent = data.matrix.rmatvec(normalised_weights * residuals)[:-1]
        max_alphas = np.max(descent if self.positive else np.abs(descent)) / ratios
        if max_alphas.max() > _MAX_ALPHA:
            raise ValueError(f"The alphas would start at {max_alphas.max():g}: rescale X or y.")
        ends = [(a, a * self.eps) if a > _MIN_ALPHA else [_MIN_ALPHA] * 2 for a in max_alphas]
        return np.array([np.geomspace(first, last, self.alphas) for first, last in ends])


@public("thalweg.compat")
@estimator_dataclass
class ElasticNetCV(_ElasticNetCVBase):
    """An elastic net that chooses its penalty, in place of `sklearn.linear_model.ElasticNetCV`.

    With sample weights s, it minimises

        Σ s·(y - x·w - b)² / (2·Σ s) + alpha·(l1_ratio·‖w‖₁ + (1 - l1_ratio)·½‖w‖²)

    for the alpha and the ratio that have the least squared error on held-out rows.

    Parameters
    ----------
    l1_ratio : float or array-like of shape (n_l1_ratios,)
        The shares of ‖w‖₁ in the penalty to try, from 0 to 1. With 0, `alphas` must be a list.

    Attributes
    ----------
    l1_ratio_ : float
        The chosen ratio.

    Examples
    --------
    >>> import thalweg as tw
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [0, 1, 2, 3, 4, 5]
    >>> model = tw.compat.ElasticNetCV(l1_ratio=[0.5, 1], alphas=[0.01, 1], cv=3).fit(X, y)
    >>> print(model.alpha_, model.l1_ratio_)
    0.01 0.5

    References
    ----------
    Friedman, Hastie and Tibshirani (2010). Regularization paths for generalized linear models via
    coordinate descent.
    """

    l1_ratio: Any = 0.5


@public("thalweg.compat")
@estimator_dataclass
class LassoCV(_ElasticNetCVBase):
    """A lasso that chooses alpha, in place of `sklearn.linear_model.LassoCV`.

    With sample weights s, it minimises

        Σ s·(y - x·w - b)² / (2·Σ s) + alpha·‖w‖₁

    for the alpha that has the least squared error on held-out rows.

    Examples
    --------
    >>> import thalweg as tw
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [0, 1, 2, 3, 4, 5]
    >>> tw.compat.LassoCV(alphas=4, cv=3).fit(X, y).alphas_.round(3)
    array([2.917, 0.292, 0.029, 0.003])

    References
    ----------
    Friedman, Hastie and Tibshirani (2010). Regularization paths for generalized linear models via
    coordinate descent.
    """

    l1_ratio: ClassVar[float] = 1.0
