"""Refusing a linear fit whose peak memory would be too large, before it starts.

A fit solves one or several *problems* on one matrix, such as one for each class, and their `Plan`
holds that matrix, the loss, the penalty and the solver. The estimate counts float64 arrays in the
shape of the model's weights and of the rows' scores Xw. The counts are measured:
tests/base/test_peak_memory.py compares the estimates with real peaks.
"""

import math

from thalweg._runtime._memory import FLOAT_BYTES, check_peak_memory
from thalweg.base._peak_memory import weight_copies
from thalweg.losses._softmax import Softmax
from thalweg.matrix._array_api import is_on_device
from thalweg.matrix._dense import DenseMatrix
from thalweg.models.linear._problems import Plan
from thalweg.models.linear.solvers._forecasts import MANY_SCORES, SCORE_COPIES
from thalweg.optim._auto import Auto
from thalweg.penalties import L2

# This many copies of all problems' weights exist while they are gathered into `coef_`.
_COPIES_TO_KEEP = 3


def check_linear_fit(plan: Plan, n_problems: int, n_threads: int = 1) -> None:
    """Raise an error with advice if `n_problems` on the plan's matrix need too much memory.

    Every problem's weights are kept, whereas its scores last only while a thread solves it.
    """
    n_scores = math.prod(plan.score_shape)
    n_features = plan.X.n_columns - 1  # The last column is the intercept's.
    n_weights = n_features * n_scores
    n_rows = plan.X.n_rows
    # The scores and the loss's first two derivatives in them are each kept at the best point, at
    # the current one and at a trial of the line search.
    score_copies = SCORE_COPIES if plan.loss.smooth else 22
    if plan.penalty.has_l1:
        score_copies = 24
    elif _keeps_no_scores(plan):
        score_copies = 0

    # The floats that one problem needs while it is being solved.
    for_weights = weight_copies(plan.solver, plan.penalty.has_l1) * n_weights
    for_rows = n_rows * (score_copies * n_scores + 4)
    if is_on_device(plan.X.centre):  # X is on a GPU, so the solver's arrays take no main memory.
        for_weights = for_rows = 0
    at_once = min(n_threads, n_problems)
    solving = at_once * (for_weights + for_rows) + (n_problems - at_once) * n_weights
    n_floats = max(solving, _COPIES_TO_KEEP * n_problems * n_weights)

    if for_rows > max(for_weights, n_problems * n_weights):
        what = f"A fit on {n_rows:,} rows"
        advice = "use fewer rows, or train from disk"
        if n_scores > 1:
            what = f"The scores of {n_rows:,} rows for {n_scores:,} classes"
            advice = "use fewer classes, or multiclass='ovr'"
    else:
        what = f"A fit on {n_features:,} features"
        advice = "renumber the features without gaps"
        if n_scores * n_problems > 1:
            what += f" with {n_scores * n_problems:,} weights each"
            advice = f"use fewer classes or multiclass='tree', or {advice}"
    if at_once > 1:
        advice += ", or lower n_jobs"
    check_peak_memory(FLOAT_BYTES * n_floats, what, advice)


def _keeps_no_scores(plan: Plan) -> bool:
    """Whether this is a multinomial fit on dense rows, with very many scores.

    "auto" then takes a panel of rows at a time. It checks the memory again before any other method.
    """
    is_l2 = isinstance(plan.penalty, L2) and isinstance(plan.solver, Auto)
    is_dense = isinstance(plan.X, DenseMatrix) and type(plan.loss) is Softmax
    return is_l2 and is_dense and plan.X.n_rows * plan.score_shape[0] > MANY_SCORES
