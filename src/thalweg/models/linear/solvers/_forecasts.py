"""The methods that `solver="auto"` can choose for a linear model, each with a forecast of its cost.

A forecast is the cost of one iteration, times the iterations that a default fit should take, plus
any factorisation. It is counted in *passes*, each the time of a product with X and one with Xᵀ.

An iteration's cost follows from the data's shape. The number of iterations does too, for a method
that factors the Hessian or a stand-in for it. For any other, it grows with the root of the
condition number, which is not known. It is guessed from the rows' *stiffness*, the mean of
C·sample_weight·‖x‖², and the rate that the method then shows can overrule the guess.

Among the objective's traits, RIDGE means the plain l2 penalty, and SMOOTH a differentiable loss.
"""

import enum
import math
from dataclasses import replace
from typing import NamedTuple

from thalweg.losses._tweedie import LogLinkLoss
from thalweg.matrix._dense import DenseMatrix
from thalweg.matrix._matrix import BLAS_FLOP_COST, Matrix
from thalweg.models.linear.objective._costs import (
    can_sample,
    cholesky_cost,
    compiled_step_cost,
    factoring_passes,
    iteration_passes,
    product_cost,
    sampled_preconditioner_passes,
)
from thalweg.models.linear.objective._kronecker import ROWS_PER_COLUMN
from thalweg.models.linear.objective._multinomial import is_dense_multinomial
from thalweg.models.linear.objective._objective import LinearObjective
from thalweg.models.linear.objective._subsampling import can_use_samples, first_share
from thalweg.models.linear.solvers import _row_span
from thalweg.models.linear.solvers._dual_ascent import DCA, l1_kappa
from thalweg.models.linear.solvers._interior_point import InteriorPoint
from thalweg.optim._objective import Trait

# The typical counts below are from fits of the benchmarks' drawn problems, to this gap.
_USUAL_TOL = 1e-4
_NEWTON_STEPS = 5
_HESSIANS = 3  # If they are reused.
_PRECONDITIONED_STEPS = 15  # The further steps, with a preconditioner in their place.
# Under l1, the working set takes in the frequent columns, and so most entries of a sparse matrix.
_SPARSE_PROXIMAL_PASSES = 30
_DENSE_PROXIMAL_PASSES = 8
_LAGRANGIAN_STEPS = 25  # With far more rows than weights. With as many, it is four times that.
_LAGRANGIAN_STEP = 2.5  # With its line search, each takes as long as so many plain steps.
_L1_LAGRANGIAN = 1.5  # Under l1 it takes so many times as many.
_INTERIOR_STEPS = 14


class _Count(NamedTuple):
    """A number of iterations that grows with the root of the condition number, up to a limit."""

    least: float
    factor: float
    most: float = math.inf

    def of(self, f: LinearObjective) -> float:
        return min(self.least + self.factor * _root_condition(f), self.most)


_CG_PRODUCTS = _Count(12, 15, 120)
_WIDE_CG_PRODUCTS = _Count(12, 15, 500)  # With more features than rows, a large C hurts for longer.
_SMOOTH_EPOCHS = _Count(5, 2, 30)
_KINKED_EPOCHS = _Count(6, 1)  # Shrinking soon leaves few rows, so these are fractions of passes.
_L1_EPOCHS = _Count(6, 0.4)
_KRONECKER_STEPS = _Count(8, 5, 35)
_HARD_STIFFNESS = 1e3  # From here on, a squared hinge and its kin behave like the hinge.
# Beyond this stiffness, the dual variables are lost in the scores' rounding errors.
_MOST_STIFFNESS = 1e12

# An epoch of dual ascent, in nanoseconds.
_SHUFFLED_READING = 1.5  # Rows in random order take so much longer than rows in sequence.
_STRIDED_READING = 10.0  # So do the rows of an array whose columns are contiguous.
_ROW_BY_ROW = 2.0  # With several scores, a dense row at a time is so much slower than a panel.
_DUAL_STEP_COST = 50  # For each score.
_DEVIANCE_STEP_COST = 500  # Under a log link, the step is a search with several exponentials.
_EPOCH_OVERHEAD = 1.5e5
# On a stack of problems, the reading takes so many products with one vector, and a step this long.
_STACKED_READING = 4.0
_STACKED_STEP_COST = 8
_STACKED_SHRINKING = 2.0  # It must keep every row that any problem needs, and so takes more passes.
_FIT_OVERHEAD = 1e6  # What a run costs in the interpreter, besides its iterations.

# What a step of that L-BFGS costs in the interpreter, and how many such steps its start is worth.
_KRONECKER_OVERHEAD = 2e5
_KRONECKER_SETUP_STEPS = 8

# A step of the interior-point method, in nanoseconds, for each row and weight and in all.
_TERM_COST = 100
_INTERIOR_OVERHEAD = 3e5
_MOST_INTERIOR_WEIGHTS = 3000  # It may form a matrix of this size, 72 MB, however small X is.

