"""From a data frame's named columns to a matrix: numbers as they are, and text one-hot encoded.

A fit first gathers the `ColumnStatistics` of the frame, or of each of its partitions. From those,
`Encoding.of` learns the categories, means and scales. The model keeps the `Encoding`, and applies
it to every frame that it trains on or predicts for.

A feature is a column of the resulting matrix. An indicator is the 0/1 feature of one category, or
*level*. A column may have a *reference level*, which gets no indicator, as in R's treatment
contrasts. A `Frame` is narwhals' wrapper of a pandas, Polars or Arrow table.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from thalweg._runtime._cancellation import slices
from thalweg._runtime._checks import warn_user
from thalweg._runtime._types import Array
from thalweg.formats._cardinality import FEW_IDS, FEW_VALUES, ID_FRACTION
from thalweg.formats._frames import Factor, Frame, as_factor, as_floats, text_columns
from thalweg.matrix._coded_table import NO_FEATURE, CodedTable, without_codes

_UNSEEN = -2  # The code of a value that training never saw, until it becomes `NO_FEATURE`.
# Codes are gathered into rows a panel at a time. It should stay in cache, and yet be long enough to
# hide the time of NumPy's calls.
_PANEL_CELLS = 2**17
_LEAST_PANEL_ROWS = 2**11


class UnseenCategories(NamedTuple):
    """The cells in one column of a frame whose values did not occur in training."""

    column: str
    example: str
    n_cells: int


def notice_unseen(found: Sequence[UnseenCategories]) -> None:
    """Warn of unseen categories: once for each column, however many blocks they were found in."""
    for name in dict.fromkeys(each.column for each in found):
        own = [each for each in found if each.column == name]
        warn_user(
            f"Values of {name!r} that training never saw, such as {own[0].example!r:.40}, "
            f"have no effect of their own: {sum(each.n_cells for each in own):,}."
        )


class ColumnStatistics(NamedTuple):
    """What an `Encoding` needs to know of one frame. A row counts as often as its weight says."""

    n_rows: int  # The number of rows with a positive sample weight.
    total_weight: float
    columns: list[str]
    categories: dict[str, list[str]]  # The values in each column of text, perhaps with repeats.
    declared: dict[str, list[str]]  # For each column of a categorical type, any levels it lists.
    # (5, n_numeric). For each numeric column, over its values that are not missing: the total
    # weight, the mean, the sum of squared deviations, the minimum and the maximum. The array is
    # empty if the fit neither imputes nor standardises.
    moments: Array

    @classmethod
    def of(
        cls,
        frame: Frame,
        impute: bool,
        standardize: bool,
        weights: Array | None,
        factors: dict[str, Factor] | None = None,
    ) -> Self:
        """Gather a frame's statistics. `weights` are the rows' sample weights, or None for ones.

        `factors` are the frame's `text_columns`, if the caller has read them already.
        """
        if weights is None:
            weights = np.ones(len(frame))
        if factors is None:
            factors = text_columns(frame)
        n_rows = int(np.count_nonzero(weights))
        rows = slice(None) if n_rows == len(weights) else np.flatnonzero(weights)
        categories = {name: factor.found_in(rows) for name, factor in factors.items()}
        declared = {name: f.declared for name, f in factors.items() if f.declared is not None}
        moments = np.empty(0)
        if impute or standardize:
            numeric = [name for name in frame.columns if name not in categories]
            moments = _moments(_numbers(frame, numeric, impute), weights)
        return cls(n_rows, weights.sum(), frame.columns, categories, declared, moments)

    def pooled_with(self, other: Self) -> Self:
        """The statistics of both sets of rows, which must have only numeric columns."""
        return self._replace(
            n_rows=self.n_rows + other.n_rows,
            total_weight=self.total_weight + other.total_weight,
            moments=_pooled_moments([self, other]),
        )


@dataclass(frozen=True)
class Encoding:
    """How a frame's columns become features. A fitted model has it as `encoding_`.

    Attributes
    ----------
    columns : list of str
        The columns' names, in the order of the features.
    categories : dict
        For each column of text, its sorted values. The empty string stands for a missing value.
    means : list of float or None
        The means of the numeric columns, if they are imputed or standardised.
    scales : list of float or None
        Their standard deviations, or 1 for a constant column, if they are standardised. `apply`
        leaves the features in the columns' original units all the same.
    impute : bool
        Whether a missing number becomes its column's mean.
    references : dict
        For each column that has a reference level, that category. It has no feature, and the other
        categories' weights are differences from it.
    """

    columns: list[str]
    categories: dict[str, list[str]]
    means: list[float] | None = None
    scales: list[float] | None = None
    impute: bool = False
    references: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Check an encoding from a model file. Each message continues a sentence about the file."""
        # Any means and scales must have one item for each numeric column.
        sizes = {len(part) for part in (self.means, self.scales) if part is not None}
        unknown = self.categories.keys() - self.columns
        if unknown or sizes - {len(self.columns) - len(self.categories)}:
            raise ValueError("its encoding does not match its columns")
        for name, level in self.references.items():
            if level not in self.categories.get(name, ()):
                raise ValueError("its reference levels are not among its categories")

    @classmethod
    def of(
        cls,
        parts: Sequence[ColumnStatistics],
        impute: bool,
        standardize: bool,
        references_for: Callable[[list[str]], list[str]],
    ) -> Self:
        """Learn the encoding of several frames' rows together, from each frame's statistics.

        `references_for` picks, from the categorical columns, those to give a reference level.
        """
        first = parts[0]
        n_rows = sum(part.n_rows for part in parts)
        for part in parts:
            for name in first.categories.keys() ^ part.categories.keys():  # Text in just one.
                raise ValueError(
                    f"The column {name!r} holds text in some partitions, but not in all."
                )
        categories = {}
        for name in first.categories:
            categories[name] = _sorted_union([part.categories[name] for part in parts])
            _check_repeats(name, categories[name], n_rows, name in first.declared)
        references = {
            name: _reference_level(first.declared.get(name, []), categories[name])
            for name in references_for(list(categories))
        }
        encoding = cls(first.columns, categories, impute=impute, references=references)
        if not encoding.width:  # Every column has one value, but a model needs a feature.
            encoding = replace(encoding, references={})
        if not (impute or standardize):
            return encoding

        totals, means, squares, lowest, highest = _pooled_moments(parts)
        if not totals.all():
            raise ValueError(f"The column {encoding.numeric[totals.argmin()]!r} has no value.")
        encoding = replace(encoding, means=means.tolist())
        if not standardize:
            return encoding

        # A missing value that is filled with the mean adds weight, but no deviation.
        total_weight = sum(part.total_weight for part in parts)
        # A constant column is recognised by minimum = maximum. Its computed variance need not be 0,
        # since its mean has a rounding error.
        scales = np.where(lowest < highest, np.sqrt(squares / total_weight), 1.0)
        usable = (scales > 0) & (scales < np.inf)
        if not usable.all():
            raise ValueError(
                f"The column {encoding.numeric[usable.argmin()]!r} varies by too much or too "
                "little to compute with: rescale it."
            )
        return replace(encoding, scales=scales.tolist())

    @property
    def numeric(self) -> list[str]:
        """The names of the numeric columns."""
        return [name for name in self.columns if name not in self.categories]

    @property
    def numeric_places(self) -> Array:
        """The indices of the numeric columns among the features."""
        is_numeric = [name not in self.categories for name in self.columns]
        return np.cumsum([0, *self._widths[:-1]])[is_numeric]

    @property
    def width(self) -> int:
        """How many features there are."""
        n_indicators = sum(map(len, self.categories.values())) - len(self.references)
        return len(self.columns) - len(self.categories) + n_indicators

    @property
    def feature_names(self) -> list[str]:
        """One for each feature: a numeric column's own, and `column=value` for an indicator."""
        return [name if value is None else f"{name}={value}" for name, value in self.feature_keys]

    @property
    def feature_keys(self) -> list[tuple[str, str | None]]:
        """Each feature's column and category. Two features can have one name, but not one key."""
        keys: list[tuple[str, str | None]] = []
        for name in self.columns:
            if name in self.categories:
                keys += [(name, value) for value in self._indicators(name)]
            else:
                keys.append((name, None))
        return keys

    def separating_names(self, features: Sequence[int]) -> list[str]:
        """All `feature_names`, for a warning that these `features` separate the classes perfectly.

        If all of a column's indicators are among them, each is given the column's name instead.
        The indicators add up to 1 except at the reference level, so the category that separates
        the classes may be the reference itself.
        """
        names = self.feature_names
        separating = set(features)
        start = 0
        for name, width in zip(self.columns, self._widths, strict=True):
            if (
                name in self.references
                and width > 1
                and separating >= set(range(start, start + width))
            ):
                names[start : start + width] = [name] * width
            start += width
        return names

    @property
    def is_identity(self) -> bool:
        """Whether the features are just the columns, so that a plain array can stand for them."""
        return not (self.categories or self.impute)

    def apply(self, frame: Frame) -> Any:
        """The frame's features: a CSR array if there are categories, and otherwise a dense one.

        Other columns are left out. Categories that training never saw bring a warning.
        """
        unseen: list[UnseenCategories] = []
        X = self.apply_to_block(frame, unseen)
        notice_unseen(unseen)
        return X

    def apply_to_block(self, frame: Frame, unseen: list[UnseenCategories]) -> Any:
        """`apply`, with unseen categories added to the list, so that many blocks warn only once."""
        return without_codes(self.as_codes(frame, unseen, {}))

    def as_codes(
        self, frame: Frame, unseen: list[UnseenCategories], factors: dict[str, Factor]
    ) -> Any:
        """`apply_to_block`, with a `CodedTable` in place of CSR wherever that can say the same.

        `factors` has any of the frame's columns that have been read already.
        """
        present = {*frame.columns}
        for name in self.columns:
            if name not in present:
                raise ValueError(f"X lacks the column {name!r}, which the model needs.")
        numbers = _numbers(frame, self.numeric, self.impute)
        if self.impute:
            numbers = np.where(np.isnan(numbers), np.array(self.means), numbers)
        if not self.categories:
            return numbers

        is_field = np.array([name in self.categories for name in self.columns])
        edges = np.cumsum([0, *self._widths])  # Where each column's features start.
        index_type = sparse.get_index_dtype(maxval=self.width)
        fields = []  # For each column of categories: its cells' levels, and its levels' features.
        averages = []  # Sparse matrices to add to X, for unseen categories.
        for j in np.flatnonzero(is_field):
            name = self.columns[j]
            factor = factors.get(name) or as_factor(frame.get_column(name))
            features = self._features_of(name, factor.levels, edges[j]).astype(index_type)
            # The last level is that of the missing cells, whose code is -1. Most columns have none.
            might_be_unseen = _UNSEEN in features[:-1] or factor.codes.min(initial=0) < 0
            if might_be_unseen and (is_unseen := (features == _UNSEEN)[factor.codes]).any():
                example = factor.levels[factor.codes[is_unseen.argmax()]]
                unseen.append(UnseenCategories(name, example, int(is_unseen.sum())))
                if name in self.references:
                    averages.append(_average_level(is_unseen, edges[j], edges[j + 1], self.width))
            fields.append((factor.codes, np.maximum(features, NO_FEATURE)))
        table = CodedTable(_code_rows(fields), numbers, edges[:-1][~is_field], is_field, self.width)
        return sum(averages, table.csr) if averages else table

    @property
    def _widths(self) -> list[int]:
        """Each column's number of features: 1 if numeric, and else its number of indicators."""
        return [
            len(self.categories.get(name, [name])) - (name in self.references)
            for name in self.columns
        ]

    def _indicators(self, name: str) -> list[str]:
        """A column's categories that have a feature: all but any reference level."""
        reference = self.references.get(name)
        return [value for value in self.categories[name] if value != reference]

    def _features_of(self, name: str, levels: list[str], first: int) -> Array:
        """Each level's feature, or `NO_FEATURE` for the reference level, or `_UNSEEN`.

        `first` is the column's first feature.
        """
        if name not in self.references and levels[:-1] == self.categories[name]:
            # The column lists just the model's categories, in order, and then "" for missing cells.
            missing = first if levels[0] == "" else _UNSEEN
            return np.append(np.arange(first, first + len(levels) - 1), missing)
        features = dict(zip(self._indicators(name), itertools.count(first)))
        if name in self.references:
            features[self.references[name]] = NO_FEATURE
        found = map(features.get, levels, itertools.repeat(_UNSEEN))
        return np.fromiter(found, np.intp, len(levels))


