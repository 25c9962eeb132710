"""What a seed draws. Each family is a function from a random generator to a `Problem`.

Sizes are log-uniform, within limits on the work of one pass that aim at fits of 2 ms to 20 s on two
cores. They depend on no timing, so a seed gives the same problems on every machine.

A problem has an intercept unless its fastest peers would penalise one, as the dual solvers do that
lead on the hinge and on large sparse data.
"""

import math
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.signal import lfilter
from sklearn.preprocessing import normalize

from benchmarks import rows
from benchmarks.drawn.problem import Problem

N_PROBLEMS = 60
REAL_SETS = (
    *("a9a", "ijcnn1", "letter", "news20", "imdb", "imdb-bigram", "fashion"),
    *("adult", "leukemia", "bike-sharing", "california-housing", "wine-quality"),
)
_CV_ROWS = 5000  # Cross-validation sees a sample of at most so many rows,
_CV_CLASSES = 30  # of so many classes.


def draw(seed, number, folder):
    """Return the family's name and the problem. Each is drawn apart from all the others."""
    random = np.random.default_rng([seed, number])
    name = family_of(number)
    problem = _real(random, folder) if name == "real" else GENERATED[name](random)
    factor = 10 ** random.uniform(-2, 2)
    return name, replace(problem, C=float(f"{factor * cross_validated_C(problem):.2g}"))


def family_of(number):
    """The families take turns, so that any part of a run covers them evenly."""
    return FAMILIES[number % len(FAMILIES)]


def _embeddings(random):
    n_classes = _size(random, 2, 1000)
    n_columns = int(random.choice([256, 384, 512, 768, 1024]))
    fewest = max(500, 10 * n_classes)
    n_rows = _size(random, fewest, max(fewest, min(100_000, 2e9 / (n_columns * n_classes))))
    return embeddings(random, n_rows, n_columns, n_classes)


def embeddings(random, n_rows, n_columns, n_classes):
    """Unit rows around class centres, with a decaying spectrum and a mean that all share."""
    y = _labels(random, n_rows, n_classes)
    spectrum = np.arange(1, n_columns + 1) ** -random.uniform(0.3, 0.8)
    # Two centres lie 4 to 10 standard deviations apart, mostly along the leading directions.
    spreads = random.uniform(4, 10) / math.sqrt(2) * spectrum / np.linalg.norm(spectrum)
    centres = (spreads * random.standard_normal((n_classes, n_columns))).astype(np.float32)
    X = random.standard_normal((n_rows, n_columns), np.float32) + centres[y]
    rotation = np.linalg.qr(random.standard_normal((n_columns, n_columns)))[0]
    X = X @ (spectrum[:, None] * rotation).astype(np.float32)
    X += random.uniform(0.3, 1.5) * np.linalg.norm(spectrum) * rotation[-1]
    return _classification(
        normalize(X, copy=False), _mislabelled(random, y), "logistic", joint=True
    )


def _clicks(random):
    """One-hot fields with skewed levels, and rare positives."""
    n_rows = _size(random, 5000, 1_000_000)
    n_levels = [_size(random, 3, 200_000) for _ in range(random.integers(10, 41))]
    frame = _categories(random, n_rows, n_levels)
    X = _one_hot(frame, _dtype(random))
    scores = _standardised(X @ random.standard_normal(X.shape[1]))
    y = 1.5 * scores + random.logistic(size=n_rows) > random.uniform(3, 5)
    loss = _pick(random, logistic=4, squared_hinge=1, hinge=1)
    problem = _classification(X, y, loss, penalty=_penalty(random, loss), intercept=False)
    return replace(problem, frame=frame if random.random() < 0.5 else None)


def _pricing(random):
    """Claims, from a few hundred indicators beside numbers in their raw units."""
    n_rows = _size(random, 2000, 1_000_000)
    n_levels = [_size(random, 2, 150) for _ in range(random.integers(5, 16))]
    frame = _categories(random, n_rows, n_levels)
    indicators = _one_hot(frame, np.float64)
    latent = _correlated(random, n_rows, random.integers(2, 9))
    numbers = _in_raw_units(random, latent)
    scores = _standardised(indicators @ random.standard_normal(indicators.shape[1]))
    scores += _standardised(latent @ random.standard_normal(latent.shape[1]))
    means = np.exp(0.4 * scores)
    exposure = random.uniform(0.1, 1, n_rows)
    counts = random.poisson(random.uniform(0.05, 0.5) * means * exposure)
    loss = _pick(random, poisson=1, gamma=1, tweedie=1)
    y = {
        "poisson": counts / exposure,
        "gamma": random.gamma(2, means / 2),
        "tweedie": random.gamma(2 * counts, 1 / 2) / exposure,  # A sum of so many claims.
    }[loss]
    X = sparse.hstack([indicators, sparse.csr_array(numbers)], format="csr")
    frame = frame.join(pd.DataFrame(numbers).add_prefix("number"))
    penalty = _pick(random, l2=2, elasticnet=1)
    return Problem(X, y, loss, penalty, weights=exposure, frame=frame)


