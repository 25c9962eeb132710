"""One or several linear problems on the same rows, and the objective of each.

Each problem is to minimise f(w) = R(w) + Σ cost·loss(x·w + b, target). R is the penalty, a row's
*cost* is C times its sample weight, and x·w + b is its *score*. A `Plan` holds what all of a fit's
problems share, and a `Problem` what sets one apart, such as one class's targets in one-vs-rest.
`_solving.py` runs the solver on each, and returns a `Solution`.

A solver's weights are flat, and for columns that the matrix may have centred. A `Solution`'s are
for the columns as given. The *null model* is the best one whose features' weights are all 0, and
`f.null` is f there. The matrix's last column holds `X.constant`: 1 with an intercept, or else 0.
"""

import math
import zlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.backends._devices import DeviceBlocks
from thalweg.losses import Loss
from thalweg.matrix._array_api import is_on_device, to_device_of, to_host
from thalweg.matrix._blocks import LocalBlocks
from thalweg.matrix._matrix import Matrix
from thalweg.matrix._threaded import ThreadedMatrix
from thalweg.models.linear import _inference
from thalweg.models.linear.objective._objective import LinearObjective
from thalweg.models.linear.objective._shard import Shard
from thalweg.models.linear.solvers._auto import SolvableLinearObjective
from thalweg.models.linear.solvers._optimum_estimate import LinearGapCriterion
from thalweg.optim._driver import Control, Validation
from thalweg.optim._objective import Trait
from thalweg.optim._report import Report
from thalweg.optim._solver import Iterate, Solver
from thalweg.optim._stopping_criterion import StoppingCriterion
from thalweg.penalties import Penalty


class Duals(NamedTuple):
    """Dual variables for a warm start. Pickles hold them."""

    # The kind of loss and a checksum of the targets. The values are valid only for the same key.
    key: Hashable
    values: Array  # One for each row and score.


def dual_key(loss: Loss, targets: Array) -> Hashable:
    """What the dual variables of this loss on these targets are kept under."""
    return loss.dual_domain, len(targets), zlib.crc32(targets.tobytes())


class Solution(NamedTuple):
    """A problem's result, which can also start a later fit."""

    weights: Array  # A row for each feature, then one for the intercept.
    duals: Duals | None = None
    # Standard errors, or the reason why there are none.
    errors: _inference.StandardErrors | str | None = None
    report: Report | None = None


class Plan(NamedTuple):
    """What all of a fit's problems have in common."""

    X: Matrix  # Its last column is the intercept's.
    costs: Array  # The factor on each row's loss: C times its weight.
    loss: Loss
    penalty: Penalty
    solver: Solver
    control: Control  # The tolerance and the limits.
    seed: int
    keep_duals: bool  # Whether solutions are to hold dual variables, for a warm start.
    score_shape: tuple[int, ...] = ()  # The shape of a row's scores: (n_classes,) in a joint fit.
    null: Array | None = None  # The null model's weights, if they are not just the best intercept.
    baseline: float = 0.0  # A constant that the user's objective has in addition to f.
    sample: _inference.SampleInfo | None = None  # Given if standard errors are wanted.
    n_features: int | None = None  # It is given if X has further columns, as for thresholds.


class Formulated(NamedTuple):
    """A problem as its solver sees it."""

    start: Iterate  # `start.point.objective` is the function to minimise.
    to_solution: Callable[[Array], Array]  # From the solver's weights to a `Solution`'s.
    criterion: Callable[[Any, float], StoppingCriterion]  # Takes the objective and a tolerance.


Formulation = Callable[[LinearObjective, Plan, Solution | None, Array | None, Threads], Formulated]
"""A function like `formulate`. A kernel machine has its own, which changes the objective."""


def formulate(
    f: LinearObjective, plan: Plan, given: Solution | None, dual: Array | None, threads: Threads
) -> Formulated:
    """Hand the solver f itself, with the `given` start if f is finite there, or the null model.

    `dual` holds any dual variables that go with `given`.
    """
    X = plan.X
    start = None
    if given is not None:
        # A copy, on the device that holds the rows.
        w = to_device_of(np.array(given.weights, np.float64, order="C"), f.blocks.like)
        w[-1] = X.constant * (w[-1] + X.centre @ w[:-1])  # The intercept for centred columns.
        if Trait.UNCONSTRAINED in f.traits:  # No l1 penalty or bounds.
            w = f.loss.identifiable_part(w)  # Drop any shift that all classes have in common.
        with np.errstate(all="ignore"):
            point = f.at(w.ravel())
            if point.value < math.inf:
                start = Iterate(point, None if dual is None else f.blocks.scatter(dual))
    start = start or Iterate(f.null, gap_guess=math.inf)  # No duality gap is worth computing yet.
    return Formulated(start, partial(to_solution_weights, f, X), LinearGapCriterion)


