"""Judging a run on a function that need not be convex, by the conditions for a local minimum."""

import math
from typing import cast

import numpy as np
from scipy import linalg

from thalweg.objectives._lagrangian import LagrangianPoint
from thalweg.objectives._objective import Objective, Point
from thalweg.solvers._gauge import Gauge
from thalweg.solvers._line_search import NOISE
from thalweg.solvers._newton import decrement
from thalweg.solvers._report import Reason
from thalweg.solvers._solver import Iterate

_PROGRESS = 0.01


class Stationarity(Gauge):
    """The gap is the norm of the projected gradient, relative to its first value."""

    def __init__(self, objective: Objective, tol: float) -> None:
        self.point, self._tol, self._floor = objective.null, tol, objective.escape_level
        self._first = _norm(self.point) or 1.0
        self._milestone = self.value, math.inf

    @property
    def relative_gap(self) -> float:
        return self._error(self.point)

    def include(self, iterate: Iterate, last: bool) -> None:
        if iterate.point.value <= self.value + NOISE * abs(self.value):
            self.point = iterate.point

    def has_narrowed(self) -> bool:
        value, gap = self._milestone
        moved = abs(self.value - value) > NOISE * abs(value)
        if narrowed := moved or self.relative_gap < (1 - _PROGRESS) * gap:
            self._milestone = self.value, min(self.relative_gap, gap)
        return narrowed

    def verdict(self, n_iter: int) -> Reason | None:
        if self.value < self._floor:
            return "unbounded"
        return "tolerance" if self.relative_gap <= self._tol else None

    def excuse(self) -> Reason:
        """Rounding is to blame if a Newton step would gain no more than rounding x would lose."""
        point, blur = self.point, NOISE * self.point.w
        noise = NOISE * abs(point.value) + abs(float(blur @ point.hvp(blur)))
        return "rounding" if decrement(point, 0.0) <= noise else "stalled"

    def _error(self, point: Point) -> float:
        return _norm(point) / self._first


class KKT(Stationarity):
    """Under constraints, the gap is the larger of two relative errors.

    One is the Lagrangian's projected gradient. The other is each constraint's distance from
    holding with complementary slackness.
    """

    def __init__(self, objective: Objective, tol: float) -> None:
        super().__init__(objective, tol)
        self._first = _norm(lagrangian(self.point).site.point)
        self._latest = self.point

    @property
    def value(self) -> float:
        return lagrangian(self.point).site.point.value

    def include(self, iterate: Iterate, last: bool) -> None:
        self._latest, inner = iterate.point, lagrangian(iterate.point)
        escaped = inner.site.point.value < self._floor
        if escaped or self._error(iterate.point) <= self.relative_gap:
            self.point = iterate.point

    def has_narrowed(self) -> bool:
        return True  # The error rises and falls within a round, and the rounds end by themselves.

    def excuse(self) -> Reason:
        latest = lagrangian(self._latest)
        if np.max(latest.violations / latest.site.sizes) <= math.sqrt(self._tol):
            return "stalled"
        self.point = self._latest  # The least infeasible, since its weights are the heaviest.
        return "infeasible"

    def _error(self, point: Point) -> float:
        inner = lagrangian(point)
        # A start at the unconstrained minimum has no gradient to be relative to.
        scale = max(self._first, _norm(inner.site.point)) or 1.0
        return max(_norm(point) / scale, float(np.max(np.abs(inner.residuals) / inner.site.sizes)))


def lagrangian(point: Point) -> LagrangianPoint:
    return cast(LagrangianPoint, point.unbounded)


def _norm(point: Point) -> float:
    return float(linalg.norm(point.gradient, check_finite=False))  # BLAS's cannot overflow.
