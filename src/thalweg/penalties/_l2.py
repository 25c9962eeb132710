"""The squared Euclidean norm."""

from dataclasses import dataclass

from thalweg._types import Array
from thalweg.penalties._penalty import Penalty


@dataclass(frozen=True)
class L2(Penalty):
    """½‖w‖²."""

    name = "l2"
    curvature = 1.0

    def value(self, w: Array) -> float:
        return float(w @ w) / 2

    def gradient(self, w: Array) -> Array:
        return w
