"""scikit-learn's `LogisticRegression`."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from thalweg._checks import check_positive
from thalweg._types import Array
from thalweg.compat._engines import ClassEngine
from thalweg.compat._face import ClassFace, Sparsifying, objective
from thalweg.losses._softmax import log_probabilities


@dataclass(eq=False, repr=False, kw_only=True)
class LogisticFace(ClassFace, Sparsifying):
    """The arguments and the probabilities that the cross-validating face has too."""

    dual: bool = False
    tol: float = 1e-4
    fit_intercept: bool = True
    intercept_scaling: float = 1
    class_weight: Any = None
    random_state: Any = None
    solver: str = "lbfgs"
    max_iter: int = 100
    multi_class: str = "auto"
    verbose: int = 0
    n_jobs: int | None = None

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return log_probabilities(self._scores(X), joint=not self._apart)

    def predict_proba(self, X: Any) -> Array:
        """A column for each class."""
        return np.asarray(np.exp(self.predict_log_proba(X)))

    @property
    def _apart(self) -> bool:
        return self.multi_class == "ovr" or self.solver == "liblinear"


@dataclass(eq=False, repr=False, kw_only=True)
class LogisticRegression(LogisticFace):
    """Minimise R(w) + C·Σ weight·log_loss, with the arguments of scikit-learn's class.

    Args:
        alpha: The penalty's weight against the mean loss, to give in place of C.
        solver: With "liblinear", the intercept is penalised and the classes are fitted apart.
            Otherwise it has no effect, and neither have `dual` and `max_iter`.
        multi_class: "ovr" fits each class against the rest, as it did before scikit-learn 1.8.
    """

    _choices: ClassVar = {
        "penalty": ("l1", "l2", "elasticnet", None, "deprecated"),
        "solver": ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"),
        "multi_class": ("auto", "multinomial", "ovr", "deprecated"),
    }

    penalty: str | None = field(default="deprecated", kw_only=False)
    C: float = 1.0
    alpha: float | None = None
    l1_ratio: float | None = 0.0
    warm_start: bool = False

    @property
    def _keeps_float32(self) -> bool:  # type: ignore[override]
        return self.solver != "liblinear"

    def _bias(self) -> float | None:
        return self.intercept_scaling if self.fit_intercept and self.solver == "liblinear" else None

    def _check_settings(self) -> None:
        super()._check_settings()
        if math.inf != self.C:
            check_positive("C", self.C)
        if self.alpha is not None and self.C != 1:
            raise ValueError("Give C or alpha, not both.")
        if self.solver == "liblinear" and self.multi_class == "multinomial":
            raise ValueError("The solver liblinear fits the classes apart, so not multinomial.")

    def _engine(self, X: Any, y: Any, weights: Array) -> ClassEngine:
        given = self.l1_ratio if self.penalty == "elasticnet" else self.l1_ratio or 0
        l1_ratio = {"l1": 1, "l2": 0}.get(str(self.penalty), given)
        if self.penalty is None or math.inf == self.C:
            settings = objective(0, 0, 1)
        elif self.alpha is None:
            settings = objective(1, l1_ratio, self.C)
        else:
            settings = objective(self.alpha, l1_ratio, 1 / weights.sum())
        settings["own_weight" if self.solver == "liblinear" else "class_weight"] = self.class_weight
        return ClassEngine(
            multiclass="ovr" if self._apart else "auto", **settings | self._shared(X)
        )

    def _shape_results(self, engine: Any) -> None:
        self.n_iter_ = np.array([self.n_iter_], np.int32)
        if self.solver == "liblinear" and not self.fit_intercept:
            self.intercept_ = 0.0
