"""Classic test functions, written from their formulas.

The sums of squares are from Moré, Garbow and Hillstrom (1981), and the constrained problems from
Hock and Schittkowski (1981). All accept complex input, so their derivatives are exact.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import cos, exp, inf, log, pi, sin, sqrt
from scipy.optimize import NonlinearConstraint


def derivative(function, x):
    """By the complex step, with x's axis last."""
    return np.stack([np.imag(function(x + 1e-40j * e)) * 1e40 for e in np.eye(len(x))], axis=-1)


@dataclass(frozen=True)
class Problem:
    fun: Callable
    x0: tuple
    minimum: float  # As published. It is the local one where that is where the start leads.
    bounds: list | None = None
    equal: Callable | None = None  # Must be 0.
    at_least: Callable | None = None  # Must be 0 or more.

    def jac(self, x):
        return derivative(self.fun, x)

    @property
    def constraints(self):
        def constraint(function, upper):
            return NonlinearConstraint(function, 0, upper, lambda x: derivative(function, x))

        return [constraint(f, upper) for f, upper in [(self.equal, 0), (self.at_least, inf)] if f]


def squares(residuals, x0, minimum=0.0):
    return Problem(lambda x: np.sum(np.hstack(residuals(x)) ** 2), tuple(map(float, x0)), minimum)


def count(m):
    return np.arange(1, m + 1)


def rosenbrock(x):
    return 10 * (x[1::2] - x[::2] ** 2), 1 - x[::2]


def freudenstein_roth(x):
    a, b = x
    return a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b


def powell_badly_scaled(x):
    return 1e4 * x[0] * x[1] - 1, exp(-x[0]) + exp(-x[1]) - 1.0001


def brown_badly_scaled(x):
    return x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2


def beale(x):
    return [1.5, 2.25, 2.625] - x[0] * (1 - x[1] ** count(3))


def jennrich_sampson(x):
    i = count(10)
    return 2 + 2 * i - exp(i * x[0]) - exp(i * x[1])


def helical_valley(x):
    turn = np.arctan(x[1] / x[0]) / (2 * pi) + 0.5 * (x[0].real < 0)
    return 10 * (x[2] - 10 * turn), 10 * (sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]


def box(x):
    t = count(10) / 10
    return exp(-t * x[0]) - exp(-t * x[1]) - x[2] * (exp(-t) - exp(-10 * t))


def powell_singular(x):
    a, b, c, d = x.reshape(-1, 4).T
    return a + 10 * b, sqrt(5) * (c - d), (b - 2 * c) ** 2, sqrt(10) * (a - d) ** 2


def wood(x):
    a, b, c, d = x
    valleys = 10 * (b - a**2), 1 - a, sqrt(90) * (d - c**2), 1 - c
    return *valleys, sqrt(10) * (b + d - 2), (b - d) / sqrt(10)


def brown_dennis(x):
    t = count(20) / 5
    return (x[0] + t * x[1] - exp(t)) ** 2 + (x[2] + x[3] * sin(t) - cos(t)) ** 2


def biggs(x):
    t = count(13) / 10
    y = exp(-t) - 5 * exp(-10 * t) + 3 * exp(-4 * t)
    return x[2] * exp(-t * x[0]) - x[3] * exp(-t * x[1]) + x[5] * exp(-t * x[4]) - y


def watson(x):
    powers = np.vander(count(29) / 29, len(x), increasing=True)
    slope = powers[:, :-1] @ (count(len(x) - 1) * x[1:])
    return slope - (powers @ x) ** 2 - 1, x[0], x[1] - x[0] ** 2 - 1


def penalty(x):
    return sqrt(1e-5) * (x - 1), x @ x - 0.25


def variably_dimensioned(x):
    total = count(len(x)) @ (x - 1)
    return x - 1, total, total**2


def trigonometric(x):
    return len(x) - cos(x).sum() + count(len(x)) * (1 - cos(x)) - sin(x)


def brown_almost_linear(x):
    return x[:-1] + x.sum() - len(x) - 1, x.prod() - 1


def boundary_value(x):
    h, padded = 1 / (len(x) + 1), np.pad(x, 1)
    return 2 * x - padded[:-2] - padded[2:] + h**2 * (x + h * count(len(x)) + 1) ** 3 / 2


def broyden_tridiagonal(x):
    padded = np.pad(x, 1)
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


