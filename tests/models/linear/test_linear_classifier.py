import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import thalweg as tw
from tests.support import APPLIES, EXACT, STORAGES, csr, exact_in_float32, make, plain_objective

TIGHT = {"tol": 1e-11}


def weights_of(model):
    return np.column_stack([model.coef_, model.intercept_])


@parametrize_with_checks(
    [
        tw.LinearClassifier(),
        tw.LinearClassifier("squared_hinge"),
        tw.LinearClassifier(multiclass="ovr"),
    ]
)
@pytest.mark.filterwarnings("ignore:Can't check dok sparse matrix")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("loss", "kind", "peer"),
    [
        ("logistic", "logistic", LogisticRegression(C=2, solver="newton-cholesky", tol=1e-12)),
        ("logistic", "multinomial", LogisticRegression(C=2, solver="newton-cholesky", tol=1e-12)),
        ("hinge", "hinge", SVC(C=2, kernel="linear", tol=1e-9)),
        ("squared", "multinomial", RidgeClassifier(alpha=1 / 4)),
        ("squared_hinge", "multinomial", LinearSVC(C=2, fit_intercept=False, tol=1e-12)),
    ],
)
def test_the_weights_agree_with_scikit_learn(loss, kind, peer):
    X, y = make(kind, n=150)
    intercept = getattr(peer, "fit_intercept", True)
    model = tw.LinearClassifier(loss, C=2, fit_intercept=intercept, **TIGHT).fit(X, y)
    peer.fit(X, y)
    assert_allclose(model.coef_, peer.coef_, atol=1e-4)
    assert_allclose(model.intercept_, peer.intercept_, atol=1e-4)
    assert_array_equal(model.predict(X), peer.predict(X))
    if loss == "logistic":
        assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-5)
    else:
        assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("solver", ["newton", "dca"])
def test_every_storage_gives_one_model_and_is_never_written_to(storage, solver):
    X, y = make()
    X = exact_in_float32(X + np.eye(5)[2] * 100)
    stored, weights = STORAGES[storage](X.copy()), np.linspace(0, 2, len(y))
    arrays = [stored.data, stored.indices, stored.indptr] if sparse.issparse(stored) else [stored]
    for array in [*arrays, y, weights]:
        array.flags.writeable = False
    before = [array.tobytes() for array in arrays]
    model = tw.LinearClassifier(solver=solver, class_weight={1: 2}, **TIGHT)
    expected = weights_of(model.fit(X, y, weights))
    assert_allclose(weights_of(model.fit(stored, y, weights)), expected, atol=1e-7)
    assert [array.tobytes() for array in arrays] == before


@pytest.mark.parametrize("storage", ["C", "Fortran", "float32", "csr", "csr-unsorted"])
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_fit_allocates_much_less_than_x(storage, loss):
    X, y = make(n=20_000, d=400, density=0.5)
    X = STORAGES[storage](X)
    size = X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes
    model = tw.LinearClassifier(loss, C=0.001, tol=1e-2, n_jobs=2).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * size


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a", "=c"],
        [b"b", b"a", b"c"],
        [10**18 + 1, -5, 10**18],
        [2.0, 0.0, -1.0],
        np.array(["2026-01-02", "1999-01-01", "2030-01-01"], "datetime64[D]"),
        np.array([7, 3, 5], object),
    ],
)
def test_labels_of_any_type(labels):
    X, y = make("multinomial")
    labels = np.asarray(labels)
    model = tw.LinearClassifier().fit(X, labels[y])
    assert_array_equal(model.classes_, np.sort(labels))
    assert_array_equal(model.predict(X), labels[tw.LinearClassifier().fit(X, y).predict(X)])


def test_frames_and_boolean_labels():
    X, y = make()
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = tw.LinearClassifier().fit(frame, pd.Series(y > 0))
    assert model.feature_names_in_.tolist() == list("abcde")
    assert model.predict(frame).dtype == bool


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.2, 0.7, 1.5, 0.2], "continuous values such as 0.2"),
        (np.array([1, "a", 1, "a"], object), "cannot be ordered"),
        ([3, 3, 3, 3], "one class, 3"),
        ([0, 1, np.nan, 1], "NaN"),
    ],
)
def test_unusable_labels_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        tw.LinearClassifier().fit(np.eye(4), y)


