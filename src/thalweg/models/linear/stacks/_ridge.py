"""Ridge regression of any number of targets, from one factorisation of the normal equations.

With θ = (w, b), the rows' costs c (C times their sample weights) and a target y, the objective is

    f(θ) = ½‖w‖² + θᵀGθ - 2θᵀr + s,   where G = Xᵀ·diag(c)·X, r = Xᵀ(cy) and s = Σ c·y².

G is the same for all targets. The value and its proof follow from those sums too, so X is read just
twice. Wide dense rows are first replaced by the factor of XXᵀ, as in `solvers/_row_span.py`, and
the proof is then made on X itself.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from scipy import linalg

from thalweg._runtime._cancellation import slices
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.losses import Squared
from thalweg.matrix._blocks import LocalBlocks, reads_rows
from thalweg.matrix._cholesky import inverse_operator
from thalweg.matrix._dense import DenseMatrix
from thalweg.matrix._matrix import BLAS_FLOP_COST, Matrix, as_2d
from thalweg.matrix._row_factor import row_factor
from thalweg.models.linear._problems import Plan, Problem, TargetColumn
from thalweg.models.linear.objective._costs import cholesky_cost
from thalweg.models.linear.objective._rounding import summation_error
from thalweg.models.linear.solvers._auto import EXACT_TOL
from thalweg.models.linear.stacks._stack import Proof, prove
from thalweg.optim._objective import MAX_HESSIAN_SIZE

# An iterative method takes at least so many products with X for a target, and this long in the
# interpreter, in nanoseconds.
_LEAST_PRODUCTS = 20
_OVERHEAD = 1e6
_FREE_ENTRIES = 2**20  # The factored matrix, and the targets at hand, may be this large for any X.
_MOST_TRACE = 1e8  # The trace of G bounds the condition number.
_CACHED_TARGETS = 2**16


class Solved(NamedTuple):
    """The result for a range of the problems."""

    numbers: slice
    weights: Array  # A column for each, for X's centred columns and with the intercept last.
    proof: Proof
    passes: float


def is_worth_factoring(plan: Plan, n_problems: int) -> bool:
    """Whether the loss is squared, and the factorisation costs less than any iterations could."""
    if not isinstance(plan.loss, Squared):
        return False
    X = plan.X
    is_wide = _is_wide(X)
    if n_problems == 1 and is_wide:  # Alone, it has a choice of methods in the rows' span.
        return False
    # A tight tolerance asks for exact weights, which QR may give where the normal equations cannot.
    may_be_singular = n_problems == 1 or plan.costs @ X.squared_norms > _MOST_TRACE
    if may_be_singular and plan.control.tol < EXACT_TOL:
        return False
    size = X.n_rows if is_wide else X.n_columns
    forming = X.n_rows**2 * X.n_columns * BLAS_FLOP_COST if is_wide else X.gram_cost
    iterating = n_problems * (_LEAST_PRODUCTS * X.pass_cost + _OVERHEAD)
    fits = size <= MAX_HESSIAN_SIZE and size**2 <= max(X.pass_cost, _FREE_ENTRIES)
    return fits and forming + cholesky_cost(size) < iterating


def solve_ridge(plan: Plan, problems: Sequence[Problem], threads: Threads) -> Iterator[Solved]:
    """Solve the problems, and yield the results in order."""
    X = plan.X
    is_wide = _is_wide(X)
    blocks = LocalBlocks(X.edges(threads.count, len(problems)), threads, len(problems))
    if is_wide:
        L = row_factor(cast(DenseMatrix, X), blocks.parallel_map, threads.count)
        X = DenseMatrix(X.constant, np.zeros(len(L)), X.squared_norms, L)
    rows = blocks.scatter(X), blocks.scatter(plan.costs)
    gram = blocks.sum(_gram, *rows)
    hessian = 2 * gram
    n_penalised = X.n_columns - bool(X.constant)
    hessian[np.diag_indices(n_penalised)] += 1
    inverse = inverse_operator(hessian)

    passes = 1.0
    for numbers, targets in _target_tables(plan.X, problems):
        # Centred targets keep the sums from cancelling.
        means = X.constant * (plan.costs @ targets) / plan.costs.sum()
        moments, squares = blocks.sum(_moments, *rows, blocks.scatter(targets), means)
        weights = inverse(2 * moments)
        if is_wide:
            weights[-1] += means
            parts = list(slices(len(means), math.ceil(len(means) / threads.count)))
            expand = partial(_expand, plan, L, targets, weights, squares)
            for part, (expanded, proof) in zip(parts, threads.map(expand, parts), strict=True):
                own = slice(numbers.start + part.start, numbers.start + part.stop)
                yield Solved(own, expanded, proof, passes + 3)
                passes = 0.0
        else:
            proof = _prove_from_sums(X, gram, moments, squares, weights, means)
            if not proof.holds(plan.control.tol).all():
                passes += 1
                losses = blocks.sum(_losses, *rows, blocks.scatter(targets), weights, means)
                proof = _prove_from_sums(X, gram, moments, squares, weights, means, losses)
            weights[-1] += means
            yield Solved(numbers, weights, proof, passes + 1)
            passes = 0.0


def _target_tables(X: Matrix, problems: Sequence[Problem]) -> Iterator[tuple[slice, Array]]:
    """Ranges of the problems, with a column of targets for each. A new table stays well below X."""
    sources = [problem.targets for problem in problems]
    table = getattr(sources[0], "table", None)
    is_whole = table is not None and table.shape[1] == len(sources)
    if is_whole and all(_is_column(source, table, k) for k, source in enumerate(sources)):
        yield slice(0, len(sources)), cast(Array, table)
        return
    for numbers in slices(len(sources), math.ceil(max(X.pass_cost / 4, _FREE_ENTRIES) / X.n_rows)):
        yield numbers, np.column_stack([source() for source in sources[numbers]])


def _is_column(source: object, table: object, number: int) -> bool:
    return isinstance(source, TargetColumn) and source.table is table and source.number == number


def _is_wide(X: Matrix) -> bool:
    return isinstance(X, DenseMatrix) and 2 * X.n_rows < X.n_columns


def _prove_from_sums(
    X: Matrix,
    gram: Array,
    moments: Array,
    squares: Array,
    weights: Array,
    means: Array,
    losses: Array | None = None,
) -> Proof:
    """The values, and bounds on f - min f from the gradients g, for the centred targets.

    f - min f is ½gᵀH⁻¹g for the Hessian H. Eliminating b leaves a matrix that is at least the
    identity. So with the columns' means μ, that is at most ½‖g_w - μ·g_b‖² + g_b²/(4·Σc).

    A loss from the sums has lost digits by cancellation, unlike the `losses` from the rows.
    """
    w = weights[:-1]
    products = gram @ weights
    from_sums = np.einsum("jk,jk->k", weights, products - 2 * moments) + squares
    values = (from_sums if losses is None else losses) + np.einsum("jk,jk->k", w, w) / 2
    gradients = 2 * (products - moments)
    gradients[:-1] += w

    # By Cauchy and Schwarz's inequality, an entry of G errs by at most `precision` times the norms
    # of its two columns, and likewise one of r.
    precision = summation_error(X.n_rows) + summation_error(X.n_columns)
    column_norms = np.sqrt(gram.diagonal())
    sizes = column_norms @ np.abs(weights) + np.sqrt(squares)
    errors = 4 * precision * sizes  # Of a gradient's entry, over its column's norm.
    if losses is None:
        gaps = 2 * precision * (sizes**2 + np.abs(values))
    else:
        by_root = summation_error(X.n_columns) * sizes  # The error of the losses' roots.
        gaps = 2 * precision * values + by_root * (2 * np.sqrt(losses) + by_root)
    allowances = gaps.copy()
    if X.constant:
        total_cost = gram[-1, -1]
        gradients[:-1] -= np.outer(gram[:-1, -1] / total_cost, gradients[-1])
        # The intercept is rounded once more, as the means and the columns' centres are put back.
        shifts = precision * (np.abs(means) + np.abs(weights[-1]) + np.abs(X.centre) @ np.abs(w))
        by_intercept = np.abs(gradients[-1]) + errors * column_norms[-1] + 2 * total_cost * shifts
        gaps += by_intercept**2 / (4 * total_cost)
    lengths = np.linalg.norm(gradients[:-1], axis=0) + errors * np.linalg.norm(column_norms[:-1])
    return Proof(values, gaps + lengths**2 / 2, squares, allowances)


def _expand(
    plan: Plan, L: Array, targets: Array, weights: Array, null_values: Array, part: slice
) -> tuple[Array, Proof]:
    """Some problems' weights for X, from those for the factor L of XXᵀ, and their proof."""
    in_span = weights[:, part]
    alpha = linalg.solve_triangular(L, in_span[:-1], trans="T", lower=True, check_finite=False)
    w = plan.X.rmatvec(np.ascontiguousarray(alpha))
    w[-1] = in_span[-1]
    bounds = prove(plan, np.ascontiguousarray(targets[:, part]), w, None)
    return w, bounds.proof(null_values[part])


