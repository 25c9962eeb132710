"""Solving the one-class SVM, in as many rounds as rounding makes necessary."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from thalweg.estimators._fitting import Plan, Problem, Solution
from thalweg.objectives._one_class import OneClass
from thalweg.solvers import AugmentedLagrangian, Report

Solve = Callable[[Plan, list[Problem]], tuple[list[Solution], Report]]

_MOST_ROUNDS = 4  # Each gains the objective some ten digits.


def fit_one_class(
    plan: Plan, nu: float, start: Solution | None, solve: Solve
) -> tuple[Solution, Report, bool]:
    """The weights with -ρ last, the report on all rounds, and whether w = 0 is optimal."""
    first = posed = OneClass.of(plan.X, plan.costs, nu)
    keep_duals, plan = plan.keep_duals, plan._replace(keep_duals=True)
    start = start and start._replace(weights=start.weights - posed.shift)
    reports: list[Report] = []
    while True:
        plan = plan._replace(loss=posed.loss, baseline=posed.baseline)
        (solution,), report = solve(plan, [Problem(posed.targets.view, start)])
        weights, duals = solution.weights + posed.shift, solution.duals
        reports.append(report)
        defeated = not report.converged and report.reason in ("rounding", "stalled")
        if not (defeated and duals and len(reports) < _MOST_ROUNDS):
            break
        posed, start = posed.refined(plan.X, plan.costs, duals.values), None
        # The start has w = 0 and the last ρ, so that its residuals have the scale of the scores.
        null = np.append(-posed.shift[:-1], weights[-1] - plan.X.centre @ posed.shift[:-1])
        plan = plan._replace(solver=AugmentedLagrangian(), null=null)
    n_iter, n_passes = sum(r.n_iter for r in reports), sum(r.n_passes for r in reports)
    report = replace(report, n_iter=n_iter, n_passes=n_passes)
    solution = Solution(weights, duals if keep_duals and posed is first else None)
    return solution, report, first.is_empty(report.objective, report.reason)
