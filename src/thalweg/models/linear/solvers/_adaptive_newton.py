"""Newton's method for a linear model, with whichever kind of step is cheapest.

A step factors the Hessian, reuses an earlier factor, or solves inexactly by conjugate gradients
(CG). Costs are counted in *passes* over the data, one for each product with the Hessian.
`solver="auto"` uses this for smooth losses, and the augmented Lagrangian uses it for its inner
problems.

A solver's `iterate` yields an `Iterate` after each step, until its caller stops asking.
`iterate_named` also labels each with the solver's name. The loops below rebind `start`, so that
each method goes on from the last one's iterate. `factoring_passes` is the cost of forming and
factoring the Hessian, or infinity if that is too large. The *decrement* is the decrease of f that a
Newton step predicts.
"""

import itertools
import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from thalweg._runtime._types import Operator
from thalweg.models.linear.objective._costs import (
    can_sample,
    compiled_step_cost,
    factoring_passes,
    iteration_passes,
    sampled_preconditioner_passes,
)
from thalweg.models.linear.objective._objective import LinearObjective, LinearPoint
from thalweg.models.linear.objective._subsampling import can_use_samples, first_share, grown_share
from thalweg.models.linear.solvers._compiled_newton import CompiledNewton
from thalweg.models.linear.solvers._proximal import ProxNewton
from thalweg.models.linear.solvers._screening import Screening, is_worth_screening
from thalweg.optim._line_search import NOISE
from thalweg.optim._objective import Trait
from thalweg.optim._solver import Iterate, Solver
from thalweg.optim.batch._lbfgs import OWLQN, LBFGSMemory
from thalweg.optim.batch._newton import Newton, NewtonCG, take_newton_step

# The cost of a step of Newton-CG when all goes well, counting the further steps that its
# inexactness needs.
CG_PASSES = 8

_SMALL_SHARE = 0.1  # A sample of a smaller fraction pays even if the whole Hessian is cheap.

# Solving a sample's problem takes about so many steps, and as many Hessians.
_SAMPLE_STEPS = 3
_MAX_SAMPLE_STEPS = 20
_START_BUDGET = 1.5  # It may take as long as so many steps on all rows, of the three that it saves.
_LARGEST_START_SAMPLE = 1 / 8
# A row decides a weight if its leverage exceeds this, plus so many times the rows' mean.
_HIGH_LEVERAGE = 0.2
_SPREAD = 3
# If a sample's Hessian takes longer than so many steps, a preconditioner from fewer rows replaces
# it.
_REUSE_BUDGET = 3.5
_CHEAP_HESSIAN = 3.0  # Without a start from a sample, one of fewer steps is formed for every step.
_COSTLY_PRECONDITIONER = 2.0  # If that takes fewer steps, Newton-CG can afford a new one each time.
_MAX_REUSING_STEPS = 50
# Under a tolerance below the first number, estimates serve until the second relative decrement.
_TIGHT_TOL = 1e-8
_EXACT_FINISH = 1e-6
_MEMORY = 8  # How many steps L-BFGS remembers.
# A Hessian is renewed if that takes no longer than the old one needs for so many decades of gain.
_DECADES_PER_HESSIAN = 3.0
_SAMPLING_STEPS = 0.7  # Weighing the rows for a sample takes this fraction of a step's time.


@dataclass(frozen=True)
class AdaptiveNewton(Solver):
    """Factor the Hessian if that is cheap, or once a step by CG has cost twice as much.

    With far more rows than weights, it starts from the optimum for a sample of the rows, and
    estimates its Hessians from samples too. Under the l1 penalty or bounds, the steps are proximal
    Newton's, or on a GPU OWL-QN's.
    """

    name = Newton.name  # What reports call it.
    needs = NewtonCG.needs  # The traits that an objective must have.

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        f = cast(LinearObjective, start.point.objective)
        seed = start.seed
        sample_optimum = None
        if compiled_step_cost(f) < math.inf:
            for start in CompiledNewton().iterate(start):  # noqa: B020
                yield start
        elif can_use_samples(f) and not start.point.w[: -f.n_scores].any():
            start, sample_optimum = yield from self._start_from_sample(f, start)

        if Trait.UNCONSTRAINED not in f.traits:  # There is an l1 penalty, or bounds.
            if is_worth_screening(f):
                for start in Screening().iterate_named(start):  # noqa: B020
                    yield start
            solver = ProxNewton() if Trait.ON_HOST in f.traits else OWLQN()
            yield from solver.iterate_named(replace(start, seed=seed))
            return
        if can_use_samples(f) and (estimates := _hessian_estimates(f, sample_optimum)):
            start = yield from _with_reused_hessians(start, estimates)

        factoring = factoring_passes(f, last_resort=True)
        if factoring_passes(f) > CG_PASSES:
            passes_before = f.passes  # The running total.
            for start in NewtonCG().iterate_named(start):  # noqa: B020
                spent = f.passes - passes_before
                yield start
                if spent > 2 * factoring:
                    break
                passes_before = f.passes
        if factoring < math.inf:
            yield from Newton().iterate_named(start)

    def _start_from_sample(
        self, f: LinearObjective, start: Iterate
    ) -> Generator[Iterate, None, tuple[Iterate, LinearPoint | None]]:
        """Step to the optimum for a sample of the rows, if that pays and lowers f.

        Return the iterate to go on from, and the sample's own point if the step was taken.
        """
        n_sampled = int(_start_share(f) * f.n_terms)
        if not n_sampled:
            return start, None
        # One row is drawn from each of equal stretches, in case the rows are sorted.
        jitter = np.random.default_rng(start.seed).random(n_sampled)
        terms = ((np.arange(n_sampled) + jitter) * (f.n_terms / n_sampled)).astype(np.intp)
        sample = f.sample(np.minimum(terms, f.n_terms - 1))
        if _has_rare_columns(sample):
            return start, None
        # The sample's optimum misses the true one by about this fraction of f anyway.
        sampling_error = f.size / n_sampled
        latest = Iterate(sample.at(start.point.w), method=self.name)
        value = math.inf
        for latest in itertools.islice(self.iterate(latest), _MAX_SAMPLE_STEPS):  # noqa: B020
            decrease = value - latest.value
            value = latest.value
            if decrease < sampling_error * value:
                break
        point = f.at(latest.point.w)
        if not point.value < start.point.value:
            return start, None
        start = Iterate(point, gap_guess=math.inf, method=latest.method)
        yield start
        return start, cast(LinearPoint, latest.point)


