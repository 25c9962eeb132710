"""The README's picture. It is drawn from the manual's tables, so any one part can renew it."""

import re

from benchmarks import report

TITLES = {
    "speed": "Main problems",
    "further": "Further problems",
    "held out": "Problems not tuned on",
}
"""The sections of the page that are drawn."""

_TICKS = 0.25, 1, 4, 16
_ROOM = 6  # For the longest bar's label, as a factor on its ratio.


def ratios(table):
    """For each problem of a `speed_table`, its ratios at the accuracies."""
    found = {}
    for name, ratio in re.findall(r"(?m)^\| (.+?) \|.* \*\*([\d.]+)×\*\* \|", table):
        found.setdefault(name, []).append(float(ratio))
    return found


def draw(page, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 5), layout="constrained")
    figure.suptitle("Speed-up over the fastest peer on each problem", fontweight="bold")
    figure.supxlabel(
        "The peer's time divided by ours, to reach accuracies of 1e-3 and 1e-6. "
        "The dark part holds at both.",
        fontsize=10,
    )
    tables = {name: ratios(report.read(page, name)) for name in TITLES}
    every = [ratio for table in tables.values() for pair in table.values() for ratio in pair]
    panels = figure.subplot_mosaic(
        [["speed", "further"], ["speed", "held out"]],
        height_ratios=[len(tables["further"]), len(tables["held out"])],
    )
    for name, axes in panels.items():
        _bars(axes, tables[name])
        axes.set_xlim(min(*every, 1) / 1.2, max(*every, 1) * _ROOM)
        axes.set_title(TITLES[name], fontsize=10, fontweight="bold")
    figure.savefig(path, dpi=110)


def _bars(axes, table):
    """A bar leaves 1 toward each ratio. They are translucent, so it is dark where both reach."""
    for place, pair in enumerate(table.values()):
        for ratio in pair:
            axes.barh(place, ratio - 1, left=1, color="C0" if ratio >= 1 else "C3", alpha=0.55)
        label = "–".join(f"{ratio:.1f}" for ratio in sorted(set(pair)))
        axes.text(max(*pair, 1), place, f" {label}×", va="center", fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(_TICKS, [f"{tick:g}×" for tick in _TICKS], fontsize=9)
    axes.set_yticks(range(len(table)), table, fontsize=9)
    axes.set_ylim(len(table) - 0.4, -0.6)
    axes.minorticks_off()
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
