"""`thalweg prune`: save a smaller copy of a linear model, and print the effect on its scores."""

from pathlib import Path
from typing import Any

from thalweg.backends._atomic import as_private_as
from thalweg.backends._datasets import expand_paths
from thalweg.cli import _destinations
from thalweg.cli._data import ReadOptions
from thalweg.cli._output import show
from thalweg.cli.tasks._lookup import load_task
from thalweg.cli.tasks._tabular import TabularTask
from thalweg.models.linear._linear_classifier import LinearClassifier
from thalweg.models.linear._linear_regressor import LinearRegressor
from thalweg.workflows._model_file import save
from thalweg.workflows._prune import prune_features


def run(
    model: Path,
    data: list[str],
    output: Path,
    threshold: float | None,
    float32: bool,
    json: bool,
    **flags: Any,
) -> None:
    """Prune the model by the labelled files `data`. `flags` say how to read those."""
    options = ReadOptions.pop_from(flags, training=False)
    files = expand_paths(data)  # Glob patterns become files.
    _destinations.check_writable(output, [*files, model])
    _destinations.check_replaceable(output, "a thalweg model", _destinations.is_model)
    task = load_task(model, options)
    is_linear = isinstance(task.model, LinearClassifier | LinearRegressor)
    if not (is_linear and isinstance(task, TabularTask)):
        raise ValueError(f"{model} is a {type(task.model).__name__}, which cannot be pruned.")

    rows = task.read_labelled(files, options, " ".join(data), model)
    pruning = prune_features(task.model, rows.X, rows.y, threshold, float32, rows.offset)
    with as_private_as([str(model)]):  # Nobody may read the copy who cannot read the original.
        save(pruning.model, output)
    table = [
        {"metric": name, "before": value, "after": pruning.after[name]}
        for name, value in pruning.before.items()
    ]
    show({"threshold": pruning.threshold, "effect": table}, json)
