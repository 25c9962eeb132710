"""Newton's method in one compiled loop, for a problem so small that the interpreter would dominate.

On a few thousand short rows, the calls that make up a step of `Newton` or `ProxNewton` take several
times as long as its arithmetic. This solver takes several such steps in one call, on a dense copy
of Xᵀ, and then yields them one by one. It has none of their safeguards, and simply ends if a step
fails, so that they go on from there.

The objective is f(w) = Σ (lasso·|w| + ridge·w²/2) + Σ cost·loss(x·w), for a smooth loss of one
*score* x·w a row. The last weight is the intercept. An iterate is not evaluated on f itself. It
carries its value and a guess of its duality gap, by which the caller, the *driver*, knows when to
ask for the proof.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from thalweg._runtime._compile import inline_fastmath, kernel
from thalweg._runtime._types import Array
from thalweg.matrix._matrix import soft_threshold
from thalweg.matrix._small_linalg import cholesky_solve, weighted_gram
from thalweg.models.linear.objective._costs import compiled_step_cost
from thalweg.models.linear.objective._objective import LinearObjective
from thalweg.models.linear.solvers._coordinate_kernels import gap_from_gradient
from thalweg.models.linear.solvers._proximal import ProxNewton
from thalweg.optim._objective import Trait
from thalweg.optim._solver import Iterate, Solver
from thalweg.optim.batch._newton import Newton

_CALL_COST = 1e6  # Nanoseconds. One call takes as many steps as fit in this, but at least one.
_MAX_STEPS = 40  # A run that needs more is better left to the safeguarded methods.
_MAX_L1_STEPS = 10
_MARGIN = 0.5  # The steps of a call end once the guess is this fraction of the gap that is wanted.
_ARMIJO = 1e-4  # The fraction of its predicted decrease that a step must achieve.
_MAX_HALVINGS = 12
_ROUNDING = 1e-13  # A step that predicts a smaller relative decrease is not taken.
_SHORT = 1.15  # A whole step that gains this much more than predicted is tried at a greater length.
_LONGER = 1.6
_MAX_SWEEPS = 300  # Of coordinate descent, on the quadratic model under l1.
_IDLE = 1e-8  # They end at one that adds this fraction to their decrease.


class _Problem(NamedTuple):
    """What the steps only read."""

    columns: Array  # (n_weights, n_rows) Xᵀ, with the intercept's column.
    loss: Any  # In its compiled form, with `evaluate_all` and `curvature_all`.
    targets: Array
    costs: Array
    lasso: float
    ridge: float
    n_penalised: int  # All weights, or all but the intercept.


@dataclass(frozen=True)
class CompiledNewton(Solver):
    """The steps above, for an objective whose `compiled_step_cost` is finite."""

    name = Newton.name

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        f = cast(LinearObjective, start.point.objective)
        rows = f.rows
        lasso, ridge = (0.0, 1.0) if Trait.RIDGE in f.traits else f.penalty.parts[:2]
        problem = _Problem(
            rows.stored.dense_columns(),
            f.loss.compiled,
            np.array(rows.targets, np.float64),
            np.array(rows.costs),
            float(lasso),
            float(ridge),
            f.size - (f.null_intercept is not None),
        )
        method = ProxNewton.name if lasso else Newton.name
        max_steps = _MAX_L1_STEPS if lasso else _MAX_STEPS
        # One step solves a quadratic, unless coordinate descent is too slow.
        if Trait.QUADRATIC in f.traits:
            max_steps = 2
        steps_per_call = min(math.ceil(_CALL_COST / compiled_step_cost(f)), max_steps)
        by_row = np.empty((6, f.profile.n_rows))
        by_weight = np.empty((f.size + 3, f.size))
        w = start.point.w
        for _ in range(math.ceil(max_steps / steps_per_call)):
            path = np.empty((steps_per_call + 1, f.size))
            path[0] = w
            found = np.empty((steps_per_call + 1, 2))
            goal = _MARGIN * f.tol, f.null_value
            count = _take_steps(problem, *goal, by_row, by_weight, path, found)
            for w, (value, guess) in zip(path[1 : count + 1], found[1:].tolist(), strict=False):
                f.counter.count(3)  # For the Hessian, the line search and the gradient.
                yield Iterate(
                    f.at(w),
                    gap_guess=guess,
                    method=method,
                    cheap_bound=True,
                    value_guess=value,
                    is_guess_trusted=True,
                )
            if not count:
                return


@kernel
def _take_steps(
    problem: _Problem,
    tol: float,
    null_value: float,
    by_row: Array,
    by_weight: Array,
    path: Array,
    found: Array,
) -> int:
    """Go on from the weights in path[0], and return how many steps were taken.

    Step k leaves its weights in path[k], and its value and its guess of the gap in found[k]. The
    steps end once that guess meets `tol`. `by_row` and `by_weight` are working memory.
    """
    columns, loss, targets, costs, lasso, ridge, n_penalised = problem
    scores = by_row[0]
    velocity = by_row[1]
    moved = by_row[2]
    values = by_row[3]
    slopes = by_row[4]
    curvatures = by_row[5]
    gradient = by_weight[0]
    direction = by_weight[1]
    hessian = by_weight[3:]

    _matvec(columns, path[0], scores)
    value = _value(problem, path[0], scores, values, slopes)
    for count in range(len(path)):
        w = path[count]
        for j in range(len(w)):
            gradient[j] = ridge * w[j] * (j < n_penalised) + _inner(columns[j], costs, slopes)
        guess = gap_from_gradient(w[:n_penalised], gradient, lasso, ridge, value)
        found[count, 0] = value
        found[count, 1] = guess
        if count == len(path) - 1 or (count and guess <= tol * min(value, null_value - value)):
            return count

        loss.curvature_all(scores, targets, costs, curvatures)
        weighted_gram(columns, curvatures, hessian)
        for j in range(len(w)):
            hessian[j, j] += ridge * (j < n_penalised)
            direction[j] = -gradient[j]
        if lasso:
            _descend_coordinates(problem, w, gradient, hessian, by_weight[2], direction)
        elif not cholesky_solve(hessian, direction):
            return count
        # This is twice the decrease that the quadratic model predicts, or under l1 about that.
        predicted = 0.0
        for j in range(len(w)):
            by_l1 = lasso * (abs(w[j]) - abs(w[j] + direction[j])) * (j < n_penalised)
            predicted += by_l1 - gradient[j] * direction[j]
        if not _ROUNDING * value < predicted < math.inf:
            return count

        _matvec(columns, direction, velocity)
        step = 1.0
        reached = _trial(problem, w, direction, step, by_row, path[count + 1])
        if not lasso and value - reached > _SHORT * predicted / 2:
            if _trial(problem, w, direction, _LONGER, by_row, path[count + 1]) < reached:
                step = _LONGER
            reached = _trial(problem, w, direction, step, by_row, path[count + 1])
        while not reached <= value - _ARMIJO * step * predicted:
            step /= 2
            if step < 0.5**_MAX_HALVINGS:
                return count
            reached = _trial(problem, w, direction, step, by_row, path[count + 1])
        value = reached
        for i in range(len(scores)):
            scores[i] = moved[i]
    return 0


@kernel
def _trial(
    problem: _Problem, w: Array, direction: Array, step: float, by_row: Array, out: Array
) -> float:
    """Set `out` to w + step·direction, and return f there. Its scores and slopes go to `by_row`."""
    for j in range(len(w)):
        out[j] = w[j] + step * direction[j]
    for i in range(by_row.shape[1]):
        by_row[2, i] = by_row[0, i] + step * by_row[1, i]
    return _value(problem, out, by_row[2], by_row[3], by_row[4])


@kernel
def _value(problem: _Problem, w: Array, scores: Array, values: Array, slopes: Array) -> float:
    """f at w, whose scores are given. It fills in the rows' losses and slopes."""
    problem.loss.evaluate_all(scores, problem.targets, values, slopes)
    total = 0.0
    for i in range(len(values)):
        total += problem.costs[i] * values[i]
    for j in range(problem.n_penalised):
        total += problem.lasso * abs(w[j]) + problem.ridge * w[j] ** 2 / 2
    return total


