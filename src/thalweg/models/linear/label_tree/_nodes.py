"""Fitting the nodes of a tree of labels, one parent's children at a time.

The children are fitted as the labels of a *flat* classifier are, each against the rest, on a copy
of just their parent's rows and of the features that those use. *Parent* 0 is the root.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from thalweg._runtime._cancellation import cancel_on_exit, wait_for_result
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.base._coefficients import side_by_side
from thalweg.base._estimator import Fit
from thalweg.base._folds import Split
from thalweg.base._monitor import Monitor
from thalweg.base._rows import Rows
from thalweg.base._search_for_c import CRange, Fold
from thalweg.matrix._as_matrix import as_matrix, is_sparse, used_columns, with_singletons_merged
from thalweg.matrix._matrix import Matrix
from thalweg.matrix._sparse import SparseMatrix
from thalweg.models.linear._classifier import BaseLinearClassifier
from thalweg.models.linear._peak_memory import check_linear_fit
from thalweg.models.linear._solving import solve_all
from thalweg.models.linear.label_tree._tree import LabelTree
from thalweg.optim._driver import Control
from thalweg.optim._report import Report
from thalweg.penalties import L2

# A weight of a sparse feature is dropped if it moves no training row's logit by this much. Most
# are that small, and keeping them would make the model as large as one without a tree.
NEGLIGIBLE_EFFECT = 0.03
_PARENTS_PER_THREAD = 4  # With so many, each takes a thread. With fewer, each takes all in turn.
# C is chosen on so many parents of leaves, or on this fraction of them if that is more.
_LEAST_SEARCHED = 4
_SEARCHED_SHARE = 1 / 16
_WIDE = 4  # With so many features for each row, those that occur in just one are merged.


class TreeData(NamedTuple):
    """The training rows, and the tree that they have been given."""

    X: Any  # Dense or CSR features, in the solver's units.
    Y: Any  # Booleans in CSC, with a column for each leaf in the tree's order.
    tree: LabelTree


class Fitted(NamedTuple):
    """The weights of some consecutive nodes."""

    coef: Any  # In CSR and float32, with a row for each node.
    intercepts: Array
    report: Report


class Family:
    """A parent's children, as a flat classifier with its own rows."""

    def __init__(self, model: BaseLinearClassifier, data: TreeData, weights: Array, parent: int):
        self.rows, labels = _children_labels(data, weights, parent)
        is_whole = len(self.rows) == len(weights)
        X = data.X if is_whole else data.X[self.rows]
        # Centring gives every standardised column a part in the intercepts.
        self.X, self.columns = (X, None) if model._standardizer else used_columns(X)
        # Among few rows of text, most words occur just once.
        self.expansion = None
        is_wide = self.columns is not None and len(self.columns) > _WIDE * len(self.rows)
        if is_wide and isinstance(model._penalty(), L2):
            self.X, self.expansion = with_singletons_merged(self.X)
        self.labels = labels
        self.weights = weights[self.rows]

        self.flat = flat = model._without_encoding()
        flat._hidden_encoding = None
        flat.n_features_in_ = self.X.shape[1]
        flat.multiclass = "ovr"
        flat.multilabel_ = "indicator"
        flat.classes_ = np.arange(labels.shape[1])
        flat.warm_start = False

    def as_fit(self, control: Control, threads: Threads) -> Fit[Matrix]:
        """The state that the flat classifier's steps would share."""
        fit = Fit[Matrix](control, threads)
        fit.rows = Rows(self.X, self.labels, self.weights)
        fit.data = as_matrix(self.X, self.flat.fit_intercept, threads)
        return fit


def _children_labels(data: TreeData, weights: Array, parent: int) -> tuple[Array, Any]:
    """The parent's rows, and a Boolean CSC matrix of the children that each has a label below."""
    ends = data.Y.indptr[data.tree.leaf_edges(parent)]
    rows = data.Y.indices[ends[0] : ends[-1]]
    children = np.arange(len(ends) - 1).repeat(np.diff(ends))[weights[rows] > 0]
    rows = rows[weights[rows] > 0]
    # The root also learns from rows without a label. So does a parent that has no row of its own.
    own = (
        np.unique(rows)
        if parent and len(rows)
        else np.flatnonzero(weights)[: 1 if parent else None]
    )
    entries = np.ones(len(rows), bool), (np.searchsorted(own, rows), children)
    return own, sparse.csc_array(entries, (len(own), len(ends) - 1))


def fit_nodes(
    model: BaseLinearClassifier, data: TreeData, weights: Array, fit: Fit[Any], monitor: Monitor
) -> Fitted:
    """Fit all nodes, on rows of these weights."""
    parents = range(data.tree.n_parents)
    monitor.expect([model.C_ * _null_loss(model, data, weights, parent) for parent in parents])
    is_stopped = False

    def fit_children(parent: int, threads: Threads) -> Fitted:
        nonlocal is_stopped
        # After a callback's request to stop, the other nodes get one iteration each.
        was_stopped = is_stopped
        control = replace(fit.control, max_iter=1) if was_stopped else fit.control
        fitted = _fit_children(model, Family(model, data, weights, parent), control, threads)
        if was_stopped and not fitted.report.converged:
            fitted = fitted._replace(report=replace(fitted.report, reason="callback"))
        last = fitted.report.trace[-1]
        is_stopped |= monitor.observe(parent, last)
        return fitted

    if len(parents) < _PARENTS_PER_THREAD * fit.threads.count:
        parts = [fit_children(parent, fit.threads) for parent in parents]
    else:
        with cancel_on_exit():
            futures = [fit.threads.submit(fit_children, parent, Threads(1)) for parent in parents]
            parts = [wait_for_result(future) for future in futures]
    coefs, intercepts, reports = zip(*parts, strict=True)
    return Fitted(sparse.vstack(coefs, "csr"), np.concatenate(intercepts), monitor.report(reports))


