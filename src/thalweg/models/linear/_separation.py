"""Detecting separation: a direction in which an unpenalised likelihood improves for ever.

Logistic, multinomial and count losses approach their infimum as a row's *margin* grows, and never
reach it. A row's *score* is x·w + b. The margin is target·score for two classes, the lead of the
row's class over each other class for more, and minus the score for a count of 0. No optimum exists
if some direction of the weights raises some margins, lowers none, and moves no other score (Albert
and Anderson, 1984). The objective converges all the same, so no stopping rule can see that. A fit
asks here when it ends.

Newton's method drives such margins far out. So the *candidates* are the margins that end up large,
and the direction is the part of the fitted weights that moves no other score: the part in the null
space of XᵀDX, where the curvature D is 0 for just the candidates. If that direction lowers a
candidate's margin, the candidate is dropped and the search is repeated. A direction is reported
only once it has passed the definition above, so large weights alone raise no alarm.

A `LinearPoint` is the objective f at one weight vector, and `f.null` is the *null model*, the best
one that ignores the features. The rows lie in blocks, each a `Shard` with its X, targets and
*costs* (C times the sample weights). `f.blocks.map` runs a task on each block, and `f.blocks.sum`
adds up the results. The task of `f.blocks.run` returns a pair: the first stays with its block, and
the second is added up. H is XᵀDX.
"""

import itertools
from dataclasses import replace

import numpy as np

from thalweg._runtime._types import Array, Operator
from thalweg.losses._tweedie import LogLinkLoss
from thalweg.matrix._blocks import Sharded
from thalweg.matrix._cholesky import inverse_operator
from thalweg.matrix._matrix import Curvature, RowCurvature
from thalweg.models.linear.objective._costs import factoring_passes
from thalweg.models.linear.objective._hessian import (
    hessian,
    identifiable_part,
    loss_diagonal,
)
from thalweg.models.linear.objective._objective import LinearObjective, LinearPoint
from thalweg.models.linear.objective._shard import RowState, Shard
from thalweg.models.linear.solvers._optimum_estimate import estimate_optimum
from thalweg.optim._conjugate_gradient import conjugate_gradient

# A candidate's margin exceeds the null model's by this. Newton's method takes a separated row far
# past it.
_LARGE_MARGIN = 8.0
_SATURATED_MARGIN = 1e3  # A margin at which the curvature is exactly 0.
_MAX_ROUNDS = 20  # How often candidates are dropped and the search is repeated.
_MAX_PRODUCTS = 500  # The most iterations of conjugate gradients in one round.
# H is factored as a preconditioner if that takes no longer than this many products with it.
_AFFORDABLE_FACTORING = 200
# H's diagonal grows by this fraction, so that factoring a singular H does not magnify rounding
# errors.
_SHIFT = 1e-6
# These two are relative to the weights' norm √(Σ H[j, j]·w[j]²).
_CG_TOL = 1e-13  # The residual that ends a solve.
_ZERO_TOL = 1e-11  # A smaller weight counts as 0.
# A direction is part of the fit's whole move from the null model, so a step of 1 along it has a
# natural size. These two apply to the changes over that step.
_MIN_RISE = 0.5  # A margin counts as raised above this,
_UNMOVED = 1e-7  # and a score as unmoved below this.
_NEGLIGIBLE = 1e-10  # The Newton steps need not resolve a smaller relative decrease of f.
# A column that contributes less than this times the largest contribution is not named.
_MINOR = 1e-3


