"""The value and the derivatives of a linear objective at one weight vector.

    f(w) = R(w) + Σ cost·loss(x·w, target),   ∇f = ∇R + Xᵀ(cost·slopes),   ∇²f = ∇²R + XᵀDX

R is the penalty, and a row's *cost* is C times its sample weight. The *slopes* and D are the loss's
first and second derivatives in the scores Xw, and D includes the costs. Whatever has an entry for
each row stays with its block of rows, as a `Sharded` value.

`f.blocks.map` runs a task on every block, and `f.blocks.sum` adds up the results. The task of
`f.blocks.run` returns a pair: the first stays with its block, and the second is added up.
`f.counter.count()` records one reading of X. `w[f.penalised]` is the flat w without the intercepts.

The proven lower bound on f is written for this class. `LinearPoint` adds it and line searches.
"""

from collections.abc import Callable

from thalweg._runtime._lazy import lazy
from thalweg._runtime._types import Array, Operator
from thalweg.matrix._blocks import Sharded
from thalweg.matrix._cholesky import inverse_operator
from thalweg.matrix._matrix import Curvature
from thalweg.models.linear.objective import _hessian
from thalweg.models.linear.objective._base import BaseLinearObjective
from thalweg.models.linear.objective._shard import RowState, Shard, slopes_at
from thalweg.optim._objective import Dual, Point, Trait

Evaluation = tuple[Sharded[RowState], float]
"""Each block's scores and slopes, and the total loss Σ cost·loss."""


class BaseLinearPoint(Point):
    """A linear objective at w. Each `@lazy` quantity is computed when first asked for, and kept.

    A `shortcut` gives the evaluation without reading X, as after a line search on stored scores.
    On partitioned rows, which lie on a disk or a cluster, every sum means waiting for all blocks.
    There the gradient is computed along with the value, so that an iteration waits once and reads X
    once.
    """

    objective: BaseLinearObjective

    def __init__(
        self, objective: BaseLinearObjective, w: Array, shortcut: Callable[[], Evaluation] | None
    ) -> None:
        self.objective = objective
        self.w = w
        self._shortcut = shortcut

    @lazy
    def evaluation(self) -> Evaluation:
        """Each block's scores and slopes, and the total loss."""
        if self._shortcut is not None:
            return self._shortcut()
        f = self.objective
        if Trait.PARTITIONED in f.traits:
            states, (loss, _) = self._evaluation_with_gradient
            return states, loss
        f.counter.count()
        return f.blocks.run(Shard.evaluate_at, f.shards, self.w.reshape(f.shape))

    @lazy
    def _evaluation_with_gradient(self) -> tuple[Sharded[RowState], tuple[float, Array]]:
        """(states, (loss, the loss's gradient)), from a single reading of X."""
        f = self.objective
        f.counter.count()
        return f.blocks.run(Shard.evaluate_with_gradient, f.shards, self.w.reshape(f.shape))

    @property
    def states(self) -> Sharded[RowState]:
        """Each block's scores and slopes."""
        return self.evaluation[0]

    @lazy
    def loss_value(self) -> float:
        """The value without the penalty."""
        return self.evaluation[1]

    @lazy
    def value(self) -> float:
        f = self.objective
        return f.penalty.value(self.w[f.penalised]) + self.loss_value

    @property
    def value_scale(self) -> float:
        """f itself, since f ≥ 0. Newton-CG solves more exactly as its gain falls against this."""
        return self.value

    @lazy
    def slopes(self) -> Dual:
        """Each block's slopes. They are also the dual variables that this point suggests."""
        return self.objective.blocks.map(slopes_at, self.states)

    @lazy
    def loss_gradient(self) -> Array:
        """The gradient without the penalty's."""
        if self._shortcut is None and Trait.PARTITIONED in self.objective.traits:
            return self._evaluation_with_gradient[1][1].ravel()
        return self.objective.weighted_rmatvec(self.slopes)  # Xᵀ(cost·slopes).

    @lazy
    def gradient(self) -> Array:
        """∇f, without any l1 term."""
        f = self.objective
        gradient = self.loss_gradient.copy()
        gradient[f.penalised] += f.penalty.gradient(self.w[f.penalised])
        return gradient

    @lazy
    def curvature(self) -> Sharded[Curvature]:
        """Each block's D."""
        return self.objective.blocks.map(Shard.curvature, self.objective.shards, self.states)

    def hvp(self, v: Array) -> Array:
        """The Hessian-vector product ∇²f·v. The penalty's part, ridge·v, is its gradient at v."""
        f = self.objective
        f.counter.count()
        # `sandwich` is a block's XᵀDXv.
        product = f.blocks.sum(Shard.sandwich, f.shards, self.curvature, v.reshape(f.shape)).ravel()
        product[f.penalised] += f.penalty.gradient(v[f.penalised])
        return product

    def hessian(self) -> Array:
        """∇²f, as a new matrix."""
        return _hessian.hessian(self.objective, self.curvature)

    def inverse_hessian(self, share: float = 1.0) -> Operator:
        """v ↦ H⁻¹v, for the Hessian H or an estimate of it from this fraction of the rows."""
        f = self.objective
        matrix = _hessian.hessian(f, self.curvature, share) if share < 1 else self.hessian()
        # `inverse_operator` factors the matrix, with a small shift if it is singular. The wrapper
        # projects out directions that the loss ignores, such as a move of all classes alike.
        return _hessian.restrict_to_identifiable(f, inverse_operator(matrix))

    def preconditioner(self) -> Operator:
        """A cheap approximation of v ↦ (∇²f)⁻¹·v, to precondition conjugate gradients."""
        return _hessian.preconditioner(self.objective, self.curvature)
