"""Probabilities from any loss: a sigmoid of each score, fitted on held-out rows (Platt, 1999)."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from thalweg._types import Array
from thalweg.estimators._fitting import Plan, Problem, fit_all
from thalweg.estimators._monitor import Monitor
from thalweg.estimators._rows import Rows, shuffled_strata
from thalweg.losses import Logistic
from thalweg.matrix._threads import Threads
from thalweg.matrix._wrap import as_matrix
from thalweg.penalties._penalty import Tailored
from thalweg.solvers import ProxNewton
from thalweg.solvers._driver import Control

if TYPE_CHECKING:
    from thalweg.estimators._classifier import Classifier

_FOLDS = 5
_FOLD_TOL = 1e-3  # The scores settle long before the objective does.
_SIGMOID_TOL = 1e-10
_SLOPE_RIDGE = 1e-12  # Keeps a slope from fitting the rounding in scores that are constant.


def sigmoids(
    model: "Classifier", plan: Plan, problems: list[Problem], rows: Rows, threads: Threads
) -> Array:
    """A row of slopes and a row of intercepts, with a column for each of the model's scores."""
    strata = rows.y if rows.y.ndim == 1 else np.zeros(len(rows.weights), np.intp)
    live = shuffled_strata(strata, rows.weights, plan.seed)
    scores = np.empty((len(strata), len(model.coef_)))
    control = replace(plan.control, tol=max(plan.control.tol, _FOLD_TOL), every_iteration=False)
    model = model._bare()
    for held in (live[fold::_FOLDS] for fold in range(min(_FOLDS, len(live)))):
        costs = plan.costs.copy()
        costs[held] = 0
        if not costs.any():
            raise ValueError("probability=True needs more than one row.")
        fold_plan = plan._replace(costs=costs, control=control, keep_duals=False, sample=None)
        model._set_weights(_solved(fold_plan, problems, threads))
        scores[held] = model._scores(rows.X[held])
    weights = np.ones(len(live)) if rows.sample_weight is None else rows.sample_weight[live]
    pairs = ((scores[live, k], model._signs(rows.y, k)[live] > 0) for k in range(scores.shape[1]))
    return np.column_stack([_sigmoid(*pair, weights, threads) for pair in pairs])


def _sigmoid(scores: Array, positive: Array, weights: Array, threads: Threads) -> Array:
    """Each row counts a little for the other side too, so that a clean split gives no certainty."""
    n_positive, n_negative = weights @ positive, weights @ ~positive
    chances = np.where(positive, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))
    X = as_matrix(np.tile(scores, 2)[:, None], True, threads)
    costs = np.r_[weights * chances, weights * (1 - chances)]
    rising = Tailored(*np.array([[0.0], [_SLOPE_RIDGE], [0.0], [np.inf]]))
    plan = Plan(X, costs, Logistic(), rising, ProxNewton(), Control(_SIGMOID_TOL), 0, False)
    signs = np.repeat([1.0, -1.0], len(scores))
    return _solved(plan, [Problem(signs.view)], threads)[0]


def _solved(plan: Plan, problems: list[Problem], threads: Threads) -> list[Array]:
    with Monitor(None, False) as monitor:
        return [solution.weights for solution in fit_all(plan, problems, threads, monitor)[0]]
