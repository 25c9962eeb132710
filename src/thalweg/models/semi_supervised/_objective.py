"""The transductive SVM: a linear objective, minimised over the labels that are missing.

    f(w) = ½‖w‖² + min over p of Σ cost·(p·max(0, 1 - z)² + (1 - p)·max(0, 1 + z)²)

z is a row's score x·w + b, and p is the probability that its label is +1. Its cost is its factor in
the objective, which is C times its sample weight if it is labelled. For a labelled row p is 1 or 0.
For the others it lies in [0, 1], and their mean p, weighted by cost, must equal `share`, the given
fraction of positive rows. Without that balance constraint, the cheapest labelling puts them all in
one class.

With p fixed, the problem is an ordinary convex `LinearObjective`, which does all work on the data.
As the minimum of many such functions, f has a kink wherever two labellings tie. Every kink is
concave, so f is smooth at its local minima, and its derivatives are those with the best p fixed.
"""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import scipy

from thalweg._runtime._lazy import lazy
from thalweg._runtime._types import Array, Operator
from thalweg.losses._loss import increasing_root
from thalweg.models.linear.objective._objective import LinearObjective, LinearPoint
from thalweg.models.linear.objective._shard import Shard, scores_at
from thalweg.models.semi_supervised._loss import SoftSquaredHinge, loss_differences
from thalweg.optim._objective import Objective, Point, Trait

_LOSS = SoftSquaredHinge()


class UnlabelledRows(NamedTuple):
    """The rows without a label, and their balance constraint."""

    rows: Array  # Their indices among all rows.
    costs: Array  # Their factors in the objective, which are all positive.
    share: float  # The fraction of their total cost that must be labelled +1.

    def best_labels(self, scores: Array, temperature: float) -> Array:
        """The balanced p that minimises the loss at these scores, minus temperature·entropy(p)."""
        costs = self.costs
        quota = self.share * costs.sum()
        if not temperature:
            # The highest scores get p = 1. Those exactly at the cut share the rest of the quota.
            order = np.argsort(-scores)
            cut = scores[order[np.searchsorted(np.cumsum(costs[order])[:-1], quota)]]
            above = scores > cut
            tied = scores == cut
            rest = (quota - costs @ above) / (costs @ tied)
            return np.asarray(above + np.clip(rest, 0, 1) * tied)

        # p = sigmoid(log_odds + shift), where the shift is the constraint's Lagrange multiplier.
        expit = scipy.special.expit  # SciPy imports this on first use, so no other model waits.
        log_odds = loss_differences(scores) / temperature
        # At one end of the bracket every p ≤ share, and at the other every p ≥ share.
        logit_share = scipy.special.logit(self.share)
        bracket = logit_share - log_odds.max(), logit_share - log_odds.min()
        shift = increasing_root(lambda shift: costs @ expit(log_odds + shift) - quota, *bracket)
        return np.asarray(expit(log_odds + shift))


class _SoftLabels(NamedTuple):
    """Every row's p, and its cost."""

    targets: Array
    costs: Array


