"""The best few labels, their metrics, thresholds for an F1, and pruned weights."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import f1_score

import thalweg as tw
from benchmarks.many_labels import generated
from thalweg.base import _top
from thalweg.metrics import precision_at_k, recall_at_k
from thalweg.models.linear._thresholds import Candidates, choose_thresholds


def blobs(n_classes, n_rows=120):
    random = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    return 2 * random.normal(size=(n_classes, 4))[y] + random.normal(size=(n_rows, 4)), y


def peak_of(action, *arguments):
    action(*arguments)
    tracemalloc.start()
    action(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.fixture(scope="module")
def tagged():
    return generated(1500, 100, 2000, 1500)


@pytest.fixture(scope="module")
def flat(tagged):
    return tw.LinearClassifier(C=10).fit(*tagged[:2])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize(
    "model",
    [
        tw.LinearClassifier(),
        tw.LinearClassifier("hinge"),
        tw.OrdinalClassifier(),
        tw.OrdinalClassifier("hinge"),
        tw.TaxonomyClassifier(),
        tw.KernelClassifier(),
        tw.SemiSupervisedClassifier(),
        tw.GaussianProcessClassifier(max_iter=2),
        tw.MLPClassifier(hidden=(4,), max_iter=3),
        tw.RBFNetworkClassifier(n_centers=4, max_iter=3),
    ],
    ids=repr,
)
def test_every_classifier_lists_its_best_labels_in_chunks(model, n_classes, monkeypatch):
    monkeypatch.setattr(_top, "_CHUNK_SCORES", 100)
    X, y = blobs(n_classes)
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = clone(model).fit(frame, 10 * y)
    labels, scores = model.predict_top(frame, 3)
    if hasattr(model, "predict_proba"):
        table = model.predict_proba(frame)
    else:
        table = model.decision_function(frame)
        table = np.column_stack([-table, table]) if n_classes == 2 else table
    assert_allclose(scores, -np.sort(-table)[:, :3], rtol=1e-5, atol=1e-7)
    assert_allclose(np.take_along_axis(table, labels // 10, 1), scores, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("k", [1, 7, 90])
def test_equal_scores_keep_their_order(k):
    scores = np.random.default_rng(0).integers(4, size=(20, 100)).astype(float)
    assert_array_equal(_top.top_of(scores, k).codes, np.argsort(-scores, kind="stable")[:, :k])


def test_memory_does_not_grow_with_rows_times_labels(tagged, flat, monkeypatch):
    monkeypatch.setattr(_top, "_CHUNK_SCORES", 2000)
    assert peak_of(flat.predict_top, tagged[2]) < 8 * 1500 * 100 / 3


def test_a_bad_row_is_named_whichever_chunk_it_is_in(tagged, flat, monkeypatch):
    monkeypatch.setattr(_top, "_CHUNK_SCORES", 2000)
    X = tagged[2].copy()
    X.data[X.indptr[777]] = np.inf
    for predict in (flat.predict_top, flat.predict):
        with pytest.raises(ValueError, match="infinity at row 777"):
            predict(X)


@pytest.mark.parametrize("form", ["fitted", "loaded", "by score", "float32", "sparse"])
def test_prediction_never_copies_the_weights(tagged, flat, form, tmp_path):
    _, _, X, Y = tagged
    model = tw.prune(
        flat, X, Y, 0.2 * (form == "sparse"), float32=form in ("float32", "sparse")
    ).model
    if form == "by score":
        model.coef_ = np.ascontiguousarray(model.coef_)
    elif form != "fitted":
        tw.save(model, tmp_path / "model")
        model = tw.load(tmp_path / "model")
    assert sparse.issparse(model.coef_) == (form == "sparse")
    dense = model.coef_.toarray() if form == "sparse" else model.coef_
    for row in (X[:1], X[:1].toarray()):
        assert_allclose(model.decision_function(row), row @ dense.T + model.intercept_, atol=1e-5)
        assert peak_of(model.decision_function, row) < 40_000 < model.coef_.size * dense.itemsize


def test_precision_and_recall_take_every_form_of_truth():
    labels = np.array([[2, 0], [1, 2], [0, 1]])
    matrix = np.array([[1, 0, 1], [1, 0, 0], [0, 0, 0]])
    for truth in (matrix, sparse.csc_array(matrix), [(0, 2), {0}, ()], pd.DataFrame(matrix)):
        assert precision_at_k(truth, labels) == pytest.approx(1 / 3)
        assert (precision_at_k(truth, labels, 1), recall_at_k(truth, labels, 1)) == (1 / 3, 0.25)
    assert recall_at_k(["b", "c"], [["a", "b"], ["a", "b"]]) == 0.5
    with pytest.raises(ValueError, match="first of predict_top"):
        precision_at_k(matrix, (labels, labels))
    with pytest.raises(ValueError, match="k is 3"):
        recall_at_k(matrix, labels, 3)
    with pytest.raises(ValueError, match="0 and 1"):
        recall_at_k([[1, 2], [2, 0], [0, 1]], labels)


@pytest.mark.parametrize("metric", ["micro_f1", "macro_f1"])
def test_the_thresholds_beat_every_common_one_on_their_own_rows(metric):
    random = np.random.default_rng(0)
    truth = random.random((300, 6)) < [0.5, 0.3, 0.1, 0.05, 0.02, 0.01]
    scores = np.round(truth + random.normal(size=truth.shape) + np.log(truth.mean(axis=0)), 1)
    weights = random.integers(1, 4, 300)
    candidates = Candidates(
        np.tile(np.arange(6), 300), scores.ravel(), truth.ravel(), weights.repeat(6)
    )
    chosen = choose_thresholds(candidates, weights @ truth, weights @ truth, metric)

    def value(thresholds):
        return f1_score(truth, scores > thresholds, average=metric[:5], sample_weight=weights)

    assert value(chosen) >= max(map(value, np.arange(-4.05, 2, 0.1)))


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
def test_thresholds_let_rare_labels_be_predicted(tagged, loss, tmp_path):
    X, Y, X_test, Y_test = tagged
    plain = tw.LinearClassifier(loss).fit(X, Y)
    for metric, gain in {"micro_f1": 0.01, "macro_f1": 0.05}.items():
        model = clone(plain).set_params(threshold=metric).fit(X, Y)
        assert_array_equal(model.coef_, plain.coef_)
        tw.save(model, tmp_path / "model")
        predicted = tw.load(tmp_path / "model").predict(X_test)
        assert_array_equal(predicted, model.decision_function(X_test) > 0)
        f1 = [
            f1_score(Y_test, each, average=metric[:5], zero_division=0)
            for each in (predicted, plain.predict(X_test))
        ]
        assert f1[0] > f1[1] + gain


def test_a_threshold_for_one_label_a_row_is_refused():
    with pytest.raises(ValueError, match="only to several labels"):
        tw.LinearClassifier(threshold="f1").fit(*blobs(3))


def test_pruning_reports_its_effect_and_leaves_the_model(tagged, flat):
    _, _, X, Y = tagged
    before = flat.coef_.copy()
    pruning = tw.prune(flat, X, Y)
    assert_array_equal(flat.coef_, before)
    assert pruning.after["n_bytes"] < pruning.before["n_bytes"] / 4
    assert pruning.after["micro_f1"] >= pruning.before["micro_f1"] - 0.002
    reported = precision_at_k(Y, pruning.model.predict_top(X, 3)[0])
    assert pruning.after["precision_at_3"] == pytest.approx(reported)
    assert not pruning.model.report_.certified
    assert "n_weights" in repr(pruning)
    refitted = pruning.model.set_params(warm_start=True).fit(*tagged[:2])
    assert refitted.report_.objective == pytest.approx(flat.report_.objective, rel=1e-4)


def test_pruning_keeps_the_small_weight_of_a_large_column():
    X, y = blobs(3, 300)
    X[:, 0] = 1.7e9 + 100 * X[:, 0]
    y = (X[:, 0] - 1.7e9) / 100 + X[:, 1]
    model = tw.LinearRegressor().fit(X, y)
    assert_allclose(tw.prune(model, X, y).model.predict(X), model.predict(X), atol=0.01)


def test_pruning_refuses_targets_that_would_let_every_weight_go(tagged, flat):
    X, y = blobs(3)
    model = tw.LinearClassifier().fit(X, y)
    with pytest.raises(ValueError, match="No label in y"):
        tw.prune(model, X, y.astype(str))
    with pytest.raises(ValueError, match="No label in y"):
        tw.prune(flat, tagged[2][:2], [("a",), ("b", "c")])
    with pytest.raises(ValueError, match="y has 5 rows"):
        tw.prune(model, X, y[:5])


def test_a_polars_column_of_lists_holds_sets_of_labels():
    y = pytest.importorskip("polars").Series([["a"], ["a", "b"], ["b"], ["a"]])
    model = tw.LinearClassifier(C=1e3).fit(np.eye(4), y)
    assert model.predict(np.eye(4)) == [("a",), ("a", "b"), ("b",), ("a",)]
    assert model.score(np.eye(4), y) == 1
