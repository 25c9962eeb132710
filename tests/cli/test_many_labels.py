"""--top, --threshold, --groups, a tree of labels and `prune`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import thalweg as tw
from benchmarks.many_labels import generated


@pytest.fixture
def tags(thalweg):
    """Files with a first line of counts."""
    X, Y, X_test, Y_test = generated(800, 150, 1000, 200)
    for name, rows in {"tags.txt": (X, Y), "test.txt": (X_test, Y_test)}.items():
        dump_svmlight_file(*rows, name, multilabel=True)
        Path(name).write_text(f"{rows[0].shape[0]} 1000 150\n{Path(name).read_text()}")
    return X_test, Y_test


@pytest.mark.parametrize("multiclass", ["ovr", "tree"])
def test_train_evaluate_inspect_and_prune(thalweg, tags, multiclass):
    assert thalweg(f"train tags.txt -o tagger -C 30 --multiclass {multiclass}")[::2] == (0, "")
    model = tw.load("tagger")
    assert (model.threshold, model.multiclass_) == ("f1", multiclass)
    metrics = json.loads(thalweg("evaluate tagger test.txt --json")[1])
    labels, _ = model.predict_top(tags[0])
    assert metrics["precision_at_3"] == pytest.approx(tw.metrics.precision_at_k(tags[1], labels, 3))
    assert metrics["recall_at_5"] == pytest.approx(tw.metrics.recall_at_k(tags[1], labels))
    largest = json.loads(thalweg("inspect tagger --json")[1])["largest_weights"][0]
    assert abs(largest["weight"]) == abs(model.coef_).max()

    effect = json.loads(thalweg("prune tagger test.txt -o small --threshold 0.5 --json")[1])[
        "effect"
    ]
    after = {row["metric"]: row["after"] for row in effect}
    assert json.loads(thalweg("evaluate small test.txt --json")[1])["micro_f1"] == after["micro_f1"]
    assert Path("small").stat().st_size < Path("tagger").stat().st_size / 2
    assert thalweg("inspect small")[0] == 0
    assert thalweg("prune tagger test.txt -o tagger")[0] == 1


def test_thresholds_can_be_left_at_zero(thalweg, tags):
    assert thalweg("train tags.txt -o tagger -C 1 --threshold none")[0] == 0
    assert tw.load("tagger").threshold_ is None
    assert "several labels" in thalweg("train train.svm -o other --threshold f1")[2]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_top_writes_labels_and_their_probabilities(thalweg, suffix):
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet}.get(suffix)
    assert thalweg(f"predict model train.svm --top 2 -o top.{suffix}")[::2] == (0, "")
    table = read(f"top.{suffix}") if read else pd.read_json("top.jsonl", lines=True)
    labels, scores = tw.load("model").predict_top(tw.read_libsvm("train.svm").X, 2)
    assert [*table] == ["label_1", "score_1", "label_2", "score_2"]
    assert np.array_equal(table.iloc[:, ::2], labels)
    assert np.allclose(table.iloc[:, 1::2], scores)


def test_groups_stay_together_in_every_fold(thalweg):
    random = np.random.default_rng(0)
    who = np.arange(40).repeat(10)
    table = pd.DataFrame(random.normal(size=(40, 60))[who]).add_prefix("x")
    table.assign(y=random.integers(2, size=40)[who], who=who).to_csv("visits.csv", index=False)

    def accuracy(flags):
        out = thalweg(f"train visits.csv --target y -o m --cv 4 --json {flags}")[1]
        return json.loads(out)["cross_validation"][0]["mean"]

    assert accuracy("--ignore who -C 1") > 0.99
    assert accuracy("--groups who -C auto-1se") < 0.75
    table.to_csv("new.csv", index=False)
    assert thalweg("predict m new.csv")[::2] == (0, "")