def separating_columns(
    point: LinearPoint, ahead: LinearPoint | None, n_features: int
) -> list[int] | None:
    """The features along which the loss falls for ever, the chief one first, or None.

    `point` is near the infimum. `ahead` is where the Newton steps of `estimate_optimum` end from
    there, if that is known. Columns from `n_features` on, such as thresholds, are not named.
    """
    f = point.objective
    columns = f.unpenalised_columns
    # The Poisson loss, or a Tweedie loss short of the gamma's power of 2.
    allows_zero_counts = isinstance(f.loss, LogLinkLoss) and f.loss.power < 2
    # `separation_level` is non-zero for the classification losses that never reach 0.
    if not ((f.loss.separation_level or allows_zero_counts) and (columns < n_features).any()):
        return None
    if len(columns) < f.shape[0] - 1:  # Some features are penalised.
        f = _unpenalised_part(f)
        point = f.null
        ahead = None
    if ahead is None:
        for estimate in estimate_optimum(point, _NEGLIGIBLE * point.value):
            point = estimate.point
    else:
        point = ahead
    direction = _separating_direction(point, by_columns=True)
    if direction is None:
        direction = _separating_direction(point, by_columns=False)
    if direction is None:
        return None
    # A column's contribution is its norm times its largest weight in the direction, less any shift
    # that all classes share. The last column is the intercept's.
    sizes = np.abs(identifiable_part(f, direction)).reshape(f.shape[0], -1).max(axis=1)
    contributions = (sizes * f.column_norms)[:-1][columns < n_features]
    order = np.argsort(-contributions, kind="stable")
    return [int(columns[j]) for j in order if contributions[j] > _MINOR * contributions.max()]


def _unpenalised_part(f: LinearObjective) -> LinearObjective:
    """The problem in just the columns that have no penalty, since no other weight can diverge."""
    columns = f.unpenalised_columns
    centred, centres = f.profile.offsets  # The centred columns. The new objective lists none.
    return replace(
        f,
        shards=f.unpenalised_shards,
        penalty=f.per_weight[f.weight_indices(columns)[f.penalised]],
        shape=(len(columns) + 1, *f.shape[1:]),
        profile=f.profile._replace(offsets=(centred[:0], centres[:0])),
        whole=None,
        null_weights=None if f.null_weights is None else f.null_weights[columns],
    )


def _separating_direction(point: LinearPoint, by_columns: bool) -> Array | None:
    """A direction that passes the definition of separation and that no bound blocks, or None.

    `by_columns` tries just the columns that are non-zero only in the candidates' rows, which needs
    no solve.
    """
    f = point.objective
    candidates, count = f.blocks.run(_large_margins, f.shards, point.states, f.null.states)
    may_rise = f.per_weight.upper == np.inf
    may_fall = f.per_weight.lower == -np.inf
    travelled = point.w - f.null.w
    movable = np.where(travelled > 0, may_rise, may_fall)
    for _ in range(_MAX_ROUNDS):
        if count == 0:
            return None
        curvature = f.blocks.map(_curvature_of_others, f.shards, candidates)
        w = np.where(movable, travelled, 0.0)
        direction = _null_space_part(f, curvature, w, movable, by_columns)
        if not direction.any():
            return None
        blocked = np.where(direction > 0, ~may_rise, ~may_fall) & (direction != 0)
        if blocked.any():
            movable &= ~blocked
            continue
        f.counter.count()  # One more pass over the data.
        velocity = f.blocks.map(Shard.scores, f.shards, direction.reshape(f.shape))  # X·direction.
        candidates, counts = f.blocks.run(_drop_lowered, f.shards, candidates, velocity)
        n_raised, n_lowered, n_moved = counts
        if n_moved:
            return None
        if n_lowered == 0:
            return direction if n_raised else None
        count -= n_lowered
    return None


def _null_space_part(
    f: LinearObjective, curvature: Sharded[Curvature], w: Array, movable: Array, by_columns: bool
) -> Array:
    """A part of w that lies in the null space of H = XᵀDX, and has only `movable` weights.

    It is w - x, where conjugate gradients solve Hx = Hw. With `by_columns`, it is just the weights
    whose diagonal entry in H is 0.
    """
    diagonal = loss_diagonal(f, curvature)
    curved = movable & (diagonal > 0)
    if by_columns:
        return np.where(curved, 0.0, w)

    def hvp(v: Array) -> Array:
        f.counter.count()
        # `sandwich` is a block's XᵀDXv.
        product = f.blocks.sum(Shard.sandwich, f.shards, curvature, v.reshape(f.shape))
        return np.where(curved, product.ravel(), 0.0)

    length = float(np.sqrt(diagonal @ np.square(w)))
    precondition = _preconditioner(f, curvature, diagonal, curved)
    direction = w
    for solution in itertools.islice(conjugate_gradient(hvp, hvp(w), precondition), _MAX_PRODUCTS):
        direction = w - solution.x
        # `residual` is a squared norm.
        if solution.residual <= (_CG_TOL * length) ** 2:
            break
    # The solve leaves tiny weights where there should be 0. Times a huge value in X, one could
    # still move a score far. So set the columns that have only such weights to exactly 0.
    sizes = np.abs(identifiable_part(f, direction)) * np.sqrt(diagonal)
    is_noise = curved & (sizes <= _ZERO_TOL * length)
    kept_columns = ~is_noise.reshape(f.shape[0], -1).all(axis=1)
    return np.asarray(np.repeat(kept_columns, f.n_scores) * direction)