def chebyquad(x):
    i = count(len(x))
    integrals = np.where(i % 2, 0, -1 / np.maximum(i**2 - 1, 1))
    return np.polynomial.chebyshev.chebvander(2 * x - 1, len(x))[:, 1:].mean(axis=0) - integrals


UNBOUNDED = {
    "Rosenbrock": squares(rosenbrock, [-1.2, 1]),
    "Freudenstein and Roth": squares(freudenstein_roth, [0.5, -2], 48.9842),
    "Powell badly scaled": squares(powell_badly_scaled, [0, 1]),
    "Brown badly scaled": squares(brown_badly_scaled, [1, 1]),
    "Beale": squares(beale, [1, 1]),
    "Jennrich and Sampson": squares(jennrich_sampson, [0.3, 0.4], 124.362),
    "helical valley": squares(helical_valley, [-1, 0, 0]),
    "Box": squares(box, [0, 10, 20]),
    "Powell singular": squares(powell_singular, [3, -1, 0, 1]),
    "Wood": squares(wood, [-3, -1, -3, -1]),
    "Brown and Dennis": squares(brown_dennis, [25, 5, -5, -1], 85822.2),
    "Biggs": squares(biggs, [1, 2, 1, 1, 1, 1], 5.65565e-3),
    "Watson": squares(watson, [0] * 6, 2.28767e-3),
    "extended Rosenbrock": squares(rosenbrock, [-1.2, 1] * 5),
    "extended Powell": squares(powell_singular, [3, -1, 0, 1] * 3),
    "penalty": squares(penalty, count(10), 7.08765e-5),
    "variably dimensioned": squares(variably_dimensioned, 1 - count(10) / 10),
    "trigonometric": squares(trigonometric, [0.1] * 10, 2.79506e-5),
    "Brown almost linear": squares(brown_almost_linear, [0.5] * 10),
    "boundary value": squares(boundary_value, count(10) / 11 * (count(10) / 11 - 1)),
    "Broyden tridiagonal": squares(broyden_tridiagonal, [-1] * 10),
    "Chebyquad": squares(chebyquad, count(8) / 9, 3.51687e-3),
}

FREE, POSITIVE = (-inf, inf), (0, inf)
BOUNDED = {
    "HS1": Problem(UNBOUNDED["Rosenbrock"].fun, (-2, 1), 0, [FREE, (-1.5, inf)]),
    "HS2": Problem(UNBOUNDED["Rosenbrock"].fun, (-2, 1.5), 4.9412293, [FREE, (1.5, inf)]),
    "HS3": Problem(lambda x: x[1] + 1e-5 * (x[1] - x[0]) ** 2, (10, 1), 0, [FREE, POSITIVE]),
    "HS4": Problem(
        lambda x: (x[0] + 1) ** 3 / 3 + x[1], (1.125, 0.125), 8 / 3, [(1, inf), POSITIVE]
    ),
    "HS5": Problem(
        lambda x: sin(x.sum()) + (x[0] - x[1]) ** 2 - 1.5 * x[0] + 2.5 * x[1] + 1,
        (0, 0),
        -sqrt(3) / 2 - pi / 3,
        [(-1.5, 4), (-3, 3)],
    ),
    "HS38": Problem(UNBOUNDED["Wood"].fun, (-3, -1, -3, -1), 0, [(-10, 10)] * 4),
    "HS45": Problem(lambda x: 2 - x.prod() / 120, (1, 2, 2, 2, 2), 1, [(0, i) for i in count(5)]),
    "HS110": Problem(
        lambda x: np.sum(log(x - 2) ** 2 + log(10 - x) ** 2) - x.prod() ** 0.2,
        (9,) * 10,
        -45.77846971,
        [(2.001, 9.999)] * 10,
    ),
}


def cornered(problem, solution):
    """The problem with every other variable barred from its value in this solution."""
    bounds = [
        FREE if j % 2 else (best + 0.1, best + 1.1) if start > best else (best - 1.1, best - 0.1)
        for j, (start, best) in enumerate(zip(problem.x0, solution, strict=True))
    ]
    return Problem(problem.fun, tuple(np.clip(problem.x0, *np.transpose(bounds))), -inf, bounds)


def hs43(x):
    a, b, c, d = x
    return np.array(
        [
            8 - x @ x - a + b - c + d,
            10 - a**2 - 2 * b**2 - c**2 - 2 * d**2 + a + d,
            5 - 2 * a**2 - b**2 - c**2 - 2 * a + b + d,
        ]
    )


