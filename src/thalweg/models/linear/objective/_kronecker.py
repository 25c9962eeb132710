"""A preconditioner for many classes, and a start, from one covariance matrix of the rows.

Class k's own block of the multinomial Hessian is I + Σ d·x·xᵀ, over the rows x with the curvatures
d = cost·p·(1 - p), where p is the row's probability of that class. Forming every block would take
n_classes times as long as forming one. But the curvature lies in the class's own rows and in those
that resemble them, and those are spread about alike in all classes. So the block is taken to be

    I + aₖ·(S + mₖ·mₖᵀ),   with aₖ = Σ d,

for one covariance matrix S and a centre mₖ near the class's mean. Apart from the centres, the
Hessian is then the Kronecker product of diag(a) and S, plus I. Eliminating a class's intercept
removes the term of its centre, and all classes share one inverse of I + mean(a)·S.

The same statistics give Fisher's linear discriminant, whose direction is near the optimum's.

Weights are (n_features + 1, n_classes), with the intercepts last. A row's *cost* is C times its
sample weight. `f.blocks.sum` runs a task on each thread's `Shard` of the rows, and adds the
results.
"""

import math

import numpy as np
from numpy.typing import DTypeLike

from thalweg._runtime._cancellation import slices, time_slices
from thalweg._runtime._compile import kernel
from thalweg._runtime._types import Array, Operator
from thalweg.matrix._blocks import reads_rows
from thalweg.matrix._cholesky import inverse_matrix
from thalweg.matrix._matrix import CompiledRows
from thalweg.models.linear.objective._base import BaseLinearObjective
from thalweg.models.linear.objective._shard import Shard
from thalweg.models.linear.objective._subsampling import sampling_weights

# A class's centre lies this far from the mean of all rows toward its own. S is the covariance about
# those centres, so it keeps a little of that between the classes.
_OWN_SHARE = 0.8
ROWS_PER_COLUMN = 8  # S is estimated from a sample of so many rows for each column.
_PANEL_ENTRIES = 2**20
_STALE = 3.0  # The inverse is renewed once the mean curvature has changed by this factor.
# The discriminant is regularised as if a class's curvature were this fraction of its total cost.
_FIRST_CURVATURE = 0.3
_LEAST_THREADED_FLOPS = 2e7


