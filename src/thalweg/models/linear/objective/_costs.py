"""What the steps of the linear solvers cost, counted from the data's shape before any is taken.

A *cost* here is an estimated running time, in nanoseconds on one core, of which only ratios matter.
It comes from the values that a step reads, its floating-point operations, and a fixed part for the
interpreter. Nothing is ever timed, so a fit makes the same choices in every run. A *pass* is the
time of one product with the Hessian, which multiplies by X and by Xᵀ.

A row has `f.n_scores` *scores* x·w, and X has `f.shape[0]` columns. The Hessian has one *Gram
matrix* XᵀDX for each pair of scores.
"""

import math

from thalweg.matrix._matrix import BLAS_FLOP_COST, score_cost_factor
from thalweg.models.linear.objective._base import BaseLinearObjective
from thalweg.optim._objective import MAX_HESSIAN_SIZE, Trait

# The sampled preconditioner draws this many rows for each column. A larger sample costs more than
# the products that it saves.
PRECONDITIONER_ROWS_PER_COLUMN = 5
_AFFORDABLE_PASSES = 20  # A sampled preconditioner saves about this many in a Newton step.
_PARTIAL_PASSES = 3  # One for just some of the columns may take this many,
_MOST_SAMPLED_COLUMNS = 1500  # and have so many.
_OVERHEAD = 5e4  # What any pass costs in the interpreter.
_STEP_OVERHEAD = 1e5  # What a step costs there, besides its passes.
_SCORE_COST = 15  # Evaluating the loss at one score, with the vector operations around that.
# The further cost for each row and column, if the loss couples rows, as in ranking.
_GROUPED_ROW_COST = 20
# Copying some columns of sparse rows and forming their Hessian takes about so many products with X.
_COPYING_PASSES = 12
# `CompiledNewton` copies X, which may have so many entries. Its Hessian costs this for each pair of
# a row's entries. It must beat a step of Newton's method, which costs this besides its Hessian.
_MOST_COPIED = 2**18
_COMPILED_PAIR_COST = 0.05
_INTERPRETED_STEP = 6e5
_FREE_ENTRIES = 2**18  # Matrices of 2 MB are allowed however small X is.
# A Hessian may take 32 MB if it is formed only once coordinate descent or conjugate gradients have
# cost more.
_FREE_WORKING_ENTRIES = 2**22
_FACE_FACTORINGS = 6  # It is factored about so often, as weights reach 0 or a bound.


def product_cost(f: BaseLinearObjective, share: float = 1.0) -> float:
    """The cost of one product with the Hessian, or with that of this fraction of the rows."""
    # It takes two products with X, and some vector operations. `pass_cost` is that of a product for
    # one score, and each further score adds a fraction of it.
    products = 2 * share * f.profile.pass_cost * score_cost_factor(f.n_scores)
    return products + 5 * f.size + _overhead(f)


def iteration_passes(f: BaseLinearObjective, share: float = 1.0) -> float:
    """The passes that a value and a gradient take, on all rows or on this fraction of them."""
    by_scores = _SCORE_COST * share * f.profile.n_rows * f.n_scores
    return (product_cost(f, share) + by_scores + _STEP_OVERHEAD) / product_cost(f)


def factoring_passes(
    f: BaseLinearObjective,
    n_columns: int | None = None,
    share: float = 1.0,
    last_resort: bool = False,
) -> float:
    """The cost of forming and factoring the Hessian in passes, or infinity if it is too large.

    With `n_columns`, that of the Hessian of a working set of so many columns. With a `share`, that
    of an estimate from this fraction of the rows. As a `last_resort`, it may take more memory.
    """
    if not {Trait.UNCONSTRAINED, Trait.ON_HOST} & f.traits:
        # l1 or bounds, on a GPU. Only the proximal methods would use it, and they do not run there.
        return math.inf
    free_entries = _FREE_WORKING_ENTRIES if n_columns or last_resort else _FREE_ENTRIES
    n_factorings = 1 if n_columns is None else _FACE_FACTORINGS
    n_columns = n_columns or f.shape[0]
    n_rows = f.profile.n_rows
    size = n_columns * f.n_scores
    if size > MAX_HESSIAN_SIZE or not _fits_in_memory(f, size**2, free_entries):
        return math.inf
    gram_cost = f.profile.gram_cost  # That of one Gram matrix of all columns.
    if n_columns < f.shape[0]:
        # A dense product of just those columns. `BLAS_FLOP_COST` is that of one operation in it.
        gram_cost = min(gram_cost, n_rows * n_columns * (n_columns * BLAS_FLOP_COST + 2))
    if not f.loss.rowwise:  # The loss couples rows.
        gram_cost += n_columns * (n_rows * _GROUPED_ROW_COST + f.profile.pass_cost / 2)
    forming = count_grams(f) * (share * gram_cost + _overhead(f))
    return (forming + n_factorings * cholesky_cost(size)) / product_cost(f)


