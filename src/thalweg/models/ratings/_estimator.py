"""`FactorModel`, and the steps that fit it. Its base class `RatingModel` has the predictions.

Ratings are either numbers, or labels, which are called levels: two for a binary loss, or several
ordered ones for proportional odds. Once the rows are checked, X holds each rating's positions in
`users_` and `items_`, and y holds a number, or a position in `levels_`. `Ratings` is the same data
with a field for each column, and `Factors` is a set of weights with a field for each part.

The inherited `fit` calls these methods in order. Each step gets the same record, `fit`.

1. `_check_settings` refuses bad parameters.
2. `_check_rows` returns the encoded ratings, which become `fit.rows`. Under early stopping,
   `fit.held_out` then gets the validation set, or some of those ratings.
3. `_prepare` returns their objective, still without C and bias_C, which becomes `fit.data`.
4. `_choose_C` sets `C_` and `bias_C_`, and returns the best `Factors` of any search for them.
5. `_build_problems` gets those as `start`, and returns the solver's starting point.
6. `_solve` minimises from there, and returns `Factors`.
7. `_store` turns those into the fitted attributes.
"""

import math
import numbers
import time
from collections.abc import Sequence
from dataclasses import field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from thalweg._runtime._checks import as_seed, check_between, check_positive
from thalweg._runtime._memory import FLOAT_BYTES, check_peak_memory
from thalweg._runtime._public import public
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.base import _levels as levels
from thalweg.base._estimator import Fit, estimator_dataclass
from thalweg.base._labels import class_numbers
from thalweg.base._peak_memory import weight_copies
from thalweg.base._rollback import rolled_back_on_error
from thalweg.base._rows import Rows, row_weights
from thalweg.base._target_scale import median_in_memory, robust_scale
from thalweg.losses import Loss
from thalweg.losses._residuals import ResidualLoss
from thalweg.losses._tweedie import LogLinkLoss
from thalweg.models.ratings._alternating import AlternatingNewton, solve_users
from thalweg.models.ratings._entries import Ratings
from thalweg.models.ratings._fitted_model import RatingModel
from thalweg.models.ratings._ids import Ids, column_names, merge_ids, read_pairs
from thalweg.models.ratings._objective import FactorObjective
from thalweg.models.ratings._pattern import group_by_key
from thalweg.models.ratings._penalty_search import PenaltySearch
from thalweg.models.ratings._weights import Factors, FactorShape
from thalweg.optim._catalogue import as_solver, check_applies
from thalweg.optim._driver import Validation
from thalweg.optim._solver import Iterate, Solver
from thalweg.optim._stationarity import GradientNormCriterion

_MAX_LEVELS = 1000  # The thresholds' Hessian is dense.
# The least fraction of the total sample weight that a middle level may have. With less, its two
# thresholds would round to one value.
_MIN_LEVEL_FRACTION = 1e-12
_MIN_C = 1e-50  # A penalty's square must neither underflow nor overflow.
_SEARCH_FRACTION = 0.5  # The fraction of `max_time` that the search for C and bias_C may take.
_SQUARE_COPIES = 16  # The rank × rank matrices that a fit holds at its peak.


