"""A command's results as text: one JSON object, or aligned lines for a person."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from thalweg._runtime._text_tables import as_printable, format_table

# A command's results by name. A value is a number, a text, a list of those, a nested `Facts`, or a
# table, which is a list of `Facts` with the same names.
Facts = dict[str, Any]

# The aligned lines leave out these fields of a fit's report, unless they have a value. They are
# any approximation to the problem, the rounds of an out-of-core fit, the features whose weights
# grow without limit, and the reasons for the choice of a solver.
_SELDOM_SET = "approximation", "n_rounds", "separating", "choice"


def show(facts: Facts, as_json: bool) -> None:
    """Print one JSON object, or aligned lines for a person."""
    print(json.dumps(facts) if as_json else "\n".join(_lines(facts)))


def label(value: Any) -> str:
    """Spell a label as a data file would: 1, not 1.0."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value)


def labels(values: Iterable[Any]) -> list[str]:
    """Spell each of the values as `label` does."""
    return list(map(label, values))


def target_names(count: int) -> list[str]:
    """Name the columns of a regressor with several targets."""
    return [f"y{k}" for k in range(count)]


def setting(value: Any) -> Any:
    """Bring an estimator's argument into a form that JSON can hold."""
    if isinstance(value, Mapping):
        return {label(key): weight for key, weight in value.items()}
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return value if isinstance(value, str | int | float | None) else repr(value)


def _lines(facts: Mapping[str, Any]) -> Iterator[str]:
    """Lay facts out as names and values, with nested facts and tables indented below."""
    width = max(map(len, facts), default=0)
    for name, value in facts.items():
        if isinstance(value, Mapping):
            yield _format(name)
            yield from (f"  {line}" for line in _lines(value))
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            yield _format(name)
            rows = [list(value[0]), *(row.values() for row in value)]
            cells = [list(map(_format, row)) for row in rows]
            yield from (f"  {line}" for line in format_table(cells))
        elif name not in _SELDOM_SET or value:
            yield f"{_format(name):{width}}  {_format(value)}"


def _format(value: Any) -> str:
    """Format a value for a terminal, with four significant digits for small floats."""
    if isinstance(value, list):
        return ", ".join(map(_format, value))
    if isinstance(value, float):
        return f"{value:.10g}" if abs(value) >= 100 else f"{value:.4g}"
    return as_printable(str(value))  # This escapes control characters.
