"""The multinomial logistic loss, log Σ exp(z[k]) - z[y], of a row's scores z and its class y.

The scores are the model's raw outputs, one for each class. The loss's slopes (its derivatives in
them), which are also its dual variables, are u = p - onehot(y) for the probabilities
p = softmax(z). Its convex conjugate loss*(u) at such a u is the negative entropy Σ p·log p. In a
confident row p[y] is almost 1, and p[y] - 1 would suffer from cancellation. So u[y] is always
computed as minus the sum of the other classes' p.

NumPy's arrays go through loops that Numba compiles (kernels), and arrays on a GPU through array
operations. `weights` are the factors on the rows' losses, such as C times the sample weights, and
`own` marks what belongs to a row's own class y.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import scipy

from thalweg._runtime._compile import compiled_methods, exact_kernel
from thalweg._runtime._elementary import exp, log, log1p, xlogx  # Numba can vectorise these.
from thalweg._runtime._types import EPSILON, Array
from thalweg.losses._logistic import DUAL_STEP_TOL, MAX_NEWTON_STEPS, xlogx_array
from thalweg.losses._loss import Loss
from thalweg.matrix._array_api import is_on_device
from thalweg.matrix._matrix import RowCurvature

_TINY = 1e-300  # Stands for a probability of 0 under a logarithm.
_MAX_SHIFT = 0.9  # A rebalancing step may take at most this fraction of any probability.


@compiled_methods  # Lets the solvers' Numba loops call the methods.
class CompiledSoftmax(NamedTuple):
    """The loss of one row, for Numba kernels. Each array has shape (n_classes,)."""

    tolerance: float = DUAL_STEP_TOL  # Newton's method ends once no log p changes by this much.

    def differentiate(self, scores: Array, target: int) -> None:
        """Overwrite the scores with the loss's slopes."""
        top = -math.inf
        total = others = 0.0
        for k in range(len(scores)):
            top = max(top, scores[k])
        for k in range(len(scores)):
            scores[k] = exp(scores[k] - top)
            total += scores[k]
        for k in range(len(scores)):
            scores[k] /= total
            others += scores[k] * (k != target)
        scores[target] = -others

    def dual_step(
        self, scores: Array, target: int, stiffness: float, dual: Array, change: Array
    ) -> tuple[float, float]:
        """Set `change` so that u = dual + change maximises u·z - loss*(u) - stiffness·‖change‖²/2.

        This is the step of dual coordinate ascent. `stiffness` is the row's diagonal entry in the
        dual's Hessian, C·‖x‖² under the l2 penalty. `scores` is overwritten.

        Return a rough value of the row's term of the duality gap, and 0. The second number is for
        shrinking, which skips rows whose u is stuck at a bound. It does not apply to this loss.
        """
        # The new p solves log p + stiffness·p = z + stiffness·p_old - level, where the multiplier
        # `level` makes Σp = 1. Newton's method runs on log p and the level together.
        goal = scores  # Becomes z + stiffness·p_old - log p.
        p = change  # Serves as working memory until the end.
        for k in range(len(p)):
            p[k] = max(dual[k] + (k == target), _TINY)
            goal[k] += stiffness * p[k] - log(p[k])
        for _ in range(MAX_NEWTON_STEPS):
            excess = -1.0  # Σp - 1 after a linearised step with a level of 0,
            rate = 0.0  # and how fast it falls with the level.
            for k in range(len(p)):
                p_rate = p[k] / (1 + stiffness * p[k])  # How fast p[k] falls with the level.
                excess += p[k] + p_rate * (goal[k] - stiffness * p[k])
                rate += p_rate
            level = excess / rate
            n_unconverged = 0
            for k in range(len(p)):
                step = (goal[k] - level - stiffness * p[k]) / (1 + stiffness * p[k])
                moved = min(max(p[k] * exp(step), _TINY), 1.0)
                # If p was clipped, record the step that was really taken.
                step = log(moved / p[k]) if moved == 1 or moved == _TINY else step
                n_unconverged += abs(step) >= self.tolerance
                goal[k] -= step
                p[k] = moved
            if n_unconverged == 0:
                break
        total = others = gap = 0.0
        for k in range(len(p)):
            total += p[k]
        for k in range(len(p)):
            after = p[k] / total
            before = dual[k] + (k == target)
            gap += (after - before) ** 2 * (1 + stiffness * after) ** 2 / (after + before)
            others += after * (k != target)
            change[k] = after - dual[k]
        change[target] = -others - dual[target]
        return gap, 0.0


