"""Objectives written out term by term, and their optima by SciPy. Nothing here uses the package."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

RATIOS = {"l2": 0.0, "l1": 1.0, "elasticnet": 0.5}


class Penalty(NamedTuple):
    """For a vector of parameters: each one's factor, and its bounds."""

    name: str
    factors: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, name, n_features, n_free, weights=None, bounds=(-np.inf, np.inf), n_scores=1):
        """The features' weights, score by score, and then `n_free` parameters that are free."""
        parts = (1.0 if weights is None else weights, 0), (bounds[0], -np.inf), (bounds[1], np.inf)
        return cls(
            name,
            *(
                np.r_[np.tile(np.full(n_features, a), n_scores), np.full(n_free, b)]
                for a, b in parts
            ),
        )

    def __call__(self, v):
        ratio = RATIOS[self.name]
        return self.factors @ (ratio * np.abs(v) + (1 - ratio) * v**2 / 2)

    def of_parts(self, parts):
        """The value and the gradient in v⁺ and v⁻."""
        ratio, factors = RATIOS[self.name], np.tile(self.factors, 2)
        return factors @ (ratio * parts + (1 - ratio) * parts**2 / 2), factors * (
            ratio + (1 - ratio) * parts
        )

    @property
    def part_bounds(self):
        ends = np.r_[self.lower, -self.upper], np.r_[self.upper, -self.lower]
        return list(zip(*np.maximum(ends, 0), strict=True))


def least_smooth(loss, penalty, start=None):
    """The minimum of loss(v) + penalty(v)."""
    size = len(penalty.factors)
    start = np.zeros(size) if start is None else start

    def value(parts):
        return loss(parts[:size] - parts[size:]) + penalty.of_parts(parts)[0]

    parts, options = (
        np.maximum(np.r_[start, -start], 0),
        {"ftol": 1e-15, "gtol": 1e-9, "maxfun": 10**6},
    )
    return optimize.minimize(
        value, parts, jac="3-point", method="L-BFGS-B", bounds=penalty.part_bounds, options=options
    ).fun


def least_kinked(pieces, costs, penalty):
    """The minimum of Σ costs·max(pieces(v), axis=1) + penalty(v), where `pieces` is affine."""
    size = len(penalty.factors)
    constant = pieces(np.zeros(size))
    slopes = np.column_stack([(pieces(axis) - constant).ravel() for axis in np.eye(size)])
    ceilings = np.repeat(np.eye(len(constant)), constant.shape[1], axis=0)
    below = np.hstack([slopes, -slopes, -ceilings])
    bounds = penalty.part_bounds + [(None, None)] * len(constant)
    if penalty.name == "l1":
        prices = np.r_[penalty.factors, penalty.factors, costs]
        return optimize.linprog(prices, below, -constant.ravel(), bounds=bounds).fun

    def value_and_gradient(x):
        value, gradient = penalty.of_parts(x[: 2 * size])
        return value + costs @ x[2 * size :], np.r_[gradient, costs]

    x = optimize.minimize(
        value_and_gradient,
        np.r_[np.zeros(2 * size), constant.max(axis=1)],
        jac=True,
        method="SLSQP",
        bounds=bounds,
        constraints=optimize.LinearConstraint(below, ub=-constant.ravel()),
        options={"ftol": 1e-12, "maxiter": 1000},
    ).x
    v = x[:size] - x[size : 2 * size]
    return penalty(v) + costs @ pieces(v).max(axis=1)


def assert_optimal(model, at_model, least):
    """The report is true of the fitted weights, reaches the optimum, and proves no more."""
    report = model.report_
    assert (report.converged, report.certified) == (True, True)
    assert abs(report.objective - at_model) <= 1e-9 * abs(at_model)
    assert abs(report.objective - least) <= 1e-6 * abs(least)
    for entry in report.trace:
        assert entry.gap == 1 or entry.objective - entry.gap * abs(
            entry.objective
        ) <= least + 1e-10 * abs(least)
