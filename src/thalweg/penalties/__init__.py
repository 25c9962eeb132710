"""Penalties, for an estimator's `penalty=` argument."""

from thalweg.penalties._l2 import L2
from thalweg.penalties._penalty import Penalty

__all__ = ["L2", "Penalty"]
