"""`Pilot`: rough fits of an additive model, from which its terms' smoothness is chosen.

A pilot has the model's own loss and problems, but always the l2 penalty. It rounds off any kinks of
the loss, and has curves in place of steps. Its weights θ are the coefficients of the terms' basis
functions. After those come any that the family adds, such as thresholds, and the intercept.
"""

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn.base import is_classifier

from thalweg._runtime._cancellation import cancel_on_exit, wait_for_result
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.base._rows import Rows
from thalweg.losses._residuals import ResidualLoss
from thalweg.matrix._grid_matrix import GridMatrix
from thalweg.matrix._grid_table import GridTable
from thalweg.matrix._matrix import as_2d
from thalweg.models.linear._linear_model import LinearModel
from thalweg.models.linear._problems import Solution
from thalweg.models.linear.objective._hessian import loss_diagonal
from thalweg.models.linear.objective._objective import LinearObjective, LinearPoint
from thalweg.models.linear.objective._shard import RowState, Shard
from thalweg.models.linear.objective._smoothing import natural_width, smoothed
from thalweg.models.linear.smoothness._evidence import Estimates, with_best_smoothness
from thalweg.models.linear.solvers._adaptive_newton import AdaptiveNewton
from thalweg.optim._driver import Control
from thalweg.optim._solver import Iterate
from thalweg.terms._functions import Functions, basis_of
from thalweg.terms._plain import Fitted

_MOST_PROBLEMS = 12  # Of more labels or targets, an evenly spaced sample stands for all.
_MAX_STEPS = 20  # Of Newton's method, in one fit.
# A fit ends with a step that gains less than this fraction of the objective, or of so many times
# all that the features gain.
_SETTLED = 0.002
_GAINS = 5
# A kink is rounded off over this fraction of a typical residual, or over this many margins.
_RESIDUAL_WIDTH = 0.4
_MARGIN_WIDTH = 2.0
# In separable classes, the slopes vanish. A classifier's dispersion is at least this times the cost
# of a row, which is half that of a logistic model that holds.
_LEAST_DISPERSION = 0.5
_LEAST_LEFT = 0.5  # The count of effective weights is too high where terms overlap.
_TINY = 1e-12


class State(NamedTuple):
    """An additive model, and its fit."""

    terms: list[Fitted]
    functions: list[Functions]
    table: GridTable  # The rows' features, standardised.
    weights: list[Array]  # θ for each problem, or none before the first fit.
    loss: float = math.inf  # At those, summed over the problems.

    @property
    def n_functions(self) -> int:
        return sum(len(each.log_frequencies) for each in self.functions)

    def with_terms(
        self, terms: Sequence[Fitted], functions: Sequence[Functions], table: GridTable
    ) -> "State":
        """This model with further terms, whose weights are 0."""
        places = [self.n_functions] * sum(len(each.log_frequencies) for each in functions)
        weights = [np.insert(each, places, 0.0, axis=0) for each in self.weights]
        terms = [*self.terms, *terms]
        return State(terms, [*self.functions, *functions], table, weights, self.loss)


