"""Race thalweg and the peers on a seed's problems, and keep the results in a JSON file.

The file is rewritten after each problem, and a problem that it holds is not run again. So a run can
be cut into pieces, or be killed and resumed.
"""

import contextlib
import json
import math
import sys
import time
import warnings
from functools import partial

from benchmarks import choices, race, report
from benchmarks.contestants import THALWEG
from benchmarks.drawn import families, peers
from thalweg.optim._catalogue import NotApplicableError

ACCURACY = 1e-4  # Of (f - f*)/f*. It is the default `tol`.
_REFERENCE_TOL = ACCURACY / 100
_OUR_CAP = 60.0  # Seconds for one fit.
# A peer's cap is a multiple of our time, within these limits. One that never arrives counts at it.
_PEER_CAP_FACTOR = 20
_PEER_CAPS = 1.0, 120.0
# No fit is cut short sooner as outclassed. A first fit may import modules, and still lead later.
_GRACE = 0.25
# The solvers that `auto` is compared with. A short fit of theirs is repeated for so many seconds.
_SOLVERS = "dca", "newton-cg", "lbfgs", "augmented-lagrangian", "prox-newton", "cd"
_FOR_FEW_WEIGHTS = "newton", "interior-point"
_OWN_REPEAT_SECONDS = 0.2


def run(folder, seed, path, only=(), minutes=math.inf):
    """Run the problems that `path` lacks, and return all its results.

    `only` may list families or problems' numbers. No problem is started after so many `minutes`.
    """
    results = {"seed": seed, "machine": report.machine(), "problems": []}
    if path.exists():
        results = json.loads(path.read_text(encoding="utf-8"))
        if results["seed"] != seed:
            raise SystemExit(f"{path} holds the results of seed {results['seed']}, not {seed}.")
    done = {entry["number"] for entry in results["problems"]}
    deadline = time.monotonic() + 60 * minutes
    for number in range(families.N_PROBLEMS):
        is_wanted = not only or {str(number), families.family_of(number)} & set(only)
        if number in done or not is_wanted or time.monotonic() > deadline:
            continue
        family, problem = families.draw(seed, number, folder)
        entry = {"number": number, "family": family} | problem.describe()
        print(*entry.values(), file=sys.stderr, flush=True)
        results["problems"].append(entry | measure(problem))
        results["problems"].sort(key=lambda entry: entry["number"])
        _write(path, results)
    return results


def measure(problem):
    """The race against the peers, and the times of our own solvers."""
    return race_peers(problem) | {"solvers": own_solvers(problem)}


def own_solvers(problem):
    """The seconds of a default fit by `auto`, and by each solver that proves its gap as soon."""
    n_weights = problem.X.shape[1] * (problem.n_scores if problem.joint else 1)
    times = {}
    for solver in ("auto", *_SOLVERS, *_FOR_FEW_WEIGHTS * (n_weights <= choices.FEW_WEIGHTS)):
        fit = partial(problem.fit, solver=solver, max_time=times.get("auto", _OUR_CAP))
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(NotApplicableError):
            fit(max_iter=1)  # This compiles.
            spent = 0.0
            while not spent or (solver in times and spent < _OWN_REPEAT_SECONDS):
                start = time.perf_counter()
                converged = fit().report_.converged
                seconds = time.perf_counter() - start
                spent += seconds
                if converged:
                    times[solver] = min(times.get(solver, math.inf), seconds)
    return times


def race_peers(problem):
    """Each contestant's least time to the accuracy, and whether our default fit was certified."""
    with warnings.catch_warnings(action="ignore"):
        default = problem.fit(max_time=_OUR_CAP).report_
        reference = problem.fit(tol=_REFERENCE_TOL, max_time=3 * _OUR_CAP).report_
    # f* is taken at its proven lower bound, which errs against every contestant alike. Without a
    # close bound, the best value that we found stands for it, and our own time does not count.
    is_proven = reference.certified and reference.gap <= ACCURACY / 10
    optimum = reference.objective * (1 - reference.gap * is_proven)

    with contextlib.ExitStack() as stack:
        runners = [
            race.Runner(contestant, (problem, problem.X, problem.y), optimum, warm_up=ACCURACY)
            for contestant in peers.for_problem(problem, _OUR_CAP)
        ]
        for runner in runners:
            stack.callback(runner.close)
        ours, *theirs = runners
        race.sweep(ours, lambda _: _OUR_CAP, [ACCURACY])
        least, most = _PEER_CAPS
        cap = min(max(_PEER_CAP_FACTOR * ours.best(ACCURACY)[0], least), most)

        def peer_cap(accuracy):
            return min(cap, max(race.outclassed_at(race.least(theirs, accuracy)), _GRACE))

        for runner in theirs:
            if not _is_needless(runner, theirs):
                race.sweep(runner, peer_cap, [ACCURACY])
            runner.close()  # Its copy of the data would crowd the memory.
        race.repeat([ours, *race.leaders(theirs, ACCURACY)], ACCURACY, max(cap, _OUR_CAP))

    contestants = {runner.contestant.name: _outcome(runner) for runner in runners}
    if not is_proven:
        contestants[THALWEG]["seconds"] = None
    return {
        "optimum": optimum,
        "certified": bool(default.certified and default.converged),
        "solver": default.solver,
        "passes": default.n_passes,
        "caps": {"ours": _OUR_CAP, "peers": cap},
        "contestants": contestants,
    }


def _is_needless(runner, runners):
    """Whether it is a long fit in float64, whose twin in float32 has shown that it cannot lead.

    That twin takes less time for each step. So this one can lead only if the twin stopped short of
    the accuracy at every tolerance, and not if it arrived or was abandoned as slow.
    """
    name = runner.contestant.name
    for twin in runners:
        if "(float64)" in name and twin.contestant.name == name.replace("float64", "float32"):
            is_long = race.least(runners, ACCURACY) > race.LONG_SECONDS
            return is_long and race.TOLERANCES[-1] not in twin.fits and not twin.crashed
    return False


def _outcome(runner):
    """`seconds` is None for a contestant that never arrived, or was outclassed before it did."""
    seconds, tol = runner.best(ACCURACY)
    errors = [error for fits in runner.fits.values() for _, error in fits if math.isfinite(error)]
    return {
        "seconds": None if tol is None else seconds,
        "tol": tol,
        "least_error": min(errors, default=None),
        "crashed": runner.crashed,
    }


def _write(path, results):
    """Replace the file in one step, so that a killed run leaves the earlier results."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_suffix(".partial")
    temporary.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    temporary.replace(path)
