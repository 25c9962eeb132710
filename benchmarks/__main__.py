"""Run the benchmarks. Each part prints its figures, and rewrites them in the manual."""

import argparse
import math
import os
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks import (
    additive,
    choices,
    clustering,
    embeddings,
    epochs,
    evaluations,
    interrupts,
    limits,
    many_fits,
    many_labels,
    migrating,
    networks,
    nonlinear,
    ordered,
    overheads,
    paths,
    ratings,
    report,
    rows,
    scaling,
    semi_supervised,
    solvers,
    tagging,
    tuning,
)
from benchmarks.drawn import families, tables
from benchmarks.drawn.run import run
from benchmarks.race import race

DOCS = Path(__file__).parents[1] / "docs"
RESULTS = Path(__file__).parent / "results"
PICTURED = ["auto", "newton-cg", "lbfgs", "gd", "dca", "saga", "sgd", "adam"]


def _races(folder, chosen, peers=True):
    races = {}
    for row in chosen:
        X, y = rows.load(folder, row.dataset)
        races[row] = race(row.solved(X, y), X, y, peers)
        print(*report.speed_table({row: races[row]}).splitlines()[2:4], sep="\n", file=sys.stderr)
    return races


def _speed(folder):
    races = _races(folder, rows.ROWS)
    report.plot(races, DOCS / "performance.png")
    return "performance.md", {"speed": report.speed_table(races), "machine": report.machine()}


def _further(folder):
    return "performance.md", {"further": report.speed_table(_races(folder, rows.FURTHER))}


def _held_out(folder):
    return "performance.md", {"held out": report.speed_table(_races(folder, rows.HELD_OUT))}


def _embeddings(folder):
    return "performance.md", {"banking77": embeddings.banking(folder)}


def _many_classes(_):
    return "performance.md", {"many classes": embeddings.large()}


def _choices(folder):
    measured = {}
    for row in rows.ALL:
        X, y = rows.load(folder, row.dataset)
        measured[row] = choices.arrivals(row.solved(X, y), X, y), choices.threads(row, X, y)
    return "performance.md", {"choices": report.choices_table(measured)}


def _limits(folder):
    bandwidth = report.bandwidth_table(*limits.bandwidth(folder))
    growth = report.scaling_table(limits.scaling(folder))
    return "performance.md", {"bandwidth": bandwidth, "scaling": growth}


def _memory(folder):
    peaks = {row: overheads.memory(row, *rows.load(folder, row.dataset)) for row in rows.ROWS}
    return "performance.md", {"memory": report.memory_table(peaks)}


def _overheads(folder):
    table = report.overheads_table(overheads.reading(folder), overheads.start_up(folder))
    return "performance.md", {"overheads": table, "small": report.small_table(overheads.small())}


def _migrating(folder):
    classes = report.classes_table(migrating.classes(folder))
    programs = report.programs_table(migrating.programs())
    return "performance.md", {"classes": classes, "programs": programs}


def _epochs(folder):
    return "performance.md", {"epochs": report.epochs_table(epochs.seconds(folder))}


def _ordered(folder):
    return "performance.md", {"ordered": report.ordered_table(ordered.contests(folder))}


def _tagging(folder):
    return "performance.md", {"tagging": report.tagging_table(*tagging.race(folder))}


def _taggers(folder):
    taggers = report.taggers_table(tagging.accuracies(folder))
    lengths = report.lengths_table(tagging.growth(folder))
    return "performance.md", {"taggers": taggers, "lengths": lengths}


def _tuning(folder):
    choosing = report.choosing_table(tuning.choices(folder))
    gains = report.gains_table(tuning.gains(folder))
    return "performance.md", {"choosing": choosing, "gains": gains}


def _paths(folder):
    return "performance.md", {"paths": paths.table(folder)}


def _least_squares(_):
    return "performance.md", {"least squares": many_fits.least_squares()}


def _choosing_C(folder):
    return "performance.md", {"banking77's C": many_fits.choosing_C(folder)}


def _one_vs_rest(folder):
    return "performance.md", {"one-vs-rest": many_labels.one_vs_rest(folder)}


def _trees(folder):
    return "performance.md", {"trees": many_labels.trees(folder)}


def _tables(folder):
    table = additive.quality(additive.shared_tables(folder), with_ebm=True)
    return "performance.md", {"tables": table}


def _other_tables(_):
    return "performance.md", {
        "other tables": additive.quality(additive.other_tables(), with_ebm=False),
        "nothing to gain": additive.nothing_to_gain(),
        "large table": additive.large(),
    }