# A method that stores the rows' scores keeps so many arrays of them. With more scores than the
# second number, those take gigabytes, and a method that stores none goes first.
SCORE_COPIES = 16
MANY_SCORES = 2**24


class Method(enum.Enum):
    """A way to solve, under the name that a report gives it."""

    PRIMAL = "Newton's method"  # With a kink in the loss, inside the augmented Lagrangian.
    DUAL_ASCENT = "dual ascent"
    KRONECKER = "L-BFGS with a Kronecker preconditioner"
    INTERIOR_POINT = "the interior-point method"
    ROW_SPAN = "solving in the span of the rows"


class Forecast(NamedTuple):
    """The passes that a method should take."""

    passes: float
    method: Method


def forecasts(f: LinearObjective) -> list[Forecast]:
    """The methods that apply, the cheapest first. `Method.PRIMAL` always does."""
    found = [Forecast(_primal_passes(f), Method.PRIMAL)]
    has_dual = not DCA.missing_traits(f) and {Trait.RIDGE, Trait.SMOOTH} & f.traits
    if has_dual and f.profile.stiffness < _MOST_STIFFNESS:
        found.append(Forecast(_dual_ascent_passes(f), Method.DUAL_ASCENT))
    if is_dense_multinomial(f):
        found.append(Forecast(_kronecker_passes(f), Method.KRONECKER))
    if not InteriorPoint.missing_traits(f) and (passes := _interior_point_passes(f)) < math.inf:
        found.append(Forecast(passes, Method.INTERIOR_POINT))
    if _row_span.has_small_span(f):
        found.append(Forecast(_row_span_passes(f), Method.ROW_SPAN))
    found.sort(key=lambda forecast: forecast.passes)
    if f.profile.n_rows * f.n_scores > MANY_SCORES:
        found.sort(key=lambda forecast: forecast.method is not Method.KRONECKER)
    return found


def epoch_passes(f: LinearObjective) -> float:
    """The cost of the steps in an epoch of dual ascent."""
    X = f.rows.X
    reading = _STRIDED_READING if _is_strided(X) else _SHUFFLED_READING
    if isinstance(X, DenseMatrix) and f.n_scores > 1:
        reading *= _ROW_BY_ROW
    step = _DEVIANCE_STEP_COST if isinstance(f.loss, LogLinkLoss) else _DUAL_STEP_COST
    steps = step * f.n_terms * f.n_scores
    return reading + steps / product_cost(f)


def stack_forecast(f: LinearObjective, width: int) -> tuple[float, float, float]:
    """The nanoseconds for f alone, for dual ascent on a stack of its like, and for its epoch."""
    ranked = forecasts(f)
    alone = ranked[0].passes * product_cost(f) + _FIT_OVERHEAD
    if Method.DUAL_ASCENT not in [each.method for each in ranked]:
        return alone, math.inf, math.inf
    X = f.rows.X
    reading = _STACKED_READING * X.pass_cost
    if isinstance(X, DenseMatrix):
        reading *= _STRIDED_READING if _is_strided(X) else _ROW_BY_ROW
    epoch = reading + width * (_STACKED_STEP_COST * f.n_terms + f.size) + _EPOCH_OVERHEAD
    n_epochs = (_SMOOTH_EPOCHS if f.loss.smooth else _KINKED_EPOCHS).of(f)
    if f.loss.piecewise:
        n_epochs *= _STACKED_SHRINKING
    return alone, (n_epochs * _precision_factor(f) + 3) * epoch + _FIT_OVERHEAD, epoch


def _is_strided(X: Matrix) -> bool:
    """Whether a row's values lie far apart in memory."""
    return isinstance(X, DenseMatrix) and X.is_column_major and X.n_columns > X.n_rows / 100


def _root_condition(f: LinearObjective) -> float:
    """A guess of the root of the condition number. Rows that are few are nearly independent."""
    # `lipschitz` is the loss's largest second derivative.
    stiffness = f.profile.stiffness * f.loss.lipschitz
    if Trait.RIDGE not in f.traits:  # Under l1, dual ascent adds κ/2·‖w - centre‖² to the penalty.
        return float(stiffness / (f.penalty.ridge + l1_kappa(f)))
    if f.n_terms >= f.shape[0]:
        return math.sqrt(stiffness)
    # The rows' inner products then have full rank, and bound it however large C is.
    return math.sqrt(min(stiffness, f.n_terms) * f.n_terms / f.shape[0])


def _precision_factor(f: LinearObjective) -> float:
    """How many times the usual iterations a method needs if each gains as many digits."""
    return max(math.log(f.tol) / math.log(_USUAL_TOL), 1.0) if f.tol else 1.0


def _dual_ascent_passes(f: LinearObjective) -> float:
    """The cost of dual coordinate ascent."""
    if Trait.SMOOTH not in f.traits:
        # Few of the passes are whole epochs, each with its calls from the interpreter.
        overhead = _KINKED_EPOCHS.least * _EPOCH_OVERHEAD / product_cost(f)
        return _KINKED_EPOCHS.of(f) * _precision_factor(f) * epoch_passes(f) + overhead + 1
    epochs = (_SMOOTH_EPOCHS if Trait.RIDGE in f.traits else _L1_EPOCHS).of(f)
    return epochs * _precision_factor(f) * (epoch_passes(f) + _EPOCH_OVERHEAD / product_cost(f)) + 1


