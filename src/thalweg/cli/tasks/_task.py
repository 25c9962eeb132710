"""`Task`: what the commands need of a model, whichever its family.

    command          the methods that it calls
    train, compare   configure, read_training or read_partitioned, describe_data
    predict          check_predict, write_predictions
    evaluate         evaluate
    inspect          describe

`TabularTask` implements it for rows of features. Only a family with other data, such as sequences,
derives from `Task` itself.

`ReadOptions` are the flags that say how to read a file, and `Data` is what was read. A `Block` is
some rows of predictions, and `Facts` is a dict of results to print. A model's `roles_` name the
training file's special columns, such as the target.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from thalweg._runtime._checks import warn_user
from thalweg._runtime._text_tables import as_printable
from thalweg._runtime._types import Array
from thalweg.base._estimator import Estimator
from thalweg.cli import _earlier_predictions, _output, _writers
from thalweg.cli._arguments import ARGUMENTS, LOSS_SETTINGS, Flags, parse_arguments
from thalweg.cli._data import Data, ReadOptions, has_label_tuples
from thalweg.cli._earlier_predictions import Expected
from thalweg.cli._output import Facts
from thalweg.cli._writers import Block


class PredictOptions(NamedTuple):
    """The flags of `predict` that say what to write."""

    proba: bool
    scores: bool
    scheme: str | None  # Tagging: which paths of tags are valid.
    top: int | None  # How many labels to give each row, or how many items each user.


class Task(ABC):
    """One estimator, fitted or not, as the command line sees it."""

    def __init__(self, model: Estimator) -> None:
        self.model = model

    # Building the estimator. `given` has the flags that the user gave, by their Python names.

    def accepts(self, flag: str) -> bool:
        """Whether the estimator has the argument that this flag sets."""
        # `ARGUMENTS` has the flags whose argument has another name, as "n_jobs" for "threads".
        return ARGUMENTS.get(flag, flag) in self.model.get_params()

    def check_flags(self, given: Flags) -> None:
        """Refuse flags that the estimator accepts, but that do not go together."""
        if "l1_ratio" in given and given.get("penalty") != "elasticnet":
            raise ValueError("--l1-ratio applies only to --penalty elasticnet.")

    def configure(self, given: Flags, encoding: str) -> None:
        """Set the estimator's arguments. `encoding` is that of any file that a flag names."""
        self.check_flags(given)
        self.model.set_params(**parse_arguments(given, encoding))
        # Flags such as --epsilon set fields of the loss object, and not arguments of the estimator.
        if settings := {name: given[name] for name in LOSS_SETTINGS if name in given}:
            loss = self.model._loss()  # A dataclass, even if `model.loss` is a name.
            if unknown := settings.keys() - {field.name for field in dataclasses.fields(loss)}:
                raise ValueError(f"--{min(unknown)} does not apply to the {loss.name} loss.")
            self.model.loss = dataclasses.replace(loss, **settings)

    def stops_early(self, flags: Flags) -> bool:
        """Whether the fit scores held-out rows as it goes, even without --validation.

        `train` asks, to see whether --patience and --scoring have a use.
        """
        return bool(flags["early_stopping"])

    # Reading the training data.

    @abstractmethod
    def read_training(
        self, source: str, held_out: str | None, options: ReadOptions
    ) -> tuple[Data, Data | None]:
        """Read the training file into memory, and any held-out file alike."""

    def read_partitioned(
        self,
        files: list[str],
        options: ReadOptions,
        cache: Path | None,
        connect: Callable[[], Any] | None,
    ) -> Data:
        """Read training files in blocks, for a model that can be fitted out of core.

        The blocks go to the workers of the Dask client that `connect` returns. If it is None, they
        go to the folder `cache`, or to one next to the files.
        """
        raise NotImplementedError

    # Applying the fitted model, which was loaded from `path`.

    @property
    def has_top(self) -> bool:
        """Whether `predict` takes --top."""
        return hasattr(self.model, "predict_top")

    def check_predict(self, path: Path, wanted: PredictOptions) -> None:
        """Refuse to write what the model cannot give."""
        if wanted.scheme:
            raise ValueError("--scheme applies only to a tagger.")
        if wanted.proba and not hasattr(self.model, "predict_proba"):
            advice = "use --scores"
            if self.accepts("probability"):
                advice += ", or train with --probability"
            raise ValueError(f"{path} was not trained to give probabilities: {advice}.")

    def predict(
        self, files: list[str], options: ReadOptions, wanted: PredictOptions
    ) -> Iterable[Block]:
        """Predict for the files' rows, a block at a time.

        Only `write_predictions` calls it, so a task that overrides that need not supply it.
        """
        raise NotImplementedError

    def write_predictions(
        self, files: list[str], options: ReadOptions, wanted: PredictOptions, output: Path | None
    ) -> None:
        """Write to a file in the format that its name says, or if None to standard output."""
        kind = _writers.OutputFormat.of(output).kind  # Such as "csv".
        if kind == "sequences":
            raise ValueError(f"{output} is named as a file of sequences, which a tagger writes.")
        # An existing file is replaced only if it is recognised as earlier predictions.
        _earlier_predictions.check_replaceable(output, self.expected_output().matches)
        blocks = self.predict(files, options, wanted)
        with _earlier_predictions.open_output(output) as file:
            _writers.write(blocks, file, kind)

    @property
    def class_names(self) -> list[str]:
        """A classifier's labels as text. Another model has none."""
        return _output.labels(getattr(self.model, "classes_", ()))

    @property
    def column_names(self) -> list[str]:
        """The headings of --proba or --scores, if they have a column for each class or cluster."""
        return self.class_names

    def expected_output(self) -> Expected:
        """Describe this model's predictions, so that a file of earlier ones can be recognised."""
        classes = self.class_names
        # A regressor has an intercept for each target.
        n_targets = 1 if classes else np.size(getattr(self.model, "intercept_", 0))
        return Expected(
            headers=[
                ["prediction"],
                ["score"],
                classes,
                classes[-1:],  # Two classes have one score.
                self.column_names,
                _output.target_names(n_targets),
            ],
            # A file with these columns is data.
            inputs=set(map(str, getattr(self.model, "feature_names_in_", ()))),
            labels=set(classes or self.column_names),  # What a cell can hold other than a number.
            multilabel=getattr(self.model, "multilabel_", False),
            n_targets=n_targets,
        )

    @abstractmethod
    def evaluate(self, files: list[str], options: ReadOptions, source: str, path: Path) -> Facts:
        """Compute the metrics on labelled files, which messages call `source`."""

    def only_file(self, files: list[str]) -> str:
        """Return the one file, for a family that cannot read several in turn."""
        if len(files) > 1:
            name = type(self.model).__name__
            raise ValueError(f"A {name} takes one file at a time, not {len(files)}.")
        return files[0]

    def check_labels(self, y: Array, source: str, path: Path, unit: str = "Rows") -> None:
        """Warn of labels that are not among the model's classes, or refuse if none is.

        `unit` is the warning's word for the things that have labels.
        """
        multilabel = has_label_tuples(y)
        labels = np.array([label for row in y for label in row]) if multilabel else y
        is_known = np.isin(labels.astype(object), self.model.classes_.astype(object))
        if is_known.all():
            return
        example = as_printable(_output.label(labels[np.argmin(is_known)]))
        if not is_known.any():
            raise ValueError(f"No label in {source}, such as {example}, is a class of {path}.")
        n_errors = int(np.count_nonzero(~is_known))
        consequence = ""
        if multilabel:
            unknown = set(labels[~is_known].tolist())
            n_errors = sum(not unknown.isdisjoint(row) for row in y)
        elif unit == "Rows":
            consequence = " They leave log_loss and roc_auc undefined."
        warn_user(
            f"{unit} with a label unknown to the model, such as {example}, are errors: "
            f"{n_errors:,}.{consequence}"
        )

    # Describing the fitted model.

    @property
    def has_terms(self) -> bool:
        """Whether its score is a sum of terms of named columns, which `inspect` can draw."""
        return False

    @abstractmethod
    def describe_data(self, X: Any) -> str:
        """Say in a line what the model was trained on."""

    @abstractmethod
    def describe_sizes(self) -> Facts:
        """Give the dimensions of the model, such as its number of features."""

    @abstractmethod
    def describe_weights(self, top: int) -> Facts:
        """Give what the model has learned, with at most `top` weights."""

    def describe(self, top: int) -> Facts:
        """Give all that `inspect` shows."""
        model = self.model
        facts: Facts = {"estimator": type(model).__name__}
        if self.class_names:
            facts["classes"] = self.class_names
        facts |= self.describe_sizes() | getattr(model, "roles_", {})
        for name in ("intercept", "thresholds"):
            if values := np.ravel(getattr(model, f"{name}_", ())).tolist():
                facts[name] = values
        facts["settings"] = {
            name: _output.setting(value) for name, value in model.get_params().items()
        }
        facts |= chosen_costs(model) | {"report": self.describe_fit()}
        return facts | self.describe_weights(top)

    def describe_fit(self) -> Facts:
        """Give the fields of the model's report, without the trace of its iterations."""
        return {name: value for name, value in vars(self.model.report_).items() if name != "trace"}


def chosen_costs(model: Estimator) -> Facts:
    """Give the value that a fit has found for each C that is set to "auto"."""
    automatic = (name for name in ("C", "bias_C") if isinstance(getattr(model, name, 1), str))
    return {name: getattr(model, f"{name}_") for name in automatic}
