"""The search behind `C="auto"`, for any model that minimises R(w) + C·Σ loss, with R a penalty.

C rises along a geometric grid until the folds' mean held-out score stops improving. Each fit
starts from the same fold's previous one. If the first value was the best, the search also goes
down from there. The result is the top of a parabola in log C, through the best value and its two
neighbours. The linear models and the tagger call `search_for_C` inside `searching`.

A *score* here is a validation score, where higher is better. A feature *acts* once its weight is
far enough from 0 to matter. The penalty is lasso·‖w‖₁ + ridge·‖w‖²/2.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Self

import numpy as np

from thalweg._runtime._cancellation import cancel_on_exit, wait_for_all, wait_for_result
from thalweg._runtime._interruption import INTERRUPTION, Interruption
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.optim._driver import Control
from thalweg.penalties import Penalty

Fold = Callable[[float, Any], tuple[float, Any]]
"""Fits one fold at a C, from an earlier fit or None. Returns the held-out score and the new fit."""

# The ratio of neighbouring values of C. A parabola through scores this far apart still finds the
# best score to a few parts in 10⁴.
_RATIO = 4.0
_MAX_STEPS_UP = 40
_MAX_STEPS_DOWN = 9
_MIN_GAIN = 1e-4  # A smaller relative gain of the score is not worth a slower fit.
# On separable or noiseless rows the held-out loss falls for ever, while the fits grow slow and
# their probabilities round to 0 and 1. The grid ends at this multiple of `CRange.most`.
_MAX_OVERSHOOT = 1e6
# A score that falls by this fraction of its whole rise shows overfitting, not a plateau.
_OVERFIT_DROP = 0.02
_MAX_TIES = 6  # An accuracy can stay at that of the model with w = 0 for several steps.
_MIN_SHIFT = 0.05  # A parabola's top is ignored within this many grid steps of the best C.
# The folds' tolerance is this times the root of the fit's. By default that makes 1e-3, which gives
# their mean score to a part in a thousand or so.
_FOLD_TOL_FACTOR = 0.1
# While a step gains the first fraction of a score, the second tolerance will do.
_STEEP = 0.1
_LOOSE_TOL = 1e-2
_SEARCH_TIME_FRACTION = 0.75  # The search's part of `max_time`. The rest is for the final fit.


class CRange(NamedTuple):
    """The span of C over which a model's weights leave 0. It places the search's grid."""

    first: float  # Where the strongest features begin to act.
    most: float  # Where most of the features act.
    ceiling: float = math.inf  # No greater C is tried.

    @classmethod
    def of(cls, loss: float, gradient: Array, n_terms: int, penalty: Penalty) -> Self:
        """Estimate the span from the loss, a sum of `n_terms`, and its gradient g, both at w = 0.

        The loss is that for C = 1. Under l2, a small C gives w ≈ -C·g/ridge, which lowers the loss
        by C·‖g‖²/ridge. At `first` that is half the loss. Under l1, weight j leaves 0 at
        C = lasso/|g[j]|, and `first` is twice the least of those.

        `most` is for a weak feature, whose |g[j]| is the lower quartile of the non-zero ones. Under
        l2 it then lowers the loss by one mean term, and under l1 it leaves 0. An elastic net adds
        the values for l2 and for l1.
        """
        lasso = np.max(penalty.lasso)  # It may be an array, with an entry for each weight.
        ridge = np.max(penalty.ridge)
        sizes = np.abs(gradient)
        if not (lasso or ridge):
            raise ValueError("Without a penalty C has no effect, so it cannot be auto.")
        if not (loss > 0 and sizes.max(initial=0) > 1e-12 * math.sqrt(loss)):
            return cls(1.0, 1.0)  # w = 0 is optimal at every C, up to rounding.
        weak = np.quantile(sizes[sizes > 1e-12 * sizes.max()], 0.25, method="lower")
        first = ridge * loss / (2 * sizes @ sizes) + 2 * lasso / sizes.max()
        most = ridge * loss / n_terms / weak**2 + lasso / weak
        return cls(float(first), float(most))


class SearchResult(NamedTuple):
    """The chosen C, and the scores that led to it."""

    C: float
    fits: Sequence[Any]  # Each fold's fit at the best C that was tried.
    Cs: Array  # All values that were tried, rising.
    scores: Array  # Of shape (len(Cs), n_folds).


@contextlib.contextmanager
def searching(control: Control) -> Iterator[tuple[Control, Callable[[], bool]]]:
    """Yield the solver settings for the folds, and a function that says if the search must end.

    The search must end once its part of `max_time` is spent, or after Ctrl-C. The fit then goes on
    from the best C so far. Any fold that is still running when the `with` block ends is cancelled.
    """
    limit = control.max_time and _SEARCH_TIME_FRACTION * control.max_time  # Or None.
    started = control.started
    # It records a Ctrl-C. If the fit has no such record, a new one stands in, and is never set.
    interruption = INTERRUPTION.get() or Interruption()

    def expired() -> bool:
        if interruption.is_requested:
            return True
        return limit is not None and time.perf_counter() - started > limit

    tol = max(control.tol, _FOLD_TOL_FACTOR * math.sqrt(control.tol))
    # Only a `final` run stops gracefully at Ctrl-C, and `limit` counts from `started`.
    with cancel_on_exit():
        yield Control(tol, control.max_iter, limit, started=started, final=control.final), expired


def loosely_at_first(fit: Callable[[float, Any, float], tuple[float, Any]], tol: float) -> Fold:
    """Make a fold of `fit(C, start, tol)`. Its fits are loose while its score is rising steeply.

    A loose fit that shows no steep rise may be near the peak, and so is finished to `tol`.
    """
    last = math.nan
    is_steep = True

    def fold(C: float, start: Any) -> tuple[float, Any]:
        nonlocal last, is_steep
        if is_steep and start is not None:
            score, start = fit(C, start, max(tol, _LOOSE_TOL))
            is_steep = score - last > _STEEP * abs(last)
            if is_steep:
                last = score
                return score, start
        last, fitted = fit(C, start, tol)
        return last, fitted

    return fold


def search_for_C(
    folds: Sequence[Fold],
    span: CRange,
    smooth: bool,
    threads: Threads,
    expired: Callable[[], bool],
    rule: str = "auto",
) -> SearchResult:
    """Find the C with the best mean score over the folds.

    Under the `rule` "auto-1se", find the least C whose score is within a standard error of that.

    A score that is not `smooth` in C, such as accuracy, gets a second step in which to recover. The
    top of its parabola is also not trusted, but tried as one more value.
    """
    curve = _ValidationCurve(folds, threads)
    patience = 1 if smooth else 2
    start = _RATIO * span.first  # `span.first` itself is seldom the best, so skip one step.
    upward = range(_MAX_STEPS_UP)
    downward = range(-1, -1 - _MAX_STEPS_DOWN, -1)
    for powers in upward, downward:
        n_stale = 0  # Steps since the last worthwhile gain.
        Cs = [C for power in powers if (C := start * _RATIO**power) <= span.ceiling]
        for C, gain in curve.evaluate(Cs):
            n_stale = 0 if gain > _MIN_GAIN * abs(curve.means[C]) else n_stale + 1
            # Going down (start > C), stop once gains cease. Going up, that may be a plateau.
            if n_stale >= patience and (start > C or curve.is_past_peak(C, n_stale, span)):
                break
            if expired() or _MAX_OVERSHOOT * max(start, span.most) < C:
                break
        if curve.best != start or expired():  # Go down only if the first C was the best.
            break

    chosen = curve.vertex()
    if not smooth and rule == "auto":
        if chosen != curve.best and not expired():
            next(curve.evaluate([chosen]))
        chosen = curve.best
    if rule == "auto-1se":
        chosen = min(_within_one_error(curve, expired), chosen)
    Cs = sorted(curve.scores)
    scores = np.array([curve.scores[C] for C in Cs])
    return SearchResult(chosen, curve.best_fits, np.array(Cs), scores)


def mean_scores(scores: Array) -> Array:
    """Average over the folds, on axis 0. Skip an all-NaN fold, as when AUC sees one class."""
    scored = ~np.isnan(scores).reshape(len(scores), -1).all(axis=1)
    if scored.any():
        scores = scores[scored]
    return np.asarray(scores.mean(axis=0))


class _ValidationCurve:
    """The held-out scores at each C that has been tried. Of the fits, it keeps only the best."""

    def __init__(self, folds: Sequence[Fold], threads: Threads) -> None:
        self.folds = folds
        self.threads = threads
        self.scores: dict[float, Sequence[float]] = {}  # Each fold's score, by C.
        self.means: dict[float, float] = {}  # The mean over the folds, by C.
        self.best = math.nan  # The C with the highest mean.
        self.best_fits: Sequence[Any] = [None] * len(folds)
        self._pending: list[Future[Any]] = []  # The fits that were submitted last.

    def evaluate(self, Cs: Sequence[float]) -> Iterator[tuple[float, float]]:
        """Fit the folds at each C in turn, starting from the best fits so far.

        Yield each C with its gain: its mean score less the best mean before it. So that no thread
        idles, the fits at the next C are queued in advance, and cancelled if the caller stops.
        """
        wait_for_all(self._pending)  # A fold can make only one fit at a time.
        pairs = zip(self.folds, self.best_fits, strict=True)
        self._pending = [self.threads.submit(fold, Cs[0], start) for fold, start in pairs]
        try:
            for next_index, C in enumerate(Cs, 1):
                futures = self._pending
                if next_index < len(Cs):
                    self._pending = [
                        self.threads.submit(_fit_after, future, fold, Cs[next_index])
                        for future, fold in zip(futures, self.folds, strict=True)
                    ]
                yield C, self._record(C, futures)
        finally:
            # A fit that has begun cannot be cancelled, so keep it to wait for.
            self._pending = [future for future in self._pending if not future.cancel()]

    def _record(self, C: float, futures: list[Future[Any]]) -> float:
        """Wait for the folds' fits at C, keep their scores, and return the gain on the best."""
        self.scores[C], fits = zip(*map(wait_for_result, futures), strict=True)
        mean = float(mean_scores(np.array(self.scores[C])))
        if math.isnan(mean):
            raise ValueError(
                f"Every fold's score is NaN at C={C:g}: use another scoring, or fewer folds."
            )
        gain = mean - self.means.get(self.best, -math.inf)
        if not self.means or gain > 0:
            self.best = C
            self.best_fits = fits
        self.means[C] = mean
        return gain

    def is_past_peak(self, C: float, n_stale: int, span: CRange) -> bool:
        """Whether a score that has not improved for `n_stale` steps is unlikely to do so beyond C.

        With columns of very different sizes, the score has a plateau and then rises again. So the
        answer is yes only after a clear fall in every fold, or at a C at which most features
        already act.
        """
        top = self.means[self.best]
        gained = top - self.means[min(self.means)]
        all_fell = not np.greater_equal(self.scores[C], self.scores[self.best]).any()
        if all_fell and top - self.means[C] > _OVERFIT_DROP * max(gained, _OVERFIT_DROP * abs(top)):
            return True
        has_varied = len({*self.means.values()}) > 1
        return span.most <= C and (has_varied or n_stale >= _MAX_TIES)

    def vertex(self) -> float:
        """Return the top of the parabola through the best C and its neighbours, or else that C."""
        Cs = sorted(self.means)
        k = Cs.index(self.best)
        if 0 < k < len(Cs) - 1:
            # How far the score falls on each side.
            below, above = (self.means[self.best] - self.means[Cs[j]] for j in (k - 1, k + 1))
            if 0 < below + above < math.inf:
                shift = (below - above) / (2 * (below + above))
                if abs(shift) > _MIN_SHIFT:
                    return float(self.best * _RATIO**shift)
        return self.best


