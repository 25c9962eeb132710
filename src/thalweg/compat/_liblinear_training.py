"""LIBLINEAR's objectives: its order of labels, its class weights and its bias."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from thalweg._checks import check_between, check_positive, check_share, notice
from thalweg._types import Array
from thalweg.compat._engines import AmountEngine, ClassEngine, OneClassEngine, gap_for, with_bias
from thalweg.compat._liblinear_model import JOINT, KINDS, ONE_CLASS, Kind, Model
from thalweg.estimators._labels import distinct
from thalweg.estimators._settings import REGRESSION_LOSSES

_STRICTER = 0.01  # LIBLINEAR's defaults of -e are this much looser than scikit-learn's tol.
_ROUNDING = 1e-12
_LARGEST_LABEL = 2**31 - 1


@dataclass(frozen=True)
class Training:
    """The flags of LIBLINEAR's `train`."""

    kind: Kind = KINDS[1]
    C: float = 1.0
    epsilon: float = 0.1
    nu: float = 0.5
    tolerance: float | None = None
    bias: float = -1.0
    free_bias: bool = False
    class_weights: Mapping[int, float] = field(default_factory=dict)
    threads: int | None = None

    def __post_init__(self) -> None:
        check_positive("-c", self.C)
        check_positive("-e", self.tolerance, optional=True)
        check_positive("-m", self.threads, whole=True, optional=True)
        check_between("-p", self.epsilon, 0, math.inf)
        for label, weight in self.class_weights.items():
            check_between(f"-w{label}", weight, 0, math.inf)
        if self.kind == ONE_CLASS:
            check_share("-n", self.nu)
            if self.bias >= 0:
                raise ValueError("-B does not apply to -s 21, which has rho instead.")
        if self.free_bias and (self.bias != 1 or self.kind.dual):
            raise ValueError("-R needs -B 1, and -s 0, 2, 5, 6 or 11.")

    def run(self, X: Any, y: Array) -> tuple[Model, list[str]]:
        """The model, and what LIBLINEAR would print of the result."""
        posed = X if self.bias < 0 or self.free_bias else with_bias(X, self.bias)
        gap = gap_for(_STRICTER * (self.tolerance or self.kind.tolerance), X)
        # A warm engine keeps its dual variables, which tell the support vectors.
        shared: dict[str, Any] = {"tol": gap, "n_jobs": self.threads, "warm_start": True}
        if self.kind == ONE_CLASS:
            engine: Any = OneClassEngine(self.nu, **shared).fit(posed)
            model = Model(self.kind, [], engine.coef_[:, None], self.bias, engine.offset_)
            return model, [*self._results(engine, model, X, y), f"rho = {model.rho:f}"]
        shared |= {"C": self.C, "penalty": self.kind.penalty, "fit_intercept": self.free_bias}
        labels = [] if self.kind.regression else _in_order_of_appearance(y)
        if self.kind.regression:
            loss = REGRESSION_LOSSES[self.kind.loss](self.epsilon)
            engine = AmountEngine(loss, **shared).fit(posed, y)
        else:
            engine = self._classify(posed, y, labels, shared)
        model = Model(self.kind, labels, self._weights(engine, labels), self.bias)
        return model, [*self._results(engine, model, X, y)]

    def _classify(self, X: Any, y: Array, labels: list[int], shared: dict[str, Any]) -> Any:
        for label in self.class_weights.keys() - labels:
            notice(f"The label {label} of -w{label} is not in the data.")
        own = {label: self.class_weights.get(label, 1.0) for label in labels}
        if len(labels) == 1:  # Its rows stand against nothing.
            targets = np.full(len(y), float(self.kind != JOINT))
            loss = "squared" if self.kind == JOINT else self.kind.loss
            return AmountEngine(loss, **shared).fit(X, targets, own[labels[0]])
        multiclass = "joint" if self.kind == JOINT else "ovr"
        return ClassEngine(self.kind.loss, multiclass=multiclass, own_weight=own, **shared).fit(
            X, y
        )

    def _weights(self, engine: Any, labels: list[int]) -> Array:
        """A column for each label in the file's order, or one that speaks for the first of two."""
        weights: Array = np.atleast_2d(engine.coef_).T
        if self.free_bias:
            weights = np.vstack([weights, engine.intercept_])
        if len(labels) != 2:
            return weights[:, _ranks(labels)] if labels else weights
        weights = weights if labels[0] > labels[1] else 0.0 - weights  # No zero gets a minus sign.
        return (
            np.asarray(np.hstack([weights, 0.0 - weights]) / 2) if self.kind == JOINT else weights
        )

    def _results(self, engine: Any, model: Model, X: Any, y: Array) -> Iterator[str]:
        """Some lines for each problem."""
        kind, solutions = self.kind, engine.solutions
        for k, place in enumerate(_ranks(model.labels) if len(solutions) > 1 else [0]):
            report = solutions[place].report
            yield f"optimization finished, #iter = {report.n_iter}"
            yield f"Objective value = {(-1 if kind.dual else 1) * report.objective + 0.0:f}"
            if kind.penalty == "l1":
                column = model.weights[:, k]
                yield f"#nonzeros/#features = {np.count_nonzero(column)}/{len(column)}"
            elif kind.dual and kind.loss != "logistic":
                yield f"nSV = {self._n_support(model, X, y, k, solutions[place].duals)}"

    def _n_support(self, model: Model, X: Any, y: Array, k: int, duals: Any) -> int:
        """How many of LIBLINEAR's dual variables are not 0."""
        if duals is not None:
            idle = self.nu if self.kind == ONE_CLASS else 0.0
            return int(np.count_nonzero(np.abs(duals.values - idle) > _ROUNDING))
        scores = replace(model, weights=model.weights[:, [k]]).scores(X).ravel()
        if self.kind.regression:
            return int(np.count_nonzero(np.abs(scores - y) > self.epsilon))
        return int(np.count_nonzero(np.where(y == model.labels[k], scores, -scores) < 1))


def _in_order_of_appearance(y: Array) -> list[int]:
    """But 1 comes before -1, if there are no others."""
    classes, codes = distinct(y)
    if (largest := np.abs(classes).max()) > _LARGEST_LABEL:
        raise ValueError(f"The label {largest:.0f} does not fit the 32 bits of LIBLINEAR's file.")
    labels = classes[np.argsort(np.unique(codes, return_index=True)[1])].astype(int).tolist()
    return [1, -1] if labels == [-1, 1] else list(labels)


def _ranks(labels: list[int]) -> Array:
    return np.argsort(np.argsort(labels))
