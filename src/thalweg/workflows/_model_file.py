"""`save` and `load`: a model as safetensors arrays and a JSON header, so loading runs no code.

The header names the estimator's class, which is looked up among the registered ones. It holds the
settings (the constructor's arguments) and the fitted attributes (those whose names end in _). What
is large goes into arrays, here called tensors. docs/model-files.md specifies the file, and every
later release must open what this one writes.

`values.pack` turns one value into an *entry*, the JSON that stands for it in the header, and adds
any tensors that it needs. `values.unpack` is its inverse.
"""

import json
import numbers
import os
from typing import Any

import numpy as np
import safetensors.numpy
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from thalweg import losses
from thalweg._runtime._memory import check_memory
from thalweg._runtime._public import public
from thalweg._version import __version__
from thalweg.backends._atomic import atomic_write
from thalweg.backends._devices import is_device
from thalweg.base._estimator import Estimator
from thalweg.base._folds import DEFAULT_FOLDS
from thalweg.base._migration import upgrade
from thalweg.matrix._as_matrix import as_dense
from thalweg.models._registry import registration_of, registrations
from thalweg.optim._custom import Custom as CustomSolver
from thalweg.optim._report import Progress, Report
from thalweg.terms._encoding import Encoding
from thalweg.workflows import _model_values as values
from thalweg.workflows._model_format1 import read_format1
from thalweg.workflows._model_values import Tensors
from thalweg.workflows._object_types import fields_of

FORMAT_VERSION = 2
_HEADER_KEY = "thalweg"  # The header's key in the file's metadata.
_CALLABLE_SETTINGS = "callback", "scoring"
# What rebuilding a model can raise if the header or the tensors have been altered.
_DAMAGE_ERRORS = ValueError, TypeError, AttributeError, IndexError, ArithmeticError, RecursionError
# The attributes that are *records*: objects of ours, which are saved field by field. `report_` says
# how the fit went, and `encoding_` how a table's columns become features.
_RECORD_ATTRIBUTES = "report_", "encoding_"


