"""Kernel machines against LIBSVM and scikit-learn-intelex, and a process against scikit-learn's."""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.metrics import root_mean_squared_error
from sklearn.metrics.pairwise import rbf_kernel

import thalweg as tw
from benchmarks.overheads import least

SVMS = {"a9a": ("a9a/a9a", 1.0, 0.05), "letter": ("letter/letter.scale", 16.0, 4.0)}
CACHE = 1000  # Megabytes.


def contests(folder):
    """By problem and contestant: seconds, what it reached, and its test score."""
    results = {
        f"RBF SVM, {name}, C={C:g}, γ={gamma:g}": _svms(folder, stem, C, gamma)
        for name, (stem, C, gamma) in SVMS.items()
    }
    return results | {"Process, 2,000 rows of california-housing": _processes(folder)}


def _svms(folder, stem, C, gamma):
    from libsvm import svmutil
    from sklearnex.svm import SVC

    train = tw.read_libsvm(folder / f"{stem}.xz")
    test = tw.read_libsvm(folder / f"{stem}.t.xz", n_features=train.X.shape[1])
    X, y, binary = train.X.toarray(), train.y, len(set(train.y)) == 2

    def dual(rows, coefficients):
        if not binary:
            return "in pairs"
        sums = np.concatenate(
            [rbf_kernel(part, rows, gamma) @ coefficients for part in np.array_split(rows, 20)]
        )
        return f"{np.abs(coefficients).sum() - coefficients @ sums / 2:.2f}"

    model = tw.KernelClassifier(C=C, gamma=gamma)
    (seconds,) = least(partial(model.fit, train.X, y), repeats=3)
    runs = {
        "thalweg": (seconds, f"{model.report_.objective:.2f}", f"{model.score(test.X, test.y):.2%}")
    }

    problem = svmutil.svm_problem(y, sparse.csr_matrix(train.X))
    seconds, peer = _timed(svmutil.svm_train, problem, f"-c {C} -g {gamma} -m {CACHE} -q")
    accuracy = svmutil.svm_predict(test.y, sparse.csr_matrix(test.X), peer, "-q")[1][0]
    reached = dual(X[np.array(peer.get_sv_indices()) - 1], np.array(peer.get_sv_coef())[:, 0])
    runs["LIBSVM"] = seconds, reached, f"{accuracy / 100:.2%}"

    peers = (
        _timed(SVC(C=C, gamma=gamma, cache_size=CACHE).fit, given, y) for given in (X, train.X)
    )
    seconds, peer = min(peers, key=lambda run: run[0])
    reached = dual(X[peer.support_], sparse.csr_array(peer.dual_coef_).toarray()[0])
    given = test.X if sparse.issparse(peer.dual_coef_) else test.X.toarray()
    return runs | {"scikit-learn-intelex": (seconds, reached, f"{peer.score(given, test.y):.2%}")}


def _processes(folder):
    train, test = (
        pd.read_csv(folder / f"california-housing/{name}.csv.xz") for name in ("train", "test")
    )
    train = train.sample(2000, random_state=0)
    y, y_test = (table.pop("MedHouseVal").to_numpy() for table in (train, test))
    X, X_test = (((table - train.mean()) / train.std()).to_numpy() for table in (train, test))
    ours = tw.GaussianProcessRegressor()
    theirs = GaussianProcessRegressor(
        1.0 * kernels.RBF(np.ones(X.shape[1])) + kernels.WhiteKernel(0.1)
    )
    with warnings.catch_warnings(action="ignore"):
        seconds = *least(partial(ours.fit, X, y), repeats=3), _timed(theirs.fit, X, y - y.mean())[0]
    likelihoods = ours.log_marginal_likelihood_, theirs.log_marginal_likelihood_value_
    errors = (
        root_mean_squared_error(y_test, p)
        for p in (ours.predict(X_test), theirs.predict(X_test) + y.mean())
    )
    return {
        name: (taken, f"log-likelihood {likelihood:.2f}", f"RMSE {error:.3f}")
        for name, taken, likelihood, error in zip(
            ("thalweg", "scikit-learn"), seconds, likelihoods, errors, strict=True
        )
    }


def _timed(function, *arguments):
    start, result = time.perf_counter(), function(*arguments)
    return time.perf_counter() - start, result
