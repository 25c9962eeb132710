"""Terms in every linear model, from disk, and with their smoothness and pairs chosen."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GroupKFold

import thalweg as tw
from thalweg.matrix._grid_table import GridTable
from thalweg.terms import Bins, Category, Cross, Linear, Rest, Spline


def table(n, seed=0):
    """A frame, a signal with curves and one interaction, and noise."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(n, 5)), columns=[*"abcd", "useless"])
    frame["kind"] = random.choice([*"xyz"], n)
    additive = np.sin(2 * frame.a) + frame.b**2 / 2 + (frame.kind == "x")
    return frame, (additive + frame.c * frame.d).to_numpy(), random.normal(size=n)


FRAME, SIGNAL, NOISE = table(1200)
TEST, TEST_SIGNAL, _ = table(1000, seed=1)
Y = SIGNAL + NOISE / 2
LEVELS = np.digitize(Y, [0, 1.5])
COUNTS = np.random.default_rng(0).poisson(np.exp(np.clip(SIGNAL, -3, 3) / 2 + 1))
CASES = {
    **{
        loss: (tw.LinearRegressor(loss), Y)
        for loss in ("squared", "huber", "quantile", "epsilon_insensitive")
    },
    **{loss: (tw.LinearRegressor(loss), COUNTS + 0.5) for loss in ("poisson", "gamma", "tweedie")},
    **{
        loss: (tw.LinearClassifier(loss), Y > 1)
        for loss in ("logistic", "hinge", "squared_hinge", "modified_huber")
    },
    "lasso": (tw.LinearRegressor(penalty="l1"), 1000 * Y),
    "elasticnet": (tw.LinearClassifier(penalty="elasticnet"), Y > 1),
    "no intercept": (tw.LinearRegressor(fit_intercept=False), Y),
    "targets": (tw.LinearRegressor("huber"), np.c_[-Y, 100 * Y]),
    "multinomial": (tw.LinearClassifier(), LEVELS),
    "one-vs-rest": (tw.LinearClassifier("squared_hinge", probability=True), LEVELS),
    "crammer-singer": (tw.LinearClassifier("hinge", multiclass="joint"), LEVELS),
    "labels": (tw.LinearClassifier(threshold="f1"), np.c_[Y < 0, Y > 1]),
    "early": (tw.LinearClassifier(early_stopping=True, scoring="neg_log_loss"), Y > 1),
    "ordinal": (tw.OrdinalClassifier(), LEVELS),
    "ordinal hinge": (tw.OrdinalClassifier("hinge", form="immediate"), LEVELS),
    "ranker": (tw.LinearRanker(), LEVELS),
    "listwise ranker": (tw.LinearRanker("softmax"), LEVELS),
    "taxonomy": (tw.TaxonomyClassifier(parents={0: "a", 1: "a", 2: "b"}), LEVELS),
    "semi-supervised": (tw.SemiSupervisedClassifier(), np.where(np.arange(1200) % 4, Y > 1, -1)),
}


def pairs_of(model):
    return [term.label for term in model.encoding_.terms if len(term.columns) > 1]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("terms", ["pairs", [Cross("c", "d"), Bins("useless"), Rest()]])
