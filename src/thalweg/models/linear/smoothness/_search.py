"""The search for an additive model's terms: each one's smoothness, and the pairs that help.

1. Rough fits alternate with choosing every term's smoothness by its evidence.
2. For pairs, some rows are held out. The residuals of the others give the evidence for a cross of
   each two columns, from one histogram (Lou, Caruana, Gehrke and Hooker, 2013). The best crosses
   join as a batch, which stays only if it lowers the held-out loss. That repeats with ever larger
   batches.
3. Step 1 is taken once more, on all rows.

The result is only relative: C then scales the penalty of all terms together.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.base._rows import Rows
from thalweg.matrix._grid_table import Grids, GridTable
from thalweg.models.linear._linear_model import LinearModel
from thalweg.models.linear.smoothness._evidence import choose_curves, fusing_scale
from thalweg.models.linear.smoothness._pilot import Pilot, State
from thalweg.terms._columns import Columns
from thalweg.terms._encoding import Encoding
from thalweg.terms._fitting import TermFitter
from thalweg.terms._functions import crossed, functions_of, side_functions
from thalweg.terms._plain import Fitted
from thalweg.terms._shapes import FittedBins, FittedCross
from thalweg.terms._statistics import ColumnStatistics
from thalweg.terms._terms import kind_of_rest

_MOST_ROWS = 100_000  # Smoothness is a prior, which a sample of so many rows shows well enough.
_MOST_WEIGHT = 10  # Times the mean. A few heavier rows would hide what all the others show.
_FIRST_ROUNDS = 3
_ROUNDS_PER_BATCH = 2
_LAST_ROUNDS = 2
_BATCHES = 8, 16, 32, 32
_MOST_PAIRS = 64
_MOST_SIDES = 48  # Pairs are sought among so many columns, those with the largest own effects.
_MOST_LEVELS = 48
_KNOTS_PER_ROOT = 0.25  # A side's knots, over the root of the number of rows.
_KNOT_RANGE = 5, 40
_LEAST_EVIDENCE = 0.5  # The log of a cross's evidence must be above this,
_LEAST_SHARE = 0.02  # and above this fraction of the best one's.
_HELD_OUT = 0.3
_LEAST_ROWS = 50  # With fewer, no pair could show that it helps.
_N_PARTS = 10  # The held-out rows are scored in so many parts, which gives a standard error.
# The crosses' log evidence counts as far as it exceeds the first number, which noise often reaches.
# The total is beyond doubt if it exceeds the log of the number of pairs by the second. The further
# it falls short, the more standard errors must a batch gain on the held-out rows, up to the third.
_NOISE_EVIDENCE = 1.5
_BEYOND_DOUBT = 5.0
_MOST_ERRORS = 2.5


def search_terms(
    model: LinearModel, columns: Columns, rows: Rows, threads: Threads, expired: Callable[[], bool]
) -> Encoding:
    """The model's encoding with the best terms for these rows, whose X it has made of `columns`."""
    encoding = model._encoding
    assert encoding is not None
    if (n_rows := np.count_nonzero(rows.weights)) > _MOST_ROWS:
        is_kept = rows.weights > 0
        is_kept[model._choose_held_out(rows, 1 - _MOST_ROWS / n_rows)] = False
        rows = rows.take(np.flatnonzero(is_kept))
        columns = columns.take(np.flatnonzero(is_kept))
    functions = [functions_of(term, relaxed=True) for term in encoding.terms]
    state = State(encoding.terms, functions, model._standardized(rows.X), [])
    heaviest = _MOST_WEIGHT * rows.weights.sum() / np.count_nonzero(rows.weights)
    rows = rows._replace(X=None, weights=np.minimum(rows.weights, heaviest))
    pilot = Pilot(model, rows, threads, expired)
    if kind_of_rest(model._terms) == "pairs" and n_rows >= _LEAST_ROWS:
        statistics = ColumnStatistics.of(columns, model._terms, rows.weights)
        fitter = TermFitter(statistics, model._needs)
        state = _PairSearch(pilot, fitter, columns).run(state)
        state = pilot.refined(pilot.fitted(state), _LAST_ROUNDS)
    else:
        state = pilot.refined(state, _FIRST_ROUNDS + 1)
    return replace(encoding, terms=_final_terms(model, pilot, state, len(encoding.terms)))


def _final_terms(model: LinearModel, pilot: Pilot, state: State, n_given: int) -> list[Fitted]:
    """The terms with their smoothness for the model's own penalty, without faded crosses."""
    estimates = pilot.estimates(state)
    # Under the l2 penalty, the solver's weights are about √φ in size. Under l1 they should be φ.
    factor = 1.0 if model._penalty().ridge else 1 / math.sqrt(estimates.dispersion)
    terms = []
    for number, term in enumerate(state.terms):
        wiggle = factor * term.wiggle
        if isinstance(term, FittedBins) and wiggle:
            wiggle = fusing_scale(estimates)
        if number < n_given or wiggle:
            terms.append(replace(term, scale=factor * term.scale, wiggle=wiggle))
    return terms


