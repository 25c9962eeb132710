"""A primal-dual interior-point method, for a piecewise linear loss.

Under the l1 penalty such a fit is a linear programme, and under l2 a quadratic one. Every kink is a
*term* max(high·v, low·v) of a residual v = Aw - t:

- A row's loss is one term, with v its score x·w less its target, and with the loss's two slopes
  times the row's cost. A loss with a tube is two terms, one for each edge.
- A weight's l1 penalty is one term, with v that weight, and the slopes ±lasso.

Give each term a dual variable a between its slopes, and split v = p - q into parts p, q ≥ 0. With
the l2 penalty's factor `ridge`, the optimum is where

    Aᵀa + ridge·w = 0,   Aw - t = p - q,   p·(high - a) = q·(a - low) = μ = 0.

Newton's method follows the solutions as μ falls to 0. Eliminating a, p and q leaves a system with
the matrix AᵀDA + ridge, for a diagonal D, which is formed like any Hessian.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from thalweg._runtime._public import public
from thalweg._runtime._types import Array, Operator
from thalweg.losses._piecewise import Piecewise
from thalweg.matrix._cholesky import inverse_operator
from thalweg.matrix._matrix import RowCurvature
from thalweg.models.linear.objective._hessian import hessian, ridge_diagonal
from thalweg.models.linear.objective._objective import LinearObjective
from thalweg.models.linear.objective._shard import Shard
from thalweg.optim._objective import Trait
from thalweg.optim._solver import Iterate, Solver

_TO_BOUNDARY = 0.995  # A step goes at most this fraction of the way to the nearest bound.
_LEAST_GAP = 1e-14  # Relative to f. Below it, the system is lost in rounding error.
_MAX_STEPS = 100


@public("thalweg.solvers")
@dataclass(frozen=True)
class InteriorPoint(Solver):
    """Mehrotra's predictor-corrector method, `solver="interior-point"`.

    It is for linear models with the hinge, quantile or ε-insensitive loss, under the l1, l2 or
    elastic net penalty, and with at most 10,000 weights. An iteration forms and factors one matrix
    of the Hessian's size. It takes ten to thirty of them, whatever C and the columns' scales. It
    gains nothing from a warm start.

    References
    ----------
    Mehrotra (1992). On the implementation of a primal-dual interior point method.

    Portnoy and Koenker (1997). The Gaussian hare and the Laplacian tortoise.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearClassifier("hinge", penalty="l1", solver=tw.solvers.InteriorPoint())
    >>> model.fit([[0], [1], [2], [3]], [0, 0, 1, 1]).report_.converged
    True
    """

    name = "interior-point"
    needs = frozenset({Trait.KINKED, Trait.UNIFORM_PENALTY, Trait.FEW_WEIGHTS, Trait.ROW_ACCESS})

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        f = cast(LinearObjective, start.point.objective)
        terms = _Terms(f)
        ridge = ridge_diagonal(f).ravel()
        w = start.point.w
        # Start in the middle of the slopes, with all products p·(high - a) and q·(a - low) alike.
        above = below = (terms.high - terms.low) / 2  # They stand for high - a and a - low.
        residuals = terms.times(w) - terms.targets
        spare = (float(np.mean(np.abs(residuals) * above)) or 1.0) / above
        at = _Slacks(
            np.maximum(residuals, 0) + spare, np.maximum(-residuals, 0) + spare, above, below
        )
        infeasibility = 1.0  # The fraction that is left of the start's violation of the equalities.

        for _ in range(_MAX_STEPS):
            system = _NewtonSystem(terms, at, residuals, ridge * w)
            # The predictor aims at μ = 0. How far it gets sets the corrector's aim.
            _, affine = system.solve(0.0, 0.0)
            reachable = at.moved(affine, *at.longest_steps(affine, 1.0)).gap
            mu = (reachable / at.gap) ** 3 * at.gap / (2 * len(residuals))
            step, change = system.solve(mu - affine.p * affine.above, mu - affine.q * affine.below)
            primal, dual = at.longest_steps(change, _TO_BOUNDARY)
            if ridge.any():  # It ties w to a.
                primal = dual = min(primal, dual)
            w = w + primal * step
            at = at.moved(change, primal, dual)
            infeasibility *= 1 - dual
            residuals = terms.times(w) - terms.targets
            value = float(ridge @ w**2) / 2 + terms.value(residuals)
            if not at.gap > _LEAST_GAP * value:  # A NaN ends the run too.
                return
            point = f.at(terms.with_exact_zeros(w, at))
            guess = at.gap + infeasibility * f.null_value
            yield Iterate(point, terms.dual(at), guess, value_guess=value)


class _Slacks(NamedTuple):
    """Each term's four positive variables, or a step in them."""

    p: Array
    q: Array
    above: Array  # high - a. It is kept apart from `below`, since either may be tiny.
    below: Array  # a - low.

    @property
    def gap(self) -> float:
        """The duality gap, if the equalities hold."""
        return float(self.p @ self.above + self.q @ self.below)

    def longest_steps(self, change: "_Slacks", fraction: float) -> tuple[float, float]:
        """The steps for p and q, and for a, up to 1 or this fraction of the way to a bound."""
        rates = [-float((delta / part).min()) for part, delta in zip(self, change, strict=True)]
        return fraction / max(*rates[:2], fraction), fraction / max(*rates[2:], fraction)

    def moved(self, change: "_Slacks", primal: float, dual: float) -> "_Slacks":
        """The variables after those steps."""
        steps = primal, primal, dual, dual
        return _Slacks(*(x + t * dx for x, t, dx in zip(self, steps, change, strict=True)))


