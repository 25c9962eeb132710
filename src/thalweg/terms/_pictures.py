"""Pictures of fitted terms: curves and steps for numbers, bars for levels, heat maps for crosses.

Each shows a term's *effect*: its contribution to the score, less the training rows' mean of that. A
*node* is a knot, a bin or a level, and its *share* is its fraction of the training rows.
"""

import calendar
import datetime
import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from thalweg._runtime._types import Array
from thalweg.backends._figures import Destination, new_figure, save_figure
from thalweg.terms._plain import RARE, Fitted, FittedCategory, FittedHashed, FittedLinear
from thalweg.terms._shapes import FittedBins, FittedCross, FittedSpline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANEL_SIZE = 4.2, 3.1  # In inches.
_PANELS_ACROSS = 4
_MOST_LEVELS = 16
_MOST_SCORES = 8  # Of more classes or targets, those whose effects vary most are drawn.
_MOST_CHARACTERS = 22  # Of a level's name. A title may have two lines of twice as many.
_N_TICKS = 5
_N_BARS = 40
# A column is drawn by rank if nine in ten of its rows lie within this fraction of its range.
_SKEWED = 0.3
_OUTLIERS = 0.005  # The share of the rows at each end that need not be in a picture.
_SPREAD_COLOUR = "0.86"
_MISSING = "(missing)"


class Panel(NamedTuple):
    """One term of a fitted model."""

    term: Fitted
    weights: Array  # A row for each of its features, and a column for each score.
    importance: float


def plot_panels(
    panels: Sequence[Panel], score_names: list[str], unit: str, path: Destination
) -> "Figure":
    """Draw the terms in this order. The `unit` "factor" shows the effects' exponentials."""
    across = min(len(panels), _PANELS_ACROSS)
    down = math.ceil(len(panels) / across)
    figure = new_figure(_PANEL_SIZE[0] * across, _PANEL_SIZE[1] * down)
    variances = sum(np.array([p.term.importance(w[:, None]) for w in p.weights.T]) for p in panels)
    shown = np.sort(np.argsort(-variances)[:_MOST_SCORES])
    names = [_shortened(score_names[k]) for k in shown]
    for number, (term, weights, importance) in enumerate(panels):
        axes = figure.add_subplot(down, across, number + 1)
        drawing = _Drawing(axes, weights[:, shown], names, unit)
        if isinstance(term, FittedCross):
            note = drawing.heat_map(term)
        elif isinstance(term, FittedCategory | FittedHashed):
            note = drawing.bars(term)
        else:
            note = drawing.curve(term)
        title = textwrap.fill(_shortened(term.label, 4 * _MOST_CHARACTERS), 2 * _MOST_CHARACTERS)
        axes.set_title(_literal(title), fontsize=10, fontweight="bold")
        axes.set_xlabel(
            f"{axes.get_xlabel()}\nimportance {_number(importance)}{note}".strip(), size=8
        )
        axes.tick_params(labelsize=8)
    if len(names) > 1:
        from matplotlib.lines import Line2D

        lines = [Line2D([], [], color=f"C{k}") for k in range(len(names))]
        figure.legend(
            lines, list(map(_literal, names)), loc="outside upper center", ncols=across * 2
        )
    return save_figure(figure, path)


