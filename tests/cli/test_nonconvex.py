import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thalweg as tw
from tests.support import make

RANDOM = np.random.default_rng(0)
USERS, ITEMS = RANDOM.integers(12, size=(2, 200))
RATINGS = pd.DataFrame(
    {
        "who": [f"{u:03}" for u in USERS],
        "film": [f"0{i}" for i in ITEMS],
        "stars": USERS % 3 + ITEMS % 2,
    }
)
FIXED = "--task ratings --rank 2 -C 1 --bias-C 1"


def ok(thalweg, line):
    code, out, err = thalweg(line)
    assert (code, err) == (0, "")
    return json.loads(out) if "--json" in line else out.splitlines()


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("flags", ["mlp --hidden 6,4 --activation tanh", "rbf --centers 5"])
def test_networks(thalweg, task, flags):
    report = ok(
        thalweg, f"train train.svm --task {task} --model {flags} --max-iter 9 --cv 2 -o m --json"
    )
    assert (report["certified"], report["reason"]) == (False, "budget")
    model, data = tw.load("m"), tw.read_libsvm("train.svm")
    assert ok(thalweg, "inspect m --json")["layer_sizes"][1] == (6 if "mlp" in flags else 5)
    assert np.allclose(np.array(ok(thalweg, "predict m train.svm"), float), model.predict(data.X))
    assert len(ok(thalweg, "predict m train.svm --scores")) == 61
    metrics = ok(thalweg, "evaluate m train.svm --json")
    assert metrics.get("accuracy", metrics.get("r2")) == pytest.approx(model.score(data.X, data.y))


def test_clustering(thalweg):
    X, y = make("multinomial")
    frame = pd.DataFrame(X + 20 * y[:, None], columns=[*"abcde"]).assign(kind=np.array([*"xyz"])[y])
    frame.to_csv("t.csv", index=False)
    ok(thalweg, "train t.csv --task clustering --clusters 3 --starts 2 --target kind -o m")
    assert ok(thalweg, "predict m t.csv") == [*map(str, tw.load("m").labels_)]
    assert ok(thalweg, "predict m t.csv --scores")[0] == "0\t1\t2"
    assert ok(thalweg, "evaluate m t.csv --json")["adjusted_rand"] == 1
    assert sorted(ok(thalweg, "inspect m --json")["cluster_sizes"]) == sorted(np.bincount(y))
    ok(thalweg, "train t.csv --task clustering --ignore kind -o m")
    assert ok(thalweg, "evaluate m t.csv --json")["inertia"] == pytest.approx(tw.load("m").inertia_)


@pytest.mark.parametrize(
    ("labels", "gap", "flag"),
    [
        ("ab", "", ""),
        ((-1, 1), "", ""),
        ((-1, 1), 0, "--unlabeled 0"),
        ("ab", "?", "--unlabeled ?"),
    ],
)
def test_unlabelled_rows(thalweg, labels, gap, flag):
    X, y = make()
    known, codes = np.arange(60) < 25, (y > 0).astype(int)
    target = [labels[code] if given else gap for code, given in zip(codes, known, strict=True)]
    pd.DataFrame(X, columns=[*"abcde"]).assign(y=target).to_csv("t.csv", index=False)
    ok(thalweg, f"train t.csv --task semi-supervised --target y --class-shares 1,2 {flag} -o m")
    expected = tw.SemiSupervisedClassifier(class_shares=(1, 2)).fit(X, np.where(known, codes, -1))
    assert np.allclose(tw.load("m").coef_, expected.coef_)
    assert json.loads(thalweg("evaluate m t.csv --json")[1])["n_rows"] == 25


@pytest.mark.parametrize(
    ("columns", "header", "separator", "flags"),
    [
        ("who film stars", False, "\t", ""),
        ("who film stars", False, "::", ""),
        ("who film stars stars", False, "  ", ""),
        ("who film stars", True, ";", ""),
        ("stars film who", True, ",", "--user who --target stars"),
    ],
)
def test_files_of_ratings(thalweg, columns, header, separator, flags):
    text = RATINGS[columns.split()].to_csv(index=False, header=header)
    Path("r.txt").write_text(text.replace(",", separator))
    ok(thalweg, f"train r.txt {FIXED} {flags} -o m")
    X = RATINGS[["who", "film"]]
    expected = tw.FactorModel(2, C=1, bias_C=1).fit(X, RATINGS.stars).predict(X)
    assert tw.load("m").users_[0] == "000"
    assert np.allclose(np.array(ok(thalweg, "predict m r.txt"), float), expected)
    rmse = np.sqrt(np.mean((expected - RATINGS.stars) ** 2))
    assert ok(thalweg, "evaluate m r.txt --json")["rmse"] == pytest.approx(rmse)


