"""Reading a table (CSV, Parquet and the like) as a model needs it.

A table gives a frame of features, and the columns with a role: the target, the rows' weights, their
offsets (a known part of the score), or their qid (the query, for ranking). A `Schema` says which
column is which, and which hold text. It is inferred from the training table, or rebuilt from a
fitted model, and then every other table is read by it. A `ColumnParser` holds a block of a table's
cells, not yet converted. This module imports Arrow, which takes a while.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import is_classifier, is_clusterer, is_outlier_detector
from sklearn.utils import get_tags

from thalweg.base._estimator import Estimator
from thalweg.cli._data import Data, ReadOptions, needs_targets
from thalweg.formats._categories import check_spellings
from thalweg.formats._column_parser import ColumnParser, read_table_blocks
from thalweg.formats._label_sets import has_label_sets, refuse_label_sets
from thalweg.formats._schema import FEATURE_ADVICE, LABEL_ADVICE, Schema
from thalweg.terms._columns import Unseen, notice_unseen


@dataclass
class TableReader:
    """Reads tables for one model.

    Attributes
    ----------
    allows_unlabelled : bool
        Whether the target may have empty cells.
    match_classes : callable or None
        For a model whose settings list its classes, as an order or a taxonomy does. If the target
        is text, this is called with the cells, the target's name and its distinct labels.
    """

    model: Estimator
    options: ReadOptions
    allows_unlabelled: bool
    match_classes: Callable[[ColumnParser, str, list[str]], None] | None

    def read_training(self, source: str, held_out: str | None) -> tuple[Data, Data | None]:
        """Read the training table, and any held-out one with the same columns."""
        model = self.model
        options = self.options
        # An infinite block size gives the whole table as one block. The header is the first line
        # with one of `options.columns`, the names that the flags give.
        (cells,) = read_table_blocks(source, options.encoding, options.columns, math.inf)
        # `options.roles` maps each role that a flag gives to its column.
        if "target" not in options.roles and needs_targets(model):
            raise ValueError(f"A table needs --target, one of {[*cells.table.columns]!r:.300}.")
        multilabel = self._is_multilabel(cells)
        single_label = is_classifier(model) and not multilabel  # If so, the target may be text.
        schema = Schema.of(
            cells,
            options.roles,
            options.ignore,
            options.categorical,
            single_label,
            options.keeps_dates,
        )
        schema = replace(
            schema, multilabel=multilabel, text_target=schema.text_target or is_clusterer(model)
        )
        data = self._convert(cells, schema, training=True)

        if multilabel:
            schema = replace(schema, classes=[*set().union(*data.y)])
            # This refuses two labels that are probably meant as one class.
            check_spellings(map(str, schema.classes), schema.roles["target"])
        elif single_label and schema.text_target:
            labels = np.unique(data.y).tolist()
            if self.match_classes:
                self.match_classes(cells, schema.roles["target"], labels)
            elif schema.has_undeclared_text_target:  # Nothing has declared the target categorical.
                check_spellings(labels, schema.roles["target"])
        if held_out is None:
            return data, None
        roles = {role: name for role, name in schema.roles.items() if role != "groups"}
        (other,) = self._read_blocks(held_out, replace(schema, roles=roles), math.inf)
        return data, other

    def read_for_model(self, source: str, labelled: bool) -> Iterator[Data]:
        """Read blocks of rows, encoded as the model's features. `labelled` adds the targets."""
        model = self.model
        # The map from columns to features. It is not the text's encoding.
        encoding = getattr(model, "encoding_", None)
        if encoding is None or encoding.by_position:
            raise ValueError(
                f"{source} is a table, but the model was not trained on named columns."
            )
        needed = ("target", "qid", "offset") if labelled else ("offset",)
        # The flags override `roles_`, the roles' columns in the training table.
        roles = getattr(model, "roles_", {}) | self.options.roles
        roles = {role: name for role, name in roles.items() if role in needed}
        if labelled and "target" not in roles and needs_targets(model):
            raise ValueError("The model does not record its target's column: give --target.")
        is_text = {name: name in encoding.text_columns for name in encoding.used_columns}
        text_labels = any(isinstance(label, str) for label in getattr(model, "classes_", []))
        # The last argument says whether the target is read as text.
        schema = Schema(is_text, roles, text_labels or is_clusterer(model))
        if getattr(model, "multilabel_", None):
            schema = replace(schema, multilabel=True, classes=model.classes_.tolist())
        # Categories that training lacked are collected here, for one notice at the end.
        unseen: list[Unseen] = []
        for data in self._read_blocks(source, schema, self.options.budget.block_bytes):
            yield data._replace(X=encoding.apply(data.X, unseen))
        notice_unseen(unseen)

    def _is_multilabel(self, cells: ColumnParser) -> bool:
        """Whether the target's cells are sets of labels, such as "a,b"."""
        # If the settings list the classes, a cell with a comma is taken for one class's name.
        if self.match_classes or not is_classifier(self.model):
            return False
        target = cells.table.find(self.options.roles["target"])
        if target in map(cells.table.find, self.options.categorical):
            return False
        if get_tags(self.model).classifier_tags.multi_label:
            return has_label_sets(cells, target)
        # It raises if they are.
        refuse_label_sets(cells, target, f"a {type(self.model).__name__} cannot learn")
        return False

    def _read_blocks(self, source: str, schema: Schema, n_bytes: float) -> Iterator[Data]:
        """Read the schema's columns, in blocks of about `n_bytes`."""
        for cells in read_table_blocks(source, self.options.encoding, schema.names, n_bytes):
            # `with_offset_` says that the fit had an offset. `find` raises if the column is absent.
            if "offset" in schema.roles and getattr(self.model, "with_offset_", False):
                try:
                    cells.table.find(schema.roles["offset"])
                except ValueError as error:
                    raise ValueError(
                        f"{error} The model was fitted with an offset: give --offset COLUMN, or "
                        "--offset 0 for the rate."
                    ) from None
            yield self._convert(cells, schema)

    def _convert(self, cells: ColumnParser, schema: Schema, training: bool = False) -> Data:
        """Convert the cells. Only in training does an error advise --categorical."""
        if is_outlier_detector(self.model) and "target" in schema.roles:
            # An outlier detector ignores all labels but 1 and -1, so the others may be words.
            target = cells.table.find(schema.roles["target"])
            schema = replace(schema, text_target=cells.is_text(target))
        # An `_ADVICE` ends the error for text among numbers.
        X = schema.features(cells, FEATURE_ADVICE if training else "")
        advice = LABEL_ADVICE if training and is_classifier(self.model) else ""
        y = schema.column(cells, "target", self.allows_unlabelled, advice)
        columns = {
            role: schema.column(cells, role) for role in ("qid", "weight", "offset", "groups")
        }
        return Data(X, y, **columns, roles=dict(schema.roles))
