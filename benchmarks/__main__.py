"""Run the benchmark. A full run rewrites the figures and the plot in docs/performance.md."""

import argparse
import os
import sys
from pathlib import Path

from benchmarks import overheads, report, rows
from benchmarks.race import race

DOCS = Path(__file__).parents[1] / "docs"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument(
        "--rows", metavar="TEXT", help="print just the rows with this in their name"
    )
    parser.add_argument("--alone", action="store_true", help="leave out the peers, and just print")
    options = parser.parse_args()
    if forced := {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ):
        parser.error(f"unset {' and '.join(sorted(forced))}, so that BLAS picks its own kernel")
    chosen = [row for row in rows.ROWS if (options.rows or "") in row.name]
    if not chosen or not options.data.is_dir():
        parser.error(f"{options.data} is not a folder" if chosen else "no row has such a name")

    races, peaks = {}, {}
    for row in chosen:
        print(row.name, file=sys.stderr)
        X, y = rows.load(options.data, row.dataset)
        races[row] = race(row, X, y, peers=not options.alone)
        peaks[row] = overheads.memory(row, X, y)
    sections = {"speed": report.speed_table(races), "memory": report.memory_table(peaks)}
    print(*sections.values(), sep="\n\n")
    if options.rows is None and not options.alone:
        costs = overheads.reading(options.data), overheads.start_up(options.data)
        sections |= {"overheads": report.overheads_table(*costs), "machine": report.machine()}
        report.write(DOCS / "performance.md", sections)
        report.plot(races, DOCS / "performance.png")


if __name__ == "__main__":
    main()
