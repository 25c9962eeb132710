"""Fitting terms: from those that the user has asked for, and the columns' statistics.

A column has at most one term of its own, or for a date one for each part. `Rest` gives one to the
other columns. Crosses come last, and take their sides from those terms. A *level* is one of a
column's categories.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from thalweg._runtime._checks import warn_user
from thalweg._runtime._lazy import lazy
from thalweg._runtime._types import Array
from thalweg.formats._cardinality import FEW_IDS, FEW_VALUES, ID_FRACTION
from thalweg.formats._dates import guess_format
from thalweg.formats._frames import category_names
from thalweg.matrix._grid_table import Grids
from thalweg.terms._knots import distinct_values, quantile_knots
from thalweg.terms._plain import Fitted, FittedCategory, FittedHashed, FittedLinear, buckets_of
from thalweg.terms._shapes import (
    DATE_PARTS,
    Axis,
    FittedBins,
    FittedCross,
    FittedSpline,
    Shape,
    grids_of,
)
from thalweg.terms._statistics import ColumnStatistics, Levels, Moments, crossed_sides, find_column
from thalweg.terms._terms import (
    Bins,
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

_KNOTS = 64
_KNOTS_AT_ALL_VALUES = 128  # A column with no more values than this has a knot at each.
_FEW_KNOTS = 6  # Without a penalty.
_BARS = 20  # In the histogram of a linear term's column.
_CROSS_KNOTS = 24
_CROSS_LEVELS = 256
# The part of a date that each cycle takes, and the days that the dates must span to get it unasked.
_CYCLES = {"year": ("day of year", 360), "week": ("weekday", 13), "day": ("hour", 1.5)}
# A step of 1 between two bins is penalised by the root of the total weight, over this. That is
# about the size of the loss's gradient in a step that the data do not support.
_STEP_FACTOR = 2.0


class Needs(NamedTuple):
    """What an estimator asks of its terms, besides what the user has."""

    impute: bool = False  # Whether a missing number just becomes the mean, without an indicator.
    # It picks, from the categorical columns, those that must have a reference level.
    references_for: Callable[[list[str]], list[str]] = lambda _: []
    takes_shapes: bool = False
    is_penalised: bool = True


@dataclass(frozen=True)
class TermFitter:
    """Fits terms to the rows of which these are the statistics."""

    statistics: ColumnStatistics
    needs: Needs

    def fit(self, terms: Sequence[Term]) -> list[Fitted]:
        """The fitted terms: those with plain features, then shapes, each in the columns' order."""
        statistics = self.statistics
        own = self._by_column(terms)
        crossed = {find_column(side, statistics.columns) for side in crossed_sides(terms)}
        rest = kind_of_rest(terms)
        by_column = zip(*(each.tolist() for each in statistics.moments), strict=True)
        moments = dict(zip(statistics.numeric, map(Moments._make, by_column), strict=True))
        fitted: list[Fitted] = []
        for name in statistics.columns:
            if name not in own and (rest or name in crossed):
                own[name] = [self._automatic(name, rest or "additive", moments.get(name))]
            for term in own.get(name, ()):
                fitted += self._fit_one(term, name, moments.get(name))
        fitted = self._with_references(fitted)
        crosses = [self._cross(term, fitted) for term in terms if isinstance(term, Cross)]
        plain = [term for term in fitted if not isinstance(term, Shape)]
        shapes = [term for term in fitted if isinstance(term, Shape)]
        if not self.needs.takes_shapes:
            _refuse_shapes([*shapes, *filter(None, crosses)])
        return [*plain, *self.with_shares([*shapes, *filter(None, crosses)])]

    def with_shares(self, shapes: Sequence[Any]) -> list[Any]:
        """The shapes, with the fraction of the sample's weight that lies at each of their nodes."""
        sample = self.statistics.sample
        if not shapes:
            return []
        ends = np.cumsum([len(part) for part in sample.parts])
        located = [grids_of(list(shapes), part) for part in sample.parts]
        weights = np.split(sample.weights / sample.weights.sum(), ends[:-1])
        finished = []
        for number, shape in enumerate(shapes):
            own = [grids.of_grids(np.array([number])) for grids in located]
            shares = sum(map(Grids.histogram, own, weights))
            squares = sum(map(Grids.histogram_of_squares, own, weights))
            finished.append(replace(shape, shares=shares, squares=squares))
        return finished

    def axis(self, term: Fitted, n_knots: int, n_levels: int) -> Axis | None:
        """A term as a side of a cross, with about so many nodes. None if it never varies."""
        if isinstance(term, FittedCategory | FittedHashed):
            names, weights, _ = self.statistics.levels[term.column]
            is_common = weights >= (getattr(term, "min_count", None) or 0)
            order = np.argsort(-weights * is_common, kind="stable")
            kept = np.sort(order[: min(n_levels, is_common.sum())])
            shares = weights[kept] / weights.sum()
            levels = [names[k] for k in kept]
            return (
                FittedCategory(term.column, levels=levels, shares=shares) if kept[1:].size else None
            )
        if isinstance(term, FittedBins):
            axis: Any = replace(term, monotone=None)
        elif isinstance(term, FittedLinear):
            axis = self._spline(Spline(term.column, knots=()), term.column, None)
        else:
            assert isinstance(term, FittedSpline)
            axis = self._with_knots(replace(term, knots=n_knots), None, refines_tails=False)
        (axis,) = self.with_shares([axis])
        return axis if np.count_nonzero(axis.shares) > 1 else None

    def _by_column(self, terms: Sequence[Term]) -> dict[str, list[Any]]:
        """Each column's own term, or a fitted date's terms."""
        own: dict[str, list[Any]] = {}
        for term in terms:
            if isinstance(term, ColumnTerm):
                name = find_column(term.column, self.statistics.columns)
                own.setdefault(name, []).append(term)
                parts = [getattr(each, "part", None) for each in own[name]]
                if len(parts) > 1 and (None in parts or len(set(parts)) < len(parts)):
                    raise ValueError(f"The column {name!r} has two terms of its own.")
        return own

    def _automatic(self, name: str, kind: str, moments: Any) -> Term:
        """The term that suits a column."""
        statistics = self.statistics
        if name in statistics.zones:
            return Date(name)
        if name not in statistics.levels:
            is_constant = moments.lowest == moments.highest and not moments.missing
            return Linear(name) if kind == "linear" or is_constant else Spline(name)
        levels = statistics.levels[name]
        if kind != "linear" and not levels.declared and guess_format(name, levels.names):
            return Date(name)
        _check_repeats(name, levels, statistics.n_rows)
        return Category(name)

    def _fit_one(self, term: Term, name: str, moments: Any) -> list[Any]:
        """`moments` are the column's own numbers, if it is numeric."""
        if moments is not None and not moments.totals:
            raise ValueError(f"The column {name!r} has no value: leave it out.")
        if isinstance(term, Linear):
            return [self._linear(term, name, moments)]
        if isinstance(term, Category):
            return [self._category(term, name)]
        if isinstance(term, Hashed):
            return [self._hashed(term, name)]
        if isinstance(term, Bins):
            return [self._bins(term, name, moments)]
        if isinstance(term, Date):
            return self._date(term, name)
        assert isinstance(term, Spline)
        return [self._spline(term, name, moments)]

    # Terms with plain features.

    def _linear(self, term: Linear, name: str, moments: Any) -> FittedLinear:
        # A missing value that is filled with the mean adds weight, but no deviation. A constant
        # column is recognised by its limits, since its mean has a rounding error.
        deviation = 1.0
        if moments.lowest < moments.highest:
            deviation = (moments.squares / self.statistics.total_weight) ** 0.5
        return FittedLinear(
            name,
            scale=getattr(term, "scale", 1.0),
            mean=moments.means,
            deviation=deviation,
            missing_share=moments.missing / self.statistics.total_weight * (not self.needs.impute),
            limits=(moments.lowest, moments.highest),
            shares=self._histograms.get(name),
        )

    @lazy
    def _histograms(self) -> dict[str, Array]:
        """For each linear term's column, the shares of equal bins between its limits."""
        spread = self.statistics.spread
        width = spread.shape[1]
        lowest = self.statistics.moments.lowest[:width]
        with np.errstate(all="ignore"):
            bins = (spread - lowest) / (self.statistics.moments.highest[:width] - lowest)
        places = np.minimum(np.nan_to_num(bins) * _BARS, _BARS - 1).astype(np.intp)
        places += _BARS * np.arange(width)
        counts = np.bincount(places[~np.isnan(spread)], minlength=_BARS * width)
        return dict(
            zip(
                self.statistics.numeric,
                counts.reshape(-1, _BARS) / (len(spread) or 1),
                strict=False,
            )
        )

    def _category(self, term: Category, name: str) -> FittedCategory:
        names, weights, _ = self.statistics.levels[name]
        reference = None if term.reference is None else category_names([term.reference])[0]
        if reference is not None and reference not in names:
            raise ValueError(
                f"The reference {term.reference!r} is not among the values of {name!r}, "
                f"which are {names!r:.200}."
            )
        pooled: list[str] = []
        if term.min_count:
            is_rare = (weights < term.min_count) & (np.array(names, object) != reference)
            pooled = [names[k] for k in np.flatnonzero(is_rare)]
            names = [names[k] for k in np.flatnonzero(~is_rare)]
            weights = np.append(weights[~is_rare], [weights[is_rare].sum()][: len(pooled)])
        learned: dict[str, Any] = {
            "levels": names,
            "pooled": pooled,
            "shares": weights / weights.sum(),
        }
        return FittedCategory(**_settings(replace(term, reference=reference), name) | learned)

    def _with_references(self, terms: list[Fitted]) -> list[Fitted]:
        """Give a reference level to each column that the estimator wants one for, and has none."""
        categorical = [term.column for term in terms if isinstance(term, FittedCategory)]
        wanted = set(self.needs.references_for(categorical))
        given = []
        for term in terms:
            if isinstance(term, FittedCategory) and term.column in wanted and term.levels:
                declared = self.statistics.levels[term.column].declared
                if term.reference is None:
                    term = replace(term, reference=_first_level(declared or [], term.levels))
            given.append(term)
        # If every column has just one value, a model still needs a feature.
        if any(term.width for term in given):
            return given
        return [replace(term, reference=None) for term in terms]  # type: ignore[call-arg]

    def _hashed(self, term: Hashed, name: str) -> FittedHashed:
        sample = self.statistics.sample

        def buckets(columns: Any) -> Array:
            factor = columns.factor(name)
            return np.asarray(buckets_of(factor.levels, term.n_buckets)[factor.codes])

        totals = np.bincount(sample.gather(buckets), sample.weights, term.n_buckets)
        return FittedHashed(**_settings(term, name) | {"shares": totals / totals.sum()})

    # Shapes.

    def _spline(self, term: Spline, name: str, moments: Any) -> FittedSpline:
        spline = FittedSpline(**_settings(term, name))
        if name in self.statistics.zones and spline.part is None:
            spline = replace(spline, part="trend", zone=self.statistics.zones[name])
        return self._with_knots(spline, moments)

    def _with_knots(
        self, spline: FittedSpline, moments: Any, refines_tails: bool = True
    ) -> FittedSpline:
        """Place the knots. Without the column's `moments`, the sample gives its limits too."""
        sample = self.statistics.sample
        values = sample.gather(spline.values)
        has_missing = bool(np.isnan(values).any() if moments is None else moments.missing)
        has_missing &= spline.part in (None, "trend")  # A missing date needs just one effect.
        if spline.period:
            values = values % spline.period
        distinct, weights = distinct_values(values, sample.weights)
        if not (len(distinct) or moments):
            raise ValueError(f"The column {spline.column!r} has no value: leave it out.")
        limits = distinct if moments is None else np.array([moments.lowest, moments.highest])
        if spline.period:
            limits = distinct if len(distinct) else np.zeros(1)
        lowest, highest = limits[[0, -1]].tolist()
        if not highest - lowest < np.inf:
            raise ValueError(f"The column {spline.column!r} varies by too much: rescale it.")

        if isinstance(spline.knots, tuple):
            knots = np.array(spline.knots) % spline.period if spline.period else spline.knots
        elif spline.knots or not self.needs.is_penalised:
            knots = quantile_knots(distinct, weights, spline.knots or _FEW_KNOTS, False)
        elif len(distinct) > _KNOTS_AT_ALL_VALUES:
            knots = quantile_knots(distinct, weights, _KNOTS, refines_tails and not spline.period)
        else:
            knots = distinct
        knots = np.unique(np.clip([lowest, *knots, highest], lowest, highest)).tolist()
        if spline.period and knots[0] + spline.period > knots[-1]:
            knots.append(knots[0] + spline.period)
        elif len(knots) == 1:  # The second knot of a constant column has no rows, and no weight.
            knots.append(knots[0] + max(abs(knots[0]), 1.0))
        return replace(spline, knots=tuple(knots), has_missing=has_missing)

    def _bins(self, term: Bins, name: str, moments: Any) -> FittedBins:
        edges = term.edges
        if isinstance(edges, int):
            sample = self.statistics.sample
            values = distinct_values(sample.gather(lambda part: part.number(name)), sample.weights)
            edges = _edges(*values, edges)
        inside = tuple(edge for edge in edges if moments.lowest < edge <= moments.highest)
        learned: dict[str, Any] = {
            # The second bin of a constant column has no rows, and no step.
            "edges": inside or (moments.highest + max(abs(moments.highest), 1.0),),
            "has_missing": bool(moments.missing),
            "limits": (moments.lowest, moments.highest),
        }
        default: dict[str, Any] = {"wiggle": _STEP_FACTOR / self.statistics.total_weight**0.5}
        return FittedBins(**default | _settings(term, name) | learned)

    def _date(self, term: Date, name: str) -> list[FittedSpline]:
        statistics = self.statistics
        format = term.format
        if format is None and name in statistics.levels:
            format = guess_format(name, statistics.levels[name].names)
        trend = FittedSpline(name, part="trend", format=format, zone=statistics.zones.get(name))
        splines = [self._with_knots(trend, None)]
        span = np.ptp(splines[0].knots)
        for cycle, (part, least_span) in _CYCLES.items():
            if span >= least_span if term.cycles is None else cycle in term.cycles:
                spline = self._with_knots(
                    replace(trend, part=part, period=DATE_PARTS[part][1]), None
                )
                if term.cycles is not None or len(spline.knots) > 2:
                    splines.append(spline)
        return splines

    def _cross(self, term: Cross, fitted: list[Fitted]) -> FittedCross | None:
        """None if a side never varies."""
        if isinstance(term, FittedCross):
            return term
        sides = []
        for given in (term.first, term.second):
            column = find_column(given, self.statistics.columns)
            own = [each for each in fitted if each.columns == [column]]
            named = [each for each in own if each.label == given]
            if not named and isinstance(given, str) and given != column:
                labels = [each.label for each in own]
                raise ValueError(f"A cross names {given!r}, but that column's terms are {labels}.")
            sides.append((named or own)[0])
            if getattr(sides[-1], "monotone", None):
                raise ValueError(f"A cross would undo the monotone shape of {column!r}.")
        if sides[0] is sides[1]:
            raise ValueError(f"A cross needs two columns, but has {sides[0].label!r} twice.")
        n_knots = _CROSS_KNOTS if self.needs.is_penalised else _FEW_KNOTS // 2 + 1
        axes = [self.axis(side, n_knots, _CROSS_LEVELS) for side in sides]
        return FittedCross(*axes) if all(axes) else None


