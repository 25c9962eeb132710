"""Solving one or several linear problems on the same rows, with all the threads at work.

A single problem shares its rows among the threads. Several that differ only in their targets are
solved in *stacks*, which share each pass over the rows. Any others take a thread each, and so does
a problem that its stack has left unproven.

The `Monitor` knows each problem by its *number*, and shows the sum of their objectives. In that
sum, a problem counts at its *null model*, the best one without features, until it has started.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

import numpy as np

from thalweg._runtime._cancellation import cancel_on_exit, slices, wait_for_result
from thalweg._runtime._threads import Threads
from thalweg.base._monitor import Monitor
from thalweg.matrix._array_api import is_on_device
from thalweg.models.linear import _inference
from thalweg.models.linear._problems import Duals, Plan, Problem, Solution, dual_key
from thalweg.models.linear._separation import separating_columns
from thalweg.models.linear.objective._objective import LinearPoint
from thalweg.models.linear.solvers._optimum_estimate import LinearGapCriterion
from thalweg.models.linear.stacks._dual_ascent import NullModel, arrange
from thalweg.models.linear.stacks._ridge import is_worth_factoring
from thalweg.models.linear.stacks._runs import run_dual_ascent, run_ridge
from thalweg.models.linear.stacks._stack import can_stack
from thalweg.optim._catalogue import check_applies
from thalweg.optim._driver import solve
from thalweg.optim._report import Report

Result = TypeVar("Result")

# A fit that runs out of iterations is checked for separation only if its relative gap (f - f*)/f is
# at most this.
_SEPARATION_GAP = 1e-4


def solve_all(
    plan: Plan, problems: Sequence[Problem], threads: Threads, monitor: Monitor
) -> tuple[list[Solution], Report]:
    """Return each problem's solution, and one report on all of them."""
    is_stackable = can_stack(plan, problems)
    if is_stackable and is_worth_factoring(plan, len(problems)):
        solutions = run_ridge(plan, problems, threads, monitor)
        unproven = [k for k, each in enumerate(solutions) if _is_left_open(each)]
        own = threads if len(unproven) == 1 else Threads(1)
        finish = partial(_finish, plan, own, monitor)
        fits = [partial(finish, k, problems[k], solutions[k]) for k in unproven]
        for k, solution in zip(unproven, _side_by_side(plan, fits, threads), strict=True):
            solutions[k] = solution
    elif len(problems) == 1:
        monitor.expect([math.inf])
        solutions = [_solve(plan, problems[0], 0, threads, monitor)]
    else:
        width, patience = 0, 0.0
        if is_stackable:
            first = problems[0].objective(plan, Threads(1))
            width, patience = arrange(first, len(problems), threads.count)
        if width:
            solutions = _in_stacks(plan, problems, width, patience, threads, monitor)
        else:
            solutions = _one_by_one(plan, problems, threads, monitor)
    return solutions, monitor.report([each.report for each in solutions if each.report])


def _one_by_one(
    plan: Plan, problems: Sequence[Problem], threads: Threads, monitor: Monitor
) -> list[Solution]:
    one_thread = Threads(1)
    monitor.expect([p.null_value or p.objective(plan, one_thread).null.value for p in problems])
    fits = [partial(_solve, plan, p, k, one_thread, monitor) for k, p in enumerate(problems)]
    return _side_by_side(plan, fits, threads)


def _in_stacks(
    plan: Plan,
    problems: Sequence[Problem],
    width: int,
    patience: float,
    threads: Threads,
    monitor: Monitor,
) -> list[Solution]:
    """Solve by dual ascent. Problems of like null values, such as rare labels, share a stack."""
    nulls = [NullModel.of(plan, problem.targets()) for problem in problems]
    null_values = [null.value for null in nulls]
    monitor.expect(null_values)
    order = np.argsort(null_values, kind="stable")[::-1]

    def solve_stack(numbers: list[int]) -> list[Solution]:
        members = [(k, problems[k], nulls[k]) for k in numbers]
        reached = run_dual_ascent(plan, members, patience, monitor)
        finish = partial(_finish, plan, Threads(1), monitor)
        return [
            finish(k, problems[k], each) if _is_left_open(each) else each
            for k, each in zip(numbers, reached, strict=True)
        ]

    stacks = [partial(solve_stack, order[part].tolist()) for part in slices(len(order), width)]
    solutions = [each for stack in _side_by_side(plan, stacks, threads) for each in stack]
    return [solutions[position] for position in np.argsort(order)]


