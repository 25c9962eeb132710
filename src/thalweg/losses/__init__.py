"""Losses, for an estimator's `loss=` argument.

Below, t is the target (±1 for two classes), z the score, m = t·z the margin and r = z - t the
residual.
"""

from thalweg.losses._custom import Custom
from thalweg.losses._logistic import Logistic
from thalweg.losses._loss import Loss
from thalweg.losses._margins import Hinge, ModifiedHuber, SquaredHinge
from thalweg.losses._residuals import (
    EpsilonInsensitive,
    Huber,
    Quantile,
    Squared,
    SquaredEpsilonInsensitive,
)
from thalweg.losses._tweedie import Gamma, Poisson, Tweedie

__all__ = [
    "Custom",
    "EpsilonInsensitive",
    "Gamma",
    "Hinge",
    "Huber",
    "Logistic",
    "Loss",
    "ModifiedHuber",
    "Poisson",
    "Quantile",
    "Squared",
    "SquaredEpsilonInsensitive",
    "SquaredHinge",
    "Tweedie",
]
