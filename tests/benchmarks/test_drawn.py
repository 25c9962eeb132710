"""The benchmark drawn from a seed measures the right problems. Nothing here asserts a time."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from benchmarks import contestants, race
from benchmarks.drawn import families, peers, run, tables
from benchmarks.drawn.problem import Problem

GENERATED = [number for number in range(24) if families.family_of(number) != "real"]


@pytest.fixture
def small(monkeypatch):
    """Every size is drawn from just above its lower limit."""
    size = families._size
    monkeypatch.setattr(
        families, "_size", lambda random, least, most: size(random, least, min(2 * least, most))
    )


def test_the_families_take_even_turns():
    counts = np.unique([*map(families.family_of, range(families.N_PROBLEMS))], return_counts=True)[
        1
    ]
    assert sorted(counts) == [7] * 4 + [8] * 4


@pytest.mark.parametrize("number", GENERATED)
def test_the_harness_measures_the_objective_that_is_solved(small, number):
    family = families.GENERATED[families.family_of(number)]
    problem = replace(family(np.random.default_rng(number)), C=0.3)
    with warnings.catch_warnings(action="ignore"):
        model = problem.fit(max_iter=3)
    measured = problem.objective(problem.X, problem.y, model.coef_, model.intercept_)
    assert measured == pytest.approx(model.report_.objective, rel=1e-7)


def test_a_seed_always_draws_the_same_problem_and_another_seed_another(small):
    first, again, other = (families.draw(seed, 6, None)[1] for seed in (1, 1, 2))
    assert first.describe() == again.describe() != other.describe()
    assert np.array_equal(first.y, again.y)


def test_a_real_problem_is_a_sample_of_its_source(data, monkeypatch):
    monkeypatch.setattr(families, "REAL_SETS", ["wine-quality"])
    family, problem = families.draw(0, 7, data)
    assert (family, problem.source) == ("real", "wine-quality")
    assert problem.X.shape[0] == len(problem.y)
    assert 2 <= len(np.unique(problem.y)) <= 7


def made(loss, n_classes=2, **settings):
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 6))
    signal = X[:, 0] + random.normal(size=200)
    if loss in ("poisson", "gamma", "tweedie"):
        settings["weights"] = random.uniform(0.5, 2, 200)
        return Problem(sparse.csr_array(X), np.exp(signal / 2), loss, C=0.1, **settings)
    if loss == "squared":
        return Problem(X, signal, loss, C=0.1, **settings)
    y = np.digitize(signal, [-0.5, 0.5]) if n_classes == 3 else np.where(signal > 0.5, 1, -1)
    return Problem(X, y, loss, C=0.1, **settings)


@pytest.mark.parametrize(
    "problem",
    [
        *(made("squared", penalty=penalty) for penalty in ("l2", "l1", "elasticnet")),
        *(made(loss) for loss in ("poisson", "gamma", "tweedie")),
        made("poisson", penalty="elasticnet"),
        *(made("logistic", penalty=penalty) for penalty in ("l2", "l1", "elasticnet")),
        made("logistic", penalty="l1", intercept=False),
        made("logistic", 3, joint=True),
        made("logistic", 3, intercept=False),
        made("squared_hinge", 3),
        made("squared_hinge", penalty="l1"),
        made("squared_hinge", intercept=False),
        made("hinge", 3, intercept=False),
    ],
    ids=lambda problem: "-".join(map(str, problem.describe().values())),
)
def test_each_installed_peer_is_given_the_same_objective(problem):
    optimum = problem.fit(tol=1e-9).report_.objective
    errors = {}
    for contestant in peers.for_problem(problem, max_time=60):
        if " -m " in contestant.name:  # Only the multi-core LIBLINEAR has that flag.
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                read = contestant.prepare(problem, problem.X, problem.y)(1e-7)
        except ModuleNotFoundError:
            continue
        errors[contestant.name] = problem.objective(problem.X, problem.y, *read()) / optimum - 1
    if len(errors) == 1:
        pytest.skip("no peer that takes this problem is installed")
    assert errors == pytest.approx(dict.fromkeys(errors, 0), abs=run.ACCURACY / 2)


def entry(number, ours, theirs, certified=True):
    times = {"thalweg": ours, "slow": None, "peer": theirs}
    return {
        "number": number,
        "family": families.family_of(number),
        **made("logistic").describe(),
        "certified": certified,
        "caps": {"ours": 60.0, "peers": 8.0},
        "contestants": {
            name: {"seconds": at, "crashed": name == "slow"} for name, at in times.items()
        },
        "solvers": {"auto": 1.0, "dca": 1 / (1 + number / 10)},
    }


def test_whoever_never_arrives_counts_at_its_cap(tmp_path):
    entries = [entry(0, 1.0, 2.0), entry(8, 1.0, None), entry(1, None, 30.0, certified=False)]
    results = {"seed": 3, "machine": "", "problems": entries}
    assert [*map(tables.ratio, entries)] == [2, 8, 0.5]
    assert "| embeddings | 2 | **4.00×** | 2.00× | 2 | 0 | 2 | 1 |" in tables.summary(results)
    assert "| **all** | 3 | **2.00×** | 0.50× | 2 | 1 | 2 | 2 |" in tables.summary(results)
    assert "| peer; slow crashed | 30 | 60, not certified | **0.50×** |" in tables.details(results)
    tables.plot(results, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").stat().st_size > 0


def test_a_run_resumes_from_its_file(tmp_path, monkeypatch):
    measured = []
    monkeypatch.setattr(run.report, "machine", lambda: "this one")
    monkeypatch.setattr(families, "draw", lambda seed, number, _: ("small", made("logistic")))
    monkeypatch.setattr(run, "measure", lambda problem: measured.append(problem) or {})
    path = tmp_path / "results.json"
    run.run(None, 5, path, only=["3", "small"])
    assert len(measured) == 8
    assert len(run.run(None, 5, path, minutes=-1)["problems"]) == 8
    run.run(None, 5, path)
    assert len(measured) == families.N_PROBLEMS
    assert [each["number"] for each in json.loads(path.read_text())["problems"]] == [*range(60)]
    with pytest.raises(SystemExit, match="seed 5, not 6"):
        run.run(None, 6, path)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_peer_that_fails_is_recorded_and_the_race_goes_on():
    def failing(*_):
        raise SystemExit(1)

    runner = race.Runner(contestants.Contestant("peer", failing), (None, None, None), 1.0)
    race.sweep(runner, lambda _: 10.0, [run.ACCURACY])
    assert runner.crashed
    assert runner.best(run.ACCURACY)[1] is None
