"""scikit-learn's linear models, with its arguments, objectives and attributes, on our solvers.

docs/migrating.md lists the differences.
"""

from thalweg.compat._least_squares import ElasticNet, Lasso, Ridge, RidgeClassifier
from thalweg.compat._logistic import LogisticRegression
from thalweg.compat._sgd import SGDClassifier, SGDRegressor
from thalweg.compat._svm import LinearSVC, LinearSVR

__all__ = [
    "ElasticNet",
    "Lasso",
    "LinearSVC",
    "LinearSVR",
    "LogisticRegression",
    "Ridge",
    "RidgeClassifier",
    "SGDClassifier",
    "SGDRegressor",
]
