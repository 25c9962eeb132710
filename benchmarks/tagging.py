"""The tagger against python-crfsuite, its accuracy, and its time as sequences grow."""

import compileall
import lzma
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import thalweg as tw
from benchmarks import chunking
from benchmarks.overheads import least

ACCURACY = 1e-3
USUAL = {"template": chunking.TEMPLATE, "C": 0.5}  # CRFsuite's c2 = 1.
MODELS = {
    "CRF, C=0.5": USUAL,
    "CRF, C=0.5, `sgd`": USUAL | {"solver": "sgd"},
    "CRF, C=1, `elasticnet`": USUAL | {"C": 1, "penalty": "elasticnet"},
    "SVM, C=0.1": USUAL | {"loss": "hinge", "C": 0.1},
    "CRF, all defaults": {},
}
LENGTHS = 100, 1000, 10_000, 100_000
# A child's peak starts from its parent's, so a small process stands between.
WATCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def race(folder):
    """Each one's seconds and peak megabytes to the accuracy; and both sides' tokens a second."""
    compileall.compile_dir(tw.__path__[0], quiet=1)  # As pip does, unless it is editable.
    with tempfile.TemporaryDirectory() as scratch:
        train, test, template, model = (Path(scratch, n) for n in ("train", "test", "t", "m"))
        for path in (train, test):
            path.write_bytes(
                lzma.decompress((folder / f"conll2000/{path.name}.txt.xz").read_bytes())
            )
        template.write_text(chunking.TEMPLATE)
        corpus = tw.read_sequences(train)
        exact = tw.SequenceTagger(**USUAL, tol=1e-6).fit(corpus.X, corpus.y)
        goal = (1 + ACCURACY) * exact.report_.objective
        n_iter = next(entry.iteration for entry in exact.report_.trace if entry.objective <= goal)
        # CRFsuite has fewer weights, and its objective is twice ours.
        its_optimum = (
            2 * tw.compat.CRF().fit(*zip(*chunking.sentences(train), strict=True)).report_.objective
        )

        ours = [
            "-m",
            "thalweg",
            "train",
            train,
            "--task",
            "tagging",
            "--template",
            template,
            "-C",
            0.5,
            "-o",
            model,
        ]
        theirs = [chunking.__file__, train, model, (1 + ACCURACY) * its_optimum]
        commands = {
            "python-crfsuite, all features made first": ([*theirs, "held"], 1),
            "python-crfsuite, a sentence at a time": ([*theirs, "streamed"], 1),
            "thalweg": ([*ours, "--max-iter", n_iter], 3),
            "thalweg, until it has proven that": ([*ours, "--tol", ACCURACY], 3),
        }
        costs = {
            name: min(_watch(words) for _ in range(n)) for name, (words, n) in commands.items()
        }
        chunking.train(chunking.sentences(train), model, max_iterations=2)
        seconds = least(
            lambda: exact.predict(tw.read_sequences(test).X), partial(chunking.tag, test, model)
        )
        return costs, tw.read_sequences(test).X.edges[-1] / seconds


def accuracies(folder):
    """By data set and model: the report, the weights that are not 0, accuracy and span F1."""
    chunks = [tw.read_sequences(folder / f"conll2000/{n}.txt.xz") for n in ("train", "test")]
    words = [
        tw.read_sequences(folder / f"ud-ewt/en_ewt-ud-{n}.filtered.conllu.xz")
        for n in ("dev", "test")
    ]
    rows = {("CoNLL-2000", name): (chunks, settings) for name, settings in MODELS.items()}
    results = {}
    for key, ((train, test), settings) in (
        rows | {("UD English EWT", "CRF, all defaults"): (words, {})}
    ).items():
        with warnings.catch_warnings(action="ignore"):
            tw.SequenceTagger(**settings, max_iter=1).fit(train.X[:9], train.y[:9])  # Compiles.
            model = tw.SequenceTagger(**settings).fit(train.X, train.y)
        pair = test.y, model.predict(test.X)
        results[key] = (
            model.report_,
            model.coef_.nnz,
            tw.metrics.token_accuracy(*pair),
            tw.metrics.span_f1(*pair),
        )
    return results


def growth(folder):
    """By the sequences' length, microseconds a token for a pass of a fit, and for tagging."""
    corpus, results = tw.read_sequences(folder / "conll2000/train.txt.xz"), {}
    flat = [[each for sequence in part for each in sequence] for part in (corpus.X, corpus.y)]
    n_tokens = 2 * LENGTHS[-1]
    for length in LENGTHS:
        X, y = ([part[at : at + length] for at in range(0, n_tokens, length)] for part in flat)
        with warnings.catch_warnings(action="ignore"):
            model = tw.SequenceTagger(**USUAL, max_iter=30).fit(X, y)
        _, seconds, passes, *_ = zip(*model.report_.trace, strict=True)
        each = np.median(np.diff(seconds) / np.maximum(np.diff(passes), 1))
        results[length] = 1e6 / n_tokens * np.array([each, *least(partial(model.predict, X))])
    return results


def _watch(words):
    start, command = time.perf_counter(), [sys.executable, "-c", WATCHER, sys.executable]
    done = subprocess.run([*command, *map(str, words)], check=True, capture_output=True)
    return time.perf_counter() - start, int(done.stdout) * 1024 / 1e6
