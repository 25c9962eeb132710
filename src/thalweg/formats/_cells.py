"""Whether a table's column holds numbers or categories. A doubt is never settled in silence."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thalweg._checks import notice
from thalweg._types import Array
from thalweg.formats._table import Table, read_tables
from thalweg.matrix._heeding import interruptibly

_GAPS = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."])
_TRUTHS = pa.array(["false", "true"])
_NUMBER = r"(?i)^[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)$"
_NUMBER_LIKE = r"^[-+−('’=\"\pZ\p{Sc}]*[.,]?\d[\d.,'’\pZ]*[-)\"%\pZ\p{Sc}]*$"  # Such as $1,000.
_WITH_UNIT = r"^[-+]?\d[\d.,]*\pZ?[\pL°/²³]+$"
_FEW_AMOUNTS = 10  # So few may well be the names of categories.
_GLANCE = 1000  # Rows.
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_CODE = r"^0\d+$"
_MATCH_COST = 150.0  # For each cell, in the units of `Matrix`.


@dataclass(frozen=True)
class Cells:
    """Reads a table's columns, and sees that they agree on the decimal mark."""

    table: Table
    _marks: dict[str, str] = field(default_factory=dict)  # A column that has each.

    def is_text(self, name: str) -> bool:
        """Whether most of what it holds is unlike a number."""
        column = self.table.columns[name]
        if self.table.typed:
            kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
            return not any(is_kind(column.type) for is_kind in (*kinds, pa.types.is_boolean))
        given = column.filter(~_is_gap(column))
        if not len(given):
            raise ValueError(f"The column {name!r} of {self.table.source} has no value.")
        if (codes := _matches(given, _CODE)).any():
            code = given[int(codes.argmax())].as_py()
            notice(f"The column {name!r} is read as text, since {code} has a leading zero.")
            return True
        alike = np.count_nonzero(_matches(given, f"{_NUMBER}|{_NUMBER_LIKE}"))
        if len(given) <= 2 * alike:
            return False
        _remark_on_amounts(name, given.unique())
        return True

    def is_blank(self, name: str) -> bool:
        return not self.table.typed and bool(_is_gap(self.table.columns[name]).all())

    def is_titled(self, name: str) -> bool:
        """Whether its first cell is a word, and those that follow are numbers."""
        column = self.table.columns[name][:_GLANCE]
        numbers = _matches(column, _NUMBER) | _is_gap(column)
        return len(column) > 1 and not numbers[0] and bool(numbers[1:].all())

    def is_boolean(self, name: str) -> bool:
        return bool(pa.types.is_boolean(self.table.columns[name].type))

    def texts(self, name: str, gaps: bool = True) -> Any:
        """An Arrow array. A missing value is empty, if there may be `gaps`."""
        column = self.table.columns[name]
        if self.is_boolean(name):  # Spelled as a frame's would be.
            column = pc.if_else(column, "True", "False")
        elif pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column.cast(pa.string()))
        try:
            column = column.cast(pa.string()).fill_null("")
        except pa.ArrowException:
            fault = f"holds {column.type}, which is neither numbers nor text"
            raise ValueError(f"The column {name!r} of {self.table.source} {fault}.") from None
        if not gaps:
            self._refuse(name, np.asarray(pc.equal(column, "")), "the value is missing")
        return column

    def numbers(self, name: str, gaps: bool = False, advice: tuple[str, str] = ("", "")) -> Array:
        """Floats, with NaN for any `gaps`. The advice is for a gap, and then for text."""
        column = self.table.columns[name]
        if self.table.typed and not self.is_text(name):
            numbers = np.asarray(column.cast(pa.float64(), safe=False))
        else:
            numbers = self._parsed(name, self.texts(name), advice[1])
        self._refuse(name, np.isinf(numbers), "{} is not finite")
        if not gaps:
            self._refuse(name, np.isnan(numbers), f"the number is missing{advice[0]}")
        return numbers

    def _parsed(self, name: str, column: Any, advice: str) -> Array:
        missing = _is_gap(column)
        truths = pc.index_in(pc.utf8_lower(column), _TRUTHS)
        if truths.null_count == np.count_nonzero(missing):
            return np.asarray(truths.cast(pa.float64()))
        strange = ~(_matches(column, _NUMBER) | missing)
        self._refuse(name, strange, f"{{}} is not a plain number{advice}")
        if (commas := _matches(column, ",")).any():
            if _matches(column, _THOUSANDS)[commas].all():
                fault = "{} could have a decimal comma or thousands: write it with a point or none"
                self._refuse(name, commas, fault)
            self._marks[","] = name
        if (points := _matches(column, r"\.") & ~missing).any():
            if (~points & ~missing).any() and _matches(column, _THOUSANDS)[points].all():
                notice(
                    f"The points in the column {name!r} are read as decimal, as in "
                    f"{column[int(points.argmax())]}: remove them if they part thousands."
                )
            self._marks["."] = name
        if len(self._marks) > 1:
            raise ValueError(
                f"{self.table.source} has decimal commas in the column {self._marks[',']!r}, but "
                f"points in {self._marks['.']!r}: write all numbers alike."
            )
        plain = pc.if_else(missing, None, pc.replace_substring(column, ",", "."))
        return np.asarray(plain.cast(pa.float64()))

    def _refuse(self, name: str, faulty: Array, fault: str) -> None:
        """The first faulty cell's content takes the place of any braces."""
        if faulty.any():
            content = f"{self.table.columns[name][row := int(faulty.argmax())].as_py()!r:.40}"
            raise ValueError(f"{self.table.place(name, row)}: {fault.replace('{}', content, 1)}.")


def cells_in(
    source: str, encoding: str | None, expected: Collection[str], n_bytes: float
) -> Iterator[Cells]:
    """For each of `read_tables`. They agree on the decimal mark too."""
    marks: dict[str, str] = {}
    tables = read_tables(source, encoding or "utf-8", expected, n_bytes)
    return (Cells(table, marks) for table in tables)


def _remark_on_amounts(name: str, values: Any) -> None:
    """Numbers can be outvoted by one word for a gap, or all carry a unit."""
    amounts = values.filter(_matches(values, f"{_NUMBER}|{_NUMBER_LIKE}|{_WITH_UNIT}"))
    if len(amounts) > max(_FEW_AMOUNTS, len(values) / 2):
        other = values[int(_matches(values, _NUMBER).argmin())].as_py()
        notice(
            f"The column {name!r} has {len(amounts):,} values like numbers, but cells such as "
            f"{other!r:.40} make it text: correct them, or name it in --categorical."
        )


def _is_gap(column: Any) -> Array:
    return np.asarray(pc.is_in(pc.utf8_lower(column), _GAPS), bool)


def _matches(column: Any, pattern: str) -> Array:
    found = interruptibly(_MATCH_COST * len(column), pc.match_substring_regex, column, pattern)
    return np.asarray(found, bool)
