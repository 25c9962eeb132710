"""The objective of every linear model, and its points, as the solvers see them.

    f(w) = R(w) + Σ cost·loss(x·w + intercept, target)

R is the penalty, and a row's *cost* is C times its sample weight. A *point* is f at one w. The base
classes hold the data, and compute the value and the derivatives. The classes here add what makes
new points: the *null model* (the best one that ignores the features), line searches, proximal
steps, and the last adjustments of a fit. They refer to each other, and so share a file.

The rows lie in blocks, each a `Shard`. A point's `states` stay with those blocks, and hold the
*scores* Xw and the *slopes*, the loss's derivatives in the scores. Along a direction d the scores
move with the *velocity* Xd, so a line search reads X once, however many steps it tries.

`f.blocks.map` runs a task on every block. The task of `f.blocks.run` returns a pair, of which the
second is added up. `w[f.penalised]` is w without the intercepts.
"""

import math
from collections.abc import Callable
from typing import cast

import numpy as np

from thalweg._runtime._cancellation import slices
from thalweg._runtime._lazy import lazy
from thalweg._runtime._types import Array
from thalweg.losses._loss import increasing_root
from thalweg.matrix._blocks import Sharded, add_partial_sums
from thalweg.matrix._matrix import Curvature
from thalweg.models.linear.objective import _certificate, _flat_intercept, _hessian, _rounding
from thalweg.models.linear.objective._base import BaseLinearObjective
from thalweg.models.linear.objective._point import BaseLinearPoint, Evaluation
from thalweg.models.linear.objective._shard import RowState, Shard, scores_at
from thalweg.optim._box import Box, FacePoint
from thalweg.optim._objective import Dual, LowerBound, Point, Ray, Trait, Trial

# If reading a row takes less than this many nanoseconds, by the matrix's own estimate, the trials
# along `radial_ray` take as long as they save.
_LONG_ROW = 50
_MANY_SCORES = 2**17  # They take 1 MB.


class LinearObjective(BaseLinearObjective):
    """A linear objective. Its flat weights are an array of `shape`, with the intercepts last."""

    def at(self, w: Array, shortcut: Callable[[], Evaluation] | None = None) -> "LinearPoint":
        """The point at w, clipped to any bounds.

        A `shortcut` returns its `Evaluation`, the `states` and the total loss, without reading X.
        """
        if Trait.UNCONSTRAINED in self.traits:  # No l1 penalty or bounds.
            return LinearPoint(self, w, shortcut)
        return _ConstrainedPoint(self, self.per_weight.clip(w) if self._is_bounded else w, shortcut)

    @lazy
    def _is_bounded(self) -> bool:
        return self.penalty.is_bounded

    @property
    def null(self) -> "LinearPoint":
        """The best model that ignores the features, as far as the bounds allow that.

        The stopping criterion measures a run's progress from its value.
        """
        # A cached point would keep this objective alive in a reference cycle.
        if self._null_loss is not None:
            point = self.at(self._unclipped_null(), lambda: self._null_parts[1])
            vars(point)["loss_value"] = self._null_loss
            return point
        w, evaluation = self._null_parts
        return self.at(self._unclipped_null() if w is None else w, lambda: evaluation)

    @lazy
    def _null_loss(self) -> float | None:
        """The null model's loss, if it has too many scores to store just for that."""
        is_plain = {Trait.RIDGE, Trait.ROW_ACCESS} <= self.traits and self.null_weights is None
        if not (is_plain and self.n_scores > 1 and self.n_scores * self.n_terms > _MANY_SCORES):
            return None
        intercept = self._unclipped_null()[-self.n_scores :]
        return None if self.unsmoothed else self.blocks.sum(_constant_loss, self.shards, intercept)

    @lazy
    def _null_parts(self) -> tuple[Array | None, Evaluation]:
        """The null model's weights, or None if it has only intercepts, and its evaluation."""
        unclipped = self._unclipped_null()
        point = cast(LinearPoint, self.at(unclipped).unconstrained)
        if not point.w[: -self.n_scores].any():
            intercept = unclipped.reshape(self.shape)[-1, ...]
            return None, self.blocks.run(Shard.evaluate_constant, self.shards, intercept)
        if self.n_scores == 1 and self.null_intercept is not None and (point.w != unclipped).any():
            # Bounds have moved the weights, which under a log link can overflow with the old
            # intercept. So minimise over the intercept again.
            # The direction is the unit vector of the intercept, which is the last weight.
            ray = point.along(1.0 * (np.arange(self.size) == self.size - 1))
            point = self.at(ray(increasing_root(lambda step: ray(step).slope, -1.0, 1.0)).point().w)
        return point.w, point.evaluation

    def _unclipped_null(self) -> Array:
        """The null model's flat weights, before any bounds."""
        w = np.zeros(self.shape, like=self.blocks.like)
        if self.null_intercept is not None:  # None means that the model has no intercept.
            w[-1] = self.null_intercept
        if self.null_weights is not None:  # None stands for zeros.
            w[:-1] = self.null_weights
        return w.ravel()

    @property
    def prefers_whole_steps(self) -> bool:
        """True under the l2 penalty in memory, unless the loss is a smoothed one with kinks."""
        return {Trait.ROW_ACCESS, Trait.RIDGE} <= self.traits and self.unsmoothed is None

    @lazy
    def scales(self) -> Array:
        """A diagonal stand-in for the inverse Hessian. First-order methods scale ∇f by it."""
        return _hessian.first_order_scales(self, self.column_norms**2, self.n_terms)


