"""The subproblem of a proximal Newton step, and three ways to solve it.

Over the weights x of a working set, and with the move d = x - start, the *local model* is

    gradient·d + d·(H + diag(added))·d/2 + Σ lasso·|x|,   with lower ≤ x ≤ upper.

H = XᵀDX is the loss's Hessian, with D its second derivatives in the *scores* Xw. `added` is the l2
penalty's curvature (the ridge), plus any Levenberg-Marquardt damping. A weight *rests* if it is at
l1's kink or on a bound, and the others span the *face*.

Sweeps of coordinate descent find which weights rest, but are slow among correlated columns. A
Newton step on the face has the opposite virtues. The solvers alternate the two. The subclasses
differ in how they multiply by H: formed in full, from X's columns, or from products with X.

A `LinearPoint` is the objective at one weight vector. With several scores a row, flat weight i
belongs to column i // n_scores. The last column, the *constant*, is the intercept's. `kernels` are
the compiled sweeps, and `f.counter` counts passes over the data.
"""

import copy
import itertools
import math
from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from thalweg._runtime._lazy import lazy
from thalweg._runtime._types import Array
from thalweg.matrix._cholesky import inverse_operator
from thalweg.matrix._matrix import RowCurvature, as_2d
from thalweg.models.linear.objective._hessian import column_hessian, loss_diagonal
from thalweg.models.linear.objective._objective import LinearPoint
from thalweg.models.linear.solvers import _coordinate_kernels as kernels
from thalweg.models.linear.solvers._parallel_sweeps import SIGMA, count_rounds, parallel_sweep
from thalweg.optim._box import Box
from thalweg.optim._conjugate_gradient import conjugate_gradient
from thalweg.optim._objective import Trait
from thalweg.optim._shuffle import shuffle
from thalweg.penalties._penalty import soft_threshold_array

_MAX_PRODUCTS = 100  # The most iterations of conjugate gradients in one Newton step.
# The solve ends at iteration n if n times its own decrease is at most this fraction of the total.
_FORCING = 0.05
# H's diagonal grows by this fraction, so that rounding error cannot pass for descent in a flat
# direction.
_JITTER = 1e-12
# A step in all coordinates at once is accepted if its true curvature is at most this times what the
# diagonal predicts. At 2 it would gain nothing.
_OVERSHOOT = 1.5
# A Newton step on a formed Hessian's face takes as long as sweeping this many of its entries, plus
# a whole sweep for so many weights.
_FACE_STEP_COST = 1e6
_WEIGHTS_PER_SWEEP = 20
_MAX_SWEEPS = 50
_LARGE_FACE = 250  # With more weights, each Newton step takes milliseconds.
# Conjugate gradients add this fraction of H's diagonal. Columns that occur in the same few rows
# make a face singular, and the solve would run off along them.
_FACE_DAMPING = 1e-3
_PROJECTED_STEPS = 1.0, 0.25, 0.06  # Fractions of a Newton step to try, projected onto the face.

_Sums = tuple[kernels.RunningSums, Array | None]
"""What the column kernels keep of a move d: D·Xd, as its diagonal and its coupled part."""


