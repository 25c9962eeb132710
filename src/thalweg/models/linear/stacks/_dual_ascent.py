"""Dual coordinate ascent on a stack of up to 16 problems, until all but a few are proven.

A sweep multiplies each row with all problems' weights at once, in float32, while the dual variables
and the proofs stay in float64. A problem is *open* until its own duality gap is within its target.
It then keeps the weights that were proven, and the sweeps take no more steps for it.

The *null model* is the best one without features. A *cost* in this file is an estimate of running
time, in nanoseconds on one core.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from thalweg._runtime._memory import FLOAT_BYTES, has_room
from thalweg._runtime._simd import FLOAT32_LANES
from thalweg._runtime._types import Array
from thalweg.losses import Logistic
from thalweg.losses._margins import MarginLoss
from thalweg.losses._stacked import Stacked
from thalweg.models.linear._problems import Plan
from thalweg.models.linear.objective._objective import LinearObjective
from thalweg.models.linear.objective._shard import Shard
from thalweg.models.linear.solvers._auto import patient_dual_ascent
from thalweg.models.linear.solvers._dual_ascent import DCA
from thalweg.models.linear.solvers._forecasts import stack_forecast
from thalweg.models.linear.stacks._stack import Proof, prove
from thalweg.optim._report import Reason
from thalweg.optim._solver import Iterate, Solver
from thalweg.optim._stopping_criterion import StoppingCriterion

_LEAST_WIDTH = 5  # Fewer problems are solved as fast alone.
_COPIES = 12  # A stack at work holds at most so many arrays of its scores, and of its weights.
_FREE_SCORES = 2**23  # All at work may have so many scores, or as many as X has entries.
_MOST_LEFT = 1  # So many open problems finish sooner alone than in their stack.
_PATIENCE = 0.5  # Dividing the gap by 10 may take this fraction of the cost of solving all alone,
_LEAST_EPOCHS = 6  # and in any case so many epochs.
# The guess of the gap is a sum, which must lie this far below the sum of the targets for each
# problem to meet its own.
_MARGIN = 0.5


class NullModel(NamedTuple):
    """One problem's best model without features."""

    intercept: float
    value: float

    @classmethod
    def of(cls, plan: Plan, targets: Array) -> "NullModel":
        costs = plan.costs
        if isinstance(plan.loss, Logistic | MarginLoss):  # A row for each sign stands for all.
            costs = np.array([costs @ (1 - targets), costs @ (1 + targets)]) / 2
            targets = np.array([-1.0, 1.0])
        intercept = float(plan.loss.best_constant(targets, costs)) if plan.X.constant else 0.0
        losses, _ = plan.loss.evaluate(np.full(len(targets), intercept), targets)
        return cls(intercept, float(costs @ losses))


@dataclass(frozen=True)
class StackedAscent(Solver):
    """Accelerated dual ascent, which ends once dividing the gap by 10 takes too many epochs."""

    name = DCA.name

    patience: float
    null_values: Array

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        f = cast(LinearObjective, start.point.objective)
        value = null = float(self.null_values.sum())
        for step in patient_dual_ascent(f, start, self.patience, null):
            if cast(float, step.gap_guess) <= f.tol * value:
                # The run may be near its end, which depends on f. The dual objective is as good a
                # guess of that, and reads no rows.
                w = step.point.w[f.penalised]
                dual_value = f.blocks.sum(Shard.dual_value, f.shards, step.dual) - float(w @ w) / 2
                value = max(dual_value, cast(float, step.gap_guess))
            yield replace(step, value_guess=min(value, null - value) or value)


