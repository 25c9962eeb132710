"""`thalweg compare`: race solvers on one problem, through `thalweg.compare`.

A `Task` wraps the estimator that the flags describe, and knows how to read its kind of data.
"""

import math
from pathlib import Path
from typing import Any

from thalweg.backends._figures import check_can_draw
from thalweg.cli import _destinations, _output, _targets
from thalweg.cli._arguments import files_named
from thalweg.cli._data import ReadOptions, fit_arguments
from thalweg.cli._terms import gather_terms
from thalweg.cli.tasks._lookup import task_from_flags
from thalweg.workflows._compare import Run, compare


def run(
    data: str,
    solvers: str | None,
    plot: Path | None,
    test: str | None,
    max_time: float | None,
    json: bool,
    **flags: Any,
) -> None:
    """Print the race, and plot it if asked. `flags` say how to read the data, and which model."""
    options = ReadOptions.pop_from(flags, training=True)  # This removes the flags for reading.
    options = gather_terms(flags, options)
    task = task_from_flags(flags, options.encoding)
    model = task.model
    if not task.accepts("solver"):  # The estimator has no such argument.
        raise ValueError(f"--model {flags['model']} has no solvers to compare.")
    if plot is not None:
        # The list has the input files, none of which may be overwritten.
        _destinations.check_writable(plot, [data, test, *files_named(flags)])
        check_can_draw(plot)
        _destinations.check_replaceable(plot, "an earlier plot", _destinations.is_plot)
    model._check_settings()  # Before the wait for a large file.
    rows, test_rows = task.read_training(data, test, options)
    # Classification is only the default, so refuse a regression's targets.
    if flags["task"] is None:
        _targets.check_are_classes(rows, data)

    # X, y and so on by name, and X_test, y_test and so on if there is a test file.
    arguments = fit_arguments(model, rows) | fit_arguments(model, test_rows, "_test")
    names = None if solvers is None else [name.strip() for name in solvers.split(",")]
    result = compare(model, solvers=names, max_time=max_time, verbose=not json, **arguments)
    if json:
        runs = {name: _describe_run(each) for name, each in result.runs.items()}
        _output.show({"optimum": result.optimum, "runs": runs}, json)
    if plot is not None:
        result.plot(plot)


def _describe_run(run: Run) -> _output.Facts:
    """Say when a solver reached each accuracy, if it did, and where it ended.

    An arrival is the seconds and the passes over the data that an accuracy took, or None. The
    suboptimality is (f - f*)/f*, and the score is on the test rows. `order` is the observed order
    of convergence, and `rate` the factor by which an iteration cut the error at the end.
    """
    return {
        "arrivals": {f"{goal:g}": at and at._asdict() for goal, at in run.arrivals.items()},
        "suboptimality": run.suboptimality[-1],
        "score": run.score if math.isfinite(run.score) else None,
        "order": run.order,
        "rate": run.rate,
    }
