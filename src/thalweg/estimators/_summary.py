"""A likelihood fit's estimates with their standard errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from thalweg._checks import check_between, check_positive
from thalweg._tables import aligned, printable
from thalweg._types import Array


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What an estimator's `summary` returns. It prints as a table.

    Attributes:
        names: A name for each parameter: the features, then the intercept or the thresholds.
        estimates, standard_errors: A number for each name.
        p_values: Two-sided, against a true value of 0.
        lower, upper: Each parameter's Wald interval.
        level: The intervals' confidence.
    """

    names: tuple[str, ...]
    estimates: Array
    standard_errors: Array
    p_values: Array
    lower: Array
    upper: Array
    level: float

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        estimates: Array,
        errors: Array,
        freedom: float | None,
        level: float,
    ) -> Self:
        """By Student's distribution with this many degrees of freedom, or by the normal one."""
        check_positive("level", level)
        check_between("level", level, 0, 1)
        degrees = freedom or math.inf
        with np.errstate(divide="ignore", invalid="ignore"):  # A perfect fit has errors of 0.
            p_values = 2 * special.stdtr(degrees, -np.abs(estimates / errors))
        reach = errors * special.stdtrit(degrees, (1 + level) / 2)
        return cls(
            tuple(names), estimates, errors, p_values, estimates - reach, estimates + reach, level
        )

    def __repr__(self) -> str:
        ends = [f"{50 * (1 + side * self.level):g}%" for side in (-1, 1)]
        columns = self.estimates, self.standard_errors, self.p_values, self.lower, self.upper
        rows = [
            [printable(name), *map(format, numbers, (".6g", ".4g", ".3g", ".6g", ".6g"))]
            for name, *numbers in zip(self.names, *columns, strict=True)
        ]
        return "\n".join(aligned([["", "estimate", "std. error", "p", *ends], *rows]))