def _nonlinear(folder):
    return "performance.md", {"nonlinear": report.nonlinear_table(nonlinear.contests(folder))}


def _ratings(folder):
    return "performance.md", {"ratings": report.nonlinear_table(ratings.contests(folder))}


def _networks(folder):
    arrivals = report.arrivals_table(networks.plot(folder, DOCS / "networks.png"))
    table = report.nonlinear_table(networks.contests(folder))
    return "performance.md", {"networks": table, "arrivals": arrivals}


def _semi_supervised(folder):
    table = report.nonlinear_table(semi_supervised.contests(folder))
    return "performance.md", {"semi-supervised": table}


def _clustering(folder):
    return "performance.md", {"clustering": report.nonlinear_table(clustering.contests(folder))}


def _disk(_):
    return "scaling.md", {"disk": report.disk_table(*scaling.from_disk())}


def _cluster(folder):
    return "scaling.md", {"cluster": report.cluster_table(*scaling.on_cluster(folder))}


def _interrupts(folder):
    return "checkpoints.md", {"waits": report.waits_table(interrupts.waits(folder))}


def _evaluations(_):
    counts = {contest: evaluations.contest(*contest) for contest in evaluations.PEERS}
    return "performance.md", {"evaluations": report.evaluations_table(counts)}


def _solvers(folder):
    races = solvers.races(folder)
    runs = {name: races["imdb"].runs[name] for name in PICTURED}
    replace(races["imdb"], runs=runs).plot(DOCS / "solvers.png")
    return "solvers.md", {"solvers": report.solvers_table(races)}


def _drawn(options):
    """Print a seed's results so far. Only `--publish` puts them in the manual, once all are in."""
    path = options.results or RESULTS / f"drawn-{options.seed}.json"
    results = run(options.data, options.seed, path, options.only, options.minutes)
    text = f"{tables.summary(results)}\n\n{tables.details(results)}"
    print(text)
    if options.publish:
        if len(results["problems"]) < families.N_PROBLEMS:
            raise SystemExit(f"{path} is not complete, so the manual is left as it is.")
        tables.plot(results, DOCS / "drawn.png")
        picture = "![Each problem's ratio, by family](drawn.png)"
        report.write(DOCS / "performance.md", {"drawn": f"{picture}\n\n{text}"})


PARTS = {
    part.__name__.lstrip("_"): part
    for part in (
        *(_speed, _further, _held_out, _embeddings, _many_classes, _choices, _limits, _memory),
        *(_overheads, _migrating, _epochs, _ordered, _tagging, _taggers, _evaluations, _solvers),
        *(_tuning, _nonlinear, _ratings, _networks, _semi_supervised, _clustering, _disk, _cluster),
        *(_interrupts, _paths, _least_squares, _choosing_C, _one_vs_rest, _trees),
        *(_tables, _other_tables),
    )
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument(
        "--part", choices=[*PARTS, "drawn"], action="append", help="by default, all but drawn"
    )
    parser.add_argument("--rows", metavar="TEXT", help="just print the races with this in the name")
    parser.add_argument("--alone", action="store_true", help="just print our side of the races")
    drawn = parser.add_argument_group("for --part drawn")
    drawn.add_argument("--seed", type=int, help="which problems are drawn")
    drawn.add_argument("--results", type=Path, help="the JSON file to resume from and to write")
    drawn.add_argument("--only", nargs="+", default=(), help="families, or problems' numbers")
    drawn.add_argument("--minutes", type=float, default=math.inf, help="start no problem later")
    drawn.add_argument("--publish", action="store_true", help="write a whole run into the manual")
    options = parser.parse_args()
    if ("drawn" in (options.part or ())) != (options.seed is not None):
        parser.error("--part drawn and --seed go together")
    if unknown := set(options.only) - {*families.FAMILIES, *map(str, range(families.N_PROBLEMS))}:
        parser.error(f"{min(unknown)} is neither a family nor a problem's number")
    if forced := {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ):
        parser.error(f"unset {' and '.join(sorted(forced))}, so that BLAS picks its own kernel")
    chosen = [row for row in rows.ALL if (options.rows or "") in row.name]
    if not chosen or not options.data.is_dir():
        parser.error(f"{options.data} is not a folder" if chosen else "no row has such a name")

    if options.rows or options.alone:
        print(report.speed_table(_races(options.data, chosen, peers=not options.alone)))
        return
    for name in options.part or PARTS:
        if name == "drawn":
            _drawn(options)
            continue
        page, sections = PARTS[name](options.data)
        print(*sections.values(), sep="\n\n", end="\n\n", flush=True)
        report.write(DOCS / page, sections)


if __name__ == "__main__":
    main()
