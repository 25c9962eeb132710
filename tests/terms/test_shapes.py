"""Splines, bins, categories, dates and crosses, as a user asks for them."""

import datetime
import pickle
import warnings
import zlib

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import thalweg as tw
from thalweg.terms import Bins, Category, Cross, Date, Hashed, Linear, Rest, Spline

RANDOM, N = np.random.default_rng(0), 1500
FRAME = pd.DataFrame(
    {
        "age": RANDOM.uniform(18, 80, N),
        "income": RANDOM.lognormal(10, 1.5, N),
        "gain": RANDOM.exponential(5000, N) * (RANDOM.random(N) < 0.1),
        "hour": RANDOM.integers(0, 24, N),
        "region": RANDOM.choice(["North", "South", "East", "West"], N),
    }
)
NOISE = RANDOM.normal(size=N)
WAVE = np.sin(FRAME.age / 8).to_numpy()
Y = WAVE + np.log(FRAME.income).to_numpy() / 2 + (FRAME.region == "East").to_numpy() + NOISE / 4
EVERY_KIND = [
    Spline("age", monotone="increasing"),
    Bins("gain"),
    Spline("hour", period=24),
    Category("region", reference="North"),
    Linear("income"),
    Cross("hour", "region"),
]


def curve(model, column, values):
    """Predictions for the first row, with this column at each of the values."""
    return model.predict(FRAME.iloc[[0] * len(values)].assign(**{column: np.asarray(values)}))


def fit(terms, y=Y, X=FRAME, **settings):
    return tw.LinearRegressor(terms=terms, **settings).fit(X, y)


@pytest.mark.parametrize(("C", "error"), [(None, 0.15), ("auto", 0.1)])
def test_additive_finds_a_wave_a_skewed_column_and_a_jump_at_zero(C, error):
    signal = WAVE + np.log(FRAME.income) / 2 + (FRAME.gain > 0)
    model = fit("additive", signal + NOISE / 4, C=C)
    assert model.report_.certified
    assert model.report_.converged
    assert np.std(model.predict(FRAME) - signal) < error


def test_the_weights_are_the_values_at_the_knots_and_beyond_those_it_is_flat():
    model = fit([Spline("age", knots=[30, 50, 200])])
    knots = model.encoding_.terms[0].knots
    assert knots == (FRAME.age.min(), 30, 50, FRAME.age.max())
    ages = np.r_[-1e300, np.linspace(0, 100, 201), 1e300]
    expected = np.interp(ages, knots, model.coef_) + model.intercept_
    assert_allclose(curve(model, "age", ages), expected, atol=1e-6)


@pytest.mark.parametrize("kind", [Spline, Bins])
@pytest.mark.parametrize(("direction", "sign"), [("increasing", 1), ("decreasing", -1)])
@pytest.mark.parametrize("settings", [{}, {"C": "auto"}, {"loss": "huber"}, {"penalty": None}])
def test_a_monotone_term_is_exactly_so(kind, direction, sign, settings):
    y = Y + sign * FRAME.age / 30
    rest = Rest("pairs" if "C" in settings else "additive")
    model = fit([kind("age", monotone=direction), rest], y, **settings)
    steps = sign * np.diff(curve(model, "age", np.linspace(10, 90, 20_001)))
    assert model.report_.converged
    assert steps.min() >= 0
    assert steps.sum() > 1


def test_a_cyclic_spline_repeats_and_joins_its_ends():
    model = fit([Spline("hour", period=24)], np.cos(FRAME.hour * np.pi / 12) + NOISE / 4, C="auto")
    hours = np.linspace(0, 24, 97)
    assert_allclose(curve(model, "hour", hours - 48), curve(model, "hour", hours), atol=1e-6)
    assert_allclose(curve(model, "hour", hours), np.cos(hours * np.pi / 12), atol=0.1)


@pytest.mark.parametrize("C", [None, "auto"])
def test_bins_fuse_whatever_the_targets_unit(C):
    y = (FRAME.age >= 40) - 2.0 * (FRAME.age >= 60) + NOISE / 4
    model = fit([Bins("age", edges=range(20, 80, 2))], y, C=C)
    assert 3 <= len(set(model.coef_)) <= 9
    assert_allclose(curve(model, "age", [30, 50, 70]), [0, 1, -1], atol=0.1)
    assert_allclose(clone(model).fit(FRAME, 1000 * y).coef_, 1000 * model.coef_, atol=10)


