"""The types of Python object that a model file can hold, and a codec for each.

Class labels, user ids and settings may be text, numbers, dates, tuples and so on. A scalar codec
turns such an object into bytes, and a compound codec into a list of simpler objects.

A file names a codec by its name in the tables here and never by a module, so loading cannot run
code. Those names are part of the file format, and must not change.
"""

import dataclasses
import datetime
import functools
import importlib
import ipaddress
import itertools
import numbers
import pathlib
import uuid
import zoneinfo
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from thalweg import terms
from thalweg.terms._plain import FittedCategory, FittedHashed, FittedLinear
from thalweg.terms._shapes import FittedBins, FittedCross, FittedSpline

_TERMS = {
    each.name: each
    for each in (
        *(terms.Linear, terms.Spline, terms.Bins, terms.Category, terms.Hashed, terms.Date),
        *(terms.Cross, terms.Rest, FittedLinear, FittedSpline, FittedBins, FittedCategory),
        *(FittedHashed, FittedCross),
    )
}


class ScalarCodec(NamedTuple):
    """Writes an object as bytes, and reads it back."""

    name: str
    classes: type | tuple[type, ...]  # It applies to these and their subclasses.
    write: Callable[[Any], bytes]
    read: Callable[[bytes], Any]


class CompoundCodec(NamedTuple):
    """Splits an object into the objects that it is made of, and joins those again."""

    name: str
    classes: type | tuple[type, ...]  # It applies to these and their subclasses.
    split: Callable[[Any], Collection[Any]]
    join: Callable[[list[Any]], Any]


Codec = ScalarCodec | CompoundCodec


def _to_utf8(text: str) -> bytes:
    """UTF-8 that also holds lone surrogates, as file names may have."""
    return str.encode(text, errors="surrogatepass")


