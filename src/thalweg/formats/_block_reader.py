"""Reading a data set of LIBSVM files or tables a block of rows at a time, for out-of-core fits.

`open_dataset` and the command line make a `BlockReader`. It yields each block as a `Part`: a named
tuple of a description of the rows (for messages), their X, and their targets, sample weights and
offsets. A *table* is a CSV, TSV or Parquet file, or a folder of them. It is read in three steps:

1. Each block's cells are read into a `ColumnParser`, which converts a column to numbers or to text.
2. A `Schema` is inferred from the first block. It says which columns are features, and which
   of those hold text.
3. That one schema converts every block, so that a column cannot be numbers in one and text in
   another.

Tables need Arrow, which takes a while to import, so each format's reader is imported only when it
is used.
"""

import contextlib
import math
import os
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Self, TypeVar

from thalweg._runtime._checks import warn_user
from thalweg.formats._folders import TABLE_NAME
from thalweg.formats._part import NoRowsError, Part

if TYPE_CHECKING:
    from thalweg.formats._column_parser import ColumnParser
    from thalweg.formats._schema import Schema

Block = TypeVar("Block")

# A column of text whose values all differ in the first file may hold ids. Or it may hold categories
# that come once in each file, as shops do in daily files. To tell which, the first blocks of up to
# this many other files are sampled.
_LATER_FILES = 9


def is_named_as_table(source: str) -> bool:
    """Whether a path ends as a table's does, as in .csv or .parquet, or is a folder."""
    return bool(TABLE_NAME.search(source)) or os.path.isdir(source)


