import functools
import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import thalweg as tw
from tests.support import APPLIES, LOSSES, PAIRS, ROUGH, csr, make, objective, oracle, run
from thalweg._runtime._threads import Threads
from thalweg.matrix._blocks import LocalBlocks
from thalweg.models.linear.objective._shard import Shard
from thalweg.models.linear.solvers import _dual_sweeps, _parallel_sweeps, _proximal
from thalweg.models.linear.solvers._local_models import ColumnModel
from thalweg.optim._catalogue import SOLVERS, check_applies
from thalweg.optim._shuffle import shuffle
from thalweg.optim._solver import Iterate
from thalweg.penalties._penalty import NoPenalty


@pytest.mark.parametrize(("solver", "loss"), PAIRS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("store", [np.asarray, csr])
def test_every_solver_reaches_the_optimum_that_scipy_finds(solver, loss, intercept, store):
    X, y = make(loss, n=40)
    costs = np.linspace(0, 2, len(y))
    f, expected = objective(loss, store(X), y, costs, intercept), optimum(loss, intercept)
    if solver in ROUGH:
        report = run(SOLVERS[solver](), f, tol=1e-2, max_iter=1000)[1]
        assert expected * (1 - 1e-8) <= report.objective <= expected * (1 + 1e-2)
    else:
        report = run(SOLVERS[solver](), f)[1]
        assert (report.reason, report.converged, report.certified) == ("tolerance", True, True)
        assert report.objective == pytest.approx(expected, rel=2e-8)


@functools.cache
def optimum(loss, intercept):
    return oracle(loss, *make(loss, n=40), np.linspace(0, 2, 40), intercept)


@pytest.mark.parametrize(("solver", "loss"), PAIRS)
def test_weak_duality_holds_at_every_iterate(solver, loss):
    f = objective(loss, *make(loss, n=40), np.linspace(0, 2, 40))
    for iterate in itertools.islice(SOLVERS[solver]().iterate(Iterate(f.null)), 15):
        assert iterate.point.bound(iterate.dual).proven <= optimum(loss, True)
        assert iterate.point.value >= optimum(loss, True) * (1 - 1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_table_of_what_applies(loss):
    f = objective(loss, *make(loss))
    applying = [name for name, kind in SOLVERS.items() if not kind.missing_traits(f)]
    assert applying == [name for name in APPLIES if loss in APPLIES[name]]


@pytest.mark.parametrize(
    ("solver", "loss", "settings", "need", "absent"),
    [
        ("lbfgs", "hinge", {}, "a differentiable loss", set()),
        ("cg", "logistic", {}, "a quadratic objective", set()),
        ("dca", "logistic", {"penalty": NoPenalty()}, "the l2 penalty", {"dca", "sdca"}),
        ("bfgs", "logistic", {"d": 10**4}, "at most 10,000", {"newton", "sr1", "dfp", "bfgs"}),
    ],
)
def test_a_refusal_names_the_need_and_the_alternatives(solver, loss, settings, need, absent):
    f = objective(loss, *make(n=4, d=settings.get("d", 5)), penalty=settings.get("penalty"))
    others = ", ".join(name for name in APPLIES if loss in APPLIES[name] and name not in absent)
    with pytest.raises(ValueError, match=f"{solver} needs {need}.*here: {others}\\.$"):
        check_applies(SOLVERS[solver](), f)


@pytest.mark.parametrize(
    ("solver", "loss"),
    [
        (name, "logistic")
        for name in APPLIES
        if name not in ("auto", "cg", "augmented-lagrangian", "interior-point", "qr")
    ]
    + [("dca", "hinge"), ("dca", "multinomial")],
)
def test_a_solver_resumes_from_its_own_iterate(solver, loss):
    f = objective(loss, *make(loss, n=200), costs=3.0, intercept=False)
    stream = SOLVERS[solver]().iterate(Iterate(f.null))
    _, second, third = itertools.islice(stream, 3)
    assert_allclose(next(SOLVERS[solver]().iterate(second)).point.w, third.point.w, atol=1e-9)
    assert np.abs(third.point.w - second.point.w).max() > 1e-7


@pytest.mark.parametrize("solver", ["dca", "sdca"])
@pytest.mark.parametrize("loss", LOSSES)
def test_dual_ascent_only_ascends(solver, loss):
    f = objective(loss, *make(loss), intercept=False)
    iterates = itertools.islice(SOLVERS[solver]().iterate(Iterate(f.null)), 8)
    bounds = [iterate.point.bound(iterate.dual).lower for iterate in iterates]
    assert np.diff(bounds).min() > -1e-10
    assert bounds[-1] > bounds[0]


def test_an_epoch_split_into_many_calls_reaches_the_same_optimum(monkeypatch):
    X, y = make()
    expected = run(tw.solvers.DCA(), objective("hinge", X, y))[1].objective
    monkeypatch.setattr(_dual_sweeps, "CALL_COST", 20)
    report = run(tw.solvers.DCA(), objective("hinge", X, y))[1]
    assert report.converged
    assert report.objective == pytest.approx(expected, rel=2e-8)


@pytest.fixture
def on_two_threads(monkeypatch):
    """Makes objectives on which even a few rows are swept by two threads."""
    monkeypatch.setattr(_parallel_sweeps, "_ROUND_COST", 1)
    monkeypatch.setattr(_parallel_sweeps, "_ROUND_COST_PER_ENTRY", 8)
    with Threads(2) as threads:
        yield lambda loss, X, y, **settings: objective(
            loss, X, y, blocks=LocalBlocks([0, len(y) // 2, len(y)], threads), **settings
        )


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("intercept", [True, False])
def test_a_shared_sweep_reaches_the_optimum_and_repeats_its_bits(on_two_threads, loss, intercept):
    X, y = make(loss)
    f = on_two_threads(loss, X, y, intercept=intercept)
    (first, report), (again, _) = (run(tw.solvers.DCA(), f) for _ in range(2))
    alone, expected = run(tw.solvers.DCA(), objective(loss, X, y, intercept=intercept))
    assert report.converged
    assert report.objective == pytest.approx(expected.objective, rel=2e-8)
    assert_array_equal(first.point.w, again.point.w)
    assert not np.array_equal(first.point.w, alone.point.w)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_shared_sweep_ascends_even_if_both_threads_hold_the_same_rows(on_two_threads, loss):
    X, y = (np.repeat(array, 20, axis=0) for array in make(loss, n=3))
    f = on_two_threads(loss, X, y, costs=10.0, intercept=False)
    iterates = itertools.islice(tw.solvers.DCA().iterate(Iterate(f.null)), 8)
    # The dual objective itself. A bound rescales the dual point, and so need not rise with it.
    values = [
        f.blocks.sum(Shard.dual_value, f.shards, each.dual)
        - np.sum(f.weighted_rmatvec(each.dual) ** 2) / 2
        for each in iterates
    ]
    assert np.diff(values).min() > -1e-10
    assert run(tw.solvers.DCA(), f)[1].converged


def test_sharing_a_sweep_costs_few_passes(on_two_threads):
    problem = "logistic", *text_like(6000, 300)
    shared, alone = (run(tw.solvers.DCA(), f(*problem))[1] for f in (on_two_threads, objective))
    assert shared.n_passes <= 1.25 * alone.n_passes


def test_acceleration_saves_passes_on_stiff_rows():
    f = functools.partial(objective, "logistic", *text_like(6000, 300), costs=100.0)
    plain, fast = (run(tw.solvers.DCA(accelerate=each), f(), 1e-6)[1] for each in (False, True))
    assert fast.converged
    assert fast.n_passes <= 0.6 * plain.n_passes


def test_the_intercept_keeps_up_with_soft_rows():
    f = functools.partial(objective, "logistic", *text_like(6000, 300), costs=0.03)
    without, with_one = (run(tw.solvers.DCA(), f(intercept=b), 1e-6)[1] for b in (False, True))
    assert with_one.n_passes <= 2 * without.n_passes


def test_shared_sweeps_of_columns_reach_the_optimum(monkeypatch, on_two_threads):
    monkeypatch.setattr(_proximal, "_choose_model", lambda *_: ColumnModel)
    problem, settings = ("logistic", *text_like(300, 100)), {"penalty": tw.penalties.L1()}
    shared, alone = (
        run(tw.solvers.ProxNewton(), f(*problem, **settings))[1]
        for f in (on_two_threads, objective)
    )
    assert shared.converged
    assert shared.objective == pytest.approx(alone.objective, rel=2e-8)


def test_the_shuffle_is_uniform():
    seed, counts = np.zeros(1, np.uint64), dict.fromkeys(itertools.permutations(range(3)), 0)
    for _ in range(6000):
        order = np.arange(3)
        shuffle(order, seed)
        counts[tuple(order)] += 1
    assert all(900 < count < 1100 for count in counts.values())


def methods(report):
    return [name for name, _ in itertools.groupby(entry.solver for entry in report.trace)]


def text_like(n, d, seed=0):
    """Unit rows whose features follow Zipf's law, with noisy labels."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, d)) < np.minimum(0.5, 4 / np.arange(1, d + 1))
    X = X / np.sqrt(np.maximum(X.sum(axis=1, keepdims=True), 1))
    return csr(X), np.sign(X @ rng.normal(size=d) + rng.normal(size=n))


@pytest.mark.parametrize(
    ("loss", "problem", "C", "expected", "most_passes"),
    [
        ("logistic", lambda: make(n=2000), 1, ["newton"], 20),
        ("logistic", lambda: make(n=6000, d=450), 1, ["newton"], 40),
        ("logistic", lambda: make(n=40, d=3000), 1, ["newton"], 6),
        ("logistic", lambda: text_like(3000, 2000), 1, ["dca"], 16),
        ("hinge", lambda: text_like(3000, 2000), 1, ["dca"], 60),
        ("logistic", lambda: text_like(6000, 1000), 1e4, ["dca", "newton-cg"], 250),
        ("hinge", lambda: make(n=2000, d=20), 30, ["dca"], 60),
        ("hinge", lambda: make(n=2000, d=40), 30, ["interior-point"], 150),
        ("hinge", lambda: make(n=30_000, d=40), 1e4, ["augmented-lagrangian"], 200),
        ("hinge", lambda: make(n=2000, d=20), 1e4, ["interior-point"], 150),
    ],
)
def test_auto_picks_from_the_data_and_hands_over(loss, problem, C, expected, most_passes):
    model, (X, y) = tw.LinearClassifier(loss, C=C, tol=1e-6, n_jobs=1), problem()
    assert model.fit(X, y).report_.n_passes <= most_passes
    watched = model.set_params(callback=lambda _: False)  # Puts every iteration in the trace.
    assert methods(watched.fit(X, y).report_) == expected


def test_the_augmented_lagrangian_finishes_where_dual_ascent_stalls():
    X, y = make(n=500)
    X *= [1, 10, 100, 1e3, 1e4]
    stalled = run(tw.solvers.DCA(), objective("hinge", X, y), tol=1e-6, max_iter=300)[1]
    finished = run(tw.solvers.AugmentedLagrangian(), objective("hinge", X, y), tol=1e-6)[1]
    assert stalled.gap > 1e-2
    assert finished.gap <= 1e-6
    assert finished.n_iter < 60


def test_a_solver_that_makes_no_progress_is_stopped():
    class Idle(tw.solvers.Solver):
        name = "idle"

        def iterate(self, start):
            return itertools.repeat(Iterate(start.point, gap_guess=math.inf))

    _, report = run(Idle(), objective("logistic", *make()))
    assert (report.reason, report.converged) == ("stalled", False)
    assert report.n_iter < 300
