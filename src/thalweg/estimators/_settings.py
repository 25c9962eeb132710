"""Turning an estimator's arguments into checked values and objects."""

import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from thalweg._types import Array
from thalweg.losses import Hinge, Logistic, Loss, ModifiedHuber, Squared, SquaredHinge
from thalweg.penalties import L2, Penalty
from thalweg.penalties._penalty import NoPenalty
from thalweg.solvers import Solver
from thalweg.solvers._catalogue import SOLVERS

_LEAST_COST = 1e-50  # The certificate squares costs, and must neither underflow nor overflow.
_LOSSES: tuple[type[Loss], ...] = (Logistic, Hinge, SquaredHinge, ModifiedHuber, Squared)
CATALOGUES: dict[str, Mapping[str, type[Any]]] = {
    "loss": {kind.name: kind for kind in _LOSSES},
    "penalty": {L2.name: L2, NoPenalty.name: NoPenalty},
    "solver": SOLVERS,
}
"""For each argument that takes a name or an object, the classes by name."""


def as_loss(value: object) -> Loss:
    return value if isinstance(value, Loss) else _named("loss", value)


def as_penalty(value: object) -> Penalty:
    if value is None:
        return NoPenalty()
    return value if isinstance(value, Penalty) else _named("penalty", value)


def as_solver(value: object) -> Solver:
    return value if isinstance(value, Solver) else _named("solver", value)


def as_seed(random_state: Any) -> int:
    if isinstance(random_state, numbers.Integral):
        return int(random_state) % 2**63
    return int(check_random_state(random_state).randint(2**31))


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


def check_choice(argument: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not among the choices."""
    if value not in list(choices):
        listed = ", ".join(map(str, choices))
        raise ValueError(f"{argument} must be one of {listed}, not {value!r}.")


def check_positive(
    argument: str, value: Any, *, whole: bool = False, optional: bool = False
) -> None:
    """Refuse anything but a finite number above zero."""
    if value is None and optional:
        return
    number = isinstance(value, numbers.Integral if whole else numbers.Real)
    if not (number and 0 < value < math.inf):
        kind = "a positive integer" if whole else "a positive, finite number"
        raise ValueError(f"{argument} must be {kind}, not {value!r}.")
