"""Matplotlib figures of losses, solvers' paths, solver comparisons and regularisation paths.

A solver's *suboptimality* is (f - f*) / f*, where f is its objective and f* the least one found.
Its *trace* has the seconds and the test score, a metric on held-out rows, at each iteration.
"""

import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from thalweg._runtime._public import public
from thalweg._runtime._types import Array
from thalweg.backends._figures import Destination, new_figure, save_figure
from thalweg.base._settings import BINARY_LOSSES, as_loss
from thalweg.losses import Custom, Loss
from thalweg.optim._catalogue import label_solvers
from thalweg.optim._report import Progress
from thalweg.optim._solver import Solver
from thalweg.optim.function._constraints import as_box
from thalweg.optim.function._minimize import as_vector, minimize

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIN_SUBOPTIMALITY = 1e-10  # Smaller ones are drawn at this level, since the axis is logarithmic.
_MAX_WEIGHTS = 50  # More curves on a regularisation path could not be told apart.
_GRID_SIZE = 150  # Points along each axis of a contour plot.
_N_CONTOURS = 24


@public("thalweg")
def plot_losses(losses: Iterable[str | Loss] | None = None, path: Destination = None) -> "Figure":
    """Draw classification losses against the margin y·score, beside the 0-1 error they stand for.

    Parameters
    ----------
    losses : iterable of str or Loss, or None
        The losses to draw, or a single one. None stands for all the built-in binary losses.
    path : str or path-like or None
        Where to save the figure too. The suffix gives the format, such as .png, .svg or .pdf.

    Returns
    -------
    matplotlib.figure.Figure
        A figure with one pair of axes.

    Examples
    --------
    >>> import thalweg as tw
    >>> figure = tw.plot_losses(["hinge", "logistic"])
    >>> [line.get_label() for line in figure.axes[0].lines]
    ['error', 'hinge', 'logistic']
    """
    figure = new_figure(6, 4)
    axes = figure.subplots()
    margins = np.linspace(-2, 3, 501)
    axes.plot(margins, margins <= 0, color="0.7", label="error")
    if isinstance(losses, str | Loss):
        chosen: Iterable[str | Loss] = [losses]
    else:
        chosen = losses or BINARY_LOSSES
    for loss, dashes in zip(map(as_loss, chosen), itertools.cycle(["-", "-", "-", "--", ":"])):
        # `evaluate` returns the losses and their slopes. With y = 1, x·w + b is the margin.
        name = loss.function.__name__ if isinstance(loss, Custom) else loss.name
        axes.plot(margins, loss.evaluate(margins, np.ones_like(margins))[0], dashes, label=name)
    axes.set(xlabel="margin", ylabel="loss", xlim=(-2, 3), ylim=(-0.1, 9))
    axes.legend()
    return save_figure(figure, path)


@public("thalweg")
def plot_paths(
    fun: Callable[..., Any],
    x0: Any,
    solvers: Iterable[str | Solver] = ("gd", "lbfgs", "newton"),
    path: Destination = None,
    **options: Any,
) -> "Figure":
    """Draw each solver's iterates over the contours of a function of two variables.

    Parameters
    ----------
    fun : callable
        The function to minimise, as `minimize` takes it.
    x0 : array-like of shape (2,)
        Where every solver starts.
    solvers : iterable of str or Solver
        The solvers to compare.
    path : str or path-like or None
        Where to save the figure too. The suffix gives the format, such as .png, .svg or .pdf.
    **options : dict
        Further arguments of `minimize`, such as `jac`, `bounds` or `max_iter`.

    Returns
    -------
    matplotlib.figure.Figure
        A figure with one pair of axes. Its legend gives each solver's number of steps.

    Examples
    --------
    >>> import thalweg as tw
    >>> figure = tw.plot_paths(lambda x: x[0] ** 2 + 10 * x[1] ** 2, [3.0, 1.0], ["gd", "lbfgs"])
    >>> len(figure.axes[0].lines)
    2
    """
    figure = new_figure(7, 5.5)
    axes = figure.subplots()
    start = as_vector("x0", x0)
    if len(start) != 2:
        raise ValueError(f"A path can be drawn for 2 variables, but x0 has {len(start)}.")
    box = as_box(options.get("bounds"), 2)  # None if there are no bounds.
    visited = []
    for name, solver in label_solvers(solvers).items():  # The names are for the legend.
        points = [box.clip(start) if box else start]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            result = minimize(fun, start, solver=solver, callback=points.append, **options)
        axes.plot(*np.transpose(points), ".-", linewidth=1, label=f"{name}: {result.nit} steps")
        visited += points

    # Call `fun` as `minimize` does. With `n_terms`, it is a sum, and takes the indices of the terms
    # to add before its other arguments.
    args = options.get("args", ())
    if not isinstance(args, tuple):
        args = (args,)
    if options.get("n_terms"):
        args = np.arange(options["n_terms"]), *args

    def height(x: Array) -> float:
        """The function's value, or NaN outside the bounds."""
        if box and not np.array_equal(box.clip(x), x):
            return np.nan
        with np.errstate(all="ignore"):
            value = fun(x.copy(), *args)
        return float(np.squeeze(value[0] if options.get("jac") is True else value))

    low = np.min(visited, axis=0)
    high = np.max(visited, axis=0)
    padding = 0.25 * np.where(high > low, high - low, 1.0)
    grid = np.meshgrid(*np.linspace(low - padding, high + padding, _GRID_SIZE).T)
    heights = np.ma.masked_invalid(np.apply_along_axis(height, 0, grid))
    # The levels are quantiles of the heights. Squaring crowds them near the minimum, where evenly
    # spaced ones would leave few contours.
    levels = np.unique(np.quantile(heights.compressed(), np.linspace(0.03, 1, _N_CONTOURS) ** 2))
    axes.contour(*grid, heights, levels, colors="0.8", linewidths=0.7, zorder=0)
    axes.set(xlabel="x[0]", ylabel="x[1]")
    axes.legend()
    return save_figure(figure, path)


