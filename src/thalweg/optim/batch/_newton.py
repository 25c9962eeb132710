"""Newton's method with a line search, and the Newton steps that other code builds on.

With the gradient g and the Hessian H, the direction d solves H·d = -g, and so minimises the local
quadratic model. `Newton` factors H, and `NewtonCG` solves approximately by conjugate gradients (CG)
(Nocedal and Wright, 2006, sections 3.4 and 7.1). The model's predicted decrease, g·H⁻¹g/2, is
called the decrement here. Stopping criteria use it as an estimate of f - f*.

`NOISE` is the relative rounding error that is assumed for a value of f. A `Point` is f at one
vector of coefficients w, with its `value`, `gradient` and Hessian products `hvp`.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from thalweg._runtime._public import public
from thalweg._runtime._types import Array, Operator
from thalweg.optim._conjugate_gradient import CGIterate, conjugate_gradient
from thalweg.optim._line_search import NOISE, LineSearch
from thalweg.optim._objective import Point, Trait, Trial
from thalweg.optim._solver import Iterate
from thalweg.optim.batch._descent import TIGHT_WOLFE, Descent

_MAX_CG_STEPS = 500  # The limit for solving one Newton system.
_MAX_DECADES = 16  # `exploring_decrement` tries steps of 10, 100, ... below 10 to this power.
# A step that brings f below this fraction of its value began far from the optimum.
_FAR = 0.995
_NEAR = 0.01  # A step that predicts a smaller relative decrease is nearly always taken whole.
_AS_PREDICTED = 0.1  # It is if its gain is within this fraction of the prediction.
_MEASURABLE = 1e-12  # A smaller relative decrease is lost in the values' rounding errors.
_FIRST_STRETCH = 0.1  # `_scale_up` first tries to lengthen w by this fraction.
_MAX_FORCING = 0.25  # The loosest relative tolerance of a CG solve.
_SOLVED = 1e-6  # A squared residual below this fraction of the decrease ends any CG solve.


class _NewtonMethod(Descent):
    """The loop of Newton's method. A subclass says how to solve for the direction."""

    @abstractmethod
    def _direction(self, point: Point) -> Array:
        """An exact or approximate solution of Hessian·direction = -gradient."""

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        """Yield the point after each step, until none helps. The caller tests convergence."""
        point = start.point
        search = None if self.search is None else self._search_for(point.objective)
        while moved := take_newton_step(point, self._direction(point), search):
            point = moved
            yield Iterate(point)


@public("thalweg.solvers")
@dataclass(frozen=True)
class Newton(_NewtonMethod):
    """Newton's method, which forms the Hessian and factors it. Its name is "newton".

    It is immune to the scale of the columns, and the fastest method with few features. It takes
    at most 10,000 weights. An indefinite Hessian is replaced by one with the same eigenvalues,
    made positive.

    Examples
    --------
    >>> import thalweg as tw
    >>> from scipy.optimize import rosen, rosen_der
    >>> solver = tw.solvers.Newton()
    >>> tw.minimize(rosen, [0.0, 0.0], jac=rosen_der, solver=solver).x.round(3)
    array([1., 1.])

    References
    ----------
    Nocedal and Wright (2006). Numerical Optimization, 2nd edition, section 3.4.
    """

    name = "newton"
    # FEW_WEIGHTS: few enough for the Hessian to be formed.
    needs = frozenset({Trait.SMOOTH, Trait.FEW_WEIGHTS})

    def _direction(self, point: Point) -> Array:
        # `inverse_hessian` factors H, made positive definite if need be, and gives v ↦ H⁻¹v.
        return -point.inverse_hessian()(point.gradient)


@public("thalweg.solvers")
@dataclass(frozen=True)
class NewtonCG(_NewtonMethod):
    """Truncated Newton steps, by preconditioned conjugate gradients. Its name is "newton-cg".

    It needs only products with the Hessian, so it suits any number of weights. Each solve is more
    accurate than the last as the optimum nears, which makes convergence superlinear.

    Examples
    --------
    >>> import thalweg as tw
    >>> from scipy.optimize import rosen, rosen_der
    >>> solver = tw.solvers.NewtonCG()
    >>> tw.minimize(rosen, [0.0, 0.0], jac=rosen_der, solver=solver).x.round(3)
    array([1., 1.])

    References
    ----------
    Nash and Sofer (1990). Assessing a search direction within a truncated-Newton method.
    """

    name = "newton-cg"

    def _direction(self, point: Point) -> Array:
        return newton_step(point, point.hvp, point.preconditioner()).x


def take_newton_step(
    point: Point, direction: Array, search: LineSearch | None = None
) -> Point | None:
    """The point reached along a Newton direction, or None if no step helps.

    Without a `search`, the default for the objective is taken.
    """
    if search is None:
        if moved := _confident_step(point, direction):
            return moved
        search = Newton()._search_for(point.objective)
    moved = search(point, direction) or _full_step(point, direction)
    if moved and moved.value < _FAR * point.value:
        return _scale_up(moved)
    return moved


