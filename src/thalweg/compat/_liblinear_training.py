"""LIBLINEAR's `train`: its objectives, its order of labels, its class weights and its bias.

Each solver type minimises R(w) + C·Σ loss, and here thalweg's own solvers do that. They take a
`Problem` for each vector of targets: one for each class of one-vs-rest, and otherwise just one.
A `Plan` holds what the problems share: the matrix, the loss, the penalty, and each row's *cost*,
which is the factor on its loss. A `Solution` has a problem's weights, dual variables and report.

A row's *score* is x·w. LIBLINEAR's *bias* is a constant feature, whose weight is penalised unless
-R is given. thalweg's *intercept* is never penalised, and has the last row of a solution's weights.

The estimators are bypassed, since importing scikit-learn takes longer than reading and fitting a
file of 100 MB.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thalweg._runtime._checks import (
    check_between,
    check_fraction,
    check_integer_labels,
    check_positive,
    warn_user,
)
from thalweg._runtime._memory import check_memory, check_weights_memory
from thalweg._runtime._threads import Threads, serial_blas
from thalweg._runtime._types import Array
from thalweg.base import _settings as settings
from thalweg.base._monitor import Monitor
from thalweg.base._regression_targets import check_targets
from thalweg.compat._conventions import append_bias_column, gap_for_tol, is_unconverged
from thalweg.compat._liblinear_model import (
    CRAMMER_SINGER,
    ONE_CLASS,
    SOLVER_TYPES,
    LiblinearModel,
    SolverType,
)
from thalweg.losses import Squared
from thalweg.losses._crammer_singer import CrammerSinger
from thalweg.matrix._as_matrix import as_matrix
from thalweg.matrix._matrix import Matrix
from thalweg.models.linear._problems import Duals, Plan, Problem, Solution
from thalweg.models.linear._solving import solve_all
from thalweg.models.one_class._objective import ZERO_WEIGHTS_WARNING
from thalweg.models.one_class._refinement import fit_one_class
from thalweg.optim._advice import describe_stop, warn_convergence
from thalweg.optim._auto import Auto
from thalweg.optim._driver import Control

_TOLERANCE_FACTOR = 0.01  # LIBLINEAR's default -e times this is about scikit-learn's default tol.
_ZERO_DUAL = 1e-12  # A dual variable this small counts as 0.
_MAX_LABEL = 2**31 - 1  # LIBLINEAR's labels are C ints.


class TrainingData(NamedTuple):
    """Checked data, which any number of fits can share."""

    X: Any  # As it was read, (n_rows, n_features).
    y: Array  # (n_rows,).
    matrix: Matrix  # X for the solvers, with the bias's column if that is penalised.


class Fit(NamedTuple):
    """A model, with what the search for C needs to judge it and to start the next fit."""

    model: LiblinearModel
    solutions: list[Solution]  # One for each problem.
    plan: Plan
    problems: list[Problem]
    in_training: Array  # 1 for each row that was trained on, and 0 for each that was held out.


@dataclass(frozen=True)
class Trainer:
    """The flags of LIBLINEAR's `train`, and the fit that they describe."""

    solver_type: SolverType = SOLVER_TYPES[1]  # -s.
    C: float = 1.0  # -c.
    epsilon: float = 0.1  # -p: the width of a regression's insensitive zone.
    nu: float = 0.5  # -n: about the share of rows that a one-class SVM leaves outside.
    tolerance: float | None = None  # -e.
    bias: float = -1.0  # -B: the value of an added constant feature, or negative for none.
    free_bias: bool = False  # -R: that feature's weight is not penalised.
    class_weights: Mapping[int, float] = field(default_factory=dict)  # -wLABEL: factors on C.
    threads: int | None = None  # -m.

    def __post_init__(self) -> None:
        check_positive("-c", self.C)
        check_positive("-e", self.tolerance, optional=True)
        check_positive("-m", self.threads, whole=True, optional=True)
        check_between("-p", self.epsilon, 0, math.inf)
        for label, weight in self.class_weights.items():
            check_between(f"-w{label}", weight, 0, math.inf)
        if self.solver_type == ONE_CLASS:
            check_fraction("-n", self.nu)
            if self.bias >= 0:
                raise ValueError("-B does not apply to -s 21, which has rho instead.")
        if self.free_bias and (self.bias != 1 or self.solver_type.dual):
            raise ValueError("-R needs -B 1, and -s 0, 2, 5, 6 or 11.")

    @property
    def effective_tolerance(self) -> float:
        """-e, or its default for the solver type."""
        return self.tolerance or self.solver_type.tolerance

    def run(self, X: Any, y: Array) -> tuple[LiblinearModel, Iterator[str]]:
        """Fit all rows. Return the model, and the lines that LIBLINEAR would print about it."""
        with serial_blas(), Threads(self.threads) as threads:
            fit = self.fit(self.prepare(X, y, threads), np.ones(len(y)), threads)
        return fit.model, self._result_lines(fit.solutions, fit.model, X, y)

    def prepare(self, X: Any, y: Array, threads: Threads) -> TrainingData:
        """Check the targets, and wrap X for the solvers."""
        if self.solver_type.classifies:
            self._check_classes(X, y)
        elif self.solver_type.is_regression:
            check_targets(Squared(), y)  # Refuse targets that the squared loss cannot take.
        # An unpenalised bias is thalweg's intercept, and so is a one-class SVM's -rho.
        has_intercept = self.free_bias or self.solver_type == ONE_CLASS
        features = X if self.bias < 0 or self.free_bias else append_bias_column(X, self.bias)
        return TrainingData(X, y, as_matrix(features, has_intercept, threads))

    def fit(
        self,
        data: TrainingData,
        in_training: Array,
        threads: Threads,
        starts: list[Solution] | None = None,
    ) -> Fit:
        """Fit the rows where `in_training` is 1, as if those where it is 0 were not in the file.

        `starts` are the solutions of an earlier fit to the same rows, to start from.
        """
        X, y, matrix = data
        solver_type = self.solver_type
        loss_class = settings.CATALOGUES["loss"][solver_type.loss]
        plan = Plan(
            matrix,
            # The costs: C times 1 or 0.
            settings.row_costs(1.0 if solver_type == ONE_CLASS else self.C, in_training),
            loss_class(self.epsilon) if solver_type.is_regression else loss_class(),
            settings.as_penalty(solver_type.penalty, l1_ratio=0.0),
            Auto(),  # thalweg chooses the solver.
            # -e limits a gradient. thalweg's tolerance is a relative error of the objective.
            Control(gap_for_tol(_TOLERANCE_FACTOR * self.effective_tolerance, X.size)),
            seed=0,
            keep_duals=solver_type.dual,  # They tell which rows are support vectors.
        )
        labels = []
        # A problem takes a function, here `y.view`, that returns its targets once they are needed.
        problems = [Problem(y.view)]
        if solver_type.classifies:
            labels = _labels_in_order(y[in_training > 0])
            plan, problems = self._class_problems(plan, y, labels)
        if starts is not None:
            problems = [p._replace(start=start) for p, start in zip(problems, starts, strict=True)]

        rho = 0.0
        is_zero = False  # Whether a one-class SVM's optimum is w = 0.
        with Monitor() as monitor:  # It merges the problems' reports into one.
            solve = partial(solve_all, threads=threads, monitor=monitor)
            if solver_type == ONE_CLASS:
                solution, report, is_zero = fit_one_class(plan, self.nu, None, solve)  # No start.
                solutions = [solution._replace(report=report)]
                rho -= solution.weights.item(-1)  # The intercept is -rho.
            else:
                solutions, report = solve(plan, problems)
        if is_zero:
            warn_convergence(ZERO_WEIGHTS_WARNING)
        elif is_unconverged(report):  # No optimum, or a relative error that may exceed 1e-6.
            warn_convergence(describe_stop(report, plan.control.tol, plan.solver, of_model=True))

        weights = np.column_stack([solution.weights for solution in solutions])
        if not self.free_bias:
            weights = weights[:-1]  # The last row is thalweg's intercept.
        model = LiblinearModel(solver_type, labels, weights, self.bias, rho)
        return Fit(model, solutions, plan, problems, in_training)

    def _check_classes(self, X: Any, y: Array) -> None:
        """Refuse more classes than memory has room for, and warn of flags that do not suit them."""
        labels = _labels_in_order(y)
        n_scores = len(labels)
        if self.solver_type == CRAMMER_SINGER:
            check_weights_memory(X.shape[1], n_scores=n_scores)
        else:
            if n_scores == 2:
                n_scores = 1
            check_weights_memory(X.shape[1], n_problems=n_scores)
        if self.solver_type.loss == "hinge":  # Its solver keeps dual variables for every row.
            what = f"The dual variables of {len(y):,} rows for {len(labels):,} classes"
            check_memory(n_scores * y.nbytes, what, "use fewer classes, or -s 1")

        for label in self.class_weights.keys() - labels:
            warn_user(f"The label {label} of -w{label} is not in the data.")
        is_one_sided = len(labels) == 1 or 0 in map(self.class_weights.get, labels)
        if is_one_sided and self.free_bias and self.solver_type.loss == "logistic":
            warn_convergence(
                "With one class, or one of no weight, the bias has no optimum: leave out -R."
            )

    def _class_problems(
        self, plan: Plan, y: Array, labels: list[int]
    ) -> tuple[Plan, list[Problem]]:
        """A classifier's problems, and the plan with its class weights and any multiclass loss."""
        order = np.argsort(labels)
        # Find each row's position in `labels`. A held-out row's label may not be among them, but
        # its cost is 0, so any position will do.
        codes = order.take(np.searchsorted(labels, y, sorter=order), mode="clip")
        class_weights = np.array([self.class_weights.get(label, 1.0) for label in labels])

        def per_row(k: int, own: float = 1.0, rest: float = -1.0) -> Array:
            """`own` for the rows of class k, and `rest` for the others."""
            return np.where(codes == k, own, rest)

        is_joint = self.solver_type == CRAMMER_SINGER
        if not is_joint and len(labels) > 2:
            # One-vs-rest. Keeping all classes' dual variables would take much memory. So they are
            # kept only for the hinge, whose support vectors cannot be recognised from the scores.
            plan = plan._replace(keep_duals=self.solver_type.loss == "hinge")
            # As in LIBLINEAR, a class's weight counts only in its own problem, for its own rows.
            # `factors` returns what to multiply the plan's costs by.
            return plan, [
                Problem(partial(per_row, k), factors=partial(per_row, k, weight, 1.0))
                for k, weight in enumerate(class_weights)
            ]
        # There is a single problem. Held-out rows keep their cost of 0.
        costs = settings.row_costs(self.C, class_weights[codes] * (plan.costs > 0))
        plan = plan._replace(costs=costs)
        if not is_joint:
            return plan, [Problem(partial(per_row, 0))]
        if len(labels) == 1:
            # With no other class the optimum is w = 0. Least squares on targets of 0 gives that.
            return plan._replace(loss=Squared()), [Problem(partial(np.zeros, len(y)))]
        loss = CrammerSinger(1 - np.eye(len(labels)))  # A margin of 1 between any two classes.
        return plan._replace(loss=loss, score_shape=(len(labels),)), [Problem(codes.view)]

    def _result_lines(
        self, solutions: list[Solution], model: LiblinearModel, X: Any, y: Array
    ) -> Iterator[str]:
        """What LIBLINEAR prints after solving each problem."""
        solver_type = self.solver_type
        # LIBLINEAR's dual solvers print minus the dual objective, which is what they minimise.
        sign = -1 if solver_type.dual else 1
        # The two fields that are skipped are the weights and the standard errors.
        for k, (_, duals, _, report) in enumerate(solutions):
            assert report is not None
            yield f"optimization finished, #iter = {report.n_iter}"
            yield f"Objective value = {sign * report.objective + 0.0:f}"  # Adding 0 turns -0 to 0.
            if solver_type.penalty == "l1":
                column = model.weights[:, k]
                yield f"#nonzeros/#features = {np.count_nonzero(column)}/{len(column)}"
            elif solver_type.dual and solver_type.loss != "logistic":
                yield f"nSV = {np.count_nonzero(self._is_support(model, X, y, k, duals))}"
        if solver_type == ONE_CLASS:
            yield f"rho = {model.rho:f}"

    def _is_support(
        self, model: LiblinearModel, X: Any, y: Array, k: int, duals: Duals | None
    ) -> Array:
        """Which of LIBLINEAR's dual variables for problem k are not 0.

        If the fit has kept none, these are the rows whose scores incur a loss.
        """
        if duals is not None:
            # A one-class SVM is solved with the quantile loss. Its dual variable is nu where
            # LIBLINEAR's is 0.
            zero = self.nu if self.solver_type == ONE_CLASS else 0.0
            return np.abs(duals.values - zero) > _ZERO_DUAL
        scores = replace(model, weights=model.weights[:, [k]]).scores(X).ravel()
        if self.solver_type == ONE_CLASS:
            return scores <= 0
        if self.solver_type.is_regression:
            return np.asarray(np.abs(scores - y) > self.epsilon)
        return np.where(y == model.labels[k], scores, -scores) < 1


def _labels_in_order(y: Array) -> list[int]:
    """Return the distinct labels in LIBLINEAR's order.

    That is the order in which they first appear, except that just -1 and 1 become [1, -1].
    """
    classes, first = np.unique(y, return_index=True)
    check_integer_labels(classes)
    largest = np.abs(classes).max()
    if largest > _MAX_LABEL:
        raise ValueError(f"The label {largest:.0f} does not fit the 32 bits of LIBLINEAR's file.")
    labels: list[int] = classes[np.argsort(first)].astype(int).tolist()
    return [1, -1] if labels == [-1, 1] else labels
