"""One problem at many values of C, under l1 or the elastic net, a stack of values at a time.

1. The last two solutions' gradients are extrapolated to the stack's last C, and the columns with
   the largest become the *working set*. Its columns are copied once, and serve the whole path.
2. Compiled steps solve the working set's problem at each C in turn.
3. One pass over X gives all those solutions' gradients, and so their duality gaps on all columns.
   Any column that should not have been left out joins the working set, and step 2 is repeated.

So X is read about once for ten values, and a wrong guess costs time but never accuracy. A value
that stays unproven is solved alone. Tall least squares takes step 2 on a factor of XᵀX.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thalweg._runtime._cancellation import CALL_COST, check_cancelled
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.base._monitor import Monitor
from thalweg.base._settings import row_costs
from thalweg.losses import Squared
from thalweg.matrix._blocked_linalg import eigh
from thalweg.matrix._blocks import LocalBlocks
from thalweg.matrix._columns import make_column_cache
from thalweg.matrix._dense import DenseMatrix
from thalweg.matrix._matrix import Matrix
from thalweg.matrix._threaded import ThreadedMatrix
from thalweg.models.linear._problems import Plan, Problem, Solution
from thalweg.models.linear._solving import solve_all
from thalweg.models.linear.path import _kernels as kernels
from thalweg.models.linear.solvers._proximal import ProxNewton
from thalweg.models.linear.stacks._dual_ascent import NullModel
from thalweg.models.linear.stacks._runs import each_progress, reports_on
from thalweg.models.linear.stacks._stack import Proof, can_stack, prove
from thalweg.optim._report import Progress, Report
from thalweg.penalties._penalty import PerWeightPenalty

_WIDTH = 10  # The values of C in a stack, unless the working set has all columns.
_WIDEST_RATIO = 3.0  # A stack ends before its C has grown by more than this.
_FREE_ENTRIES = 2**18  # The scores and the gradients of a stack may be so many for any X.
# The working set has so many times the columns in use, and at least so many.
_COLUMNS_PER_USED = 4
_LEAST_COLUMNS = 600
_NEAR = 0.9  # With the columns that were missed, those join whose gradient is this near the limit.
_MARGIN = 0.7  # The steps aim at this fraction of `tol`. It shrinks if their guess has misled.
_MAX_ROUNDS = 5
_MAX_SWEEPS = 5000  # At one C.
_LEAST_SWEEPS = 20  # In one compiled call.
_THREAD_COST = 2e5  # A working set of fewer entries is not worth a second thread.
_FLOAT32_TOL = 1e-6  # Under a smaller `tol`, the columns are copied in float64.
_PASSES_PER_C = 10  # About what the steps take, which a factor of XᵀX must repay.


class PathPart(NamedTuple):
    """The solutions at some consecutive values of C."""

    columns: Array  # The features that any of them uses, in order.
    weights: Array  # A row for each C, of those features' weights and then the intercept.
    reports: list[Report]


def can_follow(plan: Plan, problems: Sequence[Problem]) -> bool:
    """Whether `follow_path` applies. Limits and a display of progress need a run for each C."""
    is_sparse = plan.penalty.has_l1 and not isinstance(plan.penalty, PerWeightPenalty)
    control = plan.control
    is_watched = control.measure_always or control.measure_if_cheap
    has_limit = control.max_iter or control.max_time or is_watched
    is_plain = len(problems) == 1 and can_stack(plan, problems, any_penalty=True)
    return is_sparse and is_plain and plan.loss.smooth and not has_limit


def follow_path(plan: Plan, problem: Problem, Cs: Array, threads: Threads) -> Iterator[PathPart]:
    """Solve the problem at each of the rising `Cs`. The plan's costs are those at C = 1."""
    for C in Cs[[0, -1]]:
        row_costs(C, plan.costs)  # It refuses costs that are too extreme.
    path = _Path(plan, problem, Cs, threads)
    start = 0
    while start < len(Cs):
        with np.errstate(all="ignore"):
            part = path.solve_stack(path.next_stack(Cs[start:]))
        yield part
        start += len(part.reports)