def _from_utf8(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def _text_codec(
    name: str, classes: Any, parse: Callable[[str], Any], to_text: Callable[[Any], str] = str
) -> ScalarCodec:
    """A codec for a type whose objects `to_text` turns into text, and `parse` recovers exactly."""
    return ScalarCodec(
        name, classes, lambda value: _to_utf8(to_text(value)), lambda data: parse(_from_utf8(data))
    )


def _split_dict(mapping: Mapping[Any, Any]) -> list[Any]:
    """Flatten a mapping to [key, value, key, value, ...]."""
    return list(itertools.chain.from_iterable(mapping.items()))


def _join_dict(parts: list[Any]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _split_numpy_time(value: Any) -> list[Any]:
    """A datetime64 or timedelta64 as its number of ticks, their unit, and the units in a tick."""
    return [int(value.astype(np.int64)), *np.datetime_data(value.dtype)]


def _split_zone(moment: datetime.datetime) -> str | datetime.timedelta | None:
    """The time zone's name if it has one, or else its offset at that moment, or None if naive."""
    if isinstance(moment.tzinfo, zoneinfo.ZoneInfo) and moment.tzinfo.key:
        return moment.tzinfo.key
    return moment.utcoffset()


def _join_zone(zone: Any) -> datetime.tzinfo | None:
    """The time zone for a result of `_split_zone`."""
    if zone is None:
        return None
    if not isinstance(zone, str):
        return datetime.timezone(zone)
    try:
        return zoneinfo.ZoneInfo(zone)
    except (zoneinfo.ZoneInfoNotFoundError, OSError):
        raise ValueError(f"its time zone {zone!r:.60} is unknown here") from None


def _split_datetime(moment: datetime.datetime) -> list[Any]:
    """The local time as text, the zone, and which of two equal times it is when clocks go back."""
    return [moment.replace(tzinfo=None).isoformat(), _split_zone(moment), moment.fold]


def _join_datetime(parts: list[Any]) -> datetime.datetime:
    text, zone, fold = parts
    return datetime.datetime.fromisoformat(text).replace(tzinfo=_join_zone(zone), fold=fold)


def fields_of(record: Any) -> dict[str, Any]:
    """A dataclass's fields by name, without whatever it has cached."""
    return {each.name: getattr(record, each.name) for each in dataclasses.fields(record)}


def _split_term(term: terms.Term) -> list[Any]:
    """A term's kind, and a dict of its fields. Its arrays become little-endian float64."""
    fields = fields_of(term)
    for name, value in fields.items():
        if isinstance(value, np.ndarray):
            fields[name] = value.astype("<f8").tobytes()
    return [term.name, fields]


def _join_term(parts: list[Any]) -> Any:
    kind, fields = parts
    for name in ("shares", "squares"):
        if fields.get(name) is not None:
            fields[name] = np.frombuffer(fields[name], "<f8")
    return _TERMS[kind](**fields)


def _pandas() -> Any:
    """The pandas module, which is imported only if a file holds its objects."""
    try:
        return importlib.import_module("pandas")
    except ImportError as error:
        raise ImportError("This model holds objects of pandas: install it to load them.") from error


def _join_timestamp(parts: list[Any]) -> Any:
    """A pandas Timestamp, from a datetime64 that is in UTC unless the zone is None."""
    utc, zone = parts
    moment = _pandas().Timestamp(utc)
    if zone is None:
        return moment
    return moment.tz_localize("UTC").tz_convert(_join_zone(zone))


# These codecs are matched by the class's name, since pandas need not be installed. Their `classes`
# are therefore the empty tuple.
_PANDAS_CODECS: list[Codec] = [
    ScalarCodec("pandas.NAType", (), lambda _: b"", lambda _: _pandas().NA),
    ScalarCodec("pandas.NaTType", (), lambda _: b"", lambda _: _pandas().NaT),
    CompoundCodec(
        "pandas.Timestamp",
        (),
        lambda moment: [moment.to_datetime64(), _split_zone(moment)],
        _join_timestamp,
    ),
    CompoundCodec(
        "pandas.Timedelta",
        (),
        lambda span: [span.to_timedelta64()],
        lambda parts: _pandas().Timedelta(*parts),
    ),
    CompoundCodec(
        "pandas.Period",
        (),
        lambda period: [period.ordinal, period.freqstr],
        lambda parts: _pandas().Period(ordinal=parts[0], freq=parts[1]),
    ),
    CompoundCodec(
        "pandas.Interval",
        (),
        lambda interval: [interval.left, interval.right, interval.closed],
        lambda parts: _pandas().Interval(*parts),
    ),
]
# The first match counts, so a class comes before any that it derives from: bool and timedelta64
# before int, and datetime before date.
_STANDARD_CODECS: list[Codec] = [
    ScalarCodec("str", str, _to_utf8, _from_utf8),
    ScalarCodec("bytes", bytes, bytes, bytes),
    ScalarCodec("None", type(None), lambda _: b"", lambda _: None),
    # False is no bytes at all, so that `bool` reads both values back.
    ScalarCodec("bool", (bool, np.bool_), lambda truth: b"1" if truth else b"", bool),
    CompoundCodec(
        "datetime64",
        np.datetime64,
        _split_numpy_time,
        lambda parts: np.datetime64(parts[0], (parts[1], parts[2])),
    ),
    CompoundCodec(
        "timedelta64",
        np.timedelta64,
        _split_numpy_time,
        lambda parts: np.timedelta64(parts[0], (parts[1], parts[2])),
    ),
    ScalarCodec("int", numbers.Integral, lambda number: b"%d" % number, int),
    _text_codec("longdouble", np.longdouble, np.longdouble),
    _text_codec("float", (float, np.floating), float, lambda number: repr(float(number))),
    _text_codec("complex", (complex, np.complexfloating), complex, lambda z: repr(complex(z))),
    _text_codec("Decimal", Decimal, Decimal),
    CompoundCodec(
        "Fraction",
        Fraction,
        Fraction.as_integer_ratio,
        lambda parts: Fraction(parts[0], parts[1]),
    ),
    CompoundCodec("datetime", datetime.datetime, _split_datetime, _join_datetime),
    _text_codec("date", datetime.date, datetime.date.fromisoformat),
    _text_codec("time", datetime.time, datetime.time.fromisoformat),
    CompoundCodec(
        "timedelta",
        datetime.timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    _text_codec("UUID", uuid.UUID, uuid.UUID),
    _text_codec("Path", pathlib.PurePath, pathlib.Path),
    _text_codec("ip_address", (ipaddress.IPv4Address, ipaddress.IPv6Address), ipaddress.ip_address),
    CompoundCodec("term", terms.Term, _split_term, _join_term),
    CompoundCodec("tuple", (tuple, range), tuple, tuple),
    CompoundCodec("list", list, list, list),
    CompoundCodec("frozenset", frozenset, list, frozenset),
    CompoundCodec("dict", Mapping, _split_dict, _join_dict),
]
# An array inside a list or a dict, such as a row of a matrix of class costs, loads as a list.
_ARRAY_CODEC = CompoundCodec("array", (), lambda array: list(np.asarray(array)), list)

# All codecs, by the names that files give them.
CODECS = {each.name: each for each in [*_PANDAS_CODECS, *_STANDARD_CODECS, _ARRAY_CODEC]}


@functools.lru_cache
def codec_for(cls: type) -> Codec | None:
    """The codec for objects of this class, or None if a model file cannot hold them."""
    library = cls.__module__.partition(".")[0]
    if library == "pandas" and f"pandas.{cls.__name__}" in CODECS:
        return CODECS[f"pandas.{cls.__name__}"]
    for each in _STANDARD_CODECS:
        if issubclass(cls, each.classes):
            return each
    if hasattr(cls, "__array__") and not issubclass(cls, np.generic):
        return _ARRAY_CODEC
    return None
