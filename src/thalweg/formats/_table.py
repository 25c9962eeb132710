"""Reading CSV, TSV and Parquet files as people save them, down to their cells."""

import csv
import io
import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from thalweg._checks import notice
from thalweg._types import Array
from thalweg.formats._lines import LONGEST_LINE, TextLines
from thalweg.formats._part import NoRowsError
from thalweg.formats._text import opened, reading

_SEPARATORS = "\t;,|"  # The earlier ones are less likely to stand inside a column's name.
_FILLER = f' "\n{_SEPARATORS}'
_MOST_TITLE_LINES = 30
# Ctrl-C is heard between two such pieces of a text, and between two batches of so many cells.
_SOME_LINES, _BATCH_CELLS = re.compile(r".{1,1000000}[^\n]*", re.DOTALL), 2**23
_LONGEST_QUOTE = 2**24  # How far past a block's end to look for that of a quoted cell.
_LEAST_BYTES = 2**21  # Enough rows to tell what a column holds.
_CELL_BYTES, _BYTES_PER_CHARACTER = 16, 2  # Of a block of features, and of the work on them.


@dataclass(frozen=True)
class Table:
    """A file's columns. From text, all their cells are text, without blanks around it."""

    source: str
    columns: dict[str, Any]
    rows: Array  # Each row's number, as a spreadsheet shows it.
    typed: bool

    def find(self, name: str) -> str:
        """The column of this name, which may be typed in another case or with blanks around it."""
        if name in self.columns:
            return name
        matches = [own for own in self.columns if _folded(own) == _folded(name)]
        if len(matches) != 1:
            names = ", ".join(map(repr, matches or self.columns))
            fault = "several columns like" if matches else "no column"
            raise ValueError(f"{self.source} has {fault} {name!r}. It has {names:.300}.")
        return matches[0]

    def starts_with_any(self, names: Collection[str]) -> bool:
        return not {*map(_folded, names)}.isdisjoint(map(_folded, self._first_cells))

    def under_header(self) -> "Table":
        """A table that was read without names, with its first row as those."""
        if self.typed:
            return self
        if len(self.rows) < 2:
            raise ValueError(f"{self.source} holds no rows.")
        rest = [column[1:] for column in self.columns.values()]
        columns = _named(self.source, self._first_cells, rest)
        return Table(self.source, columns, self.rows[1:], typed=False)

    @property
    def _first_cells(self) -> list[str]:
        return [str(column[0]) for column in self.columns.values()]

    def place(self, name: str, row: int) -> str:
        return f"{self.source}, row {self.rows[row]}, column {name!r}"


def read_table(source: str, encoding: str, expected: Collection[str] | None) -> Table:
    """Read a file, plain or compressed. Its header is the first line with an `expected` name.

    With None, a text's first line is a row like any other, and the columns are numbered from 1.
    """
    (table,) = read_tables(source, encoding, expected, math.inf)
    return table


def read_tables(
    source: str, encoding: str, expected: Collection[str] | None, n_bytes: float
) -> Iterator[Table]:
    """The same in blocks of rows, which take about so much memory once they are numbers."""
    n_bytes, n_rows = max(n_bytes, _LEAST_BYTES), 0
    with opened(source) as (name, file):
        with reading(name):
            is_parquet = file.peek(4).startswith(b"PAR1")
        if is_parquet:
            tables = _parquet(name, file, n_bytes)
        else:
            read = TextLines(name, file, encoding).read
            tables = _delimited(name, read, expected, n_bytes / _BYTES_PER_CHARACTER)
        for table in tables:
            if len(table.rows):
                n_rows += len(table.rows)
                yield table
    if not n_rows:
        raise NoRowsError(f"{name} holds no rows.")


def _folded(name: str) -> str:
    return name.strip().casefold()


def _parquet(source: str, file: Any, n_bytes: float) -> Iterator[Table]:
    with reading(source):
        in_place = os.path.isfile(source) and isinstance(file, io.BufferedReader)
        content = source if in_place else pa.BufferReader(file.read())  # Its index is at the end.
        parquet = pyarrow.parquet.ParquetFile(content, buffer_size=_LEAST_BYTES, pre_buffer=False)
        n_rows, width = parquet.metadata.num_rows, parquet.metadata.num_columns or 1
        height = int(min(n_bytes / (_CELL_BYTES * width), n_rows)) or 1
        batches = [_whole(parquet, width)] if height >= n_rows else parquet.iter_batches(height)
    first, batches = 1, iter(batches)
    while True:
        with reading(source):
            if (cells := next(batches, None)) is None:
                return
        yield _typed(source, pa.table(cells), first)
        first += len(cells)


def _whole(parquet: Any, width: int) -> Any:
    """Through a loop of Python's own, which hears Ctrl-C."""
    batches = (batch for batch in parquet.iter_batches(math.ceil(_BATCH_CELLS / width)))
    return pa.Table.from_batches(batches, parquet.schema_arrow)


def _typed(source: str, cells: Any, first_row: int) -> Table:
    of_pandas = cells.schema.pandas_metadata or {}
    index, kinds = of_pandas.get("index_columns", []), of_pandas.get("columns", [])
    unnamed = [name for name in index if str(name).startswith("__index_level_")]
    names = ["" if name in unnamed else name for name in cells.column_names]
    columns = _named(source, names, cells.columns)
    categorical = {kind["field_name"] for kind in kinds if kind["pandas_type"] == "categorical"}
    for name in categorical & columns.keys():
        columns[name] = columns[name].cast(pa.string())  # Parquet itself keeps that only of text.
    return Table(source, columns, np.arange(len(cells)) + first_row, typed=True)