@kernel
def _descend_coordinates(
    problem: _Problem, w: Array, gradient: Array, hessian: Array, slopes: Array, move: Array
) -> None:
    """Set `move` to about the minimiser of the quadratic model plus the l1 term.

    Columns are often nearly parallel to the intercept's, so the intercept is eliminated first.
    `hessian` is overwritten, and `slopes` is working memory for the model's gradient.
    """
    size = problem.n_penalised
    pivot = hessian[-1, -1] if size < len(w) else math.inf
    for j in range(size):
        move[j] = 0.0
        slopes[j] = gradient[j] - gradient[-1] * hessian[-1, j] / pivot
        for k in range(size):
            hessian[j, k] -= hessian[j, -1] * hessian[-1, k] / pivot
    total = 0.0
    for _ in range(_MAX_SWEEPS):
        gain = 0.0
        for j in range(size):
            curvature = hessian[j, j]
            if curvature > 0:
                old = w[j] + move[j]
                new = soft_threshold(old - slopes[j] / curvature, problem.lasso / curvature)
                if new != old:
                    move[j] = new - w[j]
                    gain += curvature * (new - old) ** 2
                    for k in range(size):
                        slopes[k] += (new - old) * hessian[j, k]
        total += gain
        if gain <= _IDLE * total:
            break
    if size < len(w):
        move[-1] = -gradient[-1] / pivot
        for j in range(size):
            move[-1] -= hessian[-1, j] * move[j] / pivot


@inline_fastmath
def _matvec(columns: Array, w: Array, out: Array) -> None:
    """Set out = Xw."""
    out[:] = 0.0
    for j in range(len(w)):
        weight = w[j]
        if weight != 0:
            for i in range(len(out)):
                out[i] += weight * columns[j, i]


@inline_fastmath
def _inner(u: Array, weights: Array, v: Array) -> float:
    """Σ u·weights·v."""
    total = 0.0
    for i in range(len(u)):
        total += u[i] * weights[i] * v[i]
    return total
