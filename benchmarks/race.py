"""Time to accuracy: sweep each contestant's tolerance, then repeat the best fits in turn."""

import contextlib
import math
import multiprocessing
import time
import warnings
from dataclasses import dataclass, field, replace

from benchmarks import contestants

ACCURACIES = (1e-3, 1e-6)
TOLERANCES = [10.0**-exponent for exponent in range(-2, 13)]
BISECTIONS = 4  # Between the last tolerance that misses an accuracy and the first that meets it.
OUTCLASSED = 2  # A peer this many times slower than the best one is abandoned.
LONG_SECONDS = 1.0  # Longer fits vary little, so they are compared more closely:
LONG_OUTCLASSED = 1.25  # a peer is abandoned at this factor,
SAME_TIME = 1.02  # and a bisection ends once its two ends are within this one.
REPEATS = 5
REPEAT_SECONDS = 20  # Long fits are repeated less, since they vary less.
SETTLE_SECONDS = 0.15  # OpenBLAS and OpenMP threads spin for a while after their work ends.


@dataclass
class Runner:
    """A contestant in a process of its own, where it can be killed and its threads hurt no one."""

    contestant: contestants.Contestant
    problem: tuple
    optimum: float
    fits: dict = field(default_factory=dict)  # Tolerance -> [(seconds, suboptimality)].
    warm_up: float = ACCURACIES[-1]  # The tolerance of the fit in which thalweg compiles.
    process: multiprocessing.Process | None = None
    crashed: bool = False

    def fit(self, tol, cap):
        """The suboptimality of one fit, or None if it outlasts the cap or the contestant fails."""
        try:
            return self._fit(tol, cap)
        except EOFError:  # The process has printed its traceback, and ended.
            self.crashed = True
            self.close()
            return None

    def _fit(self, tol, cap):
        if self.process is None:
            self._start()
        self.pipe.send(tol)
        if not self.pipe.poll(cap):
            self.close()
            return None
        seconds, objective = self.pipe.recv(), self.pipe.recv()
        error = (objective - self.optimum) / self.optimum
        self.fits.setdefault(tol, []).append((seconds, error))
        return error

    def best(self, accuracy):
        """The least (seconds, tolerance) that reached the accuracy."""
        arrivals = [
            (seconds, tol)
            for tol, fits in self.fits.items()
            for seconds, error in fits
            if error <= accuracy
        ]
        return min(arrivals, default=(math.inf, None))

    def seconds(self, tol):
        """The least time of a fit at this tolerance, or 0 if none has ended."""
        return min(self.fits.get(tol, [(0.0, None)]))[0]

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None

    def _start(self):
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=self._serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()
        self.pipe.recv()

    def _serve(self, pipe):
        warnings.simplefilter("ignore")
        row, X, y = self.problem
        fit = self.contestant.prepare(row, X, y)
        if self.contestant.name.startswith(contestants.THALWEG):
            fit(self.warm_up)  # Compiles; start-up is measured on its own.
        pipe.send("ready")
        while True:
            tol = pipe.recv()
            start = time.perf_counter()
            read = fit(tol)
            pipe.send(time.perf_counter() - start)
            pipe.send(row.objective(X, y, *read()))


def race(row, X, y, peers=True):
    """Every contestant's fits on a row, by name."""
    with contextlib.ExitStack() as stack:
        ours, theirs = [], []
        for contestant in contestants.for_row(row, X, y):
            is_ours = contestant.name.startswith(contestants.THALWEG)
            if not (is_ours or peers):
                continue
            posed = replace(row, intercept=True, optimum=None) if contestant.intercept else row
            runner = Runner(contestant, (posed, X, y), posed.solved(X, y).optimum)
            stack.enter_context(contextlib.closing(runner))
            sweep(runner, lambda accuracy: min(row.cap, outclassed_at(least(theirs, accuracy))))
            (ours if is_ours else theirs).append(runner)
        for accuracy in ACCURACIES:
            repeat(ours + leaders(theirs, accuracy), accuracy, row.cap)
    if crashed := [runner.contestant.name for runner in ours + theirs if runner.crashed]:
        # The tables would count it as slow, and so show a lead that was never measured.
        raise RuntimeError(f"{', '.join(crashed)} crashed on {row.name}.")
    return {runner.contestant.name: runner for runner in ours + theirs}


def least(runners, accuracy):
    return min((runner.best(accuracy)[0] for runner in runners), default=math.inf)


def outclassed_at(seconds):
    """The time at which a peer is abandoned, if the best one takes so many seconds."""
    return min(OUTCLASSED * seconds, max(OUTCLASSED * LONG_SECONDS, LONG_OUTCLASSED * seconds))


def leaders(runners, accuracy):
    """Those that are near enough to the fastest for noise to change their order."""
    return [each for each in runners if each.best(accuracy)[0] < 1.5 * least(runners, accuracy)]


def sweep(runner, cap, accuracies=ACCURACIES):
    """Tighten the tolerance until each accuracy is met, then find the loosest that meets it."""
    tolerances, missed, tol, error = iter(TOLERANCES), None, None, math.inf
    for accuracy in accuracies:
        while not error <= accuracy:
            missed, tol = tol, next(tolerances, None)
            error = None if tol is None else runner.fit(tol, cap(accuracies[-1]))
            if error is None:
                return
        loose, tight = missed, tol
        if loose is None or runner.best(accuracy)[0] > cap(accuracy):
            continue
        for _ in range(BISECTIONS if runner.best(accuracy)[0] < REPEAT_SECONDS / 2 else 2):
            if LONG_SECONDS < runner.seconds(tight) < SAME_TIME * runner.seconds(loose):
                break
            middle = math.sqrt(loose * tight)
            reached = runner.fit(middle, cap(accuracies[-1]))
            met = reached is not None and reached <= accuracy
            loose, tight = (loose, middle) if met else (middle, tight)


def repeat(runners, accuracy, cap):
    """Run each one's best fit again, in turn, so that all meet the same noise."""
    for count in range(1, REPEATS + 1):
        for runner in runners:
            seconds, tol = runner.best(accuracy)
            if count * seconds < REPEAT_SECONDS:
                time.sleep(SETTLE_SECONDS)
                runner.fit(tol, cap)
