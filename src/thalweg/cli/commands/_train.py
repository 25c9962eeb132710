"""`thalweg train`: check the flags and the output, read the data, fit, save and report.

A `Task` wraps the estimator that the flags describe, and knows how to read and describe its kind of
data. A `Placement` says whether the rows are kept in memory, on disk or on a cluster. `Facts` is a
dict of results to print.
"""

import contextlib
import sys
from inspect import signature
from pathlib import Path
from typing import Any

from thalweg._runtime._checks import check_positive
from thalweg.backends._atomic import as_private_as
from thalweg.backends._datasets import expand_paths
from thalweg.backends._devices import is_gpu
from thalweg.base._estimator import Estimator
from thalweg.base._settings import SEARCHES
from thalweg.cli import _choose_c, _ctrl_c, _destinations, _output, _signals, _targets
from thalweg.cli._arguments import files_named
from thalweg.cli._data import Data, ReadOptions, fit_arguments, has_label_tuples, needs_targets
from thalweg.cli._output import Facts
from thalweg.cli._placement import Placement
from thalweg.cli._terms import gather_terms
from thalweg.cli.tasks._lookup import task_from_flags
from thalweg.cli.tasks._task import chosen_costs
from thalweg.workflows._cross_validation import cross_validate
from thalweg.workflows._model_file import save

_LEAST_FOR_THRESHOLDS = 50  # With fewer rows or groups, their choice is noise.


def run(
    data: list[str],
    output: Path,
    validation: str | None,
    checkpoint: Path | None,
    checkpoint_every: float | None,
    json: bool,
    **flags: Any,
) -> int:
    """Train, and return the exit status. `flags` say how to read the data, and which model to fit.

    If a signal interrupts the fit, the best model so far is still saved.
    """
    options = ReadOptions.pop_from(flags, training=True)  # This removes the flags for reading.
    options = gather_terms(flags, options)
    placement = Placement(flags.pop("cache"), flags.pop("scheduler"), flags.pop("workers"))
    task = task_from_flags(flags, options.encoding)
    model = task.model
    # A flag that was not given is None. Without -C, C is cross-validated if the model allows it.
    chooses_C = flags["C"] is None and _choose_c.can_choose(model)
    searches = chooses_C or flags["C"] in SEARCHES  # A search for C has a use for --scoring too.
    needs_validation = flags["patience"] or (flags["scoring"] and not searches)
    if needs_validation and not (validation or task.stops_early(flags)):
        # An invalid setting also makes `can_choose` false, so report that cause first.
        model._check_settings()
        raise ValueError("--patience and --scoring need --early-stopping or --validation.")

    files = expand_paths(data)  # Glob patterns become files.
    inputs = [*files, validation, *files_named(flags)]
    input_files = _destinations.files_among(inputs)  # Folders become their files.
    _destinations.check_writable(output, inputs)
    _destinations.check_replaceable(output, "a thalweg model", _destinations.is_model)
    checkpointing = _checkpointing(checkpoint, checkpoint_every, output, inputs)
    if placement.cache is not None:
        _destinations.check_outside_folders(placement.cache, inputs)
    if validation is not None and not needs_targets(model):
        raise ValueError(f"--validation does not apply to --task {flags['task']}.")

    # Either one fits the model in place, and returns `Facts` about the C that it chose.
    fit = _choose_c.fit if chooses_C else _fit
    with (
        as_private_as(input_files),  # Nobody may read the new files who cannot read the inputs.
        checkpointing,
        placement.read(task, files, validation, options, flags["cv"]) as (rows, held_out),
    ):
        if flags["task"] is None:  # Classification is only the default, so check the targets.
            # A shell's pattern may have brought hundreds of names.
            source = data[0] if len(data) == 1 else f"{data[0]} and the other files"
            _targets.check_are_classes(rows, source)
        # `fit`'s arguments by name: X, y and so on, and X_val, y_val for --validation.
        arguments = fit_arguments(model, rows) | fit_arguments(model, held_out, "_val")
        _check_fit_takes(model, arguments)
        if (
            flags["threshold"] is None
            and task.accepts("threshold")
            and _can_tune_labels(model, rows)
        ):
            model.threshold = "f1"
        folds = {}
        if flags["cv"]:
            folds["cross_validation"] = cross_validate(model, arguments, flags["cv"], fit)

        # Here a first Ctrl-C ends the fit after its current iteration, and sets `cut_short`.
        with _ctrl_c.stopping_gently() as interruption:
            model.verbose = sys.stderr.isatty()
            chosen = fit(model, arguments)
            model.verbose = False  # Otherwise True would be saved with the other settings.
            if rows.roles:
                model.roles_ = rows.roles  # Which columns held the target, the weights and so on.
            # An interrupted fit's calibration would give wrong probabilities, so it is removed.
            uncalibrated = interruption.cut_short and _ctrl_c.drop_calibration(model)
            save(model, output)
            if interruption.cut_short:
                _ctrl_c.print_outcome(model, output, checkpoint, uncalibrated)

    size = {} if json else {"data": task.describe_data(rows.X)}
    _output.show(size | chosen | task.describe_fit() | folds, json)
    return _signals.INTERRUPTED if interruption.cut_short else 0


def _fit(model: Estimator, arguments: dict[str, Any]) -> Facts:
    """Fit the model as it is set up, and return the value found for any C that is "auto"."""
    model.fit(**arguments)
    return chosen_costs(model)


def _can_tune_labels(model: Estimator, rows: Data) -> bool:
    """Whether rows have several labels, and there are enough to choose their thresholds by."""
    if not has_label_tuples(rows.y) or is_gpu(model.device):
        return False
    n_units = len(rows.y) if rows.groups is None else len(set(rows.groups))
    return n_units >= _LEAST_FOR_THRESHOLDS


def _checkpointing(
    path: Path | None, every: float | None, output: Path, inputs: _destinations.Inputs
) -> contextlib.AbstractContextManager[None]:
    """Check --checkpoint and --checkpoint-every, and return the context in which to fit."""
    check_positive("--checkpoint-every", every, optional=True)
    if path is None:
        if every:
            raise ValueError("--checkpoint-every needs --checkpoint.")
        return contextlib.nullcontext()
    if str(path) == "-":
        raise ValueError("A checkpoint needs a file's name, not -.")
    if path.resolve() == output.resolve():
        raise ValueError(f"{output} cannot be both the model and the checkpoint.")
    _destinations.check_outside_folders(path, inputs)
    # If the path is an input with any content, it is refused later for not being a checkpoint.
    if path.is_file() and path.stat().st_size == 0:
        _destinations.check_is_no_input(path, inputs)
    # This import is delayed because it loads many families of models.
    from thalweg.workflows._checkpoint import DEFAULT_SECONDS, checkpoint

    return checkpoint(path, every or DEFAULT_SECONDS)


def _check_fit_takes(model: Estimator, arguments: dict[str, Any]) -> None:
    """Refuse data, such as weights, for which the model's `fit` has no argument."""
    if unknown := arguments.keys() - signature(model.fit).parameters.keys():
        what = "--validation" if "X_val" in unknown else min(unknown)
        raise ValueError(f"A {type(model).__name__} takes no {what}.")
