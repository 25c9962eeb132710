"""Losses of the residual r = z - t, for regression."""

import math
from dataclasses import dataclass

import numpy as np

from thalweg._checks import check_between, check_positive, check_share
from thalweg._types import Array
from thalweg.losses._piecewise import Piecewise


class Residual(Piecewise):
    """A loss that sees only the residual, so that an offset just moves the target."""

    def absorb(self, offsets: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
        return targets - offsets, weights


@dataclass(frozen=True)
class Squared(Residual):
    """r²."""

    name = "squared"

    def best_constant(self, targets: Array, weights: Array) -> Array:
        return np.asarray(weights @ targets / weights.sum())


@dataclass(frozen=True)
class Huber(Residual):
    """r² up to |r| = delta, and its tangent 2·delta·|r| - delta² beyond, which tempers outliers."""

    name = "huber"

    delta: float = 1.0

    def __post_init__(self) -> None:
        check_positive("delta", self.delta)

    @property
    def interval(self) -> tuple[float, float]:
        return -2.0 * self.delta, 2.0 * self.delta


@dataclass(frozen=True)
class SquaredEpsilonInsensitive(Residual):
    """max(0, |r| - epsilon)²."""

    name = "squared_epsilon_insensitive"

    epsilon: float = 0.1

    def __post_init__(self) -> None:
        check_between("epsilon", self.epsilon, 0, math.inf)


@dataclass(frozen=True)
class EpsilonInsensitive(Residual):
    """max(0, |r| - epsilon): the loss of support vector regression."""

    name = "epsilon_insensitive"
    smooth = False
    softness = 0.0
    interval = (-1.0, 1.0)

    epsilon: float = 0.1

    def __post_init__(self) -> None:
        check_between("epsilon", self.epsilon, 0, math.inf)


@dataclass(frozen=True)
class Quantile(Residual):
    """The pinball loss: quantile·|r| for a score that is too low, and (1 - quantile)·|r| above."""

    name = "quantile"
    smooth = False
    softness = 0.0

    quantile: float = 0.5

    def __post_init__(self) -> None:
        check_share("quantile", self.quantile)

    @property
    def interval(self) -> tuple[float, float]:
        return -self.quantile, 1.0 - self.quantile


@dataclass(frozen=True)
class Pinballs(Residual):
    """A pinball loss for each row, whose target is an amount and the slope above it.

    It has no compiled form, so only batch methods apply.
    """

    name = "quantile"
    smooth = False
    softness = 0.0

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        with np.errstate(divide="ignore", invalid="ignore"):  # Only the slope's sign is used.
            return super().evaluate(scores, targets)

    def centres(self, targets: Array) -> Array:
        return targets[:, 0]

    def _limits(self, targets: Array) -> tuple[Array, Array]:
        return targets[:, 1] - 1, targets[:, 1]
