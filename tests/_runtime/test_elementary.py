"""The vectorisable exp and log against NumPy's."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from thalweg._runtime import _elementary

RANDOM = np.random.default_rng(0)
NEAR_ZERO = RANDOM.normal(size=5000) * 10.0 ** RANDOM.uniform(-20, -1, 5000)
POSITIVE = 10.0 ** RANDOM.uniform(-307, 308, 5000)


def compiled(name):
    function = getattr(_elementary, name)
    return np.vectorize(numba.njit(lambda x: function(x)))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("exp", np.r_[RANDOM.uniform(-745, 709, 5000), NEAR_ZERO]),
        ("exp_in_range", np.r_[RANDOM.uniform(-708, 709, 5000), NEAR_ZERO]),
        ("expm1", np.r_[RANDOM.uniform(-745, 709, 5000), RANDOM.normal(size=5000), NEAR_ZERO]),
        ("log", np.r_[POSITIVE, RANDOM.uniform(0.5, 2, 5000), 1 + NEAR_ZERO]),
        ("log1p", np.r_[POSITIVE, RANDOM.uniform(-1, 2, 5000), NEAR_ZERO]),
    ],
)
def test_results_are_within_two_units_in_the_last_place(name, arguments):
    expected = getattr(np, name.removesuffix("_in_range"))(arguments)
    assert np.all(np.abs(compiled(name)(arguments) - expected) <= 2 * np.spacing(np.abs(expected)))


@np.errstate(all="ignore")
def test_the_ends_of_the_ranges():
    arguments = [-np.inf, -746.0, 0.0, 710.0, np.inf, np.nan]
    assert_array_equal(compiled("exp")(arguments), [0, 0, 1, np.inf, np.inf, np.nan])
    assert_array_equal(compiled("log1p")([0.0, np.nan]), [0, np.nan])
    assert_array_equal(compiled("xlogx")([0.0, 1.0]), [0, 0])
