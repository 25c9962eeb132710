import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import thalweg as tw
from tests.zoo import needs
from thalweg.matrix._coded_table import CodedTable

RANDOM, N = np.random.default_rng(0), 120
COLUMNS = {
    "size": RANDOM.normal(5, 3, N),
    "colour": RANDOM.choice(["red", "blue", "green"], N).tolist(),
    "count": RANDOM.integers(0, 9, N),
    "flag": RANDOM.random(N) < 0.5,
    "town": RANDOM.choice(["Örebro", "a=b"], N).tolist(),
}
FRAME = pd.DataFrame(COLUMNS)
NAMES = "size colour=blue colour=green colour=red count flag town=a=b town=Örebro".split()  # noqa: SIM905
MATRIX = pd.get_dummies(FRAME, prefix_sep="=")[NAMES].to_numpy(float)
AMOUNTS = MATRIX @ [0.3, 1, 0, -1, 0.2, 1, 0.5, 0] + RANDOM.normal(size=N)
LABELS = np.digitize(AMOUNTS, [2.5, 4])
LIBRARIES = [pd.DataFrame, pl.DataFrame, pa.table]
TIGHT = {"tol": 1e-10}
MODELS = [
    tw.LinearClassifier(**TIGHT),
    tw.LinearClassifier(
        "squared_hinge", probability=True, penalty_weights=np.arange(1, 9), **TIGHT
    ),
    tw.LinearRegressor(**TIGHT),
    tw.OrdinalClassifier(**TIGHT),
    tw.LinearRanker(**TIGHT),
    tw.TaxonomyClassifier(parents={0: "a", 1: "a", 2: "b"}, **TIGHT),
    tw.LinearOneClassSVM(**TIGHT),
]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("model", MODELS)
def test_a_frame_gives_the_model_of_its_indicators_and_survives_a_file(library, model, tmp_path):
    expected = clone(model).fit(MATRIX, LABELS, **needs(model))
    tw.save(clone(model).fit(library(COLUMNS), LABELS, **needs(model)), tmp_path / "m")
    model = tw.load(tmp_path / "m")
    assert_allclose(model.coef_, expected.coef_, atol=1e-3)
    assert model.encoding_.feature_names == NAMES
    assert (model.feature_names_in_.tolist(), model.n_features_in_) == ([*COLUMNS], 5)
    shuffled = library({"extra": ["x"] * N} | dict(reversed(COLUMNS.items())))
    assert_allclose(model._scores(shuffled), expected._scores(MATRIX), atol=1e-2)
    if hasattr(model, "score"):
        assert model.score(shuffled, LABELS) == pytest.approx(expected.score(MATRIX, LABELS))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_each_kind_of_text_in_pandas_and_its_gaps(dtype):
    frame = FRAME.assign(colour=FRAME.colour.where(FRAME.colour != "blue").astype(dtype))
    model = tw.LinearRegressor().fit(frame.astype({"count": "Int64", "size": object}), AMOUNTS)
    assert model.encoding_.categories["colour"] == ["", "green", "red"]
    assert_allclose(model.coef_, tw.LinearRegressor().fit(MATRIX, AMOUNTS).coef_, atol=1e-6)


def test_numbers_as_categories_match_whatever_their_type():
    model = tw.LinearRegressor().fit(FRAME.astype({"count": "category"}), AMOUNTS)
    assert "count=8" in model.encoding_.feature_names
    assert_array_equal(model.predict(FRAME.astype({"count": float})), model.predict(FRAME))


@pytest.mark.parametrize("library", LIBRARIES)
def test_nan_is_the_missing_category_in_every_library(library):
    codes = np.where(COLUMNS["flag"], np.nan, COLUMNS["count"])
    frame = pd.DataFrame({"code": pd.Categorical(codes)})
    model = tw.LinearRegressor().fit(frame, AMOUNTS)
    assert_array_equal(
        model.predict(library({"code": [np.nan, None]})), model.predict(frame[COLUMNS["flag"]][:2])
    )


@pytest.mark.parametrize("dtype", [object, "category", pd.SparseDtype(float)])
def test_numbers_are_found_in_any_type_of_column(dtype):
    plain = FRAME.assign(count=FRAME["count"].where(FRAME.flag)).set_axis(LABELS)
    frame = plain.astype({"count": "Float64" if dtype is object else float}).astype(
        {"count": dtype}
    )
    model = tw.LinearRegressor(impute=True).fit(plain, AMOUNTS)
    assert_array_equal(model.predict(frame), model.predict(plain))


