"""Results as text, and where they may be written."""

import csv
import errno
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from thalweg._tables import aligned, printable

_FORMULA = re.compile(r"(?![-+]?[\d.]+$)\s*[-+=@]")  # To a spreadsheet. A signed number is none.
_SELDOM_SET = "approximation", "n_rounds"  # Of a report's fields. A person sees them only if set.


def show(facts: Mapping[str, Any], as_json: bool) -> None:
    """Print one JSON object, or aligned lines for a person."""
    print(json.dumps(facts) if as_json else "\n".join(_lines(facts)))


def write_table(rows: Iterable[Iterable[Any]], file: BinaryIO, suffix: str) -> None:
    """Write UTF-8 with every digit of each float, parted by tabs unless the file is a .csv."""
    if suffix in (".csv", ".tsv"):
        rows = _guarded(rows, _inert)
    elif file.isatty():
        rows = _guarded(rows, printable)
    text, delimiter = io.StringIO(), "," if suffix == ".csv" else "\t"
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    file.write(text.getvalue().encode())
    file.flush()


def check_destination(output: Path, *inputs: str | Path | None) -> None:
    """Fail before the work, not after it."""
    if str(output) == "-":
        raise ValueError("A model or a picture needs a file's name, not -.")
    paths = ["/dev/stdin" if path == "-" else path for path in inputs if path]
    if output.is_file() and any(os.path.exists(path) and output.samefile(path) for path in paths):
        raise ValueError(f"{output} is also an input: write to another file.")
    if output.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), output)
    if not output.exists() and not os.access(output.parent, os.W_OK):
        raise ValueError(f"{output.parent} is not a folder that can be written to.")


def label(value: Any) -> str:
    """A label as a data file would spell it: 1, not 1.0."""
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if whole else value)


def setting(value: Any) -> Any:
    """An estimator's argument, in a form that JSON can hold."""
    if isinstance(value, Mapping):
        return {label(key): weight for key, weight in value.items()}
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return value if isinstance(value, str | int | float | None) else repr(value)


def _guarded(rows: Iterable[Iterable[Any]], guard: Callable[[str], str]) -> Iterator[list[Any]]:
    return ([guard(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _inert(text: str) -> str:
    """After an apostrophe, a spreadsheet takes no text for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def _lines(facts: Mapping[str, Any]) -> Iterator[str]:
    width = max(map(len, facts), default=0)
    for name, value in facts.items():
        if isinstance(value, Mapping):
            yield _word(name)
            yield from (f"  {line}" for line in _lines(value))
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            yield _word(name)
            yield from _columns([list(value[0]), *(row.values() for row in value)])
        elif name not in _SELDOM_SET or value:
            yield f"{_word(name):{width}}  {_word(value)}"


def _columns(rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    return (f"  {line}" for line in aligned([[_word(cell) for cell in row] for row in rows]))


def _word(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_word, value))
    if isinstance(value, float):
        return f"{value:.10g}" if abs(value) >= 100 else f"{value:.4g}"
    return printable(str(value))