class Kronecker:
    """The statistics of f's rows, and the approximate inverse Hessians that follow from them."""

    def __init__(self, f: BaseLinearObjective, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self._objective = f
        self._has_intercept = f.null_intercept is not None
        f.counter.count()
        sums, self._totals = f.blocks.sum(_class_sums, f.shards, f.n_scores)
        total = self._totals.sum()
        self._mean = sums.sum(axis=0) / total
        # (n_classes, n_features) How far each class's mean lies from that of all rows.
        self._offsets = sums / np.where(self._totals > 0, self._totals, 1.0)[:, None] - self._mean
        centres = (self._mean + _OWN_SHARE * self._offsets).astype(dtype)
        self._centres = np.ascontiguousarray(centres.T)

        n_sampled = ROWS_PER_COLUMN * f.shape[0]
        f.counter.count(min(1.0, n_sampled / f.profile.n_rows))
        # Without intercepts nothing can absorb the centres, so S is the second moment about 0.
        origins = centres if self._has_intercept else 0 * centres
        self._covariance = f.blocks.sum(_scatter, f.shards, origins, n_sampled / total, total)
        self._factor(_FIRST_CURVATURE * total / f.n_scores)

    def discriminant(self) -> Array:
        """The flat weights of the regularised linear discriminant, without the classes' priors."""
        w = np.zeros(self._objective.shape)
        offsets = self._offsets.T
        w[:-1] = self._curvature * self._times_inverse(offsets.astype(self.dtype))
        if self._has_intercept:  # A class's boundary lies halfway to its mean.
            w[-1] = -self._mean @ w[:-1] - np.einsum("jk,jk->k", offsets, w[:-1]) / 2
        return np.ravel(w - w.mean(axis=1, keepdims=True))

    def inverse(self, curvatures: Array) -> Operator:
        """An approximate inverse Hessian, where the classes have these curvatures a."""
        curvature = float(curvatures.mean())
        if not self._curvature / _STALE < curvature < _STALE * self._curvature:
            self._factor(curvature)
        # A class of greater curvature takes shorter steps, in those directions where the loss
        # outweighs the penalty. `_loss_share` is about the fraction of them.
        relative = curvatures / self._curvature
        factors = (1 / (1 + self._loss_share * (relative - 1))).astype(self.dtype)
        by_intercept = (1 / (curvatures + 1e-6 * curvature + 1e-30)).astype(self.dtype)
        centres = self._centres
        inverse = self._inverse
        averaging = np.full(len(curvatures), 1 / len(curvatures), self.dtype)

        def solve(flat: Array) -> Array:
            v = flat.reshape(-1, len(curvatures))
            step = np.zeros_like(v)
            np.multiply(self._times_inverse(v[:-1] - centres * v[-1], inverse), factors, step[:-1])
            if self._has_intercept:
                step[-1] = by_intercept * v[-1] - np.einsum("jk,jk->k", centres, step[:-1])
            # The loss ignores a move of all classes alike, and the optimum has none.
            step -= (step @ averaging)[:, None]
            return step.ravel()

        return solve

    def _factor(self, curvature: float) -> None:
        """Invert I + curvature·S."""
        self._curvature = max(curvature, 1e-30)
        matrix = self._covariance * float(self._curvature)
        matrix.flat[:: len(matrix) + 1] += 1
        self._inverse = inverse_matrix(matrix)
        # The mean of aλ/(1 + aλ) over the eigenvalues λ of S.
        self._loss_share = min(max(1 - float(self._inverse.diagonal().mean()), 0.0), 0.99)

    def _times_inverse(self, v: Array, inverse: Array | None = None) -> Array:
        """(I + curvature·S)⁻¹·v, shared among the threads if that pays."""
        matrix = self._inverse if inverse is None else inverse
        blocks = self._objective.blocks
        n_parts = len(blocks.ranges) if 2 * v.size * len(v) > _LEAST_THREADED_FLOPS else 1
        product = np.empty(v.shape, v.dtype)
        parts = list(slices(len(v), math.ceil(len(v) / n_parts)))
        blocks.parallel_map(lambda rows: np.dot(matrix[rows], v, out=product[rows]), parts)
        return product


# The tasks below run on each block of rows.


@reads_rows
def _class_sums(shard: Shard, n_classes: int) -> tuple[Array, Array]:
    """Σ cost·x and Σ cost over each class's rows."""
    X = shard.stored
    sums = np.zeros((n_classes, X.n_columns))
    for rows in time_slices(X.n_rows, X.pass_cost):
        _add_by_class(X[rows].compiled, shard.targets[rows], shard.costs[rows], sums)
    return sums[:, :-1], np.bincount(shard.targets, shard.costs, n_classes)


@kernel
def _add_by_class(rows: CompiledRows, targets: Array, costs: Array, sums: Array) -> None:
    for i in range(len(targets)):
        rows.axpy(i, costs[i:], sums[targets[i]], False)


@reads_rows
def _scatter(shard: Shard, centres: Array, rate: float, total: float) -> Array:
    """Σ cost·(x - centre)·(x - centre)ᵀ/total, from rows drawn with the probability rate·cost."""
    roots = np.sqrt(shard.costs * sampling_weights(shard.costs, rate) / total)
    chosen = np.flatnonzero(roots)
    n_features = centres.shape[1]
    scatter = np.zeros((n_features, n_features), centres.dtype)
    for part in slices(len(chosen), max(n_features, _PANEL_ENTRIES // n_features)):
        panel = np.empty((len(chosen[part]), n_features), centres.dtype)
        _fill_deviations(shard.stored.compiled, chosen[part], shard.targets, centres, roots, panel)
        scatter += np.dot(panel.T, panel)
    return scatter


@kernel
def _fill_deviations(
    rows: CompiledRows, chosen: Array, targets: Array, centres: Array, roots: Array, panel: Array
) -> None:
    """Set the panel to the chosen dense rows, less their classes' centres and times their roots."""
    for line, i in enumerate(chosen):
        for position in rows.entries(i):
            j, value = rows.entry(i, position)
            panel[line, j] = roots[i] * (value - centres[targets[i], j])
