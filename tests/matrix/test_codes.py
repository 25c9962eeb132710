"""The matrix of category codes, against plain NumPy and against the same fits on CSR."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import thalweg as tw
from thalweg._runtime._threads import Threads
from thalweg.matrix._as_matrix import as_coded_matrix
from thalweg.matrix._coded_table import CodedTable
from thalweg.matrix._codes import CodeMatrix
from thalweg.matrix._matrix import RowCurvature
from thalweg.matrix._sparse import SparseMatrix

N = 120
CLOSE = {"rtol": 1e-11, "atol": 1e-11}


def table(numeric=True):
    """Three fields, and perhaps numbers between them, of which one lies far from 0."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "a": rng.choice([*"pqr"], N),
            "size": rng.normal(size=N),
            "b": pd.Categorical(rng.choice([*"vwxyz"], N)),
            "year": rng.integers(2000, 2020, N),
            "c": rng.choice(["no", "yes"], N),
        }
    )
    return frame if numeric else frame[["a", "b", "c"]]


def wrapped(X):
    return as_coded_matrix(X, True, Threads(1))


@pytest.fixture(params=["with numbers", "codes alone", "from CSR"])
def pair(request):
    """A matrix of codes, and the dense one that it stands for."""
    coded = tw.LinearRegressor()._features(table(request.param == "with numbers"), reset=True)
    X = wrapped(coded.csr if request.param == "from CSR" else coded)
    assert isinstance(X, CodeMatrix)
    assert np.count_nonzero(X.centre) == (request.param == "with numbers")
    return X, np.column_stack([coded.csr.toarray() - X.centre, np.ones(N)])


@pytest.mark.parametrize("scores", [(), (3,), (26,)])
def test_products(pair, scores):
    X, plain = pair
    rng = np.random.default_rng(0)
    w = rng.normal(size=(X.n_columns, *scores))
    r = rng.random((N, *scores))
    assert_allclose(X.matvec(w), plain @ w, **CLOSE)
    assert_allclose(X.rmatvec(r), plain.T @ r, **CLOSE)
    assert_allclose(X.column_squares(r), plain.T**2 @ r, **CLOSE)
    assert_allclose(X.sandwich(RowCurvature(r), w), plain.T @ (r * (plain @ w)), **CLOSE)


def test_the_gram_matrix_and_the_copies(pair):
    X, plain = pair
    weights = np.random.default_rng(0).random(N) * (np.arange(N) % 3 > 0)
    assert_allclose(X.gram(weights), plain.T * weights @ plain, **CLOSE)
    assert_allclose(X.squared_norms, np.sum(plain[:, :-1] ** 2, axis=1), **CLOSE)
    assert_allclose(X.dense_columns(), plain.T)
    assert_allclose(X[5:40].dense_columns(), plain[5:40].T)
    assert_allclose(X.take(np.array([7, 2, 7])).dense_columns(), plain[[7, 2, 7]].T)
    assert_allclose(X.select(np.array([1, 3, 9])).dense_columns(), plain[:, [1, 3, 9, -1]].T)


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 1, 0], [0, 1, 0]],  # The lengths differ.
        [[1, 1, 0], [0, 1, 2]],
        [[1, 1, 0], [0, 1, -1]],  # Its norms are those of ones.
        [[0, 0, 0], [1, 1, 0]],
    ],
)
def test_other_sparse_rows_stay_in_csr(rows):
    X = np.vstack([np.tile([1.0, 0, 1], (200, 1)), rows])  # Past the values that are screened.
    assert isinstance(wrapped(sparse.csr_array(X)), SparseMatrix)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"solver": "dca", "loss": "hinge", "standardize": True},
        {"solver": "prox-newton", "penalty": "l1"},
        {"solver": "saga", "standardize": True},
        {"C": "auto"},
        {"probability": True, "loss": "squared_hinge"},
        {"penalty": None},
    ],
    ids=str,
)
def test_a_frame_gives_the_model_that_csr_does(settings, monkeypatch):
    frame = table()
    y = np.random.default_rng(1).logistic(size=N) < frame["size"] + (frame["a"] == "p")
    model = tw.LinearClassifier(tol=1e-9, **settings)
    from_codes = model.fit(frame, y).decision_function(frame)
    monkeypatch.setattr(tw.LinearClassifier, "_trains_on_codes", False)
    assert_allclose(from_codes, model.fit(frame, y).decision_function(frame), atol=1e-3)


def test_a_frame_reaches_the_solver_without_becoming_csr(monkeypatch):
    monkeypatch.delattr(CodedTable, "csr")
    assert tw.LinearRegressor("poisson").fit(table(), np.arange(N) % 4).report_.converged
