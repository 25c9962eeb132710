import gzip
import json
import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import thalweg as tw

RANDOM, N = np.random.default_rng(0), 60
FRAME = pd.DataFrame(
    {
        "size": RANDOM.normal(5, 3, N).round(2),
        "town": RANDOM.choice(["Örebro", "NA", "Ayr"], N),
        "count": RANDOM.integers(1, 9, N),
    }
)
FRAME["sold"] = np.where(FRAME["size"] + RANDOM.normal(0, 2, N) > 5, "yes", "no")
X = FRAME.drop(columns="sold")
CLEAN = FRAME.to_csv(index=False)
HEADER, *ROWS = CLEAN.splitlines()
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": CLEAN.replace(",", "\t"),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "blanks before quotes": FRAME.to_csv(index=False, quoting=1).replace(",", ", "),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n", 3) + " \n\n",
    "rows of separators": ",,,\n" + CLEAN.replace("\n", "\n,,,\n,\n", 2),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "blanks": CLEAN.replace(",", " , "),
}


def lines(*parts):
    return "\n".join(parts) + "\n"


def with_size(text, row=4):
    return lines(HEADER, *ROWS[:row], text + ROWS[row][ROWS[row].index(",") :], *ROWS[row + 1 :])


@pytest.fixture
def train(thalweg):
    def run(text=CLEAN, flags="--target sold"):
        Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return thalweg(f"train t.csv -o m {flags}")

    return run


def assert_is_the_clean_model():
    model, expected = tw.load("m"), tw.LinearClassifier().fit(X, FRAME.sold)
    assert model.encoding_ == expected.encoding_
    assert_array_equal(model.classes_, expected.classes_)
    assert_allclose(model.coef_, expected.coef_, atol=1e-12)


def test_train_says_what_it_read_and_the_other_commands_follow(thalweg, train):
    out = train()[1]
    assert "60 rows, 5 features from 2 numeric and 1 categorical columns, 2 classes" in out
    model = tw.load("m")
    X[["count", "town", "size"]].assign(other="x").to_csv("new", index=False)
    assert thalweg("predict m new") == (0, lines(*model.predict(X)), "")
    accuracy = json.loads(thalweg("evaluate m t.csv --json")[1])["accuracy"]
    assert accuracy == model.score(X, FRAME.sold)
    facts = json.loads(thalweg("inspect m --json")[1])
    weights = {entry["feature"]: entry["weight"] for entry in facts["largest_weights"]}
    assert (facts["target"], weights["town=Ayr"]) == ("sold", model.coef_[0, 1])
    assert "newton" in thalweg("compare t.csv --target sold --test t.csv --solvers newton")[1]
    assert train(flags="--target sold --validation t.csv")[::2] == (0, "")


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it(train, form):
    assert train(SAVED[form], "--target SOLD")[::2] == (0, "")
    assert_is_the_clean_model()


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        (lines("Sales, by town", "", CLEAN), "header of t.csv is its line 3"),
        (lines("Sales,,,", CLEAN), "header of t.csv is its line 2"),
        (FRAME.to_csv(), "Column 1 of t.csv has no name"),
    ],
)
def test_what_is_left_out_is_remarked_on(train, text, remark):
    assert remark in train(text)[2]
    assert_is_the_clean_model()


@pytest.mark.parametrize(
    ("sizes", "culprit"),
    [([*range(20), *["unknown"] * 40], "unknown"), ([f"{k % 20} kg" for k in range(N)], "0 kg")],
)
def test_numbers_that_become_categories_are_remarked_on(train, sizes, culprit):
    text = FRAME.assign(size=sizes).to_csv(index=False)
    assert f"'size' has 20 values like numbers, but cells such as '{culprit}'" in train(text)[2]
    assert train(text, "--target sold --categorical size")[::2] == (0, "")


def test_points_that_could_part_thousands_are_remarked_on(train):
    assert "are read as decimal, as in 1.250" in train(lines("a;sold", "950;no", "1.250;yes"))[2]
    assert train(lines("a;sold", "9.500;no", "1.250;yes"))[::2] == (0, "")


