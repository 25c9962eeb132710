"""Penalties, for an estimator's `penalty=` argument."""

from thalweg.penalties._norms import L1, L2, ElasticNet
from thalweg.penalties._penalty import Penalty

__all__ = ["L1", "L2", "ElasticNet", "Penalty"]
