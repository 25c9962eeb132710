"""Reading a frame's column of dates or times as days, and the places of those days in cycles.

A *day* is a float that counts from 1 January 1970, by the clock on the wall. A missing one is NaN.
Arrow parses the text, and takes a while to import.
"""

import datetime
import itertools
from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np

from thalweg._runtime._types import Array
from thalweg.formats._frames import Column, as_factor

ISO = "ISO 8601"
_DAY_FORMATS = (
    *("%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%Y-%m"),
)
_TIME_FORMATS = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
_OFFSET = r"(:[\d.]+)(Z|[-+]\d\d(:?\d\d)?)$"  # An ISO time may end in Z or +01:00.
_EARLIEST = -354_285  # 1 January 1000. Arrow lets %Y match a year of two digits.
_USUAL = -62_091, 84_006  # From 1800 to 2200.
_MICROSECONDS_A_DAY = 86_400e6
_FIRST_MONDAY = 4  # 5 January 1970.


def has_date_type(column: Column) -> bool:
    """Whether a column holds dates by its type, or is of Python's date objects."""
    if column.dtype in (nw.Object, nw.Unknown):
        values = column.drop_nulls()
        return len(values) > 0 and isinstance(values[0], datetime.date)
    return column.dtype in (nw.Date, nw.Datetime)


def time_zone(column: Column) -> str | None:
    return getattr(column.dtype, "time_zone", None)


def guess_format(name: str, texts: Sequence[str]) -> str | None:
    """The format in which all these texts are dates, or None. "" is a missing one."""
    given = [text for text in texts if text]
    if not (given and any(map(str.isdigit, given[0]))):
        return None
    formats = [ISO, *map("".join, itertools.product(_DAY_FORMATS, _TIME_FORMATS))]
    for some in (given[:1], given):
        formats = [each for each in formats if _is_plausible(_parse(some, each), each)]
    if len(formats) > 1 and not np.array_equal(*(_parse(given, each) for each in formats[:2])):  # type: ignore[arg-type]
        raise ValueError(
            f"The dates of the column {name!r}, such as {given[0]!r}, could be {formats[0]} or "
            f"{formats[1]}: give its term that format, or write them as 2024-12-31."
        )
    return formats[0] if formats else None


def as_days(column: Column, format: str | None, zone: str | None) -> Array:
    """Read dates, or text in this `format`. Times that have a time zone are taken to `zone`."""
    if has_date_type(column):
        import pyarrow as pa

        is_objects = column.dtype in (nw.Object, nw.Unknown)
        try:
            times = (
                pa.array(column.to_list(), from_pandas=True) if is_objects else column.to_arrow()
            )
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise ValueError(f"The column {column.name!r} must hold dates: {error}.") from None
        return _days(times, zone)
    codes, levels, _ = as_factor(column)
    is_used = np.bincount(codes % len(levels), minlength=len(levels)) > 0
    texts = [level if used else "" for level, used in zip(levels, is_used, strict=True)]
    for each in (format or ISO, ISO):
        if (days := _parse(texts, each, zone)) is not None:
            return np.asarray(days[codes])
    bad = next((text for text in texts if _parse([text], format or ISO) is None), max(texts))
    raise ValueError(
        f"The column {column.name!r} must hold dates as {format or ISO}, but has {bad!r:.40}."
    )


def day_of_year(days: Array) -> Array:
    """0 for 1 January."""
    known = np.nan_to_num(np.floor(days)).astype("datetime64[D]")
    return np.asarray(np.floor(days) - known.astype("datetime64[Y]").astype(known.dtype).view("i8"))


def weekday(days: Array) -> Array:
    """0 for Monday."""
    return np.asarray((np.floor(days) - _FIRST_MONDAY) % 7)


def hour(days: Array) -> Array:
    """To the second, so that one time of day has one value on all days."""
    return np.asarray(np.round(days % 1 * 86_400) / 3600)


def _is_plausible(days: Array | None, format: str) -> bool:
    """Whether texts with these days are dates, and not codes such as 3300-11."""
    return days is not None and (format == ISO or _USUAL[0] < days.min() <= days.max() < _USUAL[1])


def _parse(texts: Sequence[str], format: str, zone: str | None = None) -> Array | None:
    """The texts as days, or None unless they all have the format."""
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = pa.array([text or None for text in texts], pa.string())
    if format == ISO and zone is None:  # The time on the wall is the one that is written.
        cells = pc.replace_substring_regex(cells, _OFFSET, r"\1")
    for own_zone in (None, "UTC") if format == ISO else (None,):
        try:
            if format == ISO:
                times = cells.cast(pa.timestamp("us", own_zone))
            else:
                times = pc.strptime(cells, format, "us")
        except pa.ArrowInvalid:
            continue
        days = _days(times, zone)
        return None if (days < _EARLIEST).any() else days
    return None


def _days(times: Any, zone: str | None) -> Array:
    """An Arrow array of dates or times as days."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if getattr(times.type, "tz", None):
        times = pc.local_timestamp(times.cast(pa.timestamp(times.type.unit, zone or times.type.tz)))
    ticks = times.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    floats = ticks.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.asarray(floats / _MICROSECONDS_A_DAY)
