"""Derivatives from a function's values alone, without ever leaving the bounds."""

from collections.abc import Callable

import numpy as np

from thalweg._types import EPSILON, Array
from thalweg.objectives._box import Box

Vectorial = Callable[[Array], Array]

# Each relative step balances the formula's own error against rounding. The complex step
# subtracts nothing, and so may be as short as we like (Squire and Trapp, 1998).
STEPS = {"2-point": EPSILON ** (1 / 2), "3-point": EPSILON ** (1 / 3), "cs": 1e-30}


def jacobian(function: Vectorial, x: Array, here: Array, method: str, box: Box | None) -> Array:
    """The derivatives of `function`, whose result at x is `here`, with x's axis last."""
    box = box or _everywhere(x)
    columns = []
    for j, size in enumerate(STEPS[method] * np.maximum(np.abs(x), 1)):
        above, below = box.upper[j] - x[j], x[j] - box.lower[j]
        axis = np.zeros(len(x))
        if method == "cs":
            axis[j] = size
            columns.append(_complex_step(function, x, axis) / size)
        elif method == "3-point" and min(above, below) >= size:
            axis[j] = size = (x[j] + size) - x[j]
            ahead, behind = function(box.clip(x + axis)), function(box.clip(x - axis))
            columns.append((ahead - behind) / (2 * size))
        elif above == below == 0:
            columns.append(np.zeros_like(here))
        else:
            size = min(size, above / 2) if above >= below else -min(size, below / 2)
            axis[j] = size = (x[j] + size) - x[j]
            rise = function(x + axis) - here
            if method == "3-point":
                rise = 2 * rise - (function(box.clip(x + 2 * axis)) - here) / 2
            columns.append(rise / size)
    return np.stack(columns, axis=-1)


def directional(
    function: Vectorial, x: Array, here: Array, v: Array, method: str, box: Box | None
) -> Array:
    """The derivative along v by one step, or two if a bound is in the way.

    The longer step of "3-point" is for a function that is itself a finite difference.
    """
    if not v.any():
        return np.zeros(here.shape)
    size = STEPS[method] / float(np.max(np.abs(v) / np.maximum(np.abs(x), 1)))
    if method == "cs":
        return np.asarray(_complex_step(function, x, size * v) / size)
    box, step = box or _everywhere(x), size * v
    forward = np.where(box.clip(x + step) == x + step, step, 0.0)
    ahead = function(x + forward) if forward.any() else here
    behind = here if np.array_equal(forward, step) else function(box.clip(x - (step - forward)))
    return np.asarray((ahead - behind) / size)


def _complex_step(function: Vectorial, x: Array, step: Array) -> Array:
    result = function(x + 1j * step)
    if not np.iscomplexobj(result):
        raise ValueError("The complex step needs a function that keeps its input's imaginary part.")
    return np.asarray(result.imag)


def _everywhere(x: Array) -> Box:
    return Box(np.full(len(x), -np.inf), np.full(len(x), np.inf))
