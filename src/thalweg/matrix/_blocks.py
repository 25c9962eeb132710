"""A pass over the data as map and reduce: run a task on each block of rows, and add the results.

A *block* is a range of consecutive rows of the data matrix X, and a *pass* visits every block once.
Anything that has one item for each row (the rows themselves, their scores Xw, dual variables) stays
with its block, and the caller holds only a `Sharded` handle to it. Only sums over the rows come
back, such as a gradient, whose size is the model's. For example:

    scores = blocks.map(Matrix.matvec, X, w)  # X and scores are Sharded. w goes to every block.
    gradient = blocks.sum(Matrix.rmatvec, X, scores)

An executor, which is a subclass of `Blocks`, decides where the blocks live: in memory (here), or on
disk, a Dask cluster or a GPU (in `backends`). Objectives and batch solvers cannot tell which.
"""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np

from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array

Local = TypeVar("Local")  # A result that stays with its block.
Sum = TypeVar("Sum")  # A result that is added up over the blocks.
Task = TypeVar("Task", bound=Callable[..., Any])

_ROW_READERS: set[Callable[..., Any]] = set()  # The tasks marked with `reads_rows`.
# A task that does not read X gets threads only if a block has at least this many scores. With
# fewer, NumPy's calls are so short that the threads mostly wait for the GIL.
_LEAST_THREADED_SCORES = 50_000


@dataclass(frozen=True, eq=False)
class Sharded(Generic[Local]):
    """A handle to one value for each block."""

    # An item for each block: its value, or something that stands for it, such as a Dask future.
    # Only the executor that made the handle can read the items.
    per_block: Sequence[Any]


def reads_rows(task: Task) -> Task:
    """Decorate a task that reads X, which takes long enough to be always worth a thread."""
    _ROW_READERS.add(task)
    return task


class Blocks(ABC):
    """An executor, which runs a task on every block of rows.

    A task is a module-level function, so that it can be pickled. It receives its own block's value
    of each `Sharded` argument, and every other argument as it is. It must change none of them. Any
    array that it returns to be added up must be a new one, since the sum may overwrite it.

    Block k is the rows from `edges[k]` up to `edges[k + 1]`. `ranges[k]` is that range as a slice.
    """

    partitioned = False
    """Whether the rows are out of this process's memory. Then they cannot be gathered."""
    latency = 0.0
    """The estimated nanoseconds of a *round* (one wait for a sum), apart from its arithmetic."""
    n_rounds = 0
    """How many rounds there have been. They are counted only if the rows are partitioned."""
    like: Array = np.empty(0)
    """An array on the CPU or GPU that the tasks use. `np.zeros(n, like=like)` allocates there."""

    def __init__(self, edges: Sequence[int] = ()) -> None:
        self.ranges = [slice(start, stop) for start, stop in itertools.pairwise(edges)]

    @abstractmethod
    def run(
        self, task: Callable[..., tuple[Local, Sum]], *arguments: Any
    ) -> tuple[Sharded[Local], Sum]:
        """Call `task` on each block. It returns a pair: a value to keep there, and a term of a sum.

        Return a handle to the kept values, and the sum of the terms, added in block order.
        """

    def scatter(self, whole: Local) -> Sharded[Local]:
        """Give each block its rows, `whole[rows]`, of anything that can be sliced."""
        raise NotImplementedError

    def gather(self, sharded: Sharded[Array]) -> Array:
        """Concatenate the blocks' arrays, for a solver that visits single rows."""
        raise NotImplementedError

    def parallel_map(self, task: Callable[..., Any], *items: Sequence[Any]) -> list[Any]:
        """Like the built-in `map`, in this process, and in parallel if there are threads."""
        return list(map(task, *items))

    def map(self, task: Callable[..., Local], *arguments: Any) -> Sharded[Local]:
        """Keep each block's result with that block."""
        return self.run(_OneResult(task, keep=True), *arguments)[0]

    def sum(self, task: Callable[..., Sum], *arguments: Any) -> Sum:
        """Add up the blocks' results: numbers, arrays, lists, or tuples of those."""
        return cast(Sum, self.run(_OneResult(task, keep=False), *arguments)[1])


class LocalBlocks(Blocks):
    """Blocks in this process's memory, one for each thread.

    `n_scores` is the number of scores that a row has: 1, or one for each class.
    """

    def __init__(self, edges: Sequence[int], threads: Threads, n_scores: int = 1) -> None:
        super().__init__(edges)
        self._threads = threads
        self._has_many_scores = edges[-1] * n_scores >= _LEAST_THREADED_SCORES * len(self.ranges)

    def run(
        self, task: Callable[..., tuple[Local, Sum]], *arguments: Any
    ) -> tuple[Sharded[Local], Sum]:
        """Run the blocks in threads if the task is long enough to gain by it, or else in turn."""
        if len(self.ranges) == 1:
            local, total = task(*[a.per_block[0] if type(a) is Sharded else a for a in arguments])
            return Sharded((local,)), total

        def run_block(block: int) -> tuple[Local, Sum]:
            return task(*(a.per_block[block] if isinstance(a, Sharded) else a for a in arguments))

        threaded = self._has_many_scores or getattr(task, "__wrapped__", task) in _ROW_READERS
        map_blocks = self._threads.map if threaded else map
        kept, sums = zip(*map_blocks(run_block, range(len(self.ranges))), strict=True)
        return Sharded(kept), functools.reduce(add_partial_sums, sums)

    def parallel_map(self, task: Callable[..., Any], *items: Sequence[Any]) -> list[Any]:
        return self._threads.map(lambda each: task(*each), zip(*items, strict=True))

    def scatter(self, whole: Any) -> Sharded[Any]:
        return Sharded([whole[rows] for rows in self.ranges])

    def gather(self, sharded: Sharded[Array]) -> Array:
        return np.concatenate(sharded.per_block)


def add_partial_sums(left: Any, right: Any) -> Any:
    """Add two blocks' results, overwriting `left`. Tuples add item by item; lists are joined."""
    if isinstance(left, tuple):
        return tuple(map(add_partial_sums, left, right))
    # In place: for a long array, allocating the result would take longer than the addition.
    left += right
    return left


@dataclass(frozen=True)
class _OneResult:
    """Adapts a task with one result to `Blocks.run`. Unlike a closure, it can be pickled."""

    __wrapped__: Callable[..., Any]  # The task. Under this name, `LocalBlocks.run` finds it.
    keep: bool  # Whether the result stays with its block, or is added up.

    def __call__(self, *arguments: Any) -> tuple[Any, Any]:
        result = self.__wrapped__(*arguments)
        # The pair is (kept, added up). 0 and None fill its unused half.
        return (result, 0) if self.keep else (None, result)