def test_every_model_takes_terms_and_explains_its_scores(name, terms):
    model, y = CASES[name]
    model = clone(model).set_params(terms=terms)
    if terms == "pairs" and name not in ("semi-supervised", "crammer-singer"):
        model.set_params(C="auto")
    model.fit(FRAME, y, **({"qid": np.arange(1200) // 20} if "ranker" in name else {}))
    assert model.report_.converged or name == "early"
    assert model.report_.certified or name == "semi-supervised"
    assert pairs_of(model)[0] == "c × d"
    scores = np.squeeze(model._scores(TEST))
    explanation = model.explain(TEST)
    assert_allclose(explanation.base + explanation.contributions.sum(axis=1), scores, atol=1e-7)
    highest = scores if scores.ndim == 1 else scores[:, -1] - scores[:, 0]
    assert np.corrcoef(highest, TEST_SIGNAL)[0, 1] > 0.8


@pytest.mark.parametrize("loss", ["squared", "quantile"])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_the_optimum_is_that_of_the_expanded_features(loss, penalty):
    settings = {"loss": loss, "penalty": penalty, "C": 1}
    model = tw.LinearRegressor(terms=[Cross("c", "kind"), Spline("a", knots=9)], **settings)
    report = model.fit(FRAME[:200], Y[:200]).report_
    features = model._features(FRAME[:200], reset=False)
    assert isinstance(features, GridTable)
    expanded = features.tocsr() @ model._basis.times(np.eye(model._n_solver_columns))
    least = tw.LinearRegressor(tol=1e-9, **settings).fit(expanded, Y[:200]).report_.objective
    assert report.objective * (1 - report.gap) <= least <= report.objective * (1 + 1e-9)
    assert report.gap <= 1e-4


def test_offsets_and_groups():
    exposure = np.random.default_rng(0).uniform(0.1, 5, 1200)
    counts = np.random.default_rng(1).poisson(exposure * np.exp(np.sin(2 * FRAME.a)))
    model = tw.LinearRegressor("poisson", terms="pairs", C="auto", cv=GroupKFold(3))
    model.fit(FRAME, counts, offset=np.log(exposure), groups=np.arange(1200) // 10)
    assert np.std(np.log(model.predict(TEST, offset=0)) - np.sin(2 * TEST.a)) < 0.15


def test_a_one_class_model_takes_only_plain_terms():
    frame = FRAME.assign(a=FRAME.a + 5)
    model = tw.LinearOneClassSVM(terms=[Linear("a"), Category("kind")]).fit(frame)
    explanation = model.explain(frame)
    assert explanation.names == ["a", "kind"]
    scores = explanation.base + explanation.contributions.sum(axis=1)
    assert_allclose(scores, model.decision_function(frame), atol=1e-9)
    with pytest.raises(ValueError, match="takes no curve, bins or cross, as of 'a'"):
        model.set_params(terms="additive").fit(frame)


def test_only_the_pair_that_helps_is_added_and_useless_terms_fade():
    model = tw.LinearRegressor(terms="pairs", C="auto").fit(FRAME, Y)
    assert pairs_of(model) == ["c × d"]
    assert model.term_importances()["useless"] < 0.02
    assert np.std(model.predict(TEST) - TEST_SIGNAL) < 0.25


@pytest.mark.parametrize("signal", [0, 0.3])
@pytest.mark.parametrize("n", [100, 1500])
def test_on_noise_and_on_lines_it_is_as_good_as_the_linear_model(signal, n):
    ratios = []
    for seed in range(5):
        random = np.random.default_rng(seed)
        X = random.normal(size=(n + 3000, 6))
        y = X @ (signal * random.normal(size=6)) + random.normal(size=len(X))
        models = [tw.LinearRegressor(terms=terms, C="auto") for terms in ("pairs", "linear")]
        errors = [np.mean((each.fit(X[:n], y[:n]).predict(X[n:]) - y[n:]) ** 2) for each in models]
        assert not pairs_of(models[0])
        ratios.append(errors[0] / errors[1])
    assert np.mean(ratios) < 1.02


def test_a_fit_takes_few_passes_over_correlated_columns():
    frame = FRAME.assign(e=FRAME.a + FRAME.useless / 10, f=np.exp(FRAME.b))
    crosses = [Cross(first, second) for first, second in ("ab", "ef", "af", "cd")]
    assert tw.LinearRegressor(terms=crosses, C=10).fit(frame, Y).report_.n_passes < 150


def test_a_warm_start_and_a_path():
    model = tw.LinearRegressor(terms="additive", C=1, warm_start=True)
    assert model.fit(FRAME, Y).n_iter_ > model.fit(FRAME, Y).n_iter_ == 0
    path = tw.path(tw.LinearRegressor(terms="additive"), FRAME, Y, [0.1, 1])
    assert_allclose(path.coefs[1], model.coef_, atol=0.02)


@pytest.mark.parametrize(
    "terms", ["additive", "pairs", [Spline("a", monotone="increasing"), Cross("c", "d")]]
)
@pytest.mark.parametrize("model", [tw.LinearRegressor(), tw.LinearClassifier()])
def test_from_disk_the_model_is_the_same(terms, model, tmp_path):
    frame = FRAME.assign(b=FRAME.b.mask(NOISE > 1.5))
    y = Y if model.loss == "squared" else 1 * (Y > 1)
    for k in range(3):
        frame.assign(y=y)[400 * k : 400 * (k + 1)].to_parquet(
            tmp_path / f"{k}.parquet", index=False
        )
    rows = tw.open_dataset(tmp_path / "*.parquet", target="y", cache=tmp_path / ".cache")
    near = clone(model).set_params(terms=terms, tol=1e-7).fit(frame, y)
    far = clone(near).fit(rows)
    assert far.report_.certified
    assert far.report_.converged
    assert far.encoding_.feature_names == near.encoding_.feature_names
    assert_allclose(far._scores(rows), near._scores(frame), atol=0.02)


@pytest.mark.parametrize("terms", ["additive", "pairs"])
@pytest.mark.parametrize("seed", range(4))
def test_a_column_that_separates_the_classes_stays(terms, seed):
    X = np.random.default_rng(seed).normal(size=(1000, 4))
    model = tw.LinearClassifier(terms=terms, C="auto").fit(X, X[:, 0] > 0)
    assert np.mean(model.predict_proba(X).min(axis=1)) < 0.02


def test_neither_an_outlier_nor_a_heavy_row_hides_the_curves():
    model = tw.LinearRegressor("quantile", terms="pairs", C="auto")
    model.fit(FRAME, Y + 1e7 * (np.arange(1200) == 5))
    assert np.std(model.predict(TEST) - TEST_SIGNAL) < 0.3
    model.set_params(loss="squared").fit(FRAME, Y, 1 + 500 * (np.arange(1200) == 5))
    assert np.std(model.predict(TEST) - TEST_SIGNAL) < 0.3


def test_without_an_intercept_a_column_of_ones_stands_for_it():
    model = tw.LinearRegressor(terms="additive", fit_intercept=False)
    assert model.fit(FRAME.assign(one=1), Y + 10).predict(TEST.assign(one=1)).mean() > 10
