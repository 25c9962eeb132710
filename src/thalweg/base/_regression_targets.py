"""Checking the targets of a regression, and folding an offset into them.

An offset is a known term that is added to a row's score, the model's output before any link
function. The solvers never see one: every regression loss can absorb it into the row's target and
sample weight.
"""

import numpy as np

from thalweg._runtime._types import Array
from thalweg.losses import Loss
from thalweg.losses._tweedie import LogLinkLoss

_LARGEST_TARGET = 1e100  # The duality gap squares gradients, which can be squares of a target.
# The default C can be the scale or its inverse, and C times a sample weight must lie within 1e±50.
_LARGEST_SCALE = 1e45


def check_targets(loss: Loss, y: Array) -> None:
    """Refuse targets that the loss cannot take, and name the first such row."""
    # Each key ends an error message, and its mask marks the targets that deserve it.
    violations = {}
    if max(y.max(initial=0), -y.min(initial=0)) > _LARGEST_TARGET:
        violations["too large to compute with: rescale it"] = np.abs(y) > _LARGEST_TARGET
    if isinstance(loss, LogLinkLoss):  # The Poisson, gamma and Tweedie losses.
        if loss.power == 2:  # The gamma loss.
            violations[f"but the {loss.name} loss needs targets above 0"] = y <= 0
        else:
            violations[f"but the {loss.name} loss needs targets of at least 0"] = y < 0
    for complaint, mask in violations.items():
        if mask.any():
            index = tuple(np.argwhere(mask)[0])
            raise ValueError(f"y is {y[index]:g} at row {index[0]}, {complaint}.")


def check_scales(scales: Array) -> None:
    """Refuse a target's scale, its spread or mean, if the default C from it would be extreme."""
    for scale in np.ravel(scales):
        if not 1 / _LARGEST_SCALE < scale < _LARGEST_SCALE:
            raise ValueError(
                f"y has a scale of {scale:g}, too far from 1 to compute with: rescale it."
            )


def absorb_offset(
    loss: Loss, y: Array, weights: Array, offset: Array | None
) -> tuple[Array, Array]:
    """Return targets, of shape (n_targets, n_rows), and weights, with any offset folded in."""
    targets = y.reshape(len(y), -1).T
    if offset is None:
        return targets, weights
    with np.errstate(all="ignore"):
        targets, weights = loss.absorb_offsets(offset, targets, weights)
    if not (np.abs(targets).max() < _LARGEST_TARGET and weights.max() < _LARGEST_TARGET):
        raise ValueError(
            f"offset reaches {np.abs(offset).max():g}, too far to compute with. "
            "Under a log link, give the logarithm of the exposure."
        )
    return targets, weights
