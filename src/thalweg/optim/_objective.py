"""The interface between models and solvers: `Objective`, and `Point`, its value at one w.

A model implements these two classes, and a general solver sees nothing else of it. The weights w
are always one flat vector. A point computes its value, gradient and Hessian products on demand and
caches what they share, such as X·w. Most other methods have a default, which a model overrides
where its structure offers something cheaper or better.

Throughout, f is the objective and f* its minimum. The null point is the one that progress is
measured from: the best model that ignores the features, or the start of a user's function. f_null
is its value. A pass is one reading of all the data.
"""

import enum
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from thalweg._runtime._cancellation import check_cancelled
from thalweg._runtime._lazy import lazy
from thalweg._runtime._types import Array, Operator
from thalweg.matrix._cholesky import inverse_operator

Dual = Any
"""Dual variables, in their objective's own form. A linear model's are split into blocks of rows."""

MAX_HESSIAN_SIZE = 10_000  # The most weights whose Hessian is formed. It then takes 800 MB.
_UNBOUNDED_FACTOR = 1e40  # A value below -_UNBOUNDED_FACTOR·(1 + |f_null|) counts as -∞.


class Trait(enum.Enum):
    """A property that an objective may have and a solver may need.

    Each value completes the error message "The solver ... needs ...".
    """

    # Enum's own hash is written in Python, and sets of traits are tested often.
    __hash__ = object.__hash__

    LINEAR = "a linear model"
    SMOOTH = "a differentiable loss"
    FEW_WEIGHTS = f"at most {MAX_HESSIAN_SIZE:,} weights"
    PENALISED = "a penalty"
    RIDGE = "the l2 penalty, without penalty weights or bounds"
    UNIFORM_PENALTY = "the l2 penalty, l1 or elasticnet, without penalty weights or bounds"
    ROW_ACCESS = "all rows in memory, each as one term of the loss"
    PIECEWISE = "a piecewise linear or quadratic loss"
    KINKED = "a piecewise linear loss of one score"
    QUADRATIC = "a quadratic objective"
    FINITE_SUM = "a sum of terms that it can sample"
    PROXIMAL = "terms on which a plain step can be proximal"
    UNCONSTRAINED = "weights without bounds or an l1 penalty"
    KERNEL = "a kernel machine, without landmarks"
    STRUCTURED_HINGE = "a tagger's hinge loss, under l2 or elasticnet"
    PARTITIONED = "rows that are out of memory, so that every sum is a wait"
    ON_HOST = "weights in the host's memory, not on a device"
    NETWORK = "a network"
    FACTOR_MODEL = "a factor model"
    SEMI_SUPERVISED = "a semi-supervised model"
    KMEANS = "k-means"


class LowerBound(NamedTuple):
    """A proof that f* ≥ `lower` - `rounding`, usually from weak duality."""

    lower: float
    rounding: float  # Allows for the floating-point error of both `lower` and the point's value.

    @property
    def proven(self) -> float:
        return self.lower - self.rounding


@dataclass
class PassCounter:
    """Counts passes over the data, or over a sample of it."""

    parent: "PassCounter | None" = None  # For a sample, the counter of all the data.
    share: float = 1.0  # The sample's fraction of the data, by which it counts toward `parent`.
    passes: float = 0.0

    def count(self, passes: float = 1.0) -> None:
        """Add to the count. This is also where a cancelled fit is stopped."""
        check_cancelled()  # Raises KeyboardInterrupt.
        self.passes += passes
        if self.parent:
            self.parent.count(self.share * passes)


@dataclass(frozen=True, eq=False)
class Trial:
    """φ(step) = f(w + step·direction), for a line search. Slope and point are found on demand."""

    step: float
    value: float
    find_slope: Callable[[], float]  # Computes φ′(step).
    point: Callable[[], "Point"]  # Builds the point at this step.
    projected: bool = False  # Whether a bound has stopped some weight, and so bent the path.

    @lazy
    def slope(self) -> float:
        """φ′(step), or NaN where the value has overflowed."""
        return self.find_slope() if math.isfinite(self.value) else math.nan


Ray = Callable[[float], Trial]
"""The objective along one direction from one point, as a function of the step length."""


