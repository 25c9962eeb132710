"""What `train` decides by itself: C, and whether numbers are classes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import thalweg as tw
from tests.cli.test_scaling import ok
from tests.support import make
from thalweg.base import _samples
from thalweg.cli import _choose_c

X, Y = make("multinomial")


@pytest.fixture(autouse=True)
def files(thalweg):
    dump_svmlight_file(X, Y, "queries.svm", query_id=np.arange(60) // 10)
    Path("tree").write_text("9 0\n9 1\n8 2\n8 9\n")
    Path("tags.txt").write_text(
        "".join(f"the D\nw{k % 4} {'NV'[k % 3 == 0]}\n\n" for k in range(12))
    )


def write(y, name="t.csv"):
    x = np.random.default_rng(0).normal(size=len(y))
    pd.DataFrame({"x": x, "q": 1, "y": y}).to_csv(name, index=False)


@pytest.mark.parametrize(
    "flags",
    [
        "train.svm",
        "train.svm --loss hinge --penalty l1",
        "train.svm --early-stopping",
        "train.svm --scoring accuracy",
        "train.svm --model kernel",
        "train.svm --task regression",
        "train.svm --task regression --model kernel",
        "train.svm --task ordinal",
        "train.svm --task taxonomy --taxonomy tree",
        "queries.svm --task ranking",
        "tags.txt --task tagging",
    ],
)
def test_c_is_chosen_unless_it_is_given(thalweg, flags):
    report = ok(thalweg, f"train {flags} -o m --json")
    assert (report["C"], report["C_from"]) == (tw.load("m").C_, "cross-validation")
    assert report["C"] == ok(thalweg, f"train {flags} -o m --json -C auto")["C"]


def test_the_choice_is_printed_and_a_given_c_is_obeyed(thalweg):
    lines = [line.split() for line in ok(thalweg, "train train.svm -o m").splitlines()]
    assert float(dict(line[:2] for line in lines)["C"]) == pytest.approx(tw.load("m").C_, 1e-3)
    assert "C" not in ok(thalweg, "train train.svm -o m -C 3 --json")
    assert tw.load("m").C_ == 3


@pytest.mark.parametrize("place", ["", "--memory 1GB"])
def test_short_rows_are_not_underfitted(thalweg, place):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 3))
    labels = rows[:, 0] + 0.3 * rng.normal(size=400) > 1
    dump_svmlight_file(rows / 100, labels, "short.svm")
    ok(thalweg, f"train short.svm -o chosen {place}")
    ok(thalweg, f"train short.svm -o fixed -C 1 {place}")
    assert ok(thalweg, "evaluate chosen short.svm --json")["macro_f1"] > 0.8
    assert ok(thalweg, "evaluate fixed short.svm --json")["macro_f1"] < 0.5


@pytest.mark.parametrize(
    "flags",
    [
        "--penalty none",
        "--model gp",
        "--model mlp --hidden 2",
        "--task clustering",
    ],
)
def test_a_model_without_a_search_trains_as_it_is(thalweg, flags):
    assert "C" not in ok(thalweg, f"train train.svm -o m {flags} --json")


@pytest.mark.parametrize("n_rows", [2, 4, 9])
@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--memory 1GB",
        "--model kernel",
        "--task regression",
        "--task ordinal",
        "--task ranking --qid q",
    ],
)
def test_a_table_too_small_for_folds_keeps_the_default(thalweg, flags, n_rows):
    write(np.arange(n_rows) % 2)
    report = ok(thalweg, f"train t.csv --target y -o m {flags} --json")
    assert report["C_from"] == "the default, since there is too little data for folds"
    assert report["C"] == tw.load("m").C_


@pytest.mark.parametrize(
    "line",
    [
        "rare.csv --target y",
        "rare.txt --task tagging",
        "rare.csv --target y --task ranking --qid q",
    ],
)
def test_a_class_of_one_row_or_a_single_query_makes_no_noise(thalweg, line):
    write([2] + [0, 1] * 15, "rare.csv")
    Path("rare.txt").write_text(Path("tags.txt").read_text() + "oh X\n")
    assert ok(thalweg, f"train {line} -o m --json")["C_from"] == "cross-validation"


def test_a_fold_that_cannot_be_fitted_leaves_the_default(thalweg):
    write([3] + [0] * 19)
    report = ok(thalweg, "train t.csv --target y --task regression --loss poisson -o m --json")
    assert report["C_from"].startswith("the default, since the folds could not be fitted: y is 0")
    assert report["converged"]


@pytest.mark.parametrize("flags", ["--target side", "--target x2 --task regression --model kernel"])
def test_the_search_ends_on_separable_and_on_noiseless_rows(thalweg, flags):
    x = np.random.default_rng(0).normal(size=300)
    targets = {"side": x > 0, "x2": 2 * x}
    name = flags.split()[1]
    pd.DataFrame({"x": x + np.sign(x), name: targets[name]}).to_csv("t.csv", index=False)
    assert ok(thalweg, f"train t.csv {flags} -o m --json")["converged"]
    assert len(tw.load("m").Cs_) < 20


def test_a_fault_of_the_scorer_is_not_passed_over(thalweg):
    code, _, err = thalweg("train train.svm -o m --loss hinge --scoring neg_log_loss")
    assert (code, "needs probabilities" in err) == (1, True)


def test_each_fold_of_cv_chooses_its_own_c(thalweg):
    line = "train train.svm -o m --cv 3 --json"
    expected = ok(thalweg, f"{line} -C auto")["cross_validation"]
    assert ok(thalweg, line)["cross_validation"] == expected


@pytest.mark.parametrize("place", ["disk", "workers"])
@pytest.mark.parametrize("suffix", ["svm", "csv"])
def test_several_files_get_the_c_of_one(thalweg, request, place, suffix):
    X_first_empty = X * (np.arange(60)[:, None] + np.arange(5) >= 31)  # So the first lacks index 0.
    table = pd.DataFrame(X_first_empty).add_prefix("x").assign(y=Y, w=1 + np.arange(60) % 3)
    for name, rows in {"all": slice(None), "part0": slice(30), "part1": slice(30, None)}.items():
        dump_svmlight_file(X_first_empty[rows], Y[rows], f"{name}.svm")
        table[rows].to_csv(f"{name}.csv", index=False)
    flags = "-o m --json" + " --target y --weight w" * (suffix == "csv")
    expected = ok(thalweg, f"train all.{suffix} {flags}")["C"]
    if place == "workers":
        flags += f" --scheduler {request.getfixturevalue('client').scheduler.address}"
    report = ok(thalweg, f"train part?.{suffix} {flags}")
    assert (report["C"], report["C_from"]) == (pytest.approx(expected), "cross-validation")
    assert report["n_rounds"] > 0


@pytest.mark.parametrize("data", ["train.svm", "t.csv --target y"])
def test_a_fit_on_a_device_gets_the_c_that_the_host_chooses(thalweg, monkeypatch, data):
    write(Y)
    expected = ok(thalweg, f"train {data} -o m --json")["C"]
    monkeypatch.setattr(_choose_c, "is_gpu", lambda _: True)
    assert (
        ok(thalweg, f"train {data} -o m --json")["C"] == tw.load("m").C == pytest.approx(expected)
    )


def test_many_rows_on_disk_get_the_c_of_a_sample(thalweg, monkeypatch):
    dump_svmlight_file(*make(n=2000), "many.svm")
    monkeypatch.setattr(_samples, "_SAMPLE_BYTES", 20_000)
    search = _choose_c._fit_with_search
    trials = []

    def spying(model, arguments):
        trials.append(model)
        return search(model, arguments)

    monkeypatch.setattr(_choose_c, "_fit_with_search", spying)
    report = ok(thalweg, "train many.svm -o m --memory 1MB --max-time 999 --json")
    words = report["C_from"].split()
    assert words[:4] == ["cross-validation", "on", "a", "sample"]
    assert 100 < int(words[-2]) < 1000
    assert report["C"] == pytest.approx(trials[0].C_ * np.sqrt(int(words[-2]) / 2000))
    model = tw.load("m")
    assert (model.C_, model.n_samples_seen_, model.max_time) == (report["C"], 2000, 999)


RANDOM = np.random.default_rng(0)
AMOUNTS = {
    "prices": RANDOM.integers(100_000, 120_000, 400),
    "four prices": [100, 250, 300, 420],
    "rounded prices": 1000 * RANDOM.normal(200, 30, 400).round(),
    "counts with a tail": RANDOM.exponential(30, 3000).round(),
    "a running number": np.arange(40),
}


@pytest.mark.parametrize("name", AMOUNTS)
@pytest.mark.parametrize(
    "line", ["train -o m", "train -o m --memory 1MB", "train -o m --model kernel", "compare"]
)
def test_whole_amounts_need_a_task(thalweg, line, name):
    write(AMOUNTS[name])
    code, _, err = thalweg(f"{line} t.csv --target y")
    assert (code, Path("m").exists()) == (1, False)
    assert "give --task regression if they are amounts, or --task classification" in err


def test_amounts_in_a_libsvm_file_need_a_task_too(thalweg):
    Path("prices").write_text("".join(f"{price} 1:1\n" for price in AMOUNTS["prices"]))
    assert "give --task regression" in thalweg("train prices -o m")[2]
    Path("prices").write_text("1.5 1:1\n2 1:2\n")
    assert "give --task regression" in thalweg("train prices -o m")[2]


def test_a_given_task_is_obeyed(thalweg):
    write(AMOUNTS["four prices"])
    ok(thalweg, "train t.csv --target y -o m --task classification")
    assert len(tw.load("m").classes_) == 4


@pytest.mark.parametrize(
    "labels",
    [
        [0, 1, 2],
        [100, 7000],
        np.arange(300) % 100,
        np.append(np.arange(2000) % 100 * 37, 99_999),
        np.arange(3000) % 1000,
    ],
    ids=["three rows", "two", "a hundred", "codes", "a thousand"],
)
@pytest.mark.parametrize("place", ["", "--memory 1GB"])
def test_numbered_classes_need_no_task(thalweg, labels, place):
    write(labels)
    code, out, _ = thalweg(f"train t.csv --target y -o m -C 1 --max-iter 1 --json {place}")
    assert (code, json.loads(out)["n_iter"]) == (0, 1)
    assert len(tw.load("m").classes_) == len(set(labels))
