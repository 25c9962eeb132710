"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from thalweg._types import Array, Operator

_UNDERFLOW = 1e-280


class Approximation(NamedTuple):
    """One step's answer to Ax = b."""

    x: Array
    decrease: float  # b·x - x·Ax/2, which every step raises.
    residual: float  # The squared norm of b - Ax under the preconditioner.


def conjugate_gradient(A: Operator, b: Array, precondition: Operator) -> Iterator[Approximation]:
    """Yield ever better solutions, until one is exact or a direction has no positive curvature."""
    x, residual, decrease = np.zeros_like(b), b.copy(), 0.0
    direction = precondition(residual)
    size = float(residual @ direction)
    while size > _UNDERFLOW:
        product = A(direction)
        curvature = float(direction @ product)
        if not curvature > 0:
            return
        step = size / curvature
        x = x + step * direction
        residual -= step * product
        decrease += step * size / 2
        preconditioned = precondition(residual)
        previous, size = size, float(residual @ preconditioned)
        yield Approximation(x, decrease, size)
        direction = preconditioned + size / previous * direction