class LocalModel(ABC):
    """The model at `point`, in its `chosen` weights. Each method moves `x` further down.

    `damping` has an entry for each chosen weight, and `seed` is the state of the shuffling.
    """

    def __init__(self, point: LinearPoint, chosen: Array, damping: Array, seed: Array) -> None:
        self.point = point
        self.chosen = chosen
        self.seed = seed
        self.penalty = point.objective.per_weight[chosen]  # Arrays of lasso, ridge and bounds.
        self.start = point.w[chosen]
        self.x = point.w[chosen]
        self.gradient = point.gradient[chosen]
        self.added = self.penalty.ridge + damping

    @property
    @abstractmethod
    def diagonal(self) -> Array:
        """The diagonal of H."""

    @abstractmethod
    def loss_hvp(self, v: Array) -> Array:
        """Hv."""

    @abstractmethod
    def sweep(self) -> float:
        """Take a step in each weight, and return the model's decrease."""

    def result(self) -> Array:
        """The chosen weights, as far as they have come."""
        return self.x

    def descend_face(self) -> float:
        """Take a Newton step in the weights that do not rest, and return the decrease."""
        return self._face_step()[0]

    def _hvp(self, v: Array) -> Array:
        """(H + diag(added))·v."""
        return np.asarray(self.loss_hvp(v) + self.added * v)

    def _smooth_gradient(self) -> Array:
        """The model's gradient at x, without the l1 term."""
        return np.asarray(self.gradient + self._hvp(self.x - self.start))

    def _face_step(self) -> tuple[float, bool]:
        """One Newton step on the face. Return the decrease, and whether it met a kink or bound."""
        x = self.x
        gradient = self._smooth_gradient()
        # Within x's orthant the l1 term is linear, and 0 is just one more bound. `orthant` gives
        # that term's gradient, and those bounds.
        l1_gradient, lower, upper = self.penalty.orthant(x, gradient)
        gradient += l1_gradient
        free = (lower < x) & (x < upper)
        if not free.any():
            return 0.0, False
        direction = self._solve(free, -gradient * free)
        box = Box(lower, upper)
        max_step = box.max_step(x, direction)
        # The step up to the first bound is sure to gain. A longer one may put many weights to rest.
        # The factor 1 + 1e-12 makes sure that clipping lands exactly on that bound.
        longer = [step for step in _PROJECTED_STEPS if step > max_step]
        best = x
        best_decrease = 0.0
        for step in [*longer, min(max_step * (1 + 1e-12), 1)]:
            moved = box.clip(x + step * direction)
            move = moved - x
            decrease = -float(move @ (gradient + self._hvp(move) / 2))
            if decrease > best_decrease:
                best = moved
                best_decrease = decrease
            elif decrease < best_decrease > 0:  # A longer step has gained more, so stop here.
                break
        self._set_weights(best)
        return best_decrease, max_step < 1

    def _solve(self, free: Array, b: Array) -> Array:
        """Solve (H + diag(added))·x = b in the `free` weights, roughly, by conjugate gradients."""
        curvature = self.diagonal + self.added
        scales = np.divide(free, curvature, out=np.zeros(len(b)), where=curvature > 0)
        damping = _FACE_DAMPING * self.diagonal * (self.penalty.lasso > 0)
        solutions = conjugate_gradient(
            lambda v: self._hvp(v) + damping * v, b, lambda v: scales * v
        )
        x = np.zeros(len(b))
        previous = 0.0
        for n_steps, solution in enumerate(itertools.islice(solutions, _MAX_PRODUCTS), 1):
            x = solution.x
            if n_steps * (solution.decrease - previous) <= _FORCING * solution.decrease:
                break
            previous = solution.decrease
        return x

    def _set_weights(self, x: Array) -> None:
        self.x[:] = x

    def _coordinates(self) -> kernels.Coordinates:
        """The model as the kernels take it. They update `x` in place."""
        lasso, _, lower, upper = self.penalty.parts
        return kernels.Coordinates(
            self.start, self.x, self.gradient, self.diagonal, self.added, lasso, lower, upper
        )

    def _shuffled_order(self) -> Array:
        order = np.arange(len(self.x))
        shuffle(order, self.seed)
        return order