@pytest.mark.parametrize(
    "setting",
    [
        {"loss": "logit"},
        {"penalty": "l3"},
        {"solver": ["dca"]},
        {"C": 0},
        {"C": np.inf},
        {"C": 1e300},
        {"tol": "1e-3"},
        {"max_iter": 1.5},
        {"max_time": -1},
        {"multiclass": "ovo"},
        {"fit_intercept": "no"},
        {"class_weight": "even"},
        {"class_weight": {"1": 2}},
        {"class_weight": {1: -2}},
        {"n_jobs": 0},
        {"callback": 3},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=f"^{next(iter(setting))} "):
        tw.LinearClassifier(**setting).fit(*make())


def test_bad_weights_are_named():
    for weights, message in [([1, -1, 1], "negative at row 1"), ([1, 1], "3 rows"), (0, "zero")]:
        with pytest.raises(ValueError, match=message):
            tw.LinearClassifier().fit(np.eye(3), [0, 1, 1], weights)


def test_objects_stand_for_names():
    by_name = tw.LinearClassifier("squared_hinge", solver="lbfgs").fit(*make())
    parts = {"penalty": tw.penalties.L2(), "solver": tw.solvers.LBFGS(memory=10)}
    by_object = tw.LinearClassifier(tw.losses.SquaredHinge(), **parts).fit(*make())
    assert_array_equal(pickle.loads(pickle.dumps(by_object)).coef_, by_name.coef_)


def test_class_weights_multiply_sample_weights():
    X, y = make("multinomial")
    weights = np.linspace(0.5, 2, len(y))
    balanced = weights.sum() / 3 / np.bincount(y, weights)
    for class_weight, factors in [({0: 3, 2: 0.5}, np.array([3, 1, 0.5])), ("balanced", balanced)]:
        model = tw.LinearClassifier(class_weight=class_weight).fit(X, y, weights)
        expected = tw.LinearClassifier().fit(X, y, weights * factors[y])
        assert_allclose(weights_of(model), weights_of(expected), atol=1e-9)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_one_vs_rest_is_a_binary_fit_for_each_class_whatever_the_threads(loss):
    X, y = make("multinomial")
    parts = [tw.LinearClassifier(loss).fit(X, y == k) for k in range(3)]
    for n_jobs in (1, 3):
        model = tw.LinearClassifier(loss, multiclass="ovr", n_jobs=n_jobs).fit(X, y)
        assert_array_equal(weights_of(model), np.vstack([weights_of(part) for part in parts]))
        report = model.report_
        assert report.objective == pytest.approx(sum(part.report_.objective for part in parts))
        gaps = sum(part.report_.gap * part.report_.objective for part in parts)
        assert report.gap == pytest.approx(gaps / report.objective)


def test_one_vs_rest_probabilities_are_finite_far_from_the_data():
    X, y = make("multinomial")
    model = tw.LinearClassifier(multiclass="ovr").fit(X, y)
    assert_allclose(model.predict_proba(1e6 * X).sum(axis=1), 1)


def test_only_logistic_and_hinge_are_joint():
    with pytest.raises(ValueError, match="hinge needs ovr"):
        tw.LinearClassifier("squared_hinge", multiclass="joint").fit(*make("multinomial"))


@pytest.mark.parametrize(
    ("solver", "loss", "kind"),
    [
        (solver, "squared_hinge", "multinomial")
        for solver in EXACT
        if "squared_hinge" in APPLIES[solver]
    ]
    + [("qr", "squared", "multinomial"), ("interior-point", "hinge", "hinge")]
    + [("dca", "hinge", "hinge"), ("augmented-lagrangian", "hinge", "hinge")]
    + [("dca", "logistic", "multinomial"), ("lbfgs", "logistic", "multinomial")],
)
def test_warm_starts(solver, loss, kind):
    X, y = make(kind, n=200)
    X[:, 0] += 1e3
    model = tw.LinearClassifier(loss, solver=solver, warm_start=True, tol=1e-7).fit(X, y)
    assert model.set_params(tol=1e-6).fit(X, y).n_iter_ == 0
    for C, rows in [(1.2, slice(None)), (1.2, slice(None, None, -1)), (0.1, slice(150))]:
        cold = tw.LinearClassifier(loss, C=C, solver=solver, tol=1e-6).fit(X[rows], y[rows])
        warm = model.set_params(C=C).fit(X[rows], y[rows])
        assert warm.report_.objective == pytest.approx(cold.report_.objective, rel=2e-6)
    assert model.fit(X[:, :3], y).coef_.shape[1] == 3


def test_a_warm_start_saves_passes_along_a_path():
    X, y = make(n=500, d=20)
    passes = {}
    for warm in (True, False):
        model = tw.LinearClassifier(solver="lbfgs", warm_start=warm)
        fits = (model.set_params(C=C).fit(X, y) for C in np.geomspace(0.1, 10, 12))
        passes[warm] = sum(fit.report_.n_passes for fit in fits)
    assert passes[True] < 0.8 * passes[False]


def test_threads_change_only_the_rounding():
    X, y = make(n=30_000, d=30)
    one, two = (tw.LinearClassifier(n_jobs=n, **TIGHT).fit(csr(X), y) for n in (1, 2))
    assert_allclose(one.coef_, two.coef_, atol=1e-9)
    recomputed = plain_objective("logistic", X, y, 1.0, two.coef_, two.intercept_)
    assert two.report_.objective == pytest.approx(recomputed, rel=1e-13)
