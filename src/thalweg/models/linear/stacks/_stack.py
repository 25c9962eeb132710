"""A stack of problems as one linear objective, and the duality gap of each of its problems.

Problem k is to minimise f(w) = R(w) + Σ c·loss(x·w + b, target) in column k of the weights and of
the targets, with R(w) = lasso·‖w‖₁ + ridge·‖w‖²/2. A row's *cost* c is C times its sample weight.
The *null model* is the best one with w = 0. The bound on min f is that of
`objective/_certificate.py`, for all columns at once:

    min f ≥ -Σ c·loss*(u) - R*(-Xᵀ(cu)),   for dual variables u with Σ cu = 0 if there is a b.

Its allowances for rounding are the simplest that hold. Where they are too wide, as with huge
columns, the problem stays unproven here, and gets the finer ones when it goes on alone.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from thalweg._runtime._threads import Threads
from thalweg._runtime._types import EPSILON, Array
from thalweg.losses import Logistic
from thalweg.losses._piecewise import Piecewise
from thalweg.losses._stacked import Stacked
from thalweg.matrix._array_api import is_on_device
from thalweg.matrix._blocks import LocalBlocks
from thalweg.matrix._matrix import StoredMatrix
from thalweg.models.linear._problems import Plan, Problem
from thalweg.models.linear.objective._certificate import best_scaled_bound
from thalweg.models.linear.objective._objective import LinearObjective
from thalweg.models.linear.objective._rounding import summation_error
from thalweg.models.linear.objective._shard import Shard
from thalweg.optim._auto import Auto
from thalweg.optim._journal import is_journaled
from thalweg.penalties import L2
from thalweg.penalties._penalty import soft_threshold_array


class Proof(NamedTuple):
    """What is known of each problem of a stack."""

    values: Array  # f at its weights.
    gaps: Array  # A bound on f - min f, with the allowance for rounding.
    null_values: Array
    allowances: Array  # The part of each gap that is for rounding.

    def targets(self, tol: float) -> Array:
        """The gaps at which the problems have converged."""
        return cast(Array, tol * np.minimum(self.values, self.null_values - self.values))

    def holds(self, tol: float) -> Array:
        """Whether each problem has converged."""
        return self.gaps <= self.targets(tol)

    def is_at_rounding(self, tol: float) -> Array:
        """Whether each null model is optimal, as nearly as float64 can show."""
        is_null = self.null_values - self.values <= self.allowances
        return is_null & (self.gaps <= 2 * self.allowances) & (self.relative_gaps <= tol)

    @property
    def relative_gaps(self) -> Array:
        """The gaps over f. Since min f ≥ 0, none exceeds 1."""
        return np.fmin(self.gaps / np.where(self.values > 0, self.values, 1.0), 1.0)


class Bounds(NamedTuple):
    """What one pass shows of each problem of a stack."""

    values: Array  # f at its weights.
    hidden: Array  # How far the true f may lie above that, through rounding.
    lower: Array  # A bound on min f, which `rounding` has been taken off.
    rounding: Array
    gradients: Array  # Xᵀ(cu) for the features, before any factor on the costs.

    def proof(self, null_values: Array) -> Proof:
        gaps = np.maximum(self.values - self.lower, 0) + self.hidden
        return Proof(self.values, gaps, null_values, self.rounding + self.hidden)


def can_stack(plan: Plan, problems: Sequence[Problem], any_penalty: bool = False) -> bool:
    """Whether the problems differ only in their targets, and are of a kind that a stack solves.

    Early stopping and checkpoints follow each problem's own run, and so rule a stack out.
    """
    # A plain problem equals one that has nothing but its targets and its start.
    is_plain = all(each == Problem(each.targets, each.start) for each in problems)
    has_rows = isinstance(plan.X, StoredMatrix) and not is_on_device(plan.X.centre)
    has_penalty = any_penalty or isinstance(plan.penalty, L2)
    has_proof = has_penalty and isinstance(plan.loss, Logistic | Piecewise)
    is_free = type(plan.solver) is Auto and not is_journaled()
    has_usual_null = plan.null is None and not plan.baseline and plan.sample is None
    return is_plain and has_rows and has_proof and is_free and has_usual_null


def stacked_objective(plan: Plan, targets: Array, null_intercepts: Array) -> LinearObjective:
    """The sum of the problems' objectives, on one thread. `targets` has a column for each."""
    loss = Stacked(cast(Logistic | Piecewise, plan.loss), np.ones(len(null_intercepts), bool))
    blocks = LocalBlocks([0, plan.X.n_rows], Threads(1))
    whole = Shard(plan.X, loss, targets, plan.costs)
    f = LinearObjective.in_memory(whole, plan.penalty, blocks, null_intercepts)
    return replace(f, tol=plan.control.tol)


