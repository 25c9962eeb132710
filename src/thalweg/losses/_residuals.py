"""Regression losses of the residual r = z - t, for a score z and a target t.

The score is the model's prediction, such as x·w + b. Each loss is the maximum of
u·r - tube·|u| - softness·u²/2 over the slopes u in its `slope_range`, and the base class
`Piecewise` derives everything from those three settings. Their defaults, no tube, a softness of ½
and any slope, give r². With a softness of 0 the loss is piecewise linear, and so is not `smooth`.

Huber's delta and the epsilon of support vector regression are in the target's units. Such a *scale
parameter* may be left as None, and the estimator then sets it from the target's scale.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from thalweg._runtime._checks import check_between, check_fraction, check_positive
from thalweg._runtime._public import public
from thalweg._runtime._types import Array
from thalweg.losses._piecewise import Piecewise


class ResidualLoss(Piecewise):
    """A loss that sees only the residual, so that an offset just moves the target."""

    degree: ClassVar[int] = 2
    """Multiplying the residual and the scale parameter by s multiplies the loss by s**degree."""
    scale_parameter: ClassVar[str | None] = None
    """The name of the field that is in the target's units, if there is one."""
    default_threshold: ClassVar[float] = 0.0
    """What None stands for in that field, as a multiple of the target's scale."""

    @property
    def uses_target_scale(self) -> bool:
        """Whether the scale parameter is None, and so is left to the target's scale."""
        return self.scale_parameter is not None and getattr(self, self.scale_parameter) is None

    @property
    def threshold(self) -> float:
        """The scale parameter's value. Until a target is known, its scale counts as 1."""
        given = None if self.scale_parameter is None else getattr(self, self.scale_parameter)
        return self.default_threshold if given is None else float(given)

    def for_scale(self, scale: float) -> Self:
        """This loss with a scale parameter of None filled in, for a target of this scale."""
        return self.rescale_target(scale) if self.uses_target_scale else self

    def rescale_target(self, factor: float) -> Self:
        """The equivalent loss for the target times this factor."""
        if self.scale_parameter is None:
            return self
        change = {self.scale_parameter: factor * self.threshold}
        return replace(self, **change)  # type: ignore[type-var]

    def absorb_offsets(self, offsets: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
        """Targets and sample weights under which z has the loss that z + offsets had."""
        return targets - offsets, weights

    def _knots(self, targets: Array) -> Array:
        """The scores at which a linear piece of some row's loss ends.

        The best score for all rows at once may be a whole interval, as for the median of an even
        count. The base class finds its ends among these, and takes the middle.
        """
        return np.append(targets - self.threshold, targets + self.threshold)


@public("thalweg.losses")
@dataclass(frozen=True)
class Squared(ResidualLoss):
    """The loss of least squares, `loss="squared"`.

    It is (z - t)² for the score z and the target t, without a factor of ½.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearRegressor(tw.losses.Squared(), penalty=None)
    >>> model.fit([[0], [1], [2], [3]], [1, 3, 5, 7]).coef_.round(3)
    array([2.])
    """

    name = "squared"

    def best_constant(self, targets: Array, weights: Array) -> Array:
        """The best score if all rows must have the same one: the weighted mean target."""
        return np.asarray(weights @ targets / weights.sum())


@public("thalweg.losses")
@dataclass(frozen=True)
class Huber(ResidualLoss):
    """A squared loss that grows only linearly for outliers, `loss="huber"`.

    For the residual r, it is r² up to |r| = delta, and the tangent 2·delta·|r| - delta² beyond.

    Parameters
    ----------
    delta : float or None
        Where the loss turns linear, in the target's units. None stands for the target's scale.

    References
    ----------
    Huber (1964). Robust estimation of a location parameter.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearRegressor(tw.losses.Huber(delta=0.01), penalty=None)
    >>> model.fit([[0], [1], [2], [3], [4]], [0, 2, 50, 6, 8]).coef_.round(1)
    array([2.])
    """

    name = "huber"
    scale_parameter = "delta"
    default_threshold = 1.0

    delta: float | None = None

    def __post_init__(self) -> None:
        check_positive("delta", self.delta, optional=True)

    @property
    def slope_range(self) -> tuple[float, float]:
        return -2.0 * self.threshold, 2.0 * self.threshold


@dataclass(frozen=True)
class _Insensitive(ResidualLoss):
    """A loss that is 0 up to |r| = epsilon.

    Parameters
    ----------
    epsilon : float or None
        The size of the largest residual that costs nothing, in the target's units. None stands for
        a tenth of the target's scale.
    """

    scale_parameter = "epsilon"
    default_threshold = 0.1

    epsilon: float | None = None

    def __post_init__(self) -> None:
        if self.epsilon is not None:
            check_between("epsilon", self.epsilon, 0, math.inf)

    @property
    def tube(self) -> float:  # type: ignore[override]
        return self.threshold


@public("thalweg.losses")
@dataclass(frozen=True)
class SquaredEpsilonInsensitive(_Insensitive):
    """The loss of L2-loss support vector regression, `loss="squared_epsilon_insensitive"`.

    It is max(0, |r| - epsilon)² for the residual r.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearRegressor(tw.losses.SquaredEpsilonInsensitive(epsilon=1.5), C=1000)
    >>> model.fit([[0], [1], [2], [3]], [1, 3, 5, 7]).coef_.round(1)
    array([1.])
    """

    name = "squared_epsilon_insensitive"


@public("thalweg.losses")
@dataclass(frozen=True)
class EpsilonInsensitive(_Insensitive):
    """The loss of support vector regression, `loss="epsilon_insensitive"`.

    It is max(0, |r| - epsilon) for the residual r.

    References
    ----------
    Vapnik (1995). The Nature of Statistical Learning Theory.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearRegressor(tw.losses.EpsilonInsensitive(epsilon=1.5), C=1000)
    >>> model.fit([[0], [1], [2], [3]], [1, 3, 5, 7]).coef_.round(1)
    array([1.])
    """

    name = "epsilon_insensitive"
    degree = 1
    smooth = False
    softness = 0.0
    slope_range = (-1.0, 1.0)


@public("thalweg.losses")
@dataclass(frozen=True)
class Quantile(ResidualLoss):
    """The pinball loss of quantile regression, `loss="quantile"`.

    For the residual r, it is quantile·|r| where the score is below the target, and
    (1 - quantile)·|r| where it is above.

    Parameters
    ----------
    quantile : float
        The quantile of the target to predict, strictly between 0 and 1.

    References
    ----------
    Koenker and Bassett (1978). Regression quantiles.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearRegressor(tw.losses.Quantile(0.9), penalty=None)
    >>> model.fit([[0], [0], [1], [1]], [0, 1, 2, 5]).predict([[0], [1]]).round(1)
    array([1., 5.])
    """

    name = "quantile"
    degree = 1
    smooth = False
    softness = 0.0

    quantile: float = 0.5

    def __post_init__(self) -> None:
        check_fraction("quantile", self.quantile)

    @property
    def slope_range(self) -> tuple[float, float]:
        return -self.quantile, 1.0 - self.quantile


@dataclass(frozen=True)
class Pinballs(ResidualLoss):
    """The pinball loss with another quantile for each row, as the one-class SVM needs.

    The targets have shape (n_rows, 2): the target t itself, and the loss's slope for scores above
    t. The slope below t is less by 1. The compiled loops take only one target for each row,
    so only batch solvers apply.
    """

    name = "quantile"
    degree = 1
    smooth = False
    softness = 0.0

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """Each row's loss, and its slope."""
        # The residual is divided by the softness of 0 and then clipped, so only its sign is used.
        with np.errstate(divide="ignore", invalid="ignore"):
            return super().evaluate(scores, targets)

    def centres(self, targets: Array) -> Array:
        """The t from which `Piecewise` measures each residual z - t."""
        return targets[:, 0]

    def slope_limits(self, targets: Array) -> tuple[Array, Array]:
        """The least and the greatest slope of each row, which `Piecewise` clips the slopes to."""
        return targets[:, 1] - 1, targets[:, 1]
