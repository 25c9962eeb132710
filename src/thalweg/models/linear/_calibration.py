"""`probability=True`: probabilities from the scores of a classifier with any loss.

A *score* is the classifier's decision function for one class. The probability of that class is
sigmoid(slope·score + intercept), fitted by maximum likelihood to scores from cross-validation
(Platt, 1999). Multinomial scores keep their softmax instead, under one slope and an intercept for
each class. Slopes are kept at 0 or above.

A `Problem` is one linear fit, such as one class against the rest, and `solve_all` solves several
that share a `Plan`. A row's *cost* is the factor on its loss. `weights` are the rows', except in a
`Solution`.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.base._monitor import Monitor
from thalweg.losses import Logistic
from thalweg.matrix._as_matrix import as_matrix
from thalweg.models.linear._problems import Plan, Problem, Solution
from thalweg.models.linear._solving import solve_all
from thalweg.models.linear.solvers._proximal import ProxNewton
from thalweg.optim._box import Box
from thalweg.optim._driver import Control
from thalweg.optim._hyperparameter_descent import minimize_hyperparameters
from thalweg.penalties._penalty import PerWeightPenalty

_FOLD_TOL = 1e-3  # A loose tolerance will do, since the scores converge long before the objective.
_CALIBRATION_TOL = 1e-10
_MAX_SOFTMAX_STEPS = 500
# This l2 penalty keeps a slope from fitting rounding errors in constant scores.
_SLOPE_RIDGE = 1e-12


def cross_fits(
    plan: Plan, problems: list[Problem], folds: list[Array], threads: Threads
) -> Iterator[tuple[Array, list[Solution]]]:
    """Yield each fold's row indices, with the solutions of the problems without those rows.

    `plan` is what the problems share, such as the matrix and the rows' costs.
    """
    control = replace(plan.control, tol=max(plan.control.tol, _FOLD_TOL), measure_always=False)
    # `sample=None` asks for no standard errors.
    plan = plan._replace(control=control, keep_duals=False, sample=None)
    # Drop the final fit's start and its early stopping, which depend on the rows that a fold holds
    # out.
    problems = [problem._replace(start=None, validation=None) for problem in problems]
    for held in folds:
        costs = plan.costs.copy()
        costs[held] = 0
        if not costs.any():
            raise ValueError("probability=True and threshold need more than one row or group.")
        # [0] is the solutions, without the report. A bare `Monitor` shows no progress.
        yield held, solve_all(plan._replace(costs=costs), problems, threads, Monitor())[0]


def fit_sigmoid(scores: Array, positive: Array, weights: Array, threads: Threads) -> Array:
    """Return the slope and the intercept for one score, where `positive` marks its class's rows.

    Platt's targets lie a little inside 0 and 1, so that a clean split does not give certainty. This
    is a logistic regression in which each row occurs twice: as positive with the weight
    target·weight, and as negative with (1 - target)·weight.
    """
    n_positive = weights @ positive
    n_negative = weights @ ~positive
    targets = np.where(positive, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))
    X = as_matrix(np.tile(scores, 2)[:, None], True, threads)  # True adds an intercept.
    signs = np.repeat([1.0, -1.0], len(scores))
    costs = np.r_[weights * targets, weights * (1 - targets)]
    # The slope's l1 and l2 factors, and its lower and upper bounds.
    penalty = PerWeightPenalty(*np.vstack([0.0, _SLOPE_RIDGE, 0.0, np.inf]))
    control = Control(_CALIBRATION_TOL)
    plan = Plan(X, costs, Logistic(), penalty, ProxNewton(), control, seed=0, keep_duals=False)
    # A problem takes a function that returns its targets, as the method `view` does.
    solutions, _ = solve_all(plan, [Problem(signs.view)], threads, Monitor())
    return solutions[0].weights  # (slope, intercept)


def fit_softmax(scores: Array, y: Array, weights: Array) -> Array:
    """Return a row of equal slopes and a row of intercepts, for a column of scores per class.

    `y` holds class codes. As in Platt's targets, a row whose class has a total weight of n leaves a
    probability of 1/(n + 2) to the other classes.
    """
    n_classes = scores.shape[1]
    totals = np.bincount(y, weights, n_classes)
    smoothing = 1 / (totals[y] + 2)
    targets = np.repeat(smoothing[:, None] / (n_classes - 1), n_classes, axis=1)
    targets[np.arange(len(y)), y] = 1 - smoothing
    unit_weights = (weights / weights.sum())[:, None]
    scale = float(np.sqrt(np.mean(scores**2))) or 1.0  # It makes x[0] of the order of 1.

    def cross_entropy(x: Array) -> tuple[float, Array]:
        """Return the value and the gradient at x = (slope·scale, intercepts…)."""
        logs = log_softmax(x[0] / scale * scores + x[1:], axis=1)
        residuals = unit_weights * (np.exp(logs) - targets)
        gradient = np.append(np.sum(residuals * scores) / scale, residuals.sum(axis=0))
        return -float(np.sum(unit_weights * targets * logs)), gradient

    # Start from a slope of 0 and the classes' frequencies. Only the slope has a bound, at 0.
    start = np.append(0.0, np.log(totals + 1))
    box = Box(np.append(0.0, np.full(n_classes, -np.inf)), np.full(n_classes + 1, np.inf))
    # Despite its name, this minimises any function with a gradient within a box.
    x, _ = minimize_hyperparameters(cross_entropy, start, box, _CALIBRATION_TOL, _MAX_SOFTMAX_STEPS)
    return np.array([np.full(n_classes, x[0] / scale), x[1:]])
