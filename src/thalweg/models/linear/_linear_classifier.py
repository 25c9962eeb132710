"""`LinearClassifier`: logistic regression, linear SVMs and related models.

The fit is inherited. This file adds the labels' thresholds and `partial_fit`, and tells `summary`,
the table of coefficients and their standard errors, when it applies and what to call its rows.
"""

from dataclasses import field
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from thalweg._runtime._checks import check_choice
from thalweg._runtime._public import public
from thalweg._runtime._types import Array
from thalweg.backends._devices import is_gpu, is_tensor, unsupported_on_device
from thalweg.base import _labels as labels
from thalweg.base._estimator import Fit, estimator_dataclass
from thalweg.base._rollback import rolled_back_on_error
from thalweg.base._rows import Rows
from thalweg.losses import Loss
from thalweg.models.linear import _thresholds
from thalweg.models.linear._streaming import learn_chunk, stream_solver
from thalweg.models.linear._summary import SummaryMixin
from thalweg.models.linear.label_tree._steps import LabelTreeSteps

# A threshold is chosen among so many of each row's best labels, plus thrice the mean of true ones.
_LEAST_CANDIDATES = 10


@public("thalweg")
@estimator_dataclass
class LinearClassifier(LabelTreeSteps, SummaryMixin):
    """A linear model of two or more classes, such as logistic regression or a linear SVM.

    It minimises

        R(w) + C·Σ weight·loss(x·w + b, y)

    over the weights w and the intercept b, where the sum is over the rows and R is the penalty.
    Every solver heads for the same optimum, and `report_` says how close the fit has come to it.

    y has a label for each row. For several labels a row it is a 0/1 matrix with a column for each
    label, or holds a tuple of labels for each row. `predict` then answers in the same form.

    Parameters
    ----------
    solver : str or Solver
        "auto" chooses by the loss, the penalty and the data. Otherwise, a name such as "lbfgs",
        "saga" or "dca", or an object from `thalweg.solvers`.
    multiclass : {"auto", "joint", "ovr", "tree"}
        "joint" fits the multinomial logistic loss or Crammer and Singer's hinge. "ovr" fits each
        class against the rest. "auto" is joint for "logistic" or with `costs`. "tree" fits a tree
        of labels, which is far smaller and faster if there are thousands.
    threshold : {"micro_f1", "macro_f1", "f1"} or None
        With several labels a row, the metric for which to choose the score that a label needs to be
        predicted, from five more fits. "f1" serves both alike. With None, that score is 0.
    device : str, torch.device or None
        "cuda", "cuda:1" or the like to fit on a GPU, or "cpu". None follows X, which may be a dense
        or sparse tensor. Attributes and predictions are NumPy arrays either way.

    Attributes
    ----------
    multiclass_ : {"joint", "ovr", "tree"}
        How the classes were fitted.
    threshold_ : ndarray of shape (n_classes,) or None
        If `threshold` chose them, each label's threshold on its score x·w + b.

    Examples
    --------
    >>> import thalweg as tw
    >>> X = [[0.0, 1.0], [1.0, 1.0], [2.0, 0.0], [3.0, 0.0]]
    >>> model = tw.LinearClassifier().fit(X, ["no", "no", "yes", "yes"])
    >>> model.predict([[0.5, 1.0], [2.5, 0.0]]).tolist()
    ['no', 'yes']
    >>> model.predict_proba([[2.5, 0.0]]).round(1).tolist()
    [[0.2, 0.8]]
    >>> model.report_.converged
    True

    References
    ----------
    Fan, Chang, Hsieh, Wang and Lin (2008). LIBLINEAR: a library for large linear classification.

    Crammer and Singer (2001). On the algorithmic implementation of multiclass kernel-based vector
    machines.

    Platt (1999). Probabilistic outputs for support vector machines and comparisons to regularized
    likelihood methods.
    """

    _supports_multilabel = True
    _trains_on_codes = True
    _supports_out_of_core = True  # X may lie on disk or on a Dask cluster.
    _supports_devices = True  # X may be a PyTorch tensor, and the fit may run on a GPU.

    loss: str | Loss = field(default="logistic", kw_only=False)
    threshold: str | None = None
    device: Any = None

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("threshold", self.threshold, (*_thresholds.METRICS, None))

    def _host_only_settings(self) -> dict[str, bool]:
        return super()._host_only_settings() | {"threshold": self.threshold is not None}

    def _read_targets(self, rows: Rows, training: bool) -> Rows:
        checked = super()._read_targets(rows, training)
        if training:
            self.threshold_: Array | None = None
            if self.threshold is not None and not self.multilabel_:
                raise ValueError("threshold applies only to several labels a row.")
        return checked

    def _store(self, fit: Fit[Any], problems: Any, result: Any) -> None:
        """End a fit, and then choose any thresholds by out-of-fold scores of the training rows."""
        super()._store(fit, problems, result)
        if self.threshold is None:
            return
        rows = fit.rows
        labels = rows.y.tocsr()
        k = min(_LEAST_CANDIDATES + 3 * labels.nnz // labels.shape[0], len(self.classes_))
        parts = []
        is_held = np.zeros(len(rows.weights))
        for held, model in self._cross_fitted(fit, problems):
            codes, scores = model._top_scores(rows._replace(y=None).take(held).X, k)
            is_true = labels[held[:, None], codes].toarray()
            parts.append([codes, scores, is_true, rows.weights[held].repeat(k)])
            is_held[held] = 1
        fields = (np.concatenate(field, axis=None) for field in zip(*parts, strict=True))
        self.threshold_ = _thresholds.choose_thresholds(
            _thresholds.Candidates(*fields),
            (is_held * rows.weights) @ labels,
            rows.weights @ labels,
            self.threshold,
        )

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = super()._shapes()
        if getattr(self, "threshold_", None) is not None:
            shapes["threshold_"] = self.classes_.shape
        return shapes

    @available_if(lambda self: stream_solver(self.solver))
    @rolled_back_on_error
    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        n_rows: int | None = None,
    ) -> Self:
        """Take one stochastic epoch over a chunk of a stream, going on from the current model.

        The method exists if `solver` is "auto" or a stochastic one that can learn from a stream.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The chunk's rows.
        y : array-like of shape (n_samples,)
            One label for each row.
        classes : array-like of shape (n_classes,), default=None
            All the labels that the stream will have. The first call needs them.
        sample_weight : array-like of shape (n_samples,), default=None
            A non-negative factor on each row's loss.
        n_rows : int, default=None
            The size of the whole set that the loss is summed over. By default it is the number of
            rows seen so far, so give it if rows come round again.

        Returns
        -------
        self : object
            The updated estimator.
        """
        if is_tensor(X) or is_gpu(self.device):
            raise unsupported_on_device("a stream by partial_fit")
        if self.multiclass == "tree" or self._is_tree:
            raise ValueError("A tree of labels cannot learn from a stream: use fit.")
        if self._is_calibrated:
            raise ValueError(
                "A stream cannot be calibrated: use fit, or the logistic loss without class_weight."
            )
        # `learn_chunk` encodes X, has `_read_chunk` check the labels, and takes the epoch.
        learn_chunk(self, Rows(X, y, sample_weight), partial(self._read_chunk, classes), n_rows)
        return self

    def _read_chunk(self, classes: Any, rows: Rows) -> Rows:
        """Turn a chunk's labels into positions in `classes_`, and apply the class weights.

        `classes` is the argument of `partial_fit`. Unlike in `fit`, a class may have no row.
        """
        known = getattr(self, "classes_", None)
        if classes is None and known is None:
            raise ValueError("The first call of partial_fit needs classes, the list of all labels.")
        if labels.multilabel_form(rows.y) or self._multilabel:
            raise ValueError("partial_fit takes one label a row.")
        classes = known if classes is None else labels.distinct(np.ravel(classes))[0]  # Sorted.
        if known is not None and not np.array_equal(classes, known):
            raise ValueError(f"classes must stay {known.tolist()}, but is {classes.tolist()}.")
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError("class_weight cannot be balanced in a stream: give a dict of weights.")

        # `encode` refuses a single class. Give it a dummy row for each, with no X and weight 1.
        one_of_each = Rows(None, np.arange(len(classes)), np.ones(len(classes)))
        self.classes_, _ = labels.encode(one_of_each, classes, class_weight=None)
        self.multilabel_ = None
        # An unknown label is an error, whose message ends "not in classes".
        codes = labels.class_numbers(classes, labels.as_labels(rows.y), "in classes")
        rows = rows.weighted(codes)  # The codes become y, and sample weights are checked.
        if self.class_weight is None:
            return rows
        factors = labels.class_factors(self.class_weight, classes, one_of_each.weights)
        return rows._replace(weights=rows.weights * factors[codes])

    def _is_likelihood(self, loss: Loss) -> bool:
        """Whether the loss is a negative log-likelihood, without which `summary` is refused."""
        return self._is_logistic

    def _parameter_names(self) -> list[str | None]:
        """Name the rows of `summary`: for each row of `coef_`, its features and the intercept.

        Several rows add their class, as in "cat: age". An unfitted intercept is None, and omitted.
        """
        # `coef_` has a row for each class, or with two classes just one, for the last.
        return self._names_by_score(self.classes_[-len(self.coef_) :].tolist())
