"""Solvers and line searches, for `solver=` arguments, and the report that a run leaves."""

from thalweg.solvers._adaptive_steps import Adadelta, Adagrad, Adam, RMSprop
from thalweg.solvers._alternating import AlternatingNewton
from thalweg.solvers._augmented_lagrangian import AugmentedLagrangian
from thalweg.solvers._auto import Auto
from thalweg.solvers._block_ascent import BlockAscent
from thalweg.solvers._custom import Custom, Point
from thalweg.solvers._descent import GradientDescent
from thalweg.solvers._dual_ascent import DCA, SDCA
from thalweg.solvers._frank_wolfe import FrankWolfe
from thalweg.solvers._lbfgs import LBFGS, OWLQN
from thalweg.solvers._line_search import Armijo, Exact, Goldstein, LineSearch, StrongWolfe
from thalweg.solvers._linear_cg import LinearCG
from thalweg.solvers._lloyd import Lloyd, MiniBatchLloyd
from thalweg.solvers._newton import Newton, NewtonCG
from thalweg.solvers._nonlinear_cg import FletcherReeves, PolakRibiere
from thalweg.solvers._proximal import CoordinateDescent, ProxNewton
from thalweg.solvers._qr import QR
from thalweg.solvers._quasi_newton import BFGS, DFP, SR1
from thalweg.solvers._report import Progress, Report
from thalweg.solvers._sgd import SAGA, SGD, SVRG, Momentum, Nesterov
from thalweg.solvers._solver import Solver
from thalweg.solvers._stochastic import Stochastic
from thalweg.solvers._stochastic_lbfgs import StochasticLBFGS
from thalweg.solvers._subgradient import Subgradient
from thalweg.solvers._subsampled_newton import SubsampledNewton
from thalweg.solvers._transduction import Annealing, LabelSwitching
from thalweg.solvers._trust_region import TrustRegion

__all__ = [
    "BFGS",
    "DCA",
    "DFP",
    "LBFGS",
    "OWLQN",
    "QR",
    "SAGA",
    "SDCA",
    "SGD",
    "SR1",
    "SVRG",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AlternatingNewton",
    "Annealing",
    "Armijo",
    "AugmentedLagrangian",
    "Auto",
    "BlockAscent",
    "CoordinateDescent",
    "Custom",
    "Exact",
    "FletcherReeves",
    "FrankWolfe",
    "Goldstein",
    "GradientDescent",
    "LabelSwitching",
    "LineSearch",
    "LinearCG",
    "Lloyd",
    "MiniBatchLloyd",
    "Momentum",
    "Nesterov",
    "Newton",
    "NewtonCG",
    "Point",
    "PolakRibiere",
    "Progress",
    "ProxNewton",
    "RMSprop",
    "Report",
    "Solver",
    "Stochastic",
    "StochasticLBFGS",
    "StrongWolfe",
    "Subgradient",
    "SubsampledNewton",
    "TrustRegion",
]
