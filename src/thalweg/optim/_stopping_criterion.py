"""The base class of the stopping criteria, which tell the driver when a run has converged.

The driver (`_driver.solve`) shows a criterion some of the solver's iterates through `update`, and
then asks it for a `stop_reason`. A convex model is judged by its duality gap, and anything else by
the norm of its gradient. "The gap" is that measure, whichever it is.
"""

from abc import ABC, abstractmethod

from thalweg.optim._objective import Dual, Point
from thalweg.optim._report import Reason
from thalweg.optim._solver import Iterate


class StoppingCriterion(ABC):
    """Keeps the best point of one run, and measures how far it is from convergence."""

    point: Point  # The best point so far, which the run returns.
    dual: Dual | None = None  # The dual variables of the best lower bound so far.
    certified = False  # Whether the gap is a proven bound.
    is_costly = False  # Whether the gap costs too much to measure at every validation score.
    baseline = 0.0  # A constant that the user's objective includes and `value` leaves out.

    @property
    def value(self) -> float:
        """The objective at the best point."""
        return self.point.value

    @property
    @abstractmethod
    def relative_gap(self) -> float:
        """The gap on the scale of `tol`, as the report gives it."""

    @abstractmethod
    def update(self, iterate: Iterate, last: bool) -> None:
        """Measure an iterate, and keep it if it is the best so far. `last`: the run is ending."""

    @abstractmethod
    def has_progressed(self) -> bool:
        """Whether there has been appreciable progress since this last returned True."""

    @abstractmethod
    def stop_reason(self, n_iter: int) -> Reason | None:
        """The reason to stop after this many iterations, or None to go on."""

    @abstractmethod
    def stall_reason(self) -> Reason:
        """The reason to report for a run that has no `stop_reason` and yet can go no further."""

    def is_promising(self, guess: float) -> bool:
        """Whether a solver's guess of f - f* is small enough for the gap to be worth measuring."""
        return True

    def is_within_target(self, guess: float, value: float) -> bool:
        """`is_promising`, for a solver that also knows about what value it has reached."""
        return self.is_promising(guess)

    def refresh(self) -> None:
        """Recompute the best point from scratch, since incremental updates build up rounding."""
        self.point = self.point.recomputed()
