"""Train models by minimising R(w) + C·Σ loss, fast and with a proof of how close the fit came.

The public names are those in `__all__` here and in `losses`, `penalties`, `terms`, `solvers`,
`metrics` and `compat`. Any module whose name starts with an underscore is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from thalweg import _old_names
from thalweg._runtime._lazy import import_name
from thalweg._version import __version__ as __version__
from thalweg.models import _registry

if TYPE_CHECKING:  # For type checkers and editors, which cannot follow `__getattr__`.
    from thalweg import compat, losses, metrics, penalties, solvers, terms
    from thalweg.backends._datasets import OpenDataset, open_dataset
    from thalweg.base._with_terms import Explanation
    from thalweg.formats._corpus import Corpus, read_sequences
    from thalweg.formats._libsvm import Dataset, read_libsvm
    from thalweg.models.kernel._gaussian_process import (
        GaussianProcessClassifier,
        GaussianProcessRegressor,
    )
    from thalweg.models.kernel._machines import KernelClassifier, KernelRegressor
    from thalweg.models.kmeans._estimator import KMeans
    from thalweg.models.linear._linear_classifier import LinearClassifier
    from thalweg.models.linear._linear_regressor import LinearRegressor
    from thalweg.models.linear._summary import Summary
    from thalweg.models.neural._mlp import MLPClassifier, MLPRegressor
    from thalweg.models.neural._rbf_network import RBFNetworkClassifier, RBFNetworkRegressor
    from thalweg.models.one_class._estimator import LinearOneClassSVM
    from thalweg.models.ordinal._estimator import OrdinalClassifier
    from thalweg.models.ranking._estimator import LinearRanker
    from thalweg.models.ratings._estimator import FactorModel
    from thalweg.models.semi_supervised._estimator import SemiSupervisedClassifier
    from thalweg.models.tagging._estimator import SequenceTagger
    from thalweg.models.taxonomy._estimator import TaxonomyClassifier
    from thalweg.optim.function._check_derivatives import DerivativeCheck, check_derivatives
    from thalweg.optim.function._minimize import Result, minimize
    from thalweg.workflows._checkpoint import checkpoint
    from thalweg.workflows._compare import Comparison, compare
    from thalweg.workflows._model_file import load, save
    from thalweg.workflows._path import Path, path
    from thalweg.workflows._plots import plot_losses, plot_paths
    from thalweg.workflows._prune import Pruning, prune
    from thalweg.workflows._tune import Tuning, tune

__all__ = [
    "Comparison",
    "Corpus",
    "Dataset",
    "DerivativeCheck",
    "Explanation",
    "FactorModel",
    "GaussianProcessClassifier",
    "GaussianProcessRegressor",
    "KMeans",
    "KernelClassifier",
    "KernelRegressor",
    "LinearClassifier",
    "LinearOneClassSVM",
    "LinearRanker",
    "LinearRegressor",
    "MLPClassifier",
    "MLPRegressor",
    "OpenDataset",
    "OrdinalClassifier",
    "Path",
    "Pruning",
    "RBFNetworkClassifier",
    "RBFNetworkRegressor",
    "Result",
    "SemiSupervisedClassifier",
    "SequenceTagger",
    "Summary",
    "TaxonomyClassifier",
    "Tuning",
    "check_derivatives",
    "checkpoint",
    "compare",
    "compat",
    "load",
    "losses",
    "metrics",
    "minimize",
    "open_dataset",
    "path",
    "penalties",
    "plot_losses",
    "plot_paths",
    "prune",
    "read_libsvm",
    "read_sequences",
    "save",
    "solvers",
    "terms",
    "tune",
]

# The module of each public name, except the estimators, which are in `_registry.BUILT_IN`.
_HOMES = {
    "Comparison": "workflows._compare",
    "Corpus": "formats._corpus",
    "Dataset": "formats._libsvm",
    "DerivativeCheck": "optim.function._check_derivatives",
    "Explanation": "base._with_terms",
    "OpenDataset": "backends._datasets",
    "Path": "workflows._path",
    "Pruning": "workflows._prune",
    "Result": "optim.function._minimize",
    "Summary": "models.linear._summary",
    "Tuning": "workflows._tune",
    "check_derivatives": "optim.function._check_derivatives",
    "checkpoint": "workflows._checkpoint",
    "compare": "workflows._compare",
    "load": "workflows._model_file",
    "minimize": "optim.function._minimize",
    "open_dataset": "backends._datasets",
    "path": "workflows._path",
    "plot_losses": "workflows._plots",
    "plot_paths": "workflows._plots",
    "prune": "workflows._prune",
    "read_libsvm": "formats._libsvm",
    "read_sequences": "formats._corpus",
    "save": "workflows._model_file",
    "tune": "workflows._tune",
}

_old_names.install()  # Pickles of earlier releases name modules that no longer exist.


def __getattr__(name: str) -> Any:
    """Import a name on first use, so that `--help` need not wait a second for the libraries."""
    if name in _registry.BUILT_IN:  # An estimator.
        # As an attribute, it is found without this function from now on.
        return globals().setdefault(name, _registry.BUILT_IN[name].load())
    if name in __all__ and name not in _HOMES:  # A public subpackage, such as `losses`.
        return importlib.import_module(f"{__name__}.{name}")
    return import_name(__name__, _HOMES, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
