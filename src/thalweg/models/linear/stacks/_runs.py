"""Running a stack, and giving each of its problems a `Solution` with a report of its own.

A problem that the stack has not proven gets the reason "stalled", unless a limit ended the run.
The passes over X are shared equally among the problems. The `Monitor` knows each by its *number*.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.base._monitor import Monitor
from thalweg.models.linear._problems import Duals, Plan, Problem, Solution, dual_key, formulate
from thalweg.models.linear.objective._objective import LinearObjective
from thalweg.models.linear.stacks._dual_ascent import NullModel, StackCriterion, StackedAscent
from thalweg.models.linear.stacks._ridge import solve_ridge
from thalweg.models.linear.stacks._stack import Proof, stacked_objective
from thalweg.optim._driver import solve
from thalweg.optim._report import SUCCESSES, Progress, Reason, Report
from thalweg.optim._solver import Iterate
from thalweg.optim.batch._newton import Newton


def run_ridge(
    plan: Plan, problems: Sequence[Problem], threads: Threads, monitor: Monitor
) -> list[Solution]:
    """Solve the normal equations, which counts as one step of Newton's method."""
    weights: list[Array] = []
    proofs = []
    passes = 0.0
    with np.errstate(all="ignore"):  # A sum that overflows leaves its problem unproven.
        for solved in solve_ridge(plan, problems, threads):
            weights += list(_uncentred(plan, solved.weights.T))
            proofs.append(solved.proof)
            passes += solved.passes
        proof = Proof(*map(np.concatenate, zip(*proofs, strict=True)))
        seconds = time.perf_counter() - plan.control.started
        each = each_progress(proof, Progress(1, seconds, passes, 0.0, 0.0, Newton.name))
    monitor.expect([math.inf] * len(problems))
    is_stopped = monitor.observe_several(dict(enumerate(each)))
    choice = "Chose the normal equations, which cost less than any iterations could."
    reports = reports_on(each, proof, plan.control.tol, choice, "callback" if is_stopped else None)
    return [Solution(w, report=report) for w, report in zip(weights, reports, strict=True)]


def run_dual_ascent(
    plan: Plan, members: Sequence[tuple[int, Problem, NullModel]], patience: float, monitor: Monitor
) -> list[Solution]:
    """Run dual ascent on a stack of problems, each given with its number and its null model."""
    numbers, problems, nulls = zip(*members, strict=True)
    columns = [problem.targets() for problem in problems]
    f = stacked_objective(plan, np.array(columns).T.copy(), np.array(nulls)[:, 0])
    criterion = StackCriterion(plan, f, nulls)
    start = _warm_start(f, plan, problems, columns) or Iterate(criterion.point, gap_guess=math.inf)

    def observe(progress: Progress) -> bool:
        each = each_progress(criterion.proof, progress)
        return monitor.observe_several(dict(zip(numbers, each, strict=True)))

    solver = StackedAscent(patience, criterion.proof.null_values)
    control = replace(plan.control, observe=observe)
    _, report = solve(solver, replace(start, seed=plan.seed), control, criterion)

    choice = f"Chose dual ascent on {len(members)} problems at once, which share each pass."
    limit = None if report.reason == "tolerance" else report.reason
    each = each_progress(criterion.proof, report.trace[-1])
    reports = reports_on(each, criterion.proof, control.tol, choice, limit)
    solutions = []
    for k, (table, dual) in enumerate(zip(criterion.tables, criterion.duals, strict=True)):
        duals = None
        if dual is not None and (plan.keep_duals or not reports[k].converged):
            duals = Duals(dual_key(plan.loss, columns[k]), dual[:, k].copy())
        solutions.append(Solution(_uncentred(plan, table[:, k]), duals, report=reports[k]))
    return solutions


def _warm_start(
    f: LinearObjective, plan: Plan, problems: Sequence[Problem], columns: Sequence[Array]
) -> Iterate | None:
    """The problems' own starts if all have one, with their dual variables if all are valid."""
    starts = [problem.start for problem in problems if problem.start]
    if len(starts) < len(problems):
        return None
    duals = [
        start.duals.values
        for start, targets in zip(starts, columns, strict=True)
        if start.duals and start.duals.key == dual_key(plan.loss, targets)
    ]
    dual = np.array(duals).T.copy() if len(duals) == len(starts) else None
    weights = np.array([start.weights for start in starts]).T
    return formulate(f, plan, Solution(weights), dual, Threads(1)).start


def _uncentred(plan: Plan, weights: Array) -> Array:
    """A copy of a problem's weights, or of a row for each, for the columns as they were given."""
    X = plan.X
    copy: Array = np.add(weights, 0.0, order="C")  # This turns -0.0 into 0.0.
    copy[..., -1] = X.constant * (copy[..., -1] - copy[..., :-1] @ X.centre) + 0.0
    return copy


def each_progress(proof: Proof, stack: Progress) -> list[Progress]:
    """The stack's progress, with each problem's own value, gap and share of the passes."""
    passes = stack.passes / len(proof.values)
    pairs = zip(proof.values.tolist(), proof.relative_gaps.tolist(), strict=True)
    return [Progress(stack.iteration, stack.seconds, passes, *pair, stack.solver) for pair in pairs]


def reports_on(
    each: Sequence[Progress], proof: Proof, tol: float, choice: str, limit: Reason | None = None
) -> list[Report]:
    """A report on each problem. `limit` names what has cut the run short, if anything has."""
    reasons = np.full(len(each), limit or "stalled", object)
    reasons[proof.is_at_rounding(tol)] = "rounding"
    reasons[proof.holds(tol)] = "tolerance"
    reports = []
    for last, reason in zip(each, reasons, strict=True):
        reports.append(
            Report(
                objective=last.objective,
                gap=last.gap,
                certified=True,
                converged=reason in SUCCESSES,
                reason=reason,
                solver=last.solver,
                n_iter=last.iteration,
                n_passes=last.passes,
                seconds=last.seconds,
                trace=(last,),
                choice=choice,
            )
        )
    return reports
