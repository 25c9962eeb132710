"""Reading LIBSVM (svmlight) files, whose lines are `label[,label...] [qid:N] index:value ...`.

The calling thread reads and decompresses chunks of whole lines. Worker threads parse them with a
compiled function (`kernel.parse`), and the calling thread appends the results, in order, to one
growing CSR matrix. An *entry* is one `index:value`. For a fit from disk, the rows come as several
such matrices, called *blocks*, each joined from several chunks.
"""

import codecs
import collections
import contextlib
import io
import itertools
import math
import os
import re
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
from scipy import sparse
from xopen import xopen

from thalweg._runtime._checks import warn_user
from thalweg._runtime._public import public
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.formats import _libsvm_kernel as kernel
from thalweg.formats._lines import whole_lines
from thalweg.formats._part import NoRowsError
from thalweg.formats._text import Source, explain_read_errors

_CHUNK_BYTES = 2**20  # The text that one thread parses at a time.
# A chunk is at most a quarter of a block, since a block ends only where a chunk does.
_CHUNKS_IN_BLOCK = 4
_ENTRY_BYTES = 12  # An int32 index and a float64 value.
_ROW_BYTES = 128  # In a fit, a row also has its target, scores and derivatives.
_SLACK = 1.2  # Allocate this many times the entries that the first chunk leads one to expect.
_TOKEN = re.compile(rb"[^ \t\r\n#]*")
_NUMBER = re.compile(rb"[-+.0-9eE]+")
# The first line of a file from the Extreme Classification Repository counts its rows, features and
# labels. No line of LIBSVM text can look like that.
_COUNTS = re.compile(
    rb"[ \t]*(?P<rows>\d{1,18})[ \t]+(?P<features>[1-9]\d{0,8})[ \t]+\d+[ \t]*(?=[\r\n])"
)
_LONGEST_SHOWN = 40  # Characters of a bad token that a message shows.
_STATUS_MESSAGES = {
    kernel.BAD_LABEL: "is not a label: expected a number, or numbers joined by commas",
    kernel.BAD_QID: "is not a query id: expected qid: and a whole number below 2**63",
    kernel.BAD_FEATURE: "is not a feature: expected index:value",
    kernel.BAD_VALUE: "does not have a finite number as its value",
    kernel.LOW_INDEX: "has index 0, but indices here start at 1",
    kernel.HIGH_INDEX: f"has an index above {kernel.LARGEST_INDEX:,}: renumber the features",
    kernel.OUT_OF_ORDER: "is out of order: indices must rise along a line, without repeats",
}


@public("thalweg")
@dataclass(frozen=True)
class Dataset:
    r"""The content of a LIBSVM file, as `read_libsvm` returns it.

    Attributes
    ----------
    X : scipy.sparse.csr_array of shape (n_samples, n_features)
        The features, in float64.
    y : ndarray of shape (n_samples,) or None
        A float for each row; a tuple of floats for each row if the file is multi-label; or None if
        no line has a label.
    qid : ndarray of shape (n_samples,) or None
        Each row's query id, or None if the file has none.
    index_base : int
        The index, 0 or 1, that the file uses for X's first column.
    n_ignored : int
        How many entries lay beyond `n_features` and were left out.

    Examples
    --------
    >>> import io
    >>> import thalweg as tw
    >>> data = tw.read_libsvm(io.BytesIO(b"2 qid:7 1:0.5 9:1\n0 qid:7 2:1\n"), n_features=2)
    >>> data.X.shape, data.qid.tolist(), data.n_ignored
    ((2, 2), [7, 7], 1)
    """

    X: Any
    y: Any
    qid: Array | None
    index_base: int
    n_ignored: int = 0


