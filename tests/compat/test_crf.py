"""The oracle is sklearn-crfsuite itself."""

import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn_crfsuite
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV

from tests.chains import corpus
from thalweg.compat import CRF

X, Y = corpus(60, tags=["O", "B-x", "I-x", "B-y"])
for tokens in X:
    for token in tokens:
        token |= {"debt": -abs(token["size"]), "nest": {"all": ["p", token["w"]], "off": False}}
NEW = corpus(8, seed=1)[0]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"c1": 0.3, "c2": 0.1, "all_possible_transitions": True},
        {"c1": 1.0, "c2": 0.5, "all_possible_states": True},
        {"c2": 0.2, "min_freq": 9},
        {"min_freq": 2, "all_possible_states": True, "all_possible_transitions": True},
        {"min_freq": -1e9},
    ],
    ids=str,
)
def test_the_optimum_is_crfsuites(settings):
    ours = CRF(**settings).fit(X, Y)
    theirs = sklearn_crfsuite.CRF(**settings, epsilon=1e-9, delta=1e-13).fit(X, Y)
    for name in ("state_features_", "transition_features_"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), abs=5e-4)
    scale = settings.get("c1", 0) + 2 * settings.get("c2", 1)
    loss = theirs.training_log_.iterations[-1]["loss"]
    assert scale * ours.report_.objective == pytest.approx(loss, rel=1e-7)
    assert (ours.classes_, ours.num_attributes_) == (theirs.classes_, theirs.num_attributes_)
    assert sorted(ours.attributes_) == sorted(theirs.attributes_)
    assert ours.predict(NEW).tolist() == theirs.predict(NEW).tolist()
    assert ours.score(X, Y) == theirs.score(X, Y)
    for pair in zip(ours.predict_marginals(NEW), theirs.predict_marginals(NEW), strict=True):
        assert_allclose(*([list(token.values()) for token in side] for side in pair), atol=1e-4)


def test_the_arguments_are_the_same():
    ours, theirs = (
        list(inspect.signature(kind).parameters.values()) for kind in (CRF, sklearn_crfsuite.CRF)
    )
    assert [(p.name, p.default, p.kind) for p in ours[:-1]] == [
        (p.name, p.default, p.kind) for p in theirs
    ]


@pytest.mark.parametrize("limit", [1, 5, 20])
def test_a_limit_is_never_less_accurate_and_gives_no_warning(limit):
    ours, theirs = (
        kind(c1=0.1, c2=0.1, max_iterations=limit).fit(X, Y) for kind in (CRF, sklearn_crfsuite.CRF)
    )
    assert 0.3 * ours.report_.objective <= theirs.training_log_.iterations[-1]["loss"]


@pytest.mark.parametrize("algorithm", ["l2sgd", "ap", "pa", "arow"])
def test_the_other_algorithms(algorithm):
    model = CRF(algorithm).fit(X, Y, X_dev=X, y_dev=Y)
    assert model.score(X, Y) > 0.7
    assert model.predict_single(X[0]) == model.predict(X)[0]
    assert sum(model.predict_marginals_single(X[0])[0].values()) == pytest.approx(1)


def test_searches_and_pickles():
    model = GridSearchCV(CRF(), {"c2": [1e9, 1.0]}, cv=2).fit(X, Y).best_estimator_
    assert (model.c2, model.size_ > 0) == (1.0, True)
    assert pickle.loads(pickle.dumps(model)).state_features_ == model.state_features_


def test_huge_values_give_marginals_that_add_up():
    model = CRF().fit([[{"a": 1.0}, {"b": 1.0}]] * 9, [["A", "B"]] * 9)
    marginals = model.predict_marginals_single([{"a": 1e4}, {"b": 1e4}, {"a": -1e4}])
    assert_allclose([[*token.values()] for token in marginals], [[1, 0], [0, 1], [0, 1]], atol=1e-9)


@pytest.mark.parametrize("settings", [{}, {"all_possible_states": True}, {"algorithm": "ap"}])
def test_empty_sequences_are_skipped_but_will_not_do_alone(settings):
    plain, padded = CRF(**settings).fit(X, Y), CRF(**settings).fit([[], *X, []], [[], *Y, []])
    slack = plain.report_.gap + padded.report_.gap
    assert padded.report_.objective == pytest.approx(plain.report_.objective, rel=slack)
    assert padded.predict([[], X[0]]).tolist() == [[], padded.predict_single(X[0])]
    assert padded.predict_marginals_single([]) == []
    with pytest.raises(ValueError, match=r"empty|no tokens"):
        CRF(**settings).fit([[], []], [[], []])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("value", [1e100, -1e100])
def test_absurd_magnitudes_end_with_a_finite_model(value):
    model = CRF(min_freq=-np.inf).fit([[{"a": 0.0}], [{"a": value}]], [["A"], ["B"]])
    assert np.isfinite([*model.state_features_.values(), model.report_.objective]).all()


def test_separable_tags_without_a_penalty():
    with pytest.warns(ConvergenceWarning, match="no optimum exists"):
        CRF(c2=0).fit([[["a"], ["b"]]], [["A", "B"]])


@pytest.mark.parametrize("algorithm", ["lbfgs", "ap"])
def test_fits_in_threads_give_the_same_bits_as_in_turn(algorithm):
    def fit(_):
        return CRF(algorithm).fit(X[:10], Y[:10]).state_features_

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(fit, range(4))] == [fit(0)] * 4


def test_refusals():
    with pytest.raises(NotFittedError, match="This CRF instance"):
        CRF().predict(X)
    assert not hasattr(CRF(), "size_")
    for settings in ({"c1": -1}, {"delta": -1}, {"algorithm": "sgd"}, {"max_iterations": 0}):
        with pytest.raises(ValueError, match=next(iter(settings))):
            CRF(**settings).fit(X, Y)
    with pytest.raises(ValueError, match="model files are not supported"):
        CRF(model_filename="m").fit(X, Y)
    with pytest.raises(ValueError, match="NaN at sequence 0, position 0, feature 'a'"):
        CRF().fit([[{"a": np.nan}]], [["O"]])
