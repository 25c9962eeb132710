"""From --terms and --term to an estimator's `terms`."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from thalweg.cli._data import ReadOptions
from thalweg.terms import Bins, Category, Cross, Date, Hashed, Linear, Rest, Spline, Term

# Each kind of --term, as a function of its column and of any text after a colon.
_KINDS: dict[str, Callable[..., Term]] = {
    "linear": lambda column: Linear(column),
    "spline": lambda column, knots=None: Spline(column, knots=knots and int(knots)),
    "increasing": lambda column: Spline(column, monotone="increasing"),
    "decreasing": lambda column: Spline(column, monotone="decreasing"),
    "cyclic": lambda column, period: Spline(column, period=float(period)),
    "bins": lambda column, count=Bins.edges: Bins(column, edges=int(count)),
    "category": lambda column, reference=None: Category(column, reference=reference),
    "hashed": lambda column, count=Hashed.n_buckets: Hashed(column, n_buckets=int(count)),
    "date": lambda column, format=None: Date(column, format=format),
    "cross": lambda column, other: Cross(column, other),
}
_TERM = re.compile(rf"(.+?)=({'|'.join(_KINDS)})(?::(.*))?", re.DOTALL)
_USAGE = (
    "COLUMN=KIND, where KIND is linear, spline[:KNOTS], increasing, decreasing, cyclic:PERIOD, "
    "bins[:COUNT], category[:REFERENCE], hashed[:BUCKETS], date[:FORMAT] or cross:COLUMN"
)


def gather_terms(flags: dict[str, Any], options: ReadOptions) -> ReadOptions:
    """Merge any --term into `flags["terms"]`. Return the options by which to read the table."""
    named = [_parse(text) for text in flags.pop("term") or ()]
    rest = flags["terms"] or "linear"
    if not named and rest == "linear":
        return options
    own = {term.column: term for term in named if not isinstance(term, Cross)}  # type: ignore[attr-defined]
    if rest != "linear":  # Otherwise a column of --categorical could be taken for dates.
        others = {*own, *options.roles.values(), *options.ignore}
        named += [Category(name) for name in options.categorical if name not in others]
    flags["terms"] = [*named, Rest(rest)] if named else rest
    as_text = [name for name, term in own.items() if isinstance(term, Category | Hashed | Date)]
    return replace(options, categorical=options.categorical + as_text, keeps_dates=rest != "linear")


def _parse(text: str) -> Term:
    if match := _TERM.fullmatch(text):
        column, kind, setting = match.groups()
        try:
            return _KINDS[kind](column, *[setting] * (setting is not None))
        except (TypeError, ValueError):
            pass
    raise ValueError(f"Invalid value for '--term': {text!r} is not {_USAGE}.")
