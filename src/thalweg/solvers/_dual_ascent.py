"""Dual coordinate ascent: maximise -Σ c·loss*(u) - ½‖Xᵀ(cu)‖² over one row's u at a time.

A step costs one row's non-zeros, because w = -Xᵀ(cu) is kept up to date.

An intercept b adds the constraint Σ cu = 0, which no single step could keep. So each sweep sees
b as an ordinary weight, penalised around an anchor, and the anchor then moves to b. That is the
method of multipliers, and at its fixed point the penalty is gone.

Two threads can share a sweep, in rounds. Each takes half of a round's rows and adds every step
twice to its own copy of w, as if the other were making the same moves. The mean of the copies is
then the true w. The echo keeps both from making the same correction (Ma et al., 2015), and the
steps themselves need no damping: what a round can lose, ½‖Δw‖² for each step, is no more than
that step gains. So a shared sweep does about as much as a serial one, and repeats to the bit.
The halves must be drawn afresh each time. With fixed ones, moves that cancel between them stall.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from thalweg._lazy import lazy
from thalweg._types import Array
from thalweg.matrix._matrix import by_row, slices
from thalweg.objectives._linear_point import LinearPoint
from thalweg.objectives._objective import Dual, Trait
from thalweg.objectives._shard import Shard
from thalweg.solvers import _dual_kernels as kernels
from thalweg.solvers._shuffle import CALL_COST, shuffle
from thalweg.solvers._solver import Iterate, Solver

# The intercept's column, as a share of the rows' typical squared norm. A larger one shortens
# every step, and a smaller one lets the intercept lag.
_INTERCEPT_SHARE = 0.03

_FIRM = 0.3  # A row is set aside if it presses on a bound with this share of the strongest pull.
_WORTH_SHRINKING = 0.75  # Of the rows. With more than this still active, sweep them all again.
_BUDGET_GROWTH = 1.25  # A long run has found its active rows, and can stay with them longer.
_LARGEST_BUDGET = 8.0  # Passes.
_POLISHED = 0.01  # Once their gap has shrunk by this factor, the rows set aside matter more.

_FEWEST_ROUNDS, _MOST_ROUNDS = 2, 8  # In a shared sweep. Fewer cost passes, and more save none.
_ROUND_COST = 8e5  # A shorter round spends too much of its time waking the second thread,
_ROUND_COST_PER_WEIGHT = 16  # or averaging the copies.

Swept = tuple[Array, float, float]
"""The rows still active, a rough gap, and the strongest pull."""


class _Shrinking(NamedTuple):
    strongest: float = 1.0  # The strongest pull of the last sweep. A unit of margin at first.
    budget: float = 1.0  # Passes to spend on the active rows.


@dataclass(frozen=True)
class DCA(Solver):
    """Shuffled epochs with shrinking (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008).

    An iteration sweeps all rows. If many of them rest firmly on a bound, it goes on to sweep
    the others alone.
    """

    name = "dca"
    needs = frozenset({Trait.RIDGE, Trait.ROWS})

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        ascent = _Ascent(start, shared=True)
        strongest, budget = start.state if isinstance(start.state, _Shrinking) else _Shrinking()
        while True:
            order = ascent.rows.copy()
            shuffle(order, ascent.state.seed)
            active, gap, strongest = ascent.sweep(order, min(strongest, _FIRM))
            guess = ascent.extrapolate(gap)
            if 0 < len(active) < _WORTH_SHRINKING * len(order):
                left, strongest = ascent.polish(active, strongest, budget, _POLISHED * gap)
                guess = max(left, _POLISHED * gap)
                budget = min(budget * _BUDGET_GROWTH, _LARGEST_BUDGET)
            yield ascent.iterate(guess, _Shrinking(strongest, budget))


@dataclass(frozen=True)
class SDCA(Solver):
    """Rows drawn uniformly with replacement (Shalev-Shwartz and Zhang, 2013).

    This is the form with a proven rate. `DCA` is usually faster.
    """

    name = "sdca"
    needs = DCA.needs

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        ascent = _Ascent(start, shared=False)  # Two threads might draw the same row.
        while True:
            random = np.random.default_rng(ascent.state.seed)
            ascent.state.seed[0] = random.integers(2**63)
            _, gap, _ = ascent.sweep(random.choice(ascent.rows, len(ascent.rows)), math.inf)
            yield ascent.iterate(ascent.extrapolate(gap))


class _Ascent:
    """The arrays that the sweeps work on."""

    def __init__(self, start: Iterate, shared: bool) -> None:
        assert isinstance(start.point, LinearPoint)
        self.objective = f = start.point.objective
        assert f.whole is not None
        X, costs = f.whole.stored, f.whole.costs
        self.rows, self.previous_gap = f.live_rows, math.inf
        row_cost = X.pass_cost * f.n_scores / X.n_rows
        self.rows_per_call = math.ceil(CALL_COST / row_cost)
        self.least_round = max(_ROUND_COST, _ROUND_COST_PER_WEIGHT * f.size) / row_cost
        shared = shared and len(f.blocks.ranges) > 1
        self.least_shared = _FEWEST_ROUNDS * self.least_round if shared else math.inf

        # The intercept's column holds `lever`, and so its weight is b / lever.
        typical = float(costs @ X.squared_norms / costs.sum())
        self.lever = X.constant * math.sqrt(_INTERCEPT_SHARE * typical or 1.0)
        stiffness = costs * (X.squared_norms + self.lever**2)
        rows = replace(X, constant=self.lever).compiled
        self.data = kernels.Data(rows, f.loss.compiled, f.whole.targets, costs, stiffness)

        dual, w = _starting_pair(start.point, start.dual)
        intercept = by_row(w)[-1]
        intercept[:] = start.point.w[-f.n_scores :] / self.lever if self.lever else 0.0
        anchor = intercept + self.lever * (costs @ dual)
        seed = np.array([start.seed], np.uint64)
        self.state = kernels.State(by_row(dual), w, intercept, anchor, _scratch(f.n_scores), seed)

    def sweep(self, order: Array, firm: float) -> Swept:
        """Visit these rows, and set aside those that press on a bound harder than `firm`."""
        visit = self._shared if len(order) >= self.least_shared else self._alone
        active, gaps, pulls = zip(*visit(order, firm), strict=True)
        kernels.move_anchor(self.state)
        self.objective.meter.count(len(order) / self.objective.profile.n_rows)
        return np.concatenate(active), sum(gaps), max(pulls)

    def polish(
        self, active: Array, strongest: float, passes: float, enough: float
    ) -> tuple[float, float]:
        """Sweep the active rows, shrinking them further. Return their last gap and pull."""
        budget = int(passes * len(self.rows))
        while len(active) >= min(self.least_shared, self.rows_per_call):
            shuffle(active, self.state.seed)
            budget -= len(active)
            active, gap, strongest = self.sweep(active, _FIRM * strongest)
            if budget <= 0 or gap <= enough or not len(active):
                return gap, strongest
        # Short sweeps would be slowed by the interpreter, so a kernel runs the same loop.
        visits, gap, strongest = kernels.polish(
            self.data, self.state, active, strongest, _FIRM, min(budget, self.rows_per_call), enough
        )
        self.objective.meter.count(visits / self.objective.profile.n_rows)
        return gap, strongest

    def extrapolate(self, gap: float) -> float:
        """A guess of the gap after a full sweep, from the one that was met during it."""
        previous, self.previous_gap = self.previous_gap, gap
        return gap * min(1.0, gap / previous) if 0 < previous < math.inf else gap

    def iterate(self, guess: float, state: object = None) -> Iterate:
        """A snapshot that later sweeps leave alone."""
        f, w = self.objective, self.state.w.copy()
        w[-1] = self.lever * self.state.anchor.reshape(f.shape[1:])
        dual = f.blocks.scatter(self.state.dual.reshape(-1, *f.shape[1:]).copy())
        return Iterate(f.at(w.ravel()), dual, guess, state, seed=int(self.state.seed[0]))

    def _alone(self, order: Array, firm: float) -> Iterator[Swept]:
        for part in slices(len(order), self.rows_per_call):
            yield _visit(self.data, firm, self.state, order[part])

    def _shared(self, order: Array, firm: float) -> Iterator[Swept]:
        f, ours, theirs = self.objective, self.state, self._twin
        theirs.w[:] = ours.w
        visit = partial(_visit, self.data._replace(echo=2.0), firm)
        n_rounds = min(int(len(order) / self.least_round), _MOST_ROUNDS)
        for rows in np.array_split(order, max(n_rounds, len(order) // self.rows_per_call)):
            yield from f.blocks.together(visit, (ours, theirs), np.array_split(rows, 2))
            kernels.average(ours.w.ravel(), theirs.w.ravel())

    @lazy
    def _twin(self) -> kernels.State:
        """The second thread's state. It shares the dual variables, but never a row."""
        scratch = _scratch(self.objective.n_scores)
        return self.state._replace(w=np.empty_like(self.state.w), scratch=scratch)


def _visit(data: kernels.Data, firm: float, state: kernels.State, order: Array) -> Swept:
    kept, gap, strongest = kernels.sweep(data, state, order, firm)
    return order[:kept], gap, strongest


def _scratch(n_scores: int) -> Array:
    """Two rows of scores, padded so that no other thread writes to their cache lines."""
    return np.empty((18, n_scores))[8:10]


def _starting_pair(point: LinearPoint, dual: Dual | None) -> tuple[Array, Array]:
    """Dual variables and their weights: those given or implied, unless zero is better."""
    f = point.objective
    if dual is None and point.w[f.penalised].any():
        dual = point.slopes
    if dual is not None:
        w = -f.pull_back(dual)
        if f.blocks.sum(Shard.gain, f.shards, dual) > f.penalty.value(w[f.penalised]):
            return f.blocks.gather(dual), w.reshape(f.shape)
    return np.zeros((f.profile.n_rows, *f.shape[1:])), np.zeros(f.shape)
