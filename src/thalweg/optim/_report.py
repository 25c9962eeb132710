"""The record of a fit: `Report` for how it ended, and `Progress` for each entry of its trace."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from thalweg._runtime._public import public

Reason = Literal[
    "tolerance",
    "rounding",
    "max_iter",
    "max_time",
    "budget",
    "callback",
    "interrupted",
    "validation",
    "stream",
    "stalled",
    "kink",
    "separable",
    "unbounded",
    "infeasible",
]
"""Why a run stopped. `Report` explains each."""

SUCCESSES = "tolerance", "rounding"
"""The reasons that say that the run is as near the optimum as was asked, or as float64 allows."""


@public("thalweg.solvers")
class Progress(NamedTuple):
    """The best model at one moment of a fit: an entry of the trace, and a callback's argument.

    Attributes
    ----------
    iteration : int
        Iterations so far.
    seconds : float
        Wall time so far, without that spent on validation.
    passes : float
        How many times the data has been read so far.
    objective : float
        The objective f at the best weights so far.
    gap : float
        The relative gap of those weights, as in `Report`.
    solver : str
        The method that took the latest step.
    score : float or None
        The latest iterate's validation score, if there is a validation set.

    Examples
    --------
    >>> import thalweg as tw
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]
    >>> model = tw.LinearClassifier(callback=lambda progress: progress.iteration == 1).fit(X, y)
    >>> model.report_.trace[-1].iteration
    1
    """

    iteration: int
    seconds: float
    passes: float
    objective: float
    gap: float
    solver: str
    score: float | None = None


@public("thalweg.solvers")
@dataclass(frozen=True)
class Report:
    """How a fit ended: an estimator's `report_`, or the `report` of a result of `minimize`.

    Attributes
    ----------
    objective : float
        The objective f at the returned weights.
    gap : float
        An upper bound on (f - f*)/|f| if `certified`, where f* is the minimum, and otherwise an
        estimate of it. From `minimize` and for models that are not convex, the projected
        gradient's norm relative to its first value.
    certified : bool
        Whether `gap` is proven, which takes a convex model with a penalty.
    converged : bool
        Whether the fit reached `tol`.
    reason : str
        Why it stopped:

        - "tolerance": it reached `tol`.
        - "rounding": the gap is as small as float64 can show.
        - "max_iter", "max_time": it reached that limit.
        - "budget", "kink": the usual ends of a network's fit. Mini-batch k-means ends on "budget".
        - "callback", "interrupted", "validation": a callback, Ctrl-C or early stopping ended it.
        - "stream": `partial_fit` made the model.
        - "stalled": neither the objective nor the bound improves any more.
        - "separable": weights without a penalty separate some or all rows, so no optimum exists.
        - "unbounded", "infeasible": `minimize` found no lower limit, or no feasible point.
    solver : str
        The method that took the last step.
    n_iter : int
        Iterations, of all methods that ran.
    n_passes : float
        How many times the data was read.
    seconds : float
        Wall time.
    trace : tuple of Progress
        The moments at which the gap was measured, or with a validation set all iterations.
    approximation : str or None
        What stood in for the problem, if anything, such as a Nyström approximation of a kernel. The
        gap is then that of the approximate problem.
    n_rounds : int or None
        For rows on disk or on a cluster, how often the fit waited for a result from every block of
        rows.
    separating : list of int or None
        If only some rows are separable, the indices of the features whose weights grow without
        limit, the chief one first.
    choice : str or None
        For a linear model under `solver="auto"`, which methods it chose and why, in words. With
        several problems, as in one-vs-rest, it is that of the one with the largest gap.

    Examples
    --------
    >>> import thalweg as tw
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]
    >>> report = tw.LinearClassifier().fit(X, y).report_
    >>> print(report.reason, report.certified, report.gap <= 1e-4)
    tolerance True True
    """

    objective: float
    gap: float
    certified: bool
    converged: bool
    reason: Reason
    solver: str
    n_iter: int
    n_passes: float
    seconds: float
    trace: tuple[Progress, ...] = field(repr=False)
    approximation: str | None = field(default=None, repr=False)
    n_rounds: int | None = field(default=None, repr=False)
    separating: list[int] | None = field(default=None, repr=False, hash=False)
    choice: str | None = field(default=None, repr=False)
