"""The steps of a linear classifier that differ under `multiclass="tree"`.

Each method leaves any other model to the base class. For a tree, a fit's `data` and its problems
are a `TreeData`, and `coef_` has a row for each node.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from thalweg._runtime._checks import as_seed
from thalweg._runtime._types import Array
from thalweg.backends._devices import is_tensor
from thalweg.backends._partitioned import is_partitioned
from thalweg.base._estimator import Fit
from thalweg.base._folds import Split
from thalweg.base._monitor import Monitor
from thalweg.base._rows import Rows
from thalweg.base._search_for_c import CRange, Fold
from thalweg.base._top import Top
from thalweg.matrix._as_matrix import as_matrix
from thalweg.matrix._coded_table import without_codes
from thalweg.models.linear._classifier import BaseLinearClassifier
from thalweg.models.linear.label_tree._clustering import build_tree
from thalweg.models.linear.label_tree._nodes import (
    NEGLIGIBLE_EFFECT,
    Fitted,
    TreeData,
    fit_nodes,
    search_folds,
)
from thalweg.models.linear.label_tree._tree import LabelTree
from thalweg.optim._driver import Control

_LEAST_LOG = 1e-300  # A log probability of 0 would have infinite odds.


class LabelTreeSteps(BaseLinearClassifier):
    """Lets a linear classifier fit a tree of labels.

    Attributes
    ----------
    child_starts_, leaf_codes_ : ndarray
        Only for a tree, whose nodes are the rows of `coef_`, level by level. The root's children,
        and then each node's in turn, begin at `child_starts_`. The last rows are the leaves, and
        `leaf_codes_` has their positions in `classes_`.
    """

    _multiclass_choices = (*BaseLinearClassifier._multiclass_choices, "tree")

    @property
    def _fits_tree(self) -> bool:
        """Whether the fit in progress is of a tree. Two classes need none."""
        return self.multiclass == "tree" and not self._is_binary

    @property
    def _is_tree(self) -> bool:
        """Whether the fitted model is one."""
        return getattr(self, "multiclass_", None) == "tree"

    @property
    def _tree(self) -> LabelTree:
        return LabelTree(self.child_starts_, self.leaf_codes_)

    # Settings.

    def _check_settings(self) -> None:
        super()._check_settings()
        refused = {
            "loss other than logistic": not self._is_logistic,
            "penalty=None": not self._is_penalised,
            "penalty_weights": self.penalty_weights is not None,
            "bounds": self.bounds is not None,
            "probability=True with class_weight": self._is_calibrated,
            "early_stopping": self.early_stopping,
            "scoring": self.scoring is not None,
        }
        for setting, is_set in refused.items():
            if is_set and self.multiclass == "tree":
                raise ValueError(f"multiclass='tree' takes no {setting}.")

    def _host_only_settings(self) -> dict[str, bool]:
        return super()._host_only_settings() | {"multiclass='tree'": self.multiclass == "tree"}

    def _in_memory_only_settings(self) -> dict[str, bool]:
        return super()._in_memory_only_settings() | {"multiclass='tree'": self.multiclass == "tree"}

    # The fit.

    def _prepare(self, fit: Fit[Any]) -> Any:
        """Cluster the labels."""
        for name in ("child_starts_", "leaf_codes_"):  # An earlier fit may have been of a tree.
            self.__dict__.pop(name, None)
        if not self._fits_tree:
            return super()._prepare(fit)
        if fit.held_out is not None:
            raise ValueError("multiclass='tree' takes no validation set.")
        fit.rows = rows = fit.rows._replace(X=without_codes(fit.rows.X))
        X = self._standardized(rows.X)
        as_matrix(X, False, fit.threads)  # It refuses NaN and malformed indices.
        Y = _label_matrix(rows, len(self.classes_))
        tree = build_tree(X, Y, as_seed(self.random_state), fit.threads)
        return TreeData(X, Y[:, tree.leaf_codes], tree)

    def _folds_and_range(
        self, fit: Fit[Any], splits: list[Split], control: Control
    ) -> tuple[Sequence[Fold], CRange]:
        if self._fits_tree:
            return search_folds(self, fit, splits, control)
        return super()._folds_and_range(fit, splits, control)

    def _start_from_folds(self, fits: Sequence[Any]) -> Any:
        return None if self._fits_tree else super()._start_from_folds(fits)

    def _build_problems(self, fit: Fit[Any], start: Any, previous: Self | None) -> Any:
        if self._fits_tree:
            return fit.data
        is_usable = previous is not None and not previous._is_tree
        return super()._build_problems(fit, start, previous if is_usable else None)

    def _solve(self, fit: Fit[Any], problems: Any) -> Any:
        if not self._fits_tree:
            return super()._solve(fit, problems)
        with Monitor(self.callback, bool(self.verbose)) as monitor:
            fitted = fit_nodes(self, problems, fit.rows.weights, fit, monitor)
        note = "the weights were then rounded to float32"
        if sparse.issparse(problems.X):
            note += f", and dropped if they move no row's score by {NEGLIGIBLE_EFFECT}"
        self.report_ = replace(fitted.report, approximation=note)
        self.n_iter_ = self.report_.n_iter
        self._forget_errors("it is a tree of labels")
        return fitted

    def _store(self, fit: Fit[Any], problems: Any, result: Any) -> None:
        if not self._fits_tree:
            super()._store(fit, problems, result)
            return
        self._set_tree(problems.tree, result)
        self.n_samples_seen_ = int(np.count_nonzero(fit.rows.weights))

    def _set_tree(self, tree: LabelTree, fitted: Fitted) -> None:
        self.multiclass_ = "tree"
        self.child_starts_, self.leaf_codes_ = tree
        self.coef_ = fitted.coef.tocsc()
        self.intercept_ = fitted.intercepts
        self.calibration_ = self._stream = None
        self._duals = []

    def _cross_fitted(self, fit: Fit[Any], problems: Any) -> Iterator[tuple[Array, Self]]:
        """A tree has so many labels that one fold's scores are enough."""
        if not self._fits_tree:
            yield from super()._cross_fitted(fit, problems)
            return
        held, *others = self._held_out_folds(fit.rows)
        if not others:
            raise ValueError("threshold needs more than one row or group.")
        weights = fit.rows.weights.copy()
        weights[held] = 0
        model = self._without_encoding()
        model._set_tree(problems.tree, fit_nodes(self, problems, weights, fit, Monitor()))
        yield held, model

    # The fitted model.

    def _scores(self, X: Any) -> Array:
        """Return each class's log probability, or each of several labels' log-odds."""
        scores = super()._scores(X)
        if not self._is_tree:
            return scores
        logs = self._tree.log_probabilities(scores, not self._multilabel)
        return _log_odds(logs) if self._multilabel else logs

    def _top(self, X: Any, k: int) -> Top:
        if not self._is_tree or is_tensor(X) or is_partitioned(X):
            return super()._top(X, k)
        return self._tree.search(X, self.coef_, self.intercept_, k, not self._multilabel)

    def _top_scores(self, X: Any, k: int) -> Top:
        if not self._is_tree:
            return super()._top_scores(X, k)
        codes, logs = self._top(X, k)
        return Top(codes, _log_odds(logs))

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        if not self._is_tree:
            return super()._shapes()
        self._tree.check(len(self.classes_))
        if not isinstance(self.coef_, sparse.csc_array) or self.intercept_.dtype != np.float64:
            raise ValueError("its tree's weights are not in their form")
        return {"coef_": (self._tree.n_nodes, self._width), "intercept_": (self._tree.n_nodes,)}


def _label_matrix(rows: Rows, n_labels: int) -> Any:
    """Booleans in CSC, without stored zeros, for whether each row has each label."""
    if rows.y.ndim == 2:
        return sparse.csc_array(rows.y != 0)
    entries = np.ones(len(rows.y), bool), (np.arange(len(rows.y)), rows.y)
    return sparse.csc_array(entries, (len(rows.y), n_labels))


def _log_odds(logs: Array) -> Array:
    return np.asarray(logs - np.log(-np.expm1(np.minimum(logs, -_LEAST_LOG))))
