"""The basis functions of each term, and the factors that make one penalty suit them all.

A shape's weights are its values at its nodes. A solver sees instead the coefficients of *functions*
over those nodes, each times a factor, and penalises every coefficient alike. So a small factor is a
strong penalty. Every function has a mean of 0 over the training rows.

- The *straight* functions are a spline's lines, and the indicator of a missing value. They have the
  term's `scale`, as all plain features do.
- The *curves* are the eigenvectors of a penalty on the differences between neighbouring nodes. They
  resemble cosines of rising frequency ω, and are uncorrelated over the rows (Demmler and Reinsch,
  1975). Their factors are `wiggle`·ω^-`order`. An order of 1 penalises the squared differences, and
  one of 2 about the squared second differences.
- A cross's curves are the products of its two sides' functions.
- Bins and monotone splines have *steps* in place of curves: one from each node to the next. A bound
  at 0 keeps a step's sign, and the l1 penalty fuses two bins.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from thalweg._runtime._types import Array
from thalweg.matrix._basis import Basis, Factors
from thalweg.terms._plain import Fitted, FittedCategory
from thalweg.terms._shapes import Axis, FittedBins, FittedCross, FittedSpline, Shape
from thalweg.terms._terms import DIRECTIONS

STRAIGHT = -1.0  # In place of the logarithm of a frequency, which is never negative.
_LEAST_SHARE = 1e-3  # A node counts for at least this fraction of an equal share of the rows.
_MANY_KNOTS = 12
# The bulk of a column lacks this share of the rows at each end. There are far outliers if the range
# is `_FAR` times the bulk's, and the column is skewed if the bulk's upper half is `_FAR` times as
# long as its lower.
_TAIL = 0.01
_FAR = 3.0
_COMMON = 0.3  # A value with this share of the rows may stand apart.
_NO_SECOND_AXIS = np.ones((1, 1))


class Functions(NamedTuple):
    """One term's functions. The arrays have an entry for each."""

    factors: Factors | None  # None for plain features, which are their own functions.
    log_frequencies: Array  # Or `STRAIGHT`.
    is_fused: Array  # Whether it is under the l1 penalty alone.
    is_bounded: Array  # Whether its coefficient must not be negative.

    @classmethod
    def free(cls, factors: Factors | None, log_frequencies: Array) -> "Functions":
        none = np.zeros(len(log_frequencies), bool)
        return cls(factors, log_frequencies, none, none)

    def scales(self, term: Fitted) -> Array:
        curves = term.wiggle * np.exp(-term.order * self.log_frequencies)
        return np.where(self.log_frequencies == STRAIGHT, term.scale, curves)


def basis_of(terms: Sequence[Fitted], functions: Sequence[Functions]) -> Basis:
    """The basis of all terms, of which those with plain features come first."""
    scales = np.concatenate([own.scales(t) for t, own in zip(terms, functions, strict=True)])
    n_plain = sum(len(own.log_frequencies) for own in functions if own.factors is None)
    return Basis(n_plain, [own.factors for own in functions if own.factors], scales)


def functions_of(term: Fitted, relaxed: bool = False) -> Functions:
    """A term's functions. If `relaxed`, there are curves in place of any steps."""
    if not isinstance(term, Shape):
        return Functions.free(None, np.full(term.width, STRAIGHT))
    if isinstance(term, FittedCross):
        return crossed(side_functions(term.first), side_functions(term.second))

    shares = _node_shares(term)
    line = _lines(term, shares)
    curves, frequencies = _curves(term, shares, line)
    log_frequencies = _relative_logs(frequencies)
    has_steps = not relaxed and bool(term.monotone or isinstance(term, FittedBins))
    if has_steps and len(frequencies):
        curves = np.tri(len(shares), len(shares) - 1, -1)
        curves -= shares @ curves
        if isinstance(term, FittedSpline):  # Steps of this size make the curves of order 1.
            curves *= frequencies[0] * np.sqrt(_lengths(shares))
        log_frequencies = np.zeros(curves.shape[1])
    sign = DIRECTIONS.get(term.monotone or "", 1.0)
    matrix = _with_missing(term, sign * np.hstack([line, curves]))
    kinds = [
        np.full(line.shape[1], STRAIGHT),
        log_frequencies,
        np.full(int(term.has_missing), STRAIGHT),
    ]
    functions = Functions.free((matrix, _NO_SECOND_AXIS), np.concatenate(kinds))
    if not has_steps:
        return functions
    is_shape = np.arange(matrix.shape[1]) < matrix.shape[1] - term.has_missing
    return functions._replace(
        is_fused=is_shape & isinstance(term, FittedBins), is_bounded=is_shape & bool(term.monotone)
    )


def side_functions(axis: Axis) -> tuple[Array, Array]:
    """The functions of one side of a cross, as columns, and the logarithms of their frequencies."""
    shares = _node_shares(axis)
    if isinstance(axis, FittedCategory):  # Any two levels are as near as any others.
        contrasts, sizes = _eigenfunctions(np.eye(len(shares)), shares, np.empty((len(shares), 0)))
        return contrasts / sizes, np.zeros(len(sizes))
    curves, frequencies = _curves(axis, shares, np.empty((len(shares), 0)))
    logs = np.append(_relative_logs(frequencies), [0.0] * axis.has_missing)
    return _with_missing(axis, curves), logs


