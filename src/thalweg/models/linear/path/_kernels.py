"""Compiled steps along a path of C, for a smooth loss of one score under l1 or the elastic net.

Divided by C, the objective is

    F(w) = l1·‖w‖₁ + l2·‖w‖²/2 + Σ cost·loss(x·w + b),   with l1 = lasso/C and l2 = ridge/C,

over the columns of a *working set*. The last weight is the intercept b. Each C starts from a line
through the two before it, and then takes proximal Newton steps, as in glmnet. Their quadratic model
is lowered by *sweeps* of coordinate descent. Where those are slow, conjugate gradients take over in
the weights that are not 0, until one would cross 0. Nothing here proves a gap.

The model's intercept follows every move to its own minimum, which amounts to centring the columns
at their means under the curvature D. The centring is never applied. Its effect on the rows is kept
as one number, the `shift`. `at` is an index in the working set.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from thalweg._runtime._compile import inline_fastmath, kernel
from thalweg._runtime._types import Array
from thalweg.matrix._columns import CompiledColumns
from thalweg.matrix._matrix import soft_threshold
from thalweg.models.linear.solvers._coordinate_kernels import gap_from_gradient
from thalweg.optim._shuffle import shuffle

_FARTHEST = 2.0  # A start lies at most so many of the last step ahead.
_MAX_NEWTON_STEPS = 50
_ARMIJO = 1e-4  # The fraction of its predicted decrease that a step must achieve.
_LEAST_STEP = 1e-3
_ROUNDING = 1e-14  # Of F.
_SLOW = 0.4  # A sweep is slow if it gains this fraction of what the one before did.
_FEW_ITERATIONS = 4  # Conjugate gradients that end sooner at a 0 are put off for twice as long.


class PathProblem(NamedTuple):
    """What the steps only read."""

    X: CompiledColumns
    columns: Array  # The working set.
    loss: Any  # In its compiled form, with `evaluate_all` and `curvature_all`.
    targets: Array
    costs: Array  # At C = 1.
    lasso: float
    ridge: float
    has_intercept: bool
    null_loss: float  # That of the best model without features.
    tol: float  # The relative gap to reach, by a guess of it.
    forcing: float  # A Newton step need only multiply the largest violation by this.


class Workspace(NamedTuple):
    """One thread's working memory."""

    scores: Array  # The fields up to `velocity` have an entry for each row.
    moved: Array
    values: Array
    slopes: Array  # Times the costs. Within a step, they are those of the model.
    curvatures: Array
    velocity: Array
    gradient: Array  # The fields from here on have an entry for each weight.
    start: Array
    diagonal: Array
    means: Array
    residual: Array
    move: Array
    product: Array
    active: Array  # The indices of the weights that a step may move.
    seed: Array  # (1,)
    budget: Array  # (1,) The sweeps left before the interpreter must have a turn.

    @classmethod
    def of(cls, n_rows: int, size: int, seed: int) -> Self:
        small = np.empty(size, np.intp), np.array([seed], np.uint64), np.zeros(1, np.intp)
        return cls._make([*np.empty((6, n_rows)), *np.empty((7, size)), *small])


@kernel
def follow(problem: PathProblem, room: Workspace, Cs: Array, path: Array, n_started: int) -> int:
    """Fill in the rows of `path` from the third on, and return how many rows are then final.

    Those before `n_started` hold their starts already. The budget may end the work sooner.
    """
    for k in range(2, len(Cs)):
        if k >= n_started:
            last_step = 1 / Cs[k - 1] - 1 / Cs[k - 2]
            ahead = min((1 / Cs[k] - 1 / Cs[k - 1]) / last_step, _FARTHEST) if last_step else 0.0
            for at in range(path.shape[1]):
                last = path[k - 1, at]
                guess = last + ahead * (last - path[k - 2, at])
                path[k, at] = guess if guess * last > 0 or at == path.shape[1] - 1 else 0.0
        _minimise(problem, room, problem.lasso / Cs[k], problem.ridge / Cs[k], path[k])
        if room.budget[0] <= 0:
            return k
    return len(Cs)