@dataclass(frozen=True)
class Softmax(Loss):
    """log Σ exp(z) - z[y], for targets y = 0, 1, 2 and so on, all of which occur."""

    name = "logistic"
    lipschitz = 0.5  # The largest curvature, which sets step sizes.
    shift_invariant = True  # Adding one number to all of a row's scores changes nothing.
    separation_level = math.log(2)  # A row with a lower loss is classified correctly.

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """Each row's loss, and its slopes."""
        if is_on_device(scores):
            own = _target_entries(targets)
            shifted = scores - scores.max(axis=1)[:, None]
            slopes = np.exp(shifted)
            own_term = slopes[own]
            slopes[own] = 0.0
            others = _row_sums(slopes)
            slopes[own] = -others
            values = np.log1p(others + (own_term - 1)) - shifted[own]
            return values, slopes / (others + own_term)[:, None]
        values = np.empty(len(scores))
        slopes = np.empty(scores.shape)
        _evaluate(scores, targets, values, slopes, slopes.ravel(), np.empty(len(scores)))
        return values, slopes

    def curvature(self, scores: Array, targets: Array, weights: Array) -> RowCurvature:
        """Each row's weight·(diag(p) - p·pᵀ), held as a diagonal and a rank-one factor."""
        p = probabilities(scores)
        return RowCurvature(weights[:, None] * p, np.sqrt(weights)[:, None] * p)

    def conjugate(self, dual: Array, targets: Array) -> Array:
        """Each row's Σ p·log p, where p[y] = 1 + u[y] and any other p[k] = u[k]."""
        # The target's u is not positive, and so adds nothing to `terms`.
        if is_on_device(dual):
            terms = xlogx_array(dual)
        else:
            terms = np.empty(dual.shape)
            _xlogx(dual.ravel(), terms.ravel())
        own = dual[_target_entries(targets)]
        own_terms = (1 + own) * np.log1p(np.maximum(own, EPSILON / 2 - 1))  # The floor avoids 0·∞.
        return cast(Array, _row_sums(terms) + own_terms)

    def best_constant(self, targets: Array, weights: Array) -> Array:
        """The best scores if all rows must have the same: log class frequencies, centred."""
        logs = np.log(np.bincount(targets, weights))
        return np.asarray(logs - logs.mean())

    @property
    def compiled(self) -> CompiledSoftmax:
        """The form of this loss that stochastic and dual solvers call on one row at a time."""
        return CompiledSoftmax()

    def imbalance(self, dual: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
        """The excess Σ weight·u, and Σ weight·p·pᵀ, both summed over these rows.

        The intercepts are unpenalised, so u gives a lower bound on the objective only if the excess
        is 0. The duality gap adds both up over blocks of rows, and passes them to `rebalance`.
        """
        p = _dual_to_probabilities(dual, targets)
        p *= np.sqrt(weights)[:, None]
        return weights @ dual, p.T @ p  # BLAS computes only half of such a product.

    def rebalance(self, dual: Array, targets: Array, excess: Array, sensitivity: Array) -> Array:
        """Move the probabilities as a Newton step on the intercepts would, to first order.

        `excess` and `sensitivity` are the results of `imbalance` on all rows. The second is the
        matrix Σ weight·p·pᵀ, whose graph Laplacian is the Hessian in the intercepts. The change is
        linear in the step, so a whole step removes the excess exactly.
        """
        step = intercept_step(excess, sensitivity)
        # Shorten the step so that its range is at most _MAX_SHIFT, which keeps every p positive.
        step = (step - step.mean()) * _MAX_SHIFT / max(np.ptp(step), _MAX_SHIFT)
        own = _target_entries(targets)
        p = _dual_to_probabilities(dual, targets)
        balanced: Array = p * (1 + step - (p @ step)[:, None])
        balanced[own] = 0
        balanced[own] = -_row_sums(balanced)
        return balanced


def intercept_step(excess: Array, sensitivity: Array) -> Array:
    """Newton's step on the intercepts, from the two results of `Softmax.imbalance`."""
    couplings = sensitivity - np.diag(sensitivity.diagonal())
    degrees = couplings.sum(axis=1)
    ridge = len(couplings) * EPSILON * degrees.max() + _TINY  # A Laplacian is singular.
    return np.linalg.solve(np.diag(degrees + ridge) - couplings, -excess)


def probabilities(scores: Array) -> Array:
    """The softmax of each row."""
    if is_on_device(scores):
        p: Array = np.exp(scores - scores.max(axis=1)[:, None])
    else:
        p = np.empty(scores.shape)
        _exponentiate(scores, p, p.ravel())
    p /= _row_sums(p)[:, None]
    return p


def log_probabilities(scores: Array, joint: bool) -> Array:
    """Each class's log-probability, from a column of scores for each class, or one column for two.

    `joint` scores come from one softmax model. Otherwise each column comes from a one-vs-rest
    logistic model, and their probabilities are normalised to add up to 1.
    """
    if scores.shape[1] == 1:
        return np.asarray(scipy.special.log_expit(np.column_stack([-scores, scores])))
    return scipy.special.log_softmax(scores if joint else scipy.special.log_expit(scores), axis=1)


@exact_kernel  # Compiled by Numba without fast-math, so every operation rounds as IEEE 754 says.
def _exponentiate(scores: Array, out: Array, flat: Array) -> None:
    """Set `out` to exp(score - the row's largest).

    Rows are too short to vectorise, so the exponentials go through `flat`, a 1-D view of `out`.
    """
    for i in range(len(scores)):
        top = -math.inf
        for k in range(scores.shape[1]):
            top = max(top, scores[i, k])
        for k in range(scores.shape[1]):
            out[i, k] = scores[i, k] - top
    for at in range(len(flat)):
        flat[at] = exp(flat[at])


@exact_kernel
def _evaluate(
    scores: Array, targets: Array, values: Array, slopes: Array, flat: Array, scratch: Array
) -> None:
    """Fill `values` and `slopes`. `flat` is a 1-D view of `slopes`; `scratch` is (n_rows,)."""
    _exponentiate(scores, slopes, flat)
    for i in range(len(scores)):
        # The other classes' sum is kept apart for log1p. Added to 1, a confident row's tiny loss
        # would be lost to rounding.
        own = slopes[i, targets[i]]
        top = -math.inf
        others = 0.0
        slopes[i, targets[i]] = 0.0
        for k in range(scores.shape[1]):
            top = max(top, scores[i, k])
            others += slopes[i, k]
        slopes[i, targets[i]] = -others
        normaliser = 1 / (others + own)
        for k in range(scores.shape[1]):
            slopes[i, k] *= normaliser
        values[i] = top - scores[i, targets[i]]
        scratch[i] = others + (own - 1)
    for i in range(len(scores)):
        values[i] += log1p(scratch[i])


@exact_kernel
def _xlogx(dual: Array, terms: Array) -> None:
    for at in range(len(dual)):
        terms[at] = xlogx(max(dual[at], 0.0))


def _target_entries(targets: Array) -> tuple[Array, Array]:
    """The index of each row's target in an array of shape (n_rows, n_classes)."""
    return np.arange(len(targets), like=targets), targets


def _dual_to_probabilities(dual: Array, targets: Array) -> Array:
    p = dual.copy()
    p[_target_entries(targets)] += 1
    return p


def _row_sums(array: Array) -> Array:
    """Each row's sum, as a product with ones, since NumPy's sum is slow along a short axis."""
    return array @ np.ones(array.shape[1], like=array)
