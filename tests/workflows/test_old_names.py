"""Pickles survive the moving of code: old ones by a table of names, and new ones by public paths.

Release 0.1.0 wrote the fixtures. names.txt lists every name that its pickles can hold.
"""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thalweg as tw
from tests.zoo import ZOO, table, three

FOLDER = Path(__file__).parent / "fixtures" / "states-0.1.0"
RELEASED_NAMES = [line.split(":") for line in (FOLDER / "names.txt").read_text().split()]

# The private classes in today's pickles. One that moves needs a line in thalweg/_old_names.py.
PRIVATE_NAMES = {
    "thalweg.formats._lexicon.Lexicon",
    "thalweg.formats._lexicon.Texts",
    "thalweg.losses._softmax.Softmax",
    "thalweg.models.linear._problems.Duals",
    "thalweg.models.linear._streaming.StreamState",
    "thalweg.models.linear.solvers._finite_sum.RowStatistics",
    "thalweg.models.linear.solvers._online.Stream",
    "thalweg.models.linear.solvers._stream_scales.RowSums",
    "thalweg.models.linear.solvers._stream_scales.Window",
    "thalweg.optim.stochastic._finite_sum.StepState",
    "thalweg.optim.stochastic._stochastic.EpochState",
    "thalweg.terms._encoding.Encoding",
    "thalweg.terms._plain.FittedLinear",
}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def released(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize(("module", "name"), RELEASED_NAMES)
def test_pickle_finds_every_name_that_the_release_could_store(module, name):
    assert callable(pickle.Unpickler(io.BytesIO()).find_class(module, name))


def test_a_pickle_loads_before_thalweg_is_imported():
    program = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))['model'].coef_.shape)"
    command = [sys.executable, "-c", program, FOLDER / "stream.pickle"]
    assert subprocess.check_output(command, text=True).strip() == "(3, 4)"


def test_an_old_module_offers_only_what_a_pickle_can_name():
    with pytest.raises(ImportError):
        from thalweg.estimators._fitting import fit_all  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import thalweg.estimators._rows  # noqa: F401


@pytest.mark.parametrize("name", ["stream", "sgd-stream"])
def test_a_released_stream_goes_on(name):
    model, X, y, scores = released(name).values()
    np.testing.assert_allclose(model.decision_function(X), scores, rtol=1e-9)
    model.partial_fit(X, y)
    assert getattr(model, "_learner", model).n_samples_seen_ == 2 * len(y)
    assert model.score(X, y) > 0.5


@pytest.mark.parametrize("name", ["warm-duals", "warm-softmax"])
def test_a_released_model_starts_warm(name):
    model, X, y, scores = released(name).values()
    n_iter = model.n_iter_
    assert model.fit(X, y).n_iter_ < n_iter
    np.testing.assert_allclose(model.decision_function(X), scores, atol=0.05)


def test_released_losses_penalties_and_solvers_are_todays():
    for path, setting in released("settings").items():
        assert f"{type(setting).__module__}.{type(setting).__name__}" == path
        assert repr(setting)  # It reads every field.


def test_released_results_still_read():
    results = released("results")
    assert "intercept" in str(results["summary"])
    assert results["path"].coefs.shape == (2, 4)
    assert "lbfgs" in str(results["comparison"])
    assert results["tuning"].model.predict(np.zeros((1, 4))).shape == (1,)
    assert results["result"].success


class Recorder(pickle.Unpickler):
    def find_class(self, module, name):
        self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


def test_new_pickles_hold_no_private_name_but_the_listed_ones():
    X, signal = table()
    models = [kind.fit(X, signal) for kind in ZOO.values()]
    models += [
        tw.LinearClassifier().partial_fit(X, three(signal), [0, 1, 2]),
        tw.LinearClassifier("hinge", solver="dca", warm_start=True).fit(X, signal > 0),
        tw.LinearRegressor().fit(pd.DataFrame(X, columns=list("abcd")), signal),
    ]
    recorder = Recorder(io.BytesIO(pickle.dumps(models)))
    recorder.names = set()
    recorder.load()
    private = {name for name in recorder.names if name.startswith("thalweg") and "._" in name}
    assert private == PRIVATE_NAMES
