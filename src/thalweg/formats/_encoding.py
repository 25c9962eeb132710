"""From a data frame's named columns to a matrix: numbers as they are, and text as indicators."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
from scipy import sparse

from thalweg._checks import notice
from thalweg._types import Array

Frame = nw.DataFrame[Any]

_FEW_CATEGORIES = 10  # With more, and one for every other row, a column is hardly categorical.
_TEXT = nw.String, nw.Categorical, nw.Enum


def as_frame(X: Any) -> Frame | None:
    """X, if it is a frame of pandas, Polars or Arrow whose columns are dense and have names."""
    if isinstance(X, np.ndarray) or not nw.dependencies.is_into_dataframe(X):
        return None
    frame: Frame = nw.from_native(X, eager_only=True)
    named = frame.columns and all(isinstance(name, str) for name in frame.columns)
    is_sparse = hasattr(getattr(X, "sparse", None), "to_coo")
    return frame if named and not is_sparse else None


class Unseen(NamedTuple):
    """A frame's cells in one column whose values are not among its categories."""

    column: str
    example: str
    n_cells: int


def remark_on_unseen(found: Sequence[Unseen]) -> None:
    """Once for each column, however many blocks they were found in."""
    for name in dict.fromkeys(each.column for each in found):
        own = [each for each in found if each.column == name]
        notice(
            f"Values of {name!r} that training never saw, such as {own[0].example!r:.40}, "
            f"add nothing to the score: {sum(each.n_cells for each in own):,}."
        )


@dataclass(frozen=True)
class Encoding:
    """How a frame's columns become features.

    Attributes:
        columns: Their names, in the order of the features.
        categories: For each column of text, its sorted values. The empty one is a missing value.
        means: Of the numeric columns, if they are imputed or standardised.
        scales: Their standard deviations, or 1 for a constant column, if they are standardised.
        impute: Whether a missing number becomes its column's mean.
    """

    columns: list[str]
    categories: dict[str, list[str]]
    means: list[float] | None = None
    scales: list[float] | None = None
    impute: bool = False

    def __post_init__(self) -> None:
        sizes = {len(part) for part in (self.means, self.scales) if part is not None}
        strangers = self.categories.keys() - self.columns
        if strangers or sizes - {len(self.columns) - len(self.categories)}:
            raise ValueError("its encoding does not match its columns")

    @classmethod
    def learn(cls, frame: Frame, impute: bool, standardize: bool) -> Self:
        return cls.of([Census.of(frame, impute, standardize)], impute, standardize)

    @classmethod
    def of(cls, parts: Sequence["Census"], impute: bool, standardize: bool) -> Self:
        """For the rows of several frames together."""
        n_rows, categories = sum(part.n_rows for part in parts), _all_categories(parts)
        for name, values in categories.items():
            if len(values) > max(_FEW_CATEGORIES, n_rows / 2):
                notice(
                    f"The column {name!r} became {len(values):,} categories, such as "
                    f"{values[-1]!r:.40}: leave it out, or convert it if it holds numbers."
                )
        encoding = cls(parts[0].columns, categories, impute=impute)
        if not (impute or standardize):
            return encoding
        counts, means, spreads, lowest, highest = np.stack([part.moments for part in parts], 1)
        if (empty := ~counts.any(axis=0)).any():
            raise ValueError(f"The column {encoding.numeric[empty.argmax()]!r} has no value.")
        mean = (counts / counts.sum(axis=0) * means).sum(axis=0)
        variance = (spreads + counts * (means - mean) ** 2).sum(axis=0) / n_rows  # Once filled in.
        # By its extremes, since a constant's mean can differ from it by rounding.
        scales = np.where(lowest.min(axis=0) < highest.max(axis=0), np.sqrt(variance), 1.0)
        encoding = replace(encoding, means=mean.tolist())
        return replace(encoding, scales=scales.tolist()) if standardize else encoding

    @property
    def numeric(self) -> list[str]:
        return [name for name in self.columns if name not in self.categories]

    @property
    def width(self) -> int:
        """How many features there are."""
        return len(self.columns) + sum(len(values) - 1 for values in self.categories.values())

    @property
    def feature_names(self) -> list[str]:
        """One for each weight: a numeric column's own, and `column=value` for each category."""
        return [
            name if value is None else f"{name}={value}"
            for name in self.columns
            for value in self.categories.get(name, [None])
        ]

    @property
    def is_plain(self) -> bool:
        """Whether the features are just the columns."""
        return not self.categories and self.means is None

    def apply(self, frame: Frame) -> Any:
        """The features, which are sparse if there are categories. Other columns are left out."""
        unseen: list[Unseen] = []
        X = self.apply_to_block(frame, unseen)
        remark_on_unseen(unseen)
        return X

    def apply_to_block(self, frame: Frame, unseen: list[Unseen]) -> Any:
        """The same, but what there is to remark on is added to the list."""
        present = {*frame.columns}
        if absent := [name for name in self.columns if name not in present]:
            raise ValueError(f"X lacks the column {absent[0]!r}, which the model needs.")
        numbers = self._numbers(frame)
        if self.impute:
            numbers = np.where(np.isnan(numbers), np.array(self.means), numbers)
        if self.scales is not None:
            numbers = (numbers - np.array(self.means)) / self.scales
        return self._with_indicators(frame, numbers, unseen) if self.categories else numbers

    def _numbers(self, frame: Frame) -> Array:
        """The numeric columns, where only a number that is to be imputed may be NaN."""
        names = self.numeric
        if not names:
            return np.empty((len(frame), 0))
        frame = frame if names == frame.columns else frame.select(names)
        kinds = frame.schema.items()
        odd = [_as_floats(frame[name]) for name, k in kinds if not (k.is_float() or k.is_integer())]
        numbers: Array = (frame.with_columns(odd) if odd else frame).to_numpy()
        numbers = numbers if numbers.dtype == np.float32 else np.asarray(numbers, np.float64)
        if (bad := np.isinf(numbers) if self.impute else ~np.isfinite(numbers)).any():
            row, column = np.argwhere(bad)[0]
            what = "infinity" if np.isinf(numbers[row, column]) else "NaN, a missing number,"
            advice = "" if what == "infinity" else ": fill it in, or fit with impute=True"
            raise ValueError(f"X holds {what} at row {row}, column {names[column]!r}{advice}.")
        return numbers

    def _with_indicators(self, frame: Frame, numbers: Array, unseen: list[Unseen]) -> Any:
        """Every row has one entry for each column, which is all that CSR needs to know."""
        is_text = np.array([name in self.categories for name in self.columns])
        widths = [len(self.categories.get(name, [None])) for name in self.columns]
        values = np.ones((len(frame), len(widths)), numbers.dtype)
        values[:, ~is_text] = numbers
        places = np.tile(np.cumsum([0, *widths[:-1]]), (len(frame), 1))
        for j in np.flatnonzero(is_text):
            codes = self._codes(self.columns[j], _texts(frame[self.columns[j]]), unseen)
            values[:, j] = codes >= 0
            places[:, j] += np.maximum(codes, 0)
        starts = np.arange(len(frame) + 1) * len(widths)
        X = sparse.csr_array((values.ravel(), places.ravel(), starts), (len(frame), self.width))
        X.eliminate_zeros()
        return X

    def _codes(self, name: str, texts: Sequence[str], unseen: list[Unseen]) -> Array:
        """Each value's place among the categories, or -1."""
        places = {value: k for k, value in enumerate(self.categories[name])}
        codes = np.fromiter(map(places.get, texts, itertools.repeat(-1)), np.intp, len(texts))
        if n_unseen := np.count_nonzero(codes < 0):
            unseen.append(Unseen(name, texts[int(codes.argmin())], int(n_unseen)))
        return codes