class _Terms:
    """The matrix A, the targets t and the slopes. The rows' terms come before the weights'."""

    def __init__(self, f: LinearObjective) -> None:
        self.objective = f
        self._rows = f.weighted_rows  # Those whose cost is not 0.
        loss = cast(Piecewise, f.loss)
        targets = f.rows.targets[self._rows]
        low, high = (f.rows.costs[self._rows] * slope for slope in loss.slope_limits(targets))
        targets = loss.centres(targets)  # What the residuals are measured from.
        parts = [(targets, low, high)]
        if loss.tube:
            parts = [(targets - loss.tube, low, 0 * low), (targets + loss.tube, 0 * high, high)]
        self._n_edges = len(parts)
        self._n_row_terms = len(parts) * len(targets)
        self._lasso = 0.0 if Trait.RIDGE in f.traits else float(f.penalty.lasso)
        self._n_kinked = f.size - 1 if self._lasso else 0  # How many weights have a term.
        lassos = np.full(self._n_kinked, self._lasso)
        parts.append((0 * lassos, -lassos, lassos))
        self.targets, self.low, self.high = map(np.concatenate, zip(*parts, strict=True))

    def value(self, residuals: Array) -> float:
        """The sum of the terms."""
        return float(np.maximum(self.high * residuals, self.low * residuals).sum())

    def times(self, w: Array) -> Array:
        """Aw."""
        f = self.objective
        f.counter.count()
        scores = f.blocks.gather(f.blocks.map(Shard.scores, f.shards, w))[self._rows]
        return np.concatenate([*[scores] * self._n_edges, w[: self._n_kinked]])

    def transposed_times(self, a: Array) -> Array:
        """Aᵀa."""
        f = self.objective
        f.counter.count()
        product: Array = f.blocks.sum(Shard.rmatvec, f.shards, f.blocks.scatter(self._by_row(a)))
        product[: self._n_kinked] += a[self._n_row_terms :]
        return product

    def inverse(self, diagonal: Array) -> Operator:
        """A solve with AᵀDA + ridge, for this diagonal of D."""
        f = self.objective
        matrix = hessian(f, f.blocks.map(RowCurvature, f.blocks.scatter(self._by_row(diagonal))))
        kinked = np.arange(self._n_kinked)
        matrix[kinked, kinked] += diagonal[self._n_row_terms :]
        return inverse_operator(matrix)

    def slopes(self, at: _Slacks) -> Array:
        """a, from whichever bound it is nearer to."""
        a: Array = np.where(at.above < at.below, self.high - at.above, self.low + at.below)
        return a

    def dual(self, at: _Slacks) -> object:
        """The rows' dual variables as the duality gap takes them: per unit of cost, by block."""
        f = self.objective
        dual = self._by_row(self.slopes(at))
        dual[self._rows] /= f.rows.costs[self._rows]
        low, high = cast(Piecewise, f.loss).slope_limits(f.rows.targets)
        return f.blocks.scatter(np.clip(dual, low, high))  # The division may have rounded outward.

    def with_exact_zeros(self, w: Array, at: _Slacks) -> Array:
        """w, with a 0 for each weight that is tending to it. The iterates themselves never arrive.

        A weight's size times its dual variable's distance from ±lasso is about μ. One of the two
        tends to 0, so they are compared, each relative to its largest.
        """
        sizes = np.abs(w * self.objective.column_norms)
        room = np.minimum(at.above, at.below)[self._n_row_terms :]
        rounded = w.copy()
        rounded[: len(room)][self._lasso * sizes[: len(room)] < room * sizes.max()] = 0.0
        return rounded

    def _by_row(self, by_term: Array) -> Array:
        """For each row of X, the sum over its terms."""
        sums = np.zeros(self.objective.profile.n_rows)
        sums[self._rows] = by_term[: self._n_row_terms].reshape(self._n_edges, -1).sum(axis=0)
        return sums


class _NewtonSystem:
    """The linearised conditions at one iterate, factored for the predictor and the corrector."""

    def __init__(self, terms: _Terms, at: _Slacks, residuals: Array, by_ridge: Array) -> None:
        self._terms = terms
        self._at = at
        self._residuals = residuals  # Aw - t.
        self._by_ridge = by_ridge  # ridge·w.
        self._slopes = terms.slopes(at)
        self._diagonal = 1 / (at.p / at.above + at.q / at.below)
        self._inverse = terms.inverse(self._diagonal)

    def solve(self, aim_above: Array | float, aim_below: Array | float) -> tuple[Array, _Slacks]:
        """The steps in w and the slacks that aim p·(high - a) and q·(a - low) at these values."""
        p, q, above, below = self._at
        drift = self._diagonal * (self._residuals - aim_above / above + aim_below / below)
        step = -self._inverse(self._terms.transposed_times(self._slopes + drift) + self._by_ridge)
        rise = self._diagonal * self._terms.times(step) + drift  # The step in a.
        change_p = (aim_above + p * rise) / above - p
        change_q = (aim_below - q * rise) / below - q
        return step, _Slacks(change_p, change_q, -rise, rise)
