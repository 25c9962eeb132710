"""Small problems, and oracles that share no code with the package."""

import math

import numpy as np
from scipy import optimize, sparse
from scipy.special import expit, logsumexp, softmax

from thalweg import losses
from thalweg._runtime._threads import Threads
from thalweg.losses._softmax import Softmax
from thalweg.matrix._as_matrix import as_matrix
from thalweg.matrix._blocks import LocalBlocks
from thalweg.models.linear.objective._objective import LinearObjective
from thalweg.models.linear.objective._shard import Shard
from thalweg.models.linear.solvers._auto import SolvableLinearObjective
from thalweg.models.linear.solvers._optimum_estimate import LinearGapCriterion
from thalweg.optim._driver import Control, solve
from thalweg.optim._solver import Iterate
from thalweg.penalties import L2

LOSSES = {
    "logistic": losses.Logistic(),
    "hinge": losses.Hinge(),
    "squared_hinge": losses.SquaredHinge(),
    "modified_huber": losses.ModifiedHuber(),
    "squared": losses.Squared(),
    "multinomial": Softmax(),
}
SMOOTH = [name for name in LOSSES if name != "hinge"]
PIECEWISE = ["hinge", "squared_hinge", "modified_huber", "squared"]
PLAIN_STOCHASTIC = ["sgd", "momentum", "nesterov", "adagrad", "adadelta", "rmsprop", "adam"]
APPLIES = {
    "auto": list(LOSSES),
    "gd": SMOOTH,
    "cg": ["squared"],
    **dict.fromkeys(["cg-fr", "cg-pr", "newton", "newton-cg", "trust-region"], SMOOTH),
    **dict.fromkeys(["subsampled-newton", "sr1", "dfp", "bfgs", "lbfgs"], SMOOTH),
    **dict.fromkeys(PLAIN_STOCHASTIC, tuple(LOSSES)),
    **dict.fromkeys(["svrg", "saga", "stochastic-lbfgs"], SMOOTH),
    "dca": list(LOSSES),
    "sdca": list(LOSSES),
    "augmented-lagrangian": PIECEWISE,
    "interior-point": ["hinge"],
    "subgradient": list(LOSSES),
    **dict.fromkeys(["cd", "prox-newton", "owlqn"], SMOOTH),
    "qr": ["squared"],
}
ROUGH = [*PLAIN_STOCHASTIC, "subgradient"]  # These converge sublinearly.
EXACT = [solver for solver in APPLIES if solver not in ROUGH]
PAIRS = [(solver, loss) for solver, names in APPLIES.items() for loss in names]
EXACT_PAIRS = [(solver, loss) for solver, loss in PAIRS if solver in EXACT]

# Each loss and its slope as a function of the margin.
BY_MARGIN = {
    "logistic": lambda m: (np.logaddexp(0, -m), -expit(-m)),
    "hinge": lambda m: (np.maximum(0, 1 - m), -1.0 * (m < 1)),
    "squared_hinge": lambda m: (np.maximum(0, 1 - m) ** 2, -2 * np.maximum(0, 1 - m)),
    "modified_huber": lambda m: (
        np.where(m < -1, -4 * m, np.maximum(0, 1 - m) ** 2),
        -2 * np.clip(1 - m, 0, 2),
    ),
    "squared": lambda m: ((1 - m) ** 2, -2 * (1 - m)),
}


def make(loss="logistic", n=60, d=5, seed=0, density=0.7):
    """Noisy, unbalanced data, with targets ±1, or 0 to 2 for the multinomial loss."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < density)
    scores = X @ rng.normal(size=(d, 3)) + rng.normal(size=(n, 3)) + [0.5, 0, -0.5]
    y = scores.argmax(axis=1)
    y[:3] = 0, 1, 2
    return X, y if loss == "multinomial" else np.where(y == 0, 1.0, -1.0)


def plain_loss(loss, scores, y):
    """Each row's value and slope, straight from the definition."""
    if loss == "multinomial":
        onehot = np.eye(scores.shape[1])[y]
        return logsumexp(scores, axis=1) - scores[onehot > 0], softmax(scores, axis=1) - onehot
    values, slopes = BY_MARGIN[loss](y * scores)
    return values, y * slopes