@public("thalweg")
def save(model: Estimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file that holds no code.

    A callback, a scoring function and a `RandomState` object load as None, and a custom loss or
    solver as the word "custom": such a model predicts, but needs it back to refit. A `cv` that is
    neither a number nor None loads as 5.

    Parameters
    ----------
    model : estimator
        A fitted estimator of thalweg's, or of a family that an installed package registers.
    path : str or path-like
        Where to write. An earlier file there is replaced whole or not at all.

    Raises
    ------
    TypeError
        If the estimator is not registered, or has labels or ids of a class of your own, such as
        an `Enum`.

    See Also
    --------
    load : Read the file.

    Examples
    --------
    >>> import tempfile
    >>> import thalweg as tw
    >>> model = tw.LinearClassifier().fit([[0.0], [1.0]], ["no", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tw.save(model, f"{folder}/model.thalweg")
    """
    cls = type(model)
    # A registration's `load` imports the class that is registered under its name.
    if not any(entry.name == cls.__name__ and entry.load() is cls for entry in registrations()):
        raise TypeError(f"Only thalweg's own estimators can be saved, not {cls.__name__}.")
    check_is_fitted(model)
    try:
        model._check_loaded()  # As in `load`: do the fitted attributes belong together?
    except ValueError as error:
        raise ValueError(f"This model could not be loaded again: {error}.") from None
    tensors: Tensors = {}
    fitted = _pack_fitted(model, tensors)
    settings = {
        name: _storable(name, value) for name, value in model.get_params(deep=False).items()
    }
    header = {
        "format": FORMAT_VERSION,
        "written_by": __version__,
        "estimator": cls.__name__,
        "settings": values.pack_fields("settings", settings, tensors),
        "fitted": fitted,
    }
    content = safetensors.numpy.save(tensors, {_HEADER_KEY: json.dumps(header)})
    with atomic_write(path) as file:
        file.write(content)


@public("thalweg")
def load(path: str | os.PathLike[str]) -> Estimator:
    """Read a model that `save` wrote, in this release or an earlier one.

    Nothing in the file is run or imported, unlike in a pickle.

    Parameters
    ----------
    path : str or path-like
        A regular file.

    Returns
    -------
    model : estimator
        The fitted estimator, with its settings.

    Raises
    ------
    ValueError
        If the file is not a model, is damaged, or needs a later release.

    Examples
    --------
    >>> import tempfile
    >>> import thalweg as tw
    >>> model = tw.LinearClassifier().fit([[0.0], [1.0]], ["no", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tw.save(model, f"{folder}/model.thalweg")
    ...     tw.load(f"{folder}/model.thalweg").predict([[2.0]]).tolist()
    ['yes']
    """
    open(path, "rb").close()  # safetensors' own errors for a missing file do not name the cause.
    if not os.path.isfile(path):
        raise ValueError(f"{path} is a pipe or a device, but a model is read from a regular file.")
    check_memory(os.path.getsize(path), f"The model {path}", "load it on a larger machine")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[_HEADER_KEY])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["format"] <= FORMAT_VERSION:
            return _rebuild(header, tensors)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not a thalweg model, or is cut short.") from error
    except KeyError as error:
        raise ValueError(f"{path} is not a model that this release knows: {error}.") from error
    except _DAMAGE_ERRORS as error:
        raise ValueError(f"{path} is a damaged model: {str(error).rstrip('.')}.") from error
    raise ValueError(
        f"{path} has format {header['format']}, but thalweg {__version__} reads "
        f"up to format {FORMAT_VERSION}: upgrade thalweg."
    )


def _storable(name: str, setting: Any) -> Any:
    """Return the setting, or a plain stand-in if it is code or an object that no file can hold."""
    if is_device(setting):  # An object that names a device, such as a GPU.
        return str(setting)
    if isinstance(setting, losses.Custom | CustomSolver):
        return setting.name  # That is "custom".
    if name in _CALLABLE_SETTINGS and callable(setting):
        return None
    if setting is np.random or isinstance(setting, np.random.RandomState):
        return None
    if name == "cv" and not isinstance(setting, numbers.Integral | None):
        return DEFAULT_FOLDS
    if sparse.issparse(setting):  # KMeans's `init`, which a fit makes dense too.
        return as_dense(setting)
    return setting


def _pack_fitted(model: Estimator, tensors: Tensors) -> dict[str, Any]:
    """Return the header's entries for the fitted attributes, and add their arrays to `tensors`.

    An array of numbers needs no entry: it is the tensor of its name.
    """
    entries = {}
    for name, value in vars(model).items():
        if not _is_fitted_name(name):
            continue
        if values.is_tensor(value):
            tensors[name] = values.as_tensor(value)
        elif name in _RECORD_ATTRIBUTES and value is not None:
            entries[name] = values.pack_fields(name, fields_of(value), tensors)
        else:
            entries[name] = values.pack(name, value, tensors)
    return entries


def _read_format2(header: Any, tensors: Tensors) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read the settings and the fitted attributes, with `report_` and `encoding_` as dicts.

    The tensors that they use are removed from `tensors`. Each that is left is an attribute itself.
    """
    settings = values.unpack_fields("settings", header["settings"], tensors)
    fitted = {}
    for name, entry in header["fitted"].items():
        if name in _RECORD_ATTRIBUTES and entry is not None:
            fitted[name] = values.unpack_fields(name, entry, tensors)
        else:
            fitted[name] = values.unpack(name, entry, tensors)
    return settings, fitted


def _rebuild(header: Any, tensors: Tensors) -> Estimator:
    """Make the model that a file describes, and check that its attributes belong together."""
    read = {1: read_format1, 2: _read_format2}[header["format"]]
    settings, fitted = read(header, tensors)
    # `load` imports the registered class of that name.
    model = registration_of(header["estimator"]).load()(**settings)
    for name, value in (fitted | tensors).items():
        setattr(model, name, _checked_attribute(name, value))
    if header["format"] == 1:
        upgrade(model)  # Bring the attributes to today's meaning and units.
    model._check_loaded()
    model._lay_out_loaded()
    return model


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _checked_attribute(name: str, value: Any) -> Any:
    """Check a fitted attribute from a file, and turn a record's fields back into its object."""
    if not _is_fitted_name(name):
        raise ValueError(f"{name!r} is not a fitted attribute")
    if name in values.LABEL_ATTRIBUTES and not (isinstance(value, np.ndarray) and value.ndim == 1):
        raise ValueError(f"{name} is not a list of labels")
    if name == "report_":
        # The trace is the fit's history. Each entry was stored as the values of its fields.
        trace = tuple(Progress(*entry) for entry in value["trace"])
        return Report(**value | {"trace": trace})
    if name == "encoding_" and value is not None:
        encoding = Encoding(**value) if "terms" in value else Encoding.from_lists(**value)
        encoding.check()
        return encoding
    return value
