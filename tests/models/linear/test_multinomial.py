"""Many classes on dense rows: the float32 iterations, and the proof that stores no scores."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import thalweg as tw
from tests.support import objective, run
from thalweg.models.linear.objective import _multinomial
from thalweg.models.linear.objective._multinomial import ProvingPoint, RoughMultinomial


def embeddings(n=900, d=96, k=40, dtype=np.float32):
    """Unit rows around class centres, with a decaying spectrum and a common mean."""
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(n) % k)
    spectrum = np.arange(1, d + 1) ** -0.6
    X = (rng.normal(size=(n, d)) + 3 * spectrum * rng.normal(size=(k, d))[y]) * spectrum + 0.15
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(dtype), y


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("C", [1e-3, 1, 300])
@pytest.mark.parametrize("scale", [1, 40])
def test_the_bound_is_never_above_the_optimum_and_closes_in_on_it(intercept, C, scale):
    X, y = embeddings(80, 6, 5, np.float64)
    rng = np.random.default_rng(1)
    costs = C * rng.exponential(size=80)
    f = objective("multinomial", scale * X, y, costs, intercept)
    best = run(tw.solvers.Newton(), f, tol=1e-11)[0].point
    for size in 10.0 ** np.arange(-9, 1):
        for moved in (slice(None), slice(-5, None)):  # All weights, or just the intercepts.
            w = best.w.copy()
            w[moved] += size * rng.normal(size=len(w[moved]))
            point = ProvingPoint(f, w, None)
            assert point.value == pytest.approx(f.at(w).value, rel=1e-13)
            assert point.bound().proven <= best.value
            if size < 1e-8:
                assert point.bound().proven > best.value * (1 - 1e-6)


@pytest.mark.parametrize("k", [5, 40])  # By the tiled kernels, and by BLAS.
@pytest.mark.parametrize(("dtype", "tol"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_a_rough_point_agrees_with_the_general_one(k, dtype, tol, monkeypatch):
    monkeypatch.setattr(_multinomial, "_PANEL_ENTRIES", 1)  # Several panels.
    X, y = embeddings(1100, 70, k, np.float64)
    X[:, 0] += 1000  # This column is centred.
    f = objective("multinomial", X, y, np.arange(1100) % 3)
    rough = RoughMultinomial(f, dtype, None).at(np.random.default_rng(0).normal(size=f.size))
    exact = f.at(rough.w.astype(np.float64))
    assert rough.value == pytest.approx(exact.value, rel=tol)
    assert_allclose(rough.gradient, exact.gradient, atol=tol * np.abs(exact.gradient).max())


@pytest.mark.parametrize(("C", "passes"), [(1, 20), (100, 50)])
def test_embeddings_take_few_passes(C, passes):
    X, y = embeddings()
    report = tw.LinearClassifier(C=C).fit(X, y).report_
    assert "Kronecker" in report.choice.split(",")[0]
    assert report.converged
    assert report.n_passes <= passes
    assert len(report.trace) <= 2  # The gap is proven only when it is about to suffice.


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X,
        lambda X: np.asfortranarray(X),
        lambda X: X * np.geomspace(1e-3, 1e3, X.shape[1]),
        lambda X: np.hstack([X, X[:, :20], 0 * X[:, :5]]),
        lambda X: 1e-15 * X,
    ],
    ids=["plain", "by columns", "raw", "dependent", "tiny"],
)
@pytest.mark.parametrize("intercept", [True, False])
def test_a_tolerance_beyond_float32_is_reached(change, intercept):
    X, y = embeddings(500, 64, 25)
    model = tw.LinearClassifier(C=10, tol=1e-10, fit_intercept=intercept)
    report = model.fit(change(X), y, np.arange(500) % 4).report_
    exact = model.set_params(solver="newton-cg").fit(change(X), y, np.arange(500) % 4).report_
    assert report.converged
    assert report.objective == pytest.approx(exact.objective, rel=2e-10)


def test_a_fit_stores_no_scores(monkeypatch):
    monkeypatch.setattr(_multinomial, "_PANEL_ENTRIES", 1)
    X, y = embeddings(20_000, 16, 100)
    model = tw.LinearClassifier(n_jobs=1).fit(X[:2000], y[:2000])  # This compiles.
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.report_.converged
    assert peak < 8 * 20_000 * 100 / 2
