import math
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import thalweg as tw
from tests.support import csr, make


def logistic(score, target):
    small = math.exp(-abs(score))
    chance = (small if target * score > 0 else 1.0) / (1 + small)
    return math.log1p(small) + max(-target * score, 0), -target * chance, chance * (1 - chance)


def squared_hinge(score, target):
    shortfall = max(1 - target * score, 0.0)
    return shortfall**2, -2 * target * shortfall, 2.0 * (shortfall > 0)


@pytest.mark.parametrize("function", [logistic, squared_hinge])
@pytest.mark.parametrize("solver", ["auto", "lbfgs", "dca", "saga"])
def test_a_copy_of_a_built_in_loss_gives_its_optimum_with_a_true_certificate(function, solver):
    X, y = make()
    least = tw.LinearClassifier(function.__name__, tol=1e-13).fit(X, y).report_.objective
    for tol in (1e-2, 1e-9):
        model = tw.LinearClassifier(tw.losses.Custom(function), solver=solver, tol=tol)
        report = model.fit(csr(X), y).report_
        assert report.certified
        assert 1 - least / report.objective <= report.gap <= tol


def test_the_numerical_conjugate_is_tight():
    dual, targets = -np.geomspace(1e-12, 1 - 1e-9, 50), np.ones(50)
    exact = tw.losses.Logistic().conjugate(dual, targets)
    assert_allclose(tw.losses.Custom(logistic).conjugate(dual, targets), exact, atol=1e-13)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda z, t: ((z - t) ** 2, z - t, 2.0), "first derivative that does not match"),
        (lambda z, t: ((z - t) ** 2, 2 * (z - t), 1.0), "second derivative that does not match"),
        (lambda z, t: (1 + math.sin(z), math.cos(z), -math.sin(z)), "is not convex at score"),
        (lambda z, t: (-z * t, -t, 0.0), "is negative"),
        (lambda z, t: (z - t) ** 2, "returns three numbers"),
        (lambda z, t: (Path(z), 0.0, 0.0), "one that Numba can compile"),
    ],
)
def test_a_loss_that_would_void_the_certificate_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        tw.losses.Custom(function)


def test_a_saved_model_predicts_without_its_loss(tmp_path):
    X, y = make("multinomial")
    model = tw.LinearClassifier(tw.losses.Custom(squared_hinge)).fit(X, y)
    tw.save(model, tmp_path / "model")
    loaded = tw.load(tmp_path / "model")
    assert_allclose(loaded.decision_function(X), model.decision_function(X))
    with pytest.raises(ValueError, match="set loss to your Custom object"):
        loaded.fit(X, y)


LEVEL = 1.0


def raised_square(score, target):
    return LEVEL + (score - target) ** 2, 2 * (score - target), 2.0


@tw.losses.Custom
def decorated(score, target):
    return (score - target) ** 2, 2 * (score - target), 2.0


def test_a_new_loss_sees_the_globals_as_they_are_now(monkeypatch):
    first = tw.losses.Custom(raised_square)
    monkeypatch.setitem(globals(), "LEVEL", 5.0)
    losses = first, tw.losses.Custom(raised_square)
    assert [loss.evaluate(np.ones(1), np.ones(1))[0][0] for loss in losses] == [1, 5]


def test_a_model_with_a_decorated_loss_can_be_pickled():
    X, y = make()
    model = tw.LinearClassifier(decorated).fit(X, y)
    assert_allclose(pickle.loads(pickle.dumps(model)).fit(X, y).coef_, model.coef_)


def test_the_example():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "custom_loss.py")
    assert example["model"].report_.converged