def crossed(first: tuple[Array, Array], second: tuple[Array, Array]) -> Functions:
    """A cross's functions, from those of its sides."""
    (A, across), (B, down) = first, second
    squares = np.add.outer(np.exp(2 * across), np.exp(2 * down)) - 1
    return Functions.free((A, B), np.maximum(np.log(squares).ravel() / 2, 0))


def _node_shares(axis: Any) -> Array:
    """The shares of the nodes other than the missing values', which add up to 1.

    A cyclic spline's last node is its first. The unused node of a constant column is left out.
    """
    shares = np.array(axis.shares[: axis.width - getattr(axis, "has_missing", False)])
    if getattr(axis, "period", None) or (len(shares) == 2 and not shares[1]):
        shares[0] += shares[-1]
        shares = shares[:-1]
    shares = np.maximum(shares, _LEAST_SHARE * (shares.sum() or 1.0) / len(shares))
    return np.asarray(shares / shares.sum())


def _lines(term: FittedSpline | FittedBins, shares: Array) -> Array:
    """The functions that cost a spline no roughness, as standardised columns.

    That is its knots' values, and for a column of many values any of these that suit it:

    - Far outliers would decide a slope, or be sent far off by it. So one line is for the bulk of
      the rows, and a second for how far a value lies beyond those.
    - A skewed column often acts through its logarithm.
    - A value that many rows share, as 0 in a column of mostly zeros, may stand apart.
    """
    if isinstance(term, FittedBins) or term.period or len(shares) == 1:
        return np.empty((len(shares), 0))
    knots = np.array(term.knots)
    lines = [knots]
    if len(knots) > _MANY_KNOTS:
        low, median, high = knots[np.searchsorted(np.cumsum(shares), [_TAIL, 0.5, 1 - _TAIL])]
        if np.ptp(knots) > _FAR * (high - low) > 0:
            lines = [np.clip(knots, low, high), knots - np.clip(knots, low, high)]
        if knots[0] >= 0 and high - median > _FAR * (median - low):
            lines.append(np.log(knots + knots[knots > 0][0] * (knots[0] == 0)))
        if shares.max() > _COMMON and not term.monotone:
            is_common = np.arange(len(knots)) == shares.argmax()
            others = shares * ~is_common  # The lines are then about how the other values differ.
            lines = [np.where(is_common, np.average(each, weights=others), each) for each in lines]
            lines = [each for each in lines if np.ptp(each[~is_common])]
            lines.append(1.0 * is_common)
    table = np.column_stack([(line - line[0]) / np.ptp(line) for line in lines])
    centred = table - shares @ table
    return np.asarray(centred / np.sqrt(shares @ centred**2))


def _lengths(shares: Array) -> Array:
    """How far apart neighbouring nodes are. A value that many rows share lies further off."""
    return np.asarray(np.sqrt(np.maximum(len(shares) * (shares + np.roll(shares, -1))[:-1] / 2, 1)))


def _curves(axis: FittedSpline | FittedBins, shares: Array, line: Array) -> tuple[Array, Array]:
    """The curves that are uncorrelated with the line, as columns, and their rising frequencies."""
    identity = np.eye(len(shares))
    differences = np.diff(identity, axis=0) / np.sqrt(_lengths(shares))[:, None]
    if getattr(axis, "period", None):
        differences = np.vstack([differences, identity[0] - identity[-1]])
    # A curve is as rough as what is left of it without the lines, which cost nothing.
    differences -= differences @ line @ np.linalg.pinv(differences @ line) @ differences
    return _eigenfunctions(differences.T @ differences, shares, line)


def _eigenfunctions(penalty: Array, shares: Array, others: Array) -> tuple[Array, Array]:
    """The functions f of variance 1 that diagonalise f·penalty·f, and the roots of its values.

    They have a mean of 0, and are uncorrelated with each other and with the columns of `others`.
    """
    roots = np.sqrt(shares)[:, None]
    known = roots * np.column_stack([np.ones(len(shares)), others])
    span = linalg.qr(known)[0][:, known.shape[1] :] / roots
    values, vectors = np.linalg.eigh(span.T @ penalty @ span)
    return span @ vectors, np.sqrt(values)


def _relative_logs(frequencies: Array) -> Array:
    return np.asarray(np.log(frequencies / frequencies[:1]))


def _with_missing(axis: Any, functions: Array) -> Array:
    """Extend functions to all nodes, and add the indicator of any missing values, centred."""
    if len(functions) < axis.width - axis.has_missing:  # The last node repeats the first.
        functions = np.vstack([functions, functions[0]])
    if not axis.has_missing:
        return functions
    extended = np.pad(functions, (0, 1))
    extended[-1, -1] = 1
    extended[:, -1] -= axis.shares[-1]
    return np.asarray(extended)
