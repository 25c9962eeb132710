"""`LinearOneClassSVM`: outlier detection by a plane between the rows and the origin.

Shifting w by a weighted sum of the rows turns the objective into that of a quantile regression, so
the linear solvers apply. `fit_one_class` does that. If rounding of a large shift stalls the solver,
it solves again with a smaller one.

The base class checks the settings and the rows. It makes a `Fit`, with the rows as `fit.rows` and
the tolerance and limits as `fit.control`, and then calls, in order:

    `_prepare`         gives the matrix that solvers read, which becomes `fit.data`.
    `_build_problems`  gives a `Plan` (matrix, sample weights, solver settings) and any warm start.
    `_solve`           takes those, and gives a `Solution` and whether w = 0 is optimal.
    `_store`, `_warn`  take that pair, set the fitted attributes, and issue any warning.

A `Solution` holds the coefficients w followed by the intercept -ρ, and any dual variables.
"""

from dataclasses import field
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from thalweg._runtime._checks import as_seed, check_fraction
from thalweg._runtime._public import public
from thalweg._runtime._types import Array
from thalweg.base import _settings as settings
from thalweg.base._coefficients import linear_scores
from thalweg.base._estimator import Fit, estimator_dataclass
from thalweg.base._monitor import Monitor
from thalweg.base._rows import Rows
from thalweg.base._with_terms import WithTerms
from thalweg.losses import Quantile
from thalweg.matrix._matrix import Matrix
from thalweg.models.linear._peak_memory import check_linear_fit
from thalweg.models.linear._problems import Plan, Problem, Solution
from thalweg.models.linear._solving import solve_all
from thalweg.models.one_class._objective import ZERO_WEIGHTS_WARNING
from thalweg.models.one_class._refinement import fit_one_class
from thalweg.optim._advice import warn_convergence
from thalweg.optim._catalogue import as_solver
from thalweg.optim._report import Report
from thalweg.penalties import L2

PlanAndStart = tuple[Plan, Solution | None]
Outcome = tuple[Solution, bool]  # The flag says whether w = 0 is optimal.