def test_an_odd_first_row_is_no_header(thalweg):
    Path("r.csv").write_text("7,034545104X,1\n8,155061224,2\n")
    assert "2 ratings" in ok(thalweg, f"train r.csv {FIXED} -o m")[0]
    Path("r.csv").write_text("7,1,#DIV/0!\n8,2,2\n")
    assert "row 1, column '3'" in thalweg(f"train r.csv {FIXED} -o m")[2]


def test_usual_names_settle_the_columns(thalweg):
    named = RATINGS.set_axis(["User ID", "movieId", "rating"], axis=1).assign(timestamp=range(200))
    named.iloc[:, ::-1].to_csv("r.csv", index=False)
    line = ok(thalweg, f"train r.csv {FIXED} -o m")[0]
    assert line.endswith("12 users, 12 items, from the columns 'rating', 'User ID' and 'movieId'")


def test_usual_names_are_a_header_above_words(thalweg):
    Path("r.csv").write_text("user,item,rating\nann,tea,bad\nbob,tea,good\n")
    ok(thalweg, f"train r.csv {FIXED} --loss proportional_odds --order bad,good -o m")
    assert tw.load("m").levels_.tolist() == ["bad", "good"]
    Path("users").write_text("user_id\nann\nnew\n")
    assert [line.split()[0] for line in ok(thalweg, "predict m users --top 1")] == ["user", "new"]


def test_levels_and_recommendations(thalweg):
    RATINGS.to_csv("r.csv", index=False)
    ok(thalweg, "train r.csv --task ratings --rank 1 --loss proportional_odds -o m")
    assert ok(thalweg, "predict m r.csv --proba")[0] == "0\t1\t2\t3"
    assert ok(thalweg, "inspect m --json").keys() >= {"bias_C", "levels", "thresholds", "n_users"}
    Path("users").write_text("003\nnew\n")
    lines = [line.split("\t") for line in ok(thalweg, "predict m users --top 2")[1:]]
    found = tw.load("m").recommend(["003", "new"], 2)
    assert [item for _, item, _ in lines] == [item for each in found for item in each.items]


def test_a_model_from_python_may_have_numbers_for_ids(thalweg):
    X = np.column_stack([USERS, ITEMS])
    tw.save(model := tw.FactorModel(1, C=1, bias_C=1).fit(X, RATINGS.stars), "m")
    np.savetxt("pairs", X, "%d")
    assert np.allclose(np.array(ok(thalweg, "predict m pairs"), float), model.predict(X))


def test_a_model_from_python_finds_its_frames_columns(thalweg):
    X = RATINGS[["who", "film"]]
    tw.save(model := tw.FactorModel(1, C=1, bias_C=1).fit(X, RATINGS.stars), "m")
    RATINGS.iloc[:, ::-1].to_csv("r.csv", index=False)
    assert np.allclose(np.array(ok(thalweg, "predict m r.csv"), float), model.predict(X))


@pytest.mark.parametrize(
    "line",
    [
        "train.svm --model mlp --hidden 4 --solvers adam,lbfgs",
        "train.svm --task clustering --clusters 2 --solvers lloyd,lbfgs",
        "train.svm --task semi-supervised --unlabeled 2 --solvers annealing,lbfgs",
        f"r.csv {FIXED} --solvers alternating-newton,lbfgs",
    ],
)
def test_races(thalweg, line):
    RATINGS.to_csv("r.csv", index=False)
    runs = ok(thalweg, f"compare {line} --max-iter 20 --plot race.png --json")["runs"]
    assert (len(runs), Path("race.png").exists()) == (2, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train train.svm --hidden 4 -o m", "without --model mlp"),
        ("train train.svm --model mlp --hidden wide -o m", "not numbers"),
        ("train train.svm --task clustering --cv 3 -o m", "--cv does not apply"),
        ("train train.svm --task clustering --validation train.svm -o m", "does not apply"),
        ("train train.svm --user who -o m", "only to --task ratings"),
        ("predict model train.svm --top 3 --scores", "only to a classifier or a model of ratings"),
        ("train short --task ratings -o m", "needs a column each"),
        ("train bad --task ratings -o m", "row 2, column '3'"),
    ],
)
def test_mistakes(thalweg, line, message):
    Path("short").write_text("1\t2\n")
    Path("bad").write_text("1\t2\t3\n1\t3\tfour\n")
    code, _, err = thalweg(line)
    assert (code, message in err) == (1, True), err
