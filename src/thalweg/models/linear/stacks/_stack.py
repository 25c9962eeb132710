"""A stack of problems as one linear objective, and the duality gap of each of its problems.

Problem k is to minimise f(w) = ½‖w‖² + Σ c·loss(x·w + b, target) in column k of the weights and of
the targets. A row's *cost* c is C times its sample weight. The *null model* is the best one with
w = 0. The bound on min f is that of `objective/_certificate.py`, for all columns at once:

    min f ≥ -Σ c·loss*(u) - ½‖Xᵀ(cu)‖²,   for dual variables u with Σ cu = 0 if there is a b.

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


class Proof(NamedTuple):
    """What is known of each problem of a stack."""

    values: Array  # f at its weights.
    gaps: Array  # A bound on f - min f, with the allowance for rounding.
    null_values: Array

    def targets(self, tol: float) -> Array:
        """The gaps at which the problems have converged."""
        return cast(Array, tol * np.minimum(self.values, self.null_values - self.values))

    def holds(self, tol: float) -> Array:
        """Whether each problem has converged."""
        return self.gaps <= self.targets(tol)

    @property
    def relative_gaps(self) -> Array:
        """The gaps over f. Since min f ≥ 0, none exceeds 1."""
        return np.fmin(self.gaps / np.where(self.values > 0, self.values, 1.0), 1.0)


def can_stack(plan: Plan, problems: Sequence[Problem]) -> bool:
    """Whether the problems differ only in their targets, and are of a kind that a stack solves.

    Early stopping and checkpoints follow each problem's own run, and so rule a stack out.
    """
    # A plain problem equals one that has nothing but its targets and its start.
    is_plain = all(each == Problem(each.targets, each.start) for each in problems)
    has_rows = isinstance(plan.X, StoredMatrix) and not is_on_device(plan.X.centre)
    has_proof = isinstance(plan.penalty, L2) and isinstance(plan.loss, Logistic | Piecewise)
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


def prove(f: LinearObjective, w: Array, dual: Array | None) -> tuple[Array, Array, Array]:
    """Each problem's value at w, a lower bound on its minimum, and how far the value may be short.

    w has a column for each problem. Without `dual`, the loss's slopes at w serve.
    """
    X = f.rows.X
    costs = f.rows.costs
    loss = cast(Stacked, f.loss).column_loss
    f.counter.count(2)
    losses, slopes = loss.evaluate(X.matvec(w), f.rows.targets)
    squared_norms = _column_squares(w[:-1])
    loss_values = costs @ losses
    values = squared_norms / 2 + loss_values

    u = slopes if dual is None else dual
    sizes = np.abs(u)
    abs_sums = costs @ sizes
    norm_sums = (costs * X.norms) @ sizes  # At least ‖Xᵀ(cu)‖, and still so once u is balanced.
    if X.constant:
        u = _balanced(u, sizes, costs @ u, abs_sums)
    precision = summation_error(X.n_rows)
    # ‖Xᵀ(cu)‖, with the most that rounding can have taken from it.
    norms = np.sqrt(_column_squares(X.rmatvec(u * costs[:, None])[:-1])) + precision * norm_sums
    loss_parts = -(costs @ loss.conjugate(u, f.rows.targets))
    bounds = np.array(list(map(best_scaled_bound, loss_parts.tolist(), (norms**2 / 2).tolist())))
    w_norms = np.sqrt(squared_norms)
    bounds -= 2 * precision * (values + abs_sums * np.abs(w[-1]) + w_norms * norm_sums)

    # The most by which a score is off, also once the intercept is given for uncentred columns.
    reach = f.profile.max_norm + math.sqrt(X.centre @ X.centre)
    errors = summation_error(X.n_columns) * (reach * w_norms + np.abs(w[-1]))
    if loss.smooth:  # The root of a loss whose curvature is at most L rises no faster than √(L/2).
        by_root = errors * math.sqrt(loss.lipschitz * f.profile.total_cost / 2)
        hidden = by_root * (2 * np.sqrt(loss_values) + by_root)
    else:
        hidden = errors * f.profile.total_cost * max(map(abs, cast(Piecewise, loss).slope_range))
    return values, bounds, hidden


def _balanced(u: Array, sizes: Array, excess: Array, abs_sums: Array) -> Array:
    """u with Σ cu = 0 in each column, by scaling down the entries that have the excess's sign."""
    # Those entries are (u ± |u|)/2, and add up to (Σ c·|u| + |excess|)/2 in size.
    halves = excess / np.maximum(abs_sums + np.abs(excess), EPSILON**8)
    return cast(Array, u - (np.abs(halves) * u + halves * sizes))


def _column_squares(table: Array) -> Array:
    return cast(Array, np.einsum("jk,jk->k", table, table))