class LinearPoint(BaseLinearPoint):
    """A linear objective at one weight vector."""

    objective: LinearObjective

    def along(self, direction: Array) -> Ray:
        """The function step ↦ f(w + step·direction), with its slope, that a line search tries."""
        f = self.objective
        if {Trait.PARTITIONED, Trait.UNCONSTRAINED} <= f.traits:
            # The rows are on a disk or a cluster, with no l1 penalty or bounds. The base class
            # makes a fresh point for each trial. The first is nearly always taken, and gets its
            # value and its gradient from one reading of the rows.
            return super().along(direction)
        f.counter.count()  # One reading of X.
        velocity = f.blocks.map(Shard.scores, f.shards, direction.reshape(f.shape))
        return self._ray(direction, velocity)

    def ray_to(self, other: Point) -> Ray:
        """The line through another point. The velocity is the change of the stored scores."""
        states = cast(LinearPoint, other).states
        velocity = self.objective.blocks.map(_change_of_scores, self.states, states)
        return self._ray(other.w - self.w, velocity)

    def radial_ray(self) -> Ray | None:
        """The line t ↦ f(w + t·w), or None if a search along it is unlikely to pay.

        Newton's method searches it to scale w up, since its early steps stop short. Its velocity Xw
        is the stored scores, so X is not read. It is offered under the plain l2 penalty, for long
        rows in memory and a loss that is not piecewise linear or quadratic.
        """
        f = self.objective
        if Trait.RIDGE not in f.traits or {Trait.PIECEWISE, Trait.PARTITIONED} & f.traits:
            return None
        if f.profile.pass_cost <= _LONG_ROW * f.profile.n_rows:
            return None
        return self._ray(self.w, f.blocks.map(scores_at, self.states))

    def _ray(self, direction: Array, velocity: Sharded[Array]) -> Ray:
        """The function from a step to its `Trial`: f there, its derivative, and the new point."""
        f = self.objective
        # `penalty(step)` and `loss` below are each a pair: a value, and its derivative in the step.
        penalty = f.penalty.along(self.w[f.penalised], direction[f.penalised])

        def trial(step: float) -> Trial:
            states, loss = f.blocks.run(Shard.evaluate_step, f.shards, self.states, velocity, step)
            value, slope = add_partial_sums(penalty(step), loss)

            def point() -> LinearPoint:
                return f.at(self.w + step * direction, lambda: (states, loss[0]))

            return Trial(step, value, lambda: slope, point)

        return trial

    def proximal_step(self, steps: Array) -> "LinearPoint":
        """The point prox(w - steps·∇loss), for R's proximal map and a step for each weight."""
        f = self.objective
        w = self.w - steps * self.loss_gradient
        w[f.penalised] = f.penalty.prox(w[f.penalised], steps[f.penalised])
        return f.at(w)

    def average_dual(self, dual: Dual | None, share: float) -> Dual | None:
        """Add this point's slopes to a running average: (1 - share)·dual + share·slopes.

        The subgradient method keeps that average as its dual variables, for `bound`. A smooth loss
        gains nothing from it, and gives None.
        """
        f = self.objective
        if f.loss.smooth:
            return None
        return self.slopes if dual is None else f.blocks.map(_interpolate, dual, self.slopes, share)

    def bound(self, dual: Dual | None = None) -> LowerBound:
        """A lower bound on min f by weak duality, for the stopping criterion's gap.

        `dual` has a solver's dual variable for each score. By default the slopes here serve.
        """
        return _certificate.lower_bound(self, self.slopes if dual is None else dual)

    @lazy
    def rounding_error(self) -> float:
        """How far the true f may lie above `value`, through the scores' rounding errors."""
        return _rounding.hidden_loss(self) if Trait.PENALISED in self.objective.traits else 0.0

    def reduce_rounding(self) -> "LinearPoint":
        """The weights, scaled up until every margin is safely past the hinge, if that is better.

        On separable rows f is little more than the penalty, and large columns make that tiny. The
        loss of a row that misses its margin by one rounding error can then outweigh it. "Better"
        means a lower `upper_bound`, which is `value` plus `rounding_error`. The stopping criterion
        calls this on the points that it measures.
        """
        f = self.objective
        margin = f.loss.margin  # The least margin with a loss of 0, or 0 if the loss has none.
        if not margin:
            return self
        # No row's loss exceeds loss_value/min_cost. So none misses the margin by more than the
        # fraction `shortfall`, with a square root for a squared hinge. Dividing w by 1 - shortfall
        # makes up for that, if the bounds allow any scaling (`is_conic`).
        largest_loss = self.loss_value / f.profile.min_cost / margin
        if not (largest_loss < 1 and f.penalty.is_conic):
            return self
        shortfall = math.sqrt(largest_loss) if f.loss.smooth else largest_loss
        # The most by which rounding can move a score.
        error = _rounding.score_error(self) + float(_rounding.intercept_error(self).max())
        w = self.w * (1 + 4 * f.n_scores * (error / margin)) / (1 - shortfall)
        if not f.penalty.value(w[f.penalised]) < self.upper_bound:
            return self
        # Scores that were updated step by step have drifted, which could hide a shortfall.
        if self._shortcut is not None:
            return self.recomputed().reduce_rounding()
        return min(self, f.at(w), key=lambda candidate: candidate.upper_bound)

    def centre_intercept(self) -> "LinearPoint":
        """This point, with its intercept in the middle if a whole interval of them is optimal.

        The stopping criterion calls this when a run ends.
        """
        f = self.objective
        shift = _flat_intercept.can_be_flat(f) and _flat_intercept.shift_to_middle(f, self.states)
        if not shift:
            return self
        w = self.w.copy()
        w[-1] += shift
        evaluation = f.blocks.run(_evaluate_shifted, f.shards, self.states, shift)
        return f.at(w, lambda: evaluation)

    def with_objective(self, other: LinearObjective) -> "LinearPoint":
        """The same weights under another loss on the same rows, without reading them."""
        states = self.states
        return other.at(self.w, lambda: other.blocks.run(_reevaluate, other.shards, states))

    def recomputed(self) -> "LinearPoint":
        """This point with its scores taken from X, free of the drift of incremental updates."""
        return self if self._shortcut is None else self.objective.at(self.w)


