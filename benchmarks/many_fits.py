"""Many targets, and searches for a penalty, against scikit-learn at both sides' defaults."""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn import linear_model
from sklearn.feature_extraction.text import TfidfVectorizer

import thalweg as tw
from benchmarks.race import SETTLE_SECONDS
from benchmarks.report import as_table

_GRID_FACTORS = 4.0 ** np.arange(-2, 2.5, 0.5)  # The full grid lies around our choice.


def least_squares():
    cases = [
        ("LinearRegressor", 5000, 300, 200),
        ("LinearRegressor", 20_000, 50, 200),
        ("LinearRegressor", 300, 5000, 200),
        ("Ridge", 5000, 300, 200),
        ("RidgeCV", 5000, 300, 1),
        ("RidgeCV", 5000, 300, 200),
        ("RidgeCV", 300, 5000, 1),
        ("LassoCV", 100, 20, 1),
        ("LassoCV", 100, 1000, 1),
        ("LassoCV", 20_000, 100, 1),
    ]
    random = np.random.default_rng(0)
    lines = []
    for name, n_rows, n_columns, n_targets in cases:
        X = random.normal(size=(n_rows, n_columns))
        signal = X[:, :10] @ random.normal(size=(10, n_targets))
        y = np.squeeze(signal + random.normal(size=signal.shape))
        if name == "LinearRegressor":
            models = tw.LinearRegressor(C=0.5), linear_model.Ridge()
        else:
            models = getattr(tw.compat, name)(), getattr(linear_model, name)()
        ours, theirs = _least_settled([partial(model.fit, X, y) for model in models], repeats=5)
        shape = f"{n_rows:,} × {n_columns:,}" + f", {n_targets} targets" * (n_targets > 1)
        times = f"{theirs:.3g}", f"{ours:.3g}", f"**{theirs / ours:.1f}×**"
        lines.append([f"`{name}`", shape, *times])
    return as_table(["Class", "Data", "scikit-learn (s)", "Ours (s)", "Ratio"], lines)


def choosing_C(folder):
    """`C="auto"` on banking77, against one fit of scikit-learn's at the C that it chose."""
    train, test = (pd.read_csv(folder / f"banking77/{part}.csv.xz") for part in ("train", "test"))
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    embedded = [np.load(folder / f"banking77/{part}.minilm.npy") for part in ("train", "test")]
    inputs = {
        "TF-IDF": [words.fit_transform(train["text"]), words.transform(test["text"])],
        "Embeddings": [each.astype(np.float32) for each in embedded],
    }
    y = train["category"].to_numpy(str)
    lines = []
    for name, (X, X_test) in inputs.items():
        tw.LinearClassifier(C="auto").fit(X[::10], y[::10])  # This compiles.
        model = tw.LinearClassifier(C="auto")
        (ours,) = _least_settled([partial(model.fit, X, y)], repeats=1)
        peer = linear_model.LogisticRegression(C=model.C_, max_iter=1000)
        (theirs,) = _least_settled([partial(peer.fit, X, y)], repeats=1)
        on_grid = tw.LinearClassifier(warm_start=True)
        score = partial(_accuracy, X_test, test["category"])
        best = max(score(on_grid.set_params(C=C).fit(X, y)) for C in model.C_ * _GRID_FACTORS)
        cells = [f"{model.C_:.3g}", f"{theirs:.3g}", f"{ours:.3g}", f"**{ours / theirs:.1f}×**"]
        lines.append([name, *cells, f"{score(model):.2%}", f"{best:.2%}"])
    header = ["Features", "C", "One fit of scikit-learn's (s)", "Our search and fit (s)"]
    return as_table([*header, "Ours over it", "Accuracy", "The grid's best"], lines)


def _accuracy(X, y, model):
    return model.score(X, y)


def _least_settled(fits, repeats):
    """The least time of each, in turns, and never while the last one's threads still spin."""
    times = np.empty((repeats, len(fits)))
    for repeat, index in np.ndindex(times.shape):
        time.sleep(SETTLE_SECONDS)
        with warnings.catch_warnings(action="ignore"):
            start = time.perf_counter()
            fits[index]()
            times[repeat, index] = time.perf_counter() - start
    return times.min(axis=0)