def hs100_objective(x):
    a, b, c, d, e, f, g = x
    first = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2
    return first + 10 * e**6 + 7 * f**2 + g**4 - 4 * f * g - 10 * f - 8 * g


def hs100(x):
    a, b, c, d, e, f, g = x
    return np.array(
        [
            127 - 2 * a**2 - 3 * b**4 - c - 4 * d**2 - 5 * e,
            282 - 7 * a - 3 * b - 10 * c**2 - d + e,
            196 - 23 * a - b**2 - 6 * f**2 + 8 * g,
            -4 * a**2 - b**2 + 3 * a * b - 2 * c**2 - 5 * f + 11 * g,
        ]
    )


CONSTRAINED = {
    "HS6": Problem(
        lambda x: (1 - x[0]) ** 2, (-1.2, 1), 0, equal=lambda x: 10 * (x[1] - x[0] ** 2)
    ),
    "HS7": Problem(
        lambda x: log(1 + x[0] ** 2) - x[1],
        (2, 2),
        -sqrt(3),
        equal=lambda x: (1 + x[0] ** 2) ** 2 + x[1] ** 2 - 4,
    ),
    "HS10": Problem(
        lambda x: x[0] - x[1],
        (-10, 10),
        -1,
        at_least=lambda x: 1 - 3 * x[0] ** 2 + 2 * x[0] * x[1] - x[1] ** 2,
    ),
    "HS14": Problem(
        lambda x: (x[0] - 2) ** 2 + (x[1] - 1) ** 2,
        (2, 2),
        9 - 2.875 * sqrt(7),
        equal=lambda x: x[0] - 2 * x[1] + 1,
        at_least=lambda x: 1 - x[0] ** 2 / 4 - x[1] ** 2,
    ),
    "HS21": Problem(
        lambda x: 0.01 * x[0] ** 2 + x[1] ** 2 - 100,
        (-1, -1),
        -99.96,
        [(2, 50), (-50, 50)],
        at_least=lambda x: 10 * x[0] - x[1] - 10,
    ),
    "HS29": Problem(
        lambda x: -x.prod(), (1, 1, 1), -16 * sqrt(2), at_least=lambda x: 48 - x**2 @ [1, 2, 4]
    ),
    "HS35": Problem(
        lambda x: 9 - x @ [8, 6, 4] + x**2 @ [2, 2, 1] + 2 * x[0] * (x[1] + x[2]),
        (0.5, 0.5, 0.5),
        1 / 9,
        [POSITIVE] * 3,
        at_least=lambda x: 3 - x @ [1, 1, 2],
    ),
    "HS39": Problem(
        lambda x: -x[0],
        (2, 2, 2, 2),
        -1,
        equal=lambda x: np.array([x[1] - x[0] ** 3 - x[2] ** 2, x[0] ** 2 - x[1] - x[3] ** 2]),
    ),
    "HS40": Problem(
        lambda x: -x.prod(),
        (0.8,) * 4,
        -0.25,
        equal=lambda x: np.array(
            [x[0] ** 3 + x[1] ** 2 - 1, x[0] ** 2 * x[3] - x[2], x[3] ** 2 - x[1]]
        ),
    ),
    "HS43": Problem(
        lambda x: x**2 @ [1, 1, 2, 1] + x @ [-5, -5, -21, 7], (0,) * 4, -44, at_least=hs43
    ),
    "HS65": Problem(
        lambda x: (x[0] - x[1]) ** 2 + (x[0] + x[1] - 10) ** 2 / 9 + (x[2] - 5) ** 2,
        (-5, 5, 0),
        0.9535288567,
        [(-4.5, 4.5), (-4.5, 4.5), (-5, 5)],
        at_least=lambda x: 48 - x @ x,
    ),
    "HS71": Problem(
        lambda x: x[0] * x[3] * x[:3].sum() + x[2],
        (1, 5, 5, 1),
        17.0140173,
        [(1, 5)] * 4,
        equal=lambda x: x @ x - 40,
        at_least=lambda x: x.prod() - 25,
    ),
    "HS78": Problem(
        lambda x: x.prod(),
        (-2, 1.5, 2, -1, -1),
        -2.91970041,
        equal=lambda x: np.array(
            [x @ x - 10, x[1] * x[2] - 5 * x[3] * x[4], x[0] ** 3 + x[1] ** 3 + 1]
        ),
    ),
    "HS100": Problem(hs100_objective, (1, 2, 0, 4, 0, 1, 1), 680.6300573, at_least=hs100),
}