def _primal_passes(f: LinearObjective) -> float:
    """The cost of Newton's method, by factoring or by conjugate gradients, whichever is less."""
    if (compiled := compiled_step_cost(f)) < math.inf:
        return _NEWTON_STEPS * compiled / product_cost(f) + 1
    step = iteration_passes(f)
    factoring = factoring_passes(f, share=first_share(f) if can_use_samples(f) else 1.0)
    if Trait.RIDGE not in f.traits:
        is_dense = f.whole is not None and isinstance(f.whole.X, DenseMatrix)
        by_columns = _DENSE_PROXIMAL_PASSES if is_dense else _SPARSE_PROXIMAL_PASSES
        if Trait.SMOOTH in f.traits:
            return min(_NEWTON_STEPS * (step + factoring), by_columns * step)
        # Each step of the augmented Lagrangian is then a proximal one, and it needs more of them.
        proximal = min(_LAGRANGIAN_STEP * step + factoring, by_columns * step)
        return _L1_LAGRANGIAN * (_LAGRANGIAN_STEPS + _steps_to_kinks(f)) * proximal

    if can_sample(f):
        by_products = _PRECONDITIONED_STEPS * step + _HESSIANS * sampled_preconditioner_passes(f)
    else:
        products = _CG_PRODUCTS if f.n_terms >= f.shape[0] else _WIDE_CG_PRODUCTS
        # Conjugate gradients end within one iteration for each row.
        by_products = min(products.of(f) * _precision_factor(f), _NEWTON_STEPS * f.n_terms)
    if Trait.QUADRATIC in f.traits:
        return 2 * step + min(factoring_passes(f), by_products)
    if Trait.SMOOTH in f.traits:
        passes = _NEWTON_STEPS * step + min(_HESSIANS * factoring, by_products)
        if f.loss.piecewise and f.profile.stiffness > _HARD_STIFFNESS:
            # The quadratic pieces are then so steep that rows reach them a few at a time.
            passes *= 1 + _steps_to_kinks(f) / _NEWTON_STEPS
        return passes
    # Only about as many rows as there are weights lie near a kink, and so are in a Hessian.
    near_kinks = factoring_passes(f, share=min(1.0, 2 * f.size / f.n_terms))
    n_steps = _LAGRANGIAN_STEPS + _steps_to_kinks(f)
    return n_steps * (_LAGRANGIAN_STEP * step + min(near_kinks, by_products / 2))


def _steps_to_kinks(f: LinearObjective) -> float:
    """The further Newton steps that bring rows to their kinks, if the weights are many enough."""
    return min(3 * _LAGRANGIAN_STEPS * min(1.0, f.size / f.n_terms), f.n_terms / 2)


def _interior_point_passes(f: LinearObjective) -> float:
    """The cost of the interior-point method, or infinity if its matrix would be too large."""
    if f.size > _MOST_INTERIOR_WEIGHTS and factoring_passes(f) == math.inf:
        return math.inf
    by_terms = _TERM_COST * (f.n_terms + f.size) + _INTERIOR_OVERHEAD
    step = f.profile.gram_cost + cholesky_cost(f.size) + by_terms
    return _INTERIOR_STEPS * (step / product_cost(f) + 3)


def _kronecker_passes(f: LinearObjective) -> float:
    """The cost of L-BFGS in float32, in which BLAS does an operation in half the time."""
    n_columns = f.shape[0]
    n_sampled = min(f.n_terms, ROWS_PER_COLUMN * n_columns)
    setup = n_columns**2 * (n_sampled + 3 * n_columns)
    step = 4 * f.size * (f.profile.n_rows + n_columns)
    n_steps = _KRONECKER_STEPS.of(f) * _precision_factor(f)
    flops = setup + n_steps * step
    rest = n_steps * (iteration_passes(f) - 1) + 3
    overhead = _KRONECKER_OVERHEAD * (n_steps + _KRONECKER_SETUP_STEPS)
    return (flops * BLAS_FLOP_COST / 2 + overhead) / product_cost(f) + rest


def _row_span_passes(f: LinearObjective) -> float:
    """The cost of factoring XXᵀ, of solving the square problem that results, and of the proof."""
    n_rows = f.profile.n_rows
    narrowing = (n_rows + 1) / f.shape[0]
    pass_cost = narrowing * f.profile.pass_cost
    profile = f.profile._replace(pass_cost=pass_cost, gram_cost=n_rows**3 * BLAS_FLOP_COST)
    square = replace(f, shape=(n_rows + 1, *f.shape[1:]), profile=profile)
    solving = forecasts(square)[0].passes * product_cost(square)
    return (_row_span.factoring_cost(f) + solving) / product_cost(f) + 2
