"""The augmented Lagrangian method, with semismooth Newton steps (Yan and Li, 2020)."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

from thalweg._types import EPSILON
from thalweg.objectives._linear import LinearPoint
from thalweg.objectives._objective import Dual, Trait
from thalweg.objectives._smoothing import complementarity, movement, natural_width, smoothed
from thalweg.solvers._adaptive_newton import AdaptiveNewton
from thalweg.solvers._solver import Iterate, Solver

_COLD_WIDTH = 1.0  # In units of `natural_width`.
_WARM_WIDTH = 0.1
_LEAST_WIDTH = 1e-12
_NARROWING = 0.25
_CAUTION = 100.0
_EASY_STEPS = 8  # A round that took more Newton steps keeps its width, since narrower is harder.
_MOST_STEPS = 100  # A round that fails to finish is followed by a wider one.


class _Round(NamedTuple):
    multipliers: Dual
    width: float


@dataclass(frozen=True)
class AugmentedLagrangian(Solver):
    """Round the loss's corners around the current multipliers, minimise, update them, repeat.

    The multipliers make the limit exact without the rounding having to vanish. Only rows near
    the margin have curvature, so a Hessian costs little. An iteration is one Newton step.
    """

    name = "augmented-lagrangian"
    needs = frozenset({Trait.PIECEWISE})

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        point = cast(LinearPoint, start.point)
        f, unit = point.objective, natural_width(point.objective)
        if isinstance(start.state, _Round):
            current = start.state
        elif start.dual is None:
            current = _Round(point.slopes, _COLD_WIDTH * unit)
        else:
            current = _Round(start.dual, _WARM_WIDTH * unit)
        while True:
            inner, narrowing = smoothed(point, *current), 1 / _NARROWING
            steps = itertools.islice(AdaptiveNewton().iterate(Iterate(inner)), _MOST_STEPS)
            for n_steps, step in enumerate(steps, 1):
                previous, inner = inner, cast(LinearPoint, step.point)
                gain = previous.value - inner.value
                stuck = gain <= 4 * EPSILON * inner.value
                if _is_solved(inner, current, 0.0 if stuck else gain):
                    narrowing = _NARROWING if n_steps <= _EASY_STEPS else 1.0
                    break
                if stuck:  # The multipliers inherit the scores' rounding, divided by the width.
                    break
                yield Iterate(inner.moved_to(f), inner.slopes, math.inf, current)
            point = inner.moved_to(f)
            width = unit * max(
                min(current.width / unit * narrowing, _COLD_WIDTH), _least_width(point)
            )
            current = _Round(inner.slopes, width)
            slack = None if Trait.PENALISED in f.traits else complementarity(point, inner.slopes)
            yield Iterate(point, inner.slopes, slack, current, slackness=slack)


def _least_width(point: LinearPoint) -> float:
    """A margin must show the width times its multiplier, whose size is about f / f_null."""
    f = point.objective
    if Trait.PENALISED not in f.traits:
        return _LEAST_WIDTH
    return _LEAST_WIDTH * f.null.value / point.cleared().value


def _is_solved(point: LinearPoint, current: _Round, gain: float) -> bool:
    """Whether the error left is small beside the multipliers' move (Rockafellar, 1976).

    Only under the l2 penalty does the gradient bound that error. Otherwise the last step's gain
    stands in for it, and without a penalty the minimum must be exact.
    """
    traits = point.objective.traits
    if Trait.PENALISED not in traits:
        return gain == 0
    error = float(point.gradient @ point.gradient) if Trait.RIDGE in traits else _CAUTION * gain
    return error <= current.width * movement(point, current.multipliers)
