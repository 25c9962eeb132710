"""Compiled sweeps of coordinate descent, for the local models of the proximal solvers.

A *sweep* takes one step in each of some weights. The sweeps minimise, over the weights x of a
working set and with the move d = x - start,

    gradient·d + d·(H + diag(added))·d/2 + Σ lasso·|x|,   with lower ≤ x ≤ upper.

H = XᵀDX is the loss's Hessian, with D its second derivatives in the *scores* Xw. A step in one
weight needs that weight's entry of Hd. `sweep_gram` keeps Hd up to date from H itself.
`sweep_columns` keeps D·s for the change of the scores s = Xd, so that a step reads only the stored
values of one column.

With several scores, a row's block of D is diag(diagonal) - coupling·couplingᵀ. The argument
`shared` then holds each row's coupling·s, and otherwise is None. `at` is an index in the working
set. Numba compiles the `@kernel` functions, and the methods of the `@compiled_methods` tuples.
"""

import math
from typing import NamedTuple

from thalweg._runtime._compile import compiled_methods, kernel
from thalweg._runtime._types import Array
from thalweg.matrix._columns import CompiledColumns
from thalweg.optim._shuffle import shuffle

_IDLE = 1e-4  # A sweep that adds this fraction to the decrease is the last of its call.


@compiled_methods
class Coordinates(NamedTuple):
    """The weights, and the model's terms in each. Every field has shape (n_working,)."""

    start: Array  # The weights at which the model was built.
    x: Array  # The current weights, which the steps update in place.
    gradient: Array  # The gradient of the loss and the l2 penalty, at `start`.
    diagonal: Array  # H's diagonal. A negative entry is not known yet.
    added: Array  # The l2 penalty's curvature, plus any Levenberg-Marquardt damping.
    lasso: Array
    lower: Array
    upper: Array

    def coordinate_step(self, at: int, product: float) -> tuple[float, float]:
        """Minimise in one weight, given its entry of Hd. Return the move and the decrease.

        A weight without curvature does not move.
        """
        old = self.x[at]
        lasso = self.lasso[at]
        curvature = self.diagonal[at] + self.added[at]
        if not curvature > 0:
            return 0.0, 0.0
        slope = self.gradient[at] + product + self.added[at] * (old - self.start[at])
        # A soft-thresholded Newton step: the median of 0 and the Newton steps for the l1 slopes
        # +lasso and -lasso. It is then clipped to the bounds.
        new = min(max(0.0, old - (slope + lasso) / curvature), old - (slope - lasso) / curvature)
        self.x[at] = new = min(max(new, self.lower[at]), self.upper[at])
        move = new - old
        return move, lasso * (abs(old) - abs(new)) - move * (slope + curvature * move / 2)


class RunningSums(NamedTuple):
    """What the moves so far have done to the rows."""

    curved: Array  # (n_scores, n_rows) D's diagonal part times s.
    mean: Array  # (1,) means·d, for `WorkingColumns.means`.


@compiled_methods
class WorkingColumns(NamedTuple):
    """How the weights of the working set reach the rows.

    If the intercept follows each move to its own minimum, the Hessian in the other weights is the
    Schur complement H - means·meansᵀ. Here means = h/√p, for the intercept's column h of H and its
    curvature p. Otherwise `means` is 0.
    """

    X: CompiledColumns  # `entries(j)` lists column j's places, and `entry` gives (row, value).
    columns: Array  # (n_working,) Each weight's column.
    scores: Array  # (n_working,) The index of the score that each weight belongs to.
    diagonal: Array  # (n_scores, n_rows) The two parts of D.
    coupling: Array
    means: Array  # (n_working,)

    def product_entry(self, at: int, sums: RunningSums, shared: Array | None) -> float:
        """One weight's entry of Hd."""
        j = self.columns[at]
        k = self.scores[at]
        total = 0.0
        curved = sums.curved[k]
        coupling = self.coupling[k]
        for place in self.X.entries(j):
            i, value = self.X.entry(j, place)
            total += value * (curved[i] if shared is None else curved[i] - coupling[i] * shared[i])
        return float(total - self.means[at] * sums.mean[0])

    def product_and_diagonal(
        self, at: int, sums: RunningSums, shared: Array | None
    ) -> tuple[float, float]:
        """One weight's entries of Hd and of H's diagonal, from one reading of its column."""
        j = self.columns[at]
        k = self.scores[at]
        total = square = 0.0
        curved = sums.curved[k]
        diagonal = self.diagonal[k]
        coupling = self.coupling[k]
        for place in self.X.entries(j):
            i, value = self.X.entry(j, place)
            total += value * (curved[i] if shared is None else curved[i] - coupling[i] * shared[i])
            own = diagonal[i] if shared is None else diagonal[i] - coupling[i] ** 2
            square += own * value * value
        return total - self.means[at] * sums.mean[0], max(square - self.means[at] ** 2, 0.0)

    def add_move(self, at: int, move: float, sums: RunningSums, shared: Array | None) -> None:
        """Add one weight's move to the running sums."""
        j = self.columns[at]
        k = self.scores[at]
        curved = sums.curved[k]
        diagonal = self.diagonal[k]
        coupling = self.coupling[k]
        for place in self.X.entries(j):
            i, value = self.X.entry(j, place)
            curved[i] += move * value * diagonal[i]
            if shared is not None:
                shared[i] += move * value * coupling[i]
        sums.mean[0] += move * self.means[at]


