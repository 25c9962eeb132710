"""One-vs-rest against LIBLINEAR, and the tree of labels against napkinXC's."""

import math
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.preprocessing import MultiLabelBinarizer, normalize

import thalweg as tw
from benchmarks import race
from benchmarks.contestants import THALWEG, THREADS, Contestant
from benchmarks.overheads import least
from benchmarks.report import as_table
from benchmarks.rows import MARGIN_LOSSES

ACCURACY = 1e-4
_OBJECTIVES = {("squared_hinge", 1): (1, 2), ("logistic", 10): (7, 0)}  # With LIBLINEAR's solvers.
_MOST_RACED = 128  # Of more labels, an evenly spaced sample is raced.
_CAP = 60.0
_TREE_C = 10  # napkinXC's default.


def load(folder, name):
    """Unit rows and a 0/1 matrix of labels, for training and then for the test."""
    train = tw.read_libsvm(folder / name / "train.svm.xz", multilabel=True)
    like = {"n_features": train.X.shape[1], "index_base": train.index_base, "multilabel": True}
    test = tw.read_libsvm(folder / name / "test.svm.xz", **like)
    labels = MultiLabelBinarizer(sparse_output=True).fit(train.y)
    return [
        each for part in (train, test) for each in (normalize(part.X), labels.transform(part.y))
    ]


def generated(n_rows=300_000, n_labels=30_000, n_features=100_000, n_test=5000):
    """Like `load`. Labels follow Zipf's law, and those of one topic share words and rows."""
    random = np.random.default_rng(0)
    total = n_rows + n_test

    def zipf(n_values, shape):
        return (n_values ** random.random(shape)).astype(np.int64) - 1

    n_topics = n_labels // 50
    first = zipf(n_labels + 1, (total, 1))
    first[:n_labels, 0] = np.arange(n_labels)  # Every label has a row.
    # Up to three more labels are of the first one's topic, which is its number modulo `n_topics`.
    more = first % n_topics + n_topics * zipf(51, (total, 3))
    labels = np.hstack([first, np.where(random.random((total, 3)) < 0.6, more, first)])
    own_words = random.integers(n_features, size=(n_labels, 8))
    topic_words = random.integers(n_features, size=(n_topics, 100))
    words = [
        own_words[labels.repeat(2, axis=1), random.integers(8, size=(total, 8))],
        topic_words[first % n_topics, zipf(101, (total, 8))],
        zipf(n_features + 1, (total, 34)),
    ]

    def counts(columns, width):
        rows = np.arange(total, dtype=np.int32).repeat(columns.shape[1])
        entries = np.ones(columns.size), (rows, columns.ravel().astype(np.int32))
        return sparse.csr_matrix(entries, (total, width))

    X = counts(np.hstack(words), n_features)
    X.data = np.log(total / np.bincount(X.indices)[X.indices]) * (1 + np.log(X.data))
    X = normalize(X)
    Y = counts(labels, n_labels) > 0
    return X[:n_rows], Y[:n_rows], X[n_rows:], Y[n_rows:]


@dataclass(frozen=True)
class _OneVsRest:
    loss: str
    C: float

    def fit(self, X, Y, tol):
        settings = {"C": self.C, "fit_intercept": False, "tol": tol, "n_jobs": THREADS}
        return tw.LinearClassifier(self.loss, **settings).fit(X, Y)

    def objective(self, X, Y, coef):
        margins = (X @ np.transpose(coef)) * (2.0 * Y.toarray() - 1)
        return float(np.sum(np.square(coef)) / 2 + self.C * MARGIN_LOSSES[self.loss](margins).sum())


