"""The folds with which `SequenceTagger(C="auto")` chooses C.

The general search, `search_for_C`, calls each `Fold` at rising values of C, and passes it the
weights that it returned for the last one. All folds share the arrays of tokens: a fold trains on
its part of them by giving the held-out sequences a cost of 0. A sequence's cost is the factor on
its loss, C times its sample weight.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from thalweg._runtime._checks import warn_user
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.base._folds import Split
from thalweg.base._search_for_c import CRange
from thalweg.models.tagging._auto import SolvableChainObjective
from thalweg.models.tagging._objective import ChainObjective
from thalweg.models.tagging._shard import Chains, ChainShard
from thalweg.optim._driver import Control, solve
from thalweg.optim._solver import Iterate, Solver

# The search starts no lower than this fraction of the C at which rare attributes (sparse features)
# begin to matter, since a tagger owes most of its accuracy to them.
_MIN_FIRST_FRACTION = 1 / 16


def warn_about_rare_tags(classes: Array, splits: list[Split], chains: Chains) -> None:
    """Warn if some fold has no token of a tag to train on.

    A classifier's fold could not do without a class. A tagger's can, since it penalises all of its
    weights, so that they stay finite. `chains` has every token's tag and the sequences' boundaries.
    A split's `counts` say how often it trains on each sequence.
    """
    lengths = np.diff(chains.edges)
    counts = [
        np.bincount(chains.tags, split.counts.repeat(lengths), len(classes)) for split in splits
    ]
    if rare := classes[~np.all(counts, axis=0)].tolist():
        names = ", ".join(map(repr, rare))
        warn_user(f"A fold has no token of {names:.200} to train on, which may favour a smaller C.")


@dataclass(frozen=True, eq=False)
class Fold:
    """One fold's objective at C = 1, and what it takes to solve and score it at any C."""

    objective: ChainObjective
    solver: Solver
    seed: int
    control: Control  # The solver's tolerance and limits.
    held: Array  # The numbers of the held-out sequences.
    held_weights: Array  # Their sample weights.
    # A function from the model's weights w to a held-out metric. None stands for the held-out
    # log-likelihood per token.
    score: Callable[[Array], float] | None

    @property
    def shard(self) -> ChainShard:
        """All sequences with their costs, which an objective in memory always has."""
        return cast(ChainShard, self.objective.whole)

    def C_range(self) -> CRange:
        """Estimate from which C the strongest attributes matter, and from which most do."""
        f = self.objective
        # The estimate takes the loss and its gradient at w = 0, the number of tokens and the
        # penalty.
        first, most, _ = CRange.of(*f.null.loss, int(self.shard.lengths.sum()), f.penalty)
        return CRange(max(first, _MIN_FIRST_FRACTION * most), most)

    def __call__(self, C: float, w: Array | None) -> tuple[float, Array]:
        """Fit at this C, from the weights w if there are any. Return the score and the weights."""
        scaled = replace(self.shard, costs=C * self.shard.costs)
        f = SolvableChainObjective.in_memory(scaled, self.objective.penalty, Threads(1))
        # `f.null` is w = 0. An infinite `gap_guess` skips the costly duality gap at the start.
        start = Iterate(f.null if w is None else f.at(w), gap_guess=math.inf, seed=self.seed)
        # `solve` returns the best iterate and a report.
        best, _ = solve(self.solver, start, self.control)
        w = best.point.w
        if self.score is not None:
            return self.score(w), w
        held = replace(self.shard, sequences=self.held, costs=self.held_weights)
        # The first result of `differentiate` is Σ cost·loss, here minus the log-likelihood.
        return -held.differentiate(w, held.loss)[0] / float(held.costs @ held.lengths), w
