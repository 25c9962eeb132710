"""How `save` and `load` store one setting or fitted attribute, in format 2 of the model file.

A model file is a safetensors file: named tensors, and a JSON header. Each value becomes a small
entry in the header, and any number of tensors. safetensors limits its header to 100 MB, so whatever
grows with the data goes into tensors. They are named after the value's path, such as `users_.bytes`
or `settings.bounds.0`.

An entry is None, a number, a short text, a short list of entries, or one of these dicts:

- {"name", "settings"}: one of thalweg's losses, penalties, solvers or line searches;
- {"bounds"}: SciPy's `Bounds`;
- {"csr"} or {"csc"}: a sparse matrix of this shape, or a full one's entry as an array;
- {"dtype"}: an array of numbers or times, which is one tensor;
- {"dtype", "shape", "types"}: an array of text or other objects;
- {"tuple"}: a short tuple of entries;
- {"types"}: any other Python object, which `write_object` turns into three tensors.

docs/model-files.md has the specification. Files may be damaged, so reading checks what it finds.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds

from thalweg._runtime._memory import check_memory
from thalweg._runtime._types import Array
from thalweg.base._settings import CATALOGUES
from thalweg.workflows._object_tensors import read_object, write_object

Tensors = dict[str, Array]  # A file's tensors, by name.

_MAX_HEADER_TEXT = 200  # Text of more characters goes into tensors.
_MAX_HEADER_LIST = 8  # A list of more items goes into tensors.
_CSR_PARTS = "data", "indices", "indptr"
# The fitted attributes that are arrays of labels: classes, feature names, or ids.
LABEL_ATTRIBUTES = "classes_", "feature_names_in_", "levels_", "nodes_", "users_", "items_"


def is_tensor(value: Any) -> bool:
    """Whether the value is an array whose dtype safetensors supports."""
    return isinstance(value, np.ndarray) and _is_tensor_type(value.dtype)


def as_tensor(array: Array) -> Array:
    """The array in native byte order and C layout, as safetensors needs it."""
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def pack(name: str, value: Any, tensors: Tensors) -> Any:
    """Return the header's entry for the value at the path `name`, and add its tensors."""
    if _is_number(value):
        return value.item() if isinstance(value, np.generic) else value
    # Only ASCII, since JSON would join two lone surrogates into one character.
    is_short_text = isinstance(value, str) and value.isascii() and len(value) <= _MAX_HEADER_TEXT
    if value is None or is_short_text:
        return value
    if type(value) in _catalogue(name).values():
        return {"name": value.name, "settings": pack_fields(name, vars(value), tensors)}
    if isinstance(value, Bounds):
        return {"bounds": pack(name, [value.lb, value.ub], tensors)}
    if isinstance(value, sparse.csr_array | sparse.csr_matrix):
        for part in _CSR_PARTS:
            tensors[f"{name}.{part}"] = as_tensor(getattr(value, part))
        return {"csr": [int(size) for size in value.shape]}
    if isinstance(value, sparse.csc_array):
        if 2 * value.nnz > math.prod(value.shape):  # Its indices would take more than its zeros.
            return {"csc": pack(name, value.toarray(), tensors)}
        return {"csc": pack(name, value.T, tensors)["csr"][::-1]}
    if _is_array(value):
        return _pack_array(name, np.asarray(value), tensors)
    if _is_short_list(value):
        items = [pack(f"{name}.{index}", item, tensors) for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    return {"types": write_object(name, value, tensors)}


def unpack(name: str, entry: Any, tensors: Tensors) -> Any:
    """Rebuild a value from its entry. Its tensors are removed, so that none is used twice."""
    if isinstance(entry, list):
        return [unpack(f"{name}.{index}", item, tensors) for index, item in enumerate(entry)]
    if not isinstance(entry, dict):
        return entry
    if "name" in entry:
        cls = _catalogue(name)[entry["name"]]
        return cls(**unpack_fields(name, entry["settings"], tensors))
    if "bounds" in entry:
        return Bounds(*unpack(name, entry["bounds"], tensors))
    if "csr" in entry:
        return read_csr(name, entry["csr"], tensors)
    if "csc" in entry and isinstance(entry["csc"], dict):
        return sparse.csc_array(_unpack_array(name, entry["csc"], tensors))
    if "csc" in entry:
        return read_csr(name, entry["csc"][::-1], tensors).T
    if "dtype" in entry:
        return _unpack_array(name, entry, tensors)
    if "tuple" in entry:
        return tuple(unpack(name, entry["tuple"], tensors))
    return read_object(name, entry["types"], tensors)


def pack_fields(name: str, fields: Mapping[str, Any], tensors: Tensors) -> dict[str, Any]:
    """Return an entry for each field of an object, and add their tensors.

    The fields' names go into the header, since they are always few, unlike the keys of a dict.
    """
    return {key: pack(f"{name}.{key}", value, tensors) for key, value in fields.items()}


def unpack_fields(name: str, entries: Any, tensors: Tensors) -> dict[str, Any]:
    """An object's fields by name, from the result of `pack_fields`."""
    return {key: unpack(f"{name}.{key}", entry, tensors) for key, entry in entries.items()}


def read_csr(name: str, shape: Any, tensors: Tensors) -> Any:
    """Remove a CSR matrix's tensors, and rebuild it.

    Its indices are checked in full, since the compiled code that will use them checks no bounds.
    """
    data, indices, indptr = (tensors.pop(f"{name}.{part}") for part in _CSR_PARTS)
    if data.dtype not in (np.bool_, np.float32, np.float64):
        raise ValueError(f"{name} holds {data.dtype}")
    matrix = sparse.csr_array((data, indices, indptr), tuple(shape))
    # SciPy skips this check if the last row ends at 0.
    if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
        raise ValueError(f"{name} has rows that end before they start")
    matrix.check_format()
    return matrix


def check_label_type(dtype: np.dtype[Any], values: Any) -> None:
    """Refuse a dtype under which these labels would take far more memory than their file does.

    NumPy's kinds are "V" for records, "S" for bytes and "U" for text. A record or a fixed width
    can be of any size, and `save` writes neither.
    """
    if dtype.kind == "V" or (dtype.kind in "SU" and dtype.itemsize > 0):
        raise ValueError(f"{dtype} is not a type of label")
    if dtype.kind in "SU":  # NumPy pads every label to the longest, in up to 4 bytes a character.
        texts = np.asarray(values, object).ravel()
        if not all(isinstance(text, str | bytes) for text in texts):
            raise ValueError("its labels are not text")
        n_bytes = 4 * len(texts) * max(map(len, texts), default=0)
        check_memory(n_bytes, "its labels", "shorten the longest")


def _catalogue(name: str) -> Mapping[str, type[Any]]:
    """The thalweg classes, by name, that a setting such as `solver` or `solver.search` may hold."""
    # The keys of `CATALOGUES` are arguments' names, such as "loss", which end a path.
    return CATALOGUES.get(name.rpartition(".")[2], {})


def _is_tensor_type(dtype: np.dtype[Any]) -> bool:
    """Whether safetensors supports the dtype: booleans, integers, and floats of up to 64 bits."""
    return dtype.kind in "biuf" and dtype.type is not np.longdouble


def _is_number(value: Any) -> bool:
    """Whether the value is a number that JSON holds exactly."""
    if isinstance(value, np.generic):
        return _is_tensor_type(value.dtype)
    return isinstance(value, int | float)


def _is_array(value: Any) -> bool:
    """Whether the value converts itself to an array, as a pandas Series does too."""
    return hasattr(value, "__array__") and not isinstance(value, np.generic)


def _is_short_list(value: Any) -> bool:
    """Whether the value is a few numbers or arrays, like layer sizes or the sides of `bounds`."""
    if not isinstance(value, list | tuple) or len(value) > _MAX_HEADER_LIST:
        return False
    return all(item is None or _is_number(item) or _is_array(item) for item in value)


def _pack_array(name: str, array: Array, tensors: Tensors) -> dict[str, Any]:
    """Return an array's entry, and add its tensors."""
    dtype = array.dtype
    if _is_tensor_type(dtype):
        tensors[name] = as_tensor(array)
        return {"dtype": dtype.name}
    if dtype.kind in "mM":  # Times are stored as their numbers of ticks.
        tensors[name] = as_tensor(array).view(np.int64)
        return {"dtype": dtype.name}
    if dtype.kind == "V":
        raise TypeError(f"{name} holds records of the type {dtype}: give tuples in their place.")
    types = write_object(name, array.ravel().tolist(), tensors)
    # The width of text is not stored, so a damaged file cannot ask for a huge one.
    # The kinds of text are "S" (bytes), "U" (Unicode) and "T" (variable-width strings).
    without_width = dtype.kind if dtype.kind in "SUT" else dtype.char
    return {"dtype": without_width, "shape": array.shape, "types": types}


def _unpack_array(name: str, entry: Any, tensors: Tensors) -> Array:
    """Rebuild an array from its entry, and remove its tensors."""
    dtype = np.dtype(entry["dtype"])
    if "types" not in entry:  # Numbers, or times ("m" and "M"), in a single tensor.
        tensor = tensors.pop(name)
        if dtype.kind in "mM" and tensor.dtype == np.int64:
            return np.asarray(tensor.view(dtype))
        if tensor.dtype != dtype:
            raise ValueError(f"{name} does not hold {dtype}")
        return tensor
    values = read_object(name, entry["types"], tensors)
    objects = np.fromiter(values, object)  # np.array would make a row of each tuple.
    check_label_type(dtype, objects)
    flat = np.array(values, dtype) if dtype.kind in "SU" else objects.astype(dtype)
    return flat.reshape(entry["shape"])
