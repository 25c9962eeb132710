"""The derivatives of a validation loss in a linear fit's hyperparameters, for `tune`.

This is implicit differentiation (Pedregosa, 2016). At the optimum w the training objective's
gradient stays 0 as the problem changes. So for the validation loss V and the training Hessian H,
one solve q = H⁻¹∇V turns any change g of that gradient into the change of V, which is -q·g. Weights
that the l1 penalty or a bound holds do not move, and are left out of H. The others are *free*.

Training and validation rows are in one matrix X. A row's *cost* is the factor on its loss in
training, 0 if it is held out, and its *share* is the factor on its loss in V. *Weights* are the
model's. *Slope* and *curvature* are the loss's first two derivatives in the score x·w. A kernel
machine's X is a factor of its Gram matrix XXᵀ, and `of_gram` asks for the derivatives in that
matrix too.

A `LinearPoint` is the training objective at one w, and its `unconstrained` twin has the derivatives
of the smooth part alone. `objective.rows` is a `Shard`: X, the targets, the costs and the loss.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thalweg._runtime._cancellation import slices
from thalweg._runtime._types import Array, Operator
from thalweg.matrix._blocked_linalg import blocked_matmul
from thalweg.matrix._cholesky import inverse_operator
from thalweg.matrix._matrix import RowCurvature, StoredMatrix, as_2d
from thalweg.models.linear.objective._costs import factoring_passes
from thalweg.models.linear.objective._objective import LinearPoint
from thalweg.models.linear.objective._shard import Shard
from thalweg.optim._conjugate_gradient import conjugate_gradient

# Conjugate gradients end once the squared residual is at most this times the decrease of their
# quadratic, or after `_MAX_PRODUCTS` products with H.
_CG_TOL = 1e-14
_MAX_PRODUCTS = 2000
_WORTH_FACTORING = 30  # H is factored if that takes less time than this many products with it.
_PANEL_ENTRIES = 2**20  # How much of X is made dense at a time: 8 MB.
_SCORE_STEP = 1e-5  # With this step, a central difference of the curvature errs by about 1e-10.


class Hypergradient(NamedTuple):
    """V, and its derivative with respect to each of the following."""

    value: float
    ridge: Array  # (n_weights,) Each weight's l2 coefficient.
    lasso: Array  # (n_weights,) Each weight's l1 coefficient.
    costs: Array  # (n_rows,) Each row's cost.
    gram: Array  # (n_rows, n_rows) The entries of XXᵀ. It is empty without `of_gram`.


def held_out_hypergradient(point: LinearPoint, shares: Array, of_gram: bool) -> Hypergradient:
    """The hypergradient of V = Σ share·loss, at the optimum `point`."""
    f = point.objective
    values, slopes = f.loss.evaluate(_scores(point), f.rows.targets)
    solve = _hessian_solver(point)
    return _implicit_gradient(point, float(shares @ values), (shares * slopes.T).T, solve, of_gram)


def leave_one_out_hypergradient(point: LinearPoint, shares: Array, of_gram: bool) -> Hypergradient:
    """The hypergradient of the approximate leave-one-out loss, for a model with one score a row.

    One Newton step without a row stands for its refit, and for the squared loss is exact (Rad and
    Maleki, 2020). With a = cost·slope, d = cost·curvature and the leverage h = x·H⁻¹x, that step
    takes the row's score z to

        z + a·h/(1 - d·h).

    V is Σ share·loss there. Below, `by_a` is the derivative of V in each row's a, and so on.
    """
    rows = point.objective.rows
    scores = _scores(point)
    free = _free_weights(point)
    block = np.ix_(free, free)
    inverse = np.zeros((len(free), len(free)))
    # `inverse_operator` factors a matrix, with a small shift if singular, and returns a solve.
    inverse[block] = inverse_operator(point.unconstrained.hessian()[block])(np.eye(free.sum()))

    _, slopes = rows.loss.evaluate(scores, rows.targets)
    a = rows.costs * slopes
    d = _curvatures(rows, scores)
    h = _quadratic_forms(rows.stored, inverse)
    inflation = 1 / np.maximum(1 - h * d, 1e-12)  # The floor avoids a division by 0.
    values, refit_slopes = rows.loss.evaluate(scores + a * h * inflation, rows.targets)
    by_refit = shares * refit_slopes
    by_a = by_refit * h * inflation
    by_h = by_refit * a * inflation**2

    # The leverages depend on H = XᵀDX + ridge, and through them ∂V/∂H = -H⁻¹·Xᵀdiag(by_h)X·H⁻¹.
    inner = np.zeros_like(inverse)
    for part, panel in _dense_panels(rows.stored):
        inner += panel.T @ (by_h[part, None] * panel)
    minus_by_hessian = blocked_matmul(blocked_matmul(inverse, inner), inverse)
    by_d = by_h * h**2 - _quadratic_forms(rows.stored, minus_by_hessian)

    # a and d depend on the scores, and all scores on the optimum.
    by_scores = by_refit + by_a * d + by_d * _curvature_derivatives(rows, scores)
    implicit = _implicit_gradient(point, float(shares @ values), by_scores, inverse.dot, of_gram)
    unweighted = replace(rows, costs=np.ones_like(rows.costs))
    costs = implicit.costs + by_a * slopes + by_d * _curvatures(unweighted, scores)
    if of_gram:
        # ∂hᵢ/∂(XXᵀ) = r·rᵀ, where r is column i of I - D·XH⁻¹Xᵀ.
        X = np.vstack([panel for _, panel in _dense_panels(rows.stored)])
        residual_map = np.eye(len(X)) - d[:, None] * blocked_matmul(blocked_matmul(X, inverse), X.T)
        implicit.gram[:] += blocked_matmul(residual_map * by_h, residual_map.T)
    return implicit._replace(ridge=implicit.ridge - minus_by_hessian.diagonal(), costs=costs)


def _implicit_gradient(
    point: LinearPoint, value: float, by_scores: Array, solve: Operator, of_gram: bool
) -> Hypergradient:
    """The hypergradient through the optimum's move, from V and its derivatives in the scores.

    `solve` applies H⁻¹. Each derivative is -q·g, where g is the change of the training gradient:
    w[j] in weight j for its l2 coefficient, sign(w[j]) for its l1 coefficient, and slope·x for a
    row's cost.
    """
    f = point.objective
    rows = f.rows
    q = solve(rows.X.rmatvec(by_scores).ravel() * _free_weights(point))  # ∇V = Xᵀ·by_scores.
    moves = rows.X.matvec(q.reshape(f.shape))  # Xq.
    slopes = f.blocks.gather(point.slopes)  # Those of all rows, as one array.
    gram = np.zeros(0)
    if of_gram:
        curvature = rows.loss.curvature(_scores(point), rows.targets, rows.costs)
        assert isinstance(curvature, RowCurvature)
        gram = as_2d(curvature.times(moves) - by_scores) @ (rows.costs * as_2d(slopes).T)
    costs = -as_2d(moves * slopes).sum(axis=1)
    value -= float(q @ point.gradient)  # What one more Newton step would change.
    return Hypergradient(value, -q * point.w, -q * np.sign(point.w), costs, gram)


def _hessian_solver(point: LinearPoint) -> Operator:
    """H⁻¹ in the free weights, by factoring or by conjugate gradients. It is 0 in the others."""
    free = _free_weights(point)
    smooth = point.unconstrained
    if factoring_passes(point.objective) < _WORTH_FACTORING:
        solve_free = inverse_operator(smooth.hessian()[np.ix_(free, free)])
        # `bincount` scatters the solution into a vector that is 0 in the other weights.
        return lambda v: np.bincount(np.flatnonzero(free), solve_free(v[free]), len(v))
    precondition = smooth.preconditioner()

    def solve(v: Array) -> Array:
        x = np.zeros_like(v)
        solutions = conjugate_gradient(
            lambda d: free * smooth.hvp(d), v, lambda r: free * precondition(free * r)
        )
        for solution in itertools.islice(solutions, _MAX_PRODUCTS):
            x = solution.x
            if solution.residual <= _CG_TOL * solution.decrease:
                break
        return x

    return solve


def _free_weights(point: LinearPoint) -> Array:
    """A mask of the weights that rest neither at l1's kink nor on a bound."""
    lasso, _, lower, upper = point.objective.per_weight.parts
    w = point.w
    return np.asarray(((w != 0) | (lasso == 0)) & (lower < w) & (w < upper))


