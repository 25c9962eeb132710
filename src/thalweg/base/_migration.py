"""Bringing a model that an earlier release stored up to today's attributes.

Both pickles and thalweg's own model files come through here. docs/model-files.md says what has
changed. The family of a model is recognised by an attribute that only it has, since this layer
cannot import families.
"""

import numpy as np
from sklearn.base import BaseEstimator

from thalweg._runtime._types import Array
from thalweg.terms._standardizer import Standardizer

STATE_VERSION = 2
"""Written into each pickle. Version 1, which wrote no number, goes with model format 1."""


def upgrade(model: BaseEstimator) -> None:
    """Upgrade a model of version 1 in place. It goes on giving the same predictions."""
    state = vars(model)
    # A regressor. Its defaults for Huber's δ and the SVR's ε were those for a target of scale 1.
    if "link_" in state:
        model.target_scale_ = 1.0
        if "layer_sizes_" in state:  # A network, which did not scale its targets.
            model.output_shift_ = np.zeros(1)
            model.output_scale_ = np.ones(1)

    # The rest concerns models of data frames. `encoding_` turns their columns into features, and
    # has `scales` if it standardised them.
    if state.get("encoding_") is None:
        return
    if model.encoding_.scales is None:
        return

    # Version 1 kept fitted attributes in the units of the standardised columns. They are now in the
    # columns' own units, except in a network.
    standardizer = Standardizer.of(model.encoding_, centred=True)
    if "support_vectors_" in state:  # A kernel machine.
        if model.support_vectors_ is not None:
            model.support_vectors_ = standardizer.inverse_transform(model.support_vectors_)
    elif "cluster_centers_" in state:  # k-means.
        model.cluster_centers_ = standardizer.inverse_transform(model.cluster_centers_)
    elif "X_train_" in state:  # A Gaussian process.
        model.X_train_ = standardizer.inverse_transform(model.X_train_)
        model.length_scale_ = model.length_scale_ * standardizer.scales
    elif "coef_" in state:
        _upgrade_linear(model, *standardizer)  # It is a pair of means and scales.


def _upgrade_linear(model: BaseEstimator, means: Array, scales: Array) -> None:
    """Rewrite w·(x - means)/scales + b as a linear model of x."""
    state = vars(model)
    model.coef_ = model.coef_ / scales
    if "node_coef_" in state:  # A taxonomy classifier.
        model.node_coef_ = model.node_coef_ / scales
    shift = model.coef_ @ means
    if "thresholds_" in state:  # An ordinal model, which has thresholds instead of an intercept.
        model.thresholds_ = model.thresholds_ + shift
    else:  # A ranker gains an intercept here, since its columns were centred too.
        intercept = state.get("intercept_", 0.0) - shift
        model.intercept_ = intercept if np.ndim(intercept) else float(intercept)
    if state.get("standard_errors_") is not None:
        # Lay the errors out with a row for each class or target, and the features first in it.
        by_score = np.array(model.standard_errors_).reshape(np.size(shift), -1)
        by_score[:, : len(scales)] /= scales
        model.standard_errors_ = by_score.ravel()
        # The new intercept's standard error would need the covariances, which were not kept. So
        # `summary` lists the intercept at the columns' means.
        model.summary_origin_ = means
