"""The fitted terms whose features are *plain*: a number as it is, or an indicator for each level.

An *indicator* is the 0/1 feature of one category, or *level*. A column may have a *reference
level*, which gets no indicator, as in R's treatment contrasts. A level's *code* is its feature's
index among its term's features.
"""

import itertools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from thalweg._runtime._types import Array
from thalweg.formats._frames import Factor
from thalweg.matrix._coded_table import NO_FEATURE
from thalweg.matrix._grid_table import NOWHERE
from thalweg.terms._columns import Columns
from thalweg.terms._terms import Category, Hashed, Linear

UNSEEN = -2  # The code of a value that training never saw, until it becomes `NO_FEATURE`.
RARE = "(rare)"  # What the pooled levels are called.


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """What every fitted term has.

    The last three fields say how freely the term may vary. A feature is in effect multiplied by
    its factor before the penalty applies, so a factor of 0 removes it. See `_functions.py`.
    """

    # The fraction of the training weight at each of its levels, knots or bins. A model of an
    # earlier release has none.
    shares: Array | None = field(default=None, compare=False, repr=False)
    scale: float = 1.0  # The factor on its slope, its levels, and its effect of a missing value.
    wiggle: float = 0.0  # The factor on its slowest curve.
    order: float = 1.0  # The factor on each faster curve falls as this power of its frequency.

    @property
    def label(self) -> str:
        """What the term is called in explanations and pictures."""
        return str(self.column)  # type: ignore[attr-defined]

    @property
    def columns(self) -> list[str]:
        return [self.column]  # type: ignore[attr-defined]

    @property
    def width(self) -> int:
        """The number of its features."""
        return len(self.feature_names)

    @property
    def feature_names(self) -> list[str]:
        raise NotImplementedError

    @property
    def feature_means(self) -> Array:
        """Each feature's mean over the training rows, or 0 if that is not known."""
        return np.zeros(self.width) if self.shares is None else self.shares

    def importance(self, weights: Array) -> float:
        """The standard deviation of its contributions to the training rows' scores.

        `weights` has a row for each feature, and a column for each score. Their variances are
        averaged.
        """
        shares = self.feature_means
        variances = shares @ weights**2 - (shares @ weights) ** 2
        return float(np.sqrt(max(variances.mean(), 0.0)))


@dataclass(frozen=True, kw_only=True)
class FittedLinear(Fitted, Linear):
    """A number, with the mean in place of a missing one, and then any indicator of those.

    Its `shares` are those of equal bins between the two `limits`.
    """

    name = "fitted linear"

    mean: float | None = None
    deviation: float = 1.0  # The standard deviation, or 1 for a constant column.
    missing_share: float = 0.0  # If this is above 0, there is an indicator.
    limits: tuple[float, float] | None = None

    @property
    def width(self) -> int:
        return 1 + (self.missing_share > 0)

    @property
    def feature_names(self) -> list[str]:
        return [self.column, f"{self.column}="][: self.width]

    @property
    def feature_means(self) -> Array:
        return np.array([self.mean or 0.0, self.missing_share][: self.width])

    def importance(self, weights: Array) -> float:
        is_constant = self.limits is not None and self.limits[0] == self.limits[1]
        variances = [self.deviation**2 * (not is_constant), self.missing_share]
        variances[1] *= 1 - self.missing_share
        return float(np.sqrt((variances[: self.width] @ weights**2).mean()))


@dataclass(frozen=True, kw_only=True)
class FittedCategory(Fitted, Category):
    """An indicator for each of `levels` but the `reference`, and then one for all the `pooled`.

    Its `shares` include the reference's.
    """

    name = "fitted category"

    levels: list[str] = field(repr=False)  # Sorted. "" stands for a missing value.
    pooled: list[str] = field(default_factory=list, repr=False)

    @property
    def width(self) -> int:
        return len(self.levels) - (self.reference is not None) + bool(self.pooled)

    @property
    def feature_names(self) -> list[str]:
        names = [*self.indicators, *[RARE] * bool(self.pooled)]
        return [f"{self.column}={name}" for name in names]

    @property
    def indicators(self) -> list[str]:
        """The levels that have a feature of their own."""
        return [level for level in self.levels if level != self.reference]

    @property
    def feature_means(self) -> Array:
        if self.shares is None or self.reference is None:
            return super().feature_means
        return np.delete(self.shares, self.levels.index(self.reference))

    def codes(self, factor: Factor) -> Array:
        """The code of each of the factor's levels, or `NO_FEATURE`, or `UNSEEN`."""
        if self.reference is None and factor.levels[:-1] == self.levels and not self.pooled:
            # The column lists just the model's levels, in order, and then "" for missing cells.
            return np.append(np.arange(len(self.levels)), 0 if self.levels[0] == "" else UNSEEN)
        codes = dict(zip(self.indicators, itertools.count()))
        codes.update(dict.fromkeys(self.pooled, len(codes)))
        if self.reference is not None:
            codes[self.reference] = NO_FEATURE
        found = map(codes.get, factor.levels, itertools.repeat(UNSEEN))
        return np.fromiter(found, np.intp, len(factor.levels))

    def positions(self, columns: Columns) -> Array:
        """Where the rows lie, if this is a side of a cross."""
        factor = columns.factor(self.column)
        return np.maximum(self.codes(factor), NOWHERE).astype(np.float32)[factor.codes]


@dataclass(frozen=True, kw_only=True)
class FittedHashed(Fitted, Hashed):
    """An indicator for each bucket."""

    name = "fitted hashed"

    @property
    def width(self) -> int:
        return self.n_buckets

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.column}#{bucket}" for bucket in range(self.n_buckets)]

    def codes(self, factor: Factor) -> Array:
        """The bucket of each of the factor's levels."""
        return buckets_of(factor.levels, self.n_buckets)


def buckets_of(levels: Sequence[str], n_buckets: int) -> Array:
    sums = (zlib.crc32(level.encode(errors="surrogatepass")) for level in levels)
    return np.fromiter(sums, np.int64, len(levels)) % n_buckets
