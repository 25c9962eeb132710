"""Opening the output of `predict`, which may replace earlier predictions but never a file of data.

Content cannot always tell the two apart: a tagger's output looks just like its training file. So a
written file is marked with an extended attribute. Content decides where there is no mark, as on a
copy or on a file system without such attributes. In doubt, the file is kept.
"""

import contextlib
import csv
import io
import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from thalweg.backends._atomic import atomic_write, is_stream
from thalweg.cli import _destinations
from thalweg.cli._writers import OutputFormat
from thalweg.formats._text import explain_read_errors, open_source

RECOMMENDATION_HEADER = ["user", "item", "score"]  # Of --top, for a model of ratings.

_ATTRIBUTE = "user.thalweg.predictions"
_HEAD_BYTES = 2**20  # Only this much of a text file is read to recognise it.


def top_header(k: int) -> list[str]:
    """The columns of a classifier's --top."""
    return [f"{name}_{place}" for place in range(1, k + 1) for name in ("label", "score")]


def check_replaceable(output: Path | None, looks_right: Callable[[Path], bool]) -> None:
    """Refuse to replace a file, unless it is empty or marked, or its content `looks_right`."""
    if output is not None:
        _destinations.check_replaceable(
            output, "earlier predictions", lambda path: is_marked(path) or looks_right(path)
        )


@contextlib.contextmanager
def open_output(output: Path | None) -> Iterator[BinaryIO]:
    """Open standard output, or a file that is compressed as its name says and marked at the end."""
    if output is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    # `atomic_write` replaces the file only if the block ends without an error.
    with atomic_write(output) as file, OutputFormat.of(output).compressing(file) as compressed:
        yield compressed
    if not is_stream(output):  # A pipe or a device cannot be marked.
        mark(output)


def mark(path: Path) -> None:
    """Record on a file that it holds predictions, where the system allows."""
    if hasattr(os, "setxattr"):  # Only Linux has it.
        with contextlib.suppress(OSError):
            os.setxattr(path, _ATTRIBUTE, _size_and_time(path))


def is_marked(path: Path) -> bool:
    """Whether the file is as `mark` left it. Edited predictions count as the user's data."""
    if hasattr(os, "getxattr"):
        with contextlib.suppress(OSError):
            return os.getxattr(path, _ATTRIBUTE) == _size_and_time(path)
    return False


def has_content(content: bytes, path: Path) -> bool:
    """Whether the file holds just these bytes, so that replacing it by them would lose nothing."""
    try:
        return _read_head(path, len(content) + 1) == content
    except ValueError:
        return False


@dataclass
class Expected:
    """What one model's predictions can look like, under any flags."""

    headers: list[list[str]]  # Each list of column names that they can have.
    inputs: set[str]  # The columns that the model reads.
    labels: set[str]  # What a cell can hold other than a number.
    multilabel: bool  # Whether a cell can hold several labels, joined by commas.
    n_targets: int  # How many numbers a line without a header can have, if not one.

    def matches(self, path: Path) -> bool:
        """Whether the file has such columns and cells."""
        kind = OutputFormat.of(path).kind  # The format by the file's name, such as "csv".
        try:
            if kind == "parquet":
                return self._is_header(_parquet_names(path))
            lines = _first_lines(path)
            if kind in ("json", "jsonl"):
                first = lines.removeprefix("[\n").partition("\n")[0].removesuffix(",")
                record = json.loads(first)
                return isinstance(record, dict) and self._is_header(list(record))
            rows = list(csv.reader(io.StringIO(lines), delimiter="," if kind == "csv" else "\t"))
        except (ValueError, csv.Error):
            return False
        if not rows:
            return False
        if self._is_header(rows[0]):
            are_numbers = all(_is_number(cell) for row in rows[1:] for cell in row)
            if are_numbers or rows[0] in (RECOMMENDATION_HEADER, top_header(len(rows[0]) // 2)):
                return True
        widths = 0, 1, self.n_targets  # A blank line is an empty set of labels.
        return all(len(row) in widths and all(map(self._is_prediction, row)) for row in rows)

    def _is_header(self, names: list[str]) -> bool:
        """Whether these column names are those of predictions."""
        if self.inputs and self.inputs <= set(names):
            return False  # It is data, even if its columns are named 0, 1, 2 as classes are.
        return bool(names) and names in [*self.headers, top_header(len(names) // 2)]

    def _is_prediction(self, cell: str) -> bool:
        """Whether the cell is a number, a label, or an allowed list of labels."""
        # `predict` writes an apostrophe before text that looks like a formula.
        cell = cell.removeprefix("'")
        if self.multilabel and set(cell.split(",")) <= self.labels | {""}:
            return True
        return cell in self.labels or _is_number(cell)


def _parquet_names(path: Path) -> list[str]:
    from pyarrow import parquet  # It takes a while to import.

    if OutputFormat.of(path).compression is None:
        return list(parquet.read_schema(path).names)
    return list(parquet.read_schema(io.BytesIO(_read_head(path))).names)


def _first_lines(path: Path) -> str:
    """Read the whole lines within the first `_HEAD_BYTES`."""
    head = _read_head(path, _HEAD_BYTES)
    if len(head) == _HEAD_BYTES:
        head = head[: head.rfind(b"\n") + 1]
    return head.decode()


def _read_head(path: Path, n_bytes: int = -1) -> bytes:
    """Read `n_bytes`, or all for -1, after any decompression. A damaged file is a ValueError."""
    with open_source(path) as (name, file), explain_read_errors(name):
        return bytes(file.read(n_bytes))


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _size_and_time(path: Path) -> bytes:
    """The mark's value: the file's size and modification time, which any edit changes."""
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}".encode()
