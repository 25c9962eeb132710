"""`summary`: a maximum-likelihood fit's estimates, with standard errors and Wald intervals.

The errors need the training rows, so `_inference` computes them during the fit, for each *problem*:
one objective, such as one class's in one-vs-rest. This file decides whether to ask for them, keeps
them, and lays them out as a table.

A problem's *weights* have a row for each feature and a last one for the intercept, and a column for
each *score* x·w + b if a row has several.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from sklearn.utils.validation import check_is_fitted

from thalweg._runtime._checks import check_fraction
from thalweg._runtime._public import public
from thalweg._runtime._text_tables import as_printable, format_table
from thalweg._runtime._types import Array
from thalweg.base._estimator import Fit
from thalweg.losses import Loss
from thalweg.matrix._matrix import Matrix
from thalweg.models.linear import _inference
from thalweg.models.linear._additive import AdditiveModel
from thalweg.models.linear._problems import Plan, Problems, Solution
from thalweg.terms._standardizer import Standardizer


@public("thalweg")
@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """The estimates of a fit with their uncertainty, as an estimator's `summary` returns them.

    It prints as a table.

    Attributes
    ----------
    names : tuple of str
        A name for each parameter: the features, then the intercept or the thresholds.
    estimates : ndarray of shape (n_parameters,)
        The fitted values.
    standard_errors : ndarray of shape (n_parameters,)
        Their standard errors.
    p_values : ndarray of shape (n_parameters,)
        Two-sided p-values, against a true value of 0.
    lower, upper : ndarray of shape (n_parameters,)
        The ends of each parameter's Wald interval.
    level : float
        The intervals' confidence.

    Examples
    --------
    >>> import thalweg as tw
    >>> X = [[0.0], [1.0], [2.0], [3.0]]
    >>> summary = tw.LinearRegressor(penalty=None).fit(X, [1.1, 2.9, 4.9, 7.1]).summary()
    >>> summary.names
    ('x0', 'intercept')
    >>> summary.standard_errors.round(3).tolist()
    [0.063, 0.118]
    """

    names: tuple[str, ...]
    estimates: Array
    standard_errors: Array
    p_values: Array
    lower: Array
    upper: Array
    level: float

    def __repr__(self) -> str:
        percentiles = [f"{50 * (1 + side * self.level):g}%" for side in (-1, 1)]
        rows = [["", "estimate", "std. error", "p", *percentiles]]
        columns = self.estimates, self.standard_errors, self.p_values, self.lower, self.upper
        formats = ".6g", ".4g", ".3g", ".6g", ".6g"
        for name, *numbers in zip(self.names, *columns, strict=True):
            rows.append([as_printable(name), *map(format, numbers, formats)])
        return "\n".join(format_table(rows))


class SummaryMixin(AdditiveModel):
    """Gives a linear model `summary`. The standard errors are computed during the fit.

    Attributes
    ----------
    standard_errors_ : ndarray of shape (n_parameters,) or None
        The standard errors behind `summary`, if the fit maximised a likelihood with no penalty.
    residual_df_ : float or None
        The degrees of freedom of Student's distribution in `summary`. With None it uses the normal
        distribution.
    summary_refusal_ : str or None
        If there are no standard errors, the reason.
    """

    standard_errors_: Array | None
    residual_df_: float | None

    def summary(self, level: float = 0.95) -> Summary:
        """List the estimates with their standard errors, p-values and confidence intervals.

        It needs a likelihood loss and `penalty=None`. A sample weight counts as a number of copies
        of its row.

        Parameters
        ----------
        level : float, default=0.95
            The intervals' confidence.

        Returns
        -------
        summary : Summary
            It prints as a table.

        Raises
        ------
        ValueError
            If standard errors would mislead. The message gives the reason.
        """
        check_is_fitted(self, "coef_")
        if getattr(self, "standard_errors_", None) is None:
            reason = getattr(self, "summary_refusal_", "none were saved with it")
            raise ValueError(f"This model has no standard errors, because {reason}.")
        check_fraction("level", level)
        weights = self._weights()  # Each problem's, from `coef_` and `intercept_`.
        names = self._parameter_names()

        means = getattr(self, "summary_origin_", None)
        if means is not None:
            # An old model file (format 1) of a standardised model holds the standard error of the
            # intercept for centred columns, which is the score at the columns' means. So list that
            # intercept. A unit intercept shows which parameters depend on it, and so need a mark.
            centring = Standardizer(means, np.ones(len(means)))
            weights = [centring.from_original_units(each) for each in weights]
            intercept = np.zeros(weights[0].shape)
            intercept[-1] = 1
            for k in np.flatnonzero(np.tile(self._parameters(intercept), len(weights))):
                if names[k]:
                    names[k] = f"{names[k]} at the means"

        listed = [name is not None for name in names]
        estimates = np.concatenate([self._parameters(each) for each in weights])[listed]
        errors = np.asarray(self.standard_errors_)[listed]
        degrees = self.residual_df_ or math.inf  # At infinity, Student's distribution is normal.
        with np.errstate(divide="ignore", invalid="ignore"):  # A perfect fit has errors of 0.
            # `stdtr` is Student's distribution function, and `stdtrit` its inverse.
            p_values = 2 * special.stdtr(degrees, -np.abs(estimates / errors))
        half_width = errors * special.stdtrit(degrees, (1 + level) / 2)
        return Summary(
            tuple(name for name in names if name is not None),
            estimates,
            errors,
            p_values,
            estimates - half_width,
            estimates + half_width,
            level,
        )

    # What a subclass supplies.

    @abstractmethod
    def _is_likelihood(self, loss: Loss) -> bool:
        """Whether this loss is minus the log-likelihood of the targets."""

    def _parameters(self, weights: Array) -> Array:
        """Map one problem's weights linearly to the vector of parameters that a summary lists."""
        return weights.T.ravel()

    @abstractmethod
    def _parameter_names(self) -> list[str | None]:
        """Name all problems' parameters. None marks one to omit, like an unfitted intercept."""

    def _names_by_score(self, score_names: list[Any]) -> list[str | None]:
        """Name the features and the intercept. With several scores, prefix each score's name."""
        names = [*self._feature_names(), "intercept" if self.fit_intercept else None]
        if len(score_names) == 1:
            return names
        return [
            None if name is None else f"{score}: {name}" for score in score_names for name in names
        ]

    def _feature_names(self) -> list[str]:
        """Return the features' own names, or else x0, x1, …, numbered as in the training file."""
        names = self._known_feature_names()
        if names is not None:
            return list(names)
        # `index_base_` is the first feature's number in that file, if there was one.
        return [f"x{j + (self.index_base_ or 0)}" for j in range(self._width)]

    # During a fit.

    def _solve(self, fit: Fit[Matrix], problems: Problems) -> list[Solution]:
        """The solving step of `fit`: return a `Solution` for each problem in (plan, problems).

        If the plan asks for them, each solution has `errors`. Keep those if every problem has some.
        """
        plan, problem_list = problems
        solutions = super()._solve(fit, (self._plan_errors(plan, fit), problem_list))
        found = []
        for solution in solutions:
            if isinstance(solution.errors, str):  # The reason why it has none.
                self._forget_errors(solution.errors)
            if not isinstance(solution.errors, _inference.StandardErrors):
                return solutions
            found.append(solution.errors)
        self.standard_errors_ = np.concatenate([errors.values for errors in found])
        self.residual_df_ = found[0].freedom
        return solutions

    def _plan_errors(self, plan: Plan, fit: Fit[Matrix]) -> Plan:
        """Add a request for standard errors to the plan, which all of a fit's problems share.

        If the errors would mislead or take too long, record the first reason instead.
        """
        lasso, ridge = map(np.count_nonzero, plan.penalty.parts[:2])  # Weights under l1, and l2.
        stops_early = fit.held_out is not None and self.n_iter_no_change is not None
        is_large = plan.X.n_columns * math.prod(plan.score_shape) > _inference.MAX_WEIGHTS
        reasons = {
            "its terms have shapes, whose weights are tied together": self._basis is not None,
            "the l1 penalty chose its weights from the same rows: use penalty=None": lasso,
            "the penalty shrinks the weights toward 0: use penalty=None": ridge,
            "a weight near a bound has no normal distribution": self.bounds is not None,
            "this loss is not a likelihood of these targets": not self._is_likelihood(plan.loss),
            "class weights distort the likelihood": getattr(self, "class_weight", None) is not None,
            "early stopping does not seek the optimum": stops_early,
            f"the model has more than {_inference.MAX_WEIGHTS:,} weights": is_large,
        }
        self._forget_errors(next(filter(reasons.get, reasons), None))  # The first that holds.
        if self.summary_refusal_:
            return plan

        # Errors need a nearly exact optimum. Seek one unless the user has chosen solver or limits.
        tol = self.tol
        if plan.solver.name == "auto" and not (self.max_iter or self.max_time):
            tol = min(tol, _inference.EXACT_TOL)

        def parameters(weights: Array) -> Array:
            return self._parameters(self._to_own_units(weights))

        size = fit.rows.weights.sum()  # The total sample weight.
        sample = _inference.SampleInfo(size, self.C_, tol, self._feature_names(), parameters)
        return plan._replace(sample=sample)

    def _forget_errors(self, refusal: str | None) -> None:
        """Drop any standard errors. `refusal` is the reason that `summary` will then give."""
        self.standard_errors_ = None
        self.residual_df_ = None
        self.__dict__.pop("summary_origin_", None)
        self.summary_refusal_ = refusal

    def _check_loaded(self) -> None:
        """Refuse a model file whose standard errors do not match its parameters."""
        super()._check_loaded()
        errors = getattr(self, "standard_errors_", None)
        if errors is not None and np.shape(errors) != (len(self._parameter_names()),):
            raise ValueError("its standard errors do not match its weights")