def test_sparse_indicators_may_stand_beside_dense_columns():
    frame = pd.get_dummies(FRAME, prefix_sep="=", sparse=True)[NAMES]
    expected = tw.LinearRegressor().fit(MATRIX, AMOUNTS)
    assert_allclose(tw.LinearRegressor().fit(frame, AMOUNTS).coef_, expected.coef_, atol=1e-9)


def test_categories_are_sparse_and_plain_floats_keep_their_type():
    model = tw.LinearRegressor()
    assert isinstance(model._features(FRAME, reset=True), CodedTable)
    assert sparse.issparse(model._features(FRAME, reset=False))
    assert model._features(FRAME[["size"]].astype(np.float32), reset=True).dtype == np.float32


def test_an_unseen_category_is_counted_and_adds_nothing():
    model = tw.LinearRegressor().fit(FRAME, AMOUNTS)
    with pytest.warns(UserWarning, match="'colour' that training never saw, such as 'pink'.*: 3"):
        predicted = model.predict(FRAME[:3].assign(colour="pink"))
    assert_allclose(
        predicted, MATRIX[:3] * [1, 0, 0, 0, 1, 1, 1, 1] @ model.coef_ + model.intercept_
    )


@pytest.mark.parametrize(
    "library",
    [
        *LIBRARIES,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
    ],
)
def test_a_missing_number_is_the_mean_and_is_marked_unless_it_is_imputed(library):
    counts = [*COLUMNS["count"][:7].tolist(), None, *COLUMNS["count"][8:].tolist()]
    frame = library(COLUMNS | {"count": counts})
    filled = MATRIX.copy()
    filled[7, 4] = np.delete(filled[:, 4], 7).mean()
    expected = tw.LinearRegressor().fit(filled, AMOUNTS).predict(filled)
    assert_allclose(tw.LinearRegressor(impute=True).fit(frame, AMOUNTS).predict(frame), expected)
    model = tw.LinearRegressor().fit(frame, AMOUNTS)
    assert model.encoding_.feature_names == [*NAMES[:5], "count=", *NAMES[5:]]
    marked = np.insert(filled, 5, np.arange(N) == 7, axis=1)
    assert_allclose(model.coef_, tw.LinearRegressor().fit(marked, AMOUNTS).coef_, atol=1e-9)


def test_standardising_uses_the_training_rows_and_spares_indicators():
    frame, scaled, numeric = FRAME.assign(constant=0.1), MATRIX.copy(), [0, 4, 5]
    scaled[:, numeric] = (scaled - scaled.mean(axis=0))[:, numeric] / scaled.std(axis=0)[numeric]
    model = tw.LinearRegressor(C=0.01, standardize=True).fit(frame, AMOUNTS)
    expected = tw.LinearRegressor(C=0.01).fit(scaled, AMOUNTS)
    expected_coef = expected.coef_.copy()
    expected_coef[numeric] /= MATRIX.std(axis=0)[numeric]
    assert_allclose(model.coef_, [*expected_coef, 0], atol=1e-9)
    assert_allclose(model.predict(frame[:2]), expected.predict(scaled[:2]))


def test_a_constant_with_gaps_is_not_scaled_by_its_rounding():
    frame = FRAME.assign(constant=[None, *[0.1] * (N - 1)])
    model = tw.LinearRegressor(impute=True, standardize=True).fit(frame, AMOUNTS)
    assert_allclose(model.predict(frame.assign(constant=0.2)), model.predict(frame))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "cells",
    [
        [str(size) for size in COLUMNS["size"]],
        [f"id-{row}" for row in range(N)],
        [f"my card number {row % 80} was declined" for row in range(N)],
    ],
)
def test_numbers_as_text_ids_and_prose_are_not_taken_for_categories(library, cells):
    with pytest.raises(ValueError, match=r"'notes' has .* give it a categorical type"):
        tw.LinearRegressor().fit(library(COLUMNS | {"notes": cells}), AMOUNTS)
    with pytest.warns(UserWarning, match="each has become a category"):
        tw.LinearRegressor().fit(FRAME.assign(notes=pd.Categorical(cells)), AMOUNTS)