def plain_objective(loss, X, y, costs, coef, intercept):
    scores = X @ coef.T + intercept
    values, _ = plain_loss(loss, scores if loss == "multinomial" else scores.ravel(), y)
    return np.sum(coef**2) / 2 + np.sum(costs * values)


def oracle(loss, X, y, costs, intercept):
    """The least objective that SciPy finds."""
    costs = np.broadcast_to(costs, len(y))
    design = np.column_stack([X, np.full(len(y), float(intercept))])
    if loss == "hinge":
        return _hinge_oracle(design, y, costs)
    shape = (design.shape[1], 3) if loss == "multinomial" else (design.shape[1],)

    def value_and_gradient(flat):
        w = flat.reshape(shape)
        values, slopes = plain_loss(loss, design @ w, y)
        gradient = design.T @ (slopes.T * costs).T
        gradient[:-1] += w[:-1]
        return np.sum(w[:-1] ** 2) / 2 + costs @ values, gradient.ravel()

    start, options = np.zeros(math.prod(shape)), {"ftol": 0, "gtol": 1e-12}
    return optimize.minimize(
        value_and_gradient, start, jac=True, method="L-BFGS-B", options=options
    ).fun


def _hinge_oracle(design, y, costs):
    n, d = design.shape
    penalised = np.r_[np.ones(d - 1), np.zeros(1 + n)]
    linear = np.r_[np.zeros(d), costs]
    result = optimize.minimize(
        lambda v: (penalised @ v**2 / 2 + linear @ v, penalised * v + linear),
        np.r_[np.zeros(d), np.ones(n)],
        jac=True,
        method="SLSQP",
        bounds=[(None, None)] * d + [(0, None)] * n,
        constraints=optimize.LinearConstraint(np.hstack([y[:, None] * design, np.eye(n)]), 1),
        options={"ftol": 1e-13, "maxiter": 500},
    )
    w = result.x[:d]
    return w[:-1] @ w[:-1] / 2 + costs @ np.maximum(0, 1 - y * (design @ w))


def matrix(X, intercept=True):
    return as_matrix(X, intercept, Threads(1))


def objective(loss, X, y, costs=1.0, intercept=True, blocks=None, penalty=None):
    whole = Shard(matrix(X, intercept), LOSSES[loss], y, np.full(len(y), costs, np.float64))
    blocks = blocks or LocalBlocks([0, len(y)], Threads(1))
    return SolvableLinearObjective.in_memory(whole, penalty or L2(), blocks)


def run(solver, f, tol=1e-8, **control):
    criterion = LinearGapCriterion(f, tol) if isinstance(f, LinearObjective) else None
    return solve(solver, Iterate(f.null, gap_guess=math.inf), Control(tol, **control), criterion)


def csr(X, dtype=np.float64, index=np.int32):
    X = sparse.csr_array(X, dtype=dtype)
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    return X


def unsorted(X):
    """The same matrix in CSR, with each row's entries reversed."""
    flipped = csr(X[:, ::-1])
    flipped.indices = X.shape[1] - 1 - flipped.indices
    return sparse.csr_array((flipped.data, flipped.indices, flipped.indptr), X.shape)


def in_quarters(X):
    """The same matrix in CSR, with each value stored as four quarters."""
    X = csr(X)
    return sparse.csr_array((X.data.repeat(4) / 4, X.indices.repeat(4), 4 * X.indptr), X.shape)


STORAGES = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "float32": lambda X: X.astype(np.float32),
    "csr": csr,
    "csr-float32-int64": lambda X: csr(X, np.float32, np.int64),
    "csr-unsorted": unsorted,
    "csr-duplicates": in_quarters,
}


def exact_in_float32(X):
    return X.astype(np.float32).astype(np.float64)
