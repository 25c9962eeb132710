"""Our estimators, with the few twists that the peers' objectives need."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from thalweg._types import Array
from thalweg.estimators import _settings as settings
from thalweg.estimators._fitting import Plan, Problem, Solution
from thalweg.estimators._labels import class_factors
from thalweg.estimators._linear_classifier import LinearClassifier
from thalweg.estimators._linear_model import LinearModel
from thalweg.estimators._linear_regressor import LinearRegressor
from thalweg.estimators._one_class import LinearOneClassSVM
from thalweg.estimators._rows import Rows
from thalweg.matrix._matrix import Matrix
from thalweg.solvers import Report
from thalweg.solvers._driver import Control

LOOSEST_GAP, TIGHTEST_GAP = 1e-6, 1e-12
# On so few entries more digits cost next to nothing, and peers often overshoot their tolerance.
_FEW_ENTRIES, _GAP_IF_FEW = 10**4, 1e-10


def gap_for(tol: float, X: Any) -> float:
    """Our `tol` for a peer's. That limits a gradient, and the objective's error is its square."""
    loosest = _GAP_IF_FEW if X.size <= _FEW_ENTRIES else LOOSEST_GAP
    return min(max(min(tol, 1.0) ** 2, TIGHTEST_GAP), loosest)


def with_bias(X: Any, value: float) -> Any:
    """X and a constant column, whose weight is then penalised like any other, as in LIBLINEAR."""
    column = np.full((X.shape[0], 1), value, X.dtype)
    if isinstance(X, np.ndarray):
        return np.hstack([X, column])
    return sparse.hstack([X, sparse.csr_array(column)], format="csr")


@dataclass(eq=False, repr=False, kw_only=True)
class Engine(LinearModel):
    """It takes any loss, starts from where it is told, and keeps each problem's solution."""

    _losses = settings.CATALOGUES["loss"]

    start: Array | None = None  # A row for each score: its weights, then its intercept.
    target_factors: Array | None = None  # On C, for each problem.

    def _started(self, plan: Plan, problems: list[Problem], old: list[Array]) -> list[Problem]:
        if self.start is not None:
            old = [self.start.T] if plan.score_shape else list(self.start)
        if (factors := self.target_factors) is not None:
            if len(factors) != len(problems):
                raise ValueError(f"alpha has {len(factors)} values, for {len(problems)} targets.")
            pairs = zip(problems, factors, strict=True)
            problems = [p._replace(factors=partial(float, factor)) for p, factor in pairs]
        return super()._started(plan, problems, old)

    def _before_solving(self, plan: Plan, rows: Rows, early: bool) -> Plan:
        return plan  # No peer has standard errors.

    def _keep(self, solutions: list[Solution], report: Report) -> None:
        super()._keep(solutions, report)
        self.solutions = solutions

    def _warn_if_short(self) -> None:
        """The user never asked for the tighter gaps, which rounding can put out of reach."""
        if self.report_.reason == "separable" or self.report_.gap > LOOSEST_GAP:
            super()._warn_if_short()


@dataclass(eq=False, repr=False, kw_only=True)
class ClassEngine(Engine, LinearClassifier):
    """`own_weight` is a class weight that, one against the rest, counts only for the one."""

    own_weight: Any = None

    def _pose(self, X: Matrix, rows: Rows, control: Control) -> tuple[Plan, list[Problem]]:
        plan, problems = super()._pose(X, rows, control)
        if self.own_weight is None:
            return plan, problems
        totals = np.bincount(rows.y, rows.weights, len(self.classes_))
        own = class_factors(self.own_weight, self.classes_, totals)
        if len(problems) == 1:
            return plan._replace(costs=plan.costs * own[rows.y]), problems

        def factors(k: int) -> Array:
            return np.where(rows.y == k, own[k], 1.0)

        return plan, [p._replace(factors=partial(factors, k)) for k, p in enumerate(problems)]


@dataclass(eq=False, repr=False, kw_only=True)
class AmountEngine(Engine, LinearRegressor):
    pass


@dataclass(eq=False, repr=False, kw_only=True)
class OneClassEngine(Engine, LinearOneClassSVM):
    pass
