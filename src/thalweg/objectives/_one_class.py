"""The one-class SVM (Schölkopf, Platt, Shawe-Taylor, Smola and Williamson, 2001) as a regression.

With the weighted sum of the rows m, and w = v + nu·m, its objective is

    ½‖v‖² + Σ weight·pinball(x·v - ρ + nu·x·m) - ½‖nu·m‖².

That is quantile regression at 1 - nu, with the targets -nu·x·m, plus a constant.
"""

from typing import NamedTuple, Self

import numpy as np

from thalweg._types import Array
from thalweg.losses import Quantile
from thalweg.matrix._matrix import Matrix

SURROUNDED = (
    "The rows surround the origin, so the best weights are 0 and tell nothing apart: "
    "do not centre them."
)
_EMPTY = 1e-10  # Of the constant. An objective within this of 0 says that w = 0 is optimal.


class OneClass(NamedTuple):
    loss: Quantile
    targets: Array
    shift: Array  # nu·m, and 0 for the intercept.
    baseline: float

    @classmethod
    def of(cls, X: Matrix, costs: Array, nu: float) -> Self:
        sums = X.rmatvec(nu * costs)
        shift = np.append(sums[:-1] + sums[-1] * X.centre, 0.0)
        targets = -X.matvec(shift) - X.centre @ shift[:-1]
        return cls(Quantile(1 - nu), targets, shift, -float(shift @ shift) / 2)

    def is_empty(self, objective: float, reason: str) -> bool:
        """Whether a fit that ended so has found that w = 0 is optimal."""
        finished = reason in ("tolerance", "rounding", "stalled")
        return finished and abs(objective) <= -_EMPTY * self.baseline
