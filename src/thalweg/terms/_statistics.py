"""`ColumnStatistics`: what must be known of the training rows before their terms can be fitted.

They are gathered from a frame, or from each of its blocks and then pooled. A row counts as often as
its sample weight says. A *level* is one of a column's categories.
"""

import itertools
import numbers
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from thalweg._runtime._cancellation import slices
from thalweg._runtime._types import Array
from thalweg.formats._dates import has_date_type, time_zone
from thalweg.formats._frames import Factor, is_text
from thalweg.terms._columns import Columns, Sample
from thalweg.terms._terms import (
    Category,
    ColumnTerm,
    Cross,
    Date,
    Hashed,
    Linear,
    Spline,
    Term,
    kind_of_rest,
)

SAMPLE_ROWS = 2**16
_SAMPLED_PER_SPREAD = 64  # A histogram for a picture needs far fewer rows than knots do.
_PANEL_CELLS = 2**18  # Moments are taken of so many numbers at a time, which stay in cache.


class Levels(NamedTuple):
    """The levels that occur in a column."""

    names: list[str]  # Sorted. "" stands for a missing value.
    weights: Array
    declared: list[str] | None  # For a column of a categorical type, any levels that it lists.

    @classmethod
    def of(cls, factor: Factor, weights: Array) -> Self:
        codes = factor.codes.astype(np.intp)
        if codes.min(initial=0) < 0:
            codes %= len(factor.levels)
        totals = np.bincount(codes, weights, len(factor.levels))
        names = list(itertools.compress(factor.levels, (totals > 0).tolist()))
        return cls.pooled([cls(names, totals[totals > 0], factor.declared)])

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """The levels of all parts. Names that are distinct and in order already are not hashed."""
        names = list(itertools.chain.from_iterable(part.names for part in parts))
        weights = np.concatenate([part.weights for part in parts])
        if not all(map(operator.lt, names, itertools.islice(names, 1, None))):
            places = dict(zip(sorted(set(names)), itertools.count()))
            weights = np.bincount(np.fromiter(map(places.get, names), np.intp), weights)
            names = list(places)
        return cls(names, weights, parts[0].declared)


