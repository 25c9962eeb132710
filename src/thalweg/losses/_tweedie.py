"""The Poisson, gamma and Tweedie losses: half the deviance, with the mean μ = exp(z).

z is a row's score, the model's linear predictor, and t ≥ 0 its target. The variance of t is
proportional to μ^power. With a = 2 - power, b = 1 - power and r = z - log t, the loss is

    tᵃ·((exp(ar) - 1)/a - (exp(br) - 1)/b),

or μᵃ/a for t = 0. The textbook form subtracts terms of size tᵃ, which cancel near μ = t and leave a
rounding error proportional to tᵃ. Here the terms have the size tᵃ·|r|, so that error vanishes as
the fit gets close, however large the target.

The *slope*, the loss's derivative in z, is μᵃ - t·μᵇ. Since a ≥ 0 ≥ b, μᵃ is called the *rising*
term and t·μᵇ the *falling* one. `weights` are the sample weights.

Dual solvers and the duality gap use the convex conjugate, loss*(u) = max over z of u·z - loss(z),
where u is the row's dual variable.
"""

import math
import numbers
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from thalweg._runtime._compile import compiled_methods, exact_kernel, inline
from thalweg._runtime._elementary import exp, expm1, log  # Versions that Numba can vectorise.
from thalweg._runtime._public import public
from thalweg._runtime._types import EPSILON, Array
from thalweg.losses._loss import Loss, kernel_vectors
from thalweg.losses._newton_step import newton_dual_step
from thalweg.matrix._array_api import is_on_device
from thalweg.matrix._matrix import RowCurvature

_TINY = 1e-300  # Stands for 0 under a logarithm.
# Exponents are capped at this, so that losses stay finite. A row of weight 0 may get any score, and
# 0·∞ would make the sum of the losses NaN.
_MAX_EXPONENT = 280.0
_MAX_STEPS = 100  # The limit on Newton's iterations in `_invert_slopes`.
# Those iterations end at a step this short. The conjugate is a maximum over z, so its error is of
# the order of the square of the error in z.
_TOLERANCE = 1e-9


@compiled_methods  # Lets the solvers' Numba loops call the methods.
class CompiledTweedie(NamedTuple):
    """The loss of one row, for loops that Numba compiles. Each array holds one number."""

    power: float

    def derivatives(self, z: float, target: float) -> tuple[float, float]:
        """The slope and the curvature at z."""
        a = 2 - self.power
        b = 1 - self.power
        rising = math.exp(a * z)
        falling = target * math.exp(b * z)
        return rising - falling, a * rising - b * falling

    def evaluate_all(self, scores: Array, targets: Array, values: Array, slopes: Array) -> None:
        """Fill in many rows' losses and slopes."""
        _evaluate(self.power, scores, targets, values, slopes)

    def curvature_all(self, scores: Array, targets: Array, weights: Array, out: Array) -> None:
        """Fill in many rows' second derivatives, times their weights."""
        _curvature(self.power, scores, targets, weights, out)

    def differentiate(self, scores: Array, target: float) -> None:
        """Overwrite the row's one score with the loss's slope."""
        scores[0] = self.derivatives(scores[0], target)[0]

    def dual_step(
        self, scores: Array, target: float, stiffness: float, dual: Array, change: Array
    ) -> tuple[float, float]:
        """Take the step of dual coordinate ascent on one row, by Newton's method.

        Set `change` so that u = dual + change maximises u·z - loss*(u) - stiffness·change²/2.
        `stiffness` is the row's diagonal entry in the dual's Hessian, C·‖x‖² under the l2 penalty.

        Return a rough value of the row's term of the duality gap, and 0. The second number is for
        shrinking, which skips rows whose u is stuck at a bound. It does not apply to this loss.
        """
        return newton_dual_step(self, scores[0], target, stiffness, dual[0], change)