@dataclass(frozen=True, eq=False)
class TransductiveObjective(Objective):
    """The function f above. A solver's vector w holds the coefficients, and then the intercept."""

    default_solver = "annealing"  # What solver="auto" runs.

    labelled: LinearObjective  # A supervised SVM on all rows, with no cost on the unlabelled ones.
    unlabelled: UnlabelledRows

    @property
    def traits(self) -> frozenset[Trait]:
        """The properties that decide which solvers apply.

        Three carry over: differentiable, small enough for a dense Hessian, and without bounds. The
        fourth admits annealing and label switching.
        """
        kept = self.labelled.traits & {Trait.SMOOTH, Trait.FEW_WEIGHTS, Trait.UNCONSTRAINED}
        return kept | {Trait.SEMI_SUPERVISED}

    @property
    def null(self) -> "TransductivePoint":
        """The point that progress is measured from: w = 0, with the best intercept."""
        rows = self._uniform
        w = np.zeros(self.labelled.size)
        if self.labelled.null_intercept is not None:  # The model has an intercept.
            w[-1] = _LOSS.best_constant(rows.targets, rows.costs)
        return self.at(w)

    @property
    def passes(self) -> float:
        """How many times the data has been read so far."""
        return self.labelled.passes

    @lazy
    def scales(self) -> Array:
        """A diagonal stand-in for the inverse Hessian, with p = share for all unlabelled rows."""
        return self._with_labels(self._uniform.targets, self._uniform.costs).scales

    @property
    def unlabelled_curvature(self) -> float:
        """Σ cost·‖x‖² over the unlabelled rows: the scale of their Hessian. The penalty's is 1."""
        rows, costs, _ = self.unlabelled
        return float(costs @ self._gathered("X.squared_norms")[rows])

    def at(self, w: Array) -> "TransductivePoint":
        """f at w. Its value and derivatives are computed when a solver asks for them."""
        return TransductivePoint(self, self.labelled.at(w))

    def relabel(
        self, point: LinearPoint, strength: float = 1.0, temperature: float = 0.0
    ) -> LinearPoint:
        """The same w, as a point of the convex problem with the labels that suit them best.

        The unlabelled rows' costs are multiplied by `strength`, and their labels are soft if the
        temperature is positive. The point's scores are reused, so X is not read.
        """
        rows = self.unlabelled.rows
        labels = self._uniform.targets.copy()
        labels[rows] = self._best_labels(point, temperature)
        costs = self._uniform.costs.copy()
        costs[rows] *= strength
        return point.with_objective(self._with_labels(labels, costs))

    def label_variance(self, point: LinearPoint, temperature: float) -> float:
        """The cost-weighted mean of p·(1 - p) / (share·(1 - share)) over the unlabelled rows.

        It is 1 if every p equals `share`, and 0 if every p is 0 or 1.
        """
        _, costs, share = self.unlabelled
        p = self._best_labels(point, temperature)
        return float(np.average(p * (1 - p), weights=costs)) / (share * (1 - share))

    def _best_labels(self, point: LinearPoint, temperature: float) -> Array:
        """The unlabelled rows' p, for the scores at this point."""
        # The rows are cut into blocks for threads. The point caches each block's scores in
        # `states`.
        blocks = self.labelled.blocks
        scores = blocks.gather(blocks.map(scores_at, point.states))
        return self.unlabelled.best_labels(scores[self.unlabelled.rows], temperature)

    @lazy
    def _uniform(self) -> _SoftLabels:
        """All rows with their full costs, and with p = share for each unlabelled one."""
        rows, unlabelled_costs, share = self.unlabelled
        labels = (self._gathered("targets") + 1) / 2  # From ±1 to p.
        labels[rows] = share
        costs = self._gathered("costs").copy()
        costs[rows] = unlabelled_costs
        return _SoftLabels(labels, costs)

    def _gathered(self, name: str) -> Array:
        """This attribute of each block of rows, as one array."""
        blocks = self.labelled.blocks
        return blocks.gather(blocks.map(attrgetter(name), self.labelled.shards))

    def _with_labels(self, labels: Array, costs: Array) -> LinearObjective:
        """The convex problem with this p and these costs for all rows."""
        f = self.labelled
        blocks = f.blocks
        # A shard is the data of one block of rows. `scatter` cuts an array into those blocks.
        shards = blocks.map(_soft_shard, f.shards, blocks.scatter(labels), blocks.scatter(costs))
        return replace(f, shards=shards, loss=_LOSS, whole=None)


class TransductivePoint(Point):
    """f at one w, with its derivatives.

    `scored` is that w in any of the convex problems. Only its w and its cached scores are used.
    """

    objective: TransductiveObjective

    def __init__(self, objective: TransductiveObjective, scored: LinearPoint) -> None:
        self.objective = objective
        self.w = scored.w
        self._scored = scored

    @lazy
    def majorant(self) -> LinearPoint:
        """This w in the convex problem with its best p fixed. That is ≥ f, and equals f here."""
        return self.objective.relabel(self._scored)

    @property
    def value(self) -> float:
        return self.majorant.value

    @property
    def gradient(self) -> Array:
        return self.majorant.gradient

    def hvp(self, v: Array) -> Array:
        """The Hessian times v."""
        return self.majorant.hvp(v)

    def hessian(self) -> Array:
        return self.majorant.hessian()

    def preconditioner(self) -> Operator:
        """An approximate inverse Hessian, as a function of a vector."""
        return self.majorant.preconditioner()

    @property
    def value_scale(self) -> float:
        """f itself. Newton-CG sets its tolerance by the ratio of its predicted decrease to this."""
        return self.value


def _soft_shard(shard: Shard, labels: Array, costs: Array) -> Shard:
    """A block of rows under the soft loss, with this p and these costs."""
    return Shard(shard.X, _LOSS, labels, costs)
