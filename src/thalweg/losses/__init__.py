"""Losses, for an estimator's `loss=` argument.

Below, t is the target (±1 for two classes), z the score and m = t·z the margin.
"""

from thalweg.losses._custom import Custom
from thalweg.losses._logistic import Logistic
from thalweg.losses._loss import Loss
from thalweg.losses._piecewise import Hinge, ModifiedHuber, Squared, SquaredHinge

__all__ = ["Custom", "Hinge", "Logistic", "Loss", "ModifiedHuber", "Squared", "SquaredHinge"]
