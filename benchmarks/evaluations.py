"""Evaluations to solve the classic test functions, against SciPy. Nothing here is timed."""

import functools
import math
import statistics
import warnings
from typing import NamedTuple

import numpy as np
from scipy import optimize

from benchmarks import functions
from thalweg.solvers import BFGS, LBFGS, PolakRibiere, TrustRegion

MOST_ITERATIONS = 5000
REDUCTION = 1e-10  # Solved means f - f* is this share of its first value,
ACCURACY = 1e-6  # and at most this share of 1 + |f*|.

# Each peer's own stopping tests are switched off, so that all are judged by one rule.
_QUASI_NEWTON = "L-BFGS-B", {"ftol": 0, "gtol": 1e-14, "maxfun": 10**6}
PEERS = {
    ("lbfgs", False): _QUASI_NEWTON,
    ("bfgs", False): ("BFGS", {"gtol": 0}),
    ("cg-pr", False): ("CG", {"gtol": 0}),
    ("trust-region", False): ("trust-ncg", {"gtol": 1e-14}),
    ("lbfgs", True): _QUASI_NEWTON,
    ("trust-region", True): ("trust-constr", {"gtol": 1e-14, "xtol": 1e-14, "barrier_tol": 1e-14}),
}
OURS = {solver.name: solver for solver in (LBFGS(), BFGS(), PolakRibiere(), TrustRegion())}


class Count(NamedTuple):
    values: int
    derivatives: int  # Gradients and Hessian products.


class _SolvedError(Exception):
    pass


class Meter:
    """Counts a problem's evaluations, and ends a run at the first value that is low enough."""

    def __init__(self, problem, goal):
        self.problem, self.goal, self.count = problem, goal, Count(0, 0)

    def fun(self, x):
        self.count = self.count._replace(values=self.count.values + 1)
        lower, upper = np.transpose(self.problem.bounds or [functions.FREE])
        if (value := self.problem.fun(x)) <= self.goal and np.all((lower <= x) & (x <= upper)):
            raise _SolvedError
        return value

    def jac(self, x):
        self.count = self.count._replace(derivatives=self.count.derivatives + 1)
        return self.problem.jac(x)

    def hessp(self, x, v):
        self.count = self.count._replace(derivatives=self.count.derivatives + 1)
        step = 1e-5 / (np.max(np.abs(v) / np.maximum(np.abs(x), 1e-3)) or 1)
        return (self.problem.jac(x + step * v) - self.problem.jac(x - step * v)) / (2 * step)

    def run(self, products, **method):
        """The count if the problem was solved, and otherwise None."""
        x0, hessp = np.array(self.problem.x0, float), self.hessp if products else None
        with warnings.catch_warnings(action="ignore"):
            try:
                optimize.minimize(
                    self.fun, x0, jac=self.jac, hessp=hessp, bounds=self.problem.bounds, **method
                )
            except _SolvedError:
                return self.count
            except ValueError:  # SciPy's trust regions raise this on meeting NaN.
                if not isinstance(method["method"], str):
                    raise
        return None


@functools.cache
def problems(bounded):
    """By name, each problem and the value that counts as solving it."""
    if not bounded:
        return {name: (p, _goal(p)) for name, p in functions.UNBOUNDED.items()}
    cornered = {n: functions.cornered(p, _polished(p).x) for n, p in functions.UNBOUNDED.items()}
    return {name: (p, _goal(p)) for name, p in (functions.BOUNDED | cornered).items()}


def contest(solver, bounded):
    """For each problem, our count and the peer's."""
    peer, options = PEERS[solver, bounded]
    limit, products = {"maxiter": MOST_ITERATIONS}, solver == "trust-region"
    ours = {"method": OURS[solver], "tol": 1e-30, "options": limit}
    theirs = {"method": peer, "options": options | limit}
    return {
        name: tuple(Meter(*problem).run(products, **method) for method in (ours, theirs))
        for name, problem in problems(bounded).items()
    }


def ratios(counts):
    """The geometric means of ours over theirs, for values and derivatives, where both solve."""
    both = [pair for pair in counts.values() if all(pair)]
    return [statistics.geometric_mean(max(a[k], 1) / max(b[k], 1) for a, b in both) for k in (0, 1)]


def _goal(problem):
    least = _polished(problem).fun
    start = problem.fun(np.array(problem.x0, float))
    margin = min(REDUCTION * (start - least), ACCURACY * (1 + abs(least)))
    return least + max(margin, 1e-13 * abs(least))


def _polished(problem):
    """SciPy's best. Of several local minima it is the published one, or else L-BFGS-B's."""
    methods = [_QUASI_NEWTON] if problem.bounds else [_QUASI_NEWTON, PEERS["bfgs", False]]
    with warnings.catch_warnings(action="ignore"):
        results = [
            optimize.minimize(
                problem.fun,
                problem.x0,
                jac=problem.jac,
                bounds=problem.bounds,
                method=method,
                options=options,
            )
            for method, options in methods
        ]
    published = [
        r for r in results if math.isclose(r.fun, problem.minimum, rel_tol=1e-5, abs_tol=1e-12)
    ]
    return min(published or results, key=lambda result: result.fun)
