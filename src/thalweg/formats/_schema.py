"""Which of a table's columns are features, which have a role, and which hold text."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thalweg._types import Array
from thalweg.formats._cells import Cells

_IMPUTE = ": fill it in, or train with --impute"
ADVICE = ": correct it, or name the column in --categorical or --ignore"


@dataclass(frozen=True)
class Schema:
    """It is settled on one table, and then reads others alike."""

    kinds: Mapping[str, bool]  # Each feature's column, with whether it is text.
    roles: Mapping[str, str]  # The column that has each.
    words: bool  # Whether the target is text,
    truths: bool = False  # or else true and false.

    @classmethod
    def of(
        cls,
        cells: Cells,
        roles: Mapping[str, str],
        ignore: Iterable[str],
        categorical: Iterable[str],
        labels: bool,
        whole: bool = True,
    ) -> Self:
        """Every column that has no role and is not ignored is a feature.

        A target is read as numbers unless it may hold `labels`. So is a column without a value,
        unless the cells are the `whole` table.
        """
        table = cells.table
        roles = {role: table.find(name) for role, name in roles.items()}
        if len({*roles.values()}) < len(roles):
            raise ValueError(f"A column cannot have two roles, as in {roles}.")
        left_out = {*roles.values(), *map(table.find, ignore)}
        texts = {*map(table.find, categorical)}

        def is_text(name: str) -> bool:
            return name in texts or ((whole or not cells.is_blank(name)) and cells.is_text(name))

        kinds = {name: is_text(name) for name in table.columns if name not in left_out}
        if not kinds:
            raise ValueError(f"{table.source} has no column left to learn from.")
        if not (labels and "target" in roles):
            return cls(kinds, roles, False)
        words = is_text(roles["target"])
        return cls(kinds, roles, words, not words and cells.is_boolean(roles["target"]))

    @property
    def names(self) -> list[str]:
        return [*self.kinds, *self.roles.values()]

    def features(self, cells: Cells, gaps: bool, advice: str = "") -> Any:
        """An Arrow table. The advice is for text among numbers."""

        def feature(name: str, is_text: bool) -> Any:
            name = cells.table.find(name)
            return cells.texts(name) if is_text else cells.numbers(name, gaps, (_IMPUTE, advice))

        return pa.table({name: feature(name, is_text) for name, is_text in self.kinds.items()})

    def column(self, cells: Cells, role: str, gaps: bool = False) -> Array | None:
        """The one that has this role, if any has."""
        if role not in self.roles:
            return None
        name = cells.table.find(self.roles[role])
        if role == "qid" or (role == "target" and self.words):
            distinct = (texts := cells.texts(name, gaps)).unique()
            return np.asarray(np.take(distinct.to_pylist(), pc.index_in(texts, distinct)))
        numbers = cells.numbers(name, gaps)
        truths = role == "target" and self.truths and not np.isnan(numbers).any()
        return numbers.astype(bool) if truths else numbers
