import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

import thalweg as tw
from tests.support import APPLIES, make
from thalweg.workflows._compare import observed_order


def test_a_race_times_each_accuracy_and_prints_a_table(capsys, tmp_path):
    X, y = make(n=400)
    solvers = ["newton", "sgd", tw.solvers.LBFGS(memory=3)]
    race = tw.compare(
        tw.LinearClassifier(max_iter=20), X, y, solvers, X_test=X[:50], y_test=y[:50], max_time=60
    )
    exact = tw.LinearClassifier(tol=1e-12).fit(X, y)
    assert race.optimum == pytest.approx(exact.report_.objective, rel=1e-11)
    assert list(race.runs)[-1] == "sgd"
    assert race.runs["sgd"].arrivals[1e-6] is None
    newton = race.runs["newton"]
    assert newton.score == exact.score(X[:50], y[:50])
    assert newton.order > 1.5
    for accuracy, arrival in newton.arrivals.items():
        there = [e for e in newton.report.trace if e.objective <= (1 + accuracy) * race.optimum]
        assert arrival == (there[0].seconds, there[0].passes)
    header, *lines = capsys.readouterr().out.splitlines()
    assert all(word in header for word in ("s to 1e-2", "passes to 1e-6", "score", "order"))
    assert {line.split()[0] for line in lines} == {"newton", "sgd", "lbfgs(memory=3)"}

    left, right = race.plot(tmp_path / "race.svg").axes
    assert [line.get_label() for line in left.lines] == list(race.runs)
    assert right.lines[0].get_ydata()[-1] == next(iter(race.runs.values())).score
    assert (tmp_path / "race.svg").read_text().count("<svg") == 1


def test_by_default_all_that_apply_run_and_a_named_one_that_does_not_is_refused():
    model, (X, y) = tw.LinearClassifier("hinge", max_iter=5), make("multinomial")
    race = tw.compare(model, X, y, verbose=False)
    assert set(race.runs) == {name for name in APPLIES if "hinge" in APPLIES[name]}
    assert not hasattr(model, "coef_")
    with pytest.raises(ValueError, match="newton needs a differentiable loss"):
        tw.compare(model, X, y, ["dca", "newton"])


def test_the_estimators_time_limit_does_not_spoil_the_optimum():
    X, y = make()
    race = tw.compare(tw.LinearClassifier(max_time=1e-9), X, y, ["gd"], test_fraction=0)
    exact = tw.LinearClassifier(tol=1e-12).fit(X, y).report_.objective
    assert race.optimum == pytest.approx(exact, rel=1e-11)
    assert race.runs["gd"].arrivals[1e-6] is None


def test_the_observed_order():
    assert observed_order(0.3 ** np.arange(20)) == pytest.approx((1, 0.3))
    assert observed_order(0.5**2.0 ** np.arange(8))[0] == pytest.approx(2)
    assert observed_order(1 / np.arange(1, 1000))[1] > 0.99
    assert observed_order(np.array([1.0, 0])) == (None, None)


def test_the_losses_are_drawn_against_the_margin():
    _, hinge = tw.plot_losses(["hinge"]).axes[0].lines
    assert np.array_equal(hinge.get_ydata(), np.maximum(1 - hinge.get_xdata(), 0))


def test_a_path_leads_from_the_start_to_the_minimum(tmp_path):
    (axes,) = tw.plot_paths(rosen, [-1.2, 1], ["bfgs"], tmp_path / "path.png", jac=rosen_der).axes
    assert np.allclose(axes.lines[0].get_xydata()[[0, -1]], [[-1.2, 1], [1, 1]], atol=1e-5)
    assert (tmp_path / "path.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="for 2 variables, but x0 has 3"):
        tw.plot_paths(rosen, [0, 0, 0])
