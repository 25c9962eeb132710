"""The steps of a fit for every model that minimises R(w) + C·Σ weight·loss(x·w + b, y).

R is the penalty, and x·w + b is a row's *score*. "Weights" are the coefficients w. Only
`rows.weights`, which `Rows` bundles with X and y, are sample weights.

A fit solves one or several *problems* on the same matrix, such as one for each class. Their *plan*
is what they share: the matrix, each row's cost (C times its sample weight), the loss, the penalty
and the solver. Each problem yields a `Solution`, whose weights have a row for each feature and a
last row for the intercept. Those are in the solver's units, which differ from `coef_` under
`standardize`.

A subclass says which problems its targets make, in `_linear_problems`, and keeps their weights
under its own attributes, in `_set_weights`.

The inherited `fit` calls `_check_settings` and then these steps. They share a `Fit`, which also has
the tolerance and limits as `control`, and the `threads`.

    _read            → `fit.rows`, from which any `fit.held_out` are then split for early stopping
    _prepare         → `fit.data`, the solver's matrix
    _choose_C        → `start`, a `Solution` to start each problem from, or None
    _build_problems  → the pair (plan, list of problems), whose type is `Problems`
    _solve           → a `Solution` for each problem
    _store           sets `coef_` from those
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from thalweg._runtime._checks import as_seed
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.backends._devices import is_gpu
from thalweg.backends._partitioned import is_partitioned
from thalweg.base import _settings as settings
from thalweg.base._coefficients import linear_scores
from thalweg.base._estimator import Fit, estimator_dataclass
from thalweg.base._features import TabularEstimator
from thalweg.base._folds import Split, check_folds, enough_splits
from thalweg.base._monitor import Monitor
from thalweg.base._partitioned_features import partitioned_scores
from thalweg.base._rows import Rows
from thalweg.base._search_for_c import CRange, Fold, loosely_at_first, search_for_C, searching
from thalweg.base._supervised import Supervised
from thalweg.losses import Custom, Loss
from thalweg.matrix._matrix import Matrix
from thalweg.models.linear._out_of_core import Digest
from thalweg.models.linear._peak_memory import check_linear_fit
from thalweg.models.linear._problems import (
    Plan,
    Problem,
    Problems,
    Solution,
    with_starts,
)
from thalweg.models.linear._solving import solve_all
from thalweg.optim._catalogue import as_solver
from thalweg.optim._driver import Control, Validation
from thalweg.penalties._penalty import Penalty, PerWeightPenalty
from thalweg.terms._standardizer import ChangeOfBasis, Standardizer


@estimator_dataclass
class LinearModel(TabularEstimator, Supervised[Matrix, Problems, list[Solution]]):
    """A model that is fitted as one or several penalised linear problems on one matrix.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet"}, Penalty or None
        R(w): "l2" is ½‖w‖², "l1" is ‖w‖₁, and "elasticnet" mixes them. An object from
        `thalweg.penalties` will also do.
    C : float, "auto" or "auto-1se"
        The weight of the summed loss against the penalty. "auto" chooses it by cross-validation.
        "auto-1se" takes the least C, and so the sparsest model, within a standard error of that.
    l1_ratio : float
        The share of ‖w‖₁ in "elasticnet".
    penalty_weights : array-like of shape (n_features,) or None
        A factor on each feature's penalty. With 0, the feature is not penalised.
    bounds : tuple, list of pairs, scipy.optimize.Bounds or None
        Limits on `coef_`, as (lower, upper). Each side is a number, None, or an array with an entry
        for each feature. SciPy's two forms will also do.
    cv : int, splitter, iterable or None
        For C="auto": a number of shuffled folds, which a classifier stratifies, a scikit-learn
        splitter, or pairs of training and held-out rows. None is five folds, of which "auto" fits
        only as many as hold out 4,000 rows, and at least two.
    tol : float
        Stop once f - f* is at most tol·min(f, f_null - f), where f is the objective, f* its
        minimum, and f_null its value for the best model with w = 0.

    Attributes
    ----------
    C_ : float
        The C that was used.
    Cs_ : ndarray of shape (n_values,) or None
        With C="auto", the values that were tried, in rising order.
    cv_scores_ : ndarray of shape (n_values, n_folds) or None
        With C="auto", each fold's score at each of `Cs_`.
    n_samples_seen_ : int
        The number of rows with any weight that the model has learned from.
    """

    penalty: str | Penalty | None = "l2"
    C: float | str | None = 1.0
    l1_ratio: float = 0.5
    penalty_weights: Any = None
    bounds: Any = None
    cv: Any = None

    # What a subclass supplies.

    @abstractmethod
    def _linear_problems(self, X: Matrix, rows: Rows, control: Control) -> Problems:
        """Return the plan and the problems for these rows at `C_`, with no starts."""

    @abstractmethod
    def _set_weights(self, weights: Sequence[Array]) -> None:
        """Set `coef_` and the like from each problem's weights, in the columns' own units."""

    @abstractmethod
    def _weights(self) -> list[Array]:
        """Return each problem's weights, as `_set_weights` takes them, for a warm start."""

    @abstractmethod
    def _validation_loss(self, scores: Array, rows: Rows) -> float:
        """Return a loss of held-out rows' `_scores` that is smooth in C, by which to choose C."""

    def _submodel(self, number: int, rows: Rows) -> tuple[Self, Rows]:
        """Return a model of just one of the problems, and the rows with that problem's targets."""
        return self, rows

    # The steps of a fit, in order.

    def _check_settings(self) -> None:
        super()._check_settings()
        self._given_penalty()  # It refuses an unknown name.
        if self.l1_ratio == 1 and self.penalty == "l2":  # scikit-learn 1.8 would take it as l1.
            raise ValueError(
                "l1_ratio needs penalty='elasticnet': for ‖w‖₁ alone use penalty='l1'."
            )
        if self.C is not None or not is_regressor(self):  # Only a regressor accepts C=None.
            settings.check_C(self.C)
        check_folds(self.cv)

    def _read(self, given: Rows, fit: Fit[Matrix]) -> Rows:
        """Check the rows. Rows on disk or on a cluster stay there: a `Digest` stands for them.

        A digest has one row for each label, or in a regression for each block, with the total
        sample weight of the rows that it stands for. Later steps treat those as the training rows,
        until `_build_problems` points the problems at the real ones.
        """
        if not (self._supports_out_of_core and is_partitioned(given.X)):
            return super()._read(given, fit)
        self._check_out_of_core(fit.has_validation_set)
        digest = Digest(self, given, fit)
        return self._read_targets(Rows(digest, digest.y, digest.weights), training=True)

    def _prepare(self, fit: Fit[Matrix]) -> Matrix:
        """Standardise the features if that is asked for, and add the intercept's column."""
        X = fit.rows.X
        if isinstance(X, Digest):
            return X.matrix
        return self._solver_matrix(self._standardized(X), fit.threads)

    def _choose_C(self, fit: Fit[Matrix]) -> list[Solution] | None:
        """Set `C_`. A search returns the mean of the folds' weights, which is near the optimum."""
        self.Cs_ = self.cv_scores_ = None
        if not isinstance(self.C, str):
            self.C_ = self._given_C()
            return None
        # The folds get their own `control`, and `expired()` tells when the search must end.
        with searching(fit.control) as (control, expired):
            splits = self._splits(self.cv, fit.rows)
            if self.cv is None and self.C == "auto":  # A standard error needs all the folds.
                splits = enough_splits(splits)
            folds, span = self._folds_and_range(fit, splits, control)
            # The default held-out loss is smooth in C, whereas a user's scorer may not be.
            found = search_for_C(folds, span, self.scoring is None, fit.threads, expired, self.C)
        self.C_, fits, self.Cs_, self.cv_scores_ = found  # `fits` has each fold's solutions.
        return self._start_from_folds(fits)

    def _folds_and_range(
        self, fit: Fit[Matrix], splits: list[Split], control: Control
    ) -> tuple[Sequence[Fold], CRange]:
        """Return what fits and scores each fold at any C, and where the search is to begin."""
        folds, problems = zip(*(self._fold(fit, each, control) for each in splits), strict=True)
        plan, first_fold = problems[0]
        return folds, self._C_range(plan, first_fold, fit.threads)

    def _start_from_folds(self, fits: Sequence[Any]) -> list[Solution] | None:
        """Return the mean of the folds' weights for each problem."""
        start = []
        for by_fold in zip(*fits, strict=True):  # One problem's solutions in all folds.
            mean = np.mean([solution.weights for solution in by_fold], axis=0)
            start.append(Solution(self._to_own_units(mean)))
        return start

    def _build_problems(
        self, fit: Fit[Matrix], start: list[Solution] | None, previous: Self | None
    ) -> Problems:
        """Build the subclass's problems, and give each its start and its early stopping.

        `start` is what `_choose_C` returned. Under `warm_start`, `previous` is the model before
        this fit.
        """
        plan, problems = self._linear_problems(fit.data, fit.rows, fit.control)
        if isinstance(fit.rows.X, Digest):
            problems = list(fit.rows.X.expand(plan, problems, self.C_, fit.threads))
        weights = []
        if start is not None:
            weights = [solution.weights for solution in start]
        elif previous is not None:
            weights = previous._weights()
        problems = self._with_starts(plan, problems, weights)
        if fit.held_out is not None:
            for number, problem in enumerate(problems):
                validation = self._validation(fit.held_out, number, len(problems))
                problems[number] = problem._replace(validation=validation)
        return plan, problems

    def _solve(self, fit: Fit[Matrix], problems: Problems) -> list[Solution]:
        """Solve the problems side by side, unless they would not fit in memory."""
        plan, problem_list = problems
        check_linear_fit(plan, len(problem_list), fit.threads.count)
        with Monitor(self.callback, bool(self.verbose)) as monitor:
            solutions, self.report_ = solve_all(plan, problem_list, fit.threads, monitor)
        self.n_iter_ = self.report_.n_iter
        return solutions

    def _store(self, fit: Fit[Matrix], problems: Problems, result: list[Solution]) -> None:
        """Set `coef_` and the like, and count the rows that they were learned from."""
        self._store_solutions(result)
        X = fit.rows.X
        counts = fit.rows.weights > 0
        if isinstance(X, Digest):
            counts = counts * X.counts  # The real rows that each of the digest's stands for.
            # A round is one wait for a result from every block.
            self.report_ = replace(self.report_, n_rounds=X.blocks.n_rounds)
        self.n_samples_seen_ = int(counts.sum())

    # Settings.

    def _given_C(self) -> Any:
        """Return the value for `C_` when no search is to choose it."""
        return float(cast(float, self.C))

    def _given_penalty(self) -> Penalty:
        """Return `penalty` and `l1_ratio` as an object."""
        return settings.as_penalty(self.penalty, self.l1_ratio)

    def _penalty(self) -> Penalty:
        """Return the penalty that a fit applies, before any `penalty_weights` and `bounds`."""
        return self._given_penalty()

    @property
    def _is_penalised(self) -> bool:
        penalty = self._given_penalty()
        return bool(penalty.lasso or penalty.ridge)

    def _host_only_settings(self) -> dict[str, bool]:
        """Map each setting that a fit on a GPU cannot honour to whether it is in use.

        These need compiled CPU code or a factorisation in main memory.
        """
        return {
            'C="auto"': isinstance(self.C, str),
            "penalty=None": not self._is_penalised,
            "penalty_weights": self.penalty_weights is not None,
            "bounds": self.bounds is not None,
            "probability=True": getattr(self, "_is_calibrated", False),
        } | super()._host_only_settings()

    def _in_memory_only_settings(self) -> dict[str, bool]:
        """Map each setting that needs all rows in memory to whether it is in use.

        Calibration holds rows out, and a custom loss's compiled code cannot be sent to a worker.
        """
        return {
            "probability=True": getattr(self, "_is_calibrated", False),
            "A custom loss": isinstance(self.loss, Custom),
            "A fit on a GPU": is_gpu(getattr(self, "device", None)),
        }

    def _columns_with_reference(self, categorical: list[str]) -> list[str]:
        """Return the categorical columns that lose one level's feature: all, if unpenalised.

        A column's indicators add up to the intercept's column, so their weights would not be
        unique. With no intercept, the first column's indicators stand in for one. Under bounds the
        choice of a reference level would change the model, so there is none. This is asked when a
        data frame's encoding is learned.
        """
        if self._is_penalised or self.bounds is not None:
            return []
        return categorical if self._has_intercept else categorical[1:]

    # Building the plan.

    def _penalised_plan(
        self,
        X: Matrix,
        weights: Array,
        loss: Loss,
        control: Control,
        score_shape: tuple[int, ...] = (),
    ) -> Plan:
        """Return the usual plan, from `C_`, the sample `weights` and the model's penalty.

        `score_shape` is the shape of one row's scores: (n_classes,) if one problem fits them all.
        """
        penalty = self._penalty_on(X, math.prod(score_shape))
        costs = settings.row_costs(self.C_, weights)
        return self._plan(X, costs, loss, penalty, control, score_shape=score_shape)

    def _plan(
        self, X: Matrix, costs: Array, loss: Loss, penalty: Penalty, control: Control, **more: Any
    ) -> Plan:
        """Return a plan with the model's solver and seed. `more` holds other fields of `Plan`."""
        solver = as_solver(self.solver)
        seed = as_seed(self.random_state)
        return Plan(X, costs, loss, penalty, solver, control, seed, self.warm_start, **more)

    @property
    def _has_uniform_penalty(self) -> bool:
        return self.penalty_weights is None and self.bounds is None

    def _penalty_on(self, X: Matrix, n_scores: int) -> Penalty:
        """Return the penalty with any `penalty_weights` and `bounds`, alike for every score."""
        if self._has_uniform_penalty:
            return self._penalty()
        # X's last column holds `constant`: 1 for an intercept, which is not penalised. Without an
        # intercept it holds 0, and its weight is penalised like any other.
        last = [] if X.constant else [self._penalty()]
        return PerWeightPenalty.concatenate([self._per_feature_penalty(), *last], n_scores)

    def _per_feature_penalty(self) -> PerWeightPenalty:
        """Return the penalty and the bounds of each feature's weight, in the solver's units."""
        weights = self.penalty_weights
        # They are read by position, so refuse a Series that lists the features in another order.
        settings.check_label_order("penalty_weights", weights, self._known_feature_names())
        penalty = settings.per_feature_penalty(self._penalty(), weights, self.bounds, self._width)
        if self._standardizer is None:  # The solver works in the columns' own units.
            return penalty
        scales = self._standardizer.scales  # The user's bounds are in the columns' own units.
        return replace(penalty, lower=penalty.lower * scales, upper=penalty.upper * scales)

    # Starts, folds and early stopping.

    def _with_starts(self, plan: Plan, problems: list[Problem], old: list[Array]) -> list[Problem]:
        """Start each problem from its `old` weights, in the columns' units, if their shape fits."""
        n_weights = plan.X.n_columns + self._width - self._n_solver_columns
        if len(old) != len(problems) or old[0].shape != (n_weights, *plan.score_shape):
            return problems
        standardizer = self._weights_standardizer
        if standardizer is not None:
            old = [standardizer.from_original_units(weights) for weights in old]
        # The last fit may have kept dual variables, from which a dual solver can start.
        duals = getattr(self, "_duals", None) or [None] * len(old)
        return with_starts(problems, map(Solution, old, duals))

    def _C_range(self, plan: Plan, problems: list[Problem], threads: Threads) -> CRange:
        """Estimate where to search for C, from the loss and its gradient at w = 0 and C = 1."""
        check_linear_fit(plan, len(problems), threads.count)
        loss = 0.0
        gradients = []
        for problem in problems:
            f = problem.objective(plan, threads)
            null = f.null  # The objective at w = 0, with the best intercept.
            loss += null.loss_value
            gradients.append(np.where(f.per_weight.unpenalised, 0.0, null.loss_gradient))
        return CRange.of(loss, np.concatenate(gradients), f.n_terms * len(problems), f.penalty)

    def _fold(self, fit: Fit[Matrix], split: Split, control: Control) -> tuple[Fold, Problems]:
        """Return a function that fits and scores one fold at any C, and its problems at C = 1.

        Every fold trains on the whole matrix, with a sample weight of 0 for its held-out rows.
        """
        # Each fold gets its own copy of the model, which takes the encoded X: folds run in
        # parallel.
        model = self._without_encoding()
        model.C_ = 1.0
        model.warm_start = True  # So that each fit keeps its dual variables for the next.
        model.n_jobs = 1
        rows = fit.rows
        training = rows._replace(weights=rows.weights * split.counts)  # Held-out rows count 0.
        plan, problems = model._linear_problems(fit.data, training, control)

        def solve_and_score(
            C: float, starts: list[Solution] | None, tol: float
        ) -> tuple[float, list[Solution]]:
            """Return the validation score at this C, where higher is better, and the solutions."""
            costs = settings.row_costs(C, plan.costs)
            plan_at_C = plan._replace(costs=costs, control=replace(control, tol=tol))
            started = problems if starts is None else with_starts(problems, starts)
            with Threads(1) as one_thread:
                solutions, _ = solve_all(plan_at_C, started, one_thread, Monitor())
            model._set_solutions(solutions)
            if model.scoring is not None:
                return model._fold_score(rows, split.held), solutions
            scores = model._scores(rows.X)[split.held]
            held_out = rows._replace(X=None).take(split.held)  # X need not be copied.
            return -model._validation_loss(scores, held_out), solutions

        return loosely_at_first(solve_and_score, control.tol), (plan, problems)

    def _validation(self, rows: Rows, number: int, n_problems: int) -> Validation:
        """Return the early stopping of problem `number`, by its validation score on `rows`."""
        model = self._without_encoding()
        if n_problems > 1:
            model, rows = model._submodel(number, rows)

        def score(weights: Array) -> float:
            model._set_solutions([Solution(weights)])
            return model._validation_score(rows)

        return Validation(score, self.n_iter_no_change)

    # The fitted weights.

    @property
    def _weights_standardizer(self) -> Standardizer | ChangeOfBasis | None:
        """The map between the units of a `Solution`'s weights and of `coef_`, if those differ."""
        standardizer = self._standardizer
        if standardizer is None or self._basis is None:
            return standardizer
        return ChangeOfBasis(self._basis, standardizer)

    def _to_own_units(self, weights: Array) -> Array:
        """Convert a `Solution`'s weights to the columns' own units."""
        standardizer = self._weights_standardizer
        return weights if standardizer is None else standardizer.to_original_units(weights)

    def _set_solutions(self, solutions: Sequence[Solution]) -> None:
        """Set `coef_` and the like from each problem's solution."""
        self._set_weights([self._to_own_units(solution.weights) for solution in solutions])

    def _store_solutions(self, solutions: list[Solution]) -> None:
        """Set the final weights, and keep the dual variables for a warm start."""
        self._set_solutions(solutions)
        self._duals = [solution.duals for solution in solutions]
        self._stream: Any = None  # What `partial_fit` had kept belongs to the old weights.

    def _lay_out_loaded(self) -> None:
        if isinstance(self.coef_, np.ndarray):
            self.coef_: Any = np.asfortranarray(self.coef_)

    def _scores(self, X: Any) -> Array:
        """Return X·coef_ᵀ, plus the intercept if there is one."""
        check_is_fitted(self, "coef_")
        if self._supports_out_of_core and is_partitioned(X):
            return partitioned_scores(self, X)
        X = self._features(X, reset=False)
        return linear_scores(X, self.coef_, getattr(self, "intercept_", 0.0))
