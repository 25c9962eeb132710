"""The interface of a loss, and the one-dimensional searches for its best constant score.

A loss sees each row's target and its scores z, the model's raw outputs such as x·w + b. It never
sees X. The objectives call it a block of rows at a time, and apply the rows' weights themselves.
`scores` has shape (n_rows,), or (n_rows, n_scores) for a multiclass loss. A *slope* is the loss's
derivative in a score. `weights` are always the rows' weights, and a kernel is a loop that Numba
compiles.

Dual solvers and the duality gap use the convex conjugate, loss*(u) = max over z of u·z - loss(z).
The dual variables u are shaped like the scores, and equal the slopes at the optimum.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, Protocol, cast

import numpy as np
import scipy

from thalweg._runtime._public import public
from thalweg._runtime._types import EPSILON, Array
from thalweg.matrix._matrix import Curvature

_MAX_WIDENINGS = 300  # Each multiplies a search's width by 3 or 4, so this stays within float64.
_CANCELLED = 1e-13  # A sum with |Σx| < _CANCELLED·Σ|x| is 0 but for rounding error.
# An interval of optimal scores counts as one point if it is narrower than this fraction of the
# targets' range, or of the score itself if that is more.
_PROBE = 1e-9


class CompiledLoss(Protocol):
    """A loss as a named tuple whose methods Numba kernels can call, on one row at a time.

    `scores`, `dual` and `change` have shape (n_scores,). A loss of one score may also have
    `evaluate_all` and `curvature_all`, for vectors of rows. Small fits are then compiled whole.
    """

    def differentiate(self, scores: Array, target: Any) -> None:
        """Overwrite one row's scores with the loss's slopes."""

    def dual_step(
        self, scores: Array, target: Any, stiffness: float, dual: Array, change: Array
    ) -> tuple[float, float]:
        """Take the step of dual coordinate ascent on one row.

        Set `change` so that u = dual + change maximises u·z - loss*(u) - stiffness·‖change‖²/2.
        `stiffness` is the row's diagonal entry in the dual's Hessian, C·‖x‖² under the l2 penalty.
        `scores` may be overwritten.

        Return a rough value of the row's term of the duality gap before the step, and its
        violation: the size of the dual gradient, negated if that presses u against a bound. Solvers
        use the violation for shrinking, which skips rows whose u is likely to stay on its bound. It
        is 0 for a loss whose u has no bounds to rest on.
        """


@public("thalweg.losses")
class Loss(ABC):
    """The base class of all losses: convex, non-negative functions of each row's scores.

    To define a loss of your own, use `Custom`. The methods of this class are for the solvers. Only
    `evaluate` and `lipschitz` are always needed: the flags say which other methods a loss has.

    Examples
    --------
    >>> import thalweg as tw
    >>> isinstance(tw.losses.Huber(delta=2.0), tw.losses.Loss)
    True
    """

    name: ClassVar[str]
    """The string that selects this loss in `loss=`."""
    smooth: ClassVar[bool] = True
    """Whether the slope is continuous, so that the loss has a `curvature`."""
    rowwise: ClassVar[bool] = True
    """Whether a row's loss ignores all other rows. It then has `conjugate` and `compiled`."""
    piecewise: ClassVar[bool] = False
    """Whether it is piecewise linear or quadratic. It then has `smoothed` and `projection_loss`."""
    shift_invariant: ClassVar[bool] = False
    """Whether adding one number to all of a row's scores changes nothing."""
    separation_level: ClassVar[float] = 0.0
    """For a classification loss that never reaches 0: any row with a lower loss is correct."""

    @property
    def dual_domain(self) -> Hashable:
        """Equal for two losses whose dual variables, on the same targets, are valid for both."""
        return self

    @property
    def class_score_maps(self) -> tuple[Array, Array] | None:
        """Matrices from the model's scores to the classes' and back, if those are not the same."""
        return None

    @property
    def margin(self) -> float:
        """The least margin at which a row's loss can be exactly 0, or 0 if there is none."""
        return 0.0

    @property
    @abstractmethod
    def lipschitz(self) -> float:
        """The largest curvature, or a typical one where that is infinite. It sets step sizes."""

    @abstractmethod
    def evaluate(self, scores: Array, targets: Any) -> tuple[Array, Array]:
        """Each row's loss, and its slopes, which are shaped like the scores."""

    def curvature(self, scores: Array, targets: Any, weights: Array) -> Curvature:
        """The Hessian in the scores, as an operator. It includes the rows' weights."""
        raise NotImplementedError

    def conjugate(self, dual: Array, targets: Any) -> Array:
        """Each row's loss*(u), for u in the domain where that is finite."""
        raise NotImplementedError

    @property
    def compiled(self) -> CompiledLoss:
        """The form of this loss that Numba kernels take."""
        raise NotImplementedError

    def smoothed(self, targets: Array, multipliers: Array, width: float) -> "Loss":
        """The loss in the augmented Lagrangian's inner problem, for just these rows.

        It is the maximum over u of u·z - loss*(u) - width·‖u - multipliers‖²/2, plus a constant.
        That is smooth, and only rows within about `width` of a kink gain any curvature.
        """
        raise NotImplementedError

    def projection_loss(self, dual: Array) -> "Loss":
        """A smooth loss whose slope at z is the u in the conjugate's domain nearest to dual + z."""
        raise NotImplementedError

    def identifiable_part(self, scores: Array) -> Array:
        """Each row of a 2-D array of scores, less the part on which the loss never depends."""
        if not self.shift_invariant:
            return scores
        means = scores @ np.full(scores.shape[1], 1 / scores.shape[1], like=scores)
        return cast(Array, scores - means[:, None])

    def absorb_offsets(self, offsets: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
        """Targets and weights that have the effect of adding these offsets to the scores."""
        raise ValueError(f"The {self.name} loss cannot take an offset.")

    def best_constant(self, targets: Array, weights: Array) -> Array:
        """The scores that minimise the weighted loss if every row must have the same ones.

        Where a whole interval is optimal, as for the median of an even count, this is its middle.
        """

        def slope(score: float) -> float:
            slopes = self.evaluate(np.full(len(targets), score), targets)[1]
            return net_slope(float(weights @ slopes), float(weights @ np.abs(slopes)))

        low = float(targets.min())
        high = float(targets.max())
        root = increasing_root(slope, low, high)
        step = _PROBE * max(high - low, abs(root))
        # If the slope is also 0 just to one side of the root, a whole interval is optimal.
        for score in (root + step, root - step):
            if step > 0 and slope(score) == 0:
                knots = self._knots(targets[weights > 0])
                if knots is None:
                    return np.asarray(middle_of_flat(slope, score, step))
                # The loss is convex, so the slope stays 0 just as far as no row's slope changes.
                return np.asarray((knots[knots <= score].max() + knots[knots >= score].min()) / 2)
        return np.asarray(root)

    def _knots(self, targets: Array) -> Array | None:
        """The scores at which a linear piece of some row's loss ends, if they are known."""
        return None

    def imbalance(self, dual: Array, targets: Any, weights: Array) -> tuple[Array, Array]:
        """The excess Σ weight·u, and a second sum that `rebalance` needs to remove it.

        An unpenalised intercept makes the dual problem require an excess of 0. The second sum,
        `sensitivity`, says how the excess responds to the loss's way of correcting u. Here it is
        Σ weight·|u|. Both results are sums over rows, so blocks of rows can add theirs up.
        """
        return weights @ dual, weights @ np.abs(dual)

    def rebalance(self, dual: Array, targets: Any, excess: Array, sensitivity: Array) -> Array:
        """Nearby dual variables, within the conjugate's domain, that have a smaller excess.

        `excess` and `sensitivity` are the `imbalance` of all rows. For a loss of one score the
        domain is an interval around 0. So scaling down the variables that have the excess's sign is
        always allowed, and removes all of it.
        """
        # The variables with the excess's sign add up to (Σ weight·|u| + |excess|)/2 in size. Taking
        # this fraction off them removes |excess|.
        fraction = min(1.0, 2 * abs(excess) / (sensitivity + abs(excess)))
        same_sign = np.maximum(dual, 0) if excess > 0 else np.minimum(dual, 0)
        return cast(Array, dual - fraction * same_sign)


def kernel_vectors(scores: Array, *others: Array) -> list[Array]:
    """The arrays as flat float64 vectors, broadcast to the shape of `scores`, for a kernel.

    A contiguous float64 array of that shape gives a view, so the kernel can write results into it.
    """
    vectors = []
    for array in (scores, *others):
        vector = np.asarray(array, np.float64)
        if vector.shape != scores.shape:
            vector = np.broadcast_to(vector, scores.shape)
        vectors.append(vector.ravel())
    return vectors


def increasing_root(slope: Callable[[float], float], low: float, high: float) -> float:
    """A root of a non-decreasing function, such as the slope of a convex one.

    The interval from `low` to `high` is widened until it holds the root.
    """
    for _ in range(_MAX_WIDENINGS):
        if slope(low) <= 0 <= slope(high):
            finest = EPSILON * (high - low) or 1.0  # brentq refuses a tolerance of 0.
            root = scipy.optimize.brentq(slope, low, high, xtol=finest, maxiter=200, disp=False)
            return float(root)
        low, high = 2 * low - high - 1, 2 * high - low + 1
    raise ValueError("The loss falls without end on these targets, whatever the features.")


def net_slope(total: float, sizes: float) -> float:
    """`total`, a sum of slopes, or 0 if it is mere rounding error. `sizes` is Σ|slope|."""
    return 0.0 if abs(total) < _CANCELLED * sizes else total


def middle_of_flat(slope: Callable[[float], float], inside: float, step: float) -> float:
    """The middle of the interval around `inside` on which a convex function has the slope 0.

    The search starts with steps of length `step`. An unbounded interval gives `inside`.
    """
    low = _end_of_flat(slope, inside, -step)
    high = _end_of_flat(slope, inside, step)
    if low is None or high is None:
        return inside
    return (low + high) / 2


def _end_of_flat(slope: Callable[[float], float], inside: float, step: float) -> float | None:
    """The last point with the slope 0 in the direction of `step`, or None if there is no last."""
    for _ in range(_MAX_WIDENINGS):
        outside = inside + step
        if slope(outside) != 0:
            break
        inside = outside
        step *= 4
    else:
        return None
    # The end now lies between `inside` and `outside`, so bisect.
    while abs(outside - inside) > EPSILON * max(abs(step), abs(inside)):
        middle = (inside + outside) / 2
        if slope(middle) == 0:
            inside = middle
        else:
            outside = middle
    return inside
