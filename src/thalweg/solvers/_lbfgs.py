"""Limited-memory BFGS (Liu and Nocedal, 1989)."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from thalweg._types import Array, Operator
from thalweg.objectives._objective import Trait
from thalweg.solvers._line_search import StrongWolfe
from thalweg.solvers._solver import Iterate, Solver

_SEARCH = StrongWolfe(curvature=0.1)  # On a linear model a trial costs much less than a gradient.


class _Pair(NamedTuple):
    step: Array
    change: Array  # Of the gradient, over that step.
    curvature: float


@dataclass(frozen=True, eq=False)
class _Memory:
    """An inverse Hessian: the preconditioner, corrected to agree with the latest steps."""

    precondition: Operator
    pairs: tuple[_Pair, ...] = ()
    age: int = 0

    def solve(self, gradient: Array) -> Array:
        """The two-loop recursion."""
        v, shares = gradient.copy(), []
        for step, change, curvature in reversed(self.pairs):
            shares.append(step @ v / curvature)
            v -= shares[-1] * change
        v = self.precondition(v)
        if self.pairs:
            _, change, curvature = self.pairs[-1]
            v *= curvature / (change @ self.precondition(change))
        for (step, change, curvature), share in zip(self.pairs, reversed(shares), strict=True):
            v += (share - change @ v / curvature) * step
        return v

    def after(self, step: Array, change: Array, size: int) -> "_Memory":
        pair = _Pair(step, change, float(step @ change))
        pairs = (*self.pairs, pair)[-size:] if pair.curvature > 0 else self.pairs
        return replace(self, pairs=pairs, age=self.age + 1)


@dataclass(frozen=True)
class LBFGS(Solver):
    """Learn the curvature from the last `memory` changes of the gradient.

    It starts from the objective's preconditioner, so raw columns do not slow it down.
    """

    name = "lbfgs"
    needs = frozenset({Trait.SMOOTH})

    memory: int = 10

    def __post_init__(self) -> None:
        if not isinstance(self.memory, numbers.Integral) or self.memory < 1:
            raise ValueError(f"memory must be a positive integer, not {self.memory!r}.")

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        point, known = start.point, start.state
        if not isinstance(known, _Memory):
            known = _Memory(point.preconditioner())
        while moved := _SEARCH(point, -known.solve(point.gradient)):
            known = known.after(moved.w - point.w, moved.gradient - point.gradient, self.memory)
            point = moved
            if known.age > 2 and known.age.bit_count() == 1:  # The curvature settles with time.
                known = replace(known, precondition=point.preconditioner())
            yield Iterate(point, state=known)
