import threading

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import thalweg as tw
from tests.support import make
from thalweg.matrix._threads import Threads, serial_blas


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_fits_restore_the_blas_threads():
    with threadpool_limits(2):
        before, first, second = blas_threads(), serial_blas(), serial_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() <= {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before


def test_counts():
    cores = joblib.cpu_count()
    assert [Threads(n).count for n in (None, -1, 3, -1000)] == [cores, cores, 3, 1]
    with pytest.raises(ValueError, match="n_jobs"):
        Threads(0)


def test_no_thread_outlives_a_fit():
    before = threading.active_count()
    tw.LinearClassifier(multiclass="ovr", n_jobs=3).fit(*make("multinomial"))
    assert threading.active_count() == before