class _PairSearch:
    """Step 2. `pilot` has all rows, which have these columns."""

    def __init__(self, pilot: Pilot, fitter: TermFitter, columns: Columns) -> None:
        self.fitter = fitter
        self.columns = columns
        self.rows = rows = pilot.rows
        held = pilot.model._choose_held_out(rows, _HELD_OUT)
        self.parts = np.array_split(held, min(_N_PARTS, len(held)))
        weights = rows.weights.copy()
        weights[held] = 0
        self.pilot = pilot.on(rows._replace(weights=weights))

    def run(self, state: State) -> State:
        """Fit the model without the held-out rows, and add the crosses that help on those."""
        pilot = self.pilot
        state = pilot.refined(state, _FIRST_ROUNDS)
        state = self._with_sides(state)
        crosses = [term for term in state.terms if isinstance(term, FittedCross)]
        taken = {frozenset({term.first.label, term.second.label}) for term in crosses}
        pairs = [
            (j, k)
            for j, k in itertools.combinations(range(len(self.sides)), 2)
            if {self.sides[j].label, self.sides[k].label} not in taken
        ]
        losses = pilot.losses(state, self.parts, self.rows)
        n_added = 0
        for size in _BATCHES:
            if not pairs or pilot.expired():
                break
            evidence = self._evidence(state, pairs)
            # Doubtful crosses must not get in on the strength of others.
            certain = math.log(len(pairs)) + _BEYOND_DOUBT
            least = certain if evidence.max() > certain else _LEAST_EVIDENCE
            least = max(least, _LEAST_SHARE * evidence.max())
            best = np.argsort(-evidence)[: min(size, _MOST_PAIRS - n_added)]
            batch = [pairs[k] for k in best if evidence[k] > least]
            if not batch:
                break
            trial = pilot.refined(self._with_crosses(state, batch), _ROUNDS_PER_BATCH)
            trial_losses = pilot.losses(trial, self.parts, self.rows)
            doubt = certain - np.maximum(evidence - _NOISE_EVIDENCE, 0).sum()
            errors = float(np.clip(doubt / 2, 0, _MOST_ERRORS))
            if not _is_gain(losses - trial_losses, errors):
                break
            state = trial
            losses = trial_losses
            pairs = [pair for pair in pairs if pair not in batch]
            n_added += len(batch)
        n_before = len(state.terms) - n_added
        added = self.fitter.with_shares(state.terms[n_before:])
        return state._replace(terms=state.terms[:n_before] + added)

    def _with_sides(self, state: State) -> State:
        """Choose the `sides` that crosses may have, and add the rows' positions on them."""
        edges = np.cumsum([len(each.log_frequencies) for each in state.functions])
        squares = self.pilot.estimates(state).squares.sum(axis=1)
        sizes = [np.maximum(own - 1, 0).sum() for own in np.split(squares, edges[:-1])]
        # More rows can fill a finer grid.
        n_knots = int(np.clip(_KNOTS_PER_ROOT * math.sqrt(len(self.columns)), *_KNOT_RANGE))
        self.sides: list[Any] = []
        for number in np.sort(np.argsort(np.negative(sizes), kind="stable")[:_MOST_SIDES]):
            term = state.terms[number]
            if not (isinstance(term, FittedCross) or getattr(term, "monotone", None)):
                self.sides += filter(None, [self.fitter.axis(term, n_knots, _MOST_LEVELS)])
        self.functions = [side_functions(side) for side in self.sides]
        grids = state.table.grids
        self.first_axis = len(grids.positions)
        located = [side.positions(self.columns) for side in self.sides]
        grids = Grids.of(np.vstack([grids.positions, *located]), grids.axes, grids.shapes)
        return state._replace(table=replace(state.table, grids=grids))

    def _with_crosses(self, state: State, pairs: list[tuple[int, int]]) -> State:
        terms = [FittedCross(self.sides[j], self.sides[k], wiggle=0.0) for j, k in pairs]
        functions = [crossed(self.functions[j], self.functions[k]) for j, k in pairs]
        positions, axes, shapes, _ = state.table.grids
        axes = np.vstack([axes, np.add(pairs, self.first_axis)])
        shapes = np.vstack([shapes, [(term.first.width, term.second.width) for term in terms]])
        table = GridTable(state.table.plain, Grids.of(positions, axes, shapes))
        return state.with_terms(terms, functions, table)

    def _evidence(self, state: State, pairs: list[tuple[int, int]]) -> Array:
        """The log of the evidence for each pair's cross, if it were to join the model alone."""
        wider = self._with_crosses(state, pairs)
        estimates = self.pilot.estimates(wider)
        own = slice(state.n_functions, None)
        estimates = estimates._replace(
            squares=estimates.squares[own], curvatures=estimates.curvatures[own]
        )
        new = slice(len(state.terms), None)
        return choose_curves(wider.terms[new], wider.functions[new], estimates).evidence


def _is_gain(gains: Array, n_errors: float) -> bool:
    """Whether the parts' mean gain is above 0 by so many standard errors."""
    gains = gains[np.isfinite(gains)]
    return len(gains) > 1 and gains.mean() > n_errors * gains.std(ddof=1) / math.sqrt(len(gains))
