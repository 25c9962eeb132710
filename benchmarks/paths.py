"""Paths of 100 values of C under l1, against celer and adelie, with every point within 1e-4.

adelie needs NumPy 1, so it runs under the interpreter that ADELIE_PYTHON names.
"""

import ctypes
import math
import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy import signal as filters
from scipy import sparse

import thalweg as tw
from benchmarks import race, rows
from benchmarks.contestants import THALWEG, THREADS, Contestant
from benchmarks.report import as_table

ACCURACY = 1e-4
N_VALUES = 100
_CAP_FACTOR = 8  # A peer is stopped after so many times our time,
_OUR_CAP = 120.0
_SET_PARENT_DEATH_SIGNAL = 1  # An option of Linux's prctl.


@dataclass(frozen=True, eq=False)
class PathProblem:
    """‖w‖₁ + C·Σ loss without an intercept, which celer's paths cannot have."""

    loss: str
    Cs: np.ndarray
    optima: np.ndarray | None = None

    @classmethod
    def of(cls, loss, X, y):
        """From the C at which the first weight leaves 0, to a hundred times that."""
        first = 1 / np.abs(X.T @ y).max() * (0.5 if loss == "squared" else 2)
        problem = cls(loss, first * np.geomspace(1, 100, N_VALUES))
        reports = problem.fit(X, y, ACCURACY / 100).reports
        return cls(loss, problem.Cs, np.array([r.objective * (1 - r.gap) for r in reports]))

    def fit(self, X, y, tol):
        kind = tw.LinearRegressor if self.loss == "squared" else tw.LinearClassifier
        return tw.path(
            kind(penalty="l1", fit_intercept=False, tol=tol, n_jobs=THREADS), X, y, self.Cs
        )

    def objective(self, X, y, coefs):
        """1 plus the largest relative error of any point. `coefs` has a row for each."""
        coefs = sparse.csr_array(coefs)
        if coefs.shape[0] != N_VALUES:
            return math.inf
        scores = coefs @ X.T
        scores = scores.toarray() if sparse.issparse(scores) else scores
        losses = (scores - y) ** 2 if self.loss == "squared" else np.logaddexp(0, -y * scores)
        return float(np.max((abs(coefs).sum(axis=1) + self.Cs * losses.sum(axis=1)) / self.optima))


def table(folder):
    lines = []
    for name, (X, targets) in {
        "600 × 30,000, dense": _wide(),
        "news20-binary": _text(folder),
    }.items():
        for loss, y in targets.items():
            ours, *theirs = _race(PathProblem.of(loss, X, y), X, y)
            cap = _CAP_FACTOR * ours
            cells = [f"{each:.3g}" if each < math.inf else f"over {cap:.3g}" for each in theirs]
            ratio = f"**{'over ' * (min(theirs) > cap)}{min(*theirs, cap) / ours:.1f}×**"
            lines.append([name, loss, *cells, f"{ours:.3g}", ratio])
    return as_table(["Data", "Loss", "adelie (s)", "celer (s)", "Ours (s)", "Ratio"], lines)


def _wide():
    """Neighbouring columns are correlated 0.8, and 30 of them matter."""
    random = np.random.default_rng(0)
    X = filters.lfilter([0.6], [1, -0.8], random.normal(size=(600, 30_000)), axis=1)
    scores = X[:, random.choice(30_000, 30, replace=False)] @ random.normal(size=30)
    y = scores + scores.std() / 2 * random.normal(size=600)
    return np.ascontiguousarray(X), {"squared": y, "logistic": np.sign(y)}


def _text(folder):
    X, y = rows.load(folder, "news20-binary")
    return X, {"squared": y.astype(np.float64), "logistic": y.astype(np.float64)}


def _race(problem, X, y):
    """Each one's least seconds. Its tolerance is tightened from a loose one, by half decades."""
    entrants = (THALWEG, _thalweg, 1e-1), ("adelie", _adelie, 1e-5), ("celer", _celer, 1e-1)
    times = []
    for name, prepare, tol in entrants:
        runner = race.Runner(Contestant(name, prepare), (problem, X, y), 1.0, warm_up=tol)
        cap = _CAP_FACTOR * times[0] if times else _OUR_CAP
        while (error := runner.fit(tol, cap)) is not None and error > ACCURACY and tol > 1e-14:
            tol /= math.sqrt(10)
        if error is not None:
            runner.fit(tol, cap)
        runner.close()
        if runner.crashed:
            raise RuntimeError(f"{name} crashed on the {problem.loss} path.")
        times.append(runner.best(ACCURACY)[0])
    return times


def _thalweg(problem, X, y):
    return lambda tol: partial(lambda path: [path.sparse_coefs], problem.fit(X, y, tol))


def _celer(problem, X, y):
    from celer import celer_path

    X = sparse.csc_matrix(X) if sparse.issparse(X) else np.asfortranarray(X)
    kind, alphas = "logreg", 1 / problem.Cs
    if problem.loss == "squared":
        kind, alphas = "lasso", alphas / (2 * len(y))
    return lambda tol: partial(
        lambda result: [result[1].T], celer_path(X, y, kind, alphas=alphas, tol=tol, max_iter=100)
    )


def _adelie(problem, X, y):
    folder = tempfile.TemporaryDirectory()
    given, result = Path(folder.name, "given.npz"), Path(folder.name, "result.npz")
    is_squared = problem.loss == "squared"
    arrays = {"y": y, "lambdas": 1 / (problem.Cs * len(y) * (1 + is_squared))}
    if sparse.issparse(X):
        X = sparse.csc_array(X)
        np.savez(given, data=X.data, indices=X.indices, indptr=X.indptr, **arrays)
    else:
        np.savez(given, X=X, **arrays)
    script = Path(__file__).with_name("adelie_server.py")
    server = subprocess.Popen(
        [os.environ["ADELIE_PYTHON"], "-I", script, problem.loss, given, result, str(THREADS)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        # The race kills this process at its cap, and the server must not live on.
        preexec_fn=partial(ctypes.CDLL(None).prctl, _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL),
    )
    server.stdout.readline()
    given.unlink()

    def read():
        server.stdout.readline()
        return [sparse.load_npz(Path(folder.name, result.name))]

    def fit(tol):
        print(tol, file=server.stdin, flush=True)
        server.stdout.readline()
        return read

    return fit
