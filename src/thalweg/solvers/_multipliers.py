"""The method of multipliers (Hestenes, 1969; Powell, 1969), around any solver."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from thalweg.objectives._box import Box, within
from thalweg.objectives._objective import Point
from thalweg.solvers._solver import Iterate, Solver
from thalweg.solvers._stationarity import lagrangian

_ENOUGH = 0.25  # A round must cut the constraints' error to this share, or the weights rise.
_STIFFENING = 10.0
_MOST_STIFFENINGS = 14  # By then the function is lost in the rounding of the constraints' terms.
_MOST_ROUNDS = 100
_MOST_STEPS = 1000  # In one round.
_SOLVED = 0.01  # Of the force that the change of multipliers will exert.
_RUNAWAY = 1e3  # A round has lost hold of the constraints if their error has grown this much.


@dataclass(frozen=True)
class Multipliers(Solver):
    """Minimise the augmented Lagrangian within the bounds, update the multipliers, and repeat.

    An iteration is one of the inner solver's, or one update.
    """

    name = "augmented-lagrangian"

    inner: Solver
    box: Box | None

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        point, error, stiffenings = start.point, np.inf, 0
        for _ in range(_MOST_ROUNDS):
            origin = point
            limit = _RUNAWAY * max(_error(origin, origin), 1.0)
            for step in itertools.islice(self.inner.iterate(Iterate(origin)), _MOST_STEPS):
                point = step.point
                if _error(point, origin) > limit and not _is_feasible(point):
                    point = origin
                    break
                yield Iterate(point, method=step.method or self.inner.name)
                if _is_solved(point):
                    break
            previous, error = error, _error(point, point)
            stiffen = point is origin or error > _ENOUGH * previous
            stiffenings += stiffen
            if stiffenings > _MOST_STIFFENINGS:
                return
            reached = lagrangian(point)
            following = reached.objective.following(reached, _STIFFENING if stiffen else 1.0)
            point = within(self.box, following).null
            yield Iterate(point)


def _error(point: Point, yardstick: Point) -> float:
    return float(np.max(np.abs(lagrangian(point).residuals) / lagrangian(yardstick).site.sizes))


def _is_feasible(point: Point) -> bool:
    inner = lagrangian(point)
    return bool(np.max(inner.violations / inner.site.sizes) < 1e-8)


def _is_solved(point: Point) -> bool:
    """Solving further is wasted, since the update will move the gradient by much more."""
    inner = lagrangian(point)
    force = np.abs(inner.objective.weights * inner.residuals) @ abs(inner.site.jacobian)
    scale = min(np.linalg.norm(force), np.linalg.norm(inner.site.point.gradient) or np.inf)
    return bool(np.linalg.norm(point.gradient) <= _SOLVED * scale)