@public("thalweg")
@estimator_dataclass
class FactorModel(RatingModel[FactorObjective, Iterate, Factors]):
    """Matrix factorisation for explicit ratings.

    A user and an item have the score u·v + the user's bias + the item's bias + an intercept, where
    u and v are rows of the factor matrices U and V. The fit minimises

        ½(‖U‖² + ‖V‖²)/C + ½‖biases‖²/bias_C + Σ weight·loss(score, rating).

    That is not convex, so a fit is not certified. X has two columns, the user's id and the item's,
    which may be of any type. Early stopping always goes by the held-out loss.

    Parameters
    ----------
    rank : int
        The number of factors. With 0 there are only biases.
    loss : str or Loss
        For numbers, "squared", "huber", "squared_epsilon_insensitive", "poisson", "gamma" or
        "tweedie". For two labels, "logistic", "squared_hinge" or "modified_huber". For ordered
        levels, "proportional_odds", which learns thresholds in place of the intercept.
    C : float or "auto"
        The inverse of the factors' penalty. "auto" chooses it by the loss on the validation set,
        or else on `validation_fraction` of the ratings, before a fit to all of them.
    bias_C : float or "auto"
        The inverse of the biases' penalty. "auto" chooses it together with C.
    order : sequence or None
        The labels from the lowest level to the highest. Words need it, unless y is an ordered
        category of pandas, Polars or Arrow. Two words need it only for `recommend`.
    tol : float
        Stop once the gradient's norm is this fraction of its value at the random start.
    warm_start : bool
        Whether to start from the previous fit, if that has the same levels and is no worse than
        the random start. Users and items are matched by id.

    Examples
    --------
    >>> import thalweg as tw
    >>> X = [("ann", "tea"), ("ann", "gin"), ("bob", "tea"), ("bob", "gin"), ("bob", "ale")]
    >>> model = tw.FactorModel(rank=1, C=1.0, bias_C=1.0).fit(X, [5, 1, 4, 2, 5])
    >>> model.recommend(["ann"])[0].items.tolist()
    ['ale']

    References
    ----------
    Koren, Bell and Volinsky (2009). Matrix factorization techniques for recommender systems.
    """

    rank: int = field(default=20, kw_only=False)
    loss: str | Loss = "squared"
    C: float | str = "auto"
    bias_C: float | str = "auto"
    order: Sequence[Any] | None = None
    tol: float = 1e-3
    n_iter_no_change: int | None = 5
    scoring: None = field(default=None, init=False)  # It is always the loss.

    # Checking the settings and the ratings.

    def _check_settings(self) -> None:
        super()._check_settings()
        if not isinstance(self.rank, numbers.Integral) or self.rank < 0:
            raise ValueError(f"rank must be an integer of at least 0, not {self.rank!r}.")
        for name, C in (("C", self.C), ("bias_C", self.bias_C)):
            if not (isinstance(C, str) and C == "auto"):
                check_positive(name, C)
                check_between(name, C, _MIN_C, 1 / _MIN_C)

    def _check_rows(self, given: Rows, training: bool) -> Rows:
        """Return each rating's user and item as a row of X, with y and the sample weights.

        Training rows define `users_`, `items_` and `levels_`. In a validation set, an id that is
        not among them gets the position -1.
        """
        if given.groups is not None:
            raise ValueError("A model of ratings holds out single ratings, and takes no groups.")
        # The inherited `_ratings` encodes a validation set by the ids and levels of training.
        users, items, y, weights = self._learn_ids(given) if training else self._ratings(given)
        return Rows(np.stack([users, items]).T, y, weights)

    def _learn_ids(self, given: Rows) -> Ratings:
        """Encode the training ratings of positive sample weight. Set `users_` and the like."""
        # Each is an `Ids`: the `distinct` ids, and as `codes` each row's index among them.
        users, items = read_pairs(given.X)
        y = self._check_y(given.y, len(users.codes))
        weights = row_weights(given.weights, len(y))
        if not weights.all():
            kept = weights > 0
            users = users.take(kept)
            items = items.take(kept)
            y = y[kept]
            weights = weights[kept]
        if (y == y[:1]).all():
            raise ValueError(
                f"Every rating is {y[:1].tolist()[0]!r:.40}, as in a log of clicks, so all users "
                "and items would score alike. Implicit feedback is not supported: add pairs that "
                "were not chosen, with a lower rating."
            )
        self.users_ = users.distinct
        self.items_ = items.distinct

        self.n_features_in_ = 2
        names = column_names(given.X)
        self.columns_ = None if names is None else list(map(str, names))
        self.__dict__.pop("feature_names_in_", None)
        if names and all(isinstance(name, str) for name in names):  # As in scikit-learn.
            self.feature_names_in_ = np.array(names, object)

        loss = self._loss()
        self.target_scale_ = 1.0
        if isinstance(loss, ResidualLoss) and loss.scale_parameter:  # It has a δ or an ε.
            # A robust standard deviation of y, from its absolute deviations about the median.
            median = partial(median_in_memory, y, weights)
            self.target_scale_ = robust_scale(median, has_intercept=True)
        self.levels_ = np.zeros(0)
        self.is_ordered_ = True
        if self._has_levels:
            y = self._learn_levels(y, weights, given.y)

        will_search = "auto" in (self.C, self.bias_C)
        self._check_memory(self._shape, len(y), as_solver(self.solver), will_search)
        ratings = Ratings(users.codes, items.codes, y, weights)
        self.rated_ = _rated_matrix(ratings, len(self.users_), len(self.items_))
        return ratings

    def _learn_levels(self, y: Array, weights: Array, given: Any) -> Array:
        """Set `levels_`, and return each label's position in it.

        `given` is y as the user gave it, whose type may hold an order.
        """
        found, codes = levels.distinct(y)  # The sorted labels, and each row's position among them.
        if not 2 <= len(found) <= (_MAX_LEVELS if self._is_ordinal else 2):
            needed = f"from 2 to {_MAX_LEVELS}" if self._is_ordinal else "exactly 2"
            raise ValueError(
                f"The {self._loss().name} loss needs {needed} labels, but y has {len(found)}."
            )
        # Two labels are predicted alike whichever is the higher, so their order may be unknown. For
        # strings in no known order, `ordered` raises an error and `ordered_if_known` gives None.
        put_in_order = levels.ordered if self._is_ordinal else levels.ordered_if_known
        ordered = put_in_order(found, self.order, given)
        self.is_ordered_ = ordered is not None
        self.levels_ = found if ordered is None else ordered
        # `class_numbers` gives each found label's position in `levels_`.
        y = class_numbers(self.levels_, found)[codes]

        totals = np.bincount(y, weights)
        if light := self.levels_[1:-1][totals[1:-1] < _MIN_LEVEL_FRACTION * totals.sum()].tolist():
            raise ValueError(
                f"The level {light[0]!r} has too little of sample_weight for its thresholds "
                "to differ: give its rows more, or 0."
            )
        return y

    @property
    def _shape(self) -> FactorShape:
        return FactorShape(len(self.users_), len(self.items_), int(self.rank))

    def _check_memory(
        self, shape: FactorShape, n_ratings: int, solver: Solver, will_search: bool
    ) -> None:
        """Refuse a fit that memory cannot hold. `will_search` is set if C or bias_C is "auto"."""
        n_users, n_items, rank = shape
        copies = weight_copies(solver) + 2  # Arrays as large as the model's weights.
        per_rating = 36 if self._is_ordinal else 13  # Floats. An ordinal rating has two terms.
        advice = "lower rank, or use fewer ratings"
        if will_search:  # A search keeps its trials' weights, and its own subset of the ratings.
            copies = max(copies, 36)
            per_rating = math.ceil(1.7 * per_rating)
            advice = f"give C and bias_C, {advice}"
        n_weights = (n_users + n_items) * (rank + 1)
        n_floats = copies * n_weights + per_rating * n_ratings + _SQUARE_COPIES * rank**2
        what = f"A fit of rank {rank:,} to {n_users:,} users and {n_items:,} items"
        check_peak_memory(FLOAT_BYTES * n_floats, what, advice)

    # The further steps of a fit.

    def _objective(self, rows: Rows, threads: Threads) -> FactorObjective:
        """Build the objective of checked ratings. Its C and bias_C are still to be set."""
        if isinstance(self._loss(), LogLinkLoss) and not rows.y.any():  # It predicts exp(score).
            raise ValueError("y is 0 in every row to train on, so no finite intercept is best.")
        # The terms of the loss: one for each rating, or for each threshold next to its level.
        entries = self._entries(_as_ratings(rows))
        seed = as_seed(self.random_state)
        return FactorObjective.of(entries, self._shape, self._loss(), threads, seed=seed)

    def _prepare(self, fit: Fit) -> FactorObjective:
        """Build the objective of the training ratings, and check that the solver suits it."""
        if not fit.rows.weights.all():  # Drop the held-out ratings, whose sample weight is 0.
            fit.rows = fit.rows.take(np.flatnonzero(fit.rows.weights))
        f = self._objective(fit.rows, fit.threads)
        check_applies(as_solver(self.solver), f)
        return f

    def _choose_C(self, fit: Fit) -> Factors | None:
        """Set `C_` and `bias_C_`. If that takes a search, return its best factors as a start."""
        C, bias_C = (None if isinstance(c, str) else float(c) for c in (self.C, self.bias_C))
        if C and bias_C:
            self.C_ = C
            self.bias_C_ = bias_C
            return None
        f = fit.data
        held_out = fit.held_out
        # Hold some ratings out for the search alone. Its passes over the data still count toward
        # the fit's, through the shared counter.
        if held_out is None:
            held = self._choose_held_out(fit.rows, self.validation_fraction)
            training, held_out = fit.rows.train_test_split(held, len(fit.rows.y))
            f = replace(self._objective(training, fit.threads), counter=f.counter)
        deadline = fit.control.started + _SEARCH_FRACTION * (self.max_time or math.inf)
        entries = self._entries(_as_ratings(held_out))
        with np.errstate(all="ignore"):  # A trial step may overflow; its value then rejects it.
            search = PenaltySearch(f, entries, lambda: time.perf_counter() > deadline)
            best = search.search(C, bias_C)
        self.C_ = best.C
        self.bias_C_ = best.bias_C
        return best.factors

    def _build_problems(self, fit: Fit, start: Factors | None, previous: Self | None) -> Iterate:
        """Return the solver's start: an `Iterate` at a point of the objective f under the chosen C.

        It has the factors of `previous`, the model to warm-start from, or else `start`, those of
        the search for C. If there are none, or they are worse, it is the random start `f.null`.
        `gap_guess` estimates f - min f, and infinity skips the costly test of convergence there.
        """
        f = replace(fit.data, C=self.C_, bias_C=self.bias_C_)
        if previous is not None and np.array_equal(previous.levels_, self.levels_):
            start = previous._factors_for(self.users_, self.items_)
        if start is not None:
            # Weights from another loss or other units may be far worse than none, or overflow.
            with np.errstate(all="ignore"):
                point = f.warm_start(start)
                if point.value <= f.null.value:
                    return Iterate(point, gap_guess=math.inf)
        return Iterate(f.null, gap_guess=math.inf)

    def _factors_for(self, users: Array, items: Array) -> Factors:
        """Return the fitted weights in the order of these ids, with zeros for the unknown ones."""
        users = Ids(users, np.arange(len(users))).indices_in(self.users_)
        items = Ids(items, np.arange(len(items))).indices_in(self.items_)
        # The users' and the items' factors, their biases, and the offsets.
        U, V, b, c, offsets = self._factors
        return Factors(
            _rows_at(U, users), _rows_at(V, items), _rows_at(b, users), _rows_at(c, items), offsets
        )

    def _solve(self, fit: Fit, problems: Iterate) -> Factors:
        """Descend until the gradient is small or the held-out loss stalls, and return the factors.

        `problems` is the one starting `Iterate`. The inherited `_run` runs the solver from it under
        the limits in `fit.control`, sets `report_`, and returns the best point.
        """
        control = fit.control
        if fit.held_out is not None:
            ratings = _as_ratings(fit.held_out)
            validation = Validation(
                lambda w: -self._mean_loss(ratings, Factors.of(w, self._shape)),
                self.n_iter_no_change,
            )
            control = replace(control, validation=validation)
        criterion = GradientNormCriterion(problems.point.objective, self.tol)
        return Factors.of(self._run(problems, control, criterion).w, self._shape)

    def _store(self, fit: Fit, problems: Iterate, result: Factors) -> None:
        """Store factors and biases. `result.offsets` is minus the thresholds, or the intercept."""
        self.user_factors_, self.item_factors_, self.user_biases_, self.item_biases_ = result[:4]
        if self._is_ordinal:
            self.intercept_ = 0.0
            self.thresholds_ = -result.offsets
        else:
            self.intercept_ = float(result.offsets[0])
            self.thresholds_ = np.zeros(int(self._has_levels))  # Two labels are divided at 0.

    # Held-out ratings.

    def _strata(self, rows: Rows) -> Array:
        """Return a group number for each rating. Holding out leaves each group one to train on.

        The groups are the levels. Numeric ratings all form one group.
        """
        return levels.distinct(rows.y)[1] if self._has_levels else super()._strata(rows)

    def _validation_score(self, rows: Rows) -> float:
        """Score the fitted model on checked ratings: minus the mean loss, so higher is better."""
        return -self._mean_loss(_as_ratings(rows), self._factors)

    def _train_test_split(self, given: Rows, fraction: float) -> tuple[Rows, Rows]:
        """Split the user's unchecked rows into a training set and a test `fraction`.

        `thalweg.compare` calls this. Checking the rows first would drop those of sample weight 0,
        and so shift the others' indices.
        """
        users, _ = read_pairs(given.X)
        y = self._check_y(given.y, len(users.codes))
        # Choosing the indices to hold out needs no X.
        held = self._choose_held_out(Rows(None, y, row_weights(given.weights, len(y))), fraction)
        return given.train_test_split(held, len(y))

    # Adding users to a fitted model.

    @rolled_back_on_error
    def fold_in(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add users, each fitted to its own ratings while the items' weights stay as they are.

        A user who is known already starts afresh. Ratings of unknown items are ignored.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, 2)
            A user's id and an item's id in each row.
        y : array-like of shape (n_samples,)
            The ratings.
        sample_weight : array-like of shape (n_samples,), default=None
            A non-negative factor on each rating's loss. None counts them alike.

        Returns
        -------
        self : object
            The estimator, with these users in `users_`.
        """
        check_is_fitted(self)
        users, items = read_pairs(X, self.columns_)
        y = self._check_y(y, len(users.codes))
        item_indices = items.indices_in(self.items_)
        if self._has_levels:
            y = self._level_indices(y, strict=True)
        weights = row_weights(sample_weight, len(y))
        usable = (item_indices >= 0) & (weights > 0)
        if not usable.any():
            raise ValueError("No item in X is known from training, so there is nothing to fit.")
        users = users.take(usable)
        ratings = Ratings(users.codes, item_indices[usable], y[usable], weights[usable])
        new = self._fit_users(len(users.distinct), ratings)

        # `sources` has each user's row, among the old rows followed by the new ones.
        self.users_, sources = merge_ids(self.users_, users.distinct)
        self.user_factors_ = np.concatenate([self.user_factors_, new.user_factors])[sources]
        self.user_biases_ = np.concatenate([self.user_biases_, new.user_biases])[sources]
        rated = _rated_matrix(ratings, len(users.distinct), len(self.items_))
        self.rated_ = sparse.vstack([self.rated_, rated], format="csr")[sources]
        return self

    def _fit_users(self, n_users: int, ratings: Ratings) -> Factors:
        """Solve for new users' weights. Only the rated items take part, so others take no time."""
        items, codes = np.unique(ratings.items, return_inverse=True)
        V = self.item_factors_[items]
        shape = FactorShape(n_users, *V.shape)
        self._check_memory(shape, len(codes), AlternatingNewton(), will_search=False)
        U = np.zeros((n_users, shape.rank))
        start = Factors(U, V, np.zeros(n_users), self.item_biases_[items], self._factors.offsets)
        entries = self._entries(ratings._replace(items=codes.astype(np.int32)))
        with self._threads() as threads, np.errstate(all="ignore"):
            f = FactorObjective.of(entries, shape, self._loss(), threads)
            return solve_users(replace(f, C=self.C_, bias_C=self.bias_C_).at(start.flat())).factors


def _as_ratings(rows: Rows) -> Ratings:
    """Split the X of checked rows into its columns of users and of items."""
    users, items = np.ascontiguousarray(rows.X.T)
    return Ratings(users, items, rows.y, rows.weights)


def _rows_at(weights: Array, indices: Array) -> Array:
    """Return these rows of a vector or a matrix, with zeros for the index -1."""
    return np.asarray((indices >= 0) * weights[indices].T).T


def _rated_matrix(ratings: Ratings, n_users: int, n_items: int) -> Any:
    """Return a boolean users × items CSR matrix that marks the rated pairs."""
    # Sort the items by user. User i has those from edges[i] up to edges[i + 1].
    edges, (items,) = group_by_key(ratings.users, n_users, ratings.items)
    edges = edges.astype(sparse.get_index_dtype(maxval=len(items)))
    return sparse.csr_array((np.ones(len(items), bool), items, edges), (n_users, n_items))
