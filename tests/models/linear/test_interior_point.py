"""Piecewise linear losses under l1, against a solver of linear programmes."""

import numpy as np
import pytest
from scipy.optimize import linprog

import thalweg as tw

LOSSES = {
    "hinge": tw.losses.Hinge(),
    "quantile": tw.losses.Quantile(0.8),
    "tube": tw.losses.EpsilonInsensitive(0.3),
}
SHAPES = {"tall": (300, 8), "square": (80, 70), "wide": (30, 120)}


def problem(name, shape):
    """Correlated columns of all scales, and weights of which some are 0."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) + rng.normal(size=(shape[0], 1))
    y = X[:, :3].sum(axis=1) + rng.normal(size=shape[0])
    X = (X + 1) * np.geomspace(0.01, 100, shape[1])[::-1]
    return X, np.sign(y) if name == "hinge" else y, np.arange(shape[0]) % 4.0


def optimum(name, X, y, costs):
    """The variables are w's positive and negative parts, the intercept, and the rows' losses."""
    n, d = X.shape
    pieces = {"hinge": [(-y, 1 + 0 * y)], "quantile": [(0.2, -0.2 * y), (-0.8, 0.8 * y)]}
    pieces["tube"] = [(1, -y - 0.3), (-1, y - 0.3)]  # A loss is at least slope·score + constant.
    scores = np.column_stack([X, -X, np.ones(n)])
    A = np.vstack([np.hstack([(slope * scores.T).T, -np.eye(n)]) for slope, _ in pieces[name]])
    b = -np.concatenate([constant for _, constant in pieces[name]])
    bounds = [(0, None)] * (2 * d) + [(None, None)] + [(0, None)] * n
    return linprog(np.r_[np.ones(2 * d), 0, costs], A, b, bounds=bounds)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("C", [0.01, 1, 1000])
def test_the_default_fit_proves_the_optimum_in_few_iterations(name, shape, C):
    X, y, weights = problem(name, SHAPES[shape])
    kind = tw.LinearClassifier if name == "hinge" else tw.LinearRegressor
    report = kind(LOSSES[name], penalty="l1", C=C).fit(X, y, weights).report_
    best = optimum(name, X, y, C * weights).fun
    assert report.converged
    assert report.objective * (1 - report.gap) <= best * (1 + 1e-9)
    assert report.objective <= best * (1 + 1e-4)
    assert report.n_iter <= 40


@pytest.mark.parametrize("name", LOSSES)
def test_unused_weights_are_exactly_zero(name):
    X, y, weights = problem(name, SHAPES["square"])
    kind = tw.LinearClassifier if name == "hinge" else tw.LinearRegressor
    model = kind(LOSSES[name], penalty="l1", C=0.05, tol=1e-8, solver="interior-point")
    parts = optimum(name, X, y, 0.05 * weights).x[:140]
    assert (model.fit(X, y, weights).coef_.ravel() != 0).tolist() == list(parts[:70] != parts[70:])