def is_whole_gram_cheaper(f: BaseLinearObjective) -> bool:
    """Whether the Hessian of some columns is best cut out of that of all, without a copy of them.

    That holds for short sparse rows, since the columns that matter have most of the entries.
    """
    is_short = count_grams(f) * f.profile.gram_cost < _COPYING_PASSES * f.profile.pass_cost
    return is_short and _fits_in_memory(f, f.size**2, _FREE_ENTRIES)


def compiled_step_cost(f: BaseLinearObjective) -> float:
    """The cost of a step of `CompiledNewton`, or infinity unless that applies and pays."""
    applies = {Trait.UNIFORM_PENALTY, Trait.ROW_ACCESS, Trait.SMOOTH} <= f.traits
    if not (applies and f.unsmoothed is None and f.size * f.profile.n_rows <= _MOST_COPIED):
        return math.inf
    if not hasattr(f.loss.compiled, "evaluate_all"):
        return math.inf
    by_row = f.size * (f.size * _COMPILED_PAIR_COST + 1) + _SCORE_COST
    cost = f.profile.n_rows * by_row + f.size**3 * _COMPILED_PAIR_COST
    return cost if cost < _INTERPRETED_STEP + f.profile.gram_cost else math.inf


def sampled_preconditioner_passes(f: BaseLinearObjective) -> float:
    """The passes that each score's Gram matrix of sampled rows takes, or infinity if too large."""
    n_columns = f.shape[0]
    if not _fits_in_memory(f, f.n_scores * n_columns**2, _FREE_ENTRIES):
        return math.inf
    share = min(1.0, PRECONDITIONER_ROWS_PER_COLUMN * n_columns / f.profile.n_rows)
    return f.n_scores * (share * f.profile.gram_cost + cholesky_cost(n_columns)) / product_cost(f)


def can_sample(f: BaseLinearObjective) -> bool:
    """Whether a preconditioner of sampled rows repays its cost."""
    return sampled_preconditioner_passes(f) < _AFFORDABLE_PASSES


def affordable_columns(f: BaseLinearObjective) -> int:
    """For how many of the columns a preconditioner of sampled rows can be formed and factored."""
    by_cube = (PRECONDITIONER_ROWS_PER_COLUMN + 0.5) * BLAS_FLOP_COST * f.n_scores
    return min(int((_PARTIAL_PASSES * product_cost(f) / by_cube) ** (1 / 3)), _MOST_SAMPLED_COLUMNS)


def count_grams(f: BaseLinearObjective) -> int:
    """How many Gram matrices the Hessian takes: for scores k ≤ m (k < m if shift-invariant)."""
    return math.comb(f.n_scores + (not f.loss.shift_invariant), 2)


def cholesky_cost(size: int) -> float:
    """The cost of factoring a matrix with this many rows."""
    return size**3 / 2 * BLAS_FLOP_COST


def _fits_in_memory(f: BaseLinearObjective, n_entries: int, free_entries: int) -> bool:
    """Whether matrices of this size, with the copies made in forming them, stay well below X's."""
    # `pass_cost` grows with the number of values that X stores, and so stands in for its size.
    return n_entries <= max(f.profile.pass_cost / 3, free_entries)


def _overhead(f: BaseLinearObjective) -> float:
    """The fixed cost of any sum over the blocks: the interpreter's, plus the wait for workers."""
    return _OVERHEAD + f.blocks.latency
