"""The logistic loss, log(1 + exp(-m)), of the margin m = t·z for a target t = ±1 and a score z.

The score is the model's raw output, such as x·w + b. The loss's slope in z, which is also the row's
dual variable, is u = -t·p, where p = sigmoid(-m) is the probability of the wrong class. The convex
conjugate loss*(u) at such a u is the negative entropy p·log p + (1 - p)·log(1 - p).

Each formula is written twice: as a loop that Numba compiles (a kernel) for NumPy's arrays, and in
array operations for arrays on a GPU. Both use only exp(-|z|), which cannot overflow.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from thalweg._runtime._compile import compiled_methods, exact_kernel, inline_fastmath
from thalweg._runtime._elementary import exp, exp_in_range, log1p, xlogx  # They can be vectorised.
from thalweg._runtime._public import public
from thalweg._runtime._types import EPSILON, Array
from thalweg.losses._loss import Loss, kernel_vectors
from thalweg.matrix._array_api import is_on_device
from thalweg.matrix._matrix import RowCurvature

# A dual step ends once Newton's correction to a log-probability is this small. The error left
# is about its square, and vanishes as the epochs converge.
DUAL_STEP_TOL = 0.1
# The limit on Newton's iterations in a dual step. Each lowers a log-probability that is far too
# high by at least 1.
MAX_NEWTON_STEPS = 800
# A dual step has a closed form if it changes the row's own score by less than this, and the row's
# probabilities are not lost in rounding.
_NEARLY_LINEAR = 0.4
_LEAST_SLOPE = 1e-12
_FAR = 40.0  # The sigmoid's slope at this margin is below that.
_CERTAIN = 750.0  # Caps the log-odds if all rows have one label. The loss there is 0 in float64.


@compiled_methods  # Lets the solvers' Numba loops call the methods.
class CompiledLogistic(NamedTuple):
    """The loss of one row, for Numba kernels. Each array holds one number."""

    tolerance: float = DUAL_STEP_TOL

    def evaluate_all(self, scores: Array, targets: Array, values: Array, slopes: Array) -> None:
        """Fill in many rows' losses and slopes."""
        _evaluate(scores, targets, values, slopes)

    def curvature_all(self, scores: Array, targets: Array, weights: Array, out: Array) -> None:
        """Fill in many rows' second derivatives, times their weights."""
        _curvature(scores, weights, out)

    def differentiate(self, scores: Array, target: float) -> None:
        """Overwrite the score with the loss's slope."""
        scores[0] = -target / (1 + math.exp(target * scores[0]))

    def quick_step(
        self, score: float, target: float, stiffness: float, u: float
    ) -> tuple[float, float, float]:
        """`dual_step`'s change and results, without branches. The change is NaN if it needs any."""
        goal = 1 / (1 + exp_in_range(min(max(target * score, -_FAR), _FAR)))
        p, gap, is_close = _closed_form_step(goal, -target * u, stiffness)
        return (-target * p - u if is_close else math.nan), gap, 0.0

    def dual_step(
        self, scores: Array, target: float, stiffness: float, dual: Array, change: Array
    ) -> tuple[float, float]:
        """Set `change` so that u = dual + change maximises u·z - loss*(u) - stiffness·change²/2.

        This is the step of dual coordinate ascent. `stiffness` is the row's diagonal entry in the
        dual's Hessian, C·‖x‖² under the l2 penalty.

        Return a rough value of the row's term of the duality gap, and 0. The second number is for
        shrinking, which skips rows whose u is stuck at a bound. It does not apply to this loss.
        """
        margin = target * scores[0]
        before = -target * dual[0]
        p, gap, is_close = _closed_form_step(1 / (1 + math.exp(margin)), before, stiffness)
        if is_close:
            change[0] = -target * p - dual[0]
            return gap, 0.0

        # Otherwise take Newton's method. The left side is increasing, and convex for logit ≤ 0, so
        # it converges to a root there. If the root is positive (side = -1), solve the mirrored
        # problem instead, with 1 - p for p and -m for m.
        side = 1.0 if margin + stiffness * (0.5 - before) >= 0 else -1.0
        margin = side * margin
        start = before if side > 0 else 1 - before
        p = min(start, 0.5)
        logit = math.log(p / (1 - p)) if p > 0 else -math.inf
        # Since p - start ≤ ½, the root is at least -m - stiffness/2. A logit below that, as at a
        # start from u = 0, is replaced by the root for a stiffness of 0.
        if logit < -margin - stiffness * 0.5:
            logit = min(-margin, 0.0)
            p = 1 / (1 + math.exp(-logit))
        residual = abs(logit + margin)
        for _ in range(MAX_NEWTON_STEPS):
            step = (logit + margin + stiffness * (p - start)) / (1 + stiffness * p * (1 - p))
            logit = min(logit - step, 0.0)
            p = 1 / (1 + math.exp(-logit))
            if abs(step) < self.tolerance:
                break
        change[0] = -target * (p if side > 0 else 1 - p) - dual[0]
        moved = abs(p - start)
        return 0.5 * moved * max(residual, moved) * (1 + stiffness * p * (1 - p)), 0.0


