"""`TabularEstimator`: from the user's X to features, and what a model remembers of that.

X has *columns*. A model has a coefficient for each *feature*. For an array the two are the same. A
data frame's columns are found by name and *encoded*: a categorical one becomes several 0/1
features, and a spline one for each knot. Features stay in the columns' own units. Standardising
is a later step, which only the solver sees.

To *check* rows is to validate them and put them into that form. `DeviceRows` wraps a PyTorch
tensor. A model's *score* for a row is x·w + b.
"""

import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from thalweg._runtime._checks import check_choice
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.backends._convert import as_device_rows
from thalweg.backends._devices import (
    DeviceRows,
    apply_on_host,
    check_device,
    column_to_host,
    is_gpu,
    is_tensor,
    unsupported_on_device,
)
from thalweg.base._coefficients import stored_values
from thalweg.base._estimator import Data, Estimator, Problems, Result, estimator_dataclass
from thalweg.base._migration import STATE_VERSION, upgrade
from thalweg.base._rows import Rows, check_in_memory, checked_features, row_weights
from thalweg.formats._frames import (
    Frame,
    as_frame,
    has_text_names,
    with_text_names,
    wraps_array,
)
from thalweg.losses import Custom
from thalweg.matrix._as_matrix import as_coded_matrix, as_matrix
from thalweg.matrix._coded_table import CodedTable
from thalweg.matrix._grid_matrix import GridMatrix
from thalweg.matrix._grid_table import GridTable
from thalweg.matrix._matrix import Matrix
from thalweg.terms._columns import Columns
from thalweg.terms._encoding import Encoding
from thalweg.terms._fitting import Needs, TermFitter
from thalweg.terms._standardizer import Standardizer
from thalweg.terms._statistics import ColumnStatistics
from thalweg.terms._terms import Rest, Term

NEED_NAMES = "impute and standardize need a table with named columns."
ALL_LINEAR: list[Term] = [Rest("linear")]


