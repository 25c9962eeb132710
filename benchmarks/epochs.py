"""The cost of one stochastic epoch on imdb, against scikit-learn's."""

import itertools
import warnings
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression, SGDClassifier

import thalweg as tw
from benchmarks import rows
from benchmarks.overheads import least

EPOCHS = (10, 50)


def seconds(folder):
    """By solver and length of run, our time and the peer's for a whole fit, over its epochs."""
    X, y = rows.load(folder, "imdb")
    peers = {
        "sgd": SGDClassifier("log_loss", alpha=1 / len(y), tol=None),
        "saga": LogisticRegression(solver="saga", tol=0),
    }
    times = {}
    with warnings.catch_warnings(action="ignore"):
        for (name, peer), epochs in itertools.product(peers.items(), EPOCHS):
            models = tw.LinearClassifier(solver=name, tol=1e-15), peer
            fits = least(*(partial(m.set_params(max_iter=epochs).fit, X, y) for m in models))
            times[name, epochs] = fits / np.hstack([model.n_iter_ for model in models])
    return times
