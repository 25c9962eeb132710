"""`Columns`: a frame's columns in the forms that terms read, and a `Sample` of the training rows.

A `Frame` is narwhals' wrapper of a pandas, Polars or Arrow table. A `Factor` is a column of
categories, as codes and their names.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
from sklearn.utils import check_array

from thalweg._runtime._checks import missing_to_nan, warn_user
from thalweg._runtime._memory import FLOAT_BYTES, check_memory
from thalweg._runtime._types import Array
from thalweg.formats._dates import as_days
from thalweg.formats._frames import Factor, Frame, as_factor, as_floats
from thalweg.matrix._as_matrix import is_sparse

_MOST_SPARSE_COLUMNS = 1000


class Unseen(NamedTuple):
    """The cells in one column of a frame whose values did not occur in training."""

    column: str
    example: str | None  # None for a missing value.
    n_cells: int


def notice_unseen(found: Sequence[Unseen]) -> None:
    """Warn of unseen values: once for each column, however many blocks they were found in."""
    for name in dict.fromkeys(each.column for each in found):
        own = [each for each in found if each.column == name]
        count = sum(each.n_cells for each in own)
        if own[0].example is None:
            warn_user(
                f"Missing values of {name!r}, which training never saw, get the average effect: "
                f"{count:,}."
            )
        else:
            warn_user(
                f"Values of {name!r} that training never saw, such as {own[0].example!r:.40}, "
                f"have no effect of their own: {count:,}."
            )


class Columns:
    """Reads a frame's columns by name. What takes long to read is kept."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self._factors: dict[str, Factor] = {}
        self._days: dict[tuple[str, str | None, str | None], Array] = {}
        self._numbers: dict[tuple[str, ...], Array] = {}

    @classmethod
    def of_array(cls, X: Any, names: Sequence[str] | None = None) -> Self:
        """A matrix of numbers, whose columns get these names, or else x0, x1 and so on."""
        import pyarrow as pa  # It takes a while to import.

        floats = np.float64, np.float32
        X = check_array(missing_to_nan(X), "csc", dtype=floats, ensure_all_finite=False)
        if is_sparse(X):
            if X.shape[1] > _MOST_SPARSE_COLUMNS:
                raise ValueError(
                    f"terms are for a table's columns, but X is a sparse matrix of {X.shape[1]:,} "
                    "features: leave terms as 'linear'."
                )
            n_bytes = FLOAT_BYTES * X.shape[0] * X.shape[1]
            check_memory(n_bytes, "X's columns", "leave terms as 'linear'")
            X = X.toarray()
        if names is None:
            names = [f"x{j}" for j in range(X.shape[1])]
        if len(names) != X.shape[1]:
            raise ValueError(f"X has {X.shape[1]} features, but the model has {len(names)}.")
        return cls(nw.from_native(pa.table(list(X.T), list(names)), eager_only=True))

    def __len__(self) -> int:
        return len(self.frame)

    def __reduce__(self) -> tuple[Any, ...]:
        return _of_native, (self.frame.to_native(),)

    def take(self, rows: Array) -> "Columns":
        """A copy of the rows with these indices."""
        return Columns(self.frame[rows])

    def factor(self, name: str) -> Factor:
        if name not in self._factors:
            self._factors[name] = as_factor(self.frame.get_column(name))
        return self._factors[name]

    def days(self, name: str, format: str | None, zone: str | None) -> Array:
        """A column of dates as days since 1970, with NaN for a missing one."""
        key = name, format, zone
        if key not in self._days:
            self._days[key] = as_days(self.frame.get_column(name), format, zone)
        return self._days[key]

    def numbers(self, names: Sequence[str]) -> Array:
        """These columns side by side in float32 or float64, with NaN for a missing number."""
        key = tuple(names)
        if key not in self._numbers:
            self._numbers = {key: _numbers(self.frame, list(names))}  # Only the last are kept.
        return self._numbers[key]

    def number(self, name: str) -> Array:
        """One of those."""
        return _numbers(self.frame, [name])[:, 0]


def _of_native(native: Any) -> Columns:
    return Columns(nw.from_native(native, eager_only=True))


def _numbers(frame: Frame, names: list[str]) -> Array:
    """Convert the columns, and refuse infinity."""
    if not names:
        return np.empty((len(frame), 0))
    if names != frame.columns:
        frame = frame.select(names)
    # Booleans, decimals and objects become floats. `as_floats` refuses an object that is no number.
    converted = [
        as_floats(frame[name])
        for name, dtype in frame.schema.items()
        if not (dtype.is_float() or dtype.is_integer())
    ]
    if converted:
        frame = frame.with_columns(converted)
    numbers: Array = frame.to_numpy()
    if numbers.dtype != np.float32:
        numbers = np.asarray(numbers, np.float64)
    if np.isinf(numbers).any():
        row, column = np.argwhere(np.isinf(numbers))[0]
        raise ValueError(f"X holds infinity at row {row}, column {names[column]!r}.")
    return numbers


class Sample(NamedTuple):
    """Some of the training rows, by which knots are placed. They may come from several blocks."""

    parts: list[Columns]
    weights: Array  # Each row's, times the number of rows that it stands for. None is 0.

    @classmethod
    def of(cls, columns: Columns, weights: Array, size: int) -> Self:
        """At most `size` of the rows that have any weight. The same ones are drawn every time."""
        rows = np.flatnonzero(weights)
        factor = max(len(rows) / size, 1.0)
        if factor > 1:  # One row is drawn from each of equal stretches, in case they are sorted.
            jitter = np.random.default_rng(0).random(size)
            rows = rows[((np.arange(size) + jitter) * factor).astype(np.intp)]
        part = columns if len(rows) == len(weights) else columns.take(rows)
        return cls([part] if len(rows) else [], factor * weights[rows])

    def gather(self, read: Callable[[Columns], Array]) -> Array:
        """Join what a function reads from each part."""
        return np.concatenate([read(part) for part in self.parts])
