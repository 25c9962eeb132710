"""The multinomial logistic objective on dense rows, evaluated without keeping anything for a row.

    f(w) = ½‖w‖² + Σ cost·(log Σₖ exp zₖ - z_y),   for the scores z = x·w + b

A row's *cost* is C times its sample weight, y is its class, and p = softmax(z). With many classes
the scores of all rows are as large as X, and a general point keeps several such arrays. A point
here takes a panel of rows from its scores to its part of the gradient, while that is in the cache,
and keeps only sums. It comes in two precisions:

- A `RoughPoint` is for a solver's steps. Its products may be in float32, which BLAS does twice as
  fast. Its Hessian is approximated by a `Kronecker` product.
- A `ProvingPoint` is in float64, and its sums also give a lower bound on the minimum of f.

The flat weights are an array of shape (n_features + 1, n_classes), with the intercepts b last.
`f.blocks.sum` runs a task on each thread's `Shard` of the rows, and adds up the results.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from thalweg._runtime._cancellation import slices
from thalweg._runtime._compile import kernel
from thalweg._runtime._elementary import exp_in_range
from thalweg._runtime._lazy import lazy
from thalweg._runtime._memory import check_scores_memory
from thalweg._runtime._types import Array, Operator
from thalweg.losses._softmax import Softmax, intercept_step
from thalweg.matrix._blocks import reads_rows
from thalweg.matrix._dense import DenseMatrix
from thalweg.models.linear.objective._kronecker import Kronecker
from thalweg.models.linear.objective._objective import LinearObjective, LinearPoint
from thalweg.models.linear.objective._rounding import summation_error
from thalweg.models.linear.objective._shard import Shard
from thalweg.optim._objective import Dual, LowerBound, Objective, Point, Trait

# A panel's rows and scores together have about this many numbers. With fewer, threads wait for the
# interpreter, and BLAS spends its time on repacking the weights.
_PANEL_ENTRIES = 2**20
_LEAST_PANEL_ROWS = 512
# A probability counts as at least e to this power. A smaller one could become a subnormal float32,
# which some processors multiply a hundred times more slowly.
_LEAST_EXPONENT = -60.0
_LEAST_DOUBLE_EXPONENT = -600.0
_GENERAL_COPIES = 8  # The general certificate has so many arrays of the scores' size.
_NEGLIGIBLE = 0.01  # An allowance for rounding below this fraction of the gap is not refined.


def is_dense_multinomial(f: LinearObjective) -> bool:
    """Whether f is the objective above."""
    is_dense = f.whole is not None and isinstance(f.whole.X, DenseMatrix)
    return is_dense and type(f.loss) is Softmax and Trait.RIDGE in f.traits


@dataclass(frozen=True, eq=False)
class RoughMultinomial(Objective):
    """f, with its weights and products in this precision."""

    exact: LinearObjective
    dtype: type
    kronecker: Kronecker | None  # With None, the exact objective's preconditioner serves.

    # It is not LINEAR, which would promise line searches that read no data.
    traits = frozenset({Trait.SMOOTH, Trait.UNCONSTRAINED})

    @property
    def null(self) -> "RoughPoint":
        return self.at(self.exact.null.w)

    @property
    def passes(self) -> float:
        return self.exact.passes

    def at(self, w: Array) -> "RoughPoint":
        return RoughPoint(self, w.astype(self.dtype, copy=False))


@dataclass(frozen=True, eq=False)
class RoughPoint(Point):
    """f and its gradient at w, to the precision of w."""

    objective: RoughMultinomial
    w: Array

    @lazy
    def _sums(self) -> tuple[float, Array, Array]:
        f = self.objective.exact
        f.counter.count()
        return f.blocks.sum(_rough_sums, f.shards, self.w.reshape(f.shape))

    @lazy
    def value(self) -> float:
        w = self.w[self.objective.exact.penalised].astype(np.float64)
        return self._sums[0] + float(w @ w) / 2

    @lazy
    def gradient(self) -> Array:
        penalised = self.objective.exact.penalised
        gradient = self._sums[1].ravel()
        gradient[penalised] += self.w[penalised]
        return gradient

    def hvp(self, v: Array) -> Array:
        return self.objective.exact.at(self.w.astype(np.float64)).hvp(v.astype(np.float64))

    def preconditioner(self) -> Operator:
        f = self.objective
        if f.kronecker is not None:
            return f.kronecker.inverse(self._sums[2])
        solve = f.exact.at(self.w.astype(np.float64)).preconditioner()
        return lambda v: solve(v.astype(np.float64)).astype(f.dtype)

    def gap_guess(self) -> float:
        """About the gap that a `ProvingPoint` here would prove."""
        f = self.objective.exact
        by_features, by_intercepts = np.split(self.gradient, [f.size - f.n_scores])
        norm = np.linalg.norm(by_features) + f.profile.max_norm * np.linalg.norm(by_intercepts)
        return float(norm) ** 2 / 2


class _ExactSums(NamedTuple):
    """What a `ProvingPoint` sums over the rows. The *slopes* are u = p - onehot(y)."""

    loss: float
    gradient: Array  # Xᵀ(cost·u), of the weights' shape.
    couplings: Array  # (n_classes, n_classes) Σ cost·p·pᵀ. It is 0 without intercepts.
    abs_sum: float  # Σ cost·|u|, over all classes too.
    norm_sums: Array  # (n_classes,) Σ cost·|u|·‖x‖.


class ProvingPoint(LinearPoint):
    """A point of the exact objective whose value and lower bound take one pass, and no memory.

    Whatever else is asked of it comes from the base class, which then does store the scores.
    """

    @lazy
    def _sums(self) -> _ExactSums:
        f = self.objective
        f.counter.count()
        return _ExactSums(*f.blocks.sum(_exact_sums, f.shards, self.w.reshape(f.shape)))

    @property
    def loss_value(self) -> float:
        return self._sums.loss

    @property
    def loss_gradient(self) -> Array:
        return self._sums.gradient.ravel()

    def bound(self, dual: Dual | None = None) -> LowerBound:
        """A lower bound on min f, from the sums alone if they allow one.

        Without intercepts f is 1-strongly convex, so f - f* ≤ ½‖∇f‖². Intercepts require dual
        variables with Σ cost·u = 0. Let L be the Hessian in the intercepts: the Laplacian of the
        couplings M. The Newton step s = -L⁻¹·∂f/∂b changes p by δ = p·(s - p·s) to first order, and
        u + δ meets that requirement exactly. It is valid if the range of s is below 1. Its dual
        objective falls short of f by

            ½‖∂f/∂w + e‖² + Σ cost·KL(p + δ ‖ p),   where e = Xᵀ(cost·δ).

        The divergence is at most χ², whose sum is sᵀLs. And δₖ = Σₘ pₖ·pₘ·(sₖ - sₘ), so class k's
        part of e is no longer than max ‖x‖·Σₘ Mₖₘ·|sₖ - sₘ|.
        """
        if dual is not None:
            return super().bound(dual)
        f = self.objective
        sums = self._sums
        precision = summation_error(f.profile.n_rows)
        norm_sum = float(np.linalg.norm(sums.norm_sums))
        # The gradient's rounding error counts as a part of e.
        length = float(np.linalg.norm(self.gradient[f.penalised])) + precision * norm_sum
        divergence = 0.0
        if f.null_intercept is not None:
            excess = sums.gradient[-1]
            step = intercept_step(excess, sums.couplings)
            spreads = step[:, None] - step
            flows = sums.couplings * spreads
            is_balanced = np.abs(excess + flows.sum(axis=1)).max() <= precision * sums.abs_sum
            if not (is_balanced and spreads.max() < 1):
                return LowerBound(0.0, 0.0)  # f is never negative.
            length += f.profile.max_norm * float(np.linalg.norm(np.abs(flows).sum(axis=1)))
            divergence = float(np.vdot(flows, spreads)) / 2
        gap = length**2 / 2 + divergence

        # The allowance for rounding is that of the general certificate.
        w = self.w.reshape(f.shape)
        sizes = self.value + sums.abs_sum * float(np.abs(w[-1]).max())
        rounding = 2 * precision * (sizes + float(np.linalg.norm(w[:-1])) * norm_sum)
        if rounding > max(_NEGLIGIBLE * gap, f.negligible(self.value)):
            # It may find a smaller one, but stores the scores.
            check_scores_memory(f.profile.n_rows, f.n_scores, _GENERAL_COPIES)
            return super().bound()
        return LowerBound(max(self.value - gap, 0.0), rounding)


# The tasks below run on each block of rows.


def _panels(shard: Shard, w: Array) -> Iterator[Shard]:
    """The block in panels, each ready for products in the precision of w."""
    X = cast(DenseMatrix, shard.X)
    most = max(_PANEL_ENTRIES // sum(w.shape), _LEAST_PANEL_ROWS)
    height = math.ceil(X.n_rows / math.ceil(X.n_rows / most))  # All are about equally high.
    for rows in slices(X.n_rows, height):
        yield Shard(X[rows].for_precision(w), shard.loss, shard.targets[rows], shard.costs[rows])


@reads_rows
def _rough_sums(shard: Shard, w: Array) -> tuple[float, Array, Array]:
    """The block's loss, its gradient, and each class's curvature Σ cost·p·(1 - p)."""
    loss = 0.0
    gradient = np.zeros_like(w)
    curvatures = np.zeros(w.shape[1])
    least = _LEAST_EXPONENT if w.dtype == np.float32 else _LEAST_DOUBLE_EXPONENT
    for panel in _panels(shard, w):
        scores = panel.X.matvec(w)
        loss += _to_slopes(scores, scores.ravel(), panel.targets, panel.costs, least, curvatures)
        gradient += panel.X.rmatvec(scores)
    return loss, gradient, curvatures


@reads_rows
def _exact_sums(shard: Shard, w: Array) -> tuple[float, Array, Array, float, Array]:
    """The block's `_ExactSums`."""
    n_classes = w.shape[1]
    loss = abs_sum = 0.0
    gradient = np.zeros_like(w)
    couplings = np.zeros((n_classes, n_classes) if shard.X.constant else ())
    norm_sums = np.zeros(n_classes)
    for panel in _panels(shard, w):
        state, value = panel.evaluate_at(w)
        loss += value
        gradient += panel.weighted_rmatvec(state.slopes)
        if shard.X.constant:
            couplings += panel.imbalance(state.slopes)[1]
        sizes = np.abs(state.slopes, out=state.slopes)
        abs_sum += float(np.sum(panel.costs @ sizes))
        norm_sums += (panel.costs * panel.X.norms) @ sizes
    return loss, gradient, couplings, abs_sum, norm_sums


