import inspect
import threading
import warnings

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.metrics import f1_score, make_scorer, mean_absolute_error
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit

from tests.pressing import check_heard_during
from tests.support import make
from thalweg import compat
from thalweg._runtime._cancellation import check_cancelled
from thalweg.compat import _least_squares_cv
from thalweg.compat._parallel import parallel_map
from thalweg.compat._versions import SINCE_1_10
from thalweg.models.linear._linear_model import LinearModel

X, CODES = make("multinomial", n=90)
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.uniform(0.2, 2, len(X))
AMOUNTS = X @ [1, -2, 0, 0, 0.5] + 1 + 2 * RANDOM.normal(size=len(X))
WIDE = np.column_stack([X, 0.2 * RANDOM.normal(size=(len(X), 100))]) + 0.3
TARGETS = {
    "two": np.where(CODES == 0, "b", "a"),
    "one-or-two": np.where(CODES == 0, 2, 1),
    "three": CODES,
    "amounts": AMOUNTS,
    "column": AMOUNTS[:, None],
    "columns": np.column_stack([AMOUNTS, RANDOM.normal(size=len(X))]),
}
ALPHAS = [30.0, 0.01, 1.0, 5.0, 300.0]
CS = [0.01, 0.1, 1.0, 10.0]
LOG_LOSS = {"Cs": CS, "cv": 3, "scoring": "neg_log_loss"}
BOOTSTRAP = [(RANDOM.integers(60, size=60), np.arange(60, 90)) for _ in range(2)]
CASES = [
    ("LogisticRegressionCV", "two", {"cv": 3}),
    ("LogisticRegressionCV", "two", {"Cs": CS, "class_weight": {"b": 3}}),
    ("LogisticRegressionCV", "two", {"cv": 3, "scoring": "neg_log_loss", "refit": False}),
    ("LogisticRegressionCV", "one-or-two", {"Cs": CS[1:], "scoring": "f1"}),
    ("LogisticRegressionCV", "three", LOG_LOSS | {"class_weight": "balanced"}),
    ("LogisticRegressionCV", "three", LOG_LOSS | {"fit_intercept": False, "refit": False}),
    ("LogisticRegressionCV", "three", {"Cs": CS, "scoring": "f1_macro", "class_weight": {0: 3}}),
    ("LogisticRegressionCV", "two", LOG_LOSS | {"solver": "liblinear", "l1_ratios": [1]}),
    (
        "LogisticRegressionCV",
        "two",
        LOG_LOSS | {"Cs": CS[1:], "solver": "saga", "l1_ratios": [0.2, 0.7]},
    ),
    ("LassoCV", "amounts", {"alphas": 12}),
    ("LassoCV", "amounts", {"alphas": 5, "positive": True, "eps": 0.05, "cv": BOOTSTRAP}),
    ("LassoCV", "amounts", {"alphas": ALPHAS, "fit_intercept": False, "cv": 3}),
    ("ElasticNetCV", "amounts", {"alphas": 6, "l1_ratio": [0.2, 0.9, 1], "cv": 3}),
    ("ElasticNetCV", "amounts", {"alphas": 6, "fit_intercept": False, "cv": 3}),
    ("ElasticNetCV", "amounts", {"alphas": ALPHAS, "l1_ratio": [0, 0.5], "cv": 2}),
    ("RidgeCV", "amounts", {}),
    ("RidgeCV", "amounts", {"alphas": [*ALPHAS, 0], "cv": 4}),
    ("RidgeCV", "columns", {"alphas": ALPHAS, "cv": ShuffleSplit(3, random_state=0)}),
    ("RidgeCV", "column", {"alphas": ALPHAS, "cv": 3, "scoring": "neg_mean_absolute_error"}),
]
SEARCHES = [
    compat.LogisticRegressionCV(**LOG_LOSS),
    compat.LassoCV(alphas=5, cv=3),
    compat.ElasticNetCV(alphas=5, cv=3),
    compat.RidgeCV(cv=3),
]


