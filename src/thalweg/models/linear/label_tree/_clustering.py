"""Building a tree of labels from the top down, by balanced spherical k-means.

A label is represented by the direction of the mean of its rows, so labels that occur in similar
rows become neighbours, and few nodes have to be trained on any one row.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.matrix._as_matrix import as_dense, is_sparse, used_columns
from thalweg.models.kmeans._distances import PairwiseDistances
from thalweg.models.kmeans._seeding import SEEDINGS
from thalweg.models.linear.label_tree._tree import LabelTree

_MOST_CHILDREN = 16  # Of a parent of inner nodes. So many are fitted in one stack.
# A parent of leaves should have about the first number, and has on average at most the second.
_USUAL_LEAVES = 64
_MOST_LEAVES = 128
_SLACK = 1.25  # A cluster may have so many times its share of the labels.
_N_ITERATIONS = 6
_SEEDED_LABELS = 1000
_ROWS_PER_LABEL = 50  # A label's mean is that of a sample of about so many of its rows.


def build_tree(X: Any, Y: Any, seed: int, threads: Threads) -> LabelTree:
    """Cluster the labels. Y is a CSC matrix with a row for each of X's, and a column a label."""
    n_labels = Y.shape[1]
    depth = max(math.ceil(math.log(n_labels / _MOST_LEAVES, _MOST_CHILDREN)), 0)
    clusters = [np.arange(n_labels)]
    counts: list[int] = []  # Of each parent's children.
    if depth:
        n_children = min(math.ceil((n_labels / _USUAL_LEAVES) ** (1 / depth)), _MOST_CHILDREN)
        directions = _label_directions(X, Y, np.random.default_rng(seed))
        split = partial(_split, directions, n_children, seed)
        for level in range(depth):
            if level:
                families = threads.map(partial(split, Threads(1)), clusters)
            else:
                families = [split(threads, clusters[0])]
            counts += map(len, families)
            clusters = [child for children in families for child in children]
    counts += map(len, clusters)
    return LabelTree(
        np.cumsum([0, *counts], dtype=np.int64), np.concatenate(clusters, dtype=np.int64)
    )


def _label_directions(X: Any, Y: Any, random: np.random.Generator) -> Any:
    """A unit row for each label, or one of zeros if the label has no row."""
    sizes = np.diff(Y.indptr)
    sample = sparse.csr_array(Y.T, dtype=np.float64, copy=True)
    sample.data *= random.random(sample.nnz) * sizes.repeat(sizes) < _ROWS_PER_LABEL
    sample.eliminate_zeros()
    if is_sparse(X):
        return normalize(sample @ X)
    # Dense columns have their own units, and a mean that all labels have in common.
    sums = sample @ X - np.outer(sample.sum(axis=1), X.mean(axis=0))
    spreads = np.linalg.norm(sums, axis=0)
    return normalize(sums / np.where(spreads > 0, spreads, 1.0))


def _split(directions: Any, k: int, seed: int, threads: Threads, labels: Array) -> list[Array]:
    """Part the labels into at most k clusters of about equal size."""
    k = min(k, len(labels))
    points, _ = used_columns(directions[labels])
    distances = PairwiseDistances.of(points, threads)
    random = np.random.default_rng([seed, labels[0]])
    # Seeding reads its points once for each centre, so it gets a sample of them.
    sample = PairwiseDistances.of(points[:: math.ceil(len(labels) / _SEEDED_LABELS)], threads)
    centres = SEEDINGS["k-means++"](sample, np.ones(sample.X.n_rows), k, random)
    centres += sample.X.centre - distances.X.centre
    capacity = math.ceil(_SLACK * len(labels) / k)
    chosen = _assign(distances.squared(centres), capacity)
    for _ in range(_N_ITERATIONS - 1):
        members = sparse.csr_array((np.ones(len(labels)), (chosen, np.arange(len(labels)))))
        # The distances are measured from `X.centre`.
        centres = normalize(as_dense(members @ points)) - distances.X.centre
        chosen = _assign(distances.squared(centres), capacity)
    return [labels[chosen == cluster] for cluster in np.unique(chosen)]


def _assign(distances: Array, capacity: int) -> Array:
    """Give each point a near cluster that has room. There is a column of distances for each.

    In each round, the points ask for their nearest cluster that is not full. One that is asked by
    too many takes those that would lose most elsewhere.
    """
    chosen = np.full(len(distances), -1)
    room = np.full(distances.shape[1], max(capacity, math.ceil(len(chosen) / distances.shape[1])))
    while len(waiting := np.flatnonzero(chosen < 0)):
        open_clusters = np.flatnonzero(room)
        costs = distances[np.ix_(waiting, open_clusters)]
        wishes = open_clusters[costs.argmin(axis=1)]
        regrets = np.ptp(np.sort(costs, axis=1)[:, :2], axis=1)
        order = np.lexsort((-regrets, wishes))
        places = np.arange(len(order)) - np.searchsorted(wishes[order], wishes[order])
        taken = order[places < room[wishes[order]]]
        chosen[waiting[taken]] = wishes[taken]
        room -= np.bincount(wishes[taken], minlength=len(room))
    return chosen
