import gzip
import json
import lzma
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import thalweg as tw
from thalweg.formats import _table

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
    "quoted between tabs": FRAME.to_csv(index=False, quoting=1, sep="\t"),
    "files joined end to end": "\n".join([HEADER, *ROWS[:9], "\ufeff" + HEADER, *ROWS[9:]]),
    "an index that pandas read back": FRAME.to_csv(index_label="Unnamed: 0"),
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
        cost = "" if "one-class" in flags or "clustering" in flags else "-C 1"
        return thalweg(f"train t.csv -o m {cost} {flags}")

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
        (lines("Sold,,,", CLEAN), "header of t.csv is its line 2"),
        (lines('Pipes of 5"', '"Ayr', CLEAN), "header of t.csv is its line 3"),
        (FRAME.to_csv(), "Column 1 of t.csv has no name"),
    ],
)
def test_what_is_left_out_is_remarked_on(train, text, remark):
    assert remark in train(text)[2]
    assert_is_the_clean_model()


@pytest.fixture(params=["", "--memory 1GB"])
def place(request):
    """The flags for each way to read a training table."""
    return request.param


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([*range(20), *["unknown"] * 40], "row 22, column 'size': cells such as 'unknown' make"),
        ([f"{k % 20} kg" for k in range(N)], "row 2, column 'size': cells such as '0 kg' make"),
        ([f"my card {k % 40} is lost" for k in range(N)], "'size' of t.csv holds free text"),
        ([f"c-{k}" for k in range(N)], "'size' of t.csv holds ids or names"),
        (["07", *range(1, N)], "has 07, like a code, but also 1"),
    ],
)
def test_text_that_makes_no_categories_is_refused(train, place, sizes, message):
    text = FRAME.assign(size=sizes).to_csv(index=False)
    code, _, err = train(text, f"--target sold {place}")
    assert (code, message in err, "--ignore" in err, "--categorical" in err) == (1, *[True] * 3)
    assert train(text, f"--target sold --ignore size {place}")[::2] == (0, "")
    assert train(text, f"--target sold --categorical size {place}")[0] == 0
    assert tw.load("m").encoding_.categories["size"] == sorted({*map(str, sizes)})


@pytest.mark.parametrize(
    "values",
    [
        ["01234", "56789"],
        ["10 kg", "25 kg"],
        ["in the far north", "by the south coast"],
        ["1.2.3", "1.10.0"],
    ],
)
def test_a_few_codes_amounts_or_phrases_are_categories(train, values):
    assert train(FRAME.assign(size=values * 30).to_csv(index=False))[0] == 0
    assert tw.load("m").encoding_.categories["size"] == sorted(values)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%d.%m.%y", "%d. %m. %Y", "%m/%d/%Y"])
