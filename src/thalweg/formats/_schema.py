"""`Schema`: which of a table's columns are features, which have a role, and which hold text.

A role is a use other than as a feature: "target", "weight", "offset", "qid" or "groups". The
schema is inferred from the training table, or from its first block. It then converts every other
block or file alike, so that a column cannot be numbers in one and categories in another.

A table is a CSV, TSV or Parquet file. A `ColumnParser` holds one, or a block of its rows, and
converts a column to numbers or to text. `table.find(name)` is a column's name as that table spells
it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thalweg._runtime._checks import warn_user
from thalweg._runtime._types import Array
from thalweg.formats._categories import LaterBlocks, check_feature, check_target, is_time_index
from thalweg.formats._column_parser import ColumnParser
from thalweg.formats._label_sets import label_sets
from thalweg.formats._table import partition_table
from thalweg.formats._text_arrays import as_array

# The ends of errors for text among a feature's or a target's numbers.
FEATURE_ADVICE = ": correct it, or name the column in --categorical or --ignore"
LABEL_ADVICE = ": correct it, or name the column in --categorical if it holds classes"


@dataclass(frozen=True)
class Schema:
    """What each column of a table is used for, and how it is converted."""

    feature_is_text: Mapping[str, bool]  # For each feature's column, whether it is text.
    roles: Mapping[str, str]  # For each role, the column that has it.
    text_target: bool  # Whether the target is read as text.
    boolean_target: bool = False  # Whether the target has Parquet's Boolean type.
    declared: tuple[str, ...] = ()  # The columns that the user or the file calls categorical.
    multilabel: bool = False  # Whether the target's cells are sets of labels.
    classes: Sequence[Any] = ()  # A fitted multi-label model's labels. Empty during training.

    @classmethod
    def of(
        cls,
        parser: ColumnParser,
        roles: Mapping[str, str],
        ignore: Iterable[str],
        categorical: Iterable[str],
        allow_text_target: bool,
        keeps_dates: bool,
        files: Sequence[str] = (),
        later: LaterBlocks = list,  # `list()` gives no further blocks.
    ) -> Self:
        """Infer the schema. A column with no role is a feature, unless it is ignored or an index.

        `allow_text_target` says whether the target may be text or Boolean. Otherwise it is read as
        numbers. `keeps_dates` says whether dates are of use even if they do not recur.

        If `parser` has only the first block of a data set, `files` lists all of its files, and
        `later` reads a few more blocks, to see whether values recur. A column that is blank in the
        first block is then taken for numbers.
        """
        table = parser.table
        # A folder such as town=Ayr makes a column that is constant within each file, one of
        # `table.partitions`. Only the folders of all the files show what it holds, so `folders` has
        # those columns with a row for each file.
        folders = ColumnParser(partition_table(files)) if files else parser

        def parser_for(name: str) -> ColumnParser:
            return folders if name in table.partitions else parser

        roles = {role: table.find(name) for role, name in roles.items()}
        if len({*roles.values()}) < len(roles):
            raise ValueError(f"A column cannot have two roles, as in {roles}.")
        by_user = {*map(table.find, categorical)}  # The columns that the user calls categorical.
        declared = by_user | {
            name for name, column in table.columns.items() if pa.types.is_dictionary(column.type)
        }

        def is_text(name: str) -> bool:
            if name in declared:
                return True
            if files and parser_for(name).is_blank(name):
                return False
            return parser_for(name).is_text(name)

        # A folder that all the files are in, such as split=train, says nothing about a row.
        constant = {name for name in table.partitions if len(folders.texts(name).unique()) < 2}
        left_out = {*roles.values(), *map(table.find, ignore)}
        # `table.index` has the columns that only label the rows, as pandas' index does.
        left_out |= (table.index | constant) - by_user
        # `table.nameless` has the columns with an empty header, under names such as "column3".
        if nameless := table.nameless - left_out - by_user:
            raise ValueError(
                f"A column of {table.source} has values but no name: give it one in the header, "
                f"or leave it out with --ignore {min(nameless)}."
            )

        feature_is_text = {
            name: name in declared or (is_text(name) and not parser_for(name).spells_booleans(name))
            for name in table.columns
            if name not in left_out
        }
        for name in list(feature_is_text):
            if not feature_is_text[name] or name in declared or name in table.partitions:
                continue
            if not keeps_dates and is_time_index(parser, name, later):
                del feature_is_text[name]
                warn_user(
                    f"The column {name!r} is left out, since its dates do not recur. To learn "
                    "from them, give --terms additive, or to open_dataset name it in categorical."
                )
            else:
                check_feature(parser, name, later)  # This refuses ids, free text and quantities.
        if not feature_is_text:
            raise ValueError(f"{table.source} has no column left to learn from.")

        schema = cls(feature_is_text, roles, text_target=False, declared=tuple(sorted(declared)))
        if not (allow_text_target and "target" in roles):
            return schema
        target = roles["target"]
        if not is_text(target):
            return replace(schema, boolean_target=parser.is_boolean(target))
        if target not in declared and not pa.types.is_nested(table.columns[target].type):
            check_target(parser, target)  # This refuses classes that are mostly quantities.
        return replace(schema, text_target=True)

    @property
    def names(self) -> list[str]:
        """All the columns that are used."""
        return [*self.feature_is_text, *self.roles.values()]

    @property
    def has_undeclared_text_target(self) -> bool:
        """Whether the target is text of which the user has not said that each value is a class."""
        return self.text_target and self.roles["target"] not in self.declared

    def features(self, parser: ColumnParser, advice: str) -> pa.Table:
        """A table's features: floats, or dictionary arrays for text.

        A missing number becomes NaN. `advice` ends the error for text among numbers.
        """
        columns = {}
        for name, is_text in self.feature_is_text.items():
            own_name = parser.table.find(name)
            if is_text:
                # A dictionary array is Arrow's categorical type, which a model does not check
                # again.
                columns[name] = parser.texts(own_name).dictionary_encode()
            else:
                columns[name] = parser.numbers(own_name, True, ("", advice))
        return pa.table(columns)

    def column(
        self, parser: ColumnParser, role: str, allow_missing: bool = False, advice: str = ""
    ) -> Array | None:
        """The values of the column that has this role, or None if none has.

        With `allow_missing`, a missing value becomes NaN or "". `advice` ends the error for text
        among numbers.
        """
        if role not in self.roles:
            return None
        name = parser.table.find(self.roles[role])
        is_target = role == "target"
        if is_target and self.multilabel:
            return label_sets(parser, name, self.classes)  # A tuple of labels for each row.
        if role in ("qid", "groups") or (is_target and self.text_target):
            texts = parser.texts(name, allow_missing)
            distinct = texts.unique()  # Only these become Python strings.
            return np.asarray(np.take(as_array(distinct.to_pylist()), pc.index_in(texts, distinct)))
        # The pair has the ends of the errors for a missing number and for text.
        numbers = parser.numbers(name, allow_missing, ("", advice))
        if is_target and self.boolean_target and not np.isnan(numbers).any():
            return numbers.astype(bool)
        return numbers
