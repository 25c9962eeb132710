"""Keeping a data frame's encoding up to date in `partial_fit`, so the first chunk does not fix it.

The encoding turns columns into features, by known categories, means and deviations. A new category,
or a first missing number, gets a feature whose weight starts at 0. If the stream began with an
unfitted model, the means and standard deviations follow all the rows so far. Neither change moves
the scores of known rows.

A *score* is x·w + b, and a *chunk* is the X, y and sample weights of one call.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thalweg._runtime._types import Array
from thalweg.base import _settings as settings
from thalweg.base._rows import Rows, row_weights
from thalweg.formats._frames import as_frame
from thalweg.models.linear._linear_model import LinearModel
from thalweg.terms._columns import Columns
from thalweg.terms._encoding import Encoding
from thalweg.terms._fitting import Needs, TermFitter
from thalweg.terms._plain import Fitted, FittedCategory, FittedLinear
from thalweg.terms._standardizer import Standardizer
from thalweg.terms._statistics import ColumnStatistics, Levels
from thalweg.terms._terms import Linear


class Recoding(NamedTuple):
    """A change of encoding, for arrays with a row for each feature and one for the intercept."""

    positions: Array  # For each row of an old array, its index in a new one.
    old_standardizer: Standardizer | None
    new_standardizer: Standardizer | None

    def pad(self, values: Array) -> Array:
        """Insert a row of 0 for each new feature."""
        padded = np.zeros((self.positions[-1] + 1, *values.shape[1:]))
        padded[self.positions] = values
        return padded

    def convert(self, weights: Array) -> Array:
        """Pad weights that are in standardised units, and rescale them to give the same scores."""
        if self.old_standardizer is None or self.new_standardizer is None:
            return self.pad(weights)
        weights = self.old_standardizer.to_original_units(weights)
        return self.new_standardizer.from_original_units(self.pad(weights))


def numeric_statistics(model: LinearModel, chunk: Rows) -> ColumnStatistics | None:
    """Return the statistics of a chunk's numeric columns, if the encoding follows their means."""
    columns = _usable_columns(model, chunk)
    encoding = model._encoding
    if columns is None or encoding is None or not (encoding.impute or encoding.standardize):
        return None
    terms = [Linear(term.column) for term in encoding.linear_terms]
    numeric = Columns(columns.frame.select(term.column for term in terms))
    weights = row_weights(chunk.weights, len(columns))
    return ColumnStatistics.of(numeric, terms, weights).without_rows() if terms else None


def update_encoding(
    model: LinearModel, chunk: Rows, statistics: ColumnStatistics | None
) -> Recoding | None:
    """Give `model.encoding_` the chunk's new categories, and the moments in `statistics`.

    The caller has pooled `statistics` over all chunks so far. Return how the weights must change,
    or None if the encoding stays as it was.
    """
    columns = _usable_columns(model, chunk)
    old = model._encoding
    if columns is None or old is None:
        return None
    new = old
    if _can_add_features(model):
        weights = row_weights(chunk.weights, len(columns))
        is_missing = np.isnan(columns.numbers([term.column for term in old.linear_terms]))
        shares = weights @ is_missing / weights.sum() * (not old.impute)
        missing = {term.column: share for term, share in zip(old.linear_terms, shares, strict=True)}
        n_seen = getattr(model, "n_samples_seen_", 0)
        grown = [_grown(term, columns, weights, missing, n_seen) for term in old.terms]
        new = replace(old, terms=grown)
    if statistics is not None:
        terms = TermFitter(statistics, Needs()).fit([Linear(name) for name in statistics.numeric])
        new = new.with_moments_of(Encoding(statistics.columns, terms))
    if new == old:
        return None

    # `_encoding` and `_standardizer` are properties that read `encoding_`, so they change with it.
    old_standardizer = model._standardizer
    model.encoding_ = new
    positions = []
    for before, after, start in zip(old.terms, new.terms, new.edges.tolist(), strict=False):
        places = np.arange(before.width)
        if isinstance(before, FittedCategory) and isinstance(after, FittedCategory):
            place_of = {level: k for k, level in enumerate(after.indicators)}
            places[:] = after.width - 1  # That of any pooled levels.
            places[: len(before.indicators)] = [place_of[level] for level in before.indicators]
        positions += (start + places).tolist()
    # The intercept's row comes last, at `new.width`.
    return Recoding(np.array([*positions, new.width]), old_standardizer, model._standardizer)


def _grown(
    term: Fitted, columns: Columns, weights: Array, missing: dict[str, float], n_seen: int
) -> Fitted:
    """The term, with a feature for what is new in the chunk. `missing` has each column's share."""
    if isinstance(term, FittedLinear) and term.mean is not None and not term.missing_share:
        return replace(term, missing_share=float(missing[term.column]))
    if isinstance(term, FittedCategory):
        found = Levels.of(columns.factor(term.column), weights)
        if new := {*found.names}.difference(term.levels, term.pooled):
            levels = sorted([*term.levels, *new])
            if term.shares is None:
                return replace(term, levels=levels)
            # The rows so far are taken to weigh as much as this chunk's.
            totals = dict(zip(found.names, found.weights / weights.mean(), strict=True))
            before = dict(zip(term.levels, n_seen * term.shares, strict=False))
            counts = [before.get(level, 0) + totals.get(level, 0) for level in levels]
            counts += list(n_seen * term.shares[len(term.levels) :])  # Any pooled levels.
            return replace(term, levels=levels, shares=np.divide(counts, sum(counts)))
    return term


def _can_add_features(model: LinearModel) -> bool:
    """Whether `penalty_weights` and `bounds` would still apply with one more feature."""
    try:
        settings.per_feature_penalty(  # It refuses arrays of another length.
            model._penalty(), model.penalty_weights, model.bounds, model._width + 1
        )
    except ValueError:
        return False
    return True


def _usable_columns(model: LinearModel, chunk: Rows) -> Columns | None:
    """Return the chunk's columns, if it has some rows and all those that the encoding reads."""
    encoding = model._encoding
    frame = as_frame(chunk.X)
    if encoding is None or encoding.has_basis or frame is None or not len(frame):
        return None
    return Columns(frame) if set(encoding.used_columns) <= set(frame.columns) else None