def _start_share(f: LinearObjective) -> float:
    """The fraction of the rows to take a start from, as large as the budget allows, or else 0."""
    step = iteration_passes(f)
    if Trait.QUADRATIC in f.traits and factoring_passes(f) < _SAMPLE_STEPS * step:
        return 0.0  # One exact step is all that it needs.
    share = _LARGEST_START_SAMPLE
    while share >= first_share(f):
        sample_step = iteration_passes(f, share) + factoring_passes(f, share=share)
        if _SAMPLE_STEPS * sample_step <= _START_BUDGET * step:
            return share
        share /= 2
    return 0.0


def _has_rare_columns(sample: LinearObjective) -> bool:
    """Whether a few rows of this sample decide some weight, which the penalty does not hold back.

    The sample's optimum and its Hessian are then far from the true ones.
    """
    if sample.profile.stiffness > 1 and not sample.column_norms[:-1].all():
        return True
    leverages = sample.rows.costs * sample.blocks.gather(sample.leverages)
    return bool(leverages.max() > _HIGH_LEVERAGE + _SPREAD * leverages.mean())


class _Estimate(NamedTuple):
    """A way to a factored Hessian, or to something like one."""

    invert: Callable[[LinearPoint], Operator]
    steps: float  # It takes as long as so many steps.
    is_close: bool = True  # Whether it is better alone than with what L-BFGS has learned before.


def _hessian_estimates(
    f: LinearObjective, sample_optimum: LinearPoint | None
) -> Iterator[_Estimate] | None:
    """The estimates to take one after another, or None if reusing any is unlikely to pay."""
    step = iteration_passes(f)
    exact = factoring_passes(f)

    def from_rows(share: float) -> Iterator[_Estimate]:
        while True:
            steps = factoring_passes(f, share=share) / step + _SAMPLING_STEPS
            if sample_optimum is None and steps < _CHEAP_HESSIAN:
                steps = 0.0  # So it is never put off. Far from the optimum, the curvature changes.
            yield _Estimate(partial(LinearPoint.inverse_hessian, share=share), steps)
            share = grown_share(share)

    if sample_optimum is not None:
        first = _Estimate(lambda _: sample_optimum.inverse_hessian(), 0.0)
        return itertools.chain([first], from_rows(grown_share(_start_share(f))))
    if Trait.QUADRATIC in f.traits and exact < _SAMPLE_STEPS * step:
        return None
    share = first_share(f)
    if factoring_passes(f, share=share) < _REUSE_BUDGET * step:
        return from_rows(share) if exact > step or share < _SMALL_SHARE else None
    steps = sampled_preconditioner_passes(f) / step
    if can_sample(f) and steps > _COSTLY_PRECONDITIONER:
        estimate = _Estimate(LinearPoint.preconditioner, steps + _SAMPLING_STEPS, is_close=False)
        return itertools.repeat(estimate)
    return None


def _with_reused_hessians(
    start: Iterate, estimates: Iterator[_Estimate]
) -> Generator[Iterate, None, Iterate]:
    """L-BFGS on top of an estimate of the Hessian, which is renewed when steps gain too little.

    Return the last iterate, once a step fails or gains no more than rounding error, or there have
    been too many.
    """
    point = cast(LinearPoint, start.point)
    memory = LBFGSMemory(next(estimates).invert(point), _MEMORY)
    upcoming = next(estimates)
    last_decrement = math.inf
    # Whoever asks for many digits wants them in the weights too, which exact steps give best.
    least_decrement = _EXACT_FINISH if 0 < point.objective.tol < _TIGHT_TOL else NOISE
    for _ in range(_MAX_REUSING_STEPS):
        direction = -memory.solve(point.gradient)
        decrement = -float(point.gradient @ direction) / 2
        decades = math.log10(last_decrement / decrement) if decrement > 0 else 0.0
        # Since a new estimate may be no better, they take at most about half of the time.
        is_due = memory.n_steps >= math.floor(upcoming.steps)
        is_slow = decades * upcoming.steps < _DECADES_PER_HESSIAN or not upcoming.steps
        if memory.n_steps and is_due and is_slow:
            pairs = () if upcoming.is_close else memory.pairs
            memory = LBFGSMemory(upcoming.invert(point), _MEMORY, pairs)
            upcoming = next(estimates)
            direction = -memory.solve(point.gradient)
            decrement = -float(point.gradient @ direction) / 2
        moved = decrement > least_decrement * point.value and take_newton_step(point, direction)
        if not moved:
            break
        memory = memory.updated(moved.w - point.w, moved.gradient - point.gradient)
        last_decrement = decrement
        point = cast(LinearPoint, moved)
        start = Iterate(point, method=Newton.name)
        yield start
    return start