# The tasks below run on each block of rows.


@reads_rows
def _gram(X: Matrix, costs: Array) -> Array:
    return X.gram(costs)


@reads_rows
def _moments(X: Matrix, costs: Array, targets: Array, means: Array) -> tuple[Array, Array]:
    """Xᵀ(cy) and Σ c·y², for each centred target y. A range of rows stays in the cache."""
    moments = np.zeros((X.n_columns, len(means)))
    squares = np.zeros(len(means))
    for rows in slices(X.n_rows, max(_CACHED_TARGETS // len(means), 2 * X.n_columns)):
        centred = np.subtract(targets[rows], means, order="C")
        weighted = centred * costs[rows, None]
        squares += np.einsum("ik,ik->k", weighted, centred)
        # A vector has faster kernels than a table of one column.
        moments += as_2d(X[rows].rmatvec(weighted[:, 0] if len(means) == 1 else weighted))
    return moments, squares


@reads_rows
def _losses(X: Matrix, costs: Array, targets: Array, weights: Array, means: Array) -> Array:
    """Σ c·(x·θ - y)², for each centred target y."""
    totals = np.zeros(len(means))
    for rows in slices(X.n_rows, max(_CACHED_TARGETS // len(means), 2 * X.n_columns)):
        residuals = X[rows].matvec(np.ascontiguousarray(weights)) - (targets[rows] - means)
        totals += costs[rows] @ np.square(residuals, out=residuals)
    return totals