def prove(
    plan: Plan,
    targets: Array,
    w: Array,
    dual: Array | None,
    factors: Array | float = 1.0,
    scores: Array | None = None,
) -> Bounds:
    """Bound each problem's f from both sides. The arrays have a column for each problem.

    Without `dual`, the loss's slopes at w serve. `factors` multiply each problem's costs. If the
    `scores` are given, w may leave out features whose weights are 0.
    """
    X = plan.X
    costs = plan.costs
    loss = plan.loss
    lasso, ridge = map(float, plan.penalty.parts[:2])
    losses, slopes = loss.evaluate(X.matvec(w) if scores is None else scores, targets)
    w_norms = np.sqrt(_column_squares(w[:-1]))
    loss_values = factors * (costs @ losses)
    values = loss_values + ridge * w_norms**2 / 2
    if lasso:
        values += lasso * np.abs(w[:-1]).sum(axis=0)

    u = slopes if dual is None else dual
    sizes = np.abs(u)
    abs_sums = costs @ sizes
    if X.constant:
        u = _balanced(u, sizes, costs @ u, abs_sums)
    gradients = X.rmatvec(u * costs[:, None])[:-1]
    precision = summation_error(X.n_rows)
    # This is at least ‖Xᵀ(cu)‖, also once u is balanced, and so bounds that product's error.
    norm_sums = factors * ((costs * X.norms) @ sizes)
    errors = precision * norm_sums

    def loss_parts(u: Array) -> Array:
        return cast(Array, -factors * (costs @ loss.conjugate(u, targets)))

    lower = np.zeros(len(values))
    if lasso:  # R* is 0 once u is scaled so that no entry of the product exceeds `lasso` in size.
        largest = factors * np.maximum(gradients.max(axis=0), -gradients.min(axis=0)) + errors
        lower = loss_parts(u * np.minimum((1 - 4 * EPSILON) * lasso / largest, 1.0))
    if ridge:  # R* is half the squared distance of the product from those limits, over `ridge`.
        excess = soft_threshold_array(factors * gradients, lasso) if lasso else gradients
        lengths = np.sqrt(_column_squares(excess)) * (1.0 if lasso else factors)
        conjugates = (lengths + errors) ** 2 / (2 * ridge)
        scaled = map(best_scaled_bound, loss_parts(u).tolist(), conjugates.tolist())
        lower = np.fmax(lower, list(scaled))
    rounding = 2 * precision * (values + factors * abs_sums * np.abs(w[-1]) + w_norms * norm_sums)

    # The most by which a score is off, also once the intercept is given for uncentred columns.
    reach = math.sqrt(X.squared_norms.max()) + math.sqrt(X.centre @ X.centre)
    score_errors = summation_error(X.n_columns) * (reach * w_norms + np.abs(w[-1]))
    total_costs = factors * costs.sum()
    if loss.smooth:  # The root of a loss whose curvature is at most L rises no faster than √(L/2).
        by_root = score_errors * np.sqrt(loss.lipschitz * total_costs / 2)
        hidden = by_root * (2 * np.sqrt(loss_values) + by_root)
    else:
        hidden = score_errors * total_costs * max(map(abs, cast(Piecewise, loss).slope_range))
    return Bounds(values, hidden, lower - rounding, rounding, gradients)


def _balanced(u: Array, sizes: Array, excess: Array, abs_sums: Array) -> Array:
    """u with Σ cu = 0 in each column, by scaling down the entries that have the excess's sign."""
    # Those entries are (u ± |u|)/2, and add up to (Σ c·|u| + |excess|)/2 in size.
    halves = excess / np.maximum(abs_sums + np.abs(excess), EPSILON**8)
    return cast(Array, u - (np.abs(halves) * u + halves * sizes))


def _column_squares(table: Array) -> Array:
    return cast(Array, np.einsum("jk,jk->k", table, table))
