"""Newton's method with the whole gradient and a sampled Hessian (Byrd and others, 2011)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thalweg._checks import check_between, check_positive
from thalweg.objectives._objective import Trait
from thalweg.solvers._descent import Descent
from thalweg.solvers._newton import newton_step
from thalweg.solvers._solver import Iterate

_LEAST_TERMS = 100
_SHORT = 0.3  # A step cut to this share of its length shows that the sample has missed something.


class _Sample(NamedTuple):
    size: int


@dataclass(frozen=True)
class SubsampledNewton(Descent):
    """Each step draws a `fraction` of the terms afresh. A sample that misleads is doubled."""

    name = "subsampled-newton"
    needs = frozenset({Trait.SMOOTH, Trait.TERMS})

    fraction: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("fraction", self.fraction)
        if self.fraction != 1:
            check_between("fraction", self.fraction, 0, 1)

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        point, seed, f = start.point, start.seed, start.point.objective
        search, size = self._search_for(f), max(math.ceil(self.fraction * f.n_terms), _LEAST_TERMS)
        size = start.state.size if isinstance(start.state, _Sample) else size
        while True:
            random, local = np.random.default_rng(seed), point.unbounded
            if size < f.n_terms:
                local = f.sample(np.sort(random.choice(f.n_terms, size, False))).at(point.w)
            hvp, precondition = point.on_face(local.hvp), point.on_face(local.preconditioner())
            direction = newton_step(point, hvp, precondition).x
            if not (moved := search(point, direction)):
                return
            if np.linalg.norm(moved.w - point.w) < _SHORT * np.linalg.norm(direction):
                size = min(2 * size, f.n_terms)
            point, seed = moved, int(random.integers(2**63))
            yield Iterate(point, state=_Sample(size), seed=seed)