def _side_by_side(
    plan: Plan, tasks: Sequence[Callable[[], Result]], threads: Threads
) -> list[Result]:
    """Run the tasks, on a thread each."""
    # On a GPU they run in turn, in the caller's stream: one problem keeps the device busy.
    if len(tasks) <= 1 or is_on_device(plan.X.centre):
        return [task() for task in tasks]
    with cancel_on_exit():
        futures = [threads.submit(task) for task in tasks]
        return [wait_for_result(future) for future in futures]


def _is_left_open(solution: Solution) -> bool:
    """Whether a stack has given this problem up, as opposed to proving it or meeting a limit."""
    return cast(Report, solution.report).reason == "stalled"


def _finish(
    plan: Plan, threads: Threads, monitor: Monitor, number: int, problem: Problem, reached: Solution
) -> Solution:
    """Go on alone from where a stack has left the problem, and count the stack's work too."""
    before = cast(Report, reached.report)
    limit = plan.control.max_iter
    if limit and before.n_iter >= limit:
        return reached._replace(report=replace(before, reason="max_iter"))
    plan = plan._replace(control=replace(plan.control, max_iter=limit and limit - before.n_iter))
    monitor.carry_over(number)
    solution = _solve(plan, problem._replace(start=reached), number, threads, monitor)
    after = cast(Report, solution.report)
    report = replace(
        after,
        solver=after.solver if after.n_iter else before.solver,
        n_iter=before.n_iter + after.n_iter,
        n_passes=before.n_passes + after.n_passes,
        choice=f"{before.choice} This one went on alone. {after.choice or ''}".strip(),
    )
    return solution._replace(report=report)


def _solve(
    plan: Plan, problem: Problem, number: int, threads: Threads, monitor: Monitor
) -> Solution:
    """Solve one problem, which the monitor knows by this number."""
    f = problem.objective(plan, threads)

    # Start from earlier dual variables only if they belong to this loss and these targets.
    duals = problem.start and problem.start.duals
    key = None
    if (plan.keep_duals or duals) and plan.loss.rowwise and not f.blocks.partitioned:
        key = dual_key(f.loss, problem.targets())
    dual = duals.values if duals and duals.key == key else None
    start, to_solution, make_criterion = problem.formulation(f, plan, problem.start, dual, threads)
    objective = start.point.objective
    check_applies(plan.solver, objective)  # It refuses a solver that cannot minimise this.

    validation = problem.validation
    if validation is not None:
        score = validation.score
        validation = validation._replace(score=lambda w: score(to_solution(w)))
    control = replace(plan.control, observe=partial(monitor.observe, number), validation=validation)
    criterion = make_criterion(objective, control.tol if plan.sample is None else plan.sample.tol)
    best, report = solve(plan.solver, replace(start, seed=plan.seed), control, criterion)
    point = cast(LinearPoint, best.point)

    # On separable rows without a penalty, f nears an infimum that no finite weights attain. A
    # `final` fit, unlike a fold's, goes into the model, and must then not claim to have converged.
    is_nearly_optimal = report.reason == "max_iter" and report.gap <= _SEPARATION_GAP
    is_at_infimum = is_nearly_optimal or report.reason in ("tolerance", "rounding", "stalled")
    if control.final and is_at_infimum and isinstance(criterion, LinearGapCriterion):
        # The stopping criterion may have taken Newton steps beyond `point`, which can be reused.
        ahead = criterion.estimate.point if criterion.estimate and report.converged else None
        with np.errstate(all="ignore"):
            # The features whose weights grow without limit, or None if there is no separation.
            columns = separating_columns(point, ahead, plan.n_features or plan.X.n_columns - 1)
        if columns is not None:
            report = replace(report, converged=False, reason="separable", separating=columns)

    duals = None
    if plan.keep_duals and key is not None and best.dual is not None:
        # f keeps its dual variables block by block. Another objective's are one array already.
        duals = Duals(key, f.blocks.gather(best.dual) if objective is f else best.dual)
    errors = plan.sample and _inference.standard_errors(point, report, plan.sample, to_solution)
    return Solution(to_solution(point.w), duals, errors, report)
