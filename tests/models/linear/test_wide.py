"""Far more columns than rows: the span of the rows under l2, and screening under l1."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.signal import lfilter

import thalweg as tw
from thalweg.matrix import _row_factor


def wide(n=60, d=3000):
    """Columns that are correlated with their neighbours, and a target from ten of them."""
    rng = np.random.default_rng(0)
    X = lfilter([0.6], [1, -0.8], rng.normal(size=(n, d)))
    return X, X[:, :: d // 10].sum(axis=1) + rng.normal(size=n)


def model_for(loss, y, **settings):
    if loss in ("squared", "quantile"):
        return tw.LinearRegressor(loss, **settings), y
    labels = np.digitize(y, [-1.5, 1.5]) if loss == "multinomial" else y > 0
    return tw.LinearClassifier(loss.replace("multinomial", "logistic"), **settings), labels


@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge", "quantile", "multinomial"])
@pytest.mark.parametrize("C", [1e-3, 10])
def test_the_span_of_the_rows_has_the_optimum_in_a_few_passes(loss, C):
    X, y = wide()
    X[1] = X[0]
    X[2] = 0
    X[:, 5] += 1e3
    X = np.asfortranarray(X)
    model, y = model_for(loss, y, C=C, tol=1e-8)
    weights = np.arange(60) % 5
    report = model.fit(X, y, weights).report_
    assert report.choice.startswith("Chose solving in the span of the rows")
    assert report.converged
    assert report.n_passes < 20
    scores = X @ model.coef_.T
    model.set_params(solver="augmented-lagrangian" if loss in ("hinge", "quantile") else "lbfgs")
    assert report.objective == pytest.approx(model.fit(X, y, weights).report_.objective, rel=2e-8)
    assert_allclose(np.ptp(scores - X @ model.coef_.T, axis=0), 0, atol=0.01)


def test_targets_and_folds_share_one_factor(monkeypatch):
    factored = []
    factor = _row_factor._factor
    monkeypatch.setattr(_row_factor, "_factor", lambda K: factored.append(K.shape) or factor(K))
    X, y = wide()
    model = tw.LinearRegressor(C="auto").fit(np.asfortranarray(X), np.column_stack([y, y**2]))
    assert model.report_.converged
    assert factored == [(60, 60)]


def test_a_warm_start_in_the_span_goes_on_from_the_earlier_fit():
    X, y = wide()
    model = tw.LinearClassifier(warm_start=True, C=100)
    cold = model.fit(np.asfortranarray(X), y > 0).n_iter_
    assert model.set_params(C=110).fit(np.asfortranarray(X), y > 0).n_iter_ < cold / 2


@pytest.mark.parametrize("loss", ["squared", "logistic", "squared_hinge", "multinomial"])
@pytest.mark.parametrize("penalty", ["l1", "elasticnet"])
@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_screening_finds_what_coordinate_descent_does(loss, penalty, store):
    X, y = wide()
    X = store(X * (np.abs(X) > 1.5) if store is sparse.csr_array else X)
    model, y = model_for(loss, y, C=0.5, penalty=penalty, tol=1e-8)
    report = model.fit(X, y).report_
    used = model.coef_ != 0
    exact = model.set_params(solver="cd").fit(X, y).report_
    assert report.converged
    assert report.objective == pytest.approx(exact.objective, rel=2e-8)
    assert np.count_nonzero(used != (model.coef_ != 0)) <= 1


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_screening_reads_x_only_a_few_times(loss):
    X, y = wide(100, 20_000)
    model, y = model_for(loss, y, C=0.1 if loss == "logistic" else 0.01, penalty="l1")
    report = model.fit(X, y).report_
    assert report.converged
    assert model.coef_.any()
    assert report.n_passes < 8


def test_a_penalty_that_leaves_no_weight_ends_at_once():
    model = tw.LinearRegressor(penalty="l1", C=1e-5).fit(*wide())
    assert model.report_.converged
    assert not model.coef_.any()


def test_a_huge_column_that_would_swamp_the_span_is_left_to_other_methods():
    X, y = wide()
    X[:, 0] *= 1e9
    assert tw.LinearClassifier("squared_hinge").fit(X, y > 0).report_.converged