@kernel
def _minimise(problem: PathProblem, room: Workspace, l1: float, l2: float, w: Array) -> None:
    """Take Newton steps from w, in place, until the guess of the gap is small enough."""
    size = len(problem.columns)
    _fill_scores(problem, w, room.scores)
    value = _value(problem, room, l1, l2, w, room.scores)
    for _ in range(_MAX_NEWTON_STEPS):
        n_active = 0
        largest = 0.0  # The largest violation of optimality.
        for at in range(size):
            slope = room.gradient[at] = _dot(problem, at, room.slopes) + l2 * w[at]
            if w[at] != 0 or abs(slope) > l1:
                room.active[n_active] = at
                n_active += 1
                violation = abs(slope + math.copysign(l1, w[at])) if w[at] else abs(slope) - l1
                largest = max(largest, violation)
        room.gradient[size] = excess = problem.has_intercept * _sum(room.slopes)
        goal = problem.tol * min(value, problem.null_loss - value)
        guess = gap_from_gradient(w[:size], room.gradient, l1, l2, value)
        # The proof scales the slopes of one sign until they add up to 0, and so moves the gradient.
        sizes = 0.0
        for slope in room.slopes:
            sizes += abs(slope)
        for at in room.active[:n_active]:
            guess += l1 * abs(w[at]) * abs(excess) / sizes if excess else 0.0
        if guess <= max(goal, _ROUNDING * value) and (n_active or abs(excess) <= 1e-9 * sizes):
            return

        for at in range(len(w)):
            room.start[at] = w[at]
        wanted = max(problem.forcing, min(0.5 * goal / guess, 0.5) if guess else 0.0) * largest
        _lower_model(problem, room, l1, l2, room.active[:n_active], wanted, w)
        value = _search_line(problem, room, l1, l2, value, w)
        if math.isnan(value) or room.budget[0] <= 0:
            return


@kernel
def _lower_model(
    problem: PathProblem,
    room: Workspace,
    l1: float,
    l2: float,
    active: Array,
    wanted: float,
    w: Array,
) -> None:
    """Move the active weights until none violates the model's optimality by more than `wanted`."""
    problem.loss.curvature_all(room.scores, problem.targets, problem.costs, room.curvatures)
    total = _sum(room.curvatures)
    is_centred = problem.has_intercept and total > 0
    for at in active:
        j = problem.columns[at]
        first = second = 0.0
        for place in problem.X.entries(j):
            i, value = problem.X.entry(j, place)
            first += room.curvatures[i] * value
            second += room.curvatures[i] * value * value
        room.means[at] = first / total if is_centred else 0.0
        room.diagonal[at] = max(second - first * room.means[at], _ROUNDING * second) + l2

    # The model's true slopes are `slopes` - shift·D.
    shift = room.gradient[-1] / total if is_centred else 0.0
    last_gain = math.inf
    delay = wait = 0
    while room.budget[0] > 0:
        room.budget[0] -= 1
        shuffle(active, room.seed)
        gain = largest = 0.0
        for at in active:
            curvature = room.diagonal[at]
            slope = _dot(problem, at, room.slopes) - shift * total * room.means[at] + l2 * w[at]
            new = soft_threshold(w[at] - slope / curvature, l1 / curvature)
            if curvature > 0 and new != w[at]:
                move = new - w[at]
                w[at] = new
                j = problem.columns[at]
                for place in problem.X.entries(j):
                    i, value = problem.X.entry(j, place)
                    room.slopes[i] += move * value * room.curvatures[i]
                shift += move * room.means[at]
                gain += curvature * move * move
                largest = max(largest, curvature * abs(move))
        if not largest > wanted:
            break
        wait -= 1
        if gain > _SLOW * last_gain and wait < 0:
            before = room.budget[0]
            shift = _descend_face(problem, room, l1, l2, active, wanted / 2, total, shift, w)
            wait = delay = 2 * delay + 1 if before - room.budget[0] < _FEW_ITERATIONS else 0
        last_gain = gain
    w[-1] -= shift