def test_frames_in_validation_streams_races_folds_and_summaries():
    for model in (tw.LinearClassifier(), tw.LinearClassifier("hinge", scoring="accuracy")):
        report = model.fit(FRAME, LABELS, X_val=FRAME[::-1], y_val=LABELS[::-1]).report_
        assert max(at.score or 0 for at in report.trace) > 0.6
    assert tw.LinearClassifier().partial_fit(FRAME, LABELS, [0, 1, 2]).coef_.shape == (3, 8)
    assert tw.compare(model, pa.table(COLUMNS), LABELS, solvers=["auto"], verbose=False).optimum > 0
    assert cross_val_score(tw.LinearRegressor(), FRAME, AMOUNTS, error_score="raise").min() > 0.3
    model = tw.LinearRegressor(penalty=None).fit(FRAME[["size", "count"]], AMOUNTS)
    assert model.summary().names == ("size", "count", "intercept")


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME.drop(columns="town"), "lacks the column 'town'"),
        (FRAME.assign(size="big"), "'size' must hold numbers, but has 'big'"),
        (FRAME.assign(size=pd.Timestamp("2020-01-01")), "'size' must hold numbers, but has Times"),
        (FRAME.assign(size=np.inf), "infinity at row 0, column 'size'"),
        (MATRIX, "must be a frame"),
    ],
)
def test_what_cannot_be_predicted(X, message):
    with pytest.raises(ValueError, match=message):
        tw.LinearRegressor().fit(FRAME, AMOUNTS).predict(X)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME.assign(wait=pd.Timedelta("1h")), "'wait' holds Duration"),
        (FRAME.assign(size=1j), "'size' must hold numbers"),
        (FRAME.assign(size=np.nan), "'size' has no value"),
        (MATRIX, "need a table with named columns"),
    ],
)
def test_what_cannot_be_fitted(X, message):
    with pytest.raises(ValueError, match=message):
        tw.LinearRegressor(impute=True).fit(X, AMOUNTS)


@pytest.mark.parametrize("kind", ["object", "string", "category", "polars", "enum", "arrow"])
def test_every_type_of_column_gives_the_same_indicators(kind):
    cells = ["b", None, "", "a", "b", "c", None, "a"]
    listed = ["unused", "c", "", "b", "a"]
    frame = {
        "object": lambda: pd.DataFrame({"x": pd.Series(cells, dtype=object)}),
        "string": lambda: pd.DataFrame({"x": pd.Series(cells, dtype="string")}),
        "category": lambda: pd.DataFrame({"x": pd.Categorical(cells, listed)}),
        "polars": lambda: pl.DataFrame({"x": pl.Series(cells, dtype=pl.Categorical)}),
        "enum": lambda: pl.DataFrame({"x": pl.Series(cells, dtype=pl.Enum(listed))}),
        "arrow": lambda: pa.table({"x": pa.chunked_array([cells[:3], cells[3:]])}),
    }[kind]()
    weights = np.arange(8) != 5  # So "c" is not learned.
    encoding = tw.LinearRegressor().fit(frame, np.arange(8.0), weights).encoding_
    assert encoding.categories == {"x": ["", "a", "b"]}
    with pytest.warns(UserWarning, match="such as 'c'"):
        X = encoding.apply(frame)
    assert (X @ [1, 2, 3]).tolist() == [3, 1, 1, 2, 3, 0, 1, 2]


def test_objects_that_hash_alike_stay_apart():
    frame = pd.DataFrame({"x": pd.Series(["a"] * 200 + [1, True, 1.0], dtype=object)})
    model = tw.LinearRegressor().fit(frame, np.arange(203.0))
    assert model.encoding_.categories == {"x": ["1", "True", "a"]}


def test_categories_that_are_not_text_have_the_same_names_in_pandas_and_arrow():
    frame = pd.DataFrame({"flag": [True, False] * 2, "size": [1e15, 0.5, 2.0, np.nan]})
    frame = frame.astype("category")
    names = {"flag": ["False", "True"], "size": ["", "0.5", "1000000000000000", "2"]}
    for X in (frame, pa.Table.from_pandas(frame)):
        assert tw.LinearRegressor().fit(X, np.arange(4.0)).encoding_.categories == names


@pytest.mark.parametrize("day", [pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-01").date()])
def test_only_a_linear_model_takes_dates(day):
    with pytest.raises(ValueError, match="'day' holds dates: convert it"):
        tw.KernelRegressor().fit(FRAME.assign(day=day), AMOUNTS)
