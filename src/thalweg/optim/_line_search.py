"""Line searches: how far to go along a descent direction d (Nocedal and Wright, 2006, chapter 3).

With φ(t) = f(w + t·d), a search looks for a step t that meets its conditions. All of them include
sufficient decrease, φ(t) ≤ φ(0) + c₁·t·φ′(0). A `Ray` is φ, and a `Trial` is one step with its
value and slope. The origin is the trial at t = 0.

"Scaled" refers to the objective's `scales`, a diagonal preconditioner D. Scaled steepest descent is
the direction -D·∇f. Under bounds the line is projected onto them, and a trial is `projected` if a
bound has stopped some weight.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from thalweg._runtime._checks import check_between
from thalweg._runtime._public import public
from thalweg._runtime._types import EPSILON, Array
from thalweg.optim._objective import Point, Ray, Trial

NOISE = 64 * EPSILON  # The relative rounding error that is assumed for a value of f.
# The relative error of a value that suffers from cancellation, as a sum of small residuals does.
_CANCELLATION_NOISE = 1e-10
_MAX_TRIALS = 60
_MARGIN = 0.02  # A new trial keeps this fraction of the bracket from either end.
_SLOW_BRACKET = 0.66  # Unless two trials shrink the bracket by this factor, the next bisects it.
_MIN_GROWTH = 1.1  # A step that is too short grows by a factor between these two.
_MAX_GROWTH = 10.0


@public("thalweg.solvers")
@dataclass(frozen=True, kw_only=True)
class LineSearch(ABC):
    """The base class of the rules for accepting a step, which a solver takes as `search`.

    Parameters
    ----------
    angle : float
        The least cosine between a direction and steepest descent. Convergence needs directions
        that stay away from a right angle with the gradient (Zoutendijk's condition). One whose
        cosine is smaller, both as it is and with the columns scaled, is replaced by steepest
        descent.

    References
    ----------
    Nocedal and Wright (2006). Numerical Optimization, 2nd edition, chapter 3.
    """

    name: ClassVar[str]

    angle: float = 1e-10

    def __post_init__(self) -> None:
        check_between("angle", self.angle, 0, 1)  # Allows 0 but not 1.

    def __call__(self, point: Point, direction: Array, step: float = 1.0) -> Point | None:
        """The point reached, with `step` as the first trial, or None if no step helps.

        If the direction fails, scaled steepest descent is tried in its place.
        """
        passes_angle_test = self._passes_angle_test(point, direction)
        if passes_angle_test and (moved := self._follow(point, direction, step)):
            return moved
        steepest = -point.objective.scales * point.gradient
        # Do not repeat the search that has just failed.
        if passes_angle_test and np.array_equal(direction, steepest):
            return None
        moved = self._follow(point, steepest, 1.0)
        if moved and moved.value < point.value - NOISE * abs(point.value):
            return moved
        return None

    @abstractmethod
    def _search(self, origin: Trial, ray: Ray, step: float) -> Trial:
        """Starting at `step`, an acceptable trial, or failing that a lower one, or the origin."""

    def _first_step(self, point: Point, direction: Array, proposed: float) -> float:
        """The step to try first, given the one that the solver proposes."""
        return proposed

    def _follow(self, point: Point, direction: Array, step: float) -> Point | None:
        """The point reached along just this direction, or None if w cannot move downhill."""
        slope = float(point.gradient @ direction)
        if not -math.inf < slope < 0:
            return None
        # A trial holds its step and value, and functions that give its slope and its point.
        origin = Trial(0.0, point.value, lambda: slope, lambda: point)
        step = self._first_step(point, direction, step)
        if not 0 < step < math.inf:
            step = 1.0
        # `along` gives the ray φ.
        reached = self._search(origin, point.along(direction), step).point()
        return None if np.array_equal(reached.w, point.w) else reached

    def _passes_angle_test(self, point: Point, direction: Array) -> bool:
        """Whether the cosine with steepest descent exceeds `angle`, in plain or scaled weights."""
        gradient = point.gradient
        descent = -float(gradient @ direction)
        if descent > self.angle * np.linalg.norm(gradient) * np.linalg.norm(direction):
            return True
        roots = np.sqrt(point.objective.scales)
        lengths = np.linalg.norm(gradient * roots) * np.linalg.norm(direction / roots)
        return bool(descent > self.angle * lengths)


@public("thalweg.solvers")
@dataclass(frozen=True, kw_only=True)
class Armijo(LineSearch):
    """Backtrack until the value has fallen enough. Its name is "armijo".

    With φ(t) = f(w + t·d), it accepts the first step with φ(t) ≤ φ(0) + c₁·t·φ′(0). It needs no
    gradient at a trial, but never lengthens a step.

    Parameters
    ----------
    decrease : float
        c₁, between 0 and 1: the least ratio of the actual decrease to that predicted by the slope.

    Examples
    --------
    >>> import thalweg as tw
    >>> solver = tw.solvers.Newton(search=tw.solvers.Armijo(decrease=0.01))
    >>> tw.minimize(lambda x: (x[0] - 3) ** 2, [0.0], solver=solver).x.round(3)
    array([3.])

    References
    ----------
    Nocedal and Wright (2006). Numerical Optimization, 2nd edition, section 3.1.
    """

    name = "armijo"

    decrease: float = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        check_between("decrease", self.decrease, 0, 1)

    def _search(self, origin: Trial, ray: Ray, step: float) -> Trial:
        for _ in range(_MAX_TRIALS):
            trial = ray(step)
            if _decreases(origin, trial, self.decrease):
                return trial
            # Interpolate, but stay between a tenth and a half of the rejected step.
            step = min(max(_parabola_minimum(origin, trial), 0.1 * step), 0.5 * step)
        # No step lowers the value enough.
        return origin


@public("thalweg.solvers")
@dataclass(frozen=True, kw_only=True)
class Goldstein(LineSearch):
    """Armijo's rule from both sides, so that a step is not too short. Its name is "goldstein".

    With φ(t) = f(w + t·d), it accepts a step with (1 - c)·t·φ′(0) ≤ φ(t) - φ(0) ≤ c·t·φ′(0).

    Parameters
    ----------
    decrease : float
        c, between 0 and 0.5.

    Examples
    --------
    >>> import thalweg as tw
    >>> solver = tw.solvers.LBFGS(search=tw.solvers.Goldstein(decrease=0.25))
    >>> tw.minimize(lambda x: (x[0] - 3) ** 2, [0.0], solver=solver).x.round(3)
    array([3.])

    References
    ----------
    Nocedal and Wright (2006). Numerical Optimization, 2nd edition, section 3.1.
    """

    name = "goldstein"

    decrease: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_between("decrease", self.decrease, 0, 0.5)

    def _search(self, origin: Trial, ray: Ray, step: float) -> Trial:
        short = origin  # The longest trial that was too short.
        too_long = math.inf  # The shortest step that was too long.
        for _ in range(_MAX_TRIALS):
            trial = ray(step)
            if not _decreases(origin, trial, self.decrease):
                too_long = step
            elif trial.projected or not _decreases(origin, trial, 1 - self.decrease, -NOISE):
                return trial  # It has met a bound, or φ(t) - φ(0) ≥ (1 - c)·t·φ′(0) up to rounding.
            else:
                short = trial
            # Interpolate, but stay between a tenth and nine tenths of the bracket.
            tenth = 0.1 * (min(too_long, _MAX_GROWTH * step) - short.step)
            step = max(_parabola_minimum(origin, trial), short.step + tenth)
            step = min(step, short.step + 9 * tenth)
        return short


@public("thalweg.solvers")
@dataclass(frozen=True, kw_only=True)
class StrongWolfe(LineSearch):
    """Find a step that lowers the value enough and flattens the slope. Its name is "wolfe".

    With φ(t) = f(w + t·d), it accepts a step with φ(t) ≤ φ(0) + c₁·t·φ′(0) and
    |φ′(t)| ≤ c₂·|φ′(0)|. It brackets such a step, and narrows the bracket by cubic interpolation.
    Close to the optimum, values are lost in rounding long before slopes are, so there the slope
    decides alone, as Hager and Zhang propose.

    Parameters
    ----------
    decrease : float
        c₁, between 0 and `curvature`: the least ratio of actual to predicted decrease.
    curvature : float
        c₂, between 0 and 1: the fraction of the slope that may remain.

    Examples
    --------
    >>> import thalweg as tw
    >>> solver = tw.solvers.LBFGS(search=tw.solvers.StrongWolfe(curvature=0.1))
    >>> tw.minimize(lambda x: (x[0] - 3) ** 2, [0.0], solver=solver).x.round(3)
    array([3.])

    References
    ----------
    Nocedal and Wright (2006). Numerical Optimization, 2nd edition, section 3.5.

    Hager and Zhang (2005). A new conjugate gradient method with guaranteed descent and an efficient
    line search.
    """

    name = "wolfe"
    noise: ClassVar[float] = _CANCELLATION_NOISE  # Values that differ by less count as equal.
    max_trials: ClassVar[int] = _MAX_TRIALS

    decrease: float = 1e-4
    curvature: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        check_between("curvature", self.curvature, 0, 1)
        check_between("decrease", self.decrease, 0, self.curvature)

    def _search(self, origin: Trial, ray: Ray, step: float) -> Trial:
        noise = self.noise * abs(origin.value)
        # An acceptable step lies between `low`, where φ still falls, and `high`, once there is one.
        previous_low = low = origin
        high = None
        widths = [math.inf, math.inf]  # The bracket's width after each trial.
        for _ in range(self.max_trials):
            trial = ray(step)
            decreases = _decreases(origin, trial, self.decrease, self.noise)
            is_lowest = decreases and trial.value <= low.value + noise
            is_flat = abs(trial.slope) <= -self.curvature * origin.slope  # The curvature condition.
            # The best step may be at a corner of a projected path, where no step meets the
            # curvature condition.
            if (is_lowest and is_flat) or (decreases and trial.projected and trial.slope > 0):
                return trial
            if is_lowest and trial.slope < 0:
                previous_low = low
                low = trial
            else:
                high = trial

            if high is None:
                step = _extrapolate(previous_low, low)
                continue
            width = high.step - low.step
            if width <= NOISE * high.step:
                break
            is_slow = width > _SLOW_BRACKET * widths[-2]
            widths.append(width)
            fraction = 0.5 if is_slow else _interpolate(low, high, noise)
            step = low.step + width * fraction
        return low if low.value < origin.value else origin


@public("thalweg.solvers")
@dataclass(frozen=True, kw_only=True)
class Exact(StrongWolfe):
    """Find the minimum along the line. Its name is "exact".

    It is `StrongWolfe` with a tiny `curvature`. The first trial is -g·d / (d·Hd), for the gradient
    g, the Hessian H and the direction d, which is the minimum if the objective is quadratic.

    Examples
    --------
    >>> import thalweg as tw
    >>> solver = tw.solvers.GradientDescent(search=tw.solvers.Exact())
    >>> tw.minimize(lambda x: (x[0] - 3) ** 2, [0.0], solver=solver).x.round(3)
    array([3.])
    """

    name = "exact"

    decrease: float = 1e-10
    curvature: float = 1e-6

    def _first_step(self, point: Point, direction: Array, proposed: float) -> float:
        curvature = float(direction @ point.hvp(direction))  # d·Hd.
        if curvature > 0:
            return -float(point.gradient @ direction) / curvature
        return proposed


LINE_SEARCHES: dict[str, type[LineSearch]] = {
    cls.name: cls for cls in (Exact, Armijo, Goldstein, StrongWolfe)
}


def _decreases(origin: Trial, trial: Trial, c1: float, noise: float = NOISE) -> bool:
    """The sufficient decrease condition, φ(t) ≤ φ(0) + c₁·t·φ′(0), relaxed by `noise`·|φ(0)|."""
    predicted = c1 * trial.step * origin.slope
    return trial.value <= origin.value + predicted + noise * abs(origin.value)


def _parabola_minimum(origin: Trial, trial: Trial) -> float:
    """The step that minimises the parabola through φ(0), φ′(0) and the trial's value.

    It is infinite if the parabola has no minimum, and 0 if the value is +∞ or NaN.
    """
    excess = trial.value - origin.value - trial.step * origin.slope  # Above the tangent at 0.
    if excess <= 0:
        return math.inf
    if excess < math.inf:
        return -origin.slope * trial.step * trial.step / (2 * excess)
    return 0.0


def _extrapolate(previous: Trial, low: Trial) -> float:
    """The step beyond `low` at which the secant of the two slopes is 0, within limits."""
    curvature = (low.slope - previous.slope) / (low.step - previous.step)
    root = low.step - low.slope / curvature if curvature > 0 else math.inf
    return min(max(root, _MIN_GROWTH * low.step), _MAX_GROWTH * low.step)


def _interpolate(low: Trial, high: Trial, noise: float) -> float:
    """The minimum of the cubic with both ends' values and slopes, as a fraction of the bracket.

    This is equation 3.59 of Nocedal and Wright, with the bracket mapped to [0, 1]. The result keeps
    `_MARGIN` from either end, and is `_MARGIN` if the formula fails.
    """
    width = high.step - low.step
    left = low.slope * width
    right = high.slope * width
    rise = high.value - low.value
    if abs(rise) <= noise:
        # The values differ only by rounding, so use the rise of a parabola with these slopes. That
        # makes this a secant step.
        rise = (left + right) / 2
    d1 = left + right - 3 * rise
    d2 = math.sqrt(max(d1 * d1 - left * right, 0.0))
    denominator = right - left + 2 * d2
    fraction = 1 - (right + d2 - d1) / denominator if denominator > 0 else 0.0
    return min(fraction, 1 - _MARGIN) if fraction > _MARGIN else _MARGIN