def arrange(f: LinearObjective, n_problems: int, n_threads: int) -> tuple[int, float]:
    """The width of the stacks for problems like f, or 0 if none pays, and each stack's patience."""
    # Give each thread as many stacks, unless they would then be too narrow.
    n_rounds = math.ceil(n_problems / FLOAT32_LANES / n_threads)
    n_stacks = min(n_rounds * n_threads, n_problems // _LEAST_WIDTH)
    at_once = min(n_stacks, n_threads) * FLOAT32_LANES
    if not n_stacks or at_once * f.profile.n_rows > max(_FREE_SCORES, f.profile.pass_cost):
        return 0, 0.0
    n_floats = _COPIES * at_once * (f.profile.n_rows + f.size) + n_problems * f.size
    if not has_room(FLOAT_BYTES * n_floats):
        return 0, 0.0
    width = math.ceil(n_problems / n_stacks)
    if width > 3 * FLOAT32_LANES // 4:  # The steps are faster in whole SIMD vectors.
        width = FLOAT32_LANES
    alone, stacked, epoch = stack_forecast(f, width)
    if stacked * n_rounds > alone * math.ceil(n_problems / n_threads):
        return 0, 0.0
    return width, max(_PATIENCE * width * alone / epoch, _LEAST_EPOCHS)


class StackCriterion(StoppingCriterion):
    """Keeps each problem's best weights and best bound, and closes those that are proven."""

    certified = True

    def __init__(self, plan: Plan, f: LinearObjective, nulls: Sequence[NullModel]) -> None:
        self._plan = plan
        self._f = f
        self._tol = plan.control.tol
        self._is_open = cast(Stacked, f.loss).is_open
        intercepts, null_values = np.array(nulls).T
        null = np.zeros(f.shape)
        null[-1] = intercepts
        self.point = f.at(null.ravel())
        # Each problem's best weights are its column of this table, and likewise its dual variables.
        self.tables = [null] * len(nulls)
        self.duals: list[Array | None] = [None] * len(nulls)
        self._bounds = np.zeros(len(nulls))
        self._hidden = np.zeros(len(nulls))  # How far each value may lie below the true one.
        self.proof = Proof(null_values.copy(), null_values, null_values, np.zeros(len(nulls)))
        self._level: float | None = None  # The guess at which the next proof should succeed.
        self._milestone = math.inf

    @property
    def value(self) -> float:
        return float(self.proof.values.sum())

    @property
    def relative_gap(self) -> float:
        return float(self.proof.relative_gaps.max())

    def update(self, iterate: Iterate, last: bool) -> None:
        f = self._f
        w = iterate.point.w.reshape(f.shape)
        dual = None if iterate.dual is None else iterate.dual.per_block[0]
        f.counter.count(2)
        values, hidden, bounds, *_ = prove(self._plan, f.rows.targets, w, dual)
        best = self.proof.values
        for k in np.flatnonzero(self._is_open):
            if values[k] + hidden[k] < best[k] + self._hidden[k]:
                best[k] = values[k]
                self._hidden[k] = hidden[k]
                self.tables[k] = w
            if bounds[k] > self._bounds[k]:
                self._bounds[k] = bounds[k]
                self.duals[k] = dual
        self.proof = self.proof._replace(gaps=np.maximum(best - self._bounds, 0) + self._hidden)

        were_open = self._is_open.copy()
        self._is_open &= ~self.proof.holds(self._tol)
        if iterate.gap_guess and self._is_open.sum() > _MOST_LEFT:
            # From now on the guess is of the open problems alone, which have this share in it. All
            # but the last few should be proven once it has fallen as far as their gaps must.
            gaps = self.proof.gaps
            share = gaps[self._is_open].sum() / gaps[were_open].sum()
            falls = np.sort((self.proof.targets(self._tol) / gaps)[self._is_open])
            self._level = iterate.gap_guess * share * max(falls[_MOST_LEFT], self._tol)

    def is_within_target(self, guess: float, value: float) -> bool:
        if self._level is None:
            return guess <= _MARGIN * self._tol * value
        return guess <= self._level

    def has_progressed(self) -> bool:
        gap = float(self.proof.gaps.sum())
        progressed = gap < self._milestone / 2
        if progressed:
            self._milestone = gap
        return progressed

    def stop_reason(self, n_iter: int) -> Reason | None:
        return "tolerance" if self._is_open.sum() <= _MOST_LEFT else None

    def stall_reason(self) -> Reason:
        return "stalled"

    def refresh(self) -> None:
        """Do nothing, since every proof starts from the weights alone."""