class Pilot:
    """Fits `model`'s targets on `rows`, whose X is not used."""

    def __init__(
        self, model: LinearModel, rows: Rows, threads: Threads, expired: Callable[[], bool]
    ) -> None:
        self.rows = rows
        self.threads = threads
        self.expired = expired
        self.model = model._without_encoding()
        self.model._hidden_encoding = None
        self.model.penalty = "l2"
        self.model.warm_start = False
        # The scales make up for any C. These are relative to the model's default.
        self.model.C_ = model._given_C() if model.C is None else 1.0

    def on(self, rows: Rows) -> "Pilot":
        """A pilot of the same rows with other sample weights."""
        pilot = copy.copy(self)
        pilot.rows = rows
        return pilot

    def refined(self, state: State, n_rounds: int) -> State:
        """Choose the terms' smoothness from the fit, and fit again, so many times."""
        for _ in range(n_rounds):
            if self.expired() and state.weights:
                break
            latest = self.fitted(self.rescaled(state))
            # Where a term nearly separates the classes, its curvature vanishes, and with that its
            # estimated evidence (Hauck and Donner, 1977). The loss shows that it is needed.
            if latest.loss > 2 * state.loss:
                break
            state = latest
        return state

    def rescaled(self, state: State) -> State:
        """The model with the smoothness that has the most evidence at its fit."""
        terms = with_best_smoothness(state.terms, state.functions, self.estimates(state))
        return state._replace(terms=terms)

    def fitted(self, state: State) -> State:
        """Minimise the objective roughly, starting from the state's weights."""
        basis = basis_of(state.terms, state.functions)
        scales = basis.scales[basis.kept]
        X = GridMatrix.wrap(state.table, basis, self.model._has_intercept, self.threads)

        def fit(number: int, f: LinearObjective) -> tuple[Array, float]:
            point = f.null
            if state.weights:
                own, others = np.split(state.weights[number], [state.n_functions])
                start = np.concatenate([(own[basis.kept].T / scales).T, others])
                with np.errstate(all="ignore"):
                    point = min(point, f.at(start.ravel()), key=lambda each: each.value)
            for step in itertools.islice(AdaptiveNewton().iterate(Iterate(point)), _MAX_STEPS):
                gain = point.value - step.point.value
                point = cast(LinearPoint, step.point)
                # An outlier's loss may be most of the objective.
                scale = min(point.value, _GAINS * (f.null_value - point.value))
                if not gain > _SETTLED * scale or self.expired():
                    break
            own, others = np.split(point.w.reshape(f.shape), [len(scales)])
            coefficients = np.zeros((state.n_functions, *own.shape[1:]))
            coefficients[basis.kept] = (own.T * scales).T
            return np.concatenate([coefficients, others]), point.loss_value

        weights, losses = zip(*self._each_problem(X, fit), strict=True)
        return state._replace(weights=list(weights), loss=sum(losses))

    def estimates(self, state: State) -> Estimates:
        """What the rows say of each basis function, with all the others held at the state's fit."""
        basis = basis_of(state.terms, state.functions)
        variances = basis.scales**2 if state.weights else np.zeros(state.n_functions)
        unscaled = replace(basis, scales=np.ones(state.n_functions))
        X = GridMatrix.wrap(state.table, unscaled, self.model._has_intercept, self.threads)

        def estimate(number: int, f: LinearObjective) -> tuple[Array, Array, float, float]:
            point = f.at(state.weights[number].ravel()) if state.weights else f.null
            smooth = cast(LinearPoint, point.unconstrained)
            by_function = (smooth.w, smooth.loss_gradient, loss_diagonal(f, smooth.curvature))
            w, g, h = (each.reshape(f.shape[0], -1)[: state.n_functions] for each in by_function)
            noise, curvature = f.blocks.sum(_row_sums, f.shards, smooth.states)
            curvature = max(curvature, _TINY * f.profile.total_cost)
            # The fit has absorbed a share of the noise, by its effective number of weights. So has
            # it of what the rows can say about any one function.
            stiffness = variances[:, None] * h
            n_effective = np.sum(stiffness / (1 + stiffness)) / h.shape[1]
            left = max(1 - n_effective / f.n_terms, _LEAST_LEFT)
            h = left * h
            dispersion = noise / curvature / left
            if is_classifier(self.model):
                dispersion = max(dispersion, _LEAST_DISPERSION * f.profile.total_cost / f.n_terms)
            dispersion = max(dispersion, _TINY * f.null.value / f.n_terms) or 1.0
            squares = (h * w - g) ** 2 / (dispersion * np.maximum(h, _TINY * curvature))
            return squares, h, curvature / h.shape[1], dispersion

        squares, curvatures, totals, dispersions = zip(
            *self._each_problem(X, estimate), strict=True
        )
        n_rows = int(np.count_nonzero(self.rows.weights))
        means = float(np.mean(totals)), float(np.mean(dispersions))
        return Estimates(np.hstack(squares), np.hstack(curvatures), *means, n_rows)

    def losses(self, state: State, parts: Sequence[Array], rows: Rows) -> Array:
        """The model's own validation loss on each of these sets of the rows."""
        basis = basis_of(state.terms, state.functions)
        unscaled = replace(basis, scales=np.ones(state.n_functions))
        model = copy.copy(self.model)
        model.n_features_in_ = state.table.shape[1]
        solutions = []
        for weights in state.weights:
            own, others = np.split(weights, [state.n_functions])
            solutions.append(Solution(np.concatenate([unscaled.times(own), others])))
        # A problem that the pilot leaves out gets weights of 0, and so the same loss every time.
        unfitted = Solution(np.zeros_like(solutions[0].weights))
        by_number = dict(zip(self._numbers, solutions, strict=True))
        model._set_solutions([by_number.get(k, unfitted) for k in range(self._n_problems)])
        scores = model._scores(state.table)
        return np.array([model._validation_loss(scores[part], rows.take(part)) for part in parts])

    def _each_problem(
        self, X: GridMatrix, task: Callable[[int, LinearObjective], Any]
    ) -> list[Any]:
        """Run a task on each problem's smooth objective. Several take a thread each."""
        self.model.n_features_in_ = X.n_columns - 1
        plan, problems = self.model._linear_problems(X, self.rows, Control(self.model.tol))
        self._n_problems = len(problems)
        self._numbers = range(0, len(problems), math.ceil(len(problems) / _MOST_PROBLEMS))

        def run(number: int, threads: Threads) -> Any:
            f = problems[self._numbers[number]].objective(plan, threads)
            if not f.loss.smooth:
                zeros = f.blocks.map(np.zeros_like, f.null.slopes)
                f = smoothed(f.null, zeros, _smoothing_width(f)).objective
            with np.errstate(all="ignore"):
                return task(number, f)

        if len(problems) == 1:
            return [run(0, self.threads)]
        with cancel_on_exit():
            futures = [self.threads.submit(run, k, Threads(1)) for k in range(len(self._numbers))]
            return [wait_for_result(future) for future in futures]


def _smoothing_width(f: LinearObjective) -> float:
    """The width over which to round off the loss's kinks. An outlier has no say in it."""
    if not isinstance(f.loss, ResidualLoss):
        return _MARGIN_WIDTH
    losses = f.blocks.gather(f.blocks.map(_row_losses, f.shards, f.null.states))
    typical = np.median(losses[losses > 0]) / losses[losses > 0].mean() if losses.any() else 1.0
    return float(_RESIDUAL_WIDTH * typical * natural_width(f))


def _row_losses(shard: Shard, state: RowState) -> Array:
    return shard.costs * shard.loss.evaluate(state.scores, shard.targets)[0]


def _row_sums(shard: Shard, state: RowState) -> tuple[float, float]:
    """Σ (cost·slope)², which estimates the gradient's variance, and Σ cost·curvature."""
    noise = shard.costs**2 @ np.square(as_2d(state.slopes))
    return float(noise.sum()), float(shard.curvature(state).full_diagonal().sum())
