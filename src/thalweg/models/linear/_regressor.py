"""`BaseLinearRegressor`: from targets to linear problems, and from their weights to `coef_`.

Each target is a problem of its own. With `C=None`, its C and its penalty are those that amount to
C = 1 on the target divided by its scale (`target_scale_`, a robust standard deviation), so they may
differ from target to target. A *plan* holds what the problems share: the matrix, the rows' costs (C
times their sample weights), the loss, the penalty and the solver. A problem's *weights* are its
coefficients with the intercept appended. `_target_shape` is () for a vector y, and otherwise
(n_targets,).

`LinearRegressor` and `KernelRegressor` build on this.
"""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from thalweg._runtime._types import Array
from thalweg.base._coefficients import dense_coef, side_by_side
from thalweg.base._estimator import estimator_dataclass
from thalweg.base._regressor import Regressor
from thalweg.base._rows import Rows
from thalweg.base._target_scale import default_C_and_penalty
from thalweg.matrix._matrix import Matrix
from thalweg.models.linear._linear_model import LinearModel
from thalweg.models.linear._problems import Problem, Problems, TargetColumn
from thalweg.optim._driver import Control
from thalweg.penalties import Penalty


@estimator_dataclass
class BaseLinearRegressor(Regressor, LinearModel):
    """A regressor whose score for each target is x·w + b. Each target is a problem of its own.

    Parameters
    ----------
    C : float, "auto", "auto-1se" or None
        The weight of the summed loss, in the target's own units, against the penalty. "auto"
        chooses it by cross-validation, and "auto-1se" takes the least C within a standard error of
        that. None stands for C = 1 on the target divided by `target_scale_`, so that the target's
        unit does not matter.
    fit_intercept : bool
        Whether to fit the intercept b, which is never penalised.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The weights. They are in the columns' own units, even with `standardize`.
    intercept_ : float or ndarray of shape (n_targets,)
        An intercept for each target.
    C_ : float or ndarray of shape (n_targets,)
        The C that was used. With C=None it is an array, if several targets differ in it.
    """

    C: float | str | None = None
    fit_intercept: bool = True

    def _defaults_at(self, scale: float) -> tuple[float, Penalty]:
        """Return the C and the penalty that `C=None` stands for, for a target of this scale."""
        return default_C_and_penalty(self._loss(), self._given_penalty(), scale)

    def _needs_target_scale(self) -> bool:
        """Whether any default depends on the unit of y. `C=None` mostly does, but not in ridge.

        If none does, a fit leaves `target_scale_` as None.
        """
        if super()._needs_target_scale():
            return True
        # Try any scale but 1, and see if the defaults change.
        return self.C is None and self._defaults_at(2.0) != (1.0, self._given_penalty())

    def _given_C(self) -> Any:
        """Return the value for `C_` when no search is to choose it: `C`, or else its default.

        The default is an array if it differs among the targets.
        """
        if self.C is not None:
            return super()._given_C()
        if self.target_scale_ is None:
            return 1.0
        Cs = [self._defaults_at(scale)[0] for scale in np.ravel(self.target_scale_)]
        return Cs[0] if len(set(Cs)) == 1 else np.array(Cs)

    def _penalty(self) -> Penalty:
        """Return the penalty. With `C=None`, an elastic net's mix follows the target's scale."""
        if self.C is not None or self.target_scale_ is None:
            return self._given_penalty()
        # A fit calls this on each target's submodel, which has one scale. Only `tune` calls it with
        # several scales, and gets the penalty for their median.
        return self._defaults_at(float(np.median(self.target_scale_)))[1]

    def _linear_problems(self, X: Matrix, rows: Rows, control: Control) -> Problems:
        """Return the plan at `C_`, and a problem for each target, for a fit or a fold to solve.

        X has the intercept's column, and `control` holds the tolerance and the limits. Any offset
        is folded into the targets and the sample weights.
        """
        targets, row_weights = self._absorb_offset(rows)
        # A problem takes functions that return its targets, and below the factor on its costs.
        table = targets.T
        problems = [Problem(TargetColumn(table, k)) for k in range(len(targets))]
        losses = self._target_losses(len(targets))  # Any default δ or ε follows the target's scale.
        if np.ndim(self.target_scale_) == 0:
            return self._penalised_plan(X, row_weights, losses[0], control), problems

        # Each target has its own scale. The plan is the first one's, and the problems override it.
        models = [self._submodel(k, rows)[0] for k in range(len(targets))]
        for k, model in enumerate(models):
            factor = partial(float, model.C_ / models[0].C_)
            penalty = model._penalty_on(X, n_scores=1)  # With `penalty_weights` and `bounds`.
            problems[k] = problems[k]._replace(factors=factor, loss=losses[k], penalty=penalty)
        return models[0]._penalised_plan(X, row_weights, losses[0], control), problems

    def _submodel(self, number: int, rows: Rows) -> tuple[Self, Rows]:
        """Return a regressor of target `number` alone, and the rows with only that target.

        Early stopping uses it to score one problem on its own.
        """
        model = copy.copy(self)
        model._target_shape = ()
        for name in ("C_", "target_scale_"):
            values = getattr(self, name)
            if np.ndim(values):
                setattr(model, name, float(values[number]))
        return model, rows._replace(y=rows.y[:, number])

    def _set_weights(self, weights: Sequence[Array]) -> None:
        """Set `coef_` and `intercept_` from a solved vector [w, b] for each target."""
        table = side_by_side(weights)
        self.coef_ = table[:-1].T if self._target_shape else table[:-1, 0]
        self.intercept_ = table[-1].copy() if self._target_shape else float(table[-1, 0])

    def _weights(self) -> list[Array]:
        """Return [w, b] for each target, from `coef_` and `intercept_`, for a warm start."""
        coef = np.atleast_2d(dense_coef(self.coef_))
        return list(np.column_stack([coef, np.ravel(self.intercept_)]))

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """When a model file is loaded: check its link, and give the shapes its arrays must have."""
        if self.link_ not in ("identity", "log"):
            raise ValueError(f"its link is {self.link_!r}")
        target_shape = np.shape(self.intercept_)[:1]
        return {"coef_": (*target_shape, self._width), "intercept_": target_shape}
