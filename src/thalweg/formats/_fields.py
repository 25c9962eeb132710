"""Small text files of fields: a taxonomy, the names of labels, a matrix of costs."""

import csv
import os
from pathlib import Path

import numpy as np

from thalweg._types import Array


def read_pairs(path: str | os.PathLike[str], what: str) -> list[tuple[int, str, str]]:
    """Each line's number and its two fields. A tab parts them, or blanks if the line has no tab."""
    pairs = []
    for number, line in _lines(path):
        fields = _split(line, "\t" if "\t" in line else " ")
        if len(fields) != 2 or not all(fields):
            raise ValueError(f"{path}, line {number}: expected {what}, parted by a tab.")
        pairs.append((number, fields[0], fields[1]))
    return pairs


def read_numbers(path: str | os.PathLike[str]) -> Array:
    """A matrix with a row on each line, whose numbers are parted by blanks or commas."""
    rows: list[list[float]] = []
    for number, line in _lines(path):
        try:
            rows.append(
                [float(field) for field in _split(line, next((s for s in ",\t" if s in line), " "))]
            )
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}.") from None
        if len(rows[-1]) != len(rows[0]):
            raise ValueError(f"{path}, line {number}: expected {len(rows[0])} numbers, as above.")
    return np.array(rows)


def _split(line: str, separator: str) -> list[str]:
    """Without the quotes and the empty cells at the end that a spreadsheet adds."""
    fields = [
        field.strip()
        for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    ]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _lines(path: str | os.PathLike[str]) -> list[tuple[int, str]]:
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as that.") from None
    lines = [
        (k, line.strip()) for k, line in enumerate(text.split("\n"), 1) if line.strip().strip(",")
    ]
    if not lines:
        raise ValueError(f"{path} is empty.")
    return lines
