"""`Estimator`, the base of all estimators, and the steps that every fit takes.

    check settings → read X and y → hold out → prepare → choose C → build problems → solve them
    → store → warn

`Estimator._fit` runs those steps. A family of models, such as the linear ones, overrides the steps,
and never `_fit` itself. docs/architecture.md traces one fit through it, and shows how to add a
family.

`Rows` bundles X, y and the rows' weights. C is the factor on the summed loss against the penalty.
An `Iterate` is a solver's position, and its `Point` is the objective at one weight vector.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Generic, Self, cast, dataclass_transform, final

import numpy as np
from sklearn.base import BaseEstimator
from typing_extensions import TypeVar  # Unlike Python 3.11's own, it takes a default.

from thalweg._runtime._checks import as_seed, check_choice, check_positive
from thalweg._runtime._memory import keep_freed_arrays
from thalweg._runtime._threads import Threads, serial_blas
from thalweg.base._folds import with_groups
from thalweg.base._monitor import Monitor
from thalweg.base._rollback import rolled_back_on_error
from thalweg.base._rows import Rows
from thalweg.optim._advice import describe_stop, warn_convergence
from thalweg.optim._catalogue import as_solver, check_applies
from thalweg.optim._driver import Control, solve
from thalweg.optim._objective import Point
from thalweg.optim._report import Progress, Reason
from thalweg.optim._solver import Iterate, Solver
from thalweg.optim._stopping_criterion import StoppingCriterion

Class = TypeVar("Class")

# What one step hands to the next. Each family names its own three types.
Data = TypeVar("Data", default=Any)  # The training rows, laid out for the solvers.
Problems = TypeVar("Problems", default=Any)  # The objectives to minimise, with their starts.
Result = TypeVar("Result", default=Any)  # The minimisers.

_BOOLEAN_SETTINGS = "fit_intercept", "warm_start", "probability", "impute"
# A fit that stops for one of these reasons has done what was asked of it, and does not warn. The
# last two are the usual ends of a network's fit: its iterations are spent, or its line search has
# stalled where relu has no derivative.
_INTENDED_STOPS = "callback", "interrupted", "validation", "budget", "kink"


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
def estimator_dataclass(cls: type[Class]) -> type[Class]:
    """Generate a keyword-only `__init__` from the fields, and keep scikit-learn's `repr`."""
    return dataclass(cls, eq=False, repr=False, kw_only=True)


@dataclass
class Fit(Generic[Data]):
    """What the steps of one fit share. It is dropped when the fit ends."""

    control: Control  # The tolerance, the limits and the clock.
    threads: Threads
    has_validation_set: bool = False  # Whether the user gave one.
    resources: ExitStack = field(default_factory=ExitStack)  # Released when the fit ends.

    # `Estimator._fit` fills these in.
    rows: Rows = field(init=False)  # The checked training rows.
    held_out: Rows | None = field(init=False)  # The validation rows for early stopping, if any.
    data: Data = field(init=False)  # The training rows as `_prepare` lays them out.


