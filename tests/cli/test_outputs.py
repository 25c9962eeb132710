"""What the commands write: in which format, over which files, and for whom to read."""

import csv
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import parquet
from xopen import xopen

import thalweg as tw
from tests.cli.test_hard_inputs import refusal
from tests.cli.test_scaling import ok
from tests.support import make
from thalweg.backends import _atomic
from thalweg.cli import _earlier_predictions

X, Y = make("multinomial")
FRAME = pd.DataFrame(X).add_prefix("x")
TAGGED = 'the D\n"dog N\n\na D\n=cat N\nsat V\n\n'


@pytest.fixture(autouse=True)
def files(thalweg):
    for name in ("part1.csv", "part2.csv"):
        FRAME.assign(y=Y).to_csv(name, index=False)


@pytest.fixture
def _unmarked(monkeypatch):
    """As on a file system without extended attributes."""
    monkeypatch.setattr(_earlier_predictions, "mark", lambda _: None)


def content(name):
    with xopen(name, "rb") as file:
        return file.read()


def table(name, header):
    """As a user's program would read it."""
    raw = io.BytesIO(content(name))
    if ".parquet" in name:
        return pd.read_parquet(raw)
    if ".jsonl" in name:
        return pd.DataFrame(map(json.loads, raw))
    if ".json" in name:
        return pd.DataFrame(json.load(raw))
    settings = {"header": 0} if header else {"names": ["prediction"]}
    separator = "," if ".csv" in name.lower() else "\t"
    return pd.read_csv(raw, sep=separator, **settings)


def saved(labels):
    """The model `m`, which predicts each of these labels once for t.csv."""
    frame = pd.DataFrame(np.eye(len(labels))).add_prefix("x")
    frame.to_csv("t.csv", index=False)
    tw.save(tw.LinearClassifier(C=100).fit(frame, labels), "m")


NAMES = "o.parquet o.json o.jsonl o.csv o.CSV o.csv.gz o.tsv.zst o.txt.bz2 o.jsonl.xz o.parquet.gz"


@pytest.mark.usefixtures("_unmarked")
@pytest.mark.parametrize("name", NAMES.split())
def test_the_name_says_the_format(thalweg, name):
    model = tw.load("model")
    rows = tw.read_libsvm("train.svm").X
    ok(thalweg, f"predict model train.svm -o {name} --memory 1")
    assert table(name, header=False)["prediction"].dtype == np.int64
    assert_array_equal(table(name, header=False)["prediction"], model.predict(rows))
    ok(thalweg, f"predict model train.svm -o {name} --memory 1 --proba")
    assert list(table(name, header=True)) == ["0", "1", "2"]
    assert_allclose(table(name, header=True), model.predict_proba(rows), rtol=1e-12)
    is_compressed = name.endswith((".gz", ".zst", ".bz2", ".xz"))
    assert (Path(name).read_bytes() != content(name)) == is_compressed
    ok(thalweg, f"predict model train.svm -o {name} --scores")


@pytest.mark.parametrize("name", ["o.xlsx", "o.feather", "o.csv.zip", "o.npy.gz", "o.conll"])
def test_a_format_that_cannot_be_written_is_refused(thalweg, name):
    assert f"{name} is named as" in refusal(thalweg, f"predict model train.svm -o {name}")


def test_several_targets_have_a_column_each(thalweg):
    model = tw.LinearRegressor().fit(FRAME, X[:, :2])
    tw.save(model, "m")
    ok(thalweg, "predict m part1.csv -o o.parquet")
    assert list(pd.read_parquet("o.parquet")) == ["y0", "y1"]
    assert_allclose(pd.read_parquet("o.parquet"), model.predict(FRAME))


HARMLESS = [
    *("+ve", "-ve", "-12", "+1.5", "-1e-05", "@home", "-LRB-", "-dQw4-9WgXc", "+/-", "-", "="),
    *("a,b", "a\tb", '5" pipe', '"quoted"', "two\nlines", "cr\rhere", "f(x)=1", "é"),
]
RUNNABLE = ["=1+1", "=A1", " =A1", "+SUM(A1)", "@SUM(1)", "-2+3", "-A1", "+cmd|' /C calc'!A0"]


@pytest.mark.parametrize("name", ["o.csv", "o.tsv", "o.csv.gz", "o.txt", "o.json", "o.parquet"])
def test_only_what_a_spreadsheet_could_run_is_escaped(thalweg, name):
    saved(HARMLESS + RUNNABLE)
    ok(thalweg, f"predict m t.csv -o {name}")
    if name in ("o.json", "o.parquet"):
        found = list(table(name, header=True)["prediction"])
    else:
        text = io.StringIO(content(name).decode(), newline="")
        found = [cell for (cell,) in csv.reader(text, delimiter="," if "csv" in name else "\t")]
    mark = "'" if "sv" in name else ""
    assert found == HARMLESS + [mark + label for label in RUNNABLE]


