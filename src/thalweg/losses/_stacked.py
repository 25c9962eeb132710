"""Several independent problems on the same rows, as one loss with a score for each.

Targets, scores and dual variables have the shape (n_rows, n_problems), and a row's loss is the sum
over its columns. So under the l2 penalty the objective is the sum of the problems' own, and a
solver that minimises it reads each row once for all of them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thalweg._runtime._compile import compiled_methods
from thalweg._runtime._types import Array
from thalweg.losses._logistic import CompiledLogistic, Logistic
from thalweg.losses._loss import Loss
from thalweg.losses._piecewise import CompiledPiecewise, Piecewise


@compiled_methods
class CompiledStacked(NamedTuple):
    """The loss of one row, for dual coordinate ascent."""

    column_loss: CompiledLogistic | CompiledPiecewise
    is_open: Array
    results: Array  # (2, n_problems) Room for each problem's gap and violation.

    def dual_step(
        self, scores: Array, target: Array, stiffness: float, dual: Array, change: Array
    ) -> tuple[float, float]:
        """Step in each open problem. Return the sum of their gaps, and their largest violation."""
        loss = self.column_loss
        gaps = self.results[0]
        violations = self.results[1]
        for k in range(len(scores)):  # This loop is vectorised.
            step = loss.quick_step(scores[k], target[k], stiffness, dual[k])
            change[k], gaps[k], violations[k] = step

        total = 0.0
        worst = -np.inf
        for k in range(len(scores)):
            if not self.is_open[k]:
                change[k] = 0.0
                continue
            if np.isnan(change[k]):
                own = slice(k, k + 1)
                exact = loss.dual_step(scores[own], target[k], stiffness, dual[own], change[own])
                gaps[k], violations[k] = exact
            total += gaps[k]
            worst = max(worst, violations[k])
        return total, worst


@dataclass(frozen=True, eq=False)
class Stacked(Loss):
    """The sum of one loss over the columns. Dual ascent is the only solver that it is made for."""

    name = "stacked"

    column_loss: Logistic | Piecewise
    is_open: Array  # Whether each problem is still to be solved. Its owner updates it in place.

    @property
    def lipschitz(self) -> float:
        return self.column_loss.lipschitz

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        values, slopes = self.column_loss.evaluate(scores, targets)
        return values @ np.ones(len(self.is_open)), slopes

    def conjugate(self, dual: Array, targets: Array) -> Array:
        return self.column_loss.conjugate(dual, targets) @ np.ones(len(self.is_open))

    @property
    def compiled(self) -> CompiledStacked:  # type: ignore[override]
        results = np.empty((2, len(self.is_open)))
        return CompiledStacked(self.column_loss.compiled, self.is_open, results)
