"""Wide dense data under the l2 penalty: solving in the span of the rows.

The penalty ½‖w‖² leaves the optimum no component that is orthogonal to all rows, so w = Xᵀα. Factor
the rows' inner products as XXᵀ = LLᵀ, and let v = Lᵀα. Then Xw = Lv and ‖w‖ = ‖v‖. So the problem
with L in place of X has the same scores, the same dual variables and the same minimum, and only as
many features as there are rows. Any method can solve that, without reading X.

Its iterates become points of the true objective, whose weights Xᵀ·L⁻ᵀ·v are computed only if they
are asked for. The caller, the *driver*, asks once the small problem's duality gap is within its
tolerance, and then proves the gap on X itself.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy import linalg

from thalweg._runtime._lazy import lazy
from thalweg._runtime._types import EPSILON, Array
from thalweg.matrix._dense import DenseMatrix
from thalweg.matrix._matrix import BLAS_FLOP_COST
from thalweg.matrix._row_factor import row_factor
from thalweg.models.linear.objective._objective import LinearObjective, LinearPoint
from thalweg.models.linear.objective._shard import Shard, scores_at
from thalweg.optim._objective import MAX_HESSIAN_SIZE, Trait
from thalweg.optim._solver import Iterate, Solver

_LEAST_COLUMNS_PER_ROW = 2  # With fewer, L and its working copies would outweigh X.
_SWAMPED = 1e6  # A squared pivot below so many times its error has few digits left.
_USABLE = 1e-6  # A feature has an effect from this cost times its square on.
_PATIENCE = 60  # The run ends after so many iterations that have not halved the gap.


def has_small_span(f: LinearObjective) -> bool:
    """Whether f has the l2 penalty, and dense rows that are far fewer than the features."""
    if f.whole is None or not isinstance(f.whole.X, DenseMatrix) or f.null_weights is not None:
        return False
    n_rows = f.profile.n_rows
    is_wide = n_rows <= min(MAX_HESSIAN_SIZE, (f.shape[0] - 1) / _LEAST_COLUMNS_PER_ROW)
    return is_wide and Trait.RIDGE in f.traits


def factoring_cost(f: LinearObjective) -> float:
    """The nanoseconds that forming and factoring XXᵀ take, on one core."""
    return f.profile.n_rows**2 * (f.shape[0] + f.profile.n_rows / 2) * BLAS_FLOP_COST


@dataclass(frozen=True)
class InRowSpan(Solver):
    """Run another solver on the small problem, for an objective that `has_small_span`."""

    name = "row-span"

    inner: Solver

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        point = cast(LinearPoint, start.point)
        f = point.objective
        X = cast(DenseMatrix, f.rows.X)
        f.counter.count()
        L = row_factor(X, f.blocks.parallel_map, len(f.blocks.ranges))
        if _has_lost_columns(f, L):
            return
        small = f.on_matrix(DenseMatrix(X.constant, np.zeros(len(L)), X.squared_norms, L))

        w = point.w.reshape(f.shape)
        if w[:-1].any():  # Start from the weights that give the same scores.
            scores = f.blocks.gather(f.blocks.map(scores_at, point.states))
            v = linalg.solve_triangular(L, scores - X.constant * w[-1], lower=True)
            start = replace(start, point=small.at(np.concatenate([v, w[-1:]]).ravel()))
        else:
            start = replace(start, point=small.null)

        least_gap = math.inf
        n_idle = 0
        for step in self.inner.iterate_named(start):
            reached = cast(LinearPoint, step.point)
            dual = reached.slopes if step.dual is None else step.dual
            lower, rounding = (step.bound_point or reached).bound(step.dual)
            gap = max(reached.value - lower, 0.0)
            expanded = _ExpandedPoint(f, L, reached.w.reshape(small.shape))
            yield Iterate(
                expanded,
                dual,
                gap,
                method=step.method,
                value_guess=reached.value,
                is_guess_trusted=True,
            )
            n_idle = 0 if gap < least_gap / 2 else n_idle + 1
            least_gap = least_gap if n_idle else gap
            if gap <= rounding or n_idle > _PATIENCE:
                return


def _has_lost_columns(f: LinearObjective, L: Array) -> bool:
    """Whether the rounding errors of XXᵀ matter, as when a few huge columns swamp the rest.

    They act as one more feature for each row, of about the size of the error. That does harm only
    if some row has no more than this to set it apart, and the penalty lets such a feature be used.
    """
    errors = EPSILON * len(L) * f.rows.X.squared_norms
    is_swamped = L.diagonal() ** 2 < _SWAMPED * errors
    return bool((is_swamped & (f.rows.costs * errors > _USABLE)).any())


class _ExpandedPoint(LinearPoint):
    """The point of f that the small problem's weights v stand for."""

    def __init__(self, f: LinearObjective, L: Array, v: Array) -> None:
        self.objective = f
        self._shortcut = None
        self._L = L
        self._v = v

    @lazy
    def w(self) -> Array:  # type: ignore[override]
        f = self.objective
        alpha = linalg.solve_triangular(self._L, self._v[:-1], trans="T", lower=True)
        f.counter.count()
        w: Array = f.blocks.sum(Shard.rmatvec, f.shards, f.blocks.scatter(alpha))
        w[-1] = self._v[-1]
        return w.ravel()
