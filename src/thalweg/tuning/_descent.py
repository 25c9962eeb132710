"""Lowering a costly, smooth function of hyperparameters, by our own bounded L-BFGS."""

import itertools
import math
import time
from collections.abc import Callable

from thalweg._types import Array
from thalweg.objectives._box import Box, within
from thalweg.objectives._function import Function
from thalweg.solvers import LBFGS, Progress, Report
from thalweg.solvers._report import Reason
from thalweg.solvers._solver import Iterate

_WINDOW = 3  # Steps. A single short one says little.


def descend(
    function: Callable[[Array], tuple[float, Array]],
    start: Array,
    box: Box,
    tol: float,
    max_iter: int,
) -> tuple[Array, Report]:
    """Until a few steps together gain less than `tol`, and that gain is the report's gap.

    The function comes from inner fits, so its gradient is too inexact to judge by.
    """
    objective = within(box, Function(function, box.clip(start), jac=True))
    started = time.perf_counter()
    if not math.isfinite(objective.null.value):
        raise ValueError("The criterion is not finite at the starting hyperparameters.")
    trace: list[Progress] = []
    reason: Reason = "rounding"
    first = Iterate(objective.null)
    for step, iterate in enumerate(itertools.chain([first], LBFGS(search="armijo").iterate(first))):
        value, seconds = iterate.point.value, time.perf_counter() - started
        gain = trace[max(step - _WINDOW, 0)].objective - value if step else abs(value)
        trace.append(Progress(step, seconds, objective.passes, value, gain, LBFGS.name))
        if (settled := step >= _WINDOW and gain <= tol) or step == max_iter:
            reason = "tolerance" if settled else "max_iter"
            break
    done = reason != "max_iter"
    report = Report(
        value, gain, False, done, reason, LBFGS.name, step, objective.passes, seconds, tuple(trace)
    )
    return iterate.point.w, report
