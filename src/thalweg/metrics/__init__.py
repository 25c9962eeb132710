"""The metrics of ranking, taxonomies and tagging, which scikit-learn does not have."""

from thalweg.metrics._ranking import mean_average_precision, ndcg, pair_accuracy
from thalweg.metrics._tagging import SpanScores, span_f1, span_scores, token_accuracy
from thalweg.metrics._trees import mean_tree_distance

__all__ = [
    "SpanScores",
    "mean_average_precision",
    "mean_tree_distance",
    "ndcg",
    "pair_accuracy",
    "span_f1",
    "span_scores",
    "token_accuracy",
]