def _within_one_error(curve: _ValidationCurve, expired: Callable[[], bool]) -> float:
    """The least C that was tried and scores within a standard error of the best (Breiman, 1984).

    The grid is first extended down to a C that does not, and then halved twice above that one.
    """

    def least_good() -> float:
        at_best = np.array(curve.scores[curve.best])  # A value tried here may become the best.
        at_best = at_best[~np.isnan(at_best)]
        if len(at_best) < 2:
            raise ValueError("C='auto-1se' needs at least two folds with a score, for its error.")
        level = at_best.mean() - at_best.std(ddof=1) / math.sqrt(len(at_best))
        return min(C for C, mean in curve.means.items() if mean >= level)

    for _ in range(_MAX_STEPS_DOWN):
        if least_good() == min(curve.means) and not expired():
            next(curve.evaluate([least_good() / _RATIO]))
    for ratio in (_RATIO**0.5, _RATIO**0.25):
        if least_good() > min(curve.means) and not expired():
            next(curve.evaluate([least_good() / ratio]))
    return least_good()


def _fit_after(earlier: Future[Any], fold: Fold, C: float) -> tuple[float, Any]:
    """Wait for a fold's earlier fit, and go on from it to C."""
    return fold(C, earlier.result()[1])  # The result is (score, fit).
