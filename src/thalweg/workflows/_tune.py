"""Tuning many hyperparameters at once, by the gradient of a validation loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_regressor

from thalweg._checks import check_between, check_positive
from thalweg._types import Array
from thalweg.estimators._fitting import Plan, Problem, objective_of
from thalweg.estimators._folds import Split
from thalweg.estimators._kernel_machines import KernelMachine
from thalweg.estimators._linear_classifier import LinearClassifier
from thalweg.estimators._linear_regressor import LinearRegressor
from thalweg.estimators._rows import Rows
from thalweg.losses._residuals import Residual
from thalweg.matrix._matrix import Matrix
from thalweg.matrix._threads import Threads
from thalweg.objectives._linear_point import LinearPoint
from thalweg.objectives._objective import Trait
from thalweg.solvers._adaptive_newton import AdaptiveNewton
from thalweg.solvers._advice import warn
from thalweg.solvers._driver import Control, solve
from thalweg.solvers._solver import Iterate
from thalweg.tuning._descent import descend
from thalweg.tuning._implicit import Sensitivity, held_out, leave_one_out
from thalweg.workflows._knobs import Knobs, Slopes

_INNER_TOL = 1e-12  # The derivatives err by about the root of this.
_TINY = 1e-300
_MOST_OMITTED = 5000  # Weights. Leaving one out holds a few matrices of their number squared.


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """The outcome of `tune`.

    Attributes:
        model: A copy of the estimator with the tuned settings, fitted on all rows.
        settings: Those arguments, by name.
        losses: The mean validation loss plus the prior, at the start and after each step. For
            a loss of residuals it is half its logarithm. Having been minimised, it flatters.
    """

    model: Any
    settings: dict[str, Any]
    losses: Array

    def __repr__(self) -> str:
        return (
            f"<Tuning of {', '.join(self.settings)}: {self.losses[0]:.4g} to {self.losses[-1]:.4g}>"
        )


def tune(
    estimator: Any,
    X: Any,
    y: Any,
    parameters: str | Sequence[str] = "C",
    *,
    sample_weight: Any = None,
    cv: Any = None,
    groups: Any = None,
    prior: float = 0.05,
    tol: float = 1e-4,
    max_iter: int = 100,
) -> Tuning:
    """Minimise the estimator's own loss on held-out rows, starting from its settings.

    It takes a linear or kernel classifier or regressor with a smooth loss. With C="auto", the
    start is the best single C.

    Args:
        parameters: Any of "C", "l1_ratio", "class_weight", "penalty_weights" and an rbf's "gamma".
        cv: As the estimator's own, which is the default, or "loo" to leave out one row at a time
            by approximation.
        groups: A label for each feature. Those with one label share a penalty weight or a gamma.
        prior: Where a parameter has several entries, this times the squared distance of their
            logarithms from the start is added to the summed validation loss.
        tol: Stop once three steps gain less than this for each row.
        max_iter: A limit on the steps.
    """
    if not isinstance(estimator, LinearClassifier | LinearRegressor):
        raise TypeError(
            f"tune needs a classifier or a regressor, not a {type(estimator).__name__}."
        )
    check_between("prior", prior, 0, np.inf)
    check_positive("tol", tol)
    check_positive("max_iter", max_iter, whole=True)
    names = [parameters] if isinstance(parameters, str) else list(parameters)
    if not names:
        raise ValueError("parameters must name at least one.")
    with estimator._threads() as threads, np.errstate(all="ignore"):
        criterion = Criterion(estimator, Rows(X, y, sample_weight), names, cv, groups, threads)
        knobs = criterion.knobs
        firmness = prior * knobs.many / criterion.size

        def function(x: Array) -> tuple[float, Array]:
            (value, gradient), shift = criterion(x), x - knobs.start
            if is_regressor(estimator) and isinstance(estimator._loss(), Residual):
                value = max(value, _TINY)  # As a likelihood, it is free of y's units.
                value, gradient = math.log(value) / 2, gradient / (2 * value)
            return value + float(firmness @ shift**2), gradient + 2 * firmness * shift

        x, report = descend(function, knobs.start, knobs.box, tol, max_iter)
    if not report.converged:
        warn(f"The tuning stopped at its limit of {max_iter} steps: raise max_iter, or prior.")
    model = clone(estimator).set_params(**(settings := knobs.settings(x)))
    return Tuning(
        model.fit(X, y, sample_weight),
        settings,
        np.array([entry.objective for entry in report.trace]),
    )


class Criterion:
    """The mean validation loss as a function of the knobs, with its gradient."""

    def __init__(
        self,
        estimator: Any,
        given: Rows,
        names: Sequence[str],
        cv: Any,
        groups: Any,
        threads: Threads,
    ) -> None:
        self.omitting, self.threads = isinstance(cv, str) and cv == "loo", threads
        model = clone(estimator).set_params(
            solver="auto", **{} if cv is None or self.omitting else {"cv": cv}
        )
        model._check_settings()
        if not model._loss().smooth or model.penalty is None:
            raise ValueError(
                "tune needs a penalty and a smooth loss, such as squared_hinge for hinge."
            )
        self.rows = rows = model._checked(given, training=True, reset=True)
        if isinstance(model, KernelMachine):
            model.solver = AdaptiveNewton.name  # Which asks for features.
        self.matrix: Matrix = model._matrix(rows, threads)
        model.solver = "auto"
        model._settle_C(self.matrix, rows, Control(model.tol), threads)
        self.model, self.knobs = model._bare(), Knobs(model, rows, names, groups)
        if "gamma" in names and model._space.approximate:
            raise ValueError("gamma can be tuned only for an exact fit, so use fewer rows.")
        everyone = Split(np.ones(len(rows.weights)), np.arange(len(rows.weights)))
        self.splits = [everyone] if self.omitting else model._splits(rows)
        self.size = sum(rows.weights[split.held].sum() for split in self.splits)
        self.starts: dict[tuple[int, int], Array] = {}

    def __call__(self, x: Array) -> tuple[float, Array]:
        model, rows, settings = self.model._bare(), self.rows, self.knobs.settings(x)
        vars(model).update(settings, C_=settings["C"])
        if of_gram := "gamma" in settings:
            model.solver = AdaptiveNewton.name
            self.matrix, self.starts = model._matrix(rows, self.threads), {}
        weights, futures = rows.weights * self.knobs.row_factors(x), []
        for fold, (counts, held) in enumerate(self.splits):
            shares = np.bincount(held, rows.weights[held], len(weights)) / self.size
            plan, problems = model._pose(
                self.matrix, rows._replace(weights=weights * counts), Control(_INNER_TOL)
            )
            for number, problem in enumerate(problems):
                arguments = plan, problem, (fold, number), shares / len(problems), of_gram
                futures.append(self.threads.submit(self._sensitivity, *arguments))
        value, ridge, lasso, costs, pulls = futures.pop(0).result()
        while futures:  # One at a time, since each may hold a matrix of the rows' number squared.
            more = futures.pop(0).result()
            value, ridge, lasso, costs = (
                value + more.value,
                ridge + more.ridge,
                lasso + more.lasso,
                costs + more.costs,
            )
            pulls = pulls + more.pulls if of_gram else None
        ridge, lasso = (
            part.reshape(self.matrix.n_columns, -1)[:-1].sum(axis=1) for part in (ridge, lasso)
        )
        slopes = Slopes(ridge, lasso, costs, model._gamma_slopes(pulls) if of_gram else np.zeros(0))
        return value, self.knobs.gradient(model, slopes)

    def _sensitivity(
        self, plan: Plan, problem: Problem, key: tuple[int, int], shares: Array, of_gram: bool
    ) -> Any:
        """With the derivatives in the logarithms of the costs."""
        f = objective_of(plan, problem.targets(), Threads(1))
        if self.omitting and (f.n_scores > 1 or f.size > _MOST_OMITTED):
            raise ValueError(
                f"cv='loo' needs one score a row and at most {_MOST_OMITTED:,} features: use folds."
            )
        start = Iterate(f.at(self.starts[key]) if key in self.starts else f.null)
        point = solve(
            plan.solver if Trait.FREE in f.traits else AdaptiveNewton(),
            start,
            replace(plan.control),
        )[0].point
        assert isinstance(point, LinearPoint)
        self.starts[key] = point.w
        found: Sensitivity = (leave_one_out if self.omitting else held_out)(point, shares, of_gram)
        return found._replace(costs=found.costs * plan.costs)