def _settings(term: Any, column: str) -> dict[str, Any]:
    """A term's fields, with the column's own name."""
    return {each.name: getattr(term, each.name) for each in fields(term)} | {"column": column}


def _refuse_shapes(shapes: list[Any]) -> None:
    for shape in shapes:
        if getattr(shape, "part", None):
            raise ValueError(
                f"The column {shape.column!r} holds dates: convert it to numbers or to text."
            )
        raise ValueError(f"This model takes no curve, bins or cross, as of {shape.label!r}.")


def _edges(values: Array, weights: Array, n_bins: int) -> list[float]:
    """Where the later bins begin: halfway between two values, so that rounding moves no row."""
    firsts = np.arange(1, len(values))
    if len(values) > n_bins:
        knots = quantile_knots(values, weights, n_bins + 1, refines_tails=False)
        # A very common value, such as 0, has a bin to itself.
        common = np.flatnonzero(weights[:-1] > weights.sum() / n_bins)
        firsts = np.union1d(np.searchsorted(values, knots[1:-1]), common + 1)
    return list(np.unique(values[firsts - 1] / 2 + values[firsts] / 2).tolist())


def _check_repeats(name: str, levels: Levels, n_rows: int) -> None:
    """Warn of a column whose categories seldom recur, since a model learns little from those.

    That is a column with more than `FEW_VALUES` categories, and more than one for every two rows.
    Ids (nearly all values distinct) and free text (most values have three words or more) are
    refused instead, unless the column has a categorical type.
    """
    values = levels.names
    if len(values) <= max(FEW_VALUES, n_rows / 2):
        return
    subject = (
        f"The column {name!r} has {len(values):,} values in {n_rows:,} rows, "
        f"such as {values[-1]!r:.40}"
    )
    # `FEW_IDS` exempts small tables, whose true categories may all differ.
    are_ids = len(values) > max(FEW_IDS, ID_FRACTION * n_rows)
    is_prose = 2 * sum(len(value.split()) > 2 for value in values) > len(values)
    if levels.declared is None and (are_ids or is_prose):
        raise ValueError(
            f"{subject}, and each would become a category: leave it out, convert it to "
            "numbers, or give it a categorical type if that is meant."
        )
    warn_user(f"{subject}, and each has become a category.")


def _first_level(declared: list[str], found: list[str]) -> str:
    """The first level that occurs, in the declared or else the sorted order, as in R.

    statsmodels does the same. The result is "", a missing value, only if the column has nothing
    else.
    """
    present = set(found) - {""}
    return next((level for level in (*declared, *found) if level in present), "")
