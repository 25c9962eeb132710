"""How far to go along a direction."""

import math
from dataclasses import dataclass

from thalweg._types import EPSILON, Array
from thalweg.objectives._objective import Point, Trial

_MOST_TRIALS = 60
_NOISE = 64 * EPSILON  # Relative changes of value below this say nothing.
_MARGIN = 0.02  # A new trial keeps this share of the bracket from either end.
_LEAST_GROWTH, _MOST_GROWTH = 1.1, 10.0


@dataclass(frozen=True)
class StrongWolfe:
    """Find a step that lowers the value enough and flattens the slope enough.

    Bracketing and cubic interpolation follow Nocedal and Wright (2006, section 3.5). Close to the
    optimum, values drown in rounding long before slopes do, so there the slope decides alone
    (Hager and Zhang, 2005).
    """

    decrease: float = 1e-4
    curvature: float = 0.9

    def __call__(self, point: Point, direction: Array) -> Point | None:
        """The point reached, or None if no step helps."""
        origin = Trial(0.0, point.value, float(point.gradient @ direction), lambda: point)
        if not -math.inf < origin.slope < 0:
            return None
        ray, noise = point.along(direction), _NOISE * abs(origin.value)
        before, low, high, step = origin, origin, None, 1.0
        for _ in range(_MOST_TRIALS):
            trial = ray(step)
            enough = trial.value <= origin.value + self.decrease * step * origin.slope + noise
            if enough and abs(trial.slope) <= -self.curvature * origin.slope:
                return trial.point()
            if enough and trial.slope < 0:
                before, low = low, trial
            else:
                high = trial
            step = _extrapolate(before, low) if high is None else _interpolate(low, high, noise)
        return low.point() if low.value < origin.value else None


def _extrapolate(before: Trial, low: Trial) -> float:
    """Where the slope would vanish if it went on changing as it has."""
    rise = (low.slope - before.slope) / (low.step - before.step)
    root = low.step - low.slope / rise if rise > 0 else math.inf
    return min(max(root, _LEAST_GROWTH * low.step), _MOST_GROWTH * low.step)


def _interpolate(low: Trial, high: Trial, noise: float) -> float:
    """The minimum of the cubic that matches both ends, kept inside the bracket."""
    width = high.step - low.step
    left, right, rise = low.slope * width, high.slope * width, high.value - low.value
    if abs(rise) <= noise:
        rise = (left + right) / 2  # As for a parabola, which makes this a secant step.
    bend = left + right - 3 * rise
    root = math.sqrt(max(bend * bend - left * right, 0.0))
    denominator = right - left + 2 * root
    share = 1 - (right + root - bend) / denominator if denominator > 0 else 0.0
    return low.step + width * (min(share, 1 - _MARGIN) if share > _MARGIN else _MARGIN)
