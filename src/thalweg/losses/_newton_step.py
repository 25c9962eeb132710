"""The dual step of any smooth loss of one score, found numerically."""

from typing import Any

from thalweg._types import EPSILON, Array

_MOST_STEPS = 200
_CLOSE_ENOUGH = 1e-3  # Of the step's length. The error vanishes as the epochs converge.


def newton_ascend(
    self: Any, scores: Array, target: float, stiffness: float, dual: Array, change: Array
) -> tuple[float, float]:
    """`CompiledLoss.ascend` for a class whose `derivatives` are a score's slope and curvature."""
    # The best u is the slope at the z that solves z + stiffness·(slope(z) - dual) = score.
    z, u = scores[0], dual[0]
    slope, curvature = self.derivatives(z, target)
    first = excess = stiffness * (slope - u)
    low, high = min(z, z - excess), max(z, z - excess)
    for _ in range(_MOST_STEPS):
        if abs(excess) <= _CLOSE_ENOUGH * abs(z - scores[0]) + 4 * EPSILON * abs(z):
            break
        z -= excess / (1 + stiffness * curvature)
        z = z if low <= z <= high else (low + high) / 2
        slope, curvature = self.derivatives(z, target)
        excess = z - scores[0] + stiffness * (slope - u)
        low, high = (low, z) if excess > 0 else (z, high)
    change[0] = slope - u
    return abs(change[0]) * max(abs(first), abs(change[0])) / 2, 0.0
