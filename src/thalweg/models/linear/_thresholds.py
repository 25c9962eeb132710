"""The scores above which each of several labels a row is predicted, chosen for an F1.

A score of 0 is an even chance. Predicting only above that suits accuracy, but a rare label then is
hardly ever predicted. For an F1, the best threshold on a probability is half of the F1 that can be
reached (Lipton, Elkan and Naryanaswamy, 2014), and so is lower, most of all for hard labels.

A rare label has too few rows to tune a threshold of its own by. So all labels' thresholds lie on
one line, a + b·log(the label's count). For each b of a grid, the best a follows from one sort of
the *candidates*: the held-out rows' highest scores, each with its label.
"""

from typing import NamedTuple

import numpy as np

from thalweg._runtime._types import Array

METRICS = "micro_f1", "macro_f1", "f1"
_ABSENT = -500.0  # A logistic score is this low only for a label that its fold had no row of.
_SLOPES = np.linspace(0.0, 0.4, 17)  # In standard deviations of the candidates' scores.


class Candidates(NamedTuple):
    """Pairs of a held-out row and a label. Each field has an entry for each pair."""

    codes: Array  # The label's position among all labels.
    scores: Array
    is_true: Array
    weights: Array  # The row's.


def choose_thresholds(
    candidates: Candidates, held_out_counts: Array, counts: Array, metric: str
) -> Array:
    """Return a threshold for each label. "f1" is the sum of the other two metrics.

    A count is the total weight of the rows that have the label: those held out, and all.
    """
    order = np.lexsort((-candidates.scores, candidates.codes))
    order = order[candidates.scores[order] > _ABSENT]
    if not len(order):
        return np.zeros(len(counts))
    codes, scores, is_true, weights = (field[order] for field in candidates)
    hits = weights * is_true
    macro_gains = _gains_of_own_f1(codes, hits, weights, held_out_counts)
    macro_gains /= max(np.count_nonzero(held_out_counts), 1)
    log_counts = np.log(np.maximum(counts, counts[counts > 0].min(initial=1.0)))

    best = 0.0
    thresholds = np.zeros(len(counts))
    spread = np.subtract(*np.quantile(scores, [0.84, 0.16])) / 2  # A robust standard deviation.
    for slope in spread * _SLOPES:
        shifted = scores - slope * log_counts[codes]
        ranked = np.argsort(-shifted, kind="stable")
        # Each metric's value if all candidates down to each place were predicted.
        micro = 2 * hits[ranked].cumsum() / (weights[ranked].cumsum() + held_out_counts.sum())
        macro = macro_gains[ranked].cumsum()
        values = {"micro_f1": micro, "macro_f1": macro, "f1": micro + macro}[metric][:-1]
        shifted = shifted[ranked]
        values[shifted[:-1] == shifted[1:]] = 0  # No threshold parts equal scores.
        if values.max(initial=0) > best:
            place = values.argmax()
            best = values[place]
            thresholds = (shifted[place] + shifted[place + 1]) / 2 + slope * log_counts
    return thresholds


def _gains_of_own_f1(codes: Array, hits: Array, weights: Array, counts: Array) -> Array:
    """What predicting each candidate adds to its label's F1, once the label's higher ones are.

    The candidates are sorted by label, and then by falling score.
    """
    first = np.searchsorted(codes, codes)  # Where each one's label begins.

    def running(values: Array) -> Array:
        sums = values.cumsum()
        return np.asarray(sums - (sums - values)[first])

    f1 = 2 * running(hits) / (running(weights) + counts[codes])
    return np.asarray(np.where(first == np.arange(len(codes)), f1, np.diff(f1, prepend=0)))
