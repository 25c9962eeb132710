"""The compiled epoch of dual coordinate ascent, for any storage format and any loss."""

from typing import NamedTuple

import numpy as np

from thalweg._types import Array
from thalweg.losses._loss import CompiledLoss
from thalweg.matrix._compile import kernel, prefetch
from thalweg.matrix._matrix import Rows
from thalweg.solvers._shuffle import AHEAD, shuffle


class Data(NamedTuple):
    """What the sweeps only read."""

    rows: Rows
    loss: CompiledLoss
    targets: Array
    costs: Array
    stiffness: Array  # cost·‖x‖² for each row.
    echo: float = 1.0  # How many times over a step is added to w.


class State(NamedTuple):
    """What the sweeps update in place."""

    dual: Array
    w: Array  # -Xᵀ(costs·dual), but for the intercept.
    intercept: Array  # A view of w's last row.
    anchor: Array  # What the intercept is drawn toward.
    scratch: Array  # Two rows of scores.
    seed: Array


@kernel
def sweep(data: Data, state: State, order: Array, firm: float) -> tuple[int, float, float]:
    """Take the best dual step on each row in `order`.

    Rows that press against a bound harder than `firm` are dropped from `order`. Return how many
    stay, a rough sum of the rows' shares of the duality gap, and the strongest pull that was met.
    """
    rows, loss, targets, costs, stiffness, echo = data
    dual, w, scores, change = state.dual, state.w, state.scratch[0], state.scratch[1]
    kept, gap, strongest, last = 0, 0.0, 0.0, len(order) - 1
    for position in range(len(order)):
        i, soon = order[position], order[min(position + AHEAD, last)]
        rows.prefetch(soon, order[min(position + 2 * AHEAD, last)])
        rows.foresee(order[min(position + 1, last)], w)
        prefetch(targets, soon)
        prefetch(costs, soon)
        prefetch(stiffness, soon)
        prefetch(dual, soon * len(change))

        rows.dot(i, w, scores)
        share, pull = loss.ascend(scores, targets[i], stiffness[i], dual[i], change)
        moved = False
        for k in range(len(change)):
            moved |= change[k] != 0
            dual[i, k] += change[k]
            change[k] *= -echo * costs[i]
        if moved:
            rows.axpy(i, change, w)

        gap, strongest = gap + costs[i] * share, max(strongest, pull)
        order[kept] = i
        kept += pull >= -firm
    return kept, gap, strongest


@kernel
def average(ours: Array, theirs: Array) -> None:
    """Give both flat arrays their mean, in one pass."""
    for j in range(len(ours)):
        ours[j] = theirs[j] = (ours[j] + theirs[j]) / 2


@kernel
def move_anchor(state: State) -> None:
    """Put the anchor where the intercept is. The dual variables' push then applies from there."""
    for k in range(len(state.anchor)):
        push = state.intercept[k] - state.anchor[k]
        state.anchor[k] = state.intercept[k]
        state.intercept[k] += push


@kernel
def polish(
    data: Data,
    state: State,
    order: Array,
    strongest: float,
    firm_share: float,
    budget: int,
    enough: float,
) -> tuple[int, float, float]:
    """Sweep ever fewer rows until `budget` visits are spent or their gap is down to `enough`.

    Return the number of visits and the last sweep's rough gap and strongest pull.
    """
    visits, gap = 0, np.inf
    while visits < budget and gap > enough and len(order):
        shuffle(order, state.seed)
        kept, gap, strongest = sweep(data, state, order, firm_share * strongest)
        move_anchor(state)
        visits, order = visits + len(order), order[:kept]
    return visits, gap, strongest