def _tall(random):
    """Few correlated columns, and up to millions of rows."""
    n_columns = _size(random, 5, 100)
    n_rows = _size(random, 20_000, min(4_000_000, 4e7 / n_columns))
    X = _correlated(random, n_rows, n_columns)
    problem = _with_target(random, X, _pick(random, logistic=3, squared=2, squared_hinge=1))
    X = np.asarray(X, _dtype(random), order=_pick(random, C=2, F=1))
    return replace(problem, X=X, penalty=_penalty(random, problem.loss))


def _wide(random):
    """Hundreds of rows, and columns that are correlated with their neighbours."""
    n_rows = _size(random, 100, 1000)
    n_columns = _size(random, 10_000, min(100_000, 3e7 / n_rows))
    rho = random.uniform(0.2, 0.9)
    X = lfilter([math.sqrt(1 - rho**2)], [1, -rho], random.standard_normal((n_rows, n_columns)))
    problem = _with_target(random, X, _pick(random, squared=2, logistic=1), _size(random, 5, 100))
    X = np.asarray(X, _dtype(random), order=_pick(random, C=1, F=1))
    return replace(problem, X=X, penalty=_pick(random, l1=2, elasticnet=1, l2=1))


def _text(random):
    """Unit rows of words drawn by Zipf's law. Some of a row's words follow its class's own law."""
    n_classes = 2 if random.random() < 0.3 else _size(random, 3, 200)
    length = _size(random, 15, 300)
    n_words = _size(random, 10_000, min(1_000_000, 1e7 / n_classes))
    fewest = max(2000, 20 * n_classes)
    n_rows = _size(random, fewest, max(fewest, min(2e7, 3e8 / n_classes) / length))
    y = _labels(random, n_rows, n_classes)
    ranks = _zipf(random, n_words, (n_rows, length))
    is_topical = random.random(ranks.shape) < random.uniform(1, 4) / length**0.75
    shifts = random.integers(n_words // 10, size=n_classes)
    words = (ranks + is_topical * shifts[y, None]) % n_words
    starts = np.arange(n_rows + 1, dtype=np.int32) * length
    entries = np.ones(words.size), words.ravel().astype(np.int32), starts
    X = sparse.csr_array(entries, (n_rows, n_words))
    X.sum_duplicates()
    n_documents = np.bincount(X.indices, minlength=n_words)
    X.data *= np.log(n_rows / n_documents[X.indices]) + 1  # TF-IDF.
    loss = _pick(random, logistic=3, squared_hinge=2, hinge=1)
    joint = loss == "logistic" and random.random() < 0.6
    penalty = "l2" if n_classes > 2 else _penalty(random, loss)
    X = normalize(X, copy=False).astype(_dtype(random))
    return _classification(
        X, _mislabelled(random, y), loss, joint, penalty=penalty, intercept=False
    )


def _small(random):
    """An everyday table, of indicators or of raw numbers."""
    n_rows = _size(random, 200, 50_000)
    n_columns = _size(random, 4, 300)
    latent = _correlated(random, n_rows, n_columns)
    loss = _pick(random, logistic=3, squared=2, squared_hinge=1, hinge=1)
    problem = _with_target(random, latent, loss)
    if random.random() < 0.5:
        X = _in_raw_units(random, latent)
    else:
        X = (latent > random.uniform(0, 2, n_columns)).astype(np.float64)
        X = sparse.csr_array(X) if random.random() < 0.5 else X
    return replace(problem, X=X, penalty=_penalty(random, loss), intercept=loss != "hinge")


def _real(random, folder):
    """Random subsets of a real set's classes, rows and columns."""
    source = str(random.choice(REAL_SETS))
    X, y = rows.load(folder, source)
    classes, counts = np.unique(y, return_counts=True)
    classes = classes[counts >= 10]
    classes = random.choice(classes, _size(random, 2, len(classes)), replace=False)
    chosen = random.permutation(np.flatnonzero(np.isin(y, classes)))
    chosen = chosen[: _size(random, min(len(chosen), 1000), len(chosen))]
    columns = random.permutation(X.shape[1])[: _size(random, X.shape[1] / 2, X.shape[1])]
    X = X[chosen][:, np.sort(columns)]
    is_sparse = sparse.issparse(X)
    X = sparse.csr_array(X).sorted_indices() if is_sparse else np.ascontiguousarray(X)
    loss = _pick(random, logistic=3, squared_hinge=2, hinge=1)
    penalty = "l2" if len(classes) > 2 else _penalty(random, loss)
    intercept = loss != "hinge" and not (is_sparse and X.shape[1] > 1000)
    settings = {"penalty": penalty, "intercept": intercept, "source": source}
    return _classification(X, y[chosen], loss, loss == "logistic", **settings)


GENERATED = {
    "embeddings": _embeddings,
    "clicks": _clicks,
    "pricing": _pricing,
    "tall": _tall,
    "wide": _wide,
    "text": _text,
    "small": _small,
}
FAMILIES = (*GENERATED, "real")


def cross_validated_C(problem):
    """What cross-validation picks on a sample, as a power of 2, which rounding seldom moves."""
    sample = np.arange(len(problem.y))
    if problem.n_scores > _CV_CLASSES:
        sample = sample[problem.y < _CV_CLASSES]
    sample = sample[:_CV_ROWS]  # The rows are in random order.
    weights = None if problem.weights is None else problem.weights[sample]
    small = replace(problem, X=problem.X[sample], y=problem.y[sample], weights=weights, frame=None)
    with warnings.catch_warnings(action="ignore"):
        C = small.fit(C="auto", cv=3, tol=1e-2, max_iter=50).C_
    return 2.0 ** round(math.log2(C))


def _size(random, least, most):
    return round(math.exp(random.uniform(math.log(least), math.log(most))))


def _pick(random, **odds):
    """One of the keywords, each with a chance in proportion to its value."""
    chances = np.array([*odds.values()])
    return str(random.choice([*odds], p=chances / chances.sum()))


def _dtype(random):
    return np.dtype(_pick(random, float64=2, float32=1))


def _penalty(random, loss):
    """No peer takes the hinge under l1."""
    return "l2" if loss == "hinge" else _pick(random, l2=3, l1=1)


def _classification(X, y, loss, joint=False, **settings):
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) == 2:
        return Problem(X, 2 * codes - 1, loss, **settings)
    return Problem(X, codes, loss, joint=joint, **settings)