def test_a_reference_level_and_pooled_rare_ones():
    frame = FRAME.assign(region=[*FRAME.region[:-3], "Moon", "Mars", "Mars"])
    model = fit([Category("region", reference="South", min_count=3)], X=frame, penalty=None)
    names = ["region=East", "region=North", "region=West", "region=(rare)"]
    assert model.encoding_.feature_names == names
    assert model.intercept_ == pytest.approx(Y[frame.region == "South"].mean())
    assert_allclose(model.predict(frame[-3:]), Y[-3:].mean())


def test_hashed_levels_share_buckets_by_their_crc_and_are_not_stored(tmp_path):
    model = fit([Hashed("region", n_buckets=1000)])
    buckets = [zlib.crc32(name.encode()) % 1000 for name in FRAME.region]
    assert_allclose(model.predict(FRAME), model.coef_[buckets] + model.intercept_)
    tw.save(model, tmp_path / "m")
    assert b"North" not in (tmp_path / "m").read_bytes()


@pytest.mark.parametrize(
    "sides",
    [
        [Spline("age"), Category("region")],
        [Linear("age"), Hashed("region", n_buckets=64)],
        [Bins("age"), Category("region", reference="West")],
        [],
    ],
)
def test_a_cross_of_any_two(sides):
    signal = (FRAME.age - 49) / 18 * FRAME.region.map({"North": 1, "South": -1}).fillna(0)
    model = fit([*sides, Cross("age", "region")], signal + NOISE / 4, C="auto")
    assert next(iter(model.term_importances())) == "age × region"
    assert np.std(model.predict(FRAME) - signal) < 0.1


@pytest.mark.parametrize("terms", ["linear", "additive", [Bins("age"), Cross("age", "hour")]])
def test_a_missing_number_has_its_own_effect(terms):
    is_missing = np.arange(N) % 7 == 0
    frame = FRAME.assign(age=FRAME.age.mask(is_missing))
    model = fit(terms, FRAME.age / 20 + 5 * is_missing + NOISE / 4, frame)
    assert_allclose(curve(model, "age", [np.nan, 40]), [7.45, 2], atol=0.25)


@pytest.mark.parametrize("terms", ["linear", "additive", "pairs"])
def test_what_training_never_saw_gets_the_average_effect(terms):
    model = fit(terms)
    with pytest.warns(UserWarning, match="Missing values of 'age', which training never saw.*: 1"):
        (missing,) = curve(model, "age", [np.nan])
    assert missing == pytest.approx(curve(model, "age", FRAME.age).mean(), abs=1e-3)
    with pytest.warns(UserWarning, match="'region' that training never saw, such as 'Moon'"):
        (unseen,) = curve(model, "region", ["Moon"])
    assert unseen == pytest.approx(curve(model, "region", FRAME.region.unique()).mean(), abs=0.02)


TIMES = pd.Timestamp("2021-01-01") + pd.to_timedelta(RANDOM.integers(0, 1000 * 24, N), "h")
SEASONS = np.sin(TIMES.day_of_year / 58) + (TIMES.day_of_week > 4) + np.cos(TIMES.hour * np.pi / 12)
SEASONS = np.asarray(SEASONS + (TIMES - TIMES.min()).days / 500)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"at": TIMES}),
        pd.DataFrame({"at": TIMES.tz_localize("Asia/Tokyo")}),
        pd.DataFrame({"at": pd.Series(TIMES.to_pydatetime(), dtype=object)}),
        pl.DataFrame({"at": TIMES.to_numpy()}),
        pa.table({"at": TIMES.strftime("%Y-%m-%dT%H:%M:%S+09:00").tolist()}),
        pd.DataFrame({"at": TIMES.strftime("%d/%m/%Y %H:%M")}),
    ],
)
def test_a_date_has_a_trend_and_cycles_however_it_is_held(frame, tmp_path):
    tw.save(fit("additive", SEASONS + NOISE / 4, frame, C="auto"), tmp_path / "m")
    model = tw.load(tmp_path / "m")
    assert model.explain(frame).names == [
        f"at: {part}" for part in ("trend", "day of year", "weekday", "hour")
    ]
    assert np.std(model.predict(frame) - SEASONS) < 0.08
    assert_allclose(model.predict(pd.DataFrame({"at": TIMES})), model.predict(frame))


