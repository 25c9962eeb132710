"""`multiclass="tree"`: its shape, its probabilities, its search, and what it refuses."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone

import thalweg as tw
from benchmarks.many_labels import generated
from thalweg.matrix._as_matrix import with_singletons_merged
from thalweg.models.linear.label_tree import _clustering, _nodes


@pytest.fixture(scope="module")
def tagged():
    return generated(3000, 300, 3000, 400)


@pytest.fixture(scope="module")
def tree(tagged):
    return tw.LinearClassifier(C=30, multiclass="tree").fit(*tagged[:2])


@pytest.fixture
def deep(monkeypatch):
    """Three levels for a few dozen labels."""
    monkeypatch.setattr(_clustering, "_MOST_CHILDREN", 3)
    monkeypatch.setattr(_clustering, "_USUAL_LEAVES", 3)
    monkeypatch.setattr(_clustering, "_MOST_LEAVES", 6)


def blobs(n_classes=40, n_rows=800):
    random = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    return 3 * random.normal(size=(n_classes, 12))[y] + random.normal(size=(n_rows, 12)), y


def test_it_ranks_labels_as_well_as_one_vs_rest_in_fewer_weights(tagged, tree):
    X, Y, X_test, Y_test = tagged
    flat = tw.LinearClassifier(C=30).fit(X, Y)
    ours, theirs = (
        tw.metrics.precision_at_k(Y_test, m.predict_top(X_test, 3)[0]) for m in (tree, flat)
    )
    assert ours > theirs - 0.01 > 0.4
    assert tree.report_.converged
    assert tree.coef_.nnz < flat.coef_.size / 2
    assert np.diff(tree.child_starts_)[1:].max() <= 1.25 * 300 / 5


def test_a_probability_is_the_product_of_the_sigmoids_on_its_path(tagged, tree):
    X = tagged[2][:5]
    chances = expit((X @ tree.coef_.T).toarray() + tree.intercept_)
    n_inner = len(tree.child_starts_) - 2
    for leaf in (0, 150, 299):
        parent = np.searchsorted(tree.child_starts_, n_inner + leaf, "right") - 2
        expected = chances[:, parent] * chances[:, n_inner + leaf]
        assert_allclose(tree.predict_proba(X)[:, tree.leaf_codes_[leaf]], expected, rtol=1e-4)
    assert_array_equal(tree.predict(X), tree.predict_proba(X) > 0.5)


def test_a_node_is_the_logistic_regression_of_its_parents_rows(deep):
    X, y = blobs()
    weights = np.arange(len(y)) % 3
    model = tw.LinearClassifier(multiclass="tree", tol=1e-8).fit(X, y, weights)
    first = len(model.child_starts_) - 2
    siblings = model.leaf_codes_[: model.child_starts_[model.child_starts_ > first][0] - first]
    rows = np.isin(y, siblings)
    alone = tw.LinearClassifier(tol=1e-8).fit(X[rows], y[rows] == siblings[0], weights[rows])
    assert_allclose(model.coef_[[first]].toarray(), alone.coef_, atol=1e-3)
    assert model.intercept_[first] == pytest.approx(alone.intercept_[0], abs=1e-2)


@pytest.mark.parametrize("k", [1, 5, 40])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_search_finds_the_likeliest_of_exclusive_classes(deep, form, k):
    X, y = blobs()
    model = tw.LinearClassifier(multiclass="tree").fit(form(X), np.char.add("c", y.astype(str)))
    assert len(model._tree.levels()) == 3
    probabilities = model.predict_proba(X)
    assert_allclose(probabilities.sum(axis=1), 1)
    labels, chances = model.predict_top(form(X), k)
    assert_allclose(chances, -np.sort(-probabilities)[:, :k], rtol=1e-3)
    assert_array_equal(labels[:, 0], model.predict(X))
    assert np.mean(labels[:, 0] == np.char.add("c", y.astype(str))) > 0.95


def test_standardised_columns_far_from_zero_lose_nothing(deep):
    X, y = blobs()
    frame = pd.DataFrame(X * 10.0 ** np.arange(-4, 8), columns=list("abcdefghijkl"))
    frame["e"] += 1e4
    frame["kind"] = np.where(y % 2, "odd", "even")
    model = tw.LinearClassifier(multiclass="tree", standardize=True).fit(frame, y)
    assert np.mean(model.predict_top(frame, 1)[0][:, 0] == y) > 0.95


def test_labels_and_rows_that_have_none_of_the_other(deep):
    X, y = blobs(8, 200)
    Y = np.zeros((200, 50))
    Y[np.arange(180), y[:180]] = 1
    model = tw.LinearClassifier(C=10, multiclass="tree").fit(X, Y)
    assert not model.predict(X)[:, 8:].any()
    assert np.mean(model.predict_top(X, 1)[0][:, 0] == y) > 0.95


def test_C_and_thresholds_are_chosen(tagged):
    X, Y, X_test, Y_test = tagged
    model = tw.LinearClassifier(C="auto", multiclass="tree", threshold="micro_f1").fit(X, Y)
    assert 10 < model.C_ < 1e4
    plain = clone(model).set_params(C=model.C_, threshold=None).fit(X, Y)

    def f1(each):
        predicted = each.predict(X_test)
        return 2 * Y_test.multiply(predicted).sum() / (predicted.sum() + Y_test.sum())

    assert f1(model) > f1(plain)


def test_it_is_saved_and_pickled_whole(tagged, tree, tmp_path):
    tw.save(tree, tmp_path / "tree")
    for copy in (tw.load(tmp_path / "tree"), pickle.loads(pickle.dumps(tree))):
        assert_array_equal(copy.predict_top(tagged[2]), tree.predict_top(tagged[2]))
        assert_array_equal(copy.predict_proba(tagged[2]), tree.predict_proba(tagged[2]))


@pytest.mark.parametrize("name", ["child_starts_", "leaf_codes_"])
def test_a_damaged_shape_is_refused(tree, name, tmp_path):
    damaged = pickle.loads(pickle.dumps(tree))
    getattr(damaged, name)[1] = 10**6
    with pytest.raises(ValueError, match="its tree"):
        tw.save(damaged, tmp_path / "tree")


def test_one_row_takes_no_copy_of_the_weights(tagged, tree):
    row = tagged[2][:1]
    for predict in (tree.predict_top, tree.predict_proba):
        predict(row)
        tracemalloc.start()
        predict(row)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < tree.coef_.data.nbytes / 4


def test_a_flat_fit_can_follow_a_tree(deep):
    X, y = blobs(12, 120)
    model = tw.LinearClassifier(multiclass="tree", warm_start=True).fit(X, y)
    model.set_params(multiclass="ovr").fit(X, y)
    assert model.coef_.shape == (12, 12)
    assert not hasattr(model, "leaf_codes_")
    assert tw.LinearClassifier(multiclass="tree").fit(X, y > 5).multiclass_ == "ovr"


def test_a_callback_can_stop_it(deep):
    model = tw.LinearClassifier(C=100, multiclass="tree", callback=lambda _: True, n_jobs=1)
    assert model.fit(*blobs()).report_.reason == "callback"


@pytest.mark.parametrize(
    "settings", [{"loss": "hinge"}, {"penalty": None}, {"bounds": (0, 1)}, {"early_stopping": True}]
)
def test_what_it_cannot_honour_is_refused(settings):
    with pytest.raises(ValueError, match="multiclass='tree' takes no"):
        tw.LinearClassifier(multiclass="tree", **settings).fit(*blobs())


def test_bad_rows_are_refused_by_their_place(tagged, tree):
    X = tagged[2][:3].copy()
    X.data[X.indptr[2]] = np.nan
    with pytest.raises(ValueError, match="NaN at row 2"):
        tree.predict_top(X)
    X.data[:] = 1
    X.indices[0] = 10**6
    with pytest.raises(ValueError, match="malformed"):
        tree.predict_top(X)


def test_merging_the_columns_of_single_rows_keeps_every_weight():
    X = sparse.random_array((30, 400), density=0.02, format="csr", rng=0)
    X.data[:3] = 0
    merged, expansion = with_singletons_merged(X)
    assert merged.shape[1] < 100
    y = np.arange(30) % 2
    narrow, wide = (tw.LinearClassifier(tol=1e-12).fit(each, y) for each in (merged, X))
    np.testing.assert_allclose(narrow.coef_ @ expansion, wide.coef_, atol=1e-6)


def test_merging_changes_neither_a_trees_weights_nor_those_that_it_drops(monkeypatch):
    X = sparse.random_array((60, 2000), density=0.01, format="csr", rng=0)
    model = tw.LinearClassifier(multiclass="tree", C=10, tol=1e-10)
    merged = model.fit(X, np.arange(60) % 6).coef_.toarray()
    monkeypatch.setattr(_nodes, "_WIDE", np.inf)
    np.testing.assert_allclose(merged, model.fit(X, np.arange(60) % 6).coef_.toarray(), atol=1e-4)
