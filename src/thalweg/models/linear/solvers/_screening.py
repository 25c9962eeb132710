"""Wide data under the l1 penalty: solving on a few columns, and checking the rest once in a while.

The l1 penalty keeps a weight at 0 while the loss's gradient in it is at most `lasso` in size. With
far more columns than rows that holds for most, since the optimum needs no more weights than there
are rows. Each round therefore

1. reads X once for the gradient, and picks the columns in use and those of the largest gradients,
2. copies those columns, and solves their problem by proximal Newton steps, which never see the
rest.

A round solves roughly if it had to leave out columns that violate the condition, and otherwise as
exactly as the run is to end. This is the scheme of Blitz (Johnson and Guestrin, 2015) and of Celer
(Massias, Gramfort and Salmon, 2018). A column is never dropped for good, so a wrong guess only
takes another round, and the duality gap is always that of all columns.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from thalweg._runtime._types import Array
from thalweg.matrix._matrix import StoredMatrix, as_2d
from thalweg.models.linear.objective._objective import LinearObjective, LinearPoint
from thalweg.models.linear.solvers._proximal import ProxNewton, guess_gap
from thalweg.optim._line_search import NOISE
from thalweg.optim._objective import Trait
from thalweg.optim._solver import Iterate, Solver

_LEAST_COLUMNS = 2000  # With fewer, vectors of all the weights take no time to speak of.
_COLUMNS_PER_ROW = 2
_LARGEST_SHARE = 0.4  # The rounds end once they would copy this fraction of the columns.
# A round takes twice the columns in use, and at least so many, or this fraction of the rows.
_LEAST_CHOSEN = 200
_CHOSEN_PER_ROW = 0.2
_CANDIDATE = 0.5  # A column is taken only if its gradient exceeds this fraction of `lasso`.
# A rough round ends at a step that gains less than this fraction of the round's gain.
_ROUGH = 0.03
_EXACT = 0.3  # Any other ends once its gap is about this fraction of the run's tolerance.
_MAX_STEPS = 30


def is_worth_screening(f: LinearObjective) -> bool:
    """Whether f has an l1 penalty on every feature, and far more of those than rows."""
    is_wide = f.shape[0] > max(_LEAST_COLUMNS, _COLUMNS_PER_ROW * f.n_terms)
    applies = {Trait.UNIFORM_PENALTY, Trait.ROW_ACCESS, Trait.SMOOTH} <= f.traits
    return is_wide and applies and Trait.RIDGE not in f.traits and f.unsmoothed is None


@dataclass(frozen=True)
class Screening(Solver):
    """The rounds above, for an objective that `is_worth_screening`. An iteration is one round."""

    name = ProxNewton.name  # What reports call it.

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        point = cast(LinearPoint, start.point)
        f = point.objective
        while True:
            columns, is_complete = _choose_columns(point)
            if not 0 < len(columns) < _LARGEST_SHARE * f.shape[0]:
                return
            reached = _solve_round(point, columns, is_complete, start.seed)
            if not reached.value < point.value * (1 - NOISE):
                return
            point = reached
            yield Iterate(point, gap_guess=guess_gap(point), value_guess=point.value)


def _choose_columns(point: LinearPoint) -> tuple[Array, bool]:
    """The sorted columns of the next round, and whether all violating ones are among them."""
    f = point.objective
    sizes = _largest_by_column(f, point.loss_gradient)
    in_use = np.flatnonzero(_largest_by_column(f, point.w) != 0)
    sizes[in_use] = np.inf
    columns = np.flatnonzero(sizes > _CANDIDATE * f.penalty.lasso)
    room = max(2 * len(in_use), _LEAST_CHOSEN, int(_CHOSEN_PER_ROW * f.n_terms))
    if len(columns) <= room:
        return columns, True
    columns = columns[np.argpartition(-sizes[columns], room)]
    return np.sort(columns[:room]), bool(sizes[columns[room]] <= f.penalty.lasso)


def _largest_by_column(f: LinearObjective, flat: Array) -> Array:
    """For each feature, the largest size among its entries of a vector like the weights."""
    sizes = np.abs(as_2d(flat.reshape(f.shape))[:-1])
    return sizes[:, 0] if f.n_scores == 1 else sizes.max(axis=1)


def _solve_round(point: LinearPoint, columns: Array, exactly: bool, seed: int) -> LinearPoint:
    """Minimise f in the weights of these columns, and return the point of f that results."""
    f = point.objective
    f.counter.count(len(columns) / f.shape[0])
    small = f.on_matrix(cast(StoredMatrix, f.rows.X.select(columns)))
    chosen = f.weight_indices(columns)
    # Both objectives have the same rows and scores, so their points can share an evaluation.
    reached = small.at(point.w[chosen], lambda: point.evaluation)
    for step in itertools.islice(ProxNewton().iterate(Iterate(reached, seed=seed)), _MAX_STEPS):
        gain = reached.value - step.point.value
        reached = cast(LinearPoint, step.point)
        scale = min(reached.value, f.null.value - reached.value)
        if cast(float, step.gap_guess) <= _EXACT * f.tol * scale:
            break
        if not exactly and gain < _ROUGH * (point.value - reached.value):
            break
    w = np.zeros(f.size)
    w[chosen] = reached.w
    evaluation = reached.evaluation
    return f.at(w, lambda: evaluation)
