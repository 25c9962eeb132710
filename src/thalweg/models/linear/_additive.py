"""`AdditiveModel`: the steps of a linear fit that differ if its terms have shapes.

The features of a spline or a cross are those of its knots, and `coef_` has its values there. The
solver sees the columns of a *basis* instead, in which the model's plain penalty makes each shape
smooth (`terms/_functions.py`). So every loss, the certificate and the search for C apply as ever.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from thalweg._runtime._checks import as_seed
from thalweg._runtime._threads import Threads
from thalweg.backends._convert import as_partitioned
from thalweg.backends._devices import is_gpu
from thalweg.backends._partitioned import is_partitioned
from thalweg.base._estimator import Fit, estimator_dataclass
from thalweg.base._features import ALL_LINEAR
from thalweg.base._folds import with_groups
from thalweg.base._rows import Rows
from thalweg.base._samples import sample_of_blocks
from thalweg.base._search_for_c import CRange, searching
from thalweg.base._with_terms import WithTerms
from thalweg.matrix._matrix import Matrix
from thalweg.models.linear._linear_model import LinearModel
from thalweg.models.linear._problems import Plan, Problem
from thalweg.models.linear.smoothness._search import search_terms
from thalweg.optim._auto import Auto
from thalweg.optim._catalogue import as_solver
from thalweg.penalties._penalty import PerWeightPenalty
from thalweg.terms._encoding import Encoding
from thalweg.terms._fitting import Needs, TermFitter
from thalweg.terms._statistics import ColumnStatistics
from thalweg.terms._terms import Rest, Term, as_terms, kind_of_rest

# The terms' smoothness is chosen to be right at about C = 1, so a search starts below that.
# Its folds would overrate a much greater C, since their held-out rows have had a say in the choice.
_SEARCHED_RANGE = CRange(first=1 / 32, most=1.0, ceiling=2.0)


@estimator_dataclass
class AdditiveModel(WithTerms, LinearModel):
    """A linear model whose `terms` may be curves, steps and interactions.

    Parameters
    ----------
    C : float, "auto" or "auto-1se"
        The weight of the summed loss against the penalty. "auto" chooses it by cross-validation,
        and with `terms` each one's smoothness too. "auto-1se" takes the least C, and so the
        sparsest model, within a standard error of that.
    """

    # Fitting the terms.

    @property
    def _terms(self) -> list[Term]:
        return vars(self).get("_sampled_terms") or as_terms(self.terms)

    @property
    def _needs(self) -> Needs:
        return super()._needs._replace(takes_shapes=True, is_penalised=self._is_penalised)

    @property
    def _seeks_pairs(self) -> bool:
        return kind_of_rest(self._terms) == "pairs"

    def _check_settings(self) -> None:
        super()._check_settings()
        if self._seeks_pairs and not self._is_penalised:
            raise ValueError("Pairs need a penalty to be chosen by: name them as terms.Cross.")

    def _settings_for_plain_features(self) -> dict[str, bool]:
        """Map each setting that cannot go with a basis to whether it is in use."""
        return {
            "penalty_weights": self.penalty_weights is not None,
            "bounds": self.bounds is not None,
            "multiclass='tree'": getattr(self, "multiclass", None) == "tree",
            "a GPU": is_gpu(getattr(self, "device", None)),
        }

    def _fit_encoding(self, statistics: ColumnStatistics, standardize: bool) -> Encoding:
        """Give the encoding a basis if it has shapes, or if its terms have their own smoothness."""
        terms = TermFitter(statistics, self._needs).fit(self._terms)
        encoding = Encoding(statistics.columns, terms, self.impute, standardize)
        conflicts = [name for name, is_set in self._settings_for_plain_features().items() if is_set]
        if encoding.shapes or self._seeks_pairs or any(term.scale != 1 for term in terms):
            if conflicts:
                raise ValueError(f"Splines, bins, dates and crosses cannot go with {conflicts[0]}.")
        else:
            is_free = not conflicts and isinstance(as_solver(self.solver), Auto)
            if not (is_free and isinstance(self.C, str) and self._terms != ALL_LINEAR):
                return encoding
        # A shape's penalty does not depend on its column's unit, and so neither may a line's.
        encoding = replace(encoding, standardize=True, has_basis=True)
        return encoding.with_some_column()

    def _read(self, given: Rows, fit: Fit[Matrix]) -> Rows:
        """Check the rows, and choose any pairs and each term's smoothness."""
        if self._seeks_pairs and self._supports_out_of_core and is_partitioned(given.X):
            self._sampled_terms = self._terms_from_sample(given, fit)
            try:
                return super()._read(given, fit)
            finally:
                del self._sampled_terms
        rows = super()._read(given, fit)
        encoding = self._encoding
        if encoding is None or not encoding.has_basis:
            return rows
        if self._seeks_pairs or (isinstance(self.C, str) and self._is_penalised):
            columns = encoding.read(given.X)
            with searching(fit.control) as (_, expired):
                found = search_terms(self, columns, with_groups(rows, given), fit.threads, expired)
            self.encoding_ = found.with_some_column()
            if len(found.terms) > len(encoding.terms):
                rows = rows._replace(X=found.encode(columns, []))
        return rows

    def _terms_from_sample(self, given: Rows, fit: Fit[Matrix]) -> list[Term]:
        """Choose the pairs on a sample of rows that lie on disk or on a cluster."""
        self._check_out_of_core(fit.has_validation_set)
        beside = {"y": given.y, "weights": given.weights, "offset": given.extra}
        with as_partitioned(given.X)._open_blocks(self.n_jobs, **beside) as (blocks, parts):
            sample = sample_of_blocks(
                blocks, parts, is_classifier(self), as_seed(self.random_state)
            )
        trial = copy.copy(self)
        with sample.locating_errors():
            trial._read(Rows(*sample[1:]), fit)
        assert trial.encoding_ is not None
        terms: list[Any] = trial.encoding_.terms
        return [*terms, Rest("additive")]

    # The penalty.

    @property
    def _has_uniform_penalty(self) -> bool:
        if self._basis is None:
            return super()._has_uniform_penalty
        assert self._encoding is not None
        return not np.any(self._encoding.constraints)

    def _per_feature_penalty(self) -> PerWeightPenalty:
        """With a basis, return the penalty and the bounds of each of its columns."""
        if self._basis is None:
            return super()._per_feature_penalty()
        assert self._encoding is not None
        is_fused, is_bounded = self._encoding.constraints
        if is_bounded.any() and getattr(self, "multiclass_", "joint") == "joint":
            n_classes = len(getattr(self, "classes_", ()))
            if hasattr(self, "multiclass") and (n_classes > 2 or hasattr(self, "nodes_")):
                raise ValueError(
                    "A monotone term needs one score a row, or one for each label: for ordered "
                    "classes, fit an ordinal model."
                )
        penalty = self._penalty()
        return PerWeightPenalty(
            lasso=np.where(is_fused, self._fusing_lasso(), penalty.lasso),
            ridge=np.where(is_fused, 0.0, penalty.ridge),
            lower=np.where(is_bounded, 0.0, -np.inf),
            upper=np.full(len(is_fused), np.inf),
        )

    def _fusing_lasso(self) -> float:
        """The factor on the l1 penalty of the steps between bins."""
        return float(self._is_penalised)

    def _C_range(self, plan: Plan, problems: list[Problem], threads: Threads) -> CRange:
        span = super()._C_range(plan, problems, threads)  # It checks the memory and the penalty.
        return span if self._basis is None else _SEARCHED_RANGE
