"""Solving one or several linear problems on the same rows, with all the threads at work."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from thalweg._types import Array
from thalweg.estimators._monitor import Monitor
from thalweg.losses import Loss
from thalweg.matrix._blocks import LocalBlocks
from thalweg.matrix._matrix import Matrix
from thalweg.matrix._threads import Threads
from thalweg.objectives._linear import LinearObjective
from thalweg.objectives._objective import Trait
from thalweg.objectives._shard import Shard
from thalweg.penalties import Penalty
from thalweg.solvers import Report, Solver
from thalweg.solvers._catalogue import check_applies
from thalweg.solvers._driver import Control, Validation, solve
from thalweg.solvers._solver import Iterate


class Solution(NamedTuple):
    """A problem's result, in the user's coordinates, and the start of a later warm fit."""

    weights: Array  # A row for each feature, then the intercept.
    dual: Array | None = None


class Plan(NamedTuple):
    """What all of a fit's problems have in common."""

    X: Matrix
    costs: Array
    loss: Loss
    penalty: Penalty
    solver: Solver
    control: Control
    seed: int
    keep_duals: bool
    score_shape: tuple[int, ...]  # Of one row's scores.


class Problem(NamedTuple):
    """What sets one problem apart."""

    targets: Callable[[], Array]  # Deferred, so that a thousand classes do not need them at once.
    start: Solution | None
    validation: Validation | None = None  # Its score takes a `Solution`'s weights.


def fit_all(
    plan: Plan, problems: Sequence[Problem], threads: Threads, monitor: Monitor
) -> tuple[list[Solution], Report]:
    """A single problem shares its rows among the threads. Several take a thread each."""
    if len(problems) == 1:
        monitor.expect([math.inf])
        results = [_fit(plan, problems[0], 0, threads, monitor)]
    else:
        alone = Threads(1)
        monitor.expect([_objective(plan, problem, alone).null.value for problem in problems])
        futures = [threads.submit(_fit, plan, p, k, alone, monitor) for k, p in enumerate(problems)]
        results = [future.result() for future in futures]
    return [solution for solution, _ in results], monitor.report([report for _, report in results])


def _objective(plan: Plan, problem: Problem, threads: Threads) -> LinearObjective:
    whole = Shard(plan.X, plan.loss, problem.targets(), plan.costs)
    blocks = LocalBlocks(plan.X.edges(threads.count), threads, math.prod(plan.score_shape))
    return LinearObjective.in_memory(whole, plan.penalty, blocks)


def _fit(
    plan: Plan, problem: Problem, number: int, threads: Threads, monitor: Monitor
) -> tuple[Solution, Report]:
    objective = _objective(plan, problem, threads)
    check_applies(plan.solver, objective)
    if problem.start is None:
        start = Iterate(objective.null, guess=math.inf)
    else:
        start = _warm(objective, plan.X, problem.start)
    validation = problem.validation
    if validation is not None:
        score = validation.score
        validation = validation._replace(score=lambda w: score(for_users(objective, plan.X, w)))
    control = replace(
        plan.control,
        observe=partial(monitor.observe, number),
        interrupted=lambda: monitor.abandoned,
        validation=validation,
    )
    best, report = solve(plan.solver, replace(start, seed=plan.seed), control)
    weights = for_users(objective, plan.X, best.point.w)
    if plan.keep_duals and best.dual is not None:
        return Solution(weights, objective.blocks.gather(best.dual)), report
    return Solution(weights), report


def for_users(objective: LinearObjective, X: Matrix, w: Array) -> Array:
    """A `Solution`'s weights, from a solver's."""
    weights = w.reshape(objective.shape).copy()
    weights[-1] = X.constant * (weights[-1] - X.centre @ weights[:-1])
    if objective.loss.shift_invariant:  # What no penalty pins down is made to add up to 0.
        free = weights[-1:] if Trait.PENALISED in objective.traits else weights
        free -= free.mean(axis=1, keepdims=True)
    return weights


def _warm(objective: LinearObjective, X: Matrix, start: Solution) -> Iterate:
    w = np.array(start.weights.reshape(objective.shape), np.float64, order="C")
    w[-1] = X.constant * (w[-1] + X.centre @ w[:-1])
    if objective.loss.shift_invariant:
        w -= w.mean(axis=1, keepdims=True)
    point = objective.at(w.ravel())
    if not point.value < math.inf:
        return Iterate(objective.null, guess=math.inf)
    return Iterate(point, None if start.dual is None else objective.blocks.scatter(start.dual))
