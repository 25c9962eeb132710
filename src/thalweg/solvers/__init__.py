"""Solvers, for an estimator's `solver=` argument, and the report that a fit leaves."""

from thalweg.solvers._augmented_lagrangian import AugmentedLagrangian
from thalweg.solvers._auto import Auto
from thalweg.solvers._dual_ascent import DCA, SDCA
from thalweg.solvers._lbfgs import LBFGS
from thalweg.solvers._newton import Newton, NewtonCG
from thalweg.solvers._report import Progress, Report
from thalweg.solvers._solver import Solver

__all__ = [
    "DCA",
    "LBFGS",
    "SDCA",
    "AugmentedLagrangian",
    "Auto",
    "Newton",
    "NewtonCG",
    "Progress",
    "Report",
    "Solver",
]