@inline_fastmath
def _closed_form_step(goal: float, before: float, stiffness: float) -> tuple[float, float, bool]:
    """About the best p = -t·u for a dual step, the row's gap, and whether that p is close enough.

    Write p = sigmoid(logit), and `before` for the old p. The maximum is where
    logit + m + stiffness·(p - before) = 0. So p lies between `before` and the `goal`, sigmoid(-m).
    With h the sigmoid's mean slope from p to the goal, p = before + distance/(1 + stiffness·h). Its
    slope at their middle serves if they are close, or if the stiffness hardly matters.
    """
    distance = goal - before
    slope = goal * (1 - goal)
    middle = goal - 0.5 * distance * (stiffness * slope) / (1 + stiffness * slope)
    damping = 1 + stiffness * middle * (1 - middle)
    is_close = (stiffness * abs(distance) < _NEARLY_LINEAR * damping) & (slope > _LEAST_SLOPE)
    mean = (before + goal) / 2
    return before + distance / damping, 0.5 * distance * distance / (mean * (1 - mean)), is_close


@public("thalweg.losses")
@dataclass(frozen=True)
class Logistic(Loss):
    """The loss of logistic regression, `loss="logistic"`.

    It is log(1 + exp(-m)) for the margin m = t·z, with the target t = ±1 and the score z. With more
    than two classes, it stands for the multinomial (softmax) loss.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearClassifier(tw.losses.Logistic()).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> model.predict_proba([[1.5]]).round(1)
    array([[0.5, 0.5]])
    """

    name = "logistic"
    lipschitz = 0.25  # The largest curvature, p·(1 - p) at p = ½.
    separation_level = math.log(2)  # A row with a lower loss is classified correctly.

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """Each row's loss, and its slope."""
        if is_on_device(scores):
            margins = targets * scores
            small = np.exp(-np.abs(scores))
            slopes = -targets * np.where(margins < 0, 1.0, small) / (1 + small)
            return np.log1p(small) - np.minimum(margins, 0.0), slopes
        values = np.empty(scores.shape)
        slopes = np.empty(scores.shape)
        # `kernel_vectors` gives flat views, so the kernel fills `values` and `slopes`.
        _evaluate(*kernel_vectors(scores, targets, values, slopes))
        return values, slopes

    def curvature(self, scores: Array, targets: Array, weights: Array) -> RowCurvature:
        """The diagonal Hessian in the scores: each row's p·(1 - p), times its sample weight."""
        if is_on_device(scores):
            small = np.exp(-np.abs(scores))
            return RowCurvature(weights * small / np.square(1 + small))
        curvature = np.empty(scores.shape)
        _curvature(*kernel_vectors(scores, weights, curvature))
        return RowCurvature(curvature)

    def conjugate(self, dual: Array, targets: Array) -> Array:
        """Each row's loss*(u). Under log(1 - p), p is capped just below 1 to avoid 0·∞."""
        if is_on_device(dual):
            p = -targets * dual
            return cast(Array, xlogx_array(p) + (1 - p) * np.log1p(-np.minimum(p, 1 - EPSILON / 2)))
        values = np.empty(dual.shape)
        _conjugate(*kernel_vectors(dual, targets, values))
        return values

    def best_constant(self, targets: Array, weights: Array) -> Array:
        """The best score if all rows must have the same one: the positive class's log-odds."""
        positive = float(weights @ (1 + targets))
        negative = float(weights @ (1 - targets))
        if not (positive and negative):
            return np.asarray(math.copysign(_CERTAIN, positive - negative))
        return np.asarray(math.log(positive) - math.log(negative))

    @property
    def compiled(self) -> CompiledLogistic:
        """The form of this loss that stochastic and dual solvers call on one row at a time."""
        return CompiledLogistic()


def xlogx_array(p: Array) -> Array:
    """p·log p, and 0 where p ≤ 0, in array operations."""
    return p * np.log(np.where(p > 0, p, 1.0))


@exact_kernel  # Compiled by Numba without fast-math, so every operation rounds as IEEE 754 says.
def _evaluate(scores: Array, targets: Array, values: Array, slopes: Array) -> None:
    # Two short loops keep their variables in registers. `slopes` holds exp(-|z|) between them.
    for i in range(len(scores)):
        slopes[i] = exp(-abs(scores[i]))
    for i in range(len(scores)):
        margin = targets[i] * scores[i]
        small = slopes[i]
        values[i] = log1p(small) - (margin if margin < 0 else 0.0)
        slopes[i] = -targets[i] * (1.0 if margin < 0 else small) / (1 + small)


@exact_kernel
def _curvature(scores: Array, weights: Array, curvature: Array) -> None:
    for i in range(len(scores)):
        small = exp(-abs(scores[i]))
        curvature[i] = weights[i] * small / ((1 + small) * (1 + small))


@exact_kernel
def _conjugate(dual: Array, targets: Array, values: Array) -> None:
    for i in range(len(dual)):
        p = -targets[i] * dual[i]
        values[i] = xlogx(p) + (1 - p) * log1p(-min(p, 1 - EPSILON / 2))