def one_vs_rest(folder):
    lines = []
    for name in ("news20", "reuters21578", "delicious"):
        X, Y, *_ = load(folder, name)
        Y = Y[:, :: math.ceil(Y.shape[1] / _MOST_RACED)]
        for (loss, C), solvers in _OBJECTIVES.items():
            problem = _OneVsRest(loss, C)
            report = problem.fit(X, Y, ACCURACY / 100).report_
            entrants = [Contestant(THALWEG, _thalweg)]
            entrants += [Contestant(f"-s {s}", partial(_liblinear, solver=s)) for s in solvers]
            optimum = report.objective * (1 - report.gap)
            ours, *theirs = (race.Runner(each, (problem, X, Y), optimum) for each in entrants)
            race.sweep(ours, lambda _: _CAP, [ACCURACY])
            for runner in theirs:
                cap = min(_CAP, race.outclassed_at(race.least(theirs, ACCURACY)))
                race.sweep(runner, lambda _, cap=cap: cap, [ACCURACY])
            best = min(theirs, key=lambda runner: runner.best(ACCURACY))
            race.repeat([ours, best], ACCURACY, _CAP)
            for runner in (ours, *theirs):
                runner.close()
            peer, own = best.best(ACCURACY)[0], ours.best(ACCURACY)[0]
            times = [best.contestant.name, f"{peer:.3g}", f"{own:.3g}", f"**{peer / own:.1f}×**"]
            lines.append([f"{name}, {Y.shape[1]} labels", f"{loss}, C={C}", *times])
    return as_table(["Data", "Loss", "LIBLINEAR", "Its time (s)", "Ours (s)", "Ratio"], lines)


def _thalweg(problem, X, Y):
    return lambda tol: partial(lambda model: [model.coef_], problem.fit(X, Y, tol))


def _liblinear(problem, X, Y, solver):
    """Each thread has a copy of the rows, and takes every other label."""
    from liblinear import liblinearutil

    signs = 2.0 * Y.T.toarray() - 1
    copies = [
        liblinearutil.problem(signs[0], sparse.csr_matrix(X, copy=True)) for _ in range(THREADS)
    ]
    coef = np.empty((len(signs), X.shape[1]))

    def fit_share(tol, first):
        for k in range(first, len(signs), THREADS):
            np.ctypeslib.as_array(copies[first].y, signs[k].shape)[:] = signs[k]
            model = liblinearutil.train(copies[first], f"-s {solver} -c {problem.C} -e {tol} -q")
            coef[k] = np.ctypeslib.as_array(model.w, coef[k].shape) * model.label[0]

    def fit(tol):
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(partial(fit_share, tol), range(THREADS)))
        return lambda: [coef]

    return fit


def trees(folder):
    lines = []
    for name, make in {
        "delicious": partial(load, folder, "delicious"),
        "generated": generated,
    }.items():
        X, Y, X_test, Y_test = make()
        for library, fit in {"thalweg": _our_tree, "napkinXC": _their_tree}.items():
            with tempfile.TemporaryDirectory() as place:
                seconds, top_five = fit(X, Y, Path(place))
                size = sum(file.stat().st_size for file in Path(place).iterdir())
                labels = top_five(X_test)
                rows = [X_test[[i]] for i in range(200)]
                (waited,) = least(lambda: [*map(top_five, rows)], repeats=3)  # noqa: B023
            precisions = [tw.metrics.precision_at_k(Y_test, labels, k) for k in (1, 3, 5)]
            cells = [f"{seconds:.3g}", ", ".join(f"{each:.3f}" for each in precisions)]
            cells += [f"{size / 1e6:.3g}", f"{1e3 * waited / len(rows):.2f}"]
            lines.append([f"{name}, {Y.shape[1]:,} labels", library, *cells])
    header = ["Data", "By", "Fit (s)", "Precision at 1, 3, 5", "File (MB)", "One row's top 5 (ms)"]
    return as_table(header, lines)


def _our_tree(X, Y, place):
    model = tw.LinearClassifier(C=_TREE_C, multiclass="tree", n_jobs=THREADS)
    model.fit(X[:2000], Y[:2000, :300]).predict_top(X[:1])  # This compiles.
    (seconds,) = least(partial(model.fit, X, Y), repeats=1)
    tw.save(model, place / "model.thalweg")
    return seconds, lambda rows: model.predict_top(rows, 5)[0]


def _their_tree(X, Y, place):
    from napkinxc.models import PLT

    X = sparse.csr_matrix(X, dtype=np.float32)
    Y = sparse.csr_matrix(Y, dtype=np.float32)
    model = PLT(str(place), threads=THREADS, liblinear_c=_TREE_C, seed=1)
    start = time.perf_counter()
    model.fit(X, Y)
    seconds = time.perf_counter() - start
    model.load()
    return seconds, lambda rows: model.predict(sparse.csr_matrix(rows, dtype=np.float32), top_k=5)