def test_other_containers_and_encodings(thalweg, train):
    Path("a.csv.xz").write_bytes(lzma.compress(CLEAN.encode()))
    Path("a.tsv.gz").write_bytes(gzip.compress(SAVED["tabs"].encode()))
    FRAME.astype({"town": "category"}).to_parquet("a.parquet")
    for name in ("a.csv.xz", "a.tsv.gz", "a.parquet"):
        assert thalweg(f"train {name} --target sold -o m")[::2] == (0, "")
        assert_is_the_clean_model()
    for encoding in ("cp1252", "utf-16"):
        assert "give --encoding" in train(CLEAN.encode(encoding))[2]
        assert train(CLEAN.encode(encoding), f"--target sold --encoding {encoding}")[0] == 0
        assert_is_the_clean_model()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            with_size("n/a"),
            "row 6, column 'size': the number is missing: fill it in, or train with",
        ),
        ("\n" + with_size("").replace("\n", "\n\n,\n", 1), "row 9, column 'size': the number is"),
        (with_size("12 kg"), "row 6, column 'size': '12 kg' is not a plain number"),
        (with_size("true"), "row 6, column 'size': 'true' is not a plain number"),
        (with_size("inf"), "row 6, column 'size': 'inf' is not finite"),
        (lines(HEADER, "cm,,each,", *ROWS), "row 2, column 'size': 'cm' is not a plain number"),
        (lines(HEADER, *(f"${row}" for row in ROWS)), "row 2, column 'size': '$"),
        (with_size("1,5"), "row 6: it has 5 cells, but the header in row 1 has 4"),
        (lines("a;sold", "1,250;yes", "7;no"), "'1,250' could have a decimal comma or thousands"),
        (lines("a;b;sold", "1,5;1.250;yes"), "decimal commas in the column 'a', but points in 'b'"),
        (lines(HEADER, *ROWS, "1,Ayr,2,"), "row 62, column 'sold': the value is missing"),
        (lines(HEADER, *ROWS[:9], '1,Ayr,2,"no', *ROWS[9:]), "row 11: a quotation mark is not"),
        (lines("a,a,sold", "1,2,yes"), "2 columns named 'a'"),
        (lines(*ROWS), "has no column 'sold'"),
        (lines("a,sold", ",yes"), "column 'a' of t.csv has no value"),
        (lines("sold", "yes"), "no column left"),
        (lines(HEADER), "holds no rows"),
        ("", "holds no rows"),
        (b"PAR1 and no more", "damaged or cut short"),
    ],
)
def test_a_doubt_is_an_error_that_names_the_place(train, text, message):
    code, _, err = train(text)
    assert (code, Path("m").exists()) == (1, False)
    assert message in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "needs --target, one of ['size'"),
        ("--target sold --ignore sise", "no column 'sise'"),
        ("--target sold --weight sold", "two roles"),
        ("--target sold --offset size", "--offset applies only to --task regression"),
        ("--target sold --index-base 1", "--index-base is for LIBSVM"),
        ("--target sold --encoding klingon", "'klingon' is unknown"),
        ("--target town --task regression", "column 'town': '"),
    ],
)
def test_mistaken_flags(train, flags, message):
    assert message in train(flags=flags)[2]


def test_imputing_standardising_and_choosing_columns(thalweg, train):
    flags = "--target sold --impute --standardize --categorical count --ignore town"
    assert train(with_size("N/A"), flags)[::2] == (0, "")
    frame = X[["size", "count"]].astype({"count": str})
    frame.loc[4, "size"] = np.nan
    expected = tw.LinearClassifier(impute=True, standardize=True).fit(frame, FRAME.sold)
    assert_allclose(tw.load("m").coef_, expected.coef_)
    assert thalweg("predict m t.csv") == (0, lines(*expected.predict(frame)), "")


def test_weights_offsets_and_queries(thalweg, train):
    table, features = FRAME.assign(w=np.arange(N) % 3, o=X["size"] / 9), X[["size", "town"]]
    flags = "--task regression --loss poisson --target count --weight w --offset o --ignore sold"
    train(table.to_csv(index=False), flags)
    expected = tw.LinearRegressor("poisson").fit(features, X["count"], table.w, offset=table.o)
    predicted = expected.predict(features, table.o)
    assert_allclose(np.array(thalweg("predict m t.csv")[1].split(), float), predicted)
    mae = json.loads(thalweg("evaluate m t.csv --json")[1])["mae"]
    assert mae == pytest.approx(np.abs(predicted - X["count"]).mean())

    train(flags="--task ranking --target count --qid town --ignore sold")
    expected = tw.LinearRanker().fit(X[["size"]], X["count"], qid=X.town)
    ndcg = json.loads(thalweg("evaluate m t.csv --json")[1])["ndcg"]
    assert ndcg == pytest.approx(expected.score(X, X["count"], qid=X.town))