class _Path:
    """What carries over from one stack to the next. Weights are for X's centred columns."""

    def __init__(self, plan: Plan, problem: Problem, Cs: Array, threads: Threads) -> None:
        self.plan = plan
        self.problem = problem
        self.threads = threads
        self.targets = np.array(problem.targets(), np.float64)
        self.null = NullModel.of(plan, self.targets)
        self.X = ThreadedMatrix.over(plan.X, threads)
        self.stand_in = _StandIn.of(plan, self.targets, self.null, len(Cs))
        X = self.stand_in.X
        blocks = LocalBlocks(X.edges(threads.count), threads)
        is_exact = plan.control.tol < _FLOAT32_TOL or X is not plan.X
        self.cache = make_column_cache(X, blocks.ranges, blocks.parallel_map, is_exact)

        # The last two solutions, at first both the null model where it is about to be left.
        _, slopes = plan.loss.evaluate(
            np.full(len(self.targets), self.null.intercept), self.targets
        )
        gradient = self.X.rmatvec(plan.costs * slopes)[:-1]
        first = min(plan.penalty.lasso / (np.abs(gradient).max() or 1.0), Cs[0])
        self.last_Cs = np.full(2, first)
        self.last_gradients = np.array([gradient, gradient])  # Of the loss at C = 1.
        self.columns = np.arange(0)
        self.last_weights = np.full((2, 1), self.null.intercept)

    def next_stack(self, Cs: Array) -> Array:
        """Take the first few of these values, and choose the working set for them."""
        X = self.plan.X
        used = self.columns[self.last_weights[:, :-1].any(axis=0)]
        room = max(_COLUMNS_PER_USED * len(used), _LEAST_COLUMNS)
        most = math.ceil(max(X.pass_cost / 2, _FREE_ENTRIES) / (X.n_rows + X.n_columns))
        if 2 * room >= X.n_columns or self.stand_in.X is not X:
            self._set_columns(np.arange(X.n_columns - 1))
            return Cs[: min(most, max(_WIDTH, _FREE_ENTRIES // (X.n_rows + X.n_columns)))]
        Cs = Cs[: min(most, _WIDTH, max(int(np.searchsorted(Cs, _WIDEST_RATIO * Cs[0])), 1))]
        # Between two changes of the columns in use, the gradient is about linear in 1/C.
        before, last = self.last_gradients
        step = np.diff(1 / self.last_Cs).item()
        ahead = (1 / Cs[-1] - 1 / self.last_Cs[1]) / step if step else 0.0
        sizes = np.maximum(np.abs(last + ahead * (last - before)) * Cs[-1], np.abs(last) * Cs[0])
        sizes[used] = np.inf
        self._set_columns(np.sort(np.argpartition(-sizes, room)[:room]))
        return Cs

    def solve_stack(self, Cs: Array) -> PathPart:
        """Solve at these values, which follow the last stack's."""
        started = time.perf_counter()
        tol = self.plan.control.tol
        weights = np.zeros((len(Cs), len(self.columns) + 1))
        gradients = np.empty((min(len(Cs), 2), self.plan.X.n_columns - 1))  # At the last two.
        reports: list[Report] = [None] * len(Cs)  # type: ignore[list-item]
        pending = np.arange(len(Cs))
        margin = _MARGIN
        for n_rounds in range(1, _MAX_ROUNDS + 1):
            weights[pending] = self._descend(Cs[pending], weights[pending], n_rounds > 1, margin)
            proof, by_column = self._prove(Cs[pending], weights[pending])
            seconds = (time.perf_counter() - started) / len(Cs)
            progress = Progress(n_rounds, seconds, n_rounds, 0.0, 0.0, ProxNewton.name)
            choice = f"Followed the path, {len(Cs)} values of C to each pass."
            found = reports_on(each_progress(proof, progress), proof, tol, choice)
            is_proven = np.array([report.converged for report in found])
            for place, k in enumerate(pending.tolist()):
                reports[k] = found[place]
                if k >= len(Cs) - len(gradients):
                    gradients[k - len(Cs)] = by_column[:, place]
            if is_proven.all():
                break
            sizes = (np.abs(by_column[:, ~is_proven]) * Cs[pending[~is_proven]]).max(axis=1)
            sizes[self.columns] = 0
            if (sizes > self.plan.penalty.lasso).any():
                weights = self._add_columns(sizes, weights)
            else:
                margin /= 10
            pending = pending[~is_proven]
        else:
            for k in pending.tolist():
                weights, reports[k] = self._solve_alone(Cs[k], weights, k)

        self.last_Cs = np.append(self.last_Cs, Cs)[-2:]
        self.last_weights = np.vstack([self.last_weights, weights[-2:]])[-2:]
        self.last_gradients = np.vstack([self.last_gradients[len(gradients) :], gradients])
        is_used = np.append(weights[:, :-1].any(axis=0), True)
        columns = self.columns[is_used[:-1]]
        weights = weights[:, is_used] + 0.0  # This turns -0.0 into 0.0.
        weights[:, -1] -= weights[:, :-1] @ self.plan.X.centre[columns]
        return PathPart(columns, weights, reports)

    def _descend(self, Cs: Array, starts: Array, has_starts: bool, margin: float) -> Array:
        """The working set's solutions. The threads take the values in turn."""
        X, targets, costs, *_ = self.stand_in
        penalty = self.plan.penalty
        problem = kernels.PathProblem(
            self.cache.fetch(self.columns),
            self.columns,
            self.plan.loss.compiled,
            targets,
            costs,
            float(penalty.lasso),
            float(penalty.ridge),
            bool(X.constant),
            self.null.value,
            margin * self.plan.control.tol,
            0.01 if isinstance(self.plan.loss, Squared) else 0.1,
        )
        n_entries = float(self.cache.lengths[self.columns].sum()) + X.n_rows
        n_threads = min(self.threads.count, len(Cs)) if n_entries > _THREAD_COST else 1

        def descend(first: int) -> None:
            own = slice(first, None, n_threads)
            path = np.vstack([self.last_weights, starts[own]])
            path[:, -1] *= X.constant
            room = kernels.Workspace.of(X.n_rows, path.shape[1], self.plan.seed)
            _follow(problem, room, np.append(self.last_Cs, Cs[own]), path, has_starts, n_entries)
            starts[own] = path[2:]

        self.threads.map(descend, range(n_threads))
        if self.stand_in.means is not None:
            starts[:, -1] = self.null.intercept - starts[:, :-1] @ self.stand_in.means[self.columns]
        return starts

    def _prove(self, Cs: Array, weights: Array) -> tuple[Proof, Array]:
        """The proofs on all columns, and the loss's gradients at C = 1, with a column for each."""
        is_used = np.append(weights[:, :-1].any(axis=0), True)
        X = self.X
        if 2 * is_used.sum() < X.n_columns and isinstance(self.plan.X, DenseMatrix):
            w = np.ascontiguousarray(weights[:, is_used].T)
            scores = self.plan.X.select(self.columns[is_used[:-1]]).matvec(w)
        else:
            w = np.zeros((X.n_columns, len(Cs)))
            w[np.append(self.columns, -1)] = weights.T
            scores = X.matvec(w)
        plan = self.plan._replace(X=X)
        bounds = prove(plan, self.targets[:, None], weights.T, None, Cs, scores)
        return bounds.proof(Cs * self.null.value), bounds.gradients

    def _add_columns(self, sizes: Array, weights: Array) -> Array:
        """Let the columns with the largest gradients join, and return the weights with room."""
        new = np.flatnonzero(sizes > _NEAR * self.plan.penalty.lasso)
        new = new[np.argsort(-sizes[new])[: len(self.columns)]]
        return self._set_columns(np.union1d(self.columns, new), weights)

    def _set_columns(self, columns: Array, weights: Array | None = None) -> Array:
        """Change the working set, which keeps all columns in use, and rearrange these weights."""
        table = np.vstack([self.last_weights, *([] if weights is None else [weights])])
        is_kept = np.isin(self.columns, columns)
        moved = np.zeros((len(table), len(columns) + 1))
        moved[:, np.searchsorted(columns, self.columns[is_kept])] = table[:, :-1][:, is_kept]
        moved[:, -1] = table[:, -1]
        self.columns = columns
        self.last_weights = moved[:2]
        return moved[2:]

    def _solve_alone(self, C: float, weights: Array, k: int) -> tuple[Array, Report]:
        """Finish row k of the weights by the ordinary solver. Return all, and its report."""
        X = self.plan.X
        start = np.zeros(X.n_columns)
        start[np.append(self.columns, -1)] = np.nan_to_num(weights[k], posinf=0, neginf=0)
        start[-1] -= X.centre @ start[:-1]
        control = replace(self.plan.control, started=time.perf_counter())
        plan = self.plan._replace(costs=C * self.plan.costs, control=control)
        problem = self.problem._replace(start=Solution(start))
        (solution,), report = solve_all(plan, [problem], self.threads, Monitor())
        w = solution.weights
        weights = self._set_columns(np.union1d(self.columns, np.flatnonzero(w[:-1])), weights)
        weights[k] = np.append(w[self.columns], w[-1] + X.centre @ w[:-1])
        return weights, report


def _follow(
    problem: kernels.PathProblem,
    room: kernels.Workspace,
    Cs: Array,
    path: Array,
    has_starts: bool,
    sweep_cost: float,
) -> None:
    """Fill in `path` from its third row on, in calls that are short enough to notice Ctrl-C."""
    first = 0  # The next call's two rows of history begin here.
    n_started = len(Cs) if has_starts else 2
    spent = 0
    while first + 2 < len(Cs):
        check_cancelled()
        room.budget[0] = budget = int(min(max(CALL_COST / sweep_cost, _LEAST_SWEEPS), _MAX_SWEEPS))
        n_final = kernels.follow(problem, room, Cs[first:], path[first:], n_started - first)
        n_started = max(n_started, first + n_final + 1)
        spent = spent + budget if n_final == 2 else 0
        first += n_final - 2
        if spent >= _MAX_SWEEPS:  # Leave this value to the proof.
            first += 1
            spent = 0


class _StandIn(NamedTuple):
    """The rows that the steps work on: X's own, or fewer with the same sums of squares."""

    X: Matrix
    targets: Array
    costs: Array
    means: Array | None = None  # If the rows are fewer, the columns' means, which they lack.

    @classmethod
    def of(cls, plan: Plan, targets: Array, null: NullModel, n_values: int) -> "_StandIn":
        X = plan.X
        size = X.n_columns
        stepping = n_values * _PASSES_PER_C * (X.pass_cost - 4 * size**2)
        if not (isinstance(plan.loss, Squared) and X.gram_cost + size**3 < stepping):
            return cls(X, targets, np.array(plan.costs))
        # The Gram matrix of the centred [X, y], in which y takes the constant's place.
        residuals = targets - null.intercept
        gram = X.gram(plan.costs)
        means = gram[-1, :-1] / gram[-1, -1] if X.constant else np.zeros(size - 1)
        gram[:-1, :-1] -= np.outer(means, gram[-1, :-1])
        gram[-1] = gram[:, -1] = X.rmatvec(plan.costs * residuals)
        gram[-1, -1] = null.value
        norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
        values, vectors = eigh(gram / norms / norms[:, None])
        factor = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * norms
        rows = DenseMatrix.wrap(factor[:, :-1].copy(), False, Threads(1), centred=False)
        return cls(rows, factor[:, -1].copy(), np.ones(size), means)