@dataclass(frozen=True)
class BlockReader:
    """The settings for reading a data set's files. All but `index_base` are for tables."""

    index_base: int | None  # The first feature's index in a LIBSVM file: 0, 1, or None to guess.
    encoding: str | None  # The text's encoding. None is UTF-8.
    roles: Mapping[str, str]  # Maps each of "target", "weight" and "offset" in use to its column.
    ignore: Sequence[str]  # Columns to leave out.
    categorical: Sequence[str]  # Columns to take for categories, whatever they hold.
    allow_text_target: bool = True  # Whether the target may be text or Boolean, as classes may.
    keeps_dates: bool = False  # Whether dates are of use even if they do not recur.
    schema: "Schema | None" = None  # What each column holds. By default, the first block decides.

    def parts(self, files: Sequence[str], n_bytes: float, n_jobs: int | None) -> Iterator[Part]:
        """The files' rows, in blocks that each take about `n_bytes` of memory.

        `n_jobs` is the number of threads that parse a LIBSVM file.
        """
        if self.are_tables(files):
            return self._table_parts(files, n_bytes)
        from thalweg.formats._libsvm import read_blocks

        def read(file: str) -> Iterator[Part]:
            # Each block comes with the number of its first line.
            for line, data in read_blocks(
                file,
                n_bytes,
                n_features=None,
                index_base=self.index_base,
                multilabel=False,
                n_jobs=n_jobs,
            ):
                yield Part(f"the rows of {file} from line {line:,} on", data.X, data.y)

        return chain_files(files, read)

    def with_schema(self, files: Sequence[str]) -> Self:
        """A copy with the schema inferred now, so that Dask workers convert their files alike."""
        if not self.are_tables(files):
            return self
        with contextlib.closing(self._table_blocks(files, n_bytes=0)) as blocks:
            return replace(self, schema=self._infer_schema(next(blocks), files))

    def read_whole(self, file: str) -> Part:
        """One file as one block."""
        (part,) = self.parts([file], math.inf, n_jobs=1)
        return part._replace(place=file)

    def are_tables(self, files: Sequence[str]) -> bool:
        """Whether the files are tables, by their names or by a setting that only tables have.

        A mixture of formats is refused, and so is `index_base` for tables.
        """
        table_settings = self.encoding or self.roles or self.ignore or self.categorical
        tables = []
        others = []
        for file in files:
            if table_settings or is_named_as_table(file):
                tables.append(file)
            else:
                others.append(file)
        if tables and others:
            raise ValueError(f"{tables[-1]} is a table, but {others[-1]} is not.")
        if tables and self.index_base is not None:
            raise ValueError(f"index_base is for LIBSVM files, but {files[0]} is read as a table.")
        return bool(tables)

    def _table_parts(self, files: Sequence[str], n_bytes: float) -> Iterator[Part]:
        """Convert each block of the tables to a `Part`.

        At the end, refuse classes that differ only in case or spacing, such as "yes" and "Yes".
        """
        from thalweg.formats._categories import check_spellings
        from thalweg.formats._label_sets import refuse_label_sets
        from thalweg.formats._schema import FEATURE_ADVICE, LABEL_ADVICE

        schema = self.schema
        labels = set()  # The distinct classes of a text target, in all blocks so far.
        for parser in self._table_blocks(files, n_bytes):
            table = parser.table
            schema = schema or self._infer_schema(parser, files)
            # Unless the user has declared a text target categorical, its cells may be meant as
            # several labels each ("a,b"), which fits from disk or on a cluster do not support.
            if schema.has_undeclared_text_target:
                target = table.find(schema.roles["target"])  # The name as this file spells it.
                refuse_label_sets(
                    parser, target, "needs all rows in memory, from one file or folder"
                )
                labels.update(parser.texts(target).unique().to_pylist())
            # Each `_ADVICE` ends the error message for text in a column of numbers. `table.rows`
            # has the rows' numbers in the file. `column` gives None for a role that is not in use.
            yield Part(
                f"the rows of {table.source} from row {table.rows[0]:,} on",
                schema.features(parser, FEATURE_ADVICE),
                schema.column(
                    parser, "target", advice=LABEL_ADVICE if self.allow_text_target else ""
                ),
                schema.column(parser, "weight"),
                schema.column(parser, "offset"),
            )
        if labels:
            check_spellings(labels, self.roles["target"])

    def _table_blocks(self, files: Sequence[str], n_bytes: float) -> Generator["ColumnParser"]:
        """The tables' blocks, not yet converted. `n_bytes=0` asks for the smallest, of 2 MiB."""
        from thalweg.formats._column_parser import read_table_blocks

        # The header is recognised as the first line that has one of these names.
        names = [*self.roles.values(), *self.ignore, *self.categorical]
        return chain_files(
            files, lambda file: read_table_blocks(file, self.encoding, names, n_bytes)
        )

    def _infer_schema(self, first: "ColumnParser", files: Sequence[str]) -> "Schema":
        """The schema from the first block, and if need be from the start of a few more files."""
        from thalweg.formats._schema import Schema

        @cache
        def later_blocks() -> list["ColumnParser"]:
            """The first block of each of a few other files. `Schema.of` calls this if need be."""
            # Only regular files are sampled, since a pipe cannot be read twice.
            others = [file for file in files if file != first.table.source and os.path.isfile(file)]
            found = []
            for file in others[:_LATER_FILES]:
                # Any warning about this file will come when it is read in full.
                with (
                    warnings.catch_warnings(action="ignore"),
                    contextlib.suppress(NoRowsError),
                    contextlib.closing(self._table_blocks([file], n_bytes=0)) as blocks,
                ):
                    found.append(next(blocks))
            return found

        return Schema.of(
            first,
            self.roles,
            self.ignore,
            self.categorical,
            self.allow_text_target,
            self.keeps_dates,
            files,
            later_blocks,
        )


def chain_files(files: Sequence[str], read: Callable[[str], Iterator[Block]]) -> Generator[Block]:
    """The blocks that `read` gives for each file in turn.

    A job that writes a file for each partition often leaves some without rows. They are skipped
    with a warning, unless all are empty.
    """
    empty = []
    for file in files:
        try:
            yield from read(file)
        except NoRowsError:
            empty.append(file)
            if len(empty) == len(files):
                raise
    notice_empty_files(empty)


def notice_empty_files(files: Sequence[str]) -> None:
    """Warn that these files, if there are any, were skipped for having no rows."""
    if files:
        warn_user(f"Files without rows, such as {files[0]}, are left out: {len(files):,}.")