def test_plain_text_leaves_a_quote_within_a_label(thalweg):
    saved(['5" pipe', "nut"])
    assert ok(thalweg, "predict m t.csv") == '5" pipe\nnut\n'


def test_sets_of_labels_keep_their_rows(thalweg):
    saved([(), ("a", "b"), ("b",)])
    assert ok(thalweg, "predict m t.csv") == "\na,b\nb\n"
    ok(thalweg, "predict m t.csv -o o.csv")
    assert list(table("o.csv", header=False).fillna("")["prediction"]) == ["", "a,b", "b"]
    saved([()] * 70 + [("a,b", "c")])  # The first block has no label.
    assert "'a,b' has a comma" in refusal(thalweg, "predict m t.csv -o o.tsv")
    for name in ("o.parquet", "o.jsonl"):
        ok(thalweg, f"predict m t.csv -o {name} --memory 1")
        found = table(name, header=True)["prediction"]
        assert [*map(list, found)] == [[]] * 70 + [["a,b", "c"]]
    assert parquet.ParquetFile("o.parquet").num_row_groups > 1


def test_ratings_keep_their_ids_and_levels(thalweg):
    Path("r.txt").write_text("-12 +a 1\n-12 007 2\nbo 007 3\nbo +c 1\n")
    ok(thalweg, "train r.txt --task ratings -o m -C 1 --bias-C 1 --rank 1")
    for name in ("o.csv", "o.parquet"):
        ok(thalweg, f"predict m r.txt --top 1 -o {name}")
        found = table(name, header=True)
        assert (list(found["user"]), list(found["item"])) == (["-12", "bo"], ["+c", "+a"])
    ok(thalweg, "predict m r.txt -o o.json")
    assert table("o.json", header=True)["prediction"].dtype == np.float64
    ok(thalweg, "train r.txt --task ratings -o m -C 1 --bias-C 1 --rank 1 --loss proportional_odds")
    ok(thalweg, "predict m r.txt -o levels.parquet")
    assert pd.read_parquet("levels.parquet")["prediction"].dtype == np.int64


@pytest.mark.usefixtures("_unmarked")
def test_a_tagger_writes_each_format(thalweg):
    Path("s.txt").write_text(TAGGED)
    ok(thalweg, "train s.txt --task tagging -o m -C 10")
    for _ in range(2):
        ok(thalweg, "predict m s.txt -o o.conll.gz")
        ok(thalweg, "predict m s.txt -o o.parquet --proba")
    assert Path("o.conll.gz").read_bytes().startswith(b"\x1f\x8b")
    assert content("o.conll.gz").decode() == ok(thalweg, "predict m s.txt")
    found = pd.read_parquet("o.parquet")
    assert list(found.pop("probability") > 0.5) == [True] * 5
    assert found.to_dict("list") == {
        "sequence": [0, 0, 1, 1, 1],
        "token": ["the", '"dog', "a", "=cat", "sat"],
        "tag": list("DNDNV"),
    }
    assert "is named as conllu" in refusal(thalweg, "predict m s.txt -o o.conllu")
    shutil.copy("s.txt", "gold.txt")
    assert "not recognised" in refusal(thalweg, "predict m s.txt -o gold.txt")


@pytest.mark.parametrize(
    "victim",
    ["part1.csv", "other.svm", "notes.txt", "ids.csv", "data.parquet", "data.jsonl", "data.csv.gz"],
)
@pytest.mark.parametrize(
    "line",
    [
        "train train.svm -o {}",
        "train train.svm -o m --checkpoint {}",
        "predict model train.svm -o {}",
        "liblinear train -q train.svm {}",
        "liblinear predict train.svm linear {}",
    ],
)
def test_no_command_overwrites_a_file_of_another_kind(thalweg, line, victim):
    ok(thalweg, "liblinear train -q train.svm linear")
    shutil.copy("train.svm", "other.svm")
    Path("notes.txt").write_text("precious\n")
    Path("ids.csv").write_text("id\n1\n2\n")
    FRAME.to_parquet("data.parquet")
    FRAME.to_json("data.jsonl", orient="records", lines=True)
    FRAME.to_csv("data.csv.gz", header=False)
    assert "name another file" in refusal(thalweg, line.format(victim))


