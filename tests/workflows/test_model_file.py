import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

import thalweg as tw
from tests.support import make

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def path(tmp_path):
    tw.save(tw.LinearClassifier().fit(*make()), tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, change):
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["thalweg"])
    arrays = {name: array.copy() for name, array in safetensors.numpy.load_file(path).items()}
    change(header, arrays)
    path.write_bytes(safetensors.numpy.save(arrays, {"thalweg": json.dumps(header)}))


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["b", "é\t=1", "007"]),
        np.array(["b", "a", "c"], object),
        np.array([b"\xff", b"a", b""]),
        np.array([b"a\0", b"a", b"\xff\0\0"], object),
        np.array(["a\0", "a", "\0"], object),
        np.array([2**63 + 1, 1, 2], np.uint64),
        np.array([3, 1, 2], np.float32),
        np.array([True, False, False]),
        np.array(["2026-01-02", "1999-01-01", "2030-01-01"], "datetime64[ns]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_a_model_comes_back_whole(path, labels):
    X, y = make("multinomial")
    X = pd.DataFrame(X, columns=["a", "1", "é", "", "[b]"])
    model = tw.LinearClassifier(
        tw.losses.Logistic(),
        C=np.float64(0.1),
        solver=tw.solvers.LBFGS(memory=4, search=tw.solvers.Goldstein(decrease=0.2)),
        class_weight={labels[0]: 2},
    ).fit(X, labels[y])
    tw.save(model, path)
    loaded = tw.load(path)
    assert loaded.get_params() == model.get_params()
    assert loaded.report_ == model.report_
    assert loaded.classes_.dtype == model.classes_.dtype
    assert set(vars(loaded)) == {name for name in vars(model) if name[0] != "_"}
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.set_params(warm_start=True).fit(X, labels[y]).n_iter_ == 0


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("*.thalweg")), ids=lambda path: path.stem)
def test_models_saved_by_earlier_releases_still_open(fixture):
    expected, model = json.loads(fixture.with_suffix(".json").read_text()), tw.load(fixture)
    X = pd.DataFrame(expected["X"], columns=expected["columns"])
    assert model.predict(X).tolist() == expected["labels"]
    assert_allclose(model.decision_function(X), expected["scores"], rtol=1e-12)
    assert model.report_.objective == expected["objective"]
    assert model.index_base_ == expected["index_base"]
    for name, setting in expected["settings"].items():
        assert repr(getattr(model, name)) == setting


def test_what_cannot_be_saved_leaves_the_earlier_file(path):
    X, y = make()
    before = path.read_bytes()
    days = np.where(y > 0, pd.Period("2026-01"), pd.Period("2026-02"))
    for model, error in [
        (tw.LinearClassifier(), NotFittedError),
        (object(), TypeError),
        (tw.TaxonomyClassifier(parents={1: (0, 1), -1: (0, 1)}).fit(X, y), TypeError),
        (tw.LinearClassifier().fit(X, days), TypeError),
    ]:
        with pytest.raises(error):
            tw.save(model, path)
    assert path.read_bytes() == before


def test_a_full_disk_leaves_the_earlier_file_and_nothing_else(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left on device.*model"):
        tw.save(tw.LinearClassifier(C=5).fit(*make()), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_a_link_and_the_files_permissions(path):
    path.chmod(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    tw.save(tw.LinearClassifier(C=5, callback=lambda _: False).fit(*make()), link)
    assert link.is_symlink()
    assert (tw.load(path).C, tw.load(path).callback) == (5, None)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole), 37):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="model is not a thalweg model, or is cut short"):
            tw.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h, a: h.update(format=2), "has format 2.*upgrade"),
        (lambda h, a: h.update(estimator="os.system"), "not a model that this release knows"),
        (lambda h, a: h["fitted"].update(n_features_in_=10**12), "do not match"),
        (lambda h, a: h["fitted"].update(predict=1), "not a fitted attribute"),
        (lambda h, a: h["fitted"]["classes_"].update(dtype="U99999999"), "not a type of label"),
        (lambda h, a: a.pop("intercept_"), "damaged"),
        (lambda h, a: h["fitted"].update(coef_=a.pop("coef_").tolist()), "do not match"),
        (lambda h, a: a["coef_"].fill(np.nan), "not finite"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(path, change, message):
    rewrite(path, change)
    with pytest.raises(ValueError, match=message):
        tw.load(path)


def test_sparse_rows_that_end_before_they_start_are_refused(path):
    def change(header, arrays):
        arrays["support_vectors_.indptr"][1:] = 0
        arrays["support_vectors_.indptr"][1] = 10**8

    X, y = make()
    tw.save(tw.KernelClassifier().fit(sparse.csr_array(X), y), path)
    rewrite(path, change)
    with pytest.raises(ValueError, match="support_vectors_ has rows that end before they start"):
        tw.load(path)


def test_k_means_keeps_a_sparse_start_and_needs_its_inertia(path):
    X = np.eye(4)
    tw.save(model := tw.KMeans(2, init=sparse.csr_array(X[:2])).fit(X), path)
    assert_array_equal(tw.load(path).fit(X).cluster_centers_, model.cluster_centers_)
    rewrite(path, lambda h, a: h["fitted"].pop("inertia_"))
    with pytest.raises(ValueError, match=r"damaged.*inertia_"):
        tw.load(path)