def test_times_in_another_zone_are_the_same_moments():
    frame = pd.DataFrame({"at": TIMES.tz_localize("Asia/Tokyo")})
    model = fit("linear", SEASONS, frame)
    assert_allclose(
        model.predict(frame.assign(at=frame["at"].dt.tz_convert("UTC"))), model.predict(frame)
    )


def test_dates_that_could_be_either_way_round_need_a_format():
    frame = pd.DataFrame({"day": ["01/02/2024", "03/02/2024", "05/02/2024", None]})
    with pytest.raises(ValueError, match="could be %d/%m/%Y or %m/%d/%Y"):
        fit("additive", range(4), frame)
    model = fit([Date("day", format="%d/%m/%Y")], range(4), frame)
    typed = pd.DataFrame({"day": [datetime.date(2024, 2, 3), None]})
    assert_allclose(model.predict(typed), model.predict(frame)[[1, 3]])
    with pytest.raises(ValueError, match="must hold dates as %d/%m/%Y, but has 'soon'"):
        model.predict(frame.assign(day="soon"))


@pytest.mark.parametrize("terms", ["additive", [Spline(0, monotone="increasing"), Cross(1, 3)]])
@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, sparse.csr_array, np.ndarray.tolist]
)
def test_an_array_gives_the_model_of_its_frame(terms, form):
    numbers = FRAME.drop(columns="region")
    expected = fit(terms, X=numbers)
    X = form(numbers.to_numpy())
    model = fit(terms, X=X)
    assert_allclose(model.predict(X), expected.predict(numbers))
    assert_allclose(model.predict(numbers), expected.predict(X))
    with pytest.raises(ValueError, match="X has 3 features, but the model has 4"):
        model.predict(numbers.to_numpy()[:, :3])


def test_weights_count_as_copies():
    weights = np.arange(300) % 4
    copies = np.repeat(np.arange(300), weights)
    model = tw.LinearRegressor(terms=EVERY_KIND, C=1, tol=1e-10)
    expected = clone(model).fit(FRAME.iloc[copies], Y[copies]).predict(FRAME)
    assert_allclose(model.fit(FRAME[:300], Y[:300], weights).predict(FRAME), expected, atol=1e-3)


@pytest.mark.parametrize("terms", ["pairs", EVERY_KIND])
def test_a_model_survives_a_file_and_a_pickle_and_lends_its_terms(terms, tmp_path):
    y = Y + WAVE * (FRAME.hour > 12)
    model = fit(terms, y, C="auto", tol=1e-8)
    tw.save(model, tmp_path / "m")
    for again in tw.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        assert again.terms == terms
        assert_array_equal(again.predict(FRAME), model.predict(FRAME))
        assert again.term_importances() == model.term_importances()
    refit = fit(again.encoding_.terms, y, C=model.C_, tol=1e-8)
    assert_allclose(refit.predict(FRAME), model.predict(FRAME), atol=2e-3)


@pytest.mark.parametrize("terms", ["additive", "pairs", [Bins("odd"), Cross("odd", "age")]])
@pytest.mark.parametrize("C", [None, "auto"])
@pytest.mark.parametrize(
    "odd",
    [
        np.full(N, 3.0),
        np.where(NOISE > 0, 1.0, np.nan),
        NOISE > 0,
        np.r_[1e15, NOISE[1:]],
        1.7e9 + np.arange(N),
        NOISE * 1e-200,
        np.r_[1.0, np.zeros(N - 1)],
    ],
)
def test_odd_columns_do_no_harm(terms, C, odd):
    frame = FRAME[["age"]].assign(odd=odd)
    model = fit(terms, WAVE + NOISE[::-1] / 4, frame, C=C)
    assert model.report_.converged
    assert np.std(model.predict(frame) - WAVE) < 0.12