def _sorted_union(lists: list[list[str]]) -> list[str]:
    """The distinct names, in order. Names that are in order already are not hashed."""
    names = lists[0] if len(lists) == 1 else list(itertools.chain(*lists))
    if all(map(operator.lt, names, itertools.islice(names, 1, None))):
        return list(names)
    return sorted(set(names))


def _code_rows(fields: list[tuple[Array, Array]]) -> Array:
    """An array of (n_rows, n_fields) features, from each field's (codes, the feature of a code)."""
    n_rows = len(fields[0][0])
    rows = np.empty((n_rows, len(fields)), fields[0][1].dtype)
    height = max(_PANEL_CELLS // len(fields), _LEAST_PANEL_ROWS)
    for part in slices(n_rows, height):
        for number, (codes, features) in enumerate(fields):
            rows[part, number] = features.take(codes[part])
    return rows


def _numbers(frame: Frame, names: list[str], impute: bool) -> Array:
    """These numeric columns as a float32 or float64 array. Refuse inf, and NaN unless `impute`."""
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
    is_invalid = np.isinf(numbers) if impute else ~np.isfinite(numbers)
    if is_invalid.any():
        row, column = np.argwhere(is_invalid)[0]
        place = f"row {row}, column {names[column]!r}"
        if np.isinf(numbers[row, column]):
            raise ValueError(f"X holds infinity at {place}.")
        raise ValueError(
            f"X holds NaN, a missing number, at {place}: fill it in, or fit with impute=True."
        )
    return numbers


@np.errstate(over="ignore", invalid="ignore")
def _moments(numbers: Array, weights: Array) -> Array:
    """`ColumnStatistics.moments`, over the entries that are not NaN."""
    counted = ~np.isnan(numbers) & (weights > 0)[:, None]
    numbers = np.where(counted, numbers, np.float64(0))
    totals = weights @ counted
    means = weights @ numbers / np.where(totals > 0, totals, 1)
    squares = weights @ np.where(counted, numbers - means, 0) ** 2
    lowest = numbers.min(axis=0, where=counted, initial=np.inf)
    highest = numbers.max(axis=0, where=counted, initial=-np.inf)
    return np.array([totals, means, squares, lowest, highest])


def _pooled_moments(parts: Sequence[ColumnStatistics]) -> Array:
    """`ColumnStatistics.moments` of all the parts' rows (Chan, Golub and LeVeque, 1983)."""
    totals, means, squares, lowest, highest = np.stack([part.moments for part in parts], 1)
    total = totals.sum(axis=0)
    mean = (totals / np.where(total > 0, total, 1) * means).sum(axis=0)
    square = (squares + totals * (means - mean) ** 2).sum(axis=0)
    return np.array([total, mean, square, lowest.min(axis=0), highest.max(axis=0)])


def _check_repeats(name: str, values: list[str], n_rows: int, is_declared: bool) -> None:
    """Warn of a column whose categories seldom recur, since a model learns little from those.

    That is a column with more than `FEW_VALUES` categories, and more than one for every two rows.
    Ids (nearly all values distinct) and free text (most values have three words or more) are
    refused instead, unless `is_declared` says that the column has a categorical type.
    """
    if len(values) <= max(FEW_VALUES, n_rows / 2):
        return
    subject = (
        f"The column {name!r} has {len(values):,} values in {n_rows:,} rows, "
        f"such as {values[-1]!r:.40}"
    )
    # `FEW_IDS` exempts small tables, whose true categories may all differ.
    are_ids = len(values) > max(FEW_IDS, ID_FRACTION * n_rows)
    is_prose = 2 * sum(len(value.split()) > 2 for value in values) > len(values)
    if not is_declared and (are_ids or is_prose):
        raise ValueError(
            f"{subject}, and each would become a category: leave it out, convert it to "
            "numbers, or give it a categorical type if that is meant."
        )
    warn_user(f"{subject}, and each has become a category.")


def _reference_level(declared: list[str], found: list[str]) -> str:
    """The first level that occurs, in the declared or else the sorted order, as in R.

    statsmodels does the same. The result is "", a missing value, only if the column has nothing
    else.
    """
    present = set(found) - {""}
    return next((level for level in (*declared, *found) if level in present), "")


def _average_level(rows: Array, start: int, stop: int, width: int) -> Any:
    """A sparse matrix that sets a column's indicators, `start:stop`, to 1/k in the marked `rows`.

    It encodes an unseen category in a column that has k levels, one of them the reference. Those
    rows then get the mean of all k levels' effects, where the reference's effect is 0. That matches
    a model without a reference level under the l2 penalty: its effects add up to 0, so an unseen
    category, with no indicator set, gets their mean too.
    """
    indicators = np.zeros((1, width))
    indicators[0, start:stop] = 1 / (stop - start + 1)
    return sparse.csr_array(rows[:, None]) @ sparse.csr_array(indicators)
