"""Newton's method with a line search: step to the minimum of the local quadratic model."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from thalweg._types import Array
from thalweg.matrix._cholesky import inverse
from thalweg.objectives._objective import Point, Trait
from thalweg.solvers._conjugate_gradient import conjugate_gradient
from thalweg.solvers._line_search import StrongWolfe
from thalweg.solvers._solver import Iterate, Solver

# A trial costs far less than a Newton direction, so the search is worth doing well.
_SEARCH = StrongWolfe(curvature=0.1)
_MOST_PRODUCTS = 500  # For one direction.
_LOOSEST_FORCING = 0.25
_SOLVED = 1e-6  # A residual this small a share of the decrease ends any solve.


class _NewtonMethod(Solver):
    @abstractmethod
    def direction(self, point: Point) -> Array:
        """An exact or approximate solution of Hessian·direction = -gradient."""

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        point: Point | None = start.point
        while point and (point := _SEARCH(point, self.direction(point))):
            yield Iterate(point)


@dataclass(frozen=True)
class Newton(_NewtonMethod):
    """Form the Hessian and factor it. Immune to scaling, and the fastest with few features."""

    name = "newton"
    needs = frozenset({Trait.SMOOTH, Trait.SMALL})

    def direction(self, point: Point) -> Array:
        return -inverse(point.hessian())(point.gradient)


@dataclass(frozen=True)
class NewtonCG(_NewtonMethod):
    """Solve for the direction by preconditioned conjugate gradients, using only Hessian products.

    A solve ends once a step adds little to the decrease that the model promises (Nash and
    Sofer, 1990), and more is asked of it as the optimum nears, so convergence is superlinear.
    """

    name = "newton-cg"
    needs = frozenset({Trait.SMOOTH})

    def direction(self, point: Point) -> Array:
        precondition = point.preconditioner()
        direction, promised = -precondition(point.gradient), 0.0
        solutions = conjugate_gradient(point.hvp, -point.gradient, precondition)
        for steps, solution in enumerate(itertools.islice(solutions, _MOST_PRODUCTS), 1):
            gain, (direction, promised, _) = solution.decrease - promised, solution
            forcing = min(_LOOSEST_FORCING, (promised / max(point.value, promised)) ** 0.25)
            if steps * gain <= forcing * promised or solution.residual <= _SOLVED * promised:
                break
        return direction


def decrement(point: Point, negligible: float) -> float:
    """g·H⁻¹g/2: an estimate of f - f* that no rescaling of the features changes.

    The solve ends once its residual could not matter beside `negligible`. Going on would chase
    rounding errors into the null space of a singular Hessian.
    """
    precondition = point.preconditioner()
    estimate = float(point.gradient @ precondition(point.gradient)) / 2
    if estimate <= _SOLVED * negligible:
        return estimate
    solutions = conjugate_gradient(point.hvp, -point.gradient, precondition)
    for _, estimate, residual in itertools.islice(solutions, _MOST_PRODUCTS):
        if residual <= _SOLVED * max(estimate, negligible):
            break
    return estimate
