"""Turning an estimator's arguments into checked values and objects."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from thalweg._types import Array
from thalweg.losses import Custom, Hinge, Logistic, Loss, ModifiedHuber, Squared, SquaredHinge
from thalweg.penalties import L2, Penalty
from thalweg.penalties._penalty import NoPenalty
from thalweg.solvers._catalogue import SOLVERS
from thalweg.solvers._checks import check_choice
from thalweg.solvers._line_search import SEARCHES

_LEAST_COST = 1e-50  # The certificate squares costs, and must neither underflow nor overflow.
_LOSSES: tuple[type[Loss], ...] = (Logistic, Hinge, SquaredHinge, ModifiedHuber, Squared)
CATALOGUES: dict[str, Mapping[str, type[Any]]] = {
    "loss": {kind.name: kind for kind in _LOSSES},
    "penalty": {L2.name: L2, NoPenalty.name: NoPenalty},
    "solver": SOLVERS,
    "search": SEARCHES,
}
"""For each argument that takes a name or an object, the classes by name."""


def as_loss(value: object) -> Loss:
    if isinstance(value, str) and value == Custom.name:
        raise ValueError("A model file holds no code: set loss to your Custom object to fit again.")
    return value if isinstance(value, Loss) else _named("loss", value)


def as_penalty(value: object) -> Penalty:
    if value is None:
        return NoPenalty()
    return value if isinstance(value, Penalty) else _named("penalty", value)


def row_costs(C: float, weights: Array) -> Array:
    """What each row's loss is multiplied by."""
    with np.errstate(over="ignore"):
        costs = float(C) * weights
    if not _LEAST_COST <= costs.max() <= 1 / _LEAST_COST:
        raise ValueError(f"C times the largest weight is {costs.max():g}: bring it nearer to 1.")
    return costs


def _named(argument: str, name: Any) -> Any:
    check_choice(argument, name, CATALOGUES[argument])
    return CATALOGUES[argument][name]()