@kernel
def _descend_face(
    problem: PathProblem,
    room: Workspace,
    l1: float,
    l2: float,
    active: Array,
    wanted: float,
    total: float,
    shift: float,
    w: Array,
) -> float:
    """Take conjugate gradients in the weights that are not 0. Return the new shift."""
    count = 0
    for place in range(len(active)):  # Move those to the front.
        if w[active[place]] != 0 and room.diagonal[active[place]] > 0:
            active[count], active[place] = active[place], active[count]
            count += 1
    face = active[:count]
    for at in face:
        slope = _dot(problem, at, room.slopes) - shift * total * room.means[at] + l2 * w[at]
        room.residual[at] = -slope - math.copysign(l1, w[at])
        room.move[at] = 0.0

    last_square = math.inf
    for _ in range(2 * count):
        square = largest = 0.0
        for at in face:
            square += room.residual[at] ** 2 / room.diagonal[at]
            largest = max(largest, abs(room.residual[at]))
        if not largest > wanted or room.budget[0] <= 0:
            break
        room.budget[0] -= 1
        room.velocity[:] = 0.0
        mean = 0.0
        for at in face:
            carried = square / last_square * room.move[at]
            room.move[at] = room.residual[at] / room.diagonal[at] + carried
            _add_column(problem, at, room.move[at], room.velocity)
            mean += room.move[at] * room.means[at]
        last_square = square
        for i in range(len(room.velocity)):
            room.velocity[i] *= room.curvatures[i]

        curvature = 0.0
        limit = math.inf  # The step at which the first weight reaches 0.
        for at in face:
            product = _dot(problem, at, room.velocity) - mean * total * room.means[at]
            room.product[at] = product + l2 * room.move[at]
            curvature += room.move[at] * room.product[at]
            if room.move[at] * w[at] < 0:
                limit = min(limit, -w[at] / room.move[at])
        step = min(square / curvature if curvature > 0 else math.inf, limit)
        if not step < math.inf:
            break
        for at in face:
            w[at] += step * room.move[at]
            room.residual[at] -= step * room.product[at]
        for i in range(len(room.velocity)):
            room.slopes[i] += step * room.velocity[i]
        shift += step * mean
        if step == limit:  # The next sweep sets that weight to exactly 0.
            break
    return shift


@kernel
def _search_line(
    problem: PathProblem, room: Workspace, l1: float, l2: float, value: float, w: Array
) -> float:
    """Go from the step's start toward w, as far as F falls enough. Return F, or else NaN."""
    predicted = 0.0
    for at in range(len(w)):
        room.move[at] = w[at] - room.start[at]
        predicted -= room.gradient[at] * room.move[at]
        predicted += l1 * (abs(room.start[at]) - abs(w[at])) * (at < len(w) - 1)
    _fill_scores(problem, room.move, room.velocity)
    step = 1.0
    while step > _LEAST_STEP:
        for i in range(len(room.scores)):
            room.moved[i] = room.scores[i] + step * room.velocity[i]
        reached = _value(problem, room, l1, l2, w, room.moved)
        if reached <= value * (1 + _ROUNDING) - _ARMIJO * step * predicted:
            for i in range(len(room.scores)):
                room.scores[i] = room.moved[i]
            return reached
        step /= 2
        for at in range(len(w)):
            w[at] = room.start[at] + step * room.move[at]
    for at in range(len(w)):
        w[at] = room.start[at]
    return math.nan


@kernel
def _value(
    problem: PathProblem, room: Workspace, l1: float, l2: float, w: Array, scores: Array
) -> float:
    """F at w, whose scores are given. It fills in the slopes."""
    problem.loss.evaluate_all(scores, problem.targets, room.values, room.slopes)
    total = 0.0
    for i in range(len(scores)):
        total += problem.costs[i] * room.values[i]
        room.slopes[i] *= problem.costs[i]
    for at in range(len(w) - 1):
        total += l1 * abs(w[at]) + l2 * w[at] ** 2 / 2
    return total


@kernel
def _fill_scores(problem: PathProblem, w: Array, out: Array) -> None:
    out[:] = w[-1]
    for at in range(len(w) - 1):
        if w[at] != 0:
            _add_column(problem, at, w[at], out)


@inline_fastmath
def _dot(problem: PathProblem, at: int, vector: Array) -> float:
    j = problem.columns[at]
    total = 0.0
    for place in problem.X.entries(j):
        i, value = problem.X.entry(j, place)
        total += value * vector[i]
    return total


@inline_fastmath
def _add_column(problem: PathProblem, at: int, factor: float, vector: Array) -> None:
    j = problem.columns[at]
    for place in problem.X.entries(j):
        i, value = problem.X.entry(j, place)
        vector[i] += factor * value


@inline_fastmath
def _sum(vector: Array) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += vector[i]
    return total