def _preconditioner(
    f: LinearObjective, curvature: Sharded[Curvature], diagonal: Array, curved: Array
) -> Operator:
    """An inverse of XᵀDX in the `curved` weights, or of its `diagonal` if that costs too much."""
    if factoring_passes(f) > _AFFORDABLE_FACTORING:
        reciprocals = np.divide(1, diagonal, out=np.zeros(f.size), where=curved)
        return lambda v: reciprocals * v
    matrix = np.where(np.outer(curved, curved), hessian(f, curvature), 0.0)
    matrix.flat[:: f.size + 1] *= 1 + _SHIFT
    solve = inverse_operator(matrix)
    return lambda v: np.where(curved, solve(v), 0.0)


# The tasks below run on each block of rows. `candidates` is a mask with the margins' shape.


def _margins(shard: Shard, scores: Array) -> Array:
    """The margins, which are linear in the scores, with shape (n_rows,) or (n_rows, n_classes).

    They are 0 for a row whose loss has a minimum, such as a positive count, or that has no weight.
    """
    loss = shard.loss
    if isinstance(loss, LogLinkLoss):
        margins = np.where(shard.targets == 0, (loss.power - 2) * scores, 0.0)
    elif scores.ndim == 1:
        # An ordinal model adds a row with the target 0 for each pair of adjacent thresholds. Its
        # loss falls as they move apart, so it counts as a positive row.
        margins = np.where(shard.targets < 0, -scores, scores)
    else:
        if loss.class_score_maps:
            scores = scores @ loss.class_score_maps[0]  # From the model's scores to the classes'.
        margins = scores[np.arange(len(scores)), shard.targets][:, None] - scores
    margins[shard.costs == 0] = 0
    return margins


def _large_margins(shard: Shard, state: RowState, null: RowState) -> tuple[Array, int]:
    """The first candidates, and their number."""
    large = _margins(shard, state.scores - null.scores) > _LARGE_MARGIN
    return large, int(np.count_nonzero(large))


def _curvature_of_others(shard: Shard, candidates: Array) -> Curvature:
    """A D that is 0 for the candidates' margins, and of a moderate size for everything else."""
    if candidates.ndim == 1:
        return RowCurvature(1.0 * ((shard.costs > 0) & ~candidates))
    # Give the candidates' classes a probability of 0, and the other classes equal ones.
    scores = np.where(candidates, -_SATURATED_MARGIN, 0.0)
    if shard.loss.class_score_maps:
        scores = scores @ shard.loss.class_score_maps[1]  # Back to the model's scores.
    return shard.loss.curvature(scores, shard.targets, 1.0 * (shard.costs > 0))


def _drop_lowered(
    shard: Shard, candidates: Array, velocity: Array
) -> tuple[Array, tuple[int, int, int]]:
    """The candidates whose margins do not fall when the scores move by `velocity`.

    With them come three counts: candidates that rise, those that fall, and other scores that move.
    """
    margins = _margins(shard, velocity)
    raised = candidates & (margins > _MIN_RISE)
    lowered = candidates & (margins < -_UNMOVED)
    moves = velocity if velocity.ndim == 1 else margins
    moved = ~candidates & (np.abs(moves) > _UNMOVED)
    counts = int(raised.sum()), int(lowered.sum()), int(moved[shard.costs > 0].sum())
    return candidates & ~lowered, counts