class Moments(NamedTuple):
    """Sums over the values that are not missing. Each array has an entry for each column."""

    totals: Array  # Of the rows' weights.
    missing: Array  # The weight of the other rows.
    means: Array
    squares: Array  # Of the deviations from the mean.
    lowest: Array
    highest: Array

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, numbers: Array, weights: Array) -> Self:
        height = max(_PANEL_CELLS // max(numbers.shape[1], 1), 1)
        panels = slices(max(len(numbers), 1), height)
        return cls.pooled([cls._of_panel(numbers[rows], weights[rows]) for rows in panels])

    @classmethod
    def _of_panel(cls, numbers: Array, weights: Array) -> Self:
        if not weights.all():
            numbers = numbers[weights > 0]
            weights = weights[weights > 0]
        numbers = np.asarray(numbers, np.float64, order="F")
        lowest = np.fmin.reduce(numbers, axis=0, initial=np.inf)
        highest = np.fmax.reduce(numbers, axis=0, initial=-np.inf)
        is_missing = np.isnan(numbers)
        missing = np.zeros(numbers.shape[1])
        totals = missing + weights.sum()
        if has_gaps := is_missing.any():
            numbers = np.where(is_missing, 0.0, numbers)
            missing = weights @ is_missing
            totals = weights @ ~is_missing
        means = weights @ numbers / np.where(totals > 0, totals, 1)
        deviations = numbers - means
        if has_gaps:
            deviations[is_missing] = 0
        squares = weights @ np.square(deviations, out=deviations)
        return cls(totals, missing, means, squares, lowest, highest)

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """Those of all the parts' rows (Chan, Golub and LeVeque, 1983)."""
        if len(parts) == 1:
            return parts[0]
        totals, missing, means, squares, lowest, highest = np.stack(parts, 1)
        total = totals.sum(axis=0)
        mean = (totals / np.where(total > 0, total, 1) * means).sum(axis=0)
        square = (squares + totals * (means - mean) ** 2).sum(axis=0)
        return cls(total, missing.sum(axis=0), mean, square, lowest.min(0), highest.max(0))


class ColumnStatistics(NamedTuple):
    """What is known of the columns that the terms use."""

    n_rows: int  # The number of rows with a positive sample weight.
    total_weight: float
    columns: list[str]  # All of the table's, used or not.
    levels: dict[str, Levels]  # For each column that is read as text.
    zones: dict[str, str | None]  # For each column whose type is a date, its time zone.
    numeric: list[str]
    moments: Moments  # Of those.
    spread: Array  # A few rows of the first of those, which have linear terms.
    sample: Sample  # It is empty unless some term needs knots.

    @classmethod
    def of(
        cls, columns: Columns, terms: Sequence[Term], weights: Array, n_sampled: int = SAMPLE_ROWS
    ) -> Self:
        """Gather the statistics of a frame, and keep at most `n_sampled` of its rows."""
        frame = columns.frame
        names = frame.columns
        own = {find_column(t.column, names): t for t in terms if isinstance(t, ColumnTerm)}
        crossed = {find_column(side, names) for side in crossed_sides(terms)}
        rest = kind_of_rest(terms)
        levels = {}
        zones = {}
        straight = []  # Numbers that are read side by side, as their features will be.
        curved = []
        for name, dtype in frame.schema.items():
            term = own.get(name)
            if not (term or rest or name in crossed):
                continue
            is_date = isinstance(term, Date) or getattr(term, "part", None)
            if isinstance(term, Hashed) and not (name in crossed or rest == "pairs"):
                continue
            may_be_date = isinstance(term, Date | Spline | None) and not dtype.is_numeric()
            if may_be_date and has_date_type(frame[name]):
                zones[name] = time_zone(frame[name])
            elif (
                isinstance(term, Category | Hashed)
                or is_date
                or (not term and is_text(frame, name, dtype))
            ):
                levels[name] = Levels.of(columns.factor(name), weights)
            elif isinstance(term, Linear) or (not term and rest == "linear"):
                straight.append(name)
            else:
                curved.append(name)

        block = columns.numbers(straight)
        rows = np.flatnonzero(weights)
        spread = block[rows[:: 1 + len(rows) // (n_sampled // _SAMPLED_PER_SPREAD)]]
        groups = [Moments.of(block, weights)]
        groups += [Moments.of(columns.number(name)[:, None], weights) for name in curved]
        moments = Moments(*map(np.concatenate, zip(*groups, strict=True)))
        needs_knots = own or crossed or zones or rest != "linear"
        sample = Sample.of(columns, weights, n_sampled) if needs_knots else Sample([], np.empty(0))
        numeric = straight + curved
        total = float(weights.sum())
        return cls(len(rows), total, names, levels, zones, numeric, moments, spread, sample)

    def without_rows(self) -> Self:
        """These statistics without the rows that they keep, for knots and for pictures."""
        return self._replace(spread=self.spread[:0], sample=Sample([], np.empty(0)))

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """The statistics of all the parts' rows."""
        first = parts[0]
        if len(parts) == 1:
            return first
        for part in parts:
            for name in first.levels.keys() ^ part.levels.keys():
                raise ValueError(
                    f"The column {name!r} holds text in some partitions, but not in all."
                )
        samples = [part.sample for part in parts]
        return first._replace(
            n_rows=sum(part.n_rows for part in parts),
            total_weight=sum(part.total_weight for part in parts),
            levels={n: Levels.pooled([part.levels[n] for part in parts]) for n in first.levels},
            moments=Moments.pooled([part.moments for part in parts]),
            spread=np.concatenate([part.spread for part in parts]),
            sample=Sample(
                [each for sample in samples for each in sample.parts],
                np.concatenate([sample.weights for sample in samples]),
            ),
        )


def crossed_sides(terms: Sequence[Term]) -> list[Any]:
    """The columns, or dates' parts, that the crosses name. A fitted one holds whole terms."""
    sides = [side for t in terms if isinstance(t, Cross) for side in (t.first, t.second)]
    return [getattr(side, "column", side) for side in sides]


def find_column(given: Any, names: Sequence[str]) -> str:
    """The column that a term means by a name, a position, or the name of a date's part."""
    if str(given) in names:
        return str(given)
    if isinstance(given, numbers.Integral) and 0 <= int(given) < len(names):
        return names[int(given)]
    if (column := str(given).rpartition(": ")[0]) and column in names:
        return column
    raise ValueError(f"A term names the column {given!r}, but X has only {names!r:.300}.")
