"""What a user pays beside the solver's time: reading, memory and start-up."""

import lzma
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

import thalweg as tw

REPEATS = 5
SMALL_FIT = """
from sklearn.datasets import load_breast_cancer
from {module} import {estimator}
{estimator}().fit(*load_breast_cancer(return_X_y=True))
"""


def reading(folder):
    """Seconds to read imdb's training set as plain text, by reader, and the file's size."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "train.svm")
        size = path.write_bytes(lzma.decompress((folder / "imdb/train.svm.xz").read_bytes()))
        return size, *least(lambda: tw.read_libsvm(path), lambda: load_svmlight_file(path))


def memory(row, X, y):
    """A default fit's peak allocation, and the size of X, in bytes."""
    size = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if sparse.issparse(X) else X.nbytes
    model = row.estimator()
    tracemalloc.start()  # Kernels allocate nothing, so NumPy's count is complete.
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, size


def start_up(folder):
    """Whole-process seconds: help, the first `train` ever, and a small fit beside its peer."""
    thalweg = [sys.executable, "-m", "thalweg"]
    ours = SMALL_FIT.format(module="thalweg", estimator="LinearClassifier")
    theirs = SMALL_FIT.format(module="sklearn.linear_model", estimator="LogisticRegression")
    with tempfile.TemporaryDirectory() as scratch:
        train = [*thalweg, "train", folder / "imdb/train.svm.xz", "-o", Path(scratch, "model")]
        empty_cache = {"NUMBA_CACHE_DIR": scratch}
        (first,) = least(_process(train, empty_cache), repeats=1)
        (later,) = least(_process(train, empty_cache))
    help_, small, peer = least(
        _process([*thalweg, "--help"]),
        _process([sys.executable, "-c", ours]),
        _process([sys.executable, "-c", theirs]),
    )
    return help_, first, later, small, peer


def _process(command, settings=None):
    environment = os.environ | (settings or {})
    return lambda: subprocess.run(command, env=environment, check=True, capture_output=True)


def least(*actions, repeats=REPEATS):
    """The least time of each action, taking turns."""
    times = np.empty((repeats, len(actions)))
    for repeat, index in np.ndindex(times.shape):
        start = time.perf_counter()
        actions[index]()
        times[repeat, index] = time.perf_counter() - start
    return times.min(axis=0)