class LogLinkLoss(Loss):
    """Half the Tweedie deviance with a log link, for a `power` from 1 to 2."""

    # Solvers take this as the largest curvature, to set step sizes. The true curvature has no
    # bound, so this is the one at μ = t = 1.
    lipschitz = 1.0
    power: float

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """Each row's loss, and its slope."""
        if not is_on_device(scores):
            values = np.empty(scores.shape)
            slopes = np.empty(scores.shape)
            # `kernel_vectors` gives flat views, so the kernel fills `values` and `slopes`.
            _evaluate(float(self.power), *kernel_vectors(scores, targets, values, slopes))
            return values, slopes
        a = 2 - self.power
        rising, falling = self._slope_terms(scores, targets)
        # Rows with t = 0 get a stand-in of 1 here, and their own formula in the last line.
        r = scores - np.log(np.where(targets > 0, targets, 1.0))
        values = targets**a * (_expm1_ratio(a, r) - _expm1_ratio(1 - self.power, r))
        # a is 0 only for the gamma loss, which has no t = 0, so `or 1.0` just avoids dividing by 0.
        return np.where(targets > 0, values, rising / (a or 1.0)), rising - falling

    def curvature(self, scores: Array, targets: Array, weights: Array) -> RowCurvature:
        """The diagonal Hessian in the scores: each row's a·μᵃ - b·t·μᵇ, times its weight."""
        if not is_on_device(scores):
            curvature = np.empty(scores.shape)
            _curvature(float(self.power), *kernel_vectors(scores, targets, weights, curvature))
            return RowCurvature(curvature)
        rising, falling = self._slope_terms(scores, targets)
        return RowCurvature(weights * ((2 - self.power) * rising + (self.power - 1) * falling))

    def conjugate(self, dual: Array, targets: Array) -> Array:
        """loss*(u) = u·z - loss(z), at the z where the slope is u."""
        scores = self._invert_slopes(dual, targets)
        return cast(Array, dual * scores - self.evaluate(scores, targets)[0])

    def best_constant(self, targets: Array, weights: Array) -> Array:
        """The best score if all rows must have the same one: the logarithm of the mean target."""
        return np.asarray(np.log(weights @ targets / weights.sum()))

    @property
    def compiled(self) -> CompiledTweedie:
        """The form of this loss that stochastic and dual solvers call on one row at a time."""
        return CompiledTweedie(float(self.power))

    def absorb_offsets(self, offsets: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
        """Targets and sample weights under which z has the loss that z + offsets had.

        It uses loss(z + offset, t) = exp(a·offset)·loss(z, t·exp(-offset)).
        """
        return targets * np.exp(-offsets), weights * np.exp((2 - self.power) * offsets)

    def _slope_terms(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """The rising term μᵃ and the falling term t·μᵇ."""
        b = 1 - self.power
        falling = targets * _capped_exp(b * scores) if b else targets
        return _capped_exp((2 - self.power) * scores), falling

    def _invert_slopes(self, slopes: Array, targets: Array) -> Array:
        """The scores at which the loss has these slopes."""
        a = 2 - self.power
        b = 1 - self.power
        if b == 0:  # Poisson: the slope is μ - t.
            return cast(Array, np.log(np.maximum(slopes + targets, _TINY)))
        if a == 0:  # Gamma: the slope is 1 - t/μ.
            return cast(Array, np.log(targets) - np.log(np.maximum(1 - slopes, _TINY)))
        # With μ = t·exp(r), the slope is tᵃ·(exp(ar) - exp(br)). So solve exp(ar) - exp(br) = v,
        # for v = slope/tᵃ. If v < 0, then -r solves the same equation with |v| for v and (-b, -a)
        # for (a, b).
        # For t = 0 the slope is just μᵃ.
        scores: Array = np.log(np.maximum(slopes, _TINY)) / a
        positive = targets > 0  # Of claims, most are 0.
        log_targets = np.log(targets[positive])
        v = slopes[positive] * np.exp(-a * log_targets)
        if a == -b:  # The usual power, 1.5. The equation is then 2·sinh(ar) = v.
            half = np.abs(v) / 2
            r = np.log1p(half + half * (half / (1 + np.sqrt(1 + half * half)))) / a
        else:
            r = _solve_for_residuals(np.abs(v), np.where(v < 0, -b, a), np.where(v < 0, -a, b))
        scores[positive] = log_targets + np.where(v < 0, -r, r)
        return scores


@public("thalweg.losses")
@dataclass(frozen=True)
class Poisson(LogLinkLoss):
    """Half the Poisson deviance, for counts, `loss="poisson"`.

    It is t·log(t/μ) - t + μ for the target t ≥ 0, where the mean μ is exp(score).

    References
    ----------
    McCullagh and Nelder (1989). Generalized Linear Models.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearRegressor(tw.losses.Poisson(), penalty=None)
    >>> model.fit([[0], [0], [1], [1]], [0, 2, 3, 5]).predict([[0], [1]]).round(1)
    array([1., 4.])
    """

    name = "poisson"
    power = 1.0


@public("thalweg.losses")
@dataclass(frozen=True)
class Gamma(LogLinkLoss):
    """Half the gamma deviance, for targets whose spread grows with their mean, `loss="gamma"`.

    It is log(μ/t) + t/μ - 1 for the target t > 0, where the mean μ is exp(score).

    References
    ----------
    McCullagh and Nelder (1989). Generalized Linear Models.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearRegressor(tw.losses.Gamma(), penalty=None)
    >>> model.fit([[0], [0], [1], [1]], [1, 3, 3, 5]).predict([[0], [1]]).round(1)
    array([2., 4.])
    """

    name = "gamma"
    power = 2.0


@public("thalweg.losses")
@dataclass(frozen=True)
class Tweedie(LogLinkLoss):
    """Half the Tweedie deviance, for continuous targets that may be exactly 0, `loss="tweedie"`.

    For the target t ≥ 0, the mean μ = exp(score) and p = power, it is

        t^(2-p)/((1-p)(2-p)) - t·μ^(1-p)/(1-p) + μ^(2-p)/(2-p).

    Parameters
    ----------
    power : float
        The target's variance is proportional to μ^power. It ranges from 1, which gives the Poisson
        loss, to 2, which gives the gamma loss.

    References
    ----------
    Jørgensen (1987). Exponential dispersion models.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearRegressor(tw.losses.Tweedie(power=1.3), penalty=None)
    >>> model.fit([[0], [0], [1], [1]], [0, 2, 3, 5]).predict([[0], [1]]).round(1)
    array([1., 4.])
    """

    name = "tweedie"

    power: float = 1.5

    def __post_init__(self) -> None:
        if not (isinstance(self.power, numbers.Real) and 1 <= self.power <= 2):
            raise ValueError(f"power must be a number from 1 to 2, not {self.power!r}.")


def _solve_for_residuals(v: Array, a: Array, b: Array) -> Array:
    """The r with exp(ar) - exp(br) = v, for v ≥ 0 and a > 0 > b.

    In logarithms the equation is ar - log(v + exp(br)) = 0. That left side is concave and
    increasing, so Newton's method converges from any start.
    """
    r = np.zeros_like(v)
    for _ in range(_MAX_STEPS if len(v) else 0):
        falling = np.exp(b * r)
        total = v + falling
        step = (a * r - np.log(total)) / (a - b * falling / total)
        r -= step
        if not np.abs(step).max() > _TOLERANCE:
            break
    return r


def _capped_exp(x: Array) -> Array:
    return np.exp(np.minimum(x, _MAX_EXPONENT))


def _expm1_ratio(rate: float, x: Array) -> Array:
    """(exp(rate·x) - 1)/rate, which is x at a rate of 0."""
    return np.expm1(np.minimum(rate * x, _MAX_EXPONENT)) / rate if rate else x


# The kernels below have the formulas of the array forms above, which a GPU uses. They are compiled
# without fast-math. Short loops keep their variables in registers, and those that a power of 1 or 2
# makes needless are skipped.


@exact_kernel
def _evaluate(power: float, scores: Array, targets: Array, values: Array, slopes: Array) -> None:
    a = 2 - power
    b = 1 - power
    logs = slopes  # They hold log t, or 0 for t = 0, until the values are complete.
    for i in range(len(scores)):
        logs[i] = log(max(targets[i], _TINY)) if targets[i] > 0 else 0.0
        values[i] = 0.0
    _add_expm1_ratio(a, 1.0, scores, logs, values)
    _add_expm1_ratio(b, -1.0, scores, logs, values)
    for i in range(len(scores)):
        # A score within the rounding error of log t is exact, and no loss is negative.
        is_exact = abs(scores[i] - logs[i]) <= 4 * EPSILON * abs(logs[i])
        values[i] = 0.0 if is_exact | (values[i] < 0) else values[i]
    if b == 0:
        for i in range(len(scores)):
            values[i] *= targets[i]
    elif a != 0:
        for i in range(len(scores)):
            values[i] *= exp(a * logs[i])
    if a == 0:
        slopes[:] = 1.0
    else:
        for i in range(len(scores)):
            slopes[i] = _capped_scalar_exp(a * scores[i])
            values[i] = values[i] if targets[i] > 0 else slopes[i] / a
    for i in range(len(scores)):
        slopes[i] -= targets[i] * (_capped_scalar_exp(b * scores[i]) if b else 1.0)


@inline
def _add_expm1_ratio(rate: float, sign: float, scores: Array, logs: Array, out: Array) -> None:
    """Add sign·(exp(rate·r) - 1)/rate to `out`, for r = scores - logs."""
    if rate == 0:
        for i in range(len(scores)):
            out[i] += sign * (scores[i] - logs[i])
        return
    factor = sign / rate
    for i in range(len(scores)):
        exponent = rate * (scores[i] - logs[i])
        out[i] += factor * expm1(_MAX_EXPONENT if exponent > _MAX_EXPONENT else exponent)


@exact_kernel
def _curvature(power: float, scores: Array, targets: Array, weights: Array, out: Array) -> None:
    a = 2 - power
    b = 1 - power
    out[:] = 0.0
    if a != 0:
        for i in range(len(scores)):
            out[i] = a * weights[i] * _capped_scalar_exp(a * scores[i])
    if b != 0:
        for i in range(len(scores)):
            out[i] -= b * weights[i] * targets[i] * _capped_scalar_exp(b * scores[i])


@inline
def _capped_scalar_exp(x: float) -> float:
    return exp(_MAX_EXPONENT if x > _MAX_EXPONENT else x)  # A NaN stays one.
