"""The tables and the plot of a seed's results, made from its JSON alone."""

import statistics

from benchmarks.contestants import THALWEG
from benchmarks.drawn.families import FAMILIES, N_PROBLEMS
from benchmarks.report import as_table


def standing(entry):
    """Return the fastest peer, its seconds and ours. Whoever never arrived counts at the cap."""
    times = {name: outcome["seconds"] for name, outcome in entry["contestants"].items()}
    ours = times.pop(THALWEG) or entry["caps"]["ours"]
    arrivals = [(seconds, name) for name, seconds in times.items() if seconds is not None]
    theirs, peer = min(arrivals, default=(entry["caps"]["peers"], "none arrived"))
    return peer, theirs, ours


def ratio(entry):
    _, theirs, ours = standing(entry)
    return theirs / ours


def over_best_solver(entry):
    """The time of `auto` over that of our fastest solver."""
    times = entry["solvers"]
    return times.get("auto", entry["caps"]["ours"]) / min(times.values(), default=1.0)


def summary(results):
    """A line for each family, and one for all problems."""
    entries = results["problems"]
    groups = {name: [each for each in entries if each["family"] == name] for name in FAMILIES}
    lines = []
    for name, group in (groups | {"**all**": entries}).items():
        if not group:
            continue
        ratios = [*map(ratio, group)]
        counts = (
            sum(each >= 1.5 for each in ratios),
            sum(each < 1 for each in ratios),
            sum(entry["certified"] for entry in group),
            sum(over_best_solver(entry) <= 1.3 for entry in group),
        )
        mean = f"**{statistics.geometric_mean(ratios):.2f}×**"
        lines.append([name, str(len(group)), mean, f"{min(ratios):.2f}×", *map(str, counts)])
    header = ["Family", "Problems", "Geometric mean", "Least", "From 1.5×", "Below 1×", "Certified"]
    header.append("`auto` within 1.3×")
    heading = f"Seed {results['seed']}, {len(entries)} of {N_PROBLEMS} problems."
    return f"{heading} {results['machine']}\n\n{as_table(header, lines)}"


def details(results):
    """A line for each problem."""
    lines = []
    for entry in results["problems"]:
        peer, theirs, ours = standing(entry)
        shape = f"{entry['rows']:,} × {entry['columns']:,}"
        if entry["scores"] > 1:
            shape += f", {entry['scores']} classes"
        lines.append(
            [
                str(entry["number"]),
                entry["source"] or entry["family"],
                f"{shape}, {entry['storage']}, {entry['dtype']}",
                f"{entry['loss']}, {entry['penalty']}, C={entry['C']:g}",
                peer + "".join(f"; {name} crashed" for name in _crashed(entry)),
                f"{theirs:.3g}",
                f"{ours:.3g}" + ", not certified" * (not entry["certified"]),
                f"**{theirs / ours:.2f}×**",
            ]
        )
    header = ["", "Data", "Shape", "Objective", "Fastest peer", "Its time (s)", "Ours (s)", "Ratio"]
    return as_table(header, lines)


def _crashed(entry):
    return [name for name, outcome in entry["contestants"].items() if outcome["crashed"]]


def plot(results, path):
    """Each problem's ratio, on a line for its family."""
    from matplotlib.figure import Figure

    entries = results["problems"]
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    lines = [FAMILIES.index(entry["family"]) for entry in entries]
    axes.semilogx([*map(ratio, entries)], lines, "o", color="C3", alpha=0.7)
    axes.axvline(1, color="0.5", linewidth=0.8)
    axes.set_yticks(range(len(FAMILIES)), FAMILIES)
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("The fastest peer's time over thalweg's")
    figure.savefig(path, dpi=110)
