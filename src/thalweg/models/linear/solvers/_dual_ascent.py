"""Dual coordinate ascent for linear models: which rows to visit, and how often.

The primal problem is to minimise R(w) + Σ c·loss(x·w). The penalty R is lasso·‖w‖₁ + ridge·‖w‖²/2,
a row's *cost* c is C times its sample weight, and x·w is its *score*. With the convex conjugates
loss* and R*, the dual problem is

    maximise -Σ c·loss*(u) - R*(-Xᵀ(cu)),

with a dual variable u for each score. A step maximises it in one row's u, and a *sweep* takes a
step on each row of a list. `DualSweeper` takes the steps, and this module schedules them.

- A row's *violation* is the size of its dual gradient, negated if that presses u against a bound.
  *Shrinking* sets aside the rows that press hard, since they are unlikely to move again.
- The rows' *stiffness* is the mean of c·‖x‖², here times the loss's largest curvature, `lipschitz`.
  The epochs needed grow with it. Adding κ/2·‖w - centre‖² to the penalty divides it by ridge + κ.
- A *pass* is as many steps as there are rows. A *gap* is a duality gap. A sweep gives a rough one
  for free, which an iterate carries as its `gap_guess`.
- The *null model*, `f.null`, is the best one that ignores the features.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from thalweg._runtime._public import public
from thalweg._runtime._types import Array
from thalweg.models.linear.objective._objective import LinearObjective
from thalweg.models.linear.solvers._dual_kernels import SweepGoal, distance_to_centre
from thalweg.models.linear.solvers._dual_sweeps import DualSweeper, SweepResult
from thalweg.optim._objective import Trait
from thalweg.optim._solver import Iterate, Solver

# Shrinking.
# A sweep of the active rows sets a row aside if its violation is below minus this times the last
# sweep's largest. For a full sweep, the limit is minus the lesser of this and that largest one.
_SHRINK_FRACTION = 0.3
_WORTH_SHRINKING = 0.75  # With a larger fraction of the rows still active, sweep them all again.
_BUDGET_GROWTH = 1.25  # A long run has found its active rows, and can stay with them longer.
_MAX_BUDGET = 8.0  # The most passes to spend on the active rows between two full sweeps.
# Once the active rows' gap has shrunk by this factor, the rows set aside matter more.
_ACTIVE_TOL = 0.01

# Extra visits to the rows that move most.
_SLOW = 0.6  # The visits start once a pass leaves this fraction of the gap.
_LARGE_MOVE = 3.0  # A row gets them if its squared move is this many times the sweep's mean.
_EXTRA_VISITS = 0.3  # Their number, as a fraction of the rows that are still active.

# κ for acceleration.
_KAPPA_PER_STIFFNESS = 0.5  # κ is this times (stiffness - 1).
_MIN_KAPPA = 0.75  # A smaller κ gains nothing.
_MAX_KAPPA = 63.0  # A larger κ can diverge.

# Under the l1 penalty, ridge + κ is the lesser of two values.
_L1_KAPPA_PER_STIFFNESS = 3.0  # One is this times the stiffness.
_L1_KAPPA_LIMIT = 0.55  # The other is this times lasso/(a typical weight).
_MIN_STIFFNESS = 1e-250  # Its reciprocal must stay finite when multiplied by a cost.


class _State(NamedTuple):
    """What `DCA` carries from one iteration to the next, besides the dual variables."""

    max_violation: float = 1.0  # The last sweep's largest. At first, one unit of margin.
    budget: float = 1.0  # The passes to spend on the active rows after a full sweep.
    # The run is slow if the next full sweep's gap is at least this. It is then set to 0, so that
    # the run stays slow.
    slow_gap: float | None = None
    centre: Array | None = None  # The proximal term's centre, if it is extrapolated.


@public("thalweg.solvers")
@dataclass(frozen=True)
class DCA(Solver):
    """Dual coordinate ascent in shuffled epochs with shrinking, as in LIBLINEAR, `solver="dca"`.

    It is for linear models whose rows are in memory, under the l2, l1 or elastic net penalty. An
    iteration sweeps all rows. If the dual variables of many rest on a bound, it goes on to sweep
    the others alone. A slow run is held back by a few nearly parallel rows, whose steps keep
    undoing each other, so there each sweep ends with more visits to the rows that moved most.

    Under the l1 penalty, the sweeps add a proximal term κ/2·‖w - centre‖² whose centre trails the
    weights (Shalev-Shwartz and Zhang, 2016; Rockafellar, 1976).

    Parameters
    ----------
    accelerate : bool
        Whether to add such a term under the l2 penalty too, where C·‖x‖² is large, with a centre
        that runs ahead of the weights (Lin, Mairal and Harchaoui, 2015). The dual objective then no
        longer rises at every iteration.

    References
    ----------
    Hsieh, Chang, Lin, Keerthi and Sundararajan (2008). A dual coordinate descent method for
    large-scale linear SVM.

    Lin, Mairal and Harchaoui (2015). A universal catalyst for first-order optimization.

    Shalev-Shwartz and Zhang (2016). Accelerated proximal stochastic dual coordinate ascent for
    regularized loss minimization.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearClassifier("hinge", solver=tw.solvers.DCA(accelerate=True))
    >>> model.fit([[0], [1], [2], [3]], [0, 0, 1, 1]).report_.converged
    True
    """

    name = "dca"
    # One penalty for all weights, no bounds, and the rows in memory.
    needs = frozenset({Trait.UNIFORM_PENALTY, Trait.ROW_ACCESS})

    accelerate: bool = False

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        # The caller draws an `Iterate` (w, the dual variables and a guess of the gap) for each
        # iteration, until the true gap is small enough. To resume, it passes one back as `start`.
        f = cast(LinearObjective, start.point.objective)
        state = start.state if isinstance(start.state, _State) else _State()
        if Trait.RIDGE in f.traits:  # The plain l2 penalty.
            kappa = _catalyst_kappa(f) if self.accelerate else 0.0
            follow_centre = _extrapolate_centre
        else:
            kappa = l1_kappa(f)
            follow_centre = _add_centre_gap
        sweeper = DualSweeper(start, parallel=True, kappa=kappa, centre=state.centre)
        iterates = _epochs(sweeper, state)
        return follow_centre(iterates, sweeper, kappa) if kappa else iterates


@public("thalweg.solvers")
@dataclass(frozen=True)
class SDCA(Solver):
    """Stochastic dual coordinate ascent, `solver="sdca"`.

    It is for linear models whose rows are in memory, under the l2 penalty. An iteration draws as
    many rows as there are, uniformly and with replacement, and maximises the dual objective in each
    one's variable. This is the form with a proven rate. `DCA` is usually faster.

    References
    ----------
    Shalev-Shwartz and Zhang (2013). Stochastic dual coordinate ascent methods for regularized loss
    minimization.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearClassifier(solver=tw.solvers.SDCA(), random_state=0)
    >>> model.fit([[0], [1], [2], [3]], [0, 0, 1, 1]).report_.converged
    True
    """

    name = "sdca"
    needs = frozenset({Trait.RIDGE, Trait.ROW_ACCESS})

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        sweeper = DualSweeper(start, parallel=False)  # Two threads might draw the same row.
        rows = sweeper.objective.weighted_rows  # Those whose cost is not 0.
        while True:
            random = np.random.default_rng(sweeper.state.seed)
            sweeper.state.seed[0] = random.integers(2**63)
            gap = sweeper.sweep(random.choice(rows, len(rows)), shrink_limit=math.inf).gap
            # `snapshot` makes the iterate. `gap` was summed along the way, so extrapolate it.
            yield sweeper.snapshot(sweeper.extrapolate_gap(gap))


def _epochs(sweeper: DualSweeper, state: _State) -> Iterator[Iterate]:
    """The iterations of `DCA`: one sweep of all rows, and then some of the active ones."""
    f = sweeper.objective
    rows = f.weighted_rows
    max_violation, budget, slow_gap, _ = state
    while True:
        passes_before = f.passes
        # `sweep` overwrites its list, and sets aside rows whose violation is below minus the limit.
        result = sweeper.sweep(rows.copy(), min(max_violation, _SHRINK_FRACTION))
        active, _, gap, max_violation = result
        guess = sweeper.extrapolate_gap(gap)
        slow = slow_gap is not None and gap >= slow_gap
        if slow:
            _revisit_movers(sweeper, result)
        if 0 < len(active) < _WORTH_SHRINKING * len(rows):
            # The active rows' sweeps end after `budget` passes, or once their gap is small enough.
            goal = SweepGoal(
                int(budget * len(rows)), _ACTIVE_TOL * gap, _SHRINK_FRACTION, hold_anchor=False
            )
            active_gap, max_violation = _sweep_active(sweeper, active, max_violation, goal, slow)
            guess = max(active_gap, goal.gap)
            budget = min(budget * _BUDGET_GROWTH, _MAX_BUDGET)
        if slow:
            slow_gap = 0.0
        elif slow_gap is None:  # The first sweep's gap is that of w = 0, and says nothing.
            slow_gap = math.inf
        else:
            slow_gap = gap * _SLOW ** max(f.passes - passes_before, 1)
        yield sweeper.snapshot(guess, _State(max_violation, budget, slow_gap))


def _sweep_active(
    sweeper: DualSweeper, active: Array, max_violation: float, goal: SweepGoal, slow: bool
) -> tuple[float, float]:
    """Sweep these rows, shrinking them further. Return their last gap and largest violation."""
    # Once sweeps are too short for the interpreter, `repeat` runs the rest in compiled code.
    while not sweeper.is_short(active):
        goal = goal._replace(visits=goal.visits - len(active))
        result = sweeper.sweep(active, goal.shrink_share * max_violation, goal.hold_anchor)
        active, _, gap, max_violation = result
        if slow:
            _revisit_movers(sweeper, result)
        if goal.visits <= 0 or gap <= goal.gap or not len(active):
            return gap, max_violation
    return sweeper.repeat(active, max_violation, goal)


def _revisit_movers(sweeper: DualSweeper, result: SweepResult) -> None:
    """Give extra visits to the rows that moved the weights most in this sweep."""
    active, moves, gap, _ = result  # `moves` are squared distances, one for each active row.
    movers = active[len(moves) * moves > _LARGE_MOVE * moves.sum()]
    visits = int(_EXTRA_VISITS * len(active))
    # These rows are no fair sample, so they must not move the anchor: the point toward which the
    # sweeps draw the intercept.
    goal = SweepGoal(visits, _ACTIVE_TOL**2 * gap, _SHRINK_FRACTION, hold_anchor=True)
    _sweep_active(sweeper, movers, math.inf, goal, slow=True)


def _catalyst_kappa(f: LinearObjective) -> float:
    """κ for acceleration under the l2 penalty, or 0 where it would not pay.

    Rows no more numerous than the features are nearly independent, and so easy however stiff.
    """
    if f.n_terms < f.shape[0]:
        return 0.0
    stiffness = f.profile.stiffness * f.loss.lipschitz
    # `n_terms / shape[0]` is the number of rows for each column.
    kappa = min(_KAPPA_PER_STIFFNESS * (stiffness - 1), f.n_terms / f.shape[0], _MAX_KAPPA)
    return kappa if kappa >= _MIN_KAPPA else 0.0


def l1_kappa(f: LinearObjective) -> float:
    """κ under l1: enough to offset the stiffness, unless the weights would then grow too slowly.

    A typical weight is taken to be √(f_null/n)/√stiffness, for the null model's value f_null on n
    rows. That weight changes a typical row's loss by about as much as the row has at the null
    model.
    """
    stiffness = f.profile.stiffness * f.loss.lipschitz
    if not (stiffness > _MIN_STIFFNESS and f.null.value > 0):  # No weight will leave 0.
        return 1.0
    typical = math.sqrt(f.null.value / f.n_terms) / math.sqrt(stiffness)
    total = min(_L1_KAPPA_PER_STIFFNESS * stiffness, _L1_KAPPA_LIMIT * f.penalty.lasso / typical)
    return float(max(total - f.penalty.ridge, 0.0))


def _extrapolate_centre(
    iterates: Iterator[Iterate], sweeper: DualSweeper, kappa: float
) -> Iterator[Iterate]:
    """Catalyst: after each iteration, move the centre past the weights by Nesterov's momentum.

    The momentum restarts when it has led uphill (O'Donoghue and Candès, 2015). The proximal term's
    gradient κ·(w - centre) adds half its squared norm to the gap of the true problem.
    """
    root = math.sqrt(1 + kappa)
    previous = sweeper.centre
    for iterate in iterates:
        w = iterate.point.w[: len(previous)]  # The centre has no intercepts.
        lead = sweeper.centre - w
        step = w - previous
        previous = w
        uphill = lead @ step > 0
        sweeper.move_centre(w if uphill else w + (root - 1) / (root + 1) * step)
        guess = cast(float, iterate.gap_guess) + kappa**2 * float(lead @ lead) / 2
        yield replace(iterate, gap_guess=guess, state=iterate.state._replace(centre=sweeper.centre))


def _add_centre_gap(
    iterates: Iterator[Iterate], sweeper: DualSweeper, kappa: float
) -> Iterator[Iterate]:
    """Under l1, add to each guess of the gap the part that the proximal term causes.

    The sweeps themselves move this centre. For the true problem, -Xᵀ(cu) is off by
    e = κ·(w - centre). Scaling u down until it is feasible adds about ‖e‖∞·‖w‖₁ to the gap. With a
    ridge, leaving u as it is adds ‖e‖²/(2·ridge). The guess takes the lesser.
    """
    ridge = sweeper.objective.penalty.ridge
    for iterate in iterates:
        # ‖w - centre‖∞, ‖w - centre‖² and ‖w‖₁.
        largest, square, l1_norm = distance_to_centre(iterate.point.w, sweeper.centre)
        gap = min(largest * l1_norm, kappa * square / (2 * ridge) if ridge else math.inf)
        yield replace(iterate, gap_guess=cast(float, iterate.gap_guess) + kappa * gap)
