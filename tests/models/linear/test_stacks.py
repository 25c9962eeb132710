"""Problems that share their passes over X: each keeps its own optimum, proof and limits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

import thalweg as tw
from tests.support import matrix, plain_objective
from thalweg._runtime import _memory
from thalweg._runtime._threads import Threads
from thalweg.base._monitor import Monitor
from thalweg.losses import Hinge, Huber, Logistic, Quantile, Squared, SquaredHinge
from thalweg.models.linear._problems import Plan, Problem
from thalweg.models.linear._solving import solve_all
from thalweg.models.linear.stacks._stack import prove
from thalweg.optim._auto import Auto
from thalweg.optim._driver import Control
from thalweg.penalties import L2


def texts(n=900, d=1500, k=20):
    """Sparse unit rows, whose classes have their own words and unequal sizes."""
    rng = np.random.default_rng(0)
    y = np.r_[np.arange(k), rng.zipf(1.3, n - k) % k]
    words = np.where(rng.random((n, 12)) < 0.4, 20 * y[:, None] + rng.integers(20, size=(n, 12)), 0)
    words = np.where(words, words, rng.zipf(1.2, (n, 12))) % d
    X = sparse.csr_array((np.ones(words.size), (np.arange(n).repeat(12), words.ravel())), (n, d))
    return normalize(X), y


def solved(X, columns, loss, costs, intercept=True, solver=None, tol=1e-4):
    plan = Plan(matrix(X, intercept), costs, loss, L2(), solver or Auto(), Control(tol), 0, True)
    with Threads(2) as threads:
        problems = [Problem(np.ascontiguousarray(column).view) for column in columns]
        return plan, solve_all(plan, problems, threads, Monitor())[0]


def was_stacked(report):
    return "at once" in report.choice


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", ["logistic", "squared_hinge", "hinge", "modified_huber"])
def test_each_class_is_within_tol_of_its_own_optimum_in_few_passes(loss, intercept):
    X, y = texts()
    weights = np.arange(len(y)) % 4
    model = tw.LinearClassifier(loss, multiclass="ovr", fit_intercept=intercept, n_jobs=2)
    model.fit(X, y, weights + (np.arange(len(y)) < 20))
    costs = weights + (np.arange(len(y)) < 20)
    assert model.report_.converged
    assert was_stacked(model.report_)
    assert model.report_.n_passes < (5 if loss == "hinge" else 3) * 20  # Alone, each takes ten.
    for k in (0, 1, 7, 19):
        signs = np.where(y == k, 1.0, -1.0)
        best = clone(model).set_params(tol=1e-9).fit(X, signs, costs).report_.objective
        reached = plain_objective(loss, X, signs, costs, model.coef_[[k]], model.intercept_[k])
        assert best * (1 - 1e-8) <= reached <= best * (1 + 1e-4)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", [Logistic(), Hinge(), SquaredHinge(), Huber(0.3), Quantile(0.2)])
def test_no_bound_is_above_its_optimum_and_each_closes_in_on_it(loss, intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 4)) * [1, 10, 0.1, 1] + [0, 0, 0, 100]
    targets = np.sign(rng.normal(size=(50, 3)) + X[:, :1] - [0, 1, -1])
    costs = rng.exponential(size=50)
    solver = tw.solvers.AugmentedLagrangian() if loss.piecewise else tw.solvers.Newton()
    plan, solutions = solved(X, targets.T, loss, costs, intercept, solver, tol=1e-10)
    optima = np.array([each.report.objective for each in solutions])
    w = np.column_stack([each.weights for each in solutions])
    w[-1] += plan.X.centre @ w[:-1]
    for size in 10.0 ** np.arange(-9, 1):
        moved = w + size * rng.normal(size=w.shape) * (intercept or [[1]] * 4 + [[0]])
        values, hidden, bounds, *_ = prove(plan, targets, moved, None)
        assert (bounds <= optima).all()
        assert (values + hidden >= optima * (1 - 1e-9)).all()
        if size < 1e-8 and loss.smooth:
            assert_allclose(bounds, optima, rtol=1e-5)
    if not loss.smooth:
        dual = np.column_stack([each.duals.values for each in solutions])
        assert_allclose(prove(plan, targets, w, dual).lower, optima, rtol=1e-7)


@pytest.mark.parametrize("form", ["float32", "dense", "frame"])
def test_other_forms_of_rows_are_stacked_to_the_same_optimum(form):
    X, y = texts()
    if form == "frame":
        rng = np.random.default_rng(0)
        X = pd.DataFrame({f"c{j}": (y + rng.integers(300, size=len(y))) % 300 for j in range(6)})
        X = X.astype("category")
    else:
        X = X.astype(np.float32) if form == "float32" else X[:, :400].toarray() + 0.001
    model = tw.LinearClassifier(C=0.3, multiclass="ovr", n_jobs=1)
    report = model.fit(X, y).report_
    alone = model.set_params(solver="newton-cg", tol=1e-8).fit(X, y).report_
    assert was_stacked(report)
    assert 0 <= report.objective / alone.objective - 1 + 1e-8 <= report.gap + 1e-8 <= 1e-4


def test_a_tolerance_beyond_float32_is_met_alone():
    X, y = texts(k=8)
    report = tw.LinearClassifier(multiclass="ovr", tol=1e-13, n_jobs=1).fit(X, y).report_
    assert "went on alone" in report.choice
    assert report.gap <= 1e-12


def test_labels_of_no_row_or_of_every_row_do_not_hold_back_the_rest():
    X, y = texts(k=10)
    Y = np.column_stack([np.eye(10)[y], np.zeros(len(y)), np.ones(len(y))])
    model = tw.LinearClassifier(C=10, n_jobs=1).fit(X, Y)
    assert model.report_.converged
    assert_array_equal(model.predict(X)[:, 10:], Y[:, 10:])
    assert_allclose(model.coef_[3], clone(model).fit(X, y == 3).coef_[0], atol=0.05)


@pytest.mark.parametrize("max_iter", [1, 3])
def test_max_iter_counts_the_stacks_iterations(max_iter):
    X, y = texts()
    with pytest.warns(ConvergenceWarning):
        model = tw.LinearClassifier(C=10, multiclass="ovr", max_iter=max_iter).fit(X, y)
    assert was_stacked(model.report_)
    assert (model.report_.reason, model.n_iter_) == ("max_iter", max_iter)
    each = [
        plain_objective("logistic", X, 2.0 * (y == k) - 1, 10, model.coef_[[k]], b)
        for k, b in enumerate(model.intercept_)
    ]
    assert model.report_.objective == pytest.approx(sum(each))


def test_a_callback_sees_the_sum_fall_and_can_stop_the_stacks():
    X, y = texts()
    seen = []

    def callback(progress):
        seen.append(progress.objective)
        return progress.iteration == 2

    model = tw.LinearClassifier(C=10, multiclass="ovr", callback=callback, n_jobs=1).fit(X, y)
    assert (model.report_.reason, model.n_iter_) == ("callback", 2)
    assert seen == sorted(seen, reverse=True)
    assert seen[-1] >= model.report_.objective


def test_a_warm_start_at_the_optimum_takes_no_step():
    X, y = texts()
    model = tw.LinearClassifier("hinge", warm_start=True, tol=1e-5, n_jobs=2).fit(X, y)
    assert model.set_params(tol=1e-4).fit(X, y).n_iter_ == 0


def test_short_of_memory_the_problems_are_solved_alone(monkeypatch):
    X, y = texts()
    monkeypatch.setattr(_memory, "_limit", lambda: 2e6)
    report = tw.LinearClassifier(multiclass="ovr", n_jobs=2).fit(X, y).report_
    assert report.converged
    assert not was_stacked(report)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", ["tall", "columns", "sparse", "wide", "offset"])
def test_ridge_regression_of_many_targets_takes_a_few_passes_in_all(form, intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 300) if form == "wide" else (1500, 12))
    Y = X[:, :5] @ rng.normal(size=(5, 60)) + rng.normal(size=(len(X), 60)) + 50
    weights = rng.exponential(size=len(X)) if form != "tall" else None
    X += 100 * (form == "offset")
    oracle = Ridge(alpha=0.25, fit_intercept=intercept).fit(X, Y, weights)
    given = {"columns": np.asfortranarray, "sparse": sparse.csr_array}.get(form, np.asarray)(X)
    model = tw.LinearRegressor(C=2, fit_intercept=intercept).fit(given, Y, weights)
    assert model.report_.converged
    assert model.report_.n_passes < 8
    assert_allclose(model.coef_, oracle.coef_, atol=1e-7)
    assert_allclose(model.intercept_, oracle.intercept_, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_the_normal_equations_never_understate_their_gap(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 6)) * 10.0 ** rng.integers(-3, 7, 6)
    X[:, 1] = X[:, 0] * (1 + 10.0 ** -rng.integers(3, 12) * rng.normal(size=60))
    Y = X @ (rng.normal(size=(6, 3)) / X.std(axis=0)[:, None]) + 10.0 ** rng.integers(8)
    Y += 10.0 ** -rng.integers(9) * rng.normal(size=Y.shape)
    costs = np.full(60, 10.0 ** rng.integers(-4, 8))
    _, solutions = solved(X, Y.T, Squared(), costs)
    _, exact = solved(X, Y.T, Squared(), costs, solver=tw.solvers.QR(), tol=1e-12)

    def value(weights, y):
        w = weights.astype(np.longdouble)
        return w[:-1] @ w[:-1] / 2 + costs @ (X @ w[:-1] + w[-1] - y) ** 2

    for ours, best, y in zip(solutions, exact, Y.T, strict=True):
        reached = value(ours.weights, y)
        assert (reached - value(best.weights, y)) / reached <= ours.report.gap + 1e-15
        assert ours.report.reason in ("tolerance", "rounding")


@pytest.mark.parametrize("n_targets", [1, 3])
@pytest.mark.parametrize("model", [tw.compat.Ridge(0.1), tw.compat.RidgeCV([0.1])], ids=repr)
def test_equal_huge_columns_get_equal_weights_where_exact_ones_are_promised(model, n_targets):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 6))
    Y = X[:, :n_targets] + 0.3 * rng.normal(size=(40, n_targets))
    coef = 1e6 * np.atleast_2d(clone(model).fit(1e6 * np.c_[X, X], Y).coef_)
    assert_allclose(coef[:, :6], coef[:, 6:], atol=1e-3)
