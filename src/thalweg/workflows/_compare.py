"""`compare`, which runs several solvers on one problem and times how fast each nears the optimum.

Progress is measured as the *suboptimality* (f - f*)/f*, where f is the objective and f* the least
value that any fit reached. One of those is a *reference* fit by the solver "auto", which is very
tight if the problem is convex. An *accuracy* is a level of suboptimality.

Work is also counted in *passes*, each of which reads all the data once. A fit's *trace* records the
seconds, the passes and f as it goes. A *score* is the value of a metric on the test rows.

Pickles of a `Comparison` hold `Run` and `Arrival`, so their names must stay.
"""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import get_tags

from thalweg._runtime._checks import check_between, check_positive
from thalweg._runtime._public import public
from thalweg._runtime._text_tables import format_table, format_tolerance
from thalweg._runtime._types import Array
from thalweg.backends._figures import Destination
from thalweg.base._estimator import Estimator
from thalweg.base._rows import Rows
from thalweg.models.ranking._estimator import LinearRanker
from thalweg.optim._catalogue import SOLVERS, NotApplicableError, label_solvers
from thalweg.optim._journal import use_journal
from thalweg.optim._report import Report
from thalweg.optim._solver import Solver
from thalweg.workflows._plots import plot_race

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REFERENCE_TOL = 1e-12  # The reference fit's bound on the relative error of f.
_ROUNDING_LEVEL = 1e-13  # A suboptimality below this is rounding error.
# A run's tolerance is this times the tightest accuracy, so that its order of convergence can show.
_TOL_FACTOR = 1e-3
# By default a solver gets so many times the reference fit's time, and at least so many seconds.
_TIME_FACTOR = 10
_MIN_SECONDS = 1.0
# These replace the estimator's own, so that each fit starts cold, does not stop early, and does
# no extra work such as calibrating probabilities.
_FIXED_SETTINGS = {
    "warm_start": False,
    "early_stopping": False,
    "probability": False,
    "verbose": False,
    "n_iter_no_change": None,
    "callback": None,
}


class Arrival(NamedTuple):
    """What a run had spent when it first reached an accuracy."""

    seconds: float
    passes: float  # The number of times that the data was read.


@dataclass(frozen=True)
class Run:
    """One solver's part in a comparison.

    Attributes
    ----------
    report : thalweg.solvers.Report
        The fit's report, whose trace has every iteration.
    suboptimality : ndarray of shape (len(report.trace),)
        (f - f*)/f* at each entry of the trace.
    arrivals : dict
        For each accuracy, loosest first, the `seconds` and `passes` that it took, or None.
    score : float
        The final model's score on the test rows.
    order : float or None
        The observed order of convergence: 1 for linear and 2 for quadratic.
    rate : float or None
        The factor by which an iteration cut the error at the end. Near 1 is sublinear.
    """

    report: Report
    suboptimality: Array
    arrivals: Mapping[float, Arrival | None]
    score: float
    order: float | None
    rate: float | None


@public("thalweg")
@dataclass(frozen=True, repr=False)
class Comparison:
    """The outcome of `compare`. As text it is a table, with the fastest solver first.

    Attributes
    ----------
    optimum : float
        The least objective that any fit reached, which stands for f*.
    runs : dict
        Each solver's run by name, fastest first. A run has the fit's `report`, its `suboptimality`
        (f - f*)/f* at each iteration, the `arrivals` at each accuracy in seconds and passes, the
        test `score`, and the observed `order` and `rate` of convergence.
    """

    optimum: float
    runs: Mapping[str, Run]

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.runs)}>"

    def __str__(self) -> str:
        accuracies = next(iter(self.runs.values())).arrivals
        headings = [
            f"{unit} to {format_tolerance(accuracy)}"
            for accuracy in accuracies
            for unit in ("s", "passes")
        ]
        rows = [["solver", *headings, "reached", "score", "order", "rate"]]
        formats = [".3f", ".0f"] * len(accuracies) + [".0e", ".4f", ".2f", ".3g"]
        for name, run in self.runs.items():
            # An accuracy that was not reached has no arrival, and so gets two empty cells.
            spent = [each for arrival in run.arrivals.values() for each in arrival or (None, None)]
            values = [*spent, run.suboptimality[-1], run.score, run.order, run.rate]
            rows.append([name, *map(_format_cell, values, formats)])
        return "\n".join(format_table(rows))

    def plot(self, path: Destination = None) -> "Figure":
        """Draw each solver's suboptimality and test score against time. It needs matplotlib.

        Parameters
        ----------
        path : str or path-like, default=None
            A file to save the figure in.

        Returns
        -------
        figure : matplotlib.figure.Figure
            The figure, whether or not it was saved.
        """
        curves = {name: (run.report.trace, run.suboptimality) for name, run in self.runs.items()}
        return plot_race(curves, path)


