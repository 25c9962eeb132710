"""`LinearRanker`: learning to rank with a linear score.

Each row belongs to a query, and has a grade y that says how relevant it is. Only the order of the
scores within a query matters. Once the rows are checked, `Rows.extra` holds each one's query as a
number from 0. The fit is one linear problem, whose loss takes a whole query at a time.

The base class runs `fit`: it checks the settings, has `_read_targets` check y and the queries, and
holds out queries for early stopping or searches for C if asked to. It then gets the problem from
`_linear_problems`, solves it, and hands the coefficients to `_set_weights`. `Rows` holds X, y and
the sample weights (`rows.weights`). `Queries` holds each row's query, grade and sample weight, in
the form that the loss takes.
"""

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from thalweg import metrics
from thalweg._runtime._checks import as_seed, check_choice
from thalweg._runtime._public import public
from thalweg._runtime._types import Array
from thalweg.base import _settings as settings
from thalweg.base._estimator import estimator_dataclass
from thalweg.base._folds import Split, make_splits
from thalweg.base._rows import (
    ROUTING,
    Rows,
    check_in_memory,
    choose_rows,
    per_row_floats,
    validation_set,
)
from thalweg.losses import Loss
from thalweg.losses._pairwise import Pairwise
from thalweg.losses._queries import Queries, encode_qid
from thalweg.matrix._matrix import Matrix
from thalweg.models.linear._additive import AdditiveModel
from thalweg.models.linear._problems import Problem, Problems
from thalweg.models.ranking._listwise import Listwise
from thalweg.optim._driver import Control

# The metrics that `scoring` may name. Each takes the grades, the scores and the query ids.
METRICS = {
    "ndcg": metrics.ndcg,
    "map": metrics.mean_average_precision,
    "pair_accuracy": metrics.pair_accuracy,
}


