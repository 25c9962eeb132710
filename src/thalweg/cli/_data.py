"""How the user wants a data file read, and what is read from it, whichever its format.

A table's column has a *role* if it holds no feature but, for instance, the target or the weights.
A model from `train` remembers those columns' names as `roles_`.

The roles are the target, a row's weight, its offset (a known part of its score, as in a GLM), its
qid (the query that it belongs to, for ranking), its group (which folds keep whole), and
a rating's user and item.
"""

import csv
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from thalweg._runtime._types import Array
from thalweg.backends._datasets import OpenDataset
from thalweg.backends._memory_budget import DEFAULT_MEMORY, MemoryBudget
from thalweg.base._estimator import Estimator
from thalweg.formats._block_reader import is_named_as_table

_ROLES = "target", "weight", "offset", "qid", "groups", "user", "item"


@dataclass(frozen=True)
class ReadOptions:
    """The flags that say how to read a file."""

    index_base: int | None = None  # A LIBSVM file's first feature index.
    encoding: str | None = None  # The text's character encoding.
    format: str | None = None  # The format of a file of sequences, such as "conll".
    memory: str | None = None  # A limit on memory, such as "1GB".
    ignore: list[str] = field(default_factory=list)  # Columns to leave out.
    categorical: list[str] = field(default_factory=list)  # Columns to read as text.
    roles: dict[str, str] = field(default_factory=dict)  # The column that a flag gives each role.
    # Whether to predict with offsets of 0. If the offset was log(exposure), that gives the count
    # for each unit of exposure.
    zero_offset: bool = False
    keeps_dates: bool = False  # Whether the model can learn from dates that do not recur.

    @classmethod
    def pop_from(cls, flags: dict[str, Any], training: bool) -> Self:
        """Take these options out of a command's flags.

        Except in training, `--offset 0` names no column, but asks for offsets of 0.
        """
        options = {
            name: flags.pop(name, None) for name in ("index_base", "encoding", "format", "memory")
        }
        for name in ("ignore", "categorical"):  # Each may be repeated, and is a line of CSV.
            lines = csv.reader(flags.pop(name, None) or [])
            options[name] = [column for line in lines for column in line]
        roles = {role: column for role in _ROLES if (column := flags.pop(role, None)) is not None}
        zero_offset = not training and roles.get("offset") == "0"
        if zero_offset:
            del roles["offset"]
        return cls(**options, roles=roles, zero_offset=zero_offset)

    @property
    def budget(self) -> MemoryBudget:
        """The limit on memory, by default 1GB, which sets the size of a block of rows."""
        return MemoryBudget.parse(DEFAULT_MEMORY if self.memory is None else self.memory)

    @property
    def columns(self) -> list[str]:
        """All the columns that the flags name."""
        return [*self.roles.values(), *self.ignore, *self.categorical]

    def check_only(self, *allowed: str, task: str) -> None:
        """Refuse any flag that has been given, but for --encoding and the allowed ones."""
        given = self.roles | {
            "ignore": self.ignore,
            "categorical": self.categorical,
            "format": self.format,
            "memory": self.memory,
            "index-base": self.index_base is not None,
        }
        for flag, value in given.items():
            if value and flag not in allowed:
                raise ValueError(f"--{flag} does not apply to --task {task}.")

    def is_table(self, source: str, expected: bool = False) -> bool:
        """Tell a table from a LIBSVM file, and refuse the flags of any other format.

        It is a table if it is a folder or has a name such as a.csv, if a flag that only tables
        have is given, or if the model `expected` one.
        """
        if self.format:
            raise ValueError("--format applies only to --task tagging.")
        if rating_roles := self.roles.keys() & {"user", "item"}:
            raise ValueError(f"--{min(rating_roles)} applies only to --task ratings.")
        table = bool(is_named_as_table(source) or self.encoding or self.columns or expected)
        if table and self.index_base is not None:
            raise ValueError(f"--index-base is for LIBSVM files, but {source} is read as a table.")
        return table


class Data(NamedTuple):
    """A file's rows or sequences, or a block of them. What the file lacks is None."""

    X: Any
    y: Any
    qid: Array | None = None
    weight: Array | None = None
    offset: Array | None = None
    groups: Array | None = None
    roles: dict[str, str] | None = None  # For a table, each role's column, as the header spells it.

    @property
    def has_text_target(self) -> bool:
        return self.y.dtype.kind in "UO"  # Long text is held as objects.

    @property
    def lacks_target(self) -> Array:
        """A mask of the rows whose target's cell is empty."""
        return np.asarray(self.y == "" if self.has_text_target else np.isnan(self.y))


def fit_arguments(model: Estimator, data: Data | None, suffix: str = "") -> dict[str, Any]:
    """Name the fields of the data as `fit` and `compare` take them.

    The suffix is "_val" for a validation set, and "_test" for the test set of `compare`. Neither
    a test set nor a ranker's validation set has weights.
    """
    if data is None:
        return {}
    parts = {"X": data.X, "y": data.y, "offset": data.offset}
    is_ranker = has_fit_parameter(model, "qid")
    if is_ranker:
        parts["qid"] = data.qid
    if not suffix:
        parts["groups"] = data.groups
    if not suffix or (suffix == "_val" and not is_ranker):
        parts["sample_weight"] = data.weight
    return {name + suffix: part for name, part in parts.items() if part is not None}


def needs_targets(model: Estimator) -> bool:
    """Whether the model is supervised."""
    return bool(get_tags(model).target_tags.required)


def has_label_tuples(y: Array | None) -> bool:
    """Whether each row has a tuple of labels. Long text has the dtype object too."""
    return y is not None and y.dtype == object and isinstance(y[0], tuple)


def count_rows(X: Any) -> int:
    """Count the rows or the sequences. An `OpenDataset` has them on disk or on a cluster."""
    if isinstance(X, OpenDataset):
        return X.n_rows
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)
