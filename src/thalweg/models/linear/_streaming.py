"""`partial_fit` for linear models: one stochastic epoch over one chunk of a stream of rows.

The model builds its *problems*, the objectives to minimise, on the chunk as it would in `fit`.
Under one-vs-rest there is one for each class. Their *plan* is what they share: the matrix, the
loss, the penalty and the solver. Each problem has a `Stream`, the solver's state, which the model
keeps from one chunk to the next.

A data frame's *encoding* turns its columns into features. A *pass* is one reading of the chunk, and
a row's *score* is x·w + b.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from thalweg._runtime._checks import check_positive
from thalweg._runtime._threads import Threads
from thalweg.base._rows import Rows
from thalweg.matrix._as_matrix import as_matrix
from thalweg.matrix._blocks import LocalBlocks
from thalweg.models.linear._peak_memory import check_linear_fit
from thalweg.models.linear._problems import Plan, Problem, Solution, to_solution_weights
from thalweg.models.linear._stream_encoding import numeric_statistics, update_encoding
from thalweg.models.linear._summary import SummaryMixin
from thalweg.models.linear.objective._shard import Shard
from thalweg.models.linear.solvers._auto import SolvableLinearObjective
from thalweg.models.linear.solvers._online import Stream, chunk_epoch
from thalweg.optim._auto import Auto
from thalweg.optim._catalogue import SOLVERS, as_solver, check_applies
from thalweg.optim._driver import Control
from thalweg.optim._report import Progress, Report
from thalweg.optim.stochastic._sgd import SGD
from thalweg.optim.stochastic._stochastic import Stochastic
from thalweg.terms._statistics import ColumnStatistics


class StreamState(NamedTuple):
    """What a model keeps between chunks, as `_stream`. Pickles hold it."""

    settings: tuple[Any, ...]  # If these change, the solver starts afresh from the weights.
    streams: list[Stream]  # One for each problem.
    # Running statistics of a frame's numeric columns, if imputing or standardising follows them.
    census: ColumnStatistics | None = None


def stream_solver(given: Any) -> Stochastic:
    """Return the solver that `partial_fit` uses, for the model's `solver` parameter.

    If there is none, the `AttributeError` makes scikit-learn's `available_if` hide that method.
    """
    solver = as_solver(given) if given in list(SOLVERS) else given  # `given` may be unhashable.
    if isinstance(solver, Auto):
        return SGD()
    if isinstance(solver, Stochastic) and solver.can_stream:
        return solver
    names = [
        name for name, cls in SOLVERS.items() if issubclass(cls, Stochastic) and cls().can_stream
    ]
    raise AttributeError(f"partial_fit needs one of the solvers auto, {', '.join(names)}.")


def learn_chunk(
    model: SummaryMixin, given: Rows, read: Callable[[Rows], Rows], n_rows: int | None
) -> None:
    """Update the model by one epoch over the rows `given`, whose targets `read` checks.

    `n_rows` is the size of the whole set that the loss is summed over. None stands for the number
    of rows seen so far.
    """
    check_positive("n_rows", n_rows, whole=True, optional=True)
    model._check_settings()
    if not isinstance(model.C, str):
        model.C_ = float(cast(float, model.C))
    elif not hasattr(model, "C_"):
        raise ValueError("A stream cannot choose C: give a number, or fit a first chunk.")

    # Encode the chunk. A later one may change a frame's encoding, and so what the weights mean.
    past = getattr(model, "_stream", None)
    if hasattr(model, "coef_"):
        coefficients = model._weights()  # Each problem's, with the intercept last.
        statistics = past and past.census
        if statistics is not None and (new := numeric_statistics(model, given)) is not None:
            statistics = ColumnStatistics.pooled([statistics, new])
        # None, or how to `pad` arrays for new features and `convert` weights to new scales.
        recoding = update_encoding(model, given, statistics)
        if recoding is not None:
            coefficients = [recoding.pad(each) for each in coefficients]
            if past is not None:
                streams = [each.recoded(recoding.convert, recoding.pad) for each in past.streams]
                past = past._replace(streams=streams)
        X = model._features(given.X, reset=False)
    else:
        coefficients = []
        # With `reset`, these rows set the encoding.
        X = model._features(given.X, reset=True, weights=given.weights)
        statistics = numeric_statistics(model, given)
    if model._basis is not None:
        raise ValueError(
            "A stream takes no splines, bins, dates or crosses: use fit, even from disk."
        )
    rows = read(given._replace(X=X))
    if not rows.weights.any():
        raise ValueError("Every row has a weight of zero, so there is nothing to fit.")
    n_before = getattr(model, "n_samples_seen_", 0)
    n_seen = n_before + int(np.count_nonzero(rows.weights))

    # Take an epoch on each problem: the first in this thread, and the others in the pool.
    with model._threads() as threads:
        # `streamed` leaves the columns uncentred, so that all chunks match.
        matrix = as_matrix(model._standardized(X), model._has_intercept, threads, streamed=True)
        plan, problems = model._linear_problems(matrix, rows, Control(model.tol))
        check_linear_fit(plan, len(problems))
        problems = model._with_starts(plan, problems, coefficients)
        # The solvers' states stay valid under the same solver, kind of loss and `fit_intercept`.
        settings = plan.solver, plan.loss.dual_domain, plan.X.constant
        streams = past.streams if past and past.settings == settings else [None] * len(problems)
        solver = stream_solver(plan.solver)
        epoch = partial(_epoch, solver, plan, n_rows or n_seen, n_before, model.C_)
        first, *others = zip(problems, streams, strict=True)
        with np.errstate(all="ignore"):
            futures = [threads.submit(epoch, *pair) for pair in others]
            results = [epoch(*first)] + [future.result() for future in futures]
    solutions, streams, estimates, passes = map(list, zip(*results, strict=True))

    # Nothing is known of the optimum, so the report has the largest relative gap (f - f*)/f of 1,
    # and is neither certified nor converged. It counts the epoch as 1 iteration.
    seconds = time.perf_counter() - plan.control.started
    now = Progress(1, seconds, sum(passes), sum(estimates), 1.0, solver.name)
    model._store_solutions(solutions)
    model.report_ = Report(
        now.objective, 1.0, False, False, "stream", solver.name, 1, now.passes, seconds, (now,)
    )
    model.n_iter_ = 1
    model._forget_errors("it has learned from a stream")  # Why it has no standard errors.
    model.n_samples_seen_ = n_seen
    model._stream = StreamState(settings, streams, statistics)


def _epoch(
    solver: Stochastic,
    plan: Plan,
    n_rows: int,
    n_before: int,
    C: float,
    problem: Problem,
    stream: Stream | None,
) -> tuple[Solution, Stream, float, float]:
    """Take one problem over the chunk, which follows `n_before` rows of a set of `n_rows`.

    Return its solution, the solver's new state, an estimate of the objective over the whole set,
    and the number of passes over the chunk.
    """
    chunk = Shard(plan.X, plan.loss, problem.targets(), problem.apply_overrides(plan).costs)
    blocks = LocalBlocks([0, plan.X.n_rows], Threads(1))  # All rows form one block.
    # A chunk may lack a class, and then has no best intercept for w = 0. So 0 is given as that.
    f = SolvableLinearObjective.in_memory(chunk, plan.penalty, blocks, np.zeros(plan.score_shape))
    check_applies(solver, f)
    w = np.zeros(f.shape) if problem.start is None else problem.start.weights.copy()
    w[-1] *= plan.X.constant  # Without an intercept, this is 0.
    stream = chunk_epoch(solver, f.at(w.ravel()), stream, n_rows, n_before, C, plan.seed)
    point = f.at(stream.walk.average)  # The solver's averaged weights.
    # Scale the chunk's loss up from its `n_terms` rows to the whole set, but not the penalty.
    estimate = point.value + (n_rows / f.n_terms - 1) * point.loss_value
    return Solution(to_solution_weights(f, plan.X, point.w)), stream, estimate, f.passes