class Point(ABC):
    """The objective at the weights `w`. Each quantity is computed when first asked for.

    A subclass must give `value`, `gradient` and `hvp`.
    """

    objective: "Objective"
    w: Array

    @property
    @abstractmethod
    def value(self) -> float:
        """f(w)."""

    @property
    @abstractmethod
    def gradient(self) -> Array:
        """∇f(w), or a subgradient where f has a kink."""

    @abstractmethod
    def hvp(self, v: Array) -> Array:
        """The Hessian-vector product ∇²f(w)·v."""

    def gauss_newton(self, v: Array) -> Array:
        """The Gauss-Newton matrix times v, if the model has one, or else the Hessian times v."""
        return self.hvp(v)

    def hessian(self) -> Array:
        """The Hessian, as a new matrix."""
        columns = np.stack([self.hvp(v) for v in np.eye(len(self.w), like=self.w)])
        return cast(Array, (columns + columns.T) / 2)

    def inverse_hessian(self) -> Operator:
        """v ↦ H⁻¹v for the Hessian H, which is first made positive definite if it is not."""
        return inverse_operator(self.hessian())

    def preconditioner(self) -> Operator:
        """An approximate inverse of the Hessian, at about the cost of a few products with it."""
        scales = self.objective.scales
        return lambda v: scales * v

    def moved(self, step: Array) -> "Point":
        """The point at w + step. A weight stops at its bound, or under the l1 penalty at 0."""
        return self.objective.at(self.w + step)

    def along(self, direction: Array) -> Ray:
        """The objective on the line from this point in this direction."""

        def trial(step: float) -> Trial:
            point = self.moved(step * direction)
            return Trial(
                step, point.value, lambda: float(point.gradient @ direction), lambda: point
            )

        return trial

    def ray_to(self, other: "Point") -> Ray:
        """The objective on the line from this point through another, which it reaches at step 1."""
        return self.along(other.w - self.w)

    def radial_ray(self) -> Ray | None:
        """The objective along w itself, t ↦ f(w + t·w), or None if it is not worth a search.

        A model offers it if it reads no data and is likely to lower f.
        """
        return None

    def proximal_step(self, steps: Array) -> "Point":
        """The point after a gradient step with a length for each weight.

        A model with a penalty steps on the loss alone, and then applies the penalty's proximal map.
        """
        return self.objective.at(self.w - steps * self.gradient)

    def average_dual(self, dual: Dual | None, share: float) -> Dual | None:
        """(1 - share)·`dual` + share·(the loss's derivatives here), for the subgradient method.

        `share` is the weight of this point in the running average. A result of None means that the
        model's lower bound on f* would gain nothing from such an average.
        """
        return None

    def bound(self, dual: Dual | None = None) -> LowerBound:
        """A lower bound on f*, from a solver's dual variables or else the loss's derivatives."""
        return LowerBound(-math.inf, 0.0)

    @property
    def rounding_error(self) -> float:
        """How far the true f(w) may lie above `value`, beyond what a `LowerBound` allows for."""
        return 0.0

    @property
    def upper_bound(self) -> float:
        """A value that the true f(w) does not exceed."""
        return self.value + self.rounding_error

    def reduce_rounding(self) -> "Point":
        """This point, or a nearby one whose smaller rounding error gives a lower `upper_bound`."""
        return self

    def centre_intercept(self) -> "Point":
        """This point, with its intercept in the middle if a whole interval of them is optimal."""
        return self

    def rescaled(self) -> "Point":
        """The same w for a restart on a user's function, with each variable scaled by its size."""
        return self

    def recomputed(self) -> "Point":
        """The same w evaluated from scratch, without the drift of incremental updates."""
        return self

    @property
    def free(self) -> Array | None:
        """A mask of the weights that no bound or l1 kink holds, or None if there are neither.

        The gradient and the Hessian are 0 in all other weights.
        """
        return None

    def on_face(self, operator: Operator) -> Operator:
        """A symmetric operator, restricted to the `free` weights."""
        free = self.free
        if free is None:
            return operator
        return lambda v: free * operator(free * v)

    @property
    def unconstrained(self) -> "Point":
        """The same w with the derivatives of the smooth part of f, ignoring any bounds."""
        return self

    @property
    def value_scale(self) -> float:
        """The size that a decrease of the value is compared with, to call it large or small."""
        return abs(self.objective.null.value - self.value)


class Objective(ABC):
    """A function f to minimise. A subclass must give `traits`, `null`, `passes` and `at`."""

    @property
    @abstractmethod
    def traits(self) -> frozenset[Trait]:
        """The properties that decide which solvers apply."""

    @property
    @abstractmethod
    def null(self) -> Point:
        """Where progress is measured from. For a model, the best one that ignores the features."""

    @property
    @abstractmethod
    def passes(self) -> float:
        """How many times the data has been read so far."""

    @abstractmethod
    def at(self, w: Array) -> Point:
        """The point at these weights. Nothing is computed yet."""

    @property
    def default_solver(self) -> object:
        """What the solver "auto" runs: a `Solver`, or the name of one."""
        return "lbfgs"

    @lazy
    def scales(self) -> Array:
        """A diagonal preconditioner, of shape (n_weights,): a stand-in for the inverse Hessian.

        By default it is the constant for which the first gradient step has length 1.
        """
        gradient = self.null.gradient
        norm = float(np.linalg.norm(gradient)) or 1.0  # Avoids a division by 0.
        return np.full(len(gradient), 1 / norm, like=gradient)

    @property
    def unbounded_level(self) -> float:
        """A value below this one shows that no finite weights are optimal."""
        return -_UNBOUNDED_FACTOR * (1 + abs(self.null.value))

    @property
    def baseline(self) -> float:
        """A constant that belongs to the user's objective, but is left out of every `value`."""
        return 0.0

    @property
    def resolution(self) -> float:
        """The relative change of w that a finite-difference gradient cannot see. 0 if exact."""
        return 0.0

    @property
    def prefers_whole_steps(self) -> bool:
        """Whether a Newton step near the optimum is best taken whole, without a line search."""
        return False

    @property
    def n_terms(self) -> int:
        """How many terms f is the sum of, such as one for each row."""
        return 1

    def terms_costing(self, n_vectors: int) -> float:
        """How many terms cost as much to read as this many weight vectors do, or 0 if unknown."""
        return 0.0

    def sample(self, terms: Array) -> "Objective":
        """An unbiased estimate of f from the terms with these indices."""
        return self
