"""The shape of a tree of labels, the probabilities that it gives, and the search for the best.

Nodes are numbered level by level, without the root, and all leaves are on the last level. A node's
*logit* is its score x·w + b. *Parent* 0 is the root, and parent p + 1 is node p. A label's *code*
is its position in the classifier's `classes_`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import log_expit

from thalweg._runtime._cancellation import slices
from thalweg._runtime._compile import inline, kernel
from thalweg._runtime._types import Array
from thalweg.base._top import Top, insert
from thalweg.matrix._as_matrix import check_finite, is_sparse

_LEAST_BEAM = 10  # So many nodes of each level are searched, or as many as labels are wanted.
_ROWS_PER_CALL = 500  # Ctrl-C is noticed between calls.


class LabelTree(NamedTuple):
    """Which nodes are whose children, and which label each leaf is."""

    child_starts: Array  # Parent p has the nodes from child_starts[p] up to child_starts[p + 1].
    leaf_codes: Array

    @property
    def n_nodes(self) -> int:
        return int(self.child_starts[-1])

    @property
    def n_parents(self) -> int:
        return len(self.child_starts) - 1

    def levels(self) -> list[range]:
        """The parents of each level's nodes, from the root down."""
        levels = [range(1)]
        while levels[-1].stop < self.n_parents:
            first, stop = self.child_starts[[levels[-1].start, levels[-1].stop]].tolist()
            levels.append(range(first + 1, stop + 1))
        return levels

    def leaf_edges(self, parent: int) -> Array:
        """Where each of a parent's children begins among the leaves, and where the last ends."""
        edges = np.arange(self.child_starts[parent], self.child_starts[parent + 1] + 1)
        n_inner = self.n_parents - 1
        while edges[0] < n_inner:
            edges = self.child_starts[edges + 1]
        return edges - n_inner

    def check(self, n_labels: int) -> None:
        """Refuse a shape from a damaged file, since the search checks no bounds."""
        starts, codes = self
        are_vectors = all(np.ndim(each) == 1 and each.dtype == np.int64 for each in self)
        if not (are_vectors and np.array_equal(np.sort(codes), np.arange(n_labels))):
            raise ValueError("its tree does not have each label once")
        is_rising = len(starts) > 1 and starts[0] == 0 and (np.diff(starts) > 0).all()
        if not (is_rising and self.n_nodes == self.n_parents - 1 + n_labels):
            raise ValueError("its tree's nodes do not add up")
        if self.levels()[-1].stop != self.n_parents:
            raise ValueError("its tree's leaves are not all on one level")

    def log_probabilities(self, logits: Array, exclusive: bool) -> Array:
        """Each row's log probability of each label, by code, from a column of logits for each node.

        If the labels are `exclusive`, each parent's children share its probability.
        """
        logs = log_expit(logits)
        counts = np.diff(self.child_starts)
        if exclusive:
            logs -= np.logaddexp.reduceat(logs, self.child_starts[:-1], axis=1).repeat(counts, 1)
        for parents in self.levels()[1:]:
            first, stop = parents.start, parents.stop
            nodes = slice(self.child_starts[first], self.child_starts[stop])
            logs[:, nodes] += logs[:, first - 1 : stop - 1].repeat(counts[first:stop], axis=1)
        return np.asarray(logs[:, self.n_parents - 1 + np.argsort(self.leaf_codes)])

    def search(self, X: Any, coef: Any, intercepts: Array, k: int, exclusive: bool) -> Top:
        """Each row's k likeliest labels that a beam search finds, with their log probabilities.

        `coef` is in CSC, with a row for each node.
        """
        check_finite(X)
        top = Top(np.empty((X.shape[0], k), np.intp), np.empty((X.shape[0], k)))
        model = _Model(self.child_starts, coef.indptr, coef.indices, coef.data, intercepts)
        width = max(k, _LEAST_BEAM)
        beams = np.empty((2, width), np.intp), np.empty((2, width))
        logits = np.empty(np.diff(self.child_starts).max())
        for part in slices(X.shape[0], _ROWS_PER_CALL):
            rows = _checked_rows(X if X.shape[0] <= _ROWS_PER_CALL else X[part])
            _search(rows, model, exclusive, *beams, logits, top.codes[part], top.scores[part])
        return Top(self.leaf_codes[top.codes - (self.n_parents - 1)], top.scores)