@pytest.mark.parametrize("n_days", [4, N // 2])
def test_dates_are_categories_however_they_are_written(train, place, form, n_days):
    days = np.resize(pd.date_range("2024-12-29", periods=n_days).strftime(form), N)
    assert train(FRAME.assign(day=days).to_csv(index=False), f"--target sold {place}")[0] == 0
    assert tw.load("m").encoding_.categories["day"] == sorted({*days})


def test_true_and_false_are_numbers_in_any_case(thalweg, train):
    text = FRAME.assign(many=FRAME["count"] > 4).to_csv(index=False)
    assert train(text.replace("True", "true", 3))[::2] == (0, "")
    Path("new.csv").write_text(text.replace("True", "TRUE").replace("False", "FALSE"))
    expected = thalweg("predict m t.csv --scores")[1]
    assert thalweg("predict m new.csv --scores") == (0, expected, "")


def test_a_category_in_two_spellings_is_remarked_on(train):
    assert "has both 'Ayr' and 'ayr'" in train(CLEAN.replace("Ayr", "ayr", 1))[2]


@pytest.mark.parametrize(
    "rows",
    [
        ("a;sold", "9.500;no", "1.250;yes"),
        ("a;sold", "950.0;no", "1.250;yes"),
        ("a;sold", "9500;no", "1.250;yes"),
        ("a;b;sold", "950;0.5;no", "1.250;1;yes"),
        ("a,sold", "950,no", "1.125,yes"),
    ],
)
def test_points_that_cannot_part_thousands_are_decimal(train, rows):
    assert train(lines(*rows))[::2] == (0, "")


def test_a_column_without_a_name_is_named_or_left_out(train, place):
    text = FRAME.assign(note="x").to_csv(index=False).replace("note", "")
    assert "or leave it out with --ignore column5" in train(text, f"--target sold {place}")[2]
    assert train(text, f"--target sold --ignore column5 {place}")[::2] == (0, "")


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("title", ["", "Sales\n"])
@pytest.mark.parametrize("name", ["size", "town", "sold"])
def test_a_header_may_have_a_line_break_in_quotes(thalweg, train, separator, title, name):
    broken = f"{name}\n(as told, roughly)"
    table = FRAME.rename(columns={name: broken})
    Path("t.csv").write_text(title + table.to_csv(index=False, sep=separator), "utf-8")
    target = "sold (as told, roughly)" if name == "sold" else "sold"
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        model = tw.LinearClassifier().fit(tw.open_dataset("t.csv", target=target))
    assert (model.encoding_.columns, len(notices)) == ([*table.columns[:3]], bool(title))
    tw.save(model, "m")
    assert thalweg("predict m t.csv")[1] == lines(*model.predict(table))


def with_quotes(separator, second, last=False):
    """A table whose row 7 has a cell that starts with a lone quotation mark, and its cells."""
    notes = ["plain"] * 300
    notes[5], notes[205] = '"lone', second
    rows = [["sold", "note", "size"]]
    rows += [[("no", "yes")[k % 2], note, str(k % 7)] for k, note in enumerate(notes)]
    order = (0, 2, 1) if last else (0, 1, 2)
    return lines(*(separator.join(row[k] for k in order) for row in rows)), notes


@pytest.mark.parametrize("second", ['5"', '5" pipe', '"again', "plain"])
@pytest.mark.parametrize("last", [False, True])
def test_a_lone_quotation_mark_between_tabs_is_text(thalweg, train, monkeypatch, second, last):
    text, notes = with_quotes("\t", second, last)
    monkeypatch.setattr(_table, "_LEAST_BYTES", 150)
    for flags in ("", "--memory 1", "--validation t.csv"):
        assert "300 rows" in train(text, f"--target sold {flags}")[1]
        assert tw.load("m").encoding_.categories["note"] == sorted({*notes})
    for flags in ("", "--memory 1"):
        assert thalweg(f"predict m t.csv {flags}")[1].count("\n") == 300


@pytest.mark.parametrize("second", ['5"', '5" pipe', '"again'])
def test_a_lone_quotation_mark_between_commas_is_refused(train, monkeypatch, place, second):
    monkeypatch.setattr(_table, "_LEAST_BYTES", 150)
    err = train(with_quotes(",", second)[0], f"--target sold {place.replace('1GB', '1')}")[2]
    assert "t.csv, row 7: a quotation mark opens a cell that takes in the rows below it" in err


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    "note", ["Hi, you\nbye", "one\n\ntwo\tthree\tfour\n", "1 Mill St, 2\nAyr, UK"]
)
@pytest.mark.parametrize("n_bytes", [60, 70, 80, 90])
def test_a_quoted_cell_may_have_line_breaks(tmp_path, monkeypatch, separator, note, n_bytes):
    table = pd.DataFrame({"sold": ["a", "b"] * 20, "note": ["plain"] * 5 + [note] + ["last"] * 34})
    table.to_csv(path := tmp_path / "t.csv", index=False, sep=separator)
    monkeypatch.setattr(_table, "_LEAST_BYTES", n_bytes)
    blocks = _table.read_tables(str(path), "utf-8", ["sold"], 1)
    cells = [cell for block in blocks for cell in block.columns["note"].to_pylist()]
    assert cells == table.note.str.strip().tolist()


def test_a_header_is_found_without_a_flag_that_names_a_column(train):
    numbers = X[["size", "count"]].assign(third=X["count"] % 3)
    flags = "--task clustering --clusters 2"
    assert "its line 2" in train("Sales,,\n" + numbers.to_csv(index=False), flags)[2]
    assert tw.load("m").encoding_.columns == [*numbers]
    assert "not with a header" in train(numbers.to_csv(index=False, header=False), flags)[2]
    years = numbers.set_axis([2021, 2022, 2023], axis=1)
    assert train(years.to_csv(index=False), flags)[::2] == (0, "")


def test_other_containers_and_encodings(thalweg, train):
    Path("a.csv.xz").write_bytes(lzma.compress(CLEAN.encode()))
    Path("a.tsv.gz").write_bytes(gzip.compress(SAVED["tabs"].encode()))
    FRAME.astype({"town": "category"}).to_parquet("a.parquet")
    for name in ("a.csv.xz", "a.tsv.gz", "a.parquet"):
        assert thalweg(f"train {name} --target sold -C 1 -o m")[::2] == (0, "")
        assert_is_the_clean_model()
    for encoding in ("cp1252", "utf-16"):
        assert "give --encoding" in train(CLEAN.encode(encoding))[2]
        assert train(CLEAN.encode(encoding), f"--target sold --encoding {encoding}")[0] == 0
        assert_is_the_clean_model()


@pytest.mark.parametrize("cell", ["", "n/a"])
def test_a_missing_number_has_an_effect_of_its_own(train, cell):
    assert train(with_size(cell))[0] == 0
    expected = tw.LinearClassifier().fit(X.assign(size=X["size"].mask(X.index == 4)), FRAME.sold)
    assert expected.coef_.size == 6
    assert_allclose(tw.load("m").coef_, expected.coef_, atol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n" + with_size("x").replace("\n", "\n\n,\n", 1), "row 9, column 'size': 'x' is not a"),
        (with_size("12 kg"), "row 6, column 'size': '12 kg' is not a plain number"),
        (with_size("true"), "row 6, column 'size': 'true' is not a plain number"),
        (with_size("inf"), "row 6, column 'size': 'inf' is not finite"),
        (lines(HEADER, "cm,,each,", *ROWS), "row 2, column 'size': 'cm' is not a plain number"),
        (lines(HEADER, *(f"${row}" for row in ROWS)), "row 2, column 'size': '$"),
        (with_size("1,5"), "row 6: it has 5 cells, but the header in row 1 has 4"),
        (lines("a;sold", "1,250;yes", "7;no"), "'1,250' could have a decimal comma or thousands"),
        (lines("a;sold", "950;no", "1.125;yes"), "row 3, column 'a': '1.125' could have a decimal"),
        (lines("a,sold", "950,no", "1.250,yes"), "or else write 950 as 950.0"),
        (lines("a;sold", "1.250.000;no", "2.000.000;yes"), "'1.250.000' is not a plain number"),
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
    expected = tw.LinearRegressor("poisson", C=1.0)
    expected.fit(features, X["count"], table.w, offset=table.o)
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


def test_a_ranking_needs_queries(thalweg, train):
    flags = "--task ranking --target count --ignore sold"
    assert "name a column that has one value throughout" in train(flags=flags)[2]
    assert "needs --qid" in thalweg(f"compare t.csv {flags}")[2]
    assert train(FRAME.assign(q=1).to_csv(index=False), f"{flags} --qid q")[::2] == (0, "")
    assert "write qid:1 after each label" in thalweg("train train.svm --task ranking -o n")[2]


def test_prediction_keeps_the_training_types_and_counts_strangers(thalweg, train):
    train()
    Path("new.csv").write_text(lines("SIZE,town,count", "1,7,2", "1,8,2"))
    code, out, err = thalweg("predict m new.csv")
    assert (code, out) == (0, "no\nno\n")
    assert "such as '7', have no effect of their own: 2" in err
    assert "has no column 'sold'" in thalweg("evaluate m new.csv")[2]
    assert "not trained on named columns" in thalweg("predict model new.csv")[2]


def test_labels_stay_text(thalweg, train):
    train(CLEAN.replace("yes", "007").replace("no", "7"))
    assert {*thalweg("predict m t.csv")[1].split()} == {"007", "7"}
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
        assert thalweg(f"train {flags} --target sold -C 1 -o m")[::2] == (0, "")
        assert thalweg("predict m t.parquet --proba")[1].startswith("False\tTrue\n")
        for command in ("predict m", "evaluate m"):
            assert thalweg(f"{command} t.parquet") == (0, thalweg(f"{command} t.csv")[1], "")
    assert thalweg("predict m t.csv")[1] == lines(*map(str, expected.predict(features)))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"sold": [1.0, np.nan, 2.0]}, "row 2, column 'sold': the value is missing"),
        ({"key": [b"\xff"] * 3}, "'key' of t.parquet holds binary"),
        ({"key": [[1]] * 3}, "'key' of t.parquet holds list"),
    ],
)
def test_what_parquet_cannot_give_as_text_is_named(thalweg, columns, message):
    table = pa.table({"size": [1, 2, 3], "sold": ["yes", "no", "no"]} | columns)
    pyarrow.parquet.write_table(table, "t.parquet")
    assert message in thalweg("train t.parquet --target sold --categorical sold -C 1 -o m")[2]


def test_numbers_that_pandas_saved_as_categories_stay_so(thalweg):
    FRAME.astype({"count": "category"}).to_parquet("t.parquet")
    assert "1 numeric and 2 categorical" in thalweg("train t.parquet --target sold -C 1 -o m")[1]


def test_adult_converges_on_its_raw_columns(thalweg, data):
    assert thalweg(f"train {data}/adult/train.csv.xz --target income -C 1 -o m")[::2] == (0, "")
    assert tw.load("m").report_.converged
    result = json.loads(thalweg(f"evaluate m {data}/adult/test.csv.xz --json")[1])
    assert result["accuracy"] >= 0.852