class LineError(ValueError):
    """Malformed text, with the number of its line, from 1."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


@public("thalweg")
def read_libsvm(
    source: Source | IO[bytes],
    *,
    n_features: int | None = None,
    index_base: int | None = None,
    multilabel: bool | None = None,
    n_jobs: int | None = None,
) -> Dataset:
    r"""Read a LIBSVM (svmlight) file, plain or compressed with gzip, bzip2, xz or Zstandard.

    Each line is `label[,label...] [qid:N] index:value ... [# comment]`, with rising indices. A
    first line of three counts, of rows, features and labels, marks a file of the Extreme
    Classification Repository. Its indices start at 0, and its rows have any number of labels.

    Parameters
    ----------
    source : str, path-like or file
        A path, a pipe, "-" for standard input, or a file opened in binary mode.
    n_features : int or None
        The width of X. By default the largest index decides. For a test file, pass the training
        file's.
    index_base : {0, 1} or None
        The index of the first feature. By default it is 0 if the file uses index 0. A test file may
        happen not to, so pass the training file's.
    multilabel : bool or None
        Whether a line may have any number of labels. By default it may if some line has several.
    n_jobs : int or None
        The number of threads that parse. By default, all usable cores.

    Returns
    -------
    data : Dataset
        The features, the labels and any query ids.

    Raises
    ------
    ValueError
        For malformed text, naming the file, the line and the token.

    Examples
    --------
    >>> import io
    >>> import thalweg as tw
    >>> data = tw.read_libsvm(io.BytesIO(b"+1 1:0.5 3:2\n-1 2:1\n"))
    >>> data.X.toarray().tolist()
    [[0.5, 0.0, 2.0], [0.0, 1.0, 0.0]]
    >>> data.y.tolist()
    [1.0, -1.0]

    References
    ----------
    Chang and Lin (2011). LIBSVM: a library for support vector machines.
    """
    if index_base not in (None, 0, 1):
        raise ValueError(f"index_base must be 0, 1 or None, not {index_base!r}.")
    if n_features is not None and n_features < 1:
        raise ValueError(f"n_features must be positive, not {n_features!r}.")
    ((_, dataset),) = read_blocks(source, math.inf, n_features, index_base, multilabel, n_jobs)
    return dataset


def read_blocks(
    source: Source | IO[bytes],
    n_bytes: float,
    n_features: int | None,
    index_base: int | None,
    multilabel: bool | None,
    n_jobs: int | None,
) -> Iterator[tuple[int, Dataset]]:
    """Read a file in blocks of rows that take about `n_bytes`, each with its first line's number.

    The other arguments are those of `read_libsvm`. If `n_features`, `index_base` or `multilabel` is
    None, it is inferred from each block separately.
    """
    is_path = isinstance(source, str | os.PathLike)
    name = str(source if is_path else getattr(source, "name", "the input"))
    if name == "-":
        name = "standard input"
    file_bytes = os.path.getsize(name) if is_path and os.path.isfile(name) else 0
    block = _Block(name, min(file_bytes, n_bytes))
    # Touching fresh memory takes as long as parsing, so a finished chunk's buffers are used again.
    buffers = None
    n_rows = 0  # In the blocks so far.
    with Threads(n_jobs) as threads:
        pending: collections.deque[Future[_Chunk]] = collections.deque()
        texts = _read_chunks(source, name, int(min(_CHUNK_BYTES, n_bytes / _CHUNKS_IN_BLOCK)))
        head = next(texts, b"")
        if counts := _COUNTS.match(head):
            head = head[counts.end() :]  # The line's end stays, and with it the lines' numbers.
            n_features = n_features or int(counts["features"])
            index_base = index_base or 0
            multilabel = multilabel is None or multilabel
        texts = itertools.chain([head] * bool(head), texts)
        # One more chunk than there are threads is in flight. The Nones collect the last of them.
        for text in itertools.chain(texts, [None] * (threads.count + 1)):
            if pending and (text is None or len(pending) > threads.count):
                buffers = block.append(pending.popleft())
            if text is not None:
                # Unless the base is known to be 1, the least index allowed is 0.
                pending.append(threads.submit(_parse, text, int(index_base or 0), buffers))
            if block.size >= n_bytes:
                yield block.first_line, block.dataset(n_features, index_base, multilabel)
                n_rows += len(block.rows)
                block = _Block(name, block.text_bytes, block.n_lines)
    n_rows += len(block.rows)
    # A row with neither labels nor features is a blank line, which makes no row here.
    if counts and not n_rows <= int(counts["rows"]) < block.n_lines:
        warn_user(f"{name} has {n_rows:,} rows, but its first line says {int(counts['rows']):,}.")
    if len(block.rows) or block.first_line == 1:  # An empty file is reported by `dataset`.
        yield block.first_line, block.dataset(n_features, index_base, multilabel)


class _NamelessFile(io.RawIOBase):
    """An open file with its name hidden.

    xopen goes by the name, and so would try to decompress what `gzip.open` has already
    decompressed.
    """

    def __init__(self, file: Any) -> None:
        self._file = getattr(file, "buffer", file)
        if isinstance(self._file, io.TextIOBase):
            raise ValueError("read_libsvm reads bytes: open the file in binary mode.")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _read_chunks(source: Any, name: str, n_bytes: int) -> Iterator[bytes]:
    """The decompressed text in chunks of about `n_bytes`: whole lines, ending in LF."""
    with contextlib.ExitStack() as stack:
        if not isinstance(source, str | os.PathLike):
            source = io.BufferedReader(_NamelessFile(source))
        elif source != "-":
            source = stack.enter_context(open(source, "rb"))  # xopen would leave a pipe open.
        with explain_read_errors(name):  # It turns a damaged file's error into a ValueError.
            file = stack.enter_context(xopen(source, "rb", threads=0))
        for number, text in enumerate(whole_lines(name, file, n_bytes)):
            if number == 0:
                text = text.removeprefix(codecs.BOM_UTF8)
            yield text if text.endswith(b"\n") else text + b"\n"


class _Chunk(NamedTuple):
    """The parsed rows of one chunk of text. Lines and positions count from the chunk's start."""

    # (n, 4): each row's line from 0, its qid (-1 if it has none), the end of its labels in
    # `labels`, and the end of its entries in `indices` and `values`.
    rows: Array
    labels: Array  # All rows' labels, one row after another.
    indices: Array  # All entries' indices, as the file numbers them.
    values: Array
    n_bytes: int
    n_lines: int
    buffers: kernel.Output  # The kernel's oversized arrays, of which those above are slices.


