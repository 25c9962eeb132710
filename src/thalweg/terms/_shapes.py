"""The fitted terms that are *shapes*: splines, bins, and crosses of any two terms.

A shape has a feature for each *node* of a grid: a spline's knots, the bins, or a cross's pairs of
those. If training had missing values, a last node stands for them. A row's *position* on an axis is
the number of its node, or a fraction between two. See `matrix/_grid_table.py`.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thalweg._runtime._types import Array
from thalweg.formats import _dates
from thalweg.matrix._grid_table import NO_AXIS, NOWHERE, Grids, locate
from thalweg.terms._columns import Columns
from thalweg.terms._plain import Fitted, FittedCategory
from thalweg.terms._terms import Bins, Cross, Spline

# What a date gives a spline: the name of each part, the function of its days, and its period.
DATE_PARTS: dict[str, tuple[Callable[[Array], Array], float | None]] = {
    "trend": (np.asarray, None),
    "day of year": (_dates.day_of_year, 366.0),
    "weekday": (_dates.weekday, 7.0),
    "hour": (_dates.hour, 24.0),
}


@dataclass(frozen=True, kw_only=True)
class FittedShape(Fitted):
    """What the terms of this file have in common."""

    # The training rows' `Grids.histogram_of_squares`, which gives the mean square of any shape.
    squares: Array | None = field(default=None, compare=False, repr=False)

    def importance(self, weights: Array) -> float:
        assert self.squares is not None
        table = weights.reshape(getattr(self, "first", self).width, -1, weights.shape[1])
        twice = table.repeat(2, axis=0).repeat(2, axis=1)
        products = (twice[:-1, :-1] * twice[1:, 1:] + twice[1:, :-1] * twice[:-1, 1:]) / 2
        mean_squares = self.squares @ products.reshape(len(self.squares), -1)
        return float(np.sqrt(max(np.mean(mean_squares - (self.feature_means @ weights) ** 2), 0)))


@dataclass(frozen=True, kw_only=True)
class FittedSpline(FittedShape, Spline):
    """A spline with at least two `knots`. A cyclic one's last knot is its first, a period later."""

    name = "fitted spline"

    knots: Any = field(default=None, repr=False)
    wiggle: float = 0.25
    has_missing: bool = False
    part: str | None = None  # For a date, one of `DATE_PARTS`.
    format: str | None = None  # How training's text spelled the dates.
    zone: str | None = None  # Their time zone.

    @property
    def label(self) -> str:
        return f"{self.column}: {self.part}" if self.part else self.column

    @property
    def width(self) -> int:
        return len(self.knots) + self.has_missing

    @property
    def feature_names(self) -> list[str]:
        names = [*map(_short, self.knots), *[""] * self.has_missing]
        return [f"{self.label}={name}" for name in names]

    def values(self, columns: Columns) -> Array:
        """The numbers that it is a function of, with NaN for a missing one."""
        if self.part is None:
            return columns.number(self.column)
        function, _ = DATE_PARTS[self.part]
        return function(columns.days(self.column, self.format, self.zone))

    def positions(self, columns: Columns) -> Array:
        knots = np.array(self.knots)
        values = self.values(columns)
        if self.period:
            values = knots[0] + (values - knots[0]) % self.period
        return locate(values, knots, float(len(knots)) if self.has_missing else NOWHERE)


@dataclass(frozen=True, kw_only=True)
class FittedBins(FittedShape, Bins):
    """A bin before the first of at least one `edges`, and one from each on."""

    name = "fitted bins"

    has_missing: bool = False
    limits: tuple[float, float]  # The least and the greatest value in training.

    @property
    def width(self) -> int:
        return len(self.edges) + 1 + self.has_missing

    @property
    def feature_names(self) -> list[str]:
        ends = ["-inf", *map(_short, self.edges), "inf"]
        names = [f"[{low}, {high})" for low, high in itertools.pairwise(ends)]
        return [f"{self.column}={name}" for name in names + [""] * self.has_missing]

    def values(self, columns: Columns) -> Array:
        return columns.number(self.column)

    def positions(self, columns: Columns) -> Array:
        values = self.values(columns)
        positions = np.searchsorted(self.edges, values, side="right").astype(np.float32)
        positions[np.isnan(values)] = self.width - 1 if self.has_missing else NOWHERE
        return positions


Axis = FittedSpline | FittedBins | FittedCategory


@dataclass(frozen=True, kw_only=True)
class FittedCross(FittedShape, Cross):
    """A grid of two axes, `first` and `second`. They are fitted terms with knots of their own."""

    name = "fitted cross"

    wiggle: float = 0.15

    def __post_init__(self) -> None:
        if not all(isinstance(side, Axis) for side in (self.first, self.second)):
            raise ValueError("a cross has a side that is not an axis")

    @property
    def label(self) -> str:
        return f"{self.first.label} × {self.second.label}"

    @property
    def columns(self) -> list[str]:
        return [self.first.column, self.second.column]

    @property
    def width(self) -> int:
        return int(self.first.width * self.second.width)

    @property
    def feature_names(self) -> list[str]:
        pairs = itertools.product(self.first.feature_names, self.second.feature_names)
        return [f"{first} × {second}" for first, second in pairs]


Shape = FittedSpline | FittedBins | FittedCross


def axes_of(shape: Shape) -> list[Any]:
    return [shape.first, shape.second] if isinstance(shape, FittedCross) else [shape]


def grids_of(shapes: list[Shape], columns: Columns) -> Grids:
    """Locate the rows on these shapes' grids. An axis that several share is located once."""
    distinct: list[Axis] = []
    by_label: dict[str, list[int]] = {}
    numbers = np.full((len(shapes), 2), NO_AXIS)
    sizes = np.ones((len(shapes), 2), np.int64)
    for grid, shape in enumerate(shapes):
        for side, axis in enumerate(axes_of(shape)):
            known = by_label.setdefault(axis.label, [])
            number = next((k for k in known if distinct[k] == axis), len(distinct))
            if number == len(distinct):
                known.append(number)
                distinct.append(axis)
            numbers[grid, side] = number
            sizes[grid, side] = axis.width
    # Kernels check no bounds, and rely on this.
    if any(axis.width < 2 for axis in distinct):
        raise ValueError("An axis of a shape has fewer than two nodes.")
    positions = np.empty((len(distinct), len(columns)), np.float32)
    for row, axis in zip(positions, distinct, strict=True):
        row[:] = axis.positions(columns)
    return Grids.of(positions, numbers, sizes)


def _short(number: float) -> str:
    return f"{number:.10g}"
