"""`LinearRegressor`: least squares, robust and quantile regression, and generalised linear models.

The fit is inherited. This file tells `summary`, the table of coefficients and their standard
errors, when it applies and what to call its rows. It also adds two steps for rows on disk or on a
cluster. For those, `rows.X` is a `Digest`: a small stand-in that can query the real rows.
"""

from dataclasses import field
from typing import Any

import numpy as np

from thalweg._runtime._public import public
from thalweg._runtime._types import Array
from thalweg.base._estimator import Fit, estimator_dataclass
from thalweg.base._rows import Rows
from thalweg.base._target_scale import Median, default_C_and_penalty
from thalweg.losses import Loss, Squared
from thalweg.losses._tweedie import LogLinkLoss
from thalweg.matrix._matrix import Matrix
from thalweg.models.linear._out_of_core import Digest
from thalweg.models.linear._regressor import BaseLinearRegressor
from thalweg.models.linear._summary import SummaryMixin
from thalweg.penalties import L1
from thalweg.terms import Bins


@public("thalweg")
@estimator_dataclass
class LinearRegressor(BaseLinearRegressor, SummaryMixin):
    """A linear model of numbers or counts, such as ridge, the lasso or Poisson regression.

    It minimises

        R(w) + C·Σ weight·loss(x·w + b + offset, y)

    over the weights w and the intercept b, where the sum is over the rows and R is the penalty.
    Every solver heads for the same optimum, and `report_` says how close the fit has come to it.

    y has a number for each row, or a column for each of several targets, which are fitted apart.

    Parameters
    ----------
    solver : str or Solver
        "auto" chooses by the loss, the penalty and the data. Otherwise, a name such as "lbfgs",
        "saga" or "dca", or an object from `thalweg.solvers`.
    device : str, torch.device or None
        "cuda", "cuda:1" or the like to fit on a GPU, or "cpu". None follows X, which may be a dense
        or sparse tensor. Attributes and predictions are NumPy arrays either way.

    Examples
    --------
    >>> import thalweg as tw
    >>> X = [[0.0], [1.0], [2.0], [3.0]]
    >>> model = tw.LinearRegressor(penalty=None).fit(X, [1.1, 2.9, 4.9, 7.1])
    >>> model.coef_.round(2).tolist(), round(model.intercept_, 2)
    ([2.0], 1.0)

    Counts that double at each step:

    >>> model = tw.LinearRegressor("poisson", penalty=None).fit(X, [1, 2, 4, 8])
    >>> model.predict([[4.0]]).round(1).tolist()
    [16.0]

    References
    ----------
    McCullagh and Nelder (1989). Generalized Linear Models, 2nd edition.

    Zou and Hastie (2005). Regularization and variable selection via the elastic net.
    """

    _trains_on_codes = True
    _supports_out_of_core = True  # X may lie on disk or on a Dask cluster.
    _supports_devices = True  # X may be a PyTorch tensor, and the fit may run on a GPU.

    loss: str | Loss = field(default="squared", kw_only=False)
    device: Any = None

    def _read(self, given: Rows, fit: Fit[Matrix]) -> Rows:
        """Begin a fit: return the checked rows, and set `with_offset_` if X is out of memory.

        The inherited check sees only a digest's stand-in rows, which carry no offsets.
        """
        rows = super()._read(given, fit)
        if isinstance(rows.X, Digest):
            self.with_offset_ = rows.X.with_offset
        return rows

    def _needs_target_scale(self) -> bool:
        has_bins = any(isinstance(term, Bins) for term in self._terms)
        return super()._needs_target_scale() or (has_bins and self.C is None)

    def _fusing_lasso(self) -> float:
        """With `C=None`, it follows the target's scale, as the whole penalty does."""
        if self.C is not None or not self._is_penalised or self._seeks_pairs:
            return super()._fusing_lasso()
        scale = 1.0 if self.target_scale_ is None else float(np.median(self.target_scale_))
        return self._defaults_at(scale)[0] / default_C_and_penalty(self._loss(), L1(), scale)[0]

    def _medians(self, rows: Rows, targets: Array) -> list[Median]:
        """Return, for each target, a function from which `target_scale_` is estimated.

        Given None it returns the target's weighted median, and given a centre the median non-zero
        distance from it. A fit asks for them if a default depends on the unit of y. The medians are
        those of the real rows, not of a digest's.
        """
        if isinstance(rows.X, Digest):
            return rows.X.medians()
        return super()._medians(rows, targets)

    def _is_likelihood(self, loss: Loss) -> bool:
        """Whether the loss is a negative log-likelihood, without which `summary` is refused."""
        return isinstance(loss, Squared | LogLinkLoss)  # The latter: Poisson, gamma and Tweedie.

    def _parameter_names(self) -> list[str | None]:
        """Name the rows of `summary`: for each target, its features and then the intercept.

        Several targets add a prefix, as in "y0: age". An unfitted intercept is None, and omitted.
        """
        return self._names_by_score([f"y{k}" for k in range(np.size(self.intercept_))])