class _ConstrainedPoint(FacePoint, LinearPoint):
    """A point of an objective with bounds or an l1 penalty.

    From `face` and `unconstrained`, `FacePoint` makes a gradient and a Hessian that are 0 in the
    weights that a bound or the l1 kink holds, and projects each step onto the box. The other
    members are shared with `unconstrained`, so that they are computed once.
    """

    @lazy
    def unconstrained(self) -> LinearPoint:
        """The same w, with the derivatives of f without the l1 term or the bounds."""
        return LinearPoint(self.objective, self.w, self._shortcut)

    @property
    def evaluation(self) -> Evaluation:
        return self.unconstrained.evaluation

    @property
    def loss_gradient(self) -> Array:
        return self.unconstrained.loss_gradient

    @property
    def slopes(self) -> Dual:
        return self.unconstrained.slopes

    @property
    def curvature(self) -> Sharded[Curvature]:
        return self.unconstrained.curvature

    @lazy
    def face(self) -> tuple[Box, Array]:
        """The box that a step from w stays in, and the l1 term's constant gradient inside it.

        It is one orthant, cut by the bounds. There the l1 term is linear.
        """
        penalty = self.objective.per_weight
        l1_gradient, lower, upper = penalty.orthant(self.w, self.unconstrained.gradient)
        return Box(lower, upper), l1_gradient


# The tasks below run on each block.


def _constant_loss(shard: Shard, intercept: Array) -> float:
    """The block's loss under a model with nothing but these intercepts, a few rows at a time."""
    parts = slices(shard.X.n_rows, math.ceil(_MANY_SCORES / len(intercept)))
    return sum(shard[rows].evaluate_constant(intercept)[1] for rows in parts)


def _change_of_scores(before: RowState, after: RowState) -> Array:
    return after.scores - before.scores


def _interpolate(dual: Array, slopes: Array, share: float) -> Array:
    """(1 - share)·dual + share·slopes."""
    return cast(Array, dual + share * (slopes - dual))


def _reevaluate(shard: Shard, state: RowState) -> tuple[RowState, float]:
    """The state and the loss of this block, at the scores of a state under another loss."""
    return shard.evaluate(state.scores)


def _evaluate_shifted(shard: Shard, state: RowState, shift: float) -> tuple[RowState, float]:
    """The state and the loss of this block, with `shift` added to every score."""
    return shard.evaluate(state.scores + shift)
