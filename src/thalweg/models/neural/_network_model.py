"""`NetworkModel`: the steps that fit any neural network, and its forward pass.

The objective is ½‖penalised weights‖² + C·Σ weight·loss(network(x), y). Each public network has two
parents that derive from this class. One, `MLP` or `RBFNetwork`, chooses the hidden layers and their
initial weights. The other, `NetworkClassifier` or `NetworkRegressor`, chooses the loss and targets.

A layer's weights are a matrix with a column for each unit, a row for each input, and a last row of
biases. The solvers and `weights_` hold all of those matrices in one flat vector. The network sees
the standardised columns minus `input_mean_`. A column's spread is its root mean square after that
subtraction.

The scores are the last layer's outputs, and `_width` is the number of features. The inherited `fit`
checks the rows into `fit.rows`, and any held-out ones into `fit.held_out`. Then `_build_problems`
returns the objective, `_solve` minimises it and returns the flat weights, and `_store` keeps those.
"""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from thalweg._runtime._checks import check_positive
from thalweg._runtime._memory import (
    FLOAT_BYTES,
    check_peak_memory,
    check_scores_memory,
    check_weights_memory,
)
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.backends._devices import apply_on_host
from thalweg.base._estimator import Fit, estimator_dataclass
from thalweg.base._features import TabularEstimator
from thalweg.base._peak_memory import weight_copies
from thalweg.base._rows import Rows
from thalweg.base._settings import row_costs
from thalweg.base._supervised import Supervised
from thalweg.losses import Loss
from thalweg.losses._residuals import ResidualLoss
from thalweg.matrix._array_api import to_device_of, to_host
from thalweg.matrix._as_matrix import bad_entry_error
from thalweg.models.neural._auto import SolvableNetworkObjective
from thalweg.models.neural._inputs import as_array, centred, centres_and_spreads, stays_sparse
from thalweg.models.neural._layers import Network
from thalweg.models.neural._objective import NetworkObjective, split_into_chunks
from thalweg.optim._catalogue import as_solver
from thalweg.optim._driver import Validation
from thalweg.optim._solver import Iterate
from thalweg.optim._stationarity import GradientNormCriterion
from thalweg.optim.batch._lbfgs import LBFGS
from thalweg.optim.stochastic._stochastic import Stochastic
from thalweg.terms._columns import Columns

SCORE_COPIES = 2  # Memory checks allow for this many arrays of all rows' scores.
# A batch solver's default number of iterations. The gradient seldom vanishes, and with relu it need
# not.
_BATCH_BUDGET = 300
_PATIENCE = 30  # Epochs. The held-out loss of a network is noisier than a linear model's.
_MIN_ROWS_TO_STOP_EARLY = 120  # With fewer rows, the held-out tenth is too small to judge by.


