"""The common form of the piecewise linear and quadratic losses: hinge, Huber, quantile and others.

For a score z, the model's raw output such as x·w + b, and a target t, each is

    loss(z) = max over u in `slope_range` of u·(z - t) - tube·|u| - softness·u²/2.

So its convex conjugate loss*(u), of the row's dual variable u, is u·t + tube·|u| + softness·u²/2 on
that range. With the *excess* e, which is the residual z - t soft-thresholded by `tube`, the
maximiser u is e/softness clipped to the range, and that is the loss's slope. The losses therefore
share all their code, and a subclass only sets `softness`, `tube` and `slope_range`. For example:

    squared              softness ½, any slope
    hinge                softness 0, slopes from -1 to 0, mirrored for t = -1
    epsilon-insensitive  softness 0, slopes from -1 to 1, tube ε
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from thalweg._runtime._compile import compiled_methods, exact_kernel
from thalweg._runtime._types import Array
from thalweg.losses._loss import Loss, kernel_vectors
from thalweg.matrix._array_api import is_on_device
from thalweg.matrix._matrix import RowCurvature, soft_threshold


@compiled_methods  # Lets the solvers' Numba loops call the methods.
class CompiledPiecewise(NamedTuple):
    """The loss of one row, for Numba's compiled loops (kernels). Each array holds one number."""

    softness: float
    tube: float
    lowest: float  # The ends of the slope range.
    highest: float
    mirrored: bool

    def slope_limits(self, target: float) -> tuple[float, float]:
        """The least and the greatest slope for a row with this target."""
        if self.mirrored and target < 0:
            return -self.highest, -self.lowest
        return self.lowest, self.highest

    def slope_at(self, excess: float, target: float) -> float:
        """The slope at a residual that lies `excess` outside the tube."""
        low, high = self.slope_limits(target)
        # With a softness of 0 the quotient is ±∞, not an error, and is clipped to a limit.
        return min(max(excess / self.softness if excess != 0 else 0.0, low), high)

    def evaluate_all(self, scores: Array, targets: Array, values: Array, slopes: Array) -> None:
        """Fill in many rows' losses and slopes."""
        _evaluate(self, scores, targets, targets, values, slopes)

    def curvature_all(self, scores: Array, targets: Array, weights: Array, out: Array) -> None:
        """Fill in many rows' second derivatives, times their weights."""
        _curvature(self, scores, targets, targets, weights, out)

    def differentiate(self, scores: Array, target: float) -> None:
        """Overwrite the score with the loss's slope."""
        scores[0] = self.slope_at(soft_threshold(scores[0] - target, self.tube), target)

    def dual_step(
        self, scores: Array, target: float, stiffness: float, dual: Array, change: Array
    ) -> tuple[float, float]:
        """Set `change` so that u = dual + change maximises u·z - loss*(u) - stiffness·change²/2.

        This is the step of dual coordinate ascent. `stiffness` is the row's diagonal entry in the
        dual's Hessian, C·‖x‖² under the l2 penalty.

        Return the row's term of the duality gap, and the size of the dual objective's gradient,
        negated if that presses u against a bound. Solvers use the latter to skip such rows.
        """
        change[0], gap, violation = self.quick_step(scores[0], target, stiffness, dual[0])
        return gap, violation

    def quick_step(
        self, score: float, target: float, stiffness: float, u: float
    ) -> tuple[float, float, float]:
        """`dual_step`'s change and results, in a form that a loop can vectorise."""
        low, high = self.slope_limits(target)
        gradient = score - target - self.softness * u
        if self.tube > 0:  # The kink of |u| is one more bound, which a later step can cross.
            if u > 0 or (u == 0 and gradient > 0):
                low = 0.0
                gradient -= self.tube
            else:
                high = 0.0
                gradient += self.tube
        # An all-zero row has no stiffness, and its step is infinite until it is clipped.
        step = gradient / (self.softness + stiffness) if gradient != 0 else 0.0
        change = min(max(u + step, low), high) - u
        # The row's gap is the most that u·z - loss*(u) can rise with z fixed. Moving u uphill by d
        # gains d·(|gradient| - softness·d/2), and the best d within the bounds is `room`.
        unclipped = abs(gradient) / self.softness if self.softness > 0 else math.inf
        room = min(unclipped, high - u if gradient > 0 else u - low)
        gap = room * (abs(gradient) - self.softness * room / 2)
        return change, gap, abs(gradient) if room > 0 else -abs(gradient)


