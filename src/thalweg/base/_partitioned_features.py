"""Features and linear scores for rows that lie in blocks, on disk or on a Dask cluster.

Each block is read on its own, as a `Part`: its raw X, y and weights. So a block of a table has seen
only some categories, and a block of a LIBSVM file has guessed its own width and *index base*:
whether feature indices start at 0 or at 1. `BlockFeatures` gives all blocks the same features.

*Features* are the numeric columns that a model sees, once an `Encoding` has expanded a table's
categories. The *scores* are X·coefᵀ + intercept.

`parts` is `Sharded`: it has a value for each block, which stays where that block is.
`blocks.sum(task, parts, …)` runs the task on each one and adds up the results. Tuples are added
field by field, and lists are joined. `@reads_rows` marks a task that reads X.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from thalweg._runtime._checks import missing_to_nan, warn_user
from thalweg._runtime._types import Array
from thalweg.backends._convert import as_partitioned
from thalweg.base._coefficients import linear_scores
from thalweg.base._features import ALL_LINEAR, NEED_NAMES, TabularEstimator
from thalweg.base._rows import block_weights
from thalweg.formats._frames import as_frame
from thalweg.formats._part import Part
from thalweg.matrix._blocks import Blocks, Sharded, reads_rows
from thalweg.matrix._grid_table import GridTable
from thalweg.terms._columns import Columns, Unseen, notice_unseen
from thalweg.terms._encoding import Encoding
from thalweg.terms._statistics import SAMPLE_ROWS, ColumnStatistics
from thalweg.terms._terms import Term

_LEAST_SAMPLED = 256  # Rows from each block, however many blocks there are.


class BlockFeatures(NamedTuple):
    """What turns any block's X into a matrix with a model's features. It is sent to the workers."""

    width: int  # The number of features.
    index_base: int | None = None  # If the blocks come from LIBSVM files.
    encoding: Encoding | None = None  # If they are data frames.

    @classmethod
    def learn(
        cls, model: TabularEstimator, blocks: Blocks, parts: Sharded[Part], width: int | None
    ) -> Self:
        """Find the features of training blocks, and record them in the model's attributes.

        If the source knows its `width`, the blocks need not be read for this.
        """
        terms = model._terms
        found: list[Any] = [(width, None)]
        if not width or terms != ALL_LINEAR:
            # Each block gives its `ColumnStatistics` if it has terms, or else (width, index base).
            n_sampled = max(4 * SAMPLE_ROWS // len(parts.per_block), _LEAST_SAMPLED)
            found = blocks.sum(_describe, parts, terms, min(n_sampled, SAMPLE_ROWS))
        model.index_base_ = None
        if isinstance(found[0][0], ColumnStatistics):
            statistics = ColumnStatistics.pooled([each for each, _ in found])
            encoding = model._fit_encoding(statistics, bool(model.standardize))
            model._set_encoding(encoding, has_names=found[0][1])
            return cls(encoding.width, None, model.encoding_)
        if model.impute or model.standardize:
            raise ValueError(NEED_NAMES)
        # Take the least base, and the width that reaches the highest index of any block.
        base = min((first for _, first in found if first is not None), default=None)
        width = max(count + (first or 0) for count, first in found) - (base or 0)
        vars(model).pop("feature_names_in_", None)
        model.index_base_ = base
        model.encoding_ = None
        model.n_features_in_ = width
        return cls(width, base)

    def matrix(self, X: Any, unseen: list[Unseen]) -> Any:
        """Return a block's features as dense or CSR floats, which may still hold NaN.

        Any categories that the encoding does not know are appended to `unseen`.
        """
        if self.encoding is not None and not (self.encoding.is_identity and as_frame(X) is None):
            X = self.encoding.apply(X, unseen)
            if isinstance(X, GridTable):
                return X
        elif hasattr(X, "index_base"):
            # Shift a LIBSVM block to the model's index base, and pad or cut it to its width.
            shift = 0 if self.index_base is None else X.index_base - self.index_base
            if shift < 0:
                raise ValueError("It has index 0, but the model's indices start at 1.")
            indices = X.indices + shift if shift else X.indices
            shape = X.shape[0], max(self.width, X.shape[1] + shift)
            X = sparse.csr_array((X.data, indices, X.indptr), shape)
            if X.shape[1] > self.width:  # The model has no weights for the further columns.
                X = X[:, : self.width]
        X = check_array(
            missing_to_nan(X), "csr", dtype=(np.float64, np.float32), ensure_all_finite=False
        )
        if X.shape[1] != self.width:
            raise ValueError(f"X has {X.shape[1]} features, but the model has {self.width}.")
        return X


def partitioned_scores(model: TabularEstimator, X: Any) -> Array:
    """Return X·coef_ᵀ + intercept_. Each block is scored where it is, and the scores gathered."""
    source = as_partitioned(X)
    with source._open_blocks(model.n_jobs) as (blocks, parts):
        # A base that the source itself has takes precedence over the training data's.
        base = model.index_base_ if source._index_base is None else source._index_base
        if base is None:
            base = _infer_index_base(blocks.sum(_libsvm_layout, parts), model._width)
        features = BlockFeatures(model._width, base, model.encoding_)
        scores, n_ignored, unseen = blocks.sum(
            _scores, parts, features, model.coef_, model.intercept_
        )
    notice_unseen(unseen)  # One warning for each column.
    if n_ignored:
        warn_user(f"Entries beyond the model's features were ignored: {n_ignored:,}.")
    return np.concatenate(scores)


def _infer_index_base(layouts: list[tuple[int, int]], width: int) -> int | None:
    """Infer the base from each LIBSVM block's own base and width, for a model that records none."""
    if not layouts:
        return None
    bases, widths = zip(*layouts, strict=True)
    if 0 in bases:
        return 0
    if max(widths) == width:  # The index `width` occurs, which only a base of 1 allows.
        return 1
    raise ValueError(
        "The indices could start at 0 or at 1, and the model does not record a first index: "
        "give open_dataset index_base."
    )


# The tasks below run on each block.


def _describe(part: Part, terms: list[Term], n_sampled: int) -> list[Any]:
    """List `ColumnStatistics` and whether X has names, or else a matrix's width and index base."""
    frame = as_frame(part.X)
    if frame is None and terms == ALL_LINEAR:
        return [(part.X.shape[1], getattr(part.X, "index_base", None))]
    if hasattr(part.X, "index_base"):
        raise ValueError("terms are for a table's columns, which a LIBSVM file does not have.")
    with part.locating_errors():  # It adds the block's place to any ValueError's message.
        columns = Columns.of_array(part.X) if frame is None else Columns(frame)
        weights = block_weights(part.weights, len(columns))
        return [(ColumnStatistics.of(columns, terms, weights, n_sampled), frame is not None)]


def _libsvm_layout(part: Part) -> list[tuple[int, int]]:
    """List the block's index base and width, if it comes from a LIBSVM file."""
    return [(part.X.index_base, part.X.shape[1])] if hasattr(part.X, "index_base") else []


@reads_rows
def _scores(
    part: Part, features: BlockFeatures, coef: Array, intercept: Array | float
) -> tuple[list[Array], int, list[Unseen]]:
    """Return the scores, the number of stored values beyond the width, and unseen categories."""
    unseen: list[Unseen] = []
    with part.locating_errors():
        X = features.matrix(part.X, unseen)
        is_cut = hasattr(part.X, "index_base") and sparse.issparse(X)
        n_ignored = part.X.nnz - X.nnz if is_cut else 0
        return [linear_scores(X, coef, intercept)], n_ignored, unseen
