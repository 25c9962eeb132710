"""Paths under l1, whose values of C share their passes over X."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, sparse
from sklearn.base import clone

import thalweg as tw
from thalweg.models.linear.path import _following


def problem(form, loss):
    random = np.random.default_rng(0)
    shape = {"wide": (80, 3000), "tall": (3000, 15), "sparse": (300, 2000)}.get(form, (100, 30))
    X = signal.lfilter([0.6], [1, -0.8], random.normal(size=shape), axis=1)
    if form == "sparse":
        X = np.abs(X) * (random.random(shape) < 3 / np.arange(3, 2003))
    y = X[:, :10] @ random.normal(size=10) + random.normal(size=len(X))
    if form == "raw":
        X = X * 10.0 ** random.integers(-2, 3, 30) + np.r_[1e6, np.full(29, 5.0)]
        X[:, 1] = X[:, 2]
        X[:, 3] = 0
    model = tw.LinearRegressor() if loss == "squared" else tw.LinearClassifier(loss)
    y = y if loss == "squared" else np.where(y > np.quantile(y, 0.7), 1.0, -1.0)
    first = 0.3 / np.abs((X - X.mean(axis=0)).T @ y).max()
    X = sparse.csr_array(X) if form == "sparse" else X
    return model.set_params(penalty="l1"), X, y, first * np.geomspace(1, 300, 40)


@pytest.mark.parametrize("penalty", ["l1", "elasticnet"])
@pytest.mark.parametrize("loss", ["squared", "logistic", "squared_hinge"])
@pytest.mark.parametrize("form", ["wide", "tall", "sparse", "small", "raw"])
def test_every_point_is_within_its_gap_of_the_optimum(form, loss, penalty):
    model, X, y, Cs = problem(form, loss)
    model.set_params(penalty=penalty, fit_intercept=form != "small")
    weights = np.arange(len(y)) % 3
    path = tw.path(model, X, y, Cs, sample_weight=weights)
    assert all(report.converged and report.certified for report in path.reports)
    assert sum("Followed" in (report.choice or "") for report in path.reports) > 30
    for k in (0, 9, 22, 39):
        best = clone(model).set_params(C=Cs[k], tol=1e-9).fit(X, y, weights).report_.objective
        w = path.coefs[k].ravel()
        ratio = 1 if penalty == "l1" else 0.5
        losses = model._loss().evaluate(X @ w + path.intercepts[k], y)[0]
        value = ratio * np.abs(w).sum() + (1 - ratio) * w @ w / 2 + Cs[k] * weights @ losses
        assert path.reports[k].objective == pytest.approx(value, rel=1e-8)
        assert (value - best) / value <= path.reports[k].gap + 1e-9


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_wide_data_is_read_less_than_once_for_each_value(loss):
    model, X, y, Cs = problem("wide", loss)
    path = tw.path(model, X, y, np.geomspace(Cs[0], Cs[-1], 100))
    assert sum(report.n_passes for report in path.reports) < 60
    assert path.sparse_coefs.nnz < 100 * len(y)


@pytest.mark.parametrize("limits", [{"_LEAST_COLUMNS": 3}, {"_MAX_SWEEPS": 1, "_MAX_ROUNDS": 1}])
def test_too_few_columns_or_sweeps_cost_no_accuracy(limits, monkeypatch):
    model, X, y, Cs = problem("wide", "squared")
    expected = [report.objective for report in tw.path(model, X, y, Cs[::4]).reports]
    for name, value in limits.items():
        monkeypatch.setattr(_following, name, value)
    reports = tw.path(model, X, y, Cs[::4]).reports
    assert all(report.converged for report in reports)
    assert_allclose([report.objective for report in reports], expected, rtol=1e-4)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_standardised_frame_with_an_offset_gives_the_plain_fits(penalty):
    _, X, y, _ = problem("small", "squared")
    frame = pd.DataFrame(
        {"a": 100 * X[:, 0] + 7, "b": X[:, 1], "c": np.where(X[:, 2] > 0, "x", "y")}
    )
    model = tw.LinearRegressor(penalty=penalty, standardize=True, tol=1e-10)
    path = tw.path(model, frame, y, [0.01, 0.01, 1], offset=X[:, 3])
    for C, coef, intercept in zip(path.Cs, path.coefs, path.intercepts, strict=True):
        alone = clone(model).set_params(C=C).fit(frame, y, offset=X[:, 3])
        encoded = alone._features(frame, reset=False)
        assert_allclose(encoded @ coef + intercept, alone.predict(frame, 0), atol=1e-4)


def test_the_empty_model_is_proven_to_rounding_and_progress_can_be_shown(capsys):
    model, X, y, Cs = problem("small", "squared")
    assert [each.reason for each in tw.path(model, X, y, Cs[::39]).reports] == [
        "rounding",
        "tolerance",
    ]
    tw.path(model.set_params(verbose=True), X, y, Cs[::39])
    assert "objective" in capsys.readouterr().err