@estimator_dataclass
class Estimator(BaseEstimator, ABC, Generic[Data, Problems, Result]):
    """The base of all estimators: the steps of a fit, and the settings of its solver.

    The parameters are dataclass fields, so each is declared once and still reaches the `__init__`
    of every subclass. One that a subclass fixes is declared again there with `init=False`.

    Parameters
    ----------
    solver : str or Solver
        "auto" chooses a solver that suits the problem. Otherwise, a name such as "lbfgs", or an
        object from `thalweg.solvers`. A solver that does not apply to the model is refused.
    tol : float
        The tolerance of the stopping criterion. A smaller one gives a more exact fit.
    max_iter : int or None
        A limit on iterations. None leaves it to the solver.
    max_time : float or None
        A limit on seconds, checked after each iteration.
    warm_start : bool
        Whether to start from the previous fit, if that has the same shape.
    n_jobs : int or None
        The number of threads. None uses all available cores.
    random_state : int, RandomState or None
        Seeds every random choice, such as a start, a split or the order in which rows are visited.
    verbose : bool
        Whether to show progress on standard error.
    callback : callable or None
        Called with a `thalweg.solvers.Progress` after each iteration. If it returns True, the fit
        stops.

    Attributes
    ----------
    report_ : thalweg.solvers.Report
        How the fit went: the objective, how far it may be from the optimum, and why it stopped.
    n_iter_ : int
        The number of iterations, as in `report_`.
    """

    _is_convex: ClassVar[bool] = True  # A non-convex fit may end in a local minimum.
    _fitted_attribute: ClassVar[str] = "coef_"  # A model is fitted once it has this.

    solver: str | Solver = "auto"
    tol: float = 1e-4
    max_iter: int | None = None
    max_time: float | None = None
    warm_start: bool = False
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = 0
    verbose: bool = False
    callback: Callable[[Progress], bool | None] | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, self._fitted_attribute)

    @final
    @rolled_back_on_error
    def _fit(self, given: Rows, validation: Rows | None = None) -> Self:
        """Take the steps below, in order. A public `fit` only gathers its arguments for this.

        If a step raises an error, the decorator restores the model's earlier attributes.
        """
        self._check_settings()
        previous = None
        if self.warm_start and self.__sklearn_is_fitted__():
            previous = copy.copy(self)  # Reading the new rows overwrites attributes.

        with self._threads() as threads, ExitStack() as resources:
            fit = Fit[Data](self._control(), threads, validation is not None, resources)
            fit.rows = with_groups(self._read(given, fit), given)
            fit.rows, fit.held_out = self._hold_out(fit.rows, validation)
            fit.data = self._prepare(fit)
            start = self._choose_C(fit)
            problems = self._build_problems(fit, start, previous)
            result = self._solve(fit, problems)
            self._store(fit, problems, result)
            self._warn(result)
        return self

    # The steps.

    def _check_settings(self) -> None:
        """Refuse a parameter that is wrong whatever the data."""
        as_solver(self.solver)  # This refuses an unknown name.
        check_positive("tol", self._tol)
        check_positive("max_iter", self.max_iter, whole=True, optional=True)
        check_positive("max_time", self.max_time, optional=True)
        for name in vars(self).keys() & _BOOLEAN_SETTINGS:
            check_choice(name, getattr(self, name), (True, False))
        for name in ("standardize", "early_stopping"):  # None leaves it to the estimator.
            check_choice(name, getattr(self, name, None), (True, False, None))
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function or None, not {self.callback!r}.")

    def _read(self, given: Rows, fit: Fit[Data]) -> Rows:
        """Check the training rows, and set the attributes that describe them."""
        return self._check_rows(given, training=True)

    def _hold_out(self, rows: Rows, validation: Rows | None) -> tuple[Rows, Rows | None]:
        """Return the rows to train on, and the validation rows for early stopping, if any."""
        return rows, None

    def _prepare(self, fit: Fit[Data]) -> Data:
        """Lay the training rows out for the solvers, once for all the problems that follow."""
        return cast(Data, fit.rows.X)

    def _choose_C(self, fit: Fit[Data]) -> Result | None:
        """Set `C_`, if the model has one. A search returns its best fit, as a start."""
        return None

    @abstractmethod
    def _build_problems(
        self, fit: Fit[Data], start: Result | None, previous: Self | None
    ) -> Problems:
        """Build the objectives, each with its starting weights.

        `start` is what `_choose_C` returned. Under `warm_start`, `previous` is the model before
        this fit.
        """

    @abstractmethod
    def _solve(self, fit: Fit[Data], problems: Problems) -> Result:
        """Minimise the objectives, and set `report_` and `n_iter_`. `_run` does that for one."""

    @abstractmethod
    def _store(self, fit: Fit[Data], problems: Problems, result: Result) -> None:
        """Set the fitted attributes, in the units of the user's own columns and targets."""

    def _warn(self, result: Result) -> None:
        """Issue a `ConvergenceWarning` if the solver stopped before it reached `tol`."""
        report = self.report_
        if report.converged or report.reason in _INTENDED_STOPS:
            return
        # `separating` lists the features, if any, whose weights grow without limit.
        names = self._separating_names() if report.separating else None
        solver = as_solver(self.solver)
        # `of_model` words the advice for an estimator's user.
        warn_convergence(describe_stop(report, self._tol, solver, of_model=True, names=names))

    # What the steps, and the code that saves or compares models, ask of an estimator.

    @abstractmethod
    def _check_rows(self, given: Rows, training: bool) -> Rows:
        """Return the user's rows in the model's own form, or refuse them.

        Training rows set attributes such as `classes_`. Any others are checked against those.
        """

    def _check_loaded(self) -> None:
        """Refuse fitted attributes that do not belong together, as in a damaged model file."""

    def _lay_out_loaded(self) -> None:
        """Give arrays from a model file, which are in C order, the layout that a fit gives them."""

    def _without_encoding(self) -> Self:
        """Return the model, or a shallow copy, that takes an X which `_check_rows` has encoded."""
        return self

    def _separating_names(self) -> list[str] | None:
        """Return the features' names for a warning about separation, if they have any.

        Under separation, some weights can grow without limit while the loss keeps falling.
        """
        return None

    @property
    def _tol(self) -> Any:
        """`tol`, with any default that depends on other settings filled in."""
        return self.tol

    def _control(self) -> Control:
        """Return the settings that the solver's driver needs. This starts the fit's clock."""
        return Control(
            self._tol,
            self.max_iter,
            self.max_time,
            # The distance from the optimum is costly to measure, so that is done only on demand.
            measure_always=bool(self.callback),
            measure_if_cheap=bool(self.verbose),
            final=True,  # This run's result goes into the model, unlike a fold's.
        )

    @contextmanager
    def _threads(self) -> Iterator[Threads]:
        """Open a pool of `n_jobs` threads, and keep BLAS to one thread meanwhile."""
        keep_freed_arrays()
        with serial_blas(), Threads(self.n_jobs) as threads:
            yield threads

    def _run(
        self, start: Iterate, control: Control, criterion: StoppingCriterion | None = None
    ) -> Point:
        """Minimise the objective of `start.point`, set `report_`, and return the best point."""
        solver = as_solver(self.solver)
        start = replace(start, seed=as_seed(self.random_state))
        check_applies(solver, start.point.objective)  # It refuses a solver that does not apply.
        # The monitor calls the callback, prints progress, and adds the trace to the report.
        with Monitor(self.callback, bool(self.verbose)) as monitor:
            monitor.expect([np.inf])  # There is one problem, number 0, with no value yet.
            control = replace(control, observe=partial(monitor.observe, 0))
            best, report = solve(solver, start, control, criterion)
        self.report_ = monitor.report([report])
        self.n_iter_ = report.n_iter
        return best.point

    def _rename_reason(self, reason: Reason, milder: Reason) -> None:
        """Replace a reason in `report_` by a milder one, where it is no failure in this family."""
        if self.report_.reason == reason:
            self.report_ = replace(self.report_, reason=milder)