class Piecewise(Loss):
    """max over u in `slope_range` of u·(z - t) - tube·|u| - softness·u²/2."""

    piecewise = True  # Linear or quadratic in pieces, so solvers may round off its kinks.
    softness: float = 0.5
    """The reciprocal of the quadratic pieces' curvature, or 0 if all pieces are linear."""
    tube: float = 0.0
    """The size of the residual up to which the loss is 0."""
    mirrored = False
    """Whether `slope_range` holds for a target of 1, and its mirror image for one of -1."""

    @property
    def slope_range(self) -> tuple[float, float]:
        """The least and the greatest derivative of the loss in z."""
        return -math.inf, math.inf

    @property
    def lipschitz(self) -> float:
        """The largest curvature, 1/softness, or a nominal 1 for a piecewise linear loss."""
        return 1 / (self.softness or 1.0)

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """Each row's loss, and its slope."""
        if _needs_array_form(scores, targets):
            excess = self._excess(scores, targets)
            unclipped = np.where(excess != 0, excess / self.softness, 0.0)
            slopes = np.clip(unclipped, *self.slope_limits(targets))
            return slopes * (excess - self.softness / 2 * slopes), slopes
        values = np.empty(scores.shape)
        slopes = np.empty(scores.shape)
        # `kernel_vectors` gives flat views, so the kernel fills `values` and `slopes`.
        vectors = kernel_vectors(scores, self.centres(targets), targets, values, slopes)
        _evaluate(self.compiled, *vectors)
        return values, slopes

    def curvature(self, scores: Array, targets: Array, weights: Array) -> RowCurvature:
        """Each row's second derivative times its sample weight: 1/softness if quadratic, or 0."""
        centres = self.centres(targets)
        if _needs_array_form(scores, targets):
            unclipped = self._excess(scores, targets) / self.softness
            low, high = self.slope_limits(targets)
            outside = np.abs(scores - centres) >= self.tube
            is_quadratic = outside & (low <= unclipped) & (unclipped <= high)
            return RowCurvature(is_quadratic * weights / self.softness)
        curvature = np.empty(scores.shape)
        _curvature(self.compiled, *kernel_vectors(scores, centres, targets, weights, curvature))
        return RowCurvature(curvature)

    def conjugate(self, dual: Array, targets: Array) -> Array:
        """Each row's loss*(u), for u within the slope range."""
        values: Array = dual * (self.centres(targets) + self.softness / 2 * dual)
        return values + self.tube * np.abs(dual) if self.tube else values

    @property
    def compiled(self) -> CompiledPiecewise:
        """The settings as a named tuple, for the solvers' Numba loops over single rows."""
        softness, tube, lowest, highest = map(float, (self.softness, self.tube, *self.slope_range))
        return CompiledPiecewise(softness, tube, lowest, highest, self.mirrored)

    def smoothed(self, targets: Array, multipliers: Array, width: float) -> Loss:
        """This loss with its kinks rounded off over about `width`, for just these rows.

        The augmented Lagrangian solver replaces a fit with kinks by a sequence of smooth fits.
        `multipliers` are its current dual variables. The result has -width·(u - multipliers)²/2
        inside the maximum over u. Up to a constant, that adds `width` to the softness and subtracts
        width·multipliers from t.
        """
        shifted = self.centres(targets) - width * multipliers
        return _Smoothed(self, shifted, self.softness + width, self.tube)

    def projection_loss(self, dual: Array) -> Loss:
        """A smooth loss whose slope at z is dual + z, clipped to the slope range.

        Only dual variables in that range give a lower bound on the objective. The duality gap uses
        this loss to correct them without leaving it.
        """
        return _Smoothed(self, -dual, softness=1.0, tube=0.0)

    def centres(self, targets: Array) -> Array:
        """The t from which each residual z - t is measured: usually the target itself."""
        return targets

    def _excess(self, scores: Array, targets: Array) -> Array:
        """How far each residual lies outside the tube, with its sign."""
        residuals = scores - self.centres(targets)
        tube = float(self.tube)
        return cast(Array, residuals - np.clip(residuals, -tube, tube) if tube else residuals)

    def slope_limits(self, targets: Array) -> tuple[Array | float, Array | float]:
        """The least and the greatest slope of each row, or of all rows alike."""
        *_, low, high, mirrored = self.compiled
        if not mirrored:
            return low, high
        negative = targets < 0
        return np.where(negative, -high, low), np.where(negative, -low, high)


@dataclass(frozen=True, eq=False)
class _Smoothed(Piecewise):
    """A loss with the slope range of `base`, and with centres that belong to one block of rows."""

    base: Piecewise
    shifted_targets: Array
    softness: float
    tube: float

    @property
    def compiled(self) -> CompiledPiecewise:
        return self.base.compiled._replace(softness=float(self.softness), tube=float(self.tube))

    def centres(self, targets: Array) -> Array:
        return self.shifted_targets

    def slope_limits(self, targets: Array) -> tuple[Array | float, Array | float]:
        return self.base.slope_limits(targets)


def _needs_array_form(scores: Array, targets: Array) -> bool:
    """Whether the kernels cannot serve: on a GPU, or if a score has several targets."""
    return is_on_device(scores) or np.ndim(targets) > scores.ndim


@exact_kernel  # Compiled by Numba without fast-math, so every operation rounds as IEEE 754 says.
def _evaluate(
    loss: CompiledPiecewise,
    scores: Array,
    centres: Array,
    targets: Array,
    values: Array,
    slopes: Array,
) -> None:
    for i in range(len(scores)):
        excess = soft_threshold(scores[i] - centres[i], loss.tube)
        slope = loss.slope_at(excess, targets[i])
        values[i] = slope * (excess - loss.softness / 2 * slope)
        slopes[i] = slope


@exact_kernel
def _curvature(
    loss: CompiledPiecewise,
    scores: Array,
    centres: Array,
    targets: Array,
    weights: Array,
    curvature: Array,
) -> None:
    for i in range(len(scores)):
        residual = scores[i] - centres[i]
        low, high = loss.slope_limits(targets[i])
        unclipped = soft_threshold(residual, loss.tube) / loss.softness
        is_quadratic = (abs(residual) >= loss.tube) & (low <= unclipped) & (unclipped <= high)
        curvature[i] = is_quadratic * weights[i] / loss.softness