def peers_fit(name, settings, *data):
    kind = getattr(linear_model, name)
    exact = {"tol": 1e-11, "max_iter": 10**5, "use_legacy_attributes": False, "random_state": 0}
    known = inspect.signature(kind).parameters
    with warnings.catch_warnings(action="ignore"):
        return kind(**{k: v for k, v in exact.items() if k in known} | settings).fit(*data)


def assert_same_attributes(ours, theirs, tolerance):
    with warnings.catch_warnings(action="ignore"):  # Since 1.10 these are deprecated properties.
        older = {name: getattr(theirs, name) for name in ("C_", "Cs_") if hasattr(theirs, name)}
    for name, expected in (vars(theirs) | older).items():
        if name.endswith("_") and name[0] != "_":
            got = getattr(ours, name)
            assert np.shape(got) == np.shape(expected), name
            if name == "classes_":
                assert_array_equal(got, expected)
            elif name in ("alpha_", "alphas_", "C_", "Cs_", "l1_ratio_"):
                assert_allclose(got, expected, rtol=1e-12, err_msg=name)
            elif name not in ("n_iter_", "dual_gap_", "l1_ratios_", "solver_"):
                assert_allclose(got, expected, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(("storage", "weights"), [(np.asarray, None), (sparse.csc_array, WEIGHTS)])
@pytest.mark.parametrize(("name", "target", "settings"), CASES)
def test_the_choice_and_the_scores_are_scikit_learns(name, target, settings, storage, weights):
    y = TARGETS[target]
    theirs = peers_fit(name, settings, X, y, weights)
    ours = getattr(compat, name)(**settings).fit(storage(X), y, weights)
    assert_same_attributes(ours, theirs, 2e-4)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-4)


@pytest.mark.parametrize(("alphas", "Cs"), [(4, 4), ([8, 0.5, 0], [0.125, 2, np.inf])])
def test_alphas_are_the_reciprocals_of_Cs(alphas, Cs):
    settings = {"cv": 3, "scoring": "neg_log_loss"}
    ours = compat.LogisticRegressionCV(alphas=alphas, **settings).fit(X, CODES)
    by_Cs = compat.LogisticRegressionCV(Cs=Cs, **settings).fit(X, CODES)
    for name in ("coef_", "scores_", "Cs_", "alphas_"):
        assert_allclose(getattr(ours, name), getattr(by_Cs, name), atol=1e-6)
    assert ours.alpha_ == pytest.approx(1 / ours.C_)
    grid = {"alphas": alphas} if SINCE_1_10 else {"Cs": Cs}
    assert_same_attributes(ours, peers_fit("LogisticRegressionCV", settings | grid, X, CODES), 1e-3)


def test_without_a_refit_the_folds_alphas_are_averaged():
    model = compat.LogisticRegressionCV(alphas=ALPHAS, scoring="neg_log_loss", refit=False)
    chosen = model.fit(X, CODES).alphas_[model.scores_[:, 0].argmax(axis=1)]
    assert len(set(chosen)) > 1
    assert (model.alpha_, model.C_) == pytest.approx((chosen.mean(), 1 / chosen.mean()))


def test_a_scorer_of_the_users_sees_the_users_labels():
    def fitted(scoring):
        return compat.LogisticRegressionCV(Cs=CS, scoring=scoring).fit(X, TARGETS["two"])

    assert_array_equal(fitted(make_scorer(f1_score, pos_label="b")).scores_, fitted("f1").scores_)


