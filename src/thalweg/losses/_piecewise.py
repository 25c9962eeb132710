"""Losses made of straight and parabolic pieces.

Each is the maximum of u·(z - t) - softness·u²/2 over an interval of u. So they share one
value, slope, conjugate and dual step, and differ only in the softness and the interval.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from thalweg._types import Array
from thalweg.losses._loss import Loss
from thalweg.matrix._compile import compiled_methods
from thalweg.matrix._matrix import RowCurvature


@compiled_methods
class CompiledPiecewise(NamedTuple):
    """See `CompiledLoss`."""

    softness: float
    lowest: float
    highest: float

    def differentiate(self, scores: Array, target: float) -> None:
        residual = target * (scores[0] - target)
        free = residual / self.softness if residual != 0 else 0.0
        scores[0] = target * min(max(free, self.lowest), self.highest)

    def ascend(
        self, scores: Array, target: float, stiffness: float, dual: Array, change: Array
    ) -> tuple[float, float]:
        u = dual[0]
        low, high = (self.lowest, self.highest) if target > 0 else (-self.highest, -self.lowest)
        pull = scores[0] - target - self.softness * u
        # An all-zero row has no stiffness, and its step is infinite until it is clipped.
        change[0] = min(max(u + pull / (self.softness + stiffness), low), high) - u
        reach = abs(pull) / self.softness if self.softness > 0 else math.inf
        room = min(reach, high - u if pull > 0 else u - low)
        return room * (abs(pull) - self.softness * room / 2), abs(pull) if room > 0 else -abs(pull)


class Piecewise(Loss):
    """The family. `interval` holds for a positive target, and its mirror image otherwise."""

    softness: float = 0.5
    interval: ClassVar[tuple[float, float]]

    @property
    def sharpness(self) -> float:
        return 1 / (self.softness or 1.0)

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        residuals = self.residuals(scores, targets)
        if self.softness == 0:
            slopes = self.project(np.sign(residuals), targets)
            return slopes * residuals, slopes
        slopes = self.project(residuals / self.softness, targets)
        return slopes * (residuals - self.softness / 2 * slopes), slopes

    def curvature(self, scores: Array, targets: Array, weights: Array) -> RowCurvature:
        free = self.residuals(scores, targets) / self.softness
        return RowCurvature((self.project(free, targets) == free) * weights / self.softness)

    def conjugate(self, dual: Array, targets: Array) -> Array:
        values: Array = dual * (targets + self.softness / 2 * dual)
        return values

    def best_constant(self, targets: Array, weights: Array) -> Array:
        mean = np.asarray(weights @ targets / weights.sum())
        return mean if self.softness > 0 else np.sign(mean)

    @property
    def compiled(self) -> CompiledPiecewise:
        return CompiledPiecewise(self.softness, *self.interval)

    def residuals(self, scores: Array, targets: Array) -> Array:
        """z - t."""
        return np.subtract(scores, targets)

    def project(self, dual: Array, targets: Array) -> Array:
        """The nearest point of each row's interval."""
        nearest: Array = targets * (targets * dual).clip(*self.interval)
        return nearest


@dataclass(frozen=True)
class Hinge(Piecewise):
    """max(0, 1 - m): the support vector machine's loss."""

    name = "hinge"
    smooth = False
    softness = 0.0
    interval = (-1.0, 0.0)


@dataclass(frozen=True)
class SquaredHinge(Piecewise):
    """max(0, 1 - m)²."""

    name = "squared_hinge"
    interval = (-math.inf, 0.0)


@dataclass(frozen=True)
class ModifiedHuber(Piecewise):
    """The squared hinge down to m = -1, and its tangent -4m beyond, which tempers outliers."""

    name = "modified_huber"
    interval = (-4.0, 0.0)


@dataclass(frozen=True)
class Squared(Piecewise):
    """(z - t)²."""

    name = "squared"
    interval = (-math.inf, math.inf)

    def project(self, dual: Array, targets: Array) -> Array:
        return dual
