"""Sweeps of dual coordinate ascent, on one thread or two. `DCA` and `SDCA` say which rows to visit.

The primal problem is to minimise R(w) + Σ c·loss(x·w), with R(w) = lasso·‖w‖₁ + ridge·‖w‖²/2. A
row's *cost* c is C times its sample weight, and it has a dual variable u for each *score* x·w. A
*sweep* takes a step on each row of a list. With the convex conjugates loss* and R*, a step
maximises the dual objective -Σ c·loss*(u) - R*(v) in one row's u. It reads only that row's
non-zeros, because v = -Xᵀ(cu) is kept up to date, and gives the weights. A proximal term
κ/2·‖w - centre‖² may be added to the penalty. The weights are then v + κ·centre, soft-thresholded
by the lasso and divided by ridge + κ.

An intercept b adds the constraint Σ cu = 0, which no single step could keep. So each sweep sees b
as an ordinary weight, penalised around an *anchor*, and the anchor then moves to b. That is the
method of multipliers, and at its fixed point the penalty on b is gone.

A row's *violation* is the size of its dual gradient, negated if that presses u against a bound.
*Shrinking* drops the rows that press hard. The *stiffness* is the mean of c·‖x‖², and `lipschitz`
is the loss's largest curvature. `pass_cost`, the time to read X, and `CALL_COST`, the longest time
for one compiled call, are estimates in nanoseconds. `kernels` are the compiled loops.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from thalweg._runtime._cancellation import CALL_COST, slices
from thalweg._runtime._lazy import lazy
from thalweg._runtime._types import Array
from thalweg.losses._stacked import Stacked
from thalweg.matrix._float32_rows import Float32Rows
from thalweg.matrix._matrix import CompiledRows, as_2d, score_cost_factor
from thalweg.models.linear.objective._objective import LinearPoint
from thalweg.models.linear.objective._shard import Shard
from thalweg.models.linear.solvers import _dual_kernels as kernels
from thalweg.models.linear.solvers._parallel_sweeps import SIGMA, count_rounds, parallel_sweep
from thalweg.optim._objective import Dual, Trait
from thalweg.optim._shuffle import shuffle, shuffle_runs
from thalweg.optim._solver import Iterate
from thalweg.penalties._penalty import soft_threshold_array

# The square of the intercept's column, as a fraction of the rows' typical squared norm. A larger
# one shortens every step, and a smaller one lets the intercept lag.
_INTERCEPT_FRACTION = 0.03
# Where c·‖x‖² is small the column can be larger, until it adds this much to a row's curvature in
# the dual. That saves up to nine passes in ten.
_INTERCEPT_STIFFNESS = 0.05
_LONG_SWEEP = 2**13  # A sweep of most of so many rows takes neighbours together.
_MIN_CALL_TIME = 1e5  # Nanoseconds. A shorter sweep would be slowed by the interpreter.
# Under l1 the centre moves toward the weights this many times in a sweep, by this fraction of the
# way. That takes a quarter fewer sweeps than moving it once. A faster centre follows the weights'
# noise.
_CENTRE_MOVES = 3
_CENTRE_FRACTION = 0.5


class SweepResult(NamedTuple):
    """What a sweep has found."""

    active: Array  # The rows that shrinking has not dropped.
    moves: Array  # The square of how far each of those has moved w.
    gap: float  # A rough sum of the rows' terms in the duality gap, each before its step.
    max_violation: float


class DualSweeper:
    """The dual variables and the weights of one run, and the sweeps that update them in place.

    The run begins at `start`, and `centre` is by default its weights without the intercepts.
    `parallel` allows two threads, for sweeps that visit no row twice.
    """

    def __init__(
        self, start: Iterate, parallel: bool, kappa: float = 0.0, centre: Array | None = None
    ) -> None:
        point = cast(LinearPoint, start.point)
        self.objective = f = point.objective
        X = f.rows.stored
        costs = f.rows.costs
        # The trait RIDGE stands for the plain l2 penalty.
        lasso, ridge = (0.0, 1.0) if Trait.RIDGE in f.traits else f.penalty.parts[:2]
        w_scale = 1 / (ridge + kappa)
        if centre is None:
            centre = point.w[: -f.n_scores]
        self.centre = centre.copy() if kappa else centre
        self._centre_scale = kappa * w_scale
        self._previous_gap = math.inf
        self._row_time = X.pass_cost * score_cost_factor(f.n_scores) / X.n_rows
        self._rows_per_call = math.ceil(CALL_COST / self._row_time)  # So that Ctrl-C is noticed.
        self._parallel = parallel
        self._in_sync = False  # Whether the second thread's w equals ours, but for the intercept.

        # The intercept's column holds `intercept_scaling`, so its weight is b over that. Without an
        # intercept `X.constant` is 0, and so is the column. Each `or 1.0` is for an X of zeros.
        typical = float(costs @ X.squared_norms / costs.sum())
        stiffness = w_scale * f.profile.stiffness * f.loss.lipschitz
        fraction = min(max(_INTERCEPT_STIFFNESS / (stiffness or 1.0), _INTERCEPT_FRACTION), 1.0)
        self._intercept_scaling = scaling = X.constant * math.sqrt(fraction * typical or 1.0)
        X = replace(X, constant=scaling)
        self._problem = kernels.DualProblem(
            X.compiled,
            f.loss.compiled,
            f.rows.targets,
            costs,
            w_scale * costs * (X.squared_norms + scaling**2),  # Each row's curvature in the dual.
            w_scale,
            lasso * w_scale or None,  # The soft threshold, or None without l1.
        )

        dual, w = self._starting_pair(point, start.dual)
        intercept = as_2d(w)[-1]
        intercept[:] = point.w[-f.n_scores :] / scaling if scaling else 0.0
        # The sweeps keep intercept = anchor - w_scale·scaling·Σ cu, so start with that true.
        anchor = intercept + w_scale * scaling * (costs @ dual)
        if isinstance(f.loss, Stacked):  # Its weights are kept in float32.
            rows = Float32Rows.of(X, w)
            self._problem = self._problem._replace(rows=cast(CompiledRows, rows))
            w = rows.table[:, : f.n_scores]
            intercept = rows.intercepts
        seed = np.array([start.seed], np.uint64)
        self.state = kernels.DualState(as_2d(dual), w, intercept, anchor, self._scratch(), seed)

    def move_centre(self, centre: Array) -> None:
        """Replace the centre, and shift the weights to match."""
        w = self.state.w[:-1]
        w += self._centre_scale * (centre - self.centre).reshape(w.shape)
        self.centre = centre
        self._in_sync = False

    def sweep(self, order: Array, shrink_limit: float, hold_anchor: bool = False) -> SweepResult:
        """Visit these rows in random order, and drop those with a violation below -shrink_limit.

        `order` is overwritten. Rows that are no fair sample would mislead the intercept's anchor
        and the centre under l1, so `hold_anchor` keeps both where they are.
        """
        f = self.objective
        is_long = len(order) >= _LONG_SWEEP and 2 * len(order) > f.profile.n_rows
        (shuffle_runs if is_long else shuffle)(order, self.state.seed)
        threshold = self._problem.l1_threshold
        results: list[SweepResult] = []
        if threshold and self._centre_scale and not hold_anchor:
            w = self.state.w.ravel()
            # `slices(n, step)` cuts range(n) into pieces, and checks for Ctrl-C before each.
            for part in slices(len(order), math.ceil(len(order) / _CENTRE_MOVES)):
                results += self._visit(order[part], shrink_limit)
                kernels.trail_centre(
                    w, self.centre, threshold, _CENTRE_FRACTION, self._centre_scale
                )
                self._in_sync = False
        else:
            results += self._visit(order, shrink_limit)
        active, moves, gaps, worst = zip(*results, strict=True)
        if not hold_anchor:
            kernels.move_anchor(self.state)
        f.counter.count(len(order) / f.profile.n_rows)
        return SweepResult(np.concatenate(active), np.concatenate(moves), sum(gaps), max(worst))

    def is_short(self, order: Array) -> bool:
        """Whether sweeps of these rows are so short that they should go through `repeat`."""
        return len(order) * self._row_time < _MIN_CALL_TIME

    def repeat(
        self, order: Array, max_violation: float, goal: kernels.SweepGoal
    ) -> tuple[float, float]:
        """Many short sweeps in one compiled call. Return the last gap and largest violation."""
        goal = goal._replace(visits=min(goal.visits, self._rows_per_call))
        visits, gap, max_violation = kernels.repeat_sweeps(
            self._problem, self.state, order, np.empty(len(order)), max_violation, goal
        )
        self.objective.counter.count(visits / self.objective.profile.n_rows)
        self._in_sync &= not visits
        return gap, max_violation

    def extrapolate_gap(self, gap: float) -> float:
        """A guess of the duality gap after a full sweep, from the `gap` summed during it.

        It assumes that the gap shrinks by the same factor as it did since the last full sweep.
        """
        previous, self._previous_gap = self._previous_gap, gap
        return gap * min(1.0, gap / previous) if 0 < previous < math.inf else gap

    def snapshot(self, gap_guess: float, state: object = None) -> Iterate:
        """The weights and the dual variables as an iterate, which later sweeps leave alone."""
        f = self.objective
        threshold = self._problem.l1_threshold
        w = self.state.w
        w = soft_threshold_array(w, threshold) if threshold else w.astype(np.float64)
        w[-1] = self._intercept_scaling * self.state.anchor.reshape(f.shape[1:])
        # An iterate keeps its dual variables by block of rows.
        dual = f.blocks.scatter(self.state.dual.reshape(-1, *f.shape[1:]).copy())
        return Iterate(f.at(w.ravel()), dual, gap_guess, state, seed=int(self.state.seed[0]))

    def _starting_pair(self, point: LinearPoint, dual: Dual | None) -> tuple[Array, Array]:
        """The first dual variables, and the state's w for them.

        The dual variables are those given, or else the loss's derivatives at the point, unless
        zeros have a higher dual objective.
        """
        f = self.objective
        *_, w_scale, l1_threshold = self._problem
        zeros = np.zeros((f.profile.n_rows, *f.shape[1:]))
        w = np.zeros(f.shape)
        if dual is None:
            if not point.w[f.penalised].any():  # Only the intercepts may be non-zero.
                return zeros, w
            dual = point.slopes

        def penalty_conjugate(w: Array) -> float:
            """R*, with the proximal term and up to a constant, as a function of the state's w."""
            weights = soft_threshold_array(w[:-1], l1_threshold or 0.0)
            return float(np.sum(weights**2)) / (2 * w_scale)

        w[:-1] = self._centre_scale * self.centre.reshape(w[:-1].shape)
        warm = w - w_scale * f.weighted_rmatvec(dual).reshape(f.shape)
        gain = f.blocks.sum(Shard.dual_value, f.shards, dual)  # -Σ c·loss*(u).
        if gain > penalty_conjugate(warm) - penalty_conjugate(w):
            return f.blocks.gather(dual), warm
        return zeros, w

    def _visit(self, order: Array, shrink_limit: float) -> Iterator[SweepResult]:
        """Step on these rows, with two threads if that pays. Yield each kernel call's result."""
        f = self.objective
        # Two threads each update their own copy of w, by `SIGMA` = 2 times each step, and average
        # the copies after each round. With 0 rounds, one thread does the whole sweep.
        n_rounds = self._parallel * count_rounds(f.blocks, len(order) * self._row_time, f.size)
        if not n_rounds:
            self._in_sync = False
            for part in slices(len(order), self._rows_per_call):
                yield _call_kernel(self._problem, shrink_limit, self.state, order[part])
            return
        stale = slice(-1 if self._in_sync else 0, None)  # Just the intercept, or all of w.
        self._second_state.w[stale] = self.state.w[stale]
        self._in_sync = True
        states = self.state, self._second_state
        problem = self._problem._replace(w_scale=SIGMA * self._problem.w_scale)
        visit = partial(_call_kernel, problem, shrink_limit)
        n_rounds = max(n_rounds, len(order) // self._rows_per_call)
        yield from parallel_sweep(f.blocks, visit, states, [[s.w] for s in states], order, n_rounds)

    @lazy
    def _second_state(self) -> kernels.DualState:
        """The second thread's state. It shares the dual variables, but never a row."""
        return self.state._replace(w=np.empty_like(self.state.w), scratch=self._scratch())

    def _scratch(self) -> Array:
        """Two rows of scores, padded so that no other thread writes to their cache lines."""
        return np.empty((18, self.objective.n_scores))[8:10]


def _call_kernel(
    problem: kernels.DualProblem, shrink_limit: float, state: kernels.DualState, order: Array
) -> SweepResult:
    """Step on the rows of `order` in compiled code, which moves the active ones to its front."""
    moves = np.empty(len(order))
    n_kept, gap, max_violation = kernels.sweep(problem, state, order, moves, shrink_limit)
    return SweepResult(order[:n_kept], moves[:n_kept], gap, max_violation)