@public("thalweg")
@estimator_dataclass
class LinearRanker(AdditiveModel):
    """Linear scores z = x·w under which, within a query, rows of a higher grade come first.

    By default it is a ranking SVM, which minimises

        R(w) + C·Σ weight_better·weight_worse·max(0, 1 - z_better + z_worse)²

    over all pairs of rows that have the same query and different grades. An intercept would change
    no order, so there is none.

    Parameters
    ----------
    loss : {"squared_hinge", "softmax"}
        "squared_hinge" is the pairwise loss above. "softmax" is ListNet's: for each query, the
        divergence of the softmax of its scores from the softmax of its grades.
    validation_fraction : float
        The share of the queries that `early_stopping` holds out, each of them whole.
    scoring : {"ndcg", "map", "pair_accuracy"}, callable or None
        The metric for held-out queries, or a function of the grades, the scores and the query ids.
        None stands for "ndcg" in early stopping, and for the loss in a search for C.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weights w.
    n_queries_ : int
        The number of queries in training.

    Examples
    --------
    >>> import thalweg as tw
    >>> X = [[3, 0], [1, 1], [0, 2], [5, 1], [4, 3]]
    >>> grades = [2, 1, 0, 1, 0]
    >>> qid = ["a", "a", "a", "b", "b"]
    >>> model = tw.LinearRanker().fit(X, grades, qid=qid)
    >>> round(model.score(X, grades, qid=qid), 3)
    1.0

    References
    ----------
    Joachims (2002). Optimizing search engines using clickthrough data.

    Cao, Qin, Liu, Tsai and Li (2007). Learning to rank: from pairwise approach to listwise
    approach.
    """

    # The classes that `loss` may name. The inherited `_loss()` builds the chosen one.
    _losses = settings.by_name(Pairwise, Listwise)
    _takes_custom_losses = False
    _centres_columns = False  # There is no intercept to absorb the columns' means.

    loss: str | Loss = field(default="squared_hinge", kw_only=False)

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        *,
        qid: Any = None,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        qid_val: Any = None,
    ) -> Self:
        """Fit the model to graded rows and their queries.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The training rows, in any order.
        y : array-like of shape (n_samples,)
            Each row's grade. Higher is more relevant.
        qid : array-like of shape (n_samples,) or scalar
            Each row's query, which must be given. One id, such as 0, puts all rows in one query.
        sample_weight : array-like of shape (n_samples,), default=None
            A row of weight 3 counts as three copies, so a pair's weight is the product of its
            rows' weights.
        X_val, y_val, qid_val : as X, y and qid, default=None
            A validation set. Giving one turns early stopping on.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        check_in_memory(type(self).__name__, X)
        if qid is None:
            raise _missing_qid_error("qid")
        if X_val is not None and qid_val is None:
            raise _missing_qid_error("qid_val")
        validation = validation_set(X_val, y_val, None, qid_val)  # `Rows` without weights, or None.
        return self._fit(Rows(X, y, sample_weight, qid), validation)

    def predict(self, X: Any) -> Array:
        """Compute each row's score.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Within a query, a higher score comes first.
        """
        return self._scores(X)

    def score(self, X: Any, y: Any, *, qid: Any = None, sample_weight: Any = None) -> float:
        """Compute the normalised discounted cumulative gain (NDCG).

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.
        y : array-like of shape (n_samples,)
            The true grades.
        qid : array-like of shape (n_samples,) or scalar, default=None
            Each row's query. It may be left out only if training had a single query.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight matters only if it is 0, which drops its row.

        Returns
        -------
        ndcg : float
            The mean over the queries. 1 is the best.
        """
        check_is_fitted(self)
        if qid is None and self.n_queries_ > 1:
            raise _missing_qid_error("qid")
        rows = self._check_rows(Rows(X, y, sample_weight, qid), training=False)
        scores = self._without_encoding().predict(rows.X)  # The check has already encoded X.
        kept = rows.weights > 0
        return metrics.ndcg(rows.y[kept], scores[kept], rows.extra[kept])

    def _read_targets(self, rows: Rows, training: bool) -> Rows:
        """Check the grades, and number the queries."""
        n_rows = rows.X.shape[0]
        # `weighted` stores the checked y, and checks the sample weights too.
        rows = rows.weighted(per_row_floats("y", rows.y, n_rows))
        return rows._replace(extra=encode_qid(rows.extra, n_rows))

    def _linear_problems(self, X: Matrix, rows: Rows, control: Control) -> Problems:
        """Build the one problem, whose targets are the `Queries`."""
        queries = Queries(rows.extra, rows.y, rows.weights)
        weighted = queries if rows.weights.all() else queries[rows.weights > 0]
        if not weighted.ranks.any():  # Every row has the lowest grade of its query.
            raise ValueError("There is nothing to rank: each query has one sample, or one grade.")
        self.n_queries_ = len(queries.edges) - 1  # `edges` are the boundaries between queries.
        # Drop the intercept, by zeroing the matrix's constant column. The matrix still centres its
        # other columns, which moves all scores alike.
        X = replace(X, constant=0.0)
        plan = self._penalised_plan(X, rows.weights, self._loss(), control)
        # The plan holds X, C times the sample weights, the loss and the penalty. Its `null` is the
        # model that ignores the features, from which progress is measured: here w = 0. A `Problem`
        # adds a function that returns the targets.
        return plan._replace(null=np.zeros(X.n_columns)), [Problem(lambda: queries)]

    # Held-out rows.

    def _choose_held_out(self, rows: Rows, fraction: float) -> Array:
        """Return the rows that early stopping holds out: those of a random fraction of queries."""
        totals = np.bincount(rows.extra, rows.weights)
        strata = np.zeros(len(totals), np.intp)  # One stratum: the sample is not stratified.
        # Sample among the queries with any weight. The last argument is for an error message.
        queries = choose_rows(strata, totals, fraction, as_seed(self.random_state), "query")
        return np.flatnonzero(np.isin(rows.extra, queries) & (rows.weights > 0))

    def _splits(self, cv: Any, rows: Rows) -> list[Split]:
        """Make folds of whole queries. If there is only one query, its rows are split."""
        queries = rows.extra if rows.extra.any() else None
        return make_splits(cv, rows._replace(groups=queries), as_seed(self.random_state))

    def _scorer(self) -> Callable[..., float]:
        """Return the metric that `scoring` stands for."""
        if callable(self.scoring):
            return self.scoring
        check_choice("scoring", self.scoring, (None, *METRICS))
        return METRICS[self.scoring or "ndcg"]

    def _metric(self, rows: Rows) -> float:
        """Apply `scoring` to checked rows. It is NaN if it is undefined for every query."""
        return float(self._scorer()(rows.y, self.predict(rows.X), rows.extra))

    def _validation_score(self, rows: Rows) -> float:
        """Return the metric for early stopping, which cannot work with NaN."""
        if np.isnan(score := self._metric(rows)):
            raise ValueError("The held-out queries have nothing to find, and so cannot be scored.")
        return score

    def _fold_score(self, rows: Rows, held: Array) -> float:
        """Return the metric of the rows at the indices `held`. The search for C ignores NaN."""
        return self._metric(rows.take(held))

    def _validation_loss(self, scores: Array, rows: Rows) -> float:
        """Return the mean loss of held-out rows, by which C is chosen if `scoring` is None."""
        # Number the held-out queries from 0 again. `evaluate(…)[0]` is each row's loss.
        queries = Queries(encode_qid(rows.extra, len(scores)), rows.y, rows.weights)
        return float(np.average(self._loss().evaluate(scores, queries)[0], weights=rows.weights))

    # The solver's coefficients, `weights`, end in an intercept, which is always 0 here.

    def _set_weights(self, weights: Sequence[Array]) -> None:
        """Set `coef_` from the solution, which is a list of one vector."""
        self.coef_ = weights[0][:-1].copy()
        self.__dict__.pop("intercept_", None)  # Old files (format 1) with standardising have one.

    def _weights(self) -> list[Array]:
        """Rebuild that list from `coef_`, for a warm start."""
        return [np.append(self.coef_, 0.0)]

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shapes that the arrays of a loaded model must have."""
        return {"coef_": (self._width,)}


def _missing_qid_error(argument: str) -> ValueError:
    """The error for absent query ids. `ROUTING` is advice on scikit-learn's metadata routing."""
    return ValueError(
        f"A ranker needs each row's query: give {argument}=, or {argument}=0 if all rows form one "
        f"query. {ROUTING}"
    )