class _Model(NamedTuple):
    """The tree as the search takes it. Each feature's weights are sorted by node."""

    child_starts: Array
    feature_starts: Array
    nodes: Array
    weights: Array
    intercepts: Array


def _checked_rows(X: Any) -> tuple[Array, Array, Array]:
    """The offsets, the columns and the values of rows in CSR, safe to read without checks."""
    X = X if is_sparse(X) else sparse.csr_array(X)
    offsets = X.indptr.astype(np.int64)
    columns = X.indices.astype(np.int64)
    has_room = offsets[0] == 0 and offsets[-1] <= min(len(columns), len(X.data))
    # Viewed as unsigned, a negative index is too large.
    in_range = columns.view(np.uint64).max(initial=0) < X.shape[1]
    if not (has_room and in_range and (offsets[1:] >= offsets[:-1]).all()):
        raise ValueError("X is malformed: its offsets or its column indices are out of range.")
    return offsets, columns, X.data.astype(np.float64)


@kernel
def _search(
    rows: tuple[Array, Array, Array],
    model: _Model,
    exclusive: bool,
    beam_nodes: Array,
    beam_logs: Array,
    logits: Array,
    best_nodes: Array,
    best_logs: Array,
) -> None:
    """Fill in each row's best leaves. The beams hold a level's likeliest nodes, and the next's."""
    offsets, columns, values = rows
    n_inner = len(model.child_starts) - 2
    for i in range(len(best_nodes)):
        entries = slice(offsets[i], offsets[i + 1])
        beam_nodes[0, 0] = -1  # The root.
        beam_logs[0, 0] = 0.0
        count = 1
        side = 0
        while beam_nodes[side, 0] < n_inner:
            n_found = 0
            for place in range(count):
                first = model.child_starts[beam_nodes[side, place] + 1]
                stop = model.child_starts[beam_nodes[side, place] + 2]
                logs = logits[: stop - first]
                _fill_logits(model, columns[entries], values[entries], first, logs)
                _to_log_probabilities(logs, exclusive)
                for child in range(len(logs)):
                    log = beam_logs[side, place] + logs[child]
                    nodes = beam_nodes[1 - side]
                    n_found = insert(nodes, beam_logs[1 - side], n_found, first + child, log)
            count = n_found
            side = 1 - side
        for place in range(best_nodes.shape[1]):
            best_nodes[i, place] = beam_nodes[side, place]
            best_logs[i, place] = beam_logs[side, place]


@inline
def _fill_logits(model: _Model, columns: Array, values: Array, first: int, logits: Array) -> None:
    """Compute a row's logits for the consecutive nodes from `first` on."""
    for child in range(len(logits)):
        logits[child] = model.intercepts[first + child]
    for entry in range(len(columns)):
        at = model.feature_starts[columns[entry]]
        end = high = model.feature_starts[columns[entry] + 1]
        while at < high:  # Bisect for this feature's first weight in these nodes.
            middle = (at + high) // 2
            if model.nodes[middle] < first:
                at = middle + 1
            else:
                high = middle
        while at < end and 0 <= model.nodes[at] - first < len(logits):
            logits[model.nodes[at] - first] += values[entry] * model.weights[at]
            at += 1


@inline
def _to_log_probabilities(logits: Array, exclusive: bool) -> None:
    """Overwrite siblings' logits with their log sigmoids, normalised if they are `exclusive`."""
    largest = -math.inf
    for child in range(len(logits)):
        logits[child] = min(logits[child], 0.0) - math.log1p(math.exp(-abs(logits[child])))
        largest = max(largest, logits[child])
    if exclusive:
        total = 0.0
        for log in logits:
            total += math.exp(log - largest)
        for child in range(len(logits)):
            logits[child] -= largest + math.log(total)
