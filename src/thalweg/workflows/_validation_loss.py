"""The function that `tune` minimises: a linear or kernel model's mean loss on held-out rows.

One evaluation fits every fold very tightly at the given hyperparameters. Implicit differentiation
at each optimum then gives a *hypergradient*: the loss, and its derivatives in each weight's l2 and
l1 coefficients, in each row's cost, and if needed in the kernel's Gram matrix. `Hyperparameters`
applies the chain rule from those to its own vector.

A fit consists of one or several *problems* on the same matrix, such as one for each class against
the rest. Its *plan* holds what they share, such as each row's *cost*, which is C times its weight.
A fold holds rows out by giving them a cost of 0, so all folds share the matrix too.

A *score* is x·w + b, for one class or target. A variable called `weights` holds the rows' sample
weights, whereas `n_weights` and `by_weight` refer to the entries of w.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from thalweg._runtime._cancellation import wait_for_result
from thalweg._runtime._memory import FLOAT_BYTES, check_memory
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.backends._devices import DeviceRows, unsupported_on_device
from thalweg.base._estimator import Fit
from thalweg.base._folds import Split
from thalweg.base._rows import Rows
from thalweg.matrix._blocks import add_partial_sums
from thalweg.matrix._matrix import Matrix
from thalweg.models.kernel._machines import KernelMachine
from thalweg.models.linear._hypergradients import (
    Hypergradient,
    held_out_hypergradient,
    leave_one_out_hypergradient,
)
from thalweg.models.linear._linear_model import LinearModel
from thalweg.models.linear._peak_memory import check_linear_fit
from thalweg.models.linear._problems import Plan, Problem, objective_of
from thalweg.models.linear.objective._objective import LinearPoint
from thalweg.models.linear.solvers._adaptive_newton import AdaptiveNewton
from thalweg.models.linear.solvers._optimum_estimate import LinearGapCriterion
from thalweg.optim._driver import Control, solve
from thalweg.optim._solver import Iterate
from thalweg.workflows._hyperparameters import Hyperparameters, LossDerivatives

# Each fold's fit bounds its objective's relative error by this. The error of the derivatives is
# then about its square root.
_INNER_TOL = 1e-12
_MAX_LOO_WEIGHTS = 5000  # Leave-one-out holds a few matrices of n_weights × n_weights.
# Tuning gamma holds three n_rows × n_rows matrices: the Gram matrix K, the features Φ with K = ΦΦᵀ,
# and the loss's derivatives with respect to K.
_N_SQUARE_MATRICES = 3


class ValidationLoss:
    """The mean validation loss and its gradient, as a function of a vector x of hyperparameters.

    `given` holds the user's rows, and `names` the arguments to tune. `cv` and `groups` are those of
    `tune`: "loo" is approximate leave-one-out, and features of one group share a hyperparameter.
    """

    def __init__(
        self,
        estimator: LinearModel,
        given: Rows,
        names: Sequence[str],
        cv: Any,
        groups: Any,
        threads: Threads,
    ) -> None:
        self.is_loo = isinstance(cv, str) and cv == "loo"
        self.tunes_gamma = "gamma" in names
        model = _tunable_copy(estimator, None if self.is_loo else cv)

        # Take the steps of an ordinary fit, as far as the choice of C. `self.fit` holds what those
        # steps share: the threads, the checked `rows`, and the matrix of features as `data`.
        self.fit = Fit[Matrix](Control(model.tol), threads)
        self.fit.rows = rows = model._check_rows(given, training=True)
        if isinstance(rows.X, DeviceRows):  # X is on a device such as a GPU.
            raise unsupported_on_device("tune")
        if model._basis is not None:
            raise ValueError('tune takes only linear terms: to tune others, give C="auto" and fit.')
        n_rows = len(rows.weights)
        if isinstance(model, KernelMachine) and self.tunes_gamma:
            what = f"Tuning gamma on {n_rows:,} rows"
            check_memory(_N_SQUARE_MATRICES * FLOAT_BYTES * n_rows**2, what, "tune it on fewer")
        self._build_matrix(model)
        # A fold has how often it trains on each row, and the indices of the rows that it holds out.
        if self.is_loo:  # One fold trains on all rows, and scores each as if it were left out.
            self.folds = [Split(np.ones(n_rows), np.arange(n_rows))]
        else:
            self.folds = model._splits(model.cv, rows)
        self._check_size(model._without_encoding())
        model._choose_C(self.fit)  # It sets `C_`, by a search if C is "auto".

        self.model = model
        self.hyperparameters = Hyperparameters(model, rows, names, groups)
        if self.tunes_gamma and model._space.approximation:  # The Gram matrix is approximated.
            raise ValueError("gamma can be tuned only for an exact fit, without landmarks.")
        self.total_weight = sum(rows.weights[fold.held].sum() for fold in self.folds)
        # The last optimum of each (fold, problem), from which its next fit starts.
        self.starts: dict[tuple[int, int], Array] = {}

    def __call__(self, x: Array) -> tuple[float, Array]:
        """Fit all folds with the settings at x. Return the loss, and its gradient in x."""
        model = self.model._without_encoding()  # A shallow copy that takes encoded features.
        settings = self.hyperparameters.settings(x)
        model.__dict__.update(settings, C_=settings["C"])
        if self.tunes_gamma:  # The features change with the kernel, so old weights are no start.
            self._build_matrix(model)
            self.starts = {}
        weights = self.fit.rows.weights * self.hyperparameters.row_factors(x)
        total = self._summed_hypergradient(model, weights)

        def by_feature(by_weight: Array) -> Any:
            """Sum each feature's derivatives over the scores. Drop the last, the intercept's."""
            return by_weight.reshape(self.fit.data.n_columns, -1)[:-1].sum(axis=1)

        # Apply the chain rule from the Gram matrix to the logarithm of each feature's gamma.
        by_gamma = model._gamma_slopes(total.gram) if self.tunes_gamma else np.zeros(0)
        derivatives = LossDerivatives(
            by_feature(total.ridge), by_feature(total.lasso), total.costs, by_gamma
        )
        return total.value, self.hyperparameters.gradient(model, derivatives)

    def _build_matrix(self, model: LinearModel) -> None:
        """Set `fit.data` to the matrix of features.

        A kernel machine factors its Gram matrix into features only for a solver that needs them, so
        such a solver is named meanwhile.
        """
        model.solver = AdaptiveNewton.name
        self.fit.data = model._prepare(self.fit)
        model.solver = "auto"

    def _check_size(self, model: LinearModel) -> None:
        """Refuse a problem that is too large, before any time goes into a search for C."""
        model.C_ = 1.0  # Any C will do, since only the problems' sizes are needed.
        plan, problems = model._linear_problems(self.fit.data, self.fit.rows, Control(_INNER_TOL))
        check_linear_fit(plan, len(problems))  # It checks the memory of one fit.
        # `score_shape` is (n_classes,) if one problem fits all classes jointly, and otherwise ().
        n_weights = self.fit.data.n_columns * math.prod(plan.score_shape)
        if self.is_loo and (plan.score_shape or n_weights > _MAX_LOO_WEIGHTS):
            raise ValueError(
                f"cv='loo' needs one score a row and at most {_MAX_LOO_WEIGHTS:,} features: "
                "use folds."
            )
        n_weights *= len(problems)  # Every fold keeps these in `starts`.
        what = f"Tuning {n_weights:,} weights in {len(self.folds):,} folds"
        check_memory(FLOAT_BYTES * n_weights * len(self.folds), what, "use fewer folds")

    def _summed_hypergradient(self, model: LinearModel, weights: Array) -> Hypergradient:
        """Solve every problem of every fold with these row weights, and add up the results."""
        tasks: list[Callable[[], Hypergradient]] = []
        rows = self.fit.rows
        for fold, (counts, held) in enumerate(self.folds):
            training = rows._replace(weights=weights * counts)
            plan, problems = model._linear_problems(self.fit.data, training, Control(_INNER_TOL))
            # Each row's weight in the mean validation loss is 0 unless the fold holds it out.
            loss_weights = np.bincount(held, rows.weights[held], len(weights)) / self.total_weight
            loss_weights /= len(problems)
            for number, problem in enumerate(problems):
                tasks.append(
                    partial(self._hypergradient, plan, problem, (fold, number), loss_weights)
                )
        if len(tasks) > 1:  # Start all tasks in threads. Calling one then waits for its result.
            tasks = [partial(wait_for_result, self.fit.threads.submit(task)) for task in tasks]
        total = tasks.pop(0)()
        while tasks:  # Let go of each result once it is added: it may hold n_rows × n_rows floats.
            total = Hypergradient(*add_partial_sums(total, tasks.pop(0)()))  # Field by field.
        return total

    def _hypergradient(
        self, plan: Plan, problem: Problem, key: tuple[int, int], loss_weights: Array
    ) -> Hypergradient:
        """Solve one problem of one fold, and differentiate Σ loss_weight·loss at its optimum.

        `key` is the pair of the fold's number and the problem's.
        """
        plan = problem.apply_overrides(plan)  # With this problem's own costs, loss and penalty.
        f = objective_of(plan, problem.targets(), Threads(1))
        # The first fit starts from `f.null`, the best model that ignores the features.
        start = Iterate(f.at(self.starts[key]) if key in self.starts else f.null)
        criterion = LinearGapCriterion(f, plan.control.tol)  # It stops on the duality gap.
        # `solve` returns the best iterate and a report.
        point = solve(plan.solver, start, plan.control, criterion)[0].point
        assert isinstance(point, LinearPoint)
        self.starts[key] = point.w
        differentiate = leave_one_out_hypergradient if self.is_loo else held_out_hypergradient
        # The last argument asks for the derivatives in the Gram matrix too.
        result = differentiate(point, loss_weights, self.tunes_gamma)
        return result._replace(costs=result.costs * plan.costs)  # ∂/∂log(cost) = cost·∂/∂cost.


def _tunable_copy(estimator: LinearModel, cv: Any) -> LinearModel:
    """Return a checked, unfitted copy with the solver "auto", and with `cv` unless that is None."""
    model: LinearModel = clone(estimator).set_params(solver="auto")
    if cv is not None:
        model.cv = cv
    if isinstance(model.cv, Iterator):  # It is read twice: here, and by any search for C.
        model.cv = list(model.cv)
    model._check_settings()
    if getattr(model, "multiclass", None) == "tree":
        raise ValueError("tune takes no tree of labels: use C='auto'.")
    if not model._loss().smooth or model.penalty is None:
        raise ValueError("tune needs a penalty and a smooth loss, such as squared_hinge for hinge.")
    return model
