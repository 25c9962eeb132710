"""What every linear estimator shares: its features, running the solver, and the scores."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from thalweg._checks import as_seed, check_choice
from thalweg._types import Array
from thalweg.estimators._fitting import Duals, Plan, Problem, Solution, fit_all
from thalweg.estimators._monitor import Monitor
from thalweg.estimators._rows import checked_features
from thalweg.estimators._solving import Solving
from thalweg.formats._encoding import Encoding, as_frame
from thalweg.losses import Loss
from thalweg.matrix._matrix import Matrix
from thalweg.matrix._threads import Threads
from thalweg.matrix._wrap import bad_entry
from thalweg.penalties import Penalty
from thalweg.solvers import Report
from thalweg.solvers._catalogue import as_solver
from thalweg.solvers._driver import Control


@dataclass(eq=False, repr=False, kw_only=True)
class LinearModel(Solving):
    """A subclass poses its problems, and keeps their weights under its own attributes."""

    impute: bool = False
    standardize: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _set_weights(self, weights: Sequence[Array]) -> None:
        """Set `coef_` and its kin from each problem's `Solution.weights`."""
        raise NotImplementedError

    def _weights(self) -> list[Array]:
        """The other way round, for a warm start."""
        raise NotImplementedError

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape that each fitted array must have."""
        raise NotImplementedError

    def _check_loaded(self) -> None:
        """Refuse fitted attributes that do not belong together."""
        for name, shape in self._shapes().items():
            if np.shape(getattr(self, name)) != shape:
                raise ValueError("its weights do not match its classes and features")
            if not np.isfinite(getattr(self, name)).all():
                raise ValueError("its weights are not finite")
        check_choice("index_base_", self.index_base_, (None, 0, 1))

    def _features(self, X: Any, reset: bool, scan: bool = False) -> Any:
        """Dense or CSR floats. A frame's columns are found by name, and encoded."""
        frame = as_frame(X)
        if reset:
            self.encoding_ = None
            if frame is not None and len(frame):
                self.encoding_ = Encoding.learn(frame, self.impute, self.standardize)
                self.feature_names_in_ = np.array(frame.columns, object)
                self.n_features_in_ = len(frame.columns)
            elif frame is None and (self.impute or self.standardize):
                raise ValueError("impute and standardize need a table with named columns.")
        if (encoding := getattr(self, "encoding_", None)) is not None:
            if frame is not None:
                return checked_features(self._bare(), encoding.apply(frame), reset=False, scan=scan)
            if not encoding.is_plain:
                raise ValueError("The model encodes its columns, so X must be a frame with names.")
        return checked_features(self, X, reset, scan)

    def _bare(self) -> Self:
        """A view of the model that takes features as they are once encoded."""
        model = copy.copy(self)
        model.n_features_in_, model.encoding_ = self._width, None
        model.__dict__.pop("feature_names_in_", None)
        return model

    @property
    def _width(self) -> int:
        """How many weights a score has."""
        encoding = getattr(self, "encoding_", None)
        return int(self.n_features_in_ if encoding is None else encoding.width)

    def _given_names(self) -> Array | None:
        """A name for each of those, if X had names."""
        if (encoding := getattr(self, "encoding_", None)) is not None:
            return np.array(encoding.feature_names, object)
        return getattr(self, "feature_names_in_", None)

    def _begin(self, X: Any) -> tuple[Control, list[Array]]:
        """Start a fit's clock, and take what is needed of the old model before it changes."""
        control, self.index_base_ = self._control(), getattr(X, "index_base", None)
        return control, self._weights() if self.warm_start and hasattr(self, "coef_") else []

    def _plan(
        self, X: Matrix, costs: Array, loss: Loss, penalty: Penalty, control: Control, **more: Any
    ) -> Plan:
        solver, seed = as_solver(self.solver), as_seed(self.random_state)
        return Plan(X, costs, loss, penalty, solver, control, seed, self.warm_start, **more)

    def _started(self, plan: Plan, problems: list[Problem], old: list[Array]) -> list[Problem]:
        """The problems, each to start from its old weights if those still fit."""
        if len(old) != len(problems) or old[0].shape != (plan.X.n_columns, *plan.score_shape):
            return problems
        duals: list[Duals | None] = getattr(self, "_duals", None) or [None] * len(old)
        starts = map(Solution, old, duals)
        return [p._replace(start=start) for p, start in zip(problems, starts, strict=True)]

    def _solve(self, plan: Plan, problems: list[Problem], threads: Threads) -> list[Solution]:
        with Monitor(self.callback, bool(self.verbose)) as monitor:
            solutions, report = fit_all(plan, problems, threads, monitor)
        self._keep(solutions, report)
        return solutions

    def _keep(self, solutions: list[Solution], report: Report) -> None:
        self._set_weights([solution.weights for solution in solutions])
        self.report_, self.n_iter_ = report, report.n_iter
        self._duals, self._stream = [solution.duals for solution in solutions], None

    def _scores(self, X: Any) -> Array:
        """X·coef_ᵀ, plus the intercept if there is one."""
        check_is_fitted(self, "coef_")
        return linear_scores(self, self._features(X, reset=False), vars(self)["coef_"])


def linear_scores(model: Any, X: Any, coef: Array) -> Array:
    """A fitted model's scores of checked features. An entry that spoils them is named."""
    with np.errstate(all="ignore"):
        scores: Array = X @ coef.T + getattr(model, "intercept_", 0.0)
    if not np.isfinite(scores).all():
        raise bad_entry(X, int(np.argwhere(~np.isfinite(scores))[0, 0]))
    return scores