def _with_target(random, X, loss, n_relevant=None):
    """A noisy target that is linear in some of the columns: a number, or else its sign."""
    w = random.standard_normal(X.shape[1])
    w[random.permutation(len(w))[n_relevant or len(w) // 2 + 1 :]] = 0
    y = random.uniform(1, 5) * _standardised(X @ w) + random.logistic(size=len(X))
    if loss == "squared":
        return Problem(X, y, loss)
    return _classification(X, y > np.quantile(y, random.uniform(0.5, 0.9)), loss)


def _labels(random, n_rows, n_classes):
    """Classes of uneven sizes, each with at least five rows."""
    shares = random.dirichlet(np.full(n_classes, 3.0))
    y = random.choice(n_classes, n_rows, p=shares)
    y[: 5 * n_classes] = np.arange(5 * n_classes) % n_classes
    return random.permutation(y)


def _mislabelled(random, y):
    """A few rows trade labels. With separable classes, cross-validation would pick an endless C."""
    y = y.copy()
    chosen = np.flatnonzero(random.random(len(y)) < random.uniform(0.02, 0.1))
    y[chosen] = random.permutation(y[chosen])
    return y


def _zipf(random, n_values, shape):
    """Ranks from 0, with chances that fall as 1/(rank + 3)."""
    return (3 * (1 + n_values / 3) ** random.random(shape) - 3).astype(np.int64)


def _categories(random, n_rows, n_levels):
    """A frame of categorical columns. Each lists the levels that occur, in sorted order."""
    columns = {}
    for field, count in enumerate(n_levels):
        seen, codes = np.unique(_zipf(random, count, n_rows), return_inverse=True)
        names = [f"v{level:06}" for level in seen]
        columns[f"field{field}"] = pd.Categorical.from_codes(codes, names)
    return pd.DataFrame(columns)


def _one_hot(frame, dtype):
    firsts = np.cumsum([0, *(len(column.cat.categories) for _, column in frame.items())])
    codes = np.column_stack([column.cat.codes for _, column in frame.items()])
    indices = (codes + firsts[:-1]).astype(np.int32).ravel()
    starts = np.arange(len(frame) + 1, dtype=np.int32) * frame.shape[1]
    return sparse.csr_array(
        (np.ones(len(indices), dtype), indices, starts), (len(frame), firsts[-1])
    )


def _correlated(random, n_rows, n_columns):
    """Normal columns of unit variance, which share a few factors."""
    loadings = random.uniform(0.2, 2) * random.standard_normal((3, n_columns))
    X = random.standard_normal((n_rows, n_columns))
    X += random.standard_normal((n_rows, 3)) @ loadings
    X /= np.sqrt(1 + np.sum(loadings**2, axis=0))
    return X


def _in_raw_units(random, X):
    """Each column with a scale and a mean of its own, as ages and incomes have."""
    scales = 10 ** random.uniform(-1, 3, X.shape[1])
    return scales * (X + random.uniform(0, 4, X.shape[1]))


def _standardised(scores):
    return (scores - scores.mean()) / scores.std()
