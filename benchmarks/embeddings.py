"""Multinomial regression on banking77's embeddings, and on generated ones of 1,000 classes."""

import time
import tracemalloc
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model._linear_loss import LinearModelLoss

from benchmarks.contestants import NO_CAP
from benchmarks.drawn import families, run, tables
from benchmarks.drawn.problem import Problem
from benchmarks.report import as_table

LARGE = 100_000, 768, 1000  # Rows, columns and classes.
_PEER_CAP_FACTOR = 5  # On the large set, the peer is stopped after so many times our time.


def banking(folder):
    """A table of the races at two values of C, by the method of the drawn problems."""
    X = np.load(folder / "banking77/train.minilm.npy").astype(np.float32)
    labels = pd.read_csv(folder / "banking77/train.csv.xz")["category"]
    y = np.unique(labels, return_inverse=True)[1]
    lines = []
    for C in (10, 100):
        peer, theirs, ours = tables.standing(
            run.race_peers(Problem(X, y, "logistic", joint=True, C=C))
        )
        lines.append([str(C), peer, f"{theirs:.3g}", f"{ours:.3g}", f"**{theirs / ours:.1f}×**"])
    return as_table(["C", "Fastest peer", "Its time (s)", "Ours (s)", "Ratio"], lines)


def large(shape=LARGE):
    """A table of one default fit against one run of scikit-learn's newton-cg in float32.

    A sweep of tolerances would take hours. So our time is that to a proven gap, and the peer's is
    that to its first iterate within the accuracy.
    """
    problem = families.embeddings(np.random.default_rng(0), *shape)
    problem = replace(problem, C=families.cross_validated_C(problem))
    problem.fit(max_iter=1)  # This compiles.
    tracemalloc.start()
    report = problem.fit().report_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report.converged, report

    # Our value stands for f*, which errs in the peer's favour.
    theirs, error = _newton_cg(problem, report.objective, _PEER_CAP_FACTOR * report.seconds)
    more = "" if error <= run.ACCURACY else "over "
    scores = problem.X.itemsize * shape[0] * shape[2]
    line = [
        f"{problem.C:g}",
        f"{more}{theirs:.3g}, to {error:.0e}",
        f"{report.seconds:.3g}",
        f"**{more}{theirs / report.seconds:.1f}×**",
        f"{peak / 1e6:.0f}",
        f"{(problem.X.nbytes + peak) / (problem.X.nbytes + scores):.2f}×",
    ]
    header = ["C", "scikit-learn (s)", "Ours (s)", "Ratio", "Our extra MB", "Over X and its scores"]
    return as_table(header, [line])


class _Stop(Exception):
    """Ends the peer's fit. Its arguments are the seconds so far and the relative error."""


def _newton_cg(problem, optimum, cap):
    """The seconds and the error at the first Newton iterate that arrives or is past the cap."""
    started = time.perf_counter()
    original = LinearModelLoss.gradient_hessian_product  # It is called once at each iterate.

    def watched(loss, flat, *arguments, **keywords):
        nonlocal started
        seconds = time.perf_counter() - started
        table = flat.reshape(problem.n_scores, -1, order="F")
        error = problem.objective(problem.X, problem.y, table[:, :-1], table[:, -1]) / optimum - 1
        if error <= run.ACCURACY or seconds > cap:
            raise _Stop(seconds, error)
        started = time.perf_counter() - seconds  # Watching is not counted.
        return original(loss, flat, *arguments, **keywords)

    model = LogisticRegression(C=problem.C, solver="newton-cg", tol=1e-12, max_iter=NO_CAP)
    try:
        with mock.patch.object(LinearModelLoss, "gradient_hessian_product", watched):
            model.fit(problem.X, problem.y)
    except _Stop as stop:
        return stop.args
    value = problem.objective(problem.X, problem.y, model.coef_, model.intercept_)
    return time.perf_counter() - started, value / optimum - 1
