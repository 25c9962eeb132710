"""What a fit says about how it ended."""

import sys

import numpy as np
import pytest
from scipy.optimize import linprog
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import thalweg as tw
from tests.support import APPLIES, EXACT, make, plain_loss


@pytest.mark.parametrize("solver", [name for name in EXACT if "squared" in APPLIES[name]])
@pytest.mark.parametrize("C", [1e-7, 1.0])
def test_tol_is_relative_to_both_f_and_the_gain_over_the_null_model(solver, C):
    X, y = make(n=200)
    report = tw.LinearClassifier("squared", C=C, solver=solver, tol=1e-3).fit(X, y).report_
    null = C * np.sum((y - y.mean()) ** 2)
    assert report.reason == "tolerance"
    assert report.gap * report.objective <= 1e-3 * min(report.objective, null - report.objective)


def test_the_trace_ends_at_the_report_and_only_improves():
    report = tw.LinearClassifier(solver="lbfgs", tol=1e-9).fit(*make()).report_
    iterations, seconds, passes, objectives, gaps, solvers, _ = zip(*report.trace, strict=True)
    assert iterations == tuple(range(1, report.n_iter + 1))
    last = seconds[-1], passes[-1], objectives[-1], gaps[-1], solvers[-1]
    assert last == (report.seconds, report.n_passes, report.objective, report.gap, "lbfgs")
    assert np.diff(objectives).max() < 1e-12
    assert np.diff(np.multiply(gaps, objectives)).max() < 1e-12


@pytest.mark.parametrize(("limit", "value"), [("max_iter", 1), ("max_time", 1e-9)])
@pytest.mark.parametrize("multiclass", ["joint", "ovr"])
def test_stopping_short_warns_once_with_the_gap_and_the_remedy(limit, value, multiclass):
    model = tw.LinearClassifier(solver="dca", multiclass=multiclass, **{limit: value})
    with pytest.warns(ConvergenceWarning, match=f"raise {limit}, or use the solver auto") as caught:
        report = model.fit(*make("multinomial")).report_
    assert (report.reason, report.converged, report.n_iter) == (limit, False, 1)
    assert [warning.filename for warning in caught] == [__file__]
    assert f"gap of {report.gap:.2g}" in str(caught[0].message)


def test_a_tolerance_beyond_float64_is_not_claimed():
    with pytest.warns(ConvergenceWarning, match="limit of float64"):
        report = tw.LinearClassifier(tol=1e-20).fit(*make()).report_
    assert (report.reason, report.converged) == ("rounding", False)
    assert 1e-20 < report.gap < 1e-12


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_when_the_null_model_is_optimal_the_fit_ends_at_the_rounding_floor(loss):
    X, y = np.tile([[1.0], [2.0]], (3, 1)), [0, 0, 1, 1, 1, 1]
    model = tw.LinearClassifier(loss).fit(X, y)
    assert (model.report_.reason, model.report_.converged) == ("rounding", True)
    assert abs(model.coef_.item()) < 1e-6


@pytest.mark.parametrize("solver", ["newton-cg", "dca"])
def test_a_callback_sees_every_iteration_and_can_stop_the_fit(solver):
    seen = []

    def callback(progress):
        seen.append(progress)
        return progress.iteration == 3

    report = tw.LinearClassifier(solver=solver, tol=1e-12, callback=callback).fit(*make()).report_
    assert (report.reason, report.converged) == ("callback", False)
    assert tuple(seen) == report.trace
    assert [progress.iteration for progress in seen] == [1, 2, 3]


def test_verbose_writes_lines_to_a_log_and_one_live_line_to_a_terminal(capsys, monkeypatch):
    report = tw.LinearClassifier().fit(*make()).report_
    assert capsys.readouterr() == ("", "")
    tw.LinearClassifier(verbose=True).fit(*make())
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == report.n_iter
    assert f"iteration {report.n_iter}  objective {report.objective:.9g}  gap" in lines[-1]
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    tw.LinearClassifier(verbose=True).fit(*make())
    assert capsys.readouterr().err == "\x1b[K\r".join([*lines, "\x1b[K"])


@pytest.mark.parametrize("solver", ["auto", "newton", "newton-cg", "lbfgs"])
@pytest.mark.parametrize("kind", ["logistic", "multinomial"])
def test_without_a_penalty_the_gap_is_an_estimate_that_ignores_scale_and_c(solver, kind):
    X, y = make(kind, n=300)
    peer = LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-12).fit(X, y)
    optimum = plain_loss(kind, peer.decision_function(X), y)[0].sum()
    singular = np.column_stack([X * [1e-6, 1, 1e6, 1, 1], X[:, 1], np.zeros(len(y))])
    for C in (1e-3, 1e3):
        model = tw.LinearClassifier(penalty=None, C=C, solver=solver, tol=1e-8).fit(singular, y)
        assert (model.report_.certified, model.report_.converged) == (False, True)
        assert model.report_.objective / C == pytest.approx(optimum, rel=2e-8)


def test_hinge_without_a_penalty_solves_its_linear_programme():
    X, y = make(n=100)
    margins = y[:, None] * np.column_stack([X, np.ones(100)])
    bounds = [(None, None)] * 6 + [(0, None)] * 100
    costs, rows = np.r_[np.zeros(6), np.ones(100)], -np.hstack([margins, np.eye(100)])
    report = tw.LinearClassifier("hinge", penalty=None, tol=1e-8).fit(X, y).report_
    assert report.objective == pytest.approx(linprog(costs, rows, -np.ones(100), bounds=bounds).fun)
    assert (report.certified, report.converged) == (False, True)