@kernel
def sweep_gram(
    state: Coordinates, gram: Array, product: Array, order: Array, seed: Array, n_sweeps: int
) -> float:
    """Sweep the weights in random orders, keeping `product` at gram·d. Return the model's decrease.

    The sweeps end early once one adds next to nothing to that.
    """
    total = 0.0
    for _ in range(n_sweeps):
        shuffle(order, seed)
        before = total
        for at in order:
            move, decrease = state.coordinate_step(at, product[at])
            if move != 0:
                total += decrease
                for other in range(len(product)):
                    product[other] += move * gram[at, other]
        if total - before <= _IDLE * total:
            break
    return total


@kernel
def sweep_columns(
    state: Coordinates,
    columns: WorkingColumns,
    sigma: float,
    sums: RunningSums,
    shared: Array | None,
    order: Array,
) -> float:
    """Step in each weight of `order`, keeping the running sums. Return the model's decrease.

    Each move is added to the sums `sigma` times: once, or twice if two threads share the sweep.
    Each thread then has its own copy of the sums, and the mean of the copies is the true sum.
    """
    total = 0.0
    for at in order:
        if state.diagonal[at] < 0:  # A weight's curvature is found at its first visit.
            product, state.diagonal[at] = columns.product_and_diagonal(at, sums, shared)
        else:
            product = columns.product_entry(at, sums, shared)
        move, decrease = state.coordinate_step(at, product)
        if move != 0:
            total += decrease
            columns.add_move(at, sigma * move, sums, shared)
    return total


@kernel
def add_moves(columns: WorkingColumns, d: Array, sums: RunningSums, shared: Array | None) -> None:
    """Add a move of every weight to the running sums."""
    for at in range(len(d)):
        if d[at] != 0:
            columns.add_move(at, d[at], sums, shared)


@kernel
def multiply(columns: WorkingColumns, sums: RunningSums, shared: Array | None, out: Array) -> None:
    """Set `out` to Hd, for the d that made these sums."""
    for at in range(len(out)):
        out[at] = columns.product_entry(at, sums, shared)


@kernel
def gap_from_gradient(w: Array, gradient: Array, lasso: float, ridge: float, value: float) -> float:
    """About the duality gap under a uniform penalty, at the penalised weights w where f is `value`.

    `gradient` lacks the l1 term. Let v be the smallest subgradient of f. Scaling the dual variables
    down until they are feasible costs about ‖v‖∞·‖w‖₁, plus (‖v‖∞/lasso)² of f. With a ridge,
    leaving them as they are costs ‖v‖²/(2·ridge). The guess takes the lesser.
    """
    largest = square = l1_norm = 0.0
    for j in range(len(w)):
        slope = lasso if w[j] > 0 else -lasso
        violation = max(abs(gradient[j]) - lasso, 0.0) if w[j] == 0 else abs(gradient[j] + slope)
        largest = max(largest, violation)
        square += violation**2
        l1_norm += abs(w[j])
    by_scaling = largest * l1_norm + min(largest / lasso, 1.0) ** 2 * value if lasso else math.inf
    return min(by_scaling, square / (2 * ridge) if ridge else math.inf)
