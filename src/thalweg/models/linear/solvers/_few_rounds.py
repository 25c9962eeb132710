"""What `solver="auto"` runs for a smooth loss when the rows lie on a disk or on a cluster.

There every sum over the rows is a *round* of waiting, so the number of rounds matters more than the
arithmetic. L-BFGS takes one round an iteration. Newton's method takes far fewer iterations, but
its Hessian may cost many *passes* over the data. On a GPU this also serves the l1 penalty and
bounds, with OWL-QN alone.

A solver's `iterate` yields iterates until its caller, the *driver*, finds the duality gap small
enough. The penalty is lasso·‖w‖₁ + ridge·‖w‖²/2. The trait UNCONSTRAINED means no l1 term or
bounds, and `w[f.penalised]` is w without the intercepts.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from thalweg.models.linear.objective._costs import factoring_passes
from thalweg.models.linear.objective._objective import LinearObjective
from thalweg.models.linear.solvers._proximal import ProxNewton
from thalweg.optim._objective import Point, Trait
from thalweg.optim._solver import Iterate, Solver
from thalweg.optim.batch._lbfgs import LBFGS, OWLQN, long_memory
from thalweg.optim.batch._newton import Newton

# If factoring takes at most this many passes, start with Newton's method. It needs about a quarter
# of L-BFGS's iterations.
_CHEAP_HESSIAN = 3.0
_NEWTON_STEPS = 8  # About how many steps Newton's method needs from any start.


@dataclass(frozen=True)
class FewRounds(Solver):
    """L-BFGS until it has spent what Newton's method would, and then Newton's method."""

    name = LBFGS.name  # What reports call it.
    needs = LBFGS.needs  # The traits that an objective must have.

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        """Yield each step from `start.point`, with a guess of its duality gap for the driver."""
        f = cast(LinearObjective, start.point.objective)
        return (replace(step, gap_guess=_guess_gap(f, step.point)) for step in _steps(f, start))


def _steps(f: LinearObjective, start: Iterate) -> Iterator[Iterate]:
    """The quasi-Newton method's iterates, and then Newton's from the last of those."""
    secant, newton = (LBFGS, Newton) if Trait.UNCONSTRAINED in f.traits else (OWLQN, ProxNewton)
    factoring = factoring_passes(f)  # Infinite if the Hessian is too large.
    if factoring > _CHEAP_HESSIAN:
        # `long_memory` is a larger number of pairs to keep, which saves iterations.
        for start in secant(long_memory(f.size)).iterate_named(start):  # noqa: B020
            yield start
            if f.passes > _NEWTON_STEPS * factoring:
                break
    if factoring < math.inf:
        yield from newton().iterate_named(start)


def _guess_gap(f: LinearObjective, point: Point) -> float | None:
    """The duality gap as estimated from the gradient, or None under penalty weights or bounds.

    The true gap takes several rounds, so the driver computes it only when the guess is small
    enough.
    """
    if Trait.UNIFORM_PENALTY not in f.traits:
        return None
    gradient = point.gradient[f.penalised]
    squares = float(gradient @ gradient)
    if Trait.UNCONSTRAINED in f.traits:
        # The gap is ½‖∇f‖², once the dual variables are moved so that the intercept's gradient
        # is 0. That changes the other weights' gradient by up to `change`: the size of the
        # intercept's gradient times the largest ‖x‖.
        change = float(np.linalg.norm(point.gradient[-f.n_scores :])) * f.profile.max_norm
        return (math.sqrt(squares) + change) ** 2 / 2
    # Under l1 the dual variables are scaled down until they are feasible, which adds about
    # ‖∇f‖∞·‖w‖₁ to the gap. With a ridge, leaving them as they are gives ‖∇f‖²/(2·ridge).
    gap = float(np.abs(gradient).max() * np.abs(point.w[f.penalised]).sum())
    ridge = float(np.max(f.penalty.ridge))
    return min(gap, squares / (2 * ridge)) if ridge else gap
