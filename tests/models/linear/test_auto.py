"""What `solver="auto"` chooses, what it says of that, and the shortcuts of its Newton's method."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import thalweg as tw
from tests.support import make, objective, run
from thalweg.models.linear.solvers import _auto
from thalweg.models.linear.solvers._compiled_newton import CompiledNewton
from thalweg.models.linear.solvers._forecasts import Forecast, Method
from thalweg.optim._solver import Iterate


def tall(n=200_000, d=12):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)) + rng.normal(size=(n, 1))
    return X, X[:, 0] - X[:, 1] + rng.logistic(size=n) > 1


def text():
    X = sparse.random_array((2000, 5000), density=0.005, format="csr", rng=0)
    return X, X @ np.cos(np.arange(5000)) > 0


def test_the_report_gives_the_forecasts_and_survives_a_file(tmp_path):
    model = tw.LinearClassifier().fit(*text())
    assert model.report_.solver == "dca"
    assert model.report_.choice.startswith("Chose dual ascent, forecast to take ")
    assert model.report_.choice.endswith(" for Newton's method.")
    tw.save(model, tmp_path / "model")
    assert tw.load(tmp_path / "model").report_.choice == model.report_.choice
    assert model.set_params(solver="dca").fit(*text()).report_.choice is None


def test_a_method_that_is_slower_than_forecast_hands_over_and_says_so(monkeypatch):
    wrong = [Forecast(1, Method.DUAL_ASCENT), Forecast(20, Method.PRIMAL)]
    monkeypatch.setattr(_auto, "forecasts", lambda f: wrong)
    X, y = tall(30_000)
    report = tw.LinearClassifier().fit(X * np.geomspace(1, 1e4, 12), y).report_
    assert report.converged
    assert report.solver == "newton"
    assert report.choice.endswith(
        "dual ascent, it gained too little, and Newton's method took over."
    )
    assert report.n_passes < 40


@pytest.mark.parametrize(("penalty", "passes"), [("l2", 10), ("l1", 12)])
@pytest.mark.parametrize("order", ["random", "by class"])
def test_tall_data_starts_from_a_sample_and_takes_few_passes(penalty, passes, order):
    X, y = tall()
    rows = np.argsort(y) if order == "by class" else slice(None)
    model = tw.LinearClassifier(penalty=penalty, C=0.01)
    report = model.fit(X[rows], y[rows]).report_
    exact = model.set_params(solver="prox-newton", tol=1e-8).fit(X, y).report_
    assert report.converged
    assert report.n_passes <= passes
    assert report.objective == pytest.approx(exact.objective, rel=1e-4)


def test_a_sample_that_lacks_a_class_does_no_harm():
    X, _ = tall()
    report = tw.LinearClassifier().fit(X, np.arange(len(X)) == 77).report_
    assert report.converged
    assert report.n_iter < 15


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge", "modified_huber", "squared"])
@pytest.mark.parametrize("penalty", [None, tw.penalties.L1(), tw.penalties.ElasticNet()], ids=str)
@pytest.mark.parametrize("intercept", [True, False])
def test_the_compiled_steps_know_their_values_and_reach_the_optimum(loss, penalty, intercept):
    X, y = make(n=700, d=9)
    f = objective(
        loss, X * np.geomspace(0.1, 100, 9), y, np.arange(700) % 3, intercept, None, penalty
    )
    steps = list(CompiledNewton().iterate(Iterate(f.null)))
    assert_allclose([step.value_guess for step in steps], [step.point.value for step in steps])
    assert len(steps) <= 8
    assert steps[-1].value == pytest.approx(
        run(tw.solvers.ProxNewton(), f, 1e-10)[1].objective, rel=1e-9
    )


def test_a_small_fit_evaluates_only_its_last_iterate_in_python():
    X, y = make(n=500, d=30)
    report = tw.LinearClassifier().fit(X, y).report_
    assert report.converged
    assert [progress.iteration for progress in report.trace] == [report.n_iter]


def test_a_deviance_on_a_few_rows_of_many_levels_is_left_to_newtons_method():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(60, size=(3000, 9))).astype("category").add_prefix("c")
    frame["age"] = random.uniform(18, 80, 3000)
    model = tw.LinearRegressor("gamma", C=0.4).fit(frame, random.gamma(2, 500, 3000))
    assert model.report_.choice.startswith("Chose Newton's method")
