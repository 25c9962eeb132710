"""Our own solvers against each other, on problems of different kinds."""

from sklearn.datasets import load_breast_cancer

import thalweg as tw
from benchmarks import rows

ACCURACIES = (1e-2, 1e-6)
SECONDS = 5


def races(folder):
    """Each problem's `Comparison`, by name."""
    problems = {
        "a9a": ("logistic", lambda: rows.load(folder, "a9a")),
        "imdb": ("logistic", lambda: rows.load(folder, "imdb")),
        "raw table": ("logistic", lambda: load_breast_cancer(return_X_y=True)),
        "imdb, hinge": ("hinge", lambda: rows.load(folder, "imdb")),
    }
    settings = {"accuracies": ACCURACIES, "max_time": SECONDS, "verbose": False}
    return {
        name: tw.compare(tw.LinearClassifier(loss, max_iter=10**6), *load(), **settings)
        for name, (loss, load) in problems.items()
    }