class GramModel(LocalModel):
    """For few weights: H is formed, after which the data is not read again."""

    share = 1.0  # The fraction of the rows from which H is estimated.
    _earlier: tuple[Array, Array] | None = None  # Another model's weights, and its H in those.

    def reuse(self, earlier: "GramModel") -> bool:
        """Take H from an earlier model, and return True, if that has all of this one's weights."""
        known = earlier._earlier or (earlier.chosen, earlier._gram)
        if np.isin(self.chosen, known[0], assume_unique=True).all():
            self._earlier = known
        return self._earlier is not None

    @lazy
    def _gram(self) -> Array:
        """H in the chosen weights, as a matrix."""
        if self._earlier is not None:
            weights, gram = self._earlier
            places = np.searchsorted(weights, self.chosen)
            return gram if len(places) == len(gram) else gram[np.ix_(places, places)]
        f = self.point.objective
        columns = np.unique(self.chosen // f.n_scores)
        columns = columns[columns < f.shape[0] - 1]  # The constant is always included.
        # Where the chosen weights lie among all the weights of those columns and the constant.
        places = np.searchsorted(f.weight_indices(columns), self.chosen)
        gram = column_hessian(f, self.point.curvature, columns, self.share)[np.ix_(places, places)]
        gram.flat[:: len(gram) + 1] *= 1 + _JITTER
        return gram

    @lazy
    def diagonal(self) -> Array:
        return self._gram.diagonal().copy()

    def loss_hvp(self, v: Array) -> Array:
        return self._gram @ v

    def sweep(self) -> float:
        """Take as many sweeps as cost about what a Newton step on the face does."""
        size = len(self.x)
        n_sweeps = min(int(_FACE_STEP_COST / size**2 + size / _WEIGHTS_PER_SWEEP) + 1, _MAX_SWEEPS)
        product = self.loss_hvp(self.x - self.start)
        operands = self._gram, product, np.arange(size), self.seed, n_sweeps
        return kernels.sweep_gram(self._coordinates(), *operands)

    def descend_face(self) -> float:
        """Repeat Newton steps up to the face's minimum. Each that is cut short shrinks the face.

        On a large face under a uniform penalty, they end once they gain little.
        """
        is_proven = Trait.UNIFORM_PENALTY in self.point.objective.traits
        least_share = _FORCING if is_proven and len(self.x) > _LARGE_FACE else 0.0
        total = 0.0
        while True:
            decrease, blocked = self._face_step()
            total += decrease
            if not (blocked and decrease > least_share * total):
                return total

    def _solve(self, free: Array, b: Array) -> Array:
        matrix = self._gram[np.ix_(free, free)]
        matrix.flat[:: len(matrix) + 1] += self.added[free]
        x = np.zeros(len(b))
        x[free] = inverse_operator(matrix)(b[free])  # It factors, with a small shift if singular.
        return x


class ColumnModel(LocalModel):
    """For many weights: a coordinate step reads only the stored values of its column.

    Frequent features are nearly collinear with the constant. So with one score a row, the intercept
    is eliminated: each step is taken as if the intercept followed it to its own minimum. With h the
    intercept's column of H and p its curvature, the others' Hessian is then H - means·meansᵀ, for
    means = h/√p.
    """

    def __init__(self, point: LinearPoint, chosen: Array, damping: Array, seed: Array) -> None:
        super().__init__(point, chosen, damping, seed)
        f = point.objective
        columns, scores = np.divmod(chosen, f.n_scores)
        X = f.columns.fetch(columns)  # X by columns, of which at least these are filled in.
        self._lengths = f.columns.lengths[columns]  # The numbers of stored values.
        # What one sweep costs, in passes over the data.
        self._passes = float(self._lengths.sum() / f.columns.lengths.sum()) / f.n_scores

        def part_of_curvature(field: int) -> Array:
            """D's diagonal (0) or coupling (1), with shape (n_scores, n_rows).

            A row's block of D is diag(diagonal) - coupling·couplingᵀ.
            """
            part = f.blocks.gather(f.blocks.map(_field, point.curvature, field))
            return np.ascontiguousarray(as_2d(part).T)

        diagonal = part_of_curvature(0)
        coupling = part_of_curvature(1) if f.n_scores > 1 else diagonal  # One score never reads it.
        means = np.zeros(len(chosen))
        self._columns = kernels.WorkingColumns(X, columns, scores, diagonal, coupling, means)
        self._sums = self._zero_sums()
        self._root = 0.0  # √p, if the intercept is eliminated.
        # There is one intercept, and it is in the working set.
        if f.n_scores == 1 and f.null_intercept is not None and chosen[-1] == f.size - 1:
            self._eliminate_intercept()

    def _eliminate_intercept(self) -> None:
        """Set `means`, reduce the gradient to match, and pin the intercept by equal bounds."""
        h = np.empty(len(self.x))
        # Moving the intercept by 1 adds 1 to every score, so D·Xd is D's diagonal, and Hd is h.
        unit_move = kernels.RunningSums(self._columns.diagonal, np.zeros(1))
        kernels.multiply(self._columns, unit_move, None, h)  # One score has no coupled part.
        self._root = math.sqrt(h[-1] + self.added[-1])
        if self._root:
            self._columns.means[:] = h / self._root
            self.gradient -= self._columns.means * (self.gradient[-1] / self._root)
            self.penalty.lower[-1] = self.penalty.upper[-1] = self.start[-1]

    def result(self) -> Array:
        if not self._root:
            return self.x
        # Put the eliminated intercept at its minimum for the other weights.
        slope = self._sums[0].mean[0] + self.point.gradient[-1] / self._root
        return np.append(self.x[:-1], self.start[-1] - slope / self._root)

    @lazy
    def diagonal(self) -> Array:
        return np.full(len(self.x), -1.0)  # -1 marks an entry as unknown, until the first sweep.

    def loss_hvp(self, v: Array) -> Array:
        product = np.empty(len(v))
        kernels.multiply(self._columns, *self._sums_of(v), product)
        return product

    def sweep(self) -> float:
        f = self.point.objective
        f.counter.count(self._passes)
        order = self._shuffled_order()
        costs = self._lengths[order]
        sweep = partial(kernels.sweep_columns, self._coordinates(), self._columns)
        # With two threads, each adds its moves `SIGMA` = 2 times to its own copy of the sums, and
        # the copies are averaged after each round. With 0 rounds, one thread adds each move once.
        n_rounds = count_rounds(f.blocks, float(costs.sum()), self._columns.diagonal.size)
        if not n_rounds:
            return sweep(1.0, *self._sums, order)

        def visit(sums: _Sums, part: Array) -> float:
            return sweep(SIGMA, *sums, part)

        states = self._sums, copy.deepcopy(self._sums)
        arrays = [sums if shared is None else (*sums, shared) for sums, shared in states]
        return sum(parallel_sweep(f.blocks, visit, states, arrays, order, n_rounds, costs))

    def _set_weights(self, x: Array) -> None:
        super()._set_weights(x)
        self._sums = self._sums_of(x - self.start)

    def _sums_of(self, move: Array) -> _Sums:
        """The running sums of a move d, from scratch."""
        self.point.objective.counter.count(self._passes)
        sums = self._zero_sums()
        kernels.add_moves(self._columns, move, *sums)
        return sums

    def _zero_sums(self) -> _Sums:
        """The running sums of d = 0."""
        n_scores, n_rows = shape = self._columns.diagonal.shape
        shared = np.zeros(n_rows) if n_scores > 1 else None
        return kernels.RunningSums(np.zeros(shape), np.zeros(1)), shared


class ProductModel(LocalModel):
    """For an X without separate columns, or a loss that couples rows: only products with H."""

    @lazy
    def diagonal(self) -> Array:
        return loss_diagonal(self.point.objective, self.point.curvature)[self.chosen]

    def loss_hvp(self, v: Array) -> Array:
        padded = np.zeros(len(self.point.w))
        padded[self.chosen] = v
        # The point's Hessian includes the ridge, which H does not.
        return np.asarray(self.point.hvp(padded)[self.chosen] - self.penalty.ridge * v)

    def sweep(self) -> float:
        """Take all coordinate steps at once, shortened while their joint curvature is too high."""
        gradient = self._smooth_gradient()
        curvature = self.diagonal + self.added
        lasso = self.penalty.lasso
        steps = np.divide(1, curvature, out=np.zeros(len(gradient)), where=curvature > 0)
        while True:
            unclipped = soft_threshold_array(self.x - steps * gradient, steps * lasso)
            moved = self.penalty.clip(unclipped)
            move = moved - self.x
            actual = float(move @ self._hvp(move))
            movable = steps > 0
            assumed = move[movable] ** 2 @ (1 / steps[movable])
            if not actual > _OVERSHOOT * assumed:
                break
            steps *= assumed / actual
        decrease = lasso @ (np.abs(self.x) - np.abs(moved)) - gradient @ move - actual / 2
        self._set_weights(moved)
        return float(decrease)


def _field(curvature: RowCurvature, index: int) -> Array:
    """D's part for one block of rows: its diagonal (0) or its coupling (1)."""
    return np.asarray(curvature[index])