@pytest.mark.parametrize("features", [X, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize(("storage", "weights"), [(np.asarray, None), (sparse.csr_array, WEIGHTS)])
@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("amounts", {}),
        ("amounts", {"fit_intercept": False, "scoring": "r2"}),
        ("column", {"gcv_mode": "svd"}),
        ("columns", {"scoring": "neg_mean_absolute_error"}),
        ("columns", {"alpha_per_target": True}),
        ("columns", {"alpha_per_target": True, "scoring": "r2"}),
    ],
)
def test_leave_one_out_is_scikit_learns(target, settings, storage, weights, features):
    settings, y = settings | {"alphas": ALPHAS, "store_cv_results": True}, TARGETS[target]
    theirs = peers_fit("RidgeCV", settings, features, y, weights)
    ours = compat.RidgeCV(**settings).fit(storage(features), y, weights)
    assert_same_attributes(ours, theirs, 1e-4)
    assert_allclose(ours.cv_results_, theirs.cv_results_, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("features", [X, WIDE], ids=["tall", "wide"])
def test_leave_one_out_is_a_fit_without_each_row(features):
    features, y, weights = features[:12], AMOUNTS[:12], WEIGHTS[:12] * (np.arange(12) != 3)
    shifted = features + 1e6 * (np.arange(features.shape[1]) == 0)
    model = compat.RidgeCV([0.5], scoring="r2", store_cv_results=True).fit(shifted, y, weights)
    for row, kept in enumerate(1 - np.eye(12)):
        without = linear_model.Ridge(0.5).fit(features, y, weights * kept)
        assert model.cv_results_[row] == pytest.approx(without.predict(features[[row]]), abs=1e-6)


@pytest.fixture
def fits(monkeypatch):
    """The plan and the problems of every fold's fit."""
    seen, solve = [], LinearModel._solve

    def recording(engine, fit, problems):
        if threading.current_thread() is not threading.main_thread():
            seen.append(problems)
        return solve(engine, fit, problems)

    monkeypatch.setattr(LinearModel, "_solve", recording)
    return seen


def test_leave_one_out_fits_no_folds(fits):
    assert compat.RidgeCV(ALPHAS).fit(X, AMOUNTS).report_.converged
    assert not fits


@pytest.mark.parametrize("model", SEARCHES[1:3])
def test_each_fold_follows_one_path_on_the_users_rows(model, monkeypatch):
    plans, follow = [], _least_squares_cv.follow_path
    monkeypatch.setattr(
        _least_squares_cv, "follow_path", lambda *given: plans.append(given[0]) or follow(*given)
    )
    clone(model).fit(X, CODES)
    assert all(np.shares_memory(plan.X.values, X) for plan in plans)
    assert [np.count_nonzero(plan.costs) for plan in plans] == [60] * 3


@pytest.mark.parametrize("model", [SEARCHES[0], SEARCHES[3], compat.LassoCV(cv=3, positive=True)])
def test_folds_read_the_users_rows_and_start_warm(model, fits):
    clone(model).fit(X, CODES)
    assert all(np.shares_memory(plan.X.values, X) for plan, _ in fits)
    assert {np.count_nonzero(plan.costs) for plan, _ in fits} == {60}
    assert sum(problems[0].start is None for _, problems in fits) == 3


def test_threads_change_nothing():
    one, many = (compat.LassoCV(alphas=8, n_jobs=n).fit(X, AMOUNTS) for n in (1, 4))
    assert_array_equal(one.mse_path_, many.mse_path_)


def test_ctrl_c_reaches_the_folds():
    check_heard_during(lambda task: parallel_map(task, range(3), n_jobs=1), step=check_cancelled)


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("common", [CODES % 2, CODES * 0], ids=["three", "two"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"refit": False}, {"l1_ratios": [0.5, 1]}, {"solver": "liblinear"}, {"scoring": None}],
)
def test_a_class_with_one_row_is_named_and_kept(common, settings):
    y = np.append(common[:-1], 7)
    with pytest.warns(UserWarning, match="no row of the class 7"):
        model = compat.LogisticRegressionCV(**LOG_LOSS | settings | {"Cs": 10}).fit(X, y)
    assert_array_equal(model.classes_, np.unique(y))
    assert model.predict_proba(X).shape == (len(X), len(model.classes_))
    assert np.isfinite(model.scores_).all()
    assert np.isfinite(model.coefs_paths_).all()