def plot_race(
    curves: Mapping[str, tuple[Sequence[Progress], Array]], path: Destination
) -> "Figure":
    """The figure of a `Comparison`: each solver's suboptimality, and its test score, against time.

    `curves` maps a solver's name to its trace, and to (f - f*) / f* at each entry of the trace.
    """
    figure = new_figure(12, 5.5)
    left, right = figure.subplots(1, 2, sharex=True)
    styles = itertools.cycle(itertools.product(["-", "--", ":"], range(10)))
    for (name, (trace, errors)), (dashes, colour) in zip(curves.items(), styles, strict=False):
        style = {"linestyle": dashes, "color": f"C{colour}", "linewidth": 1.3}
        seconds, scores = np.array([(entry.seconds, entry.score) for entry in trace], float).T
        left.loglog(seconds, np.maximum(errors, _MIN_SUBOPTIMALITY), label=name, **style)
        right.semilogx(seconds, scores, **style)
    # Zoom in on the final scores, since the poor scores of the first iterates would flatten the
    # differences that matter. `low` is a typical curve's 10% quantile, and `high` the best score.
    quantiles = np.array([np.quantile(line.get_ydata(), [0.1, 1]) for line in right.lines])
    low = np.median(quantiles[:, 0])
    high = quantiles[:, 1].max()
    if np.isfinite([low, high]).all() and low < high:
        right.set_ylim(high - 3 * (high - low), high + 0.3 * (high - low))
    left.set(xlabel="seconds", ylabel="(f − f*) / f*", title="Suboptimality")
    right.set(xlabel="seconds", title="Test score")
    figure.legend(loc="outside right upper", fontsize="small")
    return save_figure(figure, path)


def plot_regularisation(Cs: Array, coefs: Array, best: Any, path: Destination) -> "Figure":
    """The figure of a `Path`: the largest weights against C, where coefs[k] belongs to Cs[k].

    `best` is None, or an estimator that has chosen its C by cross-validation. A second panel then
    shows the scores of that search.
    """
    figure = new_figure(6 if best is None else 11, 4.5)
    left, *others = figure.subplots(1, 1 if best is None else 2, sharex=True, squeeze=False)[0]
    weights = coefs.reshape(len(Cs), -1)
    largest = np.argsort(-np.abs(weights).max(axis=0))[:_MAX_WEIGHTS]
    left.semilogx(Cs, weights[:, largest], linewidth=1)
    left.set(xlabel="C", ylabel="weight", title=f"The {len(largest)} largest weights")
    for right in others:  # There is one at most.
        scores = best.cv_scores_  # (n_Cs, n_folds).
        right.errorbar(best.Cs_, scores.mean(axis=1), scores.std(axis=1), marker="o", capsize=3)
        right.set(xlabel="C", ylabel="score", title="Mean and deviation over the folds")
        for axes in (left, right):
            axes.axvline(best.C_, color="0.6", linestyle=":")
    return save_figure(figure, path)