def _confident_step(point: Point, direction: Array) -> Point | None:
    """Try the whole step first, if a linear model is near its optimum. Otherwise return None.

    A line search would update the scores X·w, which must then be computed afresh for the proof.
    This computes them afresh at once, and searches only if the gain is not as predicted.
    """
    f = point.objective
    if not f.prefers_whole_steps:
        return None
    predicted = -float(point.gradient @ direction) / 2
    limit = 1.0 if Trait.QUADRATIC in f.traits else _NEAR
    if not _MEASURABLE * point.value < predicted <= limit * point.value:
        return None
    moved = point.moved(direction)
    if abs((point.value - moved.value) / predicted - 1) <= _AS_PREDICTED:
        return moved
    origin = Trial(0.0, point.value, lambda: -2 * predicted, lambda: point)
    trial = TIGHT_WOLFE._search(origin, point.ray_to(moved), 1.0)
    return trial.point() if trial.step else None


def _full_step(point: Point, step: Array) -> Point | None:
    """After a failed line search, the whole step if it halves the gradient and does not raise f.

    A small duality gap needs a small gradient in every weight. For the weight of a column with huge
    values, the step that removes its gradient changes f and the slope along the line by less than
    their rounding errors. So no line search can see that the step helps.
    """
    moved = point.moved(step)
    if not moved.value <= point.value + NOISE * abs(point.value):
        return None
    return moved if np.linalg.norm(moved.gradient) < np.linalg.norm(point.gradient) / 2 else None


def _scale_up(point: Point) -> Point:
    """The point at (1 + t)·w, with t ≥ 0 chosen by a line search, or else the same point.

    Curvature falls as rows come to be fitted, so early Newton steps stop short. A line search along
    w itself makes up for that, and saves about one step in six. Only some linear models under the
    l2 penalty provide this ray. Their scores X·w just scale by 1 + t, so a trial needs no product
    with X.
    """
    if ray := point.radial_ray():  # t ↦ the value and slope of f at w + t·w, or None.
        origin = ray(0.0)
        if origin.slope < 0:
            # A strong Wolfe search with c₂ = 0.1, whose first trial is _FIRST_STRETCH.
            return TIGHT_WOLFE._search(origin, ray, _FIRST_STRETCH).point()
    return point


def newton_step(
    point: Point, hvp: Operator, precondition: Operator, radius: float = math.inf
) -> CGIterate:
    """A truncated CG solve of H·d = -g, within a trust region if `radius` is finite.

    `hvp` multiplies by H. If the very first direction has no positive curvature and there is no
    radius, the result is that direction, the preconditioned steepest descent. The result has the
    step `x`, its predicted `decrease`, and the squared preconditioned `residual`.

    A solve ends once a step adds little to the predicted decrease (Nash and Sofer, 1990).
    The tolerance, or forcing term, shrinks as the optimum nears, so convergence is
    superlinear. In a trust region a small residual ends it too (Dembo and Steihaug, 1983), since
    the flat directions that come next lead to the boundary, where the model is least reliable.
    """
    # The fallback predicts no decrease, and its residual and length are unknown.
    best = CGIterate(-precondition(point.gradient), 0.0, math.inf, math.inf)
    first_residual = -float(point.gradient @ best.x)
    solutions = conjugate_gradient(hvp, -point.gradient, precondition, radius)
    for n_steps, solution in enumerate(itertools.islice(solutions, _MAX_CG_STEPS), 1):
        predicted = solution.decrease
        gain = predicted - best.decrease
        best = solution
        if not predicted > 0 or best.residual <= _SOLVED * predicted:
            break
        # The usual forcing term is min(c, √‖g‖). The predicted decrease is of order ‖g‖², so its
        # fourth root plays that part. `value_scale` removes its units: it is f itself for linear
        # models and taggers, and for most others f's decrease so far.
        forcing = min(_MAX_FORCING, (predicted / max(point.value_scale, predicted)) ** 0.25)
        if n_steps * gain <= forcing * predicted:
            break
        if radius < math.inf and best.residual <= forcing**2 * first_residual:
            break
    return best


def decrement_and_step(point: Point, negligible: float) -> tuple[float, Array]:
    """The decrement g·H⁻¹g/2 and the Newton step -H⁻¹g, by an accurate CG solve.

    `negligible` is a decrease of f that is too small to matter to the caller. The solve ends once
    the squared residual is at most _SOLVED·max(decrement, negligible). Going on would amplify
    rounding errors in the null space of a singular Hessian.
    """
    precondition = point.preconditioner()
    step = -precondition(point.gradient)
    decrement = -float(point.gradient @ step) / 2
    if decrement > _SOLVED * negligible:
        solutions = conjugate_gradient(point.hvp, -point.gradient, precondition)
        for step, decrement, residual, _ in itertools.islice(solutions, _MAX_CG_STEPS):  # noqa: B007
            if residual <= _SOLVED * max(decrement, negligible):
                break
    return decrement, step


def newton_decrement(point: Point, negligible: float) -> float:
    """g·H⁻¹g/2: an estimate of f - f* that no rescaling of the features changes."""
    return decrement_and_step(point, negligible)[0]


def exploring_decrement(point: Point, negligible: float) -> float:
    """An estimate of f - f*: the decrement, or the gain of much longer steps if that is more.

    One outlying row can give a weight a huge curvature here, which vanishes a few steps further on.
    The decrement is then tiny, although f can still fall far. So multiples of the Newton step are
    tried too, for as long as they gain no less.
    """
    estimate, direction = decrement_and_step(point, negligible)
    ray = point.along(direction)  # t ↦ f at w + t·direction.
    noise = NOISE * point.value
    for step in 10.0 ** np.arange(1, _MAX_DECADES):
        gain = point.value - ray(step).value
        if not gain >= estimate - noise:
            break
        estimate = max(estimate, gain * (gain > noise))  # A gain within rounding counts as 0.
    return estimate