def _fit_children(
    model: BaseLinearClassifier, family: Family, control: Control, threads: Threads
) -> Fitted:
    fit = family.as_fit(control, threads)
    plan, problems = family.flat._linear_problems(fit.data, fit.rows, control)
    check_linear_fit(plan, len(problems), threads.count)
    solutions, report = solve_all(plan, problems, threads, Monitor())
    table = side_by_side([solution.weights for solution in solutions])
    table = model._to_own_units(table)
    weights = table[:-1]
    is_kept = weights != 0
    if is_sparse(family.X) and not model._standardizer:
        largest = _largest_sizes(family.X)
        is_kept = np.abs(weights) >= NEGLIGIBLE_EFFECT / largest[:, None]
    kept = np.flatnonzero(is_kept)
    columns, children = np.divmod(kept, weights.shape[1])
    values = weights.ravel()[kept]
    if family.expansion is not None:
        shares = family.expansion[columns].tocoo()  # A row for each weight that is kept.
        effects = (np.abs(values) * largest[columns])[shares.row] * shares.data**2
        large = np.flatnonzero(effects >= NEGLIGIBLE_EFFECT)
        values = values[shares.row[large]] * shares.data[large]
        children = children[shares.row[large]]
        columns = shares.col[large]
    if family.columns is not None:
        columns = family.columns[columns]
    places = children.astype(np.int32), columns.astype(np.int32)
    coef = sparse.csr_array((values.astype(np.float32), places), (weights.shape[1], model._width))
    # Neither that nor float32 may shift all scores, as it would in a column that lies far from 0.
    centres = model._standardizer.means if model._standardizer else fit.data.centre
    shifts = centres @ (weights - is_kept * weights.astype(np.float32)) if centres.any() else 0.0
    return Fitted(coef, table[-1] + shifts, report)


def _largest_sizes(X: Any) -> Array:
    """The largest |x| in each column of a CSR matrix, or a tiny number for an empty column."""
    matrix = SparseMatrix.wrap(X, False, Threads(1), centred=False)
    lowest, highest = matrix.extremes(np.arange(X.shape[1]))
    return np.asarray(np.maximum(np.maximum(-lowest, highest), np.finfo(np.float32).tiny))


def _null_loss(model: BaseLinearClassifier, data: TreeData, weights: Array, parent: int) -> float:
    """The children's summed loss without features, at which they count until they are fitted."""
    rows, labels = _children_labels(data, weights, parent)
    total = weights[rows].sum()
    if not model.fit_intercept:
        return float(total * labels.shape[1] * math.log(2))
    shares = np.minimum(weights[rows] @ labels / total, 1.0)
    return float(-total * np.sum(xlogy(shares, shares) + xlogy(1 - shares, 1 - shares)))


def search_folds(
    model: BaseLinearClassifier, fit: Fit[Any], splits: Sequence[Split], control: Control
) -> tuple[list[Fold], CRange]:
    """The folds and the range of a search for C, on a sample of the parents of leaves."""
    lowest = fit.data.tree.levels()[-1]
    n_searched = max(_LEAST_SEARCHED, int(_SEARCHED_SHARE * len(lowest)))
    by_split: list[list[tuple[Fold, float]]] = [[] for _ in splits]
    span = None
    for parent in lowest[:: max(len(lowest) // n_searched, 1)]:
        family = Family(model, fit.data, fit.rows.weights, parent)
        own_fit = family.as_fit(control, fit.threads)
        for folds, (counts, held) in zip(by_split, splits, strict=True):
            own = Split(counts[family.rows], np.flatnonzero(np.isin(family.rows, held)))
            if own.counts.any() and len(own.held):
                fold, (plan, problems) = family.flat._fold(own_fit, own, control)
                folds.append((fold, family.weights[own.held].sum() * len(problems)))
                span = span or family.flat._C_range(plan, problems, fit.threads)
    if span is None:
        raise ValueError("There are too few samples to cross-validate: give C a number.")
    return [partial(_mean_fold, folds) for folds in by_split if folds], span


def _mean_fold(folds: list[tuple[Fold, float]], C: float, starts: Any) -> tuple[float, Any]:
    """Fit one fold of several families. Return their weighted mean score, and their fits."""
    fits, weights = zip(*folds, strict=True)
    starts = starts or [None] * len(fits)
    scores, solved = zip(
        *(fit(C, start) for fit, start in zip(fits, starts, strict=True)), strict=True
    )
    return float(np.average(scores, weights=weights)), solved
