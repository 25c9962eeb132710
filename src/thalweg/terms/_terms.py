"""The terms that a user can ask for. Each is frozen settings, and has seen no data.

A fit turns each into a *fitted* term, a private subclass that also holds what was learned, such as
a spline's knots. A fitted term may be asked for again, and then keeps its knots and its smoothness.
"""

import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from thalweg._runtime._checks import check_choice, check_positive
from thalweg._runtime._public import public

KINDS = "linear", "additive", "pairs"
CYCLES = "year", "week", "day"
DIRECTIONS = {"increasing": 1.0, "decreasing": -1.0}
MOST_KNOTS = 1024  # A fit finds the eigenvectors of a matrix of this size.


@public("thalweg.terms")
class Term:
    """The base class of all terms.

    A term names its column by that column's name, or by its position from 0.

    Examples
    --------
    >>> from thalweg import terms
    >>> isinstance(terms.Spline("age"), terms.Term)
    True
    """

    name: ClassVar[str]
    """What a model file calls this class."""


@dataclass(frozen=True)
class ColumnTerm(Term):
    """A term of one column.

    Parameters
    ----------
    column : str or int
        The column's name, or its position from 0.
    """

    column: Any

    def __post_init__(self) -> None:
        _check_column(self.column)


@public("thalweg.terms")
@dataclass(frozen=True)
class Linear(ColumnTerm):
    """A straight line: one weight, times the number. A missing number has a weight of its own.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearRegressor(penalty=None, terms=[tw.terms.Linear(1)])
    >>> model.fit([[9, 0], [5, 1], [7, 2]], [1, 3, 5]).coef_.round(2)
    array([2.])
    """

    name = "linear"


@public("thalweg.terms")
@dataclass(frozen=True)
class Spline(ColumnTerm):
    """A curve: a penalised spline, which is linear between its knots and flat beyond them.

    Its weights are its values at the knots. The penalty is on its trend and on its roughness.

    Parameters
    ----------
    monotone : {"increasing", "decreasing"} or None
        The way in which the curve must go.
    period : float or None
        The length of a cycle, such as 24 for hours or 360 for degrees. The curve then repeats.
    knots : int, sequence of float or None
        About how many knots to put at the column's quantiles, or their places. None gives 64, or
        one at each value if there are at most 128. Without a penalty it gives 6.

    References
    ----------
    Eilers and Marx (1996). Flexible smoothing with B-splines and penalties.

    Examples
    --------
    >>> import thalweg as tw
    >>> X, y = [[0], [1], [2], [3]], [0, 2, 1, 3]
    >>> rising = tw.terms.Spline(0, monotone="increasing")
    >>> tw.LinearRegressor(C=1e6, terms=[rising]).fit(X, y).predict([[1], [2], [9]]).round(1)
    array([1.5, 1.5, 3. ])
    """

    name = "spline"

    _: KW_ONLY
    monotone: str | None = None
    period: float | None = None
    knots: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("monotone", self.monotone, (*DIRECTIONS, None))
        check_positive("period", self.period, optional=True)
        if self.monotone and self.period:
            raise ValueError(f"The spline of {self.column!r} cannot be both monotone and cyclic.")
        if self.knots is not None:
            object.__setattr__(self, "knots", _count_or_places("knots", self.knots))


@public("thalweg.terms")
@dataclass(frozen=True)
class Bins(ColumnTerm):
    """Steps: a level for each range of a number, fused so that neighbours share a level.

    The penalty is the sum of the steps' sizes, which sets to 0 those that the data do not support.

    Parameters
    ----------
    edges : int or sequence of float
        About how many bins to cut at the column's quantiles, or the values at which new ones begin.
    monotone : {"increasing", "decreasing"} or None
        The way in which the levels must go.

    References
    ----------
    Tibshirani, Saunders, Rosset, Zhu and Knight (2005). Sparsity and smoothness via the fused
    lasso.

    Examples
    --------
    >>> import thalweg as tw
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [1.0, 1.2, 0.8, 5.2, 4.8, 5.0]
    >>> tw.LinearRegressor(C=1, terms=[tw.terms.Bins(0)]).fit(X, y).predict(X).round(1)
    array([1.2, 1.2, 1.2, 4.8, 4.8, 4.8])
    """

    name = "bins"

    _: KW_ONLY
    edges: Any = 32
    monotone: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("monotone", self.monotone, (*DIRECTIONS, None))
        object.__setattr__(self, "edges", _count_or_places("edges", self.edges))


@public("thalweg.terms")
@dataclass(frozen=True)
class Category(ColumnTerm):
    """A weight for each value, or *level*, of a column of text or numbers.

    Parameters
    ----------
    reference : str, number or None
        A level that gets no weight, so that the others' weights are differences from it. With None
        there is one only in a model without a penalty.
    min_count : float or None
        Levels with fewer rows than this share one weight. A row counts as often as its sample
        weight says.

    Examples
    --------
    >>> import pyarrow as pa
    >>> import thalweg as tw
    >>> frame = pa.table({"town": ["Ayr", "Ayr", "Bath", "Bath", "Cork", "Derby"]})
    >>> town = tw.terms.Category("town", reference="Bath", min_count=2)
    >>> tw.LinearRegressor(terms=[town]).fit(frame, range(6)).encoding_.feature_names
    ['town=Ayr', 'town=(rare)']
    """

    name = "category"

    _: KW_ONLY
    reference: Any = None
    min_count: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("min_count", self.min_count, optional=True)


