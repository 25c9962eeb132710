"""The base class of all solvers, and the iterates that they yield.

A solver is an immutable set of settings with one generator, `iterate`. It has no stopping test:
the driver (`_driver.solve`) draws iterates from it until a stopping criterion or a limit ends the
run. Below, f is the objective, f* its minimum, and the gap is f - f*. "The bound" is a lower bound
on f* from duality, which proves how small the gap is.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from thalweg._runtime._public import public
from thalweg.optim._objective import Dual, Objective, Point, Trait


@dataclass(frozen=True, eq=False)
class Iterate:
    """A solver's position. Any solver can start from it, and the one that made it can resume."""

    point: Point
    dual: Dual | None = None
    """Dual variables, if the method has better ones than the loss's derivatives at the point."""
    gap_guess: float | None = None
    """A rough gap. The driver skips the costly bound while this is too large to end the run.

    None asks for the bound at every iteration, and infinity says that it is not worth a try.
    """
    state: Any = None
    """Whatever else the method remembers, such as L-BFGS's pairs. Other solvers ignore it."""
    seed: int = 0
    """The seed of the next iteration's random numbers."""
    method: str | None = None
    """The name of the method that made this iterate, if the solver delegates to others."""
    gap_estimate: float | None = None
    """A reliable estimate of the gap, for an objective with no penalty to prove a bound by."""
    bound_point: Point | None = None
    """A point to take the lower bound from, of another objective that is nowhere above f."""
    cheap_bound: bool = False
    """Whether the bound reads little or no data, and so is worth it for a progress display."""
    value_guess: float | None = None
    """About the point's value, from which the driver can tell how small the gap must be."""
    is_guess_trusted: bool = False
    """Whether the driver is to rely on the guesses alone. The solver must then end if it stalls."""
    choice: str | None = None
    """Why "auto" has turned to the method that made this iterate, if it just has."""

    @property
    def value(self) -> float:
        """The point's value, or the solver's guess of it, which spares evaluating the point."""
        return self.point.value if self.value_guess is None else self.value_guess


@public("thalweg.solvers")
class Solver(ABC):
    """The base class of the optimisation methods.

    An instance holds only settings, so it can serve any number of fits. Give it as the `solver`
    of an estimator or of `thalweg.minimize`, or as the `method` of `scipy.optimize.minimize`. To
    write a method of your own, see `Custom`.

    Examples
    --------
    >>> import thalweg as tw
    >>> from scipy.optimize import minimize, rosen, rosen_der
    >>> minimize(rosen, [0.0, 0.0], jac=rosen_der, method=tw.solvers.LBFGS()).x.round(3)
    array([1., 1.])
    """

    name: ClassVar[str]
    """What `solver=` and reports call the method."""
    needs: ClassVar[frozenset[Trait]] = frozenset()
    """The properties, such as smoothness, that an objective must have for the method to apply."""
    budget: ClassVar[int] = 10_000
    """The iterations that max_iter=None stands for."""

    @abstractmethod
    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        """Yield an iterate after each iteration, for as long as any progress is possible."""

    def __call__(self, fun: Callable[..., Any], x0: Any, *args: Any, **options: Any) -> Any:
        """Serve as the `method=` of `scipy.optimize.minimize`."""
        # `scipy_method` is `thalweg.minimize` with SciPy's option names. Its module imports this
        # one, so it can only be looked up when it is called.
        front_end = importlib.import_module("thalweg.optim.function._minimize")
        return front_end.scipy_method(self, fun, x0, *args, **options)

    def iterate_named(self, start: Iterate) -> Iterator[Iterate]:
        """`iterate`, with this method's name on each iterate. A delegating solver calls this."""
        return (replace(iterate, method=self.name) for iterate in self.iterate(start))

    @classmethod
    def missing_traits(cls, objective: Objective) -> list[Trait]:
        """What the method needs and this objective lacks, in the order of `Trait`."""
        missing = cls.needs - objective.traits
        return [trait for trait in Trait if trait in missing] if missing else []
