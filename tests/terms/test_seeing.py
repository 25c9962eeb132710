"""Explanations, importances and pictures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import thalweg as tw
from tests.terms.test_shapes import EVERY_KIND, FRAME, NOISE, SEASONS, TIMES, Y
from thalweg.terms import Cross, Hashed, Rest


@pytest.mark.parametrize("terms", ["linear", "additive", EVERY_KIND, [Cross("age", "income")]])
def test_contributions_are_centred_and_importances_are_their_deviations(terms):
    model = tw.LinearRegressor(terms=terms).fit(FRAME, Y)
    explanation = model.explain(FRAME)
    assert_allclose(explanation.contributions.mean(axis=0), 0, atol=1e-6)
    assert explanation.base == pytest.approx(model.predict(FRAME).mean())
    importances = model.term_importances()
    assert list(importances.values()) == sorted(importances.values(), reverse=True)
    deviations = explanation.contributions.std(axis=0)
    assert_allclose([importances[name] for name in explanation.names], deviations, atol=1e-5)


def test_a_sparse_matrix_is_explained_sparsely():
    X = sparse.random_array((50, 5000), density=0.01, format="csr", rng=0)
    model = tw.LinearClassifier().fit(X, np.arange(50) % 2)
    explanation = model.explain(X)
    assert explanation.contributions.nnz == X.nnz
    assert_allclose(
        explanation.base + explanation.contributions.sum(axis=1), model.decision_function(X)
    )
    with pytest.raises(ValueError, match="on a frame or with terms"):
        model.plot_terms()


@pytest.mark.parametrize("terms", ["linear", EVERY_KIND, [Hashed("region"), Rest()]])
def test_the_pictures_come_in_order_of_importance(terms, tmp_path):
    frame = FRAME.assign(gain=FRAME.gain.mask(NOISE > 1), hour=FRAME.hour.mask(NOISE < -1))
    model = tw.LinearRegressor("poisson", terms=terms).fit(frame, np.exp(Y - 5))
    figure = model.plot_terms(tmp_path / "terms.png")
    assert [axes.get_title() for axes in figure.axes] == [
        name for name, size in model.term_importances().items() if size
    ]
    assert (tmp_path / "terms.png").read_bytes().startswith(b"\x89PNG")
    assert len(model.plot_terms(top=2).axes) == 2


def test_a_curve_is_drawn_on_the_users_scale():
    model = tw.LinearRegressor(terms="additive").fit(FRAME[["age"]], Y)
    ages, effects = model.plot_terms().axes[0].lines[0].get_data()
    assert_allclose(
        effects, model.explain(pd.DataFrame({"age": ages})).contributions[:, 0], atol=1e-6
    )


def test_long_names_many_levels_formulas_dates_and_classes(tmp_path):
    name = "price in $ of $\\undefined " * 8
    levels = [f"$_a very long level's name, number {k % 200}$" for k in range(len(FRAME))]
    frame = pd.DataFrame({name: levels, "at": TIMES})
    terms = [Cross("at: weekday", name), Cross("at", "at: hour")]
    model = tw.LinearClassifier(terms=terms).fit(frame, np.digitize(SEASONS, [0, 2]))
    figure = model.plot_terms(tmp_path / "terms.svg")
    assert any("the 16 of 200 that matter most" in axes.get_xlabel() for axes in figure.axes)
