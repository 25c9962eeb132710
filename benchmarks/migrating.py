"""What a user gains by changing one line: both sides at the same, default settings."""

import compileall
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import linear_model, svm
from sklearn.datasets import dump_svmlight_file

import thalweg
from benchmarks import rows
from benchmarks.overheads import least, process
from thalweg import compat

SETTINGS = {"Lasso": {"alpha": 1e-4}}  # At its default, every weight is 0.
OBJECTIVES = {  # Of the weights, the intercept and the margins, for targets of ±1.
    "LogisticRegression": lambda w, b, m: w @ w / 2 + np.logaddexp(0, -m).sum(),
    "LinearSVC": lambda w, b, m: (w @ w + b * b) / 2 + np.sum(np.maximum(0, 1 - m) ** 2),
    "LinearSVR": lambda w, b, m: (w @ w + b * b) / 2 + np.abs(1 - m).sum(),
    "Ridge": lambda w, b, m: w @ w + np.sum((1 - m) ** 2),
    "Lasso": lambda w, b, m: 1e-4 * np.abs(w).sum() + np.mean((1 - m) ** 2) / 2,
    "SGDClassifier": lambda w, b, m: 1e-4 * w @ w / 2 + np.maximum(0, 1 - m).mean(),
    "SGDRegressor": lambda w, b, m: 1e-4 * w @ w / 2 + np.mean((1 - m) ** 2) / 2,
}
FILE_ROWS = 700, 70_000, 700_000


def classes(folder):
    """By class and data set, the peer's time over ours, and its objective's excess over ours."""
    results = {name: {} for name in OBJECTIVES}
    for dataset in ("a9a", "ijcnn1", "imdb"):
        X, y = rows.load(folder, dataset)
        for name, objective in OBJECTIVES.items():
            kinds = getattr(compat, name), getattr(linear_model, name, None) or getattr(svm, name)
            models = [kind(**SETTINGS.get(name, {}), random_state=0) for kind in kinds]
            with warnings.catch_warnings(action="ignore"):
                ours, theirs = least(*(partial(model.fit, X, y) for model in models))
            fitted = [(model.coef_.ravel(), np.ravel(model.intercept_)[0]) for model in models]
            low, high = (objective(w, b, y * (X @ w + b)) for w, b in fitted)
            results[name][dataset] = theirs / ours, high / low - 1
    return results


def programs():
    """Whole-process seconds from a file to a model: its size, the flags, ours and LIBLINEAR's."""
    compileall.compile_dir(thalweg.__path__[0], quiet=1)  # As pip does, unless it is editable.
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        data, model = Path(scratch, "data"), Path(scratch, "model")
        for n_rows in FILE_ROWS:
            X, y = rows.generated(n_rows, 104)
            X.data = X.data.round(6)
            dump_svmlight_file(X, y, str(data), zero_based=False)
            for flags in (["-s", "1"], ["-s", "0"]):
                commands = (
                    [sys.executable, "-m", "thalweg", "liblinear", "train"],
                    ["liblinear-train"],
                )
                runs = (process([*command, *flags, data, model]) for command in commands)
                results.append((data.stat().st_size, " ".join(flags), *least(*runs, repeats=3)))
    return results