class _Drawing(NamedTuple):
    """Draws one term. Each method returns a note for the foot of the picture."""

    axes: Any
    weights: Array
    score_names: list[str]
    unit: str

    def curve(self, term: Any) -> str:
        axes = self.axes
        effects = self.weights - term.feature_means @ self.weights
        missing = None
        if isinstance(term, FittedLinear):
            mean = term.mean or 0.0
            ends = np.array(term.limits or (mean - term.deviation, mean + term.deviation))
            shares = np.ones(1) if term.shares is None else term.shares
            borders = np.linspace(ends[0], ends[1], len(shares) + 1)
            x = places = ends
            centre = term.missing_share * self.weights[-1]
            y = np.outer(ends - mean, self.weights[0]) - centre
            if term.missing_share:
                missing = self.weights[-1] - centre
        else:
            places, borders, shares = _layout(term, axes.xaxis)
            y = effects[: len(shares)]
            x = places
            if isinstance(term, FittedBins):
                x = np.repeat(borders, 2)[1:-1]
                y = np.repeat(y, 2, axis=0)
            if term.has_missing:
                missing = effects[-1]
            self._ignore_outliers(effects[: len(shares)], shares)
        is_spread_known = not isinstance(term, FittedLinear) or term.shares is not None
        if is_spread_known and borders[0] < borders[-1]:
            self._spread(borders, shares)
        axes.plot(x, y, linewidth=1.6, marker="o" if len(x) < 13 and x is places else "", ms=3)
        axes.axhline(0, color="0.5", linewidth=0.6)
        self._label_effects(axes.yaxis)
        if missing is None:
            return ""
        for k, effect in enumerate(missing):
            axes.axhline(effect, color=f"C{k}", linewidth=1, linestyle=":")
        return "; dotted: missing"

    def bars(self, term: FittedCategory | FittedHashed) -> str:
        weights = self.weights
        centre = term.feature_means @ weights
        if isinstance(term, FittedHashed):
            names = [f"bucket {k}" for k in range(term.width)]
        else:
            names = _level_names(term)
            if term.reference is not None:
                weights = np.insert(weights, term.levels.index(term.reference), 0, axis=0)
        effects = weights - centre
        shares = np.ones(len(names)) if term.shares is None else term.shares
        shown = np.argsort(-shares * np.square(effects).sum(axis=1), kind="stable")[:_MOST_LEVELS]
        shown = shown[np.argsort(effects[shown, -1], kind="stable")]
        rows = np.arange(len(shown))
        height = 0.8 / effects.shape[1]
        for k, own in enumerate(effects[shown].T):
            self.axes.barh(rows - 0.4 + (k + 0.5) * height, own, height, color=f"C{k}")
        labels = [_literal(_shortened(names[k])) for k in shown]
        if term.shares is not None:
            labels = [f"{a} ({_percent(b)})" for a, b in zip(labels, shares[shown], strict=True)]
        self.axes.set_yticks(rows, labels)
        self.axes.axvline(0, color="0.5", linewidth=0.6)
        self._label_effects(self.axes.xaxis)
        n_levels = np.count_nonzero(shares)
        return (
            f"; the {len(shown)} of {n_levels:,} that matter most" if n_levels > len(shown) else ""
        )

    def heat_map(self, term: FittedCross) -> str:
        axes = self.axes
        score = int(np.argmax([term.importance(own[:, None]) for own in self.weights.T]))
        effects = self.weights[:, score] - term.feature_means @ self.weights[:, score]
        shape = term.first.width, term.second.width
        shares = term.feature_means.reshape(shape)
        columns, across = _cells(term.first, axes.xaxis, shares.sum(axis=1))
        rows, down = _cells(term.second, axes.yaxis, shares.sum(axis=0))
        cells = np.ix_(columns, rows)
        # Where training had no rows, the term is a guess, and is left blank.
        table = np.ma.masked_where(shares[cells] <= 0, effects.reshape(shape)[cells])
        limit = float(np.abs(table).max()) or 1.0
        mesh = axes.pcolormesh(across, down, table.T, cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set(xlim=across[[0, -1]], ylim=down[[0, -1]])
        axes.set_facecolor(_SPREAD_COLOUR)
        bar = axes.inset_axes((1.03, 0, 0.04, 1))
        axes.figure.colorbar(mesh, cax=bar)
        bar.tick_params(labelsize=8)
        self._label_effects(bar.yaxis)
        axes.set_xlabel(_literal(_shortened(term.first.label, 2 * _MOST_CHARACTERS)))
        axes.set_ylabel(_literal(_shortened(term.second.label, 2 * _MOST_CHARACTERS)), size=8)
        if isinstance(term.first, FittedCategory) and len(columns) > 2:
            axes.set_xticks(axes.get_xticks(), axes.get_xticklabels(), rotation=50, ha="right")
        return f"; for {_literal(self.score_names[score])}" if len(self.score_names) > 1 else ""

    def _ignore_outliers(self, effects: Array, shares: Array) -> None:
        """Let a curve run out of the picture, if a few rows at its ends would flatten the rest."""
        cumulative = np.cumsum(shares) / (shares.sum() or 1.0)
        first, last = np.searchsorted(cumulative, [_OUTLIERS, 1 - _OUTLIERS])
        bulk = effects[first : last + 1]
        if bulk.size and np.ptp(effects) > 4 * np.ptp(bulk) > 0:
            self.axes.set_ylim(bulk.min() - np.ptp(bulk) / 4, bulk.max() + np.ptp(bulk) / 4)

    def _spread(self, borders: Array, shares: Array) -> None:
        """Put a histogram of the rows along the bottom, from the shares between these borders."""
        if len(shares) > _N_BARS:
            cumulative = np.append(0, np.cumsum(shares))
            even = np.linspace(borders[0], borders[-1], _N_BARS + 1)
            shares = np.diff(np.interp(even, borders, cumulative))
            borders = even
        densities = shares / np.maximum(np.diff(borders), np.ptp(borders) / _N_BARS / 4)
        heights = np.repeat(0.3 * densities / (densities.max() or 1.0), 2)
        place = self.axes.get_xaxis_transform()  # The heights are fractions of the picture's.
        x = np.repeat(borders, 2)[1:-1]
        self.axes.fill_between(x, heights, transform=place, color=_SPREAD_COLOUR, linewidth=0)

    def _label_effects(self, axis: Any) -> None:
        axis.set_label_text(self.unit, size=8)
        if self.unit == "factor":
            from matplotlib.ticker import MaxNLocator

            low, high = np.exp(np.clip(axis.get_view_interval(), -100, 100))
            if high > 4 * low:
                factors = np.exp2(
                    MaxNLocator(_N_TICKS, integer=True).tick_values(*np.log2([low, high]))
                )
            else:
                factors = np.array(MaxNLocator(_N_TICKS, steps=[1, 2, 5]).tick_values(low, high))
            factors = factors[(low <= factors) & (factors <= high)]
            axis.set_ticks(np.log(factors), [f"×{factor:.4g}" for factor in factors])


def _layout(term: FittedSpline | FittedBins, axis: Any) -> tuple[Array, Array, Array]:
    """Label a Matplotlib axis for a term. Return its nodes' places, their borders and shares."""
    shares = term.feature_means[: term.width - term.has_missing]
    if isinstance(term, FittedBins):
        values = np.array([term.limits[0], *term.edges, max(term.limits[1], term.edges[-1])])
        values[-1] += (values[-1] == values[-2]) * np.ptp(values) / len(shares)
    else:
        values = np.array(term.knots)
    marks = values
    middle = np.searchsorted(np.cumsum(shares) / (shares.sum() or 1.0), [0.05, 0.95])
    if len(values) > 2 * _N_TICKS and np.ptp(values.take(middle, mode="clip")) < _SKEWED * np.ptp(
        values
    ):
        marks = np.arange(len(values), dtype=np.float64)
        ticks = np.linspace(0, len(values) - 1, _N_TICKS).round().astype(np.intp)
        axis.set_ticks(ticks, [_value_name(term, value) for value in values[ticks]])
    elif isinstance(term, FittedSpline) and term.part in ("trend", "day of year", "weekday"):
        count = {"trend": 3, "day of year": 5, "weekday": len(values)}[term.part]
        places = (
            values if term.part == "weekday" else np.linspace(values[0], values[-1], count).round(6)
        )
        axis.set_ticks(places, [_value_name(term, value) for value in places])
    elif len(values) <= _N_TICKS:
        axis.set_ticks(values, [_value_name(term, value) for value in values])
    if isinstance(term, FittedBins):
        return (marks[1:] + marks[:-1]) / 2, marks, shares
    borders = np.concatenate([marks[:1], (marks[1:] + marks[:-1]) / 2, marks[-1:]])
    steps = np.diff(marks)
    if np.allclose(steps, steps[0]):  # As for whole numbers, whose ends are as wide as the others.
        borders[[0, -1]] += steps[0] / 2 * np.array([-1, 1])
    return marks, borders, shares


def _cells(side: Any, axis: Any, shares: Array) -> tuple[Array, Array]:
    """Label one axis of a heat map. Return the nodes to show, and the borders between them."""
    if isinstance(side, FittedCategory):
        shown = np.sort(np.argsort(-shares, kind="stable")[:_MOST_LEVELS])
        names = _level_names(side)
        axis.set_ticks(np.arange(len(shown)), [_literal(_shortened(names[k], 14)) for k in shown])
        return shown, np.arange(len(shown) + 1) - 0.5
    _, borders, _ = _layout(side, axis)
    nodes = np.arange(side.width)
    if isinstance(side, FittedSpline) and side.period:  # Its last knot repeats the first.
        nodes = np.delete(nodes, len(side.knots) - 1)
        borders = borders[:-1]
    if side.has_missing:  # It gets a band beyond the greatest value.
        borders = np.append(borders, borders[-1] + np.ptp(borders) / 8)
        axis.set_view_interval(borders[0], borders[-1], ignore=True)
        ticks = [tick for tick in axis.get_ticklocs() if borders[0] <= tick <= borders[-2]]
        names = axis.get_major_formatter().format_ticks(ticks)
        axis.set_ticks([*ticks, borders[-2:].mean()], [*names, "n/a"])
    return nodes, borders


def _value_name(term: Any, value: float) -> str:
    part = getattr(term, "part", None)
    if part == "weekday":
        return calendar.day_abbr[int(value) % 7]
    if part in ("trend", "day of year"):
        day = datetime.datetime(1970, 1, 1) + datetime.timedelta(value)
        is_short = term.knots[-1] - term.knots[0] < 3
        return f"{day:%b}" if part != "trend" else f"{day:%Y-%m-%d}" + f"\n{day:%H:%M}" * is_short
    return _number(value)


def _number(value: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 999 * size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def _level_names(term: FittedCategory) -> list[str]:
    return [level or _MISSING for level in term.levels] + [RARE] * bool(term.pooled)


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "<1%"


def _shortened(text: str, limit: int = _MOST_CHARACTERS) -> str:
    """Cut out the middle, since long names often differ only at one end."""
    text = " ".join(text.split())
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def _literal(text: str) -> str:
    """Keep Matplotlib from reading a user's text as a formula."""
    return text.replace("$", r"\$")