@kernel
def _to_slopes(
    scores: Array, flat: Array, targets: Array, costs: Array, least: float, curvatures: Array
) -> float:
    """Overwrite the scores with cost·(p - onehot(y)), add to `curvatures`, and return the loss.

    Rows may be too short to vectorise, so the exponentials go through `flat`, a view of `scores`.
    """
    loss = 0.0
    n_classes = scores.shape[1]
    for i in range(len(scores)):
        top = scores[i, 0]
        for k in range(n_classes):
            top = scores[i, k] if scores[i, k] > top else top
        loss += costs[i] * (np.float64(top) - scores[i, targets[i]])
        for k in range(n_classes):
            scores[i, k] -= top
    for at in range(len(flat)):
        flat[at] = exp_in_range(least if flat[at] < least else np.float64(flat[at]))
    for i in range(len(scores)):
        # The other classes' sum is kept apart. Added to 1, a confident row's would be lost.
        own = np.float64(scores[i, targets[i]])
        scores[i, targets[i]] = 0
        others = 0.0
        for k in range(n_classes):
            others += scores[i, k]
        loss += costs[i] * math.log1p(others + (own - 1))
        normaliser = 1 / (others + own)
        for k in range(n_classes):
            p = scores[i, k] * normaliser
            scores[i, k] = costs[i] * p
            curvatures[k] += costs[i] * p * (1 - p)
        scores[i, targets[i]] = -costs[i] * others * normaliser
        curvatures[targets[i]] += costs[i] * others * own * normaliser**2
    return loss
