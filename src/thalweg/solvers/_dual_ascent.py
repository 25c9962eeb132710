"""Dual coordinate ascent: maximise -Σ c·loss*(u) - ½‖Xᵀ(cu)‖² over one row's u at a time.

A step costs one row's non-zeros, because w = -Xᵀ(cu) is kept up to date.

An intercept b adds the constraint Σ cu = 0, which no single step could keep. So each sweep sees
b as an ordinary weight, penalised around an anchor, and the anchor then moves to b. That is the
method of multipliers, and at its fixed point the penalty is gone.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from thalweg._types import Array
from thalweg.matrix._matrix import by_row, slices
from thalweg.objectives._linear import LinearPoint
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
    needs = frozenset({Trait.PENALISED, Trait.ROWS})

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        ascent = _Ascent(start)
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
        ascent = _Ascent(start)
        while True:
            random = np.random.default_rng(ascent.state.seed)
            ascent.state.seed[0] = random.integers(2**63)
            _, gap, _ = ascent.sweep(random.choice(ascent.rows, len(ascent.rows)), math.inf)
            yield ascent.iterate(ascent.extrapolate(gap))


class _Ascent:
    """The arrays that the sweeps work on."""

    def __init__(self, start: Iterate) -> None:
        assert isinstance(start.point, LinearPoint)
        self.objective = f = start.point.objective
        assert f.whole is not None
        X, costs = f.whole.X, f.whole.costs
        self.rows, self.previous_gap = f.live_rows, math.inf
        self.rows_per_call = math.ceil(CALL_COST * X.n_rows / (X.pass_cost * f.n_scores))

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
        scratch, seed = np.empty((2, f.n_scores)), np.array([start.seed], np.uint64)
        self.state = kernels.State(by_row(dual), w, intercept, anchor, scratch, seed)

    def sweep(self, order: Array, firm: float) -> tuple[Array, float, float]:
        """Visit these rows. Return those still active, a rough gap and the strongest pull."""
        active, gap, strongest = [], 0.0, 0.0
        for part in slices(len(order), self.rows_per_call):
            kept, share, pull = kernels.sweep(self.data, self.state, order[part], firm)
            active.append(order[part][:kept])
            gap, strongest = gap + share, max(strongest, pull)
        kernels.move_anchor(self.state)
        self.objective.meter.count(len(order) / self.objective.profile.n_rows)
        return np.concatenate(active), gap, strongest

    def polish(
        self, active: Array, strongest: float, passes: float, enough: float
    ) -> tuple[float, float]:
        """Sweep the active rows, shrinking them further. Return their last gap and pull."""
        budget = min(int(passes * len(self.rows)), self.rows_per_call)
        active = active[: self.rows_per_call]
        visits, gap, strongest = kernels.polish(
            self.data, self.state, active, strongest, _FIRM, budget, enough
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