@estimator_dataclass
class NetworkModel(TabularEstimator, Supervised[Any, NetworkObjective, Array]):
    """A feed-forward network with the l2 penalty. It computes in float32 if X has that type.

    Parameters
    ----------
    C : float or None
        The weight of the summed loss against the penalty. None stands for 1, which a regressor
        applies to each target divided by its scale.
    solver : str or Solver
        "auto" is L-BFGS for few rows, and otherwise Adam. Any method for smooth functions will do,
        such as "subsampled-newton" or `thalweg.solvers.Adam(batch_size=128)`.
    tol : float
        Stop once the gradient's norm is this fraction of its first value.
    max_iter : int or None
        The budget, whose end is no cause for a warning. None is 100 epochs, or 300 iterations of a
        batch method.
    early_stopping : bool or None
        Whether to hold out some rows, stop when their score no longer improves, and keep the
        iterate that scored best. None does so, by the held-out loss, if there are about 120 rows
        or more and none of C, `max_iter` and `warm_start` is given.
    standardize : bool or None
        Whether a data frame's numeric columns are put on one scale. None does so for a frame, and
        leaves an array as it is.

    Attributes
    ----------
    layer_sizes_ : ndarray of shape (n_layers + 1,)
        The number of features, of units in each hidden layer, and of scores.
    weights_ : ndarray of shape (n_weights,)
        All layers' weights in one vector, for the standardised and centred columns.
    input_mean_ : ndarray of shape (n_features,)
        What the network subtracts from each standardised column.
    n_samples_seen_ : int
        The number of rows with any weight that the model has learned from.
    """

    _is_convex = False  # A fit may end in a local minimum.
    _fitted_attribute = "weights_"  # The model counts as fitted once it has this.
    _standardizes_by_default = True  # What standardize=None means for a data frame.
    _default_C: ClassVar[float] = 1.0  # What C=None stands for.

    standardize: bool | None = None
    C: float | None = None
    early_stopping: bool | None = None
    n_iter_no_change: int | None = _PATIENCE

    # What the subclasses supply.

    @property
    @abstractmethod
    def _network(self) -> Network:
        """The architecture, with `layer_sizes_`."""

    @abstractmethod
    def _hidden_sizes(self, rows: Rows, threads: Threads) -> list[int]:
        """Return the number of units in each hidden layer."""

    @abstractmethod
    def _initial_layers(self, rows: Rows, mean: Array, spreads: Array) -> list[Array]:
        """Return the matrices to start from, for targets of size 1 and the inputs X - mean."""

    @abstractmethod
    def _step_units(self, layers: list[Array], spreads: Array) -> list[Array]:
        """Return, for each row of each matrix, the size of a large but reasonable change."""

    @abstractmethod
    def _loss_terms(self, rows: Rows) -> tuple[Loss, Array, Array]:
        """Return the loss, the targets and the sample weights.

        The targets have a column for each score, except that the softmax takes class codes.
        """

    # The settings and the rows.

    def _check_settings(self) -> None:
        super()._check_settings()
        check_positive("For a network, C", self.C, optional=True)
        # A model file has the word "custom" in place of a custom loss.
        if not (self.loss == "custom" or self._loss().smooth):
            raise ValueError(f"A network needs a smooth loss, which {self._loss().name} is not.")

    def _learn_encoding(self, X: Any, columns: Columns | None, weights: Any) -> None:
        """Set `encoding_`, which maps a data frame's columns to standardised features.

        It is called as the training rows are checked, with their sample `weights`. Under a warm
        start, keep the means and scales that the old network was learned with.
        """
        old = getattr(self, "encoding_", None)
        super()._learn_encoding(X, columns, weights)
        new = self.encoding_
        # An encoding has `scales` only if it standardises.
        if not (self.warm_start and old and new and old.scales and new.scales):
            return
        if old.feature_names == new.feature_names:
            self.encoding_ = new.with_moments_of(old)

    @property
    def _column_scales(self) -> list[float] | None:
        """What standardising divides each feature by, or None if it is not done."""
        return None if self._encoding is None else self._encoding.scales

    def _standardized(self, X: Any) -> Any:
        """Standardise X without changing its dtype, which the network computes in."""
        standardizer = self._standardizer
        if standardizer is None:
            return X
        return apply_on_host(lambda X: standardizer.transform(X).astype(X.dtype, copy=False), X)

    def _stops_early(self, rows: Rows) -> bool:
        """Whether `fit` is to hold out `validation_fraction` of these rows for early stopping.

        With early_stopping=None it does if there are enough, unless C, max_iter or warm_start is
        set.
        """
        if self.early_stopping is not None:
            return self.early_stopping
        has_defaults = self.C is None and self.max_iter is None and not self.warm_start
        # Each class keeps a row to train on.
        n_spare = int(np.count_nonzero(rows.weights)) - len(getattr(self, "classes_", ()))
        return has_defaults and n_spare >= _MIN_ROWS_TO_STOP_EARLY

    # The further steps of a fit.

    def _build_problems(
        self, fit: Fit, start: Array | None, previous: Self | None
    ) -> NetworkObjective:
        """Build the one objective f, and check that it is finite at its initial point, `f.null`.

        `previous` is the model to warm-start from, if any. `start` would come from a search for C,
        which a network does not have.
        """
        old_layers = None
        # With other scales, the old weights would be for inputs in other units.
        if previous is not None and previous._column_scales == self._column_scales:
            old_layers = previous._layers_in_target_units()
        with np.errstate(all="ignore"):
            f = self._objective(fit.rows, old_layers, fit.threads)
            if not math.isfinite(f.null.value + f.null.gradient.sum()):
                raise ValueError(f"The network overflows {f.dtype}: rescale X or y, or lower C.")
        return f

    def _objective(
        self, rows: Rows, old_layers: list[Array] | None, threads: Threads
    ) -> NetworkObjective:
        """Set `layer_sizes_` and `input_mean_`, and start from `old_layers` if their sizes fit."""
        check_weights_memory(self._width)
        rows = rows._replace(X=self._standardized(rows.X))
        loss, targets, sample_weights = self._loss_terms(rows)
        constants, target_spread = _best_constants(loss, targets, sample_weights)
        sizes = [self._width, *self._hidden_sizes(rows, threads), len(constants)]
        self._check_memory(sizes)
        costs = row_costs(float(self.C or self._default_C), sample_weights)  # C·sample weight.
        weighted = np.flatnonzero(sample_weights)

        matrix = self._solver_matrix(rows.X, threads)  # It computes the columns' moments.
        X = as_array(rows.X)  # A sparse matrix becomes a sparse array.
        # If X stays sparse, `mean` is 0 except in the columns that lie far from 0.
        mean, spreads = centres_and_spreads(
            matrix, stays_sparse(X, weighted), sample_weights, threads
        )
        if old_layers and np.array_equal(sizes, self.layer_sizes_):
            self.input_mean_: Array = self.input_mean_.astype(X.dtype)
            layers = self._layers_in_solver_units(old_layers)
        else:
            self.layer_sizes_: Array = np.array(sizes)
            self.input_mean_ = mean.astype(X.dtype)
            layers = self._initial_layers(rows, self.input_mean_, spreads)
            # Scale the output layer to the targets, and start its biases at the best constants.
            layers[-1] *= target_spread
            layers[-1][-1] = constants
        start = np.concatenate(layers, axis=None)
        *hidden_steps, output_steps = self._step_units(layers, spreads)
        step_scales = np.concatenate([*hidden_steps, target_spread * output_steps])

        inputs = centred(X, self.input_mean_)  # It subtracts the mean a few rows at a time.
        # Move the arrays to the device of X.
        targets, costs, weighted, start = (
            to_device_of(array, inputs.mean) for array in (targets, costs, weighted, start)
        )
        return SolvableNetworkObjective(
            self._network, inputs, loss, targets, costs, weighted, start, step_scales, threads
        )

    def _check_memory(self, sizes: list[int]) -> None:
        """Refuse layers whose weights memory cannot hold. Rows pass in chunks, and do not count."""
        n_weights = sum((sizes[k] + 1) * sizes[k + 1] for k in range(len(sizes) - 1))
        solver = as_solver(self.solver)
        if solver.name == "auto":  # The larger of its two choices.
            solver = LBFGS()
        # The solver's own, and 6 for the start, the step scales and the threads' gradients.
        copies = weight_copies(solver) + 6
        what = f"A network with layers of {' × '.join(f'{size:,}' for size in sizes)}"
        advice = "use fewer units, features or classes"
        check_peak_memory(FLOAT_BYTES * copies * n_weights, what, advice)

    def _solve(self, fit: Fit, problems: NetworkObjective) -> Array:
        """Minimise the one objective, `problems`, and return the best flat weights.

        The run ends once the budget is spent, the held-out score stalls or the gradient is small.
        """
        f = problems
        solver = as_solver(self.solver)
        if solver.name == "auto":
            solver = as_solver(f.default_solver)
        is_stochastic = isinstance(solver, Stochastic)
        budget = Stochastic.budget if is_stochastic else _BATCH_BUDGET
        control = replace(fit.control, max_iter=self.max_iter or budget)
        if fit.held_out is not None:
            by_default = self.early_stopping is None and not fit.has_validation_set
            validation = self._validation(fit.held_out, by_default, is_stochastic)
            control = replace(control, validation=validation)
        with np.errstate(all="ignore"):
            # `_run` returns the best point, and sets `report_` and `n_iter_`.
            best = self._run(Iterate(f.null), control, GradientNormCriterion(f, self.tol))

        # Neither a spent budget nor a line search that stalls on relu's kink deserves a warning.
        # The reasons "budget" and "kink" give none.
        self._rename_reason("max_iter", "budget")
        if self.n_iter_ and f.network.activation.has_kink:
            self._rename_reason("stalled", "kink")
        return best.w

    def _validation(self, held_out: Rows, by_default: bool, is_stochastic: bool) -> Validation:
        """Set up early stopping. `by_default` says that the user has not asked for it."""
        model = self._without_encoding()  # The held-out rows are encoded already.
        patience = self.n_iter_no_change
        if by_default and patience == _PATIENCE and not is_stochastic:
            # A batch method can spend many iterations on a plateau before it learns anything.
            patience = _BATCH_BUDGET

        def score(w: Array) -> float:
            model._set_weights(w)
            if not np.isfinite(w).all():
                return -math.inf
            if by_default and self.scoring is None:
                # Accuracy does not notice overconfidence, which is how overfitting starts.
                # So use the held-out loss, which `Classifier` or `Regressor` supplies.
                return -float(model._validation_loss(model._scores(held_out.X), held_out))
            return model._validation_score(held_out)

        return Validation(score, patience)

    def _store(self, fit: Fit, problems: NetworkObjective, result: Array) -> None:
        """Set the fitted attributes from the solver's flat weights."""
        self._set_weights(result)
        self.n_samples_seen_ = problems.n_terms  # The rows in the objective's sum.

    # The fitted model.

    def _set_weights(self, weights: Array) -> None:
        self.weights_: Array = to_host(weights).astype(self.input_mean_.dtype)

    def _layers_in_target_units(self) -> list[Array]:
        """Return a float64 copy of the matrices, whose last one gives scores in the units of y."""
        return self._network.unflatten(self.weights_.astype(np.float64))

    def _layers_in_solver_units(self, layers: list[Array]) -> list[Array]:
        """Undo `_layers_in_target_units` in place. Only a regressor has a scaling of y to undo."""
        return layers

    def _scores(self, X: Any) -> Array:
        """Run the forward pass, in chunks of rows that the threads share."""
        check_is_fitted(self)
        # `_features` checks and encodes X, and refuses any NaN.
        X = as_array(self._standardized(self._features(X, reset=False, scan=True)))
        network = self._network
        check_scores_memory(X.shape[0], network.sizes[-1], SCORE_COPIES)
        dtype = np.result_type(X.dtype, self.weights_.dtype)
        inputs = centred(X, self.input_mean_.astype(dtype))
        w = to_device_of(self.weights_.astype(dtype), inputs.mean)
        rows = np.arange(X.shape[0], like=w)

        def forward(chunks: list[Array]) -> list[Array]:
            # `forward` gives a record for each layer. The last one's preactivations are the scores.
            return [network.forward(w, inputs.take(chunk))[-1].preactivations for chunk in chunks]

        with self._threads() as threads, np.errstate(all="ignore"):
            by_thread = threads.map(forward, split_into_chunks(network, inputs, rows, threads))
        scores: Array = to_host(np.concatenate([part for parts in by_thread for part in parts]))
        if not np.isfinite(scores).all():
            raise bad_entry_error(X, int(np.argwhere(~np.isfinite(scores))[0, 0]))
        return scores.astype(np.float64)

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Map each fitted array's name to its required shape, by which a model file is checked."""
        sizes = self.layer_sizes_
        if not (sizes.ndim == 1 < len(sizes) and sizes.min() > 0 and sizes[0] == self._width):
            raise ValueError("its layers do not match its features")
        if not self.weights_.dtype == self.input_mean_.dtype in (np.float32, np.float64):
            raise ValueError("its weights are not all float32 or all float64")
        # `ends[-1]` is the number of weights.
        return {"weights_": (self._network.ends[-1],), "input_mean_": (self._width,)}


def _best_constants(loss: Loss, targets: Array, weights: Array) -> tuple[Array, float]:
    """Return the best constant for each score, and how far the scores must move from those.

    That distance is the residuals' root mean square, or 1 if the loss is not one of residuals.
    """
    if targets.ndim == 1:  # The softmax's class codes.
        return loss.best_constant(targets, weights), 1.0
    constants = np.array([loss.best_constant(column.copy(), weights) for column in targets.T])
    if not isinstance(loss, ResidualLoss):
        return constants, 1.0
    # The average is over rows (axis 0). 1 stands in if the targets are constant.
    return constants, math.sqrt(np.average((targets - constants) ** 2, 0, weights).mean()) or 1.0
