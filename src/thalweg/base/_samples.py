"""A random sample of rows that fits in memory, on which to choose C or an additive model's terms.

Rows on disk or on a cluster are cut into blocks, each held as a `Part`: its place for messages, X,
y, weights and offsets. `blocks.sum(function, parts)` runs a function on each block and adds up the
results. The functions here return lists of one item, so the sum is the list of all blocks' items.
"""

import zlib
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from thalweg.formats._frames import as_frame
from thalweg.formats._part import Part
from thalweg.matrix._blocks import Blocks, Sharded, reads_rows

# The sample's features may take this much, and so may its scores (a float for each row and class).
# The search for C holds several times as much.
_SAMPLE_BYTES = 2**25
_ENTRY_BYTES = 12  # A sparse matrix takes this much for a stored value and its column index.
_SEEDING_ROWS = 100  # The targets of this many rows go into a block's seed.


def sample_of_rows(whole: Part, is_classification: bool, seed: int) -> Part:
    """Draw about `_SAMPLE_BYTES` of the rows, or all if they fit. The order is kept."""
    fraction = _sample_fraction(_measure_block(whole, is_classification))
    return _concatenate(_sample_block(whole, fraction, seed))


def sample_of_blocks(
    blocks: Blocks, parts: Sharded[Part], is_classification: bool, seed: int
) -> Part:
    """`sample_of_rows`, for rows in blocks."""
    fraction = _sample_fraction(blocks.sum(_measure_block, parts, is_classification))
    return _concatenate(blocks.sum(_sample_block, parts, fraction, seed))


def _sample_fraction(sizes: list[tuple[int, int, set[Any]]]) -> float:
    """From each block's sizes, find the fraction of the rows that a sample has room for."""
    feature_bytes, row_counts, labels = zip(*sizes, strict=True)
    n_scores = max(len(set().union(*labels)), 1)
    score_bytes = np.float64().nbytes * n_scores * sum(row_counts)
    return float(_SAMPLE_BYTES / max(sum(feature_bytes), score_bytes))


def _concatenate(parts: list[Part]) -> Part:
    """Join the blocks' samples."""
    _, features, *per_row = zip(*parts, strict=True)
    X: Any
    if sparse.issparse(features[0]):
        X = _stack_sparse(features)
    elif isinstance(features[0], np.ndarray):
        X = np.concatenate(features)
    else:
        X = nw.concat([nw.from_native(each) for each in features]).to_native()
    joined = (None if each[0] is None else np.concatenate(each) for each in per_row)
    return Part("a sample of the rows", X, *joined)


def _stack_sparse(blocks: tuple[Any, ...]) -> Any:
    """Stack the blocks, and drop empty columns, whose coefficients would take memory."""
    width = max(block.shape[1] for block in blocks)
    for block in blocks:
        block.resize(block.shape[0], width)
    X = sparse.vstack(blocks, "csr")
    used, columns = np.unique(X.indices, return_inverse=True)
    arrays: Any = X.data, columns.astype(X.indices.dtype), X.indptr
    return sparse.csr_array(arrays, (X.shape[0], max(len(used), 1)))


# The functions below run on each block.


def _measure_block(part: Part, is_classification: bool) -> list[tuple[int, int, set[Any]]]:
    """Give the bytes of the block's features, its number of rows, and its classes."""
    if (frame := as_frame(part.X)) is not None:
        n_bytes = int(frame.estimated_size())
    else:
        n_bytes = _ENTRY_BYTES * part.X.nnz if sparse.issparse(part.X) else part.X.nbytes  # type: ignore[attr-defined]
    classes = set(np.unique(part.y).tolist()) if is_classification else set()
    return [(n_bytes, part.X.shape[0], classes)]


@reads_rows  # This marks it as slow enough to be worth a thread, since it reads X.
def _sample_block(part: Part, fraction: float, seed: int) -> list[Part]:
    """Keep each row with the probability `fraction`."""
    # The block's number is not known here, so its targets make its draws differ from the others'.
    targets = ascii(np.asarray(part.y)[:_SEEDING_ROWS].tolist()) if part.y is not None else ""
    random = np.random.default_rng([seed, part.X.shape[0], zlib.crc32(targets.encode())])
    rows = np.flatnonzero(random.random(part.X.shape[0]) < fraction)
    n_rows = part.X.shape[0]
    by_row = (np.full(n_rows, each) if np.isscalar(each) else each for each in part[2:])
    columns = (None if each is None else np.asarray(each)[rows] for each in by_row)
    if (frame := as_frame(part.X)) is not None:
        return [Part(part.place, frame[rows].to_native(), *columns)]
    if not sparse.issparse(part.X):
        return [Part(part.place, part.X[rows], *columns)]
    # Each block of a LIBSVM file has guessed for itself whether indices start at 0 or 1, and has
    # subtracted that base. Adding it back gives all blocks the file's own indices.
    base = getattr(part.X, "index_base", None) or 0
    X = part.X[rows]  # type: ignore[index]
    arrays: Any = X.data, X.indices + base, X.indptr
    return [Part(part.place, sparse.csr_array(arrays, (len(rows), X.shape[1] + base)), *columns)]