class Census(NamedTuple):
    """What an `Encoding` needs to know of one frame."""

    n_rows: int
    columns: list[str]
    categories: dict[str, set[str]]
    moments: Array  # Of each numeric column: count, mean, squared deviations, least, greatest.

    @classmethod
    def of(cls, frame: Frame, impute: bool, standardize: bool) -> Self:
        texts = [name for name, kind in frame.schema.items() if _is_text(frame, name, kind)]
        categories, moments = {name: {*_texts(frame[name])} for name in texts}, np.empty(0)
        if impute or standardize:
            bare = Encoding(frame.columns, {name: [] for name in texts}, impute=impute)
            given = ~np.isnan(numbers := bare._numbers(frame).astype(np.float64))
            counts = given.sum(axis=0)
            means = np.nansum(numbers, axis=0) / np.maximum(counts, 1)
            lowest = numbers.min(axis=0, where=given, initial=np.inf)
            highest = numbers.max(axis=0, where=given, initial=-np.inf)
            spreads = np.nansum((numbers - means) ** 2, axis=0)
            moments = np.array([counts, means, spreads, lowest, highest])
        return cls(len(frame), list(frame.columns), categories, moments)


def _all_categories(parts: Sequence[Census]) -> dict[str, list[str]]:
    first = parts[0].categories
    for part in parts:
        for name in first.keys() ^ part.categories.keys():
            raise ValueError(f"The column {name!r} holds text in some partitions, but not in all.")
    return {name: sorted(set().union(*(part.categories[name] for part in parts))) for name in first}


def _is_text(frame: Frame, name: str, kind: Any) -> bool:
    if kind.is_numeric() or kind == nw.Boolean:
        return False
    if kind not in (*_TEXT, nw.Object, nw.Unknown):
        raise ValueError(f"The column {name!r} holds {kind}: convert it to numbers or to text.")
    return kind in _TEXT or any(isinstance(value, str) for value in frame[name].to_list())


def _as_floats(column: nw.Series[Any]) -> nw.Series[Any]:
    if column.dtype.is_numeric() or column.dtype == nw.Boolean:
        return column.cast(nw.Float64)
    values = [np.nan if value is None else value for value in _values(column)]
    for value in values:
        if not isinstance(value, Real | Decimal | np.bool_):
            fault = f"must hold numbers, but has {value!r:.40}"
            raise ValueError(f"The column {column.name!r} {fault}.")
    return nw.new_series(column.name, np.array(values, np.float64), backend=column.implementation)


def _values(column: nw.Series[Any]) -> list[Any]:
    """With None for every gap. Polars and Arrow do not count NaN as one."""
    gaps = column.is_null() | column.is_nan() if column.dtype.is_float() else column.is_null()
    pairs = zip(column.to_list(), gaps.to_list(), strict=True)
    return [None if gap else value for value, gap in pairs]


def _texts(column: nw.Series[Any]) -> list[str]:
    """A whole number is spelled alike whatever its type, since one gap turns a column to floats."""
    return [
        "" if x is None else str(int(x) if isinstance(x, float) and x % 1 == 0 else x)
        for x in _values(column)
    ]
