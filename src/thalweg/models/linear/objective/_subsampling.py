"""Importance sampling of rows, for an unbiased estimate of the Hessian XᵀDX.

D, the *curvature*, holds the loss's second derivatives in the scores Xw. A row is drawn with the
probability min(1, rate·importance). Its curvature is then divided by that probability, and that of
every other row is set to 0. Forming XᵀDX skips the rows without curvature, so its time is in
proportion to the sample's size.

Rows that are drawn by curvature alone miss the rare columns, and a Newton step then overshoots in
those. So the importance is the curvature times the row's leverage, which here is Σ x²/(1 + the
column's squared norm) over its columns.

The rows lie in blocks, with which a `Sharded` value stays. `f.blocks.map` runs a task on each. The
task of `f.blocks.run` returns a pair, of which the second is added up.
"""

import numpy as np

from thalweg._runtime._compile import kernel
from thalweg._runtime._types import Array
from thalweg.matrix._array_api import is_on_device
from thalweg.matrix._blocks import Sharded
from thalweg.matrix._matrix import Curvature, RowCurvature
from thalweg.models.linear.objective._base import BaseLinearObjective
from thalweg.optim._objective import Trait

# A sample has at least this many rows, and this many for each weight. Its Hessian cuts the error by
# well over a factor of 10 a step, which is as much as exact early steps do.
_MIN_ROWS = 2500
_ROWS_PER_WEIGHT = 20
_GROWTH = 1.6  # Each further Hessian is from a sample that is so much larger.
_MAX_FRACTION = 0.5  # All rows are taken in place of a larger fraction of them.


def can_use_samples(f: BaseLinearObjective) -> bool:
    """Whether samples of the rows can stand in for all of them.

    That needs the rows in memory, and a penalty on every feature, so that a sample's problem has an
    optimum. A smoothed hinge, which has an `unsmoothed` original, has few rows with any curvature.
    """
    return {Trait.UNIFORM_PENALTY, Trait.ROW_ACCESS} <= f.traits and f.unsmoothed is None


def first_share(f: BaseLinearObjective) -> float:
    """The fraction of the rows from which the first Hessian is formed."""
    share = max(_MIN_ROWS, _ROWS_PER_WEIGHT * f.size) / f.n_terms
    return share if share < _MAX_FRACTION else 1.0


def grown_share(share: float) -> float:
    """The fraction of the rows for the next Hessian."""
    return _GROWTH * share if _GROWTH * share < _MAX_FRACTION else 1.0


def subsample_curvature(
    f: BaseLinearObjective, curvature: Sharded[Curvature], size: float
) -> Sharded[Curvature]:
    """Each block's D for a sample of at most about `size` rows. The loss must not couple rows."""
    importance, total = f.blocks.run(_importance, curvature, f.leverages)
    return f.blocks.map(_subsample_block, curvature, importance, size / total)


def sampling_weights(importance: Array, rate: float) -> Array:
    """For each row, 0 if it is left out, and otherwise 1/min(1, rate·importance).

    The sampling is systematic: a row is taken whenever the cumulative probability passes another
    half integer. That varies less than random draws, and needs no seed.
    """
    if is_on_device(importance):  # On a GPU, the same rule is applied with array operations.
        probabilities = np.minimum(rate * importance, 1.0)
        cumulative = 0.5 + np.cumsum(probabilities)
        taken = np.floor(cumulative) > np.floor(cumulative - probabilities)
        return np.where(taken, 1 / probabilities, 0.0)
    weights = np.empty(len(importance))
    _draw(importance, rate, weights)
    return weights


@kernel
def _draw(importance: Array, rate: float, weights: Array) -> None:
    """Fill in the `sampling_weights`, for NumPy's arrays."""
    cumulative = 0.5  # ½ plus the probabilities so far, less the number of rows taken.
    for i in range(len(importance)):
        probability = rate * importance[i] if rate * importance[i] < 1 else 1.0
        taken = cumulative + probability >= 1
        cumulative += probability - taken
        weights[i] = 1 / probability if taken else 0.0


# The tasks below run on each block of rows.


def _importance(curvature: Curvature, leverages: Array) -> tuple[Array, float]:
    """Each row's importance, and their sum."""
    diagonal = curvature.full_diagonal()  # (n_rows,) or (n_rows, n_scores)
    importance = leverages * (diagonal if diagonal.ndim == 1 else diagonal.sum(axis=1))
    return importance, importance.sum()


def _subsample_block(curvature: RowCurvature, importance: Array, rate: float) -> Curvature:
    """Scale each row's part of D, diag(diagonal) - coupling·couplingᵀ, by its sampling weight."""
    weights = sampling_weights(importance, rate)
    diagonal, coupling = curvature
    if coupling is None:  # One score a row.
        return RowCurvature(weights * diagonal)
    return RowCurvature(weights[:, None] * diagonal, np.sqrt(weights[:, None]) * coupling)
