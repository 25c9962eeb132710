"""--terms and --term, from a table to its pictures."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import thalweg as tw
from tests.terms.test_shapes import FRAME, NOISE, SEASONS, TIMES, WAVE, Y
from thalweg.terms import Bins, Category, Cross, Date, Hashed, Rest, Spline

TABLE = FRAME.assign(income=FRAME.income.mask(NOISE > 1.5), at=TIMES)
TABLE["y"] = Y + SEASONS + WAVE * (FRAME.region == "West") * 2
TRAIN = "train t.csv --target y --task regression -o m "


@pytest.fixture
def thalweg(thalweg):
    """Run a command beside the table. Return its output, or if it is to fail its errors."""
    TABLE.to_csv("t.csv", index=False)
    TABLE.to_parquet("t.parquet")

    def run(line, fails=False):
        status, out, errors = thalweg(line)
        assert status == fails, errors
        return errors if fails else out

    return run


@pytest.mark.parametrize("more", ["", "--memory 300MB"])
def test_from_a_table_with_gaps_and_dates_to_its_pictures(thalweg, more):
    assert "pairs" in thalweg(f"{TRAIN} --terms pairs {more}")
    model = tw.load("m")
    assert model.terms == "pairs"
    assert {"region × age", "at: weekday"} <= model.term_importances().keys()
    for file in ("t.csv", "t.parquet"):
        predicted = np.array(thalweg(f"predict m {file}").split(), float)
        assert_allclose(predicted, model.predict(TABLE))
    assert json.loads(thalweg("evaluate m t.csv --json"))["r2"] > 0.95
    facts = json.loads(thalweg("inspect m --top 3 --plot terms.png --json"))
    assert [row["term"] for row in facts["terms"]] == list(model.term_importances())[:3]
    assert Path("terms.png").read_bytes().startswith(b"\x89PNG")
    assert "importance" in thalweg("inspect m --plot terms.png")


def test_each_kind_of_term_can_be_named(thalweg):
    named = {
        "age=decreasing": Spline("age", monotone="decreasing"),
        "hour=category:12": Category("hour", reference="12"),
        "gain=bins:8": Bins("gain", edges=8),
        "region=hashed:64": Hashed("region", n_buckets=64),
        "at=date": Date("at"),
        "gain=cross:region": Cross("gain", "region"),
    }
    thalweg(TRAIN + "-C 1 " + " ".join(f"--term {each}" for each in named))
    expected = tw.LinearRegressor(C=1, terms=[*named.values(), Rest("linear")])
    model = tw.load("m")
    assert model.terms == expected.terms
    assert_allclose(
        model.predict(TABLE), expected.fit(TABLE.drop(columns="y"), TABLE.y).predict(TABLE)
    )


def test_categorical_overrules_a_date(thalweg):
    pd.DataFrame({"day": ["2024-01-01", "2024-01-02"] * 9, "y": range(18)}).to_csv(
        "t.csv", index=False
    )
    thalweg(TRAIN + "--terms additive --categorical day")
    assert tw.load("m").encoding_.feature_names == ["day=2024-01-01", "day=2024-01-02"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--term age=wiggly", "'age=wiggly' is not COLUMN=KIND"),
        ("--term hour=cyclic", "cyclic:PERIOD"),
        ("--term agee=spline", "names the column 'agee'"),
        ("--terms additive --model kernel", "--terms does not apply to --model kernel"),
    ],
)
def test_mistakes(thalweg, more, message):
    assert message in thalweg(f"{TRAIN} --ignore at {more}", fails=True)
