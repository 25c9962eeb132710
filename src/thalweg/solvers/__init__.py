"""Solvers and line searches, for `solver=` arguments, and the report that a run leaves.

Every solver minimises the same objective, so the choice changes only the time. Give one by its
name, as in `solver="lbfgs"`, or as an object to change its settings.

This package only gathers the public names. The general methods live in `thalweg.optim`, and each
specialist with its family in `thalweg.models`.
"""

from thalweg.models.kernel._block_ascent import BlockAscent
from thalweg.models.kmeans._lloyd import Lloyd, MiniBatchLloyd
from thalweg.models.linear.solvers._augmented_lagrangian import AugmentedLagrangian
from thalweg.models.linear.solvers._dual_ascent import DCA, SDCA
from thalweg.models.linear.solvers._interior_point import InteriorPoint
from thalweg.models.linear.solvers._proximal import CoordinateDescent, ProxNewton
from thalweg.models.linear.solvers._qr import QR
from thalweg.models.ratings._alternating import AlternatingNewton
from thalweg.models.semi_supervised._solvers import Annealing, LabelSwitching
from thalweg.models.tagging._frank_wolfe import FrankWolfe
from thalweg.optim._auto import Auto
from thalweg.optim._custom import Custom, Point
from thalweg.optim._line_search import Armijo, Exact, Goldstein, LineSearch, StrongWolfe
from thalweg.optim._report import Progress, Report
from thalweg.optim._solver import Solver
from thalweg.optim.batch._descent import GradientDescent
from thalweg.optim.batch._lbfgs import LBFGS, OWLQN
from thalweg.optim.batch._linear_cg import LinearCG
from thalweg.optim.batch._newton import Newton, NewtonCG
from thalweg.optim.batch._nonlinear_cg import FletcherReeves, PolakRibiere
from thalweg.optim.batch._quasi_newton import BFGS, DFP, SR1
from thalweg.optim.batch._subgradient import Subgradient
from thalweg.optim.batch._subsampled_newton import SubsampledNewton
from thalweg.optim.batch._trust_region import TrustRegion
from thalweg.optim.stochastic._adaptive_steps import Adadelta, Adagrad, Adam, RMSprop
from thalweg.optim.stochastic._sgd import SAGA, SGD, SVRG, Momentum, Nesterov
from thalweg.optim.stochastic._stochastic import Stochastic
from thalweg.optim.stochastic._stochastic_lbfgs import StochasticLBFGS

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
    "InteriorPoint",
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

# The solvers that have names, in the order in which messages list them. `optim._catalogue` reads
# this to turn a name into a solver.
_BUILT_IN = (
    Auto,
    GradientDescent,
    LinearCG,
    FletcherReeves,
    PolakRibiere,
    Newton,
    NewtonCG,
    TrustRegion,
    SubsampledNewton,
    SR1,
    DFP,
    BFGS,
    LBFGS,
    SGD,
    Momentum,
    Nesterov,
    Adagrad,
    Adadelta,
    RMSprop,
    Adam,
    SVRG,
    SAGA,
    StochasticLBFGS,
    DCA,
    SDCA,
    AugmentedLagrangian,
    InteriorPoint,
    Subgradient,
    CoordinateDescent,
    ProxNewton,
    OWLQN,
    QR,
    FrankWolfe,
    BlockAscent,
    AlternatingNewton,
    LabelSwitching,
    Annealing,
    Lloyd,
    MiniBatchLloyd,
)