@estimator_dataclass
class TabularEstimator(Estimator[Data, Problems, Result]):
    """An estimator whose X is a table: an array, a sparse matrix or a data frame.

    Parameters
    ----------
    impute : bool
        Whether a data frame's missing numbers are just replaced by their column's mean. Otherwise
        they also get a feature that marks them, and so an effect of their own.
    standardize : bool
        Whether a data frame's numeric columns are scaled to a mean of 0 and a standard deviation
        of 1 for the fit. A linear model without an intercept only scales them, and does not centre
        them. New rows are still given in the columns' own units.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns of X, before any encoding.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those columns. It is set only if they are all strings.
    encoding_ : Encoding or None
        If X was a data frame or had `terms`, how its columns became features, with their
        `feature_names`.
    index_base_ : {0, 1} or None
        The first feature index of the file that X came from, if X is as `thalweg.read_libsvm`
        returned it.
    time_dtype_ : str
        The dtype of X. It is set only if X was an array of dates or durations.
    """

    _supports_devices: ClassVar[bool] = False  # Whether it has a `device`, and computes on tensors.
    # Whether its training rows stay a `CodedTable`, and its solvers take a matrix of codes.
    _trains_on_codes: ClassVar[bool] = False

    impute: bool = False
    standardize: bool | None = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_state_version": STATE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle, and bring an earlier release's attributes up to date."""
        version = state.pop("_state_version", 1)
        super().__setstate__(state)
        if version < STATE_VERSION:
            upgrade(self)  # In place.

    # What a family may override.

    @property
    def _standardizes_by_default(self) -> bool:
        """What `standardize=None` means for a frame."""
        return False

    @property
    def _has_intercept(self) -> bool:
        return bool(getattr(self, "fit_intercept", True))

    @property
    def _centres_columns(self) -> bool:
        """Whether standardising subtracts the means, which needs an intercept to absorb them."""
        return self._has_intercept

    @property
    def _terms(self) -> list[Term]:
        """What the columns are to become."""
        return ALL_LINEAR

    @property
    def _needs(self) -> Needs:
        """What this model asks of the terms."""
        return Needs(self.impute, self._columns_with_reference)

    def _fit_encoding(self, statistics: ColumnStatistics, standardize: bool) -> Encoding:
        """Return the encoding for rows with these statistics."""
        terms = TermFitter(statistics, self._needs).fit(self._terms)
        return Encoding(statistics.columns, terms, self.impute, standardize)

    def _columns_with_reference(self, categorical: list[str]) -> list[str]:
        """Return the categorical columns that have a reference level, which gets no feature."""
        return []

    def _read_targets(self, rows: Rows, training: bool) -> Rows:
        """Return the rows with y and sample weights checked. Here y is None: unsupervised."""
        return Rows(rows.X, None, row_weights(rows.weights, rows.X.shape[0]))

    def _host_only_settings(self) -> dict[str, bool]:
        """Map each setting that a fit on a GPU cannot honour to whether it is in use."""
        # Only supervised models run on a GPU, and they have a `loss`.
        return {"a custom loss": isinstance(self.loss, Custom)}

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Map the name of each fitted array to the shape that it must have in a model file."""
        return {}

    # Checks.

    def _check_settings(self) -> None:
        super()._check_settings()
        check_device(getattr(self, "device", None))

    def _check_rows(self, given: Rows, training: bool) -> Rows:
        """Return the user's rows with X as features, and with checked y and sample weights.

        A fit calls this first, with `training`, which sets attributes such as `encoding_`.
        Validation rows are then checked against those.
        """
        if given.y is None and get_tags(self).target_tags.required:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        X = self._features(given.X, reset=training, scan=not training, weights=given.weights)
        if training and isinstance(X, DeviceRows):
            for setting, is_set in self._host_only_settings().items():
                if is_set:
                    raise unsupported_on_device(setting)
        return self._read_targets(given._replace(X=X, y=column_to_host(given.y)), training)

    def _check_loaded(self) -> None:
        """On saving or loading, refuse fitted arrays that are not finite or not of `_shapes`."""
        for name, shape in self._shapes().items():
            value = getattr(self, name)
            if np.shape(value) != shape or isinstance(value, list):
                raise ValueError("its weights do not match its classes and features")
            values = stored_values(value)
            if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
                raise ValueError("its weights are not finite")
        check_choice("index_base_", self.index_base_, (None, 0, 1))

    # From columns to features.

    def _features(self, X: Any, reset: bool, scan: bool = False, weights: Any = None) -> Any:
        """Return X's features as dense or CSR floats, or as `DeviceRows` if they are a tensor.

        With `reset`, these are the training rows: they set the encoding, whose means and deviations
        are weighted by the sample `weights`, and they are moved to `device`. With `scan`, NaN and
        infinity are refused here. Otherwise that is left to whatever reads X's values next, which
        saves one reading of X. A frame of training rows may also become a `CodedTable`.
        """
        if isinstance(X, GridTable):  # A copy of the model is scoring rows that a fit has encoded.
            return X
        frame = as_frame(X)  # None unless X is a data frame.
        if frame is None:
            X = with_text_names(X)  # So that scikit-learn checks the order of sparse columns.
        columns = None
        if reset:
            self.index_base_ = getattr(X, "index_base", None)  # Only `read_libsvm`'s X has one.
            columns = self._training_columns(X, frame)
            self._learn_encoding(X, columns, weights)
        else:
            self._check_index_base(X)
        self._check_time_unit(X, reset)

        encoding = getattr(self, "encoding_", None)
        if encoding is not None and (frame is not None or not encoding.is_identity):
            check_in_memory(type(self).__name__, X)
            # `apply` warns of unseen categories, and `encode` only appends them to a list. At a
            # fit, the only unseen ones are in rows of weight 0, and need no warning.
            X = encoding.apply(X) if columns is None else encoding.encode(columns, [])
            if isinstance(X, GridTable):
                return X
            if not (isinstance(X, CodedTable) and self._trains_on_codes):
                X = checked_features(self._without_encoding(), X, reset=False, scan=scan)
        elif self._supports_devices and (is_tensor(X) or isinstance(X, DeviceRows)):
            X = validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            X = checked_features(self, X, reset, scan)

        if not self._supports_devices:
            return X
        device = self.device if reset else None
        return as_device_rows(X, device) if is_tensor(X) or is_gpu(device) else X

    def _training_columns(self, X: Any, frame: Frame | None) -> Columns | None:
        """Return X's columns if they are to be encoded. `frame` is X as a frame, if it is one."""
        if frame is not None:
            return Columns(frame) if len(frame) else None
        if self._terms != ALL_LINEAR:
            check_in_memory(type(self).__name__, X)
            return Columns.of_array(X)
        if self.impute or self.standardize:
            raise ValueError(NEED_NAMES)
        return None

    def _learn_encoding(self, X: Any, columns: Columns | None, weights: Any) -> None:
        """Set `encoding_` from the training rows X, which have these columns."""
        self.encoding_: Encoding | None = None
        if columns is None:
            return
        standardize = self.standardize
        if standardize is None:
            # A frame that only wraps an array gets the same default as that array.
            standardize = self._standardizes_by_default and not wraps_array(X)
        statistics = ColumnStatistics.of(columns, self._terms, row_weights(weights, len(columns)))
        self._set_encoding(self._fit_encoding(statistics, standardize), as_frame(X) is not None)
        if not has_text_names(X):  # As in scikit-learn.
            self.__dict__.pop("feature_names_in_", None)

    def _set_encoding(self, encoding: Encoding, has_names: bool) -> None:
        """Keep the encoding, and the number and any names of the training rows' columns."""
        self.encoding_ = encoding if has_names else replace(encoding, by_position=True)
        self.n_features_in_ = len(encoding.columns)
        self.__dict__.pop("feature_names_in_", None)
        if has_names:
            self.feature_names_in_ = np.array(encoding.columns, object)

    def _check_index_base(self, X: Any) -> None:
        """Refuse X from a LIBSVM file whose guessed first index is not the training file's.

        A file that happens to lack index 0 looks as if its indices started at 1.
        """
        fitted = getattr(self, "index_base_", None)
        if fitted is not None and getattr(X, "is_base_guessed", False) and X.index_base != fitted:
            raise ValueError(
                f"X was read as if its first index were {X.index_base}, but the training file's "
                f"was {fitted}, so its columns may be shifted: give read_libsvm "
                f"index_base={fitted}, or index_base={X.index_base} if the two files really differ."
            )

    def _check_time_unit(self, X: Any, reset: bool) -> None:
        """Record the unit of an array of dates or durations at a fit, and refuse another later."""
        is_times = isinstance(X, np.ndarray) and X.dtype.kind in "mM"
        if reset:
            self.__dict__.pop("time_dtype_", None)
            if is_times:
                self.time_dtype_ = X.dtype.name
        elif is_times and X.dtype.name != getattr(self, "time_dtype_", X.dtype.name):
            raise ValueError(
                f"X holds {X.dtype.name}, but the model was fitted on {self.time_dtype_}: "
                "convert it with astype."
            )

    def _without_encoding(self) -> Self:
        """Return a shallow copy of the model that takes features instead of columns."""
        model = copy.copy(self)
        model._hidden_encoding = self._encoding
        model.n_features_in_ = self._width
        model.encoding_ = None
        model.__dict__.pop("feature_names_in_", None)
        return model

    @property
    def _encoding(self) -> Encoding | None:
        """The encoding behind the features. Even a copy from `_without_encoding` knows it."""
        return getattr(self, "encoding_", None) or getattr(self, "_hidden_encoding", None)

    @property
    def _width(self) -> int:
        """The number of features."""
        encoding = getattr(self, "encoding_", None)
        return int(self.n_features_in_ if encoding is None else encoding.width)

    def _known_feature_names(self) -> Array | None:
        """Return a name for each feature, if X had names."""
        if self._encoding is not None:
            return np.array(self._encoding.feature_names, object)
        return getattr(self, "feature_names_in_", None)

    def _separating_names(self) -> list[str] | None:
        """Return the features' names, for a warning that some of them separate the classes."""
        if self._encoding is not None:
            # `separating` holds those features' indices. All features' names come back, but a
            # categorical column's own name replaces its indicators' if they all separate.
            return list(self._encoding.separating_names(self.report_.separating or []))
        names = self._known_feature_names()
        return None if names is None else list(map(str, names))

    # From features to what a solver sees.

    @property
    def _standardizer(self) -> Standardizer | None:
        """The map between the features' own units and the solver's, if those differ."""
        encoding = self._encoding
        if encoding is None or not encoding.standardize:
            return None
        return Standardizer.of(encoding, self._centres_columns)

    @property
    def _basis(self) -> Any:
        """The `Basis` whose columns the solver sees in place of the features, or None."""
        encoding = self._encoding
        return encoding.basis if encoding is not None and encoding.has_basis else None

    @property
    def _n_solver_columns(self) -> int:
        """How many weights the solver has for each score, without the intercept."""
        return self._width if self._basis is None else len(self._basis.kept)

    def _standardized(self, X: Any) -> Any:
        """Return the features in the solver's units."""
        standardizer = self._standardizer
        return X if standardizer is None else apply_on_host(standardizer.transform, X)

    def _solver_matrix(self, X: Any, threads: Threads) -> Matrix:
        """Wrap features as a solver's `Matrix`, which adds a last column for the intercept."""
        if isinstance(X, DeviceRows):
            return X.matrix(self._has_intercept)
        if isinstance(X, GridTable):
            return GridMatrix.wrap(X, self._basis, self._has_intercept, threads)
        wrap = as_coded_matrix if self._trains_on_codes else as_matrix
        return wrap(X, self._has_intercept, threads)
