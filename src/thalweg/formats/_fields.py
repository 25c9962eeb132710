"""Small text files of fields: a taxonomy, the names of labels, a matrix of costs."""

import csv
import io
import os
from collections.abc import Iterator

import numpy as np

from thalweg._types import Array
from thalweg.formats._lines import whole_file
from thalweg.formats._text import as_text, opened


def read_pairs(path: str | os.PathLike[str], what: str) -> list[tuple[int, str, str]]:
    """Each line's number and its two fields. A tab parts them, or blanks if the line has no tab."""
    pairs = []
    for number, fields in _records(path, "\t"):
        if len(fields) != 2 or not all(fields):
            raise ValueError(f"{path}, line {number}: expected {what}, parted by a tab.")
        pairs.append((number, fields[0], fields[1]))
    return pairs


def read_numbers(path: str | os.PathLike[str]) -> Array:
    """A matrix with a row on each line, whose numbers are parted by blanks or commas."""
    rows: list[list[float]] = []
    for number, fields in _records(path, ",\t"):
        try:
            rows.append([float(field) for field in fields])
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error!s:.100}.") from None
        if len(rows[-1]) != len(rows[0]):
            raise ValueError(f"{path}, line {number}: expected {len(rows[0])} numbers, as above.")
    return np.array(rows)


def _records(path: str | os.PathLike[str], separators: str) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and fields. The first separator found parts them, or else blanks."""
    with opened(path) as (name, file):
        content = whole_file(name, file)
    try:
        lines = [line.strip() for line in as_text(io.BytesIO(content), "utf-8-sig")]
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as that.") from None
    if not (filled := [(k, line) for k, line in enumerate(lines, 1) if line.strip(",")]):
        raise ValueError(f"{path} is empty.")
    for number, line in filled:
        try:
            yield number, _split(line, next((each for each in separators if each in line), " "))
        except csv.Error as error:
            raise ValueError(f"{path}, line {number}: {error}.") from None


def _split(line: str, separator: str) -> list[str]:
    """Without the quotes and the empty cells at the end that a spreadsheet adds."""
    (cells,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
    fields = [cell.strip() for cell in cells]
    while fields and not fields[-1]:
        fields.pop()
    return fields