def _scores(point: LinearPoint) -> Array:
    """The scores Xw of all rows."""
    f = point.objective
    return f.rows.scores(point.w.reshape(f.shape))


def _curvatures(rows: Shard, scores: Array) -> Array:
    """cost·curvature for each row."""
    return rows.loss.curvature(scores, rows.targets, rows.costs).full_diagonal()


def _curvature_derivatives(rows: Shard, scores: Array) -> Array:
    """cost times the loss's third derivative in the score, for each row."""
    if rows.loss.piecewise:  # It is piecewise linear or quadratic.
        return np.zeros_like(scores)
    difference = _curvatures(rows, scores + _SCORE_STEP) - _curvatures(rows, scores - _SCORE_STEP)
    return np.asarray(difference / (2 * _SCORE_STEP))


def _dense_panels(X: StoredMatrix) -> Iterator[tuple[slice, Array]]:
    """Consecutive ranges of rows, each with a dense copy that ends in the intercept's column."""
    for part in slices(X.n_rows, max(_PANEL_ENTRIES // X.n_columns, 1)):
        panel = X.dense_rows(np.arange(part.start, part.stop))
        yield part, np.column_stack([panel, np.full(len(panel), X.constant)])


def _quadratic_forms(X: StoredMatrix, A: Array) -> Array:
    """x·Ax for each row x."""
    forms = [np.einsum("ij,ij->i", panel @ A, panel) for _, panel in _dense_panels(X)]
    return np.concatenate(forms)