@public("thalweg.terms")
@dataclass(frozen=True)
class Hashed(ColumnTerm):
    """A weight for each of a fixed number of buckets, into which a column's values are hashed.

    The model keeps no list of the values, so its size does not grow with theirs. A value's bucket
    is the CRC-32 of its text in UTF-8, modulo `n_buckets`.

    Parameters
    ----------
    n_buckets : int
        The number of weights.

    References
    ----------
    Weinberger, Dasgupta, Langford, Smola and Attenberg (2009). Feature hashing for large scale
    multitask learning.

    Examples
    --------
    >>> import pyarrow as pa
    >>> import thalweg as tw
    >>> frame = pa.table({"dealer": ["a17", "b4", "a17"]})
    >>> dealer = tw.terms.Hashed("dealer", n_buckets=64)
    >>> tw.LinearRegressor(terms=[dealer]).fit(frame, [1, 5, 1]).coef_.shape
    (64,)
    """

    name = "hashed"

    _: KW_ONLY
    n_buckets: int = 2**16

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("n_buckets", self.n_buckets, whole=True)


@public("thalweg.terms")
@dataclass(frozen=True)
class Date(ColumnTerm):
    """A spline of a date or time, its trend, and a cyclic one for each of its cycles.

    Parameters
    ----------
    cycles : sequence of {"year", "week", "day"}, or None
        For the day of the year, the weekday and the hour. None takes each that the dates vary in,
        and span in full.
    format : str or None
        For text, as in `strptime`. None finds it, unless day and month could be either way round.

    Examples
    --------
    >>> import pyarrow as pa
    >>> import thalweg as tw
    >>> frame = pa.table({"day": [f"2024-03-{day:02}" for day in range(1, 29)]})
    >>> model = tw.LinearRegressor(terms=[tw.terms.Date("day")]).fit(frame, range(28))
    >>> model.explain(frame).names
    ['day: trend', 'day: weekday']
    """

    name = "date"

    _: KW_ONLY
    cycles: Any = None
    format: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cycles is not None:
            cycles = [self.cycles] if isinstance(self.cycles, str) else self.cycles
            object.__setattr__(self, "cycles", tuple(cycles))
            for cycle in self.cycles:
                check_choice("Each of cycles", cycle, CYCLES)
        if not isinstance(self.format, str | None):
            raise ValueError(f"format must be text such as '%d/%m/%Y', not {self.format!r}.")


@public("thalweg.terms")
@dataclass(frozen=True)
class Cross(Term):
    """The interaction of two columns: what they do together, beyond each one's own term.

    Each side follows that column's own term, and so is a curve, a line, steps or levels. A column
    that has no term gets the one that "additive" would give it. Of categories, the 256 commonest
    take part.

    Parameters
    ----------
    first, second : str or int
        The columns. For a date's cycle, give that term's name, such as "day: weekday".

    Examples
    --------
    >>> import thalweg as tw
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> tw.LinearClassifier(terms=[tw.terms.Cross(0, 1)]).fit(X, y).predict(X)
    array([0, 1, 1, 0])
    """

    name = "cross"

    first: Any
    second: Any

    def __post_init__(self) -> None:
        _check_column(self.first)
        _check_column(self.second)
        if self.first == self.second:
            raise ValueError(f"A cross needs two columns, but has {self.first!r} twice.")


@public("thalweg.terms")
@dataclass(frozen=True)
class Rest(Term):
    """Terms for all the columns that have none of their own. Without this they are left out.

    Parameters
    ----------
    terms : {"linear", "additive", "pairs"}
        As an estimator's `terms`. "pairs" looks among all the model's columns, other than monotone
        ones.

    Examples
    --------
    >>> import thalweg as tw
    >>> X, y = [[0, 5], [1, 3], [2, 4]], [0, 3, 1]
    >>> model = tw.LinearRegressor(terms=[tw.terms.Spline(0), tw.terms.Rest("linear")])
    >>> model.fit(X, y).encoding_.feature_names
    ['x1', 'x0=0', 'x0=1', 'x0=2']
    """

    name = "rest"

    terms: str = "additive"

    def __post_init__(self) -> None:
        check_choice("Rest's terms", self.terms, KINDS)


def as_terms(given: Any) -> list[Term]:
    """An estimator's `terms` as a list."""
    if isinstance(given, str) and given in KINDS:
        return [Rest(given)]
    listed = [given] if isinstance(given, Term) else given
    is_list = isinstance(listed, Sequence) and all(isinstance(each, Term) for each in listed)
    if not (is_list and listed):
        raise ValueError(
            f"terms must be one of {', '.join(KINDS)}, or a list of objects from thalweg.terms, "
            f"not {given!r:.80}."
        )
    if sum(isinstance(each, Rest) for each in listed) > 1:
        raise ValueError("terms may have only one Rest.")
    return list(listed)


def kind_of_rest(terms: Sequence[Term]) -> str | None:
    """What the columns without a term of their own get, or None if they are left out."""
    return next((each.terms for each in terms if isinstance(each, Rest)), None)


def _check_column(column: Any) -> None:
    if not isinstance(column, str | numbers.Integral):
        raise ValueError(f"A term's column must be a name or a position, not {column!r:.60}.")


def _count_or_places(argument: str, given: Any) -> int | tuple[float, ...]:
    """A number of knots or bins, or their places as a tuple."""
    if isinstance(given, numbers.Integral) and 2 <= int(given) <= MOST_KNOTS:
        return int(given)
    places = np.asarray(given)
    if places.dtype.kind in "iuf" and places.ndim == 1 and len(places) <= 2 * MOST_KNOTS:
        places = places.astype(np.float64)
        if np.isfinite(places).all() and (np.diff(places) > 0).all():
            return tuple(places.tolist())
    raise ValueError(
        f"{argument} must be a count from 2 to {MOST_KNOTS:,}, or a list of rising numbers, "
        f"not {given!r:.60}."
    )
