"""`WithTerms`: the `terms` of a model whose score is their sum, and the ways to look at them.

A term's *contribution* to a row's score is its features times their weights, less the mean of that
over the training rows.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from thalweg._runtime._checks import check_positive
from thalweg._runtime._memory import FLOAT_BYTES, check_memory
from thalweg._runtime._public import public
from thalweg._runtime._types import Array
from thalweg.backends._devices import column_to_host
from thalweg.backends._figures import Destination
from thalweg.base._coefficients import dense_coef
from thalweg.base._estimator import Data, Problems, Result, estimator_dataclass
from thalweg.base._features import TabularEstimator
from thalweg.matrix._as_matrix import as_dense, check_finite, is_sparse
from thalweg.matrix._coded_table import without_codes
from thalweg.matrix._grid_table import GridTable
from thalweg.terms._pictures import Panel, plot_panels
from thalweg.terms._terms import Term, as_terms

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@public("thalweg")
@dataclass(frozen=True, eq=False)
class Explanation:
    """What each term adds to each row's score. `base + contributions.sum(axis=1)` is the score.

    Attributes
    ----------
    names : list of str
        The terms.
    contributions : ndarray of shape (n_samples, n_terms) or (n_samples, n_terms, n_scores)
        Relative to the average training row. The last axis is for several classes or targets. For a
        sparse X whose model has no `terms` and one score, it is a CSR array.
    base : float or ndarray of shape (n_scores,)
        The mean score of the training rows. For a model of an array without `terms`, it is the
        intercept, and a contribution is a column times its weight.

    Examples
    --------
    >>> import thalweg as tw
    >>> model = tw.LinearRegressor(penalty=None).fit([[0, 1], [1, 0], [1, 1]], [2, 3, 5])
    >>> explanation = model.explain([[2, 1]])
    >>> explanation.names, explanation.contributions.round(2).tolist()
    (['x0', 'x1'], [[6.0, 2.0]])
    """

    names: list[str]
    contributions: Any
    base: Any


@estimator_dataclass
class WithTerms(TabularEstimator[Data, Problems, Result]):
    """A model whose score is a sum of terms, each a function of one column or of two.

    Parameters
    ----------
    terms : {"linear", "additive", "pairs"} or list of Term
        What the columns become. "linear" gives a number a straight line, and a category a weight
        for each level. "additive" gives a number a smooth curve. "pairs" also adds the interactions
        that help on held-out rows. Or list objects from `thalweg.terms`.
    """

    terms: Any = "linear"

    def explain(self, X: Any) -> Explanation:
        """Split each row's score into the contributions of the terms.

        The score is that before any link or offset, such as the log-odds of a classifier.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        explanation : Explanation
            The terms' `names`, their `contributions`, and the `base` that those are added to.
        """
        weights = self._weights_by_feature()
        features = self._features(column_to_host(X), reset=False)
        encoding = self._encoding
        if encoding is None:
            names = [f"x{j + (self.index_base_ or 0)}" for j in range(self._width)]
            names = list(getattr(self, "feature_names_in_", names))
            edges = np.arange(self._width + 1)
            means = np.zeros(self._width)
        else:
            names = [term.label for term in encoding.terms]
            edges = encoding.edges
            means = np.concatenate([term.feature_means for term in encoding.terms])
        # Row k of this adds up the features of term k.
        sums = sparse.csr_array((np.ones(edges[-1]), np.arange(edges[-1]), edges))
        averages: Any = sums @ (means[:, None] * weights)
        base = np.ravel(getattr(self, "intercept_", 0.0)) + averages.sum(axis=0)
        is_single = weights.shape[1] == 1 and (
            np.ndim(self.coef_) == 1 or hasattr(self, "classes_")
        )
        if not isinstance(features, GridTable):
            check_finite(features)
            if encoding is None and is_sparse(features) and is_single:
                return Explanation(
                    names, sparse.csr_array(features.multiply(weights.T)), base.item()
                )
        contributions = _contributions(features, weights, sums)
        contributions -= averages
        if is_single:
            return Explanation(names, contributions[..., 0], base.item())
        return Explanation(names, contributions, base)

    def term_importances(self) -> dict[str, float]:
        """Rank the terms by how much they move the training rows' scores.

        Returns
        -------
        importances : dict
            For each term's name, the standard deviation of its contributions, the largest first.
        """
        return {panel.term.label: panel.importance for panel in self._panels()}

    def plot_terms(self, path: Destination = None, *, top: int | None = 20) -> "Figure":
        """Draw each term over the spread of its training rows, the most important first.

        A number gets a curve, a category bars, and a cross a heat map. A term that has no effect
        is left out.

        Parameters
        ----------
        path : str or path-like or None, default=None
            Where to save the figure too. The suffix gives the format, such as .png, .svg or .pdf.
        top : int or None, default=20
            The most terms to draw. None draws them all.

        Returns
        -------
        figure : matplotlib.figure.Figure
            A figure with a titled pair of axes for each term.
        """
        check_positive("top", top, whole=True, optional=True)
        first, *others = self._panels()[:top]
        panels = [first, *(panel for panel in others if panel.importance)]
        n_scores = panels[0].weights.shape[1]
        names = getattr(self, "classes_", [f"y{k}" for k in range(n_scores)])[-n_scores:]
        return plot_panels(panels, list(map(str, names)), self._score_unit(), path)

    def _check_settings(self) -> None:
        super()._check_settings()
        as_terms(self.terms)

    @property
    def _terms(self) -> list[Term]:
        return as_terms(self.terms)

    def _score_unit(self) -> str:
        """What a picture calls a contribution. "factor" asks for its exponential."""
        if getattr(self, "link_", None) == "log":
            return "factor"
        is_calibrated = getattr(self, "calibration_", None) is not None
        if hasattr(self, "classes_") and hasattr(self, "predict_proba") and not is_calibrated:
            return "log-odds"
        return "effect"

    def _weights_by_feature(self) -> Array:
        """`coef_`, with a row for each feature and a column for each score."""
        check_is_fitted(self)
        if getattr(self, "multiclass_", None) == "tree":
            raise ValueError("The score of a tree of labels is not a sum of terms.")
        return np.atleast_2d(dense_coef(self.coef_)).T

    def _panels(self) -> list[Panel]:
        """Each term with its weights and its importance, the largest first."""
        weights = self._weights_by_feature()
        if self._encoding is None or not self._encoding.knows_spread:
            raise ValueError(
                "The model does not know how its columns are spread: fit it again, on a frame or "
                "with terms."
            )
        parts = np.split(weights, self._encoding.edges[1:-1])
        pairs = zip(self._encoding.terms, parts, strict=True)
        panels = [Panel(term, own, term.importance(own)) for term, own in pairs]
        return sorted(panels, key=lambda panel: -panel.importance)


def _contributions(X: Any, weights: Array, sums: Any) -> Array:
    """Each term's features times their weights, as (n_rows, n_terms, n_scores)."""
    shape = X.shape[0], sums.shape[0], weights.shape[1]
    what = f"The contributions to {shape[0]:,} rows"
    check_memory(2 * FLOAT_BYTES * int(np.prod(shape)), what, "explain fewer at a time")
    contributions = np.empty(shape)
    plain = without_codes(X.plain if isinstance(X, GridTable) else X)
    n_plain = plain.shape[1]
    for score, own in enumerate(weights.T):
        contributions[..., score] = as_dense(plain @ sums[:, :n_plain].multiply(own[:n_plain]).T)
    if isinstance(X, GridTable):
        for grid, term in enumerate(range(shape[1] - len(X.grids.axes), shape[1])):
            scores = np.zeros((shape[0], shape[2]))
            X.grids.of_grids(np.array([grid])).add_scores(weights[sums.indptr[term] :], scores)
            contributions[:, term] = scores
    return contributions
