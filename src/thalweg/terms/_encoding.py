"""`Encoding`: a model's fitted terms, which turn any frame's columns into its features.

A fit gathers the `ColumnStatistics` of the training frame, or of its blocks, and fits the terms to
those. The model keeps the encoding, and applies it to every frame that it sees.

A *feature* is a column of the resulting matrix. The *plain* features come first: numbers, and the
0/1 *indicators* of categories, or *levels*. Those of *shapes*, such as splines, follow.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from thalweg._runtime._cancellation import slices
from thalweg._runtime._lazy import lazy
from thalweg._runtime._types import Array
from thalweg.formats._frames import as_frame
from thalweg.matrix._basis import Basis
from thalweg.matrix._coded_table import NO_FEATURE, CodedTable, without_codes
from thalweg.matrix._grid_table import NOWHERE, GridTable
from thalweg.terms._columns import Columns, Unseen, notice_unseen
from thalweg.terms._functions import Functions, basis_of, functions_of
from thalweg.terms._plain import UNSEEN, Fitted, FittedCategory, FittedHashed, FittedLinear
from thalweg.terms._shapes import FittedCross, Shape, axes_of, grids_of

NEEDS_FRAME = "The model encodes its columns, so X must be a frame with names."
# Codes are gathered into rows a panel at a time. It should stay in cache, and yet be long enough to
# hide the time of NumPy's calls.
_PANEL_CELLS = 2**17
_LEAST_PANEL_ROWS = 2**11


class Constraints(NamedTuple):
    """What holds for each column of an encoding's basis, in place of the model's own penalty."""

    is_fused: Array  # It is under the l1 penalty alone.
    is_bounded: Array  # Its weight must not be negative.


@dataclass(frozen=True)
class Encoding:
    """How a table's columns become features. A fitted model has it as `encoding_`.

    Attributes
    ----------
    columns : list of str
        The names of all the training table's columns. An array's are x0, x1 and so on.
    terms : list
        The fitted terms, in the order of their features. As another model's `terms`, they give it
        the same pairs, knots and smoothness.
    impute : bool
        Whether a missing number of a linear term just becomes its column's mean.
    standardize : bool
        Whether the solver sees the linear terms standardised. The features are in the columns'
        original units all the same.
    has_basis : bool
        Whether the solver sees basis functions in place of the features, as shapes need.
    by_position : bool
        Whether training had an array, so that columns are found by position and not by name.
    """

    columns: list[str]
    terms: list[Fitted]
    impute: bool = False
    standardize: bool = False
    has_basis: bool = False
    by_position: bool = False

    def __post_init__(self) -> None:
        for term in self.linear_terms if self.standardize else ():
            if not 0 < term.deviation < np.inf:
                raise ValueError(
                    f"The column {term.column!r} varies by too much or too little to compute with: "
                    "rescale it."
                )

    @classmethod
    def from_lists(
        cls,
        columns: list[str],
        categories: dict[str, list[str]],
        means: list[float] | None = None,
        scales: list[float] | None = None,
        impute: bool = False,
        references: dict[str, str] | None = None,
    ) -> Self:
        """The encoding that an earlier release stored as these fields."""
        numeric = [name for name in columns if name not in categories]
        sizes = {len(part) for part in (means, scales) if part is not None}
        if categories.keys() - columns or sizes - {len(numeric)}:
            raise ValueError("its encoding does not match its columns")
        terms: dict[str, Fitted] = {}
        for j, name in enumerate(numeric):
            mean = None if means is None else means[j]
            terms[name] = FittedLinear(name, mean=mean, deviation=scales[j] if scales else 1.0)
        for name, levels in categories.items():
            terms[name] = FittedCategory(
                name, levels=levels, reference=(references or {}).get(name)
            )
        return cls(columns, [terms[name] for name in columns], impute, scales is not None)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state if "terms" in state else self.from_lists(**state).__getstate__())

    # What the features are.

    @lazy
    def edges(self) -> Array:
        """Where each term's features start, and where the last one's end."""
        return np.cumsum([0, *(term.width for term in self.terms)])

    @property
    def width(self) -> int:
        """How many features there are."""
        return int(self.edges[-1])

    @property
    def feature_names(self) -> list[str]:
        """One for each feature: a number's column, or `column=value` for a level or a knot."""
        return [name for term in self.terms for name in term.feature_names]

    @lazy
    def used_columns(self) -> list[str]:
        """The columns that some term reads."""
        used = {name for term in self.terms for name in term.columns}
        return [name for name in self.columns if name in used]

    @lazy
    def text_columns(self) -> set[str]:
        """Those of them that are read as categories or as dates."""
        is_text = FittedCategory, FittedHashed
        terms = (t for t in self.terms if isinstance(t, is_text) or getattr(t, "part", None))
        return {term.columns[0] for term in terms}

    @property
    def categories(self) -> dict[str, list[str]]:
        """For each categorical column, its sorted levels. "" stands for a missing value."""
        return {term.column: term.levels for term in self._of_kind(FittedCategory)}

    @property
    def references(self) -> dict[str, str]:
        """For each column that has a reference level, that level. It has no feature."""
        terms = self._of_kind(FittedCategory)
        return {term.column: term.reference for term in terms if term.reference is not None}

    @lazy
    def linear_terms(self) -> list[FittedLinear]:
        return list(self._of_kind(FittedLinear))

    @lazy
    def shapes(self) -> list[Shape]:
        return list(self._of_kind(Shape))

    @property
    def numeric_places(self) -> Array:
        """The indices of the linear terms' numbers among the features."""
        return self.edges[:-1][[isinstance(term, FittedLinear) for term in self.terms]]

    @property
    def means(self) -> list[Any]:
        """Those numbers' means."""
        return [term.mean for term in self.linear_terms]

    @property
    def scales(self) -> list[float] | None:
        """If they are standardised, their standard deviations, or 1 for a constant column."""
        return [term.deviation for term in self.linear_terms] if self.standardize else None

    @lazy
    def is_identity(self) -> bool:
        """Whether the features are just the columns, so that a plain array can stand for them."""
        is_plain = len(self.linear_terms) == self.width == len(self.columns)
        return is_plain and not (self.impute or self.has_basis or self.by_position)

    @property
    def knows_spread(self) -> bool:
        """Whether it has what importances and pictures need. That of an earlier release has not."""
        return all(getattr(term, "limits", term.shares) is not None for term in self.terms)

    def separating_names(self, features: Sequence[int]) -> list[str]:
        """All `feature_names`, for a warning that these `features` separate the classes perfectly.

        If all of a column's indicators are among them, each is given the column's name instead.
        The indicators add up to 1 except at the reference level, so the category that separates
        the classes may be the reference itself.
        """
        if self.has_basis:  # `features` are then columns of the basis.
            counts = [len(each.log_frequencies) for each in self._functions]
            labels = np.repeat([term.label for term in self.terms], counts)
            return list(labels[self.basis.kept].tolist())
        names = self.feature_names
        separating = set(features)
        for term, start in zip(self.terms, self.edges.tolist(), strict=False):
            own = range(start, start + term.width)
            has_reference = getattr(term, "reference", None) is not None
            if has_reference and len(own) > 1 and separating >= set(own):
                names[own.start : own.stop] = [term.label] * len(own)
        return names

    def with_moments_of(self, other: Self) -> Self:
        """This encoding, with another's means and deviations for the same linear terms."""
        given = {term.column: term for term in other.linear_terms}
        terms = [
            replace(term, mean=given[term.column].mean, deviation=given[term.column].deviation)
            if isinstance(term, FittedLinear)
            else term
            for term in self.terms
        ]
        return replace(self, terms=terms)

    def _of_kind(self, kind: Any) -> Iterator[Any]:
        return (term for term in self.terms if isinstance(term, kind))

    # What a solver sees, if `has_basis`.

    @lazy
    def _functions(self) -> list[Functions]:
        return [functions_of(term) for term in self.terms]

    @lazy
    def basis(self) -> Basis:
        return basis_of(self.terms, self._functions)

    @lazy
    def constraints(self) -> Constraints:
        by_term = ((each.is_fused, each.is_bounded) for each in self._functions)
        return Constraints(*(np.concatenate(each)[self.basis.kept] for each in zip(*by_term)))  # noqa: B905

    def with_some_column(self) -> Self:
        """This encoding, or if all its terms have faded, one in which they are next to nothing."""
        if len(self.basis.kept):
            return self
        if any(len(each.log_frequencies) for each in self._functions):
            return replace(
                self, terms=[replace(term, scale=1e-9, wiggle=1e-9) for term in self.terms]
            )
        raise ValueError(
            "The terms have nothing to learn from, since none of their columns varies."
        )

    # From columns to features.

    def read(self, X: Any) -> Columns:
        """X's columns. An array has no names, and will do only if the terms read numbers."""
        frame = None if self.by_position else as_frame(X)
        if frame is None:
            if self.text_columns and not self.by_position:
                raise ValueError(NEEDS_FRAME)
            return Columns.of_array(X, self.columns)
        present = {*frame.columns}
        for name in self.used_columns:
            if name not in present:
                raise ValueError(f"X lacks the column {name!r}, which the model needs.")
        return Columns(frame)

    def apply(self, X: Any, unseen: list[Unseen] | None = None) -> Any:
        """X's features: a `GridTable` if there is a basis, CSR for categories, or else an array.

        Values that training never saw bring a warning. If there is a list of `unseen`, they are
        added to that instead, so that many blocks warn only once.
        """
        found: list[Unseen] = [] if unseen is None else unseen
        features = self.encode(self.read(X), found)
        if unseen is None:
            notice_unseen(found)
        return features if self.has_basis else without_codes(features)

    def encode(self, columns: Columns, unseen: list[Unseen]) -> Any:
        """`apply`, with a `CodedTable` in place of CSR wherever that can say the same."""
        plain = self._plain_features(columns, unseen)
        if not self.has_basis:
            return plain
        grids = grids_of(self.shapes, columns)
        reported = set()
        for shape, (axis, _) in zip(self.shapes, grids.axes, strict=True):
            if not (isinstance(shape, FittedCross) or shape.column in reported):
                reported.add(shape.column)
                if n_cells := np.count_nonzero(grids.positions[axis] == NOWHERE):
                    unseen.append(Unseen(shape.column, None, int(n_cells)))
        return GridTable(plain, grids)

    def _plain_features(self, columns: Columns, unseen: list[Unseen]) -> Any:
        numbers = self._numbers(columns, unseen)
        terms = self.terms[: len(self.terms) - len(self.shapes)]
        width = int(self.edges[len(terms)])
        if len(terms) == len(self.linear_terms) and not self.has_basis:
            return numbers

        index_type = sparse.get_index_dtype(maxval=width)
        is_field = []  # For each entry of a row: whether it is a code, and not a number.
        places: list[int] = []
        fields = []  # For each column of categories: its cells' levels, and its levels' features.
        averages = []  # Sparse matrices to add to X, for unseen categories.
        for term, start in zip(terms, self.edges.tolist(), strict=False):
            if not isinstance(term, FittedCategory | FittedHashed):
                is_field += [False] * term.width
                places += range(start, start + term.width)
                continue
            is_field.append(True)
            factor = columns.factor(term.column)
            codes = term.codes(factor)
            # The last level is that of the missing cells, whose code is -1. Most columns have none.
            might_be_unseen = UNSEEN in codes[:-1] or factor.codes.min(initial=0) < 0
            if might_be_unseen and (is_unseen := (codes == UNSEEN)[factor.codes]).any():
                example = factor.levels[factor.codes[is_unseen.argmax()]]
                unseen.append(Unseen(term.column, example or None, int(is_unseen.sum())))
                if getattr(term, "reference", None) is not None:
                    averages.append(_average_level(is_unseen, start, start + term.width, width))
            features = np.where(codes < 0, NO_FEATURE, start + codes).astype(index_type)
            fields.append((factor.codes, features))
        rows = _code_rows(fields, len(columns), index_type)
        table = CodedTable(
            rows, numbers, np.array(places, np.intp), np.array(is_field, bool), width
        )
        return sum(averages, table.csr) if averages else table

    def _numbers(self, columns: Columns, unseen: list[Unseen]) -> Array:
        """The linear terms' features, side by side."""
        terms = self.linear_terms
        numbers = columns.numbers([term.column for term in terms])
        is_missing = np.isnan(numbers)
        gaps = np.flatnonzero(is_missing.any(axis=0)).tolist() if is_missing.any() else []
        if len(gaps):
            numbers = numbers.copy(order="K")
        for j in gaps:
            term = terms[j]
            if term.mean is None:
                raise ValueError(
                    f"X holds NaN, a missing number, at row {is_missing[:, j].argmax()}, column "
                    f"{term.column!r}: fill it in, or fit the model again."
                )
            numbers[is_missing[:, j], j] = term.mean
            if not (term.missing_share or self.impute):
                unseen.append(Unseen(term.column, None, int(is_missing[:, j].sum())))
        flagged = np.flatnonzero([term.missing_share for term in terms])
        return (
            np.insert(numbers, flagged + 1, is_missing[:, flagged], 1) if len(flagged) else numbers
        )

    def check(self) -> None:
        """Check an encoding from a model file. Each message continues a sentence about the file."""
        terms = self.terms
        if not (isinstance(terms, list) and terms and all(isinstance(t, Fitted) for t in terms)):
            raise ValueError("its encoding has no fitted terms")
        axes = [axis for shape in self.shapes for axis in axes_of(shape)]
        categorical = [term for term in terms + axes if isinstance(term, FittedCategory)]
        names = [self.columns, *([*term.levels, *term.pooled] for term in categorical)]
        if not all(_is_list_of(each, str) and each for each in names):
            raise ValueError("its encoding does not name its columns and categories")
        is_known = {name for term in terms for name in term.columns} <= {*self.columns}
        is_known &= self.has_basis or not self.shapes
        if not (is_known and self.shapes == terms[len(terms) - len(self.shapes) :]):
            raise ValueError("its encoding does not match its columns")
        if any(term.reference not in (None, *term.levels) for term in categorical):
            raise ValueError("its reference levels are not among its categories")
        numbers = [term.deviation for term in self.linear_terms]
        numbers += [
            each for each in self.means if each is not None or self.impute or self.standardize
        ]
        if not _is_list_of(numbers, float) or np.isnan(numbers).any():
            raise ValueError("its encoding's means and scales are not numbers")
        for axis in axes:
            places = getattr(axis, "knots", getattr(axis, "edges", ()))
            if not isinstance(places, tuple) or axis.width - getattr(axis, "has_missing", 0) < 2:
                raise ValueError("its shapes lack their knots")


def _is_list_of(value: Any, cls: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, cls) for item in value)


def _code_rows(fields: list[tuple[Array, Array]], n_rows: int, dtype: Any) -> Array:
    """An array of (n_rows, n_fields) features, from each field's (codes, the feature of a code)."""
    rows = np.empty((n_rows, len(fields)), dtype)
    height = max(_PANEL_CELLS // max(len(fields), 1), _LEAST_PANEL_ROWS)
    for part in slices(n_rows, height):
        for number, (codes, features) in enumerate(fields):
            rows[part, number] = features.take(codes[part])
    return rows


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