@pytest.mark.parametrize("terms", ["additive", "pairs"])
def test_a_constant_target_and_two_rows(terms):
    with warnings.catch_warnings(action="ignore"):
        assert_allclose(fit(terms, np.full(N, 3.0), C="auto").predict(FRAME), 3)
        assert np.isfinite(fit(terms, Y[:2], FRAME[:2]).predict(FRAME)).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fit("smooth"), "terms must be one of linear, additive, pairs, or a list"),
        (lambda: fit([Spline("agee")]), "names the column 'agee', but X has only"),
        (lambda: fit([Spline("region")]), "'region' must hold numbers"),
        (lambda: fit([Spline("age"), Bins("age")]), "'age' has two terms"),
        (lambda: fit([Category("region", reference="Moon")]), "'Moon' is not among the values"),
        (lambda: fit([Date("region")]), "'region' must hold dates"),
        (lambda: fit([*EVERY_KIND, Cross("age", "hour")]), "undo the monotone shape of 'age'"),
        (lambda: fit("pairs", penalty=None), "Pairs need a penalty"),
        (lambda: fit("additive", bounds=(0, None)), "cannot go with bounds"),
        (lambda: fit("additive", solver="saga"), "saga"),
        (lambda: fit("additive", penalty=None).summary(), "its terms have shapes"),
        (lambda: fit("additive", X=FRAME.assign(age=np.inf)), "infinity at row 0, column 'age'"),
        (lambda: fit("additive", X=sparse.eye_array(N)), "sparse matrix of 1,500 features"),
        (lambda: Spline("age", monotone="up"), "monotone must be one of increasing"),
        (lambda: Spline("age", monotone="increasing", period=1), "both monotone and cyclic"),
        (lambda: Spline("age", knots=[2, 1]), "a list of rising numbers"),
        (lambda: tw.LinearClassifier(terms=EVERY_KIND).fit(FRAME, FRAME.region), "one score a row"),
        (lambda: tw.LinearClassifier(terms="additive").partial_fit(FRAME, Y > 5, [0, 1]), "stream"),
        (lambda: tw.tune(tw.LinearRegressor(terms="additive"), FRAME, Y), 'give C="auto"'),
    ],
)
def test_what_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_logarithm_and_a_jump_at_zero_need_no_wiggles():
    model = fit("additive", np.log(FRAME.income) + 2 * (FRAME.gain > 0) + NOISE / 4, C="auto")
    assert (np.diff(curve(model, "income", np.sort(FRAME.income))) >= 0).all()
    effects = curve(model, "gain", [0, FRAME.gain[FRAME.gain > 0].min(), 5000])
    assert_allclose(effects - effects[0], [0, 2, 2], atol=0.15)


def test_a_missing_date_has_one_effect_and_a_date_may_have_just_a_curve():
    is_missing = np.arange(N) % 5 == 0
    frame = pd.DataFrame({"at": pd.Series(TIMES).mask(is_missing)})
    importances = fit("additive", 3 * is_missing + NOISE, frame, C="auto").term_importances()
    assert importances.pop("at: trend") > 1
    assert max(importances.values()) < 0.05
    model = fit([Spline("at", monotone="increasing")], SEASONS, frame)
    assert list(model.term_importances()) == ["at: trend"]


def test_codes_are_not_dates_and_rounding_moves_no_row_to_another_bin():
    frame = pd.DataFrame({"code": ["1010-01", "3300-11"] * 20, "size": np.arange(40) / 10})
    model = fit([Bins("size"), Rest()], np.arange(40.0), frame, C=100)
    assert model.encoding_.categories == {"code": ["1010-01", "3300-11"]}
    assert_array_equal(model.predict(frame.astype({"size": "f4"})), model.predict(frame))


def test_a_streams_new_levels_and_gaps_get_features_and_shares():
    model = tw.LinearClassifier().partial_fit(
        FRAME[FRAME.region != "East"], (Y > 5)[FRAME.region != "East"], [0, 1]
    )
    later = FRAME[FRAME.region == "East"]
    model.partial_fit(later.assign(age=later.age.mask(later.hour < 3)), later.age > 50)
    assert {"age=", "region=East"} <= {*model.encoding_.feature_names}
    assert_allclose(model.encoding_.terms[-1].shares, FRAME.region.value_counts().sort_index() / N)
