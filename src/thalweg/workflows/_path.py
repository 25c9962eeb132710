"""`path`, the regularisation path: the minimiser of R(w) + C·Σ loss, as C grows.

R is the penalty. A small C leaves the weights near 0, and a large one leaves them nearly free.
"""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_regressor

from thalweg._runtime._checks import check_positive
from thalweg._runtime._memory import FLOAT_BYTES, check_memory
from thalweg._runtime._public import public
from thalweg._runtime._types import Array
from thalweg.backends._devices import is_gpu, is_tensor
from thalweg.backends._figures import Destination
from thalweg.backends._partitioned import is_partitioned
from thalweg.base._estimator import Fit
from thalweg.base._rows import Rows
from thalweg.matrix._matrix import Matrix
from thalweg.models.kernel._machines import KernelMachine
from thalweg.models.linear._linear_classifier import LinearClassifier
from thalweg.models.linear._linear_model import LinearModel
from thalweg.models.linear._linear_regressor import LinearRegressor
from thalweg.models.linear.path._following import PathPart, can_follow, follow_path
from thalweg.optim._report import Report
from thalweg.workflows._plots import plot_regularisation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_N_CS = 30  # The length of a path by default.
# The search of C="auto" starts at a C where the strongest features already have nonzero weights. A
# path should show those leave 0, so it starts lower by this factor.
_START_DIVISOR = 40
_BYTES_PER_WEIGHT = 24  # A value and an index, which exist twice while the rows are joined.


@public("thalweg")
@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """The outcome of `path`.

    Attributes
    ----------
    Cs : ndarray of shape (n_Cs,)
        The values of C, rising.
    sparse_coefs : scipy.sparse.csr_array of shape (n_Cs, coef_.size)
        The model's `coef_` at each, as a row.
    coefs : ndarray of shape (n_Cs, *coef_.shape)
        The same as a dense array, which is made when it is first asked for.
    intercepts : ndarray of length n_Cs, or None
        Its `intercept_` or `thresholds_` at each, or None if it has neither.
    reports : tuple of thalweg.solvers.Report
        How each fit went.
    best : estimator or None
        The model with C="auto", if that chose the range. Its `Cs_` and `cv_scores_` are the
        validation curve.
    coef_shape : tuple of int
        The shape of one `coef_`.
    """

    Cs: Array
    sparse_coefs: Any
    intercepts: Array | None
    reports: tuple[Report, ...]
    best: LinearModel | None
    coef_shape: tuple[int, ...]

    @cached_property
    def coefs(self) -> Array:
        """The weights as a dense array."""
        n_Cs, size = self.sparse_coefs.shape
        what = f"A path of {n_Cs:,} fits with {size:,} weights each"
        check_memory(FLOAT_BYTES * n_Cs * size, what, "use sparse_coefs")
        return np.asarray(self.sparse_coefs.toarray()).reshape(n_Cs, *self.coef_shape)

    def __repr__(self) -> str:
        return f"<Path of {len(self.Cs)} fits, from C={self.Cs[0]:g} to {self.Cs[-1]:g}>"

    def plot(self, path: Destination = None) -> "Figure":
        """Draw the largest weights against C, and any validation curve. It needs matplotlib.

        Parameters
        ----------
        path : str or path-like, default=None
            A file to save the figure in.

        Returns
        -------
        figure : matplotlib.figure.Figure
            The figure, whether or not it was saved.
        """
        return plot_regularisation(self.Cs, self.coefs, self.best, path)


