"""Keeping a data frame's encoding up to date in `partial_fit`, so the first chunk does not fix it.

The encoding turns columns into features, by known categories, means and deviations. A new category
gets a feature, whose weight starts at 0. If the stream began with an unfitted model, the means and
standard deviations follow all the rows so far. Neither change moves the scores of known rows.

A *score* is x·w + b, and a *chunk* is the X, y and sample weights of one call.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thalweg._runtime._types import Array
from thalweg.base import _settings as settings
from thalweg.base._rows import Rows, row_weights
from thalweg.formats._frames import Frame, as_factor, as_frame
from thalweg.models.linear._linear_model import LinearModel
from thalweg.terms._encoding import ColumnStatistics, Encoding
from thalweg.terms._standardizer import Standardizer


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
    """Return the statistics of a chunk's numeric columns, if the encoding keeps their means.

    Return None for a chunk that the encoding is going to refuse, as with text in such a column.
    """
    frame = _usable_frame(model, chunk)
    encoding = model._encoding
    if frame is None or encoding is None or not encoding.means:
        return None
    weights = row_weights(chunk.weights, len(frame))
    # True asks for the moments that standardising needs.
    statistics = ColumnStatistics.of(frame.select(encoding.numeric), encoding.impute, True, weights)
    return None if statistics.categories else statistics  # Categories mean that there is text.


def update_encoding(
    model: LinearModel, chunk: Rows, statistics: ColumnStatistics | None
) -> Recoding | None:
    """Give `model.encoding_` the chunk's new categories, and the moments in `statistics`.

    The caller has pooled `statistics` over all chunks so far. Return how the weights must change,
    or None if the encoding stays as it was.
    """
    frame = _usable_frame(model, chunk)
    old = model._encoding
    if frame is None or old is None:
        return None
    new = old
    if _can_add_features(model):
        has_weight = row_weights(chunk.weights, len(frame)) > 0
        categories = {}
        for name, known in old.categories.items():
            found = as_factor(frame[name]).found_in(has_weight)
            categories[name] = sorted({*known, *found})
        new = replace(new, categories=categories)
    if statistics is not None:
        # The last two arguments say whether to standardise, and which categorical columns have a
        # reference level. These columns are all numeric.
        numeric = Encoding.of([statistics], old.impute, old.scales is not None, lambda _: [])
        new = replace(new, means=numeric.means, scales=numeric.scales)
    if new == old:
        return None

    # `_encoding` and `_standardizer` are properties that read `encoding_`, so they change with it.
    old_standardizer = model._standardizer
    model.encoding_ = new
    # A feature's key is its column and category.
    position_of = {key: position for position, key in enumerate(new.feature_keys)}
    positions = [position_of[key] for key in old.feature_keys]
    # The intercept's row comes last, at `new.width`.
    return Recoding(np.array([*positions, new.width]), old_standardizer, model._standardizer)


def _can_add_features(model: LinearModel) -> bool:
    """Whether `penalty_weights` and `bounds` would still apply with one more feature."""
    try:
        settings.per_feature_penalty(  # It refuses arrays of another length.
            model._penalty(), model.penalty_weights, model.bounds, model._width + 1
        )
    except ValueError:
        return False
    return True


def _usable_frame(model: LinearModel, chunk: Rows) -> Frame | None:
    """Return the chunk's X, if it is a frame with some rows and all the encoding's columns."""
    encoding = model._encoding
    frame = as_frame(chunk.X)
    if encoding is None or frame is None or not len(frame):
        return None
    return frame if set(encoding.columns) <= set(frame.columns) else None
