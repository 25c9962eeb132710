import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import thalweg as tw
from tests.support import PLAIN_STOCHASTIC, csr, make, plain_objective


def stream(model, X, y, size, rounds=1, **options):
    for start in list(range(0, len(y), size)) * rounds:
        rows = slice(start, start + size)
        model.partial_fit(X[rows], y[rows], np.unique(y), **options)
    return model


def excess(model, loss, X, y):
    least = tw.LinearClassifier(model.loss, C=model.C, tol=1e-8).fit(X, y).report_.objective
    return plain_objective(loss, X, y, model.C, model.coef_, model.intercept_) / least - 1


@pytest.mark.parametrize("solver", ["auto", *PLAIN_STOCHASTIC])
@pytest.mark.parametrize("loss", ["logistic", "hinge", "multinomial"])
def test_one_pass_over_a_stream_comes_near_the_optimum(solver, loss):
    X, y = make(loss, n=5000)
    model = tw.LinearClassifier(loss.replace("multinomial", "logistic"), solver=solver)
    assert excess(stream(model, X, y, 250), loss, X, y) < 0.02
    assert (model.n_samples_seen_, model.report_.reason) == (5000, "stream")
    assert (model.report_.converged, model.report_.certified) == (False, False)


@pytest.mark.parametrize("store", [np.asarray, csr])
def test_rows_that_come_round_again_meet_the_penalty_of_the_whole_set(store):
    X, y = make(n=300, d=20, density=0.3)
    model = stream(tw.LinearClassifier(C=0.1), store(X), y, 30, rounds=30, n_rows=300)
    assert excess(model, "logistic", X, y) < 0.005


def test_single_rows_and_raw_columns():
    X, y = make(n=600)
    X *= [1, 1e3, 1e5, 1, 10]
    assert excess(stream(tw.LinearClassifier(), X, y, 1), "logistic", X, y) < 0.1


def test_one_vs_rest_with_text_labels_and_chunks_that_lack_classes():
    X, y = make("multinomial", n=1500)
    labels = np.array(["a", "b", "c"])[y]
    model = stream(tw.LinearClassifier("squared_hinge"), X, labels, 4)
    assert model.score(X, labels) > tw.LinearClassifier().fit(X, y).score(X, y) - 0.02


def test_a_stream_goes_on_from_a_fit_a_pickle_or_a_file(tmp_path):
    X, y = make(n=3000)
    model = stream(tw.LinearClassifier().fit(X[:2000], y[:2000]), X[2000:2020], y[2000:2020], 10)
    assert excess(model, "logistic", X, y) < 0.01
    tw.save(model, tmp_path / "model")
    copies = model, pickle.loads(pickle.dumps(model)), tw.load(tmp_path / "model")
    same, pickled, loaded = (stream(copy, X[2020:], y[2020:], 98).coef_ for copy in copies)
    assert_array_equal(pickled, same)
    assert_allclose(loaded, same, atol=0.1)


def test_a_step_that_diverges_on_a_stream_is_cut():
    X, y = make(n=2000)
    model = stream(tw.LinearClassifier("squared", solver=tw.solvers.SGD(step=10)), 1e3 * X, y, 100)
    assert excess(model, "squared", 1e3 * X, y) < 0.5


def test_a_bad_chunk_is_named_and_changes_nothing():
    X, y = make()
    with pytest.raises(ValueError, match="first call of partial_fit needs classes"):
        tw.LinearClassifier().partial_fit(X, y)
    model = tw.LinearClassifier().partial_fit(X, y, [-1, 1])
    before = pickle.dumps(model)
    for chunk, message in [
        ((X, 2 * y), "label 2.0 at row 0, which is not in classes"),
        ((X, y, [0, 1]), "classes must stay"),
        ((X[:, 1:], y), "has 4 features"),
        ((X * np.nan, y), "NaN at row 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*chunk)
    assert pickle.dumps(model) == before
    assert not hasattr(tw.LinearClassifier(solver="saga"), "partial_fit")
