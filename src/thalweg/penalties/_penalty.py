"""The one form that every penalty takes, bounds on the weights included:

    R(w) = Σ lasso·|w| + ridge·w²/2,  with lower ≤ w ≤ upper.

It is separable, so its proximal map and its convex conjugate have closed forms. The objectives call
these methods on a flat vector of weights. A penalty never sees X.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from thalweg._runtime._public import public
from thalweg._runtime._types import Array


@public("thalweg.penalties")
class Penalty:
    """The base class of all penalties: Σ lasso·|w| + ridge·w²/2, with lower ≤ w ≤ upper.

    Each of the four is one number for all weights, or an array with a number for each. The methods
    of this class are for the solvers. To treat features differently, use an estimator's
    `penalty_weights` and `bounds`.

    Examples
    --------
    >>> import thalweg as tw
    >>> isinstance(tw.penalties.L1(), tw.penalties.Penalty)
    True
    """

    name: ClassVar[str]
    """The string that selects this penalty in `penalty=`."""
    lasso: Any = 0.0
    ridge: Any = 0.0
    lower: Any = -math.inf
    upper: Any = math.inf

    @property
    def parts(self) -> tuple[Any, Any, Any, Any]:
        """The four settings: lasso, ridge, lower and upper."""
        return self.lasso, self.ridge, self.lower, self.upper

    @property
    def has_l1(self) -> bool:
        lasso = self.lasso
        return bool(lasso if isinstance(lasso, float) else np.count_nonzero(lasso))

    @property
    def is_bounded(self) -> bool:
        if isinstance(self.lower, float) and isinstance(self.upper, float):
            return math.isfinite(self.lower) or math.isfinite(self.upper)
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    @property
    def is_conic(self) -> bool:
        """Whether each bound is 0 or infinite, so that feasible weights can be scaled up freely."""
        return not any(np.any(np.isfinite(side) & (side != 0)) for side in (self.lower, self.upper))

    def value(self, w: Array) -> float:
        """R(w), for w within the bounds."""
        l1 = 0.0
        if self.has_l1:
            sizes = np.abs(w)
            l1 = float(self.lasso @ sizes if np.ndim(self.lasso) else self.lasso * sizes.sum())
        return l1 + self._ridge_product(w, w) / 2

    def gradient(self, w: Array) -> Array:
        """The gradient of the smooth part, ridge·w²/2."""
        return cast(Array, self.ridge * w)

    def along(self, w: Array, direction: Array) -> Callable[[float], tuple[float, float]]:
        """A function of a step length that gives R and its derivative at w + step·direction.

        Without l1 that is a parabola, and a call costs O(1). With l1 it visits the moving weights.
        """
        if self.has_l1:
            moving = np.flatnonzero(direction)
            # The part of R that belongs to the moving weights.
            part = PerWeightPenalty(*(np.broadcast_to(each, len(w))[moving] for each in self.parts))
            start = w[moving]
            velocity = direction[moving]
            rest = self.value(np.where(direction, 0.0, w))  # R of the weights that do not move.

            def value_and_slope(step: float) -> tuple[float, float]:
                moved = start + step * velocity
                slopes = part.lasso * np.sign(moved) + part.gradient(moved)
                return rest + part.value(moved), float(slopes @ velocity)

            return value_and_slope
        value = self.value(w)
        slope = self._ridge_product(w, direction)
        second = self._ridge_product(direction, direction)  # R's second derivative on the line.
        return lambda step: (value + step * (slope + step * second / 2), slope + step * second)

    def clip(self, w: Array) -> Array:
        """The nearest weights within the bounds."""
        return np.clip(w, self.lower, self.upper)

    def prox(self, w: Array, steps: Array) -> Array:
        """The proximal map: the v that minimises R(v) + Σ (v - w)²/(2·steps)."""
        return self.clip(soft_threshold_array(w, self.lasso * steps) / (1 + self.ridge * steps))

    def conjugate_argmax(self, v: Array) -> Array:
        """The w that attains the conjugate R*(v) = max of v·w - R(w). It may be infinite."""
        excess = soft_threshold_array(v, self.lasso)
        # Dividing only the non-zeros avoids 0/0 where there is no ridge term.
        return self.clip(np.divide(excess, self.ridge, out=excess, where=excess != 0))

    def orthant(self, w: Array, gradient: Array) -> tuple[Array, Array, Array]:
        """The smooth piece of R that each weight is on, or would enter by going downhill from 0.

        `gradient` is that of the objective without the l1 term. Return the l1 term's slope on that
        piece, ±lasso, and the piece's lower and upper ends. There the objective is smooth, and 0 is
        just one more bound, as in OWL-QN (Andrew and Gao, 2007).
        """
        negative = np.where(w == 0, (gradient > 0) | (self.upper <= 0), w < 0)
        has_kink = np.not_equal(self.lasso, 0)
        lower = np.where(has_kink & ~negative, np.maximum(self.lower, 0), self.lower)
        upper = np.where(has_kink & negative, np.minimum(self.upper, 0), self.upper)
        return np.where(negative, -self.lasso, self.lasso), lower, upper

    def _ridge_product(self, u: Array, v: Array) -> float:
        """Σ ridge·u·v."""
        ridge = self.ridge
        return float(u @ (ridge * v) if getattr(ridge, "ndim", 0) else ridge * (u @ v))


@dataclass(frozen=True)
class NoPenalty(Penalty):
    """What `penalty=None` stands for."""

    name = "none"


@dataclass(frozen=True, eq=False)
class PerWeightPenalty(Penalty):
    """A penalty that differs from weight to weight. Each field has shape (n_weights,)."""

    lasso: Array
    ridge: Array
    lower: Array
    upper: Array

    @classmethod
    def concatenate(cls, penalties: Sequence[Penalty], n_scores: int = 1) -> "PerWeightPenalty":
        """These penalties' entries one after the other, each repeated `n_scores` times.

        `n_scores` is the number of weights for each feature, such as one for each class.
        """
        fields = zip(*(penalty.parts for penalty in penalties), strict=True)
        return cls(*(np.repeat(np.hstack(field), n_scores) for field in fields))

    def __getitem__(self, chosen: Array) -> "PerWeightPenalty":
        return PerWeightPenalty(*(part[chosen] for part in self.parts))

    def active_indices(self, w: Array, gradient: Array) -> Array:
        """The indices of all weights but those that l1 holds at 0 against this gradient.

        In a sparse model they are few.
        """
        return np.flatnonzero((w != 0) | (np.abs(gradient) >= self.lasso))

    @property
    def unpenalised(self) -> Array:
        """A mask of the weights that are not penalised at all."""
        return np.asarray((self.lasso == 0) & (self.ridge == 0))


def soft_threshold_array(x: Array, threshold: Array | float) -> Array:
    """Each entry of x, moved toward 0 by `threshold` but not past it."""
    clipped: Array = np.clip(x, -threshold, threshold)
    return np.subtract(x, clipped, out=clipped)
