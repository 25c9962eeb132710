"""An additive model's matrix, against the dense one that it stands for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from thalweg._runtime._threads import Threads
from thalweg.matrix._basis import Basis
from thalweg.matrix._grid_matrix import GridMatrix
from thalweg.matrix._grid_table import NO_AXIS, NOWHERE, Grids, GridTable, locate

RANDOM, N = np.random.default_rng(0), 2500
POSITIONS = (RANDOM.random((2, N)) * [[4], [2]]).astype(np.float32)
POSITIONS[:, :4] = [[0, 4, NOWHERE, 1], [2, 0, 1, NOWHERE]]
AXES = np.array([[0, NO_AXIS], [1, NO_AXIS], [0, 1]])
SHAPES = np.array([[5, 1], [3, 1], [5, 3]])
TABLE = GridTable(RANDOM.normal(size=(N, 2)), Grids.of(POSITIONS, AXES, SHAPES))
ONE = np.ones((1, 1))
FACTORS = [(RANDOM.normal(size=(5, 4)), ONE), (RANDOM.normal(size=(3, 2)), ONE)]
FACTORS.append((RANDOM.normal(size=(5, 3)), RANDOM.normal(size=(3, 2))))
SCALES = RANDOM.random(14) * ~np.isin(np.arange(14), [0, 3, 6, 7])  # The second grid has no column.
BASIS = Basis(2, FACTORS, SCALES)


def hats(positions, size):
    return np.maximum(1 - abs(positions[:, None] - np.arange(size)), 0)


FIRST, SECOND = hats(POSITIONS[0], 5), hats(POSITIONS[1], 3)
FEATURES = np.c_[TABLE.plain, FIRST, SECOND, np.einsum("ij,ik->ijk", FIRST, SECOND).reshape(N, -1)]
COLUMNS = np.c_[TABLE.plain, FEATURES[:, 2:7] @ FACTORS[0][0], SECOND @ FACTORS[1][0]]
COLUMNS = np.c_[COLUMNS, FEATURES[:, 10:] @ np.kron(*FACTORS[2])] * SCALES
DENSE = np.c_[COLUMNS[:, SCALES > 0], np.ones(N)]
MATRIX = GridMatrix.wrap(TABLE, BASIS, True, Threads(1))


def test_the_table_has_these_features():
    w = RANDOM.normal(size=(25, 3))
    assert_allclose(TABLE.tocsr().toarray(), FEATURES, atol=1e-12)
    assert_allclose(TABLE @ w, FEATURES @ w)
    assert_allclose(TABLE[10:][np.array([5, 2])] @ w[:, 0], FEATURES[[15, 12]] @ w[:, 0])


@pytest.mark.parametrize("scores", [(), (3,)])
@pytest.mark.parametrize(
    ("X", "dense"),
    [
        (MATRIX, DENSE),
        (MATRIX[100:2400][1:2200], DENSE[101:2300]),
        (MATRIX.select(np.array([1, 5, 8])), DENSE[:, [1, 5, 8, -1]]),
        (MATRIX.select(np.arange(0)), DENSE[:, -1:]),
    ],
)
def test_every_product(X, dense, scores):
    w = RANDOM.normal(size=(X.n_columns, *scores))
    r = RANDOM.random((X.n_rows, *scores))
    weights = RANDOM.random(X.n_rows) * (np.arange(X.n_rows) % 3)
    assert_allclose(X.matvec(w), dense @ w, atol=1e-10)
    assert_allclose(X.rmatvec(r), dense.T @ r)
    assert_allclose(X.column_squares(r), (dense**2).T @ r)
    assert_allclose(X.gram(weights), dense.T * weights @ dense)
    assert (X.squared_norms >= (dense[:, :-1] ** 2).sum(axis=1) - 1e-12).all()


def test_the_nearest_weights_undo_the_basis():
    v = RANDOM.normal(size=(10, 2))
    assert_allclose(BASIS.nearest(BASIS.times(v)), v)


@pytest.mark.parametrize("n_knots", [2, 3, 64, 77])
def test_positions_are_interpolated_between_the_knots(n_knots):
    knots = np.sort(RANDOM.normal(size=n_knots))
    values = np.r_[knots, 2 * RANDOM.normal(size=1000), np.nan]
    expected = np.nan_to_num(np.interp(values, knots, np.arange(n_knots)), nan=NOWHERE)
    positions = locate(values, knots, NOWHERE)
    assert_allclose(positions, expected, atol=1e-5)
    assert_array_equal(positions[:n_knots], np.arange(n_knots))
