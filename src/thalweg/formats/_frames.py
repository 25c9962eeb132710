"""Data frames of pandas, Polars and Arrow, and their columns, through narwhals' one interface.

Estimators use these functions to recognise a frame, and to read each of its columns either as
floats or as the names of categories.
"""

from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals.dtypes import DType
from scipy import sparse

from thalweg._runtime._types import Array

Frame = nw.DataFrame[Any]
Column = nw.Series[Any]

_ARRAYS = np.ndarray, sparse.sparray, sparse.spmatrix  # narwhals takes long to rule these out.
_TEXT_TYPES = nw.String, nw.Categorical, nw.Enum


def as_frame(X: Any) -> Frame | None:
    """X as a narwhals frame, or None unless it is a dense frame with distinctly named columns.

    pandas allows names of any type, such as the years 2021 and 2022. They become text.
    """
    if isinstance(X, _ARRAYS) or not nw.dependencies.is_into_dataframe(X):
        return None
    if hasattr(getattr(X, "sparse", None), "to_coo"):  # A pandas frame of sparse columns.
        return None
    if not has_text_names(X):
        names = [str(name) for name in X.columns]
        if len(set(names)) < len(names):  # As when unnamed frames are set side by side.
            return None
        X = X.set_axis(names, axis="columns")
    frame: Frame = nw.from_native(X, eager_only=True)
    return frame if frame.columns else None


def has_text_names(X: Any) -> bool:
    """False only for a pandas frame with a column whose name is not a string."""
    if not nw.dependencies.is_pandas_like_dataframe(X):
        return True
    return all(isinstance(name, str) for name in X.columns)


def wraps_array(X: Any) -> bool:
    """Whether a frame is like `pandas.DataFrame(array)`: numeric columns 0, 1, … of one type.

    A table read without a header has such names too, but mostly columns of several types.
    """
    return _has_default_names(X) and X.dtypes.nunique() == 1 and X.dtypes.iloc[0].kind != "O"


def _has_default_names(X: Any) -> bool:
    """Whether a frame's columns are just numbered from 0."""
    return not has_text_names(X) and list(X.columns) == list(range(len(X.columns)))


def with_text_names(X: Any) -> Any:
    """X, with a pandas frame's column names as strings if they are distinct and not 0, 1, 2, …."""
    if isinstance(X, _ARRAYS) or has_text_names(X) or _has_default_names(X):
        return X
    return X.rename(columns=str) if X.columns.is_unique else X


def is_text(frame: Frame, name: str, dtype: DType) -> bool:
    """Whether the column of this name and type holds categories, and not numbers.

    A column of Python objects does if any of them is a string. Dates and the like are refused.
    """
    if dtype.is_numeric() or dtype == nw.Boolean:
        return False
    if dtype not in (*_TEXT_TYPES, nw.Object, nw.Unknown):
        raise ValueError(f"The column {name!r} holds {dtype}: convert it to numbers or to text.")
    return dtype in _TEXT_TYPES or any(
        isinstance(value, str) for value in frame.get_column(name).to_list()
    )


def as_floats(column: Column) -> Column:
    """A column of Booleans, decimals or objects as floats, with NaN or null for a missing value."""
    if column.dtype.is_numeric() or column.dtype == nw.Boolean:
        return column.cast(nw.Float64)
    values = [np.nan if value is None else value for value in _values(column)]
    for value in values:
        if not isinstance(value, Real | Decimal | np.bool_):
            raise ValueError(
                f"The column {column.name!r} must hold numbers, but has {value!r:.40}."
            )
    return nw.new_series(column.name, np.array(values, np.float64), backend=column.implementation)


class Factor(NamedTuple):
    """A column of categories, as in R: cell i has the name levels[codes[i]]."""

    codes: Array  # A code may be negative, and then counts from the end, as Python's indices do.
    # A missing value is named "". A name may be listed twice, or belong to no cell.
    levels: list[str]
    # None for plain text. For a categorical type, any levels whose order the user has given.
    declared: list[str] | None = None


def as_factor(column: Column) -> Factor:
    """Read a column as categories. Where its type allows, Python sees only the distinct values."""
    dtype = column.dtype
    # A pandas category and a Polars Enum list their levels. Other categorical types do not.
    declared: list[str] | None = [] if dtype == nw.Categorical else None
    if column.implementation.is_pandas_like():
        cells = column.to_native().array
        infer_dtype = column.implementation.to_native_namespace().api.types.infer_dtype
        # pandas gives a missing value the code -1.
        if hasattr(cells, "categories"):
            names = _names_of(cells.categories)
            return Factor(cells.codes, [*names, ""], names)
        # Among other objects, hashing would take True for 1.
        if infer_dtype(column.to_native()) == "string":
            codes, distinct = cells.factorize()
            return Factor(codes, [*_names_of(distinct), ""], declared)
    elif dtype in _TEXT_TYPES:
        if isinstance(dtype, nw.Enum):
            declared = list(dtype.categories)
        encoded = column.to_arrow().dictionary_encode()
        codes = encoded.indices.cast("int64").fill_null(-1).to_numpy()
        return Factor(codes, [*category_names(_as_objects(encoded.dictionary)), ""], declared)
    if dtype.is_integer() and not column.null_count():
        distinct, codes = np.unique(column.to_numpy(), return_inverse=True)
        return Factor(codes, [*category_names(distinct.tolist()), ""], declared)
    return Factor(np.arange(len(column)), [*category_names(_values(column)), ""], declared)


def _names_of(distinct: Any) -> list[str]:
    """The names of the values in a pandas array or index."""
    names: list[str] = distinct.tolist()
    return names if distinct.dtype.name in ("str", "string") else category_names(names)


def _as_objects(values: Any) -> list[Any]:
    """An Arrow array's values, with None for NaN too."""
    return [None if value != value else value for value in values.to_pylist()]


def _values(column: Column) -> list[Any]:
    """The cells as Python objects, with None for every missing value."""
    missing = column.is_null()
    if column.dtype.is_float():  # Polars and Arrow do not count NaN as null.
        missing |= column.is_nan()
    pairs = zip(column.to_list(), missing.to_list(), strict=True)
    return [None if is_missing else value for value, is_missing in pairs]


def category_names(values: list[Any]) -> list[str]:
    """Values as text. 3.0 becomes "3", since one missing value turns integers into floats."""
    names = []
    for value in values:
        if isinstance(value, float) and value % 1 == 0:
            value = int(value)
        names.append("" if value is None else str(value))
    return names