def _delimited(
    source: str, read: Callable[[float], str], expected: Collection[str] | None, length: float
) -> Iterator[Table]:
    text = read(length).removeprefix("\ufeff")
    if expected is None:
        yield _bare(source, text + read(math.inf))
        return
    separator, names, header_row, body = _header(source, text, expected)
    first_row = header_row + 1
    while body:
        try:
            cells, rows, count = _cells(source, body, separator, len(names), header_row, first_row)
        except ValueError:  # The block may have ended within a quoted cell.
            if len(body) > length + _LONGEST_QUOTE or not (more := read(len(body))):
                raise
            body += more
        else:
            yield Table(source, _named(source, names, cells), rows, typed=False)
            body, first_row = read(length), first_row + count


def _header(source: str, text: str, expected: Collection[str]) -> tuple[str, list[str], int, str]:
    """The separator, the names, their row, and the text below them."""
    lines = text.split("\n", _MOST_TITLE_LINES)[:_MOST_TITLE_LINES]
    filled = [k for k, line in enumerate(lines) if line.strip(_FILLER)]
    if not text.strip(_FILLER):
        raise NoRowsError(f"{source} holds no rows.")
    if not filled:
        raise ValueError(f"{source} has no header in its first {_MOST_TITLE_LINES} lines.")
    wanted = {*map(_folded, expected)}
    first = next(
        (k for k in filled if wanted & {*map(_folded, _split(source, lines[k])[1])}), filled[0]
    )
    if first > filled[0]:
        notice(f"The header of {source} is its line {first + 1}, so what is above is left out.")
    body = text[sum(len(line) + 1 for line in lines[: first + 1]) :]
    return *_split(source, lines[first]), first + 1, body


def _bare(source: str, text: str) -> Table:
    """Such files also come parted by :: or by blanks."""
    if not (first := re.search(f"(?m)^.*[^{_FILLER}].*$", text)):
        raise ValueError(f"{source} holds no rows.")
    line = first[0]
    if "::" in line or not {*line} & {*_SEPARATORS}:
        mark = "::" if "::" in line else r"(?<=\S) +(?=\S)" if " " in line.strip() else "::"
        line = re.sub(mark, "\t", line)
        text = "".join(re.sub(mark, "\t", lines[0]) for lines in _SOME_LINES.finditer(text))
    separator, fields = _split(source, line)
    cells, rows, _ = _cells(source, text, separator, len(fields), 0, 1)
    return Table(source, {str(k): column for k, column in enumerate(cells, 1)}, rows, typed=False)


def _split(source: str, line: str) -> tuple[str, list[str]]:
    """A header's separator, and its names."""
    sniffer = csv.Sniffer()
    sniffer.preferred = [*_SEPARATORS]
    bare = re.sub('"[^"]*"', "name", line)
    separator = sniffer.sniff(bare, _SEPARATORS).delimiter if {*bare} & {*_SEPARATORS} else ","
    try:
        (names,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
    except csv.Error as error:
        raise ValueError(f"{source} cannot be read as a table: {error}.") from None
    return separator, [name.strip() for name in names]


def _cells(
    source: str, body: str, separator: str, width: int, header_row: int, first_row: int
) -> tuple[list[Any], Array, int]:
    """The columns without the blank rows, the other rows' numbers, and the count of all rows."""
    ragged: list[Any] = []

    def set_aside(row: Any) -> str:
        ragged.append(row)
        return "skip"

    names = [str(k) for k in range(width)]
    options = (
        pyarrow.csv.ReadOptions(use_threads=False, block_size=LONGEST_LINE, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    try:
        table = pyarrow.csv.read_csv(pa.BufferReader(f"{body}\n\n".encode()), *options)
    except pa.ArrowInvalid:  # A row does not fit in its block.
        fault = f"a row of more than {LONGEST_LINE:,} bytes: a quotation mark may not be closed"
        raise ValueError(f"{source} has {fault}.") from None
    if row := next((row for row in ragged if row.text.strip(_FILLER)), None):
        model = f"the header in row {header_row}" if header_row else "the first row"
        raise ValueError(
            f"{source}, row {row.number + first_row - 1}: it has {row.actual_columns} cells, but "
            f"{model} has {width}, parted by {separator!r}."
        )
    rows = np.delete(np.arange(len(table) + len(ragged)), [row.number - 1 for row in ragged])
    columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
    if f'{separator} "' in body:  # Arrow takes a quotation mark after a blank for text.
        columns = [pc.utf8_trim_whitespace(_unquoted(column)) for column in table.columns]
    filled = np.any([pc.not_equal(column, "") for column in columns], axis=0)
    if filled[-1]:  # The blank line that was added has become part of a cell.
        raise ValueError(f"{source}, row {rows[-1] + first_row}: a quotation mark is not closed.")
    count = len(table) + len(ragged) - 2  # Without the blank lines that were added.
    return [column.filter(filled) for column in columns], rows[filled] + first_row, count


def _unquoted(column: Any) -> Any:
    return pc.replace_substring_regex(column, r'^ +"([^"]*)" *$', r"\1")


def _named(source: str, names: list[str], columns: list[Any]) -> dict[str, Any]:
    """One without a name is empty after a trailing separator, or holds the rows' own numbers."""
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise ValueError(f"{source} has {count} columns named {name!r}.")
    for number, name, column in zip(itertools.count(1), names, columns):
        if not name and any(column.unique().to_pylist()):
            notice(f"Column {number} of {source} has no name, and is left out.")
    return {name: column for name, column in zip(names, columns, strict=True) if name}
