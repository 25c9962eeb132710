"""What a loss offers. It sees scores and targets, never X, and leaves weighting to its caller."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol

import numpy as np

from thalweg._types import Array
from thalweg.matrix._matrix import RowCurvature


class CompiledLoss(Protocol):
    """A loss as per-example kernels see it."""

    def differentiate(self, scores: Array, target: Any) -> None:
        """Overwrite one row's scores with the loss's slopes."""

    def ascend(
        self, scores: Array, target: Any, stiffness: float, dual: Array, change: Array
    ) -> tuple[float, float]:
        """Find one row's best dual step.

        Set `change` so that u = dual + change maximises u·z - loss*(u) - stiffness·‖change‖²/2.
        Return a rough value of the row's share of the duality gap before the step, and the pull
        on its dual variable, which is negative if it presses against a bound and 0 for a loss
        without bounds. `scores` may be overwritten.
        """


class Loss(ABC):
    """A convex, non-negative function of each row's scores.

    A dual variable u is shaped like the scores, and equals the slope at the optimum.
    """

    name: ClassVar[str]
    smooth: ClassVar[bool] = True
    """Whether the slope is continuous."""
    shift_invariant: ClassVar[bool] = False
    """Whether adding one number to all of a row's scores changes nothing."""
    separation_level: ClassVar[float] = 0.0
    """For a loss that never reaches 0: any row that costs less than this is classified rightly."""

    @property
    @abstractmethod
    def sharpness(self) -> float:
        """The largest curvature, or a typical one where that is infinite. It sets step sizes."""

    @abstractmethod
    def evaluate(self, scores: Array, targets: Any) -> tuple[Array, Array]:
        """Each row's value and slope, which share most of their work."""

    @abstractmethod
    def curvature(self, scores: Array, targets: Any, weights: Array) -> RowCurvature:
        """Each row's second derivative, times its weight."""

    @abstractmethod
    def conjugate(self, dual: Array, targets: Any) -> Array:
        """Each row's loss*(u) = max over z of u·z - loss(z), for u where that is finite."""

    @abstractmethod
    def best_constant(self, targets: Array, weights: Array) -> Array:
        """The scores that are best if every row must have the same."""

    @property
    @abstractmethod
    def compiled(self) -> CompiledLoss:
        """The form that kernels take."""

    def imbalance(self, dual: Array, targets: Any, weights: Array) -> tuple[Array, Array]:
        """Σ weight·u, which an intercept requires to be 0, and what `rebalanced` needs to fix it.

        Both are sums over rows, so blocks can compute theirs apart.
        """
        return weights @ dual, weights @ np.abs(dual)

    def rebalanced(self, dual: Array, targets: Any, excess: Array, mobility: Array) -> Array:
        """Nearby dual variables, within the conjugate's domain, with less excess.

        The domain of a loss of one score is an interval around 0, so shrinking the variables
        that have the excess's sign is always allowed, and removes all of it.
        """
        share = min(1.0, 2 * abs(excess) / (mobility + abs(excess)))
        heavier = np.maximum(dual, 0) if excess > 0 else np.minimum(dual, 0)
        balanced: Array = dual - share * heavier
        return balanced


def times_log(x: Array) -> Array:
    """x·log(x), which is 0 at 0. Several times faster than SciPy's scalar `xlogy`."""
    product: Array = x * np.log(np.maximum(x, np.finfo(np.float64).tiny))
    return product
