"""What a penalty offers, and the absence of one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from thalweg._types import Array


class Penalty(ABC):
    """R(w), a convex function of the penalised weights. It sees neither X nor the intercept."""

    name: ClassVar[str]
    curvature: ClassVar[float]
    """The second derivative in each weight. Where it is positive, fits can be certified."""

    @abstractmethod
    def value(self, w: Array) -> float:
        """R(w)."""

    @abstractmethod
    def gradient(self, w: Array) -> Array:
        """∇R(w)."""

    def prox(self, w: Array, steps: Array) -> Array:
        """The v that minimises R(v) + Σ (v - w)²/(2·steps)."""
        return w / (1 + self.curvature * steps)

    def along(self, w: Array, direction: Array) -> Callable[[float], tuple[float, float]]:
        """The value and slope at w + step·direction, at no further cost for each step."""
        value, slope = self.value(w), float(self.gradient(w) @ direction)
        bend = self.curvature * float(direction @ direction)
        return lambda step: (value + step * (slope + step * bend / 2), slope + step * bend)


@dataclass(frozen=True)
class NoPenalty(Penalty):
    """What `penalty=None` stands for."""

    name = "none"
    curvature = 0.0

    def value(self, w: Array) -> float:
        return 0.0

    def gradient(self, w: Array) -> Array:
        return np.zeros_like(w)
