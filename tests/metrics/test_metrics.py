import math

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, ndcg_score

from thalweg import metrics


@pytest.mark.parametrize("seed", range(5))
def test_ranking_metrics_with_ties_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    y, scores, qid = (
        rng.integers(4, size=80),
        rng.integers(6, size=80) / 7,
        rng.integers(5, size=80),
    )
    y[qid == 4] = 0
    groups = [qid == each for each in range(4)]
    for k in (None, 3):
        expected = np.mean([ndcg_score([y[g]], [scores[g]], k=k) for g in groups])
        assert metrics.ndcg(y, scores, qid, k=k) == pytest.approx(expected)
    expected = np.mean([average_precision_score(y[g] > 0, scores[g]) for g in groups])
    assert metrics.mean_average_precision(y, scores, qid) == pytest.approx(expected)
    pairs = (y[:, None] > y) & (qid[:, None] == qid)
    expected = np.mean(np.sign(scores[:, None] - scores)[pairs] + 1) / 2
    assert metrics.pair_accuracy(y, scores, qid) == pytest.approx(expected)


@pytest.mark.parametrize(
    "metric", [metrics.ndcg, metrics.mean_average_precision, metrics.pair_accuracy]
)
def test_one_query_by_default_and_nan_if_there_is_nothing_to_find(metric):
    assert metric([0, 2, 1], [-5, 9, 3]) == 1
    assert math.isnan(metric([0, 0], [1, 2]))


def test_tree_distance_counts_edges():
    parents = {"cat": "pet", "dog": "pet", "pet": "animal", "oak": "plant"}
    pairs = {("cat", "cat"): 0, ("cat", "dog"): 2, ("cat", "animal"): 2, ("cat", "oak"): 5}
    for (true, predicted), edges in pairs.items():
        assert metrics.mean_tree_distance([true], [predicted], parents) == edges
    assert metrics.mean_tree_distance(["cat"] * 3, ["dog", "dog", "pet"], parents) == 5 / 3


def test_spans_are_read_as_the_conll_tasks_read_them():
    true = [["B-a", "I-a", "I-b", "O", "I-a"], ["I-a", "B-a", "E-a", "I-a", "S-b"], []]
    predicted = [["B-a", "B-a", "B-b", "O", "S-a"], ["U-a", "B-a", "I-a", "B-c", "NN"], []]
    assert metrics.span_scores(true, predicted) == {
        None: (4 / 7, 4 / 7, 4 / 7, 7),
        "a": (3 / 5, 3 / 5, 3 / 5, 5),
        "b": (1, 1 / 2, 2 / 3, 2),
        "c": (0, 0, 0, 0),
    }
    assert (metrics.span_f1(true, true), metrics.span_f1([], [])) == (1, 0)
    assert metrics.token_accuracy(true, predicted, [2, 1, 9]) == pytest.approx(5 / 15)
    with pytest.raises(ValueError, match="Sequence 0 has 1 true tags, but 2 predicted"):
        metrics.span_f1([["O"]], [["O", "O"]])


@pytest.mark.parametrize("weights", [[1], [[1], [1]], [2, -1], [1, np.nan], [1, np.inf], [0, 0]])
def test_token_accuracy_refuses_bad_weights(weights):
    true, predicted = [["a"], ["a"]], [["a"], ["b"]]
    assert metrics.token_accuracy(true, predicted, 3) == 0.5
    with pytest.raises(ValueError, match="sample_weight"):
        metrics.token_accuracy(true, predicted, weights)
