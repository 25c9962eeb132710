"""`thalweg predict`: check the files and the flags, and then write a saved model's predictions.

The writing is left to the model's `Task`, which knows how to read its kind of data.
"""

from pathlib import Path
from typing import Any

from thalweg.backends._atomic import as_private_as
from thalweg.backends._datasets import expand_paths
from thalweg.cli import _destinations
from thalweg.cli._data import ReadOptions
from thalweg.cli._writers import OutputFormat
from thalweg.cli.tasks._lookup import load_task
from thalweg.cli.tasks._task import PredictOptions


def run(model: Path, data: list[str], output: Path | None, **flags: Any) -> None:
    """Predict with a saved model. `flags` say how to read the data, and what to write."""
    options = ReadOptions.pop_from(flags, training=False)  # This removes the flags for reading.
    wanted = PredictOptions(**flags)  # What is left: --proba, --scores, --scheme and --top.
    if wanted.proba and wanted.scores:
        raise ValueError("Give --proba or --scores, not both.")

    # Check every file's name before the work begins.
    files = expand_paths(data)  # Glob patterns become files.
    inputs = _destinations.files_among([*files, model])  # Folders become their files.
    if str(output) == "-":
        output = None  # Standard output.
    if output is not None:
        _destinations.check_writable(output, [*files, model])
        OutputFormat.of(output)  # This refuses a format that cannot be written.
    for file in inputs:
        Path(file).stat()  # This raises an error if the file is missing.

    task = load_task(model, options)
    if wanted.top and (wanted.proba or wanted.scores or not task.has_top):
        raise ValueError(
            "--top applies only to a classifier or a model of ratings, without --proba or --scores."
        )
    task.check_predict(model, wanted)  # This refuses what the model cannot give, such as --proba.
    with as_private_as(inputs):  # Nobody may read the output who cannot read the inputs.
        task.write_predictions(files, options, wanted, output)
