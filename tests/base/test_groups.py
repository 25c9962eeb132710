"""`groups` in a fit, the one-standard-error rule, and fewer folds for many rows."""

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, GroupKFold

import thalweg as tw
from thalweg.base._folds import assign_folds, choose_groups, with_groups
from thalweg.base._rows import Rows


def customers():
    """Each has ten nearly equal rows, and a label that is noise."""
    random = np.random.default_rng(0)
    groups = np.arange(40).repeat(10)
    X = random.normal(size=(40, 60))[groups] + 0.01 * random.normal(size=(400, 60))
    return X, random.integers(2, size=40)[groups], np.char.add("c", groups.astype(str))


@pytest.mark.parametrize("kind", [tw.LinearClassifier, tw.LinearRegressor, tw.KernelClassifier])
@pytest.mark.parametrize("cv", [None, 3, GroupKFold(4)])
def test_a_customers_rows_do_not_vouch_for_each_other(kind, cv):
    X, y, groups = customers()
    leaky = kind(C="auto").fit(X, y)
    model = kind(C="auto", cv=cv).fit(X, y, groups=groups)
    assert model.cv_scores_.mean(axis=1).max() < -0.15 < leaky.cv_scores_.mean(axis=1).max()


def test_calibration_holds_out_whole_groups():
    X, y, groups = customers()
    model = tw.LinearClassifier("hinge", probability=True)
    assert model.fit(X, y).predict_proba(X).max() > 0.95
    assert model.fit(X, y, groups=groups).predict_proba(X).max() < 0.85


def test_no_group_is_split_and_no_class_is_lost():
    _, y, groups = customers()
    y[0] = 2
    rows = Rows(None, y, np.ones(400))
    rows = with_groups(rows, rows._replace(groups=groups))
    assert not np.ptp(assign_folds(rows, y, 5, 0).reshape(40, 10), axis=1).any()
    for seed in range(20):
        held = choose_groups(rows, y, 0.5, seed)
        assert 0 not in held
        assert set(np.bincount(held // 10)[1:]) == {0, 10}


@pytest.mark.parametrize(
    ("groups", "message"),
    [([1, 2], "shape"), ([1] * 399 + [None], "missing at row 399"), ([1] * 400, "too few")],
)
def test_bad_groups_are_refused(groups, message):
    X, y, _ = customers()
    with pytest.raises(ValueError, match=message):
        tw.LinearRegressor(C="auto").fit(X, y, groups=groups)


def test_routed_groups_reach_only_the_splitter_unless_asked_for():
    X, y, groups = customers()
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(tw.LinearClassifier(), {"C": [0.1, 1]}, cv=GroupKFold(2))
        assert search.fit(X, y, groups=groups).best_score_ < 0.8


@pytest.mark.parametrize("kind", [tw.LinearClassifier, tw.LinearRegressor])
def test_one_standard_error_gives_a_sparser_model_that_scores_within_it(kind):
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 100))
    y = X @ (3 / np.arange(1, 101)) + 2 * random.normal(size=200)
    y = y > 0 if kind is tw.LinearClassifier else y
    best, sparser = (kind(penalty="l1", C=C).fit(X, y) for C in ("auto", "auto-1se"))
    assert sparser.C_ < best.C_
    assert 0 < np.count_nonzero(sparser.coef_) < np.count_nonzero(best.coef_)
    means = sparser.cv_scores_.mean(axis=1)
    level = means.max() - sparser.cv_scores_[means.argmax()].std(ddof=1) / np.sqrt(5)
    assert sparser.Cs_[means >= level][0] == sparser.C_ > sparser.Cs_[0]


@pytest.mark.parametrize(
    ("n_rows", "settings", "n_folds"),
    [(4000, {}, 5), (8000, {}, 3), (30_000, {}, 2), (30_000, {"cv": 5}, 5)],
)
def test_many_rows_need_fewer_folds(n_rows, settings, n_folds):
    X = np.random.default_rng(0).normal(size=(n_rows, 3))
    model = tw.LinearRegressor(C="auto", **settings).fit(X[:, :2], X.sum(axis=1))
    assert model.cv_scores_.shape[1] == n_folds
