"""Hyper-gradients against finite differences of refits, and the criteria against plain fits."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_score

import thalweg as tw
from tests.pressing import press
from tests.support import csr, make
from thalweg._runtime import _memory
from thalweg._runtime._threads import Threads
from thalweg.base._rows import Rows
from thalweg.models.linear import _hypergradients as _implicit
from thalweg.workflows import _validation_loss
from thalweg.workflows._validation_loss import ValidationLoss

X, CODES = make("multinomial", n=60, d=4)
RANDOM = np.random.default_rng(1)
AMOUNTS, WEIGHTS = X @ [1, -2, 0, 0] + RANDOM.normal(size=60), RANDOM.random(60) + 0.5
LINEAR, KERNEL = ["C", "penalty_weights"], ["C", "gamma"]
MODELS = [
    (tw.LinearClassifier(class_weight="balanced"), CODES == 0, [*LINEAR, "class_weight"]),
    (tw.LinearClassifier("squared_hinge", fit_intercept=False), CODES == 0, LINEAR),
    (tw.LinearClassifier("squared"), CODES, [*LINEAR, "class_weight"]),
    (tw.LinearClassifier(penalty="elasticnet", C=0.2), CODES == 0, [*LINEAR, "l1_ratio"]),
    (tw.LinearRegressor(penalty="l1", C=0.05), AMOUNTS, LINEAR),
    (tw.LinearRegressor(bounds=(-1, None), penalty_weights=[1, 2, 0, 4]), AMOUNTS, LINEAR),
    (tw.LinearRegressor("poisson"), np.round(abs(AMOUNTS)), LINEAR),
    (tw.KernelClassifier("logistic", C=5), CODES == 0, [*KERNEL, "class_weight"]),
    (tw.KernelClassifier("squared_hinge"), CODES, KERNEL),
    (tw.KernelRegressor(fit_intercept=False), AMOUNTS, KERNEL),
]
JOINT = [
    (tw.LinearClassifier(), CODES, [*LINEAR, "class_weight"]),
    (tw.KernelClassifier("logistic"), CODES, KERNEL),
]


def criterion(model, y, names, cv, X=X, groups=None, weights=WEIGHTS):
    return ValidationLoss(model, Rows(X, y, weights), names, cv, groups, Threads(1))


def assert_has_its_gradient(function):
    start = function.hyperparameters.start
    x = start + np.random.default_rng(0).normal(0, 0.1, len(start))
    steps = 1e-3 * np.eye(len(x))
    differences = [(function(x + step)[0] - function(x - step)[0]) / 2e-3 for step in steps]
    assert_allclose(function(x)[1], differences, atol=1e-4 * np.linalg.norm(differences))


@pytest.mark.parametrize(
    ("model", "y", "names", "cv"),
    [(*case, cv) for case in MODELS for cv in (3, "loo")] + [(*case, 3) for case in JOINT],
)
def test_the_gradient_is_that_of_refits(model, y, names, cv):
    assert_has_its_gradient(criterion(model, y, names, cv))


@pytest.mark.parametrize("case", [MODELS[0], MODELS[3], JOINT[0]])
def test_conjugate_gradients_serve_as_well_on_sparse_rows_and_groups(monkeypatch, case):
    monkeypatch.setattr(_implicit, "_WORTH_FACTORING", 0)
    function = criterion(*case, [(np.arange(40), np.arange(40, 60))], csr(X), list("abab"))
    assert function.hyperparameters.sizes["penalty_weights"] == 2
    assert_has_its_gradient(function)


@pytest.mark.parametrize(
    ("model", "y", "cv", "scoring", "rel"),
    [
        (tw.LinearClassifier(), CODES, KFold(3), "neg_log_loss", 1e-4),
        (tw.KernelRegressor(gamma=0.2), AMOUNTS, KFold(3), "neg_mean_squared_error", 1e-4),
        (tw.LinearRegressor(), AMOUNTS, "loo", "neg_mean_squared_error", 1e-4),
        (tw.LinearClassifier(), CODES == 0, "loo", "neg_brier_score", None),
    ],
)
def test_the_criterion_is_the_loss_of_plain_fits_with_the_settings(model, y, cv, scoring, rel):
    names = KERNEL if isinstance(model, tw.KernelRegressor) else LINEAR
    function, x = criterion(model, y, names, cv, weights=None), np.linspace(-1, 1, 5)
    plain = clone(model).set_params(tol=1e-12, **function.hyperparameters.settings(x))
    if rel is None:  # An approximation, and one row has no log loss by scikit-learn's scorer.
        rel, scoring = 1e-2, lambda m, X, y: m.predict_log_proba(X)[0, int(y[0])]
    scores = cross_val_score(plain, X, y, cv=LeaveOneOut() if cv == "loo" else cv, scoring=scoring)
    assert function(x)[0] == pytest.approx(-scores.mean(), rel=rel)


def test_tuning_finds_the_features_that_matter():
    penalties = tw.tune(tw.LinearRegressor(C="auto"), X, AMOUNTS, "penalty_weights", prior=1e-3)
    weights = penalties.model.penalty_weights
    assert weights[2:].max() > 10 * weights[:2].max()
    assert (np.diff(penalties.losses) <= 0).all()
    widths = tw.tune(tw.KernelRegressor(), X, np.sin(2 * X[:, 0]), ["C", "gamma"], cv="loo")
    assert widths.model.gamma_[0] > 10 * widths.model.gamma_[1:].max()
    assert repr(widths).startswith("<Tuning of C, gamma")


def test_c_alone_agrees_with_the_search_and_a_strong_prior_holds_the_rest():
    model, y = tw.LinearClassifier(cv=KFold(3)), CODES == 0
    tuned = tw.tune(model, X, y, LINEAR, prior=1e6, tol=1e-7).settings
    assert tuned["C"] == pytest.approx(clone(model).set_params(C="auto").fit(X, y).C_, rel=0.25)
    assert_allclose(tuned["penalty_weights"], 1, atol=1e-3)
    with pytest.warns(ConvergenceWarning, match="limit of 1 steps"):
        tw.tune(model, X, y, max_iter=1)


@pytest.mark.parametrize(
    ("model", "more", "message"),
    [
        (tw.LinearClassifier("hinge"), {}, "a smooth loss"),
        (tw.LinearClassifier(), {"parameters": "gamma"}, "one of C, class_weight, penalty_weights"),
        (tw.LinearClassifier(), {"cv": "loo"}, "one score a row"),
        (tw.LinearClassifier(), {"groups": [0, 1]}, "X has 4 features"),
        (tw.KernelRegressor(n_landmarks=9), {"parameters": "gamma"}, "only for an exact fit"),
    ],
)
def test_refusals(model, more, message):
    with pytest.raises(ValueError, match=message):
        tw.tune(model, X, CODES, **more)


def test_an_empty_start_is_remarked_on():
    X = np.random.default_rng(0).normal(size=(50, 3))
    with pytest.warns(UserWarning, match="nothing could be tuned"):
        tw.tune(tw.LinearRegressor(penalty="l1", C=1e-4), X, X[:, 0])


@pytest.mark.parametrize("cv", [3, "loo"])
def test_ctrl_c_does_not_wait_for_a_fold_to_finish(monkeypatch, cv):
    def long_solve(point, *_):
        press()
        for _ in range(10**6):
            point.hvp(point.w)
        finished.append(point)

    finished, threads = [], {*threading.enumerate()}
    monkeypatch.setattr(
        _validation_loss,
        "leave_one_out_hypergradient" if cv == "loo" else "held_out_hypergradient",
        long_solve,
    )
    with pytest.raises(KeyboardInterrupt):
        tw.tune(tw.LinearRegressor(n_jobs=1), X, AMOUNTS, cv=cv)
    for thread in {*threading.enumerate()} - threads:  # One that was just being started.
        thread.join()
    assert not finished


WIDE = csr(np.eye(60, 1000))
FULL = csr(np.eye(60)[:, np.arange(1000) % 60])  # No column is empty, so no weight is 0.


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: tw.tune(tw.LinearClassifier(), WIDE, CODES), "1,000 features with 3 weights each"),
        (lambda: tw.tune(tw.LinearRegressor(C="auto"), WIDE, AMOUNTS, cv=20), "in 20 folds would"),
        (lambda: tw.tune(tw.KernelRegressor(), X, AMOUNTS, "gamma"), "gamma on 60 rows would"),
        (lambda: tw.path(tw.LinearClassifier(), WIDE, CODES), "1,000 features with 3 weights each"),
        (lambda: tw.path(tw.LinearRegressor(), FULL, AMOUNTS, range(1, 21)), "A path of 20 fits"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused(monkeypatch, work, message):
    limit = 80_000 if "gamma" in message else 120_000  # Enough for a single fit with one score.
    monkeypatch.setattr(_memory, "_limit", lambda: limit)
    with pytest.raises(ValueError, match=message):
        work()