@public("thalweg")
@estimator_dataclass
class LinearOneClassSVM(OutlierMixin, WithTerms[Matrix, PlanAndStart, Outcome]):
    """The linear one-class SVM, which separates most rows from the origin. It minimises

        ½‖w‖² + Σ weight·(max(0, ρ - x·w) - nu·ρ)

    over w and ρ. A row with x·w < ρ is an outlier. Rows that surround the origin cannot be
    separated from it, so do not centre them: the best weights are then 0, and the fit warns.

    Parameters
    ----------
    nu : float
        About this share of the training weight ends on the origin's side. It lies between 0 and 1.
    terms : "linear" or list of Term
        What the columns become: `Linear`, `Category` and `Hashed` terms. A curve could put all
        normal rows right at the threshold, and is refused.
    standardize : bool
        Whether a data frame's numeric columns are scaled to a standard deviation of 1 for the fit.
        They are not centred.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weights w.
    offset_ : float
        The threshold ρ.
    intercept_ : float
        -ρ.

    Examples
    --------
    >>> import thalweg as tw
    >>> X = [[5, 7], [6, 6], [7, 6], [6, 8], [5, 6]]
    >>> tw.LinearOneClassSVM(nu=0.2).fit(X).predict([[6, 7], [2, 1]]).tolist()
    [1, -1]

    References
    ----------
    Schölkopf, Platt, Shawe-Taylor, Smola and Williamson (2001). Estimating the support of a
    high-dimensional distribution.
    """

    _centres_columns = False  # Centred rows would surround the origin.

    nu: float = field(default=0.5, kw_only=False)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model to rows that are mostly normal.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The training rows.
        y : object, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            A non-negative factor on each row's loss. None counts them alike.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit(Rows(X, None, sample_weight))

    @property
    def offset_(self) -> float:
        return -self.intercept_

    def decision_function(self, X: Any) -> Array:
        """Compute x·w - ρ.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Negative for an outlier.
        """
        return self._scores(X)

    def score_samples(self, X: Any) -> Array:
        """Compute x·w.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Below `offset_` for an outlier.
        """
        return self._scores(X) + self.offset_

    def predict(self, X: Any) -> Array:
        """Tell outliers from normal rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            -1 for an outlier, and otherwise 1.
        """
        return np.where(self._scores(X) < 0, -1, 1)

    def _check_settings(self) -> None:
        super()._check_settings()
        check_fraction("nu", self.nu)

    def _prepare(self, fit: Fit) -> Matrix:
        """Rescale the columns if asked to, and wrap them as the `Matrix` that solvers read."""
        fit.rows = fit.rows._replace(X=self._standardized(fit.rows.X))  # Only one copy is kept.
        return self._solver_matrix(fit.rows.X, fit.threads)

    def _build_problems(
        self, fit: Fit, start: Outcome | None, previous: Self | None
    ) -> PlanAndStart:
        """Return the plan, and a warm start from the `previous` fitted model if there is one.

        `fit_one_class` replaces the plan's loss, since the quantiles depend on its shift. `start`
        would come from a search for C, and so is always None here. `_width` is the number of
        features, and `_standardizer`, if there is one, has rescaled the columns.
        """
        costs = settings.row_costs(1.0, fit.rows.weights)  # There is no C: it is 1.
        solver = as_solver(self.solver)
        seed = as_seed(self.random_state)
        # The last field says whether solutions keep their dual variables.
        plan = Plan(fit.data, costs, Quantile(), L2(), solver, fit.control, seed, self.warm_start)
        if previous is None or len(previous.coef_) != self._width:
            return plan, None
        coefficients = np.append(previous.coef_, previous.intercept_)
        if self._standardizer is not None:
            coefficients = self._standardizer.from_original_units(coefficients)
        (duals,) = getattr(previous, "_duals", [None])  # From `_store`. A model file has none.
        return plan, Solution(coefficients, duals)

    def _solve(self, fit: Fit, problems: PlanAndStart) -> Outcome:
        """Run `fit_one_class`, which may solve several times. Each solve shows its progress."""
        plan, start = problems
        check_linear_fit(plan, 1)  # Refuses the fit if one problem exceeds the memory.

        def solve(plan: Plan, problems: list[Problem]) -> tuple[list[Solution], Report]:
            # The monitor prints the progress, and calls the user's callback.
            with Monitor(self.callback, bool(self.verbose)) as monitor:
                return solve_all(plan, problems, fit.threads, monitor)

        solution, self.report_, is_zero = fit_one_class(plan, self.nu, start, solve)
        self.n_iter_ = self.report_.n_iter
        return solution, is_zero

    def _store(self, fit: Fit, problems: PlanAndStart, result: Outcome) -> None:
        """Set the fitted attributes, in the columns' original units. Keep the dual variables."""
        coefficients, duals, *_ = result[0]  # The `Solution`.
        if self._standardizer is not None:
            coefficients = self._standardizer.to_original_units(coefficients)
        self.coef_: Array = coefficients[:-1].copy()
        self.intercept_ = float(coefficients[-1])
        self._duals = [duals]  # A list, as in the linear models that solve several problems.

    def _warn(self, result: Outcome) -> None:
        """If w = 0 is optimal, say that in place of any warning about convergence."""
        _, is_zero = result
        if is_zero:
            warn_convergence(ZERO_WEIGHTS_WARNING)
        else:
            super()._warn(result)

    def _scores(self, X: Any) -> Array:
        """Return x·w - ρ for each of the user's rows."""
        check_is_fitted(self)
        # `_features` checks and encodes X as in training.
        return linear_scores(self._features(X, reset=False), self.coef_, self.intercept_)

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shapes that the arrays of a loaded model must have."""
        return {"coef_": (self._width,), "intercept_": ()}