class _BadTokenError(Exception):
    """An error in the token at offset `at` of a chunk. Its `line` counts from the chunk's start."""

    def __init__(self, text: bytes, at: int, issue: str) -> None:
        at = max(text.rfind(blank, 0, at) for blank in b" \t\r\n") + 1  # The token's start.
        token = _match(_TOKEN, text, at).decode(errors="replace")
        if len(token) > _LONGEST_SHOWN:
            token = token[:_LONGEST_SHOWN] + "..."
        super().__init__(f"{token!r} {issue}")
        self.line = len((text[:at] + b".").splitlines())  # The "." makes the last line count.


def _parse(text: bytes, least_index: int, out: kernel.Output | None) -> _Chunk:
    """Parse a chunk into the buffers `out`, or into new ones if those are absent or too small."""
    if out is None or not out.holds(len(text)):
        # The extra eighth lets later chunks fit, whose lengths differ by up to a line.
        out = kernel.Output.for_text(len(text) + len(text) // 8)
    # `at` is the offset of any error. An index below `least_index` is one.
    status, at, n_lines, n_rows = kernel.parse(np.frombuffer(text, np.uint8), least_index, out)
    if status != kernel.OK:
        raise _BadTokenError(text, at, _STATUS_MESSAGES[status])
    n_labels, n_entries = out.rows[n_rows - 1, 2:] if n_rows else (0, 0)
    labels = _convert_leftovers(out.labels[:n_labels], out.label_starts, text)
    values = _convert_leftovers(out.values[:n_entries], out.value_starts, text)
    indices = out.indices[:n_entries]
    return _Chunk(out.rows[:n_rows], labels, indices, values, len(text), n_lines, out)


def _convert_leftovers(numbers: Array, starts: Array, text: bytes) -> Array:
    """Let Python convert, in place, the numbers that the kernel could not round and left as NaN.

    `starts` begins with their offsets in the text, in order. The rest of it is unused.
    """
    for slot, start in zip(np.flatnonzero(np.isnan(numbers)), starts, strict=False):
        numbers[slot] = float(_match(_NUMBER, text, start))
        if np.isinf(numbers[slot]):
            raise _BadTokenError(text, start, "is too large for a 64-bit float")
    return numbers


def _match(pattern: re.Pattern[bytes], text: bytes, at: int) -> bytes:
    found = pattern.match(text, at)
    return found[0] if found else b""


class _Block:
    """The rows read so far, joined as they arrive so that the file is never in memory twice.

    The arrays are laid out as a `_Chunk`'s, but with the file's own line numbers.
    """

    def __init__(self, name: str, text_bytes: float, n_lines: int = 0) -> None:
        self.name = name
        self.text_bytes = text_bytes  # A guess at the length of the block's text, or 0.
        self.n_lines = n_lines  # How many of the file's lines have been read so far.
        self.first_line = n_lines + 1
        self.n_entries = 0  # `indices` and `values` may have room for more.
        self.rows = np.empty((0, 4), np.int64)
        self.labels = np.empty(0)
        self.indices = np.empty(0, np.int32)
        self.values = np.empty(0)

    @property
    def size(self) -> int:
        """The bytes that these rows will take in a fit."""
        return _ENTRY_BYTES * self.n_entries + _ROW_BYTES * len(self.rows)

    def append(self, parsed: Future[_Chunk]) -> kernel.Output:
        """Wait for the next chunk and copy its rows in. Return its buffers, which are now free."""
        try:
            chunk = parsed.result()
        except _BadTokenError as error:
            line = self.n_lines + error.line
            raise LineError(f"{self.name}, line {line}: {error}.", line) from None
        if self.n_lines < self.first_line:
            # At the first chunk, allocate for the whole block. Unlike a grown array, a new one gets
            # huge pages. That halves the time to read a large file, and speeds up a shuffled epoch.
            # Pages that stay untouched cost nothing.
            expected = int(_SLACK * len(chunk.values) * self.text_bytes / chunk.n_bytes)
            self.indices = np.empty(expected, np.int32)
            self.values = np.empty(expected)
        # What to add to each column of `rows`, so that it no longer counts from the chunk's start.
        shift = np.array([self.n_lines + 1, 0, len(self.labels), self.n_entries])
        _write(self.rows, len(self.rows), chunk.rows + shift)
        _write(self.labels, len(self.labels), chunk.labels)
        _write(self.indices, self.n_entries, chunk.indices)
        _write(self.values, self.n_entries, chunk.values)
        self.n_lines += chunk.n_lines
        self.n_entries += len(chunk.values)
        return chunk.buffers

    def dataset(self, n_features: int | None, base: int | None, multilabel: bool | None) -> Dataset:
        """Finish the block. The result takes over its arrays. `base` is the first index."""
        if len(self.rows) == 0:
            raise NoRowsError(f"{self.name} holds no rows.")
        self.indices.resize(self.n_entries, refcheck=False)
        self.values.resize(self.n_entries, refcheck=False)
        is_guessed = base is None
        # The guess is 1 unless some index is 0.
        base = int(self.indices.min(initial=1) > 0 if base is None else base)
        self.indices -= base
        width = max(int(self.indices.max(initial=0)) + 1, n_features or 0)
        dtype = np.int32 if self.n_entries < 2**31 else np.int64
        indptr: Array = np.append(0, self.rows[:, 3]).astype(dtype)
        X: Any = sparse.csr_array((self.values, self.indices, indptr), (len(self.rows), width))
        if n_features is not None and n_features < width:
            X = X[:, :n_features]
        # A model fitted on X keeps `index_base`. It refuses to predict for an X whose base differs
        # and was guessed, since the columns would be shifted by one.
        X.index_base = base
        X.is_base_guessed = is_guessed
        return Dataset(X, self._labels(multilabel), self._qids(), base, self.n_entries - X.nnz)

    def _labels(self, multilabel: bool | None) -> Array | None:
        """A label for each row, a tuple of them if multi-label, or None if no row has any."""
        ends = np.append(0, self.rows[:, 2])
        counts = np.diff(ends)
        if multilabel or (multilabel is None and counts.max() > 1):
            labels = self.labels.tolist()
            sets = (tuple(labels[start:stop]) for start, stop in itertools.pairwise(ends.tolist()))
            return np.fromiter(sets, object, len(counts))
        if counts.max() == 0:
            return None
        self._refuse(counts == 0, "has no label, though other lines have")
        self._refuse(counts > 1, "has several labels, where one is expected")
        return self.labels

    def _qids(self) -> Array | None:
        """Each row's query id, or None if no row has one."""
        qids = self.rows[:, 1].copy()
        if qids.max() < 0:
            return None
        self._refuse(qids < 0, "has no qid, though other lines have")
        return qids

    def _refuse(self, invalid: Array, issue: str) -> None:
        """Raise for the first row that `invalid` marks, if any."""
        if invalid.any():
            line = int(self.rows[invalid.argmax(), 0])
            raise LineError(f"{self.name}, line {line} {issue}.", line)


def _write(array: Array, start: int, more: Array) -> None:
    """Copy `more` into `array` from `start` on, growing the array in place if need be."""
    stop = start + len(more)
    if stop > len(array):
        # A large array is remapped, not copied.
        array.resize((stop, *array.shape[1:]), refcheck=False)
    array[start:stop] = more
