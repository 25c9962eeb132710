"""Turning an estimator's parameters into checked values and objects.

Most take a name or an object, as in `loss="huber"` or `loss=Huber(2.0)`. As scikit-learn requires,
an estimator stores them as they were given, and converts them here at each fit.

The objective is R(w) + C·Σ sample_weight·loss, with the penalty R(w) = lasso·‖w‖₁ + ridge·‖w‖²/2.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from thalweg import losses
from thalweg._runtime._checks import check_choice, check_positive
from thalweg._runtime._types import Array
from thalweg.backends._memory_budget import MemoryBudget
from thalweg.losses import Custom, Loss
from thalweg.optim._catalogue import SOLVERS
from thalweg.optim._line_search import LINE_SEARCHES
from thalweg.optim.function._constraints import as_box
from thalweg.penalties import L1, L2, ElasticNet, Penalty
from thalweg.penalties._penalty import NoPenalty, PerWeightPenalty

Catalogue = Mapping[str, type[Any]]
"""The classes that a parameter may name, by name."""


def by_name(*classes: type[Any]) -> Catalogue:
    """Make a catalogue of classes that each have a `name`."""
    return {each.name: each for each in classes}


BINARY_LOSSES = by_name(
    losses.Logistic, losses.Hinge, losses.SquaredHinge, losses.ModifiedHuber, losses.Squared
)
REGRESSION_LOSSES = by_name(
    losses.Squared,
    losses.Huber,
    losses.EpsilonInsensitive,
    losses.SquaredEpsilonInsensitive,
    losses.Quantile,
    losses.Poisson,
    losses.Gamma,
    losses.Tweedie,
)
CATALOGUES: dict[str, Catalogue] = {
    "loss": {**BINARY_LOSSES, **REGRESSION_LOSSES},
    "penalty": by_name(L2, L1, ElasticNet, NoPenalty),
    "solver": SOLVERS,
    "search": LINE_SEARCHES,
}
"""The catalogue of each parameter that takes a name or an object."""

# A row's cost is C times its sample weight. The duality gap squares costs, and must neither
# underflow nor overflow.
_LEAST_COST = 1e-50


def as_loss(value: Any, known: Catalogue = BINARY_LOSSES, custom: bool = True) -> Loss:
    """Return one of the `known` losses from its name or object. `custom` allows a user's own."""
    if custom and isinstance(value, Custom):
        return value
    if isinstance(value, str) and value == Custom.name:  # What a saved `Custom` loss loads as.
        raise ValueError("A model file holds no code: set loss to your Custom object to fit again.")
    name = value.name if isinstance(value, Loss) else value
    check_choice("loss", name, known)
    # A family may have its own class under the name of a public loss.
    loss: Loss = value if isinstance(value, known[name]) else known[name]()
    return loss


def as_penalty(value: Any, l1_ratio: float) -> Penalty:
    """Return a penalty from its name, its object or None."""
    if isinstance(value, Penalty):
        return value
    elastic_net = ElasticNet(l1_ratio)  # This checks `l1_ratio`, whether or not it is used.
    name = "none" if value is None else value
    check_choice("penalty", name, CATALOGUES["penalty"])
    return elastic_net if name == elastic_net.name else CATALOGUES["penalty"][name]()


def as_bytes(memory: Any) -> float:
    """Return a number of bytes, from a number or from text such as "2GB"."""
    if isinstance(memory, str):
        return MemoryBudget.parse(memory).size
    check_positive("memory", memory)
    return float(memory)


def as_floats(argument: str, value: Any) -> Array:
    """Return a new array of float64, or refuse the parameter with this name."""
    try:
        return np.array(value, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{argument} must hold numbers, but is {value!r:.60}.") from None


SEARCHES = "auto", "auto-1se"  # The values of C that ask for cross-validation.


def check_C(C: Any) -> None:
    """Refuse anything but a positive number, "auto" or "auto-1se"."""
    if not (isinstance(C, str) and C in SEARCHES):
        check_positive("C", C)


def row_costs(C: float, weights: Array) -> Array:
    """Return each row's cost: C times its weight, the factor on its loss in the objective."""
    with np.errstate(over="ignore"):
        costs = float(C) * weights
    if not _LEAST_COST <= costs.max() <= 1 / _LEAST_COST:
        raise ValueError(f"C times the largest weight is {costs.max():g}: bring it nearer to 1.")
    return costs


def check_label_order(argument: str, value: Any, labels: Array | None) -> None:
    """Refuse a pandas object whose index or columns are `labels` in another order.

    The labels are classes or feature names. The parameter `argument` is read by position, so
    another order would silently mismatch them.
    """
    if labels is None:
        return
    for axis in getattr(value, "axes", []):
        given = list(map(str, axis))
        expected = list(map(str, labels))
        if set(given) == set(expected) and given != expected:
            raise ValueError(f"{argument} must be in the order {labels.tolist()!r:.80}.")


def per_feature_penalty(
    penalty: Penalty, weights: Any, bounds: Any, n_features: int
) -> PerWeightPenalty:
    """Return the penalty with the user's `penalty_weights`, here `weights`, and `bounds`.

    Either may be None. `bounds` is (lower, upper), or has any form that `thalweg.minimize` takes.
    """
    weights = np.ones(n_features) if weights is None else as_floats("penalty_weights", weights)
    if weights.shape != (n_features,):
        raise ValueError(
            f"penalty_weights has shape {weights.shape}, but X has {n_features} features."
        )
    is_valid = (weights >= 0) & (weights < np.inf)
    if not is_valid.all():
        j = is_valid.argmin()
        raise ValueError(
            f"penalty_weights must be finite and not negative, but is {weights[j]} at {j}."
        )

    if bounds is None:
        bounds = None, None
    if _is_lower_and_upper(bounds, n_features):  # Turn the two sides into pairs.
        sides = [np.array(side, object) for side in bounds]
        bounds = np.column_stack(np.broadcast_arrays(*sides))
    try:
        box = as_box(bounds, n_features)  # (lower, upper), with ∓∞ in place of None.
    except TypeError:
        raise ValueError(f"bounds must hold numbers or None, but is {bounds!r:.60}.") from None
    assert box is not None  # Only bounds of None give None.
    return PerWeightPenalty(penalty.lasso * weights, penalty.ridge * weights, *box)


def _is_lower_and_upper(bounds: Any, n_features: int) -> bool:
    """Whether `bounds` is the two sides (lower, upper), rather than a pair for each feature."""
    if not (isinstance(bounds, tuple | list | np.ndarray) and len(bounds) == 2):
        return False
    sizes = {np.size(side) for side in bounds}
    # Unless both forms are 2 × 2, each side must be one number or one for each feature.
    if not n_features == 2 == min(sizes):
        return sizes <= {1, n_features}
    # With two features, both forms are 2 × 2, and only the customary spellings tell them apart:
    # a list of tuples is pairs, and a tuple of lists or arrays is sides.
    are_tuples = {isinstance(side, tuple) for side in bounds}
    # So a list must hold only tuples, and a tuple none. Anything else is ambiguous.
    if are_tuples != {isinstance(bounds, list)} or isinstance(bounds, np.ndarray):
        raise ValueError(
            "With two features, these bounds could be two pairs or two sides: "
            "give scipy.optimize.Bounds(lower, upper)."
        )
    return isinstance(bounds, tuple)
