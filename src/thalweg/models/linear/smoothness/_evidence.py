"""Choosing each term's smoothness by its evidence, or marginal likelihood (MacKay, 1992).

A term is a sum of basis functions with coefficients θ. The penalty θ²/(2s) is a normal prior whose
variance is φ·s. The *dispersion* φ is the variance of the loss's gradient over its curvature.

Hold the other terms at their fit. A term's functions are nearly uncorrelated, so each θ is then
estimated on its own. With the curvature h and the gradient g in it, the unpenalised estimate lies
z = (hθ - g)/√(φh) standard errors from 0. The log of the evidence for s, against s = 0, is

    ½·Σ [z²·sh/(1 + sh) - log(1 + sh)].

That is computed for all terms at once, on a grid of s. A term has *straight* functions, which share
one s, and *curves*, whose s falls as a power of their frequency. See `terms/_functions.py`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp

from thalweg._runtime._types import Array
from thalweg.terms._functions import STRAIGHT, Functions
from thalweg.terms._plain import Fitted
from thalweg.terms._shapes import FittedBins, FittedCross

# The grid of log(s·H), where H is the intercept's curvature. At 0, a function of variance 1 is
# shrunk by half.
_STEP = 0.5
_GRID = np.arange(-5, 18.1, _STEP)
# Functions are counted by log(h/H), plus the log of their share of s, rounded to one of these.
_OFFSETS = np.arange(-24, 4.1, _STEP)
_SHRINKAGE = expit(np.add.outer(_OFFSETS, _GRID))  # sh/(1 + sh)
_COMPLEXITY = np.logaddexp(0, np.add.outer(_OFFSETS, _GRID))  # log(1 + sh)
_ORDERS = 0.5, 0.75, 1.0, 1.5, 2.0, 3.0
_ORDER_PRIORS = np.array([-6.0, -3, -1, 0, 0, 0])  # A jagged curve needs more log evidence.
# A term keeps its curves if the log of their evidence is above this. On few rows a false curve does
# much harm. So up to the first number of rows, the log of twice the number of terms is added, under
# which noise seldom gives any of them a curve. From the second on, nothing is.
_CURVES_EVIDENCE = 2.0
_FEW_ROWS = 200, 1000
_CROSS_EVIDENCE = -1.0  # A cross has passed a test already, or has been asked for.
_OWN_EVIDENCE = 3.0  # By this much, a cross's own smoothness must beat the common one.
# The terms' straight parts have a common prior: log s is normal, with one of these deviations. A
# term loses its straight part if its evidence under that prior is below the last number.
_SPREADS = 0.5, 1.5, 3.0
_STRAIGHT_EVIDENCE = -1.0
_FUSING_ERRORS = 1.5  # A step between bins is kept from about so many standard errors on.


class Estimates(NamedTuple):
    """A row for each basis function, and a column for each score of each problem."""

    squares: Array  # z²
    curvatures: Array  # h
    total_curvature: float  # H, as a mean over the scores.
    dispersion: float
    n_rows: int


class Choice(NamedTuple):
    """The best smoothness of each term's curves."""

    evidence: Array  # Its logarithm.
    wiggles: Array  # √s of the slowest curve.
    orders: Array


def choose_curves(
    terms: Sequence[Fitted], functions: Sequence[Functions], estimates: Estimates
) -> Choice:
    """Each term's best smoothness.

    Many weak crosses can matter together, though none has much evidence alone. So the crosses have
    a common smoothness, which one leaves only if the evidence for its own is far greater.
    """
    logs = np.concatenate([each.log_frequencies for each in functions])
    is_curve = logs != STRAIGHT
    tables = np.stack(
        [_evidence(functions, estimates, is_curve, -2 * order * logs) for order in _ORDERS], axis=1
    )
    # Steps will stand in for these terms' curves, and match those of order 1.
    has_steps = [isinstance(t, FittedBins) or bool(getattr(t, "monotone", None)) for t in terms]
    tables[np.ix_(np.array(has_steps), np.not_equal(_ORDERS, 1))] = -np.inf
    is_cross = np.array([isinstance(term, FittedCross) for term in terms])
    tables[~is_cross] += _ORDER_PRIORS[:, None]
    table = tables.reshape(len(terms), -1)
    best = table.argmax(axis=1)
    crosses = np.flatnonzero(is_cross)
    apart = table[crosses].max(axis=1) - _OWN_EVIDENCE
    common = np.maximum(table[crosses], apart[:, None]).sum(axis=0).argmax()
    best[crosses] = np.where(table[crosses, common] < apart, best[crosses], common)
    orders, places = np.divmod(best, len(_GRID))
    evidence = table[np.arange(len(terms)), best]
    return Choice(evidence, _scales(places, estimates), np.take(_ORDERS, orders))


