"""The metrics of ranking and of taxonomies, which scikit-learn does not have."""

from thalweg.metrics._ranking import mean_average_precision, ndcg, pair_accuracy
from thalweg.metrics._trees import mean_tree_distance

__all__ = ["mean_average_precision", "mean_tree_distance", "ndcg", "pair_accuracy"]
