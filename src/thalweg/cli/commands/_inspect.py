"""`thalweg inspect`: print a saved model's settings, its report and what it has learned."""

from pathlib import Path

from thalweg.backends._atomic import as_private_as
from thalweg.backends._figures import check_can_draw
from thalweg.cli import _destinations
from thalweg.cli._output import show
from thalweg.cli.tasks._lookup import task_for
from thalweg.workflows._model_file import load

_LEAST_DRAWN = 20


def run(model: Path, top: int, plot: Path | None, json: bool) -> None:
    """Print the model in this file, with its `top` largest terms and weights. Draw any `plot`."""
    # `task_for` finds the object that knows what to show for this kind of model, as a dict.
    task = task_for(load(model))
    if plot is not None:
        if not task.has_terms:
            raise ValueError(f"--plot draws a linear model of a table, which {model} is not.")
        check_can_draw(plot)
        _destinations.check_writable(plot, [model])
        _destinations.check_replaceable(plot, "an earlier plot", _destinations.is_plot)
        with as_private_as([str(model)]):
            task.model.plot_terms(plot, top=max(top, _LEAST_DRAWN))
    show(task.describe(top), json)