def with_best_smoothness(
    terms: Sequence[Fitted], functions: Sequence[Functions], estimates: Estimates
) -> list[Fitted]:
    """The terms with a new `scale`, `wiggle` and `order`."""
    evidence, wiggles, orders = choose_curves(terms, functions, estimates)
    is_cross = np.array([isinstance(term, FittedCross) for term in terms])
    caution = np.interp(estimates.n_rows, _FEW_ROWS, [math.log(2 * np.sum(~is_cross)), 0])
    least = np.where(is_cross, _CROSS_EVIDENCE, _CURVES_EVIDENCE + caution)
    wiggles = np.where(evidence > least, wiggles, 0.0)
    scales = _choose_straight(functions, estimates)
    settings = zip(terms, scales.tolist(), wiggles.tolist(), orders.tolist(), strict=True)
    return [replace(t, scale=scale, wiggle=w, order=order) for t, scale, w, order in settings]


def fusing_scale(estimates: Estimates) -> float:
    """The factor on a step between bins, under which l1 removes those that are noise."""
    # A step in the middle has a quarter of the intercept's curvature.
    return 1 / (_FUSING_ERRORS * math.sqrt(estimates.dispersion * estimates.total_curvature / 4))


def _choose_straight(functions: Sequence[Functions], estimates: Estimates) -> Array:
    """√s for each term's straight functions.

    One slope says little about its own s. So the terms borrow from each other, as the weights in
    ridge regression do, unless the evidence shows that they differ.
    """
    logs = np.concatenate([each.log_frequencies for each in functions])
    table = _evidence(functions, estimates, logs == STRAIGHT, np.zeros(len(logs)))
    deviations = np.subtract.outer(_GRID, _GRID)
    priors = np.concatenate([-0.5 * (deviations / spread) ** 2 for spread in _SPREADS])
    priors -= logsumexp(priors, axis=1, keepdims=True)
    peaks = table.max(axis=1, keepdims=True)
    # The log of each term's evidence under each prior.
    marginal = peaks + np.log(np.exp(table - peaks) @ np.exp(priors).T + 1e-300)
    best = marginal.sum(axis=0).argmax()
    scales = _scales((table + priors[best]).argmax(axis=1), estimates)
    return np.where(marginal[:, best] > _STRAIGHT_EVIDENCE, scales, 0.0)


def _evidence(
    functions: Sequence[Functions], estimates: Estimates, chosen: Array, log_shares: Array
) -> Array:
    """The log evidence of each term's chosen functions, with a column for each s on the grid."""
    counts = [len(each.log_frequencies) for each in functions]
    owners = np.repeat(np.arange(len(functions)), counts)[chosen]
    with np.errstate(divide="ignore"):
        offsets = np.log(estimates.curvatures[chosen] / estimates.total_curvature)
    offsets += log_shares[chosen, None]
    places = np.clip(np.rint((offsets - _OFFSETS[0]) / _STEP), 0, len(_OFFSETS) - 1)
    cells = (places.astype(np.intp) + len(_OFFSETS) * owners[:, None]).ravel()
    shape = len(functions), len(_OFFSETS)
    squares = np.bincount(cells, estimates.squares[chosen].ravel(), math.prod(shape))
    n_functions = np.bincount(cells, minlength=math.prod(shape))
    fit: Array = squares.reshape(shape) @ _SHRINKAGE
    complexity: Array = n_functions.reshape(shape) @ _COMPLEXITY
    return np.asarray((fit - complexity) / 2)


def _scales(places: Array, estimates: Estimates) -> Array:
    """√s at these places on the grid."""
    return np.asarray(np.sqrt(np.exp(_GRID[places]) / estimates.total_curvature))
