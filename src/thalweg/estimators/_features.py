"""From what a user gives as X to features, and what a model remembers of that."""

import copy
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from thalweg._types import Array
from thalweg.backends._devices import DeviceRows, device_rows, is_gpu, is_tensor
from thalweg.estimators._rows import checked_features
from thalweg.formats._encoding import Encoding, as_frame
from thalweg.matrix._portable import beside, on_host
from thalweg.matrix._wrap import bad_entry

NEED_NAMES = "impute and standardize need a table with named columns."
NEEDS_FRAME = "The model encodes its columns, so X must be a frame with names."


class Featured(BaseEstimator):
    """An estimator on rows of numbers, or on frames."""

    _portable: ClassVar[bool] = False  # Whether it has a `device`, and computes on tensors.

    impute: bool
    standardize: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _features(self, X: Any, reset: bool, scan: bool = False) -> Any:
        """Dense or CSR floats, or `DeviceRows`. Only the rows of a fit are moved to `device`."""
        X = self._encoded(X, reset, scan)
        if not self._portable:
            return X
        device = vars(self)["device"] if reset else None
        return device_rows(X, device) if is_tensor(X) or is_gpu(device) else X

    def _encoded(self, X: Any, reset: bool, scan: bool) -> Any:
        """A frame's columns are found by name, and encoded."""
        frame = as_frame(X)
        if reset:
            self.encoding_ = None
            if frame is not None and len(frame):
                self.encoding_ = Encoding.learn(frame, self.impute, self.standardize)
                self.feature_names_in_ = np.array(frame.columns, object)
                self.n_features_in_ = len(frame.columns)
            elif frame is None and (self.impute or self.standardize):
                raise ValueError(NEED_NAMES)
        if (encoding := getattr(self, "encoding_", None)) is not None:
            if frame is not None:
                return checked_features(self._bare(), encoding.apply(frame), reset=False, scan=scan)
            if not encoding.is_plain:
                raise ValueError(NEEDS_FRAME)
        if self._portable and (is_tensor(X) or isinstance(X, DeviceRows)):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return checked_features(self, X, reset, scan)

    def _bare(self) -> Self:
        """A view of the model that takes features as they are once encoded."""
        model = copy.copy(self)
        model.n_features_in_, model.encoding_ = self._width, None
        model.__dict__.pop("feature_names_in_", None)
        return model

    @property
    def _width(self) -> int:
        """How many weights a score has."""
        encoding = getattr(self, "encoding_", None)
        return int(self.n_features_in_ if encoding is None else encoding.width)

    def _given_names(self) -> Array | None:
        """A name for each of those, if X had names."""
        if (encoding := getattr(self, "encoding_", None)) is not None:
            return np.array(encoding.feature_names, object)
        return getattr(self, "feature_names_in_", None)


def linear_scores(model: Any, X: Any, coef: Array) -> Array:
    """A fitted model's scores of checked features. An entry that spoils them is named."""
    with np.errstate(all="ignore"):
        products = X.times(beside(coef.T, X.like)) if isinstance(X, DeviceRows) else X @ coef.T
        scores: Array = on_host(products) + getattr(model, "intercept_", 0.0)
    if not np.isfinite(scores).all():
        raise bad_entry(X, int(np.argwhere(~np.isfinite(scores))[0, 0]))
    return scores
