"""All that a batch solver knows of a model: flat vectors, and never the scores."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from thalweg._types import Array, Operator
from thalweg.matrix._blocks import Kept

Dual = Kept[Any]
"""Dual variables, which stay with their row blocks."""

MOST_FACTORED = 10_000  # Weights. The Hessian then takes 800 MB.


class Trait(enum.Enum):
    """Something that an objective may offer and a solver may need, in words for a refusal."""

    SMOOTH = "a differentiable loss"
    SMALL = f"at most {MOST_FACTORED:,} weights"
    PENALISED = "the l2 penalty"
    ROWS = "all rows in memory"
    PIECEWISE = "a piecewise linear or quadratic loss"


class Bound(NamedTuple):
    """A proof that the optimum is at least `lower - rounding`."""

    lower: float
    rounding: float  # Allows for the error of both the bound and the point's value.

    @property
    def proven(self) -> float:
        return self.lower - self.rounding


class Trial(NamedTuple):
    """The objective at one step along a direction."""

    step: float
    value: float
    slope: float
    point: Callable[[], "Point"]  # Deferred, since most trials are rejected.


Ray = Callable[[float], Trial]


class Point(Protocol):
    """The objective at one weight vector. Each part is computed when first asked for."""

    @property
    def objective(self) -> "Objective": ...

    @property
    def w(self) -> Array: ...

    @property
    def value(self) -> float: ...

    @property
    def gradient(self) -> Array: ...

    def hvp(self, v: Array) -> Array:
        """The Hessian times v."""

    def hessian(self) -> Array:
        """The Hessian as a matrix."""

    def preconditioner(self) -> Operator:
        """An approximate inverse of the Hessian, at about the cost of a few products with it."""

    def along(self, direction: Array) -> Ray:
        """The objective on a line through this point."""

    def bound(self, dual: Dual | None = None) -> Bound:
        """A lower bound on the optimum, from a solver's dual variables or from the slopes here."""

    def refreshed(self) -> "Point":
        """This point, free of any error that incremental updates have gathered."""


class Objective(Protocol):
    """A function to minimise."""

    @property
    def traits(self) -> frozenset[Trait]: ...

    @property
    def null(self) -> Point:
        """The best model that ignores the features."""

    @property
    def passes(self) -> float:
        """How many times the data has been read so far."""

    @property
    def escape_level(self) -> float:
        """A value which, if undercut, proves that no finite weights are optimal."""

    def at(self, w: Array) -> Point: ...
