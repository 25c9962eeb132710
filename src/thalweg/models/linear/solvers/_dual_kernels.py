"""The compiled loops of dual coordinate ascent, for any storage format and any loss.

Each row has a *cost* c, which is C times its sample weight, and dual variables u, one for each
*score* x·w. The penalty is lasso·‖w‖₁ + ridge·‖w‖²/2, plus a proximal term κ/2·‖w - centre‖² where
κ may be 0. The loops keep

    w = (κ·centre - Xᵀ(cu))/(ridge + κ)

up to date, so that a step on one row costs only its non-zeros. Under l1, the model's weights are
this w soft-thresholded. The intercept is w's last row, and is drawn toward an *anchor* instead of
the centre. A row's *violation* is the size of its dual gradient, negated if that presses u against
a bound. *Shrinking* drops the rows that press hard, which are unlikely to move again. A *sweep*
takes one step on each row of a list.
"""

from typing import NamedTuple

import numpy as np

from thalweg._runtime._compile import kernel, prefetch
from thalweg._runtime._types import Array
from thalweg.losses._loss import CompiledLoss
from thalweg.matrix._matrix import CompiledRows, soft_threshold
from thalweg.optim._shuffle import shuffle, upcoming_rows


class DualProblem(NamedTuple):
    """What the sweeps only read."""

    rows: CompiledRows  # X. `dot` computes a row's scores, and `axpy` adds a multiple of it to w.
    loss: CompiledLoss
    targets: Array  # (n_rows,), or (n_rows, n_scores) for a stack of problems.
    costs: Array  # (n_rows,)
    stiffness: Array  # (n_rows,) c·‖x‖²/(ridge + κ), each row's curvature in the dual.
    # 1/(ridge + κ), or twice that if two threads update copies of w that are then averaged.
    w_scale: float
    l1_threshold: float | None  # lasso/(ridge + κ), or None without l1.


class DualState(NamedTuple):
    """What the sweeps update in place."""

    dual: Array  # (n_rows, n_scores)
    w: Array  # (n_columns,) or (n_columns, n_scores), before any soft-thresholding.
    intercept: Array  # (n_scores,) A view of w's last row.
    anchor: Array  # (n_scores,)
    scratch: Array  # (2, n_scores) Room for one row's scores and for its step.
    seed: Array  # (1,) The state of the shuffling.


class SweepGoal(NamedTuple):
    """When repeated sweeps of some rows should end, and how they shrink."""

    visits: int  # The sweeps end after this many steps.
    gap: float  # They also end once the rows' part of the duality gap is down to this.
    shrink_share: float  # A row is dropped if its violation is below minus this times the largest.
    hold_anchor: bool  # Whether the intercept's anchor stays where it is.


@kernel
def sweep(
    problem: DualProblem, state: DualState, order: Array, moves: Array, shrink_limit: float
) -> tuple[int, float, float]:
    """Take the best dual step on each row in `order`.

    Rows whose violation is below -shrink_limit are dropped: the others move to the front of
    `order`, and `moves` gets the squares of how far they moved w. Return how many stay, a rough sum
    of the rows' terms in the duality gap, and the largest violation.
    """
    rows, loss, targets, costs, stiffness, w_scale, l1_threshold = problem
    dual = state.dual
    w = state.w
    scores = state.scratch[0]
    change = state.scratch[1]
    n_targets = len(change) if targets.ndim > 1 else 1
    n_kept = 0
    gap = max_violation = 0.0
    for position in range(len(order)):
        i = order[position]
        # The order is random, so ask the CPU to fetch the data of a row a few steps ahead.
        ahead = upcoming_rows(order, position)
        prefetch(costs, ahead.soon)
        prefetch(stiffness, ahead.soon)
        prefetch(targets, ahead.soon * n_targets)
        prefetch(dual, ahead.soon * len(change))
        if targets.ndim > 1:  # A stack's row of either takes up to three cache lines.
            for k in (n_targets // 2, n_targets - 1):
                prefetch(targets, ahead.soon * n_targets + k)
                prefetch(dual, ahead.soon * n_targets + k)

        rows.dot(i, w, scores, ahead, l1_threshold)  # Under l1 it soft-thresholds w as it reads.
        # This sets `change` so that u = dual[i] + change maximises
        # u·scores - loss*(u) - stiffness·‖change‖²/2, where loss* is the convex conjugate.
        row_gap, violation = loss.dual_step(scores, targets[i], stiffness[i], dual[i], change)
        moved = False
        square = 0.0
        for k in range(len(change)):
            moved |= change[k] != 0
            square += change[k] ** 2
            dual[i, k] += change[k]
            change[k] *= -w_scale * costs[i]
        if moved:
            rows.axpy(i, change, w, False)  # No prefetching: `dot` has just read these weights.

        gap += costs[i] * row_gap
        max_violation = max(max_violation, violation)
        # Always write, and count the row only if it stays. That compacts without a branch.
        moves[n_kept] = costs[i] * stiffness[i] * square
        order[n_kept] = i
        n_kept += violation >= -shrink_limit
    return n_kept, gap, max_violation


@kernel
def repeat_sweeps(
    problem: DualProblem,
    state: DualState,
    order: Array,
    moves: Array,
    max_violation: float,
    goal: SweepGoal,
) -> tuple[int, float, float]:
    """Sweep ever fewer rows. Return the visits, and the last sweep's gap and largest violation."""
    visits = 0
    gap = np.inf
    while visits < goal.visits and gap > goal.gap and len(order):
        shuffle(order, state.seed)
        shrink_limit = goal.shrink_share * max_violation
        n_kept, gap, max_violation = sweep(problem, state, order, moves, shrink_limit)
        if not goal.hold_anchor:
            move_anchor(state)
        visits += len(order)
        order = order[:n_kept]
    return visits, gap, max_violation


@kernel
def move_anchor(state: DualState) -> None:
    """Put the anchor where the intercept is: the multiplier update for the constraint Σ cu = 0.

    The dual variables fix the intercept's distance from its anchor, so the intercept moves as far.
    """
    for k in range(len(state.anchor)):
        distance = state.intercept[k] - state.anchor[k]
        state.anchor[k] = state.intercept[k]
        state.intercept[k] += distance


@kernel
def trail_centre(
    w: Array, centre: Array, l1_threshold: float, fraction: float, centre_scale: float
) -> None:
    """Move the centre this fraction of the way to the soft-thresholded weights.

    w includes `centre_scale` = κ/(ridge + κ) times the centre, and so moves too.
    """
    for j in range(len(centre)):
        move = fraction * (soft_threshold(w[j], l1_threshold) - centre[j])
        centre[j] += move
        w[j] += centre_scale * move


@kernel
def distance_to_centre(w: Array, centre: Array) -> tuple[float, float, float]:
    """‖w - centre‖∞, ‖w - centre‖² and ‖w‖₁, over as many entries as the centre has."""
    largest = square = l1_norm = 0.0
    for j in range(len(centre)):
        largest = max(largest, abs(w[j] - centre[j]))
        square += (w[j] - centre[j]) ** 2
        l1_norm += abs(w[j])
    return largest, square, l1_norm