def to_solution_weights(f: LinearObjective, X: Matrix, w: Array) -> Array:
    """Turn a solver's weights into a `Solution`'s."""
    weights: Array = to_host(w).reshape(f.shape) + 0.0  # A copy, in which -0.0 becomes 0.0.
    columns, centres = map(to_host, f.profile.offsets)  # The columns that the matrix has centred.
    weights[-1] = X.constant * (weights[-1] - centres @ weights[columns]) + 0.0
    if f.loss.shift_invariant:  # The softmax and the like.
        # A number can be added to all classes' intercepts, or to their weights of a feature without
        # penalty or bounds, and f stays the same. Choose the number that makes them add up to 0.
        if not f.penalty.is_bounded:
            free = f.unpenalised_columns
            weights[free] -= weights[free].mean(axis=1, keepdims=True)
        weights[[-1]] -= weights[[-1]].mean(axis=1, keepdims=True)
    return weights


@dataclass(frozen=True, eq=False)
class TargetColumn:
    """A problem's `targets` that are a column of a table, which a stack can then read whole."""

    table: Array
    number: int

    def __call__(self) -> Array:
        return np.ascontiguousarray(self.table[:, self.number])


class Problem(NamedTuple):
    """What sets one problem apart."""

    # A function, so that a thousand classes' targets need not be in memory at once.
    targets: Callable[[], Any]
    start: Solution | None = None
    validation: Validation | None = None  # For early stopping. It scores a `Solution`'s weights.
    factors: Callable[[], Array | float] | None = None  # It returns factors on the plan's costs.
    loss: Loss | None = None  # It replaces the plan's loss.
    penalty: Penalty | None = None  # It replaces the plan's penalty.
    formulation: Formulation = formulate
    # Builds the objective over rows on disk or on a cluster, for which the plan's X only stands in.
    partitioned_objective: Callable[[], LinearObjective] | None = None
    null_value: float | None = None  # f of the null model, if it is known without building f.

    def objective(self, plan: Plan, threads: Threads) -> LinearObjective:
        """Build this problem's f."""
        if self.partitioned_objective is not None:
            return self.partitioned_objective()
        return objective_of(self.apply_overrides(plan), self.targets(), threads)

    def apply_overrides(self, plan: Plan) -> Plan:
        """Return the plan with this problem's own costs, loss and penalty."""
        plan = plan._replace(loss=self.loss or plan.loss, penalty=self.penalty or plan.penalty)
        return plan if self.factors is None else plan._replace(costs=plan.costs * self.factors())


Problems = tuple[Plan, list[Problem]]


def with_starts(problems: list[Problem], starts: Iterable[Solution]) -> list[Problem]:
    """Give each problem its start."""
    return [each._replace(start=start) for each, start in zip(problems, starts, strict=True)]


def objective_of(plan: Plan, targets: Any, threads: Threads) -> LinearObjective:
    """Build f for rows in main memory, with a block of them for each thread, or on a GPU."""
    X = plan.X
    if is_on_device(X.centre):  # X is on a GPU.
        arrays = targets, plan.costs, plan.loss.best_constant(targets, plan.costs)
        targets, costs, constant = (to_device_of(each, X.centre) for each in arrays)
        # A `Shard` bundles rows with their loss, targets and costs.
        whole = Shard(X, plan.loss, targets, costs)
        return SolvableLinearObjective.in_memory(
            whole, plan.penalty, DeviceBlocks(X.n_rows, X.centre), constant
        )

    n_scores = math.prod(plan.score_shape)
    edges = X.edges(threads.count, n_scores)  # The boundaries of the blocks of rows.
    # A ranking loss couples rows, so there is one block, with threaded products.
    if not plan.loss.rowwise:
        X = ThreadedMatrix.over(X, threads)
        edges = [0, X.n_rows]
    whole = Shard(X, plan.loss, targets, plan.costs)
    blocks = LocalBlocks(edges, threads, n_scores)
    null_intercept = None if plan.null is None else np.asarray(plan.null[-1])
    f = SolvableLinearObjective.in_memory(whole, plan.penalty, blocks, null_intercept)
    null_weights = None if plan.null is None else plan.null[:-1]
    return replace(f, null_weights=null_weights, baseline=plan.baseline, tol=plan.control.tol)