@pytest.mark.filterwarnings("ignore:The least populated class", "ignore:A fold has no row")
def test_a_class_with_one_row_scores_as_in_scikit_learn_where_an_optimum_exists():
    y, settings = np.append(CODES[:-1], 7), LOG_LOSS | {"fit_intercept": False}
    ours = compat.LogisticRegressionCV(**settings).fit(X, y)
    assert_same_attributes(ours, peers_fit("LogisticRegressionCV", settings, X, y), 2e-4)


def test_a_fold_without_a_score_has_no_say():
    def scorer(model, X, y):
        return np.nan if len(y) == 23 else -abs(model.alpha - 5)

    assert compat.RidgeCV(ALPHAS, cv=4, scoring=scorer).fit(X, AMOUNTS).alpha_ == 5
    with pytest.warns(UserWarning, match="Every score is NaN"):
        compat.RidgeCV(cv=2, scoring=lambda *_: np.nan).fit(X, AMOUNTS)


@pytest.mark.parametrize("model", SEARCHES)
def test_groups_are_routed_to_the_splitter(model):
    groups, splitter = np.arange(len(X)) % 7, GroupKFold(3)
    expected = clone(model).set_params(cv=[*splitter.split(X, groups=groups)]).fit(X, CODES)
    model = clone(model).set_params(cv=splitter)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        model.fit(X, CODES, groups=groups)
    with sklearn.config_context(enable_metadata_routing=True):
        assert_array_equal(model.fit(X, CODES, groups=groups).coef_, expected.coef_)


@pytest.mark.parametrize("cv", [None, 3])
def test_metadata_are_routed_to_the_scorer(cv):
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(mean_absolute_error, greater_is_better=False)
        settings = {"cv": cv, "scoring": scorer.set_score_request(sample_weight="stakes")}
        ours, theirs = (
            module.RidgeCV(**settings).fit(X, AMOUNTS, stakes=WEIGHTS)
            for module in (compat, linear_model)
        )
    assert_same_attributes(ours, theirs, 1e-5)


def test_a_scorer_that_takes_no_weights_gets_a_notice():
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        compat.RidgeCV(scoring="neg_max_error").fit(X, AMOUNTS, WEIGHTS)


def test_a_constant_target():
    model = compat.LassoCV(alphas=3).fit(X, np.full(len(X), 2.0))
    assert_allclose(model.predict(X), 2)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (compat.LogisticRegressionCV(Cs=0), "Cs must be a positive"),
        (compat.LogisticRegressionCV(Cs=[1, -1]), "Cs must be one or more numbers above 0"),
        (compat.LogisticRegressionCV(alphas=[1, -1]), "alphas must be one or more"),
        (compat.LogisticRegressionCV(alphas=[1], Cs=[1]), "Cs or alphas"),
        (compat.LogisticRegressionCV(l1_ratios=[2]), "l1_ratios must be"),
        (compat.LogisticRegressionCV(penalty="elasticnet"), "needs l1_ratios"),
        (compat.LogisticRegressionCV(use_legacy_attributes=True), "only the new shapes"),
        (compat.LogisticRegressionCV(scoring="luck"), "scoring must be"),
        (compat.LogisticRegressionCV(solver="dca"), "solver must be"),
        (compat.LassoCV(alphas=[]), "alphas must be one or more"),
        (compat.LassoCV(eps=0), "eps must be"),
        (compat.LassoCV(cv=[]), "no folds"),
        (compat.LassoCV(cv=[([0, 1], [])]), "Fold 0 has no row with any weight to score"),
        (compat.ElasticNetCV(l1_ratio=0), "list the alphas"),
        (compat.RidgeCV([0, 1]), "alphas above 0"),
        (compat.RidgeCV(cv=KFold(), store_cv_results=True), "needs leave-one-out"),
        (compat.RidgeCV(cv=3, alpha_per_target=True), "needs leave-one-out"),
    ],
)
def test_a_bad_setting_is_named_and_leaves_no_model(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, CODES)
    assert not hasattr(model, "n_features_in_")