def test_the_other_tasks(thalweg, train):
    Path("tree").write_text("north\tAyr\nnorth\tÖrebro\nall\tnorth\nall\tNA\n", "utf-8")
    for flags, metric in {
        "--task ordinal --target town --order NA,Ayr,Örebro": "mean_level_error",
        "--task taxonomy --target town --taxonomy tree": "mean_tree_distance",
        "--task one-class --ignore sold": "outlier_share",
    }.items():
        assert train(flags=flags)[::2] == (0, "")
        assert metric in json.loads(thalweg("evaluate m t.csv --json")[1])


def test_levels_in_alphabetical_order_are_remarked_on(train):
    assert "taken as 'Ayr' < 'NA' < 'Örebro'" in train(flags="--task ordinal --target town")[2]


def test_prediction_keeps_the_training_types_and_counts_strangers(thalweg, train):
    train()
    Path("new.csv").write_text(lines("SIZE,town,count", "1,7,2", "1,8,2"))
    code, out, err = thalweg("predict m new.csv")
    assert (code, out) == (0, "no\nno\n")
    assert "such as '7', add nothing to the score: 2" in err
    assert "has no column 'sold'" in thalweg("evaluate m new.csv")[2]
    assert "not trained on named columns" in thalweg("predict model new.csv")[2]


def test_labels_stay_text(thalweg, train):
    train(CLEAN.replace("yes", "007").replace("no", "7"))
    assert {*thalweg("predict m t.csv")[1].split()} == {"007", "7"}
    assert "differ only in case" in train(CLEAN.replace("yes", "Yes", 5))[2]
    train(CLEAN.replace("yes", "=1+1").replace("no", "-1").replace("Ayr", "\x1b[2J"))
    thalweg("predict m t.csv --proba -o out.csv")
    assert Path("out.csv").read_text().splitlines()[0] == "-1,'=1+1"
    assert "\x1b" not in thalweg("inspect m")[1]


def test_booleans_keep_their_labels_in_either_format(thalweg):
    table = FRAME.assign(sold=FRAME.sold == "yes", many=FRAME["count"] > 4)
    table.to_parquet("t.parquet")
    table.to_csv("t.csv", index=False)
    features = table.drop(columns="sold")
    expected = tw.LinearClassifier().fit(features, table.sold)
    for flags in ("t.csv", "t.parquet --validation t.csv", "t.parquet"):
        assert thalweg(f"train {flags} --target sold -o m")[::2] == (0, "")
        assert thalweg("predict m t.parquet --proba")[1].startswith("False\tTrue\n")
        for command in ("predict m", "evaluate m"):
            assert thalweg(f"{command} t.parquet") == (0, thalweg(f"{command} t.csv")[1], "")
    assert thalweg("predict m t.csv")[1] == lines(*map(str, expected.predict(features)))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"sold": [1.0, np.nan, 2.0]}, "row 2, column 'sold': the value is missing"),
        ({"sold": ["yes", "no", "no "]}, "'no' and 'no ' differ only in case or blanks"),
        ({"key": [b"\xff"] * 3}, "'key' of t.parquet holds binary"),
        ({"key": [[1]] * 3}, "'key' of t.parquet holds list"),
    ],
)
def test_what_parquet_cannot_give_as_text_is_named(thalweg, columns, message):
    table = pa.table({"size": [1, 2, 3], "sold": ["yes", "no", "no"]} | columns)
    pyarrow.parquet.write_table(table, "t.parquet")
    assert message in thalweg("train t.parquet --target sold --categorical sold -o m")[2]


def test_numbers_that_pandas_saved_as_categories_stay_so(thalweg):
    FRAME.astype({"count": "category"}).to_parquet("t.parquet")
    assert "1 numeric and 2 categorical" in thalweg("train t.parquet --target sold -o m")[1]


def test_adult_converges_on_its_raw_columns(thalweg, data):
    assert thalweg(f"train {data}/adult/train.csv.xz --target income -o m")[::2] == (0, "")
    assert tw.load("m").report_.converged
    result = json.loads(thalweg(f"evaluate m {data}/adult/test.csv.xz --json")[1])
    assert result["accuracy"] >= 0.852
