"""Bounds on the weights, as a wrapper that makes an unconstrained method respect them.

A weight that rests on a bound and is pressed against it is held. A point shows its derivatives
in the free weights alone, so a solver works on that face of the box, and its line search follows
the projection of the line onto the box (Bertsekas, 1982).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thalweg._lazy import lazy
from thalweg._types import Array, Operator
from thalweg.objectives._objective import Objective, Point, Ray, Trait, Trial


class Box(NamedTuple):
    """The least and the greatest value of each entry of a vector."""

    lower: Array
    upper: Array

    def clip(self, w: Array) -> Array:
        return np.clip(w, self.lower, self.upper)

    def blocks(self, w: Array, direction: Array) -> Array:
        """Which entries of w cannot move in this direction."""
        return np.where(direction > 0, w >= self.upper, w <= self.lower)


def within(box: Box | None, objective: Objective) -> Objective:
    """The objective on the box, if there is one."""
    return objective if box is None else _Boxed(objective, box)


@dataclass(frozen=True, eq=False)
class _Boxed(Objective):
    inner: Objective
    box: Box

    @property
    def traits(self) -> frozenset[Trait]:
        return self.inner.traits & {Trait.SMOOTH, Trait.SMALL, Trait.TERMS}

    @lazy
    def null(self) -> Point:
        null = self.inner.null
        inside = np.array_equal(self.box.clip(null.w), null.w)
        return _BoxedPoint(self, null) if inside else self.at(null.w)

    @property
    def passes(self) -> float:
        return self.inner.passes

    @property
    def resolution(self) -> float:
        return self.inner.resolution

    @property
    def n_terms(self) -> int:
        return self.inner.n_terms

    def at(self, w: Array) -> Point:
        return _BoxedPoint(self, self.inner.at(self.box.clip(w)))

    def sample(self, terms: Array) -> Objective:
        return self.inner.sample(terms)


class _BoxedPoint(Point):
    objective: _Boxed

    def __init__(self, objective: _Boxed, inner: Point) -> None:
        self.objective, self.w, self._inner = objective, inner.w, inner

    @property
    def unbounded(self) -> Point:
        return self._inner

    @property
    def value(self) -> float:
        return self._inner.value

    @lazy
    def free(self) -> Array:
        return ~self.objective.box.blocks(self.w, -self._inner.gradient)

    @lazy
    def gradient(self) -> Array:
        return np.where(self.free, self._inner.gradient, 0.0)

    def hvp(self, v: Array) -> Array:
        return self.on_face(self._inner.hvp)(v)

    def hessian(self) -> Array:
        return np.where(np.outer(self.free, self.free), self._inner.hessian(), 0.0)

    def preconditioner(self) -> Operator:
        return self.on_face(self._inner.preconditioner())

    def along(self, direction: Array) -> Ray:
        box = self.objective.box
        direction = np.where(box.blocks(self.w, direction), 0.0, direction)

        def trial(step: float) -> Trial:
            point = self.objective.at(self.w + step * direction)
            moving = np.where(box.blocks(point.w, direction), 0.0, direction)
            return Trial(
                step,
                point.value,
                lambda: float(point.unbounded.gradient @ moving),
                lambda: point,
                bent=not np.array_equal(moving, direction),
            )

        return trial