@pytest.mark.parametrize(
    "line",
    [
        "train --target y -o part1.csv part2.csv",
        "predict table -o part1.csv part2.csv",
        "predict table part2.csv -o model",
        "predict table part2.csv -o numbered.csv",
        "liblinear train train.svm model",
        "compare train.svm --plot model",
        "compare train.svm --plot paper.pdf",
    ],
)
def test_a_forgotten_or_a_wrong_name_loses_nothing(thalweg, line):
    numbered = pd.DataFrame(X[:, :3], columns=["0", "1", "2"])  # As the classes are named.
    numbered.to_csv("numbered.csv", index=False)
    tw.save(tw.LinearClassifier().fit(numbered, Y), "table")
    Path("paper.pdf").write_bytes(b"%PDF-1.7\n")
    assert "exists and is not recognised as" in refusal(thalweg, line)


@pytest.mark.parametrize(
    "line",
    [
        "train train.svm empty -o m --checkpoint empty",
        "train train.svm empty -o empty",
        "compare train.svm --loss hinge --costs costs --plot costs",
        "predict model train.svm -o link",
        "predict model parts -o parts/1.csv",
    ],
)
def test_no_command_overwrites_an_input(thalweg, line):
    Path("empty").touch()
    Path("parts").mkdir()
    shutil.copy("part1.csv", "parts/1.csv")
    Path("costs").write_text("0 1 1\n1 0 1\n1 1 0\n")
    Path("link").symlink_to("train.svm")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert "is also an input" in thalweg(line)[2]
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.usefixtures("_unmarked")
@pytest.mark.parametrize(
    "line",
    [
        "train train.svm -C 1 -o out",
        "predict model train.svm -o out",
        "predict words part1.csv -o out",
        "predict words part1.csv -o out --proba",
        "predict sets part1.csv -o out",
        "predict targets part1.csv -o out",
        "predict targets part1.csv -o out --scores",
        "predict centres part1.csv -o out --scores",
        "liblinear train -q train.svm out",
        "liblinear predict -b 1 train.svm linear out",
        "compare train.svm --solvers newton --plot out",
    ],
)
def test_a_command_replaces_an_empty_file_and_its_own_output(thalweg, line):
    ok(thalweg, "liblinear train -q -s 0 train.svm linear")
    models = {
        "words": lambda: tw.LinearClassifier().fit(FRAME, np.array(["a b", "c", "d"])[Y]),
        "sets": lambda: tw.LinearClassifier().fit(FRAME, [("a", "b")[:k] for k in Y]),
        "targets": lambda: tw.LinearRegressor().fit(FRAME, X[:, :2]),
        "centres": lambda: tw.KMeans(2).fit(FRAME),
    }
    for name in models.keys() & set(line.split()):
        tw.save(models[name](), name)
    Path("out").touch()
    for _ in range(2):
        ok(thalweg, line)


def test_a_mark_tells_any_model_s_predictions_until_they_are_edited(thalweg):
    saved(["cat", "dog"])
    ok(thalweg, "predict m t.csv -o out")
    if not _earlier_predictions.is_marked(Path("out")):
        pytest.skip("this file system has no extended attributes")
    ok(thalweg, "predict model train.svm -o out")
    with open("out", "a") as file:
        file.write("checked by hand\n")
    assert "not recognised" in refusal(thalweg, "predict model train.svm -o out")


@pytest.fixture
def _usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def mode(name):
    return os.stat(name).st_mode & 0o777


@pytest.mark.usefixtures("_usual_umask")
@pytest.mark.parametrize("source_mode", [0o600, 0o640, 0o644])
@pytest.mark.parametrize(
    "line",
    [
        "train train.svm -C 1 -o out",
        "train train.svm -C 1 -o m --checkpoint out --solver gd --max-time 1e-9",
        "predict model train.svm -o out",
        "liblinear train train.svm out",
        "liblinear predict train.svm linear out",
    ],
)
def test_a_new_file_is_as_private_as_its_data(thalweg, line, source_mode):
    ok(thalweg, "liblinear train -q train.svm linear")
    os.chmod("model", 0o644)
    os.chmod("train.svm", source_mode)
    assert thalweg(line)[0] == 0
    assert mode("out") == source_mode


@pytest.mark.usefixtures("_usual_umask")
def test_a_replaced_file_keeps_its_mode_and_its_draft_is_never_more_open(thalweg, monkeypatch):
    copy = _atomic._copy_permissions
    drafts = []

    def spying(earlier, draft):
        drafts.append(mode(draft))
        copy(earlier, draft)

    monkeypatch.setattr(_atomic, "_copy_permissions", spying)
    os.chmod("model", 0o640)
    ok(thalweg, "train train.svm -C 1 -o model")
    assert (drafts, mode("model")) == ([0o600], 0o640)
