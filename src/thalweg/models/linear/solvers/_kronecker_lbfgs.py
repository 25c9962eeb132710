"""Multinomial regression on dense rows: L-BFGS in float32, with a Kronecker preconditioner.

Nearly all the time goes to two matrix products an iteration, so the method keeps those few and
fast.

1. It starts from Fisher's linear discriminant, scaled by a line search on a sample of the rows.
2. L-BFGS then runs on a `RoughMultinomial`, a copy of the objective in float32.
3. If that is slow, the classes differ too much to share one covariance matrix. Where each can be
   given its own block of the Hessian, those blocks take over as the preconditioner.
4. If float32 cannot give the accuracy that is asked for, it goes on in float64.

Each iterate is a point of the true objective, in float64, but is not evaluated there. It carries
the rough point's value and a guess of its duality gap. The caller, the *driver*, asks for the proof
only once those say that the run is done.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np

from thalweg._runtime._types import Array
from thalweg.models.linear.objective._costs import can_sample, sampled_preconditioner_passes
from thalweg.models.linear.objective._kronecker import Kronecker
from thalweg.models.linear.objective._multinomial import ProvingPoint, RoughMultinomial, RoughPoint
from thalweg.models.linear.objective._objective import LinearObjective
from thalweg.optim._line_search import StrongWolfe
from thalweg.optim._solver import Iterate, Solver
from thalweg.optim.batch._descent import TIGHT_WOLFE
from thalweg.optim.batch._lbfgs import LBFGS

_MEMORY = 6  # More pairs save almost no iterations, under this preconditioner.
_SEARCH_ROWS = 512  # The discriminant is scaled on a sample of this many rows.
_FIRST_SCALE = 0.3  # The search's first trial. The discriminant itself is overconfident.
# float32 serves if max ‖x‖, the least cost and the loss lie within this factor of 1.
_SINGLE_RANGE = 1e10
# Smaller relative gaps are beyond float32, and beyond any proof in float64.
_SINGLE_GAP = 1e-9
_DOUBLE_GAP = 1e-16
# The iterations that may be spent to divide the gap by 10. The classes' own blocks need about the
# lesser number, besides the time to form them.
_PATIENCE = 100
_PATIENCE_AGAINST_BLOCKS = 6


@dataclass(frozen=True, kw_only=True)
class _SinglePrecisionWolfe(StrongWolfe):
    """The usual search, for values that are known to only about six digits."""

    noise: ClassVar[float] = 1e-6
    max_trials: ClassVar[int] = 8


@dataclass(frozen=True)
class KroneckerLBFGS(Solver):
    """The method above, for an objective that `is_dense_multinomial`. It ends if it is slow."""

    name = LBFGS.name  # What reports call it.

    def iterate(self, start: Iterate) -> Iterator[Iterate]:
        f = cast(LinearObjective, start.point.objective)
        w = start.point.w
        sizes = f.profile.max_norm, f.profile.min_cost, f.null.value
        is_in_range = all(1 / _SINGLE_RANGE < size < _SINGLE_RANGE for size in sizes)
        shares_covariance = True
        for dtype in (np.float32, np.float64) if is_in_range else (np.float64,):
            if shares_covariance:
                kronecker = Kronecker(f, dtype)
                if not w[: -f.n_scores].any():  # No features' weights are given to start from.
                    w = _scaled(f, w, kronecker.discriminant())
                patience: float = _PATIENCE
                if can_sample(f):
                    patience = _PATIENCE_AGAINST_BLOCKS + sampled_preconditioner_passes(f) / 2
                w, is_slow = yield from _steps(RoughMultinomial(f, dtype, kronecker), w, patience)
                shares_covariance = not (is_slow and can_sample(f))
            if not shares_covariance:
                w, is_slow = yield from _steps(RoughMultinomial(f, dtype, None), w, _PATIENCE)
            if is_slow:
                return


def _steps(
    rough: RoughMultinomial, w: Array, patience: float
) -> Generator[Iterate, None, tuple[Array, bool]]:
    """Yield the iterates of L-BFGS from w, for as long as they gain.

    Return the last weights, and whether `patience` ran out before the precision did.
    """
    is_single = rough.dtype is np.float32
    solver = LBFGS(_MEMORY, search=_SinglePrecisionWolfe() if is_single else StrongWolfe())
    goal = math.inf
    last_goal = 0
    for count, step in enumerate(solver.iterate(Iterate(rough.at(w)))):
        point = cast(RoughPoint, step.point)
        w = point.w.astype(np.float64)
        guess = point.gap_guess()
        exact = ProvingPoint(rough.exact, w, None)
        yield Iterate(exact, gap_guess=guess, value_guess=point.value, is_guess_trusted=True)
        if guess < goal:
            goal = guess / 10
            last_goal = count
        if guess <= (_SINGLE_GAP if is_single else _DOUBLE_GAP) * point.value:
            break
        if count - last_goal > patience:
            return w, True
    return w, False


def _scaled(f: LinearObjective, w: Array, direction: Array) -> Array:
    """About the lowest point from w along the direction, as a sample of the rows shows it."""
    terms = np.random.default_rng(0).permutation(f.n_terms)[:_SEARCH_ROWS]
    reached = TIGHT_WOLFE._follow(f.sample(np.sort(terms)).at(w), direction, _FIRST_SCALE)
    return w if reached is None else reached.w
