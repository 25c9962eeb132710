"""The solvers by name, and which of them apply to an objective."""

from thalweg.objectives._objective import Objective
from thalweg.solvers._augmented_lagrangian import AugmentedLagrangian
from thalweg.solvers._auto import Auto
from thalweg.solvers._dual_ascent import DCA, SDCA
from thalweg.solvers._lbfgs import LBFGS
from thalweg.solvers._newton import Newton, NewtonCG
from thalweg.solvers._solver import Solver

_KINDS: tuple[type[Solver], ...] = (Auto, Newton, NewtonCG, LBFGS, DCA, SDCA, AugmentedLagrangian)
SOLVERS = {kind.name: kind for kind in _KINDS}


def check_applies(solver: Solver, objective: Objective) -> None:
    """Refuse a solver whose needs the objective does not meet, naming those that it does."""
    if missing := solver.lacks(objective):
        needs = " and ".join(trait.value for trait in missing)
        others = ", ".join(name for name, kind in SOLVERS.items() if not kind.lacks(objective))
        raise ValueError(f"The solver {solver.name} needs {needs}; these apply here: {others}.")
