"""What a fit says about itself."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Reason = Literal[
    "tolerance", "rounding", "max_iter", "max_time", "callback", "stalled", "separable"
]


class Progress(NamedTuple):
    """The best model at one moment of a fit: an entry of the trace, and a callback's argument."""

    iteration: int
    seconds: float
    passes: float
    objective: float
    gap: float
    solver: str


@dataclass(frozen=True)
class Report:
    """How a fit ended.

    Attributes:
        objective: f at the returned weights.
        gap: An upper bound on (f - f*)/|f| if `certified`, and otherwise an estimate of it.
        certified: Whether `gap` is proven, which takes a penalty.
        converged: Whether the fit reached `tol`.
        reason: Why it stopped.
        solver: The method that took the last step.
        n_iter: Iterations, of all methods that ran.
        n_passes: How many times the data was read.
        seconds: Wall time.
        trace: The moments at which the gap was measured.
    """

    objective: float
    gap: float
    certified: bool
    converged: bool
    reason: Reason
    solver: str
    n_iter: int
    n_passes: float
    seconds: float
    trace: tuple[Progress, ...] = field(repr=False)