@public("thalweg")
def path(
    estimator: LinearModel, X: Any, y: Any, Cs: Iterable[float] | None = None, **fit: Any
) -> Path:
    """Fit a linear model at rising values of C, each fit starting from the last.

    Parameters
    ----------
    estimator : estimator
        A linear model with a C, but not a kernel machine. It is not changed.
    X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        The features.
    y : array-like of length n_samples
        The labels or targets.
    Cs : iterable of float or None
        The values of C, in any order. None gives 30, from a nearly empty model to the largest C
        that "auto" explores by the estimator's `cv` and `scoring`.
    **fit : dict
        Further arguments for the estimator's `fit`, such as `sample_weight` and `qid`.

    Returns
    -------
    path : Path
        The weights and the report at each C.

    Examples
    --------
    >>> import thalweg as tw
    >>> X, y = [[-2, 1], [-1, -1], [1, -1], [2, 1]], [-3, -3, 1, 5]
    >>> path = tw.path(tw.LinearRegressor(penalty="l1"), X, y, Cs=[0.01, 0.05, 1])
    >>> (path.coefs != 0).sum(axis=1).tolist()  # The features enter one by one.
    [0, 1, 2]

    References
    ----------
    Friedman, Hastie and Tibshirani (2010). Regularization paths for generalized linear models via
    coordinate descent.
    """
    if not isinstance(estimator, LinearModel) or isinstance(estimator, KernelMachine):
        raise TypeError(f"path needs a linear model with a C, not a {type(estimator).__name__}.")
    if getattr(estimator, "multiclass", None) == "tree":
        raise ValueError("path takes no tree of labels.")
    best = None
    if Cs is None:
        best = clone(estimator).set_params(C="auto").fit(X, y, **fit)
        Cs = np.geomspace(best.Cs_[0] / _START_DIVISOR, best.Cs_[-1], _N_CS)
    if np.isscalar(Cs) or not (Cs := sorted(Cs)):
        raise ValueError(f"Cs must list at least one value of C, but is {Cs!r}.")
    for C in Cs:
        check_positive("Each of Cs", C)

    grid = np.array(Cs, np.float64)
    model = clone(estimator).set_params(warm_start=True, C=grid[0].item())
    is_plain = type(model) in (LinearClassifier, LinearRegressor) and not model.early_stopping
    is_elsewhere = is_partitioned(X) or is_tensor(X) or is_gpu(getattr(model, "device", None))
    row_arguments = {"sample_weight", "groups", *["offset"] * is_regressor(model)}
    if is_plain and not is_elsewhere and fit.keys() <= row_arguments:
        given = Rows(X, y, fit.get("sample_weight"), fit.get("offset"))
        points = _fits_on_one_matrix(model, given, grid)
    else:
        points = (_point_of(model.set_params(C=C).fit(X, y, **fit)) for C in grid.tolist())

    rows = []
    intercepts: list[Any] = []
    reports: list[Report] = []
    for point in points:
        if not reports and not model._penalty().has_l1:  # The weights are counted by a first fit.
            what = f"A path of {len(Cs):,} fits with {point.coefs.size:,} weights each"
            check_memory(_BYTES_PER_WEIGHT * len(Cs) * point.coefs.size, what, "give fewer Cs")
        rows.append(point.coefs)
        intercepts += point.intercepts
        reports += point.reports
    stacked = None if intercepts[0] is None else np.array(intercepts)
    return Path(grid, sparse.vstack(rows, "csr"), stacked, tuple(reports), best, model.coef_.shape)


class _Points(NamedTuple):
    """The fits at one or more values of C."""

    coefs: Any  # In CSR, with a row for each.
    intercepts: list[Any]
    reports: list[Report]


def _point_of(model: LinearModel) -> _Points:
    # An ordinal model has thresholds in place of an intercept, and a ranker has neither.
    intercept = getattr(model, "intercept_", getattr(model, "thresholds_", None))
    return _Points(sparse.csr_array(model.coef_.reshape(1, -1)), [intercept], [model.report_])


def _fits_on_one_matrix(model: LinearModel, given: Rows, Cs: Array) -> Iterator[_Points]:
    """Take the steps of a fit, but read and prepare the rows just once for all values of C."""
    model._check_settings()
    with model._threads() as threads:
        fit = Fit[Matrix](model._control(), threads)
        fit.rows = model._read(given, fit)
        fit.held_out = None
        fit.data = model._prepare(fit)
        model.C_ = 1.0
        plan, problems = model._linear_problems(fit.data, fit.rows, fit.control)
        if can_follow(plan, problems):
            for part in follow_path(plan, problems[0], Cs, threads):
                yield _points_of_part(model, part)
            return

        for k, C in enumerate(Cs.tolist()):
            model.C_ = C
            fit.control = model._control()  # Each fit has its own clock.
            built = model._build_problems(fit, None, copy.copy(model) if k else None)
            solutions = model._solve(fit, built)
            model._store_solutions(solutions)
            model._warn(solutions)
            yield _point_of(model)


def _points_of_part(model: LinearModel, part: PathPart) -> _Points:
    """Bring weights of a few columns into the model's own form, and warn as its fits would."""
    weights = part.weights[:, :-1]
    intercepts = part.weights[:, -1]
    if standardizer := model._standardizer:
        weights = weights / standardizer.scales[part.columns]
        intercepts = intercepts - weights @ standardizer.means[part.columns]
    coefs = sparse.csr_array(weights)
    arrays = coefs.data, part.columns[coefs.indices], coefs.indptr
    if not hasattr(model, "coef_"):
        model._set_weights([np.zeros(model._width + 1)])  # This gives the attributes' shapes.
    for model.report_ in part.reports:
        model._warn([])
    shaped = intercepts.reshape(-1, *np.shape(model.intercept_))
    return _Points(sparse.csr_array(arrays, (len(weights), model._width)), [*shaped], part.reports)
