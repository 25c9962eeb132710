"""Newton's method with whichever kind of step is cheaper."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from thalweg.objectives._hessian import factoring_passes
from thalweg.objectives._linear import LinearObjective
from thalweg.objectives._objective import Trait
from thalweg.solvers._newton import Newton, NewtonCG
from thalweg.solvers._proximal import ProxNewton
from thalweg.solvers._solver import Iterate, Solver

CG_PASSES = 8  # What a step of Newton-CG costs when all goes well, with the extra steps it needs.


@dataclass(frozen=True)
class AdaptiveNewton(Solver):
    """Factor the Hessian if that is cheap, or once a step by CG has cost twice as much.

    Under the l1 penalty or bounds, the steps are proximal.
    """

    name = Newton.name
    needs = NewtonCG.needs

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        f = cast(LinearObjective, start.point.objective)
        if Trait.FREE not in f.traits:
            yield from ProxNewton().signed(start)
            return
        factoring, passes = factoring_passes(f), f.passes
        if factoring > CG_PASSES:
            for start in NewtonCG().signed(start):  # noqa: B020
                spent = f.passes - passes
                yield start
                if spent > 2 * factoring:
                    break
                passes = f.passes
            if factoring == float("inf"):
                return
        yield from Newton().signed(start)