@public("thalweg")
def compare(
    estimator: Estimator,
    X: Any,
    y: Any = None,
    solvers: Iterable[str | Solver] | None = None,
    *,
    sample_weight: Any = None,
    X_test: Any = None,
    y_test: Any = None,
    qid: Any = None,
    qid_test: Any = None,
    test_fraction: float = 0.2,
    accuracies: Sequence[float] = (1e-2, 1e-4, 1e-6),
    max_time: float | None = None,
    verbose: bool = True,
) -> Comparison:
    """Fit copies of an estimator with each solver, and print how they compare.

    Times are those of a real fit: compiling and scoring the test rows are left out. If the model is
    not convex, the solvers may head for different minima.

    Parameters
    ----------
    estimator : estimator
        A thalweg estimator that has solvers and a score. It is not changed. A C of "auto" is chosen
        once, for all solvers.
    X : array-like, sparse matrix, data frame or list of sequences
        The examples, as the estimator's `fit` takes them.
    y : array-like of length n_samples, or None
        Their targets, if the estimator needs any.
    solvers : iterable of str or Solver, or None
        Names, or objects from `thalweg.solvers`. None takes all that apply.
    sample_weight : array-like of shape (n_samples,) or None
        A weight for each row of X.
    X_test : like X, or None
        The rows to score on, by the estimator's `scoring`. None holds some of X out.
    y_test : like y, or None
        The targets of `X_test`.
    qid : array-like of shape (n_samples,) or None
        For a ranker, each row's query.
    qid_test : array-like or None
        For a ranker, the query of each row of `X_test`.
    test_fraction : float
        Without a test set, the share to hold out, as early stopping would choose it. With 0, all
        rows are trained on and scored on.
    accuracies : sequence of float
        The values of (f - f*)/f* to time, where f is the objective and f* the least that any fit
        reached.
    max_time : float or None
        Seconds for each solver. None is the estimator's `max_time`. Failing that, it is ten times
        what "auto" takes to solve the problem, exactly if it is convex, and at least one second.
    verbose : bool
        Whether to print the table.

    Returns
    -------
    comparison : Comparison
        Each solver's run.

    Examples
    --------
    >>> import thalweg as tw
    >>> X, y = [[-2], [-1], [0], [1], [2]], [0, 1, 0, 1, 1]
    >>> model = tw.LinearClassifier()
    >>> comparison = tw.compare(model, X, y, ["auto", "lbfgs"], test_fraction=0, verbose=False)
    >>> print(comparison.runs["lbfgs"].suboptimality[-1] < 1e-6)
    True
    """
    if not hasattr(estimator, "_test_score"):  # The method that scores a fitted model on test rows.
        class_name = type(estimator).__name__
        raise TypeError(
            f"compare races a thalweg estimator with solvers and a score, not a {class_name}."
        )
    is_ranker = isinstance(estimator, LinearRanker)
    if not is_ranker and not (qid is None and qid_test is None):
        raise ValueError("qid is only for a LinearRanker.")
    check_between("test_fraction", test_fraction, 0, 1)
    check_positive("max_time", max_time, optional=True)
    if len(accuracies) == 0:
        raise ValueError("accuracies must hold at least one accuracy.")
    for accuracy in accuracies:
        check_positive("Each of accuracies", accuracy)
    base = clone(estimator)  # Every fit is of a copy of this.
    for name in _FIXED_SETTINGS.keys() & base.get_params():
        setattr(base, name, _FIXED_SETTINGS[name])
    if get_tags(base).target_tags.required and (X_test is None) != (y_test is None):
        raise ValueError("A test set needs both X_test and y_test.")

    # Choose the rows. `Rows` bundles X, y, the sample weights and `extra`, a ranker's queries.
    train = test = Rows(X, y, sample_weight, qid)
    if X_test is not None:
        test = Rows(X_test, y_test, None, qid_test)
    elif test_fraction:
        train, test = clone(base)._train_test_split(train, test_fraction)
    training = {"X": train.X, "y": train.y, "sample_weight": train.weights}
    validation = {"X_val": test.X, "y_val": test.y}
    if is_ranker:
        training["qid"] = train.extra
        validation["qid_val"] = test.extra
    else:
        validation["sample_weight_val"] = test.weights

    # Fix the problem, so that all solvers get the same one.
    auto_names = [name for name in ("C", "bias_C") if isinstance(getattr(base, name, 1), str)]
    if auto_names:
        chosen = clone(base).fit(**training)
        for name in auto_names:
            setattr(base, name, getattr(chosen, f"{name}_"))
    # A fit traces every iteration only if it has a validation set or a callback. A model without
    # early stopping takes no validation set, so it gets a callback that never asks to stop.
    if not hasattr(base, "early_stopping"):
        base.callback = lambda _: False
        validation = {}

    def fit(solver: str | Solver, validation: dict[str, Any], **settings: Any) -> Any:
        """Fit a copy of `base` with this solver and these further settings."""
        with (
            # Turn checkpoints off. A fit that resumed from one would seem to take no time.
            use_journal(None),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            return clone(base).set_params(solver=solver, **settings).fit(**training, **validation)

    # Two iterations compile a solver's code, and find any mistake before the long runs.
    # `SOLVERS` has all the solvers' names, and `label_solvers` makes a dict of solvers by label.
    applicable = {}
    for name, solver in label_solvers(SOLVERS if solvers is None else solvers).items():
        try:
            fit(solver, validation, max_iter=2)
            applicable[name] = solver
        except NotApplicableError:  # The solver does not suit this model.
            if solvers is not None:
                raise

    exact = {"tol": _REFERENCE_TOL, "max_iter": None, "max_time": None} if base._is_convex else {}
    reference = fit("auto", {}, **exact).report_
    limit = max_time or base.max_time or max(_MIN_SECONDS, _TIME_FACTOR * reference.seconds)
    tol = max(_TOL_FACTOR * min(accuracies), _REFERENCE_TOL)
    models = {
        name: fit(solver, validation, tol=tol, max_time=limit)
        for name, solver in applicable.items()
    }

    optimum = min(reference.objective, *(model.report_.objective for model in models.values()))
    runs = [
        (name, _analyse_run(model.report_, optimum, accuracies, model._test_score(test)))
        for name, model in models.items()
    ]
    comparison = Comparison(optimum, dict(sorted(runs, key=_fastest_first)))
    if verbose:
        print(comparison)
    return comparison


def _analyse_run(report: Report, optimum: float, accuracies: Sequence[float], score: float) -> Run:
    """Read from a fit's trace when it reached each accuracy, and how it converged."""
    # These are the first four fields of a trace's entry.
    iterations, seconds, passes, objectives = np.array([entry[:4] for entry in report.trace]).T
    errors = np.maximum(objectives - optimum, 0) / (optimum or 1.0)  # Absolute errors if f* is 0.
    arrivals: dict[float, Arrival | None] = dict.fromkeys(sorted(accuracies, reverse=True))
    for accuracy in arrivals:
        reached = errors <= accuracy
        if reached.any():
            first = reached.argmax()
            arrivals[accuracy] = Arrival(float(seconds[first]), float(passes[first]))
    order = rate = None
    if (np.diff(iterations) == 1).all():  # Otherwise problems are interleaved, as in one-vs-rest.
        order, rate = observed_order(errors)
    return Run(report, errors, arrivals, float(score), order, rate)


def observed_order(errors: Array) -> tuple[float | None, float | None]:
    """Estimate the order q in e' = c·e^q, and the last rate e'/e, from three errors at the end.

    Here e and e' are the errors of consecutive iterations. That law says log e' = log c + q·log e,
    so each decrease in log e is q times the one before. Decreases over `span` iterations have the
    ratio q^span. In a long run the three errors are a quarter of the run apart, which evens out its
    noise. What cannot be estimated is None.
    """
    logs = np.log(errors[errors > _ROUNDING_LEVEL])
    if len(logs) < 3:
        return None, None
    span = len(logs) // 4 if len(logs) > 8 else 1
    earlier, later = -np.diff(logs[-1 - 2 * span :: span])  # The last two spans' decreases.
    order = float(later / earlier) ** (1 / span) if min(earlier, later) > 0 else None
    return order, math.exp(-later / span)


def _fastest_first(named_run: tuple[str, Run]) -> tuple[float, ...]:
    """A sort key: the most accuracies reached, then the time to the last, or else the error."""
    run = named_run[1]
    times = [arrival.seconds for arrival in run.arrivals.values() if arrival]
    return -len(times), times[-1] if times else run.suboptimality[-1]


def _format_cell(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)
